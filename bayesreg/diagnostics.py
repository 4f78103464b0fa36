"""Attempts to break a fit: by its rows, by its columns, and by refitting. Each result has `findings` in words."""

from bayesreg._api.conditioning import conditioning
from bayesreg._api.influence import influence
from bayesreg._api.probes import probes
from bayesreg._api.stability import stability

__all__ = ["conditioning", "influence", "probes", "stability"]
