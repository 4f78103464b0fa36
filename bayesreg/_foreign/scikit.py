"""scikit-learn's linear models, and the scalers before them, as priors and likelihoods."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted

from bayesreg import likelihoods, priors
from bayesreg._api.model import Model
from bayesreg._core.errors import DataWarning, Doubt, InputError, listed
from bayesreg._core.numerics.jit import Array
from bayesreg._data import inputs
from bayesreg._foreign.agreement import Translation
from bayesreg.likelihoods import Likelihood

# The weights of Σ|β| and of Σβ²/2 beside the summed loss, from an estimator and N.
_Penalty = Callable[[Any, float], tuple[float, float]]
_SUSPECT = (
    "Either its solver stopped early, which a smaller tol and a larger max_iter would show, or these are not the X, y "
    "and weights that it was fitted to."
)


def _chosen(estimator: Any, name: str) -> float:
    """A setting, or the value that cross-validation gave it."""
    value = getattr(estimator, f"{name}_") if hasattr(estimator, f"{name}_") else getattr(estimator, name)
    return float(np.ravel(value)[0] or 0)


def _net(estimator: Any, n: float) -> tuple[float, float]:
    share = _chosen(estimator, "l1_ratio") if "ElasticNet" in _name_of(estimator) else 1.0
    return n * _chosen(estimator, "alpha") * share, n * _chosen(estimator, "alpha") * (1 - share)


def _logistic(estimator: Any, n: float) -> tuple[float, float]:
    """Since version 1.8 `l1_ratio` and `C` say it all, unless `penalty` is given too."""
    penalty = getattr(estimator, "penalty", "deprecated")
    if penalty is None:
        return 0.0, 0.0
    share = {"l1": 1.0, "l2": 0.0}[penalty] if penalty in ("l1", "l2") else _chosen(estimator, "l1_ratio")
    return share / _chosen(estimator, "C"), (1 - share) / _chosen(estimator, "C")


_PENALTIES: dict[str, _Penalty] = {
    "LinearRegression": lambda fit, n: (0.0, 0.0),
    **dict.fromkeys(["Ridge", "RidgeCV"], lambda fit, n: (0.0, _chosen(fit, "alpha"))),
    **dict.fromkeys(["Lasso", "LassoCV", "LassoLars", "LassoLarsCV", "LassoLarsIC", "QuantileRegressor"], _net),
    **dict.fromkeys(["ElasticNet", "ElasticNetCV"], _net),
    **dict.fromkeys(["LogisticRegression", "LogisticRegressionCV"], _logistic),
    **dict.fromkeys(["PoissonRegressor", "GammaRegressor", "TweedieRegressor"], lambda fit, n: (0.0, n * fit.alpha)),
    # At its own σ, its objective is 2/σ times Huber's loss with δ = εσ, plus α‖β‖².
    "HuberRegressor": lambda fit, n: (0.0, fit.alpha * fit.scale_),
    "BayesianRidge": lambda fit, n: (0.0, fit.lambda_ / fit.alpha_),
}


def _name_of(step: Any) -> str:
    """That of scikit-learn's own class, from which a user's may derive."""
    own = next((kind for kind in type(step).__mro__ if kind.__module__.startswith("sklearn.")), type(step))
    return (type(step) if own.__module__ == "sklearn.base" else own).__name__


def _likelihood(estimator: Any) -> Likelihood:
    name = _name_of(estimator)
    if name.startswith("Logistic"):
        classes = estimator.classes_.tolist()
        if len(classes) > 2:
            return likelihoods.Multinomial()
        return likelihoods.Bernoulli(event=None if classes == [0, 1] else classes[1])
    if name == "TweedieRegressor":
        is_log = estimator.link == "log" or (estimator.link == "auto" and estimator.power > 0)
        family = {(0, False): "gaussian", (1, True): "poisson", (2, True): "gamma"}.get((estimator.power, is_log))
        if family is None:
            raise InputError(
                "Of TweedieRegressor's families, only power 0 with the identity link, and powers 1 and 2 with the log "
                "link, have a likelihood here."
            )
        return Likelihood.named(family, {})
    if name == "HuberRegressor":
        return likelihoods.Huber(delta=float(estimator.epsilon * estimator.scale_))
    if name == "QuantileRegressor":
        return likelihoods.Quantile(q=estimator.quantile)
    return Likelihood.named({"PoissonRegressor": "poisson", "GammaRegressor": "gamma"}.get(name, "gaussian"), {})


def _steps(fitted: Any) -> list[Any]:
    if hasattr(fitted, "best_estimator_"):
        return _steps(fitted.best_estimator_)
    if isinstance(fitted, Pipeline):
        return [inner for _, step in fitted.steps if step not in (None, "passthrough") for inner in _steps(step)]
    try:
        check_is_fitted(fitted)
    except (NotFittedError, TypeError):
        raise InputError(f"The {type(fitted).__name__} is not fitted. Call its fit(X, y) first.") from None
    return [fitted]


def _scaling(step: Any) -> tuple[Any, Any]:
    """c and s, for a step that turns x into (x − c)/s."""
    match _name_of(step):
        case "StandardScaler":
            return step.mean_ if step.with_mean else 0.0, step.scale_ if step.with_std else 1.0
        case "RobustScaler":
            return step.center_ if step.with_centering else 0.0, step.scale_ if step.with_scaling else 1.0
        case "MaxAbsScaler":
            return 0.0, step.scale_
        case "MinMaxScaler":
            return -step.min_ / step.scale_, 1 / step.scale_
    raise InputError(
        f"The pipeline's {type(step).__name__} is not a scaler, so its coefficients are not those of X. Pass its last "
        "step and the transformed rows: from_estimator(pipeline[-1], pipeline[:-1].transform(X), y)."
    )


def _require_supported(estimator: Any) -> None:
    name = _name_of(estimator)
    if name not in _PENALTIES:
        raise InputError(f"No model here has the objective of {name}. These have one: {listed(_PENALTIES, 30)}.")
    if getattr(estimator, "positive", False):
        raise InputError("No prior here keeps coefficients positive. Fit it without positive=True.")
    if np.ndim(estimator.coef_) > 1 and len(estimator.coef_) > 1 and not hasattr(estimator, "classes_"):
        raise InputError(f"The {name} has {len(estimator.coef_)} responses, and a model has one. Fit one at a time.")


def _in_fitted_order(X: Any, first: Any) -> Any:
    X, names = inputs.as_features(X), getattr(first, "feature_names_in_", None)
    if names is not None and hasattr(X, "columns"):
        if absent := [name for name in names if name not in X.columns]:
            raise InputError(f"X lacks the column {listed(absent)}, which the fit used. Pass the X that it was given.")
        return X[list(names)]
    if X.shape[1] != first.n_features_in_:
        raise InputError(
            f"X has {X.shape[1]} columns, and the fit {first.n_features_in_}. Pass the X that it was given."
        )
    return X


def _class_weighted(estimator: Any, y: Any, weights: Any) -> Array:
    labels, own = np.ravel(y), np.ones(np.size(y)) if weights is None else np.asarray(weights, float)
    codes = np.searchsorted(estimator.classes_, labels)
    if estimator.class_weight == "balanced":
        totals = np.bincount(codes, own)
        return own * totals.mean() / totals[codes]
    return own * compute_class_weight(estimator.class_weight, classes=estimator.classes_, y=labels)[codes]


def _prior(l1: float, l2: float, n: float, stretch: Array, names: tuple[str, ...]) -> priors.Prior:
    """That of the penalty l1 Σ|uβ| + l2 Σ(uβ)²/2, where u is each column's `stretch`."""
    is_even = np.allclose(stretch, 1, rtol=1e-9, atol=0)
    if not l1:
        return (
            priors.Gaussian(alpha=l2, penalty_factor=None if is_even else (stretch**2).tolist())
            if l2
            else priors.Flat()
        )
    if not l2:
        return priors.Laplace(alpha=l1 / n, penalty_factor=None if is_even else stretch.tolist())

    def net(u: float) -> priors.ElasticNet:
        total = l1 * u + l2 * u**2
        return priors.ElasticNet(alpha=float(f"{total / n:.14g}"), l1_ratio=float(f"{l1 * u / total:.14g}"))

    # One factor cannot stretch both parts, so columns that are scaled unevenly each need a prior of their own.
    return net(1.0) if is_even else priors.ByTerm(dict(zip(names, map(net, stretch), strict=True)))


def translated(fitted: Any, X: Any, y: Any, weights: Any) -> Translation:
    *scalers, estimator = steps = _steps(fitted)
    _require_supported(estimator)
    X = _in_fitted_order(X, steps[0])
    centre, scale = np.zeros(X.shape[1]), np.ones(X.shape[1])
    for own_centre, own_scale in list(map(_scaling, scalers)):
        centre, scale = centre + scale * own_centre, scale * own_scale
    if centre.any() and not estimator.fit_intercept:
        raise InputError(
            "The scaler moves the columns, and with fit_intercept=False the fit depends on where to. Fit an intercept, "
            "or pass the pipeline's last step and the transformed rows."
        )
    doubts, suspect = [], _SUSPECT
    if hasattr(estimator, "classes_") and set(np.ravel(y).tolist()) != set(estimator.classes_.tolist()):
        raise InputError(f"The fit's classes are {listed(estimator.classes_)}, and y has others. Pass its own y.")
    if getattr(estimator, "class_weight", None) is not None:
        weights = _class_weighted(estimator, y, weights)
        message = "class_weight became weights, which count rows: the posterior describes classes of those sizes."
        doubts.append(Doubt(DataWarning, f"{message} For probabilities and intervals, fit it without class_weight."))
    if getattr(estimator, "solver", None) == "liblinear" and estimator.fit_intercept:
        suspect = "The solver 'liblinear' penalises the intercept, and this model does not. Use 'lbfgs' or 'saga'."
    elif not getattr(estimator, "refit", True):
        suspect = "With refit=False its coefficients are means over the folds, and minimise nothing. Use refit=True."
    is_scaled = bool(np.any(scale != 1)) or _PENALTIES[_name_of(estimator)](estimator, 1.0) == (0, 0)
    model = Model(X, y, priors.Flat(), _likelihood(estimator), weights, None, is_scaled, bool(estimator.fit_intercept))
    design = model._regression.dataset.design
    l1, l2 = _PENALTIES[_name_of(estimator)](estimator, design.total_weight)
    prior = _prior(l1, l2, design.total_weight, np.where(design.kept, scale / design.scale, 1.0), design.features)
    coef = np.reshape(estimator.coef_, (-1, scale.size)) / scale
    intercept = np.ravel(estimator.intercept_) - coef @ centre
    if len(coef) == 1:
        intercept, coef = intercept[0], coef[0]
    else:
        classes, known = model._regression.arrays[0].classes, estimator.classes_.tolist()  # type: ignore[attr-defined]
        order = [known.index(label) for label in classes]
        intercept, coef = intercept[order][: len(order) * estimator.fit_intercept], coef[order].T.ravel()
    return Translation(model.replace(prior=prior), intercept, coef, suspect, tuple(doubts))
