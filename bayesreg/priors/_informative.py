"""What is known of some coefficients beforehand."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg._core.errors import InputError, listed, require_number
from bayesreg._core.numerics.frame import Frame
from bayesreg._core.numerics.jit import Array, kernel
from bayesreg._core.numerics.penalty import Penalty
from bayesreg._core.specification import brief
from bayesreg.priors._base import KERNEL_TYPES, BlockPrior, Constants, HeavyTail, Kernels, ScaleLaw, Values
from bayesreg.priors._gaussian import Gaussian
from bayesreg.priors._laplace import conditional_sd
from bayesreg.priors._layout import INTERCEPT, Columns, Layout

# An earlier study's intercept is kept at x = 0, since the next study's columns have other means.
_INTERCEPT_AT_ZERO = "(intercept at 0)"
_MOST_SHOWN = 4
_NORMAL = Gaussian(scale=1.0)


@kernel
def _group_squares(beta: Array, constants: Constants) -> Array:
    squares = np.zeros(constants.extra.size - 1)
    for j in range(beta.size):
        squares[constants.group[j]] += (constants.factor[j] * beta[j]) ** 2
    return squares


@KERNEL_TYPES.log_density.declare
@kernel
def _log_density(beta: Array, local: Array, scale: float, sigma: float, constants: Constants) -> float:
    """`extra` holds ν and then the size of each group. The scale is always 1."""
    nu, squares, total = constants.extra[0], _group_squares(beta, constants), 0.0
    for g in range(squares.size):
        total -= (nu + constants.extra[1 + g]) / 2 * math.log1p(squares[g] / nu)
    return total


@KERNEL_TYPES.draw_local.declare
@kernel
def _draw_local(rng: Any, beta: Array, local: Array, scale: float, sigma: float, constants: Constants) -> None:
    """A t is a normal whose variance is inverse gamma, and stays so given β."""
    nu, variances = constants.extra[0], _group_squares(beta, constants)
    for g in range(variances.size):
        variances[g] = (nu + variances[g]) / (2 * rng.standard_gamma((nu + constants.extra[1 + g]) / 2))
    for j in range(beta.size):
        local[j] = variances[constants.group[j]]


def _frozen(name: str, value: Any, low: float = -math.inf) -> Any:
    """Finite numbers above `low`, in tuples and dicts that later changes to the caller's objects cannot reach."""
    if isinstance(value, pd.DataFrame | pd.Series):
        value = value.to_numpy() if pd.api.types.is_integer_dtype(value.index) else value.to_dict()
    if isinstance(value, Mapping):
        return {str(key): _frozen(name, item, low) for key, item in value.items()}
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return tuple(_frozen(name, item, low) for item in value)
    require_number(f"Informative's {name}", value, low)
    return float(value)


@dataclass(frozen=True, kw_only=True, repr=False)
class Informative(BlockPrior):
    """b ~ N(mean, cov), in the coefficients' own units and independent of σ.

    Its penalty is Tikhonov's, φ/2 · (b − mean)ᵀ cov⁻¹ (b − mean). Give one of `sd`, `cov` and `interval`. `mean`,
    `sd` and each end of `interval` are one number for all of the block's columns, a list in their order, or a
    mapping by name.

    Args:
        mean: The value expected beforehand; 0 if left out.
        sd: Its standard deviation or, with `nu`, the t's scale.
        nu: Degrees of freedom, for a Student-t that gives way to data that contradict it. The coefficients then have
            independent t's, or under `cov` one multivariate t. The mode is local.
        cov: A covariance matrix: rows of numbers, or a DataFrame by name.
        interval: `(lower, upper)`, between which the coefficient lies with probability `prob`.
        prob: That probability.
    """

    mean: Any = None
    sd: Any = None
    nu: float | None = None
    cov: Any = None
    interval: Any = None
    prob: float = 0.95

    name = "informative"

    def __post_init__(self) -> None:
        for name, low in (("mean", -math.inf), ("sd", 0), ("cov", -math.inf), ("interval", -math.inf)):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, _frozen(name, getattr(self, name), low))
        if sum(spread is not None for spread in (self.sd, self.cov, self.interval)) != 1:
            raise InputError("Informative needs one of sd, cov and interval, as in Informative(mean=0, sd=0.5).")
        if self.nu == math.inf:
            object.__setattr__(self, "nu", None)
        elif self.nu is not None:
            require_number("Informative's nu", self.nu)
        require_number("prob", self.prob, 0, 1)
        if self.interval is None and self.prob != 0.95:
            raise InputError("prob is the probability of Informative's interval. Give interval=, or leave prob out.")
        if self.interval is not None:
            if self.mean is not None:
                raise InputError("An interval gives Informative its mean as well as its sd. Leave mean out.")
            if not isinstance(self.interval, tuple) or len(self.interval) != 2:
                raise InputError(f"interval must be a pair (lower, upper), not {self.interval!r}.")
            self._mean_and_sd  # noqa: B018 - ends in the wrong order are an error now.
        if self.cov is not None:
            self._covariance_table()

    @classmethod
    def from_posterior(cls, post: Any, weight: float = 1) -> Informative:
        """An earlier study's normal approximation, matched by name. Columns that the block lacks are averaged out.

        The intercept is carried over only to a block that names `"(intercept)"`.

        Args:
            post: The earlier study's `Posterior`.
            weight: The share of that study's information to keep: the covariance is divided by it.
        """
        require_number("weight", weight)
        if not hasattr(post, "idata"):
            raise InputError(f"from_posterior needs a Posterior, from model.sample(), not a {type(post).__name__}.")
        group = post.idata["posterior"]
        draws = pd.DataFrame(group["coef"].to_numpy().reshape(group["coef"][..., 0].size, -1))
        features, classes = group["feature"].to_numpy(), group["class"].to_numpy() if "class" in group.dims else ()
        draws.columns = [f"{name}[{label}]" for name in features for label in classes] or features
        if "intercept" in group and not len(classes):
            draws[_INTERCEPT_AT_ZERO] = group["intercept"].to_numpy().ravel()
        heavy = post.summary()["sd"].iloc[: draws.shape[1]].isna()
        if heavy.any():
            raise InputError(
                f"The posterior of {listed(heavy.index[heavy])} has no variance, and so no normal approximation. "
                "Fit the earlier study with a stronger prior."
            )
        draws = draws.loc[:, draws.nunique() > 1]  # A constant column says nothing.
        if len(draws) < 10 * draws.shape[1]:
            raise InputError(
                f"{len(draws):,} draws are too few for the covariance of {draws.shape[1]:,} coefficients. Sample at "
                "least ten times as many."
            )
        cov = draws.cov()
        if len(classes):  # A shift that all classes share changes no probability, and the draws may have none.
            cov += np.kron(np.diag(np.diag(cov)[:: len(classes)]), np.ones((len(classes),) * 2))
        return cls(mean=draws.mean(), cov=cov / weight)

    def __repr__(self) -> str:
        def shown(name: str, value: Any) -> str:
            if name == "cov":
                return f"<{len(value)} × {len(value)}>"
            if isinstance(value, dict | tuple) and len(value) > _MOST_SHOWN:
                return f"<{len(value)} values>"
            if isinstance(value, dict):
                return "{" + ", ".join(f"{key!r}: {brief(item)}" for key, item in value.items()) + "}"
            return f"({', '.join(map(brief, value))})" if isinstance(value, tuple) else brief(value)

        return f"Informative({', '.join(f'{name}={shown(name, value)}' for name, value in self.arguments().items())})"

    # From the arguments to a mean and a covariance

    def _from_interval(self, lower: Values, upper: Values) -> tuple[Any, Any]:
        if np.any(lower >= upper):
            raise InputError(f"An interval runs from lower to upper, but this one is {self.interval!r}.")
        level = (1 + self.prob) / 2
        quantile = special.ndtri(level) if self.nu is None else special.stdtrit(self.nu, level)
        return (lower + upper) / 2, (upper - lower) / (2 * quantile)

    @property
    def _mean_and_sd(self) -> tuple[Any, Any]:
        """As given, or from an interval whose ends are numbers; None for what depends on the columns."""
        if self.interval is None:
            return self.mean or 0.0, self.sd
        return self._from_interval(*self.interval) if set(map(type, self.interval)) == {float} else (None, None)

    def _covariance_table(self) -> pd.DataFrame:
        try:
            table = pd.DataFrame(self.cov if isinstance(self.cov, dict) else list(self.cov), dtype=float)
            values = table.loc[table.columns].to_numpy()
            sd = np.sqrt(np.abs(np.diag(values)))
            if len(table) == len(values) and np.all(np.abs(values - values.T) <= 1e-8 * np.outer(sd, sd)):
                np.linalg.cholesky(values)
                return table.loc[table.columns]
        except (TypeError, ValueError, KeyError):  # NumPy's LinAlgError is a ValueError.
            pass
        raise InputError("cov must be a symmetric, positive definite matrix, whose rows are named as its columns are.")

    @staticmethod
    def _by_member(what: str, given: Any, columns: Columns) -> Array:
        """One number, a list or a mapping, as a number for each of the block's columns."""
        names = columns.member_names
        if isinstance(given, dict):
            for key in given.keys() - {INTERCEPT}:
                columns.own_positions(key, f"Informative's {what}")
            by_term = {
                columns.names[j]: given[term] for term in given.keys() & columns.terms for j in columns.terms[term]
            }
            given = by_term | given
            absent = [
                name for name, entry in zip(names, columns.entries, strict=True) if name not in given and entry >= 0
            ]
            if absent:
                raise InputError(
                    f"Informative's {what} has no value for {listed(absent)}. "
                    "Add them, or give those columns another prior with ByTerm."
                )
            given = tuple(given.get(name, 1.0) for name in names)
        if isinstance(given, tuple) and (len(given) != len(names) or not all(isinstance(x, float) for x in given)):
            raise InputError(f"Informative's {what} must be one number, or one for each of {listed(names)}.")
        return np.broadcast_to(given, len(names))

    def _named_moments(self, columns: Columns) -> tuple[Any, pd.DataFrame]:
        """The mean, and the covariance by name, with an earlier study's intercept moved to these columns' means."""
        mean, table, names = self.mean or 0.0, self._covariance_table(), columns.member_names
        if not isinstance(self.cov, dict):
            if len(table) != len(names):
                raise InputError(f"Informative's cov must have a row for each of {listed(names)}, not {len(table)}.")
            return mean, table.set_axis(names).set_axis(names, axis=1)
        if INTERCEPT in names and _INTERCEPT_AT_ZERO in table:
            varying = {name for name, is_kept in zip(columns.names, columns.kept, strict=True) if is_kept}
            if not varying <= set(table) - {_INTERCEPT_AT_ZERO} <= set(columns.names):
                raise InputError("An intercept can be carried over only between models that have the same columns.")
            loadings = pd.Series({_INTERCEPT_AT_ZERO: 1.0} | dict(zip(columns.names, columns.centre, strict=True)))
            combined = pd.DataFrame(np.eye(len(table)), table.index, table.index).assign(**{INTERCEPT: loadings})
            mean, table = (pd.Series(mean) @ combined).to_dict(), combined.T @ table @ combined
        # Leaving a column's row out of a normal distribution averages over it.
        aliases = [term for term, own in columns.terms.items() if len(own) == 1 and own[0] in columns.members]
        others = table.columns.difference([*names, *aliases])
        if isinstance(mean, dict):
            mean = {name: value for name, value in mean.items() if name not in others}
        return mean, table.drop(index=others, columns=others)

    def _moments(self, columns: Columns) -> tuple[Array, Array]:
        """The mean of the block's entries of θ, and their sds or the Cholesky factor of their covariance."""
        used = columns.entries >= 0
        unit, shift = columns.of_members(columns.scale, 1.0)[used], columns.of_members(0 * columns.scale, columns.shift)
        if self.cov is not None:
            given, table = self._named_moments(columns)
            order = self._by_member("cov", {name: float(j) for j, name in enumerate(table)}, columns).astype(int)[used]
            mean = self._by_member("mean", given, columns)
            spread = unit[:, None] * np.linalg.cholesky(table.to_numpy()[np.ix_(order, order)])
        elif self.interval is not None:
            mean, sd = self._from_interval(*(self._by_member("interval", end, columns) for end in self.interval))
            spread = unit * sd[used]
        else:
            mean = self._by_member("mean", self.mean or 0.0, columns)
            spread = unit * self._by_member("sd", self.sd, columns)[used]
        return (mean - shift)[used] * unit, spread

    def frame(self, columns: Columns) -> Frame:
        """With cov = LDLᵀ for a unit triangle L, b = mean + Lβ, and the entries of β are uncorrelated."""
        mean, spread = self._moments(columns)
        return Frame(mean, spread / np.diag(spread) if spread.ndim == 2 else None)

    def layout(self, columns: Columns) -> Layout:
        """Each factor is the inverse of β's variance."""
        spread, factor = self._moments(columns)[1], np.zeros(columns.members.size)
        sd = np.diag(spread) if spread.ndim == 2 else spread
        if not np.all((sd > 1e-100) & (sd < 1e100)):
            raise InputError(f"The spread of {self!r} is too large or small to square. Use Flat(), or an offset.")
        factor[columns.entries >= 0] = sd**-2
        return Layout.of(columns, factor, None if self.cov is None else np.zeros(factor.size, int))

    # The density

    @property
    def is_convex(self) -> bool:  # type: ignore[override]
        return self.nu is None

    is_quadratic = is_convex

    @property
    def kernels(self) -> Kernels:
        return _NORMAL.kernels if self.nu is None else Kernels(_log_density, _draw_local, conditional_sd)

    def constants(self, layout: Layout) -> Constants:
        if self.nu is None:
            return super().constants(layout)
        extra = np.append(float(self.nu), np.bincount(layout.group))
        return super().constants(layout)._replace(factor=np.sqrt(layout.factor), extra=extra)

    def scale_law(self, layout: Layout) -> ScaleLaw:
        return ScaleLaw(1.0, 0.0)

    def at_scale(self, scale: float) -> BlockPrior:
        mean, sd = self._mean_and_sd
        if sd is None:
            raise InputError(f"{self!r} has no one sd to vary. Give means= and sds=, or priors=.")
        return Informative(mean=mean, sd=scale, nu=self.nu)

    def tails(self, layout: Layout) -> list[HeavyTail]:
        return [] if self.nu is None else [HeavyTail(layout.penalised, self.nu, is_local=self.cov is None)]

    def _precision(self, layout: Layout, beta: Array) -> Array:
        """E[1/variance | β]. The quadratic with this curvature touches a t's penalty at β, and lies above it."""
        if self.nu is None:
            return layout.factor
        return layout.factor * (self.nu + layout.group_sizes) / (self.nu + layout.group_sums(layout.factor * beta**2))

    def penalty(self, layout: Layout, scale: float, sigma: float, theta: Array) -> Penalty:
        precision = self._precision(layout, theta[layout.penalised])
        return Penalty(np.zeros(layout.size), layout.spread(sigma**layout.phi_power * precision))

    def log_density(self, layout: Layout, beta: Array, scale: Values, sigma: Values, local: Any = None) -> Array:
        if self.nu is None:
            return _NORMAL.log_density(layout, beta, 1.0, sigma)
        nu, size = self.nu, layout.group_sizes
        by_group = special.gammaln((nu + size) / 2) - special.gammaln(nu / 2) - size / 2 * math.log(nu * math.pi)
        by_group = by_group - (nu + size) / 2 * np.log1p(layout.group_sums(layout.factor * beta**2) / nu)
        return np.sum(by_group / size + np.log(layout.factor) / 2, axis=-1)

    def log_density_slope(self, layout: Layout, beta: Array, scale: Values, sigma: Values, local: Any = None) -> Array:
        return -beta * self._precision(layout, beta)

    def draw(self, rng: np.random.Generator, layout: Layout, scale: Array, sigma: Array) -> Array:
        normal = _NORMAL.draw(rng, layout, scale, sigma)
        if self.nu is None:
            return normal
        return normal * np.sqrt(self.nu / rng.chisquare(self.nu, normal.shape)[:, layout.group])

    def pymc(self, layout: Layout, scale: Any, sigma: Any, unit: Any, suffix: str) -> Any:
        import pymc as pm

        sd, name, dims = layout.factor**-0.5 / unit, "beta" + suffix, "penalised" + suffix
        if self.nu is None:
            return unit * pm.Normal(name, 0, sd, dims=dims)
        if self.cov is None:
            return unit * pm.StudentT(name, nu=np.float64(self.nu), sigma=sd, dims=dims)
        return unit * pm.MvStudentT(name, nu=np.float64(self.nu), mu=0 * sd, chol=np.diag(sd), dims=dims)

    def describe(self, layout: Layout, sigma: float | None) -> tuple[str, str]:
        pairs = zip(("meanⱼ", "sdⱼ"), self._mean_and_sd, strict=True)
        mean, sd = (f"{value:.4g}" if isinstance(value, float) else name for name, value in pairs)
        square, b, spread = (f"((bⱼ − {mean})/{sd})²", "bⱼ", f"{mean}, {sd}")
        if self.cov is not None:
            square, b, spread = "(b − mean)ᵀcov⁻¹(b − mean)", "b", "mean, cov"
        phi, total = ["", "σ·", "σ²·"][layout.phi_power], "Σ " * (self.cov is None)
        if self.nu is None:
            return f"{phi}{total}{square}/2", f"{b} ~ Normal({spread}), in its own units"
        power = (self.nu + layout.group_sizes.max(initial=1)) / 2
        belief = f"{b} ~ Student-t(ν = {self.nu:g}, {spread}), in its own units"
        return f"{phi}{power:g}·{total}log(1 + {square}/{self.nu:g})", belief
