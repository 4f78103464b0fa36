"""The model in PyMC's own distributions, and its draws by NUTS: an engine independent of the native one."""

from __future__ import annotations

import logging
import math
from typing import Any

import numpy as np

from bayesreg._core.limits import available_cores, require_memory
from bayesreg._core.numerics.jit import Array
from bayesreg._data.classes import ClassDesign
from bayesreg._engine.blocks import Block
from bayesreg._engine.correlations import Correlation
from bayesreg._engine.draws import Draws
from bayesreg._engine.sample import pymc_classes
from bayesreg._engine.sample.basins import Basin, find_basins, unit_sd
from bayesreg._engine.sample.level_chains import sparse_factors
from bayesreg._engine.sample.native import Plan, Run
from bayesreg._engine.sample.pilot import pilot_modes
from bayesreg._engine.target import Target
from bayesreg.likelihoods import Likelihood
from bayesreg.priors._base import DEFAULT_BLOCK

_TILT = np.float64(1e-9)  # A change in the log density: above rounding, and far below any Monte Carlo error.


def _starts(target: Target) -> list[Basin]:
    """Refuses data that PyMC cannot take, before any work."""
    target.problem.require_rows("A PyMC model")
    is_sparse = bool(sparse_factors(target))
    if not is_sparse:
        require_memory(
            3 * math.prod(target.problem.matrix.shape), "A PyMC model of these data", "Use the native engine."
        )
    pilot = pilot_modes(target)[0]
    return (not is_sparse and find_basins(target, pilot)) or [Basin.around(target, pilot)]


def build(target: Target) -> Any:
    """The posterior as a `pymc.Model`."""
    return _build_about(target, _starts(target)[0])


def _suffix(target: Target, block: Block) -> str:
    """What ends the names of a block's variables. Its own name may hold anything, so its number stands in."""
    return "" if block.name == DEFAULT_BLOCK else f"_{target.blocks.index(block)}"


def _theta_name(target: Target) -> str:
    """The name of θ as a whole, which gives way to a parameter of the likelihood that has the same."""
    return "all_coefficients" if "theta" in [shape.name for shape in target.likelihood.shapes] else "theta"


def _beta(target: Target, block: Block, start: Basin, sigma: Any, error: Array) -> tuple[Any, Any]:
    """One block's coefficients and its scale. `error` is roughly each one's standard error."""
    law, suffix, pilot = block.law, _suffix(target, block), start.mode
    s = law.hyperprior.pymc("s" + suffix) if law.hyperprior else 1.0
    scale = np.float64(law.constant) * sigma ** np.float64(law.power) * s
    unit: Any = np.float64(start.scales[block.name])
    if law.hyperprior is None:  # Whichever of the prior and the data is the narrower.
        from_data = max(np.mean(np.abs(pilot.theta[block.entries])), np.mean(error[block.entries]))
        unit = np.minimum(unit * unit_sd(block, pilot.sigma), from_data)
    elif (
        block in target.group_blocks or np.sum((pilot.theta / error)[block.entries] ** 2) < 30 + 3 * block.entries.size
    ):
        unit = scale  # Where the data say little, β follows its scale into a funnel unless it is measured in it.
    return block.prior.pymc(block.layout, scale, sigma, unit, suffix), scale


def _odds_name(target: Target, key: str) -> str:
    return f"correlation_odds_{[parameter.name for parameter in target.parameters].index(key)}"


def _correlate(target: Target, correlation: Correlation, parts: dict[str, tuple[Any, Any]]) -> None:
    """Turn the independent coefficients of a term's effects, in `parts` with their scales, into correlated ones."""
    names = correlation.term.blocks
    odds = [p.prior.pymc(_odds_name(target, p.name)) for p in correlation.parameters if p.prior] or correlation.start
    partial = {pair: (value - 1) / (value + 1) for pair, value in zip(correlation.pairs, odds, strict=True)}
    standard = [parts[name][0] / parts[name][1] for name in names]
    for i, name in enumerate(names):
        mixed = standard[i]
        for j in reversed(range(i)):
            mixed = partial[i, j] * standard[j] + (1 - partial[i, j] ** 2) ** 0.5 * mixed
        parts[name] = parts[name][1] * mixed, parts[name][1]


def _times(matrix: Any, theta: Any) -> Any:
    """A SciPy sparse matrix times a PyTensor vector."""
    import pytensor.tensor as pt

    entries = matrix.tocoo()
    return pt.zeros(matrix.shape[0])[entries.row].inc(entries.data * theta[entries.col])


def _observe(law: Likelihood, eta: Any, sigma: Any, y: Array, weights: Array) -> None:
    import pymc as pm

    if law.is_partial:
        pm.Potential("y", law.pymc_total(eta))
        return
    distribution, arguments, keywords = law.pymc(eta, sigma)
    if np.all(weights == 1):
        distribution("y", *arguments, **keywords, observed=y)
    else:
        pm.Potential("y", pm.math.dot(weights, pm.logp(distribution.dist(*arguments, **keywords), y)))


def _build_about(target: Target, start: Basin) -> Any:
    """Free variables are in units that make them of order one, so that PyMC's starts and jitter suit any data."""
    import pymc as pm
    import pytensor.tensor as pt

    design, problem, likelihood, pilot = target.design, target.problem, target.likelihood, start.mode
    noise = pilot.sigma
    if not likelihood.is_additive:  # The likelihood's curvature takes the place of 1/σ².
        derivatives = target.maximised(pilot.theta).likelihood.derivatives(problem.y, problem.eta(pilot.theta), 1.0)
        noise *= float(np.mean(derivatives.curvature)) ** -0.5
    error = noise / problem.column_units
    free, cutpoints = np.split(target.flat, [target.flat.size - len(getattr(design, "cutpoints", ()))])
    coords = {"feature": design.plain.features, "flat": design.names[free]}
    coords |= {"penalised" + _suffix(target, block): design.names[block.entries] for block in target.active}
    with pm.Model(coords={name: list(values) for name, values in coords.items() if len(values)}) as model:
        sigma: Any = np.float64(likelihood.fixed_sigma or 1.0)
        if likelihood.sigma_prior is not None:
            sigma = likelihood.sigma_prior.pymc("sigma")
        elif target.learns_sigma:
            sigma = pm.Deterministic("sigma", pilot.sigma * pt.exp(pm.Flat("log_sigma")))
        shapes = {shape.name: shape.prior.pymc(shape.name) for shape in likelihood.learned if shape.prior}
        theta = pt.zeros(target.size)
        if free.size:
            theta = theta[free].set(pilot.theta[free] + error[free] * pm.Flat("unpenalised", dims="flat"))
        if cutpoints.size:
            theta = theta[cutpoints].set(pymc_classes.cutpoints(design, pilot.theta[cutpoints], error[cutpoints]))
        parts = {block.name: _beta(target, block, start, sigma, error) for block in target.active}
        for correlation in target.couplings:
            _correlate(target, correlation, parts)
        for block in target.active:
            theta = theta[block.entries].set(parts[block.name][0])
        pm.Deterministic(_theta_name(target), theta)
        to_user, constant = design.by_name_matrix()
        by_name = _times(to_user, theta) + constant
        if isinstance(design, ClassDesign):
            pymc_classes.observe(target, by_name, _times)
            return model
        if design.features:
            pm.Deterministic("coef", by_name[int(design.intercept) :], dims="feature")
        if design.intercept:
            pm.Deterministic("intercept", by_name[0])
        # Under additive noise a prior's mean has been taken off y, and is put back on both sides.
        known = design.shift + likelihood.is_additive * target.prior_fit
        matrix: Any = problem.matrix
        if sparse_factors(target):
            eta = _times(matrix.values, theta) - pt.dot(matrix.centre, theta)
        else:
            eta = pt.dot(np.ascontiguousarray(matrix.dense_rows()), theta)
        eta += np.float64(problem.offset + known)
        if target.follows_information:
            columns = np.ascontiguousarray(matrix.dense_rows())
            information = pt.dot(columns.T * (problem.weights * likelihood.pymc_information(eta)), columns)
            pm.Potential("jeffreys", pt.log(pt.linalg.det(information / problem.total_weight)) / 2)
        law, y, weights = target.totals
        _observe(law.given(shapes), eta, sigma, y + known, weights)
        if likelihood.is_working:
            # Where the loss is linear the rows' pulls can cancel, and nutpie aborts on a gradient of exactly zero.
            pm.Potential("tilt", _TILT * sum(pt.arctan(variable).sum() for variable in model.free_RVs))
    return model


def _nuts(model: Any, **options: Any) -> Any:
    import nutpie

    return nutpie.sample(nutpie.compile_pymc_model(model), save_warmup=False, **options)


def _nuts_within_gibbs(
    model: Any, cores: int, seed: int, target_accept: float, progress_bar: bool, **sizes: int
) -> Any:
    """For a model with indicators, which nutpie cannot move. The chains run in turn, as PyMC's would be processes."""
    import pymc as pm

    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with model:
            steps = [
                pm.NUTS(model.continuous_value_vars, target_accept=target_accept),
                pm.BinaryGibbsMetropolis(model.discrete_value_vars),
            ]
            quiet = {"progressbar": progress_bar, "compute_convergence_checks": False}
            return pm.sample(step=steps, cores=1, random_seed=seed, **quiet, **sizes)
    finally:
        logger.setLevel(level)


def sample(target: Target, plan: Plan, threads: int | None = None, progress: bool | None = False) -> Run:
    import arviz_base

    thin = plan.thin or 2  # Correlated columns need it, and it costs little beside compiling.
    total = plan.chains * (plan.draws * thin + (plan.warmup or 0))
    require_memory(4 * total * (target.size + 4), f"{total:,} steps of NUTS", "Lower draws, thin, warmup or chains.")
    starts = _starts(target)
    model = _build_about(target, starts[0])
    trace = (_nuts_within_gibbs if model.discrete_value_vars else _nuts)(
        model,
        draws=plan.draws * thin,
        tune=1000 if plan.warmup is None else plan.warmup,
        chains=plan.chains,
        cores=min(plan.chains, threads or available_cores()),
        seed=int(np.random.SeedSequence(plan.seed).generate_state(1)[0]),
        target_accept=0.99 if target.has_pole else 0.95,
        progress_bar=bool(progress),
    )
    tree = arviz_base.convert_to_datatree(trace)
    sizes = tree["posterior"].sizes
    if sizes["chain"] * sizes["draw"] < plan.chains * plan.draws * thin:  # Both answer Ctrl-C with what they have.
        raise KeyboardInterrupt

    def variable(name: str) -> Array:
        values = tree["posterior"][name].to_numpy()[:, thin - 1 :: thin]
        return values.reshape(-1, *values.shape[2:])

    theta, fixed_sigma = variable(_theta_name(target)), target.likelihood.fixed_sigma
    values = {"sigma": variable("sigma") if fixed_sigma is None else np.full(len(theta), float(fixed_sigma))}
    values |= {shape.name: variable(shape.name) for shape in target.likelihood.learned}
    values |= {p.name: variable(_odds_name(target, p.name)) for each in target.couplings for p in each.parameters}
    for block in target.learned_blocks:
        values[block.scale_key] = variable("s" + _suffix(target, block))
        if block.prior.has_pole:
            values[block.local_key] = variable("lambda" + _suffix(target, block))
    diverging: Any = tree["sample_stats"]["diverging"].to_numpy().reshape(-1, thin).any(axis=1)
    draws = Draws(theta, values, plan.chains, diverging)
    return Run.of(target, draws, "PyMC's NUTS" + " within Gibbs" * target.selects)._replace(
        may_be_trapped=len(starts) > 1
    )
