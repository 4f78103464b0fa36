"""The data that model files can name without a table of their own."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

from bayesreg._core.errors import require_choice
from bayesreg._data.tables.reading import match_column

_DIABETES_COLUMNS = ["age", "sex", "bmi", "bp", "s1", "s2", "s3", "s4", "s5", "s6", "target"]


def read_dataset(name: str, *, text_columns: Iterable[str], columns: Callable[[list[str]], list[str]]) -> pd.DataFrame:
    """A built-in table. The arguments are `read_table`'s."""
    require_choice("dataset", name, ["diabetes"])
    table = _diabetes()
    for column in {match_column(column, table) for column in text_columns}:
        table[column] = table[column].map("{:g}".format).astype("category")
    return pd.DataFrame({column: table[match_column(column, table)] for column in columns(list(table))})


def _diabetes() -> pd.DataFrame:
    """scikit-learn's copy, in raw units. Importing scikit-learn takes longer than the fit, so its files are read."""
    spec = find_spec("sklearn")
    folder = Path(getattr(spec, "origin", None) or "").parent / "datasets" / "data"
    try:
        X, y = (np.loadtxt(folder / f"diabetes_{part}.csv.gz") for part in ("data_raw", "target"))
    except OSError:  # The folder is no part of scikit-learn's interface.
        from sklearn.datasets import load_diabetes

        X, y = load_diabetes(return_X_y=True, scaled=False)
    return pd.DataFrame(np.column_stack([X, y]), columns=_DIABETES_COLUMNS)
