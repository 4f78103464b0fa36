"""The columns that a formula reads: what kind each is, and that new rows are of the same kinds."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.errors import InputError, listed, suggestion
from bayesreg._data.tables.label_text import label_text
from bayesreg._data.tables.number_text import is_mostly_numbers

_NUMBER_TYPES = ("integer", "floating", "mixed-integer-float", "decimal", "empty")
_LABEL_TYPES = ("string", "categorical", "mixed", "mixed-integer", "bytes")
_DATE_TYPES = ("datetime64", "datetime", "date", "period")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_FORMS = (
    r"(?:1[6-9]|2[01])\d\d[-/.](?:0[1-9]|1[0-2]|\d(?=[-/.]))(?:[-/.]\d\d?)?",  # 2024-05-01, 2024/5/1, 2024-05
    r"\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d",  # 1.5.2024, 5/1/24, 01.05.24
    rf"\d\d?[-/. ]*{_MONTH}[-/, ]*\d{{2,4}}",  # 1 May 2024, 01MAY24
    rf"{_MONTH}[- ](?:\d\d?,? )?\d{{4}}",  # May 1, 2024; May 2024
)
_DATE = re.compile(rf"(?:{'|'.join(_DATE_FORMS)})(?:[ T:,]+\d\d?:\d\d.*)?", re.IGNORECASE)  # Perhaps with a time.


@dataclass
class ColumnKind:
    """What a column held in the fit, and so what new rows must hold."""

    name: str  # "number", "boolean" or "label"
    levels: list[Any] | None = None
    ordered: bool = False

    @property
    def is_text(self) -> bool:
        return any(isinstance(level, str) for level in self.levels or ())


def are_dates(levels: Collection[Any]) -> bool:
    """Whether most of these labels read as dates."""
    return 2 * sum(bool(_DATE.fullmatch(str(level).strip())) for level in levels) > len(levels)


def with_text_names(table: pd.DataFrame) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"A formula needs a table with named columns, not {type(table).__name__}. Pass a DataFrame.")
    return table if all(isinstance(name, str) for name in table.columns) else table.rename(columns=str)


def require_columns(table: pd.DataFrame, names: Iterable[str]) -> None:
    repeated = set(table.columns[table.columns.duplicated()])
    for name in names:
        if name not in table.columns:
            raise InputError(f"The formula needs the column {name!r}, which the table lacks. {suggestion(name, table)}")
        if name in repeated:
            raise InputError(f"The table has more than one column called {name!r}. Rename or drop one.")


def require_present(column: pd.Series) -> None:
    if missing := int(column.isna().sum()):
        raise InputError(f"Column {column.name!r} has {missing} missing value(s). Fill them in or drop those rows.")


def tidy_column(column: pd.Series, *, only_in_c: bool) -> pd.Series:
    """Make labels categorical, and refuse what is neither labels nor numbers. Missing values stay."""
    content = pd.api.types.infer_dtype(column, skipna=True)
    if content == "categorical":
        return column
    if only_in_c or content in _DATE_TYPES:
        return pd.Series(as_labels(column), index=column.index, name=column.name)
    if content in _NUMBER_TYPES:
        return _floats(column) if column.dtype == object else column
    if content == "boolean":
        return column
    if content not in _LABEL_TYPES:
        raise InputError(
            f"Column {column.name!r} holds {content} values. Turn them into numbers, such as a number of days, "
            f"or write C({quoted(column.name)}) to treat them as categories."
        )
    _refuse_numbers_as_text(column)
    return pd.Series(as_labels(column), index=column.index, name=column.name)


def _refuse_numbers_as_text(column: pd.Series) -> None:
    texts = column.dropna().astype(str)
    if not is_mostly_numbers(texts.value_counts()):
        return
    as_categories = f"or write C({quoted(column.name)}) to treat the column as categories."
    stray = texts[pd.to_numeric(texts, errors="coerce").isna()]
    if stray.empty:
        raise InputError(
            f"Column {column.name!r} holds numbers as text. Convert it with pd.to_numeric, {as_categories}"
        )
    raise InputError(
        f"Column {column.name!r} looks like numbers, but the row with index {stray.index[0]} holds the text "
        f"{stray.iloc[0]!r} ({len(stray)} such in all). Correct it and convert with pd.to_numeric, {as_categories}"
    )


def quoted(name: Any) -> str:
    """A column's name as a formula must spell it."""
    return name if re.fullmatch(r"[^\W\d][\w.]*", name) else f"`{name}`"


def _floats(column: pd.Series) -> pd.Series:
    return pd.Series(column.to_numpy(dtype=np.float64, na_value=np.nan), index=column.index, name=column.name)


def as_labels(values: Any) -> pd.Categorical:
    """Categories whose levels JSON can hold, and in which 2.0 is the level 2."""
    labels = pd.Categorical(values)
    plain = [_plain_level(level) for level in labels.categories]
    levels = list(dict.fromkeys(plain))
    position = {level: index for index, level in enumerate(levels)}
    # The last entry keeps the code -1, which means missing.
    codes = np.array([*(position[level] for level in plain), -1])[labels.codes]
    return pd.Categorical.from_codes(codes, levels, ordered=labels.ordered)


def _plain_level(level: Any) -> str | int | float:
    level = level.item() if isinstance(level, np.number | np.bool_) else level
    if isinstance(level, float) and level.is_integer():
        return int(level)
    return level if isinstance(level, int | float) else label_text(level)


def kind_of(column: pd.Series) -> ColumnKind:
    """The kind of a column that `tidy_column` has returned."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        labels = as_labels(column)
        return ColumnKind("label", labels.categories.tolist(), bool(labels.ordered))
    return ColumnKind("boolean" if pd.api.types.infer_dtype(column, skipna=True) == "boolean" else "number")


def conform_column(column: pd.Series, kind: ColumnKind) -> pd.Series:
    """The values as the fit saw them (float64, bool or the fitted categories), indexed by position."""
    subject = f"Column {column.name!r}"
    require_present(column)
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    content = pd.api.types.infer_dtype(column.cat.categories if is_categorical else column)
    holds_numbers = content in (*_NUMBER_TYPES, "boolean")
    if kind.levels is not None:
        if holds_numbers and len(column) and all(isinstance(level, str) for level in kind.levels):
            raise InputError(f"{subject} holds numbers, but was fitted as text. Give labels: {listed(kind.levels)}.")
        if content == "string" and not kind.is_text:
            raise InputError(f"{subject} holds text, but was fitted on numbers. Convert it with pd.to_numeric.")
        return pd.Series(with_levels(as_labels(column), kind.levels, subject, ordered=kind.ordered))
    if not holds_numbers and len(column):
        stray = column[pd.to_numeric(column.astype(str), errors="coerce").isna()]
        example = (stray if len(stray) else column).iloc[0]
        raise InputError(f"{subject} holds text such as {str(example)!r}, but was fitted as numbers. Give numbers.")
    # Narrow integers would overflow in a product or a power.
    values = column.to_numpy(dtype=np.float64, copy=True)
    if infinite := int(np.isinf(values).sum()):
        raise InputError(f"{subject} has {infinite} infinite value(s). Correct them or drop those rows.")
    if kind.name == "boolean" and not np.isin(values, (0, 1)).all():
        raise InputError(f"{subject} was fitted as True or False, but holds other numbers. Give True, False, 1 or 0.")
    return pd.Series(values.astype(bool) if kind.name == "boolean" else values)


def with_levels(labels: pd.Categorical, levels: list[Any], subject: str, *, ordered: bool = False) -> pd.Categorical:
    """The labels with exactly these levels. Any other is an error about `subject`."""
    position = {level: index for index, level in enumerate(levels)}
    codes = np.array([position.get(level, -1) for level in labels.categories], dtype=int)[labels.codes]
    if (codes < 0).any():
        raise InputError(
            f"{subject} has the level {listed(labels[codes < 0].unique())}, not among the model's levels "
            f"{listed(levels)}. Correct or drop those rows, or fit a model that has the level."
        )
    return pd.Categorical.from_codes(codes, levels, ordered=ordered)
