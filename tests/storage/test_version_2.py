"""Files of format 2 open whole in every release. Never write those in version_2/ again: mend the reader instead."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray

import bayesreg as br

FOLDER = Path(__file__).parent / "version_2"
RECORDED = json.loads((FOLDER / "predictions.json").read_text())
NEW = pd.DataFrame({"x": [-0.5, 0.4], "z": [0.3, 0.6], "g": ["a", "c"], "t": [1.0, 2.0]})
pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")  # The draws are few.


@pytest.mark.parametrize("name", RECORDED)
def test_a_fit_predicts_as_it_did_and_its_model_refits(name):
    fit = br.load(FOLDER / f"{name}.nc")
    is_mode = isinstance(fit, br.Mode)
    np.testing.assert_allclose(fit.predict(NEW) if is_mode else fit.predict(NEW)["mean"], RECORDED[name], rtol=1e-8)
    assert repr(fit.likelihood) in str(fit).replace("\n", " ")
    if is_mode:
        np.testing.assert_allclose(fit.model.map().coef, fit.coef, atol=1e-5)
    else:
        with xarray.open_dataset(FOLDER / f"{name}.nc", group="posterior", engine="h5netcdf") as view:
            for variable, values in view.data_vars.items():
                np.testing.assert_allclose(fit.idata["posterior"][variable], values)


def test_a_study_of_one_term():
    study = br.load(FOLDER / "sensitivity.nc")
    assert study.settings["prior_sd"].tolist() == [0.1, 1]
    with xarray.open_dataset(FOLDER / "sensitivity.nc", group="table", engine="h5netcdf") as view:
        np.testing.assert_array_equal(study.table["mean"], view["numbers"].sel(column="mean"))
    assert study.ranges.loc["x", "conclusion"]
