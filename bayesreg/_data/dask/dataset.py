"""The dataset of a model on Dask: its design, and a few rows with the same sums of squares as all of them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from bayesreg._core.errors import DataWarning, InputError, listed, require_choice, warn
from bayesreg._core.limits import require_memory
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import EPS
from bayesreg._core.numerics.matrix import DenseMatrix
from bayesreg._core.numerics.problem import Problem
from bayesreg._data.dask.chunks import Chunks, encoder_of, is_table
from bayesreg._data.dask.scan import MOST_CLASSES, Scan, stacked
from bayesreg._data.dataset import Dataset, Rows
from bayesreg._data.design import Design
from bayesreg.likelihoods import Gaussian, Likelihood

IN_MEMORY = "fit a sample of the rows that fits in memory"


@dataclass(frozen=True, eq=False)
class DistributedDataset:
    """Stands where a `Dataset` does, and refuses whatever needs the rows themselves."""

    design: Design
    spread: Array
    scan: Scan
    chunks: Chunks | None  # None in a pickled copy.

    is_distributed = True

    @classmethod
    def from_arrays(
        cls, X: Any, y: Any, weights: Any, offset: Any, missing: str, *, standardize: bool, intercept: bool
    ) -> DistributedDataset:
        require_choice("missing", missing, ["raise", "drop"])
        for name, part in (("y", y), ("weights", weights)):
            if np.isscalar(part) or (name == "y" and part is None):
                raise InputError(f"{name} must have a value for each row of X, not be {part!r}.")
        if getattr(y, "shape", ())[1:] == (2,):
            raise InputError(
                "On Dask, y is read as one column. For successes and failures give the share of successes as y and "
                "the trials as weights, with Binomial()."
            )
        chunks, encoder = Chunks.of(X, y, weights, offset), encoder_of(X)
        p = len(encoder.names)
        require_memory(20 * (p + 2) ** 2, f"The factors of {p:,} columns", "Dask spreads rows, not columns. Use fewer.")
        given = getattr(y, "name", None) if is_table(y) or not hasattr(y, "dask") else None  # Not a task's key.
        response = "y" if given in (None, "") else str(given)
        scan = chunks.reduce(partial(Scan.of, encoder.names, response), Scan.merged)
        _announce(scan, drop=missing == "drop")
        centre, spread = _moments(scan, intercept)
        design = Design(
            encoder=encoder,
            centre=centre,
            scale=np.where((spread > 0) & standardize, spread, 1.0),
            kept=(spread > 0) | (not standardize),
            intercept=intercept,
            standardize=standardize,
            response=response,
            n_rows=int(scan.tally["used"]),
            total_weight=scan.triangle.weight,
            has_offset=offset is not None,
        )
        dataset = cls(design, spread, scan, chunks)
        dataset._landmark_rows()._announced()
        return dataset

    def __getstate__(self) -> dict[str, Any]:
        """A task graph may hold the data themselves, and means nothing away from its cluster."""
        return vars(self) | {"chunks": None}

    @property
    def n_given(self) -> int:
        return int(self.scan.tally["given"])

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise InputError(
            "This needs the rows in memory, and a model on Dask never collects them: it has no folds, bootstraps or "
            f"results by row. Choose alpha by 'evidence' or let the prior learn its scale, or {IN_MEMORY}."
        )

    classes = subset = features = coded_response = with_response = _refuse
    rows = matrix = source = property(_refuse)

    def bind(self, likelihood: Likelihood) -> tuple[Design, Problem]:
        require_dask_form(likelihood)
        if not likelihood.is_quadratic:
            raise InputError(
                f"On Dask, {likelihood!r} has only its mode, from model.map(). For posteriors, paths and studies use "
                f"the Gaussian likelihood, or {IN_MEMORY}."
            )
        return self.compressed(likelihood)

    def compressed(self, likelihood: Likelihood) -> tuple[Design, Problem]:
        """As `Dataset.bind`, with rows that have only the sums of squares. Without σ, their y means nothing."""
        require_dask_form(likelihood)
        if not likelihood.has_sigma:
            rows = self._landmark_rows()
            design, problem = rows.with_response(np.zeros(rows.rows.y.size)).bind(Gaussian())
            design, problem = replace(design, shift=0.0, labels=self.labels(likelihood)), replace(problem, unit=1.0)
        elif self.scan.not_numeric:
            raise InputError(self.scan.not_numeric)
        else:
            design, problem = self._landmark_rows().bind(likelihood)
        assert self.scan.triangle is not None
        columns = self.scan.triangle.about(np.append(design.centre, design.shift))
        columns[:, 1:-1] *= (self.spread > 0) / design.scale
        triangle = stacked([columns[:, np.concatenate([[design.intercept], design.kept, [True]])]])
        return design, problem.on_triangle(triangle)

    def labels(self, likelihood: Likelihood) -> tuple[Any, ...] | None:
        """The response's classes, or None if the likelihood takes it as numbers."""
        classes, name = self.scan.classes, self.design.response
        try:
            labels = likelihood.labels(np.array(classes, dtype=object), name)
        except InputError:
            if len(classes) <= MOST_CLASSES:
                raise
            raise InputError(
                f"{name!r} has more than {MOST_CLASSES} classes ({listed(classes, 3)}), which {likelihood!r} cannot "
                "take. Recode it to two labels, or use another likelihood."
            ) from None
        if labels is None and self.scan.not_numeric:
            raise InputError(self.scan.not_numeric)
        return labels

    def _landmark_rows(self) -> Dataset:
        """A stand-in without columns, from which y's shift and unit follow by the same rules as in memory."""
        y, offset, weights = self.scan.landmarks.T
        rows = Rows(y, weights, offset, pd.RangeIndex(y.size), np.arange(y.size))
        return Dataset(self.design, DenseMatrix(np.empty((y.size, 0))), rows, self.spread, self.n_given)


def _moments(scan: Scan, intercept: bool) -> tuple[Array, Array]:
    """Each column's centre and its root mean square about it, which is 0 if only rounding varies."""
    assert scan.triangle is not None
    triangle, root = scan.triangle, math.sqrt(scan.triangle.weight)
    rows = triangle.about(np.zeros(triangle.origin.size))[:, 1:-1]
    size = np.hypot.reduce(rows, axis=0, initial=0.0) / root
    if not intercept:
        return np.zeros(size.size), size
    spread = np.hypot.reduce(rows[1:], axis=0, initial=0.0) / root  # The first row of R holds the means.
    centre = triangle.origin[:-1] + triangle.rows[0, 1:-1] / triangle.rows[0, 0]
    return centre, np.where(spread > 8 * EPS * size, spread, 0.0)


def _announce(scan: Scan, drop: bool) -> None:
    """Raise for rows that cannot be used, and warn of those that were dropped."""
    tally, counts = scan.tally, [f"{count} in {name!r}" for name, count in scan.faults.items()]
    where = ", ".join(counts[:8]) + (f" and more in {len(counts) - 8} other columns" if len(counts) > 8 else "")
    if not tally["given"]:
        raise InputError("The data have no rows.")
    if tally["negative"]:
        raise InputError(f"weights count rows, so they cannot be negative; {tally['negative']} of them are.")
    if tally["infinite"]:
        raise InputError(f"There are infinite or missing values: {where}. Mend or remove those rows.")
    if counts and not drop:
        remedy = "Fill them, or leave those rows out with missing='drop'."
        raise InputError(f"There are missing values (NaN): {where}. {remedy}")
    if not tally["used"]:
        raise InputError("Every row has a missing value or weight 0. Check the weights and the emptiest columns.")
    if counts:
        warn(f"Dropped {tally['missing']} of {tally['given']} rows, which have missing values.", DataWarning)


def require_dask_form(likelihood: Likelihood) -> None:
    if not likelihood.runs_on_dask:
        raise InputError(
            f"{likelihood!r} is not built for Dask, as it needs all the rows at once. Instead, {IN_MEMORY}."
        )
