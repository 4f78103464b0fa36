"""Pieces of the page. Only `Html` is trusted: any other text is escaped on its way in."""

from __future__ import annotations

import base64
import html
import io
import json
from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesreg._core.display import Section, table_html

_MOST_TABLE_ROWS = 1000
_PIXELS_PER_INCH = 100


class Html(str):
    """Text that is already markup."""


def joined(children: Iterable[str | None]) -> Html:
    return Html("".join(child if isinstance(child, Html) else html.escape(child) for child in children if child))


def tag(name: str, /, *children: str | None, **attributes: Any) -> Html:
    """An element. An attribute's trailing underscore is dropped, as in `class_`."""
    written = "".join(f' {key.rstrip("_")}="{html.escape(str(value))}"' for key, value in attributes.items())
    return Html(f"<{name}{written}>" + ("" if name in ("img", "input") else f"{joined(children)}</{name}>"))


def note(text: str, tone: str = "warn") -> Html:
    return tag("p", text, class_=f"note {tone}")


def table(frame: pd.DataFrame) -> Html:
    return tag("div", Html(table_html(frame, _MOST_TABLE_ROWS)), class_="table", tabindex=0)


def prose(sections: Iterable[Section]) -> Html:
    """A result's printed paragraphs and tables."""
    return joined(
        table(part) if isinstance(part, pd.DataFrame) else note(part) if part.startswith("Warning") else tag("p", part)
        for part in sections
        if part is not None and len(part)
    )


def picture(draw: Callable[[Axes], Any], caption: str, width: float = 8.4, height: float = 4.4) -> Html:
    """A plot as an embedded image. Its figure is unknown to pyplot, so no window opens and none is left behind."""
    figure, buffer = Figure(figsize=(width, height), layout="constrained"), io.BytesIO()
    draw(figure.subplots())
    figure.savefig(buffer, format="png", dpi=1.6 * _PIXELS_PER_INCH, facecolor="white", metadata={"Software": None})
    source = "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
    image = tag("img", src=source, alt=caption, width=round(width * _PIXELS_PER_INCH))
    return tag("figure", image, tag("figcaption", caption))


def slider(name: str, label: str, count: int, start: int) -> Html:
    control = tag("input", id=name, type="range", min=0, max=count - 1, value=start, autocomplete="off")
    return tag("label", tag("span", label), control, tag("output", id=f"{name}-value"), class_="slider")


def numbers(name: str, values: dict[str, Any]) -> Html:
    """JSON for the page's script. With no `<` in it, nothing in it can end its element."""
    text = json.dumps(values, allow_nan=False, separators=(",", ":")).replace("<", r"\u003c")
    return tag("script", Html(text), type="application/json", id=f"{name}-data")
