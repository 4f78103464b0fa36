"""The mode along a grid of α."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg._api.model import Model, regression_of
from bayesreg._core.display import Printable, Section
from bayesreg._core.errors import ConvergenceWarning, DataWarning, InputError, listed, warn
from bayesreg._core.limits import require_memory
from bayesreg._core.numerics.jit import Array
from bayesreg._core.progress import Progress
from bayesreg._engine.doubts import runaway_message
from bayesreg._engine.optimise.certificate import certify
from bayesreg._engine.optimise.existence import collinearity, runaway_entries
from bayesreg._engine.optimise.freedom import degrees_of_freedom, ridge_degrees_of_freedom
from bayesreg._engine.optimise.modes import Solution, is_global
from bayesreg._engine.optimise.path import default_alphas, require_penalised, ridge_spectrum, trace_path
from bayesreg._engine.target import fitted_at

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ROWS_SHOWN = 10
_LABEL = "Following the path"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Path(Printable):
    """The mode at each α, from `path`. Every array and table has an entry or a row for each α.

    Attributes:
        model: The model, whose prior gave the family.
        alphas: The grid, falling.
        coef: The coefficients, in the units of the columns.
        intercept: The intercepts; 0 if the model has none. With several classes, a row of them or of the cutpoints.
        sigma: The noise scale at each mode, 0 where it collapsed. None for a likelihood without one.
        gaps: The relative duality gaps, as in `Mode.certificate`.
        converged: Whether each certificate is met.
        warnings: The reasons to doubt this path, each of which was also raised as a warning.
    """

    model: Model
    alphas: Array
    coef: pd.DataFrame
    intercept: Array
    sigma: Array | None
    gaps: Array
    converged: Array
    warnings: tuple[str, ...]
    _varied: Model  # The model, with the varied block in focus and the others' scales held.
    _theta: Array
    _df: Array | None  # Ridge has them as a by-product.

    @property
    def coef_std(self) -> pd.DataFrame:
        """The coefficients on the scale that the prior acts on."""
        values = self._varied._regression.target.design.standardised(self._theta) + 0.0
        return pd.DataFrame(values, self.coef.index, self.coef.columns)

    @cached_property
    def df(self) -> Array:
        """The effective degrees of freedom, the intercept included. NaN where too many columns are in use to tell."""
        if self._df is not None:
            return self._df
        sigma = np.ones(self.alphas.size) if self.sigma is None else self.sigma
        modes = zip(self.alphas, map(Solution, self._theta, sigma), strict=True)
        return np.array(
            [degrees_of_freedom(self._varied._regression.target.at_alpha(alpha), mode) for alpha, mode in modes]
        )

    def predict(self, X_new: Any, offset: Any = None) -> Array:
        """The fitted mean of each new row (columns) at each α (rows). A model with an offset needs one here.

        With several classes, their probabilities lie along a third axis.
        """
        design = self._varied._regression.target.design
        matrix, constant, _ = design.new_rows(X_new, offset)
        return fitted_at(design, self.model.likelihood, matrix, constant, self._theta)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw `coef_std` against α, and name the coefficients that grow largest."""
        from bayesreg._plots.path import plot_path

        return plot_path(self.coef_std, self.converged, self._varied._regression.target.design.standardize, ax)

    def _sections(self) -> list[Section]:
        size, is_used = self.alphas.size, self.coef.to_numpy() != 0
        columns = {"nonzero": is_used.sum(axis=1), "df": self._df, "sigma": self.sigma, "gap": self.gaps}
        table = pd.DataFrame({name: values for name, values in columns.items() if values is not None}, self.coef.index)
        table = table.iloc[np.linspace(0, size - 1, min(size, _ROWS_SHOWN)).round().astype(int)]
        unit = self._varied._regression.target.at_alpha(1.0)
        kind = "global" if is_global(unit) else "local"
        facts = [f"Certificates: {kind}, met at {self.converged.sum()} of {size} α."]
        if not unit.has_convex_penalty:
            facts.append("The penalty is not convex, so the path may jump, and a lower mode may exist at any α.")
        if is_used.any() and not is_used[0].any():
            entering = np.flatnonzero(is_used.any(axis=0))
            first = is_used.argmax(axis=0)[entering]
            order = entering[np.lexsort((-np.abs(self.coef_std.to_numpy()[first, entering]), first))]
            facts.append(f"In order of entry: {listed(self.coef.columns[order])}.")
        family = type(unit.focused.prior).__name__ + f" on {unit.focus}" * (len(unit.blocks) > 1)
        title = f"Path over {size} α: prior {family}, likelihood {self.model.likelihood!r}"
        shown = table.rename(index="{:.4g}".format)
        return [title, shown, " ".join(facts), *(f"Warning: {text}" for text in self.warnings)]


def path(model: Model, alphas: Any = None, *, term: Any = None) -> Path:
    """The mode at each α of a grid, each started from the last and each certified.

    Args:
        model: Its prior gives the family, the penalty factors and the groups. Its own strength is ignored.
        alphas: Positive numbers, in any order. By default there are 100 on a logarithmic scale, from the α at
            which no coefficient is left to one at which the penalty hardly matters.
        term: With a prior for each term, a name from the block to vary; by default, the default block. Any other
            block's learned scale is held where the model's mode has it.
    """
    regression = regression_of(model)
    varied = regression.varying(regression.block_of(term))
    target = varied.target
    unit = target.at_alpha(1.0)
    require_penalised(unit)
    grid = default_alphas(target) if alphas is None else _checked_grid(alphas)
    what = f"A path of {grid.size:,} α and {unit.size:,} coefficients"
    require_memory(3 * grid.size * unit.size, what, "Pass fewer alphas.")
    modes, certificates = [], []
    with Progress(None, _LABEL) as bar:
        spectrum = ridge_spectrum(unit)
        points = trace_path(unit, grid, spectrum, partial(bar.update, _LABEL, total=grid.size))
        for alpha, (mode, proof) in zip(grid, points, strict=True):
            modes.append(mode)
            certificates.append(proof or certify(unit.at_alpha(alpha), mode.theta, mode.dual))
    theta, sigma = unit.mid_plateau(np.array([mode.theta for mode in modes])), np.array([mode.sigma for mode in modes])
    converged = np.array([certificate.converged for certificate in certificates])
    doubts = _doubts(grid, converged, sigma, collinearity(unit))
    can_separate = unit.likelihood.escape_directions(unit.problem.y) is not None
    for k, alpha in enumerate(grid if unit.curves and can_separate else ()):
        if (runaway := runaway_entries(target.at_alpha(alpha), theta[k])).size:
            doubts.append((f"From alpha = {alpha:.4g} down. {runaway_message(target, runaway)}", DataWarning))
            break
    for message, category in doubts:
        warn(message, category)
    intercept, coef = target.design.to_user(theta)
    coef += 0.0  # No negative zeros.
    return Path(
        model=model,
        alphas=grid,
        coef=pd.DataFrame(coef, pd.Index(grid, name="alpha"), list(target.design.features), copy=False),
        intercept=intercept,
        sigma=sigma if model.likelihood.has_sigma else None,
        gaps=np.array([certificate.gap for certificate in certificates]),
        converged=converged,
        warnings=tuple(message for message, _ in doubts),
        _varied=model if varied is regression else Model._of(varied),
        _theta=theta,
        _df=None if spectrum is None else ridge_degrees_of_freedom(spectrum, grid),
    )


def _checked_grid(alphas: Any) -> Array:
    given = np.atleast_1d(np.asarray(alphas, dtype=object))
    is_numeric = given.ndim == 1 and pd.api.types.infer_dtype(given) in ("floating", "integer", "mixed-integer-float")
    if not is_numeric or np.ndim(alphas) == 0:
        raise InputError(f"alphas must be a list of numbers, such as np.geomspace(10, 0.01, 50), not {alphas!r}.")
    grid = given.astype(np.float64)
    bad = grid[~(np.isfinite(grid) & (grid > 0))]
    if bad.size:
        remedy = " For no penalty, fit the model with br.priors.Flat()." if bad[0] == 0 else ""
        raise InputError(f"alphas must be finite and above 0, but one is {bad[0]:g}.{remedy}")
    return np.sort(grid)[::-1].copy()


def _doubts(alphas: Array, converged: Array, sigma: Array, collinear: str | None) -> list[tuple[str, Any]]:
    def where(at: Array) -> str:
        span = f"{alphas[at][0]:.4g}" + (f" to {alphas[at][-1]:.4g}" if at.sum() > 1 else "")
        return f"{at.sum()} of {at.size} α ({span})"

    doubts: list[tuple[str, Any]] = []
    if not converged.all():
        remedy = "Do not rely on those rows; `converged` marks the others."
        doubts.append((f"The mode missed its certificate at {where(~converged)}. {remedy}", ConvergenceWarning))
    if not sigma.all():
        remedy = "Use larger alphas, or fix" if sigma.any() else "Fix"
        cause = f"the fit there passes through most of the rows. {remedy} the likelihood's sigma."
        doubts.append((f"The residual scale collapsed to 0 at {where(sigma == 0)}: {cause}", DataWarning))
    if collinear:
        remedy = "The path gives their smallest coefficients that fit. Drop some, or give them a penalty."
        doubts.append((f"Among the columns with no penalty, {collinear}. {remedy}", DataWarning))
    return doubts
