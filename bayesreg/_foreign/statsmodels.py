"""statsmodels' results, as models with a flat prior. They are told by their names, so statsmodels is never imported."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg import likelihoods, priors
from bayesreg._api.model import Model
from bayesreg._core.errors import DataWarning, Doubt, InputError, listed
from bayesreg._core.numerics.jit import Array
from bayesreg._data import inputs
from bayesreg._foreign.agreement import Translation
from bayesreg.likelihoods import Likelihood

_SUSPECT = "Its solver may have stopped early: look at its warnings, and fit it again with a larger maxiter."
_FAMILIES = {  # By family and link.
    ("Gaussian", "Identity"): "gaussian",
    ("Binomial", "Logit"): "binomial",
    ("Poisson", "Log"): "poisson",
    ("NegativeBinomial", "Log"): "negative-binomial",
    ("Gamma", "Log"): "gamma",
}


class _Response(NamedTuple):
    likelihood: Likelihood
    y: Any
    weights: Array | None = None


def _relative(precisions: Array) -> Array:
    """Weights here count rows. Scaled to a mean of 1, precisions give the same estimates and standard errors."""
    return precisions / precisions[precisions > 0].mean()


def _glm(results: Any) -> _Response:
    model = results.model
    pair = type(model.family).__name__, type(model.family.link).__name__.capitalize()
    if pair not in _FAMILIES:
        known = ", ".join(" with ".join(each) for each in _FAMILIES)
        raise InputError(f"No likelihood here is the {pair[0]} family with the link {pair[1]}. These are: {known}.")
    name, precisions = _FAMILIES[pair], model.var_weights * model.n_trials
    if name == "binomial" and np.isin(model.endog, [0, 1]).all() and np.all(precisions == 1):
        name = "bernoulli"
    likelihood = Likelihood.named(name, {"theta": 1 / model.family.alpha} if name == "negative-binomial" else {})
    if likelihood.has_sigma:
        precisions = precisions / np.average(precisions, weights=model.freq_weights * (precisions > 0))
    return _Response(likelihood, model.endog, model.freq_weights * precisions)


def _robust(results: Any) -> _Response:
    norm = results.model.M
    if type(norm).__name__ != "HuberT":
        raise InputError(
            f"Of RLM's norms only HuberT has a likelihood here, not {type(norm).__name__}. Try StudentT()."
        )
    return _Response(likelihoods.Huber(delta=float(norm.t * results.scale)), results.model.endog)


def _overdispersed(results: Any) -> _Response:
    model = results.model
    if getattr(model, "loglike_method", None) != "nb2" and getattr(model, "parameterization", None) != 2:
        raise InputError("The negative binomial here has the variance μ + μ²/θ. Fit it with 'nb2', or with p=2.")
    return _Response(likelihoods.NegativeBinomial(), model.endog)


def _hazards(results: Any) -> _Response:
    model = results.model
    if model.entry is not None and np.any(model.entry):
        raise InputError("Entry times are not built: under Cox() every row is at risk from time 0.")
    return _Response(likelihoods.Cox(ties=model.ties), pd.DataFrame({"time": model.endog, "event": model.status}))


def _ordered(results: Any) -> _Response:
    model = results.model
    if model.distr.name != "logistic":
        raise InputError("Ordinal() has the logit link, and this fit has another. Fit it with distr='logit'.")
    return _Response(likelihoods.Ordinal(), pd.Categorical.from_codes(model.endog, list(model.labels), ordered=True))


def _unordered(results: Any) -> _Response:
    model = results.model
    labels = model.data.orig_endog
    labels = np.ravel(labels) if np.size(labels) == model.endog.size else model.endog
    classes = labels[np.unique(model.endog, return_index=True)[1]]
    return _Response(likelihoods.Multinomial(), pd.Categorical.from_codes(model.endog.astype(int), classes))


_RESPONSES: dict[str, Callable[[Any], _Response]] = {
    "OLS": lambda fit: _Response(likelihoods.Gaussian(), fit.model.endog),
    "WLS": lambda fit: _Response(likelihoods.Gaussian(), fit.model.endog, _relative(fit.model.weights)),
    "GLM": _glm,
    "Logit": lambda fit: _Response(likelihoods.Bernoulli(), fit.model.endog),
    "Poisson": lambda fit: _Response(likelihoods.Poisson(), fit.model.endog),
    "NegativeBinomial": _overdispersed,
    "NegativeBinomialP": _overdispersed,
    "QuantReg": lambda fit: _Response(likelihoods.Quantile(q=fit.q), fit.model.endog),
    "RLM": _robust,
    "PHReg": _hazards,
    "OrderedModel": _ordered,
    "MNLogit": _unordered,
}


def _require_supported(results: Any) -> None:
    if not hasattr(results, "model") or not hasattr(results, "params"):
        raise InputError(f"The {type(results).__name__} is not fitted. Pass what its fit() returns.")
    name, own = type(results.model).__name__, type(getattr(results, "_results", results)).__name__
    if name not in _RESPONSES:
        remedy = " For random effects, write them in a formula, as in 'y ~ x + (1 | g)'." * (name == "MixedLM")
        raise InputError(f"No model here is statsmodels' {name}. These are: {listed(_RESPONSES, 20)}.{remedy}")
    if own.startswith(("Regularized", "L1")) or getattr(results, "regularized", False):
        raise InputError(
            "The results of fit_regularized do not record their penalty. Use br.Model, with the alpha from "
            "br.convert.to_alpha(value, 'statsmodels', model)."
        )
    if results.model.exog is None:
        raise InputError("These results have had their data removed. Fit the model again.")


def _columns(model: Any, X: Any, y: Any) -> pd.DataFrame:
    """The design. If statsmodels had no names for its columns, X may give them."""
    table = pd.DataFrame(model.exog, columns=list(map(str, model.exog_names[: model.exog.shape[1]])))
    if model.data.row_labels is not None:
        table.index = model.data.row_labels
    given = None if X is None else inputs.as_features(X)
    is_whole = not len(getattr(model.data, "missing_row_idx", ()))
    if is_whole and any(part is not None and np.shape(part)[0] != len(table) for part in (given, y)):
        raise InputError(f"The results are of {len(table):,} rows, and X or y has another number. Leave them out.")
    is_formula, is_coded = hasattr(model, "formula"), type(model).__name__ in ("OrderedModel", "MNLogit")
    is_comparable = is_whole and not is_coded and np.shape(y) == model.endog.shape
    if is_comparable and not is_formula and np.asarray(y).dtype.kind in "iufb" and not np.allclose(y, model.endog):
        raise InputError("y is not the response of these results, which have their own data. Leave X and y out.")
    if isinstance(model.data.orig_exog, pd.DataFrame) or is_formula:
        return table
    varying = table.columns[np.ptp(model.exog, axis=0) > 0]
    names = [f"x{j}" for j in range(varying.size)]
    if isinstance(given, pd.DataFrame) and is_whole:
        own = given.loc[:, given.nunique() > 1]
        if own.shape[1] == varying.size and np.array_equal(own, table[varying]):
            names = list(own.columns)
    return table.rename(columns=dict(zip(varying, names, strict=True)))


def _with_formula(fit: Any, plain: Model, response: _Response, offset: Any) -> tuple[Model, Array] | None:
    """The same model from the same formula, which can then predict from a raw table; and its columns' order.

    None if the formula means anything else here, as it may with the user's own functions.
    """
    try:
        with warnings.catch_warnings(action="ignore"):  # The plain model has raised them.
            data = fit.data.frame.loc[fit.data.row_labels]
            model = Model.from_formula(
                fit.formula, data, plain.prior, plain.likelihood, response.weights, offset, trusted=False
            )
    except (InputError, AttributeError, KeyError):
        return None
    ours, theirs = model._regression, plain._regression
    if ours.dataset.matrix.shape != theirs.dataset.matrix.shape or len(model.features) != len(plain.features):
        return None
    if not (np.allclose(ours.y, theirs.y) and np.allclose(ours.dataset.rows.weights, theirs.dataset.rows.weights)):
        return None
    # The two libraries order their terms differently, so columns are matched by their values.
    probe = np.random.default_rng(0).normal(size=ours.y.size)
    marks = [probe @ each.dataset.design.by_feature(each.dataset.matrix.dense_rows()) for each in (ours, theirs)]
    order = np.argsort(marks[1])[np.argsort(np.argsort(marks[0]))]
    designs = ours.dataset.design, theirs.dataset.design
    pairs = [marks, *([getattr(design, part) for design in designs] for part in ("centre", "scale"))]
    return (model, order) if all(np.allclose(a, b[order], rtol=1e-9, atol=1e-9) for a, b in pairs) else None


def _stratified(
    columns: pd.DataFrame, observed: pd.DataFrame, strata: Any, likelihood: Likelihood, offset: Any
) -> Model:
    """Only a formula can have strata."""
    if taken := set(columns) & {"time", "event", "stratum"}:
        raise InputError(f"A stratified fit needs the name {listed(taken)} for itself. Rename that column.")
    data = pd.concat([columns, observed], axis=1).assign(stratum=np.asarray(strata))
    formula = f"Surv(time, event) ~ {' + '.join(f'`{name}`' for name in columns)} + strata(stratum)"
    return Model.from_formula(formula, data, priors.Flat(), likelihood, offset=offset, trusted=False)


def _doubts(results: Any, likelihood: Likelihood) -> Iterator[Doubt]:
    kind, is_glm = getattr(results, "cov_type", "nonrobust"), type(results.model).__name__ == "GLM"
    if kind != "nonrobust" and not likelihood.is_working:
        message = f"The fit's standard errors are of the kind {kind!r}, but the posterior trusts the likelihood."
        yield Doubt(DataWarning, f"{message} Use summary(adjust='sandwich') or, for clusters, a term such as (1 | g).")
    elif is_glm and not likelihood.has_sigma and results.scale != 1:
        message = f"The fit has a dispersion of {results.scale:.3g}, and this likelihood has none, so the posterior's"
        yield Doubt(DataWarning, f"{message} intervals differ. Use summary(adjust='sandwich'), or NegativeBinomial().")


def translated(results: Any, X: Any, y: Any) -> Translation:
    _require_supported(results)
    fit = results.model
    response, table = _RESPONSES[type(fit).__name__](results), _columns(fit, X, y)
    if response.weights is not None and np.all(response.weights == 1):
        response = response._replace(weights=None)
    # An exposure is stored as its logarithm.
    known = [part for part in (getattr(fit, "offset", None), getattr(fit, "exposure", None)) if part is not None]
    offset = sum(known, np.zeros(len(table))) if known else None
    params, is_constant = np.asarray(results.params)[: table.shape[1]], np.ptp(fit.exog, axis=0) == 0
    if params.ndim > 1:  # The first class is the reference.
        params = np.column_stack([np.zeros(len(params)), params])
    intercept, coef = fit.exog[0, is_constant] @ params[is_constant], params[~is_constant]
    has_intercept, columns = bool(fit.exog[0, is_constant].any()), table.loc[:, ~is_constant]
    if isinstance(response.likelihood, likelihoods.Ordinal):
        intercept, has_intercept = fit.transform_threshold_params(np.asarray(results.params))[1:-1], True
    name = fit.endog_names if isinstance(fit.endog_names, str) else fit.endog_names[0]
    is_table = isinstance(response.y, pd.DataFrame)
    observed = response.y.set_axis(table.index) if is_table else pd.Series(response.y, table.index, name=name)
    model = Model(columns, observed, priors.Flat(), response.likelihood, response.weights, offset, True, has_intercept)
    if getattr(fit, "strata", None) is not None:
        model = _stratified(columns, observed, fit.strata, response.likelihood, offset)
    elif hasattr(fit, "formula") and (found := _with_formula(fit, model, response, offset)):
        model, coef = found[0], coef[found[1]]
    return Translation(model, intercept, coef.ravel(), _SUSPECT, tuple(_doubts(results, response.likelihood)))
