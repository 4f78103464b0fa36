"""Group terms and smooths: one entry each, and a picture."""

import re

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from tests.report.pages import said


def grouped(levels, each):
    rng = np.random.default_rng(0)
    g, (x, t) = np.repeat(np.arange(levels), each), rng.normal(size=(2, levels * each))
    y = x + np.sin(2 * t) + rng.normal(size=levels)[g] + 0.5 * rng.normal(size=g.size)
    return pd.DataFrame({"g": [f"level{i}" for i in g], "x": x, "t": t, "y": y})


@pytest.mark.parametrize(
    ("levels", "each", "left_out"),
    [(8, 10, set()), pytest.param(2000, 3, {"penalty", "influence", "stability", "probes"}, marks=pytest.mark.slow)],
)
@pytest.mark.slow
def test_levels_and_bases_are_folded_and_drawn(levels, each, left_out, tmp_path):
    model = br.Model.from_formula("y ~ x + s(t) + (1 | g)", grouped(levels, each))
    found = br.report(model, tmp_path / "page.html", draws=30, skip="sensitivity")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert set(found.missing) == left_out
    assert not [name for name in model.features[1:] if name in page]
    assert re.search('<section id="terms">(.*?)</section>', page, re.DOTALL)[1].count("<img") == 2
    assert f"Each of the {levels:,} levels of 'g' has its own baseline." in found.findings[0]
    assert said(found, "Between levels of 'g'") and said(found, "The curve 's(t)' is lowest")


def test_the_studies_give_a_term_one_row_or_none():
    model = br.Model.from_formula("y ~ x + s(t) + (1 | g)", grouped(8, 10))
    assert list(br.diagnostics.stability(model, resamples=5).table.index) == ["x"]
    probed = br.diagnostics.probes(model, resamples=30).table
    assert list(probed.index) == ["(intercept)", "x", "s(t)", "1|g"]
    assert 0.5 < probed.loc["s(t)", "bootstrap"] < 2  # A resample moves a well-determined curve by about its sd.


def test_conditioning_is_that_of_the_other_columns():
    data = grouped(8, 10).assign(near=lambda rows: rows["x"] + 0.1 * rows["t"])
    found = br.diagnostics.conditioning(br.Model.from_formula("y ~ x + near + (1 | g)", data))
    expected = len(data) * np.linalg.eigvalsh(data[["x", "near"]].corr())[::-1]
    assert found.table["eigenvalue"].to_numpy() == pytest.approx(expected)
    with pytest.raises(br.InputError, match="no one ridge penalty"):
        found.plot(kind="bias_variance")
