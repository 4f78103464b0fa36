"""Changing some settings of a prior or a likelihood, as a flag or a grid search does."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

# Each pair is two ways to say one thing, so that giving one of them withdraws the other.
_RIVALS = ({"alpha", "scale"}, {"expected_nonzero", "global_scale"}, {"k", "delta"})


def setting_names(family: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(family)]


def overridden(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    given = {name for name, value in changes.items() if value is not None}
    withdrawn = {name for pair in _RIVALS if pair & given for name in pair}
    return {name: value for name, value in settings.items() if name not in withdrawn} | dict(changes)
