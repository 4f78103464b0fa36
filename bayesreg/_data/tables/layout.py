"""Find the table among the rows of a file: its header, below any titles, and the cells of its columns."""

from __future__ import annotations

import itertools
import re
import unicodedata
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from bayesreg._core.errors import InputError
from bayesreg._data.tables.cells import MISSING_MARKS, is_number
from bayesreg._data.tables.rows import SAMPLE_ROWS, Row

_ROWS_PER_BATCH = 500
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


class Layout:
    """The column names of a table, and one pass over its body. `unit` is "line" or "row", for messages."""

    def __init__(self, rows: Iterable[Row], source: str, unit: str) -> None:
        self._source, self._unit = source, unit
        rows = iter(rows)
        sample = list(itertools.islice(rows, SAMPLE_ROWS))
        if not sample:
            raise InputError(f"{source} is empty. Export the table again.")
        position = _header_position([[cell.strip() for cell in cells] for _, cells in sample])
        self._header_line, header = sample[position]
        self.names = [unicodedata.normalize("NFC", " ".join(name.split())) for name in header]
        self._refuse_numbers_as_names()
        body = sample[position + 1 :]
        if not body:
            raise InputError(f"{source} has column names but no rows of data. Export the table again.")
        self._body = itertools.chain(body, rows)
        # A separator may end every row but the header, or the header alone.
        self._named_width = max(index for index, name in enumerate(self.names) if name) + 1
        usual_width = Counter(len(cells) for _, cells in body).most_common(1)[0][0]
        self._widths = {len(header), max(usual_width, self._named_width)}
        self._lines = array("q")

    @property
    def n_rows(self) -> int:
        """The number of rows that `read_columns` has read."""
        return len(self._lines)

    def locate(self, row: int, name: str) -> str:
        return f"{self._place(self._lines[row])}, column {name!r}"

    def read_columns(self, positions: Sequence[int]) -> list[pa.ChunkedArray]:
        # Small batches keep few Python strings alive, and those in the cache; Arrow holds the text compactly.
        chunks: list[list[pa.Array]] = [[] for _ in positions]
        rows = self._checked_rows()
        while batch := list(itertools.islice(rows, _ROWS_PER_BATCH)):
            columns = list(zip(*batch, strict=False))
            for chunk, position in zip(chunks, positions, strict=True):
                chunk.append(pa.array(columns[position], pa.large_string()))
        return [pa.chunked_array([pa.concat_arrays(chunks.pop(0))]) for _ in positions]

    def _place(self, line: int) -> str:
        return f"{self._source}, {self._unit} {line}"

    def _refuse_numbers_as_names(self) -> None:
        names = [name for name in self.names if name]
        numbers = [name for name in names if is_number(name)]
        # Whole numbers beside other names pass: they are years or doses as often as they are data.
        if len(numbers) == len(names) or not all(number.isdecimal() for number in numbers):
            raise InputError(
                f"{self._place(self._header_line)}: found the number {numbers[0]!r} where column names should be. "
                "Add a row of names (and above a single column with decimal commas, the line 'sep=;')."
            )

    def _checked_rows(self) -> Iterator[list[str]]:
        # An unnamed first column holds row labels, as pandas and R write them, and is left out.
        unnamed = [index for index in range(1, max(self._widths)) if not any(self.names[index : index + 1])]
        for line, cells in self._body:
            if len(cells) not in self._widths:
                raise InputError(
                    f"{self._place(line)} has {len(cells)} cells, starting with {cells[0][:40]!r}, but the header on "
                    f"{self._unit} {self._header_line} has {len(self.names)}. Give each column one cell, put quotes "
                    "round cells that hold the separator, and delete any notes."
                )
            for index in unnamed:
                if index < len(cells) and cells[index].strip():
                    raise InputError(
                        f"{self._place(line)}: {cells[index][:40]!r} is in column {index + 1}, which has no name on "
                        f"{self._unit} {self._header_line}. Name the column, delete the cell, or put quotes round "
                        "cells that hold the separator."
                    )
            self._lines.append(line)
            yield cells
        label = next(filter(None, map(str.strip, cells)))
        if _TOTAL.fullmatch(label):
            raise InputError(
                f"{self._place(line)}: the last row, {label!r}, looks like a total. Delete it, or move it up if it "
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
