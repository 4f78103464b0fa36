"""Plots of a sensitivity study."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from bayesreg._core.errors import InputError, require_choice
from bayesreg._plots.loo import plot_differences
from bayesreg._plots.style import (
    GREY,
    INK,
    MODE,
    PALETTE,
    POSTERIOR,
    distinct,
    legend_below,
    plain,
    ratio_axis,
    styled_axes,
)
from bayesreg._studies.effects.tables import MARGINAL, RATIO
from bayesreg._studies.sensitivity.axes import ALPHA, MEAN, SCALE, SD

_MOST_PATHS = 5
_VALUES = ["map", "mean", "lower", "upper"]
_AXIS_LABELS = {ALPHA: "α", SCALE: "the prior's scale", SD: "the prior's sd", MEAN: "the prior's mean"}


class Study(NamedTuple):
    """What is drawn of a `Sensitivity`."""

    table: pd.DataFrame
    settings: pd.DataFrame
    ranges: pd.DataFrame
    tipping_points: pd.DataFrame
    prob: float
    own: dict[str, float]
    units: pd.Series
    varied: tuple[str, ...]
    effect: str | None = None

    def are_ratios(self, names: Sequence[str]) -> bool:
        return bool((self.table.loc[self.table["feature"].isin(names), "kind"] == RATIO).all())

    def axis_label(self, name: str) -> str:
        is_effect = self.table.loc[self.table["feature"] == name, "kind"].iloc[0] in (RATIO, MARGINAL)
        return f"{self.effect} of {plain(name)}" if is_effect else plain(name)


def plot_sensitivity(study: Study, ax: Axes | None, kind: str | None, features: str | Sequence[str] | None) -> Axes:
    # Where a mean does not exist, as for a group's sd, the median stands in.
    study = study._replace(table=study.table.fillna({"mean": study.table["median"]}))
    paths = _first_grid(study.settings)
    kind = kind or ("path" if paths else "settings")
    require_choice("kind", kind, ["path", "settings", "loo"])
    if kind == "loo":
        return plot_differences(study.settings.set_axis(_labels(study.settings)), ax)
    names = _chosen(study, features, _MOST_PATHS if kind == "path" else 1)
    if kind == "settings":
        if len(names) != 1:
            raise InputError("kind='settings' draws one quantity. Name one in features.")
        return _plot_settings(study, ax, names[0])
    if not paths:
        raise InputError(
            "This study has no grid of alphas, scales, means or sds to draw a path along. Use kind='settings'."
        )
    return _plot_paths(study, ax, paths if len(names) == 1 else paths[:1], names)


def _first_grid(settings: pd.DataFrame) -> list[pd.DataFrame]:
    """The settings of the first grid, with their place on it as `x`: one path or, along sds, one for each mean."""
    for (axis, _), points in settings[settings["grid"] != ""].groupby(["grid", "likelihood"], sort=False):
        points = points.assign(x=points[axis])
        points = points[(points["x"] > 0) | (axis == MEAN)].sort_values("x", kind="stable")
        if points["x"].nunique() > 1:
            return [path for _, path in points.groupby(MEAN, dropna=False)] if axis == SD else [points]
    return []


def _chosen(study: Study, features: str | Sequence[str] | None, most: int) -> list[str]:
    if features is not None:
        names = [features] if isinstance(features, str) else list(features)
        for name in names:
            require_choice("features", name, study.ranges.index)
        return names
    varied = [name for name in study.varied if name in study.ranges.index]
    ranges = study.ranges.loc[varied or study.units.index]
    ends = ranges[["mean_min", "mean_max"]]
    ends = np.log(ends) if study.are_ratios(list(ranges.index)) else ends
    movement = (ends["mean_max"] - ends["mean_min"]) * study.units.reindex(ranges.index, fill_value=1.0)
    return list(movement.sort_values(ascending=False, kind="stable").index[:most]) or list(study.ranges.index[:1])


def _labels(settings: pd.DataFrame) -> pd.Series:
    if "label" in settings:  # Older saved studies lack the column.
        return settings["label"]
    varying = [name for name in ("prior", "likelihood") if settings[name].nunique() > 1] or ["prior"]
    return settings[varying].agg(", ".join, axis=1)


def _plot_paths(study: Study, ax: Axes | None, paths: list[pd.DataFrame], names: list[str]) -> Axes:
    """Several quantities along one path, or one along several."""
    first = paths[0]
    ax, axis, x = styled_axes(ax, height=4.8), first["grid"].iloc[0], first["x"].to_numpy()
    # Several coefficients share an axis only on the scale that the prior acts on.
    is_scaled = len(names) > 1 and set(names) <= set(study.units.index) and bool(np.any(study.units != 1))
    table, points = study.table.set_index(["feature", "setting"]), study.tipping_points
    points = points[points["likelihood"] == first["likelihood"].iloc[0]].dropna(subset=axis)
    points = points[points["grid"] == axis] if "grid" in points else points  # Older saved studies lack the column.
    curves = [(first, name, label) for name, label in zip(names, distinct(names, 18), strict=True)]
    if len(paths) > 1:
        curves = [(path, names[0], f"prior mean {path[MEAN].iloc[0]:g}".replace("-", "−")) for path in paths]
    turns: list[float] = []
    null = int(study.are_ratios(names))
    for number, (path, name, label) in enumerate(curves):
        colour, unit = PALETTE[number % len(PALETTE)], study.units[name] if is_scaled else 1.0
        mode, mean, lower, upper = table.loc[name].loc[path.index, _VALUES].to_numpy().T
        mode, mean, lower, upper = (each**unit if null else each * unit for each in (mode, mean, lower, upper))
        ax.fill_between(x, lower, upper, color=colour, alpha=0.13, linewidth=0)
        ax.plot(x, mean, color=colour, linewidth=1, linestyle="--")
        # A label that starts with an underscore would be left out of the legend.
        ax.plot(x, mode, color=colour, linewidth=1.8, label=" " + label)
        own = points[points["feature"] == name]
        if axis == SD and path[MEAN].notna().all():
            own = own[own[MEAN] == path[MEAN].iloc[0]]
        at = own.loc[own["event"].str.contains("the mode"), axis]
        ax.plot(at, np.full(len(at), null), "o", color=colour, markersize=5, zorder=3)
        turns += own.loc[own["event"].str.contains("interval"), axis].tolist()
    if turns and len(names) == 1:
        ax.plot(
            turns, np.full(len(turns), null), "D", color=INK, markersize=5, zorder=4, label=f"interval meets {null}"
        )
    if len(names) == 1:
        ax.set_ylabel(study.axis_label(names[0]))
    else:
        ax.set_ylabel(
            f"{study.effect or 'coefficient'}, per sd of its column" if is_scaled else study.effect or "value"
        )
    if null:
        ratio_axis(ax, "y")
    if ax.dataLim.y0 <= null <= ax.dataLim.y1:
        ax.axhline(null, color=GREY, linewidth=0.8, zorder=1)
    if x[0] <= study.own.get(axis, np.nan) <= x[-1]:
        ax.axvline(study.own[axis], color=INK, linewidth=1, linestyle=":", label="the model")
    is_plausible = first.get("plausible", first["tied"])
    if len(paths) == 1 and first.filter(["elpd", "log_evidence"]).notna().any(axis=None) and is_plausible.any():
        floor = np.where(is_plausible, 0.015, np.nan)
        ax.plot(x, floor, "s-", color=GREY, lw=3, ms=2, transform=ax.get_xaxis_transform(), label="plausible priors")
    ax.set(xscale="linear" if axis == MEAN else "log", xlim=(x[0], x[-1]), xlabel=_AXIS_LABELS[axis])
    if axis == SD:  # These are read as plain numbers, and often span less than a decade.
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if x[-1] < 200 * x[0] else (1,)))
        ax.xaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
    shown = f"; {len(names)} of {study.units.size} coefficients" if is_scaled and len(names) < study.units.size else ""
    ax.set_title(f"Mode (solid), posterior mean (dashed) and {100 * study.prob:g}% band{shown}", fontsize=10)
    legend_below(ax)
    return ax


def _plot_settings(study: Study, ax: Axes | None, name: str) -> Axes:
    rows = study.table[study.table["feature"] == name].reset_index()
    ax = styled_axes(ax, height=1.7 + 0.22 * len(rows))
    rows["mean"], null = rows["mean"].fillna(rows["median"]), int(study.are_ratios([name]))
    for is_plausible, part in rows.groupby("plausible" if "plausible" in rows else "tied"):
        colour, label = (
            (POSTERIOR, "posterior") if is_plausible else (GREY, "posterior, if the data disfavour the setting")
        )
        ax.hlines(part.index, part["lower"], part["upper"], color=colour)
        ax.plot(part["mean"], part.index, "o", color=colour, markersize=5, label=label)
    ax.plot(rows["map"], rows.index, "x", color=MODE, label="mode")
    if null:
        ratio_axis(ax, "x")
    if ax.dataLim.x0 <= null <= ax.dataLim.x1:
        ax.axvline(null, color=GREY, linewidth=0.8, zorder=1)
    ax.set_yticks(rows.index, distinct(_labels(study.settings), 48), fontsize=9)
    ax.set(ylim=(len(rows) - 0.5, -0.5), xlabel=f"{study.axis_label(name)}, with its {100 * study.prob:g}% interval")
    legend_below(ax)
    return ax
