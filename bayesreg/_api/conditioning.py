"""How well do the columns determine the coefficients, and what does the penalty add?"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayesreg._api.model import Mode, Model, quiet_mode, regression_of
from bayesreg._core.display import Printable, Section
from bayesreg._core.errors import InputError, listed, require_count, require_number
from bayesreg._core.limits import MOST_RESAMPLES
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import Rank, Spectrum, Split, find_rank
from bayesreg._core.numerics.matrix import batches
from bayesreg._core.progress import shows_progress
from bayesreg._studies.arguments import as_grid
from bayesreg._studies.diagnostics import tradeoff
from bayesreg._studies.diagnostics.expansion import Expansion
from bayesreg._studies.diagnostics.refits import bootstrap_weights, spawn
from bayesreg.likelihoods._classes import ClassLikelihood

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LARGE_VIF = 10
_SHOWN = 12


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Conditioning(Printable):
    """The result of `conditioning`. Z holds the columns as the prior sees them, weighted by the loss's curvature.

    Attributes:
        table: By direction of ZᵀZ, the best determined first: its `eigenvalue`, its `condition_index`, the share of
            it that the fit has `kept`, and the `columns` that weigh most in it.
        directions: The eigenvectors, as columns.
        condition_number: That of Z; infinite if the columns are dependent.
        condition_before: That of ZᵀZ, which is its square.
        condition_after: That of ZᵀZ plus the penalty's curvature, over the columns that the mode does not zero.
        vif: Each column's variance inflation factor, without the penalty.
        groups: The sets of correlated columns, the largest first.
        bias_variance: By ridge α, from the formulas: `df bias2 variance mse`.
        bootstrap: By ridge α, from refits: `bias2_plus_noise variance mse`. None if there were none.
        findings: What stands out, in sentences.
        mode: The fit whose penalty was measured.
    """

    table: pd.DataFrame
    directions: pd.DataFrame
    condition_number: float
    condition_before: float
    condition_after: float
    vif: pd.Series
    groups: tuple[tuple[str, ...], ...]
    bias_variance: pd.DataFrame
    bootstrap: pd.DataFrame | None
    findings: tuple[str, ...]
    mode: Mode

    def plot(self, ax: Axes | None = None, kind: str = "spectrum") -> Axes:
        """Draw the `"spectrum"`, the `"shrinkage"` of each direction, or ridge's `"bias_variance"` against α."""
        from bayesreg._plots.diagnostics import plot_conditioning

        if kind == "bias_variance" and self.bias_variance.empty:
            raise InputError("A model with group effects or smooths has no one ridge penalty. Draw the 'spectrum'.")
        return plot_conditioning(
            self.table, (self.condition_before, self.condition_after), self.bias_variance, self.bootstrap, ax, kind
        )

    def _sections(self) -> list[Section]:
        table, title = self.table.rename_axis(None), f"Conditioning: {len(self.table):,} directions"
        if len(table) > _SHOWN:
            table = pd.concat([table.head(_SHOWN // 2), table.tail(_SHOWN // 2)])
            title += ", of which these are the best and worst determined"
        return [f"{title}; prior {self.mode.prior!r}", table, *self.findings]


@shows_progress("Conditioning")
def conditioning(
    model: Model,
    *,
    correlation: float = 0.8,
    alphas: Any = None,
    test: Any = None,
    resamples: int = 100,
    seed: int | None = 0,
    n_jobs: int = 1,
) -> Conditioning:
    """The spectrum of the columns, what the penalty does to it, and ridge's bias and variance against α.

    Group effects and smooths are collinear by design. They are held at the mode, and there is then no ridge to study.

    Args:
        model: The model.
        correlation: Columns are grouped if a chain of correlations at least this large in size links them.
        alphas: The ridge penalties for bias and variance. By default they span the spectrum.
        test: Rows `(X, y)` or `(X, y, offset)` to score the bootstrap on, in place of those that it leaves out.
        resamples: The number of bootstrap samples, or 0 for none. `Cox` has none, as they score single rows.
        seed: The seed for the bootstrap.
        n_jobs: How many bootstrap fits run at once. It changes no result.
    """
    if isinstance(regression_of(model).likelihood, ClassLikelihood):
        raise InputError(
            f"conditioning describes one linear predictor, and under {model.likelihood!r} a row has several. To judge "
            "the columns, run it on a Bernoulli() model of one class against the rest."
        )
    require_number("correlation", correlation, 0, 1)
    require_count("resamples", resamples, 0, most=MOST_RESAMPLES)
    seeds, alphas = spawn(seed, resamples), None if alphas is None else np.sort(as_grid("alphas", alphas))
    mode = quiet_mode(model)
    design = mode._estimate.design
    held = np.flatnonzero(np.isin(np.flatnonzero(design.in_theta) - design.intercept, design.own_columns))
    local = Expansion(mode._estimate, tuple(held))
    free = np.delete(np.arange(local.problem.size), held)
    problem = local.problem.take(free)
    others = np.arange(int(design.intercept), problem.size)
    if not local.problem.column_norms[free[others]].any():
        outside = " outside group effects and smooths" * bool(held.size)
        raise InputError(f"conditioning needs a column that varies{outside}, and this model has none.")
    split, names = Split.of(problem.compressed, others), design.names[free[others]]
    rank, spectrum = find_rank(split.tail, problem.rounding[others]), Spectrum.of(split, np.ones(others.size))
    values, directions = spectrum.values[: rank.independent.size], spectrum.right[:, : rank.independent.size]
    directions = directions * np.sign(directions[np.abs(directions).argmax(axis=0), np.arange(values.size)])
    condition = np.inf if rank.collinear.size else float(values[0] / values[-1])
    table = _by_direction(local, values, directions, names)
    analytic = (
        pd.DataFrame(columns=["df", "bias2", "variance", "mse"]) if held.size else tradeoff.analytic(local, alphas)
    )
    bootstrap = None
    if test is not None:
        model.likelihood.require_row_density("The error on test rows")
    if resamples and problem.has_rows and not held.size and not model.likelihood.is_partial:
        weights = [partial(bootstrap_weights, one, local.target.problem.weights) for one in seeds]
        bootstrap = tradeoff.bootstrap(local, analytic.index.to_numpy(), weights, test, n_jobs)
    vif = np.sum(split.tail**2, axis=0) * np.sum((directions / values) ** 2, axis=1)
    vif[rank.collinear] = np.inf
    found = Conditioning(
        table=table,
        directions=pd.DataFrame(directions, index=list(names), columns=table.index),
        condition_number=condition,
        condition_before=condition**2,
        condition_after=local.condition(),
        vif=pd.Series(vif, list(names), name="vif"),
        groups=tuple(tuple(names[members]) for members in _correlated(split.tail, correlation)),
        bias_variance=analytic,
        bootstrap=bootstrap,
        findings=(),
        mode=mode,
    )
    sentences = *_on_columns(found, rank, correlation), *_on_penalty(found, local), *_on_ridge(found)
    return replace(found, findings=sentences)


def _by_direction(local: Expansion, values: Array, directions: Array, names: Array) -> pd.DataFrame:
    """If least squares moved along the direction v, the mode would follow by the share λ vᵀH⁻¹v."""
    padded = np.vstack([np.zeros((int(local.target.design.intercept), values.size)), directions])
    leading = np.argsort(-np.abs(directions), axis=0, kind="stable")[:3].T
    columns = {
        "eigenvalue": values**2,
        "condition_index": values[0] / values,
        "kept": np.minimum(values**2 * np.sum((padded[local.used].T @ local.root) ** 2, axis=1), 1),
        "columns": [
            " ".join(f"{vector[j]:+.2f} {names[j]}" for j in top if abs(vector[j]) >= abs(vector[top[0]]) / 4)
            for vector, top in zip(directions.T, leading, strict=True)
        ],
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(1, values.size + 1, name="direction"))


def _correlated(columns: Array, threshold: float) -> list[Array]:
    """The connected sets of two or more columns, found a block of correlations at a time."""
    unit = columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300)
    size = unit.shape[1]
    labels = np.arange(size)
    for part in batches(size, size):
        first, second = np.nonzero(np.abs(unit[:, part].T @ unit) >= threshold)
        links = sparse.coo_array((np.ones(first.size), (labels[first + part.start], labels[second])), (size, size))
        labels = connected_components(links, directed=False)[1][labels]
    groups = [np.flatnonzero(labels == label) for label in np.flatnonzero(np.bincount(labels) > 1)]
    return sorted(groups, key=len, reverse=True)


def _on_columns(found: Conditioning, rank: Rank, correlation: float) -> Iterator[str]:
    vif, condition = found.vif, found.condition_number
    if rank.collinear.size:
        yield (
            f"The {vif.size:,} columns span only {rank.independent.size:,} direction(s), so the data alone cannot "
            f"determine the coefficients of {listed(vif.index[rank.collinear], 5)}."
        )
    else:
        verdict = "mild" if condition < 10 else "moderate" if condition < 30 else "severe"
        units = "" if found.mode._estimate.design.standardize else " The columns' units add to it."
        numbers = f"the condition number of Z is {condition:.3g}, and of ZᵀZ {condition**2:.4g}"
        yield f"Collinearity is {verdict}: {numbers}.{units}"
    inflated = vif[np.isfinite(vif) & (vif > _LARGE_VIF)].sort_values(ascending=False)
    if inflated.size:
        yield (
            f"Without a penalty, the other columns inflate the variance of {listed(inflated.index, 5)} more than "
            f"{_LARGE_VIF} times (up to {inflated.iloc[0]:.3g})."
        )
    if found.groups:
        more = f"; and {len(found.groups) - 3} more groups" if len(found.groups) > 3 else ""
        groups = "; ".join(listed(group, 5) for group in found.groups[:3]) + more
        yield f"Correlations of {correlation:g} or more link {groups}. Read such coefficients together."


def _on_penalty(found: Conditioning, local: Expansion) -> Iterator[str]:
    kept, zeroed = found.table["kept"], local.problem.size - len(local.held) - local.used.size
    if not np.setdiff1d(local.target.penalised, local.held).size:
        yield "There is no penalty, so every direction is fitted in full."
    elif np.isnan(found.condition_after):
        yield "The penalty sets every coefficient to zero."
    else:
        zeroes = f"sets {zeroed:,} of the coefficients to zero, and " * bool(zeroed)
        yield (
            f"The penalty {zeroes}takes the condition number of ZᵀZ from {found.condition_before:.4g} to "
            f"{found.condition_after:.4g}. The fit keeps {kept.iloc[0]:.1%} of what the data say in the best "
            f"determined direction, and {kept.iloc[-1]:.1%} in the worst. That leaves {kept.sum():.3g} effective "
            f"parameters of {kept.size:,}."
        )


def _on_ridge(found: Conditioning) -> Iterator[str]:
    if len(found.bias_variance) > 1:
        table, alpha = found.bias_variance, found.bias_variance["mse"].idxmin()
        check = "" if found.bootstrap is None else f" and {_best_alpha(found.bootstrap)} by bootstrap"
        sentence = f"Ridge's squared error is least at α = {_best_alpha(table)} by formula{check}."
        if alpha > table.index[0]:
            share = table["variance"][alpha] / table["variance"].iloc[0]
            sentence += f" At the first, the variance is {share:.0%} of that at α = {table.index[0]:.3g}."
        yield sentence


def _best_alpha(table: pd.DataFrame) -> str:
    alpha = table["mse"].idxmin()
    edges = {table.index[0]: " or below", table.index[-1]: " or above"}
    return f"{alpha:.3g}{edges.get(alpha, '')}"
