"""Split a CSV file into cells. Arrow parses; this module finds the separator, and the line of a stray quote."""

from __future__ import annotations

import codecs
import math
import re
from collections import Counter, defaultdict
from pathlib import Path

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from bayesreg._core.errors import DataWarning, InputError, warn
from bayesreg._core.limits import require_memory
from bayesreg._data.tables.cells import MISSING_MARKS, is_number
from bayesreg._data.tables.layout import SAMPLE_ROWS, TOO_LARGE_REMEDY, Grid

# In order of preference: commas also occur inside the numbers and names of files that the others separate.
_SEPARATORS = "\t;,|"
_LINE_BREAK = r"\r\n?|\n"
_LARGEST_BLOCK = 2**30  # A row must fit in one of Arrow's blocks, whose size is a 32-bit integer.


def as_utf8(content: bytes, source: str) -> bytes:
    """Text in UTF-8, UTF-16 or Windows-1252, as UTF-8 without a byte-order mark."""
    # A sample of one character turns off the scoring of how much the text resembles prose, by which valid UTF-8
    # holding "café" and "€" loses to Windows-1252. The first encoding that decodes the whole file then wins.
    encodings = ["utf_8", "utf_16", "cp1252"]
    decoded = charset_normalizer.from_bytes(
        content, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=encodings, preemptive_behaviour=False
    ).best()
    if decoded is None:
        raise InputError(f"{source} is not text in UTF-8, UTF-16 or Windows-1252. Save it as 'CSV UTF-8'.")
    return (content if decoded.encoding == "utf_8" else str(decoded).encode()).removeprefix(codecs.BOM_UTF8)


def csv_grid(path: Path) -> Grid:
    """Every row of the file, as text."""
    # At its peak, reading holds the text, the cells and the numbers: at most a float's worth for each byte.
    require_memory(path.stat().st_size, f"Reading {path.name}", TOO_LARGE_REMEDY)
    # The added empty line shows a quote that is still open at the end.
    text = as_utf8(path.read_bytes(), path.name) + b"\n\n"
    if declared := re.match(rb'(?i)"?sep=([\t -!#-~])[^\r\n]*', text):
        separator, text = declared[1].decode(), text[declared.end() :]
    else:
        separator = _separator(_head(text))
    text = _tightened(text, separator)
    table, widths = _split(text, separator, _usual_width(_head(text), separator)[0])
    breaks = np.zeros(len(table), dtype=int)
    if b'"' in text and text.count(b"\n") + len(re.findall(rb"\r(?!\n)", text)) > len(table):
        for cells in table.columns:
            breaks += pc.count_substring_regex(cells, _LINE_BREAK).fill_null(0).to_numpy()
    lines = np.cumsum(breaks + 1) - breaks
    grid = Grid(table, widths, lines, path.name, separator)
    if breaks.any():
        _check_quotes(grid, text.splitlines(keepends=True), breaks)
    return grid


def _parse(text: bytes, separator: str, width: int) -> tuple[pa.Table, list[csv.InvalidRow]]:
    """The rows that have `width` cells, as text, and the other rows. An empty line is a row of empty cells."""
    names, others = list(map(str, range(width))), []

    def set_aside(row: csv.InvalidRow) -> str:
        others.append(row)
        return "skip"

    options = {"delimiter": separator, "newlines_in_values": True, "ignore_empty_lines": False}
    table = csv.read_csv(
        pa.BufferReader(text),
        # Arrow numbers the rows only on one thread.
        csv.ReadOptions(column_names=names, use_threads=False, block_size=min(len(text) + 1, _LARGEST_BLOCK)),
        csv.ParseOptions(**options, invalid_row_handler=set_aside),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )
    return table, others


def _split(text: bytes, separator: str, usual_width: int) -> tuple[pa.Table, np.ndarray]:
    """Every row, titles and faulty rows too, padded with nulls; and the number of cells in each."""
    table, others = _parse(text, separator, usual_width)
    widths, texts = np.full(len(table) + len(others), usual_width), defaultdict(list)
    for row in others:
        widths[row.number - 1] = row.actual_columns
        texts[row.actual_columns].append(row.text + "\n")
    if not others:
        return table, widths
    require_memory(len(widths) * widths.max(), f"A table with a row of {widths.max():,} cells", TOO_LARGE_REMEDY)
    parts = {width: _parse("".join(rows).encode(), separator, width)[0] for width, rows in texts.items()}
    parts[usual_width] = table
    by_width = pa.concat_tables([parts[width] for width in sorted(parts)], promote_options="default")
    return by_width.take(np.argsort(np.argsort(widths, kind="stable"))), widths


def _head(text: bytes) -> bytes:
    """The first lines, from which the separator is judged."""
    return re.match(rb"(?:[^\r\n]*(?:\r\n?|\n)){0,%d}" % SAMPLE_ROWS, text)[0]  # type: ignore[index]


def _tightened(text: bytes, separator: str) -> bytes:
    """The text without spaces before an opening quote, as in `1, "a"`, which Arrow would take as part of the cell."""
    if separator == " " or b' "' not in text:
        return text
    ends = re.escape(separator).encode() + rb"\r\n"
    return re.sub(rb' (?<![^%b] ) *(?="(?!"[^"%b]))' % (ends, ends), b"", text)


def _usual_width(head: bytes, separator: str) -> tuple[int, int]:
    """The commonest number of cells in the rows that the separator splits, and how many rows have it."""
    widths = Counter(row.actual_columns for row in _parse(_tightened(head, separator), separator, 1)[1])
    return widths.most_common(1)[0] if widths else (1, 0)


def _separator(head: bytes) -> str:
    """Spaces, if they make a regular table with a column of numbers; or else what splits the most rows evenly."""
    lines = [line for line in head.decode().splitlines() if line.strip()]
    # A space in a line that is one number, such as 1 234, separates thousands, unless it follows the row's number.
    is_numbered = len(lines) > 3 and all(line.startswith(f"{row} ") for row, line in enumerate(lines[1:], start=1))
    is_one_column = all(map(is_number, lines[1:])) and not is_numbered
    if not is_one_column and not set(_SEPARATORS) & set(re.sub('"[^"]*"', "", lines[0])):
        body, others = _parse("\n".join([*lines[1:], ""]).encode(), " ", width := _usual_width(head, " ")[0])
        values = [set(cells.to_pylist()).difference(MISSING_MARKS) for cells in body.columns]
        is_regular = not others and width > 1 and _usual_width(lines[0].encode() + b"\n", " ")[0] in (width, width - 1)
        if is_regular and any(cells and all(map(is_number, cells)) for cells in values):
            return " "
    counts = {separator: _usual_width(head, separator)[1] for separator in _SEPARATORS}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else ","


def _check_quotes(grid: Grid, lines: list[bytes], breaks: np.ndarray) -> None:
    """A stray quote swallows the rows below it into one cell, so each row that spans lines is examined."""
    rows, separator, doubtful = np.flatnonzero(breaks), grid.separator, []
    for row, cells in zip(rows.tolist(), grid.rows(rows), strict=True):
        written = b"".join(lines[grid.lines[row] - 1 : grid.lines[row] + breaks[row]]).decode()
        spanning = [cell for cell in cells if "\n" in cell or "\r" in cell]
        unquoted = separator.join(cell if cell in spanning else cell.replace(separator, "") for cell in cells)
        split = [line.split(separator) for line in re.split(_LINE_BREAK, unquoted) if line]
        are_rows = len(split) > 1 and all(len(pieces) == len(cells) for pieces in split)
        is_ditto = are_rows and any({cell[0], cell[-1]} <= {separator, "\r", "\n"} for cell in spanning)
        if is_ditto or any('"' + cell.replace('"', '""') + '"' not in written for cell in spanning):
            raise InputError(f"{grid.place(row)}: a quote takes in the lines below. Close or remove any stray quote.")
        numbers = [index for index, cell in enumerate(cells) if is_number(cell)] if are_rows else []
        if numbers and all(is_number(pieces[i]) or pieces[i] in MISSING_MARKS for pieces in split for i in numbers):
            doubtful.append(row)
    if doubtful:
        message = "a quoted cell holds lines that look like rows. If they are, remove the quotes."
        warn(f"{grid.place(doubtful[0])}: {message}", DataWarning)
