"""The modes of one model along falling α, and the range of α over which they move."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.curve import reach
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import Spectrum, Split
from bayesreg._core.numerics.matrix import batches
from bayesreg._engine.optimise.existence import require_mode
from bayesreg._engine.optimise.modes import OVERWHELMING, ROUGH, Solution, are_distinct, entry_multiple, interpolates
from bayesreg._engine.optimise.path_check import Checker, PathPoint
from bayesreg._engine.optimise.path_follow import follow
from bayesreg._engine.optimise.path_vertices import follow_vertices, is_linear_programme
from bayesreg._engine.optimise.subsets import best_modes, rank_of, unit_slab
from bayesreg._engine.target import Target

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


def trace_path(
    unit: Target, alphas: Array, spectrum: Spectrum | None, report: Callable[[int], None] = lambda done: None
) -> Iterator[PathPoint]:
    """`solve_path`, with the certificates that come as a by-product. `spectrum` is from `ridge_spectrum`.

    `report` is told how many α have been reached, which may be long before their modes are final.
    """
    alphas = np.asarray(alphas, dtype=np.float64)
    require_mode(unit)
    if spectrum is not None:
        checker = Checker(unit)
        for part in batches(alphas.size, sum(unit.working.matrix.shape)):
            yield from checker.check(alphas[part], spectrum.solve(alphas[part])).points
        return
    # On wide data the starts for a curve come down a path themselves, so trying them again would find little.
    is_wide_curve = unit.focused in unit.curves and gives_zeros(unit) and interpolates(unit)
    has_one_track = unit.has_convex_penalty or (is_wide_curve and len(unit.active) == 1)
    if not (unit.likelihood.is_convex and has_one_track) or unit.scale_fights_sigma:
        yield from _best_local_modes(unit, alphas, report)
        return
    for done, point in enumerate(_one_track(unit, alphas), 1):
        report(done)
        yield point


def _one_track(unit: Target, alphas: Array, start: Solution | None = None) -> Iterator[PathPoint]:
    """The mode at each α that the one before it leads to."""
    last = [] if start is None else [start]

    def solve(alpha: float) -> Solution:
        # A σ that has collapsed is a fixed point, which no warm start would leave.
        return best_modes(unit.at_alpha(alpha), [start for start in last if start.sigma > 0])[0]

    is_wide_ridge = unit.focused.prior.is_quadratic and unit.size > unit.design.n_rows
    if is_linear_programme(unit):
        points = follow_vertices(unit, alphas, solve)
    elif Checker.applies(unit) and not is_wide_ridge:
        points = follow(Checker(unit), alphas, solve)
    else:
        points = ((solve(alpha), None) for alpha in alphas)
    for point in points:
        last = [point[0]]
        yield point


def _best_local_modes(unit: Target, alphas: Array, report: Callable[[int], None]) -> list[PathPoint]:
    """One track, and now and then all the usual starts. A better mode found by those is followed back up, and on."""
    points: list[PathPoint] = []
    track, restarted = _one_track(unit, alphas), np.inf

    def improves(i: int, starts: list[Solution]) -> bool:
        target = unit.at_alpha(alphas[i])
        rival = best_modes(target, starts)[0]
        is_better = rank_of(target, rival) < rank_of(target, points[i][0]) - 1e-6
        points[i] = (rival, None) if is_better else points[i]
        return is_better

    def restart_improves(i: int) -> bool:
        if unit.selects or not unit.has_convex_penalty:  # Their modes may be too close for a rough fit to tell apart.
            return improves(i, [])
        rough = best_modes(unit.at_alpha(alphas[i]), tolerance=ROUGH)
        rivals = [mode for mode in rough if are_distinct(unit.working, mode, points[i][0].theta)]
        return bool(rivals) and improves(i, rivals)

    for i, alpha in enumerate(alphas):
        points.append(next(track))
        report(i + 1)
        if alpha * _RESTART <= restarted or i == alphas.size - 1:
            restarted, back = alpha, i
            if i and restart_improves(i):
                track = _one_track(unit, alphas[i + 1 :], points[i][0])
                while back and points[back][0].sigma > 0 and improves(back - 1, [points[back][0]]):
                    back -= 1
    return points


def largest_alpha(target: Target) -> float:
    """The α at which the last coefficient leaves; for ridge, one that shrinks every direction a hundredfold."""
    unit = target.at_alpha(1.0)
    require_penalised(unit)
    require_mode(unit)
    if unit.focused.prior.selects:  # No α leaves every term out, so the top is a slab that weighs as the data do.
        return unit.design.total_weight * (unit_slab(unit, unit.focused).prior.fixed_alpha or 1.0)
    problem, penalised, curve = unit.working, unit.focused.entries, unit.focused.prior.curve
    emptied = unit.focused.under_lasso(OVERWHELMING) if curve else target.at_alpha(OVERWHELMING).focused
    null = best_modes(unit.with_blocks([emptied]))[0]
    if curve and curve.gives_zeros:
        return entry_multiple(target.at_alpha, null, penalised) * (1 + 1e-8)
    if curve:
        return _smothering_alpha(unit, null)
    penalty = unit.focused.penalty(1.0, null.theta)
    likelihood = target.maximised(null.theta).likelihood
    score, _, curvature = likelihood.derivatives(problem.y, problem.eta(null.theta), null.sigma or problem.unit)
    if penalty.l1.any():
        gradient = problem.gradient(score if null.dual is None else null.dual)
        # A hair above, so that an iterative solver's last digits leave no coefficient there.
        return float(np.max(penalty.norms(gradient)[penalised] / penalty.l1[penalised])) * (1 + 1e-8) or 1.0
    typical = 1 / problem.unit if target.likelihood.kink else np.average(curvature, weights=problem.weights)
    return float(100 * typical * np.sum(problem.column_norms[penalised] ** 2 / penalty.l2[penalised])) or 1.0


def _smothering_alpha(unit: Target, null: Solution) -> float:
    """For a curve that gives no zeros, an α that holds each coefficient to a hundredth of what it would take alone."""
    problem, block, likelihood = unit.working, unit.focused, unit.maximised(null.theta).likelihood
    score, _, curvature = likelihood.derivatives(problem.y, problem.eta(null.theta), null.sigma or problem.unit)
    pull = np.abs(problem.gradient(score if null.dual is None else null.dual))[block.entries]
    typical = 1 / problem.unit if likelihood.kink else np.average(curvature, weights=problem.weights)
    alone = pull / (typical * problem.column_units[block.entries] ** 2)
    # A curve that is level about 0 never shrinks that far, so there it is read where it starts to rise.
    slopes = unit.curves[block].derivatives(np.maximum(alone / 100, 2 * reach(unit.curves[block].table, 1e-300)))[1]
    return float(np.max(pull / np.where(slopes > 0, block.strength * slopes, np.inf))) or 1.0


def require_penalised(unit: Target) -> None:
    if not unit.focused.entries.size:
        raise InputError(
            "No coefficient is penalised, so alpha changes nothing. Give a column a penalty_factor above 0."
        )


def default_alphas(target: Target, count: int = 100) -> Array:
    """A falling logarithmic grid that starts at `largest_alpha`."""
    unit = target.at_alpha(1.0)
    top, is_wide = largest_alpha(target), unit.size >= unit.design.n_rows
    if unit.focused.prior.selects:
        return top * np.geomspace(1, 1e-3 / unit.design.total_weight, count // 2)
    if gives_zeros(unit):
        # A penalty that hardly shrinks what it keeps fits wide data exactly much sooner than the lasso does.
        return top * np.geomspace(1, (1e-2 if unit.has_convex_penalty else 5e-2) if is_wide else 1e-4, count)
    if unit.focused in unit.curves:
        return top * np.geomspace(1, 1e-7, count)
    # The top is 100 times the sum of the squared singular values, and the bottom is far below their mean.
    rank = min(unit.focused.entries.size, unit.design.n_rows)
    return top * np.geomspace(1, (1e-5 if is_wide else 1e-7) / rank, count)
