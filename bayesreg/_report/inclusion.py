"""Under a spike-and-slab prior, which terms are in the model."""

from __future__ import annotations

from bayesreg._plots.columns import MOST_ROWS
from bayesreg._report.bars import share_bar
from bayesreg._report.findings import FOUND, Finding, Part
from bayesreg._report.markup import Html, joined, paragraphs, table, tag
from bayesreg._report.subject import Subject
from bayesreg._report.wording import named, percent, series

_MOST_TOLD = 8
_MOST_SUBSETS = 5


def section(subject: Subject) -> Part:
    lead = (
        "The prior lets each term be in the model or exactly 0. The estimates allow for both cases, so a doubtful "
        "term's can be exactly no effect. Terms that overlap share their chance between them."
    )
    if not subject.selects:
        return Part(lead, Html())
    posterior = subject.posterior
    chances = posterior.inclusion.sort_values(ascending=False, kind="stable").rename(subject.term_in_words)
    subsets = (
        [named(map(subject.term_in_words, terms), 12) if terms else "none", percent(chance)]
        for terms, _, chance in posterior.models.head(_MOST_SUBSETS).itertuples(index=False)
    )
    lines = ([name, percent(chance), share_bar(chance)] for name, chance in chances.head(MOST_ROWS).items())
    body = [
        table("Terms", ["", "chance that it is in", ""], lines),
        paragraphs(f"These are the {MOST_ROWS} likeliest of {len(chances):,}." * (len(chances) > MOST_ROWS)),
        tag("h3", "The likeliest sets of terms"),
        table("Sets of terms", ["terms", "chance"], subsets),
    ]
    likely = chances[chances > 0.5]
    if likely.empty:
        text = "No term is more likely to be in the model than out of it."
    elif len(likely) > _MOST_TOLD:
        text = f"More likely to be in the model than out of it: {named(likely.index, _MOST_TOLD)}."
    else:
        each = series(f"'{name}' ({percent(chance)})" for name, chance in likely.items())
        text = f"More likely to be in the model than out of it: {each}."
    return Part(lead, joined(body), (Finding(FOUND, text),))
