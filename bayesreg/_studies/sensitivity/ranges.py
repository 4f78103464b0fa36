"""How far each quantity moves over a study, and what that means for its sign and its size."""

from __future__ import annotations

import numpy as np
import pandas as pd

from bayesreg._data.design import SIGMA
from bayesreg._studies.summaries.coefficients import spread_of

_STABLE = 1.0  # A mean that moves by less than this many posterior sds.


def ranges_of(table: pd.DataFrame) -> pd.DataFrame:
    """From the tidy table. The verdict rests on stated priors, and on those that leave-one-out cannot rule out."""
    # Where a moment does not exist the quantiles stand in.
    table = table.assign(
        centre=table["mean"].fillna(table["median"]),
        spread=spread_of(table),
        side=1.0 * (table["lower"] > 0) - (table["upper"] < 0),
    )
    every = table.groupby("feature", sort=False)
    tied = table[table["tied"]].groupby("feature", sort=False)
    counted = table[table["tied"] | table["stated"]].dropna(subset="centre").groupby("feature", sort=False)
    ranges = pd.DataFrame(
        {
            "map_min": every["map"].min(),
            "map_max": every["map"].max(),
            "mean_min": every["centre"].min(),
            "mean_max": every["centre"].max(),
            "tied_min": tied["centre"].min(),
            "tied_max": tied["centre"].max(),
            "tied_lower": tied["lower"].min(),
            "tied_upper": tied["upper"].max(),
        },
        index=pd.Index(table["feature"].unique()),
    )
    movement = counted["centre"].max() - counted["centre"].min()
    ranges["shift"] = (movement / counted["spread"].median()).where(movement != 0, 0.0)
    least, most = (side.reindex(ranges.index) for side in (counted["side"].min(), counted["side"].max()))
    lowest, highest = (end.reindex(ranges.index) for end in (counted["lower"].min(), counted["upper"].max()))
    signs = {
        "unknown": least.isna(),
        "zero": (lowest == 0) & (highest == 0),
        "positive": least > 0,
        "negative": most < 0,
        "flips": least * most < 0,
        "depends on the setting": least != most,
    }
    ranges["sign"] = np.select(list(signs.values()), list(signs), "uncertain")
    ranges["size"] = np.select([least.isna(), ranges["shift"] <= _STABLE], ["unknown", "stable"], "sensitive")
    ranges["verdict"] = list(map(_verdict, ranges.index, ranges["sign"], ranges["size"], ranges["shift"]))
    return ranges


def _verdict(name: str, sign: str, size: str, shift: float) -> str:
    if sign in ("unknown", "zero"):
        return "no fit" if sign == "unknown" else "fixed at 0"
    of_size = "size stable" if size == "stable" else f"size moves {shift:.1f} sd"
    of_sign = sign if sign in ("positive", "negative") else f"sign {sign.replace(' on the setting', '')}"
    return of_size if name == SIGMA or name.startswith("sd of ") else f"{of_sign}; {of_size}"
