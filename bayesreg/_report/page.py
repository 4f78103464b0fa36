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
from importlib import resources
from pathlib import Path

import numpy as np

from bayesreg._api.model import Model, regression_of
from bayesreg._core.display import Printable, Section
from bayesreg._core.errors import BayesregWarning, InputError, gist, require_choice, require_count, warn
from bayesreg._core.files import replacing
from bayesreg._core.limits import MOST_SWEEPS
from bayesreg._core.parallel import require_n_jobs
from bayesreg._engine.sample.native import Plan
from bayesreg._report.findings import Finding
from bayesreg._report.markup import Html, joined, note, tag
from bayesreg._report.sections import SECTIONS, Part
from bayesreg._report.subject import Subject


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Report(Printable):
    """The result of `report`. It can be used as the path of its page.

    Attributes:
        path: The page that was written.
        verdict: The cross-check's, or None if there was none.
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
        skip: Sections to leave out, from `"model"`, `"crosscheck"`, `"terms"`, `"sensitivity"`, `"penalty"`,
            `"outlier"`, `"residuals"`, `"influence"`, `"conditioning"`, `"stability"`, `"probes"` and `"record"`.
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
            parts = {name: part for name, part in parts.items() if part.body}
            findings = _findings(parts)
            heading = f"Model of {design.response!r}" if title is None else str(title)
            draft.write_bytes(_page(subject, heading, findings, parts).encode(errors="replace"))
    except OSError as error:
        raise InputError(f"Cannot write {str(path)!r}: {error.strerror}. Nothing was changed.") from error
    verdict = subject.check.verdict if "check" in vars(subject) else None
    return Report(path=os.fspath(path), verdict=verdict, findings=tuple(f.text for f in findings), missing=missing)


def _attempt(name: str, subject: Subject, missing: dict[str, str]) -> Part:
    """A section with the warnings that it raised, or else the reason why there is none."""
    heading, build = SECTIONS[name]
    try:
        with warnings.catch_warnings(record=True, action="always", category=BayesregWarning) as caught:
            part = build(subject)
    except InputError as error:
        missing[name] = str(error)
    except Exception as error:  # The other sections are still worth having, but a fault must not pass unseen.
        missing[name] = f"It failed with {type(error).__name__}: {textwrap.shorten(str(error), 300)}"
        warn(f"The report lacks its section {name!r}. {missing[name]}")
    else:
        raised = dict.fromkeys(str(one.message) for one in caught if issubclass(one.category, BayesregWarning))
        said = set(map(gist, subject.check._warnings())) if "check" in vars(subject) else set()
        new = [text for text in raised if gist(text) not in said and joined([text]) not in part.body]
        return part._replace(body=joined([part.body, *map(note, new)]))
    finding = Finding(f"{heading}: not computed. {missing[name]}", "bad")
    return Part(note(f"Not computed. {missing[name]}", "quiet"), (finding,) if name == "crosscheck" else ())


def _findings(parts: dict[str, Part]) -> dict[Finding, str]:
    """Each finding once, with the first section that made it."""
    found: dict[str, tuple[Finding, str]] = {}
    for name, part in parts.items():
        for finding in part.findings:
            if finding.text:
                found.setdefault(finding.text, (finding, name))
    return dict(found.values())


def _page(subject: Subject, title: str, findings: dict[Finding, str], parts: dict[str, Part]) -> str:
    items = (
        tag("li", finding.text, tag("a", f"{SECTIONS[name][0]} ↓", href=f"#{name}"), class_=finding.tone)
        for finding, name in findings.items()
    )
    sections = {"findings": ("Findings", tag("ul", *items, class_="findings"))} if findings else {}
    sections |= {name: (SECTIONS[name][0], part.body) for name, part in parts.items()}
    model, script = subject.model, _asset("page.js")
    return string.Template(_asset("page.html")).substitute(
        title=joined([title]),
        subtitle=joined([f"Prior {textwrap.shorten(repr(model.prior), 200)}, likelihood {model.likelihood!r}"]),
        tiles=_tiles(subject),
        links=joined(tag("a", heading, href=f"#{name}") for name, (heading, _) in sections.items()),
        sections=joined(
            tag("section", tag("h2", heading), body, id=name) for name, (heading, body) in sections.items()
        ),
        style=_asset("page.css"),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),  # The only script that may run.
    )


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _tiles(subject: Subject) -> Html:
    """The figures under the heading, from whichever fits the sections managed."""
    design, verdict = subject.model._regression.dataset.design, ""
    tiles = {"rows": f"{design.n_rows:,}", "terms": f"{len(subject.ordinary + subject.own_blocks):,}"}
    if "check" in vars(subject):
        mode, verdict = subject.check.mode, subject.check.verdict
        tiles["not zero at the mode"] = f"{np.count_nonzero(mode.coef[subject.ordinary]):,}"
        tiles |= {
            label: f"{value:.3g}" for label, value in (("penalty α", mode.alpha), ("noise σ", mode.sigma)) if value
        }
        tiles["cross-check"] = verdict
    cells = (
        tag("div", tag("dt", key), tag("dd", text, class_=text * (text == verdict))) for key, text in tiles.items()
    )
    return tag("dl", *cells, class_="tiles")
