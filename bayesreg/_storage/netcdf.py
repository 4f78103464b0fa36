"""The file: a JSON document and a run of bytes beside the variables that xarray shows, written all or nothing."""

from __future__ import annotations

import contextlib
import io
import json
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import h5py
import numpy as np

from bayesreg._core.errors import InputError
from bayesreg._core.files import replacing
from bayesreg._core.numerics.jit import Array
from bayesreg._version import __version__

FORMAT = 2
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


class NewerFileError(Exception):
    """The file holds something that this release does not know. Any second argument is another remedy."""


class Group(NamedTuple):
    variables: dict[str, tuple[tuple[Any, ...], Array]]  # The dimensions and the values of each.
    attributes: dict[Any, Any] | None = None


def write(path: Path, document: dict[str, Any], chunks: Sequence[Array], view: dict[str, Group]) -> None:
    """The file is put together in memory, because HDF5 can crash the process when a disk fills up."""
    import h5netcdf

    text, image = json.dumps(document, allow_nan=False, separators=(",", ":")).encode("ascii"), io.BytesIO()
    with h5netcdf.File(image, "w") as file:
        # Text of fixed length lies in HDF5's checksummed blocks, where damage is noticed.
        file.attrs["bayesreg_format"] = FORMAT
        file.attrs["bayesreg_version"] = np.bytes_(__version__)
        file.attrs["bayesreg_metadata"] = np.bytes_(text)
        file.attrs["bayesreg_crc32"] = zlib.crc32(text)
        for name, group in view.items():
            _fill(file if name == "/" else file.create_group(name), group)
        private = file.create_group("bayesreg")
        private.dimensions["byte"] = max(sum(chunk.size for chunk in chunks), 1)
        stored, start = private.create_variable("arrays", ("byte",), np.uint8), 0
        for chunk in chunks:
            stored[start : start + chunk.size] = chunk
            start += chunk.size
    try:
        with replacing(path) as draft:
            draft.write_bytes(image.getbuffer())
    except OSError as error:
        raise InputError(f"Cannot write {str(path)!r}: {error.strerror}. Nothing was changed.") from None


def _fill(node: Any, group: Group) -> None:
    node.attrs.update(group.attributes or {})
    for dimensions, values in group.variables.values():
        for dimension, size in zip(dimensions, values.shape, strict=True):
            if dimension not in node.dimensions:
                node.dimensions[dimension] = size
    for name, (dimensions, values) in group.variables.items():
        if values.dtype == bool:  # netCDF has no booleans, and this is how xarray marks them.
            node.create_variable(name, dimensions, data=values.astype(np.int8)).attrs["dtype"] = "bool"
        elif values.dtype.kind in "iuf":
            node.create_variable(name, dimensions, data=values)
        else:  # Its text is UTF-8 without NUL.
            texts = [str(value).encode(errors="replace").decode().replace("\0", "?") for value in values.flat]
            cells = np.array(texts, dtype=object).reshape(values.shape)
            node.create_variable(name, dimensions, h5py.string_dtype(), data=cells)


@contextlib.contextmanager
def read(path: Path) -> Iterator[tuple[int, dict[str, Any], Any]]:
    """The format's version, the document and the bytes. What goes wrong in decoding them is blamed on the file."""
    name = repr(str(path))
    try:
        # A Python file takes no HDF5 lock, so it does not matter who else has this one open.
        stream = path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}. Check the path.") from None
    try:
        with stream, _as_hdf5(stream, name) as file:
            yield *_document(file.attrs, name), file["bayesreg/arrays"]
    except (InputError, MemoryError):
        raise
    except NewerFileError as error:
        raise InputError(
            f"{name} has {error.args[0]}, which bayesreg {__version__} does not know. A newer release saved it: "
            + " ".join(["upgrade bayesreg to open it.", *error.args[1:]])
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


def _document(attributes: Any, name: str) -> tuple[int, dict[str, Any]]:
    if "bayesreg_format" not in attributes:
        raise InputError(f"{name} was not saved by bayesreg. Open other netCDF files with xarray.open_datatree.")
    version = np.asarray(attributes["bayesreg_format"]).item()
    if version > FORMAT:
        raise NewerFileError(f"format version {version}")
    text = attributes["bayesreg_metadata"]
    text = text.encode() if isinstance(text, str) else bytes(text)
    if zlib.crc32(text) != np.asarray(attributes["bayesreg_crc32"]).item():
        raise ValueError("The metadata do not match their checksum.")
    return version, json.loads(text)
