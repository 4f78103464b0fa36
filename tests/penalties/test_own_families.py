"""A prior and a likelihood from a user's own module, which imports only public names."""

import importlib.util
import math
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import bayesreg as br
from bayesreg import extend
from tests.oracles.catalogue import simulate
from tests.oracles.convex import standardised

X, Y = simulate("student-t", 80, 4)


@pytest.fixture
def own(monkeypatch):
    """The module, whose families are forgotten after the test."""
    for base in (br.priors.Prior, br.likelihoods.Likelihood):
        monkeypatch.setattr(base, "registry", dict(base.registry))
    spec = importlib.util.spec_from_file_location(
        "own_families", Path(__file__).parents[2] / "examples/own_families.py"
    )
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "own_families", module)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def model(own):
    return br.Model(X, Y, own.Berhu(alpha=0.03, bend=0.3), own.LogisticErrors())


def test_the_mode_is_scipys_and_the_crosscheck_passes(model):
    check, Z = br.crosscheck(model), standardised(X, None)
    assert check.verdict == "pass", check.checks

    def criterion(point):
        size, sigma = np.abs(point[2:]), np.exp(point[1])
        penalty = 80 * 0.03 * np.where(size < 0.3, size, (size**2 + 0.09) / 0.6).sum()
        return penalty / sigma**2 - stats.logistic.logpdf(Y, point[0] + Z @ point[2:], sigma).sum()

    best = optimize.minimize(criterion, np.zeros(6), method="Powell", tol=1e-13).x
    assert_allclose([check.mode.sigma, *check.mode.coef_std], [np.exp(best[1]), *best[2:]], atol=1e-5)
    assert check.mode.certificate.kind == "local"  # F is convex in β, but not in β and σ together.
    assert check.posterior.loo().reliable


@pytest.mark.slow
def test_pymc_agrees(model):
    assert br.crosscheck(model, reference=True).verdict == "pass"


@extend.kernel
def too_sharp(y, eta, weights, parameters, constants, slope):
    total = 0.0
    for i in range(y.size):
        z = (y[i] - eta[i]) / parameters[0]
        total -= 1.3 * weights[i] * (abs(z) + 2 * math.log1p(math.exp(-abs(z))))
        slope[i] = 1.3 * weights[i] * math.tanh(z / 2) / parameters[0]
    return total


@pytest.mark.filterwarnings("ignore::bayesreg.PriorWarning")
def test_the_crosscheck_catches_a_kernel_that_disagrees_with_the_loss(own, model):
    @dataclass(frozen=True, kw_only=True, repr=False)
    class Mistaken(own.LogisticErrors):
        kernels = extend.Kernels(too_sharp, extend.scale_normaliser)

    assert br.crosscheck(model.replace(likelihood=Mistaken())).verdict == "fail"


def test_a_saved_fit_loads_once_the_module_is_imported(model, tmp_path):
    mode = model.map()
    br.save(mode, tmp_path / "fit.nc")
    assert_allclose(br.load(tmp_path / "fit.nc").predict(X), mode.predict(X))
    del br.priors.Prior.registry["berhu"]
    with pytest.raises(br.InputError, match=r"'berhu'.*import the module"):
        br.load(tmp_path / "fit.nc")


def test_a_class_that_is_defined_again_replaces_itself_but_no_other(own):
    own.__spec__.loader.exec_module(own)
    assert br.priors.Prior.registry["berhu"] is own.Berhu
    type("Impostor", (own.Berhu,), {"name": "laplace"})
    assert br.priors.Prior.registry["laplace"] is br.priors.Laplace
