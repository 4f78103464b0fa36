"""A table of text as Markdown or LaTeX. Every cell is escaped, so that a user's names stay text."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

Rows = Sequence[Sequence[str]]  # The heads come first.

# Not every dialect of Markdown lets a backslash escape these.
_MARKDOWN = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "$": "&#36;", "~": "&#126;", "^": "&#94;", "|": "&#124;"}
_MARKDOWN |= {mark: f"\\{mark}" for mark in "\\`*_[]{}#"}
_LATEX = {mark: f"\\{mark}" for mark in "&%$#_{}"}
_LATEX |= {mark: f"{{{mark}}}" for mark in "[]*`"}  # These could join what stands before them, such as a row's end.
_LATEX |= {mark: f"\\text{name}{{}}" for mark, name in (("\\", "backslash"), ("~", "asciitilde"), ("^", "asciicircum"))}
_LATEX |= {mark: f"${mark}$" for mark in "<>|"} | {"−": "$-$", "²": "$^2$"}
_LATEX |= {mark: f"$\\{name}$" for mark, name in zip("×∞≤≥", ["times", "infty", "leq", "geq"], strict=True)}
_LATEX |= {
    letter: f"$\\{unicodedata.name(letter).split()[-1].lower().replace('lamda', 'lambda')}$"
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
_LATEX |= {letter.upper(): _LATEX[letter].title() for letter in "γδθλξπσφψω"}


def _escaped(text: str, marks: dict[str, str]) -> str:
    return " ".join(text.split()).translate(str.maketrans(marks))


def markdown(rows: Rows, note: str, caption: str | None) -> str:
    def paragraph(text: str) -> str:
        """Its first characters must not start a list or a rule."""
        return re.sub(r"^(\d+(?=[.)](?: |$))|(?=[-+]))", r"\1\\", _escaped(text, _MARKDOWN))

    cells = [[_escaped(cell, _MARKDOWN) for cell in row] for row in rows]
    first, *widths = (max(4, *map(len, column)) for column in zip(*cells, strict=True))
    lines = [[row[0].ljust(first), *map(str.rjust, row[1:], widths)] for row in cells]
    lines.insert(1, [":".ljust(first, "-"), *(":".rjust(width, "-") for width in widths)])
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return "\n\n".join(filter(None, [paragraph(caption or ""), table, paragraph(note)])) + "\n"


def latex(rows: Rows, note: str, caption: str | None) -> str:
    """It needs no package."""

    def text(given: str) -> str:
        return re.sub("-(?=-)", "-{}", _escaped(given, _LATEX))

    head, *body = (" & ".join(map(text, row)) + r" \\" for row in rows)
    lines = [r"\begin{table}", r"\centering", *([] if caption is None else [rf"\caption{{{text(caption)}}}"])]
    lines += [rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}", r"\hline", head, r"\hline", *body, r"\hline"]
    lines += [r"\end{tabular}", rf"\par\smallskip{{\footnotesize\raggedright {text(note)}\par}}", r"\end{table}"]
    return "\n".join(lines) + "\n"
