"""An honest score for a tuned model, from rows that had no part in choosing α."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg._api.printing import event_sentence
from bayesreg._core.display import Printable, Section
from bayesreg._core.errors import DataWarning, InputError, warn
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.stacked import slots_of
from bayesreg._core.parallel import run_jobs
from bayesreg._data import inputs
from bayesreg._engine.answers import Estimate
from bayesreg._engine.optimise.modes import constant_fit
from bayesreg._engine.regression import Regression
from bayesreg._engine.target import Target
from bayesreg._studies.prediction.performance import no_performance, performance_text
from bayesreg._studies.prediction.responses import pairing_index, pooled_response
from bayesreg._studies.prediction.survival import Times
from bayesreg._studies.tuning.criteria import Search, best_of
from bayesreg._studies.tuning.folds import Fold
from bayesreg._studies.tuning.held_out import HeldOut, modes_along
from bayesreg._studies.tuning.held_out_times import HeldOutTimes, held_out_of
from bayesreg.likelihoods import Likelihood
from bayesreg.priors import Flat

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLLAPSED = (
    "The residual scale collapses to zero: most held-out rows are predicted exactly, so the loss, which is measured "
    "in that scale, means nothing. R² and the residual scale still hold. Fix the likelihood's sigma."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Assessment(Printable):
    """How well a tuned model predicts rows that had no part in tuning it.

    Attributes:
        method: `"nested cross-validation"` or `"a test set"`.
        loss: The mean held-out ℓ.
        se: Its standard error, from the spread of the outer folds or of the test rows.
        baseline_loss: The same mean for the training rows' best constant.
        r2: 1 − Σw(y − ŷ)²/Σw(y − ȳ)² over the held-out rows.
        residual_scale: √(Σw(y − ŷ)²/Σw) over them. It and `r2` are NaN under `Cox`, which predicts no y.
        performance: By measure, as in `Loo`: those that suit the outcome.
        folds: By outer fold: the `alpha` chosen in it, and its `loss`.
        predictions: By held-out row, as in `Tuning`.
        warnings: The reasons to doubt the score, each of which was also raised as a warning.
    """

    method: str
    loss: float
    se: float
    baseline_loss: float
    r2: float
    residual_scale: float
    folds: pd.DataFrame
    predictions: pd.DataFrame
    warnings: tuple[str, ...] = ()
    performance: pd.Series = field(default_factory=no_performance)
    _event: str | None = None

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the held-out responses against their predictions."""
        from bayesreg._plots.tuning import plot_predictions

        r2 = "" if np.isnan(self.r2) else f": R² = {self.r2:.3f}"
        return plot_predictions(self.predictions, f"Scored by {self.method}{r2}", ax)

    def _sentence(self) -> str:
        scores = (
            f"By {self.method} the mean loss is {self.loss:.4g} ± {self.se:.2g}, against {self.baseline_loss:.4g} for "
            "a constant."
        )
        if not np.isnan(self.residual_scale):
            scores += f" R² is {self.r2:.3f} and the residual scale {self.residual_scale:.4g}."
        return " Warning: ".join([scores, *self.warnings])

    def _sections(self) -> list[Section]:
        title = f"Assessment on {len(self.predictions):,} held-out rows"
        return [
            title,
            self.folds if len(self.folds) > 1 else None,
            self._sentence(),
            performance_text(self.performance.drop(["r2", "rmse"], errors="ignore")),
        ]


class _Outcome(NamedTuple):
    alpha: float
    eta: Array
    constant: Array  # The baseline's η.


def nested(model: Regression, search: Search, folds: list[Fold], n_jobs: int, progress: bool | None) -> Assessment:
    """Repeat the whole search, grid included, on the training rows of each outer fold."""
    outcomes = run_jobs(partial(_outer_fold, model, search), enumerate(folds), n_jobs, "Outer folds", progress)
    return _assessed("nested cross-validation", model, model.likelihood, held_out_of(model, folds), outcomes)


def _outer_fold(model: Regression, search: Search, job: tuple[int, Fold]) -> _Outcome:
    number, fold = job
    try:
        inner = fold.training_model(model)
        best = best_of([best_of(curve) for curve in search.curves(search.scorer(inner, is_subset=True))])
        target = inner.with_focused(best.prior).target
        theta = modes_along(target, np.array([best.alpha]))[0].theta
        matrix, constant = fold.test_rows(model, target.design)
    except InputError as error:
        raise InputError(f"In outer fold {number}: {error}") from error
    return _Outcome(
        best.alpha, matrix.dot(theta) + constant, _baseline(inner, fold.test_rows(model, inner.arrays[0])[1])
    )


def _baseline(model: Regression, known: Array) -> Array:
    """η under the best fit that has only an intercept, for rows whose offset and shift are `known`."""
    design, problem = model.arrays
    if problem.has_rows:
        return model.likelihood.constant_fit(problem.y, problem.weights, problem.offset) + known
    return constant_fit(Target.of(design, problem, Flat(), model.likelihood)).theta[0] + known


def on_test_set(mode: Estimate, alpha: float, X: Any, y: Any, weights: Any, offset: Any) -> Assessment:
    design, likelihood, model = mode.design, mode.likelihood, mode.regression
    matrix, constant, labels = design.new_rows(X, offset)
    n, is_weighted = len(labels), weights is not None
    weights = np.ones(n) if weights is None else inputs.aligned(weights, "weights", pairing_index(X, labels), n)
    weights = inputs.as_numbers(weights, "weights")
    inputs.complete_rows([(weights[:, None], ["weights"])], drop=False, remedy="Fill them, or leave those rows out.")
    if np.any(weights < 0) or not weights.any():
        raise InputError("The test set needs rows, with weights that are not negative and not all 0.")
    eta, baseline = matrix.dot(mode.theta) + constant, _baseline(model, model.arrays[0].new_rows(X, offset)[1])
    if likelihood.is_partial:
        times = Times.of_new_rows(mode, X, y, labels)._replace(weights=weights)
        scored = HeldOutTimes.of_test_set(likelihood, times, labels)
        return _assessed("a test set", model, likelihood, scored, [_Outcome(alpha, eta, baseline)])
    y, weights = pooled_response(design, likelihood, y, X, labels, weights, is_weighted)
    rows, y, weights = likelihood.outcomes(y, weights)
    floor, classes = model.target.problem.sigma_floor, getattr(design, "classes", None)
    held_out = HeldOut(y, weights, np.zeros(y.size, dtype=int), labels[rows], rows, floor).among(classes)
    rows = slots_of(rows, design.width)
    return _assessed("a test set", model, likelihood, held_out, [_Outcome(alpha, eta[rows], baseline[rows])])


def _assessed(
    method: str, model: Regression, likelihood: Likelihood, held_out: HeldOut, outcomes: list[_Outcome]
) -> Assessment:
    alphas, etas, constants = zip(*outcomes, strict=True)
    eta = np.concatenate(etas)
    yardstick, predicted = held_out.yardstick(likelihood, eta[None]), held_out.predicted(likelihood, eta)
    loss, se, by_fold = held_out.loss(yardstick, eta)
    scale = held_out.root_mean_square(held_out.residual(predicted))
    spread = held_out.root_mean_square(held_out.residual(held_out.constant))
    warnings = (_COLLAPSED,) * held_out.has_collapsed(yardstick)
    for message in warnings:
        warn(message, DataWarning)
    return Assessment(
        method=method,
        loss=loss,
        se=se,
        baseline_loss=held_out.loss(yardstick, np.concatenate(constants))[0],
        r2=1 - (scale / spread) ** 2 if spread else np.nan,
        residual_scale=scale,
        folds=pd.DataFrame({"alpha": alphas, "loss": by_fold}).rename_axis("fold"),
        predictions=held_out.table(predicted),
        warnings=warnings,
        performance=held_out.performance(likelihood, predicted),
        _event=event_sentence(model.dataset.design.response, model.labels),
    )
