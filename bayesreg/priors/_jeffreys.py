"""The prior that the likelihood itself suggests."""

from __future__ import annotations

from dataclasses import dataclass

from bayesreg.priors._flat import Uncovering
from bayesreg.priors._layout import Layout


@dataclass(frozen=True, kw_only=True, repr=False)
class Jeffreys(Uncovering):
    """p(b₀, β) ∝ √det I(b₀, β), where I is Fisher's information. Its penalty, −½ log det I, is Firth's (1993).

    Under `Bernoulli`, `Binomial` and `Poisson` the mode has less bias than maximum likelihood and is finite under
    separation, and it equals that of R's `logistf`. Where the information does not depend on the coefficients, as
    under additive noise and `Gamma`, this is `Flat`. It has nothing to tune, and covers the whole model.
    """

    name = "jeffreys"
    called = "Jeffreys"
    follows_information = True

    def describe(self, layout: Layout, sigma: float | None) -> tuple[str, str]:
        return "−½ log det I(b₀, β)", "p(b₀, β) ∝ √det I, for Fisher's information I"
