"""Each row's residual, leverage and Cook's distance, and whether some have captured a robust fit."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesreg import priors
from bayesreg._core.errors import DataWarning, InputError, listed, warn
from bayesreg._core.numerics.jit import Array
from bayesreg._data.classes import ClassDesign
from bayesreg._engine.answers import Estimate
from bayesreg._engine.regression import Regression
from bayesreg._studies.diagnostics.expansion import Expansion
from bayesreg._studies.diagnostics.refits import encoded, reweighted

_HIGH_LEVERAGE = 2.0  # Times the average.
OUTLYING = 3.0  # Standard deviations.
_PULLED = 2.0  # Standard errors.


class RowInfluence(NamedTuple):
    """As in `Influence`."""

    table: pd.DataFrame
    standardized_residual: pd.Series
    high_leverage: pd.Series
    warnings: tuple[str, ...]


def row_influence(mode: Estimate) -> RowInfluence:
    """Raises a `DataWarning` if rows of high leverage have captured a robust fit."""
    labels, local = mode.regression.dataset.rows.labels, Expansion(mode)
    problem = local.target.problem
    residual = local.target.response_residuals(mode.theta)
    columns = {
        "residual": residual,
        "leverage": local.leverage,
        "cooks_distance": local.cooks_distance(problem.copies),
        "weight": mode.row_weights.to_numpy(),
    }
    standardized = _standardized(local, residual)
    warnings = tuple(_false_comfort(local)) if mode.likelihood.is_robust else ()
    for message in warnings:
        warn(message, DataWarning)
    return RowInfluence(
        pd.DataFrame(columns, index=labels),
        pd.Series(standardized, labels, name="standardized_residual"),
        pd.Series(_is_high(local), labels, name="high_leverage"),
        warnings,
    )


def _standardized(local: Expansion, residual: Array) -> Array:
    problem = local.target.problem
    if local.target.likelihood.is_partial:  # A martingale residual is so skewed that the deviance's stands in.
        return np.sign(residual) * np.sqrt(2 * special.kl_div(1.0 * (problem.y >= 0), local.curvature))
    if isinstance(design := local.mode.design, ClassDesign):
        # With the chance p for its own class, a row's Pearson χ² is (1 − p)/p, on K − 1 degrees of freedom.
        freedom = len(design.classes) - 1 - local.leverage / np.maximum(problem.copies, 1)
        return np.sqrt(residual / np.maximum(1 - residual, 1e-200) / np.where(freedom > 1e-10, freedom, np.nan))
    centre, variance = local.noise
    trials = 1.0 if problem.trials is None else problem.trials
    slack = 1 - local.leverage / np.maximum(problem.weights / trials, 1)
    slack = np.where((slack > 1e-10) & (local.mode.sigma != 0), slack, np.nan)
    return (residual - centre) / np.sqrt(variance / trials * slack)


def _is_high(local: Expansion) -> Array:
    problem = local.target.problem
    return local.leverage / problem.copies > _HIGH_LEVERAGE * local.leverage.sum() / problem.total_weight


def named_rows(table: pd.DataFrame | pd.Series, chosen: Any, by: Any) -> str:
    """The chosen rows for a sentence, those with the largest `by` first."""
    chosen = np.flatnonzero(chosen)
    names = listed(table.index[chosen[np.argsort(-np.asarray(by)[chosen], kind="stable")]], 5)
    return f"row {names}" if chosen.size == 1 else f"{chosen.size:,} rows ({names})"


def _false_comfort(local: Expansion) -> Iterator[str]:
    """A warning if rows of high leverage are outliers to the rest, and have drawn the fit towards themselves."""
    mode, problem = local.mode, local.target.problem
    # Such rows may be the reason why the penalty drops a column, so they are sought without it where that is possible.
    is_tall = 4 * problem.size <= problem.y.size and problem.size <= 1000
    is_high = _is_high(
        Expansion(replace(mode, prior=mode.prior.with_blocks(dict.fromkeys(mode.prior.by_block, priors.Flat()))))
        if is_tall
        else local
    )
    if not is_high.any():
        return
    # A trace of weight keeps alive a column that only these rows use. They may have set a learned α, so it is not held.
    others = reweighted(encoded(mode.regression), problem.weights * np.where(is_high, 1e-8, 1))
    try:
        refit = Expansion(Estimate.of(Regression(others, mode.regression.prior, mode.regression.likelihood)))
    except InputError as failure:
        yield f"The rows of high leverage could not be checked, because the fit fails without them: {failure}"
        return
    residual, miss = problem.y - local.eta, refit.target.problem.y - refit.eta
    error = np.sqrt(refit.dispersion * refit.row_variances)
    centre, variance = refit.noise
    is_outlier = np.abs(miss - centre) > OUTLYING * np.sqrt(error**2 + variance)
    pulling = is_high & is_outlier & (np.abs(miss) - np.abs(residual) > _PULLED * error + 1e-6 * problem.unit)
    if pulling.any():
        before, after, weights = mode.coef, refit.mode.coef, mode.row_weights
        name = ((after - before).abs() * mode.regression.dataset.spread).idxmax()
        rows = named_rows(weights, pulling, np.abs(miss))
        yield (
            f"The robust likelihood gives false comfort: high leverage lets {rows} "
            f"pull the fit away from the other rows, with a weight of up to {weights[pulling].max():.2g}. Without the "
            f"{is_high.sum():,} of high leverage, the coefficient of {name!r} is {after[name]:.3g}, not "
            f"{before[name]:.3g}. Check those rows, or model them apart."
        )
