"""Turn a formula and a table into a design matrix, and new rows into the same columns."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import importlib
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.parser.types import Factor, Term
from formulaic.transforms import C
from formulaic.transforms.contrasts import TreatmentContrasts
from scipy import sparse

from bayesreg._core.errors import DataWarning, InputError, listed, warn
from bayesreg._core.limits import require_memory
from bayesreg._core.terms import Comparison, GroupTerm, NewLevels, SmoothTerm
from bayesreg._data.formula.columns import (
    ColumnKind,
    are_dates,
    conform_column,
    kind_of,
    quoted,
    require_columns,
    tidy_column,
    with_levels,
    with_text_names,
)
from bayesreg._data.formula.factors import Labels, Numbers, TransformState, evaluate, require_rowwise
from bayesreg._data.formula.groups import GroupCoder, require_distinct_effects
from bayesreg._data.formula.parsing import Expression, ParsedFormula, ParsedGroup, columns_of, parse_formula
from bayesreg._data.formula.safety import ALLOWED_FUNCTIONS
from bayesreg._data.formula.sides import Response, are_equal, looks_raw, moments, offset_values, require_offset_columns
from bayesreg._data.formula.smooths import Factors, SmoothCoder, require_distinct_lines
from bayesreg._data.formula.state import pack, unpack
from bayesreg._data.formula.transforms import as_counts

__all__ = ["ALLOWED_FUNCTIONS", "FormulaEncoder", "formula_columns", "prepare_table"]


class _BooleanContrasts(TreatmentContrasts):
    """A boolean is a category, as in R. Where it makes just the column for True, that has the boolean's own name."""

    FACTOR_FORMAT_REDUCED = "{name}"


def formula_columns(
    formula: str, names: Iterable[str], *, exclude: Iterable[str] = (), trusted: bool, offset: str | None = None
) -> list[str]:
    """The columns that `prepare_table` needs from a table with these `names`, so that a reader can skip the rest."""
    parsed = parse_formula(formula, names, trusted=trusted, exclude=set(exclude), offset=offset)
    return list(dict.fromkeys([*parsed.columns, *parsed.mentioned]))


def prepare_table(
    formula: str, table: pd.DataFrame, *,
    exclude: Iterable[str] = (), trusted: bool, context: Mapping[str, Any] | None = None, offset: str | None = None,
) -> pd.DataFrame:  # fmt: skip
    """A copy of the columns that the formula uses, with labels categorical so that row subsets keep every level.

    `.` stands for all columns but the response's, the offsets' and `exclude`. Missing values stay; levels that no
    row has go.
    """
    table, exclude = with_text_names(table), set(exclude)
    parsed = parse_formula(formula, table.columns, trusted=trusted, exclude=exclude, context=context, offset=offset)
    require_offset_columns(table, parsed.offsets)
    require_columns(table, parsed.mentioned)
    if parsed.dot_columns is not None:
        # The encoder sees only the prepared table, in which `.` would take such a column in.
        for name in exclude.intersection(parsed.variables).difference(parsed.factors, columns_of(parsed.offsets)):
            raise InputError(f"A formula with . cannot also use the weights {name!r}. List the predictors.")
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
    """A formula with all that it learnt from a table. Made by `fit` or `from_dict`, and not changed afterwards.

    The ordinary terms' columns come first, then the smooths', then the groups'. With groups the design is sparse.
    """

    group_coders: Sequence[GroupCoder] = ()
    smooth_coders: Sequence[SmoothCoder] = ()
    strata: Sequence[Sequence[Any]] = ()  # For each stratum, its value of each argument of strata().

    def __init__(self, parsed: ParsedFormula, kinds: dict[str, ColumnKind], context: Mapping[str, Any]) -> None:
        self._parsed, self._kinds = parsed, kinds
        used = {name: context[name] for expression in parsed.expressions for name in expression.context_names}
        used |= {smooth.k_name: smooth.k for smooth in parsed.smooths if smooth.k_name}
        # Modules cannot be pickled, so their names are kept.
        self._modules = {name: value.__name__ for name, value in used.items() if isinstance(value, ModuleType)}
        self._values = {name: value for name, value in used.items() if name not in self._modules}
        self._states: dict[str, TransformState] = {}
        # Of the response and each offset. Those are worked out once, so a refit leaves them alone.
        self._kept_states: list[TransformState] = [{} for _ in range(1 + len(parsed.offsets))]
        self._levels: dict[str, list[Any]] = {}  # A boolean that has none here is a number, as in older fits.
        self._moments: dict[str, list[float]] = {}  # Of a transformed response, and of its columns.
        self.formula: str = parsed.text
        self.response: str = parsed.response.text
        self.intercept: bool = parsed.intercept
        self.variables: tuple[str, ...] = parsed.variables
        self.response_variables: tuple[str, ...] = columns_of([parsed.response])
        self.offset_argument: str | None = parsed.offset_argument
        self.offset_text: str | None = " + ".join(offset.text for offset in parsed.offsets) or None
        self.offset_variables: tuple[str, ...] = columns_of(parsed.offsets)
        # The predictors that a file must give as text, even if the new rows' labels look like numbers.
        self.strata_variables: tuple[str, ...] = columns_of(parsed.strata)
        read = dict.fromkeys([*self.variables, *self.strata_variables])
        self.text_variables: tuple[str, ...] = tuple(name for name in read if kinds[name].is_text)
        # Whether a bare array can stand for the variables: the formula and the table had them in the same order.
        self.by_position: bool = len(self.variables) < 2
        self.names: tuple[str, ...] = ()
        self.terms: dict[str, tuple[int, ...]] = {}

    @property
    def groups(self) -> tuple[GroupTerm, ...]:
        return tuple(coder.term for coder in self.group_coders)

    @property
    def smooths(self) -> tuple[SmoothTerm, ...]:
        return tuple(coder.term(self.terms) for coder in self.smooth_coders)

    @property
    def grouping_variables(self) -> tuple[str, ...]:
        """The columns that give groups their levels."""
        return columns_of(self._parsed.groupings)

    @property
    def predictors(self) -> dict[str, int | None]:
        """The variables that do more than name groups. One that is just a column of the design has its position."""
        parsed = self._parsed
        terms = [*parsed.terms, *(term for group in parsed.groups for term in group.terms)]
        texts = [text for term in terms for text in term] + [
            text for s in parsed.smooths for text in (s.variable, s.by)
        ]
        uses = Counter(name for text in texts if text for name in columns_of([parsed.factors[text]]))
        alone = {term[0] for term in parsed.terms if len(term) == 1 and parsed.factors[term[0]].tree is None}
        return {
            name: self.terms[name][0] if uses[name] == 1 and name in alone and name not in self._levels else None
            for name in self.variables
            if name in uses
        }

    def _variable_of(self, text: str) -> str:
        """`race`, for `C(race, ...)`."""
        names = columns_of([self._parsed.factors[text]])
        return names[0] if len(names) == 1 and re.match(rf"C\(\s*`?{re.escape(names[0])}`?\s*[,)]", text) else text

    def in_words(self, name: str) -> str:
        """`race: black × age`, for `C(race)[T.black]:age`."""
        words = {text: text for text in self._parsed.factors} | {":": " × "}
        for text, levels in self._levels.items():
            variable = self._variable_of(text)
            for start in (f"{text}[T.", f"{text}[", f"{variable}["):
                words |= {f"{start}{level}]": f"{variable}: {level}" for level in levels if f"{start}{level}]" in name}
        return re.sub(
            "|".join(map(re.escape, sorted(words, key=len, reverse=True))), lambda found: words[found[0]], name
        )

    @property
    def references(self) -> dict[str, Any]:
        """By variable, the level with which its others are compared."""
        names, found = "\n".join(self.names), {}
        for text, levels in self._levels.items():
            if len(absent := [level for level in levels if f"{text}[T.{level}]" not in names]) == 1:
                found[self._variable_of(text)] = absent[0]
        return found

    @property
    def comparisons(self) -> dict[str, Comparison]:
        """By column, the level that it sets against a reference. Other contrasts than treatment's have none."""
        found, references = {}, self.references
        for text, levels in self._levels.items():
            own, variable = {self.names[j] for j in self.terms.get(text, ())}, self._variable_of(text)
            if own == {text}:  # A boolean.
                found[text] = Comparison(variable, True, False)
            for level in (level for level in levels if variable in references and f"{text}[T.{level}]" in own):
                found[f"{text}[T.{level}]"] = Comparison(variable, level, references[variable])
        return found

    @property
    def separate_columns(self) -> list[str]:
        """Those of a number, or of a level against its reference, whose variables enter no other term."""
        parsed, comparisons = self._parsed, self.comparisons
        texts = [text for term in parsed.terms for text in term]
        texts += [text for smooth in parsed.smooths for text in (smooth.variable, smooth.by) if text]
        uses = Counter(name for text in texts for name in columns_of([parsed.factors[text]]))
        alone = [text for text, *others in parsed.terms if not others and text in self.terms]
        return [
            self.names[j]
            for text in alone
            if all(uses[name] == 1 for name in columns_of([parsed.factors[text]]))
            for j in self.terms[text]
            if self.names[j] in comparisons or (len(self.terms[text]) == 1 and text not in self._levels)
        ]

    @classmethod
    def fit(
        cls, formula: str, table: pd.DataFrame, *,
        trusted: bool, context: Mapping[str, Any] | None = None, offset: str | None = None,
        weights: np.ndarray | None = None, intercept: bool = True, given_order: Iterable[str] = (),
        has_baseline: bool = False,
    ) -> tuple[FormulaEncoder, Any, np.ndarray]:  # fmt: skip
        """The encoder, the design without an intercept column, and the response.

        `intercept=False` acts as `0 +` does. `given_order` has the columns of the table before it was prepared.
        A baseline hazard codes categories as an intercept does, and only it can have strata.
        """
        table = with_text_names(table)
        parsed = parse_formula(formula, table.columns, trusted=trusted, context=context, offset=offset)
        parsed.intercept = (parsed.intercept and intercept) or has_baseline
        if parsed.strata and not has_baseline:
            raise InputError(
                "strata() is for Cox(), with Surv(time, event) on the left. Otherwise use C(g) or (1 | g)."
            )
        table = _tidy_table(parsed, table)
        if not len(table):
            raise InputError("The table has no rows. Check the data, and any filter applied to it.")
        encoder = cls(parsed, {name: kind_of(table[name]) for name in parsed.columns}, context or {})
        variables = set(encoder.variables)
        encoder.by_position |= encoder.variables == tuple(name for name in given_order if name in variables)
        design, y = encoder._learn(table, np.ones(len(table)) if weights is None else as_counts(weights))
        encoder.strata = [list(key) for key in dict.fromkeys(encoder._strata_keys(table))] if parsed.strata else ()
        encoder._warn_of_dates()
        return encoder, design, y

    def refit(self, table: pd.DataFrame, rows: np.ndarray, weights: np.ndarray) -> tuple[FormulaEncoder, Any]:
        """The same levels and columns, with means, scales and knots from these `rows` of the table; and their design.

        A factor keeps what it knew if those rows teach it nothing that serves the whole table, as with scale() of what
        is constant in them. A smooth keeps its knots, and so its x keeps its meaning.
        """
        encoder, factors, context = copy.copy(self), {}, self._context()
        encoder._states = dict(self._states)
        whole = self._conformed(table, columns_of(self._parsed.factors.values()))
        part = {name: column.iloc[rows].reset_index(drop=True) for name, column in whole.items()}
        for text, expression in self._parsed.factors.items():
            factor_in = partial(evaluate, expression, context=context, extrapolate=True)
            if self._states[text] and all(smooth.variable != text for smooth in self._parsed.smooths):
                with contextlib.suppress(InputError):
                    state = TransformState()
                    factor_in(part, len(rows), state, counts=as_counts(weights))
                    self._coded(text, factor_in(whole, len(table), state))
                    encoder._states[text] = state
            factors[text] = self._coded(text, factor_in(part, len(rows), encoder._states[text]))
        ordinary = encoder._design(factors, len(rows), self._parsed)[0]
        return encoder, encoder._with_own_terms(ordinary, factors, table.iloc[rows], extrapolate=True)

    def offset_of(self, table: pd.DataFrame) -> np.ndarray:
        """The sum of the offsets in these rows."""
        columns, total = self._conformed(table, self.offset_variables), np.zeros(len(table))
        for offset, state in zip(self._parsed.offsets, self._kept_states[1:], strict=True):
            total += offset_values(offset, evaluate(offset, columns, len(table), state, self._context()))
        return total

    def strata_of(self, table: pd.DataFrame) -> np.ndarray:
        """Each row's place among the `strata`: 0 if the formula has none."""
        if not self.strata:
            return np.zeros(len(table), np.int64)
        places, keys = {tuple(key): place for place, key in enumerate(self.strata)}, self._strata_keys(table)
        for key in (key for key in keys if key not in places):
            found = ", ".join(f"{part.text} = {value!r}" for part, value in zip(self._parsed.strata, key, strict=True))
            raise InputError(f"The fit has no stratum with {found}, and so no baseline for it. Leave those rows out.")
        return np.array([places[key] for key in keys], np.int64)

    def _strata_keys(self, table: pd.DataFrame) -> list[tuple[Any, ...]]:
        columns, parts = self._conformed(with_text_names(table), columns_of(self._parsed.strata)), []
        for expression in self._parsed.strata:
            state = TransformState()
            parts += evaluate(expression, columns, len(table), state, self._context()).as_rows().T.tolist()
            if state:
                raise InputError(f"strata({expression.text}) would learn from the rows. Make it a column of the table.")
        return list(zip(*parts, strict=True))

    def response_of(self, table: pd.DataFrame) -> np.ndarray:
        """The left side in new rows, which need the `response_variables`. `cbind(a, b)` gives two columns."""
        response, state = self._parsed.response, dict(self._kept_states[0])
        columns = self._conformed(table, self.response_variables)
        factor = evaluate(response, columns, len(table), state, self._context())
        if state.keys() != self._kept_states[0].keys():
            raise InputError(f"This fit did not keep what {self.response!r} learnt. Give y on that scale, or refit.")
        require_rowwise(response, factor, columns, state, self._context())
        return Response.of(response, factor).values

    def on_fitted_scale(self, y: np.ndarray, table: pd.DataFrame) -> np.ndarray:
        """The y of new rows, transformed as the response was if it is one of the table's raw columns.

        Any other y is taken to be transformed already, with a warning if it does not look so.
        """
        if self._parsed.response.tree is None or y.ndim > 1:
            return y
        present = [name for name in self.response_variables if name in table.columns]
        require_columns(table, present)
        if any(are_equal(y, table[name]) for name in present):
            transformed = self.response_of(table)
            return transformed if transformed.ndim == 1 else y
        with contextlib.suppress(InputError):  # The table need not have the raw columns.
            if are_equal(y, self.response_of(table)):
                return y
        for name in self.response_variables:
            if name in self._moments and looks_raw(y, self._moments[name], self._moments[self.response]):
                warn(
                    f"The model's response is {self.response!r}, but the y of these rows looks like {name!r} itself, "
                    f"and is used as it is. Pass {self.response}, or give the new rows the column {name!r} too.",
                    DataWarning,
                )
                break
        return y

    def encode(self, table: pd.DataFrame, *, extrapolate: bool = False) -> Any:
        """The design for new rows. `extrapolate` extends splines beyond their range without a refusal or a warning."""
        table = with_text_names(table)
        require_columns(table, self.variables)
        if not len(table):
            return np.empty((0, len(self.names)))
        factors = self._factors(table, extrapolate)
        ordinary, names, _ = self._design(factors, len(table), self._parsed)
        design = self._with_own_terms(ordinary, factors, table, extrapolate=extrapolate)
        if names != self.names[: len(names)] or design.shape[1] != len(self.names):
            raise InputError(f"The formula gave the columns {listed(names)}, not {listed(self.names)}. Fit it again.")
        return design

    def new_levels(self, table: pd.DataFrame) -> list[NewLevels]:
        """For each group term that has any, the rows whose level the fit never saw. `encode` leaves them empty."""
        found = []
        for coder in self.group_coders if len(table) else ():
            levels, labels = coder.levels_in(table)
            if (rows := np.flatnonzero(levels < 0)).size:
                factors = self._factors(table.iloc[rows], extrapolate=True)
                found.append(NewLevels(coder.term, rows, labels, self._effects(coder.parsed, factors, rows.size)[1]))
        return found

    def to_dict(self) -> dict[str, Any]:
        """All that `from_dict` needs, as JSON values."""
        try:
            values, states, kept_states = pack(self._values), pack(self._states), pack(self._kept_states)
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
            "kept_states": kept_states,
            "offset": self.offset_argument,
            "intercept": self.intercept,
            "by_position": self.by_position,
            "moments": self._moments,
            "levels": pack(self._levels),
            "names": list(self.names),
            **({"strata": pack(list(self.strata))} if self.strata else {}),
            "terms": [[name, list(positions)] for name, positions in self.terms.items()],
            "groups": [_learnt_by(coder) for coder in self.group_coders],
            "smooths": [_learnt_by(coder) for coder in self.smooth_coders],
        }

    @classmethod
    def from_dict(cls, state: Mapping[str, Any], *, trusted: bool = False) -> FormulaEncoder:
        """The encoder that `to_dict` described. Older files lack the parts that have a default here."""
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
                state["formula"], [*dot_columns, *mentioned],
                trusted=trusted, exclude=exclude, context=context, offset=state.get("offset"),
            )  # fmt: skip
            parsed.intercept = state.get("intercept", parsed.intercept)
            encoder = cls(parsed, {name: ColumnKind(**state["kinds"][name]) for name in parsed.columns}, context)
            states = unpack(state["states"])
            encoder._states = {text: states[text] for text in parsed.factors}
            encoder._kept_states = unpack(state["kept_states"]) if "kept_states" in state else [{}]
            encoder._levels = unpack(state["levels"])
            encoder._moments = state.get("moments", {})
            encoder.by_position = state.get("by_position", encoder.by_position)
            encoder.names = tuple(state["names"])
            encoder.strata = unpack(state["strata"]) if parsed.strata else ()
            encoder.terms = {name: tuple(positions) for name, positions in state["terms"]}
            groups = zip(parsed.groups, state.get("groups", ()), strict=True)
            encoder.group_coders = [GroupCoder(group, **unpack(learnt)) for group, learnt in groups]
            smooths = zip(parsed.smooths, state.get("smooths", ()), strict=True)
            encoder.smooth_coders = [SmoothCoder(smooth, **unpack(learnt)) for smooth, learnt in smooths]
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

    def _factors(self, table: pd.DataFrame, extrapolate: bool) -> Factors:
        """The `_coded` factors of new rows."""
        columns = self._conformed(table, columns_of(self._parsed.factors.values()))
        factors, context = {}, self._context()
        for text, expression in self._parsed.factors.items():
            factor = evaluate(expression, columns, len(table), self._states[text], context, extrapolate=extrapolate)
            factors[text] = self._coded(text, factor)
        return factors

    def _learn(self, table: pd.DataFrame, counts: np.ndarray) -> tuple[Any, np.ndarray]:
        """Fill in the states, levels and names. Returns the design and the response."""
        parsed, context, n_rows = self._parsed, self._context(), len(table)
        columns = self._conformed(table, parsed.columns)

        def learnt(expression: Expression, state: TransformState) -> Labels | Numbers:
            factor = evaluate(expression, columns, n_rows, state, context, counts=counts)
            if expression.tree is not None and expression is not parsed.response:
                require_rowwise(expression, factor, columns, state, context)
            return factor

        factors = {}
        for text, expression in parsed.factors.items():
            factor = learnt(expression, self._states.setdefault(text, {}))
            if isinstance(factor, Labels) or factor.is_boolean:
                self._levels[text] = _levels_of(text, factor) if isinstance(factor, Labels) else [False, True]
            factors[text] = self._coded(text, factor)
        ordinary, self.names, self.terms = self._design(factors, n_rows, parsed)
        self._learn_own_terms(factors, table, counts)
        design = self._with_own_terms(ordinary, factors, table, extrapolate=True)
        response, *_ = map(learnt, [parsed.response, *parsed.offsets], self._kept_states)
        y = Response.of(parsed.response, response).values
        if parsed.response.tree is not None and y.ndim == 1 and y.dtype == np.float64:
            raw = {name: columns[name] for name in self.response_variables if self._kinds[name].name == "number"}
            self._moments = {name: moments(values, counts) for name, values in (raw | {self.response: y}).items()}
        return design, y

    def _learn_own_terms(self, factors: Factors, table: pd.DataFrame, counts: np.ndarray) -> None:
        """Fill in the smooths and the groups, and add their blocks to the names and the terms."""
        parsed = self._parsed
        self.smooth_coders = [SmoothCoder.learn(smooth, factors, counts) for smooth in parsed.smooths]
        self.group_coders = [
            GroupCoder.learn(group, table, *self._effects(group, factors, len(table))) for group in parsed.groups
        ]
        require_distinct_lines(self.smooth_coders, parsed.terms, parsed.groups)
        require_distinct_effects(self.group_coders)
        for names in [coder.names for coder in self.smooth_coders] + [coder.names for coder in self.group_coders]:
            for block, columns in names.items():
                if block in self.terms:
                    raise InputError(f"{block!r} is both a column and a term of the formula. Rename the column.")
                self.terms[block] = tuple(range(len(self.names), len(self.names) + len(columns)))
                self.names += tuple(columns)

    def _effects(self, group: ParsedGroup, factors: Factors, n_rows: int) -> tuple[list[str], np.ndarray]:
        """The names of a group's effects, and the column that each multiplies."""
        slopes, names, _ = self._design(factors, n_rows, group)
        return ["1"] * group.intercept + [*names], np.hstack([np.ones((n_rows, int(group.intercept))), slopes])

    def _with_own_terms(self, ordinary: np.ndarray, factors: Factors, table: pd.DataFrame, *, extrapolate: bool) -> Any:
        """The whole design, from the ordinary terms' columns."""
        smooths = [coder.columns(factors, extrapolate=extrapolate) for coder in self.smooth_coders]
        dense = np.hstack([ordinary, *smooths]) if smooths else ordinary
        groups = [
            coder.columns(table, self._effects(coder.parsed, factors, len(table))[1]) for coder in self.group_coders
        ]
        return sparse.hstack([sparse.csc_array(dense), *groups], format="csc") if groups else dense

    def _warn_of_dates(self) -> None:
        for text, levels in self._levels.items():
            factor = self._parsed.factors[text]
            if "C" not in factor.functions.values() and are_dates(levels):
                warn(
                    f"The term {text!r} holds dates, and each of its {len(levels):,} dates became a category of its "
                    "own. For a trend, turn them into numbers, such as days since a start. If categories are meant, "
                    f"write C({quoted(text) if factor.tree is None else text}).",
                    DataWarning,
                )

    def _coded(self, text: str, factor: Labels | Numbers) -> Labels | Numbers:
        """A categorical or boolean factor with the levels of the fit; any other as it is."""
        if text not in self._levels:
            return factor
        if isinstance(factor, Numbers):
            factor = Labels(pd.Categorical(factor.matrix[:, 0] != 0), {"contrasts": _BooleanContrasts()})
        levels = self._levels[text]
        return Labels(with_levels(factor.values, levels, f"The term {text!r}"), factor.options | {"levels": levels})

    def _design(
        self, factors: Factors, n_rows: int, part: ParsedFormula | ParsedGroup
    ) -> tuple[np.ndarray, tuple[str, ...], dict[str, tuple[int, ...]]]:
        """Have formulaic code and cross the `_coded` factors. Returns the matrix, its names and the terms' columns."""
        factors = {text: factors[text] for term in part.terms for text in term}
        self._require_room(factors, n_rows, part.terms)
        values = {}
        for text, factor in factors.items():
            if isinstance(factor, Labels):
                values[text] = C(pd.Series(factor.values), **factor.options)
            else:
                values[text] = factor.values if isinstance(factor.values, dict) else factor.matrix[:, 0]
        # formulaic takes a factor called "1" for the intercept, whatever its kind.
        if "1" in values:
            raise InputError("A predictor cannot be called '1', which stands for the intercept. Rename the column.")
        terms = [Term([Factor(text, eval_method="lookup") for text in term]) for term in part.terms]
        constant = [Term([Factor("1", eval_method="literal")])] if part.intercept else []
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

    def _require_room(self, factors: Factors, n_rows: int, terms: Sequence[tuple[str, ...]]) -> None:
        widths = {
            text: len(self._levels[text]) if isinstance(factor, Labels) else factor.matrix.shape[1]
            for text, factor in factors.items()
        }
        term_widths = {":".join(term): math.prod(widths[text] for text in term) for term in terms}
        if term_widths:
            widest = max(term_widths, key=term_widths.__getitem__)
            # formulaic holds the columns and their stack while the result is copied out.
            require_memory(
                3.0 * n_rows * sum(term_widths.values()),
                f"A design of {n_rows:,} rows, in which {widest!r} makes up to {term_widths[widest]:,} columns,",
                "If that term identifies rows, leave it out; otherwise merge rare levels or use fewer rows.",
            )


def _learnt_by(coder: GroupCoder | SmoothCoder) -> Any:
    """Its fields as JSON values, but for the first, which the formula gives."""
    return pack({field.name: getattr(coder, field.name) for field in dataclasses.fields(coder)[1:]})


def _levels_of(text: str, factor: Labels) -> list[Any]:
    levels = pd.Index(factor.options.get("levels", factor.values.categories)).tolist()
    if len(levels) < 2:
        raise InputError(f"The term {text!r} has only the level {listed(levels)}. Take it out of the formula.")
    if len(set(levels)) < len(levels):
        raise InputError(f"The term {text!r} lists a level twice. List each level once.")
    return levels
