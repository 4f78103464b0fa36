"""The criteria by which α is chosen, and the search of a grid that extends itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesreg._core.errors import ConvergenceWarning, DataWarning, Doubt, InputError, PriorWarning
from bayesreg._core.numerics.jit import Array
from bayesreg._engine.optimise.existence import collinearity, with_proper_posterior
from bayesreg._engine.optimise.modes import interpolates
from bayesreg._engine.optimise.path import default_alphas, gives_zeros, is_plain_ridge
from bayesreg._engine.regression import Regression
from bayesreg._engine.sample.conjugate import Conjugate
from bayesreg._engine.target import Target
from bayesreg._studies.loo.tabulated import TABULATED, is_tabulated
from bayesreg._studies.tuning.evidence import MARGIN, Evidence
from bayesreg._studies.tuning.folds import Fold, Splitting, are_counts, leaving_one_out
from bayesreg._studies.tuning.held_out import HeldOut, Yardstick, exact_ridge, refitted
from bayesreg._studies.tuning.held_out_times import held_out_of
from bayesreg.priors._base import BlockPrior

MOST_REFITS = 2000
_EXTENSION = np.geomspace(1, 100, 21)[1:]
_TIE = 1e-12


class Trial(NamedTuple):
    """One prior, scored. Lower is better."""

    prior: BlockPrior
    alpha: float
    loss: float
    se: float
    by_fold: Array | None = None
    eta: Array | None = None  # The held-out predictions, kept only where this may be the best point.
    converged: bool = True


def has_spectrum(unit: Target) -> bool:
    """Whether one SVD gives the evidence at every α. It would make group effects dense."""
    return is_plain_ridge(unit) and unit.is_conjugate and not unit.design.groups


def best_of(points: Sequence[Trial]) -> Trial:
    """The first of those whose loss is the least but for rounding."""
    least = min(point.loss for point in points)
    return next(point for point in points if point.loss <= least + _TIE * abs(least))


@dataclass(eq=False)
class Scorer:
    """Scores priors on one model's rows. The first call sets the σ and the shapes that all later ones use."""

    model: Regression
    criterion: str
    folds: list[Fold] | None  # None for the closed forms.
    by_copy: bool  # Whether a row's copies are held out apart.
    n_jobs: int
    progress: bool | None
    yardstick: Yardstick | None = None

    @cached_property
    def held_out(self) -> HeldOut:
        return held_out_of(self.model, self.folds, self.by_copy)

    @cached_property
    def _conjugate(self) -> Conjugate:
        target = self.model.target.at_alpha(1.0)
        if self.criterion == "evidence":
            with_proper_posterior(target)
        elif cause := collinearity(target):
            raise InputError(f"Leave-one-out needs the unpenalised coefficients to be determined, but {cause}.")
        return Conjugate(target)

    @cached_property
    def evidence(self) -> Evidence:
        return Evidence(self.model, [self.model.focus])

    def sigma_at(self, alpha: float) -> float | None:
        """The σ of greatest evidence at this α."""
        likelihood = self.model.likelihood
        if not has_spectrum(self.model.target.at_alpha(1.0)):
            return self.evidence.at_alpha(alpha)[1] if likelihood.has_sigma else None
        return (
            likelihood.fixed_sigma
            or float(self._conjugate.spectrum.penalised_rss(alpha) / self._conjugate.freedom) ** 0.5
        )

    def __call__(self, family: BlockPrior, alphas: Array) -> list[Trial]:
        likelihood, priors = self.model.likelihood, [family.at_alpha(alpha) for alpha in alphas.tolist()]
        if self.criterion == "evidence":
            losses = np.full(alphas.size, np.inf)
            if has_spectrum(self.model.target.at_alpha(1.0)):
                losses[alphas > 0] = -self._conjugate.log_evidence(alphas[alphas > 0], likelihood.fixed_sigma)
            else:
                losses[alphas > 0] = [self.evidence.at_alpha(alpha)[0] for alpha in alphas[alphas > 0]]
            return [Trial(*row, MARGIN) for row in zip(priors, alphas.tolist(), losses, strict=True)]
        if self.folds is None:
            etas, converged = exact_ridge(self.model, self._conjugate.spectrum, alphas, self.by_copy)
        else:
            etas, converged = refitted(self.model.with_focused(family), self.folds, alphas, self.n_jobs, self.progress)
        self.yardstick = self.yardstick or self.held_out.yardstick(likelihood, etas)
        if self.held_out.has_collapsed(self.yardstick):
            raise InputError(
                "The residual scale collapses to zero: most held-out rows are predicted exactly, as when y is mostly "
                "one value, so the loss cannot tell one alpha from another. Fix the likelihood's sigma."
            )
        points = []
        for prior, alpha, eta, is_certified in zip(priors, alphas.tolist(), etas, converged, strict=True):
            loss, se, by_fold = self.held_out.loss(self.yardstick, eta)
            kept = by_fold if self.criterion == "cv" else None
            points.append(Trial(prior, alpha, np.inf if np.isnan(loss) else loss, se, kept, eta, is_certified))
        limit = best_of(points).loss * (1 + 2 * _TIE)
        return [point._replace(eta=np.array(point.eta) if point.loss <= limit else None) for point in points]


@dataclass(frozen=True, eq=False)
class Search:
    """A whole procedure for choosing the prior, which nested cross-validation repeats on each outer fold."""

    criterion: str
    splitting: Splitting | None
    families: list[BlockPrior]
    alphas: Array | None  # Falling.
    unit: str = "copy"

    def _is_by_copy(self, model: Regression) -> bool:
        if self.splitting is not None:
            return self.splitting.deals_copies(model)
        return self.criterion == "loo" and self.unit == "copy" and are_counts(model.outcomes[0].dataset.rows.weights)

    def scorer(
        self, model: Regression, n_jobs: int = 1, progress: bool | None = False, is_subset: bool = False
    ) -> Scorer:
        folds, by_copy = None, self._is_by_copy(model)
        n_rows = (model.outcomes[0] if by_copy else model).dataset.design.n_rows
        if self.splitting is not None:
            folds = self.splitting.folds(model, is_subset=is_subset)
        elif self.criterion == "loo" and not is_plain_ridge(model.target.at_alpha(1.0)):
            pair = f"{model.prior!r} with {model.likelihood!r}"
            model.likelihood.require_row_density("Leave-one-out")
            if n_rows > MOST_REFITS:
                raise InputError(
                    f"Only ridge has leave-one-out in closed form; {pair} would need {n_rows:,} paths. "
                    f"Use 'cv', or to run them all, br.tune(model, cv={n_rows})."
                )
            folds = leaving_one_out(model, by_copy)
        return Scorer(model, self.criterion, folds, by_copy, n_jobs, progress)

    def curves(self, scorer: Scorer) -> list[list[Trial]]:
        """For each family, its points by falling α."""
        if self.alphas is not None:
            return [scorer(family, self.alphas) for family in self.families]
        return [_default_curve(scorer, family) for family in self.families]

    def doubts(self, model: Regression, curve: list[Trial]) -> Iterator[Doubt]:
        best = best_of(curve)
        found = f"The best alpha by {self.criterion!r}, {best.alpha:.4g},"
        if not best.converged:
            remedy = "Standardise the columns, or remove near copies among them."
            yield Doubt(ConvergenceWarning, f"{found} was scored from a fold whose mode did not converge. {remedy}")
        if self.criterion != "evidence" and not self._is_by_copy(model) and is_tabulated(model.target.problem, "row"):
            yield Doubt(DataWarning, f"{found} may be far too large: {TABULATED}")
        if len(curve) == 1 or best.alpha == 0 or not (best is curve[0] or best is curve[-1]):
            return
        if self.alphas is not None:
            side = "largest" if best is curve[0] else "smallest"
            remedy = "Widen alphas, or leave them out for a grid that extends itself."
            yield Doubt(PriorWarning, f"{found} is the {side} tried, so a better one may lie past the edge. {remedy}")
        elif best is curve[0]:
            meaning = "the penalised columns do no better than none, and the fit all but leaves them out"
            yield Doubt(PriorWarning, f"{found} is at the top edge of the grid: {meaning}.")
        elif interpolates(model.target.at_alpha(1.0)) or not _has_levelled(curve):
            meaning = "the data favour no penalty at all, and the fit may pass through every row"
            yield Doubt(PriorWarning, f"{found} is at the bottom edge of a grid that was extended: {meaning}.")


def _default_curve(scorer: Scorer, family: BlockPrior) -> list[Trial]:
    target = scorer.model.with_focused(family).target
    curve = scorer(family, default_alphas(target, 100 if target.likelihood.is_quadratic else 50))
    # Above the grid, a penalty that gives zeros has only the one mode.
    can_rise = not gives_zeros(target.at_alpha(1.0))
    for _ in range(2):
        best = best_of(curve)
        if best is curve[-1] and not _has_levelled(curve):
            curve = curve + scorer(family, best.alpha / _EXTENSION)
        elif best is curve[0] and can_rise and not _has_levelled(curve[::-1]):
            curve = scorer(family, best.alpha * _EXTENSION[::-1]) + curve
    return _with_peak(curve, lambda alphas: scorer(family, alphas)) if scorer.criterion == "evidence" else curve


def _has_levelled(curve: list[Trial]) -> bool:
    """Whether the loss moves by a negligible part of its standard error over the last factor of 10 in α."""
    end = curve[-1]
    losses = [point.loss for point in curve if 0.099 < point.alpha / end.alpha < 10.1]
    return bool(max(losses) - min(losses) <= 1e-3 * end.se)


def _with_peak(curve: list[Trial], score: Callable[[Array], list[Trial]]) -> list[Trial]:
    """The curve with the optimum between its points added, to about five digits."""
    near = curve
    for _ in range(4):
        k = int(np.argmin([point.loss for point in near]))
        if k in (0, len(near) - 1):
            break
        near = score(np.geomspace(near[k - 1].alpha, near[k + 1].alpha, 32))
    peak = min(near, key=lambda point: point.loss)
    return curve if near is curve else sorted([*curve, peak], key=lambda point: -point.alpha)
