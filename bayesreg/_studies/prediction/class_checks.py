"""The statistics by which simulated classes are compared with the observed ones."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg._core.numerics.jit import Array
from bayesreg._data.classes import ClassDesign
from bayesreg._studies.prediction.discrepancies import Statistics, bend_of, standardised

# Arrays are draws × rows, and then classes.


def simulated(
    design: ClassDesign, statistics: Statistics, log_shares: Array, y: Array | None, rng: np.random.Generator
) -> tuple[Array, Array, pd.DataFrame, pd.DataFrame]:
    """For each draw: new classes, R², their statistics, and those of y that depend on the draw."""
    likelihood: Any = statistics.likelihood
    shares, y = np.exp(log_shares), y if statistics.on_residuals else None
    new = likelihood.draw_classes(rng, shares)
    of_new, of_y = ({} if y is None else _misfits(design, each, log_shares) for each in (new, y))
    tables = (pd.DataFrame(each, range(len(new))) for each in (of_responses(design, statistics, new) | of_new, of_y))
    return new, _explained_share(shares, y), next(tables), next(tables)


def of_responses(design: ClassDesign, statistics: Statistics, y: Array) -> dict[str, Array]:
    shares = {f"share of {label}": np.mean(y == k, axis=1) for k, label in enumerate(design.classes)}
    return shares | statistics.of_own(y)


def _misfits(design: ClassDesign, y: Any, log_shares: Array) -> dict[str, Array]:
    """Those of y beside each draw's own probabilities.

    Proportional odds give every cutpoint the same slope in η, so the residuals at each should have none.
    """
    y = np.broadcast_to(y.astype(np.intp), log_shares.shape[:2])
    found = {
        "log loss": -np.take_along_axis(log_shares, y[..., None], axis=2)[..., 0].mean(axis=1),
        "accuracy": np.mean(log_shares.argmax(axis=2) == y, axis=1),
    }
    shares = np.exp(log_shares)
    if not design.is_ordered:
        for k, label in enumerate(design.classes):
            odds = special.logit(np.clip(shares[..., k], 1e-12, 1 - 1e-12))
            found[f"curvature of {label}"] = np.mean(((y == k) - shares[..., k]) * bend_of(odds), axis=1)
        return found
    eta, above = special.logsumexp(log_shares[..., 1:], axis=2) - log_shares[..., 0], 1 - np.cumsum(shares, axis=2)
    fit = standardised(eta)
    for k, label in enumerate(design.cutpoints if design.width > 1 else ()):
        found[f"slope at {label}"] = np.mean(((y > k) - above[..., k]) * fit, axis=1)
    return found | {"curvature": np.mean((y - above.sum(axis=2)) * bend_of(eta), axis=1)}


def _explained_share(shares: Array, y: Array | None) -> Array:
    """Bayesian R², with the variances of the classes' indicators added up. With two classes it is Bernoulli's."""
    signal = shares.var(axis=1).sum(axis=1)
    if y is None:
        noise = np.mean(shares * (1 - shares), axis=1).sum(axis=1)
    else:
        noise = ((y[..., None] == np.arange(shares.shape[2])) - shares).var(axis=1).sum(axis=1)
    return signal / np.maximum(signal + noise, np.finfo(float).tiny)
