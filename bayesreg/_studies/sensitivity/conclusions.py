"""What a study means for each quantity, in words: whether its direction holds, and what it takes to blur it."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from bayesreg._core.numerics.jit import Array
from bayesreg._core.specification import number_in_words
from bayesreg._studies.effects.tables import RATIO
from bayesreg._studies.sensitivity.axes import ALPHA, MEAN, SCALE, SD, Axis
from bayesreg._studies.sensitivity.evidence import REJECTING_FACTOR, Evidence
from bayesreg._studies.sensitivity.ranges import STABLE, on_additive_scale
from bayesreg._studies.sensitivity.spreads import KIND

UNSIGNED = ("intercept", "prediction", "sigma", KIND)  # Of these kinds nobody asks for the direction.
_AXES = {ALPHA: "α = {}", SCALE: "a prior scale of {}", SD: "a prior sd of {}", MEAN: "a prior mean of {}"}
_USED = ["kind", "plausible", "stated", "shown", "centre", "error", "spread", "side", "lower", "upper"]
_LARGEST_ERROR = 0.35  # In the log evidence, for a ratio to be quoted: it is then right within a factor of 2.


def conclusions_of(table: pd.DataFrame, points: pd.DataFrame) -> pd.DataFrame:
    """The columns of `ranges` that rest on the plausible settings and the stated ones."""
    table = on_additive_scale(table).assign(shown=table["mean"].fillna(table["median"]))
    noun = "priors" if table["likelihood"].nunique() == 1 else "settings"
    points = points[points["event"].str.startswith("interval")]
    turns = dict(list(points.assign(is_weak=_weaker_than_best(points, table)).groupby("feature")))
    fitted, rows = table.dropna(subset="centre"), {}
    records = fitted[_USED].to_records(index=False)  # A study may follow thousands, and tables are slow to slice.
    for name, positions in fitted.groupby("feature", sort=False).indices.items():
        own = records[positions]
        if len(counted := own[own["plausible"] | own["stated"]]):
            rows[name] = _conclusion(own, counted, turns.get(name), noun)
    columns = ["plausible_min", "plausible_max", "direction", "reading", "conclusion"]
    found = pd.DataFrame.from_dict(rows, orient="index", columns=columns).reindex(table["feature"].unique())
    found = found.astype(dict.fromkeys(columns[:2], float) | dict.fromkeys(columns[2:], object))
    return found.fillna({"direction": "unknown", "reading": "no fit", "conclusion": "It has no fit."}).infer_objects()


def _weaker_than_best(points: pd.DataFrame, table: pd.DataFrame) -> list[bool]:
    """Whether each point lies before its grid's best evidence, where a low evidence only says that a prior is vague."""
    if points.empty:
        return []
    ranked = table.dropna(subset="log_evidence").sort_values("log_evidence", ascending=False)
    best = ranked.drop_duplicates(["likelihood", "grid"]).set_index(["likelihood", "grid"])

    def is_weaker(point: pd.Series) -> bool:
        name, key = point["grid"], (point["likelihood"], point["grid"])
        if name == MEAN or key not in best.index:
            return False
        return Axis(name).strength(point[name]) < Axis(name).strength(best.at[key, name])

    return [is_weaker(point) for _, point in points.iterrows()]


def _direction(rows: Array) -> str:
    """An estimate that is 0 within its Monte Carlo error has none."""
    if (rows["lower"] == 0).all() and (rows["upper"] == 0).all() and (rows["error"] == 0).all():
        return "zero"
    signs = set(np.sign(rows["centre"][~(np.abs(rows["centre"]) <= 3 * rows["error"])]))
    return "positive" if signs == {1} else "negative" if signs == {-1} else "changes" if len(signs) > 1 else "none"


def _conclusion(
    tried: Array, counted: Array, turns: pd.DataFrame | None, noun: str
) -> tuple[float, float, str, str, str]:
    kind, direction, count = tried["kind"][0], _direction(counted), len(counted)
    low, high = counted["shown"].min(), counted["shown"].max()
    which = "plausible or stated" if not counted["plausible"].all() else "plausible"
    every = f"{_every(count, noun)} tried" if count == len(tried) else _every(count, f"{which} {noun}")
    ends = list(dict.fromkeys(map(number_in_words, (low, high))))
    size = f"The estimate is {ends[0]}" if len(ends) == 1 else f"The estimate moves from {ends[0]} to {ends[1]}"
    movement = np.ptp(counted["centre"])
    is_stable = movement <= STABLE * np.median(counted["spread"])
    if direction == "zero":
        return low, high, direction, "no effect", f"It is exactly {1 if kind == RATIO else 0} under {every}."
    if kind in UNSIGNED:
        return low, high, direction, "size holds" if is_stable else "size varies", f"{size} under {every}."
    null, sides = ("1", ("above 1", "below 1")) if kind == RATIO else ("0", ("positive", "negative"))
    clear = dict(zip(sides, (int((counted["side"] == side).sum()) for side in (1, -1)), strict=True))
    word = max(clear, key=clear.__getitem__)
    if not clear[word]:
        reading, text = "no clear effect", f"No clear effect: its interval covers {null} under {every}."
    elif clear[word] == count:
        reading, text = f"clearly {word}", f"Clearly {word} under {every}."
    elif min(clear.values()):
        both = " and ".join(f"clearly {side} under {number}" for side, number in clear.items())
        reading, text = "direction changes", f"The direction does not hold: over {every}, it is {both}."
    elif direction == "changes":
        reading = f"{word} under some"
        text = f"Over {every}, it is clearly {word} under {clear[word]}, but some others reverse the estimate."
    else:
        reading = f"{word}, not always clearly"
        text = f"The direction holds: it is {word} under {every}, and clearly so under {clear[word]}."
    sentences = [text, f"{size}." if is_stable else f"{size}, so its size depends on the {noun[:-1]}."]
    if clear[word] and turns is not None:
        sentences += _turn_sentences(turns, null)
        # A prior that the data allow may lie between two of the grid's.
        if clear[word] == count and (turns["log_evidence"] > -math.log(REJECTING_FACTOR)).any():
            reading = f"{word}, not always clearly"
    return low, high, direction, reading, " ".join(sentences)


def _every(count: int, plural: str) -> str:
    return f"all {count} {plural}" if count > 2 else f"both {plural}" if count > 1 else f"the one {plural[:-1]}"


def _turn_sentences(turns: pd.DataFrame, null: str) -> Iterator[str]:
    """Along one line of one grid: that of the first likelihood and, of several means, the most sceptical."""
    line = turns[(turns["likelihood"] == turns["likelihood"].iloc[0]) & (turns["grid"] == turns["grid"].iloc[0])]
    axis, held = line["grid"].iloc[0], ""
    if axis in (MEAN, SD) and line[other := SD if axis == MEAN else MEAN].notna().all():
        value = min(line[other], key=abs) if other == MEAN else line[other].max()
        line, held = line[line[other] == value], f", with {_AXES[other].format(number_in_words(value))}"
    way = "As the prior's mean rises" if axis == MEAN else "As the prior gets stronger"
    for number, (_, turn) in enumerate(line.iterrows()):
        verb = "cover" if "covers" in turn["event"] else "exclude"
        start = "It then begins" if number else f"{way}, its interval begins"
        yield f"{start} to {verb} {null} at {_AXES[axis].format(number_in_words(turn[axis]))}{held}."
        if verb == "cover" and turn["is_weak"]:
            yield "The data favour priors stronger than that one."
        elif verb == "cover" or axis == MEAN:
            yield from _plausibility(Evidence(turn["log_evidence"], turn["evidence_error"]))


def _plausibility(evidence: Evidence) -> Iterator[str]:
    is_precise, factor = evidence.error <= _LARGEST_ERROR, math.exp(min(-evidence.log_ratio, 20))
    if not is_precise:
        yield from ["The data reject that prior."] * evidence.rejects
    elif factor < 1.5:
        yield "The data find that prior about as plausible as the best on the grid."
    else:
        times = "over 1,000" if factor > 1000 else f"{float(f'{factor:.2g}'):g}"
        outcome = "and reject it" if evidence.rejects else "which does not rule it out"
        yield f"The data find that prior {times} times less plausible than the best on the grid, {outcome}."
