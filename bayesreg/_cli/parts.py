"""Priors and likelihoods from words: in flags, in model files, and flags laid over a file."""

from __future__ import annotations

import contextlib
import re
import tomllib
from collections.abc import Mapping
from typing import Any

from bayesreg._cli.options import PARTS
from bayesreg._core.errors import InputError, suggestion
from bayesreg._core.specification import letters_of, overridden, setting_names

_BETTER_KNOWN_AS = {
    "prior": {"ridge": "gaussian", "normal": "gaussian", "lasso": "laplace", "grouplasso": "group-laplace"},
    "likelihood": {"normal": "gaussian", "t": "student-t", "logistic": "bernoulli", "binomial": "bernoulli"},
}


def families_by_setting(kind: str) -> dict[str, list[str]]:
    """Every setting of any registered prior or likelihood, with the names of those that take it."""
    found: dict[str, list[str]] = {}
    for name, family in sorted(PARTS[kind].registry.items()):
        for setting in setting_names(family):
            found.setdefault(setting, []).append(name)
    return found


def family_of(kind: str, name: str) -> Any:
    registry, letters = PARTS[kind].registry, letters_of(name)
    for known, family in registry.items():
        if letters_of(known) == letters:
            return family
    ours = _BETTER_KNOWN_AS[kind].get(letters)
    remedy = f"Did you mean {ours!r}?" if ours else suggestion(name, registry)
    raise InputError(f"There is no {kind} called {name!r}. {remedy}")


def build(kind: str, stored: Mapping[str, Any], flags: Mapping[str, Any]) -> Any:
    """Each of the two may have a `name` and settings. Another family keeps the stored settings that it takes."""
    flags = dict(flags)
    name, written = read_call(str(flags.pop("name", stored.get("name", "gaussian"))))
    family = family_of(kind, name)
    kept = {key: value for key, value in stored.items() if key in setting_names(family)}
    for setting in flags:
        if setting not in setting_names(family):
            others = " or ".join(families_by_setting(kind).get(setting, []))
            remedy = f"It goes with --{kind} {others}." if others else suggestion(setting, setting_names(family))
            raise InputError(f"The {kind} {family.name!r} has no setting {setting!r}. {remedy}")
    settings = overridden(kept, overridden(written, flags))
    if isinstance(inner := settings.get(kind), str | Mapping):  # One that it wraps, as in differences(prior=laplace).
        settings[kind] = build(kind, {}, {"name": inner} if isinstance(inner, str) else inner)
    try:
        return PARTS[kind].named(family.name, settings)
    except InputError:
        raise
    except (TypeError, ValueError):  # A file can hold what no program would pass, such as a date or a ragged list.
        raise InputError(f"The {kind} {family.name!r} cannot take {settings}. Check the form of each value.") from None


def read_call(text: str) -> tuple[str, dict[str, Any]]:
    """The name and the settings in `student-t` or `student-t(nu=3)`."""
    call = re.fullmatch(r"([^()]+)\((.*)\)", text.strip())
    if not call:
        return text, {}
    pairs = [piece.partition("=") for piece in split_commas(call[2])]
    if not all(sign for _, sign, _ in pairs):
        raise InputError(f"Name each setting in {text!r}, as in 'laplace(alpha=1)'.")
    return call[1], {key.strip().replace("-", "_"): read_value(value) for key, _, value in pairs}


def read_value(text: str) -> Any:
    """A number, a word, a list `1,0,1`, a mapping `age=0,C(race)=2`, or any TOML array or table."""
    text = text.strip()
    if text.startswith(("[", "{", '"', "'")) or text in ("true", "false"):
        try:
            return tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            raise InputError(
                f"""Cannot read {text!r}. Write it as in TOML: [["a", "b"], ["c"]] or {{a = 0}}."""
            ) from None
    pieces = split_commas(text)
    if pieces and all("=" in re.sub(r"\(.*\)", "", piece) for piece in pieces):
        return {key.strip(): read_value(value) for key, _, value in (piece.rpartition("=") for piece in pieces)}
    if len(pieces) > 1:
        return [read_value(piece) for piece in pieces]
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    return text


def split_commas(text: str) -> list[str]:
    """Split at the commas that lie outside all brackets."""
    pieces, depth = [""], 0
    for letter in text:
        depth += (letter in "([{") - (letter in ")]}")
        if letter == "," and not depth:
            pieces.append("")
        else:
            pieces[-1] += letter
    return [piece.strip() for piece in pieces if piece.strip()]
