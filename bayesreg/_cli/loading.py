"""From a recipe to a model: which columns are read, and which of them become dummies."""

from __future__ import annotations

import ast
from functools import partial
from typing import Any

import pandas as pd

from bayesreg._api.model import Model
from bayesreg._cli.options import READING
from bayesreg._cli.recipe import Recipe
from bayesreg._core.errors import DataWarning, InputError, listed, warn
from bayesreg._data.tables.datasets import read_dataset
from bayesreg._data.tables.reading import match_column, read_table, without_row_labels

_DATE_OR_TIME = r"\d{1,4}[-/. ](?:\d{1,2}|[A-Za-z]{3,9}\.?)[-/. ]\d{1,4}(?:[ T].*)?|[A-Za-z]{3,9}\.? \d{1,2}, \d{4}.*"
_DATE_OR_TIME += r"|\d{1,2}:\d\d(?::\d\d.*)?"
_FEW_LEVELS = 5


def load_model(recipe: Recipe) -> Model:
    formula, text = recipe.options.get("formula"), recipe.options.get("text", ())
    columns = partial(_response_columns if formula is None else _formula_columns, recipe)
    if "dataset" in recipe.options:
        table = read_dataset(recipe.options["dataset"], text_columns=text, columns=columns)
    else:
        reading = recipe.given(*READING) | ({} if formula is None else {"category_columns": partial(_in_c, recipe)})
        table = read_table(recipe.options["data"], text_columns=text, columns=columns, **reading)
    roles: dict[str, Any] = {
        role: match_column(name, table) for role, name in recipe.given("weights", "offset").items()
    }
    shared: dict[str, Any] = {"prior": recipe.prior, "likelihood": recipe.likelihood}
    shared |= recipe.given("standardize", "intercept", "missing")
    if formula is not None:
        return Model.from_formula(formula, table, trusted=recipe.trusted, **roles, **shared)

    response = match_column(recipe.options["response"], table)
    X = table.drop(columns=[response, *roles.values()])
    constant = [name for name in X.select_dtypes(exclude=["number", "bool"]) if _has_one_label(X[name])]
    if constant:
        warn(f"Left out {listed(constant)}, in which there is only one label. Use --drop to silence this.", DataWarning)
    X = pd.DataFrame({name: _as_predictor(X[name]) for name in X if name not in constant}, index=X.index)
    values = {role: table[name] for role, name in roles.items()}
    if all(dtype.kind in "iuf" for dtype in X.dtypes):  # Then formulaic, which is slow to import, is not needed.
        return Model(X, table[response], **values, **shared)
    left = f"Q({response!r})" if "`" in response or "\\" in response else f"`{response}`"
    right = "." if recipe.options.get("intercept", True) else "0 + ."
    return Model.from_formula(f"{left} ~ {right}", X.join(table[response]), trusted=False, **values, **shared)


def _response_columns(recipe: Recipe, names: list[str]) -> list[str]:
    roles = [match_column(name, names) for name in recipe.given("response", "weights", "offset").values()]
    if len(set(roles)) < len(roles):
        raise InputError("The response, the weights and the offset must be different columns.")
    dropped = {match_column(name, names) for name in recipe.options.get("drop", ())}
    chosen = [match_column(name, names) for name in recipe.options.get("predictors", ())]
    for name in set(chosen).intersection(roles):
        raise InputError(f"{name!r} is the response, the weights or the offset. Take it out of the predictors.")
    predictors = chosen if "predictors" in recipe.options else without_row_labels(names)
    return list(dict.fromkeys([*roles, *(name for name in predictors if name not in dropped)]))


def _formula_columns(recipe: Recipe, names: list[str]) -> list[str]:
    from bayesreg._data.formula.encoder import formula_columns

    roles = [match_column(name, names) for name in recipe.given("weights", "offset").values()]
    outside_dot = {*roles, *set(names).difference(without_row_labels(names))}
    wanted = formula_columns(recipe.options["formula"], names, exclude=outside_dot, trusted=recipe.trusted)
    # In `Y ~ .` the file's column y is read as Y, and must not come in again under its own name.
    respelled = {match_column(name, names) for name in wanted if name not in names}
    return list(dict.fromkeys(name for name in [*wanted, *roles] if name not in respelled))


def _in_c(recipe: Recipe, names: list[str]) -> set[str]:
    """The columns that the formula uses only as categories, and whose levels it does not name by numbers."""
    from bayesreg._data.formula.parsing import parse_formula

    parsed = parse_formula(recipe.options["formula"], names, trusted=recipe.trusted)
    categories = set(parsed.columns)
    for expression in parsed.expressions:
        nodes = ast.walk(expression.tree) if expression.tree else ()
        has_number = any(isinstance(node, ast.Constant) and type(node.value) in (int, float) for node in nodes)
        categories -= set(expression.columns.values()) if has_number else expression.outside_c
    return categories - set(recipe.given("weights", "offset").values())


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
