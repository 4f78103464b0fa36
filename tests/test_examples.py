"""The worked studies, run as scripts: on their own data, and on the tables behind published figures."""

import re
import runpy
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import bayesreg as br

ROOT = Path(__file__).parent.parent


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a study, and returns a reader of the tables that it wrote."""

    def run_study(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, str(tmp_path / "out"), *map(str, arguments)])
        with warnings.catch_warnings():  # The studies provoke these on purpose. A ConvergenceWarning stays an error.
            warnings.simplefilter("ignore", br.DataWarning)
            warnings.simplefilter("ignore", br.PriorWarning)
            runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
        pyplot.close("all")
        return lambda table: pd.read_csv(tmp_path / "out" / f"{table}.csv", index_col=0)

    return run_study


@pytest.fixture
def agrees(published):
    def check(name, source="expected", **found):
        (case,) = [case for case in published if case["id"] == name]
        for key, value in found.items():
            assert np.all(np.abs(np.array(value) - case[source][key]) <= case["tolerance"][key]), (name, key, value)

    return check


@pytest.mark.parametrize("name", ["typo", "collinear", "housing", "spectra", "curve"])
@pytest.mark.slow
def test_a_study_makes_the_figures_of_its_page(name, run, tmp_path):
    run(name)
    assert_page_matches(name, tmp_path)


def assert_page_matches(name, tmp_path):
    page = (ROOT / "docs" / "examples" / f"{name}.md").read_text(encoding="utf-8")
    figures = re.findall(r"\(\.\./figures/(.*?)\)", page)
    assert figures and f'--8<-- "examples/{name}.py"' in page
    for figure in figures:
        assert (ROOT / "docs" / "figures" / figure).exists() and pyplot.imread(tmp_path / "out" / figure).std() > 0


@pytest.mark.slow
def test_the_trial(run, tmp_path):
    read = run("trial")
    assert_page_matches("trial", tmp_path)
    odds, ((_, turn),) = read("odds_ratios"), read("turns").iterrows()
    assert odds.loc["enthusiastic", "median"] < odds.loc["sceptical", "median"] < odds.loc["sceptical", "upper"] < 1
    # Matthews' (2001) sceptical limit: for a normal likelihood, the sd at which an interval (L, U) comes to cover 0.
    lower, upper = np.log(odds.loc["flat", ["lower", "upper"]])
    limit = (upper - lower) ** 2 / (4 * 1.96 * np.sqrt(upper * lower))
    assert (turn["event"], turn["prior_mean"]) == ("interval covers zero", 0)
    # The limit, which rests on two sampled quantiles, has about the same Monte Carlo error.
    assert turn["prior_sd"] == pytest.approx(limit, abs=4 * np.sqrt(2) * turn["mcse"])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*elpd is optimistic")
def test_selecting(run, tmp_path):
    read = run("selecting")
    assert_page_matches("selecting", tmp_path)
    scores, inclusion = read("scores"), read("modes")["inclusion"]
    assert set(scores["verdict"]) == {"pass"}
    assert scores.loc["lasso", "decoys_in_mode"] > scores.loc["spike and slab", "decoys_in_mode"] == 0
    assert inclusion.filter(like="decoy").max() < 0.15 and inclusion[["bmi", "bp", "s5"]].min() > 0.99


def test_sleep(run, tmp_path):
    read = run("sleep")
    assert_page_matches("sleep", tmp_path)
    found, predicted = read("estimates"), read("predicted")
    np.testing.assert_allclose(found["reml"], [10.467, 24.741, 5.922, 0.066], atol=2e-3)  # lmer's.
    assert found["reml"].between(found["lower"], found["upper"]).all()
    width = predicted["mean_upper"] - predicted["mean_lower"]
    assert width["a new subject"] > 3 * width["subject 308"]


def test_bike(run, shared, agrees):
    read = run("typo", "--csv", shared / "data" / "bike_1700.csv", "--x", "47*temp - 8", "--y", "cnt", "--row", 13)
    slope, rows = read("slopes")["least squares"], read("influence")
    agrees("bike-ols-typo-730", slope=slope["all days"], slope_typo=slope["all days, one typo"])
    agrees("bike-ols-typo-60", slope=slope["60 days"], slope_typo=slope["60 days, one typo"])
    # The source centres its residuals before taking their median size and Huber() does not: hence 10.2 at k = 4.
    np.testing.assert_allclose(read("thresholds")["slope"].loc[[1.35, 8]], [12.9, 7.0], atol=0.05)
    agrees(
        "bike-leverage-ols",
        slope=slope["60 days and a far day"],
        hat=rows.loc["far", "leverage"],
        median_hat=rows["leverage"].median(),
        residual=rows.loc["far", "residual"],
        residual_rank=rows["residual"].abs().rank(ascending=False)["far"],
    )


@pytest.mark.slow
def test_diabetes(run, shared, agrees):
    modes = run("collinear", "--csv", shared / "data" / "diabetes.csv")("modes")
    agrees("diabetes-ridge", s1_s2_alpha_10=modes.loc[["s1", "s2"], "ridge"])
    agrees("diabetes-lasso-1", s1=modes.loc["s1", "lasso"], zero_columns=np.flatnonzero(modes["lasso"] == 0))
    agrees("diabetes-enet", s1_s2=modes.loc[["s1", "s2"], "elastic net"])


def test_california(run, shared, agrees):
    choices = run("housing", "--csv", shared / "data" / "california_housing.csv", "--response", "MedHouseVal")(
        "choices"
    )
    best = choices.loc["best on the test rows"]
    agrees("california-best-alpha", best_alpha=best["alpha"], rss_ols=choices.loc["least squares", "test_rss"])
    agrees("california-ridge-rss", "computed", rss_ridge=best["test_rss"])


@pytest.mark.slow
def test_gasoline(run, shared, agrees):
    sizes = run("spectra", "--csv", shared / "data" / "gasoline.csv", "--response", "octane")("sizes")
    agrees("gasoline-minimum-norm", **sizes.loc["least squares"])
    agrees("gasoline-ridge", **sizes.loc["ridge"])
