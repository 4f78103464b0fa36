"""Simulation-based calibration of `Ordinal` and `Multinomial`, on so few rows that some classes have only one.

The truth is drawn here, with none of the package's code. The cutpoints and intercepts have a flat prior, from which
nothing can be drawn. So they come from a normal one, and each posterior draw is weighted by its density.
"""

import math
import sys
import warnings
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed
from scipy import special, stats

import bayesreg as br
from bayesreg import likelihoods, priors

REPLICATIONS = 200
FALSE_ALARM = 0.01
ROWS, COLUMNS, INTERCEPT_SD = 30, 2, 1.5


class Case(NamedTuple):
    likelihood: Any
    classes: int
    is_lasso: bool  # With a fixed scale. If not, the prior is Gaussian, and its scale is half-normal.
    assumed: float = 1.0  # What the model multiplies the scale by. Anything but 1 is a mistake.


CASES = {
    "ordinal, 3 classes, lasso": Case(likelihoods.Ordinal(), 3, True),
    "ordinal, 6 classes, learned scale": Case(likelihoods.Ordinal(), 6, False),
    "multinomial, 4 classes, lasso": Case(likelihoods.Multinomial(), 4, True),
    "multinomial, 3 classes, learned scale": Case(likelihoods.Multinomial(), 3, False),
    "a prior three times too narrow, which must fail": Case(likelihoods.Multinomial(), 3, True, 1 / 3),
}


def _simulated(rng: np.random.Generator, case: Case) -> tuple[np.ndarray, ...]:
    """X, y, the intercepts and the coefficients. Rejecting data with an empty class leaves each posterior as it is."""
    while True:
        X, is_ordered = stats.zscore(rng.normal(size=(ROWS, COLUMNS))), case.likelihood.is_ordered
        shape = (COLUMNS,) if is_ordered else (COLUMNS, case.classes)
        coef = rng.laplace(0, 0.5, shape) if case.is_lasso else rng.normal(0, abs(rng.normal()), shape)
        intercepts = rng.normal(0, INTERCEPT_SD, case.classes - is_ordered)
        if is_ordered:
            intercepts = np.sort(intercepts)
            y = np.digitize(X @ coef + rng.logistic(size=ROWS), intercepts)
        else:
            intercepts -= intercepts.mean()
            y = np.argmax(X @ coef + intercepts + rng.gumbel(size=(ROWS, case.classes)), axis=1)
        if np.unique(y).size == case.classes:
            return X, y, intercepts, coef


def _ranks(rng: np.random.Generator, case: Case) -> np.ndarray:
    """The weighted share of the draws below each true value."""
    X, y, intercepts, coef = _simulated(rng, case)
    prior: priors.Prior = priors.Gaussian(scale=priors.HalfT(scale=case.assumed, nu=math.inf))
    prior = priors.Laplace(scale=0.5 * case.assumed) if case.is_lasso else prior
    post = br.Model(X, y, prior, case.likelihood).sample(250, 2, int(rng.integers(2**32)), thin=1, threads=1)
    names = "cutpoints" if case.likelihood.is_ordered else "intercept", "coef"
    levels, slopes = (post.idata["posterior"][name].to_numpy().reshape(500, -1) for name in names)
    weights = special.softmax(-np.sum(levels**2, axis=1) / (2 * INTERCEPT_SD**2))
    return weights @ np.hstack([levels < intercepts, np.diff(levels) < np.diff(intercepts), slopes < coef.ravel()])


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
