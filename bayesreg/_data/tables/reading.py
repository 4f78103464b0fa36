"""Read a CSV, xlsx or Parquet file for the command line: the clean table, or an error that names the cause."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa

from bayesreg._core.errors import InputError, listed, require_choice, suggestion
from bayesreg._core.limits import require_memory
from bayesreg._data.inputs import with_sorted_levels
from bayesreg._data.tables.cells import convert_columns
from bayesreg._data.tables.label_text import label_text
from bayesreg._data.tables.layout import Layout
from bayesreg._data.tables.rows import csv_rows, sheet_rows

Columns = Iterable[str] | Callable[[list[str]], Iterable[str]] | None

_PARQUET_START, _XLSX_START = b"PAR1", b"PK\x03\x04"
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an xls or password-protected workbook",
    b"\x1f\x8b": "a gzip archive",
    b"\x89HDF": "an HDF5 or netCDF file",
    b"%PDF": "a PDF document",
}


def read_table(
    path: str | os.PathLike[str],
    *,
    decimal: str | None = None,
    sheet: str | int | None = None,
    text_columns: Iterable[str] = (),
    columns: Columns = None,
) -> pd.DataFrame:
    """Read a table, with NaN for its missing cells.

    `decimal` is "." or ","; `sheet` is a worksheet's name, or its number from 1. `text_columns` come back
    categorical whatever they hold. With `columns`, only those are checked and returned, spelled as they are asked for.
    It may be a function of the file's column names, for a formula whose columns depend on them.
    """
    path = Path(path)
    if decimal is not None:
        require_choice("--decimal", decimal, [".", ","])
    try:
        with path.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        raise InputError(f"Cannot read {str(path)!r}: {error.strerror}. Check the path.") from None
    if not path.is_file():
        raise InputError(f"{str(path)!r} is a pipe or a device. Save the table to a file first.")
    for signature, description in _OTHER_FORMATS.items():
        if start.startswith(signature):
            raise InputError(f"{path.name} is {description}. Save the table as plain CSV, xlsx or Parquet.")
    if sheet is not None and start != _XLSX_START:
        raise InputError(f"{path.name} is not an xlsx workbook, so it has no sheets. Leave out --sheet.")

    if start == _PARQUET_START:
        return _read_parquet(path, decimal, text_columns, columns)
    if start == _XLSX_START:
        layout, point_is_usual = Layout(sheet_rows(path, sheet, decimal or "."), path.name, "row"), True
    else:
        rows, separator = csv_rows(path)
        layout, point_is_usual = Layout(rows, path.name, "line"), separator == ","
    positions, as_text = _select(layout.names, columns, text_columns)
    cells = dict(zip(positions, layout.read_columns(list(positions.values())), strict=True))
    return pd.DataFrame(
        convert_columns(cells, layout.locate, text_columns=as_text, decimal=decimal, point_is_usual=point_is_usual),
        index=pd.RangeIndex(layout.n_rows),
    )


def match_column(name: str, columns: Iterable[str]) -> str:
    """The column called `name`, or else the only one that differs from it just in letter case or spacing."""
    columns = list(columns)
    if name in columns:
        return name
    alike = list(dict.fromkeys(column for column in columns if _folded(column) == _folded(name)))
    if len(alike) > 1:
        raise InputError(f"The column name {name!r} could mean any of {listed(alike)}. Spell it exactly.")
    if not alike:
        raise InputError(f"The table has no column {name!r}. {suggestion(name, columns)}")
    return alike[0]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(str(name).split())).casefold()


def _select(names: Sequence[str], columns: Columns, text_columns: Iterable[str]) -> tuple[dict[str, int], set[str]]:
    """The position in the file of each column of the result, and which of them are to be read as text."""
    places: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        if name:
            places.setdefault(name, []).append(position)
    forced = {match_column(name, places) for name in text_columns}
    if callable(columns):
        columns = columns(list(places))
    positions = {}
    for name in places if columns is None else columns:
        first, *repeats = places[name if name in places else match_column(name, places)]
        if repeats:
            raise InputError(f"Columns {first + 1} and {repeats[0] + 1} are both called {name!r}. Rename one.")
        positions[name] = first
    return positions, {name for name, position in positions.items() if names[position] in forced}


def _read_parquet(path: Path, decimal: str | None, text_columns: Iterable[str], columns: Columns) -> pd.DataFrame:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            stored, n_rows = file.schema_arrow.names, file.metadata.num_rows
            names = ["" if name.startswith("__index_level_") else name.strip() for name in stored]
            if not n_rows or not any(names):
                raise InputError(f"{path.name} has no rows of data. Export the table again.")
            positions, as_text = _select(names, columns, text_columns)
            require_memory(3 * n_rows * len(positions), f"Reading {path.name}", "Use fewer rows or columns.")
            table = file.read([stored[position] for position in positions.values()])
        typed, cells = {}, {}
        for name, position in positions.items():
            column = table[stored[position]]
            if name in as_text and pa.types.is_temporal(column.type):
                typed[name] = pd.Series(pd.Categorical(column.to_pandas().map(label_text, na_action="ignore")))
            elif name in as_text or column.type in (pa.string(), pa.large_string(), pa.string_view()):
                cells[name] = column.cast(pa.large_string())
            else:
                values = (column.cast(pa.float64()) if pa.types.is_decimal(column.type) else column).to_pandas()
                typed[name] = values if table.schema.pandas_metadata else with_sorted_levels(values)
    except (pa.ArrowException, OSError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{path.name} is not a readable Parquet file ({reason}). Export it again.") from None

    def locate(row: int, name: str) -> str:
        return f"{path.name}, row {row + 1}, column {name!r}"

    typed |= convert_columns(cells, locate, text_columns=as_text, decimal=decimal, point_is_usual=True)
    return pd.DataFrame({name: typed[name] for name in positions}, index=pd.RangeIndex(n_rows))
