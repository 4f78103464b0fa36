"""No penalty."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.penalty import Penalty
from bayesreg.priors._base import BlockPrior, ScaleLaw, Values
from bayesreg.priors._gaussian import Gaussian
from bayesreg.priors._layout import Columns, Layout


@dataclass(frozen=True, kw_only=True, repr=False)
class Uncovering(BlockPrior):
    """A prior with no term for any one coefficient. β is empty in every method, and any prior's kernels will do."""

    is_quadratic = True
    kernels = Gaussian.kernels

    def layout(self, columns: Columns) -> Layout:
        return Layout.of(columns, np.zeros(columns.members.size))

    def scale_law(self, layout: Layout) -> ScaleLaw:
        return ScaleLaw(1.0, 1.0)

    def penalty(self, layout: Layout, scale: float, sigma: float, theta: Array) -> Penalty:
        return Penalty.none(layout.size)

    def log_density(self, layout: Layout, beta: Array, scale: Values, sigma: Values, local: Any = None) -> Array:
        return np.zeros(beta.shape[:-1])

    def log_density_slope(self, layout: Layout, beta: Array, scale: Values, sigma: Values, local: Any = None) -> Array:
        return beta

    def draw(self, rng: np.random.Generator, layout: Layout, scale: Array, sigma: Array) -> Array:
        return np.zeros((len(scale), 0))

    def pymc(self, layout: Layout, scale: Any, sigma: Any, unit: Any, suffix: str) -> Any:
        return np.zeros(0)


@dataclass(frozen=True, kw_only=True, repr=False)
class Flat(Uncovering):
    """A flat prior: the mode is the maximum-likelihood fit, and the posterior exists only if the data determine it."""

    name = "flat"

    @property
    def fixed_alpha(self) -> float:
        return 0.0

    def describe(self, layout: Layout, sigma: float | None) -> tuple[str, str]:
        return "0", "βⱼ flat"
