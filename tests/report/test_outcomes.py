"""Times to an event, positive amounts, ordered and unordered classes, and a prior that selects."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.miscmodels.ordinal_model import OrderedModel

import bayesreg as br
from tests.report.pages import cells_of, markup_of, said, text_of, values, warnings_of, write

P, L = br.priors, br.likelihoods
N = 500


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def table(rng):
    return pd.DataFrame({"x": rng.normal(size=N), "arm": rng.choice(["a", "b"], N)})


def columns(table):
    return np.column_stack([table["x"], table["arm"] == "b"])


def assert_ratios(found, names, coef, errors):
    """A flat prior's interval is nearly Wald's. An end has a Monte Carlo error of 0.06 sd, and is rounded."""
    rows = cells_of(found, "effects")
    assert list(rows) == names
    for (estimate, interval, _), centre, error in zip(rows.values(), coef, errors, strict=True):
        expected = centre + error * np.array([0, -1.96, 1.96])
        assert np.log(values(estimate, interval)) == pytest.approx(expected, abs=0.35 * error + 0.005)


@pytest.mark.slow
def test_times_show_hazard_ratios_their_event_and_their_concordance(table, rng, tmp_path):
    time = rng.exponential(size=N) / np.exp(columns(table) @ [0.8, -0.6])
    table = table.assign(time=np.minimum(time, 2), died=1 * (time < 2)).sort_values("time")
    model = br.Model.from_formula("Surv(time, died) ~ x + arm", table, P.Flat(), L.Cox())
    found = write(model, tmp_path, "effects", "performance", "residuals", "probes", "outlier", "crosscheck")
    fit = sm.PHReg(table["time"], columns(table), table["died"], ties="efron").fit()
    assert_ratios(found, ["x", "arm: b, against a"], fit.params, fit.bse)
    assert f"marked by 'died'. It occurs {table['died'].sum()} times in 500" in said(found, "The event")
    assert list(cells_of(found, "crosscheck")) == ["x", "arm: b"]
    assert "the hazard ratio is" in said(found, "b against a")
    time, risk = table["time"].to_numpy(), columns(table) @ fit.params
    concordance = np.mean((risk[:, None] > risk)[(time[:, None] < time) & (time[:, None] < 2)])
    # Only a fifth of the pairs lie within a fold, which adds an error of about 0.003.
    assert values(cells_of(found, "performance")["Concordance"][0]) == pytest.approx([concordance], abs=0.02)
    assert not warnings_of(found) and "change over time" in said(found, "No sign")
    assert "sorted by the outcome" in text_of(found, "probes")
    assert list(found.missing) == ["outlier"] and "another kind of outcome" in text_of(found, "missing")


@pytest.mark.parametrize(("fault", "words"), [("crossing", "change over time"), ("curve", "misses a curve")])
@pytest.mark.slow
def test_times_that_break_the_model_are_warned_of(table, rng, tmp_path, fault, words):
    time = rng.exponential(size=N)
    time = time ** np.where(table["arm"] == "b", 3, 1) if fault == "crossing" else time / np.exp(table["x"] ** 2)
    model = br.Model.from_formula("Surv(time, died) ~ x + arm", table.assign(time=time, died=1), P.Flat(), L.Cox())
    assert any(words in text for text in warnings_of(write(model, tmp_path, "residuals", draws=100)))


def test_amounts_show_ratios_of_means(table, rng, tmp_path):
    table = table.assign(y=rng.gamma(5, np.exp(columns(table) @ [0.3, 0.5])))
    found = write(br.Model.from_formula("y ~ x + arm", table, P.Flat(), L.Gamma()), tmp_path, "effects", "residuals")
    family = sm.families.Gamma(sm.families.links.Log())
    fit = sm.GLM(table["y"].to_numpy(), sm.add_constant(columns(table)), family).fit()
    assert_ratios(found, ["x", "arm: b, against a"], fit.params[1:], fit.bse[1:])
    assert "the ratio of means is" in said(found, "each unit of 'x'") and not warnings_of(found)


def ordered(codes):
    return pd.Categorical.from_codes(codes, ["poor", "fair", "good"], ordered=True)


@pytest.mark.slow
def test_ordered_classes_show_their_order_and_their_odds_ratios(table, rng, tmp_path):
    table = table.assign(y=ordered(np.digitize(columns(table) @ [0.8, -0.7] + rng.logistic(size=N), [-1, 1])))
    model = br.Model.from_formula("y ~ x + arm", table, P.Flat(), L.Ordinal())
    found = write(model, tmp_path, "effects", "performance", "residuals", "conditioning")
    fit = OrderedModel(table["y"].cat.codes.to_numpy(), columns(table), distr="logit").fit(method="bfgs", disp=0)
    assert_ratios(found, ["x", "arm: b, against a"], fit.params[:2], fit.bse[:2])
    assert "from the lowest: 'poor', 'fair' and 'good'" in said(found, "The classes")
    assert not warnings_of(found) and not found.missing and "not sought" in text_of(found, "residuals")


def test_odds_that_are_not_proportional_are_warned_of(table, rng, tmp_path):
    is_good = rng.logistic(size=N) < 3 * table["x"]
    table = table.assign(y=ordered(np.where(rng.random(N) < 0.35, 0, 1 + is_good)))
    found = write(br.Model.from_formula("y ~ x", table, P.Flat(), L.Ordinal()), tmp_path, "residuals", draws=200)
    assert "from one class boundary to the next" in warnings_of(found)[0]


def test_the_cells_of_a_frequency_table_are_not_influential_rows(table, rng, tmp_path):
    cells = table.assign(x=table["x"] > 0, y=rng.integers(0, 3, N)).value_counts().reset_index()
    found = write(br.Model.from_formula("y ~ x + arm", cells, P.Flat(), L.Ordinal(), "count"), tmp_path, "influence")
    assert not warnings_of(found) and "which stand for 500 observations" in found.findings[0]


@pytest.mark.slow
def test_unordered_classes_are_each_set_against_the_first(table, rng, tmp_path):
    scores = np.outer(table["x"], [0, 1, -1]) + np.outer(table["arm"] == "b", [0, 0, 1]) + rng.gumbel(size=(N, 3))
    table = table.assign(y=np.array(["bus", "car", "train"])[scores.argmax(axis=1)])
    model = br.Model.from_formula("y ~ x + arm", table, P.Flat(), L.Multinomial())
    found = write(model, tmp_path, "effects", "residuals", "conditioning", "stability", "probes", "crosscheck")
    fit = sm.MNLogit(scores.argmax(axis=1), sm.add_constant(columns(table))).fit(disp=0)
    names = [f"{column} (for {label})" for column in ("x", "arm: b") for label in ("car", "train")]
    assert_ratios(found, names, fit.params[1:].ravel(), fit.bse[1:].ravel())
    assert said(found, "each unit of 'x', the odds ratio of 'train' against 'bus'") and not found.missing
    assert cells_of(found, "stability")["x (for train)"] == ["0%", "100%"]
    assert not warnings_of(found) and markup_of(found, "residuals").count("<img") == 2


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", [L.Cox(), L.Gamma(), L.Ordinal(), L.Multinomial()], ids=repr)
def test_with_groups_and_a_curve_no_section_fails(table, rng, tmp_path, likelihood):
    table = table.assign(t=rng.normal(size=N), g=np.arange(N) % 6, y=rng.integers(1, 4, N), seen=1).head(120)
    formula = f"{'Surv(y, seen)' if likelihood.is_partial else 'y'} ~ x + arm + s(t, k=5) + (1 | g)"
    model = br.Model.from_formula(formula, table, P.Gaussian(alpha=1.0), likelihood)
    found = br.report(model, tmp_path / "page.html", draws=30)
    assert list(found.missing) == ["outlier"]


def test_a_spike_and_slab_shows_which_terms_are_in(table, rng, tmp_path):
    table = table.assign(idle=rng.normal(size=N), y=columns(table) @ [1, 1] + rng.normal(size=N))
    model = br.Model.from_formula("y ~ idle + x + C(arm)", table, P.SpikeSlab(inclusion=0.5, alpha=1.0))
    found = write(model, tmp_path, "effects", "inclusion", "crosscheck")
    chance = model.sample().inclusion["idle"]
    assert cells_of(found, "inclusion") == {"x": ["over 99%"], "arm": ["over 99%"], "idle": [f"{chance:.0%}"]}
    assert said(found, "More likely").endswith("'x' (over 99%) and 'arm' (over 99%).")
    assert f'x2="{100 * chance:.1f}%"' in markup_of(found, "inclusion")
    assert next(iter(cells_of(found, "inclusion", 1))) == "'x' and 'arm'"
