"""Running a sensitivity study, and laying out what it found."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._api.loo import against_best, standard_error
from bayesreg._api.model import Model, require_model
from bayesreg._api.posterior import tails_of
from bayesreg._api.sensitivity import Sensitivity
from bayesreg._core.errors import BayesregWarning, ConvergenceWarning, InputError, require_count, warn
from bayesreg._core.limits import require_memory
from bayesreg._core.numerics.threads import single_threaded_blas
from bayesreg._core.parallel import require_n_jobs
from bayesreg._engine.doubts import Doubt
from bayesreg._engine.sample.native import Plan
from bayesreg._studies.loo.tabulated import TABULATED, is_tabulated
from bayesreg._studies.sensitivity.fits import Options, Outcome, fit_all
from bayesreg._studies.sensitivity.power_scaling import power_scaling
from bayesreg._studies.sensitivity.quantities import Quantities
from bayesreg._studies.sensitivity.ranges import ranges_of
from bayesreg._studies.sensitivity.settings import settings_of
from bayesreg._studies.sensitivity.summaries import COLUMNS
from bayesreg._studies.sensitivity.tipping import tipping_points
from bayesreg.likelihoods import Likelihood
from bayesreg.priors import Prior

_TABLE = [
    *("prior", "likelihood", "alpha", "feature", "map", "mean", "sd", "lower", "upper", "p_positive", "mcse"),
    *("method", "pareto_k", "median", "kind", "setting", "grid", "scale", "elpd", "tied", "note"),
]


def sensitivity(
    model: Model,
    alphas: Sequence[float] | np.ndarray | None = None,
    scales: Sequence[float] | np.ndarray | None = None,
    priors: Sequence[Prior | type[Prior] | str] | None = None,
    likelihoods: Sequence[Likelihood | type[Likelihood] | str] | None = None,
    seed: int | None = 0,
    n_jobs: int = 1,
    *,
    contrasts: Mapping[str, Any] | pd.DataFrame | None = None,
    X_new: Any = None,
    offset: Any = None,
    prob: float = 0.95,
    draws: int = 1000,
    max_refits: int = 5,
    progress: bool | None = None,
) -> Sensitivity:
    """The mode, the posterior and the leave-one-out score under many priors and likelihoods.

    The study visits each of `alphas`, `scales` and `priors`, under each of `likelihoods`. Given none of the four, it
    visits three decades around the model's strength, and the Gaussian, Laplace and horseshoe with learned scales.

    Args:
        model: The model whose prior and likelihood are varied.
        alphas: Penalties for the model's family of prior, or for ridge if its prior is `Flat`.
        scales: Prior scales for that family; for the horseshoe, values of `global_scale`.
        priors: Other priors. A class or a name, such as `"laplace"`, is that family with its scale learned and the
            model's penalty factors.
        likelihoods: Likelihoods with the model's link, in place of its own.
        seed: The same seed gives the same study.
        n_jobs: How many fits run at once. It changes no result.
        contrasts: Linear combinations of the coefficients to follow too, as in `{"a - b": {"a": 1, "b": -1}}`.
        X_new: Rows whose fitted mean is followed too.
        offset: Their offset, if the model has one.
        prob: The probability of the equal-tailed intervals.
        draws: The draws from each of a refit's four chains.
        max_refits: A setting's rows of high Pareto k are refitted if there are at most this many.
        progress: Whether to show a bar. By default one appears on a terminal once a stage proves long.
    """
    require_model(model)
    require_n_jobs(n_jobs)
    require_count("draws", draws, 10)
    require_count("max_refits", max_refits, 0)
    plan = Plan(draws, seed=int(np.random.SeedSequence().generate_state(1)[0]) if seed is None else seed)
    quantities = Quantities.of(model._untuned, contrasts, X_new, offset)
    options = Options(quantities, np.insert(tails_of(prob), 1, 0.5), plan, max_refits, n_jobs, progress)
    with single_threaded_blas():
        settings = settings_of(model, alphas, scales, priors, likelihoods)
        sampled = sum(not setting.model._untuned.is_conjugate for setting in settings)
        require_memory(
            plan.draws * plan.chains * (sampled * model._untuned.problem.size + 6 * len(quantities.names)),
            f"The draws of {len(settings)} settings",
            "Ask for fewer settings, draws or predictions.",
        )
        outcomes = fit_all(settings, options)
        points = tipping_points(outcomes, options)
        scaling, scaling_doubts = _power_scaling(model, outcomes, options)
    by_setting = _by_setting(outcomes, model._untuned.problem.weights)
    doubts = [*_gathered(outcomes), *scaling_doubts]
    if is_tabulated(model._untuned.problem):
        by_setting = by_setting.assign(reliable=False, tied=by_setting["method"] != "failed")
        doubts.append(Doubt(BayesregWarning, f"elpd is unreliable, and rules no setting out: {TABULATED}"))
    table = _tidy(outcomes, by_setting, quantities)
    doubts += [Doubt(BayesregWarning, note) for note in points["note"].unique() if note]
    for doubt in doubts:
        warn(doubt.message, doubt.category)
    return Sensitivity(
        table=table,
        settings=by_setting,
        ranges=ranges_of(table),
        tipping_points=points,
        power_scaling=scaling,
        prob=float(prob),
        warnings=tuple(doubt.message for doubt in doubts),
        _own=_own_strength(model),
        _units=pd.Series(model._untuned.design.scale, list(model.features)),
    )


def _own_strength(model: Model) -> dict[str, float]:
    target = model._target
    if target.prior.fixed_alpha:
        return {"alpha": target.prior.fixed_alpha}
    if target.prior.ignores_sigma or not target.prior.is_convex:
        return {"scale": target.law.hyper_scale or target.law.constant}
    return {}


def _power_scaling(model: Model, outcomes: Sequence[Outcome], options: Options) -> tuple[pd.DataFrame, list[Doubt]]:
    """Of the model itself, whose draws the study may have already."""
    parts = (model.prior, model.likelihood)
    own = (one for one in outcomes if (one.setting.model.prior, one.setting.model.likelihood) == parts)
    run = next((one.anchor.run for one in own if one.method == "refit"), None)
    try:
        run = run or model._fit.sample(options.plan)
    except InputError as error:
        table = pd.DataFrame({"prior": np.nan, "likelihood": np.nan, "diagnosis": ""}, index=options.quantities.names)
        return table, [Doubt(BayesregWarning, f"Power scaling needs the model's own posterior. {error}")]
    complaint = run.convergence.complaint()
    doubts = [Doubt(ConvergenceWarning, f"Power scaling rests on doubtful draws: {complaint}.")] if complaint else []
    return power_scaling(model._fit.density, run.draws, options.quantities), doubts


def _by_setting(outcomes: Sequence[Outcome], weights: np.ndarray) -> pd.DataFrame:
    """Also adds a doubt to each outcome whose score is unreliable."""
    rows = []
    terms = np.array([one.scores.elpd if one.scores else np.full(weights.size, np.nan) for one in outcomes])
    for one, by_copy in zip(outcomes, terms, strict=True):
        setting, flagged = one.setting, int(one.scores.doubtful.sum()) if one.scores else 0
        if flagged:
            message = f"elpd is unreliable for {flagged} of the rows. Raise max_refits, or see that posterior's loo()."
            one.doubts.append(Doubt(BayesregWarning, message))
        alpha = one.mode.alpha if one.mode else setting.model.prior.fixed_alpha
        has_mixed = not (one.anchor and one.anchor.run.convergence.complaint())
        rows.append(
            {
                "prior": repr(setting.model.prior),
                "likelihood": repr(setting.model.likelihood),
                "grid": setting.axis or "",
                "alpha": np.nan if alpha is None else alpha,
                "scale": setting.value if setting.axis == "scale" else np.nan,
                "method": one.method,
                "pareto_k": one.weights.pareto_k if one.weights else np.nan,
                "ess": one.effective_size if one.anchor else np.nan,
                "elpd": weights @ by_copy,
                "se": standard_error(by_copy, weights),
                "reliable": bool(one.scores) and not flagged and has_mixed,
            }
        )
    table = pd.DataFrame(rows).rename_axis("setting")
    table = table.join(against_best(terms, weights, table["reliable"].to_numpy()))
    table["tied"] &= table["method"] != "failed"
    return table.assign(note=[" ".join(doubt.message for doubt in one.doubts) for one in outcomes])


def _tidy(outcomes: Sequence[Outcome], by_setting: pd.DataFrame, quantities: Quantities) -> pd.DataFrame:
    count = len(quantities.names)
    missing = np.full((len(COLUMNS), count), np.nan)
    summaries = np.hstack([missing if one.summary is None else one.summary for one in outcomes])
    modes = [
        quantities.values(one.mode._theta, one.mode.sigma or 0.0)[:, 0] + 0.0 if one.mode else missing[0]
        for one in outcomes
    ]
    columns = dict(zip(COLUMNS, summaries, strict=True), map=np.hstack(modes))
    columns |= {"feature": quantities.names * len(outcomes), "kind": np.tile(quantities.kinds, len(outcomes))}
    return by_setting.loc[by_setting.index.repeat(count)].reset_index().assign(**columns)[_TABLE]


def _gathered(outcomes: Sequence[Outcome]) -> Iterator[Doubt]:
    """One warning of each category for the whole study. Doubts that differ only in their numbers are told once."""
    found: dict[type[BayesregWarning], dict[str, list[tuple[Outcome, str]]]] = {}
    for outcome in outcomes:
        for category, message in outcome.doubts:
            wording = re.sub(r"\d[\d.,]*(e[-+]?\d+)?|'[^']*'(, )?", "", message)
            found.setdefault(category, {}).setdefault(wording, []).append((outcome, message))
    for category, kinds in found.items():
        sentences = []
        for cases in kinds.values():
            model, message = cases[0][0].setting.model, cases[0][1]
            first = f"prior {model.prior!r}, likelihood {model.likelihood!r}"
            where = (
                f"With {first}" if len(cases) == 1 else f"In {len(cases)} of {len(outcomes)} settings, as with {first}"
            )
            sentences.append(f"{where}: {message}")
        yield Doubt(category, " ".join(sentences))
