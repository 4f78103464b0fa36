"""A study of 25 penalties, with modes and leave-one-out, against 25 nutpie refits of a model compiled once."""

import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

import bayesreg as br
from benchmarks.samplers import Case, bulk_ess, compile_peer, diabetes, sample_peer

ALPHAS = np.logspace(-1.5, 1.5, 25)  # The default grid around alpha = 1.


def _study(case: Case, seed: int) -> tuple[Any, float]:
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=br.BayesregWarning):
        study = br.sensitivity(case.model(), alphas=ALPHAS, seed=seed, progress=False)
    return study.table.query("kind == 'coefficient'"), time.process_time() - start


def rows(repeats: int) -> Iterator[dict[str, Any]]:
    case = Case("Sensitivity, 25 alphas, diabetes lasso", *diabetes(), br.priors.Laplace(alpha=1.0))
    compiled, ours, theirs, largest_z = compile_peer(case), [], [], 0.0
    _study(case, repeats)  # Loads the kernels.
    for seed in range(repeats):
        table, seconds = _study(case, seed)
        ours.append(seconds)
        theirs.append(0.0)
        for alpha, part in table.groupby("alpha"):
            draws, seconds = sample_peer(compiled.with_data(alpha=alpha), seed)
            theirs[-1] += seconds
            error = np.sqrt(part["mcse"] ** 2 + draws.var(axis=(0, 1)) / bulk_ess(draws))
            largest_z = max(largest_z, np.abs((part["mean"] - draws.mean(axis=(0, 1))) / error).max())
    yield {
        "work": case.work,
        "peer": "nutpie",
        "ratios": list(np.divide(theirs, ours)),
        "ours_seconds": np.median(ours),
        "peer_seconds": np.median(theirs),
        "note": f"means within z = {largest_z:.1f}" + ("; MEANS DISAGREE" if largest_z > 5 else ""),
    }
