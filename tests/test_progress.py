"""The line of progress, and Ctrl-C. Each test waits for an event, and none measures a time."""

import io
import signal
import subprocess
import sys
import threading
import warnings

import joblib
import numpy as np
import pytest

import bayesreg as br
from bayesreg._core import progress
from bayesreg._core.interrupt import interruptible
from bayesreg._core.parallel import run_jobs
from bayesreg._core.progress import Progress, shows_progress

NEVER = 120  # Seconds, after which a test that would hang fails.
LARGE = np.zeros((1000, 1000))


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.changed = threading.Condition()

    def isatty(self):
        return True

    def write(self, text):
        with self.changed:
            super().write(text)
            self.changed.notify_all()

    def shows(self, text):
        with self.changed:
            return self.changed.wait_for(lambda: text in self.getvalue(), NEVER)


@pytest.fixture
def open_terminal(monkeypatch):
    """To be called in the test, as pytest replaces standard error after the fixtures."""
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", 0.01)
    monkeypatch.setenv("COLUMNS", "100")
    return lambda: monkeypatch.setattr(sys, "stderr", Terminal()) or sys.stderr


def test_nested_jobs_share_one_line_which_is_wiped(open_terminal):
    terminal, threads = open_terminal(), threading.active_count()
    with Progress(None, "Outer"):
        assert terminal.shows("Outer")  # Before any step is reported.
        with Progress(None) as inner:
            inner.update("Inner", 1, 4)
            assert terminal.shows("Outer > Inner [#####---------------] 25%")
            assert threading.active_count() == threads + 1
    assert "\n" not in terminal.getvalue() and terminal.getvalue().endswith(" \r")
    assert threading.active_count() == threads


def test_false_silences_the_jobs_inside_and_workers_keep_quiet(open_terminal):
    def is_drawn(_=None):
        with Progress(None, "Inner") as job:
            return job._painter is not None

    open_terminal()
    call = shows_progress("Outer")(lambda first, progress=None: is_drawn())
    assert is_drawn()
    assert not call(0, False) and not call(0, progress=False)
    with joblib.parallel_config(backend="threading"):
        assert run_jobs(is_drawn, range(2), 2, "Jobs", False) == [False, False]


def test_a_log_gets_nothing_by_default(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", 0)
    run_jobs(abs, range(3), 1, "Quiet")
    run_jobs(abs, range(3), 1, "Asked for", True)
    assert capsys.readouterr().err == "Asked for [####################] 100%\n"


def test_public_calls_are_shown_and_warn_at_the_callers_line(open_terminal, monkeypatch):
    terminal, X = open_terminal(), np.arange(6.0)[:, None]
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = br.Model(X, [0, 1, 0, 1, 1, 0])
    assert caught[0].filename == __file__
    mode, found = model.map(), []
    monkeypatch.setattr("bayesreg._api.model.fitted_means", lambda *_: found.append(terminal.shows("Predicting")))
    mode.predict(X)
    assert found == [True]


def test_an_interruptible_call_gives_its_result_its_error_and_the_callers_error_state():
    assert interruptible(lambda _: threading.current_thread())(LARGE) is not threading.main_thread()
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        interruptible(np.reciprocal)(LARGE)


_CHILD = """
import atexit, os, signal, sys, threading, time, numpy as np
caught, finished = threading.Event(), threading.Event()
atexit.register(lambda: print(finished.is_set()))  # It runs last.
from bayesreg._core.interrupt import interruptible
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.

def deaf(_):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # As in LAPACK, nothing here heeds the signal.
    os.write(1, b"started\\n")
    caught.wait()
    time.sleep(0.2)
    finished.set()

def call(*_):
    interruptible(deaf)(np.zeros((1000, 1000)))
"""
_CATCHES = """
try:
    call()
except KeyboardInterrupt:
    caught.set()
"""
_COMMAND = """
from bayesreg._cli import commands, main
commands.run, sys.argv = call, ["bayesreg", "fit", "data.csv"]
sys.exit(main())
"""


@pytest.mark.skipif(sys.platform == "win32", reason="It sends a POSIX signal.")
@pytest.mark.parametrize(
    ("ending", "status", "output"),
    [
        pytest.param("call()", -signal.SIGINT, b"False\n", id="a script dies at once"),
        pytest.param(_CATCHES, 0, b"True\n", id="an orderly exit waits"),
        pytest.param(_COMMAND, 130, b"", id="a command ends at once", marks=pytest.mark.slow),
    ],
)
def test_ctrl_c_ends_a_call_that_does_not_heed_it(ending, status, output):
    with subprocess.Popen([sys.executable, "-c", _CHILD + ending], stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline() == b"started\n"
            child.send_signal(signal.SIGINT)
            assert (child.communicate(timeout=NEVER)[0], child.returncode) == (output, status)
        finally:
            child.kill()
