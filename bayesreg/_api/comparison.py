"""The ranking of models by leave-one-out predictive accuracy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg._api.loo import Loo, quiet_loo
from bayesreg._api.model import Posterior
from bayesreg._core.display import Printable, Section
from bayesreg._core.errors import BayesregWarning, InputError, warn
from bayesreg._core.numerics.jit import Array
from bayesreg._core.progress import shows_progress
from bayesreg._studies.loo.ranking import TIE_RULE, against_best

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Printable):
    """Models ranked by leave-one-out predictive accuracy, from `compare`.

    Attributes:
        table: By model, best first and unreliable ones last: `elpd`, `se`, `p`, `elpd_diff` (from the first, so
            negative for a worse model), `se_diff`, `reliable` and `verdict`.
        loos: Each model's `Loo`.
        warnings: The reasons for doubt, each of which was also raised as a warning.
    """

    table: pd.DataFrame
    loos: dict[str, Loo]
    warnings: tuple[str, ...]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each model's difference from the best, within two standard errors."""
        from bayesreg._plots.loo import plot_differences

        return plot_differences(self.table.assign(tied=self.table["verdict"] != "worse"), ax)

    def _sections(self) -> list[Section]:
        return [
            f"Leave-one-out comparison of {len(self.table)} models",
            self.table.round(1).astype(str),
            f"A higher elpd predicts better. A model is tied if it is {TIE_RULE}.",
            *(f"Warning: {text}" for text in self.warnings),
        ]


@shows_progress("Comparing")
def compare(fits: Mapping[str, Posterior | Loo], **options: Any) -> Comparison:
    """Rank fits of the same rows and response by leave-one-out predictive accuracy.

    Args:
        fits: By name, two or more posteriors, or results of their `loo`.
        **options: Those of `Posterior.loo`: `unit`, `max_refits`, `seed`, `n_jobs` and `progress`. By default
            `unit` is that of the results that are given.
    """
    if not isinstance(fits, Mapping) or len(set(map(str, fits))) < max(2, len(fits)):
        raise InputError('compare needs two or more fits by name, as in compare({"ridge": post, "lasso": other}).')
    for name, fit in fits.items():
        if not isinstance(fit, Posterior | Loo):
            raise InputError(f"{name!r} is a {type(fit).__name__}, but compare needs posteriors. Pass model.sample().")
    is_by_group = [
        fit._unit == "group" if isinstance(fit, Loo) else options.get("groups") is not None for fit in fits.values()
    ]
    if any(is_by_group) and not all(is_by_group):
        raise InputError("Some of these scores leave out groups and others rows. Give them all the same groups=.")
    if any(is_by_group):
        fits = {name: fit if isinstance(fit, Loo) else quiet_loo(fit._sample, **options) for name, fit in fits.items()}
    _require_same_rows(list(fits), [_rows_of(fit) for fit in fits.values()])
    if any(isinstance(fit, Loo) and fit._unit == "row" for fit in fits.values()):
        options = {"unit": "row"} | options
    loos = {str(name): fit if isinstance(fit, Loo) else quiet_loo(fit._sample, **options) for name, fit in fits.items()}
    found = list(loos.values())
    table = pd.DataFrame({name: [getattr(one, name) for one in found] for name in ("elpd", "se", "p", "reliable")})
    terms, counts = _paired_terms(loos)
    reliable = table.pop("reliable")
    table = table.join(against_best(terms, counts, reliable.to_numpy(), found[0]._unit))
    verdict = np.select([~reliable, table.elpd_diff == 0, table.pop("tied")], ["unreliable", "best", "tied"], "worse")
    table = table.assign(reliable=reliable, verdict=verdict).set_axis(list(loos))
    doubts = [f"For {name!r}, {message}" for name, one in loos.items() for message in one.warnings]
    if len({one._is_density for one in found}) > 1:
        doubts.append(
            "Some of these models give y a density and others a probability. The two are comparable only for counts "
            "whose noise spans several whole numbers."
        )
    for message in doubts:
        warn(message, BayesregWarning)
    ranked = table.sort_values(["reliable", "elpd"], ascending=False)
    return Comparison(table=ranked, loos=loos, warnings=tuple(doubts))


def _paired_terms(loos: Mapping[str, Loo]) -> tuple[Array, Array]:
    """The terms of each elpd (models × terms) and their counts, which all the models must share."""
    (name, first), *others = loos.items()
    counts = first._terms[1]
    for other_name, other in others:
        if other._unit != first._unit and np.any(first._weights != 1):
            cause = f"one leaves out a {first._unit} and the other a {other._unit}. Give both the same unit"
        elif not np.array_equal(other._terms[1], counts):
            cause = "one predicts the outcomes that a row pools, and the other their share"
        else:
            continue
        raise InputError(f"The scores of {name!r} and {other_name!r} are not comparable: {cause}.")
    return np.array([one._terms[0] for one in loos.values()]), counts


def _rows_of(fit: Posterior | Loo) -> tuple[Array, Array, pd.Index]:
    if isinstance(fit, Loo):
        return fit._y, fit._weights, fit.elpd_i.index
    fit._sample.target.problem.require_rows("Leave-one-out")
    regression = fit._sample.regression
    return regression.y, regression.dataset.rows.weights, regression.dataset.rows.labels


def _require_same_rows(names: Sequence[str], rows: Sequence[tuple[Array, Array, pd.Index]]) -> None:
    y, weights, labels = rows[0]
    for name, (other_y, other_weights, other_labels) in zip(names[1:], rows[1:], strict=True):
        both_labelled = not any(index.equals(pd.RangeIndex(len(index))) for index in (labels, other_labels))
        if other_y.size != y.size:
            cause = f"different rows, {y.size:,} and {other_y.size:,} of them"
        elif both_labelled and not labels.equals(other_labels):
            cause = "different rows, or the same rows in another order"
        elif not np.allclose(y, other_y, rtol=1e-12, atol=0):
            cause = "different responses, or the same rows in another order"
        elif not np.array_equal(weights, other_weights):
            cause = "rows with different weights"
        else:
            continue
        raise InputError(
            f"{names[0]!r} and {name!r} were fitted to {cause}, so their scores are not comparable. "
            "Fit every model to the same rows and the same y."
        )
