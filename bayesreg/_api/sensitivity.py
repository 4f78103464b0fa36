"""How much the answers depend on the prior and the likelihood."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg._api.model import Model, regression_of
from bayesreg._core.display import Printable, Section
from bayesreg._core.errors import announce, listed, require_count
from bayesreg._core.numerics.threads import single_threaded_blas
from bayesreg._core.parallel import require_n_jobs
from bayesreg._engine.sample.native import Plan
from bayesreg._studies.arguments import tails_of
from bayesreg._studies.loo.ranking import TIE_RULE
from bayesreg._studies.sensitivity.fits import Options
from bayesreg._studies.sensitivity.quantities import Quantities
from bayesreg._studies.sensitivity.ranges import ranges_of
from bayesreg._studies.sensitivity.settings import own_strength, settings_of
from bayesreg._studies.sensitivity.study import run_study
from bayesreg._studies.tuning.choice import tuned
from bayesreg.likelihoods import Likelihood
from bayesreg.priors import Prior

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
    _event: str | None = None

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
        from bayesreg._plots.sensitivity import Study, plot_sensitivity

        return plot_sensitivity(
            Study(self.table, self.settings, self.ranges, self.tipping_points, self.prob, self._own, self._units),
            ax,
            kind,
            features,
        )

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


def sensitivity(
    model: Model,
    alphas: Sequence[float] | np.ndarray | None = None,
    scales: Sequence[float] | np.ndarray | None = None,
    priors: Sequence[Prior | type[Prior] | str] | None = None,
    likelihoods: Sequence[Likelihood | type[Likelihood] | str] | None = None,
    seed: int | None = 0,
    n_jobs: int = 1,
    *,
    contrasts: Mapping[str, Any] | pd.DataFrame | None = None,
    X_new: Any = None,
    offset: Any = None,
    prob: float = 0.95,
    draws: int = 1000,
    max_refits: int = 5,
    progress: bool | None = None,
) -> Sensitivity:
    """The mode, the posterior and the leave-one-out score under many priors and likelihoods.

    The study visits each of `alphas`, `scales` and `priors`, under each of `likelihoods`. Given none of the four, it
    visits three decades around the model's strength, and the Gaussian, Laplace and horseshoe with learned scales.

    Args:
        model: The model whose prior and likelihood are varied.
        alphas: Penalties for the model's family of prior, or for ridge if its prior is `Flat`.
        scales: Prior scales for that family; for the horseshoe, values of `global_scale`.
        priors: Other priors. A class or a name, such as `"laplace"`, is that family with its scale learned and the
            model's penalty factors.
        likelihoods: Likelihoods with the model's link, in place of its own.
        seed: The same seed gives the same study.
        n_jobs: How many fits run at once. It changes no result.
        contrasts: Linear combinations of the coefficients to follow too, as in `{"a - b": {"a": 1, "b": -1}}`.
        X_new: Rows whose fitted mean is followed too.
        offset: Their offset, if the model has one.
        prob: The probability of the equal-tailed intervals.
        draws: The draws from each of a refit's four chains.
        max_refits: A setting's rows of high Pareto k are refitted if there are at most this many.
        progress: Whether to show a bar. By default one appears on a terminal once a stage proves long.
    """
    regression = regression_of(model)
    require_n_jobs(n_jobs)
    require_count("draws", draws, 10)
    require_count("max_refits", max_refits, 0)
    plan = Plan(draws, seed=int(np.random.SeedSequence().generate_state(1)[0]) if seed is None else seed)
    quantities = Quantities.of(regression, contrasts, X_new, offset)
    options = Options(quantities, np.insert(tails_of(prob), 1, 0.5), plan, max_refits, n_jobs, progress)
    with single_threaded_blas():
        regression = regression.replace(focus=regression.block_of(None)) if len(regression.blocks) > 1 else regression
        study = run_study(regression, settings_of(regression, alphas, scales, priors, likelihoods), options)
    announce(study.doubts)
    return Sensitivity(
        table=study.table,
        settings=study.settings,
        ranges=ranges_of(study.table),
        tipping_points=study.tipping_points,
        power_scaling=study.power_scaling,
        prob=float(prob),
        warnings=tuple(doubt.message for doubt in study.doubts),
        _own=own_strength(tuned(regression)),
        _event=model._event,
        _units=pd.Series(regression.target.design.scale, list(model.features)),
    )
