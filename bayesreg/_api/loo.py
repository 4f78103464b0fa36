"""Leave-one-out predictive accuracy."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg._core.display import Printable, Section
from bayesreg._core.errors import BayesregWarning, InputError, listed, require_count, warn
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.threads import single_threaded_blas
from bayesreg._core.parallel import run_jobs
from bayesreg._core.progress import shows_progress
from bayesreg._data.classes import ClassDesign
from bayesreg._engine.answers import Sample
from bayesreg._engine.draws import Draws
from bayesreg._engine.sample.closed_form import ClosedForm
from bayesreg._engine.target import Target
from bayesreg._studies.arguments import group_codes, require_seed
from bayesreg._studies.loo.left_out import Scores, efficiency_of, exact_scores, refit_score, smoothed_scores
from bayesreg._studies.loo.pairs import paired_auc
from bayesreg._studies.loo.pareto import k_limit
from bayesreg._studies.loo.ranking import standard_error
from bayesreg._studies.loo.tabulated import TABULATED, is_tabulated
from bayesreg._studies.loo.units import Units
from bayesreg._studies.loo.whole_groups import group_scores, groups_of, refit_group
from bayesreg._studies.prediction.performance import class_columns, no_performance, performance_of, performance_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_UNMIXED = "elpd is unreliable: the posterior's draws missed their diagnostics. Ask for more draws."
_OPTIMISTIC = "elpd is optimistic: alpha was chosen from all the rows, and is not chosen again without each."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Loo(Printable):
    """How well a model predicts each row from the others, from `Posterior.loo`.

    Attributes:
        elpd: Σ wᵢ log p(yᵢ | the rest). Higher is better.
        se: Its standard error over samples of rows.
        p: The effective number of parameters: how much better the rows score when they are left in.
        mcse: The Monte Carlo error of `elpd`, with the bias of importance sampling; 0 if it is exact.
        elpd_i: Each row's part of `elpd`: the sum over its copies.
        pareto_k: Each row's Pareto k, before any refit; NaN if the method is exact.
        k_limit: The k above which importance sampling is not trusted.
        refitted: Whether each row's term comes from a refit without it.
        flagged: Whether each row's term is still in doubt.
        method: `"exact"` or `"psis"`.
        reliable: False if a row is flagged, the draws did not converge, or whole cells left a frequency table.
        performance: By measure, how close each row's fitted mean, given the rest, comes to its y: `r2`, or `auc`,
            `brier` and `calibration_slope`, or `deviance_explained`, as the outcome suits.
        predictions: Those means: `observed`, `predicted` and `weight` by row, or by outcome where a row pools them.
        warnings: The reasons for doubt, each of which was also raised as a warning.
    """

    elpd: float
    se: float
    p: float
    mcse: float
    elpd_i: pd.Series
    pareto_k: pd.Series
    k_limit: float
    refitted: pd.Series
    flagged: pd.Series
    method: str
    reliable: bool
    warnings: tuple[str, ...]
    performance: pd.Series = field(default_factory=no_performance)
    predictions: pd.DataFrame | None = None
    _y: Array
    _weights: Array
    _is_density: bool
    _unit: str = "row"
    _outcomes: Array | None = None  # Where rows pool outcomes, the terms and their counts.

    @property
    def _terms(self) -> tuple[Array, Array]:
        """The distinct terms of `elpd`, and how many times each enters it."""
        if self._outcomes is None:
            return self.elpd_i.to_numpy() / self._weights, self._weights
        return self._outcomes[0], self._outcomes[1]

    @property
    def table(self) -> pd.DataFrame:
        """The values of each row, side by side."""
        columns = (self.elpd_i, self.pareto_k, self.refitted, self.flagged)
        return pd.DataFrame({column.name: column.to_numpy() for column in columns}, index=self.elpd_i.index)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each row's Pareto k, or its term of elpd if the method is exact."""
        from bayesreg._plots.loo import plot_loo

        return plot_loo(self.table, None if self.method == "exact" else self.k_limit, ax)

    def _sections(self) -> list[Section]:
        table = pd.DataFrame({"elpd": self.elpd, "se": self.se, "p": self.p, "mcse": self.mcse}, index=[""])
        units = "groups" if self._unit == "group" else "rows"
        method = "The values are exact, since the model is conjugate."
        if self.method != "exact":
            method = (
                f"By Pareto-smoothed importance sampling. The largest k is {self.pareto_k.max():.2f} "
                f"(limit {self.k_limit:.2f}); {units} refitted: {self.refitted.sum()}."
            )
        return [
            f"Leave-one-out over {self.elpd_i.size:,} {units}" + ("" if self.reliable else ": UNRELIABLE"),
            table.round(2).astype(str),
            method,
            performance_text(self.performance),
            self.table[(self.refitted | self.flagged).to_numpy()],
            *(f"Warning: {text}" for text in self.warnings),
        ]


def loo(posterior: Sample, **options: Any) -> Loo:
    """`quiet_loo`, with its doubts raised as warnings."""
    result = quiet_loo(posterior, **options)
    for message in result.warnings:
        warn(message, BayesregWarning)
    return result


@shows_progress("Leave-one-out")
def quiet_loo(
    posterior: Sample,
    *,
    unit: str = "copy",
    groups: Any = None,
    max_refits: int = 20,
    seed: int | None = 0,
    n_jobs: int = 1,
    progress: bool | None = None,
) -> Loo:
    """Leave-one-out predictive accuracy.

    Args:
        posterior: From `Model.sample`.
        unit: What is left out: one `"copy"` of a row, or the whole `"row"`. Fractional weights imply `"row"`.
        groups: The name of a column of the formula, or a label for each row. Whole groups are then left out, and
            each is predicted as a new one: what is said of rows is said of them.
        max_refits: At most this many rows that importance sampling cannot reach are refitted. The rest are flagged.
        seed: The seed of the refits.
        n_jobs: How many refits run at once. It changes no result.
        progress: Whether to show a bar. By default one appears on a terminal once the refits prove long.
    """
    require_count("max_refits", max_refits, 0)
    require_seed(seed)
    target, draws, model = posterior.target, posterior.draws, posterior.regression
    target.likelihood.require_row_density("Leave-one-out")
    target.problem.require_rows("Leave-one-out")
    units = Units.of(target, unit)
    if groups is not None:
        return _by_group(posterior, groups, max_refits, seed, n_jobs, progress)
    with single_threaded_blas():
        if target.is_conjugate:
            (scores, fitted), shared_error = exact_scores(ClosedForm(target), unit), 0.0
        else:
            scores, fitted, shared_error = smoothed_scores(units, draws, efficiency_of(posterior.convergence, draws))
    rows = scores.worst()[: None if target.is_conjugate else max_refits].tolist()
    refits = run_jobs(partial(refit_score, target, seed=seed, unit=unit), rows, n_jobs, "Refitting rows", progress)
    for row, score in zip(rows, refits, strict=True):
        scores.mend(row, score)
    counts, labels = units.counts, model.dataset.rows.labels
    refitted = np.isin(np.arange(counts.size), rows)
    doubts = [f"elpd is unreliable: {TABULATED}"] * is_tabulated(target.problem, unit)
    doubts += _row_doubts(scores, refitted, labels, units.source)
    doubts += [_UNMIXED] * bool(not target.is_conjugate and posterior.convergence.complaint())
    predictions = _predictions(posterior, units, scores)
    return Loo(
        elpd=float(counts @ scores.elpd),
        se=standard_error(scores.elpd, counts, units.name),
        p=float(counts @ (fitted - scores.elpd)),
        mcse=math.hypot(shared_error, *(counts * scores.mcse)[refitted | scores.doubtful]),
        elpd_i=pd.Series(units.total(scores.elpd), labels, name="elpd_i"),
        pareto_k=pd.Series(units.largest(scores.pareto_k), labels, name="pareto_k"),
        k_limit=k_limit(len(draws.theta)),
        refitted=pd.Series(units.largest(refitted), labels, name="refitted"),
        flagged=pd.Series(units.largest(scores.doubtful), labels, name="flagged"),
        method="exact" if target.is_conjugate else "psis",
        reliable=not doubts,
        warnings=(*doubts, *[_OPTIMISTIC] * bool(model.tuned_by)),
        performance=_performance(units.target, draws, predictions),
        predictions=predictions,
        _y=model.y.copy(),
        _weights=target.problem.copies.copy(),
        _is_density=target.likelihood.has_sigma,
        _unit=units.name,
        _outcomes=None if np.array_equal(counts, target.problem.copies) else np.array([scores.elpd, counts]),
    )


def _predictions(posterior: Sample, units: Units, scores: Scores) -> pd.DataFrame | None:
    if not posterior.likelihood.has_performance:
        return None
    model, problem = posterior.regression, units.target.problem
    observed = (model.outcomes[0] if units.name == "copy" else model).y
    if isinstance(posterior.design, ClassDesign):
        by_class = class_columns(posterior.design.classes, observed, scores.predicted)
        return pd.DataFrame(by_class | {"weight": problem.copies}, model.dataset.rows.labels, copy=True)
    # The problem's y may have had a constant and the offset taken off it.
    columns = {"observed": observed, "predicted": scores.predicted + (observed - problem.y), "weight": problem.weights}
    return pd.DataFrame(columns, model.dataset.rows.labels[units.source], copy=True)


def _performance(target: Target, draws: Draws, predictions: pd.DataFrame | None) -> pd.Series:
    if predictions is None:
        return no_performance()
    if (rows := target.problem.plain) is not None:
        return performance_of(target.likelihood, rows.y, predictions.iloc[:, 2:-1].to_numpy(), rows.weights)
    found = performance_of(target.likelihood, *predictions.to_numpy().T)
    if np.isfinite(found.get("auc", np.nan)):
        found["auc"] = paired_auc(target, draws, predictions["predicted"].to_numpy())
        if found["calibration_slope"] < 0:  # The predictions differ mostly by what leaving each row out did to them.
            found["calibration_slope"] = np.nan
    return found


def _by_group(
    posterior: Sample, given: Any, max_refits: int, seed: int | None, n_jobs: int, progress: bool | None
) -> Loo:
    target, draws, model = posterior.target, posterior.draws, posterior.regression
    codes, labels = group_codes(given, model.dataset)
    used, codes = np.unique(codes[model.dataset.rows.positions], return_inverse=True)
    if used.size < 2:
        raise InputError("groups has one value, so leaving it out would leave no rows. Give a column that varies.")
    groups, labels, ones = groups_of(target, codes), labels[used], np.ones(used.size)
    with single_threaded_blas():
        scores, fitted, shared_error = group_scores(target, groups, draws, efficiency_of(posterior.convergence, draws))
    worst = scores.worst()[:max_refits].tolist()
    refits = run_jobs(partial(refit_group, target, seed=seed), [groups[k] for k in worst], n_jobs, "Refits", progress)
    for number, score in zip(worst, refits, strict=True):
        scores.mend(number, score)
    refitted = np.isin(np.arange(used.size), worst)
    doubts = _row_doubts(scores, refitted, labels, np.arange(used.size), "groups")
    doubts += [_UNMIXED] * bool(posterior.convergence.complaint())
    return Loo(
        elpd=float(scores.elpd.sum()),
        se=standard_error(scores.elpd, ones),
        p=float(np.sum(fitted - scores.elpd)),
        mcse=math.hypot(shared_error, *scores.mcse[refitted | scores.doubtful]),
        elpd_i=pd.Series(scores.elpd, labels, name="elpd_i"),
        pareto_k=pd.Series(scores.pareto_k, labels, name="pareto_k"),
        k_limit=k_limit(len(draws)),
        refitted=pd.Series(refitted, labels, name="refitted"),
        flagged=pd.Series(scores.doubtful, labels, name="flagged"),
        method="psis",
        reliable=not doubts,
        warnings=(*doubts, *[_OPTIMISTIC] * bool(model.tuned_by)),
        _y=np.bincount(codes, model.y * target.problem.copies),  # Enough to tell other data, or other groups.
        _weights=ones,
        _is_density=target.likelihood.has_sigma,
        _unit="group",
    )


def _row_doubts(scores: Scores, refitted: Array, labels: pd.Index, source: Array, what: str = "rows") -> list[str]:
    improper = refitted & (scores.elpd == -np.inf)
    remedy = f"Raise max_refits to {np.sum(scores.doubtful | refitted):,}; each refit takes as long as the fit, or more"
    causes = {
        f"have a high Pareto k or leverage and were not refitted, so it may be too high. {remedy}": ~refitted,
        "cannot be predicted, as without them the posterior is improper. Use a proper prior, or fix sigma": improper,
        "defeated their refits too. Check them, or try a robust likelihood": refitted & ~improper,
    }
    return [
        f"elpd is unreliable: the {what} {listed(labels[np.unique(source[scores.doubtful & rows])])} {cause}."
        for cause, rows in causes.items()
        if np.any(scores.doubtful & rows)
    ]
