"""Another library's fit, as the model whose mode it is."""

from __future__ import annotations

from typing import Any

from bayesreg._api.model import Model
from bayesreg._core.errors import InputError, announce
from bayesreg._core.progress import shows_progress
from bayesreg._foreign import scikit, statsmodels
from bayesreg._foreign.agreement import disagreement


@shows_progress("Converting")
def from_estimator(fitted: Any, X: Any = None, y: Any = None, *, weights: Any = None) -> Model:
    """The model whose mode is this fit. It is solved, and a warning says so if the two differ.

    Args:
        fitted: A fitted linear model of scikit-learn, alone, after a scaler in a pipeline, or in a search; or the
            results of a statsmodels model. A penalty that was cross-validated becomes a fixed `alpha`.
        X: The rows that it was fitted to, before any scaler. statsmodels' results have their own.
        y: Their response.
        weights: The `sample_weight` that scikit-learn's `fit` was given.
    """
    if isinstance(fitted, type):
        raise InputError(f"from_estimator needs a fit, not the class {fitted.__name__}. Make one, and call its fit().")
    libraries = {kind.__module__.partition(".")[0] for kind in type(fitted).__mro__}
    if "statsmodels" in libraries:
        if weights is not None:
            raise InputError("statsmodels' results have their own weights. Leave weights out.")
        found = statsmodels.translated(fitted, X, y)
    elif "sklearn" in libraries:
        if X is None or y is None:
            raise InputError("scikit-learn keeps no data, so pass the X and y that it was fitted to.")
        found = scikit.translated(fitted, X, y, weights)
    else:
        raise InputError(
            f"from_estimator takes a fit of scikit-learn or statsmodels, not a {type(fitted).__name__}. Use br.Model, "
            "with br.convert.to_alpha for the penalty."
        )
    announce([*found.doubts, *disagreement(found)])
    return found.model
