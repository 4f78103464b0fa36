"""Weights, booleans and knots in formulas, against repeated rows, statsmodels, SciPy and R's answers."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from formulaic.transforms import stateful_transform
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline, CubicSpline, make_lsq_spline

import bayesreg as br
from bayesreg._data.formula.encoder import FormulaEncoder
from bayesreg._engine.answers import Estimate
from bayesreg._studies.tuning.folds import Fold

SMALL = pd.DataFrame(
    {
        "x": np.arange(1.0, 9),
        "m": [True, False] * 4,
        "n": [5, 1, 1, 2, 1, 1, 1, 1],
        "y": [8.1, 7.2, 13.9, 8.8, 20.2, 11.1, 25.8, 13.0],
    }
)
SERIES = pd.DataFrame({"t": np.arange(80.0), "y": np.sin(np.arange(80) / 9) + np.cos(np.arange(80) * 2.0) / 5})
LEARNING_TERMS = [
    *("center(x)", "scale(x)", "standardize(x)", "scale(x, center=False)", "scale(x, center=2, ddof=0)", "poly(x, 3)"),
    *("bs(x, df=6)", "bs(z, df=5, degree=1)", "bs(x, df=3, degree=0)", "bs(x, knots=[6, 3])", "scale(bs(x, df=4))"),
    *("cr(x, df=3, constraints='center')", "cc(x, df=3, constraints='center')", "center(poly(x, 2))"),
    *("m * center(log(x))", "I(center(x) ** 2)", "g / scale(x)"),
]
FLAT, RIDGE = br.priors.Flat(), br.priors.Gaussian(alpha=0.1)
SEEDED = settings(derandomize=True, deadline=None, max_examples=60, database=None)
TIED_KNOTS = pytest.mark.filterwarnings("ignore:.*bs.* is constant")  # They leave a column empty, in R too.


def random_table(seed, n_rows=60):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "x": rng.uniform(1, 9, n_rows).round(1),
            "z": rng.poisson(2, n_rows),
            "v": rng.normal(size=n_rows),
            "m": rng.permutation(n_rows) % 2 == 0,
            "g": np.array(list("abc"))[rng.permutation(n_rows) % 3],
            "o": pd.Categorical.from_codes(rng.permutation(n_rows) % 3, ["low", "mid", "high"], ordered=True),
            "w": rng.integers(1, 5, n_rows),
        }
    )
    return table.assign(y=np.sin(table["x"]) + table["m"] + rng.normal(size=n_rows))


def repeated(table, weights):
    return table.loc[table.index.repeat(table[weights])].reset_index(drop=True)


def held_out(model, test):
    """The predictions for these rows from the fold that lacks them."""
    fold = Fold(None, np.asarray(test))
    mode = Estimate.of(fold.training_model(model._regression))
    matrix, constant = fold.test_rows(model._regression, mode.design)
    return matrix.dot(mode.theta) + constant


def test_a_main_effect_is_at_the_weighted_mean():
    mode = br.Model.from_formula("y ~ m * center(x)", SMALL, FLAT, weights="n").map()
    assert mode.coef["m"] == pytest.approx(6.803, abs=5e-4)


@SEEDED
@given(st.sampled_from(LEARNING_TERMS), st.integers(0, 1000))
@TIED_KNOTS
def test_a_weight_is_repeated_rows(term, seed):
    table = random_table(seed)
    weighted = br.Model.from_formula(f"scale(y) ~ {term}", table, RIDGE, weights="w", standardize=False).map()
    expanded = br.Model.from_formula(f"scale(y) ~ {term}", repeated(table, "w"), RIDGE, standardize=False).map()
    assert_allclose([weighted.intercept, *weighted.coef], [expanded.intercept, *expanded.coef], atol=1e-9)


@SEEDED
@given(st.sampled_from(LEARNING_TERMS), st.integers(0, 1000))
@TIED_KNOTS
@pytest.mark.slow
def test_a_fold_s_fit_is_the_fit_of_its_rows(term, seed):
    table, formula = random_table(seed), f"y ~ {term} + offset(v)"
    fold = br.Model._of(
        br.Model.from_formula(formula, table, RIDGE, weights="w")._regression.subset(np.arange(20, 60))
    ).map()
    alone = br.Model.from_formula(formula, repeated(table[20:], "w"), RIDGE).map()
    assert_allclose(fold.coef, alone.coef, atol=1e-9)
    assert_allclose(fold.predict(table[20:]), alone.predict(table[20:]), atol=1e-9)


def test_transforms_without_weights_are_formulaic_s():
    from formulaic import model_matrix

    table = random_table(0)
    for term in ("scale(x)", "scale(x, center=False)", "standardize(x)", "poly(x, 4)", "bs(x, df=7)", "cr(x, df=4)"):
        design = FormulaEncoder.fit(f"y ~ {term}", table, trusted=False)[1]
        assert_allclose(design, model_matrix(f"0 + {term}", table), atol=1e-12)


def test_a_transform_of_one_s_own_learns_from_repeated_rows():
    @stateful_transform
    def from_median(x, _state=None):
        return x - _state.setdefault("median", float(np.median(x)))

    mode = br.Model.from_formula("y ~ from_median(x)", SMALL, FLAT, weights="n").map()
    assert mode.predict({"x": 3.0}) == pytest.approx([mode.intercept])


def test_weights_that_are_shares_still_give_a_scale_and_knots():
    fits = [
        FormulaEncoder.fit("y ~ scale(x) + bs(y ** 2, df=5)", SMALL, trusted=False, weights=w)
        for w in (None, np.full(8, 0.1))
    ]
    assert_allclose(fits[0][1], fits[1][1], atol=1e-12)


@SEEDED
@given(
    st.lists(
        st.sampled_from(
            [
                *("m", "m / x", "m:v", "m:g", "m * o", "g / v", "o", "I(x > 5)", "I(x > 5):v", "I(v > 0):m"),
                *("bs(x, knots=[6, 4])", "np.log(x):g", "center(v) * m"),
            ]
        ),
        min_size=1,
        max_size=2,
        unique=True,
    ),
    st.sampled_from(["", "0 + "]),
    st.integers(0, 1000),
)
@pytest.mark.filterwarnings("ignore:.*rank-deficient")
@pytest.mark.slow
def test_predictions_are_those_of_statsmodels(terms, intercept, seed):
    table, formula = random_table(seed, 120), f"y ~ {intercept}{' + '.join(terms)}"
    expected = smf.ols(formula, repeated(table, "w")).fit().predict(table)
    mode = br.Model.from_formula(formula, table, FLAT, weights="w").map()
    assert_allclose(mode.predict(table), expected, atol=1e-7)
    assert_allclose(mode.predict(table.iloc[7]), expected[7], atol=1e-7)


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("m", ("m",)),
        ("m * x", ("m", "x", "m:x")),
        ("0 + m", ("m[False]", "m[True]")),
        ("m / x", ("m", "m[False]:x", "m[True]:x")),
        ("I(x > 3)", ("I(x > 3)",)),
        ("0 + I(1 * m)", ("I(1 * m)",)),
    ],
)
def test_the_names_of_booleans(right, names):
    assert br.Model.from_formula(f"y ~ {right}", SMALL).features == names


@pytest.mark.parametrize(("formula", "intercept"), [("y ~ 0 + m", True), ("y ~ m", False), ("y ~ C(m)", False)])
def test_no_level_is_lost_with_the_intercept(formula, intercept, tmp_path):
    br.save(br.Model.from_formula(formula, SMALL, FLAT, intercept=intercept).map(), tmp_path / "fit.nc")
    assert_allclose(br.load(tmp_path / "fit.nc").predict({"m": [False, True]}), [10.025, 17.0])


def test_a_saved_formula_whose_booleans_were_numbers_keeps_its_columns():
    state = {
        "formula": "y ~ 0 + m + m:x",
        "dot_columns": None,
        "mentioned": ["y", "m", "x"],
        "modules": {},
        "kinds": {"y": {"name": "number"}, "m": {"name": "boolean"}, "x": {"name": "number"}},
        "values": {"pairs": []},
        "levels": {"pairs": []},
        "states": {"pairs": [["m", {"pairs": []}], ["x", {"pairs": []}]]},
        "names": ["m", "m:x"],
        "terms": [["m", [0]], ["m:x", [1]]],
    }
    encoder, expected = FormulaEncoder.from_dict(state), np.c_[SMALL["m"], SMALL["m"] * SMALL["x"]]
    assert_array_equal(encoder.encode(SMALL), expected)
    assert_array_equal(encoder.refit(SMALL, np.arange(8), np.ones(8))[1], expected)


@pytest.mark.parametrize("knots", ["[10, 40, 60]", "[60, 10, 40]"])
@pytest.mark.parametrize(
    ("test", "inner"), [(range(16), [40, 60]), (range(10), [40, 60]), (range(55, 80), [10, 40]), (range(45), [60])]
)
@pytest.mark.filterwarnings("ignore:.*rank-deficient")
def test_given_knots_outside_a_fold_bend_nothing(knots, test, inner):
    train = SERIES.drop(index=test)
    low, high, beyond = train["t"].min(), train["t"].max(), SERIES["t"][test]
    cubic = make_lsq_spline(train["t"], train["y"], [low] * 4 + inner + [high] * 4)
    model = br.Model.from_formula(f"y ~ bs(t, knots={knots})", SERIES, FLAT)
    assert_allclose(held_out(model, test), cubic(beyond), atol=1e-8)

    basis = CubicSpline([low, *inner, high], np.eye(len(inner) + 2), bc_type="natural")
    coef, edge = np.linalg.lstsq(basis(train["t"]), train["y"])[0], beyond.clip(low, high)
    line = basis(edge) @ coef + (basis(edge, 1) @ coef) * (beyond - edge)
    model = br.Model.from_formula(f"y ~ cr(t, knots={knots}, constraints='center')", SERIES, FLAT)
    assert_allclose(held_out(model, test), line, atol=1e-8)


@pytest.mark.parametrize(("knots", "empty"), [([10, 40], 0), ([5, 10, 40], 1)])
def test_the_columns_of_knots_below_the_range_are_r_s(knots, empty):
    rows = SERIES[16:]
    design = FormulaEncoder.fit(f"y ~ bs(t, knots={knots})", rows, trusted=False)[1]
    whole = BSpline([16] * 4 + [40] + [79] * 4, np.eye(5), 3)(rows["t"])
    assert_allclose(design, np.c_[np.zeros((64, empty)), whole], atol=1e-14)


def test_knots_that_tie_with_a_bound_move_inside_as_in_r():
    table = pd.DataFrame({"x": [0, 0, 0, 0, 0, 0, 1, 2, 4, 8.0], "y": 1.0})
    design = FormulaEncoder.fit("y ~ bs(x, df=3, degree=1)", table, trusted=False)[1]
    # R's bs() has the knots 1/8 and 1 here.
    assert_allclose(design, np.transpose([np.interp(table["x"], [0, 1 / 8, 1, 8], hat) for hat in np.eye(4)[1:]]))


@pytest.mark.parametrize(
    "term",
    [
        *(
            "scale(k)",
            "poly(k, 2)",
            "bs(k, df=4)",
            "cr(k, df=3)",
            "cc(k, df=3)",
            "C(k)",
            "C(k, contr.poly)",
            "t:I(k > 1)",
        ),
        *("log(center(t) + 40)", "C(round(scale(t)))"),
        *("bs(t, df=4, extrapolation='na')", "cc(t, knots=[2, 40])", "cr(t, knots=[2], constraints=[[1, 1, 1]])"),
    ],
)
@TIED_KNOTS
def test_no_fold_fails_what_the_whole_table_can_fit(term):
    table = SERIES.assign(k=np.r_[np.arange(1, 11), np.full(70, 0.1)])
    model = br.Model.from_formula(f"y ~ {term}", table, RIDGE)
    assert br.Model._of(model._regression.subset(np.arange(10, 80))).features == model.features
    assert np.isfinite(held_out(model, range(10))).all()
