"""Whether the conclusions survive another prior, another sample or changed data, and overlap among the predictors."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesreg import likelihoods
from bayesreg._api.model import Model
from bayesreg._api.sensitivity import Sensitivity, sensitivity
from bayesreg._core.errors import BayesregWarning, gist
from bayesreg._engine.blocks import Block
from bayesreg._engine.regression import Regression
from bayesreg._plots.columns import MOST_ROWS, largest
from bayesreg._plots.diagnostics import PROBES
from bayesreg._plots.style import plain
from bayesreg._report.bars import share_bar
from bayesreg._report.findings import CAUTION, CHECKED, Finding, Part, absent, caution
from bayesreg._report.markup import Html, joined, note, paragraphs, table, tag
from bayesreg._report.pictures import picture
from bayesreg._report.subject import Subject
from bayesreg._report.wording import counted, digits_for, for_reader, named, number, percent
from bayesreg._studies.diagnostics.changes import Variables
from bayesreg._studies.summaries.own_terms import mean_squares
from bayesreg.diagnostics import conditioning, probes, stability
from bayesreg.priors import Gaussian, Informative
from bayesreg.priors._base import DEFAULT_BLOCK

_MOST_BELIEFS = 3  # Each costs a study of its own.
_LARGE_VIF = 10
_STEADY = 0.9
_SLIGHT = 0.25  # A move, as a share of the effect itself.


def other_priors(subject: Subject) -> Part:
    """A study of the default block's prior, or else the largest block's, and one of each belief about a term."""
    *own, default = subject.model._regression.blocks
    main = default if default.columns.members.size or not own else max(own, key=lambda block: block.entries.size)
    beliefs = [block for block in own if isinstance(block.prior, Informative) and block is not main]
    body, findings = [], []
    for block in [main, *beliefs[:_MOST_BELIEFS]]:
        study, is_default = _study(subject, block, bool(own)), block.name == DEFAULT_BLOCK
        where = "" if not own else " on the ordinary coefficients" if is_default else f" on '{block.name}'"
        found = list(survival(study, subject.clear, where))
        body += [tag("h3", f"The prior{where}") if own else None, _study_body(subject, study, found)]
        findings += found
    if left := [block.name for block in beliefs[_MOST_BELIEFS:]]:
        body.append(note(f"The priors on {named(left)} were not varied.", "quiet"))
    lead = (
        "The model is refitted under weaker, stronger and differently shaped priors. A prior counts as plausible "
        "unless it predicts clearly worse than the best, or is so strong that the data reject it."
    )
    return Part(lead, joined(body), tuple(findings))


def _study(subject: Subject, block: Block, is_one_of_several: bool) -> Sensitivity:
    options: dict[str, Any] = {"draws": subject.refit_draws, "progress": subject.progress}
    if subject.is_large:  # The default study also fits a horseshoe, and refits the rows that reweighting cannot score.
        alpha = subject.mode.alpha if block.name == DEFAULT_BLOCK else block.prior.fixed_alpha
        if not isinstance(block.prior, Informative) and block.name not in subject.own_blocks:
            options |= {"alphas": alpha * np.logspace(-1, 1, 7)} if alpha else {"priors": ["gaussian", "laplace"]}
    if subject.is_large or subject.own_blocks:
        options["max_refits"] = 0
    if subject.ratio and subject.ordinary:
        options["effects"] = "ratio"
    term = block.name if is_one_of_several else None
    with warnings.catch_warnings(action="ignore", category=BayesregWarning):  # `_doubts` words them.
        return sensitivity(subject.model, term=term, seed=subject.seed, n_jobs=subject.n_jobs, **options)


def _doubts(subject: Subject, study: Sensitivity) -> Iterator[str]:
    """Its warnings, but for those that the page has elsewhere or that concern figures it does not show."""
    said = {gist(text) for text in subject.mode.warnings}
    for message in study.warnings:
        doubt = re.sub(r"^(In|With) .*?”: ", "", message)
        if "R-hat" in doubt or "ESS" in doubt:
            yield "In some of these refits the simulation had not settled, so their figures are rough."
        elif gist(doubt) not in said and not doubt.startswith(("elpd", "Power scaling")):
            yield f"{'Under some of these priors: ' * (doubt != message)}{for_reader(doubt)}"


def _followed(study: Sensitivity) -> pd.DataFrame:
    """Its ranges, but for the intercept's and σ's."""
    kinds = study.table.drop_duplicates("feature").set_index("feature")["kind"]
    return study.ranges[~kinds[study.ranges.index].isin(["intercept", "sigma"])]


def survival(study: Sensitivity, clear: list[str], where: str = "") -> Iterator[Finding]:
    """What becomes of the effects that are `clear` in the model itself. `where` says what the priors are on."""
    ranges, settings = _followed(study), study.settings
    count = (settings["plausible"] | settings["stated"]).sum()
    tried = f"Of {len(settings)} priors tried{where}, {count} {'is' if count == 1 else 'are'} plausible."
    reading = ranges["reading"].reindex(clear).dropna()
    holds, fades = reading.str.startswith("clearly"), reading.str.contains("not always|no clear effect")
    sentences = [tried]
    if holds.any():
        sentences.append(f"Under all of those the effect stays clear for {named(reading.index[holds])}.")
    if fades.any():
        sentences.append(f"Under some it is no longer clear for {named(reading.index[fades])}.")
    gained = ranges.drop(reading.index).query("reading.str.contains('clearly|under some|changes')", engine="python")
    if len(gained) and not clear:
        sentences.append(f"Under some an effect becomes clear for {named(gained.index)}.")
    elif not clear and len(study._units):
        sentences.append("None of those makes an effect clear.")
    if doubtful := (~settings["reliable"]).sum() * settings["elpd"].notna().any():  # A partial likelihood scores none.
        sentences.append(f"For {doubtful} of the priors, how well they predict could not be judged reliably.")
    is_reversed = ~holds & ~fades & (reading != "no fit")
    yield Finding(CHECKED, " ".join(sentences), "good" if len(reading) and holds.all() and not doubtful else "plain")
    if is_reversed.any():
        yield caution(f"Some plausible priors{where} reverse the direction of {named(reading.index[is_reversed])}.")


def _study_body(subject: Subject, study: Sensitivity, findings: list[Finding]) -> Html:
    ranges = _followed(study)
    # The effects that matter most come first: those whose prior is varied, and then the clear ones.
    order = [*study._varied[: 3 * (len(study._varied) <= 3)], *subject.clear, *ranges.sort_values("shift").index[::-1]]
    order = [name for name in dict.fromkeys(order) if name in ranges.index]
    shown = ranges[ranges.index.isin(order[:MOST_ROWS])]

    counted_rows = study.table[study.table["plausible"] | study.table["stated"]]
    ends = counted_rows.groupby("feature")["median"].agg(["min", "max"]).reindex(shown.index)
    lines = (
        [name, *(number(end, min(digits_for(pair, subject.null), 5)) for end in pair), shown["reading"][name]]
        for name, *pair in ends.itertuples()
    )
    in_doubt = [name for name in order if "not always" in ranges["reading"][name] or "some" in ranges["reading"][name]]
    body: list[str | None] = [
        *(note(one.text) if one.topic == CAUTION else paragraphs(one.text) for one in findings),
        table("Other priors", ["", "lowest estimate", "highest estimate", "under plausible priors"], lines, words=(3,)),
        paragraphs(f"These are {len(shown)} of {len(ranges):,}." * (len(shown) < len(ranges))),
    ]
    for name in dict.fromkeys([*order[:1], *in_doubt[:2]]):
        has_grid = study.settings["grid"].ne("").sum() > 1
        drawn = "The line is the mode, the dashes the mean, and the shading the 95% interval. " * bool(has_grid)
        height = 3.6 if has_grid else 1.4 + 0.34 * len(study.settings)
        told = re.sub(r" The estimate .*?\.(?= [A-Z]|$)", "", ranges["conclusion"][name])  # The table has its range.
        body.append(picture(partial(_draw, subject, study, name), f"{drawn}'{name}': {told}", height))
    return joined([*body, *(note(text, "quiet") for text in dict.fromkeys(_doubts(subject, study)))])


def _draw(subject: Subject, study: Sensitivity, name: str, ax: Axes) -> None:
    study.plot(ax, features=name)
    label = plain(subject.relabelled(name))
    if ax.get_xlabel() == "α":
        ax.set(xlabel="α: from a weak prior to a strong one", ylabel=f"{study._effect or 'effect'} of {label}")
        ax.get_legend().get_texts()[0].set_text(label)  # type: ignore[union-attr]


def other_samples(subject: Subject) -> Part:
    if not subject.ordinary:
        return Part("", Html())
    subject.require_few_levels()
    found = stability(subject.model, resamples=subject.resamples, seed=subject.seed, n_jobs=subject.n_jobs)
    refits = found.refits
    if subject.by_class:  # The page's effects are against the first class.
        pairs = {name: f"{column}[{subject.classes[0]}]" for name, (column, _) in subject.by_class.items()}
        refits = pd.DataFrame({name: refits[name] - refits[first] for name, first in pairs.items() if name != first})
    shares = pd.DataFrame({"up": (refits > 0).mean(), "down": (refits < 0).mean(), "zero": (refits == 0).mean()})
    agreement, has_zeros = shares[["up", "down"]].max(axis=1), bool(shares["zero"].any())
    rows = shares.iloc[largest(agreement.to_numpy()), : 2 + has_zeros]
    lines = ([name, *(f"{share:.0%}" for share in row), share_bar(agreement[name])] for name, *row in rows.itertuples())
    heads = ["", "upwards", "downwards", *["dropped"] * has_zeros, "agreement"]
    checked = agreement.reindex(subject.clear).dropna()
    findings = []
    if (unsteady := checked.index[checked < _STEADY]).size:
        event = "drop or reverse" if has_zeros else "reverse"
        findings.append(
            caution(f"Another sample could well {event} {named(unsteady)}: over a tenth of the resamples do.")
        )
    elif checked.size:
        findings.append(absent("a clear effect that another sample would reverse"))
    body = [
        *(note(one.text) for one in findings if one.topic == CAUTION),
        table("Resamples", heads, lines),
        paragraphs(
            f"These are the {len(rows)} steadiest of {len(shares):,}." * (len(rows) < len(shares)),
            f"{counted(found.failed, 'resample')} could not be fitted." * bool(found.failed),
            "Rows are resampled and groups are not, so other groups would vary more." * bool(subject.design.groups),
        ),
    ]
    lead = (
        f"Would another sample have given the same directions? The mode is refitted to {len(found.refits)} resamples, "
        "and the table counts which way each effect points in them."
    )
    return Part(lead, joined(body), tuple(findings))


_MOVES = {
    "influential": "Without the few most influential rows, {} moves by {} times its uncertainty (sd).",
    "early": "The first and second halves of the rows disagree: in one, {} moves by {} times its uncertainty (sd). If "
    "the rows are in order of time, the relation may be changing.",
    "merged": "If rare categories are merged, {} moves by {} times its uncertainty (sd).",
    "noise": "Small errors in measuring the predictors would move {} by {} times its uncertainty (sd).",
    "bootstrap": "From one resample to the next, {} varies {} times as much as its interval suggests.",
}


def _why_halves_differ(subject: Subject) -> str | None:
    """Without any drift. A number that the rows are sorted by may be time itself, so it is no such reason."""
    if subject.design.n_rows < 4 * len(subject.ordinary):
        return "Half of the rows are too few for this many predictors."
    given = Variables(subject.model._regression.dataset)
    for name in (name for name in given.names if name not in given.measured):
        codes, levels = pd.factorize(given.column(name))
        if len(levels) > 1 and np.all(np.diff(codes) >= 0):
            return f"The rows are sorted by '{name}', so the halves are not alike."
    return None


def _strengths(subject: Subject) -> pd.Series:
    """Each effect's size in posterior sds; that of a group effect or a smooth by root mean squares."""
    sample = subject.posterior._sample
    design, coef = sample.design, sample.design.to_user(sample.draws.thinned(200).theta)[1]
    mean = coef.mean(axis=0)
    of_columns = pd.Series(mean**2, design.features) / coef.var(axis=0)
    of_blocks = pd.Series(mean_squares(design, mean[None])) / pd.Series(mean_squares(design, coef - mean))
    return pd.concat([of_columns, of_blocks.astype(float)]).fillna(0) ** 0.5


def _mattering(strengths: pd.Series) -> pd.Series:
    """The least move that matters, in sds: a good part of a clear effect, or enough to make another one clear."""
    return (_SLIGHT * strengths).where(strengths > 2, 2.0)


def changed_data(subject: Subject) -> Part:
    subject.require_few_levels()
    found = probes(subject.model, resamples=subject.resamples, seed=subject.seed, n_jobs=subject.n_jobs)
    # An intercept is the fit where every predictor is 0, which is seldom of interest and often far from the data.
    shifts = found.table.loc[
        found.table.index.isin([*(subject.by_class or subject.ordinary), *subject.own_blocks])
    ].abs()
    if shifts.empty:
        return Part("", Html())
    unlike, strengths = _why_halves_differ(subject), _strengths(subject)[shifts.index]
    lines, worst = [], dict[str, tuple[float, str]]()
    for key, said in zip(found.summary.index, found.findings, strict=True):
        if shifts[key].isna().all():
            lines.append([PROBES[key], "", "", for_reader(said)])
            continue
        if key in ("early", "late") and unlike:
            lines.append([PROBES[key], "", "", unlike])
            continue
        limit = found.summary["limit"][key]
        # With many rows, the least bias is many sds. Only halves and resamples have limits that allow for that.
        least = limit if key in ("early", "late", "bootstrap") else np.maximum(limit, _mattering(strengths))
        counted_moves = shifts[key][shifts[key] > least]
        name = (counted_moves if len(counted_moves) else shifts[key]).idxmax()
        size = shifts[key][name]
        remark = ": beyond the limit" if len(counted_moves) else ": too little to matter" if size > limit else ""
        lines.append([PROBES[key], number(size, 2), number(limit, 2), f"{name}{remark}"])
        if len(counted_moves):
            topic = "early" if key == "late" else key
            worst[topic] = max(worst.get(topic, (0.0, "")), (size, name))
    findings = [caution(_MOVES[key].format(f"'{name}'", f"{size:.1f}")) for key, (size, name) in worst.items()]
    body = [
        *(note(finding.text) for finding in findings),
        table("Changed data", ["change", "largest move, in sds", "limit", "what moves most"], lines, words=(3,)),
    ]
    lead = (
        "The data are changed in ways that should not matter, and the mode is refitted. Each move is measured against "
        "the effect's own uncertainty, its posterior sd. Beyond the limit, it is worth a look."
    )
    return Part(lead, joined(body), tuple(findings or [absent("undue movement when the data are disturbed")]))


def overlap(subject: Subject) -> Part:
    lead = "Can the data tell the predictors' effects apart?"
    if len(subject.ordinary) < 2:
        return Part(lead, Html())
    model = subject.model
    if subject.classes:  # Overlap is a matter of the columns, of which several classes would make several copies.
        model = Model._of(Regression(model._regression.coded, Gaussian(alpha=1.0), likelihoods.Gaussian()))
    found = conditioning(model, resamples=0)
    vif = found.vif.sort_values(ascending=False, kind="stable")
    inflated, finding = vif.index[vif > _LARGE_VIF], absent("predictors that overlap heavily")
    if np.isinf(vif).any():
        alike = named(vif.index[np.isinf(vif)])
        finding = caution(f"The data alone cannot tell apart the effects of {alike}, so the prior shares them out.")
    elif len(inflated):
        finding = caution(
            f"The predictors overlap: {named(inflated)} can be largely predicted from the others. Such effects are "
            "hard to tell apart and lean on the prior, though predictions do not suffer."
        )
    shown = vif[np.isfinite(vif)].head(MOST_ROWS // 2)
    lines = ([name, number(value), percent(1 - 1 / value)] for name, value in shown.items())
    body = [
        note(finding.text) if len(inflated) else paragraphs(f"No variance inflation is above {_LARGE_VIF}."),
        paragraphs(*(f"Correlations of 0.8 or more link {named(group)}." for group in found.groups[:5])),
        table("Overlap", ["", "variance inflation", "share predicted by the others"], lines) if len(shown) else None,
        paragraphs(f"These are the {len(shown)} largest." * (0 < len(shown) < len(vif))),
    ]
    return Part(lead, joined(body), (finding,))
