import bayesreg as br
from calibration.samplers import BrokenLaplace, smallest_p


def test_calibration_passes_the_lassos_sampler_and_catches_a_broken_one():
    assert smallest_p(br.priors.Laplace(alpha=0.15), br.likelihoods.Gaussian(), 20, 3) > 1e-3
    assert smallest_p(BrokenLaplace(alpha=0.15), br.likelihoods.Gaussian(), 20, 3) < 1e-3
