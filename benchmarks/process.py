"""A whole process, from start to exit: the diabetes lasso's mode and posterior."""

import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

_DATA = """
from sklearn.datasets import load_diabetes
X, y = load_diabetes(return_X_y=True, scaled=False)
X = (X - X.mean(axis=0)) / X.std(axis=0)
"""
_OURS = """
import bayesreg as br
check = br.crosscheck(br.Model(X, y, br.priors.Laplace(alpha=1.0)))
print([check.mode.coef.tolist(), check.table["mean"].iloc[1:-1].tolist()])
"""
_PEER = """
import pymc as pm
from sklearn.linear_model import Lasso
mode = Lasso(alpha=1.0, tol=1e-8).fit(X, y)
with pm.Model():
    sigma = pm.math.exp(pm.Flat("log_sigma"))
    coef = pm.Laplace("coef", 0, sigma**2 / len(y), shape=10)
    pm.Normal("y", pm.Flat("intercept") + pm.math.dot(X, coef), sigma, observed=y)
    trace = pm.sample(chains=4, cores=1, nuts_sampler="nutpie", progressbar=False, random_seed=1)
print([mode.coef_.tolist(), trace.posterior["coef"].mean(["chain", "draw"]).values.tolist()])
"""
_COMMAND = ["-m", "bayesreg", "crosscheck", str(Path(__file__).parent.parent / "models" / "diabetes_lasso.toml")]


def _run(arguments: list[str], folder: str) -> tuple[str, float]:
    """The last line that the process prints, and its CPU time. `folder` holds its compile caches."""
    caches = {"NUMBA_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}", "PYTHONDONTWRITEBYTECODE": ""}
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | caches, capture_output=True, text=True, check=True
    )
    return done.stdout.splitlines()[-1], sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def rows(repeats: int) -> Iterator[dict[str, Any]]:
    processes = (["-c", _DATA + _OURS], _COMMAND, ["-c", _DATA + _PEER])
    with tempfile.TemporaryDirectory() as folder:
        runs = [[_run(arguments, folder) for arguments in processes] for _ in range(repeats + 1)]
    script, command, peer = np.array([[seconds for _, seconds in run] for run in runs]).T
    modes, means = np.abs(np.subtract(json.loads(runs[-1][0][0]), json.loads(runs[-1][2][0]))).max(axis=1)
    for work, ours, theirs in (
        ("`bayesreg crosscheck`, warm caches", command[1:], peer[1:]),
        ("A script that imports scikit-learn for the data, warm caches", script[1:], peer[1:]),
        ("The same script, empty caches", script[:1], peer[:1]),
    ):
        yield {
            "work": work,
            "peer": "scikit-learn and PyMC",
            "ratios": list(theirs / ours),
            "ours_seconds": np.median(ours),
            "peer_seconds": np.median(theirs),
            "note": f"modes within {modes:.0e}, means within {means:.1f}",
        }
