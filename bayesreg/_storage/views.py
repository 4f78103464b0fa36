"""What xarray shows of a saved result. Loading reads none of it."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._api.model import Mode, Posterior
from bayesreg._storage.netcdf import Group


def view_of(result: Any) -> dict[str, Group]:
    if isinstance(result, Mode):
        return {"/": _mode_group(result)}
    if isinstance(result, Posterior):
        return _posterior_groups(result)
    groups = {}
    for field in dataclasses.fields(result) if dataclasses.is_dataclass(result) else ():
        name, part = field.name, getattr(result, field.name)
        if name == "mode" and isinstance(part, Mode):
            groups[name] = _mode_group(part)
        elif name == "posterior" and isinstance(part, Posterior):
            groups |= _posterior_groups(part)
        elif isinstance(part, pd.DataFrame) and part.size and not name.startswith("_"):
            groups[name] = _table_group(part)
    return groups


def _mode_group(mode: Mode) -> Group:
    by_feature = {"feature": mode.coef.index, "coef": mode.coef, "coef_std": mode.coef_std}
    numbers = {"intercept": mode.intercept, "sigma": mode.sigma, "alpha": mode.alpha, "objective": mode.objective}
    variables: dict[str, Any] = {
        name: (("feature", "class")[: values.ndim], values.to_numpy()) for name, values in by_feature.items()
    }
    if mode.classes:
        name, last = ("intercept", "class") if mode.cutpoints is None else ("cutpoints", "cutpoint")
        values, numbers["intercept"] = getattr(mode, name), None
        variables |= {last: ((last,), values.index.to_numpy()), name: ((last,), values.to_numpy())}
    return Group(variables | {name: ((), np.array(value)) for name, value in numbers.items() if value is not None})


def _posterior_groups(posterior: Posterior) -> dict[str, Group]:
    tree = dataclasses.replace(posterior).idata  # Afresh, because the user may have edited the cached one.
    return {
        name: Group({str(key): (values.dims, values.to_numpy()) for key, values in node.variables.items()}, node.attrs)
        for name, node in tree.children.items()
    }


def _table_group(table: pd.DataFrame) -> Group:
    """Columns are labels and not variables, because netCDF restricts a variable's name."""
    numbers, words = table.select_dtypes(["number", "bool"]), table.select_dtypes(exclude=["number", "bool"])
    variables: dict[str, Any] = {"row": (("row",), table.index.to_numpy())}
    if numbers.size:
        variables["column"] = ("column",), numbers.columns.to_numpy()
        variables["numbers"] = ("row", "column"), numbers.to_numpy(dtype=float, na_value=np.nan)
    if words.size:
        variables["text_column"] = ("text_column",), words.columns.to_numpy()
        variables["text"] = ("row", "text_column"), words.to_numpy(dtype=object)
    return Group(variables)
