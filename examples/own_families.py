"""A prior and a likelihood that live outside the package."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesreg.extend import CurvePrior, Derivatives, Kernels, LocationLikelihood, kernel, scale_normaliser


@dataclass(frozen=True, kw_only=True, repr=False)
class Berhu(CurvePrior):
    """The lasso for small coefficients, and ridge for those beyond `bend`."""

    bend: float = 1.0
    name = "berhu"

    def rho(self, t):
        return t + np.maximum(t - self.bend, 0) ** 2 / (2 * self.bend)


@kernel
def logistic_rows(y, eta, weights, parameters, constants, slope):
    sigma, total = parameters[0], 0.0
    for i in range(y.size):
        z = (y[i] - eta[i]) / sigma
        total -= weights[i] * (abs(z) + 2 * math.log1p(math.exp(-abs(z))))
        slope[i] = weights[i] * math.tanh(z / 2) / sigma
    return total


@dataclass(frozen=True, kw_only=True, repr=False)
class LogisticErrors(LocationLikelihood):
    """y = η + σ times a logistic variable, whose tails are exponential."""

    name = "logistic-errors"
    loss_uses_sigma = is_robust = True
    kernels = Kernels(logistic_rows, scale_normaliser)

    def loss(self, y, eta, sigma):
        return sigma**2 * (2 * np.logaddexp((y - eta) / sigma, 0) - (y - eta) / sigma - np.log(4))

    def log_normaliser(self, sigma):
        return np.log(4 * sigma)

    def derivatives(self, y, eta, sigma):
        z = (eta - y) / sigma
        return Derivatives(sigma * np.tanh(z / 2), (1 - np.tanh(z / 2) ** 2) / 2, 1 / np.hypot(2, z))

    def noise_quantile(self, level, sigma):
        return sigma * special.logit(level)

    def pymc(self, eta, sigma):
        import pymc as pm

        return pm.Logistic, (), {"mu": eta, "s": sigma}

    def describe(self):
        return "Σ 2σ²·log cosh(rᵢ/2σ)", "yᵢ ~ Logistic(ηᵢ, σ)"
