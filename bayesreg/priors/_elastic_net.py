"""Lasso and ridge together."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesreg._core.errors import InputError, require_number
from bayesreg._core.numerics.jit import Array, as_vector, kernel
from bayesreg._core.numerics.penalty import Penalty
from bayesreg.priors._base import Constants, Kernels, PenaltyPrior, Values
from bayesreg.priors._laplace import draw_variance
from bayesreg.priors._layout import Layout


@kernel
def _log_normaliser(scale: float, constants: Constants) -> float:
    """Σ log ∫ exp(−a|β| − cβ²/2) dβ, where each integral is √(2π/c) erfcx(a/√(2c))."""
    ratio, total, term = constants.extra[0], 0.0, 0.0
    for j in range(constants.factor.size):
        if j == 0 or constants.factor[j] != constants.factor[j - 1]:
            a, c = ratio * constants.factor[j] / scale, (1 - ratio) * constants.factor[j] / scale
            u = c / (a * a)
            if u > 1e-3:
                term = 0.5 * math.log(2 * math.pi / c) + 0.5 / u + math.log(math.erfc(math.sqrt(0.5 / u)))
            else:  # erfc would underflow; its asymptotic series is exact to rounding here.
                term = math.log(2 / a * (1 - u * (1 - 3 * u * (1 - 5 * u * (1 - 7 * u * (1 - 9 * u))))))
        total += term
    return total


@kernel
def _log_density(beta: Array, local: Array, scale: float, sigma: float, constants: Constants) -> float:
    ratio, total = constants.extra[0], 0.0
    for j in range(beta.size):
        total += constants.factor[j] * (ratio * abs(beta[j]) + (1 - ratio) * beta[j] ** 2 / 2)
    return -total / scale - _log_normaliser(scale, constants)


@kernel
def _draw_local(rng: Any, beta: Array, local: Array, scale: float, sigma: float, constants: Constants) -> None:
    for j in range(beta.size):
        local[j] = draw_variance(rng, constants.extra[0] * constants.factor[j] * abs(beta[j]) / scale)


@kernel
def _conditional_sd(local: Array, scale: float, sigma: float, constants: Constants, sd: Array) -> float:
    ratio, total = constants.extra[0], 0.0
    for j in range(sd.size):
        rate = constants.factor[j] / scale
        sd[j] = 1 / math.sqrt((ratio * rate) ** 2 / local[j] + (1 - ratio) * rate)
        total += math.log(sd[j])
    return total - _log_normaliser(scale, constants)


@dataclass(frozen=True, kw_only=True, repr=False)
class ElasticNet(PenaltyPrior):
    """The prior ∝ exp(−P/φ) for P = Nα Σ fⱼ(ρ|βⱼ| + (1−ρ)βⱼ²/2), with its normaliser, which depends on σ.

    The mode equals scikit-learn's `ElasticNet(alpha, l1_ratio)` on standardised columns.

    Args:
        alpha: The penalty, or `"cv"` or `"loo"` to choose it. Required: the two terms have different units, so
            no one scale could be learned.
        l1_ratio: ρ, from 0 (ridge) to 1 (lasso).
        penalty_factor: fⱼ, by position or by column or term name.
    """

    l1_ratio: float = 0.5

    name = "elastic-net"
    kernels = Kernels(_log_density, _draw_local, _conditional_sd)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("l1_ratio", self.l1_ratio, 0, 1, closed=True)
        if self.alpha is None:
            raise InputError("ElasticNet has no default strength. Give alpha a number, or 'cv' to choose one.")

    def constants(self, layout: Layout) -> Constants:
        return super().constants(layout)._replace(extra=as_vector([self.l1_ratio]))

    def shape(self, layout: Layout, strength: Array) -> Penalty:
        return Penalty(self.l1_ratio * strength, (1 - self.l1_ratio) * strength)

    def _rates(self, layout: Layout, scale: Any) -> tuple[Any, Any]:
        return self.l1_ratio * layout.factor / scale, (1 - self.l1_ratio) * layout.factor / scale

    def log_density(self, layout: Layout, beta: Array, scale: Values, sigma: Values, local: Any = None) -> Array:
        a, c = self._rates(layout, scale)
        mass = 2 / a if self.l1_ratio == 1 else np.sqrt(2 * math.pi / c) * special.erfcx(a / np.sqrt(2 * c))
        return -np.sum(a * np.abs(beta) + c * beta**2 / 2 + np.log(mass), axis=-1)

    def log_density_slope(self, layout: Layout, beta: Array, scale: Values, sigma: Values, local: Any = None) -> Array:
        a, c = self._rates(layout, scale)
        return -a * np.sign(beta) - c * beta

    def draw(self, rng: np.random.Generator, layout: Layout, scale: Array, sigma: Array) -> Array:
        a, c = self._rates(layout, scale)
        if self.l1_ratio == 1:
            return rng.laplace(0, 1 / a)
        # |β| is the tail of a normal, drawn by inverting its survival function on the log scale.
        edge = a / np.sqrt(c)
        tail = -special.ndtri_exp(special.log_ndtr(-edge) - rng.exponential(size=a.shape))
        return rng.choice([-1, 1], a.shape) * (tail - edge) / np.sqrt(c)

    def pymc(self, layout: Layout, scale: Any, sigma: Any, unit: Any, suffix: str) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        a, c = self._rates(layout, scale)
        if self.l1_ratio == 0:
            return unit * pm.Normal("beta" + suffix, 0, 1 / (pt.sqrt(c) * unit), dims="penalised" + suffix)
        beta = unit * pm.Laplace("beta" + suffix, 0, 1 / (a * unit), dims="penalised" + suffix)
        if self.l1_ratio < 1:
            edge = a / pt.sqrt(c)
            # erfcx overflows in some of PyTensor's backends, so the far tail takes its series.
            near, u = pt.minimum(edge, 30.0), 1 / pt.maximum(edge, 30.0) ** 2
            by_erfc = pt.log(near * np.sqrt(np.pi / 2) * pt.erfc(near / np.sqrt(2))) + near**2 / 2
            log_mass = pt.switch(edge < 30, by_erfc, pt.log1p(-u * (1 - 3 * u * (1 - 5 * u * (1 - 7 * u)))))
            pm.Potential("ridge_part" + suffix, -pt.sum(c * beta**2 / 2 + log_mass))
        return beta

    def describe(self, layout: Layout, sigma: float | None) -> tuple[str, str]:
        term = f"({self.l1_ratio:g}|βⱼ| + {(1 - self.l1_ratio) / 2:g}βⱼ²)"
        return (
            f"{self._strength_text(layout)}·Σ {term}",
            f"p(βⱼ) ∝ exp(−{term}/b), b = {self._scale_text(layout, sigma)}",
        )
