"""Lasso paths of 100 α on sparse columns, against glmnet and celer. The method is that of `paths`.

The Gaussian paths have an intercept, so every library centres the columns implicitly.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import sparse, special
from threadpoolctl import threadpool_limits

import bayesreg as br
from benchmarks import paths


@dataclass(frozen=True, eq=False)
class SparseData(paths.Data):
    per_column: ClassVar[int] = 20
    standardize: ClassVar[bool] = True

    @classmethod
    def of(cls, kind: str, n: int, p: int) -> SparseData:
        """Positive entries in random rows. One column in 20 carries a signal, in all of three times the noise's sd."""
        rng, count = np.random.default_rng(0), cls.per_column * p
        places = rng.integers(n, size=count, dtype=np.int32), rng.integers(p, size=count, dtype=np.int32)
        X = sparse.csc_matrix((rng.exponential(size=count), places), shape=(n, p))
        mean, mean_square = np.ravel(X.mean(axis=0)), np.ravel(X.power(2).mean(axis=0))
        if cls.standardize:
            X = sparse.csc_matrix(X @ sparse.diags((mean_square - (kind != "logistic") * mean**2) ** -0.5))
        X.sort_indices()
        eta = X @ (rng.standard_normal(p) * (rng.random(p) < 0.05))
        eta *= 3 / eta.std()
        y = 1.0 * (rng.random(n) < special.expit(eta)) if kind == "logistic" else eta + rng.standard_normal(n)
        top = np.abs((y - (0.5 if kind == "logistic" else y.mean())) @ X).max() / n
        return cls(kind, X, y if kind == "logistic" else y - y.mean(), top * np.geomspace(1, 1e-2, 100))

    def fitted(self, coef: np.ndarray) -> np.ndarray:
        eta = coef @ self.X.T
        return eta if self.kind == "logistic" else eta - eta.mean(axis=1, keepdims=True)

    def arrays(self) -> dict[str, np.ndarray]:
        X: Any = self.X
        layout = {"X": X.data, "rows": X.indices, "starts": X.indptr, "shape": X.shape}
        return super().arrays() | {name: np.asarray(values, float) for name, values in layout.items()}

    def ours(self) -> paths.Timed:
        start, is_logistic = time.process_time(), self.kind == "logistic"
        likelihood = br.likelihoods.Bernoulli() if is_logistic else br.likelihoods.Gaussian()
        settings = {"standardize": self.standardize, "intercept": not is_logistic}
        path = br.path(br.Model(self.X, self.y, br.priors.Laplace(), likelihood, **settings), self.alphas)
        seconds = time.process_time() - start
        if not path.converged.all():
            raise AssertionError("A mode missed its certificate.")
        return seconds, path.coef.to_numpy()


class UnscaledData(SparseData):
    per_column, standardize = 100, False


WORKS = (
    ("Sparse lasso path, {}, 20 entries a column", "lasso", SparseData, {"glmnet": 6e-15, "celer": 3e-7}),
    (
        "Sparse lasso path, {}, 100 entries a column, not standardised",
        "lasso",
        UnscaledData,
        {"glmnet": 6e-15, "celer": 3e-7},
    ),
    ("Sparse logistic lasso path, {}, 20 entries a column", "logistic", SparseData, {"glmnet": 3e-15}),
)


def rows(repeats: int = 3) -> Iterator[dict[str, Any]]:
    peers = paths.installed_peers()
    with threadpool_limits(1):
        for name, kind, data, tolerances in WORKS:
            for size in (2000, 20_000):
                work = paths.Work(name.format(f"{size:,} × {size:,}"), kind, (size, size), tolerances)
                yield paths.row(work, peers, repeats, data)
