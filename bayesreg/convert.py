"""Between this package's α and the other ways to say how strong a penalty is.

Every conversion is for the columns that the prior acts on, so give the other library standardised columns, or
give the model `standardize=False`. With L the summed loss (RSS for a Gaussian likelihood, else Σwℓ), and g the
penalty's shape (Σfβ², Σf|β|, Σf√|g|‖β_g‖, or Σf(ρ|β| + (1−ρ)β²/2)), the conventions are:

- `"summed"`, `"mean"`, `"half-mean"`: λ in L + λg, L/N + λg and L/2N + λg.
- `"sklearn"`: `alpha` of `Ridge`, `Lasso`, `ElasticNet`, `QuantileRegressor` and `PoissonRegressor`, or `C` of
  `LogisticRegression`.
- `"glmnet"`: `lambda`.
- `"glum"`: `alpha` of `GeneralizedLinearRegressor`.
- `"statsmodels"`: `alpha` of `OLS.fit_regularized`, or of `GLM.fit_regularized` for the other two families.
- `"scale"`: the prior's τ or b, at a given σ.
- `"radius"`: t in the constraint g ≤ t, or for ridge √g ≤ t, that has the same mode.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cache
from typing import Any, overload

from bayesreg._api.model import Model, regression_of
from bayesreg._core.errors import InputError, require_choice, require_number
from bayesreg._engine.optimise.existence import require_mode
from bayesreg._engine.optimise.modes import constant_fit, find_modes
from bayesreg._engine.optimise.path import gives_zeros, largest_alpha, require_penalised
from bayesreg._engine.target import Target
from bayesreg.priors._base import ScalePrior
from bayesreg.priors._layout import factor_by_member

__all__ = ["from_alpha", "to_alpha"]

_SEPARABLE = ("gaussian", "laplace", "elastic-net")
_GLM: dict[str, tuple[str, ...]] = dict.fromkeys(("gaussian", "bernoulli", "binomial", "poisson"), _SEPARABLE)
# The priors that each library can fit with each likelihood.
_LIBRARIES: dict[str, dict[str, tuple[str, ...]]] = {
    "sklearn": _GLM | {"poisson": ("gaussian",), "gamma": ("gaussian",), "quantile": ("laplace",)},
    "glmnet": _GLM | {"cox": _GLM["poisson"]},
    "glum": _GLM,
    "statsmodels": _GLM,
}
_TEXTBOOK = ("summed", "mean", "half-mean")
_CONVENTIONS = ("scale", "radius", *_TEXTBOOK, *_LIBRARIES)


@overload
def to_alpha(value: float, convention: str, model: Model, *, sigma: float | None = None) -> float: ...
@overload
def to_alpha(
    value: float, convention: str, model: Model, *, l1_ratio: float, sigma: float | None = None
) -> tuple[float, float]: ...
def to_alpha(
    value: float, convention: str, model: Model, *, l1_ratio: float | None = None, sigma: float | None = None
) -> float | tuple[float, float]:
    """The α that gives this model the mode that `value` gives in another convention.

    Args:
        value: The strength in that convention.
        convention: One of those that this module lists.
        model: It supplies the rows, the likelihood and the family of priors. Its own strength is ignored.
        l1_ratio: For an elastic net, the mix in that convention (glmnet's `alpha`). The answer is then the pair
            (α, ρ). It is required for glmnet with a Gaussian likelihood, where the two mixes differ.
        sigma: For `"scale"`, unless the likelihood fixes σ or has none.
    """
    target, convention = _checked(model, convention, l1_ratio, sigma)
    if not (_is_inverse(target, convention) and value == math.inf):
        require_number("value", value, closed=not _is_inverse(target, convention))
    if convention == "radius":
        alpha = _alpha_at_radius(target, value)
    elif convention == "scale":
        alpha = target.focused.prior.alpha_of(target.focused.layout, value, _sigma(target, sigma))
    else:
        stretch, l1_ratio = _remixed(target, convention, l1_ratio, -1)
        alpha = (
            (1 / value if _is_inverse(target, convention) else value) * stretch * _alpha_per_unit(target, convention)
        )
    return float(alpha) if l1_ratio is None else (float(alpha), float(l1_ratio))


@overload
def from_alpha(alpha: float, convention: str, model: Model, *, sigma: float | None = None) -> float: ...
@overload
def from_alpha(
    alpha: float, convention: str, model: Model, *, l1_ratio: float, sigma: float | None = None
) -> tuple[float, float]: ...
def from_alpha(
    alpha: float, convention: str, model: Model, *, l1_ratio: float | None = None, sigma: float | None = None
) -> float | tuple[float, float]:
    """The inverse of `to_alpha`. Given this package's `l1_ratio`, it returns the other's strength and mix."""
    target, convention = _checked(model, convention, l1_ratio, sigma)
    require_number("alpha", alpha, closed=True)
    if convention == "radius":
        value = _radius(target, alpha)
    elif convention == "scale":
        sigma = _sigma(target, sigma)
        value = target.at_alpha(alpha).focused.law.scale(sigma) if alpha else math.inf
    else:
        stretch, l1_ratio = _remixed(target, convention, l1_ratio, 1)
        value = alpha * stretch / _alpha_per_unit(target, convention)
        if _is_inverse(target, convention):
            value = 1 / value if value else math.inf
    return float(value) if l1_ratio is None else (float(value), float(l1_ratio))


def _checked(model: Model, convention: Any, l1_ratio: float | None, sigma: float | None) -> tuple[Target, str]:
    """The model at α = 1, and the convention's name."""
    regression = regression_of(model)
    if len(regression.blocks) > 1:
        raise InputError(
            "Other conventions have one penalty. Convert with a model that has only the prior in question."
        )
    convention = "sklearn" if convention == "scikit-learn" else convention
    require_choice("convention", convention, _CONVENTIONS)
    prior: Any = regression.blocks[0].prior.at_alpha(1.0)
    if prior.unwrapped is not prior:
        raise InputError(f"These conventions penalise coefficients, not differences. Convert with {prior.unwrapped!r}.")
    if prior.selects and convention != "scale":
        raise InputError("A slab's alpha is that of Gaussian, so convert with that prior, or to a 'scale'.")
    if l1_ratio is not None:
        if not hasattr(prior, "l1_ratio"):
            raise InputError(f"l1_ratio needs a model with the ElasticNet prior, not {model.prior!r}.")
        prior = replace(prior, l1_ratio=l1_ratio)
    if sigma is not None and (convention != "scale" or not model.likelihood.has_sigma):
        raise InputError(
            "sigma matters only to the convention 'scale', and to a likelihood that has one. Leave it out."
        )
    if convention in _LIBRARIES and prior.name not in _LIBRARIES[convention].get(model.likelihood.name, ()):
        raise InputError(
            f"{convention} has no estimator with the objective of {model.prior!r} and {model.likelihood!r}. "
            "Write its objective as 'summed', 'mean' or 'half-mean', and convert that."
        )
    if convention == "scale" and not isinstance(prior, ScalePrior):
        raise InputError(f"{model.prior!r} is no family of one scale. Use its alpha.")
    if convention == "radius" and not model.likelihood.is_convex:
        raise InputError(f"The loss of {model.likelihood!r} is not convex, so no constraint is equivalent to an alpha.")
    target = regression.replace(prior=prior).target
    if target.curves and (convention == "radius" or getattr(prior.unwrapped, "bends_at_alpha", False)):
        raise InputError(f"{model.prior!r} has no one number in the convention {convention!r}. Use its own alpha.")
    require_penalised(target)
    return target, convention


def _is_inverse(target: Target, convention: str) -> bool:
    """Whether a larger value is a weaker penalty, and 0 is not allowed."""
    return convention == "scale" or (convention == "sklearn" and target.likelihood.name in ("bernoulli", "binomial"))


def _sigma(target: Target, sigma: float | None) -> float:
    if sigma is None and target.likelihood.fixed_sigma is None:
        raise InputError(
            "An alpha amounts to a scale only at a given sigma. Pass sigma=, such as model.map().sigma, "
            "or fix the likelihood's."
        )
    sigma = target.likelihood.fixed_sigma if sigma is None else sigma
    require_number("sigma", sigma)
    return float(sigma or 0)


def _alpha_per_unit(target: Target, convention: str) -> float:
    """α for a strength of 1, from the weight that each convention puts on the prior's shape beside Σwℓ."""
    n, is_ridge, is_quadratic = (
        target.design.total_weight,
        target.focused.prior.is_quadratic,
        target.likelihood.is_quadratic,
    )
    if convention in _TEXTBOOK:  # Their squares, of residuals and of coefficients, are not halved.
        weight = {"summed": 1, "mean": n, "half-mean": 2 * n}[convention] * (1 + is_ridge) / (1 + is_quadratic)
    elif convention == "sklearn" and (_is_inverse(target, convention) or (is_ridge and is_quadratic)):
        weight = 1
    elif convention == "glmnet":
        weight = n / _mean_factor(target) / (_glmnet_response_scale(target) if is_ridge else 1)
    else:
        weight = n
    return weight if is_ridge else weight / n


def _remixed(target: Target, convention: str, l1_ratio: float | None, power: int) -> tuple[float, float | None]:
    """The factor on an elastic net's strength, and its new mix, when glmnet's sd(y) ** power multiplies its ridge."""
    if convention != "glmnet" or not (target.likelihood.is_quadratic and hasattr(target.focused.prior, "l1_ratio")):
        return 1.0, l1_ratio
    if l1_ratio is None:
        raise InputError(
            "glmnet divides the ridge part by sd(y), which changes the mix as well as the strength. "
            "Pass l1_ratio=, and both are returned."
        )
    stretch = l1_ratio + (1 - l1_ratio) * _glmnet_response_scale(target) ** power
    return stretch, l1_ratio / stretch


def _glmnet_response_scale(target: Target) -> float:
    """For the Gaussian family, the root mean square of y less its offset, about the intercept if there is one."""
    if not target.likelihood.is_quadratic:
        return 1.0
    problem = target.problem
    residual = problem.y - problem.eta(constant_fit(target).theta)
    scale = math.sqrt(problem.weights @ residual**2 / problem.total_weight)
    if scale <= problem.sigma_floor:
        raise InputError("glmnet divides by sd(y), and y is constant. There is nothing to convert.")
    return scale


def _mean_factor(target: Target) -> float:
    """glmnet rescales its penalty factors to a mean of 1, counting those that are 0."""
    return float(factor_by_member(getattr(target.focused.prior, "penalty_factor", None), target.focused.columns).mean())


def _radius(unit: Target, alpha: float) -> float:
    target = unit.at_alpha(alpha)
    require_mode(target)
    theta = find_modes(target)[0].theta
    size = unit.penalty(1.0, theta).value(theta)
    return math.sqrt(2 * size) if unit.focused.prior.is_quadratic else size / unit.design.total_weight


def _alpha_at_radius(unit: Target, radius: float) -> float:
    """The constraint's Lagrange multiplier: the mode's radius falls as α rises, so it can be bracketed."""
    from scipy.optimize import brentq

    top = largest_alpha(unit)
    if radius == 0 and gives_zeros(unit):
        return top
    require_number("A ridge's radius", radius)

    @cache
    def reached(decades: float) -> float:
        return _radius(unit, top * 10**decades)

    high = 0.1
    while reached(high) > radius:
        high += 4
    while reached(high - 4) < radius:
        if high < -6 and reached(high - 4) <= reached(high) * (1 + 1e-5):
            return 0.0  # The mode has stopped growing, so the constraint does not bind.
        high -= 4
    return top * 10 ** brentq(lambda decades: reached(decades) - radius, high - 4, high, xtol=1e-12)
