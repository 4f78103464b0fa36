"""Any penalty on the size of each coefficient, as a prior."""

from __future__ import annotations

import abc
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.curve import LOW_POWER, Curve, evaluate
from bayesreg._core.numerics.curve_mass import MASS_SIZE, draw_sizes, log_mass, log_masses, masses_of, pymc_log_masses
from bayesreg._core.numerics.jit import Array, kernel
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._core.numerics.tabulation import tabulate
from bayesreg.priors._base import Constants, HeavyTail, Kernels, PenaltyPrior, Values
from bayesreg.priors._layout import Layout

# `Constants.extra` holds whether φ varies, the power of the scale by which the prior widens, the masses and the curve.
VARIES, WIDENING, MASSES = range(3)
TABLE = MASSES + MASS_SIZE
_MOST_REMEMBERED = 64
_CURVES: dict[tuple[Any, ...], Curve] = {}  # By family and settings, since a path makes a prior for each α.


@kernel
def _log_density(beta: Array, local: Array, scale: float, sigma: float, constants: Constants) -> float:
    factor, table, total, normaliser = constants.factor, constants.extra[TABLE:], 0.0, 0.0
    for j in range(beta.size):
        if constants.extra[VARIES] and (j == 0 or factor[j] != factor[j - 1]):
            normaliser = log_mass(constants.extra[MASSES:], factor[j] / scale)
        total += factor[j] / scale * evaluate(table, abs(beta[j]))[0] + normaliser
    return -total


@kernel
def _stand_in_sd(local: Array, scale: float, sigma: float, constants: Constants, sd: Array) -> float:
    width = scale ** constants.extra[WIDENING]
    for j in range(sd.size):
        sd[j] = local[j] * width
    return 0.0


@dataclass(frozen=True, kw_only=True, repr=False)
class CurvePrior(PenaltyPrior):
    """The base of priors ∝ exp(−P/φ) for P = Nα Σ fⱼ ρ(|βⱼ|). A subclass writes `rho`, and inherits all the rest.

    It is a frozen dataclass whose fields are its settings. With a `name` it can be saved, and loaded wherever its
    module has been imported.

    Args:
        alpha: The penalty, or `"cv"` or `"loo"` to choose it. Required.
        penalty_factor: fⱼ, by position or by column or term name.
    """

    kernels = Kernels(_log_density, None, _stand_in_sd)
    # If True, α also sets the size at which the penalty bends, as in MCP: P = Nα² Σ fⱼ ρ(|βⱼ|/α).
    bends_at_alpha: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.alpha is None:
            name = type(self).__name__
            raise InputError(f"{name} has no default strength. Give alpha a number, or 'cv' to choose one.")
        self._unit_curve  # noqa: B018 - a function that is no penalty is an error now.

    @abc.abstractmethod
    def rho(self, t: Array) -> Array:
        """ρ at each size t ≥ 0: continuous, never falling, and 0 at 0."""

    @property
    def knots(self) -> tuple[float, ...]:
        """The sizes at which the formula of ρ changes. They are found if left out, only a little less exactly."""
        return ()

    def pymc_rho(self, t: Any) -> Any:
        """ρ of a PyTensor vector. Writing it out makes PyMC a check on the table too."""
        return self._unit_curve.pymc(t)

    @property
    def formula(self) -> str:
        """ρ(|βⱼ|), as printed."""
        return "ρ(|βⱼ|)"

    @cached_property
    def _unit_curve(self) -> Curve:
        settings = {key: value for key, value in self.arguments().items() if key not in ("alpha", "penalty_factor")}
        key = type(self), tuple(settings.items())
        if not all(isinstance(value, float | int | str | None) for value in settings.values()):
            return tabulate(self.rho, knots=self.knots)
        if len(_CURVES) > _MOST_REMEMBERED:
            _CURVES.clear()
        return _CURVES.get(key) or _CURVES.setdefault(key, tabulate(self.rho, knots=self.knots))

    @property
    def _width(self) -> float:
        return (self.fixed_alpha or 1.0) if self.bends_at_alpha else 1.0

    @cached_property
    def curve(self) -> Curve:
        return self._unit_curve.stretched(self._width) if self.bends_at_alpha else self._unit_curve

    @property
    def is_convex(self) -> bool:  # type: ignore[override]
        return self._unit_curve.is_convex

    # The penalty

    def shape(self, layout: Layout, strength: Array) -> Penalty:
        return self._near(layout, strength, np.zeros(layout.size))

    def penalty(self, layout: Layout, scale: float, sigma: float, theta: Array) -> Penalty:
        return self._near(layout, layout.spread(layout.total_weight * (self.fixed_alpha or 1.0) * layout.factor), theta)

    def _near(self, layout: Layout, strength: Array, theta: Array) -> Penalty:
        """With ρ's curvature at θ, where that is positive, and its slope. For a concave ρ it is the tangent."""
        size = np.abs(theta[layout.penalised])
        _, slope, bend = self.curve.derivatives(size)
        bend = np.zeros(size.size) if self.curve.is_concave else np.maximum(bend, 0)
        straight = np.where((size == 0) & (not self.curve.gives_zeros), 0.0, np.maximum(slope - bend * size, 0))
        return Penalty(strength * layout.spread(straight), strength * layout.spread(bend))

    # The density

    def tails(self, layout: Layout) -> list[HeavyTail]:
        """ρ = κ log t gives a tail of index cκ − 1. Where c depends on a free σ, the index is not known beforehand."""
        if layout.phi_power or not 0 < self.curve.least_rate < math.inf:
            return []
        order = layout.factor.min() / self.scale_law(layout).constant / self.curve.least_rate - 1
        return [HeavyTail(layout.penalised, float(order), is_local=True)] if order > 0 else []

    def log_density(self, layout: Layout, beta: Array, scale: Values, sigma: Values, local: Any = None) -> Array:
        """An improper prior, which the posterior meets only at a fixed φ, is left without a normaliser."""
        distinct, counts = np.unique(layout.factor, return_counts=True)
        energy = np.sum(layout.factor / scale * self.curve(beta), axis=-1)
        if self.curve.is_bounded:
            return -energy
        normaliser = log_masses(self.curve, distinct / scale)
        return -energy - (normaliser if layout.phi_power else np.nan_to_num(normaliser, posinf=0)) @ counts

    def log_density_slope(self, layout: Layout, beta: Array, scale: Values, sigma: Values, local: Any = None) -> Array:
        return -layout.factor / scale * np.sign(beta) * self.curve.derivatives(beta)[1]

    def draw(self, rng: np.random.Generator, layout: Layout, scale: Array, sigma: Array) -> Array:
        rates = layout.factor / scale
        if not np.all(rates > self.curve.least_rate):
            remedy = "Use SpikeSlab or Horseshoe" if self.curve.is_bounded else "Raise alpha"
            raise InputError(f"{self!r} is improper, as its penalty levels off, so it cannot be drawn from. {remedy}.")
        return rng.choice([-1.0, 1.0], rates.shape) * draw_sizes(rng, self.curve, rates)

    def constants(self, layout: Layout) -> Constants:
        varies = layout.phi_power > 0
        power = np.clip((self.curve.table[LOW_POWER] + self.curve.tail_power) / 2, 0.25, 4)
        masses = masses_of(self.curve) if varies else np.zeros(MASS_SIZE)
        return super().constants(layout)._replace(extra=np.concatenate([[varies, 1 / power], masses, self.curve.table]))

    def pymc(self, layout: Layout, scale: Any, sigma: Any, unit: Any, suffix: str) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        # Not from 0, where a cusp has no gradient.
        beta = unit * pm.Flat("beta" + suffix, dims="penalised" + suffix, initval=np.full(layout.factor.size, 0.1))
        rates, width = pt.as_tensor(layout.factor / scale), np.float64(self._width)
        normaliser = pymc_log_masses(self.curve, rates) if layout.phi_power else 0.0
        pm.Potential("penalty" + suffix, -pt.sum(rates * width * self.pymc_rho(pt.abs(beta) / width) + normaliser))
        return beta

    def describe(self, layout: Layout, sigma: float | None) -> tuple[str, str]:
        belief = f"p(βⱼ) ∝ exp(−{self.formula}/b), b = {self._scale_text(layout, sigma)}"
        if self.curve.is_bounded:
            belief += "; improper" + ", with the mode's σ" * (sigma is None)
        return f"{self._strength_text(layout)}·Σ {self.formula}", belief
