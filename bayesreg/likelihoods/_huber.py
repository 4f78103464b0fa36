"""Squared error near the line, absolute error far from it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from bayesreg._core.errors import InputError, require_number
from bayesreg._core.numerics.jit import Array, as_vector, kernel, vector_kernel
from bayesreg._core.numerics.weighted import robust_scale
from bayesreg.likelihoods._base import Derivatives, Kernels, LocationLikelihood, Values

_ROOT_TWO_PI = math.sqrt(2 * math.pi)
_EFFICIENT_K = 1.345


@vector_kernel
def _rows(y: Array, eta: Array, weights: Array, parameters: Array, constants: Array, slope: Array) -> float:
    delta, precision = constants[1], 1 / parameters[0] ** 2
    total = 0.0
    for i in range(y.size):
        residual = y[i] - eta[i]
        clipped = min(max(residual, -delta), delta)
        total += weights[i] * clipped * (residual - clipped / 2)
        slope[i] = weights[i] * clipped * precision
    return -total * precision


@kernel
def _normaliser(parameters: Array, constants: Array) -> float:
    k = constants[1] / parameters[0]
    mass = _ROOT_TWO_PI * math.erf(k / math.sqrt(2)) + 2 / k * math.exp(-k * k / 2)
    return -constants[0] * math.log(parameters[0] * mass)


def _pymc_log_density(y: Any, eta: Any, sigma: Any, delta: Any) -> Any:
    import pymc as pm

    z, k = pm.math.abs(y - eta) / sigma, delta / sigma
    mass = _ROOT_TWO_PI * pm.math.erf(k / math.sqrt(2)) + 2 / k * pm.math.exp(-(k**2) / 2)
    return -pm.math.switch(z <= k, z**2 / 2, k * (z - k / 2)) - pm.math.log(sigma * mass)


def _pymc_draw(eta: Array, sigma: Array, delta: Array, rng: np.random.Generator, size: Any = None) -> Array:
    shape = np.broadcast(eta, sigma).shape if size is None else size
    return Huber(delta=float(np.ravel(delta)[0])).draw(rng, np.broadcast_to(eta, shape), sigma)


@dataclass(frozen=True, kw_only=True, repr=False)
class Huber(LocationLikelihood):
    """The loss r²/2 within δ and δ(|r| − δ/2) beyond. At the mode σ = median|r|/0.6745, as in `MASS::rlm`.

    The posterior keeps the mode's δ. It is a working-likelihood posterior.

    Args:
        k: δ = kσ, iterated to its fixed point. The default is 95% efficient for Gaussian errors.
        delta: A number fixes δ, in the units of y.
        sigma: A number fixes σ, and a `HalfT` is a prior on it.
    """

    k: float = _EFFICIENT_K
    delta: float | None = None

    name = "huber"
    is_working = True
    is_robust = True
    sigma_minimises_criterion = False
    kernels = Kernels(_rows, _normaliser)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("k", self.k)
        if self.delta is not None:
            require_number("delta", self.delta)
            if self.k != _EFFICIENT_K:
                raise InputError("k is a way to set Huber's delta. Give only one of them.")

    @property
    def loss_uses_sigma(self) -> bool:
        return self.delta is None

    @property
    def posterior_needs_mode(self) -> bool:
        return self.delta is None

    def for_posterior(self, mode_sigma: float) -> Huber:
        return replace(self, k=_EFFICIENT_K, delta=float(self._threshold(mode_sigma)))

    def kernel_constants(self, y: Array, weights: Array) -> Array:
        return as_vector([weights.sum(), self.delta])

    def _threshold(self, sigma: Values) -> Values:
        return self.k * sigma if self.delta is None else self.delta

    def loss(self, y: Values, eta: Array, sigma: Values) -> Array:
        distance = np.abs(y - eta)
        clipped = np.minimum(distance, self._threshold(sigma))
        return clipped * (distance - clipped / 2)

    def derivatives(self, y: Values, eta: Array, sigma: Values) -> Derivatives:
        delta, distance = self._threshold(sigma), np.abs(y - eta)
        weight = delta / np.maximum(distance, delta)
        return Derivatives(np.clip(eta - y, -delta, delta), 1.0 * (distance <= delta), weight)

    def dual_gap(self, y: Array, eta: Array, sigma: float, dual: Array) -> Array:
        delta = self._threshold(sigma)
        score = np.clip(eta - y, -delta, delta)
        miss = score - np.clip(dual, -delta, delta)
        return miss * (miss / 2 + (eta - y - score))

    def _masses(self, sigma: Values) -> tuple[Values, Values]:
        """The integrals of exp(−ℓ/σ²)/σ over |r| ≤ δ, and over one tail."""
        k = self._threshold(sigma) / sigma
        return _ROOT_TWO_PI * special.erf(k / math.sqrt(2)), np.exp(-(k**2) / 2) / k

    def log_normaliser(self, sigma: Values) -> Values:
        core, tail = self._masses(sigma)
        return np.log(sigma * (core + 2 * tail))

    def mode_sigma(self, residual: Array, weights: Array, total_weight: float, penalty: float) -> float:
        return robust_scale(residual, weights)

    def noise_quantile(self, level: Array, sigma: Values) -> Array:
        k = self._threshold(sigma) / sigma
        core, tail = self._masses(sigma)
        beyond = np.minimum(level, 1 - level) * (core + 2 * tail)
        in_core = -special.ndtri(special.ndtr(-k) + np.maximum(beyond - tail, 0) / _ROOT_TWO_PI)
        return np.sign(level - 0.5) * sigma * np.where(beyond < tail, k / 2 - np.log(beyond * k) / k, in_core)

    def pymc(self, eta: Any, sigma: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        import pymc as pm

        return pm.CustomDist, (eta, sigma, np.float64(self.delta)), {"logp": _pymc_log_density, "random": _pymc_draw}

    def describe(self) -> tuple[str, str]:
        delta = f"{self.k:g}σ" if self.delta is None else f"{self.delta:g}"
        return f"Σ huber(rᵢ; δ = {delta})", f"p(yᵢ) ∝ exp(−huber(rᵢ)/σ²), with {self._sigma_text()} (working)"
