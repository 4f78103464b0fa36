"""What is loaded is what was saved."""

import datetime
import decimal
import math
import pickle
import subprocess
import sys
import uuid

import numpy as np
import pandas as pd
import pytest
import xarray
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import sparse

import bayesreg as br
from tests.oracles.catalogue import LIKELIHOODS, PAIRS, PRIORS, simulate
from tests.storage.same import assert_same

RIDGE = br.priors.Gaussian(alpha=2.0)
X, Y = simulate("gaussian", n=12, p=3)
TABLE = pd.DataFrame({"a": np.exp(X[:, 0] / 4), "b": X[:, 1], "g": list("uvuvwwuvwuvw"), "y": Y})


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")  # The draws are few; the warnings must survive too.
@pytest.mark.parametrize(("prior", "likelihood"), PAIRS)
def test_the_catalogue(reloaded, prior, likelihood):
    X, y = simulate(likelihood, n=40, p=3)
    weights, offset = np.arange(40) % 3, 0.1 * np.cos(np.arange(40))
    model = br.Model(X, y, PRIORS[prior], LIKELIHOODS[likelihood], weights, offset)
    check = br.crosscheck(model, posterior=model.sample(draws=30, chains=2, warmup=30, thin=1))
    loaded = reloaded(check)
    assert_same(loaded, check)
    assert repr(loaded) == repr(check)
    assert loaded.mode.model is loaded.posterior.model
    for fit in ("mode", "posterior"):
        assert_same(getattr(loaded, fit).predict(X, offset), getattr(check, fit).predict(X, offset))
    if PRIORS[prior].is_convex:
        assert_same(loaded.mode.model.map().coef, check.mode.coef)


def sampled_inside_a_function():
    return br.Model.from_formula("y ~ np.log(a) + g + poly(b, 2)", TABLE, RIDGE).sample(seed=3)


def test_a_new_process_predicts_identically_without_the_table(tmp_path):
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    posterior = sampled_inside_a_function()
    assert_same(posterior._answer.draws, sampled_inside_a_function()._answer.draws)
    assert len({chain.tobytes() for chain in posterior.idata["posterior"]["coef"].to_numpy()}) == 4
    br.save(posterior, tmp_path / "posterior.nc", data=False)
    br.save(posterior.model.map(), tmp_path / "mode.nc", data=False)
    (tmp_path / "posterior.pickle").write_bytes(pickle.dumps(posterior))
    assert_same(np.random.get_state()[1], state)  # noqa: NPY002
    program = """
import sys, pandas as pd, bayesreg as br
rows = pd.DataFrame({"g": ["w", "u"], "b": [0.5, 1.0], "a": [2.0, 0.3]})
fits = br.load("mode.nc"), br.load("posterior.nc"), pd.read_pickle("posterior.pickle")
pd.to_pickle((rows, [(fit.predict(rows), fit.predict(rows[:1])) for fit in fits]), "out.pickle")
assert not {"pymc", "arviz", "matplotlib", "sklearn", "dask"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True, timeout=300)
    rows, found = pd.read_pickle(tmp_path / "out.pickle")
    assert_same(
        found, [(fit.predict(rows), fit.predict(rows[:1])) for fit in (posterior.model.map(), *[posterior] * 2)]
    )


def test_xarray_opens_the_files(path):
    model = br.Model(TABLE[["a", "b"]].rename(columns={"a": "m/s²"}), Y, RIDGE)
    check = br.crosscheck(model)
    br.save(check.mode, path)
    with xarray.open_dataset(path, engine="h5netcdf") as found:
        assert found["coef"].to_series().to_dict() == check.mode.coef.to_dict()
        assert (found["intercept"], found.attrs["bayesreg_format"]) == (check.mode.intercept, 2)
        assert br.load(path).sigma == check.mode.sigma  # While xarray has it open.
    for result in (check.posterior, check):
        br.save(result, path)
        with xarray.open_datatree(path, engine="h5netcdf") as tree:
            for group in ("posterior", "sample_stats"):
                xarray.testing.assert_identical(tree[group].to_dataset(), check.posterior.idata[group].to_dataset())
            assert tree["sample_stats"]["diverging"].dtype == bool
            assert br.crosscheck(model, posterior=tree).verdict == "pass"
    with xarray.open_dataset(path, group="table", engine="h5netcdf") as table:
        assert table["numbers"].sel(row="b", column="sd") == check.table.loc["b", "sd"]


def test_the_rows_serve_loo_and_refits_after_loading(reloaded):
    posterior = br.Model.from_formula("y ~ scale(a) + g", pd.concat([TABLE] * 3), RIDGE).sample()
    loaded = reloaded(posterior)
    assert_same(loaded.loo().elpd, posterior.loo().elpd)
    assert_same(br.tune(loaded.model, cv=3).scores, br.tune(posterior.model, cv=3).scores)
    assert loaded.plot(kind="residuals").has_data()


def test_a_tuned_alpha_is_not_chosen_again(reloaded, monkeypatch):
    mode = br.Model(*simulate("gaussian"), br.priors.Laplace(alpha="cv")).map()
    monkeypatch.setattr("bayesreg._studies.tuning.choice.choose", None)
    assert reloaded(mode).model.map().alpha == mode.alpha


def test_without_data_no_trace_of_the_rows_is_left(reloaded, path):
    X, y = simulate("quantile", n=4000)
    labels = [f"patient {k}" for k in range(4000)]
    mode = br.Model(pd.DataFrame(X, labels), y, RIDGE, br.likelihoods.Quantile()).map()
    br.save(mode, path)
    assert b"patient 17" in path.read_bytes() and y[17].tobytes() in path.read_bytes()
    loaded = reloaded(mode, data=False)
    assert b"patient" not in path.read_bytes() and path.stat().st_size < y.nbytes
    assert_same(loaded.predict(X), mode.predict(X))
    assert repr(loaded) == repr(mode) == repr(reloaded(loaded))
    with pytest.raises(br.InputError, match="data=False"):
        _ = loaded.row_weights


DAYS = pd.date_range("2024-03-25", periods=12, name="day")
INDEXES = {
    "range": pd.RangeIndex(30, 6, -2, name=("a", 1)),
    "dates": DAYS,
    "zoned": DAYS.tz_localize("Europe/Paris"),
    "fixed zone": DAYS.tz_localize(datetime.timezone(datetime.timedelta(hours=5.5))),
    "durations": DAYS - DAYS[0],
    "periods": DAYS.to_period("M"),
    "intervals": pd.interval_range(0.0, 6.0, 12),
    "bins": pd.CategoricalIndex(pd.cut(Y, 3)),
    "multi": pd.MultiIndex.from_product([["x", None], DAYS[:3], [1.5, 2]], names=["who", None, 3]),
    "text": pd.Index([*"aabbé/\0\n$ 雪", None]),
    "nullable": pd.Index([*range(11), None], dtype="Int16"),
    "huge": pd.Index([2**70 + k for k in range(12)]),
    "mixed": pd.Index(
        [
            *(1, "1", (1, "b"), math.inf, math.nan, b"\xff", decimal.Decimal("1.10"), uuid.UUID(int=5)),
            *(datetime.date(2020, 1, 2), datetime.time(3, 4), DAYS[0], pd.NaT),
        ],
        tupleize_cols=False,
    ),
}


@pytest.mark.parametrize("name", INDEXES)
def test_row_labels_survive(reloaded, name):
    mode = br.Model.from_formula("y ~ a + g", TABLE.set_axis(INDEXES[name]), RIDGE).map()
    loaded = reloaded(mode)
    assert_same(loaded, mode)
    assert_same(loaded.row_weights, mode.row_weights)


def test_a_label_that_no_file_can_hold_is_named(reloaded, path):
    mode = br.Model(pd.DataFrame(X, [frozenset([k]) for k in range(12)]), Y, RIDGE).map()
    with pytest.raises(br.InputError, match="cannot hold a frozenset"):
        br.save(mode, path)
    assert not path.exists()
    assert_same(reloaded(mode, data=False).coef, mode.coef)


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.text() | st.sampled_from(["$", "a/b", "\0", "coef", "feature"]), min_size=3, max_size=3, unique=True)
)
def test_any_column_names_survive(reloaded, names):
    prior = br.priors.Gaussian(alpha=2.0, penalty_factor=dict.fromkeys(names, 2))
    posterior = br.Model(pd.DataFrame(X, columns=names), Y, prior).sample(draws=300)
    assert_same(reloaded(posterior), posterior)


@pytest.mark.parametrize(
    "classes", [["no", "yes"], [False, True], [-1, 7], [datetime.date(2020, 1, k) for k in (1, 2)]]
)
def test_class_labels_survive(reloaded, classes):
    mode = br.Model(X, [classes[k % 2] for k in range(12)], RIDGE, br.likelihoods.Bernoulli()).map()
    assert_same(reloaded(mode), mode)


@pytest.mark.parametrize(
    "prior",
    [
        br.priors.Laplace(alpha="cv", penalty_factor={0: 0, "x1": np.float32(2.5)}),
        br.priors.GroupLaplace(scale=2, groups={7: [0, "x1"], "7b": [np.int64(2)]}),
        br.priors.GroupLaplace(groups=np.array([4, 4, 9]), penalty_factor=[1, 1, 2]),
        br.priors.Horseshoe(slab_scale=math.inf, expected_nonzero=1),
    ],
    ids=repr,
)
def test_prior_arguments_survive(reloaded, prior):
    assert reloaded(br.Model(X, Y, prior, br.likelihoods.StudentT(nu="learn"))).prior == prior


def test_metadata_beyond_the_size_of_a_plain_hdf5_attribute(reloaded):
    mode = br.Model(*simulate("gaussian", n=10, p=12_000), RIDGE).map()
    assert_same(reloaded(mode).coef, mode.coef)


def test_sparse_columns_stay_sparse(reloaded, path):
    columns = sparse.random_array((2000, 500), density=0.004, format="csr", rng=np.random.default_rng(0))
    mode = br.Model(columns, np.sin(np.arange(2000)), br.priors.Laplace(alpha=0.03), intercept=False).map()
    loaded = reloaded(mode)
    assert_same(loaded, mode)
    np.testing.assert_allclose(loaded.model.map().coef, mode.coef, rtol=1e-12)
    assert path.stat().st_size < 400_000


def test_a_formula_keeps_its_column_types_and_state(reloaded):
    table = TABLE.assign(
        n=pd.array(range(12), "Int8"),
        flag=Y.mean() < Y,
        day=DAYS[np.arange(12) % 2],
        size=pd.Categorical(["S", "L"] * 6, ["S", "L"], ordered=True),
    )
    cut = 0.5  # noqa: F841 - the formula reads it.
    mode = br.Model.from_formula("y ~ bs(a, df=3) + I(b > cut) + n + flag + C(day) + size:g", table, RIDGE).map()
    loaded = reloaded(mode)
    assert_same(loaded, mode)
    assert_same(loaded.predict(table[3:4]), mode.predict(table[3:4]))


def test_a_formula_beyond_the_list_needs_trust(path):
    mode = br.Model.from_formula("y ~ I(a.clip(0, 1)) + np.i0(b)", TABLE, RIDGE).map()
    br.save(mode, path)
    with pytest.raises(br.InputError, match="trusted=True"):
        br.load(path)
    assert_same(br.load(path, trusted=True).predict(TABLE), mode.predict(TABLE))


def test_a_formula_with_the_users_own_function_is_refused(path):
    def twice(values):
        return 2 * values

    with pytest.raises(br.InputError, match="function of your own"):
        br.save(br.Model.from_formula("y ~ twice(a)", TABLE, RIDGE).map(), path)
