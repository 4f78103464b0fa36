"""The one style of every plot. It is applied to each axes, and never to matplotlib's settings."""

from __future__ import annotations

from typing import Any

from matplotlib.axes import Axes

# Okabe and Ito's colours, which stay distinct under the common forms of colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
POSTERIOR, MODE, ACCENT = PALETTE[:3]
GREY = "#8C8C8C"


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
    text = str(name)
    return (text if len(text) <= longest else text[: longest - 1] + "…").replace("$", r"\$")
