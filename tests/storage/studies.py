"""A small example of every result, by its stored name."""

import functools
import warnings

import numpy as np
import pandas as pd

import bayesreg as br
from bayesreg._report.page import Report
from tests.oracles.catalogue import simulate


def table():
    X, y = simulate("gaussian", n=24, p=2)
    return pd.DataFrame(
        {"a": np.exp(X[:, 0] / 4), "b": X[:, 1], "g": list("uvw") * 8, "y": y},
        index=pd.date_range("2024-01-01", periods=24, name="day"),
    )


@functools.cache
def examples():
    model = br.Model.from_formula("y ~ log(a) + scale(b) + g", table(), br.priors.Laplace(alpha=0.02))
    ridge, alphas = model.replace(prior=br.priors.Gaussian(alpha=1.0)), [0.1, 0.03, 0.01]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", br.BayesregWarning)  # The draws are few, to keep the files small.
        mode, posterior = model.map(), model.sample(draws=50, chains=2)
        tuning = br.tune(model, cv=3, alphas=alphas, outer_cv=2)
        return {
            "mode": mode,
            "posterior": posterior,
            "crosscheck": br.crosscheck(model, mode, posterior),
            "path": br.path(model, alphas),
            "tuning": tuning,
            "assessment": tuning.nested,
            "sensitivity": br.sensitivity(ridge, alphas=[1.0, 3.0]),
            "loo": posterior.loo(max_refits=0),
            "comparison": br.compare({"lasso": posterior, "ridge": ridge.sample(draws=50, chains=2)}, max_refits=0),
            "fit_table": br.tabulate({"mode": mode, "posterior": posterior}),
            "selection": posterior.select(),
            "predictive": posterior.predictive(),
            "inference": model.replace(prior=br.priors.Flat()).map().inference(),
            "influence": br.diagnostics.influence(mode),
            "conditioning": br.diagnostics.conditioning(ridge),
            "stability": br.diagnostics.stability(model, resamples=20),
            "probes": br.diagnostics.probes(ridge, resamples=20),
            "report": Report(path="report.html", verdict="pass", findings=("A finding.",), missing={"loo": "Skipped."}),
        }
