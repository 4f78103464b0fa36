"""Compiled kernels on disk, in fresh processes that use a small copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bayesreg

HEADER = "from bayesreg._core.numerics.jit import kernel\n"
FILES = {
    "__init__.py": "",
    "constant.py": "RATE = 2.0\n",
    "callee.py": HEADER + "@kernel\ndef shifted(x): return x + 1\n",
    "caller.py": HEADER
    + "from bayesreg.callee import shifted\nfrom bayesreg.constant import RATE\n"
    + "@kernel\ndef answer(x): return RATE * shifted(x)\n",
}
SCRIPT = "from bayesreg.caller import answer; print(answer(1.0), 'loaded' if answer.stats.cache_hits else 'compiled')"


@pytest.fixture
def run(tmp_path):
    """Call it for the kernel's result, and how the kernel was come by."""
    shutil.copytree(Path(bayesreg.__file__).parent / "_core", tmp_path / "bayesreg/_core")
    for name, text in FILES.items():
        (tmp_path / "bayesreg" / name).write_text(text)

    def in_fresh_process(**variables):
        env = os.environ | {"BAYESREG_CACHE_KEY": "", "NUMBA_CACHE_DIR": str(tmp_path / "cache")} | variables
        return subprocess.check_output([sys.executable, "-Bc", SCRIPT], cwd=tmp_path, env=env, text=True).strip()

    return in_fresh_process


def test_a_change_in_another_file_gives_the_new_result(run, tmp_path):
    assert run() == "4.0 compiled"
    (tmp_path / "bayesreg/constant.py").write_text("RATE = 3.0\n")
    assert run() == "6.0 compiled"
    (tmp_path / "bayesreg/callee.py").write_text(FILES["callee.py"].replace("+ 1", "+ 2"))
    assert run() == "9.0 compiled"


@pytest.mark.slow
def test_a_pinned_key_keeps_the_old_code(run, tmp_path):
    run(BAYESREG_CACHE_KEY="pinned")
    (tmp_path / "bayesreg/constant.py").write_text("RATE = 3.0\n")
    assert run(BAYESREG_CACHE_KEY="pinned") == "4.0 loaded"


def test_damaged_files_are_compiled_afresh_and_mended(run, tmp_path):
    run()
    callee, caller = sorted(tmp_path.glob("cache/*/*"))
    caller.write_bytes(caller.read_bytes()[:-100])
    callee.write_bytes(callee.read_bytes()[:500] + callee.read_bytes()[:499:-1])
    assert run() == "4.0 compiled"
    assert run() == "4.0 loaded"


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_costs_only_compiling(run, tmp_path):
    """Permissions do not stop an administrator, so a file stands in a folder's way, and a folder in a file's."""
    assert run(NUMBA_CACHE_DIR=str(tmp_path / "bayesreg/constant.py/cache")) == "4.0 compiled"
    run()
    for file in list(tmp_path.glob("cache/*/*")):
        file.unlink()
        file.mkdir()
    assert run() == "4.0 compiled"
    assert not list(tmp_path.glob("cache/*/*.tmp"))
