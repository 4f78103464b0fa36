"""What a likelihood tells the solvers, the samplers and PyMC."""

from __future__ import annotations

import abc
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numba import types

from bayesreg._core.errors import require_number
from bayesreg._core.numerics.jit import VECTOR, Array, as_vector
from bayesreg._core.numerics.weighted import weighted_quantile
from bayesreg._core.specification import Specification

# rows(y, eta, weights, sigma, nu, constants, slope) returns Σ w log p(y | η, σ, ν) up to a constant, and
# writes its derivative in each η to `slope`.
ROWS_KERNEL = types.FunctionType(types.float64(VECTOR, VECTOR, VECTOR, types.float64, types.float64, VECTOR, VECTOR))

Values = Array | float


class Derivatives(NamedTuple):
    score: Array  # ∂ℓ/∂η.
    curvature: Array  # ∂²ℓ/∂η², not below 0.
    safe_curvature: Array  # Larger where Newton's step would overshoot: the weight of reweighted least squares.


@dataclass(frozen=True, kw_only=True, repr=False)
class Likelihood(Specification, abc.ABC):
    """The base of all likelihoods: log p(y | η, σ) = −ℓ(y, η)/φ − log normaliser, with φ = σ ** phi_power.

    Methods broadcast over their arguments. Only a likelihood's constructor is public.
    """

    registry: ClassVar[dict[str, type[Any]]] = {}
    kind: ClassVar[str] = "likelihood"

    phi_power: ClassVar[int] = 0
    is_quadratic: ClassVar[bool] = False
    is_convex: ClassVar[bool] = True
    is_working: ClassVar[bool] = False  # A loss dressed as a density, not a belief about the errors.
    is_robust: ClassVar[bool] = False
    sigma_minimises_criterion: ClassVar[bool] = True
    rows_kernel: ClassVar[Any] = None

    @property
    def has_sigma(self) -> bool:
        return self.phi_power > 0

    @property
    def fixed_sigma(self) -> float | None:
        """σ where it is not estimated: the number given, or 1 if the likelihood has none."""
        return 1.0

    @property
    def fixed_nu(self) -> float | None:
        """ν, None if it is learned, and infinite for a likelihood without one."""
        return np.inf

    @property
    def loss_uses_sigma(self) -> bool:
        return False

    @property
    def posterior_needs_mode(self) -> bool:
        """Whether `for_posterior` must be given the mode's σ before this likelihood defines a density."""
        return False

    @property
    def kink(self) -> tuple[float, float] | None:
        """The two scores of a loss that is linear on each side of r = 0."""
        return None

    def for_posterior(self, mode_sigma: float) -> Likelihood:
        return self

    def at_nu(self, nu: float) -> Likelihood:
        return self

    def kernel_constants(self, total_weight: float) -> Array:
        return as_vector([total_weight])

    def labels(self, y: Array, name: str) -> tuple[Any, ...] | None:
        """The classes of a categorical response, in the order of their codes; None for a numeric one."""
        return None

    def check_support(self, y: Array, name: str) -> None:
        """Raise if some y has no density."""

    def doubt(self, y: Array, eta: Array, weights: Array, n_fitted: float) -> str | None:
        """A sentence on how the fitted rows contradict the likelihood, if they do."""
        return None

    def escape_directions(self, y: Array) -> Array | None:
        """For each row, the sign in which η can run to infinity at no cost (0 for neither); None if no row can."""
        return None

    def inverse_link(self, eta: Array) -> Array:
        return eta

    def mode_sigma(self, residual: Array, weights: Array, total_weight: float, penalty: float) -> float:
        """σ at the mode, given the residuals and the part of P that is divided by φ."""
        return 1.0

    def log_density(self, y: Values, eta: Array, sigma: Values, nu: Values = np.inf) -> Array:
        """log p(y | η, σ, ν). `nu` is read only if it is learned."""
        return -self.loss(y, eta, sigma) / sigma**self.phi_power - self.log_normaliser(sigma)

    def log_density_slope(self, y: Values, eta: Array, sigma: Values, nu: Values = np.inf) -> Array:
        """∂ log p / ∂η."""
        return -self.derivatives(y, eta, sigma).score / sigma**self.phi_power

    def row_weights(self, residual: Array, sigma: Values, nu: Values = np.inf) -> Array:
        """How much each row counts, against 1 for a row that the line passes through."""
        return np.ones(residual.shape)

    def log_normaliser(self, sigma: Values) -> Values:
        return 0.0

    def dual_gap(self, y: Array, eta: Array, sigma: float, dual: Array) -> Array:
        """ℓ(η) + ℓ*(u) − uη for each row: at least 0, and 0 where u is the score.

        This default is that of the quadratic with the safe curvature, which is exact for a quadratic loss and
        measures stationarity for one that is not convex.
        """
        score, _, safe_curvature = self.derivatives(y, eta, sigma)
        return (dual - score) ** 2 / (2 * np.maximum(safe_curvature, 1e-300))

    @abc.abstractmethod
    def loss(self, y: Values, eta: Array, sigma: Values) -> Array:
        """ℓ."""

    @abc.abstractmethod
    def derivatives(self, y: Values, eta: Array, sigma: Values) -> Derivatives: ...

    @abc.abstractmethod
    def constant_fit(self, y: Array, weights: Array, offset: Values) -> float:
        """The intercept of the model with no columns, or a value close to it."""

    @abc.abstractmethod
    def draw(self, rng: np.random.Generator, eta: Array, sigma: Values, nu: Values = np.inf) -> Array:
        """A new y for each η."""

    @abc.abstractmethod
    def predictive_limits(self, eta: Array, sigma: Array, nu: Array, tails: Array) -> Array:
        """Quantiles (rows × tails) of a new y, from η (rows × draws). A row's answer ignores the other rows."""

    @abc.abstractmethod
    def pymc(self, eta: Any, sigma: Any, nu: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        """The PyMC distribution of y, with its positional and keyword arguments."""

    @abc.abstractmethod
    def describe(self) -> tuple[str, str]:
        """The summed loss and the distribution of y, as printed."""


@dataclass(frozen=True, kw_only=True, repr=False)
class LocationLikelihood(Likelihood):
    """y = η + noise of scale σ."""

    sigma: float | None = None

    phi_power: ClassVar[int] = 2

    def __post_init__(self) -> None:
        if self.sigma is not None:
            require_number("sigma", self.sigma)

    @property
    def fixed_sigma(self) -> float | None:
        return self.sigma

    def constant_fit(self, y: Array, weights: Array, offset: Values) -> float:
        return weighted_quantile(y - offset, weights)

    def row_weights(self, residual: Array, sigma: Values, nu: Values = np.inf) -> Array:
        return self.derivatives(residual, np.zeros(()), sigma).safe_curvature

    def draw(self, rng: np.random.Generator, eta: Array, sigma: Values, nu: Values = np.inf) -> Array:
        return eta + self.noise_quantile(rng.uniform(2**-53, 1, eta.shape), sigma, nu)

    def predictive_limits(self, eta: Array, sigma: Array, nu: Array, tails: Array) -> Array:
        # One noise value from each stratum, the same for every row, removes most of the simulation's error.
        # Few draws, or a far tail, take several values each.
        repeats = int(np.clip(np.ceil(100 / (tails.min() * sigma.size)), 1, max(1, 40_000 // sigma.size)))
        strata = (np.random.default_rng(0).permutation(repeats * sigma.size) + 0.5) / (repeats * sigma.size)
        noise = self.noise_quantile(strata.reshape(repeats, -1), sigma, nu)
        return np.quantile((eta[:, None] + noise).reshape(len(eta), noise.size), tails, axis=1, method="hazen").T

    @abc.abstractmethod
    def noise_quantile(self, level: Array, sigma: Values, nu: Values) -> Array: ...

    def _sigma_text(self) -> str:
        return "σ" if self.sigma is None else f"σ = {self.sigma:g}"
