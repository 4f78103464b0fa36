"""A long fit shows progress, and gives the same answer when its kernels return to Python often."""

import numpy as np
import pytest

import bayesreg as br
from bayesreg import likelihoods, priors
from bayesreg._core.progress import Progress
from bayesreg._engine.optimise import group_descent


def data(n=40, p=6):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p)) + 3 * rng.standard_normal((n, 1))
    return X, X[:, 0] - X[:, 1] + rng.standard_normal(n)


@pytest.mark.parametrize("likelihood", [likelihoods.Gaussian(), likelihoods.StudentT()], ids=repr)
def test_a_path_counts_its_alphas(likelihood, monkeypatch):
    seen = []
    monkeypatch.setattr(Progress, "update", lambda self, label, done, total: seen.append((done, total)))
    br.path(br.Model(*data(), priors.Laplace(), likelihood), [0.3, 0.2, 0.1])
    assert seen == [(1, 3), (2, 3), (3, 3)]


def test_group_descent_in_short_calls_finds_the_same_mode(monkeypatch):
    model = br.Model(*data(30, 120), priors.GroupLaplace(alpha=0.003, groups=np.arange(120) // 3))
    expected = model.map().coef
    monkeypatch.setattr(group_descent, "WORK_PER_CALL", 0)
    np.testing.assert_allclose(model.map().coef, expected, atol=1e-6)
