"""The posterior of a model with one column, on a grid. It is written from the model's definition, with SciPy."""

import numpy as np
from scipy import special, stats

import bayesreg as br

P, L = br.priors, br.likelihoods


def _log_likelihood(likelihood, y, eta, sigma):
    r = y - eta
    if isinstance(likelihood, L.Gaussian):
        return stats.norm.logpdf(r, scale=sigma)
    if isinstance(likelihood, L.StudentT):
        return stats.t.logpdf(r, likelihood.nu, scale=sigma)
    if isinstance(likelihood, L.Huber):
        u = np.linspace(-60, 60, 6001)
        mass = np.trapezoid(np.exp(-special.huber(likelihood.delta / sigma, u)), u) * sigma
        return -special.huber(likelihood.delta, r) / sigma**2 - np.log(mass)
    if isinstance(likelihood, L.Quantile):
        return -np.maximum(likelihood.q * r, (likelihood.q - 1) * r) / sigma - np.log(sigma)
    if isinstance(likelihood, L.Bernoulli):
        return y * eta - np.logaddexp(0, eta)
    return stats.poisson.logpmf(y, np.exp(eta))


def _prior_masses(prior, edges, sigma, phi, total, has_sigma):
    """The prior probability of each cell of β, so that the horseshoe's pole does no harm."""
    half_cauchy = stats.halfcauchy.ppf((np.arange(400) + 0.5) / 400)
    if isinstance(prior, P.Flat):
        return np.diff(edges)
    if isinstance(prior, P.Horseshoe):
        x = np.linspace(-16, 16, 321)
        density = 1 / np.cosh(x)  # Of the log of a half-Cauchy; a convolution gives that of a product of two.
        density = np.convolve(density, density, "same")
        sd = sigma * np.exp(x) / np.sqrt(total)
        sd = sd if has_sigma else (sd**-2 + 2.5**-2) ** -0.5
        return np.diff(special.ndtr(edges[:, None] / sd) @ density)
    if isinstance(prior, P.ElasticNet):

        def kernel(b):
            return np.exp(-total * prior.alpha * (prior.l1_ratio * abs(b) + (1 - prior.l1_ratio) * b**2 / 2) / phi)

        wide = np.sinh(np.linspace(-9, 9, 4001)) / 20
        return kernel((edges[1:] + edges[:-1]) / 2) / np.trapezoid(kernel(wide), wide)
    is_gaussian = isinstance(prior, P.Gaussian)
    if prior.alpha is not None:
        scales = [np.sqrt(phi / prior.alpha) if is_gaussian else phi / (total * prior.alpha)]
    else:
        scales = sigma * half_cauchy if prior.scale is None else [prior.scale]
    return np.diff((stats.norm if is_gaussian else stats.laplace).cdf(edges[:, None] / scales).mean(axis=1))


def posterior_grid(x, y, weights, prior, likelihood, box):
    """The grids of (b₀, β, log σ) for a standardised `x`, and each one's marginal probabilities.

    `box` has the limits of the three. It only places the grid, whose faces must hold no mass.
    """
    has_sigma = not isinstance(likelihood, L.Bernoulli | L.Poisson)
    intercept, step = np.linspace(*box[0], 49), (box[1][1] - box[1][0]) / 160
    beta = step * np.arange(round(box[1][0] / step), round(box[1][1] / step) + 1)
    edges = np.append(beta, beta[-1] + step) - step / 2
    log_sigma = np.linspace(*box[2], 33) if has_sigma and not likelihood.sigma else np.log([box[2]])
    eta = intercept[:, None, None] + beta[:, None] * x
    slices = []
    for sigma in np.exp(log_sigma):
        phi = sigma if isinstance(likelihood, L.Quantile) else sigma**2
        masses = np.maximum(_prior_masses(prior, edges, sigma, phi, weights.sum(), has_sigma), 1e-300)
        slices.append(_log_likelihood(likelihood, y, eta, sigma) @ weights + np.log(masses))
    joint = special.softmax(np.stack(slices, axis=-1))
    marginals = [joint.sum(axis=(1, 2)), joint.sum(axis=(0, 2)), joint.sum(axis=(0, 1))]
    assert all(marginal.size == 1 or marginal[[0, -1]].max() < 1e-4 for marginal in marginals)
    return [intercept, beta, log_sigma], marginals
