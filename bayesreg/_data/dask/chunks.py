"""Dask arrays and tables as chunks of whole rows, and one pass over them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd
from dask.core import flatten
from dask.delayed import Delayed
from scipy import sparse

from bayesreg._core.errors import InputError
from bayesreg._data import inputs
from bayesreg._data.design import ColumnEncoder

_FAN_IN = 8  # The results that one task merges.
_CHUNK_BYTES = 2**26  # The most that joining blocks of columns may make of a chunk.


class Chunk(NamedTuple):
    """The same rows of each input, in memory. An input that is not by row, such as None, is repeated."""

    X: Any
    y: Any
    weights: Any
    offset: Any


@dataclass(frozen=True, eq=False)
class Chunks:
    """The inputs of a model, cut at the same rows and not yet computed."""

    pieces: list[tuple[Any, ...]]  # For each chunk, the delayed fields of a `Chunk`.
    sizes: tuple[int, ...] | None

    @classmethod
    def of(cls, X: Any, y: Any = None, weights: Any = None, offset: Any = None) -> Chunks:
        """Every input is cut where the first one on Dask is."""
        given = dict(zip(Chunk._fields, (X, y, weights, offset), strict=True))
        cuts = {name: _Cut.of(part, name) for name, part in given.items() if _is_by_row(part)}
        leader = next(name for name in cuts if inputs.is_distributed(given[name]))
        if not all(cut.resembles(cuts[leader]) for cut in cuts.values()):
            cuts = {name: cut.counted() for name, cut in cuts.items()}
            cuts = {name: cut.like(cuts[leader], name, leader) for name, cut in cuts.items()}
        count = len(cuts[leader].pieces)
        columns = [cuts[name].pieces if name in cuts else [part] * count for name, part in given.items()]
        return cls(list(zip(*columns, strict=True)), cuts[leader].sizes)

    def map(self, function: Callable[[Chunk], Any]) -> list[Any]:
        """A delayed call of `function` for each chunk."""
        task = dask.delayed(functools.partial(_on_chunk, function), name="bayesreg-chunk", pure=False)
        return [task(*piece) for piece in self.pieces]

    def reduce(self, function: Callable[[Chunk], Any], merge: Callable[[list[Any]], Any], finish: Any = None) -> Any:
        """One pass. `merge` joins neighbours in a fixed tree, so the answer does not depend on who computes what.

        `finish`, if given, is applied to the merged value before it leaves the workers.
        """
        level = self.map(functools.partial(_caught, function))
        task = dask.delayed(functools.partial(_merged, merge), name="bayesreg-merge", pure=False)
        while True:
            level = [task(*level[start : start + _FAN_IN]) for start in range(0, len(level), _FAN_IN)]
            if len(level) == 1:
                break
        outcome = (level[0] if finish is None else dask.delayed(_finished, pure=False)(finish, level[0])).compute()
        if isinstance(outcome, InputError):
            raise outcome
        return outcome


def _on_chunk(function: Callable[[Chunk], Any], X: Any, *others: Any) -> Any:
    return function(Chunk(X.toarray() if sparse.issparse(X) else X, *others))


def _caught(function: Callable[[Any], Any], argument: Any) -> Any:
    """Bad input travels as a value, since a worker would log a raised error as its own failure."""
    try:
        return function(argument)
    except InputError as error:
        return InputError(str(error))


def _merged(merge: Callable[[list[Any]], Any], *parts: Any) -> Any:
    """None stands for a chunk without rows."""
    errors = [part for part in parts if isinstance(part, InputError)]
    present = [part for part in parts if part is not None]
    return errors[0] if errors else (_caught(merge, present) if present else None)


def _finished(finish: Callable[[Any], Any], merged: Any) -> Any:
    return merged if isinstance(merged, InputError) else _caught(finish, merged)


def _is_by_row(part: Any) -> bool:
    if inputs.is_distributed(part):
        return True
    return not (part is None or np.isscalar(part))


def is_table(part: Any) -> bool:
    return inputs.is_distributed(part) and hasattr(part, "divisions")


def encoder_of(X: Any) -> ColumnEncoder:
    """The names of X's columns, found without reading a row."""
    if is_table(X):
        return ColumnEncoder(tuple(inputs.as_features(X._meta).columns), True)
    X = X if inputs.is_distributed(X) else inputs.as_features(X)
    if isinstance(X, pd.DataFrame):
        return ColumnEncoder(tuple(X.columns), True)
    return ColumnEncoder(tuple(f"x{j}" for j in range(X.shape[1] if X.ndim == 2 else 1)), False)


class _Cut(NamedTuple):
    """One input in pieces. Graphs are left unoptimised, so that inputs with one source read it once."""

    pieces: list[Any]
    sizes: tuple[int, ...] | None

    @classmethod
    def of(cls, part: Any, name: str) -> _Cut:
        if is_table(part):
            return cls(part.to_delayed(optimize_graph=False), None)
        if not inputs.is_distributed(part):
            part = inputs.to_pandas(part)
            part = part if isinstance(part, pd.DataFrame | pd.Series) else inputs.as_features(part)
            part = sparse.csr_array(part, copy=True) if sparse.issparse(part) else part.copy()
            return cls([part], (part.shape[0],))
        if not hasattr(part, "chunks") or part.ndim not in (1, 2) or np.isnan(part.shape[1:]).any():
            raise InputError(f"{name} must be a Dask table, or a Dask array of rows with a known number of columns.")
        is_known = not np.isnan(part.shape[0])
        if part.ndim == 2 and part.numblocks[1] > 1:
            is_large = is_known and max(part.chunks[0]) * part.shape[1] * 8 > _CHUNK_BYTES
            part = part.rechunk({1: -1} | ({0: max(1, _CHUNK_BYTES // (8 * part.shape[1]))} if is_large else {}))
        # One flat graph for all: with layers, each task would copy their list, and an array can have one a chunk.
        graph = dict(part.__dask_graph__())
        pieces = [Delayed(key, graph) for key in flatten(part.__dask_keys__())]
        return cls(pieces, part.chunks[0] if is_known else None)

    def resembles(self, other: _Cut) -> bool:
        """Pieces of unknown sizes are taken to pair up if they are as many; the pass checks that they do."""
        return (len(self.pieces), self.sizes) == (len(other.pieces), other.sizes) and self.is_lazy

    @property
    def is_lazy(self) -> bool:
        return inputs.is_distributed(self.pieces[0])

    def counted(self) -> _Cut:
        """With its pieces' sizes, which takes a pass if they are unknown."""
        if self.sizes is not None:
            return self
        return _Cut(self.pieces, dask.compute(*(piece.shape[0] for piece in self.pieces)))

    def like(self, leader: _Cut, name: str, leader_name: str) -> _Cut:
        """Cut again, at the rows where `leader` is."""
        assert self.sizes is not None and leader.sizes is not None
        if sum(self.sizes) != sum(leader.sizes):
            raise InputError(
                f"{leader_name} has {sum(leader.sizes)} rows, but {name} has {sum(self.sizes)}. Give one for each row."
            )
        if self.resembles(leader):
            return self
        have, want = np.cumsum([0, *self.sizes]).tolist(), np.cumsum([0, *leader.sizes]).tolist()
        pieces = []
        for start, stop in itertools.pairwise(want):
            if not self.is_lazy:
                pieces.append(dask.delayed(_joined([(start, stop)], *self.pieces), traverse=False, pure=False))
                continue
            first = min(int(np.searchsorted(have, start, "right")), len(self.pieces)) - 1
            used = range(first, max(int(np.searchsorted(have, stop)), first + 1))
            spans = [(max(start - have[k], 0), stop - have[k]) for k in used]
            pieces.append(dask.delayed(_joined, pure=False)(spans, *(self.pieces[k] for k in used)))
        return _Cut(pieces, leader.sizes)


def _joined(spans: list[tuple[int, int]], *pieces: Any) -> Any:
    """These spans of rows, one from each piece, as one piece."""
    parts = [getattr(piece, "iloc", piece)[start:stop] for piece, (start, stop) in zip(pieces, spans, strict=True)]
    if len(parts) == 1:
        return parts[0]
    return pd.concat(parts) if hasattr(parts[0], "iloc") else np.concatenate(parts)
