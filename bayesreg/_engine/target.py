"""One model as arrays: its objective and its density. Solvers minimise the one and samplers draw from the other."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.linalg import Rank
from bayesreg._core.numerics.matrix import blocks
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._core.numerics.problem import Problem
from bayesreg._data.design import Design
from bayesreg.likelihoods import Likelihood
from bayesreg.priors import Prior
from bayesreg.priors._base import ScaleLaw
from bayesreg.priors._layout import Columns, Layout

NU_RATE = 0.1  # A learned ν is Gamma(2, NU_RATE), cut to ν ≥ 1.


@dataclass(frozen=True, eq=False)
class Draws:
    """Every array has a row for each draw, chain after chain. What is not learned is constant."""

    theta: Array
    sigma: Array
    hyper: Array  # s: the prior's scale over σ, or the horseshoe's τ.
    nu: Array
    local: Array | None = None  # The horseshoe's λ.
    chains: int = 1
    diverging: Array | None = None

    @classmethod
    def at(cls, theta: Array, sigma: Array | float, hyper: float = 1.0, nu: float = np.inf) -> Draws:
        theta = np.atleast_2d(theta)
        ones = np.ones(len(theta))
        return cls(theta, sigma * ones, hyper * ones, nu * ones)

    @property
    def divergences(self) -> int:
        return 0 if self.diverging is None else int(self.diverging.sum())

    def take(self, rows: slice | Array) -> Draws:
        """These draws, as one chain."""
        return Draws(
            self.theta[rows],
            self.sigma[rows],
            self.hyper[rows],
            self.nu[rows],
            None if self.local is None else self.local[rows],
        )

    def by_chain(self, values: Array) -> Array:
        return values.reshape(self.chains, len(values) // self.chains, *values.shape[1:])


def layout_of(prior: Prior, likelihood: Likelihood, design: Design) -> Layout:
    terms, power = design.encoder.terms, likelihood.phi_power
    return prior.layout(Columns(design.features, terms, design.kept, design.intercept, design.total_weight, power))


@dataclass(frozen=True, eq=False)
class Target:
    design: Design
    problem: Problem
    prior: Prior
    likelihood: Likelihood
    hyper: float = 1.0  # The s at which a mode is sought, for a prior that has no α to fix it.

    @cached_property
    def layout(self) -> Layout:
        return layout_of(self.prior, self.likelihood, self.design)

    @cached_property
    def law(self) -> ScaleLaw:
        return self.prior.scale_law(self.layout) if self.layout.penalised.size else ScaleLaw(1.0, 1.0)

    @property
    def learns_scale(self) -> bool:
        return self.law.hyper_scale is not None

    @property
    def learns_sigma(self) -> bool:
        return self.likelihood.fixed_sigma is None

    @property
    def learns_nu(self) -> bool:
        return self.likelihood.fixed_nu is None

    @property
    def is_conjugate(self) -> bool:
        return self.likelihood.is_quadratic and (self.prior.is_gaussian or not self.layout.penalised.size)

    @property
    def working(self) -> Problem:
        """The smallest problem with this likelihood's sums over rows."""
        return self.problem.least_squares if self.likelihood.is_quadratic else self.problem

    @cached_property
    def flat_rank(self) -> Rank:
        """The rank of the columns that have no prior, in positions among those columns."""
        flat = self.layout.flat
        if flat.size <= self.design.intercept:
            return Rank(np.arange(flat.size), np.arange(0), np.zeros((flat.size, 0)))
        return self.working.rank(flat)

    def penalty(self, sigma: float, theta: Array) -> Penalty:
        if not self.layout.penalised.size:
            return Penalty.none(self.layout.size)
        return self.prior.penalty(self.layout, self.law.scale(sigma, self.hyper), sigma, theta)

    def alpha(self, sigma: Any, hyper: Any = 1.0) -> Any:
        """α at this σ and s; None for a prior that has none."""
        if self.prior.fixed_alpha is not None:
            return self.prior.fixed_alpha
        return self.prior.alpha_of(self.layout, self.law.scale(sigma, hyper), sigma)

    def objective(self, theta: Array, sigma: float) -> float:
        """J. The horseshoe has no P."""
        problem = self.working
        loss = float(problem.weights @ self.likelihood.loss(problem.y, problem.eta(theta), sigma))
        return loss + (self.penalty(sigma, theta).value(theta) if self.prior.is_convex else 0.0)

    def mode_sigma(self, theta: Array) -> float:
        """σ as the mode defines it, given θ."""
        if self.likelihood.fixed_sigma is not None:
            return self.likelihood.fixed_sigma
        follows_phi = self.prior.is_convex and not self.prior.ignores_sigma
        penalty = self.penalty(1.0, theta).value(theta) if follows_phi else 0.0
        problem = self.working
        return self.likelihood.mode_sigma(
            problem.y - problem.eta(theta), problem.weights, problem.total_weight, penalty
        )

    def criterion(self, theta: Array, sigma: Array | float) -> Array:
        """F = −log likelihood + P/φ for each row of θ, under a convex prior."""
        draws = Draws.at(theta, sigma)
        at_zero = replace(draws, theta=np.zeros_like(draws.theta))
        return self.coefficient_log_prior(at_zero) - self.coefficient_log_prior(draws) - self.log_likelihood(draws)

    def row_log_likelihood(self, draws: Draws, rows: slice | Array = slice(None)) -> Array:
        """log p(yᵢ | draw) for one copy of each of these rows: draws × rows."""
        problem = self.problem
        problem.require_rows("The log likelihood of each row")
        offset = np.broadcast_to(problem.offset, problem.y.shape)[rows]
        eta = draws.theta @ problem.matrix.dense_rows(rows).T + offset
        return self.likelihood.log_density(problem.y[rows], eta, draws.sigma[:, None], draws.nu[:, None])

    def log_likelihood(self, draws: Draws) -> Array:
        problem, likelihood, total = self.working, self.likelihood, np.empty(len(draws.theta))
        for part in blocks(total.size, 4 * problem.y.size):
            eta, sigma = problem.eta(draws.theta[part]), draws.sigma[part]
            if likelihood.is_quadratic:  # The rows may be compressed, so the normaliser is counted apart.
                loss = likelihood.loss(problem.y, eta, 1.0) @ problem.weights
                total[part] = -loss / sigma**2 - problem.total_weight * likelihood.log_normaliser(sigma)
            else:
                total[part] = (
                    likelihood.log_density(problem.y, eta, sigma[:, None], draws.nu[part, None]) @ problem.weights
                )
        return total

    def _prior_arguments(self, draws: Draws) -> tuple[Any, ...]:
        scale = self.law.scale(draws.sigma, draws.hyper)
        return self.layout, draws.theta[:, self.layout.penalised], scale[:, None], draws.sigma[:, None], draws.local

    def coefficient_log_prior(self, draws: Draws) -> Array:
        """log p(β | σ, s), or log p(β, λ | σ, τ) for the horseshoe."""
        if not self.layout.penalised.size:
            return np.zeros(len(draws.theta))
        return self.prior.log_density(*self._prior_arguments(draws))

    def log_priors(self, draws: Draws) -> dict[str, Array]:
        """The log density of each proper prior, by the field of `Draws` that it is on."""
        terms = {"theta": self.coefficient_log_prior(draws)}
        if self.law.hyper_scale is not None:
            width = self.law.hyper_scale
            terms["hyper"] = math.log(2 / (math.pi * width)) - np.log1p((draws.hyper / width) ** 2)
        if self.learns_nu:
            terms["nu"] = np.log(NU_RATE**2 / (1 + NU_RATE) * draws.nu) - NU_RATE * (draws.nu - 1)
        return terms

    def log_density(self, draws: Draws) -> Array:
        """log p(θ, log σ, s, ν, λ | y), up to a constant."""
        return self.log_likelihood(draws) + sum(self.log_priors(draws).values())

    def log_density_slope(self, draws: Draws) -> Array:
        """∂ log p / ∂θ for each draw."""
        problem, slope = self.working, np.empty_like(draws.theta)
        for part in blocks(len(slope), 4 * problem.y.size):
            eta = problem.eta(draws.theta[part])
            by_row = self.likelihood.log_density_slope(problem.y, eta, draws.sigma[part, None], draws.nu[part, None])
            slope[part] = problem.matrix.transpose_dot((by_row * problem.weights).T).T
        if self.layout.penalised.size:
            slope[:, self.layout.penalised] += self.prior.log_density_slope(*self._prior_arguments(draws))
        return slope

    def monitored(self, draws: Draws) -> dict[str, Array]:
        """The draws of everything whose convergence matters, by name."""
        names = self.design.names
        columns = dict(zip(names, draws.theta.T, strict=True))
        if self.design.intercept:
            columns[names[0]] = self.design.to_user(draws.theta)[0]
        learned = {"(sigma)": self.learns_sigma, "(prior scale)": self.learns_scale, "(nu)": self.learns_nu}
        values = (draws.sigma, draws.hyper, draws.nu)
        return columns | {
            name: value for (name, is_free), value in zip(learned.items(), values, strict=True) if is_free
        }
