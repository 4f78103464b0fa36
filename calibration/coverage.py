"""How often 90% posterior intervals cover the truth, plain and sandwich-adjusted.

Run `python -m calibration.coverage`. It prints a Markdown table.
"""

from __future__ import annotations

import argparse
import math
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

import bayesreg as br

PROB = 0.9
N_ROWS = 200
COEF = np.array([0.3, -0.3, 0.0])

# A data set, and the true coefficient of its first column.
Simulator = Callable[[np.random.Generator], tuple[np.ndarray, np.ndarray, float]]


class Case(NamedTuple):
    model: str
    errors: str
    simulate: Simulator
    likelihood: Any
    prior: Any = br.priors.Flat()


def columns(rng: np.random.Generator) -> np.ndarray:
    return np.column_stack([rng.exponential(size=N_ROWS), rng.normal(size=(N_ROWS, 2))])


def location_scale(noise: Any, growth: float, q: float) -> Simulator:
    """y = Xβ + (1 + growth · x₀)ε, whose q-quantile is linear in X. ε is symmetric, so q = ½ suits any centre."""

    def simulate(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, float]:
        X = columns(rng)
        y = X @ COEF + (1 + growth * X[:, 0]) * noise.rvs(N_ROWS, random_state=rng)
        return X, y, COEF[0] + growth * noise.ppf(q)

    return simulate


def counts(variance: float) -> Simulator:
    """Poisson counts whose rates are each multiplied by a gamma variable of mean 1 and this variance."""

    def simulate(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, float]:
        X = rng.normal(size=(N_ROWS, 3))
        multiplier = rng.gamma(1 / variance, variance, N_ROWS) if variance else 1.0
        return X, rng.poisson(np.exp(1 + X @ COEF) * multiplier), COEF[0]

    return simulate


def cases() -> list[Case]:
    errors = {"Gaussian": (stats.norm(), 0), "t(3)": (stats.t(3), 0), "heteroscedastic": (stats.norm(), 2)}
    kinds = br.likelihoods
    likelihoods = [kinds.Gaussian(), kinds.Huber(), kinds.Quantile(), kinds.Quantile(q=0.9)]
    found = [
        Case(f"`{likelihood!r}`", name, location_scale(*law, getattr(likelihood, "q", 0.5)), likelihood)
        for likelihood in likelihoods
        for name, law in errors.items()
    ]
    both, lasso = location_scale(stats.t(3), 2, 0.5), br.priors.Laplace(scale=0.5)
    return [
        *found,
        Case("`Huber()`, `Laplace(scale=0.5)`", "t(3), heteroscedastic", both, kinds.Huber(), lasso),
        Case("`Poisson()`", "Poisson", counts(0), kinds.Poisson()),
        Case("`Poisson()`", "negative binomial", counts(1), kinds.Poisson()),
    ]


def trial(case: Case, rng: np.random.Generator) -> list[float]:
    """Whether the plain and the adjusted interval cover, and the ratio of their widths."""
    X, y, truth = case.simulate(rng)
    with warnings.catch_warnings(action="ignore", category=br.BayesregWarning):  # Every trial counts, doubted or not.
        model = br.Model(X, y, case.prior, case.likelihood)
        post = model.sample(1000, chains=1, seed=int(rng.integers(2**32)), progress=False, thin=1)
        plain, adjusted = (post.summary(PROB, adjust=adjust).loc["x0"] for adjust in (None, "sandwich"))
    covers = [row["lower"] <= truth <= row["upper"] for row in (plain, adjusted)]
    return [*covers, (adjusted["upper"] - adjusted["lower"]) / (plain["upper"] - plain["lower"])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200, help="data sets for each row of the table")
    trials = parser.parse_args().trials
    print("| Model | Errors | Plain, % | Adjusted, % | Width, adjusted/plain |\n|---|---|---|---|---|")
    for number, case in enumerate(cases()):
        rng = np.random.default_rng(number)
        *shares, ratio = np.mean([trial(case, rng) for _ in range(trials)], axis=0)
        cells = [f"{100 * share:.1f} ± {100 * math.sqrt(share * (1 - share) / trials):.1f}" for share in shares]
        print(f"| {case.model} | {case.errors} | {' | '.join(cells)} | {ratio:.2f} |", flush=True)
    print(f"\n{trials} data sets of {N_ROWS} rows each; ± one standard error; {time.process_time():.0f} CPU-seconds.")


if __name__ == "__main__":
    main()
