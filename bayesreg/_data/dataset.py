"""A model's rows: checked, standardised, and able to give a subset with every transformation refitted."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesreg._core.errors import DataWarning, InputError, listed, require_choice, warn
from bayesreg._core.limits import require_memory
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import EPS
from bayesreg._core.numerics.matrix import Matrix, SparseMatrix
from bayesreg._core.numerics.problem import Problem
from bayesreg._core.numerics.risk_sets import RiskSets
from bayesreg._core.numerics.weighted import weighted_quantile
from bayesreg._data import inputs
from bayesreg._data.classes import bind_classes, codes_of
from bayesreg._data.design import INTERCEPT, SIGMA, ColumnEncoder, Design, Encoder, column_of
from bayesreg._data.own_terms import group_columns, own_scales, require_variation_within
from bayesreg._data.scaling import sparse_moments, standardise_dense
from bayesreg.likelihoods import Bernoulli, Likelihood
from bayesreg.likelihoods._classes import ClassLikelihood

# Turns an n × 2 response and its name into y and each row's number of trials, which times and events lack.
Combine = Callable[[Array, str], tuple[Array, Array | None]]


class Rows(NamedTuple):
    """Everything that has a value for each row, but the columns."""

    y: Array  # As given, so perhaps labels.
    weights: Array
    offset: Array | None
    labels: pd.Index
    positions: Array  # In the table that the user gave, some of whose rows may have been left out.
    trials: Array | None = None  # Of a two-column response. `weights` has been multiplied by them.
    strata: Array | None = None  # Codes, if y holds times, with a minus sign where they are censored; else None.

    def take(self, rows: Array) -> Rows:
        return Rows._make(None if part is None else part[rows] for part in self)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows of weight 0 are left out, as if they had never been given."""

    design: Design
    matrix: Matrix
    rows: Rows
    spread: Array  # Each feature's root mean square about its centre; 0 if it is constant.
    n_given: int
    source: Any = None  # A formula's table, or sparse X. Dense X is rebuilt from `matrix`, to keep one copy.
    is_coded: bool = False  # Whether y has been turned into the numbers that the likelihood takes.
    # The warnings that are due once, if a likelihood makes them apply. Subsets and loaded copies have none.
    _unsaid: set[str] = field(default_factory=set, repr=False)
    _is_as_given: bool = field(default=False, repr=False)  # Subsets and loaded copies are spared the checks too.

    is_distributed = False

    @classmethod
    def from_arrays(
        cls, X: Any, y: Any, weights: Any, offset: Any, missing: str, *, combine: Combine | None = None, **scaling: bool
    ) -> Dataset:
        """From the arguments of `Model`. `combine` is called only if y has two columns."""
        if isinstance(offset, str):
            raise InputError(f"An offset such as {offset!r} needs Model.from_formula. Here, pass its values.")
        indexed = [part for part in (X, y, weights, offset) if isinstance(part, pd.DataFrame | pd.Series)]
        X = inputs.as_features(X)
        named = isinstance(X, pd.DataFrame)
        encoder = ColumnEncoder(tuple(X.columns if named else (f"x{j}" for j in range(X.shape[1]))), named)
        if not sparse.issparse(X):
            what = f"A copy of X, {X.shape[0]:,} × {X.shape[1]:,},"
            require_memory(X.shape[0] * X.shape[1], what, "Use a sparse matrix or a Dask array.")
        values = inputs.numeric_features(X, encoder.names)
        index, n = indexed[0].index if indexed else None, X.shape[0]
        given = _align(inputs.aligned_response(y, index, n), weights, offset, index)
        y_names = _response_names(y, given.y.ndim)
        rows = given.take(
            _usable(given, [(values, encoder.names), (given.y.reshape(n, given.y.ndim), y_names)], missing)
        )
        response = y_names[0] if given.y.ndim == 1 else f"cbind({', '.join(y_names)})"
        if rows.y.ndim > 1:
            rows = _combined(rows, response, combine)
            response = response if rows.strata is None else response.replace("cbind", "Surv", 1)
        built = cls.build(encoder, values, rows.positions, rows, response, n, **scaling)
        return built._described(
            response_levels=inputs.own_levels(y), levels_ordered=inputs.has_ordered_levels(y)
        )._announced()

    @classmethod
    def from_formula(
        cls, formula: str, data: Any, weights: Any, offset: Any, missing: str, *,
        standardize: bool, intercept: bool, trusted: bool, context: Mapping[str, Any] | None,
        combine: Combine | None = None,
    ) -> Dataset:  # fmt: skip
        """From the arguments of `Model.from_formula`. `combine` is called only if the left side has two columns."""
        from bayesreg._data.formula.encoder import FormulaEncoder, prepare_table
        from bayesreg._data.formula.sides import left_side

        index, data = data.index if isinstance(data, pd.DataFrame) else None, inputs.as_features(data)
        if not isinstance(data, pd.DataFrame):
            raise InputError("A formula needs a table with named columns: a pandas or polars DataFrame.")
        exclude = [weights] if isinstance(weights, str) else []
        weights = column_of(data, weights, "weights").to_numpy() if exclude else weights
        offset_text, offset = (offset, None) if isinstance(offset, str) else (None, offset)
        reading: dict[str, Any] = {"trusted": trusted, "context": context, "offset": offset_text}
        table = prepare_table(formula, data, exclude=exclude, **reading)
        given = _align(np.zeros(len(table)), weights, offset, index)
        rows = given.take(_usable(given, [(table[name].to_numpy()[:, None], [name]) for name in table], missing))
        response = left_side(formula, table.iloc[rows.positions], trusted=trusted, context=context)
        if response.values.ndim > 1:
            rows = _combined(rows._replace(y=response.values), response.name, combine)
        if rows.positions.size < len(table):  # Levels that only the other rows have must go.
            table = prepare_table(formula, data.iloc[rows.positions], exclude=exclude, **reading)
        encoder, values, y = FormulaEncoder.fit(
            formula, table, weights=rows.weights, intercept=intercept, given_order=data.columns, **reading,
            has_baseline=rows.strata is not None,
        )  # fmt: skip
        if rows.strata is not None:
            rows = rows._replace(strata=encoder.strata_of(table))
        elif rows.trials is None:
            rows = rows._replace(y=y)
        if encoder.offset_text is not None:
            rows = rows._replace(offset=encoder.offset_of(table) + (0 if rows.offset is None else rows.offset))
        scaling = {"standardize": standardize, "intercept": encoder.intercept}
        built = cls.build(encoder, values, np.arange(len(table)), rows, response.name, len(data), **scaling)
        built = built._described(
            offset_text=encoder.offset_text if offset is None else None,
            response_levels=_with_unused(response.levels, data.get(response.name)),
            levels_ordered=response.levels_ordered,
            levels_stated=response.levels_stated,
        )
        return replace(built, source=table)._announced()

    @classmethod
    def build(
        cls, encoder: Encoder, values: Any, used: Array, rows: Rows, response: str, n_given: int, *,
        standardize: bool, intercept: bool,
    ) -> Dataset:  # fmt: skip
        """From checked input: `values[used]` are the columns of `rows`."""
        source, of_groups = None, group_columns(encoder)
        # A baseline hazard takes the intercept's place, and like it takes up the columns' means.
        centred, intercept = intercept or rows.strata is not None, intercept and rows.strata is None
        if sparse.issparse(values):
            source = sparse.csc_array(values[used], copy=True)
            source.sum_duplicates()
            first = min(of_groups, default=source.shape[1])  # The groups' columns come last, and are not centred.
            moments = sparse_moments(source[:, :first], rows.weights, centred)
            centre, spread = np.hstack([moments, sparse_moments(source[:, first:], rows.weights, False)])
        else:
            dense, centre, spread = standardise_dense(values, used, rows.weights, intercept, standardize, centred)
        kept = (spread > 0) | (not standardize)
        scale = np.where((spread > 0) & standardize, spread, 1.0)
        kept[of_groups] = True
        if standardize:
            own = own_scales(encoder, source, rows.weights)
            if source is None:
                entry = np.cumsum(kept) - 1 + intercept
                for j in filter(kept.__getitem__, own):
                    dense.values[:, entry[j]] *= scale[j] / own[j]
            scale[list(own)] = list(own.values())
        total_weight, has_offset = float(rows.weights.sum()), rows.offset is not None
        design = Design(
            encoder, centre, scale, kept, intercept, standardize, response, used.size, total_weight, has_offset
        )
        if source is None:
            return cls(design, dense, rows, spread, n_given)
        # A constant column that is kept must be exactly empty, not the rounding that centring leaves.
        varies = np.concatenate([np.ones(int(intercept)), spread[kept] > 0])
        matrix = design.matrix(source)
        assert isinstance(matrix, SparseMatrix)
        if not varies.all():
            matrix = SparseMatrix(sparse.csc_array(matrix.values @ sparse.diags_array(varies)), matrix.centre * varies)
        return cls(design, matrix, rows, spread, n_given, source)

    def _described(self, **facts: Any) -> Dataset:
        """With these fields of the design filled in."""
        return replace(self, design=replace(self.design, **facts))

    def _announced(self) -> Dataset:
        """Refuse, or warn of, what is wrong with the user's columns. Subsets of the rows are spared this."""
        design = self.design
        reserved = {INTERCEPT, SIGMA}.intersection(design.features)
        if reserved:
            raise InputError(f"A column may not be called {listed(reserved)}, as tables use that name. Rename it.")
        if not design.names.size:
            raise InputError("There is nothing to fit: no column varies, and there is no intercept.")
        sizes = self.spread / design.scale
        extreme = [design.features[j] for j in np.flatnonzero(~(sizes < 1e100) | ((sizes > 0) & (sizes < 1e-100)))]
        if extreme:
            raise InputError(f"The values of {listed(extreme)} are too large or small to square. Rescale them.")
        constant = [
            design.features[j] for j in np.setdiff1d(np.flatnonzero(self.spread == 0), group_columns(design.encoder))
        ]
        if constant:
            effect = "its coefficient is fixed at 0" if design.standardize else "only the prior decides its coefficient"
            subject = "The column" if len(constant) == 1 else "Each of the columns"
            warn(f"{subject} {listed(constant)} is constant, so {effect}. Remove it to silence this.", DataWarning)
        return replace(self, _unsaid={"event"}, _is_as_given=True)

    def features(self, rows: Array) -> Any:
        """These rows of X, in a form that `Design.new_rows` takes."""
        if self.source is not None:
            return self.source.iloc[rows] if isinstance(self.source, pd.DataFrame) else self.source[rows]
        design = self.design
        values = design.standardised(self.matrix.dense_rows(rows))
        values *= design.scale
        values += design.centre
        return values

    def subset(self, rows: Array, weights: Array | None = None, **scaling: bool) -> Dataset:
        """These rows alone, perhaps with new positive weights. Scaling and formula state are fitted afresh."""
        design, part, values = self.design, self.rows.take(rows), self.features(rows)
        if weights is not None:
            part = part._replace(weights=np.asarray(weights, dtype=np.float64))
        encoder: Any = design.encoder
        table = values if isinstance(values, pd.DataFrame) else None
        if table is not None:
            encoder, values = encoder.refit(self.source, rows, part.weights)
        scaling = {"standardize": design.standardize, "intercept": design.intercept} | scaling
        built = self.build(encoder, values, np.arange(part.y.size), part, design.response, self.n_given, **scaling)
        facts = {
            name: getattr(design, name)
            for name in ("offset_text", "response_levels", "levels_stated", "levels_ordered")
        }
        source = built.source if table is None else table
        return replace(built, source=source, is_coded=self.is_coded)._described(**facts)

    def frozen(self) -> Dataset:
        """With a formula's columns as they stand, so that a subset learns no new means or knots."""
        if not isinstance(self.source, pd.DataFrame):
            return self
        source = self.design.encoder.encode(self.source, extrapolate=True) if self.matrix.is_sparse else None
        return replace(self, source=source)

    def with_response(self, y: Array, classes: tuple[Any, ...] | None = None) -> Dataset:
        """With another y, of numbers: the codes of these `classes`, or else numbers that have no labels."""
        coded = replace(self, rows=self.rows._replace(y=y), is_coded=True)
        return coded._described(response_levels=classes, levels_stated=False)

    def outcomes(self, likelihood: Likelihood) -> tuple[Dataset, Array]:
        """Rows of one outcome each, and the row that each came from. They share its weight, so the scaling holds."""
        rows, y, weights = likelihood.outcomes(self.coded_response(likelihood)[0], self.rows.weights)
        if rows.size == self.design.n_rows:
            return self, rows
        single = self.rows.take(rows)._replace(weights=weights, trials=np.ones(rows.size))
        source = None if self.source is None else self.features(rows)
        parts = replace(self, matrix=self.matrix.take_rows(rows), rows=single, source=source)
        return parts.with_response(y)._described(n_rows=rows.size), rows

    def labels(self, likelihood: Likelihood) -> tuple[Any, ...] | None:
        """The classes that are coded 0 and 1, if y is not those numbers."""
        return self.coded_response(likelihood)[1]

    def classes(self, likelihood: Likelihood) -> tuple[Any, ...] | None:
        """Those of a likelihood of several classes, in the order of their codes."""
        design = self.design
        if not isinstance(likelihood, ClassLikelihood):
            return None
        if self.is_coded:
            return design.response_levels
        is_ordered = design.levels_stated or design.levels_ordered
        return likelihood.classes(self.rows.y, design.response, design.response_levels, is_ordered)

    def trials(self, likelihood: Likelihood) -> Array | None:
        """How many outcomes each y is the mean of; None unless the likelihood pools them."""
        if not likelihood.pools_outcomes:
            return None
        rows = self.rows
        return inputs.trials_of_shares(rows.y, rows.weights) if rows.trials is None else rows.trials

    def coded_response(self, likelihood: Likelihood) -> tuple[Array, tuple[Any, ...] | None]:
        """y as numbers that the likelihood accepts, and the labels that they stand for."""
        name, y = self.design.response, self.rows.y
        if likelihood.is_partial != (self.rows.strata is not None):
            raise InputError(
                f"{likelihood!r} needs a response of two columns, the time and the event, as in Surv(time, event) ~ x, "
                f"but {name!r} is not one. If no row is censored, write Surv(time, 1)."
                if likelihood.is_partial
                else f"{name!r} holds censored times, which {likelihood!r} cannot take. Use Cox(), or make a new model."
            )
        if classes := self.classes(likelihood):
            return y if self.is_coded else codes_of(y, classes, f"The response {name!r}"), None
        labels = None if self.is_coded else likelihood.labels(y, name)
        if isinstance(likelihood, Bernoulli) and likelihood.event is None:
            labels = self._in_order(labels)
        if labels is not None:
            return 1.0 * (y == labels[1]), labels
        y = inputs.as_numbers(
            y, f"The response {name!r}", "Mend the cell, or for labels use Bernoulli(), Ordinal() or Multinomial()."
        )
        inputs.complete_rows([(y[:, None], [name])], drop=False, remedy="Fill them.")
        likelihood.check_support(y, name)
        trials = None if self.is_coded else self.trials(likelihood)
        return y if trials is None else likelihood.exact_means(y, trials, name), None

    def _in_order(self, labels: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
        """The sorted classes (None for 0 and 1), or their reverse if the formula states that order.

        A categorical's own order may be an accident, so it is not followed, but it earns a warning.
        """
        other, event = labels or (0, 1)
        own = [level for level in self.design.response_levels or () if level in (other, event)]
        if own != [event, other]:
            return labels
        if self.design.levels_stated:
            return tuple(own)
        if "event" in self._unsaid:
            self._unsaid.remove("event")
            warn(
                f"The event of {self.design.response!r} is {own[0]!r}, which sorts last, though its categories end "
                f"with {own[1]!r}. Say which you mean, as in Bernoulli(event={own[1]!r}).",
                DataWarning,
            )
        return labels

    def bind(self, likelihood: Likelihood) -> tuple[Design, Problem]:
        """The design and the arrays for this likelihood. With a location likelihood the offset moves into y."""
        design, weights = self.design, self.rows.weights
        y, labels = self.coded_response(likelihood)
        offset = 0.0 if self.rows.offset is None else self.rows.offset
        shift, unit, y_size = 0.0, 1.0, 0.0
        if self._is_as_given and likelihood.fixed_sigma is None:
            require_variation_within(design, self.matrix.values, likelihood.link(y) - offset)
        if likelihood.has_sigma:
            y_size = weighted_quantile(np.abs(likelihood.link(y)) + np.abs(offset), weights) + likelihood.has_log_link
        if likelihood.is_additive:
            y, offset = y - offset, 0.0
            shift = weighted_quantile(y, weights) if design.intercept else 0.0
            y = y - shift
            varying = np.abs(y) > 8 * EPS * y_size
            unit = weighted_quantile(np.abs(y[varying]), weights[varying]) if varying.any() else y_size or 1.0
            if not 1e-100 < unit <= np.abs(y).max(initial=unit) < 1e100:
                raise InputError(f"The values of {design.response!r} are too large or small to square. Rescale them.")
        distance = np.abs(design.centre) / np.where(self.spread > 0, self.spread, np.inf)
        rounding = EPS * np.concatenate([np.zeros(int(design.intercept)), distance[design.kept], [y_size / unit]])
        trials = self.trials(likelihood)
        problem = Problem(self.matrix, y, weights, offset, design.total_weight, unit, rounding, trials=trials)
        if self.rows.strata is not None:
            problem = replace(problem, coupling=_risk_sets(likelihood, self.rows, design.response))
        if isinstance(likelihood, ClassLikelihood):
            return bind_classes(design, problem, likelihood, self.classes(likelihood) or (), self.is_coded)
        return replace(design, shift=shift, labels=labels), problem


def _with_unused(levels: tuple[Any, ...] | None, column: Any) -> tuple[Any, ...] | None:
    """A formula drops the levels that no row has, but a class that is empty must not vanish unseen."""
    if levels is None or inputs.own_levels(column) is None:
        return levels
    from bayesreg._data.formula.columns import as_labels

    return tuple(as_labels(column).categories.tolist())


def _risk_sets(likelihood: Likelihood, rows: Rows, name: str) -> RiskSets:
    assert rows.strata is not None
    if np.all(rows.y < 0):
        raise InputError(
            f"{name!r} has no events: every row is censored. Check that 1 marks an event, and 0 censoring."
        )
    sets = likelihood.coupling(rows.y, rows.weights, rows.strata)
    if not sets.compares:
        raise InputError(
            f"No event of {name!r} has another row at risk in its stratum, so there is nothing to compare it with. "
            "Use fewer strata, or more rows."
        )
    return sets


def _response_names(y: Any, n_columns: int) -> list[str]:
    """What messages call each column of y."""
    y = inputs.to_pandas(y)
    if n_columns == 2:
        return [str(name) for name in y.columns] if isinstance(y, pd.DataFrame) else ["y0", "y1"]
    return ["y" if isinstance(y, pd.DataFrame) or getattr(y, "name", None) in (None, "") else str(y.name)]


def _combined(rows: Rows, name: str, combine: Combine | None) -> Rows:
    """Rows with a two-column y as rows with one, weighted by their trials. Those with no trials are left out."""
    if rows.y.shape[1] != 2:
        raise InputError(f"The response {name!r} has {rows.y.shape[1]} columns. Fit one response at a time.")
    if combine is None:
        raise InputError(
            f"The response {name!r} has two columns, but this likelihood takes one column. For successes and failures "
            "use br.likelihoods.Binomial(); otherwise fit one response at a time."
        )
    y, trials = combine(rows.y, name)
    if trials is None:
        return rows._replace(y=y, strata=np.zeros(y.size, np.int64))
    if not trials.any():
        raise InputError(f"Every row of {name!r} has 0 trials. Check its two columns.")
    return rows._replace(y=y, weights=rows.weights * trials, trials=trials).take(np.flatnonzero(trials))


def _align(y: Array, weights: Any, offset: Any, index: pd.Index | None) -> Rows:
    """All the rows as given, with the weights and the offset paired to them."""
    n = len(y)
    weights = (
        np.ones(n) if weights is None else inputs.as_numbers(inputs.aligned(weights, "weights", index, n), "weights")
    )
    if offset is not None:
        offset = np.full(n, offset) if np.ndim(offset) == 0 else offset
        offset = inputs.as_numbers(inputs.aligned(offset, "offset", index, n), "offset")
    return Rows(y, weights, offset, pd.RangeIndex(n) if index is None else index, np.arange(n))


def _usable(rows: Rows, parts: list[tuple[Any, Any]], missing: str) -> Array:
    """The positions of the rows that are complete and have weight."""
    require_choice("missing", missing, ["raise", "drop"])
    if not len(rows.y):
        raise InputError("The data have no rows.")
    if np.any(rows.weights < 0):
        raise InputError(f"weights count rows, so they cannot be negative; {np.sum(rows.weights < 0)} of them are.")
    extras = {"weights": rows.weights, "offset": rows.offset}
    parts = parts + [(values[:, None], [name]) for name, values in extras.items() if values is not None]
    remedy = "Fill them, or leave those rows out with missing='drop'."
    complete = inputs.complete_rows(parts, drop=missing == "drop", remedy=remedy)
    if not complete.any():
        raise InputError("Every row has a missing value. Leave out the columns that are mostly empty.")
    if not complete.all():
        warn(f"Dropped {np.sum(~complete)} of {complete.size} rows, which have missing values.", DataWarning)
    used = np.flatnonzero(complete & (rows.weights > 0))
    if not used.size:
        raise InputError("All the weights are 0. Give some row a positive weight.")
    return used
