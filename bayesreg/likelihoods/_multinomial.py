"""Classes without an order: softmax regression. A row has a slot for each class, whose y is 1 for its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, special

from bayesreg._core.numerics import elementary
from bayesreg._core.numerics.contrasts import Softmax
from bayesreg._core.numerics.jit import Array, as_vector, vector_kernel
from bayesreg.likelihoods._base import Derivatives, Kernels, Values, scale_normaliser
from bayesreg.likelihoods._classes import ClassLikelihood, checked_classes, distinct_labels, refuse_fractions


@vector_kernel
def _rows(y: Array, eta: Array, weights: Array, parameters: Array, constants: Array, slope: Array) -> float:
    """In several passes, so that those which take exponentials and logarithms are flat, and vectorise."""
    count, total = int(constants[1]), 0.0
    sums = np.empty(y.size // count)
    for i in range(sums.size):
        top = eta[count * i]
        for k in range(count * i + 1, count * (i + 1)):
            top = max(top, eta[k])
        for k in range(count * i, count * (i + 1)):
            slope[k] = eta[k] - top
    for k in range(y.size):
        total += weights[k] * y[k] * slope[k]
        slope[k] = elementary.exp(slope[k])
    for i in range(sums.size):
        mass = 0.0
        for k in range(count * i, count * (i + 1)):
            mass += slope[k]
        sums[i], inverse = mass, 1 / mass
        for k in range(count * i, count * (i + 1)):
            slope[k] = weights[k] * (y[k] - slope[k] * inverse)
    for i in range(sums.size):
        sums[i] = elementary.log1p(sums[i] - 1)
    for i in range(sums.size):
        total -= weights[count * i] * sums[i]
    return total


def _count(y: Any) -> int:
    """K, since one slot in K has a y of 1."""
    return round(y.size / y.sum())


def _log_shares(y: Any, eta: Array) -> Array:
    """Each slot's log probability. The slots run along the axis of η on which y varies."""
    axis, count = eta.ndim - y.ndim, _count(y)
    by_row = eta.reshape(*eta.shape[:axis], -1, count, *eta.shape[axis + 1 :])
    # NumPy reduces along a short axis slowly, so the classes are taken one at a time.
    classes = np.moveaxis(by_row, axis + 1, 0)
    shifted = np.ascontiguousarray(classes)
    shifted = shifted - shifted.max(axis=0)
    shifted -= np.log(np.exp(shifted).sum(axis=0))
    return np.moveaxis(shifted, 0, axis + 1).reshape(eta.shape)


@dataclass(frozen=True, kw_only=True, repr=False)
class Multinomial(ClassLikelihood):
    """P(y = k) ∝ exp ηₖ, where each class has an intercept and coefficients of its own. y may hold any labels.

    The prior is on every class's coefficients, as in glmnet, so no class is a baseline. Only differences between
    the classes change a probability, so the intercepts, and coefficients that have a flat prior, sum to 0 over them.
    """

    name = "multinomial"
    ratio_name = "odds ratio against the first class"
    is_ordered = False
    kernels = Kernels(_rows, scale_normaliser)

    def classes(self, y: Array, name: str, levels: Sequence[Any] | None, is_ordered: bool) -> tuple[Any, ...]:
        if levels is None:
            refuse_fractions(levels := distinct_labels(y), name, "Multinomial")
        return checked_classes(levels, name)

    def log_probabilities(self, predictors: Array) -> Array:
        return special.log_softmax(predictors, axis=-1)

    def slots(self, count: int) -> tuple[Array, None]:
        return np.eye(count), None

    def slot_coupling(self, n_rows: int, count: int) -> Softmax:
        return Softmax(np.arange(n_rows * count).reshape(n_rows, count))

    def margins(self, y: Array) -> Any:
        """A row's own η, less that of each other class."""
        others, every = np.flatnonzero(y == 0), sparse.eye_array(y.size, format="csr")
        return every[np.flatnonzero(y)[others // _count(y)]] - every[others]

    def escape_directions(self, y: Array) -> Array:
        return 2 * y - 1

    def loss(self, y: Values, eta: Array, sigma: Values) -> Array:
        return -y * _log_shares(y, eta)

    def derivatives(self, y: Values, eta: Array, sigma: Values) -> Derivatives:
        """The Hessian is diag(p) − ppᵀ, which both diag(p) and 2 diag(p − p²) bound."""
        shares = np.exp(_log_shares(y, eta))
        return Derivatives(shares - y, 2 * shares * (1 - shares), shares)

    def kernel_constants(self, y: Array, weights: Array) -> Array:
        return as_vector([weights @ y, _count(y)])

    def pymc_of_rows(self, eta: Any, intercepts: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        import pymc as pm

        return pm.Categorical, (), {"logit_p": eta + intercepts}

    def describe(self) -> tuple[str, str]:
        return "Σ log Σₖ exp ηᵢₖ − ηᵢ(yᵢ)", "yᵢ ~ Categorical(softmax ηᵢ)"
