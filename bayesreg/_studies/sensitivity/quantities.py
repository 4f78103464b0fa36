"""What a study follows: the intercept, the coefficients, a user's contrasts and predictions, and σ."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesreg._core.errors import InputError, listed, suggestion
from bayesreg._core.numerics.jit import Array
from bayesreg._data.classes import ClassDesign
from bayesreg._data.design import INTERCEPT, SIGMA, Design
from bayesreg._engine.draws import Draws
from bayesreg._engine.exponential_moments import ExponentialMoments
from bayesreg._engine.regression import Regression
from bayesreg._engine.tails import Tails, indices_of
from bayesreg._engine.target import Target
from bayesreg._studies.effects.margins import Margins, margins_of
from bayesreg._studies.effects.tables import (
    MARGINAL,
    RATIO,
    effect_name,
    exponential,
    has_exponential_tails,
    ratio_indices,
)
from bayesreg.likelihoods import Likelihood


@dataclass(frozen=True, eq=False)
class Quantities:
    """matrix · θ + constant, through the inverse link for a prediction and exp for a ratio; then σ, if `has_sigma`.

    Marginal effects that are not linear in θ come first, and are left to `margins`.
    """

    names: list[str]
    kinds: Array  # "intercept", "coefficient", "smooth", "contrast", "ratio", "marginal", "prediction" or "sigma".
    matrix: Any  # A scipy.sparse.csr_array, so that p coefficients need no p × p array.
    constant: Array
    likelihood: Likelihood
    design: Design  # Whose θ they are functions of.
    margins: Margins | None = None

    @classmethod
    def of(
        cls, target: Regression, contrasts: Any, X_new: Any, offset: Any, effects: str | None = None, draws: int = 1
    ) -> Quantities:
        """In the coordinates of the standardised columns, which all of a study's priors share."""
        design = target.arrays[0]
        names, (matrix, constant) = design.row_names, design.by_name_matrix()
        intercepts = design.intercept_names
        kinds = ["intercept" if name in intercepts else "coefficient" for name in names]
        # Levels and bases are too many to follow. A few points stand for each smooth, and `spreads` adds the sds.
        shown = np.delete(np.arange(len(names)), np.add(design.own_columns, design.intercept).astype(int))
        shown, own = (
            design.log_ratios(shown) if effects == RATIO else (shown, sparse.eye_array(len(names), format="csr")[shown])
        )
        names, kinds, weights = [names[j] for j in shown], [kinds[j] for j in shown], [own]
        for kind, (labels, rows) in (("smooth", _curve_points(design)), ("contrast", _contrasts(design, contrasts))):
            names, kinds, weights = names + labels, kinds + [kind] * len(labels), [*weights, rows]
        matrix, constant = sparse.vstack(weights) @ matrix, sparse.vstack(weights) @ constant
        margins = None
        if effects is not None:
            effect_name(target.likelihood, effects)
            have_ratios = ["coefficient"] + ["smooth"] * (design.copies == 1)
            kept = np.flatnonzero(np.isin(kinds, ["contrast"] + have_ratios * (effects == RATIO)))
            names, matrix, constant = [names[j] for j in kept], sparse.csr_array(matrix)[kept], constant[kept]
            kinds = [RATIO if effects == RATIO else "contrast"] * kept.size
        if effects == MARGINAL:
            dataset = None if target.dataset.is_distributed else target.dataset
            found = margins_of(design, target.likelihood, dataset, draws=draws).defined()
            names, kinds = found.names + names, [MARGINAL] * len(found.names) + kinds
            matrix = sparse.vstack([found.mean_changes(matrix.shape[1]), matrix])
            constant = np.append(np.zeros(len(found.names)), constant)
            margins = None if found.dataset is None else found
        if X_new is not None and isinstance(design, ClassDesign):
            raise InputError(
                f"Under {target.likelihood!r} a study follows coefficients and contrasts, not the classes' "
                "probabilities. Leave X_new out, and compare predict() between the priors that matter."
            )
        if X_new is not None:
            rows, shift, index = design.new_rows(X_new, offset)
            matrix, constant = sparse.vstack([matrix, sparse.csr_array(rows.dense_rows())]), np.append(constant, shift)
            names += [f"prediction[{label}]" for label in (index if index.is_unique else range(len(index)))]
            kinds += ["prediction"] * len(index)
        elif offset is not None:
            raise InputError("offset belongs to the rows of X_new, which is missing. Give both, or neither.")
        if target.likelihood.has_sigma:
            names, kinds = [*names, SIGMA], [*kinds, "sigma"]
        if effects is not None and not constant.size:
            raise InputError("The model has no effect to follow. Leave effects out.")
        repeated = pd.Index(names)[pd.Index(names).duplicated()]
        if repeated.size:
            raise InputError(f"The name {listed(repeated)} is taken by another row of the table. Rename the contrast.")
        return cls(names, np.array(kinds), sparse.csr_array(matrix), constant, target.likelihood, design, margins)

    @property
    def has_sigma(self) -> bool:
        return len(self.names) > self.constant.size

    @property
    def nulls(self) -> Array:
        """The value of each that means no effect."""
        return 1.0 * (self.kinds == RATIO)

    def seen_by(self, design: Design) -> Quantities:
        """The same, as functions of this design's θ."""
        frame, own = design.frame, design.unreferenced(self.matrix)
        if frame is None:
            return replace(self, matrix=own, design=design)
        matrix = own if frame.basis is None else sparse.csr_array(own @ frame.basis)
        return replace(self, matrix=matrix, constant=self.constant + own @ frame.origin, design=design)

    def only(self, position: int) -> Quantities:
        """One of them, other than σ."""
        one = slice(position, position + 1)
        margins = self.margins.only(position) if self.margins and self.kinds[position] == MARGINAL else None
        parts: dict[str, Any] = {"names": self.names[one], "kinds": self.kinds[one], "constant": self.constant[one]}
        return replace(self, matrix=self.matrix[one], margins=margins, **parts)

    def values(self, theta: Array, sigma: Array | float) -> Array:
        """Quantities × draws."""
        values = self.matrix @ np.atleast_2d(theta).T + self.constant[:, None]
        predicted = np.flatnonzero(self.kinds == "prediction")
        if predicted.size:
            values[predicted] = self.likelihood.inverse_link(values[predicted])
        ratios = np.flatnonzero(self.kinds == RATIO)
        values[ratios] = exponential(values[ratios])
        if self.margins:
            values[: len(self.margins.names)] = self.margins.values(theta, self.design)
        return np.vstack([values, sigma]) if self.has_sigma else values

    def departures(self, theta: Array, sigma: Array | float) -> Array:
        """`values`, less the `nulls`."""
        return self.values(theta, sigma) - self.nulls[:, None]

    def tail_indices(self, target: Target, draws: Draws | None, tails: Tails) -> Array:
        """For each, the order from which its moments do not exist."""
        indices = np.full(self.constant.size, np.inf)
        if tails.indices.size:
            indices = indices_of(self.matrix, tails.directions, tails.indices)
        predicted = np.flatnonzero(self.kinds == "prediction")
        if not self.likelihood.is_additive:  # A probability has all its moments.
            indices[predicted] = np.inf
        ratios, moments = np.flatnonzero(self.kinds == RATIO), None
        if (
            draws is not None
            and has_exponential_tails(self.likelihood)
            and (predicted.size or ratios.size or self.margins)
        ):
            moments = ExponentialMoments.of(target, draws)
        if ratios.size:
            indices[ratios] = ratio_indices(self.matrix[ratios], indices[ratios], moments)
        if self.margins:
            indices[: len(self.margins.names)] = self.margins.tail_indices(self.design, moments)
        if predicted.size and moments is not None and self.likelihood.has_log_link:
            indices[predicted] = ratio_indices(self.matrix[predicted], indices[predicted], moments)
        return np.append(indices, tails.sigma) if self.has_sigma else indices


def _curve_points(design: Design) -> tuple[list[str], Any]:
    """Each smooth at five evenly spaced points: their names, and their weights on `design.row_names`."""
    names, weights = [], [np.zeros((0, len(design.row_names)))]
    for coder in getattr(design.encoder, "smooth_coders", ()):
        x = np.linspace(coder.low, coder.high, 5)
        digits = next(count for count in range(3, 18) if len({f"{value:.{count}g}" for value in x}) == x.size)
        for name, columns in (curve for block in coder.names for curve in design.by_class(block).items()):
            names += [f"{name} at {value:.{digits}g}" for value in x]
            weights.append(np.zeros((x.size, len(design.row_names))))
            weights[-1][:, np.add(columns, design.intercept)] = coder.basis(x)
    return names, sparse.csr_array(np.vstack(weights))


def _contrasts(design: Design, contrasts: Any) -> tuple[list[str], Any]:
    """Their names, and their weights on `design.row_names`."""
    contrasts = {} if contrasts is None else contrasts
    if isinstance(contrasts, pd.DataFrame):
        contrasts = dict(contrasts.iterrows())
    if not isinstance(contrasts, Mapping):
        raise InputError('contrasts must map a name to weights by column, as in {"a - b": {"a": 1, "b": -1}}.')
    positions = {name: position for position, name in enumerate(design.row_names)}
    weights = np.zeros((len(contrasts), len(positions)))
    for row, (name, given) in zip(weights, contrasts.items(), strict=True):
        if not isinstance(given, Mapping | pd.Series):
            if np.shape(given) != (len(design.features),):
                raise InputError(
                    f"The contrast {name!r} must give weights by column name, or one for each of the "
                    f"{len(design.features)} columns, without {INTERCEPT}."
                )
            given = dict(zip(design.features, given, strict=True))
        for column, weight in given.items():
            if str(column) not in positions:
                raise InputError(f"The contrast {name!r} names no column {column!r}. {suggestion(column, positions)}")
            if not isinstance(weight, int | float | np.integer | np.floating) or not np.isfinite(weight):
                raise InputError(f"In the contrast {name!r}, {column!r} needs a finite number, not {weight!r}.")
            row[positions[str(column)]] += weight
    return [str(name) for name in contrasts], sparse.csr_array(weights)
