"""How the model meets its rows: how well it predicts them, what it misses, and which of them steer it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesreg._core.errors import InputError
from bayesreg._plots.fit_rows import averaged_residuals
from bayesreg._report.findings import CAUTION, FIT, Finding, Part, absent, caution
from bayesreg._report.markup import joined, note, paragraphs, table, tag
from bayesreg._report.pictures import picture
from bayesreg._report.subject import Subject
from bayesreg._report.wording import counted, for_reader, named_rows, number, percent
from bayesreg._studies.diagnostics.expansion import Expansion
from bayesreg._studies.diagnostics.misfit import Misfit, Pattern
from bayesreg.diagnostics import influence

# By the keys of `Loo.performance`, from the one that sums a fit up best: its name, and how to read it.
_MEASURES = {
    "r2": ("R²", "the share of the outcome's variance that is predicted: 0 is no better than its average, 1 perfect"),
    "pinball_explained": ("Loss explained", "the share of a constant quantile's error that is removed: 1 is perfect"),
    "auc": ("AUC", "how often a row with the event is ranked above one without: 0.5 is chance, 1 perfect"),
    "deviance_explained": ("Deviance explained", "the share of a constant's misfit that is removed: 1 is perfect"),
    "concordance": ("Concordance", "how often the earlier of two events has the higher risk: 0.5 is chance, 1 perfect"),
    "accuracy": ("Accuracy", "how often the likeliest class is the right one"),
    "brier": ("Brier score", "the mean squared error of the predicted chances: lower is better"),
    "calibration_slope": ("Calibration slope", "1 if the predicted chances are right, and less if they are too bold"),
    "rmse": ("Root mean squared error", "a typical miss in the outcome's units, which counts large ones heavily"),
    "mae": ("Mean absolute error", "the average miss, in the outcome's units"),
}
_POOR = {"auc": 0.6, "concordance": 0.55, "deviance_explained": 0.02}  # For a share that is explained, it is the next.
_POOR_SHARE = 0.05
_LARGE_COOK = 0.5
_SURPRISING = 0.005  # In either tail.


def headline(subject: Subject) -> tuple[str, str, bool]:
    """The name and the value of the chief measure, and whether it is poor."""
    values = subject.performance[0].dropna()
    key = next((key for key in _MEASURES if key in values), None)
    if key is None:
        raise InputError("No measure of prediction could be computed for this outcome.")
    return _MEASURES[key][0], _share(values[key]), bool(values[key] < _POOR.get(key, _POOR_SHARE))


def _share(value: float) -> str:
    return f"{round(value, 2 if value < 0.99 else 4) + 0.0:.{2 if value < 0.99 else 4}f}".replace("-", "−")


def performance(subject: Subject) -> Part:
    name, value, is_poor = headline(subject)
    values, is_reliable = subject.performance[0].dropna(), subject.performance[1]
    lines = [
        [label, number(values[key]) if key in ("rmse", "mae", "brier") else _share(values[key]), meaning]
        for key, (label, meaning) in _MEASURES.items()
        if key in values
    ]
    within = " The figure holds for new rows of the same groups; new groups are harder." * bool(subject.design.groups)
    rough = "" if is_reliable else " The figure is rough, because leaving out some rows could only be approximated."
    measure = f"the {name.lower()}" if name[1].islower() else f"the {name}"
    findings = [
        Finding(FIT, f"On rows left out of the fit, {measure} is {value}. That is {lines[0][2]}.{within}{rough}")
    ]
    if is_poor:
        poor = f"The model predicts single rows little or no better than their average does: {measure} is {value}."
        findings.append(caution(poor + " An average effect can be real all the same." * bool(subject.clear)))
    body = [table("Measures of prediction", ["", "value", "meaning"], lines, words=(2,)), paragraphs(within + rough)]
    lead = "Each row is predicted by a fit that leaves it out, so this is what to expect of similar new data."
    return Part(lead, joined(body), tuple(findings))


@contextmanager
def _noting(reasons: list[str]) -> Iterator[None]:
    """A check that does not apply gives its reason, and the next one runs."""
    try:
        yield
    except InputError as error:
        reasons.append(for_reader(str(error)))


def residuals(subject: Subject) -> Part:
    misfit, curve, funnel = Misfit(subject.mode._estimate), None, None
    findings, unchecked = list[Finding](), list[str]()
    with _noting(unchecked):
        curve = misfit.curve()
        findings.append(absent("a missed curve") if curve is None else _curve(curve))
        if curve is None and subject.model.likelihood.is_additive:  # A missed curve spreads the residuals by itself.
            funnel = misfit.funnel()
            findings.append(absent("uneven noise") if funnel is None else _funnel(funnel))
    with _noting(unchecked):
        findings.append(_outliers(subject, misfit.outliers(), is_explained=bool(curve or funnel)))
    with _noting(unchecked):
        findings += _shape(subject)
    along = [
        pd.Series(misfit.variables[one.variable], name=one.variable) for one in (curve, funnel) if one and one.variable
    ]
    pictures = (picture(draw, caption, 3.3, is_small=True) for draw, caption in _plots(subject, along))
    body = [
        *(note(finding.text) for finding in findings if finding.topic == CAUTION),
        tag("div", *pictures, class_="pair"),
        *(note(reason, "quiet") for reason in dict.fromkeys(unchecked)),
    ]
    return Part("If the model is right, what it leaves unexplained has no pattern.", joined(body), tuple(findings))


def _plots(subject: Subject, along: list[pd.Series]) -> Iterator[tuple[Callable[[Axes], Any], str]]:
    """Those that can show a fault in this kind of outcome, with their captions."""
    mode = subject.mode
    if mode.likelihood.is_partial:
        captions = {
            "fitted": "Survival as it was seen (solid) and as fitted (dashed), for three groups of rows by their risk.",
            "residuals": "If the model is right, the averages stay near 0.",
            "schoenfeld": "If the hazard ratios stay the same over time, the averages stay near 0.",
        }
    elif subject.classes:
        captions = {
            "fitted": "How often each class occurs, against its fitted chance. The lines should follow the diagonal.",
            "residuals": "The same gaps, against what chance allows. If the model is right, most lie in the band.",
        }
    else:
        yield partial(mode.plot, kind="fitted"), "What was observed, against the fit."
        for values in (None, *along):
            caption = "Each diamond is the average residual of similar rows. If the model is right, most bars cross 0."
            yield partial(averaged_residuals, mode._estimate, values), caption
        captions = {"qq": "Points well outside the band are residuals of a shape that the model does not expect."}
        if not mode.likelihood.is_additive and np.unique(subject.model._regression.y).size <= 2:
            return  # Those of a yes or a no can have no other shape.
    for kind, caption in captions.items():
        yield partial(mode.plot, kind=kind), caption


def _axis(pattern: Pattern) -> str:
    return "the fitted value" if pattern.variable is None else f"'{pattern.variable}'"


def _curve(pattern: Pattern) -> Finding:
    return caution(
        f"The model misses a curve: its residuals bend with {_axis(pattern)}, which accounts for "
        f"{pattern.size:.0%} of what is left unexplained. The estimates describe that relation poorly."
    )


def _funnel(pattern: Pattern) -> Finding:
    wide, narrow = ("high", "low") if pattern.size > 1 else ("low", "high")
    return caution(
        f"The noise is uneven: residuals are {max(pattern.size, 1 / pattern.size):.1f} times as large where "
        f"{_axis(pattern)} is {wide} as where it is {narrow}. The intervals assume even noise, so they may be too "
        "narrow or too wide."
    )


def _outliers(subject: Subject, positions: np.ndarray, *, is_explained: bool) -> Finding:
    if not positions.size:
        return absent("outliers")
    rows, is_one = named_rows(subject.model._regression.dataset.rows.labels, positions), positions.size == 1
    them = "it" if is_one else "them"
    text = f"An outlier: {rows} lies" if is_one else f"Outliers: {rows} lie"
    text += " far from what the other rows predict."
    if subject.model.likelihood.is_robust:
        text += f" This model limits the pull of such rows, but check {them} for errors."
    else:
        text += f" This model gives {them} full weight, so check {them} for errors."
    return caution(text + f" The pattern in the residuals may also explain {them}." * is_explained)


def _shape(subject: Subject) -> Iterator[Finding]:
    """What responses simulated from the fit never show, where the gap is also large."""
    likelihood = subject.model.likelihood
    if likelihood.is_working or subject.design.n_rows > 50_000:
        return
    found = subject.posterior.predictive(seed=subject.seed).table
    tails = np.minimum(found["p_value"], 1 - found["p_value"])
    if "hazard trend" in found.index:
        if min(tails["hazard trend"], found["p_value"]["largest column trend"]) < _SURPRISING:
            yield caution("The hazard ratios change over time, which the model forbids. Each is only a rough average.")
        else:
            yield absent("hazard ratios that change over time")
    if (slopes := tails[tails.index.str.startswith("slope at")]).size > 1:
        if slopes.min() < 2 * _SURPRISING / slopes.size:
            yield caution("The odds ratios differ from one class boundary to the next, which the model forbids.")
        else:
            yield absent("odds ratios that differ between class boundaries")
    found = found[tails < _SURPRISING]
    if "zeros" in found.index and abs((zeros := found.loc["zeros"])["observed"] - zeros["median"]) > 0.02:
        seen, expected = percent(zeros["observed"]), percent(zeros["median"])
        yield caution(f"The outcome is 0 in {seen} of the rows, where the model expects {expected}.")
    if "residual skewness" in found.index and abs(skew := found.loc["residual skewness", "observed"]) > 1:
        yield caution(
            f"The residuals are lopsided, with a long tail of {'high' if skew > 0 else 'low'} values. The model "
            "assumes that they are symmetric, so its ranges for single rows are wrong."
        )


def influential(subject: Subject) -> Part:
    subject.require_few_levels()
    found = influence(subject.mode)
    rows = found.table.assign(residual=found.standardized_residual.to_numpy())
    design, is_pooled = subject.design, subject.model.likelihood.pools_outcomes
    if is_tabulated := design.total_weight > design.n_rows and not is_pooled:
        # A full cell of a frequency table always steers the fit. What can be mistaken is one of its observations.
        copies = np.minimum(subject.model._regression.dataset.rows.weights, 1)
        rows = rows.assign(cooks_distance=Expansion(subject.mode._estimate).cooks_distance(copies))
    cook = rows["cooks_distance"].to_numpy()
    order = np.argsort(-cook, kind="stable")
    findings = [caution(for_reader(text)) for text in found.warnings]
    if (large := order[cook[order] > _LARGE_COOK]).size:
        which = "it" if large.size == 1 else "any one of them"
        leaning = named_rows(rows.index, large).rstrip(",")
        text = f"The fit leans on {leaning}: without {which}, the estimates move markedly."
        findings.append(caution(text))
    elif np.any(cook > 0) and not findings:
        findings.append(absent("a single row that steers the fit"))
    if subject.mode.sigma != 0 and (alone := np.flatnonzero(np.isnan(cook))).size:
        text = f"No other row checks {named_rows(rows.index, alone).rstrip(',')}: the fit follows any value there."
        findings.append(caution(text))
    columns = {"residual": "residual, in sds", "leverage": "leverage", "cooks_distance": "Cook's distance"}
    columns |= {"weight": "weight in the fit"} if subject.model.likelihood.is_robust else {}
    top = rows.iloc[order[:8]][list(columns)]
    body = [
        *(note(finding.text) for finding in findings if finding.topic == CAUTION),
        picture(
            found.plot, "A larger dot has a larger Cook's distance. Rows far to the right have unusual predictors."
        ),
        paragraphs(f"The {counted(len(top), 'row')} with the most influence{' for each observation' * is_tabulated}:"),
        table(
            "Influential rows",
            ["row", *columns.values()],
            ([str(name), *(number(v, 2) for v in row)] for name, *row in top.itertuples()),
        ),
    ]
    return Part("Does any one row steer the fit?", joined(body), tuple(findings))
