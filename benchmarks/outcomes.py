"""Gamma and Cox posteriors against nutpie, and the Cox lasso path against glmnet."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import bayesreg as br
from bayesreg import likelihoods, priors
from benchmarks import paths, samplers


def _times(rng: np.random.Generator, eta: np.ndarray) -> np.ndarray:
    """Times with no ties, and events."""
    failure, censoring = rng.exponential(np.exp(-eta)), rng.exponential(3, eta.size)
    return np.column_stack([np.minimum(failure, censoring), failure < censoring])


def cases() -> Iterator[samplers.Case]:
    rng = np.random.default_rng(0)
    X = samplers.columns(rng, 2000, 20)
    eta = X[:, ::4] @ rng.normal(0, 0.5, 5)
    for name, likelihood, y in (
        ("Gamma", likelihoods.Gamma(), rng.gamma(2, np.exp(eta) / 2)),
        ("Cox", likelihoods.Cox(), _times(rng, eta)),
    ):
        yield samplers.Case(f"{name}, lasso prior, 2,000 × 20", X, y, priors.Laplace(alpha=0.005), likelihood)
        yield samplers.Case(f"{name}, default prior, 2,000 × 20", X, y, priors.Gaussian(), likelihood)


@dataclass(frozen=True, eq=False)
class CoxData(paths.Data):
    """The rows are sorted from the latest time down, and y is minus the time where it is censored."""

    @classmethod
    def of(cls, kind: str, n: int, p: int) -> CoxData:
        rng = np.random.default_rng(0)
        X = samplers.columns(rng, n, p)
        eta = X[:, rng.choice(p, 50, replace=False)] @ rng.standard_normal(50)
        y = _times(rng, 2 * eta / eta.std())
        order = np.argsort(-y[:, 0])
        data = cls(kind, np.asfortranarray(X[order]), (y[:, 0] * (2 * y[:, 1] - 1))[order], np.ones(0))
        top = np.abs(data._slope(np.zeros((1, n))) @ data.X).max() / n
        # Further down the fit is nearly saturated, and glmnet takes minutes.
        return cls(kind, data.X, data.y, top * np.geomspace(1, 0.1, 100))

    def _slope(self, eta: np.ndarray) -> np.ndarray:
        steps = (self.y > 0) / np.cumsum(np.exp(eta), axis=1)
        return (self.y > 0) - np.exp(eta) * np.cumsum(steps[:, ::-1], axis=1)[:, ::-1]

    def gap(self, coef: np.ndarray) -> float:
        """The largest duality gap on the path, over the objective at zero.

        Scaling the residuals by c mixes each risk set's probabilities p with 1 − c on the row that fails, and the
        dual objective is the summed entropy of those mixtures.
        """
        if len(coef) != self.alphas.size:
            return np.inf
        eta, fails, strength = coef @ self.X.T, self.y > 0, self.y.size * self.alphas
        c = 1 / np.maximum(np.abs(self._slope(eta) @ self.X).max(axis=1) / strength, 1)[:, None]
        total = np.cumsum(np.exp(eta), axis=1)
        log_own = eta - np.log(total)
        entropy, own = np.log(total) - np.cumsum(np.exp(eta) * eta, axis=1) / total, np.exp(log_own)
        mixed = 1 - c + c * own
        dual = c * (entropy + own * log_own) - c * np.log(c) * (1 - own) - mixed * np.log(mixed)
        gaps = (-log_own - dual) @ fails + strength * np.abs(coef).sum(axis=1)
        return float(gaps.max() / (np.log(np.arange(1, fails.size + 1)) @ fails))

    def ours(self) -> paths.Timed:
        start, y = time.process_time(), np.column_stack([np.abs(self.y), self.y > 0])
        coef = br.path(br.Model(self.X, y, priors.Laplace(), likelihoods.Cox()), self.alphas).coef.to_numpy()
        return time.process_time() - start, coef


def rows(repeats: int) -> Iterator[dict[str, Any]]:
    yield from (samplers.row(case, repeats) for case in cases())
    work = paths.Work("Cox lasso path, 500 × 5,000", "cox", (500, 5000), {"glmnet": 1e-14})
    yield paths.row(work, paths.installed_peers(), repeats, CoxData)
