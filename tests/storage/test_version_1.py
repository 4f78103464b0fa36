"""Files of format 1 open whole in every release. Never write those in version_1/ again: mend the reader instead."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray
from scipy import special

import bayesreg as br
from bayesreg._storage import results, schema, values

FOLDER = Path(__file__).parent / "version_1"
PAGE = Path(__file__).parents[2] / "docs" / "saving.md"


def test_a_mode():
    mode = br.load(FOLDER / "mode.nc")
    assert mode.prior == br.priors.Laplace(alpha=0.02, penalty_factor={0: 0, "m/s": 2})
    assert (mode._answer.design.labels, mode.certificate.converged) == (("no", "yes"), True)
    with xarray.open_dataset(FOLDER / "mode.nc", engine="h5netcdf") as view:
        expected = special.expit(view["intercept"].item() + view["coef"].to_numpy() @ [1.0, 2.0] + 0.5)
    assert mode.predict(pd.DataFrame({"m/s": [2.0], "a": [1.0]}), offset=0.5) == pytest.approx([expected], rel=1e-12)
    pd.testing.assert_series_equal(mode.model.map().coef, mode.coef, rtol=1e-6)
    assert mode.row_weights.index.names == ["g", "day"]


@pytest.mark.filterwarnings("ignore::bayesreg.ConvergenceWarning")
def test_a_formula_posterior():
    posterior = br.load(FOLDER / "posterior.nc")
    with xarray.open_dataset(FOLDER / "posterior.nc", group="posterior", engine="h5netcdf") as view:
        xarray.testing.assert_allclose(posterior.idata["posterior"].to_dataset(), view)
        b = posterior.model._regression.dataset.source["b"]
        columns = [np.log(2.0), (0.5 - b.mean()) / b.std(), 0, 1]
        expected = np.mean(view["intercept"].to_numpy() + view["coef"].to_numpy() @ columns)
    row = pd.DataFrame({"a": [2.0], "b": [0.5], "g": ["w"]})
    assert posterior.predict(row)["mean"].item() == pytest.approx(expected, rel=1e-12)
    assert posterior.warnings and "2 × 50 draws" in repr(posterior)
    assert br.crosscheck(posterior.model, posterior=posterior).verdict == "inconclusive"


def test_a_study():
    tuning = br.load(FOLDER / "tuning.nc")
    assert "nested cross-validation" in repr(tuning)
    assert tuning.model.prior == br.priors.Laplace(alpha=tuning.scores["loss"].idxmin())
    assert tuning.model.map().alpha == tuning.alpha
    with xarray.open_dataset(FOLDER / "tuning.nc", group="scores", engine="h5netcdf") as view:
        np.testing.assert_array_equal(tuning.scores, view["numbers"])
    assert tuning.predictions["observed"].to_dict() == tuning.model._regression.dataset.source["y"].to_dict()


def test_the_stored_names_are_the_documented_ones():
    """If this fails, a field has changed, and with it the format. See the rules in _storage/schema.py."""
    rows = re.findall(r"^\| (`[a-z_`, ]+`) \|([^|]*)\|", PAGE.read_text().partition("only the kinds below")[2], re.M)
    documented = {name: set(parts.strip("` ").split()) for names, parts in rows for name in re.findall(r"\w+", names)}
    assert documented.keys() == {"object", "array", *values.BUILDERS, *results.builders(trusted=False)}
    for name, record in (schema.RECORDS | schema.FITS).items():
        assert documented[name] == {*record.attributes, *["model"] * (name in schema.FITS)}, name
