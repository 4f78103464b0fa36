"""Positive amounts whose spread grows with their mean."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesreg._core.errors import InputError
from bayesreg._core.numerics import elementary
from bayesreg._core.numerics.jit import Array, kernel, vector_kernel
from bayesreg._core.numerics.performance import error_sizes, explained
from bayesreg.likelihoods._base import Derivatives, Kernels, Limits, ScaleLikelihood, Values, limits_with_noise

# Beyond this shape, differences of gamma functions have lost their digits, and Stirling's series has them all.
_LARGE_SHAPE = 1e3


@vector_kernel
def _rows(y: Array, eta: Array, weights: Array, parameters: Array, constants: Array, slope: Array) -> float:
    """log y follows N in `constants`."""
    shape, log_y, total = 1 / parameters[0] ** 2, constants[1:], 0.0
    for i in range(y.size):
        r = log_y[i] - eta[i]
        loss = r * r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r / 120))) if abs(r) < 1e-3 else elementary.exp(r) - 1 - r
        total += weights[i] * loss
        slope[i] = shape * weights[i] * (loss + r)
    return -shape * total


@kernel
def _normaliser(parameters: Array, constants: Array) -> float:
    shape = 1 / parameters[0] ** 2  # A slice move may try σ = 0, and a negative power of that raises.
    if shape < _LARGE_SHAPE:
        return -constants[0] * (math.lgamma(shape) - shape * math.log(shape) + shape)
    return -constants[0] * (math.log(2 * math.pi / shape) / 2 + (1 - 1 / (30 * shape**2)) / (12 * shape))


def _mean_loss(shape: float) -> float:
    """E ℓ = log k − ψ(k), which lies between 1/2k and 1/k."""
    if shape < _LARGE_SHAPE:
        return math.log(shape) - float(special.digamma(shape))
    return (1 / 2 + (1 - 1 / (10 * shape**2)) / (12 * shape)) / shape


@dataclass(frozen=True, kw_only=True, repr=False)
class Gamma(ScaleLikelihood):
    """A positive y of mean μ = exp η and sd σμ, so of shape 1/σ². The loss is y/μ − log(y/μ) − 1, half the deviance.

    With `Flat()` the mode equals R's `glm(family = Gamma("log"))`, and its σ that of `MASS::gamma.shape`.

    Args:
        sigma: A number fixes σ, and a `HalfT` is a prior on it. By default log σ has a flat prior. At 1, y is
            exponential.
    """

    name = "gamma"
    has_even_information = True
    ratio_name = "ratio of means"
    has_log_link = True
    runs_on_dask = False
    kernels = Kernels(_rows, _normaliser)

    def check_support(self, y: Array, name: str) -> None:
        outside = y <= 0
        if outside.any():
            raise InputError(
                f"The Gamma likelihood needs values above 0, but {name!r} has {outside.sum()} that are not, such as "
                f"{y[outside][0]:g}. Model whether it is 0 with Bernoulli(), and fit Gamma() to the other rows; or, "
                "for counts, use NegativeBinomial()."
            )

    def link(self, y: Values) -> Array:
        return np.log(y)

    def inverse_link(self, eta: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(eta)

    def loss(self, y: Values, eta: Array, sigma: Values) -> Array:
        r = np.log(y) - eta
        with np.errstate(over="ignore"):
            return np.expm1(r) - r

    def derivatives(self, y: Values, eta: Array, sigma: Values) -> Derivatives:
        r = np.log(y) - eta
        with np.errstate(over="ignore"):
            # Far above a y the loss is nearly straight, and Fisher's information, 1, keeps the step short.
            return Derivatives(-np.expm1(r), np.exp(r), np.exp(np.maximum(r, 0)))

    def dual_gap(self, y: Array, eta: Array, sigma: float, dual: Array) -> Array:
        """The Kullback-Leibler divergence of y/μ from 1 − u, written in their difference, which may be tiny."""
        score, ratio, _ = self.derivatives(y, eta, sigma)
        ratio = np.maximum(ratio, 1e-200)
        excess = np.maximum((score - dual) / ratio, -1)
        return ratio * (special.xlog1py(1 + excess, excess) - excess)

    def constant_fit(self, y: Array, weights: Array, offset: Values) -> float:
        return float(special.logsumexp(np.log(y) - offset, b=weights / weights.sum()))

    def mode_sigma(self, residual: Array, weights: Array, total_weight: float, penalty: float) -> float:
        """The shape k solves log k − ψ(k) = J/N."""
        from scipy.optimize import brentq

        mean = float(weights @ self.loss(1.0, -residual, 1.0) + penalty) / total_weight
        if not 1e-100 < mean < 1e100:
            return math.sqrt(2 * max(mean, 0))
        return math.sqrt(mean * brentq(lambda ratio: _mean_loss(1 / (ratio * mean)) / mean - 1, 0.9, 2.1, xtol=1e-15))

    def log_normaliser(self, sigma: Values) -> Values:
        shape = np.asarray(sigma, dtype=np.float64) ** -2
        series = np.log(2 * math.pi / shape) / 2 + (1 - 1 / (30 * shape**2)) / (12 * shape)
        return np.where(shape < _LARGE_SHAPE, special.gammaln(shape) - shape * np.log(shape) + shape, series)

    def log_density(self, y: Values, eta: Array, sigma: Values) -> Array:
        return super().log_density(y, eta, sigma) - np.log(y)

    def kernel_constants(self, y: Array, weights: Array) -> Array:
        return np.append(weights.sum(), np.log(y))

    def moments(self, eta: Array, sigma: Values) -> tuple[Array, Values]:
        return self.inverse_link(eta), self.spread(eta, sigma) ** 2

    def spread(self, eta: Array, sigma: Values) -> Values:
        return sigma * self.inverse_link(eta)

    def draw(self, rng: np.random.Generator, eta: Array, sigma: Values) -> Array:
        noise = rng.gamma(sigma**-2, sigma**2, eta.shape)
        return np.maximum(self.inverse_link(eta) * noise, np.finfo(float).tiny)  # A small shape underflows.

    def limits_at(self, sigma: Array, tails: Array) -> Limits:
        strata = self._strata(sigma.size, tails)
        noise = special.gammaincinv(sigma**-2, strata) * sigma**2
        return lambda eta, fitted: limits_with_noise(fitted, np.multiply, noise, tails)

    def performance(self, y: Array, mean: Array, weights: Array) -> dict[str, float]:
        own, constants = (self.loss(y, np.log(fit), 1.0) for fit in (mean, np.average(y, weights=weights)))
        return {"deviance_explained": explained(own, constants, weights)} | error_sizes(y, mean, weights)

    def pymc(self, eta: Any, sigma: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        import pymc as pm

        return pm.Gamma, (), {"alpha": sigma**-2, "beta": pm.math.exp(-eta) / sigma**2}

    def describe(self) -> tuple[str, str]:
        shape = "1/σ²" if self.fixed_sigma is None else f"{self.fixed_sigma**-2:g}"
        return "Σ yᵢ exp(−ηᵢ) + ηᵢ − log yᵢ − 1", f"yᵢ ~ Gamma(mean exp ηᵢ, shape {shape})"
