"""The parts of a formula that make no columns of the design: its response and its offsets."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from bayesreg._core.errors import DataWarning, InputError, suggestion, warn
from bayesreg._data.formula.columns import conform_column, kind_of, tidy_column, with_levels
from bayesreg._data.formula.factors import Labels, Numbers, TransformState, evaluate
from bayesreg._data.formula.parsing import Expression, columns_of, parse_formula, parse_offset

# How much better, in log density, a raw column must explain a y for it to be called raw: for each row, and in all.
_RAW_BY_ROW, _RAW_IN_ALL = 0.25, 3.0


class Response(NamedTuple):
    """A formula's left side in some rows."""

    name: str
    values: np.ndarray  # Labels, booleans, numbers, or a matrix if there are several columns.
    levels: tuple[Any, ...] | None = None  # Of labels, in their own order.
    levels_stated: bool = False  # Whether that order is from C(y, levels=[...]).
    levels_ordered: bool = False  # Whether it is that of an ordered categorical.

    @classmethod
    def of(cls, expression: Expression, factor: Labels | Numbers) -> Response:
        name = expression.text
        if isinstance(factor, Labels):
            if factor.options.get("contrasts") is not None:
                warn(f"Contrasts do nothing to the response {name!r}. Order it by C(y, levels=[...]).", DataWarning)
            levels = pd.Index(factor.options.get("levels", factor.values.categories)).tolist()
            values = np.asarray(with_levels(factor.values, levels, f"The response {name!r}"))
            return cls(name, values, tuple(levels), "levels" in factor.options, bool(factor.values.ordered))
        if factor.matrix.shape[1] > 1:
            return cls(name, factor.matrix)
        return cls(name, factor.matrix[:, 0].astype(bool if factor.is_boolean else np.float64))


def left_side(formula: str, table: pd.DataFrame, *, trusted: bool, context: Mapping[str, Any] | None) -> Response:
    """The response of a prepared table, for which nothing need be learnt about the predictors."""
    response = parse_formula(formula, table.columns, trusted=trusted, context=context).response
    return Response.of(response, evaluate(response, _as_they_are(table, response), len(table), {}, context or {}))


def offset_in(table: pd.DataFrame, text: str) -> np.ndarray:
    """An offset such as `log(t)` that a fit does not know. It is held to the functions that a file may use."""
    expression, state = parse_offset(text, table.columns, trusted=False), TransformState()
    require_offset_columns(table, [expression])
    values = evaluate(expression, _as_they_are(table, expression), len(table), state, {})
    if state:
        raise InputError(f"The offset {text!r} would learn from the new rows. Pass the values themselves.")
    return offset_values(expression, values)


def _as_they_are(table: pd.DataFrame, expression: Expression) -> dict[str, pd.Series]:
    """The columns of an expression, where no fit has said what kinds they are."""
    tidy = {name: tidy_column(table[name], only_in_c=False) for name in expression.columns.values()}
    return {name: conform_column(column, kind_of(column)) for name, column in tidy.items()}


def require_offset_columns(table: pd.DataFrame, offsets: Iterable[Expression]) -> None:
    for name in columns_of(offsets):
        if name not in table.columns:
            raise InputError(f"There is no column {name!r} to use as the offset. {suggestion(name, table)}")


def offset_values(expression: Expression, factor: Labels | Numbers) -> np.ndarray:
    if isinstance(factor, Labels) or factor.matrix.shape[1] != 1:
        raise InputError(f"The offset {expression.text!r} must be one column of numbers. Convert it to numbers.")
    return factor.matrix[:, 0]


def are_equal(first: Any, second: Any) -> bool:
    """Whether two columns hold the same labels, or the same numbers to the precision of a float32."""
    first, second = (pd.Series(np.asarray(column)).infer_objects() for column in (first, second))
    if first.dtype.kind in "biuf" and second.dtype.kind in "biuf":
        return np.allclose(first, second, rtol=1e-6, atol=0, equal_nan=True)
    return first.astype(str).equals(second.astype(str))


def moments(values: Any, counts: np.ndarray) -> list[float]:
    """The mean and the standard deviation."""
    mean = np.average(values, weights=counts)
    # This norm does not overflow, and a response such as log(y) may have a huge y.
    return [float(mean), float(linalg.norm(np.sqrt(counts / counts.sum()) * (np.asarray(values) - mean)))]


def looks_raw(y: np.ndarray, raw: list[float], transformed: list[float]) -> bool:
    """Whether a Gaussian with the `moments` of a raw column explains y clearly better than one with the response's."""
    y = pd.to_numeric(pd.Series(y), errors="coerce").dropna().to_numpy(dtype=np.float64)
    if not (y.size and raw[1] and transformed[1]):
        return False
    as_raw, as_transformed = (-np.log(sd) - ((y - mean) / sd) ** 2 / 2 for mean, sd in (raw, transformed))
    return bool(np.sum(as_raw - as_transformed) > max(_RAW_BY_ROW * y.size, _RAW_IN_ALL))
