"""What a prior tells the solvers, the samplers and PyMC."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numba import types

from bayesreg._core.errors import InputError, require_choice, require_number
from bayesreg._core.numerics.jit import GENERATOR, VECTOR, Array, as_vector
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._core.specification import Specification
from bayesreg.priors._layout import Columns, Layout, factor_by_column, freeze_factors

Values = Array | float
TUNING_CRITERIA = ("cv", "loo", "evidence")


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
    draw_local: Any
    # (local, scale, sigma, constants, sd) -> log p(local | scale, σ), up to terms in `local` alone. Writes `sd`.
    conditional_sd: Any
    # Optional, for local scales that Gibbs steps move slowly. (rng, local, proposal, log_ratio): write an
    # independent proposal for each, and its Metropolis-Hastings log ratio under the prior.
    propose_local: Any = None


_CONSTANTS = types.NamedTuple([VECTOR, types.int64[::1], VECTOR], Constants)
KERNEL_TYPES = Kernels(
    types.FunctionType(types.float64(VECTOR, VECTOR, types.float64, types.float64, _CONSTANTS)),
    types.FunctionType(types.void(GENERATOR, VECTOR, VECTOR, types.float64, types.float64, _CONSTANTS)),
    types.FunctionType(types.float64(VECTOR, types.float64, types.float64, _CONSTANTS, VECTOR)),
    types.FunctionType(types.void(GENERATOR, VECTOR, VECTOR, VECTOR)),
)


class ScaleLaw(NamedTuple):
    """The prior's scale is constant · σ^power · s, where s is 1 or, if learned, half-Cauchy(0, hyper_scale)."""

    constant: float
    power: float
    hyper_scale: float | None = None

    def scale(self, sigma: Values, hyper: Values = 1.0) -> Any:
        return self.constant * sigma**self.power * hyper


@dataclass(frozen=True, kw_only=True, repr=False)
class Prior(Specification, abc.ABC):
    """The base of all priors. Only a prior's constructor is public.

    In the methods `beta` has the penalised coefficients on its last axis; `scale` and `sigma` have a last axis
    of length 1, or are numbers; and `local` is the horseshoe's λ (None integrates it out), which others ignore.
    """

    registry: ClassVar[dict[str, type[Any]]] = {}
    kind: ClassVar[str] = "prior"

    kernels: ClassVar[Kernels]
    is_gaussian: ClassVar[bool] = False
    is_convex: ClassVar[bool] = True
    has_local_scales: ClassVar[bool] = False  # Whether draws keep `local`, and `log_density` is conditional on it.

    @property
    def fixed_alpha(self) -> float | None:
        """α, if it is a number."""
        return None

    @property
    def tuning_criterion(self) -> str | None:
        return None

    @property
    def ignores_sigma(self) -> bool:
        """Whether the prior's scale is a number in the coefficients' own units."""
        return False

    def has_heavy_tails(self, layout: Layout) -> bool:
        """Whether β has Cauchy-like tails once the prior's scale is integrated out."""
        return False

    def at_alpha(self, alpha: float | str) -> Prior:
        raise InputError(f"{self!r} has no alpha. Use Gaussian, Laplace, ElasticNet or GroupLaplace.")

    def alpha_of(self, layout: Layout, scale: Values, sigma: Values) -> Any:
        """The α that this scale amounts to at this σ; None for a prior without one."""
        return None

    def constants(self, layout: Layout) -> Constants:
        return Constants(as_vector(layout.factor), layout.group.astype(np.int64), as_vector([]))

    @abc.abstractmethod
    def layout(self, columns: Columns) -> Layout: ...

    @abc.abstractmethod
    def scale_law(self, layout: Layout) -> ScaleLaw: ...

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

    @abc.abstractmethod
    def pymc(self, layout: Layout, scale: Any, sigma: Any, unit: Any) -> Any:
        """β as `unit` times a PyMC variable called `beta`."""

    @abc.abstractmethod
    def describe(self, layout: Layout, sigma: float | None) -> tuple[str, str]:
        """The penalty and the distribution of β, as printed. `sigma` is None if it is free."""


@dataclass(frozen=True, kw_only=True, repr=False)
class FactoredPrior(Prior):
    """A prior whose strength may differ by column."""

    penalty_factor: Sequence[float] | Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "penalty_factor", freeze_factors(self.penalty_factor))

    def layout(self, columns: Columns) -> Layout:
        return Layout.of(columns, self._factors(columns))

    def _factors(self, columns: Columns) -> Array:
        return factor_by_column(self.penalty_factor, columns) * (self.fixed_alpha != 0)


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

    def at_alpha(self, alpha: float | str) -> Prior:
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

    scale: float | str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.alpha is not None and self.scale is not None:
            raise InputError("alpha and scale are two ways to say how strong the prior is. Give only one of them.")
        if isinstance(self.scale, str):
            require_choice("scale, if it is not a number,", self.scale, ["learn"])
            object.__setattr__(self, "scale", None)
        elif self.scale is not None:
            require_number("scale", self.scale)
            object.__setattr__(self, "scale", float(self.scale))

    @property
    def ignores_sigma(self) -> bool:
        return self.scale is not None

    def has_heavy_tails(self, layout: Layout) -> bool:
        return self.alpha is None and self.scale is None

    def at_alpha(self, alpha: float | str) -> Prior:
        return replace(self, alpha=alpha, scale=None)

    def scale_law(self, layout: Layout) -> ScaleLaw:
        if self.alpha is not None:
            return super().scale_law(layout)
        return ScaleLaw(1.0, 1.0, hyper_scale=1.0) if self.scale is None else ScaleLaw(float(self.scale), 0.0)

    def _scale_text(self, layout: Layout, sigma: float | None) -> str:
        if self.alpha is not None:
            return super()._scale_text(layout, sigma)
        if self.scale is not None:
            return f"{self.scale:g}"
        return f"{'σ·' if layout.phi_power else ''}s, s ~ HalfCauchy(1)"
