"""Simulation-based calibration of every native sampler (Talts and others 2018).

Parameters are drawn from the prior and data from them. The posterior probability below each true value must
then be uniform. Flat priors cannot be drawn from, so those parameters come from normals, and the posterior's draws
are weighted by the same normals.

`python -m calibration.samplers "two scales" poisson` runs only the models whose names hold one of those words.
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

Case = tuple[priors.Prior, likelihoods.Likelihood, int, int]  # With the numbers of rows and columns.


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


def _response(rng: np.random.Generator, likelihood: Any, eta: np.ndarray, sigma: Any) -> np.ndarray:
    """Times are censored after a set number of events, so that the partial likelihood is exactly that of the ranks."""
    if not likelihood.is_partial:
        return likelihood.draw(rng, eta, sigma)
    rank, last = stats.rankdata(np.log(rng.standard_exponential(eta.size)) - eta), 3 * eta.size // 4
    return np.column_stack([np.minimum(rank, last), rank <= last])


def _replicate(rng: np.random.Generator, X: np.ndarray, prior: priors.Prior, likelihood: Any) -> dict[str, float]:
    """The rank of each true value.

    Data that are refused, or whose weights fall on few draws, are drawn again. That choice never sees the true
    values, so their ranks stay uniform.
    """
    some = np.arange(len(X)) % 2 + likelihood.has_sigma
    some = np.column_stack([np.arange(len(X)), some]) if likelihood.is_partial else some
    template = br.Model(X, some, prior, likelihood)._regression.target
    # The template's own y shifted its intercept, and a prior on the intercept has had that shift taken off its mean.
    from_means = template.prior_fit + template.design.shift * (not template.has_flat_intercept)
    while True:
        truth = _draw_truth(rng, template)
        eta = template.problem.matrix.dot(truth.theta[0]) + from_means
        y = _response(rng, likelihood.given(truth.values), eta, truth.sigma)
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
    # Exact zeros tie with the truth, and a tie is broken at random.
    return {
        name: weights @ (values < true_values[name])
        + (tied := weights @ (values == true_values[name])) * (rng.random() if tied else 0.0)
        for name, values in quantities(draws).items()
    }


def smallest_p(prior: priors.Prior, likelihood: Any, n: int, p: int, replications: int = REPLICATIONS) -> float:
    """The least Kolmogorov-Smirnov p-value over the quantities, multiplied by their number."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p)) + 0.5 * rng.standard_normal((n, 1))
    X[:, 1] = X[:, 0] + 0.5 * X[:, 1]
    with warnings.catch_warnings(action="ignore", category=br.BayesregWarning):
        ranks = [list(_replicate(rng, X, prior, likelihood).values()) for _ in range(replications)]
    p_values = stats.kstest(ranks, stats.uniform.cdf, axis=0).pvalue
    return min(1.0, float(p_values.min()) * p_values.size)


def _pairs() -> list[Case]:
    """Each prior with each likelihood, and the variants that take other paths through the sampler."""
    # Huber's δ is fixed, because a δ taken from the data leaves no joint distribution to simulate.
    noises = [
        likelihoods.Huber(delta=1.0) if kind is likelihoods.Huber else kind()
        for kind in likelihoods.Likelihood.registry.values()
    ]
    beliefs = [priors.Flat(), priors.Gaussian(), priors.Laplace(alpha=0.15), priors.ElasticNet(alpha=0.15)]
    beliefs += [priors.GroupLaplace(groups=[0, 0, 1]), priors.Horseshoe()]
    wide = itertools.product(
        (priors.Laplace(), priors.Horseshoe(slab_scale=2.0)), (likelihoods.Gaussian(), likelihoods.StudentT())
    )
    return [
        *((*pair, 20, 3) for pair in itertools.product(beliefs, noises)),
        (priors.Laplace(), likelihoods.StudentT(nu="learn"), 20, 3),
        (priors.Gaussian(scale=0.5), likelihoods.Gaussian(), 20, 3),
        *((*pair, 8, 10) for pair in wide),
    ]


def _blocks() -> dict[str, Case]:
    """Models with a prior for each term, or with a prior on a scale that is not the default."""
    two = priors.ByTerm({("x0", "x2"): priors.Gaussian()}, default=priors.Laplace())
    light = priors.HalfT(scale=0.5, nu=4)
    three = priors.ByTerm(
        {("x0", "x3"): priors.Gaussian(scale=light), ("x1", "x4"): priors.Horseshoe(slab_scale=2.0)},
        default=priors.Laplace(scale=priors.HalfT(nu=math.inf)),
    )
    correlated = {"mean": [0.5, -0.3], "cov": [[0.25, -0.1], [-0.1, 0.16]]}
    normal = priors.ByTerm(
        {("x2", "x0"): priors.Informative(**correlated), "(intercept)": priors.Informative(mean=1.0, sd=0.3)}
    )
    heavy = priors.ByTerm(
        {("x2", "x0"): priors.Informative(**correlated, nu=3)}, default=priors.Informative(mean=0.3, sd=0.2, nu=3)
    )
    gaussian, counts = likelihoods.Gaussian(), likelihoods.NegativeBinomial()
    return {
        "two scales, gaussian": (two, gaussian, 20, 4),
        "two scales, gaussian, wide": (two, gaussian, 8, 10),
        "two scales, student-t": (two, likelihoods.StudentT(), 20, 4),
        "three scales, gaussian": (three, gaussian, 20, 6),
        "three scales, bernoulli": (three, likelihoods.Bernoulli(), 20, 6),
        "three scales, negative-binomial": (three, counts, 20, 6),
        "informative normal, gaussian": (normal, gaussian, 20, 3),
        "informative normal, negative-binomial": (normal, counts, 20, 3),
        "informative t, gaussian": (heavy, gaussian, 20, 4),
        "informative t, poisson": (heavy, likelihoods.Poisson(), 20, 4),
        "half-t on a scale, gaussian": (priors.Gaussian(scale=light), gaussian, 20, 3),
        "half-t on sigma, gaussian, wide": (priors.Informative(sd=0.5), likelihoods.Gaussian(sigma=light), 8, 10),
        "half-t on sigma, quantile": (two, likelihoods.Quantile(q=0.3, sigma=light), 20, 4),
        "fixed theta, negative-binomial": (two, likelihoods.NegativeBinomial(theta=0.4), 20, 4),
    }


def _wide() -> dict[str, Case]:
    """Models that take the moves for many columns."""
    light, binary = priors.HalfT(scale=0.3, nu=8), likelihoods.Bernoulli()
    return {
        "many columns: gaussian prior, bernoulli": (priors.Gaussian(scale=light), binary, 30, 100),
        "many columns: lasso, bernoulli": (priors.Laplace(scale=0.15), binary, 30, 100),
        "many columns: horseshoe, bernoulli": (priors.Horseshoe(global_scale=0.01), binary, 30, 100),
        "many columns: horseshoe, gaussian": (priors.Horseshoe(), likelihoods.Gaussian(), 12, 40),
        "many rows: lasso, quantile": (priors.Laplace(scale=0.5), likelihoods.Quantile(q=0.3), 600, 3),
    }


def _selecting() -> dict[str, Case]:
    gaussian, slab = likelihoods.Gaussian(), priors.SpikeSlab(scale=priors.HalfT(nu=4))
    grouped = priors.SpikeSlab(alpha=1.0, inclusion=0.4, groups=[0, 1, 1, 2])
    return {
        "spike-slab, gaussian": (priors.SpikeSlab(), gaussian, 20, 4),
        "spike-slab, gaussian, wide": (slab, gaussian, 8, 10),
        "spike-slab in groups, bernoulli": (grouped, likelihoods.Bernoulli(), 20, 4),
        "spike-slab beside a lasso, student-t": (
            priors.ByTerm({"x2": priors.Laplace(alpha=0.15)}, default=slab), likelihoods.StudentT(), 20, 4
        ),
        "r2d2, gaussian, wide": (priors.R2D2(), gaussian, 8, 10),
        "r2d2, bernoulli": (priors.R2D2(mean_r2=0.4, precision=8), likelihoods.Bernoulli(), 20, 3),
    }  # fmt: skip


def _shapes() -> dict[str, Case]:
    """The proper priors that a table describes, and the t. A bounded penalty has no prior to draw from."""
    huber = priors.FromPenalty("where(t < 0.3, t**2 / 0.6, t - 0.15)", alpha=0.15)
    beside = priors.ByTerm({("x0", "x2"): priors.Gaussian()}, default=priors.Bridge(alpha=0.15, q=1.5))
    gaussian = likelihoods.Gaussian()
    return {
        "shaped: bridge, gaussian": (priors.Bridge(alpha=0.2), gaussian, 20, 3),
        "shaped: bridge, gaussian, wide": (priors.Bridge(alpha=0.5), gaussian, 8, 10),
        "shaped: bridge, poisson": (priors.Bridge(alpha=0.25), likelihoods.Poisson(), 20, 3),
        "shaped: bridge beside a learned scale, gaussian": (beside, gaussian, 20, 4),
        "shaped: Huber's function, quantile": (huber, likelihoods.Quantile(q=0.3), 20, 3),
        "shaped: a logarithm, bernoulli": (priors.FromPenalty("log1p", alpha=0.25), likelihoods.Bernoulli(), 20, 3),
        "shaped: t, gaussian": (priors.StudentT(), gaussian, 20, 3),
        "shaped: cauchy of a given scale, bernoulli": (
            priors.StudentT(nu=1, scale=0.3),
            likelihoods.Bernoulli(),
            20,
            3,
        ),
    }


def main(words: list[str]) -> int:
    cases = {f"{prior!r}, {noise.name}, {n} × {p}": (prior, noise, n, p) for prior, noise, n, p in _pairs()} | _blocks()
    cases |= _wide() | _selecting() | _shapes()
    limit, p_values = FALSE_ALARM / len(cases), []
    chosen = {name: case for name, case in cases.items() if not words or any(word in name for word in words)}
    if not chosen:
        print("No model has any of those words in its name. The names are:", *cases, sep="\n")
        return 2
    chosen["the broken lasso, which must fail"] = (BrokenLaplace(alpha=0.15), likelihoods.Gaussian(), 20, 3)
    found = Parallel(n_jobs=-1, return_as="generator")(delayed(smallest_p)(*case) for case in chosen.values())
    print(f"{REPLICATIONS} replications each; a sampler fails below p = {limit:.1e}.\n")
    for name, p_value in zip(chosen, found, strict=True):
        print(f"{name:64} p = {p_value:.2g}{'  FAILS' * (p_value < limit)}", flush=True)
        p_values.append(p_value)
    return 0 if p_values[-1] < limit <= min(p_values[:-1]) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
