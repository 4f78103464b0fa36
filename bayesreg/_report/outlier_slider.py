"""One row pushed ever further off the line, and the fits that follow it or resist."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg import likelihoods, priors
from bayesreg._api.model import Mode, Model, quiet_mode
from bayesreg._core.errors import InputError
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.weighted import robust_scale
from bayesreg._engine.answers import Estimate
from bayesreg._plots.columns import largest
from bayesreg._report.findings import Part
from bayesreg._report.markup import joined, note, numbers, slider, tag
from bayesreg._report.subject import Subject

_THRESHOLDS = (0.5, 1.345, 2.0, 4.0, 8.0, 20.0, 100.0)
_DEGREES = (1.0, 2.0, 4.0, 10.0, 30.0, 100.0, 1000.0, 10000.0)
_SIZES = 11
_MOST_ROWS = 1000


def section(subject: Subject) -> Part:
    values = _positions(subject.mode._estimate, subject.seed)
    total, used = subject.design.n_rows, len(values["x"])
    controls = [
        slider("size", "Outlier's size", len(values["sizes"]), len(values["sizes"]) - 2),
        slider("delta", "Huber's δ", len(_THRESHOLDS), _THRESHOLDS.index(1.345)),
        slider("nu", "Student-t's ν", len(_DEGREES), _DEGREES.index(4)),
    ]
    some = f" to {used:,} rows picked at random" * (used < total)
    lead = (
        f"This is an illustration, not a finding. Suppose that row '{values['label']}' were mistyped. The line on "
        f"'{values['feature']}' alone is refitted without a penalty{some}, so its slope is not the model's estimate. "
        "Least squares follows the typo. Huber's method caps the pull of a residual beyond δ, and Student-t lets it "
        "go, the more so the smaller ν is."
    )
    body = [
        tag("div", *controls, class_="controls"),
        tag("div", tag("div", id="lines"), tag("div", id="slopes"), class_="pair"),
        tag("div", id="readout", class_="table", tabindex=0, role="region", aria_label="The slopes"),
        tag("noscript", note("This chart needs JavaScript.", "quiet")),
        numbers("outlier", values),
    ]
    return Part(lead, joined(body))


def _positions(mode: Estimate, seed: int) -> dict[str, Any]:
    """The sliders' numbers: one line under a flat prior, with the model's other coefficients held at the mode."""
    design = mode.design
    if not mode.likelihood.is_additive:
        raise InputError(
            "It shows a mistyped measurement pulling a straight line, and this is another kind of outcome."
        )
    mode = _unframed(mode)
    labels, problem = mode.regression.dataset.rows.labels, mode.target.problem
    rows = np.sort(np.random.default_rng(seed).permutation(len(labels))[:_MOST_ROWS])
    entry, z = _strongest_column(mode, rows)
    name, weights = str(design.names[entry]), problem.weights[rows]
    column, level = design.features.index(name), mode.theta[0] + design.shift if design.intercept else 0.0
    x = z * design.scale[column] + design.centre[column]
    y = (problem.y - problem.eta(mode.theta))[rows] + mode.theta[entry] * z + level
    centre = float(np.average(x, weights=weights)) if design.intercept else 0.0

    def fit(response: Array, likelihood: likelihoods.Likelihood) -> Mode:
        model = Model((x - centre)[:, None], response, priors.Flat(), likelihood, weights, intercept=design.intercept)
        return quiet_mode(model)

    row, sizes, noise = _moves(fit(y, likelihoods.Gaussian()), x - centre, y, weights)

    def lines(likelihood: likelihoods.Likelihood) -> list[dict[str, float]]:
        modes = (fit(y + size * (np.arange(y.size) == row), likelihood) for size in sizes)
        return [_line(found, row) for found in modes]

    return {
        "feature": name,
        "response": design.response,
        "label": str(labels[rows[row]]),
        "x": x.tolist(),
        "y": y.tolist(),
        "centre": centre,
        "row": row,
        "noise": noise,
        "sizes": sizes.tolist(),
        "thresholds": _THRESHOLDS,
        "degrees": _DEGREES,
        "gaussian": lines(likelihoods.Gaussian()),
        "huber": [lines(likelihoods.Huber(k=k)) for k in _THRESHOLDS],
        "student": [lines(likelihoods.StudentT(nu=nu)) for nu in _DEGREES],
    }


def _unframed(mode: Estimate) -> Estimate:
    """The same fit under a flat prior, so that each entry of θ is one standardised column's coefficient."""
    if mode.design.frame is None:
        return mode
    flat = mode.regression.replace(prior=priors.Flat())
    return replace(
        mode, prior=flat.prior, source=flat, design=flat.target.design, theta=mode.design.frame.outward(mode.theta)
    )


def _strongest_column(mode: Estimate, rows: Array) -> tuple[int, Array]:
    """The entry of θ that moves the fit most, and its column. One with more than two values makes a better picture."""
    problem, first = mode.target.problem, int(mode.design.intercept)
    norms = np.where(problem.column_norms > 0, problem.column_norms, 1)
    unfitted = problem.matrix.transpose_dot(problem.weights * (problem.y - problem.eta(mode.theta))) / norms
    effects = np.abs(mode.theta * norms + unfitted)[first:]
    effects = effects[: effects.size - np.count_nonzero(mode.design.kept[mode.design.own_columns])]  # Those come last.
    entries = sorted(largest(effects, 10), key=lambda entry: -effects[entry])
    columns = [(first + j, problem.matrix.take(np.array([first + j])).dense_rows(rows)[:, 0]) for j in entries]
    for least in (3, 2):
        for entry, z in columns:
            if np.unique(z).size >= least and rows.size >= 5:
                return entry, z
    raise InputError("It needs five rows or more, and a column that varies outside groups and smooths.")


def _moves(clean: Mode, distance: Array, y: Array, weights: Array) -> tuple[int, Array, float]:
    """A row near one end, how far to move it, and the noise's scale. The last move flattens least squares or more."""
    noise = robust_scale(y - clean.predict(distance[:, None]), weights)
    if not clean.sigma or noise < 1e-9 * clean.sigma:
        raise InputError("The line passes exactly through most rows, so there is no noise to measure an outlier by.")
    slope, away = float(clean.coef.iloc[0]), np.flatnonzero(distance)
    raisable = away[slope * distance[away] < 0]  # Raising one of these flattens the line.
    candidates = raisable if raisable.size else away
    row = int(candidates[np.argsort(np.abs(distance[candidates]))[int(0.85 * candidates.size)]])
    flattening = -slope * (weights @ distance**2) / (weights[row] * distance[row])
    reach = max(abs(flattening), 30 * noise)
    sizes = [float(f"{size:.2g}") for size in np.geomspace(2 * noise, reach, _SIZES - 1)]
    return row, np.copysign([0.0, *sizes], flattening) + 0.0, noise


def _line(mode: Mode, row: int) -> dict[str, float]:
    return {
        "level": mode.intercept,
        "slope": float(mode.coef.iloc[0]),
        "sigma": mode.sigma or 0.0,
        "weight": float(mode.row_weights.iloc[row]),
        "converged": bool(mode.certificate.converged),
    }
