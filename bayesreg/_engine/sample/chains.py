"""Starting, tuning and running the compiled chains, on threads."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import numba
import numpy as np

from bayesreg._core.numerics.jit import Array, as_vector, pointer_to
from bayesreg._core.numerics.linalg import Split
from bayesreg._core.numerics.problem import Problem
from bayesreg._core.progress import Progress
from bayesreg._engine.optimise.modes import Solution
from bayesreg._engine.optimise.newton import quadratic_model
from bayesreg._engine.sample import sweep
from bayesreg._engine.sample.basins import Basin, find_basins, unit_sd
from bayesreg._engine.sample.crossing import Centres
from bayesreg._engine.sample.pilot import quadratic_at, starting_scale
from bayesreg._engine.sample.state import LOG_STEP, NU, SCALE, SIGMA, Rows, Setting, State
from bayesreg._engine.sample.surrogate import Surrogate
from bayesreg._engine.sample.swaps import correlated_pairs
from bayesreg._engine.sample.sweep import DONE, STOP, Record
from bayesreg._engine.target import Draws, Target
from bayesreg.likelihoods._base import ROWS_KERNEL
from bayesreg.priors._base import KERNEL_TYPES

# A stage of about ten milliseconds, for which threads cost more to start than they save.
_BRIEF_OPERATIONS = 3e8

_drivers: dict[tuple[bool, ...], Any] = {}


def _driver_for(arguments: tuple[Any, ...]) -> Any:
    """The compiled sweep. Its argument types vary only in which are None, and take longer to infer than a short run."""
    key = tuple(argument is None for argument in arguments)
    if key not in _drivers:
        _drivers[key] = sweep.run.compile(tuple(map(numba.typeof, arguments)))
    return _drivers[key]


def _hyper_at(basin: Basin) -> Array:
    return np.log([basin.mode.sigma, basin.scale, 5.0])


class Chains:
    """Chains meet only between stages, to share what warm-up has learned, so the threads change no draw."""

    def __init__(
        self, target: Target, modes: list[Solution], rngs: list[np.random.Generator], threads: int, progress: Progress
    ) -> None:
        self.target, self.rngs, self.threads, self.progress = target, rngs, threads, progress
        layout, likelihood, problem, law = target.layout, target.likelihood, target.problem, target.law
        self.order = np.concatenate([layout.flat, layout.penalised])
        self.thorough = target.prior.has_local_scales or 2 * layout.penalised.size > target.design.n_rows
        self.acceptance_goal = 0.8
        basins = find_basins(target, modes[0])
        self.centres = self._centres_of(basins) if len(basins) > 1 else None
        starts = basins or [Basin(mode, starting_scale(target, mode)) for mode in modes]
        self.rows, surrogate = None, self._surrogate(quadratic_at(target, starts[0].mode))
        if not likelihood.is_quadratic:
            columns = np.ascontiguousarray(problem.matrix.dense_rows().T)
            offset = as_vector(problem.offset if np.ndim(problem.offset) else [])
            constants = likelihood.kernel_constants(problem.total_weight)
            power = 0.0 if likelihood.loss_uses_sigma else float(likelihood.phi_power)
            self.rows = Rows(
                columns, self.order, as_vector(problem.y), as_vector(problem.weights), offset, constants, power
            )
        points = [np.append(mode.theta[self.order], math.log(mode.sigma)) for mode in modes]
        jumps = as_vector([a - b for a, b in itertools.permutations(points, 2)]).reshape(-1, layout.size + 1)
        swaps = likelihood.is_quadratic and target.prior.has_local_scales
        pairs = correlated_pairs(surrogate.tail, layout.factor) if swaps else np.empty((0, 2), np.int64)
        is_free = np.array([target.learns_sigma, target.learns_scale, target.learns_nu])
        self.setting = Setting(
            surrogate, target.prior.constants(layout), problem.total_weight, float(law.constant), float(law.power),
            float(law.hyper_scale or 1), float(likelihood.fixed_nu or 0), is_free,
            _hyper_at(starts[0]), np.ones(3), jumps, pairs,
        )  # fmt: skip
        self.states = [self._dispersed_start(rng, starts[number % len(starts)]) for number, rng in enumerate(rngs)]

    def _surrogate(self, least_squares: Problem) -> Surrogate:
        return Surrogate.of(Split.of(least_squares.compressed, self.target.layout.penalised))

    def _centres_of(self, basins: list[Basin]) -> Centres:
        theta = as_vector([basin.mode.theta[self.order] for basin in basins])
        return Centres(theta, as_vector([_hyper_at(basin) for basin in basins]), as_vector(unit_sd(self.target)))

    def _dispersed_start(self, rng: np.random.Generator, start: Basin) -> State:
        """Two conditional standard deviations from the mode in each coordinate, and further in the hyperparameters."""
        target, surrogate = self.target, self.setting.surrogate
        d, q, n = target.layout.size, target.layout.penalised.size, 0 if self.rows is None else self.rows.y.size
        mode, hyper = start.mode, _hyper_at(start)
        scale = math.exp(hyper[SCALE]) if target.learns_scale else target.law.scale(mode.sigma)
        precision = np.sum(surrogate.head**2, axis=1) / mode.sigma**2
        precision[d - q :] += np.sum(surrogate.tail**2, axis=1) / mode.sigma**2 + scale**-2
        # With many correlated columns, independent jitters would add up to a wild η.
        theta = mode.theta[self.order] + rng.normal(
            0, 2 * min(1, math.sqrt(target.design.n_rows / d) / 2), d
        ) / np.sqrt(precision)
        hyper += self.setting.is_free * rng.normal(0, [min(0.5, 2 / math.sqrt(target.design.total_weight)), 0.5, 0.5])
        local = np.ones(q)
        if target.prior.has_local_scales:
            local += np.abs(theta[d - q :]) / scale
        return State.at(theta, hyper, local, surrogate, n)

    @property
    def sweep_cost(self) -> float:
        """Roughly the work in one sweep, in operations of a matrix product. Other operations count as several."""
        q, m = self.setting.surrogate.tail.shape
        cost = 3e4 + 3000 * q + (q * m * m + m**3 / 3 if q > m else q**3 / 3) * (1 + 2 * self.thorough)
        cost *= 1 if self.centres is None else 2
        cost += m * m * (q + 500) * (self.setting.pairs.size > 0)
        if self.rows is not None:
            n, d = self.target.problem.matrix.shape
            steps = min(48, math.ceil(2 / math.exp(self.states[0].memo[LOG_STEP])))
            cost += (steps + 4 * self.thorough) * (n * (12 * d + 100) + 30 * q * m + 6e4)
            cost += 150 * n * q * self.target.prior.has_local_scales
        return cost

    def run(self, label: str, count: int, thin: int = 1, adapt: bool = False) -> Draws:
        """`count` draws from each chain. If `adapt`, they are warm-up, and the chains are then retuned."""
        d, q = self.order.size, self.states[0].local.size * self.target.prior.has_local_scales
        n, chains = self.states[0].eta.size * adapt, len(self.rngs)
        record = Record(
            np.empty((chains, count, d)), np.empty((chains, count, 3)), np.empty((chains, count, q)),
            np.zeros((chains, count), bool), np.zeros((chains, 4, n)), np.zeros((chains, 16), np.int64),
        )  # fmt: skip
        origins = [self.target.problem.eta(self._in_problem_order(state.theta)) for state in self.states] if n else []
        self._fill(label, record, thin, self.acceptance_goal if adapt else 0.0)
        if adapt:
            self.retune(record.hyper[:, count // 2 :])
            if self.centres is not None:
                self._recentre(self.centres, record.theta.reshape(-1, d), record.hyper.reshape(-1, 3))
            if self.rows is not None:
                self._refit_surrogate(record.moments / (count * thin), np.array(origins))
        hyper = np.exp(record.hyper.reshape(-1, 3))
        likelihood, ones = self.target.likelihood, np.ones(len(hyper))
        sigma = hyper[:, SIGMA] if likelihood.fixed_sigma is None else likelihood.fixed_sigma * ones
        return Draws(
            self._in_problem_order(record.theta.reshape(-1, d)), sigma,
            hyper[:, SCALE] / sigma if self.target.learns_scale else ones,
            1 + hyper[:, NU] if likelihood.fixed_nu is None else likelihood.fixed_nu * ones,
            record.local.reshape(-1, q) if q else None, chains, record.diverging.ravel(),
        )  # fmt: skip

    def _in_problem_order(self, theta: Array) -> Array:
        return theta[..., np.argsort(self.order)] if np.any(np.diff(self.order) < 0) else theta

    def _fill(self, label: str, record: Record, thin: int, acceptance_goal: float) -> None:
        kernels = (self.target.likelihood.rows_kernel, *self.target.prior.kernels)
        typed = zip(kernels, (ROWS_KERNEL, *KERNEL_TYPES), strict=True)
        options = [kernel and pointer_to(kernel, function_type) for kernel, function_type in typed]
        options += [True if self.thorough and self.states[0].sd.size else None, self.centres]
        calls = [
            (rng, self.setting, state, Record(*(part[number] for part in record)), thin, acceptance_goal, self.rows)
            for number, (rng, state) in enumerate(zip(self.rngs, self.states, strict=True))
        ]
        driver = _driver_for((*calls[0], *options))
        jobs = [partial(driver, *call, *options) for call in calls]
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

    def retune(self, hyper: Array) -> None:
        """Fit the slice moves to these draws (chains × draws × 3), and give every chain the same step."""
        low, centre, high = np.quantile(hyper.reshape(-1, 3), [0.1, 0.5, 0.9], axis=0)
        width = np.maximum((high - low) / 2.5, 0.2 / math.sqrt(self.setting.total_weight + self.order.size))
        self.setting = self.setting._replace(centre=as_vector(centre), width=width)
        log_step = np.mean([state.memo[LOG_STEP] for state in self.states])
        for state in self.states:
            state.memo[LOG_STEP] = log_step

    def _recentre(self, centres: Centres, theta: Array, hyper: Array) -> None:
        """Move each basin's centre to the mean of its draws, if it has enough."""
        distances = (hyper[:, None, :NU] - centres.hyper[:, :NU]) ** 2 @ self.setting.is_free[:NU]
        for basin in range(len(centres.hyper)):
            inside = distances.argmin(axis=1) == basin
            if inside.sum() >= max(30, theta.shape[1]):
                centres.theta[basin], centres.hyper[basin] = theta[inside].mean(axis=0), hyper[inside].mean(axis=0)

    def _refit_surrogate(self, moments: Array, origins: Array) -> None:
        """Regress each row's slope on its η, which gives its mean curvature even where the loss has a kink."""
        problem = self.target.problem
        change, squared, pull, product = moments.transpose(1, 0, 2)
        variance = np.mean(squared - change**2, axis=0)
        eta = np.mean(origins + change, axis=0)
        moved = variance > (1e-13 * (np.abs(eta) + problem.unit)) ** 2
        curvature = np.mean(change * pull - product, axis=0) * moved / np.where(moved, variance, 1) / problem.weights
        score, positive = -pull.mean(axis=0) / problem.weights, np.maximum(curvature, 0)
        if not (np.isfinite(curvature).all() and problem.weights @ positive > 0):
            return
        # A surrogate cannot bend the other way, so rows that do are paid for by all.
        positive *= max(problem.weights @ curvature / (problem.weights @ positive), 0.5)
        typical, sigma = np.average(positive, weights=problem.weights), math.exp(self.setting.centre[SIGMA])
        floor = np.minimum(1e-2 * typical, 3e-2 * (score / sigma) ** 2) + 1e-10 * typical
        surrogate = self._surrogate(quadratic_model(problem, eta, score, np.maximum(positive, floor)))
        self.setting = self.setting._replace(surrogate=surrogate)
        for state in self.states:
            state.factor.relative_sd[:] = np.nan
