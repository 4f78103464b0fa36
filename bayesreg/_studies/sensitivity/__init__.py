"""How much the answers depend on the prior and the likelihood."""

from bayesreg._studies.sensitivity.result import Sensitivity
from bayesreg._studies.sensitivity.study import sensitivity

__all__ = ["Sensitivity", "sensitivity"]
