"""Reading a TOML model file. Users keep these, so a key never changes its meaning within a format."""

from __future__ import annotations

import difflib
import re
import tomllib
from functools import partial
from pathlib import Path
from typing import Any

from bayesreg._cli.options import GRIDS, OPTIONS, PARTS
from bayesreg._cli.parts import families, families_by_setting, family_of
from bayesreg._core.errors import InputError, listed, require_count, suggestion
from bayesreg._core.specification import setting_names

FORMAT = 1
_TOP_KEYS = ("format", *PARTS, "sensitivity", *OPTIONS)
_MOVE_IT = "Move it above the first [section]."
_WANTED = {
    str: "text in quotes",
    int: "a whole number",
    bool: "true or false",
    list: 'a list of column names, as in ["a", "b"]',
}


def read_model_file(path: Path) -> dict[str, Any]:
    """The file's options, checked, with its data path made relative to the working folder."""
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        _require_format(content.pop("format", FORMAT))
        options = {key: _entry(key, value) for key, value in content.items()}
    except OSError as error:
        raise InputError(f"Cannot read {str(path)!r}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path.name} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path.name} is not valid TOML: {error}. Put text in quotes, and write paths with forward slashes."
        ) from None
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
    if "data" in options:
        options["data"] = str(path.parent / str(options["data"]))
    return options


def _require_format(version: Any) -> None:
    require_count("format", version)
    if version > FORMAT:
        raise InputError(f"It has format {version}, and this release reads up to format {FORMAT}. Upgrade bayesreg.")


def _entry(key: str, value: Any) -> Any:
    if key == "sensitivity":
        return _study(value)
    return _prior(value) if key == "prior" else _part(key, value, key) if key in PARTS else _option(key, value)


def _option(key: str, value: Any) -> Any:
    if key not in OPTIONS:
        for kind in PARTS:
            if key in families_by_setting(kind):
                raise InputError(f"{key!r} is a setting of the {kind}. Put it below a line [{kind}].")
        raise InputError(f"There is no key {key!r}. {suggestion(key, [*_TOP_KEYS])}")
    wanted = OPTIONS[key].kind
    if key == "na":
        marks = value if isinstance(value, list) else [value]
        if not all(type(mark) in (str, int, float) for mark in marks):
            raise InputError(f'na must be a list of marks, as in [-99, "unknown"], not {value!r}.')
        return list(map(str, marks))
    if wanted is list and isinstance(value, str):
        return [value]
    if key == "sheet" and type(value) is int:
        return str(value)
    if type(value) is not wanted or (isinstance(value, list) and not all(isinstance(name, str) for name in value)):
        raise InputError(f"{key} must be {_WANTED[wanted]}, not {value!r}.")
    if key == "data" and re.search(r"[\x00-\x1f]", str(value)):
        raise InputError(f"In the path {value!r}, TOML took a backslash for an escape. Write forward slashes.")
    return value


def _prior(value: Any, section: str = "prior") -> dict[str, Any]:
    """A prior that may have `terms`. With only those, it needs no name for the other columns."""
    if not isinstance(value, dict) or "terms" not in value:
        return _part("prior", value, section)
    if not isinstance(value["terms"], dict):
        raise InputError(f"Give each term a section of its own, as in [{section}.terms.treated].")
    terms = {term: _part("prior", table, f"{section}.terms.{term}") for term, table in value["terms"].items()}
    rest = {key: item for key, item in value.items() if key != "terms"}
    return _part("prior", rest or "gaussian", section) | {"terms": terms}


def _study(table: Any) -> dict[str, Any]:
    """The section [sensitivity]."""
    if not isinstance(table, dict):
        raise InputError('Write a line [sensitivity], with keys such as term = "treated" below it.')
    study = dict(table)
    for key, value in table.items():
        section = f"sensitivity.{key}"
        if key == "priors" and isinstance(value, dict):
            study[key] = {label: _prior(prior, f"{section}.{label}") for label, prior in value.items()}
        elif key in ("priors", "likelihoods"):
            check: Any = _prior if key == "priors" else partial(_part, "likelihood")
            study[key] = [check(one, section) for one in (value if isinstance(value, list) else [value])]
        elif key == "term" and not isinstance(value, str):
            raise InputError(f'term must be text in quotes, as in "treated" or "a + b", not {value!r}.')
        elif key not in ("term", *GRIDS):
            remedy = _MOVE_IT if key in _TOP_KEYS else suggestion(key, ["term", *GRIDS, "priors", "likelihoods"])
            raise InputError(f"[sensitivity] has no key {key!r}. {remedy}")
    return study


def _part(kind: str, value: Any, section: str) -> dict[str, Any]:
    """A prior or a likelihood, as a name and its settings. `section` is where the file has it."""
    table = {"name": value} if isinstance(value, str) else value
    if not isinstance(table, dict) or not isinstance(table.get("name", ""), str):
        raise InputError(
            f'Write {section} = "gaussian", or a line [{section}] with name = "gaussian" and settings below it.'
        )
    if "name" not in table:
        near = difflib.get_close_matches("name", table, n=1)
        remedy = f"Did you mean 'name' by {near[0]!r}?" if near else f"Choose from {listed(families(kind))}."
        raise InputError(f'[{section}] needs a line such as name = "gaussian". {remedy}')
    family = family_of(kind, table["name"])
    known = ["name", *setting_names(family)]
    for key in table:
        if key not in known:
            remedy = _MOVE_IT if key in _TOP_KEYS else suggestion(key, [*known, *["terms"] * (section == "prior")])
            raise InputError(f"The {kind} {family.name!r} has no setting {key!r}. {remedy}")
    return table
