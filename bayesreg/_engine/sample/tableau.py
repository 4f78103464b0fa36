"""The Gaussian posterior of a changing set of columns, kept by the sweep operator (Goodnight 1979).

With Q = XᵀX + diag(ridge) and the columns A in, the tableau has a row for each of A and, first, one for y:

                    a column b in A        a column j that is out
    row for y       its mean               xⱼᵀ(y − X_A mean)
    row for a       −(Q_AA⁻¹)_ab           the coefficient of a when j is regressed on A

So what one more column or one less would do is read off it, and making that change costs |A| passes along a row.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from bayesreg._core.numerics.jit import (
    INDICES,
    MATRIX,
    VECTOR,
    Array,
    add_multiple,
    as_vector,
    copy_into,
    dot,
    inline_kernel,
    inner_kernel,
)
from bayesreg._core.numerics.references import record_type

# Up to this many floats the whole Gram matrix is formed, and shared. A chain keeps a quarter as many of a larger one.
_MOST_FLOATS = 2**25


class Gram(NamedTuple):
    """XᵀX, whose row j is kept in the slot j mod the number of slots."""

    columns: Array  # A row for each column of X.
    rows: Array
    held: Array  # The row that each slot holds.
    diagonal: Array
    pull: Array  # Xᵀy.

    @classmethod
    def for_chains(cls, columns: Array, y: Array, chains: int) -> list[Gram]:
        count, sums = len(columns), (np.einsum("ij,ij->i", columns, columns), as_vector(columns @ y))
        if count**2 <= _MOST_FLOATS:
            return [cls(columns, columns @ columns.T, np.arange(count), *sums)] * chains
        slots = max(_MOST_FLOATS // 4 // count, 1)
        return [cls(columns, np.empty((slots, count)), np.full(slots, -1), *sums) for _ in range(chains)]


class Tableau(NamedTuple):
    rows: Array
    members: Array  # How many columns are in, and then the column of each further row.
    row_of: Array  # For each column, its row; 0 if it is out.
    pivots: Array  # For each column that is out, the Schur complement of its entry of Q.
    ridge: Array

    @classmethod
    def empty(cls, columns: int, most_in: int) -> Tableau:
        members, row_of = np.zeros(most_in + 1, np.int64), np.zeros(columns, np.int64)
        return cls(np.empty((most_in + 1, columns)), members, row_of, np.empty(columns), np.empty(columns))


GRAM = record_type(Gram, columns=MATRIX, rows=MATRIX, held=INDICES, diagonal=VECTOR, pull=VECTOR)
TABLEAU = record_type(Tableau, rows=MATRIX, members=INDICES, row_of=INDICES, pivots=VECTOR, ridge=VECTOR)


@inline_kernel
def product(gram: Gram, i: int, j: int) -> float:
    """One entry of XᵀX."""
    if i == j:
        return gram.diagonal[i]
    slot = i % gram.held.size
    return gram.rows[slot, j] if gram.held[slot] == i else dot(gram.columns[i], gram.columns[j])


@inner_kernel
def clear(gram: Gram, tableau: Tableau) -> None:
    """Take every column out. `tableau.ridge` must be current."""
    tableau.members[0] = 0
    copy_into(tableau.rows[0], gram.pull)
    for j in range(gram.pull.size):
        tableau.row_of[j], tableau.pivots[j] = 0, gram.diagonal[j] + tableau.ridge[j]


@inner_kernel
def _eliminate(tableau: Tableau, row: Array, j: int, pivot: float, count: int, sign: float) -> None:
    for i in range(count + 1):
        multiple = tableau.rows[i, j] / pivot
        add_multiple(tableau.rows[i], -multiple, row)
        tableau.rows[i, j] = sign * multiple
    pivots, inverse = tableau.pivots, 1 / pivot
    for k in range(row.size):
        pivots[k] -= row[k] * row[k] * inverse


@inner_kernel
def bring_in(gram: Gram, tableau: Tableau, j: int) -> None:
    slot, count = j % gram.held.size, tableau.members[0]
    products, new = gram.rows[slot], tableau.rows[count + 1]
    if gram.held[slot] != j:
        for k in range(products.size):
            products[k] = dot(gram.columns[k], gram.columns[j])
        gram.held[slot] = j
    copy_into(new, products)
    for i in range(1, count + 1):
        add_multiple(new, -products[tableau.members[i]], tableau.rows[i])
    for i in range(1, count + 1):
        new[tableau.members[i]] = tableau.rows[i, j]
    pivot = max(tableau.pivots[j], tableau.ridge[j])  # Only rounding can make it less.
    _eliminate(tableau, new, j, pivot, count, 1.0)
    inverse = 1 / pivot
    for k in range(new.size):
        new[k] *= inverse
    new[j] = -inverse
    tableau.members[0], tableau.members[count + 1], tableau.row_of[j] = count + 1, j, count + 1


@inner_kernel
def take_out(tableau: Tableau, j: int) -> None:
    count, place = tableau.members[0], tableau.row_of[j]
    last, own = tableau.rows[count], tableau.rows[place]
    for k in range(own.size):
        last[k], own[k] = own[k], last[k]
    tableau.members[place] = tableau.members[count]
    tableau.row_of[tableau.members[count]] = place
    tableau.members[0], tableau.row_of[j] = count - 1, 0
    _eliminate(tableau, last, j, last[j], count - 1, -1.0)
    tableau.pivots[j] = -1 / last[j]


@inner_kernel
def carry(tableau: Tableau, beta: Array, j: int, value: float) -> None:
    """Set the coefficient of a column that is out, and move those that are in as their conditional mean moves."""
    for i in range(1, tableau.members[0] + 1):
        beta[tableau.members[i]] -= tableau.rows[i, j] * (value - beta[j])
    beta[j] = value


@inner_kernel
def draw_coefficient(rng: Any, tableau: Tableau, j: int, sigma: float) -> float:
    """From the marginal posterior that a column which is out would have if it were in."""
    pivot = max(tableau.pivots[j], tableau.ridge[j])
    return tableau.rows[0, j] / pivot + sigma * rng.standard_normal() / math.sqrt(pivot)
