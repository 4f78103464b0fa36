import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso

import bayesreg as br
from tests.oracles.catalogue import simulate

P, L = br.priors, br.likelihoods
pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.PriorWarning")


@pytest.fixture(scope="module")
def lasso(diabetes):
    return br.Model(*diabetes, P.Laplace(alpha=1.0))


def widened(posterior, factor):
    tree = posterior.idata.copy(deep=True)
    for name in ("coef", "intercept"):
        values = tree["posterior"][name]
        tree["posterior"][name] = values + (factor - 1) * (values - values.mean(["chain", "draw"]))
    return tree


def test_the_table_has_its_columns_and_says_what_differs(lasso):
    check = br.crosscheck(lasso)
    assert check.verdict == "pass"
    assert list(check.table) == ["map", "mean", "sd", "lower", "upper", "shift", "p_positive", "note"]
    assert list(check.table.index) == ["(intercept)", *lasso.features, "(sigma)"]
    assert check.mode.coef_std["s1"] == pytest.approx(-4.84, abs=0.005)
    row = check.table.loc["s4"]
    assert row["shift"] == pytest.approx(row["mean"] / row["sd"])
    assert "The mode sets 'age', 's2', 's4' to exactly 0" in repr(check)


def test_a_zero_whose_sign_the_posterior_is_sure_of_gets_a_note():
    """Just past the α at which it leaves the mode, a well-measured coefficient keeps its mass on one side."""
    x = np.linspace(-1, 1, 200)
    y = x / x.std()
    check = br.crosscheck(br.Model(x, y, P.Laplace(alpha=1.01), L.Gaussian(sigma=0.5)))
    assert check.table["note"].tolist() == ["", "zero, but surely positive", ""]


@pytest.mark.slow
def test_correct_runs_seldom_fail(lasso):
    """At the promised rate of 1 in 100, four failures in 100 runs would have a probability below 2%."""
    assert sum(br.crosscheck(lasso, seed=seed).verdict != "pass" for seed in range(100)) < 4


@pytest.mark.parametrize("prior", [P.Laplace(alpha=1.0), P.Gaussian(alpha=20.0), P.ElasticNet(alpha=0.1)], ids=repr)
@pytest.mark.parametrize("likelihood", [L.Gaussian(), L.StudentT(), L.Huber()], ids=repr)
def test_wrong_draws_and_wrong_modes_fail(diabetes, prior, likelihood):
    model = br.Model(*diabetes, prior, likelihood)
    doubled = model.replace(prior=prior.at_alpha(2 * prior.alpha))
    assert br.crosscheck(model, posterior=widened(model.sample(), 1.0)).verdict == "pass"
    assert br.crosscheck(model, posterior=doubled.sample()).verdict == "fail"
    assert br.crosscheck(model, posterior=widened(model.sample(), 1.15)).verdict == "fail"
    assert br.crosscheck(model, mode=doubled.map()).verdict == "fail"


@pytest.mark.parametrize("prior", [P.Gaussian(), P.Laplace(), P.Horseshoe()], ids=repr)
def test_a_tree_with_learned_scales_can_be_audited(prior):
    model = br.Model(*simulate("gaussian"), prior)
    assert br.crosscheck(model, posterior=model.sample().idata).verdict == "pass"
    assert br.crosscheck(model, posterior=widened(model.sample(), 1.15)).verdict == "fail"


def test_scikit_learns_lasso_can_be_audited(lasso, diabetes):
    X, y = diabetes
    scale = X.std(ddof=0)

    def audit(**settings):
        fit = Lasso(alpha=1.0, max_iter=100_000, **settings).fit(X / scale, y)
        return br.crosscheck(lasso, mode=(fit.intercept_, pd.Series(fit.coef_ / scale)[::-1])).verdict

    assert (audit(tol=1e-12), audit(tol=1e-2)) == ("pass", "fail")


def test_a_draw_below_a_local_mode_shows_that_a_better_one_exists():
    y = np.r_[np.linspace(-0.3, 0.3, 8), 10 + np.linspace(-0.3, 0.3, 5)]
    model = br.Model(np.ones(13), y, P.Flat(), L.StudentT(nu=2, sigma=0.3), standardize=False, intercept=False)
    assert br.crosscheck(model, mode=(0, [10.0])).checks.loc["mode's F less the best draw's", "status"] == "fail"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mode": (0.0, [1.0, 2.0])}, "cover 2 columns"),
        ({"mode": "lasso"}, "Mode or a pair"),
        ({"mode": (np.nan, np.zeros(10))}, "finite"),
        ({"posterior": np.zeros((4, 100, 10))}, "DataTree"),
    ],
)
def test_an_unusable_fit_is_refused(lasso, arguments, message):
    with pytest.raises(br.InputError, match=message):
        br.crosscheck(lasso, **arguments)
