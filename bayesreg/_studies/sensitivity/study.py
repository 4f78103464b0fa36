"""Running a sensitivity study, and laying out what it found."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg._core.errors import BayesregWarning, ConvergenceWarning, DataWarning, Doubt, InputError, listed
from bayesreg._core.limits import require_memory
from bayesreg._engine.regression import Regression
from bayesreg._studies.effects.tables import MARGINAL, RATIO
from bayesreg._studies.loo.ranking import against_best, standard_error
from bayesreg._studies.loo.tabulated import TABULATED, is_tabulated
from bayesreg._studies.loo.units import Units
from bayesreg._studies.sensitivity.axes import MEAN, SCALE, SD, place_of
from bayesreg._studies.sensitivity.evidence import EVIDENCE, Evidence, weigh
from bayesreg._studies.sensitivity.fits import Options, Outcome, fit_all
from bayesreg._studies.sensitivity.inclusion import inclusion_rows
from bayesreg._studies.sensitivity.power_scaling import power_scaling
from bayesreg._studies.sensitivity.quantities import Quantities
from bayesreg._studies.sensitivity.settings import Setting
from bayesreg._studies.sensitivity.spreads import spread_rows
from bayesreg._studies.sensitivity.summaries import COLUMNS
from bayesreg._studies.sensitivity.tipping import tipping_points
from bayesreg._studies.tuning.choice import tuned
from bayesreg.priors._base import DEFAULT_BLOCK

_TABLE = [
    *("prior", "likelihood", "alpha", "feature", "map", "mean", "sd", "lower", "upper", "p_positive", "mcse"),
    *("method", "pareto_k", "median", "kind", "setting", "grid", "scale", "elpd", "tied", "note"),
    *(MEAN, SD, "stated", "log_evidence", "plausible", "label"),
]


class Study(NamedTuple):
    """As in `Sensitivity`."""

    table: pd.DataFrame
    settings: pd.DataFrame
    tipping_points: pd.DataFrame
    power_scaling: pd.DataFrame
    doubts: list[Doubt]
    inclusion: pd.DataFrame | None


def run_study(model: Regression, settings: Sequence[Setting], options: Options) -> Study:
    """Fit every setting, and find what changes between them."""
    plan, quantities = options.plan, options.quantities
    sampled = sum(not setting.model.target.is_conjugate for setting in settings)
    require_memory(
        plan.draws * plan.chains * (sampled * model.target.size + 6 * len(quantities.names)),
        f"The draws of {len(settings)} settings",
        "Ask for fewer settings, draws or predictions.",
    )
    outcomes = fit_all(settings, options)
    evidence, rejected = weigh(outcomes)
    points = tipping_points(outcomes, evidence, options)
    scaling, scaling_doubts = _power_scaling(model, outcomes, options)
    by_setting = _by_setting(outcomes, Units.of(model.target).counts)
    doubts = [*_gathered(outcomes), *scaling_doubts]
    if is_tabulated(model.target.problem) and not model.likelihood.is_partial:
        by_setting = by_setting.assign(reliable=False, tied=by_setting["method"] != "failed")
        doubts.append(Doubt(BayesregWarning, f"elpd is unreliable, and rules no setting out: {TABULATED}"))
    by_setting[EVIDENCE] = [evidence.get(one, Evidence()) for one in outcomes]
    plausible = by_setting["tied"] & np.array([one not in rejected for one in outcomes])
    by_setting["plausible"] = plausible if plausible.any() else by_setting["tied"]  # The two scores may contradict.
    by_setting["label"] = _labels(outcomes)
    table = _tidy(outcomes, by_setting, quantities)
    if len(spreads := spread_rows(outcomes, options)):
        table = pd.concat([table, spreads.join(by_setting, on="setting").reindex(columns=table.columns)])
        table = table.sort_values("setting", kind="stable", ignore_index=True)
    lacks_moment = table["median"].notna() & table["sd"].isna()
    heavy = table["feature"][lacks_moment & table["kind"].isin(["prediction", RATIO, MARGINAL])].unique()
    if heavy.size:
        message = f"In some settings {listed(heavy)} have tails so heavy that the mean or the sd is NaN."
        doubts.append(Doubt(DataWarning, f"{message} Use the quantiles."))
    doubts += [Doubt(BayesregWarning, note) for note in points["note"].unique() if note]
    return Study(table, by_setting, points, scaling, doubts, inclusion_rows(outcomes, by_setting))


def _power_scaling(
    model: Regression, outcomes: Sequence[Outcome], options: Options
) -> tuple[pd.DataFrame, list[Doubt]]:
    """Of the model itself, whose draws the study may have already."""
    parts = (model.prior, model.likelihood)
    own = (one for one in outcomes if (one.setting.model.prior, one.setting.model.likelihood) == parts)
    run = next((one.anchor.run for one in own if one.method == "refit"), None)
    try:
        run = run or tuned(model).fit.sample(options.plan)
    except InputError as error:
        table = pd.DataFrame({"prior": np.nan, "likelihood": np.nan, "diagnosis": ""}, index=options.quantities.names)
        return table, [Doubt(BayesregWarning, f"Power scaling needs the model's own posterior. {error}")]
    complaint = run.convergence.complaint()
    doubts = [Doubt(ConvergenceWarning, f"Power scaling rests on doubtful draws: {complaint}.")] if complaint else []
    return power_scaling(tuned(model).fit.density, run.draws, options.quantities), doubts


def _alpha_of(outcome: Outcome) -> float | None:
    """That of the block in focus: at the mode, or as given if the fit failed."""
    model, mode = outcome.setting.model, outcome.mode
    if mode is None:
        return model.prior.by_block[model.focus].fixed_alpha
    return mode.alpha if model.focus == DEFAULT_BLOCK else mode.target.focused.alpha(mode.positive_sigma)


def _by_setting(outcomes: Sequence[Outcome], weights: np.ndarray) -> pd.DataFrame:
    """Also adds a doubt to each outcome whose score is unreliable."""
    rows = []
    terms = np.array([one.scores.elpd if one.scores else np.full(weights.size, np.nan) for one in outcomes])
    for one, by_copy in zip(outcomes, terms, strict=True):
        setting, flagged = one.setting, int(one.scores.doubtful.sum()) if one.scores else 0
        if flagged:
            message = f"elpd is unreliable for {flagged} of the rows. Raise max_refits, or see that posterior's loo()."
            one.doubts.append(Doubt(BayesregWarning, message))
        alpha = _alpha_of(one)
        rows.append(
            {
                "prior": setting.label,
                "likelihood": repr(setting.model.likelihood),
                "grid": setting.grid,
                "alpha": np.nan if alpha is None else alpha,
                "scale": setting.place.get(SCALE, np.nan),
                "method": one.method,
                "pareto_k": one.weights.pareto_k if one.weights else np.nan,
                "ess": one.effective_size if one.anchor else np.nan,
                "elpd": weights @ by_copy,
                "se": standard_error(by_copy, weights),
                "reliable": bool(one.scores) and not flagged and one.has_mixed,
            }
        )
    table = pd.DataFrame(rows).rename_axis("setting")
    table = table.join(against_best(terms, weights, table["reliable"].to_numpy()))
    table["tied"] &= table["method"] != "failed"
    table["note"] = [" ".join(doubt.message for doubt in one.doubts) for one in outcomes]
    places = [place_of(one.setting.model.target.focused) | one.setting.place for one in outcomes]
    table[[MEAN, SD]] = pd.DataFrame(places, columns=[MEAN, SD], dtype=float)
    return table.assign(stated=[one.setting.is_stated for one in outcomes])


def _labels(outcomes: Sequence[Outcome]) -> list[str]:
    """Each setting in words: its prior, its likelihood or both, as they vary."""
    priors = [one.setting.in_words for one in outcomes]
    noises = [one.setting.model.likelihood.in_words() for one in outcomes]
    if len(set(noises)) == 1:
        return priors
    return noises if len(set(priors)) == 1 else [f"{a}; likelihood {b}" for a, b in zip(priors, noises, strict=True)]


def _tidy(outcomes: Sequence[Outcome], by_setting: pd.DataFrame, quantities: Quantities) -> pd.DataFrame:
    count = len(quantities.names)
    missing = np.full((len(COLUMNS), count), np.nan)
    summaries = np.hstack([missing if one.summary is None else one.summary for one in outcomes])
    modes = [
        quantities.seen_by(one.mode.design).values(one.mode.theta, one.mode.sigma or 0.0)[:, 0] + 0.0
        if one.mode
        else missing[0]
        for one in outcomes
    ]
    columns = dict(zip(COLUMNS, summaries, strict=True), map=np.hstack(modes))
    columns |= {"feature": quantities.names * len(outcomes), "kind": np.tile(quantities.kinds, len(outcomes))}
    return by_setting.loc[by_setting.index.repeat(count)].reset_index().assign(**columns)[_TABLE]


def _gathered(outcomes: Sequence[Outcome]) -> Iterator[Doubt]:
    """One warning of each category for the whole study. Doubts that differ only in their numbers are told once."""
    found: dict[type[BayesregWarning], dict[str, dict[Outcome, str]]] = {}
    for outcome in outcomes:
        for category, message in outcome.doubts:
            wording = re.sub(r"\d[\d.,]*(e[-+]?\d+)?|'[^']*'(, )?", "", message)
            found.setdefault(category, {}).setdefault(wording, {}).setdefault(outcome, message)
    labels = dict(zip(outcomes, _labels(outcomes), strict=True))
    for category, kinds in found.items():
        sentences = []
        for cases in kinds.values():
            outcome, message = next(iter(cases.items()))
            first = f"the setting “{labels[outcome]}”"
            where = (
                f"With {first}" if len(cases) == 1 else f"In {len(cases)} of {len(outcomes)} settings, as with {first}"
            )
            sentences.append(f"{where}: {message}")
        yield Doubt(category, " ".join(sentences))
