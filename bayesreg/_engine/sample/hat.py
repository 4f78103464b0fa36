"""Ridge's leave-one-out residuals at any α, from one factorisation (Allen's PRESS; Rifkin and Lippert 2007)."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import Spectrum
from bayesreg._core.numerics.problem import Problem

ROUNDING = 1e-10  # A leverage this near to 1 is 1.


class LeftOut(NamedTuple):
    """For the leverage h of the copies that leave. The first two are α × rows."""

    error: Array  # The residual without them, r/(1 − h).
    slack: Array  # 1 − h.
    flat_slack: Array  # Its limit as α → ∞, where only the flat columns are fitted.


class Hat:
    """With U the rows of the SVD and g = α/(s² + α), both r and 1 − h are their values at α = 0 plus a sum over g.

    A row that α = 0 fits exactly has neither first term. Dropping their rounding keeps a tiny α accurate when p > n.
    """

    def __init__(self, problem: Problem, spectrum: Spectrum, alphas: Array) -> None:
        split, k = spectrum.split, spectrum.split.flat.size
        self.problem, self.spectrum = problem, spectrum
        centred = replace(split, head_y=np.zeros(k))
        self._basis = np.zeros((problem.size, k + spectrum.values.size))  # √w A · basis has orthonormal columns.
        self._basis[:, k:] = centred.complete(spectrum.right.T / spectrum.root_factor / spectrum.values[:, None]).T
        if k:
            self._basis[split.flat, :k] = lapack.dtrtri(split.triangle)[0]
        strength = np.where(alphas > 0, alphas, 1e-30 * spectrum.values.min(initial=1.0) ** 2)[:, None]
        self._given_up = strength / (spectrum.values**2 + strength)
        self.fits_all = self._basis.shape[1] == problem.y.size

    def left_out(self, rows: slice, leaving: Array) -> LeftOut:
        """Each of these rows without so many of its copies."""
        problem, spectrum, k = self.problem, self.spectrum, self.spectrum.split.flat.size
        left, share = problem.matrix.dense_rows(rows) @ self._basis, leaving / problem.weights[rows]
        squares = left**2 * leaving[:, None]
        leverage = squares.sum(axis=1)
        is_free = (leverage < share * (1 - ROUNDING)) & (not self.fits_all)
        residual = is_free * (problem.y[rows] - left @ np.append(spectrum.split.head_y, spectrum.projection))
        residual = residual + (self._given_up * spectrum.projection) @ left[:, k:].T
        slack = 1 - np.where(is_free, leverage, share) + self._given_up @ squares[:, k:].T
        with np.errstate(divide="ignore", invalid="ignore"):
            return LeftOut(residual / slack, slack, 1 - squares[:, :k].sum(axis=1))
