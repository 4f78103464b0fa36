"""Writing to a stream that may lack Greek letters."""

from __future__ import annotations

import re
import unicodedata
from typing import TextIO

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SIGNS = {"−": "-", "–": "-", "—": "-", "·": "*", "×": "x", "²": "^2", "√": "sqrt", "Σ": "sum ", "∝": "~", "‖": "||"}
_SIGNS |= {"≤": "<=", "≥": ">=", "≈": "~", "±": "+/-", "⁻": "^-", "→": "->", "λ": "lambda", "’": "'"}


def write(stream: TextIO | None, text: str, *, is_data: bool = False) -> None:
    """Text for people is spelled as the stream allows. Data for a file or a program are UTF-8, unaltered."""
    if stream is None:
        return
    if is_data and hasattr(stream, "buffer") and not stream.isatty():
        stream.flush()
        rest = memoryview(text.encode())
        while rest:  # An unbuffered stream may take only a part.
            rest = rest[stream.buffer.write(rest) :]
    else:
        text, encoding = _CONTROL.sub("?", text), stream.encoding or "utf-8"
        stream.write(text.translate({ord(letter): _spelled(letter, encoding) for letter in set(text)}))
    stream.flush()


def _spelled(letter: str, encoding: str) -> str:
    if letter.encode(encoding, "ignore"):
        return letter
    name = unicodedata.name(letter, "")
    if letter in _SIGNS or name.startswith("GREEK"):
        return _SIGNS.get(letter) or name.split()[-1].lower()
    plain = unicodedata.normalize("NFKD", letter).encode("ascii", "ignore")
    return (plain or letter.encode("ascii", "backslashreplace")).decode()
