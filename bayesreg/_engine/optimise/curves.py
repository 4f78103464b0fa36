"""Minimising a loss plus penalties of any shape.

For squared error, coordinate descent takes each coefficient to the lowest point of its line, over any hill on the way
(Mazumder, Friedman and Hastie 2011). Newton steps on the coefficients that are not at a corner then finish what it
would crawl towards. Other losses are replaced by their quadratic models in turn.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from bayesreg._core.limits import require_memory
from bayesreg._core.numerics.curve import LEAST, evaluate
from bayesreg._core.numerics.curved_penalty import CurvedPenalty
from bayesreg._core.numerics.jit import (
    FLAG,
    INDICES,
    MATRIX,
    VECTOR,
    Array,
    add_multiple,
    as_vector,
    dot,
    kernel,
    takes,
)
from bayesreg._core.numerics.problem import Problem
from bayesreg._engine.optimise.least_squares import TOLERANCE, LeastSquares
from bayesreg._engine.optimise.newton import Loss, RowLoss, quadratic_model
from bayesreg._engine.optimise.search import line_search

_SPARE = 60  # Columns beyond those in use that a working set has, at least.
_SLACK = 1e-12  # The share of P by which rounding may make a step seem to rise.
_LEVEL = 1e-8
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)


@kernel
def _nearest_minimum(table: Array, weight: float, goal: float, t: float) -> float:
    """Downhill from t on ½(t − goal)² + weight · ρ(t), by Newton's method within a bracket."""
    low, high, at_zero = 0.0, goal, weight * evaluate(table, 0.0)[1] - goal
    for _ in range(200):
        _, slope, bend = evaluate(table, t)
        excess, stiffness = t + weight * slope - goal, 1 + weight * bend
        if abs(excess) <= 4e-16 * goal:
            break
        low, high = (t, high) if excess < 0 else (low, t)
        new = t - excess / stiffness
        if not (stiffness > 0 and low < new <= high and new != t):
            if low == 0 and at_zero >= 0 and not 0 < new < high:
                return 0.0
            new = math.sqrt(max(low, LEAST) * high) if high > 4 * low else (low + high) / 2
        if high - low <= 1e-15 * high or high < 2 * LEAST:
            break
        t = new
    return t


@kernel
def _best_size(table: Array, weight: float, goal: float, start: float, jumps: bool) -> float:
    """The minimum that lies downhill of `start` or, with `jumps`, any lower one that is met from either end."""
    is_held = weight * evaluate(table, 0.0)[1] >= goal
    best = 0.0 if is_held and start == 0 else _nearest_minimum(table, weight, goal, min(start, goal))
    if jumps:
        least = best * (best / 2 - goal) + weight * evaluate(table, best)[0]
        for end in range(2):
            t = 0.0 if is_held and end == 0 else _nearest_minimum(table, weight, goal, end * goal)
            height = t * (t / 2 - goal) + weight * evaluate(table, t)[0]
            if height < least - 1e-11 * goal * max(t, best):
                best, least = t, height
    return best


@takes(VECTOR, VECTOR, VECTOR, VECTOR, INDICES, FLAG)
@kernel
def _sizes_from_zero(pull: Array, squares: Array, strength: Array, tables: Array, starts: Array, jumps: bool) -> Array:
    """One coefficient that stays at zero answers for all that have no more pull and no less penalty."""
    sizes, held_start, held_weight, held_goal = np.zeros(pull.size), -1, 0.0, 0.0
    for j in range(pull.size):
        start, weight, goal = starts[j], strength[j] / squares[j], pull[j] / squares[j]
        if start < 0 or (start == held_start and weight >= held_weight and goal <= held_goal):
            continue
        if _best_size(tables[start:], weight * (1 - 1e-9), goal, 0.0, jumps) == 0:
            held_start, held_weight, held_goal = start, weight * (1 - 1e-9), goal
        else:
            sizes[j] = _best_size(tables[start:], weight, goal, 0.0, jumps)
    return sizes


@takes(MATRIX, VECTOR, VECTOR, VECTOR, VECTOR, VECTOR, VECTOR, VECTOR, INDICES, FLAG)
@kernel
def _sweeps(
    columns: Array, squares: Array, residual: Array, theta: Array, l1: Array, l2: Array, strength: Array, tables: Array,
    starts: Array, jumps: bool,
) -> None:  # fmt: skip
    """Passes over the coefficients with a positive square, until five in a row leave the signs as they were."""
    quiet = 0
    for _ in range(30):
        quiet += 1
        for j in range(theta.size):
            if squares[j] <= 0:
                continue
            old = theta[j]
            pull = dot(columns[j], residual) + squares[j] * old
            if starts[j] < 0:
                size = max(abs(pull) - l1[j], 0.0) / (squares[j] + l2[j])
            else:
                start = abs(old) if old * pull > 0 else 0.0
                size = _best_size(tables[starts[j] :], strength[j] / squares[j], abs(pull) / squares[j], start, jumps)
            new = math.copysign(size, pull)
            if new != old:
                quiet *= new * old > 0
                theta[j] = new
                add_multiple(residual, old - new, columns[j])
        if quiet >= 5:
            break


def would_enter(penalty: CurvedPenalty, gradient: Array, squares: Array, *, jumps: bool = True) -> Array:
    """For each curved coefficient, whether it would leave zero along its own line. `squares` are the curvatures."""
    arguments = np.abs(gradient), as_vector(squares), penalty.strength, *penalty.tables
    return _sizes_from_zero(*arguments, jumps and not penalty.is_convex) > 0


class _WorkingSet:
    """Some columns of a least-squares problem, and the residuals of a θ that uses no others."""

    def __init__(self, problem: Problem, penalty: CurvedPenalty, theta: Array) -> None:
        n, d = problem.matrix.shape
        require_memory(3 * n * d, f"Solving for {d:,} columns of {n:,} rows under this penalty", "Use a concave one.")
        self.problem, self.penalty, self.theta, root = problem, penalty, theta, np.sqrt(problem.weights)
        self.columns = np.multiply(problem.matrix.dense_rows().T, root, order="C")
        self.squares = np.einsum("ji,ji->j", self.columns, self.columns)
        self.residual = root * problem.y - theta @ self.columns

    def solve(self, allowed: Array, jumps: bool) -> Array:
        penalty, theta, is_grouped = self.penalty, self.theta, self.penalty.is_grouped
        terms = penalty.plain.l1, penalty.plain.l2, penalty.strength, *penalty.tables, jumps and not penalty.is_convex
        least, stalled = np.inf, 0
        for _ in range(500):
            _sweeps(self.columns, self.squares * ~is_grouped, self.residual, theta, *terms)
            if is_grouped.any():
                self._solve_groups(np.flatnonzero(is_grouped), allowed)
            gradient = -(self.columns @ self.residual)
            violation = penalty.tangent(theta, gradient).violation(theta, gradient)
            height = self.residual @ self.residual / 2 + penalty.value(theta)
            least, stalled = min(height, least), (stalled + 1) * (height > least * (1 - 1e-14))
            if stalled > 5 or np.all(np.abs(violation) <= penalty.plain.norms(allowed)):
                break
            self._newton_steps()
        return theta

    def _move(self, entries: Array, new: Array) -> None:
        self.residual -= (new - self.theta[entries]) @ self.columns[entries]
        self.theta[entries] = new

    def _solve_groups(self, entries: Array, allowed: Array) -> None:
        others = self.problem.eta(np.where(self.penalty.is_grouped, 0.0, self.theta))
        part = replace(self.problem.take(entries), y=self.problem.y - others)
        self._move(
            entries, LeastSquares(part).solve(self.penalty.plain.take(entries), self.theta[entries], allowed[entries])
        )

    def _newton_steps(self) -> None:
        """A step that meets a corner leaves that coefficient there, and the others then take another."""
        for _ in range(30):
            low, high = self.penalty.cell(self.theta)
            free = np.flatnonzero((low < high) & (self.squares > 0))
            if not free.size or not self._newton_step(free, low[free], high[free]):
                return

    def _newton_step(self, free: Array, low: Array, high: Array) -> bool:
        """Returns whether it stopped at a corner."""
        penalty, theta, columns = self.penalty.take(free), self.theta[free], self.columns[free]
        values, slope, bend = penalty.terms(theta)
        before = penalty.plain.value(theta) + values.sum()
        gradient = penalty.plain.violation(theta, slope * np.sign(theta) - columns @ self.residual)
        step = -_solved(columns, self.squares[free], penalty, theta, bend, gradient)
        wall = np.where(step > 0, high, low)
        room = np.divide(wall - theta, step, out=np.full(step.size, np.inf), where=step != 0)
        first = min(room.min(), 1.0)
        for share in [1.0] * bool(first < 1) + list(first * 0.5 ** np.arange(30)):
            new = np.where(room <= share, wall, theta + share * step)
            move = (new - theta) @ columns
            if move @ (move / 2 - self.residual) + penalty.value(new) - before <= _SLACK * before:
                self.residual -= move
                self.theta[free] = new
                return bool(share >= room.min())
        return False


def _solved(
    columns: Array, squares: Array, penalty: CurvedPenalty, theta: Array, bend: Array, gradient: Array
) -> Array:
    """H⁻¹ gradient. If H is not positive definite, it is taken without the curves' negative curvature."""
    size, rows = columns.shape
    if size > 2 * rows + 100:  # By Woodbury's identity.
        variance = 1 / np.maximum(bend + penalty.plain.l2, 1e-8 * squares)
        inner = (columns.T * variance) @ columns + np.eye(rows)
        return variance * (gradient - columns @ np.linalg.solve(inner, (variance * gradient) @ columns))
    hessian = columns @ columns.T + penalty.plain.hessian(theta)
    for extra in (bend + 1e-13 * squares, *(np.maximum(bend, 0) + jitter * squares for jitter in (1e-13, 1e-9))):
        _, solution, failed = lapack.dposv(hessian + np.diag(extra), gradient)
        if not failed:
            return solution
    return np.zeros(size)


def curved_least_squares(
    problem: Problem, penalty: CurvedPenalty, start: Array, allowed: Array | None = None, *, jumps: bool = True
) -> Array:
    """A minimum of ½ Σ w (y − Aθ)² + P(θ), on a working set that grows until no other column would enter.

    `allowed` bounds each entry of the subgradient. Without `jumps` no coefficient crosses a hill to a lower point.
    """
    plain, is_movable = penalty.plain, np.isfinite(penalty.plain.l2)
    theta, norms, is_held = np.where(is_movable, start, 0.0), problem.column_units, np.zeros(start.size, bool)
    for rounds in range(100):
        score = problem.eta(theta) - problem.y
        gradient = problem.gradient(score)
        limit = problem.gradient_tolerance(theta, score, 1.0, TOLERANCE / 100) if allowed is None else allowed
        pull = plain.norms(gradient)
        is_curved, in_use = penalty.which >= 0, plain.norms(theta) > 0
        enters = np.where(is_curved, would_enter(penalty, gradient, norms**2, jumps=jumps), pull > plain.l1 + limit)
        enters &= is_movable & ~in_use & ~is_held
        if rounds and not enters.any():
            break
        nearness = np.where(enters, 1e100, 1.0) * pull / np.maximum(penalty.strength + plain.l1, 1e-100)
        nearness[in_use | (~is_curved & (plain.l1 == 0))] = np.inf
        used = int(np.isinf(nearness).sum())
        size = min(used + max(_SPARE, min(used, 2 * int(enters.sum()))), theta.size)
        is_held = (nearness >= np.partition(nearness, -size)[-size]) & is_movable
        columns = np.flatnonzero(is_held)
        if columns.size:
            working = _WorkingSet(problem.take(columns), penalty.take(columns), theta[columns])
            theta[columns] = working.solve(limit[columns], jumps)
    return theta


def curved_newton(problem: Problem, loss: Loss, penalty: CurvedPenalty, start: Array, tolerance: float) -> Array:
    """Proximal Newton for a smooth convex loss. A step that does not lower the objective stiffens the next model."""
    plain, jumps, stiffness = penalty.plain, not penalty.is_convex, 1.0
    here = RowLoss(problem, loss, plain, np.where(np.isfinite(plain.l2), start, 0.0), 0.1 if tolerance else 1e-12)
    for taken in range(200):
        theta, allowed, (score, true, safe) = here.theta, here.allowed(tolerance / 100), here.derivatives
        violation = penalty.tangent(theta, here.gradient).movable_violation(theta, here.gradient)
        excess = np.max(np.abs(violation) / np.maximum(plain.norms(allowed), 1e-200), initial=0)
        if excess <= 1 and taken and not jumps:
            break
        if max(np.abs(score).max(), true.max(), np.abs(violation).max() / penalty.strength.max()) < _LEVEL:
            break  # The outcomes are separated where the penalty is level, so there is no end to reach.
        model = quadratic_model(problem, here.eta, score / stiffness, true + here.caution * (safe - true))
        model = replace(model, weights=model.weights * stiffness)
        proposal = curved_least_squares(model, penalty, theta, allowed * max(1 / 4, 1e-4 * excess), jumps=jumps)
        if excess <= 1 and np.array_equal(proposal == 0, theta == 0):
            break
        with np.errstate(over="ignore", invalid="ignore"):
            share = _share_that_descends(here, penalty, proposal)
        if share == 1:
            here, stiffness = here.at(proposal, max(here.caution / 30, 1e-12)), max(stiffness / 4, 1.0)
        elif share:
            here = here.at(theta + share * (proposal - theta), min(here.caution * (10 if share < 0.01 else 1), 1.0))
        elif stiffness > 1e4:
            break
        else:
            here, stiffness = here.at(theta, 1.0), stiffness * (1 if jumps else 4)
        jumps &= share == 1
    return here.theta


def _share_that_descends(here: RowLoss, penalty: CurvedPenalty, proposal: Array) -> float:
    """The loss's change is the integral of its slope, as one huge residual would leave its values no digits."""
    theta, step = here.theta, proposal - here.theta
    if not step.any():
        return 0.0
    slope, before = here.towards(proposal, here.caution)[1], penalty.value(theta)

    def descends(share: float) -> bool:
        change = share / 2 * _WEIGHTS @ [slope(share * (node + 1) / 2) for node in _NODES]
        return bool(change + penalty.value(theta + share * step) - before <= _SLACK * before)

    if not penalty.is_convex and descends(1.0):
        return 1.0
    share = line_search(lambda share: slope(share) + penalty.arriving_slope(theta + share * step, step))
    return share if penalty.is_convex or (share < 1 and descends(share)) else 0.0
