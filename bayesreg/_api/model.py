"""The model and its two answers. They share a file because each leads to the others.

Each wraps one value of the engine, which is all that the studies see: a `Regression`, an `Estimate` or a `Sample`.
"""

from __future__ import annotations

import numbers
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from bayesreg import likelihoods, priors
from bayesreg._api import printing
from bayesreg._core.display import Printable, Section
from bayesreg._core.errors import InputError, announce, listed, require_choice, require_count
from bayesreg._core.numerics.jit import Array
from bayesreg._core.progress import Progress, shows_progress
from bayesreg._data.dataset import Dataset
from bayesreg._data.inputs import is_distributed
from bayesreg._engine import trees
from bayesreg._engine.answers import Answer, Estimate, Sample
from bayesreg._engine.doubts import default_likelihood_doubts
from bayesreg._engine.optimise.certificate import Certificate
from bayesreg._engine.optimise.existence import PROPER_PRIOR
from bayesreg._engine.regression import Regression
from bayesreg._engine.sample import pymc_engine
from bayesreg._engine.sample.native import Plan
from bayesreg._studies.arguments import tails_of
from bayesreg._studies.effects.tables import effects_at_mode, effects_of_draws
from bayesreg._studies.prediction.new_rows import fitted_means, intervals, mean_draws
from bayesreg._studies.prediction.survival import concordance, survival_at_mode, survival_of_draws
from bayesreg._studies.summaries.blocks import blocks_at_mode, blocks_of_draws
from bayesreg._studies.summaries.coefficients import mean_row_weights, summary_of
from bayesreg._studies.summaries.groups import group_corr, group_sd
from bayesreg._studies.summaries.inclusion import inclusion_of, models_of
from bayesreg._studies.tuning.choice import tuned
from bayesreg.likelihoods import Likelihood
from bayesreg.priors import Prior

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import DataArray, DataTree

    from bayesreg._api.inference import Inference
    from bayesreg._api.loo import Loo
    from bayesreg._api.predictive import PredictiveCheck
    from bayesreg._api.selection import Selection

PriorLike = Prior | Mapping[Any, Prior] | None


class Model(Printable):
    """A regression with a prior and a likelihood, which has a mode (`map`) and a posterior (`sample`).

    A model is immutable, and keeps its own copy of the data.

    Args:
        X: The predictors: an array, a pandas or polars table, a SciPy sparse matrix, or a Dask array or table.
        y: The response. A pandas Series is matched to a DataFrame by index, as are `weights` and `offset`.
            Under `Binomial` it may have two columns: the successes and the failures. Under `Cox` it has two: the
            time, and 1 for an event or 0 for a censored row.
        prior: From `bayesreg.priors`, or a dict of them by term. The default is `Gaussian()`, whose scale is learned.
        likelihood: From `bayesreg.likelihoods`. The default is `Gaussian()`.
        weights: Frequency weights: weight 2 is the row twice.
        offset: A known part of the linear predictor.
        standardize: Whether the prior acts on the coefficients of standardised columns. Results are in the
            columns' own units either way.
        intercept: Whether to fit an intercept. Its prior is flat.
        missing: `"raise"` refuses missing values; `"drop"` leaves their rows out, and says how many.
    """

    _regression: Regression

    @shows_progress("Reading the data")
    def __init__(
        self,
        X: Any,
        y: Any,
        prior: PriorLike = None,
        likelihood: Likelihood | None = None,
        weights: Any = None,
        offset: Any = None,
        standardize: bool = True,
        intercept: bool = True,
        *,
        missing: str = "raise",
    ) -> None:
        parts, scaling = _checked_parts(prior, likelihood), _checked_flags(standardize=standardize, intercept=intercept)
        dataset: Any
        if any(map(is_distributed, (X, y, weights, offset))):
            from bayesreg._data.dask.dataset import DistributedDataset, require_dask_form

            require_dask_form(parts[1])
            dataset = DistributedDataset.from_arrays(X, y, weights, offset, missing, **scaling)
        else:
            dataset = Dataset.from_arrays(X, y, weights, offset, missing, combine=parts[1].from_two_columns, **scaling)
        self._wrap(Regression(dataset, *parts))
        if likelihood is None:
            announce(default_likelihood_doubts(self._regression))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        prior: PriorLike = None,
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
        combine = parts[1].from_two_columns
        with Progress(None, "Reading the data"):  # A decorator would stand between this frame and the caller's.
            dataset = Dataset.from_formula(
                formula, data, weights, offset, missing, **scaling, trusted=trusted, context=context, combine=combine
            )
            model = cls._of(Regression(dataset, *parts))
        if likelihood is None:
            announce(default_likelihood_doubts(model._regression))
        return model

    @classmethod
    def _of(cls, regression: Regression) -> Model:
        model = cls.__new__(cls)
        model._wrap(regression)
        return model

    def _wrap(self, regression: Regression) -> None:
        vars(self)["_regression"] = regression
        # A prior that names no column is an error now, as is a response that the likelihood cannot take.
        regression.blocks if regression.dataset.is_distributed else regression.target  # noqa: B018

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"A model is immutable. Use model.replace({name}=...) for a changed copy.")

    @property
    def prior(self) -> Prior:
        return self._regression.prior

    @property
    def likelihood(self) -> Likelihood:
        return self._regression.likelihood

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the coefficients."""
        return self._regression.dataset.design.features

    @shows_progress("Building the model")
    def replace(self, *, prior: PriorLike = None, likelihood: Likelihood | None = None) -> Model:
        """A model of the same data with another prior, another likelihood, or both."""
        prior, likelihood = _checked_parts(self.prior if prior is None else prior, likelihood or self.likelihood)
        return Model._of(self._regression.replace(prior=prior, likelihood=likelihood))

    @shows_progress("Finding the mode")
    def map(self) -> Mode:
        """The mode: the penalised estimate, with exact zeros and a certificate."""
        if self._regression.dataset.is_distributed and not self.likelihood.is_quadratic:
            from bayesreg._engine.on_dask import distributed_mode

            estimate = distributed_mode(self._regression)
        else:
            estimate = Estimate.of(tuned(self._regression))
        announce(estimate.doubts)
        return Mode(estimate, self)

    @shows_progress("Posterior")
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
        regression = tuned(self._regression)
        if engine == "pymc":
            run = pymc_engine.sample(regression.fit.density, plan, threads, progress)
        else:
            run = regression.fit.sample(plan, threads, progress)
        sample = Sample.of(regression, run, plan.seed)
        announce(sample.doubts)
        return Posterior(sample, self)

    @shows_progress("Building the PyMC model")
    def to_pymc(self) -> Any:
        """The same posterior as a `pymc.Model` to extend. It has the variables `coef`, `intercept` and `sigma`.

        With weights the likelihood is a `Potential`, which gives PyMC no predictive draws and no log likelihood by
        row. `Posterior.to_arviz` has both.
        """
        self._refuse_flat_constants()
        return pymc_engine.build(tuned(self._regression).fit.density)

    def _refuse_flat_constants(self) -> None:
        """Standardising sets a constant column aside, which hides it from the check on the rank."""
        flat = [block.columns for block in self._regression.blocks if block.prior.fixed_alpha == 0]
        unused = [(columns, np.setdiff1d(columns.members[columns.entries < 0], columns.references)) for columns in flat]
        constant = [columns.names[j] for columns, positions in unused for j in positions]
        if constant:
            cause = f"with a flat prior, nothing determines the coefficient of the constant column {listed(constant)}"
            raise InputError(f"The posterior is improper: {cause}. Drop it, or use {PROPER_PRIOR}.")

    @property
    def _event(self) -> str | None:
        return printing.event_sentence(self._regression.dataset.design.response, self._regression.labels)

    def _sections(self) -> list[Section]:
        return printing.model_sections(self._regression)


class _Fitted(Printable):
    """What a mode and a posterior share."""

    _model: Model | None  # None in a fit that was saved without its rows.

    @property
    def _answer(self) -> Answer:
        raise NotImplementedError

    @property
    def _event(self) -> str | None:
        return printing.event_sentence(self._answer.design.response, self._answer.design.labels)

    @property
    def model(self) -> Model:
        """The model that was fitted."""
        return self._model or Model._of(self._answer.regression)

    @property
    def prior(self) -> Prior:
        """The prior as it was used: with the number for a tuned α and, at the mode, for a learned one."""
        return self._answer.prior

    @property
    def likelihood(self) -> Likelihood:
        """The likelihood as it was used: at the mode with a number for ν or θ, and in the posterior with Huber's δ."""
        return self._answer.likelihood

    @shows_progress("Concordance")
    def concordance(self, X_new: Any = None, y: Any = None, offset: Any = None) -> float:
        """Under `Cox`, Harrell's C: the share of comparable pairs in which the first to fail has the higher η.

        It is of the training rows, or of new ones. Their times and events are `y`, or else the formula's left side.
        A posterior uses its mean η. Pairs lie within a stratum, and a tie in η counts as half.
        """
        return concordance(self._answer, X_new, y, offset)

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The labels under `Ordinal` and `Multinomial`, in the order in which predictions have them; else None."""
        return getattr(self._answer.design, "classes", None)

    @property
    def warnings(self) -> tuple[str, ...]:
        """The reasons to doubt this fit, each of which was also raised as a warning."""
        return tuple(doubt.message for doubt in self._answer.doubts)


@dataclass(frozen=True, eq=False, repr=False)
class Mode(_Fitted):
    """The penalised estimate, from `Model.map`."""

    _estimate: Estimate
    _model: Model | None

    @property
    def _answer(self) -> Estimate:
        return self._estimate

    @property
    def coef(self) -> Any:
        """The coefficients, in the units of the columns: a Series or, under `Multinomial`, a column for each class."""
        return self._estimate.design.labelled(self._estimate.coef.to_numpy(), "coef")

    @property
    def coef_std(self) -> Any:
        """The coefficients of the standardised columns: the scale that a penalty acts on."""
        design = self._estimate.design
        return design.labelled(design.standardised(self._estimate.theta) + 0.0, "coef_std")

    @property
    def intercept(self) -> Any:
        """A number, which is 0 in a model without one. Under `Multinomial`, a Series by class."""
        design = self._estimate.design
        return design.labelled_intercepts(design.to_user(self._estimate.theta)[0])[0]

    @property
    def cutpoints(self) -> pd.Series | None:
        """Under `Ordinal`, the cₖ in logit P(y ≤ k) = cₖ − η; None for other likelihoods."""
        design = self._estimate.design
        return design.labelled_intercepts(design.to_user(self._estimate.theta)[0])[1]

    @property
    def sigma(self) -> float | None:
        """The noise scale at the mode: 0 if it collapsed, and None for a likelihood without one."""
        return self._estimate.sigma

    @property
    def theta(self) -> float | None:
        """The negative binomial's θ; None for other likelihoods."""
        return getattr(self.likelihood, "theta", None)

    @property
    def alpha(self) -> float | None:
        """The default block's penalty, however its strength was given. None for a prior that has no α."""
        return self._estimate.alpha

    @property
    def objective(self) -> float:
        """J, the loss plus the penalty."""
        return self._estimate.objective

    @property
    def residual_scale(self) -> float:
        """√(Σwr²/N), where r is y less its fitted mean.

        Under `Cox` r is the martingale residual, and among classes the chance of any but the row's own.
        """
        return self._estimate.residual_scale

    @property
    def certificate(self) -> Certificate:
        """The evidence that this is the mode."""
        return self._estimate.certificate

    @property
    def blocks(self) -> pd.DataFrame:
        """By block: its `prior`, `size`, `alpha`, `scale` and `effective_parameters`, which need the training rows."""
        return blocks_at_mode(self._estimate)

    @property
    def group_sd(self) -> pd.Series:
        """By effect, such as `"x|g"`, the sd of the group effects: in η's units, per unit of x.

        It is at this mode's σ, so it is `group_sd / sigma` that equals lme4's. Under a prior that is not Gaussian it
        is that prior's scale, such as the Laplace's b or the horseshoe's στ, and not an sd.
        """
        return group_sd(self._estimate)

    @property
    def group_corr(self) -> pd.Series:
        """By pair, such as `"1|g, x|g"`, the correlations of the group effects. NaN where an sd is 0."""
        return group_corr(self._estimate)

    @property
    def row_weights(self) -> pd.Series:
        """How much each training row counts, against 1 for a row on the line. Only robust likelihoods give less."""
        return self._estimate.row_weights

    @shows_progress("Predicting")
    def predict(self, X_new: Any, offset: Any = None) -> Array:
        """The fitted mean of each new row: η, or its inverse link. A model with an offset needs one here.

        Under `Ordinal` and `Multinomial` a row has the probability of each of the `classes`.
        """
        if is_distributed(X_new):
            from bayesreg._studies.prediction.on_dask import lazy_means

            return lazy_means(self._estimate, X_new, offset)
        return fitted_means(self._estimate, self._estimate.theta, X_new, offset)

    @shows_progress("Effects")
    def effects(self, kind: str, *, variables: Any = None) -> pd.Series:
        """The `"ratio"` or the `"marginal"` effects at the mode, as in `Posterior.effects`."""
        return effects_at_mode(self._estimate, kind, variables)

    @shows_progress("Survival")
    def survival(self, X_new: Any, times: Any = None, offset: Any = None) -> pd.DataFrame:
        """Under `Cox`, the chance of no event up to and at each time (columns), for each new row.

        The default `times` are those of the events. The baseline needs the training rows.
        """
        return survival_at_mode(self._estimate, X_new, times, offset)

    @shows_progress("Inference")
    def inference(self, cov: str = "classical", prob: float = 0.95) -> Inference:
        """Classical standard errors, tests and intervals, for a flat prior. `cov` may also be `"HC0"` to `"HC3"`."""
        from bayesreg._api.inference import infer

        return infer(self, cov, prob)

    @shows_progress("Plotting")
    def plot(self, ax: Axes | None = None, kind: str = "coefficients", **options: Any) -> Axes:
        """Draw the `"coefficients"`, observed against `"fitted"`, `"residuals"`, `"qq"` or `"leverage"`.

        `"smooth"` and `"groups"` draw one such term: the first, or that named by `term=`.
        """
        from bayesreg._plots.fits import plot_fit

        return plot_fit(self._estimate, None, ax, kind, options)

    def _sections(self) -> list[Section]:
        return printing.mode_sections(self._estimate)


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(_Fitted):
    """Draws from the posterior, from `Model.sample`."""

    _sample: Sample
    _model: Model | None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "idata"}

    @property
    def _answer(self) -> Sample:
        return self._sample

    @property
    def method(self) -> str:
        """The sampler that made the draws."""
        return self._sample.method

    @property
    def seed(self) -> int | None:
        return self._sample.seed

    @cached_property
    @shows_progress("Exporting")
    def idata(self) -> DataTree:
        """The draws as an `xarray.DataTree`: `coef`, `intercept`, `sigma`, and whatever is learned."""
        sample = self._sample
        tree = trees.to_tree(sample.design, sample.blocks, sample.correlations, sample.likelihood, sample.draws)
        kind = "working" if self.likelihood.is_working else "partial" if self.likelihood.is_partial else "assumed"
        tree["posterior"].attrs.update(method=self.method, likelihood=kind)
        return tree

    @shows_progress("Exporting")
    def to_arviz(self) -> Any:
        """The object that the installed ArviZ takes, with `log_likelihood`, `log_prior` and `posterior_predictive`."""
        sample = self._sample
        return trees.for_arviz(self.idata, sample.target, sample.draws, sample.regression.dataset.rows)

    @shows_progress("Summarising")
    def summary(self, prob: float = 0.95, *, adjust: str | None = None) -> pd.DataFrame:
        """Moments, an equal-tailed interval and diagnostics, by name.

        Args:
            prob: The interval's probability.
            adjust: `"sandwich"` rescales the draws to the estimate's sampling covariance, so that the intervals
                hold even if the likelihood has the errors' shape or spread wrong.
        """
        tails = tails_of(prob)
        return summary_of(self._adjusted(adjust), tails)

    def _adjusted(self, adjust: str | None) -> Sample:
        if adjust is None:
            return self._sample
        require_choice("adjust", adjust, ["sandwich"])
        from bayesreg._studies.inference.sandwich import adjusted_draws

        return replace(self._sample, draws=adjusted_draws(self._sample))

    @shows_progress("Predicting")
    def predict(
        self, X_new: Any, offset: Any = None, prob: float = 0.95, *, adjust: str | None = None, trials: Any = None
    ) -> pd.DataFrame:
        """For each new row, the fitted `mean` within `mean_lower` to `mean_upper`, and a new y's `lower` to `upper`.

        A model with an offset needs one here. `adjust` is as in `summary`. Under `Binomial` the mean is a probability
        and a new y is a count out of `trials`: a number, one for each row, or a column's name. By default they are
        those of the formula's left side, if `X_new` has its columns, and otherwise 1.

        Under `Ordinal` and `Multinomial` the three means are probabilities, and each has a column for every class.
        """
        tails, sample = tails_of(prob), self._adjusted(adjust)
        if is_distributed(X_new):
            from bayesreg._studies.prediction.on_dask import lazy_intervals

            return lazy_intervals(sample, X_new, offset, tails, trials)
        return intervals(sample, tails, X_new, offset, trials)

    @shows_progress("Predicting")
    def predict_draws(self, X_new: Any, offset: Any = None) -> DataArray:
        """The fitted mean by `chain`, `draw` and `row`, from which any comparison of rows follows."""
        if is_distributed(X_new):
            raise InputError("predict_draws needs rows in memory. Call .compute() on them, or use predict().")
        return mean_draws(self._sample, X_new, offset)

    @shows_progress("Effects")
    def effects(
        self, kind: str, prob: float = 0.95, *, variables: Any = None, adjust: str | None = None
    ) -> pd.DataFrame:
        """Effects in the outcome's own terms: `mean sd lower median upper p_positive`.

        Args:
            kind: `"ratio"` is the exponential of each coefficient, such as an odds ratio, and `p_positive` the
                probability that it is above 1. `"marginal"` is each variable's effect on the fitted mean, averaged
                over the training rows: a slope for a number, and a difference for a 0/1 column or a level.
            prob: The interval's probability.
            variables: Only these variables or, for ratios, these coefficients.
            adjust: As in `summary`.
        """
        tails = tails_of(prob)
        return effects_of_draws(self._adjusted(adjust), kind, tails, variables)

    @property
    def blocks(self) -> pd.DataFrame:
        """As `Mode.blocks`, with the posterior medians of `alpha` and `scale`."""
        return blocks_of_draws(self._sample)

    @property
    def row_weights(self) -> pd.Series:
        """Each training row's weight, as in `Mode.row_weights`, averaged over the draws."""
        return mean_row_weights(self._sample)

    @property
    def inclusion(self) -> pd.Series:
        """Under `SpikeSlab`, the probability that each of its terms is in the model."""
        return inclusion_of(self._sample)["inclusion"]

    @property
    def models(self) -> pd.DataFrame:
        """Under `SpikeSlab`, the subsets that were drawn, most probable first: `terms`, `size` and `probability`.

        A probability is a share of the draws, so one below about 100/draws says little.
        """
        return models_of(self._sample)

    @shows_progress("Survival")
    def survival(self, X_new: Any, times: Any = None, offset: Any = None, prob: float = 0.95) -> pd.DataFrame:
        """As `Mode.survival`, by `row` and `time`: `mean lower upper`. The baseline's uncertainty is included."""
        return survival_of_draws(self._sample, X_new, times, offset, tails_of(prob))

    def loo(self, **options: Any) -> Loo:
        """Leave-one-out predictive accuracy, with exact refits for rows that reweighting cannot reach."""
        from bayesreg._api.loo import loo

        return loo(self._sample, **options)

    def select(self, **options: Any) -> Selection:
        """A few variables that predict nearly as well as all, by projecting the posterior on them."""
        from bayesreg._api.selection import select

        return select(self, **options)

    @shows_progress("Simulating")
    def predictive(self, X_new: Any = None, offset: Any = None, **options: Any) -> PredictiveCheck:
        """Simulated responses for new rows, or for the training rows with a comparison to the observed ones."""
        from bayesreg._api.predictive import posterior_predictive

        return posterior_predictive(self._sample, X_new, offset, **options)

    @shows_progress("Plotting")
    def plot(self, ax: Axes | None = None, kind: str = "coefficients", **options: Any) -> Axes:
        """Draw the `"coefficients"`, observed against `"fitted"`, `"residuals"`, `"qq"` or predictive `"bands"`.

        `"inclusion"` draws the most probable terms of a `SpikeSlab`.
        `"smooth"` and `"groups"` draw one such term: the first, or that named by `term=`.
        """
        from bayesreg._plots.fits import plot_fit

        return plot_fit(None, self._sample, ax, kind, options)

    def _sections(self) -> list[Section]:
        return printing.posterior_sections(self._sample)


def regression_of(model: Any) -> Regression:
    """What a user's model wraps, with any α still to be chosen. Anything but a model is refused."""
    if not isinstance(model, Model):
        remedy = "Pass its .model." if isinstance(model, _Fitted) else "Make one with br.Model(X, y)."
        raise InputError(f"This needs a Model, not a {type(model).__name__}. {remedy}")
    return model._regression


def quiet_mode(model: Model) -> Mode:
    """`model.map()` for a model in memory, without raising the mode's warnings."""
    return Mode(Estimate.of(tuned(model._regression)), model)


def _checked_parts(prior: Any, likelihood: Any) -> tuple[Prior, Likelihood]:
    prior = priors.Gaussian() if prior is None else priors.ByTerm(prior) if isinstance(prior, Mapping) else prior
    likelihood = likelihoods.Gaussian() if likelihood is None else likelihood
    if isinstance(prior, priors.HalfT):
        raise InputError("HalfT is a prior on a scale, not on columns. Use it as in Gaussian(scale=HalfT(nu=4)).")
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
