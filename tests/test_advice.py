"""Warnings that fire when they should and once, with remedies that the model can take."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import bayesreg as br
from bayesreg._cli import main
from bayesreg._report.sections import SECTIONS

P, L = br.priors, br.likelihoods


@pytest.fixture(scope="module")
def overdispersed():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"x": rng.normal(size=40), "y": rng.negative_binomial(1, 0.05, 40)})


def test_overdispersion_is_pearsons_and_is_told_once(overdispersed, tmp_path, capsys):
    import statsmodels.api as sm

    model = br.Model.from_formula("y ~ x", overdispersed, P.Flat(), L.Poisson())
    glm = sm.GLM.from_formula("y ~ x", overdispersed, family=sm.families.Poisson()).fit()
    with pytest.warns(br.DataWarning, match=f"vary {glm.pearson_chi2 / glm.df_resid:.3g} times"):
        model.map()
    with pytest.warns(br.DataWarning) as caught:
        check = br.crosscheck(model)
    assert len(caught) == str(check).count("overdispersed") == 1
    report = br.report(model, tmp_path / "report.html", skip=set(SECTIONS) - {"crosscheck"})
    assert sum("overdispersed" in finding for finding in report.findings) == 1
    overdispersed.to_csv(tmp_path / "counts.csv", index=False)
    main(["crosscheck", str(tmp_path / "counts.csv"), "--formula", "y ~ x", "--likelihood", "poisson"])
    assert "".join(capsys.readouterr()).count("overdispersed") == 1


def share_doubted(simulate):
    rng = np.random.default_rng(0)
    cases = (simulate(rng) for _ in range(300))
    return np.mean([L.Poisson().doubt(y, np.log(mean), np.ones(y.size), 1.0) is not None for y, mean in cases])


@pytest.mark.parametrize("cuts", [[0, 100], [0, 0.5, 1, 2, 100], np.linspace(0, 1, 21)])
def test_survival_data_are_not_overdispersed(cuts):
    def pieces(rng):
        time = rng.exponential(size=(150, 1))
        exposure = np.clip(time - cuts[:-1], 0, np.diff(cuts))
        event = (1.0 * (time <= cuts[1:]))[exposure > 0]
        return event, exposure[exposure > 0] * event.sum() / exposure.sum()

    assert share_doubted(pieces) < 0.01


@pytest.mark.parametrize("level", [0.003, 0.1, 5])
def test_poisson_counts_are_not_overdispersed_and_clustered_ones_are(level):
    def counts(rng, level, cluster):
        mean = level * rng.lognormal(0, 1, 3000)
        return 1.0 * cluster * rng.poisson(mean / cluster), mean

    assert share_doubted(lambda rng: counts(rng, level, 1)) < 0.01
    # One cluster alone may be chance, so the data must be expected to hold several.
    assert share_doubted(lambda rng: counts(rng, max(level, 0.01), 4)) > 0.9


def test_a_binary_response_gets_a_hint_only_under_the_default(tmp_path, capsys):
    table = pd.DataFrame({"x": [1.0, 2, 3, 4, 5, 6], "y": [0, 1, 0, 1, 1, 0]})
    with pytest.warns(br.DataWarning, match="only 0 and 1.*Bernoulli"):
        br.Model(table[["x"]], table["y"] == 1)
    with pytest.warns(br.DataWarning, match="'y' holds only 0 and 1"):
        br.Model.from_formula("y ~ x", table)
    with warnings.catch_warnings(action="error"):
        br.Model.from_formula("y ~ x", table, likelihood=L.Gaussian())
        br.Model(table[["x"]], (table["x"] - 1) / 5)
        br.estimators.BayesRegressor().fit(table[["x"]], table["y"])
    table.to_csv(tmp_path / "classes.csv", index=False)
    for flags, hints in (([], 1), (["--likelihood", "gaussian"], 0)):
        main(["fit", str(tmp_path / "classes.csv"), "--formula", "y ~ x", *flags])
        assert capsys.readouterr().err.count("only 0 and 1") == hints


@pytest.mark.parametrize(
    ("prior", "likelihood", "advice"),
    [
        (P.Laplace(), L.Poisson(), "if you give the prior an alpha."),
        (P.Laplace(), L.NegativeBinomial(), "if you give the prior an alpha."),
        (P.Horseshoe(), L.Poisson(), "if you replace the prior by one such as Laplace(alpha=0.1)."),
        (P.Laplace(alpha=1), L.StudentT(nu="learn"), "if you give the likelihood a number for nu."),
        (P.ByTerm({"x0": P.Gaussian()}, default=P.Flat()), L.Poisson(), "give the prior of 'x0' an alpha."),
    ],
)
def test_a_mode_that_needs_too_many_draws_says_what_to_fix(prior, likelihood, advice, monkeypatch):
    rng = np.random.default_rng(0)
    x = sparse.random(20_000, 100, 0.002, "csc", random_state=rng)
    model = br.Model(x, rng.poisson(2, 20_000), prior, likelihood)
    monkeypatch.setenv("BAYESREG_MEMORY_GB", "0.03")
    with pytest.raises(br.InputError, match="sparse X") as refusal:
        model.map()
    assert str(refusal.value).endswith(advice)


def test_a_prior_without_an_alpha_is_not_told_to_take_one():
    x = np.random.default_rng(0).normal(size=(20, 2))
    with pytest.raises(br.InputError, match="Fix sigma, or replace the prior"):
        br.Model(x, x[:, 0], P.Horseshoe()).sample()
    with pytest.raises(br.InputError, match=r"give the prior a finite slab_scale\.$"):
        br.Model(x, x[:, 0] > 0, P.Horseshoe(slab_scale=np.inf), L.Bernoulli()).sample()
