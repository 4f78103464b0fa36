"""Values as JSON and bytes, and back. Reading builds nothing but arrays and the kinds that are listed by name."""

from __future__ import annotations

import json
import math
import zlib
from typing import Any

import numpy as np

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.jit import Array
from bayesreg._storage import results, values
from bayesreg._storage.netcdf import NewerFileError
from bayesreg._storage.upgrades import upgraded

TAG = "$"  # A JSON object with this key stands for a value of the kind that it names.
_PLAIN_DTYPES = "biufmMSU"  # Their bytes are the whole value; an object array's are pointers.


class Writer:
    """Collects `chunks` of bytes while it encodes. An array or an object that is reached twice is stored once."""

    def __init__(self, data: bool) -> None:
        self.chunks: list[Array] = []
        self._data, self._size = data, 0
        self._objects: list[Any] = []
        self._seen: dict[int, tuple[Any, Any]] = {}  # It keeps each value alive, so that no other gets its id.

    def document(self, result: Any) -> dict[str, Any]:
        return {"result": self.encode(result), "objects": self._objects}

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.bool_ | np.integer | np.floating | np.str_) and value.dtype.kind != "m":
            value = float(value) if isinstance(value, np.floating) else value.item()
        if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
            return value
        if isinstance(value, list):
            return [self.encode(item) for item in value]
        if isinstance(value, dict) and TAG not in value and all(isinstance(key, str) for key in value):
            return {key: self.encode(item) for key, item in value.items()}
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        if isinstance(value, np.ndarray):
            return self._shared(value, self._array(value))
        if found := results.take_apart(value, self._data):
            return self._shared(value, self._tagged(*found))
        if found := values.take_apart(value):
            return self._tagged(*found)
        raise InputError(
            f"A file cannot hold a {type(value).__name__}. If it labels rows or classes, convert the labels to text; "
            "otherwise use pickle."
        )

    def _tagged(self, name: str, parts: dict[str, Any]) -> dict[str, Any]:
        return {TAG: name} | {key: self.encode(part) for key, part in parts.items()}

    def _shared(self, value: Any, encoded: dict[str, Any]) -> dict[str, Any]:
        reference = {TAG: "object", "number": len(self._objects)}
        self._objects.append(encoded)
        self._seen[id(value)] = value, reference
        return reference

    def _array(self, array: Array) -> dict[str, Any]:
        # The order is kept because sums, and so predictions, depend on it in their last digit.
        order: Any = "F" if np.isfortran(array) else "C"
        if array.dtype.kind in _PLAIN_DTYPES:
            dtype, chunk = array.dtype.str, array.ravel(order).view(np.uint8)
        else:
            text = json.dumps(self.encode(array.ravel(order).tolist()), allow_nan=False)
            dtype, chunk = "json", np.frombuffer(text.encode("ascii"), np.uint8)
        place = {"start": self._size, "stop": self._size + chunk.size, "crc32": zlib.crc32(chunk.data)}
        self._size += chunk.size
        self.chunks += [chunk] if chunk.size else []
        return {TAG: "array", "dtype": dtype, "shape": list(array.shape), "order": order} | place


class Reader:
    """Builds a document's values, of this format `version`, from the `stored` bytes."""

    def __init__(self, version: int, stored: Any, trusted: bool) -> None:
        self._version, self._stored = version, stored
        self._objects: list[Any] = []
        self._builders = values.BUILDERS | results.builders(trusted)

    def result(self, document: dict[str, Any]) -> Any:
        for encoded in document["objects"]:  # Each refers only to those before it.
            self._objects.append(self.decode(encoded))
        return self.decode(document["result"])

    def decode(self, encoded: Any) -> Any:
        if isinstance(encoded, list):
            return [self.decode(item) for item in encoded]
        if not isinstance(encoded, dict):
            return encoded
        name, parts = encoded.get(TAG), {key: self.decode(part) for key, part in encoded.items() if key != TAG}
        if name is None:
            return parts
        if name == "object":
            return self._objects[parts["number"]]
        build = self._array if name == "array" else self._builders.get(name)
        if build is None:
            raise NewerFileError(f"a value of the kind {name!r}")
        return build(**upgraded(self._version, name, parts))

    def _array(self, dtype: str, shape: list[int], order: Any, start: int, stop: int, crc32: int) -> Array:
        chunk = self._stored[start:stop]
        if zlib.crc32(chunk) != crc32:
            raise ValueError("An array does not match its checksum.")
        if dtype == "json":
            return np.fromiter(self.decode(json.loads(chunk.tobytes())), object).reshape(shape, order=order)
        if np.dtype(dtype).kind not in _PLAIN_DTYPES:
            raise NewerFileError(f"an array of {dtype!r}")
        return chunk.view(dtype).reshape(shape, order=order)
