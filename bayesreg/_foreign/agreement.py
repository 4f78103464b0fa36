"""Whether a model's mode is the fit that it was made from."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesreg._api.model import Model, quiet_mode
from bayesreg._core.errors import ConvergenceWarning, DataWarning, Doubt
from bayesreg._core.numerics.jit import Array

_TOLERANCE = 0.01  # Of the largest standardised coefficient. Other solvers stop early by default.
_SAME_OBJECTIVE = 1e-9


class Translation(NamedTuple):
    model: Model
    intercept: Array | float  # The other library's, in the units of the model's columns, as is `coef`.
    coef: Array
    suspect: str  # What may make the two differ, with a remedy.
    doubts: tuple[Doubt, ...] = ()


def disagreement(found: Translation) -> Iterator[Doubt]:
    mode = quiet_mode(found.model)._estimate
    design, dataset, sigma = mode.design, mode.regression.dataset, mode.positive_sigma
    if not mode.certificate.converged:
        yield Doubt(
            ConvergenceWarning, "The model's mode did not converge, so it could not be checked against the fit."
        )
        return
    intercept, coef = design.to_user(mode.theta)
    spread = dataset.spread.repeat(design.copies)
    moves, level = (found.coef - coef) * spread, np.zeros(1)
    if design.plain.intercept:
        level = found.intercept - intercept + design.plain.centre @ (found.coef - coef).reshape(-1, design.copies)
        level -= level.mean() * (design.copies > 1)
    noise = mode.residual_scale if mode.likelihood.is_additive else 1.0
    limit = _TOLERANCE * max(np.abs(coef * spread).max(initial=0), noise / 10, 1e-9 * abs(design.shift))
    if np.abs(np.append(moves, level)).max() <= limit:
        return
    k = int(np.argmax(np.abs(level)))
    name, ours, theirs = "the intercept", np.append(intercept, 0.0)[k], np.ravel(found.intercept)[k]
    if not np.abs(moves).max(initial=0) <= limit:
        j = int(np.argmax(np.abs(moves)))
        name, ours, theirs = f"the coefficient of {design.features[j]!r}", coef[j], found.coef[j]
    difference = f"The mode does not equal the fit: {name} is {ours:.4g} at the mode, and {theirs:.4g} in the fit."
    objective = mode.target.objective(design.from_user(np.asarray(found.intercept), found.coef), sigma)
    if objective - mode.objective <= _SAME_OBJECTIVE * abs(mode.objective):
        yield Doubt(DataWarning, f"{difference} Both minimise the objective, which has more than one minimum.")
    else:
        excess = f"The fit's objective is {objective - mode.objective:.2g} above the least, {mode.objective:.6g}."
        yield Doubt(ConvergenceWarning, f"{difference} {excess} {found.suspect}")
