"""The parts that an older format stored, as the current one has them."""

from __future__ import annotations

from typing import Any

from bayesreg._data.dataset import Dataset
from bayesreg.likelihoods import Bernoulli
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
    elif kind == "model" and isinstance(parts["likelihood"], Bernoulli) and isinstance(parts["rows"], Dataset):
        # Two shares were taken for labels, which now needs the event to be named.
        found = set(parts["rows"].rows.y.tolist())
        if all(isinstance(label, int | float) and 0 <= label <= 1 for label in found) and found - {0, 1}:
            parts["likelihood"] = Bernoulli(event=max(found))
    elif kind == "path":
        parts["varied"] = parts["model"]
    return parts
