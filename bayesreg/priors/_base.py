"""What a prior tells the solvers, the samplers and PyMC."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numba import types

from bayesreg._core.errors import InputError, require_choice, require_number
from bayesreg._core.numerics.curve import Curve
from bayesreg._core.numerics.frame import Frame
from bayesreg._core.numerics.jit import GENERATOR, INDICES, NUMBER, VECTOR, Array, Interface, as_vector
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._core.parameters import HalfT
from bayesreg._core.specification import Specification
from bayesreg.priors._layout import INTERCEPT_POSITION, Columns, Layout, factor_by_member, freeze_factors

Values = Array | float
TUNING_CRITERIA = ("cv", "loo", "evidence")
DEFAULT_BLOCK = "(default)"


class HeavyTail(NamedTuple):
    """A scale whose density falls as t^−(order + 1), so that it has only the moments of lower order."""

    entries: Array  # Those of θ that it multiplies.
    order: float
    is_local: bool = False  # Whether each of them has such a scale of its own.


class Constants(NamedTuple):
    """A prior's fixed numbers, as its kernels receive them."""

    factor: Array
    group: Array
    extra: Array


class Kernels(NamedTuple):
    """A prior as a Gaussian scale mixture, βⱼ | local ~ N(0, sdⱼ²): all that the native sampler asks of it."""

    # (beta, local, scale, sigma, constants) -> log p(β | scale, σ), up to a constant. It integrates `local` out
    # only if `draw_local` draws it afresh.
    log_density: Any
    # (rng, beta, local, scale, sigma, constants): overwrite `local`, leaving p(local | β, scale, σ) invariant.
    # None for a `CurvePrior`, which is no mixture: its `local` only sets a Gaussian that stands in for it.
    draw_local: Any
    # (local, scale, sigma, constants, sd) -> log p(local | scale, σ), up to terms in `local` alone; but
    # with those too if there is a `propose_local` and no sharing out. Writes `sd`.
    conditional_sd: Any
    # Optional, for local scales that Gibbs steps move slowly. (rng, local, proposal, log_ratio, constants):
    # write an independent proposal for each, and its Metropolis-Hastings log ratio under the prior. A block whose
    # `Constants.group` is all 0 shares out one variance: see `share_moves`.
    propose_local: Any = None


CONSTANTS = types.NamedTuple((VECTOR, INDICES, VECTOR), Constants)
KERNEL_TYPES = Kernels(
    Interface(NUMBER, VECTOR, VECTOR, NUMBER, NUMBER, CONSTANTS),
    Interface(types.void, GENERATOR, VECTOR, VECTOR, NUMBER, NUMBER, CONSTANTS),
    Interface(NUMBER, VECTOR, NUMBER, NUMBER, CONSTANTS, VECTOR),
    Interface(types.void, GENERATOR, VECTOR, VECTOR, VECTOR, CONSTANTS),
)


class ScaleLaw(NamedTuple):
    """The prior's scale is constant · σ^power · s, where s is 1 or, if it is learned, has the `hyperprior`."""

    constant: float
    power: float
    hyperprior: HalfT | None = None

    def scale(self, sigma: Values, s: Values = 1.0) -> Any:
        return self.constant * sigma**self.power * s


@dataclass(frozen=True, kw_only=True, repr=False)
class Prior(Specification, abc.ABC):
    """The base of all priors: a rule that deals a model's columns into blocks. Only its constructor is public."""

    registry: ClassVar[dict[str, type[Any]]] = {}
    kind: ClassVar[str] = "prior"

    @property
    @abc.abstractmethod
    def by_block(self) -> dict[str, BlockPrior]:
        """The prior of each block, by the block's name. The last is the default block's."""

    @abc.abstractmethod
    def members(self, columns: Columns) -> dict[str, Array]:
        """The positions of each block's columns."""

    @abc.abstractmethod
    def with_blocks(self, priors: Mapping[str, BlockPrior]) -> Prior:
        """The same blocks, some of them with other priors."""

    @property
    def fixed_correlations(self) -> Mapping[str, Sequence[Sequence[float]]]:
        """By group term, the correlations of its effects, where they are not to be learned."""
        return {}


@dataclass(frozen=True, kw_only=True, repr=False)
class BlockPrior(Prior):
    """A prior on the coefficients of one block. Given to a model by itself, it covers every column.

    In the methods `beta` has the penalised coefficients on its last axis; `scale` and `sigma` have a last axis
    of length 1, or are numbers; and `local` holds the local scales of a prior whose draws keep them.
    """

    is_convex: ClassVar[bool] = True  # If not, `penalty` gives a convex one that majorises it.
    is_quadratic: ClassVar[bool] = False  # β is Gaussian, given the scale.
    # The density is infinite at 0, so there is no P, and zeros trap the search for a mode. Its slope has no variance
    # either, so the draws keep the local scales, and `log_density` is conditional on them.
    has_pole: ClassVar[bool] = False
    # Each group of the layout is exactly 0 with some probability. `penalty` pins the groups that are 0 in θ.
    selects: ClassVar[bool] = False
    follows_information: ClassVar[bool] = False  # The whole of θ has the density √det of Fisher's information.
    decades: ClassVar[float] = 3  # Of its strength, that a sensitivity study spans unless it is told what to visit.

    @property
    def by_block(self) -> dict[str, BlockPrior]:
        return {DEFAULT_BLOCK: self}

    def members(self, columns: Columns) -> dict[str, Array]:
        return {DEFAULT_BLOCK: np.arange(len(columns.names))}

    def with_blocks(self, priors: Mapping[str, BlockPrior]) -> Prior:
        return priors.get(DEFAULT_BLOCK, self)

    @property
    def curve(self) -> Curve | None:
        """ρ, if P = Nα Σ fⱼ ρ(|βⱼ|) must be read from a table. `penalty` then only resembles P near θ."""
        return None

    @property
    def unwrapped(self) -> BlockPrior:
        """The prior that holds the settings: this one, unless it only moves another to other coordinates."""
        return self

    def wrapping(self, prior: BlockPrior) -> BlockPrior:
        """With another prior in the place of `unwrapped`."""
        return prior

    # Strength

    @property
    def fixed_alpha(self) -> float | None:
        """α, if it is a number."""
        return None

    @property
    def tuning_criterion(self) -> str | None:
        return None

    def at_alpha(self, alpha: float | str) -> BlockPrior:
        raise InputError(f"{self!r} has no alpha. Use Gaussian, Laplace, ElasticNet or GroupLaplace.")

    def at_scale(self, scale: float) -> BlockPrior:
        """The same family, with a number for the one setting that widens it."""
        raise InputError(f"{self!r} has no scale. Give alphas instead.")

    def alpha_of(self, layout: Layout, scale: Values, sigma: Values) -> Any:
        """The α that this scale amounts to at this σ; None for a prior without one."""
        return None

    @abc.abstractmethod
    def scale_law(self, layout: Layout) -> ScaleLaw: ...

    @property
    def why_no_map(self) -> str:
        """For a prior with a pole: what its mode is instead."""
        return f"The {self.unwrapped.name}'s density is infinite at 0, so it has no MAP. This is a sparse local mode"

    # When the posterior is proper

    def tails(self, layout: Layout) -> list[HeavyTail]:
        """The scales, global or local, whose polynomial tails β inherits."""
        return []

    def with_lighter_tail(self, index: float) -> BlockPrior | None:
        """With a tail of this index on a scale whose prior was left to the default; None if there is no such scale."""
        return None

    # The coefficients

    @abc.abstractmethod
    def layout(self, columns: Columns) -> Layout: ...

    def frame(self, columns: Columns) -> Frame | None:
        """The coordinates of β in which the other methods describe it, if they are not the standardised columns'."""
        is_intercept = columns.entries[columns.entries >= 0] == 0
        return Frame(-columns.shift * is_intercept) if INTERCEPT_POSITION in columns.members else None

    @abc.abstractmethod
    def penalty(self, layout: Layout, scale: float, sigma: float, theta: Array) -> Penalty:
        """P = −φ log p(β), up to a constant. A prior that is not convex gives a penalty tangent to it at θ."""

    @abc.abstractmethod
    def log_density(self, layout: Layout, beta: Array, scale: Values, sigma: Values, local: Any = None) -> Array:
        """log p(β | scale, σ), normalised."""

    @abc.abstractmethod
    def log_density_slope(self, layout: Layout, beta: Array, scale: Values, sigma: Values, local: Any = None) -> Array:
        """∂ log p / ∂β."""

    @abc.abstractmethod
    def draw(self, rng: np.random.Generator, layout: Layout, scale: Array, sigma: Array) -> Array:
        """A β for each row of `scale`."""

    # Other forms

    @property
    @abc.abstractmethod
    def kernels(self) -> Kernels: ...

    def constants(self, layout: Layout) -> Constants:
        return Constants(as_vector(layout.factor), layout.group.astype(np.int64), as_vector([]))

    @abc.abstractmethod
    def pymc(self, layout: Layout, scale: Any, sigma: Any, unit: Any, suffix: str) -> Any:
        """β as `unit` times a PyMC variable `beta` along the dimension `penalised`. Every name ends in `suffix`."""

    @abc.abstractmethod
    def describe(self, layout: Layout, sigma: float | None) -> tuple[str, str]:
        """The penalty and the distribution of β, as printed. `sigma` is None if it is free."""


@dataclass(frozen=True, kw_only=True, repr=False)
class FactoredPrior(BlockPrior):
    """A prior whose strength may differ by column."""

    penalty_factor: Sequence[float] | Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "penalty_factor", freeze_factors(self.penalty_factor))

    def layout(self, columns: Columns) -> Layout:
        return Layout.of(columns, factor_by_member(self.penalty_factor, columns))


@dataclass(frozen=True, kw_only=True, repr=False)
class PenaltyPrior(FactoredPrior):
    """p(β) ∝ exp(−P/φ) with P = m α · shape(β), and scale^degree = φ/(m α); m is N for a mean loss, else 1."""

    alpha: float | str | None = None

    degree: ClassVar[int] = 1
    on_mean_loss: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.alpha, str):
            require_choice("alpha, if it is not a number,", self.alpha, TUNING_CRITERIA)
        elif self.alpha is not None:
            require_number("alpha", self.alpha, closed=True)
            object.__setattr__(self, "alpha", float(self.alpha))

    @property
    def fixed_alpha(self) -> float | None:
        return self.alpha if isinstance(self.alpha, float) else None

    @property
    def tuning_criterion(self) -> str | None:
        return self.alpha if isinstance(self.alpha, str) else None

    def at_alpha(self, alpha: float | str) -> BlockPrior:
        return replace(self, alpha=alpha)

    def _multiplier(self, layout: Layout) -> float:
        return layout.total_weight if self.on_mean_loss else 1.0

    def alpha_of(self, layout: Layout, scale: Values, sigma: Values) -> Any:
        return sigma**layout.phi_power / (self._multiplier(layout) * scale**self.degree)

    def scale_law(self, layout: Layout) -> ScaleLaw:
        strength = self._multiplier(layout) * (self.fixed_alpha or 1.0)
        return ScaleLaw(strength ** (-1 / self.degree), layout.phi_power / self.degree)

    def penalty(self, layout: Layout, scale: float, sigma: float, theta: Array) -> Penalty:
        alpha = self.alpha_of(layout, scale, sigma) if self.fixed_alpha is None else self.fixed_alpha
        return self.penalty_at(layout, alpha)

    def penalty_at(self, layout: Layout, alpha: float) -> Penalty:
        return self.shape(layout, layout.spread(self._multiplier(layout) * alpha * layout.factor))

    @abc.abstractmethod
    def shape(self, layout: Layout, strength: Array) -> Penalty:
        """The penalty, given m α fⱼ for each entry of θ."""

    def _strength_text(self, layout: Layout) -> str:
        """m α as printed before the penalty's sum."""
        alpha = "α" if self.fixed_alpha is None else f"{self.fixed_alpha:g}"
        return f"{layout.total_weight:g}·{alpha}" if self.on_mean_loss else alpha

    def _scale_text(self, layout: Layout, sigma: float | None) -> str:
        if self.fixed_alpha is None:
            ratio = f"{['1', 'σ', 'σ²'][layout.phi_power]}/({self._strength_text(layout)})"
            return f"{ratio if self.degree == 1 else '√(' + ratio + ')'}, α by {self.alpha}"
        law = self.scale_law(layout)
        if sigma is not None:
            return f"{law.scale(sigma):.4g}"
        return f"{law.constant:.4g}·" + {0.5: "√σ", 1: "σ", 2: "σ²"}[law.power]


@dataclass(frozen=True, kw_only=True, repr=False)
class ScalePrior(PenaltyPrior):
    """A penalty prior that is also a scale family, so that its strength can be given as a scale, or learned."""

    scale: float | str | HalfT | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.alpha is not None and self.scale is not None:
            raise InputError("alpha and scale are two ways to say how strong the prior is. Give only one of them.")
        if isinstance(self.scale, str):
            require_choice("scale, if it is not a number,", self.scale, ["learn"])
            object.__setattr__(self, "scale", None)
        elif not isinstance(self.scale, HalfT | None):
            require_number("scale", self.scale)
            object.__setattr__(self, "scale", float(self.scale))

    def at_alpha(self, alpha: float | str) -> BlockPrior:
        return replace(self, alpha=alpha, scale=None)

    def at_scale(self, scale: float) -> BlockPrior:
        return replace(self, alpha=None, scale=scale)

    def in_words(self) -> str:
        return super().in_words() + ", learned scale" * (self.alpha is None and self.scale is None)

    def scale_law(self, layout: Layout) -> ScaleLaw:
        if self.alpha is not None:
            return super().scale_law(layout)
        if isinstance(self.scale, HalfT | None):
            return ScaleLaw(1.0, 1.0, self.scale or HalfT())
        return ScaleLaw(float(self.scale), 0.0)

    def tails(self, layout: Layout) -> list[HeavyTail]:
        hyperprior = self.scale_law(layout).hyperprior
        return [HeavyTail(layout.penalised, hyperprior.nu)] if hyperprior and np.isfinite(hyperprior.nu) else []

    def with_lighter_tail(self, index: float) -> BlockPrior | None:
        return replace(self, scale=HalfT(nu=index)) if self.alpha is None and self.scale is None else None

    def _scale_text(self, layout: Layout, sigma: float | None) -> str:
        if self.alpha is not None:
            return super()._scale_text(layout, sigma)
        hyperprior = self.scale_law(layout).hyperprior
        if hyperprior is None:
            return f"{self.scale:g}"
        return f"{'σ·' if layout.phi_power else ''}s, s ~ {hyperprior.describe()}"
