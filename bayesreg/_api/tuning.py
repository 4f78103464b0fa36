"""Choosing α from the data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg._api import assessment
from bayesreg._api.assessment import Assessment
from bayesreg._api.model import Model, require_model
from bayesreg._core.display import Printable, Section
from bayesreg._core.errors import InputError, require_choice, warn
from bayesreg._core.numerics.jit import Array
from bayesreg._core.parallel import require_n_jobs
from bayesreg._engine.optimise.path import at_alpha, require_penalised
from bayesreg._studies.arguments import as_grid, require_seed
from bayesreg._studies.tuning.criteria import Point, Scorer, Search, best_of
from bayesreg._studies.tuning.folds import Splitting
from bayesreg.priors import Prior
from bayesreg.priors._base import TUNING_CRITERIA

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NU = 4.0  # In the folds, for a ν that is learned: finding its median would take a posterior for every fit.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tuning(Printable):
    """The result of `tune`.

    Attributes:
        alpha: The α of least loss.
        alpha_1se: The largest α whose loss is within one standard error of that.
        l1_ratio: The elastic net's ρ at which both were found; None for other priors.
        model: The model with this α and ρ.
        scores: By falling `alpha`, within `l1_ratio` if several were tried: `loss` and its standard error `se`.
            The loss is the mean held-out ℓ, or how far the log evidence lies below its peak, with an `se` of ½.
        fold_scores: For `"cv"`, the same rows with each fold's mean loss; else None.
        predictions: By held-out row, at `alpha`: `observed predicted residual fold`. None for the evidence.
        residual_scale: √(Σwr²/Σw) of those residuals. None for the evidence.
        nested: The `Assessment` by nested cross-validation, if `outer_cv` was given.
        criterion: `"cv"`, `"loo"` or `"evidence"`.
        method: The criterion in words.
        warnings: The reasons to doubt the choice, each of which was also raised as a warning.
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

    @property
    def model_1se(self) -> Model:
        """The model at `alpha_1se`."""
        return self.model.replace(prior=self.model.prior.at_alpha(self.alpha_1se))

    def assess(self, X_test: Any, y_test: Any, weights: Any = None, offset: Any = None) -> Assessment:
        """Score the tuned model's mode on rows that it has never seen. For a formula, `y_test` is its left side."""
        return assessment.on_test_set(self.model, X_test, y_test, weights, offset)

    def plot(self, ax: Axes | None = None, kind: str = "curve") -> Axes:
        """Draw the validation `"curve"`, or the held-out responses against their `"predictions"`."""
        require_choice("kind", kind, ["curve"] if self.predictions is None else ["curve", "predictions"])
        from bayesreg._plots.tuning import plot_curve, plot_predictions

        if self.predictions is not None and kind == "predictions":
            return plot_predictions(self.predictions, f"Held-out predictions at α = {self.alpha:.3g}", ax)
        return plot_curve(self, ax)

    @property
    def _curve(self) -> pd.DataFrame:
        """The scores at the chosen ρ."""
        return self.scores.xs(self.l1_ratio) if self.scores.index.nlevels > 1 else self.scores

    def _sections(self) -> list[Section]:
        curve = self._curve
        table = curve.loc[[self.alpha, self.alpha_1se]].reset_index().set_axis(["best", "one standard error"])
        facts = [f"Tried {len(curve)} values of α from {curve.index[-1]:.3g} to {curve.index[0]:.3g}."]
        if self.scores.index.nlevels > 1:
            facts.append(f"Of {self.scores.index.levshape[0]} values of l1_ratio, {self.l1_ratio:g} was the best.")
        if self.alpha == curve.index[-1] and len(curve) > 1 and not self.warnings:
            facts.append("The loss levels off as α falls: no penalty at all does as well.")
        if self.residual_scale is not None:
            facts.append(f"The held-out residual scale is {self.residual_scale:.4g}.")
        facts.append("A posterior at this α ignores the uncertainty in α.")
        honest = "These rows chose α, so they flatter it. For an honest score give outer_cv=, or call assess()."
        return [
            f"Tuning by {self.method}: prior {self.model.prior!r}, likelihood {self.model.likelihood!r}",
            table,
            " ".join(facts),
            honest if self.nested is None else self.nested._sentence(),
            *(f"Warning: {text}" for text in self.warnings),
        ]


def tune(
    model: Model,
    criterion: str = "cv",
    cv: Any = 5,
    alphas: Sequence[float] | Array | None = None,
    seed: int | None = 0,
    n_jobs: int = 1,
    *,
    groups: Any = None,
    l1_ratios: Sequence[float] | None = None,
    outer_cv: Any = None,
    progress: bool | None = None,
) -> Tuning:
    """Choose α for the model's family of priors, whatever strength the model gives it now.

    Args:
        model: A model whose prior has an α.
        criterion: `"cv"` and `"loo"` minimise the mean held-out ℓ, at one σ and δ. `"evidence"` maximises
            p(y | α), for ridge. Ridge's `"loo"` needs no refit, and keeps the scaling of all the rows.
        cv: For `"cv"`: a number of shuffled folds, a scikit-learn splitter, or (train, test) pairs of positions
            in the rows that the model was given. Scaling and formula state are refitted in each fold.
        alphas: The values to try. The default grid is logarithmic, follows the data, and extends itself.
        seed: For the shuffle, when `cv` or `outer_cv` is a number.
        n_jobs: How many folds are fitted at once. It changes no result.
        groups: A label for each row. A number of folds keeps each group together; a splitter is handed them.
        l1_ratios: For the elastic net, values of ρ to try, each with its own default grid.
        outer_cv: Folds, given as for `cv`, in each of which the whole search is repeated and then scored.
        progress: Whether to show a bar. By default one appears on a terminal once a run proves long.
    """
    require_model(model)
    require_choice("criterion", criterion, TUNING_CRITERIA)
    require_n_jobs(n_jobs)
    require_seed(seed)
    families = _families(model, l1_ratios)
    if criterion != "evidence" or outer_cv is not None:
        _require_rows(model)
    if criterion != "cv" and (groups is not None or not isinstance(cv, int | np.integer)):
        raise InputError(f"{criterion!r} treats the rows as independent. For groups or a splitter use criterion='cv'.")
    splitting = Splitting.of(model, "cv", cv, groups, seed) if criterion == "cv" else None
    outer = None if outer_cv is None else Splitting.of(model, "outer_cv", outer_cv, groups, seed).folds(model)
    grid = None if alphas is None else np.sort(as_grid("alphas", alphas))[::-1]
    search = Search(criterion, splitting, families, grid)
    fitted = model.replace(likelihood=model.likelihood.at_nu(_NU)) if model.likelihood.fixed_nu is None else model
    scorer = search.scorer(fitted, n_jobs, progress)
    curves = search.curves(scorer)
    best = best_of([best_of(curve) for curve in curves])
    if not np.isfinite(best.loss):
        raise InputError("The loss is infinite at every alpha. Try larger alphas, or look for an extreme row.")
    chosen = next(curve for curve in curves if best_of(curve) is best)
    doubts = list(search.doubts(fitted, chosen))
    for doubt in doubts:
        warn(doubt.message, doubt.category)
    scores, fold_scores = _tables(curves)
    if criterion == "evidence":  # It is known only up to a constant.
        scores["loss"] -= best.loss
    predicted = None if best.eta is None else model.likelihood.inverse_link(best.eta)
    return Tuning(
        alpha=best.alpha,
        alpha_1se=next(point.alpha for point in chosen if point is best or point.loss <= best.loss + best.se),
        l1_ratio=getattr(best.prior, "l1_ratio", None),
        model=model.replace(prior=best.prior),
        scores=scores,
        fold_scores=fold_scores,
        predictions=None if predicted is None else scorer.held_out.table(predicted),
        residual_scale=None if predicted is None else scorer.held_out.root_mean_square(scorer.held_out.y - predicted),
        nested=None if outer is None else assessment.nested(fitted, search, outer, n_jobs, progress),
        criterion=criterion,
        method=_method(scorer),
        warnings=tuple(doubt.message for doubt in doubts),
    )


def _require_rows(model: Model) -> None:
    if model._dataset.is_distributed:
        raise InputError(
            "Holding rows out needs them in memory, which a model on Dask never collects. "
            "For ridge use 'evidence'; otherwise tune on a sample of the rows."
        )
    if model._dataset.design.n_rows < 2:
        raise InputError("Holding rows out needs at least 2 of them. Give the prior a number for alpha.")


def _families(model: Model, l1_ratios: Any) -> list[Prior]:
    target = at_alpha(model._untuned, 1.0)
    require_penalised(target)
    family: Any = target.prior
    if l1_ratios is None:
        return [family]
    if not hasattr(family, "l1_ratio"):
        raise InputError(f"l1_ratios needs the ElasticNet prior, not {model.prior!r}.")
    return [replace(family, l1_ratio=ratio) for ratio in sorted(as_grid("l1_ratios", l1_ratios, 1), reverse=True)]


def _tables(curves: list[list[Point]]) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    points: list[Any] = [point for curve in curves for point in curve]
    index = pd.Index([point.alpha for point in points], name="alpha")
    if len(curves) > 1:
        index = pd.MultiIndex.from_arrays(
            [[point.prior.l1_ratio for point in points], index], names=["l1_ratio", "alpha"]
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
