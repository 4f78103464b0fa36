"""Responses of two columns, transformed responses, and the order of a response's classes."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesreg as br
from bayesreg._data.dataset import Dataset
from bayesreg._engine.regression import Regression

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


def test_trials_weigh_in_transforms_and_are_saved(tmp_path):
    model = br.Model._of(
        Regression(combined("cbind(k, n - k) ~ center(x)"), br.priors.Flat(), br.likelihoods.Gaussian())
    )
    br.save(model, tmp_path / "model.nc")
    loaded = br.load(tmp_path / "model.nc")._regression.dataset
    assert_array_equal(loaded.rows.trials, [4, 4, 2, 10])
    assert_allclose(
        loaded.design.encoder.encode(COUNTS)[:, 0], COUNTS["x"] - np.average(COUNTS["x"], weights=COUNTS["n"])
    )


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


def growth(seed, n_rows):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 3, n_rows)
    return pd.DataFrame({"x": x, "n": rng.integers(1, 9, n_rows), "y": np.exp(1 + x + rng.normal(0, 0.2, n_rows))})


def assess(model, X, y):
    return br.tune(model.replace(prior=br.priors.Gaussian(alpha="cv")), alphas=[0.01], cv=2).assess(X, y)


TRAIN, TEST = growth(0, 60), growth(1, 30)


@pytest.mark.filterwarnings("error::bayesreg.DataWarning")
@pytest.mark.parametrize(
    ("left", "transformed"),
    [
        ("log(y)", np.log(TEST["y"])),
        ("I(y / n)", TEST["y"] / TEST["n"]),
        ("scale(y)", (TEST["y"] - TRAIN["y"].mean()) / TRAIN["y"].std()),
    ],
)
def test_a_raw_y_is_transformed_and_a_transformed_one_is_not(left, transformed, tmp_path):
    br.save(br.Model.from_formula(f"{left} ~ x", TRAIN, br.priors.Gaussian(alpha=0.01)), tmp_path / "model.nc")
    model = br.load(tmp_path / "model.nc")
    r2 = 1 - np.mean((transformed - model.map().predict(TEST)) ** 2) / np.var(transformed)
    for X, y in [(TEST, TEST["y"]), (TEST, TEST["y"][::-1]), (TEST, transformed), (TEST[["x"]], transformed)]:
        assert assess(model, X, y).r2 == pytest.approx(r2)
    with pytest.warns(br.DataWarning, match="looks like 'y' itself"):
        assess(model, TEST[["x"]], TEST["y"])


def test_every_study_of_new_rows_transforms_a_raw_y():
    from matplotlib.figure import Figure

    model = br.Model.from_formula("log(y) ~ x", TRAIN, br.priors.Flat())
    posterior, logs = model.sample(), np.log(TEST["y"])
    assert_allclose(posterior.predictive(TEST, y=TEST["y"]).observed, logs)
    tables = [br.diagnostics.conditioning(model, test=(TEST, y)).bias_variance for y in (TEST["y"], logs)]
    pd.testing.assert_frame_equal(*tables)
    ax = posterior.plot(Figure().subplots(), "bands", X_new=TEST, y_new=TEST["y"])
    drawn = [
        dots.get_offsets()[:, 1] for dots in ax.collections if dots.get_label().startswith(("observed", "outside"))
    ]
    assert_allclose(np.sort(np.concatenate(drawn)), np.sort(logs))


def test_a_raw_y_meets_a_comparison_as_its_classes():
    model = br.Model.from_formula("I(y > 12) ~ x", TRAIN, likelihood=br.likelihoods.Bernoulli())
    assert_array_equal(assess(model, TEST, TEST["y"]).predictions["observed"], TEST["y"] > 12)


def test_a_response_that_depends_on_other_rows_is_not_worked_out_again():
    model = br.Model.from_formula("I(y - y.mean()) ~ x", TRAIN, br.priors.Flat())
    with pytest.raises(br.InputError, match="other rows"):
        assess(model, TEST, TEST["y"])


CASES = pd.DataFrame({"x": [0] * 4 + [1] * 4, "y": ["case", *["control"] * 3, *["case"] * 3, "control"]})
LOGISTIC = br.priors.Flat(), br.likelihoods.Bernoulli()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("control", "case"), [("control", "case"), ("a", "b"), (1, 0), (0, 1), (2, 1), (True, False)])
def test_the_last_stated_level_is_the_event(control, case, tmp_path):
    table = CASES.assign(y=[case if label == "case" else control for label in CASES["y"]])
    br.save(br.Model.from_formula(f"C(y, levels={[control, case]}) ~ x", table, *LOGISTIC), tmp_path / "model.nc")
    model = br.load(tmp_path / "model.nc")
    for fit in (model, br.Model._of(model._regression.subset(np.arange(8)))):
        assert_allclose(fit.map().coef, np.log(9))
    assert_array_equal(assess(model, table, table["y"]).predictions["observed"], CASES["y"] == "case")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("with_formula", [True, False])
def test_a_categorical_s_own_order_warns_once(with_formula):
    def model(levels):
        table = CASES.assign(y=pd.Categorical(CASES["y"], levels, ordered=True))
        if with_formula:
            return br.Model.from_formula("y ~ x", table, *LOGISTIC)
        return br.Model(table[["x"]], table["y"], *LOGISTIC)

    with pytest.warns(br.DataWarning, match=r"event of 'y' is 'control'.*Bernoulli\(event='case'\)") as caught:
        doubtful = model(["control", "case"])
    assert len(caught) == 1
    for fit in (doubtful, br.Model._of(doubtful._regression.subset(np.arange(8))), model(["case", "control"])):
        assert_allclose(fit.map().coef, -np.log(9))
