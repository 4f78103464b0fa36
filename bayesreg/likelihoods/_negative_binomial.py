"""Counts that vary more than a Poisson allows."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special

from bayesreg._core.errors import require_number
from bayesreg._core.numerics import elementary
from bayesreg._core.numerics.jit import Array, kernel, vector_kernel
from bayesreg._core.numerics.quantiles import count_quantiles
from bayesreg._core.parameters import Hyperprior, Parameter
from bayesreg.likelihoods._base import CountLikelihood, Derivatives, Kernels, Values, poisson_draws

# Beyond this θ, differences of gamma functions have lost their digits, and Stirling's series has them all.
_LARGE_THETA = 1e4
# The search for θ stops where the variance is within this share of the Poisson's in every row.
_LEAST_OVERDISPERSION = 1e-6
_LEAST_THETA = 1e-8
_LARGE_COUNT = 1e6  # Beyond it y log y swamps the loss's digits, so the loss is written without that term.


@vector_kernel
def _rows(y: Array, eta: Array, weights: Array, parameters: Array, constants: Array, slope: Array) -> float:
    """y log p + θ log(1 − p), where p has the log odds η − log θ. So written, no term is as large as y η."""
    theta, log_theta, total = parameters[1], math.log(parameters[1]), 0.0
    for i in range(y.size):
        log_odds = eta[i] - log_theta
        odds, pull = elementary.exp(-abs(log_odds)), -theta if log_odds > 0 else y[i]
        total += weights[i] * (pull * log_odds - (y[i] + theta) * elementary.log1p(odds))
        share = (y[i] + theta) * odds / (1 + odds)
        slope[i] = weights[i] * (pull + (share if log_odds > 0 else -share))
    return total


@kernel
def _normaliser(parameters: Array, constants: Array) -> float:
    """Σ w log(Γ(y + θ)/Γ(θ)Γ(y)), over the distinct counts above 0 that follow N in `constants`, with their weights."""
    theta, total = parameters[1], 0.0
    for k in range(1, constants.size, 2):
        small, large = min(constants[k], theta), max(constants[k], theta)
        if constants[k] == 0:
            continue
        if large < _LARGE_THETA:
            term = math.lgamma(large + small) - math.lgamma(large)
        else:
            term = (large + small - 0.5) * math.log1p(small / large) + small * (math.log(large) - 1)
            term -= small / (12 * large * (large + small))
        total += constants[k + 1] * (term - math.lgamma(small))
    return total


@kernel
def _theta_log_density(theta: float, unused: float, also_unused: float) -> float:
    return -math.log(theta) / 2 - math.log1p(theta)


@dataclass(frozen=True, kw_only=True, repr=False)
class _ThetaPrior(Hyperprior):
    """1/√θ, the rates' coefficient of variation, is half-Cauchy(0, 1) as other scales are. So is √θ."""

    kernel = staticmethod(_theta_log_density)

    def log_density(self, x: Array) -> Array:
        return -np.log(math.pi * np.sqrt(x)) - np.log1p(x)

    def quantile(self, level: Array) -> Array:
        return np.tan(math.pi / 2 * level) ** 2

    def pymc(self, name: str) -> Any:
        import pymc as pm

        return pm.Deterministic(name, pm.HalfCauchy("variation", 1) ** -2)


def _log_rising(y: Values, theta: Values) -> Array:
    """log(Γ(y + θ)/Γ(θ)θʸ), which goes to 0 as θ grows."""
    small = np.minimum(theta, _LARGE_THETA)
    exact = special.gammaln(y + small) - special.gammaln(small) - y * np.log(small)
    if np.max(theta) < _LARGE_THETA:
        return exact
    series = (y + theta - 0.5) * np.log1p(y / theta) - y - y / (12 * theta * (y + theta))
    return np.where(theta < _LARGE_THETA, exact, series)


def _theta_score(y: Array, mean: Array, theta: float) -> Array:
    """∂ log p/∂θ for each row, as two parts that each keep their digits as θ grows."""
    if theta < _LARGE_THETA:
        of_count = special.digamma(y + theta) - special.digamma(theta) - np.log1p(y / theta)
    else:
        of_count = y / (2 * theta * (y + theta)) + (theta**-2 - (y + theta) ** -2) / 12
    excess = (y - mean) / (theta + mean)
    log_ratio = np.where(excess > -0.5, np.log1p(np.maximum(excess, -0.5)), np.log((theta + y) / (theta + mean)))
    return of_count + log_ratio - excess


@dataclass(frozen=True, kw_only=True, repr=False)
class NegativeBinomial(CountLikelihood):
    """Counts of mean μ = exp η and variance μ + μ²/θ. For rates, give the log of the exposure as the `offset`.

    With `Flat()` the mode equals `MASS::glm.nb`.

    Args:
        theta: A number fixes θ. By default the mode has its maximum likelihood, as `mode.theta`, and the posterior
            learns it, as `theta`, from a half-Cauchy(0, 1) prior on 1/√θ.
    """

    theta: Any = None  # A number or None; once `given`, perhaps an array of draws.

    name = "negative-binomial"
    shapes = (Parameter("theta", "(theta)", _ThetaPrior(), is_maximised=True),)
    kernels = Kernels(_rows, _normaliser)

    def __post_init__(self) -> None:
        if self.theta is not None:
            require_number("theta", self.theta)

    def maximised(self, y: Array, eta: Array, weights: Array) -> Self:
        """The root of θ's score, by Brent's method. Counts with no overdispersion get the largest θ that is tried."""
        if not self.learned:
            return self
        from scipy.optimize import brentq

        mean = np.minimum(self.inverse_link(eta), 1e100)

        def score(log_theta: float) -> float:
            return float(weights @ _theta_score(y, mean, math.exp(log_theta))) * math.exp(log_theta)

        low, high = math.log(_LEAST_THETA), math.log(max(y.max(), 1) / _LEAST_OVERDISPERSION)
        grid = np.linspace(low, high, 12)
        falling = np.array([not score(point) > 0 for point in grid])
        # The likelihood can have a peak and then rise again towards the Poisson's, so all candidates are compared.
        peaks = [brentq(score, *grid[k : k + 2], xtol=1e-12) for k in np.flatnonzero(~falling[:-1] & falling[1:])]
        candidates = [self.given({"theta": math.exp(x)}) for x in peaks + [low] * falling[0].item() + [high]]
        return min(candidates, key=lambda candidate: weights @ candidate.loss(y, eta, 1.0))

    def doubt(self, y: Array, eta: Array, weights: Array, n_fitted: float) -> str | None:
        if self.learned and self.maximised(y, eta, weights).theta * _LEAST_OVERDISPERSION > 0.99 * max(y.max(), 1):
            return (
                "The counts vary no more than a Poisson allows, so theta's maximum likelihood is infinite, and any "
                "large value means only that. The coefficients are sound; Poisson() gives much the same."
            )
        return None

    def shape_tail_index(self, y: Array, weights: Array) -> float:
        """η may range over 1/θ. As θ → 0 each positive count has a probability of order θ, and the prior has √θ."""
        return float(weights @ (y > 0)) + 0.5 if self.learned else math.inf

    def kernel_constants(self, y: Array, weights: Array) -> Array:
        counts, place = np.unique(y, return_inverse=True)
        return np.append(weights.sum(), np.column_stack([counts, np.bincount(place, weights)]))

    def loss(self, y: Values, eta: Array, sigma: Values) -> Array:
        theta, log_odds = self.theta, eta - np.log(self.theta)
        loss = (y + theta) * np.logaddexp(0, log_odds) - y * eta - _log_rising(y, theta) + special.gammaln(y + 1)
        if np.max(y) < _LARGE_COUNT:
            return loss
        of_fit = y * np.logaddexp(0, -log_odds) + theta * np.logaddexp(0, log_odds)
        return np.where(y > theta, of_fit + special.betaln(y + 1, theta) + np.log(y + theta), loss)

    def derivatives(self, y: Values, eta: Array, sigma: Values) -> Derivatives:
        """In η the loss is that of y successes in y + θ trials, with the probability μ/(μ + θ)."""
        log_odds = eta - np.log(self.theta)
        yes, no = special.expit(log_odds), special.expit(-log_odds)
        curvature = (y + self.theta) * yes * no
        # Far above a count the loss is nearly straight, and Fisher's information, θ · yes, keeps the step short.
        return Derivatives(self.theta * yes - y * no, curvature, np.maximum(curvature, self.theta * yes))

    def dual_gap(self, y: Array, eta: Array, sigma: float, dual: Array) -> Array:
        trials, log_odds = y + self.theta, eta - math.log(self.theta)
        # A binomial's Kullback-Leibler divergence, written in the difference, since either y or θ may be huge.
        difference, gap = np.clip(dual, -y, self.theta) - self.derivatives(y, eta, sigma).score, np.zeros(y.size)
        for sign in (1, -1):
            expected = np.maximum(trials * special.expit(sign * log_odds), 1e-200)
            excess = np.maximum(sign * difference / expected, -1)
            gap += expected * (special.xlog1py(1 + excess, excess) - excess)
        return gap

    def moments(self, eta: Array, sigma: Values) -> tuple[Array, Values]:
        mean = self.inverse_link(eta)
        return mean, mean * (1 + mean / self.theta)

    def draw(self, rng: np.random.Generator, eta: Array, sigma: Values) -> Array:
        return poisson_draws(rng, self.inverse_link(eta) * rng.gamma(self.theta, 1 / self.theta, eta.shape))

    def exact_limits(self, mean: Array, tails: Array) -> Array:
        odds = mean / self.theta
        at_zero, growth = np.exp(-self.theta * np.log1p(odds)), odds / (1 + odds)
        return count_quantiles(at_zero, self.theta * growth, growth, tails)

    def pymc(self, eta: Any, sigma: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        import pymc as pm

        return pm.NegativeBinomial, (), {"mu": pm.math.exp(eta), "alpha": self.theta}

    def describe(self) -> tuple[str, str]:
        theta = "θ), 1/√θ ~ HalfCauchy(1)" if self.learned else f"θ = {self.theta:g})"
        return "Σ −log p(yᵢ | ηᵢ, θ)", f"yᵢ ~ NegativeBinomial(exp ηᵢ, {theta}"
