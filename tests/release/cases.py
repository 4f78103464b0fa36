"""The programs whose results are frozen. `record.py` runs them on the release, and the tests on today's code."""

import contextlib
import io
import itertools
import json
import re
import runpy
import sys
from pathlib import Path
from unittest import mock

import pandas as pd
from scipy import sparse

import bayesreg as br
from bayesreg import likelihoods, priors

RECORDED = Path(__file__).parent / "recorded"
COLUMNS = ["a", "b", "c", "d"]
FORMULA = "y ~ g + flag + C(level) + bs(a, df=4) + cr(d, df=3) + poly(b, 2) + scale(c) + log(size) + g:c"
PRIORS = {
    "flat": priors.Flat(),
    "ridge": priors.Gaussian(alpha=2.0),
    "lasso": priors.Laplace(alpha=0.06),
    "elastic_net": priors.ElasticNet(alpha=0.08, l1_ratio=0.7),
    "group_lasso": priors.GroupLaplace(alpha=0.06, groups=[0, 0, 1, 1]),
    "horseshoe": priors.Horseshoe(global_scale=0.3),
}
# Each with the column that it explains.
LIKELIHOODS = {
    "gaussian": (likelihoods.Gaussian(), "y"),
    "student_t": (likelihoods.StudentT(nu=4), "y"),
    "huber": (likelihoods.Huber(), "y"),
    "quantile": (likelihoods.Quantile(q=0.3), "y"),
    "bernoulli": (likelihoods.Bernoulli(), "answer"),
    "poisson": (likelihoods.Poisson(), "count"),
}


def recorded(name):
    return json.loads((RECORDED / f"{name}.json").read_text(encoding="utf-8"))


def table(name="rows"):
    """The training rows, or with `"new_rows"` those to predict."""
    return pd.read_csv(RECORDED / f"{name}.csv", index_col="id")


def model(prior, likelihood="gaussian", **options):
    """A model of the four numeric columns. `prior` and `likelihood` are objects, or keys of the tables above."""
    rows = table()
    likelihood, response = LIKELIHOODS[likelihood] if isinstance(likelihood, str) else (likelihood, "y")
    return br.Model(
        rows[COLUMNS], rows[response], PRIORS[prior] if isinstance(prior, str) else prior, likelihood, **options
    )


def models():
    """Every prior with every likelihood, and each other way to state a model."""
    rows = table()
    weights, offset = rows["weight"], rows["exposure"]
    thinned = sparse.csr_matrix(rows[COLUMNS].where(rows[COLUMNS].abs() > 0.6, 0.0).to_numpy())
    return {"-".join(pair): model(*pair) for pair in itertools.product(PRIORS, LIKELIHOODS)} | {
        "ridge_scale": model(priors.Gaussian(scale=0.4)),
        "lasso_scale": model(priors.Laplace(scale=0.2)),
        "group_lasso_scale": model(priors.GroupLaplace(scale=0.2, groups=[0, 0, 1, 1])),
        "lasso_scale-bernoulli": model(priors.Laplace(scale=0.4), "bernoulli"),
        "factors_by_name": model(priors.Laplace(alpha=0.1, penalty_factor={"c": 0, "a": 3})),
        "factors_in_order": model(priors.Gaussian(alpha=5.0, penalty_factor=[1, 2, 0, 0.5])),
        "weights": model("lasso", weights=weights),
        "weights-huber": model("ridge", "huber", weights=weights),
        "offset": model("elastic_net", offset=offset),
        "offset-poisson": model("lasso", "poisson", offset=offset, weights=weights),
        "raw_columns": model("lasso", standardize=False),
        "no_intercept": model("ridge", intercept=False),
        "fixed_sigma": model("lasso", likelihoods.Gaussian(sigma=1.5)),
        "fixed_delta": model("ridge", likelihoods.Huber(delta=1.0)),
        "sparse": br.Model(thinned, rows["y"].to_numpy(), PRIORS["lasso"]),
        "formula": br.Model.from_formula(FORMULA, rows, PRIORS["ridge"]),
        "formula_groups": br.Model.from_formula("y ~ g + poly(a, 2) + b + flag", rows, priors.GroupLaplace(alpha=0.1)),
        "lasso_cv": model(priors.Laplace(alpha="cv")),
        "ridge_cv": model(priors.Gaussian(alpha="cv")),
        "ridge_loo": model(priors.Gaussian(alpha="loo")),
        "ridge_evidence": model(priors.Gaussian(alpha="evidence")),
        "learned_ridge": model(priors.Gaussian()),
        "learned_horseshoe": model(priors.Horseshoe(expected_nonzero=2, slab_scale=2.0)),
        "learned_lasso": model(priors.Laplace()),
        "learned_nu": model("ridge", likelihoods.StudentT(nu="learn")),
    }


def rests_on_draws(name):
    """Whether the mode of this model holds something at a median of draws, and so has Monte Carlo error."""
    return any(word in name for word in ("horseshoe", "learned_lasso", "learned_nu"))


def results(folder):
    """One of every kind of result, by class name, with few draws. The report's page is written in `folder`."""
    lasso, ridge, alphas = model("lasso"), model("ridge"), [0.3, 0.1, 0.03]
    mode, posterior = lasso.map(), lasso.sample(draws=50, chains=2)
    tuning = br.tune(lasso, cv=3, alphas=alphas, outer_cv=2)
    slow = ["sensitivity", "penalty", "outlier", "conditioning", "stability", "probes", "residuals", "influence"]
    with contextlib.chdir(folder):
        report = br.report(ridge, "report.html", draws=100, skip=slow)
    made = [
        lasso,
        mode,
        posterior,
        tuning,
        tuning.nested,
        report,
        br.crosscheck(lasso, mode, posterior),
        br.path(lasso, alphas),
        br.sensitivity(ridge, alphas=[1.0, 3.0], draws=100),
        posterior.loo(max_refits=0),
        br.compare({"lasso": posterior, "ridge": ridge.sample(draws=50, chains=2)}, max_refits=0),
        posterior.select(),
        posterior.predictive(draws=20),
        model("flat").map().inference(),
        br.diagnostics.influence(mode),
        br.diagnostics.conditioning(ridge, resamples=20),
        br.diagnostics.stability(lasso, resamples=20),
        br.diagnostics.probes(ridge, resamples=20),
    ]
    return {type(result).__name__: result for result in made}


def estimators():
    """The fitted scikit-learn estimators, by class name."""
    rows = table()
    return {
        "BayesRegressor": br.estimators.BayesRegressor(PRIORS["ridge"]).fit(rows[COLUMNS], rows["y"]),
        "BayesClassifier": br.estimators.BayesClassifier().fit(rows[COLUMNS], rows["answer"]),
    }


def run(*words):
    """What `python -m bayesreg` prints. The status may be 1, since a cross-check of few draws is inconclusive."""
    with (
        mock.patch.object(sys, "argv", ["bayesreg", *map(str, words)]),
        contextlib.redirect_stdout(io.StringIO()) as printed,
    ):
        try:
            runpy.run_module("bayesreg", run_name="__main__")
        except SystemExit as stop:
            assert stop.code in (0, 1), f"{words} ended with status {stop.code}"
    return printed.getvalue()


def flags():
    """The flags that each command's help lists, and under "" those of the program itself."""
    helps = {"": run("--help")}
    helps |= {name: run(name, "--help") for name in re.findall(r"^    ([a-z][a-z-]*)\b", helps[""], re.MULTILINE)}
    # A flag counts only where the help defines it, at the start of a line, and not where a description mentions it.
    defined = {name: " ".join(re.findall(r"^  (-.*?)(?:  |$)", text, re.MULTILINE)) for name, text in helps.items()}
    return {name: sorted(set(re.findall(r"(?<!\S)--?[a-z][\w-]*", text))) for name, text in defined.items()}


def json_outputs(folder):
    """What each command prints under --json."""
    data = [RECORDED / "rows.csv", "--formula", "y ~ a + b", "--alpha", 1]
    drawn = [*data, "--draws", 100]
    lines = {
        "fit": ["fit", *data, "--out", folder / "mode.nc"],
        "fit --posterior": ["fit", *drawn, "--posterior", "--out", folder / "posterior.nc"],
        "crosscheck": ["crosscheck", *drawn],
        "sensitivity": ["sensitivity", *drawn, "--alphas", 1, 3],
        "report": ["report", *drawn, "--out", folder / "page.html", "--skip", "sensitivity", "penalty", "outlier"],
        "predict mode": ["predict", folder / "mode.nc", RECORDED / "new_rows.csv"],
        "predict posterior": ["predict", folder / "posterior.nc", RECORDED / "new_rows.csv"],
    }
    lines["report"] += ["residuals", "influence", "conditioning", "stability", "probes"]
    return {name: json.loads(run(*line, "--json")) for name, line in lines.items()}
