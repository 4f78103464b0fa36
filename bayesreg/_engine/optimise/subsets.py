"""The most probable subset of terms, and the mode given that subset.

A subset's probability is found by Laplace's method about its own mode, which is exact for the conjugate Gaussian
model. A Gaussian model of the likelihood at the best subset so far says which other subsets are worth fitting.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from bayesreg._core.limits import require_memory
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._core.numerics.problem import Problem
from bayesreg._engine.blocks import Block
from bayesreg._engine.draws import Draws
from bayesreg._engine.optimise.least_squares import TOLERANCE
from bayesreg._engine.optimise.modes import ROUGH, Solution, are_distinct, find_modes, height, weak_ridge
from bayesreg._engine.optimise.subset_search import GaussianSubsets, can_enumerate
from bayesreg._engine.target import Target
from bayesreg.priors import Gaussian
from bayesreg.priors._layout import Columns, Layout

MARGIN = 1e-3  # Log odds within which two subsets tie: above the error of fitting them.
_MOST_ENUMERATED, _MOST_SCREENED = 20, 14
# Of the subsets that the Gaussian model puts within these log odds of the best, so many are fitted.
_REACH, _MOST_FITTED = 3.0, 6
_FINE = 1e-6


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class _Slab(Gaussian):
    """A spike-and-slab prior, given its subset."""

    whole: Layout
    out: Array

    def layout(self, columns: Columns) -> Layout:
        return self.whole

    def penalty_at(self, layout: Layout, alpha: float) -> Penalty:
        return super().penalty_at(layout, alpha).pinning(self.out)


def on_subset(target: Target, subset: Array) -> Target:
    """The model with these terms in and the others pinned at zero."""
    out = target.terms.entries[~target.terms.by_column(subset)]

    def given(block: Any) -> Block:
        return block.under(_Slab(alpha=block.prior.alpha, scale=block.prior.scale, whole=block.layout, out=out))

    restricted = target.with_blocks(map(given, target.terms.blocks))
    vars(restricted).update(flat=target.flat, flat_rank=target.flat_rank)
    return restricted


def unit_slab(target: Target, block: Block) -> Block:
    """The block under a slab that weighs as much as one typical row."""
    problem, likelihood = target.working, target.likelihood
    mean_square = np.mean(problem.column_norms[block.entries] ** 2 / block.layout.factor) / problem.total_weight
    to_alpha = problem.unit ** (likelihood.phi_power - 2) if likelihood.has_sigma else 1.0
    return block.under(block.prior.at_alpha(float(mean_square * to_alpha) or 1.0))


def _is_exact(target: Target) -> bool:
    """Whether the Gaussian model is the model itself."""
    is_gaussian = all(block.prior.is_quadratic or block.prior.selects for block in target.active)
    likelihood = target.likelihood
    return likelihood.is_quadratic and is_gaussian and likelihood.sigma_prior is None and not target.scale_fights_sigma


def is_enumerated(target: Target) -> bool:
    """Whether the exact probability of every subset is computed."""
    return _is_exact(target) and can_enumerate(target.terms, _MOST_ENUMERATED)


def how_found(target: Target) -> str:
    """In words, what the mode of this target is."""
    count = len(target.terms)
    if is_enumerated(target):
        return f"This is the most probable of all {2**count:,} subsets, with the ridge estimate on it."
    method = "" if _is_exact(target) else ", by Laplace's approximation,"
    return (
        f"This is the most probable subset{method} that a search among {count:,} terms found, with the ridge estimate "
        "on it. A better one may exist."
    )


class _Local(NamedTuple):
    """The log posterior near one point, as least squares with noise σ."""

    sigma: float
    problem: Problem  # Its Gram matrix is the curvature of the log likelihood, times σ².
    pull: Array  # The slope, times σ².
    ridge: Array  # The same curvature for the priors: the slab's for every term, and a stand-in for any not Gaussian.

    @classmethod
    def at(cls, target: Target, point: Solution) -> _Local:
        problem, likelihood = target.working, target.maximised(point.theta).likelihood
        sigma = max(point.sigma, problem.sigma_floor * target.learns_sigma)
        eta, phi = problem.eta(point.theta), sigma**likelihood.phi_power
        score, curvature, _ = likelihood.derivatives(problem.y, eta, sigma)
        if likelihood.kink is not None:  # It has no curvature at a point, so Fisher's information stands in.
            score = score if point.dual is None else point.dual
            curvature = np.full(eta.size, -math.prod(likelihood.kink) / phi)
        ridge = np.zeros(target.size)
        for block in target.active:
            if block.prior.has_pole:
                precision = (block.layout.factor / block.law.scale(sigma, block.s)) ** 2
            else:
                penalty = block.penalty(sigma, sigma / problem.column_units).take(block.entries)
                precision = penalty.l2 / phi + (penalty.l1 / phi) ** 2 / 2
            ridge[block.entries] = precision * sigma**2
        curved = problem if likelihood.is_quadratic else problem.curved(eta, curvature * sigma**2 / phi)
        return cls(sigma, curved, -problem.gradient(score) * sigma**2 / phi, ridge)

    def root(self, entries: Array) -> Array:
        """The lower Cholesky factor of the curvature in these entries of θ."""
        gram = self.problem.matrix.gram(entries, entries, self.problem.weights) + np.diag(self.ridge[entries])
        for jitter in (0.0, 1e-13):
            try:
                return np.linalg.cholesky(gram + np.diag(jitter * np.diag(gram)))
            except np.linalg.LinAlgError:
                continue
        return np.linalg.cholesky(gram + np.diag(1e-8 * np.diag(gram) + 1e-300))


def _always_in(target: Target) -> Array:
    others = [block.entries for block in target.active if not block.prior.selects]
    return np.concatenate([target.flat[target.flat_rank.independent], *others])


def _gaussian_model(target: Target, point: Solution) -> GaussianSubsets:
    """About a point that is stationary in all the coefficients that are always in."""
    local, terms, always = _Local.at(target, point), target.terms, _always_in(target)
    problem, entries, unit = local.problem, terms.entries, local.ridge[terms.entries] ** -0.5
    require_memory(3 * problem.y.size * entries.size, f"Searching {entries.size:,} columns", "Use fewer columns.")
    columns = problem.matrix.take(entries).dense_rows().T * np.sqrt(problem.weights)
    columns *= unit[:, None]
    explained = np.zeros((entries.size, 0))
    if always.size:
        cross = problem.matrix.gram(always, entries, problem.weights) * unit
        explained = linalg.solve_triangular(local.root(always), cross, lower=True).T
    beta, slope = point.theta[entries] / unit, local.pull[entries] * unit
    pull = slope + columns @ (beta @ columns) - explained @ (beta @ explained)
    model = GaussianSubsets(terms, columns, explained, pull, local.sigma**2)
    if not (target.likelihood.is_quadratic and target.learns_sigma):
        return model
    others = [block for block in target.active if not (block.prior.selects or block.has_own_units)]
    squares = problem.weights @ (problem.y - problem.eta(point.theta)) ** 2
    squares += 2 * sum(block.penalty_value(1.0, point.theta) for block in others) + beta @ (pull + slope)
    freedom = problem.total_weight - target.flat_rank.independent.size
    return replace(model, total=max(squares, problem.total_weight * problem.sigma_floor**2), freedom=freedom)


def log_probability(target: Target, point: Solution) -> float:
    """That of this point's subset, up to a constant. The point must be the mode given its subset."""
    terms, local = target.terms, _Local.at(target, point)
    subset, sigma = terms.included(point.theta), local.sigma
    used, given = terms.entries[terms.by_column(subset)], on_subset(target, subset)
    always = _always_in(target)
    root = local.root(np.concatenate([always, used]))
    volume = np.log(local.ridge[used]).sum() / 2 - np.log(np.diag(root)).sum()
    # Each coefficient's range grows with σ, and a prior's normaliser takes back what its own scale grows by.
    growth = {b: (1 - b.law.power) * np.count_nonzero(np.isin(b.entries, [*used, *always])) for b in target.active}
    power = target.flat_rank.independent.size + sum(growth[block] for block in growth if not block.prior.selects)
    total = terms.log_prior(subset) + volume + power * math.log(sigma) - height(given, replace(point, sigma=sigma))
    if target.learns_sigma and not _is_exact(target):  # The slabs' share of that growth is in `volume`.
        total += _gain_from_sigma(given, point.theta, sigma, power + sum(growth[block] for block in terms.blocks))
    return float(total)


def rank_of(target: Target, mode: Solution) -> float:
    """`height` for any target. Between subsets it is the mass that counts, and not the density."""
    return -log_probability(target, mode) if target.selects else height(target, mode)


def _gain_from_sigma(target: Target, theta: Array, sigma: float, power: float) -> float:
    """How far a subset's mass rises from the mode's σ to the best one, which a rule such as Huber's does not give."""
    target, prior, centre = target.maximised(theta), target.likelihood.sigma_prior, 0.0

    def log_mass(steps: Array) -> Array:
        sigmas = sigma * np.exp(steps)
        total = power * steps - target.criterion(np.tile(theta, (steps.size, 1)), sigmas)
        return total if prior is None else total + prior.log_density(sigmas) + np.log(sigmas)

    for _ in range(3):  # Newton's steps in log σ.
        below, here, above = log_mass(centre + np.array([-0.01, 0, 0.01]))
        centre += float(np.clip(0.005 * (above - below) / max(2 * here - above - below, 1e-12), -1, 1))
    start, end = log_mass(np.array([0.0, centre]))
    return max(start, end) + float(target.criterion(theta, sigma)[0])


def fit_subset(target: Target, subset: Array, near: Solution | None = None, tolerance: float = _FINE) -> Solution:
    """The mode given this subset."""
    starts = []
    if near is not None and near.sigma > 0:
        theta = near.theta.copy()
        theta[target.terms.entries[~target.terms.by_column(subset)]] = 0
        starts = [Solution(theta, near.sigma)]
    return find_modes(on_subset(target, subset), starts, tolerance)[0]


def _rivals(target: Target, model: GaussianSubsets, subset: Array) -> Iterator[Array]:
    """The subsets that may beat this one."""
    if can_enumerate(target.terms, _MOST_ENUMERATED if _is_exact(target) else _MOST_SCREENED):
        found = list(model.every_subset(_MOST_FITTED))
    else:
        found = [model.climb(subset), *(other for _, other in model.neighbours(subset, _MOST_FITTED))]
    scores = {other.tobytes(): model.score(other) for other in found}
    least = max(scores.values()) - _REACH
    for key in scores:
        if scores[key] >= least and key != subset.tobytes():
            yield np.frombuffer(key, bool)


def _best_rival(target: Target, point: Solution, extra: Sequence[Array] = ()) -> tuple[float, Solution]:
    """The log odds of the best rival that is fitted against this point's subset, and its mode; or 0 and the point."""
    rivals = _rivals(target, _gaussian_model(target, point), target.terms.included(point.theta))
    modes, own = [fit_subset(target, rival, point) for rival in (*rivals, *extra)], log_probability(target, point)
    return max([(0.0, point), *((log_probability(target, m) - own, m) for m in modes)], key=lambda pair: pair[0])


def rival_log_odds(target: Target, point: Solution) -> float:
    """By how much a rival is more probable than this point's subset; 0 if none is."""
    if _is_exact(target):
        model, subset = _gaussian_model(target, point), target.terms.included(point.theta)
        excess = max(map(model.score, [subset, *_rivals(target, model, subset)])) - model.score(subset)
    else:
        excess = _best_rival(target, point)[0]
    return excess if excess > MARGIN else 0.0


def _first_points(target: Target, starts: Sequence[Solution], is_thorough: bool) -> list[Solution]:
    """The modes given each start's subset. By default: no term, and what each mode with all the terms in suggests."""
    terms = target.terms
    if starts:
        return [fit_subset(target, terms.included(start.theta), start) for start in starts]
    empty = np.zeros(len(terms), bool)
    points = [fit_subset(target, empty)]
    if not _is_exact(target):
        for full in find_modes(target.with_blocks(weak_ridge(target, b) for b in terms.blocks), tolerance=ROUGH):
            model = _gaussian_model(target, full)
            points.append(fit_subset(target, model.explore(empty) if is_thorough else model.climb(empty), full))
    return points


def _search_exactly(target: Target, starts: Sequence[Solution], is_thorough: bool) -> Array:
    empty = np.zeros(len(target.terms), bool)
    model = _gaussian_model(target, fit_subset(target, empty))
    if is_enumerated(target):
        return model.every_subset(1)[0]
    best = max(map(model.climb, [target.terms.included(start.theta) for start in starts] or [empty]), key=model.score)
    return model.explore(best) if is_thorough else best


def best_modes(target: Target, starts: Sequence[Solution] = (), tolerance: float = TOLERANCE) -> list[Solution]:
    """`find_modes` for any target: if it selects terms, given its best subset.

    Without `starts`, a fine tolerance searches further.
    """
    if not target.selects:
        return find_modes(target, starts, tolerance)
    is_thorough = not starts and tolerance < ROUGH
    if _is_exact(target):
        return [fit_subset(target, _search_exactly(target, starts, is_thorough), None, tolerance)]
    ends: list[Solution] = []
    for point in _first_points(target, starts, is_thorough):
        while all(are_distinct(target.working, point, end.theta) or _differ(target, point, end) for end in ends):
            excess, rival = _best_rival(target, point)
            if excess <= MARGIN / 10:
                ends.append(point)
                break
            point = rival
    best = max(ends, key=lambda end: log_probability(target, end))
    if is_thorough and not can_enumerate(target.terms, _MOST_SCREENED):
        distant = _gaussian_model(target, best).explore(target.terms.included(best.theta))
        excess, rival = _best_rival(target, best, [distant])
        if excess > MARGIN:
            return best_modes(target, [rival], tolerance)
    same = [end for end in ends if not _differ(target, end, best)]
    return find_modes(on_subset(target, target.terms.included(best.theta)), same, tolerance)


def _differ(target: Target, one: Solution, other: Solution) -> bool:
    return not np.array_equal(target.terms.included(one.theta), target.terms.included(other.theta))


def frequent_subsets(target: Target, draws: Draws, count: int) -> list[Solution]:
    """A draw from each of the subsets that were drawn most often. Among equals, the smaller come first."""
    subsets = target.terms.included(draws.theta)
    _, first, times = np.unique(np.packbits(subsets, axis=1), axis=0, return_index=True, return_counts=True)
    chosen = first[np.lexsort((subsets[first].sum(axis=1), -times))[:count]]
    return [Solution(draws.theta[row], float(draws.sigma[row])) for row in chosen]
