"""The terms that have many columns: a smooth as its curve, and a group effect level by level."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle
from typing import Any, TypeVar

import numpy as np
from matplotlib.axes import Axes

from bayesreg._core.errors import InputError, suggestion
from bayesreg._core.terms import GroupTerm, SmoothTerm, blocks_named
from bayesreg._engine.answers import Estimate, Sample
from bayesreg._plots.columns import MOST_ROWS
from bayesreg._plots.style import (
    GREY,
    MODE,
    PALETTE,
    POSTERIOR,
    distinct,
    interval_label,
    legend_below,
    plain,
    styled_axes,
)
from bayesreg._studies.arguments import tails_of
from bayesreg._studies.summaries.own_terms import coefficients_of, curve_of

Term = TypeVar("Term", GroupTerm, SmoothTerm)


def _chosen(key: Any, terms: Sequence[Term], example: str) -> tuple[Term, tuple[str, ...]]:
    """The term that a key names, or the first, and those of its blocks that the key stands for."""
    if not terms:
        raise InputError(f"This plot needs a model whose formula has a term such as {example}.")
    blocks = terms[0].blocks if key is None else blocks_named(key, terms)
    if not blocks:
        known = [name for term in terms for name in term.blocks]
        raise InputError(f"There is no term {key!r} of the kind {example} to draw. {suggestion(key, known)}")
    return next(term for term in terms if blocks[0] in term.blocks), blocks


def smooth(
    mode: Estimate | None, posterior: Sample | None, ax: Axes | None, *, term: Any = None, prob: float = 0.95
) -> Axes:
    """A smooth's share of η, with a pointwise band. There is one curve for each level of `by`, and each class."""
    fit, tails = mode or posterior, tails_of(prob)
    assert fit is not None
    found, blocks = _chosen(term, fit.design.smooths, "s(x)")
    curves = {name: (block, copy) for block in blocks for copy, name in enumerate(fit.design.by_class(block))}
    ax, is_alone = styled_axes(ax), len(curves) == 1
    ax.axhline(0, color=GREY, linewidth=0.9)
    for curve, name, colour in zip(curves.values(), distinct(curves), cycle(PALETTE)):
        if posterior is not None:
            x, values = curve_of(posterior, *curve)
            lower, median, upper = np.quantile(values, [tails[0], 0.5, tails[1]], axis=0)
            label = interval_label(tails) if is_alone else None
            ax.fill_between(x, lower, upper, color=colour, alpha=0.2, linewidth=0, label=label)
            ax.plot(x, median, color=colour, linewidth=1.8, label="median" if is_alone else name)
        if mode is not None:
            x, values = curve_of(mode, *curve)
            label = "mode" if is_alone else name if posterior is None else None
            style = "-" if posterior is None else "--"
            ax.plot(x, values[0], style, color=MODE if is_alone else colour, linewidth=1.5, label=label)
    ax.set(xlabel=plain(found.variable), ylabel=f"{plain(blocks[0] if is_alone else found.spellings[1])}, added to η")
    ax.margins(x=0.01)
    legend_below(ax)
    return ax


def groups(
    mode: Estimate | None, posterior: Sample | None, ax: Axes | None, *, term: Any = None, prob: float = 0.95
) -> Axes:
    """The levels of one effect, from the lowest to the highest. They are named if they are few."""
    fit, tails = mode or posterior, tails_of(prob)
    assert fit is not None
    found, (block, *_) = _chosen(term, fit.design.groups, "(1 | g)")
    quantiles = np.quantile(coefficients_of(posterior or fit, block), [tails[0], 0.5, tails[1]], axis=0)
    order, count = np.argsort(quantiles[1], kind="stable"), len(found.levels)
    lower, median, upper = quantiles[:, order]
    is_named, ranks = count <= MOST_ROWS, np.arange(1, count + 1)
    ax = styled_axes(ax, height=max(1.3 + 0.22 * count, 2.6) if is_named else 5.0)
    ax.axvline(0, color=GREY, linewidth=0.9)
    marks: dict[str, Any] = {"markersize": 5 if is_named else 1.5, "rasterized": count > 2000}
    if posterior is not None:
        width, alpha = (2, 1.0) if is_named else (float(np.clip(200 / count, 0.4, 1.5)), 0.35)
        ax.hlines(ranks, lower, upper, color=POSTERIOR, linewidth=width, alpha=alpha, label=interval_label(tails))
        ax.plot(median, ranks, "o", color=POSTERIOR, label="median", **marks)
    if mode is not None:
        ax.plot(coefficients_of(mode, block)[0, order], ranks, "D", color=MODE, label="mode", **marks)
    if is_named:
        ax.set_yticks(ranks, distinct(found.levels[level] for level in order))
        ax.tick_params(axis="y", length=0)
    ax.set(xlabel=f"effect of {plain(block)}", ylabel=plain(found.factor) + ", by rank" * (not is_named))
    legend_below(ax)
    return ax
