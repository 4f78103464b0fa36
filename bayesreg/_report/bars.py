"""Intervals drawn inside a table's cells, so that they fit any width and stand beside their numbers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._report.markup import Html, joined, tag
from bayesreg._report.wording import digits_for, number

_DRAWN = ["lower", "median", "upper", "mode"]


@dataclass(frozen=True)
class Bars:
    """For tables of `lower`, `median`, `upper` and `mode`, with the `unit` that makes their rows comparable."""

    null: int  # 1 for ratios, which are drawn by their logarithms.
    low: float
    high: float

    @classmethod
    def spanning(cls, tables: Iterable[pd.DataFrame], null: int, margin: float = 0.05) -> Bars:
        values = np.concatenate([[0.0], *(_scaled(rows[_DRAWN], rows[["unit"]], null).ravel() for rows in tables)])
        values = values[np.isfinite(values)]
        margin = margin * np.ptp(values) or 1.0
        return cls(null, values.min() - margin, values.max() + margin)

    def bar(self, row: Any, *, with_mode: bool = False) -> Html:
        """The interval ends square, exactly at its limits, so it meets the line of no effect only if it covers it."""
        scaled = np.append(_scaled([getattr(row, name) for name in _DRAWN], row.unit, self.null), 0.0)
        places = np.clip(np.nan_to_num((scaled - self.low) / (self.high - self.low)), 0, 1)
        arrows = [
            tag("svg", tag("path", d=f"M0,-6L{7 * (2 * end - 1)},0L0,6Z", class_="beyond"), x=f"{100 * end}%", y="50%")
            for end in (0, 1)
            if places[2 * end] == end
        ]
        lower, median, upper, mode, null = (f"{100 * place:.3f}%" for place in places)
        diamond = tag("path", d="M-4,0L0,-4L4,0L0,4Z", class_="mode absent" if row.mode == self.null else "mode")
        return tag(
            "svg",
            tag("line", class_="interval", x1=lower, x2=upper, y1="50%", y2="50%"),
            *arrows,
            tag("line", class_="median", x1=median, x2=median, y1="18%", y2="82%"),
            tag("line", class_="zero", x1=null, x2=null, y1="-30%", y2="130%"),
            tag("svg", diamond, x=mode, y="50%") if with_mode else None,
            class_="clear" if row.lower > self.null or row.upper < self.null else None,
            aria_hidden="true",
        )

    def key(self, *, with_mode: bool = False) -> Html:
        marks = [tag("b", "◆", class_="of-mode"), " is the mode, and ", tag("b", "◇", class_="of-mode")]
        return tag(
            "p",
            f"A bar is the 95% interval, with a tick at the estimate. It is blue if it excludes {self.null}, the "
            "upright line. So that bars can be compared, each shows the effect of a typical change in its predictor. ",
            joined([*marks, f" a mode of exactly {self.null}."]) if with_mode else None,
            class_="key",
        )


@np.errstate(divide="ignore", invalid="ignore")
def _scaled(values: Any, unit: Any, null: int) -> np.ndarray:
    values = np.asarray(values, dtype=float)
    return np.asarray((np.log(values) if null else values) * np.asarray(unit))


def sizes(rows: pd.DataFrame, null: int, column: str = "median") -> np.ndarray:
    """How far a typical change in each predictor moves the fit."""
    return np.abs(_scaled(rows[column], rows["unit"], null))


def in_text(row: Any, null: int) -> tuple[str, str]:
    """The estimate and its interval. Every place that quotes them takes them from here."""
    digits = digits_for((row.lower, row.median, row.upper), null)
    return number(row.median, digits), f"{number(row.lower, digits)} to {number(row.upper, digits)}"


def mode_text(row: Any, null: int) -> str:
    digits = max(digits_for((row.lower, row.median, row.upper), null), digits_for([row.mode], null))
    return str(null) if row.mode == null else number(row.mode, digits)


def share_bar(share: float) -> Html:
    lines = (("track", "100%"), ("interval", f"{100 * share:.1f}%"))
    drawn = (tag("line", class_=name, x1=0, x2=end, y1="50%", y2="50%") for name, end in lines)
    return tag("svg", *drawn, class_="clear" if share >= 0.5 else None, aria_hidden="true")
