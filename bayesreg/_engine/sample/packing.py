"""A target as the plain arrays that compiled moves read, and their draws back under their names."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bayesreg._core.numerics.jit import Array, as_vector
from bayesreg._core.parameters import HYPERPRIOR_KERNEL, Parameter
from bayesreg._engine.information import rows_with_prior
from bayesreg._engine.sample.basins import Basin
from bayesreg._engine.sample.state import BLOCK, HYPER, SIGMA, RowData
from bayesreg._engine.target import Target
from bayesreg.likelihoods._base import KERNEL_TYPES as LIKELIHOOD_KERNELS
from bayesreg.priors._base import KERNEL_TYPES as PRIOR_KERNELS
from bayesreg.priors._base import Constants


def chain_order(target: Target) -> Array:
    """The problem's column for each entry of a chain's θ."""
    return np.concatenate([target.flat, target.penalised]).astype(np.int64)


def _learned(target: Target) -> list[Parameter | None]:
    """The parameter at each place among a chain's hyperparameters; None where that is fixed."""
    names = ["sigma", *(shape.name for shape in target.likelihood.shapes)]
    names += [*(key for each in target.couplings for key in each.keys), *(block.scale_key for block in target.active)]
    by_name = {parameter.name: parameter for parameter in target.parameters}
    return [by_name.get(name) for name in names]


def pack_hypers(target: Target) -> Array:
    """Records of `HYPER`, with their centres and widths yet to be set."""
    learned = _learned(target)
    table = np.zeros(len(learned), HYPER)
    for entry, parameter in zip(table, learned, strict=True):
        entry["is_free"] = parameter is not None
        if parameter is not None and parameter.prior is not None:
            entry["floor"], entry["prior"] = parameter.floor, HYPERPRIOR_KERNEL.address(parameter.prior.kernel)
            entry["first"], entry["second"] = parameter.prior.kernel_constants
    return table


def pack_blocks(target: Target) -> tuple[Array, Constants]:
    """Records of `BLOCK`, and the blocks' constants end to end."""
    table, first_scale = np.zeros(len(target.active), BLOCK), len(_learned(target)) - len(target.active)
    joined = Constants(np.zeros(0), np.zeros(0, np.int64), np.zeros(0))
    for b, block in enumerate(target.active):
        starts = joined.factor.size, joined.extra.size
        joined = Constants(*map(np.append, joined, block.prior.constants(block.layout)))
        addresses = (kind.address(kernel) for kind, kernel in zip(PRIOR_KERNELS, block.prior.kernels, strict=True))
        stretches = starts[0], joined.factor.size, starts[1], joined.extra.size
        table[b] = (*stretches, first_scale + b, block.law.constant, block.law.power, *addresses)
    return table, joined


def pack_rows(target: Target, *, with_columns: bool = True) -> RowData:
    problem, likelihood, nothing = target.problem, target.likelihood, np.zeros(0)
    if likelihood.is_quadratic:
        return RowData(np.zeros((0, 0)), chain_order(target), nothing, nothing, nothing, nothing, 0.0, 0, 0)
    kernel, constants = likelihood.kernels.rows, as_vector(likelihood.kernel_constants(problem.y, problem.weights))
    if target.follows_information:
        kernel, constants = rows_with_prior, target.information.kernel_constants(constants)
    rows = RowData(
        columns=np.ascontiguousarray(problem.matrix.dense_rows().T) if with_columns else np.zeros((0, 0)),
        order=chain_order(target),
        y=as_vector(problem.y),
        weights=as_vector(problem.weights),
        offset=as_vector(problem.offset if np.ndim(problem.offset) else []),
        constants=constants,
        phi_power=0.0 if likelihood.loss_uses_sigma else float(likelihood.phi_power),
        kernel=LIKELIHOOD_KERNELS.rows.address(kernel),
        normaliser=LIKELIHOOD_KERNELS.normaliser.address(likelihood.kernels.normaliser),
    )
    design: Any = target.design
    if (
        design.copies == 1
        or problem.plain is None
        or not with_columns
        or getattr(design.frame, "basis", None) is not None
    ):
        return rows
    return rows._replace(plain=as_vector(problem.plain.matrix.dense_rows().T), places=design.places)


def shapes_at(target: Target, theta: Array) -> list[float]:
    """A value for each of the likelihood's shapes: the one that was fixed, or a start that suits this θ."""
    likelihood = target.maximised(theta).likelihood
    values = [(shape, getattr(likelihood, shape.name)) for shape in likelihood.shapes]
    # A maximum at the edge of a shape's range is no place to start, since a proper prior keeps the draws from it.
    return [
        float(np.clip(value, *shape.prior.quantile(np.array([0.01, 0.99]))))
        if shape.prior and shape in target.likelihood.learned
        else float(value)
        for shape, value in values
    ]


def hyper_at(target: Target, basin: Basin) -> Array:
    """A chain's hyperparameters at the centre of this basin."""
    values = [basin.mode.sigma, *shapes_at(target, basin.mode.theta)]
    values += [
        *(odds for each in target.couplings for odds in each.start),
        *(basin.scales[b.name] for b in target.active),
    ]
    floors = [parameter.floor if parameter else 0.0 for parameter in _learned(target)]
    return as_vector([math.log(value - floor) for value, floor in zip(values, floors, strict=True)])


def named_values(target: Target, hyper: Array, local: Array) -> dict[str, Array]:
    """`Draws.values`, from the chains' draws of their hyperparameters and local scales."""
    values = {"sigma": np.full(len(hyper), float(target.likelihood.fixed_sigma or 1))}
    first_scale, start = hyper.shape[1] - len(target.active), 0
    for index, parameter in enumerate(_learned(target)):
        if parameter is not None:
            values[parameter.name] = parameter.floor + np.exp(
                hyper[:, index] - (index >= first_scale) * hyper[:, SIGMA]
            )
    for block in target.active:
        if block.prior.has_pole:
            values[block.local_key] = local[:, start : start + block.entries.size]
        start += block.entries.size
    return values
