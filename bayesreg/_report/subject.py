"""What a report is about."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from bayesreg._api.crosscheck import CrossCheck, crosscheck
from bayesreg._api.model import Mode, Model, Posterior, quiet_mode
from bayesreg._core.errors import InputError
from bayesreg._studies.summaries.own_terms import ordinary_columns

_MOST_LEVELS = 1000


@dataclass(frozen=True)
class Subject:
    """The model and the report's settings, with the fits that several sections share."""

    model: Model
    seed: int
    draws: int
    n_jobs: int
    progress: bool | None

    @cached_property
    def ordinary(self) -> list[str]:
        """The columns outside group terms and smooths."""
        return [self.model.features[j] for j in ordinary_columns(self.model._regression.dataset.design)]

    @property
    def own_blocks(self) -> list[str]:
        """Each group effect and each smooth."""
        return [block for term in self.model._regression.dataset.design.own_terms for block in term.blocks]

    def require_few_levels(self) -> None:
        """For a section that factorises all the columns, or refits them many times."""
        if (count := len(self.model.features) - len(self.ordinary)) > _MOST_LEVELS:
            raise InputError(f"With {count:,} group effects this would take too long.")

    @property
    def is_large(self) -> bool:
        """Whether hundreds of refits would take minutes. Size decides, not time, so that a seed fixes the page."""
        rows, columns = self.model._regression.dataset.design.n_rows, len(self.model.features)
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
