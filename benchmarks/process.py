"""A whole process, from start to exit: the diabetes lasso's mode and posterior."""

import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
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


def _run(program: str, **environment: str) -> tuple[np.ndarray, float]:
    """What the program prints last, and its CPU time."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-c", _DATA + program]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True)
    return np.array(json.loads(done.stdout.splitlines()[-1])), sum(
        resource.getrusage(resource.RUSAGE_CHILDREN)[:2]
    ) - before


def rows(repeats: int) -> Iterator[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        caches = {"NUMBA_CACHE_DIR": folder, "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
        runs = [(_run(_OURS, **caches), _run(_PEER, **caches)) for _ in range(repeats + 1)]
    seconds = np.array([[ours[1], theirs[1]] for ours, theirs in runs])
    modes, means = np.abs(runs[-1][0][0] - runs[-1][1][0]).max(axis=1)
    for caches_are, part, target in (("warm", seconds[1:], 4), ("empty", seconds[:1], 1)):
        yield {
            "work": f"Whole process, {caches_are} caches",
            "peer": "scikit-learn and PyMC",
            "target": target,
            "ratios": list(part[:, 1] / part[:, 0]),
            "ours_seconds": np.median(part[:, 0]),
            "peer_seconds": np.median(part[:, 1]),
            "note": f"modes within {modes:.0e}, means within {means:.1f}",
        }
