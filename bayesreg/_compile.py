"""Compiling every kernel ahead of need: into this machine's cache, or into a wheel as it is built."""

from __future__ import annotations

import functools
import gc
import importlib
import multiprocessing
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bayesreg._core.errors import InputError
from bayesreg._core.limits import available_cores
from bayesreg._core.numerics import cache
from bayesreg._core.numerics.jit import ENTRIES
from bayesreg._core.parallel import require_n_jobs
from bayesreg._core.parameters import HYPERPRIOR_KERNEL, Hyperprior
from bayesreg._core.progress import Progress
from bayesreg.likelihoods import _base as likelihoods
from bayesreg.priors import _base as priors

_PACKAGE = Path(__file__).parent
_X86_V3 = "+avx,+avx2,+bmi,+bmi2,+cx16,+f16c,+fma,+lzcnt,+movbe,+popcnt,+sahf,+sse4.2,+xsave"
_MOST_WORKERS = 6  # Each compiles the kernels that all need, so more would not be quicker.


def _families(base: Any) -> Iterator[Any]:
    for family in base.__subclasses__():
        if family.__module__.startswith("bayesreg."):
            yield family
            yield from _families(family)


@functools.cache
def entries() -> list[tuple[Any, tuple[Any, ...]]]:
    """Every kernel that Python starts or that is called by address, with its arguments' types."""
    for path in sorted(_PACKAGE.rglob("*.py")):
        if any(line.startswith((b"@takes", b"@move", b"@driver")) for line in path.read_bytes().splitlines()):
            importlib.import_module(".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts))
    for base, interfaces in ((priors.Prior, priors.KERNEL_TYPES), (likelihoods.Likelihood, likelihoods.KERNEL_TYPES)):
        for family in _families(base):
            kernels = vars(family).get("kernels")
            for interface, function in zip(interfaces, kernels, strict=True) if isinstance(kernels, tuple) else ():
                if function is not None:
                    interface.declare(function)
    for family in _families(Hyperprior):
        HYPERPRIOR_KERNEL.declare(family.kernel)
    return sorted(set(ENTRIES), key=lambda entry: cache.symbol_name(entry[0].py_func, entry[1]))


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent stops it.
    cache.KernelCache.is_quiet = True
    gc.set_threshold(200_000)  # The collector would spend a tenth of the time on objects that are still in use.


def _compile(index: int) -> None:
    function, arguments = entries()[index]
    function.compile(arguments)


def _compile_on_workers(indices: Sequence[int], n_jobs: int) -> None:
    """They are fresh processes, since numba compiles on one thread and reads its settings once."""
    workers = min(n_jobs if n_jobs > 0 else max(available_cores() + 1 + n_jobs, 1), _MOST_WORKERS, len(indices))
    with multiprocessing.get_context("spawn").Pool(workers, _start_worker) as pool, Progress(None) as bar:
        for done, _ in enumerate(pool.imap_unordered(_compile, indices), 1):
            bar.update("Compiling", done, len(indices))


def _folders() -> list[Path | None]:
    return [cache.folder_of(function.py_func, arguments) for function, arguments in entries()]


def compile_all(n_jobs: int = -1) -> tuple[int, Path]:
    """Returns how many of the entries had to be compiled, and where they are."""
    require_n_jobs(n_jobs)
    missing = [index for index, folder in enumerate(_folders()) if folder is None]
    if missing:
        _compile_on_workers(missing, n_jobs)
    found = _folders()
    folder = found[missing[0] if missing else 0]
    if folder is None or None in found:
        place = cache.own_folders()[0].parent
        raise InputError(f"The compiled code could not be kept in {place}. Set NUMBA_CACHE_DIR to another folder.")
    return len(missing), folder


def _prepare_wheel(ready: Path) -> None:
    """Fill the folder that a wheel holds as `cache.READY`. On x86 the code is for any processor with AVX2."""
    needs = cache.features()
    if needs.issuperset(_X86_V3.split(",")):
        needs = set(_X86_V3.split(","))
        os.environ.update(NUMBA_CPU_NAME="x86-64-v3", NUMBA_CPU_FEATURES=_X86_V3)
    os.environ["NUMBA_CACHE_DIR"] = str(ready)
    _compile_on_workers(range(len(entries())), -1)
    (folder,) = ready.iterdir()
    (folder / cache.FEATURES).write_text(" ".join(sorted(needs)))
    folder.rename(ready / cache.software_key())


if __name__ == "__main__":
    _prepare_wheel(Path(sys.argv[1]))
