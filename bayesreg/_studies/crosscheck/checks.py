"""The rows of a cross-check: each a value, its limit and a status."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg._engine.answers import Estimate, Sample
from bayesreg._engine.draws import Draws
from bayesreg._engine.optimise import subsets
from bayesreg._engine.optimise.certificate import GAP_LIMIT, RESIDUAL_LIMIT
from bayesreg._engine.optimise.modes import Solution
from bayesreg._engine.sample import pymc_engine
from bayesreg._engine.sample.convergence import ESS_LIMIT, R_HAT_LIMIT, Convergence
from bayesreg._engine.sample.native import Plan
from bayesreg._engine.target import Target
from bayesreg._studies.crosscheck import identities
from bayesreg._studies.crosscheck.balance import subset_balance

# For each row of z-scores. There are at most five, which leaves a margin below one false alarm in 100.
_FALSE_ALARMS = 0.001
_SUBSETS_WEIGHED = 8


class Check(NamedTuple):
    check: str
    value: float
    limit: float
    status: str
    worst: str = ""


def _bounded(name: str, value: float, limit: float) -> Check:
    return Check(name, value, limit, "pass" if value <= limit else "fail")


def mode_checks(mode: Estimate, posterior: Sample) -> Iterator[Check]:
    yield _bounded("mode's certificate: gap", mode.certificate.gap, GAP_LIMIT)
    yield _bounded("mode's certificate: residual", mode.certificate.residual, RESIDUAL_LIMIT)
    target, sigma = mode.target, 1.0 if mode.sigma is None else mode.sigma
    if not target.has_pole and sigma > 0:
        draws = posterior.draws
        if mode.correlations:  # The mode has them in its frame.
            draws = replace(draws, theta=mode.design.from_user(*posterior.design.to_user(draws.theta)))
        if target.selects:  # Densities compare only within one subset.
            own = target.terms.included(mode.theta)
            yield _subset_check(mode, draws, sigma)
            draws = draws.take(np.flatnonzero(np.all(target.terms.included(draws.theta) == own, axis=1)))
            if not len(draws):
                return
        # Where σ does not minimise F, holding it at the mode's makes F a multiple of J.
        at_draws = target.criterion(draws.theta, draws.sigma if target.likelihood.sigma_minimises_criterion else sigma)
        at_mode = float(target.criterion(mode.theta, sigma)[0])
        limit = 1e-8 * (abs(at_mode) + target.design.total_weight)
        yield _bounded("mode's F less the best draw's", at_mode - float(at_draws.min()), limit)


def _subset_check(mode: Estimate, draws: Draws, sigma: float) -> Check:
    """The subsets that were drawn most often are weighed as the mode's was."""
    target = mode.target
    points = [Solution(mode.theta, sigma), *subsets.frequent_subsets(target, draws, _SUBSETS_WEIGHED)]
    own, *others = (
        subsets.log_probability(target, subsets.fit_subset(target, target.terms.included(point.theta), point))
        for point in points
    )
    return _bounded("best drawn subset's log odds on the mode's", max(others) - own, 10 * subsets.MARGIN)


def mixing_checks(found: Convergence) -> Iterator[Check]:
    for name, values, limit, sign in (
        ("R-hat", found.r_hat, R_HAT_LIMIT, 1),
        ("bulk ESS", found.ess_bulk, ESS_LIMIT, -1),
        ("tail ESS", found.ess_tail, ESS_LIMIT, -1),
    ):
        worst = int(np.argmax(sign * values))
        status = "pass" if sign * values[worst] <= sign * limit else "inconclusive"
        yield Check(name, float(values[worst]), limit, status, found.names[worst])
    yield Check("divergences", found.divergences, 0, "inconclusive" if found.divergences else "pass")


def _z_check(name: str, scores: pd.Series, has_mixed: bool) -> Check:
    """A large z says nothing of the model if the chains have not mixed."""
    worst, limit = int(np.argmax(scores.to_numpy())), identities.z_limit(scores.size, _FALSE_ALARMS)
    status = "pass" if scores.iloc[worst] <= limit else ("fail" if has_mixed else "inconclusive")
    return Check(name, float(scores.iloc[worst]), limit, status, scores.index[worst])


def draw_checks(target: Target, mode: Estimate, posterior: Sample) -> list[Check]:
    centre, spread = identities.stein(target, posterior.draws)
    scores = {"Stein identity, centre (z)": centre, "Stein identity, spread (z)": spread}
    if target.selects:
        scores["balance between subsets (z)"] = subset_balance(target, posterior.draws)
    if identities.has_closed_form(target):
        scores["closed-form quantiles (z)"] = identities.closed_form(target, mode.theta, posterior.draws)
    return [_z_check(name, z, posterior.convergence.complaint() is None) for name, z in scores.items()]


def reference_checks(target: Target, posterior: Sample, seed: int | None) -> list[Check]:
    # Another seed, or draws that PyMC made would be compared with themselves.
    run = pymc_engine.sample(target, Plan(seed=None if seed is None else seed + 1))
    is_sound = posterior.convergence.complaint() is None and run.convergence.complaint() is None
    means, sds = identities.same_moments(target, posterior.draws, run.draws)
    return [_z_check("means against PyMC (z)", means, is_sound), _z_check("sds against PyMC (z)", sds, is_sound)]
