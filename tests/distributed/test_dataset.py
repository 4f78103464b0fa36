"""The one pass, and all that the Gaussian likelihood gets from it."""

import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import bayesreg as br
from tests.oracles.catalogue import PRIORS, make_prior, simulate

pytestmark = pytest.mark.usefixtures("in_process")

X, Y = simulate("gaussian", n=120)
WEIGHTS, OFFSET = np.arange(120) % 4, np.sin(np.arange(120))
LASSO = br.priors.Laplace(alpha=0.02)
TABLE = pd.DataFrame(X, columns=list("abcd")).assign(price=Y, w=WEIGHTS, o=OFFSET)


def lazy(values, rows=25):
    return da.from_array(values, chunks=(rows, *values.shape[1:]))


def assert_same_mode(found, expected, rtol=1e-9):
    pd.testing.assert_series_equal(found._estimate.by_name, expected._estimate.by_name, rtol=rtol, atol=1e-12)
    assert list(found.coef == 0) == list(expected.coef == 0)
    assert found.objective == pytest.approx(expected.objective, rel=rtol)
    assert found.residual_scale == pytest.approx(expected.residual_scale, rel=rtol)
    assert found.certificate.converged


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("name", [name for name, prior in PRIORS.items() if prior.is_convex])
def test_the_mode_is_the_one_in_memory(name, intercept, standardize):
    settings = {"prior": PRIORS[name], "intercept": intercept, "standardize": standardize}
    found = br.Model(lazy(X), lazy(Y), weights=lazy(WEIGHTS), offset=lazy(OFFSET), **settings).map()
    assert_same_mode(found, br.Model(X, Y, weights=WEIGHTS, offset=OFFSET, **settings).map())


def test_least_squares_is_numpys():
    expected = np.linalg.lstsq(np.column_stack([np.ones(120), X]), Y)[0]
    mode = br.Model(lazy(X), lazy(Y), br.priors.Flat()).map()
    np.testing.assert_allclose([mode.intercept, *mode.coef], expected, rtol=1e-11)


@pytest.mark.parametrize("name", PRIORS)
def test_the_draws_pass_the_crosscheck_of_the_model_in_memory(name):
    prior = make_prior(name, alpha=0.02)
    check = br.crosscheck(br.Model(lazy(X), lazy(Y), prior, weights=WEIGHTS))
    assert check.verdict == "pass"
    in_memory = br.Model(X, Y, prior, weights=WEIGHTS)
    mode = check.mode if prior.is_convex else None  # The horseshoe's depends on its own draws of τ.
    assert br.crosscheck(in_memory, mode=mode, posterior=check.posterior).verdict == "pass"


def test_one_pass_serves_every_gaussian_answer():
    reads = []

    def read(k):
        reads.append(k)
        return TABLE.iloc[30 * k : 30 * k + 30]

    table = dd.from_delayed([dask.delayed(read)(k) for k in range(4)], meta=TABLE[:0])
    model, in_memory = br.Model(table[list("abcd")], table["price"], LASSO), br.Model(TABLE[list("abcd")], Y, LASSO)
    assert "'price': 120 rows" in repr(model)
    pd.testing.assert_frame_equal(br.path(model).coef, br.path(in_memory).coef, atol=1e-8)
    for prior in (br.priors.Gaussian(), br.priors.Gaussian(alpha="evidence")):
        assert_same_mode(model.replace(prior=prior).map(), in_memory.replace(prior=prior).map(), rtol=1e-5)
    br.crosscheck(model)
    br.sensitivity(model, alphas=[0.01, 0.03])
    assert sorted(reads) == [0, 1, 2, 3]


CUTS = st.lists(st.integers(0, 120), max_size=12).map(lambda cuts: tuple(np.diff([0, *sorted(cuts), 120]).tolist()))


@given(CUTS, CUTS, CUTS, st.sampled_from([(4,), (1, 3), (2, 1, 1)]))
def test_any_chunking_gives_the_same_mode(of_x, of_y, of_weights, of_columns):
    parts = da.from_array(X, (of_x, of_columns)), da.from_array(Y, (of_y,))
    found = br.Model(*parts, LASSO, weights=da.from_array(WEIGHTS, (of_weights,)), offset=OFFSET).map()
    assert_same_mode(found, br.Model(X, Y, LASSO, weights=WEIGHTS, offset=OFFSET).map())


FRAME = dd.from_pandas(TABLE, npartitions=5)
FORMS = {
    "one table": lambda: (FRAME[list("abcd")], FRAME["price"]),
    "other partitions": lambda: (FRAME[list("abcd")], dd.from_pandas(TABLE["price"], npartitions=3)),
    "table and array": lambda: (FRAME[list("abcd")], lazy(Y, 7)),
    "table and pandas": lambda: (FRAME[list("abcd")], TABLE["price"]),
    "table and list": lambda: (FRAME[list("abcd")], Y.tolist()),
    "unknown sizes": lambda: (FRAME[list("abcd")].values, FRAME["price"].values),
    "only y on Dask": lambda: (TABLE[list("abcd")], FRAME["price"]),
    "y as a column": lambda: (lazy(X), lazy(Y[:, None])),
    "sparse chunks": lambda: (lazy(X).map_blocks(sparse.csr_array), lazy(Y)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_input(form):
    found = br.Model(*FORMS[form](), LASSO).map()
    np.testing.assert_allclose(found.coef, br.Model(X, Y, LASSO).map().coef, rtol=1e-9)


def test_parquet_with_empty_partitions(tmp_path):
    FRAME.to_parquet(tmp_path)
    table, kept = dd.read_parquet(tmp_path).query("index >= 50"), TABLE.query("index >= 50")
    found = br.Model(table[["b", "a"]], table["price"], LASSO, weights=table["w"], offset=table["o"]).map()
    assert_same_mode(found, br.Model(kept[["b", "a"]], kept["price"], LASSO, weights=kept["w"], offset=kept["o"]).map())


def test_timestamps_and_a_far_response_lose_no_digits():
    seconds, small = np.arange(120.0), np.round(X[:, 0] * 1024) / 1024
    y = np.round((0.5 * seconds + Y) * 1024) / 1024  # So that the shifts below are exact.
    expected = np.linalg.lstsq(np.column_stack([np.ones(120), seconds, small]), y)[0][1:]
    far = np.column_stack([1.7e12 + seconds, small * 2.0**-500])
    found = br.Model(lazy(far), lazy(y + 2.0**40), br.priors.Flat()).map()
    np.testing.assert_allclose(found.coef, expected * [1, 2.0**500], rtol=1e-9)


def test_nearly_collinear_columns_keep_their_digits():
    powers = np.vander(np.linspace(1, 2, 120), 7, increasing=True)[:, 1:]
    with pytest.warns(br.DataWarning, match="collapsed"):
        found = br.Model(lazy(powers), lazy(powers.sum(axis=1)), br.priors.Flat()).map()
    np.testing.assert_allclose(found.coef, 1, rtol=1e-6)  # The normal equations keep no more than two digits.


@pytest.mark.parametrize("standardize", [True, False])
def test_constant_and_repeated_columns(standardize):
    columns = np.column_stack([X, np.full(120, 0.1), 3 * X[:, 0]])
    modes = []
    for given_as in (lazy, np.asarray):
        with pytest.warns(br.DataWarning, match="'x4' is constant"):
            model = br.Model(given_as(columns), given_as(Y), br.priors.Flat(), standardize=standardize)
        with pytest.warns(br.DataWarning, match="rank-deficient"):
            modes.append(model.map())
    assert_same_mode(*modes)


def test_more_columns_than_rows():
    wide, y = simulate("gaussian", n=12, p=30)
    assert_same_mode(br.Model(lazy(wide, 5), y, LASSO).map(), br.Model(wide, y, LASSO).map(), rtol=1e-7)


def changed(values, value, *places):
    values = values.astype(type(value) if isinstance(value, float) else object)
    for place in places:
        values[place] = value
    return values


def test_missing_values_are_counted_across_chunks_or_dropped():
    holed, y = changed(X, np.nan, (3, 1), (90, 1)), changed(Y, np.nan, 60)
    with pytest.raises(br.InputError, match="2 in 'x1', 1 in 'y'"):
        br.Model(lazy(holed), lazy(y))
    with pytest.warns(br.DataWarning, match="Dropped 3 of 120"):
        found = br.Model(lazy(holed), lazy(y), LASSO, missing="drop").map()
    assert_same_mode(found, br.Model(np.delete(X, [3, 60, 90], 0), np.delete(Y, [3, 60, 90]), LASSO).map())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": lazy(changed(X, np.inf, (70, 2))), "missing": "drop"}, "infinite.*1 in 'x2'"),
        ({"weights": changed(WEIGHTS, -1.0, 5, 99)}, "negative; 2 of them"),
        ({"weights": np.zeros(120)}, "weight 0"),
        ({"y": lazy(Y[:-1])}, "X has 120 rows, but y has 119"),
        ({"y": None}, "a value for each row"),
        ({"y": changed(Y, "n/a", 80)}, "must hold numbers.*'n/a'"),
        ({"X": FRAME[["a"]].assign(g="u")}, "Column 'g' must hold numbers"),
        ({"X": FRAME[["a"]], "y": TABLE["price"][::-1]}, "index of y does not match"),
        ({"X": FRAME[FRAME["a"] > 0][["a"]], "y": FRAME["price"]}, "Partition the two alike"),
        ({"X": lazy(np.zeros((120, 2, 2)))}, "array of rows"),
        ({"X": lazy(X)[:0], "y": Y[:0]}, "no rows"),
        ({"X": da.zeros((120, 10**6))}, "Dask spreads rows, not columns"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(br.InputError, match=message):
        br.Model(**{"X": lazy(X), "y": lazy(Y), "prior": LASSO} | changes).map()


NEEDS_ROWS = {
    "cv": lambda model: model.replace(prior=br.priors.Laplace(alpha="cv")).map(),
    "loo alpha": lambda model: model.replace(prior=br.priors.Gaussian(alpha="loo")).map(),
    "loo": lambda model: model.sample().loo(),
    "arviz": lambda model: model.sample().to_arviz(),
    "pymc": lambda model: model.to_pymc(),
    "row weights": lambda model: model.map().row_weights,
    "influence": lambda model: br.diagnostics.influence(model.map()),
    "bootstrap": lambda model: br.diagnostics.stability(model),
    "predictive": lambda model: model.sample().predictive(),
    "sandwich": lambda model: model.sample().summary(adjust="sandwich"),
    "robust errors": lambda model: model.replace(prior=br.priors.Flat()).map().inference("HC3"),
    "residual plot": lambda model: model.map().plot(kind="residuals"),
}


@pytest.mark.parametrize("request_", NEEDS_ROWS)
def test_what_needs_the_rows_says_so(request_):
    with pytest.raises(br.InputError, match="Dask"):
        NEEDS_ROWS[request_](br.Model(lazy(X), lazy(Y), LASSO))


def test_a_fit_is_saved_and_pickled_without_its_rows(tmp_path):
    many, y = simulate("gaussian", n=50_000)
    model = br.Model(lazy(many, 10_000), lazy(y, 10_000), LASSO)
    mode = model.map()
    br.save(mode, tmp_path / "fit.nc")
    assert max((tmp_path / "fit.nc").stat().st_size, len(pickle.dumps(mode))) < y.nbytes / 10
    np.testing.assert_array_equal(br.load(tmp_path / "fit.nc").predict(X), mode.predict(X))
    assert_same_mode(pickle.loads(pickle.dumps(model)).map(), mode)
    br.save(br.path(model, [0.02]), tmp_path / "path.nc")
    np.testing.assert_allclose(br.load(tmp_path / "path.nc").predict(X)[0], mode.predict(X), atol=1e-8)
    with pytest.raises(br.InputError, match="Save a fit"):
        br.save(model, tmp_path / "model.nc")


@pytest.mark.parametrize("form", ["array", "table"])
def test_predictions_stay_lazy(form):
    model = br.Model(TABLE[list("abcd")], Y, LASSO, offset=OFFSET)
    mode, posterior, reads = model.map(), model.sample(), []

    def noted(part):
        reads.append(len(part))
        return part

    if form == "array":
        rows, offset = lazy(X).map_blocks(noted, meta=X[:0]), lazy(OFFSET, 50)
    else:
        rows, offset = FRAME.map_partitions(noted, meta=TABLE[:0]), "o"
    means, intervals = mode.predict(rows, offset), posterior.predict(rows, offset, prob=0.5)
    assert not reads
    np.testing.assert_allclose(means.compute(), mode.predict(X, OFFSET), rtol=1e-12)
    pd.testing.assert_frame_equal(intervals.compute(), posterior.predict(X, OFFSET, prob=0.5), rtol=1e-12)
    with pytest.raises(br.InputError, match="need one too"):
        mode.predict(rows)
    with pytest.raises(br.InputError, match="lack the column 'b'"):
        posterior.predict(FRAME.drop(columns="b"), 0)


def test_predict_takes_dask_rows_even_for_a_formula():
    table = TABLE.assign(g=np.where(WEIGHTS > 1, "u", "v"))
    check = br.crosscheck(br.Model.from_formula("price ~ poly(a, 2) + g", table, br.priors.Flat()))
    for fit in (check.mode, check.posterior):
        np.testing.assert_allclose(fit.predict(dd.from_pandas(table, npartitions=3)).compute(), fit.predict(table))
