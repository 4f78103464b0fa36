"""Read the cells of a worksheet as text."""

from __future__ import annotations

import itertools
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from bayesreg._core.errors import InputError, listed, suggestion
from bayesreg._core.limits import require_memory
from bayesreg._data.tables.cells import is_number
from bayesreg._data.tables.label_text import label_text
from bayesreg._data.tables.layout import TOO_LARGE_REMEDY, Grid


def sheet_grid(path: Path, sheet: str | int | None, decimal: str) -> Grid:
    """The rows that are not empty, all of one width, with numbers written with the mark `decimal`."""
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings():
            # openpyxl warns about styles and extensions, which have no bearing on the values.
            warnings.filterwarnings("ignore", module="openpyxl")
            unpacked_bytes = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
            require_memory(unpacked_bytes / 2, f"Reading {path.name}", TOO_LARGE_REMEDY)
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
            rows = dict(_filled_rows(_choose_sheet(workbook.worksheets, sheet, path.name), decimal))
    except InputError:
        raise
    except Exception as error:  # A damaged workbook can fail anywhere in the zip, XML and openpyxl layers.
        raise InputError(
            f"{path.name} is not a readable xlsx workbook ({type(error).__name__}). Save it again as xlsx or CSV."
        ) from error
    width = max(map(len, rows.values()), default=0)
    require_memory(len(rows) * width, f"Reading {path.name}", TOO_LARGE_REMEDY)
    columns = itertools.zip_longest(*rows.values(), fillvalue="")
    cells = pa.table({str(index): pa.array(column, pa.large_string()) for index, column in enumerate(columns)})
    return Grid(cells, np.full(len(rows), width), np.array(list(rows)), path.name)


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


def _filled_rows(sheet: Any, decimal: str) -> Iterator[tuple[int, list[str]]]:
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
