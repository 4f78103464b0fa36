"""How often a leave-one-out score that is marked reliable lies within four Monte Carlo errors of the exact value.

Each case is a small model on which importance sampling is at its worst. The exact score of a `Case` is a sum over a
grid of the intercept, the slope and any third parameter, with densities that owe nothing to the package.
"""

import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed
from scipy import special, stats

import bayesreg as br
from bayesreg import likelihoods, priors

RUNS = 100


class Case(NamedTuple):
    """A model of one unstandardised column."""

    x: Any
    y: Any
    prior: Any
    likelihood: Any
    log_prior: Callable[[Any], Any]  # Of the slope.
    log_density: Callable[[Any, Any, Any], Any]  # Of y, given η and the third parameter.
    third: Any = (1.0,)  # Nodes of equal prior mass.
    weights: Any = None

    def model(self) -> br.Model:
        x = np.array(self.x, float)[:, None]
        return br.Model(x, self.y, self.prior, self.likelihood, weights=self.weights, standardize=False)

    def exact(self) -> Any:
        """Each row's term. The grid is in η at x = 0 and x = 1, and is finest near 0."""
        rows, place = np.unique(np.c_[self.x, self.y], axis=0, return_inverse=True)
        counts, nodes = np.bincount(place, self.weights), np.linspace(-6, 6, 601 if len(self.third) == 1 else 241)
        low, high, third = np.meshgrid(np.sinh(nodes), np.sinh(nodes), self.third, sparse=True)
        with np.errstate(over="ignore"):
            by_row = [np.maximum(self.log_density(y, low + (high - low) * x, third), -1e9) for x, y in rows]
        joint = self.log_prior(high - low) + np.log(np.hypot(1, low) * np.hypot(1, high))
        joint = joint + sum(count * density for count, density in zip(counts, by_row, strict=True))
        terms = np.array([special.logsumexp(joint) - special.logsumexp(joint - density) for density in by_row])
        return terms[place] * (1 if self.weights is None else self.weights)


class Ridge(NamedTuple):
    """Many rows of moderate leverage. An elastic net with no lasso part is sampled, but has a ridge's closed form."""

    rows: int
    columns: int

    def model(self) -> br.Model:
        rng = np.random.default_rng(0)
        X = rng.normal(size=(self.rows, self.columns))
        return br.Model(X, X[:, 0] + rng.normal(size=self.rows), priors.ElasticNet(alpha=1 / self.rows, l1_ratio=0))

    def exact(self) -> Any:
        # The prior is weak on purpose, to raise the leverage. Its pull on σ is part of the exact value.
        with warnings.catch_warnings(action="ignore", category=br.PriorWarning):
            return self.model().replace(prior=priors.Gaussian(alpha=1)).sample().loo().elpd_i.to_numpy()


def bernoulli(y: Any, eta: Any, _: Any) -> Any:
    return special.log_expit((2 * y - 1) * eta)


def poisson(y: Any, eta: Any, _: Any) -> Any:
    return y * eta - np.exp(eta) - special.gammaln(y + 1)


def negative_binomial(y: Any, eta: Any, theta: Any) -> Any:
    odds, ways = eta - np.log(theta), -np.log(y + theta) - special.betaln(y + 1, theta)
    return ways + y * special.log_expit(odds) + theta * special.log_expit(-odds)


def noise(log_density: Callable[[Any], Any]) -> Callable[[Any, Any, Any], Any]:
    return lambda y, eta, sigma: log_density((y - eta) / sigma) - np.log(sigma)


def huber(r: Any) -> Any:
    mass = np.sqrt(2 * np.pi) * (2 * special.ndtr(1) - 1) + 2 * np.exp(-0.5)
    return -special.huber(1, r) - np.log(mass)


def level(rare: list[float], common: Any) -> tuple[Any, Any]:
    return np.r_[np.ones(len(rare)), np.zeros(len(common))], np.r_[rare, common]


def cases() -> dict[str, Case | Ridge]:
    wide, log_wide = priors.Laplace(scale=10), stats.laplace(scale=10).logpdf
    known = priors.ByTerm({"x0": priors.Informative(mean=1, sd=2, nu=3)})
    coin, counts, errors = [0, 1] * 20, [0, 1, 2, 3, 1, 2, 5, 0] * 2, stats.norm.ppf((np.arange(12) + 0.5) / 12)
    lever = np.r_[np.linspace(-0.3, 0.3, 12)[np.arange(12) * 5 % 12], 1]
    sigmas = np.exp(np.linspace(-2.5, 3, 45))
    thetas = np.tan(np.pi / 2 * (np.arange(60) + 0.5) / 60) ** 2  # 1/√θ is half-Cauchy.
    normal, student = noise(stats.norm.logpdf), noise(stats.t(4).logpdf)
    binary = wide, likelihoods.Bernoulli(), log_wide, bernoulli
    count = wide, likelihoods.Poisson(), log_wide, poisson
    gaussian = wide, likelihoods.Gaussian(), log_wide, normal, sigmas
    robust = wide, likelihoods.StudentT(sigma=1), log_wide, student
    return {
        "one event in a level": Case(*level([1, 0, 0, 0, 0], coin), *binary),
        "two events in a level": Case(*level([1, 1, 0, 0, 0, 0], coin), *binary),
        "a level of one row": Case(*level([0], coin), *binary),
        "a frequency table": Case([1, 1, 0, 0], [1, 0, 1, 0], *binary, weights=[3, 4, 20, 20]),
        "all but separated": Case(np.linspace(-1, 1, 12), [0, 0, 0, 0, 0, 1, 0, 1, 1, 1, 1, 1], *binary),
        "an informative prior": Case(
            *level([1, 0, 0, 0, 0], coin), known, likelihoods.Bernoulli(), stats.t(3, 1, 2).logpdf, bernoulli
        ),
        "one count in a level": Case(*level([1, 0, 0, 0], counts), *count),
        "a count of high leverage": Case(lever, [*counts[:12], 6], *count),
        "negative binomial": Case(
            *level([9, 0, 1], counts), wide, likelihoods.NegativeBinomial(), log_wide, negative_binomial, thetas
        ),
        "high leverage": Case(lever, np.r_[errors, 3], *gaussian),
        "an outlier": Case(lever, np.r_[6, errors], *gaussian),
        "a Gaussian level of three": Case(*level([-1, 0.5, 2], errors), *gaussian),
        "Student-t, a level of two": Case(*level([0, 3], errors), *robust),
        "Student-t, two against one": Case(*level([0, 0.3, 9], errors), *robust),
        "Student-t, three against two": Case(*level([-0.3, 0, 0.3, 7, 7.5], errors), *robust),
        "Student-t, high leverage": Case(
            lever, np.r_[errors, 6], wide, likelihoods.StudentT(), log_wide, student, sigmas
        ),
        "Huber, two against one": Case(
            *level([0, 0.3, 7], errors), wide, likelihoods.Huber(delta=1, sigma=1), log_wide, noise(huber)
        ),
        "a median of three": Case(
            *level([0, 0.5, 6], errors), wide, likelihoods.Quantile(sigma=0.5), log_wide, noise(stats.laplace.logpdf)
        ),
        **{f"{n} rows, {p} columns": Ridge(n, p) for n, p in ((20, 3), (40, 10), (60, 22), (150, 40))},
    }


def errors_of(name: str, runs: int) -> tuple[list[float], float]:
    """The errors of the reliable runs, in their own Monte Carlo errors, and the mean number of refits."""
    case = cases()[name]
    model, exact = case.model(), case.exact().sum()
    with warnings.catch_warnings(action="ignore", category=br.BayesregWarning):
        found = [model.sample(seed=seed).loo(seed=seed) for seed in range(runs)]
    refits = np.mean([one.refitted.sum() for one in found])
    return [(one.elpd - exact) / one.mcse for one in found if one.reliable], refits


def main(runs: int = RUNS) -> int:
    found = Parallel(n_jobs=-1)(delayed(errors_of)(name, runs) for name in cases())
    print(f"{'':30} reliable  beyond 4  mean z  rms z  refits")
    for name, (z, refits) in zip(cases(), found, strict=True):
        mean, spread = (np.mean(z), np.sqrt(np.mean(np.square(z)))) if z else (np.nan, np.nan)
        print(f"{name:30} {len(z):8} {np.sum(np.abs(z) > 4):9} {mean:7.2f} {spread:6.2f} {refits:7.1f}")
    every = np.abs(np.concatenate([z for z, _ in found]))
    print(f"{np.sum(every <= 4)} of {every.size} reliable scores, from {runs * len(found)} runs, are within 4 errors.")
    return 0 if np.mean(every <= 4) >= 0.99 else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
