"""How plausible the data find each prior of a grid: its evidence p(y | prior), against the best on that grid.

A prior can halve every coefficient and predict nearly as well, so leave-one-out rules out few that are too strong. The
evidence does. It also penalises a vague prior, which only lets the data speak, so it rejects no weaker one.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, special
from scipy.sparse import csgraph

from bayesreg._core.numerics.jit import Array
from bayesreg._engine.target import Target
from bayesreg._studies.loo.pareto import normalised
from bayesreg._studies.sensitivity.axes import MEAN, Axis
from bayesreg._studies.sensitivity.fits import Outcome, paths_of
from bayesreg._studies.sensitivity.reweighting import Anchor, Weights

EVIDENCE = ["log_evidence", "evidence_error"]  # The columns that hold an `Evidence`.
REJECTING_FACTOR = 20  # Occam's window (Madigan and Raftery 1994).
_BRACKET_MARGIN = 3  # By Markov's inequality, the bracket misses by this much under once in 20 times.
_LEAST_SHARED = 10  # Effective draws that two posteriors have in common, below which a bridge's error is unknown.


class Evidence(NamedTuple):
    """The logarithm of a ratio of two priors' evidence, and its Monte Carlo error."""

    log_ratio: float = math.nan
    error: float = math.nan

    def then(self, step: Evidence) -> Evidence:
        """Neighbours may share their draws, so errors are added as if they were not independent."""
        return Evidence(self.log_ratio + step.log_ratio, self.error + step.error)

    @property
    def rejects(self) -> bool:
        return self.log_ratio + 2 * self.error < -math.log(REJECTING_FACTOR)


class Drawn(NamedTuple):
    """A posterior, as weighted draws."""

    target: Target
    anchor: Anchor
    weights: Weights

    @classmethod
    def of(cls, outcome: Outcome) -> Drawn:
        return cls(outcome.target, outcome.anchor, outcome.weights)

    @property
    def size(self) -> float:
        return self.weights.share * self.anchor.run.convergence.least_ess

    def log_ratios(self, start: Target, end: Target) -> Array:
        """Of the two joint densities, at each draw."""
        draws = [(target, self.anchor.draws_for(target)) for target in (start, end)]
        densities = [target.log_prior(at) for target, at in draws]
        if start.likelihood != end.likelihood:  # Huber's δ follows the mode.
            densities = [own + target.log_likelihood(at) for own, (target, at) in zip(densities, draws, strict=True)]
        return densities[1] - densities[0]


def bridge(start: Drawn, end: Drawn) -> Evidence:
    """Bennett's estimate (1976): the r at which E_start expit(u − r) = E_end expit(r − u), for log ratios u.

    If the posteriors hardly overlap, its error is unknown. But importance sampling from `start` then errs low, and from
    `end` high, so the two bracket r (Grosse, Ghahramani and Adams 2015).
    """
    with np.errstate(all="ignore"):
        u, v = (side.log_ratios(start.target, end.target) for side in (start, end))
    if not (np.isfinite(u).all() and np.isfinite(v).all()):
        return Evidence()
    a, b = start.weights.values, end.weights.values
    log_weights = np.log(np.maximum([a, b], 1e-300))

    def imbalance(r: float) -> float:
        return float(np.subtract(*normalised(log_weights + special.log_expit([u - r, r - v]))[1]))

    r = optimize.brentq(imbalance, min(u.min(), v.min()) - 1, max(u.max(), v.max()) + 1)
    f, g = special.expit(u - r), special.expit(r - v)
    overlap = a @ f
    if not overlap * min(start.size, end.size) >= _LEAST_SHARED:
        low, high = normalised(log_weights + np.array([u, -v]))[1] * [1, -1]
        return Evidence(r, (max(abs(r - low), abs(high - r)) + _BRACKET_MARGIN) / 2)
    return Evidence(r, math.sqrt(a @ (f - overlap) ** 2 / start.size + b @ (g - overlap) ** 2 / end.size) / overlap)


def _step(start: Outcome, end: Outcome) -> Evidence:
    if start.method == end.method == "exact":
        return Evidence(end.log_marginal - start.log_marginal, 0.0)
    return bridge(Drawn.of(start), Drawn.of(end)) if start.anchor and end.anchor else Evidence()


def _has_evidence(outcome: Outcome) -> bool:
    """A penalty that levels off, or rises too slowly, is an improper prior, under which y has no probability."""
    if outcome.summary is None or not outcome.has_mixed:
        return False
    block = outcome.target.focused
    if (curve := block.prior.unwrapped.curve) is None:
        return True
    return bool(np.all(block.layout.factor / np.max(block.scale_of(outcome.anchor.run.draws)) > curve.least_rate))


def weigh(outcomes: Sequence[Outcome]) -> tuple[dict[Outcome, Evidence], set[Outcome]]:
    """The evidence of each setting that has neighbours on a grid, and the settings that are rejected as too strong."""
    usable = [one for one in outcomes if one.setting.place and _has_evidence(one)]
    steps, errors = np.zeros((2, len(usable), len(usable)))
    for path in paths_of(usable):
        for start, end in itertools.pairwise(path.outcomes):
            i, j, step = usable.index(start), usable.index(end), _step(start, end)
            if math.isfinite(step.log_ratio):
                steps[i, j], steps[j, i] = step.log_ratio, -step.log_ratio
                errors[i, j] = errors[j, i] = step.error + 1e-7  # An edge of length 0 would count as absent.

    def seen_from(origin: int) -> dict[int, Evidence]:
        """Along the surest route to each setting."""
        lengths, before = csgraph.dijkstra(errors, indices=origin, return_predecessors=True)
        found = {origin: Evidence(0.0, 0.0)}
        for j in np.argsort(lengths)[1 : np.isfinite(lengths).sum()].tolist():
            found[j] = found[before[j]].then(Evidence(steps[before[j], j], errors[before[j], j] - 1e-7))
        return found

    evidence: dict[Outcome, Evidence] = {}
    rejected: set[Outcome] = set()
    for origin, one in enumerate(usable):
        if one not in evidence and errors[origin].any():
            best = max(seen_from(origin).items(), key=lambda item: item[1].log_ratio)[0]
            grid = {usable[j]: found for j, found in seen_from(best).items()}
            evidence |= grid
            rejected |= {each for each in grid if grid[each].rejects and _strength(each) >= _strength(usable[best])}
    # Far out on a coarse grid the error is large, but a prior beyond a rejected one that seems worse still is too.
    for path in (path for path in paths_of(usable) if path.axis.name != MEAN):
        for weaker, stronger in itertools.pairwise(path.outcomes):
            if weaker in rejected and evidence.get(stronger, Evidence()).log_ratio < evidence[weaker].log_ratio:
                rejected.add(stronger)
    return evidence, rejected


def _strength(outcome: Outcome) -> float:
    return sum(Axis(name).strength(value) for name, value in outcome.setting.place.items() if name != MEAN)
