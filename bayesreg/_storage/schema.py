"""The format's own names for results and what they hold. docs/saving.md lists the same, and a test compares the two.

Old files hold these names, so none may change. A class is free to rename its attributes: only the right-hand sides
here follow it. A part may be added if its attribute has a default; any other change needs a step in `upgrades`.
"""

from __future__ import annotations

import importlib
from typing import Any


class Record:
    """A class that is stored part by part."""

    def __init__(self, place: str, same_named: str, **renamed: str) -> None:
        """`same_named` lists parts that are public attributes, and `renamed` gives the attribute of each other part."""
        self.place = f"bayesreg.{place}"
        self.attributes = {part: part for part in same_named.split()} | renamed

    @property
    def kind(self) -> Any:
        """The class, which is imported only if a file holds it."""
        module, _, name = self.place.rpartition(".")
        return getattr(importlib.import_module(module), name)


def _fields(names: str) -> dict[str, str]:
    """Parts of an internal class that are at present its fields of the same names."""
    return {name: name for name in names.split()}


_FIT = _fields("prior likelihood design doubts held_scales")
_DESIGN = _fields(
    "encoder centre scale kept intercept standardize response n_rows total_weight has_offset shift labels frame "
    "offset_text response_levels levels_stated levels_ordered"
)

# A mode and a posterior also have the part `model`, which belongs to the public object that wraps these.
FITS = {
    "mode": Record(
        "_engine.answers.Estimate", "sigma alpha objective residual_scale certificate", **_FIT,
        **_fields("theta dual remarks"),
    ),
    "posterior": Record(
        "_engine.answers.Sample", "method seed", **_FIT,
        **_fields("draws convergence held_phi tail_indices heavy_directions heavy_indices"),
    ),
}  # fmt: skip
RECORDS = {
    "certificate": Record("_engine.optimise.certificate.Certificate", "kind gap residual converged"),
    "convergence": Record(
        "_engine.sample.convergence.Convergence", "", **_fields("names r_hat ess_bulk ess_tail divergences")
    ),
    "design": Record(
        "_data.design.Design", "",
        **_DESIGN,
    ),
    "class_design": Record("_data.classes.ClassDesign", "", **_DESIGN, **_fields("classes is_ordered origin centred")),
    "class_columns": Record("_data.classes.ClassEncoder", "", **_fields("inner classes")),
    "curve": Record("_core.numerics.curve.Curve", "", **_fields("table corners is_convex is_concave label")),
    "frame": Record("_core.numerics.frame.Frame", "", **_fields("origin basis")),
    "columns": Record("_data.design.ColumnEncoder", "", **_fields("names named")),
    "crosscheck": Record("_api.crosscheck.CrossCheck", "table checks verdict mode posterior"),
    "path": Record(
        "_api.path.Path", "model alphas coef intercept sigma gaps converged warnings",
        varied="_varied", theta="_theta", df="_df",
    ),
    "tuning": Record(
        "_api.tuning.Tuning",
        "alpha alpha_1se l1_ratio model scores fold_scores predictions residual_scale nested criterion method warnings",
        block="_block", **_fields("sigma profiles"),
    ),
    "assessment": Record(
        "_api.assessment.Assessment", "method loss se baseline_loss r2 residual_scale folds predictions warnings",
        event="_event", **_fields("performance"),
    ),
    "sensitivity": Record(
        "_api.sensitivity.Sensitivity", "table settings ranges tipping_points power_scaling prob warnings inclusion",
        own="_own", units="_units", varied="_varied", event="_event", effect="_effect",
    ),
    "loo": Record(
        "_api.loo.Loo", "elpd se p mcse elpd_i pareto_k k_limit refitted flagged method reliable warnings",
        y="_y", weights="_weights", is_density="_is_density", unit="_unit", outcomes="_outcomes",
        **_fields("performance predictions"),
    ),
    "comparison": Record("_api.comparison.Comparison", "table loos warnings"),
    "fit_table": Record(
        "_api.fit_table.FitTable", "table quantity note", fits="_fits", are_ratios="_are_ratios", units="_units"
    ),
    "selection": Record(
        "_api.selection.Selection",
        "table suggested_size selected kept coefficients lasso full_loss method pareto_k findings warnings posterior",
        theta="_theta",
    ),
    "predictive": Record(
        "_api.predictive.PredictiveCheck", "source draws observed table simulated r2 held findings",
        weights="_weights", event="_event", classes="_classes", **_fields("events observed_events"),
    ),
    "inference": Record(
        "_api.inference.Inference", "table cov prob df sigma r2 adjusted_r2 loss baseline baseline_loss mode",
        root="_root",
    ),
    "influence": Record(
        "_api.influence.Influence",
        "table standardized_residual high_leverage degrees_of_freedom findings warnings mode"
    ),
    "conditioning": Record(
        "_api.conditioning.Conditioning",
        "table directions condition_number condition_before condition_after vif groups bias_variance bootstrap "
        "findings mode",
    ),
    "stability": Record("_api.stability.Stability", "table refits failed method findings mode"),
    "probes": Record("_api.probes.Probes", "table summary findings mode"),
    "report": Record("_report.page.Report", "path verdict findings missing"),
}  # fmt: skip
# Parts with a value for each training row, which their result can do without.
BY_ROW = {"mode": ["dual"], "tuning": ["predictions"], "selection": ["pareto_k"], "loo": ["predictions"]}
