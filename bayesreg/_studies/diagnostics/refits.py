"""The mode of changed data, with coefficients that mean what they meant in the full fit."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.jit import Array
from bayesreg._data.dataset import Dataset
from bayesreg._engine.answers import Estimate
from bayesreg._engine.optimise.certificate import certify
from bayesreg._engine.optimise.existence import require_mode
from bayesreg._engine.optimise.modes import ROUGH, Solution, starting_sigma
from bayesreg._engine.optimise.subsets import best_modes
from bayesreg._engine.regression import Regression
from bayesreg._engine.sample.pilot import pilot_target
from bayesreg._engine.target import Target
from bayesreg._studies.arguments import require_seed
from bayesreg.likelihoods import Bernoulli, Likelihood
from bayesreg.priors import Flat, Prior

Change: TypeAlias = Callable[[Dataset], Dataset]


def encoded(model: Regression) -> Dataset:
    """The model's rows with a formula's columns frozen: new knots or scales would change what a coefficient means."""
    return model.coded.frozen()


def reweighted(dataset: Dataset, weights: Array) -> Dataset:
    rows = np.flatnonzero(weights > 0)
    if not rows.size:
        raise InputError("No row is left to fit.")
    return dataset.subset(rows, weights[rows])


def on_outcomes(likelihood: Likelihood, change: Change, dataset: Dataset) -> Dataset:
    """A change that picks among copies, which the trials of one row are only if they had the same outcome."""
    return change(dataset.outcomes(likelihood)[0])


def spawn(seed: int | None, count: int) -> list[np.random.SeedSequence]:
    require_seed(seed)
    return np.random.SeedSequence(seed).spawn(count)


def bootstrap_weights(seed: np.random.SeedSequence, weights: Array) -> Array:
    """How often each row comes up in N draws from the N copies."""
    total = weights.sum()
    count = max(round(total), weights.size)
    return np.random.default_rng(seed).multinomial(count, weights / total) * (total / count)


def half_weights(seed: np.random.SeedSequence, weights: Array) -> Array:
    """Keep each copy of each row with probability ½. A fraction of a copy counts as one."""
    copies = np.ceil(weights)
    return np.random.default_rng(seed).binomial(copies.astype(np.int64), 0.5) * (weights / copies)


def resampled(
    scheme: Callable[[Any, Array], Array], likelihood: Likelihood, seed: np.random.SeedSequence, dataset: Dataset
) -> Dataset:
    """The rows with the weights that this scheme draws for their outcomes."""
    dataset = dataset.outcomes(likelihood)[0]
    return reweighted(dataset, scheme(seed, dataset.rows.weights))


def _confounded(target: Target) -> Array:
    """By name, the columns that others reproduce. Where few rows would explain that, only a term's own count."""
    design, problem = target.design, target.working
    if problem.plain is not None:  # It is the user's columns that may repeat each other, whatever the class.
        plain = _confounded(Target.of(design.plain, problem.plain, Flat(), Bernoulli()))
        first, count = int(design.plain.intercept), len(design.intercept_names)
        return np.append(plain[first:].repeat(design.copies), plain[:first].repeat(count))
    position, first = np.cumsum(design.in_theta) - 1, int(design.intercept)
    if design.n_rows > 2 * problem.size and problem.is_factorable:
        sets = [np.arange(problem.size)]
    else:
        terms = (np.array(term) for term in design.encoder.terms.values() if 1 < len(term) < design.n_rows / 2)
        sets = [np.append(np.arange(first), position[first + term[design.kept[term]]]) for term in terms]
    found = np.zeros(problem.size)
    for columns in sets:
        found[columns[problem.rank(columns).collinear if columns.size else []]] = 1
    found[:first] = found.any()
    return design.by_name(found, fill=0.0) > 0


@dataclass(frozen=True, eq=False)
class Refitter:
    """Holds α, τ and the shapes at the full fit's values. The standardisation and σ are fitted afresh."""

    dataset: Dataset
    prior: Prior
    likelihood: Likelihood
    held_scales: Mapping[str, float]
    start: tuple[Array, Array] | None  # An intercept and coefficients without zeros, for a prior that has a pole.
    confounded: Array  # By name, in the full data.

    @classmethod
    def of(cls, mode: Estimate) -> Refitter:
        run = mode.regression.fit.hyper_run if mode.target.has_pole else None
        start = None if run is None else mode.design.to_user(run.draws.theta.mean(axis=0))
        return cls(
            encoded(mode.regression), mode.prior, mode.likelihood, mode.held_scales, start, _confounded(mode.target)
        )

    def fit(self, change: Change) -> Array | str:
        """The estimate by name, NaN where the changed data do not determine it; or else why there is none."""
        try:
            return self._estimate(change(self.dataset))
        except (InputError, np.linalg.LinAlgError, ArithmeticError) as error:
            return str(error)

    def _estimate(self, dataset: Dataset) -> Array | str:
        if not dataset.design.names.size:
            return "No column varies."
        target = Regression(dataset, self.prior, self.likelihood, held_scales=self.held_scales).target
        require_mode(target)
        best = best_modes(target, self._starts(target))[0]
        if not certify(target, best.theta, best.dual).converged:
            return "The solver did not converge."
        unknown = np.zeros(best.theta.size)
        unknown[target.flat[target.flat_rank.collinear]] = np.nan
        design = target.design
        estimate = design.by_name(best.theta) + design.by_name(unknown, fill=np.nan)
        # A prior would fill in what the rows no longer say, as when a category's baseline has gone.
        confounded = _confounded(target) & ~self.confounded
        estimate[confounded] = np.nan
        has_new_constant = design.plain.centre[self.dataset.design.kept & ~design.plain.kept].any()
        if np.isnan(unknown).any() or has_new_constant:
            estimate[np.isin(design.row_names, design.intercept_names)] = np.nan
        return estimate

    def _starts(self, target: Target) -> list[Solution]:
        if self.start is None:
            return []
        points = target.design.from_user(*self.start), best_modes(pilot_target(target), tolerance=ROUGH)[0].theta
        return [Solution(theta, starting_sigma(target, theta)) for theta in points]


def stacked(outcomes: list[Array | str], size: int) -> tuple[Array, str]:
    """The estimates of the refits that worked, and a sentence on those that did not."""
    reasons = [outcome for outcome in outcomes if isinstance(outcome, str)]
    estimates = np.reshape([outcome for outcome in outcomes if not isinstance(outcome, str)], (-1, size))
    return estimates, f"{len(reasons)} of {len(outcomes)} refits failed. The first: {reasons[0]}" if reasons else ""
