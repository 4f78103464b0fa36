"""How much the answers depend on the prior and the likelihood."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg._api.model import Model, regression_of
from bayesreg._core.display import Printable, Section
from bayesreg._core.errors import InputError, announce, listed, require_count
from bayesreg._core.numerics.threads import single_threaded_blas
from bayesreg._core.parallel import require_n_jobs
from bayesreg._core.progress import shows_progress
from bayesreg._engine.sample.native import Plan
from bayesreg._studies.arguments import tails_of
from bayesreg._studies.effects.tables import MARGINAL, effect_name
from bayesreg._studies.loo.ranking import TIE_RULE
from bayesreg._studies.sensitivity.axes import MEAN, SD
from bayesreg._studies.sensitivity.conclusions import UNSIGNED, conclusions_of
from bayesreg._studies.sensitivity.evidence import REJECTING_FACTOR
from bayesreg._studies.sensitivity.fits import Options
from bayesreg._studies.sensitivity.quantities import Quantities
from bayesreg._studies.sensitivity.ranges import ranges_of
from bayesreg._studies.sensitivity.settings import Request, itinerary_of
from bayesreg._studies.sensitivity.study import run_study
from bayesreg.likelihoods import Likelihood
from bayesreg.priors import Prior

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_SHOWN = 30
_MOST_TOLD = 5
_Given = Prior | Mapping[Any, Prior] | type[Prior] | str


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sensitivity(Printable):
    """How the answers move with the prior and the likelihood, from `sensitivity`.

    Attributes:
        table: A row for each setting and quantity: `prior`, `likelihood`, `alpha`, `feature`, `map`, `mean`, `sd`,
            `lower`, `upper`, `p_positive`, `mcse`, `method` and `pareto_k`; then `median`, `kind`, and the
            setting's `setting` (its row in `settings`), `grid`, `scale`, `elpd`, `tied`, `note`, `prior_mean`,
            `prior_sd`, `stated`, `log_evidence`, `plausible` and `label`.
        settings: A row for each setting, with its leave-one-out score and whether that is `tied` with the best, its
            `log_evidence` against the best of its grid, whether it is `plausible` by both, and its `label` in words.
        ranges: By name, how far the mode and the mean move, with a verdict on sign and size over the settings that
            are tied or `stated`. Over those that are plausible or stated: the mean's range, its `direction`, a
            `reading` of a few words and a `conclusion` in sentences.
        tipping_points: Each `alpha`, `scale`, `prior_sd` or `prior_mean` within a grid at which a quantity leaves
            or enters the mode, the mode changes sign, or the interval starts to cover or exclude zero.
        power_scaling: By name, the model's own sensitivity to its `prior` and its `likelihood`, with a `diagnosis`.
        inclusion: Under `SpikeSlab`, a row for each `setting` and `term`: its `inclusion` probability, `mcse` and
            `prior_inclusion`, and the setting's `label`, `likelihood`, `grid`, `alpha` and `scale`. Otherwise None.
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
    _own: dict[str, float]  # The model's own value on each axis of a grid, where it has one.
    _units: pd.Series  # By column, the spread that puts coefficients on one scale.
    _event: str | None = None
    _varied: tuple[str, ...] = ()  # The columns whose prior is varied, if they were singled out.
    inclusion: pd.DataFrame | None = None
    _effect: str | None = None  # What is followed in place of the coefficients, such as "odds ratio".

    def plot(
        self, ax: Axes | None = None, kind: str | None = None, features: str | Sequence[str] | None = None
    ) -> Axes:
        """Draw the study.

        Args:
            ax: The axes to draw on.
            kind: `"path"` is the mode's path over the posterior's band, along the first grid; `"settings"` is one
                quantity's interval under each setting; `"loo"` is each setting's score. The default is the path, if
                there is a grid. `"slab"` and `"odds"` are the inclusion probabilities of a `SpikeSlab`, along the
                slab's width and along the prior odds.
            features: The quantities to draw. By default, those of the `term` or the coefficients that move most.
        """
        from bayesreg._plots.sensitivity import Study, plot_sensitivity

        if kind in ("slab", "odds"):
            from bayesreg._plots.inclusion import plot_inclusion_study

            if self.inclusion is None:
                raise InputError(f"kind={kind!r} draws inclusion probabilities, and no setting has a SpikeSlab prior.")
            return plot_inclusion_study(self.inclusion, ax, kind, features)
        tables = self.table, self.settings, self.ranges, self.tipping_points
        return plot_sensitivity(
            Study(*tables, self.prob, self._own, self._units, self._varied, self._effect), ax, kind, features
        )

    def _sections(self) -> list[Section]:
        methods = ", ".join(f"{count} {method}" for method, count in self.settings["method"].value_counts().items())
        ranges, points = self.ranges, self.tipping_points.set_index("feature").rename_axis(None)
        # A study from an earlier release has no evidence, and so no reading.
        over, words = ("plausible", "reading") if "reading" in ranges else ("tied", "verdict")
        guide = (
            f"The table has the range of the posterior mean{f' of each {self._effect}' * bool(self._effect)} over all "
            f"settings and over the {over} ones, which decide the {words}{self._untied_text(over)}. An effect is "
            f"clear if its {100 * self.prob:g}% interval lies wholly on one side."
        )
        if len(ranges) > _MOST_SHOWN:
            movement = ranges.loc[self._units.index, "shift"].sort_values(ascending=False)
            ranges = ranges.drop(movement.index[_MOST_SHOWN // 2 :])
            points = points[points.index.isin(ranges.index)]
            guide += " Only the coefficients that move most are shown; see ranges and tipping_points for the rest."
        unshown = ["mcse", "note", "evidence_error"] + ["likelihood"] * (self.settings["likelihood"].nunique() == 1)
        axes = set(points.get("grid", ()))
        unshown += ["grid"] * (not axes >= {MEAN, SD})
        direction = "as the prior gets stronger" + " or, along prior_mean, as that rises" * (MEAN in axes)
        subject = f" to the prior on {listed(self._varied, 3)}," if self._varied else ""
        return [
            f"Sensitivity{subject} over {len(self.settings)} settings ({methods})",
            *(f"{name}: {self.ranges.loc[name, 'conclusion']}" for name in self._told()),
            f"{self._scores_text()} {guide}",
            ranges[["mean_min", "mean_max", f"{over}_min", f"{over}_max", words]],
            f"Tipping points, {direction}:" if len(points) else None,
            points.drop(columns=unshown, errors="ignore").dropna(axis=1, how="all"),
            *self._inclusion_ranges(),
            self._power_scaling_text(),
            *(f"Warning: {text}" for text in self.warnings),
        ]

    def _told(self) -> list[str]:
        """The quantities that get their sentences: those whose prior is varied, or else the effects most in doubt."""
        if "reading" not in self.ranges:
            return []
        names = [name for name in self._varied if name in self.ranges.index]
        if not names:
            rows = self.ranges.loc[self.table.loc[~self.table["kind"].isin(UNSIGNED), "feature"].unique()]
            rows = rows[~rows["reading"].str.startswith("no ")].sort_values("shift", ascending=False)
            names = list(rows["reading"].str.startswith("clearly").sort_values(kind="stable").index)
        return names[:_MOST_TOLD]

    def _inclusion_ranges(self) -> list[Section]:
        if self.inclusion is None:
            return []
        by_term = self.inclusion.groupby("term", sort=False)["inclusion"].agg(["min", "median", "max"])
        leading = by_term.sort_values("median", ascending=False, kind="stable").head(_MOST_SHOWN // 2)
        return ["Inclusion probabilities over the spike-and-slab settings:", leading.rename_axis(None).round(3)]

    def _scores_text(self) -> str:
        settings = self.settings
        scored, text = settings[settings["elpd_diff"] == 0], "No setting has a leave-one-out score, so all are tied."
        if len(scored):
            best = scored.iloc[0]
            name = best.get("label", best["prior"])
            kind = "" if settings["reliable"].all() else "reliable " if best["reliable"] else "(unreliable) "
            text = (
                f"The best {kind}leave-one-out score, elpd {best['elpd']:.1f}, is for {name}. "
                f"{settings['tied'].sum()} of {len(settings)} settings are tied: {TIE_RULE}."
            )
        if "plausible" not in settings:
            return text
        if (count := settings["plausible"].sum()) == settings["tied"].sum():
            return f"{text} Those count as plausible."
        return (
            f"{text} Of those, {count} are plausible. The others are too strong: the data are over {REJECTING_FACTOR} "
            "times as probable under the best prior of their grid."
        )

    def _untied_text(self, over: str) -> str:
        """What becomes of the priors that were asked for one by one, if the data speak against them."""
        worse = self.settings.query(f"not {over} and method != 'failed'")
        is_stated, labels = worse.get("stated", pd.Series(False, worse.index)), worse.get("label", worse["prior"])
        kept, dropped = labels[is_stated], labels[~is_stated & (worse["grid"] == "")]
        text = f". Stated priors count too, whatever the data make of them: {listed(kept.unique(), 3)}" * bool(
            len(kept)
        )
        is_named = len(dropped) and self.settings["likelihood"].nunique() == 1
        return text + f". That leaves out {listed(dropped, 3)}" * bool(is_named)

    def _power_scaling_text(self) -> str | None:
        table = self.power_scaling.dropna()
        found = [f"{name} for {listed(rows.index)}" for name, rows in table.groupby("diagnosis") if name]
        text = "; ".join(found) or "nothing, though it sees only small changes of the prior"
        return f"Power scaling of the model itself suggests {text}." if len(table) else None


@shows_progress("Sensitivity")
def sensitivity(
    model: Model,
    alphas: Sequence[float] | np.ndarray | None = None,
    scales: Sequence[float] | np.ndarray | None = None,
    priors: Sequence[_Given] | Mapping[str, _Given] | None = None,
    likelihoods: Sequence[Likelihood | type[Likelihood] | str] | None = None,
    seed: int | None = 0,
    n_jobs: int = 1,
    *,
    term: str | Sequence[str] | None = None,
    means: Sequence[float] | np.ndarray | None = None,
    sds: Sequence[float] | np.ndarray | None = None,
    effects: str | None = None,
    inclusions: Sequence[float] | np.ndarray | None = None,
    contrasts: Mapping[str, Any] | pd.DataFrame | None = None,
    X_new: Any = None,
    offset: Any = None,
    prob: float = 0.95,
    draws: int = 1000,
    max_refits: int = 5,
    progress: bool | None = None,
) -> Sensitivity:
    """The mode, the posterior and the leave-one-out score under many priors and likelihoods.

    The study visits each of `alphas`, `scales`, `means` × `sds` and `priors`, under each of `likelihoods`. Given none
    of these, it visits three decades around the model's strength, and the Gaussian, Laplace and horseshoe with learned
    scales. One block's prior is varied, and the other blocks keep theirs. For a group effect or a smooth, the default
    is to vary the prior on its sd.

    Args:
        model: The model whose prior and likelihood are varied.
        alphas: Penalties for the model's family of prior, or for ridge if its prior is `Flat`.
        scales: Prior scales for that family; for the horseshoe, values of `global_scale`.
        priors: Other priors, in a list or by label: for the `term` if there is one, and otherwise for the whole model.
            A class or a name, such as `"laplace"`, is that family on the varied block, with its scale learned and the
            model's penalty factors. A `HalfT` is a prior on that block's scale, such as a group's sd.
        likelihoods: Likelihoods with the model's link, in place of its own.
        seed: The same seed gives the same study.
        n_jobs: How many fits run at once. It changes no result.
        term: A term, a column or a tuple of them, whose block is varied; by default, the default block. If it is a
            part of the default block, it becomes a block of its own.
        means: Means of an `Informative` prior on that block. By default that of its own `Informative` prior, or 0.
        sds: That prior's sds, in the coefficient's own units. By default that of its own `Informative` prior.
        effects: `"ratio"` or `"marginal"` follows those of `Posterior.effects`, in place of the intercept and the
            coefficients. A ratio is compared with 1 where a coefficient is with 0, and contrasts become ratios too.
        inclusions: Prior probabilities of a term's being in, for a `SpikeSlab`. Its slab stays as it is.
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
    quantities = Quantities.of(regression, contrasts, X_new, offset, effects, plan.draws * plan.chains)
    options = Options(quantities, np.insert(tails_of(prob), 1, 0.5), plan, max_refits, n_jobs, progress)
    with single_threaded_blas():
        itinerary = itinerary_of(regression, Request(term, alphas, scales, means, sds, priors, likelihoods, inclusions))
        study = run_study(regression, itinerary.settings, options)
    announce(study.doubts)
    design = regression.target.design
    units = pd.Series(design.scale, list(design.features)).drop([design.features[j] for j in design.own_columns])
    if effects == MARGINAL:  # A level or a transformed variable has no one column, and then none is scaled.
        units = units.reindex(np.array(quantities.names)[quantities.kinds == MARGINAL])
        units = units if units.notna().all() else pd.Series(1.0, units.index)
    units = units[units.index.isin(quantities.names)]
    return Sensitivity(
        table=study.table,
        settings=study.settings,
        ranges=ranges_of(study.table).join(conclusions_of(study.table, study.tipping_points)),
        tipping_points=study.tipping_points,
        power_scaling=study.power_scaling,
        inclusion=study.inclusion,
        prob=float(prob),
        warnings=tuple(doubt.message for doubt in study.doubts),
        _own=itinerary.own,
        _varied=itinerary.varied,
        _event=model._event,
        _units=units,
        _effect=None if effects is None else effect_name(regression.likelihood, effects),
    )
