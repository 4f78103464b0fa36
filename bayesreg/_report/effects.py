"""The answers: each effect with its interval, and the groups and the curves."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesreg._core.errors import BayesregWarning, InputError
from bayesreg._core.terms import GroupTerm
from bayesreg._plots.columns import MOST_ROWS, largest, numbering
from bayesreg._plots.style import plain
from bayesreg._report.bars import Bars, in_text, sizes
from bayesreg._report.findings import FOUND, Finding, Part
from bayesreg._report.markup import Html, joined, paragraphs, table, tag
from bayesreg._report.pictures import picture
from bayesreg._report.subject import Subject
from bayesreg._report.wording import named, number, percent
from bayesreg._studies.arguments import tails_of
from bayesreg._studies.summaries.own_terms import curve_of, spreads_of

_MOST_TOLD = 6
_TAILS = [0.025, 0.5, 0.975]


def effects(subject: Subject) -> Part:
    rows, null, what = subject.estimates, subject.null, subject.ratio or "effect"
    lead = (
        f"Each {what} is for one more unit of its predictor, or for a category against its reference level, with the "
        f"other predictors held fixed. It is clear if its 95% interval excludes {null}. Only the design of the study "
        "can make it a cause."
    )
    if rows.empty:
        return Part(lead, Html())
    shown = rows.iloc[largest(sizes(rows, null), 2 * MOST_ROWS)]
    bars = Bars.spanning([shown], null)
    lines = (
        [_label(subject, row.Index), *in_text(row, null), bars.bar(row), percent(row.p_positive)]
        for row in shown.itertuples()
    )
    heads = ["", subject.ratio or "estimate", "95% interval", "", f"chance above {null}"]
    body = [
        _along(subject),
        paragraphs(f"These are the {len(shown)} largest of {len(rows):,}." * (len(shown) < len(rows))),
        table("Effects", heads, lines),
        bars.key(),
        paragraphs(f"The rest of each chance is shared between below {null} and exactly {null}." * subject.selects),
        _marginal(subject),
    ]
    return Part(lead, joined(body), tuple(Finding(FOUND, text) for text in _sentences(subject)))


def _label(subject: Subject, name: str) -> str:
    found = subject.comparisons.get(name)
    return name if found is None else f"{name}, against {found.reference}"


def _along(subject: Subject) -> Html | None:
    if (
        len(subject.ordinary) <= MOST_ROWS
        or subject.own_blocks
        or subject.by_class
        or numbering(subject.ordinary) is None
    ):
        return None
    caption = "All the coefficients, in order" + ", as logarithms of the ratios" * subject.null
    return picture(partial(subject.posterior.plot, standardized=False), f"{caption}.")


def _sentences(subject: Subject) -> Iterator[str]:
    rows, null = subject.estimates, subject.null
    rows = rows.iloc[np.argsort(-sizes(rows, null), kind="stable")]
    clear = rows[(rows["lower"] > null) | (rows["upper"] < null)]
    if len(rows) == 1:
        yield f"The effect of {named(rows.index)} is {'not ' * clear.empty}clear."
    elif clear.empty:
        yield f"None of the {len(rows):,} effects is clear alone: every 95% interval covers {null}."
    else:
        sides = {"upwards": clear.index[clear["lower"] > null], "downwards": clear.index[clear["upper"] < null]}
        ways = "; ".join(f"{side} for {named(names)}" for side, names in sides.items() if len(names))
        start = f"Of {len(rows):,} effects, {len(clear):,} {'is' if len(clear) == 1 else 'are'}"
        if len(clear) == len(rows):
            start = "Both effects are" if len(rows) == 2 else f"All {len(rows):,} effects are"
        yield f"{start} clear: {ways}."
    for row in (rows if len(rows) <= 3 else clear.head(_MOST_TOLD)).itertuples():
        estimate, interval = in_text(row, null)
        step = _step(subject, row.Index)
        if step is None:
            start = f"The {subject.ratio or 'coefficient'} of '{row.Index}', which is to be read with related terms, is"
        elif row.Index in subject.by_class:
            start = (
                f"For {step}, the odds ratio of '{subject.by_class[row.Index][1]}' against '{subject.classes[0]}' is"
            )
        elif subject.ratio:
            start = f"For {step}, the {subject.ratio} is"
        else:
            start = f"For {step}, the fitted '{subject.design.response}' changes by"
        yield f"{start} {estimate} (95% interval {interval})."
    if len(clear) < len(rows):
        yield "An effect that is not clear may still be real: the data leave its direction open."


def _step(subject: Subject, name: str) -> str | None:
    """The change that a coefficient is the effect of; None if its predictor cannot change in that column alone."""
    sd, (name, _) = subject.estimates["unit"][name], subject.by_class.get(name, (name, None))
    if name not in subject.separate:
        return None
    if found := subject.comparisons.get(name):
        return f"'{found.factor}' = {found.level} against {found.reference}"
    # Of whole numbers, only 0 and 1 equal their own squares.
    mean = subject.design.centre[subject.design.features.index(name)]
    is_binary = 0 < mean < 1 and np.isclose(sd**2 + mean**2, mean, rtol=1e-10, atol=0)
    return f"'{name}' = 1 against 0" if is_binary else f"each unit of '{name}'"


def _marginal(subject: Subject) -> Html | None:
    """Where the coefficients are not themselves changes in the outcome."""
    design = subject.design
    if subject.is_large or (subject.ratio is None and subject.separate.issuperset(subject.ordinary)):
        return None
    curved = {term.variable for term in design.smooths}
    variables = [name for name in getattr(design.encoder, "predictors", design.features) if name not in curved]
    with suppress(InputError), warnings.catch_warnings(action="ignore", category=BayesregWarning):
        rows = subject.posterior.effects("marginal", variables=variables).dropna(subset="median")
        is_chance = subject.ratio == "odds ratio"
        chance = f"the chance of {'each class' if subject.classes else 'the event'}, in percentage points"
        outcome = chance if is_chance else f"'{design.response}'"
        lines = (
            [design.in_words(row.Index), *in_text(row, 0)] for row in (rows * (100 if is_chance else 1)).itertuples()
        )
        body = [
            tag("h3", "The same, on the outcome's own scale"),
            paragraphs(
                f"The change in {outcome}, as a slope per unit or against the reference, averaged over the rows."
            ),
            table("Average changes", ["", "average change", "95% interval"], lines),
        ]
        return joined(body) if len(rows) else None
    return None


def terms(subject: Subject) -> Part:
    design, lead = subject.design, "How the outcome varies along each curve, and from group to group."
    if not design.own_terms:
        return Part(lead, Html())
    body: list[Html | None] = []
    findings: list[str] = []
    for block, variable in ((block, term.variable) for term in design.smooths for block in term.blocks):
        caption = f"What '{block}' adds to the fit, against its average over the rows, with the 95% band."
        body.append(picture(partial(_draw, subject, "smooth", block, None), caption))
        findings += [] if subject.mode._estimate.design.copies > 1 else [_curve_sentence(subject, block, variable)]
    if design.groups:
        spreads = spreads_of(subject.posterior._sample, tails_of(0.95))
        lines = ([_spread_name(row.Index), *in_text(row, 0)] for row in spreads.itertuples())
        body.append(table("The spread between groups", ["", "estimate", "95% interval"], lines))
        findings += [_spread_sentence(subject, row) for row in spreads[spreads["levels"] != ""].itertuples()]
    for group in design.groups:
        height = 1.0 + 0.2 * len(group.levels) if len(group.levels) <= MOST_ROWS else 4.2
        for block in group.blocks:
            caption = f"How far each level of '{group.factor}' lies from the average in its {_effect(block)}."
            body.append(picture(partial(_draw, subject, "groups", block, group), caption, max(height, 2.4)))
    return Part(lead, joined(body), tuple(Finding(FOUND, text) for text in findings))


def _scale(subject: Subject) -> str:
    """What the model adds its terms up to."""
    return f"'{subject.design.response}'" if subject.ratio is None else f"the log of the {subject.ratio}"


def _effect(block: str) -> str:
    effect = block.rpartition("|")[0]
    return "baseline" if effect == "1" else f"effect of '{effect}'"


def _draw(subject: Subject, kind: str, block: str, group: GroupTerm | None, ax: Axes) -> None:
    subject.posterior.plot(ax, kind, term=block)
    if group is None:
        ax.set_ylabel(plain(f"change in {_scale(subject)}", 60))
    else:
        ax.set_xlabel(plain(f"difference in the {_effect(block)}" + ", on a log scale" * subject.null, 70))


def _spread_name(name: str) -> str:
    if name.startswith("sd of "):
        return f"sd of the {_effect(name[6:])}, between levels of '{name.rpartition('|')[2]}'"
    return "correlation of the " + " and the ".join(map(_effect, name.removeprefix("correlation of ").split(", ")))


def _spread_sentence(subject: Subject, row: Any) -> str:
    estimate, interval = in_text(row, 0)
    return (
        f"Between levels of '{row.Index.rpartition('|')[2]}', the {_effect(row.Index[6:])} varies with an sd of "
        f"{estimate} (95% interval {interval}){f', in {_scale(subject)}' * subject.null}."
    )


def _curve_sentence(subject: Subject, block: str, variable: str) -> str:
    x, values = curve_of(subject.posterior._sample, block)
    middle = np.median(values, axis=0)
    low, high = middle.argmin(), middle.argmax()
    ends = np.quantile(values[:, high] - values[:, low], _TAILS)
    row = pd.Series(np.exp(ends) if subject.null else ends, ["lower", "median", "upper"]).to_frame().T
    estimate, interval = in_text(next(row.itertuples()), subject.null)
    change = f"the {subject.ratio} is" if subject.ratio else f"the fitted '{subject.design.response}' rises by"
    return (
        f"The curve '{block}' is lowest where '{variable}' is {number(x[low])} and highest at {number(x[high])}. From "
        f"the one to the other {change} {estimate} (95% interval {interval})."
    )
