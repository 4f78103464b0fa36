"""What the user asked for: a model file's options, with the flags laid over them."""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bayesreg._cli import parts
from bayesreg._cli.model_file import read_model_file
from bayesreg._cli.options import OPTIONS, SAMPLING, SEED
from bayesreg._core.errors import InputError
from bayesreg.likelihoods import Likelihood
from bayesreg.priors import Prior

# The stored options that a flag makes meaningless.
_WITHDRAWS = {
    "data": ("dataset",),
    "dataset": ("data", "sheet", "decimal", "na"),
    "formula": ("response", "predictors", "drop"),
    "response": ("formula",),
    "predictors": ("drop",),
}


@dataclass(frozen=True)
class Recipe:
    options: dict[str, Any]  # Only those that were given, so that the defaults are the library's.
    prior: Prior
    likelihood: Likelihood | None  # None if it was left to the default.
    trusted: bool  # Whether the formula may run any code.
    offset_trusted: bool  # A typed formula does not vouch for a file's offset, so that needs --trust.
    inputs: tuple[Path, ...]
    study: dict[str, Any]  # The file's [sensitivity], with any term that a flag names.

    @classmethod
    def of(cls, arguments: argparse.Namespace) -> Recipe:
        source = Path(arguments.source)
        flags = {name: value for name, value in vars(arguments).items() if name in OPTIONS and value is not None}
        if source.suffix.lower() == ".toml":
            stored = read_model_file(source)
        elif "data" in flags or "dataset" in flags:
            raise InputError("--data and --dataset replace a model file's data, but the source is itself a table.")
        else:
            stored = {"data": str(source)}
        withdrawn = {name for flag in flags for name in _WITHDRAWS.get(flag, ())}
        options = {name: stored[name] for name in stored if name in OPTIONS and name not in withdrawn} | flags
        terms = [parts.read_labelled(text) for text in arguments.term or ()]
        by_term = {term: call for term, call in terms if term is not None}
        prior = parts.build_prior(stored.get("prior", {}), arguments.prior or {}, by_term)
        study = _with_term(stored.get("sensitivity", {}), [name for term, name in terms if term is None], arguments)
        chosen = stored.get("likelihood", {}), arguments.likelihood or {}
        likelihood = parts.build("likelihood", *chosen) if any(chosen) else None
        _require_complete(options, source)
        tables = [Path(given["data"]) for given in (stored, flags) if "data" in given]
        # A formula that was typed on the command line is the user's own code.
        trusted = arguments.trust or "formula" in flags
        return cls(options, prior, likelihood, trusted, arguments.trust, (source, *tables), study)

    def given(self, *names: str) -> dict[str, Any]:
        return {name: self.options[name] for name in names if name in self.options}

    @property
    def sampling(self) -> dict[str, Any]:
        return self.given(*SEED, *SAMPLING)


def _with_term(study: dict[str, Any], names: list[str], arguments: argparse.Namespace) -> dict[str, Any]:
    """`--term NAME` says what to vary. If the file varies something else, its priors and grids do not carry over."""
    if not names:
        return study
    if arguments.command != "sensitivity":
        raise InputError(f"--term needs a prior, as in --term '{names[0]}=informative(mean=0, sd=1)'.")
    if len(names) > 1:
        raise InputError("A study varies one block. For terms that share a prior, write --term 'a + b'.")
    is_same = "term" in study and parts.term_of(study["term"]) == parts.term_of(names[0])
    return {key: value for key, value in study.items() if is_same or key == "likelihoods"} | {"term": names[0]}


def _require_complete(options: dict[str, Any], source: Path) -> None:
    if "data" not in options and "dataset" not in options:
        raise InputError(f'{source.name} names no data. Add a line such as data = "table.csv", or pass --data.')
    if "response" not in options and "formula" not in options:
        raise InputError("Say what to predict, with --response COLUMN or --formula 'y ~ a + b'.")
    for first, second in (("data", "dataset"), ("dataset", "sheet"), ("dataset", "na"), ("response", "formula")):
        if first in options and second in options:
            raise InputError(f"{first} and {second} exclude each other. Give only one of them.")
    if "formula" in options and ("predictors" in options or "drop" in options):
        raise InputError("predictors and drop go with response. A formula lists its own columns, as in 'y ~ . - id'.")
