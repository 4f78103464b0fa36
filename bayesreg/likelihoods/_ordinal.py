"""Ordered classes: the proportional-odds model (McCullagh 1980).

The predictors are η − cₖ, the log odds of a class above k. With F the logistic function, the chance of class k is

    F(cₖ − η) − F(cₖ₋₁ − η) = F(cₖ − η) · F(η − cₖ₋₁) · (1 − exp(cₖ₋₁ − cₖ)).

Each factor is log-concave in one linear function of θ, and is one slot. The first and the last class have only one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, special

from bayesreg._core.errors import InputError, listed
from bayesreg._core.numerics import elementary
from bayesreg._core.numerics.jit import Array, vector_kernel
from bayesreg.likelihoods._base import Derivatives, Kernels, Values, scale_normaliser
from bayesreg.likelihoods._bernoulli import Bernoulli
from bayesreg.likelihoods._classes import ClassLikelihood, checked_classes, distinct_labels, refuse_fractions

# A slot's y. The first two are a Bernoulli's: the row lies below a cutpoint, or above one.
_BELOW, _ABOVE, _GAP, _UNUSED = 0.0, 1.0, 2.0, 3.0
_LOGISTIC = Bernoulli()


@vector_kernel
def _rows(y: Array, eta: Array, weights: Array, parameters: Array, constants: Array, slope: Array) -> float:
    total = 0.0
    for i in range(y.size):
        sign, weight = -1.0 if y[i] == _BELOW else 1.0, 0.0 if y[i] == _UNUSED else weights[i]
        margin = sign * eta[i]
        odds = elementary.exp(-abs(margin))
        pull = (odds if margin > 0 else 1.0) / (1 - odds if y[i] == _GAP else 1 + odds)
        beyond = math.inf if y[i] == _GAP else -margin
        total += weight * (elementary.log1p(pull if y[i] == _GAP else odds) + (0.0 if margin > 0 else beyond))
        slope[i] = weight * sign * pull
    return -total


def _odds_against(gap: Array) -> Array:
    """v = 1/(exp(gap) − 1). The gap's loss is log(1 + v), and NaN marks cutpoints that are out of order."""
    with np.errstate(over="ignore", divide="ignore"):
        return np.where(gap > 0, 1 / np.expm1(gap), np.nan)


@dataclass(frozen=True, kw_only=True, repr=False)
class Ordinal(ClassLikelihood):
    """logit P(y ≤ k) = cₖ − η, as in R's `polr`. The cutpoints cₖ replace the intercept, and their prior is flat.

    y may hold integers, or be an ordered pandas Categorical. A formula can state the order: `C(y, levels=[...]) ~ x`.

    Args:
        levels: The labels from the lowest to the highest, for text that has no order of its own.
    """

    levels: Sequence[Any] | None = None

    name = "ordinal"
    ratio_name = "odds ratio"  # Of lying above any cutpoint.
    is_ordered = True
    has_boundary = True
    kernels = Kernels(_rows, scale_normaliser)

    def __post_init__(self) -> None:
        if self.levels is None:
            return
        levels = tuple(np.asarray(self.levels, dtype=object).ravel().tolist())
        levels = tuple(level.item() if isinstance(level, np.generic) else level for level in levels)
        are_labels = all(isinstance(level, str | int | float) for level in levels)
        if not are_labels or len(levels) < 2 or len(set(levels)) < len(levels):
            raise InputError(f"levels must list two or more labels, each once, from the lowest; got {self.levels!r}.")
        object.__setattr__(self, "levels", levels)

    def classes(self, y: Array, name: str, levels: Sequence[Any] | None, is_ordered: bool) -> tuple[Any, ...]:
        if self.levels is not None or (levels is not None and is_ordered):
            return checked_classes(self.levels or levels or (), name)
        found = distinct_labels(y if levels is None else np.array(levels, dtype=object))
        if not all(isinstance(label, int | float) for label in found):
            raise InputError(
                f"The labels of {name!r} have no order: {listed(found, 5)}. List them from the lowest, as in "
                "Ordinal(levels=[...]), or make the column an ordered pandas Categorical. For classes without an "
                "order, use Multinomial()."
            )
        refuse_fractions(found, name, "Ordinal")
        return checked_classes(found, name)

    def log_probabilities(self, predictors: Array) -> Array:
        found = np.zeros((*predictors.shape[:-1], predictors.shape[-1] + 1))
        found[..., :-1] = special.log_expit(-predictors)
        found[..., 1:] += special.log_expit(predictors)
        with np.errstate(divide="ignore"):  # At a huge η, rounding can close a gap.
            found[..., 1:-1] += np.log(np.maximum(-np.expm1(np.diff(predictors)), 0))
        return found

    def slots(self, count: int) -> tuple[Array, Array]:
        y = np.tile([_BELOW, _ABOVE, _GAP], (count, 1))
        y[0, 1:] = y[-1, ::2] = _UNUSED
        upper, lower = np.eye(count, count - 1), np.eye(count, count - 1, -1)
        return y, np.stack([upper, lower, lower - upper], axis=1) * (y != _UNUSED)[..., None]

    def margins(self, y: Array) -> Any:
        """A gap is the sum of its row's two margins, so it need not be one of them."""
        return sparse.diags_array(2 * y - 1, format="csr")[np.flatnonzero(y < _GAP)]

    def escape_directions(self, y: Array) -> Array:
        return np.select([y == _BELOW, y == _UNUSED], [-1.0, 0.0], 1.0)

    def bounds(self, y: Array) -> Array:
        return y == _GAP

    def loss(self, y: Values, eta: Array, sigma: Values) -> Array:
        of_gap = np.nan_to_num(np.log1p(_odds_against(eta)), nan=np.inf, posinf=np.inf)
        return np.where(y == _GAP, of_gap, _LOGISTIC.loss(np.minimum(y, 1), eta, sigma) * (y < _GAP))

    def derivatives(self, y: Values, eta: Array, sigma: Values) -> Derivatives:
        (score, curvature, _), odds = _LOGISTIC.derivatives(y, eta, sigma), _odds_against(eta)
        with np.errstate(over="ignore"):
            curvature = np.where(y == _GAP, odds * (1 + odds), curvature * (y < _GAP))
        return Derivatives(np.where(y == _GAP, -odds, score * (y < _GAP)), curvature, curvature)

    def dual_gap(self, y: Array, eta: Array, sigma: float, dual: Array) -> Array:
        """A gap's loss has the conjugate ℓ*(−v) = v log v − (1 + v) log(1 + v)."""
        odds = np.maximum(-dual, 0)
        of_gap = self.loss(y, eta, sigma) + odds * eta - special.entr(odds) - (1 + odds) * np.log1p(odds)
        return np.where(y == _GAP, of_gap, _LOGISTIC.dual_gap(np.minimum(y, 1), eta, sigma, dual) * (y < _GAP))

    def pymc_of_rows(self, eta: Any, intercepts: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        import pymc as pm

        return pm.OrderedLogistic, (), {"eta": eta[:, 0], "cutpoints": intercepts, "compute_p": False}

    def in_words(self) -> str:
        return "proportional odds"

    def describe(self) -> tuple[str, str]:
        return "−Σ log P(yᵢ)", "logit P(yᵢ ≤ k) = cₖ − ηᵢ"
