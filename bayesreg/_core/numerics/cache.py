"""Compiled kernels on disk.

Numba's own cache checks only a kernel's own file, so it keeps old copies of what that kernel calls or reads in other
files. This one is keyed on all of the package's source. Any trouble with it costs only a fresh compilation.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import os
import pickle
import secrets
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, compiler, serialize
from numba.misc.appdirs import AppDirs

_PACKAGE = Path(__file__).parents[2]
_CHECKSUM_BYTES = 32


def _digest(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(parts)).digest()


@functools.cache
def _folders() -> list[Path]:
    """Where this source's kernels are kept, in order of preference."""
    # Someone who is editing the package may pin the key, so that not every edit compiles everything again.
    key = os.environ.get("BAYESREG_CACHE_KEY") or _digest(*map(Path.read_bytes, sorted(_PACKAGE.rglob("*.py")))).hex()
    chosen = numba.config.CACHE_DIR
    roots = [chosen] if chosen else [AppDirs("numba", False).user_cache_dir, _PACKAGE / "__pycache__"]
    return [Path(root, f"bayesreg-{key[:16]}") for root in roots]


class KernelCache(caching.NullCache):
    """One function's compiled forms, a file for each, so that processes that compile at once cannot mix them up."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _file_name(self, signature: Any, context: Any) -> str:
        machine = str(signature), context.codegen().magic_tuple(), numba.__version__, sys.version
        # The kernel's own file counts too, as it may lie outside the package.
        own_source = Path(inspect.getfile(self._function)).read_bytes()
        name = f"{self._function.__module__}.{self._function.__name__}"
        return f"{name}-{_digest(repr(machine).encode(), own_source).hex()[:16]}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        for folder in _folders():
            with contextlib.suppress(OSError):
                stored = (folder / self._file_name(signature, context)).read_bytes()
                if stored[:_CHECKSUM_BYTES] == _digest(stored[_CHECKSUM_BYTES:]):
                    return compiler.CompileResult._rebuild(context, *pickle.loads(stored[_CHECKSUM_BYTES:]))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # It holds addresses that mean nothing to another process.
            return
        content = serialize.dumps(compiled._reduce())
        for folder in _folders():
            draft = folder / f"{secrets.token_hex(8)}.tmp"
            with contextlib.suppress(OSError):
                try:
                    folder.mkdir(parents=True, exist_ok=True)
                    draft.write_bytes(_digest(content) + content)
                    draft.replace(folder / self._file_name(signature, compiled.target_context))
                    return
                finally:
                    draft.unlink(missing_ok=True)
