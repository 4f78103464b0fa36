"""What studies of prediction share: the y of new rows, the noise's spread, and a subset of the draws."""

from __future__ import annotations

from typing import Any

import pandas as pd

from bayesreg._core.errors import InputError, listed
from bayesreg._core.numerics.jit import Array
from bayesreg._data import inputs
from bayesreg._data.design import Design
from bayesreg.likelihoods import Likelihood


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
