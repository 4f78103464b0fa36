"""Ridge and lasso fitted side by side at each position of the α slider."""

from __future__ import annotations

import math
import warnings
from functools import partial
from typing import Any

import numpy as np

from bayesreg import priors
from bayesreg._api.model import Model
from bayesreg._core.errors import BayesregWarning, InputError, gist
from bayesreg._core.numerics.jit import Array
from bayesreg._core.parallel import run_jobs
from bayesreg._engine.answers import Estimate
from bayesreg._engine.optimise.path import largest_alpha
from bayesreg._plots.columns import MOST_ROWS, column_units, largest, numbering
from bayesreg._studies.summaries.own_terms import ordinary_columns
from bayesreg.priors._base import DEFAULT_BLOCK

_POSITIONS = 13
_MOST_ALONG = 2000


def penalty_positions(mode: Estimate, seed: int, draws: int, n_jobs: int, progress: bool | None) -> dict[str, Any]:
    """The slider's numbers. At each position the two priors have the same variance at the mode's σ.

    Ridge has τ² = φ/α and the lasso 2b² = 2(φ/Nα)², so the ridge's α is (Nα)²/2φ for the lasso's α.
    """
    design = mode.design
    if mode.sigma == 0:
        raise InputError("The fit is exact, so there is no noise to set the priors' scale by.")
    block = mode.blocks[-1]  # Any named block keeps the prior that it has at the mode.
    if not block.columns.members.size:
        raise InputError("Every column has a prior of its own, so none is left for the slider to shrink.")
    factor = tuple(design.by_feature(block.shrinkage)) if block.entries.size else None
    held = mode.regression.replace(
        prior=mode.prior, likelihood=mode.likelihood, tuned_by={}, doubts=(), held_scales=mode.held_scales
    )
    lasso = held.with_focused(block.prior.wrapping(priors.Laplace(alpha=1.0, penalty_factor=factor)))
    ridge = held.with_focused(block.prior.wrapping(priors.Gaussian(alpha=1.0, penalty_factor=factor)))
    phi, count = (mode.sigma or 1.0) ** mode.likelihood.phi_power, design.total_weight
    is_wide = len(design.features) >= design.n_rows
    alphas = largest_alpha(lasso.target) * np.geomspace(3e-3 if is_wide else 1e-3, 1.01, _POSITIONS)
    start = _POSITIONS // 2
    if mode.alpha:  # One position stands at the model's own strength, if that is within reach.
        own = math.sqrt(2 * phi * mode.alpha) / count if block.prior.is_quadratic else mode.alpha
        start = int(np.argmin(np.abs(np.log(alphas / own))))
        alphas[start] = own
    pairs = {"ridge": (ridge, (count * alphas) ** 2 / (2 * phi)), "lasso": (lasso, alphas)}
    models = [
        Model._of(base.with_focused(base.blocks[-1].prior.at_alpha(float(a))))
        for base, values in pairs.values()
        for a in values
    ]
    fits = run_jobs(partial(_fit, seed=seed, draws=draws), models, n_jobs, "Fitting the α slider", progress)
    columns = ordinary_columns(design)
    features, (units, label) = tuple(design.features[j] for j in columns), column_units(mode)
    units = units[columns]
    sizes = np.abs(np.ravel(mode.coef)[columns]) + np.abs(fits[start].get("median", 0.0))
    shown, axis = _shown(features, sizes * units)
    for fit in fits:
        fit |= {key: _rounded((fit[key] * units)[shown]) for key in ("mode", "lower", "median", "upper") if key in fit}
    return {
        "names": [features[j] for j in shown],
        "axis": axis,
        "label": label,
        "total": len(features),
        "start": start,
        "ridge": fits[:_POSITIONS],
        "lasso": fits[_POSITIONS:],
    }


def _fit(model: Model, seed: int, draws: int) -> dict[str, Any]:
    """One position of one prior. If it cannot be fitted, it carries only the reason."""
    try:
        with warnings.catch_warnings(action="ignore", category=BayesregWarning):  # The results keep them.
            mode, posterior = model.map(), model.sample(draws=draws, seed=seed, progress=False)
    except InputError as error:
        return {"alpha": model.prior.by_block[DEFAULT_BLOCK].fixed_alpha, "notes": [str(error)]}
    design = posterior._sample.design
    columns = ordinary_columns(design)
    coef = design.to_user(posterior._sample.draws.theta)[1][:, columns]
    lower, median, upper = np.quantile(coef, [0.025, 0.5, 0.975], axis=0)
    return {
        "alpha": mode.alpha,
        "mode": np.ravel(mode.coef)[columns],
        "lower": lower,
        "median": median,
        "upper": upper,
        "nonzero": int(np.count_nonzero(mode.coef.iloc[columns])),
        "notes": list({gist(text): text for text in mode.warnings + posterior.warnings}.values()),
    }


def _shown(features: tuple[str, ...], sizes: Array) -> tuple[Array, dict[str, Any] | None]:
    """Every column along its axis if the names give one, and otherwise the largest, a row each."""
    axis = numbering(features) if MOST_ROWS < len(features) <= _MOST_ALONG else None
    if axis is not None:
        order = np.argsort(axis[0])
        return order, {"places": axis[0][order].tolist(), "label": axis[1]}
    return largest(sizes), None


def _rounded(values: Array) -> list[float]:
    return [float(f"{value:.6g}") for value in values]
