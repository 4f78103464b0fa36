"""Letting Ctrl-C through a long call into a library, during which Python would not see it."""

from __future__ import annotations

import atexit
import contextvars
import functools
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, ParamSpec, TypeVar

import numpy as np

_BRIEF_VALUES = 250_000  # A matrix of fewer is factorised in a fraction of a second.
_POLL_SECONDS = 0.1  # On Windows, a signal does not end a wait.

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_unfinished: set[Future[Any]] = set()


def is_working() -> bool:
    """Whether a call that Ctrl-C left behind still runs."""
    return bool(_unfinished)


@atexit.register
def _finish_before_exit() -> None:
    """OpenBLAS frees its buffers as the process exits, which would crash a thread that is using them.

    A script that lets Ctrl-C end it need not wait, as Python then dies of the signal and frees nothing.
    """
    if hasattr(sys, "ps1") or not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        wait(_unfinished.copy())


def interruptible(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """With a large array among its arguments, it runs on another thread while the main one waits.

    Ctrl-C ends the wait and leaves that thread to finish unheeded, so the function must change nothing but its result.
    It must also release the GIL, as NumPy's factorisations do.
    """

    @functools.wraps(function)
    def waited_for(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        is_long = any(isinstance(each, np.ndarray) and each.size > _BRIEF_VALUES for each in (*args, *kwargs.values()))
        if not is_long or threading.current_thread() is not threading.main_thread():
            return function(*args, **kwargs)
        outcome: Future[Result] = Future()

        def work() -> None:
            _unfinished.add(outcome)
            outcome.add_done_callback(_unfinished.discard)
            try:
                outcome.set_result(function(*args, **kwargs))
            except BaseException as error:
                outcome.set_exception(error)

        # The context holds NumPy's error state.
        threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
        while not wait([outcome], _POLL_SECONDS).done:
            pass
        return outcome.result()

    return waited_for


eigh: Any = interruptible(np.linalg.eigh)
qr: Any = interruptible(np.linalg.qr)
svd: Any = interruptible(np.linalg.svd)
