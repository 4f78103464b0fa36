"""What was modelled: in words for the top of the page, and in symbols for its end."""

from __future__ import annotations

import re
from collections.abc import Iterator

import pandas as pd

from bayesreg._core.numerics.jit import Array
from bayesreg._engine.regression import Regression
from bayesreg._report.findings import MODELLED, Finding, Part
from bayesreg._report.markup import joined, paragraphs, table
from bayesreg._report.subject import Subject
from bayesreg._report.wording import counted, named, series
from bayesreg.likelihoods import Likelihood
from bayesreg.likelihoods._bernoulli import LogitLikelihood
from bayesreg.priors._base import BlockPrior

_USUAL_NAMES = {"gaussian": "Linear", "bernoulli": "Logistic", "binomial": "Logistic"}


def method(likelihood: Likelihood) -> str:
    """As in "Quantile regression (q = 0.9)"."""
    family, _, settings = likelihood.in_words().partition(", ")
    settings = "" if {"event", "levels"} & set(likelihood.arguments()) else settings  # They have their own sentence.
    return f"{_USUAL_NAMES.get(likelihood.name, family)} regression" + f" ({settings})" * bool(settings)


def overview(subject: Subject) -> tuple[Finding, ...]:
    sentences = (" ".join(_data(subject)), " ".join(_outcome(subject)), _references(subject), _prior(subject))
    return tuple(Finding(MODELLED, text) for text in sentences if text)


def _data(subject: Subject) -> Iterator[str]:
    design = subject.design
    terms = [term for term in design.encoder.terms if term not in subject.own_blocks] or subject.ordinary
    parts = [named(map(subject.term_in_words, terms), 12, "predictors")] if terms else []
    parts += [f"a curve in '{term.variable}'" + f" for each '{term.by}'" * bool(term.by) for term in design.smooths]
    weighted = f", which stand for {counted(round(design.total_weight, 1), 'observation')}"
    predictors = ", and ".join(parts or ["a constant"])
    yield (
        f"{method(subject.model.likelihood)} of '{design.response}' on {predictors}, fitted to "
        f"{counted(design.n_rows, 'row')}{weighted * (design.total_weight != design.n_rows)}."
    )
    if unused := getattr(subject.model._regression.dataset, "n_given", design.n_rows) - design.n_rows:
        yield f"It leaves out {counted(unused, 'row')} with a missing value or no weight."
    for term in design.groups:
        effects = (block.rpartition("|")[0] for block in term.blocks)
        own = series("baseline" if effect == "1" else f"effect of '{effect}'" for effect in effects)
        yield f"Each of the {len(term.levels):,} levels of '{term.factor}' has its own {own}."
    if design.has_offset:
        yield "It allows for a known offset" + (f", {design.offset_text}." if design.offset_text else ".")


def _outcome(subject: Subject) -> Iterator[str]:
    """Which way round the outcome is counted."""
    regression, response, classes = subject.model._regression, subject.design.response, subject.classes
    if subject.by_class:
        yield f"The classes are {named(classes, 12, 'in all')}. Each odds ratio is of a class against '{classes[0]}'."
    elif classes:
        yield f"The classes are, from the lowest: {named(classes, 20, 'in all')}."
        yield "An odds ratio above 1 makes the higher ones more likely."
    elif regression.likelihood.is_partial:
        marker = re.fullmatch(r"\w+\((?:[^(),]|\([^()]*\))*, *(.*)\)", response)
        yield f"The event is marked by '{marker[1] if marker else response}'."
        yield f"{_tally(regression, regression.y >= 0)} The other rows are censored."
        yield "A hazard ratio above 1 brings the event sooner."
        if strata := len(getattr(subject.design.encoder, "strata", ())):
            yield f"Each of {strata:,} strata has a baseline risk of its own."
    elif isinstance(regression.likelihood, LogitLikelihood):
        if regression.likelihood.pools_outcomes:
            role = "which is counted first in" if "," in response else "whose share is"
            yield f"The event is a success, {role} '{response}'."
        else:
            other, event = regression.labels or (0, 1)
            yield f"The event is '{response}' = {event}, as against {other}."
        if not regression.dataset.is_distributed:
            yield _tally(regression, regression.y)


def _tally(regression: Regression, shares: Array) -> str:
    weights = regression.dataset.rows.weights
    events, total = weights @ shares, weights.sum()
    return f"It occurs {counted(round(events, 1), 'time')} in {round(total, 1):,.10g} ({events / total:.1%})."


def _references(subject: Subject) -> str:
    references = getattr(subject.design.encoder, "references", {})
    levels = [f"'{level}' for '{variable}'" for variable, level in references.items()]
    return f"Each category is compared with a reference level: {series(levels)}." if levels else ""


def _prior(subject: Subject) -> str:
    *own, default = subject.model._regression.blocks
    priors = {f"'{block.name}'": block.prior for block in own if block.name not in subject.own_blocks}
    if default.columns.members.size:
        priors[f"the {'other ' * bool(priors)}coefficients"] = default.prior
    return " ".join(f"The prior on {where} is {_in_words(prior)}." for where, prior in priors.items())


def _in_words(prior: BlockPrior) -> str:
    if prior.fixed_alpha == 0:
        return "flat, which leaves the estimates to the data"
    return prior.in_words().replace("learned scale", "with a strength learned from the data")


def in_symbols(subject: Subject) -> Part:
    body = (
        table("The model", ["", *part], part.itertuples(), words=(1, 2))
        if isinstance(part, pd.DataFrame)
        else paragraphs(part)
        for part in subject.model._sections()[1:]
    )
    return Part("For specialists: each part of the model as a penalty, and as an assumption.", joined(body))
