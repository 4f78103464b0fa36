"""From a function to a `Curve`, or to the reason why it is not a penalty.

Each octave of t gets a Chebyshev interpolant, and is halved until that agrees with the function between its nodes
(Pachón, Platte and Trefethen 2010). Where a formula loses its digits, as log(1 + t) does near 0, or overflows, the
table stops and its ends take over.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.curve import HEAD, TERMS, Curve
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import EPS

_OCTAVES = 2.0 ** np.arange(-100, 101)
_ACCURACY = 1e-13
_MOST_NOISE = 1e-9  # An octave whose values have a larger relative error is left out.
_NARROWEST = 2.0**-40  # Of a piece, over its t.
_SLIVER = 2.0**-26
_MOST_PIECES = 20_000
_LARGEST = 1e200

_POINTS = -np.cos(np.linspace(0, np.pi, 2 * TERMS - 1))  # The nodes and, between them, where the fit is tested.
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_POINTS[::2], TERMS - 1)).T
_AT_TESTS = chebyshev.chebvander(_POINTS[1::2], TERMS - 1).T
_TO_POWERS = np.array([np.pad(chebyshev.cheb2poly(np.eye(TERMS)[k]), (0, TERMS - 1 - k)) for k in range(TERMS)])

Function = Callable[[Array], Any]


def _refusal(reason: str) -> InputError:
    return InputError(f"rho is not a valid penalty: {reason}")


def _values(function: Function, t: Array, overflow: Any = "ignore") -> Array:
    """The function at each t, through a flat copy that it may do anything to."""
    try:
        with np.errstate(all="ignore", over=overflow):
            values = np.asarray(function(t.flatten()))
    except FloatingPointError:
        raise
    except Exception as error:
        raise _refusal(
            f"on an array of sizes it raised {type(error).__name__} ({error}). Write it with NumPy's functions, and "
            "np.where in place of if."
        ) from error
    if values.shape != (t.size,) or values.dtype.kind not in "biuf":
        raise _refusal(
            f"it must return one real number for each size, but for {t.size} it returned {values.dtype} of shape "
            f"{values.shape}. Leave any sum to the model."
        )
    return values.astype(np.float64).reshape(t.shape)


def _require_finite(t: Array, values: Array) -> None:
    if not np.isfinite(values).all():
        first = np.argmin(np.where(np.isfinite(values), np.inf, t))
        raise _refusal(
            f"it must be finite, but rho({t.flat[first]:.4g}) is {values.flat[first]}. For a limit on the "
            "coefficients, use a steep rise."
        )


def _fit(function: Function, low: Array, high: Array) -> tuple[Array, Array, Array, Array]:
    """For each piece: its points, the values there, its Chebyshev series, and that series' largest error."""
    t = low[:, None] + (high - low)[:, None] * (_POINTS + 1) / 2
    values = _values(function, t)
    _require_finite(t, values)
    rise = values - values[:, :1]  # So that a constant piece is exactly constant.
    series = rise[:, ::2] @ _TO_SERIES
    error = np.abs(series @ _AT_TESTS - rise[:, 1::2]).max(axis=1)
    series[:, 0] += values[:, 0]
    return t, values, series, error


def _finite_octaves(function: Function) -> Array:
    """Their edges, up to where the function overflows."""
    values = _values(function, _OCTAVES)
    count = int(np.cumprod(np.abs(values) < _LARGEST).sum())
    if count < values.size:
        with contextlib.suppress(FloatingPointError):
            _require_finite(_OCTAVES[count, None], _values(function, _OCTAVES[count, None], overflow="raise"))
    if count < 20:
        raise _refusal(f"it overflows at t = {_OCTAVES[count]:.3g} already. It should rise gradually from rho(0) = 0.")
    return _OCTAVES[:count]


def _trusted_octaves(function: Function) -> tuple[Array, Array]:
    """The edges of the longest run of octaves in which the function keeps its digits, and its rounding in each."""
    edges = _finite_octaves(function)
    # A probe is so narrow that only rounding spoils its fit. A corner may spoil one, but not the median.
    starts = np.outer(edges[:-1], 1 + np.arange(1, 6) * 0.1618).ravel()
    _, values, _, error = _fit(function, starts, starts * (1 + 2.0**-10))
    noise, size = (np.median(each.reshape(-1, 5), axis=1) for each in (error, np.abs(values[:, 0])))
    is_clean = noise <= _MOST_NOISE * size
    run = np.cumsum(~is_clean)
    lengths = np.bincount(run, is_clean & (size > 0) & (edges[:-1] > 2.0**-30) & (edges[:-1] < 2.0**40))
    if not size.any():
        raise _refusal("it is 0 everywhere. For no penalty, use Flat().")
    if lengths.max() < 4:
        raise _refusal("its values are too rough to follow. It must give the same float64 value each time.")
    kept = np.flatnonzero(is_clean & (run == lengths.argmax()))
    return edges[kept[0] : kept[-1] + 2], noise[kept]


def _pieces(function: Function, edges: Array, noise: Array, knots: Sequence[float]) -> list[Array]:
    """In order of t: each piece's points, its values, its series and the error that it was allowed."""
    cuts, tops = np.union1d(edges, [k for k in knots if edges[0] < k < edges[-1]]), np.abs(_values(function, edges))
    low, high = cuts[:-1], cuts[1:]
    done: list[list[Array]] = []
    while low.size:
        if low.size + sum(len(part[0]) for part in done) > _MOST_PIECES:
            raise _refusal(
                f"near t = {np.median(low):.3g} it is too rough to follow. It must be smooth between corners."
            )
        t, values, series, error = _fit(function, low, high)
        octave, rise = np.searchsorted(edges, low, side="right") - 1, np.abs(values[:, -1] - values[:, 0])
        size = np.abs(values[:, -1])
        rounding = 4 * np.minimum(noise[octave], _MOST_NOISE * size) + 4 * EPS * (size + high * rise / (high - low))
        allowed, is_narrow = _ACCURACY * size + 3 * rounding, high - low < _NARROWEST * high
        _require_rising(t, values, allowed)
        for at in high[is_narrow & (rise > 1e-7 * tops[np.minimum(octave + 2, tops.size - 1)])][:1]:
            raise _refusal(f"it jumps at t = {at:.4g}, and it must be continuous. For best subsets, use SpikeSlab.")
        series[:, 1:] *= np.abs(series[:, 1:]) > rounding[:, None] / 2
        is_done = (error <= allowed) | is_narrow
        done.append([each[is_done] for each in (t, values, series, allowed)])
        low, high = low[~is_done], high[~is_done]
        low, high = np.append(low, (low + high) / 2), np.append((low + high) / 2, high)
    joined = [np.concatenate(each) for each in zip(*done, strict=True)]
    return [each[np.argsort(joined[0][:, 0])] for each in joined]


def _require_rising(t: Array, values: Array, allowed: Array) -> None:
    for piece, k in np.argwhere(values[:, 1:] < np.maximum.accumulate(values, axis=1)[:, :-1] - allowed[:, None])[:1]:
        where = f"near t = {t[piece, k]:.4g}" if t[piece, k] > 1e-20 else "from t = 0"
        raise _refusal(f"it must not fall as t = |β| grows, but it does {where}. Did you pass a log density?")


def _snapped(power: float, within: float) -> float:
    return float(round(power)) if abs(power - round(power)) < within else power


def _ends(t: Array, values: Array, curve: Curve, noise: Array) -> list[float]:
    """The rest of the table's head, from the power laws that the first and the last octave follow."""
    (first, second), top = curve([t[0, 0], 2 * t[0, 0]]), t[-1, -1] * (1 - 1e-12)
    if first < 0:
        raise _refusal(f"it must not be negative, but rho({t[0, 0]:.3g}) is {first:.3g}.")
    low_power = _snapped(math.log2(second / first), 1e-9 if t[0, 0] == _OCTAVES[0] else 1e-3) if first else 1.0
    if low_power < 1e-4:
        raise _refusal("it jumps at t = 0, and it must be continuous. For a price on each term, use SpikeSlab.")
    before, growth = curve.derivatives([top / 2, top])[1] * [top / 2, top]
    if before <= 1e-9 * curve(top / 2) or growth <= 1e-9 * values[-1, -1] + 1e3 * noise[-1]:
        return [first, low_power, values[-1, -1], 0.0, 0.0]
    top_power = math.log2(growth / before)
    return [first, low_power, values[-1, -1], _snapped(top_power, 5e-4 if top_power < 0.5 else 1e-6), growth]


def _shape(t: Array, values: Array, allowed: Array) -> tuple[bool, bool]:
    """Whether ρ is convex, and whether it is concave: whether its chords' slopes rise, or fall, beyond their error."""
    t, values = t[:, ::4], values[:, ::4]
    slope, error = (np.diff(values) / np.diff(t)).ravel(), (allowed[:, None] / np.diff(t)).ravel()
    rises, falls = (np.all(np.maximum.accumulate(s - error) <= s + error) for s in (slope, -slope))
    return bool(rises), bool(falls)


def _without_ends(breaks: Array, polynomials: Array) -> Curve:
    head = [len(polynomials), 0, 1, 0, 0, 0]
    return Curve(np.concatenate([head, breaks, polynomials.ravel()]), np.zeros(0), False, False)


def _sharpened(curve: Curve) -> Curve:
    """Halving leaves a run of slivers about each corner, whose slopes are mostly rounding and would trap a solver.

    The tangents on the run's two sides take its place, as far as the point where they meet.
    """
    breaks = curve.breaks
    is_sliver = np.pad(np.diff(breaks)[1:-1] < _SLIVER * breaks[2:-1], 1)
    pieces = [*zip(breaks[:-1][~is_sliver], curve.polynomials[~is_sliver], strict=True)]
    for low, high in breaks[1 + np.flatnonzero(np.diff(is_sliver)).reshape(-1, 2)]:
        (start, end), (before, after), _ = curve.derivatives([np.nextafter(low, 0), high])
        share = (after - (end - start) / (high - low)) / (after - before) if after != before else 0.5
        corner = low + (high - low) * np.clip(share, 1e-6, 1 - 1e-6)
        for left, half, value, slope in (
            (low, (corner - low) / 2, start + before * (corner - low) / 2, before),
            (corner, (high - corner) / 2, end - after * (high - corner) / 2, after),
        ):
            pieces.append((left, np.append(np.zeros(TERMS - 2), [slope * half, value])))
    lows, polynomials = zip(*sorted(pieces, key=lambda piece: piece[0]), strict=True)
    return _without_ends(np.append(lows, breaks[-1]), np.array(polynomials))


def _corners(curve: Curve) -> Array:
    breaks = curve.breaks[1:-1]
    before, after = curve.derivatives([np.nextafter(breaks, 0), breaks])[1]
    return breaks[after - before > 1e-4 * curve(np.minimum(2 * breaks, breaks[-1])) / breaks]


def tabulate(function: Function, label: str = "ρ", knots: Sequence[float] = ()) -> Curve:
    """`function` takes an array of sizes t = |β|. `knots` are where its formula changes, if that is known."""
    at_zero, at_one, *_ = _values(function, np.arange(3.0))
    if not abs(at_zero) <= 1e-14 * np.nan_to_num(abs(at_one), posinf=0):
        remedy = " Subtract that constant." if np.isfinite(at_zero) else ""
        raise _refusal(f"rho(0) must be 0, but it is {at_zero:.4g}.{remedy}")
    edges, noise = _trusted_octaves(function)
    t, values, series, allowed = _pieces(function, edges, noise, knots)
    inner = _sharpened(_without_ends(np.append(t[:, 0], edges[-1]), (series @ _TO_POWERS)[:, ::-1]))
    table = np.concatenate([inner.table[:1], _ends(t, values, inner, noise), inner.table[HEAD:]])
    curve = Curve(table, _corners(inner), *_shape(t, values, allowed), label)
    below = np.maximum(edges[0] * np.geomspace(1e-3, 1, 50), _OCTAVES[0])
    if not np.abs(curve(below) - _values(function, below)).max() <= 1e-8 * max(1.0, at_one):
        raise _refusal(f"below t = {edges[0]:.3g} it rises in steps or is too rough to follow. It must be continuous.")
    return curve
