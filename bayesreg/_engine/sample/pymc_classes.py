"""A model of several classes in PyMC. It is written from the rows themselves, and so checks their slots."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import SparseMatrix
from bayesreg._engine.target import Target


def cutpoints(design: Any, start: Array, error: Array) -> Any:
    """θ's cutpoints, near `start`: the first, and the logarithms of the gaps, which keeps them in order."""
    import pymc as pm
    import pytensor.tensor as pt

    raw, gaps = pm.Flat("ordered", shape=start.size), np.diff(start + design.origin)
    logs = np.log(gaps) + np.minimum(error[1:] / gaps, 1.0) * raw[1:]
    pm.Potential("flat_in_the_gaps", logs.sum())
    first = start[0] + design.origin[0] + error[0] * raw[:1]
    return pt.cumsum(pt.concatenate([first, pt.exp(logs)])) - design.origin


def observe(target: Target, by_name: Any, times: Callable[[Any, Any], Any]) -> None:
    """Add `coef`, the intercepts and y to the open model. `times` multiplies by a sparse matrix."""
    import pymc as pm
    import pytensor.tensor as pt

    design: Any = target.design
    likelihood: Any = target.likelihood
    rows: Any = target.problem.plain
    plain, count = design.plain, len(design.features)
    coef, intercepts = by_name[:count].reshape((len(plain.features), design.copies)), by_name[count:]
    dimension, labels = ("cutpoint", design.cutpoints) if design.is_ordered else ("class", design.classes)
    pm.modelcontext(None).add_coord(dimension, list(labels))
    if count:
        pm.Deterministic("coef", coef[:, 0] if design.is_ordered else coef, dims=("feature", "class")[: design.copies])
    if design.origin.size:
        pm.Deterministic("cutpoints" if design.is_ordered else "intercept", intercepts, dims=dimension)
    # The standardised columns' coefficients, after a first row that makes their product with Z that of coef with X.
    beta = (coef * plain.scale[:, None])[np.flatnonzero(plain.kept)]
    beta = pt.concatenate([pt.dot(plain.centre, coef)[None], beta]) if plain.intercept else beta
    if isinstance(rows.matrix, SparseMatrix):
        values = times(sparse.kron(rows.matrix.values, sparse.eye_array(design.copies), "csr"), beta.ravel())
        eta = values.reshape((-1, design.copies)) - pt.dot(rows.matrix.centre, beta)
    else:
        eta = pt.dot(np.ascontiguousarray(rows.matrix.values), beta)
    eta += np.array(rows.offsets)[:, None]
    distribution, arguments, keywords = likelihood.pymc_of_rows(eta, intercepts if design.origin.size else 0.0)
    codes = rows.y.astype(np.int64)
    if np.all(rows.weights == 1):
        distribution("y", *arguments, **keywords, observed=codes)
    else:
        keywords.pop("compute_p", None)
        pm.Potential("y", pt.dot(rows.weights, pm.logp(distribution.dist(*arguments, **keywords), codes)))
