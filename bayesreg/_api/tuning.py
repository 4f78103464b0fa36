"""Choosing α from the data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg._api import assessment
from bayesreg._api.assessment import Assessment
from bayesreg._api.model import Model, regression_of
from bayesreg._core.display import Printable, Section
from bayesreg._core.errors import InputError, announce, listed, require_choice
from bayesreg._core.numerics.jit import Array
from bayesreg._core.parallel import require_n_jobs
from bayesreg._core.progress import shows_progress
from bayesreg._engine.blocks import ZERO_SCALE_ALPHA
from bayesreg._studies.arguments import require_seed
from bayesreg._studies.tuning.choice import choose, open_blocks, peak_of, require_rows
from bayesreg._studies.tuning.criteria import Scorer, Trial
from bayesreg._studies.tuning.evidence import MARGIN
from bayesreg._studies.tuning.folds import Splitting
from bayesreg._studies.tuning.peak import Peak
from bayesreg.likelihoods._classes import ClassLikelihood
from bayesreg.priors._base import DEFAULT_BLOCK, TUNING_CRITERIA

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tuning(Printable):
    """The result of `tune`.

    Attributes:
        alpha: The α of least loss. Where several blocks were chosen it is the default block's or, if that was not
            among them, the first's in `model.prior`. `alpha_1se` and `scores` are that block's too.
        alpha_1se: The largest α whose loss is within one standard error of that.
        l1_ratio: The elastic net's ρ at which both were found; None for other priors.
        model: The model with this α and ρ, and with all else that was chosen.
        scores: By falling `alpha`, within `l1_ratio` if several were tried: `loss` and its standard error `se`.
            The loss is the mean held-out ℓ, or how far the log evidence lies below its peak, with an `se` of ½.
        fold_scores: For `"cv"`, the same rows with each fold's mean loss; else None.
        predictions: By held-out row, at `alpha`: `observed predicted residual fold`, and `weight` if any is not 1.
            A row appears once for each fold and outcome that its copies have. None for the evidence. Among
            several classes `predicted` is the likeliest, and `residual` the chance of any but the observed one.
        residual_scale: √(Σwr²/Σw) of those residuals. None for the evidence, and under `Cox`, whose `predictions`
            have `time event predicted fold`, with the relative hazard as `predicted`.
        nested: The `Assessment` by nested cross-validation, if `outer_cv` was given.
        criterion: `"cv"`, `"loo"` or `"evidence"`.
        method: The criterion in words.
        warnings: The reasons to doubt the choice, each of which was also raised as a warning.
        sigma: The σ of greatest evidence: REML's, which allows for the flat coefficients as `Mode.sigma` does not.
            None for other criteria, and for a likelihood without one.
        profiles: By `block` and falling `alpha`, how far the log evidence lies below its peak while all else stays
            there. None for other criteria, for plain ridge, and for a grid of `alphas`.
    """

    alpha: float
    alpha_1se: float
    l1_ratio: float | None
    model: Model
    scores: pd.DataFrame
    fold_scores: pd.DataFrame | None
    predictions: pd.DataFrame | None
    residual_scale: float | None
    nested: Assessment | None
    criterion: str
    method: str
    warnings: tuple[str, ...]
    sigma: float | None = None
    profiles: pd.Series | None = None
    _block: str = DEFAULT_BLOCK

    @property
    def model_1se(self) -> Model:
        """The model at `alpha_1se`."""
        prior = self.model.prior
        return self.model.replace(
            prior=prior.with_blocks({self._block: prior.by_block[self._block].at_alpha(self.alpha_1se)})
        )

    def assess(self, X_test: Any, y_test: Any, weights: Any = None, offset: Any = None) -> Assessment:
        """Score the tuned model's mode on rows that it has never seen. For a formula, `y_test` is its left side.

        Under `Binomial` it is two columns, or shares with the trials as `weights`. Under `Cox` it is the times
        and the events, or None if `X_test` has the columns of the formula's left side.
        """
        return assessment.on_test_set(self.model.map()._estimate, self.alpha, X_test, y_test, weights, offset)

    def plot(self, ax: Axes | None = None, kind: str = "curve") -> Axes:
        """Draw the validation `"curve"` or the `profiles`, or held-out responses against their `"predictions"`."""
        require_choice("kind", kind, ["curve"] if self.predictions is None else ["curve", "predictions"])
        from bayesreg._plots.tuning import plot_curve, plot_predictions, plot_profiles

        if self.profiles is not None:
            return plot_profiles(self.profiles, self._chosen, ax)
        if self.predictions is not None and kind == "predictions":
            return plot_predictions(self.predictions, f"Held-out predictions at α = {self.alpha:.3g}", ax)
        return plot_curve(
            self.scores, self.l1_ratio, (self.alpha, self.alpha_1se), self.method, self.criterion == "evidence", ax
        )

    @property
    def _curve(self) -> pd.DataFrame:
        """The scores at the chosen ρ."""
        return self.scores.xs(self.l1_ratio) if self.scores.index.nlevels > 1 else self.scores

    @property
    def _chosen(self) -> pd.Series:
        """The α of each block in `profiles`."""
        assert self.profiles is not None
        priors = self.model.prior.by_block
        return pd.Series({name: priors[name].fixed_alpha for name in self.profiles.index.unique("block")}, name="alpha")

    def _peak_sections(self) -> list[Section]:
        table = self._chosen.to_frame()
        table["scale" + "/σ" * (self.sigma is not None)] = (
            self._chosen.mask(lambda a: a >= ZERO_SCALE_ALPHA, np.inf) ** -0.5
        )
        facts = [] if self.sigma is None else [f"σ is {self.sigma:.6g}."]
        for term, matrix in self.model.prior.fixed_correlations.items():
            values = ", ".join(f"{value:.3g}" for value in np.array(matrix)[np.tril_indices(len(matrix), -1)])
            facts.append(f"The effects of ({term}) have correlation {values}.")
        facts.append("A posterior of this model ignores the uncertainty in what was chosen.")
        return [f"Tuning by {self.method}: likelihood {self.model.likelihood!r}", table, " ".join(facts)]

    def _sections(self) -> list[Section]:
        warnings = [f"Warning: {text}" for text in self.warnings]
        if self.profiles is not None:
            return [*self._peak_sections(), *warnings]
        curve = self._curve
        table = curve.loc[[self.alpha, self.alpha_1se]].reset_index().set_axis(["best", "one standard error"])
        facts = [f"Tried {len(curve)} values of α from {curve.index[-1]:.3g} to {curve.index[0]:.3g}."]
        if self.scores.index.nlevels > 1:
            facts.append(f"Of {self.scores.index.levshape[0]} values of l1_ratio, {self.l1_ratio:g} was the best.")
        if self.alpha == curve.index[-1] and len(curve) > 1 and not self.warnings:
            facts.append("The loss levels off as α falls: no penalty at all does as well.")
        if self.residual_scale is not None and not isinstance(self.model.likelihood, ClassLikelihood):
            facts.append(f"The held-out residual scale is {self.residual_scale:.4g}.")
        facts.append("A posterior at this α ignores the uncertainty in α.")
        honest = "These rows chose α, so they flatter it. For an honest score give outer_cv=, or call assess()."
        return [
            f"Tuning by {self.method}: prior {self.model.prior!r}, likelihood {self.model.likelihood!r}",
            table,
            " ".join(facts),
            honest if self.nested is None else self.nested._sentence(),
            *warnings,
        ]


@shows_progress("Tuning")
def tune(
    model: Model,
    criterion: str = "cv",
    cv: Any = 5,
    alphas: Sequence[float] | Array | None = None,
    seed: int | None = 0,
    n_jobs: int = 1,
    *,
    term: Any = None,
    groups: Any = None,
    unit: str = "copy",
    l1_ratios: Sequence[float] | None = None,
    outer_cv: Any = None,
    progress: bool | None = None,
) -> Tuning:
    """Choose α for the model's family of priors, whatever strength the model gives it now.

    Args:
        model: A model whose prior has an α.
        criterion: `"cv"` and `"loo"` minimise the mean held-out ℓ, at one σ and δ. `"evidence"` maximises
            p(y | α), for Gaussian priors: REML. With no `term` or `alphas` it chooses together every block whose
            strength is not a number, and the correlations of group effects.
            Ridge's `"loo"` needs no refit, and keeps the scaling of all the rows.
        cv: For `"cv"`: a number of shuffled folds, a scikit-learn splitter, or (train, test) pairs of positions
            in the rows that the model was given. Scaling and formula state are refitted in each fold.
        alphas: The values to try. The default grid is logarithmic, follows the data, and extends itself.
        seed: For the shuffle, when `cv` or `outer_cv` is a number.
        n_jobs: How many folds are fitted at once. It changes no result.
        term: With a prior for each term, a name from the block to tune; by default, the default block. Any other
            block's learned scale is held where the model's mode has it.
        groups: The name of a column of the formula, or a label for each row. A number of folds keeps each group
            together; a splitter is handed them.
        unit: With whole weights, `"copy"` deals each row's copies, or a `Binomial` row's trials, among the folds,
            and `"loo"` leaves out one. `"row"` keeps them together, as a splitter, `groups` or fractional weights do.
        l1_ratios: For the elastic net, values of ρ to try, each with its own default grid.
        outer_cv: Folds, given as for `cv`, in each of which the whole search is repeated and then scored.
        progress: Whether to show a bar. By default one appears on a terminal once a run proves long.
    """
    regression = regression_of(model)
    require_choice("criterion", criterion, TUNING_CRITERIA)
    require_choice("unit", unit, ["copy", "row"])
    require_n_jobs(n_jobs)
    require_seed(seed)
    if criterion != "cv" and (groups is not None or not isinstance(cv, int | np.integer)):
        raise InputError(f"{criterion!r} treats the rows as independent. For groups or a splitter use criterion='cv'.")
    if criterion == "evidence" and alphas is None and l1_ratios is None:
        if outer_cv is None and (peak := peak_of(regression, term)):
            return _at_peak(model, peak)
        if term is None and len(free := open_blocks(regression)) > 1:
            raise InputError(f"outer_cv repeats the search for one alpha. Name one of {listed(free)} with term=.")
    outer, block = None, regression.block_of(term)
    if outer_cv is not None:
        require_rows(regression)
        outer = Splitting.of(regression, "outer_cv", outer_cv, groups, seed, unit).folds(regression)
    choice = choose(regression, block, criterion, cv, alphas, seed, groups, l1_ratios, n_jobs, progress, unit)
    best, scorer, doubts = choice.best, choice.scorer, choice.doubts
    announce(doubts)
    scores, fold_scores = _tables(choice.curves)
    if criterion == "evidence":  # It is known only up to a constant.
        scores["loss"] -= best.loss
    predicted = None if best.eta is None else scorer.held_out.predicted(model.likelihood, best.eta)
    residual = None if predicted is None or model.likelihood.is_partial else scorer.held_out.residual(predicted)
    return Tuning(
        alpha=best.alpha,
        alpha_1se=next(
            point.alpha for point in choice.best_curve if point is best or point.loss <= best.loss + best.se
        ),
        l1_ratio=getattr(best.prior.unwrapped, "l1_ratio", None),
        model=model.replace(prior=model.prior.with_blocks({block: best.prior})),
        scores=scores,
        fold_scores=fold_scores,
        predictions=None if predicted is None else scorer.held_out.table(predicted),
        residual_scale=None if residual is None else scorer.held_out.root_mean_square(residual),
        nested=None if outer is None else assessment.nested(scorer.model, choice.search, outer, n_jobs, progress),
        criterion=criterion,
        sigma=scorer.sigma_at(best.alpha) if criterion == "evidence" else None,
        _block=block,
        method=_method(scorer),
        warnings=tuple(doubt.message for doubt in doubts),
    )


def _at_peak(model: Model, peak: Peak) -> Tuning:
    chosen = list(peak.alphas)
    block = DEFAULT_BLOCK if DEFAULT_BLOCK in chosen else chosen[0]
    doubts, alpha_1se = list(peak.doubts(chosen)), peak.alpha_1se(block)
    announce(doubts)
    return Tuning(
        alpha=peak.alphas[block],
        alpha_1se=alpha_1se,
        l1_ratio=None,
        model=model.replace(prior=peak.prior(model.prior, chosen), likelihood=peak.likelihood),
        scores=peak.curves[block].to_frame().assign(se=MARGIN),
        fold_scores=None,
        predictions=None,
        residual_scale=None,
        nested=None,
        criterion="evidence",
        method="the evidence" + ("" if model.likelihood.is_quadratic else ", by Laplace's method"),
        warnings=tuple(doubt.message for doubt in doubts),
        sigma=peak.sigma,
        profiles=pd.concat(peak.curves, names=["block"]),
        _block=block,
    )


def _tables(curves: list[list[Trial]]) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    points: list[Any] = [point for curve in curves for point in curve]
    index = pd.Index([point.alpha for point in points], name="alpha")
    if len(curves) > 1:
        index = pd.MultiIndex.from_arrays(
            [[point.prior.unwrapped.l1_ratio for point in points], index], names=["l1_ratio", "alpha"]
        )
    scores = pd.DataFrame([(point.loss, point.se) for point in points], index=index, columns=["loss", "se"])
    if points[0].by_fold is None:
        return scores, None
    return scores, pd.DataFrame(np.array([point.by_fold for point in points]), index=index).rename_axis(columns="fold")


def _method(scorer: Scorer) -> str:
    if scorer.folds is None:
        return "the evidence" if scorer.criterion == "evidence" else "exact leave-one-out"
    if scorer.criterion == "loo":
        return "leave-one-out"
    return f"{len(scorer.folds)}-fold cross-validation" if len(scorer.folds) > 1 else "one validation split"
