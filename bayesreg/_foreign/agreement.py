"""Whether a model's mode is the fit that it was made from."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg._api.model import Model, quiet_mode
from bayesreg._core.errors import ConvergenceWarning, DataWarning, Doubt
from bayesreg._core.numerics.jit import Array
from bayesreg._data.design import INTERCEPT

_TOLERANCE = 0.01  # Of the largest standardised coefficient. Other solvers stop early by default.
_SAME_OBJECTIVE = 1e-9


class Translation(NamedTuple):
    model: Model
    intercept: Array | float  # The other library's, or its cutpoints. Like `coef` it is in the user's units.
    coef: Array  # In the order of the model's features.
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
    theta = design.from_user(np.asarray(found.intercept), found.coef)
    # Only differences between classes matter to a probability.
    coef, moves = (design.to_user(each)[1].reshape(-1, design.copies) for each in (mode.theta, theta))
    moves -= coef
    if design.copies > 1:
        moves -= moves.mean(axis=1, keepdims=True)
    coef, moves = (np.abs(each * dataset.spread[:, None]).ravel() for each in (coef, moves))
    levels = np.abs(theta - mode.theta)[np.isin(design.names, design.intercept_names)]
    noise = mode.residual_scale if mode.likelihood.is_additive else 1.0
    limit = _TOLERANCE * max(coef.max(initial=0), noise / 10, 1e-9 * abs(design.shift))
    if np.append(moves, levels).max(initial=0) <= limit:
        return
    values = pd.DataFrame(design.by_name(np.array([mode.theta, theta])), columns=design.row_names)
    if moves.max(initial=0) <= limit:
        name = values[design.intercept_names].diff().iloc[1].abs().idxmax()
        what = "the intercept" if name == INTERCEPT else name
    else:
        name = design.features[int(np.argmax(moves))]
        what = f"the coefficient of {name!r}"
    ours, theirs = values[name]
    difference = f"The mode does not equal the fit: {what} is {ours:.4g} at the mode, and {theirs:.4g} in the fit."
    objective = mode.target.objective(theta, sigma)
    if objective - mode.objective <= _SAME_OBJECTIVE * abs(mode.objective):
        yield Doubt(DataWarning, f"{difference} Both minimise the objective, which has more than one minimum.")
    else:
        excess = f"The fit's objective is {objective - mode.objective:.2g} above the least, {mode.objective:.6g}."
        yield Doubt(ConvergenceWarning, f"{difference} {excess} {found.suspect}")
