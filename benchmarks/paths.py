"""Paths of 100 α against other libraries.

Every library gets the same arrays and grid, one thread, and a tolerance that is tightened until the duality gap,
recomputed here from its coefficients with the scaled residual as the dual point, is at most 1e-6 of the objective
at zero for every α. Times are CPU seconds after a warm-up. Ours includes building the model, standardising, and
certifying each α at 1e-8.

Peers are optional. glmnet is found through BENCH_RSCRIPT or PATH, and adelie through BENCH_ADELIE_PYTHON.
"""

from __future__ import annotations

import importlib.util
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special
from threadpoolctl import threadpool_limits

import bayesreg as br
from benchmarks import paths_peers
from benchmarks.paths_peers import GROUP_SIZE

GAP = 1e-6
PATIENCE_SECONDS = 20  # For a Python peer, its warm-up included.
HERE = Path(__file__).parent

Timed = tuple[float, np.ndarray]  # CPU seconds, and the coefficients with a row for each α.


@dataclass(frozen=True)
class Work:
    name: str
    kind: str
    shape: tuple[int, int]
    # For each peer that offers this path, about the loosest tolerance that meets the gap.
    tolerances: dict[str, float]


WORKS = (
    Work(
        "Lasso path, 500 × 10,000", "lasso", (500, 10_000),
        {"adelie": 2.3e-15, "glmnet": 4e-15, "celer": 7e-8, "skglm": 2.5e-7, "scikit-learn": 4.9e-7},
    ),
    Work(
        "Lasso path, 10,000 × 500", "lasso", (10_000, 500),
        {"adelie": 5e-13, "glmnet": 1e-13, "celer": 5e-7, "skglm": 5e-7, "scikit-learn": 7e-7},
    ),
    Work(
        "Logistic lasso path, 500 × 10,000", "logistic", (500, 10_000),
        {"adelie": 1e-13, "glmnet": 7e-14, "celer": 1e-7, "skglm": 2e-8},
    ),
    Work(
        "Group-lasso path, 500 × 10,000", "group", (500, 10_000),
        {"adelie": 1e-15, "celer": 3e-8, "skglm": 5e-7},
    ),
)  # fmt: skip


def correlated_columns(rng: np.random.Generator, n: int, p: int) -> np.ndarray:
    """Standardised, and stored column by column, as the solvers prefer."""
    X = rng.standard_normal((p, n)).T
    for j in range(1, p):
        X[:, j] = 0.5 * X[:, j - 1] + 0.75**0.5 * X[:, j]
    return (X - X.mean(axis=0)) / X.std(axis=0)


@dataclass(frozen=True, eq=False)
class Data:
    kind: str
    X: np.ndarray
    y: np.ndarray
    alphas: np.ndarray

    @classmethod
    def of(cls, kind: str, n: int, p: int) -> Data:
        """Neighbouring columns are correlated at 0.5, and 50 of them carry a signal of three times the noise's sd."""
        rng = np.random.default_rng(0)
        X = correlated_columns(rng, n, p)
        size = GROUP_SIZE if kind == "group" else 1
        beta = np.zeros((p // size, size))
        beta[rng.choice(p // size, 50 // size, replace=False)] = rng.standard_normal((50 // size, size))
        eta = X @ beta.ravel()
        eta *= 3 / eta.std()
        y = 1.0 * (rng.random(n) < special.expit(eta)) if kind == "logistic" else eta + rng.standard_normal(n)
        top = _lengths(kind, (y - y.mean()) @ X).max() / (n * size**0.5)
        alphas = top * np.geomspace(1, 1e-2 if p > n else 1e-3, 100)
        return cls(kind, X, y if kind == "logistic" else y - y.mean(), alphas)

    def fitted(self, coef: np.ndarray) -> np.ndarray:
        """η, with a row for each α."""
        return coef @ self.X.T

    def gap(self, coef: np.ndarray) -> float:
        """The largest duality gap on the path, over the objective at zero. The dual point is the scaled residual."""
        if len(coef) != self.alphas.size:
            return np.inf
        y, eta = self.y, self.fitted(coef)
        strength = y.size * self.alphas * (GROUP_SIZE**0.5 if self.kind == "group" else 1)
        residual = y - (special.expit(eta) if self.kind == "logistic" else eta)
        residual /= np.maximum(_lengths(self.kind, residual @ self.X).max(axis=1) / strength, 1)[:, None]
        if self.kind == "logistic":
            loss, at_zero = np.logaddexp(0, eta) - y * eta, y.size * np.log(2)
            dual = special.entr(np.abs(residual)) + special.entr(1 - np.abs(residual))
        else:
            loss, at_zero, dual = (y - eta) ** 2 / 2, y @ y / 2, residual * (y - residual / 2)
        return float(np.max((loss - dual).sum(axis=1) + strength * _lengths(self.kind, coef).sum(axis=1)) / at_zero)

    def arrays(self) -> dict[str, np.ndarray]:
        """What a peer in another process reads, by the name of its file."""
        return {"X": self.X, "y": self.y, "alphas": self.alphas}

    def ours(self) -> Timed:
        groups = np.arange(self.X.shape[1]) // GROUP_SIZE
        start = time.process_time()
        prior = br.priors.GroupLaplace(groups=groups) if self.kind == "group" else br.priors.Laplace()
        if self.kind == "logistic":  # celer's logistic path has no intercept, so nobody's has.
            model = br.Model(self.X, self.y, prior, br.likelihoods.Bernoulli(), intercept=False)
        else:
            model = br.Model(self.X, self.y, prior)
        coef = br.path(model, self.alphas).coef.to_numpy()
        return time.process_time() - start, coef


def _lengths(kind: str, values: np.ndarray) -> np.ndarray:
    return np.linalg.norm(values.reshape(*values.shape[:-1], -1, GROUP_SIZE if kind == "group" else 1), axis=-1)


def _with_time_limit(solve: Callable[..., np.ndarray], data: Data, tolerance: float) -> Timed:
    """In a child process, which is ended if the peer is too slow to matter. It then gives no coefficients."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            return pool.apply_async(_in_process, (solve, data, tolerance)).get(PATIENCE_SECONDS)
        except multiprocessing.TimeoutError:
            return np.inf, np.empty(0)


def _in_process(solve: Callable[..., np.ndarray], data: Data, tolerance: float) -> Timed:
    with warnings.catch_warnings(action="ignore"):
        solve(data.kind, data.X, data.y, data.alphas[:3], tolerance)
        start = time.process_time()
        coef = solve(data.kind, data.X, data.y, data.alphas, tolerance)
    return time.process_time() - start, coef


def _in_subprocess(command: list[str], data: Data, tolerance: float) -> Timed:
    with tempfile.TemporaryDirectory() as folder:
        for name, values in data.arrays().items():
            values.T.tofile(Path(folder, name))
        one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        subprocess.run([*command, folder, data.kind, str(tolerance)], env=one_thread, check=True, capture_output=True)
        answer = np.fromfile(Path(folder, "answer"))
    return float(answer[0]), answer[1:].reshape(-1, data.X.shape[1])


def installed_peers() -> dict[str, Callable[[Data, float], Timed]]:
    peers: dict[str, Callable[[Data, float], Timed]] = {}
    for name, module in {"scikit-learn": "sklearn", "celer": "celer", "skglm": "skglm"}.items():
        if importlib.util.find_spec(module):
            peers[name] = partial(_with_time_limit, getattr(paths_peers, name.replace("-", "_")))
    programs = {
        "glmnet": (os.environ.get("BENCH_RSCRIPT", "Rscript"), ["-e", "library(glmnet)"], "paths_glmnet.R"),
        "adelie": (os.environ.get("BENCH_ADELIE_PYTHON", sys.executable), ["-c", "import adelie"], "paths_peers.py"),
    }
    for name, (program, probe, script) in programs.items():
        if shutil.which(program) and subprocess.run([program, *probe], capture_output=True).returncode == 0:
            peers[name] = partial(_in_subprocess, [program, str(HERE / script)])
    return peers


def row(
    work: Work, peers: dict[str, Callable[[Data, float], Timed]], repeats: int, kind: type[Data] = Data
) -> dict[str, Any]:
    data = kind.of(work.kind, *work.shape)
    gap = data.gap(data.ours()[1])
    if not gap <= GAP:
        raise AssertionError(f"{work.name}: our duality gap is {gap:.1e}.")
    notes, qualified = [f"bayesreg: gap {gap:.0e}"], {}
    for name, loosest in work.tolerances.items():
        if name not in peers:
            notes.append(f"{name}: missing")
            continue
        for tolerance in (loosest, loosest / 3, loosest / 10, loosest / 100):
            seconds, coef = peers[name](data, tolerance)
            if (gap := data.gap(coef)) <= GAP:
                qualified[name] = (seconds, tolerance)
            if name in qualified or seconds == np.inf:
                break
        outcome = f"{seconds:.2f} s" if name in qualified else f"left out, {seconds:.2f} s to a gap of {gap:.1e}"
        notes.append(f"{name}: {f'over {PATIENCE_SECONDS} s' if seconds == np.inf else outcome}")
    fastest = min(qualified, key=qualified.__getitem__, default=None)
    our_times, peer_times = [], []
    for _ in range(repeats):  # In turns, so that a change in the machine's speed falls on both.
        data.ours()  # After a fork the first write to each page faults. A forked peer has its untimed call too.
        our_times.append(data.ours()[0])
        if fastest:
            peer_times.append(peers[fastest](data, qualified[fastest][1])[0])
    return {
        "work": work.name,
        "peer": fastest,
        "ratios": [theirs / mine for theirs, mine in zip(peer_times, our_times, strict=False)],
        "ours_seconds": statistics.median(our_times),
        "peer_seconds": statistics.median(peer_times) if fastest else None,
        "note": "; ".join(notes),
    }


def rows(repeats: int = 3) -> Iterator[dict[str, Any]]:
    """A row for each work, against its fastest peer. With no peer, `ratios` is empty and `peer` is None."""
    peers = installed_peers()
    with threadpool_limits(1):
        yield from (row(work, peers, repeats) for work in WORKS)
