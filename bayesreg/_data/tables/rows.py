"""Read the rows of a CSV file or of a worksheet as lists of text, each with its line number."""

from __future__ import annotations

import csv
import io
import itertools
import math
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import charset_normalizer

from bayesreg._core.errors import InputError, listed, suggestion
from bayesreg._core.limits import require_memory
from bayesreg._data.tables.cells import is_number
from bayesreg._data.tables.label_text import label_text

Row = tuple[int, list[str]]

SAMPLE_ROWS = 200
TOO_LARGE_REMEDY = "Save fewer rows or columns, or use Parquet, from which only the model's columns are read."
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# In order of preference: commas also occur inside the numbers and names of files that the others separate.
_SEPARATORS = "\t;,|"


def csv_rows(path: Path) -> tuple[Iterator[Row], str]:
    """The rows that are not empty, and the separator."""
    # At its peak, reading holds the bytes, the text, the cells and the numbers: about a float's worth for each byte.
    require_memory(path.stat().st_size, f"Reading {path.name}", TOO_LARGE_REMEDY)
    # A sample of one character turns off the scoring of how much the text resembles prose, by which valid UTF-8
    # holding "café" and "€" loses to Windows-1252. The first encoding that decodes the whole file then wins.
    decoded = charset_normalizer.from_path(
        path, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if decoded is None:
        raise InputError(f"{path.name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as 'CSV UTF-8'.")
    lines = io.TextIOWrapper(io.BytesIO(str(decoded).encode()), encoding="utf-8-sig", newline="")
    head = list(itertools.islice(lines, SAMPLE_ROWS))
    if head and (declared := re.match(r'"?sep=(.)', head[0], re.IGNORECASE)):
        separator, head[0] = declared[1], "\n"
    else:
        separator = max(_SEPARATORS, key=lambda candidate: _rows_of_equal_width(head, candidate))
        if not _rows_of_equal_width(head, separator):
            separator = ","
    return _split_lines(itertools.chain(head, lines), separator, path.name), separator


def _rows_of_equal_width(lines: list[str], separator: str) -> int:
    try:
        widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return 0
    return max((count for width, count in widths.items() if width > 1), default=0)


def _split_lines(lines: Iterable[str], separator: str, source: str) -> Iterator[Row]:
    start = 1
    try:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        for cells in reader:
            # Two stray quotes, such as ditto marks, would swallow the rows between them without any other sign.
            spans_lines = reader.line_num > start and len(cells) > 2
            if spans_lines and any("\n" in cell and cell.count(separator) >= len(cells) - 1 for cell in cells):
                raise csv.Error("a quoted cell takes in the next row")
            if any(map(str.strip, cells)):
                yield start, cells
            start = reader.line_num + 1
    except (csv.Error, ValueError) as error:
        raise InputError(
            f"{source}, line {start}: the cells cannot be told apart ({error}). Close or remove any stray quote."
        ) from None


def sheet_rows(path: Path, sheet: str | int | None, decimal: str) -> list[Row]:
    """The rows that are not empty, all of one width, with numbers written with the mark `decimal`."""
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings():
            # openpyxl warns about styles and extensions, which have no bearing on the values.
            warnings.filterwarnings("ignore", module="openpyxl")
            unpacked_bytes = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
            require_memory(unpacked_bytes / 2, f"Reading {path.name}", TOO_LARGE_REMEDY)
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
            rows = list(_filled_rows(_choose_sheet(workbook.worksheets, sheet, path.name), decimal))
    except InputError:
        raise
    except Exception as error:  # A damaged workbook can fail anywhere in the zip, XML and openpyxl layers.
        raise InputError(
            f"{path.name} is not a readable xlsx workbook ({type(error).__name__}). Save it again as xlsx or CSV."
        ) from error
    width = max((len(cells) for _, cells in rows), default=0)
    require_memory(len(rows) * width, f"Reading {path.name}", TOO_LARGE_REMEDY)
    for _, cells in rows:
        cells.extend([""] * (width - len(cells)))
    return rows


def _choose_sheet(sheets: list[Any], wanted: str | int | None, source: str) -> Any:
    titles = [sheet.title for sheet in sheets]
    if wanted is None:
        filled = [sheet for sheet in sheets if sheet.sheet_state == "visible" and any(_filled_rows(sheet, "."))]
        # A sheet of notes, with no number in it, is no rival to a sheet of data.
        filled = [sheet for sheet in filled if _has_a_number(sheet)] or filled
        if len(filled) > 1:
            raise InputError(f"{source} has the sheets {listed(s.title for s in filled)}. Choose one with --sheet.")
        return (filled or sheets)[0]
    for sheet in sheets:
        if sheet.title.casefold() == str(wanted).casefold():
            return sheet
    if str(wanted).isdecimal() and 1 <= int(wanted) <= len(sheets):
        return sheets[int(wanted) - 1]
    raise InputError(f"{source} has no sheet {wanted!r}. {suggestion(wanted, titles)}")


def _has_a_number(sheet: Any) -> bool:
    return any(is_number(cell.strip()) for _, cells in _filled_rows(sheet, ".") for cell in cells)


def _filled_rows(sheet: Any, decimal: str) -> Iterator[Row]:
    # Some programs record a wrong size for the sheet, at which openpyxl would stop reading.
    sheet.reset_dimensions()
    for number, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        cells = [_cell_text(value, decimal) for value in values]
        if any(map(str.strip, cells)):
            yield number, cells


def _cell_text(value: Any, decimal: str) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", decimal)
    return "" if value is None else label_text(value)
