"""Every registered prior and likelihood, and data that suit each likelihood.

`PRIORS` and `LIKELIHOODS` map names to instances and come from the registries, so a new file joins every test that
uses them. `PAIRS` holds the (prior name, likelihood name) of every combination. `ByTerm` and `Informative` need to
be told about the columns, so tests/blocks has its own cases of them. `Cox` takes two columns, and `Ordinal` and
`Multinomial` have several η for a row: tests/survival and tests/classes cross them with every prior.
"""

import dataclasses
import itertools

import numpy as np

import bayesreg as br
from bayesreg.likelihoods._classes import ClassLikelihood


def make_prior(name, **settings):
    """The prior of this name, with a moderate numeric alpha if it has one. Settings that it lacks are ignored."""
    kind = br.priors.Prior.registry[name]
    settings = {"alpha": 0.05 if getattr(kind, "on_mean_loss", False) else 2.0} | settings
    known = {field.name for field in dataclasses.fields(kind)}
    return kind(**{key: value for key, value in settings.items() if key in known})


# These share one solver and one sampler, or are a step from ridge. tests/penalties takes them through everything.
SHAPED = {
    "bridge": br.priors.Bridge(alpha=0.03),
    "from-penalty": br.priors.FromPenalty("sqrt(t**2 + 0.01) - 0.1", alpha=0.05),
    "mcp": br.priors.MCP(alpha=0.05),
    "scad": br.priors.SCAD(alpha=0.05),
    "student-t": br.priors.StudentT(),
}
# tests/subsets has these two. One takes only some likelihoods, and the other is sampled as the horseshoe is.
APART = {"jeffreys", "r2d2", *SHAPED}
PRIORS = {
    name: make_prior(name)
    for name in sorted(br.priors.Prior.registry.keys() - {"by-term", "differences", "informative"} - APART)
}
LIKELIHOODS = {
    name: kind()
    for name, kind in sorted(br.likelihoods.Likelihood.registry.items())
    if not (kind.is_partial or issubclass(kind, ClassLikelihood))
}
PAIRS = list(itertools.product(PRIORS, LIKELIHOODS))


def simulate(likelihood, n=80, p=4, seed=0):
    """Correlated columns of unequal centres and scales, and a response drawn with only the first three at work.

    `likelihood` is an instance or a name.
    """
    likelihood = LIKELIHOODS[likelihood] if isinstance(likelihood, str) else likelihood
    rng = np.random.default_rng(seed)
    Z = 0.9 * rng.standard_normal((n, p)) + 0.45 * rng.standard_normal((n, 1))
    eta = 0.5 + Z[:, :3] @ np.array([0.8, -0.6, 0.3])[:p]
    y = likelihood.given({"nu": 4.0, "theta": 2.0}).draw(rng, eta, likelihood.fixed_sigma or 0.7)
    return Z * rng.uniform(0.5, 3, p) + rng.uniform(-2, 2, p), np.asarray(y, dtype=float)
