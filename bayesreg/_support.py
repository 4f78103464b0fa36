"""The manual's table of what solves, samples and certifies each pair. Run this module to print it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from bayesreg import likelihoods, priors
from bayesreg._api.model import Model
from bayesreg._core.specification import setting_names
from bayesreg._engine.optimise.modes import constant_fit, is_global, keeps_curves
from bayesreg._engine.optimise.subsets import is_enumerated
from bayesreg._engine.sample.native import method_name
from bayesreg._engine.target import Target
from bayesreg.likelihoods._classes import ClassLikelihood

_HEAD = """# Support table

But for these refusals, every prior combines with every likelihood in `map`, `sample` (both engines), `crosscheck`,
model files and the command line, and with any others in `ByTerm`. `make docs` writes this page from the code.

## What is refused

Each of these raises an `InputError` that names a remedy.

| Call | Refused for | Why |
|---|---|---|"""

_PAIRS_HEAD = """
## Methods

A numeric `scale` with a free σ makes a certificate local, as does `nu` in `Informative`. A fixed θ makes it global.
`SpikeSlab` is global up to 20 terms.
`FromPenalty` and `Bridge` are global exactly where the penalty is convex.

| Likelihood | Prior | Solver | Certificate | Native sampler |
|---|---|---|---|---|"""


def _likelihoods_that(test: Callable[[likelihoods.Likelihood], bool]) -> str:
    kinds = [kind for _, kind in sorted(likelihoods.Likelihood.registry.items())]
    return ", ".join(f"`{kind.__name__}`" for kind in kinds if test(kind()))


def _has_information(likelihood: likelihoods.Likelihood) -> bool:
    return likelihood.has_even_information or likelihood.information is not None


def refusals() -> Iterator[str]:
    """The likelihoods are found by asking each for the property that the call needs."""
    for cells in (
        (
            "`select`",
            _likelihoods_that(lambda noise: not (noise.is_additive or noise.is_canonical)),
            "A projection needs additive noise or a canonical link",
        ),
        (
            '`loo`, `compare`, `tune` by `"loo"`, and marginal effects',
            _likelihoods_that(lambda noise: noise.is_partial),
            "No row has a density or a mean of its own. Use cross-validation, and hazard ratios",
        ),
        ("`select`", "Group effects", "Unpenalised levels would stand in for any term that differs between groups"),
        (
            '`effects("ratio")`',
            _likelihoods_that(lambda noise: noise.ratio_name is None),
            "A coefficient is a difference in y, so its exponential is no ratio",
        ),
        ("`convert`", "Several blocks", "Other conventions have one penalty"),
        ("`path` and `tune`", "A block with no α, such as `Informative` or `Horseshoe`", "There is no α to vary"),
        (
            "`tune` by the evidence",
            "Any prior that is not Gaussian or flat; " + _likelihoods_that(lambda noise: noise.is_working),
            "The coefficients are integrated out by Laplace's method, which needs a smooth density",
        ),
        (
            "`conditioning`, `X_new` in `sensitivity`, and a prior on the intercept",
            _likelihoods_that(lambda noise: isinstance(noise, ClassLikelihood)),
            "A row has [several linear predictors](classes.md)",
        ),
        (
            "`mode.inference`",
            "Any prior but `Flat`; groups and smooths",
            "Classical standard errors ignore a penalty's bias",
        ),
        (
            "Groups and smooths on [Dask](dask.md)",
            "Every model",
            "They are written in a formula, and a formula needs its table in memory",
        ),
        ("`SpikeSlab`", "The intercept, group effects, `Differences`", "It selects ordinary terms and smooths"),
        (
            "`Jeffreys`",
            _likelihoods_that(lambda noise: not _has_information(noise)),
            "Their information is not a function of each row's η alone",
        ),
        (
            "`Jeffreys`",
            "Any other prior, group or smooth beside it; Dask, unless it is flat; `prior_predictive`",
            "It is one density on all coefficients, which needs every row and has no sampler of its own",
        ),
        ('`adjust="sandwich"`', "`SpikeSlab`", "It rescales a posterior that is nearly Gaussian"),
        (
            "`sample` and `crosscheck`",
            "`MCP`, `SCAD` or a bounded `FromPenalty`, under `Multinomial` or where `Flat` has no posterior; "
            "their prior predictive always",
            "The prior is improper",
        ),
        (
            "`sample` with the native engine",
            "`FromPenalty`, `Bridge`, `MCP` or `SCAD` beside correlated group effects",
            "Those are drawn only under mixtures of Gaussians. PyMC takes them",
        ),
        (
            "`map` on Dask",
            "The same four priors, with any likelihood but `Gaussian`",
            "Their solver reads the rows many times",
        ),
        (
            "Any model on [Dask](dask.md)",
            _likelihoods_that(lambda noise: not noise.runs_on_dask),
            "It is not built to take its rows a chunk at a time",
        ),
        (
            "`map` on [Dask](dask.md)",
            _likelihoods_that(lambda noise: noise.kink is not None),
            "Newton's method needs a smooth loss",
        ),
        (
            "`sample` on Dask, and `map` with anything to learn or tune",
            _likelihoods_that(lambda noise: not noise.is_quadratic),
            "The rows stay on the workers, and only least squares can be reduced to a few sums",
        ),
    ):
        yield f"| {' | '.join(cells)} |"


def _solver_name(target: Target) -> str:
    likelihood, penalty = target.likelihood, target.penalty(1.0, constant_fit(target).theta + 1)
    steps = ["QR or SVD"]
    if penalty.l1.any():
        steps = ["active-set descent" if penalty.group is None else "block descent and Newton"]
    if keeps_curves(target):
        steps = ["coordinate descent and Newton"]
    if not likelihood.is_convex:
        steps.append("reweighting from several starts")
    elif not likelihood.is_quadratic:
        steps.append("Newton" if likelihood.kink is None else "the method of multipliers")
    if target.selects:
        steps.append("a search of the subsets")
    elif not (target.has_convex_penalty or keeps_curves(target)):
        steps.append("reweighted lassos" if target.curves else "EM")
    return " within ".join(steps)


def _some_response(likelihood: likelihoods.Likelihood) -> list[Any]:
    if likelihood.is_partial:
        return [[1, 1], [2, 1], [3, 0]]
    return [1, 2, 2] if likelihood.has_sigma else [0, 1, 1]


def _methods(noise: likelihoods.Likelihood) -> Iterator[tuple[str, str]]:
    """The name of each prior that goes with this likelihood, and the cells that give its methods."""
    for _, belief in sorted(priors.Prior.registry.items()):
        if belief in (priors.ByTerm, priors.Differences):
            continue
        settings = {"alpha": 1.0, "sd": 1.0, "rho": "t**1.5"}
        prior = belief(**{key: value for key, value in settings.items() if key in setting_names(belief)})
        if prior.follows_information and not _has_information(noise):
            continue
        target = Model([[0, 1], [1, 3], [2, 2]], _some_response(noise), prior, noise)._regression.target
        kind = "global" if (is_enumerated if target.selects else is_global)(target) else "local"
        yield f"`{belief.__name__}`", f"{_solver_name(target)} | {kind} | {method_name(target)}"


def rows() -> Iterator[str]:
    """Priors with the same methods share a row, and so do the likelihoods for which that row is the same."""
    sharing: dict[str, list[str]] = {}
    for _, noise in sorted(likelihoods.Likelihood.registry.items()):
        beliefs: dict[str, list[str]] = {}
        for name, methods in _methods(noise()):
            beliefs.setdefault(methods, []).append(name)
        for methods, names in beliefs.items():
            sharing.setdefault(f"{', '.join(names)} | {methods}", []).append(f"`{noise.__name__}`")
    yield from sorted(f"| {', '.join(noises)} | {cells} |" for cells, noises in sharing.items())


if __name__ == "__main__":
    print(_HEAD, *refusals(), _PAIRS_HEAD, *rows(), sep="\n")
