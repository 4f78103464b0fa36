"""The manual's table of what solves, samples and certifies each pair. Run this module to print it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from bayesreg import likelihoods, priors
from bayesreg._api.model import Model
from bayesreg._engine.optimise.modes import constant_fit, is_global
from bayesreg._engine.sample.native import method_name
from bayesreg._engine.target import Target

_HEAD = """# Support table

Every prior combines with every likelihood in `map`, `sample` (both engines), `crosscheck`, model files and the command
line. A numeric `scale` with a free σ makes a certificate local. `make docs` writes this page from the code.

| Likelihood | Prior | Solver | Certificate | Native sampler |
|---|---|---|---|---|"""


def _solver_name(target: Target) -> str:
    likelihood, penalty = target.likelihood, target.penalty(1.0, constant_fit(target).theta + 1)
    steps = ["QR or SVD"]
    if penalty.l1.any():
        steps = ["active-set descent" if penalty.group is None else "block descent and Newton"]
    if not likelihood.is_convex:
        steps.append("reweighting from several starts")
    elif not likelihood.is_quadratic:
        steps.append("Newton" if likelihood.kink is None else "the method of multipliers")
    return " within ".join(steps + ["EM"] * (not target.has_convex_penalty))


def rows() -> Iterator[str]:
    for _, noise in sorted(likelihoods.Likelihood.registry.items()):
        for _, belief in sorted(priors.Prior.registry.items()):
            if belief in (priors.ByTerm, priors.Differences):
                continue
            prior = belief(**{field.name: 1.0 for field in dataclasses.fields(belief) if field.name in ("alpha", "sd")})
            target = Model([[0, 1], [1, 3], [2, 2]], [0, 1, 1], prior, noise())._regression.target
            kind = "global" if is_global(target) else "local"
            methods = f"{_solver_name(target)} | {kind} | {method_name(target)}"
            yield f"| `{noise.__name__}` | `{belief.__name__}` | {methods} |"


if __name__ == "__main__":
    print(_HEAD, *rows(), sep="\n")
