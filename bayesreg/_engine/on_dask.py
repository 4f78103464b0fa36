"""The mode under a smooth likelihood, by passes over the rows.

A pass reduces the loss near θ to a small least-squares problem, which is solved with the penalty in memory: proximal
Newton for a convex loss, and reweighted least squares for one that is not. The same pass updates σ.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import cast

import numpy as np

from bayesreg import likelihoods
from bayesreg._core.errors import DataWarning, Doubt, InputError, listed
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import find_rank
from bayesreg._core.numerics.matrix import DenseMatrix
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._core.numerics.weighted import weighted_quantile
from bayesreg._data.dask.dataset import IN_MEMORY, DistributedDataset
from bayesreg._engine.answers import Estimate
from bayesreg._engine.doubts import mode_doubts
from bayesreg._engine.optimise.certificate import GAP_LIMIT, RESIDUAL_LIMIT, Certificate
from bayesreg._engine.optimise.existence import PROPER_PRIOR
from bayesreg._engine.optimise.least_squares import LeastSquares
from bayesreg._engine.optimise.modes import ROUGH, Solution, find_modes, is_global
from bayesreg._engine.optimise.passes import Expansion, Passes, Point
from bayesreg._engine.regression import Regression
from bayesreg._engine.target import Target

_TOLERANCE = 1e-9
_MOST_STEPS = 300
_MOST_STARTS = 3
_STEPS_TO_SEPARATE = 25  # Each moves a separated row's η by about 1, so by then its score has vanished.
_LENGTHS = 2.0 ** -np.append(np.arange(0.25, 4, 0.25), np.arange(4, 64, 2))


def distributed_mode(regression: Regression) -> Estimate:
    passes = _passes_of(regression)
    target, constant = passes.target, np.zeros(passes.target.size)
    if target.likelihood.has_sigma:  # y has been shifted by its median.
        starts = passes.on_sample(_rough_modes)
    else:
        constant[: int(target.has_flat_intercept)] = passes.constant()
        starts = [Solution(constant, 1.0)]
    best, *others = sorted((_descend(passes, start) for start in starts), key=lambda state: state.height)
    _refuse_separation(passes, best.point.theta)
    certificate = _certify(passes, best, constant)
    theta, flat = best.point.theta.copy(), target.flat
    theta[flat] = target.flat_rank.minimum_norm(theta[flat])
    solution = Solution(theta, 0.0 if best.has_collapsed else best.point.sigma)
    objective = float(best.near.loss + best.penalty.value(best.point.theta))
    found = Estimate.measured(regression, target, solution, certificate, objective, best.near.squared_residual)
    return replace(found, doubts=tuple(_doubts(passes, solution, certificate, any(map(best.is_rivalled_by, others)))))


def _passes_of(model: Regression) -> Passes:
    dataset, prior, likelihood = cast(DistributedDataset, model.dataset), model.prior, model.likelihood
    if dataset.chunks is None:
        raise InputError("A pickled model on Dask does not keep its rows, which this needs. Make the model again.")
    if likelihood.kink is not None:
        raise InputError(f"{likelihood!r} is not smooth, so it cannot be fitted on Dask. Use Huber, or {IN_MEMORY}.")
    target = Target.of(*dataset.compressed(likelihood), prior, likelihood)
    if target.learned_blocks or likelihood.learned or model.criteria or not target.has_convex_penalty:
        raise InputError(
            f"On Dask, {likelihood!r} with the prior {prior!r} has something to learn or tune, which needs the rows "
            f"in memory. Use a prior with a number for alpha or scale, and a number for any nu or theta; "
            f"or {IN_MEMORY}."
        )
    return Passes(dataset.chunks, target)


def _rough_modes(sample: Target) -> list[Solution]:
    """Starts, one of them of high breakdown, from a sample that is weighted to stand for all the rows."""
    problem = sample.problem
    problem = replace(problem, weights=problem.weights * (problem.total_weight / problem.weights.sum()))
    return find_modes(replace(sample, problem=problem), tolerance=ROUGH)[:_MOST_STARTS]


@dataclass(frozen=True, eq=False)
class _State:
    """A point, and what follows from the pass that was made there."""

    target: Target
    point: Point
    near: Expansion

    @cached_property
    def penalty(self) -> Penalty:
        return self.target.penalty(self.point.sigma, self.point.theta)

    @cached_property
    def next_sigma(self) -> float:
        """σ as the mode defines it at this θ, or its floor."""
        target, sizes = self.target, self.near.sizes
        if sizes is None:
            return self.point.sigma
        penalty = target.penalty_over_phi(self.point.theta)
        sigma = target.likelihood.mode_sigma(sizes.values, sizes.weights, target.problem.total_weight, penalty)
        return max(sigma, target.problem.sigma_floor)

    @property
    def next_pivot(self) -> float:
        sizes = self.near.sizes
        return (sizes and weighted_quantile(sizes.values, sizes.weights)) or self.point.pivot

    @property
    def has_collapsed(self) -> bool:
        return self.target.learns_sigma and self.next_sigma <= self.target.problem.sigma_floor

    @cached_property
    def largest_gradient(self) -> Array:
        return self.penalty.norms(self.target.problem.column_norms) * math.sqrt(self.near.squared_score)

    @cached_property
    def residual(self) -> float:
        """The certificate's, or σ's relative distance from its fixed point if that is larger."""
        violation = np.abs(self.penalty.violation(self.point.theta, self.near.gradient))
        excess = (violation - self.penalty.norms(self.near.rounding)) / np.maximum(self.largest_gradient, 1e-300)
        drift = abs(self.next_sigma - self.point.sigma) - 1e-3 * self.target.problem.sigma_floor
        return float(np.max(excess, initial=max(drift, 0.0) / self.point.sigma))

    @cached_property
    def proposal(self) -> Array:
        """The minimiser of the expansion plus the penalty."""
        target, theta, rows = self.target, self.point.theta, self.near.triangle
        matrix = DenseMatrix(np.asfortranarray(rows[:, :-1]))
        local = replace(target.problem, matrix=matrix, y=rows[:, -1] + matrix.dot(theta), weights=np.ones(len(rows)))
        penalty = self.penalty.pinning(np.delete(target.flat, target.flat_rank.independent))
        return LeastSquares(local).solve(penalty, theta, self.near.rounding + 1e-12 * self.largest_gradient)

    @property
    def height(self) -> float:
        """F."""
        if self.has_collapsed:
            return -math.inf
        phi = self.point.sigma**self.target.likelihood.phi_power
        return self.penalty.value(self.point.theta) / phi - self.near.log_likelihood

    def is_rivalled_by(self, other: _State) -> bool:
        problem = self.target.problem
        distance = np.linalg.norm(problem.matrix.dot(other.point.theta - self.point.theta))
        is_distinct = distance**2 > 1e-3 * problem.total_weight * self.point.sigma**2
        return bool(not self.target.likelihood.is_convex and is_distinct and other.height < self.height + 1)


def _descend(passes: Passes, start: Solution) -> _State:
    target, unit = passes.target, passes.target.problem.unit
    sigma = start.sigma or unit
    point = Point(start.theta, sigma, 0.01 if target.likelihood.is_convex else 1.0, 0.6745 * sigma)
    near, _ = passes.advance(point, np.zeros(start.theta.size), sigma)
    if near is None:
        raise InputError("The likelihood overflows at the start. Check that the offset is on the scale of η.")
    state = _State(target, point, near)
    for steps in range(_MOST_STEPS):
        # Separated rows have a vanishing gradient, but keep moving.
        if state.residual <= _TOLERANCE and (target.likelihood.has_sigma or state.near.reach < 0.1):
            break
        if steps == _STEPS_TO_SEPARATE:
            _refuse_separation(passes, state.point.theta)
        following = _step(passes, state)
        if following is None:
            break
        state = following
    return state


def _step(passes: Passes, state: _State) -> _State | None:
    """The next state, or None if there is no way down. A full step costs one pass, and a shortened one three."""
    (theta, sigma, caution, _), is_convex = state.point, state.target.likelihood.is_convex
    step = state.proposal - theta

    def with_penalty(slopes: Array, lengths: Array) -> Array:
        return slopes + [state.penalty.arriving_slope(theta + length * step, step) for length in lengths]

    point = Point(state.proposal, state.next_sigma, max(caution / 30, 1e-9) if is_convex else 1.0, state.next_pivot)
    near, slopes = passes.advance(point, step, sigma)
    halfway, at_end = with_penalty(slopes, np.array([0.5, 1.0]))
    # Reweighting always descends. A convex function has fallen if these two slopes sum to less than their noise.
    noise = np.abs(step) @ state.near.rounding
    if near is None or (is_convex and not min(at_end, halfway + at_end) <= noise):
        falling = _LENGTHS[with_penalty(passes.slopes(theta, step, sigma, _LENGTHS), _LENGTHS) <= 0]
        length = falling.max(initial=0.0)
        if length == 0 and caution == 1 and state.next_sigma == sigma:
            return None
        caution = min(caution * (1 if length > 0.01 else 100), 1.0) if length else 1.0
        point = point._replace(theta=theta + length * step, caution=caution)
        near, _ = passes.advance(point, length * step, sigma)
    return None if near is None else _State(state.target, point, near)


def _certify(passes: Passes, state: _State, constant: Array) -> Certificate:
    """As in memory. The scores that one more Newton step predicts are feasible, so they bound the gap."""
    target, point, near = state.target, state.point, state.near
    step, rows, problem = state.proposal - point.theta, near.triangle[:, :-1], target.problem
    gradient = near.gradient + rows.T @ (rows @ step)
    shrink, penalty_gap = state.penalty.dual_gap(point.theta, gradient, state.penalty.norms(near.rounding))
    loss_gap, baseline = passes.gap(point, step, float(shrink), constant)
    least = problem.total_weight * (1e-4 * min(problem.unit, 1e11 * point.sigma)) ** max(target.likelihood.phi_power, 1)
    gap = float(max(loss_gap + penalty_gap, 0.0) / max(baseline, least))
    converged = gap <= GAP_LIMIT and state.residual <= RESIDUAL_LIMIT
    return Certificate("global" if is_global(target) else "local", gap, state.residual, converged)


def _refuse_separation(passes: Passes, theta: Array) -> None:
    """If the rows that still pull on η span the flat columns, no direction lets the likelihood rise for ever."""
    target, design = passes.target, passes.target.design
    flat, independent = target.flat, target.flat_rank.independent
    if target.likelihood.escape_directions(np.zeros(1)) is None or not independent.size:
        return
    columns = flat[independent]
    free = columns[find_rank(passes.pulling(theta)[:, independent], target.problem.rounding[columns]).collinear]
    names = design.names[free[free >= design.intercept]]
    if names.size:
        raise InputError(
            f"Separation: some of the columns {listed(names)} predict outcomes of {design.response!r} perfectly, so "
            f"with a flat prior their coefficients are infinite. Use {PROPER_PRIOR}."
        )
    if free.size:
        raise InputError(
            f"Separation: every outcome of {design.response!r} is predicted perfectly, so the data do not determine "
            "the intercept. The data need rows with another outcome, or the columns a stronger prior."
        )


def _doubts(passes: Passes, solution: Solution, certificate: Certificate, has_rival: bool) -> Iterator[Doubt]:
    # The doubts about rank, collapse and convergence need only the compressed rows.
    target = passes.target
    yield from mode_doubts(target, [solution], certificate)
    if has_rival:
        yield Doubt(
            DataWarning, "The objective has another local mode that is nearly as good, so no one fit sums it up."
        )
    if target.likelihood.pools_outcomes or type(target.likelihood).doubt is not likelihoods.Likelihood.doubt:
        message = passes.on_sample(partial(_misfit, solution.theta))
        if message:
            yield Doubt(DataWarning, message)


def _misfit(theta: Array, sample: Target) -> str | None:
    problem, (law, y, weights) = sample.problem, sample.totals
    whole = problem.total_weight if problem.trials is None else sample.design.n_rows
    n_fitted = min(np.count_nonzero(theta) / whole, 0.5) * weights.sum()
    return law.doubt(y, problem.eta(theta), weights, n_fitted)
