"""Predicting the rows of a table from a saved fit."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any

import pandas as pd

import bayesreg as br
from bayesreg._cli.offsets import resolve_offset
from bayesreg._cli.parts import read_value
from bayesreg._core.errors import DataWarning, InputError, listed, require_choice, warn
from bayesreg._data.design import Design
from bayesreg._data.inputs import complete_rows
from bayesreg._data.tables.cells import MISSING_CODE, MISSING_MARKS, without_marks
from bayesreg._data.tables.reading import has_column, read_table


def predictions(arguments: argparse.Namespace, intervals: dict[str, Any]) -> pd.DataFrame:
    """The number of each row from 1, the kept columns, and the predictions."""
    require_choice("--missing", arguments.missing or "raise", ["raise", "drop"])
    fit = _load_fit(arguments.fit, arguments.trust)
    if intervals and isinstance(fit, br.Mode):
        raise InputError(f"{arguments.fit} holds a mode, which has no intervals. Save one with fit --posterior --out.")
    offset = _offset(arguments.offset, fit)
    reading = {"decimal": arguments.decimal, "sheet": arguments.sheet}
    has_trials = isinstance(fit, br.Posterior) and fit.likelihood.pools_outcomes
    design = fit._answer.design.plain
    strata = getattr(design.encoder, "strata_variables", ()) if arguments.times else ()
    rows = _new_rows(arguments.table, design, offset, has_trials, strata, na=arguments.na or (), **reading)
    rows = _complete(rows, drop=arguments.missing == "drop")
    if arguments.times:
        table = _survival(fit, rows, arguments.times, offset, intervals)
    elif isinstance(fit, br.Mode) and fit.classes:
        table = pd.DataFrame(fit.predict(rows, offset), rows.index, [f"prediction[{label}]" for label in fit.classes])
    elif isinstance(fit, br.Mode):
        table = pd.DataFrame({"prediction": fit.predict(rows, offset)}, index=rows.index)
    else:
        table = fit.predict(rows, offset, **intervals)
        if fit.classes:
            table.columns = [name if label == "" else f"{name}[{label}]" for name, label in table.columns]
    if arguments.keep:
        # Read apart from the predictors, and as text, so that 007 stays 007.
        kept = read_table(arguments.table, columns=arguments.keep, text_columns=arguments.keep, **reading)
        if clashing := kept.columns.intersection(["row", *table]).tolist():
            raise InputError(f"The predictions have a column {listed(clashing)} of their own. Rename the one to keep.")
        table = kept.loc[table.index].join(table)
    table.insert(0, "row", table.index + 1)
    return table


def _survival(
    fit: br.Mode | br.Posterior, rows: pd.DataFrame, times: list[float], offset: Any, intervals: dict[str, Any]
) -> pd.DataFrame:
    """With columns such as `survival[90]`, and for a posterior `lower[90]` and `upper[90]`."""
    if "adjust" in intervals:
        raise InputError("Survival curves have no adjusted intervals. Leave out --adjust.")
    table = fit.survival(rows, sorted(set(times)), offset, **intervals)
    if isinstance(fit, br.Mode):
        return table.rename(columns=lambda time: f"survival[{time:g}]")
    table = table.rename(columns={"mean": "survival"}).unstack("time")
    return table.set_axis([f"{name}[{time:g}]" for name, time in table.columns], axis=1)


def _new_rows(
    path: str, design: Design, offset: str | float | None, has_trials: bool, strata: Sequence[str], **reading: Any
) -> pd.DataFrame:
    """The columns that the fit and the offset need, with labels read as they were for the fit."""
    encoder: Any = design.encoder

    def needed(names: list[str]) -> list[str]:
        if offset is None:  # If the fit's own columns are absent, `predict` names the remedies.
            in_offset = [name for name in design.offset_variables if has_column(name, names)]
        elif isinstance(offset, str):
            in_offset = [offset] if has_column(offset, names) else resolve_offset(offset, names, trusted=False)[1]
        else:
            in_offset = []
        in_trials = getattr(encoder, "response_variables", ()) if has_trials else ()
        in_trials = in_trials if all(has_column(name, names) for name in in_trials) else ()
        return [*getattr(encoder, "variables", encoder.names), *in_offset, *in_trials, *strata]

    labels = [name for name in getattr(encoder, "text_variables", ()) if name in (*encoder.variables, *strata)]
    rows = read_table(path, columns=needed, text_columns=labels, **reading)
    kinds = encoder.to_dict()["kinds"] if labels else {}
    for name in labels:
        # A mark such as NA is a label only if the fit has it as a level.
        marks = {*MISSING_MARKS, *filter(MISSING_CODE.fullmatch, rows[name].cat.categories)}
        rows[name] = without_marks(rows[name], marks.difference(kinds[name]["levels"]))
    return rows


def _load_fit(path: str, trusted: bool) -> br.Mode | br.Posterior:
    saved = br.load(path, trusted=trusted)
    fit = getattr(saved, "posterior", saved)  # A cross-check holds one.
    if not isinstance(fit, br.Mode | br.Posterior):
        raise InputError(f"{path} holds a {type(saved).__name__}, which cannot predict. Save a fit with fit --out.")
    return fit


def _offset(text: str | None, fit: br.Mode | br.Posterior) -> str | float | None:
    if text is None:
        return None
    if not fit._answer.design.has_offset:
        raise InputError("The model was fitted without an offset. Leave out --offset.")
    value = read_value(text)
    return value if isinstance(value, int | float) else text


def _complete(rows: pd.DataFrame, drop: bool) -> pd.DataFrame:
    cells = [(rows[[name]].to_numpy(), [name]) for name in rows]
    if not cells:
        return rows
    complete = complete_rows(cells, drop=drop, remedy="Fill them, or leave those rows out with --missing drop.")
    if not complete.any():
        raise InputError("Every new row has a missing value. Fill them in.")
    if not complete.all():
        warn(f"Dropped {(~complete).sum()} of {complete.size} rows, which have missing values.", DataWarning)
    return rows[complete]
