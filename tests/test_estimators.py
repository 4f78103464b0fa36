import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import bayesreg as br
from bayesreg.estimators import BayesClassifier, BayesRegressor
from bayesreg.likelihoods import Bernoulli, Poisson, StudentT
from bayesreg.priors import ByTerm, Flat, Gaussian, Informative, Laplace
from tests.oracles.catalogue import LIKELIHOODS, simulate

FEW_DRAWS = {"method": "posterior", "draws": 50, "chains": 2}


def unavoidable(estimator):
    if estimator.method == "map" or isinstance(estimator, BayesRegressor):
        return {}
    reason = (
        "Weighted and repeated rows give one posterior, but Markov chains on it agree only within Monte Carlo error."
    )
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")  # The checks fit constant and noiseless data.
@parametrize_with_checks(
    [
        BayesRegressor(),
        BayesRegressor(Laplace(alpha=0.01)),
        BayesRegressor(Gaussian(alpha=1), **FEW_DRAWS),
        BayesClassifier(),
        BayesClassifier(**FEW_DRAWS),
    ],
    expected_failed_checks=unavoidable,
)
def test_scikit_learns_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # Or the check on array namespaces skips itself.
    check(estimator)


@pytest.mark.parametrize("estimator", [BayesRegressor(), BayesClassifier()])
def test_scikit_learns_check_of_feature_names(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize(
    ("prior", "theirs"),
    [(None, Ridge()), (Gaussian(scale=5), Ridge()), (Laplace(), Lasso(tol=1e-13, max_iter=100_000))],
)
def test_grid_search_scores_as_scikit_learns_pipeline(diabetes, prior, theirs):
    alphas = [0.1, 1, 10]
    ours = GridSearchCV(make_pipeline(BayesRegressor(prior)), {"bayesregressor__prior__alpha": alphas}, cv=3)
    pipeline = make_pipeline(StandardScaler(), theirs)
    expected = GridSearchCV(pipeline, {f"{pipeline.steps[1][0]}__alpha": alphas}, cv=3).fit(*diabetes)
    assert ours.fit(*diabetes).cv_results_["mean_test_score"] == pytest.approx(expected.cv_results_["mean_test_score"])
    assert ours.predict(diabetes[0]) == pytest.approx(expected.predict(diabetes[0]))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_the_classifier_is_logistic_regression(container):
    X, y = simulate("bernoulli")
    labels, weights = np.where(y == 1, "ill", "well"), np.arange(80) % 4
    theirs = LogisticRegression(C=0.25, tol=1e-12, solver="newton-cholesky").fit(X, labels, weights)
    ours = BayesClassifier(standardize=False).set_params(prior__alpha=4).fit(container(X), labels, weights)
    assert ours.coef_ == pytest.approx(theirs.coef_)
    assert ours.intercept_ == pytest.approx(theirs.intercept_)
    assert ours.predict_proba(container(X)) == pytest.approx(theirs.predict_proba(X))
    assert list(ours.predict(container(X))) == list(theirs.predict(X))


def test_bernoulli_takes_more_classes_only_one_against_the_rest():
    X, y = load_iris(return_X_y=True)
    with pytest.raises(br.InputError, match="Multinomial"):
        BayesClassifier(likelihood=br.likelihoods.Bernoulli()).fit(X, y)
    theirs = make_pipeline(StandardScaler(), OneVsRestClassifier(LogisticRegression(tol=1e-12))).fit(X, y)
    found = OneVsRestClassifier(BayesClassifier()).fit(X, y).predict_proba(X)
    assert found == pytest.approx(theirs.predict_proba(X), abs=1e-6)


def test_posterior_probabilities_average_over_the_draws():
    X, y = simulate("bernoulli")
    fitted = BayesClassifier(method="posterior").fit(X, y)
    draws = fitted.result_.idata["posterior"]
    eta = X @ draws["coef"].values.reshape(-1, 4).T + draws["intercept"].values.ravel()
    assert fitted.predict_proba(X)[:, 1] == pytest.approx(special.expit(eta).mean(axis=1))
    assert np.isfinite(fitted.decision_function(1e6 * X)).all()


def test_settings_make_changed_copies():
    prior = Laplace(scale=2, penalty_factor={"a": 0})
    estimator = BayesRegressor(prior, StudentT()).set_params(prior__alpha=3, likelihood__nu=7)
    assert (estimator.prior, estimator.likelihood) == (Laplace(alpha=3, penalty_factor={"a": 0}), StudentT(nu=7))
    assert (prior.scale, clone(estimator).get_params()["likelihood__nu"]) == (2, 7)
    assert estimator.set_params(prior__scale=1).prior.alpha is None
    assert estimator.set_params(prior__alpha=5, prior=Gaussian()).prior == Gaussian(alpha=5)
    assert BayesRegressor().set_params(**BayesRegressor().get_params()).prior is None
    with pytest.raises(br.InputError, match="Did you mean 'alpha'"):
        estimator.set_params(prior__alhpa=1)


def test_a_search_over_nu_prefers_heavy_tails_for_outliers():
    X, y = simulate("gaussian")
    y[::9] += 40
    estimator = BayesRegressor(Flat(), StudentT())
    search = GridSearchCV(estimator, {"likelihood__nu": [1000, 2]}, scoring="neg_median_absolute_error", cv=2)
    assert search.fit(X, y).best_estimator_.result_.likelihood.nu == 2


def test_names_reach_the_prior_and_rows_pair_by_position(diabetes):
    X, y = diabetes
    weights = pd.Series(np.arange(len(y)) % 3, index=y.index[::-1])
    estimator = BayesRegressor(Laplace(alpha=1000, penalty_factor={"bmi": 0})).fit(X, y, weights)
    assert list(estimator.feature_names_in_[estimator.coef_ != 0]) == ["bmi"]
    assert estimator.coef_[2] == pytest.approx(np.polyfit(X["bmi"], y, 1, w=np.sqrt(weights.to_numpy()))[0])


@pytest.mark.parametrize("method", ["map", "posterior"])
def test_the_sd_of_a_new_y_has_its_closed_form(method):
    X, y = simulate("gaussian", n=12)
    estimator = BayesRegressor(Flat(), br.likelihoods.Gaussian(sigma=0.5), method, draws=5000).fit(X, y)
    A, new = np.column_stack([np.ones(12), X]), np.column_stack([np.ones(12), 3 * X])
    expected = 0.5 * np.sqrt(1 + np.sum(new @ np.linalg.inv(A.T @ A) * new, axis=1))
    mean, sd = pickle.loads(pickle.dumps(estimator)).predict(sparse.csr_array(3 * X), return_std=True)
    assert sd == pytest.approx(expected, rel=4 / np.sqrt(2 * 20_000))
    assert mean == pytest.approx(estimator.intercept_ + 3 * X @ estimator.coef_)


@pytest.mark.parametrize("likelihood", [*LIKELIHOODS.values(), br.likelihoods.Quantile(q=0.8)], ids=repr)
def test_the_sd_of_a_new_y_is_that_of_simulated_ones(likelihood):
    likelihood = likelihood.given({"nu": 9.0, "theta": 9.0})  # The error of a variance needs a fourth moment.
    X, y = simulate(likelihood, n=200)
    estimator = BayesRegressor(Gaussian(alpha=1), likelihood, "posterior").fit(X, y)
    draws = estimator.result_.idata["posterior"]
    eta = np.tile((draws["coef"].values @ X[0] + draws["intercept"].values).ravel(), (50, 1))
    sigma = draws["sigma"].values.ravel() if likelihood.has_sigma else 1.0
    new = estimator.result_.likelihood.draw(np.random.default_rng(0), eta, sigma)
    squares = (new - new.mean()) ** 2
    found = estimator.predict(X[:1], return_std=True)[1].item()
    assert found**2 == pytest.approx(squares.mean(), abs=4 * squares.std() / np.sqrt(new.size))


def test_an_sd_that_does_not_exist_is_infinite():
    X, y = simulate("student-t")
    estimator = BayesRegressor(Gaussian(alpha=1), StudentT(nu=2)).fit(X, y)
    with pytest.warns(br.DataWarning, match="infinite"):
        assert np.isinf(estimator.predict(X, return_std=True)[1]).all()


def test_seeds():
    X, y = simulate("gaussian")
    state = np.random.get_state()[1].copy()  # noqa: NPY002

    def slope(seed):
        return BayesRegressor(method="posterior", random_state=seed).fit(X, y).coef_[0]

    assert slope(1) == slope(1) != slope(2)
    assert slope(np.random.RandomState(1)) == slope(np.random.RandomState(1))
    assert slope(None) != slope(None)
    assert np.array_equal(state, np.random.get_state()[1])  # noqa: NPY002


@pytest.mark.parametrize(
    ("estimator", "cause"),
    [
        (BayesRegressor(method="MAP"), "Did you mean 'map'"),
        (BayesRegressor("laplace"), "br.priors"),
        (BayesClassifier(likelihood=Poisson()), "likelihood of classes"),
        (BayesClassifier(Bernoulli()), "br.priors"),
    ],
)
def test_bad_parameters_are_named_at_fit(estimator, cause):
    with pytest.raises(br.InputError, match=cause):
        estimator.fit(*simulate("bernoulli"))


@pytest.mark.parametrize("estimator", [BayesRegressor(), BayesClassifier()], ids=repr)
def test_dask_data_are_not_collected(estimator):
    import dask.array as da

    X, y = simulate("bernoulli")
    with pytest.raises(br.InputError, match="Dask"):
        estimator.fit(da.from_array(X), y)
    with pytest.raises(br.InputError, match="Dask"):
        estimator.fit(X, y).predict(da.from_array(X))


@pytest.mark.parametrize("prior", [br.priors.Laplace(alpha=1.0), br.priors.ElasticNet(alpha=1.0, l1_ratio=1.0)])
def test_selectors_keep_what_they_keep_round_the_lasso(diabetes, prior):
    from sklearn.feature_selection import RFE, SelectFromModel
    from sklearn.linear_model import Lasso

    ours, theirs = BayesRegressor(prior, standardize=False), Lasso(tol=1e-10, max_iter=10**6)
    for selector in (SelectFromModel, RFE):
        kept, expected = (selector(estimator).fit(*diabetes).get_support() for estimator in (ours, theirs))
        np.testing.assert_array_equal(kept, expected)


def test_only_a_sparse_mode_is_selected_by_its_zeros(diabetes):
    from sklearn.feature_selection import SelectFromModel

    X, y = diabetes
    for estimator, response in ((BayesRegressor, y), (BayesClassifier, y > 140)):
        for prior in (br.priors.Laplace(alpha=0.02 * response.std()), br.priors.GroupLaplace(alpha=0.02)):
            selector = SelectFromModel(estimator(prior)).fit(X, response)
            np.testing.assert_array_equal(selector.get_support(), selector.estimator_.coef_.ravel() != 0)
    ridge = SelectFromModel(BayesRegressor()).fit(X, y)
    assert ridge.threshold_ == pytest.approx(np.abs(ridge.estimator_.coef_).mean())


@pytest.mark.parametrize("wrap", [dict, ByTerm])
def test_a_prior_by_term_is_cloned_and_searched(wrap, diabetes):
    terms = {"bmi": Informative(mean=2, sd=1), ("s1", "s2"): Flat()}
    estimator = clone(BayesRegressor(prior=wrap(terms)))
    assert estimator.get_params()["prior__bmi__sd"] == 1
    assert clone(estimator).set_params(**estimator.get_params()).prior == wrap(terms)
    estimator = clone(estimator.set_params(prior__bmi__sd=0.1, prior__default__alpha=5)).fit(*diabetes)
    prior = ByTerm(terms | {"bmi": Informative(mean=2, sd=0.1)}, default=Gaussian(alpha=5))
    np.testing.assert_allclose(estimator.coef_, br.Model(*diabetes, prior).map().coef)
    with pytest.raises(br.InputError, match="Did you mean 'bmi'"):
        estimator.set_params(prior__bmii__sd=1)
