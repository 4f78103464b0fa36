"""Parse a formula into terms and factors, evaluating nothing.

formulaic runs some of a formula's code as it parses, so it is shown only a skeleton such as `f0 + f1:f2`.
"""

from __future__ import annotations

import ast
import builtins
import numbers
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Token

from bayesreg._core.errors import InputError, suggestion
from bayesreg._data.formula.safety import ALLOWED_CONSTANTS, ALLOWED_FUNCTIONS, require_allowed

_STRING_OR_BACKTICKS = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`([^`]*)`""")
_EXAMPLE = "as in 'y ~ a + log(b) + C(c)'"
_GROUP_EXAMPLE = "as in 'y ~ x + (1 + x | g)'"
LEAST_BASIS_SIZE = 4  # One cubic piece.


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
    is_stratum: bool = False


@dataclass(frozen=True)
class ParsedGroup:
    """`(1 + x | g)`, with nesting written out."""

    intercept: bool
    terms: tuple[tuple[str, ...], ...]  # The slopes, each as the texts of its factors.
    columns: tuple[str, ...]  # Those whose combinations are the levels.
    may_correlate: bool

    @property
    def factor(self) -> str:
        return ":".join(self.columns)

    @property
    def text(self) -> str:
        effects = " + ".join([str(int(self.intercept)), *map(":".join, self.terms)])
        return f"{effects} {'|' if self.may_correlate or not self.terms else '||'} {self.factor}"


@dataclass(frozen=True)
class ParsedSmooth:
    """`s(x, k=10, by=g)`. `variable` and `by` are the texts of factors."""

    variable: str
    k: int | None
    by: str | None
    k_name: str | None  # The caller's variable that gave k, if one did.

    @property
    def text(self) -> str:
        options = "".join(f", {name}={value}" for name, value in (("k", self.k), ("by", self.by)) if value is not None)
        return f"s({self.variable}{options})"


@dataclass
class ParsedFormula:
    """A formula's parts, with `.` and the operators expanded."""

    text: str
    response: Expression
    terms: list[tuple[str, ...]]  # The texts of each ordinary term's factors, without the intercept.
    factors: dict[str, Expression]  # Those of slopes and smooths too.
    intercept: bool
    dot_columns: list[str] | None  # What `.` stands for, if the formula has one.
    mentioned: list[str]  # Includes the columns that a minus sign takes out again.
    offsets: list[Expression]  # What stands inside each offset(), and then the argument `offset`.
    offset_argument: str | None
    groups: tuple[ParsedGroup, ...] = ()
    smooths: tuple[ParsedSmooth, ...] = ()
    strata: tuple[Expression, ...] = ()  # The arguments of strata().

    @property
    def groupings(self) -> list[Expression]:
        """The columns that give groups their levels. Like the argument of C(), they need not hold numbers."""
        return [Expression(name, columns={name: name}) for group in self.groups for name in group.columns]

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns that the predictors read."""
        return columns_of([*self.factors.values(), *self.groupings])

    @property
    def columns(self) -> tuple[str, ...]:
        return columns_of(self.expressions)

    @property
    def expressions(self) -> list[Expression]:
        return [self.response, *self.factors.values(), *self.groupings, *self.offsets, *self.strata]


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
    trusted: bool, exclude: Collection[str] = (), context: Mapping[str, Any] | None = None,
    offset: str | None = None,
) -> ParsedFormula:  # fmt: skip
    """Parse against a table's `columns` and the names in `context`. Any other name is taken for a missing column."""
    if not isinstance(formula, str):
        raise InputError(f"The formula must be text, {_EXAMPLE}, not {type(formula).__name__}.")
    try:
        return _parse(formula, dict.fromkeys(columns), trusted, exclude, context or {}, offset)
    except (FormulaicError, SyntaxError, RecursionError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else str(error).splitlines()[0]
        reason = re.sub(r" ?`[fg]\d+`", "", reason).rstrip(".")
        raise InputError(
            f"Cannot read the formula {formula!r}: {reason}. Write it {_EXAMPLE}, with backticks round names that "
            "hold spaces or signs."
        ) from None


def _parse(
    formula: str, columns: Collection[str], trusted: bool, exclude: Collection[str], context: Mapping[str, Any],
    offset: str | None,
) -> ParsedFormula:  # fmt: skip
    expressions: dict[str, Expression] = {}
    placeholders: dict[tuple[str, bool, bool, bool], str] = {}

    def placeholder(expression: Expression) -> str:
        identity = expression.text, expression.tree is None, expression.is_offset, expression.is_stratum
        name = placeholders.setdefault(identity, f"f{len(placeholders)}")
        expressions[name] = expression
        return name

    def factor_text(name: str) -> str:
        """Record the factor that a placeholder stands for."""
        if name not in expressions:
            raise InputError(f"The number {name} cannot be part of a term. Put arithmetic inside I(), as in I(2 * a).")
        factor = expressions[name]
        if factor is response:
            raise InputError(f"The response {factor.text!r} is also a predictor. Take it out of the right side.")
        if factors.setdefault(factor.text, factor) is not factor:
            raise InputError(f"{factor.text!r} is both a column and an expression in the formula. Rename the column.")
        return factor.text

    factors: dict[str, Expression] = {}
    smooths: dict[str, tuple[ParsedSmooth, list[str]]] = {}  # By placeholder, each with those of its arguments.
    pieces = []
    for token in tokenize(formula):
        if token.kind is Token.Kind.NAME:
            pieces.append(placeholder(_bare_column(token.token)))
        elif token.kind is not Token.Kind.PYTHON:
            pieces.append(_checked_symbol(token.token))
        elif found := _parse_smooth(token.token, columns, context, trusted):
            pieces.append(placeholder(Expression(found[0].text, ast.Expression(ast.Constant(None)))))
            smooths[pieces[-1]] = found[0], [placeholder(argument) for argument in found[1]]
        elif token.token.startswith("strata("):
            pieces.append(f"( {' + '.join(map(placeholder, _parse_strata(token.token, columns, context, trusted)))} )")
        else:
            inside_offset = re.fullmatch(r"offset\((.*)\)", token.token, re.DOTALL)
            expression = _parse_code(inside_offset[1] if inside_offset else token.token, columns, context, trusted)
            pieces.append(placeholder(replace(expression, is_offset=bool(inside_offset))))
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
    strata = {name: expression for name, expression in expressions.items() if expression.is_stratum}
    argument = [] if offset is None else [parse_offset(offset, columns, trusted=trusted, context=context)]
    offsets = [*offset_terms.values(), *argument]
    mentioned = list(columns_of([*expressions.values(), *argument]))
    right, bars = _without_bars(right)
    dot_columns = None
    if "." in pieces:
        # A column that gives groups their levels, or is smoothed, has its term already.
        own = [name for _, _, grouping in bars.values() for name in grouping.split() if name in expressions]
        own += [arguments[0] for _, arguments in smooths.values()]
        taken = {*exclude, *columns_of([response, *offsets])}
        own += strata
        taken |= {expressions[name].text for name in own if expressions[name].tree is None}
        dot_columns = [name for name in columns if name not in taken]
    available = [placeholder(_bare_column(name)) for name in dot_columns or ()]

    intercept, terms = _expanded(right, available)
    for name, expression in offset_terms.items():
        if [term for term in terms if name in term] != [[name]]:
            raise InputError(
                f"offset({expression.text}) must be added to the right side as a term of its own. Put a sign or a "
                "product inside it, as in offset(-2 * a)."
            )
    if any([term for term in terms if name in term] != [[name]] for name in strata):
        raise InputError(
            "strata() must be added to the right side as a term of its own. For a slope in each stratum, write "
            "x:C(g) + strata(g)."
        )
    apart = {*offset_terms, *smooths, *bars, *strata}
    if any(len(term) > 1 and apart.intersection(term) for term in terms):
        raise InputError(
            f"In {formula!r}, a group term or a smooth is part of an interaction. Add it as a term of its own: "
            "(0 + x | g) gives each group a slope, and s(x, by=g) gives each a curve."
        )
    texts = [tuple(map(factor_text, term)) for term in terms if term[0] not in apart]
    used_smooths = [smooths[term[0]] for term in terms if term[0] in smooths]
    for name in (name for _, arguments in used_smooths for name in arguments):
        factor_text(name)
    groups = []
    for effects, bar, grouping in (bars[term[0]] for term in terms if term[0] in bars):
        if apart.intersection(f"{effects} {grouping}".split()):
            raise InputError(f"In {formula!r}, a group term holds a smooth, an offset or another group. Move it out.")
        has_intercept, slopes = _expanded(effects)
        if not (has_intercept or slopes):
            raise InputError(f"In {formula!r}, a group term has no effect before its |. Write it {_GROUP_EXAMPLE}.")
        slope_texts = tuple(tuple(map(factor_text, term)) for term in slopes)
        for names in _grouping_columns(grouping, expressions, response):
            groups.append(ParsedGroup(has_intercept, slope_texts, names, bar == "|"))
    return ParsedFormula(
        formula, response, texts, factors, intercept, dot_columns, mentioned, offsets, offset,
        tuple(groups), tuple(smooth for smooth, _ in used_smooths), tuple(strata.values()),
    )  # fmt: skip


def _expanded(skeleton: str, available: Iterable[str] = ()) -> tuple[bool, list[list[str]]]:
    """Whether there is an intercept, and the placeholders of each other term. `.` stands for those `available`."""
    formula = Formula(skeleton, _context={"__formulaic_variables_available__": list(available)})
    terms = [[factor.expr for factor in term.factors] for term in formula]  # type: ignore[attr-defined]
    return ["1"] in terms, [term for term in terms if term != ["1"]]


def _without_bars(skeleton: str) -> tuple[str, dict[str, tuple[str, str, str]]]:
    """With a placeholder for each bracket that holds a bar; and for each, what is before the bar, it, and the rest."""
    open_brackets: list[list[str]] = [[]]
    names: dict[tuple[str, str, str], str] = {}
    for piece in skeleton.split():
        if piece == "(":
            open_brackets.append([])
        elif piece == ")" and len(open_brackets) > 1:
            inside = " ".join(open_brackets.pop())
            if parts := re.fullmatch(r"([^|.]+) (\|\|?) ([^|.]+)", inside):
                open_brackets[-1].append(names.setdefault((parts[1], parts[2], parts[3]), f"g{len(names)}"))
            else:
                open_brackets[-1].append(f"( {inside} )")
        else:
            open_brackets[-1].append(piece)
    skeleton = " ( ".join(map(" ".join, open_brackets))
    if "|" in skeleton:
        raise InputError(
            f"A group term needs brackets round its effects, one | or ||, and its factor, {_GROUP_EXAMPLE}. It cannot "
            "hold a dot. For a logical or, write I(a | b)."
        )
    return skeleton, {name: parts for parts, name in names.items()}


def _grouping_columns(skeleton: str, expressions: dict[str, Expression], response: Expression) -> list[tuple[str, ...]]:
    """The factors that stand after a bar. As in lme4, a/b is a and b:a."""
    for name in re.findall(r"\w+", skeleton):
        if name not in expressions or expressions[name].tree is not None:
            raise InputError(
                f"After the | of a group term come columns, as in (1 | g), (1 | a/b) or (1 | a:b), not "
                f"{expressions[name].text if name in expressions else name}. Any column there is taken as categories."
            )
        if expressions[name] is response:
            raise InputError(f"The response {response.text!r} also defines groups. Take it out of the right side.")
    terms = [term[::-1] if "/" in skeleton else term for term in _expanded(skeleton)[1]]
    if not terms:
        raise InputError(f"A group term has no factor after its |. Write it {_GROUP_EXAMPLE}.")
    return [tuple(expressions[name].text for name in term) for term in terms]


def _parse_smooth(
    code: str, columns: Collection[str], context: Mapping[str, Any], trusted: bool
) -> tuple[ParsedSmooth, list[Expression]] | None:
    """A smooth, with the factors of its x and its `by`. None for other code, and if the caller has a function `s`."""
    tree, quoted = _syntax_tree(code)
    call = tree.body
    if not isinstance(call, ast.Call) or ast.unparse(call.func) != "s" or callable(context.get("s")):
        return None
    text, options = _as_written(call, quoted), {keyword.arg: keyword.value for keyword in call.keywords}
    if len(call.args) != 1 or not options.keys() <= {"k", "by"}:
        raise InputError(
            f"Cannot read {text}. A smooth is a P-spline in one variable, with the options k and by, as in "
            "s(x, k=10, by=g)."
        )

    def factor(node: ast.expr) -> Expression:
        name = ast.unparse(node)
        if isinstance(node, ast.Name) or name in columns:
            return _bare_column(quoted.get(name, name))
        return _parse_code(_as_written(node, quoted), columns, context, trusted)

    x, by, k = factor(call.args[0]), [factor(options["by"])] if "by" in options else [], None
    if "k" in options:
        name = ast.unparse(options["k"])
        k = int(name) if name.isdecimal() else context.get(name)
        if not isinstance(k, numbers.Integral) or int(k) < LEAST_BASIS_SIZE:
            raise InputError(f"In {text}, k counts B-splines. Give a whole number, {LEAST_BASIS_SIZE} or more.")
    k_name = None if k is None or name.isdecimal() else name
    return ParsedSmooth(x.text, None if k is None else int(k), by[0].text if by else None, k_name), [x, *by]


def _parse_strata(code: str, columns: Collection[str], context: Collection[str], trusted: bool) -> list[Expression]:
    """The factors whose combinations are the strata."""
    tree, quoted = _syntax_tree(code)
    call = tree.body
    if not isinstance(call, ast.Call) or not call.args or call.keywords:
        raise InputError(f"Cannot read {code}. It takes one column or several, as in strata(centre, sex).")
    found = []
    for node in call.args:
        text = _as_written(node, quoted)
        is_bare = isinstance(node, ast.Name) or text in columns
        name = quoted.get(ast.unparse(node), text)
        # Like the argument of C(), a column need not hold numbers.
        found.append(
            Expression(name, columns={name: name}) if is_bare else _parse_code(text, columns, context, trusted)
        )
    return [replace(expression, is_stratum=True) for expression in found]


def _bare_column(name: str) -> Expression:
    return Expression(name, columns={name: name}, outside_c={name})


def _checked_symbol(symbol: str) -> str:
    if symbol == "in":
        return "%in%"
    if not re.fullmatch(r"[-+*/:^~|]+|[()]|[0-9.]+", symbol):
        raise SyntaxError(f"{symbol!r} has no meaning outside a function")
    return symbol


def _syntax_tree(code: str) -> tuple[ast.Expression, dict[str, str]]:
    """The code's tree, and the name in backticks that each alias in it stands for."""
    quoted: dict[str, str] = {}

    def hide_backticks(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        alias = f"_quoted_{len(quoted)}_"
        quoted[alias] = match[1]
        return alias

    return ast.parse(_STRING_OR_BACKTICKS.sub(hide_backticks, code).strip(), mode="eval"), quoted


def _as_written(node: ast.AST, quoted: dict[str, str]) -> str:
    return re.sub(r"_quoted_\d+_", lambda alias: f"`{quoted.get(alias[0], alias[0])}`", ast.unparse(node))


def _parse_code(code: str, columns: Collection[str], context: Collection[str], trusted: bool) -> Expression:
    tree, quoted = _syntax_tree(code)
    text = _as_written(tree, quoted)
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
        elif name in ("frailty", "cluster"):
            hint = "For an effect that the rows of a group share, write (1 | g)."
        elif name == "s":
            hint = "A smooth is a term of its own, as in 'y ~ a + s(log(x))'."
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
