"""Lasso paths of 100 α under the Huber, quantile and Student-t losses. The method is that of `paths`.

The noise is Student-t with 3 degrees of freedom, and every library fits an intercept. skglm has no rule for Huber's
threshold, so where ours follows σ it is handed the δ that we found at each α. quantreg solves each α afresh, and its
error is its objective's height above ours. The Student-t loss has no peer, and a slow peer runs once.
"""

from __future__ import annotations

import importlib.util
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import bayesreg as br
from benchmarks.paths import GAP, HERE, PATIENCE_SECONDS, correlated_columns

SHAPES = (2000, 20), (1000, 100), (200, 1000)
LIKELIHOODS = {
    "Huber lasso path, δ fixed": br.likelihoods.Huber(delta=1.345),
    "Huber lasso path, δ = 1.345σ": br.likelihoods.Huber(),
    "Median lasso path": br.likelihoods.Quantile(),
    "Student-t lasso path": br.likelihoods.StudentT(),
}

Fitted = tuple[float, float]  # CPU seconds, and the largest error on the path over the objective with no columns.


@dataclass(frozen=True, eq=False)
class Case:
    X: np.ndarray
    y: np.ndarray
    likelihood: Any
    alphas: np.ndarray

    @classmethod
    def of(cls, likelihood: Any, n: int, p: int) -> Case:
        """Neighbouring columns are correlated at 0.5, and 10 of them carry a signal. The grid is the default one."""
        rng = np.random.default_rng(0)
        X = correlated_columns(rng, n, p)
        y = X[:, rng.choice(p, 10, replace=False)] @ rng.standard_normal(10) + rng.standard_t(3, n)
        return cls(X, y, likelihood, br.path(br.Model(X, y, br.priors.Laplace(), likelihood)).alphas)

    def ours(self) -> tuple[float, br.Path]:
        start = time.process_time()
        path = br.path(br.Model(self.X, self.y, br.priors.Laplace(), self.likelihood), self.alphas)
        return time.process_time() - start, path

    def residuals(self, theta: np.ndarray) -> np.ndarray:
        """θ has a row for each α, with the intercept first."""
        return self.y - theta[:, :1] - theta[:, 1:] @ self.X.T

    def huber_gap(self, theta: np.ndarray, deltas: np.ndarray) -> float:
        """The dual point is the clipped residual, centred and scaled."""

        def loss(residual: np.ndarray) -> np.ndarray:
            clipped = np.clip(residual, -deltas[:, None], deltas[:, None])
            return np.sum(clipped * (residual - clipped / 2), axis=-1)

        residual, strength = self.residuals(theta), self.y.size * self.alphas
        dual = np.clip(residual, -deltas[:, None], deltas[:, None])
        dual -= dual.mean(axis=1, keepdims=True)
        excess = np.maximum(np.abs(dual @ self.X).max(axis=1) / strength, np.abs(dual).max(axis=1) / deltas)
        dual /= np.maximum(excess, 1)[:, None]
        gap = loss(residual) + strength * np.abs(theta[:, 1:]).sum(axis=1) - np.sum(dual * (self.y - dual / 2), axis=1)
        return float(np.max(gap / loss(self.y - np.median(self.y))))

    def median_objective(self, theta: np.ndarray) -> np.ndarray:
        total = np.abs(self.residuals(theta)).mean(axis=1) / 2 + self.alphas * np.abs(theta[:, 1:]).sum(axis=1)
        return total / np.mean(np.abs(self.y - np.median(self.y)) / 2)


def _skglm(case: Case, path: br.Path, tolerance: float) -> Fitted:
    from skglm.datafits import Huber
    from skglm.penalties import L1
    from skglm.solvers import AndersonCD
    from skglm.utils.jit_compilation import compiled_clone

    fixed, (n, p) = case.likelihood.delta, case.X.shape
    deltas = np.full(case.alphas.size, fixed) if fixed else case.likelihood.k * np.asarray(path.sigma)
    solver = AndersonCD(tol=tolerance, fit_intercept=True, max_iter=200)
    loss, penalty = compiled_clone(Huber(1.0)), compiled_clone(L1(1.0))
    for count in (3, deltas.size):  # The first round compiles.
        start, theta, eta, thetas = time.process_time(), np.zeros(p + 1), np.zeros(n), []
        for loss.delta, penalty.alpha in zip(deltas[:count], case.alphas, strict=False):
            theta = solver._solve(case.X, case.y, loss, penalty, theta, eta)[0]
            thetas.append(np.roll(theta, 1))
    return time.process_time() - start, case.huber_gap(np.array(thetas), deltas)


def _quantreg(rscript: str, case: Case, path: br.Path, method: str) -> Fitted:
    with tempfile.TemporaryDirectory() as folder:
        for name in ("X", "y", "alphas"):
            getattr(case, name).T.tofile(Path(folder, name))
        subprocess.run([rscript, str(HERE / "paths_quantreg.R"), folder, method], check=True, capture_output=True)
        answer = np.fromfile(Path(folder, "answer"))
    theirs, ours = answer[1:].reshape(case.alphas.size, -1), np.column_stack([path.intercept, path.coef])
    excess = case.median_objective(theirs) - case.median_objective(ours)
    if excess.min() < -1e-8:
        raise AssertionError(f"quantreg's objective is {-excess.min():.0e} below ours.")
    return float(answer[0]), float(excess.max())


def _rivals(case: Case, path: br.Path) -> dict[str, list[Callable[[], Fitted]]]:
    """For each installed peer, its settings from the loosest to the tightest."""
    rscript, (n, p) = os.environ.get("BENCH_RSCRIPT", "Rscript"), case.X.shape
    if isinstance(case.likelihood, br.likelihoods.Huber) and importlib.util.find_spec("skglm"):
        return {"skglm": [partial(_skglm, case, path, tolerance) for tolerance in 1e-5 / 3.0 ** np.arange(14)]}
    if not (isinstance(case.likelihood, br.likelihoods.Quantile) and shutil.which(rscript)):
        return {}
    if subprocess.run([rscript, "-e", "library(quantreg)"], capture_output=True).returncode:
        return {}
    methods = ("lasso", "br", "pfn") if n > p else ("lasso",)  # On wide data its other methods take many minutes.
    return {f"quantreg, {method}": [partial(_quantreg, rscript, case, path, method)] for method in methods}


def row(name: str, shape: tuple[int, int], repeats: int) -> dict[str, Any]:
    case = Case.of(LIKELIHOODS[name], *shape)
    path = case.ours()[1]
    if not path.converged.all():
        raise AssertionError(f"{name}: a mode missed its certificate.")
    notes, qualified = [f"bayesreg: gap {path.gaps.max():.0e}"], {}
    for peer, settings in _rivals(case, path).items():
        for fit in settings:
            seconds, error = fit()
            if error <= GAP:
                qualified[peer] = seconds, fit
                break
        notes.append(f"{peer}: {seconds:.2f} s, {'' if peer in qualified else 'left out with a '}gap {error:.0e}")
    fastest = min(qualified, key=lambda peer: qualified[peer][0], default=None)
    seconds, fit = qualified[fastest] if fastest else (0.0, None)
    times = [(case.ours()[0], fit()[0] if fit and seconds < PATIENCE_SECONDS else seconds) for _ in range(repeats)]
    return {
        "work": f"{name}, {shape[0]:,} × {shape[1]:,}",
        "peer": fastest,
        "ratios": [theirs / mine for mine, theirs in times if fastest],
        "ours_seconds": statistics.median(mine for mine, _ in times),
        "peer_seconds": statistics.median(theirs for _, theirs in times),
        "note": "; ".join(notes),
    }


def rows(repeats: int = 3) -> Iterator[dict[str, Any]]:
    with threadpool_limits(1):
        yield from (row(name, shape, repeats) for name in LIKELIHOODS for shape in SHAPES)
