"""log p(y of a group | the other groups): how well a model predicts a group that it has never seen.

Plain importance sampling fails here, because a group's own effects u are known only from its rows. So they are
integrated out. With ψ for everything else, and for any density q,

    1 / p(y_g | the rest) = E[q(u | ψ) / (p(y_g | u, ψ) p(u | ψ))]

over the posterior (Gelfand and Dey 1994). q is the Gaussian that one Newton step fits to p(u | ψ, y_g). It is exact
for a Gaussian likelihood and prior, and otherwise only decides the Monte Carlo error.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import batches
from bayesreg._core.numerics.stacked import slots_of
from bayesreg._engine.draws import Draws
from bayesreg._engine.optimise.existence import with_proper_posterior
from bayesreg._engine.sample.convergence import mean_error
from bayesreg._engine.target import Target
from bayesreg._studies.loo.left_out import LARGEST_ERROR, Score, Scores, stepping_stones, with_weights
from bayesreg._studies.loo.pareto import k_limit, normalised, smooth
from bayesreg._studies.loo.units import Units

_MOST_INTEGRATED = 60  # Effects of one group. Each draw factorises a matrix of this size.


class Group(NamedTuple):
    rows: Array
    entries: Array  # Those of θ that are effects of this group alone.
    constant: float  # What makes its rows' log likelihood that of their totals, where they pool outcomes.


def groups_of(target: Target, codes: Array) -> list[Group]:
    """From a number for each row, counting from 0."""
    owner, units = _owners(target, codes.repeat(target.problem.width)), Units.of(target, "row")
    constants = np.bincount(codes, units.counts * units.constant)
    rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    owned = (np.flatnonzero(owner == number) for number in range(len(rows)))
    return list(map(Group, rows, (own[: own.size * (own.size <= _MOST_INTEGRATED)] for own in owned), constants))


def _owners(target: Target, codes: Array) -> Array:
    """For each entry of θ, the one group whose rows its level touches; −1 if there is none, or it is no effect."""
    owner, n = np.full(target.size, -1), codes.size
    membership = sparse.csr_array((np.ones(n), (codes, np.arange(n))))
    separate = [b.entries for b in target.group_blocks if not b.prior.has_pole and b.layout.group_sizes.max() == 1]
    for levels in target.factors:
        touched = sparse.csc_array(sum(membership @ abs(target.problem.matrix.take(each).values) for each in levels.T))
        touched.eliminate_zeros()
        alone = np.flatnonzero(np.diff(touched.indptr) == 1)
        owner[levels[alone]] = touched.indices[touched.indptr[alone], None]
    return np.where(np.isin(np.arange(target.size), np.concatenate([[], *separate])), owner, -1)


def group_scores(target: Target, groups: list[Group], draws: Draws, efficiency: float) -> tuple[Scores, Array, float]:
    """As `smoothed_scores`, for whole groups."""
    scores, fitted, by_draw = Scores.of(np.zeros(len(groups))), np.zeros(len(groups)), np.zeros(len(draws))
    centre = draws.theta.mean(axis=0)
    for number, group in enumerate(groups):
        parts = batches(len(draws), (group.rows.size + group.entries.size) * (4 + group.entries.size))
        density = np.concatenate([_integrated(target, group, draws.take(part), centre) for part in parts])[None]
        log_weights, (k,) = smooth(-density, efficiency)
        (without, below), (terms, above) = normalised(log_weights), normalised(log_weights + density)
        error = float(np.linalg.norm(terms - without)) / math.sqrt(efficiency)
        is_sound = k <= k_limit(len(draws)) and error <= LARGEST_ERROR
        scores.mend(number, Score(above[0] - below[0] + group.constant, error, not is_sound))
        scores.pareto_k[number] = k
        fitted[number] = normalised(density)[1][0] - math.log(len(draws)) + group.constant
        by_draw += (terms - without)[0] if is_sound else 0.0
    return scores, fitted, by_draw.size * mean_error(by_draw[:, None], draws.chains)[0]


def _integrated(target: Target, group: Group, draws: Draws, centre: Array) -> Array:
    """log p(y_g | u, ψ) p(u | ψ) / q(u | ψ), for each draw. Newton's step starts from the `centre` of θ."""
    problem, (rows, entries, _), columns = target.problem, group, draws.as_columns()
    rows = slots_of(rows, problem.width)
    matrix, y, weights = problem.matrix.rows(rows), problem.y[rows], problem.weights[rows]
    likelihood, eta = target.likelihood.given(columns.values), matrix.dot(draws.theta.T).T + problem.offsets[rows]
    density = likelihood.log_density(y, eta, columns.sigma) @ weights
    if not entries.size:
        return density
    Z, u, start = matrix.take(entries).dense_rows(), draws.theta[:, entries], centre[entries]
    score, _, curvature = likelihood.derivatives(y, eta + (start - u) @ Z.T, columns.sigma)
    by_row = weights / columns.sigma**likelihood.phi_power
    log_prior, prior_precision = _prior_of(target, entries, draws)
    precision = prior_precision + (Z.T * (by_row * curvature)[:, None]) @ Z
    gradient = (by_row * score) @ Z + prior_precision @ start
    mean = start - np.linalg.solve(precision, gradient[..., None])[..., 0]
    return density + log_prior - _log_normal(u - mean, precision)


def _prior_of(target: Target, entries: Array, draws: Draws) -> tuple[Array, Array]:
    """log p(u | ψ), and the precision of a Gaussian of the same scale."""
    u, sd, log_density = draws.theta[:, entries], np.ones((len(draws), entries.size)), np.zeros(len(draws))
    for block in target.group_blocks:
        _, own, in_block = np.intersect1d(entries, block.entries, return_indices=True)
        if own.size:
            layout, scale = block.layout.part(in_block), block.scale_of(draws)[:, None]
            log_density += block.prior.log_density(layout, u[:, own], scale, draws.sigma[:, None])
            sd[:, own] = scale / np.sqrt(layout.factor)
    independent = np.broadcast_to(np.eye(entries.size), (len(draws), entries.size, entries.size))
    inverse = independent.copy()
    for coupling in target.couplings:
        levels, root = np.transpose([block.entries for block in coupling.own(target.blocks)]), coupling.root(draws)
        for own in np.searchsorted(entries, levels[np.isin(levels[:, 0], entries)]):
            inverse[:, own[:, None], own] = np.linalg.inv(root @ root.transpose(0, 2, 1))
    copula = _log_normal(u / sd, inverse) - _log_normal(u / sd, independent) if target.couplings else 0.0
    return log_density + copula, inverse / (sd[:, None] * sd[..., None])


def _log_normal(x: Array, precision: Array) -> Array:
    square = np.einsum("si,sij,sj->s", x, precision, x)
    return (np.linalg.slogdet(precision)[1] - square - x.shape[1] * math.log(2 * math.pi)) / 2


def refit_group(target: Target, group: Group, seed: int | None) -> Score:
    """From the posterior of the other groups. Where that is improper, the group's density is 0."""
    weights = target.problem.copies[group.rows]

    def with_share(share: float) -> Target:
        return with_weights(target, group.rows, share * weights)

    def density(draws: Draws) -> Array:
        return target.row_log_likelihood(draws, group.rows) @ weights

    try:
        if with_proper_posterior(others := with_share(0.0)) is not others:
            raise InputError("Without this group, the model's own prior gives no posterior.")
        score = stepping_stones(with_share, density, 0.0, 1.0, seed, int(group.rows[0]))
    except InputError:
        return Score(-math.inf, 0.0, True)
    return score._replace(elpd=score.elpd + group.constant)
