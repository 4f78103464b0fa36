"""The model in PyMC's own distributions, and its draws by NUTS: an engine independent of the native one."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesreg._core.limits import require_memory
from bayesreg._engine.sample.basins import Basin, find_basins
from bayesreg._engine.sample.native import Plan, Run
from bayesreg._engine.sample.pilot import pilot_modes, starting_scale
from bayesreg._engine.target import NU_RATE, Draws, Target

_TILT = np.float64(1e-9)  # A change in the log density: above rounding, and far below any Monte Carlo error.


def _starts(target: Target) -> list[Basin]:
    """Refuses data that PyMC cannot take, before any work."""
    target.problem.require_rows("A PyMC model")
    require_memory(3 * math.prod(target.problem.matrix.shape), "A PyMC model of these data", "Use the native engine.")
    pilot = pilot_modes(target)[0]
    return find_basins(target, pilot) or [Basin(pilot, starting_scale(target, pilot))]


def build(target: Target) -> Any:
    return _build_about(target, _starts(target)[0])


def _build_about(target: Target, start: Basin) -> Any:
    """Free variables are in units that make them of order one, so that PyMC's starts and jitter suit any data."""
    import pymc as pm
    import pytensor.tensor as pt

    design, problem, layout, law, likelihood = (
        target.design,
        target.problem,
        target.layout,
        target.law,
        target.likelihood,
    )
    pilot, pilot_scale = start
    # For a count or a class, the likelihood's curvature takes the place of 1/σ².
    noise = pilot.sigma
    if not likelihood.has_sigma:
        noise = float(np.mean(likelihood.derivatives(problem.y, problem.eta(pilot.theta), 1.0).curvature)) ** -0.5
    error = noise / problem.column_units
    coords = {
        "feature": design.features,
        "penalised": design.names[layout.penalised],
        "flat": design.names[layout.flat],
    }
    with pm.Model(coords={name: list(values) for name, values in coords.items() if len(values)}) as model:
        sigma: Any = np.float64(likelihood.fixed_sigma or 1.0)
        if target.learns_sigma:
            sigma = pm.Deterministic("sigma", pilot.sigma * pt.exp(pm.Flat("log_sigma")))
        nu: Any = np.float64(likelihood.fixed_nu or 0)
        if target.learns_nu:
            nu = pm.Truncated("nu", pm.Gamma.dist(2, np.float64(NU_RATE)), lower=1)
        theta = pt.zeros(layout.size)
        if layout.flat.size:
            flat = pm.Flat("unpenalised", dims="flat")
            theta = theta[layout.flat].set(pilot.theta[layout.flat] + error[layout.flat] * flat)
        if layout.penalised.size:
            hyper = pm.HalfCauchy("s", np.float64(law.hyper_scale)) if target.learns_scale else 1.0
            scale = np.float64(law.constant) * sigma ** np.float64(law.power) * hyper
            unit: Any = np.float64(pilot_scale if target.learns_scale else min(pilot_scale, law.scale(pilot.sigma)))
            # Where the data say little, β follows a learned scale into a funnel unless it is measured in that scale.
            signal = np.sum((pilot.theta / error)[layout.penalised] ** 2)
            if target.learns_scale and (signal < 30 + 3 * layout.penalised.size):
                unit = scale
            theta = theta[layout.penalised].set(target.prior.pymc(layout, scale, sigma, unit))
        pm.Deterministic("theta", theta)
        if design.features:
            beta = pt.zeros(design.kept.size)[np.flatnonzero(design.kept)].set(theta[int(design.intercept) :])
            coef = pm.Deterministic("coef", beta / design.scale, dims="feature")
        if design.intercept:
            pm.Deterministic(
                "intercept", theta[0] + design.shift - (pt.dot(coef, design.centre) if design.features else 0)
            )
        eta = pt.dot(np.ascontiguousarray(problem.matrix.dense_rows()), theta) + np.float64(
            problem.offset + design.shift
        )
        distribution, arguments, keywords = likelihood.pymc(eta, sigma, nu)
        y = problem.y + design.shift
        if np.all(problem.weights == 1):
            distribution("y", *arguments, **keywords, observed=y)
        else:
            pm.Potential("y", pt.dot(problem.weights, pm.logp(distribution.dist(*arguments, **keywords), y)))
        if likelihood.is_working:
            # Where the loss is linear the rows' pulls can cancel, and nutpie aborts on a gradient of exactly zero.
            pm.Potential("tilt", _TILT * sum(pt.arctan(variable).sum() for variable in model.free_RVs))
    return model


def sample(target: Target, plan: Plan, threads: int | None = None, progress: bool | None = False) -> Run:
    import arviz_base
    import nutpie

    thin = plan.thin or 2  # Correlated columns need it, and it costs little beside compiling.
    starts = _starts(target)
    trace = nutpie.sample(
        nutpie.compile_pymc_model(_build_about(target, starts[0])),
        draws=plan.draws * thin,
        tune=1000 if plan.warmup is None else plan.warmup,
        chains=plan.chains,
        cores=threads,
        seed=int(np.random.SeedSequence(plan.seed).generate_state(1)[0]),
        target_accept=0.99 if target.prior.has_local_scales else 0.95,
        progress_bar=bool(progress),
        save_warmup=False,
    )
    tree = arviz_base.convert_to_datatree(trace)
    if tree["posterior"].sizes["draw"] < plan.draws * thin:  # nutpie answers Ctrl-C by returning what it has.
        raise KeyboardInterrupt

    def variable(name: str, default: float | None = None) -> Any:
        if name not in tree["posterior"]:
            return None if default is None else np.full(plan.chains * plan.draws, default, dtype=float)
        values = tree["posterior"][name].to_numpy()[:, thin - 1 :: thin]
        return values.reshape(-1, *values.shape[2:])

    likelihood = target.likelihood
    diverging: Any = tree["sample_stats"]["diverging"].to_numpy().reshape(-1, thin).any(axis=1)
    draws = Draws(
        variable("theta"), variable("sigma", likelihood.fixed_sigma), variable("s", 1.0),
        variable("nu", likelihood.fixed_nu), variable("lambda"), plan.chains, diverging,
    )  # fmt: skip
    return Run.of(target, draws, "PyMC's NUTS")._replace(may_be_trapped=len(starts) > 1)
