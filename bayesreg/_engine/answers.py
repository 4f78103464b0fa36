"""A model's two answers as the studies see them: what a `Mode` and a `Posterior` wrap."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from bayesreg._core.errors import Doubt, InputError
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import Matrix, batches
from bayesreg._data.design import SIGMA, Design
from bayesreg._engine import trees
from bayesreg._engine.blocks import Block, blocks_of
from bayesreg._engine.correlations import Correlation, correlations_of, decorrelated
from bayesreg._engine.doubts import fit_doubts, mode_doubts, posterior_doubts
from bayesreg._engine.draws import Draws
from bayesreg._engine.exponential_moments import ExponentialMoments
from bayesreg._engine.optimise.certificate import Certificate, certify
from bayesreg._engine.optimise.modes import Solution
from bayesreg._engine.optimise.subsets import how_found
from bayesreg._engine.regression import Regression
from bayesreg._engine.sample.convergence import Convergence
from bayesreg._engine.sample.native import Run
from bayesreg._engine.tails import Tails, indices_of
from bayesreg._engine.target import Target
from bayesreg.likelihoods import Likelihood
from bayesreg.priors._base import DEFAULT_BLOCK, Prior


@dataclass(frozen=True, eq=False, kw_only=True)
class Answer:
    """A fit. It predicts from its design alone; whatever needs the training rows asks its `regression`."""

    prior: Prior  # As this fit resolved it, as is the likelihood.
    likelihood: Likelihood
    design: Design
    doubts: tuple[Doubt, ...] = ()
    source: Regression | None = None  # None in a fit that was saved without its rows.
    held_scales: Mapping[str, float] = field(default_factory=dict)  # By block, a mode's s where there is no α.
    held_phi: Mapping[str, float] = field(default_factory=dict)  # By block, a posterior's φ for an improper prior.

    @property
    def regression(self) -> Regression:
        if self.source is None:
            raise InputError(
                "This needs the training rows, and the fit was saved without them (data=False, or a fit on Dask). "
                "Fit it again."
            )
        return self.source

    @cached_property
    def _structure(self) -> tuple[tuple[Block, ...], tuple[Correlation, ...]]:
        found = blocks_of(self.prior, self.design, self.likelihood)
        blocks = tuple(
            replace(block, s=self.held_scales.get(block.name, 1.0), held_phi=self.held_phi.get(block.name))
            for block in found
        )
        return decorrelated(blocks, correlations_of(self.prior, self.design.groups, blocks))[:2]

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self._structure[0]

    @property
    def correlations(self) -> tuple[Correlation, ...]:
        return self._structure[1]

    @cached_property
    def target(self) -> Target:
        """The model's arrays, under this fit's prior and likelihood."""
        target = (self.regression.replace(prior=self.prior) if self.correlations else self.regression).target
        return replace(target, blocks=self.blocks, likelihood=self.likelihood)

    @property
    def on_outcomes(self) -> Self:
        """The same fit, to the rows of its regression's `outcomes`."""
        single = self.regression.outcomes[0]
        return self if single is self.source else replace(self, source=single)


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimate(Answer):
    """A mode. `Mode` documents the fields that it shows."""

    theta: Array
    sigma: float | None
    alpha: float | None
    objective: float
    residual_scale: float
    certificate: Certificate
    dual: Array | None = None  # Each row's score, where θ does not determine it.
    remarks: tuple[str, ...] = ()  # Where the numbers that define this mode came from.

    @classmethod
    def of(cls, regression: Regression) -> Estimate:
        """The mode of a regression that has no α left to choose."""
        fit = regression.fit
        target, modes = fit.modes
        found = cls.at(regression, target, modes[0])
        doubts = *regression.doubts, *mode_doubts(target, modes, found.certificate), *fit_doubts(fit)
        return replace(found, doubts=doubts, remarks=tuple(_remarks(regression, target)))

    @classmethod
    def at(cls, regression: Regression, target: Target, point: Solution) -> Estimate:
        """Any point, certified against a target that has numbers for all that is taken at its median."""
        certificate, target = certify(target, point.theta, point.dual), target.maximised(point.theta)
        problem = target.working
        if problem.plain is None:
            rows, y, weights = target.likelihood.outcomes(problem.y, problem.weights)
            residual = target.likelihood.response_residual(y, problem.eta(point.theta)[rows])
        else:
            weights, residual = problem.copies, target.response_residuals(point.theta)
        objective = target.objective(point.theta, point.sigma or problem.sigma_floor)
        return cls.measured(regression, target, point, certificate, objective, weights @ residual**2)

    @classmethod
    def measured(
        cls, regression: Regression, target: Target, point: Solution, certificate: Certificate, objective: float,
        squared_residuals: float,
    ) -> Estimate:  # fmt: skip
        """From the sums over the rows at this point."""
        *named, default = target.blocks
        is_absent = bool(named) and not default.columns.members.size
        alpha = None if is_absent else default.alpha(point.sigma or target.problem.sigma_floor)
        return cls(
            prior=target.resolved(regression.prior),
            likelihood=target.likelihood,
            design=target.design,
            source=regression,
            held_scales={block.name: block.s for block in target.learned_blocks},
            theta=point.theta,
            sigma=float(point.sigma) if target.likelihood.has_sigma else None,
            alpha=None if alpha is None else float(alpha),
            objective=objective,
            residual_scale=math.sqrt(squared_residuals / target.problem.total_weight),
            certificate=certificate,
            dual=point.dual,
        )

    @property
    def positive_sigma(self) -> float:
        """A σ to compute with: 1 for a likelihood without one, and its floor if it collapsed."""
        return 1.0 if self.sigma is None else self.sigma or self.target.problem.sigma_floor

    @property
    def coef(self) -> pd.Series:
        return pd.Series(self.design.to_user(self.theta)[1] + 0.0, index=list(self.design.features), name="coef")

    @property
    def by_name(self) -> pd.Series:
        """The intercept, the coefficients and σ."""
        values = pd.Series(self.design.by_name(self.theta) + 0.0, index=self.design.row_names)
        return values if self.sigma is None else pd.concat([values, pd.Series({SIGMA: self.sigma})])

    @property
    def row_weights(self) -> pd.Series:
        labels, problem = self.regression.dataset.rows.labels, self.target.problem
        weights = self.likelihood.row_weights(problem.y - problem.eta(self.theta), self.positive_sigma)
        return pd.Series(weights[:: problem.width], labels, name="weight")


def _remarks(regression: Regression, fixed: Target) -> Iterator[str]:
    def of(name: str) -> str:
        return "" if name == DEFAULT_BLOCK else f" of {name!r}"

    has_medians = regression.fit.has_medians
    for block in fixed.active:
        if block.prior.has_pole:
            median = f"the posterior median of τ{of(block.name)}, {block.s:.3g}"
            yield f"{block.prior.unwrapped.why_no_map}, found by EM at {median}."
        elif block.follows_sigma:
            over = "/σ" * fixed.likelihood.has_sigma
            yield f"The mode is taken at the posterior median of s{over}{of(block.name)}, {block.s:.3g}."
        if not (block.prior.is_convex or block.prior.has_pole or block.prior.selects):
            is_searched = block in fixed.curves and fixed.likelihood.kink is None
            yield (
                f"The penalty{of(block.name)} is not convex, so this mode is local: the lowest that several starts "
                f"reached{', with each coefficient free to jump to or from 0' * is_searched}. A lower one may exist."
            )
    if fixed.follows_information:
        yield "This is Firth's estimate. His penalty is not convex everywhere, so the certificate is local."
    if fixed.selects:
        yield how_found(fixed)
    learned = [block.name for block in regression.target.learned_blocks if block.alpha(1.0) is not None]
    if learned and has_medians:
        subject = "The prior's scale is" if len(fixed.active) == 1 else "Each scale that was not given is"
        yield f"{subject} learned, and the mode is taken at the posterior median of α."
    for shape in regression.likelihood.learned:
        if not shape.is_maximised:
            source = "at its posterior median," if has_medians else "not learned, and is set to"
            yield f"{shape.symbol} is {source} {getattr(fixed.likelihood, shape.name):.3g}."
        else:
            yield f"{shape.symbol} is at its maximum likelihood."
    for name, criterion in regression.tuned_by.items():
        yield f"α{of(name)} was chosen by {criterion!r}."


@dataclass(frozen=True, eq=False, kw_only=True)
class Sample(Answer):
    """A posterior's draws."""

    draws: Draws
    convergence: Convergence
    method: str
    seed: int | None
    tail_indices: Array  # For θ and then σ, the order from which moments do not exist.
    heavy_directions: Array | None = None  # Those of θ in which a variance does not,
    heavy_indices: Array | None = None  # and that order for each.

    @classmethod
    def of(cls, regression: Regression, run: Run, seed: int | None) -> Sample:
        """From draws of a regression that has no α left to choose."""
        target = regression.fit.density
        tails = Tails.of(target, run.draws)
        return cls(
            prior=target.resolved(regression.prior),
            likelihood=target.likelihood,
            design=target.design,
            doubts=(*regression.doubts, *posterior_doubts(regression, run, tails)),
            source=regression,
            held_phi={block.name: block.held_phi for block in target.active if block.held_phi is not None},
            draws=run.draws,
            convergence=run.convergence,
            method=run.method,
            seed=seed,
            tail_indices=np.append(tails.theta, tails.sigma),
            heavy_directions=tails.directions if tails.indices.size else None,
            heavy_indices=tails.indices if tails.indices.size else None,
        )

    @cached_property
    def learned(self) -> dict[str, Array]:
        """The draws of each hyperparameter that is learned, by its name in `Posterior.idata`."""
        return trees.learned_variables(self.design, self.blocks, self.correlations, self.likelihood, self.draws)

    @property
    def p_negative(self) -> pd.Series:
        """For the intercept and each coefficient. Where a draw can be exactly 0, it is not 1 less `p_positive`."""
        return pd.Series(np.mean(self.design.by_name(self.draws.theta) < 0, axis=0), self.design.row_names)

    @property
    def by_draw(self) -> Likelihood:
        """The likelihood at each draw's shapes, for arrays of rows × draws."""
        return self.likelihood.given(self.draws.values)

    @property
    def alpha(self) -> float | None:
        """The default block's: the number that it was given, or its posterior median."""
        learned = self.learned.get("alpha")
        return self.blocks[-1].prior.fixed_alpha if learned is None else float(np.median(learned))

    @cached_property
    def exponential_moments(self) -> ExponentialMoments | None:
        return None if self.source is None else ExponentialMoments.of(self.target, self.draws)

    def lacks_moment(self, matrix: Matrix, order: int) -> Array:
        """For each row, whether its fitted mean is known to have no posterior moment of this order."""
        lacks = np.zeros(matrix.shape[0], bool)
        if self.likelihood.has_log_link and self.exponential_moments is not None:
            return self.exponential_moments.are_infinite(matrix, order)
        if self.likelihood.is_additive and self.heavy_directions is not None:  # A probability has all its moments.
            for rows in batches(*matrix.shape):
                lacks[rows] = indices_of(matrix.dense_rows(rows), self.heavy_directions, self.heavy_indices) <= order
        return lacks
