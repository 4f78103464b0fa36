"""Plots as embedded images: one for a page or a desk, and one laid out afresh for a phone."""

from __future__ import annotations

import base64
import io
import textwrap
from collections.abc import Callable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from bayesreg._report.markup import Html, tag

_PIXELS_PER_INCH = 100  # On the page. The image has twice as many.
_PHONE = 3.7  # Inches.
_LEAST_POINTS = 9.0
_LETTERS_PER_INCH = 13


def picture(draw: Callable[[Axes], Any], caption: str, height: float = 3.8, *, is_small: bool = False) -> Html:
    """Its figure is unknown to pyplot, so no window opens and none is left behind."""
    width = _PHONE if is_small else 7.2
    figure = Figure(figsize=(width, height), layout="constrained")
    draw(ax := figure.subplots())
    ax.set_title("")  # The caption stands for it.
    legend = ax.get_legend()
    keys = [] if legend is None else [text.get_text().strip() for text in legend.get_texts()]
    described = "; ".join(filter(None, [ax.get_xlabel(), ax.get_ylabel(), *keys]))
    handles = [] if legend is None else legend.legend_handles
    labels, names = (ax.get_xlabel(), ax.get_ylabel()), [label.get_text() for label in ax.get_yticklabels()]
    is_named = any(name[:1].isalpha() or name[:1] == "(" for name in names)

    def encoded(inches: float) -> str:
        letters = int(inches * _LETTERS_PER_INCH)
        if is_named and max(map(len, names)) > letters // 3:
            ax.set_yticks(ax.get_yticks(), [_two_lines(name, letters // 3) for name in names])
        ax.set_xlabel(textwrap.fill(labels[0], letters * (3 if is_named else 4) // 5))
        ax.set_ylabel(textwrap.fill(labels[1], int((height - 1.2) * _LETTERS_PER_INCH)))
        if ax.get_xscale() == "linear" and len(ax.get_xticks()) > 5 and inches == _PHONE:
            ax.locator_params(axis="x", nbins=4)
        figure.set_size_inches(inches, height + _set_legend(ax, handles, keys, letters))
        for text in figure.findobj(Text):
            text.set_fontsize(max(float(text.get_fontsize()), _LEAST_POINTS))
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=2 * _PIXELS_PER_INCH, facecolor="white", metadata={"Software": None})
        return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()

    image = tag("img", src=encoded(width), alt=f"{caption} ({described})", width=round(width * _PIXELS_PER_INCH))
    narrow = None if is_small else tag("source", media="screen and (max-width: 680px)", srcset=encoded(_PHONE))
    return tag("figure", tag("picture", narrow, image), tag("figcaption", caption))


def _set_legend(ax: Axes, handles: list[Any], keys: list[str], letters: int) -> float:
    """Under the whole figure, in as many columns as fit. Returns the inches that it takes."""
    for old in filter(None, [ax.get_legend(), *ax.figure.legends]):
        old.remove()
    if not keys:
        return 0.0
    keys = [textwrap.fill(key, letters - 6) for key in keys]
    columns = min(max(letters // (max(map(len, keys)) + 5), 1), len(keys))
    spacing: dict[str, Any] = {"columnspacing": 1.2, "handletextpad": 0.5, "handlelength": 1.4}
    ax.figure.legend(
        handles, keys, loc="outside lower center", ncols=columns, frameon=False, fontsize=_LEAST_POINTS, **spacing
    )
    return 0.19 * -(-len(keys) // columns)


def _two_lines(name: str, letters: int) -> str:
    """The ends of a name tell it from its neighbours, so any cut is made in the middle."""
    name = name.replace(r"\$", "$")
    if len(lines := textwrap.wrap(name, letters)) <= 2 and " ".join(lines) == name:
        name = "\n".join(lines)
    elif len(name) > letters:
        cut = min(letters, (len(name) + 1) // 2)
        name = f"{name[:cut]}\n{name[cut:]}" if len(name) <= 2 * letters else f"{name[:cut]}\n…{name[1 - letters :]}"
    return name.replace("$", r"\$")
