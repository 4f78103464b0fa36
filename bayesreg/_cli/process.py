"""One run of the program: what goes to each stream, and the exit status."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import sys
import traceback
import warnings
from collections.abc import Sequence

from bayesreg._cli import terminal
from bayesreg._core.errors import BayesregWarning, InputError
from bayesreg._core.progress import Progress
from bayesreg._version import __version__

PASS, FAIL, BAD_INPUT, BUG = range(4)
INTERRUPTED, CLOSED_PIPE = 130, 141  # As a shell reports SIGINT and SIGPIPE.


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, by default the process's own, and return the exit status."""
    try:
        return _run_as_process() if argv is None else _run(argv)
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


def _run_as_process() -> int:
    """Imports make many objects and no garbage, so the collector is kept off them: as they load, and at exit."""
    gc.disable()
    importlib.import_module("bayesreg._cli.commands")
    gc.freeze()
    gc.enable()
    from bayesreg._core import interrupt

    try:
        return _run(sys.argv[1:])
    except KeyboardInterrupt:
        if interrupt.is_working():  # An orderly exit would wait for it.
            _say("interrupted")
            os._exit(INTERRUPTED)
        raise
    finally:
        gc.freeze()


def _run(argv: Sequence[str]) -> int:
    # Imported here, where Ctrl-C is caught.
    from bayesreg._cli import commands, output
    from bayesreg._cli.arguments import parse

    arguments = parse(argv)
    if isinstance(arguments, str):
        terminal.write(sys.stdout, arguments)
        return PASS
    # Warnings wait, so that an error is the only line; and nothing that a library prints may reach the JSON.
    with warnings.catch_warnings(record=True) as caught, contextlib.redirect_stdout(sys.stderr):
        warnings.simplefilter("always", BayesregWarning)
        with Progress(None, f"bayesreg {arguments.command}"):
            outcome = commands.run(arguments)
    messages = list(dict.fromkeys(terminal.in_flags(str(warning.message)) for warning in caught))
    content = outcome.content | {"warnings": messages, "version": __version__}
    try:
        terminal.write(sys.stdout, output.as_json(content) if arguments.json else outcome.text, is_data=outcome.is_data)
    finally:
        for message in messages:
            _say(f"warning: {message}")
    return PASS if outcome.passed else FAIL


def _say(message: str) -> None:
    with contextlib.suppress(OSError):
        terminal.write(sys.stderr, f"bayesreg: {terminal.in_flags(' '.join(message.splitlines()))}\n")
