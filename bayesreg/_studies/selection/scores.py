"""How well each size of submodel predicts rows that neither the posterior nor the search has seen.

A search that had seen a row would flatter the terms that it chose, so it is repeated for each row or fold.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import Matrix, batches
from bayesreg._core.parallel import run_jobs
from bayesreg._core.progress import Progress
from bayesreg._engine.answers import Sample
from bayesreg._engine.regression import Regression
from bayesreg._engine.sample.native import Plan
from bayesreg._engine.target import Target
from bayesreg._studies.loo.left_out import efficiency_of
from bayesreg._studies.loo.pareto import k_limit, normalised, smooth
from bayesreg._studies.selection.projection import Held, Projector, Term
from bayesreg._studies.tuning.folds import Fold, Splitting


class Candidates(NamedTuple):
    base: Array  # The columns of θ that every submodel has.
    terms: list[Term]
    most: int


class _Scored(NamedTuple):
    matrix: Matrix
    y: Array
    offset: Array
    copies: Array  # How many of each are among the projector's rows.


@dataclass(frozen=True, eq=False)
class Validation:
    """For one copy of each row, its log predictive density under the whole posterior and under each size."""

    full: Array
    by_size: Array
    paths: Array  # The terms that the search chose without the row.
    pareto_k: Array
    unreliable: Array
    doubts: list[str]

    @classmethod
    def empty(cls, rows: int, most: int) -> Validation:
        paths = np.zeros((rows, most), int)
        return cls(np.zeros(rows), np.zeros((rows, most + 1)), paths, np.zeros(rows), np.zeros(rows, bool), [])

    def fill(self, projector: Projector, part: slice, rows: _Scored, log_weights: Array) -> None:
        """Score this part of the rows, each under its own normalised weights on the draws."""
        draws, likelihood, weights = (
            projector.draws,
            projector.target.likelihood.given(projector.draws.values),
            np.exp(log_weights),
        )
        dense, y, offset = rows.matrix.dense_rows(part), rows.y[part], rows.offset[part]
        eta = dense @ draws.theta.T + offset[:, None]
        held = Held(dense, offset, rows.copies[part], np.sum(weights * likelihood.inverse_link(eta), axis=1))
        self.full[part] = normalised(log_weights + likelihood.log_density(y[:, None], eta, draws.sigma))[1]
        for path, some in projector.search(weights @ projector.moments, self.paths.shape[1], held):
            density = projector.log_density(projector.submodel(frozenset(path)), held.take(some), y[some], eta[some])
            self.by_size[part][some, len(path)] = normalised(log_weights[some] + density)[1]
            self.paths[part][some, : len(path)] = path


def by_left_out_rows(posterior: Sample, projector: Projector, most: int) -> Validation:
    """Leave each row out, with all its copies, by Pareto-smoothed importance sampling."""
    target, draws = projector.target, projector.draws
    problem, count = target.problem, len(draws.theta)
    efficiency = min(efficiency_of(posterior.convergence, posterior.draws) * len(posterior.draws.theta) / count, 1)
    scores, offset = Validation.empty(problem.y.size, most), problem.offsets
    rows = _Scored(problem.matrix, problem.y, offset, problem.weights)
    with Progress(None) as bar:
        for part in batches(problem.y.size, max(count, problem.size)):
            log_ratios = -problem.weights[part, None] * target.row_log_likelihood(draws, part).T
            log_weights, scores.pareto_k[part] = smooth(log_ratios, efficiency)
            log_weights -= normalised(log_weights)[1][:, None]
            scores.fill(projector, part, rows, log_weights)
            bar.update("Selecting", part.stop, problem.y.size)
    scores.unreliable[:] = ~(scores.pareto_k <= k_limit(count))
    return scores


def by_folds(posterior: Sample, search: Candidates, draws: int, cv: int, seed: int | None, n_jobs: int) -> Validation:
    """Sample the posterior again without each fold, with all the preprocessing refitted."""
    model, n = posterior.regression, posterior.design.n_rows
    if cv > n:
        raise InputError(f"cv is {cv}, but there are only {n} rows. Ask for fewer folds.")
    folds = Splitting.of(model, "cv", cv, None, seed).folds(model)
    score = partial(_score_fold, model.replace(prior=posterior.prior), search, draws, seed)
    scores = Validation.empty(n, search.most)
    for fold, part in zip(folds, run_jobs(score, folds, n_jobs, "Selecting"), strict=True):
        rows = fold.test
        scores.full[rows], scores.by_size[rows], scores.paths[rows] = part.full, part.by_size, part.paths
        scores.doubts[:] = scores.doubts or part.doubts
    return scores


def _score_fold(model: Regression, search: Candidates, most_draws: int, seed: int | None, fold: Fold) -> Validation:
    try:
        fit = fold.training_model(model).fit
        run, target = fit.sample(Plan(seed=seed)), fit.density
    except InputError as error:
        raise InputError(f"The model cannot be fitted without one of the folds. Try more folds. {error}") from None
    draws = run.draws.thinned(most_draws)
    projector = Projector(target, draws, *_placed(search, model.target, target))
    matrix, constant = fold.test_rows(model, target.design)
    y = model.y[fold.test]
    scores = Validation.empty(y.size, search.most)
    for part in batches(y.size, max(draws.theta.shape)):
        log_weights = np.full((part.stop - part.start, len(draws.theta)), -np.log(len(draws.theta)))
        scores.fill(projector, part, _Scored(matrix, y, constant, np.zeros(y.size)), log_weights)
    if run.convergence.complaint():
        scores.doubts.append(f"The draws of a fold missed their diagnostics: {run.convergence.complaint()}.")
    return scores


def _placed(search: Candidates, whole: Target, fold: Target) -> tuple[Array, list[Term]]:
    """The search's columns as positions in a fold's θ, which lacks any column that is constant there."""
    is_present = fold.design.in_theta[whole.design.in_theta]
    place = (np.cumsum(fold.design.in_theta) - 1)[whole.design.in_theta]

    def moved(columns: Array) -> Array:
        return place[columns[is_present[columns]]]

    return moved(search.base), [term._replace(columns=moved(term.columns)) for term in search.terms]
