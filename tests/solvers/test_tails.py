"""Moments that do not exist, for reasons other than too few rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesreg as br

P, L = br.priors, br.likelihoods
# Heavy tails mix slowly, which is not what these tests are about.
pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.ConvergenceWarning", "ignore::bayesreg.PriorWarning")


def groups(rare, count=1, weight=1.0):
    """Three groups and a slope. The group `rare` has `count` rows, of this weight; "a" is the reference."""
    rng = np.random.default_rng(0)
    labels = [name for name in "abc" for _ in range(count if name == rare else 20)]
    data = pd.DataFrame({"g": labels, "x": rng.normal(size=len(labels))})
    return data.assign(y=data.x + rng.normal(size=len(data)), w=np.where(data.g == rare, weight, 1.0))


def fit(data, nu):
    return br.Model.from_formula("y ~ x + g", data, P.Flat(), L.StudentT(nu=nu), weights="w")


def missing(summary, moment):
    return list(summary.index[summary[moment].isna()])


@pytest.mark.parametrize(("nu", "count", "weight"), [(1, 1, 1.0), (2, 1, 1.0), (4, 1, 0.5), (4, 2, 0.19), (3, 2, 1.0)])
def test_a_rare_group_has_the_moments_that_its_density_allows(nu, count, weight, recwarn):
    data = groups("c", count, weight)
    rare = data[data.g == "c"]
    near, far = (rare.w @ stats.t.logpdf(rare.y - shift, nu) for shift in (1e8, 1e9))
    index = round((near - far) / np.log(10) - 1, 4)
    summary = fit(data, nu).sample().summary()
    assert missing(summary, "mean") == ["g[T.c]"] * int(index <= 1)
    assert missing(summary, "sd") == ["g[T.c]"] * int(index <= 2)
    assert any("outliers" in str(found.message) for found in recwarn) == (index <= 2)
    assert summary[["lower", "median", "upper"]].notna().all(axis=None)


def test_a_rare_reference_group_loosens_the_intercept_and_every_contrast():
    with pytest.warns(br.DataWarning, match="does not exist"):
        summary = fit(groups("a"), 2).sample().summary()
    assert missing(summary, "sd") == ["(intercept)", "g[T.b]", "g[T.c]"]


@pytest.mark.parametrize("nu", [4, "learn"])
def test_a_group_too_light_to_bound_its_coefficient_is_refused(nu):
    with pytest.raises(br.InputError, match=r"improper: 'g\[T.c\]'.*weight 0.18"):
        fit(groups("c", 2, 0.09), nu).sample()


@pytest.mark.parametrize("prior", [P.Gaussian(), P.Laplace()], ids=repr)
def test_an_empty_cell_leaves_a_learned_scale_no_mean(prior):
    x, y = np.repeat([0.0, 1.0], 20), np.r_[np.tile([0, 1], 10), np.ones(20)]
    with pytest.warns(br.DataWarning, match="heavy tail"):
        posterior = br.Model(x, y, prior, L.Bernoulli()).sample()
    assert missing(posterior.summary(), "mean") == ["x0"]
    assert posterior.predict([0.0, 1.0])["mean"].between(0, 1).all()


def test_separation_through_the_origin_leaves_no_mean():
    X = np.random.default_rng(0).normal(size=(30, 2))
    with pytest.warns(br.DataWarning, match="heavy tail"):
        posterior = br.Model(X, X.sum(axis=1) > 0, likelihood=L.Bernoulli(), intercept=False).sample()
    assert missing(posterior.summary(), "mean") == ["x0", "x1"]


def test_two_copies_of_the_only_column_have_no_sd_under_a_learned_scale():
    data = groups("c").assign(copy=lambda table: table.x)
    model = br.Model(data[["x", "copy"]], data.y)
    with pytest.warns(br.DataWarning, match="heavy tail"):
        summary = model.sample().summary()
    assert (missing(summary, "mean"), missing(summary, "sd")) == ([], ["x", "copy"])
    assert not missing(model.replace(prior=P.Gaussian(alpha=1.0)).sample().summary(), "sd")


@pytest.mark.filterwarnings("ignore::bayesreg.DataWarning")
def test_only_what_moves_in_the_open_direction_loses_its_moments(tmp_path):
    data = groups("c")
    br.save(fit(data, 1).sample(), tmp_path / "fit.nc")
    assert br.load(tmp_path / "fit.nc").predict(data)["mean"].isna().equals(data.g == "c")
    X = data[["x"]].assign(copy=data.x)
    new = pd.DataFrame({"x": [1.0, 1.0], "copy": [1.0, 0.0]})
    sd = br.estimators.BayesRegressor(method="posterior").fit(X, data.y).predict(new, return_std=True)[1]
    assert np.isfinite(sd).tolist() == [True, False]
    contrasts = {"sum": {"x": 1, "copy": 1}, "difference": {"x": 1, "copy": -1}}
    table = br.sensitivity(br.Model(X, data.y), priors=["gaussian"], contrasts=contrasts).table
    assert missing(table.set_index("feature"), "sd") == ["x", "copy", "difference"]


def test_a_horseshoe_without_a_slab_gives_a_separating_column_no_mean():
    rng = np.random.default_rng(0)
    X = np.c_[np.arange(200) < 15, rng.normal(size=(200, 5))]
    y = (rng.logistic(size=200) < X[:, 1]) | (X[:, 0] == 1)
    with pytest.warns(br.DataWarning, match="heavy tail"):
        summary = br.Model(X, y, P.Horseshoe(slab_scale=np.inf), L.Bernoulli()).sample().summary()
    assert missing(summary, "mean") == ["x0"]
