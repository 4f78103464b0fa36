"""Choosing a block's α, for `tune` and for a prior that asks for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesreg._core.errors import Doubt, InputError, PriorWarning
from bayesreg._engine.optimise.path import require_penalised
from bayesreg._engine.regression import Regression
from bayesreg._studies.arguments import as_grid
from bayesreg._studies.tuning.criteria import Scorer, Search, Trial, best_of, has_spectrum
from bayesreg._studies.tuning.evidence import require_gaussian
from bayesreg._studies.tuning.folds import Splitting
from bayesreg._studies.tuning.peak import Peak
from bayesreg.priors._base import BlockPrior

DEFAULT_FOLDS = 5


@dataclass(frozen=True, eq=False)
class Choice:
    """A search, carried out."""

    search: Search
    scorer: Scorer
    curves: list[list[Trial]]  # For each family, by falling α.
    best: Trial
    best_curve: list[Trial]
    doubts: list[Doubt]


def choose(
    regression: Regression, block: str, criterion: str, cv: Any = DEFAULT_FOLDS, alphas: Any = None,
    seed: int | None = 0, groups: Any = None, l1_ratios: Sequence[float] | None = None, n_jobs: int = 1,
    progress: bool | None = None, unit: str = "copy",
) -> Choice:  # fmt: skip
    """The arguments are those of `tune`."""
    regression.replace(focus=block).target.at_alpha(1.0)  # A prior with no α is refused before any work.
    if criterion != "evidence":
        require_rows(regression)
    else:
        require_gaussian(regression)
    # A learned ν keeps its starting value in the folds: its median would take a posterior for every fit.
    varied = regression.varying(block).replace(likelihood=regression.likelihood.starting())
    splitting = Splitting.of(varied, "cv", cv, groups, seed, unit) if criterion == "cv" else None
    grid = None if alphas is None else np.sort(as_grid("alphas", alphas))[::-1]
    search = Search(criterion, splitting, _families(varied, l1_ratios), grid, unit)
    scorer = search.scorer(varied, n_jobs, progress)
    curves = search.curves(scorer)
    best = best_of([best_of(curve) for curve in curves])
    if not np.isfinite(best.loss):
        raise InputError("The loss is infinite at every alpha. Try larger alphas, or look for an extreme row.")
    best_curve = next(curve for curve in curves if best_of(curve) is best)
    return Choice(search, scorer, curves, best, best_curve, list(search.doubts(varied, best_curve)))


def open_blocks(regression: Regression) -> list[str]:
    """The blocks whose strength is not yet a number."""
    return [block.name for block in regression.target.active if block.parameter or block.prior.tuning_criterion]


def peak_of(regression: Regression, term: Any = None) -> Peak | None:
    """The evidence's peak over all open blocks, or over that of `term`. None for ridge, which `choose` does sooner."""
    require_gaussian(regression)
    free = open_blocks(regression) if term is None else []
    if len(free) <= 1:
        block = free[0] if free else regression.block_of(term)
        unit = regression.replace(focus=block).target.at_alpha(1.0)
        require_penalised(unit)
        if has_spectrum(unit) and not unit.design.smooths:
            return None
        regression, free = regression if free else regression.varying(block), [block]
    return Peak.of(regression, free)


def tuned(regression: Regression) -> Regression:
    """With a number for each α that is to be chosen from the data, once: by the evidence together, others in turn."""
    if regression.tuned is None and regression.criteria:
        current, doubts = regression, []
        together = [name for name in open_blocks(regression) if regression.criteria.get(name) == "evidence"]
        if together and (peak := peak_of(regression)):
            current, doubts = regression.replace(prior=peak.prior(regression.prior, together)), [*peak.doubts(together)]
        for block, criterion in current.criteria.items():
            choice = choose(current, block, criterion)
            current = current.replace(prior=current.prior.with_blocks({block: choice.best.prior}))
            doubts += [Doubt(PriorWarning, doubt.message) for doubt in choice.doubts]
        regression.tuned = current.replace(tuned_by=regression.criteria, doubts=tuple(doubts))
    return regression.tuned or regression


def require_rows(model: Regression) -> None:
    if model.dataset.is_distributed:
        raise InputError(
            "Holding rows out needs them in memory, which a model on Dask never collects. "
            "For ridge use 'evidence'; otherwise tune on a sample of the rows."
        )
    if model.dataset.design.n_rows < 2:
        raise InputError("Holding rows out needs at least 2 of them. Give the prior a number for alpha.")


def _families(model: Regression, l1_ratios: Any) -> list[BlockPrior]:
    target = model.target.at_alpha(1.0)
    require_penalised(target)
    family = target.focused.prior
    settings: Any = family.unwrapped
    if l1_ratios is None:
        return [family]
    if not hasattr(settings, "l1_ratio"):
        raise InputError(f"l1_ratios needs the ElasticNet prior, not {model.prior!r}.")
    ratios = sorted(as_grid("l1_ratios", l1_ratios, 1), reverse=True)
    return [family.wrapping(replace(settings, l1_ratio=ratio)) for ratio in ratios]
