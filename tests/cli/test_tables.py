from pathlib import Path

import numpy as np
import pandas as pd
import pytest

FLAT = "--prior flat --json"


def predicted(run, content, flags=""):
    Path("new.csv").write_text(content)
    return [row["prediction"] for row in run(f"predict fit.nc new.csv --json {flags}").json["predictions"]]


@pytest.mark.parametrize(("mark", "flags"), [(".", ""), ("-99", "--na -99"), ("?", "--na '?' x")])
def test_a_missing_mark_is_no_level(run, mark, flags):
    Path("data.csv").write_text(f"s,y\nno,1\nyes,3\n{mark},9\nno,1.2\nyes,3.2\n")
    found = run(f"fit data.csv --response y --missing drop --out fit.nc {FLAT} {flags}").json
    assert found["coef"] == pytest.approx({"s[T.yes]": 2})
    assert predicted(run, f"s\n{mark}\nyes\n", f"--missing drop {flags}") == pytest.approx([3.1])


def test_a_model_file_names_missing_marks(run):
    Path("data.csv").write_text("x,y\n1,2\n2,4\n-99.0,1\nnone,3\n3,6.3\n")
    Path("model.toml").write_text('data = "data.csv"\nresponse = "y"\nmissing = "drop"\nna = [-99, "none"]')
    assert run(f"fit model.toml {FLAT}").json["coef"] == pytest.approx({"x": 2.15})


def test_a_mark_that_was_fitted_as_a_level_stays_one(run):
    Path("data.csv").write_text("s,y\n.,1\nNA,3\n.,2\nNA,5\n")
    run(f"fit data.csv --response y --text s --out fit.nc {FLAT}")
    assert predicted(run, "s\nNA\n.\n") == pytest.approx([4, 1.5])


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ("--response y", ["a"]),
        ("--formula 'y ~ .'", ["a"]),
        ("--response y --drop 'Unnamed: 0'", ["a"]),
        ("--formula 'y ~ . - `Unnamed: 0`'", ["a"]),
        ("--response y --predictors 'Unnamed: 0'", ["Unnamed: 0"]),
    ],
)
def test_row_labels_are_a_predictor_only_on_request(run, table, flags, names):
    table[["a", "y"]].to_csv("data.csv", index_label="Unnamed: 0")
    assert list(run(f"fit data.csv {flags} --out fit.nc {FLAT}").json["coef"]) == names
    assert run("predict fit.nc data.csv").status == 0


@pytest.mark.parametrize("codes", [("02134", "10001", "2134"), ("10001", "10002", "K1A"), ("2", "10", "11")])
def test_categories_need_no_text_flag(run, codes):
    pd.DataFrame({"zip": [*codes, *codes, "NA"], "y": [1, 4, 8, 3, 6, 10, 50]}).to_csv("data.csv", index=False)
    found = run(f"fit data.csv --formula 'y ~ C(zip)' --missing drop --out fit.nc {FLAT}").json
    assert found["coef"] == pytest.approx({f"C(zip)[T.{codes[1]}]": 3, f"C(zip)[T.{codes[2]}]": 7})
    assert predicted(run, f"zip\n{codes[1]}\n{codes[0]}\n") == pytest.approx([5, 2])


def test_levels_that_the_formula_names_by_number_are_numbers(run):
    Path("data.csv").write_text("month,y\n01,1\n02,4\n01,3\n02,6\n")
    found = run(f"fit data.csv --formula 'y ~ C(month, levels=[2, 1])' {FLAT}").json
    assert list(found["coef"].values()) == pytest.approx([-3])


@pytest.mark.parametrize("flags", ["--response y", "--formula 'y ~ a + g'"])
def test_a_stata_file_fits_and_predicts_as_its_csv_does(run, table, flags):
    table = table[["a", "g", "y"]]
    table.to_csv("data.csv", index=False)
    table.astype({"g": "category"}).to_stata("data.dta")
    expected = run(f"fit data.csv {flags} {FLAT}").json["coef"]
    assert run(f"fit data.dta {flags} --out fit.nc {FLAT}").json["coef"] == pytest.approx(expected)
    assert run("predict fit.nc data.dta") == run("predict fit.nc data.csv")


COUNTS = "x,t,k\n1,1,1\n2,2,3\n3,1,2\n4,4,9\n5,2,6\n6,8,25\n7,3,11\n8,5,20\n"


@pytest.mark.parametrize(
    "flags",
    [
        "counts.csv --formula 'k ~ x + offset(log(t))'",
        "counts.csv --formula 'k ~ .' --offset 'log(t)'",
        "counts.csv --response k --offset 'log(T)'",
        "model.toml",
    ],
)
def test_an_offset_is_an_expression_that_the_fit_remembers(run, flags):
    Path("counts.csv").write_text(COUNTS)
    Path("model.toml").write_text('data = "counts.csv"\nresponse = "k"\noffset = "log(t)"')
    found = run(f"fit {flags} --likelihood poisson --out fit.nc {FLAT}").json
    assert [found["intercept"], *found["coef"].values()] == pytest.approx([0.171153, 0.158065], abs=1e-6)  # R's glm.
    rate = np.exp(0.171153 + 2 * 0.158065)
    assert predicted(run, "x,t\n2,10\n") == pytest.approx([10 * rate], rel=1e-5)
    assert predicted(run, "x,u\n2,10\n", "--offset 'log(2 * u)'") == pytest.approx([20 * rate], rel=1e-5)
    assert predicted(run, "x\n2\n", "--offset 0") == pytest.approx([rate], rel=1e-5)
    assert "offset" in run("predict fit.nc new.csv").error


@pytest.mark.parametrize("name", ["x", "1"])
def test_a_column_is_an_offset_too(run, name):
    Path("data.csv").write_text(f"{name},T,y\n0,1,2\n1,5,8\n2,2,7\n")
    assert run(f"fit data.csv --response y --offset t --out fit.nc {FLAT}").json["coef"] == pytest.approx({name: 2})
    assert predicted(run, f"{name},t\n3,10\n", "--offset T" if name == "1" else "") == pytest.approx([17])


def test_an_offsets_column_is_a_predictor_on_request(run):
    Path("data.csv").write_text("x,t,y\n0,1,6\n1,2,13\n2,1,10\n0,3,16\n")
    found = run(f"fit data.csv --response y --predictors x t --offset '2 * t' {FLAT}").json
    assert found["coef"] == pytest.approx({"x": 2, "t": 3})


def test_a_typed_formula_does_not_vouch_for_a_files_offset(run):
    Path("counts.csv").write_text(COUNTS)
    Path("model.toml").write_text('data = "counts.csv"\nresponse = "k"\noffset = "t * len(dir())"')
    assert "--trust" in run("fit model.toml --formula 'k ~ x'").error
