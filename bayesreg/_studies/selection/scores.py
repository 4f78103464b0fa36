"""How well each size of submodel predicts rows that neither the posterior nor the search has seen.

A search that had seen a row would flatter the terms that it chose, so it is repeated for each row or fold.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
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
from bayesreg._studies.loo.left_out import Batch, Scores, efficiency_of
from bayesreg._studies.loo.pareto import normalised
from bayesreg._studies.loo.units import Units
from bayesreg._studies.selection.projection import Held, Projector, Term
from bayesreg._studies.tuning.folds import Fold, Splitting


class Candidates(NamedTuple):
    base: Array  # The columns of θ that every submodel has.
    terms: list[Term]
    most: int


class _Scored(NamedTuple):
    """Rows to predict. The last three are as in `Units`."""

    matrix: Matrix
    y: Array
    offset: Array
    leaving: Array  # How many copies of each are among the projector's rows, and must leave them.
    scored: Array
    constant: Array


@dataclass(frozen=True, eq=False)
class Validation:
    """The log predictive density of each held-out unit, under the whole posterior and under each size."""

    counts: Array  # How many times each enters the sum.
    full: Array
    by_size: Array
    paths: Array  # The terms that the search chose without it.
    doubts: tuple[str, ...] = ()
    sampling: Scores | None = None  # Those of the importance sampling, if that is how the units were left out.

    @classmethod
    def empty(cls, counts: Array, most: int) -> Validation:
        rows = counts.size
        return cls(counts, np.zeros(rows), np.zeros((rows, most + 1)), np.zeros((rows, most), int))

    @property
    def unreliable_share(self) -> float:
        return 0.0 if self.sampling is None else float(np.average(self.sampling.doubtful, weights=self.counts))

    def fill(self, projector: Projector, part: slice, rows: _Scored, weights: Array) -> None:
        """Score this part of the rows, each under its own normalised weights on the draws."""
        draws, likelihood = projector.draws, projector.target.likelihood.given(projector.draws.values)
        dense, y, offset = rows.matrix.dense_rows(part), rows.y[part], rows.offset[part]
        eta, log_weights = dense @ draws.theta.T + offset[:, None], np.log(np.maximum(weights, 1e-300))
        held = Held(dense, offset, rows.leaving[part], np.sum(weights * likelihood.inverse_link(eta), axis=1))

        def log_mean(density: Array, some: Array | slice) -> Array:
            return (
                normalised(log_weights[some] + rows.scored[part][some, None] * density)[1] + rows.constant[part][some]
            )

        self.full[part] = log_mean(likelihood.log_density(y[:, None], eta, draws.sigma), slice(None))
        for path, some in projector.search(weights @ projector.moments, self.paths.shape[1], held):
            density = projector.log_density(projector.submodel(frozenset(path)), held.take(some), y[some], eta[some])
            self.by_size[part][some, len(path)] = log_mean(density, some)
            self.paths[part][some, : len(path)] = path


def by_left_out_rows(posterior: Sample, projector: Projector, most: int, units: Units) -> Validation:
    """Leave each unit out by Pareto-smoothed importance sampling."""
    problem, draws = units.target.problem, projector.draws
    efficiency = min(efficiency_of(posterior.convergence, posterior.draws) * len(posterior.draws) / len(draws), 1)
    scores, sampling = Validation.empty(units.counts, most), Scores.of(np.zeros(problem.y.size))
    rows = _Scored(problem.matrix, problem.y, problem.offsets, units.leaving, units.scored, units.constant)
    with Progress(None) as bar:
        for part in batches(problem.y.size, max(len(draws), problem.size)):
            some = Batch.each(units, draws, np.arange(part.start, part.stop))
            scores.fill(projector, part, rows, np.vstack([sampling.estimate(batch, efficiency)[0] for batch in some]))
            bar.update("Selecting", part.stop, problem.y.size)
    return replace(scores, sampling=sampling)


def by_folds(
    posterior: Sample, search: Candidates, draws: int, units: Units, cv: int, seed: int | None, n_jobs: int
) -> Validation:
    """Sample the posterior again without each fold, with all the preprocessing refitted."""
    model, n = posterior.regression, int(units.counts.sum()) if units.name == "copy" else units.counts.size
    if cv > n:
        raise InputError(f"cv is {cv}, but there are only {n} rows. Ask for fewer folds.")
    folds = Splitting.of(model, "cv", cv, None, seed, units.name).folds(model)
    score = partial(_score_fold, model.replace(prior=posterior.prior), search, draws, units, seed)
    parts = run_jobs(score, folds, n_jobs, "Selecting")
    counts, full, by_size, paths = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("counts", "full", "by_size", "paths")
    )
    return Validation(counts, full, by_size, paths, next((part.doubts for part in parts if part.doubts), ()))


def _score_fold(
    model: Regression, search: Candidates, most_draws: int, units: Units, seed: int | None, fold: Fold
) -> Validation:
    try:
        fit = fold.training_model(model).fit
        run, target = fit.sample(Plan(seed=seed)), fit.density
    except InputError as error:
        raise InputError(f"The model cannot be fitted without one of the folds. Try more folds. {error}") from None
    draws = run.draws.thinned(most_draws)
    projector = Projector(target, draws, *_placed(search, model.target, target))
    matrix, offset = fold.test_rows(model, target.design)
    if units.name == "copy":
        test, y, counts = fold.test, model.outcomes[0].y, fold.test_weights(model)
    else:  # A fold lists outcomes, and those of one row are scored together.
        test, first = np.unique(model.outcomes[1][fold.test], return_index=True)
        matrix, offset, y, counts = matrix.take_rows(first), offset[first], model.y, units.counts[test]
    rows = _Scored(matrix, y[test], offset, np.zeros(test.size), units.scored[test], units.constant[test])
    scores = Validation.empty(counts, search.most)
    for part in batches(test.size, max(draws.theta.shape)):
        scores.fill(projector, part, rows, np.full((part.stop - part.start, len(draws)), 1 / len(draws)))
    complaint = run.convergence.complaint()
    return replace(scores, doubts=(f"The draws of a fold missed their diagnostics: {complaint}.",) * bool(complaint))


def _placed(search: Candidates, whole: Target, fold: Target) -> tuple[Array, list[Term]]:
    """The search's columns as positions in a fold's θ, which lacks any column that is constant there."""
    is_present = fold.design.in_theta[whole.design.in_theta]
    place = (np.cumsum(fold.design.in_theta) - 1)[whole.design.in_theta]

    def moved(columns: Array) -> Array:
        return place[columns[is_present[columns]]]

    return moved(search.base), [term._replace(columns=moved(term.columns)) for term in search.terms]
