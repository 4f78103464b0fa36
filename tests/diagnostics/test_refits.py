"""Stability and probes against refits made by hand and by scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from scipy import sparse, stats
from sklearn.linear_model import Lasso
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayesreg as br
from bayesreg import likelihoods, priors
from bayesreg.diagnostics import conditioning, influence, probes, stability
from tests.oracles.catalogue import LIKELIHOODS, PAIRS, PRIORS, simulate


def shift(model, refit):
    """How far a refit's coefficients lie from the model's, in posterior sds."""
    return ((refit.map().coef - model.map().coef) / model.sample().summary()["sd"]).dropna().sort_index()


def assert_probe(found, probe, expected):
    np.testing.assert_allclose(found.table[probe][expected.index], expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore::bayesreg.PriorWarning")
@pytest.mark.parametrize("method", ["bootstrap", "half"])
@pytest.mark.slow
def test_selection_frequencies_are_those_of_scikit_learn_on_the_repeated_rows(method):
    X, y = simulate("gaussian", n=40, p=6)
    weights, rng, count = 1 + 4 * (np.arange(40) % 2), np.random.default_rng(1), 300
    model = br.Model(X, y, priors.Laplace(alpha=0.08), weights=weights)
    found, copies = stability(model, resamples=count, method=method), np.arange(40).repeat(weights)
    lasso, chosen = make_pipeline(StandardScaler(), Lasso(0.08, tol=1e-8)), []
    for _ in range(count):
        rows = rng.choice(copies, copies.size) if method == "bootstrap" else copies[rng.random(copies.size) < 0.5]
        chosen.append(lasso.fit(X[rows], y[rows])[-1].coef_ != 0)
    share = (np.mean(chosen, axis=0) + found.table["selected"]) / 2
    assert share.between(0.1, 0.9).any()
    assert np.all(2 * np.abs(found.table["selected"] - share) <= 4 * np.sqrt(2 * share * (1 - share) / count))
    np.testing.assert_array_equal(found.table["p_positive"], model.sample().summary()["p_positive"][1:-1])


def test_a_learned_alpha_is_held():
    model = br.Model(*simulate("gaussian"))
    fixed = model.replace(prior=priors.Gaussian(alpha=model.map().alpha))
    pd.testing.assert_frame_equal(stability(model, resamples=5).refits, stability(fixed, resamples=5).refits)


def test_failed_refits_are_counted_and_the_rest_kept():
    x = np.arange(12.0)[:, None]
    model = br.Model(x, [0, 0, 0, 0, 1, 0, 0, 1, 1, 0, 1, 1], priors.Flat(), likelihoods.Bernoulli())
    with pytest.warns(br.BayesregWarning, match="of 40 refits failed.*eparation"):
        found = stability(model, resamples=40)
    assert found.failed > 0 and found.failed + len(found.refits) == 40
    with pytest.warns(br.BayesregWarning, match="probe 'bootstrap'"):
        summary = probes(model, resamples=40).summary
    assert summary["failed"]["bootstrap"] > 0 and summary["largest"].drop("merged").notna().all()


def test_an_improper_posterior_loses_only_its_columns():
    X, y = simulate("gaussian")
    with pytest.warns(br.DataWarning, match="rank-deficient"):
        found = stability(br.Model(X[:, [0, 1, 1]], y, priors.Flat()), resamples=5)
    assert found.table["p_sign"].isna().all() and found.table["selected"]["x0"] == 1
    assert "improper" in found.findings[-1]


def test_row_probes_equal_refits_by_hand(diabetes):
    X, y = diabetes
    model = br.Model(X, y, priors.Flat())
    found = probes(model, order="bp", resamples=0)
    kept = np.argsort(sm.OLS(y, sm.add_constant(X)).fit().get_influence().cooks_distance[0])[:-5]
    early, late = np.split(np.argsort(X["bp"].to_numpy(), kind="stable"), 2)
    for probe, rows in {"influential": kept, "early": early, "late": late}.items():
        assert_probe(found, probe, shift(model, br.Model(X.iloc[rows], y.iloc[rows], priors.Flat())))
    assert found.table[["merged", "bootstrap"]].isna().all(axis=None)
    by_series = probes(model, order=pd.to_datetime(X["bp"], unit="D")[::-1], resamples=0)
    pd.testing.assert_frame_equal(by_series.table, found.table)


def test_row_probes_treat_a_weight_as_copies():
    X, y = simulate("gaussian", n=31)
    weights, prior = 1 + 3 * (np.arange(31) % 4), priors.Gaussian(alpha=3.0)
    weighted, repeated = (
        br.Model(X, y, prior, weights=weights),
        br.Model(X.repeat(weights, 0), y.repeat(weights), prior),
    )
    moves = [
        probes(m, noise=0, resamples=0).table.mul(m.sample().summary()["sd"][:-1], axis=0) for m in (weighted, repeated)
    ]
    pd.testing.assert_frame_equal(*moves)


def test_rare_levels_merge_and_a_formula_keeps_its_state():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"x": np.sort(rng.uniform(1, 5, 120)), "g": rng.permutation(list("a" * 60 + "b" * 53 + "cccdddd"))}
    )
    table["y"] = table["x"] + 6 * (table["g"] == "d") + rng.standard_normal(120)
    model = br.Model.from_formula("y ~ scale(x) + g", table, priors.Flat())
    found = probes(model, resamples=0)
    merged = br.Model.from_formula("y ~ scale(x) + g", table.replace({"g": {"d": "c"}}), priors.Flat())
    assert_probe(found, "merged", shift(model, merged))
    assert np.isnan(found.table["merged"]["g[T.d]"]) and found.summary["name"]["merged"] == "g[T.c]"
    # Scaling x afresh in each half would halve its coefficient.
    early = sm.OLS.from_formula("y ~ x + g", table[:60]).fit().params["x"] * table["x"].std()
    expected = (early - model.map().coef["scale(x)"]) / model.sample().summary()["sd"]["scale(x)"]
    assert found.table["early"]["scale(x)"] == pytest.approx(expected)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_a_rare_indicator_joins_the_baseline(storage):
    X, y = simulate("gaussian")
    model = br.Model(storage(np.column_stack([X, np.arange(80) % 27 == 0])), y, priors.Flat())
    found = probes(model, resamples=0)
    assert_probe(found, "merged", shift(model, br.Model(X, y, priors.Flat())))
    assert found.table["noise"].notna().all()


def test_noise_attenuates_and_the_bootstrap_finds_the_sandwich():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2000, 1))
    y = 2 * x[:, 0] + x[:, 0] ** 2 * rng.standard_normal(2000)
    model, fit = br.Model(x, y, priors.Flat()), sm.OLS(y, sm.add_constant(x)).fit()
    found, sd = probes(model, noise=0.5, resamples=200), model.sample().summary()["sd"]["x0"]
    # One refit's slope has an sd below sd(y) · 0.5/√n, and 20 are averaged.
    error = y.std() * 0.5 / np.sqrt(2000 * 20)
    assert found.table["noise"]["x0"] * sd == pytest.approx(fit.params[1] * (1 / 1.25 - 1), abs=4 * error)
    assert found.table["bootstrap"]["x0"] * sd == pytest.approx(fit.HC0_se[1], rel=4 / np.sqrt(2 * 200))
    assert "varies more than the posterior" in found.findings[-1]


def test_drift_is_found_and_chance_is_not():
    def drifts(seed, change):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((200, 3))
        y = X[:, 0] * (1 + change * (np.arange(200) >= 100)) + rng.standard_normal(200)
        return probes(br.Model(X, y, priors.Flat()), noise=0, resamples=0).summary["moved"][["early", "late"]].any()

    assert drifts(0, change=1.5)
    assert sum(drifts(seed, change=0) for seed in range(30)) <= stats.binom.isf(1e-3, 30, 0.02)


@pytest.mark.slow
def test_n_jobs_changes_no_result():
    model = br.Model(*simulate("gaussian"), priors.Gaussian(alpha=1.0))
    for study, field in ((stability, "refits"), (probes, "table"), (conditioning, "bootstrap")):
        parallel = study(model, resamples=4, n_jobs=2)
        pd.testing.assert_frame_equal(
            getattr(parallel, field), getattr(study(model, resamples=4), field), check_exact=True
        )


@pytest.mark.filterwarnings("ignore::bayesreg.ConvergenceWarning", "ignore::bayesreg.PriorWarning")
@pytest.mark.parametrize(("prior", "likelihood"), PAIRS)
def test_every_pair_has_every_diagnostic(prior, likelihood):
    X, y = simulate(likelihood, n=120)
    model = br.Model(X, y, PRIORS[prior], LIKELIHOODS[likelihood])
    rows, columns = influence(model.map()), conditioning(model, resamples=3)
    assert np.isfinite(rows.table).all(axis=None)
    assert rows.degrees_of_freedom == pytest.approx(1 + columns.table["kept"].sum())
    assert np.isfinite(columns.bootstrap).all(axis=None)
    assert stability(model, resamples=3).table["positive"]["x0"] == 1
    found = probes(model, noise=0, resamples=2)
    assert found.table[["influential", "early", "late", "bootstrap"]].abs().le(8).all(axis=None)


def test_results_print_pickle_save_and_plot(tmp_path):
    X, y = simulate("gaussian", p=30)
    model = br.Model(pd.DataFrame(X).add_prefix("$<b>"), y, priors.Gaussian(alpha=5.0))
    found = [influence(model.map()), *(study(model, resamples=3) for study in (conditioning, stability, probes))]
    for result in found:
        br.save(result, tmp_path / "result.nc")
        assert repr(br.load(tmp_path / "result.nc")) == repr(pickle.loads(pickle.dumps(result))) == repr(result)
        assert isinstance(result.findings, tuple) and result.findings and "$<b>" not in result._repr_html_()
    for result, *kind in [*zip(found), (found[1], "shrinkage"), (found[1], "bias_variance")]:
        ax = Figure().subplots()
        assert result.plot(ax, *kind) is ax and ax.has_data()
        ax.figure.draw_without_rendering()


@pytest.mark.parametrize(
    ("study", "options"),
    [
        (stability, {"method": "jackknife"}),
        (stability, {"resamples": 0}),
        (probes, {"drop": 1}),
        (probes, {"order": "date"}),
        (probes, {"order": [1, 2]}),
        (probes, {"order": pd.Series(np.arange(80))[::-1]}),
        (probes, {"order": np.full(80, np.nan)}),
        (probes, {"n_jobs": 0}),
    ],
)
def test_bad_options_are_named(study, options):
    with pytest.raises(br.InputError, match=next(iter(options))):
        study(br.Model(*simulate("gaussian")), **options)


@pytest.mark.parametrize("prior", [priors.Gaussian(alpha=1.0), priors.Laplace(alpha=0.01)], ids=repr)
@pytest.mark.parametrize("n_noise", [0, 30], ids=["tall", "wide"])
@pytest.mark.filterwarnings("ignore::bayesreg.PriorWarning")
def test_a_half_without_the_baseline_says_nothing_of_the_category(prior, n_noise):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(90, 1 + n_noise))).add_prefix("x").assign(g=np.repeat(list("abc"), 30))
    data["y"] = data.x0 + np.repeat([0, 4, 8], 30) + rng.normal(size=90)
    late = probes(br.Model.from_formula("y ~ .", data, prior), resamples=0, noise=0).table["late"]
    assert list(late.index[late.isna()]) == ["(intercept)", "g[T.b]", "g[T.c]"]


def test_a_dummy_that_is_always_on_leaves_the_intercept_unknown():
    rng = np.random.default_rng(0)
    X = np.c_[np.arange(80) >= 30, rng.normal(size=80)]
    found = probes(br.Model(X, X @ [9, 1] + rng.normal(size=80), priors.Flat()), resamples=0)
    assert found.table["late"].isna().tolist() == [True, True, False]
