"""Responses simulated from the prior."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from bayesreg._api.model import Model, regression_of
from bayesreg._api.predictive import PredictiveCheck, generator, simulate, simulate_times, training_rows
from bayesreg._core.errors import require_count
from bayesreg._core.numerics.jit import Array
from bayesreg._core.progress import shows_progress
from bayesreg._engine.answers import Estimate
from bayesreg._studies.prediction.prior_draws import prior_draws
from bayesreg._studies.tuning.choice import tuned


@shows_progress("Simulating")
def prior_predictive(
    model: Model,
    *,
    draws: int = 1000,
    intercept: float | None = None,
    sigma: float | None = None,
    statistics: Mapping[str, Callable[[Array], float]] | None = None,
    prob: float = 0.95,
    seed: int | None = 0,
) -> PredictiveCheck:
    """Simulate responses for the model's rows from its prior, and find the prior on R² that this implies.

    What has a flat prior cannot be drawn, and is held at the mode's value: the intercept, σ, and any coefficient
    with a penalty factor of 0. A learned scale or ν is drawn from its own prior.

    Args:
        model: The model.
        draws: The number of draws.
        intercept: The value at which to hold η, without the offset, when every column is at its mean.
        sigma: The value at which to hold σ.
        statistics: More statistics, by name: each takes an array of responses and returns a number.
        prob: The probability of the intervals.
        seed: The seed for the draws.
    """
    regression = tuned(regression_of(model))
    require_count("draws", draws)
    rng, rows = generator(seed), training_rows(regression)
    parameters, held, remark = prior_draws(regression, rng, draws, intercept, sigma)
    if model.likelihood.is_partial:
        found = simulate_times("prior", Estimate.of(regression), parameters, (None,) * 3, statistics, prob, rng)
        remark = f"The baseline hazard has no prior, and is held at the mode's.{f' {remark}' * bool(held)}"
        return replace(found, held=held, findings=(*found.findings, remark))
    found = simulate("prior", model.likelihood, parameters, rows, statistics, prob, rng)
    return replace(found, held=held, findings=(*found.findings, remark))
