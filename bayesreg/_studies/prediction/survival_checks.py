"""Times and events simulated from a fit of a partial likelihood, and the statistics that compare them with the data."""

from __future__ import annotations

import numpy as np

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import Matrix
from bayesreg._core.numerics.risk_sets import RiskSets, signed_times
from bayesreg._studies.prediction.survival import Hazard, Times


def simulated_times(
    baseline: Hazard, eta: Array, strata: Array, ends: Array, seen: Times | None, rng: np.random.Generator
) -> tuple[Array, Array]:
    """A y for each η (draws × rows). A row that outlasts the baseline has the y that `ends` its stratum.

    Rows that were `seen` are censored as in the conditional bootstrap (Davison and Hinkley 1997): when they were, or
    else at a time after their event, from the Kaplan-Meier estimate of the censoring.

    A step of the baseline may catch several rows where the data had no tie. The second result puts those in the order
    in which they would have failed, so that the ranks are right however rough the baseline is.
    """
    level = np.log(rng.standard_exponential(eta.shape)) - eta
    failure = baseline.first_beyond(strata, level)
    failure, ends = np.minimum(failure, np.where(ends >= 0, ends, np.inf)), np.abs(ends)
    if seen is not None and np.any(seen.y < 0):
        time = np.abs(seen.y)
        censoring = Hazard.kaplan_meier(seen._replace(y=signed_times(time, seen.y < 0)))
        passed = censoring.log_values[0, censoring.places(strata, np.nextafter(time, -1))]
        later = censoring.first_beyond(strata, np.logaddexp(passed, np.log(rng.standard_exponential(eta.shape))))
        ends = np.minimum(ends, np.where(seen.y < 0, time, later))
    y = signed_times(np.minimum(failure, ends), failure <= ends)
    is_untied = (y > 0) & (baseline.events[baseline.places(strata, np.abs(y))] < 2)
    return y, y * (1 - 1e-8 * is_untied * (-level).argsort().argsort() / level.shape[1])


def as_seen(rows: Times, ends: Array) -> Times:
    """Cut off where simulated rows are: at the end of the fit's follow-up."""
    return rows._replace(y=np.where(np.abs(rows.y) > np.abs(ends), ends, rows.y))


def of_fit(sets: RiskSets, eta: Array, columns: Matrix, copies: Array) -> dict[str, float]:
    """How some rows' events stand to η. The `columns` have one row for these many `copies`.

    A trend is the score, roughly as z, for an effect that changes with the rank of time within the stratum (Grambsch
    and Therneau 1994).
    """
    if not sets.compares:
        return dict.fromkeys(["concordance", "hazard trend", "largest column trend", "curvature"], np.nan)
    stratum, later = np.cumsum(sets.opens) - 1, np.cumsum(sets.events) - sets.events
    rank = 0.5 - (later - later[sets.opens][stratum] + sets.events / 2) / np.bincount(stratum, sets.events)[stratum]
    # If no stratum has two times there is no trend to measure.
    trend = sets.residuals(eta, rank) / (np.nan if sets.opens.all() else np.sqrt(sets.events @ rank**2))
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
