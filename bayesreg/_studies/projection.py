"""Projecting a posterior on some of its columns, and the forward search that chooses them.

A draw's projection is the fit of those columns to the draw's own fitted means μ: least squares if the likelihood has
a noise scale, and otherwise the generalised linear model, which minimises the Kullback-Leibler divergence. Either
depends on a draw only through its moments AᵀWμ, so the rows are visited once for all the draws.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bayesreg._numerics.jit import Array
from bayesreg._posterior import eta_blocks
from bayesreg._studies.responses import noise_spread
from bayesreg._target import Draws, Target

_DEPENDENT = 1e-11  # A column with less than this share of its sum of squares left adds nothing.
_CACHED_FLOATS = 2**24


class Term(NamedTuple):
    """Columns that enter together."""

    name: str
    columns: Array  # In θ.
    needs: frozenset[int] = frozenset()  # The terms that must enter first.


@dataclass(frozen=True, eq=False)
class Submodel:
    """The projection of the posterior's mean prediction, and the Newton step from there to that of any other."""

    columns: Array
    theta: Array
    moments: Array  # Its own, for every column.
    root: Array  # L, with LLᵀ the inverse of its Hessian.
    overlap: Array  # Lᵀ AₛᵀWCA: every column in an orthonormal basis of these.
    norms: Array  # The diagonal of AᵀWCA.
    blocks: dict[int, Array]  # For each term that is not one column, the L of what this submodel leaves of them.

    def coordinates(self, moments: Array) -> Array:
        return (moments[..., self.columns] - self.moments[self.columns]) @ self.root

    def project(self, moments: Array) -> Array:
        return self.theta + self.coordinates(moments) @ self.root.T


def _inverse_root(gram: Array, norms: Array) -> Array:
    """L with LLᵀ a generalised inverse. Directions that are negligible beside `norms` are left out."""
    scale = np.sqrt(np.where(norms > 0, norms, 1))
    values, vectors = np.linalg.eigh(gram / np.outer(scale, scale))
    real = values > _DEPENDENT
    return vectors[:, real] / np.sqrt(values[real]) / scale[:, None]


class Projector:
    """Projects these draws on `base`, the columns that are always kept, and any set of `terms`."""

    def __init__(self, target: Target, draws: Draws, base: Array, terms: list[Term]) -> None:
        self.target, self.draws, self.base, self.terms = target, draws, base, terms
        self._is_linear = target.likelihood.has_sigma
        self._problem = problem = target.problem.least_squares if self._is_linear else target.problem
        self.moments, self._squares = np.zeros(draws.theta.shape), np.zeros(len(draws.theta))
        self._mean = np.empty(problem.y.size)
        for rows, eta in eta_blocks(problem.matrix, np.broadcast_to(problem.offset, problem.y.shape), draws):
            mean = target.likelihood.inverse_link(eta)
            self.moments += (problem.weights[rows] * mean.T) @ problem.matrix.dense_rows(rows)
            self._squares += problem.weights[rows] @ mean**2
            self._mean[rows] = mean.mean(axis=1)
        if self._is_linear:
            self._noise = noise_spread(target.likelihood, draws.sigma, draws.nu)
        self._first_columns = np.array([term.columns[0] if term.columns.size else 0 for term in terms], dtype=int)
        self.submodel = lru_cache(max(8, _CACHED_FLOATS // (32 * problem.size)))(self._submodel)

    def _submodel(self, chosen: frozenset[int]) -> Submodel:
        problem, matrix = self._problem, self._problem.matrix
        columns = np.concatenate([self.base, *(self.terms[index].columns for index in sorted(chosen))])
        dense = matrix.take(columns).dense_rows()
        if self._is_linear:  # One step from anywhere is exact.
            theta, moments, weights = np.zeros(columns.size), np.zeros(problem.size), problem.weights
            norms = problem.column_norms**2
        else:
            theta, mean, weights = self._fit(dense)
            moments, norms = matrix.transpose_dot(problem.weights * mean), matrix.squared_norms(weights)
        cross = matrix.transpose_dot(weights[:, None] * dense).T
        root = _inverse_root(cross[:, columns], norms[columns])
        overlap, blocks = root.T @ cross, {}
        for index, (_, own, _) in enumerate(self.terms):
            if own.size != 1 and index not in chosen:
                left = matrix.gram(own, own, weights) - overlap[:, own].T @ overlap[:, own]
                blocks[index] = _inverse_root(left, norms[own])
        return Submodel(columns, theta, moments, root, overlap, norms, blocks)

    def _fit(self, dense: Array) -> tuple[Array, Array, Array]:
        """Newton's method for the model whose y is the posterior's mean prediction: θ, μ and the rows' weights."""
        problem, likelihood = self._problem, self.target.likelihood

        def curvature(eta: Array) -> Array:
            return problem.weights * likelihood.derivatives(problem.y, eta, 1.0).curvature

        def solve(weights: Array, by_row: Array) -> Array:
            gram = dense.T @ (weights[:, None] * dense)
            root = _inverse_root(gram, np.diag(gram))
            return root @ (by_row @ dense @ root)

        def loss(theta: Array) -> float:
            eta = dense @ theta + problem.offset  # With a canonical link the loss is linear in y.
            return float(problem.weights @ (likelihood.loss(0.0, eta, 1.0) - self._mean * eta))

        eta = problem.eta(self.draws.theta.mean(axis=0))
        theta = solve(curvature(eta), curvature(eta) * (eta - problem.offset))
        for _ in range(100):
            eta = dense @ theta + problem.offset
            mean, weights = likelihood.inverse_link(eta), curvature(eta)
            pull = problem.weights * (self._mean - mean)
            step = solve(weights, pull)
            decrement = pull @ dense @ step
            if decrement < 1e-10:
                break
            while decrement > 1e-3 and not loss(theta + step) < loss(theta):
                step, decrement = step / 2, decrement / 2
            theta = theta + step
        return theta, mean, weights

    def _gains(self, chosen: frozenset[int], moments: Array) -> Array:
        """For each row of moments, how much each term would cut the divergence, to second order."""
        sub = self.submodel(chosen)
        slope = moments - sub.moments - sub.coordinates(moments) @ sub.overlap
        left = sub.norms - np.sum(sub.overlap**2, axis=0)
        gains = (slope**2 / np.where(left > _DEPENDENT * sub.norms, left, np.inf))[:, self._first_columns]
        for index, root in sub.blocks.items():
            gains[:, index] = np.sum((slope[:, self.terms[index].columns] @ root) ** 2, axis=1)
        gains[:, [index in chosen or not term.needs <= chosen for index, term in enumerate(self.terms)]] = -1
        return gains

    def search(self, moments: Array, most: int) -> Iterator[tuple[tuple[int, ...], Array]]:
        """One forward search for each row of moments: every path so far, with the searches that have taken it.

        Searches that agree share their work, and most of those that differ by one left-out row do agree.
        """
        pending: list[tuple[tuple[int, ...], Array]] = [((), np.arange(len(moments)))]
        while pending:
            path, searches = pending.pop()
            yield path, searches
            if len(path) < most:
                gains = self._gains(frozenset(path), moments[searches])
                # Of terms that tie but for rounding, such as copies of a column, the first is taken.
                best = np.argmax(gains >= (1 - 1e-9) * gains.max(axis=1, keepdims=True), axis=1)
                pending += [((*path, int(index)), searches[best == index]) for index in np.unique(best)]

    def widening(self, sub: Submodel) -> tuple[Array, Array]:
        """For each draw, the factor on the noise that takes in what the submodel leaves out, and the shift in η.

        The noise widens about its median, so that a quantile's η moves outwards. For a Gaussian, σ⊥² = σ² + MSE.
        """
        if not self._is_linear:
            return np.ones(len(self.moments)), np.zeros(len(self.moments))
        lost = np.maximum(self._squares - np.sum(sub.coordinates(self.moments) ** 2, axis=1), 0)
        median, spread = self._noise
        factor = np.sqrt(1 + lost / self._problem.total_weight / spread**2)
        return factor, median * (1 - factor) * self.target.design.intercept

    def theta(self, sub: Submodel) -> Array:
        """The projection of each draw, with zeros for the other columns."""
        theta = np.zeros(self.moments.shape)
        theta[:, sub.columns] = sub.project(self.moments)
        theta[:, 0] += self.widening(sub)[1]
        return theta

    def eta(self, sub: Submodel, rows: Array, offset: Array) -> Array:
        """η for these rows of a design matrix, under each projected draw: rows × draws."""
        rows = rows[:, sub.columns]
        return (rows @ sub.root) @ sub.coordinates(self.moments).T + (rows @ sub.theta + offset)[:, None]

    def leverage(self, sub: Submodel, rows: Array, offset: Array, copies: Array) -> Array:
        """The weight that so many copies of each row have in their own projected η."""
        rows = rows[:, sub.columns]
        if not self._is_linear:
            copies = copies * self.target.likelihood.derivatives(0.0, rows @ sub.theta + offset, 1.0).curvature
        return copies * np.sum((rows @ sub.root) ** 2, axis=1)

    def log_density(self, sub: Submodel, y: Array, eta: Array) -> Array:
        """log p(y | projected draw), for η (rows × draws)."""
        draws, likelihood = self.draws, self.target.likelihood
        if not self._is_linear:
            return likelihood.log_density(y[:, None], eta, 1.0)
        factor, shift = self.widening(sub)
        residual = (y[:, None] - shift - eta) / factor
        return likelihood.log_density(residual, np.zeros(()), draws.sigma, draws.nu) - np.log(factor)
