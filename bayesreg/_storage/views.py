"""What xarray shows of a saved result. Loading reads none of it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg._mode import Mode
from bayesreg._numerics.jit import Array
from bayesreg._posterior import Posterior

if TYPE_CHECKING:
    from xarray import DataTree


def view_of(result: Any) -> DataTree:
    import xarray

    if isinstance(result, Mode):
        groups = {"/": _mode_group(result)}
    elif isinstance(result, Posterior):
        groups = _posterior_groups(result)
    else:
        groups = {}
        for name, part in vars(result).items():
            if name == "mode" and isinstance(part, Mode):
                groups[name] = _mode_group(part)
            elif name == "posterior" and isinstance(part, Posterior):
                groups |= _posterior_groups(part)
            elif isinstance(part, pd.DataFrame) and part.size and not name.startswith("_"):
                groups[name] = _table_group(part)
    return xarray.DataTree.from_dict(groups)


def _texts(labels: Iterable[Any]) -> Array:
    """netCDF's text is UTF-8 without NUL."""
    return np.array([str(label).encode(errors="replace").decode().replace("\0", "?") for label in labels], dtype=object)


def _mode_group(mode: Mode) -> Any:
    import xarray

    by_feature = {"coef": ("feature", mode.coef.to_numpy()), "coef_std": ("feature", mode.coef_std.to_numpy())}
    numbers = {"intercept": mode.intercept, "sigma": mode.sigma, "alpha": mode.alpha, "objective": mode.objective}
    present = {name: number for name, number in numbers.items() if number is not None}
    return xarray.Dataset(by_feature | present, {"feature": _texts(mode.coef.index)})


def _posterior_groups(posterior: Posterior) -> dict[str, Any]:
    tree = dataclasses.replace(posterior).idata  # Afresh, because the user may have edited the cached one.
    groups = {name: node.to_dataset() for name, node in tree.children.items()}
    return groups | {"posterior": groups["posterior"].assign_coords(feature=_texts(posterior._design.features))}


def _table_group(table: pd.DataFrame) -> Any:
    """Columns are labels and not variables, because netCDF restricts a variable's name."""
    import xarray

    numbers, words = table.select_dtypes(["number", "bool"]), table.select_dtypes(exclude=["number", "bool"])
    rows = table.index.to_numpy() if table.index.dtype in (np.int64, np.float64) else _texts(table.index)
    group = xarray.Dataset(coords={"row": rows})
    if numbers.size:
        group["numbers"] = ("row", "column"), numbers.to_numpy(dtype=float, na_value=np.nan)
        group["column"] = _texts(numbers.columns)
    if words.size:
        group["text"] = ("row", "text_column"), _texts(words.to_numpy().ravel()).reshape(words.shape)
        group["text_column"] = _texts(words.columns)
    return group
