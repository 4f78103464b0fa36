"""What a mode and a posterior share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from bayesreg._core.display import Printable
from bayesreg._core.errors import InputError, warn
from bayesreg._data.design import Design
from bayesreg._engine.doubts import Doubt
from bayesreg._engine.target import Target
from bayesreg.likelihoods import Likelihood
from bayesreg.priors import Prior

if TYPE_CHECKING:
    from bayesreg._api.model import Model


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Printable):
    """A fit. It predicts from its design alone; whatever needs the training rows asks its model."""

    prior: Prior
    likelihood: Likelihood
    _design: Design
    _doubts: tuple[Doubt, ...] = ()
    _model: Model | None = None  # None in a fit that was saved without its data.

    @property
    def model(self) -> Model:
        """The model that was fitted."""
        if self._model is None:
            raise InputError(
                "This needs the training rows, and the fit was saved without them (data=False, or a fit on Dask). "
                "Fit it again."
            )
        return self._model

    @property
    def warnings(self) -> tuple[str, ...]:
        """The reasons to doubt this fit, each of which was also raised as a warning."""
        return tuple(doubt.message for doubt in self._doubts)

    @property
    def _target(self) -> Target:
        """The model's arrays, with the prior and the likelihood as this fit resolved them."""
        arrays = self.model._untuned
        return Target(arrays.design, arrays.problem, self.prior, self.likelihood)

    def _announced(self) -> Self:
        for doubt in self._doubts:
            warn(doubt.message, doubt.category)
        return self
