"""The mode under a smooth likelihood, for rows on Dask: where Newton's method starts, and what is made of its end."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from bayesreg import likelihoods
from bayesreg._core.errors import DataWarning, Doubt, InputError, listed
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import find_rank
from bayesreg._core.numerics.problem import Problem
from bayesreg._core.numerics.weighted import MEDIAN_OF_NORMAL_SIZE
from bayesreg._data.dask.dataset import IN_MEMORY, DistributedDataset
from bayesreg._data.dask.scan import stacked
from bayesreg._engine.answers import Estimate
from bayesreg._engine.doubts import mode_doubts
from bayesreg._engine.optimise.certificate import Certificate, certify_scores
from bayesreg._engine.optimise.existence import PROPER_PRIOR
from bayesreg._engine.optimise.modes import ROUGH, Solution, are_distinct, find_modes, shortest
from bayesreg._engine.optimise.newton import descend
from bayesreg._engine.optimise.passes import Passes, PassLoss, PassScores, Place
from bayesreg._engine.regression import Regression
from bayesreg._engine.target import Target

_TOLERANCE = 1e-9
_MOST_STARTS = 3
_FIRST_STEPS = 25  # Each moves a separated row's η by about 1, so by then its score has vanished.
_FURTHER_STEPS = 275


def distributed_mode(regression: Regression) -> Estimate:
    """The best of the local modes, with its certificate and its doubts."""
    passes = _passes_of(regression)
    target = passes.target
    starts = passes.on_sample(_rough_modes) if target.likelihood.has_sigma else [Solution(passes.constant, 1.0)]
    best, *others = sorted((_local_mode(passes, start) for start in starts), key=_height)
    _refuse_separation(passes, best.theta)
    at, sums = Solution(best.theta, best.place.sigma), best.sums
    with np.errstate(over="ignore", invalid="ignore"):
        scores = PassScores(best, np.zeros(target.size))
        certificate = certify_scores(target, at, scores, sums.rounding, sums.constant_loss)
    mode = Solution(shortest(target, at.theta), 0.0 if _has_collapsed(best) else at.sigma)
    objective = float(sums.loss + best.penalty.value(at.theta))
    found = Estimate.measured(regression, target, mode, certificate, objective, sums.squared_residual)
    has_rival = not target.likelihood.is_convex and any(
        are_distinct(target.problem, at, other.theta) and _height(other) < _height(best) + 1 for other in others
    )
    return replace(found, doubts=tuple(_doubts(passes, mode, certificate, has_rival)))


def _passes_of(model: Regression) -> Passes:
    """Refuses a model whose mode cannot be found in a few passes."""
    dataset, prior, likelihood = cast(DistributedDataset, model.dataset), model.prior, model.likelihood
    if dataset.chunks is None:
        raise InputError("A pickled model on Dask does not keep its rows, which this needs. Make the model again.")
    if likelihood.kink is not None:
        raise InputError(f"{likelihood!r} is not smooth, so it cannot be fitted on Dask. Use Huber, or {IN_MEMORY}.")
    target = Target.of(*dataset.compressed(likelihood), prior, likelihood)
    if likelihood.learned:
        name = likelihood.learned[0].name
        raise InputError(
            f"On Dask, {likelihood!r} cannot learn {name}: the search would read all the rows hundreds of times. "
            f"Give a number for {name}, perhaps that of a fit to a sample of the rows in memory."
        )
    if target.follows_information:
        raise InputError(f"On Dask, {prior!r} would need every row's leverage. Use Flat or Gaussian, or {IN_MEMORY}.")
    if target.curves:
        raise InputError(
            f"On Dask, {prior!r} goes only with the Gaussian likelihood, as its solver reads the rows many times. "
            f"Use Laplace or ElasticNet, or {IN_MEMORY}."
        )
    if target.learned_blocks or model.criteria or not target.has_convex_penalty:
        raise InputError(
            f"On Dask, {likelihood!r} with the prior {prior!r} has something to learn or tune, which needs the rows "
            f"in memory. Use a prior with a number for alpha or scale, or {IN_MEMORY}."
        )
    return Passes(dataset.chunks, target)


def _rough_modes(sample: Target) -> list[Solution]:
    """Starts, one of them of high breakdown, from a sample that is weighted to stand for all the rows."""
    problem = sample.problem
    problem = replace(problem, weights=problem.weights * (problem.total_weight / problem.weights.sum()))
    return find_modes(replace(sample, problem=problem), tolerance=ROUGH)[:_MOST_STARTS]


def _local_mode(passes: Passes, start: Solution) -> PassLoss:
    sigma = start.sigma or passes.target.problem.unit
    place = Place(start.theta, sigma, caution=0.01, pivot=MEDIAN_OF_NORMAL_SIZE * sigma)
    here = PassLoss(passes, place, before=place)
    if not math.isfinite(here.sums.squared_score):
        raise InputError("The likelihood overflows at the start. Check that the offset is on the scale of η.")
    here = descend(here, _TOLERANCE, _FIRST_STEPS)
    if not here.is_settled(_TOLERANCE):
        _refuse_separation(passes, here.theta)
    return descend(here, _TOLERANCE, _FURTHER_STEPS)


def _has_collapsed(end: PassLoss) -> bool:
    target = end.passes.target
    return target.learns_sigma and end.next_sigma <= target.problem.sigma_floor


def _height(end: PassLoss) -> float:
    """F, by which local modes are ranked."""
    phi = end.place.sigma**end.passes.target.likelihood.phi_power
    return -math.inf if _has_collapsed(end) else end.penalty.value(end.theta) / phi - end.sums.log_likelihood


def _pulling(target: Target, rows: Problem, theta: Array) -> Array:
    """The triangle of the flat columns, over the rows that resist a move of η."""
    score = target.likelihood.derivatives(rows.y, rows.eta(theta), 1.0).score
    pulls = (np.abs(score) > 1e-6) | (target.likelihood.escape_directions(rows.y) == 0)
    return rows.take(target.flat).reweighted(rows.y, rows.weights * pulls).compressed[:, :-1]


def _refuse_separation(passes: Passes, theta: Array) -> None:
    """If the rows that still pull on η span the flat columns, no direction lets the likelihood rise for ever.

    In memory a linear programme decides this before the fit, but that has a constraint for every row.
    """
    target, design = passes.target, passes.target.design
    flat, independent = target.flat, target.flat_rank.independent
    if target.likelihood.escape_directions(np.zeros(1)) is None or not independent.size:
        return
    columns = flat[independent]
    pulling = passes.over(_pulling, stacked, theta)[:, independent]
    free = columns[find_rank(pulling, target.problem.rounding[columns]).collinear]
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
    """The likelihood's doubt about a sample, which bears its share of the fitted coefficients."""
    problem, (law, y, weights) = sample.problem, sample.totals
    whole = problem.total_weight if problem.trials is None else sample.design.n_rows
    n_fitted = min(np.count_nonzero(theta) / whole, 0.5) * weights.sum()
    return law.doubt(y, problem.eta(theta), weights, n_fitted)
