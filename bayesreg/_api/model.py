"""The model: data, a prior and a likelihood."""

from __future__ import annotations

import numbers
import sys
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from types import FrameType, ModuleType
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from bayesreg import likelihoods, priors
from bayesreg._api.mode import Mode
from bayesreg._api.posterior import Posterior
from bayesreg._core.display import Printable, Section
from bayesreg._core.errors import BayesregWarning, InputError, PriorWarning, listed, require_choice, require_count
from bayesreg._core.numerics.jit import Array
from bayesreg._data.dataset import Dataset
from bayesreg._data.inputs import is_distributed
from bayesreg._engine.doubts import Doubt
from bayesreg._engine.fit import Fit
from bayesreg._engine.optimise.existence import PROPER_PRIOR
from bayesreg._engine.sample import pymc_engine
from bayesreg._engine.sample.native import Plan
from bayesreg._engine.target import Target, layout_of
from bayesreg.likelihoods import Likelihood
from bayesreg.priors import Prior


class Model(Printable):
    """A regression with one prior and one likelihood, which has a mode (`map`) and a posterior (`sample`).

    A model is immutable, and keeps its own copy of the data.

    Args:
        X: The predictors: an array, a pandas or polars table, a SciPy sparse matrix, or a Dask array or table.
        y: The response. A pandas Series is matched to a DataFrame by index, as are `weights` and `offset`.
        prior: From `bayesreg.priors`. The default is `Gaussian()`, whose scale is learned.
        likelihood: From `bayesreg.likelihoods`. The default is `Gaussian()`.
        weights: Frequency weights: weight 2 is the row twice.
        offset: A known part of the linear predictor.
        standardize: Whether the prior acts on the coefficients of standardised columns. Results are in the
            columns' own units either way.
        intercept: Whether to fit an intercept. Its prior is flat.
        missing: `"raise"` refuses missing values; `"drop"` leaves their rows out, and says how many.
    """

    _dataset: Dataset
    _prior: Prior
    _likelihood: Likelihood

    def __init__(
        self,
        X: Any,
        y: Any,
        prior: Prior | None = None,
        likelihood: Likelihood | None = None,
        weights: Any = None,
        offset: Any = None,
        standardize: bool = True,
        intercept: bool = True,
        *,
        missing: str = "raise",
    ) -> None:
        parts, scaling = _checked_parts(prior, likelihood), _checked_flags(standardize=standardize, intercept=intercept)
        source: Any = Dataset
        if any(map(is_distributed, (X, y, weights, offset))):
            from bayesreg._data.dask.dataset import DistributedDataset

            source = DistributedDataset
        self._assemble(source.from_arrays(X, y, weights, offset, missing, **scaling), *parts)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        prior: Prior | None = None,
        likelihood: Likelihood | None = None,
        weights: Any = None,
        offset: Any = None,
        standardize: bool = True,
        intercept: bool = True,
        *,
        missing: str = "raise",
        trusted: bool = True,
    ) -> Model:
        """A model from a formula such as `"y ~ a + log(b) + C(c)"` and a pandas or polars table.

        `weights` and `offset` may name columns. A formula is code, and may use the caller's functions and
        constants; `trusted=False` holds it to the documented list of functions. Other arguments are `Model`'s.
        """
        parts, scaling = _checked_parts(prior, likelihood), _checked_flags(standardize=standardize, intercept=intercept)
        if is_distributed(data):
            raise InputError("A formula needs a table in memory. With Dask, make the columns and call Model(X, y).")
        context = _callers_names(sys._getframe(1)) if trusted else None
        dataset = Dataset.from_formula(
            formula, data, weights, offset, missing, **scaling, trusted=trusted, context=context
        )
        return cls._of(dataset, *parts)

    @classmethod
    def _of(cls, dataset: Dataset, prior: Prior, likelihood: Likelihood) -> Model:
        model = cls.__new__(cls)
        model._assemble(dataset, prior, likelihood)
        return model

    def _assemble(self, dataset: Dataset, prior: Prior, likelihood: Likelihood, like: Target | None = None) -> None:
        """`like` lends its arrays, and with them their factorisations."""
        vars(self).update(_dataset=dataset, _prior=prior, _likelihood=likelihood)
        layout_of(prior, likelihood, dataset.design)  # A factor or group that names no column is an error now.
        if like is not None:
            vars(self)["_untuned"] = Target(like.design, like.problem, prior, likelihood)
        elif not dataset.is_distributed:
            self._untuned  # noqa: B018 - as is a response that the likelihood cannot take.

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"A model is immutable. Use model.replace({name}=...) for a changed copy.")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_fit"}

    @property
    def prior(self) -> Prior:
        return self._prior

    @property
    def likelihood(self) -> Likelihood:
        return self._likelihood

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the coefficients."""
        return self._dataset.design.features

    @cached_property
    def _untuned(self) -> Target:
        return Target(*self._dataset.bind(self.likelihood), self.prior, self.likelihood)

    @cached_property
    def _tuned(self) -> tuple[Prior, tuple[Doubt, ...]]:
        """The prior with a number for an α that is to be chosen from the data, and the doubts about that choice."""
        if self.prior.tuning_criterion is None:
            return self.prior, ()
        from bayesreg._api.tuning import tune

        with warnings.catch_warnings(action="ignore", category=BayesregWarning):  # Each fit raises them itself.
            tuning = tune(self, criterion=self.prior.tuning_criterion)
        return tuning.model.prior, tuple(Doubt(PriorWarning, message) for message in tuning.warnings)

    @cached_property
    def _target(self) -> Target:
        return self._untuned if self.prior.tuning_criterion is None else replace(self._untuned, prior=self._tuned[0])

    @cached_property
    def _fit(self) -> Fit:
        return Fit(self._target)

    def replace(self, *, prior: Prior | None = None, likelihood: Likelihood | None = None) -> Model:
        """A model of the same data with another prior, another likelihood, or both."""
        prior, likelihood = _checked_parts(prior or self.prior, likelihood or self.likelihood)
        model = Model.__new__(Model)
        same_rows = type(likelihood) is type(self.likelihood)
        model._assemble(self._dataset, prior, likelihood, vars(self).get("_untuned") if same_rows else None)
        return model

    def _subset(self, rows: Array, weights: Array | None = None) -> Model:
        """The model of these rows alone, with scaling and formula state refitted. Classes keep their codes."""
        coded = self._dataset.with_response(self._dataset.coded_response(self.likelihood)[0])
        return Model._of(coded.subset(rows, weights), self.prior, self.likelihood)

    def map(self) -> Mode:
        """The mode: the penalised estimate, with exact zeros and a certificate."""
        if self._dataset.is_distributed and not self.likelihood.is_quadratic:
            from bayesreg._engine.optimise.on_dask import distributed_mode

            return distributed_mode(self)._announced()
        return Mode._of(self)._announced()

    def sample(
        self,
        draws: int = 1000,
        chains: int = 4,
        seed: int | None = 0,
        engine: str = "native",
        progress: bool | None = None,
        *,
        warmup: int | None = None,
        thin: int | None = None,
        threads: int | None = None,
    ) -> Posterior:
        """The posterior.

        Args:
            draws: The draws kept from each chain.
            chains: The number of chains.
            seed: The same seed gives the same draws, whatever the number of threads. None gives fresh ones.
            engine: `"native"`, or `"pymc"` for NUTS on `to_pymc()`.
            progress: Whether to show a bar. By default one appears on a terminal once a run proves long.
            warmup: The sweeps that each chain discards first.
            thin: Keep one sweep in this many. By default the native engine raises it until the chains mix.
            threads: How many chains run at once. By default, one for each core.
        """
        require_choice("engine", engine, ["native", "pymc"])
        if threads is not None:
            require_count("threads", threads)
        plan = Plan(draws, chains, seed, warmup, thin)
        self._refuse_flat_constants()
        if engine == "pymc":
            run = pymc_engine.sample(self._fit.density, plan, threads, progress)
        else:
            run = self._fit.sample(plan, threads, progress)
        return Posterior._of(self, run, plan.seed)._announced()

    def to_pymc(self) -> Any:
        """The same posterior as a `pymc.Model` to extend. It has the variables `coef`, `intercept` and `sigma`."""
        self._refuse_flat_constants()
        return pymc_engine.build(self._fit.density)

    def _refuse_flat_constants(self) -> None:
        """Standardising sets a constant column aside, which hides it from the check on the rank."""
        constant = np.array(self.features, dtype=object)[~self._dataset.design.kept]
        if constant.size and self.prior.fixed_alpha == 0:
            cause = f"with a flat prior, nothing determines the coefficient of the constant column {listed(constant)}"
            raise InputError(f"The posterior is improper: {cause}. Drop it, or use {PROPER_PRIOR}.")

    def _sections(self) -> list[Section]:
        design = self._dataset.design
        layout = layout_of(self.prior, self.likelihood, design)
        loss, noise = self.likelihood.describe()
        penalty, belief = (self.prior if layout.penalised.size else priors.Flat()).describe(
            layout, self.likelihood.fixed_sigma
        )
        sides = {"data": (loss, noise), "coefficients": (penalty, belief)}
        if design.intercept:
            sides["intercept"] = ("0", "b₀ flat")
        if self.likelihood.fixed_sigma is None:
            sides["noise"] = ("", "log σ flat")
        table = pd.DataFrame.from_dict(sides, orient="index", columns=["the mode minimises", "the posterior assumes"])
        weight = f" (N = {design.total_weight:g})" if design.total_weight != design.n_rows else ""
        eta = " + ".join(["b₀"] * design.intercept + ["Zβ"] + ["offset"] * design.has_offset)
        facts = [f"η = {eta} and r = y − η, where Z holds the {'standardised ' * design.standardize}columns."]
        if np.any(layout.factor != 1) or 0 < layout.penalised.size < layout.size - design.intercept:
            flat = design.names[layout.flat[int(design.intercept) :]]
            facts.append(
                "Each term is multiplied by its penalty factor" + (f"; {listed(flat)} stay flat." if flat.size else ".")
            )
        labels = None if self._dataset.is_distributed else self._untuned.design.labels
        if labels is not None:
            facts.append(f"y is 1 for {labels[1]!r} and 0 for {labels[0]!r}.")
        title = f"Model of {design.response!r}: {design.n_rows:,} rows{weight}, {len(design.features):,} columns"
        return [f"{title}; prior {self.prior!r}, likelihood {self.likelihood!r}", table, " ".join(facts)]


def require_model(model: Any) -> None:
    if not isinstance(model, Model):
        remedy = "Pass its .model." if isinstance(model, Mode | Posterior) else "Make one with br.Model(X, y)."
        raise InputError(f"This needs a Model, not a {type(model).__name__}. {remedy}")


def _checked_parts(prior: Any, likelihood: Any) -> tuple[Prior, Likelihood]:
    prior = priors.Gaussian() if prior is None else prior
    likelihood = likelihoods.Gaussian() if likelihood is None else likelihood
    if not isinstance(prior, Prior):
        raise InputError(f"prior must be made from br.priors, as in br.priors.Laplace(alpha=1.0); {_found(prior)}.")
    if not isinstance(likelihood, Likelihood):
        raise InputError(
            f"likelihood must be made from br.likelihoods, as in br.likelihoods.StudentT(); {_found(likelihood)}."
        )
    return prior, likelihood


def _found(value: Any) -> str:
    return f"got the {value.kind} {value!r}" if isinstance(value, Prior | Likelihood) else f"got {value!r}"


def _checked_flags(**flags: Any) -> dict[str, Any]:
    for name, value in flags.items():
        if not isinstance(value, bool | np.bool_):
            raise InputError(f"{name} must be True or False, not {value!r}.")
    return {name: bool(value) for name, value in flags.items()}


def _callers_names(frame: FrameType) -> Mapping[str, Any]:
    """The caller's functions and constants. Arrays are left out, so that none stands in for a mistyped column."""
    from bayesreg._data.formula.encoder import ALLOWED_FUNCTIONS

    reserved = {name.partition(".")[0] for name in ALLOWED_FUNCTIONS} | {"np"}
    return {
        name: value
        for name, value in {**frame.f_globals, **frame.f_locals}.items()
        if name not in reserved and (callable(value) or isinstance(value, ModuleType | numbers.Real | list | tuple))
    }
