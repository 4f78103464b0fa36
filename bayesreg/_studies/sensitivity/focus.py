"""The block whose prior a study varies."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayesreg._core.errors import InputError, listed
from bayesreg._engine.blocks import Block
from bayesreg._engine.regression import Regression
from bayesreg._studies.sensitivity.axes import spelled_out
from bayesreg._studies.tuning.choice import tuned
from bayesreg.priors import ByTerm, Flat, Informative
from bayesreg.priors._base import DEFAULT_BLOCK, BlockPrior, PenaltyPrior
from bayesreg.priors._by_term import positions_of
from bayesreg.priors._layout import INTERCEPT_POSITION


class Focus(NamedTuple):
    model: Regression  # With the block in focus, and a number for any α that was to be chosen from the data.
    source: Regression  # The user's model, with the block in focus that this one is, or was split from.

    @property
    def block(self) -> Block:
        return self.model.target.focused

    @property
    def is_split(self) -> bool:
        return self.model.focus != self.source.focus


def focus_on(model: Regression, term: Any, varies_belief: bool) -> Focus:
    """On the block that holds `term`. A part of the default block, or a flat intercept, becomes a block of its own.

    `varies_belief` says that means or sds are varied, which with no `term` are those of the `Informative` block.
    """
    model, term = tuned(model), tuple(term) if isinstance(term, list) else term
    if term is None:
        name = _unnamed(model, varies_belief)
    elif isinstance(term, str) and term in model.prior.by_block:
        name = term
    else:
        *named, default = model.target.blocks
        positions = positions_of(term, default.columns, "term")
        if not positions:
            raise InputError("term is empty. Name a term or a column, or leave it out.")
        is_free = not any(np.isin(positions, block.columns.members).any() for block in named)
        if is_free and set(positions) != set(default.columns.members):
            return Focus(_split(model, term, positions), model)
        name = model.block_of(term)
    source = model if name == model.focus else model.replace(focus=name)
    others = {block: criterion for block, criterion in model.tuned_by.items() if block != name}
    varied = source.replace(tuned_by=others, doubts=model.doubts if others else ()) if model.tuned_by else source
    return Focus(varied, source)


def _unnamed(model: Regression, varies_belief: bool) -> str:
    blocks = [block for block in model.target.blocks if block.columns.members.size] or model.target.blocks
    believed = [block.name for block in blocks if isinstance(block.prior, Informative)]
    if varies_belief and believed:
        names = believed
    elif blocks[-1].name == DEFAULT_BLOCK:
        return DEFAULT_BLOCK if blocks[-1].entries.size else model.block_of(None)
    else:
        active = [block for block in blocks if block.entries.size] or blocks
        names = [block.name for block in [one for one in active if isinstance(one.prior, PenaltyPrior)] or active]
    if len(names) > 1:
        raise InputError(f"The blocks {listed(names)} each have a prior to vary. Name one of them with term=.")
    return names[0]


def _split(model: Regression, term: Any, positions: list[int]) -> Regression:
    """The term starts with the default block's prior, or a flat one if that did not cover it."""
    default = model.target.blocks[-1]
    entries = replace(default.columns, members=np.array(positions)).entries
    is_covered = INTERCEPT_POSITION not in positions and np.isin(entries, default.entries).any()
    rest = _for_any_part(default)
    own = _only_for(rest, [default.columns.names[j] for j in positions]) if is_covered else Flat()
    terms = {**getattr(model.prior, "terms", {}), term: own}
    prior = ByTerm(terms, default=rest, correlations=model.prior.fixed_correlations or None)
    return model.replace(prior=prior, focus=list(prior.by_block)[-2])


def _only_for(prior: Any, names: list[str]) -> BlockPrior:
    """Without the settings that name other columns, which a named block may not have."""

    def kept(value: Any) -> Any:
        return {key: kept(item) for key, item in value.items() if key in names} if isinstance(value, Mapping) else value

    settings = {name: getattr(prior, name, None) for name in ("penalty_factor", "mean", "sd", "cov")}
    return replace(prior, **{name: kept(value) for name, value in settings.items() if isinstance(value, Mapping)})


def _for_any_part(block: Block) -> BlockPrior:
    """The block's prior, in a form that does not depend on the number or the order of its columns."""
    prior: Any = block.prior
    if not block.entries.size:
        return Flat()
    if isinstance(prior, Informative):
        return spelled_out(block)
    if prior.has_pole and block.law.hyperprior:  # Its default depends on the number of columns.
        prior = prior.at_scale(block.law.hyperprior.scale)
    names, entries = block.columns.member_names, block.columns.entries
    changes: dict[str, Any] = {}
    if getattr(prior, "groups", None) is not None:  # A label for each of the model's columns.
        labels = np.append(block.layout.spread(block.layout.group + 1), 0)
        changes["groups"] = labels[replace(block.columns, members=np.arange(len(block.columns.names))).entries].tolist()
    if prior.penalty_factor:
        factors = zip(names, np.append(block.shrinkage, 0.0)[entries].tolist(), strict=True)
        changes["penalty_factor"] = {name: factor for name, factor in factors if factor != 1}
    return replace(prior, **changes)
