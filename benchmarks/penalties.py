"""An MCP path against skglm, and a user's penalty against nutpie on the same density, written out by hand.

The path is held to a stationarity of 1e-6 of the largest α, recomputed here. Two local solvers may stop at different
modes, so the note gives the ratio of their objectives too.
"""

import importlib.util
import statistics
import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

import bayesreg as br
from benchmarks import paths, samplers

GAMMA = 3
STATIONARITY = 1e-6


def _judged(data: paths.Data, alphas: np.ndarray, coef: np.ndarray) -> tuple[float, np.ndarray]:
    """The largest violation of stationarity, and the objective at each α."""
    residual, alpha = data.y - coef @ data.X.T, alphas[:, None]
    pull, size = residual @ data.X / data.y.size, np.minimum(np.abs(coef), GAMMA * alpha)
    miss = np.where(coef == 0, np.abs(pull) - alpha, np.abs(pull - np.sign(coef) * (alpha - size / GAMMA)))
    return miss.max() / alphas[0], np.mean(residual**2, axis=1) / 2 + np.sum(alpha * size - size**2 / (2 * GAMMA), 1)


def _path_row(repeats: int) -> dict[str, Any]:
    data = paths.Data.of("lasso", 500, 10_000)
    alphas = data.alphas[0] * np.geomspace(1, 0.05, 100)  # The range that ncvreg and `br.path` take for wide data.

    def ours(grid: np.ndarray) -> np.ndarray:
        return br.path(br.Model(data.X, data.y, br.priors.MCP(alpha=1.0, gamma=GAMMA)), grid).coef.to_numpy()

    def theirs(grid: np.ndarray) -> np.ndarray:
        from skglm import MCPRegression

        peer = MCPRegression(gamma=GAMMA, tol=STATIONARITY * alphas[0], fit_intercept=False, warm_start=True)
        return peer.path(data.X, data.y, grid)[1].T

    solvers = {"bayesreg": ours} | ({"skglm": theirs} if importlib.util.find_spec("skglm") else {})
    seconds, judged = {name: [] for name in solvers}, {}
    for repeat in range(repeats + 1):  # The first is a warm-up.
        for name, solve in solvers.items():
            start = time.process_time()
            with warnings.catch_warnings(action="ignore"):
                coef = solve(alphas if repeat else alphas[::25])
            if repeat:
                seconds[name].append(time.process_time() - start)
                judged[name] = _judged(data, alphas, coef)
    notes = [f"{name}: stationary to {miss:.0e}" for name, (miss, _) in judged.items()]
    if "skglm" in judged:
        ratio = judged["bayesreg"][1] / judged["skglm"][1]
        notes.append(f"our objective is {ratio.min():.3f} to {ratio.max():.3f} of theirs")
    return {
        "work": "MCP path, 500 × 10,000",
        "peer": "skglm",
        "ratios": [peer / mine for peer, mine in zip(seconds.get("skglm", []), seconds["bayesreg"], strict=False)],
        "ours_seconds": statistics.median(seconds["bayesreg"]),
        "peer_seconds": statistics.median(seconds.get("skglm", [0])),
        "note": "; ".join(notes),
    }


def _compile_peer(case: samplers.Case) -> Any:
    """ρ(t) = √(t² + 1) − 1 has the normaliser 2eᶜK₁(c), and ρ(t) = √t has 4/c²."""
    import nutpie
    import pymc as pm
    import pytensor.tensor as pt

    n, p = case.X.shape
    with pm.Model() as model:
        sigma, coef = case.y.std() * pt.exp(pm.Flat("log_sigma")), pm.Flat("coef", shape=p, initval=np.full(p, 0.1))
        rate = n * case.prior.alpha / sigma**2
        if case.prior.is_convex:  # The integral by the trapezoid rule, since numba has no Bessel function.
            u = np.linspace(0, 8, 81)
            mass = pt.sum(np.where(u, 1, 0.5) * np.cosh(u) * pt.exp(-rate * (np.cosh(u) - 1)))
            pm.Potential("prior", -rate * pt.sum(pt.sqrt(coef**2 + 1) - 1) - p * pt.log(mass))
        else:
            pm.Potential("prior", -rate * pt.sum(pt.sqrt(pt.abs(coef))) + 2 * p * pt.log(rate))
        pm.Normal("y", case.y.mean() + pm.Flat("intercept") + pm.math.dot(case.X, coef), sigma, observed=case.y)
    return nutpie.compile_pymc_model(model)


def _cases() -> Iterator[samplers.Case]:
    def smooth(alpha: float) -> br.priors.FromPenalty:
        return br.priors.FromPenalty(lambda t: np.sqrt(t**2 + 1) - 1, alpha=alpha)

    rng = np.random.default_rng(0)
    X = samplers.columns(rng, 3000, 40)
    y = X[:, ::5] @ rng.normal(0, 1, 8) + rng.standard_normal(3000)
    yield samplers.Case("FromPenalty, √(t² + 1) − 1, diabetes", *samplers.diabetes(), smooth(1.0))
    yield samplers.Case("FromPenalty, √t, diabetes", *samplers.diabetes(), br.priors.FromPenalty(np.sqrt, alpha=3.0))
    yield samplers.Case("FromPenalty, √(t² + 1) − 1, 3,000 × 40", X, y, smooth(0.005))


def rows(repeats: int) -> Iterator[dict[str, Any]]:
    yield _path_row(repeats)
    yield from (samplers.row(case, repeats, _compile_peer) for case in _cases())
