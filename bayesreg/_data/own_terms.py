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
    """Refuse effects by level that leave nothing to learn σ from. `values` are the matrix's.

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
    for term in (term for term in design.groups if len(term.blocks) * len(term.levels) >= y.size):
        effects = [values[:, entries[list(design.encoder.terms[block])]] for block in term.blocks]
        if _can_pass_for_noise(effects, term.is_correlated):
            raise InputError(
                f"In ({term.text}), each level of {term.factor!r} has no more rows than effects, at the same values, "
                "so their sds cannot be told from σ. Drop a slope, or give the likelihood a known sigma."
            )


def _can_pass_for_noise(effects: list[Any], is_correlated: bool) -> bool:
    """Whether some symmetric S has Z S Zᵀ = I in every level, so that σ² and the effects' covariance trade off.

    It is least squares for the entries of S, whose normal equations need only each level's G = ZᵀZ.
    """
    G = np.array([[(one * other).sum(axis=0) for one in effects] for other in effects])
    is_free = np.ones(G.shape[:2]) if is_correlated else np.eye(len(G))
    # A change of basis that keeps S's pattern keeps the answer, and saves its digits when x is far from 0.
    sizes, directions = np.linalg.eigh(G.sum(axis=2) * is_free)
    whitening = directions / np.sqrt(np.maximum(sizes, 1e-14 * sizes[-1]))
    G, (a, b) = np.einsum("ap,abj,bq->pqj", whitening, G, whitening), np.nonzero(is_free)
    normal, right = np.einsum("pqj,pqj->pq", G[np.ix_(a, a)], G[np.ix_(b, b)]), G[a, b].sum(axis=1)
    n = effects[0].shape[0]
    return bool(n - right @ np.linalg.lstsq(normal, right, rcond=1e-14)[0] < 1e-6 * n)
