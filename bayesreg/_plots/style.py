"""The one style of every plot. It is applied to each axes, and never to matplotlib's settings."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter
from matplotlib.transforms import ScaledTranslation

# Okabe and Ito's colours, which stay distinct under the common forms of colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
POSTERIOR, MODE, ACCENT = PALETTE[:3]
GREY = "#8C8C8C"
INK = "#262626"


def styled_axes(ax: Axes | None, width: float = 7.0, height: float = 4.2) -> Axes:
    """The caller's axes, or those of a new figure of this size in inches."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#EBEBEB", linewidth=0.8)
    ax.set_axisbelow(True)
    return ax


def plain(name: Any, longest: int = 32) -> str:
    """A user's name as a label: shortened, and with dollar signs kept from starting mathematics."""
    text, tail = str(name), longest // 3
    if len(text) > longest:
        text = f"{text[: longest - tail - 1]}…{text[-tail:]}"
    return text.replace("$", r"\$")


def distinct(names: Iterable[Any], longest: int = 32) -> list[str]:
    """`plain` labels, made up to three times as long if that tells them apart."""
    names = list(names)
    for length in range(longest, 3 * longest + 1, 3):
        labels = [plain(name, length) for name in names]
        if len(set(labels)) == len(set(names)):
            break
    return labels


def dots(count: int) -> dict[str, Any]:
    """Arguments for `scatter` that keep this many points readable."""
    size, alpha = (22, 0.75) if count <= 100 else (12, 0.55) if count <= 2000 else (4, 0.25)
    return {"s": size, "alpha": alpha, "linewidths": 0, "rasterized": count > 2000}


def legend_below(ax: Axes) -> None:
    """Keys under the x label, where it hides nothing and leaves room for a title."""
    labels = ax.get_legend_handles_labels()[1]
    count = len(labels) if sum(map(len, labels)) < 85 else min(len(labels), max(72 // max(map(len, labels)), 1))
    if count:
        below = ax.transAxes + ScaledTranslation(0, -0.5, ax.figure.dpi_scale_trans)
        place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below}
        spacing: dict[str, Any] = {"borderaxespad": 0, "columnspacing": 1.2, "handletextpad": 0.5, "handlelength": 1.4}
        ax.legend(ncols=min(count, 4), frameon=False, fontsize=9, **place, **spacing)


def ratio_axis(ax: Axes, which: str) -> None:
    """Make the `"x"` or `"y"` axis logarithmic, with plain numbers, once its data are drawn."""
    ax.set(**{f"{which}scale": "log"})
    axis, (low, high) = getattr(ax, f"{which}axis"), getattr(ax.dataLim, f"interval{which}")
    if high < 4 * low:
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    elif high < 300 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_locator=NullLocator())


def interval_label(tails: Any) -> str:
    return f"posterior, {100 * (tails[1] - tails[0]):.4g}% interval"
