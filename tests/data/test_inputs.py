"""What users pass to a model: tables of every kind, missing values, mistakes and formulas."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import bayesreg as br
from bayesreg._api.model import quiet_mode
from bayesreg.likelihoods import Bernoulli, Huber, Poisson
from bayesreg.priors import Flat, GroupLaplace, Laplace

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"a": RNG.uniform(1, 5, 60), "b": RNG.integers(0, 9, 60), "c": RNG.random(60) < 0.5})
Y = (1 + TABLE.a - 0.5 * TABLE.b + TABLE.c + RNG.normal(0, 0.3, 60)).rename("y")
X = TABLE.to_numpy(float)
DATA = TABLE.assign(y=Y, g=list("uvw") * 20, w=RNG.integers(1, 4, 60), o=RNG.normal(0, 0.1, 60))


def least_squares(columns, y, weights=1):
    root = np.sqrt(np.ones(len(y)) * np.asarray(weights))
    return np.linalg.lstsq(np.c_[np.ones(len(y)), columns].astype(float) * root[:, None], root * np.asarray(y))[0]


def line(model):
    mode = model.map()
    return [mode.intercept, *mode.coef]


NAMED = {
    "pandas": lambda: (TABLE, Y),
    "nullable": lambda: (TABLE.convert_dtypes(), Y.convert_dtypes()),
    "arrow-backed": lambda: (TABLE.convert_dtypes(dtype_backend="pyarrow"), Y.convert_dtypes(dtype_backend="pyarrow")),
    "objects": lambda: (TABLE.astype(object), Y.astype(object)),
    "sparse columns": lambda: (TABLE.astype(pd.SparseDtype(float, 0)), Y.to_frame()),
    "polars": lambda: (pl.from_pandas(TABLE), pl.from_pandas(Y)),
    "lazy polars": lambda: (pl.from_pandas(TABLE).lazy(), pl.from_pandas(Y.to_frame())),
    "arrow": lambda: (pa.Table.from_pandas(TABLE), pa.array(Y)),
    "dict": lambda: (TABLE.to_dict("list"), Y.tolist()),
    "records": lambda: (TABLE.to_records(index=False), Y),
}
UNNAMED = [np.ndarray.tolist, np.asfortranarray, np.ma.array, sparse.coo_matrix, sparse.csr_array, sparse.lil_array]


@pytest.mark.parametrize("kind", NAMED)
def test_tables_keep_their_names(kind):
    columns, y = NAMED[kind]()
    model, expected = br.Model(columns, y, Flat()), least_squares(X, Y)
    assert model.features == ("a", "b", "c")
    assert_allclose(line(model), expected)
    assert_allclose(model.map().predict(columns), expected[0] + X @ expected[1:])


@pytest.mark.parametrize("form", UNNAMED)
def test_arrays_get_numbered_names(form):
    model = br.Model(form(X), Y.to_numpy(), Flat())
    assert model.features == ("x0", "x1", "x2")
    assert_allclose(line(model), least_squares(X, Y))


def test_prediction_takes_one_row_in_any_form_or_none():
    mode = br.Model(TABLE, Y, Flat()).map()
    backwards = TABLE.iloc[3, ::-1]
    for row in (X[3], X[3].tolist(), backwards, backwards.to_dict(), pl.from_pandas(DATA.iloc[[3], ::-1])):
        assert_allclose(mode.predict(row), mode.predict(X)[[3]])
    assert mode.predict(TABLE[:0]).shape == (0,)
    with pytest.raises(br.InputError, match="3 columns, but the new rows have 2"):
        mode.predict(X[:, :2])
    with pytest.raises(br.InputError, match="60 in 'b'"):
        mode.predict(TABLE.assign(b=np.nan))


def test_no_columns_fit_the_intercept_alone():
    for model in (br.Model(X[:, :0], Y), br.Model.from_formula("y ~ 1", DATA)):
        assert model.map().intercept == pytest.approx(Y.mean())
        assert model.sample().summary().loc["(intercept)", "mean"] == pytest.approx(Y.mean(), abs=0.03)


def test_rows_are_matched_by_index():
    data = DATA.set_axis([f"row {i}" for i in range(60)])
    y, weights, offset = (data[name].sample(frac=1, random_state=seed) for seed, name in enumerate("ywo"))
    expected = least_squares(X, Y - DATA.o, DATA.w)
    model = br.Model(data[list("abc")], y, Flat(), weights=weights, offset=offset)
    assert_allclose(line(model), expected)
    assert_allclose(line(br.Model(X, data.y, Flat(), weights=weights, offset=offset)), expected)
    assert_allclose(line(br.Model.from_formula("y ~ a + b + c", data, Flat(), None, weights, offset)), expected)
    assert_allclose(model.map().predict(data, offset), expected[0] + X @ expected[1:] + DATA.o)
    with pytest.raises(br.InputError, match="predictions need one too"):
        model.map().predict(data)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda table: table,
        lambda table: table.convert_dtypes(),
        lambda table: pl.from_pandas(table),
        lambda table: np.ma.masked_invalid(table.to_numpy(float)),
        lambda table: sparse.csr_array(table.to_numpy(float)),
    ],
)
def test_missing_values_are_an_error_or_dropped_on_request(spoil):
    columns, y = spoil(TABLE.assign(b=TABLE.b.where(TABLE.index > 1))), Y.where(Y.index != 5).convert_dtypes()
    with pytest.raises(br.InputError, match=r"2 in '(b|x1)', 1 in 'y'.*missing='drop'"):
        br.Model(columns, y)
    with pytest.warns(br.DataWarning, match="Dropped 3 of 60 rows"):
        model = br.Model(columns, y, Flat(), missing="drop")
    assert_allclose(line(model), least_squares(TABLE.drop([0, 1, 5]), Y.drop([0, 1, 5])))
    assert 5 not in model.map().row_weights.index


def test_any_two_labels_make_a_bernoulli_response():
    high = TABLE.a + np.random.default_rng(1).logistic(size=60) > 3
    words = high.map({False: "no", True: "yes"})
    expected = line(br.Model(TABLE, 1.0 * high, Flat(), Bernoulli()))
    for y in (high, high.astype("boolean"), 2 * high - 1, high + 1, words, words.astype("category"), words.tolist()):
        assert_allclose(line(br.Model(TABLE, y, Flat(), Bernoulli())), expected)
    with pytest.raises(br.InputError, match="1 in 'y'"):
        br.Model(TABLE, [np.nan] + ["yes"] * 59, likelihood=Bernoulli())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": Y.to_numpy()[1:]}, "60 rows, but y has 59"),
        ({"y": X}, "one column"),
        ({"y": None}, "one column"),
        ({"y": Y.set_axis(range(1, 61))}, "index of y does not match"),
        ({"y": Y.set_axis([0] * 60)}, "index of y does not match"),
        ({"y": DATA.g}, "'g' must hold numbers"),
        ({"y": Y * 1e200}, "too large or small"),
        ({"X": TABLE[:0], "y": Y[:0]}, "no rows"),
        ({"X": DATA}, "'g' must hold numbers.*from_formula"),
        ({"X": TABLE.assign(a=TABLE.a.astype(object).where(TABLE.index != 7, "n/a"))}, "'a'.*row 7 holds 'n/a'"),
        ({"X": TABLE.assign(b=TABLE.b.astype("category"))}, "'b' holds categories"),
        ({"X": TABLE.assign(day=pd.date_range("2020", periods=60))}, "'day' must hold numbers"),
        ({"X": X + 1j}, "must hold numbers"),
        ({"X": TABLE[["a", "a"]]}, "Several columns are called 'a'"),
        ({"X": TABLE.rename(columns={"a": "(intercept)"})}, "may not be called"),
        ({"X": X[..., None]}, "3 dimensions"),
        ({"X": [[1, 2], [3]]}, "differ in length"),
        ({"X": {"a": [1, 2], "b": [3]}}, "differ in length"),
        ({"X": X * [1e200, 1, 1], "standardize": False}, "'x0' are too large or small"),
        ({"X": X[:, :0], "intercept": False}, "nothing to fit"),
        ({"X": X * [np.inf, 1, 1], "missing": "drop"}, "infinite.*60 in 'x0'"),
        ({"X": X * [np.nan, 1, 1], "missing": "drop"}, "Every row has a missing value"),
        ({"weights": np.ones(3)}, "weights has 3"),
        ({"weights": -DATA.w}, "cannot be negative"),
        ({"offset": DATA.g}, "offset must hold numbers"),
        ({"missing": "dorp"}, "Did you mean 'drop'"),
        ({"intercept": "no"}, "True or False"),
        ({"prior": Huber()}, "got the likelihood Huber"),
        ({"prior": Laplace(penalty_factor=[1, 1])}, "2 values for 3 columns"),
        ({"prior": Laplace(penalty_factor={"aa": 1})}, "Did you mean 'a'"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(change, message):
    with pytest.raises(br.InputError, match=message):
        br.Model(**{"X": TABLE, "y": Y} | change)


def test_requests_beyond_the_memory_limit_are_refused(monkeypatch):
    wide = sparse.random_array((600, 3000), density=0.03, random_state=np.random.default_rng(0))
    thin = br.Model(wide, np.arange(600.0), Laplace(alpha=10))
    monkeypatch.setenv("BAYESREG_MEMORY_GB", "0.01")
    assert thin.map().certificate.converged
    for request, what in (
        (lambda: br.Model(np.broadcast_to(0.0, (10**6, 10)), np.zeros(10**6)), "A copy of X"),
        (lambda: br.Model(TABLE, Y).sample(draws=10**6), "draws"),
        (lambda: thin.sample(draws=10), "sparse X dense"),
    ):
        with pytest.raises(br.InputError, match=f"{what}.*GB of memory"):
            request()


@pytest.mark.parametrize("standardize", [True, False])
def test_centring_leaves_sparse_columns_sparse(standardize):
    rng = np.random.default_rng(0)
    columns = 1e4 * sparse.random_array((4000, 2000), density=0.005, random_state=rng, format="csr")
    y = columns[:, [0]].toarray()[:, 0] / 1e3 + rng.standard_normal(4000)
    br.Model(X, Y, Laplace(alpha=0.1)).map()  # Loading the compiled solver takes memory of its own.
    tracemalloc.start()
    mode = br.Model(columns, y, Laplace(alpha=0.1 if standardize else 50), standardize=standardize).map()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert mode.coef["x0"] > 0
    assert peak < 8 * 4000 * 2000 / 4


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas])
def test_formula_equals_the_columns_made_by_hand(form):
    model = br.Model.from_formula("y ~ log(a) * b + g", form(DATA), Flat(), weights="w", offset="o")
    columns = np.c_[np.log(DATA.a), DATA.b, DATA.g == "v", DATA.g == "w", np.log(DATA.a) * DATA.b]
    expected = least_squares(columns, Y - DATA.o, DATA.w)
    assert_allclose(line(model), expected)
    assert_allclose(model.map().predict(form(DATA[4:5]), "o"), expected[0] + columns[4] @ expected[1:] + DATA.o[4])


def test_terms_name_groups_and_penalty_factors():
    formula = "y ~ poly(a, 2) + b + g"
    beta = br.Model.from_formula(formula, DATA, GroupLaplace(alpha=0.2)).map().coef
    assert list(beta != 0) == [True, True, True, False, False]
    kept = br.Model.from_formula(formula, DATA, Laplace(alpha=100, penalty_factor={"g": 0})).map().coef
    means = Y.groupby(DATA.g).mean()
    assert_allclose(kept, [0, 0, 0, means.v - means.u, means.w - means.u])


def test_formula_drops_only_rows_that_miss_a_column_in_use():
    data = DATA.assign(b=np.nan, g=DATA.g.where(DATA.index > 0), a=DATA.a.where(DATA.index != 1))
    with pytest.raises(br.InputError, match=r"(?=.*1 in 'a')(?=.*1 in 'g')"):
        br.Model.from_formula("y ~ scale(a) + g", data)
    with pytest.warns(br.DataWarning, match="Dropped 2 of 60"):
        model = br.Model.from_formula("y ~ scale(a) + g", data, Flat(), missing="drop")
    assert_allclose(line(model), line(br.Model.from_formula("y ~ scale(a) + g", DATA[2:], Flat())))


def doubled(values):
    return 2 * values


def test_formula_uses_the_callers_functions_and_pickles():
    degree = 3  # noqa: F841 - the formula reads it.
    model = br.Model.from_formula("b ~ doubled(a) + I(a**degree) + g", DATA, Flat(), Poisson())
    by_hand = br.Model(np.c_[2 * DATA.a, DATA.a**3, DATA.g == "v", DATA.g == "w"], DATA.b, Flat(), Poisson())
    mode = quiet_mode(pickle.loads(pickle.dumps(model)))
    assert_allclose(mode.coef, quiet_mode(by_hand).coef)
    assert_allclose(pickle.loads(pickle.dumps(mode)).predict(DATA[:1]), mode.predict(DATA)[:1])
    with pytest.raises(br.InputError, match="doubled"):
        br.Model.from_formula("y ~ doubled(a)", DATA, trusted=False)


def test_subsets_refit_the_scaling_and_the_formula():
    rows, formula = np.arange(0, 60, 2), "y ~ poly(a, 2) + scale(b) + g"
    for build in (
        lambda data: br.Model.from_formula(formula, data, Laplace(alpha=0.1), weights="w"),
        lambda data: br.Model(data[list("abc")], data.y, Laplace(alpha=0.1), weights=data.w),
    ):
        assert_allclose(line(br.Model._of(build(DATA)._regression.subset(rows))), line(build(DATA.iloc[rows])))


def test_finding_a_mode_loads_no_heavy_library():
    code = """
import sys, numpy as np, bayesreg as br
X = np.random.default_rng(0).normal(size=(40, 3))
for prior in (None, br.priors.Laplace(), br.priors.Laplace(alpha="cv")):
    br.Model(X[:, :2], X.sum(axis=1), prior).map()
heavy = ("pymc", "pytensor", "arviz", "matplotlib", "sklearn", "dask", "distributed")
print([name for name in sys.modules if name.startswith(heavy)])
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


@pytest.mark.parametrize("library", ["polars", "arrow"])
@pytest.mark.parametrize("step", [1, -1])
def test_the_order_of_the_rows_does_not_choose_the_baseline(library, step):
    table = pl.DataFrame({"g": list(DATA.g)[::step], "y": list(Y)[::step]}, {"g": pl.Categorical, "y": pl.Float64})
    assert br.Model.from_formula("y ~ g", table if library == "polars" else table.to_arrow()).features == (
        "g[T.v]",
        "g[T.w]",
    )
    assert br.Model.from_formula("y ~ g", table.cast({"g": pl.Enum(list("wvu"))})).features == ("g[T.v]", "g[T.u]")


def test_bands_are_labels():
    model = br.Model.from_formula("y ~ age", DATA.assign(age=["<25", "25-29", "30 to 35", ">35"] * 15))
    assert len(model.features) == 3
    with pytest.raises(br.InputError, match="'2-3'"):
        br.Model.from_formula("y ~ age", DATA.assign(age=["1", "2", "2-3", "4"] * 15))


def test_weights_that_sum_to_one_are_doubted_where_their_size_matters():
    shares = np.full(60, 1 / 60)
    with pytest.raises(br.InputError, match="60 rows count as 1,"):
        br.Model(X, Y, weights=shares).map()
    with pytest.warns(br.DataWarning, match="60 rows count as 5,"):
        br.Model(X, Y, weights=5 * shares).map()
    lasso = Laplace(alpha=0.1)
    assert_allclose(line(br.Model(X, Y, lasso, weights=shares)), line(br.Model(X, Y, lasso)))
