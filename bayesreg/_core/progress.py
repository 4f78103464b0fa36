"""A progress bar that appears only once a job has proved long."""

from __future__ import annotations

import sys
import time
from typing import Any

_PATIENCE_SECONDS = 2.0


class Progress:
    """`show` is True to always draw, False never to, and None to draw on a terminal or notebook after two seconds."""

    def __init__(self, show: bool | None) -> None:
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._enabled = watched if show is None else show
        self._due = time.monotonic() + (0 if show else _PATIENCE_SECONDS)
        self._transient = show is None
        self._bar: Any = None

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def update(self, label: str, done: float, total: float) -> None:
        if not self._enabled or time.monotonic() < self._due:
            return
        if self._bar is None:
            from rich import console, progress

            self._bar = progress.Progress(
                console=console.Console(stderr=True), transient=self._transient, redirect_stdout=False
            )
            self._task = self._bar.add_task(label)
            self._bar.start()
        self._bar.update(self._task, description=label, completed=done, total=total)
