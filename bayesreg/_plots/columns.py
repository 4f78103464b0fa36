"""How columns are named, scaled and ordered in a picture. Nothing here draws."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesreg._core.errors import InputError, suggestion
from bayesreg._core.numerics.jit import Array
from bayesreg._engine.answers import Answer

MOST_ROWS = 30  # More names than this do not fit down the side of a picture.


def positions_of(names: Any, features: Sequence[str]) -> Array:
    """Where each of these names, or this one name, stands among the features."""
    names = [names] if np.ndim(names) == 0 else list(names)
    places = {name: place for place, name in enumerate(features)}
    for name in names:
        if name not in places:
            raise InputError(f"There is no column {name!r} to draw. {suggestion(name, features)}")
    return np.array([places[name] for name in names], dtype=int)


def column_units(fit: Answer, standardized: bool = True) -> tuple[Array, str]:
    """What to multiply each coefficient by so that all share one axis, and that axis's label."""
    design = fit.design
    if not standardized or (fit.source is None and not design.standardize):
        return np.ones(len(design.features)), "coefficient"
    spread = design.scale if design.standardize else fit.regression.dataset.spread.repeat(design.copies)
    is_centred = design.plain.intercept or design.centre.any()
    return spread, f"coefficient × {'sd' if is_centred else 'root mean square'} of its column"


def numbering(names: Sequence[str]) -> tuple[Array, str] | None:
    """The numbers in names such as nm900, nm902, …, and the text around them; None unless they run one way."""
    parts = [re.fullmatch(r"(\D*)(\d+(?:\.\d+)?)(\D*)", name) for name in names]
    found = [part for part in parts if part]
    if len(found) < len(names) or len({(part[1], part[3]) for part in found}) != 1:
        return None
    numbers, label = np.array([float(part[2]) for part in found]), (found[0][1] + found[0][3]).strip(" _.-")
    if abs(np.sign(np.diff(numbers)).sum()) != len(names) - 1:
        return None
    return numbers, "column" if label in ("", "x") else label


def largest(sizes: Array, count: int = MOST_ROWS) -> Array:
    """The positions of the `count` largest, in their own order."""
    return np.sort(np.argsort(-sizes, kind="stable")[:count])
