"""log p(yᵢ | the rest) for each of a model's `Units`: in closed form, by importance sampling, or by refitting.

The prior stays as it is, and so do the columns' scaling and the N in Nα.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import batches
from bayesreg._core.numerics.problem import Problem
from bayesreg._core.numerics.stacked import slots_of
from bayesreg._core.progress import Progress
from bayesreg._engine.draws import Draws
from bayesreg._engine.optimise.existence import with_proper_posterior
from bayesreg._engine.sample import native
from bayesreg._engine.sample.closed_form import ClosedForm
from bayesreg._engine.sample.convergence import Convergence, mean_error
from bayesreg._engine.sample.native import Plan
from bayesreg._engine.target import Target
from bayesreg._studies.loo.pareto import effective_share, k_limit, normalised, scaled_exp, smooth
from bayesreg._studies.loo.reach import WALL_SPREAD, leverage, share_past_wall, unseen_share
from bayesreg._studies.loo.units import Units

# Importance sampling is trusted for a row up to these. `calibration/loo.py` measures how well they serve.
LARGEST_ERROR = 0.3  # In its log density.
_LARGEST_BIAS = 0.03
_LARGEST_BIAS_SHARE = 0.1  # Of the error of the sum. A run that missed a tail can put the bias ten times too low.
_NEGLIGIBLE = 1e-4
LARGEST_LEVERAGE = 0.6
_LARGEST_ROBUST_LEVERAGE = 0.3  # Under a loss that is not convex, two rows of three may disagree, and make two modes.

_SCREEN_SIZE = 500  # The effective size that a first pass over the rows keeps.
_SCREEN_MARGIN = 0.6  # That pass is rough, so it trusts a row only up to this share of the limits.
_MOST_STEPS = 24
_TRACE = 1e-9
_STEP_SHARE = 0.2  # The effective share of the draws that each stepping stone keeps.


class Score(NamedTuple):
    """One row that was scored apart from the others."""

    elpd: float
    mcse: float
    is_doubtful: bool
    predicted: Any = math.nan


class Batch(NamedTuple):
    """A few of the units at each draw. Arrays are rows × draws."""

    units: Units
    draws: Draws
    rows: Array
    eta: Array  # With a row for each slot.
    density: Array  # The log likelihood of one copy.

    @classmethod
    def each(cls, units: Units, draws: Draws, rows: Array) -> Iterator[Batch]:
        """These rows, so few at a time that they stay in the processor's cache."""
        problem, theta = units.target.problem, np.ascontiguousarray(draws.theta.T)
        likelihood, sigma = units.target.likelihood.given(draws.values), np.ascontiguousarray(draws.sigma)
        for part in batches(rows.size, problem.width * max(16 * sigma.size, problem.size)):
            slots = slots_of(rows[part], problem.width)
            eta = problem.matrix.dense_rows(slots) @ theta
            if np.ndim(problem.offset):
                eta += np.asarray(problem.offset)[slots, None]
            density = problem.by_row(likelihood.log_density(problem.y[slots, None], eta, sigma))
            yield cls(units, draws, rows[part], eta, density)

    def take(self, some: Array) -> Batch:
        slots = slots_of(np.arange(self.rows.size)[some], self.units.target.problem.width)
        return self._replace(rows=self.rows[some], eta=self.eta[slots], density=self.density[some])

    @property
    def log_ratios(self) -> Array:
        """Of the posterior without each unit to that with it, up to a constant."""
        return -self.units.leaving[self.rows, None] * self.density

    @property
    def log_likelihood(self) -> Array:
        """Of what is predicted, without its constant."""
        return self.units.scored[self.rows, None] * self.density

    @property
    def may_be_walls(self) -> Array:
        problem, has_sigma = self.units.target.problem, self.units.target.likelihood.has_sigma
        return np.zeros(self.rows.size, bool) if has_sigma else problem.by_row(np.ptp(self.eta, axis=1)) > WALL_SPREAD

    def _share_past_walls(self, y: Array, weights: Array) -> Array:
        target = self.units.target
        contrasts, escape = target.likelihood.margins(y), target.likelihood.escape_directions(y)
        if escape is None or not self.may_be_walls.any():
            return np.zeros(self.rows.size)
        contrasts = sparse.csr_array(sparse.diags_array(escape) if contrasts is None else contrasts)
        contrasts = contrasts[np.diff(contrasts.indptr) > 0]
        shares = share_past_wall(contrasts @ self.eta, np.linalg.norm(self.draws.theta, axis=1), weights)
        return np.bincount(contrasts.indices[contrasts.indptr[:-1]] // target.problem.width, shares, self.rows.size)

    def strain(self, weights: Array, efficiency: float) -> tuple[Array, Array]:
        """Each row's bias, and the larger of that and its leverage as a share of its limit."""
        target, draws = self.units.target, self.draws
        problem, likelihood = target.problem, target.likelihood.given(draws.values)
        y = problem.y[slots_of(self.rows, problem.width), None]
        with np.errstate(all="ignore"):
            slope = likelihood.log_density_slope(y, self.eta, draws.sigma)
            own = self.units.leaving[self.rows] * problem.by_row(leverage(self.eta, slope, weights))
            bias = unseen_share(self.log_ratios, weights, efficiency / (weights @ weights))
            bias = bias + self._share_past_walls(y[:, 0], weights)
        limit = LARGEST_LEVERAGE if likelihood.is_convex else _LARGEST_ROBUST_LEVERAGE
        return bias, np.maximum(bias / _LARGEST_BIAS, own / limit)


@dataclass(frozen=True, eq=False)
class Scores:
    """A value for each unit. k is NaN where no smoothing was needed."""

    elpd: Array
    mcse: Array  # It includes the bias.
    bias: Array
    pareto_k: Array
    doubtful: Array
    predicted: Array  # The fitted mean, given the rest, on the scale of the problem's y; or each class's chance.

    @classmethod
    def of(cls, elpd: Array, predicted: Array | float = math.nan) -> Scores:
        """Values that are trusted, unless they are NaN."""
        zeros = np.zeros(elpd.size)
        return cls(elpd, zeros, zeros.copy(), zeros + np.nan, np.isnan(elpd), (zeros + np.transpose(predicted)).T)

    def worst(self) -> Array:
        """The doubtful rows, from the largest error down."""
        rows = np.flatnonzero(self.doubtful)
        return rows[np.argsort(-np.nan_to_num(self.mcse[rows], nan=np.inf), kind="stable")]

    def mend(self, row: int, score: Score) -> None:
        self.elpd[row], self.mcse[row], self.doubtful[row], self.predicted[row] = score

    def estimate(self, batch: Batch, efficiency: float, weights: Array | None = None) -> tuple[Array, Array]:
        """Fill these rows in by Pareto-smoothed importance sampling, from draws that may have `weights` already.

        Returns the weights that leave each row out, and each draw's share in each row's error.
        """
        rows, log_ratios, count = batch.rows, batch.log_ratios, len(batch.draws)
        if weights is not None:
            log_ratios += np.log(np.maximum(weights, 1e-300))
        log_weights, k = smooth(log_ratios, efficiency)
        with np.errstate(invalid="ignore"):
            (without, below), (terms, above) = normalised(log_weights), normalised(log_weights + batch.log_likelihood)
        terms -= without
        if weights is None and (likelihood := batch.units.target.likelihood).has_performance:
            if self.predicted.ndim == 1:
                self.predicted[rows] = np.einsum("ij,ij->i", without, likelihood.inverse_link(batch.eta))
            else:
                self.predicted[rows] = np.einsum("ij,jik->ik", without, batch.units.target.row_means(batch.draws, rows))
        error = np.sqrt(np.einsum("ij,ij->i", terms, terms) / efficiency)
        bias, strain = batch.strain(np.full(count, 1 / count) if weights is None else weights, efficiency)
        self.elpd[rows], self.pareto_k[rows] = above - below + batch.units.constant[rows], k
        self.mcse[rows], self.bias[rows] = np.hypot(error, bias), bias
        self.doubtful[rows] = ~((k <= k_limit(count)) & (error <= LARGEST_ERROR) & (strain <= 1))
        return without, terms


def efficiency_of(convergence: Convergence, draws: Draws) -> float:
    """The typical effective size of the draws over their number."""
    return float(np.clip(np.nan_to_num(convergence.ess_bulk.mean()) / len(draws.theta), 1e-3, 1))


def exact_scores(form: ClosedForm, unit: str = "copy") -> tuple[Scores, Array]:
    """Every row of a conjugate model, and log p(yᵢ | all rows)."""
    elpd, predicted, fitted = form.left_out(Units.of(form.target, unit).leaving)
    return Scores.of(elpd, predicted), fitted


def smoothed_scores(units: Units, draws: Draws, efficiency: float) -> tuple[Scores, Array, float]:
    """Every unit by Pareto-smoothed importance sampling, log p(yᵢ | all rows), and the error of the sound ones' sum.

    The rows share their draws, so their errors add draw by draw, and not as if they were independent. Their biases
    are all upward, so they add too. A row whose bias is a large part of that error is doubted, however small it is.
    """
    counts, by_draw = units.counts, np.zeros(len(draws))
    classes = getattr(units.target.design, "classes", None)
    unknown = np.full((counts.size, len(classes)) if classes else counts.size, np.nan)
    scores, fitted = Scores.of(np.zeros(counts.size), unknown), units.constant - math.log(len(draws))
    with Progress(None) as bar:
        for batch in Batch.each(units, draws, np.arange(counts.size)):
            errors, is_sound = scores.estimate(batch, efficiency)[1], ~scores.doubtful[batch.rows]
            by_draw += counts[batch.rows[is_sound]] @ errors[is_sound]
            fitted[batch.rows] += normalised(batch.log_likelihood)[1]
            bar.update("Rows", batch.rows[-1] + 1, counts.size)

    def shared_error() -> float:
        noise = by_draw.size * mean_error(by_draw[:, None], draws.chains)[0]
        return math.hypot(noise, (counts * scores.bias)[~scores.doubtful].sum())

    weighty = np.flatnonzero(~scores.doubtful & (scores.bias > _LARGEST_BIAS_SHARE * shared_error() + _NEGLIGIBLE))
    for batch in Batch.each(units, draws, weighty):
        by_draw -= counts[batch.rows] @ scores.estimate(batch, efficiency)[1]
    scores.doubtful[weighty] = True
    return scores, fitted, shared_error()


def reweighted_scores(target: Target, draws: Draws, weights: Array, efficiency: float) -> list[Scores]:
    """Every unit under each of several posteriors, which are these draws with a row of `weights` each.

    One pass over the likelihood, at some of the draws, serves them all. Only the rows that it cannot vouch for get
    every draw, and smoothing.
    """
    units, size, weights = Units.of(target), weights.shape[1], weights / weights.sum(axis=1, keepdims=True)
    stride = screening_stride(weights)
    elpd = _plain_scores(units, draws.take(slice(None, None, stride)), weights[:, ::stride], size * efficiency)
    found, is_hard = [Scores.of(values) for values in elpd], ~np.isfinite(elpd)
    for batch in Batch.each(units, draws, np.flatnonzero(is_hard.any(axis=0))):
        for scores, own, hard in zip(found, weights, is_hard[:, batch.rows], strict=True):
            if hard.any():
                scores.estimate(batch.take(hard), efficiency, own)
    return found


def screening_stride(weights: Array) -> int:
    """A first pass takes one draw in this many, which leaves enough under each row of weights."""
    size = weights.shape[-1]
    return int(np.clip(size * effective_share(weights).min() // _SCREEN_SIZE, 1, max(size // 1000, 1)))


def _plain_scores(units: Units, draws: Draws, weights: Array, full_size: float) -> Array:
    """By importance sampling without smoothing (posteriors × rows), or NaN where that may not do.

    It may not if leaving the row out costs over half of the weights' effective size, or if the row comes near the
    limits of `Batch.strain` for all the draws, whose effective size is `full_size`.
    """
    weights, count = weights / weights.sum(axis=1, keepdims=True), len(draws)
    elpd, squares = np.empty((len(weights), units.leaving.size)), weights**2

    def log_mean(log_values: Array) -> tuple[Array, Array]:
        values, top = scaled_exp(log_values)
        mean = weights @ values.T
        values *= values
        is_even = squares @ values.T < 2 * mean**2 * squares.sum(axis=1, keepdims=True)
        return np.log(np.where(is_even, mean, np.nan)) + top, top

    for batch in Batch.each(units, draws, np.arange(units.leaving.size)):
        rows, extra = batch.rows, (units.scored - units.leaving)[batch.rows, None]
        with np.errstate(invalid="ignore"):
            below, top = log_mean(batch.log_ratios)
            elpd[:, rows] = (log_mean(extra * batch.density)[0] if extra.any() else 0) - below + units.constant[rows]
        # A row is far from both limits if no ratio is e times their mean, and in a large table few have one that is.
        if (uneven := np.any(top - below > 1, axis=0) | batch.may_be_walls).any():
            strain = batch.take(uneven).strain(np.full(count, 1 / count), full_size / count)[1]
            elpd[:, rows[uneven][~(strain <= _SCREEN_MARGIN)]] = np.nan
    return elpd


def weighted_mean_ratio(log_above: Array, log_below: Array, weights: Array, efficiency: float) -> list[Score]:
    """For each row, log E[above] − log E[below] over weighted draws. It is doubted by the limits on `below`."""
    log_weights, size = np.log(np.maximum(weights, 1e-300)), efficiency / (weights @ weights)
    with np.errstate(all="ignore"):
        k = smooth(log_below + log_weights, efficiency)[1]
        (terms, above), (without, below) = normalised(log_above + log_weights), normalised(log_below + log_weights)
        error = np.linalg.norm(terms - without, axis=1) / math.sqrt(efficiency)
        bias = unseen_share(log_below, weights, size)
        # As in `_plain_scores`, even weights need no k, which for them is mostly noise.
        is_even = (2 * effective_share(without) > effective_share(weights)) & (bias <= _SCREEN_MARGIN * _LARGEST_BIAS)
    is_sound = (is_even | (k <= k_limit(weights.size))) & (error <= LARGEST_ERROR) & (bias <= _LARGEST_BIAS)
    return list(map(Score, above - below, np.hypot(error, bias), ~is_sound))


def with_weights(target: Target, rows: Array | int, copies: Array | float) -> Target:
    """The target with so many copies of these rows. Its blocks, and so its prior, stay those of all the rows."""
    problem, weights = target.problem, target.problem.copies.copy()
    weights[rows] = copies
    # If a class loses its last row, a trace of that row keeps the cutpoints in order.
    is_bound = problem.by_row(target.likelihood.bounds(problem.y)) > 0
    if problem.plain is not None:
        is_last = is_bound & ~np.isin(problem.plain.y, problem.plain.y[weights > 0])
        weights[is_last] = _TRACE
    kept, total = np.flatnonzero(weights), float(weights.sum())
    if not kept.size:
        raise InputError("No row is left.")
    design = replace(target.design, n_rows=kept.size, total_weight=total)
    return replace(target, design=design, problem=_reduced(problem, kept, weights[kept], target.likelihood))


def _reduced(problem: Problem, rows: Array, copies: Array, likelihood: Any) -> Problem:
    """These rows of the data, with so many copies of each."""
    kept = slots_of(rows, problem.width)
    matrix = problem.matrix if kept.size == problem.y.size else problem.matrix.take_rows(kept)
    offset = np.asarray(problem.offset)[kept] if np.ndim(problem.offset) else problem.offset
    trials = None if problem.trials is None else problem.trials[kept]
    left: dict[str, Any] = {"y": problem.y[kept], "offset": offset, "trials": trials}
    if problem.plain is not None:
        left["plain"] = _reduced(problem.plain, rows, copies, likelihood)
        left["coupling"] = likelihood.slot_coupling(rows.size, problem.width)
    return replace(
        problem, matrix=matrix, weights=copies.repeat(problem.width), total_weight=float(copies.sum()), **left
    )


def refit_score(target: Target, row: int, seed: int | None, unit: str = "copy") -> Score:
    """One of the target's `Units`, from the posterior of the rest. Where that is improper, its density is 0."""
    units = Units.of(target, unit)
    target, staying = units.target, units.target.problem.copies[row] - units.leaving[row]
    try:
        others = with_weights(target, row, staying)
        if with_proper_posterior(others) is not others:
            raise InputError("Without this row, the model's own prior gives no posterior.")
        if not target.is_conjugate:
            density = partial(target.row_log_likelihood, rows=np.array([row]))
            last = staying + units.scored[row]
            predict = partial(_fitted_mean, target, row) if target.likelihood.has_performance else None
            score = stepping_stones(partial(with_weights, target, row), density, staying, last, seed, row, predict)
            return score._replace(elpd=score.elpd + units.constant[row])
        form = ClosedForm(others)
        form.reach(with_weights(target, row, staying + 1))
    except InputError:
        return Score(-math.inf, 0.0, True)
    problem, rows = target.problem, np.array([row])
    own = problem.matrix.dense_rows(rows)
    predicted = form.marginals(own, np.zeros(1), np.empty(0))[0][0]
    return Score(form.log_predictive(own, problem.y[rows])[0], 0.0, False, predicted)


def _fitted_mean(target: Target, row: int, draws: Draws) -> Any:
    return target.row_means(draws, np.array([row])).mean(axis=0)[0]


def stepping_stones(
    with_copies: Callable[[float], Target], log_likelihood: Callable[[Draws], Array], copies: float, last: float,
    seed: int | None, row: int, predict: Callable[[Draws], float] | None = None,
) -> Score:  # fmt: skip
    """log E[L^(last − copies)], for the likelihood L of a row or a group, of which the posterior has `copies`.

    A surprising row lies where few of those draws go, so a plain mean would be far too low. Instead the row comes
    back by fractions, copies = t₀ < t₁ < … = last, and the mean is Π E_j[L^(tⱼ₊₁ − tⱼ)] under the posterior with tⱼ of
    it (Xie, Lewis, Fan, Kuo and Chen 2011). `predict` is given the draws that have `copies`.
    """
    total = variance = 0.0
    is_doubtful, predicted = False, math.nan
    for number, state in enumerate(np.random.SeedSequence(seed, spawn_key=(row,)).generate_state(_MOST_STEPS), 1):
        run = native.sample(with_copies(copies), Plan(seed=int(state)))
        density, step = log_likelihood(run.draws).reshape(1, -1), last - copies
        if number == 1 and predict is not None:
            predicted = predict(run.draws)
        while number < _MOST_STEPS and step > 1e-30 and effective_share(scaled_exp(step * density)[0]) < _STEP_SHARE:
            step *= 0.8
        terms, log_sum = normalised(step * density)
        total += log_sum[0] - math.log(terms.size)
        variance += (terms.size * mean_error(terms.T, run.draws.chains)[0]) ** 2
        is_doubtful |= bool(run.convergence.complaint()) or not effective_share(terms)[0] >= _STEP_SHARE
        if step == last - copies:
            break
        copies += step
    return Score(total, math.sqrt(variance), is_doubtful, predicted)
