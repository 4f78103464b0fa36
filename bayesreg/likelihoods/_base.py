"""What a likelihood tells the solvers, the samplers and PyMC."""

from __future__ import annotations

import abc
import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import special

from bayesreg._core.errors import InputError, require_number
from bayesreg._core.numerics.jit import NUMBER, VECTOR, Array, Interface, as_vector, kernel
from bayesreg._core.numerics.matrix import batches
from bayesreg._core.numerics.performance import error_sizes, explained
from bayesreg._core.numerics.problem import Problem
from bayesreg._core.numerics.quantiles import row_quantiles
from bayesreg._core.numerics.weighted import weighted_quantile
from bayesreg._core.parameters import HalfT, Parameter
from bayesreg._core.specification import Specification

Limits = Callable[[Array, Array], Array]
Values = Array | float


class Kernels(NamedTuple):
    """Σ w log p(y | η), up to a constant, in two compiled parts: all that the native sampler asks of a likelihood.

    `parameters` holds σ and then the value of each of the family's `shapes`. `constants` is `kernel_constants`.
    """

    # (y, eta, weights, parameters, constants, slope) -> the part that depends on η. Writes its derivative in each η.
    rows: Any
    # (parameters, constants) -> the rest.
    normaliser: Any


KERNEL_TYPES = Kernels(Interface(NUMBER, *[VECTOR] * 6), Interface(NUMBER, VECTOR, VECTOR))


@kernel
def scale_normaliser(parameters: Array, constants: Array) -> float:
    """−N log σ, which is 0 for a likelihood without σ."""
    return -constants[0] * math.log(parameters[0])


class Derivatives(NamedTuple):
    """Of each row's loss, in η."""

    score: Array  # ∂ℓ/∂η.
    curvature: Array  # ∂²ℓ/∂η², not below 0.
    safe_curvature: Array  # Larger where Newton's step would overshoot: the weight of reweighted least squares.


@dataclass(frozen=True, kw_only=True, repr=False)
class Likelihood(Specification, abc.ABC):
    """The base of all likelihoods: log p(y | η, σ) = −ℓ(y, η)/φ − log normaliser, with φ = σ ** phi_power.

    A subclass is a frozen dataclass whose fields are its settings. It sets `kernels`, and writes `loss`,
    `derivatives`, `constant_fit`, `moments`, `draw`, `pymc` and `describe`. Methods broadcast over their arguments, and
    over the values of the shape parameters, which must have been `given` if they are learned.
    """

    registry: ClassVar[dict[str, type[Any]]] = {}
    kind: ClassVar[str] = "likelihood"
    kernels: ClassVar[Kernels]
    shapes: ClassVar[tuple[Parameter, ...]] = ()  # Each is a field, and is learned unless that holds a number.
    phi_power: ClassVar[int] = 0
    ratio_name: ClassVar[str | None] = None  # What exp(coefficient) is called, if it is a ratio.
    is_additive: ClassVar[bool] = False  # y = η + noise whose law does not depend on η.
    is_quadratic: ClassVar[bool] = False  # The rows matter only through their sums of squares.
    is_convex: ClassVar[bool] = True  # If not, least squares weighted by `safe_curvature` must majorise the loss.
    is_canonical: ClassVar[bool] = False  # ℓ = b(η) − yη, up to terms in y.
    # For Jeffreys' prior, either a row's Fisher information in η is the same at every η, or there is a kernel
    # (eta, value, slope) that writes its logarithm and that logarithm's derivative.
    has_even_information: ClassVar[bool] = False
    information: ClassVar[Any] = None
    is_working: ClassVar[bool] = False  # A loss dressed as a density, not a belief about the errors.
    is_robust: ClassVar[bool] = False  # A row's pull stays bounded as its residual grows.
    pools_outcomes: ClassVar[bool] = False  # A row's y is the mean of several outcomes, which its weight counts.
    has_boundary: ClassVar[bool] = False  # The density is 0 at some θ, so a sampler may step out of bounds.
    is_partial: ClassVar[bool] = False  # Rows are compared in risk sets: no intercept, and no density for a row.
    has_log_link: ClassVar[bool] = False  # The fit is exp η, whose posterior may lack a mean.
    runs_on_dask: ClassVar[bool] = True
    sigma_minimises_criterion: ClassVar[bool] = True  # False if `mode_sigma` follows a rule of its own.

    # Parameters

    @property
    def has_sigma(self) -> bool:
        return self.phi_power > 0

    @property
    def fixed_sigma(self) -> float | None:
        """σ where it is not estimated: the number given, or 1 if the likelihood has none."""
        return 1.0

    @property
    def sigma_prior(self) -> HalfT | None:
        """The prior on a σ that is estimated; None if log σ is flat."""
        return None

    @property
    def learned(self) -> tuple[Parameter, ...]:
        """The shape parameters that have no value yet."""
        return tuple(shape for shape in self.shapes if isinstance(getattr(self, shape.name), str | None))

    def given(self, values: Mapping[str, Any]) -> Self:
        """A copy whose learned shape parameters have these values: numbers, or an array of draws for each."""
        changed = copy.copy(self) if self.shapes else self
        for shape in self.learned:
            object.__setattr__(changed, shape.name, values[shape.name])
        return changed

    def starting(self) -> Self:
        """With a rough value for each shape parameter that would need the posterior to give it one."""
        if any(shape.is_maximised for shape in self.learned):
            return self
        return self.given({shape.name: shape.start for shape in self.learned})

    def maximised(self, y: Array, eta: Array, weights: Array) -> Self:
        """With a value for every shape parameter: its maximum likelihood at this η, if the mode takes that."""
        return self.starting()

    def mode_sigma(self, residual: Array, weights: Array, total_weight: float, penalty: float) -> float:
        """σ at the mode, given the residuals on η's scale and the part of P that is divided by φ."""
        return 1.0

    @property
    def loss_uses_sigma(self) -> bool:
        return False

    @property
    def posterior_needs_mode(self) -> bool:
        """Whether `for_posterior` must be given the mode's σ before this likelihood defines a density."""
        return False

    def for_posterior(self, mode_sigma: float) -> Likelihood:
        return self

    # The response

    def from_two_columns(self, y: Array, name: str) -> tuple[Array, Any]:
        """For a response of two columns: one number for each row, and the outcomes that it pools, or None for times."""
        raise InputError(
            f"The response {name!r} has two columns, but {self!r} takes one column. For successes and failures use "
            "Binomial(), and for times and events Cox(); otherwise fit one response at a time."
        )

    def labels(self, y: Array, name: str) -> tuple[Any, ...] | None:
        """The classes of a categorical response, in the order of their codes; None for a numeric one."""
        return None

    def check_support(self, y: Array, name: str) -> None:
        """Raise if some y has no density."""

    def exact_means(self, y: Array, trials: Array, name: str) -> Array:
        """y without its rounding, if it `pools_outcomes`. Raises if it cannot be the mean of this many."""
        return y

    def outcomes(self, y: Array, weights: Array) -> tuple[Array, Array, Array]:
        """Rows whose weights count identical outcomes: the row that each comes from, its y and its weight."""
        return np.arange(y.size), y, weights

    def total_of(self, trials: Array) -> Likelihood:
        """The law of the sum of a row's outcomes, if it `pools_outcomes`."""
        raise InputError(f"trials are for the Binomial likelihood, not for {self!r}. Leave them out.")

    def coupling(self, y: Array, weights: Array, strata: Array) -> Any:
        """The risk sets of these rows, if it `is_partial`."""
        return None

    def require_row_density(self, what: str) -> None:
        if self.is_partial:
            raise InputError(
                f"{what} has no meaning under {self!r}: a partial likelihood compares rows within their risk sets, and "
                "gives none a density of its own. Score a model by cross-validation, as in br.tune(model, cv=10) "
                "with or without outer_cv, or by concordance() on new rows. survival() gives a row's curve."
            )

    def on_rows(self, problem: Problem) -> Self:
        """The likelihood that takes this problem's y and η."""
        return self

    def response_residual(self, y: Array, eta: Array) -> Array:
        """y less its fitted mean."""
        return y - self.inverse_link(eta)

    def doubt(self, y: Array, eta: Array, weights: Array, n_fitted: float) -> str | None:
        """A sentence on how the fitted rows contradict the likelihood, if they do."""
        return None

    # When the posterior is proper

    def escape_directions(self, y: Array) -> Array | None:
        """For each row, the sign in which η can run to infinity at no cost (0 for neither); None if no row can."""
        return None

    def margins(self, y: Array) -> Any:
        """A sparse M, if η can run to infinity at no cost just where Mη ≥ 0, and `escape_directions` cannot say so."""
        return None

    def bounds(self, y: Array) -> Array:
        """The rows whose η must stay within bounds, if it `has_boundary`."""
        return np.zeros(y.size, bool)

    def strata(self, y: Array) -> Array | None:
        """A label for each row, by which folds are dealt so that a rare outcome reaches every fit."""
        return self.escape_directions(y)

    @property
    def outlier_power(self) -> float:
        """The least k that the parameters allow, if a row's density falls as |r|⁻ᵏ; infinite if it falls faster."""
        return math.inf

    def shape_tail_index(self, y: Array, weights: Array) -> float:
        """k, if a learned shape can let every η spread over a range t, with a chance that falls as t⁻ᵏ."""
        return math.inf

    # The loss and the density

    @abc.abstractmethod
    def loss(self, y: Values, eta: Array, sigma: Values) -> Array:
        """ℓ."""

    @abc.abstractmethod
    def derivatives(self, y: Values, eta: Array, sigma: Values) -> Derivatives:
        """Those of ℓ in η."""

    @property
    def kink(self) -> tuple[float, float] | None:
        """The two scores of a loss that is linear on each side of r = 0."""
        return None

    def dual_gap(self, y: Array, eta: Array, sigma: float, dual: Array) -> Array:
        """ℓ(η) + ℓ*(u) − uη for each row, where ℓ* is the convex conjugate: at least 0, and 0 where u is the score.

        This default is that of the quadratic with the safe curvature, which is exact for a quadratic loss and
        measures stationarity for one that is not convex.
        """
        score, _, safe_curvature = self.derivatives(y, eta, sigma)
        return (dual - score) ** 2 / (2 * np.maximum(safe_curvature, 1e-300))

    @abc.abstractmethod
    def constant_fit(self, y: Array, weights: Array, offset: Values) -> float:
        """The intercept of the model with no columns, or a value close to it."""

    def log_normaliser(self, sigma: Values) -> Values:
        """log ∫ exp(−ℓ/φ) dy."""
        return 0.0

    def log_density(self, y: Values, eta: Array, sigma: Values) -> Array:
        """log p(y | η, σ)."""
        return -self.loss(y, eta, sigma) / sigma**self.phi_power - self.log_normaliser(sigma)

    def log_density_slope(self, y: Values, eta: Array, sigma: Values) -> Array:
        """∂ log p / ∂η."""
        return -self.derivatives(y, eta, sigma).score / sigma**self.phi_power

    def row_weights(self, residual: Array, sigma: Values) -> Array:
        """How much each row counts, against 1 for a row that the line passes through."""
        return np.ones(residual.shape)

    def kernel_constants(self, y: Array, weights: Array) -> Array:
        """What the kernels need besides the parameters. The first is N."""
        return as_vector([weights.sum()])

    # New responses

    def link(self, y: Values) -> Array:
        """y on η's scale, where σ is estimated. Only a likelihood that has σ need get it right."""
        return np.asarray(y)

    def inverse_link(self, eta: Array) -> Array:
        return eta

    def fitted_draws(self, eta: Array) -> Array:
        """`inverse_link` to within rounding, by whatever is quickest for a large array."""
        return self.inverse_link(eta)

    @abc.abstractmethod
    def moments(self, eta: Array, sigma: Values) -> tuple[Array, Values]:
        """The mean and the variance of a new y."""

    def spread(self, eta: Array, sigma: Values) -> Values:
        """A scale of y about its fit that is finite whatever the tails: its sd, unless the family knows better."""
        return np.sqrt(self.moments(eta, sigma)[1])

    @abc.abstractmethod
    def draw(self, rng: np.random.Generator, eta: Array, sigma: Values) -> Array:
        """A new y for each η."""

    def predictive_limits(self, eta: Array, fitted: Array, sigma: Array, tails: Array) -> Array:
        """Quantiles (rows × tails) of a new y, from η and its inverse link (rows × draws). Each row stands alone."""
        simulated = [self.draw(np.random.default_rng(0), np.tile(row, (4, 1)), sigma) for row in eta]
        return np.quantile(np.reshape(simulated, (-1, 4 * sigma.size)), tails, axis=1, method="inverted_cdf").T

    def limits_at(self, sigma: Array, tails: Array) -> Limits:
        """`predictive_limits`, for one batch of rows after another. A family does here what the batches share."""
        return partial(self.predictive_limits, sigma=sigma, tails=tails)

    def performance(self, y: Array, mean: Array, weights: Array) -> dict[str, float]:
        """How well these fitted means predict y, by the keys of `MEASURES`. A family need have no such measures."""
        return {}

    @property
    def has_performance(self) -> bool:
        return type(self).performance is not Likelihood.performance

    # Other forms

    @classmethod
    def _family_in_words(cls) -> str:
        words = super()._family_in_words()
        return words[0].upper() + words[1:]  # Most are somebody's name.

    @abc.abstractmethod
    def pymc(self, eta: Any, sigma: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        """The PyMC distribution of y, with its positional and keyword arguments."""

    def pymc_total(self, eta: Any) -> Any:
        """The log likelihood of all the rows, if it `is_partial` and so has no distribution of y."""
        raise NotImplementedError

    def pymc_information(self, eta: Any) -> Any:
        """A row's Fisher information in η. Under a canonical link it is the slope of the mean."""
        raise InputError(f"{self!r} has no Fisher information for PyMC.")

    @abc.abstractmethod
    def describe(self) -> tuple[str, str]:
        """The summed loss and the distribution of y, as printed."""


@dataclass(frozen=True, kw_only=True, repr=False)
class ScaleLikelihood(Likelihood):
    """The noise has a scale σ."""

    sigma: float | HalfT | None = None

    phi_power: ClassVar[int] = 2

    def __post_init__(self) -> None:
        if not isinstance(self.sigma, HalfT | None):
            require_number("sigma", self.sigma)

    @property
    def fixed_sigma(self) -> float | None:
        return None if isinstance(self.sigma, HalfT) else self.sigma

    @property
    def sigma_prior(self) -> HalfT | None:
        return self.sigma if isinstance(self.sigma, HalfT) else None

    @staticmethod
    def _strata(n_draws: int, tails: Array) -> Array:
        """Levels of the noise (repeats × draws), one from each stratum, which removes most of a simulation's error.

        Few draws, or a far tail, take several each.
        """
        repeats = int(np.clip(np.ceil(100 / (tails.min() * n_draws)), 1, max(1, 40_000 // n_draws)))
        return ((np.random.default_rng(0).permutation(repeats * n_draws) + 0.5) / (repeats * n_draws)).reshape(
            repeats, -1
        )


@dataclass(frozen=True, kw_only=True, repr=False)
class LocationLikelihood(ScaleLikelihood):
    """y = η + noise of scale σ.

    A subclass sets `kernels`, and writes `loss`, `log_normaliser`, `derivatives`, `noise_quantile`, `pymc` and
    `describe`. If ℓ depends on σ, it also sets `loss_uses_sigma`.
    """

    is_additive: ClassVar[bool] = True
    has_even_information: ClassVar[bool] = True

    @abc.abstractmethod
    def noise_quantile(self, level: Array, sigma: Values) -> Array:
        """The inverse of the noise's distribution function."""

    def mode_sigma(self, residual: Array, weights: Array, total_weight: float, penalty: float) -> float:
        """The root of ∂F/∂ log σ = N − Σ w r ∂ log p/∂η − kP/σᵏ, which holds for any family of one scale."""
        from scipy.optimize import brentq

        def slope(log_sigma: float) -> float:
            sigma, power = math.exp(log_sigma), self.phi_power
            pull = weights @ (residual * self.log_density_slope(residual, np.zeros(()), sigma))
            return total_weight - pull - power * penalty / sigma**power

        size = max(np.abs(residual).max(), penalty ** (1 / self.phi_power))
        if not size or slope(math.log(size) - 40) >= 0:
            return 0.0
        return math.exp(brentq(slope, math.log(size) - 40, math.log(size) + 40, xtol=1e-14))

    def constant_fit(self, y: Array, weights: Array, offset: Values) -> float:
        return weighted_quantile(y - offset, weights)

    def row_weights(self, residual: Array, sigma: Values) -> Array:
        return self.derivatives(residual, np.zeros(()), sigma).safe_curvature

    def moments(self, eta: Array, sigma: Values) -> tuple[Array, Values]:
        """By the trapezoid rule over normal scores: exact for Gaussian noise, and to 1e-4 for exponential tails."""
        scores = np.linspace(-7.5, 7.5, 151)
        weights = special.softmax(-(scores**2) / 2)
        noise = self.noise_quantile(special.ndtr(scores), np.asarray(sigma)[..., None])
        mean = noise @ weights
        return eta + mean, (noise - mean[..., None]) ** 2 @ weights

    def spread(self, eta: Array, sigma: Values) -> Values:
        """Half of the noise's central 68% range, which is σ for a Gaussian."""
        return (self.noise_quantile(special.ndtr(1.0), sigma) - self.noise_quantile(special.ndtr(-1.0), sigma)) / 2

    def draw(self, rng: np.random.Generator, eta: Array, sigma: Values) -> Array:
        return eta + self.noise_quantile(rng.uniform(2**-53, 1, eta.shape), sigma)

    def limits_at(self, sigma: Array, tails: Array) -> Limits:
        noise = self.noise_quantile(self._strata(sigma.size, tails), sigma)
        return lambda eta, fitted: limits_with_noise(eta, np.add, noise, tails)

    def performance(self, y: Array, mean: Array, weights: Array) -> dict[str, float]:
        r2 = explained((y - mean) ** 2, (y - np.average(y, weights=weights)) ** 2 * (np.ptp(y) > 0), weights)
        return {"r2": r2} | error_sizes(y, mean, weights)

    def _sigma_text(self) -> str:
        return "σ" if self.fixed_sigma is None else f"σ = {self.fixed_sigma:g}"


@dataclass(frozen=True, kw_only=True, repr=False)
class CountLikelihood(Likelihood):
    """y is a count of mean exp η. A subclass writes all that `Likelihood` asks for but `constant_fit`."""

    has_log_link: ClassVar[bool] = True
    ratio_name: ClassVar[str | None] = "rate ratio"

    def check_support(self, y: Array, name: str) -> None:
        outside = (y < 0) | (y != np.round(y))
        if outside.any():
            raise InputError(
                f"The {type(self).__name__} likelihood needs counts, but {name!r} has {outside.sum()} negative or "
                f"fractional values, such as {y[outside][0]:g}. For a rate, use the count with offset=log(exposure)."
            )

    def escape_directions(self, y: Array) -> Array:
        return -1.0 * (y == 0)

    def inverse_link(self, eta: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(eta)

    def predictive_limits(self, eta: Array, fitted: Array, sigma: Array, tails: Array) -> Array:
        with np.errstate(all="ignore"):
            limits = self.exact_limits(fitted, tails)
        if (is_open := np.isnan(limits).any(axis=1)).any():
            limits[is_open] = super().predictive_limits(eta[is_open], fitted[is_open], sigma, tails)
        return limits

    def exact_limits(self, mean: Array, tails: Array) -> Array:
        """`predictive_limits` from the means (rows × draws), or NaN for a row that must be simulated."""
        return np.full((len(mean), tails.size), np.nan)

    def constant_fit(self, y: Array, weights: Array, offset: Values) -> float:
        return float(np.log(max(weights @ y, 1e-12)) - special.logsumexp(offset + np.log(weights)))

    def performance(self, y: Array, mean: Array, weights: Array) -> dict[str, float]:
        """The deviance is Poisson's under every family, so that they can be compared."""
        share = explained(special.kl_div(y, mean), special.kl_div(y, np.average(y, weights=weights)), weights)
        return {"deviance_explained": share} | error_sizes(y, mean, weights)


def limits_with_noise(centre: Array, combine: np.ufunc, noise: Array, tails: Array) -> Array:
    """Quantiles of each row of `centre` (rows × draws), once it is combined with all the noise (repeats × draws)."""
    limits = np.empty((len(centre), tails.size))
    for rows in batches(len(centre), noise.size):
        limits[rows] = row_quantiles(combine(centre[rows, None], noise).reshape(-1, noise.size), tails, "hazen")
    return limits


def poisson_draws(rng: np.random.Generator, rate: Array) -> Array:
    """Beyond a rate of 1e18 NumPy cannot draw a count, and the noise is a billionth of the rate."""
    return np.where(rate < 1e18, rng.poisson(np.minimum(rate, 1e18)), rate)
