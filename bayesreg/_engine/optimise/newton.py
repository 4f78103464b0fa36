"""Proximal Newton for a smooth convex loss, and the method of multipliers for one with a kink."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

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


def quadratic_model(problem: Problem, eta: Array, score: Array, curvature: Array) -> Problem:
    """The weighted least-squares problem with this score and curvature at η."""
    # The floor keeps the working response of a row with no curvature within reach of the others' digits.
    curvature = np.maximum(curvature, 1e-10 * np.abs(score) / problem.unit + 1e-200)
    return problem.reweighted(eta - score / curvature, problem.weights * curvature)


def newton(problem: Problem, loss: Loss, penalty: Penalty, start: Array, tolerance: float, steps: int = 200) -> Array:
    """Minimise Σ w ℓ + P. The curvature moves from the safe one to the true one as full steps succeed.

    A tolerance of 0 polishes a point that is nearly right: it takes one true step at least, and stops at rounding.
    """
    movable = penalty.movable
    theta = np.zeros(problem.size)
    if movable.size < problem.size:
        if movable.size:
            theta[movable] = newton(
                problem.take(movable), loss, penalty.take(movable), start[movable], tolerance, steps
            )
        return theta
    theta, caution = start, 0.1 if tolerance else 1e-12
    for taken in range(steps):
        eta = problem.eta(theta)
        score, curvature, safe_curvature = loss(eta)
        violation = penalty.violation(theta, problem.matrix.transpose_dot(problem.weights * score))
        allowed = problem.gradient_tolerance(theta, score, curvature, tolerance)
        excess = np.max(np.abs(violation) / np.maximum(penalty.norms(allowed), 1e-200), initial=0)
        if excess <= 1 and (tolerance or taken):
            break
        local = quadratic_model(problem, eta, score, curvature + caution * (safe_curvature - curvature))
        if penalty.l1.any() or not problem.is_factorable:
            # Far from the minimum the model is rough, so a few digits of its solution are enough.
            proposal = LeastSquares(local).solve(penalty, theta, allowed * max(1 / 4, 1e-4 * excess * (caution < 1)))
        else:
            curved = np.flatnonzero(penalty.l2)
            proposal = theta + Split.of(local.compressed, curved).newton_step(penalty.l2[curved], violation)
        step = proposal - theta
        with np.errstate(over="ignore", invalid="ignore"):
            length = line_search(partial(_slope, problem, loss, penalty, theta, step, eta, problem.matrix.dot(step)))
        if length == 0 or not step.any():
            if caution == 1:
                break
            caution = 1.0
            continue
        theta = proposal if length == 1 else theta + length * step
        caution = max(caution / 30, 1e-12) if length == 1 else min(caution * (1 if length > 0.01 else 10), 1.0)
    return theta


def _slope(
    problem: Problem, loss: Loss, penalty: Penalty, theta: Array, step: Array, eta: Array, eta_step: Array, t: float
) -> float:
    score = loss(eta + t * eta_step).score
    return float(problem.weights @ (score * eta_step)) + penalty.arriving_slope(theta + t * step, step)


def _smoothed(y: Array, kink: tuple[float, float], dual: Array, width: float, eta: Array) -> Derivatives:
    free = dual + (eta - y) / width
    score = np.clip(free, *kink)
    inside = score == free
    return Derivatives(score, inside / width, np.where(inside, 1.0, 1 / (1 + 2 * np.abs(free - score))) / width)


def multipliers(
    problem: Problem, kink: tuple[float, float], penalty: Penalty, start: Array, dual: Array | None, tolerance: float
) -> tuple[Array, Array]:
    """Minimise a piecewise linear loss plus P. Returns θ and the score of each row, which is the dual solution.

    Each round rounds the kink off over a width centred by the last round's scores, which is the augmented
    Lagrangian. The scores converge while the width stays positive, so the answer is exact, not a smoothed one.
    """
    theta, is_warm = start, dual is not None
    dual = np.zeros(problem.y.size) if dual is None else dual
    width = max(robust_scale(problem.y - problem.eta(theta), problem.weights), 0.1 * problem.unit)
    width *= 1e-3 if is_warm else 1.0
    shift = miss = np.inf
    for _ in range(60):
        # Once the scores hardly move, the rest of the way is below any relative tolerance on the gradient.
        loss = partial(_smoothed, problem.y, kink, dual, width)
        theta = newton(problem, loss, penalty, theta, tolerance if shift > 1e-2 or tolerance > 1e-6 else 0.0)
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
    negligible = np.abs(theta) * problem.column_norms < 1e-11 * scale * np.sqrt(problem.total_weight)
    return np.where(negligible & (penalty.norms(theta) * np.nan_to_num(penalty.l2) < 1e-9 * penalty.l1), 0, theta), dual


def kink_scale(problem: Problem, eta: Array) -> float:
    """The size of residual against which a row counts as lying on the line."""
    return max(robust_scale(problem.y - eta, problem.weights), 1e-2 * problem.unit)
