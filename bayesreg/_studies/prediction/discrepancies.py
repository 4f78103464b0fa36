"""The statistics by which simulated responses are compared with the observed ones."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.jit import Array
from bayesreg.likelihoods import Likelihood

# What it suggests if the data's value is unusually low, or unusually high.
MEANINGS = {
    "zeros": ("fewer zeros than the model allows", "more zeros than the model allows"),
    "residual sd": ("less noise than the model has", "more noise than the model has"),
    "residual skewness": ("errors skewed to the left", "errors skewed to the right"),
    "residual kurtosis": ("lighter tails than the likelihood's", "heavier tails than the likelihood's, or outliers"),
    "spread trend": ("noise that shrinks as the fit grows", "noise that grows with the fit"),
    "curvature": ("a relation that bends downwards", "a relation that bends upwards"),
    "events": ("fewer events than the model expects", "more events than the model expects"),
    "concordance": ("a ranking of the rows that is worse than the model claims", "effects that are shrunk too far"),
    "hazard trend": ("hazard ratios that fade with time", "hazard ratios that grow with time"),
    "largest column trend": (
        "hazards more nearly proportional than chance allows",
        "hazards that are not proportional",
    ),
    "autocorrelation": ("neighbouring rows that alternate", "neighbouring rows that err together, or rows sorted by y"),
    "slope": ("columns that matter less at this cutpoint than at others", "columns that matter more at this cutpoint"),
    "log loss": ("probabilities that are too timid", "probabilities that are too bold"),
}


def meaning_of(name: str, is_high: bool) -> str:
    """The end of a sentence. A statistic of one class or cutpoint means what its first word does."""
    kind = re.sub(r"^(slope|curvature) (at|of) .*", r"\1", name)
    return f", which suggests {MEANINGS[kind][is_high]}" if kind in MEANINGS else ""


def standardised(values: Array) -> Array:
    """Each row, centred and of unit spread; zeros if it is constant."""
    centred = values - values.mean(axis=1, keepdims=True)
    spread = np.sqrt(np.mean(centred**2, axis=1, keepdims=True))
    return centred / np.where(spread > 1e-13 * np.abs(values[:, :1]), spread, np.inf)


def bend_of(eta: Array) -> Array:
    """For each row, the part of η² that η cannot fit, standardised."""
    fit = standardised(eta)
    return standardised(np.round(fit * (fit - np.mean(fit * fit * fit, axis=1, keepdims=True)), 10))


@dataclass(frozen=True, eq=False)
class Statistics:
    """Those of y alone, and the user's; with `on_residuals`, also those of y beside each draw's own fit."""

    likelihood: Likelihood
    own: Mapping[str, Callable[[Array], Any]]
    on_residuals: bool
    in_sequence: bool  # False if a row's copies would count as its neighbours.

    def __post_init__(self) -> None:
        if not isinstance(self.own, Mapping) or not all(map(callable, self.own.values())):
            raise InputError("statistics must map names to functions of y, as in statistics={'median': np.median}.")

    def of_responses(self, y: Array) -> dict[str, Array]:
        """A value for each row of y."""
        found = {"mean": y.mean(axis=1), "sd": y.std(axis=1), "min": y.min(axis=1), "max": y.max(axis=1)}
        if not self.likelihood.has_sigma:
            found["zeros"] = np.mean(y == 0, axis=1)
        return found | self.of_own(y)

    def of_own(self, y: Array) -> dict[str, Array]:
        found = {}
        for name, function in self.own.items():
            values = [function(row.copy()) for row in y]
            if np.ndim(values[0]) or np.asarray(values[0]).dtype.kind not in "biuf":
                raise InputError(f"The statistic {name!r} must return one number, not a {type(values[0]).__name__}.")
            found[str(name)] = np.array(values, dtype=float)
        return found

    def of_residuals(self, likelihood: Likelihood, y: Array, eta: Array) -> dict[str, Array]:
        """A value for each row of η, at that draw's shapes. Counts and classes have Pearson's residuals."""
        if not self.on_residuals:
            return {}
        residual = y - likelihood.inverse_link(eta)
        if not self.likelihood.is_additive:
            residual /= np.maximum(likelihood.spread(eta, 1.0), 0 if likelihood.has_sigma else 1e-6)
        z, fit = standardised(residual), standardised(eta)
        squares = z * z
        found = {"residual sd": residual.std(axis=1)}
        if self.likelihood.has_sigma:
            found["residual skewness"] = np.mean(squares * z, axis=1)
            found["residual kurtosis"] = np.mean(squares * squares, axis=1)
        found["spread trend"] = np.mean(standardised(np.abs(z)) * fit, axis=1)
        found["curvature"] = np.mean(z * bend_of(eta), axis=1)
        if self.in_sequence:
            found["autocorrelation"] = np.sum(z[:, 1:] * z[:, :-1], axis=1) / z.shape[1]
        return found
