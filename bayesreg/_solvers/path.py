"""The modes of one model along falling α, and the range of α over which they move."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bayesreg._errors import InputError
from bayesreg._numerics.jit import Array
from bayesreg._solvers.existence import require_mode
from bayesreg._solvers.modes import Solution, find_modes
from bayesreg._target import Target

_OVERWHELMING = 1e100


def at_alpha(target: Target, alpha: float) -> Target:
    """The same model under the same family of priors, at this α."""
    return replace(target, prior=target.prior.at_alpha(float(alpha)))


def solve_path(target: Target, alphas: Array) -> list[Solution]:
    """The mode at each of the falling, positive `alphas`. `target.prior` gives only the family."""
    require_mode(at_alpha(target, alphas[0]))
    solutions: list[Solution] = []
    for alpha in alphas:
        starts = solutions[-1:] if target.likelihood.is_convex else []
        solutions.append(find_modes(at_alpha(target, alpha), starts)[0])
    return solutions


def largest_alpha(target: Target) -> float:
    """The α at which the last coefficient leaves; for ridge, one that shrinks every direction a hundredfold."""
    unit = at_alpha(target, 1.0)
    if not unit.layout.penalised.size:
        raise InputError(
            "No coefficient is penalised, so alpha changes nothing. Give a column a penalty_factor above 0."
        )
    require_mode(unit)
    problem, null = unit.working, find_modes(at_alpha(target, _OVERWHELMING))[0]
    penalty = unit.penalty(1.0, null.theta)
    score, _, curvature = target.likelihood.derivatives(problem.y, problem.eta(null.theta), null.sigma or problem.unit)
    penalised = unit.layout.penalised
    if penalty.l1.any():
        gradient = problem.matrix.transpose_dot(problem.weights * (score if null.dual is None else null.dual))
        return float(np.max(penalty.norms(gradient)[penalised] / penalty.l1[penalised])) or 1.0
    typical = 1 / problem.unit if target.likelihood.kink else np.average(curvature, weights=problem.weights)
    return float(100 * typical * np.sum(problem.column_norms[penalised] ** 2 / penalty.l2[penalised])) or 1.0


def default_alphas(target: Target, count: int = 100) -> Array:
    """A falling logarithmic grid that starts at `largest_alpha`."""
    unit = at_alpha(target, 1.0)
    top, is_wide = largest_alpha(target), unit.layout.size >= unit.design.n_rows
    if unit.penalty(1.0, np.zeros(unit.layout.size)).l1.any():
        return top * np.geomspace(1, 1e-2 if is_wide else 1e-4, count)
    return top * np.geomspace(1, (1e-6 if is_wide else 1e-8) / unit.layout.penalised.size, count)
