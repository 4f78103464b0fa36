"""Patterns in a mode's residuals: a curve that it misses, a spread that changes, and rows that lie far out.

Each test allows for its number of comparisons, and passes over a pattern too slight to matter.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg import likelihoods, priors
from bayesreg._core import interrupt
from bayesreg._core.errors import InputError
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.weighted import robust_scale, weighted_quantile
from bayesreg._data.dataset import Dataset
from bayesreg._engine.answers import Estimate
from bayesreg._engine.regression import Regression
from bayesreg._studies.diagnostics.changes import Variables
from bayesreg._studies.diagnostics.expansion import Expansion

_LEVEL = 0.005  # The chance that a right model is found to have a curve; likewise a funnel.
_LEAST_SHARE = 0.005  # Of the residuals' sum of squares, for a curve.
_LEAST_RATIO = 1.5  # Of two spreads, for a funnel.
_MOST_ROWS = 50_000
_MOST_COLUMNS = 100
_LEAST_FREEDOM = 5


class Pattern(NamedTuple):
    variable: str | None  # None for the fitted values.
    size: float  # A curve's share of the residuals' sum of squares, or the upper third's spread over the lower's.


@dataclass(frozen=True, eq=False)
class Misfit:
    mode: Estimate

    @cached_property
    def _local(self) -> Expansion:
        return Expansion(self.mode)

    @cached_property
    def _rows(self) -> Array:
        """Those that are searched for curves and funnels."""
        return np.sort(np.random.default_rng(0).permutation(self.mode.design.n_rows)[:_MOST_ROWS])

    @cached_property
    def _counts(self) -> Array:
        """How many observations each row stands for. One that pools trials is one."""
        problem = self.mode.target.problem
        return problem.weights if problem.trials is None else problem.weights / problem.trials

    @cached_property
    def _fitted(self) -> Array:
        eta = self._local.eta
        return self.mode.regression.y - (self.mode.target.problem.y - eta) if self.mode.likelihood.is_additive else eta

    @cached_property
    def variables(self) -> dict[str, Array]:
        """The numeric predictors as they were measured, unless they are many."""
        if self._columns is None:
            return {}
        given = Variables(self.mode.regression.dataset)
        return {name: given.column(name).to_numpy(float) for name in given.measured}

    @cached_property
    def _columns(self) -> Array | None:
        """The dataset's columns but for the groups' levels, which come last. None if they are many beside the rows."""
        dataset = self.mode.regression.dataset
        size = dataset.matrix.shape[1] - sum(len(term.levels) * len(term.blocks) for term in dataset.design.groups)
        return np.arange(size) if size <= min(_MOST_COLUMNS, self._rows.size / 2) else None

    def _axes(self) -> Iterator[tuple[str | None, Array]]:
        """What the residuals are set against, standardised."""
        for name, values in [*self.variables.items(), (None, self._fitted)]:
            values = values[self._rows]
            if values.std() > 1e-9 * np.abs(values).max():
                yield name, (values - values.mean()) / values.std()

    def _require_noise(self) -> None:
        if self.mode.target.problem.plain is not None:
            raise InputError("Curves and outliers are not sought where the outcome has several classes.")
        if self.mode.sigma == 0 or self._counts.sum() < 2 * _LEAST_FREEDOM or self._rows.size < _LEAST_FREEDOM:
            raise InputError("There are too few rows, or too little noise, to look for a pattern in the residuals.")

    def curve(self) -> Pattern | None:
        """The clearest square or cube that the residuals follow, of a predictor or else of the fit (Ramsey 1969).

        It is a score test, with the larger of the classical and the HC3 variance so that a funnel does not pass for
        a curve.
        """
        self._require_noise()
        rows, local, counts = self._rows, self._local, self._counts[self._rows]
        root = np.sqrt((self.mode.target.problem.weights * local.curvature)[rows])
        if self._columns is None:
            known = self._fitted[rows, None] - self._fitted[rows].mean()
        else:
            known = self.mode.regression.dataset.matrix.take(self._columns).dense_rows(rows)
        basis = _orthonormal(root[:, None] * np.column_stack([np.ones(rows.size), known]))
        residual = _beyond(basis, root * (local.score / local.curvature)[rows])
        freedom, leverage = counts.sum() - basis.shape[1] - 1, np.sum(basis**2, axis=1)
        # Fitted group effects hold some of the noise itself, so the residuals bend with them by chance.
        axes = [(name, x) for name, x in self._axes() if name is not None or not self.mode.design.groups]
        found = []
        for name, term in ((name, root * x**power) for name, x in axes for power in (2, 3)):
            extra = _beyond(basis, term)
            if freedom < _LEAST_FREEDOM or np.linalg.norm(extra) < 1e-6 * np.linalg.norm(term):
                continue
            extra /= np.linalg.norm(extra)
            score = extra @ residual
            left = residual - score * extra
            slack = np.maximum(1 - (leverage + extra**2) / np.maximum(counts, 1), 1e-6)
            variance = max(left @ left / freedom, np.sum((extra * left / slack) ** 2 / counts))
            if not self.mode.likelihood.has_sigma:
                variance = max(variance, 1.0)
            limit = -special.stdtrit(freedom, _LEVEL / (4 * len(axes)))
            if score**2 > max(limit**2 * variance, _LEAST_SHARE * (residual @ residual)):
                found.append(Pattern(name, float(score**2 / (residual @ residual))))
        return _clearest(found)

    def funnel(self) -> Pattern | None:
        """Where the residuals' spread differs most between the outer thirds (Brown and Forsythe 1974)."""
        self._require_noise()
        if not self.mode.likelihood.is_additive:
            raise InputError("The spread of such an outcome follows from its mean.")
        residual, counts = (self.mode.target.problem.y - self._local.eta)[self._rows], self._counts[self._rows]
        axes, found = list(self._axes()), []
        for name, x in axes:
            low, high = (weighted_quantile(x, counts, level) for level in (1 / 3, 2 / 3))
            thirds = (x <= low, x >= high)
            if low == high or min(counts[third].sum() for third in thirds) < 2 * _LEAST_FREEDOM:
                continue
            (first, first_error), (last, last_error) = (_spread(residual[third], counts[third]) for third in thirds)
            limit = -special.stdtrit(counts[thirds[0] | thirds[1]].sum() - 2, _LEVEL / (2 * len(axes)))
            is_real = abs(last - first) > limit * np.hypot(first_error, last_error)
            if is_real and max(first, last) > _LEAST_RATIO * min(first, last) > 0:
                found.append(Pattern(name, last / first))
        return max(found, key=lambda pattern: abs(np.log(pattern.size)), default=None)

    def outliers(self) -> Array:
        """The positions of the rows whose y the others contradict, from the furthest."""
        self._require_noise()
        if self.mode.likelihood.is_partial:
            raise InputError("Outliers are not sought among times to an event.")
        if not self.mode.likelihood.is_additive:
            size = np.sqrt(self._deviances())
            # Overdispersion is a fault of its own, and makes no row an outlier.
            size /= max(1.0, np.sqrt(np.average(size**2, weights=self._counts)))
            return _furthest(size, size > -special.ndtri(0.005 / self._counts.sum()))
        residual, columns = self.mode.target.problem.y - self._local.eta, self._columns
        if columns is None or self.mode.design.groups or 4 * columns.size > residual.size:
            return _far_rows(np.empty((residual.size, 0)), residual / self._residual_sds(), self._counts)
        known = self.mode.regression.dataset.matrix.take(columns[int(self.mode.design.intercept) :]).dense_rows()
        return _far_rows(known, residual, self._counts)

    def _residual_sds(self) -> Array | float:
        """Up to a factor. A row that is fitted closely, as in a small group, has a small residual."""
        if self.mode.target.problem.has_many_levels:
            return 1.0
        return np.sqrt(np.maximum(1 - self._local.leverage / np.maximum(self._counts, 1), 1e-6))

    def _deviances(self) -> Array:
        """Twice what each row's loss would lose at the η that fits it exactly, which is found by bisection."""
        problem, likelihood, sigma = self.mode.target.problem, self.mode.likelihood, self.mode.positive_sigma
        best, step = self._local.eta.copy(), 20.0
        while step > 1e-9:
            best += np.where(likelihood.inverse_link(best) < problem.y, step, -step)
            step /= 2
        excess = likelihood.loss(problem.y, self._local.eta, sigma) - likelihood.loss(problem.y, best, sigma)
        return 2 * np.maximum(excess, 0) * problem.weights / self._counts / sigma**likelihood.phi_power


def _clearest(found: list[Pattern]) -> Pattern | None:
    """A predictor tells the reader more than the fitted values do, so it is preferred unless far weaker."""
    return max(found, key=lambda one: one.size * (1 if one.variable is None else 2), default=None)


def _orthonormal(columns: Array) -> Array:
    left, values, _ = interrupt.svd(columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300), full_matrices=False)
    return left[:, values > 1e-9 * values[0]]


def _beyond(basis: Array, values: Array) -> Array:
    return values - basis @ (values @ basis)


def _spread(residual: Array, counts: Array) -> tuple[float, float]:
    """The mean distance from the median, and its standard error."""
    distance = np.abs(residual - weighted_quantile(residual, counts))
    mean = float(np.average(distance, weights=counts))
    return mean, float(np.sqrt(np.average((distance - mean) ** 2, weights=counts) / (counts.sum() - 1)))


def _furthest(size: Array, is_far: Array) -> Array:
    return np.flatnonzero(is_far)[np.argsort(-size[is_far], kind="stable")]


def _far_rows(columns: Array, y: Array, counts: Array) -> Array:
    """Outliers can hide one another, so suspects are judged by least squares on the rest (Hadi and Simonoff 1993).

    A Cauchy fit names the suspects. Those that pass a Bonferroni test at 5% return, until none does; and what is left
    counts only if one of them fails at 1%.
    """
    residual = y - weighted_quantile(y, counts)
    if columns.size:
        some = np.random.default_rng(0).permutation(y.size)[:5000]
        dataset = Dataset.from_arrays(
            columns[some], y[some], counts[some], None, "raise", standardize=True, intercept=True
        )
        robust = Estimate.of(Regression(dataset, priors.Flat(), likelihoods.StudentT(nu=1)))
        level, slopes = robust.design.to_user(robust.theta)
        residual = y - level - columns @ slopes
    is_suspect = np.abs(residual) > 2.5 * robust_scale(residual, counts)
    design, root = np.column_stack([np.ones(y.size), columns]), np.sqrt(counts)
    while is_suspect.any():
        weighted = (root[:, None] * design)[~is_suspect]
        left, values, right = interrupt.svd(weighted, full_matrices=False)
        is_seen = values > 1e-9 * values[0]
        scores = design @ right[is_seen].T / values[is_seen]
        residual = y - scores @ ((root * y)[~is_suspect] @ left[:, is_seen])
        freedom = counts[~is_suspect].sum() - is_seen.sum()
        noise = np.sqrt((counts * residual**2)[~is_suspect].sum() / max(freedom, 1))
        if freedom < _LEAST_FREEDOM or noise <= 1e-9 * np.abs(y).max():
            raise InputError("Most rows lie exactly on one line, so there is no noise to measure an outlier by.")
        size = np.abs(residual) / (noise * np.sqrt(1 + np.sum(scores**2, axis=1)))
        # The rest cannot judge a row of a kind that they lack, such as the only ones of a category.
        size[np.abs(design @ right[~is_seen].T).sum(axis=1) > 1e-6] = 0
        mild, strict = -special.stdtrit(freedom, np.array([0.05, 0.01]) / (2 * counts.sum()))
        if np.all(size[is_suspect] > mild):
            return _furthest(size, is_suspect & (size[is_suspect].max() > strict))
        is_suspect &= size > mild
    return np.zeros(0, int)
