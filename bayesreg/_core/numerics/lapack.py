"""BLAS and LAPACK for kernels, linked by name so that numba can cache their callers.

Matrices are in C order, which Fortran sees transposed.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from llvmlite import binding
from numba import types
from numba.extending import get_cython_function_address

from bayesreg._core.numerics.jit import Array, inner_kernel


def _link(library: str, name: str, n_arguments: int) -> Any:
    """SciPy's routine of this name, as a function that a kernel can call."""
    binding.add_symbol(f"bayesreg_{name}", get_cython_function_address(f"scipy.linalg.cython_{library}", name))
    return types.ExternalFunction(f"bayesreg_{name}", types.void(*[types.voidptr] * n_arguments))


_dpotrf = _link("lapack", "dpotrf", 5)
_dsyrk = _link("blas", "dsyrk", 10)
_dtrsm = _link("blas", "dtrsm", 11)

# Fortran takes every argument by address.
_LOWER, _PLAIN = (np.array([ord(letter)], dtype=np.uint8) for letter in "LN")
_ONE, _ZERO = np.ones(1), np.zeros(1)
# Below this order LAPACK's overhead outweighs its blocking.
_SMALL = 64


@inner_kernel
def cholesky(matrix: Array) -> bool:
    """Overwrite the upper triangle with R, where RᵀR is the matrix. False if it is not positive definite."""
    size = matrix.shape[0]
    if size >= _SMALL:
        order, info = np.full(1, size, np.int32), np.zeros(1, np.int32)
        _dpotrf(_LOWER.ctypes, order.ctypes, matrix.ctypes, order.ctypes, info.ctypes)
        return info[0] == 0
    for j in range(size):
        row = matrix[j, j:]
        for i in range(j):
            above = matrix[i, j:]
            multiple = above[0]
            for k in range(row.size):
                row[k] -= multiple * above[k]
        if not row[0] > 0:
            return False
        inverse = 1 / math.sqrt(row[0])
        for k in range(row.size):
            row[k] *= inverse
    return True


@inner_kernel
def cholesky_with_identity(matrix: Array) -> bool:
    """`cholesky` of the matrix plus I. False if the matrix is so large that rounding has lost the identity."""
    diagonal = np.empty(matrix.shape[0])
    for i in range(diagonal.size):
        diagonal[i] = matrix[i, i] = matrix[i, i] + 1
    is_accurate = cholesky(matrix)
    for i in range(diagonal.size):
        is_accurate &= matrix[i, i] ** 2 > 1e-11 * diagonal[i]
    return is_accurate


@inner_kernel
def whiten_rows(factor: Array, rows: Array) -> None:
    """Overwrite each row x with R⁻ᵀx."""
    order, count = np.full(1, factor.shape[0], np.int32), np.full(1, rows.shape[0], np.int32)
    _dtrsm(
        _LOWER.ctypes, _LOWER.ctypes, _PLAIN.ctypes, _PLAIN.ctypes, order.ctypes, count.ctypes, _ONE.ctypes,
        factor.ctypes, order.ctypes, rows.ctypes, order.ctypes,
    )  # fmt: skip


@inner_kernel
def cholesky_solve(factor: Array, vector: Array) -> None:
    """Overwrite `vector` with (RᵀR)⁻¹ vector, where R is the leading block of `factor` of the vector's size."""
    size = vector.size
    for i in range(size):
        value = vector[i] = vector[i] / factor[i, i]
        row, rest = factor[i, i + 1 : size], vector[i + 1 :]
        for k in range(rest.size):
            rest[k] -= value * row[k]
    for i in range(size - 1, -1, -1):
        row, rest = factor[i, i + 1 : size], vector[i + 1 :]
        total = 0.0
        for k in range(rest.size):
            total += row[k] * rest[k]
        vector[i] = (vector[i] - total) / factor[i, i]


@inner_kernel
def cholesky_update(factor: Array, vector: Array, first: int) -> None:
    """Turn the factor of M into that of M + vvᵀ by rotations. v is zero before `first`, and is destroyed."""
    size = vector.size
    for i in range(first, size):
        radius = math.sqrt(factor[i, i] ** 2 + vector[i] ** 2)
        cosine, sine = factor[i, i] / radius, vector[i] / radius
        row, rest = factor[i, i:size], vector[i:]
        for k in range(rest.size):
            row[k], rest[k] = cosine * row[k] + sine * rest[k], cosine * rest[k] - sine * row[k]


@inner_kernel
def cross_product(matrix: Array, out: Array) -> None:
    """Write the upper triangle of matrixᵀ matrix."""
    rows, columns = np.full(1, matrix.shape[0], np.int32), np.full(1, matrix.shape[1], np.int32)
    _dsyrk(
        _LOWER.ctypes, _PLAIN.ctypes, columns.ctypes, rows.ctypes, _ONE.ctypes,
        matrix.ctypes, columns.ctypes, _ZERO.ctypes, out.ctypes, columns.ctypes,
    )  # fmt: skip
