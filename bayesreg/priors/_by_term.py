"""A prior for each term."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayesreg._core.errors import InputError, listed
from bayesreg._core.numerics.jit import Array
from bayesreg._core.terms import OwnTerm, blocks_named
from bayesreg.priors._base import DEFAULT_BLOCK, BlockPrior, Prior
from bayesreg.priors._gaussian import Gaussian
from bayesreg.priors._layout import INTERCEPT, INTERCEPT_POSITION, Columns


def _parts(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _name_of(key: Any) -> str:
    return " + ".join(map(str, _parts(key)))


def positions_of(key: Any, columns: Columns, setting: str) -> list[int]:
    """The columns that a term, a column, the intercept or a tuple of these stands for, in that order."""

    def positions(part: Any) -> Sequence[int]:
        if part != INTERCEPT:
            return columns.positions(part, setting)
        if columns.trailing:
            raise InputError(
                f"{setting} names {INTERCEPT!r}, but a model of several classes has cutpoints, or an intercept for "
                "each class, and their prior is always flat. Leave it out."
            )
        if not columns.intercept:
            raise InputError(f"{setting} names {INTERCEPT!r}, but the model has no intercept. Leave it out.")
        return [INTERCEPT_POSITION]

    return [position for part in _parts(key) for position in positions(part)]


@dataclass(frozen=True, repr=False)
class ByTerm(Prior):
    """Blocks of columns, each with its own prior and its own strength. The penalty is the sum of theirs.

    A plain dict given as a model's prior means `ByTerm(dict)`.

    Args:
        terms: A prior for each key. A key is a term, a column, a tuple of them that share one strength, or
            `"(intercept)"`, which is η at the columns' means.
        default: The prior for the other columns. By default `Gaussian()`, whose scale is learned. Group effects and
            smooths are not among them: each is a block with `Gaussian()`, unless it is named.
        correlations: For a term such as `"1 + x | g"`, the correlation matrix of its effects. By default it is learned.
    """

    terms: Mapping[Any, BlockPrior]
    default: BlockPrior | None = field(default=None, kw_only=True)
    correlations: Mapping[str, Any] | None = field(default=None, kw_only=True)

    name = "by-term"

    def __post_init__(self) -> None:
        if not isinstance(self.terms, Mapping):
            raise InputError(f'ByTerm maps terms to priors, as in ByTerm({{"age": Flat()}}); got {self.terms!r}.')
        for key, prior in [*self.terms.items(), *([("default", self.default)] if self.default is not None else [])]:
            if not isinstance(prior, BlockPrior):
                raise InputError(f"In ByTerm, {key!r} needs one prior, such as br.priors.Laplace(); got {prior!r}.")
        names = [_name_of(key) for key in self.terms]
        for name in names:
            if name in ("", DEFAULT_BLOCK) or names.count(name) > 1:
                raise InputError(f"ByTerm cannot have a block called {name!r}: each needs a name of its own.")
        object.__setattr__(self, "terms", dict(self.terms))
        matrices = {str(term): _checked_correlations(term, given) for term, given in (self.correlations or {}).items()}
        object.__setattr__(self, "correlations", matrices or None)

    def __repr__(self) -> str:
        default = "" if self.default is None else f", default={self.default!r}"
        rounded = {term: np.round(matrix, 3).tolist() for term, matrix in self.fixed_correlations.items()}
        return f"ByTerm({self.terms!r}{default}" + (f", correlations={rounded})" if rounded else ")")

    def in_words(self) -> str:
        *named, (_, default) = self.by_block.items()
        return "; ".join([*(f"{name}: {prior.in_words()}" for name, prior in named), f"others: {default.in_words()}"])

    @property
    def fixed_correlations(self) -> Mapping[str, Sequence[Sequence[float]]]:
        return self.correlations or {}

    @property
    def by_block(self) -> dict[str, BlockPrior]:
        return {_name_of(key): prior for key, prior in self.terms.items()} | {DEFAULT_BLOCK: self.default or Gaussian()}

    def members(self, columns: Columns) -> dict[str, Array]:
        named = {_name_of(key): np.array(positions_of(key, columns, "ByTerm"), dtype=int) for key in self.terms}
        positions, counts = np.unique(np.concatenate([np.arange(0), *named.values()]), return_counts=True)
        if np.any(counts > 1):
            repeated = [[*columns.names, INTERCEPT][position] for position in positions[counts > 1]]
            raise InputError(f"ByTerm gives {listed(repeated)} more than one prior. Name each column once.")
        return named | {DEFAULT_BLOCK: np.setdiff1d(np.arange(len(columns.names)), positions)}

    def with_blocks(self, priors: Mapping[str, BlockPrior]) -> Prior:
        terms = {key: priors.get(_name_of(key), prior) for key, prior in self.terms.items()}
        default = priors.get(DEFAULT_BLOCK, self.default)
        return replace(self, terms=terms, default=None if self.default is None and default == Gaussian() else default)


def _checked_correlations(term: Any, given: Any) -> tuple[tuple[float, ...], ...]:
    with contextlib.suppress(ValueError, TypeError):
        matrix = np.array(given, dtype=float, ndmin=2)
        if np.allclose(matrix, matrix.T) and np.allclose(np.diag(matrix), 1) and np.linalg.cholesky(matrix).size:
            return tuple(map(tuple, matrix.tolist()))
    raise InputError(f"The correlations of {term!r} must be a positive definite matrix with 1 on its diagonal.")


def with_own_blocks(prior: Prior, own_terms: Sequence[OwnTerm]) -> Prior:
    """With a block for each group effect and each smooth, under that block's own name."""
    if not own_terms:
        return prior
    by_term = prior if isinstance(prior, ByTerm) else ByTerm({}, default=prior.by_block[DEFAULT_BLOCK])
    terms: dict[Any, BlockPrior] = {}
    for key, given in by_term.terms.items():
        names = [name for part in _parts(key) for name in blocks_named(part, own_terms) or [part]]
        for name in [tuple(names)] if isinstance(key, tuple) else names:
            if name in terms:
                raise InputError(f"ByTerm gives {name!r} more than one prior. Name it once.")
            terms[name] = given
    named = {part for key in terms for part in _parts(key)}
    terms |= {name: Gaussian() for term in own_terms for name in term.blocks if name not in named}
    # Here "x | g" is the whole term, though among the priors it is the slope alone.
    texts = {blocks_named(spelling, own_terms): term.text for term in own_terms for spelling in term.spellings}
    matrices = {texts.get(blocks_named(key, own_terms), key): value for key, value in prior.fixed_correlations.items()}
    return replace(by_term, terms=terms, correlations=matrices)
