"""The evidence for the scales of Gaussian blocks, with every coefficient integrated out: REML.

Write θ = Λv, where v ~ N(0, φI) on the penalised entries and is flat on the f others. Λ holds the blocks' relative
sds, 1/√α, and their correlations, so that a scale can be 0 and a correlation ±1 (Bates et al. 2015). With H the
loss's Hessian at the mode, and I⁺ the identity on the penalised entries,

    −log p(y | Λ, σ) = −log likelihood + |v|²/2φ + ½ log det(ΛᵀHΛ + I⁺) − ½ f log φ.

That is exact for squared error, where σ² = 2J/(N − f) is best, and otherwise Laplace's method (Wood 2011).
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.elimination import MOST_DENSE_COLUMNS, Elimination, Factorised, Gram
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.minimise import minimise
from bayesreg._engine.blocks import Block
from bayesreg._engine.correlations import Correlation
from bayesreg._engine.optimise.existence import with_proper_posterior
from bayesreg._engine.optimise.modes import constant_fit
from bayesreg._engine.optimise.newton import quadratic_model
from bayesreg._engine.regression import Regression
from bayesreg._engine.target import Target
from bayesreg.likelihoods import Likelihood
from bayesreg.priors import Gaussian

MOST_PARAMETERS = 60
MARGIN = 0.5  # A log likelihood falls by this much at one standard error from its peak.
_FURTHEST = 25.0  # On a logarithmic scale, how far from its start the search may take a parameter.
_START = 1.5  # A scale of about two standard errors.


def require_gaussian(regression: Regression) -> None:
    """Refuse a model whose coefficients cannot be integrated out."""
    remedy = "Use 'cv', or give the prior no alpha, so that the posterior averages over its scale."
    if regression.likelihood.is_working:
        raise InputError(
            f"The evidence needs a closed form or Laplace's method, and the loss of {regression.likelihood!r} has no "
            f"continuous second derivative. {remedy}"
        )
    for block in regression.target.active:
        if not block.prior.is_quadratic:
            where = f" on {block.name}" * (len(regression.blocks) > 1)
            raise InputError(
                f"The evidence has a closed form only where each prior is Gaussian or flat, not for "
                f"{block.prior!r}{where}. {remedy}"
            )


@dataclass(frozen=True, eq=False)
class Part:
    """One block, or the effects of a correlated term: a small matrix that Λ repeats for each level.

    Its coordinates go through sinh, which is linear at 0 and logarithmic far from it.
    """

    blocks: list[Block]
    is_free: Array  # For each block, whether its scale is to be chosen.
    correlation: Correlation | None
    information: Array  # The loss's Hessian in the effects of an average level.

    @property
    def units(self) -> Array:
        """For each block, the relative sd that equals a typical coefficient's standard error."""
        return np.diag(self.information) ** -0.5

    @property
    def learns_correlation(self) -> bool:
        return self.correlation is not None and self.correlation.fixed is None

    @property
    def _is_unrestricted(self) -> bool:
        return bool(self.is_free.all()) and (self.correlation is None or self.learns_correlation)

    @property
    def start(self) -> Array:
        size = len(self.blocks)
        if self._is_unrestricted:
            return _START * np.eye(size)[np.tril_indices(size)]
        return np.append(np.ones(self.is_free.sum()), np.ones(math.comb(size, 2) * self.learns_correlation))

    def root(self, x: Array, sigma: float, phi_power: int) -> Array:
        """A square root of the relative covariance of a level's effects."""
        size = len(self.blocks)
        if self._is_unrestricted:  # In whitened effects, so that a covariate far from 0 does not slow the search.
            triangle = np.zeros((size, size))
            triangle[np.tril_indices(size)] = np.sinh(x)
            return np.linalg.solve(np.linalg.cholesky(self.information).T, triangle)
        sd = np.array([block.law.scale(sigma) for block in self.blocks]) / sigma ** (phi_power / 2)
        of_scales, angles = np.split(x, [self.is_free.sum()])
        sd[self.is_free] = self.units[self.is_free] * np.sinh(of_scales) ** 2
        root = np.eye(size)
        if self.correlation is not None and self.correlation.fixed is not None:
            root = np.linalg.cholesky(self.correlation.fixed)
        elif self.correlation is not None:  # Each partial correlation is the cosine of an angle.
            for (i, j), angle in zip(self.correlation.pairs, angles, strict=True):
                root[i, j], root[i, i] = root[i, i] * math.cos(angle), root[i, i] * math.sin(angle)
        return sd[:, None] * root


class Point(NamedTuple):
    """A value for all that the evidence depends on."""

    roots: Sequence[Array]  # For each part.
    likelihood: Likelihood  # With numbers for its shapes.
    sigma: float | None  # None if it is to be at its best, which has a closed form.


class Evidence:
    """That of one model, as a function of the `free` blocks' scales and of whatever else it leaves to be learned.

    A vector x holds each part's coordinates, then the logarithms of the likelihood's shapes and perhaps of σ.
    """

    def __init__(self, regression: Regression, free: Collection[str]) -> None:
        require_gaussian(regression)
        # A learned scale keeps a fixed correlation out of the frame, which would depend on the scales.
        effects = [name for term in regression.dataset.design.groups if term.is_correlated for name in term.blocks]
        learned = {name: Gaussian() for name in effects if name in free}
        self.target = target = regression.replace(prior=regression.prior.with_blocks(learned)).target
        self.problem = problem = target.problem if target.design.groups else target.working
        self._columns = Elimination(problem.matrix, target.factors if problem.coupling is None else [])
        if self._columns.rest.size > MOST_DENSE_COLUMNS:
            raise InputError(
                f"The evidence takes at most {MOST_DENSE_COLUMNS:,} columns beside those of the largest group factor, "
                f"and this model has {self._columns.rest.size:,}. Use 'cv' for one block at a time, or fewer columns."
            )
        with_proper_posterior(
            target.with_blocks(b.under(b.prior.at_alpha(1.0)) for b in target.active if b.name in free)
        )
        likelihood, self._constant = target.likelihood, constant_fit(target)
        self._ridge = np.isin(np.arange(target.size), target.penalised).astype(float)
        self._eta = problem.eta(self._constant.theta)  # Where the next search for a mode starts.
        self._gram = self._columns.gram(problem.weights) if likelihood.is_quadratic else None
        has_own_units = any(block.has_own_units for block in target.active if block.name not in free)
        self._searches_sigma = target.learns_sigma and (has_own_units or not likelihood.is_quadratic)
        self.parts = self._parts(free)
        starts = [part.start for part in self.parts]
        self.start = np.concatenate([*starts, np.zeros(len(likelihood.learned) + self._searches_sigma)])
        self.places = np.split(np.arange(self.start.size), np.cumsum([start.size for start in starts]))
        if self.start.size > MOST_PARAMETERS:
            raise InputError(
                f"The evidence chooses at most {MOST_PARAMETERS} scales and correlations, and this model has "
                f"{self.start.size}. Let blocks share a strength, with a tuple of them as a key of ByTerm."
            )

    def _parts(self, free: Collection[str]) -> list[Part]:
        target, problem = self.target, self.problem
        likelihood = target.likelihood.given({shape.name: shape.start for shape in target.likelihood.learned})
        weights = problem.weights * likelihood.derivatives(problem.y, self._eta, self._constant.sigma).safe_curvature
        coupled = {block.name: each for each in target.couplings for block in each.own(target.blocks)}
        diagonal, parts = problem.matrix.squared_norms(weights), []
        for block in target.active:
            correlation = coupled.get(block.name)
            if correlation is None:
                own, information = [block], np.array([[np.mean(diagonal[block.entries] / block.layout.factor) or 1.0]])
            elif block.name == correlation.term.blocks[0]:
                own = correlation.own(target.blocks)
                effects = np.array([problem.matrix.dot(b.layout.spread(np.ones(b.entries.size))) for b in own])
                information = effects * weights @ effects.T / block.entries.size
                information += np.diag(
                    1e-10 * np.diag(information) + (np.diag(information) == 0)
                )  # Effects may repeat.
            else:
                continue
            parts.append(Part(own, np.array([b.name in free for b in own]), correlation, information))
        return parts

    def point(self, x: Array) -> Point:
        likelihood, sizes = self.target.likelihood, np.exp(x[self.places[-1]]).tolist()
        sigma = self._constant.sigma * sizes.pop() if self._searches_sigma else likelihood.fixed_sigma
        shapes = {
            shape.name: shape.floor + (shape.start - shape.floor) * size
            for shape, size in zip(likelihood.learned, sizes, strict=True)
        }
        places = zip(self.parts, self.places, strict=False)
        roots = [part.root(x[place], sigma or 1.0, likelihood.phi_power) for part, place in places]
        return Point(roots, likelihood.given(shapes), sigma)

    def loss_at(self, x: Array) -> float:
        return self.loss(self.point(x)) if np.abs(x).max(initial=0) < _FURTHEST else math.inf

    def loss(self, point: Point) -> float:
        """−log evidence, up to a constant. It is infinite where rounding leaves nothing of it."""
        try:
            return self.loss_and_sigma(point)[0]
        except np.linalg.LinAlgError:
            return math.inf

    def at_alpha(self, alpha: float) -> tuple[float, float]:
        """The loss and σ when one block is free and has this α, with the likelihood's parameters at their best."""
        (part,) = (part for part in self.parts if part.is_free.any())
        own = np.arcsinh(alpha**-0.5 / part.units)
        others = minimise(lambda others: self.loss_at(np.append(own, others)), self.start[1:])[0]
        x = np.append(own, others)
        return self.loss_and_sigma(self.point(x)) if math.isfinite(self.loss_at(x)) else (math.inf, math.nan)

    def loss_and_sigma(self, point: Point) -> tuple[float, float]:
        problem, likelihood, n_flat = self.problem, point.likelihood, self.target.flat.size
        root = _repeated(self.target, self.parts, point.roots)
        if self._gram is None:
            sigma = point.sigma or 1.0
            v, factorised = self._mode(root, likelihood, sigma)
            misfit = -problem.weights @ likelihood.log_density(problem.y, self._eta, sigma)
        else:
            factorised = Factorised(self._gram, root, self._ridge)
            v = factorised.solve(root.T @ problem.matrix.transpose_dot(problem.weights * (problem.y - problem.offset)))
            squares = problem.weights @ (problem.y - problem.eta(root @ v)) ** 2
            sigma = point.sigma or math.sqrt((squares + self._ridge @ v**2) / (problem.total_weight - n_flat))
            misfit = squares / (2 * sigma**2) + problem.total_weight * math.log(sigma / problem.unit)
        phi = sigma**likelihood.phi_power
        return misfit + (self._ridge @ v**2 / phi + factorised.log_determinant - n_flat * math.log(phi)) / 2, sigma

    @np.errstate(over="ignore", invalid="ignore")
    def _mode(self, root: Any, likelihood: Likelihood, sigma: float) -> tuple[Array, Factorised]:
        """v by Newton's method with step halving, and the Hessian there. The first step starts from the last η."""
        problem, ridge = self.problem, self._ridge

        def objective(v: Array) -> float:
            return float(problem.weights @ likelihood.loss(problem.y, problem.eta(root @ v), sigma) + ridge @ v**2 / 2)

        def pull(by_row: Array) -> Array:
            return root.T @ problem.matrix.transpose_dot(problem.weights * by_row)

        def hessian(eta: Array, curvature: Array) -> Gram:
            if problem.coupling is None:
                return self._columns.gram(problem.weights * curvature)
            seen, every = problem.curved(eta, curvature), self._columns.rest
            square = seen.matrix.gram(every, every, seen.weights)
            return Gram(self._columns, np.zeros((0, 1, 1)), np.zeros((0, every.size)), square)

        def linearised(eta: Array) -> tuple[Array, Array, Factorised, bool]:
            score, curvature, safe_curvature = likelihood.derivatives(problem.y, eta, sigma)
            if not likelihood.is_convex:  # Its curvature is cut off at 0, and Laplace's method needs the true one.
                above, below = (likelihood.derivatives(problem.y, eta + h * sigma, sigma).score for h in (1e-4, -1e-4))
                curvature = (above - below) / (2e-4 * sigma)
            try:
                return score, curvature, Factorised(hessian(eta, curvature), root, ridge), True
            except np.linalg.LinAlgError:
                safe = Factorised(self._columns.gram(problem.weights * safe_curvature), root, ridge)
                return score, safe_curvature, safe, False

        score, curvature, factorised, _ = linearised(self._eta)
        if problem.coupling is None:
            warm = factorised.solve(pull(curvature * (self._eta - problem.offset) - score))
        else:
            model = quadratic_model(problem, self._eta, score, curvature)
            warm = factorised.solve(root.T @ model.gradient(model.y))
        v = min(self._constant.theta, warm, key=objective)
        for _ in range(200):
            eta, value = problem.eta(root @ v), objective(v)
            score, _, factorised, is_exact = linearised(eta)
            step = -factorised.solve(pull(score) + ridge * v)
            movement = np.abs(problem.matrix.dot(root @ step)).max() / sigma
            if movement < 1e-9 + np.max(problem.eta_rounding(root @ v)) / sigma and is_exact:
                self._eta = eta
                return v, factorised
            while movement > 1e-4 and not objective(v + step) <= value:  # Shorter steps change it by only rounding.
                step, movement = step / 2, min(movement, 1e10) / 2
            v = v + step
        raise np.linalg.LinAlgError("The mode has no positive definite Hessian.")


def _repeated(target: Target, parts: Sequence[Part], roots: Sequence[Array]) -> Any:
    """Λ, as a sparse matrix."""
    pieces = [(np.ones(target.flat.size), target.flat, target.flat)] + [
        (root[i, j] / np.sqrt(row.layout.factor), row.entries, column.entries)
        for part, root in zip(parts, roots, strict=True)
        for i, row in enumerate(part.blocks)
        for j, column in enumerate(part.blocks)
    ]
    values, rows, columns = map(np.concatenate, zip(*pieces, strict=True))
    return sparse.csr_array((values, (rows, columns)), shape=(target.size, target.size))
