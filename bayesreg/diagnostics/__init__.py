"""Attempts to break a fit: by its rows, by its columns, and by refitting. Each result has `findings` in words."""

from bayesreg.diagnostics._conditioning import conditioning
from bayesreg.diagnostics._influence import influence
from bayesreg.diagnostics._probes import probes
from bayesreg.diagnostics._stability import stability

__all__ = ["conditioning", "influence", "probes", "stability"]
