"""Fitted counts whose posterior mean does not exist, or rests on a few draws."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

import bayesreg as br
from bayesreg._core.numerics.matrix import DenseMatrix
from bayesreg._engine.draws import Draws
from bayesreg._engine.exponential_moments import ExponentialMoments
from bayesreg.estimators import BayesRegressor

P, L = br.priors, br.likelihoods
pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.ConvergenceWarning")

# Under a flat prior the three groups' rates are independent gammas, of shapes 1, 8 and 11 and rate 4. At (a, b) the
# fitted mean is μ₀^(1 − a − b) μ₁ᵃ μ₂ᵇ, and a gamma has the moments of order above minus its shape.
X = np.repeat([[0.0, 0], [1, 0], [0, 1]], 4, axis=0)
Y = np.array([1, 0, 0, 0, 2, 3, 1, 2, 3, 2, 4, 2])
NEW = np.array([[1.0, 1], [1, 0], [0, 0]])


def missing(model, new, order=1):
    target = model._regression.target
    moments = ExponentialMoments.of(target, Draws.at(np.zeros(target.size), 1.0))
    return moments.are_infinite(target.design.new_rows(new, None)[0], order)


@pytest.mark.parametrize("offset", [None, np.log(2)])
def test_a_mean_that_does_not_exist_is_nan(offset):
    posterior = br.Model(X, Y, P.Flat(), L.Poisson(), offset=None if offset is None else np.full(12, offset)).sample()
    with pytest.warns(br.DataWarning, match="NaN for 1 of the rows: '0'"):
        table = posterior.predict(NEW, offset)
    assert np.isnan(table["mean"][0]) and np.isfinite(table.drop(columns="mean")).all(axis=None)
    error = np.sqrt([8, 1]) / 4 / np.sqrt(400)
    assert np.all(np.abs(table["mean"][1:] - [2, 0.25]) < 4 * error)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("standardize", [True, False])
def test_the_moments_are_those_of_the_gammas(order, standardize):
    grid = np.mgrid[-12:12:0.5, -12:12:0.5].reshape(2, -1).T
    powers = order * np.column_stack([1 - grid.sum(axis=1), grid])
    model = br.Model(X, Y, P.Flat(), L.Poisson(), standardize=standardize)
    np.testing.assert_array_equal(missing(model, grid, order), np.any(powers <= [-1, -8, -11], axis=1))


def test_a_laplace_tail_adds_its_rate():
    """With only zeros, the posterior falls as exp(−|β|/b) to the left."""
    model = br.Model(
        np.ones((3, 1)), np.zeros(3), P.Laplace(scale=0.5), L.Poisson(), standardize=False, intercept=False
    )
    assert missing(model, [[-2.1], [-2.0], [-1.9], [50.0]]).tolist() == [True, True, False, False]


def test_a_negative_binomial_has_a_right_tail_too():
    """μ/θ is beta prime, with the moments from −Σy to nθ."""
    model = br.Model(np.ones((4, 1)), [1, 0, 2, 0], P.Flat(), L.NegativeBinomial(theta=0.5), None, None, False, False)
    assert missing(model, [[-3.0], [-2.9], [1.9], [2.0]]).tolist() == [True, False, False, True]


@given(st.integers(0, 10**6))
def test_the_shortcuts_agree_with_a_programme_for_each_row(seed):
    rng = np.random.default_rng(seed)
    x, y, weights = rng.normal(size=(12, 3)), rng.poisson(0.5, 12), rng.integers(1, 3, 12)
    y[0] = 1
    new = rng.normal(0, 2, (15, 3))
    model = br.Model(x, y, P.Flat(), L.Poisson(), weights=weights)
    # The integral is finite when some positive rates have the sufficient statistic of the data plus the new row.
    rows = np.column_stack([np.ones(12), x])
    exists = [linprog(np.zeros(12), A_eq=rows.T, b_eq=(weights * y) @ rows + [1, *row]).success for row in new]
    np.testing.assert_array_equal(missing(model, new), ~np.array(exists))


def test_a_learned_scale_passes_its_tail_on_and_a_gaussian_prior_has_every_moment():
    with pytest.warns(br.DataWarning, match="NaN"):
        assert br.Model(X, Y, likelihood=L.Poisson()).sample().predict(NEW)["mean"].isna().tolist() == [1, 0, 0]
    assert br.Model(X, Y, P.Gaussian(scale=0.3), L.Poisson()).sample().predict(NEW)["mean"].notna().all()


def test_a_mean_that_a_few_draws_dominate_warns():
    posterior = br.Model(X, Y, P.Gaussian(scale=1.0), L.Poisson()).sample()
    with pytest.warns(br.DataWarning, match="A few draws dominate the mean.* 1 of the rows: '1'"):
        assert posterior.predict([[1, 0], [6, 6]])["mean"].notna().all()


def test_a_fit_saved_without_its_rows_still_warns(tmp_path):
    br.save(br.Model(X, Y, P.Flat(), L.Poisson()).sample(), tmp_path / "fit.nc", data=False)
    with pytest.warns(br.DataWarning, match="A few draws dominate"):
        br.load(tmp_path / "fit.nc").predict(NEW)


def test_the_estimator_has_no_mean_and_no_sd_either():
    fitted = BayesRegressor(P.Flat(), L.Poisson(), "posterior").fit(X, Y)
    with pytest.warns(br.DataWarning):
        mean, sd = fitted.predict([[1, 1], [0.75, 0.75], [1, 0]], return_std=True)
    assert np.isnan(mean).tolist() == [1, 0, 0] and np.isnan(sd[0]) and sd[1] == np.inf
    assert sd[2] == pytest.approx(np.sqrt(2 + 0.5), rel=0.05)


def test_sensitivity_has_no_mean_either():
    model = br.Model(X, Y, P.Laplace(scale=10), L.Poisson())
    with pytest.warns(br.BayesregWarning) as caught:
        table = br.sensitivity(model, priors=[P.Flat()], scales=[10], X_new=[[2, 2], [1, 0]], draws=200).table
    assert any("prediction[0]" in str(one.message) for one in caught)
    means = table.set_index("feature")["mean"]
    assert means[["prediction[0]"]].isna().all() and means[["prediction[1]"]].notna().all()


@pytest.mark.parametrize("prior", [P.Flat(), P.Gaussian(), P.Laplace(alpha=0.01)], ids=repr)
@pytest.mark.parametrize("likelihood", [L.Poisson(), L.NegativeBinomial()], ids=repr)
def test_ordinary_counts_need_no_programme_and_give_no_warning(prior, likelihood, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 4))
    y = rng.negative_binomial(3, 3 / (3 + np.exp(0.3 + x[:100, 0] / 2)))
    with warnings.catch_warnings(action="ignore"):
        posterior = br.Model(x[:100], y, prior, likelihood).sample(draws=250)
    monkeypatch.delattr(ExponentialMoments, "_farthest")
    assert posterior.predict(x)["mean"].notna().all()
    assert not posterior._sample.lacks_moment(DenseMatrix(np.column_stack([np.ones(400), x])), 2).any()
