"""One line on standard error that says what a long call is doing.

Jobs nest, and the outermost draws them all: `0:12 Sensitivity > Refitting [####------] 40%`. It does so from a thread
of its own, so its clock runs even while the work is in a step that has nothing to report.
"""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import re
import shutil
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

_PATIENCE_SECONDS = 2.0
_REDRAW_SECONDS = 0.2
_BAR_WIDTH = 20

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class _Open(threading.local):
    def __init__(self) -> None:
        self.jobs: list[Progress] = []  # This thread's, from the outermost in.


_open = _Open()


def _is_watched() -> bool:
    """Workers keep quiet, as whoever started them reports for them all."""
    if threading.current_thread() is not threading.main_thread() or multiprocessing.parent_process() is not None:
        return False
    return "ipykernel" in sys.modules or _is_terminal()


def _is_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # There may be none, or it may be closed.
        return False


def _write(text: str) -> None:
    with contextlib.suppress(AttributeError, OSError, ValueError):  # A fit is not lost for want of its bar.
        sys.stderr.write(text)
        sys.stderr.flush()


class Progress:
    """`show` is True to always draw, False never to, and None to draw on a terminal or notebook after two seconds.

    Under False the jobs inside it draw nothing either. Under True each finished stage leaves a line, as a log needs.
    """

    def __init__(self, show: bool | None, label: str = "") -> None:
        self._show, self._label, self._share = None if show is None else bool(show), label, -1.0
        self._painter: threading.Thread | None = None
        self._started, self._width = time.monotonic(), 0

    def __enter__(self) -> Progress:
        outer = _open.jobs
        is_free = not any(job._painter or job._show is False for job in outer)
        if is_free and self._show is not False and _is_watched():
            self._finished = threading.Event()
            self._painter = threading.Thread(target=self._paint, args=(outer,), daemon=True)
        outer.append(self)
        try:
            if self._painter is not None:
                self._painter.start()
        except BaseException:  # Ctrl-C must not leave the line running.
            self._finished.set()
            outer.remove(self)
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        jobs = _open.jobs
        try:
            if self._painter is not None:
                self._finished.set()
                self._painter.join()
                self._draw("")
            if self._show and self._share >= 0:
                _write(self._text().ljust(max(job._width for job in jobs)) + "\n")
        finally:
            jobs.remove(self)

    def update(self, label: str, done: float, total: float) -> None:
        self._label, self._share = label, min(done / total, 1.0) if total else 1.0

    def _text(self) -> str:
        if self._share < 0:
            return self._label
        return f"{self._label} [{'#' * int(_BAR_WIDTH * self._share):-<{_BAR_WIDTH}}] {self._share:.0%}"

    def _paint(self, jobs: list[Progress]) -> None:
        pause = 0.0 if self._show else _PATIENCE_SECONDS
        while not self._finished.wait(pause):
            now, pause = time.monotonic(), _REDRAW_SECONDS
            # Brief jobs would only flicker.
            parts = [job._text() for job in jobs.copy() if job._label and (job is self or now - job._started > pause)]
            minutes, seconds = divmod(int(now - self._started), 60)
            line = f"{minutes}:{seconds:02} {' > '.join(dict.fromkeys(parts))}"
            self._draw(line if len(line) < shutil.get_terminal_size().columns else re.sub(r" \[[#-]+\]", "", line))

    def _draw(self, text: str) -> None:
        """The cursor is left at the start of the line, so that a warning writes over it."""
        text = text[: shutil.get_terminal_size().columns - 1]
        if text or self._width:
            _write(f"\r{text.ljust(self._width)}\r")
        self._width = len(text)


def shows_progress(label: str) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Make each call a job. It obeys the call's `progress`, if it has one."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        positional = function.__code__.co_varnames[: function.__code__.co_argcount]

        @functools.wraps(function)
        def watched(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            show: Any = (dict(zip(positional, args, strict=False)) | kwargs).get("progress")
            with Progress(show, label):
                return function(*args, **kwargs)

        return watched

    return decorate
