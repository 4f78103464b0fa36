"""Find the table among the cells of a file: its header, below any titles, and its rows of data."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesreg._core.errors import DataWarning, InputError, warn
from bayesreg._data.tables.cells import MISSING_MARKS, is_number

SAMPLE_ROWS = 200
TOO_LARGE_REMEDY = "Save fewer rows or columns, or use Parquet, from which only the model's columns are read."
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


@dataclass
class Grid:
    """Cells of text, with each row's number of cells and its line in the file. A worksheet has no separator."""

    cells: pa.Table
    widths: np.ndarray
    lines: np.ndarray
    source: str
    separator: str = ""

    def place(self, row: int) -> str:
        return f"{self.source}, {'line' if self.separator else 'row'} {self.lines[row]}"

    def rows(self, positions: np.ndarray) -> list[list[str]]:
        padded = zip(*(cells.to_pylist() for cells in self.cells.take(positions).columns), strict=True)
        return [[cell for cell in cells if cell is not None] for cells in padded]

    def filled(self, rows: np.ndarray, column: int) -> np.ndarray:
        """Whether each of these rows has more than spaces in the column."""
        return pc.not_equal(pc.utf8_trim_whitespace(self.cells[column].take(rows)), "").fill_null(False).to_numpy()


class TextFile:
    """The table in a CSV file or a worksheet. `names` has "" for a column that is left out."""

    def __init__(self, grid: Grid) -> None:
        self.names, self._body = _find_table(grid)
        self._grid, self.n_rows = grid, len(self._body)
        self.point_is_usual = grid.separator in ("", ",", " ")

    def read(self, positions: Mapping[str, int], as_text: Collection[str]) -> dict[str, pa.ChunkedArray]:
        """The cells of these columns, which are all text."""
        start, cells = self._body[0], self._grid.cells
        is_unbroken = self._body[-1] - start + 1 == self.n_rows  # Then no copy is needed.
        body = cells.slice(start, self.n_rows) if is_unbroken else cells.take(self._body)
        return {name: body[position] for name, position in positions.items()}

    def place(self, row: int) -> str:
        return self._grid.place(self._body[row])


def _find_table(grid: Grid) -> tuple[list[str], np.ndarray]:
    """The columns' names, and the positions of the rows of data."""
    rows = empty = np.arange(len(grid.cells))
    for column in range(grid.cells.num_columns):
        empty = empty[~grid.filled(empty, column)] if len(empty) else empty
    if not len(rows := np.delete(rows, empty)):
        raise InputError(f"{grid.source} is empty. Export the table again.")
    sample = [[cell.strip() for cell in cells] for cells in grid.rows(rows[:SAMPLE_ROWS])]
    position = _header_position(sample)
    # One name above row labels and a column is too short to pass for a header. With commas, 1,5 may be one number.
    is_below_one_name = position > 0 and len(sample[0]) == 1 and len(sample[1]) == 2 and grid.separator != ","
    if is_below_one_name and (sample[1][0] == "1" or _numbers_as_names(sample[1])):
        position = 0
    names = [unicodedata.normalize("NFC", " ".join(name.split())) for name in sample[position]]
    if numbers := _numbers_as_names(names):
        raise InputError(
            f"{grid.place(rows[position])}: found the number {numbers[0]!r} where column names should be. "
            "Add a row of names (and above a single column with decimal commas, the line 'sep=;')."
        )
    if not len(body := rows[position + 1 :]):
        raise InputError(f"{grid.source} has column names but no rows of data. Export the table again.")
    if _has_row_labels(grid, names, body):
        names.insert(0, "")
    _check_rows(grid, names, body)
    return names, body


def _numbers_as_names(names: list[str]) -> list[str]:
    """Whole numbers beside other names pass: they are years or doses as often as they are data."""
    numbers = list(filter(is_number, names))
    return numbers if len(numbers) == sum(map(bool, names)) or not all(map(str.isdecimal, numbers)) else []


def _has_row_labels(grid: Grid, names: list[str], body: np.ndarray) -> bool:
    """Whether the header is one short, above distinct names or row numbers, as R's write.table leaves it."""
    if not all(names) or np.median(grid.widths[body]) != len(names) + 1 or not grid.filled(body, len(names)).any():
        return False
    labels = grid.cells[0].take(body).to_pandas()
    # A few cells past the header's end, in rows that otherwise end in a separator, are strays.
    if not labels.is_unique or (len(names) > 1 and grid.filled(body, len(names)).mean() < 0.5):
        return False
    if all(map(is_number, labels[:SAMPLE_ROWS])):
        if not labels.str.fullmatch(r"\d{1,18}").all():
            return False
        if not labels.astype("int64").is_monotonic_increasing:
            message = "has a cell more than the header, so column 1 is taken for row labels. If it is data, name it."
            warn(f"{grid.place(body[0])} {message}", DataWarning)
    return True


def _check_rows(grid: Grid, names: list[str], body: np.ndarray) -> None:
    """Refuse rows of the wrong width, cells that have no name above them, and a last row of totals."""
    # A separator may end every row but the header, or the header alone.
    named_width = max(index for index, name in enumerate(names) if name) + 1
    widths = [len(names), max(int(np.bincount(grid.widths[body]).argmax()), named_width)]
    advice = "put quotes round cells that hold the separator"
    for row in body[~np.isin(grid.widths[body], widths)][:1]:
        raise InputError(
            f"{grid.place(row)} has {grid.widths[row]} cells, starting with {grid.cells[0][row].as_py()[:40]!r}, but "
            f"the header has {len(names)} columns. Give each column one cell, {advice}, and delete any notes."
        )
    # An unnamed first column holds row labels, as pandas and R write them.
    for column in (index for index in range(1, max(widths)) if not any(names[index : index + 1])):
        for row in body[grid.filled(body, column)][:1]:
            raise InputError(
                f"{grid.place(row)}: {grid.cells[column][row].as_py()[:40]!r} is in column {column + 1}, which has no "
                f"name in the header. Name the column, delete the cell, or {advice}."
            )
    if _TOTAL.fullmatch(label := next(filter(None, map(str.strip, grid.rows(body[-1:])[0])), "")):
        raise InputError(
            f"{grid.place(body[-1])}: the last row, {label!r}, looks like a total. Delete it, or move it up if it "
            "is an observation."
        )


def _header_position(rows: list[list[str]]) -> int:
    """The first row with the most words, among the well-filled rows that come no later than the first data."""
    filled = [sum(map(bool, cells)) for cells in rows]
    width = sorted(filled)[len(filled) // 2]
    best, most_words = 0, -1
    for position, cells in enumerate(rows):
        if 2 * filled[position] <= width:
            continue
        numbers = sum(map(is_number, cells))
        words = sum(cell not in MISSING_MARKS for cell in cells) - numbers
        # The header of a table with row labels starts with an empty cell.
        words += not cells[0]
        if words > most_words:
            best, most_words = position, words
        if numbers and filled[position] >= width:
            break
    return best
