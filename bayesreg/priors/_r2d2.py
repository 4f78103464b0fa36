"""A prior on the explained variance, which is then shared among the columns."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from bayesreg._core.errors import InputError, require_number
from bayesreg._core.numerics.jit import Array, as_vector, dot, kernel
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._core.parameters import Hyperprior
from bayesreg.priors._base import BlockPrior, Constants, FactoredPrior, HeavyTail, ScaleLaw, Values
from bayesreg.priors._horseshoe import Horseshoe
from bayesreg.priors._layout import INTERCEPT_POSITION, Columns, Layout

# Below this, a Beta or Dirichlet shape gives shares that floats cannot hold.
_LEAST_SHAPE = 0.05
_LEAST_SHARE = 1e-120


@kernel
def _root_odds(x: float, a: float, b: float) -> float:
    return (2 * a - 1) * math.log(x) - (a + b) * math.log1p(x * x)


@dataclass(frozen=True, kw_only=True, repr=False)
class _RootOdds(Hyperprior):
    """τ = √(R²/(1 − R²)), for R² ~ Beta(a, b)."""

    a: float
    b: float

    kernel = staticmethod(_root_odds)

    @property
    def scale(self) -> float:
        """τ at R²'s mean."""
        return math.sqrt(self.a / self.b)

    @property
    def kernel_constants(self) -> tuple[float, float]:
        return self.a, self.b

    def log_density(self, x: Array) -> Array:
        normaliser = special.betaln(self.a, self.b) - math.log(2)
        return (2 * self.a - 1) * np.log(x) - (self.a + self.b) * np.log1p(x * x) - normaliser

    def quantile(self, level: Array) -> Array:
        return np.sqrt(special.betaincinv(self.a, self.b, level) / special.betaincinv(self.b, self.a, 1 - level))

    def pymc(self, name: str) -> Any:
        import pymc as pm

        explained = pm.Beta(name + "_r2", np.float64(self.a), np.float64(self.b))
        return pm.Deterministic(name, pm.math.sqrt(explained / (1 - explained)))


@kernel
def _draw_local(rng: Any, beta: Array, local: Array, scale: float, sigma: float, constants: Constants) -> None:
    """Two columns divide their share afresh, by a random walk on the log of their ratio."""
    power, length = constants.extra[3] - 0.5, math.sqrt(dot(local, local))
    for j in range(local.size):
        local[j] /= length
    for step in range(2 * local.size if local.size > 1 else 0):
        j = step % local.size
        k = (j + 1 + int(rng.random() * (local.size - 1))) % local.size
        own, other = local[j] ** 2, local[k] ** 2
        ratio = own / other * math.exp((0.5 + 4 * rng.random() ** 2) * rng.standard_normal())
        rest = (own + other) / (1 + ratio)
        gain = power * math.log(ratio * rest / own * rest / other)
        gain -= (constants.factor[j] * beta[j] / scale) ** 2 * (1 / (ratio * rest) - 1 / own) / 2
        gain -= (constants.factor[k] * beta[k] / scale) ** 2 * (1 / rest - 1 / other) / 2
        if -rng.standard_exponential() < gain and min(ratio * rest, rest) > _LEAST_SHARE:
            local[j], local[k] = math.sqrt(ratio * rest), math.sqrt(rest)


@kernel
def _propose_local(rng: Any, local: Array, proposal: Array, log_ratio: Array, constants: Constants) -> None:
    """Here local² is vⱼ = τ²φⱼ, whose density is Π vⱼ^(c − 1) · T^(a − pc) (1 + T)^−(a + b), with T = Σ vⱼ.

    A negative power of T or of 1 + T is a Gamma mixture of exponentials, and a whole positive one is a multinomial's
    sum. Given those auxiliary draws the vⱼ are independent Gammas, and each is proposed afresh or by a random walk.
    """
    a, b, c, total = constants.extra[1], constants.extra[2], constants.extra[3], dot(local, local)
    whole = max(math.floor(a - c * local.size) + 1, 0)
    rate = rng.standard_gamma(c * local.size + whole - a) / total + rng.standard_gamma(a + b) / (1 + total)
    shapes = np.full(local.size, c)
    for _ in range(whole):
        j, left = 0, rng.random() * total - local[0] ** 2
        while left > 0 and j + 1 < local.size:
            j += 1
            left -= local[j] ** 2
        shapes[j] += 1
    for j in range(local.size):
        if rng.random() < 0.5:
            new, log_ratio[j] = rng.standard_gamma(shapes[j]) / rate, 0.0
        else:
            step = 4 * rng.standard_normal()
            new = local[j] ** 2 * math.exp(step)
            log_ratio[j] = shapes[j] * step - rate * (new - local[j] ** 2)
        is_usable = new > _LEAST_SHARE and local.size > 1
        proposal[j], log_ratio[j] = (math.sqrt(new), log_ratio[j]) if is_usable else (local[j], -math.inf)


@dataclass(frozen=True, kw_only=True, repr=False)
class R2D2(FactoredPrior):
    """βⱼ ~ N(0, σ²τ²φⱼ/fⱼ²), with τ² = R²/(1 − R²), a Beta prior on R², and Dirichlet shares φ (Zhang et al. 2022).

    The arguments are those of brms's `R2D2`. R² is the share of y's variance that independent standardised columns
    would explain; σ is 1 where the likelihood has none. The draws have τ as `global_scale` and √φⱼ as `local_scale`.
    As for the horseshoe, `Model.map` returns a local mode, found by EM at τ's posterior median.

    Args:
        mean_r2: The prior mean of R².
        precision: The sum of the Beta's two shapes. With the default mean, 2 makes R² uniform.
        concentration: The Dirichlet's. The smaller it is, the fewer columns hold most of the variance.
        penalty_factor: fⱼ, by position or by column or term name.
    """

    mean_r2: float = 0.5
    precision: float = 2.0
    concentration: float = 0.5

    name = "r2d2"
    is_convex = False
    has_pole = True
    decades = 1
    kernels = Horseshoe.kernels._replace(draw_local=_draw_local, propose_local=_propose_local)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("mean_r2", self.mean_r2, 0, 1)
        require_number("precision", self.precision, 0, 1e5)
        require_number("concentration", self.concentration, _LEAST_SHAPE, 1000, closed=True)
        least = _LEAST_SHAPE / min(self.mean_r2, 1 - self.mean_r2)
        if self.precision < least * (1 - 1e-9):
            raise InputError(
                f"With mean_r2 = {self.mean_r2:g} and precision = {self.precision:g}, much of R²'s prior lies within "
                f"rounding of 0 or 1. Raise precision above {least:.3g}."
            )

    @property
    def _hyperprior(self) -> _RootOdds:
        return _RootOdds(a=float(self.mean_r2 * self.precision), b=float((1 - self.mean_r2) * self.precision))

    @property
    def why_no_map(self) -> str:
        return "R2D2 has no penalty, as its columns share one variance. This is a local mode under each one's own prior"

    def at_scale(self, scale: float) -> BlockPrior:
        """With this τ at R²'s mean."""
        return replace(self, mean_r2=float(f"{scale**2 / (1 + scale**2):.12g}"))

    def layout(self, columns: Columns) -> Layout:
        if INTERCEPT_POSITION in columns.members:
            raise InputError(
                "R2D2 shares out what the columns explain, and cannot cover the intercept. Use Informative."
            )
        return super().layout(columns)

    def scale_law(self, layout: Layout) -> ScaleLaw:
        return ScaleLaw(1.0, 1.0, self._hyperprior)  # type: ignore[arg-type]

    def tails(self, layout: Layout) -> list[HeavyTail]:
        return [HeavyTail(layout.penalised, 2 * self._hyperprior.b)]

    def constants(self, layout: Layout) -> Constants:
        """The first extra is the precision of the horseshoe's slab, of which there is none."""
        extra = as_vector([0.0, *self._hyperprior.kernel_constants, self.concentration])
        return Constants(as_vector(layout.factor), np.zeros(layout.factor.size, np.int64), extra)

    def _over_shares(self, layout: Layout, size: Array) -> tuple[Array, Array]:
        """For each uⱼ = fⱼβⱼ/στ ≠ 0, its log density and E[1/φⱼ | uⱼ], under φⱼ's own Beta prior.

        By the trapezoid rule in the log odds of φⱼ.
        """
        own, others = self.concentration, self.concentration * (layout.count - 1)
        if not others:
            return -(size**2 + math.log(2 * math.pi)) / 2, np.ones(size.size)
        pulled = 2 * np.log(np.abs(size))
        lowest = np.minimum(pulled, 0) - 6 - math.log(max(others, 1))
        lowest = np.maximum(lowest, -math.log(others / own) - 40 / (own - 1.5) - 3) if own > 2 else lowest
        step = (np.maximum(pulled, 0) + 3 + min(60, 40 / others) - lowest) / 500
        odds = lowest + step * np.arange(501)[:, None]
        log_share = special.log_expit(odds)
        inverse = np.exp(-log_share)
        log_joint = (own - 0.5 + others) * log_share - others * odds - size**2 * inverse / 2
        log_total = special.logsumexp(log_joint, axis=0)
        normaliser = special.betaln(own, others) + math.log(2 * math.pi) / 2
        return log_total + np.log(step) - normaliser, np.sum(np.exp(log_joint - log_total) * inverse, axis=0)

    def penalty(self, layout: Layout, scale: float, sigma: float, theta: Array) -> Penalty:
        rate = layout.factor / scale
        size, precision = theta[layout.penalised] * rate, np.full(rate.size, np.inf)
        precision[size != 0] = self._over_shares(layout, size[size != 0])[1]
        return Penalty(np.zeros(layout.size), layout.spread(sigma**layout.phi_power * precision * rate**2))

    def log_density(self, layout: Layout, beta: Array, scale: Values, sigma: Values, local: Any = None) -> Array:
        """With the shares' density or, without `local`, the product of the coefficients' marginal densities."""
        rate = layout.factor / scale
        if local is None:
            return np.sum(self._over_shares(layout, beta * rate)[0] + np.log(rate))
        c, count = self.concentration, layout.factor.size
        by_column = np.log(rate / math.sqrt(2 * math.pi)) - (rate * beta / local) ** 2 / 2 + (2 * c - 3) * np.log(local)
        return by_column.sum(axis=-1) + math.lgamma(count * c) - count * math.lgamma(c)

    def log_density_slope(self, layout: Layout, beta: Array, scale: Values, sigma: Values, local: Any = None) -> Array:
        return -beta * (layout.factor / (scale * local)) ** 2

    def draw(self, rng: np.random.Generator, layout: Layout, scale: Array, sigma: Array) -> Array:
        shares = rng.dirichlet(np.full(layout.factor.size, self.concentration), len(scale))
        return rng.normal(0, scale * np.sqrt(shares) / layout.factor)

    def pymc(self, layout: Layout, scale: Any, sigma: Any, unit: Any, suffix: str) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        count, along = layout.factor.size, "penalised" + suffix
        shares = pm.Dirichlet("phi" + suffix, np.full(count, float(self.concentration))) if count > 1 else pt.ones(1)
        local = pm.Deterministic("lambda" + suffix, pt.sqrt(shares), dims=along)
        return pm.Normal("beta" + suffix, 0, 1, dims=along) * scale * local / layout.factor

    def describe(self, layout: Layout, sigma: float | None) -> tuple[str, str]:
        a, b = self._hyperprior.kernel_constants
        variance = f"{'σ²' if layout.phi_power else ''}φⱼR²/(1 − R²)"
        return (
            "none",
            f"βⱼ ~ Normal, of variance {variance}; R² ~ Beta({a:g}, {b:g}), φ ~ Dirichlet({self.concentration:g})",
        )
