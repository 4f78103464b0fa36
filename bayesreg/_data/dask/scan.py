"""The one pass that checks the rows and reduces them to a triangle: a tall-skinny QR factorisation.

See Demmel, Grigori, Hoemmen and Langou (2012).
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import compress
from bayesreg._core.numerics.matrix import DenseMatrix
from bayesreg._data import inputs
from bayesreg._data.dask.chunks import Chunk

MOST_CLASSES = 20  # The distinct values of y that a scan remembers.
_LANDMARKS = 255  # The rows that it keeps to stand for the distribution of y.


class UsableRows(NamedTuple):
    """The rows of a chunk that are complete and have weight."""

    values: Array
    y: Array  # As given, so perhaps labels.
    weights: Array
    offset: Array
    faults: Counter[str]  # The missing or infinite cells that were found, by column.
    tally: Counter[str]  # How many rows were given, missing, infinite, or of negative weight.

    @classmethod
    def of(cls, chunk: Chunk, names: tuple[str, ...], response: str) -> UsableRows:
        index = next((part.index for part in chunk if isinstance(part, pd.DataFrame | pd.Series)), None)
        values = inputs.numeric_features(inputs.as_features(chunk.X), names)
        n, by_row = len(values), {}
        for name, part, default in (("y", chunk.y, np.nan), ("weights", chunk.weights, 1), ("offset", chunk.offset, 0)):
            part = np.full(n, default if part is None else part) if np.ndim(part) == 0 else part
            if len(part) != n:
                raise InputError(f"A chunk has {n} rows of X but {len(part)} of {name}. Partition the two alike.")
            part = inputs.aligned(part, name, index, n)
            by_row[name] = part if name == "y" else inputs.as_numbers(part, name)
        y, weights, offset = by_row.values()
        found = [inputs.unusable_cells(values, names)] + [
            inputs.unusable_cells(part[:, None], [response if name == "y" else name]) for name, part in by_row.items()
        ]
        counts, missing, infinite = zip(*found, strict=True)
        missing, infinite = np.any(missing, axis=0), np.any(infinite, axis=0)
        flags = {"given": np.ones(n), "missing": missing, "infinite": infinite, "negative": weights < 0}
        tally = Counter({name: int(np.count_nonzero(flag)) for name, flag in flags.items()})
        usable = ~missing & ~infinite & (weights > 0)
        used = slice(None) if usable.all() else usable
        return cls(values[used], y[used], weights[used], offset[used], sum(map(Counter, counts), Counter()), tally)


@dataclass(frozen=True, eq=False)
class Triangle:
    """R with RᵀR = BᵀWB for B = [1, columns − origin].

    Each chunk has its own mean as origin, so that a column far from zero, such as a timestamp, loses no digits.
    """

    rows: Array
    origin: Array
    weight: float

    @classmethod
    def of(cls, values: Array, y: Array, weights: Array) -> Triangle:
        share = weights / weights.sum()
        origin = np.append(share @ values, share @ y)
        columns = np.ones((len(y), origin.size))
        np.subtract(values, origin[:-1], out=columns[:, 1:])
        with np.errstate(over="ignore", invalid="ignore"):  # Squares that overflow only rule Cholesky out.
            return cls(compress(DenseMatrix(columns), y - origin[-1], weights), origin, float(weights.sum()))

    @classmethod
    def merged(cls, parts: list[Triangle]) -> Triangle:
        weights = np.array([part.weight for part in parts])
        origin = weights / weights.sum() @ np.array([part.origin for part in parts])
        return cls(stacked([part.about(origin) for part in parts]), origin, float(weights.sum()))

    def about(self, origin: Array) -> Array:
        """R for another origin."""
        return self.rows + np.outer(self.rows[:, 0], np.append(0, self.origin - origin))


def stacked(triangles: list[Array]) -> Array:
    """The triangle with the summed squares of all of these."""
    return np.asarray(np.linalg.qr(np.vstack(triangles), mode="r"))


def _landmarks(table: Array) -> Array:
    """Of the rows (y, offset, weight), a few at even quantiles of y − offset, each weighted as those it stands for."""
    if len(table) <= _LANDMARKS:
        return table
    table = table[np.argsort(table[:, 0] - table[:, 1])]
    reached = np.cumsum(table[:, 2])
    middle = table[np.searchsorted(reached, (np.arange(_LANDMARKS - 2) + 0.5) / (_LANDMARKS - 2) * reached[-1])]
    middle[:, 2] = reached[-1] / len(middle)
    # The two extremes are kept for their values, with next to no weight.
    return np.vstack([table[:1] * [1, 1, 1e-9], middle, table[-1:] * [1, 1, 1e-9]])


def _classes(y: Array) -> list[object]:
    """The distinct values, up to one more than is worth knowing."""
    early = pd.Series(y[:1000]).drop_duplicates()
    found = early if len(early) > MOST_CLASSES else pd.Series(y).drop_duplicates()
    return found.iloc[: MOST_CLASSES + 1].tolist()


@dataclass(frozen=True, eq=False)
class Scan:
    """What any likelihood needs to know of the rows before it starts. Its size does not depend on their number."""

    faults: Counter[str]
    tally: Counter[str]  # As in `UsableRows`, and how many rows are used.
    triangle: Triangle | None  # Of X and y − offset. None if no row is used.
    landmarks: Array  # They give y's median and typical size.
    classes: list[object]
    not_numeric: str | None  # Why y cannot be taken as numbers.

    @classmethod
    def of(cls, names: tuple[str, ...], response: str, chunk: Chunk) -> Scan:
        rows, not_numeric = UsableRows.of(chunk, names, response), None
        try:
            remedy = "Mend the cell, or for two labels use Bernoulli()."
            y = inputs.as_numbers(rows.y, f"The response {response!r}", remedy)
            inputs.complete_rows([(y[:, None], [response])], drop=False, remedy="Fill them.")
        except InputError as error:
            y, not_numeric = np.zeros(rows.y.size), str(error)
        triangle = Triangle.of(rows.values, y - rows.offset, rows.weights) if y.size else None
        landmarks = _landmarks(np.column_stack([y, rows.offset, rows.weights]))
        return cls(rows.faults, rows.tally + Counter(used=y.size), triangle, landmarks, _classes(rows.y), not_numeric)

    @classmethod
    def merged(cls, parts: list[Scan]) -> Scan:
        triangles = [part.triangle for part in parts if part.triangle is not None]
        return cls(
            sum((part.faults for part in parts), Counter()),
            sum((part.tally for part in parts), Counter()),
            Triangle.merged(triangles) if triangles else None,
            _landmarks(np.vstack([part.landmarks for part in parts])),
            list(dict.fromkeys(label for part in parts for label in part.classes))[: MOST_CLASSES + 1],
            next((part.not_numeric for part in parts if part.not_numeric), None),
        )
