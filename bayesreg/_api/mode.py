"""The mode of a model."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg._api.result import Result
from bayesreg._core.display import Section
from bayesreg._core.numerics.jit import Array
from bayesreg._data.design import SIGMA
from bayesreg._data.inputs import is_distributed
from bayesreg._engine.doubts import mode_doubts
from bayesreg._engine.optimise.certificate import Certificate, certify
from bayesreg._engine.optimise.modes import Solution
from bayesreg._engine.target import Target

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from bayesreg._api.inference import Inference
    from bayesreg._api.model import Model


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Mode(Result):
    """The penalised estimate, from `Model.map`.

    Attributes:
        sigma: The noise scale at the mode: 0 if it collapsed, and None for a likelihood without one.
        alpha: The penalty, however the prior's strength was given. None for the horseshoe.
        objective: J, the loss plus the penalty.
        residual_scale: √(Σwr²/N), where r is y less its fitted mean.
        certificate: The evidence that this is the mode.
        prior: The prior, with the number that was used for a learned or tuned α.
        likelihood: The likelihood, with the number that was used for a learned ν.
    """

    sigma: float | None
    alpha: float | None
    objective: float
    residual_scale: float
    certificate: Certificate
    _theta: Array
    _hyper: float = 1.0  # The horseshoe's τ.
    _dual: Array | None = None
    _remarks: tuple[str, ...] = ()

    @classmethod
    def _of(cls, model: Model) -> Mode:
        fit = model._fit
        target, (best, *_) = fit.modes
        mode = cls._at(model, target, best)
        return replace(
            mode, _doubts=(*model._tuned[1], *mode_doubts(fit, mode.certificate)), _remarks=_remarks(model, target)
        )

    @classmethod
    def _at(cls, model: Model, target: Target, point: Solution) -> Mode:
        """Any point, certified against a target that has numbers for all that is learned."""
        problem, likelihood = target.working, target.likelihood
        residual = problem.y - likelihood.inverse_link(problem.eta(point.theta))
        alpha = target.alpha(point.sigma or problem.sigma_floor)
        return cls(
            prior=target.prior,
            likelihood=likelihood,
            sigma=float(point.sigma) if likelihood.has_sigma else None,
            alpha=None if alpha is None else float(alpha),
            objective=target.objective(point.theta, point.sigma or problem.sigma_floor),
            residual_scale=math.sqrt(problem.weights @ residual**2 / problem.total_weight),
            certificate=certify(target, point.theta, point.dual),
            _design=target.design,
            _model=model,
            _theta=point.theta,
            _hyper=target.hyper,
            _dual=point.dual,
        )

    @property
    def _target(self) -> Target:
        return replace(super()._target, hyper=self._hyper)

    @property
    def coef(self) -> pd.Series:
        """The coefficients, in the units of the columns."""
        return pd.Series(self._design.to_user(self._theta)[1] + 0.0, index=list(self._design.features), name="coef")

    @property
    def coef_std(self) -> pd.Series:
        """The coefficients on the scale that the prior acts on."""
        return pd.Series(
            self._design.standardised(self._theta) + 0.0, index=list(self._design.features), name="coef_std"
        )

    @property
    def intercept(self) -> float:
        return float(self._design.to_user(self._theta)[0])

    @property
    def row_weights(self) -> pd.Series:
        """How much each training row counts, against 1 for a row on the line. Only robust likelihoods give less."""
        labels, problem = self.model._dataset.rows.labels, self._target.problem
        residual = problem.y - problem.eta(self._theta)
        return pd.Series(
            self.likelihood.row_weights(residual, self.sigma or problem.sigma_floor), labels, name="weight"
        )

    def predict(self, X_new: Any, offset: Any = None) -> Array:
        """The fitted mean of each new row: η, or its inverse link. A model with an offset needs one here."""
        if is_distributed(X_new):
            from bayesreg._studies.prediction.on_dask import lazy_means

            return lazy_means(self, X_new, offset)
        matrix, constant, _ = self._design.new_rows(X_new, offset)
        return self.likelihood.inverse_link(matrix.dot(self._theta) + constant)

    def inference(self, cov: str = "classical", prob: float = 0.95) -> Inference:
        """Classical standard errors, tests and intervals, for a flat prior. `cov` may also be `"HC0"` to `"HC3"`."""
        from bayesreg._api.inference import infer

        return infer(self, cov, prob)

    def plot(self, ax: Axes | None = None, kind: str = "coefficients", **options: Any) -> Axes:
        """Draw the `"coefficients"`, observed against `"fitted"`, `"residuals"`, `"qq"` or `"leverage"`."""
        from bayesreg._plots.fits import plot_mode

        return plot_mode(self, ax, kind, **options)

    def _by_name(self) -> pd.Series:
        design = self._design
        values = pd.Series(design.by_name(self._theta) + 0.0, index=design.row_names)
        return values if self.sigma is None else pd.concat([values, pd.Series({SIGMA: self.sigma})])

    def _sections(self) -> list[Section]:
        table, certificate = pd.DataFrame({"coef": self._by_name()}), self.certificate
        table["coef_std"] = self.coef_std.map("{:.4g}".format).reindex(table.index, fill_value="")
        facts = [f"{np.count_nonzero(self.coef)} of {self.coef.size} coefficients are not zero."]
        if self.alpha is not None:
            facts.append(f"At α = {self.alpha:.4g} the objective is {self.objective:.6g}.")
        outcome = "converged" if certificate.converged else "NOT converged"
        numbers = f"gap {certificate.gap:.2g}, residual {certificate.residual:.2g}"
        facts.append(f"Certificate: {certificate.kind}, {outcome} ({numbers}).")
        title = f"Mode: prior {self.prior!r}, likelihood {self.likelihood!r}"
        return [title, table, " ".join(facts), *self._remarks, *(f"Warning: {text}" for text in self.warnings)]


def _remarks(model: Model, fixed: Target) -> tuple[str, ...]:
    """Where the numbers that define this mode came from."""
    remarks = []
    if not fixed.prior.is_convex:
        remarks.append(
            "The horseshoe's density is infinite at 0, so it has no MAP. This is a sparse local mode, found by EM at "
            f"the posterior median of τ, {fixed.hyper:.3g}."
        )
    elif model._target.learns_scale and model._fit.has_medians:
        remarks.append("The prior's scale is learned, and the mode is taken at the posterior median of α.")
    if model._target.learns_nu:
        source = "at its posterior median," if model._fit.has_medians else "not learned, and is set to"
        remarks.append(f"ν is {source} {fixed.likelihood.fixed_nu:.3g}.")
    if model.prior.tuning_criterion:
        remarks.append(f"α was chosen by {model.prior.tuning_criterion!r}.")
    return tuple(remarks)
