"""The negative binomial, against MASS::glm.nb, SciPy and quadrature."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import bayesreg as br
from tests.oracles.monte_carlo import assert_moments

P, L = br.priors, br.likelihoods
COLUMN = np.linspace(-1, 1, 60)


def counts(theta, intercept):
    """For an infinite θ, counts that vary less than a Poisson's."""
    rng, mean = np.random.default_rng(0), np.exp(intercept + 0.5 * COLUMN)
    return rng.binomial(12, mean / 12) if theta == np.inf else rng.poisson(mean * rng.gamma(theta, 1 / theta, 60))


def model_of(y, **options):
    return br.Model(COLUMN[:, None], y, P.Flat(), L.NegativeBinomial(**options))


def log_likelihood(y, intercept, slope, theta):
    mean, theta = np.exp(intercept[..., None] + slope[..., None] * COLUMN), theta[..., None]
    of_counts = -special.betaln(y + 1, theta) - np.log(y + theta)
    return np.sum(of_counts - theta * np.log1p(mean / theta) - y * np.log1p(theta / mean), axis=-1)


def test_the_oracle_is_scipys_distribution():
    y, mean = counts(0.4, 1), np.exp(1 + 0.3 * COLUMN)
    expected = stats.nbinom.logpmf(y, 0.7, 0.7 / (0.7 + mean)).sum()
    assert log_likelihood(y, *map(np.array, (1, 0.3, 0.7))) == pytest.approx(expected)


def test_quine_equals_glm_nb(shared):
    cases = json.loads((shared / "reference" / "models.json").read_text())
    case, data = next(c for c in cases if c["item"] == "quine"), pd.read_csv(shared / "data" / "quine.csv")
    mode = br.Model.from_formula(case["formula"], data, P.Flat(), L.NegativeBinomial()).map()
    expected = case["expected"]
    np.testing.assert_allclose(mode.predict(data.iloc[expected["rows"]]), expected["fitted"], rtol=case["rtol"])
    assert mode.theta == pytest.approx(expected["theta"], rel=case["rtol"])
    errors = [0.228424615, 0.153333359, 0.159915015, 0.239746593, 0.236193029, 0.248324363, 0.186474710]
    np.testing.assert_allclose(mode.inference().table["se"], errors, rtol=1e-6)


def test_a_theta_far_below_one_equals_glm_nb():
    y = [0, 0, 3, 0, 0, 0, 11, 0, 1, 0, 0, 0, 27, 0, 2, 0, 0, 5, 0, 0, 64, 0, 1, 0, 0, 19, 0, 140, 0, 7]
    mode = br.Model(np.arange(30)[:, None] / 10, y, P.Flat(), L.NegativeBinomial()).map()
    assert mode.theta == pytest.approx(0.125760774, rel=1e-6)
    expected = [[-0.220801518, 1.046408579], [1.304139832, 0.611203214]]
    np.testing.assert_allclose(mode.inference().table[["coef", "se"]], expected, rtol=1e-5)


@pytest.mark.parametrize(("theta", "intercept"), [(0.4, 1), (0.05, 3), (3, 18), (3, 28), (1e4, 18)])
def test_the_mode_is_the_maximum_likelihood(theta, intercept):
    y = counts(theta, intercept)
    mode, start = model_of(y).map(), [intercept, 0.5, np.log(theta)]
    best = optimize.minimize(
        lambda x: -log_likelihood(y, x[0], x[1], np.exp(x[2])), start, method="Nelder-Mead", options={"xatol": 1e-6}
    )
    np.testing.assert_allclose([mode.intercept, mode.coef["x0"], np.log(mode.theta)], best.x, atol=2e-3)
    assert mode.certificate.gap < 1e-12


def test_counts_with_no_overdispersion_give_the_poissons_answer_and_say_so():
    model = model_of(counts(np.inf, 1.5))
    with pytest.warns(br.DataWarning, match="no more than a Poisson"):
        mode = model.map()
    poisson = model.replace(likelihood=L.Poisson()).map()
    np.testing.assert_allclose(*(fit.inference().table[["coef", "se"]] for fit in (mode, poisson)), rtol=1e-5)


@pytest.mark.filterwarnings("ignore:The counts vary no more")
@pytest.mark.parametrize(("theta", "intercept"), [(0.4, 1), (0.05, 3), (3, 18), (np.inf, 1.5)])
def test_the_posterior_against_quadrature(theta, intercept):
    y = counts(theta, intercept)
    draws = model_of(y).sample().idata["posterior"]
    found = [draws["intercept"].to_numpy(), draws["coef"].to_numpy()[..., 0], np.log(draws["theta"].to_numpy())]
    # The draws only place the grid, whose faces must hold no mass.
    grids = np.ix_(*(x.mean() + x.std() * np.sinh(np.linspace(-3.2, 3.2, 41)) for x in found))
    cells = np.prod(np.broadcast_arrays(*np.ix_(*(np.gradient(grid.ravel()) for grid in grids))), axis=0)
    log_prior = stats.halfcauchy.logpdf(np.exp(-grids[2] / 2)) - grids[2] / 2
    joint = special.softmax(log_likelihood(y, grids[0], grids[1], np.exp(grids[2])) + log_prior + np.log(cells))
    assert joint[1:-1, 1:-1, 1:-1].sum() > 1 - 1e-3
    for values, grid in zip(found, grids, strict=True):
        mean = np.sum(grid * joint)
        assert_moments(values, mean, np.sum((grid - mean) ** 2 * joint))


@pytest.mark.parametrize(("theta", "intercept"), [(0.4, 1), (3, 28)])
def test_the_crosscheck_passes_its_own_draws_and_fails_a_wrong_learned_theta(theta, intercept):
    model = model_of(counts(theta, intercept))
    tree = model.sample().idata.copy(deep=True)
    assert br.crosscheck(model, posterior=tree).verdict == "pass"
    tree["posterior"]["theta"].values[...] *= 1.2
    assert br.crosscheck(model, posterior=tree).verdict == "fail"


@pytest.mark.parametrize(("drawn_at", "verdict"), [(0.4, "pass"), (0.8, "fail"), (0.25, "fail")])
def test_the_crosscheck_fails_a_wrong_fixed_theta(drawn_at, verdict):
    y = counts(0.4, 1)
    assert (
        br.crosscheck(model_of(y, theta=0.4), posterior=model_of(y, theta=drawn_at).sample().idata).verdict == verdict
    )


def test_a_weight_is_a_repeated_row_and_an_offset_moves_the_intercept():
    y, weights = counts(0.4, 1), np.resize([1, 3, 0], 60)
    noise, rows = L.NegativeBinomial(), np.repeat(np.arange(60), weights)
    weighted = br.Model(COLUMN[:, None], y, P.Laplace(alpha=0.01), noise, weights, np.full(60, 2.0)).map()
    repeated = br.Model(COLUMN[rows, None], y[rows], P.Laplace(alpha=0.01), noise).map()
    expected = [repeated.intercept - 2, *repeated.coef, repeated.theta]
    np.testing.assert_allclose([weighted.intercept, *weighted.coef, weighted.theta], expected, rtol=1e-6)


def test_too_few_positive_counts_leave_no_posterior_or_no_moments():
    """As θ → 0 both coefficients range over 1/θ, so m positive counts leave θ the density θ^(m − 2 − ½)."""
    y = np.zeros(60)
    y[30] = 4
    with pytest.raises(br.InputError, match="improper: too few rows have a count above 0"):
        model_of(y).sample()
    y[[10, 45]] = 2, 9
    with pytest.warns(br.BayesregWarning) as found:
        summary = model_of(y).sample(draws=200, thin=1).summary()
    assert any("t with 1.5 degree" in str(one.message) for one in found)
    assert summary["sd"].isna().all()


@pytest.mark.calls_kernels
@pytest.mark.parametrize("mean", [0.5, 40.0, 1e12])
def test_the_compiled_density_keeps_its_digits_at_any_size_of_count(mean):
    y, weights, noise = np.round(mean * np.array([0, 0.3, 1, 4])), np.array([1.0, 2, 1, 3]), L.NegativeBinomial()
    constants, eta, slope, gaps = noise.kernel_constants(y, weights), np.full(4, np.log(mean)), np.empty(4), []
    for theta in (0.2, 3.0, 50.0, 2e4):
        given = np.array([1.0, theta]), constants
        compiled = noise.kernels.rows(y, eta, weights, *given, slope) + noise.kernels.normaliser(*given)
        mass = stats.nbinom.pmf(y[1:], theta, theta / (theta + mean))
        if mass.all():
            gaps.append(compiled - weights[1:] @ np.log(mass) + theta * np.log1p(mean / theta))
        np.testing.assert_allclose(slope, weights * (y - mean) / (1 + mean / theta), atol=1e-9 * theta)
    assert len(gaps) >= 3
    assert np.ptp(gaps) < 1e-6
