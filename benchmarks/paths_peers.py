"""Other libraries' paths. Each function returns the coefficients, with a row for each α.

X arrives standardised and in Fortran order, and a Gaussian y centred, so no peer is asked to scale or to fit an
intercept; only a sparse X is left for the peer to centre. This file imports nothing of bayesreg, because adelie
runs it in an environment of its own: `python paths_peers.py FOLDER KIND TOLERANCE`.
"""

from __future__ import annotations

import sys
import time
from pathlib import Path

import numpy as np

GROUP_SIZE = 5


def scikit_learn(kind: str, X: np.ndarray, y: np.ndarray, alphas: np.ndarray, tolerance: float) -> np.ndarray:
    from sklearn.linear_model import lasso_path

    return lasso_path(X, y, alphas=alphas, tol=tolerance, max_iter=100_000, copy_X=False)[1].T


def celer(kind: str, X: np.ndarray, y: np.ndarray, alphas: np.ndarray, tolerance: float) -> np.ndarray:
    from celer import celer_path

    if kind == "logistic":  # Its loss is summed, and its classes are ±1.
        return celer_path(X, 2 * y - 1, "logreg", alphas=alphas * y.size, tol=tolerance, use_PN=True, prune=True)[1].T
    if kind == "group":
        scaled = alphas * GROUP_SIZE**0.5
        return celer_path(X, y, "grouplasso", alphas=scaled, groups=GROUP_SIZE, tol=tolerance, prune=True)[1].T
    if not isinstance(X, np.ndarray):
        centring = {"X_offset": np.ravel(X.mean(axis=0)), "X_scale": np.ones(X.shape[1])}
        return celer_path(X, y, "lasso", alphas=alphas, tol=tolerance, prune=True, max_iter=100, **centring)[1].T
    return celer_path(X, y, "lasso", alphas=alphas, tol=tolerance, prune=True)[1].T


def skglm(kind: str, X: np.ndarray, y: np.ndarray, alphas: np.ndarray, tolerance: float) -> np.ndarray:
    import skglm

    settings = {"tol": tolerance, "fit_intercept": False, "warm_start": True}
    if kind == "lasso":
        return skglm.Lasso(**settings).path(X, y, alphas)[1].T
    if kind == "group":
        estimator = skglm.GroupLasso(GROUP_SIZE, weights=np.full(X.shape[1] // GROUP_SIZE, GROUP_SIZE**0.5), **settings)
    else:
        estimator = skglm.SparseLogisticRegression(**settings)
    return np.array([estimator.set_params(alpha=alpha).fit(X, y).coef_.flatten() for alpha in alphas])


def adelie(kind: str, X: np.ndarray, y: np.ndarray, alphas: np.ndarray, tolerance: float) -> np.ndarray:
    import adelie

    settings = {"lmda_path": alphas, "tol": tolerance, "intercept": False, "early_exit": False, "progress_bar": False}
    if kind == "logistic":
        return adelie.grpnet(X, adelie.glm.binomial(y), irls_tol=tolerance, **settings).betas.toarray()
    groups = np.arange(0, X.shape[1], GROUP_SIZE if kind == "group" else 1)
    if X.shape[0] > X.shape[1]:  # Its covariance method is many times faster on tall data.
        settings.pop("intercept")
        gram = np.asfortranarray(X.T @ X / y.size)
        return adelie.gaussian_cov(gram, X.T @ y / y.size, groups=groups, **settings).betas.toarray()
    return adelie.grpnet(X, adelie.glm.gaussian(y), groups=groups, **settings).betas.toarray()


def _run_adelie(folder: Path, kind: str, tolerance: float) -> None:
    X, y, alphas = (np.fromfile(folder / name) for name in ("X", "y", "alphas"))
    X = X.reshape(-1, y.size).T
    adelie(kind, X, y, alphas[:2], tolerance)
    start = time.process_time()
    coef = adelie(kind, X, y, alphas, tolerance)
    np.append(time.process_time() - start, coef).tofile(folder / "answer")


if __name__ == "__main__":
    _run_adelie(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]))
