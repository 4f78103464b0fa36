import dask
import pytest


@pytest.fixture
def in_process():
    """Dask's plain scheduler, on which a test can count what is read."""
    with dask.config.set(scheduler="synchronous"):
        yield
