"""The spike-and-slab prior against enumeration of all subsets, and against quadrature."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.linear_model import LogisticRegression, Ridge

import bayesreg as br
from bayesreg._engine.optimise import subsets as subset_modes
from bayesreg._engine.sample import subset_chains, tableau
from bayesreg._studies.summaries.inclusion import inclusion_of
from tests.oracles.monte_carlo import Z_LIMIT, z_of_mean
from tests.oracles.subsets import all_subsets, log_prior, subset_probabilities

P, L = br.priors, br.likelihoods
pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def no_figures():
    yield
    pyplot.close("all")


def correlated(n=50, p=8, seed=0):
    """All columns correlate at 0.6, and the first two at 0.99. The first and the fourth are at work."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + 1.2 * rng.standard_normal((n, 1))
    X[:, 1] = X[:, 0] + 0.2 * rng.standard_normal(n)
    return X * rng.uniform(0.5, 3, p), 3 + 0.7 * X[:, 0] - 0.45 * X[:, 3] + rng.standard_normal(n)


def assert_inclusion(post, expected):
    """Both the reported probabilities and the share of draws that are not exactly zero."""
    table = inclusion_of(post._sample).iloc[-len(expected) :]
    assert np.all(np.abs(table["inclusion"] - expected) < Z_LIMIT * table["mcse"] + 1e-3)
    assert table["mcse"].max() < 0.025
    by_share = sum(row.probability * table.index.isin(row.terms) for row in post.models.itertuples())
    size = post._sample.convergence.least_ess
    assert np.all(np.abs(by_share - expected) < Z_LIMIT * np.sqrt(expected * (1 - expected) / size) + 1e-3)


CASES = {
    "a numeric alpha": ({"alpha": 2.0}, None, 50),
    "fixed odds": ({"alpha": 0.3, "inclusion": 0.2}, None, 50),
    "a learned slab": ({}, None, 50),
    "a known sigma": ({"scale": 0.8, "inclusion": 0.4}, 1.2, 50),
    "groups": ({"alpha": 1.0, "groups": [0, 1, 2, 0, 3, 3, 3, 4]}, None, 50),
    "more columns than rows": ({"alpha": 1.0, "inclusion": 0.3}, None, 6),
}


@pytest.mark.filterwarnings("ignore::bayesreg.PriorWarning")
@pytest.mark.parametrize(("settings", "sigma", "n"), CASES.values(), ids=CASES)
def test_both_answers_match_enumeration(settings, sigma, n):
    (X, y), groups = correlated(n), np.array(settings.get("groups", range(8)))
    model = br.Model(X, y, P.SpikeSlab(**settings), L.Gaussian(sigma=sigma))
    check, alpha = br.crosscheck(model), (sigma / settings["scale"]) ** 2 if sigma else settings.get("alpha")
    subsets, chances = subset_probabilities(X, y, groups, alpha, settings.get("inclusion"), sigma)
    assert check.verdict == "pass", check.checks
    assert_inclusion(check.posterior, chances @ subsets)
    is_best = (check.posterior.idata["posterior"]["coef"].to_numpy() != 0) == subsets[chances.argmax()][groups]
    assert z_of_mean(is_best.all(axis=2), chances.max()) < Z_LIMIT

    mode = check.mode
    best = subsets[subset_probabilities(X, y, groups, mode.alpha, settings.get("inclusion"), sigma)[1].argmax()][groups]
    assert (mode.certificate.kind, mode.certificate.converged) == ("global", True)
    assert np.array_equal(mode.coef != 0, best)
    if best.any():
        assert_allclose(mode.coef_std[best], Ridge(mode.alpha).fit(stats.zscore(X)[:, best], y).coef_, atol=1e-9)


def test_the_ways_for_large_subsets_and_many_columns_give_the_same_posterior(monkeypatch):
    monkeypatch.setattr(subset_chains, "_LEAST_LIMIT", 4)
    monkeypatch.setattr(subset_chains, "_MOST_LIMIT", 4)
    monkeypatch.setattr(tableau, "_MOST_FLOATS", 50)
    X, y = correlated()
    subsets, chances = subset_probabilities(X, y, range(8), 4.0)
    assert 0.2 < chances @ (subsets.sum(axis=1) > 4) < 0.8
    assert_inclusion(br.Model(X, y, P.SpikeSlab(alpha=4.0)).sample(), chances @ subsets)


@pytest.mark.parametrize(("levels", "method"), [(3, "terms"), (20, "one factor at a time")])
def test_beside_flat_terms_and_group_effects(levels, method):
    (X, y), rng = correlated(60, 6), np.random.default_rng(1)
    group = np.arange(60) % levels
    X[:, 4] = rng.standard_normal(levels)[group]  # It competes with the group effects.
    data = pd.DataFrame(X, columns=list("abcdef")).assign(g=group, z=rng.standard_normal(60) + X[:, 0])
    data["y"] = y + X[:, 4] * 0.5 + rng.normal(0, 0.5, levels)[group]
    prior = P.ByTerm({"z": P.Flat(), "1|g": P.Gaussian(alpha=3.0)}, default=P.SpikeSlab(alpha=1.5))
    check = br.crosscheck(br.Model.from_formula("y ~ z + a + b + c + d + e + f + (1|g)", data, prior))
    beside = np.equal.outer(group, group) / 3
    subsets, chances = subset_probabilities(X, data["y"].to_numpy(), range(6), 1.5, flat=data["z"], beside=beside)
    assert check.verdict == "pass", check.checks
    assert method in check.posterior.method
    assert list(check.posterior.inclusion.index) == list("abcdef")
    assert_inclusion(check.posterior, chances @ subsets)
    assert np.array_equal(check.mode.coef[list("abcdef")] != 0, subsets[chances.argmax()])
    assert check.mode.certificate.kind == "global"


@pytest.mark.parametrize("held", [False, True])
def test_the_samplers_for_a_count_beside_groups_agree(monkeypatch, held):
    """The tableau, the moves that hold the other coefficients, and those by level share next to no code."""
    (X, eta), rng = correlated(60, 6), np.random.default_rng(2)
    data = pd.DataFrame(X, columns=list("abcdef")).assign(g=np.arange(60) % 12)
    data["y"] = rng.poisson(np.exp(0.3 * (eta - 3) + 0.5))

    def sampled():
        model = br.Model.from_formula("y ~ a + b + c + d + e + f + (1|g)", data, P.SpikeSlab(), L.Poisson())
        return inclusion_of(model.sample()._sample)

    by_level = sampled()
    monkeypatch.setattr(subset_chains, "_MOST_BESIDE_LEVELS", 0)
    monkeypatch.setattr(subset_chains, "_LEAST_LIMIT", 4 if held else 64)
    monkeypatch.setattr(subset_chains, "_MOST_LIMIT", 4 if held else 64)
    dense = sampled()
    error = np.hypot(by_level["mcse"], dense["mcse"])
    assert np.all(np.abs(by_level["inclusion"] - dense["inclusion"]) < Z_LIMIT * error + 1e-3)


DENSITIES = {
    "bernoulli": (L.Bernoulli(), lambda y, eta: special.log_expit((2 * y - 1) * eta)),
    "poisson": (L.Poisson(), lambda y, eta: y * eta - np.exp(eta)),
    "student-t": (L.StudentT(sigma=1.0), lambda y, eta: -2.5 * np.log1p((y - eta) ** 2 / 4)),
    "quantile": (L.Quantile(q=0.3, sigma=0.5), lambda y, eta: -(y - eta) * (0.3 - (y < eta)) / 0.5),
}


@pytest.mark.parametrize(("likelihood", "log_density"), DENSITIES.values(), ids=DENSITIES)
def test_other_likelihoods_match_quadrature(likelihood, log_density):
    rng = np.random.default_rng(3)
    Z = stats.zscore(rng.standard_normal((30, 2)) + 1.5 * rng.standard_normal((30, 1)))
    y = likelihood.draw(rng, 0.6 * Z[:, 0], likelihood.fixed_sigma)
    grid, subsets, masses = np.linspace(-3.5, 3.5, 71), all_subsets(2), []
    for subset in subsets:
        points = np.array(list(itertools.product(grid, *(grid if is_in else [0.0] for is_in in subset))))
        slab = (stats.norm.logpdf(points[:, 1:], 0, 0.8) + np.log(0.1)) @ subset
        masses.append(special.logsumexp(log_density(y, points[:, :1] + points[:, 1:] @ Z.T).sum(axis=1) + slab))
    chances = special.softmax(masses + log_prior(subsets, 0.4))
    model = br.Model(Z, y, P.SpikeSlab(scale=0.8, inclusion=0.4), likelihood)
    assert_inclusion(model.sample(), chances @ subsets)
    target = model._regression.target
    by_laplace = [subset_modes.log_probability(target, subset_modes.fit_subset(target, subset)) for subset in subsets]
    assert_allclose(special.softmax(by_laplace), chances, atol=0.12 if likelihood.kink else 0.04)


def test_cox_matches_quadrature():
    rng = np.random.default_rng(5)
    Z = stats.zscore(rng.standard_normal((40, 2)) + 1.5 * rng.standard_normal((40, 1)))
    time, event = rng.exponential(np.exp(-0.5 * Z[:, 0])), rng.random(40) < 0.8
    grid, subsets, masses, order = np.linspace(-3.5, 3.5, 71), all_subsets(2), [], np.argsort(-time)
    for subset in subsets:
        points = np.array(list(itertools.product(*(grid if is_in else [0.0] for is_in in subset))))
        eta, slab = points @ Z[order].T, (stats.norm.logpdf(points, 0, 0.8) + np.log(0.1)) @ subset
        masses.append(special.logsumexp((eta - np.logaddexp.accumulate(eta, axis=1)) @ event[order] + slab))
    chances = special.softmax(masses + log_prior(subsets, 0.4))
    check = br.crosscheck(br.Model(Z, np.column_stack([time, event]), P.SpikeSlab(scale=0.8, inclusion=0.4), L.Cox()))
    assert check.verdict == "pass", check.checks
    assert_inclusion(check.posterior, chances @ subsets)
    assert np.array_equal(check.mode.coef != 0, subsets[chances.argmax()])


def test_beside_a_penalty_of_any_shape():
    """The lasso is sampled as a mixture of Gaussians, and |t| as a curve."""
    X, y = correlated(p=5)
    one, other = (
        br.crosscheck(br.Model(X, y, P.ByTerm({("x0", "x2"): prior}, default=P.SpikeSlab(alpha=2.0))))
        for prior in (P.Laplace(alpha=0.1), P.FromPenalty("t", alpha=0.1))
    )
    assert one.verdict == other.verdict == "pass"
    assert_allclose(one.mode.coef, other.mode.coef, atol=1e-6)
    one, other = (inclusion_of(check.posterior._sample) for check in (one, other))
    assert np.all(abs(one["inclusion"] - other["inclusion"]) < Z_LIMIT * np.hypot(one["mcse"], other["mcse"]) + 1e-3)


@pytest.mark.parametrize(("likelihood", "scale"), [(L.Ordinal(), 1.0), (L.Multinomial(), 0.5**0.5)], ids=repr)
def test_two_classes_are_the_logistic_model_and_three_select_whole_columns(likelihood, scale):
    X, y = correlated(70, 4)
    logistic = inclusion_of(br.Model(X, y > 3, P.SpikeSlab(scale=1.0), L.Bernoulli()).sample()._sample)
    two = inclusion_of(br.Model(X, 1 * (y > 3), P.SpikeSlab(scale=scale), likelihood).sample()._sample)
    error = np.hypot(logistic["mcse"], two["mcse"])
    assert np.all(abs(two["inclusion"] - logistic["inclusion"]) < Z_LIMIT * error + 1e-3)
    check = br.crosscheck(br.Model(X, np.digitize(y, [2.5, 3.5]), P.SpikeSlab(inclusion=0.3, alpha=1.0), likelihood))
    assert check.verdict == "pass", check.checks
    assert check.posterior.inclusion.index.tolist() == ["x0", "x1", "x2", "x3"]


def test_a_numeric_scale_with_a_free_sigma_matches_quadrature():
    X, y = correlated(40, 4)
    Z, subsets, sigmas = stats.zscore(X), all_subsets(4), np.geomspace(5, 60, 200)
    masses = []
    for subset in subsets:
        values, vectors = np.linalg.eigh(Z[:, subset] @ Z[:, subset].T)
        variances = sigmas[:, None] ** 2 + 7.0**2 * values
        terms = (20 * (y - y.mean()) @ vectors) ** 2 / variances + np.log(variances)
        masses.append(special.logsumexp(np.log(sigmas) - terms.sum(axis=1) / 2))
    chances = special.softmax(masses + log_prior(subsets, None))
    model = br.Model(X, 20 * y, P.SpikeSlab(scale=7.0))
    assert_inclusion(model.sample(), chances @ subsets)
    target = model._regression.target
    by_laplace = [subset_modes.log_probability(target, subset_modes.fit_subset(target, subset)) for subset in subsets]
    assert_allclose(special.softmax(by_laplace), chances, atol=0.02)


def test_a_logistic_mode_is_ridge_on_its_subset_and_says_how_it_was_found():
    X, eta = correlated(300)
    mode = br.Model(X, eta > 3, P.SpikeSlab(alpha=0.5, inclusion=0.2), L.Bernoulli()).map()
    held = (mode.coef != 0).to_numpy()
    assert held[:2].sum() == 1 and held[3] and held.sum() == 2
    ridge = LogisticRegression(C=2, solver="newton-cholesky", tol=1e-12).fit(stats.zscore(X)[:, held], eta > 3)
    assert_allclose(mode.coef_std[held], ridge.coef_[0], atol=1e-6)
    assert (mode.certificate.kind, mode.certificate.converged) == ("local", True)
    assert "Laplace's approximation" in " ".join(str(mode).split())


@given(seed=st.integers(0, 999), grouped=st.booleans())
def test_the_search_among_many_terms_finds_what_enumeration_does(seed, grouped):
    X, y = correlated(25, 14, seed)
    y = y + 2 * (X[:, 0] / X[:, 0].std() - X[:, 1] / X[:, 1].std())  # Two columns that help only together.
    prior = P.SpikeSlab(alpha=0.2, inclusion=0.3, groups=np.maximum(np.arange(14) - 3, 0) if grouped else None)
    enumerated = br.Model(X, y, prior).map()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subset_modes, "_MOST_ENUMERATED", 0)
        searched = br.Model(X, y, prior).map()
    assert (enumerated.certificate.kind, searched.certificate.kind) == ("global", "local")
    assert_allclose(searched.coef, enumerated.coef, atol=1e-9)


@given(seed=st.integers(0, 999), power=st.integers(-8, 8))
def test_the_mode_ignores_units_and_the_order_of_columns(seed, power):
    (X, y), order = correlated(seed=seed), np.random.default_rng(seed).permutation(8)
    prior = P.SpikeSlab(alpha=1.0)
    moved = br.Model((X * 10.0**-power)[:, order], (y + 50) * 10.0**power, prior).map()
    assert_allclose(moved.coef_std / 10.0**power, br.Model(X, y, prior).map().coef_std.iloc[order], atol=1e-8)


@pytest.mark.parametrize("likelihood", [L.Gaussian(), pytest.param(L.Bernoulli(), marks=pytest.mark.slow)], ids=repr)
@pytest.mark.slow
def test_finds_a_few_signals_among_more_columns_than_rows(likelihood):
    rng = np.random.default_rng(4)
    X = rng.standard_normal((150, 400)) + 0.5 * rng.standard_normal((150, 1))
    y = likelihood.draw(rng, X[:, [5, 100, 300]] @ [2.0, -2.0, 2.0], 1.0)
    check = br.crosscheck(br.Model(X, y, P.SpikeSlab(alpha=0.3), likelihood))
    assert check.verdict == "pass", check.checks
    assert np.flatnonzero(check.mode.coef).tolist() == [5, 100, 300]
    assert check.posterior.models.loc[0, "terms"] == ("x5", "x100", "x300")
    assert check.mode.certificate.kind == "local"


@pytest.mark.parametrize("likelihood", [L.Gaussian(), L.Poisson()], ids=repr)
def test_the_crosscheck_fails_other_odds_and_another_subset(likelihood):
    X, y = correlated()
    y = np.random.default_rng(0).poisson(np.exp(y / 3)) if likelihood == L.Poisson() else y
    model = br.Model(X, y, P.SpikeSlab(alpha=8.0, inclusion=0.3), likelihood)
    checks = br.crosscheck(model, posterior=model.replace(prior=P.SpikeSlab(alpha=8.0, inclusion=0.4)).sample()).checks
    assert checks.index[checks["status"] == "fail"].tolist() == ["balance between subsets (z)"]
    full = br.crosscheck(model, mode=model.replace(prior=P.Gaussian(alpha=8.0)).map())
    assert full.mode.certificate.residual < 1e-6
    assert full.checks["status"].filter(regex="gap|drawn subset").tolist() == ["fail", "fail"]


def test_terms_are_a_formulas_and_a_saved_posterior_keeps_them(tmp_path):
    X, y = correlated(90)
    data = pd.DataFrame(X[:, [0, 2, 3]], columns=list("abc")).assign(f=list("uvw") * 30, one=1.0, y=y)
    prior = P.SpikeSlab(alpha=1.0, penalty_factor={"b": 0})
    with pytest.warns(br.DataWarning, match="one"):
        post = br.Model.from_formula("y ~ a + f + b + one + c", data, prior).sample()
    assert post.inclusion.index.tolist() == ["a", "f", "b", "one", "c"]
    assert post.inclusion[["b", "one"]].tolist() == [1, 0]
    is_zero = post.idata["posterior"]["coef"].sel(feature=["f[T.v]", "f[T.w]"]).to_numpy() == 0
    assert is_zero.any() and np.array_equal(is_zero[..., 0], is_zero[..., 1])
    assert post.models["probability"].sum() == pytest.approx(1) and post.models["probability"].is_monotonic_decreasing
    br.save(post, tmp_path / "fit.nc", data=False)
    loaded = br.load(tmp_path / "fit.nc")
    assert loaded.inclusion.equals(post.inclusion) and loaded.models.equals(post.models)
    bars = loaded.plot(kind="inclusion").patches
    assert [bar.get_width() for bar in bars] == post.inclusion.sort_values(ascending=False).tolist()


def test_a_term_that_is_seldom_in_is_not_called_surely_negative():
    X, y = correlated(200)
    check = br.crosscheck(br.Model(X, y, P.SpikeSlab(alpha=0.1, inclusion=0.1)))
    assert check.table["p_positive"].min() < 0.05
    assert set(check.table["note"]) == {""}


@pytest.mark.filterwarnings("ignore::bayesreg.PriorWarning")
def test_sensitivity_to_the_slab_and_the_odds_matches_enumeration(tmp_path):
    X, y = correlated(p=5)
    study = br.sensitivity(br.Model(X, y, P.SpikeSlab(alpha=1.0)), alphas=[0.1, 1, 1.4], inclusions=[0.1, 0.6])
    assert set(study.settings["method"]) == {"refit", "reweighted"}
    assert study.inclusion["setting"].nunique() == 5
    for _, rows in study.inclusion.groupby("setting"):
        alpha, inclusion = rows[["alpha", "prior_inclusion"]].iloc[0]
        subsets, chances = subset_probabilities(X, y, range(5), alpha, None if np.isnan(inclusion) else inclusion)
        assert np.all(np.abs(rows["inclusion"] - chances @ subsets) < Z_LIMIT * rows["mcse"] + 1e-3)
    assert len(study.plot(kind="slab").lines[0].get_xdata()) == 3
    assert study.plot(kind="odds", features="x3").lines[-1].get_xdata().tolist() == [0.1, 0.6]
    br.save(study, tmp_path / "study.nc")
    pd.testing.assert_frame_equal(br.load(tmp_path / "study.nc").inclusion, study.inclusion)


def test_a_path_holds_the_mode_at_each_alpha():
    X, y = correlated()
    path = br.path(br.Model(X, y, P.SpikeSlab(inclusion=0.3)))
    assert path.converged.all() and (path.coef != 0).sum(axis=1).nunique() > 1
    for row in (0, 20, 45):
        subsets, chances = subset_probabilities(X, y, range(8), path.alphas[row], 0.3)
        assert np.array_equal(path.coef.iloc[row] != 0, subsets[chances.argmax()])


def test_refusals():
    X, y = correlated()
    data = pd.DataFrame({"x": X[:, 0], "g": np.arange(50) % 5, "y": y})
    ridge, spike = br.Model(X, y), br.Model(X, y, P.SpikeSlab(alpha=1.0))
    for call, message in [
        (lambda: P.SpikeSlab(inclusion=1), "strictly between 0 and 1"),
        (lambda: P.SpikeSlab(alpha=0), "no term would ever be in"),
        (lambda: P.Differences(P.SpikeSlab()), "needs a prior that shrinks"),
        (lambda: br.Model(X, y, {"(intercept)": P.SpikeSlab()}), "cannot cover the intercept"),
        (lambda: br.Model.from_formula("y ~ x + (1|g)", data, {"1|g": P.SpikeSlab()}), "is a group effect"),
        (lambda: ridge.sample().inclusion, "Use br.priors.SpikeSlab"),
        (lambda: br.sensitivity(ridge, inclusions=[0.2]), "has none"),
        (lambda: spike.sample().summary(adjust="sandwich"), "exact zeros"),
        (lambda: spike.map().plot(kind="inclusion"), "model.sample"),
    ]:
        with pytest.raises(br.InputError, match=message):
            call()


@pytest.mark.slow
def test_pymc_gives_the_enumerated_probabilities():
    X, y = correlated(p=4)
    subsets, chances = subset_probabilities(X, y, range(4), 3.0)
    table = inclusion_of(br.Model(X, y, P.SpikeSlab(alpha=3.0)).sample(engine="pymc")._sample)
    assert np.all(np.abs(table["inclusion"] - chances @ subsets) < Z_LIMIT * table["mcse"] + 1e-3)
