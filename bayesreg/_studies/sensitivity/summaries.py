"""Each quantity's posterior as columns of the study's table, in closed form or from weighted draws."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import batches
from bayesreg._engine.sample.closed_form import ClosedForm
from bayesreg._engine.tails import Tails
from bayesreg._engine.target import Target
from bayesreg._studies.sensitivity.quantities import Quantities
from bayesreg._studies.sensitivity.reweighting import Anchor, Weights, weighted_error

COLUMNS = ("mean", "sd", "lower", "median", "upper", "p_positive", "mcse", "p_zero")


def exact_summary(form: ClosedForm, tails: Tails, quantities: Quantities, levels: Array) -> Array:
    """`COLUMNS` × quantities; `levels` are those of the three quantiles."""
    quantities = quantities.seen_by(form.target.design)
    summary, (count, size) = np.zeros((len(COLUMNS), len(quantities.names))), quantities.matrix.shape
    for part in batches(count, 4 * max(size, 3 * form.nodes.alpha.size)):
        found = form.marginals(quantities.matrix[part].toarray(), quantities.constant[part], levels)
        summary[:-2, part] = np.vstack(found)
    if quantities.has_sigma:
        summary[:-2, -1] = np.hstack([*form.sigma_marginal(levels), 1.0])
    return _without_missing_moments(summary, quantities.tail_indices(form.target, None, tails))


def weighted_summaries(
    anchor: Anchor, members: Sequence[tuple[Target, Weights, Tails]], quantities: Quantities, levels: Array
) -> Iterator[Array]:
    """The same for each posterior that is drawn from this anchor."""
    draws = anchor.run.draws
    values = quantities.seen_by(anchor.target.design).values(draws.theta, draws.sigma)
    order, first, is_positive = np.argsort(values), values[:, :1], values > quantities.nulls[:, None]
    ordered, change = np.take_along_axis(values, order, axis=1), values - first  # What is fixed keeps an sd of 0.
    for target, found, tails in members:
        weights = found.values
        mean, in_order = change @ weights, weights[order]
        sd = np.sqrt((change - mean[:, None]) ** 2 @ weights / max(1 - weights @ weights, 1e-300))
        reached = np.cumsum(in_order, axis=1) - in_order / 2
        quantiles = np.transpose([np.interp(levels, *pair) for pair in zip(reached, ordered, strict=True)])
        positive = np.where(is_positive.all(axis=1), 1.0, np.minimum(is_positive @ weights, 1))
        error = weighted_error(change, weights, draws.chains)
        summary = np.vstack(
            [first.T + mean, sd, quantiles, positive, error, (values == quantities.nulls[:, None]) @ weights]
        )
        indices = quantities.seen_by(target.design).tail_indices(target, anchor.draws_for(target), tails)
        yield _without_missing_moments(summary, indices)


def _without_missing_moments(summary: Array, indices: Array) -> Array:
    for column, order in (("mean", 1), ("sd", 2), ("mcse", 2)):
        summary[COLUMNS.index(column), indices <= order] = np.nan
    return summary
