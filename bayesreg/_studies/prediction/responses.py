"""What studies of prediction share: the y of new rows, the noise's spread, and a subset of the draws."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg._core.errors import InputError, listed
from bayesreg._core.numerics.jit import Array
from bayesreg._data import inputs
from bayesreg._data.design import Design
from bayesreg._engine.target import Draws
from bayesreg.likelihoods import Likelihood
from bayesreg.likelihoods._base import LocationLikelihood


def pairing_index(X: Any, labels: pd.Index) -> pd.Index | None:
    """The labels that `Design.new_rows` gave, if they are X's own and so can pair other values with its rows."""
    return labels if isinstance(X, pd.DataFrame | pd.Series) and labels.equals(X.index) else None


def coded_response(design: Design, likelihood: Likelihood, y: Any, X: Any, labels: pd.Index) -> Array:
    """The y of the new rows X, which have these labels, as numbers. Classes keep the codes of the fit."""
    y = design.on_fitted_scale(inputs.aligned(y, "y", pairing_index(X, labels), len(labels)), X)
    if design.labels is not None:
        unknown = pd.unique(y[~pd.Series(y).isin(design.labels)])
        if unknown.size:
            raise InputError(f"y has the class {listed(unknown)}, but the model knows only {listed(design.labels)}.")
        return 1.0 * (y == design.labels[1])
    y = inputs.as_numbers(y, "y")
    inputs.complete_rows([(y[:, None], ["y"])], drop=False, remedy="Fill them, or leave those rows out.")
    if likelihood.labels(y, "y") is not None:
        raise InputError("y must hold 0 and 1, as it did in the fit.")
    likelihood.check_support(y, "y")
    return y


def noise_spread(likelihood: Likelihood, sigma: Array, nu: Array) -> Array:
    """Half of the noise's central 68% range: σ for a Gaussian, and finite whatever the tails."""
    assert isinstance(likelihood, LocationLikelihood)
    low, high = likelihood.noise_quantile(special.ndtr(np.array([[-1.0], [1.0]])), sigma, nu)
    return (high - low) / 2


def thinned(draws: Draws, most: int) -> Draws:
    """At most this many draws, evenly spaced through the chains."""
    total = len(draws.theta)
    return draws.take(np.arange(min(most, total)) * total // min(most, total))
