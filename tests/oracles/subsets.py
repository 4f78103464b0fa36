"""Every subset's probability, from the density of y itself: an n × n covariance for each subset and each scale."""

import itertools

import numpy as np
from scipy import linalg, special, stats


def all_subsets(count):
    return np.array(list(itertools.product([False, True], repeat=count)))


def log_prior(subsets, inclusion):
    size, count = subsets.sum(axis=1), subsets.shape[1]
    law = stats.betabinom(count, 1, 1) if inclusion is None else stats.binom(count, inclusion)
    return law.logpmf(size) - np.log(special.comb(count, size))


def subset_probabilities(X, y, groups, alpha=None, inclusion=None, sigma=None, flat=None, beside=0.0):
    """For `all_subsets` of the groups. With no `alpha`, τ/σ is half-Cauchy; `beside` adds to y's covariance over σ²."""
    Z, groups = (X - X.mean(axis=0)) / X.std(axis=0), np.asarray(groups)
    flat = np.ones((len(y), 1)) if flat is None else np.column_stack([np.ones(len(y)), flat])
    contrasts = linalg.null_space(flat.T)
    whiten = np.linalg.inv(np.linalg.cholesky(contrasts.T @ (np.eye(len(y)) + beside) @ contrasts)) @ contrasts.T
    log_s = np.linspace(-12, 12, 241) if alpha is None else np.array([-np.log(alpha) / 2])
    subsets, found = all_subsets(groups.max() + 1), []
    for subset in subsets:
        columns = whiten @ Z[:, subset[groups]]
        values, vectors = np.linalg.eigh(columns @ columns.T)
        variances = 1 + np.exp(2 * log_s)[:, None] * np.where(values > 1e-9, values, 0)
        squares = np.sum((whiten @ y @ vectors) ** 2 / variances, axis=1)
        misfit = len(whiten) * np.log(squares) if sigma is None else squares / sigma**2
        found.append(special.logsumexp(-(misfit + np.log(variances).sum(axis=1)) / 2 - np.log(np.cosh(log_s))))
    return subsets, special.softmax(found + log_prior(subsets, inclusion))
