"""Near its mode every model is a ridge regression: a quadratic loss and a quadratic penalty on the columns in use."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from bayesreg._core import interrupt
from bayesreg._core.errors import InputError
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import Spectrum, Split, find_rank
from bayesreg._core.numerics.matrix import batches
from bayesreg._core.numerics.problem import Problem
from bayesreg._core.numerics.weighted import robust_scale, weighted_quantile
from bayesreg._engine.answers import Estimate
from bayesreg._engine.optimise.newton import quadratic_model
from bayesreg._engine.target import Target
from bayesreg._studies.inference.covariance import kink_curvature


def ridge_spectrum(compressed: Array, ridge: Array, rounding: Array) -> tuple[Array, Spectrum]:
    """The columns that have a penalty or are independent without one, and their spectrum."""
    flat = np.flatnonzero(ridge == 0)
    if flat.size:
        flat = flat[find_rank(compressed[:, flat], rounding[flat]).independent]
    columns = np.union1d(flat, np.flatnonzero(ridge))
    penalised = np.flatnonzero(ridge[columns])
    return columns, Spectrum.of(Split.of(compressed[:, np.append(columns, -1)], penalised), ridge[columns][penalised])


@dataclass(frozen=True, eq=False)
class Expansion:
    """J to second order at the mode: its Hessian is H = AᵀWCA + R, on the columns that the mode does not zero.

    C is the loss's curvature in each row. With a noise scale it is the average over rows, so that leverage depends on
    where a row lies and not on its residual. R is the penalty's curvature.
    """

    mode: Estimate
    held: tuple[int, ...] = ()  # Entries of θ that stay at the mode, and are left out of H.

    @cached_property
    def target(self) -> Target:
        return self.mode.target

    @property
    def sigma(self) -> float:
        return self.mode.positive_sigma

    @cached_property
    def eta(self) -> Array:
        return self.target.problem.eta(self.mode.theta)

    @cached_property
    def score(self) -> Array:
        """∂ℓ/∂η. Where the loss has a kink, only the solver knows it."""
        if self.mode.dual is not None:
            return self.mode.dual
        return self.target.likelihood.derivatives(self.target.problem.y, self.eta, self.sigma).score

    @cached_property
    def curvature(self) -> Array:
        problem, likelihood = self.target.problem, self.target.likelihood
        _, actual, safe = likelihood.derivatives(problem.y, self.eta, self.sigma)
        if likelihood.is_partial or problem.plain is not None:
            return np.maximum(actual, 1e-200)
        if not likelihood.is_additive:  # Fisher's information, which is the curvature at y's own mean.
            return np.maximum(
                likelihood.derivatives(likelihood.inverse_link(self.eta), self.eta, 1.0).curvature, 1e-200
            )
        if likelihood.kink is not None:
            with suppress(InputError):  # If most rows are fitted exactly, the likelihood's own density must do.
                actual = kink_curvature(problem.y - self.eta, problem.weights, likelihood.kink)
        return np.full(problem.y.size, np.average(actual if actual.any() else safe, weights=problem.weights))

    @cached_property
    def problem(self) -> Problem:
        """The weighted least-squares problem that has the loss's slope and curvature."""
        problem = self.target.problem
        if self.target.likelihood.is_quadratic:
            return problem
        return quadratic_model(problem, self.eta, self.score, self.curvature)

    @cached_property
    def _penalty(self) -> tuple[Array, Array, list[tuple[Array, Array]]]:
        """The columns in use, the diagonal of R on them, and the reflections that make R diagonal.

        A group's norm is straight along its coefficients and bends equally in every direction across them.
        """
        theta = self.mode.theta
        penalty = self.target.penalty(self.sigma, theta)
        used = np.flatnonzero(np.isfinite(penalty.l2) & ((penalty.norms(theta) > 0) | (penalty.l1 == 0)))
        used = np.setdiff1d(used, self.held)
        theta, penalty = theta[used], penalty.take(used)
        ridge, mirrors = penalty.l2.copy(), []
        for label in [] if penalty.group is None else np.flatnonzero(np.bincount(penalty.group) > 1):
            members = np.flatnonzero(penalty.group == label)
            length = np.linalg.norm(theta[members])
            ridge[members[1:]] += penalty.l1[members[1:]] / length
            normal = theta[members] / length
            normal[0] += np.copysign(1, normal[0])
            mirrors.append((members, normal / np.linalg.norm(normal)))
        return used, ridge, mirrors

    def _reflected(self, by_column: Array) -> Array:
        by_column = by_column.copy()
        for members, normal in self._penalty[2]:
            by_column[members] -= 2 * np.outer(normal, normal @ by_column[members])
        return by_column

    @property
    def used(self) -> Array:
        return self._penalty[0]

    @cached_property
    def _compressed(self) -> Array:
        return self._reflected(self.problem.take(self.used).compressed.T).T

    @cached_property
    def root(self) -> Array:
        """L, with a row for each column in use, such that aᵀH⁻¹a = ‖aᵀL‖² for any a that the data's rows span."""
        if not self.used.size:
            return np.zeros((0, 0))
        columns, spectrum = ridge_spectrum(self._compressed, self._penalty[1], self.problem.rounding[self.used])
        root = np.zeros((self.used.size, spectrum.split.flat.size + spectrum.values.size))
        root[columns] = _inverse_root(spectrum)
        return self._reflected(root)

    @cached_property
    def row_variances(self) -> Array:
        """aᵢᵀH⁻¹aᵢ: the variance of each row's η, over the dispersion."""
        matrix = self.problem.take(self.used).matrix
        parts = batches(*matrix.shape)
        return np.concatenate([np.sum((matrix.dense_rows(rows) @ self.root) ** 2, axis=1) for rows in parts])

    @cached_property
    def _in_risk_sets(self) -> tuple[Array, Array]:
        """For one copy of each row, UᵀH⁻¹U for its score residual U, and the trace of H⁻¹ times its information."""
        problem: Any = self.target.problem
        matrix, totals = problem.matrix.take(self.used), np.zeros((2, self.eta.size))
        for part in batches(self.root.shape[1], 4 * self.eta.size):
            _, scores, information = problem.coupling.deviations(self.eta, matrix.dot(self.root[:, part]))
            totals += np.sum(scores**2, axis=1), information.sum(axis=1)
        return totals[0], totals[1]

    @property
    def leverage(self) -> Array:
        """The diagonal of the hat matrix, or a row's share of the risk sets' information, for all its copies."""
        if self.target.likelihood.is_partial:
            return self.target.problem.weights * self._in_risk_sets[1]
        leverage = np.minimum(self.problem.weights * self.row_variances, 1.0)
        return leverage.reshape(self.target.problem.copies.size, -1).sum(axis=1)  # Classes give a row several.

    @cached_property
    def dispersion(self) -> float:
        """φ, such that θ has the covariance φH⁻¹. For least squares it is RSS/(N − degrees of freedom)."""
        problem, likelihood = self.target.problem, self.target.likelihood
        freedom = problem.total_weight - self.leverage.sum()
        is_known = likelihood.fixed_sigma is not None and likelihood.kink is None
        if is_known or freedom < 1e-6 or self.mode.sigma == 0:
            return self.sigma**likelihood.phi_power
        return float(problem.weights @ (self.score**2 / self.curvature) / freedom)

    @cached_property
    def noise(self) -> tuple[float, Array]:
        """The centre of the residuals, and the variance of each row's."""
        problem, likelihood = self.target.problem, self.target.likelihood
        if not likelihood.is_additive:
            return 0.0, np.maximum(np.square(likelihood.spread(self.eta, self.sigma)), 1e-200)
        if likelihood.kink is None:
            return 0.0, self.dispersion / self.curvature
        residual = problem.y - self.eta  # A quantile runs along one side of the rows.
        centre = weighted_quantile(residual, problem.weights)
        scale = robust_scale(residual - centre, problem.weights)
        if scale < problem.sigma_floor:
            scale = max(np.sqrt(np.average((residual - centre) ** 2, weights=problem.weights)), problem.sigma_floor)
        return centre, np.full(residual.size, scale**2)

    def cooks_distance(self, copies: Array | float) -> Array:
        """ΔᵀHΔ/(φ · degrees of freedom) for the Newton step Δ that follows from removing this many copies of a row."""
        if self.target.problem.plain is not None:
            return self._cooks_distance_of_slots(copies / self.target.problem.copies)
        if self.target.likelihood.is_partial:  # To first order, as R's dfbeta is.
            return copies**2 * self._in_risk_sets[0] / (self.leverage.sum() or 1.0)
        slack = 1 - copies * self.curvature * self.row_variances
        is_defined = (slack > 1e-10) & (self.mode.sigma != 0)
        step = copies * self.score / np.where(is_defined, slack, np.nan)
        return step**2 * self.row_variances / (self.dispersion * (self.leverage.sum() or 1.0))

    def _cooks_distance_of_slots(self, shares: Array) -> Array:
        """The same from each row's block of the hat matrix, given the share of its copies that leaves."""
        model, distances = self.problem, np.empty(shares.size)
        matrix, width, root = model.take(self.used).matrix, model.y.size // shares.size, np.sqrt(model.weights)
        residuals = (root * (model.eta(self.mode.theta) - model.y)).reshape(-1, width, 1)
        for rows in batches(shares.size, width * (self.used.size + width)):
            own = slice(width * rows.start, width * rows.stop)
            whitened = (root[own, None] * matrix.dense_rows(own) @ self.root).reshape(-1, width, self.root.shape[1])
            hat, axes = interrupt.eigh(whitened @ whitened.transpose(0, 2, 1))
            slack = 1 - shares[rows, None] * hat
            step = shares[rows, None] * np.sum(axes * residuals[rows], axis=1) / np.where(slack > 1e-10, slack, np.nan)
            distances[rows] = np.sum(step**2 * np.maximum(hat, 0), axis=1)
        return distances / (self.leverage.sum() or 1.0)

    def condition(self) -> float:
        """The condition number of H once the intercept is projected out; NaN if no other column is in use."""
        others = np.arange(int(self.target.design.intercept), self.used.size)
        if not others.size:
            return np.nan
        split, ridge = Split.of(self._compressed, others), self._penalty[1][others]
        rows, size = split.tail, others.size
        columns, spectrum = ridge_spectrum(
            np.column_stack([rows, split.tail_y]), ridge, self.problem.rounding[self.used[others]]
        )
        if columns.size < size:
            return np.inf
        if size <= len(self._compressed) + 2:
            values = interrupt.svd(np.vstack([rows, np.diag(np.sqrt(ridge))]), compute_uv=False)
            return float(values[0] / values[-1]) ** 2
        return _largest_eigenvalue(lambda v: rows.T @ (rows @ v) + ridge * v, size) * _largest_variance(spectrum)


def _inverse_root(spectrum: Spectrum) -> Array:
    """L with LLᵀ = H⁻¹, but for the directions that only the penalty determines."""
    split = spectrum.split
    seen = spectrum.right.T / spectrum.root_factor / np.hypot(spectrum.values, 1)[:, None]
    through_flat = split.complete(np.zeros((split.flat.size, seen.shape[1])), split.head_y - np.eye(split.flat.size))
    return np.vstack([through_flat, split.complete(seen, split.head_y)]).T


def _largest_variance(spectrum: Spectrum) -> float:
    """The largest eigenvalue of H⁻¹, without forming it."""
    split, root, right = spectrum.split, _inverse_root(spectrum), spectrum.right
    loadings = np.linalg.solve(split.triangle, split.coupling)

    def solve(vector: Array) -> Array:
        scaled = (vector[split.penalised] - vector[split.flat] @ loadings) / spectrum.root_factor
        unseen = (scaled - right @ (scaled @ right)) / spectrum.root_factor
        return root @ (vector @ root) + split.complete(unseen, split.head_y)

    return _largest_eigenvalue(solve, len(root))


def _largest_eigenvalue(multiply: Callable[[Array], Array], size: int) -> float:
    start = np.random.default_rng(0).standard_normal(size)
    return float(eigsh(LinearOperator((size, size), multiply, dtype=float), 1, v0=start, tol=1e-6)[0][0])
