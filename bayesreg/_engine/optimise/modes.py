"""The mode at given scales: θ at a given σ, then σ and the shapes, then the best of several starts."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bayesreg._core.numerics.curved_penalty import CurvedPenalty
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._core.numerics.problem import Problem
from bayesreg._core.numerics.weighted import MEDIAN_OF_NORMAL_SIZE, robust_scale
from bayesreg._engine.blocks import Block
from bayesreg._engine.optimise.curves import curved_least_squares, curved_newton, would_enter
from bayesreg._engine.optimise.least_squares import TOLERANCE, LeastSquares
from bayesreg._engine.optimise.newton import Loss, multipliers, newton
from bayesreg._engine.optimise.search import extrapolate, fixed_point
from bayesreg._engine.optimise.starts import robust_starts
from bayesreg._engine.target import Target

ROUGH = 1e-3  # A tolerance that is good enough for a starting point.
OVERWHELMING = 1e100  # An α that leaves no coefficient.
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
    likelihood = target.likelihood
    # A loss that holds σ, beside a penalty, may leave F with several minima in σ, as a prior in its own units may.
    is_tangled = likelihood.loss_uses_sigma and likelihood.sigma_minimises_criterion and target.learns_sigma
    has_one_sigma = not (target.scale_fights_sigma or (is_tangled and target.active))
    return _is_convex_given_sigma(target) and has_one_sigma and not (likelihood.learned or target.follows_information)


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
    assert not target.selects, "Between subsets, `subsets.best_modes` decides."
    starts = starts or _default_starts(target)
    if len(starts) > 1:
        starts = _ranked(target, [_settle(target, start, ROUGH) for start in starts])
        if tolerance >= ROUGH:
            return list(starts)
    modes = _ranked(target, [_settle(target, start, tolerance) for start in starts])
    return [replace(mode, theta=target.mid_plateau(shortest(target, mode.theta))) for mode in modes]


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


def _pinned(target: Target) -> Array:
    """Empty columns are held at zero. So are flat ones that repeat others, until `shortest` gives them their share."""
    repeats = np.delete(target.flat, target.flat_rank.independent)
    return np.append(repeats, np.flatnonzero(target.working.column_norms == 0))


def solver_penalty(target: Target, sigma: float, theta: Array) -> Penalty:
    return target.penalty(sigma, theta).pinning(_pinned(target))


def _curved_penalty(target: Target, sigma: float, theta: Array) -> CurvedPenalty:
    penalty = target.curved_penalty(sigma, theta)
    return replace(penalty, plain=penalty.plain.pinning(_pinned(target)))


def keeps_curves(target: Target) -> bool:
    """Whether the solvers take the curves as they are. A concave one may give way to its tangent (Zou and Li 2008),
    which suits a loss with a kink, and leaves many levels sparse.
    """
    prefers_tangents = target.likelihood.kink is not None or target.problem.has_many_levels
    return any(not (prefers_tangents and curve.is_concave) for curve in target.curves.values())


def _least_squares(target: Target, problem: Problem, sigma: float, start: Array) -> Array:
    if keeps_curves(target):
        return curved_least_squares(problem, _curved_penalty(target, sigma, start), start)
    return LeastSquares(problem).solve(solver_penalty(target, sigma, start), start)


def improve(target: Target, at: Solution, tolerance: float = TOLERANCE) -> Solution:
    """Minimise J at this σ. What is not convex is replaced by a bound that touches it at the start."""
    problem, likelihood = target.working, target.likelihood
    loss = partial(likelihood.derivatives, problem.y, sigma=at.sigma)
    if target.follows_information:
        loss = partial(target.information.derivatives)
    if not likelihood.is_convex:
        problem = problem.reweighted(problem.y, problem.weights * loss(problem.eta(at.theta)).safe_curvature)
    if likelihood.is_quadratic or not likelihood.is_convex:
        return Solution(_least_squares(target, problem, at.sigma, at.theta), at.sigma)
    penalty = solver_penalty(target, at.sigma, at.theta)

    def minimise(smooth: Loss, start: Array, within: float) -> Array:
        if keeps_curves(target):
            return curved_newton(problem, smooth, _curved_penalty(target, at.sigma, at.theta), start, within)
        return newton(problem, smooth, penalty, start, within)

    if likelihood.kink is None:
        return Solution(minimise(loss, at.theta, tolerance), at.sigma)
    theta, dual = multipliers(problem, likelihood.kink, penalty, at.theta, at.dual, tolerance, minimise)
    return Solution(theta, at.sigma, dual)


def _is_majorised(target: Target) -> bool:
    """Whether `improve` minimises only a bound on J, and so must be repeated."""
    exact = target.curves if keeps_curves(target) else {}
    return not (target.likelihood.is_convex and all(b.prior.is_convex or b in exact for b in target.active))


def _settle(target: Target, start: Solution, tolerance: float) -> Solution:
    """The local mode that this start leads to."""
    if target.likelihood.learned:
        return _settle_with_shapes(target, start, tolerance)
    floor = target.problem.sigma_floor if target.learns_sigma else 0.0
    current = replace(start, sigma=max(start.sigma, floor))
    if _is_majorised(target):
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
    if target.follows_information:  # Half an outcome more keeps the intercept finite where all y are alike.
        problem = target.problem
        y = (problem.y * problem.total_weight + 0.5) / (problem.total_weight + 1)
        return [constant_fit(replace(target, problem=replace(problem, y=y)))]
    constant = constant_fit(target)
    if not all(curve.is_convex for curve in target.curves.values()):
        return _starts_for_curves(target)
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
        reweighted = problem.reweighted(problem.y, problem.weights * multiplier)
        return _least_squares(target, reweighted, starting_sigma(target, start), start)

    return [Solution(theta, starting_sigma(target, theta)) for theta in robust_starts(problem, constant.theta, fit)]


def _starts_for_curves(target: Target) -> list[Solution]:
    """The fit without the blocks whose curves are not convex; where a falling α leads from there; the lasso's fit;
    and, unless it would pass through every row, the fit that leaves them to the data.
    """
    bent = [block for block, curve in target.curves.items() if not curve.is_convex]

    def modes_under(blocks: Iterable[Block]) -> list[Solution]:
        other = target.with_blocks(blocks)
        found = find_modes(other, tolerance=ROUGH)
        return [replace(mode, sigma=starting_sigma(other, mode.theta)) for mode in found]

    def times(multiple: float) -> Target:
        return target.with_blocks(b.at_alpha(multiple * b.alpha(1.0)) for b in bent)

    starts = modes_under(block.under_lasso(OVERWHELMING) for block in bent)
    if any(target.curves[block].gives_zeros for block in bent):
        current, top = starts[0], entry_multiple(times, starts[0], np.concatenate([block.entries for block in bent]))
        for multiple in np.geomspace(top, 1, min(math.ceil(5 * math.log(top)), 30) + 1)[1:-1] if top > 1 else ():
            current = improve(times(float(multiple)).maximised(current.theta), current, ROUGH)
            current = replace(current, sigma=starting_sigma(target, current.theta))
        starts += [current] if current is not starts[0] else []
        starts += modes_under(block.under_lasso(_chord(target, block, starts[0])) for block in bent)[:1]
    if not interpolates(target) or len(starts) == 1:
        starts += modes_under(weak_ridge(target, block) for block in bent)
    return starts


def _chord(target: Target, block: Block, near: Solution) -> float:
    """The α of the lasso that charges what the block's curve does for a coefficient of one standard error."""
    norms = target.problem.column_units[block.entries]
    error = near.sigma / float(np.median(norms))
    return max(float(block.alpha(1.0) * target.curves[block](error) / error), 1e-100)


def entry_multiple(times: Callable[[float], Target], null: Solution, entries: Array) -> float:
    """The multiple of some curves' α above which none of these coefficients, all zero in `null`, would enter."""
    target = times(1.0).maximised(null.theta)
    problem, sigma = target.working, null.sigma or target.problem.unit
    eta = problem.eta(null.theta)
    score, true, safe = target.likelihood.derivatives(problem.y, eta, sigma)
    model = problem.curved(eta, true if target.likelihood.is_convex and target.likelihood.kink is None else safe)
    gradient, squares = problem.gradient(score if null.dual is None else null.dual), model.column_units**2
    low, high, multiple = 0.0, math.inf, 1.0
    while high > low * (1 + 1e-9) and 1e-60 < multiple < 1e60:
        penalty = times(multiple).curved_penalty(sigma, null.theta).take(entries)
        enters = would_enter(penalty, gradient[entries], squares[entries])
        if not penalty.curves[penalty.which[0]].gives_zeros:
            enters &= [penalty.curves[k].gives_zeros for k in penalty.which]
        low, high, entries = (multiple, high, entries[enters]) if enters.any() else (low, multiple, entries)
        multiple = 30 * low if high == math.inf else math.sqrt(low * high) if low else high / 30
    return high if low and high < math.inf else 1.0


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
    problem, likelihood = target.problem, target.likelihood
    scale = likelihood.fixed_sigma or robust_scale(likelihood.link(problem.y) - problem.eta(theta), problem.weights)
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
