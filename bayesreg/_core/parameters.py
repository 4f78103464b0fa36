"""Named parameters, such as σ, ν or a prior's scale, and the priors on them.

A family declares its parameters. The samplers, the Stein checks and the summaries loop over them by name.
"""

from __future__ import annotations

import abc
import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import special

from bayesreg._core.errors import require_number
from bayesreg._core.numerics.jit import NUMBER, Array, Interface, kernel
from bayesreg._core.specification import Specification

# (x, first constant, second constant) -> log p(x), up to a constant.
HYPERPRIOR_KERNEL = Interface(NUMBER, NUMBER, NUMBER, NUMBER)


@dataclass(frozen=True, kw_only=True, repr=False)
class Hyperprior(Specification, abc.ABC):
    """A proper prior on one number that lies above `floor`."""

    registry: ClassVar[dict[str, type[Any]]] = {}
    kind: ClassVar[str] = "hyperprior"
    floor: ClassVar[float] = 0.0
    kernel: ClassVar[Any]  # A `HYPERPRIOR_KERNEL`.

    @property
    def kernel_constants(self) -> tuple[float, float]:
        return 0.0, 0.0

    @abc.abstractmethod
    def log_density(self, x: Array) -> Array:
        """log p(x), normalised."""

    @abc.abstractmethod
    def quantile(self, level: Array) -> Array: ...

    @abc.abstractmethod
    def pymc(self, name: str) -> Any:
        """A PyMC variable of this name that has this prior."""


@kernel
def _half_t(x: float, scale: float, nu: float) -> float:
    square = (x / scale) ** 2
    return -square / 2 if nu == math.inf else -(nu + 1) / 2 * math.log1p(square / nu)


@dataclass(frozen=True, kw_only=True, repr=False)
class HalfT(Hyperprior):
    """A prior on a scale: the size of a Student-t variable (Gelman 2006).

    As a prior's `scale=` it is on s, that prior's scale over σ, and `HalfT()` is the default there. As a
    likelihood's `sigma=` it is on σ, in the units of y. It shapes the posterior, and is no part of the mode's F.

    Args:
        scale: The t's scale.
        nu: Its degrees of freedom: 1 gives the half-Cauchy, and `math.inf` the half-normal.
    """

    scale: float = 1.0
    nu: float = 1.0

    name = "half-t"
    kernel = staticmethod(_half_t)

    def __post_init__(self) -> None:
        require_number("HalfT's scale", self.scale)
        if self.nu != math.inf:
            require_number("HalfT's nu", self.nu)

    @property
    def kernel_constants(self) -> tuple[float, float]:
        return float(self.scale), float(self.nu)

    def log_density(self, x: Array) -> Array:
        square, nu = (x / self.scale) ** 2, self.nu
        if nu == math.inf:
            return math.log(math.sqrt(2 / math.pi) / self.scale) - square / 2
        normaliser = special.betaln(nu / 2, 0.5) + math.log(self.scale * math.sqrt(nu) / 2)
        return -(nu + 1) / 2 * np.log1p(square / nu) - normaliser

    def quantile(self, level: Array) -> Array:
        tail = (1 - level) / 2
        return -self.scale * (special.ndtri(tail) if self.nu == math.inf else special.stdtrit(self.nu, tail))

    def pymc(self, name: str) -> Any:
        import pymc as pm

        scale = np.float64(self.scale)
        if self.nu == math.inf:
            return pm.HalfNormal(name, scale)
        return pm.HalfCauchy(name, scale) if self.nu == 1 else pm.HalfStudentT(name, np.float64(self.nu), sigma=scale)

    def describe(self) -> str:
        family = {1: "HalfCauchy(", math.inf: "HalfNormal("}.get(self.nu, f"HalfStudent-t(ν = {self.nu:g}, ")
        return f"{family}{self.scale:.3g})"


@kernel
def _beta_odds(x: float, shape: float, unused: float) -> float:
    return (shape - 1) * math.log(x) - 2 * shape * math.log1p(x)


@dataclass(frozen=True, kw_only=True, repr=False)
class BetaOdds(Hyperprior):
    """The odds p/(1 − p) of p ~ Beta(shape, shape)."""

    shape: float

    kernel = staticmethod(_beta_odds)

    @property
    def kernel_constants(self) -> tuple[float, float]:
        return self.shape, 0.0

    def log_density(self, x: Array) -> Array:
        return (self.shape - 1) * np.log(x) - 2 * self.shape * np.log1p(x) - special.betaln(self.shape, self.shape)

    def quantile(self, level: Array) -> Array:
        p = special.betaincinv(self.shape, self.shape, level)
        return p / (1 - p)

    def pymc(self, name: str) -> Any:
        import pymc as pm

        p = pm.Beta(name + "_share", self.shape, self.shape)
        return pm.Deterministic(name, p / (1 - p))


class Parameter(NamedTuple):
    """One positive number that the posterior learns. Samplers and checks work on log(value − floor)."""

    name: str  # Its key among the draws.
    label: str  # Its row in tables of diagnostics.
    prior: Hyperprior | None  # None is flat in the logarithm.
    start: float = 1.0  # A value to use until the data have given one.
    is_maximised: bool = False  # Whether the mode takes its maximum likelihood, and not its posterior median.

    @property
    def symbol(self) -> str:
        """The Greek letter of a parameter that is named after one."""
        return {"sigma": "σ", "nu": "ν", "theta": "θ"}.get(self.name, self.name)

    @property
    def floor(self) -> float:
        return 0.0 if self.prior is None else self.prior.floor
