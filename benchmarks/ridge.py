"""The ridge path with exact leave-one-out, against scikit-learn's RidgeCV."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.linear_model import RidgeCV

import bayesreg as br
from benchmarks.samplers import columns

ALPHAS = np.logspace(5, -1, 100)


def rows(repeats: int) -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(0)
    X = columns(rng, 10_000, 500)
    y = X[:, ::25] @ rng.normal(0, 0.3, 20) + rng.standard_normal(len(X))
    seconds = np.empty((repeats + 1, 2))
    for times in seconds:
        start = time.process_time()
        ours = br.tune(br.Model(X, y), criterion="loo", alphas=ALPHAS).model.map()
        middle = time.process_time()
        theirs = RidgeCV(alphas=ALPHAS).fit(X, y)
        times[:] = middle - start, time.process_time() - middle
    seconds = seconds[1:]  # The first round loads code.
    same = "the same α" if ours.alpha == theirs.alpha_ else "DIFFERENT α"
    yield {
        "work": "Ridge path with leave-one-out, 10,000 × 500",
        "peer": "RidgeCV",
        "ratios": list(seconds[:, 1] / seconds[:, 0]),
        "ours_seconds": np.median(seconds[:, 0]),
        "peer_seconds": np.median(seconds[:, 1]),
        "note": f"{same}; coefficients within {np.abs(ours.coef - theirs.coef_).max():.0e}",
    }
