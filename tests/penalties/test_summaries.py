"""What is said of a fit under a shaped penalty: its degrees of freedom, its moments and its σ."""

import numpy as np
import pytest

import bayesreg as br
from bayesreg import likelihoods as L
from bayesreg import priors as P
from tests.oracles.catalogue import simulate


@pytest.mark.filterwarnings("ignore:The objective has another local mode")
@pytest.mark.parametrize("prior", [P.MCP(alpha=0.2), P.SCAD(alpha=0.15), P.Bridge(alpha=0.03)], ids=repr)
def test_degrees_of_freedom_are_the_fits_response_to_y(prior):
    X, y = simulate("gaussian", n=25)
    mode = br.Model(X, y, prior).map()
    moved = [br.Model(X, y + 1e-3 * step, prior).map().predict(X)[i] for i, step in enumerate(np.eye(25))]
    expected = np.sum(moved - mode.predict(X)) / 1e-3
    assert mode.blocks["effective_parameters"].item() + 1 == pytest.approx(expected, abs=0.01)


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
@pytest.mark.slow
def test_two_cauchy_coefficients_that_separate_only_together_have_no_mean():
    X = np.random.default_rng(0).normal(size=(40, 2))
    summary = br.Model(X, X[:, 0] > X[:, 1], P.StudentT(nu=1, scale=2.5), L.Bernoulli()).sample().summary()
    assert summary.loc[["x0", "x1"], "mean"].isna().all()


def test_a_logarithm_that_barely_has_a_normaliser_says_that_it_confines_sigma():
    X, y = simulate("gaussian", n=40, p=1)
    least = br.Model(X, y, P.Flat()).map().sigma ** 2 / 40
    with pytest.warns(br.PriorWarning) as caught:
        br.Model(X, y, P.FromPenalty(np.log1p, alpha=1.15 * least)).sample()
    assert any("press on that limit" in str(each.message) for each in caught)
