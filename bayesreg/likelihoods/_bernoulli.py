"""Logistic regression."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg._core.errors import InputError, listed
from bayesreg._core.numerics import elementary
from bayesreg._core.numerics.jit import VECTOR, Array, takes, vector_kernel
from bayesreg._core.numerics.performance import auc, calibration_slope, explained
from bayesreg.likelihoods._base import Derivatives, Kernels, Likelihood, Values, scale_normaliser

_CERTAIN = 150.0  # Odds beyond e to this power change no sum, and their powers are slow to underflow.


@vector_kernel
def _rows(y: Array, eta: Array, weights: Array, parameters: Array, constants: Array, slope: Array) -> float:
    for i in range(y.size):  # Short loops keep the processor busier than one long one.
        slope[i] = elementary.exp(-min(abs(eta[i]), _CERTAIN))
    total = elementary.sum_log1p(slope, weights)
    for i in range(y.size):
        sign = 2 * y[i] - 1
        margin, odds = sign * eta[i], slope[i]
        total += weights[i] * max(-margin, 0.0)
        slope[i] = weights[i] * sign * (odds if margin > 0 else 1.0) / (1 + odds)
    return -total


@takes(VECTOR, VECTOR, VECTOR)
@vector_kernel
def _log_information(eta: Array, value: Array, slope: Array) -> None:
    """Of μ(1 − μ)."""
    for i in range(eta.size):
        odds = elementary.exp(-abs(eta[i]))
        value[i] = -abs(eta[i]) - 2 * elementary.log1p(odds)
        slope[i] = (odds - 1 if eta[i] > 0 else 1 - odds) / (1 + odds)


@takes(VECTOR, VECTOR)
@vector_kernel
def _fill_expit(eta: Array, out: Array) -> None:
    for i in range(eta.size):
        out[i] = 1 / (1 + elementary.exp(-eta[i]))


@dataclass(frozen=True, kw_only=True, repr=False)
class LogitLikelihood(Likelihood):
    """Each outcome is 1 with probability 1/(1 + exp(−η)), and otherwise 0."""

    is_canonical = True
    information = staticmethod(_log_information)
    ratio_name = "odds ratio"

    def inverse_link(self, eta: Array) -> Array:
        return special.expit(eta)

    def fitted_draws(self, eta: Array) -> Array:
        values = np.empty(eta.shape)
        _fill_expit(np.ascontiguousarray(eta).ravel(), values.ravel())
        return values

    def constant_fit(self, y: Array, weights: Array, offset: Values) -> float:
        share = np.clip(np.average(y, weights=weights), 1e-12, 1 - 1e-12)
        return float(special.logit(share) - np.mean(offset))

    def moments(self, eta: Array, sigma: Values) -> tuple[Array, Values]:
        return special.expit(eta), special.expit(eta) * special.expit(-eta)

    def draw(self, rng: np.random.Generator, eta: Array, sigma: Values) -> Array:
        return 1.0 * (rng.random(eta.shape) < special.expit(eta))

    def predictive_limits(self, eta: Array, fitted: Array, sigma: Array, tails: Array) -> Array:
        return 1.0 * (1 - fitted.mean(axis=1)[:, None] < tails)

    def performance(self, y: Array, mean: Array, weights: Array) -> dict[str, float]:
        """y may be a share of several outcomes, each of which is scored."""

        def log_loss(p: Values) -> Array:
            return -special.xlogy(y, p) - special.xlog1py(1 - y, -p)

        return {
            "auc": auc(y, mean, weights),
            "brier": float(np.average(y * (1 - mean) ** 2 + (1 - y) * mean**2, weights=weights)),
            "calibration_slope": calibration_slope(y, mean, weights),
            "deviance_explained": explained(log_loss(mean), log_loss(np.average(y, weights=weights)), weights),
        }

    def pymc_information(self, eta: Any) -> Any:
        import pymc as pm

        return pm.math.sigmoid(eta) * pm.math.sigmoid(-eta)

    def pymc(self, eta: Any, sigma: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        import pymc as pm

        return pm.Bernoulli, (), {"logit_p": eta}


@dataclass(frozen=True, kw_only=True, repr=False)
class Bernoulli(LogitLikelihood):
    """P(y = 1) = 1/(1 + exp(−η)). y may hold 0 and 1, booleans, or any two labels.

    Args:
        event: The label that counts as 1. By default it is the one that sorts last. Results print which it is.
    """

    event: str | float | bool | None = None

    name = "bernoulli"
    kernels = Kernels(_rows, scale_normaliser)

    def __post_init__(self) -> None:
        if isinstance(self.event, np.generic):
            object.__setattr__(self, "event", self.event.item())
        if not isinstance(self.event, str | int | float | None):
            raise InputError(f"event must be one label of y: text, a number or a boolean, not {self.event!r}.")

    def labels(self, y: Array, name: str) -> tuple[Any, ...] | None:
        found = pd.Series(y).drop_duplicates().tolist()
        are_shares = all(isinstance(label, int | float) and 0 <= label <= 1 for label in found)
        if are_shares and set(found) <= {0, 1}:
            pair = self._ending_with_event([False, True] if isinstance(found[0], bool) else [0, 1], name)
            return None if pair[1] else pair
        if are_shares and (self.event is None or len(found) != 2):
            raise InputError(
                f"{name!r} holds shares, such as {listed(found, 2)}, and Bernoulli takes single outcomes. Use "
                "Binomial(), with each row's trials as weights. If these are two labels, name one with event=."
            )
        if len(found) != 2:
            raise InputError(
                f"The Bernoulli likelihood needs two classes, but {name!r} has {len(found)}: {listed(found, 5)}. "
                "Recode it to two labels, or use Ordinal() or Multinomial() for more, Binomial() for successes out of "
                "trials, Poisson() for counts and Gaussian() for measurements."
            )
        is_mixed = len({isinstance(label, str) for label in found}) > 1
        return self._ending_with_event(sorted(found, key=str if is_mixed else None), name)

    def _ending_with_event(self, pair: list[Any], name: str) -> tuple[Any, ...]:
        """A command line cannot tell 1 from "1", so a label also matches the text that spells it."""
        if self.event is None:
            return tuple(pair)
        for is_event in ([label == self.event for label in pair], [_spelt(v) == _spelt(self.event) for v in pair]):
            if sum(is_event) == 1:
                return tuple(pair if is_event[1] else pair[::-1])
        raise InputError(f"The event {self.event!r} is not a class of {name!r}. Choose one of {listed(pair)}.")

    def escape_directions(self, y: Array) -> Array:
        return 2 * y - 1

    def loss(self, y: Values, eta: Array, sigma: Values) -> Array:
        return -special.log_expit((2 * y - 1) * eta)

    def derivatives(self, y: Values, eta: Array, sigma: Values) -> Derivatives:
        yes, no = special.expit(eta), special.expit(-eta)
        return Derivatives(np.where(y == 1, -no, yes), yes * no, yes * no)

    def dual_gap(self, y: Array, eta: Array, sigma: float, dual: Array) -> Array:
        sign = 2 * y - 1
        wrong = np.clip(-sign * dual, 0, 1)
        fitted = wrong * special.log_expit(-sign * eta) + (1 - wrong) * special.log_expit(sign * eta)
        return -special.entr(wrong) - special.entr(1 - wrong) - fitted

    def describe(self) -> tuple[str, str]:
        return "Σ log(1 + exp ηᵢ) − yᵢηᵢ", "yᵢ ~ Bernoulli(logit⁻¹ ηᵢ)"


def _spelt(label: Any) -> str:
    """A label as text, with one spelling for a whole number and for a boolean."""
    text = str(label)
    return {"true": "1", "false": "0"}.get(text.lower(), text.removesuffix(".0"))
