"""The posterior of a model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg._api.result import Result
from bayesreg._core.display import Section
from bayesreg._core.errors import require_choice, require_number
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import Matrix, blocks
from bayesreg._data.design import SIGMA
from bayesreg._data.inputs import is_distributed
from bayesreg._engine import trees as _trees
from bayesreg._engine.doubts import posterior_doubts
from bayesreg._engine.sample.convergence import Convergence, mean_error
from bayesreg._engine.sample.native import Run
from bayesreg._engine.tails import Tails, indices_of
from bayesreg._engine.target import Draws

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import DataTree

    from bayesreg._api.loo import Loo
    from bayesreg._api.model import Model
    from bayesreg._api.predictive import PredictiveCheck
    from bayesreg._api.selection import Selection

WORKING_LIKELIHOOD = (
    "This is a working-likelihood posterior: its intervals hold only if the errors follow that density. "
    "summary(adjust='sandwich') gives intervals that do not rest on it."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Posterior(Result):
    """Draws from the posterior, from `Model.sample`.

    Attributes:
        method: The sampler that made the draws.
        seed: Its seed.
        prior: The prior, with the number that was used for a tuned α.
        likelihood: The likelihood, with the δ that Huber's posterior keeps.
    """

    method: str
    seed: int | None
    _draws: Draws
    _convergence: Convergence
    _learned: dict[str, Array]  # The draws of each hyperparameter that is learned, by its name in `idata`.
    _tail_indices: Array  # For θ and then σ, the order from which moments do not exist.
    _heavy_directions: Array | None = None  # Those of θ in which a variance does not,
    _heavy_indices: Array | None = None  # and that order for each.

    @classmethod
    def _of(cls, model: Model, run: Run, seed: int | None) -> Posterior:
        target = model._fit.density
        tails = Tails.of(target, run.draws)
        return cls(
            prior=target.prior,
            likelihood=target.likelihood,
            method=run.method,
            seed=seed,
            _design=target.design,
            _doubts=(*model._tuned[1], *posterior_doubts(target, run, tails, model.prior.tuning_criterion)),
            _model=model,
            _draws=run.draws,
            _convergence=run.convergence,
            _learned=_trees.learned_variables(target, run.draws),
            _tail_indices=np.append(tails.theta, tails.sigma),
            _heavy_directions=tails.directions if tails.indices.size else None,
            _heavy_indices=tails.indices if tails.indices.size else None,
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "idata"}

    @cached_property
    def idata(self) -> DataTree:
        """The draws as an `xarray.DataTree`: `coef`, `intercept`, `sigma`, and whatever is learned."""
        tree = _trees.to_tree(self._design, self._draws, self._learned, self.likelihood.has_sigma)
        tree["posterior"].attrs.update(
            method=self.method, likelihood="working" if self.likelihood.is_working else "assumed"
        )
        return tree

    def to_arviz(self) -> Any:
        """The object that the installed ArviZ takes, with `log_likelihood` (draws × rows) and `log_prior`."""
        return _trees.for_arviz(self.idata, self._target, self._draws, self.model._dataset.rows)

    def summary(self, prob: float = 0.95, *, adjust: str | None = None) -> pd.DataFrame:
        """Moments, an equal-tailed interval and diagnostics, by name.

        Args:
            prob: The interval's probability.
            adjust: `"sandwich"` rescales the draws to the estimate's sampling covariance, so that the intervals
                hold even if the likelihood has the errors' shape or spread wrong.
        """
        tails, design, draws = tails_of(prob), self._design, self._adjusted(adjust)
        names, values = design.row_names, design.by_name(draws.theta)
        indices = design.by_name(self._tail_indices[:-1], fill=np.inf)
        if self.likelihood.has_sigma:
            names, values, indices = (
                [*names, SIGMA],
                np.column_stack([values, draws.sigma]),
                np.append(indices, self._tail_indices[-1]),
            )
        lower, median, upper = np.quantile(values, [tails[0], 0.5, tails[1]], axis=0)
        moments = {
            "mean": np.where(indices > 1, values.mean(axis=0), np.nan),
            "sd": np.where(indices > 2, (values - values[0]).std(axis=0, ddof=min(1, len(values) - 1)), np.nan),
            "lower": lower,
            "median": median,
            "upper": upper,
            "p_positive": np.mean(values > 0, axis=0),
            "mcse": np.where(indices > 2, mean_error(values, draws.chains), np.nan),
        }
        table, found = pd.DataFrame(moments, index=names), self._convergence
        # What is held fixed has no diagnostics of its own, and nothing to converge to.
        for name, if_fixed in (("ess_bulk", len(values)), ("ess_tail", len(values)), ("r_hat", 1.0)):
            table[name] = pd.Series(getattr(found, name), list(found.names)).reindex(names, fill_value=if_fixed)
        return table

    def _adjusted(self, adjust: str | None) -> Draws:
        if adjust is None:
            return self._draws
        require_choice("adjust", adjust, ["sandwich"])
        from bayesreg._studies.inference.sandwich import adjusted_draws

        return adjusted_draws(self)

    def predict(self, X_new: Any, offset: Any = None, prob: float = 0.95, *, adjust: str | None = None) -> pd.DataFrame:
        """For each new row, the fitted `mean` within `mean_lower` to `mean_upper`, and a new y's `lower` to `upper`.

        A model with an offset needs one here. `adjust` is as in `summary`.
        """
        if is_distributed(X_new):
            from bayesreg._studies.prediction.on_dask import lazy_intervals

            return lazy_intervals(self, X_new, offset, prob, adjust)
        tails, draws = tails_of(prob), self._adjusted(adjust)
        matrix, constant, index = self._design.new_rows(X_new, offset)
        table = np.empty((len(index), 5))
        for rows, eta in eta_blocks(matrix, constant, draws):
            mean = self.likelihood.inverse_link(eta)
            table[rows, 0] = np.where(self._tail_index_of(matrix, rows) > 1, mean.mean(axis=1), np.nan)
            table[rows, 1:3] = np.quantile(mean, tails, axis=1).T
            table[rows, 3:] = self.likelihood.predictive_limits(eta, draws.sigma, draws.nu, tails)
        return pd.DataFrame(table, index=index, columns=["mean", "mean_lower", "mean_upper", "lower", "upper"])

    def _tail_index_of(self, matrix: Matrix, rows: slice) -> Array | float:
        """The order from which the moments of these rows' fitted means do not exist. A link tames separation."""
        if self._heavy_directions is None or not self.likelihood.has_sigma:
            return np.inf
        return indices_of(matrix.dense_rows(rows), self._heavy_directions, self._heavy_indices)

    @property
    def row_weights(self) -> pd.Series:
        """Each training row's weight, as in `Mode.row_weights`, averaged over the draws."""
        labels, problem, draws = self.model._dataset.rows.labels, self._target.problem, self._draws
        weights = np.empty(len(labels))
        for rows, eta in eta_blocks(problem.matrix, np.broadcast_to(problem.offset, weights.shape), draws):
            weights[rows] = self.likelihood.row_weights(problem.y[rows, None] - eta, draws.sigma, draws.nu).mean(axis=1)
        return pd.Series(weights, labels, name="weight")

    def loo(self, **options: Any) -> Loo:
        """Leave-one-out predictive accuracy, with exact refits for rows that reweighting cannot reach."""
        from bayesreg._api.loo import loo

        return loo(self, **options)

    def select(self, **options: Any) -> Selection:
        """A few variables that predict nearly as well as all, by projecting the posterior on them."""
        from bayesreg._api.selection import select

        return select(self, **options)

    def predictive(self, X_new: Any = None, offset: Any = None, **options: Any) -> PredictiveCheck:
        """Simulated responses for new rows, or for the training rows with a comparison to the observed ones."""
        from bayesreg._api.predictive import posterior_predictive

        return posterior_predictive(self, X_new, offset, **options)

    def plot(self, ax: Axes | None = None, kind: str = "coefficients", **options: Any) -> Axes:
        """Draw the `"coefficients"`, observed against `"fitted"`, `"residuals"`, `"qq"` or predictive `"bands"`."""
        from bayesreg._plots.fits import plot_posterior

        return plot_posterior(self, ax, kind, **options)

    def _sections(self) -> list[Section]:
        draws = self._draws
        count = f"{draws.chains} × {len(draws.theta) // draws.chains:,} draws"
        facts = [f"Method: {self.method}. Intervals are 95% and equal-tailed."]
        for name, values in self._learned.items():
            if values.ndim == 1:
                facts.append(
                    "{} has median {:.3g} ({:.3g} to {:.3g}).".format(name, *np.quantile(values, [0.5, 0.025, 0.975]))
                )
        table = self.summary().drop(columns=["median", "mcse"]).round({"p_positive": 3, "ess_bulk": 0, "ess_tail": 0})
        return [
            f"Posterior: prior {self.prior!r}, likelihood {self.likelihood!r}; {count}",
            table,
            " ".join(facts),
            WORKING_LIKELIHOOD if self.likelihood.is_working else None,
            *(f"Warning: {text}" for text in self.warnings),
        ]


def tails_of(prob: float) -> Array:
    """The two levels of an equal-tailed interval."""
    require_number("prob", prob, 0, 1)
    return np.array([1 - prob, 1 + prob]) / 2


def spread_of(summary: pd.DataFrame) -> pd.Series:
    """Each row's sd or, where it has none, a quarter of its interval."""
    return summary["sd"].fillna((summary["upper"] - summary["lower"]) / 4)


def eta_blocks(matrix: Matrix, constant: Array, draws: Draws) -> Iterator[tuple[slice, Array]]:
    """η (rows × draws), a few rows at a time."""
    for rows in blocks(matrix.shape[0], max(draws.theta.shape)):
        yield rows, matrix.dense_rows(rows) @ draws.theta.T + constant[rows, None]
