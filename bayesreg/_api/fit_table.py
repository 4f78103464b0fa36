"""One fit or several side by side, as a table for a paper and as one plot."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg._api.crosscheck import CrossCheck
from bayesreg._api.inference import Inference
from bayesreg._api.model import Mode, Posterior
from bayesreg._core import typeset
from bayesreg._core.display import Printable, Section
from bayesreg._core.errors import InputError, require_choice, require_count
from bayesreg._core.progress import shows_progress
from bayesreg._data.classes import ClassDesign
from bayesreg._engine.answers import Answer
from bayesreg._plots.columns import column_units
from bayesreg._studies.arguments import as_list, tails_of
from bayesreg._studies.effects.tables import RATIO, effect_name, effects_of_draws, exponential, ratio_rows
from bayesreg._studies.summaries.own_terms import spreads_of, without_own_columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_Fit = Mode | Posterior | Inference
_VALUES = ["estimate", "lower", "upper"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FitTable(Printable):
    """Estimates and intervals of one fit or several, from `tabulate`.

    Attributes:
        table: A row for each fit and quantity: `fit`, `feature`, its `label` in words, `estimate`, `lower`, `upper`,
            and `is_effect`, which is False for the intercept and for scales.
        quantity: What the estimates are, such as `"odds ratio"`.
        note: The sentences under the table, on what its numbers are and on each fit's model.
    """

    table: pd.DataFrame
    quantity: str
    note: str
    _fits: tuple[str, ...]
    _are_ratios: bool
    _units: pd.Series | None  # By feature, the spread that puts coefficients on one scale.

    def to_markdown(self, caption: str | None = None, digits: int | None = None) -> str:
        """A pipe table. `digits` is the number of decimals; by default each row has those that its intervals need."""
        return typeset.markdown(self._rows(digits), self.note, caption)

    def to_latex(self, caption: str | None = None, digits: int | None = None) -> str:
        """A `table` environment that needs no package. The arguments are those of `to_markdown`."""
        return typeset.latex(self._rows(digits), self.note, caption)

    def plot(self, ax: Axes | None = None, standardized: bool = True) -> Axes:
        """Draw each effect under each fit. `standardized` multiplies a coefficient by its column's sd."""
        from bayesreg._plots.side_by_side import plot_side_by_side

        table, units = self.table[self.table["is_effect"]], self._units if standardized else None
        return plot_side_by_side(table, self._fits, self.quantity, self._are_ratios, units, ax)

    def _rows(self, digits: int | None) -> list[list[str]]:
        if digits is not None:
            require_count("digits", digits, 0, 15)
        rows = [[self.quantity.capitalize(), *self._fits]]
        for _, own in self.table.groupby("feature", sort=False):
            cells = dict(zip(own["fit"], _cells(own[_VALUES].to_numpy(), self._are_ratios, digits), strict=True))
            rows.append([own["label"].iloc[0], *(cells.get(fit, "") for fit in self._fits)])
        return rows

    def _sections(self) -> list[Section]:
        (title, *fits), *rows = self._rows(None)
        return [title, pd.DataFrame([row[1:] for row in rows], [row[0] for row in rows], fits), self.note]


def _cells(values: np.ndarray, are_ratios: bool, digits: int | None) -> Iterator[str]:
    """One quantity under each fit, with two digits of the narrowest interval's width, or else three of the estimate."""
    widths, sizes = values[:, 2] - values[:, 1], np.abs(values[:, 0] - are_ratios)
    is_default = digits is None
    if digits is None:
        widths, sizes = (each[np.isfinite(each) & (each > 0)] for each in (widths, sizes))
        step = widths.min() if widths.size else sizes.max() / 10 if sizes.size else 10
        digits = max(1 - math.floor(math.log10(step)), 2 * are_ratios)

    def text(value: float, is_limit: bool) -> str:
        if value == are_ratios or not math.isfinite(value):
            return f"{value + 0.0:g}".replace("nan", "n/a").replace("inf", "∞").replace("-", "−")
        # Rounding must not put a limit on "no effect", nor a ratio on 0.
        shown = digits
        barred = [0] * are_ratios + [int(are_ratios)] * is_limit
        while is_default and shown < 15 and round(value, shown) in barred:
            shown += 1
        is_long = is_default and (abs(value) >= 1e9 or (shown > 7 and abs(value) < 1e-4))
        return (f"{value:.2e}" if is_long else f"{round(value, shown) + 0.0:,.{shown}f}").replace("-", "−")

    for estimate, lower, upper in values:
        has_interval = upper > lower
        yield text(estimate, False) + (f" ({text(lower, True)} to {text(upper, True)})" if has_interval else "")


@shows_progress("Tabulating")
def tabulate(
    fits: _Fit | CrossCheck | Mapping[str, _Fit | CrossCheck],
    effects: str | None = None,
    prob: float = 0.95,
    *,
    features: str | Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> FitTable:
    """A table for a paper, with a column for each fit, that also draws the fits side by side.

    Args:
        fits: A posterior, a mode, a mode's `inference()` or a cross-check; or several, by the heads of their columns.
        effects: `"ratio"` or `"marginal"` shows those effects in place of the coefficients.
        prob: The probability of a posterior's intervals. An `inference()` keeps its own.
        features: Only these rows, in this order.
        labels: Words for rows, by their names, as in `{"age": "Age, per year"}`.
    """
    named, tails = _named(fits), tails_of(prob)
    answers = {name: _answer(fit) for name, fit in named.items()}
    kinds = ["coefficient" if effects is None else effect_name(fit.likelihood, effects) for fit in answers.values()]
    parts = {name: _estimates(fit, effects, prob, tails) for name, fit in named.items()}
    table = pd.concat(parts, names=["fit", "feature"]).reset_index()
    known = table.sort_values("place", kind="stable")["feature"].unique().tolist()
    if not isinstance(labels, Mapping | None):
        raise InputError('labels must map names to words, as in {"age": "Age, per year"}.')
    shown, labels = known if features is None else list(dict.fromkeys(as_list("features", features))), labels or {}
    for what, names in (("features", shown), ("labels", labels)):
        for name in names:
            require_choice(f"Each of {what}", name, known)
    if not shown:
        raise InputError("These fits have no such effects. Leave effects out.")
    table = table[table["feature"].isin(shown)]
    table = table.iloc[np.argsort(pd.Index(shown).get_indexer(table["feature"]), kind="stable")]
    rows = zip(table["fit"], table["feature"], strict=True)
    words = [str(labels.get(name, answers[fit].design.in_words(name))) for fit, name in rows]
    table = table.assign(label=words, is_effect=table["place"] == 1)[["fit", "feature", "label", *_VALUES, "is_effect"]]
    units = [pd.Series(column_units(fit)[0], list(fit.design.features)) for fit in answers.values()]
    return FitTable(
        table=table.reset_index(drop=True),
        quantity=" or ".join(dict.fromkeys(kinds)),
        note=_note(named, prob, effects),
        _fits=tuple(named),
        _are_ratios=effects == RATIO,
        _units=None if effects else pd.concat(units).groupby(level=0).first(),
    )


def _named(fits: Any) -> dict[str, _Fit]:
    if isinstance(fits, CrossCheck):
        return {"Mode": fits.mode, "Posterior": fits.posterior}
    given = fits if isinstance(fits, Mapping) else {"Estimate": fits}
    named: dict[str, _Fit] = {}
    for name, fit in given.items():
        if not isinstance(fit, _Fit | CrossCheck):
            raise InputError(
                f"tabulate needs fits, not a {type(fit).__name__}. Pass model.sample() or model.map(), or several by "
                'name, as in {"ridge": post, "lasso": other}.'
            )
        if isinstance(fit, CrossCheck):
            named |= {f"{name}, {key.lower()}": part for key, part in _named(fit).items()}
        else:
            named[str(name)] = fit
    if len(named) < max(len(given), 1):
        raise InputError("tabulate needs at least one fit, and a different name for each.")
    return named


def _answer(fit: _Fit) -> Answer:
    return (fit.mode if isinstance(fit, Inference) else fit)._answer


def _estimates(fit: _Fit, effects: str | None, prob: float, tails: np.ndarray) -> pd.DataFrame:
    """`_VALUES` by name, and a `place`: 0 for what precedes the effects, 1 for them and 2 for what follows."""
    answer = _answer(fit)
    design = answer.design
    if isinstance(fit, Inference):
        if effects not in (None, RATIO):
            raise InputError("Marginal effects have no classical intervals here. Pass the posterior, or the mode.")
        table = fit.table.rename(columns={"coef": "estimate"})[_VALUES]
        table = _classical_ratios(fit) if effects else table
    elif isinstance(fit, Mode):
        table = pd.DataFrame({"estimate": fit.effects(effects) if effects else fit._estimate.by_name})
    else:
        table = effects_of_draws(fit._sample, effects, tails, warns=False) if effects else fit.summary(prob)
        table = table.rename(columns={"median": "estimate"})
    if effects:
        return table.reindex(columns=_VALUES).assign(place=1)
    table = without_own_columns(table, design).reindex(columns=_VALUES)
    table["place"] = np.select([table.index.isin(design.intercept_names), table.index.isin(design.features)], [0, 1], 2)
    if not design.groups:
        return table
    spreads = spreads_of(answer, tails).rename(columns={"median": "estimate", "value": "estimate"})
    return pd.concat([table, spreads.reindex(columns=_VALUES).assign(place=2)])


def _classical_ratios(fit: Inference) -> pd.DataFrame:
    design, table = fit._estimate.design, fit.table
    rows, weights = design.log_ratios(ratio_rows(design))
    errors = np.sqrt(np.diag(weights @ (weights @ fit.covariance.to_numpy()).T))
    reach = errors * ((table["upper"] - table["coef"]) / table["se"]).median()
    limits = (weights @ table["coef"].to_numpy())[:, None] + np.outer(reach, [0, -1, 1])
    return pd.DataFrame(exponential(limits), table.index[rows], _VALUES)


def _note(fits: Mapping[str, _Fit], prob: float, effects: str | None) -> str:
    """What holds for every fit is said once."""
    facts = {name: _facts(fit, prob, effects) for name, fit in fits.items()}
    shared = [fact for fact in next(iter(facts.values())) if all(fact in own for own in facts.values())]
    rest = {name: [fact for fact in own if fact not in shared] for name, own in facts.items()}
    sentences = [f"{name} — {'; '.join(own)}." for name, own in rest.items() if own]
    return " ".join([f"{fact[0].upper()}{fact[1:]}." for fact in shared] + sentences)


def _facts(fit: _Fit, prob: float, effects: str | None) -> list[str]:
    answer = _answer(fit)
    design, facts = answer.design, ["posterior mode"]
    if isinstance(fit, Posterior):
        facts = [f"posterior median ({100 * prob:g}% credible interval)"]
    elif isinstance(fit, Inference):
        facts = [f"estimate ({100 * fit.prob:g}% confidence interval{f', {fit.cov}' * (fit.cov != 'classical')})"]
    outcome = design.response + (f" = {design.labels[1]}" if design.labels and len(design.labels) == 2 else "")
    if isinstance(design, ClassDesign):
        first, *others = map(str, design.classes)
        remark = {RATIO: f"ratios are against {first}", None: "only differences between its classes matter"}.get(
            effects
        )
        remark = " < ".join([first, *others]) if design.is_ordered else remark
        outcome = design.response + f" ({remark})" * bool(remark)
    facts += [f"outcome: {outcome}", f"N = {design.total_weight:,.10g}", f"likelihood: {answer.likelihood.in_words()}"]
    if answer.likelihood.is_partial and answer.source is not None:
        rows = answer.source.dataset.rows
        facts.insert(-1, f"{rows.weights @ (rows.y >= 0):,.10g} events")
    facts.append(f"prior: {answer.prior.in_words()}")
    if references := getattr(design.plain.encoder, "references", {}):
        facts.append("reference: " + ", ".join(f"{name} = {level}" for name, level in references.items()))
    if design.smooths:
        facts.append(f"not shown: {', '.join(block for term in design.smooths for block in term.blocks)}")
    return facts
