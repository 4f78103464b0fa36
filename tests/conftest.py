"""What all tests share: one thread, a numba cache that cannot go stale, and the folder of reference data."""

import hashlib
import json
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def _kernel_digest():
    """Numba checks only a kernel's own file, so the cache is keyed on the files whose kernels others call."""
    files = sorted(
        path for name in ("_core/numerics", "_engine/sample", "priors") for path in ROOT.glob(f"bayesreg/{name}/*.py")
    )
    sources = [source for source in map(Path.read_bytes, files) if b"kernel\ndef " in source or b"numba.njit" in source]
    return hashlib.sha256(b"".join(sources)).hexdigest()[:16]


os.environ["NUMBA_CACHE_DIR"] = str(ROOT / ".numba-cache" / _kernel_digest())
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
