"""What a new install waits for, with the ready code of a wheel and without it."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

_ROOT = Path(__file__).parent.parent
_SCRIPT = """
import time
import numpy as np
import bayesreg as br
rng, P, seconds = np.random.default_rng(0), br.priors, []
X = rng.standard_normal((200, 10))
y = X[:, 0] + rng.standard_normal(200)
models = [(y, P.Laplace(alpha=0.05)), (y, P.Horseshoe()), (1.0 * (y > 0), P.Gaussian(), br.likelihoods.Bernoulli())]
for _ in range(2):
    start = time.process_time()
    assert all(br.crosscheck(br.Model(X, *model)).verdict == "pass" for model in models)
    seconds.append(time.process_time() - start)
print([*seconds, time.process_time() - seconds[1]])
"""


def _run(arguments: list[Any], package: Path, cache: Path) -> str:
    env = os.environ | {"NUMBA_CACHE_DIR": str(cache), "BAYESREG_CACHE_KEY": "", "PYTHONPATH": ""}
    return subprocess.check_output([sys.executable, *arguments], cwd=package, env=env, text=True)


def _row(work: str, ours: Any, peer: str | None, warm: Any, note: str) -> dict[str, Any]:
    ratios, seconds = ([], None) if warm is None else (list(warm / ours), np.median(warm))
    times = {"ours_seconds": np.median(ours), "peer_seconds": seconds}
    return {"work": work, "peer": peer, "ratios": ratios, **times, "note": note}


def rows(repeats: int) -> Iterator[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as name:
        site, empty, cache = Path(name, "site"), Path(name, "empty"), Path(name, "cache")
        _run(["-m", "pip", "install", "-q", "--no-deps", "--target", site, _ROOT], _ROOT, empty)
        first, again, process = np.transpose([json.loads(_run(["-c", _SCRIPT], site, empty)) for _ in range(repeats)])
        note = "SOMETHING COMPILED" if empty.exists() else "nothing compiled"
        yield _row("The first three cross-checks after `pip install`", first, "their repeat", again, note)
        cold = json.loads(_run(["-c", _SCRIPT], _ROOT, cache))[-1]
        yield _row("A process that runs them with no ready code and an empty cache", cold, "ready code", process, "")
        start = time.perf_counter()
        _run(["-m", "bayesreg", "compile"], _ROOT, empty)
        seconds = time.perf_counter() - start
        yield _row("`bayesreg compile`, from nothing", seconds, None, None, "by the clock, on all cores")
