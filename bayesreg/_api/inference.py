"""Standard errors, tests and intervals for a mode that has no penalty."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg._core.display import Printable, Section
from bayesreg._core.errors import InputError, require_choice, require_number, suggestion
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import batches
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._engine.answers import Estimate
from bayesreg._engine.optimise.existence import collinearity
from bayesreg._engine.optimise.modes import constant_fit
from bayesreg._engine.optimise.newton import newton
from bayesreg._engine.target import Target
from bayesreg._studies.arguments import tails_of
from bayesreg._studies.inference.covariance import COVARIANCES, covariance_root

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Restriction = str | Mapping[str, float]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Inference(Printable):
    """Classical inference, from `Mode.inference`.

    Attributes:
        table: By name: `coef se statistic p_value lower upper`. The statistic is t, or z if `df` is infinite.
        cov: The kind of covariance.
        prob: The intervals' confidence level.
        df: N less the number of coefficients, for a Gaussian or gamma likelihood whose σ is estimated; else infinite.
        sigma: For a Gaussian likelihood √(RSS/df), or the σ that was fixed; else None.
        r2: 1 − `loss`/`baseline_loss`: R² for squared error, and a pseudo-R² for other losses.
        adjusted_r2: The same with each loss divided by its degrees of freedom.
        loss: The fit's mean ℓ.
        baseline: The best constant η; 0 for a model with no intercept.
        baseline_loss: Its mean ℓ, at the fit's σ and δ.
        mode: The fit.
    """

    table: pd.DataFrame
    cov: str
    prob: float
    df: float
    sigma: float | None
    r2: float
    adjusted_r2: float
    loss: float
    baseline: float
    baseline_loss: float
    mode: Any  # A `Mode`, whose module imports this one.
    _root: Array  # cov(θ) = root · rootᵀ.

    @property
    def _estimate(self) -> Estimate:
        return self.mode._estimate

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance of the intercept and the coefficients, in the user's units."""
        root = _in_user_units(self._estimate, self._root)
        return pd.DataFrame(root @ root.T, index=self.table.index, columns=self.table.index)

    def test(
        self, restrictions: Restriction | Sequence[Restriction] | None = None, value: float | Sequence[float] = 0.0
    ) -> pd.Series:
        """Wald's test that every restriction equals its `value`: `F df_num df_den p_value`.

        A restriction is the name of a coefficient or of a formula's term, or a contrast such as `{"a": 1, "b": -1}`.
        The default is every coefficient but the intercept. If `df_den` is infinite, F · `df_num` is χ².
        """
        contrasts = self._contrasts(restrictions)
        count, values = len(contrasts), np.atleast_1d(np.asarray(value, dtype=object))
        if values.shape not in ((1,), (count,)):
            raise InputError(f"value must be one number, or one for each of the {count} restrictions.")
        for number in values:
            require_number("value", number, -math.inf)
        root = contrasts @ _in_user_units(self._estimate, self._root)
        scale = np.maximum(np.linalg.norm(root, axis=1), 1e-300)
        miss = (contrasts @ self.table["coef"].to_numpy() - values.astype(float)) / scale
        whitened, _, rank, _ = np.linalg.lstsq(root / scale[:, None], miss, rcond=1e-13)
        if not count or rank < count:
            raise InputError("These restrictions repeat each other, or fall on nothing that varies. Leave some out.")
        f = whitened @ whitened / count
        p_value = special.chdtrc(count, f * count) if math.isinf(self.df) else special.fdtrc(count, self.df, f)
        return pd.Series({"F": f, "df_num": count, "df_den": self.df, "p_value": p_value}, dtype=float)

    def _contrasts(self, restrictions: Any) -> Array:
        design, names = self._estimate.design, self.table.index
        first, terms, identity = int(design.intercept), design.encoder.terms, np.eye(len(names))
        if restrictions is None:
            return identity[first + np.flatnonzero(design.kept)]

        def row(name: Any) -> Array:
            if not isinstance(name, str) or name not in names:
                raise InputError(f"There is no coefficient {name!r} to test. {suggestion(name, [*names, *terms])}")
            return identity[names.get_loc(name)]

        rows: list[Any] = []
        is_one = isinstance(restrictions, str | Mapping | pd.Series) or not np.iterable(restrictions)
        for given in [restrictions] if is_one else restrictions:
            if isinstance(given, Mapping | pd.Series):
                for name, weight in given.items():
                    require_number(f"The weight of {name!r}", weight, -math.inf)
                rows.append(sum((weight * row(name) for name, weight in given.items()), np.zeros(len(names))))
            elif isinstance(given, str) and given in terms:
                rows.extend(identity[first + j] for j in terms[given] if design.kept[j])
            else:
                rows.append(row(given))
        return np.reshape(rows, (-1, len(names)))

    def predict(self, X_new: Any, offset: Any = None, prob: float | None = None) -> pd.DataFrame:
        """For each new row, the fitted `mean` and its confidence interval, `mean_lower` to `mean_upper`.

        A Gaussian likelihood adds the prediction interval, `lower` to `upper`, which takes σ to be the same in
        every row whatever `cov` is.
        """
        if self.mode.classes:
            raise InputError("The classes' probabilities have no classical intervals here. Use model.sample().predict.")
        matrix, constant, index = self._estimate.design.new_rows(X_new, offset)
        eta, se = matrix.dot(self._estimate.theta) + constant, np.empty(len(index))
        for rows in batches(*matrix.shape):
            se[rows] = np.linalg.norm(matrix.dense_rows(rows) @ self._root, axis=1)
        critical, link = _critical(self.df, self.prob if prob is None else prob), self._estimate.likelihood.inverse_link
        columns = {"mean": link(eta), "mean_lower": link(eta - critical * se), "mean_upper": link(eta + critical * se)}
        if self.sigma is not None:
            margin = critical * np.hypot(se, self.sigma)
            columns |= {"lower": eta - margin, "upper": eta + margin}
        return pd.DataFrame(columns, index=index)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each coefficient's confidence interval, on the scale of the standardised columns."""
        from bayesreg._plots.classical import plot_intervals

        return plot_intervals(
            self.table, self._estimate.design, f"{100 * self.prob:g}% confidence intervals ({self.cov})", ax
        )

    def _sections(self) -> list[Section]:
        is_z = math.isinf(self.df)
        facts = [f"Intervals are {100 * self.prob:g}%, from {'z' if is_z else f't on {self.df:g} degrees of freedom'}."]
        if self.sigma is not None:
            facts.append(f"σ = {self.sigma:.4g}.")
        facts.append(
            f"{'R²' if self.sigma is not None else 'Pseudo-R²'} = {self.r2:.4f} (adjusted {self.adjusted_r2:.4f}): the "
            f"mean loss is {self.loss:.4g}, against {self.baseline_loss:.4g} for "
            + ("the classes' shares." if self.mode.classes else f"the constant η = {self.baseline:.4g}.")
        )
        if isinstance(self.mode.coef, pd.DataFrame):
            facts.append("A column's coefficients sum to 0 over the classes, so each is against the average class.")
        if self.table["se"].drop(self._estimate.design.intercept_names).notna().any() and np.all(
            self._root.any(axis=0)
        ):
            f, count, _, p_value = self.test()
            statistic = f"χ²({count:g}) = {f * count:.4g}" if is_z else f"F({count:g},{self.df:g}) = {f:.4g}"
            facts.append(f"That every coefficient is 0: {statistic}, p = {p_value:.3g}.")
        return [
            f"Inference with {self.cov} standard errors: likelihood {self._estimate.likelihood!r}",
            self.table.rename(columns={"statistic": "z" if is_z else "t"}),
            " ".join(facts),
            *(f"Warning: {text}" for text in self.mode.warnings),
        ]


def infer(fit: Any, cov: str, prob: float) -> Inference:
    """For the `Mode` that is `fit`."""
    mode: Estimate = fit._estimate
    cov = cov.upper() if isinstance(cov, str) and cov.upper() in COVARIANCES else cov
    require_choice("cov", cov, COVARIANCES)
    target = mode.target
    _require_estimable(mode, target)
    design, likelihood, n = target.design, target.likelihood, target.design.total_weight
    freedom = n - target.size
    df = freedom if target.learns_sigma and (likelihood.is_quadratic or not likelihood.is_additive) else math.inf
    critical, root = _critical(df, prob), covariance_root(mode, cov)
    coef = design.by_name(mode.theta) + 0.0
    se = np.linalg.norm(_in_user_units(mode, root), axis=1) + design.by_name(np.zeros(target.size), fill=np.nan)
    statistic = coef / np.where(se > 0, se, np.nan)
    tail = special.ndtr(-np.abs(statistic)) if math.isinf(df) else special.stdtr(df, -np.abs(statistic))
    columns = {"coef": coef, "se": se, "statistic": statistic, "p_value": 2 * tail}
    columns |= {"lower": coef - critical * se, "upper": coef + critical * se}
    null = _constant_theta(target, mode.sigma or 1.0)
    loss, baseline_loss = (target.objective(theta, mode.sigma or 1.0) / n for theta in (mode.theta, null))
    unexplained = loss / baseline_loss if baseline_loss else math.nan
    return Inference(
        table=pd.DataFrame(columns, index=design.row_names),
        cov=cov,
        prob=float(prob),
        df=df,
        sigma=(likelihood.fixed_sigma or math.sqrt(2 * n * loss / df)) if likelihood.is_quadratic else None,
        r2=1 - unexplained,
        adjusted_r2=1 - unexplained * (n - target.size + np.count_nonzero(design.kept)) / freedom,
        loss=loss,
        baseline=math.nan if fit.classes else float(design.to_user(null)[0]),
        baseline_loss=baseline_loss,
        mode=fit,
        _root=root,
    )


def _require_estimable(mode: Estimate, target: Target) -> None:
    if target.penalised.size and (target.design.groups or target.design.smooths):
        raise InputError(
            "Classical standard errors ignore the bias from a penalty, and groups and smooths always have one. Take "
            "intervals from model.sample(). For those of lme4 or mgcv, which treat the sds as known, sample "
            "br.tune(model, criterion='evidence').model."
        )
    if target.follows_information:
        raise InputError(
            "Classical intervals mislead for Firth's estimate, whose likelihood is skewed just where it is needed. "
            "Take the quantiles of model.sample(), which hold under separation even where its means do not."
        )
    if target.penalised.size:
        raise InputError(
            f"Classical standard errors ignore the bias from a penalty, and this mode has the prior {mode.prior!r}. "
            "Use model.replace(prior=br.priors.Flat()).map(), or take intervals from model.sample()."
        )
    cause, n, d = collinearity(target), target.design.total_weight, target.size
    if cause:
        raise InputError(f"The coefficients have no standard errors, because {cause}. Drop some columns.")
    if n <= d:
        raise InputError(f"{n:g} rows leave no degrees of freedom beside {d} coefficients. (Weights count rows.)")
    if mode.sigma == 0:
        raise InputError(
            "The residual scale is zero, so there is no noise to give standard errors. "
            "Fix the likelihood's sigma at the precision of y."
        )


def _constant_theta(target: Target, sigma: float) -> Array:
    theta, problem, likelihood = constant_fit(target).theta, target.problem, target.likelihood
    if target.design.intercept and not likelihood.is_quadratic and likelihood.kink is None:
        loss = partial(likelihood.derivatives, problem.y, sigma=sigma)
        theta[:1] = newton(problem.take(np.arange(1)), loss, Penalty.none(1), theta[:1], 1e-10)
    return theta


def _in_user_units(mode: Estimate, root: Array) -> Array:
    """A row of the covariance's root for each name. Only the design's linear part applies, not its shift."""
    return mode.design.by_name_matrix()[0] @ root


def _critical(df: float, prob: float) -> float:
    level = tails_of(prob)[0]
    return -float(special.ndtri(level) if math.isinf(df) else special.stdtrit(df, level))
