"""`s(x)`, against mgcv and against P-splines built by hand."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

import bayesreg as br
from bayesreg._data.formula.encoder import formula_columns
from bayesreg.priors import ByTerm, Flat, Gaussian

_I = np.arange(60)
TABLE = pd.DataFrame({"x": 1 + 9 * (_I * 0.618034 % 1) ** 1.5, "z": np.cos(_I * 1.7) + 0.5, "g": list("abc") * 20})
TABLE["y"] = np.sin(TABLE.x) * (1 + _I % 3 / 2) + 0.3 * TABLE.z * TABLE.x + 0.4 * np.sin(_I**2)
NEW = pd.DataFrame({"x": [-1, 1.5, 4, 7.7, 12], "z": [1, -0.5, 2, 0.3, 1], "g": list("abcab")})
INSIDE = NEW.iloc[1:4]
ALPHA = 0.6


def dataset(right, table=TABLE, **options):
    return br.Model.from_formula(f"y ~ {right}", table, **options)._regression.dataset


def fit(right, table=TABLE, **options):
    """The mode, with α fixed for every smooth."""
    terms = {smooth.text: Gaussian(alpha=ALPHA) for smooth in dataset(right, table, **options).design.smooths}
    return br.Model.from_formula(f"y ~ {right}", table, prior=ByTerm(terms, default=Flat()), **options).map()


# From mgcv 1.9: gam(y ~ s(x, bs="ps", ...), sp = ALPHA * S.scale). The first and last x lie outside the range.
@pytest.mark.filterwarnings("ignore:Each curve")
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("s(x)", [2.2618441, 1.6040383, -0.2892642, 2.2559457, 0.2839021]),
        ("0 + s(x)", [1.188586, 0.5307802, -1.3625222, 1.1826876, -0.7893559]),
        ("s(log(x), k=6)", [2.6610982, 1.3785384, 0.3360628, 1.4319995, 2.8202276]),
        ("g + s(x, k=7, by=g)", [1.9719021, 1.19088, 0.0316637, 0.8315005, 4.5732842]),
        ("s(x, k=7, by=g)", [2.3350883, 1.0310834, -0.0886188, 1.1111907, 4.3988199]),
        ("s(x, k=8, by=z)", [1.8970517, -0.1719836, 1.4889857, 1.1422475, 3.0007721]),
    ],
)
def test_predictions_equal_mgcv(right, expected, standardize):
    mode = fit(right, standardize=standardize)
    with pytest.warns(br.DataWarning, match="2 value.*straight line"):
        found = mode.predict(NEW.replace({"x": {-1: 0.5}}) if "log" in right else NEW)
    assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("grouped", [False, True])
def test_coefficients_are_second_differences(grouped):
    low, high = TABLE.x.min() - 0.001 * np.ptp(TABLE.x), TABLE.x.max() + 0.001 * np.ptp(TABLE.x)
    basis = BSpline.design_matrix(TABLE.x, low + (high - low) / 7 * np.arange(-3, 11), 3).toarray()
    differences = np.diff(np.eye(10), 2, axis=0)
    dummies = pd.get_dummies(TABLE.g).to_numpy(float)[:, : 3 * grouped]
    X, penalty = np.hstack([basis, dummies]), np.eye(10 + 3 * grouped)
    penalty[:10, :10] = differences.T @ differences
    solution = np.linalg.solve(X.T @ X + ALPHA * penalty, X.T @ TABLE.y)
    prior = dict.fromkeys(["s(x)", "1|g"][: 1 + grouped], Gaussian(alpha=ALPHA))
    mode = br.Model.from_formula("y ~ s(x)" + " + (1|g)" * grouped, TABLE, prior=prior).map()
    assert_allclose(mode.coef[[f"s(x)[{j}]" for j in range(1, 9)]], differences @ solution[:10], atol=1e-6)
    assert_allclose(mode.predict(TABLE), X @ solution, atol=1e-6)


def test_bends_are_orthogonal_to_the_standardised_line():
    weights = 1.0 + _I % 4
    rows = dataset("s(x)", weights=weights)
    gram = rows.matrix.gram(np.arange(2), np.arange(10), weights) / weights.sum()
    assert_allclose(gram, np.eye(2, 10), atol=1e-12)
    assert rows.design.smooths[0].flat == (0,)
    assert_allclose(rows.design.scale[1:], 1)


def test_names_and_a_curve_on_a_grid():
    mode = fit("g + s(x, by=g, k=5)")
    encoder = mode._estimate.design.encoder
    (term,), (coder,) = encoder.smooths, encoder.smooth_coders
    assert (term.text, term.blocks) == ("s(x, k=5, by=g)", ("s(x):g[a]", "s(x):g[b]", "s(x):g[c]"))
    assert (coder.low, coder.high, coder.levels) == (TABLE.x.min(), TABLE.x.max(), ["a", "b", "c"])
    grid = np.linspace(coder.low, coder.high, 7)
    curve = coder.basis(grid) @ mode.coef.iloc[list(encoder.terms["s(x):g[b]"])]
    assert_allclose(mode.intercept + mode.coef["g[T.b]"] + curve, mode.predict({"x": grid, "g": ["b"] * 7}))


@settings(max_examples=8)
@given(st.permutations(_I.tolist()), st.floats(-1e6, 1e6), st.sampled_from([1e-3, -1.0, 1e8]))
def test_row_order_and_units_of_x_do_not_matter(order, shift, unit):
    moved = fit("s(x)", TABLE.iloc[order].assign(x=lambda t: (t.x + shift) * unit))
    assert_allclose(moved.predict({"x": (INSIDE.x + shift) * unit}), fit("s(x)").predict(INSIDE), atol=1e-6)


def test_weights_are_repeated_rows():
    counts = _I % 4
    repeated = fit("g + s(x, by=g)", TABLE.loc[TABLE.index.repeat(counts)])
    assert_allclose(fit("g + s(x, by=g)", weights=counts).coef, repeated.coef, atol=1e-7)


@pytest.mark.parametrize("right", ["s(scale(x))", "g + s(x, by=g)", "s(x) + (1|g)"])
@pytest.mark.filterwarnings("error::bayesreg.DataWarning")
def test_a_fold_keeps_the_knots(right):
    whole, rows = dataset(right), np.flatnonzero((TABLE.x < 4) & (TABLE.g != "c"))
    fold = whole.subset(rows)
    assert abs(fold.design.encoder.encode(TABLE) - whole.design.encoder.encode(TABLE)).max() == 0
    assert_allclose(fold.design.new_rows(TABLE.iloc[rows], None)[0].dense_rows(), fold.matrix.dense_rows(), atol=1e-12)


def test_few_distinct_values():
    table = TABLE.assign(x=_I % 6)
    with pytest.raises(br.InputError, match="largest that works is k=6"):
        dataset("s(x, k=10)", table)
    with pytest.warns(br.DataWarning, match="lowered from 10 to 6"):
        lowered = dataset("s(x)", table)
    assert_allclose(lowered.matrix.values, dataset("s(x, k=6)", table).matrix.values)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("x + s(x)", "already holds a straight line in x"),
        ("x + g + s(x, by=g)", "already holds"),
        ("z + s(x, by=z)", "already holds a straight line in z"),
        ("g + s(x) + s(x, by=g)", "already holds"),
        ("s(x) + s(x, k=5)", "already holds"),
        ("s(x):g", "interaction"),
        ("I(2 * s(x))", "term of its own"),
        ("s(x, z)", "one variable"),
        ("s(x, bs='cr')", "options k and by"),
        ("s(x, k=3)", "4 or more"),
        ("s(x, k=5.5)", "whole number"),
        ("s(g)", "one column of numbers"),
        ("s(poly(x, 2))", "one column of numbers"),
        ("s(sign(z))", "only 2 distinct"),
        ("s(xx)", "Did you mean 'x'"),
        ("s(x, by=I(x == 1))", "does not vary within the level"),
    ],
)
def test_refusals(right, message):
    with pytest.raises(br.InputError, match=message):
        dataset(right)


@pytest.mark.filterwarnings("error::bayesreg.DataWarning")
def test_curves_by_level_warn_without_the_main_effect():
    with pytest.warns(br.DataWarning, match="Add g to the formula"):
        dataset("s(x, by=g)")
    for right in ("C(g, contr.sum) + s(x, by=g)", "g + s(x, by=C(g))", "(1|g) + s(x, by=g)"):
        assert len(dataset(right).design.smooths[0].blocks) == 3


def test_other_things_called_s():
    table = TABLE.rename(columns={"z": "s"})
    assert list(br.Model.from_formula("y ~ s + s(x, k=4)", table).features)[:2] == ["s", "s(x)[line]"]
    s = np.sqrt
    assert list(br.Model.from_formula("y ~ s(x)", TABLE).features) == ["s(x)"]
    s = 5  # noqa: F841 - the formula reads it.
    assert len(br.Model.from_formula("y ~ s(x, k=s)", TABLE).features) == 4


def test_a_dot_leaves_out_what_is_smoothed():
    assert list(dataset(". + s(x)").design.encoder.terms) == ["z", "g", "s(x)"]
    columns = formula_columns("y ~ s(log(`a b`), by=c.d)", ["c.d", "a b", "e", "y"], trusted=False)
    assert columns == ["y", "a b", "c.d"]


def test_saved_and_pickled_smooths_predict_the_same(tmp_path):
    size = 6  # noqa: F841 - the formula reads it.
    prior = ByTerm(dict.fromkeys(["s(log(x), by=g)", "s(z)"], Gaussian(alpha=ALPHA)), default=Flat())
    mode = br.Model.from_formula("y ~ g + s(log(x), by=g, k=size) + s(z)", TABLE, prior=prior).map()
    br.save(mode, tmp_path / "fit.nc", data=False)
    for copy in (br.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(mode))):
        assert np.array_equal(copy.predict(TABLE), mode.predict(TABLE))
