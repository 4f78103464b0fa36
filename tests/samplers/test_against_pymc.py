from dataclasses import replace

import numpy as np
import pytest

import bayesreg as br
from bayesreg._engine.draws import Draws
from tests.oracles.catalogue import LIKELIHOODS, PAIRS, SHAPED, make_prior, simulate

P, L = br.priors, br.likelihoods
pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.PriorWarning")
VARIANTS = [
    (P.Gaussian(), L.StudentT(nu="learn")),
    (P.Laplace(), L.Gaussian(sigma=0.5)),
    (P.Laplace(scale=0.4), L.Quantile(q=0.2)),
    (P.GroupLaplace(groups=[0, 1, 0, 2]), L.Huber(delta=0.6)),
    (P.ElasticNet(alpha=3.0, l1_ratio=0.999), L.Gaussian()),
    (P.Horseshoe(slab_scale=1.5), L.Gaussian()),
]
CORRELATED = {"mean": [0.3, -0.2], "cov": [[0.04, -0.015], [-0.015, 0.01]]}
BLOCKS = [
    (
        P.ByTerm({("x3", "x0"): P.Informative(**CORRELATED), "x1": P.Laplace(scale=P.HalfT(scale=0.5, nu=3))}),
        L.Gaussian(sigma=P.HalfT(scale=2, nu=np.inf)),
    ),
    (
        P.ByTerm({("x3", "(intercept)"): P.Informative(**CORRELATED, nu=4), "x1": P.Flat()}, default=P.Horseshoe()),
        L.NegativeBinomial(),
    ),
    (
        P.ByTerm({("x1", "x2"): P.Informative(mean=0.2, sd=0.3, nu=3), "(intercept)": P.Gaussian(alpha=2.0)}),
        L.Quantile(q=0.7, sigma=P.HalfT(nu=4)),
    ),
]


# Indicators have no Jacobian. tests/subsets compares their PyMC form with enumeration.
CONTINUOUS = [pair for pair in PAIRS if not make_prior(pair[0]).selects]
SHAPES = [(replace(prior, penalty_factor=[1, 2, 2, 0]), LIKELIHOODS["gaussian"]) for prior in SHAPED.values()]


def paired(prior, likelihood):
    return make_prior(prior, penalty_factor=[1, 2, 2, 0], groups=[0, 1, 1, 2]), LIKELIHOODS[likelihood]


@pytest.mark.parametrize(
    ("prior", "likelihood"),
    [paired(*pair) for pair in CONTINUOUS] + VARIANTS + BLOCKS + SHAPES,
    ids=lambda part: part.name,
)
def test_log_density_equals_pymcs_up_to_a_constant(prior, likelihood):
    X, y = simulate(likelihood, n=30)
    rng = np.random.default_rng(0)
    model = br.Model(X, y, prior, likelihood, weights=rng.integers(1, 3, 30), offset=rng.normal(0, 0.1, 30))
    target, built = model._regression.fit.density, model.to_pymc()
    whole = "theta" if "all_coefficients" not in built.named_vars else "all_coefficients"
    keys = {"sigma": "sigma", "nu": "nu", "theta": "theta", whole: "coefficients"}
    for block in target.active:
        suffix = "" if block is target.blocks[-1] else f"_{target.blocks.index(block)}"
        keys |= {f"s{suffix}": block.scale_key, f"lambda{suffix}": block.local_key, f"beta{suffix}": block}
    names = [name for name in keys if name in built.named_vars]
    outputs = [built.logp(jacobian=False), *built.replace_rvs_by_values([built[name] for name in names])]
    evaluate = built.compile_fn(outputs, inputs=built.value_vars, mode="FAST_COMPILE", on_unused_input="ignore")

    def shape_of(value):
        return [len(built.coords[dim]) for dim in built.named_vars_to_dims.get(built.values_to_rvs[value].name, ())]

    differences = []
    for _ in range(5):
        point = {value.name: rng.normal(0, 0.6, shape_of(value)) for value in built.value_vars}
        theirs, *values = evaluate(point)
        found = {keys[name]: np.asarray(value)[None] for name, value in zip(names, values, strict=True)}
        named = {key: value for key, value in found.items() if isinstance(key, str)}
        draws = Draws(named.pop("coefficients"), {"sigma": np.array([likelihood.fixed_sigma])} | named)
        # PyMC's variable is β in some unit, which may depend on the scales; and 1/√θ in place of θ.
        jacobian = sum(np.log(draws.theta[:, block.entries] / found[block]).sum() for block in target.active)
        jacobian += 1.5 * np.log(found.get("theta", 1)).sum()
        differences.append(theirs - jacobian - (target.log_likelihood(draws) + target.log_prior(draws))[0])
    assert np.ptp(differences) < 1e-6


IN_EVERY_RUN = {("gaussian", "student-t")}


@pytest.mark.parametrize(
    ("prior", "likelihood"),
    [pytest.param(*paired(*pair), marks=() if pair in IN_EVERY_RUN else pytest.mark.slow) for pair in PAIRS]
    + [pytest.param(*case, marks=pytest.mark.slow) for case in BLOCKS],
    ids=lambda part: part.name,
)
def test_native_draws_agree_with_pymcs(prior, likelihood):
    model = br.Model(*simulate(likelihood), prior, likelihood)
    checks = br.crosscheck(model, reference=True).checks
    against_pymc = checks.filter(like="PyMC", axis=0)
    assert len(against_pymc) == 2
    assert (against_pymc["value"] < against_pymc["limit"]).all()


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", [L.Quantile(), L.Huber(delta=0.5)], ids=lambda part: part.name)
def test_nutpie_survives_pulls_that_cancel_exactly(likelihood):
    import nutpie

    rows = np.arange(40)
    y = np.random.default_rng(0).standard_normal(40) + 20 * (rows < 20)
    model = br.Model(1.0 * (rows[:, None] % 4 == [1, 2, 3]), y, P.Flat(), likelihood, standardize=False)
    # Each chain has about one chance in seven to meet a zero gradient in warm-up.
    trace = nutpie.sample(nutpie.compile_pymc_model(model.to_pymc()), chains=60, draws=200, seed=1, progress_bar=False)
    means, ours = trace["posterior"]["coef"].to_numpy().mean(axis=1), model.sample().summary().iloc[1:4]
    error = np.hypot(means.std(axis=0, ddof=1) / np.sqrt(len(means)), ours["mcse"])
    assert (abs(means.mean(axis=0) - ours["mean"]) < 4.5 * error).all()


@pytest.mark.slow
def test_both_engines_return_the_same_kind_of_posterior(diabetes):
    model = br.Model(*diabetes, P.Laplace())
    native, pymc = model.sample(), model.sample(engine="pymc")
    assert set(pymc.idata["posterior"].data_vars) == set(native.idata["posterior"].data_vars)
    ours, theirs = native.summary(), pymc.summary()
    assert (abs(ours["mean"] - theirs["mean"]) < 4.5 * np.hypot(ours["mcse"], theirs["mcse"])).all()
    assert br.crosscheck(model, posterior=pymc).verdict == "pass"
