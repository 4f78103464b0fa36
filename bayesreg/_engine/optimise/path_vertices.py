"""Following the lasso's mode from vertex to vertex, where the loss has a kink."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from bayesreg._core.numerics.jit import Array
from bayesreg._engine.optimise.certificate import certify
from bayesreg._engine.optimise.modes import Solution, constant_fit, shortest
from bayesreg._engine.optimise.newton import without_dust
from bayesreg._engine.optimise.path_check import PathPoint, has_fixed_penalty
from bayesreg._engine.optimise.simplex import Simplex
from bayesreg._engine.target import Target


def is_linear_programme(unit: Target) -> bool:
    """Whether the loss and the penalty are both piecewise linear, and only α changes them."""
    if unit.likelihood.kink is None or not has_fixed_penalty(unit):
        return False
    penalty = unit.penalty(unit.likelihood.fixed_sigma or 1.0, np.zeros(unit.size))
    return penalty.group is None and not penalty.l2.any()


def follow_vertices(unit: Target, alphas: Array, solve: Callable[[float], Solution]) -> Iterator[PathPoint]:
    """The mode at each α. `solve(α)` gives any at which the simplex method finds none that can be certified."""
    assert unit.likelihood.kink is not None
    problem, origin = unit.problem, constant_fit(unit)
    simplex: Simplex | None = Simplex(problem, unit.likelihood.kink, origin.theta)
    for alpha in alphas:
        target = unit.at_alpha(alpha)
        penalty = target.penalty(origin.sigma, origin.theta)
        if simplex is None or (vertex := simplex.solve(penalty.l1)) is None:
            simplex = None
            yield solve(alpha), None
            continue
        theta, dual = shortest(unit, without_dust(problem, penalty, vertex[0])), vertex[1]
        if unit.has_flat_intercept and not theta[1:].any():  # A whole interval may be the quantile of y.
            theta = origin.theta
        certificate, sigma = certify(target, theta, dual), target.mode_sigma(theta)
        sigma *= sigma > problem.sigma_floor or not unit.learns_sigma
        yield (Solution(theta, sigma, dual), certificate) if certificate.converged else (solve(alpha), None)
