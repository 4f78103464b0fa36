"""A prior with a pole at zero and Cauchy tails."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from bayesreg._core.errors import InputError, require_number
from bayesreg._core.numerics import elementary
from bayesreg._core.numerics.jit import Array, as_vector, inline_kernel, kernel, vector_kernel
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._core.parameters import HalfT
from bayesreg.priors._base import BlockPrior, Constants, FactoredPrior, HeavyTail, Kernels, ScaleLaw, Values
from bayesreg.priors._layout import INTERCEPT_POSITION, Columns, Layout

_DEFAULT_SLAB_WITHOUT_SIGMA = 2.5


@inline_kernel
def _sd(local: float, scale: float, factor: float, slab_precision: float) -> float:
    return 1 / math.sqrt((factor / (scale * local)) ** 2 + slab_precision)


@vector_kernel
def _log_density(beta: Array, local: Array, scale: float, sigma: float, constants: Constants) -> float:
    """Up to terms in the local scales alone."""
    slab_precision, factor, total = constants.extra[0] / sigma**2, constants.factor, 0.0
    for j in range(beta.size):
        total -= (beta[j] * factor[j] / (scale * local[j])) ** 2 + slab_precision * beta[j] ** 2
    for j in range(beta.size if slab_precision > 0 else 0):
        total += elementary.log1p(slab_precision * (scale * local[j] / factor[j]) ** 2)
    return total / 2 - beta.size * math.log(scale)


@kernel
def _draw_local(rng: Any, beta: Array, local: Array, scale: float, sigma: float, constants: Constants) -> None:
    """u = 1/λ² has the density exp(−mu)/(1 + u), with m = (fβ/scale)²/2.

    As 1/(1 + u) = ∫ exp(−a(1 + u)) da, both a | u and u | a are exponential. A slab multiplies the density by
    √(1 + r/u), which a Metropolis step allows for.
    """
    for j in range(beta.size):
        spread = scale / constants.factor[j]
        old = 1 / local[j] ** 2
        new = rng.standard_exponential() / (rng.standard_exponential() / (1 + old) + (beta[j] / spread) ** 2 / 2)
        r = constants.extra[0] * (spread / sigma) ** 2
        if r == 0 or rng.random() ** 2 * (1 + r / old) <= 1 + r / new:
            local[j] = 1 / math.sqrt(new)


@vector_kernel
def _conditional_sd(local: Array, scale: float, sigma: float, constants: Constants, sd: Array) -> float:
    slab_precision, total = constants.extra[0] / sigma**2, 0.0
    for j in range(sd.size):
        sd[j] = _sd(local[j], scale, constants.factor[j], slab_precision)
    for j in range(sd.size):
        total -= elementary.log1p(local[j] ** 2)
    return total


@vector_kernel
def _propose_local(rng: Any, local: Array, proposal: Array, log_ratio: Array, constants: Constants) -> None:
    """A random walk on log λ, wide enough to switch a coefficient on or off in one step."""
    for j in range(local.size):
        log_ratio[j] = 3 * rng.standard_normal()
    for j in range(local.size):  # Apart from the draws, so that it vectorises.
        proposal[j] = local[j] * elementary.exp(log_ratio[j])
        log_ratio[j] += elementary.log1p(local[j] ** 2) - elementary.log1p(proposal[j] ** 2)


@dataclass(frozen=True, kw_only=True, repr=False)
class Horseshoe(FactoredPrior):
    """βⱼ ~ N(0, σ²τ²λⱼ²/fⱼ²), with λⱼ ~ C⁺(0, 1) and one τ ~ C⁺(0, global_scale).

    The density is infinite at 0, so there is no MAP. `Model.map` returns a sparse local mode instead, found by
    EM at τ's posterior median.

    Args:
        expected_nonzero: p₀, which sets `global_scale` to p₀/((p − p₀)√N). By default min(5, p/2).
        global_scale: The scale of τ's prior, in place of `expected_nonzero`.
        slab_scale: c, in units of σ, for the regularised horseshoe: 1/(σc)² is added to each coefficient's
            precision. By default there is no slab, except 2.5 where there is no σ; `math.inf` removes it.
        penalty_factor: fⱼ, by position or by column or term name.
    """

    expected_nonzero: float | None = None
    global_scale: float | None = None
    slab_scale: float | None = None

    name = "horseshoe"
    is_convex = False
    has_pole = True
    kernels = Kernels(_log_density, _draw_local, _conditional_sd, _propose_local)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("expected_nonzero", "global_scale", "slab_scale"):
            value = getattr(self, name)
            if value is not None and (name, value) != ("slab_scale", math.inf):
                require_number(name, value)
        if self.expected_nonzero is not None and self.global_scale is not None:
            raise InputError("expected_nonzero is a way to set global_scale. Give only one of them.")

    def at_scale(self, scale: float) -> BlockPrior:
        return replace(self, expected_nonzero=None, global_scale=scale)

    def tails(self, layout: Layout) -> list[HeavyTail]:
        if self._slab(layout) < math.inf:
            return []
        return [HeavyTail(layout.penalised, 1.0), HeavyTail(layout.penalised, 1.0, is_local=True)]

    def layout(self, columns: Columns) -> Layout:
        if INTERCEPT_POSITION in columns.members:
            raise InputError("The horseshoe selects columns, and cannot cover the intercept. Use Informative for that.")
        layout = super().layout(columns)
        if self.expected_nonzero is not None and self.expected_nonzero >= layout.factor.size > 0:
            raise InputError(
                f"expected_nonzero is {self.expected_nonzero:g}, but the horseshoe covers only "
                f"{layout.factor.size} columns. Give a smaller number, or global_scale."
            )
        return layout

    def _slab(self, layout: Layout) -> float:
        return self.slab_scale or (math.inf if layout.phi_power else _DEFAULT_SLAB_WITHOUT_SIGMA)

    def _global_scale(self, layout: Layout) -> float:
        """By default, Piironen and Vehtari's (2017) choice for the expected number of signals."""
        count = layout.factor.size
        expected = self.expected_nonzero or min(5, count / 2)
        return self.global_scale or expected / ((count - expected) * math.sqrt(layout.total_weight))

    def scale_law(self, layout: Layout) -> ScaleLaw:
        return ScaleLaw(1.0, 1.0, HalfT(scale=self._global_scale(layout)))

    def constants(self, layout: Layout) -> Constants:
        return super().constants(layout)._replace(extra=as_vector([self._slab(layout) ** -2]))

    def _precision(self, layout: Layout, scale: Any, sigma: Any, local: Any) -> Any:
        return (layout.factor / (scale * local)) ** 2 + np.float64(self._slab(layout) ** -2) / sigma**2

    def _over_local_scales(self, layout: Layout, beta: Array, scale: float, sigma: float) -> tuple[Array, Array]:
        """log p(βⱼ) and E[1/sdⱼ² | βⱼ] for βⱼ ≠ 0, by the trapezoid rule in log λ, which converges geometrically."""
        lowest = np.log(np.abs(beta) * layout.factor / scale) - 3
        step = (np.maximum(lowest, 0) + 36 - lowest) / 400
        log_local = lowest + step * np.arange(401)[:, None]
        precision = self._precision(layout, scale, sigma, np.exp(log_local))
        log_joint = (np.log(precision / (2 * math.pi)) - precision * beta**2) / 2 - np.logaddexp(log_local, -log_local)
        log_total = special.logsumexp(log_joint, axis=0)
        return log_total + np.log(2 * step / math.pi), np.sum(np.exp(log_joint - log_total) * precision, axis=0)

    def penalty(self, layout: Layout, scale: float, sigma: float, theta: Array) -> Penalty:
        beta = theta[layout.penalised]
        used = np.flatnonzero(beta)
        precision = np.full(beta.size, np.inf)
        precision[used] = self._over_local_scales(layout.part(used), beta[used], scale, sigma)[1]
        return Penalty(np.zeros(layout.size), layout.spread(sigma**layout.phi_power * precision))

    def log_density(self, layout: Layout, beta: Array, scale: Values, sigma: Values, local: Any = None) -> Array:
        if local is None:
            return self._over_local_scales(layout, beta, float(scale), float(sigma))[0].sum()
        precision = self._precision(layout, scale, sigma, local)
        by_coefficient = (np.log(precision / (2 * math.pi)) - precision * beta**2) / 2
        return np.sum(by_coefficient + np.log(2 / math.pi / (1 + local**2)), axis=-1)

    def log_density_slope(self, layout: Layout, beta: Array, scale: Values, sigma: Values, local: Any = None) -> Array:
        return -beta * self._precision(layout, scale, sigma, local)

    def draw(self, rng: np.random.Generator, layout: Layout, scale: Array, sigma: Array) -> Array:
        local = np.abs(rng.standard_cauchy((len(scale), layout.factor.size)))
        return rng.normal(0, self._precision(layout, scale, sigma, local) ** -0.5)

    def pymc(self, layout: Layout, scale: Any, sigma: Any, unit: Any, suffix: str) -> Any:
        import pymc as pm

        # Always in units of its own sd: NUTS cannot enter the pole otherwise.
        local = pm.HalfCauchy("lambda" + suffix, 1, dims="penalised" + suffix)
        return pm.Normal("beta" + suffix, 0, 1, dims="penalised" + suffix) / pm.math.sqrt(
            self._precision(layout, scale, sigma, local)
        )

    def describe(self, layout: Layout, sigma: float | None) -> tuple[str, str]:
        slab = "" if self.tails(layout) else f", slab {self._slab(layout):g}"
        tau = f"τ ~ HalfCauchy({self._global_scale(layout):.3g})"
        return (
            "none (a pole at 0)",
            f"βⱼ ~ Normal(0, {'σ' if layout.phi_power else ''}τλⱼ), λⱼ ~ HalfCauchy(1), {tau}{slab}",
        )
