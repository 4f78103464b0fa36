"""Successes out of trials."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesreg._core.errors import InputError
from bayesreg._core.numerics import elementary
from bayesreg._core.numerics.jit import Array, vector_kernel
from bayesreg._core.numerics.quantiles import count_quantiles
from bayesreg.likelihoods._base import Derivatives, Kernels, Values, scale_normaliser
from bayesreg.likelihoods._bernoulli import LogitLikelihood


@vector_kernel
def _rows(y: Array, eta: Array, weights: Array, parameters: Array, constants: Array, slope: Array) -> float:
    total = 0.0
    for i in range(y.size):
        odds = elementary.exp(-abs(eta[i]))  # Of the less likely outcome,
        share = 1 - y[i] if eta[i] > 0 else y[i]  # and the share of the trials that had it.
        total += weights[i] * (elementary.log1p(odds) + share * abs(eta[i]))
        slope[i] = weights[i] * (odds / (1 + odds) - share) * (1.0 if eta[i] > 0 else -1.0)
    return -total


@dataclass(frozen=True, kw_only=True, repr=False)
class Binomial(LogitLikelihood):
    """Successes out of trials, each of which succeeds with probability 1/(1 + exp(−η)).

    y is two columns, the successes and the failures, as in `cbind(dead, alive) ~ dose`; or it is the share of
    successes, and `weights` are the trials. This is exactly the `Bernoulli` model with one row for each trial.
    A fit warns when the counts vary more than a binomial allows, because its intervals are then too narrow.
    """

    name = "binomial"
    pools_outcomes = True
    kernels = Kernels(_rows, scale_normaliser)

    def from_two_columns(self, y: Array, name: str) -> tuple[Array, Array]:
        if name.startswith("Surv("):
            raise InputError(f"{name!r} holds times and events, not counts. Use the likelihood Cox().")
        counts = np.round(y)
        wrong = ~(np.isfinite(y) & (counts >= 0) & np.isclose(y, counts, rtol=0, atol=1e-6))
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            raise InputError(
                f"The Binomial likelihood needs counts, but {name!r} has {wrong.sum()} negative or fractional values, "
                f"such as {y[row, column]:g} {('successes', 'failures')[column]}. Give the successes and then the "
                "failures, as in cbind(k, n - k); or give the share as y and the trials as weights."
            )
        trials = counts.sum(axis=1)
        return counts[:, 0] / np.maximum(trials, 1), trials

    def check_support(self, y: Array, name: str) -> None:
        outside = (y < 0) | (y > 1)
        if outside.any():
            raise InputError(
                f"One column of Binomial responses holds shares from 0 to 1, but {name!r} has {y[outside][0]:g}. For "
                "counts give the successes and the failures, as in cbind(k, n - k); or divide them by the trials, "
                "and give those as weights."
            )

    def exact_means(self, y: Array, trials: Array, name: str) -> Array:
        counts = np.round(y * trials)
        # As in R's glm, a count may be out by 0.001. A share that was stored as a float32 may be out by 1e-7 more.
        wrong = (np.abs(y * trials - counts) > 1.001e-3 + 1e-7 * trials) | (np.abs(trials - np.round(trials)) > 1e-6)
        if wrong.any():
            share, n = y[wrong][0], trials[wrong][0]
            raise InputError(
                f"The shares in {name!r} do not give whole counts in {wrong.sum()} rows: {share:g} of {n:g} trials is "
                f"{share * n:g} successes. Give each row's trials as weights, with shares that are not rounded; or "
                "give the successes and the failures, as in cbind(k, n - k)."
            )
        return np.minimum(counts / trials, 1.0)

    def outcomes(self, y: Array, weights: Array) -> tuple[Array, Array, Array]:
        """Each row's successes and then its failures, if it has any."""
        copies = np.column_stack([y, 1 - y]) * weights[:, None]
        whole = np.round(copies)
        copies = np.where(np.abs(copies - whole) <= 1e-14 * weights[:, None], whole, copies)  # (k/n)·n may miss k.
        rows, is_failure = np.nonzero(copies)
        return rows, 1.0 - is_failure, copies[rows, is_failure]

    def total_of(self, trials: Array) -> _Successes:
        return _Successes(trials=trials)

    def escape_directions(self, y: Array) -> Array:
        return 1.0 * (y == 1) - (y == 0)

    def loss(self, y: Values, eta: Array, sigma: Values) -> Array:
        return -y * special.log_expit(eta) - (1 - y) * special.log_expit(-eta)

    def derivatives(self, y: Values, eta: Array, sigma: Values) -> Derivatives:
        yes, no = special.expit(eta), special.expit(-eta)
        return Derivatives((1 - y) * yes - y * no, yes * no, yes * no)

    def dual_gap(self, y: Array, eta: Array, sigma: float, dual: Array) -> Array:
        """The Kullback-Leibler divergence of the fitted probability from the dual's, y + u."""
        yes, no = np.clip(y + dual, 0, 1), np.clip(1 - y - dual, 0, 1)
        return -special.entr(yes) - special.entr(no) - yes * special.log_expit(eta) - no * special.log_expit(-eta)

    def describe(self) -> tuple[str, str]:
        return "Σ nᵢ log(1 + exp ηᵢ) − kᵢηᵢ", "kᵢ ~ Binomial(nᵢ, logit⁻¹ ηᵢ)"


def _bisected(trials: Array, eta: Array, tails: Array) -> Array:
    """Where the mean of the draws' distribution functions reaches each tail."""
    failure, limits = special.expit(-eta), []
    for tail in tails:
        low, high = np.zeros(trials.shape), 1.0 * trials
        while np.any(low < high):
            middle = (low + high) // 2
            at_most = special.betainc(np.maximum(trials - middle, 1), middle + 1, failure)
            is_enough = (at_most.mean(axis=1, keepdims=True) >= tail) | (middle == high)
            low, high = np.where(is_enough, low, middle + 1), np.where(is_enough, middle, high)
        limits.append(high)
    return np.hstack(limits)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class _Successes(Binomial):
    """The law of the number of successes, to simulate and to check. `trials` broadcasts against η."""

    trials: Array

    def inverse_link(self, eta: Array) -> Array:
        return self.trials * special.expit(eta)

    fitted_draws = inverse_link

    def log_density(self, y: Values, eta: Array, sigma: Values) -> Array:
        log_ways = -np.log1p(self.trials) - special.betaln(y + 1, self.trials - y + 1)
        return log_ways + y * special.log_expit(eta) + (self.trials - y) * special.log_expit(-eta)

    def moments(self, eta: Array, sigma: Values) -> tuple[Array, Values]:
        return self.inverse_link(eta), self.inverse_link(eta) * special.expit(-eta)

    def draw(self, rng: np.random.Generator, eta: Array, sigma: Values) -> Array:
        return 1.0 * rng.binomial(np.round(self.trials).astype(np.int64), special.expit(eta))

    def predictive_limits(self, eta: Array, fitted: Array, sigma: Array, tails: Array) -> Array:
        """Exactly: by adding up the masses from 0 or, for large counts, by bisection."""
        with np.errstate(all="ignore"):
            odds = np.exp(eta)
            at_zero = np.exp(-self.trials * np.log1p(odds))
            limits = np.minimum(count_quantiles(at_zero, self.trials * odds, -odds, tails), self.trials)
        if (is_open := np.isnan(limits).any(axis=1)).any():
            limits[is_open] = _bisected(self.trials[is_open], eta[is_open], tails)
        return limits

    def doubt(self, y: Array, eta: Array, weights: Array, n_fitted: float) -> str | None:
        """Pearson's test, on the rows of several trials. Rows that are all or nothing are a table of 0/1 outcomes."""
        several = weights * (self.trials > 1)
        freedom = several.sum() * (1 - n_fitted / weights.sum())
        if freedom < 1 or not np.any((y > 0) & (y < self.trials)):
            return None
        mean, variance = self.moments(eta, 1.0)
        pearson = several @ ((y - mean) ** 2 / np.maximum(variance, 1e-100))
        # The statistic's variance is far above a χ²'s where one of the outcomes is rare.
        spread = np.sqrt(several @ (2 - 6 / self.trials + 1 / np.maximum(variance, 1e-3)))
        dispersion = pearson / freedom
        if dispersion < 1.25 or pearson - freedom < 4 * spread:
            return None
        return (
            f"The counts are overdispersed: they vary {dispersion:.3g} times as much as the binomial fit allows, so "
            f"its intervals are about {np.sqrt(dispersion):.2g} times too narrow. Give each row an effect of its own, "
            "with a term such as (1 | row); add the missing predictors; or weaken a prior that is too strong."
        )

    def pymc(self, eta: Any, sigma: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        import pymc as pm

        return pm.Binomial, (), {"n": np.round(self.trials).astype(np.int64), "logit_p": eta}
