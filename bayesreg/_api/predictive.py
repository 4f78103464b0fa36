"""Responses simulated from the posterior or the prior, and whether the observed ones look like them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg._api.printing import event_sentence
from bayesreg._core.display import Printable, Section
from bayesreg._core.errors import InputError, require_count
from bayesreg._core.limits import require_memory
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import Matrix, batches
from bayesreg._data.classes import ClassDesign
from bayesreg._data.design import Design
from bayesreg._engine.answers import Answer, Estimate, Sample
from bayesreg._engine.draws import Draws
from bayesreg._engine.regression import Regression
from bayesreg._engine.target import Target, log_probabilities
from bayesreg._studies.arguments import require_seed, tails_of
from bayesreg._studies.prediction import class_checks
from bayesreg._studies.prediction.discrepancies import Statistics, meaning_of
from bayesreg._studies.prediction.new_levels import NewRows
from bayesreg._studies.prediction.responses import counted_response
from bayesreg._studies.prediction.survival import Hazard, Times
from bayesreg._studies.prediction.survival_checks import as_seen, of_fit, simulated_times
from bayesreg.likelihoods import Likelihood

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LENIENT = "These rows also fitted the model, so the check is lenient: passing it proves little."
_SURPRISING = 0.005  # In either tail.
_MOST_COPIES = 100_000
_FEW_EVENTS = 10
_LARGEST_ETA = 100.0  # A Cauchy tail reaches rates whose squares would overflow.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PredictiveCheck(Printable):
    """The result of `Posterior.predictive` or `prior_predictive`.

    Attributes:
        source: `"posterior"` or `"prior"`.
        draws: The simulated responses, with a row for each draw and a column for each row of the data.
        observed: The responses that they are compared with, if there are any. Classes are coded from 0, in their order.
            Under `Binomial`, these and the `draws` are counts of successes.
        table: By statistic: the `observed` value; the simulated `median`, `lower` and `upper`; and `p_value`, the
            probability of a simulated value above the observed one, with ties counted as half.
        simulated: Each statistic, for each draw.
        r2: For each draw, the variance of the fitted means over itself plus the residuals', or for a prior the noise's.
        held: What a prior's draws hold fixed, because its own prior is flat.
        findings: What stands out, in sentences.
        events: Under `Cox`, where `draws` holds times, whether each ended in the event; else None.
        observed_events: The same for `observed`.
    """

    source: str
    draws: pd.DataFrame
    observed: pd.Series | None
    table: pd.DataFrame
    simulated: pd.DataFrame
    r2: Array
    held: dict[str, float]
    findings: tuple[str, ...]
    _weights: Array
    _event: str | None = None
    _classes: tuple[Any, ...] | None = None
    events: pd.DataFrame | None = None
    observed_events: pd.Series | None = None

    def plot(self, ax: Axes | None = None, kind: str | None = None) -> Axes:
        """Draw the `"distribution"` of y (a posterior's default), `"r2"` (a prior's), or a statistic by its name."""
        from bayesreg._plots.predictive import plot_predictive

        return plot_predictive(self, self._weights, ax, kind, self._classes)

    def _sections(self) -> list[Section]:
        title = "{} predictive: {:,} draws of {:,} rows".format(self.source.capitalize(), *self.draws.shape)
        return [title, self.table.dropna(axis=1, how="all").round({"p_value": 3}), *self.findings]


class _Simulated(NamedTuple):
    """η = matrix · θ + constant, in the units of y."""

    matrix: Matrix
    constant: Array
    labels: pd.Index
    weights: Array
    y: Array | None
    trials: Array | None  # Where y is the total of that many outcomes.
    design: Design
    excess: Array | float = 1.0  # For rows with no y, by draw: how many times the likelihood understates the noise.


def posterior_predictive(
    posterior: Sample,
    X_new: Any = None,
    offset: Any = None,
    *,
    y: Any = None,
    trials: Any = None,
    draws: int = 1000,
    statistics: Mapping[str, Callable[[Array], float]] | None = None,
    prob: float = 0.95,
    seed: int | None = 0,
) -> PredictiveCheck:
    """Simulate a response for each row from each of some posterior draws.

    Args:
        posterior: The posterior.
        X_new: The rows to simulate. By default the training rows, whose responses are then checked.
        offset: The offset of `X_new`, if the model has one.
        y: The responses of `X_new`, to check the model on rows that it has not seen. Under `Binomial`: counts
            of successes, or two columns. Under `Cox`: times and events, which `statistics` get as two columns too.
        trials: Under `Binomial`, those of `X_new`, as in `Posterior.predict`.
        draws: The most posterior draws to use.
        statistics: More statistics, by name: each takes an array of responses and returns a number.
        prob: The probability of the intervals.
        seed: The seed for the noise.
    """
    require_count("draws", draws)
    rng, some, remarks = generator(seed), posterior.draws.thinned(draws), []
    if posterior.likelihood.is_partial and trials is None and (X_new is not None or (y is None and offset is None)):
        found = simulate_times("posterior", posterior, some, (X_new, y, offset), statistics, prob, rng)
        return replace(found, findings=(*found.findings, *[_LENIENT] * (X_new is None)))
    if X_new is not None:
        new = NewRows.of(posterior, X_new, offset, some, rng)
        labels, some = new.index, new.draws
        if not len(labels):
            raise InputError("X_new has no rows. Give at least one.")
        y, trials = counted_response(posterior.design, posterior.likelihood, y, X_new, labels, trials)
        rows = _Simulated(new.matrix, new.constant, labels, np.ones(len(labels)), y, trials, posterior.design)
        if isinstance(posterior.design, ClassDesign):
            pass  # The classes' probabilities leave no noise to measure.
        elif y is None and posterior.source is not None and posterior.target.problem.has_rows:
            rows = rows._replace(excess=_excess_noise(posterior.target, posterior.draws.thinned(draws)))
        elif y is None:
            remarks.append("With no residuals to measure, R² takes the noise to be what the likelihood assumes.")
    elif offset is None and y is None and trials is None:
        rows = training_rows(posterior.regression)
    else:
        raise InputError("trials, offset and y describe new rows, so they need X_new. Training rows have their own.")
    found = simulate("posterior", posterior.likelihood, some, rows, statistics, prob, rng)
    if X_new is None:
        remarks.append(_LENIENT)
    if posterior.likelihood.is_working:
        remarks.append("This is a working likelihood: a wrong shape of noise spoils predictive intervals, not the fit.")
    return replace(found, findings=(*found.findings, *remarks))


def generator(seed: int | None) -> np.random.Generator:
    require_seed(seed)
    return np.random.default_rng(seed)


def training_rows(model: Regression) -> _Simulated:
    rows, target = model.dataset.rows, model.target
    if isinstance(design := target.design, ClassDesign) and (plain := target.problem.plain):
        return _Simulated(
            *design.predictors(plain.matrix, plain.offsets), rows.labels, rows.weights, plain.y, None, design
        )
    constant = (
        np.full(rows.y.size, target.design.shift) + (0 if rows.offset is None else rows.offset) + target.prior_fit
    )
    trials = target.problem.trials
    y, weights = (model.y, rows.weights) if trials is None else target.totals[1:]
    return _Simulated(target.problem.matrix, constant, rows.labels, weights, y, trials, target.design)


def simulate(
    source: str, likelihood: Likelihood, draws: Draws, rows: _Simulated, own: Any, prob: float, rng: np.random.Generator
) -> PredictiveCheck:
    tails, count, n = tails_of(prob), len(draws.theta), len(rows.labels)
    require_memory(count * n, f"{count:,} simulated responses for each of {n:,} rows", "Ask for fewer draws.")
    copies = _copies(rows.weights)
    on_residuals = source == "posterior" and rows.y is not None
    statistics = Statistics(likelihood, {} if own is None else own, on_residuals, copies.max() == 1)
    y = None if rows.y is None else np.repeat(rows.y, copies)[None]
    trials = None if rows.trials is None else np.repeat(rows.trials, copies)
    responses, r2, simulated, observed = np.empty((count, n)), np.empty(count), [], []
    classes = rows.design if isinstance(rows.design, ClassDesign) else None

    def of_classes(part: slice, design: ClassDesign) -> tuple[Array, Array, pd.DataFrame, pd.DataFrame]:
        log_shares = log_probabilities(likelihood, design.width, rows.matrix, rows.constant, draws.theta[part])
        return class_checks.simulated(design, statistics, log_shares.repeat(copies, axis=1), y, rng)

    def of_numbers(part: slice) -> tuple[Array, Array, pd.DataFrame, pd.DataFrame]:
        eta = np.repeat(rows.matrix.dot(draws.theta[part].T).T + rows.constant, copies, axis=1)
        eta = eta if likelihood.is_additive else np.minimum(eta, _LARGEST_ETA)
        some = draws.take(part).as_columns()
        given = likelihood.given(some.values)
        excess = np.broadcast_to(rows.excess, count)[part]
        share = _r2(given, eta, some.sigma, y if on_residuals else None, excess, trials)
        given = given if trials is None else given.total_of(trials)
        new = given.draw(rng, eta, some.sigma)
        of_new = pd.DataFrame(statistics.of_residuals(given, new, eta) | statistics.of_responses(new))
        return (
            new,
            share,
            of_new,
            pd.DataFrame({} if y is None else statistics.of_residuals(given, y, eta), of_new.index),
        )

    for part in batches(count, 4 * rows.design.width * copies.sum()):
        new, r2[part], of_new, of_observed = of_classes(part, classes) if classes else of_numbers(part)
        responses[part] = new[:, np.cumsum(copies) - 1]
        simulated.append(of_new)
        observed.append(of_observed)
    by_draw = pd.concat(simulated, ignore_index=True)
    actual = pd.DataFrame(np.nan, by_draw.index, by_draw.columns)
    if y is not None:
        own_values = class_checks.of_responses(classes, statistics, y) if classes else statistics.of_responses(y)
        of_y = {name: value[0] for name, value in own_values.items()}
        actual = pd.concat(observed, ignore_index=True).assign(**of_y)[by_draw.columns]
    table = _table(by_draw, actual, tails)
    findings = [*(_on_r2(source, r2, prob) if n > 1 else ()), *_on_statistics(source, table)]
    if np.any(copies != rows.weights):
        findings.append(f"The statistics are of {copies.sum():,} whole copies, which only approximate the weights.")
    return PredictiveCheck(
        source=source,
        draws=pd.DataFrame(responses, columns=rows.labels, copy=False).rename_axis("draw"),
        observed=None if rows.y is None else pd.Series(rows.y, rows.labels, name="observed", copy=True),
        table=table,
        simulated=by_draw[table.index],
        r2=r2,
        held={},
        findings=tuple(findings),
        _weights=rows.weights.copy(),
        _event=event_sentence(rows.design.response, rows.design.labels),
        _classes=classes.classes if classes else None,
    )


def _copies(weights: Array) -> Array:
    """Each copy of a row has noise of its own, as it would if the row were repeated."""
    return np.maximum(np.round(weights * min(1, max(weights.size, _MOST_COPIES) / weights.sum())), 1).astype(int)


def simulate_times(
    source: str, fit: Answer, draws: Draws, given: tuple[Any, Any, Any], own: Any, prob: float, rng: np.random.Generator
) -> PredictiveCheck:
    """`simulate` under a partial likelihood. `given` has X, y and the offset of new rows, or None for each.

    A posterior's draws each have their own baseline, and a prior's share that of the mode which is `fit`. R² is on
    the scale of the log cumulative hazard, where the noise has the variance π²/6 (Kent and O'Quigley 1988).
    """
    (X, y, offset), training, problem = given, Times.of_training_rows(fit), fit.target.problem
    matrix, constant, labels, theta = problem.matrix, problem.offsets, fit.regression.dataset.rows.labels, draws.theta
    seen: Times | None = training
    weights, strata, tails = training.weights, training.strata, tails_of(prob)
    if isinstance(fit, Sample) and X is not None:
        new = NewRows.of(fit, X, offset, draws, rng)
        matrix, constant, labels, theta = new.matrix, new.constant, new.index, new.draws.theta
        if not len(labels):
            raise InputError("X_new has no rows. Give at least one.")
        weights, strata = np.ones(len(labels)), fit.design.strata_of(X, len(labels))
        seen = None if y is None else as_seen(Times.of_new_rows(fit, X, y, labels), training.ends(strata))
    count, n, copies = len(theta), len(labels), _copies(weights)
    require_memory(3 * count * n, f"{count:,} simulated times for each of {n:,} rows", "Ask for fewer draws.")
    row = np.repeat(np.arange(n), copies)
    each = Times(np.zeros(row.size) if seen is None else seen.y[row], np.ones(row.size), strata[row])
    statistics, ends = (
        Statistics(fit.likelihood, {} if own is None else own, True, False),
        training.ends(each.strata),
    )
    efron, on_fit = getattr(fit.likelihood, "ties", None) == "efron", source == "posterior" and seen is not None
    own_entries = np.flatnonzero(np.isin(np.flatnonzero(fit.design.kept), fit.design.own_columns))
    columns = matrix.take(np.setdiff1d(np.arange(fit.target.size), own_entries))

    def of_responses(y: Array) -> pd.DataFrame:
        # A baseline that was fitted to these rows gives them their number of events, whatever the model.
        found = {} if X is None and on_fit else {"events": np.mean(y >= 0, axis=1)}
        pairs = np.stack([np.abs(y), y >= 0], axis=-1)
        return pd.DataFrame(found | statistics.of_own(pairs), range(len(y)))

    responses, r2, simulated, observed, sets = np.empty((count, n)), np.empty(count), [], [], each.sets(efron=efron)
    for part in batches(count, 8 * max(row.size, training.y.size)):
        eta = (matrix.dot(theta[part].T).T + constant)[:, row]
        r2[part] = eta.var(axis=1) / (eta.var(axis=1) + np.pi**2 / 6)
        baseline = Hazard.baseline(fit, *((fit.theta,) if isinstance(fit, Estimate) else (draws.theta[part], rng)))
        drawn, ordered = simulated_times(baseline, eta, each.strata, ends, seen and each, rng)
        responses[part], pairs = drawn[:, np.cumsum(copies) - 1], zip(ordered, eta, strict=True) if on_fit else ()
        of_fits = [of_fit(each._replace(y=one).sets(efron=efron), at, columns, copies) for one, at in pairs]
        simulated.append(of_responses(drawn).join(pd.DataFrame(of_fits)))
        observed += [of_fit(sets, at, columns, copies) for at in eta] if on_fit else []
    by_draw = pd.concat(simulated, ignore_index=True)
    of_y = {} if seen is None else of_responses(each.y[None]).iloc[0].to_dict()
    table = _table(
        by_draw, pd.DataFrame(observed).reindex(by_draw.index).assign(**of_y).reindex(columns=by_draw.columns), tails
    )
    findings = [*(_on_r2(source, r2, prob) if n > 1 else ()), *_on_statistics(source, table)]
    if training.weights @ (training.y >= 0) < _FEW_EVENTS * np.unique(training.strata).size:
        findings.append(f"With under {_FEW_EVENTS} events to a stratum the baselines are rough: trust only the ranks.")
    if np.any(copies != weights):
        findings.append(f"The statistics are of {copies.sum():,} whole copies, which only approximate the weights.")
    return PredictiveCheck(
        source=source,
        draws=pd.DataFrame(np.abs(responses), columns=labels).rename_axis("draw"),
        events=pd.DataFrame(responses >= 0, columns=labels).rename_axis("draw"),
        observed=seen and pd.Series(np.abs(seen.y), labels, name="observed"),
        observed_events=seen and pd.Series(seen.y >= 0, labels, name="event"),
        table=table,
        simulated=by_draw[table.index],
        r2=r2,
        held={},
        findings=tuple(findings),
        _weights=weights.copy(),
    )


def _r2(likelihood: Likelihood, eta: Array, sigma: Array, y: Array | None, excess: Array, trials: Any) -> Array:
    """Bayesian R² (Gelman, Goodrich, Gabry and Vehtari 2019), of single outcomes where a row counts its `trials`.

    The noise is the residuals' variance, since the likelihood may have it wrong. With no y it is the likelihood's
    times `excess`, and a heavy tail's variance is that of its Gaussian match.
    """
    fitted = likelihood.inverse_link(eta)
    weights = trials if trials is not None and trials.any() else np.ones(eta.shape[1])
    if y is None:
        noise = excess * _assumed_noise(likelihood, eta, sigma, weights)
    else:
        noise = _residual_noise(likelihood, fitted, y[0] if trials is None else y[0] / np.maximum(trials, 1), weights)
    signal = _variance(fitted, weights)
    return signal / np.maximum(signal + noise, np.finfo(float).tiny)


def _excess_noise(target: Target, draws: Draws) -> Array:
    """For each draw, the training residuals' variance over that which the likelihood assumes."""
    problem, excess = target.problem, np.empty(len(draws))
    for part in batches(len(draws), 4 * problem.y.size):
        some = draws.take(part).as_columns()
        likelihood, eta = target.likelihood.given(some.values), problem.eta(some.theta)
        found = _residual_noise(likelihood, likelihood.inverse_link(eta), problem.y, problem.weights)
        excess[part] = found / _assumed_noise(likelihood, eta, some.sigma, problem.weights)
    return excess


def _variance(by_draw: Array, weights: Array) -> Array:
    return np.average((by_draw - np.average(by_draw, 1, weights, keepdims=True)) ** 2, 1, weights)


def _residual_noise(likelihood: Likelihood, fitted: Array, y: Array, weights: Array) -> Array:
    origin, outcome, copies = likelihood.outcomes(y, weights)
    return _variance(outcome - fitted[:, origin], copies)


def _assumed_noise(likelihood: Likelihood, eta: Array, sigma: Array, weights: Array) -> Array:
    return np.average(np.broadcast_to(np.square(likelihood.spread(eta, sigma)), eta.shape), 1, weights)


def _table(simulated: pd.DataFrame, actual: pd.DataFrame, tails: Array) -> pd.DataFrame:
    is_tied = np.isclose(simulated, actual, rtol=1e-12, atol=0)
    above = (simulated > actual).astype(float).mask(is_tied, 0.5).where(actual.notna() & simulated.notna())
    columns = {
        "observed": actual.median() if actual.notna().any(axis=None) else np.nan,
        "median": simulated.median(),
        "lower": simulated.quantile(tails[0]),
        "upper": simulated.quantile(tails[1]),
        "p_value": above.mean(),
    }
    # What never differs, such as the largest of some classes, checks nothing.
    return pd.DataFrame(columns)[~is_tied.all(axis=0) | (len(simulated) == 1)]


def _on_r2(source: str, r2: Array, prob: float) -> Iterator[str]:
    lower, median, upper = np.quantile(r2, np.insert(tails_of(prob), 1, 0.5))
    yield f"Under the {source}, R² has the median {median:.3g} ({100 * prob:g}% interval {lower:.3g} to {upper:.3g})."
    if source == "prior" and lower > 0.9:
        yield "The prior is all but sure that the columns explain nearly everything: it is weak, but not neutral."
    elif source == "prior" and upper < 0.1:
        yield "The prior is all but sure that the columns explain next to nothing."


def _on_statistics(source: str, table: pd.DataFrame) -> Iterator[str]:
    p = table["p_value"].dropna()
    surprising = p[np.minimum(p, 1 - p) < _SURPRISING]
    for name, value in surprising.items():
        is_high, row = bool(value < 0.5), table.loc[name]
        yield (
            f"The observed {name!r}, {row['observed']:.3g}, is {'above' if is_high else 'below'} nearly every "
            f"simulated value ({row['lower']:.3g} to {row['upper']:.3g}){meaning_of(name, is_high)}."
        )
    if p.size and surprising.empty:
        yield f"None of the {p.size} statistics is surprising under the {source}: no tail is below {_SURPRISING}."
