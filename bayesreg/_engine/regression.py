"""A model as the studies see it: its rows, its prior and its likelihood, with what has been computed from them."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bayesreg._core.errors import Doubt, InputError, listed
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.problem import MANY_LEVELS, Problem
from bayesreg._core.terms import blocks_named
from bayesreg._data.dataset import Dataset
from bayesreg._data.design import Design
from bayesreg._engine.blocks import Block, blocks_of
from bayesreg._engine.fit import Fit
from bayesreg._engine.target import Target
from bayesreg.likelihoods import Likelihood
from bayesreg.priors import Gaussian
from bayesreg.priors._base import DEFAULT_BLOCK, BlockPrior, PenaltyPrior, Prior
from bayesreg.priors._by_term import positions_of, with_own_blocks


@dataclass(eq=False)
class Regression:
    """What a `Model` wraps. `target` is its arrays, and `fit` remembers its mode and its default draws."""

    dataset: Dataset
    prior: Prior
    likelihood: Likelihood
    focus: str = DEFAULT_BLOCK  # The block whose α a path or a tuning varies.
    held_scales: Mapping[str, float] = field(default_factory=dict)  # By block, the s at which its modes are sought.
    tuned_by: Mapping[str, str] = field(default_factory=dict)  # By block, the criterion that gave it its α.
    doubts: tuple[Doubt, ...] = ()  # About those choices.
    tuned: Regression | None = field(default=None, init=False)  # Itself with those choices made, once they are.

    def __post_init__(self) -> None:
        self.prior = with_own_blocks(self.prior, self.dataset.design.own_terms)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "fit"}

    @cached_property
    def arrays(self) -> tuple[Design, Problem]:
        """The rows as this likelihood takes them, in the coordinates of the standardised columns."""
        design, problem = self.dataset.bind(self.likelihood)
        if sum(len(term.levels) * len(term.blocks) for term in design.groups) > MANY_LEVELS:
            problem = dataclasses.replace(problem, has_many_levels=True)
        return design, problem

    @cached_property
    def target(self) -> Target:
        return self._target(None)

    def _target(self, like: Target | None) -> Target:
        target = dataclasses.replace(Target.of(*self.arrays, self.prior, self.likelihood, like), focus=self.focus)
        held = (block for block in target.blocks if block.name in self.held_scales)
        return target.with_blocks(dataclasses.replace(block, s=self.held_scales[block.name]) for block in held)

    @cached_property
    def fit(self) -> Fit:
        return Fit(self.target)

    @property
    def blocks(self) -> tuple[Block, ...]:
        """They need no rows, so a model on Dask has them under any likelihood."""
        return (
            self.target.blocks
            if "target" in vars(self)
            else blocks_of(self.prior, self.dataset.design, self.likelihood)
        )

    @property
    def criteria(self) -> dict[str, str]:
        """By block, how an α that is not yet a number is to be chosen."""
        return {name: prior.tuning_criterion for name, prior in self.prior.by_block.items() if prior.tuning_criterion}

    @property
    def y(self) -> Array:
        """The response as numbers, in its own units."""
        return self.dataset.coded_response(self.likelihood)[0]

    @property
    def labels(self) -> tuple[Any, ...] | None:
        """The classes that are coded 0 and 1, if y is not those numbers."""
        return self.dataset.labels(self.likelihood)

    def replace(self, **changes: Any) -> Regression:
        """A changed copy. The arrays, and with them their factorisations, are shared if they can be."""
        other = dataclasses.replace(self, **changes)
        if other.dataset is not self.dataset:
            return other
        if self.likelihood.pools_outcomes and not other.likelihood.pools_outcomes:
            self._require_single_outcomes(other.likelihood)
        if "target" in vars(self) and _coding(other.likelihood) == _coding(self.likelihood):
            vars(other)["arrays"] = self.arrays
            vars(other)["target"] = other._target(like=self.target)
        return other

    def _require_single_outcomes(self, likelihood: Likelihood) -> None:
        if not self.dataset.is_distributed and (self.dataset.rows.trials is not None or self._unpooled):
            raise InputError(
                f"Each row of {self.dataset.design.response!r} pools several trials, which {likelihood!r} would take "
                "for that many copies of their share. Make a new model, with the response that it should have."
            )

    @property
    def outcomes(self) -> tuple[Regression, Array]:
        """The same model on rows whose weights count identical outcomes, and the row that each came from.

        θ, the prior and N mean what they do here. Whatever takes a weight for so many copies must use these rows.
        """
        return self._unpooled or (self, np.arange(self.dataset.design.n_rows))

    @cached_property
    def _unpooled(self) -> tuple[Regression, Array] | None:
        if not self.likelihood.pools_outcomes:
            return None
        dataset, rows = self.dataset.outcomes(self.likelihood)
        return None if dataset is self.dataset else (self.replace(dataset=dataset), rows)

    def with_focused(self, prior: BlockPrior) -> Regression:
        """With this prior on the block in focus."""
        return self.replace(prior=self.prior.with_blocks({self.focus: prior}))

    def subset(self, rows: Array, weights: Array | None = None) -> Regression:
        """These rows alone, with scaling and formula state refitted. Classes keep their codes."""
        return self.replace(dataset=self.coded.subset(rows, weights))

    @property
    def coded(self) -> Dataset:
        """The rows with y as numbers, which keep their meaning in any subset."""
        return self.dataset.with_response(self.y, self.dataset.classes(self.likelihood))

    def block_of(self, term: Any) -> str:
        """The name of the block that holds a term, a column or a tuple of them.

        With no `term` it is the default block or, if that has nothing to vary, the only other one that has an α.
        """
        *named, default = blocks = self.blocks
        if term is None:
            others = [block.name for block in named if isinstance(block.prior.unwrapped, PenaltyPrior)]
            if (isinstance(default.prior.unwrapped, PenaltyPrior) and default.columns.members.size) or not others:
                return default.name
            if len(others) > 1:
                raise InputError(f"The blocks {listed(others)} each have an alpha. Name one of them with term=.")
            return others[0]
        term = blocks_named(term, self.dataset.design.own_terms) or term
        if isinstance(term, str) and term in self.prior.by_block:
            return term
        positions = positions_of(tuple(term) if isinstance(term, list) else term, default.columns, "term")
        found = [block.name for block in blocks if np.isin(positions, block.columns.members).any()]
        if len(found) != 1:
            where = f"lies in the blocks {listed(found)}" if found else "has no prior of its own"
            raise InputError(f"term {term!r} {where}. Name one block, from {listed(self.prior.by_block)}.")
        return found[0]

    def varying(self, name: str) -> Regression:
        """With this block in focus, and every other scale that is learned held where the model's mode has it."""
        own = self.prior.by_block[name]
        if own.fixed_alpha == 0 and not self.dataset.is_distributed and self.target.design.references.size:
            # Flat coefficients are measured from a reference class, which a penalty must not inherit.
            return self.replace(prior=self.prior.with_blocks({name: own.at_alpha(1.0)})).varying(name)
        correlated = [term for term in self.dataset.design.groups if term.is_correlated]
        for term in (term for term in correlated if name in term.blocks):
            raise InputError(
                f"{name!r} is correlated with the other effects of ({term.text}), so its alpha cannot vary alone. Use "
                "tune(model, criterion='evidence') with no term, or sensitivity; or drop the correlation with ||."
            )
        others = [block for block in self.blocks if block.name != name and block.entries.size and block.parameter]
        if not others and len(correlated) == len(self.prior.fixed_correlations):
            return self if name == self.focus else self.replace(focus=name)
        # An α that is still to be chosen cannot wait for itself, so a learned ridge stands in for its block.
        stand_ins = dict.fromkeys(self.criteria, Gaussian())
        fixed = (self.replace(prior=self.prior.with_blocks(stand_ins)) if stand_ins else self).fit.modes[0]
        held = [block for block in fixed.blocks if block.name in [other.name for other in others]]
        kept = {key: prior for key, prior in self.prior.by_block.items() if key not in [block.name for block in held]}
        prior = fixed.resolved(self.prior).with_blocks(kept)
        return self.replace(prior=prior, focus=name, held_scales={block.name: block.s for block in held})


def _coding(likelihood: Likelihood) -> tuple[Any, ...]:
    """What decides the numbers that stand for y, and their risk sets."""
    return type(likelihood), *(getattr(likelihood, name, None) for name in ("event", "levels", "ties"))
