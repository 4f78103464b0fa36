"""Which terms a spike-and-slab posterior holds."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.jit import Array
from bayesreg._engine.answers import Sample
from bayesreg._engine.blocks import Block
from bayesreg._engine.draws import Draws
from bayesreg._engine.sample.convergence import mean_error
from bayesreg._engine.terms import Terms


def terms_of(sample: Sample) -> Terms:
    terms = Terms.of(sample.blocks)
    if not len(terms):
        raise InputError(
            f"Under {sample.prior!r} no term is ever exactly 0, so there are no inclusion probabilities and no "
            "subsets. Use br.priors.SpikeSlab(), or select() for a few terms that predict well."
        )
    return terms


def _member_names(block: Any) -> Array:
    """The name of the term of each of the block's columns."""
    return block.prior.group_names(block.columns)[block.columns.members]


def term_names(terms: Terms) -> list[str]:
    names: list[str] = []
    for block in terms.blocks:
        by_entry = dict(zip(block.columns.entries.tolist(), _member_names(block), strict=True))
        names += [by_entry[entry] for entry in block.entries[np.unique(block.layout.group, return_index=True)[1]]]
    return names


def inclusion_table(blocks: Sequence[Block], draws: Draws, weights: Array | None = None) -> pd.DataFrame:
    """By term, in the order of the columns: its `inclusion` probability, with the `mcse`, and its `prior` one.

    The native sampler keeps each term's probability given the rest of a draw, whose mean has a smaller error than the
    share of draws has (Rao-Blackwellisation). Draws that are reweighted to another prior cannot use it.
    """
    terms = Terms.of(blocks)
    if weights is None and all(block.chance_key in draws.values for block in terms.blocks):
        values = np.hstack([draws.values[block.chance_key] for block in terms.blocks]).astype(float)
    else:
        values = 1.0 * terms.included(draws.theta)
    mean = np.average(values, axis=0, weights=weights)
    error = mean_error(values if weights is None else (values - mean) * (weights * weights.size)[:, None], draws.chains)
    stated = np.array([getattr(block.prior, "inclusion", None) or np.nan for block in terms.blocks])[terms.block_of]
    found = dict(zip(term_names(terms), zip(np.clip(mean, 0, 1), error, stated, strict=True), strict=True))
    members = [zip(b.columns.members, b.columns.entries, _member_names(b), strict=True) for b in terms.blocks]
    rows: dict[str, tuple[float, ...]] = {}
    for _, entry, name in sorted(itertools.chain(*members)):
        if entry >= 0 or name not in rows:  # A term with a flat prior is always in, and a constant one never is.
            rows[name] = found.get(name, (float(entry >= 0), 0.0, float(entry >= 0)))
    return pd.DataFrame.from_dict(rows, orient="index", columns=["inclusion", "mcse", "prior"])


def inclusion_of(sample: Sample) -> pd.DataFrame:
    return inclusion_table(terms_of(sample).blocks, sample.draws)


def models_of(sample: Sample) -> pd.DataFrame:
    """`Posterior.models`."""
    terms = terms_of(sample)
    by_column = np.argsort(terms.entries[terms.starts[:-1]])
    subsets, names = terms.included(sample.draws.theta)[:, by_column], np.array(term_names(terms), object)[by_column]
    _, first, times = np.unique(np.packbits(subsets, axis=1), axis=0, return_index=True, return_counts=True)
    sizes = subsets[first].sum(axis=1)
    order = np.lexsort((sizes, -times))
    held = [tuple(itertools.compress(names, subset)) for subset in subsets[first[order]].tolist()]
    return pd.DataFrame({"terms": held, "size": sizes[order], "probability": times[order] / len(subsets)})


def mode_terms(blocks: Sequence[Block], theta: Array) -> list[str]:
    """The names of the selectable terms that this θ holds."""
    terms = Terms.of(blocks)
    return list(itertools.compress(term_names(terms), terms.included(theta)))
