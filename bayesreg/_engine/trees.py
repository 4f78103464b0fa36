"""Draws as the labelled trees of xarray and ArviZ, and back."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg._core.errors import InputError, listed
from bayesreg._core.limits import require_memory
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import blocks
from bayesreg._data.dataset import Rows
from bayesreg._data.design import Design
from bayesreg._engine.target import Draws, Target

if TYPE_CHECKING:
    import xarray


def _hyper_name(target: Target) -> str:
    return "global_scale" if target.prior.has_local_scales else "alpha"


def learned_variables(target: Target, draws: Draws) -> dict[str, Array]:
    learned = {}
    if target.learns_scale:
        name = _hyper_name(target)
        learned[name] = target.alpha(draws.sigma, draws.hyper) if name == "alpha" else draws.hyper
    if draws.local is not None:
        # A flat coefficient is the limit of an infinite λ, but ArviZ needs finite draws.
        learned["local_scale"] = np.ones((len(draws.theta), len(target.design.features)))
        learned["local_scale"][:, _penalised_features(target)] = draws.local
    if target.learns_nu:
        learned["nu"] = draws.nu
    return learned


def _penalised_features(target: Target) -> Array:
    return np.flatnonzero(target.design.kept)[target.layout.penalised - target.design.intercept]


def _group(draws: Draws, variables: dict[str, Array], last: str = "", labels: Any = None) -> xarray.Dataset:
    import xarray

    coords = {"chain": np.arange(draws.chains), "draw": np.arange(len(draws.theta) // draws.chains)}
    named = {
        name: (("chain", "draw", last)[: values.ndim + 1], draws.by_chain(values)) for name, values in variables.items()
    }
    return xarray.Dataset(named, coords if labels is None else coords | {last: labels})


def to_tree(design: Design, draws: Draws, learned: dict[str, Array], has_sigma: bool) -> xarray.DataTree:
    import xarray

    intercept, coef = design.to_user(draws.theta)
    variables = {"coef": coef} | ({"intercept": intercept} if design.intercept else {})
    # Copies, so that a user who edits the tree cannot reach the draws that the model remembers.
    variables |= {
        name: values.copy() for name, values in (({"sigma": draws.sigma} if has_sigma else {}) | learned).items()
    }
    diverging = np.zeros(len(coef), bool) if draws.diverging is None else draws.diverging.copy()
    posterior = _group(draws, variables, "feature", np.array(design.features, dtype=object))
    return xarray.DataTree.from_dict({"posterior": posterior, "sample_stats": _group(draws, {"diverging": diverging})})


def for_arviz(tree: xarray.DataTree, target: Target, draws: Draws, rows: Rows) -> Any:
    """A row's log likelihood counts all its copies, so that leaving it out leaves them all out."""
    import arviz
    import xarray

    total, n = len(draws.theta), rows.y.size
    require_memory(
        total * n, f"The log likelihood of {total:,} draws × {n:,} rows", "Use idata or loo(), which do not build it."
    )
    by_row = np.empty((total, n))
    for part in blocks(n, total):
        by_row[:, part] = target.row_log_likelihood(draws, part) * rows.weights[part]
    labels = rows.labels.to_numpy() if rows.labels.is_unique and rows.labels.nlevels == 1 else rows.positions
    names = {"theta": "coef", "hyper": _hyper_name(target), "nu": "nu"}
    groups = {name: node.to_dataset() for name, node in tree.children.items()} | {
        "log_likelihood": _group(draws, {"y": by_row}, "row", labels),
        "log_prior": _group(draws, {names[field]: values for field, values in target.log_priors(draws).items()}),
        "observed_data": xarray.Dataset(
            {"y": ("row", target.problem.y if target.design.labels else rows.y.astype(float))}, {"row": labels}
        ),
    }
    extended = xarray.DataTree.from_dict(groups)
    return arviz.from_datatree(extended) if arviz.__version__.startswith("0.") else extended


def from_tree(tree: Any, target: Target) -> Draws:
    """The draws in a DataTree or InferenceData that has the variables of `Posterior.idata`."""
    posterior, design, likelihood = getattr(tree, "posterior", None), target.design, target.likelihood
    if posterior is None:
        raise InputError(
            f"posterior must be a Posterior, or a DataTree with a 'posterior' group, not a {type(tree).__name__}."
        )

    def variable(name: str, by_feature: bool = False) -> Array:
        if name not in posterior:
            raise InputError(f"The draws lack {name!r}, which this model has. They hold {listed(posterior.data_vars)}.")
        found = posterior[name]
        if found.ndim != 2 + by_feature or not {"chain", "draw"} <= set(found.dims):
            raise InputError(f"The draws of {name!r} must have the dimensions (chain, draw{', feature' * by_feature}).")
        found = found.transpose("chain", "draw", ...)
        values = found.to_numpy().astype(np.float64).reshape(-1, *found.shape[2:])
        if not np.isfinite(values).all() or (name not in ("coef", "intercept") and np.any(values <= 0)):
            raise InputError(f"Some draws of {name!r} are NaN, infinite, or outside its range.")
        return (
            values[:, design.order_of(found[found.dims[2]].to_numpy(), f"The draws of {name!r}")]
            if by_feature
            else values
        )

    coef = variable("coef", by_feature=True)
    ones = np.ones(len(coef))
    theta = design.from_user(variable("intercept") if design.intercept else 0.0, coef)
    sigma = variable("sigma") if likelihood.fixed_sigma is None else likelihood.fixed_sigma * ones
    nu = variable("nu") if likelihood.fixed_nu is None else likelihood.fixed_nu * ones
    hyper, local = variable(_hyper_name(target)) if target.learns_scale else ones, None
    if target.learns_scale and target.prior.has_local_scales:
        local = variable("local_scale", by_feature=True)[:, _penalised_features(target)]
    elif target.learns_scale:  # α is a power of s.
        hyper = (target.alpha(sigma) / hyper) ** (1 / math.log(target.alpha(1.0) / target.alpha(1.0, math.e)))
    stats = getattr(tree, "sample_stats", {})
    diverging = stats["diverging"].to_numpy().ravel() if "diverging" in stats else None
    return Draws(theta, sigma, hyper, nu, local, posterior.sizes["chain"], diverging)
