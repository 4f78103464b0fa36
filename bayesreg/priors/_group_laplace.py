"""The group lasso."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesreg._core.numerics.jit import Array, kernel
from bayesreg._core.numerics.penalty import Penalty
from bayesreg.priors._base import Constants, Kernels, Values
from bayesreg.priors._grouped import GroupedPrior
from bayesreg.priors._laplace import conditional_sd, draw_variance
from bayesreg.priors._layout import Layout


@kernel
def _group_lengths(beta: Array, scale: float, constants: Constants) -> Array:
    lengths = np.zeros(int(constants.extra[0]))
    for j in range(beta.size):
        lengths[constants.group[j]] += (constants.factor[j] * beta[j] / scale) ** 2
    for g in range(lengths.size):
        lengths[g] = math.sqrt(lengths[g])
    return lengths


@kernel
def _log_density(beta: Array, local: Array, scale: float, sigma: float, constants: Constants) -> float:
    return -_group_lengths(beta, scale, constants).sum() - beta.size * math.log(scale)


@kernel
def _draw_local(rng: Any, beta: Array, local: Array, scale: float, sigma: float, constants: Constants) -> None:
    by_group = _group_lengths(beta, scale, constants)
    for g in range(by_group.size):
        by_group[g] = draw_variance(rng, by_group[g])
    for j in range(beta.size):
        local[j] = by_group[constants.group[j]]


@dataclass(frozen=True, kw_only=True, repr=False)
class GroupLaplace(GroupedPrior):
    """The prior ∝ exp(−P/φ) for P = Nα Σ_g f_g √|g| ‖β_g‖. The mode zeroes a group's coefficients together.

    Args:
        alpha: The penalty, or `"cv"` or `"loo"` to choose it.
        scale: b = φ/(Nα), independent of σ; or a `HalfT`, which is a prior on b/σ. With neither `alpha`
            nor `scale`, that is `HalfT()`.
        groups: A label for each column (`[0, 0, 1]`), lists of columns (`[["a", "b"], ["c"]]`), or a mapping
            from group to columns or from column to group. Columns that are left out keep the default: a
            formula's terms, or else a group each.
        penalty_factor: f_g, by column, term or group name. A group has one factor.
    """

    name = "group-laplace"
    called = "group lasso"
    kernels = Kernels(_log_density, _draw_local, conditional_sd)

    def _rates(self, layout: Layout, scale: Any) -> Any:
        return layout.factor * np.sqrt(layout.group_sizes) / scale

    @staticmethod
    def _lengths(layout: Layout, beta: Array) -> Array:
        """‖β_g‖ for each coefficient's group."""
        return np.sqrt(layout.group_sums(beta**2))

    def constants(self, layout: Layout) -> Constants:
        n_groups = float(np.unique(layout.group).size)
        return super().constants(layout)._replace(factor=self._rates(layout, 1.0), extra=np.array([n_groups]))

    def shape(self, layout: Layout, strength: Array) -> Penalty:
        group, least = np.arange(layout.size), np.full(layout.group.size, layout.size)
        np.minimum.at(least, layout.group, layout.penalised)
        group[layout.penalised] = least[layout.group]
        return Penalty(strength * layout.spread(np.sqrt(layout.group_sizes)), np.zeros(layout.size), group)

    def _log_volume(self, layout: Layout) -> float:
        """Σ_g log ∫ exp(−‖u‖) du over the group's dimensions."""
        size = np.bincount(layout.group)
        return float(np.sum(size * math.log(2) + (size - 1) / 2 * math.log(math.pi) + special.gammaln((size + 1) / 2)))

    def log_density(self, layout: Layout, beta: Array, scale: Values, sigma: Values, local: Any = None) -> Array:
        rate = self._rates(layout, scale)
        by_member = np.log(rate) - rate * self._lengths(layout, beta) / layout.group_sizes
        return by_member.sum(axis=-1) - self._log_volume(layout)

    def log_density_slope(self, layout: Layout, beta: Array, scale: Values, sigma: Values, local: Any = None) -> Array:
        return -self._rates(layout, scale) * beta / np.maximum(self._lengths(layout, beta), 1e-300)

    def draw(self, rng: np.random.Generator, layout: Layout, scale: Array, sigma: Array) -> Array:
        size = np.bincount(layout.group)
        variance = rng.gamma((size + 1) / 2, 2, (len(scale), size.size))[:, layout.group]
        return rng.normal(0, np.sqrt(variance) / self._rates(layout, scale))

    def pymc(self, layout: Layout, scale: Any, sigma: Any, unit: Any, suffix: str) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        raw = pm.Flat("beta" + suffix, dims="penalised" + suffix)
        rate = self._rates(layout, scale) * unit
        # The norm has no gradient at 0, where a flat variable starts, so the squares start just above it.
        squares = pt.full(layout.group.max() + 1, np.finfo(float).tiny)[layout.group].inc((rate * raw) ** 2)
        pm.Potential("group_laplace" + suffix, pt.log(rate).sum() - pt.sqrt(squares).sum() - self._log_volume(layout))
        return unit * raw

    def describe(self, layout: Layout, sigma: float | None) -> tuple[str, str]:
        penalty = f"{self._strength_text(layout)}·Σ √|g|·‖β_g‖ over {np.unique(layout.group).size} groups"
        return penalty, f"p(β_g) ∝ exp(−√|g|·‖β_g‖/b), b = {self._scale_text(layout, sigma)}"
