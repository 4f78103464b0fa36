"""What is made from a Cox fit: curves, scores, checks, plots and files."""

import json
from pathlib import Path

import dask.array
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import stats

import bayesreg as br
from bayesreg._cli import main
from tests.survival import partial
from tests.survival.test_cox import STRATIFIED, VETERAN, Cox, P, X, Y

LASSO = P.Laplace(alpha=0.02)


@pytest.fixture(scope="module")
def post():
    return br.Model.from_formula(STRATIFIED, VETERAN, LASSO, Cox()).sample()


def test_the_posterior_says_that_it_is_the_partial_likelihoods(post):
    assert "posterior of the partial likelihood" in repr(post)
    assert post.idata["posterior"].attrs["likelihood"] == "partial"
    assert "intercept" not in post.idata["posterior"] and not hasattr(post.to_arviz(), "log_likelihood")
    assert list(post.predict(VETERAN)) == ["mean", "mean_lower", "mean_upper"]
    assert_allclose(post.effects("ratio")["median"], np.exp(post.summary()["median"]))


def test_what_needs_a_rows_own_density_is_refused_with_the_alternative(post):
    for call in (post.loo, lambda: br.compare({"a": post, "b": post}), lambda: br.tune(post.model, "loo")):
        with pytest.raises(br.InputError, match=r"br\.tune\(model, cv=10\)"):
            call()
    with pytest.raises(br.InputError, match="survival"):
        post.effects("marginal")
    with pytest.raises(br.InputError, match="not built for Dask"):
        br.Model(dask.array.from_array(X), Y, LASSO, Cox())


def test_bands_hold_the_baselines_own_uncertainty():
    """With β held at 0, the first step of the hazard is exponential with the rate n."""
    y = np.column_stack([np.arange(1.0, 11), np.ones(10)])
    post = br.Model(X[:10], y, P.Gaussian(alpha=1e12), Cox()).sample()
    found = post.survival(X[:1], [0.5, 1], prob=0.8)
    assert found.loc[0, 0.5].tolist() == [1, 1, 1]
    levels = stats.expon.sf(-10 * np.log(found.loc[0, 1.0][["lower", "upper"]]))
    assert_allclose(levels, [0.1, 0.9], atol=4.5 * np.sqrt(0.09 / 4000))
    assert found.loc[0, 1.0]["mean"] == pytest.approx(10 / 11, abs=4.5 * 0.083 / np.sqrt(4000))


def test_curves_refuse_or_doubt_what_the_data_do_not_cover(post):
    with pytest.warns(br.DataWarning, match="Follow-up ends at 999"):
        post.survival(VETERAN[:1], 2000)
    with pytest.raises(br.InputError, match="other"):
        post.survival(VETERAN[:1].assign(celltype="other"), 10)
    for times in (-1, [np.nan], [], "soon"):
        with pytest.raises(br.InputError, match="times"):
            post.survival(VETERAN[:1], times)
    assert_allclose(post.survival(VETERAN[40:50], [9, 90]).loc[45], post.survival(VETERAN[45:46], [9, 90]).loc[45])


def test_a_folds_loss_is_what_its_rows_add_to_the_partial_likelihood():
    folds = [(np.flatnonzero(np.arange(80) % 4 != k), np.arange(k, 80, 4)) for k in range(4)]
    tuning, time, event = br.tune(br.Model(X, Y, LASSO, Cox()), cv=folds, alphas=[0.02]), Y[:, 0], Y[:, 1] == 1
    for (train, _), found in zip(folds, tuning.fold_scores.iloc[0], strict=True):
        eta = X @ br.Model(X[train], Y[train], LASSO, Cox()).map().coef.to_numpy()
        added = partial.loss(time, event, eta) - partial.loss(time[train], event[train], eta[train])
        assert found == pytest.approx(added / 20)
    new, y = partial.simulate(seed=1)
    scored, mode = tuning.assess(new, y), tuning.model.map()
    assert scored.loss == pytest.approx(partial.loss(y[:, 0], y[:, 1] == 1, new @ mode.coef.to_numpy()) / 80)
    assert scored.performance["concordance"] == mode.concordance(new, y)


def test_nested_cross_validation_is_not_flattered_by_noise():
    noise = np.random.default_rng(0).normal(size=(80, 30))
    real, fake = (br.tune(br.Model(x, Y, LASSO, Cox()), cv=3, alphas=[0.01], outer_cv=4).nested for x in (X, noise))
    assert real.loss < real.baseline_loss == pytest.approx(fake.baseline_loss) and fake.baseline_loss < fake.loss
    assert real.performance["concordance"] > 0.65 > fake.performance["concordance"]


@pytest.mark.parametrize("is_proportional", [True, False])
def test_the_predictive_check_finds_hazards_that_are_not_proportional(is_proportional):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 300))
    time = rng.exponential(np.exp(-z)) ** (1.0 if is_proportional else np.where(x > 0, 2.5, 1.0))
    censoring = rng.uniform(0, 4, 300)
    table = pd.DataFrame(
        {"t": np.minimum(time, censoring), "seen": time < censoring, "x": x, "z": z, "g": np.arange(300) % 30}
    )
    post = br.Model.from_formula("Surv(t, seen) ~ x + z + strata(g)", table, P.Flat(), Cox()).sample()
    check = post.predictive(draws=300, statistics={"last": lambda y: y[y[:, 1] == 1, 0].max()})
    p = check.table["p_value"]
    assert (p["largest column trend"] > 0.005) == is_proportional
    assert not is_proportional or p.between(0.005, 0.995).all()
    assert (check.draws.loc[:, ~table["seen"]] <= table["t"][~table["seen"]]).all(axis=None)


@pytest.mark.parametrize("is_censored", [False, True])
def test_matched_pairs_raise_no_false_alarm(is_censored):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 2))
    time = rng.exponential(np.exp(-x))
    seen = (time == time.min(axis=1, keepdims=True)).ravel() | (not is_censored)
    table = pd.DataFrame(
        {"t": 1 if is_censored else time.ravel(), "seen": seen, "x": x.ravel(), "g": np.arange(1000) // 2}
    )
    check = (
        br.Model.from_formula("Surv(t, seen) ~ x + strata(g)", table, P.Flat(), Cox()).sample().predictive(draws=200)
    )
    assert check.table["p_value"].dropna().between(0.005, 0.995).all(), check
    assert "baselines are rough" in repr(check)


def test_every_plot_draws(post):
    for kind in ("coefficients", "fitted", "residuals", "qq", "schoenfeld", "survival", "bands", "leverage"):
        assert post.plot(kind=kind).has_data()
    mode = post.model.map()
    curve = mode.plot(kind="survival", X_new=VETERAN[:1]).lines[0]
    assert_allclose(curve.get_ydata(), mode.survival(VETERAN[:1], curve.get_xdata()).iloc[0])
    assert mode.plot(kind="schoenfeld", feature="karno").has_data() and post.predictive(draws=20).plot().has_data()
    assert br.prior_predictive(post.model, draws=20).plot(kind="distribution").has_data()
    assert len(br.tune(post.model, alphas=[0.02]).plot(kind="predictions").lines) == 3
    pyplot.close("all")


def test_a_saved_fit_keeps_its_strata(post, tmp_path):
    br.save(post, tmp_path / "fit.nc")
    loaded = br.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.survival(VETERAN[::20], 50), post.survival(VETERAN[::20], 50))
    assert_allclose(loaded.model.map().coef, post.model.map().coef)
    br.save(post, tmp_path / "bare.nc", data=False)
    assert_allclose(br.load(tmp_path / "bare.nc").predict(VETERAN), post.predict(VETERAN))
    with pytest.raises(br.InputError, match="training rows"):
        br.load(tmp_path / "bare.nc").survival(VETERAN, 50)


def test_sensitivity_has_no_leave_one_out_score(post):
    study = br.sensitivity(post.model, alphas=[0.01, 0.05], effects="ratio")
    assert study.settings["elpd"].isna().all() and study.table["mean"].notna().all()


@pytest.mark.parametrize("name", ["veteran_cox", "trees_gamma"])
def test_the_model_file_passes_its_crosscheck(name, capsys):
    assert main(["crosscheck", str(Path(__file__).parents[2] / "models" / f"{name}.toml"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["verdict"] == "pass"


@pytest.mark.slow
def test_the_report_has_its_sections(post, tmp_path):
    report = br.report(post.model, tmp_path / "report.html", draws=200)
    assert not any("failed" in reason for reason in report.missing.values())
    assert "partial likelihood" in (tmp_path / "report.html").read_text()
