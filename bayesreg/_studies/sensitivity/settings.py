"""The priors and likelihoods that a study visits."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesreg import priors
from bayesreg._core.errors import InputError
from bayesreg._core.specification import Specification
from bayesreg._engine.regression import Regression
from bayesreg._studies.arguments import as_grid, as_list
from bayesreg._studies.tuning.choice import tuned
from bayesreg.likelihoods import Likelihood
from bayesreg.priors._base import BlockPrior, PenaltyPrior, Prior, ScalePrior

_DECADES = 3
_POINTS = 25
_POINTS_IF_ALL_ARE_REFITTED = 7
_DEFAULT_FAMILIES = (priors.Gaussian, priors.Laplace, priors.Horseshoe)


@dataclass(frozen=True)
class Setting:
    """One model of the study. Those on one grid share a `path`, along which α or 1/scale, the `strength`, varies."""

    model: Regression
    axis: str | None = None  # "alpha" or "scale".
    value: float = np.nan
    path: int | None = None

    @property
    def strength(self) -> float:
        return self.value if self.axis == "alpha" else 1 / self.value

    def prior_at(self, strength: float) -> BlockPrior:
        return _on_axis(_focused(self.model), self.axis, strength if self.axis == "alpha" else 1 / strength)


def _focused(model: Regression) -> BlockPrior:
    return model.prior.by_block[model.focus]


def _on_axis(prior: BlockPrior, axis: str | None, value: float) -> BlockPrior:
    return prior.at_alpha(value) if axis == "alpha" else prior.at_scale(value)


def own_strength(model: Regression) -> dict[str, float]:
    """Where the prior in focus lies on the axis of "alpha" or of "scale"; nowhere if its α is learned."""
    block = model.target.focused
    if block.prior.fixed_alpha:
        return {"alpha": block.prior.fixed_alpha}
    if block.law.hyperprior is not None:
        return {"scale": block.law.hyperprior.scale} if block.prior.has_pole else {}
    return (
        {"scale": block.law.constant} if isinstance(block.prior.unwrapped, ScalePrior) and block.has_own_units else {}
    )


def settings_of(model: Regression, alphas: Any, scales: Any, families: Any, likelihoods: Any) -> list[Setting]:
    """Each grid point and each prior, under each likelihood."""
    axes = {axis: given for axis, given in (("alpha", alphas), ("scale", scales)) if given is not None}
    grids = {axis: as_grid(f"{axis}s", given, closed=axis == "alpha") for axis, given in axes.items()}
    others = [] if families is None else [_prior(model, given) for given in as_list("priors", families)]
    noises = [model.likelihood]
    if likelihoods is not None:
        noises = _distinct(_likelihood(model, given) for given in as_list("likelihoods", likelihoods))
    family = own = _focused(model)
    if family.fixed_alpha == 0 and not isinstance(family.unwrapped, PenaltyPrior):
        family = priors.Gaussian()
    if not grids and families is None and likelihoods is None:
        family, grids = _default_grid(model)
        others = [_prior(model, kind) for kind in _DEFAULT_FAMILIES]
        others += [] if own.tuning_criterion else [own]
    elif not grids and not others:
        others = [own]
    points = [(_on_axis(family, axis, value), axis, value) for axis, grid in grids.items() for value in grid]
    others = [prior for prior in _distinct(others) if prior not in [point[0] for point in points]]

    def changed(prior: Prior, likelihood: Likelihood) -> Regression:
        prior = model.prior.with_blocks({model.focus: prior}) if isinstance(prior, BlockPrior) else prior
        is_same = (prior, likelihood) == (model.prior, model.likelihood)
        return model if is_same else model.replace(prior=prior, likelihood=likelihood)

    settings = []
    for number, likelihood in enumerate(noises):
        for prior, axis, value in points:
            path = 2 * number + (axis == "scale") if value > 0 else None
            settings.append(Setting(changed(prior, likelihood), axis, value, path))
        settings += [Setting(changed(prior, likelihood)) for prior in others]
    return settings


def _default_grid(model: Regression) -> tuple[BlockPrior, dict[str, list[float]]]:
    """Three decades around the model's strength. A flat prior has none, so it borrows that of a learned ridge."""
    if _focused(model).fixed_alpha == 0:
        model = model.with_focused(_focused(model).wrapping(priors.Gaussian()))
    fit = tuned(model).fit
    if not fit.target.focused.entries.size:
        raise InputError("The prior covers no coefficient, so it has no strength to vary. Give priors or likelihoods.")
    learns_more = fit.target.has_pole or fit.target.likelihood.learned or len(fit.target.learned_blocks) > 1
    count = _POINTS_IF_ALL_ARE_REFITTED if learns_more else _POINTS
    axis, centre = next(iter(own_strength(tuned(model)).items()), None) or (
        "alpha",
        fit.modes[0].focused.prior.fixed_alpha,
    )
    if not centre:
        raise InputError("The columns fit y exactly, so the data suggest no strength for the prior. Give alphas.")
    return _focused(model), {axis: (centre * 10 ** (_DECADES * (np.arange(count) / (count - 1) - 0.5))).tolist()}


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


def _prior(model: Regression, given: Any) -> BlockPrior:
    """A family that is only named learns its scale, and keeps the model's differences and its penalty factors."""
    prior, own = _built(Prior, given), _focused(model)
    if prior is given or not hasattr(prior, "penalty_factor"):
        return prior
    factors = getattr(own.unwrapped, "penalty_factor", None)
    if factors is not None and getattr(own.unwrapped, "groups", None) is not None and own.fixed_alpha != 0:
        factors = model.target.design.by_feature(model.target.focused.shrinkage).tolist()  # They may name its groups.
    return own.wrapping(replace(prior, penalty_factor=factors))


def _likelihood(model: Regression, given: Any) -> Likelihood:
    likelihood, probe = _built(Likelihood, given), np.array([-1.0, 2.0])
    if not np.array_equal(likelihood.inverse_link(probe), model.likelihood.inverse_link(probe)):
        raise InputError(
            f"{likelihood!r} has another link than the model's {model.likelihood!r}, so its coefficients are in other "
            "units. Study it as a model of its own, and rank the two with br.compare."
        )
    return likelihood
