"""Parse a formula into terms and factors, evaluating nothing.

formulaic runs some of a formula's code as it parses, so it is shown only a skeleton such as `f0 + f1:f2`.
"""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Token

from bayesreg._core.errors import InputError, suggestion
from bayesreg._data.formula.safety import ALLOWED_CONSTANTS, ALLOWED_FUNCTIONS, require_allowed

_STRING_OR_BACKTICKS = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`([^`]*)`""")
_EXAMPLE = "as in 'y ~ a + log(b) + C(c)'"


@dataclass
class Expression:
    """One factor of a term. The dictionaries say what the placeholder names in its tree stand for."""

    text: str
    tree: ast.Expression | None = None  # None for a bare column.
    columns: dict[str, str] = field(default_factory=dict)
    functions: dict[str, str] = field(default_factory=dict)
    context_names: set[str] = field(default_factory=set)
    # The columns that appear other than as the whole first argument of C().
    outside_c: set[str] = field(default_factory=set)
    is_offset: bool = False


@dataclass
class ParsedFormula:
    """A formula's parts, with `.` and the operators expanded."""

    text: str
    response: Expression
    terms: list[tuple[str, ...]]  # The texts of each term's factors, without the intercept.
    factors: dict[str, Expression]
    intercept: bool
    dot_columns: list[str] | None  # What `.` stands for, if the formula has one.
    mentioned: list[str]  # Includes the columns that a minus sign takes out again.
    offsets: list[Expression]  # What stands inside each offset(), and then the argument `offset`.
    offset_argument: str | None

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns that the predictors read."""
        return columns_of(self.factors.values())

    @property
    def columns(self) -> tuple[str, ...]:
        return columns_of(self.expressions)

    @property
    def expressions(self) -> list[Expression]:
        return [self.response, *self.factors.values(), *self.offsets]


def columns_of(expressions: Iterable[Expression]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for expression in expressions for name in expression.columns.values()))


def parse_offset(text: str, columns: Collection[str], *, trusted: bool, context: Collection[str] = ()) -> Expression:
    """The argument `offset`: the name of a column or, failing that, an expression such as `log(t)`."""
    if text in columns or not re.search(r"[-+*/(`]", text):
        return _bare_column(text)
    try:
        return _parse_code(text, columns, context, trusted)
    except (SyntaxError, RecursionError):
        raise InputError(
            f"The offset {text!r} is neither a column nor an expression such as 'log(t)'. {suggestion(text, columns)}"
        ) from None


def parse_formula(
    formula: str, columns: Iterable[str], *,
    trusted: bool, exclude: Collection[str] = (), context: Collection[str] = (), offset: str | None = None,
) -> ParsedFormula:  # fmt: skip
    """Parse against a table's `columns` and the names in `context`. Any other name is taken for a missing column."""
    if not isinstance(formula, str):
        raise InputError(f"The formula must be text, {_EXAMPLE}, not {type(formula).__name__}.")
    try:
        return _parse(formula, dict.fromkeys(columns), trusted, exclude, context, offset)
    except (FormulaicError, SyntaxError, RecursionError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else str(error).splitlines()[0]
        reason = re.sub(r" ?`f\d+`", "", reason).rstrip(".")
        raise InputError(
            f"Cannot read the formula {formula!r}: {reason}. Write it {_EXAMPLE}, with backticks round names that "
            "hold spaces or signs."
        ) from None


def _parse(
    formula: str, columns: Collection[str], trusted: bool, exclude: Collection[str], context: Collection[str],
    offset: str | None,
) -> ParsedFormula:  # fmt: skip
    expressions: dict[str, Expression] = {}
    placeholders: dict[tuple[str, bool, bool], str] = {}

    def placeholder(expression: Expression) -> str:
        identity = expression.text, expression.tree is None, expression.is_offset
        name = placeholders.setdefault(identity, f"f{len(placeholders)}")
        expressions[name] = expression
        return name

    pieces = []
    for token in tokenize(formula):
        if token.kind is Token.Kind.NAME:
            pieces.append(placeholder(_bare_column(token.token)))
        elif token.kind is Token.Kind.PYTHON:
            inside_offset = re.fullmatch(r"offset\((.*)\)", token.token, re.DOTALL)
            expression = _parse_code(inside_offset[1] if inside_offset else token.token, columns, context, trusted)
            pieces.append(placeholder(replace(expression, is_offset=bool(inside_offset))))
        else:
            pieces.append(_checked_symbol(token.token))
    left, _, right = " ".join(pieces).partition("~")
    if left.strip() not in expressions or "~" in right or not right.strip():
        raise InputError(
            f"The formula {formula!r} needs one response, then ~, then the predictors, {_EXAMPLE}. Put backticks "
            "round a name that holds spaces or signs, and I() round arithmetic."
        )
    if power := re.search(r"(f\d+) (\^|\*\*)", right):
        base = expressions[power[1]].text
        raise InputError(f"In a formula, {power[2]} crosses terms and would leave {base} as it is. Write I({base}**2).")
    response = expressions[left.strip()]
    offset_terms = {name: expression for name, expression in expressions.items() if expression.is_offset}
    argument = [] if offset is None else [parse_offset(offset, columns, trusted=trusted, context=context)]
    offsets = [*offset_terms.values(), *argument]
    mentioned = list(columns_of([*expressions.values(), *argument]))
    dot_columns = None
    if "." in pieces:
        taken = {*exclude, *columns_of([response, *offsets])}
        dot_columns = [name for name in columns if name not in taken]
    available = [placeholder(_bare_column(name)) for name in dot_columns or ()]

    skeleton = Formula(right, _context={"__formulaic_variables_available__": available})
    terms = [[factor.expr for factor in term.factors] for term in skeleton]  # type: ignore[attr-defined]
    intercept = ["1"] in terms
    for name, expression in offset_terms.items():
        if [term for term in terms if name in term] != [[name]]:
            raise InputError(
                f"offset({expression.text}) must be added to the right side as a term of its own. Put a sign or a "
                "product inside it, as in offset(-2 * a)."
            )
    terms = [term for term in terms if term != ["1"] and term[0] not in offset_terms]
    factors: dict[str, Expression] = {}
    for name in (name for term in terms for name in term):
        if name not in expressions:
            raise InputError(f"The number {name} cannot be part of a term. Put arithmetic inside I(), as in I(2 * a).")
        factor = expressions[name]
        if factor is response:
            raise InputError(f"The response {factor.text!r} is also a predictor. Take it out of the right side.")
        if factors.setdefault(factor.text, factor) is not factor:
            raise InputError(f"{factor.text!r} is both a column and an expression in the formula. Rename the column.")
    texts = [tuple(expressions[name].text for name in term) for term in terms]
    return ParsedFormula(formula, response, texts, factors, intercept, dot_columns, mentioned, offsets, offset)


def _bare_column(name: str) -> Expression:
    return Expression(name, columns={name: name}, outside_c={name})


def _checked_symbol(symbol: str) -> str:
    if "|" in symbol:
        raise InputError(
            "Random effects such as (1|g), and other uses of |, are not supported. For an effect of each group, "
            "shrunk by the prior, write C(g)."
        )
    if symbol == "in":
        return "%in%"
    if not re.fullmatch(r"[-+*/:^~]+|[()]|[0-9.]+", symbol):
        raise SyntaxError(f"{symbol!r} has no meaning outside a function")
    return symbol


def _parse_code(code: str, columns: Collection[str], context: Collection[str], trusted: bool) -> Expression:
    quoted: dict[str, str] = {}

    def hide_backticks(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        alias = f"_quoted_{len(quoted)}_"
        quoted[alias] = match[1]
        return alias

    tree = ast.parse(_STRING_OR_BACKTICKS.sub(hide_backticks, code).strip(), mode="eval")
    text = re.sub(r"_quoted_\d+_", lambda alias: f"`{quoted.get(alias[0], alias[0])}`", ast.unparse(tree))
    expression = Expression(text)
    resolver = _NameResolver(expression, tree, quoted, columns, context)
    expression.tree = resolver.visit(tree)
    if not trusted:
        values = {*expression.columns, *expression.context_names}
        require_allowed(tree, expression.functions, values, text)
    for name in resolver.unknown_functions:
        hint = suggestion(name, ALLOWED_FUNCTIONS)
        if name == "weights":
            hint = "Name that column in the option `weights` instead."
        elif name == "offset":
            hint = "An offset is a term of its own, as in 'y ~ a + offset(log(t))'."
        raise InputError(f"The term {text!r} calls {name!r}, which is not a known function. {hint}")
    return expression


class _NameResolver(ast.NodeTransformer):
    """Swap columns and listed functions for placeholders, so that a column called `scale` cannot hide scale()."""

    def __init__(
        self,
        expression: Expression,
        tree: ast.AST,
        quoted: dict[str, str],
        columns: Collection[str],
        context: Collection[str],
    ) -> None:
        self._expression, self._quoted, self._columns, self._context = expression, quoted, columns, context
        self.unknown_functions: list[str] = []
        nodes = list(ast.walk(tree))
        self._local_names = {node.arg for node in nodes if isinstance(node, ast.arg)}
        self._local_names |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = ast.unparse(node.func)
        if name == "Q":
            if len(node.args) != 1 or not isinstance(node.args[0], ast.Constant):
                raise SyntaxError("Q() takes one column name in quotes")
            return self._column(str(node.args[0].value))
        if name in ALLOWED_FUNCTIONS:
            node.func = self._function(name)
        elif not isinstance(node.func, ast.Name):
            node.func = self.visit(node.func)
        elif name in self._context:
            self._expression.context_names.add(name)
        elif name not in self._local_names and not hasattr(builtins, name):
            self.unknown_functions.append(name)
        outside_c = set(self._expression.outside_c)
        node.args = [self.visit(argument) for argument in node.args]
        if name == "C" and node.args and isinstance(node.args[0], ast.Name):
            self._expression.outside_c = outside_c
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        name = ast.unparse(node)
        if name in self._columns:  # R's names, such as Sepal.Length.
            return self._column(name)
        if name in ALLOWED_CONSTANTS:
            return ast.Constant(ALLOWED_CONSTANTS[name])
        return self._function(name) if name in ALLOWED_FUNCTIONS else self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        name = node.id
        if name in self._local_names:
            return node
        if name in self._columns or name in self._quoted:
            return self._column(self._quoted.get(name, name))
        if name in ("np", "contr", "float", "int", "str", "bool"):
            return node
        if name in self._context:
            self._expression.context_names.add(name)
            return node
        is_contrast = name in ALLOWED_FUNCTIONS and name.istitle() and len(name) > 1
        return self._function(name) if is_contrast else self._column(name)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.op, ast.BitXor):
            raise InputError(f"In the term {self._expression.text!r}, ^ is not a power. Write ** instead.")
        return self.generic_visit(node)

    def _column(self, name: str) -> ast.Name:
        alias = f"_column_{len(self._expression.columns)}"
        self._expression.columns[alias] = name
        self._expression.outside_c.add(name)
        return ast.Name(alias, ast.Load())

    def _function(self, name: str) -> ast.Name:
        alias = f"_function_{len(self._expression.functions)}"
        self._expression.functions[alias] = name
        return ast.Name(alias, ast.Load())
