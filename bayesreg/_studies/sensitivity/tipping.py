"""The priors at which a conclusion changes, found between the points of the grid."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesreg._core.progress import Progress
from bayesreg._engine.fit import Fit
from bayesreg._engine.optimise.modes import Solution
from bayesreg._engine.optimise.path import is_plain_ridge
from bayesreg._engine.optimise.subsets import best_modes
from bayesreg._engine.sample.closed_form import ClosedForm
from bayesreg._engine.target import Target
from bayesreg._studies.sensitivity.axes import ALPHA, MEAN, SCALE, SD, Axis, place_of, placed
from bayesreg._studies.sensitivity.evidence import EVIDENCE, Drawn, Evidence, bridge
from bayesreg._studies.sensitivity.fits import Options, Outcome, Path, paths_of, sample
from bayesreg._studies.sensitivity.quantities import Quantities
from bayesreg._studies.sensitivity.reweighting import Anchor, reframed, weighted_error
from bayesreg._studies.sensitivity.summaries import COLUMNS

_EXACT, _SAMPLED = 1e-6, 1e-2  # The distances along an `Axis` to within which a root is bracketed.
_LEAST_SIZE = 250  # Fewer effective draws than a row of the table needs, so that few roots need a refit.
_COLUMNS = ["feature", "event", ALPHA, SCALE, "mcse", "likelihood", "note", MEAN, SD, "grid", *EVIDENCE]


class _Probe(NamedTuple):
    strength: float
    value: float

    @property
    def sign(self) -> float:
        return np.sign(self.value)


def _narrow(
    function: Callable[[float], float], axis: Axis, low: _Probe, high: _Probe, tolerance: float
) -> tuple[_Probe, _Probe]:
    """Two close points, between which the function stops having the sign that it has at `low`.

    Secants are drawn through the last two points where it is not zero, so they find the end of a stretch of zeros as
    well as a crossing, and at once on the lasso's piecewise linear path. Bisection steps in where they stall.
    """
    recent, widths = [point for point in (low, high) if point.value], [math.inf] * 3
    margin = tolerance / 2.5
    while (width := axis.distance(low.strength, high.strength)) > tolerance:
        guess = axis.middle(low.strength, high.strength)
        if len(recent) > 1 and recent[-1].value != recent[-2].value and width < widths[-3] / 2:
            (x0, y0), (x1, y1) = recent[-2:]
            secant = x1 - y1 * (x1 - x0) / (y1 - y0)
            if axis.moved(low.strength, -margin) < secant < axis.moved(high.strength, margin):
                guess = min(max(secant, axis.moved(low.strength, margin)), axis.moved(high.strength, -margin))
        point = _Probe(guess, function(guess))
        low, high = (point, high) if point.sign == low.sign else (low, point)
        recent, widths = recent + [point] * bool(point.value), [*widths, width]
    return low, high


class _Path:
    """The mode and the posterior at any strength between the ends of one grid."""

    def __init__(self, path: Path, options: Options) -> None:
        self.options, self.axis, self.model = options, path.axis, path.outcomes[0].setting.model
        outcomes = {self.axis.strength(one.setting.place[self.axis.name]): one for one in path.outcomes}
        self.modes = {strength: one.mode for strength, one in outcomes.items() if one.mode and one.mode.sigma != 0}
        self.posteriors = {strength: one for strength, one in outcomes.items() if one.summary is not None}
        self.anchors = {strength: one.anchor for strength, one in self.posteriors.items() if one.method == "refit"}
        self.is_exact = self.model.target.is_conjugate

    def _target(self, strength: float) -> Target:
        prior = placed(self.model.target.focused.prior, {self.axis.name: self.axis.value(strength)})
        return self.model.with_focused(prior).target

    def _by_nearness(self, strength: float, others: Iterable[float]) -> list[float]:
        return sorted(others, key=lambda other: abs(self.axis.distance(strength, other)))

    @cached_property
    def _form(self) -> ClosedForm:
        return ClosedForm(self.model.target)

    def mode(self, strength: float, one: Quantities) -> float:
        """The quantity's value at the mode, less the value that means no effect."""
        target = self._target(strength)
        return float(one.seen_by(target.design).departures(self._solution(target, strength).theta, 1.0)[0, 0])

    def _solution(self, target: Target, strength: float) -> Solution:
        if self.is_exact and is_plain_ridge(target) and target.focused.prior.fixed_alpha and self.posteriors:
            return Solution(self._form.spectrum.solve(strength), 1.0)

        # What the mode takes at a posterior median is interpolated between the grid's own modes.
        def between(values: list[Any]) -> float:
            return math.exp(np.interp(0, [self.axis.distance(strength, at) for at in self.modes], np.log(values)))

        fixed = [mode.target for mode in self.modes.values()]
        for shape in (shape for shape in target.likelihood.learned if not shape.is_maximised):
            value = between([getattr(each.likelihood, shape.name) for each in fixed])
            target = replace(target, likelihood=target.likelihood.given({shape.name: value}))
        for block in target.learned_blocks:
            alphas = [each.blocks[target.blocks.index(block)].prior.fixed_alpha for each in fixed]
            target = target.with_blocks([block.under(block.prior.at_alpha(between(alphas)))])
        near = self.modes[self._by_nearness(strength, self.modes)[0]]
        start = reframed(near.theta.copy(), near.design, target.design)
        return best_modes(target, [Solution(start, near.sigma or 1.0, near.dual)])[0]

    def _weighted(self, strength: float) -> Drawn:
        target = Fit(self._target(strength)).density
        for other in self._by_nearness(strength, self.anchors)[:2]:
            anchor = self.anchors[other]
            weights = anchor.own_weights if other == strength else anchor.weights_for(target, _LEAST_SIZE)
            if weights:
                return Drawn(target, anchor, weights)
        anchor = self.anchors[strength] = Anchor(target, sample(target, self.options.plan))
        return Drawn(target, anchor, anchor.own_weights)

    def evidence(self, strength: float, known: Mapping[Outcome, Evidence]) -> Evidence:
        """By one step from the nearest setting that has one."""
        near = self.posteriors[self._by_nearness(strength, self.posteriors)[0]]
        if near not in known:
            return Evidence()
        if self.is_exact:
            return known[near].then(Evidence(self._form.at(self._target(strength)).log_marginal - near.log_marginal, 0))
        return known[near].then(bridge(Drawn.of(near), self._weighted(strength)))

    def positive(self, strength: float, one: Quantities, side: float) -> tuple[float, float]:
        """P(quantity > 0) and its Monte Carlo error. An exact 0 counts against this side."""
        if self.is_exact:
            form = self._form.at(self._target(strength))
            one = one.seen_by(form.target.design)
            return float(form.marginals(one.matrix.toarray(), one.constant, np.empty(0))[3][0]), 0.0
        _, anchor, weights = self._weighted(strength)
        values = one.seen_by(anchor.target.design).departures(anchor.run.draws.theta, 1.0)
        is_positive = 1.0 * (values > 0 if side > 0 else values >= 0)
        error = weighted_error(is_positive, weights.values, anchor.run.draws.chains)
        return float(is_positive[0] @ weights.values), float(error[0])

    def mode_events(self, one: Quantities, low: _Probe, end: _Probe) -> Iterator[tuple[str, float, float]]:
        while low.sign != end.sign:
            before, low = _narrow(partial(self.mode, one=one), self.axis, low, end, _EXACT)
            if not low.sign and end.sign == -before.sign:  # A secant can land on the very point where the mode crosses.
                beyond = min(self.axis.moved(low.strength, _EXACT), end.strength)
                after = _Probe(beyond, self.mode(beyond, one))
                low = after if after.sign == end.sign else low
            event = "enters the mode" if not before.sign else "mode changes sign" if low.sign else "leaves the mode"
            yield event, self.axis.middle(before.strength, low.strength), 0.0

    def interval_events(
        self, one: Quantities, side: float, low: _Probe, high: _Probe
    ) -> Iterator[tuple[str, float, float]]:
        errors = []

        def margin(strength: float) -> float:
            positive, error = self.positive(strength, one, side)
            errors.append(error)
            return float(self.margin(positive, side))

        before, after = _narrow(margin, self.axis, low, high, _EXACT if self.is_exact else _SAMPLED)
        root = self.axis.middle(before.strength, after.strength)
        level = special.ndtri(self.options.levels[-1])
        slope = abs(high.value - low.value) / self.axis.distance(low.strength, high.strength)
        distance = (errors[-1] if errors else math.nan) * math.sqrt(2 * math.pi) * math.exp(level**2 / 2) / slope
        yield "interval covers zero" if low.value > 0 else "interval excludes zero", root, distance

    def margin(self, positive: Any, side: float) -> Any:
        """Above 0 if the interval lies wholly on this side of zero. In probits, which change about linearly."""
        return side * special.ndtri(np.clip(positive, 1e-9, 1 - 1e-9)) - special.ndtri(self.options.levels[-1])

    def searches(self) -> Iterator[tuple[int, _Probe, _Probe, Iterator[tuple[str, float, float]]]]:
        """For each change that the grid shows: the quantity, the bracket, and the search, which is not yet run."""
        quantities = self.options.quantities
        followed = np.flatnonzero(~np.isin(quantities.kinds, ["intercept", "sigma"])).tolist()
        if self.modes and not self.model.target.has_pole:
            values = np.hstack([quantities.seen_by(at.design).departures(at.theta, 1.0) for at in self.modes.values()])
            for j in followed:
                for low, high in _changes(_without_crossings(list(map(_Probe, self.modes, values[j])))):
                    yield j, low, high, self.mode_events(quantities.only(j), low, high)
        if not self.posteriors:
            return
        found = list(self.posteriors.values())
        summaries = np.array([one.summary for one in found])
        positive, zero = (summaries[:, COLUMNS.index(name)] for name in ("p_positive", "p_zero"))
        # A probability that hovers at the interval's level would cross it again and again by chance.
        level = self.options.levels[-1]
        sizes = np.array([one.effective_size for one in found])
        is_clear = np.abs(np.maximum(positive, 1 - positive - zero).T - level) >= 2 * np.sqrt(
            level * (1 - level) / sizes
        )
        is_clear[:, [0, -1]] = True
        for side in (1.0, -1.0):
            margins = self.margin((positive + zero * (side < 0)).T, side)
            for j in followed:
                points = itertools.compress(map(_Probe, self.posteriors, margins[j]), is_clear[j])
                for low, high in _changes(list(points)):
                    yield j, low, high, self.interval_events(quantities.only(j), side, low, high)


def _without_crossings(points: list[_Probe]) -> list[_Probe]:
    """Without each lone zero between opposite signs. Only a search tells whether the mode rests there or crosses."""
    triples = zip(points, points[1:], points[2:], strict=False)
    lone = [at for low, at, high in triples if not at.sign and low.sign * high.sign < 0]
    return [point for point in points if point not in lone]


def _changes(points: Sequence[_Probe]) -> list[tuple[_Probe, _Probe]]:
    return [(low, high) for low, high in itertools.pairwise(points) if low.sign != high.sign]


def tipping_points(outcomes: Sequence[Outcome], evidence: Mapping[Outcome, Evidence], options: Options) -> pd.DataFrame:
    """Each event is what happens there as the prior gets stronger or, along its mean, as that rises."""
    paths = [_Path(path, options) for path in paths_of(outcomes) if len(path.outcomes) > 1]
    searches = [(path, *search) for path in paths for search in path.searches()]
    rows = []
    with Progress(options.progress) as bar:
        for done, (path, j, low, high, search) in enumerate(searches, 1):
            note, weighed = "", {}
            try:
                events = list(search)
                weighed = {at: path.evidence(at, evidence) for event, at, _ in events if event.startswith("interval")}
            except Exception as error:  # As for a setting, one failure does not lose the study.
                events = [("not located", path.axis.middle(low.strength, high.strength), math.nan)]
                note = f"Something changes between the grid's points on either side, but a fit there failed: {error}"
            axis, place = path.axis, place_of(path.model.target.focused)
            is_informative = axis.name in (MEAN, SD)
            shared: dict[str, Any] = {name: place[name] for name in (MEAN, SD) if name in place and is_informative}
            shared |= {"feature": options.quantities.names[j], "likelihood": repr(path.model.likelihood), "note": note}
            for event, strength, distance in events:
                value = axis.value(strength)
                row = {"event": event, "grid": axis.name, axis.name: value, "mcse": axis.error_of(value, distance)}
                row |= dict(zip(EVIDENCE, weighed.get(strength, Evidence()), strict=True))
                rows.append(((axis.name == MEAN, paths.index(path), j, strength), shared | row))
            bar.update("Locating tipping points", done, len(searches))
    table = pd.DataFrame([row for _, row in sorted(rows, key=lambda pair: pair[0])], columns=_COLUMNS)
    return table.astype(dict.fromkeys([ALPHA, SCALE, MEAN, SD, "mcse", *EVIDENCE], float))
