"""Priors on the coefficients of the standardised columns. Each one is also a penalty.

The strength of `Gaussian`, `Laplace` and `GroupLaplace` can be said in four ways:

- nothing, or `scale="learn"`: the scale over σ has a half-Cauchy(0, 1) prior, or `scale=HalfT(...)` another;
- `alpha=1.0`: the penalty as scikit-learn defines it; the prior's scale follows σ;
- `alpha="cv"`, `"loo"` or `"evidence"`: α is chosen once from the data;
- `scale=5.0`: the scale itself, independent of σ.

`penalty_factor` multiplies the penalty of each column. It is a sequence, or a mapping by column or term name;
0 leaves a coefficient flat. `ByTerm` gives each term a prior of its own, and `Informative` states what is known of a
coefficient in its own units. `Differences` puts a prior on the differences between neighbouring coefficients.
`FromPenalty` makes a prior of any penalty that you can write in NumPy.
"""

from bayesreg._core.parameters import HalfT
from bayesreg._core.specification import discover as _discover
from bayesreg.priors._base import Prior
from bayesreg.priors._bridge import Bridge
from bayesreg.priors._by_term import ByTerm
from bayesreg.priors._differences import Differences
from bayesreg.priors._elastic_net import ElasticNet
from bayesreg.priors._flat import Flat
from bayesreg.priors._from_penalty import FromPenalty
from bayesreg.priors._gaussian import Gaussian
from bayesreg.priors._group_laplace import GroupLaplace
from bayesreg.priors._horseshoe import Horseshoe
from bayesreg.priors._informative import Informative
from bayesreg.priors._jeffreys import Jeffreys
from bayesreg.priors._laplace import Laplace
from bayesreg.priors._mcp import MCP
from bayesreg.priors._r2d2 import R2D2
from bayesreg.priors._scad import SCAD
from bayesreg.priors._spike_slab import SpikeSlab
from bayesreg.priors._student_t import StudentT

__all__ = [
    "MCP",
    "R2D2",
    "SCAD",
    "Bridge",
    "ByTerm",
    "Differences",
    "ElasticNet",
    "Flat",
    "FromPenalty",
    "Gaussian",
    "GroupLaplace",
    "HalfT",
    "Horseshoe",
    "Informative",
    "Jeffreys",
    "Laplace",
    "Prior",
    "SpikeSlab",
    "StudentT",
]

# A new file in this folder is picked up here; the imports above are for editors and type checkers.
globals().update(_discover(__name__, Prior))
