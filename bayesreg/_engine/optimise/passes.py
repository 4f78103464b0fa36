"""Rows on Dask, as Newton's method and the certificate see them. Each pass over them returns sums, never rows.

A chunk answers as any rows in memory do, through `RowLoss` and `RowScores`. This module adds the answers up.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import DenseMatrix
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._core.numerics.problem import Problem
from bayesreg._core.numerics.weighted import weighted_quantile
from bayesreg._data import inputs
from bayesreg._data.dask.chunks import Chunk, Chunks
from bayesreg._data.dask.scan import UsableRows, stacked
from bayesreg._data.dask.sizes import Sizes
from bayesreg._engine.optimise.certificate import RowScores, constant_loss
from bayesreg._engine.optimise.modes import solver_penalty
from bayesreg._engine.optimise.newton import RowLoss, Slope
from bayesreg._engine.target import Target

_SAMPLE_ROWS = 5000
# The shares of a step at which one pass measures the slope, when the full step is too long.
_SHARES = 2.0 ** np.append(np.arange(-62, -4, 2), np.arange(-4, 0.25, 0.25))


@dataclass(frozen=True, eq=False)
class Passes:
    """A model, and the chunks of its rows."""

    chunks: Chunks
    target: Target  # On the compressed rows, which give it a layout, column norms and a rank.

    def over(self, function: Callable[..., Any], merge: Callable[[list[Any]], Any], *arguments: Any) -> Any:
        """One pass: `function(target, rows, *arguments)` for the rows of each chunk, and the answers merged."""
        return self.chunks.reduce(partial(_on_rows, self.target, function, arguments), merge)

    @cached_property
    def constant(self) -> Array:
        """The θ of the model with no columns. Under additive noise it is 0, since y has lost its median."""
        target, theta = self.target, np.zeros(self.target.size)
        if target.has_flat_intercept and not target.likelihood.is_additive:
            theta[0] = target.likelihood.constant_fit(*self.over(_as_one_row, np.hstack))
        return theta

    def on_sample(self, function: Callable[[Target], Any]) -> Any:
        """Call `function`, on a worker, with the target of a random sample of the rows."""
        share = max(_SAMPLE_ROWS, 10 * self.target.size) / self.target.design.n_rows
        finish = partial(_with_sample, self.target, function)
        return self.chunks.reduce(partial(_on_rows, self.target, _sample, (share,)), np.vstack, finish)


class Place(NamedTuple):
    """Where a pass expands the loss."""

    theta: Array
    sigma: float
    caution: float
    pivot: float  # A guess at the median |r|.


class Sums(NamedTuple):
    """What a pass learns at a place. All but the last three add up over the rows."""

    loss: float
    constant_loss: float
    log_likelihood: float
    gradient: Array
    rounding: Array  # Of the gradient.
    squared_score: float
    squared_residual: float
    slopes: Array  # Half way along the step that led here, and at its end.
    triangle: Array  # The compressed rows of the quadratic model.
    sizes: Sizes | None  # If σ is estimated.
    reach: float  # The most that the step moved any η.

    @classmethod
    def of(cls, target: Target, rows: Problem, place: Place, before: Place, constant: Array) -> Sums:
        """For one chunk. `before` is where the step to this place began."""
        likelihood, weights, near = target.likelihood, rows.weights, _near(target, rows, place)
        size = RowScores.at(rows, likelihood, place.theta, place.sigma).size
        origin, outcome, copies = likelihood.outcomes(rows.y, weights)
        residual = outcome - likelihood.inverse_link(near.eta)[origin]
        return cls(
            weights @ likelihood.loss(rows.y, near.eta, place.sigma),
            constant_loss(target, rows, constant, place.sigma),
            weights @ likelihood.log_density(rows.y, near.eta, place.sigma),
            near.gradient,
            near.allowed(0.0),
            float(size**2),
            copies @ residual**2,
            _slopes(target, rows, before, place.theta, np.array([0.5, 1.0])),
            near.model.compressed if np.isfinite(size) else np.zeros((1, rows.size + 1)),
            Sizes.of(np.abs(residual), copies, place.pivot) if target.learns_sigma else None,
            np.abs(rows.matrix.dot(place.theta - before.theta)).max(),
        )

    @classmethod
    def merged(cls, parts: list[Sums]) -> Sums:
        *sums, triangles, sizes, reaches = map(list, zip(*parts, strict=True))
        return cls._make([*map(sum, sums), stacked(triangles), sizes[0] and Sizes.merged(sizes), max(reaches)])


class PassLoss:
    """The `LocalLoss` of rows on Dask. Making one takes a pass.

    In memory θ is solved for at each σ in turn. Here that would multiply the passes, so each step updates σ too.
    """

    def __init__(self, passes: Passes, place: Place, before: Place) -> None:
        self.passes, self.place, self.theta, self.caution = passes, place, place.theta, place.caution
        self.penalty = solver_penalty(passes.target, place.sigma, place.theta)
        self.sums: Sums = passes.over(Sums.of, Sums.merged, place, before, passes.constant)
        self.gradient, self.model = self.sums.gradient, passes.target.problem.on_triangle(self.sums.triangle)

    @cached_property
    def next_sigma(self) -> float:
        """σ as the mode defines it at this θ, or its floor."""
        target, sizes = self.passes.target, self.sums.sizes
        if sizes is None:
            return self.place.sigma
        penalty = target.penalty_over_phi(self.theta)
        sigma = target.likelihood.mode_sigma(sizes.values, sizes.weights, target.problem.total_weight, penalty)
        return max(sigma, target.problem.sigma_floor)

    @property
    def drift(self) -> float:
        """σ's relative distance from its fixed point, beyond rounding."""
        sigma = self.place.sigma
        return max(abs(self.next_sigma - sigma) - 1e-3 * self.passes.target.problem.sigma_floor, 0.0) / sigma

    def allowed(self, tolerance: float) -> Array:
        largest = self.passes.target.problem.column_norms * math.sqrt(self.sums.squared_score)
        return self.sums.rounding + tolerance * largest

    def is_settled(self, tolerance: float) -> bool:
        # Separated rows have a vanishing gradient, but each step still moves their η by about 1.
        return self.drift <= tolerance and (self.passes.target.likelihood.is_additive or self.sums.reach < 0.1)

    def at(self, theta: Array, caution: float) -> Self:
        sizes = self.sums.sizes
        pivot = (sizes and weighted_quantile(sizes.values, sizes.weights)) or self.place.pivot
        return type(self)(self.passes, Place(theta, self.next_sigma, caution, pivot), self.place)

    def towards(self, theta: Array, caution: float) -> tuple[Self, Slope]:
        """A full step costs one pass, and a shortened one three."""
        ahead, noise = self.at(theta, caution), np.abs(theta - self.theta) @ self.sums.rounding
        on_grid = cache(lambda: self.passes.over(_slopes, sum, self.place, theta, _SHARES))

        def slope(share: float) -> float:
            if not self.passes.target.likelihood.is_convex:
                return -math.inf  # Reweighted least squares always descends.
            if share in (0.5, 1):
                return float(ahead.sums.slopes[int(share)] - noise)
            # The slope of a convex loss only rises, so that at the next share on the grid bounds it.
            return float(on_grid()[np.searchsorted(_SHARES, share)] - noise)

        return ahead, slope


@dataclass(frozen=True, eq=False)
class PassScores:
    """The `Scores` of rows on Dask: those that the quadratic model predicts after `step`. Only a gap takes a pass."""

    near: PassLoss
    step: Array

    @property
    def gradient(self) -> Array:
        model = self.near.model
        return self.near.gradient + model.gradient(model.matrix.dot(self.step))

    @property
    def size(self) -> float:
        return math.sqrt(self.near.sums.squared_score)

    @property
    def slack(self) -> float:
        return self.near.drift

    def loss_gap(self, shrink: Array) -> Array:
        return self.near.passes.over(_loss_gap, sum, self.near.place, self.step, shrink)

    def freedom_of(self, columns: Array) -> Problem:
        return self.near.model.take(columns)

    def moved(self, step: Array) -> Self:
        return replace(self, step=self.step + step)


def _on_rows(target: Target, function: Callable[..., Any], arguments: tuple[Any, ...], chunk: Chunk) -> Any:
    """Call `function` on a chunk's rows, coded, scaled and framed as the model's are in memory."""
    design, likelihood = target.design, target.likelihood
    usable = UsableRows.of(chunk, design.features, design.response)
    if not usable.y.size:
        return None
    y = 1.0 * (usable.y == design.labels[1]) if design.labels else inputs.as_numbers(usable.y, design.response)
    y, offset = (y - usable.offset - design.shift, 0.0) if likelihood.is_additive else (y, usable.offset)
    rows = target.problem.on_rows(design.matrix(usable.values), y, usable.weights, offset)
    rows = rows if design.frame is None else rows.in_frame(design.frame, likelihood.is_additive)
    try:
        likelihood.check_support(y, design.response)
        if likelihood.pools_outcomes:
            trials = inputs.trials_of_shares(y, usable.weights)
            rows = replace(rows, y=likelihood.exact_means(y, trials, design.response), trials=trials)
    except InputError as error:
        raise InputError(f"In one of the chunks: {error}") from None
    with np.errstate(over="ignore", invalid="ignore"):
        return function(target, rows, *arguments)


def _near(target: Target, rows: Problem, place: Place) -> RowLoss:
    """A loss that is not convex always takes the safe curvature, which makes each step reweighted least squares."""
    loss = partial(target.likelihood.derivatives, rows.y, sigma=place.sigma)
    caution = place.caution if target.likelihood.is_convex else 1.0
    return RowLoss(rows, loss, Penalty.none(rows.size), place.theta, caution)


def _slopes(target: Target, rows: Problem, place: Place, theta: Array, shares: Array) -> Array:
    """The loss's slope at these shares of the way from the place to θ."""
    _, slope = _near(target, rows, place).towards(theta, place.caution)
    return np.array([slope(share) for share in shares])


def _loss_gap(target: Target, rows: Problem, place: Place, step: Array, shrink: Array) -> Array:
    scores = RowScores.at(rows, target.likelihood, place.theta, place.sigma)
    freedom = _near(target, rows, place).model.weights / rows.weights
    return replace(scores, freedom=freedom).moved(step).loss_gap(shrink)


def _as_one_row(target: Target, rows: Problem) -> Array:
    """The y, weight and offset of a row that pulls on the intercept as these rows do."""
    fit = target.likelihood.constant_fit
    y, weight = np.average(rows.y, weights=rows.weights, keepdims=True), rows.weights.sum(keepdims=True)
    return np.array([y, weight, [fit(y, weight, 0.0) - fit(rows.y, rows.weights, rows.offset)]])


def _sample(target: Target, rows: Problem, share: float) -> Array:
    """About this share of the rows, as a table of the columns, y, the weights and the offsets."""
    # Every k-th row could fall in step with a pattern in the data.
    count = min(rows.y.size, math.ceil(share * rows.y.size))
    used = np.sort(np.random.default_rng(0).choice(rows.y.size, count, replace=False))
    return np.column_stack([rows.matrix.dense_rows(used), rows.y[used], rows.weights[used], rows.offsets[used]])


def _with_sample(target: Target, function: Callable[[Target], Any], table: Array) -> Any:
    y, weights, offset = table[:, -3:].T.copy()
    rows = target.problem.on_rows(DenseMatrix(np.asfortranarray(table[:, :-3])), y, weights, offset)
    rows = replace(rows, trials=inputs.trials_of_shares(y, weights)) if target.likelihood.pools_outcomes else rows
    return function(replace(target, problem=rows))
