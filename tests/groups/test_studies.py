"""Leaving out whole groups, and sensitivity to the prior on a group's sd."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg import likelihoods as L
from bayesreg import priors as P
from bayesreg._studies.loo.whole_groups import groups_of, refit_group
from tests.groups.test_posteriors import dummies, log_half_cauchy, restricted_log_likelihood, simulated
from tests.oracles.monte_carlo import Z_LIMIT


def log_marginal(y, X, covariance):
    """log p(y), with a flat prior on the coefficients of X."""
    inverse = np.linalg.inv(covariance)
    information, pull = X.T @ inverse @ X, X.T @ inverse @ y
    rss = y @ inverse @ y - pull @ np.linalg.solve(information, pull)
    return -(np.linalg.slogdet(2 * np.pi * covariance)[1] + np.linalg.slogdet(information)[1] + rss) / 2


def test_a_left_out_group_has_the_normal_density_of_a_new_one():
    table = simulated(levels=15, each=6)
    terms = {"1|g": P.Gaussian(scale=0.7), "x|g": P.Gaussian(scale=0.3), "1|h": P.Gaussian(scale=0.4)}
    prior = P.ByTerm(terms, default=P.Flat(), correlations={"1 + x | g": [[1, 0.6], [0.6, 1]]})
    post = br.Model.from_formula("y ~ x + (1 + x | g) + (1|h)", table, prior, L.Gaussian(sigma=0.7)).sample()
    X, y, G, H = np.column_stack([np.ones(90), table.x]), table.y.to_numpy(), dummies(table.g), dummies(table.h)
    sd = np.array([0.7, 0.3 / table.x.std(ddof=0)])
    within = X @ (np.outer(sd, sd) * [[1, 0.6], [0.6, 1]]) @ X.T
    V = 0.49 * np.eye(90) + within * (G @ G.T) + 0.16 * H @ H.T
    exact = [log_marginal(y, X, V) - log_marginal(y[k], X[k], V[np.ix_(k, k)]) for k in G.T == 0]
    loo = post.loo(groups="g")
    assert loo.reliable and not loo.refitted.any() and loo.elpd_i.index.tolist() == list(range(15))
    assert abs(loo.elpd - sum(exact)) < Z_LIMIT * loo.mcse < 1
    assert loo.elpd < post.loo().elpd and "15 groups" in str(loo)
    pd.testing.assert_series_equal(post.loo(groups=table["g"]).elpd_i, loo.elpd_i, check_names=False)


@pytest.mark.parametrize("family", ["gaussian", "laplace"])
def test_left_out_groups_of_counts_match_quadrature(family):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(10), 2)
    table = pd.DataFrame({"g": g, "k": rng.binomial(12, special.expit(rng.normal(-0.5, 0.8, 10)[g]))})
    prior, law = (P.Gaussian(), stats.norm) if family == "gaussian" else (P.Laplace(), stats.laplace)
    model = br.Model.from_formula("cbind(k, 12 - k) ~ (1|g)", table, {"1|g": prior}, L.Binomial())
    b, log_s, z = np.linspace(-4, 3, 71), np.arange(-8, 2.5, 0.15), law.ppf((np.arange(400) + 0.5) / 400)
    share = special.expit(b[:, None, None] + np.exp(log_s)[:, None] * z)
    counts = table["k"].to_numpy().reshape(10, 2)
    ways = special.comb(12, counts).prod(axis=1)
    each = np.log(
        [(share**k * (1 - share) ** (24 - k)).mean(axis=2) * n for k, n in zip(counts.sum(1), ways, strict=True)]
    )
    joint = each.sum(axis=0) + log_half_cauchy(log_s)
    exact = special.logsumexp(joint) - special.logsumexp(joint - each, axis=(1, 2))
    loo = model.sample().loo(groups="g")
    assert loo.reliable and abs(loo.elpd - exact.sum()) < Z_LIMIT * loo.mcse < 1
    target = model._regression.target
    refit = refit_group(target, groups_of(target, g)[3], seed=0)
    assert not refit.is_doubtful and abs(refit.elpd - exact[3]) < Z_LIMIT * refit.mcse < 0.5


@pytest.mark.slow
def test_models_are_compared_and_tuned_on_new_groups():
    table = simulated(levels=20, each=6)
    models = {formula: br.Model.from_formula(formula, table) for formula in ("y ~ x + (1 + x | g)", "y ~ z + (1|g)")}
    first, second = (model.sample() for model in models.values())
    ranked = br.compare({"x": first, "z": second}, groups="g").table
    assert ranked.index[0] == "x" and ranked.loc["x", "elpd"] == first.loo(groups="g").elpd
    with pytest.raises(br.InputError, match="groups and others rows"):
        br.compare({"x": first.loo(groups="g"), "z": second})
    with pytest.raises(br.InputError, match=r"groups=data\['h'\]"):
        first.loo(groups="h")
    folds = br.tune(
        br.Model.from_formula("y ~ x + (1|g)", simulated(levels=20, each=6, sd=0.2)), groups="g"
    ).predictions["fold"]
    assert (folds.groupby(table["g"]).nunique() == 1).all()


def test_the_prior_on_an_sd_is_varied_and_the_sd_is_followed():
    table = simulated(levels=4, each=6)
    model = br.Model.from_formula("y ~ x + (1|g)", table, P.Flat(), L.Gaussian())
    study = br.sensitivity(model, term="1|g", max_refits=24)
    assert list(study.ranges.index) == ["(intercept)", "x", "(sigma)", "sd of 1|g"] and len(study.settings) == 7
    medians = study.table.query("feature == 'sd of 1|g'")["median"].to_numpy()
    assert np.all(np.diff(medians[:5]) > 0) and study.plot().get_xlabel().startswith("sd of 1|g")
    # The mode is at the posterior median of sd/σ, which has one dimension.
    log_s, Z = np.arange(-12, 6, 0.002), dummies(table["g"])
    evidence = restricted_log_likelihood(table, np.eye(24) + np.exp(2 * log_s[:, None, None]) * (Z @ Z.T))
    tight = br.sensitivity(model, term="1|g", priors={"tight": P.HalfT(scale=0.2, nu=np.inf)}, max_refits=24)
    found = tight.table.set_index("feature")["map"]
    cumulative = np.cumsum(special.softmax(evidence + log_s - np.exp(2 * log_s) / 0.08))
    assert np.log(found["sd of 1|g"] / found["(sigma)"]) == pytest.approx(np.interp(0.5, cumulative, log_s), abs=0.005)


def test_what_has_no_meaning_with_groups_is_refused_with_a_remedy():
    model = br.Model.from_formula("y ~ x + (1|g)", simulated(levels=10, each=6), P.Flat())
    with pytest.raises(br.InputError, match=r"stand in for any term.*br\.compare"):
        model.sample().select()
    with pytest.raises(br.InputError, match="criterion='evidence'"):
        model.map().inference()


@pytest.mark.parametrize("times", [(8, 14), (0, 1), (2001, 2002)])
def test_slopes_through_two_common_times_cannot_be_told_from_noise(times):
    table = simulated(levels=20, each=2).sort_values("g").assign(t=np.tile(times, 20))
    with pytest.raises(br.InputError, match=r"'g' has no more rows than effects"):
        br.Model.from_formula("y ~ t + (t|g)", table)
    br.Model.from_formula("y ~ t + (t|g)", table, likelihood=L.Gaussian(sigma=1))
    br.Model.from_formula("y ~ x + (x|g)", table)
    if times == (8, 14):
        br.Model.from_formula("y ~ t + (t||g)", table)


def test_a_curve_by_level_warns_beyond_that_levels_own_range(tmp_path):
    x = np.r_[np.linspace(0, 6, 40), np.linspace(4, 10, 40)]
    table = pd.DataFrame({"x": x, "g": np.repeat(["a", "b"], 40), "y": np.sin(x) + np.cos(37 * x) / 5})
    br.save(br.Model.from_formula("y ~ g + s(x, by=g)", table).map(), tmp_path / "fit.nc")
    mode = br.load(tmp_path / "fit.nc")
    mode.predict(table)
    with pytest.warns(br.DataWarning, match=r"s\(x\):g\[b\] was fitted from 4 to 10"):
        mode.predict(pd.DataFrame({"x": [1.0], "g": ["b"]}))
