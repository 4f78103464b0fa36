"""exp and log in plain arithmetic. A loop that calls the C library's cannot be vectorised; one that calls these can.

Both are right to about one unit in the last place, and the tests hold them to it.
"""

from __future__ import annotations

import math
from typing import Any

import numba
from numba import types
from numba.extending import intrinsic

from bayesreg._core.numerics.jit import Array, inner_kernel

_FACTORS = 256
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13, 1, -1))
_LOG_SERIES = tuple(2 / k for k in range(21, 2, -2))
_LEAST_NORMAL = 2.0**-1022
_BITS_OF_ROOT_HALF = 0x3FE6A09E667F3BCD
# Added to this, a number is rounded to a whole one, which the last bits hold. Few processors convert vectors otherwise.
_ROUNDER, _BITS_OF_ROUNDER = 1.5 * 2.0**52, 0x4338000000000000

# No "reassoc": it would merge the two halves of ln 2.
_inlined: Any = numba.njit(fastmath={"contract"}, error_model="numpy", forceinline=True)


def _reinterpret(source: Any, result: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return intrinsic(lambda typing_context, value: (result(source), generate))


_to_bits = _reinterpret(types.float64, types.int64)
_from_bits = _reinterpret(types.int64, types.float64)


@_inlined
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Highest power first, and an even number of them. Horner's rule in x², on two halves that can run side by side."""
    odd, even, square = coefficients[0], coefficients[1], x * x
    for i in range(2, len(coefficients), 2):
        odd, even = odd * square + coefficients[i], even * square + coefficients[i + 1]
    return odd * x + even


@_inlined
def exp(x: float) -> float:
    """eˣ = 2ᵏ eʳ with |r| ≤ ln 2 / 2. It is 0 below −708 and infinite above 709."""
    rounded = x * (1 / math.log(2)) + _ROUNDER
    k = rounded - _ROUNDER
    r = (x - k * _LN2_HIGH) - k * _LN2_LOW
    value = (1 + (r + r * r * _polynomial(_EXP_SERIES, r))) * _from_bits((_to_bits(rounded) + 1023) << 52)
    return 0.0 if x < -708.0 else (math.inf if x > 709.0 else value)


@_inlined
def _log_from_parts(whole: float, excess: float) -> float:
    """With `whole` = 2ᵏ m and √½ ≤ m < √2, its log is k ln 2 + 2 artanh((m − 1)/(m + 1)). `excess` is `whole` − 1."""
    bits = _to_bits(whole)
    k = (((bits + (1023 << 52) - _BITS_OF_ROOT_HALF) >> 52) & 0xFFF) - 1023  # Masked, so that the shift needs no sign.
    reduced = excess if k == 0 else _from_bits(bits - (k << 52)) - 1.0
    s = reduced / (reduced + 2.0)
    series = 2 + s * s * _polynomial(_LOG_SERIES, s * s)
    return (_from_bits(_BITS_OF_ROUNDER + k) - _ROUNDER) * math.log(2) + s * series if whole < math.inf else whole


@_inlined
def log1p(x: float) -> float:
    """log(1 + x) for x ≥ 0."""
    return _log_from_parts(1.0 + x, x)


@_inlined
def log(x: float) -> float:
    """For x ≥ 0. It is −∞ below the least normal number."""
    return -math.inf if x < _LEAST_NORMAL else _log_from_parts(x, x - 1.0)


@inner_kernel
def sum_log1p(values: Array, weights: Array) -> float:
    """Σ w log(1 + x) for x ≥ 0, to 10⁻¹⁶ a term and to six digits. Under unit weights it is the log of a product."""
    total = 0.0
    for start in range(0, values.size, _FACTORS):
        some, their_weights = values[start : start + _FACTORS], weights[start : start + _FACTORS]
        product, plain_sum, unevenness = 1.0, 0.0, 0.0
        for i in range(some.size):
            product *= 1 + some[i]
            plain_sum += some[i]
            unevenness += abs(their_weights[i] - 1)
        if unevenness == 0 and product < math.inf:
            total += math.log(product) if plain_sum > 1e-7 else plain_sum
            continue
        for i in range(some.size):
            total += their_weights[i] * log1p(some[i])
    return total
