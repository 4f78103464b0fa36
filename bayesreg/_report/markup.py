"""Pieces of the page. Only `Html` is trusted: any other text is escaped on its way in."""

from __future__ import annotations

import html
import json
from collections.abc import Iterable, Sequence
from importlib import resources
from typing import Any

_MOST_TABLE_ROWS = 1000
_EMPTY_ELEMENTS = ("img", "input", "source")


class Html(str):
    """Text that is already markup."""


def asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def joined(children: Iterable[str | None]) -> Html:
    return Html("".join(child if isinstance(child, Html) else html.escape(child) for child in children if child))


def tag(name: str, /, *children: str | None, **attributes: Any) -> Html:
    """An element. `class_` is written `class`, `aria_label` is `aria-label`, and an attribute of None is left out."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Html(f"<{name}{written}>" + ("" if name in _EMPTY_ELEMENTS else f"{joined(children)}</{name}>"))


def paragraphs(*texts: str | None) -> Html:
    return joined(tag("p", text) for text in texts if text)


def note(text: str, tone: str = "warn") -> Html:
    return tag("p", text, class_=f"note {tone}")


def table(label: str, heads: Sequence[str], rows: Iterable[Sequence[str]], *, words: Sequence[int] = ()) -> Html:
    """Each row begins with its name. The columns that hold `words` wrap, where numbers do not."""

    def line(cells: Sequence[str], is_head: bool) -> Html:
        return tag(
            "tr",
            *(
                tag("th", cell, scope="col" if is_head else "row", class_="words" if j in words else None)
                if is_head or not j
                else tag("td", cell, class_="words" if j in words else "bar" if cell.startswith("<svg") else None)
                for j, cell in enumerate(cells)
            ),
        )

    rows = list(rows)
    head = tag("thead", line(heads, True)) if any(heads) else None
    body = tag("tbody", *(line(cells, False) for cells in rows[:_MOST_TABLE_ROWS]))
    cut = f"These are the first {_MOST_TABLE_ROWS:,} of {len(rows):,}." if len(rows) > _MOST_TABLE_ROWS else None
    whole = tag("div", tag("table", head, body), class_="table", tabindex=0, role="region", aria_label=label)
    return joined([whole, paragraphs(cut)])


def slider(name: str, label: str, count: int, start: int) -> Html:
    control = tag("input", id=name, type="range", min=0, max=count - 1, value=start, autocomplete="off")
    return tag("label", tag("span", label), control, tag("output", id=f"{name}-value"), class_="slider")


def numbers(name: str, values: dict[str, Any]) -> Html:
    """JSON for the page's script. With no `<` in it, nothing in it can end its element."""
    text = json.dumps(values, allow_nan=False, separators=(",", ":")).replace("<", r"\u003c")
    return tag("script", Html(text), type="application/json", id=f"{name}-data")
