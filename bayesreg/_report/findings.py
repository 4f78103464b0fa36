"""The sentences at the top of the page."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from bayesreg._api.crosscheck import CrossCheck
from bayesreg._core.errors import listed
from bayesreg._plots.columns import column_units
from bayesreg._studies.summaries.own_terms import ordinary_columns


class Finding(NamedTuple):
    text: str
    tone: str = "plain"


def effects(check: CrossCheck) -> Iterator[str]:
    """Which coefficients have a clear sign, and the largest of them."""
    design = check.mode._estimate.design
    columns = ordinary_columns(design)
    rows = check.table.loc[[design.features[j] for j in columns]]
    if rows.empty:
        return
    rows = rows.assign(size=(rows["lower"] + rows["upper"]).abs() * column_units(check.mode._estimate)[0][columns])
    clear = rows[(rows["lower"] > 0) | (rows["upper"] < 0)].sort_values("size", ascending=False)
    if clear.empty:
        yield "No coefficient's 95% interval excludes 0." + " Together they may still predict well." * (len(rows) > 1)
        return
    sides = {"positive": clear.index[clear["lower"] > 0], "negative": clear.index[clear["upper"] < 0]}
    named = "; ".join(f"{side} for {listed(names)}" for side, names in sides.items() if len(names))
    yield f"The 95% interval excludes 0 for {len(clear)} of {len(rows)} coefficients: {named}."
    top = clear.iloc[0]
    yield (
        f"Of those, {clear.index[0]!r} moves the fit most. Its coefficient is {top['map']:.3g} at the mode, and lies "
        f"between {top['lower']:.3g} and {top['upper']:.3g} with probability 95%."
    )


def survival(ranges: pd.DataFrame, settings: pd.DataFrame, where: str = "") -> Finding:
    """Which conclusions hold under every prior that the data cannot rule out. `where` says what those are on."""
    ranges = ranges.sort_values("shift", ascending=False)
    groups = {
        "The sign holds for {}.": ranges["sign"].isin(["positive", "negative"]),
        "Only some give a clear sign to {}.": ranges["sign"] == "depends on the setting",
        "The sign flips for {}.": ranges["sign"] == "flips",
        "The mean moves by more than one sd for {}.": ranges["size"] == "sensitive",
    }
    sentences = [f"Of {len(settings)} priors tried{where}, {settings['tied'].sum()} predict about as well as the best."]
    sentences += [text.format(listed(ranges.index[rows], 5)) for text, rows in groups.items() if rows.any()]
    is_stable, doubtful = (ranges["size"] == "stable").all(), (~settings["reliable"]).sum()
    if is_stable:
        sentences.append("Among them no mean moves by more than one sd.")
    if doubtful:
        sentences.append(f"The scores of {doubtful} are unreliable, so which priors predict well is itself in doubt.")
    return Finding(" ".join(sentences), "good" if is_stable and not doubtful else "warn")


def movement(summary: pd.DataFrame) -> Finding:
    """Which of the probes that ran moved a coefficient beyond its limit."""
    ran = summary.dropna(subset="largest")
    moving = ran[ran["moved"] > 0]
    if moving.empty:
        return Finding(f"None of {len(ran)} ways to disturb the data moves the mode unusually far.", "good")
    worst = "; ".join(f"{probe}, {row['name']!r} by {abs(row['largest']):.1f} sd" for probe, row in moving.iterrows())
    return Finding(f"Of {len(ran)} ways to disturb the data, these move the mode unusually far: {worst}.", "warn")
