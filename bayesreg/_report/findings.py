"""What a section hands to the page, and the summary that is made of it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from bayesreg._report.markup import Html, joined, tag
from bayesreg._report.wording import series

MODELLED, FOUND, FIT = "What was modelled", "What it found", "How well it predicts"
CAUTION, CHECKED = "What is wrong with it", "What was checked"
_TOPICS = (MODELLED, FOUND, FIT, CAUTION, CHECKED)


class Finding(NamedTuple):
    topic: str
    text: str
    tone: str = "plain"  # Or "good", "warn", "bad"; or "absent" for a fault that was sought and not found.


def caution(text: str) -> Finding:
    return Finding(CAUTION, text, "warn")


def absent(fault: str) -> Finding:
    return Finding(CHECKED, fault, "absent")


class Part(NamedTuple):
    lead: str  # The question that the section answers.
    body: Html
    findings: tuple[Finding, ...] = ()


def gathered(by_section: Mapping[str, tuple[Finding, ...]]) -> dict[Finding, str | None]:
    """Each finding once, by topic, with the first section that made it."""
    found: dict[Finding, str | None] = {}
    for name, findings in by_section.items():
        for finding in findings:
            found.setdefault(finding, name or None)
    if faults := [finding.text for finding in found if finding.tone == "absent"]:
        text = f"No sign was found of {series(faults, 'or')}."
        found = {Finding(CHECKED, text, "good"): None} | {key: at for key, at in found.items() if key.tone != "absent"}
    return dict(sorted(found.items(), key=lambda item: (_TOPICS.index(item[0].topic), item[0].tone != "bad")))


def summary(findings: Mapping[Finding, str | None], headings: Mapping[str, str]) -> Html:
    """Each finding links to its evidence, unless the one before it has the same."""
    lists = []
    for topic in dict.fromkeys(finding.topic for finding in findings):
        items, last = [], None
        for finding, name in ((finding, name) for finding, name in findings.items() if finding.topic == topic):
            heading = headings.get(name or "") if name != last else None
            link = heading and tag("a", f"{heading} ↓", href=f"#{name}")
            items.append(tag("li", finding.text, " ", link, class_=finding.tone))
            last = name
        lists += [tag("h3", topic), tag("ul", *items, class_="findings")]
    return joined(lists)
