"""The responses of new rows, and their numbers of trials."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.errors import InputError, listed
from bayesreg._core.numerics.jit import Array
from bayesreg._data import inputs
from bayesreg._data.classes import ClassDesign, codes_of
from bayesreg._data.design import Design, column_of
from bayesreg.likelihoods import Bernoulli, Likelihood


def pairing_index(X: Any, labels: pd.Index) -> pd.Index | None:
    """The labels that `Design.new_rows` gave, if they are X's own and so can pair other values with its rows."""
    return labels if isinstance(X, pd.DataFrame | pd.Series) and labels.equals(X.index) else None


def coded_response(design: Design, likelihood: Likelihood, y: Any, X: Any, labels: pd.Index) -> Array:
    """The y of the new rows X, which have these labels, as numbers. Classes keep the codes of the fit."""
    y = design.on_fitted_scale(inputs.aligned(y, "y", pairing_index(X, labels), len(labels)), X)
    if isinstance(design, ClassDesign):
        return codes_of(y, design.classes, "y")
    if design.labels is not None:
        unknown = pd.unique(y[~pd.Series(y).isin(design.labels)])
        if unknown.size:
            raise InputError(f"y has the class {listed(unknown)}, but the model knows only {listed(design.labels)}.")
        return 1.0 * (y == design.labels[1])
    y = inputs.as_numbers(y, "y")
    inputs.complete_rows([(y[:, None], ["y"])], drop=False, remedy="Fill them, or leave those rows out.")
    if isinstance(likelihood, Bernoulli) and not np.isin(y, (0, 1)).all():
        raise InputError("y must hold 0 and 1, as it did in the fit.")
    likelihood.check_support(y, "y")
    return y


def trials_of(design: Design, likelihood: Likelihood, trials: Any, X: Any, labels: pd.Index) -> Array | None:
    """Each new row's trials: as given, or from a left side that X can supply, or 1. None if rows pool nothing."""
    if trials is None:
        if not likelihood.pools_outcomes:
            return None
        pair = design.two_columns_in(X)
        return np.ones(len(labels)) if pair is None else likelihood.from_two_columns(pair, design.response)[1]
    trials = column_of(inputs.as_features(X), trials, "trials") if isinstance(trials, str) else trials
    trials = np.full(len(labels), trials) if np.ndim(trials) == 0 else trials
    trials = inputs.as_numbers(inputs.aligned(trials, "trials", pairing_index(X, labels), len(labels)), "trials")
    likelihood.total_of(trials)  # Other likelihoods refuse.
    wrong = ~((trials >= 0) & (trials < 2**53) & (trials == np.round(trials)))
    if wrong.any():
        raise InputError(f"trials must be whole numbers from 0 up, not {trials[wrong][0]:g}. Give one for each row.")
    return trials


def _read(y: Any, X: Any, labels: pd.Index) -> Array:
    """One or two columns of numbers."""
    y = inputs.aligned_response(y, pairing_index(X, labels), len(labels))
    y = y if y.ndim > 1 else inputs.as_numbers(y, "y")
    inputs.complete_rows([(y.reshape(-1, 1), ["y"])], drop=False, remedy="Fill them, or leave those rows out.")
    return y


def counted_response(
    design: Design, likelihood: Likelihood, y: Any, X: Any, labels: pd.Index, trials: Any
) -> tuple[Array | None, Array | None]:
    """The y of new rows, if there is one, and their trials. Where rows pool outcomes, y is two columns or counts."""
    known = trials_of(design, likelihood, trials, X, labels)
    if y is None or known is None:
        return None if y is None else coded_response(design, likelihood, y, X, labels), known
    y = _read(y, X, labels)
    if y.ndim > 1:
        own = likelihood.from_two_columns(y, "y")[1]
        if trials is not None and np.any(own != known):
            raise InputError("The two columns of y do not add up to trials. Leave trials out.")
        return np.round(y[:, 0]), own
    wrong = (y < 0) | (y > known) | (y != np.round(y))
    if wrong.any():
        raise InputError(
            f"y must count each row's successes, but has {y[wrong][0]:g} out of {known[wrong][0]:g} trials. Give "
            "counts with trials=, or two columns: the successes and the failures."
        )
    return y, known


def pooled_response(
    design: Design, likelihood: Likelihood, y: Any, X: Any, labels: pd.Index, weights: Array, is_weighted: bool
) -> tuple[Array, Array]:
    """The y and the weights of new rows as a model would hold them: where rows pool outcomes, shares and trials."""
    if not likelihood.pools_outcomes:
        return coded_response(design, likelihood, y, X, labels), weights
    y, pair = _read(y, X, labels), design.two_columns_in(X)
    if y.ndim == 1 and pair is not None:  # The table tells the trials of its own successes, or of its own shares.
        shares = likelihood.from_two_columns(pair, design.response)[0]
        is_own = not is_weighted if np.allclose(y, shares) else np.array_equal(y, pair[:, 0])
        if is_own:
            y = pair
    if y.ndim > 1:
        y, trials = likelihood.from_two_columns(y, "y")
        if not np.any(weights * trials):
            raise InputError("Every row of y has 0 trials. Check its two columns.")
        return y, weights * trials
    likelihood.check_support(y, "y")
    y = y * (weights > 0)
    return likelihood.exact_means(y, inputs.trials_of_shares(y, np.where(weights > 0, weights, 1)), "y"), weights
