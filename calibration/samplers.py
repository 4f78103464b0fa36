"""Simulation-based calibration of every native sampler (Talts and others 2018).

Parameters are drawn from the prior and data from them. The posterior probability below each true value must
then be uniform. Flat priors cannot be drawn from, so those parameters come from normals, and the posterior's draws
are weighted by the same normals.
"""

import itertools
import math
import sys
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from scipy import special, stats

import bayesreg as br
from bayesreg import likelihoods, priors
from bayesreg._core.numerics.jit import kernel
from bayesreg._engine.draws import Draws
from bayesreg._engine.target import Target
from bayesreg.priors._laplace import draw_variance

REPLICATIONS = 300
FALSE_ALARM = 0.01
_LOG_SIGMA_SD = 0.5
_LEAST_WEIGHTED_DRAWS = 100


@kernel
def _draw_local_too_wide(rng: Any, beta: Any, local: Any, scale: float, sigma: float, constants: Any) -> None:
    for j in range(beta.size):
        local[j] = 1.5 * draw_variance(rng, abs(beta[j]) / scale)


@dataclass(frozen=True, kw_only=True, repr=False)
class BrokenLaplace(priors.Laplace):
    """The lasso's sampler with a mistake in one conditional, which the calibration must catch."""

    kernels = priors.Laplace.kernels._replace(draw_local=_draw_local_too_wide)


def _draw_truth(rng: np.random.Generator, target: Target) -> Draws:
    sigma = target.likelihood.fixed_sigma or math.exp(rng.normal(0, _LOG_SIGMA_SD))
    truth = Draws.at(rng.standard_normal(target.size), sigma)
    for parameter in target.parameters:
        if parameter.prior is not None:
            truth = truth.changed(parameter.name, parameter.prior.quantile(rng.random(1)))
    for block in target.active:
        truth.theta[:, block.entries] = block.draw(rng, truth)
    return truth


def _replicate(rng: np.random.Generator, X: np.ndarray, prior: priors.Prior, likelihood: Any) -> dict[str, float]:
    """The rank of each true value.

    Data that are refused, or whose weights fall on few draws, are drawn again. That choice never sees the true
    values, so their ranks stay uniform.
    """
    template = br.Model(X, np.arange(len(X)) % 2, prior, likelihood)._regression.target
    while True:
        truth = _draw_truth(rng, template)
        eta = (
            template.problem.matrix.dot(truth.theta[0])
            + template.prior_fit
            + template.design.shift * (not template.has_flat_intercept)
        )
        y = likelihood.given(truth.values).draw(rng, eta, truth.sigma)
        if np.abs(y).max() > 1e4:
            continue
        try:
            posterior = br.Model(X, y, prior, likelihood).sample(250, 2, int(rng.integers(2**32)), thin=2, threads=1)
        except br.InputError:
            continue
        if posterior.prior != prior:  # Separated classes were given another prior than the one drawn from.
            continue
        target, draws = posterior._sample.target, posterior._sample.draws
        shift = np.eye(target.size)[0] * target.design.shift * target.has_flat_intercept
        log_weight = -np.sum((draws.theta + shift)[:, target.flat] ** 2, axis=1) / 2
        if likelihood.sigma_prior is None:
            log_weight -= (np.log(draws.sigma) / _LOG_SIGMA_SD) ** 2 / 2
        weights = special.softmax(log_weight)
        if weights @ weights < 1 / _LEAST_WEIGHTED_DRAWS:
            break

    def quantities(of: Draws) -> dict[str, np.ndarray]:
        return target.monitored(of) | {"fit": target.log_likelihood(of), "size": np.abs(of.theta[:, 1:]).sum(axis=1)}

    true_values = quantities(replace(truth, theta=truth.theta - shift))
    return {name: weights @ (values < true_values[name]) for name, values in quantities(draws).items()}


def smallest_p(prior: priors.Prior, likelihood: Any, n: int, p: int, replications: int = REPLICATIONS) -> float:
    """The least Kolmogorov-Smirnov p-value over the quantities, multiplied by their number."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p)) + 0.5 * rng.standard_normal((n, 1))
    X[:, 1] = X[:, 0] + 0.5 * X[:, 1]
    with warnings.catch_warnings(action="ignore", category=br.BayesregWarning):
        ranks = [list(_replicate(rng, X, prior, likelihood).values()) for _ in range(replications)]
    p_values = stats.kstest(ranks, stats.uniform.cdf, axis=0).pvalue
    return min(1.0, float(p_values.min()) * p_values.size)


def main() -> int:
    # Huber's δ is fixed, because a δ taken from the data leaves no joint distribution to simulate.
    noises = [
        likelihoods.Huber(delta=1.0) if kind is likelihoods.Huber else kind()
        for kind in likelihoods.Likelihood.registry.values()
    ]
    beliefs = [priors.Flat(), priors.Gaussian(), priors.Laplace(alpha=0.15), priors.ElasticNet(alpha=0.15)]
    beliefs += [priors.GroupLaplace(groups=[0, 0, 1]), priors.Horseshoe()]
    cases = [(*pair, 20, 3) for pair in itertools.product(beliefs, noises)]
    cases += [
        (priors.Laplace(), likelihoods.StudentT(nu="learn"), 20, 3),
        (priors.Gaussian(scale=0.5), likelihoods.Gaussian(), 20, 3),
    ]
    cases += [
        (prior, noise, 8, 10)
        for prior in (priors.Laplace(), priors.Horseshoe(slab_scale=2.0))
        for noise in (likelihoods.Gaussian(), likelihoods.StudentT())
    ]
    broken = (BrokenLaplace(alpha=0.15), likelihoods.Gaussian(), 20, 3)
    found = Parallel(n_jobs=-1, return_as="generator")(delayed(smallest_p)(*case) for case in [*cases, broken])
    limit, p_values = FALSE_ALARM / len(cases), []
    print(f"{REPLICATIONS} replications each; a sampler fails below p = {limit:.1e}.\n")
    for (prior, likelihood, n, p), p_value in zip([*cases, broken], found, strict=True):
        print(
            f"{prior!r:32} {likelihood!r:24} {n:3} × {p:<3} p = {p_value:.2g}{'  FAILS' * (p_value < limit)}",
            flush=True,
        )
        p_values.append(p_value)
    return 0 if p_values[-1] < limit <= min(p_values[:-1]) else 1


if __name__ == "__main__":
    sys.exit(main())
