"""Which rows hold the fit in place?"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg import priors
from bayesreg._api.mode import Mode
from bayesreg._api.model import Model
from bayesreg._core.display import Printable, Section
from bayesreg._core.errors import DataWarning, InputError, listed, warn
from bayesreg._core.numerics.jit import Array
from bayesreg._studies.diagnostics.expansion import Expansion
from bayesreg._studies.diagnostics.refits import encoded, reweighted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_HIGH_LEVERAGE = 2.0  # Times the average.
_LARGE_COOK = 0.5
_OUTLYING = 3.0  # Standard deviations.
_PULLED = 2.0  # Standard errors.
_SHOWN = 8


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Influence(Printable):
    """The result of `influence`.

    Attributes:
        table: By row: `residual leverage cooks_distance weight`. A row's copies count together.
        standardized_residual: Each residual over its own standard deviation; for a quantile, less their median.
        high_leverage: Whether a copy of each row has more than twice the average leverage.
        degrees_of_freedom: The sum of the leverages.
        findings: What stands out, in sentences.
        warnings: The findings that were also raised as warnings.
        mode: The fit that was examined.
    """

    table: pd.DataFrame
    standardized_residual: pd.Series
    high_leverage: pd.Series
    degrees_of_freedom: float
    findings: tuple[str, ...]
    warnings: tuple[str, ...]
    mode: Mode

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw standardised residuals against leverage, with the most influential rows named."""
        from bayesreg._plots.diagnostics import plot_influence

        return plot_influence(self, ax)

    @property
    def _is_weighted(self) -> bool:
        return self.mode._design.total_weight != self.mode._design.n_rows

    def _sections(self) -> list[Section]:
        top = self.table.sort_values("cooks_distance", ascending=False, kind="stable").head(_SHOWN)
        title = f"Influence: the {len(top)} of {len(self.table):,} rows with the largest Cook's distance"
        return [title, top, *self.findings]


def influence(mode: Mode) -> Influence:
    """Each row's residual, leverage, Cook's distance and robust weight.

    With a robust likelihood the model is also refitted without its rows of high leverage, which can hide one another.
    A `DataWarning` is raised if the other rows contradict them and the fit follows them all the same.

    Args:
        mode: A fit from `Model.map`.
    """
    if not isinstance(mode, Mode):
        remedy = "model.map()" if isinstance(mode, Model) else "its model.map()"
        raise InputError(f"influence needs a Mode, not a {type(mode).__name__}. Pass {remedy}.")
    labels, local = mode.model._dataset.rows.labels, Expansion(mode)
    problem = local.target.problem
    residual = problem.y - mode.likelihood.inverse_link(local.eta)
    columns = {
        "residual": residual,
        "leverage": local.leverage,
        "cooks_distance": local.cooks_distance(problem.weights),
        "weight": mode.row_weights.to_numpy(),
    }
    centre, variance = local.noise
    slack = 1 - local.leverage / np.maximum(problem.weights, 1)
    slack = np.where((slack > 1e-10) & (mode.sigma != 0), slack, np.nan)
    standardized = (residual - centre) / np.sqrt(variance * slack)
    found = Influence(
        table=pd.DataFrame(columns, index=labels),
        standardized_residual=pd.Series(standardized, labels, name="standardized_residual"),
        high_leverage=pd.Series(_is_high(local), labels, name="high_leverage"),
        degrees_of_freedom=float(local.leverage.sum()),
        findings=(),
        warnings=tuple(_false_comfort(local)) if mode.likelihood.is_robust else (),
        mode=mode,
    )
    for message in found.warnings:
        warn(message, DataWarning)
    return replace(found, findings=(*found.warnings, *_findings(found)))


def _is_high(local: Expansion) -> Array:
    problem = local.target.problem
    return local.leverage / problem.weights > _HIGH_LEVERAGE * local.leverage.sum() / problem.total_weight


def _rows(table: pd.DataFrame | pd.Series, chosen: Any, by: Any) -> str:
    """The chosen rows for a sentence, those with the largest `by` first."""
    chosen = np.flatnonzero(chosen)
    names = listed(table.index[chosen[np.argsort(-np.asarray(by)[chosen], kind="stable")]], 5)
    return f"row {names}" if chosen.size == 1 else f"{chosen.size:,} rows ({names})"


def _findings(found: Influence) -> Iterator[str]:
    table, is_high = found.table, found.high_leverage.to_numpy()
    cook, weight = table["cooks_distance"].to_numpy(), table["weight"].to_numpy()
    if found.mode.sigma == 0:
        yield "The residual scale is zero, so Cook's distances and standardised residuals are not defined."
    elif np.isnan(cook).any():
        alone = _rows(table, np.isnan(cook), table["leverage"])
        yield f"Leverage is 1 in {alone}: the fit passes through such a row whatever its y, and no other row checks it."
    if np.any(cook > _LARGE_COOK):
        large = _rows(table, cook > _LARGE_COOK, cook)
        yield f"Cook's distance is above {_LARGE_COOK} in {large}: leaving out one such row moves the fit markedly."
    elif np.any(cook > 0):
        top = np.nanargmax(cook)
        yield (
            f"No Cook's distance is above {_LARGE_COOK}; the largest is {cook[top]:.2g}, in row "
            f"{listed(table.index[[top]])}. It takes rows one at a time, so a cluster can hide."
        )
    if is_high.any():
        of_copy = " for each copy" * found._is_weighted
        yield f"Leverage{of_copy} is over twice the average in {_rows(table, is_high, table['leverage'])}."
    size = np.abs(found.standardized_residual.to_numpy())
    if np.any(size > _OUTLYING):
        yield f"The residual is beyond {_OUTLYING:g} standard deviations in {_rows(table, size > _OUTLYING, size)}."
    has_kink = found.mode.likelihood.kink is not None  # Then a low weight is the rule, and marks no outlier.
    if found.mode.likelihood.is_robust and not has_kink and np.any(weight < 0.5):
        yield f"The likelihood gives less than half weight to {_rows(table, weight < 0.5, -weight)}."
    still_pulling = is_high & (size > 2 if has_kink else weight < 0.75) & (cook > 4 / len(table))
    if still_pulling.any():
        yield (
            f"Despite a lower weight, high leverage keeps up the pull of {_rows(table, still_pulling, cook)}: "
            "a robust likelihood limits the effect of a residual, not of an unusual x."
        )


def _false_comfort(local: Expansion) -> Iterator[str]:
    """A warning if rows of high leverage are outliers to the rest, and have drawn the fit towards themselves."""
    mode, problem = local.mode, local.target.problem
    # Such rows may be the reason why the penalty drops a column, so they are sought without it where that is possible.
    is_tall = 4 * problem.size <= problem.y.size and problem.size <= 1000
    is_high = _is_high(Expansion(replace(mode, prior=priors.Flat())) if is_tall else local)
    if not is_high.any():
        return
    # A trace of weight keeps alive a column that only these rows use. They may have set a learned α, so it is not held.
    others = reweighted(encoded(mode.model), problem.weights * np.where(is_high, 1e-8, 1))
    try:
        refit = Expansion(Mode._of(Model._of(others, mode.model._target.prior, mode.model.likelihood)))
    except InputError as failure:
        yield f"The rows of high leverage could not be checked, because the fit fails without them: {failure}"
        return
    residual, miss = problem.y - local.eta, refit.target.problem.y - refit.eta
    error = np.sqrt(refit.dispersion * refit.row_variances)
    centre, variance = refit.noise
    is_outlier = np.abs(miss - centre) > _OUTLYING * np.sqrt(error**2 + variance)
    pulling = is_high & is_outlier & (np.abs(miss) - np.abs(residual) > _PULLED * error + 1e-6 * problem.unit)
    if pulling.any():
        before, after, weights = mode.coef, refit.mode.coef, mode.row_weights
        name = ((after - before).abs() * mode.model._dataset.spread).idxmax()
        yield (
            f"The robust likelihood gives false comfort: high leverage lets {_rows(weights, pulling, np.abs(miss))} "
            f"pull the fit away from the other rows, with a weight of up to {weights[pulling].max():.2g}. Without the "
            f"{is_high.sum():,} of high leverage, the coefficient of {name!r} is {after[name]:.3g}, not "
            f"{before[name]:.3g}. Check those rows, or model them apart."
        )
