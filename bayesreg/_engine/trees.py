"""Draws as the labelled trees of xarray and ArviZ, and back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg._core.errors import InputError, listed, warn
from bayesreg._core.limits import fits_in_memory, require_memory
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import batches
from bayesreg._data.classes import ClassDesign
from bayesreg._data.dataset import Rows
from bayesreg._data.design import Design
from bayesreg._engine.blocks import ZERO_SCALE_ALPHA, Block
from bayesreg._engine.correlations import Correlation
from bayesreg._engine.draws import Draws
from bayesreg._engine.target import Target
from bayesreg._engine.terms import Terms
from bayesreg.likelihoods import Likelihood
from bayesreg.likelihoods._classes import ClassLikelihood

if TYPE_CHECKING:
    import xarray

_OWN_DIMENSIONS = {"block_scale": "block", "group_sd": "effect", "group_corr": "pair"}


def _learned(blocks: Sequence[Block]) -> list[Block]:
    return [block for block in blocks if block.parameter]


def _scale_name(block: Block) -> str:
    """The variable that holds the default block's strength."""
    return "global_scale" if block.alpha(1.0) is None else "alpha"


def _features_of(block: Block) -> Array:
    """Where the block's coefficients stand among the features."""
    return np.flatnonzero(block.columns.kept)[block.entries - block.columns.intercept]


def effect_blocks(design: Design, blocks: Sequence[Block]) -> dict[str, Block]:
    """The block that holds each group effect, if it has a prior."""
    firsts = {name: design.entries_of(name)[0] for term in design.groups for name in term.blocks}
    return {name: block for name, first in firsts.items() for block in blocks if first in block.entries}


def group_sds(design: Design, blocks: Sequence[Block], draws: Draws) -> dict[str, Array]:
    """By effect, the scale of its block's prior, per unit of the user's column."""
    found = {}
    for name, block in effect_blocks(design, blocks).items():
        unit = design.scale[design.encoder.terms[name][0]]
        if not hasattr(block.prior.unwrapped, "penalty_factor"):  # Such a prior keeps its variances in its factors.
            unit /= np.sqrt(np.mean(1 / block.layout.factor))
        found[name] = block.scale_of(draws) / unit * ((block.prior.fixed_alpha or 0) < ZERO_SCALE_ALPHA)
    return found


def group_variables(
    design: Design, blocks: Sequence[Block], correlations: Sequence[Correlation], draws: Draws
) -> dict[str, Array]:
    """The sds and the correlations, as a tree holds them."""
    found, sds = {}, group_sds(design, blocks, draws)
    if sds:
        found["group_sd"] = np.column_stack(list(sds.values()))
    if correlations:
        found["group_corr"] = np.hstack([each.by_pair(draws) for each in correlations])
    return found


def learned_variables(
    design: Design, blocks: Sequence[Block], correlations: Sequence[Correlation], likelihood: Likelihood, draws: Draws
) -> dict[str, Array]:
    """What is learned beside θ and σ, by its name in a tree."""
    learned, default = {}, blocks[-1]
    if default.parameter:
        s = draws.values[default.scale_key]
        learned[_scale_name(default)] = s if default.alpha(1.0) is None else default.alpha(draws.sigma, s)
    if _learned(blocks[:-1]):
        learned["block_scale"] = np.column_stack([draws.values[block.scale_key] for block in _learned(blocks)])
    for block in (block for block in blocks if block.local_key in draws.values):
        # A flat coefficient is the limit of an infinite λ, but ArviZ needs finite draws.
        local = learned.setdefault("local_scale", np.ones((len(draws), block.columns.kept.size)))
        local[:, _features_of(block)] = draws.values[block.local_key]
    learned |= group_variables(design, blocks, correlations, draws)
    return learned | {shape.name: draws.values[shape.name] for shape in likelihood.learned}


def _group(draws: Draws, variables: dict[str, Array], labels: dict[str, Any] | None = None) -> xarray.Dataset:
    """`labels` gives the coordinates of each last dimension. A variable lies along the first, unless it has its own."""
    import xarray

    coords = {"chain": np.arange(draws.chains), "draw": np.arange(len(draws) // draws.chains)}
    last = {name: _OWN_DIMENSIONS.get(name, next(iter(labels or [""]))) for name in variables}
    named = {
        name: (("chain", "draw", last[name])[: values.ndim + 1], draws.by_chain(values))
        for name, values in variables.items()
    }
    return xarray.Dataset(named, coords | (labels or {}))


def to_tree(
    design: Design, blocks: Sequence[Block], correlations: Sequence[Correlation], likelihood: Likelihood, draws: Draws
) -> xarray.DataTree:
    import xarray

    intercept, coef = design.to_user(draws.theta)
    variables = {"coef": coef} | ({"intercept": intercept} if design.intercept else {})
    named = {"sigma": draws.sigma} if likelihood.has_sigma else {}
    named |= learned_variables(design, blocks, correlations, likelihood, draws)
    # Copies, so that a user who edits the tree cannot reach the draws that the model remembers.
    variables |= {name: values.copy() for name, values in named.items()}
    labels = {"feature": np.array(design.features, dtype=object)}
    own = {
        "block_scale": [block.name for block in _learned(blocks)],
        "group_sd": list(effect_blocks(design, blocks)),
        "group_corr": [name for each in correlations for name in each.pair_names],
    }
    labels |= {_OWN_DIMENSIONS[name]: np.array(own[name], dtype=object) for name in own if name in variables}
    diverging = np.zeros(len(coef), bool) if draws.diverging is None else draws.diverging.copy()
    posterior = _group(draws, variables, labels)
    if isinstance(design, ClassDesign):
        posterior = _with_classes(posterior, design, draws.by_chain(intercept))
    groups = {"posterior": posterior, "sample_stats": _group(draws, {"diverging": diverging})}
    return xarray.DataTree.from_dict(groups)


def _scalable(block: Block, draws: Draws) -> Array:
    """A slab's normaliser has y's units and would tilt the subsets by them, so the slab is normalised at each power."""
    if not block.prior.selects:
        return block.log_density(draws)
    terms = Terms.of([block])
    subsets = terms.included(draws.theta)
    return terms.log_prior(subsets) + subsets @ terms.sizes / 2 - block.energy(draws)


def _with_classes(posterior: xarray.Dataset, design: ClassDesign, intercepts: Array) -> xarray.Dataset:
    """With the cutpoints, or else with the intercepts, and with the classes as a dimension beside the features."""
    if design.is_ordered:
        labelled = posterior.assign_coords(cutpoint=np.array(design.cutpoints, dtype=object))
        return labelled.assign(cutpoints=(("chain", "draw", "cutpoint"), intercepts))
    features, classes = np.array(design.plain.features, dtype=object), pd.Index(design.classes).to_numpy()
    classes = classes.astype(str).astype(object) if classes.dtype == object else classes
    by_class: dict[Any, Any] = {
        name: (("chain", "draw", "feature", "class"), values.to_numpy().reshape(*values.shape[:2], -1, classes.size))
        for name, values in posterior.items()
        if "feature" in values.dims
    }
    by_class |= {"intercept": (("chain", "draw", "class"), intercepts)} if design.origin.size else {}
    return posterior.drop_dims("feature").assign_coords({"feature": features, "class": classes}).assign(by_class)


def _without_classes(posterior: Any, design: ClassDesign) -> Any:
    """With the classes in the model's order, and merged into the features as they are in its own names."""
    if design.is_ordered or "class" not in posterior.dims:
        return posterior
    posterior = posterior.to_dataset() if hasattr(posterior, "to_dataset") else posterior
    order = pd.Index(posterior["class"].to_numpy()).astype(str).get_indexer(list(map(str, design.classes)))
    if posterior.sizes["class"] != order.size or order.min() < 0:
        found = listed(posterior["class"].to_numpy().tolist())
        raise InputError(f"The draws have the classes {found}, but the model has {listed(design.classes)}.")
    posterior, merged = posterior.isel({"class": order}), {}
    for name, values in posterior.items():
        if set(values.dims) == {"chain", "draw", "feature", "class"}:
            columns = design.plain.order_of(values["feature"].to_numpy(), f"The draws of {name!r}")
            values = values.transpose("chain", "draw", "feature", "class").to_numpy()[:, :, columns]
            merged[name] = ("chain", "draw", "feature"), values.reshape(*values.shape[:2], -1)
    return posterior.drop_dims("feature", errors="ignore").assign(merged)


def top_level_log_priors(target: Target, draws: Draws) -> dict[str, Array]:
    """The log density of each prior that power scaling raises, by the variable that it is on.

    These are the priors on learned scales, σ and shapes, and on the coefficients of blocks that learn no scale. What
    lies between a learned scale and its coefficients, local scales included, is part of the model (Kallioinen et al.
    2023). A prior of fixed α keeps its normaliser in σ, without which σ would move even on data that agree with it.
    """
    fixed = [_scalable(block, draws) for block in target.active if not block.parameter]
    names = {block.scale_key: "named_blocks_scale" for block in target.learned_blocks}
    names[target.blocks[-1].scale_key] = _scale_name(target.blocks[-1])
    names |= {key: "group_corr" for each in target.couplings for key in each.keys}
    if target.follows_information:
        fixed.append(target.information.log_density(draws.theta))
    terms = {"coef": sum(fixed, np.zeros(len(draws)))}
    for key, values in target.hyperprior_terms(draws).items():
        terms[names.get(key, key)] = terms.get(names.get(key, key), 0.0) + values
    return terms


def _row_labels(rows: Rows) -> Array:
    """The rows' labels as netCDF can hold them: times in UTC, other objects as text, or else positions."""
    labels = rows.labels
    if isinstance(labels, pd.DatetimeIndex) and labels.tz is not None:
        labels = labels.tz_convert(None)
    values = labels.to_numpy()
    if values.dtype.kind not in "iufmM":
        values = np.array([str(label) for label in labels], dtype=object)
    return values if labels.nlevels == 1 and pd.Index(values).is_unique else rows.positions


def _replicated(target: Target, draws: Draws, observed: Array) -> Array:
    """One new y for each draw and row, from a fixed seed. Counts and classes are integers, as ArviZ's plots need."""
    problem, rng, has_sigma = target.problem, np.random.default_rng(0), target.likelihood.has_sigma
    new = np.empty((len(draws), observed.size), np.float64 if has_sigma else np.int64)
    if isinstance(target.likelihood, ClassLikelihood):
        for rows in batches(observed.size, 4 * target.design.width * len(draws)):
            new[:, rows] = target.likelihood.draw_classes(rng, target.row_means(draws, np.arange(observed.size)[rows]))
        return new
    for part in batches(len(draws), 4 * observed.size):
        some = draws.take(part).as_columns()
        drawn = target.totals[0].given(some.values).draw(rng, problem.eta(some.theta), some.sigma)
        # Additive noise is fitted to a y from which known parts were taken. A count must fit in 64 bits.
        new[part] = drawn + (observed - problem.y) if has_sigma else np.minimum(drawn, 2.0**62)
    return new


def for_arviz(tree: xarray.DataTree, target: Target, draws: Draws, rows: Rows) -> Any:
    """A row's log likelihood counts all its copies, so that leaving it out leaves them all out."""
    import xarray

    total, n = len(draws.theta), rows.y.size
    if target.likelihood.is_partial:  # No row has a likelihood of its own, nor a y to replicate.
        seen = {"time": ("row", np.abs(rows.y)), "event": ("row", rows.y >= 0)}
        observed_data = xarray.Dataset(seen, {"row": _row_labels(rows)})
        return _extended(
            tree, log_prior=_group(draws, top_level_log_priors(target, draws)), observed_data=observed_data
        )
    require_memory(
        total * n, f"The log likelihood of {total:,} draws × {n:,} rows", "Use idata or loo(), which do not build it."
    )
    by_row = np.empty((total, n))
    for part in batches(n, total):
        by_row[:, part] = target.row_log_likelihood(draws, part) * rows.weights[part]
    labels = {"row": _row_labels(rows)}
    observed = rows.y.astype(float) if target.likelihood.is_additive else target.totals[1].copy()
    groups = {
        "log_likelihood": _group(draws, {"y": by_row}, labels),
        "log_prior": _group(draws, top_level_log_priors(target, draws)),
        "observed_data": xarray.Dataset({"y": ("row", observed)}, labels),
    }
    if fits_in_memory(2 * total * n):
        groups["posterior_predictive"] = _group(draws, {"y": _replicated(target, draws, observed)}, labels)
    else:
        warn("posterior_predictive is left out, as it would pass the memory limit. Use predictive(), with fewer draws.")
    return _extended(tree, **groups)


def _extended(tree: xarray.DataTree, **groups: Any) -> Any:
    """With more groups, as the installed ArviZ takes it."""
    import arviz
    import xarray

    extended = xarray.DataTree.from_dict({name: node.to_dataset() for name, node in tree.children.items()} | groups)
    return arviz.from_datatree(extended) if arviz.__version__.startswith("0.") else extended


def from_tree(tree: Any, target: Target) -> Draws:
    """The draws in a DataTree or InferenceData that has the variables of `Posterior.idata`."""
    posterior, design, likelihood = getattr(tree, "posterior", None), target.design, target.likelihood
    if posterior is None:
        raise InputError(
            f"posterior must be a Posterior, or a DataTree with a 'posterior' group, not a {type(tree).__name__}."
        )

    posterior = _without_classes(posterior, design) if isinstance(design, ClassDesign) else posterior

    def variable(name: str, last: str = "", floor: float = 0.0) -> Array:
        if name not in posterior:
            raise InputError(f"The draws lack {name!r}, which this model has. They hold {listed(posterior.data_vars)}.")
        found = posterior[name]
        if found.ndim != 2 + bool(last) or not {"chain", "draw"} <= set(found.dims):
            raise InputError(f"The draws of {name!r} must have the dimensions (chain, draw{last and ', ' + last}).")
        found = found.transpose("chain", "draw", ...)
        values = found.to_numpy().astype(np.float64).reshape(-1, *found.shape[2:])
        if not np.all(np.isfinite(values) & (values > floor)):
            raise InputError(f"Some draws of {name!r} are NaN, infinite, or outside its range.")
        if last == "feature":
            return values[:, design.order_of(found[found.dims[2]].to_numpy(), f"The draws of {name!r}")]
        return values

    def labelled(name: str, label: str, floor: float = 0.0) -> Array:
        last = _OWN_DIMENSIONS[name]
        values, labels = variable(name, last, floor), list(map(str, posterior[last].to_numpy()))
        if label not in labels:
            raise InputError(f"The draws of {name!r} lack the {last} {label!r}, which this model learns.")
        return values[:, labels.index(label)]

    def scale_of(block: Block, sigma: Array) -> Array:
        if "group_sd" in posterior and effect_blocks(design, [block]).get(block.name):
            return labelled("group_sd", block.name) * design.scale[design.encoder.terms[block.name][0]] / sigma
        if block is not target.blocks[-1]:
            return labelled("block_scale", block.name)
        if block.alpha(1.0) is None:
            return variable("global_scale")
        power = math.log(block.alpha(1.0) / block.alpha(1.0, math.e))  # α goes as s to minus this power.
        return (block.alpha(sigma) / variable("alpha")) ** (1 / power)

    coef = variable("coef", "feature", -np.inf)
    intercept = variable("intercept", floor=-np.inf) if design.intercept else 0.0
    if isinstance(design, ClassDesign) and design.origin.size:
        name, last = ("cutpoints", "cutpoint") if design.is_ordered else ("intercept", "class")
        intercept = variable(name, last, -np.inf)
    theta = design.from_user(intercept, coef)
    values = {"sigma": variable("sigma") if target.learns_sigma else np.full(len(coef), likelihood.fixed_sigma, float)}
    values |= {shape.name: variable(shape.name) for shape in likelihood.learned}
    for block in target.learned_blocks:
        values[block.scale_key] = scale_of(block, values["sigma"])
        if block.prior.has_pole:
            values[block.local_key] = variable("local_scale", "feature")[:, _features_of(block)]
    for each in (each for each in target.couplings if each.parameters):
        odds = each.odds_of(np.column_stack([labelled("group_corr", name, -1.0) for name in each.pair_names]))
        values |= dict(zip(each.keys, odds.T, strict=True))
    stats = getattr(tree, "sample_stats", {})
    diverging = stats["diverging"].to_numpy().ravel() if "diverging" in stats else None
    return Draws(theta, values, posterior.sizes["chain"], diverging)
