"""Checks of the arguments that several studies and diagnostics take."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.errors import InputError, listed, require_count, require_number
from bayesreg._core.numerics.jit import Array
from bayesreg._data import inputs
from bayesreg._data.dataset import Dataset


def require_seed(seed: Any) -> None:
    if seed is not None:
        require_count("seed", seed, 0)


def as_list(name: str, given: Any) -> list[Any]:
    """One value, or several, as a list that is not empty."""
    if isinstance(given, Mapping):
        raise InputError(f"{name} must be a list, not a mapping. Pass its values.")
    values = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
    if not values:
        raise InputError(f"{name} is empty. Give one or more, or leave it out.")
    return values


def as_grid(name: str, given: Any, most: float = math.inf, *, closed: bool = True) -> list[float]:
    """Distinct numbers in the order given, between 0 and `most`, which are allowed themselves if `closed`."""
    values = as_list(name, given.tolist() if isinstance(given, np.ndarray) else given)
    for value in values:
        require_number(f"Each of {name}", value, 0, most, closed=closed)
    return list(dict.fromkeys(map(float, values)))


def places_by_label(name: str, given: Any, dataset: Dataset) -> Array | None:
    """Where each of the model's rows stands in a Series that has all their labels; None for anything else."""
    rows = dataset.rows
    if not (isinstance(given, pd.Series) and given.index.is_unique and rows.labels.isin(given.index).all()):
        return None
    places = given.index.get_indexer(rows.labels)
    # The rows of an array are labelled 0, 1, …, which a shuffled table's index also holds, for other rows.
    may_be_made_up = not getattr(dataset.design.encoder, "named", True) and rows.labels.equals(pd.Index(rows.positions))
    if may_be_made_up and not np.array_equal(places, rows.positions):
        raise InputError(
            f"The index of {name} is in another order than the rows, and X has no index to pair it with. "
            f"Give X as a DataFrame, or pass {name}.to_numpy() to pair them by position."
        )
    return places


def tails_of(prob: float) -> Array:
    """The two levels of an equal-tailed interval."""
    require_number("prob", prob, 0, 1)
    return np.array([1 - prob, 1 + prob]) / 2


def group_codes(groups: Any, dataset: Dataset) -> tuple[Array, pd.Index]:
    """A whole number for each of the user's rows, and the label that each number stands for.

    A name is a column of the formula. A Series that has the model's row labels is matched by them.
    """
    rows = dataset.rows
    if isinstance(groups, str):
        codes = np.full(dataset.n_given, -1)
        codes[rows.positions], labels = _named_groups(groups, dataset)
    else:
        codes, labels = pd.factorize(inputs.aligned(groups, "groups", None, dataset.n_given), sort=True)
        if (places := places_by_label("groups", groups, dataset)) is not None:
            codes[rows.positions] = codes[places]
    if np.any(codes[rows.positions] < 0):
        raise InputError("groups has missing values. Give every row a group.")
    return codes, pd.Index(np.asarray(labels), name=groups if isinstance(groups, str) else None, tupleize_cols=False)


def _named_groups(name: str, dataset: Dataset) -> tuple[Array, Any]:
    """`name` is a column that the formula uses, or a nested factor such as "b:a"."""
    table = dataset.source if isinstance(dataset.source, pd.DataFrame) else pd.DataFrame()
    parts = [name] if name in table else name.split(":")
    if not all(part in table for part in parts):
        known = f"The formula uses {listed(table.columns)}. " if table.columns.size else ""
        raise InputError(
            f"groups names {name!r}, which the model does not hold. {known}Pass the column itself, as in "
            f"groups=data[{name!r}]."
        )
    return pd.factorize(table[name] if name in table else table[parts].astype(str).agg(":".join, axis=1), sort=True)
