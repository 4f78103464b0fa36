"""How far each quantity moves over a study, and what that means for its sign and its size."""

from __future__ import annotations

import numpy as np
import pandas as pd

from bayesreg._data.design import SIGMA
from bayesreg._studies.effects.tables import RATIO
from bayesreg._studies.summaries.coefficients import spread_of

STABLE = 1.0  # A mean that moves by less than this many posterior sds.


def on_additive_scale(table: pd.DataFrame) -> pd.DataFrame:
    """The tidy table with each ratio as its logarithm, and a `centre` with its `error`, a `spread` and a `side`.

    The quantiles stand in for a logarithm's moments, and for those that do not exist.
    """
    table = table.assign(error=table.get("mcse", 0.0))
    if "kind" in table and (is_ratio := table["kind"] == RATIO).any():
        with np.errstate(divide="ignore"):
            table.loc[is_ratio, ["lower", "median", "upper"]] = np.log(
                table.loc[is_ratio, ["lower", "median", "upper"]]
            )
        table.loc[is_ratio, "error"] /= table["mean"]
        table.loc[is_ratio, ["mean", "sd"]] = np.nan
    side = 1.0 * (table["lower"] > 0) - (table["upper"] < 0)
    return table.assign(centre=table["mean"].fillna(table["median"]), spread=spread_of(table), side=side)


def ranges_of(table: pd.DataFrame) -> pd.DataFrame:
    """From the tidy table. The verdict rests on stated priors, and on those that leave-one-out cannot rule out."""
    counted = on_additive_scale(table[table["tied"] | table["stated"]]).dropna(subset="centre")
    counted = counted.groupby("feature", sort=False)
    table = table.assign(centre=table["mean"].fillna(table["median"]))
    every = table.groupby("feature", sort=False)
    tied = table[table["tied"]].groupby("feature", sort=False)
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
    ranges["size"] = np.select([least.isna(), ranges["shift"] <= STABLE], ["unknown", "stable"], "sensitive")
    ranges["verdict"] = list(map(_verdict, ranges.index, ranges["sign"], ranges["size"], ranges["shift"]))
    return ranges


def _verdict(name: str, sign: str, size: str, shift: float) -> str:
    if sign in ("unknown", "zero"):
        return "no fit" if sign == "unknown" else "fixed at 0"
    of_size = "size stable" if size == "stable" else f"size moves {shift:.1f} sd"
    of_sign = sign if sign in ("positive", "negative") else f"sign {sign.replace(' on the setting', '')}"
    return of_size if name == SIGMA or name.startswith("sd of ") else f"{of_sign}; {of_size}"
