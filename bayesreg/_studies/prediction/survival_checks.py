"""Times and events simulated from a fit of a partial likelihood, and the statistics that compare them with the data."""

from __future__ import annotations

import numpy as np

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import Matrix
from bayesreg._core.numerics.risk_sets import RiskSets, signed_times
from bayesreg._studies.prediction.survival import Hazard, Times


def simulated_times(
    baseline: Hazard, eta: Array, strata: Array, ends: Array, seen: Times | None, rng: np.random.Generator
) -> Array:
    """A y for each η (draws × rows). A row that outlasts the baseline has the y that `ends` its stratum.

    Rows that were `seen` are censored as in the conditional bootstrap (Davison and Hinkley 1997): when they were, or
    else at a time after their event, from the Kaplan-Meier estimate of the censoring.
    """
    failure = baseline.first_beyond(strata, np.log(rng.standard_exponential(eta.shape)) - eta)
    failure, ends = np.minimum(failure, np.where(ends >= 0, ends, np.inf)), np.abs(ends)
    if seen is not None and np.any(seen.y < 0):
        time = np.abs(seen.y)
        censoring = Hazard.kaplan_meier(seen._replace(y=signed_times(time, seen.y < 0)))
        passed = censoring.log_values[0, censoring.places(strata, np.nextafter(time, -1))]
        later = censoring.first_beyond(strata, np.logaddexp(passed, np.log(rng.standard_exponential(eta.shape))))
        ends = np.minimum(ends, np.where(seen.y < 0, time, later))
    return signed_times(np.minimum(failure, ends), failure <= ends)


def as_seen(rows: Times, ends: Array) -> Times:
    """Cut off where simulated rows are: at the end of the fit's follow-up."""
    return rows._replace(y=np.where(np.abs(rows.y) > np.abs(ends), ends, rows.y))


def of_fit(sets: RiskSets, eta: Array, columns: Matrix, copies: Array) -> dict[str, float]:
    """How some rows' events stand to η. The `columns` have one row for these many `copies`.

    A trend is the score for an effect that changes with the rank of time (Grambsch and Therneau 1994), roughly as z.
    """
    if not sets.compares:
        return dict.fromkeys(["concordance", "hazard trend", "largest column trend", "curvature"], np.nan)
    order = np.argsort(sets.time, kind="stable")
    rank = np.empty(order.size)
    rank[order] = (np.cumsum(sets.events[order]) - sets.events[order] / 2) / sets.events.sum() - 0.5
    trend = sets.residuals(eta, rank) / (np.sqrt(sets.events @ rank**2) or 1.0)
    by_column = columns.transpose_dot(np.add.reduceat(trend, np.cumsum(copies) - copies))
    spread = np.sqrt(columns.squared_norms(copies / copies.sum()))
    fit = (eta - eta.mean()) / (eta.std() or 1.0)
    bend = fit * (fit - np.mean(fit**3))  # The part of η² that η cannot fit.
    return {
        "concordance": sets.concordance(eta),
        "hazard trend": trend @ fit,
        "largest column trend": np.max(np.abs(by_column) / np.where(spread > 0, spread, np.inf), initial=0),
        "curvature": sets.residuals(eta, np.ones(rank.size)) @ bend / np.sqrt(sets.events.sum()),
    }
