"""Names, numbers and the library's messages, as the page writes them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

_QUOTED = r"""((?<!\w)'[^']*'(?!\w)|(?<!\w)"[^"]*"(?!\w))"""
_CALL = r"\b[A-Za-z_][\w.]*\((?:[^()]|\([^()]*\))*\)"
_CODE = re.compile(rf"(?!row\(s|time\(s|degree\(s|column\(s){_CALL}|\w=|\bbr\.|\b[a-z]+_[a-z]+\b")
_ADVICE = re.compile(
    r"(Ask|Call|Choose|Drop|Fit it|Fix|For a lighter|Give|Pass|"
    r"Raise|Set|Standardise|The native|To do without|Try|Use)\b"
)
_SYMBOLS = {"sigma": "σ", "alpha": "α", "theta": "θ", "nu": "ν", "NaN": "left blank"}


def series(items: Iterable[str], link: str = "and") -> str:
    *most, last = items
    return f"{', '.join(most)} {link} {last}" if most else last


def named(names: Iterable[Any], most: int = 8, noun: str = "terms") -> str:
    """All of them, or their number and the first few."""
    quoted = [f"'{name}'" for name in names]
    if len(quoted) <= most:
        return series(quoted)
    return f"{len(quoted):,} {noun} (among them {series(quoted[: max(most // 2, 2)])})"


def counted(count: float, noun: str) -> str:
    return f"{count:,.10g} {noun}{'' if count == 1 else 's'}"


def named_rows(labels: pd.Index, positions: Sequence[int] | np.ndarray) -> str:
    """These rows, which come with the most notable first."""
    shown = np.sort(positions if len(positions) <= 8 else positions[:5])
    is_numbered = pd.api.types.is_integer_dtype(labels)
    text = series(str(label) if is_numbered else f"'{label}'" for label in labels[shown])
    origin = ", counting from 0," * bool(is_numbered and labels[0] == 0)
    if len(shown) < len(positions):
        return f"{len(positions):,} rows (above all {text}{origin[:-1]})"
    return f"row{'s' * (len(shown) > 1)} {text}{origin}"


def number(value: float, digits: int = 3) -> str:
    if not np.isfinite(value):
        return "" if np.isnan(value) else "∞" if value > 0 else "−∞"
    rounded = float(f"{value:.{digits}g}") + 0.0
    if rounded and not 1e-4 <= abs(rounded) < 1e9:
        return f"{rounded:.{digits - 1}e}".replace("-", "−")
    decimals = max(digits - 1 - int(np.floor(np.log10(abs(rounded)))), 0) if rounded else 0
    return f"{rounded:,.{decimals}f}".replace("-", "−")


def digits_for(values: Iterable[float], null: float) -> int:
    """Three, or as many as keep these values apart from one another and from the value of no effect."""
    distinct = {*(value for value in values if np.isfinite(value)), null}
    return next((d for d in range(3, 9) if len({number(value, d) for value in distinct}) == len(distinct)), 9)


def percent(share: float) -> str:
    """Draws and resamples cannot show that anything is certain."""
    return "" if np.isnan(share) else "over 99%" if share > 0.99 else "under 1%" if share < 0.01 else f"{share:.0%}"


def for_reader(message: str) -> str:
    """A warning or a refusal without its advice on code, which the reader of a page cannot take."""
    names: list[str] = []

    def hidden(found: re.Match[str]) -> str:
        names.append(found[0])
        return f"\0{len(names) - 1}\0"

    text = re.sub(_QUOTED, hidden, message.replace("\0", ""))
    text = re.sub(rf"The prior is {_CALL}( and {_CALL})* instead", "A prior with lighter tails is used instead", text)
    first, *rest = re.split(r"(?<=[.?]) +(?=[A-Z\0])", text)
    first = re.sub(r"\b([A-Z][A-Za-z]+)\((?:[^()]|\([^()]*\))*\)", r"\1", first)  # The cause is always kept.
    text = " ".join([first, *(one for one in rest if not _ADVICE.match(one) and not _CODE.search(one))])
    text = re.sub(r"; (fix|give|use) [^.]*\.", ".", text)
    text = re.sub(rf"\b({'|'.join(_SYMBOLS)})\b", lambda found: _SYMBOLS[found[0]], text)
    text = re.sub(r"(?<![\d.,])(1 [\w ]+?)\(s\)", r"\1", text).replace("(s)", "s")
    return re.sub(r"\0(\d+)\0", lambda found: names[int(found[1])], text)
