"""The mode at given scales: θ at a given σ, then σ and the shapes, then the best of several starts."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._core.numerics.problem import Problem
from bayesreg._core.numerics.weighted import MEDIAN_OF_NORMAL_SIZE, robust_scale
from bayesreg._engine.blocks import Block
from bayesreg._engine.optimise.least_squares import TOLERANCE, LeastSquares
from bayesreg._engine.optimise.newton import multipliers, newton
from bayesreg._engine.optimise.search import extrapolate, fixed_point
from bayesreg._engine.optimise.starts import robust_starts
from bayesreg._engine.target import Target

ROUGH = 1e-3  # A tolerance that is good enough for a starting point.
_LEAST_CONFLICT = 3.0  # In a t prior's scales, a distance from the data below which there is seldom a second mode.
_MOST_TORN = 4  # Four priors in conflict have 16 ways to hold or give way.


@dataclass(frozen=True, eq=False)
class Solution:
    """A point that a solver has reached, or starts from."""

    theta: Array
    sigma: float  # 0 if it collapsed.
    dual: Array | None = None  # Each row's score, where θ does not determine it.


def is_global(target: Target) -> bool:
    """Whether the problem is convex, so that a stationary point is the mode."""
    return _is_convex_given_sigma(target) and not (target.scale_fights_sigma or target.likelihood.learned)


def _is_convex_given_sigma(target: Target) -> bool:
    return target.likelihood.is_convex and target.has_convex_penalty


def constant_fit(target: Target) -> Solution:
    """The model with no columns, with a σ that is never 0."""
    problem, theta = target.problem, np.zeros(target.size)
    if target.has_flat_intercept and not problem.has_rows:
        ones = problem.matrix.dense_rows()[:, 0]
        theta[0] = ones @ problem.y / (ones @ ones)
    elif target.has_flat_intercept:
        theta[0] = target.likelihood.constant_fit(problem.y, problem.weights, problem.offset)
    return Solution(theta, target.likelihood.fixed_sigma or problem.unit / MEDIAN_OF_NORMAL_SIZE)


def find_modes(target: Target, starts: Sequence[Solution] = (), tolerance: float = TOLERANCE) -> list[Solution]:
    """The distinct local modes, best first. Given `starts` replace the default ones."""
    starts = starts or _default_starts(target)
    if len(starts) > 1:
        starts = _ranked(target, [_settle(target, start, ROUGH) for start in starts])
        if tolerance >= ROUGH:
            return list(starts)
    modes = _ranked(target, [_settle(target, start, tolerance) for start in starts])
    return [replace(mode, theta=shortest(target, mode.theta)) for mode in modes]


def shortest(target: Target, theta: Array) -> Array:
    """The θ with the same fit whose flat coefficients have the least norm."""
    if not target.flat_rank.collinear.size:
        return theta
    problem, flat, short = target.working.as_seen, target.flat, theta.copy()
    short[flat] = target.flat_rank.minimum_norm(theta[flat])
    # With columns in very different units the projection moves η by more than rounding, which is put back.
    basis = flat[target.flat_rank.independent]
    if basis.size:
        drift = problem.take(basis).reweighted(problem.eta(theta - short), problem.weights)
        short[basis] += LeastSquares(drift).solve(Penalty.none(basis.size), np.zeros(basis.size))
    return short


def solver_penalty(target: Target, sigma: float, theta: Array) -> Penalty:
    """Empty columns are held at zero. So are flat ones that repeat others, until `shortest` gives them their share."""
    repeats = np.delete(target.flat, target.flat_rank.independent)
    return target.penalty(sigma, theta).pinning(np.append(repeats, np.flatnonzero(target.working.column_norms == 0)))


def improve(target: Target, at: Solution, tolerance: float = TOLERANCE) -> Solution:
    """Minimise J at this σ. What is not convex is replaced by a bound that touches it at the start."""
    problem, likelihood, penalty = target.working, target.likelihood, solver_penalty(target, at.sigma, at.theta)
    loss = partial(likelihood.derivatives, problem.y, sigma=at.sigma)
    if likelihood.kink is not None:
        theta, dual = multipliers(problem, likelihood.kink, penalty, at.theta, at.dual, tolerance)
        return Solution(theta, at.sigma, dual)
    if likelihood.is_convex and not likelihood.is_quadratic:
        return Solution(newton(problem, loss, penalty, at.theta, tolerance), at.sigma)
    if not likelihood.is_convex:
        problem = problem.reweighted(problem.y, problem.weights * loss(problem.eta(at.theta)).safe_curvature)
    return Solution(LeastSquares(problem).solve(penalty, at.theta), at.sigma)


def _settle(target: Target, start: Solution, tolerance: float) -> Solution:
    """The local mode that this start leads to."""
    if target.likelihood.learned:
        return _settle_with_shapes(target, start, tolerance)
    floor = target.problem.sigma_floor if target.learns_sigma else 0.0
    current = replace(start, sigma=max(start.sigma, floor))
    if not _is_convex_given_sigma(target):
        current = _alternate(target, current, floor, tolerance)
    elif target.scale_fights_sigma or (target.learns_sigma and target.likelihood.loss_uses_sigma):

        def update(sigma: float) -> float:
            nonlocal current
            current = improve(target, replace(current, sigma=sigma), min(tolerance, 1e-6))
            return target.mode_sigma(current.theta)

        if fixed_point(update, current.sigma, floor, tolerance) == 0:
            return replace(current, sigma=0.0)
    else:
        current = improve(target, current, tolerance)
    sigma = target.mode_sigma(current.theta)
    return replace(current, sigma=sigma if sigma > floor else 0.0)


def _settle_with_shapes(target: Target, current: Solution, tolerance: float) -> Solution:
    """Maximise over θ and over the likelihood's shape parameters in turn, until θ is right for the shapes."""
    problem = target.problem
    for _ in range(500):
        previous, current = current, _settle(target.maximised(current.theta), current, tolerance)
        if np.abs(problem.matrix.dot(current.theta - previous.theta)).max() <= tolerance * problem.unit:
            break
    return current


def _alternate(target: Target, current: Solution, floor: float, tolerance: float) -> Solution:
    """Majorise and minimise (Hunter and Lange 2004): reweighted least squares for a loss, and EM for a prior."""
    problem, has_pole = target.working, target.has_pole
    at_pole = np.concatenate([np.arange(0), *(block.entries for block in target.active if block.prior.has_pole)])
    points: list[Array] = []
    images: list[Array] = []
    rounds_collapsed, last_change, damping = 0, 0.0, 1.0
    for _ in range(5000):
        new = improve(target, current, min(tolerance, 1e-6))
        if has_pole:
            # This near the pole EM only squares the distance to it, so the limit is taken at once.
            size = np.abs(new.theta[at_pole]) * problem.column_norms[at_pole]
            new.theta[at_pole[size < 1e-8 * current.sigma]] = 0
        new = replace(new, sigma=max(target.mode_sigma(new.theta), floor))
        movement = math.sqrt(
            problem.weights @ problem.matrix.dot(new.theta - current.theta) ** 2 / problem.total_weight
        )
        enough = tolerance * new.sigma + 1e-3 * floor + np.max(problem.eta_rounding(new.theta))
        same_zeros = np.array_equal(new.theta == 0, current.theta == 0)
        if max(movement, abs(new.sigma - current.sigma)) <= enough and (same_zeros or not has_pole):
            return new
        rounds_collapsed += new.sigma == floor
        if rounds_collapsed > 30:  # F has no floor here, so there is nothing to converge to.
            return new
        if has_pole:
            # A prior that narrows with σ can send σ round a cycle, so its steps shorten each time that they turn.
            change = math.log(new.sigma / current.sigma)
            damping = damping / 2 if change * last_change < 0 else min(1.2 * damping, 1.0)
            new, last_change = replace(new, sigma=current.sigma * math.exp(damping * change)), change
        points, images = ([*points[-4:], current.theta], [*images[-4:], new.theta]) if same_zeros else ([], [])
        current = new
        # Early leaps could leave the start's basin, and near a pole any leap lowers F.
        if len(points) > 2 and movement < 0.03 * new.sigma and not has_pole:
            theta = extrapolate(points, images, problem.column_norms)
            leap = Solution(theta, max(target.mode_sigma(theta), floor))
            if height(target, leap) <= height(target, new) + 1e-13 * problem.total_weight:
                current = leap
    return current


def _default_starts(target: Target) -> list[Solution]:
    """One start for a convex problem, and otherwise one for each way in which the data might be explained."""
    constant = constant_fit(target)
    if not target.has_convex_penalty:
        # A prior that is not convex may hold β near its centre or let it go. A pole never lets go of a zero.
        free = _released(target)
        starts = [Solution(mode.theta, starting_sigma(free, mode.theta)) for mode in find_modes(free, tolerance=ROUGH)]
        if target.has_pole:
            return starts
        heavy = [block for block in target.active if not block.prior.is_convex]
        held = target.with_blocks(_as_ridge(target, block, rows=1e12) for block in heavy)
        starts += [replace(mode, sigma=mode.sigma or constant.sigma) for mode in find_modes(held, (), ROUGH)]
        return starts + _mixed_starts(target, starts[0], starts[-1])
    if target.likelihood.is_convex:
        if not target.scale_fights_sigma or interpolates(target):
            return [constant]
        # Either σ is large and the prior holds β, or σ is small and the data do.
        return [
            replace(constant, sigma=sigma) for sigma in (10 * target.mode_sigma(constant.theta), 1e-4 * constant.sigma)
        ]
    problem = target.problem

    def fit(multiplier: Array, start: Array) -> Array:
        penalty = solver_penalty(target, starting_sigma(target, start), start)
        return LeastSquares(problem.reweighted(problem.y, problem.weights * multiplier)).solve(penalty, start)

    return [Solution(theta, starting_sigma(target, theta)) for theta in robust_starts(problem, constant.theta, fit)]


def _mixed_starts(target: Target, free: Solution, held: Solution) -> list[Solution]:
    """Each of several heavy-tailed priors may hold or give way by itself: every choice among those most in conflict."""
    blocks = [block for block in target.active if not block.prior.is_convex]
    groups = [block.entries[block.layout.group == g] for block in blocks for g in np.unique(block.layout.group)]
    pull = free.theta**2 * target.penalty(1.0, np.zeros(target.size)).l2
    torn = [group for group in groups if pull[group].sum() > _LEAST_CONFLICT**2]
    torn = sorted(torn, key=lambda group: -pull[group].sum())[:_MOST_TORN]
    starts = []
    for size in range(1, len(torn)):
        for chosen in itertools.combinations(torn, size):
            theta = np.where(np.isin(np.arange(target.size), np.concatenate(chosen)), held.theta, free.theta)
            starts.append(Solution(theta, free.sigma))
    return starts


def _as_ridge(target: Target, block: Block, rows: float) -> Block:
    """The block under a ridge that weighs as much as this many typical rows, whatever the columns' units."""
    problem, likelihood = target.working, target.likelihood
    mean_square = np.maximum(problem.column_norms**2 / problem.total_weight, 1e-150)
    alpha = rows * (problem.unit ** (likelihood.phi_power - 2) if likelihood.has_sigma else 1)
    return block.under_ridge(alpha, mean_square[block.entries])


def weak_ridge(target: Target, block: Block) -> Block:
    """The block under a ridge that all but leaves it to the data, yet keeps a crowded fit from interpolating."""
    return _as_ridge(target, block, block.entries.size if 2 * target.size > target.design.n_rows else 0.1)


def _released(target: Target) -> Target:
    """With a weak ridge in place of each prior that is not convex."""
    return target.with_blocks(weak_ridge(target, block) for block in target.active if not block.prior.is_convex)


def starting_sigma(target: Target, theta: Array) -> float:
    """A σ for this θ that is never 0, and that outliers do not move."""
    problem = target.problem
    scale = target.likelihood.fixed_sigma or robust_scale(problem.y - problem.eta(theta), problem.weights)
    return max(scale, problem.sigma_floor)


def interpolates(target: Target) -> bool:
    """Whether there are as many coefficients as rows, so that a collapse of σ says nothing about the data."""
    return target.size >= target.design.n_rows


def height(target: Target, mode: Solution) -> float:
    """F. A prior with a pole makes that −∞ at any zero, so it is read no nearer to 0 than a standard error."""
    if mode.sigma == 0:
        return math.inf if interpolates(target) else -math.inf
    total = float(target.maximised(mode.theta).criterion(mode.theta, mode.sigma)[0])
    for block in target.active:
        if block.prior.has_pole:
            resolution = mode.sigma / np.maximum(target.problem.column_norms[block.entries], 1e-150)
            beta = np.maximum(np.abs(mode.theta[block.entries]), resolution)
            total -= float(
                block.prior.log_density(block.layout, beta, block.law.scale(mode.sigma, block.s), mode.sigma)
            )
    return total


def _ranked(target: Target, modes: list[Solution]) -> list[Solution]:
    """The distinct modes among these, best first."""
    if len(modes) == 1:
        return modes
    distinct: list[Solution] = []
    for mode in sorted(modes, key=partial(height, target)):
        if all(are_distinct(target.working, mode, other.theta) for other in distinct):
            distinct.append(mode)
    return distinct


def are_distinct(problem: Problem, mode: Solution, theta: Array) -> bool:
    """Whether the two fits differ by more than about 3% of σ, in root mean square."""
    distance = problem.weights @ problem.matrix.dot(mode.theta - theta) ** 2
    return bool(distance > 1e-3 * problem.total_weight * mode.sigma**2)
