"""From a recipe to a model: which columns are read, and which of them become dummies."""

from __future__ import annotations

import ast
from functools import partial
from typing import Any

import pandas as pd

from bayesreg._api.model import Model
from bayesreg._cli.offsets import resolve_offset
from bayesreg._cli.options import READING
from bayesreg._cli.recipe import Recipe
from bayesreg._core.errors import DataWarning, InputError, listed, warn
from bayesreg._data.tables.datasets import read_dataset
from bayesreg._data.tables.reading import has_column, match_column, read_table, without_row_labels

_DATE_OR_TIME = r"\d{1,4}[-/. ](?:\d{1,2}|[A-Za-z]{3,9}\.?)[-/. ]\d{1,4}(?:[ T].*)?|[A-Za-z]{3,9}\.? \d{1,2}, \d{4}.*"
_DATE_OR_TIME += r"|\d{1,2}:\d\d(?::\d\d.*)?"
_FEW_LEVELS = 5


def load_model(recipe: Recipe) -> Model:
    formula, text = recipe.options.get("formula"), recipe.options.get("text", ())
    columns = partial(_response_columns if formula is None else _formula_columns, recipe)
    if "dataset" in recipe.options:
        table = read_dataset(recipe.options["dataset"], text_columns=text, columns=columns)
    else:
        reading = recipe.given(*READING)
        reading["category_columns"] = () if formula is None else partial(_category_columns, recipe)
        table = read_table(recipe.options["data"], text_columns=text, columns=columns, **reading)
    weights = [match_column(name, table) for name in recipe.given("weights").values()]
    offset, in_offset = _offset(recipe, list(table))
    shared: dict[str, Any] = {"prior": recipe.prior, "likelihood": recipe.likelihood}
    shared |= recipe.given("standardize", "intercept", "missing")
    if formula is not None:
        shared["weights"] = weights[0] if weights else None
        return Model.from_formula(formula, table, trusted=recipe.trusted, offset=offset, **shared)

    response = match_column(recipe.options["response"], table)
    shared["weights"] = table[weights[0]] if weights else None
    X = _predictors(table.drop(columns=[response, *weights, *in_offset]))
    # Only a formula remembers its offset, but it cannot have a predictor called 1.
    if "1" in X and offset in table:
        shared["offset"], offset, in_offset = table[offset], None, []
    if offset is None and all(dtype.kind in "iuf" for dtype in X.dtypes):
        return Model(X, table[response], **shared)  # Then formulaic, which is slow to import, is not needed.
    chosen, dropped = (recipe.options.get(key, ()) for key in ("predictors", "drop"))
    terms = ["." if recipe.options.get("intercept", True) else "0 + ."]
    terms += [_quoted(name) for name in in_offset if has_column(name, chosen) and not has_column(name, dropped)]
    data = X.join(table[[*in_offset, response]])
    formula = f"{_quoted(response)} ~ {' + '.join(terms)}"
    return Model.from_formula(formula, data, trusted=recipe.offset_trusted, offset=offset, **shared)


def _offset(recipe: Recipe, names: list[str]) -> tuple[str | None, list[str]]:
    return resolve_offset(recipe.options.get("offset"), names, trusted=recipe.offset_trusted)


def _quoted(name: str) -> str:
    return f"Q({name!r})" if "`" in name or "\\" in name else f"`{name}`"


def _predictors(X: pd.DataFrame) -> pd.DataFrame:
    constant = [name for name in X.select_dtypes(exclude=["number", "bool"]) if _has_one_label(X[name])]
    if constant:
        warn(f"Left out {listed(constant)}, in which there is only one label. Use --drop to silence this.", DataWarning)
    return pd.DataFrame({name: _as_predictor(X[name]) for name in X if name not in constant}, index=X.index)


def _response_columns(recipe: Recipe, names: list[str]) -> list[str]:
    """The columns that --response needs from a table with these `names`."""
    offset, in_offset = _offset(recipe, names)
    sources = [match_column(name, names) for name in in_offset]
    roles = [match_column(name, names) for name in recipe.given("response", "weights").values()]
    roles += sources if offset in names else []
    if len(set(roles)) < len(roles) or roles[0] in sources:
        raise InputError("The response, the weights and the offset must be different columns.")
    dropped = {match_column(name, names) for name in recipe.options.get("drop", ())}
    chosen = [match_column(name, names) for name in recipe.options.get("predictors", ())]
    for name in set(chosen).intersection(roles):
        raise InputError(f"{name!r} is the response, the weights or the offset. Take it out of the predictors.")
    predictors = chosen if "predictors" in recipe.options else without_row_labels(names)
    dropped.update(sources)
    return list(dict.fromkeys([*roles, *in_offset, *(name for name in predictors if name not in dropped)]))


def _formula_columns(recipe: Recipe, names: list[str]) -> list[str]:
    """The columns that --formula needs from a table with these `names`."""
    from bayesreg._data.formula.encoder import formula_columns

    weights = [match_column(name, names) for name in recipe.given("weights").values()]
    outside_dot = {*weights, *set(names).difference(without_row_labels(names))}
    reading: dict[str, Any] = {"exclude": outside_dot, "trusted": recipe.trusted, "offset": _offset(recipe, names)[0]}
    wanted = formula_columns(recipe.options["formula"], names, **reading)
    # In `Y ~ .` the file's column y is read as Y, and must not come in again under its own name.
    respelled = {match_column(name, names) for name in wanted if name not in names}
    return list(dict.fromkeys(name for name in [*wanted, *weights] if name not in respelled))


def _category_columns(recipe: Recipe, names: list[str]) -> set[str]:
    """The columns that the formula uses only as categories, and whose levels it does not name by numbers."""
    from bayesreg._data.formula.parsing import parse_formula

    parsed = parse_formula(recipe.options["formula"], names, trusted=recipe.trusted, offset=_offset(recipe, names)[0])
    categories = set(parsed.columns)
    for expression in parsed.expressions:
        nodes = ast.walk(expression.tree) if expression.tree else ()
        has_number = any(isinstance(node, ast.Constant) and type(node.value) in (int, float) for node in nodes)
        categories -= set(expression.columns.values()) if has_number else expression.outside_c
    return categories - set(recipe.given("weights").values())


def _has_one_label(column: pd.Series) -> bool:
    return column.dropna().astype(str).nunique() == 1


def _as_predictor(column: pd.Series) -> pd.Series:
    """Numbers, or labels that are believable as categories."""
    content = pd.api.types.infer_dtype(column, skipna=True)
    if content in ("boolean", "empty"):
        return column.astype(float)
    if column.dtype.kind in "iuf":
        return column
    name, labels = column.name, column.dropna().astype(str)
    levels = labels.drop_duplicates()
    if content == "categorical":  # The user has said so, by --text or in a Parquet file.
        return column
    if content != "string" or levels.str.fullmatch(_DATE_OR_TIME).mean() > 0.5:
        problem = f"holds values such as {levels.iloc[0]!r}, which are neither numbers nor labels"
    elif len(levels) > max(_FEW_LEVELS, len(labels) / 2):
        problem = f"has {len(levels):,} different labels in {len(labels):,} rows, like an ID or free text"
    else:
        return column
    remedy = f"Leave it out with --drop {name!r}, or pass --text {name!r} to make dummies of it anyway."
    raise InputError(f"Column {name!r} {problem}. {remedy}")
