"""The smoothly clipped absolute deviation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesreg._core.errors import require_number
from bayesreg._core.numerics.jit import Array
from bayesreg.priors._curve_prior import CurvePrior


@dataclass(frozen=True, kw_only=True, repr=False)
class SCAD(CurvePrior):
    """Fan and Li's (2001) penalty: the lasso's up to |βⱼ| = α, with a slope that then falls in a line to 0 at γα.

    The mode is local. The penalty is bounded, so the prior is improper: the posterior holds φ at the mode's, and
    exists only where that of `Flat()` does.

    Args:
        alpha: The penalty, or `"cv"` or `"loo"` to choose it. Required.
        gamma: γ, above 2. A large one gives the lasso.
        penalty_factor: fⱼ, by position or by column or term name.
    """

    gamma: float = 3.7

    name = "scad"
    bends_at_alpha = True

    def __post_init__(self) -> None:
        require_number("gamma", self.gamma, 2)
        super().__post_init__()

    def rho(self, t: Array) -> Array:
        return self.pymc_rho(t)

    def pymc_rho(self, t: Any) -> Any:
        gamma = np.float64(self.gamma)
        return t.clip(0, gamma) - (t.clip(1, gamma) - 1) ** 2 / (2 * (gamma - 1))

    @property
    def knots(self) -> tuple[float, ...]:
        return 1.0, self.gamma

    @property
    def formula(self) -> str:
        return f"scad(|βⱼ|; γ = {self.gamma:g})"
