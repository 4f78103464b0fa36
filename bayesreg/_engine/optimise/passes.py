"""The passes over the rows that a likelihood other than the Gaussian needs. Each returns sums, never rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import DenseMatrix
from bayesreg._core.numerics.problem import Problem
from bayesreg._data import inputs
from bayesreg._data.dask.chunks import Chunk, Chunks
from bayesreg._data.dask.scan import Block, stacked
from bayesreg._data.dask.sizes import Sizes
from bayesreg._engine.optimise.newton import quadratic_model
from bayesreg._engine.target import Target
from bayesreg.likelihoods import Likelihood

_SAMPLE_ROWS = 5000


class Point(NamedTuple):
    """Where the loss is expanded to second order."""

    theta: Array
    sigma: float
    caution: float  # From 0 for the true curvature to 1 for the safe one.
    pivot: float  # A guess at the median |r|.


class Expansion(NamedTuple):
    """The loss near a point. All but the last three are sums over the rows."""

    loss: float
    log_likelihood: float
    gradient: Array
    rounding: Array  # Of the gradient.
    squared_score: float
    squared_residual: float
    triangle: Array  # [R t]: a step Δ changes the loss by about ‖t − RΔ‖²/2, less a constant.
    sizes: Sizes | None
    reach: float  # The most that the step to this point moved any η.


@dataclass(frozen=True, eq=False)
class Passes:
    chunks: Chunks
    target: Target  # On the compressed rows, which give it a layout, column norms and a rank.

    def _over(self, function: Callable[..., Any], merge: Callable[[list[Any]], Any], *arguments: Any) -> Any:
        return self.chunks.reduce(partial(_on_rows, self.target, function, arguments), merge)

    def constant(self) -> float:
        """The intercept of the fit without columns, for a likelihood without σ. This pass checks y too."""
        y, weights, offset = self._over(_as_one_row, np.hstack)
        return self.target.likelihood.constant_fit(y, weights, offset)

    def advance(self, point: Point, step: Array, sigma: float) -> tuple[Expansion | None, Array]:
        """The expansion, if it is finite, and the loss's slope at σ in the middle and at the end of the step there."""
        return self._over(_advance, _merged_advances, point, step, sigma)

    def slopes(self, theta: Array, step: Array, sigma: float, lengths: Array) -> Array:
        return self._over(_slopes, sum, theta, step, sigma, lengths)

    def gap(self, point: Point, step: Array, shrink: float, constant: Array) -> Array:
        """The loss's part of the duality gap at the scores that the step predicts, and the loss at `constant`."""
        return self._over(_gap, sum, point, step, shrink, constant)

    def pulling(self, theta: Array) -> Array:
        """The triangle of the flat columns, over the rows that resist a move of η."""
        return self._over(_pulling, stacked, theta, self.target.flat)

    def on_sample(self, function: Callable[[Target], Any]) -> Any:
        """Call `function`, on a worker, with the target of a random sample of the rows."""
        design, problem = self.target.design, self.target.problem
        share = max(_SAMPLE_ROWS, 10 * problem.size) / design.n_rows
        finish = partial(_with_sample, self.target, function)
        return self.chunks.reduce(partial(_on_rows, self.target, _sample, (share,)), np.vstack, finish)


def _on_rows(target: Target, function: Callable[..., Any], arguments: tuple[Any, ...], chunk: Chunk) -> Any:
    design, likelihood = target.design, target.likelihood
    block = Block.of(chunk, design.features, design.response)
    if not block.y.size:
        return None
    y = 1.0 * (block.y == design.labels[1]) if design.labels else inputs.as_numbers(block.y, design.response)
    y, offset = (y - block.offset - design.shift, 0.0) if likelihood.is_additive else (y, block.offset)
    matrix = design.matrix(block.values)
    rows = replace(target.problem, matrix=matrix, y=y, weights=block.weights, offset=offset, has_rows=True)
    rows = rows if design.frame is None else rows.in_frame(design.frame, likelihood.is_additive)
    try:
        likelihood.check_support(y, design.response)
        if likelihood.pools_outcomes:
            rows = replace(rows, y=likelihood.exact_means(y, block.weights, design.response), trials=block.weights)
    except InputError as error:
        raise InputError(f"In one of the chunks: {error}") from None
    with np.errstate(over="ignore", invalid="ignore"):
        return function(rows, likelihood, *arguments)


def _as_one_row(rows: Problem, likelihood: Likelihood) -> Array:
    """The y, weight and offset of a row that pulls on the intercept as these rows do."""
    y, weight = np.average(rows.y, weights=rows.weights, keepdims=True), rows.weights.sum(keepdims=True)
    offset = likelihood.constant_fit(y, weight, 0.0) - likelihood.constant_fit(rows.y, rows.weights, rows.offset)
    return np.array([y, weight, [offset]])


def _newton_terms(rows: Problem, likelihood: Likelihood, point: Point, eta: Array) -> tuple[Array, Array, Problem]:
    """The scores, the true curvature, and the least-squares problem whose solution is Newton's step."""
    score, curvature, safe_curvature = likelihood.derivatives(rows.y, eta, point.sigma)
    used = curvature + point.caution * (safe_curvature - curvature)
    return score, curvature, quadratic_model(replace(rows, offset=0.0), np.zeros(eta.size), score, used)


def _advance(
    rows: Problem, likelihood: Likelihood, point: Point, step: Array, sigma: float
) -> tuple[Expansion | None, Array]:
    eta, moved, weights = rows.eta(point.theta), rows.matrix.dot(step), rows.weights
    slopes = np.array([_slope(rows, likelihood, eta - back * moved, moved, sigma) for back in (0.5, 0.0)])
    score, curvature, local = _newton_terms(rows, likelihood, point, eta)
    if not math.isfinite(weights @ score**2):
        return None, slopes
    origin, outcome, copies = likelihood.outcomes(rows.y, weights)
    residual = outcome - likelihood.inverse_link(eta)[origin]
    return Expansion(
        weights @ likelihood.loss(rows.y, eta, point.sigma),
        weights @ likelihood.log_density(rows.y, eta, point.sigma),
        rows.matrix.transpose_dot(weights * score),
        rows.gradient_tolerance(point.theta, score, curvature, 0.0),
        weights @ score**2,
        copies @ residual**2,
        local.compressed,
        Sizes.of(np.abs(residual), copies, point.pivot) if likelihood.fixed_sigma is None else None,
        np.abs(moved).max(),
    ), slopes


def _merged_advances(parts: list[tuple[Any, Array]]) -> tuple[Expansion | None, Array]:
    expansions, slopes = zip(*parts, strict=True)
    if any(expansion is None for expansion in expansions):
        return None, np.sum(slopes, axis=0)
    *sums, triangles, sizes, reaches = map(list, zip(*expansions, strict=True))
    merged_sizes = None if sizes[0] is None else Sizes.merged(sizes)
    return Expansion._make([*map(sum, sums), stacked(triangles), merged_sizes, max(reaches)]), np.sum(slopes, axis=0)


def _slope(rows: Problem, likelihood: Likelihood, eta: Array, moved: Array, sigma: float) -> float:
    return float(rows.weights @ (likelihood.derivatives(rows.y, eta, sigma).score * moved))


def _slopes(rows: Problem, likelihood: Likelihood, theta: Array, step: Array, sigma: float, lengths: Array) -> Array:
    eta, moved = rows.eta(theta), rows.matrix.dot(step)
    return np.array([_slope(rows, likelihood, eta + length * moved, moved, sigma) for length in lengths])


def _gap(rows: Problem, likelihood: Likelihood, point: Point, step: Array, shrink: float, constant: Array) -> Array:
    eta = rows.eta(point.theta)
    score, _, local = _newton_terms(rows, likelihood, point, eta)
    dual = shrink * (score + local.weights / rows.weights * rows.matrix.dot(step))
    gap = likelihood.dual_gap(rows.y, eta, point.sigma, dual)
    return np.array([gap, likelihood.loss(rows.y, rows.eta(constant), point.sigma)]) @ rows.weights


def _pulling(rows: Problem, likelihood: Likelihood, theta: Array, flat: Array) -> Array:
    score = likelihood.derivatives(rows.y, rows.eta(theta), 1.0).score
    pulls = (np.abs(score) > 1e-6) | (likelihood.escape_directions(rows.y) == 0)
    return rows.take(flat).reweighted(rows.y, rows.weights * pulls).compressed[:, :-1]


def _sample(rows: Problem, likelihood: Likelihood, share: float) -> Array:
    # Every k-th row could fall in step with a pattern in the data.
    count = min(rows.y.size, math.ceil(share * rows.y.size))
    used = np.sort(np.random.default_rng(0).choice(rows.y.size, count, replace=False))
    by_row = [rows.y, rows.weights, np.broadcast_to(rows.offset, rows.y.shape)]
    return np.column_stack([rows.matrix.dense_rows(used), *(values[used] for values in by_row)])


def _with_sample(target: Target, function: Callable[[Target], Any], table: Array) -> Any:
    y, weights, offset = table[:, -3:].T.copy()
    matrix = DenseMatrix(np.asfortranarray(table[:, :-3]))
    rows = replace(target.problem, matrix=matrix, y=y, weights=weights, offset=offset, has_rows=True)
    return function(replace(target, problem=rows))
