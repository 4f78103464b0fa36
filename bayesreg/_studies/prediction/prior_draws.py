"""Parameters from a model's prior. What has a flat prior cannot be drawn, so it is held at one value."""

from __future__ import annotations

import math

import numpy as np

from bayesreg._core.errors import InputError, announce, require_number
from bayesreg._core.limits import require_memory
from bayesreg._data.design import INTERCEPT, SIGMA
from bayesreg._engine.answers import Estimate
from bayesreg._engine.draws import Draws
from bayesreg._engine.regression import Regression
from bayesreg._engine.target import Target


def prior_draws(
    model: Regression, rng: np.random.Generator, count: int, intercept: float | None, sigma: float | None
) -> tuple[Draws, dict[str, float], str]:
    """The draws, the values that they hold fixed, and a sentence that says so."""
    target = model.target
    design = target.design
    _require_drawable(target, intercept, sigma)
    require_memory(4 * count * target.size, f"{count:,} draws of {target.size:,} coefficients", "Ask for fewer draws.")
    theta, given = np.zeros(target.size), {INTERCEPT: intercept, SIGMA: sigma}
    sigma_prior = None if sigma else target.likelihood.sigma_prior
    sigma = sigma or target.likelihood.fixed_sigma or (sigma_prior.scale if sigma_prior else None)
    if sigma is None or target.flat.size > (intercept is not None):
        mode = Estimate.of(model)
        announce(mode.doubts)
        theta, sigma = mode.theta.copy(), sigma or mode.sigma
        if not sigma:
            raise InputError("The mode's sigma is 0, so there is no scale to draw at. Pass sigma=.")
    if intercept is not None:
        theta[0] = intercept - design.shift
    in_users_units = design.by_name(theta)[design.in_theta]
    held = {str(design.names[j]): float(in_users_units[j]) for j in target.flat}
    if target.has_flat_intercept:
        held[INTERCEPT] = float(theta[0] + design.shift)
    if target.learns_sigma and not sigma_prior:
        held[SIGMA] = float(sigma)
    draws = Draws.at(np.tile(theta, (count, 1)), sigma)
    for parameter in target.parameters:
        if parameter.prior is not None and parameter.label not in held:
            draws = draws.changed(parameter.name, parameter.prior.quantile(rng.uniform(2**-53, 1, count)))
    for block in target.active:
        draws.theta[:, block.entries] = block.draw(rng, draws)
    for correlation in target.couplings:
        correlation.impose(target.blocks, draws)
    return draws, held, _remark(held, given)


def _require_drawable(target: Target, intercept: float | None, sigma: float | None) -> None:
    if target.follows_information:
        raise InputError(
            "Jeffreys' prior cannot be drawn from directly. Use one such as br.priors.StudentT(scale=2.5)."
        )
    if not target.penalised.size:
        raise InputError(
            "No coefficient has a proper prior, so there is nothing to draw from. Use one such as "
            "br.priors.Gaussian(alpha=1.0)."
        )
    if intercept is not None:
        if not target.has_flat_intercept:
            raise InputError("The model has no flat intercept to hold. Leave out intercept=.")
        require_number("intercept", intercept, -math.inf)
    if sigma is not None:
        if not target.learns_sigma:
            raise InputError(f"{target.likelihood!r} has no free sigma to hold. Leave out sigma=.")
        require_number("sigma", sigma)


def _remark(held: dict[str, float], given: dict[str, float | None]) -> str:
    words = {INTERCEPT: "the centred intercept", SIGMA: "σ"}
    parts = [
        f"{words.get(name, repr(name))} at {value:.4g} ({'from the mode' if given.get(name) is None else 'as given'})"
        for name, value in held.items()
    ]
    if not parts:
        return "Every parameter is drawn from its prior."
    parts = parts if len(parts) <= 6 else [*parts[:5], f"{len(parts) - 6} more coefficients", parts[-1]]
    return f"A flat prior cannot be drawn from, so the draws hold {', '.join(parts)}. The check does not test these."
