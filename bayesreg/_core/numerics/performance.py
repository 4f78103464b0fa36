"""How close predicted means come to the responses. Weights count rows, and a measure that has no value is NaN."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from bayesreg._core.numerics.jit import Array

# Each measure's key in a result's `performance`, and its name in a sentence.
MEASURES = {
    "r2": "R²",
    "pinball_explained": "the share of the pinball loss explained",
    "accuracy": "the accuracy",
    "auc": "the AUC",
    "brier": "the Brier score",
    "calibration_slope": "the calibration slope",
    "deviance_explained": "the share of the deviance explained",
    "concordance": "the concordance",
    "rmse": "the root mean squared error",
    "mae": "the mean absolute error",
}


def explained(loss: Array, constants_loss: Array, weights: Array) -> float:
    """The share of the best constant's loss that the predictions remove."""
    total = float(weights @ constants_loss)
    return 1 - float(weights @ loss) / total if total > 0 else math.nan


def error_sizes(y: Array, mean: Array, weights: Array) -> dict[str, float]:
    rmse = math.sqrt(np.average((y - mean) ** 2, weights=weights))
    return {"rmse": rmse, "mae": float(np.average(np.abs(y - mean), weights=weights))}


def auc(y: Array, score: Array, weights: Array) -> float:
    """The chance that an event scores above a row without one, with half for a tie."""
    rank = np.unique(score, return_inverse=True)[1]
    events, others = np.bincount(rank, weights * y), np.bincount(rank, weights * (1 - y))
    pairs = events.sum() * others.sum()
    return float(events @ (np.cumsum(others) - others / 2) / pairs) if pairs else math.nan


def calibration_slope(y: Array, probability: Array, weights: Array) -> float:
    """That of a logistic regression of y on the predicted log odds (Cox 1958). Below 1, they are too extreme."""
    logit = special.logit(np.clip(probability, 1e-15, 1 - 1e-15))
    events, others = logit[(y > 0) & (weights > 0)], logit[(y < 1) & (weights > 0)]
    if not (events.size and others.size and events.min() < others.max() and others.min() < events.max()):
        return math.nan  # The predictions are constant, or separate the classes.
    columns, theta = np.column_stack([np.ones(y.size), (logit - logit.mean()) / logit.std()]), np.zeros(2)

    def loss(theta: Array) -> float:
        return float(weights @ (np.logaddexp(0, columns @ theta) - y * (columns @ theta)))

    for _ in range(100):
        fitted = special.expit(columns @ theta)
        curvature = columns.T * (weights * fitted * (1 - fitted)) @ columns
        step = np.linalg.lstsq(curvature, columns.T @ (weights * (y - fitted)), rcond=None)[0]
        while loss(theta + step) > loss(theta):
            step /= 2
        theta += step
        if np.abs(step).max() < 1e-9 * (1 + np.abs(theta).max()):
            return float(theta[1] / logit.std())
    return math.nan
