"""The probabilities of subsets under a Gaussian likelihood, where each has a closed form, and the search among them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from bayesreg._core.numerics.jit import Array
from bayesreg._engine.terms import Terms

TIE = 1e-7  # Log odds that rounding could give.
_MOST_ENUMERATED_FLOATS = 2**23
_MOST_SWAPPED = 50  # A larger subset moves several terms at a time, and tries no swaps.
_SHAKES = 24


def _elimination_order(terms: Terms) -> Array:
    return np.argsort(-terms.sizes, kind="stable")


def can_enumerate(terms: Terms, most: int) -> bool:
    """Whether there are at most this many terms, and their columns leave `every_subset` enough room."""
    if len(terms) > most:
        return False
    left = terms.entries.size + 1 - np.cumsum(terms.sizes[_elimination_order(terms)])
    return bool(np.max(2.0 ** np.arange(1, len(terms) + 1) * left**2) <= _MOST_ENUMERATED_FLOATS)


def _root(matrix: Array) -> Array:
    """The lower Cholesky factor of each of these matrices, which would be at least the identity but for rounding."""
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(matrix)
        half = np.sqrt(np.maximum(values, 1))[..., None] * vectors.swapaxes(-1, -2)
        upper = np.linalg.qr(half, mode="r")
        return (upper * np.sign(np.diagonal(upper, axis1=-2, axis2=-1))[..., None]).swapaxes(-1, -2)


def _log_diagonal(root: Array) -> Array:
    return np.log(np.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1)


@dataclass(frozen=True, eq=False)
class GaussianSubsets:
    """The terms' columns are in units of the slab's sd over σ, and all other coefficients are integrated out.

    That leaves the Gram matrix G = XᵀX − ZᵀZ and the pull t. A subset S explains t_Sᵀ(I + G_SS)⁻¹t_S of the sum of
    squares, and pays ½ log det(I + G_SS) for it.
    """

    terms: Terms
    columns: Array  # X, a row for each of the terms' entries; and Z likewise.
    explained: Array
    pull: Array
    variance: float
    total: float | None = None  # The sum of squares with no term in, if σ is to be integrated out,
    freedom: float = 0.0  # and its degrees of freedom.
    _rows: dict[int, Array] = field(default_factory=dict)

    def _gram_rows(self, positions: Array) -> Array:
        new = [j for j in positions.tolist() if j not in self._rows]
        rows = self.columns[new] @ self.columns.T - self.explained[new] @ self.explained.T if new else ()
        self._rows.update(zip(new, rows, strict=True))
        return np.reshape([self._rows[j] for j in positions.tolist()], (-1, self.pull.size))

    @cached_property
    def _by_size(self) -> list[tuple[Array, Array, Array]]:
        """For each size of term: those terms, their positions (terms × size), and their own blocks of I + G."""
        found = []
        for size in np.unique(self.terms.sizes):
            which = np.flatnonzero(self.terms.sizes == size)
            own = self.terms.starts[which, None] + np.arange(size)
            whole, part = (np.einsum("gim,gjm->gij", *[each[own]] * 2) for each in (self.columns, self.explained))
            found.append((which, own, whole - part + np.eye(size)))
        return found

    def _evidence(self, fit: Any, price: Any) -> Any:
        if self.total is None:
            return fit / (2 * self.variance) - price
        return -self.freedom / 2 * np.log(np.maximum(1 - fit / self.total, 1e-15)) - price

    def every_subset(self, count: int) -> Array:
        """The most probable subsets of all, best first.

        Each term in turn doubles a stack of Schur complements: one half leaves it out, and the other eliminates it.
        """
        terms, order = self.terms, _elimination_order(self.terms)
        positions = np.concatenate([np.arange(terms.starts[g], terms.starts[g + 1]) for g in order])
        gram, pull = self._gram_rows(positions)[:, positions] + np.eye(positions.size), self.pull[positions]
        stack, price = np.block([[gram, pull[:, None]], [pull, 0.0]])[None], np.zeros(1)
        counts = np.zeros((1, len(terms.blocks)), np.int8)
        for g in order:
            size, taken, paid = terms.sizes[g], stack, price
            for _ in range(size):
                pivot, edge = np.maximum(taken[:, 0, 0], 1), taken[:, 0, 1:]
                taken = taken[:, 1:, 1:] - (edge / pivot[:, None])[:, :, None] * edge[:, None]
                paid = paid + np.log(pivot) / 2
            stack, price = np.concatenate([stack[:, size:, size:], taken]), np.concatenate([price, paid])
            counts = np.concatenate([counts, counts + (np.arange(len(terms.blocks)) == terms.block_of[g])])
        prior = terms.log_priors[np.arange(len(terms.blocks)), counts].sum(axis=1)
        scores = self._evidence(-stack[:, 0, 0], price) + prior
        best = np.argpartition(-scores, min(count, scores.size - 1))[:count]
        return (best[np.argsort(-scores[best], kind="stable"), None] >> np.argsort(order) & 1).astype(bool)

    def _factorised(self, subset: Array) -> tuple[Array, Array, Array]:
        """The subset's positions, the Cholesky factor of its I + G, and its rows of G."""
        used = np.flatnonzero(self.terms.by_column(subset))
        rows = self._gram_rows(used)
        return used, _root(rows[:, used] + np.eye(used.size)), rows

    def score(self, subset: Array) -> float:
        """The subset's log probability, up to a constant."""
        used, root, _ = self._factorised(subset)
        solved = lapack.dtrtrs(root, self.pull[used], lower=1)[0] if used.size else np.zeros(0)
        return float(self._evidence(solved @ solved, _log_diagonal(root)) + self.terms.log_prior(subset))

    def flips(self, subset: Array) -> Array:
        """For each term, the `score` with that term alone changed."""
        terms, (used, root, rows) = self.terms, self._factorised(subset)
        inverse = lapack.dtrtri(root, lower=1)[0] if used.size else root
        edge, solved = rows.T @ inverse.T, inverse @ self.pull[used]
        pull, mean = self.pull - edge @ solved, solved @ inverse
        fit, price = np.full(len(terms), solved @ solved), np.full(len(terms), _log_diagonal(root))
        for which, own, square in self._by_size:
            inside = subset[which]
            place = np.searchsorted(used, own[inside])
            # A term that is out has a Schur complement. One that is in has that complement's inverse.
            block, vector = square - np.einsum("gik,gjk->gij", *[edge[own]] * 2), pull[own]
            block[inside], vector[inside] = np.einsum("gik,gjk->gij", *[inverse.T[place]] * 2), mean[place]
            if own.shape[1] == 1:
                pivot = np.maximum(block[:, 0, 0], np.where(inside, 1e-300, 1))
                change, paid = vector[:, 0] ** 2 / pivot, np.log(pivot) / 2
            else:
                values, vectors = np.linalg.eigh(block)
                values = np.maximum(values, np.where(inside[:, None], 1e-300, 1))
                change = np.sum(np.einsum("gi,gij->gj", vector, vectors) ** 2 / values, axis=1)
                paid = np.log(values).sum(axis=1) / 2
            fit[which] += np.where(inside, -change, change)
            price[which] += paid
        count, table = terms.counts(subset)[terms.block_of], terms.log_priors
        prior = table[terms.block_of, count + np.where(subset, -1, 1)] - table[terms.block_of, count]
        return self._evidence(fit, price) + terms.log_prior(subset) + prior

    def _best_flips(self, subset: Array, count: int, spared: int = -1) -> Iterator[tuple[float, Array]]:
        scores = self.flips(subset)
        for g in np.argsort(-scores)[: count + 1]:
            if g != spared:
                yield float(scores[g]), _flipped(subset, g)

    def neighbours(self, subset: Array, count: int) -> list[tuple[float, Array]]:
        """The best subsets with one term more, one less, or one changed for another; best first, with their scores."""
        found = list(self._best_flips(subset, count))
        for g in np.flatnonzero(subset) if subset.sum() <= _MOST_SWAPPED else ():
            found += self._best_flips(_flipped(subset, g), count, spared=int(g))
        return sorted(found, key=lambda pair: -pair[0])[:count]

    def climb(self, subset: Array) -> Array:
        """Stepwise search, to a subset that no neighbour beats."""
        height = self.score(subset)
        while True:
            for other in self._steps(subset, height):
                if (score := self.score(other)) > height + TIE:
                    subset, height = other, score
                    break
            else:
                return subset

    def _steps(self, subset: Array, height: float) -> Iterator[Array]:
        """What may improve on a subset, the cheapest to find first."""
        scores = self.flips(subset)
        better = np.argsort(-scores)[: np.count_nonzero(scores > height + TIE)]
        count = better.size if subset.sum() > _MOST_SWAPPED else min(better.size, 1)
        while count:
            yield _flipped(subset, better[:count])
            count //= 2
        yield self.neighbours(subset, 1)[0][1]

    def explore(self, subset: Array) -> Array:
        """Iterated local search: force a few terms in or out, climb again, and keep the result if it is better.

        Terms that help only together need that. The seed is fixed, so the answer is too.
        """
        rng, best = np.random.default_rng(0), self.climb(subset)
        if self.pull.size <= 2000 and self.score(~np.zeros_like(best)) > self.score(best) - 20 * len(self.terms) ** 0.5:
            best = max(best, self.climb(~np.zeros_like(best)), key=self.score)
        for shake in range(_SHAKES if best.sum() <= _MOST_SWAPPED else 0):
            start = best & (rng.random(best.size) < (1.0, 0.8, 0.5)[shake % 3])
            for _ in range(min(2 + shake % 7, int(np.count_nonzero(~start)))):
                noise = rng.gumbel(size=start.size) * shake / 8
                start = _flipped(start, np.argmax(np.where(start, -np.inf, self.flips(start) + noise)))
            if self.score(found := self.climb(start)) > self.score(best) + TIE:
                best = found
        return best


def _flipped(subset: Array, which: Any) -> Array:
    changed = subset.copy()
    changed[which] ^= True
    return changed
