"""Compiled kernels on disk, in fresh processes that use a small copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bayesreg

HEADER = "from bayesreg._core.numerics.jit import inner_kernel, kernel\n"
FILES = {
    "__init__.py": "",
    "constant.py": "RATE = 2.0\n",
    "callee.py": HEADER + "@inner_kernel\ndef shifted(x): return x + 1\n",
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

    def in_fresh_process(script=SCRIPT, **variables):
        env = os.environ | {"BAYESREG_CACHE_KEY": "", "NUMBA_CACHE_DIR": str(tmp_path / "cache")} | variables
        return subprocess.check_output([sys.executable, "-Bc", script], cwd=tmp_path, env=env, text=True).strip()

    return in_fresh_process


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_compiling_is_announced_once_and_loading_never(run, capfd):
    run()
    assert capfd.readouterr().err.splitlines() == [
        "bayesreg is compiling for this machine, once. `bayesreg compile` does it all ahead."
    ]
    run()
    assert not capfd.readouterr().err


@pytest.mark.parametrize(
    ("needs", "outcome"), [("", "loaded"), pytest.param("+no-such-feature", "compiled", marks=pytest.mark.slow)]
)
def test_ready_code_is_used_only_by_a_processor_that_can_run_it(run, tmp_path, needs, outcome):
    key = run(SCRIPT + "; from bayesreg._core.numerics import cache; print(cache.software_key())").split()[-1]
    (compiled,), ready = (tmp_path / "cache").iterdir(), tmp_path / "bayesreg/_ready" / key
    shutil.move(compiled, ready)
    (ready / "features.txt").write_text(needs)
    assert run() == f"4.0 {outcome}"


@pytest.mark.slow
def test_a_wheel_fits_models_without_compiling(tmp_path):
    root, site = Path(bayesreg.__file__).parents[1], tmp_path / "site"
    env = os.environ | {"BAYESREG_CACHE_KEY": "", "NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": ""}
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, root]
    subprocess.run(install, env=env, check=True)
    command = [sys.executable, "-m", "bayesreg", "crosscheck", root / "models/diabetes_lasso.toml"]
    done = subprocess.run(command, cwd=site, env=env, capture_output=True, text=True, check=True)
    assert "compiling" not in done.stderr
    assert not (tmp_path / "cache").exists()
