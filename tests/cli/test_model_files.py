from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import ElasticNet, LinearRegression

import bayesreg as br
from bayesreg._data.tables import datasets

MODELS = Path(__file__).parents[2] / "models"
FORMAT_1 = Path(__file__).parent / "format_1"
LASSO = MODELS / "diabetes_lasso.toml"
HEAD = 'data = "data.csv"\nresponse = "y"\n'
PRIOR = '[prior]\nname = "laplace"\n'


@pytest.mark.parametrize("path", sorted(MODELS.glob("*.toml")), ids=lambda path: path.stem)
def test_each_shipped_model_passes_without_a_warning(run, path):
    status, out, err = run("crosscheck", path)
    assert (status, err) == (0, "")
    assert "Verdict: pass" in out


def test_the_diabetes_lasso_has_its_published_mode(run):
    coef = run("fit --json", LASSO).json["coef_std"]
    assert coef["s1"] == pytest.approx(-4.84, abs=0.005)
    assert [name for name, value in coef.items() if value == 0] == ["age", "s2", "s4"]


def test_the_dataset_is_scikit_learns_wherever_it_keeps_its_files(diabetes, monkeypatch):
    expected = diabetes[0].assign(target=diabetes[1])
    pd.testing.assert_frame_equal(datasets.read_dataset("diabetes", text_columns=(), columns=list), expected)
    monkeypatch.setattr(datasets, "find_spec", lambda name: None)
    pd.testing.assert_frame_equal(datasets.read_dataset("diabetes", text_columns=(), columns=list), expected)


def test_format_1_with_a_response(run):
    rows = pd.read_csv(FORMAT_1 / "trial.csv", sep=";", decimal=",").dropna()
    X = np.column_stack([rows["dose"], rows["age"], rows["zip"] == 2])
    expected = ElasticNet(0.1, l1_ratio=0.25, tol=1e-13, max_iter=100_000)
    expected.fit(X, rows["y"] - rows["exposure"], rows["count"])
    found = run("fit --json --penalty-factor dose=1", FORMAT_1 / "response.toml").json
    assert found["coef"] == pytest.approx(dict(zip(["dose", "age", "zip[T.02]"], expected.coef_, strict=True)))
    assert (found["intercept"], found["sigma"]) == pytest.approx((expected.intercept_, 0.5))
    run("fit --posterior --out fit.nc", FORMAT_1 / "response.toml")
    saved = br.load("fit.nc")
    assert (saved.idata["posterior"]["coef"].shape, saved.seed) == ((3, 500, 3), 3)
    assert saved.prior.penalty_factor == {"dose": 0.5}


def test_format_1_with_a_formula(run):
    rows = pd.read_csv(FORMAT_1 / "trial.csv", sep=";", decimal=",")
    X = np.column_stack([np.log(rows["dose"]), rows["site"] == "north", rows["site"] == "south"])
    found = run("fit --json", FORMAT_1 / "formula.toml").json
    assert list(found["coef"].values()) == pytest.approx(LinearRegression().fit(X, rows["y"]).coef_)


@pytest.mark.parametrize(
    ("flags", "prior"),
    [
        ("--alpha 2", {"name": "laplace", "alpha": 2}),
        ("--scale 3", {"name": "laplace", "scale": 3}),
        ("--prior ElasticNet --l1-ratio 0.9", {"name": "elastic-net", "alpha": 1, "l1_ratio": 0.9}),
        ("--prior 'gaussian(scale=2)'", {"name": "gaussian", "scale": 2}),
        ("--prior flat", {"name": "flat"}),
    ],
)
def test_flags_override_the_prior(run, flags, prior):
    assert run(f"fit --json {flags}", LASSO).json["prior"] == prior


def test_flags_override_the_data(run, table):
    assert list(run("fit --json --data data.csv --formula y~a", LASSO).json["coef"]) == ["a"]
    assert list(run("fit --json --text sex --predictors sex bmi --", LASSO).json["coef"]) == ["sex[T.2]", "bmi"]


def test_a_stored_formula_is_not_trusted(run, table):
    formula = "y ~ I(a.clip(0))"
    Path("model.toml").write_text(f'data = "data.csv"\nformula = "{formula}"')
    assert "--trust" in run("fit model.toml").error
    assert run("fit model.toml --trust --out fit.nc").out == run("fit data.csv --formula", formula).out
    assert "--trust" in run("predict fit.nc data.csv").error
    assert run("predict fit.nc data.csv --trust").status == 0


def test_a_file_as_notepad_saves_it(run, table):
    Path("MODEL.TOML").write_bytes(b"\xef\xbb\xbf" + HEAD.replace("\n", "\r\n").encode())
    assert run("fit MODEL.TOML").out == run("fit data.csv --response y").out != ""


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("format = 2\nnovelty = 1", "Upgrade bayesreg"),
        ('format = "1"', "whole number"),
        (HEAD + 'wieghts = "w"', "Did you mean 'weights'?"),
        (HEAD + "[priors]\nalpha = 1", "Did you mean 'prior'?"),
        (HEAD + 'prior = "laplase"', "Did you mean 'laplace'?"),
        (HEAD + PRIOR + "alhpa = 1", "Did you mean 'alpha'?"),
        (HEAD + '[prior]\nnmae = "flat"', "Did you mean 'name' by 'nmae'?"),
        (HEAD + "[prior]\nalpha = 1", "[prior] needs a line"),
        (HEAD + "alpha = 1", "below a line [prior]"),
        (HEAD + PRIOR + "alpha = 1\nseed = 1", "above the first"),
        (HEAD + PRIOR + "alpha = true", "alpha must be"),
        (HEAD + PRIOR + "alpha = 2024-01-01", "alpha must be"),
        (HEAD + "prior = 1", 'prior = "gaussian"'),
        (HEAD + 'intercept = "no"', "true or false"),
        (HEAD + "drop = [1]", "column names"),
        (HEAD + 'dataset = "diabetes"', "only one"),
        ('dataset = "diabetis"\nresponse = "y"', "Did you mean 'diabetes'?"),
        ('response = "y"', "names no data"),
        (r'data = "files\trial.csv"', "forward slashes"),
        ("data = data.csv", "line 1"),
    ],
)
def test_a_faulty_file_names_the_fault(run, table, text, cause):
    Path("model.toml").write_text(text + "\n")
    assert cause in run("fit model.toml").error
