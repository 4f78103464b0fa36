"""A fit's ratios or marginal effects, at the mode and over the draws."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.errors import DataWarning, InputError, listed, require_choice, warn
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import SparseMatrix
from bayesreg._core.numerics.stacked import slots_of
from bayesreg._data.design import Design
from bayesreg._engine.answers import Answer, Estimate, Sample
from bayesreg._engine.exponential_moments import ExponentialMoments
from bayesreg._engine.tails import indices_of
from bayesreg._studies.arguments import as_list
from bayesreg._studies.effects.margins import Margins, margins_of
from bayesreg._studies.prediction.new_rows import are_dominated
from bayesreg.likelihoods import Likelihood
from bayesreg.likelihoods._bernoulli import LogitLikelihood

RATIO, MARGINAL = "ratio", "marginal"
_UNSEEN_TAIL = 20  # No draw meets a tail that falls faster than t⁻²⁰, so as for fitted means it does not count.


def effect_name(likelihood: Likelihood, kind: Any) -> str:
    """What effects of this kind are called. A kind that has no meaning under the likelihood is refused."""
    require_choice("The kind of effects", kind, [RATIO, MARGINAL])
    if kind == MARGINAL and likelihood.is_partial:
        raise InputError(
            f"Marginal effects are on the scale of y's mean, which {likelihood!r} does not model. Use "
            "effects('ratio'), or compare rows with survival()."
        )
    if kind == MARGINAL:
        return "average marginal effect"
    if likelihood.ratio_name is None:
        raise InputError(
            f"Under {likelihood!r} a coefficient is a difference in y, so its exponential is no ratio. Use the "
            "coefficients, or the marginal effects."
        )
    return likelihood.ratio_name


def ratio_rows(design: Design, names: Any = None) -> Array:
    """Where the coefficients stand among `row_names`: those named, or all but the levels and the smooths' bases."""
    if names is None:
        return np.delete(np.arange(len(design.features)), design.own_columns) + design.intercept
    for name in (names := as_list("variables", names)):
        require_choice("Each of variables", name, design.plain.features)
    columns = np.array([design.plain.features.index(name) for name in dict.fromkeys(names)])
    return slots_of(columns, design.copies) + design.intercept


def _margins(fit: Answer, variables: Any, draws: int) -> Margins:
    has_rows = fit.source is not None and not fit.source.dataset.is_distributed
    return margins_of(fit.design, fit.likelihood, fit.regression.dataset if has_rows else None, variables, draws)


def effects_at_mode(mode: Estimate, kind: str, variables: Any = None) -> pd.Series:
    """`Mode.effects`."""
    name, design = effect_name(mode.likelihood, kind), mode.design
    if kind == MARGINAL:
        margins = _margins(mode, variables, 1)
        return pd.Series(margins.values(mode.theta, design)[:, 0] + 0.0, margins.names, name=name)
    rows, weights = design.log_ratios(ratio_rows(design, variables))
    return pd.Series(exponential(weights @ design.by_name(mode.theta)), [design.row_names[j] for j in rows], name=name)


def effects_of_draws(
    sample: Sample, kind: str, tails: Array, variables: Any = None, warns: bool = True
) -> pd.DataFrame:
    """`Posterior.effects`. A moment that does not exist is NaN, and it `warns` of that."""
    name, design, theta = effect_name(sample.likelihood, kind), sample.design, sample.draws.theta
    if kind == MARGINAL:
        margins = _margins(sample, variables, len(theta))
        names, values = margins.names, margins.values(theta, design)
        signed, indices = values, _marginal_indices(sample, margins)
    else:
        rows, weights = design.log_ratios(ratio_rows(design, variables))
        names, signed = [design.row_names[j] for j in rows], weights @ design.by_name(theta).T
        moments = sample.exponential_moments if has_exponential_tails(sample.likelihood) else None
        own = design.by_name(sample.tail_indices[:-1], fill=np.inf)[rows]
        values, indices = exponential(signed), ratio_indices(weights @ design.by_name_matrix()[0], own, moments)
    with np.errstate(invalid="ignore", over="ignore"):
        lower, median, upper = np.quantile(signed, [tails[0], 0.5, tails[1]], axis=1)
        columns = {
            "mean": np.where(indices > 1, values.mean(axis=1), np.nan),
            "sd": np.where(indices > 2, (values - values[:, :1]).std(axis=1, ddof=min(1, len(theta) - 1)), np.nan),
            "lower": lower,
            "median": median,
            "upper": upper,
            "p_positive": np.where(np.isnan(median), np.nan, np.mean(signed > 0, axis=1)),
        }
    table = pd.DataFrame(columns, index=pd.Index(names, dtype=str))
    if kind == RATIO:
        table[["lower", "median", "upper"]] = exponential(table[["lower", "median", "upper"]].to_numpy())
    is_dominated = np.zeros(len(names), bool)
    if not sample.likelihood.is_additive:
        is_dominated = are_dominated(np.abs(values)) & ~np.isnan(median)
    for rows, problem in (
        (indices <= 2, "has tails so heavy that its mean or its sd does not exist, and is NaN"),
        (is_dominated & (indices > 2), "has a mean and an sd that a few draws dominate, so they may be far off"),
    ):
        if warns and rows.any():
            warn(
                f"The {name} of {listed(table.index[rows])} {problem}. Quote the median and the interval.", DataWarning
            )
    return table


@np.errstate(over="ignore")
def exponential(values: Array) -> Array:
    return np.exp(values)


def has_exponential_tails(likelihood: Likelihood) -> bool:
    """Whether `ExponentialMoments` describes its posterior: each row has one η, and the noise is not added to it."""
    return likelihood.has_log_link or isinstance(likelihood, LogitLikelihood)


def ratio_indices(combinations: Any, own: Array, moments: ExponentialMoments | None) -> Array:
    """The order from which exp(aθ) has no moments, for each sparse row a. `own` is that order for aθ itself."""
    indices = np.where(own <= _UNSEEN_TAIL, 0.0, np.inf)  # No polynomial tail survives an exponential.
    if moments is not None:
        matrix = SparseMatrix(combinations.tocsc(), np.zeros(combinations.shape[1]))
        for order in (2, 1):
            indices = np.minimum(indices, np.where(moments.are_infinite(matrix, order), order, np.inf))
    return indices


def _marginal_indices(sample: Sample, margins: Margins) -> Array:
    frame = sample.design.frame
    if sample.likelihood.is_additive and sample.heavy_directions is not None:
        changes = margins.mean_changes(sample.draws.theta.shape[1])
        changes = changes if frame is None or frame.basis is None else changes @ frame.basis
        return indices_of(changes, sample.heavy_directions, sample.heavy_indices)
    is_count = sample.likelihood.has_log_link
    return margins.tail_indices(sample.design, sample.exponential_moments if is_count else None)
