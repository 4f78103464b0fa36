"""Whether the numbers were computed correctly, and with what."""

from __future__ import annotations

import platform
from datetime import UTC, datetime
from importlib import metadata

import numpy as np

from bayesreg._core.errors import unsaid
from bayesreg._data.design import SIGMA
from bayesreg._plots.columns import MOST_ROWS, largest
from bayesreg._report.bars import Bars, in_text, mode_text, sizes
from bayesreg._report.findings import CAUTION, CHECKED, Finding, Part, caution
from bayesreg._report.markup import joined, paragraphs, table, tag
from bayesreg._report.subject import Subject
from bayesreg._report.wording import for_reader, named, number
from bayesreg._version import __version__

_LIBRARIES = ("numpy", "scipy", "pandas", "numba", "formulaic", "matplotlib")
_VERDICTS = {
    "pass": Finding(
        CHECKED,
        "The computation passed its checks: the numbers are right for this model. That says nothing of whether the "
        "model suits the data.",
    ),
    "inconclusive": Finding(
        CAUTION, "The computation could not be confirmed, because the simulation had not settled.", "warn"
    ),
    "fail": Finding(CAUTION, "The computation failed its checks. Do not rely on the numbers on this page.", "bad"),
}
_UNSETTLED = "The draws may not represent the posterior"


def doubt_in_words(message: str) -> str:
    if message.startswith(_UNSETTLED):
        return "The simulation behind the estimates and intervals had not settled, so they are rough."
    return for_reader(message)


def doubts(subject: Subject) -> tuple[Finding, ...]:
    """The warnings of whichever fits the sections made."""
    fits = vars(subject)
    of_draws = subject.posterior._sample.doubts if "posterior" in fits else ()
    of_mode = unsaid(subject.mode._estimate.doubts, of_draws) if "mode" in fits else ()
    found = [caution(subject.relabelled(doubt_in_words(doubt.message))) for doubt in (*of_mode, *of_draws)]
    if "posterior" in fits and subject.model.likelihood.is_working:
        text = "The intervals hold only if the noise has the shape that this method implies, which it need not."
        found.append(Finding(CAUTION, text))
    return tuple(found)


def crosscheck(subject: Subject) -> Part:
    check, null = subject.check, subject.null
    rows = subject.estimates
    rows = rows.iloc[largest(sizes(rows, null) + sizes(rows, null, "mode"), 2 * MOST_ROWS)]
    bars, shifts = Bars.spanning([rows], null), check.table["shift"].round(2) + 0.0
    shifts = shifts.drop(list(subject.by_class))  # A ratio of two classes is not the coefficient of that name.
    # The intercept and σ are no effects, so they are never ratios and have no bar.
    summary = subject.posterior.summary()
    others = summary.drop(list(check.mode._estimate.design.features)).join(check.table["map"].rename("mode"))

    def shift(name: str) -> str:
        return f"{shifts[name]:.2f}".replace("-", "−") if np.isfinite(shifts.get(name, np.nan)) else ""

    lines = [
        [row.Index, mode_text(row, null), *in_text(row, null), bars.bar(row, with_mode=True), shift(row.Index)]
        for row in rows.itertuples()
    ]
    lines += [
        [
            row.Index.replace(SIGMA, "(noise, σ)") + " on the log scale" * (null and row.Index != SIGMA),
            mode_text(row, 0),
            *in_text(row, 0),
            "",
            shift(row.Index),
        ]
        for row in others.itertuples()
    ]
    dropped = subject.estimates.query("mode == @null and lower < upper")
    missed = dropped.query("lower > @null or upper < @null")
    checks = (
        [name, number(row["value"]), number(row["limit"]), row["status"]] for name, row in check.checks.iterrows()
    )
    body = [
        table("The mode and the posterior", ["", "mode", "estimate", "95% interval", "", "shift"], lines),
        bars.key(with_mode=True) if len(rows) else None,
        paragraphs(
            f"Each effect is shown as its {subject.ratio}." * null,
            f"The mode drops {named(dropped.index)}, which does not show that there is no effect."
            if len(dropped)
            else None,
            f"Indeed the effect is clear for {named(missed.index)}." if len(missed) else None,
            " ".join(map(for_reader, check.mode._estimate.remarks)),
        ),
        tag("h3", f"Verdict on the computation: {check.verdict}"),
        paragraphs(_VERDICTS[check.verdict].text),
        table("Checks", ["check", "value", "limit", "status"], ([_check_name(name), *rest] for name, *rest in checks)),
    ]
    lead = (
        "For specialists. The model is solved twice, for its mode and for its posterior, and each is checked against "
        "the other. The two are expected to differ a little."
    )
    return Part(lead, joined(body), (_VERDICTS[check.verdict],))


def _check_name(name: str) -> str:
    return "how much the best draw beats the mode" if "best draw" in name else name


def record(subject: Subject) -> Part:
    facts = {"seed": str(subject.seed), "simulation": f"4 runs of {subject.draws:,} draws"}
    if "posterior" in vars(subject):
        facts["sampler"] = subject.posterior.method
    facts |= {
        "written": datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        "bayesreg": __version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "libraries": ", ".join(f"{name} {metadata.version(name)}" for name in _LIBRARIES),
    }
    return Part("What it takes to make this page again.", table("Versions", ["", ""], facts.items(), words=(1,)))
