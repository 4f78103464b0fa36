"""Leave-one-out predictive accuracy, and the ranking of models by it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg._api.posterior import Posterior
from bayesreg._core.display import Printable, Section
from bayesreg._core.errors import BayesregWarning, InputError, listed, require_count, warn
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.threads import single_threaded_blas
from bayesreg._core.parallel import run_jobs
from bayesreg._engine.sample.closed_form import ClosedForm
from bayesreg._studies.arguments import require_seed
from bayesreg._studies.loo.left_out import Scores, efficiency_of, refit_score, smoothed_scores
from bayesreg._studies.loo.pareto import k_limit
from bayesreg._studies.loo.tabulated import TABULATED, is_tabulated

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Below this difference in elpd, models predict alike whatever its standard error (Sivula et al. 2020).
SMALL_DIFFERENCE = 4.0
TIE_RULE = f"within {SMALL_DIFFERENCE:g}, or two standard errors, of the best elpd"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Loo(Printable):
    """How well a model predicts each row from the others, from `Posterior.loo`.

    Attributes:
        elpd: Σ wᵢ log p(yᵢ | the other rows). Higher is better.
        se: Its standard error over samples of rows.
        p: The effective number of parameters: how much better the rows score when they are left in.
        mcse: The Monte Carlo error of `elpd`; 0 if it is exact.
        elpd_i: Each row's term, with all its copies.
        pareto_k: Each row's Pareto k, before any refit; NaN if the method is exact.
        k_limit: The k above which importance sampling is not trusted.
        refitted: Whether each row's term comes from a refit without it.
        flagged: Whether each row's term is still in doubt.
        method: `"exact"` or `"psis"`.
        reliable: False if a row is flagged, the draws did not converge, or the rows are a frequency table.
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
    _y: Array
    _weights: Array
    _is_density: bool

    @property
    def table(self) -> pd.DataFrame:
        """The values of each row, side by side."""
        columns = (self.elpd_i, self.pareto_k, self.refitted, self.flagged)
        return pd.DataFrame({column.name: column.to_numpy() for column in columns}, index=self.elpd_i.index)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each row's Pareto k, or its term of elpd if the method is exact."""
        from bayesreg._plots.loo import plot_loo

        return plot_loo(self, ax)

    def _sections(self) -> list[Section]:
        table = pd.DataFrame({"elpd": self.elpd, "se": self.se, "p": self.p, "mcse": self.mcse}, index=[""])
        method = "The values are exact, since the model is conjugate."
        if self.method != "exact":
            method = (
                f"By Pareto-smoothed importance sampling. The largest k is {self.pareto_k.max():.2f} "
                f"(limit {self.k_limit:.2f}); rows refitted: {self.refitted.sum()}."
            )
        return [
            f"Leave-one-out over {self.elpd_i.size:,} rows" + ("" if self.reliable else ": UNRELIABLE"),
            table.round(2).astype(str),
            method,
            self.table[(self.refitted | self.flagged).to_numpy()],
            *(f"Warning: {text}" for text in self.warnings),
        ]


def loo(
    posterior: Posterior, *, max_refits: int = 20, seed: int | None = 0, n_jobs: int = 1, progress: bool | None = None
) -> Loo:
    """Leave-one-out predictive accuracy. A row leaves with all its copies.

    Args:
        posterior: From `Model.sample`.
        max_refits: At most this many rows of high Pareto k are refitted, worst first. The rest are flagged.
        seed: The seed of the refits.
        n_jobs: How many refits run at once. It changes no result.
        progress: Whether to show a bar. By default one appears on a terminal once the refits prove long.
    """
    result = _assess(posterior, max_refits=max_refits, seed=seed, n_jobs=n_jobs, progress=progress)
    for message in result.warnings:
        warn(message, BayesregWarning)
    return result


def _assess(
    posterior: Posterior, *, max_refits: int = 20, seed: int | None = 0, n_jobs: int = 1, progress: bool | None = None
) -> Loo:
    require_count("max_refits", max_refits, 0)
    require_seed(seed)
    target, draws, model = posterior._target, posterior._draws, posterior.model
    target.problem.require_rows("Leave-one-out")
    with single_threaded_blas():
        if target.is_conjugate:
            elpd, fitted = ClosedForm(target).left_out()
            scores, shared_error = Scores.of(elpd), 0.0
        else:
            scores, fitted, shared_error = smoothed_scores(target, draws, efficiency_of(posterior._convergence, draws))
    rows = scores.worst()[: None if target.is_conjugate else max_refits].tolist()
    refits = run_jobs(partial(refit_score, target, seed=seed), rows, n_jobs, "Refitting rows", progress)
    for row, score in zip(rows, refits, strict=True):
        scores.mend(row, score)
    weights, labels = target.problem.weights, model._dataset.rows.labels
    refitted = np.isin(np.arange(weights.size), rows)
    doubts = [f"elpd is unreliable: {TABULATED}"] * is_tabulated(target.problem) + _row_doubts(scores, refitted, labels)
    if not target.is_conjugate and posterior._convergence.complaint():
        doubts.append("elpd is unreliable: the posterior's draws missed their diagnostics. Ask for more draws.")
    is_reliable = not doubts
    if model.prior.tuning_criterion:
        doubts.append("elpd is optimistic: alpha was chosen from all the rows, and is not chosen again without each.")
    return Loo(
        elpd=float(weights @ scores.elpd),
        se=standard_error(scores.elpd, weights),
        p=float(weights @ (fitted - scores.elpd)),
        mcse=math.hypot(shared_error, *(weights * scores.mcse)[refitted | scores.doubtful]),
        elpd_i=pd.Series(weights * scores.elpd, labels, name="elpd_i"),
        pareto_k=pd.Series(scores.pareto_k, labels, name="pareto_k"),
        k_limit=k_limit(len(draws.theta)),
        refitted=pd.Series(refitted, labels, name="refitted"),
        flagged=pd.Series(scores.doubtful, labels, name="flagged"),
        method="exact" if target.is_conjugate else "psis",
        reliable=is_reliable,
        warnings=tuple(doubts),
        _y=model._dataset.coded_response(model.likelihood)[0].copy(),
        _weights=weights.copy(),
        _is_density=target.likelihood.has_sigma,
    )


def _row_doubts(scores: Scores, refitted: Array, labels: pd.Index) -> list[str]:
    improper = refitted & (scores.elpd == -np.inf)
    causes = {
        "have a high Pareto k and were not refitted, so it is probably too high. Raise max_refits": ~refitted,
        "cannot be predicted, as without them the posterior is improper. Use a proper prior, or fix sigma": improper,
        "defeated their refits too. Check them, or try a robust likelihood": refitted & ~improper,
    }
    return [
        f"elpd is unreliable: the rows {listed(labels[scores.doubtful & rows])} {cause}."
        for cause, rows in causes.items()
        if np.any(scores.doubtful & rows)
    ]


def standard_error(by_copy: Array, weights: Array) -> float:
    """The standard error of Σ wᵢ xᵢ, as a sum of Σ wᵢ independent terms."""
    if by_copy.size < 2 or not np.isfinite(by_copy).all():
        return math.nan
    return math.sqrt(weights @ (by_copy - weights @ by_copy / weights.sum()) ** 2 / (1 - 1 / by_copy.size))


def against_best(by_copy: Array, weights: Array, reliable: Array) -> pd.DataFrame:
    """Each model's elpd less the best reliable one's, from its terms (models × rows), and whether the two are tied."""
    elpd = by_copy @ weights
    best = np.lexsort((np.nan_to_num(elpd, nan=-np.inf), reliable))[-1]
    with np.errstate(invalid="ignore"):
        difference = elpd - elpd[best]
        error = np.array([standard_error(terms - by_copy[best], weights) for terms in by_copy])
    is_worse = -difference > np.fmax(SMALL_DIFFERENCE, 2 * error)
    return pd.DataFrame({"elpd_diff": difference, "se_diff": error, "tied": ~is_worse})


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
        from bayesreg._plots.loo import plot_comparison

        return plot_comparison(self, ax)

    def _sections(self) -> list[Section]:
        return [
            f"Leave-one-out comparison of {len(self.table)} models",
            self.table.round(1).astype(str),
            f"A higher elpd predicts better. A model is tied if it is {TIE_RULE}.",
            *(f"Warning: {text}" for text in self.warnings),
        ]


def compare(fits: Mapping[str, Posterior | Loo], **options: Any) -> Comparison:
    """Rank fits of the same rows and response by leave-one-out predictive accuracy.

    Args:
        fits: By name, two or more posteriors, or results of their `loo`.
        **options: Those of `Posterior.loo`: `max_refits`, `seed`, `n_jobs` and `progress`.
    """
    if not isinstance(fits, Mapping) or len(set(map(str, fits))) < max(2, len(fits)):
        raise InputError('compare needs two or more fits by name, as in compare({"ridge": post, "lasso": other}).')
    for name, fit in fits.items():
        if not isinstance(fit, Posterior | Loo):
            raise InputError(f"{name!r} is a {type(fit).__name__}, but compare needs posteriors. Pass model.sample().")
    _require_same_rows(list(fits), [_rows_of(fit) for fit in fits.values()])
    loos = {str(name): fit if isinstance(fit, Loo) else _assess(fit, **options) for name, fit in fits.items()}
    found = list(loos.values())
    table = pd.DataFrame({name: [getattr(one, name) for one in found] for name in ("elpd", "se", "p", "reliable")})
    weights, reliable = found[0]._weights, table.pop("reliable")
    table = table.join(against_best(np.array([one.elpd_i / weights for one in found]), weights, reliable.to_numpy()))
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


def _rows_of(fit: Posterior | Loo) -> tuple[Array, Array, pd.Index]:
    if isinstance(fit, Loo):
        return fit._y, fit._weights, fit.elpd_i.index
    fit._target.problem.require_rows("Leave-one-out")
    dataset = fit.model._dataset
    return dataset.coded_response(fit.model.likelihood)[0], dataset.rows.weights, dataset.rows.labels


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
