"""The group lasso on a quadratic: min ½θᵀGθ − cᵀθ + Σ l1‖θ_g‖.

Block coordinate descent (Yuan and Lin 2006), with Anderson's extrapolation (Bertrand and Massias 2021).
G is given either itself or as BBᵀ, which is cheaper once there are more coefficients than rows of data.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numba import types
from scipy.linalg import lapack

from bayesreg._core.numerics.jit import (
    FLAG,
    INDICES,
    MATRIX,
    VECTOR,
    WHOLE,
    Array,
    add_multiple,
    copy_into,
    dot,
    kernel,
    takes,
)
from bayesreg._core.numerics.lapack import cholesky, cholesky_solve
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._engine.optimise.descent import WORK_PER_CALL
from bayesreg._engine.optimise.search import line_search

_MEMORY = 30  # The sweeps that Anderson's extrapolation combines.
_INNER_STEPS = 3  # The proximal gradient steps that a sweep takes in each group.


class _Quadratic(NamedTuple):
    """The kernels add δ · basis[j] to a `state` whenever θⱼ moves by δ. For G, the state is the gradient itself."""

    basis: Array  # G or B.
    is_gram: bool
    gradient: Array  # For B, the gradient is this plus B · state.
    l1: Array
    order: Array  # Group g is order[starts[g] : starts[g + 1]].
    starts: Array


_QUADRATIC = types.NamedTuple((MATRIX, FLAG, VECTOR, VECTOR, INDICES, INDICES), _Quadratic)


def solve_groups(
    basis: Array, is_gram: bool, gradient: Array, theta: Array, penalty: Penalty, tolerance: Array
) -> None:
    """Block descent, and where that is slow Newton's method on the groups in use. Updates θ and the gradient."""
    assert penalty.group is not None
    order = np.argsort(penalty.group, kind="stable")
    starts = np.append(np.flatnonzero(np.diff(penalty.group[order], prepend=-1)), theta.size)
    form, blocks = (
        _Quadratic(basis, is_gram, gradient, penalty.l1, order, starts),
        np.zeros((theta.size, np.diff(starts).max())),
    )
    sweeps, at_once = 50 + theta.size // 4, max(_MEMORY, int(4 * WORK_PER_CALL / basis.size))
    for _ in range(200):
        state = gradient if is_gram else np.zeros(basis.shape[1])
        for done in range(0, sweeps, at_once):
            if _descend(form, blocks, state, theta, tolerance, min(at_once, sweeps - done)):
                break
        if not is_gram:
            gradient += basis @ state
        if np.all(np.abs(penalty.violation(theta, gradient)) <= penalty.norms(tolerance)):
            return
        for _ in range(starts.size):
            if not _newton_step(form, theta, penalty):
                break


def _newton_step(form: _Quadratic, theta: Array, penalty: Penalty) -> bool:
    """Step as far as the first group that reaches zero, and return True; or else as far as is downhill."""
    used, gradient = np.flatnonzero(penalty.norms(theta)), form.gradient
    if not used.size:
        return False
    part, point = penalty.take(used), theta[used]
    assert part.group is not None
    rows = form.basis[used, : theta.size] if form.is_gram else form.basis[used] @ form.basis.T
    gram, lengths = rows[:, used], part.norms(point)
    hessian = gram + part.hessian(point) + np.diag(1e-12 * (np.diag(gram) + part.l1 / lengths))
    _, step, failed = lapack.dposv(hessian, -part.violation(point, gradient[used]))
    if failed:
        return False
    inward = -np.bincount(part.group, step * point)[part.group] / lengths**2 * (part.l1 > 0)
    cut = np.zeros(theta.size)
    cut[used] = np.where(inward == inward.max(), -point, step / max(inward.max(), 1))
    drops = inward.max() >= 1 and cut @ (gradient + cut[used] @ rows / 2) + _penalty_rise(form, theta, cut) < 0
    if drops:
        step = cut[used]
    else:
        slope, curvature = step @ gradient[used], step @ gram @ step
        step *= line_search(lambda t: slope + t * curvature + part.arriving_slope(point + t * step, step))
    theta[used] += step
    gradient += step @ rows
    return bool(drops)


@takes(_QUADRATIC, VECTOR, VECTOR)
@kernel
def _penalty_rise(form: _Quadratic, theta: Array, step: Array) -> float:
    """P(θ + step) − P(θ), without cancellation."""
    rise = 0.0
    for g in range(form.starts.size - 1):
        before = growth = 0.0
        for j in form.order[form.starts[g] : form.starts[g + 1]]:
            before += theta[j] ** 2
            growth += step[j] * (2 * theta[j] + step[j])
        if growth != 0:
            total_length = math.sqrt(before) + math.sqrt(max(before + growth, 0.0))
            rise += form.l1[form.order[form.starts[g]]] * growth / total_length
    return rise


@kernel
def _sweep(form: _Quadratic, blocks: Array, state: Array, theta: Array, tolerance: Array, zeros_too: bool) -> bool:
    """A few proximal gradient steps in each group. Returns whether any group moved by more than its tolerance.

    `blocks[j]` is row j of its group's block of G, which is filled when first needed.
    """
    basis, moved = form.basis, False
    old, new, pull, gradient = np.empty(theta.size), np.empty(theta.size), np.empty(theta.size), np.empty(theta.size)
    for g in range(form.starts.size - 1):
        members = form.order[form.starts[g] : form.starts[g + 1]]
        size, strength, is_used = members.size, form.l1[members[0]], False
        for a in range(size):
            new[a] = old[a] = theta[members[a]]
            is_used |= old[a] != 0
        if not (is_used or zeros_too):
            continue
        for a in range(size):
            j = members[a]
            gradient[a] = state[j] if form.is_gram else form.gradient[j] + dot(state, basis[j])
        reach = strength + (tolerance[members[0]] if strength > 0 else 0.0)
        if not is_used and math.sqrt(dot(gradient[:size], gradient)) <= reach:
            continue
        lipschitz = urge = 0.0
        for a in range(size):
            j, bound, at_zero = members[a], 0.0, gradient[a]
            is_known = blocks[j, a] != 0
            for b in range(size):
                if not is_known:
                    blocks[j, b] = basis[j, members[b]] if form.is_gram else dot(basis[j], basis[members[b]])
                bound += abs(blocks[j, b])
                at_zero -= blocks[j, b] * old[b]
            lipschitz, urge = max(lipschitz, bound), urge + at_zero**2
        # The group's minimum is at zero if the gradient there is within the penalty's reach.
        is_zero = math.sqrt(urge) <= reach
        for _ in range(1 if is_zero or size == 1 else _INNER_STEPS):
            for a in range(size):
                pull[a] = lipschitz * new[a] - gradient[a]
                for b in range(size):
                    pull[a] -= blocks[members[a], b] * (new[b] - old[b])
            kept = 1 - strength / math.sqrt(dot(pull[:size], pull))
            for a in range(size):
                new[a] = pull[a] * kept / lipschitz if kept > 0 and not is_zero else 0.0
        for a in range(size):
            j = members[a]
            moved |= abs(new[a] - old[a]) * lipschitz > tolerance[j] / 2
            add_multiple(state, new[a] - old[a], basis[j])
            theta[j] = new[a]
    return moved


@takes(_QUADRATIC, MATRIX, VECTOR, VECTOR, VECTOR, WHOLE)
@kernel
def _descend(form: _Quadratic, blocks: Array, state: Array, theta: Array, tolerance: Array, sweeps: int) -> bool:
    """Sweeps, each followed by Anderson's extrapolation if that goes downhill. Returns whether θ came to rest.

    It mixes the last sweeps' results with the weights, summing to 1, that make the same mix of their moves shortest.
    The state is affine in θ, so it is mixed alike, at no cost in products with G.
    """
    points, moves = np.empty((_MEMORY, theta.size)), np.empty((_MEMORY, theta.size))
    states, products = np.empty((_MEMORY, state.size)), np.empty((_MEMORY, _MEMORY))
    stored, moved = 0, False
    for sweep in range(sweeps):
        slot, count, zeros_too = stored % _MEMORY, min(stored + 1, _MEMORY), not moved or sweep % 5 == 2
        copy_into(moves[slot], theta)
        moved = _sweep(form, blocks, state, theta, tolerance, zeros_too)
        if (zeros_too and not moved) or sweep == sweeps - 1:
            return zeros_too and not moved
        add_multiple(moves[slot], -1.0, theta)
        copy_into(points[slot], theta)
        copy_into(states[slot], state)
        stored += 1
        system, weights, total = np.empty((count, count)), np.empty(count), 0.0
        for a in range(count):
            products[a, slot] = products[slot, a] = dot(moves[a], moves[slot])
        for a in range(count):
            copy_into(system[a], products[a])
            system[a, a] *= 1 + 1e-8
            weights[a] = 1.0
        if not cholesky(system):
            continue
        cholesky_solve(system, weights)
        for a in range(count):
            total += weights[a]
        step, image = _mixed(points, slot, weights, total), _mixed(states, slot, weights, total)
        rise = dot(step, form.gradient) + _penalty_rise(form, theta, step)
        rise += dot(step, image) / 2 if form.is_gram else dot(image, state) + dot(image, image) / 2
        if rise <= 0:
            add_multiple(theta, 1.0, step)
            add_multiple(state, 1.0, image)
        else:
            stored = 0
    return False


@kernel
def _mixed(rows: Array, last: int, weights: Array, total: float) -> Array:
    """The step from `rows[last]` to the weighted mean of the rows."""
    step = np.zeros(rows.shape[1])
    for a in range(weights.size):
        share, row, origin = weights[a] / total, rows[a], rows[last]
        for j in range(step.size):
            step[j] += share * (row[j] - origin[j])
    return step
