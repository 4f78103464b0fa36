"""How a model, a mode and a posterior print."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.display import Section
from bayesreg._core.errors import listed
from bayesreg._data.classes import ClassDesign
from bayesreg._engine.answers import Answer, Estimate, Sample
from bayesreg._engine.regression import Regression
from bayesreg._engine.terms import Terms
from bayesreg._studies.arguments import tails_of
from bayesreg._studies.summaries.blocks import blocks_at_mode, blocks_of_draws
from bayesreg._studies.summaries.coefficients import summary_of
from bayesreg._studies.summaries.inclusion import inclusion_of, models_of
from bayesreg._studies.summaries.own_terms import spreads_of, without_own_columns
from bayesreg.likelihoods import Likelihood
from bayesreg.likelihoods._classes import ClassLikelihood
from bayesreg.priors import Flat

_MOST_TERMS = 15
WORKING_LIKELIHOOD = (
    "This is a working-likelihood posterior: its intervals hold only if the errors follow that density. "
    "summary(adjust='sandwich') gives intervals that do not rest on it."
)


PARTIAL_LIKELIHOOD = (
    "This is the posterior of the partial likelihood, which uses only the order of the events. It is the full "
    "posterior's limit as the prior on the baseline hazard grows vague."
)


def likelihood_note(likelihood: Likelihood) -> str | None:
    """What a posterior must say of a likelihood that is not a full account of the data."""
    return WORKING_LIKELIHOOD if likelihood.is_working else PARTIAL_LIKELIHOOD if likelihood.is_partial else None


def event_sentence(response: str, labels: tuple[Any, ...] | None) -> str | None:
    """Which label counts as 1, unless y is that number already."""
    if labels is None:
        return None
    return f"The event is {response} = {labels[1]!r}: y is 1 for {labels[1]!r} and 0 for {labels[0]!r}."


def model_sections(regression: Regression) -> list[Section]:
    """Each part of the objective beside the assumption that it amounts to."""
    design, likelihood, blocks = regression.dataset.design, regression.likelihood, regression.blocks
    bound = regression.target.design if isinstance(likelihood, ClassLikelihood) else design
    sides, uneven, flat = {"data": likelihood.describe()}, False, []
    for block in (block for block in blocks if block.columns.members.size or len(blocks) == 1):
        label = "coefficients" if len(blocks) == 1 else "other columns" if block is blocks[-1] else f"on {block.name}"
        shown = block.prior if block.entries.size or block.prior.follows_information else Flat()
        sides[label] = shown.describe(block.layout, likelihood.fixed_sigma)
        if block.entries.size and getattr(block.prior.unwrapped, "penalty_factor", None) is not None:
            flat += bound.names[np.setdiff1d(block.columns.entries, [-1, *block.entries])].tolist()
            uneven |= bool(flat) or bool(np.any(block.layout.factor != 1))
    for term in (term for term in design.groups if term.is_correlated):
        is_fixed = term.text in regression.prior.fixed_correlations
        sides[f"within {term.factor}"] = (
            "a level's squares become uᵀΣ⁻¹u",
            "correlations " + ("fixed" if is_fixed else "~ LKJ(2)"),
        )
    if isinstance(bound, ClassDesign):
        sides |= {"cutpoints" if bound.is_ordered else "intercepts": ("0", "flat")} if design.intercept else {}
    elif design.intercept and not any(
        0 in block.columns.entries or block.prior.follows_information for block in blocks
    ):
        sides["intercept"] = ("0", "b₀ flat")
    if likelihood.fixed_sigma is None:
        sides["noise"] = ("", f"σ ~ {likelihood.sigma_prior.describe()}" if likelihood.sigma_prior else "log σ flat")
    table = pd.DataFrame.from_dict(sides, orient="index", columns=["the mode minimises", "the posterior assumes"])
    eta = " + ".join(["b₀"] * design.intercept + ["Zβ"] + ["offset"] * design.has_offset)
    eta += " and r = y − η" * (not likelihood.is_partial)
    model = _of_classes(bound) if isinstance(bound, ClassDesign) else f"η = {eta}"
    facts = [f"{model}, where Z holds the {'standardised ' * design.standardize}columns."]
    if design.own_terms:
        facts.append("Z also holds each group's levels, and each smooth's second differences and its flat line.")
    if uneven:
        facts.append(
            "Each term is multiplied by its penalty factor" + (f"; {listed(flat)} stay flat." if flat else ".")
        )
    weight = f" (N = {design.total_weight:g})" if design.total_weight != design.n_rows else ""
    title = f"Model of {design.response!r}: {design.n_rows:,} rows{weight}, {len(design.features):,} columns"
    return [f"{title}; prior {regression.prior!r}, likelihood {likelihood!r}", table, " ".join(facts)]


def _of_classes(design: ClassDesign) -> str:
    if design.is_ordered:
        return f"The classes rise as {listed(design.classes)}, and η = Zβ{' + offset' * design.has_offset}"
    return f"Each of the classes {listed(design.classes)} has its own η = {'b₀ + ' * design.plain.intercept}Zβ"


def _warnings(answer: Answer) -> list[Section]:
    return [f"Warning: {doubt.message}" for doubt in answer.doubts]


def _folded(table: pd.DataFrame, fit: Answer) -> list[Section]:
    """A table by name without the levels and bases, and then the groups' sds."""
    return [without_own_columns(table, fit.design), spreads_of(fit, tails_of(0.95)) if fit.design.groups else None]


def mode_sections(mode: Estimate) -> list[Section]:
    design, certificate = mode.design, mode.certificate
    table = pd.DataFrame({"coef": mode.by_name})
    standardised = pd.Series(design.standardised(mode.theta) + 0.0, list(design.features))
    table["coef_std"] = standardised.map("{:.4g}".format).reindex(table.index, fill_value="")
    facts = [f"{np.count_nonzero(mode.coef)} of {mode.coef.size} coefficients are not zero."]
    if len(mode.blocks) > 1:
        facts.append(f"The objective is {mode.objective:.6g}.")
    elif mode.alpha is not None:
        facts.append(f"At α = {mode.alpha:.4g} the objective is {mode.objective:.6g}.")
    outcome = "converged" if certificate.converged else "NOT converged"
    facts.append(
        f"Certificate: {certificate.kind}, {outcome} (gap {certificate.gap:.2g}, residual {certificate.residual:.2g})."
    )
    title = f"Mode: prior {mode.prior!r}, likelihood {mode.likelihood!r}"
    by_block = blocks_at_mode(mode) if len(mode.blocks) > 1 else None
    return [title, *_folded(table, mode), by_block, " ".join(facts), *mode.remarks, *_warnings(mode)]


def _selection(sample: Sample) -> list[Section]:
    table, best = inclusion_of(sample)[["inclusion", "mcse"]], models_of(sample).iloc[0]
    leading = table.sort_values("inclusion", ascending=False, kind="stable").head(_MOST_TERMS)
    subset = f"holds {listed(best['terms'])}" if best["size"] else "is empty"
    return [
        f"The probability that each term is in{f', for the leading {_MOST_TERMS}' * (len(table) > _MOST_TERMS)}:",
        leading.round(3),
        f"The subset drawn most often {subset}, and has {best['probability']:.2g} of the draws.",
    ]


def posterior_sections(sample: Sample) -> list[Section]:
    draws = sample.draws
    count = f"{draws.chains} × {len(draws) // draws.chains:,} draws"
    facts = [f"Method: {sample.method}. Intervals are 95% and equal-tailed."]
    for name, values in sample.learned.items():
        if values.ndim == 1:
            median, lower, upper = np.quantile(values, [0.5, 0.025, 0.975])
            facts.append(f"{name} has median {median:.3g} ({lower:.3g} to {upper:.3g}).")
    if sample.held_phi and sample.likelihood.fixed_sigma is None:
        sigma = next(iter(sample.held_phi.values())) ** (1 / sample.likelihood.phi_power)
        facts.append(f"The prior has no normaliser, so the σ within it is held at the mode's, {sigma:.4g}.")
    table = summary_of(sample, tails_of(0.95)).drop(columns=["median", "mcse"])
    return [
        f"Posterior: prior {sample.prior!r}, likelihood {sample.likelihood!r}; {count}",
        *_folded(table.round({"p_positive": 3, "ess_bulk": 0, "ess_tail": 0}), sample),
        " ".join(facts),
        *(_selection(sample) if len(Terms.of(sample.blocks)) else ()),
        likelihood_note(sample.likelihood),
        blocks_of_draws(sample) if len(sample.blocks) > 1 else None,
        *_warnings(sample),
    ]
