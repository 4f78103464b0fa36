"""Evaluate one factor of a formula, keeping what its transforms learn (means, knots) for later rows."""

from __future__ import annotations

import ast
import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.utils.cast import as_columns

from bayesreg._core.errors import InputError
from bayesreg._data.formula.columns import as_labels
from bayesreg._data.formula.parsing import Expression
from bayesreg._data.formula.safety import ALLOWED_FUNCTIONS
from bayesreg._data.formula.transforms import transform

# What each stateful call in a factor has learnt, by the call's position.
TransformState = dict[int, dict[str, Any]]


@dataclass
class Labels:
    """A categorical factor, with the arguments of its C() call."""

    values: pd.Categorical
    options: dict[str, Any] = field(default_factory=dict)

    def as_rows(self) -> np.ndarray:
        return np.asarray(self.values, dtype=object)[:, None]


@dataclass
class Numbers:
    """A numeric factor: `values` as formulaic takes them, and the same as a matrix."""

    values: Any
    matrix: np.ndarray

    @property
    def is_boolean(self) -> bool:
        return getattr(self.values, "dtype", None) == np.dtype(bool)

    def as_rows(self) -> np.ndarray:
        return self.matrix


def evaluate(
    expression: Expression,
    columns: Mapping[str, pd.Series],
    n_rows: int,
    state: TransformState,
    context: Mapping[str, Any],
    *,
    counts: np.ndarray | None = None,
    extrapolate: bool = False,
) -> Labels | Numbers:
    """The factor's values, all present and finite.

    A filled `state` is used. An empty one is filled in, as if each row came `counts` times.
    """
    text, counts = expression.text, np.ones(n_rows) if counts is None else counts
    try:
        with np.errstate(all="ignore"):
            if expression.tree is None:
                factor = _classify(columns[text])
            else:
                factor = _classify(_run(expression, columns, state, context, counts, extrapolate))
    except InputError:
        raise
    except Exception as error:  # The expression is the user's code.
        labels = [name for name in expression.columns.values() if columns[name].dtype == "category"]
        hint = f"Note that column {labels[0]!r} holds labels." if labels else "Check its arguments."
        reason = " ".join(str(error).split()).rstrip(".")
        raise InputError(f"The term {text!r} failed ({type(error).__name__}: {reason}). {hint}") from error

    bad = factor.values.isna() if isinstance(factor, Labels) else ~np.isfinite(factor.matrix).all(axis=1)
    if len(bad) != n_rows:
        raise InputError(f"The term {text!r} gives {len(bad)} value(s) for {n_rows} rows. Build it from columns.")
    _refuse_bad_rows(text, bad)
    return factor


def _refuse_bad_rows(text: str, bad: np.ndarray) -> None:
    if bad.any():
        raise InputError(
            f"The term {text!r} is NaN or infinite in {bad.sum()} of {len(bad)} rows, as with the log of 0, a division "
            "by 0 or scale() of a constant. Change the transform or drop those rows."
        )


def _classify(value: Any) -> Labels | Numbers:
    """What an expression gave: text and categories are labels, and all else is numbers."""
    if isinstance(value, Labels):
        return value
    value = as_columns(value)
    if isinstance(value, dict):
        return Numbers(value, np.column_stack([np.asarray(part, dtype=np.float64) for part in value.values()]))
    value = pd.Series(getattr(value, "__wrapped__", value))
    if pd.api.types.infer_dtype(value) in ("string", "categorical"):
        return Labels(as_labels(value))
    values = value.to_numpy(dtype=np.float64)
    return Numbers(value if value.dtype == bool else values, values[:, None])


def _categorical(data: Any, contrasts: Any = None, *, levels: Any = None, spans_intercept: bool = True) -> Labels:
    """Stands in for C(), whose coding must wait until the levels are known."""
    options = {"contrasts": contrasts, "spans_intercept": spans_intercept}
    return Labels(as_labels(data), options if levels is None else options | {"levels": list(levels)})


class _RouteCalls(ast.NodeTransformer):
    """Send every call through `_call`, with its position, and make arithmetic act on floats."""

    def __init__(self) -> None:
        self._calls = 0

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        self._calls += 1
        arguments = [ast.Constant(self._calls), node.func, *node.args]
        return ast.Call(ast.Name("_call", ast.Load()), arguments, node.keywords)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Pow):  # Python's own 9**9**9 would never finish.
            return ast.Call(ast.Name("_power", ast.Load()), [node.left, node.right], [])
        if isinstance(node.op, ast.Add | ast.Sub):  # NumPy's True + True is True.
            node.left = ast.Call(ast.Name("_countable", ast.Load()), [node.left], [])
        return node


def _run(
    expression: Expression,
    columns: Mapping[str, pd.Series],
    state: TransformState,
    context: Mapping[str, Any],
    counts: np.ndarray,
    extrapolate: bool,
) -> Any:
    """Run the expression's code, giving each stateful call its own part of `state`."""

    def call(position: int, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if function is TRANSFORMS["C"]:
            return _categorical(*args, **kwargs)
        if isinstance(function, np.ufunc) and len(args) > function.nin:
            # NumPy would take the extra argument, such as the base in log(a, 2), as the place for the result.
            raise TypeError(f"{function.__name__}() takes {function.nin} argument(s)")
        if not getattr(function, "__is_stateful_transform__", False):
            return function(*args, **kwargs)
        if args and getattr(args[0], "dtype", object) == np.dtype(np.float64):
            # Counted here, because a mean or a knot learnt from such values would spoil every row.
            _refuse_bad_rows(expression.text, ~np.isfinite(np.asarray(args[0])))
        learnt = state.setdefault(position, {})
        return transform(function, args, kwargs, learnt, text=expression.text, counts=counts, extrapolate=extrapolate)

    namespace = {"np": np, "contr": TRANSFORMS["contr"]}
    namespace |= {name: context[name] for name in expression.context_names}
    namespace |= {alias: ALLOWED_FUNCTIONS[name] for alias, name in expression.functions.items()}
    namespace |= {alias: columns[name] for alias, name in expression.columns.items()}
    namespace |= {"_call": call, "_power": np.float_power, "_countable": _countable}
    assert expression.tree is not None
    tree = ast.fix_missing_locations(_RouteCalls().visit(copy.deepcopy(expression.tree)))
    return eval(compile(tree, "<formula>", "eval"), namespace)


def _countable(value: Any) -> Any:
    return value.astype(np.float64) if getattr(value, "dtype", None) == np.dtype(bool) else value


def require_rowwise(
    expression: Expression,
    factor: Labels | Numbers,
    columns: Mapping[str, pd.Series],
    state: TransformState,
    context: Mapping[str, Any],
) -> None:
    """Refuse a factor whose value for a row alone differs from that row's value in the table."""
    whole = factor.as_rows()
    # Capping at a quantile shows only in the extreme rows.
    ranked = factor.values.codes if isinstance(factor, Labels) else whole[:, 0]
    rows = {0, len(whole) // 2, len(whole) - 1, int(ranked.argmin()), int(ranked.argmax())}
    for name in expression.columns.values():
        if columns[name].dtype == np.float64:
            rows |= {int(columns[name].argmin()), int(columns[name].argmax())}
    for row in rows:
        alone = {name: columns[name].iloc[[row]].reset_index(drop=True) for name in expression.columns.values()}
        try:
            value = evaluate(expression, alone, 1, state, context).as_rows()[0]
        except InputError:
            value = np.empty(0)
        if value.shape != whole[row].shape:
            same = False
        elif isinstance(factor, Labels):
            same = value[0] == whole[row, 0]
        else:
            same = np.allclose(value, whole[row], rtol=1e-9, atol=1e-12 * np.abs(whole).max())
        if not same:
            raise InputError(
                f"The term {expression.text!r} depends on the other rows, so it would mean something else at "
                "prediction. Use center() or scale(), which keep the fitted values, or add it to the table as a column."
            )
