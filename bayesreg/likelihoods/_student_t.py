"""Heavy-tailed errors."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy import special

from bayesreg._core.errors import require_choice, require_number
from bayesreg._core.numerics import elementary
from bayesreg._core.numerics.jit import Array, vector_kernel
from bayesreg.likelihoods._base import Derivatives, LocationLikelihood, Values


@vector_kernel
def _rows(y: Array, eta: Array, weights: Array, sigma: float, nu: float, constants: Array, slope: Array) -> float:
    precision = 1 / (nu * sigma * sigma)
    total = 0.0
    for i in range(y.size):
        residual = y[i] - eta[i]
        squared = residual * residual * precision
        total += weights[i] * elementary.log1p(squared)
        slope[i] = weights[i] * (nu + 1) * precision * residual / (1 + squared)
    normaliser = math.lgamma(nu / 2) - math.lgamma((nu + 1) / 2) + math.log(sigma * math.sqrt(nu))
    return -(nu + 1) / 2 * total - constants[0] * normaliser


@dataclass(frozen=True, kw_only=True, repr=False)
class StudentT(LocationLikelihood):
    """y = η + σ t_ν, whose loss is σ²(ν+1)/2 · log(1 + r²/νσ²).

    The pull of a row falls back to zero as its residual grows, so the loss is not convex and a mode is local.

    Args:
        nu: The degrees of freedom. `"learn"` gives ν a Gamma(2, rate 0.1) prior, cut to ν ≥ 1.
        sigma: A number fixes σ.
    """

    nu: float | Literal["learn"] = 4

    name = "student-t"
    is_convex = False
    is_robust = True
    rows_kernel = staticmethod(_rows)

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.nu, str):
            require_choice("nu, if it is not a number,", self.nu, ["learn"])
        else:
            require_number("nu", self.nu)

    @property
    def fixed_nu(self) -> float | None:
        return None if self.nu == "learn" else float(self.nu)

    @property
    def loss_uses_sigma(self) -> bool:
        return True

    def at_nu(self, nu: float) -> StudentT:
        return replace(self, nu=nu)

    def loss(self, y: Values, eta: Array, sigma: Values) -> Array:
        nu = float(self.nu)
        return sigma**2 * (nu + 1) / 2 * np.log1p(((y - eta) / sigma) ** 2 / nu)

    def derivatives(self, y: Values, eta: Array, sigma: Values) -> Derivatives:
        nu = float(self.nu)
        relative = self.row_weights(y - eta, sigma)
        weight = relative * (nu + 1) / nu
        return Derivatives(weight * (eta - y), weight * np.maximum(2 * relative - 1, 0), weight)

    def row_weights(self, residual: Array, sigma: Values, nu: Values = np.inf) -> Array:
        return 1 / (1 + (residual / sigma) ** 2 / (self.fixed_nu or nu))

    def log_density(self, y: Values, eta: Array, sigma: Values, nu: Values = np.inf) -> Array:
        nu = self.fixed_nu or nu
        normaliser = special.betaln(nu / 2, 0.5) + np.log(sigma * np.sqrt(nu))
        return -(nu + 1) / 2 * np.log1p(((y - eta) / sigma) ** 2 / nu) - normaliser

    def log_density_slope(self, y: Values, eta: Array, sigma: Values, nu: Values = np.inf) -> Array:
        nu, residual = self.fixed_nu or nu, y - eta
        return (nu + 1) * residual / (nu * sigma**2 + residual**2)

    def mode_sigma(self, residual: Array, weights: Array, total_weight: float, penalty: float) -> float:
        """The root of (ν+1) Σ w r²/(νσ² + r²) + 2P/σ² = N.

        The left side rises in 1/σ² and is concave, so Newton's method from 1/σ² = 0 climbs to the root.
        """
        nu, squared = float(self.nu), residual**2
        if penalty == 0 and (nu + 1) * weights[squared > 0].sum() <= total_weight:
            return 0.0
        precision = 0.0
        for _ in range(500):
            share = squared / (nu + squared * precision)
            shortfall = total_weight - precision * ((nu + 1) * (weights @ share) + 2 * penalty)
            step = shortfall / (nu * (nu + 1) * (weights @ (share / (nu + squared * precision))) + 2 * penalty)
            if not step > 1e-14 * precision:
                break
            precision += step
        return 1 / math.sqrt(precision)

    def noise_quantile(self, level: Array, sigma: Values, nu: Values) -> Array:
        return sigma * special.stdtrit(self.fixed_nu or nu, level)

    def pymc(self, eta: Any, sigma: Any, nu: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        import pymc as pm

        return pm.StudentT, (), {"nu": nu, "mu": eta, "sigma": sigma}

    def describe(self) -> tuple[str, str]:
        if self.fixed_nu is None:
            nu, loss = "ν ~ Gamma(2, 0.1) above 1", "Σ σ²(ν+1)/2·log(1 + rᵢ²/νσ²)"
        else:
            nu, loss = f"ν = {self.nu:g}", f"Σ {(self.fixed_nu + 1) / 2:g}σ²·log(1 + rᵢ²/{self.nu:g}σ²)"
        return loss, f"yᵢ ~ Student-t({nu}, ηᵢ, {self._sigma_text()})"
