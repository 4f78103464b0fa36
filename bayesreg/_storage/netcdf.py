"""The file: a JSON document and a run of bytes beside the variables that xarray shows, written all or nothing."""

from __future__ import annotations

import contextlib
import json
import os
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import h5py
import numpy as np

from bayesreg._errors import InputError
from bayesreg._files import replacing
from bayesreg._numerics.jit import Array
from bayesreg._version import __version__

if TYPE_CHECKING:
    from xarray import DataTree

FORMAT = 1
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


class NewerFileError(Exception):
    """The file holds something that this release does not know."""


def write(path: Path, document: dict[str, Any], chunks: Sequence[Array], view: DataTree) -> None:
    import h5netcdf

    text = json.dumps(document, allow_nan=False, separators=(",", ":")).encode("ascii")
    try:
        with replacing(path) as draft:
            view.to_netcdf(draft, engine="h5netcdf")
            with h5netcdf.File(draft, "a") as file:
                # Text of fixed length lies in HDF5's checksummed blocks. Damage to any other can hang its reader.
                file.attrs["bayesreg_format"] = FORMAT
                file.attrs["bayesreg_version"] = np.bytes_(__version__)
                file.attrs["bayesreg_metadata"] = np.bytes_(text)
                file.attrs["bayesreg_crc32"] = zlib.crc32(text)
                group = file.create_group("bayesreg")
                group.dimensions["byte"] = max(sum(chunk.size for chunk in chunks), 1)
                stored, start = group.create_variable("arrays", ("byte",), np.uint8), 0
                for chunk in chunks:
                    stored[start : start + chunk.size] = chunk
                    start += chunk.size
    except (OSError, RuntimeError) as error:  # HDF5 reports a full disk as either.
        number = getattr(error, "errno", None)
        cause = os.strerror(number) if number else "the disk may be full"
        raise InputError(f"Cannot write {str(path)!r}: {cause}. Nothing was changed.") from error


@contextlib.contextmanager
def read(path: Path) -> Iterator[tuple[dict[str, Any], Any]]:
    """The document and the bytes. Whatever goes wrong while the block decodes them is blamed on the file."""
    name = repr(str(path))
    try:
        # A Python file takes no HDF5 lock, so it does not matter who else has this one open.
        stream = path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}. Check the path.") from None
    try:
        with stream, _as_hdf5(stream, name) as file:
            yield _document(file.attrs, name), file["bayesreg/arrays"]
    except (InputError, MemoryError):
        raise
    except NewerFileError as error:
        raise InputError(
            f"{name} has {error}, which bayesreg {__version__} does not know. A newer release saved it: upgrade "
            "bayesreg to open it."
        ) from None
    except Exception as error:
        raise InputError(f"{name} is truncated or damaged. Copy it again, or save the result again.") from error


def _as_hdf5(stream: BinaryIO, name: str) -> h5py.File:
    start = stream.read(len(_HDF5_SIGNATURE))
    if not start:
        raise InputError(f"{name} is empty. Copy it again, or save the result again.")
    if not _HDF5_SIGNATURE.startswith(start):
        raise InputError(f"{name} was not saved by bayesreg: it is not a netCDF-4 file. Give a file from br.save.")
    return h5py.File(stream, "r")


def _document(attributes: Any, name: str) -> dict[str, Any]:
    if "bayesreg_format" not in attributes:
        raise InputError(f"{name} was not saved by bayesreg. Open other netCDF files with xarray.open_datatree.")
    version = np.asarray(attributes["bayesreg_format"]).item()
    if version > FORMAT:
        raise NewerFileError(f"format version {version}")
    text = attributes["bayesreg_metadata"]
    text = text.encode() if isinstance(text, str) else bytes(text)
    if zlib.crc32(text) != np.asarray(attributes["bayesreg_crc32"]).item():
        raise ValueError("The metadata do not match their checksum.")
    return json.loads(text)
