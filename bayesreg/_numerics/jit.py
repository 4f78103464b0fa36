"""Compiling kernels with numba: cached, free of the GIL, and only when a model first needs them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numba
import numpy as np
from numba import types

Array: TypeAlias = np.ndarray

VECTOR = types.float64[::1]
GENERATOR = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")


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
    return _compile_lazily(function, fastmath={"reassoc", "contract", "nsz"})


@functools.cache
def compiled_for(driver: Any, argument_types: tuple[Any, ...]) -> Callable[..., Any]:
    """The driver, compiled for exactly these types.

    Left to infer types, numba would key the cache on the identity of each kernel that is passed in, and so
    compile again in every process. Declared as `FunctionType`, all kernels share one cached driver.
    """
    return driver.compile(argument_types)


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
