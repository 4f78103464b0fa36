"""Powers between best subsets and ridge."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesreg._core.errors import InputError, require_number
from bayesreg._core.numerics.jit import Array
from bayesreg.priors._curve_prior import CurvePrior

_LEAST_POWER = 0.001


@dataclass(frozen=True, kw_only=True, repr=False)
class Bridge(CurvePrior):
    """The exponential power prior, whose penalty is Nα Σ fⱼ|βⱼ|^q (Frank and Friedman 1993).

    q = 1 is the lasso, and q = 2 is `Gaussian(alpha=2Nα)`. Up to 1 the mode has exact zeros. Below 1 it shrinks large
    coefficients less than the lasso does, and is local.

    Args:
        alpha: The penalty, or `"cv"` or `"loo"` to choose it. Required.
        q: The power, above 0 and at most 2.
        penalty_factor: fⱼ, by position or by column or term name.
    """

    q: float = 0.5

    name = "bridge"

    def __post_init__(self) -> None:
        require_number("q", self.q)
        if not _LEAST_POWER <= self.q <= 2:
            other = "a higher power, use FromPenalty" if self.q > 2 else "best subsets, use SpikeSlab"
            raise InputError(f"q must be from {_LEAST_POWER:g} to 2, not {self.q!r}. For {other}.")
        super().__post_init__()

    def rho(self, t: Array) -> Array:
        return t ** np.float64(self.q)

    def pymc_rho(self, t: Any) -> Any:
        return self.rho(t)

    @property
    def formula(self) -> str:
        return f"|βⱼ|^{self.q:g}"
