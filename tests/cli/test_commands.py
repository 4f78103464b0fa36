import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import bayesreg as br
from tests.oracles.catalogue import LIKELIHOODS, PRIORS, simulate

RIDGE = "data.csv --response y --alpha 2"


def test_least_squares_with_dummies_weights_and_plain_names(run, table):
    found = run("fit data.csv --response Y --weights W --prior flat --json").json
    X = pd.get_dummies(table[["a", "body mass", "g"]], drop_first=True)
    expected = LinearRegression().fit(X, table["y"], table["w"])
    assert list(found["coef"]) == ["a", "body mass", "g[T.v]", "g[T.w]"]
    assert list(found["coef"].values()) == pytest.approx(expected.coef_)
    assert (found["intercept"], found["alpha"]) == pytest.approx((expected.intercept_, 0))
    assert found["sigma"] ** 2 == pytest.approx(np.average((table["y"] - expected.predict(X)) ** 2, weights=table["w"]))


@pytest.mark.parametrize("with_labels", [False, True])
@pytest.mark.parametrize("response", ["y (kg)", "it's `y`", "a\\b", 'say "y"', "y~z"])
def test_any_column_name_stays_plain(run, table, response, with_labels):
    names = {"a": "log(x) + `1`", "body mass": "class", "w": "größe", "y": response}
    table.rename(columns=names).drop(columns=[] if with_labels else "g").to_csv("odd.csv", index=False)
    found = run("fit odd.csv --alpha 1 --json --out fit.nc --response", response).json
    assert [name for name in found["coef"] if not name.startswith("g[")] == ["log(x) + `1`", "class", "größe"]
    assert len(run("predict fit.nc odd.csv --json").json["predictions"]) == 60


def test_true_and_false_are_one_plain_column(run, table):
    table.assign(flag=table["w"] > 1).to_csv("flags.csv", index=False)
    assert "flag" in run("fit flags.csv --response y --alpha 1 --json --out fit.nc").json["coef"]
    assert run("predict fit.nc flags.csv").status == 0


def test_a_response_of_two_labels(run, table):
    table.assign(y=np.where(table["y"] > -1, "well", "ill")).to_csv("data.csv", index=False)
    assert "likelihood Bernoulli()" in run(f"fit {RIDGE} --likelihood bernoulli").out
    found = run(f"fit {RIDGE} --likelihood bernoulli --json").json
    assert (found["labels"], found["sigma"], found["coef"]["a"] > 0) == (["ill", "well"], None, True)


def test_no_intercept_keeps_every_level(run, table):
    found = run("fit data.csv --response y --predictors g --prior flat --no-intercept --json").json
    assert list(found["coef"].values()) == pytest.approx(table.groupby("g")["y"].mean().tolist())


def test_a_dot_never_takes_in_the_response_under_another_spelling(run, table):
    assert list(run("fit data.csv --formula 'Y ~ . - G' --weights w --json").json["coef"]) == ["a", "body mass"]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([f"p{row}" for row in range(60)], "60 different labels"),
        (["2024-01-05", "2024-02-05"] * 30, "'2024-01-05'"),
        (["5/1/2024", "5/2/2024"] * 30, "'5/1/2024'"),
        ([*range(5), "n.d.", *range(54)], "line 7, column 'odd': 'n.d.'"),
    ],
)
def test_only_true_categories_become_dummies(run, table, values, cause):
    table.assign(odd=values).to_csv("odd.csv", index=False)
    assert cause in run("fit odd.csv --response y").error
    assert run("fit odd.csv --response y --drop odd").out == run("fit data.csv --response y").out


def test_a_column_of_one_label_is_left_out_with_a_warning(run, table):
    table.assign(remarks=["checked", None] * 30).to_csv("more.csv", index=False)
    found = run("fit more.csv --response y")
    assert "Left out 'remarks'" in found.err
    assert found.out == run("fit data.csv --response y").out


def test_text_makes_dummies_of_numbers(run, table):
    assert "w[T.3]" in run(f"fit {RIDGE} --text w --json").json["coef"]


def test_missing_values_are_refused_or_counted(run, table):
    table.assign(a=table["a"].mask(table.index < 2)).to_csv("data.csv", index=False)
    assert "2 in 'a'" in run(f"fit {RIDGE}").error
    assert "--missing drop" in run(f"fit {RIDGE}").error
    dropped = run(f"fit {RIDGE} --missing drop --json")
    assert dropped.err == "bayesreg: warning: Dropped 2 of 60 rows, which have missing values.\n"
    assert (dropped.json["rows"], len(dropped.json["warnings"])) == (58, 1)
    assert "nope" in run(f"fit {RIDGE} --missing drop --penalty-factor nope=0").error


@pytest.mark.parametrize(
    ("prior", "likelihood"), [*((name, "gaussian") for name in PRIORS), *(("gaussian", name) for name in LIKELIHOODS)]
)
def test_every_prior_and_likelihood(run, prior, likelihood):
    X, y = simulate(likelihood)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv("data.csv", index=False)
    flags = [word for key, value in PRIORS[prior].arguments().items() for word in (f"--{key}", value)]
    found = run(f"fit data.csv --response y --prior {prior} --likelihood {likelihood} --json", *flags).json
    mode = br.Model(X, y, PRIORS[prior], LIKELIHOODS[likelihood]).map()
    assert found["coef"] == pytest.approx(mode.coef.to_dict())
    assert [found["sigma"], found["alpha"]] == pytest.approx([mode.sigma, mode.alpha])


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ("--penalty-factor a=0 --penalty-factor 'body mass=2,g=3'", {"a": 0, "body mass": 2, "g": 3}),
        ("--penalty-factor 1,0,1,1,2", [1, 0, 1, 1, 2]),
        ("""--penalty-factor '{"g[T.v]" = 0}'""", {"g[T.v]": 0}),
    ],
)
def test_settings_may_be_lists_and_mappings(run, table, flags, settings):
    assert run(f"fit {RIDGE} --json {flags}").json["prior"]["penalty_factor"] == settings


def test_a_new_prior_gets_flags_even_if_their_names_are_taken(run, table, monkeypatch):
    monkeypatch.setattr(br.priors.Prior, "registry", dict(br.priors.Prior.registry))

    @dataclass(frozen=True, kw_only=True, repr=False)
    class Novel(br.priors.Gaussian):
        tail_weight: float = 1
        weights: float = 1
        name = "novel"

    found = run(f"fit {RIDGE} --prior novel --tail-weight 3 --prior-weights 4 --json").json
    assert found["prior"] == {"name": "novel", "alpha": 2, "tail_weight": 3, "weights": 4}


def test_the_posterior_and_its_intervals(run, table):
    found = run(f"fit {RIDGE} --posterior --prob 0.5 --seed 4 --draws 2000 --json").json
    model = br.Model.from_formula("y ~ .", table, br.priors.Gaussian(alpha=2))
    expected = model.sample(draws=2000, seed=4).summary(0.5)
    assert found["summary"]["a"] == pytest.approx(expected.loc["a"].to_dict())
    assert [found["coef"]["a"], found["sigma"], found["alpha"]] == pytest.approx(
        [*expected["mean"][["a", "(sigma)"]], 2]
    )
    assert "Intervals are 50%" in run(f"fit {RIDGE} --posterior --prob 0.5").out


def test_a_moment_that_does_not_exist_is_null(run):
    Path("three.csv").write_text("x,y\n1,1\n2,3\n3,2\n")
    assert run("fit three.csv --response y --prior flat --posterior --json").json["coef"] == {"x": None}


def test_the_verdict_is_the_exit_status(run, table):
    passed, short = run(f"crosscheck {RIDGE} --json"), run(f"crosscheck {RIDGE} --draws 20 --json")
    assert (passed.status, passed.json["verdict"], passed.err) == (0, "pass", "")
    assert (short.status, short.json["verdict"]) == (1, "inconclusive")
    assert short.err.startswith("bayesreg: warning: ")
    assert run(f"fit {RIDGE} --posterior --draws 20").status == 1


def test_crosscheck_writes_its_files(run, table):
    found = run(f"crosscheck {RIDGE} --plot check.png --csv check.csv --out check.nc --json").json
    assert Path("check.png").read_bytes().startswith(b"\x89PNG")
    assert pd.read_csv("check.csv", index_col="name").loc["a", "sd"] == pytest.approx(found["table"]["a"]["sd"])
    assert br.load("check.nc").verdict == "pass"
    assert run("predict check.nc data.csv").out.startswith("row,mean,")


def test_sensitivity_visits_what_was_asked_for(run, table):
    flags = "--alphas 0.5,2 8 --priors flat 'gaussian(alpha=3)' --contrast a=1,w=-1 --prob 0.8"
    found = run(f"sensitivity {RIDGE} {flags} --json --csv study.csv --plot study.svg --out study.nc")
    rows = pd.DataFrame(found.json["table"]).set_index(["alpha", "feature"])
    assert (found.status, set(rows.index.levels[0])) == (0, {0, 0.5, 2, 3, 8})
    coef = run("fit data.csv --response y --alpha 8 --json").json["coef"]
    assert rows.loc[(8, "a=1,w=-1"), "map"] == pytest.approx(coef["a"] - coef["w"])
    assert (len(pd.read_csv("study.csv")), br.load("study.nc").prob) == (len(rows), 0.8)
    assert "<svg" in Path("study.svg").read_text()
    assert "cannot predict" in run("predict study.nc data.csv").error


def test_report_writes_a_page_named_after_the_source(run, table):
    found = run(f"report {RIDGE} --title Trial --skip sensitivity penalty outlier stability probes --json")
    assert (found.status, found.json["verdict"], found.json["path"]) == (0, "pass", "data-report.html")
    assert "Trial" in Path("data-report.html").read_text(encoding="utf-8")


def test_every_coefficient_is_printed(run):
    pd.DataFrame(np.random.default_rng(0).normal(size=(50, 41))).add_prefix("x").to_csv("wide.csv", index=False)
    out = run("fit wide.csv --response x40 --alpha 1").out
    assert all(f"\nx{column} " in out for column in range(40))


def test_predict_matches_by_name_and_remembers_the_offset(run, table):
    run("fit data.csv --formula 'y ~ a + log(`body mass`) + g' --offset w --alpha 2 --out fit.nc --without-rows")
    mode = br.Model.from_formula("y ~ a + log(`body mass`) + g", table, br.priors.Gaussian(alpha=2), offset="w").map()
    table.iloc[:5, -2::-1].rename(columns=str.upper).to_csv("new.csv", index=False, sep=";", decimal=",")
    assert run("predict fit.nc new.csv") == run("predict fit.nc new.csv --offset w")
    table.drop(columns="w").to_csv("bare.csv", index=False)
    assert "--offset" in run("predict fit.nc bare.csv").error
    for offset in ("w", 0):
        found = pd.read_csv(io.StringIO(run("predict fit.nc new.csv --offset", offset).out))
        assert found["prediction"].tolist() == pytest.approx(mode.predict(table[:5], offset))
    assert "--posterior" in run("predict fit.nc new.csv --offset 0 --prob 0.5").error
    with pytest.raises(br.InputError, match="training rows"):
        br.load("fit.nc").model  # noqa: B018


def test_predict_keeps_row_numbers_when_rows_are_dropped(run, table):
    run(f"fit {RIDGE} --posterior --out fit.nc")
    table[:3].assign(g=["u", None, "w"], id=["007", "008", "009"]).to_csv("new.csv", index=False)
    assert "1 in 'g'" in run("predict fit.nc new.csv").error
    found = run("predict fit.nc new.csv --missing drop --keep id --prob 0.8 --json").json["predictions"]
    assert [(row["row"], row["id"]) for row in found] == [(1, "007"), (3, "009")]
    assert found[1]["upper"] == pytest.approx(br.load("fit.nc").predict(table[2:3], prob=0.8)["upper"].item())


def test_csv_keeps_text_as_text(run, table):
    notes = ["=1+1", "+a", "-b", "@c", "-3.5", "x;=1+1", "größe", "two\nlines"]
    table[:8].assign(note=notes).rename(columns={"a": "=a"}).to_csv("odd.csv", index=False)
    run("fit odd.csv --response y --predictors =a --alpha 1 --out fit.nc --csv coef.csv")
    assert pd.read_csv("coef.csv")["name"][1] == "'=a"
    run("predict fit.nc odd.csv --keep note =a --out out.csv")
    found = pd.read_csv("out.csv")
    assert found["note"].tolist() == [f"'{note}" for note in notes[:4]] + notes[4:]
    assert found["'=a"].tolist() == pytest.approx(table["a"][:8].tolist())
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert b'"x;=1+1"' in Path("out.csv").read_bytes()


def test_no_input_is_overwritten(run, table):
    Path("model.toml").write_text('data = "data.csv"\nresponse = "y"')
    Path("link.nc").symlink_to("data.csv")
    Path("hard.html").hardlink_to("data.csv")
    run("fit model.toml --out fit.nc")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for line in (
        "fit model.toml --csv ./data.csv",
        "fit model.toml --out model.toml",
        "crosscheck model.toml --out link.nc",
        "report model.toml --out hard.html",
        "predict fit.nc data.csv --out data.csv",
        "predict fit.nc data.csv --out fit.nc",
        "fit model.toml --out same --csv same",
    ):
        assert "would overwrite" in run(line).error
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "COMMAND"),
        ("fti data.csv", "Did you mean 'fit'?"),
        ("fit", "SOURCE"),
        ("fit data.csv", "--response"),
        ("fit absent.csv --response y", "Cannot read 'absent.csv'"),
        ("fit absent.toml", "Cannot read 'absent.toml'"),
        ("fit data.csv --response bodymass", "Did you mean 'body mass'?"),
        (f"fit {RIDGE} --alhpa 1", "Did you mean '--alpha'?"),
        (f"fit {RIDGE} --prior lasso", "Did you mean 'laplace'?"),
        (f"fit {RIDGE} --nu 3", "--likelihood student-t"),
        (f"fit {RIDGE} --alpha -1", "alpha must be"),
        (f"fit {RIDGE} --alpha nan", "alpha must be"),
        (f"fit {RIDGE} --alpha 0,5", "alpha must be"),
        (f"fit {RIDGE} --scale 1", "only one"),
        (f"fit {RIDGE} --penalty-factor [[1],[1,2]]", "penalty_factor"),
        (f"fit {RIDGE} --penalty-factor [1", "Cannot read"),
        (f"fit {RIDGE} --formula y~a", "only one"),
        (f"fit {RIDGE} --weights y", "different columns"),
        (f"fit {RIDGE} --predictors y a", "Take it out"),
        (f"fit {RIDGE} --weights g", "weights must hold numbers"),
        (f"fit {RIDGE} --draws 10", "--posterior"),
        (f"fit {RIDGE} --missing skip", "missing cannot be"),
        (f"fit {RIDGE} --out coef.csv", ".nc"),
        (f"fit {RIDGE} --out nowhere/fit.nc", "folder"),
        (f"crosscheck {RIDGE} --plot check", ".png"),
        (f"crosscheck {RIDGE} --seed x", "--seed"),
        (f"crosscheck {RIDGE} --draws 100000000000", "above the limit"),
        (f"sensitivity {RIDGE} --alphas one", "takes numbers"),
        (f"sensitivity {RIDGE} --priors 'laplace(1)'", "Name each setting"),
        ("fit data.csv --response g", "--likelihood bernoulli"),
        ("predict data.csv data.csv", "not saved by bayesreg"),
    ],
)
def test_bad_input_is_one_line(run, table, line, cause):
    assert cause in run(line).error


@pytest.mark.parametrize("fitted", ["csv", "xlsx", "parquet"])
def test_a_date_is_the_same_level_in_every_kind_of_file(run, table, fitted):
    table = table.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(60) % 3, "D"))
    for kind, write in {"csv": table.to_csv, "xlsx": table.to_excel, "parquet": table.to_parquet}.items():
        write(f"days.{kind}", index=False)
    assert run(f"fit days.{fitted} --formula 'y ~ C(day)' --prior flat --out fit.nc").status == 0
    for kind in ("csv", "xlsx", "parquet"):
        predicted = pd.read_csv(io.StringIO(run(f"predict fit.nc days.{kind}").out))["prediction"]
        np.testing.assert_allclose(predicted, table.groupby("day")["y"].transform("mean"))
