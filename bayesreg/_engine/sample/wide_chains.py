"""Chains for classes that many columns can separate, as in gene expression data.

The posterior is then much like the prior, cut off by a wall for each row. No Gaussian follows those walls, and so a
Hamiltonian move takes many short steps, each of which costs more than a whole sweep does here.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from bayesreg._core.numerics.jit import Array
from bayesreg._engine.sample import class_moves, far_moves, hyper_moves, local_moves, packing, theta_moves, wide_moves
from bayesreg._engine.sample.chains import Chains
from bayesreg._engine.sample.share_moves import has_shares
from bayesreg._engine.sample.state import RowData, Shared
from bayesreg._engine.sample.surrogate import Surrogate
from bayesreg._engine.target import Target

# Below these the Hamiltonian move is quicker.
_LEAST_COLUMNS, _LEAST_COLUMNS_PER_ROW = 100, 0.6
_MOST_FLAT = 8  # Each has only a share of the steps.


def has_wide_classes(target: Target) -> bool:
    likelihood, problem = target.likelihood, target.problem
    if likelihood.has_sigma or likelihood.has_log_link or likelihood.is_partial:
        return False
    if likelihood.pools_outcomes and not np.all(likelihood.escape_directions(problem.y)):
        return False
    if target.curves or target.selects or target.follows_information or target.flat.size > _MOST_FLAT:
        return False
    is_wide = target.penalised.size >= max(_LEAST_COLUMNS, _LEAST_COLUMNS_PER_ROW * problem.y.size)
    return is_wide and not has_shares(*packing.pack_blocks(target))


class WideChains(Chains):
    slowness = 6

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.acceptance_goal = 0.4
        for state in self.states:
            state.memo["log_step"] = -4.5

    @property
    def first_thinning(self) -> int:
        """A sparse prior's global scale is the slowest, and the more so the more columns there are."""
        return round(3.3 * self.target.penalised.size**0.25) if self.target.has_pole else 4

    @property
    def sweep_cost(self) -> float:
        n, q = self.shared.rows.y.size, self.target.penalised.size
        steps = min(np.exp(-self.states[0].memo["log_step"][0]), wide_moves.MOST_REPEATS * q) + 30
        return steps * (60 * n + 1500) + q * (10 * n + 600) + (2000 * q + 1e4 * n) * self.target.has_pole

    def _rows(self) -> RowData:
        rows = super()._rows()
        sums = np.einsum("ji,ji->j", rows.columns, rows.columns)[self.order]
        return rows._replace(mean_squares=np.maximum(sums / rows.y.size, 1e-200))

    def _pairs(self, surrogate: Surrogate, blocks: Array, factor: Array) -> Array:
        return np.empty((0, 2), np.int64)

    def _refit_surrogate(self, sweeps: int) -> None:
        """Only the passage between basins uses it."""
        if len(self.shared.centres.hyper) > 1:
            super()._refit_surrogate(sweeps)

    def _moves(self, shared: Shared, adapt: bool) -> list[Any]:
        is_learned, is_sparse = shared.hypers["is_free"][shared.blocks["hyper"]] > 0, shared.blocks["propose_local"] > 0
        wanted = {
            hyper_moves.move_hypers_given_theta: True,
            far_moves.switch_basin: len(shared.centres.hyper) > 1,
            far_moves.switch_mode: len(shared.mode_gaps) > 0,
            hyper_moves.rescale_blocks: np.any(is_learned & ~is_sparse),
            wide_moves.rescale_theta: not is_learned.any(),
            class_moves.shift_classes: shared.rows.places.size > 0,
            local_moves.draw_local_scales: True,
            wide_moves.rescale_sds: np.any(is_learned & is_sparse),
            wide_moves.trade_columns: is_sparse.any(),
            wide_moves.nudge_columns: True,
            theta_moves.learn_from_sweep: adapt,
        }
        return [move for move, is_wanted in wanted.items() if is_wanted]
