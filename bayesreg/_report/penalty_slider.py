"""Ridge and lasso fitted side by side at each position of the α slider."""

from __future__ import annotations

import math
import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg import priors
from bayesreg._api.model import Model
from bayesreg._core.errors import BayesregWarning, InputError, gist
from bayesreg._core.parallel import run_jobs
from bayesreg._engine.answers import Estimate
from bayesreg._engine.optimise.path import largest_alpha
from bayesreg._plots.columns import MOST_ROWS, largest, numbering
from bayesreg._report.bars import Bars, in_text, mode_text, sizes
from bayesreg._report.computation import doubt_in_words
from bayesreg._report.findings import Part
from bayesreg._report.markup import Html, joined, note, numbers, slider, table, tag
from bayesreg._report.subject import Subject, estimates_of, held_at
from bayesreg._report.wording import number
from bayesreg.priors._base import DEFAULT_BLOCK

_POSITIONS = 13
_MOST_ALONG = 2000


class _Fit(NamedTuple):
    alpha: float
    rows: pd.DataFrame | None  # None if it could not be fitted.
    notes: list[str]


def section(subject: Subject) -> Part:
    """Every position's table is on the page, and the script only chooses which to show."""
    subject.require_few_levels()
    models, start = _models(subject.mode._estimate)
    fit = partial(_fit, seed=subject.seed, draws=subject.refit_draws)
    fits = run_jobs(fit, models, subject.n_jobs, "Fitting the α slider", subject.progress)
    tables = [one.rows for one in fits if one.rows is not None]
    if not tables:
        raise InputError(fits[start].notes[0])
    null, names = subject.null, list(tables[0].index)
    axis = numbering(names) if MOST_ROWS < len(names) <= _MOST_ALONG else None
    opening = [one.rows for one in (fits[_POSITIONS + start], fits[start]) if one.rows is not None] or tables
    shown = largest(sizes(opening[0], null) + sizes(opening[0], null, "mode"), 10 if axis else MOST_ROWS)
    # Under the weakest priors a few wide intervals would shrink every other bar to a dot, so they run off the edge.
    bars = Bars.spanning((rows.iloc[shown] for rows in opening), null, margin=0.2)
    sides = {"ridge": fits[:_POSITIONS], "lasso": fits[_POSITIONS:]}
    panels = (
        tag("div", *(_position(name, one, place == start, shown, bars) for place, one in enumerate(side)), id=name)
        for name, side in sides.items()
    )
    values: dict[str, Any] = {
        name: [_curves(one, axis is not None, null) for one in side] for name, side in sides.items()
    }
    if axis is not None:
        values |= {
            "places": axis[0].tolist(),
            "axis": axis[1],
            "label": f"log {subject.ratio}" if null else "coefficient",
        }
    lead = (
        f"What a penalty does, on these data: each {subject.ratio or 'effect'} under ridge and under the lasso, at "
        "matching strengths. As α grows the lasso's mode drops effects one by one, while their intervals stay open. "
        "Move the slider with the pointer or the arrow keys."
    ) + f" The tables have the {shown.size} largest." * (shown.size < len(names))
    body = [
        tag("div", slider("alpha", "Penalty α", _POSITIONS, start), class_="controls"),
        tag("div", *panels, class_="pair"),
        bars.key(with_mode=True),
        numbers("penalty", values),
    ]
    return Part(lead, joined(body))


def _position(name: str, fit: _Fit, is_shown: bool, shown: np.ndarray, bars: Bars) -> Html:
    facts, numbers_shown = f"α = {number(fit.alpha)}", None
    if fit.rows is not None:
        facts += f"; the mode keeps {np.sum(fit.rows['mode'] != bars.null):,} of {len(fit.rows):,}"
        lines = (
            [row.Index, mode_text(row, bars.null), *in_text(row, bars.null), bars.bar(row, with_mode=True)]
            for row in fit.rows.iloc[shown].itertuples()
        )
        numbers_shown = table(name.title(), ["", "mode", "estimate", "95% interval", ""], lines)
    notes = (note(doubt_in_words(text), "quiet") for text in fit.notes)
    heading = tag("h3", name.title(), " ", tag("small", facts))
    return tag("div", heading, tag("div", class_="chart"), numbers_shown, *notes, hidden=None if is_shown else "")


def _curves(fit: _Fit, is_drawn: bool, null: int) -> dict[str, Any]:
    found: dict[str, Any] = {"alpha": fit.alpha}
    if is_drawn and fit.rows is not None:
        for key in ("mode", "lower", "median", "upper"):
            values = np.log(np.clip(fit.rows[key], 1e-300, 1e300)) if null else fit.rows[key]
            found[key] = [float(f"{value:.5g}") for value in values]
    return found


def _models(mode: Estimate) -> tuple[list[Model], int]:
    """Those of ridge and then of the lasso, and the position to start at.

    At each position the two priors have the same variance at the mode's σ. Ridge has τ² = φ/α and the lasso
    2b² = 2(φ/Nα)², so the ridge's α is (Nα)²/2φ for the lasso's α.
    """
    design = mode.design
    if mode.sigma == 0:
        raise InputError("The fit is exact, so there is no noise to set the priors' scale by.")
    block = mode.blocks[-1]  # Any named block keeps the prior that it has at the mode.
    if not block.columns.members.size:
        raise InputError("There is no ordinary coefficient, without a prior of its own, for the slider to shrink.")
    factor = tuple(design.by_feature(block.shrinkage)) if block.entries.size else None
    held = held_at(mode)
    lasso = held.with_focused(block.prior.wrapping(priors.Laplace(alpha=1.0, penalty_factor=factor)))
    ridge = held.with_focused(block.prior.wrapping(priors.Gaussian(alpha=1.0, penalty_factor=factor)))
    phi, count = (mode.sigma or 1.0) ** mode.likelihood.phi_power, design.total_weight
    is_wide = len(design.features) >= design.n_rows
    alphas = largest_alpha(lasso.target) * np.geomspace(3e-3 if is_wide else 1e-3, 1.01, _POSITIONS)
    start = _POSITIONS // 2
    if mode.alpha:  # One position stands at the model's own strength, if that is within reach.
        own = math.sqrt(2 * phi * mode.alpha) / count if block.prior.is_quadratic else mode.alpha
        start = int(np.argmin(np.abs(np.log(alphas / own))))
        alphas[start] = own
    pairs = {"ridge": (ridge, (count * alphas) ** 2 / (2 * phi)), "lasso": (lasso, alphas)}
    models = [
        Model._of(base.with_focused(base.blocks[-1].prior.at_alpha(float(a))))
        for base, values in pairs.values()
        for a in values
    ]
    return models, start


def _fit(model: Model, seed: int, draws: int) -> _Fit:
    alpha = float(model.prior.by_block[DEFAULT_BLOCK].fixed_alpha or 0)
    try:
        with warnings.catch_warnings(action="ignore", category=BayesregWarning):  # The results keep them.
            mode, posterior = model.map(), model.sample(draws=draws, seed=seed, progress=False)
    except InputError as error:
        return _Fit(alpha, None, [str(error)])
    notes = {gist(text): text for text in mode.warnings + posterior.warnings}
    return _Fit(alpha, estimates_of(mode, posterior), list(notes.values()))
