"""Write what a formula has learnt as JSON values, and read it back exactly."""

from __future__ import annotations

from typing import Any

import numpy as np


def pack(value: Any) -> Any:
    """JSON has no arrays and no whole-number keys, so both are tagged. Raises TypeError for anything else."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray):
        return {"array": pack(value.tolist())}
    if isinstance(value, dict):
        return {"pairs": [[pack(key), pack(item)] for key, item in value.items()]}
    if isinstance(value, list | tuple | range):
        return [pack(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(type(value).__name__)


def unpack(value: Any) -> Any:
    if isinstance(value, list):
        return [unpack(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return np.array(value["array"])
    return {key: unpack(item) for key, item in value["pairs"]}
