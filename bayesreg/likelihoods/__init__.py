"""Likelihoods: how y scatters about the linear predictor. Each one is also a loss."""

from bayesreg._core.specification import discover as _discover
from bayesreg.likelihoods._base import Likelihood
from bayesreg.likelihoods._bernoulli import Bernoulli
from bayesreg.likelihoods._binomial import Binomial
from bayesreg.likelihoods._cox import Cox
from bayesreg.likelihoods._gamma import Gamma
from bayesreg.likelihoods._gaussian import Gaussian
from bayesreg.likelihoods._huber import Huber
from bayesreg.likelihoods._multinomial import Multinomial
from bayesreg.likelihoods._negative_binomial import NegativeBinomial
from bayesreg.likelihoods._ordinal import Ordinal
from bayesreg.likelihoods._poisson import Poisson
from bayesreg.likelihoods._quantile import Quantile
from bayesreg.likelihoods._student_t import StudentT

__all__ = [
    "Bernoulli",
    "Binomial",
    "Cox",
    "Gamma",
    "Gaussian",
    "Huber",
    "Likelihood",
    "Multinomial",
    "NegativeBinomial",
    "Ordinal",
    "Poisson",
    "Quantile",
    "StudentT",
]

# A new file in this folder is picked up here; the imports above are for editors and type checkers.
globals().update(_discover(__name__, Likelihood))
