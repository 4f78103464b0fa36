"""Attempts to break a fit: by its rows, by its columns, and by refitting. Each result states its `findings` in words."""

from bayesreg.diagnostics._conditioning import conditioning
from bayesreg.diagnostics._influence import influence

__all__ = ["conditioning", "influence"]
