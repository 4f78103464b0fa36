"""What priors and likelihoods share: they are frozen values, known by name, and written to files as plain data."""

from __future__ import annotations

import dataclasses
import importlib
import numbers
import pkgutil
import re
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from bayesreg._core.errors import InputError, suggestion

# Each set holds ways to say one thing, so that giving one of them withdraws the others.
_RIVALS = (
    {"alpha", "scale"},
    {"expected_nonzero", "global_scale"},
    {"k", "delta"},
    {"sd", "cov", "interval"},
    {"mean", "interval"},
)

_SYMBOLS = {"alpha": "α", "sigma": "σ", "nu": "ν", "theta": "θ", "delta": "δ", "gamma": "γ", "l1_ratio": "L1 share"}
_CRITERIA = {"cv": "by cross-validation", "loo": "by leave-one-out", "evidence": "by the evidence", "learn": "learned"}


def setting_names(family: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(family)]


def overridden(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """These settings with the changes laid over them, less any that a change is a rival of."""
    given = {name for name, value in changes.items() if value is not None}
    withdrawn = {name for pair in _RIVALS if pair & given for name in pair}
    return {name: value for name, value in settings.items() if name not in withdrawn} | dict(changes)


def brief(value: Any) -> str:
    """An argument as it is printed."""
    return f"{value:g}" if isinstance(value, float) else repr(value)


def _setting_in_words(key: str, value: Any) -> str:
    name = _SYMBOLS.get(key, key.replace("_", " "))
    if isinstance(value, Specification):
        return f"{name} from {value.in_words()}"
    if isinstance(value, str) and value in _CRITERIA and key in _SYMBOLS:
        return f"{name} {_CRITERIA[value]}"
    if isinstance(value, str | bool):
        return f"{name} = {value}"
    if isinstance(value, numbers.Real):
        return f"{name} = {number_in_words(value)}"
    if key == "interval" and all(isinstance(end, numbers.Real) for end in value):
        return " to ".join(map(number_in_words, value))
    return f"{name} as given"  # A table, a list or a function.


def number_in_words(value: Any) -> str:
    """To three digits, with a true minus sign."""
    return f"{float(f'{value:.3g}') + 0.0:,g}".replace("-", "−").replace("inf", "∞")


def letters_of(name: Any) -> str:
    """A name without its letter case, hyphens, underscores or spaces."""
    return re.sub("[-_ ]", "", str(name).lower())


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Specification:
    """The base of priors, likelihoods and the priors on their parameters."""

    registry: ClassVar[dict[str, type[Any]]]
    kind: ClassVar[str]
    name: ClassVar[str]  # In model files and on the command line. A subclass that sets it is registered.
    called: ClassVar[str] = ""  # In words, where `name` will not do. A subclass does not inherit it.

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            held = cls.registry.get(cls.name, cls)
            if (held.__module__, held.__qualname__) == (cls.__module__, cls.__qualname__):  # As when a cell is rerun.
                cls.registry[cls.name] = cls

    def arguments(self) -> dict[str, Any]:
        """The arguments that differ from their defaults."""
        given = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        return {field.name: value for field, value in given if value != field.default}

    def __repr__(self) -> str:
        shown = ", ".join(f"{key}={brief(value)}" for key, value in self.arguments().items())
        return f"{type(self).__name__}({shown})"

    def in_words(self) -> str:
        """As a label in a plot or a paper: "lasso, α = 0.1"."""
        settings = (_setting_in_words(key, value) for key, value in self.arguments().items())
        return ", ".join([self._family_in_words(), *settings])

    @classmethod
    def _family_in_words(cls) -> str:
        spelt = re.sub("-(?!t$)", " ", getattr(cls, "name", cls.__name__))
        return vars(cls).get("called", cls.__name__ if cls.__name__.isupper() else spelt)

    @classmethod
    def named(cls, name: Any, arguments: Mapping[str, Any]) -> Self:
        """Build the registered class of this name, whatever its letter case, hyphens or underscores."""
        found = {letters_of(key): value for key, value in cls.registry.items()}.get(letters_of(name))
        if found is None:
            raise InputError(f"There is no {cls.kind} called {name!r}. {suggestion(name, cls.registry)}")
        known = setting_names(found)
        for key in arguments:
            if key not in known:
                remedy = suggestion(key, known) if known else "It takes none."
                raise InputError(f"The {cls.kind} {found.name!r} has no setting {key!r}. {remedy}")
        for field in dataclasses.fields(found):
            if field.name not in arguments and field.default is field.default_factory is dataclasses.MISSING:
                raise InputError(f"The {cls.kind} {found.name!r} needs the setting {field.name!r}.")
        return found(**arguments)


def discover(package: str, base: type[Specification]) -> dict[str, type[Any]]:
    """Import each module of a package, and return the classes that registered themselves, by class name."""
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")
    return {found.__name__: found for found in base.registry.values()}
