"""scikit-learn estimators, for pipelines and grid searches."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse, special
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from bayesreg import likelihoods, priors
from bayesreg._api.model import Mode, Model, Posterior, PriorLike
from bayesreg._core.errors import InputError, require_choice
from bayesreg._core.numerics.jit import Array
from bayesreg._core.progress import shows_progress
from bayesreg._core.specification import Specification, overridden, setting_names
from bayesreg._data.classes import codes_of
from bayesreg._data.inputs import has_ordered_levels, is_distributed, own_levels
from bayesreg._engine.answers import Estimate
from bayesreg._engine.target import eta_batches
from bayesreg._studies.prediction.classes import mean_log_probabilities
from bayesreg._studies.prediction.new_rows import posterior_means, predictive_sd
from bayesreg.likelihoods import Likelihood
from bayesreg.likelihoods._classes import ClassLikelihood
from bayesreg.priors import ByTerm
from bayesreg.priors._base import DEFAULT_BLOCK

__all__ = ["BayesClassifier", "BayesRegressor"]

_ARRAYS: dict[str, Any] = {"accept_sparse": ("csc", "csr"), "dtype": np.float64}


class _Estimator(BaseEstimator):
    _defaults: ClassVar[dict[str, Specification]]  # What None stands for.

    def __init__(
        self,
        prior: PriorLike = None,
        likelihood: Likelihood | None = None,
        method: str = "map",
        *,
        fit_intercept: bool = True,
        standardize: bool = True,
        draws: int = 1000,
        chains: int = 4,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.prior = prior
        self.likelihood = likelihood
        self.method = method
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.draws = draws
        self.chains = chains
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _part(self, kind: str) -> Any:
        part = self._defaults[kind] if getattr(self, kind) is None else getattr(self, kind)
        return ByTerm(part) if kind == "prior" and isinstance(part, Mapping) else part

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters; with `deep`, also the settings of the prior and the likelihood, such as `prior__alpha`."""
        params = super().get_params(deep=False)
        for kind in self._defaults if deep else ():
            with contextlib.suppress(InputError):  # A faulty dict of priors is for `fit` to refuse.
                params |= {f"{kind}__{name}": value for name, value in _settings(self._part(kind)).items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `prior__alpha` replaces the prior by a changed copy, in which it withdraws any `scale`."""
        changes = {
            kind: {key.partition("__")[2]: params.pop(key) for key in list(params) if key.startswith(f"{kind}__")}
            for kind in self._defaults
        }
        super().set_params(**params)
        for kind in filter(changes.get, changes):
            part = self._part(kind)
            if not isinstance(part, Specification):
                raise InputError(f"{kind} must be made from br.{kind}s to take settings; got {part!r}.")
            changed = _changed(part, changes[kind])
            if changed != part:
                setattr(self, kind, changed)
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any, likelihood: Likelihood) -> None:
        require_choice("method", self.method, ["map", "posterior"])
        if hasattr(self, "feature_names_in_") and not sparse.issparse(X):
            X = pd.DataFrame(X, columns=self.feature_names_in_, copy=False)
        model = Model(
            X,
            y,
            self._part("prior"),
            likelihood,
            weights=sample_weight,
            standardize=self.standardize,
            intercept=self.fit_intercept,
        )
        seed = self.random_state
        if seed is None or isinstance(seed, np.random.RandomState):
            seed = int((seed or np.random.RandomState()).randint(2**31 - 1))
        self._sampling: dict[str, Any] = {"draws": self.draws, "chains": self.chains, "seed": seed}
        self.result_ = model.map() if self.method == "map" else model.sample(**self._sampling)
        self.model_ = model
        self.coef_, self.intercept_, self.sigma_, self.alpha_ = _estimates(self.result_)

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self, "result_")
        _refuse_dask(X)
        return validate_data(self, X, reset=False, **_ARRAYS)

    @property
    def penalty(self) -> str | None:
        """`"l1"` once the fit is a mode that can have exact zeros, so that `SelectFromModel` keeps all the rest."""
        result = getattr(self, "result_", None)
        if not isinstance(result, Mode):
            return None
        blocks, zero = result._estimate.target.active, np.zeros_like(result._estimate.theta)
        selects = any(block.prior.has_pole or block.prior.selects for block in blocks)
        return "l1" if selects or any(block.penalty(1.0, zero).l1.any() for block in blocks) else None


class BayesRegressor(RegressorMixin, _Estimator):
    """A `Model` as a scikit-learn regressor.

    Args:
        prior: From `bayesreg.priors`, or a dict of them by column. The default is `Gaussian()`, whose scale is learned.
        likelihood: From `bayesreg.likelihoods`. The default is `Gaussian()`.
        method: `"map"` predicts from the mode, and `"posterior"` averages over the posterior.
        fit_intercept: Whether to fit an intercept.
        standardize: Whether the prior acts on the coefficients of standardised columns.
        draws: The draws kept from each chain.
        chains: The number of chains.
        random_state: The seed of the draws. None gives fresh ones.

    Attributes:
        coef_: The mode, or the posterior mean, in the units of the columns.
        intercept_: Likewise.
        sigma_: Likewise; None for a likelihood without one.
        alpha_: The penalty that was given or chosen, or the posterior median of a learned one.
        model_: The `Model`, for `crosscheck` and the other studies.
        result_: Its `Mode` or `Posterior`.
    """

    _defaults: ClassVar[dict[str, Specification]] = {"prior": priors.Gaussian(), "likelihood": likelihoods.Gaussian()}

    @shows_progress("Fitting")
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit. `sample_weight` counts rows: weight 2 is the row twice."""
        _refuse_dask(X, y, sample_weight)
        if getattr(self.likelihood, "is_partial", False):
            raise InputError(f"{self.likelihood!r} takes times and events, and a regressor one column. Use br.Model.")
        X, y = validate_data(self, X, y, y_numeric=True, ensure_min_samples=2, **_ARRAYS)
        if isinstance(likelihood := self._part("likelihood"), ClassLikelihood):
            raise InputError(f"{likelihood!r} gives each row a probability for each class. Use BayesClassifier.")
        self._fit(X, y, _weights(sample_weight, len(y)), likelihood)
        self._posteriors = [self.result_] if isinstance(self.result_, Posterior) else []
        return self

    @shows_progress("Predicting")
    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The fitted mean of each row, and with `return_std` the posterior predictive sd of a new y, noise included.

        With `method="map"`, the first call with `return_std` draws the posterior.
        """
        X = self._checked(X)
        mean = self.result_.predict(X) if isinstance(self.result_, Mode) else posterior_means(self.result_._sample, X)
        if not return_std:
            return mean
        if not self._posteriors:
            self._posteriors.append(self.model_.sample(**self._sampling))
        return mean, predictive_sd(self._posteriors[0]._sample, X)


class BayesClassifier(ClassifierMixin, _Estimator):
    """A `Model` of two or more classes as a scikit-learn classifier.

    The arguments and attributes are `BayesRegressor`'s. The likelihood may be `Bernoulli`, `Multinomial` or `Ordinal`.
    By default it is the first for two classes and the second for more, and the prior is `Gaussian(alpha=1)`. That is
    the model of `LogisticRegression()`, which stays sound where the classes separate.

    Attributes:
        classes_: The labels, sorted. With two, `coef_`, `intercept_` and `decision_function` are of the second, as
            scikit-learn requires. The prior, `model_` and `result_` are of the likelihood's `event`, if it has one.
        coef_: Of shape (classes, columns), or (1, columns) for two classes, as in `LogisticRegression`. Under
            `Ordinal` it is always the latter.
        intercept_: One for each row of `coef_`. Under `Ordinal` with more than two classes it is 0.
        cutpoints_: Only under `Ordinal`.
    """

    _defaults: ClassVar[dict[str, Specification]] = {
        "prior": priors.Gaussian(alpha=1.0),
        "likelihood": likelihoods.Bernoulli(),
    }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = not isinstance(self.likelihood, likelihoods.Bernoulli)
        return tags

    @shows_progress("Fitting")
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit. `sample_weight` counts rows: weight 2 is the row twice."""
        _refuse_dask(X, y, sample_weight)
        levels = own_levels(y) if has_ordered_levels(y) else None
        X, y = validate_data(self, X, y, **_ARRAYS)
        check_classification_targets(y)
        weights, (classes, codes) = _weights(sample_weight, len(y)), np.unique(y, return_inverse=True)
        likelihood = self.likelihood or (likelihoods.Multinomial() if len(classes) > 2 else likelihoods.Bernoulli())
        if not isinstance(likelihood, likelihoods.Bernoulli | ClassLikelihood):
            raise InputError(f"A classifier needs a likelihood of classes, such as Multinomial(), not {likelihood!r}.")
        if isinstance(likelihood, likelihoods.Bernoulli) and len(classes) > 2:
            raise InputError(
                f"Only binary classification is supported by Bernoulli(), and y has {len(classes)} classes. Leave the "
                "likelihood out, or use Multinomial() or Ordinal()."
            )
        if np.ptp(codes if weights is None else codes[weights != 0]) == 0:
            raise InputError("The rows that have weight are all of one class. Give rows of at least two classes.")
        if isinstance(likelihood, ClassLikelihood):
            self._fit_classes(X, y, weights, likelihood, levels)
            return self
        self._fit(X, codes if likelihood.event is None else y, weights, likelihood)
        self.classes_ = classes
        self.coef_, self.intercept_ = self._sign * self.coef_[None], self._sign * np.array([self.intercept_])
        return self

    def _fit_classes(self, X: Any, y: Array, weights: Array | None, likelihood: Likelihood, levels: Any) -> None:
        """A class that has no weight is left out of the model, as it would be if a fold lacked its rows."""
        present, levels = set(y if weights is None else y[weights != 0]), getattr(likelihood, "levels", None) or levels
        if levels is not None and isinstance(likelihood, likelihoods.Ordinal):
            likelihood = likelihoods.Ordinal(levels=[level for level in levels if level in present])
        self._fit(X, y, weights, likelihood)
        self.classes_, coef, intercept = np.unique(y), self.coef_, self.intercept_
        if isinstance(likelihood, likelihoods.Ordinal):
            self.cutpoints_ = intercept
            sign = 1 if self.classes_.size > 2 or self._places[1] else -1
            self.coef_, self.intercept_ = (
                sign * coef[None],
                -sign * intercept if self.classes_.size == 2 else np.zeros(1),
            )
            return
        self.coef_, self.intercept_ = np.zeros((self.classes_.size, X.shape[1])), np.full(self.classes_.size, -np.inf)
        self.coef_[self._places] = coef.reshape(X.shape[1], -1).T
        self.intercept_[self._places] = intercept if intercept.size else 0.0
        if self.classes_.size == 2:
            self.coef_, self.intercept_ = np.diff(self.coef_, axis=0), np.diff(self.intercept_)

    @property
    def _places(self) -> Array:
        """Where each of the model's classes stands in `classes_`."""
        return codes_of(np.array(self.result_.classes, dtype=object), tuple(self.classes_), "y").astype(int)

    @property
    def _sign(self) -> int:
        """−1 if the model's event is the first class."""
        labels = self.result_._answer.design.labels
        return 1 if labels is None or labels[1] == self.classes_[1] else -1

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class: at the mode, or averaged over the posterior."""
        return np.exp(self.predict_log_proba(X))

    @shows_progress("Predicting")
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        X = self._checked(X)
        result = self.result_._answer
        if self.result_.classes is not None:
            found = np.full((X.shape[0], self.classes_.size), -np.inf)
            found[:, self._places] = mean_log_probabilities(result, X)
            return found
        matrix, constant, _ = result.design.new_rows(X, None)
        if isinstance(result, Estimate):
            score = self._log_odds((matrix.dot(result.theta) + constant)[:, None])
        else:
            score = np.concatenate([self._log_odds(eta) for _, eta in eta_batches(matrix, constant, result.draws)])
        return special.log_expit(np.column_stack([-score, score]))

    @shows_progress("Predicting")
    def decision_function(self, X: Any) -> Array:
        """With two classes, the log odds of the second. With more, each one's log probability less their mean."""
        found = self.predict_log_proba(X)
        if self.classes_.size == 2:
            return found[:, 1] - found[:, 0]
        return found - found.mean(axis=1, keepdims=True, where=np.isfinite(found))

    def _log_odds(self, eta: Array) -> Array:
        """From η (rows × draws), of the probabilities averaged over the draws."""
        first, second = (special.logsumexp(self.result_.likelihood.log_density(y, eta, 1.0), axis=1) for y in (0, 1))
        return self._sign * (second - first)

    @shows_progress("Predicting")
    def predict(self, X: Any) -> Array:
        """The most probable class."""
        likeliest = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


def _blocks(part: Any) -> dict[str, str]:
    """For a `ByTerm`, each block's name by the name that it has among the parameters."""
    names = part.by_block if isinstance(part, ByTerm) else ()
    return {"default" if name == DEFAULT_BLOCK else name: name for name in names}


def _settings(part: Any) -> dict[str, Any]:
    """Those of a prior or a likelihood and, as `block__setting`, of each block of a `ByTerm`."""
    found = {name: getattr(part, name) for name in setting_names(part)} if isinstance(part, Specification) else {}
    for shown, block in _blocks(part).items():
        found |= {f"{shown}__{name}": value for name, value in _settings(part.by_block[block]).items()}
    return found


def _changed(part: Any, changes: Mapping[str, Any]) -> Any:
    """A copy with these of its `_settings` changed."""
    own = {name: value for name, value in changes.items() if "__" not in name or not isinstance(part, ByTerm)}
    part = type(part).named(part.name, overridden(part.arguments(), own))
    by_block: dict[str, dict[str, Any]] = {}
    for name in (name for name in changes if name not in own):
        shown, _, setting = name.rpartition("__")
        require_choice("The block of the prior", shown, _blocks(part))
        by_block.setdefault(_blocks(part)[shown], {})[setting] = changes[name]
    if not by_block:
        return part
    return part.with_blocks({block: _changed(part.by_block[block], by_block[block]) for block in by_block})


def _estimates(result: Mode | Posterior) -> tuple[Any, Any, float | None, float | None]:
    if isinstance(result, Mode):
        intercept, coef = result._estimate.design.to_user(result._estimate.theta)
        return coef + 0.0, intercept if result.classes else float(intercept), result.sigma, result.alpha
    sample = result._sample
    intercept, coef = sample.design.to_user(sample.draws.theta.mean(axis=0))
    return (
        coef,
        intercept if result.classes else float(intercept),
        float(sample.draws.sigma.mean()) if result.likelihood.has_sigma else None,
        sample.alpha,
    )


def _refuse_dask(*parts: Any) -> None:
    if any(map(is_distributed, parts)):
        raise InputError("An estimator would collect data that are on Dask. Use br.Model, or call .compute() first.")


def _weights(sample_weight: Any, n_rows: int) -> Array | None:
    """By position, as everywhere in scikit-learn; the model would match a Series by its index."""
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (n_rows,):
        raise InputError(f"sample_weight must have one value for each of {n_rows} rows, not the shape {weights.shape}.")
    if not weights.any():
        raise InputError("Every sample_weight is zero. Give some row a positive weight.")
    return weights
