"""Results as text, JSON and CSV, and the files that they go to."""

from __future__ import annotations

import csv
import json
import math
import re
import textwrap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._cli.terminal import in_flags
from bayesreg._core.display import Section, table_text
from bayesreg._core.errors import InputError
from bayesreg._core.files import replacing
from bayesreg._core.numerics.curve import Curve
from bayesreg._core.specification import Specification
from bayesreg._data.tables.cells import is_number
from bayesreg.priors import ByTerm

_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_TABLES_AND_MODELS = (".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".json", ".toml")


def as_text(sections: Iterable[Section]) -> str:
    """As a result prints, but with every row, and without the warnings, which go to standard error."""
    parts = []
    for section in sections:
        if isinstance(section, pd.DataFrame) and len(section):
            parts.append(table_text(section, most_rows=None))
        elif isinstance(section, str) and section and not section.startswith("Warning: "):
            parts.append(textwrap.fill(in_flags(section), 100, break_on_hyphens=False))
    return "\n\n".join(parts) + "\n"


def as_json(content: Mapping[str, Any]) -> str:
    return json.dumps(_plain(content), indent=2, allow_nan=False) + "\n"


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null. A table is a mapping by name, or a list if it has no names."""
    if isinstance(value, Curve):
        return value.label
    value = value() if callable(value) else value
    if isinstance(value, pd.DataFrame):
        if isinstance(value.index, pd.MultiIndex) or not value.index.is_unique:
            value = value.reset_index()
        value = value.to_dict("records" if pd.api.types.is_integer_dtype(value.index) else "index")
    if isinstance(value, ByTerm):  # As a model file has it.
        *terms, (_, default) = value.by_block.items()
        value = _plain(default) | {"terms": dict(terms)}
    if isinstance(value, Specification):
        value = {"name": value.name, **value.arguments()}
    if isinstance(value, Mapping | pd.Series):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if value is pd.NA or (isinstance(value, float) and not math.isfinite(value)) else value


def as_csv(table: pd.DataFrame) -> str:
    texts = {name: table[name].astype(object).map(_inert) for name in table.select_dtypes(exclude=["number", "bool"])}
    # A spreadsheet may split at semicolons and tabs too, unless they are in quotes.
    needs_quotes = any(re.search("[;\t\r]", "".join(map(str, cells))) for cells in (table.columns, *texts.values()))
    table = pd.DataFrame({_inert(name): texts.get(name, table[name]) for name in table})
    quoting = csv.QUOTE_NONNUMERIC if needs_quotes else csv.QUOTE_MINIMAL
    return table.to_csv(index=False, lineterminator="\n", quoting=quoting)


def _inert(cell: Any) -> Any:
    """An apostrophe stops a spreadsheet from running text as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) and not is_number(cell)
    return f"'{cell}" if is_formula else cell


def write_csv(table: pd.DataFrame, path: str) -> None:
    text = as_csv(table)
    with replacing(Path(path)) as draft:
        # Excel reads UTF-8 only after a byte-order mark.
        draft.write_bytes(text.encode("ascii" if text.isascii() else "utf-8-sig"))


def write_paper(table: Any, path: str) -> None:
    with replacing(Path(path)) as draft:
        draft.write_text(table.to_latex() if path.lower().endswith(".tex") else table.to_markdown(), encoding="utf-8")


def write_plot(result: Any, path: str) -> None:
    from matplotlib import pyplot

    figure = np.ravel(result.plot())[0].figure
    try:
        with replacing(Path(path)) as draft:
            figure.savefig(draft, format=Path(path).suffix[1:].lower(), dpi=150)
    finally:
        pyplot.close(figure)


def require_writable(outputs: Mapping[str, str | None], inputs: Iterable[Path], *, out_is_table: bool = False) -> None:
    """Refuse, before any work, a file that cannot be written or that this command also reads or writes."""
    taken = dict.fromkeys(inputs, "an input of this command")
    for flag, path in ((flag, Path(name)) for flag, name in outputs.items() if name is not None):
        given, suffix = f"{flag} {str(path)!r}", path.suffix.lower()
        for other, role in taken.items():
            if path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other)):
                raise InputError(f"{given} would overwrite {role}. Choose another name.")
        if (path.exists() and not path.is_file()) or not path.parent.is_dir():
            raise InputError(f"{given} must name a file in a folder that exists.")
        if flag == "--plot" and suffix not in _PICTURES:
            raise InputError(f"{given} must end in one of {', '.join(_PICTURES)}.")
        if flag == "--paper" and suffix not in (".md", ".tex"):
            raise InputError(f"{given} must end in .md or .tex.")
        if flag == "--csv" or out_is_table:
            if suffix in (".xlsx", ".parquet", ".json", ".toml", ".nc"):
                raise InputError(f"{given} would hold CSV. End its name in .csv.")
        elif suffix in _TABLES_AND_MODELS:
            raise InputError(f"{given} would not hold {suffix[1:]}. Saved results end in .nc, and reports in .html.")
        taken[path] = f"the file of {flag}"
