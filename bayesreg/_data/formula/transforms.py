"""The transforms that learn from the rows: means, scales, polynomials and splines.

formulaic evaluates them, but knows nothing of weights. So what each learns is worked out here, as the repeated rows
would give it, and written into the state that formulaic reads.
"""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
from formulaic.materializers.types import FactorValues
from formulaic.transforms import TRANSFORMS

from bayesreg._core.errors import InputError
from bayesreg._core.limits import require_memory

State = dict[str, Any]

_SCALINGS = [TRANSFORMS[name] for name in ("center", "scale", "standardize")]
_SPLINES = [TRANSFORMS[name] for name in ("bs", "cr", "cs", "cc")]


def as_counts(weights: np.ndarray) -> np.ndarray:
    """Weights that average under 1 are scaled up to that, or N − 1 and a quantile's position might be negative."""
    return weights / min(weights.mean(), 1)


def transform(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], state: State, *,
    text: str, counts: np.ndarray, extrapolate: bool,
) -> Any:  # fmt: skip
    """Call one of formulaic's stateful transforms. An empty `state` is first learnt from rows with these `counts`."""
    if function not in (*_SCALINGS, *_SPLINES, TRANSFORMS["poly"]):
        if not state and np.any(counts != 1):
            _learn_by_repeating(function, args, kwargs, state, text, counts)
        return function(*args, **kwargs, _state=state)
    call = inspect.signature(function).bind(*args, **kwargs)
    options = dict(call.arguments)
    x = options.pop(next(iter(options)))
    if function in _SCALINGS:
        if not state:
            call.apply_defaults()
            state |= _scaling(x, counts, call.arguments)
        return function(x, **options, _state=state)
    x = np.asarray(x, dtype=np.float64)
    width = (options.get("df") or 0) + options.get("degree", 1)
    require_memory(3 * max(len(x), width) * width, f"The term {text!r}", "Lower its degree or df.")
    if function in _SPLINES:
        return _spline(function, x, options, state, text, counts, extrapolate)
    if not state and not options.get("raw"):
        if len(np.unique(x)) <= width:
            raise InputError(f"The term {text!r} needs more than {width} distinct values. Lower its degree.")
        state |= _recurrence(x, counts, width)
    return function(x, **options, _state=state)


def _learn_by_repeating(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], state: State, text: str, counts: np.ndarray
) -> None:
    """A transform of the user's own can be told of weights in no other way. Fractions are rounded up."""
    copies = np.ceil(counts)
    require_memory(copies.sum(), f"Repeating the rows of {text!r} by their weights", "Add it to the table as a column.")
    rows = np.repeat(np.arange(counts.size), copies.astype(int))
    repeated = [part.take(rows, axis=0) if getattr(part, "shape", ())[:1] == counts.shape else part for part in args]
    function(*repeated, **kwargs, _state=state)


def _scaling(x: Any, counts: np.ndarray, options: dict[str, Any]) -> State:
    """The mean, and √(Σw(x − centre)²/(Σw − ddof)), of those that are to be learnt. A basis has a state by column."""
    if isinstance(x, dict):
        return {key: _scaling(column, counts, options) for key, column in x.items()}
    x, state = np.asarray(x, dtype=np.float64), State()
    centre = options.get("center", True)
    if centre is True:
        # Measured from the first row, a constant's mean is exact, and so its scale is 0 and not rounding.
        centre = state["center"] = x[0] + np.average(x - x[0], axis=0, weights=counts)
    if options.get("scale", options.get("rescale")) is True:
        state["scale"] = np.sqrt(counts @ (x - centre) ** 2 / (counts.sum() - options["ddof"]))
    return state


def _recurrence(x: np.ndarray, counts: np.ndarray, degree: int) -> State:
    """The constants of the monic orthogonal polynomials, by Stieltjes's three-term recurrence (Forsythe, 1957).

    pₖ₊₁ = (x − αₖ)pₖ − (‖pₖ‖²/‖pₖ₋₁‖²)pₖ₋₁, where ‖p‖² = Σwp² and αₖ = Σwxpₖ²/‖pₖ‖².
    """
    alpha, norms = {}, {}
    previous, current = np.zeros(x.size), np.ones(x.size)
    for k in range(degree + 1):
        norms[k] = counts @ current**2
        alpha[k] = counts @ (x * current**2) / norms[k]
        previous, current = current, (x - alpha[k]) * current - norms[k] / norms[max(k - 1, 0)] * previous
    return {"alpha": alpha, "norms2": norms}


def _spline(
    function: Any,
    x: np.ndarray,
    options: dict[str, Any],
    state: State,
    text: str,
    counts: np.ndarray,
    extrapolate: bool,
) -> Any:
    """The basis. Its range is checked here, so that the message can name a remedy and a fold can pass it."""
    rule, is_bs = options.get("extrapolation", "raise"), function is TRANSFORMS["bs"]
    if rule == "raise" or (rule == "na" and extrapolate):
        options = options | {"extrapolation": "extend"}
    if not state:
        _learn_spline(function, x, options, state, counts)
    low, high = state["lower_bound"], state["upper_bound"]
    outside = x[(x < low) | (x > high)]
    if len(outside) and rule == "raise" and not extrapolate:
        raise InputError(
            f"The spline {text!r} covers {low:.10g} to {high:.10g}, but {len(outside)} value(s) lie outside, such as "
            f"{outside[0]:.10g}. Drop those rows, or fit it with extrapolation='extend' or a wider lower_bound and "
            "upper_bound."
        )
    basis = function(x, **options, _state=state)
    below, above = state.get("idle_knots", (0, 0))
    if not below + above:
        return basis
    # A knot that is not between the bounds bends nothing. It adds a column of 0, so a fold has the table's columns.
    whole = function(x, **options | {"include_intercept": True}, _state=state) if is_bs else basis
    columns = [np.zeros(len(x))] * below + list(whole.values()) + [np.zeros(len(x))] * above
    numbered = dict(enumerate(columns, min(whole)))
    if is_bs and not options.get("include_intercept"):
        del numbered[0]  # As in R, the first column makes way for the intercept, even if it is one of those.
    return FactorValues(numbered, metadata=basis.__formulaic_metadata__)


def _learn_spline(function: Any, x: np.ndarray, options: dict[str, Any], state: State, counts: np.ndarray) -> None:
    """The bounds, the knots and any centring. cr() and cc() place knots by the distinct values, as mgcv does."""
    is_bs, degree = function is TRANSFORMS["bs"], options.get("degree", 3)
    low = x.min() if options.get("lower_bound") is None else options["lower_bound"]
    high = x.max() if options.get("upper_bound") is None else options["upper_bound"]
    knots, df = options.get("knots"), options.get("df")
    n_knots = (df or 0) - degree - bool(options.get("include_intercept"))
    if is_bs and knots is None and n_knots > 0:
        knots, df = _quantile_knots(x, counts, low, high, n_knots), None
    if knots is not None:
        knots = np.asarray(knots, dtype=np.float64).ravel()
        if not np.isfinite(knots).all():
            raise ValueError("knots must be finite")
        knots = np.sort(knots) if is_bs else np.unique(knots)
        below = knots <= low
        above = ~below & (knots > high if degree == 0 else knots >= high)  # A step can begin at the last value.
        state["idle_knots"] = [int(below.sum()), int(above.sum())]
        options = options | {"knots": knots[~below & ~above].tolist(), "df": df}
    function(x, **options, _state=state)
    if isinstance(options.get("constraints"), str):
        free = function(x, **options, _state=state | {"constraints": None})
        state["constraints"] = np.array([[np.average(column, weights=counts) for column in free.values()]])


def _quantile_knots(x: np.ndarray, counts: np.ndarray, low: float, high: float, n_knots: int) -> np.ndarray:
    """The knots of R's bs(): equally spaced quantiles of the values within the bounds.

    Lay the sorted rows along a line, each as long as its count. The quantile q is the mean over the stretch of
    length 1 that starts at (N − 1)q. For whole counts that is type 7 of Hyndman and Fan (1996) on the repeated rows.
    """
    within = (low <= x) & (x <= high)
    if not within.any():
        raise ValueError("no value lies within the bounds")
    values, position = np.unique(x[within], return_inverse=True)
    lengths = np.bincount(position, as_counts(counts[within]))
    ends, knots = np.cumsum(lengths), np.empty(n_knots)
    for k in range(n_knots):
        start = (ends[-1] - 1) * (k + 1) / (n_knots + 1)
        overlap = np.clip(np.minimum(ends, start + 1) - np.maximum(ends - lengths, start), 0, None)
        main = values[overlap.argmax()]  # Measured from it, a knot that falls on a value equals it exactly.
        knots[k] = main + np.average(values - main, weights=overlap)
    for bound in (low, high):  # R moves knots that tie with a bound an eighth of the way to the nearest other knot.
        gaps = knots[knots != bound] - bound
        if gaps.size:
            knots[knots == bound] += gaps[np.abs(gaps).argmin()] / 8
    return knots
