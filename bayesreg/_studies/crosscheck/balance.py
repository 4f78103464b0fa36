"""Whether draws give each subset its due, which no identity in the coefficients can show.

Propose to bring a term in or to take one out, and accept by Barker's rule. At the posterior the two flows are equal.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from bayesreg._core.numerics.jit import Array
from bayesreg._engine.draws import Draws
from bayesreg._engine.optimise.modes import Solution
from bayesreg._engine.sample.convergence import effective_size
from bayesreg._engine.sample.pilot import quadratic_at
from bayesreg._engine.target import Target
from bayesreg._studies.summaries.inclusion import term_names

# Each test makes a few passes over all draws and rows, so only so many terms have one of their own.
_MOST_TESTS, _LEAST_TESTS, _MOST_OPERATIONS = 12, 2, 3e9


def subset_balance(target: Target, draws: Draws) -> pd.Series:
    """|z| for the flow through any term, and through each of those that are most in doubt."""
    rng, terms = np.random.default_rng(0), target.terms
    subsets, flows = terms.included(draws.theta), _Flows(target, draws)
    sizes, keys = subsets.sum(axis=1), rng.random(subsets.shape)
    # A term is chosen among those that are out, or those that are in, and the reverse choice has other odds.
    with np.errstate(divide="ignore"):
        births = flows.chance(rng, np.argmax(keys - subsets, axis=1), np.log((len(terms) - sizes) / (sizes + 1)))
        deaths = flows.chance(rng, np.argmax(keys + subsets, axis=1), np.log(sizes / (len(terms) - sizes + 1)))
    scores = {"any term": _z_of_flows(births, deaths, draws.chains)}
    count = int(np.clip(_MOST_OPERATIONS / (draws.theta.size * target.working.y.size), _LEAST_TESTS, _MOST_TESTS))
    names = term_names(terms)
    for g in np.argsort(np.abs(subsets.mean(axis=0) - 0.5), kind="stable")[:count]:
        chance = flows.chance(rng, np.full(len(draws), g), 0.0)
        scores[names[g]] = _z_of_flows(chance * ~subsets[:, g], chance * subsets[:, g], draws.chains)
    return pd.Series(scores)


def _z_of_flows(births: Array, deaths: Array, chains: int) -> float:
    """A flow through rare draws may be missed altogether. As each is at most 1, its variance is at most its mean."""
    net = births - deaths
    slowness = max(net.size / np.nan_to_num(effective_size(net[:, None], chains)[0], nan=1.0), 1.0)
    return float(abs(net.sum()) / np.sqrt(slowness * (np.sum(births + deaths) + 1)))


class _Flows:
    def __init__(self, target: Target, draws: Draws) -> None:
        self.target, self.draws, terms = target, draws, target.terms
        self.log_density = self._log_density(draws)
        centre = Solution(draws.theta.mean(axis=0), float(np.median(draws.sigma)))
        self.information = quadratic_at(target, centre).column_norms ** 2
        self.factor = sum(block.layout.spread(block.layout.factor) for block in terms.blocks)
        self.scales = np.column_stack([block.scale_of(draws) for block in terms.blocks])

    def _log_density(self, draws: Draws) -> Array:
        return self.target.log_likelihood(draws) + sum(block.log_density(draws) for block in self.target.terms.blocks)

    def chance(self, rng: np.random.Generator, chosen: Array, log_choice: Array | float) -> Array:
        """That of accepting a flip of each draw's chosen term. One that comes in takes a Newton step from 0."""
        target, draws, terms = self.target, self.draws, self.target.terms
        row = np.repeat(np.arange(len(draws)), terms.sizes[chosen])
        entry = np.concatenate([terms.entries_of(g) for g in chosen])
        old, theta = draws.theta[row, entry], draws.theta.copy()
        is_in = np.bincount(row, old != 0) > 0
        theta[row, entry] = 0
        slope = target.log_likelihood_slope(replace(draws, theta=theta))[row, entry]
        scale = self.scales[row, terms.block_of[chosen][row]]
        precision = self.information[entry] / draws.sigma[row] ** 2 + self.factor[entry] / scale**2  # type: ignore[index]
        value = np.where(is_in[row], old, slope / precision + rng.standard_normal(row.size) / np.sqrt(precision))
        log_proposal = (
            np.bincount(row, np.log(precision / (2 * np.pi)) - precision * (value - slope / precision) ** 2) / 2
        )
        theta[row, entry] = value * ~is_in[row]
        with np.errstate(over="ignore", invalid="ignore"):
            gain = self._log_density(replace(draws, theta=theta)) - self.log_density
            return np.nan_to_num(special.expit(gain + np.where(is_in, log_proposal, -log_proposal) + log_choice))
