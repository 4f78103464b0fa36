"""Sums over the risk sets of Cox's partial likelihood, in O(n) after one sort.

A row's y is its time if it ended in the event, and minus its time if it was censored. Within a stratum the rows are
taken from the latest to the earliest, so that each risk set extends the last. At an event time let E be Σ w exp η over
the rows that fail, and S the same over the others at risk. The loss is Σ c log(S + fE) over that time's terms, less
Σ wη over those that fail. If they weigh D in all, Breslow (1974) has the one term c = D, f = 1, and Efron (1977) has
c = 1 and f = 1/D, 2/D, …, 1.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bayesreg._core.numerics import elementary
from bayesreg._core.numerics.contrasts import Contrasts
from bayesreg._core.numerics.jit import (
    FLAG,
    FLAGS,
    INDICES,
    MATRIX,
    VECTOR,
    Array,
    as_vector,
    inline_kernel,
    kernel,
    takes,
    vector_kernel,
)

_HEADROOM = 200.0  # How far η may rise above the origin that exp η is measured from, before that moves.
_LEAST_MASS = 1e-130  # Contrasts need every row to have some.
_MOST_TERMS = 500  # For one time. Beyond it Efron's sum is taken by quadrature.


def signed_times(time: Array, is_event: Array) -> Array:
    """y. A row that is censored at 0 gets the next time after it, which keeps the sign and changes no risk set."""
    return np.where(is_event, time + 0.0, -np.maximum(time, np.finfo(float).tiny))


@inline_kernel
def _parts(packed: Array) -> Any:
    """From `RiskSets.packed`: its order, slot, weights, opens, term_time, term_weight and term_share."""
    n, times, terms, whole = int(packed[1]), int(packed[2]), int(packed[3]), packed.view(np.uint64)
    a, b = 5 + 3 * n, 5 + 3 * n + times
    by_row = whole[5 : 5 + n], whole[5 + n : 5 + 2 * n], packed[5 + 2 * n : a]
    return (*by_row, packed[a:b], whole[b : b + terms], packed[b + terms : b + 2 * terms], packed[b + 2 * terms :])


@takes(VECTOR, VECTOR)
@vector_kernel
def _masses(packed: Array, eta: Array) -> tuple[Array, Array, Array]:
    """Each sorted row's w exp(η − origin); each time's origin; and what carries a sum over from the time before.

    The origins keep every S + fE from overflowing, and from falling below 1.
    """
    order, slot, weights, opens, _, _, _ = _parts(packed)
    mass, origin, carry, one = np.empty(order.size), np.full(opens.size, -np.inf), np.empty(opens.size), np.uint64(1)
    for k in range(order.size):
        mass[k] = eta[order[k]]
        origin[slot[k] >> one] = max(origin[slot[k] >> one], mass[k])
    level = 0.0
    for g in range(opens.size):
        carry[g] = 1.0
        if opens[g] or origin[g] > level + _HEADROOM:
            carry[g], level = 0.0 if opens[g] else math.exp(level - origin[g]), origin[g]
        origin[g] = level + packed[4]
    for k in range(order.size):
        mass[k] -= origin[slot[k] >> one]
    for k in range(order.size):
        mass[k] = weights[k] * elementary.exp(mass[k])
    return mass, origin, carry


@takes(VECTOR, VECTOR, VECTOR)
@kernel
def _over_sets(packed: Array, carry: Array, by_row: Array) -> Array:
    """For each term, the sum of these values of the sorted rows over its set: S + fE, if they are the masses."""
    _, slot, _, _, time, _, share = _parts(packed)
    sums, by_term, total = np.zeros(2 * carry.size), np.empty(time.size), 0.0
    for k in range(slot.size):
        sums[slot[k]] += by_row[k]
    for g in range(carry.size):
        sums[2 * g] += total if carry[g] == 1 else carry[g] * total
        total = sums[2 * g] + sums[2 * g + 1]
    for t in range(time.size):
        by_term[t] = sums[time[t] + time[t]] + share[t] * sums[time[t] + time[t] + np.uint64(1)]
    return by_term


@takes(VECTOR, VECTOR, VECTOR)
@kernel
def _over_terms(packed: Array, carry: Array, by_term: Array) -> Array:
    """The transpose of `_over_sets`: for each slot, the sum over the terms whose sets hold its rows."""
    _, _, _, _, time, _, share = _parts(packed)
    sums, earlier = np.zeros(2 * carry.size), 0.0
    for t in range(time.size):
        sums[time[t] + time[t]] += by_term[t]
        sums[time[t] + time[t] + np.uint64(1)] += share[t] * by_term[t]
    for g in range(carry.size - 1, -1, -1):
        sums[2 * g] += earlier
        sums[2 * g + 1] += earlier
        earlier = sums[2 * g] if carry[g] == 1 else carry[g] * sums[2 * g]
    return sums


@vector_kernel
def log_partial_likelihood(y: Array, eta: Array, weights: Array, unused: Array, packed: Array, slope: Array) -> float:
    """It has the form of `Kernels.rows`."""
    order, slot, _, _, time, term_weight, _ = _parts(packed)
    mass, origin, carry = _masses(packed, eta)
    sums, total = _over_sets(packed, carry, mass), 0.0
    for t in range(time.size):
        total -= term_weight[t] * origin[time[t]]
    for t in range(time.size):
        total -= term_weight[t] * elementary.log1p(sums[t] - 1)
        sums[t] = term_weight[t] / sums[t]
    hazard = _over_terms(packed, carry, sums)
    for i in range(y.size):
        slope[i] = weights[i] if y[i] >= 0 else 0.0
        total += slope[i] * eta[i]
    for k in range(order.size):
        slope[order[k]] -= mass[k] * hazard[slot[k]]
    return total


@takes(VECTOR, MATRIX, MATRIX)
@kernel
def _expected(packed: Array, etas: Array, out: Array) -> None:
    order, slot, weights, _, _, term_weight, _ = _parts(packed)
    for j in range(len(etas)):
        mass, _, carry = _masses(packed, etas[j])
        hazard = _over_terms(packed, carry, term_weight / _over_sets(packed, carry, mass))
        for k in range(order.size):
            out[j, order[k]] = mass[k] * hazard[slot[k]] / weights[k]


@takes(VECTOR, MATRIX, FLAG, MATRIX, MATRIX)
@kernel
def _by_time(packed: Array, etas: Array, of_logs: bool, out: Array, origins: Array) -> None:
    """For each time, Σ c log(S + fE) or else Σ c/(S + fE), each measured from its origin."""
    _, _, _, _, time, term_weight, _ = _parts(packed)
    for j in range(len(etas)):
        mass, origin, carry = _masses(packed, etas[j])
        sums = _over_sets(packed, carry, mass)
        for t in range(time.size):
            out[j, time[t]] += term_weight[t] * (math.log(sums[t]) if of_logs else 1 / sums[t])
            origins[j, time[t]] = origin[time[t]]


@takes(INDICES, INDICES, VECTOR, VECTOR, FLAGS, MATRIX, MATRIX)
@kernel
def _merges(order: Array, slot: Array, mass: Array, carry: Array, opens: Array, factors: Array, out: Array) -> int:
    """Write each merge's source, sink, the masses of those two, and the hazard that they share. Returns their number.

    `factors` has, for each time, that hazard for the survivors, for those that fail, and for the two together.
    """
    heads, totals, count = np.full(2, -1), np.zeros(2), 0
    for k in range(order.size):
        g, side = divmod(slot[k], 2)
        if k == 0 or slot[k - 1] // 2 < g:
            heads[0], totals[0] = -1 if opens[g] else heads[0], max(totals[0] * carry[g], _LEAST_MASS)
        source, added = order[k], max(mass[k], _LEAST_MASS)
        # The last row to fail at a time also takes its cluster into the survivors'.
        for step in range(2 if side and (k + 1 == order.size or slot[k + 1] != slot[k]) else 1):
            if step:
                source, added, side, heads[1] = heads[1], totals[1], 0, -1
            if heads[side] < 0:
                heads[side], totals[side] = source, added
                continue
            out[0, count], out[1, count], out[2, count], out[3, count] = source, heads[side], added, totals[side]
            totals[side] += added
            out[4, count] = factors[g, 2] + factors[g, 3] * totals[0] if step else factors[g, side]
            count += 1
    return count


@takes(INDICES, VECTOR, FLAGS, INDICES)
@kernel
def _ordered_pairs(slot: Array, weights: Array, opens: Array, rank: Array) -> tuple[float, float]:
    """The weight of the pairs in which the first to fail ranks higher, with ties as half; and that of all pairs."""
    tree, at_rank = np.zeros(rank.size + 1), np.zeros(rank.size + 1)  # Fenwick's (1994) tree of partial sums.
    right = pairs = total = of_other_strata = 0.0
    entered = 0
    for k in range(slot.size):
        if opens[slot[k] // 2] and (k == 0 or slot[k - 1] // 2 < slot[k] // 2):
            of_other_strata = total + weights[entered:k].sum()
        if slot[k] % 2:
            while slot[entered] < slot[k]:
                place = rank[entered]
                at_rank[place] += weights[entered]
                total += weights[entered]
                while place < tree.size:
                    tree[place] += weights[entered]
                    place += place & -place
                entered += 1
            place, below = rank[k] - 1, at_rank[rank[k]] / 2 - of_other_strata
            while place:
                below += tree[place]
                place -= place & -place
            right += weights[k] * below
            pairs += weights[k] * (total - of_other_strata)
    return right, pairs


def _efron_terms(count: Array) -> tuple[Array, Array, Array]:
    """For this many events at each time: each term's time, the number of events that it stands for, and its f."""
    single = np.where(count > _MOST_TERMS, _MOST_TERMS // 4, count).astype(np.int64)
    time = np.repeat(np.arange(count.size), single)
    terms = [(time, np.ones(time.size), np.arange(1.0, time.size + 1) - (np.cumsum(single) - single)[time])]
    for g in np.flatnonzero(count > _MOST_TERMS):
        # Gauss's three-point rule for a sum, on stretches that grow by a twentieth, is right to 12 digits.
        stretches = math.ceil(20 * math.log(count[g] / single[g]))
        edges = np.round(np.geomspace(single[g], count[g], stretches + 1))
        size, middle = np.diff(edges), (edges[:-1] + edges[1:] + 1) / 2
        reach = np.sqrt((3 * size**2 - 7) / 20)
        outer = size * (size**2 - 1) / (24 * reach**2)
        sides = (outer, middle - reach), (size - 2 * outer, middle), (outer, middle + reach)
        terms += [(np.full(stretches, g), *side) for side in sides]
    time, events, place = map(np.concatenate, zip(*terms, strict=True))
    return time, events, place / count[time]


@dataclass(frozen=True, eq=False)
class RiskSets:
    """The `Coupling` of a partial likelihood. Its times are those of events, each within a stratum."""

    size: int  # The number of rows.
    order: Array  # The rows that are in some risk set, sorted.
    slot: Array  # For each of those, twice the last time at which it is at risk, plus 1 if it fails then.
    weights: Array
    time: Array  # For each time: its value,
    stratum: Array
    events: Array  # and D.
    term_time: Array
    term_weight: Array  # c.
    term_share: Array  # f.

    @classmethod
    def of(cls, y: Array, weights: Array, strata: Array, *, efron: bool) -> RiskSets:
        """Whole weights count events. With others Efron's terms share the weight of the tied rows evenly, as in R."""
        order = np.lexsort((y >= 0, -np.abs(y), strata))
        value, stratum, fails = np.abs(y[order]), strata[order], y[order] >= 0
        is_last = fails & np.append((value[1:] != value[:-1]) | (stratum[1:] != stratum[:-1]), True)
        time = np.cumsum(is_last) - is_last
        is_at_risk = stratum == np.append(stratum[is_last], -1)[time]
        order, time, fails = order[is_at_risk], time[is_at_risk], fails[is_at_risk]
        events = np.bincount(time, weights[order] * fails)
        count: Array = events if np.all(weights == np.round(weights)) else np.bincount(time, fails)
        count = count if efron else np.ones(events.size)
        term_time, stands_for, share = _efron_terms(count)
        terms = term_time, stands_for * (events / count)[term_time], share
        return cls(y.size, order, 2 * time + fails, weights[order], value[is_last], stratum[is_last], events, *terms)

    @cached_property
    def opens(self) -> Array:
        """Whether each time is the first of its stratum."""
        return np.diff(self.stratum, prepend=-1) != 0

    @cached_property
    def packed(self) -> Array:
        """All that a kernel needs, in one vector of floats. Whole numbers keep their bits."""
        order, slot, time = (part.astype(np.int64).view(np.float64) for part in (self.order, self.slot, self.term_time))
        least = math.log(self.weights.min(initial=1) * self.term_share.min(initial=1) / 2)
        head = [self.weights.sum(), order.size, self.time.size, time.size, least]
        return np.concatenate([head, order, slot, self.weights, self.opens, time, self.term_weight, self.term_share])

    @property
    def compares(self) -> bool:
        """Whether some risk set holds two rows."""
        return bool(self.order.size > np.count_nonzero(self.opens))

    # These take η along the last axis.

    def expected(self, eta: Array) -> Array:
        """Each row's cumulative hazard at its own time: the events that the model expects of one copy of it."""
        out = np.zeros(eta.shape)
        _expected(self.packed, as_vector(eta).reshape(-1, self.size), out.reshape(-1, self.size))
        return out

    def _summed(self, eta: Array, of_logs: bool) -> Array:
        etas = as_vector(eta).reshape(-1, self.size)
        out = np.zeros((2, len(etas), self.time.size))
        _by_time(self.packed, etas, of_logs, *out)
        return out.reshape(2, *eta.shape[:-1], self.time.size)

    def losses(self, eta: Array) -> Array:
        """For one copy of each row. The rows that fail together share their time's terms."""
        (sums, origin), out, fails = self._summed(eta, True), np.zeros(eta.shape), self.slot % 2 == 1
        rows, time = self.order[fails], self.slot[fails] // 2
        out[..., rows] = (sums / self.events)[..., time] + (origin[..., time] - eta[..., rows])
        return out

    def log_jumps(self, eta: Array) -> Array:
        """The log of the step that the cumulative hazard at η = 0 takes at each time."""
        sums, origin = self._summed(eta, False)
        return np.log(sums) - origin

    # These take one η.

    def contrasts(self, eta: Array, weights: Array) -> Contrasts:
        """The weights must be the ones that these sets were made with."""
        mass, _, carry = _masses(self.packed, as_vector(eta))
        sums = _over_sets(self.packed, carry, mass)
        hazard = _over_terms(self.packed, carry, self.term_weight / sums).reshape(-1, 2)
        earlier = np.append((carry * hazard[:, 0])[1:], 0.0)
        between = np.bincount(self.term_time, self.term_weight / sums * self.term_share / sums)
        out, factors = np.empty((5, self.order.size)), np.column_stack([hazard, earlier, between])
        source, sink, added, held, shared = out[
            :, : _merges(self.order, self.slot, mass, carry, self.opens, factors, out)
        ]
        share, rest = added / (added + held), held / (added + held)
        weight = np.maximum(np.minimum(added, held) * np.maximum(share, rest) * shared, 1e-290)
        return Contrasts(self.size, source.astype(np.int64), sink.astype(np.int64), share, rest, weight)

    def residuals(self, eta: Array, by_time: Array) -> Array:
        """Each row's events less those expected, for all its copies, with each time's multiplied by this number."""
        (mass, _, carry), out = _masses(self.packed, as_vector(eta)), np.zeros(self.size)
        by_term = self.term_weight * by_time[self.term_time] / _over_sets(self.packed, carry, mass)
        seen = self.weights * (self.slot % 2) * by_time[self.slot // 2]
        out[self.order] = seen - mass * _over_terms(self.packed, carry, by_term)[self.slot]
        return out

    def deviations(self, eta: Array, columns: Array) -> tuple[Array, Array, Array]:
        """How far the rows of each column (rows × columns) lie from the means of their risk sets.

        For one copy of each row, returns its Schoenfeld residual (0 if it is censored), its score residual, and its
        part of the column's information (Therneau and Grambsch 2000).
        """
        packed, (mass, _, carry), fails = self.packed, _masses(self.packed, as_vector(eta)), self.slot % 2
        sums, out = _over_sets(packed, carry, mass), np.zeros((3, *columns.shape))

        def over_own_sets(by_term: Array) -> Array:
            return mass / self.weights * _over_terms(packed, carry, self.term_weight / sums * by_term)[self.slot]

        expected = over_own_sets(np.ones(sums.size))
        for j, x in enumerate(columns[self.order].T):
            mean = _over_sets(packed, carry, mass * x) / sums
            at_event = fails * (
                x - (np.bincount(self.term_time, self.term_weight * mean) / self.events)[self.slot // 2]
            )
            first, second = over_own_sets(mean), over_own_sets(mean**2)
            out[:, self.order, j] = at_event, at_event - expected * x + first, (expected * x - 2 * first) * x + second
        return out[0], out[1], np.maximum(out[2], 0)

    def concordance(self, eta: Array) -> float:
        """Harrell's C: of the pairs in a stratum where one row is seen to fail first, the share that η ranks so."""
        value, stratum = np.round(eta[self.order], 12), self.stratum[self.slot // 2]  # Equal rows may round apart.
        rising, rank = np.lexsort((value, stratum)), np.empty(value.size, np.int64)
        rank[rising] = np.cumsum((np.diff(value[rising], prepend=np.inf) != 0) | (np.diff(stratum, prepend=-1) != 0))
        right, pairs = _ordered_pairs(self.slot, self.weights, self.opens, rank)
        return right / pairs if pairs > 1e-12 * self.weights.sum() * self.events.sum() else math.nan

    def margins(self) -> Any:
        """A sparse M of O(n) differences between rows: the loss never rises along a change in η just if Mη ≥ 0.

        One event stands for each time. It must not fall below the rows that leave the risk set before the next, nor
        below that next event, and must stay level with the events that tie with it.
        """
        time = self.slot // 2
        is_last = np.diff(time, append=self.time.size) > 0
        last, follows, is_tied = self.order[is_last], np.flatnonzero(~self.opens), ~is_last & (self.slot % 2 == 1)
        first = np.concatenate([last[time[~is_last]], last[follows], self.order[is_tied]])
        second = np.concatenate([self.order[~is_last], last[follows - 1], last[time[is_tied]]])
        identity = sparse.eye_array(self.size, format="csr")
        return identity[first] - identity[second]
