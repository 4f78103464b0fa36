"""One self-contained HTML page about a model."""

from bayesreg._report.page import Report, report

__all__ = ["Report", "report"]
