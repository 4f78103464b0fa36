"""Spike-and-slab at 500 × 2,000 against R's BoomSpikeSlab, in the time to a given error in the inclusion probabilities.

Both sample the same conjugate model. A run's error is the root of its summed squared differences from a long run of
ours with other seeds, and falls as 1/√time, so each side's time is scaled to an error of 0.05. That the peer's pooled
runs agree with the long run is checked too. BoomSpikeSlab is found through BENCH_BOOM_RSCRIPT or BENCH_RSCRIPT.
"""

import os
import subprocess
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import bayesreg as br

N, P, ALPHA, INCLUSION, ERROR = 500, 2000, 10.0, 0.005, 0.05
# The peer's two samplers: its cutoff on the columns for the adaptive one, and iterations for about 15 seconds.
PEERS = {"adaptive, its default": (100, 450), "every column in turn": (10**6, 300)}


def data() -> tuple[np.ndarray, np.ndarray]:
    """Neighbouring columns correlate at 0.9. Twelve effects run from clear to doubtful."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((N, P))
    for j in range(1, P):
        X[:, j] = 0.9 * X[:, j - 1] + np.sqrt(1 - 0.81) * X[:, j]
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    y = X[:, 80::160] @ (np.linspace(0.5, 0.15, 12) * np.resize([1, -1], 12)) + rng.standard_normal(N)
    return X, y - y.mean()


def _ours(X: np.ndarray, y: np.ndarray, seed: int, draws: int = 1000, thin: int = 1) -> tuple[float, np.ndarray]:
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=br.ConvergenceWarning):
        model = br.Model(X, y, br.priors.SpikeSlab(alpha=ALPHA, inclusion=INCLUSION))
        inclusion = model.sample(draws, seed=seed, thin=thin, threads=1, progress=False).inclusion
    return time.process_time() - start, inclusion.to_numpy()


def _peer(X: np.ndarray, y: np.ndarray, runs: int, cutoff: int, iterations: int) -> np.ndarray | None:
    rscript = os.environ.get("BENCH_BOOM_RSCRIPT") or os.environ.get("BENCH_RSCRIPT")
    if (
        not rscript
        or subprocess.run([rscript, "-e", "library(BoomSpikeSlab)"], capture_output=True, check=False).returncode
    ):
        return None
    with tempfile.TemporaryDirectory() as folder:
        X.tofile(Path(folder) / "X.bin")
        y.tofile(Path(folder) / "y.bin")
        numbers = map(str, (N, P, ALPHA, INCLUSION, iterations, runs, cutoff))
        subprocess.run([rscript, Path(__file__).with_name("subsets_boom.R"), folder, *numbers], check=True)
        return np.fromfile(Path(folder) / "found.bin").reshape(runs, P + 1)


def rows(repeats: int) -> Iterator[dict[str, Any]]:
    X, y = data()
    truth = _ours(X, y, seed=100, thin=6)[1]
    seconds, found = map(np.array, zip(*(_ours(X, y, seed) for seed in range(repeats)), strict=True))
    errors = np.linalg.norm(found - truth, axis=1)
    ours = seconds * (errors / ERROR) ** 2
    note = f"ours: error {np.median(errors):.3f} in {np.median(seconds):.1f} s"
    for name, settings in PEERS.items():
        row = {"work": "Spike-and-slab, 500 × 2,000", "peer": f"BoomSpikeSlab, {name}", "note": note}
        row |= {"ratios": [], "ours_seconds": np.median(ours), "peer_seconds": None}
        if (runs := _peer(X, y, repeats, *settings)) is not None:
            missed = np.linalg.norm(runs[:, 1:] - truth, axis=1)
            theirs, pooled = runs[:, 0] * (missed / ERROR) ** 2, np.linalg.norm(runs[:, 1:].mean(axis=0) - truth)
            measured = f"{note}; peer: {np.median(missed):.3f} in {np.median(runs[:, 0]):.1f} s, {pooled:.3f} pooled"
            row |= {"ratios": list(theirs / ours), "peer_seconds": np.median(theirs), "note": measured}
        yield row
