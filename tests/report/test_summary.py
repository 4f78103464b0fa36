"""What the top of the page tells a reader who is not a Bayesian, and the words that it uses."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesreg as br
from bayesreg._report.wording import digits_for, for_reader, named, number
from tests.report.pages import cells_of, markup_of, said, text_of, values, warnings_of, write

P, L = br.priors, br.likelihoods


def curved(bend, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, 200)
    table = pd.DataFrame({"x": x, "y": bend * x**2 + (1 - bend) * x + rng.normal(size=200)})
    model = br.Model.from_formula("y ~ x", table, P.Flat())
    return table, write(model, tmp_path, "effects", "performance", "residuals", "crosscheck")


def test_a_line_through_a_parabola_is_warned_of_though_its_computation_passes(tmp_path):
    table, found = curved(1, tmp_path)
    poor, curve = warnings_of(found)
    press = sm.OLS.from_formula("y ~ x", table).fit().get_influence().resid_press
    r2 = 1 - np.mean(press**2) / table["y"].var(ddof=0)
    assert "no better than their average" in poor and f"R² is {r2:.2f}".replace("-", "−") in poor
    assert "misses a curve" in curve and "'x'" in curve
    assert found.verdict == "pass" and "says nothing of whether the model suits" in said(found, "computation passed")
    assert re.search('<dt>R², on new rows</dt><dd class="warn">', markup_of(found))


def test_a_line_through_a_line_has_no_warning(tmp_path):
    found = curved(0, tmp_path)[1]
    assert not warnings_of(found)
    assert found.findings[0] == "Linear regression of 'y' on 'x', fitted to 200 rows."
    assert said(found, "No sign") == "No sign was found of a missed curve, uneven noise or outliers."


def test_the_outliers_and_the_influential_row_of_stackloss_reach_the_top(shared, tmp_path):
    table = pd.read_csv(shared / "data" / "stackloss.csv").set_axis(range(1, 22))
    found = write(br.Model.from_formula("stack_loss ~ .", table), tmp_path, "residuals", "influence")
    outliers, leaning = warnings_of(found)
    assert outliers.startswith("Outliers: rows 1, 3, 4 and 21 lie") and "leans on row 21:" in leaning


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"arm": rng.choice(["placebo", "high", "low"], 600), "age": rng.normal(60, 10, 600)})
    table["smoker"] = rng.integers(0, 2, 600)
    eta = -0.9 * (table["arm"] == "high") + 0.04 * (table["age"] - 60) + table["smoker"]
    table["outcome"] = np.where(rng.logistic(size=600) < eta, "relapse", "well")
    return table.sort_values("outcome")


def test_a_trial_shows_odds_ratios_its_event_and_its_reference_level(trial, tmp_path):
    formula = "outcome ~ C(arm, contr.treatment('placebo')) + age + smoker"
    model = br.Model.from_formula(formula, trial, P.Flat(), L.Bernoulli(event="relapse"))
    found = write(model, tmp_path, "effects", "performance", "residuals", "probes")
    events = trial["outcome"] == "relapse"
    assert f"'outcome' = relapse, as against well. It occurs {events.sum()} times in 600" in said(found, "The event")
    assert said(found, "reference level").endswith("'placebo' for 'arm'.")
    columns = pd.get_dummies(trial["arm"], dtype=float)[["high", "low"]].join(trial[["age", "smoker"]])
    glm = sm.Logit(1.0 * events, sm.add_constant(columns)).fit(disp=0)
    rows = cells_of(found, "effects")
    assert list(rows) == ["arm: high, against placebo", "arm: low, against placebo", "age", "smoker"]
    for name, (estimate, interval, _) in zip(columns, rows.values(), strict=True):
        # An end of the interval has a Monte Carlo error of 0.06 sd, and 1.04 is rounded by half of one.
        expected = [glm.params[name], *glm.conf_int().loc[name]]
        assert np.log(values(estimate, interval)) == pytest.approx(expected, abs=0.3 * glm.bse[name] + 0.005)
    estimate, interval, _ = rows["arm: high, against placebo"]
    assert said(found, "high against placebo").endswith(f"the odds ratio is {estimate} (95% interval {interval}).")
    assert said(found, "'smoker' = 1 against 0") and said(found, "each unit of 'age'") and said(found, "AUC")
    assert not warnings_of(found) and "sorted by the outcome" in text_of(found, "probes")
    assert "contr.treatment" not in text_of(found)


def test_the_residuals_of_a_yes_or_no_are_drawn_only_as_averages(trial):
    from matplotlib.collections import PathCollection
    from matplotlib.figure import Figure

    from bayesreg._plots.fit_rows import averaged_residuals

    mode = br.Model.from_formula("outcome ~ smoker", trial, P.Gaussian(alpha=500), L.Bernoulli()).map()
    ax = averaged_residuals(mode._estimate, None, Figure().subplots())
    fitted = mode.predict(trial)
    pearson = pd.Series(((trial["outcome"] == "well") - fitted) / np.sqrt(fitted * (1 - fitted)))
    assert not ax.findobj(PathCollection)
    shares = mode.plot(Figure().subplots(), "fitted").lines[0].get_ydata()  # The rows are sorted by their outcome.
    assert shares == pytest.approx((trial["outcome"] == "well").groupby(fitted).mean().to_numpy())
    assert ax.lines[0].get_ydata().astype(float) == pytest.approx(pearson.groupby(fitted).mean().to_numpy())


def test_counts_show_rate_ratios_and_their_overdispersion_without_code(shared, tmp_path):
    table = pd.read_csv(shared / "data" / "quine.csv")
    model = br.Model.from_formula("Days ~ Eth + Age", table, P.Flat(), L.Poisson())
    found = write(model, tmp_path, "effects", "probes")
    assert "the rate ratio is" in said(found, "'Eth' = N against A") and "'F0' for 'Age'" in said(found, "reference")
    assert said(found, "overdispersed").endswith("times too narrow.")
    assert "sorted by 'Eth'" in text_of(found, "probes") and not any("halves" in text for text in found.findings)


def test_real_drift_is_a_warning_in_plain_words(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 1))
    model = br.Model(x, x[:, 0] * (1 + 2 * (np.arange(200) >= 100)) + rng.normal(size=200), P.Flat())
    found = write(model, tmp_path, "probes")
    assert "halves of the rows disagree" in warnings_of(found)[0] and not re.search(r"\b(early|late)\b", text_of(found))


def test_a_coefficient_in_an_interaction_is_not_called_the_effect_of_its_variable(trial, tmp_path):
    table = trial.assign(y=trial["age"] * trial["smoker"] + np.random.default_rng(0).normal(size=600))
    found = write(br.Model.from_formula("y ~ age * smoker", table, P.Flat()), tmp_path, "effects")
    assert not any("For each unit" in text for text in found.findings)
    assert values(cells_of(found, "effects", 1)["age"][0]) == pytest.approx([table["smoker"].mean()], abs=0.02)


def test_a_term_is_explained_once_in_the_first_section_that_has_it(trial, tmp_path):
    model = br.Model(trial[["smoker"]], trial["age"], P.Laplace(alpha=0.1))
    for names, home in ((("crosscheck",), "crosscheck"), (("stability", "crosscheck"), "stability")):
        found = write(model, tmp_path, *names, draws=100)
        words = re.findall("<dt>([^<]*)</dt> <dd>", markup_of(found))
        assert len(words) == len(set(words)) and {"Prior", "Lasso", "Mode", "Shift", "R-hat"} <= set(words)
        assert "<dt>Mode</dt>" in markup_of(found, home) and "Odds ratio" not in words


def separated():
    x = np.random.default_rng(0).normal(size=(20, 2))
    return br.Model(x, x[:, 0] > 0, P.Gaussian(), L.Bernoulli()).sample(50)


@pytest.mark.parametrize(
    "fit",
    [
        separated,
        lambda: br.Model(np.eye(9)[:, :3], np.arange(9.0) ** 2, P.Gaussian(alpha="loo")).sample(),
        lambda: br.Model(np.arange(9.0)[:, None], np.arange(9.0) + np.cos(range(9)), P.Gaussian(alpha=99)).sample(),
        lambda: br.Model(np.arange(9.0)[:, None] * [1, 2], np.cos(range(9)), P.Flat()).map(),
    ],
)
def test_the_librarys_warnings_keep_their_cause_and_lose_their_code(fit):
    with warnings.catch_warnings(action="ignore"):
        messages = fit().warnings
    assert messages
    for message in messages:
        text = for_reader(message)
        assert text.endswith(".") and text.split()[1] == message.split()[1]
        assert not re.search(r"\w=|\w\(|br\.|sigma|alpha|\b(Use|Fix|Ask)\b", text), text


def test_a_name_that_looks_like_code_is_left_alone():
    message = "It is constant: 'log(sigma_a)', 'b. Use c'. So 'f(x=1)' is 0. Use Flat()."
    assert for_reader(message) == message.removesuffix(" Use Flat().")


def test_no_list_ends_in_one_more():
    assert named("abc", 3) == "'a', 'b' and 'c'" and named("abcde", 4) == "5 terms (among them 'a' and 'b')"
    assert br._core.errors.listed("abc", 2) == "'a', 'b', 'c'"


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.floats(-7, 3), st.sampled_from([-1, 1]), st.sampled_from([0, 1]))
def test_rounding_never_moves_a_limit_onto_no_effect(power, sign, null):
    limit = null + sign * 10**power
    (shown,) = values(number(limit, digits_for([limit], null)))
    assert np.sign(shown - null) == sign and shown == pytest.approx(limit, rel=5e-3)
