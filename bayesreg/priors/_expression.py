"""A penalty written as text, for model files and the command line. It is walked as arithmetic, and never run."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

import numpy as np

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.jit import Array

_LONGEST = 300
_OPERATORS = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power,
    ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal,
}  # fmt: skip
# With the number of arguments of each.
_FUNCTIONS = dict.fromkeys(("abs", "sqrt", "square", "exp", "expm1", "log", "log1p", "tanh", "cosh", "arctan"), 1) | {
    "minimum": 2, "maximum": 2, "where": 3,
}  # fmt: skip


def function_of(text: str) -> Callable[[Array], Any]:
    """From an expression in t, such as `"log1p(t / 0.1)"`, or the name of one function."""
    refusal = InputError(
        f"Cannot read rho = {text[:_LONGEST]!r}. Write it in t, as in 'log1p(t / 0.1)', with numbers, + - * / **, one "
        f"comparison at a time, and {', '.join(_FUNCTIONS)}."
    )

    def built(node: ast.expr) -> Callable[[Array], Any]:
        operation: Any
        match node:
            case ast.Name(id="t"):
                return lambda t: t
            case ast.Constant(value=int() | float() as number):
                return lambda t: np.float64(number)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                operation, operands = _OPERATORS[type(op)], [left, right]
            case ast.UnaryOp(ast.USub(), operand):
                operation, operands = np.negative, [operand]
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("np"), name), operands, []):
                if _FUNCTIONS.get(name) != len(operands):
                    raise refusal
                operation = getattr(np, name)
            case _:
                raise refusal
        parts = [built(operand) for operand in operands]
        return lambda t: operation(*(part(t) for part in parts))

    if len(text) > _LONGEST:
        raise refusal
    try:
        bare = text.strip()
        return built(ast.parse(bare + "(t)" * (bare.removeprefix("np.") in _FUNCTIONS), mode="eval").body)
    except (SyntaxError, ValueError):
        raise refusal from None
