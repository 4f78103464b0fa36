"""A path over one block, while the others keep their strengths."""

import numpy as np
import pytest

import bayesreg as br
from bayesreg._engine.optimise.certificate import certify
from bayesreg._engine.optimise.modes import find_modes
from bayesreg._engine.optimise.path import default_alphas, trace_path
from tests.oracles.catalogue import LIKELIHOODS, PRIORS, simulate


@pytest.mark.parametrize("likelihood", ["gaussian", "bernoulli"])
@pytest.mark.parametrize(
    ("varied", "held", "p"),
    [("laplace", "gaussian", 8), ("laplace", "laplace", 700), ("gaussian", "laplace", 8), ("groups", "gaussian", 8)],
)
def test_the_path_is_certified_in_bulk_and_has_each_mode(varied, held, p, likelihood):
    priors = PRIORS | {"groups": br.priors.GroupLaplace(alpha=1.0, groups=np.arange(p - 2) // 2)}
    prior = br.priors.ByTerm({("x0", "x3"): priors[held]}, default=priors[varied])
    target = br.Model(*simulate(likelihood, p=p), prior, LIKELIHOODS[likelihood])._regression.target
    alphas = default_alphas(target, 40)[:20]
    points = list(trace_path(target.at_alpha(1.0), alphas, None))
    assert all(certificate is not None for _, certificate in points)
    for alpha, (found, _) in zip(alphas[::6], points[::6], strict=True):
        expected = find_modes(target.at_alpha(alpha))[0]
        np.testing.assert_allclose(found.theta, expected.theta, atol=1e-6)
        assert found.sigma == pytest.approx(expected.sigma)
        assert certify(target.at_alpha(alpha), found.theta).converged
