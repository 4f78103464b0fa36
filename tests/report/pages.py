"""Writing a few sections of a page, and reading it back."""

import html
import re
from pathlib import Path

import bayesreg as br
from bayesreg._report.sections import SECTIONS


def only(*names):
    return [name for name in SECTIONS if name not in names]


def write(model, folder, *names, **options):
    return br.report(model, folder / "page.html", skip=only(*names), **options)


def markup_of(report, section=None):
    page = re.sub(r"<(script|style).*?</\1>", "", Path(report).read_text(encoding="utf-8"), flags=re.DOTALL)
    return page if section is None else re.search(f'<section id="{section}">(.*?)</section>', page, re.DOTALL)[1]


def text_of(report, section=None):
    return html.unescape(re.sub("<[^>]*>", " ", markup_of(report, section)))


def cells_of(report, section, table=0):
    """A table's cells, by the name of their row."""
    body = re.findall("<tbody>(.*?)</tbody>", markup_of(report, section))[table]
    rows = (re.findall("<t[hd][^>]*>(.*?)</t[hd]>", row) for row in re.findall("<tr>(.*?)</tr>", body))
    return {html.unescape(name): [html.unescape(cell) for cell in cells if "<svg" not in cell] for name, *cells in rows}


def values(*texts):
    return [float(text.replace("−", "-").replace(",", "")) for cell in texts for text in cell.split(" to ")]


def warnings_of(report):
    found = re.findall('<li class="(?:warn|bad)">(.*?)<', markup_of(report, "findings"))
    return [html.unescape(text).strip() for text in found]


def said(report, words):
    """The one finding that has these words."""
    (finding,) = [text for text in report.findings if words in text]
    return finding
