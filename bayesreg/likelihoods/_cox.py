"""Times to an event, some of them censored."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np

from bayesreg._core.errors import InputError, require_choice
from bayesreg._core.limits import require_memory
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.problem import Problem
from bayesreg._core.numerics.risk_sets import RiskSets, log_partial_likelihood, signed_times
from bayesreg.likelihoods._base import Derivatives, Kernels, Likelihood, Values, scale_normaliser


@dataclass(frozen=True, kw_only=True, repr=False)
class Cox(Likelihood):
    """Proportional hazards, h(t) = h₀(t) exp η, by Cox's (1972) partial likelihood, from which h₀ drops out.

    y is two columns: the time, and 1 if the event was seen then or 0 if the row was censored. A formula writes them
    as `Surv(time, event)`, and its term `strata(g)` gives each level of g an h₀ of its own. There is no intercept,
    and η is 0 at the columns' means. With `Flat()` the mode equals `survival::coxph`.

    Args:
        ties: How events at one time share their risk set: `"efron"`, or the rougher `"breslow"`.
    """

    ties: str = "efron"

    name = "cox"
    ratio_name = "hazard ratio"
    is_partial = True
    has_log_link = True
    runs_on_dask = False
    kernels = Kernels(log_partial_likelihood, scale_normaliser)

    def __post_init__(self) -> None:
        require_choice("ties", self.ties, ["efron", "breslow"])

    def __getstate__(self) -> dict[str, Any]:
        return {"ties": self.ties}

    def from_two_columns(self, y: Array, name: str) -> tuple[Array, None]:
        """The times, with a minus sign where they are censored."""
        (time, event), name = y.T, name.replace("cbind(", "Surv(")
        if np.any(time < 0):
            raise InputError(
                f"Times cannot be negative, but {np.sum(time < 0)} in {name!r} are, such as {time.min():g}. Measure "
                "them from each row's start, and give the time first and the event second."
            )
        wrong = (event != 0) & (event != 1)
        if wrong.any():
            raise InputError(
                f"The second column of {name!r} must be 1 for an event and 0 for a censored row, but has "
                f"{event[wrong][0]:g}. Give the time first, and say which code is the event, as in "
                "Surv(time, status == 2)."
            )
        return signed_times(time, event == 1), None

    def coupling(self, y: Array, weights: Array, strata: Array) -> RiskSets:
        return RiskSets.of(y, weights, strata, efron=self.ties == "efron")

    def on_rows(self, problem: Problem) -> Self:
        """A row's loss depends on the other rows' times and weights, so the copy keeps their risk sets."""
        if problem.coupling is None or problem.coupling is vars(self).get("_sets"):
            return self
        bound = copy.copy(self)
        object.__setattr__(bound, "_sets", problem.coupling)
        return bound

    @property
    def sets(self) -> RiskSets:
        return vars(self).get("_sets") or self._refuse("A loss for single rows")

    def _refuse(self, what: str) -> NoReturn:
        raise InputError(f"{what} has no meaning under {self!r}, which models only hazard ratios. Use survival().")

    def escape_directions(self, y: Array) -> Array:
        """Only `margins` says how far."""
        return np.where(y < 0, -1.0, 1.0)

    def margins(self, y: Array) -> Any:
        return self.sets.margins()

    def loss(self, y: Values, eta: Array, sigma: Values) -> Array:
        return self.sets.losses(eta)

    def derivatives(self, y: Values, eta: Array, sigma: Values) -> Derivatives:
        """The score is minus the martingale residual."""
        expected = self.sets.expected(eta)
        return Derivatives(expected - (np.asarray(y) >= 0), expected, expected)

    def response_residual(self, y: Array, eta: Array) -> Array:
        """The martingale residual: the events seen, less those expected."""
        return -self.derivatives(y, eta, 1.0).score

    def constant_fit(self, y: Array, weights: Array, offset: Values) -> float:
        return 0.0

    def kernel_constants(self, y: Array, weights: Array) -> Array:
        return self.sets.packed

    def inverse_link(self, eta: Array) -> Array:
        """The hazard, over that at the columns' means."""
        with np.errstate(over="ignore"):
            return np.exp(eta)

    def moments(self, eta: Array, sigma: Values) -> tuple[Array, Values]:
        self._refuse("The mean or the sd of a new y")

    def draw(self, rng: np.random.Generator, eta: Array, sigma: Values) -> Array:
        self._refuse("A new y")

    def pymc(self, eta: Any, sigma: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        self._refuse("A PyMC distribution of y")

    def pymc_total(self, eta: Any) -> Any:
        """The log partial likelihood, by PyTensor's cumulative sums. Each stratum is a row of one padded matrix."""
        import pytensor.tensor as pt

        sets = self.sets
        time, fails = np.divmod(sets.slot, 2)
        stratum, place = (np.cumsum(sets.opens) - 1)[time], np.arange(time.size)
        place -= np.searchsorted(stratum, stratum)
        shape = stratum.max() + 1, place.max() + 1
        require_memory(4 * shape[0] * shape[1], "A PyMC model of these strata", "Use the native engine.")
        eta = eta[sets.order]
        mass = sets.weights * pt.exp(eta)
        last = np.flatnonzero(np.diff(time, append=-1))[sets.term_time]
        if shape[0] == 1:
            at_risk = pt.cumsum(mass)[last]
        else:
            at_risk = pt.cumsum(pt.zeros(shape)[stratum, place].set(mass), axis=1)[stratum[last], place[last]]
        if np.any(sets.term_share < 1):
            at_risk -= (1 - sets.term_share) * pt.zeros(sets.time.size)[time].inc(mass * fails)[sets.term_time]
        return pt.dot(sets.weights * fails, eta) - pt.dot(sets.term_weight, pt.log(at_risk))

    def describe(self) -> tuple[str, str]:
        return f"−log partial likelihood ({self.ties.title()}'s ties)", "hazardᵢ(t) = h₀(t) exp ηᵢ (partial)"
