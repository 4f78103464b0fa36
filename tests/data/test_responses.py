"""Responses of two columns, transformed responses, and the order of a response's classes."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesreg as br
from bayesreg._data.dataset import Dataset

COUNTS = pd.DataFrame({"x": [1.0, 2, 4, 8, 9], "g": list("uvzuv"), "k": [1, 3, 0, 2, 5], "n": [4, 4, 0, 2, 10]})
SCALING = {"standardize": True, "intercept": True}


def shares(pairs, name):
    trials = pairs.sum(axis=1)
    return pairs[:, 0] / np.maximum(trials, 1), trials


def combined(formula, table=COUNTS, weights=None, missing="raise"):
    return Dataset.from_formula(
        formula, table, weights, None, missing, **SCALING, trusted=False, context=None, combine=shares
    )


def test_two_columns_become_shares_that_are_weighted_by_their_trials():
    pairs, weights = pd.DataFrame({"k": COUNTS["k"], "rest": COUNTS["n"] - COUNTS["k"]}), [1, 2, 1, 1, 1]
    datasets = [
        Dataset.from_arrays(COUNTS[["x"]], y, weights, None, "raise", combine=shares, **SCALING)
        for y in (pairs[::-1], pairs.to_numpy(), pairs.to_numpy().tolist(), pl.from_pandas(pairs))
    ]
    for dataset in [*datasets, combined("cbind(k, n - k) ~ x", weights=weights)]:
        assert_array_equal(dataset.rows.y, [0.25, 0.75, 1, 0.5])
        assert_array_equal(dataset.rows.weights, [4, 8, 2, 10])
        assert_array_equal(dataset.rows.positions, [0, 1, 3, 4])
        assert_allclose(dataset.design.centre, [(4 + 16 + 16 + 90) / 24])
        assert_array_equal(dataset.subset(np.array([1, 3])).rows.trials, [4, 10])


def test_rows_without_trials_leave_no_level_behind():
    dataset = combined("cbind(k, n - k) ~ .")
    assert dataset.design.features == ("x", "g[T.v]")
    assert_array_equal(dataset.design.encoder.response_of(COUNTS[["n", "k"]][:2]), [[1, 3], [3, 1]])


def test_missing_values_in_two_columns():
    table = COUNTS.assign(k=[np.nan, 3, 0, 2, 5])
    with pytest.raises(br.InputError, match="1 in 'k'"):
        Dataset.from_arrays(table[["x"]], table[["k", "n"]], None, None, "raise", combine=shares, **SCALING)
    with pytest.warns(br.DataWarning, match="Dropped 1 of 5"):
        assert_array_equal(combined("cbind(k, n - k) ~ x", table, missing="drop").rows.trials, [4, 2, 10])


def test_other_likelihoods_refuse_two_columns():
    with pytest.raises(br.InputError, match=r"Binomial\(\)"):
        br.Model.from_formula("cbind(k, n) ~ x", COUNTS)
    with pytest.raises(br.InputError, match=r"Binomial\(\)"):
        br.Model(COUNTS[["x"]], COUNTS[["k", "n"]])
    with pytest.raises(br.InputError, match="3 columns"):
        combined("cbind(k, n, n) ~ x")
