"""Jeffreys' prior, ½ log det AᵀWA, where W holds each row's weight times its Fisher information.

It depends on θ only through η, so the solver and the sampler both take it as a part of the rows' log likelihood. Its
derivative in a row's η is half the row's leverage times the slope of its log information.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numba import types

from bayesreg._core.limits import require_memory
from bayesreg._core.numerics import elementary
from bayesreg._core.numerics.jit import (
    VECTOR,
    WHOLE,
    Array,
    Interface,
    add_multiple,
    as_vector,
    dot,
    takes,
    vector_kernel,
)
from bayesreg._core.numerics.problem import Problem
from bayesreg.likelihoods._base import KERNEL_TYPES, Derivatives, Likelihood

_INFORMATION = Interface(types.void, VECTOR, VECTOR, VECTOR)
_call_information, _call_rows = _INFORMATION.call, KERNEL_TYPES.rows.call


@takes(WHOLE, VECTOR, VECTOR, VECTOR, VECTOR)
@vector_kernel
def _log_volume(address: int, columns: Array, eta: Array, leverage: Array, slope: Array) -> float:
    """By the modified Gram-Schmidt process, which keeps its digits where a few rows hold nearly all the information.

    `columns` are those of √w A, end to end.
    """
    n, root, top = eta.size, np.empty(eta.size), -math.inf
    _call_information(address, (eta, root, slope))
    for i in range(n):
        top = max(top, root[i])
    for i in range(n):
        root[i], leverage[i] = elementary.exp((root[i] - top) / 2), 0.0
    basis, total = np.empty((columns.size // n, n)), 0.0
    for j in range(basis.shape[0]):
        own, column = basis[j], columns[j * n : (j + 1) * n]
        for i in range(n):
            own[i] = root[i] * column[i]
        for k in range(j):
            add_multiple(own, -dot(own, basis[k]), basis[k])
        length = max(math.sqrt(dot(own, own)), 1e-150)
        total += math.log(length) + top / 2
        for i in range(n):
            own[i] /= length
            leverage[i] += own[i] * own[i]
    for i in range(n):
        slope[i] *= leverage[i] / 2
    return total


@takes(VECTOR, VECTOR, VECTOR, VECTOR, VECTOR, VECTOR)
@vector_kernel
def rows_with_prior(y: Array, eta: Array, weights: Array, parameters: Array, constants: Array, slope: Array) -> float:
    """A likelihood's `rows` kernel, with the prior added. `constants` is from `Information.kernel_constants`."""
    own, rows, information = int(constants[-3]), int(constants[-2]), int(constants[-1])
    leverage, pull = np.empty(eta.size), np.empty(eta.size)
    total = _call_rows(rows, (y, eta, weights, parameters, constants[:own], slope))
    total += _log_volume(information, constants[own:-3], eta, leverage, pull)
    add_multiple(slope, 1.0, pull)
    return total


@dataclass(frozen=True, eq=False)
class Information:
    problem: Problem
    likelihood: Likelihood
    columns: Array

    @classmethod
    def of(cls, problem: Problem, likelihood: Likelihood, independent: Array) -> Information:
        """Columns that repeat others add nothing to the determinant, and are left out."""
        problem.require_rows("Jeffreys' prior")
        require_memory(4 * problem.y.size * independent.size, "Jeffreys' prior on these data", "Use another prior.")
        columns = problem.matrix.take(independent).dense_rows().T * np.sqrt(problem.weights)
        return cls(problem, likelihood, as_vector(columns).ravel())

    def at(self, eta: Array) -> tuple[float, Array, Array]:
        """The log density, each row's leverage, and the density's slope in each η."""
        leverage, slope, address = (
            np.empty(eta.size),
            np.empty(eta.size),
            _INFORMATION.address(self.likelihood.information),
        )
        return _log_volume(address, self.columns, as_vector(eta), leverage, slope), leverage, slope

    def log_density(self, theta: Array) -> Array:
        """For each row of θ, as is the next. It is not normalised."""
        return np.array([self.at(self.problem.eta(row))[0] for row in theta])

    def log_density_slope(self, theta: Array) -> Array:
        return np.array([self.problem.matrix.transpose_dot(self.at(self.problem.eta(row))[2]) for row in theta])

    def derivatives(self, eta: Array) -> Derivatives:
        """Of the penalised loss: Firth's modified score, and the curvature of each row with its leverage added."""
        _, leverage, slope = self.at(eta)
        score, curvature, _ = self.likelihood.derivatives(self.problem.y, eta, 1.0)
        curvature = curvature * (1 + leverage / self.problem.weights)
        return Derivatives(score - slope / self.problem.weights, curvature, curvature)

    def kernel_constants(self, own: Array) -> Array:
        """The likelihood's own, then the columns, and the addresses of its kernels, which floats hold exactly."""
        addresses = (
            KERNEL_TYPES.rows.address(self.likelihood.kernels.rows),
            _INFORMATION.address(self.likelihood.information),
        )
        return np.concatenate([own, self.columns, [own.size, *addresses]])
