"""Sensitivity studies against independent refits, closed forms, scikit-learn's path and ArviZ."""

import pickle
import warnings

import arviz_stats
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse, stats

import bayesreg as br
from bayesreg import likelihoods, priors
from bayesreg._studies.sensitivity import fits
from bayesreg._studies.sensitivity.ranges import ranges_of
from tests.oracles.catalogue import LIKELIHOODS, PAIRS, PRIORS, simulate

# Wide grids reach penalties that move σ. The tests of warnings ask for them.
pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.PriorWarning")


@pytest.fixture(autouse=True)
def _close_figures():
    from matplotlib import pyplot

    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def lasso(diabetes):
    return br.Model(*diabetes, priors.Laplace(alpha=1.0))


@pytest.fixture(scope="module")
def study(lasso):
    with warnings.catch_warnings(action="ignore", category=br.PriorWarning):
        return br.sensitivity(lasso)


def assert_matches_refit(rows, model, draws=1000):
    """One setting's rows against a fit with another seed."""
    rows, refit = rows.set_index("feature"), model.sample(draws, seed=99).summary()
    rows = rows.loc[refit.index]
    error = np.hypot(rows["mcse"], refit["mcse"]) + 1e-12
    assert np.all(np.abs(rows["mean"] - refit["mean"]) < 4.5 * error)
    # For a Laplace shape, an sd has 1.1 times the error of a mean, and a 2.5% quantile 4.4 times.
    assert np.all(np.abs(rows["sd"] - refit["sd"]) < 4.5 * 1.5 * error)
    for column in ("lower", "upper"):
        assert np.all(np.abs(rows[column] - refit[column]) < 4.5 * 4.4 * error)
    assert np.all(np.abs(rows["p_positive"] - refit["p_positive"]) <= 4.5 * error / (refit["sd"] + 1e-12))
    np.testing.assert_allclose(rows["map"], model.map()._estimate.by_name, rtol=1e-9, atol=1e-12)


def test_the_default_study(study):
    named = "prior likelihood alpha feature map mean sd lower upper p_positive mcse method pareto_k"
    assert list(study.table.columns[:13]) == named.split()
    grid = study.settings.query("grid == 'alpha'")
    np.testing.assert_allclose(grid["alpha"], np.logspace(-1.5, 1.5, 25))
    assert study.settings["prior"].tolist()[25:] == ["Gaussian()", "Laplace()", "Horseshoe()"]
    assert set(grid["method"]) == {"refit", "reweighted"}
    assert grid["pareto_k"].notna().equals(grid["method"] == "reweighted")
    assert grid["pareto_k"].max() <= 0.5
    assert grid["tied"].iloc[[0, 12, 24]].tolist() == [True, True, False]
    assert study.ranges.loc["bmi", "verdict"] == "positive; size stable"
    assert study.ranges.loc["s1", "size"] == "sensitive"
    assert repr(pickle.loads(pickle.dumps(study))) == repr(study)


def test_every_reweighted_row_matches_a_refit(study, lasso):
    for setting, rows in study.table.query("method == 'reweighted'").groupby("setting"):
        assert_matches_refit(rows, lasso.replace(prior=priors.Laplace(alpha=study.settings.alpha[setting])))


def test_scores_match_each_posteriors_own(study, lasso):
    for setting in study.settings.iloc[[0, 10, 14, 24]].itertuples():
        own = lasso.replace(prior=priors.Laplace(alpha=setting.alpha)).sample(seed=99).loo()
        # The study keeps at least an eighth of the effective draws that loo() has.
        assert abs(setting.elpd - own.elpd) < 4 * 3 * own.mcse
        assert setting.se == pytest.approx(own.se, rel=0.01)


def test_a_grid_too_wide_to_reweight_is_refitted(lasso):
    alphas = [1e-3, 0.5, 5, 40, 400]
    found = br.sensitivity(lasso, alphas)
    assert found.settings["method"].tolist()[2:] == ["refit"] * 3
    for alpha, rows in found.table.groupby("alpha"):
        assert_matches_refit(rows, lasso.replace(prior=priors.Laplace(alpha=alpha)))


def test_the_mcse_of_reweighted_rows_is_honest():
    """An elastic net with no lasso part is sampled like any other, and its mean is its mode."""
    model = br.Model(*simulate("gaussian", 60, 8), priors.ElasticNet(alpha=0.1, l1_ratio=0))
    tables = [br.sensitivity(model, np.geomspace(0.05, 0.4, 5), seed=seed).table for seed in range(10)]
    rows = pd.concat(tables).query("method == 'reweighted' and kind == 'coefficient'")
    z = (rows["mean"] - rows["map"]) / rows["mcse"]
    assert len(z) >= 160
    assert abs(np.mean(z**2) - 1) < 4 * np.sqrt(2 / 80)  # At least 10 seeds × 8 coefficients are independent.


@pytest.mark.parametrize(("prior", "likelihood"), [pair for pair in PAIRS if pair[0] != "flat"])
def test_every_pair_matches_a_refit(prior, likelihood):
    X, y = simulate(likelihood, 50, 3)
    model = br.Model(X, y, PRIORS[prior], LIKELIHOODS[likelihood], 1 + np.arange(50) % 2, np.linspace(0, 0.3, 50))
    alpha = model.prior.fixed_alpha
    with warnings.catch_warnings(action="ignore", category=br.BayesregWarning):
        grid = {"alphas": [alpha, 1.2 * alpha]} if alpha else {"priors": [model.prior]}
        found = br.sensitivity(model, **grid, max_refits=0)
        assert_matches_refit(found.table.query("setting == 0"), model)
    exact = (prior, likelihood) == ("gaussian", "gaussian")
    assert found.settings["method"][0] == ("exact" if exact else "reweighted" if alpha else "refit")
    assert np.isfinite(found.settings["elpd"]).all()


def ridge_posterior(X, y, alpha):
    """The t posterior of the intercept and slopes, by inverting the precision."""
    A, penalty = np.c_[np.ones(len(y)), X], np.diag([0, *alpha * X.var(axis=0)])
    inverse = np.linalg.inv(A.T @ A + penalty)
    mean = inverse @ A.T @ y
    squares = y @ (y - A @ mean)
    return mean, squares / (len(y) - 1) * inverse, squares


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("p", [3, 20])
def test_exact_rows_with_a_contrast_and_a_prediction(p, container):
    X, y = simulate("gaussian", 12, p)
    new, contrasts = X[:1] + 1, {"gap": {"x0": 1, "x1": -2}, "sum": np.ones(p)}
    model = br.Model(container(X), y, priors.Gaussian(alpha=1.0))
    table = br.sensitivity(model, [3.0, 0.5], contrasts=contrasts, X_new=new, prob=0.8).table
    mean, covariance, squares = ridge_posterior(X, y, 0.5)
    L = np.vstack([np.eye(p + 1), np.r_[0, 1, -2, np.zeros(p - 2)], np.r_[0, np.ones(p)], np.r_[1, new[0]]])
    t, rows = stats.t(11, L @ mean, np.sqrt(np.diag(L @ covariance @ L.T))), table.query("alpha == 0.5")
    assert rows["feature"].tolist()[-4:] == ["gap", "sum", "prediction[0]", "(sigma)"]
    expected = np.transpose([t.mean(), t.mean(), t.std(), t.ppf(0.1), t.ppf(0.9), t.sf(0)])
    np.testing.assert_allclose(rows[["map", "mean", "sd", "lower", "upper", "p_positive"]][:-1], expected, rtol=1e-8)
    variance, sigma = stats.invgamma(5.5, scale=squares / 2), rows.iloc[-1]
    assert [sigma["lower"], sigma["upper"]] == pytest.approx(np.sqrt(variance.ppf([0.1, 0.9])))
    assert sigma["mean"] == pytest.approx(variance.expect(np.sqrt))
    assert sigma["mean"] ** 2 + sigma["sd"] ** 2 == pytest.approx(variance.mean())
    assert set(table["method"]) == {"exact"}
    assert not table["mcse"].any()


@pytest.mark.parametrize("sigma", [None, 0.7])
@pytest.mark.parametrize("prior", [priors.Gaussian(), priors.Gaussian(scale=0.3), priors.Flat()], ids=str)
def test_exact_mixtures_match_many_draws(prior, sigma):
    model = br.Model(*simulate("gaussian", 15, 3), prior, likelihoods.Gaussian(sigma=sigma), intercept=sigma is None)
    table = br.sensitivity(model, priors=[prior]).table
    assert set(table["method"]) == {"exact"}
    assert_matches_refit(table, model, draws=20_000)


def test_predictions_pass_through_the_link():
    X, y = simulate("poisson")
    model = br.Model(X, y, PRIORS["laplace"], likelihoods.Poisson(), offset=np.full(80, 0.5))
    rows = br.sensitivity(model, [0.05], X_new=X[:3], offset=[0, 1, 2]).table.query("kind == 'prediction'")
    np.testing.assert_allclose(rows["map"], model.map().predict(X[:3], [0, 1, 2]))
    np.testing.assert_allclose(rows["mean"], model.sample().predict(X[:3], [0, 1, 2])["mean"])


def test_the_modes_tipping_points_are_the_knots_of_lars(study, diabetes):
    from sklearn.linear_model import lars_path

    X, y = diabetes
    knots, _, coef = lars_path(((X - X.mean()) / X.std(ddof=0)).to_numpy(), (y - y.mean()).to_numpy(), method="lasso")
    used = np.abs(coef[:, 1:] + coef[:, :-1]) > 1e-9
    expected = sorted(
        (knots[i + 1], X.columns[j], "leaves the mode" if used[j, i + 1] else "enters the mode")
        for j, i in np.argwhere(used[:, 1:] != used[:, :-1])
        if 10**-1.5 < knots[i + 1] < 10**1.5
    )
    found = study.tipping_points[study.tipping_points["event"].str.contains("mode")].sort_values("alpha")
    assert list(zip(found["feature"], found["event"], strict=True)) == [knot[1:] for knot in expected]
    np.testing.assert_allclose(found["alpha"], [knot[0] for knot in expected], rtol=1e-5)


@pytest.mark.parametrize("is_exact", [True, False])
def test_where_an_interval_starts_to_cover_zero(is_exact):
    X, y = simulate("gaussian", 40, 3)

    def lower(alpha):
        mean, covariance, _ = ridge_posterior(X, y, alpha)
        return stats.t.ppf(0.025, 39, mean[1], np.sqrt(covariance[1, 1]))

    # This elastic net is the ridge of penalty 40α, but is sampled.
    prior, unit = (priors.Gaussian(), 1) if is_exact else (priors.ElasticNet(alpha=1, l1_ratio=0), 40)
    points = br.sensitivity(br.Model(X, y, prior), np.array([1, 30, 1000]) / unit).tipping_points
    (found,) = points.query("feature == 'x0' and event == 'interval covers zero'").itertuples()
    root = optimize.brentq(lower, 1, 1000) / unit
    assert abs(found.alpha - root) < (1e-5 * root if is_exact else 4 * found.mcse)
    assert found.mcse < 0.2 * root


def test_a_grid_of_scales():
    X, y = simulate("gaussian")
    model = br.Model(X, y, priors.Laplace(scale=0.1), likelihoods.Gaussian(sigma=1))
    found = br.sensitivity(model, scales=[1, 0.9, 0.001])
    np.testing.assert_allclose(found.settings["alpha"], 1 / (80 * found.settings["scale"]))
    assert_matches_refit(found.table.query("scale == 1"), model.replace(prior=priors.Laplace(scale=1)))
    last = found.tipping_points.query("event == 'leaves the mode'")["scale"].min()
    assert last == pytest.approx(1 / np.abs(stats.zscore(X).T @ y).max(), rel=1e-5)


@pytest.mark.parametrize(
    ("prior", "likelihood"),
    [(priors.Laplace(alpha=0.2), likelihoods.Gaussian()), (priors.Gaussian(), likelihoods.StudentT(nu="learn"))],
    ids=str,
)
def test_power_scaling_equals_arvizs(prior, likelihood):
    model = br.Model(*simulate("gaussian", 40), prior, likelihood)
    found, tree = br.sensitivity(model, priors=["gaussian"]).power_scaling, model.sample().to_arviz()
    for group in ("prior", "likelihood"):
        with warnings.catch_warnings(action="ignore"):
            theirs = arviz_stats.psense(tree, group=group, var_names=["intercept", "coef", "sigma"])
        expected = np.hstack([theirs[name].to_numpy() for name in ("intercept", "coef", "sigma")])
        np.testing.assert_allclose(found[group], expected, rtol=1e-4)


def test_power_scaling_tells_conflict_from_a_weak_likelihood():
    X, y = simulate("gaussian", 40, 2)

    def diagnosis(prior, sigma):
        model = br.Model(X, y, prior, likelihoods.Gaussian(sigma=sigma))
        return br.sensitivity(model, priors=[prior]).power_scaling["diagnosis"]["x0"]

    assert diagnosis(priors.Gaussian(scale=0.1), 0.7) == "prior-data conflict"
    assert diagnosis(priors.Gaussian(scale=0.1), 100) == "strong prior, weak likelihood"
    assert diagnosis(priors.Flat(), 0.7) == ""


def test_verdicts_rest_on_the_tied_settings():
    means = {"a": [3, 3.5, -9], "b": [3, 1, 0], "c": [3, -3, 0], "d": [0.5, -0.4, 9], "e": [-3, -5, 0]}
    table = pd.DataFrame({"feature": np.repeat(list(means), 3), "mean": np.ravel(list(means.values())), "sd": 1.0})
    mean = table["mean"]
    ranges = ranges_of(
        table.assign(map=mean, median=mean, lower=mean - 2, upper=mean + 2, tied=[True, True, False] * 5, stated=False)
    )
    assert ranges["sign"].tolist() == ["positive", "depends on the setting", "flips", "uncertain", "negative"]
    assert ranges["size"].tolist() == ["stable", "sensitive", "sensitive", "stable", "sensitive"]
    assert ranges.loc["a", ["mean_min", "tied_min", "tied_max", "shift"]].tolist() == [-9, 3, 3.5, 0.5]


def test_a_wide_study_prints_what_moves_most_and_a_constant_column_stays_at_zero():
    X, y = simulate("gaussian", 30, 40)
    with pytest.warns(br.DataWarning, match="constant"):
        model = br.Model(np.c_[X, np.ones(30)], y)
    found = br.sensitivity(model, [1, 100], priors=["gaussian"])
    movement = found.ranges["shift"][list(model.features)]
    assert found.ranges.loc["x40", "verdict"] == "fixed at 0"
    assert f"\n{movement.idxmax()} " in repr(found)
    assert "\nx40 " not in repr(found)


def test_likelihoods_are_ranked_and_outliers_refitted():
    X, y = simulate("gaussian", 40, 2)
    y[0] += 12
    model = br.Model(X, y, PRIORS["laplace"])
    found = br.sensitivity(
        model, likelihoods=["gaussian", likelihoods.StudentT(nu=3), likelihoods.StudentT(nu="learn")]
    )
    own = model.sample(seed=99).loo(seed=99)
    assert own.refitted[0]
    assert abs(found.settings["elpd"][0] - own.elpd) < 4 * 3 * own.mcse
    assert found.settings["elpd"].idxmin() == 0
    assert found.settings["reliable"].all()
    with pytest.warns(br.BayesregWarning, match="elpd is unreliable for 1 of the rows"):
        assert not br.sensitivity(model, [0.05], max_refits=0).settings["reliable"][0]


def test_the_pull_on_sigma_is_one_warning():
    X, y = simulate("gaussian", 60, 30)
    model = br.Model(X, y + 2 * X[:, 0], priors.Gaussian(alpha=1.0))
    learned = model.replace(prior=priors.Gaussian()).map().alpha
    with pytest.warns(br.PriorWarning, match="2 of 4 settings.*pulls sigma down.*pushes sigma up") as caught:
        notes = br.sensitivity(model, [1e-6, 1e-4, learned, 1e5]).settings["note"]
    assert len(caught) == 1
    assert notes.astype(bool).tolist() == [True, True, False, True]


def test_failures_stay_in_their_rows(monkeypatch):
    X, y = simulate("gaussian", 30, 2)
    sample = fits.sample

    def failing(target, plan):
        if target.focused.prior.fixed_alpha == 0.05:
            raise np.linalg.LinAlgError("not positive definite")
        return sample(target, plan)

    monkeypatch.setattr(fits, "sample", failing)
    with pytest.warns(br.BayesregWarning):
        found = br.sensitivity(br.Model(np.c_[X, X[:, 0]], y, priors.Laplace()), [0, 0.04, 0.05, 0.06])
    failed = found.table[found.table["alpha"].isin([0, 0.05])]
    assert found.settings["method"].tolist() == ["failed", "refit", "failed", "refit"]
    assert "improper" in found.settings["note"][0]
    assert "LinAlgError: not positive definite" in found.settings["note"][2]
    assert failed["mean"].isna().all()
    assert failed["map"].notna().all()
    assert found.ranges["tied_min"].notna().all()


def test_a_study_in_which_everything_fails_still_prints():
    with pytest.warns(br.BayesregWarning):
        found = br.sensitivity(br.Model(*simulate("gaussian", 3, 5), priors.Flat()), priors=["flat"])
    assert set(found.ranges["verdict"]) == {"no fit"}
    assert "cannot determine" in repr(found)


@pytest.mark.slow
def test_default_grids_follow_the_way_that_the_strength_was_given():
    X, y = simulate("gaussian", 40, 3)

    def default(prior):
        model = br.Model(X, y, prior)
        return model, br.sensitivity(model).settings

    learned, table = default(priors.Gaussian(penalty_factor={"x0": 0}))
    assert table["alpha"][12] == learned.map().alpha
    assert table["prior"].str.contains("penalty_factor").all()
    assert default(priors.Gaussian(scale=2.0))[1]["scale"][[0, 24]].tolist() == pytest.approx(
        [2 / 10**1.5, 2 * 10**1.5]
    )
    table = default(priors.Flat())[1]
    assert (table["prior"].iloc[-1], table["alpha"][12]) == ("Flat()", br.Model(X, y).map().alpha)
    assert default(priors.Horseshoe(global_scale=0.1))[1]["scale"][:7].tolist() == pytest.approx(
        np.logspace(-2.5, 0.5, 7)
    )


@pytest.mark.slow
def test_workers_change_no_result(capsys):
    model = br.Model(*simulate("gaussian", 40), PRIORS["laplace"])
    asked = {"alphas": np.geomspace(0.01, 1, 7), "priors": ["gaussian", priors.Laplace]}
    one, two = br.sensitivity(model, **asked, progress=True), br.sensitivity(model, **asked, n_jobs=2)
    assert "Refitting" in capsys.readouterr().err
    for name in ("table", "settings", "ranges", "tipping_points", "power_scaling"):
        pd.testing.assert_frame_equal(getattr(one, name), getattr(two, name), check_exact=True)
    assert not br.sensitivity(model, **asked, seed=1).table["mean"].equals(one.table["mean"])


@settings(max_examples=6)
@given(st.integers(-9, 9), st.integers(-9, 9))
def test_units_change_only_what_they_should(column_power, y_power):
    X, y = simulate("gaussian", 30, 2)
    a, b = 10.0**column_power, 10.0**y_power
    plain, scaled = (br.sensitivity(br.Model(*data), [1, 1e4], priors="gaussian") for data in ((X, y), (a * X, b * y)))
    columns = ["mean_min", "tied_max", "tied_lower"]
    np.testing.assert_allclose(scaled.ranges[columns][1:3] * a / b, plain.ranges[columns][1:3], rtol=1e-6)
    np.testing.assert_allclose(scaled.tipping_points["alpha"], plain.tipping_points["alpha"], rtol=1e-5)
    assert scaled.ranges["verdict"].equals(plain.ranges["verdict"])


@pytest.mark.parametrize(
    ("prior", "arguments", "cause"),
    [
        ("laplace", {"alphas": [1, -1]}, "Each of alphas"),
        ("laplace", {"alphas": []}, "empty"),
        ("laplace", {"scales": [0]}, "Each of scales"),
        ("horseshoe", {"alphas": [1]}, "has no alpha"),
        ("elastic-net", {"scales": [1]}, "has no scale"),
        ("laplace", {"priors": ["laplase"]}, "Did you mean 'laplace'"),
        ("laplace", {"priors": [likelihoods.Gaussian()]}, "made from br.priors"),
        ("laplace", {"likelihoods": ["poisson"]}, "another link"),
        ("laplace", {"contrasts": {"a": {"x9": 1}}}, "names no column 'x9'"),
        ("laplace", {"contrasts": {"a": [1, 2]}}, "one for each of the 4 columns"),
        ("laplace", {"contrasts": {"a": {"x0": np.nan}}}, "finite number"),
        ("laplace", {"contrasts": {"x0": {"x0": 1}}}, "is taken"),
        ("laplace", {"offset": 1}, "X_new"),
        ("laplace", {"prob": 95}, "prob"),
    ],
)
def test_bad_input_names_its_cause(prior, arguments, cause):
    with pytest.raises(br.InputError, match=cause):
        br.sensitivity(br.Model(*simulate("gaussian"), PRIORS[prior]), **arguments)


def test_plots_show_the_tables_numbers(study):
    rows = study.table.query("feature == 's1'")
    mode = next(line for line in study.plot(features="s1").lines if line.get_label().strip() == "s1")
    np.testing.assert_array_equal(mode.get_xydata(), rows[["alpha", "map"]][:25])
    mode = next(line for line in study.plot(kind="settings", features="s1").lines if line.get_label() == "mode")
    np.testing.assert_array_equal(mode.get_xdata(), rows["map"])
    assert len(study.plot(kind="loo").get_yticklabels()) == 28
    assert len(study.plot().collections) == 5
    with pytest.raises(br.InputError, match="Did you mean 'bmi'"):
        study.plot(features="bmii")
