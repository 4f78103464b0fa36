"""Leave-one-out predictive accuracy."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesreg._core.display import Printable, Section
from bayesreg._core.errors import BayesregWarning, listed, require_count, warn
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.threads import single_threaded_blas
from bayesreg._core.parallel import run_jobs
from bayesreg._engine.answers import Sample
from bayesreg._engine.sample.closed_form import ClosedForm
from bayesreg._studies.arguments import require_seed
from bayesreg._studies.loo.left_out import Scores, efficiency_of, refit_score, smoothed_scores
from bayesreg._studies.loo.pareto import k_limit
from bayesreg._studies.loo.ranking import standard_error
from bayesreg._studies.loo.tabulated import TABULATED, is_tabulated

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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

        return plot_loo(self.table, None if self.method == "exact" else self.k_limit, ax)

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
    posterior: Sample, *, max_refits: int = 20, seed: int | None = 0, n_jobs: int = 1, progress: bool | None = None
) -> Loo:
    """Leave-one-out predictive accuracy. A row leaves with all its copies.

    Args:
        posterior: From `Model.sample`.
        max_refits: At most this many rows of high Pareto k are refitted, worst first. The rest are flagged.
        seed: The seed of the refits.
        n_jobs: How many refits run at once. It changes no result.
        progress: Whether to show a bar. By default one appears on a terminal once the refits prove long.
    """
    result = quiet_loo(posterior, max_refits=max_refits, seed=seed, n_jobs=n_jobs, progress=progress)
    for message in result.warnings:
        warn(message, BayesregWarning)
    return result


def quiet_loo(
    posterior: Sample, *, max_refits: int = 20, seed: int | None = 0, n_jobs: int = 1, progress: bool | None = None
) -> Loo:
    require_count("max_refits", max_refits, 0)
    require_seed(seed)
    target, draws, model = posterior.target, posterior.draws, posterior.regression
    target.problem.require_rows("Leave-one-out")
    with single_threaded_blas():
        if target.is_conjugate:
            elpd, fitted = ClosedForm(target).left_out()
            scores, shared_error = Scores.of(elpd), 0.0
        else:
            scores, fitted, shared_error = smoothed_scores(target, draws, efficiency_of(posterior.convergence, draws))
    rows = scores.worst()[: None if target.is_conjugate else max_refits].tolist()
    refits = run_jobs(partial(refit_score, target, seed=seed), rows, n_jobs, "Refitting rows", progress)
    for row, score in zip(rows, refits, strict=True):
        scores.mend(row, score)
    weights, labels = target.problem.weights, model.dataset.rows.labels
    refitted = np.isin(np.arange(weights.size), rows)
    doubts = [f"elpd is unreliable: {TABULATED}"] * is_tabulated(target.problem) + _row_doubts(scores, refitted, labels)
    if not target.is_conjugate and posterior.convergence.complaint():
        doubts.append("elpd is unreliable: the posterior's draws missed their diagnostics. Ask for more draws.")
    is_reliable = not doubts
    if model.tuned_by:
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
        _y=model.y.copy(),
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
