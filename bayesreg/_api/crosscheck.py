"""Do the mode and the posterior belong to the same model?"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg._api.model import Mode, Model, Posterior, quiet_mode, regression_of
from bayesreg._api.printing import likelihood_note
from bayesreg._core.display import Printable, Section
from bayesreg._core.errors import InputError, announce, listed, unsaid
from bayesreg._core.numerics.jit import Array
from bayesreg._core.progress import shows_progress
from bayesreg._data.classes import ClassDesign
from bayesreg._data.design import SIGMA
from bayesreg._engine import trees
from bayesreg._engine.answers import Estimate, Sample
from bayesreg._engine.optimise.modes import Solution
from bayesreg._engine.sample.native import Plan, Run
from bayesreg._studies.arguments import tails_of
from bayesreg._studies.crosscheck.checks import draw_checks, mixing_checks, mode_checks, reference_checks
from bayesreg._studies.summaries.own_terms import spreads_of, without_own_columns
from bayesreg._studies.tuning.choice import tuned

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CONFIRMING_DRAWS = 4000
_SURE = 0.95


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CrossCheck(Printable):
    """The result of `crosscheck`.

    Attributes:
        table: By name: `map mean sd lower upper shift p_positive note`, where `shift` is (mean − map)/sd.
        checks: By check: `value limit status`, and the variable that gave the `worst` value.
        verdict: `"pass"`, `"fail"`, or `"inconclusive"` if the draws have not converged.
        mode: The mode that was checked.
        posterior: The draws that were checked.
    """

    table: pd.DataFrame
    checks: pd.DataFrame
    verdict: str
    mode: Mode
    posterior: Posterior

    def effects(self, kind: str, prob: float = 0.95, *, variables: Any = None) -> pd.DataFrame:
        """`Posterior.effects`, with the mode's in the first column, `map`."""
        table = self.posterior.effects(kind, prob, variables=variables)
        table.insert(0, "map", self.mode.effects(kind, variables=variables))
        return table

    def plot(self, ax: Axes | None = None, kind: str = "coefficients", **options: Any) -> Axes:
        """Draw each coefficient's posterior with the mode marked, or for two of them the `"contours"`."""
        from bayesreg._plots.fits import plot_fit

        return plot_fit(self.mode._estimate, self.posterior._sample, ax, kind, options)

    @property
    def _folded(self) -> pd.DataFrame:
        return without_own_columns(self.table, self.mode._estimate.design)

    def _findings(self) -> list[str]:
        """How the two answers differ, in words."""
        table = self._folded.drop([*self.mode._estimate.design.intercept_names, SIGMA], errors="ignore")
        zeroed, sure = table.index[(table["map"] == 0) & (table["sd"] != 0)], table.index[table["note"] != ""]
        findings = []
        if len(zeroed):
            has_zeros = any(block.prior.selects for block in self.mode._estimate.blocks)
            other = "averages over subsets" if has_zeros else "never does"
            findings.append(f"The mode sets {listed(zeroed)} to exactly 0; the posterior {other}.")
        if len(sure):
            findings.append(f"The posterior is nonetheless at least {_SURE:.0%} sure of the sign of {listed(sure)}.")
        shift = table["shift"].dropna()
        if len(shift) and shift.abs().max() < 0.1:
            findings.append("Every coefficient's posterior mean lies within 0.1 sd of its mode.")
        elif len(shift):
            name = shift.abs().idxmax()
            side = "above" if shift[name] > 0 else "below"
            findings.append(
                f"The two differ most on {name!r}, whose mean lies {abs(shift[name]):.2f} sd {side} its mode."
            )
        return findings

    def _warnings(self) -> list[str]:
        """Those of the mode and of the posterior, each once."""
        of_posterior = self.posterior._sample.doubts
        return [doubt.message for doubt in (*unsaid(self.mode._estimate.doubts, of_posterior), *of_posterior)]

    def _spreads(self) -> pd.DataFrame | None:
        """The groups' sds and correlations, at the mode and in the posterior."""
        if not self.mode._estimate.design.groups:
            return None
        at_mode, in_draws = (spreads_of(fit._answer, tails_of(0.95)) for fit in (self.mode, self.posterior))
        return at_mode.rename(columns={"value": "map"}).join(in_draws.drop(columns="levels"))

    def _conclusion(self) -> str:
        missed = "; ".join(self.checks.index[self.checks["status"] == self.verdict])
        if self.mode.certificate.gap < 1e-3 and not self.mode.certificate.converged:
            missed += " (the point is near the mode, so its solver may only need a tighter tolerance)"
        return {
            "pass": "Verdict: pass. Both answers belong to this model, so the differences between them are real.",
            "fail": f"Verdict: fail. The mode or the draws do not belong to this model. Failed: {missed}.",
            "inconclusive": f"Verdict: inconclusive. The draws have not converged, so ask for more. Missed: {missed}.",
        }[self.verdict]

    def _sections(self) -> list[Section]:
        table = self._folded.round({"shift": 2, "p_positive": 3})
        return [
            f"Cross-check: prior {self.posterior.prior!r}, likelihood {self.posterior.likelihood!r}",
            table if (table["note"] != "").any() else table.drop(columns="note"),
            self._spreads(),
            " ".join(self._findings()),
            *self.mode._estimate.remarks,
            self.checks.rename_axis(None),
            likelihood_note(self.posterior.likelihood),
            *(f"Warning: {text}" for text in self._warnings()),
            self._conclusion(),
        ]


@shows_progress("Cross-checking")
def crosscheck(
    model: Model, mode: Any = None, posterior: Any = None, seed: int | None = 0, reference: bool = False
) -> CrossCheck:
    """Set a model's mode beside its posterior, and test that each belongs to the model.

    Args:
        model: The model.
        mode: A `Mode`, or `(intercept, coef)` from other software. By default, `model.map()`.
        posterior: A `Posterior`, or a DataTree with the variables of `Posterior.idata`. By default, `model.sample()`.
        seed: The seed for any sampling.
        reference: Whether to compare the means and sds with PyMC's too.
    """
    regression, is_given = tuned(regression_of(model)), posterior is not None
    posterior = posterior if is_given else model.sample(seed=seed)
    said = posterior._sample.doubts if isinstance(posterior, Posterior) else ()  # They were raised as it was drawn.
    posterior = _adopted_posterior(model, posterior)
    mode = quiet_mode(model) if mode is None else _adopted_mode(model, mode)
    announce(unsaid(mode._estimate.doubts, said))
    target, estimate = regression.fit.density, mode._estimate
    on_draws = draw_checks(target, estimate, posterior._sample)
    if not is_given and any(check.status == "fail" for check in on_draws):
        # Where rare visits to a steep edge carry an identity, a short run understates its error. A real fault
        # only grows in a longer one.
        plan = Plan(_CONFIRMING_DRAWS, seed=None if seed is None else seed + 1)
        posterior = Posterior(Sample.of(regression, regression.fit.sample(plan, progress=None), plan.seed), model)
        announce(unsaid(posterior._sample.doubts, (*said, *mode._estimate.doubts)))
        on_draws = draw_checks(target, estimate, posterior._sample)
    sample = posterior._sample
    if reference:
        on_draws += reference_checks(target, sample, seed)
    every = [*mode_checks(estimate, sample), *on_draws, *mixing_checks(sample.convergence)]
    checks = pd.DataFrame(every).set_index("check")
    verdict = next(status for status in ("fail", "inconclusive", "pass") if status in set(checks["status"]))
    return CrossCheck(table=_table(mode, posterior), checks=checks, verdict=verdict, mode=mode, posterior=posterior)


def _adopted_mode(model: Model, given: Any) -> Mode:
    """The given point as a mode of this model, with its certificate recomputed."""
    regression = tuned(model._regression)
    target = regression.fit.modes[0]
    design, dual = target.design, None
    if isinstance(given, Mode) and given._estimate.design.matches(design):
        theta, dual = (
            given._estimate.theta,
            given._estimate.dual if given._estimate.design.n_rows == design.n_rows else None,
        )
    elif isinstance(design, ClassDesign):
        theta = design.from_user(*_point_of_classes(design, given))
    else:
        pair = (given.intercept, given.coef) if isinstance(given, Mode) else given
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"mode must be a Mode or a pair (intercept, coef), not a {type(given).__name__}.")
        coef = pd.Series(pair[1] if isinstance(pair[1], Mapping | pd.Series) else np.ravel(pair[1]), dtype=float)
        intercept = np.ravel(0.0 if pair[0] is None else pair[0]).astype(float)
        if intercept.size != 1 or not np.isfinite([*intercept, *coef]).all() or (intercept[0] and not design.intercept):
            raise InputError("The mode needs finite coefficients and one intercept, which is 0 if the model has none.")
        theta = design.from_user(intercept[0], coef.to_numpy()[design.order_of(coef.index, "The mode's coefficients")])
    return Mode(Estimate.at(regression, target, Solution(theta, target.mode_sigma(theta), dual)), model)


def _point_of_classes(design: ClassDesign, given: Any) -> tuple[Array, Array]:
    """From a `Mode`, or a pair of the cutpoints or intercepts and coefficients shaped as its `coef` is."""
    if isinstance(given, Mode):
        given = given.intercept if given.cutpoints is None else given.cutpoints, given.coef
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise InputError(f"mode must be a Mode or a pair (intercepts, coef), not a {type(given).__name__}.")
    intercepts, coef = given[0], pd.DataFrame(pd.Series(given[1]) if isinstance(given[1], Mapping) else given[1])
    if coef.shape[1] != design.copies:
        raise InputError(f"The mode's coefficients need a row for each column of X, and {design.copies} column(s).")
    if set(coef.columns) == set(design.classes):
        coef = coef[list(design.classes)]
    if isinstance(intercepts, pd.Series) and set(intercepts.index) == set(design.classes):
        intercepts = intercepts.loc[list(design.classes)]
    coef = coef.to_numpy(float)[design.plain.order_of(coef.index, "The mode's coefficients")].ravel()
    intercepts = np.ravel(0.0 if intercepts is None else intercepts).astype(float)
    if not np.isfinite([*intercepts, *coef]).all() or (np.ptp(intercepts) and not design.origin.size):
        raise InputError("The mode needs finite coefficients and intercepts, which are 0 if the model has none.")
    return intercepts[: None if design.origin.size else 0], coef


def _adopted_posterior(model: Model, given: Any) -> Posterior:
    """The given draws as a posterior of this model, with their diagnostics recomputed."""
    if isinstance(given, Posterior) and given._model is model:
        return given
    regression, is_ours = tuned(model._regression), isinstance(given, Posterior)
    target = regression.fit.density
    run = Run.of(
        target, trees.from_tree(given.idata if is_ours else given, target), given.method if is_ours else "given"
    )
    return Posterior(Sample.of(regression, run, given.seed if is_ours else None), model)


def _table(mode: Mode, posterior: Posterior) -> pd.DataFrame:
    table = posterior.summary()[["mean", "sd", "lower", "upper", "p_positive"]].copy()
    table.insert(0, "map", mode._estimate.by_name)
    table.insert(5, "shift", ((table["mean"] - table["map"]) / table["sd"]).where(table["sd"] != 0, 0.0))
    positive, negative = table["p_positive"], posterior._sample.p_negative.reindex(table.index)
    is_missed = (table["map"] == 0) & (table["sd"] != 0) & (np.fmax(positive, negative) >= _SURE)
    notes = np.where(positive > 0.5, "zero, but surely positive", "zero, but surely negative")
    table["note"] = np.where(is_missed & ~table.index.isin([*mode._estimate.design.intercept_names, SIGMA]), notes, "")
    return table
