"""What the mode and the posterior need from each other.

The mode is taken at the posterior medians of what is learned, and Huber's posterior keeps the mode's δ. A prior
that has no normaliser keeps the mode's φ.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from bayesreg._engine import remedies
from bayesreg._engine.draws import Draws
from bayesreg._engine.optimise.existence import (
    CollapsedScaleError,
    finite_first,
    require_mode,
    with_improper_priors_held,
    with_proper_posterior,
)
from bayesreg._engine.optimise.modes import ROUGH, Solution, starting_sigma
from bayesreg._engine.optimise.subsets import best_modes, frequent_subsets, is_enumerated
from bayesreg._engine.sample import native
from bayesreg._engine.sample.conjugate import Conjugate
from bayesreg._engine.sample.native import Plan, Run
from bayesreg._engine.sample.pilot import pilot_target
from bayesreg._engine.target import Target
from bayesreg.priors import Flat

DEFAULT_PLAN = Plan()


class Fit:
    """Remembers the mode and the default draws of one target, so that each is computed once."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.hyper_run: Run | None = None  # The draws that gave the mode its α, τ or ν.
        self.has_medians = True  # False if the mode does without them, because the posterior is improper.
        self._default_run: Run | None = None

    @property
    def learns(self) -> bool:
        """Whether the mode needs the posterior's medians."""
        target = self.target
        shapes = target.likelihood.learned
        return bool(target.learned_blocks or target.couplings) or not all(shape.is_maximised for shape in shapes)

    @cached_property
    def proper(self) -> Target:
        """The target, with a lighter tail on any default scale that needs one."""
        return with_proper_posterior(self.target)

    @cached_property
    def density(self) -> Target:
        """The target whose posterior is sampled."""
        if not self._needs_sigma:
            return self.proper
        return self._at_sigma(self.target.likelihood.fixed_sigma or self.modes[1][0].sigma)

    @property
    def _needs_sigma(self) -> bool:
        """Whether the posterior is defined only once the mode's σ is known."""
        may_be_improper = any(curve.least_rate for curve in self.target.curves.values())
        return self.proper.likelihood.posterior_needs_mode or may_be_improper

    def _at_sigma(self, sigma: float) -> Target:
        """With Huber's δ, and the φ of each prior that has no normaliser, held at this σ."""
        target = self.proper
        if target.likelihood.posterior_needs_mode:
            if sigma == 0:
                remedy = "Give Huber a delta, or fix sigma"
                raise CollapsedScaleError.because("half of the rows are fitted exactly", remedy)
            target = replace(target, likelihood=target.likelihood.for_posterior(sigma))
        return with_improper_priors_held(target, sigma)

    def sample(self, plan: Plan = DEFAULT_PLAN, threads: int | None = None, progress: bool | None = False) -> Run:
        native.require_room(self.target, plan)
        if plan != DEFAULT_PLAN:
            return native.sample(self.density, plan, threads, progress)
        if self._default_run is None or progress:
            self._default_run = native.sample(self.density, plan, threads, progress)
        return self._default_run

    @cached_property
    def modes(self) -> tuple[Target, list[Solution]]:
        """The target with numbers for all that is taken at its median, and its local modes, best first."""
        target = self.target
        if not self.learns:
            require_mode(target)
            return target, finite_first(target, best_modes(target))
        try:
            return self._modes_at_medians()
        except CollapsedScaleError as error:
            # The posterior piles up at σ = 0, and there α = 0: the mode is the exact fit.
            flat = target.with_blocks(block.under(Flat()) for block in target.learned_blocks)
            flat = replace(flat, likelihood=target.likelihood.starting(), correlations=())
            modes = best_modes(flat)
            if modes[0].sigma > 0:
                remedy = f"The mode needs that posterior's medians, unless you {remedies.learn_nothing(target)}."
                raise CollapsedScaleError(f"{error} {remedy}") from None
            self.has_medians = False
            return flat, modes

    def _modes_at_medians(self) -> tuple[Target, list[Solution]]:
        target = self.target
        if target.is_conjugate:
            (block,) = target.learned_blocks
            fixed = target.with_blocks([block.under(block.prior.at_alpha(Conjugate(self.density).median_alpha()))])
            return fixed, best_modes(fixed)
        if not (self._needs_sigma and target.learns_sigma):
            self.hyper_run = self.sample(progress=None)
            return self._modes_given(self.hyper_run)
        # δ needs the mode, which needs α's median, which needs δ. α depends on δ so weakly that a δ within 5%
        # gives it to within Monte Carlo error. The same goes for a φ that is held.
        native.require_room(target, DEFAULT_PLAN)
        sigma = best_modes(pilot_target(self.proper), tolerance=ROUGH)[0].sigma
        for _ in range(2):
            density = self._at_sigma(sigma)
            run = native.sample(density, Plan(draws=250, thin=1), progress=None)
            if run.convergence.least_ess < 200:
                run = self.hyper_run = native.sample(density, Plan(thin=3), progress=None)
            fixed, solutions = self._modes_given(run)
            sigma, previous = solutions[0].sigma, sigma
            if abs(sigma - previous) < 0.05 * sigma:
                break
        return fixed, solutions

    def _modes_given(self, run: Run) -> tuple[Target, list[Solution]]:
        fixed, draws = self.target, run.draws
        medians = {name: float(np.median(values)) for name, values in draws.values.items() if values.ndim == 1}
        if not any(shape.is_maximised for shape in fixed.likelihood.learned):
            fixed = replace(fixed, likelihood=fixed.likelihood.given(medians))
        for block in self.target.learned_blocks:
            alpha = block.alpha(draws.sigma, draws.values[block.scale_key])
            if alpha is None:
                fixed = fixed.with_blocks([replace(block, s=medians[block.scale_key])])
            else:
                fixed = fixed.with_blocks([block.under(block.prior.at_alpha(float(np.median(alpha))))])
        fixed = _without_couplings(fixed, draws)
        if fixed.selects and not (fixed.has_pole or is_enumerated(fixed)) and fixed.design is self.target.design:
            return fixed, best_modes(fixed, [*best_modes(fixed), *frequent_subsets(fixed, draws, 3)])
        if not fixed.has_pole:
            return fixed, finite_first(fixed, best_modes(fixed))
        # Every zero is a local mode at a pole, so EM must start from points that have none.
        points = [
            np.median(draws.theta, axis=0),
            draws.theta.mean(axis=0),
            best_modes(pilot_target(self.target), tolerance=ROUGH)[0].theta,
        ]
        if fixed.design is not self.target.design:
            points = [fixed.design.from_user(*self.target.design.to_user(theta)) for theta in points]
        sigmas = [medians["sigma"] if fixed.likelihood.is_convex else starting_sigma(fixed, theta) for theta in points]
        return fixed, best_modes(fixed, list(map(Solution, points, sigmas)))


def _without_couplings(target: Target, draws: Draws) -> Target:
    """With each correlation at its median, and in the frame. For that, an effect's own scale must become an α too."""
    own = [block for each in target.couplings for block in each.own(target.blocks) if block.has_own_units]
    target = target.with_blocks(b.under(b.prior.at_alpha(float(np.median(b.alpha(draws.sigma))))) for b in own)
    return replace(target, correlations=tuple(each.at_medians(draws) for each in target.correlations)).decorrelated()
