"""What a report is about."""

from __future__ import annotations

import html
import re
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from bayesreg._api.crosscheck import CrossCheck, crosscheck
from bayesreg._api.loo import quiet_loo
from bayesreg._api.model import Mode, Model, Posterior, quiet_mode
from bayesreg._core.errors import BayesregWarning, InputError
from bayesreg._core.terms import Comparison
from bayesreg._data.design import Design
from bayesreg._engine.answers import Estimate
from bayesreg._engine.regression import Regression
from bayesreg._plots.columns import column_units
from bayesreg._report.bars import sizes
from bayesreg._report.markup import Html
from bayesreg._studies.summaries.own_terms import ordinary_columns
from bayesreg._studies.tuning.folds import Splitting
from bayesreg._studies.tuning.held_out_times import held_out_of

_Text = TypeVar("_Text", str, Html)
_MOST_LEVELS = 1000
_COLUMNS = ["lower", "median", "upper", "p_positive"]


@dataclass(frozen=True)
class Subject:
    """The model and the report's settings, with the fits that several sections share."""

    model: Model
    seed: int
    draws: int
    n_jobs: int
    progress: bool | None

    @property
    def design(self) -> Design:
        return self.model._regression.dataset.design

    @property
    def ratio(self) -> str | None:
        """What the effects are called, if the page shows them as ratios."""
        name = self.model.likelihood.ratio_name
        return name and name.partition(" against")[0]  # The page names the reference class itself.

    @property
    def selects(self) -> bool:
        """Whether a draw can leave a term out."""
        return any(block.prior.selects for block in self.model._regression.blocks)

    @cached_property
    def classes(self) -> tuple[Any, ...]:
        """Those of an outcome that has several, in their order; otherwise none."""
        regression = self.model._regression
        return () if regression.dataset.is_distributed else regression.dataset.classes(regression.likelihood) or ()

    @cached_property
    def by_class(self) -> dict[str, tuple[str, Any]]:
        """Where each class has coefficients of its own, the column and the class of each."""
        if not self.classes or self.model._regression.target.design.copies == 1:
            return {}
        return {f"{column}[{label}]": (column, label) for column in self.ordinary for label in self.classes}

    @property
    def null(self) -> int:
        """The value of no effect."""
        return int(self.ratio is not None)

    @cached_property
    def ordinary(self) -> list[str]:
        """The columns outside group terms and smooths."""
        return [self.model.features[j] for j in ordinary_columns(self.design)]

    @property
    def own_blocks(self) -> list[str]:
        """Each group effect and each smooth."""
        return [block for term in self.design.own_terms for block in term.blocks]

    def require_few_levels(self) -> None:
        """For a section that factorises all the columns, or refits them many times."""
        if (count := len(self.model.features) - len(self.ordinary)) > _MOST_LEVELS:
            raise InputError(f"With {count:,} group effects this would take too long.")

    @property
    def is_large(self) -> bool:
        """Whether hundreds of refits would take minutes. Size decides, not time, so that a seed fixes the page."""
        rows, columns = self.design.n_rows, len(self.model.features) * max(len(self.classes) - 1, 1)
        return columns > min(50, rows) or rows * columns > (1e6 if self.model.likelihood.is_quadratic else 2e4)

    @property
    def resamples(self) -> int:
        return 30 if self.is_large else 100

    @property
    def refit_draws(self) -> int:
        """For the dozens of posteriors behind the sensitivity study and the α slider."""
        return self.draws if not self.is_large else max(self.draws // 4, min(self.draws, 100))

    @cached_property
    def mode(self) -> Mode:
        return quiet_mode(self.model) if not self.model._regression.dataset.is_distributed else self.model.map()

    @cached_property
    def posterior(self) -> Posterior:
        return self.model.sample(self.draws, seed=self.seed, progress=self.progress)

    @cached_property
    def check(self) -> CrossCheck:
        return crosscheck(self.model, posterior=self.posterior, seed=self.seed)

    @cached_property
    def estimates(self) -> pd.DataFrame:
        return estimates_of(self.mode, self.posterior)

    @cached_property
    def clear(self) -> list[str]:
        """The effects whose 95% interval excludes `null`, from the largest. Without a posterior there are none."""
        try:
            rows = self.estimates
        except InputError:
            return []
        rows = rows.iloc[np.argsort(-sizes(rows, self.null), kind="stable")]
        return list(rows.index[(rows["lower"] > self.null) | (rows["upper"] < self.null)])

    @cached_property
    def comparisons(self) -> dict[str, Comparison]:
        return dict(getattr(self.design.encoder, "comparisons", {}))

    @cached_property
    def _labels(self) -> dict[str, str]:
        labels = {name: self.design.in_words(name) for name in self.ordinary}
        labels |= {name: f"{labels[column]} (for {label})" for name, (column, label) in self.by_class.items()}
        # Only the brackets of a level or a class mark a name off from the page's own words.
        return {name: labels[name] for name in sorted(labels, key=len, reverse=True) if "[" in name}

    def relabelled(self, text: _Text) -> _Text:
        """With each coefficient's name in words: `arm: high` for `C(arm)[T.high]`."""
        spelt = html.escape if isinstance(text, Html) else str
        labels = {spelt(name): spelt(label) for name, label in self._labels.items() if name != label}
        if not labels:
            return text
        return type(text)(re.sub("|".join(map(re.escape, labels)), lambda found: labels[found[0]], text))

    def term_in_words(self, term: str) -> str:
        """`arm:age`, for `C(arm, ...):age`."""
        for name, level in self.comparisons.items():
            term = term.replace(name.rpartition("[T.")[0] or name, level.factor)
        return term

    @cached_property
    def separate(self) -> set[str]:
        """The columns that can change while all the others stay as they are."""
        return set(getattr(self.design.encoder, "separate_columns", self.ordinary))

    @cached_property
    def performance(self) -> tuple[pd.Series, bool]:
        """The measures of prediction on rows left out, and whether they are reliable."""
        if self.model.likelihood.is_partial:
            return _cross_validated(self.mode._estimate, self.seed), True
        refits = 0 if self.is_large else 10
        loo = quiet_loo(
            self.posterior._sample, max_refits=refits, seed=self.seed, n_jobs=self.n_jobs, progress=self.progress
        )
        return loo.performance, loo.reliable


def held_at(mode: Estimate) -> Regression:
    """The model with all that is learned or tuned held where the mode has it."""
    return mode.regression.replace(
        prior=mode.prior, likelihood=mode.likelihood, tuned_by={}, doubts=(), held_scales=mode.held_scales
    )


def _cross_validated(mode: Estimate, seed: int) -> pd.Series:
    """By the modes of five folds, for a likelihood under which one row has no score."""
    model, etas = held_at(mode), []
    folds = Splitting.of(model, "cv", 5, None, seed).folds(model)
    for fold in folds:
        fitted = Estimate.of(fold.training_model(model))
        matrix, constant = fold.test_rows(model, fitted.design)
        etas.append(matrix.dot(fitted.theta) + constant)
    held_out = held_out_of(model, folds)
    return held_out.performance(model.likelihood, held_out.predicted(model.likelihood, np.concatenate(etas)))


def estimates_of(mode: Mode, posterior: Posterior) -> pd.DataFrame:
    """The ordinary coefficients or their ratios: `lower median upper p_positive mode`, and each column's `unit`."""
    design = mode._estimate.design
    units = pd.Series(column_units(mode._estimate)[0], list(design.features)).iloc[ordinary_columns(design)]
    if mode.likelihood.ratio_name is None:
        coef = posterior._sample.design.to_user(posterior._sample.draws.theta)[1][:, ordinary_columns(design)]
        values = [*np.quantile(coef, [0.025, 0.5, 0.975], axis=0), np.mean(coef > 0, axis=0)]
        rows, point = pd.DataFrame(dict(zip(_COLUMNS, values, strict=True)), units.index), mode.coef
    else:
        with warnings.catch_warnings(action="ignore", category=BayesregWarning):  # Of means, which are not shown.
            rows, point = posterior.effects("ratio"), mode.effects("ratio")
    return rows[_COLUMNS].assign(mode=point[rows.index], unit=units)
