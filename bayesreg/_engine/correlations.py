"""The correlations between a group's effects, such as its intercept and its slope.

Each effect is a Gaussian block with its own sd. With z = u/sd, a level's effects are z ~ N(0, R), so their density is
the blocks' own times that of a Gaussian copula. R has the prior LKJ(2), under which its partial correlations are
independent Beta variables (Lewandowski, Kurowicka and Joe 2009). Each is a parameter, as the odds (1 + r)/(1 − r).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from bayesreg._core.errors import InputError, listed
from bayesreg._core.numerics.frame import Frame
from bayesreg._core.numerics.jit import Array
from bayesreg._core.parameters import BetaOdds, Parameter
from bayesreg._core.terms import GroupTerm
from bayesreg._engine.blocks import Block
from bayesreg._engine.draws import Draws
from bayesreg.priors import Gaussian
from bayesreg.priors._base import Prior

LKJ_SHAPE = 2.0


@dataclass(frozen=True, eq=False)
class Correlation:
    term: GroupTerm
    fixed: Array | None = None  # R, unless it is learned.
    is_in_frame: bool = False  # Whether θ is in coordinates that have no correlation.

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The places below R's diagonal, row by row."""
        return [(i, j) for i in range(len(self.term.blocks)) for j in range(i)]

    @property
    def pair_names(self) -> list[str]:
        return [f"{self.term.blocks[j]}, {self.term.blocks[i]}" for i, j in self.pairs]

    @property
    def keys(self) -> list[str]:
        """The parameters' names among the draws."""
        return [f"correlation of {name}" for name in self.pair_names]

    @property
    def start(self) -> Array:
        """Their values if R is fixed, and otherwise those of no correlation."""
        if self.fixed is None:
            return np.ones(len(self.pairs))
        return self.odds_of(np.array([[self.fixed[pair] for pair in self.pairs]]))[0]

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        shapes = [LKJ_SHAPE + (len(self.term.blocks) - 2 - j) / 2 for _, j in self.pairs]
        learned = zip(self.keys, shapes, strict=True) if self.fixed is None else ()
        return tuple(Parameter(key, f"({key})", BetaOdds(shape=shape)) for key, shape in learned)

    def root(self, draws: Draws) -> Array:
        """R's lower Cholesky factor, for each draw."""
        if self.fixed is not None:
            return np.broadcast_to(np.linalg.cholesky(self.fixed), (len(draws), *self.fixed.shape))
        root = np.tile(np.eye(len(self.term.blocks)), (len(draws), 1, 1))
        for (i, j), parameter in zip(self.pairs, self.parameters, strict=True):
            odds = draws.values[parameter.name]
            root[:, i, j] = root[:, i, i] * (odds - 1) / (odds + 1)
            root[:, i, i] *= 2 * np.sqrt(odds) / (odds + 1)
        return root

    def by_pair(self, draws: Draws) -> Array:
        """The correlations themselves: draws × `pairs`."""
        root = self.root(draws)
        return np.column_stack([np.sum(root[:, i] * root[:, j], axis=1) for i, j in self.pairs])

    def odds_of(self, by_pair: Array) -> Array:
        """The parameters, from the correlations: the inverse of `by_pair`."""
        rows, columns = np.transpose(self.pairs)
        matrix = np.tile(np.eye(len(self.term.blocks)), (len(by_pair), 1, 1))
        matrix[:, rows, columns] = matrix[:, columns, rows] = by_pair
        root = np.linalg.cholesky(matrix)
        partial = root[:, rows, columns] / np.sqrt((1 - np.cumsum(root**2, axis=2) + root**2)[:, rows, columns])
        return (1 + partial) / (1 - partial)

    def at_medians(self, draws: Draws) -> Correlation:
        """Fixed where each partial correlation has its median."""
        medians = {name: np.median(values, keepdims=True) for name, values in draws.values.items()}
        root = self.root(Draws(draws.theta[:1], medians))[0]
        return replace(self, fixed=root @ root.T)

    def own(self, blocks: Sequence[Block]) -> list[Block]:
        """Its effects among these blocks."""
        by_name = {block.name: block for block in blocks}
        return [by_name[name] for name in self.term.blocks]

    def _standardised(self, blocks: Sequence[Block], draws: Draws) -> tuple[Array, Array, Array]:
        """z and R⁻¹z, each draws × effects × levels, and the sds."""
        own = self.own(blocks)
        sd = np.column_stack([block.scale_of(draws) for block in own])[..., None]
        z, inverse = draws.theta[:, np.array([block.entries for block in own])] / sd, np.linalg.inv(self.root(draws))
        return z, inverse.transpose(0, 2, 1) @ inverse @ z, sd

    def impose(self, blocks: Sequence[Block], draws: Draws) -> None:
        """Correlate, in place, effects that were drawn independently."""
        z, _, sd = self._standardised(blocks, draws)
        draws.theta[:, np.array([block.entries for block in self.own(blocks)])] = sd * (self.root(draws) @ z)

    def log_density(self, blocks: Sequence[Block], draws: Draws) -> Array:
        """That of the copula."""
        z, solved, _ = self._standardised(blocks, draws)
        log_root = np.log(np.diagonal(self.root(draws), axis1=1, axis2=2)).sum(axis=1)
        return np.sum(z * (z - solved), axis=(1, 2)) / 2 - z.shape[2] * log_root

    def add_slope(self, blocks: Sequence[Block], draws: Draws, slope: Array) -> None:
        """Add its derivative in θ."""
        z, solved, sd = self._standardised(blocks, draws)
        slope[:, np.array([block.entries for block in self.own(blocks)])] += (z - solved) / sd


def correlations_of(prior: Prior, terms: Sequence[GroupTerm], blocks: Sequence[Block]) -> tuple[Correlation, ...]:
    """Those of a model's group terms. Only plain Gaussian effects can have any."""
    given, by_name = dict(prior.fixed_correlations), {block.name: block.prior for block in blocks}
    found = []
    for term in (term for term in terms if term.is_correlated):
        priors = [by_name.get(name) for name in term.blocks]
        if not all(isinstance(each, Gaussian) and each.penalty_factor is None and each.alpha != 0 for each in priors):
            raise InputError(
                f"The effects of ({term.text}) are correlated, so each needs a Gaussian prior of its own, with no "
                f"penalty_factor. For other priors drop the correlation: ({term.text.replace('|', '||')})."
            )
        fixed, size = given.pop(term.text, None), len(term.blocks)
        if fixed is not None and len(fixed) != size:
            raise InputError(f"The correlations of ({term.text}) must be a {size} × {size} matrix.")
        found.append(Correlation(term, None if fixed is None else np.array(fixed)))
    if given:
        known = listed(each.term.text for each in found) or "none"
        raise InputError(f"correlations names {listed(given)}, but the model's correlated terms are {known}.")
    return tuple(found)


def decorrelated(
    blocks: tuple[Block, ...], correlations: tuple[Correlation, ...]
) -> tuple[tuple[Block, ...], tuple[Correlation, ...], Frame | None]:
    """Move into a frame each R that is fixed, if its sds keep in proportion. The solvers then see plain ridges.

    With R = LLᵀ and D = diag(sd), u = Tθ for T = D L diag(sd · diag L)⁻¹, and θₖ has the sd sdₖLₖₖ.
    """
    changed: dict[str, Block] = {}
    size, result = blocks[0].columns.size, []
    basis = sparse.eye_array(size, format="csc")
    for correlation in correlations:
        own = correlation.own(blocks)
        is_steady = len({block.law.power for block in own}) == 1 and not any(block.parameter for block in own)
        if correlation.fixed is not None and is_steady and not correlation.is_in_frame:
            correlation = replace(correlation, is_in_frame=True)
            root = np.linalg.cholesky(np.asarray(correlation.fixed))
            loadings = np.array([block.law.constant for block in own])[:, None] * root
            for i, j in correlation.pairs:
                values = np.full(own[i].entries.size, loadings[i, j] / loadings[j, j])
                basis = basis + sparse.csc_array((values, (own[i].entries, own[j].entries)), shape=(size, size))
            changed |= {block.name: replace(block, unexplained=root[k, k] ** 2) for k, block in enumerate(own)}
        result.append(correlation)
    frame = Frame(np.zeros(size), basis) if changed else None
    return tuple(changed.get(block.name, block) for block in blocks), tuple(result), frame
