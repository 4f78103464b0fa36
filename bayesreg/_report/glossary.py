"""The technical words of the page, each of which is explained in the first section that uses it."""

from __future__ import annotations

import html
import re
import tomllib

from bayesreg._report.markup import Html, asset, joined, tag


class Glossary:
    def __init__(self) -> None:
        self._left = [(word, *entry) for word, entry in tomllib.loads(asset("glossary.toml")).items()]

    def explain(self, *markup: str | None) -> Html | None:
        """The words of this markup that have not been explained yet."""
        text = re.sub(r"<script.*?</script>", " ", joined(markup), flags=re.DOTALL)
        text = html.unescape(re.sub(r'<(?:img[^>]*? alt="([^"]*)")?[^>]*>', r" \1 ", text))
        new: list[tuple[str, ...]] = []
        for term in reversed(self._left):
            if re.search(rf"(?<![\w'])({term[1]})(?!\w)", text, re.IGNORECASE):
                new.insert(0, term)
                text += f" {term[2]}"
        self._left = [term for term in self._left if term not in new]
        entries = [tag("div", tag("dt", word), " ", tag("dd", meaning)) for word, _, meaning in new]
        return tag("dl", *entries, class_="words", aria_label="Words used here") if new else None
