"""Studies of one term's prior, against the normal posterior in closed form and against refits."""

import warnings

import arviz_stats
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from scipy import optimize, stats

import bayesreg as br
from bayesreg import likelihoods
from bayesreg.priors import ByTerm, ElasticNet, Flat, Gaussian, GroupLaplace, HalfT, Horseshoe, Informative, Laplace
from tests.studies.test_sensitivity import assert_matches_refit

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.PriorWarning")

RNG = np.random.default_rng(0)
X = pd.DataFrame({"treated": np.arange(60) % 2, "a": RNG.normal(50, 9, 60), "b": RNG.normal(size=60)})
Y = 3 - 0.9 * X["treated"] + 0.05 * X["a"] + RNG.normal(size=60)
COUNTS = RNG.negative_binomial(2, 2 / (2 + np.exp(1.5 - 0.6 * X["treated"])))
KNOWN_SIGMA = likelihoods.Gaussian(sigma=1)
RIDGE = Gaussian(alpha=6.0)
SAMPLED_RIDGE = ElasticNet(alpha=0.1, l1_ratio=0)  # The same prior, for 60 rows, but with no closed form.


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def effect(mean, sd):
    """The treatment's posterior, with σ = 1 and that ridge on the other columns."""
    A, precision = np.c_[np.ones(60), X], np.array([0, sd**-2, *6 * X[["a", "b"]].var(ddof=0)])
    covariance = np.linalg.inv(A.T @ A + np.diag(precision))
    return stats.norm((covariance @ (A.T @ Y + precision * [0, mean, 0, 0]))[1], np.sqrt(covariance[1, 1]))


def treated(table):
    return table.query("feature == 'treated'")


@pytest.mark.parametrize("prior", [RIDGE, ByTerm({"treated": Informative(mean=1, sd=2)}, default=RIDGE)], ids=str)
def test_a_grid_of_means_and_sds_has_the_closed_form(prior):
    found = br.sensitivity(br.Model(X, Y, prior, KNOWN_SIGMA), term="treated", means=[-0.4, 0], sds=[0.1, 0.3, 1])
    rows = treated(found.table)
    assert rows[["prior_mean", "prior_sd"]].to_numpy().tolist() == [[m, s] for m in (-0.4, 0) for s in (0.1, 0.3, 1)]
    assert rows["alpha"].isna().all() and set(rows["method"]) == {"exact"}
    for row in rows.itertuples():
        exact = effect(row.prior_mean, row.prior_sd)
        expected = [exact.mean(), exact.mean(), exact.std(), exact.ppf(0.025), exact.sf(0)]
        assert [row.map, row.mean, row.sd, row.lower, row.p_positive] == pytest.approx(expected)


@pytest.mark.parametrize("default", [RIDGE, SAMPLED_RIDGE], ids=str)
def test_the_sd_and_the_mean_at_which_the_conclusion_turns(default):
    model = br.Model(X, Y, default, KNOWN_SIGMA)
    points = treated(br.sensitivity(model, term="treated", means=[-0.4, 0, 0.9], sds=[0.05, 0.2, 1]).tipping_points)

    def agrees(event, grid, where, miss, *bracket):
        (found,) = points.query(f"event == '{event}' and grid == '{grid}' and {where}").itertuples()
        assert abs(getattr(found, grid) - optimize.brentq(miss, *bracket)) < max(1e-5, 4 * found.mcse)
        assert found.mcse < 0.03

    agrees("interval covers zero", "prior_sd", "prior_mean == 0", lambda sd: effect(0, sd).ppf(0.975), 0.05, 1)
    agrees("interval covers zero", "prior_mean", "prior_sd == 0.2", lambda m: effect(m, 0.2).ppf(0.975), -1, 1)
    agrees("interval excludes zero", "prior_mean", "prior_sd == 0.05", lambda m: effect(m, 0.05).ppf(0.025), -1, 1)
    agrees("mode changes sign", "prior_mean", "prior_sd == 0.2", lambda m: effect(m, 0.2).mean(), -1, 1)
    agrees("mode changes sign", "prior_sd", "prior_mean == 0.9", lambda sd: effect(0.9, sd).mean(), 0.05, 1)
    assert points.query("prior_mean == -0.4").empty


@pytest.mark.parametrize("grid", [{"means": [-0.6, -0.5, -0.4]}, {"sds": [0.25, 0.3, 0.35]}], ids=str)
def test_reweighting_along_either_axis_and_what_comes_from_the_model(grid):
    prior = ByTerm(
        {"treated": Informative(interval=(-0.8, -0.2), prob=2 * stats.norm.cdf(1) - 1)}, default=SAMPLED_RIDGE
    )
    found = br.sensitivity(br.Model(X, Y, prior, KNOWN_SIGMA), **grid)
    rows = treated(found.table)
    assert rows["method"].tolist() == ["reweighted", "refit", "reweighted"]
    assert rows["prior_mean"].tolist() == pytest.approx(grid.get("means", [-0.5] * 3))
    assert rows["prior_sd"].tolist() == pytest.approx(grid.get("sds", [0.3] * 3))
    exact = br.sensitivity(br.Model(X, Y, ByTerm(prior.terms, default=RIDGE), KNOWN_SIGMA), **grid)
    np.testing.assert_allclose(found.settings["elpd"], exact.settings["elpd"], atol=0.5)
    for row in rows.itertuples():
        assert abs(row.mean - effect(row.prior_mean, row.prior_sd).mean()) < 4 * row.mcse


@pytest.mark.parametrize(
    ("y", "likelihood", "default", "methods"),
    [
        (COUNTS, likelihoods.NegativeBinomial(), RIDGE, {"refit", "reweighted"}),
        (Y, likelihoods.StudentT(nu="learn"), RIDGE, {"refit"}),
        (Y, likelihoods.Huber(), RIDGE, {"refit", "reweighted"}),
        (Y, likelihoods.Gaussian(), Laplace(), {"refit"}),
    ],
    ids=["negative binomial", "learned nu", "huber", "learned scale"],
)
def test_what_is_learned_stays_learned(y, likelihood, default, methods):
    model = br.Model(X, y, default, likelihood)
    found = br.sensitivity(model, term="treated", means=[-0.5, -0.4], sds=[0.4])
    assert set(found.settings["method"]) == methods
    for mean, rows in found.table.groupby("prior_mean"):
        refit = model.replace(prior=ByTerm({"treated": Informative(mean=mean, sd=0.4)}, default=default))
        assert_matches_refit(rows, refit)


def test_a_maximised_shape_keeps_the_fine_grid():
    found = br.sensitivity(br.Model(X, COUNTS, RIDGE, likelihoods.NegativeBinomial()), term="treated")
    methods = found.settings.query("grid == 'alpha'")["method"]
    assert len(methods) == 25 and (methods == "reweighted").sum() > 12


def test_stated_priors_are_labelled_and_count_in_the_verdict():
    beliefs = {"contrary": Informative(mean=1.5, sd=0.05), "vague": Flat(), "same again": Flat()}
    model = br.Model(X, Y, RIDGE, KNOWN_SIGMA)
    found = br.sensitivity(model, term="treated", priors=beliefs)
    assert found.settings["prior"].tolist() == list(beliefs)
    assert found.settings["tied"].tolist() == [False, True, True]
    assert treated(found.table)["mean"].iloc[0] == pytest.approx(effect(1.5, 0.05).mean())
    assert found.ranges.loc["treated", "sign"] == "flips" and found.ranges.loc["treated", "tied_max"] < 0
    assert "make of them: 'contrary'" in " ".join(repr(found).split())
    assert [label.get_text() for label in found.plot().get_yticklabels()] == list(beliefs)
    whole = {label: ByTerm({"treated": prior}, default=RIDGE) for label, prior in beliefs.items()}
    other = br.sensitivity(br.Model(X, Y, {"a": Flat()}, KNOWN_SIGMA), priors=whole | {"least squares": Flat()})
    np.testing.assert_allclose(other.table["mean"][: len(found.table)], found.table["mean"])
    assert treated(other.table)["map"].iloc[-1] == pytest.approx(br.Model(X, Y, Flat()).map().coef["treated"])


@pytest.mark.parametrize(
    ("prior", "rest"),
    [
        (Laplace(alpha=0.1, penalty_factor=[1, 0, 2]), Laplace(alpha=0.1, penalty_factor=[0, 2])),
        (GroupLaplace(alpha=0.1, groups=[0, 1, 1], penalty_factor={"1": 2}), GroupLaplace(alpha=0.2, groups=[0, 0])),
        (Informative(mean=[0, 0.1, 1], sd=[1, 0.01, 0.2]), Informative(mean=[0.1, 1], sd=[0.01, 0.2])),
        (Informative(cov=[[1, 0, 0], [0, 1e-4, 9e-4], [0, 9e-4, 0.01]]), Informative(cov=[[1e-4, 9e-4], [9e-4, 0.01]])),
        (Flat(), Flat()),
    ],
    ids=str,
)
def test_the_rest_of_a_split_block_keeps_its_prior(prior, rest):
    belief = Informative(mean=-0.2, sd=0.3)
    found = br.sensitivity(br.Model(X, Y, prior, KNOWN_SIGMA), term="treated", priors=[belief])
    expected = br.Model(X, Y, ByTerm({"treated": belief}, default=rest), KNOWN_SIGMA).map().coef
    np.testing.assert_allclose(found.table.query("kind == 'coefficient'")["map"], expected, atol=1e-7)


def test_alphas_vary_one_block_and_a_chosen_alpha_is_chosen_once():
    model = br.Model(X, Y, Gaussian(alpha="loo"))
    rest = Gaussian(alpha=model.map().alpha)
    for alpha, rows in br.sensitivity(model, [1, 100], term=["a", "b"]).table.groupby("alpha"):
        assert_matches_refit(rows, model.replace(prior=ByTerm({("a", "b"): Gaussian(alpha=alpha)}, default=rest)))
    model = model.replace(prior=ByTerm({"treated": Informative(mean=-0.2, sd=0.1)}, default=RIDGE))
    rows = br.sensitivity(model, [40]).table
    assert_matches_refit(rows, model.replace(prior=ByTerm(model.prior.terms, default=Gaussian(alpha=40))))


def test_the_intercept_can_be_the_term():
    found = br.sensitivity(br.Model(X - X.mean(), Y, RIDGE, KNOWN_SIGMA), term="(intercept)", means=4, sds=[0.1, 1])
    precision = np.array([100, 1])
    expected = (Y.sum() + 4 * precision) / (60 + precision)
    np.testing.assert_allclose(found.table.query("kind == 'intercept'")["mean"], expected)


def test_default_grids_of_informative_priors():
    model = br.Model(X, Y, ByTerm({"treated": Informative(mean=-0.2, sd=0.3)}, default=RIDGE), KNOWN_SIGMA)
    table = br.sensitivity(model, term="treated").settings
    np.testing.assert_allclose(table["prior_sd"], 0.3 * np.logspace(-1.5, 1.5, 25))
    assert set(table["prior_mean"]) == {-0.2} and np.flatnonzero(table["stated"]).tolist() == [12]
    earlier = model.sample()
    found = br.sensitivity(model.replace(prior=Informative.from_posterior(earlier)))
    rows = found.table.query("prior == 'sd × 2'")
    assert_matches_refit(rows, model.replace(prior=Informative.from_posterior(earlier, weight=1 / 4)))


@settings(max_examples=5)
@given(st.integers(-8, 8), st.sampled_from([-1, 1]))
def test_a_turning_point_is_in_the_coefficients_units(power, sign):
    unit = sign * 10.0**power
    model = br.Model(X.assign(treated=X["treated"] / unit), Y, RIDGE, KNOWN_SIGMA)
    points = br.sensitivity(model, term="treated", means=[-unit, 2 * unit], sds=0.2 * abs(unit)).tipping_points
    (found,) = treated(points).query("event == 'mode changes sign'")["prior_mean"]
    assert found / unit == pytest.approx(optimize.brentq(lambda mean: effect(mean, 0.2).mean(), -1, 2), abs=1e-5)


@pytest.mark.parametrize("means", [[-1, 1], [-1, 0, 1]], ids=["between the grid's points", "at one of them"])
def test_a_mode_that_is_exactly_zero_at_one_prior_mean_changes_sign_there(means):
    model = br.Model(pd.DataFrame({"treated": [-1.0, -1, 1, 1]}), [-1.0, 1, -1, 1], RIDGE, KNOWN_SIGMA)
    points = br.sensitivity(model, term="treated", means=means, sds=0.5).tipping_points
    of_mode = points[points["event"].str.contains("mode")]
    assert of_mode["event"].tolist() == ["mode changes sign"]
    assert of_mode["prior_mean"].item() == pytest.approx(0, abs=1e-5)


def test_the_plot_has_a_curve_for_each_mean_and_survives_saving(tmp_path):
    found = br.sensitivity(br.Model(X, Y, RIDGE, KNOWN_SIGMA), term="treated", means=[-0.4, 0], sds=[1, 0.05, 0.3])
    br.save(found, tmp_path / "study.nc")
    loaded = br.load(tmp_path / "study.nc")
    assert repr(loaded) == repr(found)
    lines = {line.get_label().strip(): line for line in loaded.plot().lines}
    for label, mean in (("prior mean −0.4", -0.4), ("prior mean 0", 0)):
        np.testing.assert_allclose(lines[label].get_ydata(), [effect(mean, sd).mean() for sd in (0.05, 0.3, 1)])
    (turn,) = lines["interval meets 0"].get_xdata()
    assert effect(0, turn).ppf(0.975) == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(
    ("prior", "arguments", "cause"),
    [
        (RIDGE, {"term": "traeted"}, "Did you mean 'treated'"),
        (RIDGE, {"term": []}, "term is empty"),
        (RIDGE, {"term": "treated", "means": [0]}, "needs sds too"),
        (RIDGE, {"term": "treated", "sds": [0]}, "Each of sds"),
        (RIDGE, {"term": "treated", "means": [np.nan], "sds": [1]}, "Each of means"),
        (RIDGE, {"term": "treated", "priors": [{"a": Flat()}]}, "one prior for that term"),
        (RIDGE, {"priors": {"treated": Flat()}}, "name it with term="),
        (RIDGE, {"priors": {}}, "empty"),
        ({"a": Flat()}, {"term": ("a", "b")}, "lies in the blocks"),
        ({"a": Informative(sd=1), "b": Informative(sd=1)}, {"sds": [1]}, "Name one of them"),
    ],
)
def test_bad_input_names_its_cause(prior, arguments, cause):
    with pytest.raises(br.InputError, match=cause):
        br.sensitivity(br.Model(X, Y, prior), **arguments)


def test_a_listed_prior_that_is_ruled_out_is_named():
    found = br.sensitivity(br.Model(X, Y + 3 * X["b"]), priors=[Gaussian(alpha=1e5), Flat()])
    assert "That leaves out 'ridge, α = 100,000'" in " ".join(repr(found).split())


def test_a_warning_counts_each_setting_once():
    model = br.Model(X, COUNTS, RIDGE, likelihoods.Poisson())
    with pytest.warns(br.DataWarning, match="In 3 of 3 settings.*overdispersed"):
        br.sensitivity(model, [0.1, 1, 10], max_refits=100)


@pytest.mark.parametrize("prior", [Gaussian(), Laplace(), Horseshoe(global_scale=1), Gaussian(alpha=1.0)], ids=str)
def test_power_scaling_finds_no_conflict_in_data_from_the_model(prior):
    rng = np.random.default_rng(1)
    Z = rng.normal(size=(100, 10))
    model = br.Model(Z, Z @ rng.normal(size=10) + rng.normal(size=100), prior)
    assert set(br.sensitivity(model, priors=[prior]).power_scaling["diagnosis"]) == {""}


def test_power_scaling_raises_the_top_level_priors_as_arviz_does():
    prior = ByTerm({"treated": Informative(mean=1, sd=0.2)}, default=Gaussian(scale=HalfT(nu=4)))
    model = br.Model(X, Y, prior, likelihoods.Gaussian(sigma=HalfT(scale=2)))
    found, tree = br.sensitivity(model, priors=[prior]).power_scaling, model.sample().to_arviz()
    draws = tree["posterior"]
    expected = stats.norm.logpdf(draws["coef"][..., 0], 1, 0.2) + stats.t.logpdf(draws["alpha"] ** -0.5, 4)
    expected += stats.halfcauchy.logpdf(draws["sigma"], scale=2)
    assert np.ptp(sum(tree["log_prior"].data_vars.values()).to_numpy() - expected) < 1e-8
    with warnings.catch_warnings(action="ignore"):
        theirs = arviz_stats.psense(tree, group="prior", var_names=["coef"])["coef"]
    np.testing.assert_allclose(found["prior"][list(X)], theirs, rtol=1e-4)
    assert found["diagnosis"]["treated"] == "prior-data conflict"
