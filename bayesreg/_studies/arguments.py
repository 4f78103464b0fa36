"""Checks of the arguments that several studies and diagnostics take."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.errors import InputError, require_count, require_number
from bayesreg._core.numerics.jit import Array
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
