"""A prior on the differences between neighbouring coefficients."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, special

from bayesreg._core.errors import InputError, listed, require_count
from bayesreg._core.numerics.curve import Curve
from bayesreg._core.numerics.frame import Frame
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.penalty import Penalty
from bayesreg.priors._base import BlockPrior, Constants, FactoredPrior, HeavyTail, Kernels, ScaleLaw, Values
from bayesreg.priors._layout import INTERCEPT_POSITION, Columns, Layout

# By order. The basis is dense, and its condition number grows as the number of columns to the power of the order.
MOST_COLUMNS = {1: 2000, 2: 2000, 3: 500, 4: 150}


@dataclass(frozen=True, repr=False)
class Differences(BlockPrior):
    """Another prior, put on the differences of the coefficients in column order. Their null space is flat.

    With `Laplace` it is the fused lasso (Tibshirani et al. 2005) or, from order 2, the trend filter (Kim et al. 2009).
    With `Gaussian` it is a random walk, whose mode is Whittaker's smoother. Like every prior it acts on the
    coefficients of the standardised columns, so give the model `standardize=False` to difference the raw ones.
    A constant column that standardising sets aside is skipped.

    Args:
        prior: Any that shrinks to 0, such as `Gaussian`, `Laplace`, `MCP` or `Horseshoe`, at any strength. Its
            `penalty_factor` and `groups` know each difference by the last column in it.
        order: 1 shrinks towards a constant, 2 towards a line, and so on to 4. Orders 1 and 2 take up to 2,000 columns,
            order 3 takes 500, and order 4 takes 150.
    """

    prior: BlockPrior
    order: int = 1

    name = "differences"

    def __post_init__(self) -> None:
        require_count("order", self.order)
        inner, order = self.prior, int(self.order)
        if isinstance(inner, Differences):
            order += inner.order
            inner = inner.prior
        if not isinstance(inner, FactoredPrior) or inner.selects:
            raise InputError(f"Differences needs a prior that shrinks, as in Differences(Laplace()); got {inner!r}.")
        if order not in MOST_COLUMNS:
            raise InputError(f"Differences takes an order from 1 to {max(MOST_COLUMNS)}, not {order}.")
        object.__setattr__(self, "prior", inner)
        object.__setattr__(self, "order", order)

    def __repr__(self) -> str:
        return f"Differences({self.prior!r}{f', order={self.order}' * (self.order > 1)})"

    def in_words(self) -> str:
        return f"{self.prior.in_words()}, on differences" + f" of order {self.order}" * (self.order > 1)

    @property
    def unwrapped(self) -> BlockPrior:
        return self.prior

    def wrapping(self, prior: BlockPrior) -> BlockPrior:
        return replace(self, prior=prior)

    # The coordinates

    def _sequences(self, columns: Columns) -> list[Array]:
        """The positions of the columns whose coefficients are differenced, in order: a sequence for each class."""
        if INTERCEPT_POSITION in columns.members:
            raise InputError(
                "Differences cannot cover the intercept, which has no neighbours. Leave it out of the key."
            )
        count, most = np.unique(columns.members // columns.copies).size, MOST_COLUMNS[self.order]
        if 0 < count <= self.order:
            raise InputError(
                f"Differences of order {self.order} need at least {self.order + 1} columns, but the block has only "
                f"{listed(columns.member_names)}. Lower the order, or give the block more columns."
            )
        if count > most:
            raise InputError(
                f"Differences of order {self.order} take at most {most:,} columns, and the block has {count:,}. "
                "Pool neighbouring columns, or use a smooth."
            )
        varies = (columns.entries >= 0) | np.isin(columns.members, columns.references)
        used = np.setdiff1d(columns.members[varies], columns.flat).astype(int)
        return [used[used % columns.copies == k] for k in range(columns.copies)]

    def layout(self, columns: Columns) -> Layout:
        differenced = np.sort(np.concatenate([sequence[self.order :] for sequence in self._sequences(columns)]))
        return self.prior.layout(replace(columns, members=differenced))

    def frame(self, columns: Columns) -> Frame:
        """θ holds the first coefficient and its differences below the order, and then the differences themselves.

        Summing them up again is a unit triangle of binomial coefficients (Newton's forward formula).
        """
        members = columns.members[columns.entries >= 0]
        by_position, basis = np.argsort(members), np.eye(members.size)
        for sequence in self._sequences(columns):
            places, steps = by_position[np.isin(members[by_position], sequence)], np.arange(sequence.size)
            sums = np.tril(linalg.toeplitz(special.comb(steps + self.order - 1, self.order - 1)))
            sums[:, : self.order] = special.comb(steps[:, None], steps[: self.order])
            is_kept = np.isin(sequence, members)  # A reference class's entry is 0.
            basis[np.ix_(places, places)] = np.round(sums)[np.ix_(is_kept, is_kept)]
        return Frame(np.zeros(members.size), basis)

    def describe(self, layout: Layout, sigma: float | None) -> tuple[str, str]:
        symbol = "Δ" + ["", "²", "³", "⁴"][self.order - 1] + "β"
        penalty, law = self.prior.describe(layout, sigma)
        return penalty.replace("βⱼ²", "(βⱼ)²").replace("β", symbol), law.replace("βⱼ²", "(βⱼ)²").replace("β", symbol)

    # All else is the wrapped prior's

    @property
    def is_convex(self) -> bool:  # type: ignore[override]
        return self.prior.is_convex

    @property
    def is_quadratic(self) -> bool:  # type: ignore[override]
        return self.prior.is_quadratic

    @property
    def has_pole(self) -> bool:  # type: ignore[override]
        return self.prior.has_pole

    @property
    def curve(self) -> Curve | None:
        return self.prior.curve

    @property
    def fixed_alpha(self) -> float | None:
        return self.prior.fixed_alpha

    @property
    def tuning_criterion(self) -> str | None:
        return self.prior.tuning_criterion

    @property
    def kernels(self) -> Kernels:
        return self.prior.kernels

    def at_alpha(self, alpha: float | str) -> BlockPrior:
        return self.wrapping(self.prior.at_alpha(alpha))

    def at_scale(self, scale: float) -> BlockPrior:
        return self.wrapping(self.prior.at_scale(scale))

    def with_lighter_tail(self, index: float) -> BlockPrior | None:
        lighter = self.prior.with_lighter_tail(index)
        return None if lighter is None else self.wrapping(lighter)

    def alpha_of(self, layout: Layout, scale: Values, sigma: Values) -> Any:
        return self.prior.alpha_of(layout, scale, sigma)

    def scale_law(self, layout: Layout) -> ScaleLaw:
        return self.prior.scale_law(layout)

    def tails(self, layout: Layout) -> list[HeavyTail]:
        return self.prior.tails(layout)

    def penalty(self, layout: Layout, scale: float, sigma: float, theta: Array) -> Penalty:
        return self.prior.penalty(layout, scale, sigma, theta)

    def log_density(self, layout: Layout, beta: Array, scale: Values, sigma: Values, local: Any = None) -> Array:
        return self.prior.log_density(layout, beta, scale, sigma, local)

    def log_density_slope(self, layout: Layout, beta: Array, scale: Values, sigma: Values, local: Any = None) -> Array:
        return self.prior.log_density_slope(layout, beta, scale, sigma, local)

    def draw(self, rng: np.random.Generator, layout: Layout, scale: Array, sigma: Array) -> Array:
        return self.prior.draw(rng, layout, scale, sigma)

    def constants(self, layout: Layout) -> Constants:
        return self.prior.constants(layout)

    def pymc(self, layout: Layout, scale: Any, sigma: Any, unit: Any, suffix: str) -> Any:
        return self.prior.pymc(layout, scale, sigma, unit, suffix)
