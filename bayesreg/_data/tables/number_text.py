"""Tell a column of numbers with faults in it from a column of labels."""

from __future__ import annotations

import pandas as pd

_DIGITS = r"(?:(?:\d{1,3}(?:[,.'’ ]\d{2,3})*[,.'’ ]\d{3}|\d+)(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?"
_BEFORE = r"(?:[-+−–(<>≤≥~'$€£¥₹ ]|R\$|US\$|USD|EUR|GBP|CHF)*"
_AFTER = r"[-−)%‰*$€£¥₹ ]*(?: [A-Za-zµμ°/]{1,4})?"
# Wider than what is read as a number: `$12`, `(1.5)`, `5%` and `12 kg` must be refused, not turned into dummies.
NUMBER_LIKE = _BEFORE + _DIGITS + _AFTER
_RANGE = _BEFORE + _DIGITS + " ?(?:[-–]|to)" + NUMBER_LIKE


def is_mostly_numbers(counts: pd.Series) -> bool:
    """Whether a column is meant to hold numbers, given how often each of its distinct texts occurs."""
    texts = counts.index.astype(str).str.normalize("NFKC")
    like_number = texts.str.fullmatch(NUMBER_LIKE)
    if texts.str.fullmatch(_RANGE).any() and texts[like_number].str.contains("[<>≤≥]").all():
        return False  # Bands, such as <25, 25-29 and >29.
    # The share of distinct texts catches measurements of which most are one word, such as "n.d.".
    return bool(like_number.any() and (2 * counts[like_number].sum() >= counts.sum() or like_number.mean() > 0.5))
