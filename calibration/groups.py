"""Simulation-based calibration of group effects, with few groups and with tiny sds, where centred samplers fail.

The truth is drawn here, from SciPy's distributions and with none of the package's code. Every prior is proper.
"""

import math
import sys
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import stats

import bayesreg as br
from bayesreg import likelihoods, priors

REPLICATIONS = 300
FALSE_ALARM = 0.01


def _half_normal(scale: float) -> priors.HalfT:
    return priors.HalfT(scale=scale, nu=math.inf)


class Case(NamedTuple):
    likelihood: Any
    levels: int
    spread: float  # The scale of the half-normal prior on each sd, over σ.
    has_slopes: bool = True  # If not, there is a crossed factor in their place.
    assumed: float = 1.0  # What the model multiplies `spread` by. Anything but 1 is a mistake.


_GAUSSIAN, _STUDENT = likelihoods.Gaussian(sigma=_half_normal(1)), likelihoods.StudentT(sigma=_half_normal(1))
CASES = {
    "gaussian, 3 groups, correlated slopes": Case(_GAUSSIAN, 3, 1.0),
    "gaussian, 10 groups, tiny sds": Case(_GAUSSIAN, 10, 0.02),
    "gaussian, 3 groups, crossed": Case(_GAUSSIAN, 3, 2.0, has_slopes=False),
    "student-t, 4 groups, correlated slopes": Case(_STUDENT, 4, 1.0),
    "bernoulli, 3 groups, correlated slopes": Case(likelihoods.Bernoulli(), 3, 1.0),
    "poisson, 10 groups, crossed, tiny sds": Case(likelihoods.Poisson(), 10, 0.02, has_slopes=False),
    "a prior twice too wide, which must fail": Case(_GAUSSIAN, 3, 1.0, assumed=2.0),
}


def _ranks(rng: np.random.Generator, case: Case, n: int = 30) -> list[float]:
    """The share of the draws below each true value."""
    g, h, x = np.arange(n) % case.levels, np.arange(n) * 4 // n, stats.zscore(rng.normal(size=n))
    sigma = abs(rng.normal()) if case.likelihood.has_sigma else 1.0
    sd, r = sigma * case.spread * np.abs(rng.normal(size=2)), 2 * rng.beta(2, 2) - 1
    intercept, slope = rng.normal(0, 0.5, 2)
    u = sd * rng.multivariate_normal([0, 0], [[1, r], [r, 1]], case.levels)
    second = u[g, 1] * x if case.has_slopes else rng.normal(0, sd[1], 4)[h]
    y = case.likelihood.draw(rng, intercept + slope * x + u[g, 0] + second, sigma)
    effect, known = priors.Gaussian(scale=_half_normal(case.assumed * case.spread)), priors.Informative(sd=0.5)
    prior = {("(intercept)", "x"): known, "1|g": effect, "x|g" if case.has_slopes else "1|h": effect}
    formula = "y ~ x + " + ("(1 + x | g)" if case.has_slopes else "(1|g) + (1|h)")
    model = br.Model.from_formula(formula, pd.DataFrame({"y": y, "x": x, "g": g, "h": h}), prior, case.likelihood)
    draws = model.sample(200, 2, int(rng.integers(2**32)), thin=2, threads=1).idata["posterior"]
    truth = {"intercept": intercept, "coef": np.append(slope, u[:, 0]), "group_sd": sd}
    truth |= ({"group_corr": [r]} if case.has_slopes else {}) | ({"sigma": sigma} if "sigma" in draws else {})
    columns = (draws[name].to_numpy().reshape(400, -1)[:, : np.size(value)] < value for name, value in truth.items())
    return np.hstack(list(columns)).mean(axis=0).tolist()


def smallest_p(case: Case, replications: int = REPLICATIONS) -> float:
    """The least Kolmogorov-Smirnov p-value over the quantities, multiplied by their number."""
    rng = np.random.default_rng(0)
    with warnings.catch_warnings(action="ignore", category=br.BayesregWarning):
        ranks = [_ranks(rng, case) for _ in range(replications)]
    p_values = stats.kstest(ranks, stats.uniform.cdf, axis=0).pvalue
    return min(1.0, float(p_values.min()) * p_values.size)


def main() -> int:
    limit, p_values = FALSE_ALARM / len(CASES), []
    found = Parallel(n_jobs=-1, return_as="generator")(delayed(smallest_p)(case) for case in CASES.values())
    print(f"{REPLICATIONS} replications each; a sampler fails below p = {limit:.1e}.\n")
    for name, p_value in zip(CASES, found, strict=True):
        print(f"{name:48} p = {p_value:.2g}{'  FAILS' * (p_value < limit)}", flush=True)
        p_values.append(p_value)
    return 0 if p_values[-1] < limit <= min(p_values[:-1]) else 1


if __name__ == "__main__":
    sys.exit(main())
