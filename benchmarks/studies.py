"""Predictions and default sensitivity studies, beside the first release, whose folder is `BENCH_RELEASE`.

Each side runs this file in a process of its own. `BENCH_MATCH` keeps the cases whose names hold that text.
"""

import json
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayesreg as br

ROOT = Path(__file__).parent.parent
DATA = ROOT.parent / "shared" / "data"
P, L = br.priors, br.likelihoods
Answer = tuple[float, Any, Any, str]  # CPU seconds, some means, their Monte Carlo errors, and a remark.


def _predict(family: str, seed: int) -> Answer:
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(500, 10)), rng.normal(size=(100_000, 10))
    eta = X @ rng.normal(0, 0.2, 10)
    responses = {"Bernoulli": 1.0 * (rng.logistic(eta) > 0), "Poisson": rng.poisson(np.exp(eta + 2))}
    post = br.Model(X, responses.get(family, rng.normal(eta)), likelihood=getattr(L, family)()).sample(seed=seed)
    post.predict(new[:200])  # Loads the kernels.
    start = time.process_time()
    table = post.predict(new)[:100]
    seconds, sd = time.process_time() - start, (table["mean_upper"] - table["mean_lower"]) / 3.92
    return seconds, table["mean"], sd / np.sqrt(post.summary()["ess_bulk"].min()), ""


def _study(model: Callable[[bool], br.Model], seed: int) -> Answer:
    br.sensitivity(model(True), progress=False)  # Loads the kernels.
    start = time.process_time()
    study = br.sensitivity(model(False), seed=seed, progress=False)
    seconds, rows = time.process_time() - start, study.table.query("kind == 'coefficient' and grid == ''")
    return seconds, rows["mean"], rows["mcse"], f"{study.settings['reliable'].sum()} of {len(study.settings)} reliable"


def _quine(family: str, prior: Any, is_trial: bool) -> br.Model:
    table = pd.read_csv(DATA / "quine.csv")
    table["Days"] = table["Days"] % 4 if is_trial else table["Days"]
    return br.Model.from_formula("Days ~ Eth + Sex + Age + Lrn", table, prior, getattr(L, family)())


def _gasoline(prior: Any, is_trial: bool) -> br.Model:
    table = pd.read_csv(DATA / "gasoline.csv")
    table = table.iloc[:8, ::20] if is_trial else table
    return br.Model(table.drop(columns="octane"), table["octane"], prior)


CASES: dict[str, Callable[[int], Answer]] = {
    f"`predict`, 100,000 rows, {family}": partial(_predict, family)
    for family in ("Gaussian", "StudentT", "Bernoulli", "Poisson")
}
STUDIES = {
    "quine, Poisson": partial(_quine, "Poisson", None),
    "quine, Poisson lasso": partial(_quine, "Poisson", P.Laplace(alpha=0.1)),
    "quine, negative binomial": partial(_quine, "NegativeBinomial", None),
    "gasoline, default prior": partial(_gasoline, None),
    "gasoline, lasso": partial(_gasoline, P.Laplace(alpha=0.02)),
    "gasoline, horseshoe": partial(_gasoline, P.Horseshoe()),
}
if DATA.exists():
    CASES |= {f"Default study, {name}": partial(_study, model) for name, model in STUDIES.items()}


def _run(folder: Path | str, name: str, seed: int) -> Answer:
    environment = os.environ | {"PYTHONPATH": str(folder)}
    if folder != ROOT and "NUMBA_CACHE_DIR" in environment:
        environment["NUMBA_CACHE_DIR"] += "-release"
    command = [sys.executable, "-P", __file__, name, str(seed)]
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def rows(repeats: int) -> Iterator[dict[str, Any]]:
    for name in (name for name in CASES if os.environ.get("BENCH_MATCH", "") in name):
        release = "negative binomial" not in name and os.environ.get("BENCH_RELEASE")
        ours, theirs = [], []
        for seed in range(repeats):
            ours.append(_run(ROOT, name, seed))
            theirs += [_run(release, name, repeats + seed)] if release else []
        notes = [ours[0][3]]
        if theirs:
            (_, a, a_error, _), (_, b, b_error, remark) = ours[0], theirs[0]
            z = np.nanmax(np.abs(np.subtract(a, b)) / (np.hypot(a_error, b_error) + 1e-6 * np.abs(a).max()))
            notes += [remark and f"the release: {remark}", f"means within z = {z:.1f}"]
        yield {
            "work": name,
            "peer": "the first release" if release else None,
            "ratios": [peer[0] / own[0] for own, peer in zip(ours, theirs, strict=False)],
            "ours_seconds": np.median([each[0] for each in ours]),
            "peer_seconds": np.median([each[0] for each in theirs]) if release else None,
            "note": "; ".join(filter(None, notes)),
        }


if __name__ == "__main__":
    warnings.simplefilter("ignore", br.BayesregWarning)
    seconds, means, errors, remark = CASES[sys.argv[1]](int(sys.argv[2]))
    print(json.dumps([seconds, list(means), list(errors), remark]))
