"""Counts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesreg._core.numerics import elementary
from bayesreg._core.numerics.jit import Array, vector_kernel
from bayesreg.likelihoods._base import CountLikelihood, Derivatives, Kernels, Values, poisson_draws, scale_normaliser


@vector_kernel
def _rows(y: Array, eta: Array, weights: Array, parameters: Array, constants: Array, slope: Array) -> float:
    total = 0.0
    for i in range(y.size):
        rate = elementary.exp(eta[i])
        total += weights[i] * (y[i] * eta[i] - rate)
        slope[i] = weights[i] * (y[i] - rate)
    return total


@dataclass(frozen=True, kw_only=True, repr=False)
class Poisson(CountLikelihood):
    """y ~ Poisson(exp η). For rates, give the log of the exposure as the model's `offset`.

    A fit warns when the counts vary more than a Poisson allows, because its intervals are then too narrow.
    """

    name = "poisson"
    is_canonical = True
    kernels = Kernels(_rows, scale_normaliser)

    def doubt(self, y: Array, eta: Array, weights: Array, n_fitted: float) -> str | None:
        rate = np.maximum(self.inverse_link(eta), 1e-100)
        freedom = weights.sum() - n_fitted
        if freedom < 1:
            return None
        # Pearson's statistic has variance Σ (2 + 1/μ), far above a χ²'s where counts are rare.
        pearson, variance = weights @ ((y - rate) ** 2 / rate), weights @ (2 + 1 / np.maximum(rate, 0.05))
        dispersion = pearson / freedom
        if dispersion < 1.25 or pearson - freedom < 4 * np.sqrt(variance):
            return None
        return (
            f"The counts are overdispersed: they vary {dispersion:.3g} times as much as the Poisson fit allows, so "
            f"its intervals are about {np.sqrt(dispersion):.2g} times too narrow. Use NegativeBinomial(), or "
            "sandwich-adjusted intervals "
            "(summary(adjust='sandwich')); add the missing predictors; "
            "or weaken a prior that is too strong."
        )

    def loss(self, y: Values, eta: Array, sigma: Values) -> Array:
        return self.inverse_link(eta) - y * eta + special.gammaln(y + 1)

    def derivatives(self, y: Values, eta: Array, sigma: Values) -> Derivatives:
        rate = self.inverse_link(eta)
        return Derivatives(rate - y, rate, rate)

    def dual_gap(self, y: Array, eta: Array, sigma: float, dual: Array) -> Array:
        return special.kl_div(np.maximum(y + dual, 0), np.maximum(self.inverse_link(eta), 1e-300))

    def moments(self, eta: Array, sigma: Values) -> tuple[Array, Values]:
        return self.inverse_link(eta), self.inverse_link(eta)

    def draw(self, rng: np.random.Generator, eta: Array, sigma: Values) -> Array:
        return poisson_draws(rng, self.inverse_link(eta))

    def pymc(self, eta: Any, sigma: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        import pymc as pm

        return pm.Poisson, (), {"mu": pm.math.exp(eta)}

    def describe(self) -> tuple[str, str]:
        return "Σ exp ηᵢ − yᵢηᵢ + log yᵢ!", "yᵢ ~ Poisson(exp ηᵢ)"
