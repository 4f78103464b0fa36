"""The priors and likelihoods that a study visits."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesreg import priors
from bayesreg._api.model import Model
from bayesreg._core.errors import InputError
from bayesreg._core.specification import Specification
from bayesreg._studies.arguments import as_grid, as_list
from bayesreg.likelihoods import Likelihood
from bayesreg.priors import Prior
from bayesreg.priors._base import PenaltyPrior, ScalePrior

_DECADES = 3
_POINTS = 25
_POINTS_IF_ALL_ARE_REFITTED = 7
_DEFAULT_FAMILIES = (priors.Gaussian, priors.Laplace, priors.Horseshoe)


@dataclass(frozen=True)
class Setting:
    """One model of the study. Those on one grid share a `path`, along which α or 1/scale, the `strength`, varies."""

    model: Model
    axis: str | None = None  # "alpha" or "scale".
    value: float = np.nan
    path: int | None = None

    @property
    def strength(self) -> float:
        return self.value if self.axis == "alpha" else 1 / self.value

    def prior_at(self, strength: float) -> Prior:
        return _on_axis(self.model.prior, self.axis, strength if self.axis == "alpha" else 1 / strength)


def _on_axis(prior: Any, axis: str | None, value: float) -> Prior:
    if axis == "alpha":
        return prior.at_alpha(value)
    if isinstance(prior, ScalePrior):
        return replace(prior, alpha=None, scale=value)
    if prior.has_local_scales:
        return replace(prior, expected_nonzero=None, global_scale=value)
    raise InputError(f"{prior!r} has no scale. Give alphas instead.")


def settings_of(model: Model, alphas: Any, scales: Any, families: Any, likelihoods: Any) -> list[Setting]:
    """Each grid point and each prior, under each likelihood."""
    axes = {axis: given for axis, given in (("alpha", alphas), ("scale", scales)) if given is not None}
    grids = {axis: as_grid(f"{axis}s", given, closed=axis == "alpha") for axis, given in axes.items()}
    others = [] if families is None else [_prior(model, given) for given in as_list("priors", families)]
    noises = [model.likelihood]
    if likelihoods is not None:
        noises = _distinct(_likelihood(model, given) for given in as_list("likelihoods", likelihoods))
    family = model.prior
    if family.fixed_alpha == 0 and not isinstance(family, PenaltyPrior):
        family = priors.Gaussian()
    if not grids and families is None and likelihoods is None:
        family, grids = _default_grid(model)
        others = [_prior(model, kind) for kind in _DEFAULT_FAMILIES]
        others += [] if model.prior.tuning_criterion else [model.prior]
    elif not grids and not others:
        others = [model.prior]
    points = [(_on_axis(family, axis, value), axis, value) for axis, grid in grids.items() for value in grid]
    others = [prior for prior in _distinct(others) if prior not in [point[0] for point in points]]

    def changed(prior: Prior, likelihood: Likelihood) -> Model:
        is_same = (prior, likelihood) == (model.prior, model.likelihood)
        return model if is_same else model.replace(prior=prior, likelihood=likelihood)

    settings = []
    for number, likelihood in enumerate(noises):
        for prior, axis, value in points:
            path = 2 * number + (axis == "scale") if value > 0 else None
            settings.append(Setting(changed(prior, likelihood), axis, value, path))
        settings += [Setting(changed(prior, likelihood)) for prior in others]
    return settings


def _default_grid(model: Model) -> tuple[Prior, dict[str, list[float]]]:
    """Three decades around the model's strength. A flat prior has none, so it borrows that of a learned ridge."""
    if model.prior.fixed_alpha == 0:
        model = model.replace(prior=priors.Gaussian())
    target = model._target
    if not target.layout.penalised.size:
        raise InputError("The prior covers no coefficient, so it has no strength to vary. Give priors or likelihoods.")
    count = _POINTS if target.prior.is_convex and not target.learns_nu else _POINTS_IF_ALL_ARE_REFITTED
    if not target.prior.is_convex:
        axis, centre = "scale", target.law.hyper_scale
    elif target.prior.ignores_sigma:
        axis, centre = "scale", target.law.constant
    else:
        axis, centre = "alpha", target.prior.fixed_alpha or model._fit.modes[0].prior.fixed_alpha
    if not centre:
        raise InputError("The columns fit y exactly, so the data suggest no strength for the prior. Give alphas.")
    return model.prior, {axis: (centre * 10 ** (_DECADES * (np.arange(count) / (count - 1) - 0.5))).tolist()}


def _distinct(values: Iterable[Any]) -> list[Any]:
    found = list(values)  # A prior that holds a mapping has no hash.
    return [value for position, value in enumerate(found) if value not in found[:position]]


def _built(base: type[Specification], given: Any) -> Any:
    if isinstance(given, base):
        return given
    if isinstance(given, str):
        return base.named(given, {})
    if isinstance(given, type) and issubclass(given, base):
        return given()
    raise InputError(f"Each of {base.kind}s must be made from br.{base.kind}s, or name one; got {given!r}.")


def _prior(model: Model, given: Any) -> Prior:
    """A family that is only named learns its scale, and keeps the model's penalty factors, so controls stay flat."""
    prior, factors = _built(Prior, given), getattr(model.prior, "penalty_factor", None)
    if prior is given or factors is None or not hasattr(prior, "penalty_factor"):
        return prior
    if getattr(model.prior, "groups", None) is not None and model.prior.fixed_alpha != 0:  # They may name its groups.
        target = model._untuned
        factors = target.design.standardised(target.layout.spread(target.layout.factor)).tolist()
    return replace(prior, penalty_factor=factors)


def _likelihood(model: Model, given: Any) -> Likelihood:
    likelihood, probe = _built(Likelihood, given), np.array([-1.0, 2.0])
    if not np.array_equal(likelihood.inverse_link(probe), model.likelihood.inverse_link(probe)):
        raise InputError(
            f"{likelihood!r} has another link than the model's {model.likelihood!r}, so its coefficients are in other "
            "units. Study it as a model of its own, and rank the two with br.compare."
        )
    return likelihood
