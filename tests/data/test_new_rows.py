"""The forms of table that a formula takes, in the fit and at prediction."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import bayesreg as br

TABLE = pd.DataFrame(
    {"a": [1.0, 2, 4, 3, 6, 5], "b": [2, 1, 5, 3, 3, 8], "g": list("vuvuwu"), "y": [1.0, 3, 2, 5, 4, 7]},
    index=list("pqrstu"),
)
FORMS = {
    "dict": lambda table: table.to_dict("list"),
    "records": lambda table: table.to_dict("records"),
    "structured": lambda table: table.to_records(index=False),
    "polars": pl.from_pandas,
    "lazy": lambda table: pl.from_pandas(table).lazy(),
    "arrow": pa.Table.from_pandas,
    "arrow-backed": lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    "array": lambda table: table.to_numpy(),
    "lists": lambda table: table.to_numpy().tolist(),
}


def fitted(formula, table=TABLE):
    return br.Model.from_formula(formula, table, br.priors.Flat()).map()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("right", "columns"), [("log(a) + b + g", ["a", "b", "g"]), ("poly(a, 2)", ["a"]), ("g", ["g"])]
)
def test_every_form_of_new_rows(form, right, columns):
    mode = fitted(f"y ~ {right}")
    assert_allclose(mode.predict(FORMS[form](TABLE[columns])), mode.predict(TABLE))


@pytest.mark.parametrize("right", ["a + g", "poly(a, 2)", "g", "a + offset(log(b))", "offset(log(b))"])
def test_one_row(right):
    mode, row = fitted(f"y ~ {right}"), TABLE.iloc[2]
    for form in (row, row.to_dict(), [row.to_dict()]):
        assert_allclose(mode.predict(form), mode.predict(TABLE)[[2]])


def test_columns_without_names(tmp_path):
    curve = fitted("y ~ poly(a, 2)")
    for form in (TABLE["a"], TABLE["a"].rename(None), TABLE["a"].tolist(), pl.Series("a", TABLE["a"].to_numpy())):
        assert_allclose(curve.predict(form), curve.predict(TABLE))
    assert curve._answer.design.new_rows(TABLE["a"], None)[2].equals(TABLE.index)
    br.save(fitted("y ~ a * b"), tmp_path / "fit.nc")
    plane = br.load(tmp_path / "fit.nc")
    assert_allclose(plane.predict([1.0, 2]), plane.predict(TABLE)[:1])
    assert_allclose(plane.predict(sparse.csr_array(TABLE[["a", "b"]])), plane.predict(TABLE))
    for mode, array in [(fitted("y ~ b + a"), np.ones((3, 2))), (plane, np.ones((3, 3)))]:
        with pytest.raises(br.InputError, match="which is which"):
            mode.predict(array)
    with pytest.raises(br.InputError, match="needs the column 'a'"):
        curve.predict(TABLE["b"])


@pytest.mark.parametrize(("ordered", "names"), [(False, ["g[T.v]", "g[T.w]"]), (True, ["g[T.u]", "g[T.w]"])])
def test_arrow_backed_categories(ordered, names):
    cells = pa.DictionaryArray.from_arrays([0, 1, 0, 1, 2, 1], list("vuw"), ordered=ordered)
    table = TABLE.assign(g=pd.arrays.ArrowExtensionArray(cells))
    mode, expected = fitted("y ~ g", table), TABLE.groupby("g")["y"].transform("mean")
    assert mode.coef.index.tolist() == names
    for rows in (table, TABLE, table["g"], dict(table)):
        assert_allclose(mode.predict(rows), expected)


DAYS = pd.Series(pd.to_datetime(["2024-05-01", "2024-05-02", "2024-06-13"] * 2), TABLE.index)
SPELLINGS = ("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d%b%Y", "%B %d, %Y", "%Y-%m", "%Y-%m-%dT%H:%M:%SZ")


@pytest.mark.parametrize(
    "days", [DAYS, DAYS.dt.date, DAYS.astype("category"), DAYS.dt.to_period("D"), *map(DAYS.dt.strftime, SPELLINGS)]
)
def test_dates_warn_unless_they_are_called_categories(days):
    table = TABLE.assign(day=days)
    with pytest.warns(br.DataWarning, match=r"'day' holds dates.*days since a start.*C\(day\)") as caught:
        mode = fitted("y ~ day", table)
    assert len(caught) == 1
    assert_allclose(mode.predict(table), fitted("y ~ C(day)", table).predict(table))


def test_dates_inside_a_term():
    with pytest.warns(br.DataWarning, match="holds dates"):
        fitted("y ~ I(day)", TABLE.assign(day=DAYS))
    with pytest.raises(br.InputError, match=r"'day' holds dates.*days since a start"):
        fitted("y ~ poly(day, 2)", TABLE.assign(day=DAYS))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "labels", [["May", "June"], ["1.2.3", "1.2.4"], ["10-19", "20-29"], ["1000-1999", "2000-2999"]]
)
def test_other_labels_are_not_taken_for_dates(labels):
    assert len(fitted("y ~ g", TABLE.assign(g=labels * 3)).coef) == 1
