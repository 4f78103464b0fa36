"""For a prior whose local scales share out one variance, so that their squares sum to 1.

Moves of one local scale at a time cannot keep that sum. So the block's scale is multiplied into them first, which lets
each such move change the total as well, and is taken out again afterwards. No sd changes on the way.
"""

from __future__ import annotations

import math
from typing import Any

from bayesreg._core.numerics.jit import Array, dot, inner_kernel
from bayesreg._engine.sample.state import SIGMA, Shared, State, move
from bayesreg.priors._base import Constants


def has_shares(blocks: Array, constants: Constants) -> bool:
    """Whether some block that proposes local scales has its columns in one group."""
    groups = [constants.group[block["start"] : block["stop"]] for block in blocks if block["propose_local"]]
    return any(group.size > 1 and group[0] == group[1] for group in groups)


@inner_kernel
def _rescale(shared: Shared, state: State, folds: bool) -> None:
    for block in shared.blocks:
        local, group = state.local[block.start : block.stop], shared.constants.group[block.start : block.stop]
        if block.propose_local and local.size > 1 and group[0] == group[1]:
            step = math.log(dot(local, local)) / 2 if folds else state.hyper[SIGMA] - state.hyper[block.hyper]
            state.hyper[block.hyper] += step
            for j in range(local.size):
                local[j] *= math.exp(-step)


@move
def unfold(rng: Any, shared: Shared, state: State) -> None:
    _rescale(shared, state, False)


@move
def fold(rng: Any, shared: Shared, state: State) -> None:
    _rescale(shared, state, True)
