"""Survival curves and concordance, from a fit of a partial likelihood."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg._core.errors import DataWarning, InputError, warn
from bayesreg._core.limits import require_memory
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import batches
from bayesreg._core.numerics.risk_sets import RiskSets
from bayesreg._data import inputs
from bayesreg._engine.answers import Answer, Estimate, Sample
from bayesreg._engine.target import eta_batches
from bayesreg._studies.prediction.new_levels import NewRows
from bayesreg._studies.prediction.responses import pairing_index


class Times(NamedTuple):
    """Rows that each have a time."""

    y: Array  # With a minus sign where it is censored.
    weights: Array
    strata: Array

    @classmethod
    def of_training_rows(cls, fit: Answer) -> Times:
        rows = fit.regression.dataset.rows
        assert rows.strata is not None
        return cls(rows.y, rows.weights, rows.strata)

    @classmethod
    def of_new_rows(cls, fit: Answer, X: Any, y: Any, labels: pd.Index) -> Times:
        """With no y, a formula's left side is read from X."""
        pair = fit.design.two_columns_in(X) if y is None else y
        if pair is None:
            raise InputError("These rows need their times and events. Pass them as the two columns of y.")
        pair = inputs.aligned_response(pair, pairing_index(X, labels), len(labels))
        if pair.ndim != 2:
            raise InputError(f"Under {fit.likelihood!r} y has two columns: the time, and whether the event was seen.")
        inputs.complete_rows([(pair, ["time", "event"])], drop=False, remedy="Fill them, or leave those rows out.")
        strata = fit.design.strata_of(X, len(labels))
        return cls(fit.likelihood.from_two_columns(pair, "y")[0], np.ones(len(labels)), strata)

    def take(self, rows: Array) -> Times:
        return Times._make(part[rows] for part in self)

    def sets(self, *, efron: bool = False) -> RiskSets:
        return RiskSets.of(*self, efron=efron)

    def ends(self, strata: Array) -> Array:
        """The last y of each of these strata: its end of follow-up, with a minus sign if some row outlasts that."""
        order = np.lexsort((self.y < 0, np.abs(self.y), self.strata))
        return self.y[order[np.searchsorted(self.strata[order], strata, side="right") - 1]]


@dataclass(frozen=True, eq=False)
class Hazard:
    """Cumulative hazards that step up at the times of events, which rise within each stratum."""

    time: Array
    stratum: Array
    events: Array
    log_values: Array  # Draws × times, and then −∞, so that the place −1 stands before any step.

    @classmethod
    def of(cls, sets: RiskSets, log_jumps: Array) -> Hazard:
        """From the steps (draws × times), in the order that the sets have them."""
        order = np.lexsort((sets.time, sets.stratum))
        parts = np.split(log_jumps[:, order], np.flatnonzero(sets.opens)[1:], axis=1)
        totals = [np.logaddexp.accumulate(part, axis=1) for part in parts]
        return cls(
            sets.time[order],
            sets.stratum,
            sets.events[order],
            np.hstack([*totals, np.full((len(log_jumps), 1), -np.inf)]),
        )

    @classmethod
    def baseline(cls, fit: Answer, theta: Array, rng: np.random.Generator | None = None) -> Hazard:
        """At η = 0, for each row of θ: Breslow's estimate, with Efron's rule for ties if the fit has it.

        With `rng`, each step is multiplied by Gamma(D)/D for its D events. That is its posterior under a gamma
        process in the vague limit, in which θ has the partial likelihood's (Kalbfleisch 1978).
        """
        problem: Any = fit.target.problem
        sets, steps = problem.coupling, problem.coupling.log_jumps(problem.eta(np.atleast_2d(theta)))
        if rng is not None:
            steps += np.log(np.maximum(rng.standard_gamma(sets.events, steps.shape) / sets.events, 1e-300))
        return cls.of(sets, steps)

    @classmethod
    def kaplan_meier(cls, rows: Times) -> Hazard:
        """Minus the log of the product-limit estimate."""
        sets = rows.sets()
        share = np.minimum(np.exp(sets.log_jumps(np.zeros((1, sets.size)))), 1 - 1e-16)
        return cls.of(sets, np.log(-np.log1p(-share)))

    def places(self, strata: Array, times: Array) -> Array:
        """The last step at or before each time in its stratum; −1 if there is none. The arguments broadcast."""
        place = np.searchsorted(self.stratum + 1j * self.time, strata + 1j * times, side="right") - 1
        return np.where(np.append(self.stratum, -1)[place] == strata, place, -1)

    def first_beyond(self, strata: Array, log_levels: Array) -> Array:
        """For each draw and row, when the hazard of its stratum first passes its level; infinite if it never does."""
        low = np.searchsorted(self.stratum, strata) + np.zeros(log_levels.shape, int)
        end = np.searchsorted(self.stratum, strata, side="right")
        high, values = end, np.broadcast_to(self.log_values, (len(log_levels), self.time.size + 1))
        while np.any(low < high):
            middle = (low + high) // 2
            is_beyond = (np.take_along_axis(values, middle, axis=1) > log_levels) | (low == high)
            low, high = np.where(is_beyond, low, middle + 1), np.where(is_beyond, middle, high)
        return np.append(self.time, np.inf)[np.where(low < end, low, -1)]


@np.errstate(over="ignore")
def survived(log_hazard: Array) -> Array:
    return np.exp(-np.exp(log_hazard))


def require_times(fit: Answer, what: str) -> None:
    if not fit.likelihood.is_partial:
        raise InputError(f"{what} is for times to an event, under Cox(), and this fit has {fit.likelihood!r}.")


def _checked_times(fit: Answer, times: Any, strata: Array) -> Array:
    """By default, every time at which there was an event."""
    rows = Times.of_training_rows(fit)
    if times is None:
        return np.unique(rows.y[(rows.y >= 0) & np.isin(rows.strata, strata)])
    times = np.atleast_1d(times)
    if times.ndim > 1 or not times.size or not np.all((times := inputs.as_numbers(times, "times")) >= 0):
        raise InputError("times must be a number or a list of numbers, none of them negative or missing.")
    if strata.size and times.max() > (end := np.abs(rows.ends(strata)).min()):
        warn(
            f"Follow-up ends at {end:g}, so the data say nothing of the time {times.max():g}. A curve is held level "
            "from there, which overstates survival.",
            DataWarning,
        )
    return times


def survival_at_mode(mode: Estimate, X: Any, times: Any, offset: Any) -> pd.DataFrame:
    """`Mode.survival`."""
    require_times(mode, "survival")
    matrix, constant, labels = mode.design.new_rows(X, offset)
    strata = mode.design.strata_of(X, len(labels))
    times, baseline = _checked_times(mode, times, strata), Hazard.baseline(mode, mode.theta)
    require_memory(6 * len(labels) * times.size, f"{len(labels):,} curves at {times.size:,} times", "Give fewer times.")
    log_hazard = baseline.log_values[0, baseline.places(strata[:, None], times)]
    values = survived(log_hazard + (matrix.dot(mode.theta) + constant)[:, None])
    return pd.DataFrame(values, labels, pd.Index(times, name="time"))


def survival_of_draws(sample: Sample, X: Any, times: Any, offset: Any, tails: Array) -> pd.DataFrame:
    """`Posterior.survival`."""
    require_times(sample, "survival")
    new, theta = NewRows.of(sample, X, offset, sample.draws, None), sample.draws.theta
    n, rng = len(new.index), np.random.default_rng(sample.seed or 0)
    strata = sample.design.strata_of(X, n)
    times, (used, stratum) = _checked_times(sample, times, strata), np.unique(strata, return_inverse=True)
    what = f"{len(theta):,} draws of {n:,} curves at {times.size:,} times"
    require_memory((5 * n + len(theta) * (used.size + 3)) * times.size, what, "Give fewer times.")
    log_hazard = np.empty((used.size, times.size, len(theta)))
    for part in batches(len(theta), sample.design.n_rows):
        baseline = Hazard.baseline(sample, theta[part], rng)
        log_hazard[..., part] = baseline.log_values.T[baseline.places(used[:, None], times)]
    table = np.empty((n, times.size, 3))
    for rows, eta in eta_batches(new.matrix, new.constant, new.draws):
        for part in batches(len(eta), times.size * len(theta)):
            values = survived(log_hazard[stratum[rows][part]] + eta[part, None])
            table[rows][part] = np.stack([values.mean(axis=2), *np.quantile(values, tails, axis=2)], axis=2)
    index = pd.MultiIndex.from_arrays(
        [new.index.to_flat_index().repeat(times.size), np.tile(times, n)], names=["row", "time"]
    )
    return pd.DataFrame(table.reshape(-1, 3), index, ["mean", "lower", "upper"])


def central_theta(fit: Answer) -> Array:
    """The mode, or the posterior's mean."""
    return fit.draws.theta.mean(axis=0) if isinstance(fit, Sample) else fit.theta  # type: ignore[attr-defined]


def concordance(fit: Answer, X: Any, y: Any, offset: Any) -> float:
    """`Mode.concordance`."""
    require_times(fit, "concordance")
    if X is not None:
        matrix, constant, labels = fit.design.new_rows(X, offset)
        rows, eta = Times.of_new_rows(fit, X, y, labels), matrix.dot(central_theta(fit)) + constant
    elif y is None and offset is None:
        rows, eta = Times.of_training_rows(fit), fit.target.problem.eta(central_theta(fit))
    else:
        raise InputError("y and offset describe new rows, so they need X_new. Training rows have their own.")
    found = rows.sets().concordance(eta) if eta.size else math.nan
    if math.isnan(found):
        raise InputError("No row is seen to fail before another of its stratum, so there is no pair to rank. Add rows.")
    return found
