"""Heavy-tailed errors."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesreg._core.errors import require_choice, require_number
from bayesreg._core.numerics import elementary
from bayesreg._core.numerics.jit import Array, kernel, vector_kernel
from bayesreg._core.parameters import Hyperprior, Parameter
from bayesreg.likelihoods._base import Derivatives, Kernels, LocationLikelihood, Values


@vector_kernel
def _rows(y: Array, eta: Array, weights: Array, parameters: Array, constants: Array, slope: Array) -> float:
    sigma, nu = parameters[0], parameters[1]
    precision = 1 / (nu * sigma * sigma)
    for i in range(y.size):
        slope[i] = (y[i] - eta[i]) ** 2 * precision
    total = elementary.sum_log1p(slope, weights)
    for i in range(y.size):
        slope[i] = weights[i] * (nu + 1) * precision * (y[i] - eta[i]) / (1 + slope[i])
    return -(nu + 1) / 2 * total


@kernel
def _normaliser(parameters: Array, constants: Array) -> float:
    sigma, nu = parameters[0], parameters[1]
    return -constants[0] * (math.lgamma(nu / 2) - math.lgamma((nu + 1) / 2) + math.log(sigma * math.sqrt(nu)))


_NU_RATE = 0.1


@kernel
def _nu_log_density(nu: float, rate: float, unused: float) -> float:
    return math.log(nu) - rate * nu


@dataclass(frozen=True, kw_only=True, repr=False)
class _NuPrior(Hyperprior):
    """Gamma(2, rate 0.1), as in Juárez and Steel (2010), cut to ν ≥ 1."""

    floor = 1.0
    kernel = staticmethod(_nu_log_density)

    @property
    def kernel_constants(self) -> tuple[float, float]:
        return _NU_RATE, 0.0

    def log_density(self, x: Array) -> Array:
        return np.log(_NU_RATE**2 / (1 + _NU_RATE) * x) - _NU_RATE * (x - 1)

    def quantile(self, level: Array) -> Array:
        return special.gammainccinv(2, (1 - level) * special.gammaincc(2, _NU_RATE)) / _NU_RATE

    def pymc(self, name: str) -> Any:
        import pymc as pm

        return pm.Truncated(name, pm.Gamma.dist(2, np.float64(_NU_RATE)), lower=1)


@dataclass(frozen=True, kw_only=True, repr=False)
class StudentT(LocationLikelihood):
    """y = η + σ t_ν, whose loss is σ²(ν+1)/2 · log(1 + r²/νσ²).

    The pull of a row falls back to zero as its residual grows, so the loss is not convex and a mode is local.

    Args:
        nu: The degrees of freedom. `"learn"` gives ν a Gamma(2, rate 0.1) prior, cut to ν ≥ 1.
        sigma: A number fixes σ, and a `HalfT` is a prior on it.
    """

    nu: Any = 4  # A number or "learn"; once `given`, perhaps an array of draws.

    name = "student-t"
    shapes = (Parameter("nu", "(nu)", _NuPrior(), start=4.0),)
    is_convex = False
    is_robust = True
    kernels = Kernels(_rows, _normaliser)

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.nu, str):
            require_choice("nu, if it is not a number,", self.nu, ["learn"])
        else:
            require_number("nu", self.nu)

    @property
    def outlier_power(self) -> float:
        return 1 + (_NuPrior.floor if self.learned else float(np.min(self.nu)))

    @property
    def loss_uses_sigma(self) -> bool:
        return True

    def loss(self, y: Values, eta: Array, sigma: Values) -> Array:
        nu = self.nu
        return sigma**2 * (nu + 1) / 2 * np.log1p(((y - eta) / sigma) ** 2 / nu)

    def derivatives(self, y: Values, eta: Array, sigma: Values) -> Derivatives:
        nu = self.nu
        relative = self.row_weights(y - eta, sigma)
        weight = relative * (nu + 1) / nu
        return Derivatives(weight * (eta - y), weight * np.maximum(2 * relative - 1, 0), weight)

    def row_weights(self, residual: Array, sigma: Values) -> Array:
        return 1 / (1 + (residual / sigma) ** 2 / self.nu)

    def log_density(self, y: Values, eta: Array, sigma: Values) -> Array:
        nu = self.nu
        normaliser = special.betaln(nu / 2, 0.5) + np.log(sigma * np.sqrt(nu))
        return -(nu + 1) / 2 * np.log1p(((y - eta) / sigma) ** 2 / nu) - normaliser

    def log_density_slope(self, y: Values, eta: Array, sigma: Values) -> Array:
        nu, residual = self.nu, y - eta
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

    def moments(self, eta: Array, sigma: Values) -> tuple[Array, Values]:
        return eta, sigma**2 * (self.nu / (self.nu - 2) if np.min(self.nu) > 2 else np.inf)

    def noise_quantile(self, level: Array, sigma: Values) -> Array:
        return sigma * special.stdtrit(self.nu, level)

    def pymc(self, eta: Any, sigma: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        import pymc as pm

        return (
            pm.StudentT,
            (),
            {"nu": np.float64(self.nu) if isinstance(self.nu, int | float) else self.nu, "mu": eta, "sigma": sigma},
        )

    def describe(self) -> tuple[str, str]:
        if self.learned:
            nu, loss = "ν ~ Gamma(2, 0.1) above 1", "Σ σ²(ν+1)/2·log(1 + rᵢ²/νσ²)"
        else:
            nu, loss = f"ν = {self.nu:g}", f"Σ {(self.nu + 1) / 2:g}σ²·log(1 + rᵢ²/{self.nu:g}σ²)"
        return loss, f"yᵢ ~ Student-t({nu}, ηᵢ, {self._sigma_text()})"
