"""Average marginal effects: the change in the fitted mean per unit of a variable, averaged over the training rows.

For a number it is Σ wᵢ g′(ηᵢ) ∂ηᵢ/∂x / N, where g is the inverse link. For a 0/1 column or a level it is
Σ wᵢ [g(ηᵢ at that level) − g(ηᵢ at the reference)] / N. Each row keeps its other variables, its offset and its groups.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayesreg._core.errors import DataWarning, InputError, listed, require_choice, warn
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import DenseMatrix, batches
from bayesreg._data.classes import ClassDesign
from bayesreg._data.dataset import Dataset
from bayesreg._data.design import Design
from bayesreg._engine.exponential_moments import ExponentialMoments
from bayesreg._studies.arguments import as_list
from bayesreg._studies.effects.changes import Variables
from bayesreg.likelihoods import Likelihood

_STEP = 1e-5  # In η, of the central difference for g′.
_MOST_WORK = 2e10  # Rows × differences × (draws + columns): a few minutes.


class _Margin(NamedTuple):
    """Sparse arrays that multiply the coefficients of the standardised columns, as in `Change`."""

    name: str
    mean: Any  # One row: the mean change in η. NaN where there is no slope.
    high: Any = None  # None where `mean` says it all.
    low: Any = None
    code: int = 0  # Among classes, the one whose probability it is of.


@dataclass(frozen=True, eq=False)
class Margins:
    """The effects of one model, as functions of θ in the coordinates of the standardised columns."""

    margins: Sequence[_Margin]
    likelihood: Likelihood
    dataset: Dataset | None  # None if the effects are linear in θ.

    @classmethod
    def of(
        cls, design: Design, likelihood: Likelihood, dataset: Dataset | None, variables: Any = None, draws: int = 1
    ) -> Margins:
        """`dataset` is None if the rows are not at hand. `draws` is the number of θ's that will be asked for."""
        encoder: Any = design.encoder
        known = getattr(encoder, "predictors", None)
        known = {name: j for j, name in enumerate(design.features)} if known is None else known
        for name in (names := list(known) if variables is None else as_list("variables", variables)):
            require_choice("Each of variables", name, known)
        is_linear, to_columns = likelihood.is_additive, _to_columns(design)
        asked = [name for name in names if known[name] is None or not is_linear]
        if asked and dataset is None:
            raise InputError(
                "Marginal effects are averages over the training rows, which this fit does not hold: it is on Dask, or "
                "was saved with data=False. Use effects('ratio') or the coefficients, or fit rows that are in memory."
            )
        source: Any = None if dataset is None else Variables(dataset)
        counts = {name: source.n_differences(name) for name in asked}
        _require_time(counts, design.n_rows * (len(design.features) + draws * (not is_linear)))
        margins = []
        for name in dict.fromkeys(names):
            if known[name] is not None and not counts.get(name):
                margins.append(_Margin(name, to_columns[[known[name]]]))
                continue
            assert dataset is not None
            shares = sparse.csr_array(dataset.rows.weights[None] / design.total_weight)
            for label, *moves in source.changes(name, known[name]):
                high, low = (None if move is None else sparse.csr_array(move @ to_columns) for move in moves)
                if high is None:
                    margins.append(_Margin(label, np.nan * sparse.eye_array(1, to_columns.shape[1], format="csr")))
                else:
                    mean = shares @ (high if low is None else high - low)
                    margins.append(_Margin(label, mean) if is_linear else _Margin(label, mean, high, low))
        if undefined := [margin.name for margin in margins if np.isnan(margin.mean.data).any()]:
            warn(
                f"The marginal effect of {listed(undefined)} is NaN: the formula has a step in it, or no slope at some "
                "row. Add the steps to the table as a column of labels, or compare rows with predict_draws.",
                DataWarning,
            )
        return cls(margins, likelihood, None if is_linear else dataset)

    @property
    def names(self) -> list[str]:
        return [margin.name for margin in self.margins]

    def mean_changes(self, size: int) -> Any:
        """Effects × θ: the mean change in η, which under the identity link is the effect itself."""
        return sparse.vstack([sparse.csr_array((0, size)), *(margin.mean for margin in self.margins)], format="csr")

    def defined(self) -> Margins:
        """Without those that have no slope."""
        return replace(self, margins=[margin for margin in self.margins if not np.isnan(margin.mean.data).any()])

    def only(self, position: int) -> Margins:
        return replace(self, margins=self.margins[position : position + 1])

    def values(self, theta: Array, design: Design) -> Array:
        """Effects × draws, from the θ of a design that may have a frame."""
        theta = np.atleast_2d(theta if design.frame is None else design.frame.outward(theta))
        values, dataset = self.mean_changes(theta.shape[1]) @ theta.T, self.dataset
        if dataset is None:
            return values
        link, shares = self.likelihood.inverse_link, dataset.rows.weights / design.total_weight
        known = design.shift + (0.0 if dataset.rows.offset is None else dataset.rows.offset[:, None])
        for part in batches(len(theta), 4 * shares.size):
            some = np.ascontiguousarray(theta[part].T)
            eta = dataset.matrix.dot(some) + known
            with np.errstate(invalid="ignore", over="ignore"):
                slope = (link(eta + _STEP) - link(eta - _STEP)) / (2 * _STEP)
                mean_slope = shares @ slope
                for row, (_, _, high, low, _) in zip(values[:, part], self.margins, strict=True):
                    if high is None:
                        row *= mean_slope
                    elif low is None:
                        row[:] = shares @ (slope * (high @ some))
                    else:
                        row[:] = shares @ (link(eta + high @ some) - link(eta + low @ some))
        return values

    def tail_indices(self, design: Design, moments: ExponentialMoments | None) -> Array:
        """The order from which each effect has no moments: under a log link, the least of the rows that it averages."""
        if moments is None or not self.likelihood.has_log_link:
            return np.full(len(self.margins), np.inf)
        assert self.dataset is not None
        matrix = self.dataset.matrix

        def moved(move: Any) -> Iterator[DenseMatrix]:
            for rows in batches(*matrix.shape):
                values = matrix.dense_rows(rows) + (0.0 if move is None else move[rows].toarray())
                basis = None if design.frame is None else design.frame.basis
                yield DenseMatrix(values if basis is None else values @ basis)

        def index(move: Any) -> float:
            for order in (2, 1):
                if not any(moments.are_infinite(rows, order).any() for rows in moved(move)):
                    return np.inf if order == 2 else 2.0
            return 1.0

        own = index(None)
        return np.array([own if low is None else min(index(high), index(low)) for _, _, high, low, _ in self.margins])


class _ClassMargins(Margins):
    """The effects on each class's probability. Those of one variable sum to 0."""

    def mean_changes(self, size: int) -> Any:
        return sparse.csr_array((len(self.margins), size))

    def values(self, theta: Array, design: Any) -> Array:
        assert self.dataset is not None
        likelihood: Any = self.likelihood
        theta, rows = np.atleast_2d(theta), self.dataset.rows
        shares, values = rows.weights / design.total_weight, np.empty((len(self.margins), len(theta)))
        matrix, constant = design.predictors(self.dataset.matrix, 0 * shares if rows.offset is None else rows.offset)

        def chances(predictors: Array) -> Array:
            return shares @ np.exp(likelihood.log_probabilities(predictors))

        for part in batches(len(theta), 8 * constant.size):
            predictors = (matrix.dot(theta[part].T).T + constant).reshape(-1, shares.size, design.width)
            beta = design.standardised(theta[part]).reshape(len(predictors), -1, design.copies)[:, design.plain.kept]
            beta, done = np.pad(beta, ((0, 0), (int(design.plain.intercept), 0), (0, 0))), None
            for row, (_, mean, high, low, code) in zip(values[:, part], self.margins, strict=True):
                if mean is not done:  # A variable's classes come together.
                    move, done = _changes(mean if high is None else high, beta), mean
                    if low is None:
                        step = _STEP / np.maximum(np.abs(move).max(axis=(1, 2), keepdims=True), 1e-200)
                        found = (chances(predictors + step * move) - chances(predictors - step * move)) / (
                            2 * step[:, 0]
                        )
                    else:
                        found = chances(predictors + move) - chances(predictors + _changes(low, beta))
                row[:] = found[:, code]
        return values


def _changes(move: Any, beta: Array) -> Array:
    """Those of η (draws × rows × sets), from the coefficients (draws × columns × sets)."""
    by_row = move @ beta.transpose(1, 0, 2).reshape(beta.shape[1], -1)
    return by_row.reshape(-1, len(beta), beta.shape[2]).transpose(1, 0, 2)


def margins_of(
    design: Design, likelihood: Likelihood, dataset: Dataset | None, variables: Any = None, draws: int = 1
) -> Margins:
    """`Margins.of`, for any design."""
    found = Margins.of(design.plain, likelihood, dataset, variables, draws * design.width)
    if not isinstance(design, ClassDesign):
        return found
    by_class = [
        margin._replace(name=f"{margin.name}[{label}]", code=code)
        for margin in found.margins
        for code, label in enumerate(design.classes)
    ]
    return _ClassMargins(by_class, likelihood, dataset)


def _to_columns(design: Design) -> Any:
    """The user's coefficients are this times those of the standardised columns."""
    return replace(design, frame=None).by_name_matrix()[0][int(design.intercept) :]


def _require_time(counts: dict[str, int], work_each: float) -> None:
    if sum(counts.values()) * work_each > _MOST_WORK:
        raise InputError(
            f"{sum(counts.values()):,} differences, {max(counts.values()):,} of them for "
            f"{max(counts, key=counts.__getitem__)!r}, would each go through every row and draw, which passes the "
            f"limit of {_MOST_WORK:.0e} steps. Name fewer in variables=, or ask for fewer draws."
        )
