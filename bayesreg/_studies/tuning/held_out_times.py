"""Scoring held-out rows under a partial likelihood, in which a row has no loss of its own."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.risk_sets import RiskSets
from bayesreg._engine.regression import Regression
from bayesreg._studies.prediction.survival import Times
from bayesreg._studies.tuning.folds import Fold
from bayesreg._studies.tuning.held_out import HeldOut, Yardstick
from bayesreg.likelihoods import Likelihood


class _Rows(NamedTuple):
    """Some of the rows that a fold predicts, with their risk sets."""

    rows: Array
    weights: Array
    sets: RiskSets

    @classmethod
    def of(cls, likelihood: Likelihood, times: Times, weights: Array) -> _Rows:
        rows = np.flatnonzero(weights)
        return cls(rows, weights[rows], likelihood.coupling(times.y[rows], weights[rows], times.strata[rows]))

    def loss(self, eta: Array) -> float:
        return float(self.weights @ self.sets.losses(eta[self.rows]))


@dataclass(frozen=True, eq=False, kw_only=True)
class HeldOutTimes(HeldOut):
    """A fold's loss is what its rows add to that of the training rows (Verweij and van Houwelingen 1993).

    So each fold predicts every row, and small folds keep whole risk sets. A test set has only its own.
    """

    strata: Array
    places: Array  # Of the held-out rows, among the η of all the folds.
    together: list[_Rows]  # For each fold,
    training: list[_Rows]  # and none for a test set.

    @classmethod
    def of_folds(cls, model: Regression, folds: list[Fold]) -> HeldOutTimes:
        rows, together, training = model.dataset.rows, [], []
        assert rows.strata is not None
        times = Times(rows.y, rows.weights, rows.strata)
        for fold in folds:
            held = np.bincount(fold.test, fold.test_weights(model), rows.y.size)
            fitted = rows.weights - held
            fitted = fitted if fold.train is None else rows.weights * np.bincount(fold.train, minlength=rows.y.size)
            together.append(_Rows.of(model.likelihood, times, fitted + held))
            training.append(_Rows.of(model.likelihood, times, fitted))
        plain, test = HeldOut.of(model, folds), np.concatenate([fold.test for fold in folds])
        places = plain.fold * rows.y.size + test
        return cls(**vars(plain), strata=rows.strata[test], places=places, together=together, training=training)

    @classmethod
    def of_test_set(cls, likelihood: Likelihood, times: Times, labels: pd.Index) -> HeldOutTimes:
        whole = _Rows.of(likelihood, times, times.weights)
        if not whole.sets.compares:
            raise InputError("No event in the test set has another row at risk, so it scores nothing. Add rows.")
        (y, weights, strata), rows = times.take(whole.rows), whole.rows
        plain = y, weights, np.zeros(rows.size, int), labels[rows], rows, 0.0
        return cls(*plain, strata=strata, places=rows, together=[whole], training=[])

    def loss(self, yardstick: Yardstick, eta: Array) -> tuple[float, float, Array]:
        etas, weights = eta.reshape(len(self.together), -1), np.bincount(self.fold, self.weights)
        by_fold = np.array([rows.loss(own) for rows, own in zip(self.together, etas, strict=True)])
        by_fold -= [rows.loss(own) for rows, own in zip(self.training, etas, strict=False)] or 0
        values = by_fold = by_fold / weights
        mean, count = float(np.average(by_fold, weights=weights)), by_fold.size
        if count == 1:  # A row's part in the loss is the derivative in its weight.
            (rows, _, sets), weights, count = self.together[0], self.weights, max(self.weights.sum(), self.y.size)
            values = (sets.losses(eta[rows]) + sets.expected(eta[rows]))[np.searchsorted(rows, self.places)]
        variance = np.average((values - np.average(values, weights=weights)) ** 2, weights=weights)
        return mean, math.sqrt(variance / (count - 1)) if count > 1 else math.nan, by_fold

    def predicted(self, likelihood: Likelihood, eta: Array) -> Array:
        return likelihood.inverse_link(eta[self.places])

    def residual(self, predicted: Array) -> Array:
        """A relative hazard predicts no time."""
        return np.full(self.y.size, np.nan)

    def columns(self, predicted: Array) -> dict[str, Array]:
        return {"time": np.abs(self.y), "event": self.y >= 0, "predicted": predicted}

    def performance(self, likelihood: Likelihood, predicted: Array) -> pd.Series:
        """Only rows of one fold are compared, since each fold has its own origin of η."""
        sets = Times(self.y, self.weights, self.strata * len(self.together) + self.fold).sets()
        eta = np.log(np.clip(predicted, 1e-300, 1e300))
        return pd.Series({"concordance": sets.concordance(eta)}, name="performance")


def held_out_of(model: Regression, folds: list[Fold] | None, by_copy: bool = False) -> HeldOut:
    """The rows that these folds score, under any likelihood."""
    if model.likelihood.is_partial and folds is not None:
        return HeldOutTimes.of_folds(model, folds)
    return HeldOut.of(model, folds, by_copy)
