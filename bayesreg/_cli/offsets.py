"""What --offset names: a column, or an expression of columns such as log(t)."""

from __future__ import annotations

from bayesreg._data.tables.reading import has_column, match_column


def resolve_offset(text: str | None, names: list[str], *, trusted: bool) -> tuple[str | None, list[str]]:
    """The offset as a model takes it, and the columns that it reads from a table with these `names`."""
    if text is None:
        return None, []
    if has_column(text, names):
        return match_column(text, names), [match_column(text, names)]
    from bayesreg._data.formula.parsing import parse_offset

    return text, list(parse_offset(text, names, trusted=trusted).columns.values())
