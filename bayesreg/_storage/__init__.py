"""Saving results to netCDF and loading them. docs/saving.md defines the format."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from bayesreg._api.model import Model
from bayesreg._core.display import Printable
from bayesreg._core.errors import InputError
from bayesreg._core.progress import shows_progress
from bayesreg._storage import netcdf
from bayesreg._storage.codec import Reader, Writer
from bayesreg._storage.results import has_rows
from bayesreg._storage.views import view_of

__all__ = ["load", "save"]


@shows_progress("Saving")
def save(result: Any, path: str | os.PathLike[str], *, data: bool = True) -> None:
    """Write a mode, a posterior, a study or a model to one netCDF file, which `load` and xarray open.

    A file that is already at `path` is replaced only once the new one is complete.

    Args:
        result: What to save.
        path: The file, by custom ending in `.nc`.
        data: Whether to store the training rows, which `loo`, residual plots and refits need. Predictions and
            summaries do not. A study that is itself a table by row, such as `loo`, keeps that table either way.
            The rows of a model on Dask are never stored.
    """
    if not isinstance(result, Printable):
        raise InputError(
            f"save takes a mode, a posterior, a study or a model, and then a path; it got a {type(result).__name__}."
        )
    if not isinstance(data, bool):
        raise InputError(f"data must be True or False, not a {type(data).__name__}.")
    if isinstance(result, Model) and not (data and has_rows(result)):
        raise InputError("A model is of no use without its rows, which would not be stored. Save a fit of it instead.")
    writer = Writer(data)
    netcdf.write(_as_path(path), writer.document(result), writer.chunks, view_of(result))


@shows_progress("Loading")
def load(path: str | os.PathLike[str], *, trusted: bool = False) -> Any:
    """Read back what `save` wrote.

    Args:
        path: The file.
        trusted: A formula is code. By default it may use only the documented list of functions; True lets it run
            anything, so use that only for a file whose author you trust.
    """
    if not isinstance(trusted, bool):
        raise InputError(f"trusted must be True or False, not {trusted!r}.")
    with netcdf.read(_as_path(path)) as (version, document, stored):
        return Reader(version, stored, trusted).result(document)


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be the name of a file, not a {type(path).__name__}.")
    return Path(path).expanduser()
