import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import bayesreg as br
from tests.oracles.catalogue import LIKELIHOODS, simulate

P, L = br.priors, br.likelihoods


def test_a_model_prints_its_penalty_beside_its_prior():
    X, y = simulate("gaussian", n=8)
    text = repr(br.Model(X, y, P.Laplace(alpha=0.3), L.Gaussian(sigma=0.5)))
    assert any("8·0.3·Σ |βⱼ|" in line and "b = 0.1042" in line for line in text.splitlines())


def test_a_model_is_immutable_and_replace_leaves_it_alone(diabetes):
    model = br.Model(*diabetes, P.Laplace(alpha=1.0))
    with pytest.raises(AttributeError, match="replace"):
        model.prior = P.Flat()
    assert np.count_nonzero(model.replace(prior=P.Flat()).map().coef) == 10
    assert np.count_nonzero(model.map().coef) == 7


def test_column_names_stay_text_in_html():
    X, y = simulate("gaussian")
    check = br.crosscheck(br.Model(pd.DataFrame(X, columns=["<script>", "b", "c", "d"]), y))
    for result in (check, check.mode, check.posterior):
        assert "&lt;script&gt;" in result._repr_html_()
        assert "<script>" not in result._repr_html_()


def test_flat_prior_intervals_are_the_classical_ones():
    X, y = simulate("gaussian", n=15, p=3)
    found = br.Model(X, y, P.Flat()).sample(draws=25_000).predict(X[:4], prob=0.9)
    exact = sm.OLS(y, sm.add_constant(X)).fit().get_prediction(sm.add_constant(X)[:4]).summary_frame(alpha=0.1)
    # The Monte Carlo error of a 5% quantile of a t with 11 degrees of freedom, in units of its scale.
    error = np.sqrt(0.05 * 0.95 / 100_000) / stats.t.pdf(stats.t.ppf(0.95, 11), 11)
    for ours, theirs in (("mean_", "mean_ci_"), ("", "obs_ci_")):
        scale = (exact[f"{theirs}upper"] - exact["mean"]) / stats.t.ppf(0.95, 11)
        for side in ("lower", "upper"):
            assert (abs(found[ours + side] - exact[theirs + side]) < 4.5 * error * scale).all()


@pytest.mark.parametrize("likelihood", [name for name in LIKELIHOODS if LIKELIHOODS[name].has_sigma])
def test_predictive_intervals_cover_new_rows(likelihood):
    X, y = simulate(likelihood, n=3000)
    found = br.Model(X[:1500], y[:1500], likelihood=LIKELIHOODS[likelihood]).sample().predict(X[1500:], prob=0.8)
    covered = np.mean((found["lower"] < y[1500:]) & (y[1500:] < found["upper"]))
    # Both the fit and the new rows are samples of 1,500.
    assert covered == pytest.approx(0.8, abs=4.5 * np.sqrt(2 * 0.8 * 0.2 / 1500))


def test_arviz_reads_the_posterior_and_agrees_with_the_summary(diabetes):
    import arviz

    posterior = br.Model(*diabetes, P.Laplace()).sample()
    data, summary = posterior.to_arviz(), posterior.summary()
    np.testing.assert_allclose(arviz.ess(data)["coef"], summary["ess_bulk"].iloc[1:-1], rtol=1e-6)
    first = data["posterior"].isel(chain=0, draw=0)
    mean = first["intercept"].item() + diabetes[0].to_numpy() @ first["coef"].values
    expected = stats.norm.logpdf(diabetes[1], mean, first["sigma"].item())
    np.testing.assert_allclose(data["log_likelihood"]["y"][0, 0], expected)
    assert not data["log_prior"]["coef"].any()  # Under a learned scale, the top-level prior is the scale's.
    data = br.Model(*diabetes, P.Laplace(alpha=1)).sample().to_arviz()
    first = data["posterior"].isel(chain=0, draw=0)
    beta, scale = first["coef"].values * diabetes[0].std(ddof=0), first["sigma"] ** 2 / 442
    assert data["log_prior"]["coef"][0, 0].item() == pytest.approx(stats.laplace.logpdf(beta, scale=scale.item()).sum())


def test_a_moment_that_does_not_exist_is_nan():
    with pytest.warns(br.DataWarning, match="does not exist"):
        summary = br.Model([0.0, 1, 2], [1.0, 3, 2], P.Flat()).sample().summary()
    assert summary[["mean", "sd"]].isna().all(axis=None)
    assert summary.loc["x0", "lower"] < 0.5 < summary.loc["x0", "upper"]


def test_a_learned_alpha_gives_the_mode_at_its_posterior_median(diabetes):
    for prior in (P.Gaussian(), P.Laplace()):
        model = br.Model(*diabetes, prior)
        mode, alpha = model.map(), model.sample(seed=1).idata["posterior"]["alpha"].values
        assert np.mean(alpha < mode.alpha) == pytest.approx(0.5, abs=4.5 * np.sqrt(2 * 0.25 / 2000))
        assert "posterior median" in repr(mode)
        pd.testing.assert_series_equal(mode.coef, model.replace(prior=prior.at_alpha(mode.alpha)).map().coef)


@pytest.mark.parametrize("likelihood", [L.StudentT(), L.Huber(), L.Quantile()], ids=repr)
def test_a_robust_fit_gives_an_outlier_the_least_weight(likelihood):
    X, y = simulate("gaussian")
    y[7] += 30
    model = br.Model(X, y, likelihood=likelihood)
    posterior = model.sample()
    for weights in (model.map().row_weights, posterior.row_weights):
        assert weights.idxmin() == 7
        assert weights[7] < 0.05
    assert ("working-likelihood" in repr(posterior)) == (not isinstance(likelihood, L.StudentT))


def test_results_pickle(diabetes):
    check = br.crosscheck(br.Model(*diabetes, P.Laplace()))
    copy = pickle.loads(pickle.dumps(check))
    pd.testing.assert_frame_equal(copy.posterior.predict(diabetes[0][:3]), check.posterior.predict(diabetes[0][:3]))
    pd.testing.assert_series_equal(copy.mode.model.map().coef, check.mode.coef)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: P.Laplace(alpha=-1), "alpha must be"),
        (lambda: P.Gaussian(alpha=1, scale=1), "only one"),
        (lambda: P.Laplace(alpha="cross"), "alpha"),
        (lambda: P.Laplace(penalty_factor=[[1], [1, 2]]), "penalty_factor"),
        (lambda: P.ElasticNet(), "no default"),
        (lambda: L.Huber(k=2, delta=1), "only one"),
        (lambda: L.Quantile(q=1), "q must be"),
        (lambda: br.Model([1, 2], [1, 2], prior=L.Gaussian()), "got the likelihood"),
        (lambda: br.Model([1, 2, 3], [1, 2, 4]).sample(engine="pymc3"), "Did you mean 'pymc'"),
    ],
)
def test_a_bad_argument_is_named(make, message):
    with pytest.raises(br.InputError, match=message):
        make()


def test_an_elastic_net_with_no_lasso_part_has_ridges_missing_moments():
    with pytest.warns(br.DataWarning, match="does not exist"):
        summary = br.Model([0.0, 1, 2], [1.0, 3, 2], P.ElasticNet(alpha=0.1, l1_ratio=0)).sample().summary()
    assert summary["sd"].isna().all()


def test_a_slab_far_narrower_than_the_signal_still_has_a_certified_mode():
    """Under the pinball loss the slab's penalty goes as 1/σ, so σ and the coefficients push each other about."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 4))
    y = X[:, 0] + 1e-3 * rng.normal(size=60)
    assert br.Model(X, y, P.Horseshoe(slab_scale=2), L.Quantile(q=0.8)).map().certificate.converged


@pytest.mark.parametrize("prior", [P.Laplace(), P.Laplace(alpha=0.01), P.Horseshoe()], ids=repr)
def test_a_mode_claims_no_medians_of_an_improper_posterior(prior):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 3)), rng.integers(1, 9, 200) * (np.arange(200) % 4 == 0)
    with pytest.raises(br.InputError, match=r"improper.*give the likelihood a number for nu"):
        br.Model(X, y, prior, L.StudentT(nu="learn")).map()
