"""A block: some of a model's columns, with one prior and one strength."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.frame import Frame
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._core.parameters import Parameter
from bayesreg._data.design import Design
from bayesreg._engine.draws import Draws
from bayesreg.likelihoods import Likelihood
from bayesreg.priors import Differences, Gaussian, Laplace
from bayesreg.priors._base import DEFAULT_BLOCK, BlockPrior, HeavyTail, Prior, ScaleLaw, Values
from bayesreg.priors._layout import Columns, Layout

# Among the draws, these come before a block's name.
SCALE_PREFIX, LOCAL_PREFIX = "scale of ", "local scales of "
ZERO_SCALE_ALPHA = 1e30  # Stands for a scale of 0: it leaves nothing of a block, and the solvers can still take it.


@dataclass(frozen=True, eq=False)
class Block:
    name: str
    prior: BlockPrior
    columns: Columns
    s: float = 1.0  # The learned scale, over σ, at which a mode is sought.
    unexplained: float = 1.0  # In the frame of correlated effects, the share of its variance that earlier ones leave.
    held_phi: float | None = None  # In the posterior, the φ of a prior that has no normaliser.

    def under(self, prior: BlockPrior) -> Block:
        """The same columns under another prior, which must have the same frame."""
        return replace(self, prior=prior, held_phi=None)

    def under_ridge(self, alpha: float, factor: Array) -> Block:
        """Under α/2 · Σ fⱼβⱼ², given fⱼ for each of `entries`."""
        by_member = self.layout.spread(factor)[self.columns.entries]
        return self.under(Gaussian(alpha=alpha, penalty_factor=by_member.tolist()))

    def under_lasso(self, alpha: float) -> Block:
        """Under Nα Σ fⱼ|βⱼ|, with the prior's own `penalty_factor`."""
        factor = getattr(self.prior.unwrapped, "penalty_factor", None)
        return self.under(self.prior.wrapping(Laplace(alpha=alpha, penalty_factor=factor)))

    def at_alpha(self, alpha: float) -> Block:
        """The layout is shared if it can be, as a path would otherwise work it out for each α."""
        other = self.under(self.prior.at_alpha(alpha))
        if alpha and self.prior.fixed_alpha and self.held_phi is None:
            vars(other)["layout"] = self.layout
        return other

    @cached_property
    def layout(self) -> Layout:
        layout = self.prior.layout(self.columns)
        if self.prior.fixed_alpha == 0:
            return layout.part(np.arange(0))
        if self.held_phi is not None:
            layout = replace(layout, factor=layout.factor / self.held_phi, phi_power=0)
        return layout if self.unexplained == 1 else replace(layout, factor=layout.factor / self.unexplained)

    @property
    def entries(self) -> Array:
        """Those of θ that the prior is on. The block's other columns are flat or constant."""
        return self.layout.penalised

    @cached_property
    def law(self) -> ScaleLaw:
        return self.prior.scale_law(self.layout) if self.entries.size else ScaleLaw(1.0, 1.0)

    @property
    def has_own_units(self) -> bool:
        """Whether the prior's scale is a number, and neither follows φ nor is learned."""
        return self.prior.fixed_alpha is None and self.law.hyperprior is None

    @property
    def shrinkage(self) -> Array:
        """For each entry of θ, the factor that a ridge or a lasso in this prior's place should have."""
        return self.layout.spread(
            self.layout.factor if hasattr(self.prior.unwrapped, "penalty_factor") else np.ones(self.entries.size)
        )

    @property
    def tails(self) -> list[HeavyTail]:
        return self.prior.tails(self.layout) if self.entries.size else []

    @property
    def strength(self) -> Array:
        """Nαfⱼ, by which a prior's `curve` is multiplied."""
        return self.layout.factor / self.law.constant

    def is_improper_at(self, sigma: float) -> bool:
        """Whether exp(−P/φ) has no normaliser, because P levels off or grows only as a weak logarithm."""
        curve = self.prior.curve if self.entries.size else None
        return curve is not None and not self.layout.factor.min() > curve.least_rate * self.law.scale(sigma)

    @property
    def has_spike(self) -> bool:
        """Whether the log prior's slope is unbounded at 0, at a pole or a cusp, so that its averages are erratic."""
        return self.prior.has_pole or (self.prior.curve is not None and self.prior.curve.has_cusp)

    @property
    def follows_sigma(self) -> bool:
        """Whether the mode holds the prior's scale at a multiple of σ, so that P/φ is a function of β/σ."""
        return self.parameter is not None and not (self.prior.has_pole or self.alpha(1.0) is not None)

    # Its parameters

    @property
    def scale_key(self) -> str:
        """The name of s among the draws."""
        return SCALE_PREFIX + self.name

    @property
    def local_key(self) -> str:
        """That of the local scales."""
        return LOCAL_PREFIX + self.name

    @property
    def chance_key(self) -> str:
        """That of each term's probability of being in, given the rest of the draw."""
        return f"chances of {self.name}"

    @cached_property
    def parameter(self) -> Parameter | None:
        """s, if it is learned."""
        if self.law.hyperprior is None:
            return None
        label = "(prior scale)" if self.name == DEFAULT_BLOCK else f"(prior scale of {self.name})"
        return Parameter(self.scale_key, label, self.law.hyperprior)

    def scale_of(self, draws: Draws) -> Array:
        return self.law.scale(draws.sigma, draws.values.get(self.scale_key, self.s))

    def alpha(self, sigma: Values, s: Values = 1.0) -> Any:
        """α at this σ and s; None for a prior that has none."""
        if self.prior.fixed_alpha is not None:
            return self.prior.fixed_alpha
        return self.prior.alpha_of(self.layout, self.law.scale(sigma, s), sigma)

    # Its penalty and its density

    def penalty(self, sigma: float, theta: Array) -> Penalty:
        """P or, if that is not convex, a penalty that touches it at θ and lies above it."""
        return self.prior.penalty(self.layout, self.law.scale(sigma, self.s), sigma, theta)

    def penalty_value(self, sigma: float, theta: Array) -> float:
        """P itself. A prior with a pole has none, and one that selects has its slab's."""
        if self.prior.curve is not None:
            used = np.flatnonzero(theta[self.entries])
            return float(self.layout.factor[used] @ self.prior.curve(theta[self.entries[used]])) / self.law.constant
        if self.prior.is_convex or self.prior.selects:
            return self.penalty(sigma, theta).value(theta)
        return (
            0.0 if self.prior.has_pole else float(self.energy(Draws.at(theta, sigma))[0]) * sigma**self.layout.phi_power
        )

    def energy(self, draws: Draws) -> Array:
        """P/φ for each draw."""
        if self.prior.selects:
            return -np.sum(draws.theta[:, self.entries] * self.log_density_slope(draws), axis=1) / 2
        if self.prior.curve is not None:
            return self.prior.curve(draws.theta[:, self.entries]) @ self.layout.factor / self.scale_of(draws)
        return self.log_density(replace(draws, theta=np.zeros_like(draws.theta))) - self.log_density(draws)

    def _arguments(self, draws: Draws) -> tuple[Any, ...]:
        beta, local = draws.theta.take(self.entries, axis=1), draws.values.get(self.local_key)
        return self.layout, beta, self.scale_of(draws)[:, None], draws.sigma[:, None], local

    def log_density(self, draws: Draws) -> Array:
        """log p(β | σ, s), jointly with any local scales that the draws keep."""
        return self.prior.log_density(*self._arguments(draws))

    def log_density_slope(self, draws: Draws) -> Array:
        """Its derivative in each of `entries`."""
        return self.prior.log_density_slope(*self._arguments(draws))

    def draw(self, rng: np.random.Generator, draws: Draws) -> Array:
        """β from its prior, at each draw's σ and s."""
        return self.prior.draw(rng, self.layout, self.scale_of(draws)[:, None], draws.sigma[:, None])


def columns_of(design: Design, likelihood: Likelihood) -> Columns:
    """All of a design's columns."""
    return Columns(
        names=design.features,
        terms=design.encoder.terms,
        kept=design.kept,
        centre=design.centre,
        scale=design.scale,
        intercept=design.intercept,
        shift=design.shift,
        total_weight=design.total_weight,
        phi_power=likelihood.phi_power,
        members=np.arange(len(design.features)),
        flat=[position for smooth in design.smooths for position in smooth.flat],
        stems=design.plain.features if design.copies > 1 else (),
        references=design.references,
        trailing=design.names.size - design.intercept - int(np.count_nonzero(design.kept)),
    )


def blocks_of(prior: Prior, design: Design, likelihood: Likelihood) -> tuple[Block, ...]:
    """The default block comes last. A key, a factor or a group that names no column is an error here."""
    columns, priors = columns_of(design, likelihood), prior.by_block
    blocks = tuple(
        Block(name, priors[name], replace(columns, members=own, is_named=name != DEFAULT_BLOCK))
        for name, own in prior.members(columns).items()
    )
    for block in blocks:
        block.layout  # noqa: B018 - it checks the prior's arguments against the columns.
    if any(block.prior.follows_information for block in blocks):
        _require_information(blocks, likelihood)
    effects = [name for term in design.groups for name in term.blocks]
    for block in (block for block in blocks if block.prior.selects):
        for name in (name for name in effects if np.isin(design.encoder.terms[name], block.columns.members).any()):
            raise InputError(
                f"SpikeSlab selects ordinary terms and smooths, and {name!r} is a group effect, whose sd can already "
                "come near 0. To leave most of its levels near 0, give it Horseshoe()."
            )
    return blocks


def _require_information(blocks: tuple[Block, ...], likelihood: Likelihood) -> None:
    if not all(block.prior.follows_information for block in blocks if block.columns.members.size):
        raise InputError(
            "Jeffreys' prior is on all of the coefficients together, so it cannot stand beside another prior, a group "
            "effect or a smooth. For a weak prior on some terms that stays finite under separation, give them "
            "br.priors.StudentT(nu=3, scale=2.5)."
        )
    if likelihood.information is None and not likelihood.has_even_information:
        raise InputError(
            f"Jeffreys' prior is not built for {likelihood!r}, whose information is not a function of each row's η "
            "alone. For a weak prior that stays finite under separation, use br.priors.StudentT(nu=3, scale=2.5)."
        )


def flat_and_mixed(blocks: tuple[Block, ...]) -> tuple[Array, Array]:
    """Which entries of θ have a flat prior, and which lie in a block whose frame mixes them."""
    is_flat, is_mixed = np.ones(blocks[0].columns.size, bool), np.zeros(blocks[0].columns.size, bool)
    for block in blocks:
        is_flat[block.entries] = False
        if isinstance(block.prior, Differences):
            is_mixed[block.columns.entries[block.columns.entries >= 0]] = True
    return is_flat, is_mixed


def frame_of(blocks: tuple[Block, ...]) -> Frame | None:
    """The coordinates in which every block's prior is centred on 0 and has no correlations."""
    frames = [(block.columns.entries, block.prior.frame(block.columns)) for block in blocks]
    parts = [(entries[entries >= 0], frame) for entries, frame in frames if frame is not None]
    return Frame.joined(blocks[0].columns.size, parts)
