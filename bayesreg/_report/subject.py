"""What a report is about."""

from __future__ import annotations

import html
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import pandas as pd

from bayesreg._api.crosscheck import CrossCheck, crosscheck
from bayesreg._api.loo import Loo, quiet_loo
from bayesreg._api.model import Mode, Model, Posterior, quiet_mode
from bayesreg._core.errors import BayesregWarning, InputError
from bayesreg._core.terms import Comparison
from bayesreg._data.design import Design
from bayesreg._plots.columns import column_units
from bayesreg._report.bars import sizes
from bayesreg._report.markup import Html
from bayesreg._studies.summaries.own_terms import ordinary_columns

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
        return self.model.likelihood.ratio_name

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
        rows, columns = self.design.n_rows, len(self.model.features)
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

    def relabelled(self, text: _Text) -> _Text:
        """With a level such as `C(arm)[T.high]` written `arm[high]`, in an interaction too."""
        spelt = html.escape if isinstance(text, Html) else str
        found = str(text)
        for name in sorted(self.comparisons, key=len, reverse=True):
            if (level := self.comparisons[name]).factor != name:
                found = found.replace(spelt(name), spelt(f"{level.factor}[{level.level}]"))
        return type(text)(found)

    @cached_property
    def separate(self) -> set[str]:
        """The columns that can change while all the others stay as they are."""
        return set(getattr(self.design.encoder, "separate_columns", self.ordinary))

    @cached_property
    def loo(self) -> Loo:
        options = {"seed": self.seed, "n_jobs": self.n_jobs, "progress": self.progress}
        return quiet_loo(self.posterior._sample, max_refits=0 if self.is_large else 10, **options)  # type: ignore[arg-type]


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
