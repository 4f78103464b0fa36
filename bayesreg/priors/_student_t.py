"""A prior that shrinks small coefficients as ridge does, and lets large ones go."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from bayesreg._core.errors import require_choice, require_number
from bayesreg._core.numerics.jit import Array, as_vector, kernel
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._core.parameters import HalfT
from bayesreg.priors._base import BlockPrior, Constants, FactoredPrior, HeavyTail, Kernels, ScaleLaw, Values
from bayesreg.priors._laplace import conditional_sd
from bayesreg.priors._layout import Layout


@kernel
def _log_density(beta: Array, local: Array, scale: float, sigma: float, constants: Constants) -> float:
    nu, total = constants.extra[0], 0.0
    for j in range(beta.size):
        total += math.log1p((constants.factor[j] * beta[j] / scale) ** 2 / nu)
    return -(nu + 1) / 2 * total - beta.size * math.log(scale)


@kernel
def _draw_local(rng: Any, beta: Array, local: Array, scale: float, sigma: float, constants: Constants) -> None:
    """A t is a normal whose variance is inverse gamma, and stays so given β."""
    nu = constants.extra[0]
    for j in range(beta.size):
        local[j] = (nu + (constants.factor[j] * beta[j] / scale) ** 2) / (2 * rng.standard_gamma((nu + 1) / 2))


@dataclass(frozen=True, kw_only=True, repr=False)
class StudentT(FactoredPrior):
    """βⱼ ~ s · t_ν/√fⱼ, whose penalty is φ(ν+1)/2 · Σ log(1 + fⱼβⱼ²/νs²).

    A coefficient's pull falls back to zero as it grows, so the mode is local. It has no zeros.

    Args:
        nu: The degrees of freedom. 1 is the Cauchy, and a large one is `Gaussian`.
        scale: s, independent of σ; or a `HalfT`, which is a prior on s/σ, and `HalfT()` by default. The mode is then
            taken at the posterior median of s/σ.
        penalty_factor: fⱼ, by position or by column or term name. As for `Gaussian`, it multiplies the precision.
    """

    nu: float = 3
    scale: float | str | HalfT | None = None

    name = "student-t"
    called = "Student-t"
    is_convex = False
    kernels = Kernels(_log_density, _draw_local, conditional_sd)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("nu", self.nu)
        if isinstance(self.scale, str):
            require_choice("scale, if it is not a number,", self.scale, ["learn"])
            object.__setattr__(self, "scale", None)
        elif not isinstance(self.scale, HalfT | None):
            require_number("scale", self.scale)
            object.__setattr__(self, "scale", float(self.scale))

    def at_scale(self, scale: float) -> BlockPrior:
        return replace(self, scale=scale)

    def scale_law(self, layout: Layout) -> ScaleLaw:
        if isinstance(self.scale, HalfT | None):
            return ScaleLaw(1.0, 1.0, self.scale or HalfT())
        return ScaleLaw(float(self.scale), 0.0)

    def tails(self, layout: Layout) -> list[HeavyTail]:
        hyperprior = self.scale_law(layout).hyperprior
        shared = [HeavyTail(layout.penalised, hyperprior.nu)] if hyperprior and np.isfinite(hyperprior.nu) else []
        return [*shared, HeavyTail(layout.penalised, self.nu, is_local=True)]

    def with_lighter_tail(self, index: float) -> BlockPrior | None:
        return replace(self, scale=HalfT(nu=index)) if self.scale is None else None

    def constants(self, layout: Layout) -> Constants:
        return super().constants(layout)._replace(factor=np.sqrt(layout.factor), extra=as_vector([self.nu]))

    def _precision(self, layout: Layout, beta: Array, scale: Values) -> Array:
        """E[1/variance | β]. The quadratic with this curvature touches the penalty at β, and lies above it."""
        return (self.nu + 1) / (self.nu * scale**2 / layout.factor + beta**2)

    def penalty(self, layout: Layout, scale: float, sigma: float, theta: Array) -> Penalty:
        precision = self._precision(layout, theta[layout.penalised], scale)
        return Penalty(np.zeros(layout.size), layout.spread(sigma**layout.phi_power * precision))

    def log_density(self, layout: Layout, beta: Array, scale: Values, sigma: Values, local: Any = None) -> Array:
        width = self.nu * scale**2 / layout.factor
        by_coefficient = (self.nu + 1) * np.log1p(beta**2 / width) + np.log(width)
        return -np.sum(by_coefficient / 2 + special.betaln(self.nu / 2, 0.5), axis=-1)

    def log_density_slope(self, layout: Layout, beta: Array, scale: Values, sigma: Values, local: Any = None) -> Array:
        return -beta * self._precision(layout, beta, scale)

    def draw(self, rng: np.random.Generator, layout: Layout, scale: Array, sigma: Array) -> Array:
        return scale / np.sqrt(layout.factor) * rng.standard_t(self.nu, (len(scale), layout.factor.size))

    def pymc(self, layout: Layout, scale: Any, sigma: Any, unit: Any, suffix: str) -> Any:
        import pymc as pm

        width = scale / unit / np.sqrt(layout.factor)
        return unit * pm.StudentT("beta" + suffix, nu=np.float64(self.nu), sigma=width, dims="penalised" + suffix)

    def describe(self, layout: Layout, sigma: float | None) -> tuple[str, str]:
        hyperprior, phi = self.scale_law(layout).hyperprior, ["", "σ·", "σ²·"][layout.phi_power]
        scale = f"s{'/σ' * bool(phi)} ~ {hyperprior.describe()}" if hyperprior else f"s = {self.scale:g}"
        penalty = f"{phi}{(self.nu + 1) / 2:g}·Σ log(1 + βⱼ²/{self.nu:g}s²)"
        return penalty, f"βⱼ ~ Student-t(ν = {self.nu:g}, 0, s), {scale}"
