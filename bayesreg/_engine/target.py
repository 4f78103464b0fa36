"""One model as arrays: its objective and its density. Solvers minimise the one and samplers draw from the other."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from bayesreg._core.numerics.curve import Curve
from bayesreg._core.numerics.curved_penalty import CurvedPenalty
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import Rank
from bayesreg._core.numerics.matrix import Matrix, batches
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._core.numerics.problem import Problem
from bayesreg._core.numerics.stacked import slots_of
from bayesreg._core.parameters import Parameter
from bayesreg._data.classes import ClassDesign
from bayesreg._data.design import SIGMA, Design
from bayesreg._engine.blocks import Block, blocks_of, flat_and_mixed, frame_of
from bayesreg._engine.correlations import Correlation, correlations_of, decorrelated
from bayesreg._engine.draws import Draws
from bayesreg._engine.information import Information
from bayesreg._engine.terms import Terms
from bayesreg.likelihoods import Likelihood
from bayesreg.priors import Flat
from bayesreg.priors._base import DEFAULT_BLOCK, Prior, ScaleLaw


class Ridge(NamedTuple):
    """All of a model's priors as one: βⱼ ~ N(0, scale²/factorⱼ)."""

    factor: Array
    law: ScaleLaw


@dataclass(frozen=True, eq=False)
class Target:
    """J = Σ wℓ + Σ P over the blocks, and the posterior of θ and of each named parameter."""

    design: Design
    problem: Problem
    blocks: tuple[Block, ...]
    likelihood: Likelihood
    focus: str = DEFAULT_BLOCK  # The block whose α a path or a tuning varies.
    correlations: tuple[Correlation, ...] = ()

    def __post_init__(self) -> None:
        if isinstance(self.problem, Problem):  # A saved model may lack its rows.
            object.__setattr__(self, "likelihood", self.likelihood.on_rows(self.problem))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    @classmethod
    def of(
        cls, design: Design, problem: Problem, prior: Prior, likelihood: Likelihood, like: Target | None = None
    ) -> Target:
        """From a design and its arrays, in the coordinates of the standardised columns.

        `like` is a target of the same arrays. If it has the same frame, its factorisations are shared.
        """
        blocks = blocks_of(prior, design, likelihood)
        if design.copies > 1:
            design, left = design.with_reference(*flat_and_mixed(blocks))
            problem, blocks = problem.take(left), blocks_of(prior, design, likelihood)
        frame, is_like = frame_of(blocks), like is not None and np.array_equal(design.kept, like.design.kept)
        if frame is not None and like is not None and is_like and frame.equals(like.design.frame):
            design, problem = like.design, like.problem
        elif frame is not None:
            design, problem = replace(design, frame=frame), problem.in_frame(frame, likelihood.is_additive)
        correlations = correlations_of(prior, design.groups, blocks)
        return cls(design, problem, blocks, likelihood, correlations=correlations).decorrelated()

    def decorrelated(self) -> Target:
        """With every correlation that is fixed moved into the frame, if it can be."""
        blocks, correlations, frame = decorrelated(self.blocks, self.correlations)
        if frame is None:
            return self
        design = replace(self.design, frame=frame.after(self.design.frame))
        problem = self.problem.in_frame(frame, self.likelihood.is_additive)
        return replace(self, design=design, problem=problem, blocks=blocks, correlations=correlations)

    def resolved(self, prior: Prior) -> Prior:
        """The model's prior, with this target's choices for its blocks and its correlations."""
        prior = prior.with_blocks({block.name: block.prior for block in self.blocks})
        fixed = {each.term.text: each.fixed for each in self.correlations if each.fixed is not None}
        return replace(prior, correlations=fixed) if fixed else prior  # type: ignore[call-arg]

    # Blocks

    @cached_property
    def active(self) -> tuple[Block, ...]:
        """The blocks that put a prior on some coefficient."""
        return tuple(block for block in self.blocks if block.entries.size)

    @property
    def couplings(self) -> tuple[Correlation, ...]:
        """The correlations that θ still has. A mode is sought only where there are none."""
        return tuple(each for each in self.correlations if not each.is_in_frame)

    @property
    def group_blocks(self) -> tuple[Block, ...]:
        """The active ones that are effects of a group term."""
        names = {name for term in self.design.groups for name in term.blocks}
        return tuple(block for block in self.active if block.name in names)

    @property
    def focused(self) -> Block:
        return next(block for block in self.blocks if block.name == self.focus)

    def with_blocks(self, changed: Iterable[Block]) -> Target:
        """These blocks in place of those of the same names."""
        by_name = {block.name: block for block in changed}
        return replace(self, blocks=tuple(by_name.get(block.name, block) for block in self.blocks))

    def at_alpha(self, alpha: float) -> Target:
        """With this α for the block in focus."""
        other = self.with_blocks([self.focused.at_alpha(float(alpha))])
        if other.focused.layout is self.focused.layout:  # A path would otherwise work these out for each α.
            vars(other).update(penalised=self.penalised, flat=self.flat)
        return other

    def unpenalised(self) -> Target:
        return replace(self.with_blocks(block.under(Flat()) for block in self.blocks), correlations=())

    def flat_where_improper(self) -> Target:
        """With `Flat` for each prior whose φ is held. The two posteriors exist together, and have the same tails."""
        held = [block.under(Flat()) for block in self.active if block.held_phi is not None]
        return self.with_blocks(held) if held else self

    @property
    def size(self) -> int:
        """That of θ."""
        return self.blocks[0].columns.size

    @cached_property
    def penalised(self) -> Array:
        """The entries of θ that have a prior, block after block."""
        return np.concatenate([block.entries for block in self.blocks])

    @cached_property
    def flat(self) -> Array:
        return np.delete(np.arange(self.size), self.penalised)

    @property
    def factors(self) -> list[Array]:
        """For each factor that has group effects, their entries of θ: levels × effects."""
        design, effects = self.design, {}  # type: ignore[var-annotated]
        for term in design.groups:
            effects.setdefault((term.factor, term.levels), []).extend(
                design.encoder.terms[name] for name in term.blocks
            )
        entries = np.cumsum(design.kept) - 1 + design.intercept
        return [entries[columns] for columns in map(np.transpose, effects.values()) if design.kept[columns].all()]

    @property
    def has_flat_intercept(self) -> bool:
        return self.design.intercept and 0 in self.flat[:1]

    @cached_property
    def flat_rank(self) -> Rank:
        """The rank of the columns that have no prior, in positions among those columns."""
        if self.flat.size <= self.has_flat_intercept:
            return Rank(np.arange(self.flat.size), np.arange(0), np.zeros((self.flat.size, 0)))
        return self.working.rank(self.flat)

    @cached_property
    def plateaus(self) -> Array:
        """Entries of θ (columns × classes) that a common shift can move a little without changing J.

        These have one lasso penalty and an even number of classes, so that a whole interval is their median.
        """
        design: Any = self.design
        count = design.copies
        if count % 2 or not self.has_convex_penalty or getattr(design.frame, "basis", None) is not None:
            return np.zeros((0, count), int)
        firsts = np.flatnonzero(design.places % count == 0)
        sets, penalty = firsts[:, None] + np.arange(count), self.penalty(1.0, np.zeros(self.size))
        sets = sets[np.all(penalty.norms(np.ones(self.size))[sets] == 1, axis=1)]  # Those in no group.
        is_lasso = np.all((penalty.l1[sets] == penalty.l1[sets[:, :1]]) & (penalty.l2[sets] == 0), axis=1)
        curved = np.concatenate([[], *(block.entries for block in self.curves)])  # `penalty` only touches these.
        return sets[is_lasso & (penalty.l1[sets[:, 0]] > 0) & ~np.isin(sets, curved).any(axis=1)]

    def mid_plateau(self, theta: Array) -> Array:
        """θ, or each row of it, at the middle of the `plateaus`: the one point that no order of classes changes."""
        if not self.plateaus.size:
            return theta
        centred, own = theta.copy(), theta[..., self.plateaus]
        centred[..., self.plateaus] = own - np.median(own, axis=-1, keepdims=True)
        return centred

    @property
    def has_convex_penalty(self) -> bool:
        return all(block.prior.is_convex for block in self.active)

    @cached_property
    def curves(self) -> dict[Block, Curve]:
        """The shape of each penalty that is read from a table."""
        return {block: curve for block in self.active if (curve := block.prior.curve) is not None}

    @property
    def has_pole(self) -> bool:
        return any(block.prior.has_pole for block in self.active)

    @cached_property
    def terms(self) -> Terms:
        """Those that may be in the model or out of it."""
        return Terms.of(self.active)

    @property
    def selects(self) -> bool:
        return any(block.prior.selects for block in self.active)

    @property
    def follows_information(self) -> bool:
        """Whether the prior is Jeffreys', and that is not flat."""
        return any(b.prior.follows_information for b in self.blocks) and not self.likelihood.has_even_information

    @cached_property
    def information(self) -> Information:
        return Information.of(self.problem, self.likelihood, self.flat_rank.independent)

    def _log_jeffreys(self, theta: Array) -> Array:
        return self.information.log_density(theta) if self.follows_information else np.zeros(len(theta))

    @property
    def scale_fights_sigma(self) -> bool:
        """Whether a prior in its own units meets a free σ, so that either β or σ may be what is large."""
        return self.learns_sigma and any(block.has_own_units for block in self.active)

    # Parameters

    @property
    def learns_sigma(self) -> bool:
        return self.likelihood.fixed_sigma is None

    @property
    def learned_blocks(self) -> tuple[Block, ...]:
        """Those whose scale is learned."""
        return tuple(block for block in self.active if block.parameter)

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """All that is learned beside θ and the local scales."""
        sigma = [Parameter("sigma", SIGMA, self.likelihood.sigma_prior)] * self.learns_sigma
        scales = (block.parameter for block in self.active if block.parameter)
        return *sigma, *self.likelihood.learned, *scales, *(odds for each in self.couplings for odds in each.parameters)

    def maximised(self, theta: Array) -> Target:
        """With a number for each of the likelihood's shape parameters, as `Likelihood.maximised` finds it at θ."""
        if not self.likelihood.learned:
            return self
        problem = self.problem
        return replace(self, likelihood=self.likelihood.maximised(problem.y, problem.eta(theta), problem.weights))

    def monitored(self, draws: Draws) -> dict[str, Array]:
        """The draws of everything whose convergence matters, by label."""
        columns = self.design.monitored(draws.theta)
        return columns | {parameter.label: draws.values[parameter.name] for parameter in self.parameters}

    @property
    def prior_fit(self) -> Array | float:
        """The part of each row's η that the priors' means give."""
        frame = self.design.frame
        return 0.0 if frame is None else -self.problem.matrix.dot(frame.inward(np.zeros(self.size)))

    # Rows that pool several outcomes

    @property
    def outcomes(self) -> tuple[Target, Array]:
        """The same target on rows whose weights count identical outcomes, and the row that each came from."""
        return self._unpooled or (self, np.arange(self.problem.copies.size))

    @cached_property
    def _unpooled(self) -> tuple[Target, Array] | None:
        problem = self.problem
        rows, y, weights = self.likelihood.outcomes(problem.y, problem.weights)
        if rows.size == problem.y.size:
            return None
        matrix, offset = problem.matrix.take_rows(rows), problem.offsets[rows]
        single = replace(problem, matrix=matrix, y=y, weights=weights, offset=offset, trials=np.ones(y.size))
        return replace(self, design=replace(self.design, n_rows=y.size), problem=single), rows

    @property
    def totals(self) -> tuple[Likelihood, Array, Array]:
        """The law, the y and the weight of each row as one observation: a count, where a row pools outcomes."""
        problem, trials = self.problem, self.problem.trials
        if problem.plain is not None:
            return self.likelihood, problem.plain.y, problem.copies
        if trials is None:
            return self.likelihood, problem.y, problem.weights
        return self.likelihood.total_of(trials), np.round(problem.y * trials), problem.weights / trials

    # Least squares

    @property
    def working(self) -> Problem:
        """The smallest problem with this likelihood's sums over rows."""
        return self.problem.least_squares if self.likelihood.is_quadratic else self.problem

    @cached_property
    def linked(self) -> Problem:
        """`working` with y on η's scale, so that an exact fit is that of least squares."""
        problem = self.working
        return problem if self.likelihood.is_additive else replace(problem, y=self.likelihood.link(problem.y))

    @cached_property
    def ridge(self) -> Ridge | None:
        """None unless every prior is Gaussian, and their scales keep in proportion whatever is learned."""
        if self.couplings or not all(block.prior.is_quadratic for block in self.active):
            return None
        if len(self.active) <= 1:
            return next((Ridge(b.layout.factor, b.law) for b in self.active), Ridge(np.zeros(0), ScaleLaw(1.0, 1.0)))
        powers = {block.law.power * self.learns_sigma for block in self.active}
        if self.learned_blocks or len(powers) > 1:
            return None
        sigma = self.likelihood.fixed_sigma or 1.0
        factor = np.concatenate([block.layout.factor / block.law.scale(sigma) ** 2 for block in self.active])
        return Ridge(factor, ScaleLaw(1.0, powers.pop()))

    @property
    def is_conjugate(self) -> bool:
        """Whether θ and σ are normal-inverse-gamma, given at most one number."""
        if self.problem.has_many_levels:  # The closed form is dense, so chains stand in for it.
            return False
        return self.likelihood.is_quadratic and self.likelihood.sigma_prior is None and self.ridge is not None

    # The objective

    def penalty(self, sigma: float, theta: Array) -> Penalty:
        return Penalty.sum([block.penalty(sigma, theta) for block in self.active] or [Penalty.none(self.size)])

    def curved_penalty(self, sigma: float, theta: Array) -> CurvedPenalty:
        """`penalty`, with the `curves` as they are."""
        plain = [block.penalty(sigma, theta) for block in self.active if block not in self.curves]
        which, strength = np.full(self.size, -1), np.zeros(self.size)
        for k, block in enumerate(self.curves):
            which[block.entries], strength[block.entries] = k, block.strength
        return CurvedPenalty(Penalty.sum(plain or [Penalty.none(self.size)]), (*self.curves.values(),), which, strength)

    def objective(self, theta: Array, sigma: float) -> float:
        """J."""
        problem = self.working
        loss = float(problem.weights @ self.likelihood.loss(problem.y, problem.eta(theta), sigma))
        loss -= float(self._log_jeffreys(theta[None])[0])
        return loss + sum(block.penalty_value(sigma, theta) for block in self.active)

    def penalty_over_phi(self, theta: Array) -> float:
        """The part of P that F divides by φ, and that therefore bears on the mode's σ."""
        blocks = (block for block in self.active if not (block.has_own_units or block.follows_sigma))
        return sum(block.penalty_value(1.0, theta) for block in blocks)

    def mode_sigma(self, theta: Array) -> float:
        """σ as the mode defines it, given θ."""
        if self.likelihood.fixed_sigma is not None:
            return self.likelihood.fixed_sigma
        problem = self.working
        residual = self.likelihood.link(problem.y) - problem.eta(theta)
        given = partial(self.likelihood.mode_sigma, residual, problem.weights, problem.total_weight)
        penalty, following = self.penalty_over_phi(theta), [block for block in self.active if block.follows_sigma]
        sigma, power = given(penalty), self.likelihood.phi_power
        # A P/φ that is a function of β/σ pulls on σ as does a P of Σ βⱼ ∂P/∂βⱼ over the power of σ in φ.
        for _ in range(300 if following else 0):
            at = max(sigma, problem.sigma_floor)
            pull = sum(block.penalty(at, theta).arriving_slope(theta, theta) for block in following)
            sigma, previous = given(penalty + pull / power), sigma
            if abs(sigma - previous) <= 1e-13 * sigma:
                break
        return sigma

    def criterion(self, theta: Array, sigma: Array | float) -> Array:
        """F = −log likelihood + P/φ for each row of θ. It leaves out any prior that has a pole."""
        draws = Draws.at(theta, sigma)
        energy = sum(block.energy(draws) for block in self.active if not block.prior.has_pole)
        return energy - self.log_likelihood(draws) - self._log_jeffreys(draws.theta)

    # The density

    def row_log_likelihood(self, draws: Draws, rows: slice | Array = slice(None)) -> Array:
        """log p(yᵢ | draw) for one copy of each of these rows: draws × rows."""
        problem, columns = self.problem, draws.as_columns()
        self.likelihood.require_row_density("The log likelihood of each row")
        problem.require_rows("The log likelihood of each row")
        rows = rows if problem.plain is None else slots_of(np.arange(problem.copies.size)[rows], problem.width)
        eta = problem.matrix.rows(rows).dot(draws.theta.T).T + problem.offsets[rows]
        return problem.by_row(
            self.likelihood.given(columns.values).log_density(problem.y[rows], eta, columns.sigma).T
        ).T

    def margins(self, theta: Array) -> Array | None:
        """How far each row is on the side of its outcome, by the columns alone. None if rows have no sides."""
        fit, y = self.problem.matrix.dot(theta), self.problem.y
        if (contrasts := self.likelihood.margins(y)) is not None:
            return contrasts @ fit
        escape = self.likelihood.escape_directions(y)
        return None if escape is None else escape * fit

    def response_residuals(self, theta: Array) -> Array:
        """Each row's. Among classes it is the chance of any but the row's own."""
        if self.problem.plain is None:
            return self.likelihood.response_residual(self.problem.y, self.problem.eta(theta))
        return -np.expm1(self.row_log_likelihood(Draws.at(theta, 1.0))[0])

    def row_means(self, draws: Draws, rows: Array) -> Array:
        """The fitted means of these rows: draws × rows, and then any classes."""
        data = self.problem.plain or self.problem
        matrix, constant = data.matrix.rows(rows), data.offsets[rows]
        if isinstance(self.design, ClassDesign):
            matrix, constant = self.design.predictors(matrix, constant)
        return fitted_at(self.design, self.likelihood, matrix, constant, draws.theta)

    def _in_batches(self, draws: Draws) -> Iterator[tuple[slice, Likelihood, Array, Array]]:
        """A few draws at a time: the likelihood at their values, their η (draws × rows) and their σ as a column."""
        for part in batches(len(draws), 4 * self.working.y.size):
            some = draws.take(part).as_columns()
            yield part, self.likelihood.given(some.values), self.working.eta(some.theta), some.sigma

    def log_likelihood(self, draws: Draws) -> Array:
        problem, total = self.working, np.empty(len(draws))
        for part, likelihood, eta, sigma in self._in_batches(draws):
            if likelihood.is_quadratic:  # The rows may be compressed, so the normaliser is counted apart.
                loss, sigma = likelihood.loss(problem.y, eta, 1.0) @ problem.weights, sigma[:, 0]
                total[part] = -loss / sigma**2 - problem.total_weight * likelihood.log_normaliser(sigma)
            else:
                total[part] = likelihood.log_density(problem.y, eta, sigma) @ problem.weights
        return total

    def coefficient_log_prior(self, draws: Draws) -> Array:
        """log p(β | σ, scales), over all blocks."""
        total = sum((block.log_density(draws) for block in self.active), self._log_jeffreys(draws.theta))
        return sum((each.log_density(self.blocks, draws) for each in self.couplings), total)

    def hyperprior_terms(self, draws: Draws) -> dict[str, Array]:
        """The log density of each parameter that has a proper prior, by name."""
        return {p.name: p.prior.log_density(draws.values[p.name]) for p in self.parameters if p.prior is not None}

    def log_prior(self, draws: Draws) -> Array:
        """Of all that has a proper prior. A flat one is on θ's other entries and, by default, on log σ."""
        return sum(self.hyperprior_terms(draws).values(), self.coefficient_log_prior(draws))

    def log_likelihood_slope(self, draws: Draws) -> Array:
        """Its derivative in θ, for each draw."""
        problem, slope = self.working, np.empty_like(draws.theta)
        for part, likelihood, eta, sigma in self._in_batches(draws):
            by_row = likelihood.log_density_slope(problem.y, eta, sigma)
            slope[part] = problem.matrix.transpose_dot((by_row * problem.weights).T).T
        return slope

    def log_density_slope(self, draws: Draws) -> Array:
        """That of the log posterior."""
        slope = self.log_likelihood_slope(draws)
        if self.follows_information:
            slope += self.information.log_density_slope(draws.theta)
        for block in self.active:
            slope[:, block.entries] += block.log_density_slope(draws)
        for each in self.couplings:
            each.add_slope(self.blocks, draws, slope)
        return slope


def log_probabilities(likelihood: Any, width: int, matrix: Matrix, constant: Array, theta: Array) -> Array:
    """Rows × classes, after any axis of draws that θ has, from the matrix of `width` predictors for each row."""
    predictors = matrix.dot(theta.T).T + constant
    return likelihood.log_probabilities(predictors.reshape(*theta.shape[:-1], constant.size // width, width))


def fitted_at(design: Design, likelihood: Likelihood, matrix: Matrix, constant: Array, theta: Array) -> Array:
    """The fitted means of new rows, after any axis of draws that θ has. Classes have their probabilities last."""
    if isinstance(design, ClassDesign):
        return np.exp(log_probabilities(likelihood, design.width, matrix, constant, theta))
    return likelihood.inverse_link(matrix.dot(theta.T).T + constant)


def eta_batches(matrix: Matrix, constant: Array, draws: Draws, width: int = 1) -> Iterator[tuple[slice, Array]]:
    """η (rows × draws), a few rows at a time. Each run of `width` slots stays together."""
    for part in batches(matrix.shape[0] // width, width * max(draws.theta.shape)):
        rows = slice(width * part.start, width * part.stop)
        yield rows, matrix.rows(rows).dot(draws.theta.T) + constant[rows, None]
