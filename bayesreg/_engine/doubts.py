"""The reasons to doubt a mode or a posterior that was computed correctly."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from bayesreg._core.errors import ConvergenceWarning, DataWarning, Doubt, PriorWarning, listed
from bayesreg._core.numerics.jit import Array
from bayesreg._engine import remedies
from bayesreg._engine.draws import Draws
from bayesreg._engine.fit import Fit
from bayesreg._engine.optimise.certificate import Certificate
from bayesreg._engine.optimise.existence import PROPER_PRIOR, collinearity, runaway_entries, separating_columns
from bayesreg._engine.optimise.modes import ROUGH, Solution, find_modes, height
from bayesreg._engine.regression import Regression
from bayesreg._engine.sample.native import Run
from bayesreg._engine.tails import Tails, runaway_columns
from bayesreg._engine.target import Target

_FLAT_SPREAD = 10.0  # An sd of η that leaves the odds unknown to a factor of 20,000.


def default_likelihood_doubts(regression: Regression) -> Iterator[Doubt]:
    """About a model whose likelihood was left to the default."""
    if regression.dataset.is_distributed:
        return
    y = regression.y
    if y.min() == 0 and y.max() == 1 and np.all(y == y.round()):
        yield Doubt(
            DataWarning,
            f"{regression.dataset.design.response!r} holds only 0 and 1, and the default likelihood is Gaussian. For "
            "logistic regression choose the likelihood Bernoulli(); for a linear fit, choose Gaussian() by name.",
        )


def mode_doubts(target: Target, modes: list[Solution], certificate: Certificate) -> Iterator[Doubt]:
    """About the first of these local modes."""
    best, *others = modes
    cause = collinearity(target)
    if cause:
        remedy = f"This is the one of minimum norm. Drop some columns, or use {PROPER_PRIOR}."
        yield Doubt(DataWarning, f"The design is rank-deficient, so the mode is not unique: {cause}. {remedy}")
    if best.sigma == 0:
        message = "The residual scale collapsed to zero: the fit passes exactly through all or most of the rows."
        yield Doubt(DataWarning, f"{message} It says nothing of the noise; fix the likelihood's sigma if y is rounded.")
    elif target.scale_fights_sigma and _can_fit_in_own_units(target):
        message = "The columns can fit y exactly, so with a numeric scale F falls without limit as sigma goes to 0."
        remedy = remedies.give_alpha(block for block in target.active if block.has_own_units)
        yield Doubt(DataWarning, f"{message} This mode is only local. Fix sigma, or {remedy}.")
    if (runaway := runaway_entries(target, best.theta)).size:
        yield Doubt(DataWarning, runaway_message(target, runaway))
    elif not certificate.converged:
        numbers = f"gap {certificate.gap:.2g}, optimality residual {certificate.residual:.2g}"
        other = "strengthen the prior" if target.active else f"use {PROPER_PRIOR}"
        remedy = f"Standardise the columns, remove near copies among them, or {other}."
        yield Doubt(ConvergenceWarning, f"The mode did not converge ({numbers}). {remedy}")
    if _has_rival(target, best, others):
        message = "The objective has another local mode that is nearly as good, so no one fit sums the data up."
        other = "at each row's weight" if not target.likelihood.is_convex else "at br.diagnostics.stability"
        yield Doubt(DataWarning, f"{message} Look at the posterior, and {other}.")
    yield from _misfit(target, best.theta)


def runaway_message(target: Target, entries: Array) -> str:
    return (
        f"Separation: the columns {listed(target.design.names[entries])} predict some outcomes of "
        f"{target.design.response!r} perfectly, and their penalty has levelled off, so their coefficients are "
        "infinite and the numbers shown are arbitrary. Raise alpha, or use a penalty that keeps rising, such as Bridge."
    )


def _can_fit_in_own_units(target: Target) -> bool:
    free = target.flat.size + sum(block.entries.size for block in target.active if block.has_own_units)
    return free >= target.design.n_rows


def fit_doubts(fit: Fit) -> Iterator[Doubt]:
    """About the posterior medians at which a mode is taken."""
    if fit.learns and fit.target.design.weights_doubt:
        yield Doubt(DataWarning, fit.target.design.weights_doubt)
    if fit.learns and fit.has_medians:
        yield from _lighter_tails(fit)
    complaint = fit.hyper_run and fit.hyper_run.convergence.complaint()
    if complaint:
        message = f"The mode is taken at medians of draws that did not converge: {complaint}."
        yield Doubt(ConvergenceWarning, f"{message} To do without them, {remedies.learn_nothing(fit.target)}.")


def _lighter_tails(fit: Fit) -> Iterator[Doubt]:
    """About default priors that were changed to keep the posterior proper."""
    changed = [new.prior for old, new in zip(fit.target.blocks, fit.proper.blocks, strict=True) if new is not old]
    if changed:
        yield Doubt(
            PriorWarning,
            f"Separation: the columns predict {fit.target.design.response!r} perfectly, as they can whenever they "
            "outnumber the rows, and the default half-Cauchy would let the prior's scale grow without limit. The "
            f"prior is {' and '.join(map(repr, changed))} instead. The size of the coefficients comes largely from "
            "it, so try other scales too.",
        )


def _has_rival(target: Target, best: Solution, others: list[Solution]) -> bool:
    """Whether the next local mode has at least 1/e of the best one's density."""
    if (target.likelihood.is_convex and target.has_convex_penalty) or target.has_pole or not others or best.sigma == 0:
        return False
    return height(target, others[0]) < height(target, best) + 1


def _misfit(target: Target, theta: Array) -> Iterator[Doubt]:
    """Whatever the likelihood finds wrong with the rows at this θ, such as overdispersion."""
    if target.problem.has_rows and target.problem.plain is None and not target.likelihood.is_additive:
        law, y, weights = target.totals
        n_fitted = min(float(np.count_nonzero(theta)), weights.sum() / 2)
        message = law.doubt(y, target.problem.eta(theta), weights, n_fitted)
        if message:
            yield Doubt(DataWarning, message)


def posterior_doubts(regression: Regression, run: Run, tails: Tails) -> Iterator[Doubt]:
    target, complaint = regression.fit.density, run.convergence.complaint()
    flatness = _flatness(target, run.draws)
    if complaint:
        remedy = flatness or "Ask for more draws."
        yield Doubt(ConvergenceWarning, f"The draws may not represent the posterior: {complaint}. {remedy}")
    elif flatness:
        yield Doubt(PriorWarning, flatness)
    if run.may_be_trapped:
        message = "The posterior has separate peaks in sigma or the prior's scale, and NUTS may have stayed on one."
        yield Doubt(ConvergenceWarning, f"{message} The native engine passes between them.")
    for mass, entries in run.neglected:
        yield Doubt(
            ConvergenceWarning,
            f"The posterior has a separate, distant peak in sigma or the prior's scale, with roughly {mass:.1g} of the "
            f"mass. The draws entered it {entries} time(s), too few to weigh it, so means and sds may be off by more "
            "than their Monte Carlo error. Use the quantiles, ask for more draws, or standardise the columns.",
        )
    if target.design.weights_doubt:
        yield Doubt(DataWarning, target.design.weights_doubt)
    yield from _lighter_tails(regression.fit)
    for block, curve in target.curves.items():
        if block.held_phi is not None and not curve.is_bounded:
            message = f"{block.prior!r} grows only as a logarithm, and at this alpha too slowly to have a normaliser."
            least = float(block.alpha(1.0) * curve.least_rate / block.strength.min())
            remedy = f"It is used as an improper prior, as a bounded penalty is. It is proper from alpha = {least:.2g} "
            yield Doubt(
                PriorWarning, f"{message} {remedy}or a little more, and leaves sigma free only well above that."
            )
        elif block.held_phi is None and target.learns_sigma:
            largest_phi = run.draws.sigma.max() ** target.likelihood.phi_power
            if block.strength.min() / largest_phi < 1.05 * curve.least_rate:
                message = f"{block.prior!r} has a normaliser only below some sigma, and the draws press on that limit"
                yield Doubt(PriorWarning, f"{message}, so intervals are too narrow. Raise alpha, or fix sigma.")
    if regression.tuned_by and not flatness:  # Flat, its intervals are not too narrow.
        criteria = listed(dict.fromkeys(regression.tuned_by.values()))
        message = f"alpha was chosen from these data by {criteria}, and the posterior ignores its uncertainty"
        yield Doubt(PriorWarning, f"{message}, so intervals may be far too narrow. A learned scale averages over it.")
    if tails.least <= 2:
        message = (
            f"The posterior has tails like a t with {tails.least:.3g} degree(s) of freedom, because {tails.cause}."
        )
        yield Doubt(DataWarning, f"{message} A moment that does not exist is NaN. Use the quantiles.")
    if _separates(target, run.draws):
        message = "Separation: the columns predict some outcomes perfectly, so the size of the coefficients comes from"
        remedy = f"For a lighter one, {remedies.lighten_tails(target)}."
        yield Doubt(PriorWarning, f"{message} the prior's heavy tail, and their means are unstable. {remedy}")
    if target.follows_information and _splits_every_row(target, run.draws):
        yield Doubt(
            PriorWarning,
            "Separation: the columns predict every outcome perfectly. Firth's mode is sound, but Jeffreys' posterior "
            "then has long thin arms that chains can miss, so means and the far ends of intervals are unreliable. For "
            "a posterior, use a prior such as br.priors.StudentT(nu=7, scale=2.5).",
        )
    pull = sigma_pull(target, run.draws)
    if pull:
        yield Doubt(PriorWarning, pull)
    yield from _misfit(target, run.draws.theta.mean(axis=0))


def _flatness(target: Target, draws: Draws) -> str | None:
    """Sentences on a prior so weak that, as the outcomes separate, the data only say which side each row is on.

    Under learned scales that is to be expected, and the warnings about separation say so.
    """
    if target.likelihood.has_sigma or len(target.learned_blocks) == len(target.active):
        return None
    margins: Any = [target.margins(theta) for theta in draws.thinned(20).theta]
    if margins[0] is None or not (margins[0].size and np.all(np.array(margins) > 0, axis=1).any()):
        return None
    spread = np.quantile(np.std(margins, axis=0), 0.75)
    if not spread > _FLAT_SPREAD:
        return None
    return (
        "The outcomes separate, and the prior is so weak that the posterior is all but flat: in a quarter of the rows "
        f"the linear predictor has an sd above {spread:.2g}. The size of the coefficients comes from the prior, not "
        "from the data. Use a stronger prior, or one that learns its scale."
    )


def _splits_every_row(target: Target, draws: Draws) -> bool:
    """Whether some draw puts every row on the side of its outcome, by its columns and not by the intercept alone."""
    problem, escape = target.problem, target.likelihood.escape_directions(target.problem.y)
    if escape is None or np.all(escape == escape[0]):
        return False
    return any(np.all(escape * problem.matrix.dot(theta) > 0) for theta in draws.thinned(200).theta)


def _separates(target: Target, draws: Draws) -> bool:
    """Whether the outcomes separate along the columns of a block whose tail has no variance."""
    heavy = [block for block in target.active if any(tail.order <= 2 for tail in block.tails)]
    suspects = [block.entries for block in heavy if runaway_columns(target, block, draws).size]
    return bool(suspects and separating_columns(target, np.unique(np.concatenate([target.flat, *suspects]))).size)


def sigma_pull(target: Target, draws: Draws) -> str | None:
    """A sentence on how a numeric α has moved σ from where the residuals put it: a tenth down, or a quarter up.

    The limits differ because narrow intervals mislead, while wide ones only lose power.
    """
    tied = [block for block in target.active if block.prior.fixed_alpha and block.held_phi is None]
    alphas = [f"{block.prior.fixed_alpha:g}" for block in tied]
    if not (target.learns_sigma and alphas):
        return None
    some = draws.take(slice(None, None, max(1, len(draws.theta) // (100 if target.design.n_rows < 500 else 20))))
    # The likelihood is level between σ and σ · e^step when its peak lies half way, at 0.8σ or at 1.1σ.
    lower, here, higher = (
        target.log_likelihood(some.changed("sigma", some.sigma * math.exp(step))).mean() for step in (-0.42, 0, 0.2)
    )
    remedy = f"Fix the likelihood's sigma, or {remedies.give_scale(tied)}."
    alpha = f"alpha = {' or '.join(alphas)}"
    if higher > here:
        return f"{alpha} is so weak that the prior pulls sigma down, which makes the intervals too narrow. {remedy}"
    if lower > here or _underfits(target, some.theta.mean(axis=0)):
        return f"{alpha} is so strong that the prior pushes sigma up, beyond the noise in the data. {remedy}"
    return None


def _underfits(target: Target, theta: Array) -> bool:
    """Whether the residuals are a quarter larger than a flat prior's could plausibly be."""
    problem, d = target.linked, target.size
    freedom = problem.total_weight - d
    if (
        target.design.n_rows - d < 5
        or freedom < 5
        or problem.has_many_levels
        or (problem.matrix.is_sparse and d > 1000)
    ):
        return False
    margin = 1.25 * math.sqrt(problem.total_weight / special.chdtri(freedom, 0.99))
    residual = problem.y - problem.eta(theta)
    if problem.weights @ residual**2 < (margin * problem.compressed[-1, -1]) ** 2:  # Least squares is a quick screen.
        return False
    flat = replace(target.unpenalised(), likelihood=target.likelihood.starting())
    return flat.mode_sigma(theta) > margin * find_modes(flat, tolerance=ROUGH)[0].sigma
