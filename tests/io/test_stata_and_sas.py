"""ReadStat wrote the two files in sas/ from the table TRIAL."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bayesreg._core.errors import DataWarning, InputError
from bayesreg._data.tables.reading import read_table

SAS = Path(__file__).parent / "sas"
TRIAL = pd.DataFrame(
    {"Y": [3.15, 1234.5, 0.1, 0], "DOSE": [-1.5, np.nan, 0, 2], "GROUP": ["north", "café du nord", np.nan, np.nan]}
)


@pytest.fixture(params=["trial.xpt", "trial.sas7bdat", 114, 117, 118])
def trial(request, tmp_path):
    if isinstance(request.param, str):
        return SAS / request.param
    TRIAL.fillna({"GROUP": ""}).to_stata(tmp_path / "trial.dta", version=request.param)
    return tmp_path / "trial.dta"


def test_zeros_accents_and_empty_text_in_the_last_rows_survive(trial):
    pd.testing.assert_frame_equal(read_table(trial), TRIAL, check_exact=True)


def test_options_work_as_for_csv(trial):
    table = read_table(trial, columns=["y", "dose"], text_columns=["dose"], na=["1234.5"])
    np.testing.assert_array_equal(table["y"], [3.15, np.nan, 0.1, 0])
    assert table["dose"].dropna().tolist() == ["-1.5", "0", "2"]


@pytest.mark.parametrize("share", [0.05, 0.5, 0.9])
def test_a_file_that_is_cut_short_is_refused(trial, tmp_path, share):
    content = trial.read_bytes()
    (tmp_path / "cut").write_bytes(content[: int(share * len(content))])
    with pytest.raises(InputError, match=r"not a readable (Stata|SAS)"):
        read_table(tmp_path / "cut")


def test_transport_files_that_would_be_misread_are_refused(tmp_path):
    content, path = (SAS / "trial.xpt").read_bytes(), tmp_path / "odd.xpt"
    for odd, cause in [
        (content + content[240:], "several data sets"),
        (content[:-80], "not a readable"),
        (content.replace(b"LIBRARY", b"LIBV8  "), "version 5"),
    ]:
        path.write_bytes(odd)
        with pytest.raises(InputError, match=cause):
            read_table(path)


def test_a_sas_file_whose_names_are_lost_is_refused(tmp_path):
    content = (SAS / "trial.sas7bdat").read_bytes()
    (tmp_path / "odd").write_bytes(content.replace(b"DOSE", b"Y   "))
    with pytest.raises(InputError, match=r"names are lost|both called"):
        read_table(tmp_path / "odd")


def test_stata_value_labels(tmp_path):
    path = tmp_path / "survey.dta"
    labels = {"level": {1: "low", 2: "high", 9: "refused"}, "age": {99: "unknown"}}
    pd.DataFrame({"level": [2, 1, 9], "age": [30, 99, 41]}).to_stata(path, value_labels=labels)
    with pytest.warns(DataWarning, match="'age' is read as numbers.*'unknown'"):
        table = read_table(path)
    assert table.to_dict("list") == {"level": ["high", "low", "refused"], "age": [30, 99, 41]}
    assert table["level"].cat.categories.tolist() == ["low", "high", "refused"]
    for na in (["9", "99"], ["refused", "unknown"]):
        table = read_table(path, na=na)
        assert table["level"].cat.categories.tolist() == ["low", "high"]
        np.testing.assert_array_equal(table["age"], [30, np.nan, 41])
    assert read_table(path, text_columns=["age"])["age"].tolist() == ["30", "unknown", "41"]


def test_statas_extended_missing_values(tmp_path):
    path, usual, dot_a = tmp_path / "codes.dta", np.int32(123456789), np.int32(2147483622)
    pd.DataFrame({"x": np.array([1, usual, 3], np.int32)}).to_stata(path)
    path.write_bytes(path.read_bytes().replace(usual.tobytes(), dot_a.tobytes()))
    np.testing.assert_array_equal(read_table(path)["x"], [1, np.nan, 3])
