"""How each row's columns change when one of the user's variables does, with all the others held."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.jit import Array
from bayesreg._data.dataset import Dataset

_STEP = 1e-5  # Of a central difference, relative to the variable's size. Its error is near 1e-10.
_JUMP = 1e-3  # A column that moves by this share of its size within one step is not continuous.


class Change(NamedTuple):
    """Sparse arrays of rows × columns, in the user's units."""

    name: str
    high: Any  # The derivative, or the move from each row's own value to the level. None if there is no derivative.
    low: Any = None  # The move to the reference level; None for a derivative.


class Variables:
    """The predictors of a dataset, as the user gave them."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._encoder = dataset, dataset.design.encoder
        self._is_formula = isinstance(dataset.source, pd.DataFrame)

    def _column(self, name: str) -> Any:
        dataset, design = self._dataset, self._dataset.design
        if self._is_formula:
            return dataset.source[name]
        j = design.features.index(name)
        if dataset.source is not None:
            return pd.Series(dataset.source[:, [j]].toarray()[:, 0])
        entry = np.flatnonzero(design.names == name)
        values = dataset.matrix.take(entry).dense_rows().sum(axis=1) * design.scale[j] + design.centre[j]
        whole = np.round(values)  # Undoing the scaling leaves a trace of rounding.
        return pd.Series(whole if np.allclose(values, whole, rtol=0, atol=1e-12) else values)

    def n_differences(self, name: str) -> int:
        """How many differences stand for the variable's effect; 0 if a slope does."""
        column = self._column(name)
        if isinstance(column.dtype, pd.CategoricalDtype):
            return column.nunique() - 1
        return int(column.isin([0, 1]).all() or pd.api.types.is_bool_dtype(column))

    def changes(self, name: str, position: int | None) -> Iterator[Change]:
        """`position` is that of the variable's own column, if it enters the model in no other way."""
        column = self._column(name)
        if isinstance(column.dtype, pd.CategoricalDtype):
            yield from self._levels(name, column.cat.remove_unused_categories().cat.categories)
        elif not self.n_differences(name):
            yield Change(name, self._derivative(name, column.to_numpy(float)))
        elif position is None:
            yield Change(name, self._encoded(name, 1.0) - self._own, self._encoded(name, 0.0) - self._own)
        else:
            unit, x = sparse.eye_array(1, len(self._encoder.names), k=position), column.to_numpy(float)[:, None]
            yield Change(name, sparse.csr_array(1 - x) @ unit, sparse.csr_array(-x) @ unit)

    @cached_property
    def _own(self) -> Any:
        return sparse.csr_array(self._encoder.encode(self._dataset.source, extrapolate=True))

    def _encoded(self, name: str, values: Any) -> Any:
        table = self._dataset.source.copy(deep=False)
        table[name] = values
        return sparse.csr_array(self._encoder.encode(table, extrapolate=True))

    def _levels(self, name: str, levels: pd.Index) -> Iterator[Change]:
        """Each against the reference: the level that sets the fewest columns, or the first of those."""
        moves, sizes, n = [], [], self._own.shape[0]
        for code in range(len(levels)):
            encoded = self._encoded(name, pd.Categorical.from_codes(np.full(n, code), levels))
            moves.append(encoded - self._own)
            sizes.append(np.unique(encoded.indices).size)
        reference = moves[int(np.argmin(sizes))]
        for level, move in zip(levels, moves, strict=True):
            if move is not reference:
                yield Change(f"{name}[{level}]", move, reference)

    def _derivative(self, name: str, x: Array) -> Any:
        """By a central difference of the formula itself. None if some column jumps, or ends where a row lies."""
        spread = x.std() or abs(x[0])
        step = _STEP * np.clip(np.abs(x), 1e-4 * spread, spread)  # Shorter near 0, for a logarithm's sake.
        try:
            rise = self._encoded(name, x + step) - self._encoded(name, x - step)
        except InputError:
            return None

        def largest(values: Any) -> Array:
            return abs(values).max(axis=0).toarray().ravel()

        depends = np.any([largest(self._encoded(name, end) - self._own) > 0 for end in (x.min(), x.max())], axis=0)
        is_step = (depends & (largest(rise) == 0)) | (largest(rise) > _JUMP * largest(self._own))
        is_step &= largest(self._own) > 0
        return None if is_step.any() else sparse.diags_array(1 / ((x + step) - (x - step))) @ rise
