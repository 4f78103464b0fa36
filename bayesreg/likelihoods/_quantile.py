"""The pinball loss."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesreg._core.errors import require_number
from bayesreg._core.numerics.jit import Array, as_vector, vector_kernel
from bayesreg._core.numerics.performance import explained
from bayesreg._core.numerics.weighted import weighted_quantile
from bayesreg.likelihoods._base import Derivatives, Kernels, LocationLikelihood, Values, scale_normaliser


@vector_kernel
def _rows(y: Array, eta: Array, weights: Array, parameters: Array, constants: Array, slope: Array) -> float:
    above, below = constants[1] / parameters[0], (constants[1] - 1) / parameters[0]
    total = 0.0
    for i in range(y.size):
        residual = y[i] - eta[i]
        slope[i] = weights[i] * (above if residual > 0 else below)
        total += slope[i] * residual
    return -total


@dataclass(frozen=True, kw_only=True, repr=False)
class Quantile(LocationLikelihood):
    """The loss r(q − [r < 0]), so that η estimates the q-quantile of y. At the mode σ = J/N.

    The density is the asymmetric Laplace, q(1−q)/σ · exp(−ℓ/σ): a working likelihood.

    Args:
        q: The quantile, strictly between 0 and 1.
        sigma: A number fixes σ, and a `HalfT` is a prior on it.
    """

    q: float = 0.5

    name = "quantile"
    phi_power = 1
    is_working = True
    is_robust = True
    kernels = Kernels(_rows, scale_normaliser)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("q", self.q, 0, 1)

    @property
    def kink(self) -> tuple[float, float]:
        return -self.q, 1 - self.q

    def kernel_constants(self, y: Array, weights: Array) -> Array:
        return as_vector([weights.sum(), self.q])

    def loss(self, y: Values, eta: Array, sigma: Values) -> Array:
        return (y - eta) * (self.q - (y < eta))

    def derivatives(self, y: Values, eta: Array, sigma: Values) -> Derivatives:
        score = (y < eta) - self.q
        # The loss has no curvature, but its expectation has: the density at the quantile.
        expected = self.q * (1 - self.q) / sigma
        return Derivatives(score, np.zeros(score.shape), np.broadcast_to(expected, score.shape))

    def row_weights(self, residual: Array, sigma: Values) -> Array:
        """min(1, σ/|r|): every row pulls with a fixed force, so beside least squares its weight falls as 1/|r|."""
        return sigma / np.maximum(np.abs(residual), sigma)

    def dual_gap(self, y: Array, eta: Array, sigma: float, dual: Array) -> Array:
        return (eta - y) * ((y < eta) - self.q - np.clip(dual, *self.kink))

    def log_normaliser(self, sigma: Values) -> Values:
        return np.log(sigma / (self.q * (1 - self.q)))

    def constant_fit(self, y: Array, weights: Array, offset: Values) -> float:
        return weighted_quantile(y - offset, weights, self.q)

    def mode_sigma(self, residual: Array, weights: Array, total_weight: float, penalty: float) -> float:
        return float(weights @ self.loss(residual, np.zeros(()), 1.0) + penalty) / total_weight

    def noise_quantile(self, level: Array, sigma: Values) -> Array:
        q = self.q
        return sigma * np.where(level < q, np.log(level / q) / (1 - q), -np.log((1 - level) / (1 - q)) / q)

    def performance(self, y: Array, mean: Array, weights: Array) -> dict[str, float]:
        """A quantile is not meant to have a small squared error, so it is judged by its own loss."""
        constant = np.full(y.size, self.constant_fit(y, weights, 0.0))
        return {"pinball_explained": explained(self.loss(y, mean, 1.0), self.loss(y, constant, 1.0), weights)}

    def pymc(self, eta: Any, sigma: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        import pymc as pm

        kappa, rate = np.sqrt(self.q / (1 - self.q)), np.sqrt(self.q * (1 - self.q)) / sigma
        return pm.AsymmetricLaplace, (), {"mu": eta, "kappa": kappa, "b": rate}

    def describe(self) -> tuple[str, str]:
        return f"Σ pinball(rᵢ; q = {self.q:g})", f"yᵢ ~ AsymmetricLaplace(ηᵢ, {self._sigma_text()}) (working)"
