"""What a formula may call, and the check that a formula from a file keeps to it."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS

from bayesreg._core.errors import InputError, suggestion

_ELEMENTWISE = (
    *("log", "log2", "log10", "log1p", "exp", "exp2", "expm1", "sqrt", "cbrt", "square", "power"),
    *("abs", "sign", "floor", "ceil", "round", "minimum", "maximum", "clip", "where"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "tanh", "arcsinh", "arctanh"),
)
_TRANSFORMS = ("I", "C", "Q", "center", "scale", "standardize", "poly", "bs", "cr", "cs", "cc")
_CONTRASTS = ("treatment", "sum", "helmert", "diff", "poly", "SAS")
_PATSY_CONTRASTS = ("Treatment", "Sum", "Helmert", "Diff", "Poly")


def cbind(*columns: Any) -> np.ndarray:
    """Numeric columns side by side, as in R."""
    return np.column_stack(np.broadcast_arrays(*(np.asarray(column, dtype=np.float64) for column in columns)))


def surv(time: Any, event: Any = 1.0, *more: Any) -> np.ndarray:
    """R's Surv(), for right censoring."""
    if more:
        raise InputError("Surv() takes a time and an event. Entry times and intervals, its other forms, are not built.")
    return cbind(time, event)


ALLOWED_FUNCTIONS: Mapping[str, Any] = MappingProxyType(
    {name: TRANSFORMS[name] for name in (*_TRANSFORMS, *_PATSY_CONTRASTS)}
    | {f"contr.{name}": getattr(TRANSFORMS["contr"], name) for name in _CONTRASTS}
    | {prefix + name: getattr(np, name) for name in _ELEMENTWISE for prefix in ("", "np.")}
    | {"cbind": cbind, "Surv": surv}
)
ALLOWED_CONSTANTS: Mapping[str, float] = MappingProxyType({"np.pi": np.pi, "np.e": np.e})

_PLAIN_SYNTAX = (
    *(ast.Expression, ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.Load),
    *(ast.UnaryOp, ast.unaryop, ast.Compare, ast.cmpop),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.BitAnd, ast.BitOr),
)


def require_allowed(tree: ast.AST, functions: Mapping[str, str], values: set[str], text: str) -> None:
    """Refuse all but arithmetic on `values` and calls of `functions`, the names that were resolved beforehand."""
    for node in ast.walk(tree):
        if problem := _problem(node, functions, values):
            raise InputError(
                f"The term {text!r} uses {problem}, which a formula from a file may not. A formula is code: if you "
                "trust its author, opt in with trusted=True (--trust on the command line)."
            )


def _problem(node: ast.AST, functions: Mapping[str, str], values: set[str]) -> str | None:
    if isinstance(node, ast.Call):
        if isinstance(node.func, ast.Name) and node.func.id in functions:
            return None
        if isinstance(node.func, ast.Attribute):
            return f"the function or method {node.func.attr!r}"
        name = ast.unparse(node.func)
        hint = suggestion(name, ALLOWED_FUNCTIONS)
        return f"the function {name!r}" + (f" ({hint})" if hint.endswith("?") else "")
    if isinstance(node, ast.Name):
        return None if node.id in functions or node.id in values else f"the name {node.id!r}"
    if isinstance(node, ast.Attribute):
        return f"the attribute {node.attr!r}"
    if isinstance(node, ast.keyword):
        is_plain = node.arg is not None and not node.arg.startswith("_") and node.arg != "out"
        return None if is_plain else f"the argument {node.arg or '**'!r}"
    if isinstance(node, ast.BinOp):
        # Repeating or formatting a literal takes any amount of memory.
        for side in (node.left, node.right):
            is_text = isinstance(side, ast.Constant) and isinstance(side.value, str | bytes)
            if is_text or isinstance(side, ast.List | ast.Tuple):
                return "arithmetic on a text or a list"
        return None
    return None if isinstance(node, _PLAIN_SYNTAX) else f"Python syntax of the kind {type(node).__name__}"
