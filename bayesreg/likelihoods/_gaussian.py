"""Squared error."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesreg._core.numerics.jit import Array
from bayesreg.likelihoods._base import Derivatives, Kernels, LocationLikelihood, Values, scale_normaliser


@dataclass(frozen=True, kw_only=True, repr=False)
class Gaussian(LocationLikelihood):
    """y ~ N(η, σ²), whose loss is r²/2. At the mode σ = √(2J/N).

    Args:
        sigma: A number fixes σ, and a `HalfT` is a prior on it. By default log σ has a flat prior.
    """

    name = "gaussian"
    is_quadratic = True
    is_canonical = True
    kernels = Kernels(None, scale_normaliser)  # The sampler has the sums of squares, and visits no row.

    def loss(self, y: Values, eta: Array, sigma: Values) -> Array:
        return (y - eta) ** 2 / 2

    def derivatives(self, y: Values, eta: Array, sigma: Values) -> Derivatives:
        score = eta - y
        ones = np.broadcast_to(1.0, score.shape)
        return Derivatives(score, ones, ones)

    def log_normaliser(self, sigma: Values) -> Values:
        return np.log(sigma * math.sqrt(2 * math.pi))

    def constant_fit(self, y: Array, weights: Array, offset: Values) -> float:
        return float(np.average(y - offset, weights=weights))

    def mode_sigma(self, residual: Array, weights: Array, total_weight: float, penalty: float) -> float:
        return math.sqrt((weights @ residual**2 + 2 * penalty) / total_weight)

    def noise_quantile(self, level: Array, sigma: Values) -> Array:
        return sigma * special.ndtri(level)

    def pymc(self, eta: Any, sigma: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        import pymc as pm

        return pm.Normal, (), {"mu": eta, "sigma": sigma}

    def describe(self) -> tuple[str, str]:
        return "Σ rᵢ²/2", f"yᵢ ~ Normal(ηᵢ, {self._sigma_text()})"
