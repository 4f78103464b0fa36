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
from bayesreg.priors import ByTerm, HalfT

_BETTER_KNOWN_AS = {
    "prior": {
        "ridge": "gaussian",
        "normal": "gaussian",
        "lasso": "laplace",
        "grouplasso": "group-laplace",
        "t": "student-t",
        "cauchy": "student-t",
    },
    "likelihood": {"normal": "gaussian", "t": "student-t", "logistic": "bernoulli", "negbin": "negative-binomial"},
}
_SCALES = ("scale", "sigma")  # The settings that take a prior of their own in place of a number.


def families(kind: str) -> dict[str, Any]:
    """By name. `ByTerm` has none here: it is what a prior with `terms` becomes."""
    return {name: family for name, family in sorted(PARTS[kind].registry.items()) if family is not ByTerm}


def families_by_setting(kind: str) -> dict[str, list[str]]:
    """Every setting of any registered prior or likelihood, with the names of those that take it."""
    found: dict[str, list[str]] = {}
    for name, family in families(kind).items():
        for setting in setting_names(family):
            found.setdefault(setting, []).append(name)
    return found


def family_of(kind: str, name: str) -> Any:
    registry, letters = families(kind), letters_of(name)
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
        return PARTS[kind].named(
            family.name, settings | {key: scale_of(settings[key]) for key in _SCALES if key in settings}
        )
    except InputError:
        raise
    except (TypeError, ValueError):  # A file can hold what no program would pass, such as a date or a ragged list.
        raise InputError(f"The {kind} {family.name!r} cannot take {settings}. Check the form of each value.") from None


def is_scale_prior(value: Any) -> bool:
    return isinstance(value, str) and letters_of(read_call(value)[0]) == letters_of(HalfT.name)


def scale_of(value: Any) -> Any:
    """A `HalfT` from `{name = "half-t", nu = 4}` or from `half-t(nu=4)`. Any other word or number is left as it is."""
    if is_scale_prior(value):
        return HalfT.named(*read_call(value))
    if not isinstance(value, dict):
        return value
    if letters_of(value.get("name")) != letters_of(HalfT.name):
        raise InputError(f'Write a prior on a scale as {{name = "half-t", nu = 4}} or half-t(nu=4), not {value}.')
    return HalfT.named(HalfT.name, {key: item for key, item in value.items() if key != "name"})


def build_prior(stored: Mapping[str, Any], flags: Mapping[str, Any], term_flags: Mapping[str, str]) -> Any:
    """As `build`, and a `ByTerm` if the file has `terms` or there are flags such as `--term age=flat`."""
    default = build("prior", stored, flags)
    tables = {term_of(key): table for key, table in stored.get("terms", {}).items()}
    if len(tables) < len(stored.get("terms", {})):
        raise InputError("[prior.terms] gives one term two priors. Name each once.")
    names = {term_of(key): {"name": call} for key, call in term_flags.items()}
    terms = {}
    for term in tables | names:
        try:
            terms[term] = build("prior", tables.get(term, {}), names.get(term, {}))
        except InputError as error:
            raise InputError(f"In the prior of {term!r}: {error}") from None
    return ByTerm(terms, default=default) if terms else default


def term_of(text: str) -> str | tuple[str, ...]:
    """A key of `ByTerm`, from a name or from `a + b` for a shared block. Backticks keep a name with a + whole."""
    names = [re.sub("^`([^`]*)`$", r"\1", name) for name in split_outside(text, "+")]
    if not names:
        raise InputError(f"{text!r} names no term. Write a term or a column, or several as in 'a + b'.")
    return names[0] if len(names) == 1 else tuple(names)


def read_labelled(text: str) -> tuple[str | None, str]:
    """The two sides of `label=laplace(alpha=1)`. Without a label, the first is None."""
    *label, rest = split_outside(text, "=", keep_empty=True)
    return "=".join(label) if label else None, rest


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
    """A number, a word, a list `1,0,1` or `(1, 0)`, a mapping `age=0,C(race)=2`, or any TOML array or table."""
    text = text.strip()
    if text.startswith(("[", "{", '"', "'")) or text in ("true", "false"):
        try:
            return tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            raise InputError(
                f"""Cannot read {text!r}. Write it as in TOML: [["a", "b"], ["c"]] or {{a = 0}}."""
            ) from None
    pieces = split_commas(text)
    if len(pieces) == 1 and re.fullmatch(r"\(.*,.*\)", text):
        return [read_value(piece) for piece in split_commas(text[1:-1])]
    if len(pieces) == 1 and re.fullmatch(r"[\w-]+\(.*\)", text):  # A call, such as half-t(nu=4).
        return text
    if pieces and all("=" in piece for piece in pieces):
        return {key.strip(): read_value(value) for key, _, value in (piece.rpartition("=") for piece in pieces)}
    if len(pieces) > 1:
        return [read_value(piece) for piece in pieces]
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    return text


def split_commas(text: str) -> list[str]:
    return split_outside(text, ",")


def split_outside(text: str, separator: str, *, keep_empty: bool = False) -> list[str]:
    """Split at the separators that lie outside all brackets and pairs of backticks."""
    pieces, depth = [""], 0
    for token in re.findall("`[^`]*`|.", text, re.DOTALL):
        depth += (token in "([{") - (token in ")]}")
        if token == separator and not depth:
            pieces.append("")
        else:
            pieces[-1] += token
    return [piece.strip() for piece in pieces if keep_empty or piece.strip()]
