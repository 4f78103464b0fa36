"""The stored forms of Python's, pandas's and SciPy's values. Their names and parts are fixed by the format."""

from __future__ import annotations

import datetime
import decimal
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse


class Kind(NamedTuple):
    name: str
    type: Any
    parts: Callable[[Any], dict[str, Any]]
    build: Callable[..., Any]  # Takes the parts by name.


def _as_text(name: str, type: Any, parse: Callable[[str], Any], show: Callable[[Any], str] = str) -> Kind:
    return Kind(name, type, lambda value: {"text": show(value)}, lambda text: parse(text))


def _cells(column: pd.Series | pd.Index) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _index(cells: Any, name: Any = None, freq: str | None = None) -> pd.Index:
    index = pd.Index(cells, dtype=cells.dtype, name=name, tupleize_cols=False)
    return index if freq is None else type(index)(index, freq=freq)


def _index_parts(index: pd.Index) -> dict[str, Any]:
    freq = index.freqstr if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) else None
    # A frequency's name leaves out its holidays, for instance.
    is_named = freq is not None and _parses(lambda: pd.tseries.frequencies.to_offset(freq) == index.freq)
    return {"cells": _cells(index), "name": index.name, "freq": freq if is_named else None}


def _parses(attempt: Callable[[], Any]) -> bool:
    try:
        return bool(attempt())
    except (ValueError, TypeError, KeyError, NotImplementedError):
        return False


def _table_parts(table: pd.DataFrame) -> dict[str, Any]:
    is_block = set(table.dtypes) == {np.dtype(float)}
    cells = table.to_numpy() if is_block else [_cells(column) for _, column in table.items()]
    return {"cells": cells, "index": table.index, "columns": table.columns}


def _table(cells: Any, index: pd.Index, columns: pd.Index) -> pd.DataFrame:
    if isinstance(cells, np.ndarray):
        return pd.DataFrame(cells, index, columns)
    by_position = {j: pd.Series(column, dtype=column.dtype) for j, column in enumerate(cells)}
    return pd.DataFrame(by_position, pd.RangeIndex(len(index))).set_axis(index).set_axis(columns, axis=1)


def _zoned_parts(times: Any) -> dict[str, Any]:
    """A zone without a name that pandas can read becomes UTC, which keeps the instants."""
    zone = str(times.tz)
    is_named = _parses(lambda: pd.DatetimeTZDtype(tz=zone))
    return {"utc": times.tz_convert(None).to_numpy(), "zone": zone if is_named else "UTC"}


def _nullable_parts(cells: Any) -> dict[str, Any]:
    name = str(cells.dtype)
    is_named = _parses(lambda: pd.api.types.pandas_dtype(name) is not None)
    return {"items": np.asarray(cells.astype(object)), "dtype": name if is_named else "object"}


def _nullable(items: Any, dtype: str) -> Any:
    found = pd.api.types.pandas_dtype(dtype)
    return items if isinstance(found, np.dtype) else pd.array(items, dtype=found)  # pandas 2 has no "str" dtype.


def _sparse_parts(matrix: Any) -> dict[str, Any]:
    matrix = sparse.csc_array(matrix)
    return {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr, "shape": list(matrix.shape)}


def _sparse(data: Any, indices: Any, indptr: Any, shape: list[int]) -> Any:
    matrix = sparse.csc_array((data, indices, indptr), shape=tuple(shape))
    matrix.check_format()  # Compiled code follows these indices unchecked.
    return matrix


# The first that matches is used, so a class comes before its base.
KINDS = (
    _as_text("float", float, float),
    Kind("tuple", tuple, lambda items: {"items": list(items)}, lambda items: tuple(items)),
    Kind("mapping", dict, lambda pairs: {"pairs": [list(pair) for pair in pairs.items()]}, lambda pairs: dict(pairs)),
    Kind("na", type(pd.NA), lambda _: {}, lambda: pd.NA),
    Kind("nat", type(pd.NaT), lambda _: {}, lambda: pd.NaT),
    _as_text("timestamp", datetime.datetime | np.datetime64, pd.Timestamp),
    _as_text("duration", datetime.timedelta | np.timedelta64, pd.Timedelta, lambda span: str(pd.Timedelta(span))),
    _as_text("date", datetime.date, datetime.date.fromisoformat),
    _as_text("time", datetime.time, datetime.time.fromisoformat),
    _as_text("decimal", decimal.Decimal, decimal.Decimal),
    _as_text("uuid", uuid.UUID, uuid.UUID),
    _as_text("bytes", bytes, bytes.fromhex, bytes.hex),
    Kind(
        "period",
        pd.Period,
        lambda period: {"ordinal": period.ordinal, "freq": period.freqstr},
        lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    ),
    Kind(
        "interval",
        pd.Interval,
        lambda interval: {"left": interval.left, "right": interval.right, "closed": interval.closed},
        lambda left, right, closed: pd.Interval(left, right, closed),
    ),
    Kind("table", pd.DataFrame, _table_parts, _table),
    Kind(
        "series",
        pd.Series,
        lambda series: {"cells": _cells(series), "index": series.index, "name": series.name},
        lambda cells, index, name: pd.Series(cells, index, cells.dtype, name),
    ),
    Kind(
        "range_index",
        pd.RangeIndex,
        lambda index: {"start": index.start, "stop": index.stop, "step": index.step, "name": index.name},
        lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    ),
    Kind(
        "multi_index",
        pd.MultiIndex,
        lambda index: {"levels": list(index.levels), "codes": list(index.codes), "names": list(index.names)},
        lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    ),
    Kind("index", pd.Index, _index_parts, _index),
    Kind(
        "categorical",
        pd.Categorical,
        lambda cells: {"codes": cells.codes, "categories": cells.categories, "ordered": cells.ordered},
        lambda codes, categories, ordered: pd.Categorical.from_codes(codes, categories, ordered),
    ),
    Kind(
        "zoned_times",
        pd.arrays.DatetimeArray,
        _zoned_parts,
        lambda utc, zone: pd.DatetimeIndex(utc).tz_localize("UTC").tz_convert(zone).array,
    ),
    Kind("typed_cells", pd.api.extensions.ExtensionArray, _nullable_parts, _nullable),
    Kind("sparse", sparse.sparray | sparse.spmatrix, _sparse_parts, _sparse),
)
BUILDERS = {kind.name: kind.build for kind in KINDS}


def take_apart(value: Any) -> tuple[str, dict[str, Any]] | None:
    return next(((kind.name, kind.parts(value)) for kind in KINDS if isinstance(value, kind.type)), None)
