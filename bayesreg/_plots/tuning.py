"""The validation curve, and held-out predictions."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesreg._engine.blocks import ZERO_SCALE_ALPHA
from bayesreg._plots.fit_times import held_out_curves
from bayesreg._plots.style import ACCENT, GREY, MODE, PALETTE, POSTERIOR, distinct, dots, legend_below, styled_axes

_EVIDENCE_SHOWN = 20  # Beyond this many log units from the peak, the curve says nothing more.


def plot_curve(
    scores: pd.DataFrame,
    l1_ratio: float | None,
    chosen: tuple[float, float],
    method: str,
    is_evidence: bool,
    ax: Axes | None,
) -> Axes:
    """`chosen` holds the best α, and the largest within a standard error of it."""
    ax, (alpha, alpha_1se) = styled_axes(ax), chosen
    curve = scores.xs(l1_ratio) if scores.index.nlevels > 1 else scores
    best = curve.loc[alpha]
    several = scores.index.nlevels > 1
    if several:
        others = scores.drop(index=l1_ratio, level=0).groupby(level=0)
        for number, (ratio, other) in enumerate(others):
            colour = PALETTE[3 + number % (len(PALETTE) - 3)]
            ax.plot(other["loss"].droplevel(0), color=colour, linewidth=1, label=f"L1 share {ratio:g}")
    alphas, loss = curve.index.to_numpy(), curve["loss"].to_numpy()
    label = f"L1 share {l1_ratio:g}" if several else None
    ax.plot(alphas, loss, color=POSTERIOR, marker="o" if alphas.size <= 30 else None, markersize=3, label=label)
    if not is_evidence:
        band = {"color": POSTERIOR, "alpha": 0.15, "linewidth": 0, "label": "± 1 standard error"}
        ax.fill_between(alphas, loss - curve["se"], loss + curve["se"], **band)  # type: ignore[arg-type]
    ax.axhline(best["loss"] + best["se"], color=GREY, linewidth=0.8, linestyle=":")
    ax.axvline(alpha, color=MODE, label=f"best α = {alpha:.3g}")
    ax.axvline(alpha_1se, color=ACCENT, linestyle="--", label=f"1-SE α = {alpha_1se:.3g}")
    if alphas[-1] > 0:
        ax.set_xscale("log")
    elif alphas.size > 1:
        ax.set_xscale("symlog", linthresh=alphas[-2])
        ax.set_xlim(left=-0.1 * alphas[-2])
    # An overfitted end can be so high that it would flatten everything else.
    top = _EVIDENCE_SHOWN if is_evidence else 1.5 * max(loss[0], best["loss"] + np.nan_to_num(best["se"]))
    if loss.max() > top > 0:
        bottom = -1 if is_evidence else best["loss"] - 1.2 * np.nan_to_num(best["se"]) - 0.03 * top
        ax.set_ylim(bottom, top)
    ylabel = "log evidence below its peak" if is_evidence else "mean held-out loss"
    ax.set(xlabel="α", ylabel=ylabel, title=f"α by {method}")
    legend_below(ax)
    return ax


def plot_profiles(profiles: pd.Series, chosen: pd.Series, ax: Axes | None) -> Axes:
    """The evidence along each block's α, with a dot at the `chosen` one, or an arrow if its scale is 0."""
    ax = styled_axes(ax)
    finite = profiles[profiles.index.get_level_values("alpha") < ZERO_SCALE_ALPHA]
    for number, (name, label) in enumerate(zip(chosen.index, distinct(chosen.index), strict=True)):
        curve, colour, is_zero = finite.loc[name], PALETTE[number % len(PALETTE)], chosen[name] >= ZERO_SCALE_ALPHA
        ax.plot(curve.index, curve, color=colour, label=label + " (scale 0)" * bool(is_zero))
        ax.plot(min(chosen[name], curve.index[0]), 0, color=colour, marker=">" if is_zero else "o")
    ax.axhline(0.5, color=GREY, linewidth=0.8, linestyle=":")
    shown = finite[finite < 2 * _EVIDENCE_SHOWN].index.get_level_values("alpha")
    ax.set(xscale="log", xlabel="α", ylabel="log evidence below its peak", title="Each α by the evidence")
    ax.set(xlim=(shown.min() / 2, shown.max() * 2), ylim=(-0.5, _EVIDENCE_SHOWN / 2))
    legend_below(ax)
    return ax


def _confusion(predictions: pd.DataFrame, title: str, ax: Axes) -> Axes:
    """How many rows of each class had each class as their likeliest."""
    observed, predicted = (predictions[name].cat for name in ("observed", "predicted"))
    counts, labels = np.zeros((len(observed.categories),) * 2), distinct(observed.categories, 12)
    np.add.at(counts, (observed.codes, predicted.codes), predictions.get("weight", 1.0))
    ax.imshow(counts, cmap="Blues", vmin=0, vmax=1.6 * counts.max(), origin="lower")
    for (row, column), count in np.ndenumerate(counts) if len(labels) <= 12 else ():
        ax.text(column, row, f"{count:.4g}", ha="center", va="center", fontsize=9)
    ax.set_xticks(range(len(labels)), labels, rotation=90 * (len(labels) > 5))
    ax.set_yticks(range(len(labels)), labels)
    ax.grid(False)
    ax.set(xlabel="likeliest while held out", ylabel="observed", title=title)
    return ax


def plot_predictions(predictions: pd.DataFrame, title: str, ax: Axes | None) -> Axes:
    if "event" in predictions:
        return held_out_curves(predictions, title, ax)
    ax = styled_axes(ax, 5.2, 4.6)
    if isinstance(predictions["observed"].dtype, pd.CategoricalDtype):
        return _confusion(predictions, title, ax)
    style = dots(len(predictions))
    if "weight" in predictions:  # A point's area is in proportion to the copies that it stands for.
        style["s"] = style["s"] * predictions["weight"] / predictions["weight"].mean()
    ax.scatter(predictions["predicted"], predictions["observed"], color=POSTERIOR, **style)
    middle = float(predictions["predicted"].median())
    ax.axline((middle, middle), slope=1, color=GREY, linewidth=1)
    ax.set(xlabel="predicted while held out", ylabel="observed", title=title)
    return ax
