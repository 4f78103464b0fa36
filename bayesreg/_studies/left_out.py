"""log p(yᵢ | the other rows) for one copy of each row: in closed form, by importance sampling, or by refitting.

A row leaves with all its copies. The prior stays as it is, and so do the columns' scaling and the N in Nα.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesreg._errors import InputError
from bayesreg._numerics.jit import Array
from bayesreg._numerics.matrix import blocks
from bayesreg._samplers import native
from bayesreg._samplers.convergence import Convergence, mean_error
from bayesreg._samplers.native import Plan
from bayesreg._solvers.existence import require_posterior
from bayesreg._studies.closed_form import ClosedForm
from bayesreg._studies.pareto import effective_share, k_limit, normalised, scaled_exp, smooth
from bayesreg._target import Draws, Target, layout_of
from bayesreg.priors._layout import Layout

_LARGEST_ERROR = 0.3  # In one row's log density, by importance sampling.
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

    def estimate(self, rows: Array, log_likelihood: Array, log_ratios: Array, efficiency: float) -> None:
        """Fill these rows in from importance ratios (rows × draws)."""
        log_weights, k = smooth(log_ratios, efficiency)
        with np.errstate(invalid="ignore"):
            (weights, below), (terms, above) = normalised(log_weights), normalised(log_weights + log_likelihood)
        terms -= weights
        error = np.sqrt(np.einsum("ij,ij->i", terms, terms) / efficiency)
        self.elpd[rows], self.mcse[rows], self.pareto_k[rows] = above - below, error, k
        self.doubtful[rows] = ~((k <= k_limit(weights.shape[1])) & (error <= _LARGEST_ERROR))


def efficiency_of(convergence: Convergence, draws: Draws) -> float:
    """The typical effective size of the draws over their number."""
    return float(np.clip(np.nan_to_num(convergence.ess_bulk.mean()) / len(draws.theta), 1e-3, 1))


def _log_likelihoods(target: Target, draws: Draws) -> Iterator[tuple[Array, Array]]:
    """Positions, and the log likelihood (rows × draws) of so few rows that it stays in the processor's cache."""
    problem, theta = target.problem, np.ascontiguousarray(draws.theta.T)
    for part in blocks(problem.y.size, max(8 * theta.shape[1], problem.size)):
        eta = problem.matrix.dense_rows(part) @ theta
        if np.ndim(problem.offset):
            eta += np.asarray(problem.offset)[part, None]
        density = target.likelihood.log_density(problem.y[part, None], eta, draws.sigma, draws.nu)
        yield np.arange(part.start, part.stop), density


def smoothed_scores(target: Target, draws: Draws, efficiency: float) -> tuple[Scores, Array]:
    """Every row by Pareto-smoothed importance sampling, and log p(yᵢ | all rows)."""
    copies = target.problem.weights
    scores, fitted = Scores.of(np.zeros(copies.size)), np.empty(copies.size)
    for rows, density in _log_likelihoods(target, draws):
        scores.estimate(rows, density, -copies[rows, None] * density, efficiency)
        fitted[rows] = normalised(density)[1] - math.log(density.shape[1])
    return scores, fitted


def reweighted_scores(target: Target, draws: Draws, weights: Array, efficiency: float) -> list[Scores]:
    """Every row under each of several posteriors, which are these draws with a row of normalised `weights` each.

    One pass over the likelihood serves them all. A row is smoothed only if leaving it out costs more than half of
    the weights' effective size; short of that, smoothing changes nothing that matters.
    """
    copies, squares = target.problem.weights, weights**2
    found = [Scores.of(np.zeros(copies.size)) for _ in weights]

    def log_mean(log_values: Array) -> tuple[Array, Array]:
        values, top = scaled_exp(log_values)
        mean = values @ weights.T
        values *= values
        return np.log(mean) + top[:, None], values @ squares.T <= 2 * mean**2 * squares.sum(axis=1)

    with np.errstate(divide="ignore", invalid="ignore"):
        log_weights = np.log(weights)
        for rows, density in _log_likelihoods(target, draws):
            log_ratios = -copies[rows, None] * density
            below, is_even = log_mean(log_ratios)
            above, stays_even = (0.0, True) if np.all(copies[rows] == 1) else log_mean(log_ratios + density)
            elpd = above - below
            uneven = ~(is_even & stays_even & np.isfinite(elpd))
            for scores, log_weight, values, hard in zip(found, log_weights, elpd.T, uneven.T, strict=True):
                scores.elpd[rows] = values
                if hard.any():
                    scores.estimate(rows[hard], density[hard], log_ratios[hard] + log_weight, efficiency)
    return found


@dataclass(frozen=True, eq=False)
class _Reduced(Target):
    """A target with less data, and the prior of the full one."""

    full_weight: float = 0.0

    @cached_property
    def layout(self) -> Layout:
        return layout_of(self.prior, self.likelihood, replace(self.design, total_weight=self.full_weight))


def _with_copies(target: Target, row: int, copies: float) -> Target:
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
    return _Reduced(design, reduced, target.prior, target.likelihood, full_weight=target.design.total_weight)


def refit_score(target: Target, row: int, seed: int | None) -> Score:
    """One row, from the posterior of the others. Where that is improper, the row's predictive density is 0."""
    try:
        others = _with_copies(target, row, 0.0)
        require_posterior(others)
        if not target.is_conjugate:
            return _stepping_stones(target, row, seed)
    except InputError:
        return Score(-math.inf, 0.0, True)
    problem, rows = target.problem, np.array([row])
    return Score(ClosedForm(others).log_predictive(problem.matrix.dense_rows(rows), problem.y[rows])[0], 0.0, False)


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
