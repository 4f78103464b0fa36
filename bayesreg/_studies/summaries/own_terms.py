"""Group terms and smooths, each summed up as one thing and not column by column."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg._core.numerics.jit import Array
from bayesreg._data.design import Design
from bayesreg._engine import trees
from bayesreg._engine.answers import Answer, Estimate, Sample
from bayesreg._engine.draws import Draws

_GRID_POINTS = 200


class Curve(NamedTuple):
    """One block of a smooth, over the range of its variable in its own rows."""

    x: Array
    values: Array  # Draws × x; one row at the mode.


def _draws_of(fit: Answer) -> Draws:
    if isinstance(fit, Sample):
        return fit.draws
    assert isinstance(fit, Estimate)
    return Draws.at(fit.theta, 1.0 if fit.sigma is None else fit.sigma)


def coefficients_of(fit: Answer, block: str) -> Array:
    """Those of a group effect or a smooth, in the user's units: draws × columns."""
    design = fit.design
    rows = np.add(design.encoder.terms[block], int(design.intercept))
    matrix, constant = design.by_name_matrix()
    return _draws_of(fit).theta @ matrix[rows].T + constant[rows]


def curve_of(fit: Answer, block: str, copy: int = 0) -> Curve:
    """`copy` is the class, where each has a curve of its own."""
    encoder: Any = fit.design.encoder
    coder = next(coder for coder in encoder.smooth_coders if block in coder.names)
    low, high = coder.spans[list(coder.names).index(block)]
    x = np.linspace(low, high, _GRID_POINTS)
    return Curve(x, coefficients_of(fit, block)[:, copy :: fit.design.copies] @ coder.basis(x).T)


def sizes_of(fit: Answer, standardized: bool) -> dict[str, Array]:
    """One number for each block, in each draw: the root mean square of a curve over its range, or of the effects."""
    design, sizes = fit.design, {}
    for block in (block for term in design.smooths for block in term.blocks):
        curves = np.hstack([curve_of(fit, block, copy).values for copy in range(design.copies)])
        sizes[block] = np.sqrt(np.mean(curves**2, axis=1))
    for block in (block for term in design.groups for block in term.blocks):
        unit = design.scale[design.encoder.terms[block][0]] if standardized else 1.0
        sizes[block] = unit * np.sqrt(np.mean(coefficients_of(fit, block) ** 2, axis=1))
    return sizes


def without_own_columns(table: pd.DataFrame, design: Design) -> pd.DataFrame:
    """A table by name, less the rows of the levels and the bases."""
    return table.drop([design.features[j] for j in design.own_columns], errors="ignore")


def spreads_of(fit: Answer, tails: Array) -> pd.DataFrame:
    """Each group effect's sd and each correlation: its value at the mode, or its median and interval."""
    design = fit.design
    found = trees.group_variables(design, fit.blocks, fit.correlations, _draws_of(fit))
    counts = {block: len(term.levels) for term in design.plain.groups for block in term.blocks}
    levels = {f"sd of {name}": f"{counts[name]:,}" for name in trees.effect_blocks(design, fit.blocks)}
    levels |= {key: "" for correlation in fit.correlations for key in correlation.keys}
    table, values = pd.DataFrame({"levels": levels}), np.hstack([np.zeros((len(_draws_of(fit)), 0)), *found.values()])
    if isinstance(fit, Estimate):
        return table.assign(value=values[0])
    lower, median, upper = np.quantile(values, [tails[0], 0.5, tails[1]], axis=0)
    return table.assign(median=median, lower=lower, upper=upper)


def ordinary_columns(design: Design) -> Array:
    """The positions of the features that belong to no group term and no smooth."""
    return np.delete(np.arange(len(design.features)), design.own_columns)


def mean_squares(design: Design, coef: Array) -> dict[str, float]:
    """By block, that of its curve or its effects over these rows of coefficients, or of changes in them."""
    found = {}
    for block in (block for term in design.own_terms for block in term.blocks):
        values = coef[:, list(design.encoder.terms[block])]
        for coder in (coder for coder in getattr(design.encoder, "smooth_coders", ()) if block in coder.names):
            basis = coder.basis(np.linspace(coder.low, coder.high, _GRID_POINTS))
            values = basis @ values.reshape(len(coef), basis.shape[1], design.copies)
        found[block] = float(pd.Series(values.ravel() ** 2).mean())
    return found
