"""Splitting a model's rows into those that a fit sees and those that score it."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg._core.errors import InputError, require_count
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import Matrix
from bayesreg._data import inputs
from bayesreg._data.dataset import Dataset
from bayesreg._data.design import Design
from bayesreg._engine.regression import Regression
from bayesreg._studies.arguments import places_by_label

_FORMS = "a number of folds, a scikit-learn splitter, or a list of (train, test) row positions"


class Fold(NamedTuple):
    """Positions among the rows that the model kept."""

    train: Array | None  # None stands for every row but the test rows.
    test: Array

    def training_model(self, model: Regression) -> Regression:
        """The model of the training rows, with its scaling and formula state refitted."""
        n_rows = model.dataset.design.n_rows
        return model.subset(np.delete(np.arange(n_rows), self.test) if self.train is None else self.train)

    def test_rows(self, model: Regression, fitted: Design) -> tuple[Matrix, Array]:
        """A and c in η = Aθ + c, for the model's test rows and a θ of the design that was `fitted` without them."""
        offset = model.dataset.rows.offset
        offset = None if offset is None else offset[self.test]
        return fitted.new_rows(model.dataset.features(self.test), offset, extrapolate=True)[:2]


@dataclass(frozen=True, eq=False)
class Splitting:
    """A rule for making folds, which applies to a model and to any subset of its rows."""

    name: str  # Of the user's argument.
    rule: Any  # A number of folds, a splitter, or a list of splits of the user's rows.
    groups: Array | None  # For each of the user's rows.
    seed: int | None

    @classmethod
    def of(cls, model: Regression, name: str, rule: Any, groups: Any, seed: int | None) -> Splitting:
        if hasattr(rule, "test_fold"):  # PredefinedSplit is tied to the user's rows, as a list is.
            rule = rule.split()
        if isinstance(rule, numbers.Number):
            require_count(name, rule, 2)
        elif isinstance(rule, str) or not (hasattr(rule, "split") or isinstance(rule, Iterable)):
            raise InputError(f"{name} must be {_FORMS}, not {rule!r}.")
        elif not hasattr(rule, "split"):
            rule = list(_checked(name, rule, model.dataset.n_given))
        return cls(name, rule, None if groups is None else _group_codes(groups, model.dataset), seed)

    def folds(self, model: Regression, *, is_subset: bool = False) -> list[Fold]:
        """A splitter sees all of the user's rows, even those that the model left out, unless this `is_subset`."""
        dataset, rows = model.dataset, model.dataset.rows
        y = dataset.coded_response(model.likelihood)[0]
        if isinstance(self.rule, numbers.Integral):
            return self._random(rows.positions, model.likelihood.escape_directions(y))
        shown = rows.positions if is_subset and not isinstance(self.rule, list) else np.arange(dataset.n_given)
        place = pd.Index(rows.positions).get_indexer(shown)  # −1 for a row that the model does not have.
        splits = self.rule if isinstance(self.rule, list) else self._ask(rows.labels[place], y[place], shown)
        kept = ([part[part >= 0] for part in (place[train], place[test])] for train, test in splits)
        folds = [Fold(train, test) for train, test in kept if train.size and test.size]
        if not folds:
            raise InputError(f"{self.name} gives no split that has rows both to fit and to score.")
        return folds

    def _ask(self, labels: pd.Index, y: Array, shown: Array) -> list[tuple[Array, Array]]:
        groups = None if self.groups is None else self.groups[shown]
        try:
            splits = list(self.rule.split(pd.DataFrame({"row": shown}, index=labels), y, groups))
        except ValueError as error:
            raise InputError(f"The splitter given as {self.name} refused these rows: {error}") from error
        return list(_checked(self.name, splits, shown.size))

    def _random(self, positions: Array, strata: Array | None) -> list[Fold]:
        """Rows or groups are shuffled and dealt in turn; rows by class, so that a rare one reaches every fit."""
        unit = np.arange(positions.size) if self.groups is None else pd.factorize(self.groups[positions])[0]
        order = np.random.default_rng(self.seed).permutation(unit.max() + 1)
        if order.size < self.rule:
            what = "rows" if self.groups is None else "groups"
            raise InputError(
                f"{self.rule} folds need at least as many {what}, but there are {order.size}. "
                f"Call br.tune with a smaller {self.name}, or leave one out with 'loo'."
            )
        if strata is not None and self.groups is None:
            order = order[np.argsort(pd.factorize(strata[order])[0], kind="stable")]
        number = (np.argsort(order) % self.rule)[unit]
        return [Fold(None, np.flatnonzero(number == k)) for k in range(self.rule)]


def _group_codes(groups: Any, dataset: Dataset) -> Array:
    """A whole number for each of the user's rows. A Series that has the model's row labels is matched by them."""
    if isinstance(groups, str):
        raise InputError(f"groups must have a label for each row. Pass the column itself, as in data[{groups!r}].")
    rows = dataset.rows
    codes = pd.factorize(inputs.aligned(groups, "groups", None, dataset.n_given), sort=True)[0]
    if (places := places_by_label("groups", groups, dataset)) is not None:
        codes[rows.positions] = codes[places]
    if np.any(codes[rows.positions] < 0):
        raise InputError("groups has missing values. Give every row a group.")
    return codes


def _checked(name: str, splits: Iterable[Any], n_rows: int) -> Iterator[tuple[Array, Array]]:
    for number, split in enumerate(splits):
        if not isinstance(split, tuple | list | np.ndarray) or len(split) != 2:
            raise InputError(f"{name} must be {_FORMS}, but its entry {number} is not a pair.")
        train, test = (_positions(f"Split {number} of {name}", part, n_rows) for part in split)
        if np.isin(test, train).any():
            raise InputError(f"Split {number} of {name} scores rows that it also fits. Keep train and test apart.")
        yield train, test


def _positions(what: str, given: Any, n_rows: int) -> Array:
    rows = np.asarray(given)
    if rows.dtype == bool and rows.shape == (n_rows,):
        return np.flatnonzero(rows)
    if rows.ndim != 1 or (rows.size and (rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= n_rows)):
        raise InputError(f"{what} must hold row positions from 0 to {n_rows - 1}, or a mask of {n_rows} booleans.")
    return rows.astype(np.intp)
