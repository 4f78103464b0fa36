"""The base classes for a prior or a likelihood in your own module. docs/extending.md shows one of each."""

from bayesreg._core.numerics.jit import kernel
from bayesreg.likelihoods._base import (
    CountLikelihood,
    Derivatives,
    Kernels,
    Likelihood,
    LocationLikelihood,
    scale_normaliser,
)
from bayesreg.priors._curve_prior import CurvePrior

__all__ = [
    "CountLikelihood",
    "CurvePrior",
    "Derivatives",
    "Kernels",
    "Likelihood",
    "LocationLikelihood",
    "kernel",
    "scale_normaliser",
]
