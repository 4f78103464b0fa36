"""The command line: a thin layer over the library."""

from bayesreg._cli.process import main

__all__ = ["main"]
