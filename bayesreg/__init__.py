"""Regression in which every penalty is a prior: the mode, the posterior, and a check of each against the other."""

import importlib as _importlib
import typing as _typing

from bayesreg._core.errors import BayesregWarning, ConvergenceWarning, DataWarning, InputError, PriorWarning
from bayesreg._version import __version__

if _typing.TYPE_CHECKING:
    from bayesreg import convert, diagnostics, estimators, extend, likelihoods, priors
    from bayesreg._api.comparison import compare
    from bayesreg._api.crosscheck import crosscheck
    from bayesreg._api.fit_table import tabulate
    from bayesreg._api.model import Mode, Model, Posterior
    from bayesreg._api.path import path
    from bayesreg._api.prior_predictive import prior_predictive
    from bayesreg._api.sensitivity import sensitivity
    from bayesreg._api.tuning import tune
    from bayesreg._foreign import from_estimator
    from bayesreg._report import report
    from bayesreg._storage import load, save

__all__ = [
    "BayesregWarning",
    "ConvergenceWarning",
    "DataWarning",
    "InputError",
    "Mode",
    "Model",
    "Posterior",
    "PriorWarning",
    "__version__",
    "compare",
    "convert",
    "crosscheck",
    "diagnostics",
    "estimators",
    "extend",
    "from_estimator",
    "likelihoods",
    "load",
    "path",
    "prior_predictive",
    "priors",
    "report",
    "save",
    "sensitivity",
    "tabulate",
    "tune",
]

# These load on first use, so that a program pays only for the imports that it needs.
_LAZY_MODULES = ("convert", "diagnostics", "estimators", "extend", "likelihoods", "priors")
_LAZY_NAMES = {
    "Mode": "_api.model",
    "Model": "_api.model",
    "Posterior": "_api.model",
    "compare": "_api.comparison",
    "crosscheck": "_api.crosscheck",
    "from_estimator": "_foreign",
    "load": "_storage",
    "path": "_api.path",
    "prior_predictive": "_api.prior_predictive",
    "report": "_report",
    "save": "_storage",
    "sensitivity": "_api.sensitivity",
    "tabulate": "_api.fit_table",
    "tune": "_api.tuning",
}


def __getattr__(name: str) -> _typing.Any:
    if name in _LAZY_MODULES:
        return _importlib.import_module(f"bayesreg.{name}")
    if name in _LAZY_NAMES:
        return getattr(_importlib.import_module(f"bayesreg.{_LAZY_NAMES[name]}"), name)
    raise AttributeError(f"module 'bayesreg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
