"""The peak of the evidence over several blocks, the curve through it for each, and the reasons to doubt it."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayesreg._core.errors import ConvergenceWarning, Doubt, InputError, PriorWarning, listed
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.minimise import minimise
from bayesreg._engine.blocks import ZERO_SCALE_ALPHA
from bayesreg._engine.regression import Regression
from bayesreg._studies.tuning.evidence import MARGIN, Evidence
from bayesreg.likelihoods import Likelihood
from bayesreg.priors._base import Prior

_NEGLIGIBLE = 1e-6  # A change in the log evidence.
_OFF_SINGULAR = 1e-10  # The identity's share in a correlation matrix, which keeps it positive definite.
_STANDARD_ERRORS = np.array([0.5, 1, 1.5, 2.2, 3, 4.5, 6.5])  # Where a curve is drawn, on each side of its peak.


@dataclass(frozen=True, eq=False)
class Peak:
    """A maximum of the evidence."""

    evidence: Evidence
    x: Array
    converged: bool

    @classmethod
    def of(cls, regression: Regression, free: Collection[str]) -> Peak:
        """Climb, and climb again from any higher point that the blocks' curves reveal."""
        evidence = Evidence(regression, free)
        if not math.isfinite(evidence.loss_at(evidence.start)):
            raise InputError("The evidence is lost in rounding. Remove near copies among the columns with no penalty.")
        peak = cls._climbed(evidence, evidence.start)
        while (higher := peak._higher_point()) is not None:
            peak = cls._climbed(evidence, higher)
        return peak

    @classmethod
    def _climbed(cls, evidence: Evidence, start: Array) -> Peak:
        """The search only nears the boundary, so each coordinate that does as well at 0 is put there."""
        x, converged = minimise(evidence.loss_at, start)
        limit = evidence.loss_at(x) + _NEGLIGIBLE / 10
        for position in np.concatenate(evidence.places[:-1]):
            trial = np.where(np.arange(x.size) == position, 0, x)
            x = trial if evidence.loss_at(trial) <= limit else x
        return cls(evidence, x, converged)

    def _higher_point(self) -> Array | None:
        for name, (number, _) in self._free.items():
            part, curve = self.evidence.parts[number], self.curves[name]
            if part.correlation is None and curve.min() < -100 * _NEGLIGIBLE:
                x = self.x.copy()
                x[self.evidence.places[number]] = np.arcsinh(float(curve.idxmin()) ** -0.5 / part.units)
                return x if self.evidence.loss_at(x) < self._loss_and_sigma[0] - _NEGLIGIBLE else None
        return None

    # What was found

    @cached_property
    def _free(self) -> dict[str, tuple[int, int]]:
        """By block, the number of its part and its row there."""
        parts = enumerate(self.evidence.parts)
        return {part.blocks[row].name: (at, int(row)) for at, part in parts for row in np.flatnonzero(part.is_free)}

    @cached_property
    def _loss_and_sigma(self) -> tuple[float, float]:
        return self.evidence.loss_and_sigma(self.evidence.point(self.x))

    @property
    def sigma(self) -> float | None:
        return float(self._loss_and_sigma[1]) if self.evidence.target.likelihood.has_sigma else None

    @cached_property
    def alphas(self) -> dict[str, float]:
        roots = self.evidence.point(self.x).roots
        variances = {name: float(np.sum(roots[number][row] ** 2)) for name, (number, row) in self._free.items()}
        return {name: 1 / each if each * ZERO_SCALE_ALPHA > 1 else ZERO_SCALE_ALPHA for name, each in variances.items()}

    @cached_property
    def correlations(self) -> dict[str, Array]:
        """By term, those that were chosen. An effect whose scale is 0 is given none."""
        found = {}
        for part, root in zip(self.evidence.parts, self.evidence.point(self.x).roots, strict=True):
            if part.correlation is not None and part.learns_correlation:
                sd = np.linalg.norm(root, axis=1, keepdims=True)
                rows = root / np.where(sd**2 * ZERO_SCALE_ALPHA > 1, sd, np.inf)
                found[part.correlation.term.text] = np.where(np.eye(sd.size), 1, (1 - _OFF_SINGULAR) * rows @ rows.T)
        return found

    def prior(self, given: Prior, blocks: Collection[str]) -> Prior:
        """With numbers for these blocks, and for the correlations of each term that has no scale left to learn."""
        prior = given.with_blocks({name: given.by_block[name].at_alpha(self.alphas[name]) for name in blocks})
        left = self.alphas.keys() - set(blocks)
        settled = [term.text for term in self.evidence.target.design.groups if left.isdisjoint(term.blocks)]
        chosen = {text: matrix for text, matrix in self.correlations.items() if text in settled}
        return replace(prior, correlations={**prior.fixed_correlations, **chosen}) if chosen else prior  # type: ignore[call-arg]

    @property
    def likelihood(self) -> Likelihood:
        """With numbers for all of its parameters on which the mode's coefficients depend."""
        likelihood = self.evidence.point(self.x).likelihood
        return replace(likelihood, sigma=self.sigma) if likelihood.loss_uses_sigma else likelihood  # type: ignore[call-arg]

    # The curves

    def fall(self, name: str, alpha: float) -> float:
        """How far the log evidence lies below the peak, if this block alone moves to this α."""
        point, (number, row) = self.evidence.point(self.x), self._free[name]
        roots = [root.copy() for root in point.roots]
        if self.alphas[name] == ZERO_SCALE_ALPHA:
            roots[number][row] = np.eye(len(roots[number]))[row]
        roots[number][row] /= np.linalg.norm(roots[number][row]) * math.sqrt(alpha)
        return self.evidence.loss(point._replace(roots=roots)) - self._loss_and_sigma[0]

    @cached_property
    def curves(self) -> dict[str, pd.Series]:
        """For each block, `fall` by falling α: finely near the peak, and coarsely from a scale of 0 to far above it."""
        curves = {}
        for name, (number, row) in self._free.items():
            best, unit = self.alphas[name], self.evidence.parts[number].units[row] ** -2
            near = unit * np.geomspace(30, 0.1, 10)
            if best < ZERO_SCALE_ALPHA:
                curvature = (self.fall(name, best * math.exp(0.1)) + self.fall(name, best * math.exp(-0.1))) / 0.1**2
                error = np.clip(curvature, 1, 1e6) ** -0.5  # That of log α.
                near = best * np.exp(error * np.append(_STANDARD_ERRORS, -_STANDARD_ERRORS))
            far = np.geomspace(100 * unit, min(1e-7 * unit, 1e-3 * best), 9)
            falls = {alpha: self.fall(name, alpha) for alpha in [ZERO_SCALE_ALPHA, *far.tolist(), *near.tolist()]}
            curve = pd.Series(falls | {best: 0.0}, name="loss").rename_axis("alpha").sort_index(ascending=False)
            curves[name] = curve[np.isfinite(curve)]
        return curves

    def alpha_1se(self, name: str) -> float:
        """The largest α of this block at which the log evidence is within `MARGIN` of the peak."""
        from scipy.optimize import brentq

        curve = self.curves[name]
        first = int(np.argmax(curve.to_numpy() <= MARGIN))
        if first == 0:
            return float(curve.index[0])
        ends = np.log(curve.index[first - 1 : first + 1])
        return math.exp(brentq(lambda log_alpha: self.fall(name, math.exp(log_alpha)) - MARGIN, *ends, xtol=1e-4))

    def doubts(self, blocks: Collection[str]) -> Iterator[Doubt]:
        """About the choices for these blocks."""
        unbounded = [name for name in blocks if self.curves[name].iloc[-1] < MARGIN / 10]
        if unbounded:
            yield Doubt(
                PriorWarning,
                f"The evidence does not fall as the scale of {listed(unbounded)} grows, so it does not determine "
                "alpha. Those columns may repeat flat ones, or be able to fit every row. Drop them, or give an alpha.",
            )
        elif not self.converged:
            remedy = "Drop a term that repeats another, or give some blocks an alpha."
            yield Doubt(ConvergenceWarning, f"The search for the evidence's peak did not converge. {remedy}")
        if zero := [name for name in blocks if self.alphas[name] == ZERO_SCALE_ALPHA and name not in unbounded]:
            yield Doubt(
                PriorWarning,
                f"The evidence is greatest where the scale of {listed(zero)} is 0, so the fit leaves those penalised "
                f"columns out; alpha = {ZERO_SCALE_ALPHA:g} stands for that. The data may allow a scale well above 0, "
                "which the posterior with a learned scale shows.",
            )
        for text, matrix in self.correlations.items():
            if np.linalg.eigvalsh(matrix)[0] < 2 * _OFF_SINGULAR:
                yield Doubt(
                    PriorWarning,
                    f"The evidence is greatest where the correlations of ({text}) are singular, as one of ±1 is; they "
                    "are kept just inside that. Drop them with ||, or let the posterior average over them.",
                )
