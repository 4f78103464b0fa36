"""Compiling kernels with numba: cached, free of the GIL, and only when a model first needs them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

Array: TypeAlias = np.ndarray

VECTOR = types.float64[::1]
GENERATOR = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")
_REORDERED = {"reassoc", "contract", "nsz"}


def _compile_lazily(function: Callable[..., Any], **options: Any) -> Any:
    options.update(nogil=True, error_model="numpy")
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # No folder is writable, so every process compiles afresh.
        return numba.njit(**options)(function)


def kernel(function: Callable[..., Any]) -> Any:
    return _compile_lazily(function)


def vector_kernel(function: Callable[..., Any]) -> Any:
    """A kernel whose sums may be reordered, so that its loops vectorise. NaN and infinity keep their meaning."""
    return _compile_lazily(function, fastmath=_REORDERED)


def inner_kernel(function: Callable[..., Any], **options: Any) -> Any:
    """A vector kernel for other kernels alone: Python must never call it.

    It has no entry points, which for a chain's state take longer to compile than the kernel does.
    """
    return _compile_lazily(function, fastmath=_REORDERED, no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)


def inline_kernel(function: Callable[..., Any]) -> Any:
    """An inner kernel so short that passing it a chain's state, field by field, would cost more than its work."""
    return inner_kernel(function, forceinline=True)


@functools.cache
def pointer_to(function: Any, function_type: Any) -> Any:
    """A kernel as an argument for a driver that was compiled for `function_type`.

    Given the kernel itself, numba would look its address up at every call, and would key the driver's cache on
    its identity, and so compile again in every process.
    """
    return types.CompileResultWAP(function.get_compile_result(function_type.signature))


def _borrow(typing_context: Any, value: Any) -> Any:
    """The same arrays, or tuples of them, with no owner, so that passing them on counts no references.

    The counts are atomic, and took 40% of a small model's sweep. The caller must outlive every use.
    """

    def disown(context: Any, builder: Any, kind: Any, held: Any) -> Any:
        if isinstance(kind, types.Array):
            array = context.make_array(kind)(context, builder, held)
            array.meminfo = array.meminfo.type(None)
            return array._getvalue()
        for position, member in enumerate(getattr(kind, "types", ()) if isinstance(kind, types.BaseTuple) else ()):
            part = disown(context, builder, member, builder.extract_value(held, position))
            held = builder.insert_value(held, part, position)
        return held

    return value(value), lambda context, builder, signature, arguments: disown(context, builder, value, arguments[0])


borrowed: Any = intrinsic(_borrow)


def as_vector(values: Any) -> Array:
    """A fresh float64 array in the one layout that kernels are compiled for."""
    return np.array(values, dtype=np.float64, order="C")


@vector_kernel
def dot(left: Array, right: Array) -> float:
    total = 0.0
    for i in range(left.size):
        total += left[i] * right[i]
    return total


@vector_kernel
def add_multiple(target: Array, multiple: float, source: Array) -> None:
    for i in range(target.size):
        target[i] += multiple * source[i]


@kernel
def copy_into(target: Array, source: Array) -> None:
    # Not `target[:] = source`, whose shape check takes seconds to compile.
    for i in range(target.size):
        target[i] = source[i]
