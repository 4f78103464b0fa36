"""Predictions of rows that a fit has not seen, and their mean loss."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg._core.errors import InputError, listed
from bayesreg._core.limits import require_memory
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import Spectrum
from bayesreg._core.numerics.matrix import batches
from bayesreg._core.parallel import run_jobs
from bayesreg._engine.optimise.certificate import certify
from bayesreg._engine.optimise.existence import require_mode
from bayesreg._engine.optimise.modes import Solution
from bayesreg._engine.optimise.path import solve_path
from bayesreg._engine.optimise.subsets import best_modes
from bayesreg._engine.regression import Regression
from bayesreg._engine.sample.hat import ROUNDING, Hat
from bayesreg._engine.target import Target
from bayesreg._studies.prediction.performance import class_columns, performance_of
from bayesreg._studies.tuning.folds import Fold, are_counts
from bayesreg.likelihoods import Likelihood


class Yardstick(NamedTuple):
    """The loss by which held-out rows are scored."""

    likelihood: Likelihood
    sigma: float


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The rows that are scored, fold after fold. A row appears once for each fold that holds it out."""

    y: Array
    weights: Array
    fold: Array
    labels: pd.Index
    positions: Array
    least_sigma: float
    n_folds: float = 1  # With the repeats of each.

    @classmethod
    def of(cls, model: Regression, folds: list[Fold] | None, by_copy: bool = False) -> HeldOut:
        """With no `folds`, each row is its own or, `by_copy`, each of its copies is."""
        floor, model = model.target.problem.sigma_floor, model.outcomes[0]
        rows, y = model.dataset.rows, model.y
        test = number = np.arange(y.size)
        weights, n_folds = rows.weights, rows.weights.sum() if by_copy else y.size
        if folds is not None:
            test = np.concatenate([fold.test for fold in folds])
            number = np.repeat(np.arange(len(folds)), [fold.test.size for fold in folds])
            weights = np.concatenate([fold.test_weights(model) for fold in folds])
            n_folds = sum(fold.repeats for fold in folds)
        classes = model.dataset.classes(model.likelihood)
        return cls(y[test], weights, number, rows.labels[test], rows.positions[test], floor, n_folds).among(classes)

    def among(self, classes: tuple[Any, ...] | None) -> HeldOut:
        """The same rows, if y holds the codes of these classes."""
        return self if classes is None else HeldOutClasses(**vars(self), classes=classes)

    def yardstick(self, likelihood: Likelihood, etas: Array) -> Yardstick:
        """One loss for every fold and α: σ and the shapes are those that suit the best row of `etas`.

        A fit's own would not do. Its σ falls when it overfits, and takes Huber's δ and the loss with it.
        """
        if likelihood.learned:
            fits = [(likelihood.maximised(self.y, eta, self.weights), eta) for eta in etas]
            likelihood = min(fits, key=lambda fit: self.weights @ fit[0].loss(self.y, fit[1], 1.0))[0]
        if not likelihood.loss_uses_sigma or likelihood.fixed_sigma is not None:
            return Yardstick(likelihood, likelihood.fixed_sigma or 1.0)
        sigmas = (likelihood.mode_sigma(self.y - eta, self.weights, self.weights.sum(), 0.0) for eta in etas)
        return Yardstick(likelihood, max(min(sigmas), self.least_sigma))

    def has_collapsed(self, yardstick: Yardstick) -> bool:
        """Whether the loss rests on a σ that was estimated as zero."""
        likelihood, sigma = yardstick
        return likelihood.loss_uses_sigma and likelihood.fixed_sigma is None and sigma < 1e3 * self.least_sigma

    def loss(self, yardstick: Yardstick, eta: Array) -> tuple[float, float, Array]:
        """The mean ℓ, its standard error from the spread of the folds (of the rows, in one fold), and each fold's."""
        with np.errstate(over="ignore", invalid="ignore"):
            by_row, fold_weight = self._row_losses(yardstick, eta), np.bincount(self.fold, self.weights)
            by_fold = np.bincount(self.fold, self.weights * by_row) / fold_weight
            values, weights = (by_fold, fold_weight) if by_fold.size > 1 else (by_row, self.weights)
            mean = float(np.average(values, weights=weights))
            spread = math.sqrt(np.average((values / mean - 1) ** 2, weights=weights)) * mean if mean else 0.0
        count = self.n_folds if by_fold.size > 1 else weights.sum() if are_counts(weights) else weights.size
        return mean, spread / math.sqrt(count - 1) if count > 1 else math.nan, by_fold

    def _row_losses(self, yardstick: Yardstick, eta: Array) -> Array:
        return yardstick.likelihood.loss(self.y, eta, yardstick.sigma)

    @property
    def constant(self) -> Array:
        """The predictions of these rows' own best constant."""
        return np.full(self.y.size, np.average(self.y, weights=self.weights))

    def predicted(self, likelihood: Likelihood, eta: Array) -> Array:
        return likelihood.inverse_link(eta)

    def residual(self, predicted: Array) -> Array:
        return self.y - predicted

    def columns(self, predicted: Array) -> dict[str, Array]:
        return {"observed": self.y, "predicted": predicted, "residual": self.residual(predicted)}

    def performance(self, likelihood: Likelihood, predicted: Array) -> pd.Series:
        return performance_of(likelihood, self.y, predicted, self.weights)

    def table(self, predicted: Array) -> pd.DataFrame:
        columns = self.columns(predicted) | {"fold": self.fold}
        if np.any(self.weights != 1):
            columns["weight"] = self.weights
        return pd.DataFrame(columns, index=self.labels).iloc[np.argsort(self.positions, kind="stable")]

    def root_mean_square(self, residual: Array) -> float:
        return math.sqrt(np.average(residual**2, weights=self.weights))


@dataclass(frozen=True, eq=False, kw_only=True)
class HeldOutClasses(HeldOut):
    """η holds each row's predictors in turn, and a prediction is the probability of each class."""

    classes: tuple[Any, ...]

    def _of_own_class(self, by_class: Array) -> Array:
        return by_class[np.arange(self.y.size), self.y.astype(int)]

    def _log_probabilities(self, likelihood: Any, eta: Array) -> Array:
        return likelihood.log_probabilities(eta.reshape(self.y.size, -1))

    def _row_losses(self, yardstick: Yardstick, eta: Array) -> Array:
        return -self._of_own_class(self._log_probabilities(yardstick.likelihood, eta))

    @property
    def constant(self) -> Array:
        shares = np.bincount(self.y.astype(int), self.weights, len(self.classes)) / self.weights.sum()
        return np.tile(shares, (self.y.size, 1))

    def predicted(self, likelihood: Likelihood, eta: Array) -> Array:
        return np.exp(self._log_probabilities(likelihood, eta))

    def residual(self, predicted: Array) -> Array:
        return 1 - self._of_own_class(predicted)

    def columns(self, predicted: Array) -> dict[str, Array]:
        return class_columns(self.classes, self.y, predicted) | {"residual": self.residual(predicted)}


class Predictions(NamedTuple):
    etas: Array  # α × held-out rows, in the user's units.
    converged: Array  # For each α, whether every fold's fit was certified.


def require_room(n_alphas: int, n_rows: int) -> None:
    what = f"Predictions of {n_rows:,} held-out rows at {n_alphas} values of alpha"
    require_memory(2 * n_alphas * n_rows, what, "Give fewer alphas.")


def refitted(model: Regression, folds: list[Fold], alphas: Array, n_jobs: int, progress: bool | None) -> Predictions:
    """Each fold's path, with its own scaling and formula state."""
    require_room(alphas.size, sum(fold.predicted(model).size for fold in folds))
    parts = run_jobs(partial(_one_fold, model, alphas), enumerate(folds), n_jobs, "Fitting folds", progress)
    return Predictions(np.hstack([part.etas for part in parts]), np.all([part.converged for part in parts], axis=0))


def _one_fold(model: Regression, alphas: Array, job: tuple[int, Fold]) -> Predictions:
    number, fold = job
    try:
        target = fold.training_model(model).target
        solutions = modes_along(target, alphas)
        matrix, constant = fold.test_rows(model, target.design)
    except InputError as error:
        raise InputError(f"Fold {number} cannot be fitted without its test rows. {error}") from error

    def is_certified(k: int) -> bool:
        return certify(target.at_alpha(alphas[k]), solutions[k].theta, solutions[k].dual).converged

    # The weakest penalty is the hardest problem, so the others are certified only if it fails.
    converged = [True] * alphas.size if is_certified(-1) else [is_certified(k) for k in range(alphas.size)]
    etas = matrix.dot(np.array([solution.theta for solution in solutions]).T).T + constant
    return Predictions(etas, np.array(converged))


def modes_along(target: Target, alphas: Array) -> list[Solution]:
    """`solve_path`, which may end at α = 0 or, in a fold where they are constant, have no penalised columns."""
    positive = alphas[alphas > 0] if target.at_alpha(1.0).focused.entries.size else alphas[:0]
    solutions = solve_path(target, positive) if positive.size else []
    if positive.size == alphas.size:
        return solutions
    flat = target.at_alpha(0.0)
    require_mode(flat)
    return solutions + best_modes(flat)[:1] * (alphas.size - positive.size)


def exact_ridge(model: Regression, spectrum: Spectrum, alphas: Array, by_copy: bool) -> Predictions:
    """Leave-one-out without refits, of one copy of each row or of all its copies."""
    problem = model.target.problem
    require_room(alphas.size, problem.y.size)
    hat, etas = Hat(problem, spectrum, alphas), np.tile(model.y, (alphas.size, 1))
    leaving = np.ones(problem.y.size) if by_copy else problem.weights
    for rows in batches(problem.y.size, problem.size + alphas.size):
        found = hat.left_out(rows, leaving[rows])
        essential = found.flat_slack < ROUNDING
        if essential.any():
            raise InputError(
                f"The row {listed(model.dataset.rows.labels[rows][essential])} alone determines a coefficient that "
                "has no penalty, so it cannot be left out. Penalise that column, or remove the row."
            )
        etas[:, rows] -= found.error
    return Predictions(etas, np.ones(alphas.size, dtype=bool))
