import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import bayesreg as br
from bayesreg._cli import commands, main

ROOT = Path(__file__).parents[2]
LASSO = str(ROOT / "models" / "diabetes_lasso.toml")


def test_the_demo_passes_and_imports_nothing_needless():
    command = [sys.executable, "-X", "importtime", "-m", "bayesreg", "crosscheck", LASSO, "--json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["verdict"] == "pass"
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert "numba" in imported
    assert not imported & {"sklearn", "formulaic", "pymc", "matplotlib", "arviz_stats", "xarray", "scipy.stats", "dask"}


@pytest.mark.slow
def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with open(writer, "wb") as pipe:
        command = [sys.executable, "-m", "bayesreg", "--help"]
        done = subprocess.run(command, cwd=ROOT, stdout=pipe, stderr=subprocess.PIPE, env=environment)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("error", "status", "ending"),
    [
        (KeyboardInterrupt(), 130, "bayesreg: interrupted\n"),
        (MemoryError(), 2, "fewer rows, columns or draws.\n"),
        (OSError(28, "No space left on device"), 2, "No space left on device\n"),
        (KeyError("bug"), 3, "Please report it with the lines above.\n"),
    ],
)
def test_how_a_run_ends(run, monkeypatch, error, status, ending):
    def fail(*_):
        print("noise from a library")
        raise error

    monkeypatch.setattr(commands, "load_model", fail)
    found = run("fit --json", LASSO)
    assert (found.status, found.out) == (status, "")
    assert found.err.endswith(ending)
    assert ("Traceback" in found.err) == (status == 3)


def _printed(monkeypatch, encoding, *argv):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr(sys, "stdout", stream)
    assert main(argv) == 0
    return stream.buffer.getvalue()


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_greek_is_spelled_out_where_it_cannot_be_shown(monkeypatch, encoding):
    printed = _printed(monkeypatch, encoding, "fit", LASSO)
    assert b"At alpha = 1" in printed
    assert b"\\" not in printed


def test_piped_predictions_are_utf_8_whatever_the_terminal(run, table, monkeypatch):
    table.assign(name="σοφία").to_csv("new.csv", index=False)
    run("fit data.csv --response y --out fit.nc")
    assert "1,σοφία,".encode() in _printed(monkeypatch, "ascii", "predict", "fit.nc", "new.csv", "--keep", "name")


def test_help_and_version(run):
    assert run("--version") == (0, f"bayesreg {br.__version__}\n", "")
    for command in ("fit", "crosscheck", "sensitivity", "report"):
        assert "--l1-ratio" in run(f"{command} --help").out
    assert "--keep" in run("predict --help").out


def test_after_compile_nothing_is_left_to_compile(run):
    run("compile")
    assert run("compile --json").json["compiled"] == 0
    assert "jobs" in run("compile --jobs 0").error
