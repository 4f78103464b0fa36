"""How the columns of group terms and smooths differ from ordinary ones in a dataset."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.jit import Array
from bayesreg._data.design import Design, Encoder
from bayesreg._data.scaling import sparse_moments


def group_columns(encoder: Encoder) -> list[int]:
    """The positions of all the group effects' columns."""
    return [j for term in getattr(encoder, "groups", ()) for block in term.blocks for j in encoder.terms[block]]


def own_scales(encoder: Encoder, values: Any, weights: Array) -> dict[int, float]:
    """By position, the scale of each column that is not divided by its own spread.

    A smooth's bends have 1, so that their coefficients stay second differences. The columns of a group effect add up
    to what it multiplies, and share the sd of that, so that the levels stay exchangeable; an intercept's have 1.
    """
    scales: dict[int, float] = {}
    for smooth in getattr(encoder, "smooths", ()):
        scales |= {j: 1.0 for block in smooth.blocks for j in encoder.terms[block] if j not in smooth.flat}
    for block in (block for term in getattr(encoder, "groups", ()) for block in term.blocks):
        columns = list(encoder.terms[block])
        slope = values[:, columns].sum(axis=1)
        sd = sparse_moments(sparse.csc_array(slope[:, None]), weights, True)[1][0] if np.ptp(slope) else 0.0
        scales |= dict.fromkeys(columns, sd or 1.0)
    return scales


def require_variation_within(design: Design, values: Any, y: Array) -> None:
    """Refuse intercepts by level that fit y exactly, and so leave nothing to learn σ from. `values` are the matrix's.

    The copies of a row that a weight stands for do not differ, so they do not help.
    """
    entries = np.cumsum(design.kept) - 1 + design.intercept
    for term in (term for term in design.groups if term.blocks[0] == f"1|{term.factor}"):
        dummies = values[:, entries[list(design.encoder.terms[term.blocks[0]])]]
        first_of_level = np.repeat(dummies.indices[dummies.indptr[:-1]], np.diff(dummies.indptr))
        if np.ptp(y) and np.array_equal(y[dummies.indices], y[first_of_level]):
            fact = "has only one row" if len(term.levels) == y.size else f"has only one value of {design.response!r}"
            raise InputError(
                f"In ({term.text}), each level of {term.factor!r} {fact}, so the sd between levels cannot be told "
                "from σ. Take the term out of the formula or, if σ is known, give it to the likelihood as sigma."
            )
