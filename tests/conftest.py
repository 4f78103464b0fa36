"""What all tests share: one thread, a cache of their own for compiled code, and the folder of reference data."""

import hashlib
import json
import os
import re
import zlib
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def _kernel_digest():
    """Of the files that hold kernels, so that an edit elsewhere does not make the tests compile everything again."""
    sources = map(Path.read_bytes, sorted(ROOT.glob("bayesreg/**/*.py")))
    marks = re.compile(rb"kernel\ndef |@move|@driver|(import|from) numba")
    return hashlib.sha256(b"".join(filter(marks.search, sources))).hexdigest()


os.environ.setdefault("NUMBA_CACHE_DIR", str(ROOT / ".numba-cache"))
os.environ.setdefault("BAYESREG_CACHE_KEY", _kernel_digest())
os.environ["MPLBACKEND"] = "Agg"
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")


@pytest.fixture(scope="session")
def unavailable():
    """Call it with the reason why a test cannot run here. It skips the test, except in CI, where it fails it."""
    return pytest.fail if os.environ.get("CI") else pytest.skip


@pytest.fixture(scope="session")
def shared(unavailable):
    folder = ROOT.parent / "shared"
    if not (folder / "reference" / "published.json").exists():
        unavailable("the reference data are not in ../shared")
    return folder


@pytest.fixture(scope="session")
def published(shared):
    return json.loads((shared / "reference" / "published.json").read_text())


@pytest.fixture(scope="session")
def diabetes():
    from sklearn.datasets import load_diabetes

    return load_diabetes(return_X_y=True, as_frame=True, scaled=False)


@pytest.fixture(autouse=True)
def _nothing_is_left_to_compile(request, monkeypatch):
    """Workers start with every declared kernel compiled. One that is missing would be missing from a wheel too."""
    from bayesreg._core.numerics import cache

    if hasattr(request.config, "workerinput") and not request.node.get_closest_marker("calls_kernels"):
        monkeypatch.setattr(cache, "announce", lambda: pytest.fail("This kernel needs @takes for these types."))


def pytest_configure(config):
    from hypothesis import settings

    if config.getoption("numprocesses", None) and not hasattr(config, "workerinput"):
        from bayesreg._compile import compile_all

        compile_all()  # Or each worker would compile the same kernels.

    settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=20)
    settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A sweep over all pairs of a prior and a likelihood runs a quarter of them quickly, and the rest as slow tests.

    Each sweep takes other diagonals of the table of pairs, so it meets every family, and together they meet every pair.
    """
    sweeps = defaultdict(dict)
    for item in items:
        given = getattr(getattr(item, "callspec", None), "params", {})
        pair = tuple(getattr(given.get(part), "name", given.get(part)) for part in ("prior", "likelihood"))
        if all(isinstance(name, str) for name in pair):
            sweeps[item.path.name + item.originalname][item] = pair
    for name, pairs in sweeps.items():
        if len(set(pairs.values())) >= 30 and not any(item.get_closest_marker("slow") for item in pairs):
            priors, likelihoods = (sorted(set(names)) for names in zip(*pairs.values(), strict=True))
            for item, (prior, likelihood) in pairs.items():
                if (priors.index(prior) + likelihoods.index(likelihood) + zlib.crc32(name.encode())) % 4:
                    item.add_marker(pytest.mark.slow)
