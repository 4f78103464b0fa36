"""Running independent jobs through joblib, so that the number of workers changes no result."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from bayesreg._core.errors import InputError, require_count
from bayesreg._core.limits import MOST_WORKERS
from bayesreg._core.numerics.threads import single_threaded_blas
from bayesreg._core.progress import Progress

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")


def require_n_jobs(n_jobs: Any) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or isinstance(n_jobs, bool) or n_jobs == 0):
        raise InputError(f"n_jobs must be a number of workers, or -1 for one on each core, not {n_jobs!r}.")
    if n_jobs is not None and int(n_jobs) > 0:
        require_count("n_jobs", n_jobs, most=MOST_WORKERS)


def run_jobs(
    function: Callable[[Job], Outcome],
    jobs: Iterable[Job],
    n_jobs: int | None,
    label: str,
    progress: bool | None = None,
) -> list[Outcome]:
    """`[function(job) for job in jobs]`, with BLAS on one thread. An exception in a job is raised here.

    With `n_jobs` at 1 or None, an active `joblib.parallel_config` decides where the jobs run.
    """
    require_n_jobs(n_jobs)
    jobs, outcomes = list(jobs), []
    # Held here too, because OpenBLAS may take its limit only from this thread and ignore a job's.
    with Progress(progress) as bar, single_threaded_blas():
        if jobs:
            bar.update(label, 0, len(jobs))
        for outcome in _outcomes(partial(_on_one_thread, function), jobs, None if n_jobs == 1 else n_jobs):
            outcomes.append(outcome)
            bar.update(label, len(outcomes), len(jobs))
    return outcomes


def _on_one_thread(function: Callable[[Job], Outcome], job: Job) -> Outcome:
    with single_threaded_blas():
        return function(job)


def _outcomes(function: Callable[[Job], Outcome], jobs: list[Job], n_jobs: int | None) -> Iterable[Outcome]:
    # If joblib was never imported then nothing has configured it, and its import can be spared.
    if len(jobs) < 2 or (n_jobs is None and "joblib" not in sys.modules):
        return map(function, jobs)
    import joblib

    streams = joblib.parallel.get_active_backend()[0].supports_return_generator
    pool = joblib.Parallel(n_jobs=n_jobs, return_as="generator" if streams else "list")
    return pool(joblib.delayed(function)(job) for job in jobs)
