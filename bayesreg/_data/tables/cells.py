"""Turn columns of text cells into numbers, truth values or labels, without guessing."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesreg._core.errors import DataWarning, InputError, listed, warn
from bayesreg._data.tables.number_text import is_mostly_numbers

MISSING_MARKS = ("", ".", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "null", "<NA>")
MISSING_CODE = re.compile(r"\.[A-Za-z_]")  # Stata's .a to .z, and SAS's .A to .Z and ._
_TRUTH = "(?i:true|false)"
_OTHER_MARK = {".": ",", ",": "."}
_SPACING = " '’\u00a0\u202f\u2009"
_FIRST_CELLS = 1000
_SIGN = "[-+−]?"
_AMBIGUOUS = _SIGN + r"[1-9]\d{0,2}[.,]\d{3}"

# Given a row position and a column name, says where the user finds that cell.
Locate = Callable[[int, str], str]


def _grouped_pattern(decimal: str) -> str:
    """A number with thousands marks, such as 1,234.5."""
    return rf"{_SIGN}[1-9]\d{{0,2}}(?:[{_OTHER_MARK[decimal]}{_SPACING}]\d{{3}})+(?:[{decimal}]\d*)?"


def _number_pattern(decimal: str) -> str:
    plain = rf"(?:\d+(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"
    return rf"{_SIGN}(?:{plain}|(?i:inf|infinity))|{_grouped_pattern(decimal)}"


_NUMBER = re.compile(f"{_number_pattern('.')}|{_number_pattern(',')}")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def without_marks(values: pd.Series, na: Collection[str]) -> pd.Series:
    """The values, missing where they equal a mark. The mark -99 also stands for -99.0."""
    marks: list[object] = list(na)
    if na and values.dtype.kind in "iuf":
        numbers = pd.to_numeric(pd.Series([mark.replace(",", ".") for mark in na], dtype=object), errors="coerce")
        marks = list(numbers.dropna().astype(values.dtype if values.dtype.kind == "f" else float))
    elif not isinstance(values.dtype, pd.CategoricalDtype):
        return values
    return values.mask(values.isin(marks)) if marks else values


def _matches(cells: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def _count(mask: pa.ChunkedArray) -> int:
    return pc.sum(mask).as_py() or 0


@dataclass
class _Column:
    name: str
    cells: pa.ChunkedArray
    locate: Locate

    def refuse_first(self, mask: pa.ChunkedArray, problem: str) -> None:
        if count := _count(mask):
            row = pc.index(mask, True).as_py()
            others = f" (and {count - 1} more)" if count > 1 else ""
            raise InputError(f"{self.locate(row, self.name)}: {self.cells[row].as_py()[:60]!r}{others} {problem}")


def convert_columns(
    columns: Mapping[str, pa.ChunkedArray],
    locate: Locate,
    *,
    text_columns: Collection[str],
    category_columns: Collection[str],
    na: Collection[str],
    decimal: str | None,
    point_is_usual: bool,
) -> dict[str, pd.Series]:
    """Convert each column, as `read_table` says. `point_is_usual`: in this kind of file 1.234 needs no evidence."""
    converted: dict[str, pd.Series] = {}
    numeric: list[tuple[_Column, str | None]] = []
    marks_in_file: set[str] = set()
    for name, cells in columns.items():
        column = _Column(name, _with_nulls(cells, na, is_text=name in text_columns), locate)
        if name in text_columns:
            # A categorical column tells a formula that labels such as "01" are meant as labels.
            converted[name] = _labels(column).astype("category")
        elif name in category_columns and _holds_codes(column):
            converted[name] = _checked_labels(column)
        elif plain := _plain_numbers(column, decimal):
            converted[name], mark = plain
            marks_in_file |= {mark} if mark else set()
        elif _holds_numbers(column.cells):
            numeric.append((column, decimal or _evident_decimal_mark(column)))
        else:
            converted[name] = _truth_values_or_labels(column)

    marks_in_file |= {mark for _, mark in numeric if mark}
    if not marks_in_file and point_is_usual:
        marks_in_file = {"."}
    usual_mark = marks_in_file.pop() if len(marks_in_file) == 1 else None
    for column, mark in numeric:
        if decimal is None:
            _refuse_ambiguous(column, mark or usual_mark)
        converted[column.name] = _numbers(column, mark or usual_mark or ".")
    return {name: converted[name] for name in columns}


def _with_nulls(cells: pa.ChunkedArray, na: Collection[str], *, is_text: bool) -> pa.ChunkedArray:
    """The cells without the spaces round them, and null where they are missing."""
    cells = pc.utf8_trim(cells, " \t\r\n\0\u00a0\u202f\u3000\u200b\ufeff")
    marks = pa.array([*na, *([""] if is_text else MISSING_MARKS)], cells.type)
    cells = pc.if_else(pc.is_in(cells, value_set=marks), None, cells)
    if not is_text and _count(pc.starts_with(cells, ".")):
        # Among labels, .c could be a label too.
        without_codes = pc.if_else(_matches(cells, MISSING_CODE.pattern), None, cells)
        if without_codes.null_count > cells.null_count and _holds_numbers(without_codes):
            return without_codes
    return cells


def _holds_codes(column: _Column) -> bool:
    """Whether categories must stay text: one has a leading zero, or they are not all numbers or all truth values."""
    distinct = pc.unique(column.cells).drop_null()
    is_of_one_kind = any(_count(_matches(distinct, kind)) == len(distinct) for kind in (_NUMBER.pattern, _TRUTH))
    return not is_of_one_kind or _count(_matches(distinct, r"0\d+")) > 0


def _plain_numbers(column: _Column, decimal: str | None) -> tuple[pd.Series, str | None] | None:
    """The values and the decimal mark of a column that raises no question, many times faster than by patterns."""
    cells = column.cells
    first = _Column(column.name, cells[:_FIRST_CELLS], column.locate)
    if not _holds_numbers(first.cells):
        return None
    mark = decimal or _evident_decimal_mark(first)
    try:
        if _are_whole(first.cells) and _are_whole(cells):
            return pc.cast(cells, pa.int64()).to_pandas(), None
        if mark is None or (mark == "," and _count(pc.match_substring(cells, "."))):
            return None
        return pc.cast(pc.replace_substring(cells, ",", ".") if mark == "," else cells, pa.float64()).to_pandas(), mark
    except pa.ArrowInvalid:
        return None


def _holds_numbers(cells: pa.ChunkedArray) -> bool:
    readable = _count(_matches(cells, _NUMBER.pattern))
    if 2 * readable >= len(cells) - cells.null_count:
        return True
    return is_mostly_numbers(cells.to_pandas().value_counts())


def _evident_decimal_mark(column: _Column) -> str | None:
    """The mark under which more cells are numbers, if there is one."""
    with_point, with_comma = (_count(_matches(column.cells, _number_pattern(mark))) for mark in ".,")
    return None if with_point == with_comma else "." if with_point > with_comma else ","


def _refuse_ambiguous(column: _Column, decimal: str | None) -> None:
    """Refuse a cell such as 1,234, unless `decimal` and the rest of the column settle what it means."""
    doubtful = _matches(column.cells, _AMBIGUOUS)
    if decimal is not None:
        # A thousands mark is believed only where the same column shows one beyond doubt, as in 1,234.5.
        doubtful = pc.and_(doubtful, pc.match_substring(column.cells, _OTHER_MARK[decimal]))
        if not _count(doubtful) or _count(_matches(column.cells, _grouped_pattern(decimal))) > _count(doubtful):
            return
    column.refuse_first(
        doubtful, "could hold a decimal mark or a thousands mark. Name the decimal mark: --decimal . or --decimal ,"
    )


def _numbers(column: _Column, decimal: str) -> pd.Series:
    cells = column.cells
    column.refuse_first(
        pc.invert(_matches(cells, _number_pattern(decimal))),
        f"is not a plain number such as -12{decimal}5, in a column of numbers. Correct or empty the cell, "
        f"name it with --na if it means missing, or pass --text {column.name!r} if the column holds labels.",
    )
    cells = pc.replace_substring_regex(cells, f"^[+]|[{_OTHER_MARK[decimal]}{_SPACING}]", "")
    cells = pc.replace_substring(pc.replace_substring(cells, "−", "-"), decimal, ".")
    return pc.cast(cells, pa.int64() if _are_whole(cells) else pa.float64()).to_pandas()


def _are_whole(cells: pa.ChunkedArray) -> bool:
    # Whole numbers stay whole so that long codes, used as categories, keep every digit.
    return not cells.null_count and _count(_matches(cells, r"-?\d{1,18}")) == len(cells)


def _labels(column: _Column) -> pd.Series:
    labels = column.cells.to_pandas()
    # macOS stores an accent as a character of its own, which would make a second level that looks the same.
    return labels.map({label: unicodedata.normalize("NFC", label) for label in labels.dropna().unique()})


def _truth_values_or_labels(column: _Column) -> pd.Series:
    is_truth = _matches(column.cells, _TRUTH)
    if 2 * _count(is_truth) > len(column.cells) - column.cells.null_count:
        column.refuse_first(
            pc.invert(is_truth),
            "is not TRUE or FALSE, in a column of those. Correct or empty the cell, "
            f"or pass --text {column.name!r} if the column holds labels.",
        )
        return pc.equal(pc.utf8_lower(column.cells), "true").to_pandas()
    return _checked_labels(column)


def _checked_labels(column: _Column) -> pd.Series:
    """The labels, with a warning if two differ only in letter case or a final full stop."""
    labels = _labels(column)
    spellings: dict[str, str] = {}
    for label in labels.dropna().unique():
        first = spellings.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
        if first != label:
            warn(
                f"Column {column.name!r} has the labels {listed([first, label])}, which count as different levels. "
                f"Spell them alike if they are one, or pass --text {column.name!r} if they are not.",
                DataWarning,
            )
            break
    return labels
