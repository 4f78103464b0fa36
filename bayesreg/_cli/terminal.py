"""Writing for a terminal: in flags, not Python, and perhaps without Greek letters."""

from __future__ import annotations

import re
import unicodedata
from typing import TextIO

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SIGNS = {"−": "-", "–": "-", "—": "-", "·": "*", "×": "x", "²": "^2", "√": "sqrt", "Σ": "sum ", "∝": "~", "‖": "||"}
_SIGNS |= {"≤": "<=", "≥": ">=", "≈": "~", "±": "+/-", "⁻": "^-", "→": "->", "λ": "lambda", "’": "'"}

# The library's remedies are written in Python.
_AS_FLAGS = {
    "missing='drop'": "--missing drop",
    "use Bernoulli()": "use --likelihood bernoulli",
    "use Poisson()": "use --likelihood poisson",
    "se Binomial()": "se --likelihood binomial",
    "Poisson() for counts": "--likelihood poisson for counts",
    "Ordinal(levels=[...])": "--levels low,middle,high",
    "with event=": "with --event",
    "Use NegativeBinomial()": "Use --likelihood negative-binomial",
    "with term=": "with --term",
    "With term=": "With --term",
    "another prior with ByTerm": "another prior with --term",
    "Give means= and sds=, or priors=": "Give --means and --sds, or --priors",
    "Gaussian() for": "--likelihood gaussian for",
    "trusted=True (--trust on the command line)": "--trust",
    "summary(adjust='sandwich')": "fit --posterior --adjust sandwich",
    "the likelihood Bernoulli()": "--likelihood bernoulli",
    "Gaussian() by name": "--likelihood gaussian",
    "a scale= instead": "a --scale instead",
    "br.priors.Gaussian(alpha=1.0)": "--prior gaussian --alpha 1",
    "a file from br.save": "a file from fit --out",
    "Pass offset=, or offset=0 for none": "Pass --offset COLUMN, or --offset 0 for none",
}


def in_flags(message: str) -> str:
    for python, flag in _AS_FLAGS.items():
        message = message.replace(python, flag)
    return re.sub(r"as with scale=HalfT\((nu=\d+)\)", r"as with --scale 'half-t(\1)'", message)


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
