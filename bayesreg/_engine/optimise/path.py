"""The modes of one model along falling α, and the range of α over which they move."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import Spectrum, Split
from bayesreg._core.numerics.matrix import batches
from bayesreg._engine.optimise.existence import require_mode
from bayesreg._engine.optimise.modes import Solution, find_modes, height
from bayesreg._engine.optimise.path_check import Checker, PathPoint
from bayesreg._engine.optimise.path_follow import follow
from bayesreg._engine.optimise.subsets import unit_slab
from bayesreg._engine.target import Target

_OVERWHELMING = 1e100  # An α that leaves no coefficient.
_RESTART = 3  # Where there may be several modes, all starts are tried each time that α falls by this factor.


def solve_path(target: Target, alphas: Array) -> list[Solution]:
    """The mode at each of the falling, positive `alphas`. The block in focus gives only its family."""
    unit = target.at_alpha(1.0)
    return [solution for solution, _ in trace_path(unit, alphas, ridge_spectrum(unit))]


def is_plain_ridge(unit: Target) -> bool:
    """Whether the loss is squared error, and a ridge on the block in focus is the only penalty."""
    return unit.likelihood.is_quadratic and unit.active == (unit.focused,) and unit.focused.prior.is_quadratic


def gives_zeros(unit: Target) -> bool:
    """Whether the block in focus has an ℓ₁ part in its penalty."""
    return bool(unit.focused.penalty(1.0, np.zeros(unit.size)).l1.any())


def ridge_spectrum(unit: Target) -> Spectrum | None:
    """The SVD that gives the mode at every α, if there is one. Here and below, `unit` has α = 1."""
    if not (is_plain_ridge(unit) and unit.working.is_factorable) or unit.flat_rank.collinear.size:
        return None
    penalised = unit.penalised
    l2 = unit.penalty(1.0, np.zeros(unit.size)).l2
    return Spectrum.of(Split.of(unit.problem.compressed, penalised), l2[penalised])


def trace_path(unit: Target, alphas: Array, spectrum: Spectrum | None) -> Iterator[PathPoint]:
    """`solve_path`, with the certificates that come as a by-product. `spectrum` is from `ridge_spectrum`."""
    alphas = np.asarray(alphas, dtype=np.float64)
    require_mode(unit)
    if spectrum is not None:
        checker = Checker(unit)
        for part in batches(alphas.size, sum(unit.working.matrix.shape)):
            yield from checker.check(alphas[part], spectrum.solve(alphas[part])).points
        return
    if not (unit.likelihood.is_convex and unit.has_convex_penalty) or unit.scale_fights_sigma:
        yield from ((solution, None) for solution in _best_local_modes(unit, alphas))
        return
    last: list[Solution] = []

    def solve(alpha: float) -> Solution:
        # A σ that has collapsed is a fixed point, which no warm start would leave.
        return find_modes(unit.at_alpha(alpha), [start for start in last if start.sigma > 0])[0]

    is_wide_ridge = unit.focused.prior.is_quadratic and unit.size > unit.design.n_rows
    can_follow = Checker.applies(unit) and not is_wide_ridge
    for point in follow(Checker(unit), alphas, solve) if can_follow else ((solve(alpha), None) for alpha in alphas):
        last = [point[0]]
        yield point


def _best_local_modes(target: Target, alphas: Array) -> list[Solution]:
    """Warm starts, and now and then all the usual starts. A better mode found by those is followed back up."""
    targets, restarted = [target.at_alpha(alpha) for alpha in alphas], np.inf
    solutions: list[Solution] = []

    def improves(i: int, starts: list[Solution]) -> bool:
        rival = find_modes(targets[i], starts)[0]
        is_better = height(targets[i], rival) < height(targets[i], solutions[i]) - 1e-6
        solutions[i] = rival if is_better else solutions[i]
        return is_better

    for i, alpha in enumerate(alphas):
        warm = [start for start in solutions[-1:] if start.sigma > 0]
        solutions.append(find_modes(targets[i], warm)[0])
        if alpha * _RESTART <= restarted or i == alphas.size - 1:
            restarted, back = alpha, i
            if warm and improves(i, []):
                while back and solutions[back].sigma > 0 and improves(back - 1, [solutions[back]]):
                    back -= 1
    return solutions


def largest_alpha(target: Target) -> float:
    """The α at which the last coefficient leaves; for ridge, one that shrinks every direction a hundredfold."""
    unit = target.at_alpha(1.0)
    require_penalised(unit)
    require_mode(unit)
    if unit.focused.prior.has_spike:  # No α leaves every term out, so the top is a slab that weighs as the data do.
        return unit.design.total_weight * (unit_slab(unit, unit.focused).prior.fixed_alpha or 1.0)
    problem, null = unit.working, find_modes(target.at_alpha(_OVERWHELMING))[0]
    penalty, penalised = unit.focused.penalty(1.0, null.theta), unit.focused.entries
    likelihood = target.maximised(null.theta).likelihood
    score, _, curvature = likelihood.derivatives(problem.y, problem.eta(null.theta), null.sigma or problem.unit)
    if penalty.l1.any():
        gradient = problem.gradient(score if null.dual is None else null.dual)
        # A hair above, so that an iterative solver's last digits leave no coefficient there.
        return float(np.max(penalty.norms(gradient)[penalised] / penalty.l1[penalised])) * (1 + 1e-8) or 1.0
    typical = 1 / problem.unit if target.likelihood.kink else np.average(curvature, weights=problem.weights)
    return float(100 * typical * np.sum(problem.column_norms[penalised] ** 2 / penalty.l2[penalised])) or 1.0


def require_penalised(unit: Target) -> None:
    if not unit.focused.entries.size:
        raise InputError(
            "No coefficient is penalised, so alpha changes nothing. Give a column a penalty_factor above 0."
        )


def default_alphas(target: Target, count: int = 100) -> Array:
    """A falling logarithmic grid that starts at `largest_alpha`."""
    unit = target.at_alpha(1.0)
    top, is_wide = largest_alpha(target), unit.size >= unit.design.n_rows
    if unit.focused.prior.has_spike:
        return top * np.geomspace(1, 1e-3 / unit.design.total_weight, count // 2)
    if gives_zeros(unit):
        return top * np.geomspace(1, 1e-2 if is_wide else 1e-4, count)
    # The top is 100 times the sum of the squared singular values, and the bottom is far below their mean.
    rank = min(unit.focused.entries.size, unit.design.n_rows)
    return top * np.geomspace(1, (1e-5 if is_wide else 1e-7) / rank, count)
