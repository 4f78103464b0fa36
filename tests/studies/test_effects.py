"""Ratios and marginal effects, against statsmodels, closed forms and differences of predictions."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special, stats

import bayesreg as br

P, L = br.priors, br.likelihoods


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(1), 240
    table = pd.DataFrame({"x": rng.normal(size=n), "z": rng.lognormal(size=n), "t": rng.integers(0, 2, n)})
    table = table.assign(race=rng.choice(["white", "black", "other"], n), g=rng.choice(list("abcdef"), n))
    eta = 0.6 * table.x - 0.5 * table.t + 0.4 * (table.race == "black") + 0.2 * np.log(table.z)
    return table.assign(
        y=eta + rng.normal(size=n), b=rng.binomial(1, special.expit(eta)), k=rng.poisson(np.exp(eta)),
        w=rng.integers(1, 4, n), o=rng.normal(size=n) / 3,
    )  # fmt: skip


@pytest.mark.parametrize(("fit", "y", "likelihood"), [(smf.logit, "b", L.Bernoulli()), (smf.poisson, "k", L.Poisson())])
@pytest.mark.parametrize("form", ["formula", "dense", "sparse"])
def test_effects_equal_statsmodels(data, fit, y, likelihood, form):
    theirs, X = fit(f"{y} ~ x + z + t", data).fit(disp=0), data[["x", "z", "t"]]
    if form == "formula":
        mode = br.Model.from_formula(f"{y} ~ x + z + t", data, P.Flat(), likelihood).map()
    else:
        mode = br.Model(X if form == "dense" else sparse.csr_array(X), data[y], P.Flat(), likelihood).map()
    np.testing.assert_allclose(mode.effects("marginal"), theirs.get_margeff(dummy=True).margeff, rtol=1e-6)
    np.testing.assert_allclose(mode.effects("ratio"), np.exp(theirs.params[1:]), rtol=1e-6)
    assert mode.effects("ratio").name == ("odds ratio" if y == "b" else "rate ratio")


def test_a_slope_goes_through_transforms_and_interactions(data):
    mode = br.Model.from_formula("y ~ x*t + I(x**2) + log(z)", data, P.Flat(), weights="w").map()
    b, mean = mode.coef, lambda values: np.average(values, weights=data.w)
    expected = {
        "x": b["x"] + b["x:t"] * mean(data.t) + 2 * b.filter(like="**").item() * mean(data.x),
        "t": b["t"] + b["x:t"] * mean(data.x),
        "z": b["log(z)"] * mean(1 / data.z),
    }
    assert mode.effects("marginal").to_dict() == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(("y", "likelihood"), [("y", L.Gaussian()), ("b", L.Bernoulli()), ("k", L.Poisson())])
def test_marginal_effects_are_differences_of_predictions(data, y, likelihood):
    """With a smooth, a group's slopes, a stated reference level, weights, an offset and a prior that has a mean."""
    formula = f"{y} ~ s(x, k=5) + t*C(race, contr.treatment('white')) + z + (1 + z || g) + offset(o)"
    fixed = dict.fromkeys(["s(x)", "1|g", "z|g"], P.Gaussian(alpha=3.0)) | {"t": P.Informative(mean=-1, sd=0.5)}
    mode = br.Model.from_formula(formula, data, P.ByTerm(fixed, default=P.Flat()), likelihood, weights="w").map()

    def mean(**changes):
        return np.average(mode.predict(data.assign(**changes)), weights=data.w)

    expected = {name: (mean(**{name: data[name] + 1e-5}) - mean(**{name: data[name] - 1e-5})) / 2e-5 for name in "xz"}
    expected |= {f"race[{level}]": mean(race=level) - mean(race="white") for level in ("black", "other")}
    assert mode.effects("marginal").to_dict() == pytest.approx(expected | {"t": mean(t=1) - mean(t=0)}, rel=1e-6)


def test_the_posterior_of_an_effect_is_that_of_the_predictions(data):
    data = data.assign(t=data.t == 1)
    check = br.crosscheck(br.Model.from_formula("b ~ x*t", data, P.Gaussian(alpha=1.0), L.Bernoulli()))
    post, table = check.posterior, check.effects("marginal", 0.9)
    draws = (post.predict_draws(data.assign(t=True)) - post.predict_draws(data.assign(t=False))).mean("row")
    assert draws.sizes == {"chain": 4, "draw": 1000}
    expected = [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.05, 0.5, 0.95]), (draws > 0).mean()]
    np.testing.assert_allclose(table.loc["t"], [check.mode.effects("marginal")["t"], *expected])
    np.testing.assert_allclose(post.predict_draws(data[5:9]).mean(["chain", "draw"]), post.predict(data[5:9])["mean"])
    assert post.predict_draws(data[5:9])["row"].to_numpy().tolist() == [5, 6, 7, 8]


def two_rates(unexposed, exposed):
    """Under a flat prior the rate ratio has the beta-prime distribution of these two shapes."""
    return br.Model(pd.DataFrame({"t": [0, 1]}), [unexposed, exposed], P.Flat(), L.Poisson()).sample(draws=3000)


def test_a_rate_ratio_has_its_exact_posterior():
    found, law = two_rates(20, 30).effects("ratio").loc["t"], stats.betaprime(30, 20)
    size = 4000  # Fewer than the effective draws.
    assert found["mean"] == pytest.approx(law.mean(), abs=4 * law.std() / size**0.5)
    assert found["p_positive"] == pytest.approx(law.sf(1), abs=4 * 0.27 / size**0.5)
    np.testing.assert_allclose(law.cdf(found[["lower", "upper"]]), [0.025, 0.975], atol=4 * 0.16 / size**0.5)


@pytest.mark.parametrize(("unexposed", "missing"), [(1, ["mean", "sd"]), (2, ["sd"])])
def test_a_moment_of_a_ratio_that_does_not_exist_is_nan(unexposed, missing):
    post = two_rates(unexposed, 9)
    with pytest.warns(br.DataWarning, match="rate ratio of 't' has tails so heavy"):
        found = post.effects("ratio").loc["t"]
    assert found.index[found.isna()].tolist() == missing
    assert post.effects("marginal").loc["t", "mean"] == pytest.approx(9 - unexposed, abs=0.25)  # Two gammas.


def test_an_odds_ratio_with_one_failure_has_no_mean():
    model = br.Model(pd.DataFrame({"t": [0, 1]}), [[5, 5], [9, 1]], P.Flat(), L.Binomial())
    with pytest.warns(br.DataWarning, match="odds ratio"):
        assert model.sample().effects("ratio").loc["t"].isna().tolist() == [True] * 2 + [False] * 4
    assert model.map().effects("marginal")["t"] == pytest.approx(0.4)


def test_a_ratio_of_means_has_its_exact_posterior():
    """Given the shape k, each arm's 1/mean is gamma of shape nk and rate k Σy, so the ratio is a scaled beta prime."""
    y, arm = np.random.default_rng(0).gamma(4, size=60), np.repeat([0, 1], 30)
    model = br.Model(pd.DataFrame({"t": arm}), y, P.Flat(), L.Gamma(sigma=0.5))
    law = stats.betaprime(120, 120, scale=y[30:].sum() / y[:30].sum())
    assert model.sample().effects("ratio").loc["t", "mean"] == pytest.approx(law.mean(), abs=4 * law.std() / 1000**0.5)
    assert model.map().effects("marginal")["t"] == pytest.approx(y[30:].mean() - y[:30].mean())
    assert model.replace(likelihood=L.Gamma()).sample().effects("ratio").notna().all(axis=None)


@pytest.mark.parametrize("term", ["I(x > 0.3)", "x + I(x > 0.3)", "I(w > 2)", "sqrt(k)"])
def test_a_step_has_no_slope(data, term):
    with pytest.warns(br.DataWarning, match="is NaN"):
        found = br.Model.from_formula(f"y ~ z + {term}", data, P.Flat()).map().effects("marginal")
    assert found.isna().tolist() == [False, True]


@given(st.floats(1e-6, 1e6), st.floats(-1e3, 1e3))
def test_a_slope_follows_its_variables_units(data, unit, origin):
    def slope(x):
        model = br.Model.from_formula("b ~ poly(x, 2)*t", data.assign(x=x), P.Flat(), L.Bernoulli())
        return model.map().effects("marginal", variables="x").item()

    assert unit * slope(unit * (data.x + origin)) == pytest.approx(slope(data.x), rel=1e-5)


def test_what_has_no_meaning_or_no_rows_is_refused(data, tmp_path, monkeypatch):
    linear, logistic = (
        br.Model(data[["x", "t"]], data.b, P.Flat(), each).map() for each in (L.Gaussian(), L.Bernoulli())
    )
    for call, message in (
        (lambda: linear.effects("ratio"), "no ratio"),
        (lambda: linear.effects("margins"), "Did you mean 'marginal'"),
        (lambda: linear.effects("marginal", variables=["q"]), "variables"),
    ):
        with pytest.raises(br.InputError, match=message):
            call()
    br.save(logistic, tmp_path / "fit.nc", data=False)
    pd.testing.assert_series_equal(br.load(tmp_path / "fit.nc").effects("ratio"), logistic.effects("ratio"))
    with pytest.raises(br.InputError, match="data=False"):
        br.load(tmp_path / "fit.nc").effects("marginal")
    monkeypatch.setattr("bayesreg._studies.effects.margins._MOST_WORK", 100)
    with pytest.raises(br.InputError, match="variables="):
        logistic.effects("marginal")
