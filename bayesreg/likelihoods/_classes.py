"""What the likelihoods of several classes share.

A row's classes have their probabilities from several linear *predictors*, each of which is an intercept plus Zβ. In a
fit, a row has a fixed number of *slots*: linear combinations of its predictors, which may depend on its class. The
solvers and the samplers take each slot for a row, with a y and an η of its own, and a row's loss is the sum of its
slots'. So `loss`, `derivatives` and the kernels are of slots, while `log_probabilities` is of predictors.
"""

from __future__ import annotations

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import numpy as np
import pandas as pd
from scipy import special

from bayesreg._core.errors import InputError, listed
from bayesreg._core.numerics.contrasts import Coupling
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.performance import explained
from bayesreg.likelihoods._base import Likelihood, Values

MOST_CLASSES = 200


@dataclass(frozen=True, kw_only=True, repr=False)
class ClassLikelihood(Likelihood):
    """y is one of K classes, which are coded from 0."""

    runs_on_dask: ClassVar[bool] = False
    is_ordered: ClassVar[bool]  # Then the classes share β, and cutpoints part them. Otherwise each has its own.

    @abc.abstractmethod
    def classes(self, y: Array, name: str, levels: Sequence[Any] | None, is_ordered: bool) -> tuple[Any, ...]:
        """The labels, in the order of their codes. `levels` are those of a categorical y, which may be ordered."""

    @abc.abstractmethod
    def log_probabilities(self, predictors: Array) -> Array:
        """Those of the K classes, from a row's predictors. Both lie along the last axis."""

    @abc.abstractmethod
    def slots(self, count: int) -> tuple[Array, Array | None]:
        """For a row of each class: its slots' y, and their weights on its predictors, unless they are just those."""

    def slot_coupling(self, n_rows: int, count: int) -> Coupling | None:
        return None

    @abc.abstractmethod
    def pymc_of_rows(self, eta: Any, intercepts: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        """As `pymc`, from η without its intercepts (rows × sets of coefficients), and those."""

    def strata(self, y: Array) -> Array:
        return y

    def constant_fit(self, y: Array, weights: Array, offset: Values) -> float:
        """θ is measured from the fit that has only intercepts."""
        return 0.0

    def draw_classes(self, rng: np.random.Generator, probabilities: Array) -> Array:
        """The code of a new y, for each set of probabilities along the last axis."""
        below = np.cumsum(probabilities[..., :-1], axis=-1)
        return np.sum(below <= rng.random((*below.shape[:-1], 1)), axis=-1)

    def performance(self, y: Array, mean: Array, weights: Array) -> dict[str, float]:
        """`mean` has a column for each class. The Brier score is halved, so that with two it is `Bernoulli`'s."""
        own = 1.0 * (y[:, None] == np.arange(mean.shape[1]))
        loss, constants_loss = (-special.xlogy(own, p).sum(axis=1) for p in (mean, np.average(own, 0, weights)))
        return {
            "accuracy": float(np.average(mean.argmax(axis=1) == y, weights=weights)),
            "brier": float(np.average(np.sum((own - mean) ** 2, axis=1), weights=weights) / 2),
            "deviance_explained": explained(loss, constants_loss, weights),
        }

    # Whatever takes y for a number with a mean is refused here.

    def _refuse(self, *arguments: Any) -> NoReturn:
        raise InputError(
            f"This needs one fitted mean for each row, but under {self!r} a row has a probability for each class. "
            "Take those from predict(), and check the fit with predictive(), loo() or plot(kind='fitted')."
        )

    inverse_link = moments = draw = predictive_limits = pymc = _refuse  # type: ignore[assignment]


def distinct_labels(y: Array) -> list[Any]:
    """Sorted, with whole numbers as integers."""
    found = [label.item() if isinstance(label, np.generic) else label for label in pd.Series(y).drop_duplicates()]
    found = [int(label) if isinstance(label, float) and label.is_integer() else label for label in found]
    return sorted(found, key=str if len({isinstance(label, str) for label in found}) > 1 else None)


def refuse_fractions(labels: Sequence[Any], name: str, family: str) -> None:
    if fractions := [label for label in labels if isinstance(label, float)]:
        raise InputError(
            f"{family} needs classes, but {name!r} has fractional values, such as {listed(fractions, 3)}. Use "
            "Gaussian() for measurements; if these are labels, make the column an ordered pandas Categorical."
        )


def checked_classes(classes: Sequence[Any], name: str) -> tuple[Any, ...]:
    if len(classes) < 2:
        raise InputError(f"Every row of {name!r} is of one class, {listed(classes)}. Give rows of at least two.")
    if len(classes) > MOST_CLASSES:
        raise InputError(
            f"{name!r} has {len(classes):,} classes, and the most is {MOST_CLASSES}. Merge some, or use Poisson() for "
            "counts and Gaussian() for measurements."
        )
    if len(set(map(str, classes))) < len(classes):
        raise InputError(f"Some classes of {name!r} are spelt alike: {listed(classes)}. Give each a label of its own.")
    return tuple(classes)
