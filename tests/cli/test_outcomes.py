"""Events and counts of successes on the command line."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesreg as br


def test_counts_from_flags_and_from_a_model_file(run):
    Path("doses.csv").write_text("dose,k,n\n0,10,40\n1,30,40\n")
    flags = "doses.csv --formula 'cbind(k, n - k) ~ dose' --likelihood binomial --prior flat"
    assert_allclose(run(f"fit {flags} --json").json["coef"]["dose"], np.log(9))
    Path("model.toml").write_text(
        'data = "doses.csv"\nformula = "cbind(k, n - k) ~ dose"\n'
        '[prior]\nname = "flat"\n[likelihood]\nname = "binomial"\n'
    )
    assert run("fit model.toml --posterior --out fit.nc").status == 0
    found = pd.read_csv(io.StringIO(run("predict fit.nc doses.csv").out))
    assert np.all((found["lower"] < [10, 30]) & (found["upper"] > [10, 30]) & (found["upper"] <= 40))


def test_the_event_is_obeyed_and_printed(run):
    Path("cells.csv").write_text("x,y,w\n0,case,10\n0,control,30\n1,case,30\n1,control,10\n")
    flags = "cells.csv --response y --weights w --likelihood bernoulli --prior flat"
    assert_allclose(run(f"fit {flags} --event case --json").json["coef"]["x"], np.log(9))
    for command in ("fit", "fit --posterior", "crosscheck"):
        assert "The event is y = 'control'" in run(f"{command} {flags}").out
    assert "is not a class" in run(f"fit {flags} --event 1").error


@pytest.mark.parametrize("answer", ["", "--posterior"])
def test_predict_gives_survival_to_chosen_times(run, table, answer):
    table.assign(event=1 * (table["w"] > 1)).to_csv("data.csv", index=False)
    run(f"fit data.csv --formula 'Surv(`body mass`, event) ~ a + strata(g)' --likelihood cox --out fit.nc {answer}")
    found = pd.DataFrame(run("predict fit.nc data.csv --times 5 3 --json").json["predictions"])
    expected = br.load("fit.nc").survival(table, [5])
    np.testing.assert_allclose(found["survival[5]"], expected.iloc[:, 0])
    assert (found["survival[3]"] >= found["survival[5]"]).all() and ("lower[3]" in found) == bool(answer)
