"""log p(yᵢ | the other rows) for one copy of each row: in closed form, by importance sampling, or by refitting.

A row leaves with all its copies. The prior stays as it is, and so do the columns' scaling and the N in Nα.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import batches
from bayesreg._engine.draws import Draws
from bayesreg._engine.optimise.existence import with_proper_posterior
from bayesreg._engine.sample import native
from bayesreg._engine.sample.closed_form import ClosedForm
from bayesreg._engine.sample.convergence import Convergence, mean_error
from bayesreg._engine.sample.native import Plan
from bayesreg._engine.target import Target
from bayesreg._studies.loo.pareto import effective_share, k_limit, normalised, scaled_exp, smooth

_LARGEST_ERROR = 0.3  # In one row's log density, by importance sampling.
_SCREEN_SIZE = 500  # The effective size that a first pass over the rows keeps.
_MOST_STEPS = 24
_STEP_SHARE = 0.2


class Score(NamedTuple):
    """One refitted row."""

    elpd: float
    mcse: float
    is_doubtful: bool


@dataclass(frozen=True, eq=False)
class Scores:
    """A value for each row. k is NaN where no smoothing was needed."""

    elpd: Array
    mcse: Array
    pareto_k: Array
    doubtful: Array

    @classmethod
    def of(cls, elpd: Array) -> Scores:
        """Values that are trusted, unless they are NaN."""
        return cls(elpd, np.zeros(elpd.size), np.full(elpd.size, np.nan), np.isnan(elpd))

    def worst(self) -> Array:
        """The doubtful rows, from the highest k down."""
        rows = np.flatnonzero(self.doubtful)
        return rows[np.argsort(-self.pareto_k[rows], kind="stable")]

    def mend(self, row: int, score: Score) -> None:
        self.elpd[row], self.mcse[row], self.doubtful[row] = score

    def estimate(self, rows: Array, log_likelihood: Array, log_ratios: Array, efficiency: float) -> Array:
        """Fill these rows in from importance ratios (rows × draws). Returns each draw's share in each row's error."""
        log_weights, k = smooth(log_ratios, efficiency)
        with np.errstate(invalid="ignore"):
            (weights, below), (terms, above) = normalised(log_weights), normalised(log_weights + log_likelihood)
        terms -= weights
        error = np.sqrt(np.einsum("ij,ij->i", terms, terms) / efficiency)
        self.elpd[rows], self.mcse[rows], self.pareto_k[rows] = above - below, error, k
        self.doubtful[rows] = ~((k <= k_limit(weights.shape[1])) & (error <= _LARGEST_ERROR))
        return terms


def efficiency_of(convergence: Convergence, draws: Draws) -> float:
    """The typical effective size of the draws over their number."""
    return float(np.clip(np.nan_to_num(convergence.ess_bulk.mean()) / len(draws.theta), 1e-3, 1))


def _log_likelihoods(target: Target, draws: Draws, rows: Array) -> Iterator[tuple[Array, Array]]:
    """Some of these rows and their log likelihood (rows × draws): so few that it stays in the processor's cache."""
    problem, theta = target.problem, np.ascontiguousarray(draws.theta.T)
    likelihood, sigma = target.likelihood.given(draws.values), np.ascontiguousarray(draws.sigma)
    for part in batches(rows.size, max(16 * sigma.size, problem.size)):
        some = rows[part]
        eta = problem.matrix.dense_rows(some) @ theta
        if np.ndim(problem.offset):
            eta += np.asarray(problem.offset)[some, None]
        yield some, likelihood.log_density(problem.y[some, None], eta, sigma)


def smoothed_scores(target: Target, draws: Draws, efficiency: float) -> tuple[Scores, Array, float]:
    """Every row by Pareto-smoothed importance sampling, log p(yᵢ | all rows), and the error of the sound rows' sum.

    The rows share their draws, so their errors add draw by draw, and not as if they were independent.
    """
    copies, by_draw = target.problem.weights, np.zeros(len(draws.theta))
    scores, fitted = Scores.of(np.zeros(copies.size)), np.empty(copies.size)
    for rows, density in _log_likelihoods(target, draws, np.arange(copies.size)):
        errors = scores.estimate(rows, density, -copies[rows, None] * density, efficiency)
        is_sound = ~scores.doubtful[rows]
        by_draw += copies[rows[is_sound]] @ errors[is_sound]
        fitted[rows] = normalised(density)[1] - math.log(density.shape[1])
    return scores, fitted, float(by_draw.size * mean_error(by_draw[:, None], draws.chains)[0])


def reweighted_scores(target: Target, draws: Draws, weights: Array, efficiency: float) -> list[Scores]:
    """Every row under each of several posteriors, which are these draws with a row of `weights` each.

    One pass over the likelihood, at some of the draws, serves them all. A row gets every draw, and smoothing, only if
    leaving it out costs over half of the weights' effective size; short of that, neither changes what matters.
    """
    copies, size = target.problem.weights, weights.shape[1]
    stride = int(np.clip(size * effective_share(weights).min() // _SCREEN_SIZE, 1, max(size // 1000, 1)))
    elpd = _plain_scores(target, draws.take(slice(None, None, stride)), weights[:, ::stride])
    found, is_hard = [Scores.of(values) for values in elpd], ~np.isfinite(elpd)
    log_weights = np.log(np.maximum(weights, 1e-300))
    for rows, density in _log_likelihoods(target, draws, np.flatnonzero(is_hard.any(axis=0))):
        for scores, log_weight, hard in zip(found, log_weights, is_hard[:, rows], strict=True):
            if hard.any():
                log_ratios = log_weight - copies[rows[hard], None] * density[hard]
                scores.estimate(rows[hard], density[hard], log_ratios, efficiency)
    return found


def _plain_scores(target: Target, draws: Draws, weights: Array) -> Array:
    """By importance sampling without smoothing (posteriors × rows); NaN where the ratios are too uneven for that."""
    copies, weights = target.problem.weights, weights / weights.sum(axis=1, keepdims=True)
    elpd, squares = np.empty((len(weights), copies.size)), weights**2

    def log_mean(log_values: Array) -> Array:
        values, top = scaled_exp(log_values)
        mean = weights @ values.T
        values *= values
        is_even = squares @ values.T < 2 * mean**2 * squares.sum(axis=1, keepdims=True)
        return np.log(np.where(is_even, mean, np.nan)) + top

    for rows, density in _log_likelihoods(target, draws, np.arange(copies.size)):
        w = copies[rows, None]
        with np.errstate(invalid="ignore"):
            elpd[:, rows] = (0.0 if np.all(w == 1) else log_mean((1 - w) * density)) - log_mean(-w * density)
    return elpd


def _with_copies(target: Target, row: int, copies: float) -> Target:
    """The target with so many copies of this row. Its blocks, and so its prior, stay those of all the rows."""
    problem, matrix, weights = target.problem, target.problem.matrix, target.problem.weights.copy()
    weights[row] = copies
    kept, total = np.flatnonzero(weights), float(weights.sum())
    if not kept.size:
        raise InputError("No row is left.")
    if copies == 0:
        values = matrix.values[kept]
        matrix = replace(matrix, values=values if matrix.is_sparse else np.asfortranarray(values))
    offset = np.asarray(problem.offset)[kept] if np.ndim(problem.offset) else problem.offset
    reduced = replace(
        problem, matrix=matrix, y=problem.y[kept], weights=weights[kept], offset=offset, total_weight=total
    )
    design = replace(target.design, n_rows=kept.size, total_weight=total)
    return replace(target, design=design, problem=reduced)


def refit_score(target: Target, row: int, seed: int | None) -> Score:
    """One row, from the posterior of the others. Where that is improper, the row's predictive density is 0."""
    try:
        others = _with_copies(target, row, 0.0)
        if with_proper_posterior(others) is not others:
            raise InputError("Without this row, the model's own prior gives no posterior.")
        if not target.is_conjugate:
            return _stepping_stones(target, row, seed)
        form = ClosedForm(others)
        form.reach(_with_copies(target, row, 1.0))
    except InputError:
        return Score(-math.inf, 0.0, True)
    problem, rows = target.problem, np.array([row])
    return Score(form.log_predictive(problem.matrix.dense_rows(rows), problem.y[rows])[0], 0.0, False)


def _stepping_stones(target: Target, row: int, seed: int | None) -> Score:
    """log E[L], where L is the row's likelihood and the mean is over the posterior of the other rows.

    A surprising row lies where few of those draws go, so a plain mean would be far too low. Instead the row comes
    back by fractions of a copy, 0 = t₀ < t₁ < … = 1, and E[L] = Π E_j[L^(tⱼ₊₁ − tⱼ)] under the posterior with tⱼ of it.
    """
    total = variance = copies = 0.0
    is_doubtful = False
    for number, state in enumerate(np.random.SeedSequence(seed, spawn_key=(row,)).generate_state(_MOST_STEPS), 1):
        run = native.sample(_with_copies(target, row, copies), Plan(seed=int(state)))
        density, step = target.row_log_likelihood(run.draws, np.array([row])).T, 1 - copies
        while number < _MOST_STEPS and step > 1e-30 and effective_share(scaled_exp(step * density)[0]) < _STEP_SHARE:
            step *= 0.8
        terms, log_sum = normalised(step * density)
        total += log_sum[0] - math.log(terms.size)
        variance += (terms.size * mean_error(terms.T, run.draws.chains)[0]) ** 2
        is_doubtful |= bool(run.convergence.complaint()) or not effective_share(terms)[0] >= _STEP_SHARE
        if step == 1 - copies:
            break
        copies += step
    return Score(total, math.sqrt(variance), is_doubtful)
