"""Each term is either exactly zero or Gaussian."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesreg._core.errors import InputError, require_number
from bayesreg._core.numerics.jit import Array, vector_kernel
from bayesreg._core.numerics.penalty import Penalty
from bayesreg.priors._base import Constants, Kernels, Values
from bayesreg.priors._gaussian import Gaussian
from bayesreg.priors._grouped import GroupedPrior
from bayesreg.priors._layout import INTERCEPT_POSITION, Columns, Layout

# In a chain, the local scale of a coefficient that is out; 1 if it is in. Rounding cannot tell this from 0, and
# moves that divide by an sd still work.
OUT = 1e-30


@vector_kernel
def _log_density(beta: Array, local: Array, scale: float, sigma: float, constants: Constants) -> float:
    total, count = 0.0, 0
    for j in range(beta.size):
        if local[j] != OUT:
            total, count = total + constants.factor[j] * beta[j] ** 2, count + 1
    return -total / (2 * scale**2) - count * math.log(scale)


@vector_kernel
def _conditional_sd(local: Array, scale: float, sigma: float, constants: Constants, sd: Array) -> float:
    for j in range(sd.size):
        sd[j] = scale * local[j] / math.sqrt(constants.factor[j])
    return 0.0


@dataclass(frozen=True, kw_only=True, repr=False)
class SpikeSlab(GroupedPrior):
    """Each term is in the model with probability `inclusion`. If in, its βⱼ ~ N(0, τ²/fⱼ); if out, they are exactly 0.

    The mode is the most probable subset, with β and σ integrated out, and the ridge estimate on it. The posterior
    averages over subsets, and has `inclusion` and `models`.

    Args:
        inclusion: The prior probability of each term. By default it is shared and has a Beta(1, 1) prior, which makes
            every size of subset equally likely and so allows for the number of terms tried.
        alpha: The slab as a ridge penalty, τ² = φ/α; or `"cv"` to choose it.
        scale: τ, independent of σ; or a `HalfT`, which is a prior on τ/σ. With neither `alpha`
            nor `scale`, that is `HalfT()`.
        groups: The columns that enter together, given as in `GroupLaplace`. By default a formula's terms, or else each
            column by itself.
        penalty_factor: fⱼ, by column, term or group name. 0 keeps a term in, with a flat prior.
    """

    inclusion: float | None = None

    name = "spike-slab"
    called = "spike and slab"
    degree = 2
    on_mean_loss = False
    is_convex = False
    selects = True
    kernels = Kernels(_log_density, Gaussian.kernels.draw_local, _conditional_sd)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.inclusion is not None:
            require_number("inclusion", self.inclusion, 0, 1)
            object.__setattr__(self, "inclusion", float(self.inclusion))
        if self.alpha == 0:
            raise InputError(
                "SpikeSlab needs an alpha above 0: under a flat slab no term would ever be in, whatever the data. To "
                "keep a term in with a flat prior, give it a penalty_factor of 0."
            )

    def layout(self, columns: Columns) -> Layout:
        if INTERCEPT_POSITION in columns.members:
            raise InputError("SpikeSlab selects columns, and cannot cover the intercept. Use Informative for that.")
        return super().layout(columns)

    def log_subset_prior(self, count: int) -> Array:
        """The log probability of any one subset of this many terms, for each size from 0."""
        size = np.arange(count + 1)
        if self.inclusion is None:
            return special.betaln(size + 1, count - size + 1)
        return size * math.log(self.inclusion) + (count - size) * math.log1p(-self.inclusion)

    def shape(self, layout: Layout, strength: Array) -> Penalty:
        return Penalty(np.zeros(layout.size), strength)

    def penalty(self, layout: Layout, scale: float, sigma: float, theta: Array) -> Penalty:
        is_out = layout.group_sums(1 * (theta[layout.penalised] != 0)) == 0
        return super().penalty(layout, scale, sigma, theta).pinning(layout.penalised[is_out])

    def log_density(self, layout: Layout, beta: Array, scale: Values, sigma: Values, local: Any = None) -> Array:
        """The subset's probability, times the density of the coefficients that are in."""
        is_in = beta != 0 if layout.group.max() + 1 == layout.group.size else layout.group_sums(1 * (beta != 0)) > 0
        size, variance = np.rint(is_in @ (1 / layout.group_sizes)).astype(int), np.squeeze(scale) ** 2
        slab = is_in @ np.log(layout.factor) - is_in.sum(axis=-1) * np.log(2 * math.pi * variance)
        return self.log_subset_prior(layout.group.max() + 1)[size] + (slab - beta**2 @ layout.factor / variance) / 2

    def log_density_slope(self, layout: Layout, beta: Array, scale: Values, sigma: Values, local: Any = None) -> Array:
        return -layout.factor * beta / scale**2

    def draw(self, rng: np.random.Generator, layout: Layout, scale: Array, sigma: Array) -> Array:
        is_in = rng.random((len(scale), layout.group.max() + 1)) < (self.inclusion or rng.random((len(scale), 1)))
        return np.where(is_in[:, layout.group], rng.normal(0, scale / np.sqrt(layout.factor)), 0.0)

    def pymc(self, layout: Layout, scale: Any, sigma: Any, unit: Any, suffix: str) -> Any:
        """Kuo and Mallick's (1998) form: an indicator times a coefficient that follows the slab while it is out."""
        import pymc as pm

        chance = pm.Beta("inclusion" + suffix, 1, 1) if self.inclusion is None else np.float64(self.inclusion)
        count = int(layout.group.max()) + 1
        is_in = pm.Bernoulli("included" + suffix, chance, shape=count, initval=np.ones(count, int))
        return is_in[layout.group] * Gaussian().pymc(layout, scale, sigma, unit, suffix)

    def describe(self, layout: Layout, sigma: float | None) -> tuple[str, str]:
        chance = "π ~ Beta(1, 1)" if self.inclusion is None else f"{self.inclusion:g}"
        slab = f"βⱼ ~ Normal(0, τ), τ = {self._scale_text(layout, sigma)}"
        penalty = f"{self._strength_text(layout)}/2·Σ βⱼ² + a price for each of {layout.group.max() + 1} terms"
        return penalty, f"in with probability {chance}, and then {slab}"
