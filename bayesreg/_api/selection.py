"""A few terms that predict nearly as well as the whole posterior (Piironen, Paasiniemi and Vehtari 2020)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg import priors
from bayesreg._core.display import Printable, Section
from bayesreg._core.errors import BayesregWarning, InputError, listed, require_count, suggestion, warn
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.threads import single_threaded_blas
from bayesreg._core.parallel import require_n_jobs
from bayesreg._core.progress import shows_progress
from bayesreg._engine.answers import Estimate, Sample
from bayesreg._engine.target import Target
from bayesreg._studies.arguments import require_seed, tails_of
from bayesreg._studies.loo.ranking import standard_error
from bayesreg._studies.loo.tabulated import TABULATED, is_tabulated
from bayesreg._studies.loo.units import Units
from bayesreg._studies.prediction.new_rows import fitted_means
from bayesreg._studies.selection.projection import Projector, Term
from bayesreg._studies.selection.scores import Candidates, Validation, by_folds, by_left_out_rows
from bayesreg._studies.tuning.choice import tuned

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TERMS = 20
_NEGLIGIBLE = 0.5  # In elpd. Near the full size the standard error vanishes with the difference.
_MOST_UNRELIABLE = 0.05  # The share of the rows that importance sampling may fail for without a warning.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Selection(Printable):
    """The result of `Posterior.select`.

    Attributes:
        table: By size: the `term` that enters; the `loss`, which is −log predictive density per row, out of sample;
            `elpd_diff` and `se_diff`, the summed log density less the whole posterior's; `agreement`, the share of
            the validation's searches that hold the term at this size; and whether the `lasso` keeps it.
        suggested_size: The smallest size within a standard error of the whole posterior. None if there is none, and
            then the submodel is the one of least loss.
        selected: The terms of the submodel, in order of entry. Those in `kept` come on top.
        kept: The terms that every submodel has.
        coefficients: The submodel's projected posterior, by name: `mean sd lower upper`.
        lasso: The terms that the lasso keeps; None if it was not fitted.
        full_loss: The whole posterior's `loss`.
        method: How the loss was estimated.
        pareto_k: Each row's k; None with `cv`.
        findings: The outcome, in sentences.
        warnings: The reasons for doubt, each of which was also raised as a warning.
        posterior: The posterior that was projected.
    """

    table: pd.DataFrame
    suggested_size: int | None
    selected: tuple[str, ...]
    kept: tuple[str, ...]
    coefficients: pd.DataFrame
    lasso: tuple[str, ...] | None
    full_loss: float
    method: str
    pareto_k: pd.Series | None
    findings: tuple[str, ...]
    warnings: tuple[str, ...]
    posterior: Any  # A `Posterior`, whose module imports this one.
    _theta: Array  # The projection of the posterior's mean prediction.

    def predict(self, X_new: Any, offset: Any = None) -> Array:
        """The submodel's fitted mean for each new row. The columns that it leaves out must be there, with any value."""
        return fitted_means(self.posterior._sample, self._theta, X_new, offset)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the predictive loss against the number of terms."""
        from bayesreg._plots.selection import plot_selection

        return plot_selection(
            self.table,
            self.full_loss,
            self.suggested_size,
            self.lasso,
            self.method,
            self.posterior._sample.design.total_weight,
            ax,
        )

    def _sections(self) -> list[Section]:
        table = self.table.round({"elpd_diff": 1, "se_diff": 1, "agreement": 2}).astype(object).fillna("")
        return [
            f"Selection by projection: prior {self.posterior.prior!r}, likelihood {self.posterior.likelihood!r}",
            table.rename_axis(None),
            " ".join(self.findings),
            self.coefficients,
            *(f"Warning: {text}" for text in self.warnings),
        ]


@shows_progress("Selection")
def select(
    fit: Any,
    *,
    max_size: int | None = None,
    size: int | None = None,
    keep: Any = None,
    cv: int | None = None,
    unit: str = "copy",
    lasso: bool = True,
    draws: int | None = None,
    prob: float = 0.95,
    seed: int | None = 0,
    n_jobs: int = 1,
) -> Selection:
    """Add terms one at a time, each time the one whose projection comes nearest to the posterior's predictions.

    Args:
        fit: The `Posterior` to project.
        max_size: The most terms to add. By default 20, or `size` if that is more.
        size: The size of the submodel to return, in place of the suggested one.
        keep: Terms that every submodel has. By default, those with a penalty factor of 0.
        cv: The number of folds, in each of which the posterior is sampled again. By default each row is left out
            by importance sampling, which needs no refit.
        unit: What is held out: one `"copy"` of a row, or the whole `"row"`. Fractional weights imply `"row"`.
        lasso: Whether to show the lasso's choice too.
        draws: The most draws to project. By default 2,000, falling to 400 as the rows grow from 2,500 to 12,500.
        prob: The probability of the coefficients' intervals.
        seed: The seed for the folds and their posteriors.
        n_jobs: How many folds run at once. It changes no result.
    """
    posterior: Sample = fit._sample
    for name, value, least in (("max_size", max_size, 0), ("size", size, 0), ("cv", cv, 2)):
        if value is not None:
            require_count(name, value, least)
    draws = int(np.clip(5e6 / posterior.design.n_rows, 400, 2000)) if draws is None else draws
    require_count("draws", draws)
    require_seed(seed)
    require_n_jobs(n_jobs)
    tails, target = tails_of(prob), posterior.target
    target.problem.require_rows("Selection")
    target.likelihood.require_row_density("Selecting by projection")
    if not (target.likelihood.is_additive or target.likelihood.is_canonical):
        raise InputError(
            f"A projection needs additive noise or a canonical link, and {target.likelihood!r} has neither. "
            "Select with the Laplace or Horseshoe prior, and rank the submodels with br.compare."
        )
    if target.design.groups:
        raise InputError(
            "A projection has no penalty, so a group's levels would stand in for any term that differs between groups. "
            "Select with the Laplace or Horseshoe prior, and rank the submodels with br.compare."
        )
    units = Units.of(target, unit)
    search, kept = _search(target, keep, max(_MOST_TERMS, size or 0) if max_size is None else max_size)
    if size is not None and size > search.most:
        raise InputError(f"size is {size}, but the search adds only {search.most} terms. Ask for fewer.")
    with single_threaded_blas():
        projector = Projector(target, posterior.draws.thinned(draws), search.base, search.terms)
        *_, (path, _) = projector.search(projector.moments.mean(axis=0, keepdims=True), search.most)
        if cv is None:
            scores = by_left_out_rows(posterior, projector, search.most, units)
        else:
            scores = by_folds(posterior, search, draws, units, cv, seed, n_jobs)
    table = _table(scores, path, search.terms, target.problem.total_weight, units.name)
    adequate = table.index[-table["elpd_diff"] <= np.fmax(table["se_diff"], _NEGLIGIBLE)]
    suggested = int(adequate[0]) if adequate.size else None
    chosen = path[: next(count for count in (size, suggested, table["loss"].argmin()) if count is not None)]
    sub = projector.submodel(frozenset(chosen))
    (theta, centre), design = projector.project(sub), target.design
    values = pd.DataFrame(design.by_name(theta), columns=design.row_names)[design.names[np.sort(sub.columns)]]
    lower, upper = (values.quantile(level) for level in tails)
    lasso_terms, on_lasso = _lasso(posterior, search.terms) if lasso else (None, "")
    if lasso_terms is not None:
        table["lasso"] = table["term"].isin(lasso_terms)
    labels, sampling = posterior.regression.dataset.rows.labels, scores.sampling
    found = Selection(
        table=table,
        suggested_size=suggested,
        selected=tuple(search.terms[index].name for index in chosen),
        kept=kept,
        coefficients=pd.DataFrame({"mean": values.mean(), "sd": values.std(), "lower": lower, "upper": upper}),
        lasso=lasso_terms,
        full_loss=-float(scores.counts @ scores.full) / target.problem.total_weight,
        method=f"{cv}-fold cross-validation" if cv else "leave-one-out, by importance sampling",
        pareto_k=None if sampling is None else pd.Series(units.largest(sampling.pareto_k), labels, name="pareto_k"),
        findings=(),
        warnings=tuple(_doubts(posterior, scores, unit, suggested is None and size is None)),
        posterior=fit,
        _theta=centre,
    )
    for message in found.warnings:
        warn(message, BayesregWarning)
    return replace(found, findings=tuple(_findings(found, scores, chosen, on_lasso)))


def _search(target: Target, keep: Any, most: int) -> tuple[Candidates, tuple[str, ...]]:
    """What to search over, and the names of the terms that are always kept."""
    design = target.design
    named = design.encoder.terms or {name: (j,) for j, name in enumerate(design.features)}
    place = np.where(design.kept, np.cumsum(design.kept) - 1 + design.intercept, -1)
    columns = {name: place[list(members)][design.kept[list(members)]] for name, members in named.items()}
    if keep is None:
        is_penalised = np.isin(np.arange(target.size), target.penalised) | (target.penalised.size == 0)
        keep = [name for name, own in columns.items() if own.size and not is_penalised[own].any()]
    kept = tuple(dict.fromkeys(map(str, [keep] if isinstance(keep, str) or not np.iterable(keep) else keep)))
    # Leaving out a term whose prior has a mean would put it at that mean, and one of differences at its neighbour.
    known = [block.entries for block in target.active if block.prior.frame(block.columns) is not None]
    kept += tuple(
        name for name, own in columns.items() if name not in kept and any(np.isin(own, e).any() for e in known)
    )
    for name in kept:
        if name not in columns:
            raise InputError(f"keep names {name!r}, which is not a term of the model. {suggestion(name, columns)}")
    free = [name for name, own in columns.items() if own.size and name not in kept]
    # An interaction's columns are coded against its main effects, so it may not enter before them.
    factors = [set(name.split(":")) for name in free] if design.encoder.terms else []
    needs = [frozenset(index for index, other in enumerate(factors) if other < own) for own in factors]
    terms = [Term(name, columns[name], needs[j] if needs else frozenset()) for j, name in enumerate(free)]
    base = np.concatenate([np.arange(int(design.intercept)), *(columns[name] for name in kept)])
    return Candidates(base, terms, min(most, len(terms))), kept


def _table(scores: Validation, path: tuple[int, ...], terms: list[Term], total: float, unit: str) -> pd.DataFrame:
    differences, weights = (scores.by_size - scores.full[:, None]).T, scores.counts
    holding = [np.any(scores.paths[:, : size + 1] == index, axis=1) for size, index in enumerate(path)]
    columns = {
        "term": ["", *(terms[index].name for index in path)],
        "loss": -weights @ scores.by_size / total,
        "elpd_diff": differences @ weights,
        "se_diff": [standard_error(by_row, weights, unit) for by_row in differences],
        "agreement": [np.nan, *(np.average(by_row, weights=weights) for by_row in holding)],
    }
    return pd.DataFrame(columns).rename_axis("size")


def _lasso(posterior: Sample, terms: list[Term]) -> tuple[tuple[str, ...] | None, str]:
    """The terms that the model's own mode keeps if its penalty has an ℓ₁ part, or else a cross-validated lasso's."""
    model, target = posterior.regression, posterior.target
    is_own = target.penalty(1.0, np.ones(target.size)).l1.any()
    default = model.blocks[-1]
    lasso = priors.Laplace(alpha="cv", penalty_factor=getattr(default.prior.unwrapped, "penalty_factor", None))
    try:
        if not is_own:
            model = tuned(model.replace(prior=model.prior.with_blocks({default.name: default.prior.wrapping(lasso)})))
        mode = Estimate.of(model)
    except InputError as error:
        return None, f"The lasso could not be fitted: {error}"
    kept = tuple(term.name for term in terms if mode.theta[term.columns].any())
    source = "The model's own mode" if is_own else "The cross-validated lasso"
    return kept, source + ("" if mode.alpha is None else f", at α = {mode.alpha:.3g},")


def _doubts(posterior: Sample, scores: Validation, unit: str, is_short: bool) -> Iterator[str]:
    if is_tabulated(posterior.target.problem, unit):
        yield f"The losses and the size are unreliable: {TABULATED}"
    elif scores.unreliable_share > _MOST_UNRELIABLE:
        yield (
            f"{scores.unreliable_share:.0%} of the rows have a Pareto k too high for importance sampling, or too much "
            "leverage, so the losses are optimistic and the size is in doubt. Use select(cv=10)."
        )
    yield from scores.doubts
    if posterior.convergence.complaint():
        yield "The draws that were projected missed their diagnostics. Ask for more draws."
    if is_short:
        yield (
            "No submodel that was tried predicts as well as the posterior, so the one of least loss is returned. "
            "Raise max_size, or accept that the signal is spread over many terms."
        )


def _findings(found: Selection, scores: Validation, chosen: tuple[int, ...], on_lasso: str) -> Iterator[str]:
    size, beside = len(found.selected), f", beside {listed(found.kept)}" if found.kept else ""
    if found.suggested_size is not None:
        yield (
            f"The suggested size is {found.suggested_size}, the smallest that predicts within a standard error of "
            f"the whole posterior, whose loss is {found.full_loss:.4g}."
        )
    if found.suggested_size == 0 and len(found.table) > 1:
        yield "These rows are too few or too noisy to show that any term helps to predict."
    yield f"The submodel has {listed(found.selected, 12) or 'no term'}{beside}."
    held = [np.average(np.any(scores.paths[:, :size] == index, axis=1), weights=scores.counts) for index in chosen]
    shaky = [name for name, share in zip(found.selected, held, strict=True) if share < 0.8]
    if shaky:
        yield f"Other terms often take the place of {listed(shaky)}."
    if found.lasso is not None:
        extra = [name for name in found.lasso if name not in found.selected]
        missing = [name for name in found.selected if name not in found.lasso]
        changes = [f"{verb} {listed(names)}" for verb, names in (("adds", extra), ("lacks", missing)) if names]
        yield f"{on_lasso} keeps {len(found.lasso)}: it {'; it '.join(changes) or 'makes the same choice'}."
    elif on_lasso:
        yield on_lasso
    yield f"The loss is −log predictive density per row, from {found.method}, with the search repeated each time."
    if 0 < scores.unreliable_share <= _MOST_UNRELIABLE:
        count = scores.unreliable_share * scores.counts.sum()
        yield f"It is unreliable for {count:,.0f} row(s) with a high Pareto k or leverage; cv=10 avoids that."
    if found.posterior._sample.regression.tuned_by:
        yield "It is a little optimistic, as alpha was chosen from all the rows."
