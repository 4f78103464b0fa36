"""The size limit: no request may need more than half of the machine's memory."""

from __future__ import annotations

import functools
import os

from bayesreg._core.errors import InputError

_GIB = 2**30


@functools.cache
def _half_of_memory() -> float:
    import psutil

    return psutil.virtual_memory().total / 2


def require_memory(n_floats: float, what: str, remedy: str) -> None:
    """Refuse at once when `what`, which holds `n_floats` float64 values, would pass the limit."""
    setting = os.environ.get("BAYESREG_MEMORY_GB")
    try:
        limit = float(setting) * _GIB if setting else _half_of_memory()
    except ValueError:
        raise InputError(f"BAYESREG_MEMORY_GB must be a number of gigabytes, not {setting!r}.") from None
    if 8 * n_floats > limit:
        raise InputError(
            f"{what} would need about {8 * n_floats / _GIB:,.3g} GB of memory, above the limit of "
            f"{limit / _GIB:,.3g} GB (half of this machine's, unless BAYESREG_MEMORY_GB is set). {remedy}"
        )
