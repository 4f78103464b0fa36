"""The error for bad input, the warnings for doubtful results, and the wording that their messages share."""

from __future__ import annotations

import difflib
import math
import numbers
import os
import re
import sys
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple


class InputError(ValueError):
    """The input cannot be used. The message names the cause and a remedy."""


class BayesregWarning(UserWarning):
    """A result was returned, but there is a reason to doubt it."""


class ConvergenceWarning(BayesregWarning):
    """A solver missed its certificate, or a sampler its diagnostics."""


class DataWarning(BayesregWarning):
    """The data determine less than the result suggests, or contradict the likelihood."""


class PriorWarning(BayesregWarning):
    """The prior, or the way that it was chosen, distorts the result."""


def warn(message: str, category: type[BayesregWarning] = BayesregWarning) -> None:
    """Warn at the first line of the call stack that lies outside the package."""
    package = os.path.dirname(os.path.dirname(__file__)) + os.sep
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listed(names: Iterable[Any], most: int = 8) -> str:
    """Quote names for a message: `'a', 'b' and 3 more`."""
    quoted = [repr(str(name)) for name in names]
    if len(quoted) <= most + 1:  # The last name is no longer than "and 1 more".
        return ", ".join(quoted)
    return f"{', '.join(quoted[:most])} and {len(quoted) - most:,} more"


def suggestion(word: Any, choices: Iterable[Any]) -> str:
    """A sentence that offers the choice nearest to a mistyped word, or else lists the choices."""
    by_lower_case = {str(choice).lower(): str(choice) for choice in choices}
    nearest = difflib.get_close_matches(str(word).lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return f"Choose from {listed(by_lower_case.values(), 12)}."


def require_choice(name: str, value: Any, choices: Iterable[str]) -> None:
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} cannot be {value!r}. {suggestion(value, choices)}")


def require_number(name: str, value: Any, low: float = 0, high: float = math.inf, *, closed: bool = False) -> None:
    """Refuse anything but a finite number between `low` and `high`, which are allowed themselves if `closed`."""
    is_finite = isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
    if is_finite and (low <= value <= high if closed else low < value < high):
        return
    if math.isfinite(high):
        bounds = f"from {low:g} to {high:g}" if closed else f"strictly between {low:g} and {high:g}"
    else:
        bounds = f"of {low:g} or more" if closed else f"above {low:g}"
    raise InputError(f"{name} must be a finite number{f' {bounds}' * math.isfinite(low)}, not {value!r}.")


def require_count(name: str, value: Any, least: int = 1, most: float = math.inf) -> None:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} must be a whole number of {least} or more, not {value!r}.")
    if int(value) > most:
        raise InputError(f"{name} is {value:,}, above the limit of {most:,}. Ask for fewer.")


class Doubt(NamedTuple):
    """A warning that a result keeps, so that it can be raised when the user asks for that result."""

    category: type[BayesregWarning]
    message: str


def gist(message: str) -> str:
    """A warning without its figures, which differ a little between a model's mode and its posterior."""
    return re.sub(r"\b\d[\d.e+-]*", "", message)


def unsaid(doubts: Iterable[Doubt], said: Iterable[Doubt]) -> list[Doubt]:
    """The doubts that do not repeat one that was `said` of the same model."""
    known = {gist(doubt.message) for doubt in said}
    return [doubt for doubt in doubts if gist(doubt.message) not in known]


def announce(doubts: Iterable[Doubt]) -> None:
    for doubt in doubts:
        warn(doubt.message, doubt.category)
