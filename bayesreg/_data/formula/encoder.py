"""Turn a formula and a table into a design matrix, and new rows into the same columns."""

from __future__ import annotations

import copy
import dataclasses
import importlib
import math
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.parser.types import Factor, Term
from formulaic.transforms import C

from bayesreg._core.errors import InputError, listed
from bayesreg._core.limits import require_memory
from bayesreg._data.formula.columns import (
    ColumnKind,
    conform_column,
    kind_of,
    require_columns,
    tidy_column,
    with_levels,
    with_text_names,
)
from bayesreg._data.formula.factors import Labels, Numbers, TransformState, evaluate, require_rowwise
from bayesreg._data.formula.parsing import ParsedFormula, parse_formula
from bayesreg._data.formula.safety import ALLOWED_FUNCTIONS
from bayesreg._data.formula.state import pack, unpack

__all__ = ["ALLOWED_FUNCTIONS", "FormulaEncoder", "formula_columns", "prepare_table"]


def formula_columns(formula: str, names: Iterable[str], *, exclude: Iterable[str] = (), trusted: bool) -> list[str]:
    """The columns that `prepare_table` needs from a table with these `names`, so that a reader can skip the rest."""
    parsed = parse_formula(formula, names, trusted=trusted, exclude=set(exclude))
    return list(dict.fromkeys([*parsed.columns, *parsed.mentioned]))


def prepare_table(
    formula: str,
    table: pd.DataFrame,
    *,
    exclude: Iterable[str] = (),
    trusted: bool,
    context: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """A copy of the columns that the formula uses, with labels categorical so that row subsets keep every level.

    `.` stands for all columns but the response and `exclude`. Missing values stay; levels that no row has go.
    """
    table, exclude = with_text_names(table), set(exclude)
    parsed = parse_formula(formula, table.columns, trusted=trusted, exclude=exclude, context=context or ())
    require_columns(table, parsed.mentioned)
    if parsed.dot_columns is not None:
        # The encoder sees only the prepared table, in which `.` would take such a column in.
        for name in exclude.intersection(parsed.variables).difference(parsed.factors):
            raise InputError(f"A formula with . cannot also use the weights or offset {name!r}. List the predictors.")
    prepared = _tidy_table(parsed, table)
    for name in prepared.select_dtypes("category"):
        prepared[name] = prepared[name].cat.remove_unused_categories()
    return prepared


def _tidy_table(parsed: ParsedFormula, table: pd.DataFrame) -> pd.DataFrame:
    require_columns(table, parsed.columns)
    outside_c = {name for expression in parsed.expressions for name in expression.outside_c}
    columns = {name: tidy_column(table[name], only_in_c=name not in outside_c).array for name in parsed.columns}
    return pd.DataFrame(columns, index=table.index, copy=True)


class FormulaEncoder:
    """A formula with all that it learnt from a table. Made by `fit` or `from_dict`, and not changed afterwards."""

    def __init__(self, parsed: ParsedFormula, kinds: dict[str, ColumnKind], context: Mapping[str, Any]) -> None:
        self._parsed, self._kinds = parsed, kinds
        used = {name: context[name] for expression in parsed.expressions for name in expression.context_names}
        # Modules cannot be pickled, so their names are kept.
        self._modules = {name: value.__name__ for name, value in used.items() if isinstance(value, ModuleType)}
        self._values = {name: value for name, value in used.items() if name not in self._modules}
        self._states: dict[str, TransformState] = {}
        self._levels: dict[str, list[Any]] = {}
        self.formula: str = parsed.text
        self.response: str = parsed.response.text
        self.intercept: bool = parsed.intercept
        self.variables: tuple[str, ...] = parsed.variables
        # The predictors that a file must give as text, even if the new rows' labels look like numbers.
        self.text_variables: tuple[str, ...] = tuple(name for name in self.variables if kinds[name].is_text)
        self.names: tuple[str, ...] = ()
        self.terms: dict[str, tuple[int, ...]] = {}

    @classmethod
    def fit(
        cls, formula: str, table: pd.DataFrame, *, trusted: bool, context: Mapping[str, Any] | None = None
    ) -> tuple[FormulaEncoder, np.ndarray, pd.Series]:
        """The encoder, the design without an intercept column, and the response."""
        table = with_text_names(table)
        parsed = parse_formula(formula, table.columns, trusted=trusted, context=context or ())
        table = _tidy_table(parsed, table)
        encoder = cls(parsed, {name: kind_of(table[name]) for name in parsed.columns}, context or {})
        return encoder, *encoder._learn(table, is_first_fit=True)

    def refit(self, table: pd.DataFrame) -> tuple[FormulaEncoder, np.ndarray, pd.Series]:
        """Like `fit`, with the same levels and column names, and with means, scales and knots from these rows."""
        encoder = copy.copy(self)
        return encoder, *encoder._learn(with_text_names(table), is_first_fit=False)

    def encode(self, table: pd.DataFrame, *, extrapolate: bool = False) -> np.ndarray:
        """The design for new rows. `extrapolate` extends splines beyond their range instead of refusing."""
        columns = self._conformed(with_text_names(table), self.variables)
        if not len(table):
            return np.empty((0, len(self.names)))
        design, names, _ = self._design(self._factors(columns, len(table), extrapolate), len(table))
        if names != self.names:
            raise InputError(f"The formula gave the columns {listed(names)}, not {listed(self.names)}. Fit it again.")
        return design

    def to_dict(self) -> dict[str, Any]:
        try:
            values, states = pack(self._values), pack(self._states)
        except TypeError as error:
            raise InputError(
                f"The formula {self.formula!r} uses a {error} of your own, which a file cannot hold. "
                "Add the term to the table as a column, or use pickle."
            ) from None
        return {
            "formula": self.formula,
            "dot_columns": self._parsed.dot_columns,
            "mentioned": self._parsed.mentioned,
            "kinds": {name: dataclasses.asdict(kind) for name, kind in self._kinds.items()},
            "modules": self._modules,
            "values": values,
            "states": states,
            "levels": pack(self._levels),
            "names": list(self.names),
            "terms": [[name, list(positions)] for name, positions in self.terms.items()],
        }

    @classmethod
    def from_dict(cls, state: Mapping[str, Any], *, trusted: bool = False) -> FormulaEncoder:
        try:
            if state["modules"] and not trusted:
                raise InputError(
                    f"The saved formula imports {listed(state['modules'].values())}. A formula is code: if you trust "
                    "its author, opt in with trusted=True (--trust on the command line)."
                )
            context = unpack(state["values"])
            context |= {name: importlib.import_module(module) for name, module in state["modules"].items()}
            dot_columns, mentioned = state["dot_columns"] or [], state["mentioned"]
            exclude = set(mentioned).difference(dot_columns)
            parsed = parse_formula(
                state["formula"], [*dot_columns, *mentioned], trusted=trusted, exclude=exclude, context=context
            )
            encoder = cls(parsed, {name: ColumnKind(**state["kinds"][name]) for name in parsed.columns}, context)
            states = unpack(state["states"])
            encoder._states = {text: states[text] for text in parsed.factors}
            encoder._levels = unpack(state["levels"])
            encoder.names = tuple(state["names"])
            encoder.terms = {name: tuple(positions) for name, positions in state["terms"]}
        except InputError:
            raise
        except ImportError as error:
            raise InputError(f"The saved formula needs the module {error.name!r}. Install it.") from None
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"The saved formula is damaged ({error!r}). Fit and save the model again.") from None
        return encoder

    def _context(self) -> dict[str, Any]:
        return self._values | {name: importlib.import_module(module) for name, module in self._modules.items()}

    def _conformed(self, table: pd.DataFrame, names: tuple[str, ...]) -> dict[str, pd.Series]:
        require_columns(table, names)
        return {name: conform_column(table[name], self._kinds[name]) for name in names}

    def _factors(self, columns: dict[str, pd.Series], n_rows: int, extrapolate: bool) -> dict[str, Labels | Numbers]:
        context = self._context()
        return {
            text: evaluate(expression, columns, n_rows, self._states[text], context, extrapolate=extrapolate)
            for text, expression in self._parsed.factors.items()
        }

    def _learn(self, table: pd.DataFrame, *, is_first_fit: bool) -> tuple[np.ndarray, pd.Series]:
        if not len(table):
            raise InputError("The table has no rows. Check the data, and any filter applied to it.")
        columns = self._conformed(table, self._parsed.columns)
        self._states = {text: {} for text in self._parsed.factors}
        factors = self._factors(columns, len(table), extrapolate=False)
        if is_first_fit:
            for text, factor in factors.items():
                expression = self._parsed.factors[text]
                if expression.tree is not None:
                    require_rowwise(expression, factor, columns, self._states[text], self._context())
                if isinstance(factor, Labels):
                    self._levels[text] = _levels_of(text, factor)
        design, self.names, self.terms = self._design(factors, len(table))
        return design, self._response(columns, table.index)

    def _response(self, columns: dict[str, pd.Series], index: pd.Index) -> pd.Series:
        response = evaluate(self._parsed.response, columns, len(index), {}, self._context())
        if isinstance(response, Labels):
            values = response.values
            if "levels" in response.options:
                values = with_levels(values, response.options["levels"], f"The response {self.response!r}")
        elif response.matrix.shape[1] != 1:
            raise InputError(f"The response {self.response!r} has several columns. Fit one response at a time.")
        else:
            is_boolean = getattr(response.values, "dtype", None) == np.dtype(bool)
            values = response.matrix[:, 0].astype(bool if is_boolean else np.float64)
        return pd.Series(values, index=index, name=self.response)

    def _design(
        self, factors: dict[str, Labels | Numbers], n_rows: int
    ) -> tuple[np.ndarray, tuple[str, ...], dict[str, tuple[int, ...]]]:
        """Have formulaic code and cross the evaluated factors. Returns the matrix, its names and the terms' columns."""
        self._require_room(factors, n_rows)
        values = {}
        for text, factor in factors.items():
            if isinstance(factor, Labels):
                levels = self._levels[text]
                labels = with_levels(factor.values, levels, f"The term {text!r}")
                values[text] = C(pd.Series(labels), **factor.options | {"levels": levels})
            else:
                values[text] = factor.values if isinstance(factor.values, dict) else factor.matrix[:, 0]
        # formulaic takes a factor called "1" for the intercept, whatever its kind.
        if "1" in values:
            raise InputError("A predictor cannot be called '1', which stands for the intercept. Rename the column.")
        terms = [Term([Factor(text, eval_method="lookup") for text in term]) for term in self._parsed.terms]
        constant = [Term([Factor("1", eval_method="literal")])] if self.intercept else []
        spec = ModelSpec(formula=SimpleFormula(constant + terms), output="numpy", na_action="ignore")  # type: ignore[arg-type]
        try:
            with np.errstate(all="ignore"):
                matrix = spec.get_model_matrix(pd.DataFrame(index=range(n_rows)), context=values)
        except (ValueError, TypeError, IndexError) as error:
            raise InputError(
                f"Cannot code the categories of {self.formula!r}. Check C()'s contrasts: {error}"
            ) from None

        names: list[str] = []
        positions = {}
        for term, _, columns in matrix.model_spec.structure[len(constant) :]:  # type: ignore[union-attr, index]
            if columns:
                term_name = ":".join(factor.expr for factor in term.factors)
                positions[term_name] = tuple(range(len(names), len(names) + len(columns)))
                names += columns
        design = np.array(np.asarray(matrix)[:, len(constant) :], dtype=np.float64)
        for column in np.flatnonzero(~np.isfinite(design).all(axis=0)):
            count = int((~np.isfinite(design[:, column])).sum())
            raise InputError(f"The column {names[column]!r} is NaN or infinite in {count} rows. Rescale its factors.")
        return design, tuple(names), positions

    def _require_room(self, factors: dict[str, Labels | Numbers], n_rows: int) -> None:
        widths = {
            text: len(self._levels[text]) if isinstance(factor, Labels) else factor.matrix.shape[1]
            for text, factor in factors.items()
        }
        term_widths = {":".join(term): math.prod(widths[text] for text in term) for term in self._parsed.terms}
        if term_widths:
            widest = max(term_widths, key=term_widths.__getitem__)
            # formulaic holds the columns and their stack while the result is copied out.
            require_memory(
                3.0 * n_rows * sum(term_widths.values()),
                f"A design of {n_rows:,} rows, in which {widest!r} makes up to {term_widths[widest]:,} columns,",
                "If that term identifies rows, leave it out; otherwise merge rare levels or use fewer rows.",
            )


def _levels_of(text: str, factor: Labels) -> list[Any]:
    levels = pd.Index(factor.options.get("levels", factor.values.categories)).tolist()
    if len(levels) < 2:
        raise InputError(f"The term {text!r} has only the level {listed(levels)}. Take it out of the formula.")
    if len(set(levels)) < len(levels):
        raise InputError(f"The term {text!r} lists a level twice. List each level once.")
    return levels
