"""What all tests share: one thread, a cache of their own for compiled code, and the folder of reference data."""

import hashlib
import json
import os
import zlib
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def _kernel_digest():
    """Of the files that hold kernels, so that an edit elsewhere does not make the tests compile everything again."""
    sources = map(Path.read_bytes, sorted(ROOT.glob("bayesreg/**/*.py")))
    return hashlib.sha256(b"".join(s for s in sources if b"kernel\ndef " in s or b"import numba" in s)).hexdigest()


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


def pytest_configure():
    from hypothesis import settings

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
