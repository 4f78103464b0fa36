"""Modes by passes over the rows."""

import pickle
import warnings

import dask.array as da
import numpy as np
import pytest
import statsmodels.api as sm

import bayesreg as br
from bayesreg._core.numerics.weighted import weighted_quantile
from bayesreg._data.dask.sizes import Sizes
from bayesreg._engine import on_dask as modes
from tests.oracles import catalogue
from tests.oracles.catalogue import PRIORS, simulate

pytestmark = pytest.mark.usefixtures("in_process")

LIKELIHOODS = {name: found.given({"theta": 2.0}) for name, found in catalogue.LIKELIHOODS.items() if found.runs_on_dask}
SMOOTH = [name for name, found in LIKELIHOODS.items() if found.kink is None and not found.is_quadratic]
CONVEX = {name: prior for name, prior in PRIORS.items() if prior.is_convex} | {
    "scale": br.priors.Laplace(scale=0.1, penalty_factor={"x2": 0}),
    "weak": br.priors.Gaussian(alpha=1e-12),
}
FLAT, RIDGE, BERNOULLI = br.priors.Flat(), br.priors.Gaussian(alpha=1.0), br.likelihoods.Bernoulli()
CORRELATED = br.priors.Informative(mean=[0.3, -0.2], cov=[[0.04, 0.03], [0.03, 0.09]])
BLOCKS = {
    "by-term": br.priors.ByTerm({"x0": FLAT, "x1": RIDGE}, default=CONVEX["laplace"]),
    "informative": br.priors.Informative(mean=0.2, sd=0.3),
    "correlated": br.priors.ByTerm({("x0", "x2"): CORRELATED, "x1": FLAT}, default=CONVEX["laplace"]),
    "intercept": br.priors.ByTerm({"(intercept)": br.priors.Informative(mean=1.0, sd=0.2)}, default=RIDGE),
}


def on_dask(X, y, *settings, **options):
    return br.Model(da.from_array(X, (len(X) // 3, -1)), y, *settings, **options)


def assert_agree(X, y, *settings, **options):
    """The two modes are equal, and raise the same kinds of warning."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", br.BayesregWarning)
        found, expected = (build(X, y, *settings, **options).map() for build in (on_dask, br.Model))
    np.testing.assert_allclose(found._estimate.by_name, expected._estimate.by_name, rtol=1e-6, atol=1e-8)
    assert list(found.coef == 0) == list(expected.coef == 0)
    for name in ("objective", "residual_scale", "alpha", "sigma"):
        assert (getattr(found, name) or 0) == pytest.approx(getattr(expected, name) or 0, rel=1e-6, abs=1e-9)
    assert (found.certificate.kind, found.certificate.converged) == (expected.certificate.kind, True)
    assert [doubt.category for doubt in found._answer.doubts] == [doubt.category for doubt in expected._answer.doubts]
    return found


@pytest.mark.parametrize("prior", CONVEX)
@pytest.mark.parametrize("likelihood", SMOOTH)
def test_the_mode_is_the_one_in_memory(likelihood, prior):
    X, y = simulate(likelihood, n=90)
    options = {"weights": np.arange(90) % 3, "offset": 0.3 * np.sin(np.arange(90))}
    assert_agree(X, y, CONVEX[prior], LIKELIHOODS[likelihood], **options)


@pytest.mark.parametrize("prior", BLOCKS)
@pytest.mark.parametrize("likelihood", ["gaussian", *SMOOTH])
def test_blocks_and_informative_priors_give_the_mode_in_memory(likelihood, prior):
    X, y = simulate(likelihood, n=90)
    options = {"weights": np.arange(90) % 3, "offset": 0.3 * np.sin(np.arange(90))}
    assert_agree(X, y, BLOCKS[prior], LIKELIHOODS[likelihood], **options)


@pytest.mark.parametrize("likelihood", SMOOTH)
def test_many_rows_without_intercept_or_scaling(likelihood):
    X, y = simulate(likelihood, n=15_000)
    assert_agree(X, y, CONVEX["laplace"], LIKELIHOODS[likelihood], intercept=False, standardize=False)


@pytest.mark.parametrize("likelihood", SMOOTH)
@pytest.mark.parametrize("prior", ["gaussian", "laplace"])
def test_more_columns_than_rows(likelihood, prior):
    X, y = simulate(likelihood, n=24, p=40)
    fixed = type(LIKELIHOODS[likelihood])(sigma=0.7) if LIKELIHOODS[likelihood].has_sigma else LIKELIHOODS[likelihood]
    assert_agree(X, y, CONVEX[prior], fixed)


@pytest.mark.parametrize(("name", "family"), [("bernoulli", sm.families.Binomial), ("poisson", sm.families.Poisson)])
def test_maximum_likelihood_is_statsmodels(name, family):
    X, y = simulate(name, n=300)
    mode = on_dask(X, y, FLAT, LIKELIHOODS[name]).map()
    np.testing.assert_allclose(
        mode._estimate.by_name, sm.GLM(y, sm.add_constant(X), family()).fit(tol=1e-12).params, rtol=1e-6
    )


@pytest.mark.parametrize("likelihood", SMOOTH)
def test_the_passes_are_few(likelihood):
    X, y = simulate(likelihood, n=3000)
    reads = []
    rows = da.from_array(X, (1000, -1)).map_blocks(lambda block: reads.append(1) or block, meta=X[:0])
    br.Model(rows, y, RIDGE, LIKELIHOODS[likelihood]).map()
    assert 3 < len(reads) / 3 <= 25


@pytest.mark.parametrize("name", ["huber", "student-t"])
@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_one_huge_response_in_any_units(name, unit):
    X, y = simulate(name, n=120)
    y[7] = 1e12
    assert_agree(X, unit * y, FLAT, LIKELIHOODS[name])


def test_a_cluster_of_leverage_points_does_not_capture_the_student_t():
    rng = np.random.default_rng(0)
    x, noise = rng.standard_normal(12_000), 0.1 * rng.standard_normal(12_000)
    y = 2 * x + noise
    x[:1200], y[:1200] = 12 + noise[:1200], -24
    assert assert_agree(x[:, None], y, FLAT, LIKELIHOODS["student-t"]).coef.item() == pytest.approx(2, abs=0.02)


def test_large_counts_need_shortened_steps():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((3000, 2)) * [1, 0.1]
    X[0, 1] = 9
    assert_agree(X, rng.poisson(np.exp(X @ [1.0, 2.0])), FLAT, LIKELIHOODS["poisson"])


def test_an_unfinished_fit_is_not_certified_and_its_gap_is_a_bound(monkeypatch):
    X, y = simulate("bernoulli", n=300)
    best = br.Model(X, y, CONVEX["laplace"], BERNOULLI).map()
    baseline = br.Model(X, y, br.priors.Laplace(alpha=10.0), BERNOULLI).map().objective
    monkeypatch.setattr(modes, "_FIRST_STEPS", 1)
    monkeypatch.setattr(modes, "_FURTHER_STEPS", 0)
    with pytest.warns(br.ConvergenceWarning):
        early = on_dask(X, y, CONVEX["laplace"], BERNOULLI).map()
    excess = (early.objective - best.objective) / baseline
    assert 1e-8 < excess <= early.certificate.gap < 2 * excess


def test_labels_of_which_a_chunk_has_only_one():
    X, y = simulate("bernoulli", n=90)
    order = np.argsort(y)
    assert assert_agree(X[order], np.array(["no", "yes"])[y[order].astype(int)], RIDGE, BERNOULLI)._answer.design.labels


@pytest.mark.parametrize("likelihood", SMOOTH)
def test_repeated_columns_get_the_minimum_norm_mode(likelihood):
    X, y = simulate(likelihood, n=90)
    mode = assert_agree(np.column_stack([X, 2 * X[:, 0]]), y, FLAT, LIKELIHOODS[likelihood])
    assert "rank-deficient" in mode.warnings[0]


@pytest.mark.parametrize("name", ["huber", "student-t"])
def test_a_collapsed_scale_is_reported(name):
    X, _ = simulate(name, n=90, p=1)
    y = 1 + 2 * X[:, 0] + 5 * (np.arange(90) == 4)
    with pytest.warns(br.DataWarning, match="collapsed"):
        mode = on_dask(X, y, FLAT, LIKELIHOODS[name]).map()
    assert (mode.sigma, mode.coef.item()) == (0, pytest.approx(2))


def test_overdispersion_warns():
    X, y = simulate("poisson", n=9000)
    with pytest.warns(br.DataWarning, match="overdispersed"):
        on_dask(X, 3 * y, RIDGE, LIKELIHOODS["poisson"]).map()


@pytest.mark.parametrize("case", ["complete", "one row", "no counts", "one outcome"])
def test_separation_is_refused_under_a_flat_prior_only(case):
    name = "poisson" if case == "no counts" else "bernoulli"
    X, y = simulate(name, n=6000)
    if case == "complete":
        y = 1.0 * (X[:, 3] > np.median(X[:, 3]))
    elif case == "one outcome":
        y = np.ones(6000)
    else:
        X[:, 3] = np.arange(6000) == np.argmin(y)
    with pytest.raises(br.InputError, match="Separation" if case == "one outcome" else "Separation.*'x3'"):
        on_dask(X, y, FLAT, LIKELIHOODS[name]).map()
    if case != "one outcome":
        assert_agree(X, y, RIDGE, LIKELIHOODS[name])


@pytest.mark.parametrize(
    ("prior", "likelihood", "data", "message"),
    [
        (RIDGE, br.likelihoods.Quantile(), "gaussian", "not smooth"),
        (br.priors.Gaussian(), BERNOULLI, "bernoulli", "number for alpha"),
        (br.priors.Horseshoe(), BERNOULLI, "bernoulli", "number for alpha"),
        (br.priors.Laplace(alpha="cv"), BERNOULLI, "bernoulli", "number for alpha"),
        (RIDGE, br.likelihoods.StudentT(nu="learn"), "gaussian", "cannot learn nu"),
        (RIDGE, br.likelihoods.NegativeBinomial(), "negative-binomial", "cannot learn theta"),
        (RIDGE, BERNOULLI, "gaussian", "more than 20 classes"),
        (RIDGE, BERNOULLI, "poisson", "needs two classes"),
        (RIDGE, br.likelihoods.Poisson(), "gaussian", "needs counts"),
    ],
)
def test_what_has_no_mode_on_dask_says_so(prior, likelihood, data, message):
    with pytest.raises(br.InputError, match=message):
        on_dask(*simulate(data), prior, likelihood).map()


def test_only_the_mode_is_offered():
    model = on_dask(*simulate("bernoulli"), RIDGE, BERNOULLI)
    for request in (br.Model.sample, br.path, br.crosscheck):
        with pytest.raises(br.InputError, match="only its mode"):
            request(model)
    with pytest.raises(br.InputError, match="pickled"):
        pickle.loads(pickle.dumps(model)).map()


def test_merged_sizes_keep_smooth_sums_and_the_median():
    rng = np.random.default_rng(0)
    values, weights = np.abs(rng.standard_cauchy(200_000)), np.ones(200_000)
    values[:100] = 0
    median = weighted_quantile(values, weights)
    sizes = Sizes.merged([Sizes.of(part, weights[: part.size], median * (1 + 1e-7)) for part in np.split(values, 5)])
    assert sizes.values.size < 10_000
    assert weighted_quantile(sizes.values, sizes.weights) == pytest.approx(median, rel=1e-14)
    assert sizes.weights @ (1 / (4 + sizes.values**2)) == pytest.approx(np.sum(1 / (4 + values**2)), rel=1e-9)
