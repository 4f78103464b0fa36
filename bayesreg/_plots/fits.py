"""The plots of a mode, a posterior and a cross-check, by kind."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from matplotlib.axes import Axes

from bayesreg._core.errors import InputError, require_choice, suggestion
from bayesreg._data.classes import ClassDesign
from bayesreg._engine.answers import Estimate, Sample
from bayesreg._plots import fit_classes, fit_times
from bayesreg._plots.diagnostics import plot_influence
from bayesreg._plots.fit_bands import bands
from bayesreg._plots.fit_coefficients import coefficients
from bayesreg._plots.fit_contours import contours
from bayesreg._plots.fit_rows import fitted, qq, residuals
from bayesreg._plots.fit_terms import groups, smooth
from bayesreg._plots.inclusion import inclusion
from bayesreg._studies.diagnostics.rows import row_influence


def _kinds(mode: Estimate | None, posterior: Sample | None) -> dict[str, Callable[..., Axes]]:
    """What can be drawn from these answers, each as a function of the axes and its options."""
    fit = mode or posterior
    assert fit is not None
    kinds: dict[str, Callable[..., Axes]] = {
        "coefficients": partial(coefficients, mode, posterior),
        "fitted": partial(fitted, fit),
        "residuals": partial(residuals, fit),
        "qq": partial(qq, fit),
        "leverage": partial(_leverage, fit),
        "contours": partial(contours, fit, posterior),
        "smooth": partial(smooth, mode, posterior),
        "groups": partial(groups, mode, posterior),
    }
    if posterior is not None:
        kinds["inclusion"] = partial(inclusion, mode, posterior)
    if isinstance(fit.design, ClassDesign):
        kinds |= {name: partial(getattr(fit_classes, name), fit) for name in ("fitted", "residuals", "qq")}
        return kinds if posterior is None else kinds | {"bands": partial(fit_classes.bands, posterior)}
    if fit.likelihood.is_partial:
        kinds |= {name: partial(getattr(fit_times, name), fit) for name in ("fitted", "residuals", "qq", "schoenfeld")}
        kinds["survival"] = partial(fit_times.survival, posterior or fit)
        return kinds if posterior is None else kinds | {"bands": kinds["survival"]}
    return kinds if posterior is None else kinds | {"bands": partial(bands, posterior)}


def _leverage(fit: Estimate | Sample, ax: Axes | None) -> Axes:
    mode = fit if isinstance(fit, Estimate) else Estimate.of(fit.regression)
    return plot_influence(*row_influence(mode)[:3], mode.design.total_weight != mode.design.n_rows, ax)


def plot_fit(
    mode: Estimate | None, posterior: Sample | None, ax: Axes | None, kind: str, options: dict[str, Any]
) -> Axes:
    """Draw one kind of plot, from a mode, a posterior or both."""
    kinds = _kinds(mode, posterior)
    if ax is not None and not isinstance(ax, Axes):
        remedy = f"Write plot(kind={ax!r})." if isinstance(ax, str) else "Pass one axes, or None for a new figure."
        raise InputError(f"The first argument of plot is a matplotlib axes, not a {type(ax).__name__}. {remedy}")
    if kind == "bands" and kind not in kinds:
        raise InputError("A mode has no intervals. Draw the bands from model.sample().")
    if kind == "inclusion" and kind not in kinds:
        raise InputError("A mode has no inclusion probabilities. Draw them from model.sample().")
    require_choice("kind", kind, kinds)
    known = list(inspect.signature(kinds[kind]).parameters)[1:]
    for name in options:
        if name not in known:
            remedy = suggestion(name, known) if known else "It takes none."
            raise InputError(f"The plot {kind!r} has no option {name!r}. {remedy}")
    return kinds[kind](ax, **options)
