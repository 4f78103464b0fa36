"""Puts compiled kernels in the wheel, so that a new install does not wait for numba. It needs no C compiler."""

import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_OLDEST_NUMBA = (0, 61)
_MOST_SECONDS = 900


def _numba_requirement() -> str:
    """Compiled code serves one version of numba, so ask for the one that the package will find when it runs."""
    # pip hides the user's packages from a build, but runs it with the user's Python.
    for installed in metadata.distributions(name="numba", path=[sysconfig.get_path("platlib")]):
        released = re.fullmatch(r"(\d+)\.(\d+)\.\d+", installed.version)
        if released and tuple(map(int, released.groups())) >= _OLDEST_NUMBA:
            return f"numba=={installed.version}"
    return "pytensor"  # PyMC brings it, and it caps numba.


class ReadyKernels(BuildHookInterface):
    def dependencies(self) -> list[str]:
        return [_numba_requirement(), "scipy", "pandas"]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        self._scratch = tempfile.TemporaryDirectory()  # It lasts as long as the build.
        ready = Path(self._scratch.name)
        command = [sys.executable, "-B", "-m", "bayesreg._compile", str(ready)]
        unpinned = os.environ | {"BAYESREG_CACHE_KEY": ""}
        try:
            subprocess.run(command, cwd=self.root, env=unpinned, check=True, timeout=_MOST_SECONDS)
        except subprocess.SubprocessError as error:
            self.app.display_warning(f"This wheel has no compiled kernels, so they will compile on first use. {error}")
        else:
            build_data["force_include"][str(ready)] = "bayesreg/_ready"
