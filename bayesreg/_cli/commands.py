"""The commands. Each returns what is to be printed, and writes only the files that it was asked for."""

from __future__ import annotations

import argparse
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import bayesreg as br
from bayesreg._cli import output, parts
from bayesreg._cli.loading import load_model
from bayesreg._cli.options import GRIDS, PARTS, SAMPLING
from bayesreg._cli.prediction import predictions
from bayesreg._cli.recipe import Recipe
from bayesreg._compile import compile_all
from bayesreg._core.display import Section
from bayesreg._core.errors import InputError, require_choice
from bayesreg._data.design import SIGMA
from bayesreg._studies.arguments import tails_of
from bayesreg._studies.effects.tables import MARGINAL, RATIO, effect_name
from bayesreg._studies.summaries.own_terms import spreads_of


class Outcome(NamedTuple):
    text: str
    content: dict[str, Any]  # For --json. A value that takes work is a function, which only --json calls.
    passed: bool = True
    is_data: bool = False


_MOST_MODELS = 20


class _Answer(NamedTuple):
    result: Any
    sections: list[Section]
    content: dict[str, Any]
    table: pd.DataFrame  # For --csv.
    passed: bool


def run(arguments: argparse.Namespace) -> Outcome:
    if arguments.command == "compile":
        return _compile(arguments)
    if arguments.command == "predict":
        return _predict(arguments)
    recipe = Recipe.of(arguments)
    if arguments.command == "report":
        return _report(arguments, recipe)
    files = {f"--{name}": getattr(arguments, name, None) for name in ("out", "csv", "plot", "paper")}
    output.require_writable(files, recipe.inputs)
    if files["--paper"] is not None and getattr(arguments, "adjust", None) is not None:
        raise InputError("--paper shows the posterior's own intervals. Leave it out, or --adjust.")
    if arguments.effects is not None:
        require_choice("--effects", arguments.effects, [RATIO, MARGINAL])
    answer = _ANSWERS[arguments.command](arguments, recipe)
    intervals = _intervals(arguments) if arguments.command == "fit" else {}
    if arguments.effects is not None and arguments.command != "sensitivity":
        answer = _with_effects(answer, arguments.effects, intervals)
    if files["--paper"] is not None:
        output.write_paper(br.tabulate(answer.result, arguments.effects, **intervals), arguments.paper)
    if arguments.out is not None:
        br.save(answer.result, arguments.out, data=not arguments.without_rows)
    if arguments.csv is not None:
        output.write_csv(answer.table, arguments.csv)
    if arguments.plot is not None:
        output.write_plot(answer.result, arguments.plot)
    return Outcome(output.as_text(answer.sections), answer.content, answer.passed)


def _compile(arguments: argparse.Namespace) -> Outcome:
    compiled, folder = compile_all(arguments.jobs)
    text = f"Every model is ready. {'Compiled into' if compiled else 'The code was already in'} {folder}\n"
    return Outcome(text, {"compiled": compiled, "folder": str(folder)})


def _with_effects(answer: _Answer, kind: str, intervals: dict[str, Any]) -> _Answer:
    """They are printed last, and take the place of the coefficients in --csv."""
    effects = answer.result.effects(kind, **intervals)
    table = effects.to_frame("map") if isinstance(effects, pd.Series) else effects
    title = f"Each {effect_name(getattr(answer.result, 'mode', answer.result).likelihood, kind)}:"
    sections, content = [*answer.sections, title, table], answer.content | {"effects": effects}
    return answer._replace(sections=sections, content=content, table=_named(table))


def _fit(arguments: argparse.Namespace, recipe: Recipe) -> _Answer:
    if arguments.posterior:
        return _fit_posterior(arguments, recipe)
    for name in (*SAMPLING, "prob", "adjust"):
        if getattr(arguments, name) is not None:
            raise InputError(f"--{name} applies to the posterior, and fit finds the mode. Add --posterior.")
    mode = load_model(recipe).map()
    table = pd.DataFrame({"coef": mode._estimate.by_name}).assign(coef_std=_flat_coef_std(mode))
    sections = [*mode.model._shown(), *mode._sections()]
    return _Answer(mode, sections, _mode_content(mode), _with_spreads(table, mode), mode.certificate.converged)


def _flat_coef_std(mode: br.Mode) -> pd.Series:
    return pd.Series(np.ravel(mode.coef_std), mode._estimate.coef.index)


def _mode_content(mode: br.Mode) -> dict[str, Any]:
    names = ("coef", "intercept", "sigma", "alpha", "coef_std", "objective", "residual_scale", "theta", "cutpoints")
    content = {name: getattr(mode, name) for name in names}
    return content | {"certificate": dataclasses.asdict(mode.certificate)} | _context(mode)


def _fit_posterior(arguments: argparse.Namespace, recipe: Recipe) -> _Answer:
    intervals = _intervals(arguments)
    posterior = load_model(recipe).sample(**recipe.sampling)
    summary, sections = posterior.summary(**intervals), posterior._sections()
    if intervals:
        kind = "sandwich-adjusted" if arguments.adjust else "equal-tailed"
        facts = f"Method: {posterior.method}. Intervals are {100 * intervals.get('prob', 0.95):g}% and {kind}."
        shown = summary.drop(columns=["median", "mcse"]).round({"p_positive": 3, "ess_bulk": 0, "ess_tail": 0})
        sections = [sections[0], shown, facts, *([] if arguments.adjust else sections[3:])]
    means = summary["mean"]
    design = posterior._sample.design
    intercepts = means[design.intercept_names].to_numpy()
    intercept, cutpoints = design.labelled_intercepts(intercepts if posterior.classes else intercepts.sum())
    content = {
        "coef": design.labelled(means[list(design.features)].to_numpy(), "coef"),
        "intercept": intercept,
        "cutpoints": cutpoints,
        "sigma": means.get(SIGMA),
        "alpha": posterior._sample.alpha,
        "theta": _median_theta(posterior),
        "summary": summary,
        "method": posterior.method,
        "seed": posterior.seed,
    }
    if any(block.prior.selects and block.entries.size for block in posterior._sample.blocks):
        content |= {"inclusion": posterior.inclusion, "models": posterior.models.head(_MOST_MODELS)}
    sections = [*posterior.model._shown(), *sections]
    has_mixed = posterior._sample.convergence.complaint() is None
    return _Answer(
        posterior,
        sections,
        content | _context(posterior),
        _with_spreads(summary, posterior, intervals.get("prob", 0.95)),
        has_mixed,
    )


def _median_theta(posterior: br.Posterior) -> float | None:
    draws = posterior._sample.learned.get("theta")
    return getattr(posterior.likelihood, "theta", None) if draws is None else float(np.median(draws))


def _crosscheck(arguments: argparse.Namespace, recipe: Recipe) -> _Answer:
    model = load_model(recipe)
    posterior = model.sample(**recipe.sampling)
    check = br.crosscheck(model, posterior=posterior, reference=arguments.reference, **recipe.given("seed"))
    content = {"verdict": check.verdict, "table": check.table, "checks": check.checks, "seed": posterior.seed}
    content |= {"mode": _mode_content(check.mode)} | _context(posterior)
    sections = [*model._shown(), *check._sections()]
    return _Answer(check, sections, content, _named(check.table), check.verdict == "pass")


def _sensitivity(arguments: argparse.Namespace, recipe: Recipe) -> _Answer:
    options = _settings(arguments, recipe.study)
    if arguments.contrast:
        options["contrasts"] = {text: parts.read_value(text) for text in arguments.contrast}
    options |= recipe.given("seed", "draws") | _intervals(arguments)
    study = br.sensitivity(load_model(recipe), n_jobs=arguments.jobs, effects=arguments.effects, **options)
    names = ("table", "settings", "ranges", "tipping_points", "power_scaling", "prob")
    content = {name: getattr(study, name) for name in names} | {"prior": recipe.prior, "likelihood": recipe.likelihood}
    content |= {} if study.inclusion is None else {"inclusion": study.inclusion}
    content |= {"term": options.get("term"), "priors": options.get("priors")}
    return _Answer(study, study._shown(), content, study.table, "failed" not in set(study.settings["method"]))


def _settings(arguments: argparse.Namespace, stored: dict[str, Any]) -> dict[str, Any]:
    """What `sensitivity` is to visit: the file's [sensitivity], in which a flag replaces the key of its name."""
    flags: dict[str, Any] = {name: _numbers(f"--{name}", getattr(arguments, name)) for name in GRIDS}
    flags |= {f"{kind}s": _tables(kind, getattr(arguments, f"{kind}s")) for kind in PARTS}
    options = stored | {name: value for name, value in flags.items() if value is not None}
    for kind in (kind for kind in PARTS if f"{kind}s" in options):
        tables = options[f"{kind}s"]
        if isinstance(tables, dict):
            options[f"{kind}s"] = {label: _family(kind, table) for label, table in tables.items()}
        else:
            options[f"{kind}s"] = [_family(kind, table) for table in tables]
    return options | ({"term": parts.term_of(options["term"])} if "term" in options else {})


def _tables(kind: str, words: list[str] | None) -> Any:
    """The words of --priors or --likelihoods as a file has them. If one prior has a label, the others are their own."""
    pairs = [parts.read_labelled(name) for word in words or () for name in parts.split_commas(word)]
    if all(label is None for label, _ in pairs):
        return [{"name": name} for _, name in pairs] or None
    tables = {name if label is None else label: {"name": name} for label, name in pairs}
    if kind != "prior" or len(tables) < len(pairs):
        raise InputError("Only --priors takes labels, and each once, as in --priors 'sceptical=informative(sd=0.3)'.")
    return tables


def _family(kind: str, table: dict[str, Any]) -> Any:
    """A bare name stays a name, to which the study lends the model's penalty factors."""
    if kind == "prior" and parts.is_scale_prior(table.get("name")):
        return parts.scale_of(table if len(table) > 1 else table["name"])
    if list(table) == ["name"] and "(" not in table["name"]:
        return parts.family_of(kind, table["name"]).name
    return parts.build_prior(table, {}, {}) if kind == "prior" else parts.build(kind, table, {})


def _numbers(flag: str, words: list[str] | None) -> list[Any] | None:
    try:
        return None if words is None else [float(piece) for word in words for piece in word.split(",") if piece]
    except ValueError:
        raise InputError(f"{flag} takes numbers, as in {flag} 0.1 1 10, not {' '.join(words or ())!r}.") from None


def _report(arguments: argparse.Namespace, recipe: Recipe) -> Outcome:
    path = f"{Path(arguments.source).stem}-report.html" if arguments.out is None else arguments.out
    output.require_writable({"--out": path}, recipe.inputs)
    options = {"title": arguments.title, "skip": arguments.skip or (), "n_jobs": arguments.jobs}
    report = br.report(load_model(recipe), path, **options, **recipe.given("seed", "draws"))
    content = {name: getattr(report, name) for name in ("path", "verdict", "findings", "missing")}
    passed = report.verdict == "pass" or (report.verdict is None and "crosscheck" in options["skip"])
    return Outcome(output.as_text(report._sections()), content, passed)


def _predict(arguments: argparse.Namespace) -> Outcome:
    inputs = [Path(arguments.fit), Path(arguments.table)]
    output.require_writable({"--out": arguments.out}, inputs, out_is_table=True)
    table = predictions(arguments, _intervals(arguments))
    if arguments.out is None:
        return Outcome(output.as_csv(table), {"predictions": table}, is_data=True)
    output.write_csv(table, arguments.out)
    return Outcome(f"Wrote {len(table):,} predictions to {arguments.out}.\n", {"predictions": table})


def _intervals(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {name: value for name in ("prob", "adjust") if (value := getattr(arguments, name, None)) is not None}
    tails_of(given.get("prob", 0.95))
    require_choice("--adjust", given.get("adjust", "sandwich"), ["sandwich"])
    return given


def _context(fit: br.Mode | br.Posterior) -> dict[str, Any]:
    design = fit._answer.design
    content = {"prior": fit.prior, "likelihood": fit.likelihood, "response": design.response, "labels": design.labels}
    if design.groups:
        content["groups"] = lambda: spreads_of(fit._answer, tails_of(0.95)).drop(columns="levels")
    return content | {"classes": fit.classes, "rows": design.n_rows, "blocks": lambda: fit.blocks}


def _with_spreads(table: pd.DataFrame, fit: br.Mode | br.Posterior, prob: float = 0.95) -> pd.DataFrame:
    """A table by name, and under it the groups' sds and correlations, and any inclusion probabilities."""
    if fit._answer.design.groups:
        spreads = spreads_of(fit._answer, tails_of(prob)).drop(columns="levels").rename(columns={"value": "coef"})
        table = pd.concat([table, spreads])
    if isinstance(fit, br.Posterior) and fit._sample.target.selects:
        table = pd.concat([table, fit.inclusion.add_prefix("inclusion of ").to_frame("mean")])
    return _named(table)


def _named(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename_axis("name").reset_index()


_ANSWERS: dict[str, Callable[[argparse.Namespace, Recipe], _Answer]] = {
    "fit": _fit,
    "crosscheck": _crosscheck,
    "sensitivity": _sensitivity,
}
