"""The posteriors of Ordinal and Multinomial, against quadrature, closed forms and PyMC."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg import likelihoods as L
from bayesreg import priors as P
from tests.oracles.catalogue import PRIORS
from tests.oracles.classes import draw, probabilities, simulate
from tests.oracles.monte_carlo import Z_LIMIT, assert_moments, z_of_mean


def test_ordinal_draws_follow_quadrature_with_a_class_of_one_row():
    x, y = np.linspace(-1.5, 1.5, 14), np.array([0, 0, 2, 0, 0, 0, 1, 2, 0, 2, 2, 0, 2, 2])
    model = br.Model(x, y, P.Gaussian(scale=1.0), L.Ordinal(), standardize=False)
    draws = model.sample(2000).idata["posterior"]
    b, low, gap = np.meshgrid(np.linspace(-4, 5, 60), np.linspace(-5, 5, 60), np.arange(0.02, 6, 0.04), sparse=True)
    below = [0.0, *(special.expit(cut[..., None] - b[..., None] * x) for cut in (low, low + gap)), 1.0]
    chance = sum((below[k + 1] - below[k]) * (y == k) for k in range(3))
    mass = chance.prod(axis=-1) * stats.norm.pdf(b)
    cutpoints = draws["cutpoints"].to_numpy()
    for values, grid in ((draws["coef"][..., 0], b), (cutpoints[..., 0], low), (np.diff(cutpoints)[..., 0], gap)):
        mean = np.sum(mass * grid) / mass.sum()
        assert_moments(np.asarray(values), mean, np.sum(mass * (grid - mean) ** 2) / mass.sum())


def test_flat_intercepts_give_the_shares_a_dirichlet():
    counts = np.array([3, 9, 5, 2])
    table = pd.DataFrame({"y": list("abcd"), "n": counts})
    post = br.Model.from_formula("y ~ 1", table, P.Flat(), L.Multinomial(), "n").sample()
    shares, law = post.predict_draws(table[:1]).to_numpy()[:, :, 0], stats.dirichlet(counts)
    for k in range(4):
        assert_moments(shares[..., k], law.mean()[k], law.var()[k])
    np.testing.assert_allclose(post.idata["posterior"]["intercept"].sum("class"), 0, atol=1e-12)
    loo = post.loo()  # Without one of its rows, a class has the chance (nₖ − 1)/(N − 1).
    assert loo.elpd == pytest.approx(counts @ np.log((counts - 1) / 18), abs=Z_LIMIT * loo.mcse)


def test_the_mean_over_the_classes_keeps_its_prior():
    X, y = simulate(L.Multinomial())
    post = br.Model(X, y, P.Gaussian(scale=0.6), L.Multinomial(), standardize=False).sample()
    assert_moments(post.idata["posterior"]["coef"].sel(feature="x0").mean("class").to_numpy(), 0, 0.6**2 / 3)


@pytest.mark.slow
@pytest.mark.parametrize("name", PRIORS)
def test_every_prior_passes_its_crosscheck(name, family):
    X, y = simulate(family, n=80, p=2)
    assert br.crosscheck(br.Model(X, y, PRIORS[name], family)).verdict == "pass"


def test_the_crosscheck_can_fail(family):
    X, y = simulate(family)
    model = br.Model(X, y, P.Laplace(alpha=0.03), family)
    other, mode = model.replace(prior=P.Laplace(alpha=0.06)), model.map()
    pair = mode.intercept if mode.cutpoints is None else mode.cutpoints, mode.coef
    assert br.crosscheck(model, pair, model.sample().idata).verdict == "pass"
    assert br.crosscheck(model, mode=other.map()).verdict == "fail"
    assert br.crosscheck(model, posterior=other.sample()).verdict == "fail"
    wide = model.sample().idata["posterior"].to_dataset()
    tree = model.sample().idata.copy()
    tree["posterior"] = wide + 0.15 * (wide - wide.mean(["chain", "draw"]))
    assert br.crosscheck(model, posterior=tree).verdict == "fail"


def grouped(family, levels=12, each=15):
    rng = np.random.default_rng(1)
    g, x, z = np.arange(levels * each) % levels, *rng.normal(size=(2, levels * each))
    shape = () if family.name == "ordinal" else (3,)
    effects = rng.normal(0, [[[1.0]], [[0.5]]], (2, levels, 3))[..., 0 if not shape else slice(None)]
    columns = np.column_stack([x, np.sin(2 * z), np.eye(levels)[g], np.eye(levels)[g] * x[:, None]])
    coef = np.concatenate([rng.normal(0, 1, (2, *shape)), *effects])
    y = draw(rng, probabilities(columns, np.zeros(3) if shape else [-1, 1], coef))
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": [f"g{level}" for level in g]})


@pytest.mark.parametrize("terms", ["x + s(z, k=6) + (1 | g)", pytest.param("x + (1 + x | g)", marks=pytest.mark.slow)])
def test_groups_and_smooths_pass_their_crosscheck(terms, family):
    table = grouped(family)
    model = br.Model.from_formula(f"y ~ {terms}", table, P.Gaussian(scale=2.0), family)
    check = br.crosscheck(model)
    assert check.verdict == "pass" and check.mode.group_sd.size == 1 + ("+ x" in terms)
    seen, new = (check.posterior.predict(table[:1].assign(g=level)) for level in ("g0", "new"))
    assert (
        (new["mean_upper"] - new["mean_lower"]).sum(axis=1) > (seen["mean_upper"] - seen["mean_lower"]).sum(axis=1)
    )[0]


def test_predictions_average_the_probabilities_of_the_draws(family):
    X, y = simulate(family)
    post = br.Model(X, y, P.Flat(), family).sample(500)
    tree = post.idata["posterior"].to_dataset().stack(sample=["chain", "draw"]).transpose("sample", ...)
    pairs = zip(tree["cutpoints" if "cutpoints" in tree else "intercept"].values, tree["coef"].values, strict=True)
    chances = np.array([probabilities(X[:5], *pair) for pair in pairs])
    found = post.predict(X[:5], prob=0.8)
    np.testing.assert_allclose(found["mean"], chances.mean(axis=0))
    np.testing.assert_allclose(found["mean_upper"], np.quantile(chances, 0.9, axis=0))
    by_row = post.to_arviz()["log_likelihood"]["y"].to_numpy().reshape(2000, -1)
    np.testing.assert_allclose(by_row[:, :5], np.log(chances[:, np.arange(5), y[:5]]))
    if family.name == "ordinal":
        assert found["upper"].tolist() == (chances.mean(axis=0).cumsum(axis=1) < 0.9).sum(axis=1).tolist()


def test_leave_one_out_equals_a_fit_without_the_row(family):
    from bayesreg._studies.loo.left_out import refit_score

    X, y = simulate(family, n=40, p=2)
    post = br.Model(X, y, P.Gaussian(scale=1.0), family, standardize=False).sample()
    without = br.Model(X[1:], y[1:], P.Gaussian(scale=1.0), family, standardize=False).sample(4000)
    chance, refit = without.predict_draws(X[:1]).to_numpy()[:, :, 0], refit_score(post._sample.target, 0, 0)
    assert z_of_mean(chance[..., y[0]], np.exp(refit.elpd)) < Z_LIMIT * 5**0.5  # The refit has a quarter of the draws.
    loo = post.loo()
    assert loo.elpd_i[0] == pytest.approx(refit.elpd, abs=Z_LIMIT * 2 * refit.mcse)
    assert loo.predictions.iloc[0][f"p[{y[0]}]"] == pytest.approx(np.exp(loo.elpd_i[0]))


@pytest.mark.slow
def test_separable_classes_get_a_lighter_tail(family):
    x = np.linspace(0, 3, 30, endpoint=False)
    with pytest.warns(br.BayesregWarning, match="Separation"):
        post = br.Model(x, np.floor(x), likelihood=family).sample()
    assert post.prior.scale.nu == 5


@pytest.mark.slow
@pytest.mark.parametrize("prior", [P.Flat(), P.Laplace()], ids=repr)
def test_pymc_agrees(prior, family):
    X, y = simulate(family, n=100, classes=4)
    weights, offset = (None, None) if prior == P.Flat() else (1 + np.arange(100) % 2, np.linspace(0, 1, 100))
    model = br.Model(X, y, prior, family, weights, offset if family.name == "ordinal" else None)
    assert br.crosscheck(model, reference=True).verdict == "pass"


@pytest.mark.slow
def test_pymc_agrees_on_correlated_groups(family):
    model = br.Model.from_formula("y ~ x + (1 + x | g)", grouped(family), P.Flat(), family)
    assert br.crosscheck(model, reference=True).verdict == "pass"


@pytest.mark.slow
def test_pymc_has_the_same_likelihood_with_weights_groups_and_an_offset(family):
    table = grouped(family, levels=4).assign(w=1 + np.arange(60) % 2)
    formula = "y ~ x + (1 | g)" + " + offset(z)" * (family.name == "ordinal")
    model = br.Model.from_formula(formula, table, P.Flat(), family, "w")
    built, rng = model.to_pymc(), np.random.default_rng(0)
    point = {name: value + rng.normal(0, 0.5, value.shape) for name, value in built.initial_point().items()}
    outputs = built.replace_rvs_by_values(
        [built[name] for name in ("y", "coef", "cutpoints", "intercept") if name in built]
    )
    density, coef, intercepts = built.compile_fn(outputs, inputs=built.value_vars, mode="FAST_COMPILE")(point)
    X = np.column_stack([table["x"], pd.get_dummies(table["g"])])
    if family.name == "ordinal":
        X, coef = np.column_stack([X, table["z"]]), np.append(coef, 1.0)
    assert density == pytest.approx(table["w"] @ np.log(probabilities(X, intercepts, coef)[np.arange(60), table["y"]]))
