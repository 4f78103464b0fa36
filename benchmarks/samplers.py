"""Effective draws for each CPU-second, against the same model written plainly in PyMC and sampled by nutpie."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from sklearn.datasets import load_diabetes

import bayesreg as br
from bayesreg import likelihoods, priors

SLOW_PEER_SECONDS = 20  # A peer that takes longer is run only once.


class Case(NamedTuple):
    work: str
    X: np.ndarray
    y: np.ndarray
    prior: priors.Prior
    likelihood: likelihoods.Likelihood = likelihoods.Gaussian()

    def model(self) -> br.Model:
        return br.Model(self.X, self.y, self.prior, self.likelihood)


def columns(rng: np.random.Generator, n: int, p: int, correlation: float = 0.5) -> np.ndarray:
    """Standardised columns, each correlated with its neighbours."""
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = correlation * X[:, j - 1] + math.sqrt(1 - correlation**2) * X[:, j]
    return (X - X.mean(axis=0)) / X.std(axis=0)


def diabetes() -> tuple[np.ndarray, np.ndarray]:
    X, y = load_diabetes(return_X_y=True, scaled=False)
    return (X - X.mean(axis=0)) / X.std(axis=0), y


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    tables = {"diabetes": (*diabetes(), 1.0)}
    for n, p in ((3000, 40), (10_000, 100)):
        X = columns(rng, n, p)
        tables[f"{n:,} × {p}"] = X, X[:, ::5] @ rng.normal(0, 1, p // 5) + rng.standard_normal(n), 0.02
    for name, (X, y, alpha) in tables.items():
        yield Case(f"Lasso posterior, {name}", X, y, priors.Laplace(alpha=alpha))
        yield Case(f"Laplace, learned scale, {name}", X, y, priors.Laplace())
        yield Case(f"Gaussian, learned scale, {name}", X, y, priors.Gaussian())
    X = columns(rng, 2000, 20)
    eta = 0.5 + X[:, ::4] @ rng.normal(0, 0.5, 5)
    heavy = eta + rng.standard_t(4, eta.size)
    for name, likelihood, y in (
        ("Student-t", likelihoods.StudentT(), heavy),
        ("Huber", likelihoods.Huber(), heavy),
        ("Quantile", likelihoods.Quantile(), heavy),
        ("Bernoulli", likelihoods.Bernoulli(), 1.0 * (rng.logistic(size=eta.size) < eta)),
        ("Poisson", likelihoods.Poisson(), 1.0 * rng.poisson(np.exp(eta))),
    ):
        yield Case(f"{name}, lasso prior, 2,000 × 20", X, y, priors.Laplace(alpha=0.005), likelihood)
        yield Case(f"{name}, default prior, 2,000 × 20", X, y, priors.Gaussian(), likelihood)


def compile_peer(case: Case) -> Any:
    """The model as a PyMC user would write it. `alpha` is data, so that one compilation serves any value."""
    import nutpie
    import pymc as pm

    (n, p), prior, likelihood = case.X.shape, case.prior, case.likelihood
    classes = np.unique(case.y).size
    shape = (p, classes) if isinstance(likelihood, likelihoods.Multinomial) else p
    with pm.Model() as model:
        sigma = pm.math.exp(pm.Flat("log_sigma")) if likelihood.has_sigma else 1.0
        alpha, phi = prior.fixed_alpha, sigma**likelihood.phi_power
        scale = phi / (n * pm.Data("alpha", alpha)) if alpha else sigma * pm.HalfCauchy("s", 1)
        coef = (pm.Laplace if isinstance(prior, priors.Laplace) else pm.Normal)("coef", 0, scale, shape=shape)
        if likelihood.is_partial:  # The times have no ties, and the rows are sorted once.
            order = np.argsort(-case.y[:, 0])
            eta = pm.math.dot(case.X[order], coef)
            pm.Potential("y", pm.math.dot(case.y[order, 1], eta - pm.math.log(pm.math.cumsum(pm.math.exp(eta)))))
            return nutpie.compile_pymc_model(model)
        if isinstance(likelihood, likelihoods.Ordinal):
            ordered = {"transform": pm.distributions.transforms.ordered, "initval": np.linspace(-1, 1, classes - 1)}
            cutpoints = pm.Flat("cutpoints", shape=classes - 1, **ordered)
            pm.OrderedLogistic("y", pm.math.dot(case.X, coef), cutpoints, compute_p=False, observed=case.y)
            return nutpie.compile_pymc_model(model)
        if isinstance(likelihood, likelihoods.Multinomial):
            intercepts = pm.math.concatenate([np.zeros(1), pm.Flat("intercept", shape=classes - 1)])
            pm.Categorical("y", logit_p=intercepts + pm.math.dot(case.X, coef), observed=case.y)
            return nutpie.compile_pymc_model(model)
        eta = pm.Flat("intercept") + pm.math.dot(case.X, coef)
        if isinstance(likelihood, likelihoods.Huber):
            likelihood = likelihood.for_posterior(case.model().map().sigma)
        distribution, arguments, keywords = likelihood.pymc(eta, sigma)
        distribution("y", *arguments, **keywords, observed=case.y)
    return nutpie.compile_pymc_model(model)


def sample_peer(compiled: Any, seed: int) -> tuple[np.ndarray, float]:
    """The draws of the coefficients at nutpie's default settings, and the CPU time."""
    import nutpie

    start = time.process_time()
    trace = nutpie.sample(compiled, chains=4, cores=1, seed=seed + 1, progress_bar=False, save_warmup=False)
    return trace.posterior["coef"].to_numpy(), time.process_time() - start


def sample_ours(case: Case, seed: int) -> tuple[np.ndarray, float, br.Posterior]:
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=br.BayesregWarning):
        posterior = case.model().sample(seed=seed, threads=1, progress=False)
    seconds = time.process_time() - start
    return posterior.idata["posterior"]["coef"].to_numpy(), seconds, posterior


def bulk_ess(draws: np.ndarray) -> np.ndarray:
    return array_stats.ess(draws, chain_axis=0, draw_axis=1, method="bulk")


def row(case: Case, repeats: int, compile_peer: Callable[[Case], Any] = compile_peer) -> dict[str, Any]:
    compiled, results, largest_z, converged = compile_peer(case), [], 0.0, True
    with warnings.catch_warnings(action="ignore", category=br.BayesregWarning):
        case.model().sample(draws=50, seed=repeats, thin=1, progress=False)  # Loads the kernels.
    for seed in range(repeats):
        ours, our_seconds, posterior = sample_ours(case, seed)
        if not results or results[0][-1] < SLOW_PEER_SECONDS:
            theirs, their_seconds = sample_peer(compiled, seed)
        our_ess, their_ess = bulk_ess(ours), bulk_ess(theirs)
        error = np.sqrt(ours.var(axis=(0, 1)) / our_ess + theirs.var(axis=(0, 1)) / their_ess)
        largest_z = max(largest_z, np.abs((ours.mean(axis=(0, 1)) - theirs.mean(axis=(0, 1))) / error).max())
        converged &= posterior._sample.convergence.complaint() is None
        results.append((our_ess.min(), our_seconds, their_ess.min(), their_seconds))
    our_ess, our_seconds, their_ess, their_seconds = np.transpose(results)
    note = f"ESS {np.median(our_ess):,.0f} against {np.median(their_ess):,.0f}; means within z = {largest_z:.1f}"
    if largest_z > 5:
        note += "; MEANS DISAGREE" if their_ess.min() >= 400 else "; the peer did not converge"
    return {
        "work": case.work,
        "peer": "nutpie",
        "ratios": list(our_ess / our_seconds / (their_ess / their_seconds)),
        "ours_seconds": np.median(our_seconds),
        "peer_seconds": np.median(their_seconds),
        "note": note + ("" if converged else "; OURS DID NOT CONVERGE"),
    }


def rows(repeats: int) -> Iterator[dict[str, Any]]:
    return (row(case, repeats) for case in cases())
