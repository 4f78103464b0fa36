"""Data of several classes, and their probabilities written from the definitions."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

from tests.oracles.catalogue import PRIORS

# The names of all priors. Those whose mode needs draws are for the slow tests.
QUICK_OR_SLOW = [
    pytest.param(name, marks=[pytest.mark.slow] * (prior.fixed_alpha is None)) for name, prior in PRIORS.items()
]


def probabilities(X, intercepts, coef):
    """Ordinal's if `coef` is a vector, and Multinomial's if it has a column for each class."""
    eta, intercepts = np.asarray(X, dtype=float) @ np.asarray(coef), np.asarray(intercepts)
    if eta.ndim == 2:
        return special.softmax(eta + intercepts, axis=1)
    return np.diff(special.expit(intercepts - eta[:, None]), prepend=0, append=1, axis=1)


def at_mode(mode, X):
    return probabilities(X, mode.intercept if mode.cutpoints is None else mode.cutpoints, mode.coef)


def draw(rng, chances):
    return (rng.random((len(chances), 1)) > np.cumsum(chances, axis=1)[:, :-1]).sum(axis=1)


def simulate(family, n=150, p=3, classes=3, seed=0):
    """Correlated columns of unequal centres and scales, of which the first two are at work."""
    rng = np.random.default_rng(seed)
    Z = 0.9 * rng.standard_normal((n, p)) + 0.45 * rng.standard_normal((n, 1))
    coef = np.append([1.0, -0.7], np.zeros(p))[:p]
    if family.name == "ordinal":
        chances = probabilities(Z, np.linspace(-1, 1.2, classes + 1)[1:-1] * 2, coef)
    else:
        chances = probabilities(Z, np.linspace(0, 0.4, classes), np.outer(coef, np.linspace(-0.7, 0.7, classes)))
    X = pd.DataFrame(Z * rng.uniform(0.5, 3, p) + rng.uniform(-2, 2, p)).add_prefix("x")
    return X, draw(rng, chances)
