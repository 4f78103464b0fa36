"""The native engine: exact draws where they exist, and otherwise chains that work harder until they mix."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesreg._core.errors import InputError, require_count
from bayesreg._core.limits import MOST_CHAINS, MOST_SWEEPS, available_cores, require_memory
from bayesreg._core.numerics.threads import single_threaded_blas
from bayesreg._core.progress import Progress
from bayesreg._engine import remedies
from bayesreg._engine.draws import Draws
from bayesreg._engine.optimise.existence import CollapsedScaleError, runaway_error
from bayesreg._engine.sample.basins import LEAST_ENTRIES, Visits
from bayesreg._engine.sample.chains import Chains
from bayesreg._engine.sample.conjugate import Conjugate
from bayesreg._engine.sample.convergence import ESS_LIMIT, R_HAT_LIMIT, Convergence
from bayesreg._engine.sample.level_chains import LevelChains
from bayesreg._engine.sample.pilot import pilot_modes
from bayesreg._engine.sample.subset_chains import LevelSubsetChains, SubsetChains, uses_levels
from bayesreg._engine.sample.wide_chains import WideChains, has_wide_classes
from bayesreg._engine.target import Target

# Chains stop working harder at these. The budget counts operations, not seconds, so that a seed fixes the draws.
_MOST_THINNING = 64
_MOST_OPERATIONS = 3e12


@dataclass(frozen=True)
class Plan:
    """The arguments of `Model.sample` that the engines share."""

    draws: int = 1000
    chains: int = 4
    seed: int | None = 0
    warmup: int | None = None
    thin: int | None = None

    def __post_init__(self) -> None:
        require_count("draws", self.draws)
        require_count("chains", self.chains, most=MOST_CHAINS)
        for name, least in (("seed", 0), ("warmup", 0), ("thin", 1)):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name), least)
        sweeps = int(self.chains) * (int(self.draws) + int(self.warmup or 0)) * int(self.thin or 1)
        if sweeps > MOST_SWEEPS:
            raise InputError(
                f"chains × (warmup + draws) × thin is {sweeps:,} sweeps, above the limit of {MOST_SWEEPS:,}. "
                "Ask for fewer."
            )


class Run(NamedTuple):
    draws: Draws
    convergence: Convergence
    method: str
    may_be_trapped: bool = False  # The posterior has basins that this sampler does not pass between.
    neglected: Sequence[tuple[float, int]] = ()  # See `Visits.neglected`.

    @classmethod
    def of(cls, target: Target, draws: Draws, method: str, threads: int = 1, visits: Visits | None = None) -> Run:
        convergence = Convergence.of(target.monitored(draws), draws.chains, draws.divergences, threads)
        return cls(draws, convergence, method, neglected=visits.neglected(draws) if visits else ())


def _is_gaussian(target: Target) -> bool:
    """Whether θ is, given the hyperparameters and the local scales."""
    return target.likelihood.is_quadratic and not target.curves


def method_name(target: Target) -> str:
    if target.is_conjugate:
        return "exact draws"
    if _kind_of_chains(target) is WideChains:
        return "Crank-Nicolson steps within Gibbs"
    name = "blocked Gibbs" if _is_gaussian(target) else "split HMC within Gibbs"
    name += ", with slice moves of each coefficient" * bool(target.curves)
    name += ", with flips and swaps of terms" * target.selects
    if uses_levels(target):
        return name + ", one factor at a time"
    has_proposals = any(block.prior.kernels.propose_local for block in target.active)
    return name + ", with joint moves of the local scales" * has_proposals


def require_room(target: Target, plan: Plan) -> None:
    """Refuse a run that would not fit in memory. The draws of a warm-up are held too, for the chains to adapt to."""
    (n, d), to_fix = target.problem.matrix.shape, remedies.learn_nothing(target)
    without_draws = f" The mode needs no draws if you {to_fix}." if to_fix else ""
    for name, count in (("draws", plan.draws), ("warm-up sweeps", 0 if target.is_conjugate else plan.warmup or 0)):
        total, remedy = count * plan.chains, f"Sample with fewer {name} or chains.{without_draws}"
        require_memory(4 * total * (d + 4), f"{total:,} {name} of {d:,} coefficients", remedy)
    if target.problem.matrix.is_sparse and target.working is target.problem and not uses_levels(target):
        remedy = f"Use fewer columns.{without_draws or ' The mode needs no draws, and keeps X sparse.'}"
        require_memory(4 * n * d, f"Sampling needs this sparse X dense; its {n:,} × {d:,} values", remedy)


def sample(target: Target, plan: Plan, threads: int | None = None, progress: bool | None = False) -> Run:
    if target.curves and target.couplings:
        raise InputError(
            f"The native engine cannot sample {next(iter(target.curves)).prior!r} beside correlated group effects, as "
            "it draws those only under mixtures of Gaussians. Write the term with ||, or sample with engine='pymc'."
        )
    seeds = np.random.SeedSequence(plan.seed).spawn(plan.chains)
    with single_threaded_blas(), Progress(progress) as bar:
        if target.is_conjugate:
            conjugate = Conjugate(target)
            draws = conjugate.draw(np.random.default_rng(seeds[0]), plan.chains * plan.draws)
            bar.update("Sampling", 1, 1)
            return Run.of(target, replace(draws, chains=plan.chains), method_name(target), 1, conjugate.visits(draws))
        threads = min(plan.chains, threads or available_cores())
        rngs = [np.random.default_rng(seed) for seed in seeds]
        return _run_chains(_kind_of_chains(target)(target, pilot_modes(target), rngs, threads, bar), plan)


def _kind_of_chains(target: Target) -> type[Chains]:
    if uses_levels(target):
        return LevelSubsetChains if target.selects else LevelChains
    if has_wide_classes(target):
        return WideChains
    return SubsetChains if target.selects else Chains


def _run_chains(chains: Chains, plan: Plan) -> Run:
    target, thin, warmup, budget = chains.target, plan.thin or 1, plan.warmup, _MOST_OPERATIONS
    is_exact = _is_gaussian(target)
    if warmup is None:
        warmup = (50 if is_exact else 120) * chains.slowness
    warming_thin = thin
    if plan.thin is None:
        affordable = int(budget / (chains.sweep_cost * plan.chains * plan.draws))
        thin = max(min(chains.first_thinning, affordable), 1)
    while True:
        for share in (1.0,) if is_exact and not chains.thorough else (0.2, 0.3, 0.5):
            if share * warmup >= 4:
                _require_sound(chains, chains.run("Warming up", int(share * warmup), warming_thin, adapt=True))
        draws = chains.run("Sampling", plan.draws, thin)
        _require_sound(chains, draws)
        method = method_name(target) + (f", keeping 1 sweep in {thin}" if thin > 1 else "")
        run = Run.of(target, draws, method, chains.threads, chains.visits)
        budget -= thin * chains.sweep_cost * plan.chains * (plan.draws + warmup)
        warmup = max(warmup, 200)
        more = None if plan.thin else _work_harder(chains, run, plan, thin, budget / (plan.draws + warmup))
        if more is None:
            return run
        thin = warming_thin = more  # The run so far becomes warm-up.


def _work_harder(chains: Chains, run: Run, plan: Plan, thin: int, budget: float) -> int | None:
    """The thinning for another try, or None if none is needed or `budget`, the operations for a draw, allows none.

    Divergences call for shorter steps. Slow mixing calls first for the costly moves, and then for more sweeps.
    """
    convergence, effort = run.convergence, max(_effort_needed(run.convergence, plan), _effort_for_basins(run))
    shortens = convergence.divergences > 0 and chains.acceptance_goal < 0.98
    deepens = effort > 1 and not chains.thorough and _hypers_lag(chains.target, convergence)
    if shortens:
        chains.acceptance_goal = 1 - (1 - chains.acceptance_goal) / 4
    chains.thorough |= deepens
    affordable = min(int(budget / (chains.sweep_cost * plan.chains)), _MOST_THINNING)
    more = min(thin * max(effort // 4 if deepens else effort, 1), affordable)
    return more if more > 1.5 * thin or (more >= thin and (shortens or deepens)) else None


def _effort_needed(convergence: Convergence, plan: Plan) -> int:
    """By what factor the sweeps for each draw should rise. A short run is held only to its share of the limits."""
    if plan.draws < 50:
        return 1
    wanted = min(0.12 * plan.draws * plan.chains, 1.2 * ESS_LIMIT)
    shortfall = wanted / max(np.nan_to_num(convergence.least_ess), 1.0)
    r_hat_limit = 1 + (R_HAT_LIMIT - 1) * max(1, 1000 / plan.draws, 4 / plan.chains)
    if shortfall <= 1 and convergence.r_hat.max() <= r_hat_limit:
        return 1
    return int(np.clip(math.ceil(1.6 * shortfall), 2, 8))


def _effort_for_basins(run: Run) -> int:
    """The same factor, for basins that were entered too seldom. Thinning cannot help one with too few draws due."""
    due = [(mass * len(run.draws), entries) for mass, entries in run.neglected]
    return 4 if any(expected > LEAST_ENTRIES and expected > 1.5 * entries for expected, entries in due) else 1


def _hypers_lag(target: Target, convergence: Convergence) -> bool:
    """Whether σ or some block's scale mixes about as slowly as anything does."""
    ess = dict(zip(convergence.names, convergence.ess_bulk, strict=True))
    widths = [parameter for parameter in target.parameters if parameter not in target.likelihood.shapes]
    return any(ess[parameter.label] < 2 * convergence.least_ess for parameter in widths)


def _has_run_away(target: Target, draws: Draws) -> bool:
    """Whether some draw separates the classes under local scales, too many to test beforehand, that allow it to."""
    if not any(
        tail.is_local and tail.order <= target.flat.size for block in target.learned_blocks for tail in block.tails
    ):
        return False
    return any(margins is not None and np.all(margins > 0) for margins in map(target.margins, draws.thinned(40).theta))


def _require_sound(chains: Chains, draws: Draws) -> None:
    target = chains.target
    if target.learns_sigma and np.median(draws.sigma) < chains.sigma_floor:
        raise CollapsedScaleError.because("the columns fit most rows exactly")
    if _has_run_away(target, draws):
        raise runaway_error(target)
    if not (np.isfinite(draws.theta).all() and np.isfinite(draws.sigma).all()):
        other = ", or fix sigma" * target.learns_sigma
        remedy = target.design.weights_doubt or f"Standardise the columns, or use a stronger prior{other}."
        raise InputError(f"The draws overflowed, as they do when a posterior is improper or nearly so. {remedy}")
