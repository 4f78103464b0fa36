"""The minimax concave penalty."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesreg._core.errors import require_number
from bayesreg._core.numerics.jit import Array
from bayesreg.priors._curve_prior import CurvePrior


@dataclass(frozen=True, kw_only=True, repr=False)
class MCP(CurvePrior):
    """Zhang's (2010) penalty N Σ fⱼ(α|βⱼ| − βⱼ²/2γ), which stays at Nfⱼγα²/2 beyond |βⱼ| = γα.

    It selects as the lasso does, but leaves large coefficients unshrunk. The mode is local, and equals skglm's
    `MCPRegression(alpha, gamma)` on standardised columns where the objective is convex. The penalty is bounded, so
    the prior is improper: the posterior holds φ at the mode's, and exists only where that of `Flat()` does.

    Args:
        alpha: The penalty, or `"cv"` or `"loo"` to choose it. Required.
        gamma: γ, above 1. A large one gives the lasso, and one near 1 hard thresholding.
        penalty_factor: fⱼ, by position or by column or term name.
    """

    gamma: float = 3

    name = "mcp"
    bends_at_alpha = True

    def __post_init__(self) -> None:
        require_number("gamma", self.gamma, 1)
        super().__post_init__()

    def rho(self, t: Array) -> Array:
        return self.pymc_rho(t)

    def pymc_rho(self, t: Any) -> Any:
        gamma = np.float64(self.gamma)
        capped = t.clip(0, gamma)
        return capped - capped**2 / (2 * gamma)

    @property
    def knots(self) -> tuple[float, ...]:
        return (self.gamma,)

    @property
    def formula(self) -> str:
        return f"mcp(|βⱼ|; γ = {self.gamma:g})"
