"""Compiled kernels on disk: those that came ready with the package, and those compiled on this machine.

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
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding
from numba.core import caching, compiler, serialize, sigutils
from numba.misc.appdirs import AppDirs

_PACKAGE = Path(__file__).parents[2]
READY = _PACKAGE / "_ready"  # Building a wheel fills it.
FEATURES = "features.txt"  # In a folder of ready kernels: what they need of the processor.
_CHECKSUM_BYTES = 32
_PREFIX = "kernel."  # Of the symbols by which kernels call each other.
_linked: dict[str, Any] = {}  # The kernels that were loaded because others call them.


def _digest(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(parts)).digest()


def _short(*parts: Any) -> str:
    return _digest(repr(parts).encode()).hex()[:16]


@functools.cache
def _source_key() -> str:
    # Someone who is editing the package may pin the key, so that not every edit compiles everything again.
    return os.environ.get("BAYESREG_CACHE_KEY") or _digest(*map(Path.read_bytes, sorted(_PACKAGE.rglob("*.py")))).hex()


def software_key() -> str:
    """Compiled code serves only the source, the numba and the Python that it was made with."""
    python = sys.implementation.cache_tag, sysconfig.get_config_var("EXT_SUFFIX")
    return _short(_source_key(), numba.__version__, python)


def _processor() -> tuple[str, str, str]:
    """The platform, the processor's name and its features, as numba compiles for them."""
    return numba.core.registry.cpu_target.target_context.codegen().magic_tuple()


def features() -> set[str]:
    return {feature for feature in _processor()[2].split(",") if feature.startswith("+")}


@functools.cache
def own_folders() -> list[Path]:
    """Where kernels compiled here are kept, in order of preference."""
    chosen = numba.config.CACHE_DIR
    roots = [chosen] if chosen else [AppDirs("numba", False).user_cache_dir, _PACKAGE / "__pycache__"]
    return [Path(root, f"bayesreg-{_short(software_key(), _processor())}") for root in roots]


@functools.cache
def folders() -> list[Path]:
    """Where kernels are looked for. Ready ones come first, if this processor can run them."""
    with contextlib.suppress(OSError):
        if set((READY / software_key() / FEATURES).read_text().split()) <= features():
            return [READY / software_key(), *own_folders()]
    return own_folders()


def symbol_name(function: Callable[..., Any], arguments: tuple[Any, ...]) -> str:
    """The same in every process, unlike numba's. It also names the kernel's file."""
    # The kernel's own file counts too, as it may lie outside the package.
    own_source = Path(inspect.getfile(function)).read_bytes()
    return f"{_PREFIX}{function.__module__}.{function.__name__}-{_short(str(arguments), _digest(own_source))}"


def address_of(compiled: Any) -> int:
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def folder_of(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Path | None:
    """The folder that has a file for this kernel."""
    return next((folder for folder in folders() if (folder / symbol_name(function, arguments)).is_file()), None)


def _load(name: str, context: Any) -> Any:
    """The kernel with this symbol, linked to all that it calls; or None."""
    for folder in folders():
        with contextlib.suppress(OSError):
            stored = (folder / name).read_bytes()
            if stored[:_CHECKSUM_BYTES] == _digest(stored[_CHECKSUM_BYTES:]):
                callees, parts = pickle.loads(stored[_CHECKSUM_BYTES:])
                if all(_link(callee, context) for callee in callees):
                    return compiler.CompileResult._rebuild(context, *parts)
    return None


def _link(name: str, context: Any) -> bool:
    if not binding.address_of_symbol(name):
        _linked[name] = _load(name, context)
        if _linked[name] is None:
            return False
        binding.add_symbol(name, address_of(_linked[name]))
    return True


@functools.cache
def announce() -> None:
    """Say once why nothing seems to happen."""
    if sys.stderr is not None:
        print("bayesreg is compiling for this machine, once. `bayesreg compile` does it all ahead.", file=sys.stderr)


class KernelCache(caching.NullCache):
    """One function's compiled forms, a file for each, so that processes that compile at once cannot mix them up."""

    is_quiet = False

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _name(self, signature: Any) -> str:
        return symbol_name(self._function, tuple(sigutils.normalize_signature(signature)[0]))

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        compiled = _linked.get(self._name(signature)) or _load(self._name(signature), context)
        if compiled is None and self._function.__module__.startswith("bayesreg.") and not self.is_quiet:
            announce()
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # It holds addresses that mean nothing to another process.
            return
        callees = [each.name for each in compiled.library._final_module.functions if each.name.startswith(_PREFIX)]
        content = serialize.dumps((callees, compiled._reduce()))
        for folder in own_folders():
            draft = folder / f"{secrets.token_hex(8)}.tmp"
            with contextlib.suppress(OSError):
                try:
                    folder.mkdir(parents=True, exist_ok=True)
                    draft.write_bytes(_digest(content) + content)
                    draft.replace(folder / self._name(signature))
                    return
                finally:
                    draft.unlink(missing_ok=True)
