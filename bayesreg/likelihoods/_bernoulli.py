"""Logistic regression."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg._core.errors import InputError, listed
from bayesreg._core.numerics import elementary
from bayesreg._core.numerics.jit import Array, vector_kernel
from bayesreg.likelihoods._base import Derivatives, Kernels, Likelihood, Values, scale_normaliser


@vector_kernel
def _rows(y: Array, eta: Array, weights: Array, parameters: Array, constants: Array, slope: Array) -> float:
    total = 0.0
    for i in range(y.size):
        sign = 2 * y[i] - 1
        margin = sign * eta[i]
        odds = elementary.exp(-abs(margin))
        total += weights[i] * (elementary.log1p(odds) + max(-margin, 0.0))
        slope[i] = weights[i] * sign * (odds if margin > 0 else 1.0) / (1 + odds)
    return -total


@dataclass(frozen=True, kw_only=True, repr=False)
class Bernoulli(Likelihood):
    """P(y = 1) = 1/(1 + exp(−η)).

    y may hold 0 and 1, booleans, or any two labels. The label that sorts last counts as 1, and the model
    prints which that is.
    """

    name = "bernoulli"
    is_canonical = True
    kernels = Kernels(_rows, scale_normaliser)

    def labels(self, y: Array, name: str) -> tuple[Any, ...] | None:
        found = pd.Series(y).drop_duplicates().tolist()
        if all(isinstance(label, int | float) and label in (0, 1) for label in found):
            return None
        if len(found) != 2:
            raise InputError(
                f"The Bernoulli likelihood needs two classes, but {name!r} has {len(found)}: {listed(found, 5)}. "
                "Recode it to two labels, or use Poisson() for counts and Gaussian() for measurements."
            )
        return tuple(sorted(found, key=None if len({isinstance(label, str) for label in found}) == 1 else str))

    def escape_directions(self, y: Array) -> Array:
        return 2 * y - 1

    def inverse_link(self, eta: Array) -> Array:
        return special.expit(eta)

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

    def constant_fit(self, y: Array, weights: Array, offset: Values) -> float:
        share = np.clip(np.average(y, weights=weights), 1e-12, 1 - 1e-12)
        return float(special.logit(share) - np.mean(offset))

    def moments(self, eta: Array, sigma: Values) -> tuple[Array, Values]:
        return special.expit(eta), special.expit(eta) * special.expit(-eta)

    def draw(self, rng: np.random.Generator, eta: Array, sigma: Values) -> Array:
        return 1.0 * (rng.random(eta.shape) < special.expit(eta))

    def predictive_limits(self, eta: Array, sigma: Array, tails: Array) -> Array:
        return 1.0 * (special.expit(-eta).mean(axis=1)[:, None] < tails)

    def pymc(self, eta: Any, sigma: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        import pymc as pm

        return pm.Bernoulli, (), {"logit_p": eta}

    def describe(self) -> tuple[str, str]:
        return "Σ log(1 + exp ηᵢ) − yᵢηᵢ", "yᵢ ~ Bernoulli(logit⁻¹ ηᵢ)"
