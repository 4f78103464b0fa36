"""The design of a response of several classes, in which a row has several linear predictors."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesreg._core.errors import InputError, listed
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import Matrix
from bayesreg._core.numerics.problem import Problem
from bayesreg._core.numerics.stacked import slots_of, stacked, written_out
from bayesreg._core.terms import GroupTerm, NewLevels, SmoothTerm
from bayesreg._data.design import INTERCEPT, Design, Encoder
from bayesreg.likelihoods._classes import ClassLikelihood


@dataclass(frozen=True)
class ClassEncoder:
    """Another encoder's columns and terms, once for each class: the first column's classes, then the second's."""

    inner: Encoder
    classes: tuple[Any, ...]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "inner":
            raise AttributeError(name)
        return getattr(self.inner, name)

    def _named(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(f"{name}[{label}]" for name in names for label in self.classes)

    def _placed(self, positions: tuple[int, ...]) -> tuple[int, ...]:
        count = len(self.classes)
        return tuple(count * j + k for j in positions for k in range(count))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self._named(self.inner.names)

    @cached_property
    def terms(self) -> dict[str, tuple[int, ...]]:
        """Without a formula, each column is a term."""
        terms = self.inner.terms or {name: (j,) for j, name in enumerate(self.inner.names)}
        return {name: self._placed(positions) for name, positions in terms.items()}

    @cached_property
    def groups(self) -> tuple[GroupTerm, ...]:
        """A level has an effect on each class, and all of a term's effects share its sd."""
        return tuple(replace(term, levels=self._named(term.levels)) for term in getattr(self.inner, "groups", ()))

    @cached_property
    def smooths(self) -> tuple[SmoothTerm, ...]:
        return tuple(replace(term, flat=self._placed(term.flat)) for term in getattr(self.inner, "smooths", ()))

    def encode(self, table: Any, /, *, extrapolate: bool = False) -> Any:
        return self.inner.encode(table, extrapolate=extrapolate)


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassDesign(Design):
    """θ is β, and then the intercepts less their `origin`. So `intercept`, which says that θ begins with one, is False.

    Ordered classes share β, and their intercepts are cutpoints. Other classes each have a copy of every column, and
    adding one number to all of a column's coefficients changes no probability. Where no prior decides that number,
    the first class is the reference: its coefficient is not `kept`, and θ holds the others' differences from it.
    Results are then centred over the classes.
    """

    classes: tuple[Any, ...]
    is_ordered: bool
    origin: Array  # The intercepts of the fit that has no columns; empty if the model has none.
    centred: Array  # For each of the user's columns, whether its coefficients are shown to sum to 0.

    @classmethod
    def of(cls, design: Design, classes: tuple[Any, ...], is_ordered: bool, origin: Array) -> ClassDesign:
        copies = 1 if is_ordered else len(classes)
        parts: dict[str, Any] = {field.name: getattr(design, field.name) for field in fields(Design)}
        parts["intercept"] = False
        parts |= {name: np.repeat(parts[name], copies) for name in ("centre", "scale", "kept")}
        parts["encoder"] = design.encoder if is_ordered else ClassEncoder(design.encoder, classes)
        centred = np.zeros(design.kept.size, bool)
        return cls(**parts, classes=classes, is_ordered=is_ordered, origin=origin, centred=centred)

    @property
    def copies(self) -> int:
        return 1 if self.is_ordered else len(self.classes)

    @property
    def width(self) -> int:
        return len(self.classes) - self.is_ordered

    @cached_property
    def plain(self) -> Design:
        parts = {field.name: getattr(self, field.name) for field in fields(Design)}
        parts |= {name: parts[name][self.copies - 1 :: self.copies] for name in ("centre", "scale", "kept")}
        encoder = self.encoder.inner if isinstance(self.encoder, ClassEncoder) else self.encoder
        parts.update(encoder=encoder, intercept=bool(self.origin.size), frame=None)
        return Design(**parts)

    @property
    def _formula(self) -> Any:
        return self.plain._formula

    # The entries of θ

    @property
    def cutpoints(self) -> list[str]:
        """Their labels, as in `Low|Medium`."""
        pairs = zip(self.classes, self.classes[1:], strict=False)
        return [f"{lower}|{upper}" for lower, upper in pairs] if self.is_ordered else []

    @property
    def intercept_names(self) -> list[str]:
        if self.is_ordered:
            return [f"(cutpoint {label})" for label in self.cutpoints]
        return [f"{INTERCEPT}[{label}]" for label in self.classes[: self.origin.size]]

    @property
    def row_names(self) -> list[str]:
        return [*self.features, *self.intercept_names]

    @property
    def in_theta(self) -> Array:
        return np.concatenate([self.kept, np.arange(self.origin.size) >= (not self.is_ordered)])

    def in_words(self, name: str) -> str:
        if self.is_ordered and name in self.row_names:
            return self.plain.in_words(name) if name in self.features else f"Cutpoint {name[len('(cutpoint ') : -1]}"
        for label in (label for label in self.classes if name.endswith(f"[{label}]")):
            return f"{self.plain.in_words(name.removesuffix(f'[{label}]'))}, for {label}"
        return self.plain.in_words(name)

    def by_class(self, term: str) -> dict[str, tuple[int, ...]]:
        if self.is_ordered:
            return super().by_class(term)
        return {f"{term}[{label}]": self.encoder.terms[term][k :: self.copies] for k, label in enumerate(self.classes)}

    def user_columns(self, entries: Array) -> list[str]:
        positions = np.flatnonzero(self.in_theta)[entries]
        return [self.plain.features[j] for j in pd.unique(positions[positions < self.kept.size] // self.copies)]

    def with_reference(self, is_flat: Array, is_mixed: Array) -> tuple[Design, Array]:
        by_class = np.zeros((2, self.kept.size), bool)
        by_class[:, self.kept] = np.array([is_flat, is_mixed])[:, : np.count_nonzero(self.kept)]
        is_free, is_in_frame = np.asarray(by_class.reshape(2, -1, self.copies).all(axis=2))
        if self.is_ordered or not is_free.any():
            return super().with_reference(is_flat, is_mixed)
        kept = self.kept.copy()
        kept[self.copies * np.flatnonzero(is_free)] = False
        design = replace(self, kept=kept, centred=is_free & ~is_in_frame)
        return design, np.flatnonzero(design.in_theta[self.in_theta])

    # Between θ and the user's units

    @cached_property
    def _to_standardised(self) -> Any:
        """From θ, outside any frame, to an entry for each of `row_names`, with the sets that sum to 0 centred."""
        size, count = self.in_theta.size, self.copies
        sets = np.append(self.centred, [True] * (self.origin.size > 0))[: 0 if self.is_ordered else None]
        means = sparse.coo_array(sparse.kron(sparse.diags_array(1.0 * sets), np.full((count, count), 1 / count)))
        means.resize((size, size))
        return sparse.csr_array(sparse.csc_array(sparse.eye_array(size) - means)[:, np.flatnonzero(self.in_theta)])

    @cached_property
    def _loadings(self) -> Array:
        """What each coefficient adds to each intercept, as the columns' origin moves from their means to 0."""
        if self.is_ordered:
            return np.tile(self.centre, (self.origin.size, 1))
        return -self.centre * (np.arange(self.centre.size) % self.copies == np.arange(self.origin.size)[:, None])

    @cached_property
    def _by_name(self) -> tuple[Any, Array]:
        count = self.kept.size
        slopes = sparse.diags_array(1 / self.scale) @ self._to_standardised[:count]
        intercepts = self._to_standardised[count:] + sparse.csr_array(self._loadings) @ slopes
        if not self.is_ordered and self.origin.size:
            intercepts = sparse.csr_array(np.eye(self.copies) - 1 / self.copies) @ intercepts
        matrix, constant = sparse.vstack([slopes, intercepts], format="csr"), np.append(np.zeros(count), self.origin)
        if self.frame is None:
            return matrix, constant
        basis = self.frame.basis
        return matrix if basis is None else (matrix @ basis).tocsr(), constant + matrix @ self.frame.origin

    def by_name_matrix(self) -> tuple[Any, Array]:
        return self._by_name

    def by_name(self, theta: Array, fill: float | None = None) -> Array:
        if fill is None:
            return theta @ self._by_name[0].T + self._by_name[1]
        padded = super().by_name(theta, fill)
        references = np.append(self.references, [self.kept.size] * (self.origin.size > 0 and not self.is_ordered))
        padded[references.astype(int)] = padded[references.astype(int) + 1]  # It is made of the other classes'.
        return padded

    def monitored(self, theta: Array) -> dict[str, Array]:
        is_free = np.diff(self._by_name[0].indptr) > 0
        return dict(zip(np.array(self.row_names, dtype=object)[is_free], self.by_name(theta).T[is_free], strict=True))

    def by_feature(self, theta: Array) -> Array:
        return theta @ self._to_standardised[: self.kept.size].T

    def to_user(self, theta: Array) -> tuple[Array, Array]:
        """The intercepts lie along the last axis, as the coefficients do."""
        values = self.by_name(theta)
        return values[..., self.kept.size :], values[..., : self.kept.size]

    @property
    def _class_index(self) -> pd.Index:
        return pd.Index(self.classes, name="class", tupleize_cols=False)

    def labelled(self, coef: Array, name: str) -> Any:
        if self.is_ordered:
            return super().labelled(coef, name)
        return pd.DataFrame(coef.reshape(-1, self.copies), list(self.plain.features), self._class_index)

    def labelled_intercepts(self, intercept: Array) -> tuple[Any, pd.Series | None]:
        if self.is_ordered:
            return 0.0, pd.Series(intercept, pd.Index(self.cutpoints, name="cutpoint"), name="cutpoints")
        return pd.Series(intercept if intercept.size else 0.0, self._class_index, name="intercept"), None

    def from_user(self, intercept: Array | float, coef: Array) -> Array:
        if self.origin.size and np.shape(intercept)[-1:] != self.origin.shape:
            raise InputError(f"The model needs a value for each of {listed(self.intercept_names)}, in that order.")
        if self.is_ordered and np.any(np.diff(intercept) <= 0):
            raise InputError("The cutpoints must rise, as in logit P(y ≤ k) = cₖ − η. Check their order and sign.")
        levels = (intercept if self.origin.size else 0.0) - self.origin - coef @ self._loadings.T
        values = np.concatenate([coef * self.scale, levels], axis=-1)
        if not self.is_ordered:
            by_class = values.reshape(*values.shape[:-1], -1, self.copies)
            shifts = by_class[..., :1] * ~self.in_theta[:: self.copies, None]
            values = (by_class - shifts).reshape(values.shape)
        theta = values[..., self.in_theta]
        return theta if self.frame is None else self.frame.inward(theta)

    def unreferenced(self, matrix: Any) -> Any:
        if not self.references.size:
            return matrix
        varying = np.flatnonzero(np.repeat(self.plain.kept, self.copies))
        intercepts = sparse.eye_array(self.names.size, format="csr")[np.count_nonzero(self.kept) :]
        return sparse.csr_array(matrix @ sparse.vstack([self._to_standardised[varying], intercepts]))

    def matches(self, other: Design) -> bool:
        if not (isinstance(other, ClassDesign) and self.classes == other.classes):
            return False
        return super().matches(other) and np.array_equal(self.origin, other.origin)

    # Rows

    @property
    def _source(self) -> Array:
        """For each entry of θ, its column in the `plain` design's matrix."""
        entry = np.cumsum(self.plain.kept) - 1 + self.plain.intercept
        return np.concatenate([np.repeat(entry, self.copies), np.zeros(self.origin.size, int)])[self.in_theta]

    @property
    def places(self) -> Array:
        """For each entry of θ, its place among the `plain` design's columns × the copies."""
        return (self.copies * self._source + np.flatnonzero(self.in_theta) % self.copies).astype(np.int64)

    @property
    def _pattern(self) -> Array:
        """The sign with which each entry of θ enters each predictor: predictors × entries."""
        if self.is_ordered:
            return np.hstack([np.ones((self.width, np.count_nonzero(self.kept))), -np.eye(self.width)])
        return 1.0 * (np.flatnonzero(self.in_theta) % self.copies == np.arange(self.width)[:, None])

    @property
    def _at_origin(self) -> Array:
        """The predictors at θ = 0."""
        return -self.origin if self.is_ordered else self.origin if self.origin.size else np.zeros(self.width)

    def _stacked(self, plain: Matrix) -> Matrix:
        if self.groups:  # What works level by level reads the cells.
            return written_out(plain, self._source, self._pattern[None])
        return stacked(plain, self._source, self._pattern)

    def matrix(self, values: Any) -> Matrix:
        return self._stacked(self.plain.matrix(values))

    def new_rows(self, X: Any, offset: Any, *, extrapolate: bool = False) -> tuple[Matrix, Array, pd.Index]:
        plain, offsets, index = self.plain.new_rows(X, offset, extrapolate=extrapolate)
        return *self.predictors(plain, offsets), index

    def predictors(self, plain: Matrix, offsets: Array) -> tuple[Matrix, Array]:
        """A and c, such that Aθ + c holds the predictors of these rows of the `plain` design."""
        matrix, constant = self._stacked(plain), (offsets[:, None] + self._at_origin).ravel()
        if self.frame is None:
            return matrix, constant
        matrix, known = self.frame.applied(matrix)
        return matrix, constant + known

    def new_levels(self, X: Any) -> list[NewLevels]:
        terms, width = {term.text: term for term in self.groups}, self.width
        return [
            NewLevels(terms[term.text], slots_of(rows, width), labels.repeat(width), slopes.repeat(width, axis=0))
            for term, rows, labels, slopes in self.plain.new_levels(X)
        ]

    def slotted(self, problem: Problem, likelihood: ClassLikelihood) -> Problem:
        """From the problem of the `plain` design, whose y holds the classes' codes, that of the slots."""
        codes, (y, mixes) = problem.y.astype(np.int64), likelihood.slots(len(self.classes))
        if mixes is None:
            matrix, offset = self._stacked(problem.matrix), np.tile(self._at_origin, codes.size)
        else:
            matrix = written_out(problem.matrix, self._source, mixes @ self._pattern, codes)
            offset = ((mixes @ self._at_origin)[codes] + mixes.sum(axis=2)[codes] * problem.offsets[:, None]).ravel()
        return replace(
            problem,
            matrix=matrix,
            y=y[codes].ravel(),
            weights=problem.weights.repeat(y.shape[1]),
            offset=offset,
            rounding=problem.rounding[np.append(self._source, -1)],
            coupling=likelihood.slot_coupling(codes.size, len(self.classes)),
            plain=problem,
        )


def codes_of(y: Array, classes: tuple[Any, ...], name: str) -> Array:
    """Each label's place among the classes."""
    codes, labels = pd.factorize(y, use_na_sentinel=False)
    labels, place = list(pd.Index(labels)), {label: k for k, label in enumerate(classes)}
    if unknown := [label for label in labels if label not in place]:
        raise InputError(
            f"{name} has the class {listed(unknown)}, but the model knows only {listed(classes)}. Mend or drop those "
            "rows."
        )
    return np.array([place[label] for label in labels], float)[codes]


def bind_classes(
    design: Design, problem: Problem, likelihood: ClassLikelihood, classes: tuple[Any, ...], is_subset: bool
) -> tuple[ClassDesign, Problem]:
    """From a plain design and its problem, whose y holds the classes' codes."""
    totals = np.bincount(problem.y.astype(int), problem.weights, len(classes))
    if empty := [label for label, total in zip(classes, totals, strict=True) if not total]:
        remedy = "Merge it with another class, or drop it, as with .cat.remove_unused_categories()."
        if is_subset:
            remedy = "Merge so rare a class with another, or choose folds that each leave some of its rows to fit."
        raise InputError(
            f"The class {listed(empty)} of {design.response!r} has no rows{' among those fitted' * is_subset}, so its "
            f"probability cannot be estimated. {remedy}"
        )
    if likelihood.is_ordered:
        if not design.intercept:
            raise InputError(f"{likelihood!r} has cutpoints in place of an intercept, and needs them. Keep it in.")
        shift = np.average(problem.offsets, weights=problem.weights)
        origin = np.log(np.cumsum(totals)[:-1]) - np.log(np.cumsum(totals[::-1])[-2::-1]) + shift
    else:
        if design.has_offset:
            raise InputError(
                f"An offset adds the same to every class's η, so under {likelihood!r} it changes nothing. Leave it "
                "out, or make it a predictor."
            )
        origin = (np.log(totals) - np.log(totals).mean())[: None if design.intercept else 0]
    bound = ClassDesign.of(design, classes, likelihood.is_ordered, origin)
    return bound, bound.slotted(problem, likelihood)
