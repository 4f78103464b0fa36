"""Would other data have chosen the same columns, with the same signs?"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesreg._api.model import Mode, Model, regression_of
from bayesreg._core.display import Printable, Section
from bayesreg._core.errors import BayesregWarning, InputError, listed, require_choice, require_count, warn
from bayesreg._core.limits import MOST_RESAMPLES
from bayesreg._core.parallel import require_n_jobs, run_jobs
from bayesreg._core.progress import shows_progress
from bayesreg._studies.diagnostics.refits import Refitter, bootstrap_weights, half_weights, resampled, spawn, stacked
from bayesreg._studies.summaries.own_terms import ordinary_columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SCHEMES = {"bootstrap": bootstrap_weights, "half": half_weights}
_STABLE = 0.9
_SURE = 0.95
_SHOWN = 20


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Stability(Printable):
    """The result of `stability`.

    Attributes:
        table: By coefficient: the `map`; the shares of refits in which it is `selected`, `positive` and `negative`;
            and the posterior's `p_positive` and `p_sign`, the probability of the likelier sign.
        refits: The coefficients of each refit that worked; NaN where its rows do not determine one.
        failed: The number of refits that did not work.
        method: How the rows were resampled.
        findings: What stands out, in sentences.
        mode: The fit to all the rows.
    """

    table: pd.DataFrame
    refits: pd.DataFrame
    failed: int
    method: str
    findings: tuple[str, ...]
    mode: Mode

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw how often each coefficient was positive or negative, with the posterior's probability of its sign."""
        from bayesreg._plots.diagnostics import MOST_COEFFICIENTS, plot_stability

        return plot_stability(self._leading(MOST_COEFFICIENTS), len(self.table), self.method, ax)

    def _leading(self, count: int) -> pd.DataFrame:
        """The coefficients that most often have one sign, in the model's order."""
        agreement = self.table[["positive", "negative"]].max(axis=1) + 1e-6 * self.table["p_sign"].fillna(0)
        return self.table[agreement.rank(method="first", ascending=False) <= count]

    def _sections(self) -> list[Section]:
        table = self._leading(_SHOWN).round(dict.fromkeys(self.table.columns[1:], 3))
        part = f"; the {_SHOWN} steadiest of {len(self.table):,} coefficients" if len(self.table) > _SHOWN else ""
        title = f"Stability over {len(self.refits):,} {self.method} samples: prior {self.mode.prior!r}{part}"
        return [title, table, *self.findings]


@shows_progress("Stability")
def stability(
    model: Model, *, resamples: int = 200, method: str = "bootstrap", seed: int | None = 0, n_jobs: int = 1
) -> Stability:
    """How often the mode of a resample keeps each coefficient, beside the posterior's probability of its sign.

    A learned or tuned α, τ or ν is held at the value that the full fit's mode has. Group effects and smooths have
    no one sign, and are left out of the result.

    Args:
        model: The model.
        resamples: The number of refits.
        method: `"bootstrap"` draws N rows with replacement; `"half"` keeps each with probability ½.
        seed: The seed for the resamples and the posterior.
        n_jobs: How many refits run at once. It changes no result.
    """
    dataset = regression_of(model).dataset
    require_count("resamples", resamples, most=MOST_RESAMPLES)
    require_choice("method", method, _SCHEMES)
    require_n_jobs(n_jobs)
    changes = [partial(resampled, _SCHEMES[method], model.likelihood, one) for one in spawn(seed, resamples)]
    dataset.rows  # noqa: B018 - a model on Dask has none, and says so before anything is fitted.
    design = regression_of(model).target.design
    features = [design.features[j] for j in ordinary_columns(design)]
    if not features:
        raise InputError("The model has no coefficient with a sign to keep: group effects and smooths have none.")
    mode = model.map()
    names, remarks = mode._estimate.design.row_names, []
    estimates, failures = stacked(run_jobs(Refitter.of(mode._estimate).fit, changes, n_jobs, "Refitting"), len(names))
    if not len(estimates):
        raise InputError(f"No resample could be fitted. {failures}")
    if failures:
        remarks.append(f"The frequencies leave some resamples out: {failures}")
        warn(remarks[0], BayesregWarning)
    if dataset.design.groups:
        remarks.append("Rows are resampled and groups are not, so a sample of other groups would vary more than this.")
    refits = pd.DataFrame(estimates, columns=names)[features]
    positive, negative = (refits > 0).mean(), (refits < 0).mean()
    table = pd.DataFrame({"map": mode._estimate.coef[features], "selected": (refits.abs() > 0).mean()})
    table = table.assign(positive=positive, negative=negative, p_positive=np.nan, p_sign=np.nan)
    try:
        posterior = model.sample(seed=seed)
        summary = posterior.summary()
        table["p_positive"] = summary["p_positive"].where(summary["sd"] != 0)
        table["p_sign"] = np.maximum(table["p_positive"], posterior._sample.p_negative[table.index])
    except InputError as error:
        remarks.append(f"There are no posterior probabilities. {error}")
    findings = (*_findings(table, refits), *remarks)
    failed = resamples - len(refits)
    return Stability(table=table, refits=refits, failed=failed, method=method, findings=findings, mode=mode)


def _findings(table: pd.DataFrame, refits: pd.DataFrame) -> Iterator[str]:
    agreement = table[["positive", "negative"]].max(axis=1)
    is_stable, is_used, is_sure = agreement >= _STABLE, table["map"] != 0, table["p_sign"] >= _SURE

    def named(chosen: pd.Series) -> str:
        return listed(agreement[chosen].sort_values(ascending=False, kind="stable").index) or "no column"

    has_zeros = bool((refits == 0).any(axis=None))
    if has_zeros:
        sizes = np.quantile((refits.abs() > 0).sum(axis=1), [0.05, 0.95], method="nearest")
        yield (
            f"The mode keeps {is_used.sum():,} of {len(table):,} columns; nine refits in ten keep from {sizes[0]:,} "
            f"to {sizes[1]:,}."
        )
    else:
        yield "No refit sets a coefficient to zero, so only the signs can change."
    yield f"At least {_STABLE:.0%} of the refits keep {named(is_stable)} with the same sign."
    if np.any(is_used & ~is_stable):
        event = "drop or reverse" if has_zeros else "reverse"
        yield f"Other data could well {event} {named(is_used & ~is_stable)}."
    if np.any(~is_used & (table["selected"] >= 0.5)):
        yield f"The mode drops {named(~is_used & (table['selected'] >= 0.5))}, which most refits keep."
    if np.any(is_sure & ~is_stable):
        yield f"The posterior is nonetheless at least {_SURE:.0%} sure of the sign of {named(is_sure & ~is_stable)}."
    if np.any(is_stable & (table["p_sign"] < _STABLE)):
        yield (
            f"The posterior is less than {_STABLE:.0%} sure of the sign of "
            f"{named(is_stable & (table['p_sign'] < _STABLE))}, steady though the refits are."
        )
    undetermined = refits.isna().any() & refits.notna().any()
    if undetermined.any():
        yield f"Some resamples do not determine {named(undetermined)}, and count as not selecting it."
