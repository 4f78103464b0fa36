import pytest

from bayesreg import likelihoods as L


@pytest.fixture(params=[L.Ordinal(), L.Multinomial()], ids=lambda family: family.name)
def family(request):
    return request.param
