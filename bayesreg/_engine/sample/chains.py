"""Starting, tuning and running the compiled chains, on threads."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import numpy as np

from bayesreg._core.numerics.jit import Array, as_vector
from bayesreg._core.numerics.linalg import Split
from bayesreg._core.numerics.problem import Problem
from bayesreg._core.progress import Progress
from bayesreg._engine.draws import Draws
from bayesreg._engine.optimise.modes import Solution, interpolates
from bayesreg._engine.optimise.newton import quadratic_model
from bayesreg._engine.sample import packing, scale_moves, sweep
from bayesreg._engine.sample.basins import Basin, Visits, curve_widths, find_basins, unit_sd
from bayesreg._engine.sample.near_rows import near_rows
from bayesreg._engine.sample.pilot import quadratic_at
from bayesreg._engine.sample.state import ENTERED, LEFT, MOVE, SIGMA, TRIED, Centres, RowData, Shared, State
from bayesreg._engine.sample.surrogate import Surrogate
from bayesreg._engine.sample.swaps import correlated_pairs
from bayesreg._engine.sample.sweep import DONE, STOP, Record
from bayesreg._engine.target import Target
from bayesreg.priors._curve_prior import WIDENING

# A stage of about ten milliseconds, for which threads cost more to start than they save.
_BRIEF_OPERATIONS = 3e8
_SCORES = np.linspace(-6, 6, 61)
_BEND_WEIGHTS = (_SCORES**2 - 1) * np.exp(-(_SCORES**2) / 2) / np.exp(-(_SCORES**2) / 2).sum()
_LEAST_BEND = 0.02  # A stand-in has at least this share of its coefficient's posterior precision.
_SIGNAL_SIZE = 16  # So that no two chains write to one line of the processor's cache.


class Chains:
    """Chains meet only between stages, to share what warm-up has learned, so the threads change no draw."""

    driver = staticmethod(sweep.run)

    def __init__(
        self, target: Target, modes: list[Solution], rngs: list[np.random.Generator], threads: int, progress: Progress
    ) -> None:
        self.target, self.rngs, self.threads, self.progress = target, rngs, threads, progress
        self.order = packing.chain_order(target)
        is_wide = 2 * target.penalised.size > target.design.n_rows
        self.thorough = target.has_pole or is_wide or bool(target.design.own_terms)
        self.acceptance_goal = 0.8
        self.visits: Visits | None = None  # Those of the last stage, if the posterior has several basins.
        basins = self._basins(modes[0])
        starts = basins or [Basin.around(target, mode) for mode in modes]
        centres = [packing.hyper_at(target, start) for start in starts]
        least_squares = quadratic_at(self._modelled, starts[0].mode)
        surrogate, hypers = self._surrogate(least_squares), packing.pack_hypers(target)
        hypers["centre"], hypers["width"] = centres[0], 1.0
        blocks, constants = packing.pack_blocks(target)
        points = [np.append(mode.theta[self.order], math.log(mode.sigma)) for mode in modes]
        self.shared = Shared(
            surrogate=surrogate,
            rows=self._rows(),
            hypers=hypers,
            blocks=blocks,
            constants=constants,
            total_weight=target.problem.total_weight,
            acceptance_goal=self.acceptance_goal,
            centres=Centres(
                as_vector([basin.mode.theta[self.order] for basin in basins]).reshape(-1, target.size),
                as_vector(centres[: len(basins)]).reshape(-1, hypers.size),
                as_vector(np.concatenate([[], *(unit_sd(block, modes[0].sigma) for block in target.active if basins)])),
            ),
            mode_gaps=as_vector([a - b for a, b in itertools.permutations(points, 2)]).reshape(-1, target.size + 1),
            pairs=self._pairs(surrogate, blocks, constants.factor),
        )
        parameters = [math.nan, *packing.shapes_at(target, starts[0].mode.theta)]
        self.states = [
            self._dispersed_start(rng, start, centre, parameters, least_squares)
            for rng, start, centre in zip(rngs, itertools.cycle(starts), itertools.cycle(centres))
        ]
        errors = starts[0].mode.sigma / least_squares.column_units
        self._refit_stand_ins(starts[0].mode.theta[self.order], errors[self.order], at_start=True)

    @property
    def sigma_floor(self) -> float:
        """Draws of σ below this have collapsed."""
        return self.target.problem.sigma_floor

    @property
    def _modelled(self) -> Target:
        """The target that the surrogate is fitted to."""
        return self.target

    @property
    def slowness(self) -> int:
        """How many times the usual warm-up the chains need."""
        return 4 if self.thorough else 1

    @property
    def first_thinning(self) -> int:
        """A run with fewer sweeps for each draw nearly always misses, and is wasted."""
        if not (self.target.has_pole and interpolates(self.target)):
            return 1
        if scale_moves.can_alternate(self.shared):
            return 2 if self.shared.pairs.size else 1  # Near copies of a column slow it.
        return 4

    def _basins(self, pilot: Solution) -> list[Basin]:
        return find_basins(self.target, pilot)

    def _rows(self) -> RowData:
        return packing.pack_rows(self.target)

    def _surrogate(self, least_squares: Problem) -> Surrogate:
        return Surrogate.of(Split.of(least_squares.compressed, self.target.penalised))

    def _pairs(self, surrogate: Surrogate, blocks: Array, factor: Array) -> Array:
        """Pairs within a block of β, which may exchange their local scales or, failing that, their values."""
        target, pairs, chosen = self.target, [np.empty((0, 2), np.int64)], blocks["propose_local"] != 0
        if not (chosen.any() and target.likelihood.is_quadratic and not target.curves):
            chosen = np.array([not (block.prior.is_convex or block.prior.has_pole) for block in target.active], bool)
        for block in blocks[chosen]:
            own = slice(block["start"], block["stop"])
            pairs.append(block["start"] + correlated_pairs(surrogate.tail[own], factor[own]))
        return np.concatenate(pairs)

    def _dispersed_start(
        self, rng: np.random.Generator, start: Basin, centre: Array, parameters: list[float], least_squares: Problem
    ) -> State:
        """Two conditional standard deviations from the mode in each coordinate, and further in the hyperparameters."""
        target, sigma = self.target, start.mode.sigma
        d, k, sizes = target.size, target.flat.size, [block.entries.size for block in target.active]
        scale = np.repeat([start.scales[block.name] for block in target.active], sizes)
        factor = np.concatenate([[], *(block.layout.factor for block in target.active)])
        precision = (least_squares.column_norms[self.order] / sigma) ** 2
        precision[k:] += factor / scale**2
        for block in target.curves:
            own = np.isin(self.order, block.entries)
            precision[own] = (least_squares.column_norms[block.entries] / sigma) ** 2 + curve_widths(block, sigma) ** -2
        # With many correlated columns, independent jitters would add up to a wild η.
        reach = min(2, math.sqrt(target.design.n_rows / d))
        theta = start.mode.theta[self.order] + rng.normal(0, reach, d) / np.sqrt(precision)
        while target.likelihood.has_boundary and np.isinf(target.criterion(self._in_problem_order(theta), sigma)[0]):
            theta = (theta + start.mode.theta[self.order]) / 2
        spread = np.full(centre.size, 0.5)
        spread[SIGMA] = min(0.5, 2 / math.sqrt(target.design.total_weight))
        hyper = centre + self.shared.hypers["is_free"] * rng.normal(0, spread)
        local = 1 + np.repeat([block.prior.has_pole for block in target.active], sizes) * np.abs(theta[k:]) / scale
        return State.at(self.shared, theta, hyper, as_vector(parameters), local)

    @property
    def sweep_cost(self) -> float:
        """Roughly the work in one sweep, in operations of a matrix product. Other operations count as several.

        The weights were fitted to timings. They only decide when threads pay, and when to stop working harder.
        """
        shared, (q, m), n = self.shared, self.shared.surrogate.tail.shape, self.shared.rows.y.size
        overhead, factorisation = 3e4 + 3000 * q, q * m * m + m**3 / 3 if q > m else q**3 / 3
        widening = 1 + max(len(self.target.learned_blocks), 1) if self.thorough else 0
        cost = (overhead + factorisation * (1 + widening)) * (2 if len(shared.centres.hyper) > 1 else 1)
        cost += m * m * (q + 500) * (shared.pairs.size > 0 and self.target.has_pole)
        if n or self.target.curves:
            steps = min(48, math.ceil(2 / math.exp(self.states[0].memo["log_step"][0])))
            one_gradient = n * (12 * self.target.size + 100) + 30 * q * m + 6e4
            if self.target.follows_information:
                one_gradient += 10 * n * self.target.size**2
                steps += 12 * self.target.size * (steps > 2)
            cost += (steps + 2 * widening) * one_gradient + 150 * n * q * self.target.has_pole
        return cost + (4000 + 30 * m + 150 * n) * q * bool(self.target.curves)

    def run(self, label: str, count: int, thin: int = 1, adapt: bool = False) -> Draws:
        """`count` draws from each chain. If `adapt`, they are warm-up, and the chains are then retuned."""
        target, chains, d, h = self.target, len(self.rngs), self.order.size, self.shared.hypers.size
        q, learns_surrogate = target.penalised.size * target.has_pole, adapt and self.shared.rows.y.size > 0
        record = Record(
            *(np.empty((chains, count, size)) for size in (d, h, q)),
            diverging=np.zeros((chains, count), bool),
            signal=np.zeros((chains, _SIGNAL_SIZE), np.int64),
        )  # type: ignore[misc]
        for state in self.states if learns_surrogate else ():
            state.moments[0], state.moments[1:] = target.problem.eta(self._in_problem_order(state.theta)), 0.0
        for state in self.states:
            state.traffic[ENTERED] = 0.0
        self._fill(label, record, thin, adapt)
        theta, hyper = record.theta.reshape(-1, d), record.hyper.reshape(-1, h)
        if len(self.shared.centres.hyper) > 1:
            self.visits = self._visits(hyper, chains * count * thin)
        if adapt:
            self._retune(record.hyper[:, count // 2 :].reshape(-1, h))
            self._recentre(theta, hyper)
            self._refit_stand_ins(theta.mean(axis=0), theta.std(axis=0))
        if learns_surrogate:
            self._refit_surrogate(count * thin)
        values = packing.named_values(target, hyper, record.local.reshape(len(theta), q))
        # A step over a boundary is rejected as it should be, and is no sign of a region that the chains cannot enter.
        # Nor is one into a wall of Jeffreys' prior, which slice moves follow.
        diverging = record.diverging.ravel() & (not (target.likelihood.has_boundary or target.follows_information))
        return Draws(self._in_problem_order(theta), values, chains, diverging)

    def _in_problem_order(self, theta: Array) -> Array:
        return theta[..., np.argsort(self.order)] if np.any(np.diff(self.order) < 0) else theta

    def _moves(self, shared: Shared, adapt: bool) -> list[Any]:
        return sweep.moves_for(shared, thorough=self.thorough, adapts=adapt, has_walls=self.target.follows_information)

    def _jobs(self, shared: Shared, records: list[Record], thin: int, adapt: bool) -> list[Callable[[], None]]:
        """For each chain, the call that fills its record."""
        moves = np.array([MOVE.address(move) for move in self._moves(shared, adapt)])
        chains = zip(self.rngs, self.states, records, strict=True)
        return [partial(self.driver(), rng, shared, state, record, moves, thin) for rng, state, record in chains]

    def _fill(self, label: str, record: Record, thin: int, adapt: bool) -> None:
        shared = self.shared._replace(acceptance_goal=self.acceptance_goal)
        jobs = self._jobs(shared, list(itertools.starmap(Record, zip(*record, strict=True))), thin, adapt)
        total = record.diverging.size * thin
        if total * self.sweep_cost < _BRIEF_OPERATIONS:
            for job in jobs:
                job()
        else:
            self._run_on_threads(jobs, record.signal, label, total)
        self.progress.update(label, total, total)

    def _run_on_threads(self, jobs: Sequence[Callable[[], None]], signal: Array, label: str, total: int) -> None:
        with ThreadPoolExecutor(self.threads) as pool:
            try:
                running = [pool.submit(job) for job in jobs]
                while wait(running, timeout=0.1).not_done:
                    self.progress.update(label, int(signal[:, DONE].sum()), total)
            finally:  # On Ctrl-C, the chains stop at their next sweep.
                signal[:, STOP] = 1
        for chain in running:
            chain.result()

    def _retune(self, hyper: Array) -> None:
        """Fit the slice moves to these draws, and give every chain the same step."""
        low, centre, high = np.quantile(hyper, [0.1, 0.5, 0.9], axis=0)
        narrowest = 0.2 / math.sqrt(self.shared.total_weight + self.order.size)
        self.shared.hypers["centre"], self.shared.hypers["width"] = centre, np.maximum((high - low) / 2.5, narrowest)
        log_step = np.mean([state.memo["log_step"] for state in self.states])
        for state in self.states:
            state.memo["log_step"] = log_step

    def _basins_of(self, hyper: Array) -> Array:
        """The basin whose centre is nearest to each draw."""
        return np.argmin((hyper[:, None] - self.shared.centres.hyper) ** 2 @ self.shared.hypers["is_free"], axis=1)

    def _visits(self, hyper: Array, sweeps: int) -> Visits:
        """At equilibrium the flow into a basin is its mass times the chance of leaving it (Bennett 1976).

        The flow is summed from the chances of acceptance, so it is known even for a basin that no chain entered.
        """
        traffic = np.sum([state.traffic for state in self.states], axis=0)
        chance_of_leaving = (traffic[LEFT] + 1) / (traffic[TRIED] + 1)
        masses = traffic[ENTERED] / sweeps / chance_of_leaving
        return Visits(self._basins_of(hyper), masses, self._in_problem_order(self.shared.centres.theta).copy())

    def _recentre(self, theta: Array, hyper: Array) -> None:
        """Move each basin's centre to the mean of its draws, if it has enough."""
        centres = self.shared.centres
        for basin in range(len(centres.hyper)):
            inside = self._basins_of(hyper) == basin
            if inside.sum() >= max(30, theta.shape[1]):
                centres.theta[basin], centres.hyper[basin] = theta[inside].mean(axis=0), hyper[inside].mean(axis=0)

    def _refit_stand_ins(self, mean: Array, sd: Array, *, at_start: bool = False) -> None:
        """Give each Gaussian that stands in for a curve that curve's mean curvature, over β ~ N(mean, sd²).

        By Stein's identity that is E[(z² − 1)ρ]/sd², which needs no derivative at a cusp.
        """
        sigma, first = math.exp(self.shared.hypers["centre"][SIGMA]), self.target.flat.size
        for block, packed in zip(self.target.active, self.shared.blocks, strict=True):
            if block in self.target.curves:
                own, scale = slice(packed["start"], packed["stop"]), block.law.scale(sigma)
                centre, spread = mean[first:][own, None], sd[first:][own]
                if at_start or not np.all(spread > 0):
                    spread = np.minimum(
                        np.where(spread > 0, spread, np.inf), curve_widths(block, sigma) + abs(centre[:, 0])
                    )
                bend = self.target.curves[block](centre + spread[:, None] * _SCORES) @ _BEND_WEIGHTS
                relative = np.maximum(block.layout.factor / scale * bend, _LEAST_BEND)
                widening = self.shared.constants.extra[packed["extra_start"] + WIDENING]
                for state in self.states:
                    state.local[own] = spread / np.sqrt(relative) / scale**widening

    def _refit_surrogate(self, sweeps: int) -> None:
        """Regress each row's slope on its η, which gives its mean curvature even where the loss has a kink."""
        problem = self.target.problem
        origins, *sums = np.stack([state.moments for state in self.states], axis=1)
        change, squared, pull, product = np.array(sums) / sweeps
        variance = np.mean(squared - change**2, axis=0)
        eta = np.mean(origins + change, axis=0)
        moved = variance > (1e-13 * (np.abs(eta) + problem.unit)) ** 2
        curvature = np.mean(change * pull - product, axis=0) * moved / np.where(moved, variance, 1) / problem.weights
        if problem.coupling is not None:  # A row's slope moves with the other rows' η too, so that would mislead.
            curvature = self.target.likelihood.derivatives(problem.y, eta, 1.0).curvature
        score, positive = -pull.mean(axis=0) / problem.weights, np.maximum(curvature, 0)
        if not (np.isfinite(curvature).all() and problem.weights @ positive > 0):
            return
        # A Gaussian needs a positive curvature in every row. The others' is lowered so that the total stays right.
        positive *= max(problem.weights @ curvature / (problem.weights @ positive), 0.5)
        typical, sigma = np.average(positive, weights=problem.weights), math.exp(self.shared.hypers["centre"][SIGMA])
        floor = np.minimum(1e-2 * typical, 3e-2 * (score / sigma) ** 2) + 1e-10 * typical
        surrogate = self._surrogate(quadratic_model(self._modelled.problem, eta, score, np.maximum(positive, floor)))
        self.shared = self.shared._replace(surrogate=surrogate)
        if self.target.likelihood.kink and self.driver is sweep.run:
            spread = np.sqrt(np.maximum(variance, 0) + np.var(origins + change, axis=0))
            self.shared = self.shared._replace(near=near_rows(problem, self.shared.rows, eta, spread))
        for state in self.states:
            state.factor.relative_sd[:] = np.nan
