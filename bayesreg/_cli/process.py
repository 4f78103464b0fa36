"""One run of the program: what goes to each stream, and the exit status."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import traceback
import warnings
from collections.abc import Sequence

from bayesreg._cli import commands, terminal
from bayesreg._cli.arguments import parse
from bayesreg._errors import BayesregWarning, InputError

PASS, FAIL, BAD_INPUT, BUG = range(4)
INTERRUPTED, CLOSED_PIPE = 130, 141  # As a shell reports SIGINT and SIGPIPE.

# The library's remedies are written in Python.
_AS_FLAGS = {
    "missing='drop'": "--missing drop",
    "Bernoulli()": "--likelihood bernoulli",
    "Poisson()": "--likelihood poisson",
    "Gaussian() for": "--likelihood gaussian for",
    "trusted=True (--trust on the command line)": "--trust",
    "Pass offset=, or offset=0 for none": "Pass --offset COLUMN, or --offset 0 for none",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, by default the process's own, and return the exit status."""
    try:
        return _run(sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt:
        _say("interrupted")
        return INTERRUPTED
    except BrokenPipeError:
        if argv is None:  # Python flushes standard output once more as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return CLOSED_PIPE
    except (InputError, OSError, MemoryError) as error:
        _say(f"error: {error}" if str(error) else "error: Out of memory. Use fewer rows, columns or draws.")
        return BAD_INPUT
    except Exception:
        # Left alone, Python would exit with 1, which a script reads as a verdict.
        traceback.print_exc()
        _say("internal error: This is a bug. Please report it with the lines above.")
        return BUG
    finally:
        if argv is None:  # Spares the exiting interpreter its search for garbage among numba's objects.
            gc.freeze()


def _run(argv: Sequence[str]) -> int:
    arguments = parse(argv)
    if isinstance(arguments, str):
        terminal.write(sys.stdout, arguments)
        return PASS
    # Warnings wait, so that an error is the only line; and nothing that a library prints may reach the JSON.
    with warnings.catch_warnings(record=True) as caught, contextlib.redirect_stdout(sys.stderr):
        warnings.simplefilter("always", BayesregWarning)
        outcome = commands.run(arguments)
    try:
        terminal.write(sys.stdout, outcome.text, is_data=outcome.is_data)
    finally:
        for message in dict.fromkeys(str(warning.message) for warning in caught):
            _say(f"warning: {message}")
    return PASS if outcome.passed else FAIL


def _say(message: str) -> None:
    for python, flag in _AS_FLAGS.items():
        message = message.replace(python, flag)
    with contextlib.suppress(OSError):
        terminal.write(sys.stderr, f"bayesreg: {' '.join(message.splitlines())}\n")
