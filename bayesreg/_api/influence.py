"""Which rows hold the fit in place?"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesreg._api.model import Mode, Model
from bayesreg._core.display import Printable, Section
from bayesreg._core.errors import InputError, listed
from bayesreg._core.progress import shows_progress
from bayesreg._studies.diagnostics.rows import OUTLYING, named_rows, row_influence

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LARGE_COOK = 0.5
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

        return plot_influence(self.table, self.standardized_residual, self.high_leverage, self._is_weighted, ax)

    @property
    def _is_weighted(self) -> bool:
        return self.mode._estimate.design.total_weight != self.mode._estimate.design.n_rows

    def _sections(self) -> list[Section]:
        top = self.table.sort_values("cooks_distance", ascending=False, kind="stable").head(_SHOWN)
        title = f"Influence: the {len(top)} of {len(self.table):,} rows with the largest Cook's distance"
        return [title, top, *self.findings]


@shows_progress("Influence")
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
    rows = row_influence(mode._estimate)
    found = Influence(**rows._asdict(), degrees_of_freedom=float(rows.table["leverage"].sum()), findings=(), mode=mode)
    return replace(found, findings=(*found.warnings, *_findings(found)))


def _findings(found: Influence) -> Iterator[str]:
    table, is_high = found.table, found.high_leverage.to_numpy()
    cook, weight = table["cooks_distance"].to_numpy(), table["weight"].to_numpy()
    if found.mode.sigma == 0:
        yield "The residual scale is zero, so Cook's distances and standardised residuals are not defined."
    elif np.isnan(cook).any():
        alone = named_rows(table, np.isnan(cook), table["leverage"])
        yield f"Leverage is 1 in {alone}: the fit passes through such a row whatever its y, and no other row checks it."
    if np.any(cook > _LARGE_COOK):
        large = named_rows(table, cook > _LARGE_COOK, cook)
        yield f"Cook's distance is above {_LARGE_COOK} in {large}: leaving out one such row moves the fit markedly."
    elif np.any(cook > 0):
        top = np.nanargmax(cook)
        yield (
            f"No Cook's distance is above {_LARGE_COOK}; the largest is {cook[top]:.2g}, in row "
            f"{listed(table.index[[top]])}. It takes rows one at a time, so a cluster can hide."
        )
    if is_high.any():
        of_copy = " for each copy" * found._is_weighted
        yield f"Leverage{of_copy} is over twice the average in {named_rows(table, is_high, table['leverage'])}."
    size = np.abs(found.standardized_residual.to_numpy())
    if np.any(size > OUTLYING):
        yield f"The residual is beyond {OUTLYING:g} standard deviations in {named_rows(table, size > OUTLYING, size)}."
    has_kink = found.mode.likelihood.kink is not None  # Then a low weight is the rule, and marks no outlier.
    if found.mode.likelihood.is_robust and not has_kink and np.any(weight < 0.5):
        yield f"The likelihood gives less than half weight to {named_rows(table, weight < 0.5, -weight)}."
    still_pulling = is_high & (size > 2 if has_kink else weight < 0.75) & (cook > 4 / len(table))
    if still_pulling.any():
        yield (
            f"Despite a lower weight, high leverage keeps up the pull of {named_rows(table, still_pulling, cook)}: "
            "a robust likelihood limits the effect of a residual, not of an unusual x."
        )
