"""Offsets that are written in a formula, or as text."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesreg as br
from bayesreg._data.formula.encoder import formula_columns

T = np.array([1, 2, 1, 4, 2, 8, 3, 5.0])
TABLE = pd.DataFrame({"x": np.arange(1.0, 9), "t": T, "k": [1, 3, 2, 9, 6, 25, 11, 20]})
NEW = pd.DataFrame({"x": [2.5, 9.0], "t": [3.0, 7.0]})
INTERCEPT, SLOPE = 0.171153, 0.158065  # R's glm(k ~ x + offset(log(t)), poisson).
RATES = np.exp(INTERCEPT + SLOPE * NEW["x"])


def model(formula, table=TABLE, **options):
    return br.Model.from_formula(formula, table, br.priors.Flat(), br.likelihoods.Poisson(), **options)


@pytest.mark.parametrize(
    ("formula", "offset"),
    [
        ("k ~ x + offset(log(t))", None),
        ("k ~ offset(np.log(t)) + .", None),
        ("k ~ x + offset(log(t) / 4) + offset(0.75 * log(t))", None),
        ("k ~ x + offset(log(t) - t)", "t"),
        ("k ~ .", "log(t)"),
    ],
)
def test_the_fit_remembers_its_offset(formula, offset, tmp_path):
    fitted = model(formula, offset=offset).map()
    br.save(fitted, tmp_path / "fit.nc", data=False)
    for mode in (fitted, br.load(tmp_path / "fit.nc")):
        assert_allclose([mode.intercept, *mode.coef], [INTERCEPT, SLOPE], atol=1e-6)
        assert mode._answer.design.offset_variables == ("t",)
        for given in (None, offset, "log(t)", np.log(NEW["t"])):
            assert_allclose(mode.predict(NEW, given), RATES * NEW["t"], rtol=1e-5)
        assert_allclose(mode.predict(NEW, offset=0), RATES, rtol=1e-5)
        with pytest.raises(br.InputError, match=r"predictions need one too.*column 't'"):
            mode.predict(NEW[["x"]])


def test_values_add_to_the_formula_s_offset_and_cannot_be_remembered():
    mode = model("k ~ x + offset(log(t) / 2)", offset=np.log(T) / 2).map()
    assert_allclose(mode.predict(NEW, "log(t)"), RATES * NEW["t"], rtol=1e-5)
    with pytest.raises(br.InputError, match="whole offset"):
        mode.predict(NEW)


def test_folds_count_the_offset_once():
    prior, likelihood = br.priors.Gaussian(alpha="cv"), br.likelihoods.Poisson()
    written = br.Model.from_formula("k ~ x + offset(log(t))", TABLE, prior, likelihood)
    given = br.Model(TABLE[["x"]], TABLE["k"], prior, likelihood, offset=np.log(T))
    assert_allclose(br.tune(written, cv=4).scores, br.tune(given, cv=4).scores)


def test_an_offset_keeps_what_it_learnt():
    mode = model("k ~ x + offset(center(log(t)))").map()
    assert_allclose(mode.predict(NEW[:1]), (RATES * NEW["t"])[:1], rtol=1e-5)


def test_rows_that_lack_the_offset_are_dropped():
    with pytest.warns(br.DataWarning, match="Dropped 1 of 9"):
        mode = model("k ~ x", pd.concat([TABLE, TABLE[:1].assign(t=np.nan)]), offset="log(t)", missing="drop").map()
    assert_allclose(mode.coef, [SLOPE], atol=1e-6)


def test_a_reader_is_told_of_the_offset_s_columns():
    assert formula_columns("k ~ x + offset(log(t))", TABLE, trusted=False) == ["k", "x", "t"]
    assert formula_columns("k ~ x", TABLE, trusted=False, offset="log(t)") == ["k", "x", "t"]


def test_a_saved_offset_is_checked_like_a_formula(tmp_path):
    br.save(model("k ~ x", offset="np.log(t.abs())").map(), tmp_path / "fit.nc")
    with pytest.raises(br.InputError, match="trusted=True"):
        br.load(tmp_path / "fit.nc")
    assert_allclose(br.load(tmp_path / "fit.nc", trusted=True).predict(NEW), RATES * NEW["t"], rtol=1e-5)


@pytest.mark.parametrize(
    ("formula", "offset", "message"),
    [
        ("k ~ x * offset(t)", None, "term of its own"),
        ("k ~ x - offset(t)", None, "term of its own"),
        ("k ~ I(x + offset(t))", None, "term of its own"),
        ("k ~ x + offset(C(t))", None, "one column of numbers"),
        ("k ~ x + offset(t - t.mean())", None, "other rows"),
        ("k ~ x", "log(t - 1)", "NaN or infinite in 2"),
        ("k ~ x", "log(tt)", "no column 'tt'.*Did you mean 't'"),
        ("k ~ x", "log(t", "neither a column nor"),
    ],
)
def test_bad_offsets(formula, offset, message):
    with pytest.raises(br.InputError, match=message):
        model(formula, offset=offset)
