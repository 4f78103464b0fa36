"""Read the files whose columns have types: Parquet by Arrow, and Stata's and SAS's by pandas."""

from __future__ import annotations

import io
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesreg._core.errors import DataWarning, InputError, listed, warn
from bayesreg._core.limits import require_memory
from bayesreg._data.inputs import with_sorted_levels
from bayesreg._data.tables.cells import without_marks
from bayesreg._data.tables.delimited import as_utf8
from bayesreg._data.tables.label_text import label_text
from bayesreg._data.tables.layout import TOO_LARGE_REMEDY

_SIGNATURES = {
    "Parquet": rb"PAR1(?![^\x00-\x08\x0e-\x1f]*[\r\n])",  # A line of text after it makes PAR1 a column's name.
    "Stata": rb"<stata_dta>|[\x66-\x73][\x00-\x02]\x01",  # Before Stata 13: the version, the byte order and a 1.
    "SAS": rb"\x00{12}\xc2\xea\x81\x60",
    "SAS transport": rb"HEADER RECORD\*{7}LIBRARY",
}
_CARD = 80  # A transport file is padded with spaces to a multiple of this many bytes.
_TRANSPORT_ZERO = 16.0**-65  # What pandas makes of a zero in IBM's floating point.


def open_typed(path: Path, start: bytes, na: Collection[str]) -> TypedFile | None:
    """The file, if its first bytes are those of one of these formats."""
    return next((TypedFile(path, kind, na) for kind, mark in _SIGNATURES.items() if re.match(mark, start)), None)


class TypedFile:
    """The names of a file's columns, with "" for stored row labels, and a way to read some of the columns."""

    point_is_usual = True

    def __init__(self, path: Path, kind: str, na: Collection[str]) -> None:
        from pyarrow import parquet

        self._path, self._kind, self._na = path, kind, na
        with self._reading():
            if kind == "Parquet":
                self._stored, self.n_rows = parquet.read_schema(path).names, parquet.read_metadata(path).num_rows
            else:
                require_memory(path.stat().st_size, f"Reading {path.name}", TOO_LARGE_REMEDY)
                self._frame = {"Stata": _stata, "SAS": _sas, "SAS transport": _transport}[kind](path)
                self._stored, self.n_rows = list(self._frame), len(self._frame)
        self.names = ["" if name.startswith("__index_level_") else name.strip() for name in self._stored]
        if not self.n_rows or not any(self.names):
            raise InputError(f"{path.name} has no rows of data. Export the table again.")

    def read(self, positions: Mapping[str, int], as_text: Collection[str]) -> dict[str, Any]:
        """These columns, each as an Arrow array if it is text, and otherwise as a Series."""
        from pyarrow import parquet

        stored = {name: self._stored[position] for name, position in positions.items()}
        wanted, columns = list(dict.fromkeys(stored.values())), {}
        require_memory(3 * self.n_rows * len(wanted), f"Reading {self._path.name}", "Use fewer rows or columns.")
        with self._reading():
            if self._kind == "Parquet":
                with parquet.ParquetFile(self._path) as file:
                    table = file.read(wanted)
            else:
                frame = self._frame[wanted]
                if self._kind == "Stata" and wanted:
                    frame = self._with_value_labels(frame, {stored[name] for name in as_text})
                table = pa.Table.from_pandas(frame, preserve_index=False)
            for name in positions:
                column = table[stored[name]]
                if name in as_text and pa.types.is_temporal(column.type):
                    columns[name] = pd.Series(pd.Categorical(column.to_pandas().map(label_text, na_action="ignore")))
                elif name in as_text or column.type in (pa.string(), pa.large_string(), pa.string_view()):
                    columns[name] = column.cast(pa.large_string())
                else:
                    values = (column.cast(pa.float64()) if pa.types.is_decimal(column.type) else column).to_pandas()
                    columns[name] = values if table.schema.pandas_metadata else with_sorted_levels(values)
        return columns

    def place(self, row: int) -> str:
        return f"{self._path.name}, row {row + 1}"

    def _with_value_labels(self, codes: pd.DataFrame, as_text: Collection[str]) -> pd.DataFrame:
        """A Stata column whose values all have labels becomes categories, in the order of their codes."""
        labelled = pd.read_stata(self._path, columns=list(codes), order_categoricals=False, compression=None)
        columns = {name: without_marks(codes[name], self._na) for name in codes}
        for name in labelled.select_dtypes("category"):
            labels = without_marks(labelled[name], self._na).where(columns[name].notna()).cat.remove_unused_categories()
            words = [level for level in labels.cat.categories if isinstance(level, str)]
            if name in as_text or (words and len(words) == len(labels.cat.categories)):
                texts = [level if level in words else f"{level:.15g}" for level in labels.cat.categories]
                columns[name] = labels.cat.rename_categories(texts)
                continue
            columns[name] = columns[name].where(labels.notna())
            if words:
                warn(
                    f"Column {name!r} is read as numbers, since only some values have labels: {listed(words)}. Name "
                    f"those with --na if they mean missing, or pass --text {name!r} for categories.",
                    DataWarning,
                )
        return pd.DataFrame(columns)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """A damaged file can fail anywhere in a library's reader, with an error of any type."""
        try:
            yield
        except (InputError, Warning):
            raise
        except Exception as error:
            reason = re.split(r"\. |\n", str(error).strip())[0][:150] or type(error).__name__
            raise InputError(
                f"{self._path.name} is not a readable {self._kind} file ({reason}). Export it again."
            ) from None


def _stata(path: Path) -> pd.DataFrame:
    frame = pd.read_stata(path, convert_categoricals=False, compression=None)
    # pandas' to_stata writes the row numbers as a column.
    return frame.drop(columns="index") if np.array_equal(frame.get("index", ()), frame.index) else frame


def _sas(path: Path) -> pd.DataFrame:
    with pd.read_sas(path, format="sas7bdat", encoding="infer", compression=None, iterator=True) as reader:
        frame = reader.read()
        if len(frame) != reader.row_count:
            raise ValueError("it is cut short")
    # pandas can lose the last names in a file from R's haven, and then gives one column in the place of another.
    if "" in frame or not frame.columns.is_unique:
        raise ValueError("some column names are lost")
    return frame


def _transport(path: Path) -> pd.DataFrame:
    """The data set in a SAS transport (xpt) file."""
    content = path.read_bytes()
    if content.count(b"HEADER RECORD*******MEMBER") > 1:
        raise ValueError("it holds several data sets, and must hold one")
    if len(content) % _CARD:
        raise ValueError("it is cut short")
    with pd.read_sas(io.BytesIO(content), format="xport", encoding=None, iterator=True) as reader:
        # pandas takes empty text in the last rows for padding, and loses those rows, so the rows are counted here.
        filled = max(len(content.rstrip(b" ")), len(content) - _CARD + 1) - reader.record_start
        reader.nobs = -(-filled // reader.record_length)
        frame = reader.read() if reader.nobs > 0 else pd.DataFrame()
    for name in frame.select_dtypes(object):
        # The format records no encoding.
        frame[name] = (
            as_utf8(b"\0".join(cell.replace(b"\0", b"") for cell in frame[name]), path.name).decode().split("\0")
        )
    return frame.replace(_TRANSPORT_ZERO, 0.0)
