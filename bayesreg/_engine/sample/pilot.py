"""Rough modes, from which chains start and on which the first surrogate is built."""

from __future__ import annotations

from dataclasses import replace

from bayesreg._core.numerics.problem import Problem
from bayesreg._engine.blocks import Block
from bayesreg._engine.optimise.existence import refuse_exact_rows
from bayesreg._engine.optimise.modes import ROUGH, Solution, height, interpolates, weak_ridge
from bayesreg._engine.optimise.newton import quadratic_model
from bayesreg._engine.optimise.subsets import best_modes, unit_slab
from bayesreg._engine.target import Target

# A local mode this far above the best in F is not worth proposing.
_NEGLIGIBLE = 30.0


def quadratic_at(target: Target, mode: Solution) -> Problem:
    """The least-squares problem, with noise σ, that matches the log likelihood near this mode."""
    if target.likelihood.is_quadratic:
        return target.working
    problem, likelihood = target.problem, target.maximised(mode.theta).likelihood
    eta, to_variance = problem.eta(mode.theta), mode.sigma ** (2 - likelihood.phi_power)
    score, curvature, safe_curvature = likelihood.derivatives(problem.y, eta, mode.sigma)
    curvature = safe_curvature if mode.dual is not None else 0.9 * curvature + 0.1 * safe_curvature
    score = score if mode.dual is None else mode.dual
    return quadratic_model(problem, eta, to_variance * score, to_variance * curvature)


def pilot_target(target: Target) -> Target:
    """The model with nothing left to learn from draws: a weak ridge stands in for each prior that it can do without."""

    def is_kept(block: Block) -> bool:
        if block.has_own_units:  # With a free σ and too many columns, it would have no mode.
            return not (target.learns_sigma and interpolates(target))
        if block in target.curves and not block.prior.is_convex:  # The chains are to pass between its modes.
            return True
        return block.prior.fixed_alpha is not None and not target.likelihood.is_quadratic

    def stand_in(block: Block) -> Block:
        if block.prior.selects:
            return block if block.prior.fixed_alpha else unit_slab(target, block)
        # A level may have few rows, which a weak ridge would leave it to fit exactly.
        return (
            block.under_ridge(1.0, block.layout.factor) if block in target.group_blocks else weak_ridge(target, block)
        )

    stand_ins = (block.under(block.prior) if is_kept(block) else stand_in(block) for block in target.active)
    return replace(target.with_blocks(stand_ins), likelihood=target.likelihood.starting(), correlations=())


def pilot_modes(target: Target) -> list[Solution]:
    """The local modes that hold some mass, best first, each with a positive σ."""
    pilot = pilot_target(target)
    modes = best_modes(pilot, tolerance=ROUGH)
    for mode in modes:
        if mode.sigma == 0 and not interpolates(target) and target.likelihood.outlier_power < float("inf"):
            refuse_exact_rows(target, mode.theta)
    usable = [mode for mode in modes if mode.sigma > 0] or [replace(modes[0], sigma=target.problem.unit)]
    if len(usable) == 1:
        return usable
    return [mode for mode in usable if height(pilot, mode) < height(pilot, usable[0]) + _NEGLIGIBLE]
