"""Splitting a model's rows into those that a fit sees and those that score it."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesreg._core.errors import InputError, require_count
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import Matrix
from bayesreg._data.design import Design
from bayesreg._engine.regression import Regression
from bayesreg._studies.arguments import group_codes

_FORMS = "a number of folds, a scikit-learn splitter, or a list of (train, test) row positions"
_MOST_SHUFFLED = 1_000_000  # Copies.


def are_counts(weights: Array) -> bool:
    """Whether each weight is a whole number of copies."""
    return bool(np.all(weights == np.round(weights)))


class Fold(NamedTuple):
    """Positions among the rows of the model's `outcomes`, which are its own rows unless they pool trials."""

    train: Array | None  # None stands for every copy that is not tested.
    test: Array
    copies: Array | None = None  # How many of each test row are held out; None for all of them.
    repeats: float = 1  # The number of identical folds that this one stands for.

    def training_model(self, model: Regression) -> Regression:
        """The model of the training rows, with its scaling and formula state refitted."""
        model = model.outcomes[0]
        if self.train is not None:
            return model.subset(self.train)
        left = model.dataset.rows.weights.copy()
        left[self.test] -= left[self.test] if self.copies is None else self.copies
        return model.subset(np.flatnonzero(left), left[left > 0])

    def test_rows(self, model: Regression, fitted: Design) -> tuple[Matrix, Array]:
        """A and c in η = Aθ + c, for the model's test rows and a θ of the design that was `fitted` without them."""
        dataset, rows = model.outcomes[0].dataset, self.predicted(model)
        offset = None if dataset.rows.offset is None else dataset.rows.offset[rows]
        return fitted.new_rows(dataset.features(rows), offset, extrapolate=True)[:2]

    def predicted(self, model: Regression) -> Array:
        """The rows whose η the score needs. A partial likelihood compares the test rows with all the others."""
        return np.arange(model.dataset.design.n_rows) if model.likelihood.is_partial else self.test

    def test_weights(self, model: Regression) -> Array:
        """How much each test row counts in the score."""
        held = model.outcomes[0].dataset.rows.weights[self.test] if self.copies is None else self.copies
        return held * self.repeats


def leaving_one_out(model: Regression, by_copy: bool) -> list[Fold]:
    """A fold for each of the user's rows or, `by_copy`, one that stands for all the copies of each outcome."""
    rows = model.outcomes[0].dataset.rows
    if by_copy:
        return [Fold(None, np.array([row]), np.ones(1), copies) for row, copies in enumerate(rows.weights.tolist())]
    return [Fold(None, np.flatnonzero(rows.positions == position)) for position in pd.unique(rows.positions)]


@dataclass(frozen=True, eq=False)
class Splitting:
    """A rule for making folds, which applies to a model and to any subset of its rows."""

    name: str  # Of the user's argument.
    rule: Any  # A number of folds, a splitter, or a list of splits of the user's rows.
    groups: Array | None  # For each of the user's rows.
    seed: int | None
    unit: str = "copy"  # "row" keeps a row's copies together.

    @classmethod
    def of(
        cls, model: Regression, name: str, rule: Any, groups: Any, seed: int | None, unit: str = "copy"
    ) -> Splitting:
        if hasattr(rule, "test_fold"):  # PredefinedSplit is tied to the user's rows, as a list is.
            rule = rule.split()
        if isinstance(rule, numbers.Number):
            require_count(name, rule, 2)
        elif isinstance(rule, str) or not (hasattr(rule, "split") or isinstance(rule, Iterable)):
            raise InputError(f"{name} must be {_FORMS}, not {rule!r}.")
        elif not hasattr(rule, "split"):
            rule = list(_checked(name, rule, model.dataset.n_given))
        return cls(name, rule, None if groups is None else group_codes(groups, model.dataset)[0], seed, unit)

    def deals_copies(self, model: Regression) -> bool:
        """Whether the copies of a row may go to different folds."""
        is_free = isinstance(self.rule, numbers.Integral) and self.groups is None and self.unit == "copy"
        return is_free and are_counts(model.outcomes[0].dataset.rows.weights)

    def folds(self, model: Regression, *, is_subset: bool = False) -> list[Fold]:
        """A splitter sees all of the user's rows, even those that the model left out, unless this `is_subset`."""
        model = model.outcomes[0]
        rows, y, classes_of = model.dataset.rows, model.y, model.likelihood.strata
        if self.deals_copies(model):
            return self._of_copies(rows.weights, classes_of(y))
        # From here on, the outcomes of one of the user's rows stay together, and its y is their mean.
        row, positions = pd.factorize(rows.positions)
        first = np.unique(row, return_index=True)[1]
        y = y[first] + np.bincount(row, rows.weights * (y - y[first][row])) / np.bincount(row, rows.weights)
        if isinstance(self.rule, numbers.Integral):
            if self.groups is None:
                number = self._dealt(positions.size, classes_of(y), np.random.default_rng(self.seed))[row]
            else:
                group = pd.factorize(self.groups[rows.positions])[0]
                number = self._dealt(group.max() + 1, None, np.random.default_rng(self.seed))[group]
            return [Fold(None, np.flatnonzero(number == k)) for k in range(self.rule)]
        shown = positions if is_subset and not isinstance(self.rule, list) else np.arange(model.dataset.n_given)
        place, index = pd.Index(positions).get_indexer(shown), pd.Index(rows.positions)
        splits = self.rule if isinstance(self.rule, list) else self._ask(rows.labels[first[place]], y[place], shown)
        found = ([index.get_indexer_for(shown[part]) for part in split] for split in splits)
        kept = ([part[part >= 0] for part in split] for split in found)  # −1 is a row that the model does not have.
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

    def _dealt(self, count: int, classes: Array | None, rng: np.random.Generator) -> Array:
        """The fold of each unit. They are shuffled and dealt in turn; by class, so a rare one reaches every fit."""
        if count < self.rule:
            what = "rows" if self.groups is None else "groups"
            raise InputError(
                f"{self.rule} folds need at least as many {what}, but there are {count}. "
                f"Call br.tune with a smaller {self.name}, or leave one out with 'loo'."
            )
        order = rng.permutation(count)
        if classes is not None:
            order = order[np.argsort(pd.factorize(classes[order])[0], kind="stable")]
        return np.argsort(order) % self.rule

    def _of_copies(self, weights: Array, classes: Array | None) -> list[Fold]:
        """The folds of the repeated rows. Copies past the most that are shuffled each draw a fold, a row at a time."""
        rng, n, k = np.random.default_rng(self.seed), weights.size, self.rule
        shuffled = weights if weights.sum() <= _MOST_SHUFFLED else np.minimum(weights, max(2, _MOST_SHUFFLED // n))
        row = np.repeat(np.arange(n), shuffled.astype(np.int64))
        number = self._dealt(row.size, None if classes is None else classes[row], rng)
        held = sparse.csr_array((np.ones(row.size), (number, row)), shape=(k, n))
        left, folds = (weights - shuffled).astype(np.int64), []
        for fold in range(k):
            drawn = rng.binomial(left, 1 / (k - fold))
            left -= drawn
            copies = held[[fold]].toarray()[0] + drawn
            folds.append(Fold(None, np.flatnonzero(copies), copies[copies > 0]))
        return folds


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
