"""The sections of the page. Each is a function of the subject, and hands its findings to the top of the page."""

from __future__ import annotations

import platform
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg._api.printing import likelihood_note
from bayesreg._api.sensitivity import sensitivity
from bayesreg._core.errors import listed
from bayesreg._data.design import INTERCEPT, SIGMA
from bayesreg._engine.blocks import Block
from bayesreg._plots.columns import MOST_ROWS, numbering
from bayesreg._report.findings import Finding, effects, movement, survival
from bayesreg._report.markup import Html, joined, note, numbers, picture, prose, slider, table, tag
from bayesreg._report.outlier_slider import outlier_positions
from bayesreg._report.penalty_slider import penalty_positions
from bayesreg._report.subject import Subject
from bayesreg._version import __version__
from bayesreg.diagnostics import conditioning, influence, probes, stability
from bayesreg.priors import Informative
from bayesreg.priors._base import DEFAULT_BLOCK

_LIBRARIES = ("numpy", "scipy", "pandas", "numba", "formulaic", "matplotlib")
_MOST_BELIEFS = 3  # Each costs a study of its own.
_TONES = {"pass": "good", "inconclusive": "warn", "fail": "bad"}


class Part(NamedTuple):
    body: Html
    findings: tuple[Finding, ...] = ()


def _lead(text: str) -> Html:
    return tag("p", text, class_="lead")


def _model(subject: Subject) -> Part:
    return Part(prose(subject.model._shown()[1:]))


def _crosscheck(subject: Subject) -> Part:
    check = subject.check
    features, doubts = subject.ordinary + subject.own_blocks, check._warnings()
    is_along = len(features) > MOST_ROWS and numbering(features) is not None
    height = 4.4 if is_along else 1.4 + min(0.36 * len(features), 8.0)
    caption = "Each coefficient's posterior, with the mode marked. The table has them in the columns' own units."
    shown = check._folded.round({"shift": 2, "p_positive": 3})
    body = [
        _lead("The mode is the penalised estimate. The posterior is the same model's account of what is uncertain."),
        picture(check.plot, caption, height=height) if features else None,
        table(shown if (shown["note"] != "").any() else shown.drop(columns="note")),
        prose([check._spreads()]),
        prose([" ".join(check.mode._estimate.remarks), likelihood_note(check.mode.likelihood)]),
        tag("p", check._conclusion()),
        table(check.checks.rename_axis(None)),
        *map(note, doubts),
    ]
    findings = [
        *map(Finding, effects(check)),
        Finding(" ".join(check._findings())),
        Finding(check._conclusion(), _TONES[check.verdict]),
        *(Finding(doubt, "warn") for doubt in doubts),
    ]
    return Part(joined(body), tuple(findings))


def _terms(subject: Subject) -> Part:
    design = subject.model._regression.dataset.design
    kinds = (
        ("smooth", design.smooths, "What {!r} adds to the fit, with its 95% band."),
        ("groups", design.groups, "How far each level of {!r} lies from the average, with its 95% interval."),
    )
    pictures = (
        picture(partial(subject.check.plot, kind=kind, term=block), caption.format(block))
        for kind, terms, caption in kinds
        for term in terms
        for block in term.blocks
    )
    return Part(joined(pictures))


def _penalty(subject: Subject) -> Part:
    subject.require_few_levels()
    draws = subject.refit_draws
    values = penalty_positions(subject.mode._estimate, subject.seed, draws, subject.n_jobs, subject.progress)
    hidden = f" These are the {len(values['names'])} largest." if len(values["names"]) < values["total"] else ""
    keys = [("of-mode", "◆", "mode"), ("of-mode", "◇", "mode, exactly 0"), ("of-posterior", "●", "posterior median")]
    body = [
        _lead(
            "The same data and likelihood under ridge and under the lasso, with priors of equal variance. "
            f"As α grows the lasso's mode drops coefficients one by one. Its posterior drops none.{hidden}"
        ),
        tag("div", slider("alpha", "Penalty α", len(values["lasso"]), values["start"]), class_="controls"),
        tag("div", tag("div", id="ridge"), tag("div", id="lasso"), class_="pair"),
        tag(
            "p",
            *(joined([tag("b", mark, class_=colour), text]) for colour, mark, text in keys),
            f" and 95% interval, from 4 × {draws:,} draws",
            class_="key",
        ),
        tag("noscript", note("This chart needs JavaScript.", "quiet")),
        numbers("penalty", values),
    ]
    return Part(joined(body))


def _outlier(subject: Subject) -> Part:
    values = outlier_positions(subject.mode._estimate, subject.seed)
    total, used = subject.mode._estimate.design.n_rows, len(values["x"])
    controls = [
        slider("size", "Outlier's size", len(values["sizes"]), len(values["sizes"]) - 2),
        slider("delta", "Huber's δ", len(values["thresholds"]), values["thresholds"].index(1.345)),
        slider("nu", "Student-t's ν", len(values["degrees"]), values["degrees"].index(4)),
    ]
    body = [
        _lead(
            f"Suppose that row {values['label']!r} were mistyped. The line on {values['feature']!r} is refitted "
            f"without a penalty{f' to {used:,} rows drawn at random' * (used < total)}, with any other coefficients "
            "held at the mode. Least squares follows the typo. Huber caps its pull and Student-t lets it go, until a "
            "large δ or ν turns them back into least squares."
        ),
        tag("div", *controls, class_="controls"),
        tag("div", tag("div", id="lines"), tag("div", id="slopes"), class_="pair"),
        tag("div", id="readout", class_="table"),
        tag("noscript", note("This chart needs JavaScript.", "quiet")),
        numbers("outlier", values),
    ]
    return Part(joined(body))


def _study(lead: str, result: Any, caption: str, height: float = 4.4) -> Html:
    """A result as it prints and draws itself."""
    title, *rest = result._sections()
    return joined([_lead(lead), picture(result.plot, caption, height=height), tag("h3", title), prose(rest)])


def _diagnostic(lead: str, result: Any, caption: str) -> Part:
    """Its warnings and its first finding go to the top of the page."""
    warned = getattr(result, "warnings", ())
    findings = (Finding(text, "warn" if text in warned else "plain") for text in [*warned, *result.findings[:1]])
    return Part(_study(lead, result, caption), tuple(findings))


def _height(subject: Subject) -> float:
    return float(np.clip(1.8 + 0.28 * len(subject.ordinary), 3.4, 7))


def _sensitivity(subject: Subject) -> Part:
    """A study of the default block's prior, or else the largest block's, and one of each belief about a term."""
    *named, default = subject.model._regression.blocks
    main = default if default.columns.members.size or not named else max(named, key=lambda block: block.entries.size)
    beliefs = [block for block in named if isinstance(block.prior, Informative) and block is not main]
    parts = [_block_sensitivity(subject, block, bool(named)) for block in [main, *beliefs[:_MOST_BELIEFS]]]
    left = [block.name for block in beliefs[_MOST_BELIEFS:]]
    rest = note(f"The priors on {listed(left)} were not varied. See br.sensitivity(model, term=...).") if left else None
    return Part(joined([*(part.body for part in parts), rest]), tuple(part.findings[0] for part in parts))


def _block_sensitivity(subject: Subject, block: Block, is_one_of_several: bool) -> Part:
    options: dict[str, Any] = {"draws": subject.refit_draws, "progress": subject.progress}
    is_default = block.name == DEFAULT_BLOCK
    if subject.is_large:  # The default study also fits a horseshoe, and refits the rows that reweighting cannot score.
        alpha = subject.mode.alpha if is_default else block.prior.fixed_alpha
        if not isinstance(block.prior, Informative) and block.name not in subject.own_blocks:
            options |= {"alphas": alpha * np.logspace(-1, 1, 7)} if alpha else {"priors": ["gaussian", "laplace"]}
        options["max_refits"] = 0
    term = block.name if is_one_of_several else None
    study = sensitivity(subject.model, term=term, seed=subject.seed, n_jobs=subject.n_jobs, **options)
    where = "" if term is None else " on the terms without one of their own" if is_default else f" on {term!r}"
    body = _study(f"Do the conclusions survive another prior{where}?", study, "The answers as the prior changes.")
    return Part(body, (survival(study.ranges.drop([INTERCEPT, SIGMA], errors="ignore"), study.settings, where),))


def _residuals(subject: Subject) -> Part:
    captions = {
        "fitted": "Observed against fitted, at the mode.",
        "residuals": "A curve or a funnel here is something that the model misses.",
        "qq": "Points outside the band suggest another likelihood.",
    }
    pictures = (picture(partial(subject.mode.plot, kind=kind), text, 3.6, 3.6) for kind, text in captions.items())
    return Part(tag("div", *pictures, class_="pair"))


def _influence(subject: Subject) -> Part:
    subject.require_few_levels()
    return _diagnostic(
        "Does any one row steer the fit?", influence(subject.mode), "Rows far to the right have unusual x."
    )


def _conditioning(subject: Subject) -> Part:

    lead = "Which combinations of the columns do the data determine, and which are left to the prior?"
    return _diagnostic(lead, conditioning(subject.model, resamples=0), "The information in each direction.")


def _stability(subject: Subject) -> Part:
    subject.require_few_levels()
    found = stability(subject.model, resamples=subject.resamples, seed=subject.seed, n_jobs=subject.n_jobs)
    lead = "Would another sample have given the same variables and signs?"
    body = _study(lead, found, "Resamples beside the posterior.", _height(subject))
    return Part(body, (Finding(" ".join(found.findings[:2])),))


def _probes(subject: Subject) -> Part:
    subject.require_few_levels()
    found = probes(subject.model, resamples=subject.resamples, seed=subject.seed, n_jobs=subject.n_jobs)
    lead = "What moves when the data are disturbed and the model is refitted?"
    body = _study(lead, found, "How far the mode moved, in posterior sds.", _height(subject))
    return Part(body, (movement(found.summary),))


def _record(subject: Subject) -> Part:
    facts = {"seed": str(subject.seed), "draws": f"4 chains of {subject.draws:,}"}
    if "posterior" in vars(subject):
        facts["sampler"] = subject.posterior.method
    facts |= {
        "written": datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        "bayesreg": __version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "libraries": ", ".join(f"{name} {metadata.version(name)}" for name in _LIBRARIES),
    }
    return Part(table(pd.DataFrame({"": facts})))


SECTIONS: dict[str, tuple[str, Callable[[Subject], Part]]] = {
    "model": ("Model", _model),
    "crosscheck": ("Cross-check", _crosscheck),
    "terms": ("Groups and curves", _terms),
    "sensitivity": ("Sensitivity", _sensitivity),
    "penalty": ("Ridge and lasso", _penalty),
    "outlier": ("One outlier", _outlier),
    "residuals": ("Residuals", _residuals),
    "influence": ("Influence", _influence),
    "conditioning": ("Conditioning", _conditioning),
    "stability": ("Stability", _stability),
    "probes": ("Probes", _probes),
    "record": ("Versions", _record),
}
