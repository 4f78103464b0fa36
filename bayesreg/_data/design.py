"""How a user's columns map to the standardised ones that the prior acts on, and back. It holds no rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from bayesreg._core.errors import InputError, listed, suggestion
from bayesreg._core.numerics.frame import Frame
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import DenseMatrix, Matrix, SparseMatrix
from bayesreg._core.terms import GroupTerm, NewLevels, OwnTerm, SmoothTerm
from bayesreg._data import inputs

INTERCEPT, SIGMA = "(intercept)", "(sigma)"


class Encoder(Protocol):
    """Turns new rows into the numeric columns of the fit."""

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def terms(self) -> dict[str, tuple[int, ...]]: ...

    def encode(self, table: Any, /, *, extrapolate: bool = False) -> Any: ...


@dataclass(frozen=True)
class ColumnEncoder:
    """The columns as given: by name from a table, by position from an array."""

    names: tuple[str, ...]
    named: bool  # False if the fit was given an array, so that its names are made up.

    @property
    def terms(self) -> dict[str, tuple[int, ...]]:
        return {}

    def encode(self, table: Any, /, *, extrapolate: bool = False) -> Any:
        if len(self.names) > 1 and isinstance(table, pd.Series):
            table = table.to_frame().T.infer_objects()
        elif len(self.names) > 1 and inputs.is_one_row(table):
            table = [table]
        X = inputs.as_features(table)
        if isinstance(X, pd.DataFrame):
            absent = [name for name in self.names if name not in X.columns]
            if not absent:
                X = X[list(self.names)]
            elif self.named:
                raise InputError(f"The new rows lack the column {listed(absent)}. They have {listed(X.columns)}.")
        if X.shape[1] != len(self.names):
            raise InputError(f"The model has {len(self.names)} columns, but the new rows have {X.shape[1]}.")
        values = inputs.numeric_features(X, self.names)
        inputs.complete_rows([(values, self.names)], drop=False, remedy="Fill them, or leave those rows out.")
        return values


@dataclass(frozen=True, eq=False)
class Design:
    """z = (x − centre)/scale for each kept column; θ = (b₀ − shift, β), without b₀ if there is no intercept.

    Under a prior that has a mean or correlations, θ holds those same coefficients in the prior's `frame`.
    """

    encoder: Encoder
    centre: Array
    scale: Array
    kept: Array  # False for a constant column, which cannot be standardised; its coefficient is 0.
    intercept: bool
    standardize: bool
    response: str
    n_rows: int
    total_weight: float
    has_offset: bool
    shift: float = 0.0  # Taken off y, so that a response far from zero loses no digits.
    labels: tuple[Any, ...] | None = None  # The classes coded 0 and 1.
    frame: Frame | None = None
    offset_text: str | None = None  # The whole offset as a column or an expression, if new rows can supply it.
    response_levels: tuple[Any, ...] | None = None  # Of a categorical response, in its own order.
    levels_stated: bool = False  # Whether that order is from C(y, levels=[...]).
    levels_ordered: bool = False  # Whether it is that of an ordered categorical.

    @property
    def features(self) -> tuple[str, ...]:
        return self.encoder.names

    @property
    def copies(self) -> int:
        """How many `features` stand for each of the user's columns: one, or one for each class."""
        return 1

    @property
    def width(self) -> int:
        """How many linear predictors a new row has. They are consecutive rows of its matrix."""
        return 1

    @property
    def plain(self) -> Design:
        """The design of the user's columns alone, whatever the classes."""
        return self

    @property
    def groups(self) -> tuple[GroupTerm, ...]:
        return getattr(self.encoder, "groups", ())

    @property
    def smooths(self) -> tuple[SmoothTerm, ...]:
        return getattr(self.encoder, "smooths", ())

    @property
    def own_terms(self) -> tuple[OwnTerm, ...]:
        """Those that are blocks of their own."""
        return *self.smooths, *self.groups

    @property
    def own_columns(self) -> list[int]:
        """The positions of those terms' columns."""
        return [j for term in self.own_terms for block in term.blocks for j in self.encoder.terms[block]]

    def by_class(self, term: str) -> dict[str, tuple[int, ...]]:
        """A term's columns, by its name or, where each class has a copy of them, by the name of each copy."""
        return {term: self.encoder.terms[term]}

    def log_ratios(self, rows: Array) -> tuple[Array, Any]:
        """Those of these `row_names` that have a ratio, and sparse weights on all of them that give its logarithm.

        Where each class has its own coefficients, the ratios are against the first class.
        """
        every = sparse.eye_array(len(self.row_names), format="csr")
        if self.copies == 1:
            return rows, every[rows]
        rows = rows[rows % self.copies > 0]
        return rows, every[rows] - every[rows - rows % self.copies]

    def in_words(self, name: str) -> str:
        """A row's name as a label in a paper."""
        own = {INTERCEPT: "Intercept", SIGMA: "Noise scale σ"}.get(name)
        return own or (name if self._formula is None else self._formula.in_words(name))

    def entries_of(self, term: str) -> Array:
        """Where a term's columns stand in θ. They must all be kept."""
        return (np.cumsum(self.kept) - 1 + self.intercept)[list(self.encoder.terms[term])]

    @property
    def offset_variables(self) -> tuple[str, ...]:
        """The columns of new rows that `offset_text` reads."""
        return () if self.offset_text is None else self._formula.offset_variables

    @property
    def _formula(self) -> Any:
        """The encoder, if it is a formula's. Its class is not named here because formulaic is slow to import."""
        return None if isinstance(self.encoder, ColumnEncoder) else self.encoder

    @cached_property
    def names(self) -> Array:
        """The name of each entry of θ."""
        return np.array(self.row_names, dtype=object)[self.in_theta]

    @property
    def in_theta(self) -> Array:
        """Which of the intercept, if there is one, and the features have an entry in θ."""
        return np.concatenate([np.ones(int(self.intercept), bool), self.kept])

    @property
    def row_names(self) -> list[str]:
        """The rows of a table by name, but for σ."""
        return [INTERCEPT] * self.intercept + [*self.features]

    @property
    def intercept_names(self) -> list[str]:
        """Those of `row_names` that are not coefficients."""
        return [INTERCEPT] * self.intercept

    def user_columns(self, entries: Array) -> list[str]:
        """The user's columns that these entries of θ are coefficients of."""
        return self.names[entries[entries >= self.intercept]].tolist()

    @property
    def references(self) -> Array:
        """The features that vary and yet are not kept, because other classes' are measured from them."""
        return np.flatnonzero(np.repeat(self.plain.kept, self.copies) & ~self.kept)

    def with_reference(self, is_flat: Array, is_mixed: Array) -> tuple[Design, Array]:
        """Without the entries of θ that nothing determines, and the entries that are left.

        The arguments say which entries have a flat prior, and which a frame mixes with others.
        """
        return self, np.arange(is_flat.size)

    def unreferenced(self, matrix: Any) -> Any:
        """A sparse matrix that multiplies the θ from before `with_reference`, as one that multiplies this θ."""
        return matrix

    def monitored(self, theta: Array) -> dict[str, Array]:
        """From draws of θ, those of the intercept and of each coefficient that varies, in any units."""
        columns = dict(zip(self.names, (theta if self.frame is None else self.frame.outward(theta)).T, strict=True))
        return columns | ({INTERCEPT: self.to_user(theta)[0]} if self.intercept else {})

    def by_name(self, theta: Array, fill: float | None = None) -> Array:
        """θ in the user's units, with an entry for each of `row_names`. Given `fill`, it is only padded with that."""
        if fill is None:
            intercept, coef = self.to_user(theta)
            return np.concatenate([intercept[..., None], coef], axis=-1) if self.intercept else coef
        padded = np.full(self.in_theta.size, fill)
        padded[self.in_theta] = theta
        return padded

    def by_name_matrix(self) -> tuple[Any, Array]:
        """`by_name` as a sparse matrix and a constant."""
        if self.frame is not None:
            matrix, constant = replace(self, frame=None).by_name_matrix()
            basis = self.frame.basis
            return matrix if basis is None else (matrix @ basis).tocsr(), constant + matrix @ self.frame.origin
        slopes = sparse.csr_array(sparse.diags_array(1 / self.scale))[:, np.flatnonzero(self.kept)]
        constant = np.zeros(len(self.row_names))
        if not self.intercept:
            return slopes, constant
        constant[0] = self.shift
        first = sparse.csr_array(-(self.centre / self.scale)[None, self.kept])
        return sparse.block_array([[sparse.eye_array(1), first], [None, slopes]], format="csr"), constant

    def order_of(self, labels: Any, what: str) -> Array:
        """Where each feature stands among these labels. Labels that are mere numbers are taken by position."""
        index = pd.Index(labels)
        if len(index) != len(self.features):
            raise InputError(f"{what} cover {len(index)} columns, but the model has {len(self.features)}.")
        order = index.astype(str).get_indexer_for(list(self.features))
        if np.all(order >= 0) and index.is_unique:
            return order
        if pd.api.types.is_integer_dtype(index) or not getattr(self.encoder, "named", True):
            return np.arange(len(index))
        raise InputError(f"{what} are named {listed(index)}, but the model's columns are {listed(self.features)}.")

    def matches(self, other: Design) -> bool:
        """Whether θ means the same in both."""
        same = (self.features, self.intercept, self.shift) == (other.features, other.intercept, other.shift)
        same &= other.frame is None if self.frame is None else self.frame.equals(other.frame)
        return same and all(
            np.array_equal(getattr(self, name), getattr(other, name)) for name in ("centre", "scale", "kept")
        )

    def standardised(self, theta: Array) -> Array:
        """β for every feature: the coefficients of the standardised columns."""
        return self.by_feature(theta if self.frame is None else self.frame.outward(theta))

    def by_feature(self, theta: Array) -> Array:
        """Values for the entries of θ, without the intercept's and with 0 for each constant column."""
        if self.kept.all():
            return theta[..., int(self.intercept) :].astype(np.float64)
        beta = np.zeros((*theta.shape[:-1], self.kept.size))
        beta[..., self.kept] = theta[..., int(self.intercept) :]
        return beta

    def to_user(self, theta: Array) -> tuple[Array, Array]:
        """The intercept and the coefficients in the user's units."""
        theta = theta if self.frame is None else self.frame.outward(theta)
        coef = self.by_feature(theta) / self.scale
        if not self.intercept:
            return np.zeros(theta.shape[:-1]), coef
        return theta[..., 0] - coef @ self.centre + self.shift, coef

    def labelled(self, coef: Array, name: str) -> Any:
        """A value for each feature, as results show them."""
        return pd.Series(coef, list(self.features), name=name)

    def labelled_intercepts(self, intercept: Array) -> tuple[Any, pd.Series | None]:
        """The first result of `to_user` as results show it: the intercept, and any cutpoints."""
        return float(intercept), None

    def from_user(self, intercept: Array | float, coef: Array) -> Array:
        """The inverse of `to_user`."""
        theta = (coef * self.scale)[..., self.kept]
        if self.intercept:
            theta = np.concatenate([(intercept - self.shift + coef @ self.centre)[..., None], theta], axis=-1)
        return theta if self.frame is None else self.frame.inward(theta)

    @property
    def weights_doubt(self) -> str | None:
        """A sentence on weights so small that they were probably meant as shares."""
        if self.total_weight >= self.n_rows or self.total_weight > max(self.n_rows / 10, 1.001):
            return None
        return (
            f"Weights count rows, and these make {self.n_rows:,} rows count as {self.total_weight:.3g}, so the data "
            "say little. If they are shares, divide them by their mean."
        )

    def matrix(self, values: Any) -> Matrix:
        """The design matrix of encoded rows."""
        centre, scale = self.centre[self.kept], self.scale[self.kept]
        ones = np.ones((values.shape[0], int(self.intercept)))
        if not sparse.issparse(values):
            return DenseMatrix(np.asfortranarray(np.hstack([ones, (values[:, self.kept] - centre) / scale])))
        columns = sparse.csc_array(values)[:, np.flatnonzero(self.kept)]
        # A column with few zeros to keep may be far from zero, and would lose digits if its centring were left undone.
        far = (2 * np.diff(columns.indptr) > values.shape[0]) & (centre != 0)
        if far.any():
            columns = columns - sparse.csc_array(np.ones((len(ones), 1))) @ sparse.csc_array(
                np.where(far, centre, 0)[None]
            )
        scaled = sparse.hstack([sparse.csc_array(ones), columns @ sparse.diags_array(1 / scale)], format="csc")
        return SparseMatrix(scaled, np.concatenate([np.zeros(ones.shape[1]), np.where(far, 0, centre / scale)]))

    def new_rows(self, X: Any, offset: Any, *, extrapolate: bool = False) -> tuple[Matrix, Array, pd.Index]:
        """The matrix A, the vector c and the row labels for predicting η = Aθ + c."""
        X, index = self._table(X)
        matrix = self.matrix(self.encoder.encode(X, extrapolate=extrapolate))
        n = matrix.shape[0]
        if isinstance(offset, str) or (offset is None and self.has_offset):
            offset = self._offset_in(X, offset)
        if offset is None or np.ndim(offset) == 0:
            offset = np.full(n, 0.0 if offset is None else offset)
        values = inputs.as_numbers(inputs.aligned(offset, "offset", index, n), "offset")
        inputs.complete_rows([(values[:, None], ["offset"])], drop=False, remedy="Fill them.")
        if self.frame is not None:
            matrix, known = self.frame.applied(matrix)
            values = values + known
        return matrix, values + self.shift, pd.RangeIndex(n) if index is None else index

    def new_levels(self, X: Any) -> list[NewLevels]:
        """The rows of X to which `new_rows` gives no effect of a group, because the fit never saw their level."""
        return self._formula.new_levels(self._table(X)[0]) if self.groups else []

    def strata_of(self, X: Any, n_rows: int) -> Array:
        """The code of each new row's stratum."""
        return np.zeros(n_rows, np.int64) if self._formula is None else self._formula.strata_of(self._table(X)[0])

    def on_fitted_scale(self, y: Array, X: Any) -> Array:
        """The y of the new rows X, on the scale of a response such as `log(y)`."""
        return y if self._formula is None else self._formula.on_fitted_scale(y, self._table(X)[0])

    def two_columns_in(self, X: Any) -> Array | None:
        """A left side such as `cbind(k, n - k)` in the new rows X; None if there is none, or they cannot supply it."""
        if self._formula is None:
            return None
        try:
            values = self._formula.response_of(self._table(X)[0])
        except InputError:
            return None
        return values if values.ndim == 2 else None

    def _table(self, X: Any) -> tuple[Any, pd.Index | None]:
        """New rows in a form that the encoder takes, and their labels if they came with any."""
        if self._formula is None:
            table = inputs.as_features(X) if inputs.has_named_fields(X) else inputs.to_pandas(X)
            is_column = isinstance(X, pd.Series) and len(self.features) == 1
        else:
            # Without predictors, the offset's columns tell whether a Series is a row.
            names = self._formula.variables or (self.offset_variables if isinstance(X, pd.Series) else ())
            table = inputs.as_table(X, names, self._formula.by_position)
            is_column = isinstance(X, pd.Series) and table.index.equals(X.index)
        return table, X.index if is_column or isinstance(X, pd.DataFrame) else None

    def _offset_in(self, table: Any, text: str | None) -> Any:
        """The offset that new rows supply: the fit's own, or else the column or expression `text`."""
        columns = set(getattr(table, "columns", ()))
        is_own = self.offset_text is not None and text in (None, self.offset_text, self._formula.offset_argument)
        if is_own and columns.issuperset(self.offset_variables):
            return self._formula.offset_of(table)
        if text is None:
            terms = getattr(self.encoder, "offset_text", None)
            remedy = "" if terms is None else f" It stands for the whole offset, with {terms}."
            if self.offset_text is not None:
                remedy = f" Or give the new rows the column {listed(sorted(set(self.offset_variables) - columns))}."
            raise InputError(
                f"The model has an offset, so predictions need one too. Pass offset=, or offset=0 for none.{remedy}"
            )
        if text in columns or not columns:
            return column_of(table, text, "offset")
        from bayesreg._data.formula.sides import offset_in

        return offset_in(table, text)


def column_of(table: Any, name: str, role: str) -> pd.Series:
    """The column that an argument such as `weights="w"` names."""
    columns = list(getattr(table, "columns", []))
    if name not in columns:
        remedy = suggestion(name, columns) if columns else "Pass the values themselves."
        raise InputError(f"There is no column {name!r} to use as the {role}. {remedy}")
    return table[name]
