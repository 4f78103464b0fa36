"""The sections of the page, in order. Each is a function of the subject, and hands its findings to the summary."""

from __future__ import annotations

from collections.abc import Callable

from bayesreg._report import (
    computation,
    description,
    effects,
    fit,
    inclusion,
    outlier_slider,
    penalty_slider,
    robustness,
)
from bayesreg._report.findings import Part
from bayesreg._report.subject import Subject

SECTIONS: dict[str, tuple[str, Callable[[Subject], Part]]] = {
    "effects": ("Effects", effects.effects),
    "inclusion": ("Which terms", inclusion.section),
    "terms": ("Groups and curves", effects.terms),
    "performance": ("Prediction", fit.performance),
    "residuals": ("Residuals", fit.residuals),
    "influence": ("Influence", fit.influential),
    "conditioning": ("Overlap", robustness.overlap),
    "sensitivity": ("Other priors", robustness.other_priors),
    "stability": ("Other samples", robustness.other_samples),
    "probes": ("Changed data", robustness.changed_data),
    "penalty": ("Ridge and lasso", penalty_slider.section),
    "outlier": ("One outlier", outlier_slider.section),
    "crosscheck": ("Computation", computation.crosscheck),
    "model": ("Equations", description.in_symbols),
    "record": ("Versions", computation.record),
}
