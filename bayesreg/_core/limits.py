"""What this process may use: half of its memory for any one request, and its share of the cores."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from bayesreg._core.errors import InputError

_GIB = 2**30
_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")

# Far beyond any use, so that only a slip reaches them.
MOST_CHAINS = 1000
MOST_WORKERS = 1000
MOST_RESAMPLES = 100_000
MOST_SWEEPS = 10**9  # Over all chains, with warm-up and thinning.


def _cgroup_limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for each Linux control group round this process that sets a limit there."""
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):  # Version 2 has one tree, and names none.
            continue
        # A parent's limit binds too, and a container sees its own group as the root.
        group = PurePosixPath(path.lstrip("/"))
        for folder in (_CGROUPS / controllers / part for part in (group, *group.parents)):
            with contextlib.suppress(OSError, ValueError):  # "max" means no limit, as −1 does.
                numbers = [int(word) for name in files for word in (folder / name).read_text().split()]
                if min(numbers) > 0:
                    yield numbers


@functools.cache
def _memory() -> float:
    """The machine's bytes, or the container's."""
    import psutil

    limits = [*_cgroup_limits("memory", "memory.max"), *_cgroup_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(size for (size,) in limits)])


def _room_under_ulimit() -> float:
    """Half of `ulimit -v` or `ulimit -d`, or what is left of it if that is less: libraries alone map a gigabyte."""
    room = math.inf
    if sys.platform != "win32":
        import resource

        import psutil

        for kind, counted in ((resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")):
            limit = resource.getrlimit(kind)[0]
            if limit != resource.RLIM_INFINITY:
                used = getattr(psutil.Process().memory_info(), counted, 0)  # Only Linux reports "data".
                room = min(room, limit / 2, max(limit - used, 0))
    return room


def _memory_limit() -> float:
    setting = os.environ.get("BAYESREG_MEMORY_GB")
    try:
        return float(setting) * _GIB if setting else min(_memory() / 2, _room_under_ulimit())
    except ValueError:
        raise InputError(f"BAYESREG_MEMORY_GB must be a number of gigabytes, not {setting!r}.") from None


def fits_in_memory(n_floats: float) -> bool:
    return not 8 * n_floats > _memory_limit()


def require_memory(n_floats: float, what: str, remedy: str) -> None:
    """Refuse at once when `what`, which holds `n_floats` float64 values, would pass the limit."""
    if not fits_in_memory(n_floats):
        raise InputError(
            f"{what} would need about {8 * n_floats / _GIB:,.3g} GB of memory, above the limit of "
            f"{_memory_limit() / _GIB:,.3g} GB (half of what this process may use, unless BAYESREG_MEMORY_GB is set). "
            f"{remedy}"
        )


def available_cores() -> int:
    """Those that this process may run on, within any CPU quota.

    joblib counts its workers in the same way, but takes longer to import than a small model takes to sample.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_cgroup_limits("cpu", "cpu.max"), *_cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([cores, *(math.ceil(quota / period) for quota, period in quotas)])
