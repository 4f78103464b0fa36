"""Whether the mode and the posterior exist at all."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg

from bayesreg._core.errors import InputError, listed
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import Rank
from bayesreg._core.numerics.matrix import DenseMatrix
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._core.numerics.problem import Problem
from bayesreg._engine.optimise.modes import ROUGH, find_modes, interpolates
from bayesreg._engine.optimise.newton import newton
from bayesreg._engine.target import Target
from bayesreg.likelihoods import Likelihood
from bayesreg.priors import Flat

PROPER_PRIOR = "a proper prior on them, such as br.priors.Gaussian(alpha=1.0)"
# With more coefficients a robust fit costs as much as sampling, and the sampler's own watch on σ must do.
_MOST_SCREENED = 30


class CollapsedScaleError(InputError):
    """The posterior is improper because it piles up at σ = 0."""

    @classmethod
    def because(
        cls, cause: str, remedy: str = "Fix the likelihood's sigma at the precision of y"
    ) -> CollapsedScaleError:
        return cls(f"The residual scale collapses to zero, so the posterior is improper: {cause}. {remedy}.")


class RunawayScaleError(InputError):
    """The posterior is improper because a learned scale grows without limit."""

    @classmethod
    def of(cls, target: Target) -> RunawayScaleError:
        return cls(
            f"Separation: the columns predict {target.design.response!r} perfectly, as they can whenever they "
            "outnumber the rows. A learned scale then grows without limit, and the posterior is improper. Give the "
            "prior an alpha (such as 'cv') or a scale, or use Horseshoe() with its slab."
        )


def collinearity(target: Target) -> str | None:
    """Why the flat coefficients are not determined, if they are not."""
    flat, n = target.layout.flat, target.design.n_rows
    names = listed(target.design.names[flat[target.flat_rank.collinear]])
    if flat.size > n:
        return f"{n} rows cannot determine {flat.size} coefficients ({names})"
    return f"the columns {names} are collinear" if names else None


def separating_columns(target: Target, columns: Array) -> Array:
    """The columns of a direction in which the likelihood rises for ever; empty if there is none."""
    problem, none = target.problem, np.arange(0)
    escape = target.likelihood.escape_directions(problem.y)
    if escape is None or not escape.any() or not columns.size:
        return none
    if target.design.intercept and np.all(escape == escape[0]):
        return np.arange(1)
    if columns.size == target.design.intercept:
        return none
    # Weights and offsets cannot change the answer. Nor can more rows, once some leave no direction.
    part = replace(problem.take(columns), weights=np.ones(escape.size), offset=0.0)
    if escape.size > 40 * part.size:
        rows = np.random.default_rng(0).choice(escape.size, 10 * part.size + 30, replace=False)
        some = replace(
            part, matrix=DenseMatrix(part.matrix.dense_rows(rows)), y=part.y[rows], weights=part.weights[rows]
        )
        if not held_by_rows(some, target.likelihood)[1].collinear.size:
            return none
    independent = part.rank(np.arange(part.size)).independent
    columns, part = columns[independent], part.take(independent)
    if not columns.size:
        return none
    theta, held = held_by_rows(part, target.likelihood)
    if not held.collinear.size:
        return none
    size = part.column_norms / math.sqrt(escape.size)
    direction = theta - held.minimum_norm(theta)
    margins = part.eta(direction) / max(np.abs(direction * size).max(), 1e-300)
    is_proof = np.all(np.where(escape == 0, -np.abs(margins), escape * margins) > -1e-9) and margins.any()
    # In complete separation every column has a share in θ, and a linear program finds the few that matter.
    if not is_proof or (np.all(escape * margins > 1e-9) and escape.size * part.size < 100_000):
        direction = _widest_margin(part.matrix.dense_rows() / size, escape) / size
    shares = np.abs(direction * size)
    return columns[np.argsort(-shares)[: np.count_nonzero(shares > 1e-7 * shares.max())]]


def held_by_rows(part: Problem, likelihood: Likelihood) -> tuple[Array, Rank]:
    """θ far along the way to the maximum likelihood, and the rank of the rows that still pull on it there.

    Along a direction of escape every row adds to the gradient with the same sign. The gradient is zero, so rows
    that still pull do not move, and if they span the columns there is no such direction.
    """
    everything, loss = np.arange(part.size), partial(likelihood.derivatives, part.y, sigma=1.0)
    penalty = Penalty.none(part.size).pinning(np.delete(everything, part.rank(everything).independent))
    theta = newton(part, loss, penalty, np.zeros(part.size), 1e-10, steps=60)
    pulling = (np.abs(loss(part.eta(theta)).score) > 1e-6) | (likelihood.escape_directions(part.y) == 0)
    return theta, part.reweighted(part.y, 1.0 * pulling).rank(everything)


def _widest_margin(rows: Array, escape: Array) -> Array:
    """The direction of least ℓ₁ norm, and so of few columns, that moves rows only the way that they can escape."""
    from scipy.optimize import linprog

    signed = np.hstack([rows, -rows])
    margins, fixed = signed[escape != 0] * escape[escape != 0, None], signed[escape == 0]
    bounds = np.append(np.zeros(len(margins)), -1.0)
    upper = -np.vstack([margins, margins.mean(axis=0)])
    found = linprog(np.ones(signed.shape[1]), A_ub=upper, b_ub=bounds, A_eq=fixed, b_eq=np.zeros(len(fixed)))
    return np.subtract(*np.split(found.x, 2)) if found.status == 0 else np.zeros(rows.shape[1])


def loose_directions(target: Target, heaviest: float) -> tuple[Array, Array]:
    """Directions of θ (rows) that meet no prior and move rows of total weight `heaviest` or less, with that weight.

    Each moves one row of a basis and no other. The basis prefers heavy rows, so this finds every row that alone
    determines a coefficient, and a light category.
    """
    problem, flat = target.problem, target.layout.flat
    if flat.size == 0 or problem.weights.min() > heaviest:
        return np.zeros((0, problem.size)), np.zeros(0)
    norms = problem.column_norms[flat]
    rows = problem.matrix.take(flat).dense_rows() / norms
    basis = linalg.qr((rows * problem.weights[:, None]).T, mode="r", pivoting=True)[1][: flat.size]
    inverse = np.linalg.inv(rows[basis])
    moved = problem.weights @ (np.abs(rows @ inverse) > 1e-8)
    is_loose = moved <= heaviest
    directions = np.zeros((is_loose.sum(), problem.size))
    directions[:, flat] = inverse.T[is_loose] / norms
    return directions, moved[is_loose]


def _require_enough_weight(target: Target) -> None:
    """Moving rows of weight m by t costs a Student-t likelihood only t^−(ν+1)m."""
    if target.likelihood.is_convex:
        return
    least = 1 / (1 + (target.likelihood.fixed_nu or 1.0))
    directions, weights = loose_directions(target, least * (1 - 1e-9 * target.learns_nu))
    if weights.size:
        is_moved = np.asarray(target.problem.moved_by(directions).any(axis=0))
        is_moved[: int(target.design.intercept)] = is_moved.sum() == 1  # Centring gives it a share in every column.
        names = listed(target.design.names[is_moved])
        raise InputError(
            f"The posterior is improper: {names} have a flat prior and rest on rows of total weight "
            f"{weights.min():g}, where this Student-t likelihood needs more than {least:g}. Weights count rows: "
            f"raise them, merge rare categories, or use {PROPER_PRIOR}."
        )


def require_mode(target: Target) -> None:
    separating = separating_columns(target, target.layout.flat)
    response = target.design.response
    if target.design.intercept and separating.tolist() == [0]:
        raise InputError(
            f"Every row has the same value of {response!r}, so the intercept is infinite (complete separation). "
            "The data need rows with another outcome."
        )
    if separating.size:
        names = listed(target.design.names[separating[separating >= target.design.intercept]])
        raise InputError(
            f"Separation: the columns {names} predict some outcomes of {response!r} perfectly, so with a flat prior "
            f"their coefficients are infinite and the posterior is improper. Use {PROPER_PRIOR}."
        )


def can_run_away(target: Target) -> bool:
    """Under separation a flat intercept's range grows as s, which cancels the fall of a Cauchy prior on log s."""
    layout = target.layout
    if target.likelihood.has_sigma or not (layout.flat.size and layout.penalised.size):
        return False
    return target.prior.has_heavy_tails(layout)


def require_posterior(target: Target) -> None:
    """Refuse what can be seen to be improper before any draw is made."""
    cause = collinearity(target)
    if cause:
        raise InputError(f"The posterior is improper: with a flat prior, {cause}. Drop some, or use {PROPER_PRIOR}.")
    require_mode(target)
    if can_run_away(target) and interpolates(target):
        escape, rank = (
            target.likelihood.escape_directions(target.problem.y),
            target.problem.rank(np.arange(target.layout.size)),
        )
        if escape is not None and escape.all() and rank.independent.size == target.design.n_rows:
            raise RunawayScaleError.of(target)
    _require_enough_weight(target)
    if not target.learns_sigma:
        return
    problem, flat, everything = target.working, target.layout.flat, np.arange(target.layout.size)
    if problem.total_weight <= flat.size * (1 + 1e-9):
        prior = f", or use {PROPER_PRIOR}" * (flat.size > target.design.intercept)
        remedy = target.design.weights_doubt or f"Fix sigma, add rows{prior}. (Weights count rows.)"
        raise InputError(
            f"The posterior is improper: a total of {problem.total_weight:g} rows cannot determine {flat.size} flat "
            f"coefficients and sigma as well. {remedy}"
        )
    if problem.fits_exactly(flat):
        cause = f"the columns with a flat prior, {listed(target.design.names[flat])}, fit y exactly"
        raise CollapsedScaleError.because(cause if flat.size > target.design.intercept else "y is constant")
    # Given σ → 0 an exact fit has likelihood σ^(rank − N). A fixed scale costs nothing for it; a Cauchy tail, σ.
    heavy = target.prior.has_heavy_tails(target.layout)
    if not (target.layout.penalised.size and (target.prior.ignores_sigma or heavy)):
        return
    remedy = "Give the prior an alpha, or fix sigma"
    if problem.fits_exactly(everything):
        surplus = problem.total_weight - problem.rank(everything).independent.size
        if heavy and surplus >= 1 and interpolates(target):
            cause = "the columns can fit y exactly, and rows that repeat (or weigh more than 1) then show no noise"
            raise CollapsedScaleError.because(cause, "Drop the repeats, give the prior an alpha, or fix sigma")
        if not heavy or surplus >= 1:
            raise CollapsedScaleError.because("the columns can fit y exactly", remedy)
    elif not target.likelihood.is_convex and everything.size <= min(_MOST_SCREENED, target.design.n_rows - 1):
        # Given σ → 0, a plane through rows of weight m has the Student-t mass σ^(ν(N − m) − m + d).
        nu = target.likelihood.fixed_nu or 1.0
        best = find_modes(replace(target, prior=Flat(), likelihood=target.likelihood.at_nu(nu)), tolerance=ROUGH)[0]
        exact = problem.weights[np.abs(problem.y - problem.eta(best.theta)) < 10 * problem.sigma_floor].sum()
        if exact - everything.size - heavy >= nu * (problem.total_weight - exact):
            raise CollapsedScaleError.because(f"{exact:g} of {problem.total_weight:g} rows are fitted exactly")
