"""Counts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesreg._core.numerics import elementary
from bayesreg._core.numerics.jit import VECTOR, Array, takes, vector_kernel
from bayesreg._core.numerics.quantiles import count_quantiles
from bayesreg.likelihoods._base import CountLikelihood, Derivatives, Kernels, Values, poisson_draws, scale_normaliser

# Among rare counts the test's error is near 0, yet chance may put three events in one row, which adds 3² − 3.
_ONE_COINCIDENCE = 6.0


@vector_kernel
def _rows(y: Array, eta: Array, weights: Array, parameters: Array, constants: Array, slope: Array) -> float:
    total = 0.0
    for i in range(y.size):
        rate = elementary.exp(eta[i])
        total += weights[i] * (y[i] * eta[i] - rate)
        slope[i] = weights[i] * (y[i] - rate)
    return total


@takes(VECTOR, VECTOR, VECTOR)
@vector_kernel
def _log_information(eta: Array, value: Array, slope: Array) -> None:
    for i in range(eta.size):
        value[i], slope[i] = eta[i], 1.0


@dataclass(frozen=True, kw_only=True, repr=False)
class Poisson(CountLikelihood):
    """y ~ Poisson(exp η). For rates, give the log of the exposure as the model's `offset`.

    A fit warns when the counts vary more than a Poisson allows, because its intervals are then too narrow.
    """

    name = "poisson"
    is_canonical = True
    information = staticmethod(_log_information)
    kernels = Kernels(_rows, scale_normaliser)

    def doubt(self, y: Array, eta: Array, weights: Array, n_fitted: float) -> str | None:
        """Pearson's dispersion, tested as in Dean and Lawless (1989): (y − μ)² − y has mean 0 and variance 2μ².

        Where μ < 1 the divisor is 1, not μ. Otherwise one event in a brief exposure, which survival data always
        have, would outweigh all the other rows.
        """
        rate = self.inverse_link(eta)
        kept, weights = 1 - n_fitted / weights.sum(), weights / np.maximum(rate, 1)
        squares, expected = weights @ (y - rate) ** 2, kept * (weights @ rate)
        error = np.sqrt(2 * weights @ (rate * np.minimum(rate, 1)))
        if squares <= 1.25 * expected or squares - kept * (weights @ y) < 4 * error + _ONE_COINCIDENCE:
            return None
        dispersion = squares / expected
        return (
            f"The counts are overdispersed: they vary {dispersion:.3g} times as much as the Poisson fit allows, so "
            f"intervals can be about {np.sqrt(dispersion):.2g} times too narrow. Use NegativeBinomial(), or "
            "sandwich-adjusted intervals (summary(adjust='sandwich')); add the missing predictors; or weaken any "
            "prior that is too strong."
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

    def exact_limits(self, mean: Array, tails: Array) -> Array:
        return count_quantiles(np.exp(-mean), mean, np.zeros((1, mean.shape[1])), tails)

    def pymc_information(self, eta: Any) -> Any:
        import pymc as pm

        return pm.math.exp(eta)

    def pymc(self, eta: Any, sigma: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        import pymc as pm

        return pm.Poisson, (), {"mu": pm.math.exp(eta)}

    def describe(self) -> tuple[str, str]:
        return "Σ exp ηᵢ − yᵢηᵢ + log yᵢ!", "yᵢ ~ Poisson(exp ηᵢ)"
