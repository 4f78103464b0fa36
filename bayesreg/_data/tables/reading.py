"""Read a file for the command line: the clean table, or an error that names the cause."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa

from bayesreg._core.errors import InputError, listed, require_choice, suggestion
from bayesreg._data.tables.cells import convert_columns, without_marks
from bayesreg._data.tables.delimited import csv_grid
from bayesreg._data.tables.layout import TextFile
from bayesreg._data.tables.typed import open_typed
from bayesreg._data.tables.workbook import sheet_grid

Columns = Iterable[str] | Callable[[list[str]], Iterable[str]]

_START_BYTES = 2**20  # Enough to hold the first line of a CSV file.
_XLSX_START = b"PK\x03\x04"
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an xls or password-protected workbook",
    b"\x1f\x8b": "a gzip archive",
    b"\x89HDF": "an HDF5 or netCDF file",
    b"%PDF-": "a PDF document",
    b"HEADER RECORD*******LIBV8": "a SAS transport file of version 8, and only version 5 is read",
    b"**COMPRESSED**": "a SAS CPORT file",
}


def without_row_labels(names: list[str]) -> list[str]:
    """The names but those that pandas and readr give to row labels when they read them back."""
    return [name for name in names if not re.fullmatch(r"Unnamed: 0(\.\d+)*|\.\.\.1", name)]


def read_table(
    path: str | os.PathLike[str],
    *,
    decimal: str | None = None,
    sheet: str | int | None = None,
    na: Sequence[str] = (),
    text_columns: Iterable[str] = (),
    category_columns: Columns = (),
    columns: Columns = without_row_labels,
) -> pd.DataFrame:
    """Read a table, with NaN for its missing cells.

    `decimal` is "." or ","; `sheet` is a worksheet's name, or its number from 1; `na` holds further missing marks.
    `text_columns` come back categorical whatever they hold. `category_columns` come back as text if they have leading
    zeros or mix numbers and text. Only `columns` are checked and returned, spelled as they are asked for. The last two
    may be functions of the file's column names, for a formula whose columns depend on them.
    """
    path, na = Path(path), [mark.strip() for mark in na]
    if decimal is not None:
        require_choice("--decimal", decimal, [".", ","])
    start = _start_of(path)
    if sheet is not None and not start.startswith(_XLSX_START):
        raise InputError(f"{path.name} is not an xlsx workbook, so it has no sheets. Leave out --sheet.")
    file = open_typed(path, start, na) or TextFile(
        sheet_grid(path, sheet, decimal or ".") if start.startswith(_XLSX_START) else csv_grid(path)
    )
    names = file.names
    named = list(dict.fromkeys(filter(None, names)))
    forced = {match_column(name, named) for name in text_columns}
    positions = _positions(names, columns(named) if callable(columns) else columns)
    as_text = {name for name, position in positions.items() if names[position] in forced}
    read = file.read(positions, as_text)
    read |= convert_columns(
        {name: cells for name, cells in read.items() if isinstance(cells, pa.ChunkedArray)},
        lambda row, name: f"{file.place(row)}, column {name!r}",
        text_columns=as_text,
        category_columns=set(category_columns(named) if callable(category_columns) else category_columns),
        na=na,
        decimal=decimal,
        point_is_usual=file.point_is_usual,
    )
    table = {name: without_marks(read[name], na) for name in positions}
    return pd.DataFrame(table, index=pd.RangeIndex(file.n_rows))


def _start_of(path: Path) -> bytes:
    """The first bytes of the file, which tell its format."""
    if os.path.exists(path) and not path.is_file() and not path.is_dir():
        raise InputError(f"{str(path)!r} is a pipe or a device. Save the table to a file first.")
    try:
        with path.open("rb") as file:
            start = file.read(_START_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read {str(path)!r}: {error.strerror}. Check the path.") from None
    for signature, description in _OTHER_FORMATS.items():
        if start.startswith(signature):
            raise InputError(f"{path.name} is {description}. Save the table as plain CSV, xlsx or Parquet.")
    return start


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


def has_column(name: str, columns: Iterable[str]) -> bool:
    """Whether some column differs from `name` at most in letter case or spacing."""
    return _folded(name) in map(_folded, columns)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(str(name).split())).casefold()


def _positions(names: Sequence[str], wanted: Iterable[str]) -> dict[str, int]:
    """The position in the file of each wanted column."""
    places: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        if name:
            places.setdefault(name, []).append(position)
    positions = {}
    for name in wanted:
        first, *repeats = places[name if name in places else match_column(name, places)]
        if repeats:
            raise InputError(f"Columns {first + 1} and {repeats[0] + 1} are both called {name!r}. Rename one.")
        positions[name] = first
    return positions
