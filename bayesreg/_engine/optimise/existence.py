"""Whether the mode and the posterior exist at all."""

from __future__ import annotations

import itertools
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
from bayesreg._core.numerics.stacked import combined_rows
from bayesreg._data.classes import ClassDesign
from bayesreg._engine import remedies
from bayesreg._engine.blocks import Block
from bayesreg._engine.optimise.modes import ROUGH, Solution, find_modes, interpolates
from bayesreg._engine.optimise.newton import newton
from bayesreg._engine.target import Target
from bayesreg.likelihoods import Bernoulli, Likelihood
from bayesreg.priors import Differences
from bayesreg.priors._base import HeavyTail

PROPER_PRIOR = "a proper prior on them, such as br.priors.Gaussian(alpha=1.0)"
# With more coefficients a robust fit costs as much as sampling, and the sampler's own watch on σ must do.
_MOST_SCREENED = 30
_MOST_COMBINED = 5  # Each set of scales costs a fit, and five scales make 31 sets.


class CollapsedScaleError(InputError):
    """The posterior is improper because it piles up at σ = 0."""

    @classmethod
    def because(
        cls, cause: str, remedy: str = "Fix the likelihood's sigma at the precision of y"
    ) -> CollapsedScaleError:
        return cls(f"The residual scale collapses to zero, so the posterior is improper: {cause}. {remedy}.")


def runaway_error(target: Target) -> InputError:
    """For a posterior that is improper because a scale with a heavy tail grows without limit."""
    return InputError(
        f"Separation: the columns predict {target.design.response!r} perfectly, as they can whenever they outnumber "
        "the rows. A heavy-tailed scale then grows without limit, and the posterior is improper. For a lighter "
        f"tail, {remedies.lighten_tails(target)}."
    )


def collinearity(target: Target) -> str | None:
    """Why the flat coefficients are not determined, if they are not."""
    flat, n = target.flat, target.design.n_rows
    names = listed(target.design.names[flat[target.flat_rank.collinear]])
    if names and flat.size > n:
        return f"{n} rows cannot determine {flat.size} coefficients ({names})"
    for block in (block for block in target.blocks if isinstance(block.prior, Differences)):
        if np.isin(flat[target.flat_rank.collinear], block.columns.entries).any():
            return (
                f"the level or trend that {block.prior!r} leaves flat is collinear with the intercept or with other "
                "flat columns. Where the block's columns add up to a constant, give the model intercept=False"
            )
    within = " or constant within each stratum" * target.likelihood.is_partial
    return f"the columns {names} are collinear{within}" if names else None


def separating_columns(target: Target, columns: Array) -> Array:
    """The columns of a direction in which the likelihood rises for ever; empty if there is none."""
    none, escape = np.arange(0), target.likelihood.escape_directions(target.problem.y)
    if escape is None or not escape.any() or not columns.size:
        return none
    has_intercept = target.design.intercept and 0 in columns
    if has_intercept and np.all(escape == escape[0]):
        return np.arange(1)
    if columns.size == has_intercept:
        return none
    part, likelihood = _unweighted(target, columns)
    if _is_held_by_a_sample(part, likelihood):
        return none
    escape = np.asarray(likelihood.escape_directions(part.y))
    independent = part.rank(np.arange(part.size)).independent
    columns, part = columns[independent], part.take(independent)
    if not columns.size:
        return none
    theta, held = _held_by_rows(part, likelihood)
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


def _is_held_by_a_sample(part: Problem, likelihood: Likelihood) -> bool:
    """A quick proof for tall data: once some rows leave no direction of escape, more rows cannot open one."""
    if part.y.size <= 40 * part.size:
        return False
    rows = np.random.default_rng(0).choice(part.y.size, 10 * part.size + 30, replace=False)
    some = replace(part, matrix=DenseMatrix(part.matrix.dense_rows(rows)), y=part.y[rows], weights=part.weights[rows])
    return not _held_by_rows(some, likelihood)[1].collinear.size


def _unweighted(target: Target, columns: Array) -> tuple[Problem, Likelihood]:
    """These columns alone. Weights and offsets cannot change whether they separate the outcomes.

    A likelihood that has `margins` separates just where a logistic regression on them does.
    """
    part, margins = target.problem.take(columns), target.likelihood.margins(target.problem.y)
    if margins is None:
        return replace(part, weights=np.ones(part.y.size), offset=0.0), target.likelihood
    ones = np.ones(margins.shape[0])
    matrix = combined_rows(margins, part.matrix)
    return replace(part, matrix=matrix, y=ones, weights=ones, offset=0.0, coupling=None, plain=None), Bernoulli()


def held_rank(target: Target, columns: Array) -> Rank:
    """The directions, among these columns, in which the likelihood falls away on both sides."""
    part, likelihood = _unweighted(target, columns)
    if _is_held_by_a_sample(part, likelihood):
        return Rank(np.arange(part.size), np.arange(0), np.zeros((part.size, 0)))
    return _held_by_rows(part, likelihood)[1]


def _holds_more_than(target: Target, columns: Array, count: int) -> bool:
    """Whether `held_rank` exceeds this count.

    Among many levels a faint ridge stands in for the exact search, and some of the rows that still pull prove the rank.
    """
    part, likelihood = _unweighted(target, columns)
    if not part.has_many_levels:
        return held_rank(target, columns).independent.size > count
    likelihood = likelihood.given({shape.name: shape.start for shape in likelihood.learned})

    def spans(is_held: Array) -> bool:
        rows = np.random.default_rng(0).permutation(np.flatnonzero(is_held))[: 10 * count + 100]
        some = part.matrix.dense_rows(rows)
        return bool(rows.size and np.linalg.matrix_rank(some @ some.T, hermitian=True) > count)

    if spans(np.asarray(likelihood.escape_directions(part.y)) == 0):
        return True
    loss, faint = partial(likelihood.derivatives, part.y, sigma=1.0), np.full(part.size, 1e-4)
    theta = newton(part, loss, Penalty(0 * faint, faint), 0 * faint, 1e-4, steps=30)
    return spans(np.abs(loss(part.eta(theta)).score) > 0.05)


def _held_by_rows(part: Problem, likelihood: Likelihood) -> tuple[Array, Rank]:
    """θ far along the way to the maximum likelihood, and the rank of the rows that still pull on it there.

    Along a direction of escape every row adds to the gradient with the same sign. The gradient is zero, so rows
    that still pull do not move, and if they span the columns there is no such direction.
    """
    likelihood = likelihood.given({shape.name: shape.start for shape in likelihood.learned})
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
    problem, flat = target.problem, target.flat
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
    """Moving rows of weight m by t costs only t^−km, if a row's density falls as |r|⁻ᵏ."""
    least = 1 / target.likelihood.outlier_power
    if not least:
        return
    directions, weights = loose_directions(target, least * (1 - 1e-9 * bool(target.likelihood.learned)))
    if weights.size:
        is_moved = np.asarray(target.problem.moved_by(directions).any(axis=0))
        is_moved[: int(target.design.intercept)] = is_moved.sum() == 1  # Centring gives it a share in every column.
        names = listed(target.design.names[is_moved])
        raise InputError(
            f"The posterior is improper: {names} have a flat prior and rest on rows of total weight "
            f"{weights.min():g}, where this heavy-tailed likelihood needs more than {least:g}. Weights count rows: "
            f"raise them, merge rare categories, or use {PROPER_PRIOR}."
        )


def shape_tail_index(target: Target) -> float:
    """The index of the tail that a learned shape gives to the flat coefficients, each of which spreads with η."""
    if not target.likelihood.learned:
        return math.inf
    return target.likelihood.shape_tail_index(target.problem.y, target.problem.weights) - target.flat.size


def require_mode(target: Target) -> None:
    """Refuse data that would send a flat coefficient to infinity."""
    if target.follows_information:
        return
    separating = separating_columns(target, target.flat)
    response = target.design.response
    if target.design.intercept and separating.tolist() == [0]:
        raise InputError(
            f"Every row has the same value of {response!r}, so the intercept is infinite (complete separation). "
            "The data need rows with another outcome."
        )
    if separating.size:
        names = listed(target.design.user_columns(separating))
        cause = f"Separation: the columns {names} predict some outcomes of {response!r} perfectly"
        if target.likelihood.is_partial:
            cause = (
                f"The partial likelihood is monotone (separation): by the columns {names}, each event of {response!r} "
                "ranks first among the rows at risk, as when a category has no events"
            )
        is_plain = target.likelihood.information is not None and not target.active
        firth = ", or br.priors.Jeffreys() for Firth's estimate" * is_plain
        raise InputError(
            f"{cause}, so with a flat prior their coefficients are infinite and the posterior is improper. "
            f"Use {PROPER_PRIOR}{firth}."
        )


def heavy_tails(block: Block) -> list[HeavyTail]:
    """The block's scales that are worth testing one by one: a global one, or else each of a few local ones."""
    shared = [tail for tail in block.tails if not tail.is_local]
    few = [tail for tail in block.tails if tail.entries.size <= _MOST_SCREENED]
    return shared or [HeavyTail(entry, tail.order) for tail in few for entry in tail.entries[:, None]]


def scale_sets(target: Target) -> list[tuple[tuple[Block, HeavyTail], ...]]:
    """Sets of heavy-tailed scales that may grow together: every set of a few, or else each alone and all at once."""
    scales = [(block, tail) for block in target.active for tail in heavy_tails(block)]
    sizes = range(1, len(scales) + 1) if len(scales) <= _MOST_COMBINED else (1, len(scales))
    return [together for size in sizes for together in itertools.combinations(scales, size)]


def runaway_blocks(target: Target, joint_index: float = 0) -> list[Block]:
    """Those whose heavy tails make the posterior improper under separation.

    As a scale t grows, each flat coefficient's range grows with it, and each direction that the rows hold costs a
    factor of t. So the posterior's tail has the scale's index, less the one count and plus the other. It must be
    above 0 for every set of scales that grow together. A set of several is held to `joint_index` instead,
    as is any set under a partial likelihood, which has no intercept to tip a tail with no mean into an improper one.
    """
    if target.likelihood.escape_directions(target.problem.y) is None:
        return []
    found: list[Block] = []
    for together in scale_sets(target):
        blocks = dict.fromkeys(block for block, _ in together)
        margin = joint_index * (len(blocks) > 1 or target.likelihood.is_partial)
        index = sum(tail.order for _, tail in together) - target.flat.size - margin
        if index <= 0 and not any(block in found for block in blocks):
            columns = np.unique(np.concatenate([target.flat, *(tail.entries for _, tail in together)]))
            if not _holds_more_than(target, columns, math.floor(-index)):
                found += blocks
    return found


def with_proper_posterior(target: Target) -> Target:
    """The target, once a default prior on a scale has the lighter tail that separation may call for.

    Three more degrees of freedom than there are flat coefficients give the posterior a mean and a variance.
    Blocks that separate the classes only together get it too, where they would leave it proper but without those.
    Anything else that can be seen to be improper before a draw is made is refused.
    """
    cause = collinearity(target)
    if cause:
        raise InputError(f"The posterior is improper: with a flat prior, {cause}. Drop some, or use {PROPER_PRIOR}.")
    require_mode(target)
    while runaway := runaway_blocks(target, joint_index=2):
        lighter = [(block, block.prior.with_lighter_tail(target.flat.size + 3)) for block in runaway]
        changed = [block.under(prior) for block, prior in lighter if prior is not None]
        if not changed:
            break
        target = target.with_blocks(changed)
    if runaway and runaway_blocks(target):
        raise runaway_error(target)
    _require_enough_weight(target)
    if shape_tail_index(target) <= 0:
        symbols = " and ".join(shape.name for shape in target.likelihood.learned)
        raise InputError(
            f"The posterior is improper: too few rows have a count above 0 to determine {target.flat.size} flat "
            f"coefficients and {symbols} as well. Give a number for {symbols}, or use {PROPER_PRIOR}."
        )
    if target.learns_sigma:
        _require_noise(target)
    return target


def with_improper_priors_held(target: Target, sigma: float) -> Target:
    """With φ held at this σ in each prior that has no normaliser there.

    Such a prior lies between two constants, or nearly so. The posterior is then proper only if it is under `Flat`.
    """
    phi = max(sigma, target.problem.sigma_floor * target.learns_sigma) ** target.likelihood.phi_power
    improper = [block for block in target.active if block.is_improper_at(sigma or target.problem.sigma_floor)]
    if not improper:
        return target
    names = " and ".join(repr(block.prior) for block in improper)
    if isinstance(target.design, ClassDesign) and target.design.copies > 1:
        raise InputError(
            f"The posterior is improper: adding one number to a column's coefficient in every class changes no "
            f"probability, and {names} levels off, so nothing holds that number. Use Bridge or SpikeSlab; the mode, "
            "paths and tuning need no posterior."
        )
    target = target.with_blocks(replace(block, held_phi=phi) for block in improper)
    try:
        checked = with_proper_posterior(target.flat_where_improper())
    except InputError as error:
        raise InputError(
            f"{names} levels off, so it has a posterior only where "
            "Flat() has one. Here use SpikeSlab, which selects too and is proper; the mode, paths and tuning need no "
            f"posterior. Under Flat(): {error}"
        ) from None
    return target.with_blocks(checked.active)


def runaway_entries(target: Target, theta: Array) -> Array:
    """Those of θ that separate the outcomes where their penalty has levelled off, and so have no finite mode."""
    level = [block.entries[np.abs(theta[block.entries]) > curve.ceiling] for block, curve in target.curves.items()]
    loose = np.concatenate([np.arange(0), *level])
    if not loose.size or target.likelihood.escape_directions(target.problem.y) is None:
        return loose[:0]
    if np.abs(target.problem.matrix.dot(theta)).max() < 5:  # A solver would have gone much further.
        return loose[:0]
    found = separating_columns(target, np.union1d(target.flat, loose))
    return found[np.isin(found, loose)]


def finite_first(target: Target, modes: list[Solution]) -> list[Solution]:
    """Without the points that are only on their way to infinity, unless all of them are."""
    if len(modes) == 1 or not target.curves:
        return modes
    return [mode for mode in modes if not runaway_entries(target, mode.theta).size] or modes


def _require_noise(target: Target) -> None:
    """Refuse a posterior that piles up at σ = 0, or has no rows left to determine σ.

    As σ → 0 an exact fit has the likelihood σ^(rank − N). A prior in its own units costs nothing for it, a heavy
    tail costs σ to the power of its index, and a proper prior on σ costs one more σ than a flat one on log σ does.
    """
    problem, flat, n_flat = target.linked, target.flat, target.flat.size
    has_prior = target.likelihood.sigma_prior is not None
    if problem.total_weight <= n_flat * (1 + 1e-9):
        if has_prior and problem.total_weight >= n_flat:
            return
        prior = f", or use {PROPER_PRIOR}" * (n_flat > target.has_flat_intercept)
        remedy = target.design.weights_doubt or f"Fix sigma, add rows{prior}. (Weights count rows.)"
        raise InputError(
            f"The posterior is improper: a total of {problem.total_weight:g} rows cannot determine {n_flat} flat "
            f"coefficients and sigma as well. {remedy}"
        )
    if problem.fits_exactly(flat):
        cause = f"the columns with a flat prior, {listed(target.design.names[flat])}, fit y exactly"
        raise CollapsedScaleError.because(cause if n_flat > target.has_flat_intercept else "y is constant")
    own = [block for block in target.active if block.has_own_units]
    heavy = [block for block in target.active if block.tails and not block.has_own_units]
    for blocks in [own] * bool(own) + [own + heavy] * bool(heavy):
        columns = np.unique(np.concatenate([flat, *(block.entries for block in blocks)]))
        cost = has_prior + sum(block.tails[0].order for block in blocks if block in heavy)
        if problem.take(columns).has_many_levels:  # The chains' own watch on σ must do.
            continue
        if not problem.fits_exactly(columns):
            _screen_for_exact_rows(target, cost)
        elif problem.total_weight - problem.rank(columns).independent.size >= cost or not cost:
            remedy = f"sigma, or {remedies.give_alpha(blocks)}"
            if cost and interpolates(target):
                cause = "the columns can fit y exactly, and rows that repeat (or weigh more than 1) then show no noise"
                raise CollapsedScaleError.because(cause, f"Drop the repeats, fix {remedy}")
            or_prior = ", or give sigma a HalfT prior" * (not cost)
            raise CollapsedScaleError.because("the columns can fit y exactly", f"Fix {remedy}{or_prior}")


def _screen_for_exact_rows(target: Target, cost: float) -> None:
    """Look for a plane through most of the rows, which a heavy-tailed likelihood may prefer to any noise."""
    if target.likelihood.outlier_power < math.inf and target.size <= min(_MOST_SCREENED, target.design.n_rows - 1):
        heaviest = target.likelihood.given({shape.name: shape.floor for shape in target.likelihood.learned})
        best = find_modes(replace(target.unpenalised(), likelihood=heaviest), tolerance=ROUGH)[0]
        refuse_exact_rows(target, best.theta, cost)


def refuse_exact_rows(target: Target, theta: Array, cost: float = 0.0) -> None:
    """If θ fits rows of weight m exactly, the mass near σ = 0 goes as σ^((k − 1)(N − m) − m + d + cost).

    Here a row's density falls as |r|⁻ᵏ, and there are d coefficients.
    """
    problem = target.problem
    exact = problem.weights[np.abs(problem.y - problem.eta(theta)) < 10 * problem.sigma_floor].sum()
    if exact - target.size - cost >= (target.likelihood.outlier_power - 1) * (problem.total_weight - exact):
        raise CollapsedScaleError.because(f"{exact:g} of {problem.total_weight:g} rows are fitted exactly")
