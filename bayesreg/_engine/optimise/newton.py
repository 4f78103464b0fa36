"""Proximal Newton (Lee, Sun and Saunders 2014) for a smooth loss, and the method of multipliers for one with a kink.

Newton's method sees the rows only through a `LocalLoss`, so it serves rows in memory and rows on Dask alike.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Protocol, Self, TypeVar

import numpy as np

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import Split
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._core.numerics.problem import Problem
from bayesreg._core.numerics.weighted import robust_scale
from bayesreg._engine.optimise.least_squares import LeastSquares
from bayesreg._engine.optimise.search import line_search
from bayesreg.likelihoods._base import Derivatives

Loss = Callable[[Array], Derivatives]
Slope = Callable[[float], float]

_LEAST_CAUTION = 1e-12  # Enough to keep the Hessian invertible where the true curvature is 0.


class LocalLoss(Protocol):
    """Σ wℓ near one θ, and the penalty that goes with it: all that Newton's method asks of the rows."""

    theta: Array
    penalty: Penalty
    caution: float  # Which curvature `model` has: from 0 for the true one to 1 for the safe one.

    @property
    def gradient(self) -> Array: ...

    @property
    def model(self) -> Problem:
        """The least-squares problem that matches the loss to second order."""

    def allowed(self, tolerance: float) -> Array:
        """For each column, the gradient that counts as zero. See `Problem.gradient_tolerance`."""

    def is_settled(self, tolerance: float) -> bool:
        """Whether anything else that moves with each step, such as σ, has come to rest."""

    def at(self, theta: Array, caution: float) -> Self: ...

    def towards(self, theta: Array, caution: float) -> tuple[Self, Slope]:
        """`at`, and the loss's slope at any share of the way there. On Dask one pass gives both."""


class RowLoss:
    """The `LocalLoss` of rows in memory."""

    def __init__(self, problem: Problem, loss: Loss, penalty: Penalty, theta: Array, caution: float) -> None:
        self.problem, self.loss, self.penalty, self.theta, self.caution = problem, loss, penalty, theta, caution
        self.eta = problem.eta(theta)

    @cached_property
    def derivatives(self) -> Derivatives:
        return self.loss(self.eta)

    @property
    def gradient(self) -> Array:
        return self.problem.gradient(self.derivatives.score)

    @property
    def model(self) -> Problem:
        score, true, safe = self.derivatives
        return quadratic_model(self.problem, self.eta, score, true + self.caution * (safe - true))

    def allowed(self, tolerance: float) -> Array:
        score, curvature, _ = self.derivatives
        return self.problem.gradient_tolerance(self.theta, score, curvature, tolerance)

    def is_settled(self, tolerance: float) -> bool:
        return True

    def at(self, theta: Array, caution: float) -> Self:
        return type(self)(self.problem, self.loss, self.penalty, theta, caution)

    def towards(self, theta: Array, caution: float) -> tuple[Self, Slope]:
        ahead, move = self.at(theta, caution), self.problem.matrix.dot(theta - self.theta)

        def slope(share: float) -> float:
            derivatives = ahead.derivatives if share == 1 else self.loss(self.eta + share * move)
            return float(self.problem.weights @ (derivatives.score * move))

        return ahead, slope


def quadratic_model(problem: Problem, eta: Array, score: Array, curvature: Array) -> Problem:
    """The weighted least-squares problem with this score and curvature at η. Coupled rows have their own."""
    # The floor keeps the working response of a row with no curvature within reach of the others' digits.
    if problem.coupling is not None:
        exact, gradient = problem.coupling.contrasts(eta, problem.weights), problem.weights * score
        floored = replace(
            exact, weight=np.maximum(exact.weight, 1e-10 * np.abs(exact.residuals(gradient) * exact.root))
        )
        return problem.contrasted(floored, floored.dot(eta - problem.offset) - floored.residuals(gradient))
    curvature = np.maximum(curvature, 1e-10 * np.abs(score) / problem.unit + 1e-200)
    return problem.reweighted(eta - score / curvature, problem.weights * curvature)


Local = TypeVar("Local", bound=LocalLoss)


def descend(here: Local, tolerance: float, steps: int) -> Local:
    """Minimise Σ wℓ + P from here. The curvature moves from the safe one to the true one as full steps succeed.

    A tolerance of 0 polishes a point that is nearly right: it takes one true step at least, and stops at rounding.
    """
    for taken in range(steps):
        theta, penalty, caution = here.theta, here.penalty, here.caution
        violation, allowed = penalty.movable_violation(theta, here.gradient), here.allowed(tolerance)
        excess = np.max(np.abs(violation) / np.maximum(penalty.norms(allowed), 1e-200), initial=0)
        if excess <= 1 and here.is_settled(tolerance) and (tolerance or taken):
            break
        model = here.model
        if penalty.l1.any() or penalty.movable.size < theta.size or not model.is_factorable:
            # Far from the minimum the model is rough, so four digits of its solution are enough.
            proposal = LeastSquares(model).solve(penalty, theta, allowed * max(1 / 4, 1e-4 * excess * (caution < 1)))
        else:
            curved = np.flatnonzero(penalty.l2)
            proposal = theta + Split.of(model.compressed, curved).newton_step(penalty.l2[curved], violation)
        step = proposal - theta
        with np.errstate(over="ignore", invalid="ignore"):
            ahead, slope = here.towards(proposal, max(caution / 30, _LEAST_CAUTION))
            length = line_search(partial(penalised_slope, slope, penalty, theta, step)) if step.any() else 0.0
        if length == 1:
            here = ahead
        elif length:
            here = here.at(theta + length * step, caution if length > 0.01 else min(10 * caution, 1.0))
        elif caution < 1 or not here.is_settled(tolerance):
            here = here.at(theta, 1.0)
        else:
            break
    return here


def penalised_slope(slope: Slope, penalty: Penalty, theta: Array, step: Array, share: float) -> float:
    return slope(share) + penalty.arriving_slope(theta + share * step, step)


def newton(problem: Problem, loss: Loss, penalty: Penalty, start: Array, tolerance: float, steps: int = 200) -> Array:
    """`descend` for rows in memory, on the columns that the penalty does not pin at zero."""
    movable, theta = penalty.movable, np.zeros(problem.size)
    if movable.size:
        caution = 0.1 if tolerance else _LEAST_CAUTION
        here = RowLoss(problem.take(movable), loss, penalty.take(movable), start[movable], caution)
        theta[movable] = descend(here, tolerance, steps).theta
    return theta


def _smoothed(y: Array, kink: tuple[float, float], dual: Array, width: float, eta: Array) -> Derivatives:
    """Those of the loss whose kink is a parabola over `width`, placed so that a row on the line scores `dual`."""
    free = dual + (eta - y) / width
    score = np.clip(free, *kink)
    inside = score == free
    return Derivatives(score, inside / width, np.where(inside, 1.0, 1 / (1 + 2 * np.abs(free - score))) / width)


def multipliers(
    problem: Problem,
    kink: tuple[float, float],
    penalty: Penalty,
    start: Array,
    dual: Array | None,
    tolerance: float,
    minimise: Callable[[Loss, Array, float], Array] | None = None,
) -> tuple[Array, Array]:
    """Minimise a piecewise linear loss plus P. Returns θ and the score of each row, which is the dual solution.

    Each round rounds the kink off over a width centred by the last round's scores, which is the augmented
    Lagrangian (Hestenes 1969; Powell 1969). The scores converge while the width stays positive, so the answer is
    exact, not a smoothed one. `minimise(loss, start, tolerance)` takes the place of `newton`.
    """
    minimise = minimise or (lambda loss, theta, within: newton(problem, loss, penalty, theta, within))
    theta, is_warm = start, dual is not None
    dual = np.zeros(problem.y.size) if dual is None else dual
    width = max(robust_scale(problem.y - problem.eta(theta), problem.weights), 0.1 * problem.unit)
    width *= 1e-3 if is_warm else 1.0
    shift = miss = np.inf
    for _ in range(60):
        # Once the scores hardly move, the rest of the way is below any relative tolerance on the gradient.
        loss = partial(_smoothed, problem.y, kink, dual, width)
        theta = minimise(loss, theta, tolerance if shift > 1e-2 or tolerance > 1e-6 else 0.0)
        eta = problem.eta(theta)
        dual, previous = loss(eta).score, dual
        scale, rounding = kink_scale(problem, eta), np.max(problem.eta_rounding(theta))
        shift = np.abs(dual - previous).max()
        # This is the largest residual among the rows that should lie on the line. Once it is only rounding,
        # further rounds would divide it by the width and add it to the scores.
        miss, has_stalled = width * shift, width * shift > miss / 2
        if miss <= (100 if has_stalled else 1) * (1e-2 * tolerance * scale + 4 * rounding):
            break
        width = max(width / 8, min(1e5 * rounding, 1e-3 * scale))
    return without_dust(problem, penalty, theta), dual


def without_dust(problem: Problem, penalty: Penalty, theta: Array) -> Array:
    """With a zero for each coefficient that an ℓ₁ penalty has left at the size of rounding."""
    scale = kink_scale(problem, problem.eta(theta))
    negligible = np.abs(theta) * problem.column_norms < 1e-11 * scale * np.sqrt(problem.total_weight)
    return np.where(negligible & (penalty.norms(theta) * np.nan_to_num(penalty.l2) < 1e-9 * penalty.l1), 0, theta)


def kink_scale(problem: Problem, eta: Array) -> float:
    """The size of residual against which a row counts as lying on the line."""
    return max(robust_scale(problem.y - eta, problem.weights), 1e-2 * problem.unit)
