"""Assembling the page, and writing it."""

from __future__ import annotations

import base64
import hashlib
import os
import string
import textwrap
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bayesreg._api.model import Model, regression_of
from bayesreg._core.display import Printable, Section
from bayesreg._core.errors import BayesregWarning, InputError, gist, require_choice, require_count, warn
from bayesreg._core.files import replacing
from bayesreg._core.limits import MOST_SWEEPS
from bayesreg._core.parallel import require_n_jobs
from bayesreg._core.progress import shows_progress
from bayesreg._engine.sample.native import Plan
from bayesreg._report.computation import doubts
from bayesreg._report.description import method, overview
from bayesreg._report.findings import CAUTION, Finding, Part, caution, gathered, summary
from bayesreg._report.fit import headline
from bayesreg._report.glossary import Glossary
from bayesreg._report.markup import Html, asset, joined, note, tag
from bayesreg._report.sections import SECTIONS
from bayesreg._report.subject import Subject
from bayesreg._report.wording import for_reader

_COMPUTATION = {"pass": "checked", "inconclusive": "unconfirmed", "fail": "failed"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Report(Printable):
    """The result of `report`. It can be used as the path of its page.

    Attributes:
        path: The page that was written.
        verdict: The cross-check's, or None if there was none. It is on the computation, not on how well the model fits.
        findings: The sentences at the top of the page.
        missing: By section, why it could not be computed.
    """

    path: str
    verdict: str | None
    findings: tuple[str, ...]
    missing: dict[str, str]

    def __fspath__(self) -> str:
        return self.path

    def _sections(self) -> list[Section]:
        return [f"Report: {self.path}", *self.findings]


@shows_progress("Report")
def report(
    model: Model,
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    seed: int | None = 0,
    draws: int = 1000,
    skip: Iterable[str] = (),
    n_jobs: int = 1,
    progress: bool | None = None,
) -> Report:
    """Write one HTML page about a model, which needs no network and no other file.

    Doubts about the fits are written on the page instead of being raised. A section that cannot be computed says why.

    Args:
        model: The model.
        path: The file to write. An existing one is replaced only once the page is complete.
        title: The page's heading. By default it names the response.
        seed: For all draws and resamples. None picks one, which the page records.
        draws: The draws kept from each of four chains. For a large model, refits keep a quarter as many.
        skip: Sections to leave out, from `"effects"`, `"inclusion"`, `"terms"`, `"performance"`, `"residuals"`,
            `"influence"`, `"conditioning"`, `"sensitivity"`, `"stability"`, `"probes"`, `"penalty"`, `"outlier"`,
            `"crosscheck"`, `"model"` and `"record"`.
        n_jobs: How many refits run at once. It changes no result.
        progress: Whether to show bars. By default they appear on a terminal once a run proves long.
    """
    design = regression_of(model).dataset.design
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must name a file, such as 'report.html', not {path!r}.")
    seed = int(np.random.default_rng().integers(2**31)) if seed is None else seed
    require_count("seed", seed, 0)
    require_count("draws", draws, 10, MOST_SWEEPS // Plan.chains)
    require_n_jobs(n_jobs)
    skip = [skip] if isinstance(skip, str) else list(skip)
    for name in skip:
        require_choice("A section to skip", name, SECTIONS)
    subject, missing = Subject(model, seed, draws, n_jobs, progress), dict[str, str]()
    try:
        with replacing(Path(path)) as draft:  # Opened first, so that a bad path costs no fitting.
            parts = {name: _attempt(name, subject, missing) for name in SECTIONS if name not in skip}
            findings = gathered(
                {"": (*overview(subject), *doubts(subject))} | {n: p.findings for n, p in parts.items()}
            )
            parts = {name: part for name, part in parts.items() if part.body}
            heading = f"Model of '{design.response}'" if title is None else str(title)
            draft.write_bytes(_page(subject, heading, findings, parts, missing).encode(errors="replace"))
    except OSError as error:
        raise InputError(f"Cannot write {str(path)!r}: {error.strerror}. Nothing was changed.") from error
    verdict = subject.check.verdict if "check" in vars(subject) else None
    return Report(path=os.fspath(path), verdict=verdict, findings=tuple(f.text for f in findings), missing=missing)


def _attempt(name: str, subject: Subject, missing: dict[str, str]) -> Part:
    """A section with the warnings that it raised. If there is none, `missing` gets the reason."""
    heading, build = SECTIONS[name]
    try:
        with warnings.catch_warnings(record=True, action="always", category=BayesregWarning) as caught:
            part = build(subject)
    except InputError as error:
        missing[name] = str(error)
        if name not in ("effects", "crosscheck"):
            return Part("", Html())
        return Part("", Html(), (Finding(CAUTION, f"There are no estimates. {for_reader(str(error))}", "bad"),))
    except Exception as error:  # The other sections are still worth having, but a fault must not pass unseen.
        missing[name] = f"It failed with {type(error).__name__}: {textwrap.shorten(str(error), 300)}"
        warn(f"The report lacks its section {name!r}. {missing[name]}")
        return Part("", Html(), (caution(f"The section '{heading}' is missing, because of a fault in the software."),))
    fits = (vars(subject)[key] for key in ("mode", "posterior") if key in vars(subject))
    said = {gist(text) for fit in fits for text in fit.warnings}
    raised = (str(one.message) for one in caught if issubclass(one.category, BayesregWarning))
    new = {gist(text): for_reader(text) for text in raised if gist(text) not in said}.values()
    notes = [note(text, "quiet") for text in new if part.body and joined([text]) not in part.body]
    findings = tuple(finding._replace(text=subject.relabelled(finding.text)) for finding in part.findings)
    return Part(subject.relabelled(part.lead), subject.relabelled(joined([part.body, *notes])), findings)


def _page(
    subject: Subject, title: str, findings: dict[Finding, str | None], parts: dict[str, Part], missing: dict[str, str]
) -> str:
    headings, glossary = {name: SECTIONS[name][0] for name in parts}, Glossary()
    top = summary(findings, headings)
    sections = {"findings": ("Summary", joined([top, glossary.explain(top)]))}
    if missing:
        by_reason: dict[str, list[str]] = {}
        for name, why in missing.items():
            by_reason.setdefault(subject.relabelled(for_reader(why)), []).append(SECTIONS[name][0])
        reasons = (tag("li", tag("strong", f"{', '.join(names)}. "), why) for why, names in by_reason.items())
        parts = parts | {"missing": Part("These sections could not be made for this model.", tag("ul", *reasons))}
        headings["missing"] = "Left out"
    for name, part in parts.items():
        words = glossary.explain(headings[name], " ", part.lead, part.body)
        sections[name] = (headings[name], joined([tag("p", part.lead, class_="lead"), words, part.body]))
    script = asset("page.js")
    return string.Template(asset("page.html")).substitute(
        title=joined([title]),
        subtitle=joined([method(subject.model.likelihood)]),
        tiles=_tiles(subject, findings, parts),
        links=joined(tag("a", heading, href=f"#{name}") for name, (heading, _) in sections.items()),
        sections=joined(
            tag("section", tag("h2", heading), body, id=name) for name, (heading, body) in sections.items()
        ),
        style=asset("page.css"),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),  # The only script that may run.
    )


def _tiles(subject: Subject, findings: Iterable[Finding], parts: dict[str, Part]) -> Html:
    """The figures under the heading. Only trouble has a colour: no check can show that a model is right."""
    tiles = {"rows": (f"{subject.design.n_rows:,}", "")}
    if "effects" in parts:
        tiles["clear effects"] = (f"{len(subject.clear):,} of {len(subject.estimates):,}", "")
    if "performance" in parts:
        name, value, is_poor = headline(subject)
        tiles[f"{name}, on new rows"] = (value, "warn" * is_poor)
    count = sum(finding.tone in ("warn", "bad") for finding in findings)
    tiles["warnings"] = (str(count), "warn" * bool(count))
    if "crosscheck" in parts:
        verdict = subject.check.verdict
        tiles["computation"] = (_COMPUTATION[verdict], {"inconclusive": "warn", "fail": "bad"}.get(verdict, ""))
    cells = (tag("div", tag("dt", key), tag("dd", text, class_=tone or None)) for key, (text, tone) in tiles.items())
    return tag("dl", *cells, class_="tiles")
