"""The mode, the posterior and the leave-one-out scores of every setting, with as few refits as can be trusted."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesreg._core.errors import BayesregWarning, Doubt, InputError
from bayesreg._core.numerics.jit import Array
from bayesreg._core.parallel import run_jobs
from bayesreg._engine.answers import Estimate
from bayesreg._engine.doubts import posterior_doubts
from bayesreg._engine.sample import native
from bayesreg._engine.sample.closed_form import ClosedForm
from bayesreg._engine.sample.convergence import Convergence
from bayesreg._engine.sample.native import Plan, Run
from bayesreg._engine.tails import Tails
from bayesreg._engine.target import Target
from bayesreg._studies.loo.left_out import Scores, exact_scores, refit_score, reweighted_scores
from bayesreg._studies.loo.mending import mend
from bayesreg._studies.sensitivity.axes import ALPHA, MEAN, Axis, sds_of
from bayesreg._studies.sensitivity.quantities import Quantities
from bayesreg._studies.sensitivity.reweighting import Anchor
from bayesreg._studies.sensitivity.settings import Setting
from bayesreg._studies.sensitivity.summaries import exact_summary, weighted_summaries
from bayesreg._studies.tuning.choice import tuned

_DRAWS_FOR_DOUBTS = 100
_NOTHING_TO_CONVERGE = Convergence((), np.empty(0), np.empty(0), np.empty(0), 0)


@dataclass(frozen=True)
class Options:
    quantities: Quantities
    levels: Array  # Of `lower`, `median` and `upper`.
    plan: Plan
    max_refits: int
    n_jobs: int
    progress: bool | None

    def run(self, function: Callable[[Any], Any], jobs: Sequence[Any], label: str) -> list[Any]:
        """The result of each job, or the exception that ended it."""
        return run_jobs(partial(_attempt, function), jobs, self.n_jobs, label, self.progress)


def _attempt(function: Callable[[Any], Any], job: Any) -> Any:
    try:
        return function(job)
    except Exception as error:  # Whatever went wrong with one setting, the others are still worth having.
        return error


@dataclass(eq=False)
class Outcome:
    """What is known of one setting so far."""

    setting: Setting
    method: str = "refit"  # Or "exact", "reweighted", "failed".
    mode: Estimate | None = None
    target: Any = None  # The Target of its posterior.
    has_basins: bool = False  # If so, reweighting could miss the one that holds the mass.
    anchor: Any = None  # The Anchor whose draws it uses,
    weights: Any = None  # and their Weights.
    summary: Array | None = None
    scores: Scores | None = None
    log_marginal: float = np.nan  # That of its closed form.
    doubts: list[Doubt] = field(default_factory=list)

    @property
    def effective_size(self) -> float:
        """That of the anchor's slowest variable, less what the weights cost."""
        return self.weights.share * self.anchor.run.convergence.least_ess if self.anchor else np.inf

    @property
    def has_mixed(self) -> bool:
        return not (self.anchor and self.anchor.run.convergence.complaint())

    def fail(self, error: Exception) -> None:
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        self.method, self.anchor, self.weights = "failed", None, None
        self.doubts.append(Doubt(BayesregWarning, f"The fit failed. {cause}"))

    def sampled(self, run: Run) -> None:
        self.method, self.anchor = "refit", Anchor(self.target, run)
        self.weights = self.anchor.own_weights


def fit_all(settings: Sequence[Setting], options: Options) -> list[Outcome]:
    outcomes = options.run(partial(_begin, plan=options.plan), settings, "Finding modes")
    paths = [path.outcomes for path in paths_of(outcomes) if path.axis.name == path.outcomes[0].setting.grid]
    on_paths = set(itertools.chain(*paths))
    paths += [[outcome] for outcome in outcomes if outcome not in on_paths]
    _sample_until_covered(paths, options)
    groups: dict[Any, list[Outcome]] = {}
    for number, path in enumerate(paths):
        for outcome in (one for one in path if one.method != "failed"):
            # Those that share draws, or the factorisation of an exact path, make one job.
            groups.setdefault(outcome.anchor or number, []).append(outcome)
    results = options.run(partial(_assess, options=options), list(groups.values()), "Scoring")
    for group, result in zip(groups.values(), results, strict=True):
        for position, outcome in enumerate(group):
            if isinstance(result, Exception):
                outcome.fail(result)
            else:
                outcome.summary, outcome.scores, doubts, outcome.log_marginal = result[position]
                outcome.doubts += [doubt for doubt in doubts if doubt not in outcome.doubts]
    _refit_rows(outcomes, options)
    return outcomes


def _begin(setting: Setting, plan: Plan) -> Outcome:
    """The mode; and the draws too if the mode rests on them, since they are then paid for."""
    outcome = Outcome(setting)
    try:
        model = tuned(setting.model)
        fit, outcome.mode = model.fit, Estimate.of(model)
        outcome.doubts += outcome.mode.doubts
        outcome.target = fit.density
        outcome.has_basins = any(block.has_own_units for block in fit.target.active) and len(fit.modes[1]) > 1
        if fit.density.is_conjugate:
            outcome.method = "exact"
        elif fit.learns:
            outcome.sampled(fit.sample(plan))
    except Exception as error:
        outcome.fail(error)
    return outcome


def sample(target: Target, plan: Plan) -> Run:
    native.require_room(target, plan)
    return native.sample(target, plan)


def _sample_until_covered(paths: Sequence[list[Outcome]], options: Options) -> None:
    """In each round, refit the middle of every stretch of a path that no draws reach yet."""
    while True:
        chosen = []
        for path in paths:
            for is_open, group in itertools.groupby(path, lambda one: one.method == "refit" and one.anchor is None):
                stretch = list(group)
                if is_open:
                    chosen.append((path, stretch[len(stretch) // 2]))
        if not chosen:
            return
        runs = options.run(partial(sample, plan=options.plan), [one.target for _, one in chosen], "Refitting")
        for (_, outcome), run in zip(chosen, runs, strict=True):
            if isinstance(run, Exception):
                outcome.fail(run)
            else:
                outcome.sampled(run)
        for path, outcome in chosen:
            if outcome.anchor and not outcome.has_basins:
                position = path.index(outcome)
                _lend(outcome.anchor, path[position + 1 :])
                _lend(outcome.anchor, path[:position][::-1])


def _lend(anchor: Anchor, neighbours: Sequence[Outcome]) -> None:
    """Give the draws to ever further settings, for as long as they serve better than what those have."""
    for outcome in neighbours:
        if outcome.method == "failed":
            continue
        is_sampled = outcome.method == "refit" and outcome.anchor is not None
        weights = None if is_sampled or outcome.has_basins else anchor.weights_for(outcome.target)
        if weights is None or (outcome.weights is not None and outcome.weights.share >= weights.share):
            return
        outcome.method, outcome.anchor, outcome.weights = "reweighted", anchor, weights


class Path(NamedTuple):
    """Settings that differ on one axis alone, by rising strength."""

    axis: Axis
    outcomes: list[Outcome]


def paths_of(outcomes: Sequence[Outcome]) -> list[Path]:
    """Every line through every grid. α = 0 lies on none, as it has no logarithm."""
    lines: dict[Any, list[Outcome]] = {}
    for outcome in (one for one in outcomes if one.setting.place.get(ALPHA) != 0):
        place = outcome.setting.place
        for name in reversed(place):
            others = tuple(value for other, value in place.items() if other != name)
            lines.setdefault((name, others, outcome.setting.model.likelihood), []).append(outcome)
    paths = []
    for (name, *_), line in lines.items():
        prior: Any = line[0].setting.model.target.focused.prior
        axis = Axis(name, sds_of(prior).min()) if name == MEAN else Axis(name)
        paths.append(Path(axis, sorted(line, key=lambda one: axis.strength(one.setting.place[axis.name]))))
    return paths


_Assessment = tuple[Array, Scores | None, list[Doubt], float]


def _assess(group: Sequence[Outcome], options: Options) -> list[_Assessment]:
    if group[0].method == "exact":
        form = ClosedForm(group[0].target)
        return [_assess_exactly(form.at(outcome.target), outcome, options) for outcome in group]
    anchor = group[0].anchor
    members = [(one.target, one.weights, Tails.of(one.target, anchor.draws_for(one.target))) for one in group]
    summaries = weighted_summaries(anchor, members, options.quantities, options.levels)
    doubts = []
    for outcome, (*_, tails) in zip(group, members, strict=True):
        run = anchor.run
        if outcome.method == "reweighted":
            run = run._replace(
                draws=anchor.draws_for(outcome.target).take(outcome.weights.resampled(_DRAWS_FOR_DOUBTS))
            )
        doubts.append(_doubts(outcome, run, tails))
    return list(zip(summaries, _scores(anchor, group, options), doubts, [np.nan] * len(group), strict=True))


def _scores(anchor: Anchor, members: Sequence[Outcome], options: Options) -> Sequence[Scores | None]:
    if not anchor.target.problem.has_rows or anchor.target.likelihood.is_partial:
        return [None] * len(members)
    found = []
    for _, group in itertools.groupby(members, lambda member: member.target.likelihood):
        targets, weights = zip(*((one.target, one.weights.values) for one in group), strict=True)
        found += reweighted_scores(targets[0], anchor.draws_for(targets[0]), np.array(weights), anchor.efficiency)
    for one, scores in zip(members, found, strict=True):
        if scores.doubtful.any() and one.has_mixed:
            draws = anchor.draws_for(one.target)
            mend(scores, one.target, draws, one.weights.values, anchor.efficiency, options.max_refits)
    return found


def _assess_exactly(form: ClosedForm, outcome: Outcome, options: Options) -> _Assessment:
    scores = exact_scores(form)[0] if form.target.problem.has_rows else None
    run = Run(form.draw(np.random.default_rng(0), _DRAWS_FOR_DOUBTS), _NOTHING_TO_CONVERGE, "")
    tails = Tails.of(outcome.target, run.draws)
    summary = exact_summary(form, tails, options.quantities, options.levels)
    return summary, scores, _doubts(outcome, run, tails), form.log_marginal


def _doubts(outcome: Outcome, run: Run, tails: Tails) -> list[Doubt]:
    return list(posterior_doubts(tuned(outcome.setting.model), run, tails))


def _refit_rows(outcomes: Sequence[Outcome], options: Options) -> None:
    """Refit a setting's doubtful rows only if all can be, since otherwise its elpd stays unreliable anyway."""
    wanted = [
        (outcome.scores, outcome.target, int(row))
        for outcome in outcomes
        if outcome.scores and (outcome.method == "exact" or outcome.scores.doubtful.sum() <= options.max_refits)
        for row in outcome.scores.worst()
    ]
    found = options.run(partial(_refit_row, plan=options.plan), [job[1:] for job in wanted], "Refitting rows")
    for (scores, _, row), score in zip(wanted, found, strict=True):
        if not isinstance(score, Exception):
            scores.mend(row, score)


def _refit_row(job: tuple[Target, int], plan: Plan) -> Any:
    return refit_score(*job, plan.seed)
