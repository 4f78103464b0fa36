"""Checking what the user passed: types, shapes, row alignment and missing values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesreg._core.errors import InputError, listed
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import batches


def comes_from(value: Any, library: str) -> bool:
    return type(value).__module__.partition(".")[0] == library


def is_distributed(value: Any) -> bool:
    return hasattr(value, "__dask_graph__") and not comes_from(value, "xarray")


def to_pandas(value: Any) -> Any:
    """A polars or Arrow table or series as pandas, and Arrow's categories as pandas's own; anything else as it is."""
    if isinstance(value, pd.Series) and _is_arrow_category(value.dtype):
        return to_pandas(value.array.__arrow_array__()).set_axis(value.index).rename(value.name)
    if isinstance(value, pd.DataFrame) and any(map(_is_arrow_category, set(value.dtypes))):
        return pd.concat([to_pandas(column) for _, column in value.items()], axis=1).set_axis(value.columns, axis=1)
    if not (comes_from(value, "polars") or comes_from(value, "pyarrow")):
        return value
    converted = (value.collect() if hasattr(value, "collect") else value).to_pandas()
    if isinstance(converted, pd.Series):
        return with_sorted_levels(converted)
    if comes_from(value, "polars") or value.schema.pandas_metadata is None:
        for j in np.flatnonzero(converted.dtypes == "category"):
            converted.isetitem(j, with_sorted_levels(converted.iloc[:, j]))
    return converted


def _is_arrow_category(dtype: Any) -> bool:
    return isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "index_type")


def own_levels(values: Any) -> tuple[Any, ...] | None:
    """The levels of one categorical column, in their own order."""
    column = to_pandas(values)
    column = column.iloc[:, 0] if isinstance(column, pd.DataFrame) else column
    dtype = getattr(column, "dtype", None)
    return tuple(dtype.categories.tolist()) if isinstance(dtype, pd.CategoricalDtype) else None


def has_ordered_levels(values: Any) -> bool:
    column = to_pandas(values)
    column = column.iloc[:, 0] if isinstance(column, pd.DataFrame) else column
    return bool(getattr(getattr(column, "dtype", None), "ordered", False))


def with_sorted_levels(column: pd.Series) -> pd.Series:
    """Polars and Arrow list unordered levels as they come, so the rows' order would choose a formula's baseline."""
    if not isinstance(column.dtype, pd.CategoricalDtype) or column.cat.ordered:
        return column
    return column.cat.reorder_categories(column.cat.categories.sort_values())


def _as_array(values: Any, name: str) -> Array:
    if is_distributed(values):
        raise InputError(f"{name} is on Dask, which this would have to collect. Pass a part of it, with .compute().")
    if np.ma.is_masked(values):
        values = np.where(values.mask, np.nan, values.data)
    try:
        array = np.asarray(values)
        # NumPy would turn a list's numbers and NaNs into text if one entry is text.
        return np.asarray(values, dtype=object) if array.dtype.kind == "U" else array
    except ValueError:
        raise InputError(f"The rows of {name} differ in length. Give a rectangular table.") from None


def as_numbers(values: Any, name: str, remedy: str = "Convert it to numbers.") -> Array:
    """One column as float64, with NaN for what is missing. Text is never taken for a number."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return values.astype(np.float64, copy=False)
    column = pd.Series(values, copy=False)
    if isinstance(column.dtype, pd.CategoricalDtype):
        raise InputError(f"{name} holds categories, not numbers. {remedy}")
    if column.dtype.kind not in "biuf":
        present = column.dropna()
        kind = pd.api.types.infer_dtype(present)
        if kind not in ("integer", "floating", "mixed-integer-float", "decimal", "boolean") and len(present):
            unreadable = (
                present[pd.to_numeric(present, errors="coerce").isna()] if column.dtype.kind == "O" else present
            )
            row, value = next((unreadable if len(unreadable) else present).items())
            raise InputError(f"{name} must hold numbers, but row {row!r} holds {value!r}. {remedy}")
    return column.to_numpy(dtype=np.float64, na_value=np.nan)


def has_named_fields(X: Any) -> bool:
    """Whether X is a table that is not a data frame: a dict of columns, a structured array or a list of records."""
    is_records = isinstance(X, list | tuple) and len(X) > 0 and isinstance(X[0], Mapping)
    return is_records or isinstance(X, Mapping) or (isinstance(X, np.ndarray) and bool(X.dtype.names))


def is_one_row(X: Any) -> bool:
    """Whether X is a flat list or array, which a model of several columns takes for one row."""
    if isinstance(X, np.ndarray):
        return X.ndim == 1 and not X.dtype.names
    return isinstance(X, list | tuple) and all(map(np.isscalar, X))


def as_table(X: Any, names: Sequence[str], by_position: bool) -> pd.DataFrame:
    """New rows for a formula that reads these columns. If `by_position`, a bare array has them in this order."""
    X = to_pandas(X)
    if isinstance(X, pd.Series):
        if len(names) > 1 or (names and names[0] in map(str, X.index)):
            X = X.to_frame(0).T.infer_objects()
        else:
            X = X.to_frame(names[0] if names and X.name is None else X.name)
    if isinstance(X, pd.DataFrame):
        return X.set_axis(list(map(str, X.columns)), axis=1)
    values = as_features([X] if len(names) > 1 and is_one_row(X) else X)
    if isinstance(values, pd.DataFrame):
        return values
    if not names:
        return pd.DataFrame(index=range(values.shape[0]))
    if not by_position or values.shape[1] != len(names):
        raise InputError(
            f"The formula reads the columns {listed(names)}, and cannot tell which is which in an array of "
            f"{values.shape[1]}. Pass a DataFrame or a dict with those names."
        )
    return pd.DataFrame(values.toarray() if sparse.issparse(values) else values, columns=list(names)).infer_objects()


def as_features(X: Any) -> Any:
    """X as a DataFrame with unique text names, a two-dimensional array, or a sparse array."""
    X = to_pandas(X)
    if isinstance(X, pd.Series):
        X = X.to_frame("x0" if X.name is None else X.name)
    elif isinstance(X, Mapping):
        try:
            X = pd.DataFrame(dict(X) if any(map(np.ndim, X.values())) else [dict(X)])
        except ValueError:
            raise InputError("The columns of X differ in length. Give a rectangular table.") from None
    elif has_named_fields(X):
        X = pd.DataFrame(X)
    if isinstance(X, pd.DataFrame):
        X = X.rename(columns=str) if not isinstance(X.columns, pd.MultiIndex) else X.set_axis(list(map(str, X)), axis=1)
        if X.columns.has_duplicates:
            raise InputError(f"Several columns are called {listed(X.columns[X.columns.duplicated()])}. Rename them.")
        return X
    X = X if sparse.issparse(X) else _as_array(X, "X")
    if X.ndim not in (1, 2):
        raise InputError(f"X must be a table of rows and columns, but it has {X.ndim} dimensions.")
    return X.reshape(-1, 1) if X.ndim == 1 else X


def numeric_features(X: Any, names: Sequence[str]) -> Any:
    """The output of `as_features` with numbers only: an array or a sparse array, copied only if it must be."""
    if sparse.issparse(X):
        if X.dtype.kind not in "biuf":
            raise InputError(f"X must hold real numbers, not {X.dtype}.")
        return sparse.csc_array(X, dtype=np.float64)
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
        return X
    table = pd.DataFrame(X, copy=False)
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(table.dtypes)):
        return table.to_numpy(dtype=np.float64)
    remedy = "Mend the cell, convert the column, or use Model.from_formula, which makes dummies of categories."
    values = np.empty(table.shape, order="F")
    for j, name in enumerate(names):
        values[:, j] = as_numbers(table.iloc[:, j], f"Column {name!r}", remedy)
    return values


def aligned(values: Any, name: str, index: pd.Index | None, n_rows: int) -> Array:
    """One value for each row of X, matched by index where both have one and by position otherwise."""
    values = to_pandas(values).to_numpy() if comes_from(values, "polars") else values
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    array = _as_array(values, name)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{name} must be one column of {n_rows} values, but its shape is {array.shape}.")
    if len(array) != n_rows:
        raise InputError(f"X has {n_rows} rows, but {name} has {len(array)} values. Give one for each row.")
    if not isinstance(values, pd.Series) or index is None or values.index.equals(index):
        return array
    order = values.index.get_indexer(index) if values.index.is_unique and index.is_unique else np.array([-1])
    if np.any(order < 0):
        raise InputError(
            f"The index of {name} does not match the other rows' index, so they cannot be paired. Give them the "
            "same unique labels, or pass .to_numpy() to pair them by position."
        )
    return array[order]


def aligned_response(y: Any, index: pd.Index | None, n_rows: int) -> Array:
    """Like `aligned`, but two columns, such as successes and failures, become an n × 2 array of numbers."""
    table = to_pandas(y)
    table = table if isinstance(table, pd.DataFrame | pd.Series) else _as_array(table, "y")
    if table.shape[1:] != (2,):
        return aligned(y, "y", index, n_rows)
    pair = [table.iloc[:, j] if isinstance(table, pd.DataFrame) else table[:, j] for j in range(2)]
    index = index if isinstance(y, pd.DataFrame) else None
    return np.column_stack([as_numbers(aligned(column, "y", index, n_rows), "Each column of y") for column in pair])


def trials_of_shares(y: Array, weights: Array) -> Array:
    """A share's weight is its number of trials. But 0s and 1s with fractional weights are weighted single trials."""
    is_whole = np.allclose(weights, np.round(weights), rtol=0, atol=1e-6)
    return np.ones(y.size) if not is_whole and np.all((y == 0) | (y == 1)) else weights


def _has_finite_sum(values: Array) -> bool:
    """A quick proof that every cell is finite."""
    with np.errstate(over="ignore", invalid="ignore"):
        return bool(np.isfinite(values @ np.ones(values.shape[1])).all())


def unusable_cells(values: Any, names: Sequence[str]) -> tuple[dict[str, int], Array, Array]:
    """The count of NaN or infinite cells in each column that has any; the rows with NaN; the rows with infinity."""
    n = values.shape[0]
    missing, infinite, counts = np.zeros(n, bool), np.zeros(n, bool), np.zeros(len(names), int)
    if sparse.issparse(values):
        cells = values.tocoo()
        missing[cells.row[np.isnan(cells.data)]] = infinite[cells.row[np.isinf(cells.data)]] = True
        missing[infinite] = False
        counts += np.bincount(cells.col[~np.isfinite(cells.data)], minlength=len(names))
    elif values.dtype != np.float64 or not _has_finite_sum(values):
        for rows in batches(n, len(names)):
            block = values[rows]
            if block.dtype.kind != "f":
                missing[rows] = pd.isna(block).any(axis=1)
                counts += pd.isna(block).sum(axis=0)
            elif not np.isfinite(block).all():
                missing[rows], infinite[rows] = np.isnan(block).any(axis=1), np.isinf(block).any(axis=1)
                counts += (~np.isfinite(block)).sum(axis=0)
    return {names[j]: int(counts[j]) for j in np.flatnonzero(counts).tolist()}, missing, infinite


def complete_rows(parts: Sequence[tuple[Any, Sequence[str]]], drop: bool, remedy: str) -> Array:
    """Which rows have no missing value in any of these (table, names) pairs. Infinities are always an error."""
    found = [unusable_cells(values, names) for values, names in parts]
    counts = [f"{count} in {name!r}" for by_name, _, _ in found for name, count in by_name.items()]
    where = ", ".join(counts[:8]) + (f" and more in {len(counts) - 8} other columns" if len(counts) > 8 else "")
    if any(infinite.any() for _, _, infinite in found):
        raise InputError(f"There are infinite or missing values: {where}. Mend or remove those rows.")
    if counts and not drop:
        raise InputError(f"There are missing values (NaN): {where}. {remedy}")
    return ~np.any([missing for _, missing, _ in found], axis=0)
