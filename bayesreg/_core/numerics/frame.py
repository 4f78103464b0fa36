"""A change of coordinates, in which a prior that has a mean or correlations has neither."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import Matrix


@dataclass(frozen=True, eq=False)
class Frame:
    """The coefficients of the standardised columns are origin + basis · θ. Solvers and samplers see only θ."""

    origin: Array
    basis: Any = None  # Sparse, with a determinant of 1. None stands for the identity.

    @classmethod
    def joined(cls, size: int, parts: Sequence[tuple[Array, Frame]]) -> Frame | None:
        """The frame of all of θ, from those of some sets of its entries. None if there are none."""
        if not parts:
            return None
        origin, basis = np.zeros(size), sparse.eye_array(size, format="csc")
        for entries, part in parts:
            origin[entries] = part.origin
            if part.basis is not None:
                change = sparse.coo_array(part.basis - np.eye(entries.size))
                basis = basis + sparse.csc_array((change.data, (entries[change.row], entries[change.col])), basis.shape)
        return cls(origin, basis if basis.nnz > size else None)

    def after(self, outer: Frame | None) -> Frame:
        """From this frame's θ straight to the coefficients, if it lies within `outer`."""
        if outer is None:
            return self
        return Frame(
            outer.outward(self.origin), self.basis if outer.basis is None else (outer.basis @ self.basis).tocsc()
        )

    def outward(self, theta: Array) -> Array:
        """The coefficients, for each θ along the last axis."""
        return self.origin + (theta if self.basis is None else theta @ self.basis.T)

    def inward(self, coefficients: Array) -> Array:
        """The inverse of `outward`."""
        if self.basis is None:
            return coefficients - self.origin
        from scipy.sparse.linalg import splu

        return splu(self.basis).solve((coefficients - self.origin).T).T

    def applied(self, matrix: Matrix) -> tuple[Matrix, Array]:
        """B and c, such that matrix · coefficients = Bθ + c."""
        return matrix if self.basis is None else matrix.times(self.basis), matrix.dot(self.origin)

    def equals(self, other: Frame | None) -> bool:
        if other is None or (self.basis is None) != (other.basis is None):
            return False
        return np.array_equal(self.origin, other.origin) and (self.basis is None or not (self.basis != other.basis).nnz)
