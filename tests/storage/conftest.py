import pytest

import bayesreg as br


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.nc"


@pytest.fixture
def reloaded(path):
    def save_and_load(result, **options):
        br.save(result, path, **options)
        return br.load(path)

    return save_and_load
