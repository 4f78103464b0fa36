"""The parts that an older format stored, as the current one has them."""

from __future__ import annotations

from typing import Any

from bayesreg.priors._base import DEFAULT_BLOCK


def upgraded(version: int, kind: str, parts: dict[str, Any]) -> dict[str, Any]:
    return _from_format_1(kind, dict(parts)) if version == 1 else parts


def _from_format_1(kind: str, parts: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had one block. It stored that block's scale, as `hyper`, and ν whether or not they were learned."""
    if kind == "mode":
        parts["held_scales"] = {DEFAULT_BLOCK: parts.pop("hyper")}
    elif kind == "posterior":
        del parts["learned"]  # These follow from the draws.
    elif kind == "draws":
        local = parts.pop("local")
        parts["shapes"], parts["scales"] = {"nu": parts.pop("nu")}, {DEFAULT_BLOCK: parts.pop("hyper")}
        parts["local_scales"] = {} if local is None else {DEFAULT_BLOCK: local}
    elif kind == "path":
        parts["varied"] = parts["model"]
    return parts
