"""The result of a sensitivity study."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from bayesreg._api.loo import TIE_RULE
from bayesreg._core.display import Printable, Section
from bayesreg._core.errors import listed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_SHOWN = 30


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sensitivity(Printable):
    """How the answers move with the prior and the likelihood, from `sensitivity`.

    Attributes:
        table: A row for each setting and quantity: `prior`, `likelihood`, `alpha`, `feature`, `map`, `mean`, `sd`,
            `lower`, `upper`, `p_positive`, `mcse`, `method` and `pareto_k`; then `median`, `kind`, and the
            setting's `setting` (its row in `settings`), `grid`, `scale`, `elpd`, `tied` and `note`.
        settings: A row for each setting, with its leave-one-out score and whether that is `tied` with the best.
        ranges: By name, how far the mode and the mean move, with a verdict on sign and size over the tied settings.
        tipping_points: Each `alpha` or `scale` within a grid at which, as the prior gets stronger, a quantity
            leaves or enters the mode, the mode changes sign, or the interval starts to cover or exclude zero.
        power_scaling: By name, the model's own sensitivity to its `prior` and its `likelihood`, with a `diagnosis`.
        prob: The probability of the intervals.
        warnings: The reasons for doubt, each of which was also raised as a warning.
    """

    table: pd.DataFrame
    settings: pd.DataFrame
    ranges: pd.DataFrame
    tipping_points: pd.DataFrame
    power_scaling: pd.DataFrame
    prob: float
    warnings: tuple[str, ...]
    _own: dict[str, float]  # The model's own "alpha" or "scale", where it lies on a grid's axis.
    _units: pd.Series  # By column, the spread that puts coefficients on one scale.

    def plot(
        self, ax: Axes | None = None, kind: str | None = None, features: str | Sequence[str] | None = None
    ) -> Axes:
        """Draw the study.

        Args:
            ax: The axes to draw on.
            kind: `"path"` is the mode's path over the posterior's band, along the first grid; `"settings"` is one
                quantity's interval under each setting; `"loo"` is each setting's score. The default is the path, if
                there is a grid.
            features: The quantities to draw. By default, the coefficients that move most.
        """
        from bayesreg._plots.sensitivity import plot_sensitivity

        return plot_sensitivity(self, ax, kind, features)

    def _sections(self) -> list[Section]:
        methods = ", ".join(f"{count} {method}" for method, count in self.settings["method"].value_counts().items())
        ranges, points = self.ranges, self.tipping_points.set_index("feature").rename_axis(None)
        guide = (
            "The table has the range of the posterior mean over all settings and over the tied ones, which decide the "
            f"verdict. A sign is stated if every {100 * self.prob:g}% interval has it."
        )
        if len(ranges) > _MOST_SHOWN:
            movement = ranges.loc[self._units.index, "shift"].sort_values(ascending=False)
            ranges = ranges.drop(movement.index[_MOST_SHOWN // 2 :])
            points = points[points.index.isin(ranges.index)]
            guide += " Only the coefficients that move most are shown; see ranges and tipping_points for the rest."
        unshown = ["mcse", "note"] + ["likelihood"] * (self.settings["likelihood"].nunique() == 1)
        return [
            f"Sensitivity over {len(self.settings)} settings ({methods})",
            f"{self._scores_text()} {guide}",
            ranges[["mean_min", "mean_max", "tied_min", "tied_max", "verdict"]],
            "Tipping points, as the prior gets stronger:" if len(points) else None,
            points.drop(columns=unshown).dropna(axis=1, how="all"),
            self._power_scaling_text(),
            *(f"Warning: {text}" for text in self.warnings),
        ]

    def _scores_text(self) -> str:
        settings = self.settings
        scored = settings[settings["elpd_diff"] == 0]
        if scored.empty:
            return "No setting has a leave-one-out score, so none is ruled out."
        best = scored.iloc[0]
        kind = "" if settings["reliable"].all() else "reliable " if best["reliable"] else "(unreliable) "
        return (
            f"The best {kind}leave-one-out score, elpd {best['elpd']:.1f}, is for prior {best['prior']}, likelihood "
            f"{best['likelihood']}. {settings['tied'].sum()} of {len(settings)} settings are tied: {TIE_RULE}."
        )

    def _power_scaling_text(self) -> str | None:
        table = self.power_scaling.dropna()
        found = [f"{name} for {listed(rows.index)}" for name, rows in table.groupby("diagnosis") if name]
        text = "; ".join(found) or "nothing, though it sees only small changes of the prior"
        return f"Power scaling of the model itself suggests {text}." if len(table) else None
