"""Ridge's bias and variance against α, in the least-squares problem that matches the loss at the mode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import Spectrum, compress
from bayesreg._core.numerics.matrix import Matrix
from bayesreg._core.numerics.problem import Problem
from bayesreg._core.parallel import run_jobs
from bayesreg._data.design import Design
from bayesreg._studies.diagnostics.expansion import Expansion, ridge_spectrum
from bayesreg._studies.prediction.responses import coded_response

_LEAST_FREEDOM = 10  # For σ to be taken from the unpenalised fit.


def ridge_factors(local: Expansion) -> Array:
    """The model's penalty factors, or 1 for every column if it penalises none."""
    target = local.target
    if target.active:
        return np.sum([block.shrinkage for block in target.active], axis=0)
    return 1.0 * (np.arange(target.size) >= target.design.intercept)


def analytic(local: Expansion, alphas: Array | None) -> pd.DataFrame:
    """The expected squared error at the training rows, for new responses.

    A direction with eigenvalue λ keeps k = λ/(λ + α). It adds φk² to the variance and (1 − k)²(z² − φ) to the squared
    bias, where z is y's projection on it, so that z² − φ is unbiased for the signal there. The sum is Mallows's Cp.
    """
    problem = local.problem
    spectrum = ridge_spectrum(problem.compressed, ridge_factors(local), problem.rounding)[1]
    n_flat = spectrum.split.flat.size
    freedom, dispersion = problem.total_weight - n_flat - spectrum.values.size, local.dispersion
    if local.target.learns_sigma and freedom >= _LEAST_FREEDOM:
        dispersion = spectrum.leftover / freedom
    alphas = _default_alphas(spectrum, dispersion) if alphas is None else alphas
    kept = spectrum.values**2 / np.add.outer(alphas, spectrum.values**2)
    total = problem.weights.sum() if problem.has_rows else problem.total_weight
    bias2 = np.maximum((1 - kept) ** 2 @ (spectrum.projection**2 - dispersion), 0) / total
    variance = dispersion * (n_flat + np.sum(kept**2, axis=1)) / total
    columns = {
        "df": n_flat + kept.sum(axis=1),
        "bias2": bias2,
        "variance": variance,
        "mse": bias2 + variance + dispersion * problem.total_weight / total,
    }
    return pd.DataFrame(columns, index=pd.Index(alphas, name="alpha"))


def _default_alphas(spectrum: Spectrum, dispersion: float) -> Array:
    """From where ridge does next to nothing to where it leaves next to nothing.

    A direction's error falls until α passes λφ/z², so the grid starts below that too.
    """
    largest = spectrum.values.max(initial=0) ** 2 or 1.0
    shares = dispersion / np.maximum(spectrum.projection**2, 10 * dispersion + 1e-300) / 3
    return np.geomspace(max((spectrum.values**2 * shares).min(initial=largest), 1e-10 * largest), 30 * largest, 31)


def bootstrap(
    local: Expansion, alphas: Array, resamples: Sequence[Callable[[], Array]], test: Any, n_jobs: int
) -> pd.DataFrame:
    """The error of ridge fits to resamples, on the test rows or else on the copies that each resample leaves out.

    Each of `resamples` makes the weights of one, so that they need not all be in memory.
    """
    problem, copies = local.problem, local.target.problem.weights
    one_copy = replace(problem, weights=problem.weights / copies)
    fit = partial(_ridge_path, one_copy, local.target.design, ridge_factors(local), alphas)
    paths = run_jobs(fit, resamples, n_jobs, "Bootstrapping ridge")
    matrix, y, weights = (problem.matrix, problem.y, problem.weights) if test is None else _test_rows(local, test)
    seen, first, second = np.zeros(y.size), np.zeros((y.size, alphas.size)), np.zeros((y.size, alphas.size))
    for resample, path in zip(resamples, paths, strict=True):
        # This is the share of a row's copies that so many draws of it are expected to miss.
        share = np.maximum(1 - 1 / copies, 0) ** resample() if test is None else np.ones(y.size)
        error = y[:, None] - matrix.dot(path.T)
        seen += share
        first += share[:, None] * error
        second += share[:, None] * error**2
    scored = seen > 0
    weights = weights[scored] / weights[scored].sum()
    mse, squared_mean = (weights @ (sums[scored] / seen[scored, None]) ** k for sums, k in ((second, 1), (first, 2)))
    columns = {"bias2_plus_noise": squared_mean, "variance": np.maximum(mse - squared_mean, 0), "mse": mse}
    return pd.DataFrame(columns, index=pd.Index(alphas, name="alpha"))


def _ridge_path(
    problem: Problem, design: Design, factors: Array, alphas: Array, resample: Callable[[], Array]
) -> Array:
    """θ for each α. To standardise a resample afresh is to multiply each penalty by its column's variance."""
    matrix, counts = problem.matrix, resample()
    variance = squares = matrix.squared_norms(counts) / counts.sum()
    if design.intercept:
        variance = squares - (matrix.transpose_dot(counts) / counts.sum()) ** 2
    ridge = factors * np.where(variance > 1e-12 * squares, variance, 1.0) if design.standardize else factors
    columns, spectrum = ridge_spectrum(compress(matrix, problem.y, counts * problem.weights), ridge, problem.rounding)
    path = np.zeros((alphas.size, ridge.size))
    path[:, columns] = spectrum.solve(alphas)
    return path


def _test_rows(local: Expansion, test: Any) -> tuple[Matrix, Array, Array]:
    """The matrix, the working response and the weights of the rows `(X, y)` or `(X, y, offset)`."""
    if not isinstance(test, tuple | list) or len(test) not in (2, 3):
        raise InputError("test must be (X, y), or (X, y, offset) for a model with an offset.")
    design, likelihood = local.target.design, local.target.likelihood
    matrix, constant, index = design.new_rows(test[0], test[2] if len(test) == 3 else None, extrapolate=True)
    y, fitted = coded_response(design, likelihood, test[1], test[0], index), matrix.dot(local.mode.theta)
    score, curvature, _ = likelihood.derivatives(y, fitted + constant, local.sigma)
    curvature = np.full(y.size, local.curvature[0]) if likelihood.is_additive else np.maximum(curvature, 1e-100)
    return matrix, fitted - score / curvature, curvature
