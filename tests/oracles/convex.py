"""The convex objectives as the documentation states them, written for CVXPY with none of the package's arithmetic."""

import cvxpy as cp
import numpy as np


def standardised(X, weights, standardize=True, intercept=True):
    """The columns that the prior acts on."""
    Z = X - np.average(X, axis=0, weights=weights) if intercept else X
    return Z / np.sqrt(np.average(Z**2, axis=0, weights=weights)) if standardize else Z


def _loss(likelihood, y, eta, sigma):
    residual = y - eta
    return {
        "gaussian": lambda: cp.square(residual) / 2,
        "huber": lambda: cp.huber(residual, likelihood.delta or likelihood.k * sigma) / 2,
        "quantile": lambda: cp.maximum(likelihood.q * residual, (likelihood.q - 1) * residual),
        "bernoulli": lambda: cp.logistic(eta) - cp.multiply(y, eta),
        "binomial": lambda: cp.multiply(y, cp.logistic(-eta)) + cp.multiply(1 - y, cp.logistic(eta)),
        "negative-binomial": lambda: (
            cp.multiply(y + likelihood.theta, cp.logistic(eta - np.log(likelihood.theta))) - cp.multiply(y, eta)
        ),
        "gamma": lambda: cp.multiply(y, cp.exp(-eta)) + eta - np.log(y) - 1,
        "poisson": lambda: cp.exp(eta) - cp.multiply(y, eta),
    }[likelihood.name]()


def penalty(prior, beta, total_weight):
    """P, for a prior with a numeric alpha."""
    if prior.name == "flat":
        return 0 * cp.sum(beta)
    factor = np.array(prior.penalty_factor or np.ones(beta.size))
    ridge, lasso = factor @ cp.square(beta) / 2, factor @ cp.abs(beta)
    if prior.name == "gaussian":
        return prior.alpha * ridge
    if prior.name == "group-laplace":
        labels = np.array(prior.groups or range(beta.size))
        groups = [np.flatnonzero(labels == label) for label in set(labels)]
        return total_weight * prior.alpha * sum(factor[g[0]] * np.sqrt(g.size) * cp.norm(beta[g]) for g in groups)
    ratio = {"laplace": 1, "elastic-net": getattr(prior, "l1_ratio", None)}[prior.name]
    return total_weight * prior.alpha * (ratio * lasso + (1 - ratio) * ridge)


def solve(mode, X, y, weights=None, offset=None, standardize=True, intercept=True):
    """CVXPY's β and least J for this mode's model, and J at the mode. Any δ or θ is taken from the mode."""
    weights = np.ones(len(y)) if weights is None else weights
    Z = standardised(X, weights, standardize, intercept)
    constant, beta = cp.Variable(), cp.Variable(Z.shape[1])
    eta = intercept * constant + Z @ beta + (0 if offset is None else offset)
    objective = weights @ _loss(mode.likelihood, y, eta, mode.sigma) + penalty(mode.prior, beta, weights.sum())
    least = cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")
    best = beta.value
    constant.value = mode.intercept + np.average(X, axis=0, weights=weights) @ mode.coef.to_numpy()
    beta.value = mode.coef_std.to_numpy()
    return best, least, float(objective.value)
