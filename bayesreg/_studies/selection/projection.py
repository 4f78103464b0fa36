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
from scipy import special

from bayesreg._core import interrupt
from bayesreg._core.numerics.jit import Array
from bayesreg._engine.draws import Draws
from bayesreg._engine.target import Target, eta_batches
from bayesreg.likelihoods._base import LocationLikelihood

_DEPENDENT = 1e-11  # A column with less than this share of its sum of squares left adds nothing.
_CACHED_FLOATS = 2**24


class Term(NamedTuple):
    """Columns that enter together."""

    name: str
    columns: Array  # In θ.
    needs: frozenset[int] = frozenset()  # The terms that must enter first.


class Held(NamedTuple):
    """Rows to predict, which must count neither in the search nor in the projection."""

    rows: Array  # Of the design matrix.
    offset: Array
    copies: Array  # How many of each are among the projector's rows.
    mean: Array  # The posterior's fitted mean.

    def take(self, some: Array) -> Held:
        return Held(*(field[some] for field in self))


@dataclass(frozen=True, eq=False)
class Submodel:
    """The projection of the posterior's mean prediction, and the Newton step from there to that of any other."""

    columns: Array
    theta: Array
    moments: Array  # Its own, for every column.
    root: Array  # L, with LLᵀ the inverse of its Hessian.
    overlap: Array  # Lᵀ AₛᵀWCA: every column in an orthonormal basis of these.
    norms: Array  # The diagonal of AᵀWCA.
    roots: dict[int, Array]  # For each term that is not one column, the L of what this submodel leaves of them.

    def coordinates(self, moments: Array) -> Array:
        return (moments[..., self.columns] - self.moments[self.columns]) @ self.root


def _inverse_root(gram: Array, norms: Array) -> Array:
    """L with LLᵀ a generalised inverse. Directions that are negligible beside `norms` are left out."""
    scale = np.sqrt(np.where(norms > 0, norms, 1))
    values, vectors = interrupt.eigh(gram / np.outer(scale, scale))
    real = values > _DEPENDENT
    return vectors[:, real] / np.sqrt(values[real]) / scale[:, None]


class Projector:
    """Projects these draws on `base`, the columns that are always kept, and any set of `terms`."""

    def __init__(self, target: Target, draws: Draws, base: Array, terms: list[Term]) -> None:
        self.target, self.draws, self.base, self.terms = target, draws, base, terms
        self._is_linear = target.likelihood.is_additive
        self._problem = problem = target.problem.least_squares if self._is_linear else target.problem
        self.moments, self._squares = np.zeros(draws.theta.shape), np.zeros(len(draws.theta))
        self._mean = np.empty(problem.y.size)
        for rows, eta in eta_batches(problem.matrix, problem.offsets, draws):
            mean = target.likelihood.inverse_link(eta)
            self.moments += (problem.weights[rows] * mean.T) @ problem.matrix.dense_rows(rows)
            self._squares += problem.weights[rows] @ mean**2
            self._mean[rows] = mean.mean(axis=1)
        if self._is_linear:
            self._spread = target.likelihood.given(draws.values).spread(np.zeros(()), draws.sigma)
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
            theta, mean, weights = self._fit(dense, self._mean, problem.eta(self.draws.theta.mean(axis=0)))
            moments, norms = matrix.transpose_dot(problem.weights * mean), matrix.squared_norms(weights)
        cross = matrix.transpose_dot(weights[:, None] * dense).T
        root = _inverse_root(cross[:, columns], norms[columns])
        overlap, roots = root.T @ cross, {}
        for index, (_, own, _) in enumerate(self.terms):
            if own.size != 1 and index not in chosen:
                left = matrix.gram(own, own, weights) - overlap[:, own].T @ overlap[:, own]
                roots[index] = _inverse_root(left, norms[own])
        return Submodel(columns, theta, moments, root, overlap, norms, roots)

    def _fit(self, dense: Array, goal: Array, eta: Array) -> tuple[Array, Array, Array]:
        """Newton's method from near `eta`, for the model whose y is `goal`: θ, μ and the rows' weights."""
        problem, likelihood = self._problem, self.target.likelihood

        def curvature(eta: Array) -> Array:
            return problem.weights * likelihood.derivatives(problem.y, eta, 1.0).curvature

        def solve(weights: Array, by_row: Array) -> Array:
            gram = dense.T @ (weights[:, None] * dense)
            root = _inverse_root(gram, np.diag(gram))
            return root @ (by_row @ dense @ root)

        def loss(theta: Array) -> float:
            eta = dense @ theta + problem.offset  # With a canonical link the loss is linear in y.
            return float(problem.weights @ (likelihood.loss(0.0, eta, 1.0) - goal * eta))

        weights = curvature(eta) + 1e-8 * problem.weights  # Rows that are predicted for certain must count too.
        theta = solve(weights, weights * (eta - problem.offset))
        for _ in range(100):
            eta = dense @ theta + problem.offset
            mean, weights = likelihood.inverse_link(eta), curvature(eta)
            pull = problem.weights * (goal - mean)
            step = solve(weights, pull)
            decrement = pull @ dense @ step
            if decrement < 1e-10:
                break
            while decrement > 1e-3 and not loss(theta + step) < loss(theta):
                step, decrement = step / 2, decrement / 2
            theta = theta + step
        return theta, mean, weights

    def _own_fit(self, sub: Submodel, held: Held) -> tuple[Array, Array, Array, Array]:
        """The rows in the submodel's orthonormal basis, its η and curvature in them, and 1/(1 − leverage).

        The last is 0 for a row that alone determines its η, which therefore stays in.
        """
        rows = held.rows[:, sub.columns]
        basis, eta = rows @ sub.root, rows @ sub.theta + held.offset
        curvature = 1.0 if self._is_linear else self.target.likelihood.derivatives(0.0, eta, 1.0).curvature
        slack = 1 - held.copies * curvature * np.sum(basis**2, axis=1)
        return basis, eta, curvature * np.ones(eta.size), 1 / np.where(slack > 1e-6, slack, np.inf)

    def _gains(self, chosen: frozenset[int], moments: Array, held: Held | None) -> Array:
        """For each row of moments, how much each term would cut the divergence, to second order."""
        sub = self.submodel(chosen)
        coordinates = sub.coordinates(moments)
        slope, removed = moments - sub.moments - coordinates @ sub.overlap, np.zeros(moments.shape)
        if held is not None:  # Each search loses its own row, by a downdate of rank one.
            basis, eta, curvature, inflation = self._own_fit(sub, held)
            fitted = self.target.likelihood.inverse_link(eta) + curvature * np.sum(basis * coordinates, axis=1)
            unexplained, weight = held.rows - basis @ sub.overlap, held.copies * inflation
            slope -= (weight * (held.mean - fitted))[:, None] * unexplained
            removed = np.sqrt(weight * curvature)[:, None] * unexplained
        left = sub.norms - np.sum(sub.overlap**2, axis=0) - removed**2
        gains = (slope**2 / np.where(left > _DEPENDENT * sub.norms, left, np.inf))[:, self._first_columns]
        for index, root in sub.roots.items():
            pull, lost = (values[:, self.terms[index].columns] @ root for values in (slope, removed))
            slack = np.maximum(1 - np.sum(lost**2, axis=1), 1e-6)
            gains[:, index] = np.sum(pull**2, axis=1) + np.sum(pull * lost, axis=1) ** 2 / slack
        gains[:, [index in chosen or not term.needs <= chosen for index, term in enumerate(self.terms)]] = -1
        return gains

    def search(self, moments: Array, most: int, held: Held | None = None) -> Iterator[tuple[tuple[int, ...], Array]]:
        """One forward search for each row of moments: every path so far, with the searches that have taken it.

        Searches that agree share their work, and most of those that differ by one left-out row do agree.
        """
        pending: list[tuple[tuple[int, ...], Array]] = [((), np.arange(len(moments)))]
        while pending:
            path, some = pending.pop()
            yield path, some
            if len(path) < most:
                gains = self._gains(frozenset(path), moments[some], None if held is None else held.take(some))
                # Of terms that tie but for rounding, such as copies of a column, the first is taken.
                best = np.argmax(gains >= (1 - 1e-9) * gains.max(axis=1, keepdims=True), axis=1)
                pending += [((*path, int(index)), some[best == index]) for index in np.unique(best)]

    def _widening(self, sub: Submodel) -> tuple[Array | float, float]:
        """The noise takes in what the submodel leaves out: each draw's factor on it, and the shift that η needs.

        For a Gaussian, σ⊥² = σ² + MSE. Only a quantile shifts, to that of the noise plus a Gaussian of variance MSE.
        """
        likelihood, shift = self.target.likelihood, 0.0
        if not isinstance(likelihood, LocationLikelihood):
            return 1.0, shift
        lost = np.maximum(self._squares - np.sum(sub.coordinates(self.moments) ** 2, axis=1), 0)
        lost /= self._problem.total_weight
        if likelihood.kink is not None and self.target.design.intercept:
            noise = likelihood.noise_quantile((np.arange(300) + 0.5) / 300, self.draws.sigma.mean())
            left_out = np.sqrt(lost.mean()) * special.ndtri((np.arange(25) + 0.5) / 25)
            before, after = (np.quantile(np.add.outer(noise, k * left_out), -likelihood.kink[0]) for k in (0, 1))
            shift = float(after - before)
        return np.sqrt(1 + lost / self._spread**2), shift

    def _is_whole(self, sub: Submodel) -> bool:
        """Whether each draw is its own projection, which one Newton step would miss."""
        return not self._is_linear and sub.columns.size == self._problem.size

    def project(self, sub: Submodel) -> tuple[Array, Array]:
        """The projections of each draw and of the posterior's mean prediction, with zeros for the other columns."""
        theta, centre = np.zeros(self.moments.shape), np.zeros(self._problem.size)
        if self._is_linear:
            theta[:, sub.columns] = sub.theta + sub.coordinates(self.moments) @ sub.root.T
            theta[:, 0] += self._widening(sub)[1]
            return theta, theta.mean(axis=0)
        centre[sub.columns] = sub.theta
        if self._is_whole(sub):
            return self.draws.theta, centre
        if sub.columns.size:
            dense = self._problem.matrix.take(sub.columns).dense_rows()
            for projected, eta in zip(theta, map(self._problem.eta, self.draws.theta), strict=True):
                projected[sub.columns] = self._fit(dense, self.target.likelihood.inverse_link(eta), eta)[0]
        return theta, centre

    def log_density(self, sub: Submodel, held: Held, y: Array, full_eta: Array) -> Array:
        """log p(y | draw projected without the row), given η under the draws themselves: rows × draws."""
        basis, centre, _, inflation = self._own_fit(sub, held)
        eta = basis @ sub.coordinates(self.moments).T + centre[:, None]
        eta += np.maximum(inflation - 1, 0)[:, None] * (eta - full_eta)
        draws, likelihood = self.draws, self.target.likelihood.given(self.draws.values)
        if not self._is_linear:
            return likelihood.log_density(y[:, None], full_eta if self._is_whole(sub) else eta, 1.0)
        factor, shift = self._widening(sub)
        residual = (y[:, None] - shift - eta) / factor
        return likelihood.log_density(residual, np.zeros(()), draws.sigma) - np.log(factor)
