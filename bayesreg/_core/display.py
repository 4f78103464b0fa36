"""How every result prints: a title, sentences and tables, as text or as HTML."""

from __future__ import annotations

import html
import textwrap
from typing import Any, TypeAlias

import pandas as pd

Section: TypeAlias = str | pd.DataFrame | None

_WIDTH = 100
_MOST_ROWS = 30


def _number(value: float) -> str:
    return f"{value + 0.0:,.0f}" if 1e4 <= abs(value) < 1e7 else f"{value + 0.0:.4g}"


def table_text(table: pd.DataFrame, most_rows: int | None = _MOST_ROWS) -> str:
    text = table.to_string(float_format=_number, max_rows=most_rows, show_dimensions="truncate")
    return "\n".join(line.rstrip() for line in text.splitlines())


def table_html(table: pd.DataFrame, most_rows: int | None = _MOST_ROWS) -> str:
    return table.to_html(float_format=_number, max_rows=most_rows, show_dimensions="truncate", border=0, escape=True)


class Printable:
    def _sections(self) -> list[Section]:
        """The title, then paragraphs and tables. None and empty text are left out."""
        raise NotImplementedError

    @property
    def _event(self) -> str | None:
        """A sentence on which label of y counts as 1. A study has that of the model or the fit that it holds."""
        held = (part._event for part in vars(self).values() if isinstance(part, Printable))
        return next(held, None)

    def _shown(self) -> list[Any]:
        title, *rest = self._sections()
        return [section for section in (title, self._event, *rest) if section is not None and len(section)]

    def __repr__(self) -> str:
        parts = (
            textwrap.fill(section, _WIDTH, break_on_hyphens=False) if isinstance(section, str) else table_text(section)
            for section in self._shown()
        )
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        title, *rest = self._shown()
        parts = [
            f"<p>{html.escape(section)}</p>" if isinstance(section, str) else table_html(section) for section in rest
        ]
        # The classes stop a notebook from reading a column name with dollar signs as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(str(title))}</b></p>{"".join(parts)}</div>'
        )
