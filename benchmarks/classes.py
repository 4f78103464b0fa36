"""Ordinal and Multinomial posteriors against nutpie, and the multinomial lasso path against glmnet."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

import bayesreg as br
from bayesreg import likelihoods, priors
from benchmarks import paths, samplers

CLASSES = 4


def cases() -> Iterator[samplers.Case]:
    rng = np.random.default_rng(0)
    X = samplers.columns(rng, 2000, 20)
    eta = X[:, ::4] @ rng.normal(0, 0.5, (5, CLASSES))
    for name, likelihood, y in (
        ("Ordinal", likelihoods.Ordinal(), np.digitize(eta[:, 0] + rng.logistic(size=2000), [-1.5, 0, 1.5])),
        ("Multinomial", likelihoods.Multinomial(), np.argmax(eta + rng.gumbel(size=eta.shape), axis=1)),
    ):
        for words, prior in (("lasso", priors.Laplace(alpha=0.005)), ("default", priors.Gaussian())):
            yield samplers.Case(f"{name}, {words} prior, 2,000 × 20, {CLASSES} classes", X, y, prior, likelihood)


@dataclass(frozen=True, eq=False)
class MultinomialData(paths.Data):
    """y holds the classes' codes. As in the logistic path, nobody has an intercept."""

    @classmethod
    def of(cls, kind: str, n: int, p: int) -> MultinomialData:
        rng = np.random.default_rng(0)
        X = np.asfortranarray(samplers.columns(rng, n, p))
        eta = X[:, rng.choice(p, 50, replace=False)] @ rng.standard_normal((50, CLASSES))
        y = np.argmax(3 * eta / eta.std() + rng.gumbel(size=eta.shape), axis=1)
        top = np.abs(X.T @ np.eye(CLASSES)[y]).max() / n
        return cls(kind, X, 1.0 * y, top * np.geomspace(1, 1e-2, 100))

    def gap(self, coef: np.ndarray) -> float:
        """The largest duality gap on the path, over the objective at zero. `coef` has a row for each class and α."""
        if len(coef) != CLASSES * self.alphas.size:
            return np.inf
        coef, strength = coef.reshape(CLASSES, self.alphas.size, -1), self.y.size * self.alphas
        own, log_shares = np.eye(CLASSES)[:, None, self.y.astype(int)], special.log_softmax(coef @ self.X.T, axis=0)
        residual = own - np.exp(log_shares)
        residual /= np.maximum(np.abs(residual @ self.X).max(axis=(0, 2)) / strength, 1)[:, None]
        gaps = np.sum(-own * log_shares - special.entr(own - residual), axis=(0, 2))
        return float(np.max(gaps + strength * np.abs(coef).sum(axis=(0, 2))) / (self.y.size * np.log(CLASSES)))

    def ours(self) -> paths.Timed:
        start = time.process_time()
        model = br.Model(self.X, self.y, priors.Laplace(), likelihoods.Multinomial(), intercept=False)
        coef = br.path(model, self.alphas).coef.to_numpy()
        seconds = time.process_time() - start
        return seconds, coef.reshape(self.alphas.size, -1, CLASSES).transpose(2, 0, 1).reshape(-1, self.X.shape[1])


def rows(repeats: int) -> Iterator[dict[str, Any]]:
    yield from (samplers.row(case, repeats) for case in cases())
    name = f"Multinomial lasso path, 500 × 5,000, {CLASSES} classes"
    work = paths.Work(name, "multinomial", (500, 5000), {"glmnet": 1e-14})
    yield paths.row(work, paths.installed_peers(), repeats, MultinomialData)
