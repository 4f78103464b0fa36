"""What moves when the data are changed in ways that should not matter?"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesreg._api.model import Mode, Model, regression_of
from bayesreg._core.display import Printable, Section
from bayesreg._core.errors import BayesregWarning, listed, require_count, require_number, warn
from bayesreg._core.limits import MOST_RESAMPLES
from bayesreg._core.numerics.jit import Array
from bayesreg._core.parallel import require_n_jobs, run_jobs
from bayesreg._core.progress import shows_progress
from bayesreg._data.design import INTERCEPT
from bayesreg._engine.answers import Estimate
from bayesreg._studies.diagnostics.changes import Variables, first_copies, is_sorted_by, row_order, share_of
from bayesreg._studies.diagnostics.expansion import Expansion
from bayesreg._studies.diagnostics.refits import (
    Change,
    Refitter,
    bootstrap_weights,
    on_outcomes,
    resampled,
    reweighted,
    spawn,
    stacked,
)
from bayesreg._studies.summaries.coefficients import spread_of
from bayesreg._studies.summaries.own_terms import mean_squares, without_own_columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NOISY_REFITS = 20
_SURE = 0.95
_SHOWN = 20


class _Probe(NamedTuple):
    what: str  # The start of a sentence.
    changes: list[Change]
    limit: float = 1.0  # The shift, in posterior sds, that counts as a move.
    meaning: str = ""
    is_spread: bool = False
    is_half: bool = False


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Probes(Printable):
    """The result of `probes`.

    Attributes:
        table: By name and probe (`influential early late merged noise bootstrap`), how far the mode moved, in
            posterior sds. `noise` is a mean over refits, and `bootstrap` a root mean square. NaN marks a probe that
            does not apply or failed, and a coefficient that the changed data do not determine. A group effect
            or a smooth has one row: the root mean square of its move, over that of its posterior sd.
        summary: By probe: the `largest` shift, the `name` that has it, the `limit` beyond which a shift counts, the
            number that `moved`, and the numbers of `refits` and of those that `failed`.
        findings: What each probe found, in sentences.
        mode: The fit to the unchanged data.
    """

    table: pd.DataFrame
    summary: pd.DataFrame
    findings: tuple[str, ...]
    mode: Mode

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each coefficient's shift under each probe."""
        from bayesreg._plots.diagnostics import MOST_COEFFICIENTS, plot_probes

        return plot_probes(self._leading(MOST_COEFFICIENTS), len(self.table), ax)

    def _leading(self, count: int) -> pd.DataFrame:
        """The rows that come nearest to the limits, in the model's order."""
        excess = (self.table.abs() / self.summary["limit"]).fillna(0).max(axis=1)
        return self.table[excess.rank(method="first", ascending=False) <= count].dropna(axis=1, how="all")

    def _sections(self) -> list[Section]:
        part = f"; the {_SHOWN} of {len(self.table):,} that move most" if len(self.table) > _SHOWN else ""
        title = f"Probes: how far the mode moves, in posterior sds{part}"
        return [title, self._leading(_SHOWN).round(2), *self.findings]


@shows_progress("Probing")
def probes(
    model: Model,
    *,
    drop: float = 0.01,
    order: Any = None,
    rare: float = 10,
    noise: float = 0.1,
    resamples: int = 100,
    seed: int | None = 0,
    n_jobs: int = 1,
) -> Probes:
    """Refit the mode to changed data, and report what moved in posterior standard deviations.

    A learned or tuned α, τ or ν is held at the value that the full fit's mode has.

    Args:
        model: The model.
        drop: The share of the rows to drop, from the largest Cook's distance down.
        order: A value for each row, such as a date, or a predictor's name, which says what is early and what is late.
            By default, the order of the rows, unless they are sorted by the outcome.
        rare: A category with fewer rows than this is rare.
        noise: The sd of the noise that is added to each numeric predictor, as a share of its own.
        resamples: The number of bootstrap samples, or 0 for none.
        seed: The seed for the noise, the resamples and the posterior.
        n_jobs: How many refits run at once. It changes no result.
    """
    dataset = regression_of(model).dataset
    require_number("drop", drop, 0, 1)
    require_number("rare", rare, closed=True)
    require_number("noise", noise, closed=True)
    require_count("resamples", resamples, 0, most=MOST_RESAMPLES)
    require_n_jobs(n_jobs)
    seeds, in_time = spawn(seed, _NOISY_REFITS + resamples), row_order(dataset, order)
    mode = model.map()
    estimate = mode._estimate
    names, full = estimate.design.row_names, estimate.design.by_name(estimate.theta)
    design, drawn = estimate.design, model.sample(seed=seed)
    posterior = without_own_columns(drawn.summary().loc[names], design)
    coef = drawn._sample.design.to_user(drawn._sample.draws.thinned(200).theta)[1]
    variances = pd.Series(mean_squares(design, coef - coef.mean(axis=0)), dtype=float)
    plan = {
        **_on_rows(estimate, drop, in_time, is_sorted=order is None and _is_sorted(estimate)),
        **_on_variables(Variables(dataset), rare, noise, seeds[:_NOISY_REFITS]),
        "bootstrap": _bootstrap(estimate, seeds[_NOISY_REFITS:]),
    }
    changes = [change for probe in plan.values() for change in probe.changes]
    outcomes = iter(run_jobs(Refitter.of(estimate).fit, changes, n_jobs, "Probing"))
    is_sure = np.maximum(posterior["p_positive"], drawn._sample.p_negative[posterior.index]) >= _SURE
    spread = spread_of(posterior)
    shifts, summary, findings = {}, {}, []
    for key, probe in plan.items():
        estimates, failures = stacked(list(islice(outcomes, len(probe.changes))), len(names))
        moves = pd.DataFrame(estimates - full, columns=names)
        move = (moves**2).mean() ** 0.5 if probe.is_spread else moves.mean()
        changed = moves if probe.is_spread else move.to_frame().T
        folded = (pd.Series(mean_squares(design, changed[list(design.features)].to_numpy())) / variances) ** 0.5
        shift = (move[spread.index] / spread.where(spread > 0)).reindex([*spread.index, *folded.index]).fillna(folded)
        if probe.is_half:  # It may lack some levels, or a part of the range on which a smooth is centred.
            shift[shift.index.isin([*folded.index, *[INTERCEPT] * bool(design.smooths)])] = np.nan
        shifts[key] = shift
        summary[key] = _summary(probe, shift, len(estimates))
        is_reversed = is_sure & (full * (full + moves.mean()) < 0)[is_sure.index] & shift[is_sure.index].notna()
        findings.append(" ".join(_sentences(probe, shift, is_reversed, failures)))
        if failures:
            warn(f"In the probe {key!r}, {failures}", BayesregWarning)
    by_probe = pd.DataFrame.from_dict(summary, orient="index")
    return Probes(table=pd.DataFrame(shifts), summary=by_probe, findings=tuple(findings), mode=mode)


def _is_sorted(mode: Estimate) -> bool:
    """By the outcome: for times to an event, by either of its two parts."""
    y = mode.regression.y
    parts = [np.abs(y), 1.0 * (y >= 0)] if mode.likelihood.is_partial else [y]
    return any(np.ptp(part) > 0 and is_sorted_by(part) for part in parts)


def _on_rows(mode: Estimate, drop: float, in_time: Array, *, is_sorted: bool) -> dict[str, _Probe]:
    pooled, origin = mode.regression.dataset.rows.weights, mode.regression.outcomes[1]
    mode = mode.on_outcomes
    weights = mode.regression.dataset.rows.weights
    # A row of leverage 1 has no distance and comes last: dropping it would only lose the column that fits it.
    by_influence = np.argsort(-Expansion(mode).cooks_distance(np.minimum(weights, 1)), kind="stable")
    dropped = first_copies(weights, by_influence, share_of(weights, drop))
    # A row's trials have no order, so the row in the middle gives each half the same share of each outcome.
    early = first_copies(pooled, in_time, share_of(pooled, 0.5))
    early = np.where((early == pooled)[origin], weights, early[origin] * (weights / pooled[origin]))
    labels = listed(mode.regression.dataset.rows.labels[by_influence[: np.count_nonzero(dropped)]], 5)
    # By chance a half's estimate lies about one sd from the whole's. One study in 100 passes this limit.
    by_chance = float(-special.ndtri(0.005 / max(mode.theta.size - len(mode.design.own_columns), 1)))
    drift = "The relation may drift along the rows, or that half may cover other values of the predictors."

    def keeping(kept: Array) -> list[Change]:
        return [partial(on_outcomes, mode.likelihood, partial(reweighted, weights=kept))]

    count = "" if dropped.sum() == 1 else f"{dropped.sum():,.4g} "
    what = f"Dropping the {count}most influential row{'s' * bool(count)} ({labels})"
    found = {"influential": _Probe(what, keeping(weights - dropped), meaning="The fit leans on a few rows.")}
    for key, half, kept in (("early", "first", early), ("late", "second", weights - early)):
        found[key] = _Probe(f"Fitting the {half} half of the rows alone", keeping(kept), by_chance, drift, is_half=True)
        if is_sorted:  # A half that is chosen by its outcomes is biased, whatever the relation.
            found[key] = _Probe(f"The rows are sorted by the outcome, so their {half} half was not fitted alone", [])
    return found


def _on_variables(variables: Variables, rare: float, noise: float, seeds: list[Any]) -> dict[str, _Probe]:
    merges = variables.merges(rare)
    found = {
        "merged": _Probe(f"No category has fewer than {rare:g} rows, so none was merged", []),
        "noise": _Probe("No noise was added, as no predictor has more than two numeric values or noise is 0", []),
    }
    if merges:
        what, meaning = f"Merging the rare categories of {listed(merges, 5)}", "The fit depends on how they are coded."
        found["merged"] = _Probe(what, [partial(variables.merged, merges)], meaning=meaning)
    if noise and variables.measured:
        what, meaning = f"Noise of {noise:g} sd in each numeric predictor", "Errors of that size would bias the fit."
        found["noise"] = _Probe(what, [partial(variables.noisy, noise, seed) for seed in seeds], meaning=meaning)
    return found


def _bootstrap(mode: Estimate, seeds: list[Any]) -> _Probe:
    if not seeds:
        return _Probe("No bootstrap samples were asked for", [])
    meaning = "The mode varies more than the posterior suggests; about 1 sd is usual."
    changes: list[Change] = [partial(resampled, bootstrap_weights, mode.likelihood, seed) for seed in seeds]
    return _Probe("A typical bootstrap sample", changes, 1.5, meaning, is_spread=True)


def _summary(probe: _Probe, shift: pd.Series, fitted: int) -> dict[str, Any]:
    name = shift.abs().idxmax() if shift.notna().any() else ""
    return {
        "largest": shift.get(name, np.nan),
        "name": name,
        "limit": probe.limit,
        "moved": int(np.sum(shift.abs() > probe.limit)),
        "refits": len(probe.changes),
        "failed": len(probe.changes) - fitted,
    }


def _sentences(probe: _Probe, shift: pd.Series, is_reversed: pd.Series, failures: str) -> Iterator[str]:
    size = shift.abs().dropna().sort_values(ascending=False, kind="stable")
    moved = size.index[size > probe.limit]
    if not probe.changes:
        yield f"{probe.what}."
    elif size.empty:
        yield f"{probe.what} leaves nothing to compare."
    elif moved.empty:
        yield f"{probe.what} moves nothing beyond {probe.limit:.2g} sd (at most {size.iloc[0]:.2f}, {size.index[0]!r})."
    else:
        yield f"{probe.what} moves {listed(moved, 5)} beyond {probe.limit:.2g} sd (up to {size.iloc[0]:.1f})."
        yield probe.meaning
    if is_reversed.any():
        names = listed(is_reversed.index[is_reversed], 5)
        yield f"It reverses {names}, of whose sign the posterior is {_SURE:.0%} sure."
    if failures:
        yield failures
