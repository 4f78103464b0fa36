"""The changes that the probes make to the data."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesreg._core.errors import InputError, suggestion
from bayesreg._core.numerics.jit import Array
from bayesreg._data import inputs
from bayesreg._data.dataset import Dataset
from bayesreg._studies.arguments import places_by_label


def first_copies(weights: Array, order: Array, count: float) -> Array:
    """How many copies of each row are among the first `count`, with the rows in this order."""
    taken = np.empty(weights.size)
    taken[order] = np.clip(count - (np.cumsum(weights[order]) - weights[order]), 0, weights[order])
    return np.where(np.isclose(taken, weights, 1e-9, 0), weights, np.where(taken > 1e-9 * weights, taken, 0))


def share_of(weights: Array, share: float) -> float:
    """This share of the copies: a whole number of them, if the weights are whole."""
    count = share * weights.sum()
    return math.ceil(count - 1e-9) if np.all(weights == np.round(weights)) else count


def is_sorted_by(y: Array) -> bool:
    """Whether y runs one way, throughout or within a few blocks: it turns back a tenth as often as by chance."""
    steps, shares = np.diff(y), np.unique(y, return_counts=True)[1] / y.size
    by_chance = steps.size * (1 - shares @ shares) / 2
    return bool(min(np.sum(steps > 0), np.sum(steps < 0)) <= by_chance / 10)


def row_order(dataset: Dataset, order: Any) -> Array:
    """The rows from early to late."""
    rows = dataset.rows
    if order is None:
        return np.arange(rows.y.size)
    if isinstance(order, str):
        variables = Variables(dataset)
        if order not in variables.names:
            remedy = f"{suggestion(order, variables.names)} For any other column, pass its values."
            raise InputError(f"order names {order!r}, which is not among the model's predictors. {remedy}")
        values = variables.column(order)
    elif (places := places_by_label("order", order, dataset)) is not None:
        values = order.iloc[places]
    else:
        values = pd.Series(inputs.aligned(order, "order", None, dataset.n_given)[rows.positions])
    if values.isna().any():
        raise InputError(f"order has {values.isna().sum()} missing value(s). Give every row a place.")
    try:
        return values.argsort(kind="stable").to_numpy()
    except TypeError:
        raise InputError("order mixes values that cannot be compared. Give numbers or dates.") from None


class Variables:
    """The predictors as they were measured: a formula's variables, or else the columns of X."""

    def __init__(self, dataset: Dataset) -> None:
        self._encoder: Any = dataset.design.encoder
        values = dataset.features(np.arange(dataset.rows.y.size))
        self._is_formula, self._is_sparse = isinstance(values, pd.DataFrame), sparse.issparse(values)
        ids = getattr(self._encoder, "grouping_variables", ())  # Noise or merging would make other groups of them.
        self.names = [name for name in getattr(self._encoder, "variables", self._encoder.names) if name not in ids]
        self._values = sparse.csc_array(values) if self._is_sparse else values
        self._weights, self._places = dataset.rows.weights, {name: j for j, name in enumerate(self.names)}
        self.measured = [name for name in self.names if self._is_measured(self.column(name))]

    @staticmethod
    def _is_measured(column: pd.Series) -> bool:
        return pd.api.types.is_numeric_dtype(column) and column.nunique() > 2

    def column(self, name: str) -> pd.Series:
        if self._is_formula:
            return self._values[name]
        column = self._values[:, [self._places[name]]]
        return pd.Series((column.toarray() if self._is_sparse else column)[:, 0])

    def merges(self, fewest: float) -> dict[str, list[Any]]:
        """By categorical or two-valued variable, its levels of under `fewest` rows; a lone one with the commonest."""
        found, measured = {}, set(self.measured)
        for name in (name for name in self.names if name not in measured):
            codes, levels = pd.factorize(self.column(name), sort=True)
            counts = np.bincount(codes, self._weights)
            is_merged = counts < fewest
            if is_merged.sum() == 1:
                is_merged[counts.argmax()] = True
            if is_merged.sum() > 1:
                found[name] = levels[is_merged].tolist()
        return found

    def merged(self, merges: dict[str, list[Any]], dataset: Dataset) -> Dataset:
        """Each set takes the name of its first level, so that a baseline stays the baseline."""

        def relabelled(old: pd.Series, levels: list[Any]) -> pd.Series:
            return old.mask(old.isin(levels), 0.0 if self._is_sparse else levels[0])

        return self._with(((name, relabelled(self.column(name), levels)) for name, levels in merges.items()), dataset)

    def noisy(self, size: float, seed: np.random.SeedSequence, dataset: Dataset) -> Dataset:
        """Gaussian noise of `size` times each measured variable's sd. A sparse matrix keeps its zeros."""
        rng = np.random.default_rng(seed)

        def blurred(name: str) -> Array:
            old = self.column(name).to_numpy(dtype=float)
            sd = math.sqrt(np.average((old - np.average(old, weights=self._weights)) ** 2, weights=self._weights))
            new = old + size * sd * rng.standard_normal(old.size) * (old != 0 if self._is_sparse else 1)
            # Beyond the observed range a formula's logarithm or spline may not exist.
            return np.clip(new, old.min(), old.max()) if self._is_formula else new

        return self._with(((name, blurred(name)) for name in self.measured), dataset)

    def _with(self, columns: Iterable[tuple[str, Any]], dataset: Dataset) -> Dataset:
        """The dataset with these variables replaced, and encoded as in the full fit."""
        values = self._values.copy()
        for name, column in columns:
            place = self._places[name]
            if self._is_formula:
                values[name] = column
            elif self._is_sparse:
                stored = slice(*values.indptr[place : place + 2])
                values.data[stored] = np.asarray(column)[values.indices[stored]]
            else:
                values[:, place] = column
        design, everything = dataset.design, np.arange(self._weights.size)
        values = self._encoder.encode(values, extrapolate=True) if self._is_formula else values
        scaling = {"standardize": design.standardize, "intercept": design.intercept}
        return Dataset.build(
            self._encoder, values, everything, dataset.rows, design.response, dataset.n_given, **scaling
        ).with_response(dataset.rows.y, design.response_levels)
