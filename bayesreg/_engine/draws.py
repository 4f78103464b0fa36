"""Values of all of a model's parameters, by name."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from bayesreg._core.numerics.jit import Array


@dataclass(frozen=True, eq=False)
class Draws:
    """Every array has a row for each draw, chain after chain."""

    theta: Array
    values: Mapping[str, Array]  # σ, each other parameter that is learned, and any local scales that are kept.
    chains: int = 1
    diverging: Array | None = None

    @classmethod
    def at(cls, theta: Array, sigma: Array | float) -> Draws:
        """These points, for a target in which nothing but σ is left to learn."""
        theta = np.atleast_2d(theta)
        return cls(theta, {"sigma": sigma * np.ones(len(theta))})

    def __len__(self) -> int:
        return len(self.theta)

    @property
    def sigma(self) -> Array:
        """Constant if it is fixed, and 1 for a likelihood without one."""
        return self.values["sigma"]

    @property
    def divergences(self) -> int:
        return 0 if self.diverging is None else int(self.diverging.sum())

    def changed(self, name: str, values: Array) -> Draws:
        return replace(self, values={**self.values, name: values})

    def take(self, rows: slice | Array) -> Draws:
        """These draws, as one chain."""
        return Draws(self.theta[rows], {name: values[rows] for name, values in self.values.items()})

    def thinned(self, most: int) -> Draws:
        """At most this many, evenly spaced through the chains."""
        count = min(most, len(self))
        return self.take(np.arange(count) * len(self) // count)

    def as_columns(self) -> Draws:
        """With each parameter as a column, so that it broadcasts against an array of draws × rows."""
        return replace(self, values={name: values[:, None] for name, values in self.values.items()})

    def by_chain(self, values: Array) -> Array:
        return values.reshape(self.chains, len(values) // self.chains, *values.shape[1:])
