"""Inclusion probabilities: those of one posterior, and how they move with the prior."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter, PercentFormatter

from bayesreg._core.errors import InputError, require_count, suggestion
from bayesreg._engine.answers import Estimate, Sample
from bayesreg._plots.style import GREY, INK, MODE, PALETTE, POSTERIOR, distinct, legend_below, styled_axes
from bayesreg._studies.sensitivity.axes import ALPHA, SCALE
from bayesreg._studies.summaries.inclusion import inclusion_of, mode_terms

_MOST_LINES = 7


def inclusion(mode: Estimate | None, posterior: Sample, ax: Axes | None, top: int = 25) -> Axes:
    """A bar for each of the `top` most probable terms. With a mode, those that it holds are marked."""
    require_count("top", top)
    table = inclusion_of(posterior)
    shown = table.sort_values("inclusion", ascending=False, kind="stable").head(top)
    ax, places = styled_axes(ax, height=1.7 + 0.24 * len(shown)), np.arange(len(shown))
    ax.barh(places, shown["inclusion"], 0.66, color=POSTERIOR, alpha=0.8, label="posterior, ± 2 Monte Carlo errors")
    ends = (np.clip(shown["inclusion"] + side * 2 * shown["mcse"], 0, 1) for side in (-1, 1))
    ax.hlines(places, *ends, color=INK, linewidth=1.2)
    if shown["prior"].between(0, 1, inclusive="neither").any():
        ax.plot(shown["prior"], places, "|", color=INK, markersize=11, label="prior")
    if mode is not None and (held := places[shown.index.isin(mode_terms(mode.blocks, mode.theta))]).size:
        ax.plot(np.full(held.size, 1.03), held, "D", color=MODE, markersize=5, label="in the mode")
    ax.axvline(0.5, color=GREY, linewidth=0.8, linestyle=":")
    ax.set_yticks(places, distinct(shown.index))
    ax.grid(axis="y", visible=False)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlim=(0, 1.06), ylim=(len(shown) - 0.4, -0.6), xlabel="probability that the term is in the model")
    if len(shown) < len(table):
        ax.set_ylabel(f"the leading {len(shown)} of {len(table):,}")
    legend_below(ax)
    return ax


def plot_inclusion_study(table: pd.DataFrame, ax: Axes | None, kind: str, terms: str | Sequence[str] | None) -> Axes:
    """From `Sensitivity.inclusion`: along the slab's width for the kind `"slab"`, and else along the prior odds."""
    table = table[table["likelihood"] == table["likelihood"].iloc[0]]
    if kind == "slab":
        along = next((axis for axis in (ALPHA, SCALE) if (table["grid"] == axis).any()), ALPHA)
        table, label = table[table["grid"] == along], "α: a narrower slab →" if along == ALPHA else "the slab's scale"
    else:
        along, label = "prior_inclusion", "prior probability of each term"
        table = table[(table["grid"] == "") & table[along].between(0, 1, inclusive="neither")]
    if table.empty:
        raise InputError(f"kind={kind!r} needs a study over {'alphas or scales' if kind == 'slab' else 'inclusions'}.")
    lines = table.pivot_table("inclusion", along, "term", sort=False).sort_index()
    names = [terms] if isinstance(terms, str) else terms or (lines.max() - lines.min()).nlargest(_MOST_LINES).index
    for name in (name for name in names if name not in lines):
        raise InputError(f"The study has no term {name!r}. {suggestion(name, lines.columns)}")
    ax, others = styled_axes(ax), lines.drop(columns=names)
    if others.size:
        ax.plot(others[others.max().nlargest(200).index], color=GREY, linewidth=0.7, alpha=0.5)
    for number, (name, text) in enumerate(zip(names, distinct(names), strict=True)):
        ax.plot(lines[name], "o-", color=PALETTE[number % len(PALETTE)], markersize=3, label=" " + text)
    ax.set(
        xscale="log" if kind == "slab" else "logit", xlabel=label, ylim=(-0.02, 1.02), ylabel="inclusion probability"
    )
    if kind != "slab":
        ax.set_xticks(lines.index, [f"{value:g}" for value in lines.index])
        ax.xaxis.set_minor_formatter(NullFormatter())
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    legend_below(ax)
    return ax
