"""One posterior's draws standing in for a neighbour's."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesreg._core.numerics.jit import Array
from bayesreg._data.design import Design
from bayesreg._engine.draws import Draws
from bayesreg._engine.sample.convergence import ESS_LIMIT, mean_error
from bayesreg._engine.sample.native import Run
from bayesreg._engine.target import Target
from bayesreg._studies.loo.left_out import efficiency_of
from bayesreg._studies.loo.pareto import effective_share, normalised, scaled_exp, smooth

# Stricter than leave-one-out's 0.7, since a Monte Carlo error can be stated only for weights of finite variance.
MOST_K = 0.5
LEAST_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class Weights:
    values: Array  # They sum to 1.
    pareto_k: float = np.nan

    @property
    def share(self) -> float:
        return float(effective_share(self.values))

    def resampled(self, count: int) -> Array:
        """The positions of this many draws that follow the weights."""
        cumulative = np.cumsum(self.values)
        return np.searchsorted(cumulative, (np.arange(count) + 0.5) / count * cumulative[-1])


@dataclass(frozen=True, eq=False)
class Anchor:
    """A setting that was sampled."""

    target: Target
    run: Run

    @property
    def efficiency(self) -> float:
        return efficiency_of(self.run.convergence, self.run.draws)

    @property
    def own_weights(self) -> Weights:
        count = len(self.run.draws.theta)
        return Weights(np.full(count, 1 / count))

    @cached_property
    def _log_prior(self) -> Array:
        return self.target.log_prior(self.run.draws)

    @cached_property
    def _log_likelihood(self) -> Array:
        return self.target.log_likelihood(self.run.draws)

    def draws_for(self, target: Target) -> Draws:
        """The same draws, in the coordinates of a target whose prior may have another mean."""
        draws = self.run.draws
        return replace(draws, theta=reframed(draws.theta, self.target.design, target.design))

    def weights_for(self, target: Target, least_size: float = ESS_LIMIT) -> Weights | None:
        """The weights that turn these draws into those of another prior, or None if they cannot be trusted."""
        convergence, draws = self.run.convergence, self.draws_for(target)
        if convergence.complaint():
            return None
        with np.errstate(all="ignore"):
            log_ratio = np.atleast_2d(target.log_prior(draws) - self._log_prior)
            if target.likelihood != self.target.likelihood:  # Huber's δ follows the mode.
                log_ratio += target.log_likelihood(draws) - self._log_likelihood
            share = effective_share(scaled_exp(log_ratio)[0])[0]
        if not (share >= LEAST_SHARE and share * convergence.least_ess >= least_size):
            return None
        log_weights, (k,) = smooth(log_ratio, self.efficiency)
        return Weights(normalised(log_weights)[0][0], float(k)) if k <= MOST_K else None


def reframed(theta: Array, source: Design, design: Design) -> Array:
    """θ of one design as that of another, which differs at most in its frame. The Jacobian is 1."""
    if source.frame is design.frame:
        return theta
    theta = theta if source.frame is None else source.frame.outward(theta)
    return theta if design.frame is None else design.frame.inward(theta)


def weighted_error(values: Array, weights: Array, chains: int) -> Array:
    """The Monte Carlo error of each row's weighted mean: that of the plain mean of S wₛ (xₛ − x̄), chain by chain."""
    return mean_error(((values - (values @ weights)[:, None]) * (weights * weights.size)).T, chains)
