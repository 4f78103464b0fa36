"""What PyMC and ArviZ can do with `to_pymc()` and `to_arviz()`."""

import arviz
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayesreg as br

P, L = br.priors, br.likelihoods
pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning", "ignore:The effect of Potentials")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(20, 2))
MEASURED, COUNTS = 100 + X[:, 0] + RNG.normal(size=20), RNG.poisson(3, 20)
CASES = [
    (L.Gaussian(), MEASURED),
    (L.Huber(), MEASURED),
    (L.StudentT(nu="learn"), MEASURED),
    (L.Quantile(q=0.3), MEASURED),
    (L.Poisson(), COUNTS),
    (L.NegativeBinomial(), COUNTS),
    (L.Bernoulli(), 1 * (COUNTS > 2)),
]


def at_start(built, draws):
    """A posterior whose every draw is the point at which PyMC would start."""
    from pymc.initial_point import make_initial_point_fn

    point = make_initial_point_fn(model=built, return_transformed=False)(0)
    values = {name: np.broadcast_to(value, (1, draws, *value.shape)) for name, value in point.items()}
    dims = {name: list(along) for name, along in built.named_vars_to_dims.items()}
    return arviz.from_dict(values, coords={name: list(labels) for name, labels in built.coords.items()}, dims=dims)


@pytest.fixture
def pm():
    import pymc
    import pytensor

    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield pymc


@pytest.mark.slow
@pytest.mark.parametrize(("likelihood", "y"), CASES, ids=[type(case[0]).__name__ for case in CASES])
def test_pymc_draws_new_responses_under_every_likelihood(pm, likelihood, y):
    with br.Model(X, y, P.Flat(), likelihood).to_pymc() as built:
        new = pm.sample_posterior_predictive(
            at_start(built, 20), random_seed=0, progressbar=False
        ).posterior_predictive["y"]
    assert new.shape == (1, 20, 20) and new.std() > 0 and abs(new.median() - np.median(y)) <= y.std() + 0.5


def test_pymc_draws_from_hubers_density(pm):
    distribution, arguments, keywords = L.Huber(delta=1.5).pymc(np.full(4000, 3.0), 2.0)
    new = pm.draw(distribution.dist(*arguments, **keywords), random_seed=0)
    grid = np.linspace(-60, 60, 20_001)
    loss = np.where(abs(grid) < 1.5, grid**2 / 2, 1.5 * (abs(grid) - 0.75))
    mass = integrate.cumulative_trapezoid(np.exp(-loss / 4), grid, initial=0)
    assert stats.kstest(new - 3, lambda r: np.interp(r, grid, mass / mass[-1])).pvalue > 1e-3


def test_a_group_lasso_can_be_intervened_on_and_scored(pm):
    built = br.Model(X, MEASURED, P.GroupLaplace(scale=1.0, groups=[0, 0]), L.Gaussian(sigma=1.0)).to_pymc()
    assert np.isfinite(built.compile_dlogp()(built.initial_point())).all()
    assert [variable.name for variable in pm.do(built, {"beta": np.zeros(2)}).free_RVs] == ["unpenalised"]
    scored = pm.compute_log_likelihood(at_start(built, 1), model=built, progressbar=False).log_likelihood["y"]
    np.testing.assert_allclose(scored[0, 0], stats.norm.logpdf(MEASURED, MEASURED.mean()), atol=1e-6)


@pytest.mark.parametrize(
    ("prior", "likelihood", "y"),
    [(P.Informative(mean=3.0, sd=1.0), L.Gaussian(), MEASURED), (P.Flat(), L.Poisson(), COUNTS)],
)
@pytest.mark.slow
def test_arviz_gets_predictive_draws_and_plots_them(prior, likelihood, y):
    import matplotlib.pyplot as plt

    offset = np.linspace(-1, 1, 20)
    posterior = br.Model(X, y, prior, likelihood, offset=offset, weights=np.tile([1, 2], 10)).sample(draws=500)
    exported = posterior.to_arviz()
    new = exported.posterior_predictive["y"].to_numpy().reshape(-1, 20)
    error = new.std(axis=0) / np.sqrt(len(new))
    assert np.all(np.abs(new.mean(axis=0) - posterior.predict(X, offset)["mean"]) < 4.5 * error)
    np.testing.assert_array_equal(exported.observed_data["y"], y)
    if hasattr(arviz, "plot_ppc"):  # ArviZ 1 has other plots.
        plt.close(arviz.plot_ppc(exported.sel(draw=slice(5)), num_pp_samples=5).figure)


def test_predictive_draws_give_way_to_the_memory_limit(monkeypatch):
    posterior = br.Model(X, MEASURED).sample()
    monkeypatch.setenv("BAYESREG_MEMORY_GB", str(1.5 * 8 * 4000 * 20 / 2**30))
    with pytest.warns(br.BayesregWarning, match="left out"):
        exported = posterior.to_arviz()
    assert hasattr(exported, "log_likelihood") and not hasattr(exported, "posterior_predictive")


HOURS = pd.date_range("2024-10-27", periods=20, freq="h", tz="Europe/London")  # One hour on the clock comes twice.


@pytest.mark.parametrize(
    ("index", "first"),
    [
        (HOURS, np.datetime64("2024-10-26T23:00")),
        (pd.Index(HOURS.date[:1].tolist() + list(range(19))), "2024-10-27"),
        (pd.period_range("2024-01", periods=20, freq="M"), "2024-01"),
        (pd.interval_range(0, 20), "(0, 1]"),
        (pd.CategoricalIndex(list("abcdefghijklmnopqrst")), "a"),
        (pd.Index([None, *range(19)], dtype="Int64"), None),
        (pd.to_timedelta(range(20), "s"), np.timedelta64(0, "s")),
        (pd.MultiIndex.from_arrays([HOURS, range(20)]), 0),
        (pd.Index(["1", *range(1, 20)]), 0),
    ],
)
@pytest.mark.slow
def test_any_index_can_be_written(index, first, tmp_path):
    import xarray

    br.Model(pd.DataFrame(X, index), MEASURED).sample(draws=10).to_arviz().to_netcdf(str(tmp_path / "fit.nc"))
    with xarray.open_dataset(tmp_path / "fit.nc", group="observed_data", decode_timedelta=True) as read:
        np.testing.assert_array_equal(read["y"], MEASURED)
        assert first is None or read["row"].to_numpy()[0] == first
