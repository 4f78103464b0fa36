"""The table for a paper: its numbers, its words, and that a reader of Markdown gets the user's text back."""

from xml.etree import ElementTree

import markdown
import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import bayesreg as br
from bayesreg._api.fit_table import _cells

P, L = br.priors, br.likelihoods


@pytest.fixture(scope="module")
def fits():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=200), "t": rng.integers(0, 2, 200), "g": rng.choice(["a:1", "b"], 200)})
    data["y"] = np.where(rng.logistic(data.x - data.t) > 0, "ill", "fine")
    model = br.Model.from_formula("y ~ x*C(g, contr.treatment('b')) + t", data, P.Flat(), L.Bernoulli())
    lasso = br.Model.from_formula("y ~ x + t", data, P.Laplace(alpha=0.2), L.Bernoulli())
    return {"Classical": model.map().inference(), "Flat": model.sample(), "Lasso": lasso.map()}


def test_the_table_has_each_fits_own_numbers_under_words(fits):
    found = br.tabulate(fits, "ratio", 0.9, labels={"t": "Treated"})
    table = found.table.set_index(["fit", "feature"])[["estimate", "lower", "upper"]]
    np.testing.assert_allclose(table.loc["Flat"], fits["Flat"].effects("ratio", 0.9)[["median", "lower", "upper"]])
    np.testing.assert_allclose(table.loc["Classical"], np.exp(fits["Classical"].table[["coef", "lower", "upper"]][1:]))
    assert set(found.table["label"]) == {"x", "Treated", "g: a:1", "x × g: a:1"}
    lines = [[cell.strip() for cell in line.split("|")[1:-1]] for line in found.to_markdown(digits=3).splitlines()]
    assert lines[0] == ["Odds ratio", *fits]
    cells = [f"{a:.3f} ({b:.3f} to {c:.3f})" for a, b, c in table.xs("t", level=1).to_numpy()[:2]]
    assert ["Treated", *cells, "1"] in lines and lines[5][-1] == ""
    for fact in ("Outcome: y = ill", "N = 200", "90% credible", "95% confidence", "g = b", "lasso, α = 0.2"):
        assert fact in found.note


def test_the_plot_has_each_interval_on_its_row(fits):
    found = br.tabulate(fits, features=["t", "(intercept)", "x"])
    ax = found.plot(Figure().subplots(), standardized=False)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["t", "x"]
    drawn = np.array(ax.collections[1].get_segments())
    np.testing.assert_allclose(drawn[..., 0], fits["Flat"].summary().loc[["t", "x"], ["lower", "upper"]])
    assert drawn[:, 0, 1].round().tolist() == [0, 1]
    assert br.tabulate(fits, "ratio").plot(Figure().subplots()).get_xscale() == "log"


@pytest.mark.parametrize(
    ("values", "are_ratios", "expected"),
    [
        ([5.6291, 4.21, 7.04], False, "5.6 (4.2 to 7.0)"),
        ([-2.1, -4.2, -0.003], False, "−2.1 (−4.2 to −0.003)"),
        ([1.5, 1.0004, 2.3], True, "1.50 (1.0004 to 2.30)"),
        ([0.02, 0.0004, 0.9], True, "0.02 (0.0004 to 0.90)"),
        ([12345.6, np.nan, np.nan], False, "12,346"),
        ([2e-12, 1e-12, 3e-12], False, "2.00e−12 (1.00e−12 to 3.00e−12)"),
    ],
)
def test_rounding_keeps_what_matters(values, are_ratios, expected):
    assert list(_cells(np.array([values]), are_ratios, None)) == [expected]


@given(st.text("\\`*_[](){}<>&|#$~^!+-.1a \n", min_size=1, max_size=12).filter(str.strip))
@example("[a](b) <b>*c*</b> | &amp;")
@example("1. a")
@example("---")
def test_a_users_text_stays_text_in_markdown(text):
    mode = br.Model([[0], [1], [2]], [0, 1, 3], P.Flat(), L.Gaussian()).map()
    page = br.tabulate({text: mode}, labels={"x0": text}).to_markdown(caption=text)
    tree = ElementTree.fromstring(f"<div>{markdown.markdown(page, extensions=['tables'])}</div>")
    found = [tree[0], tree.findall(".//th")[1], tree.findall(".//td")[2]]
    assert [(len(cell), cell.text) for cell in found] == [(0, " ".join(text.split()))] * 3


def test_a_users_text_stays_text_in_latex(fits):
    page = br.tabulate(fits, labels={"x": "[a_1] 5% & \\input{b} λ²"}).to_latex(caption="$#}")
    assert r"{[}a\_1{]} 5\% \& \textbackslash{}input\{b\} $\lambda$$^2$ & " in page and r"\caption{\$\#\}}" in page


def test_what_cannot_be_tabulated_is_refused(fits):
    for arguments, options, message in (
        ((fits["Flat"].model,), {}, "needs fits"),
        (({},), {}, "at least one"),
        ((fits, "marginal"), {}, "no classical intervals"),
        ((fits,), {"labels": {"tt": "a"}}, "Did you mean 't'"),
    ):
        with pytest.raises(br.InputError, match=message):
            br.tabulate(*arguments, **options)


def test_a_column_of_0_and_1_is_drawn_as_two_values(fits):
    ax = fits["Flat"].plot(Figure().subplots(), "bands", feature="t")
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0", "1"] and len(ax.lines[0].get_xdata()) == 2
