"""Small inputs on which regression tools go wrong: the exact answer, then that kind of fault across the catalogue."""

import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse

import bayesreg as br
from bayesreg._api.model import quiet_mode
from bayesreg.likelihoods import Bernoulli, Gaussian, Huber, Poisson, Quantile, StudentT
from bayesreg.priors import ElasticNet, Flat, Horseshoe, Laplace
from bayesreg.priors import Gaussian as Ridge
from tests.oracles.catalogue import LIKELIHOODS, PAIRS, PRIORS, simulate

X = np.array([[1, 2, 3, 4, 5, 6, 7, 8], [2, 1, 4, 3, 7, 5, 6, 9], [1, 0, 0, 1, 1, 0, 1, 0]], float).T
y = np.array([3.1, 3.9, 6.2, 7.1, 9.8, 9.9, 12.2, 14.9])
TABLE = pd.DataFrame(X, columns=list("abc"))
RIDGE = [1.852315, 0.863040, 0.581777, -0.078429]
LASSO = [1.481328, 1.146708, 0.377510, 0]
OLS = [0.847533, 1.219064, 0.439351, 0.044370]
WIDE = np.array([[1, 0, 2, 5, 3], [2, 1, 0, 3, 3.5], [4, 1, 1, 0, 6]]), np.array([1, 2, 6])
STEPS = np.arange(1.0, 11)

ADDITIVE = [name for name, likelihood in LIKELIHOODS.items() if likelihood.is_additive]
WITH_SIGMA = [name for name, likelihood in LIKELIHOODS.items() if likelihood.has_sigma]
LEARNED = [Ridge(), Laplace(), Horseshoe()]
SHORT = {"draws": 100, "chains": 1, "thin": 1}

short_runs = pytest.mark.filterwarnings("ignore:The draws may not represent")
# With eight rows a numeric alpha does move sigma, and a learned one can mix slowly.
tiny_data = pytest.mark.filterwarnings("ignore::bayesreg.PriorWarning", "ignore:The mode is taken at medians")


def line(mode):
    return np.array([mode.intercept, *mode.coef])


def fitted(*arguments, **options):
    return line(br.Model(*arguments, **options).map())


def assert_digits(found, expected):
    assert_allclose(found, expected, atol=1e-6, rtol=0)


def assert_moments(posterior, mean=None, sd=None, slack=0.0):
    """The slopes' moments, to 4 Monte Carlo standard errors; that of an sd allows for a kurtosis of 5."""
    table = posterior.summary().loc[list(posterior.model.features)]
    if mean is not None:
        assert np.all(np.abs(table["mean"] - mean) <= 4 * table.mcse + slack)
    assert np.all(np.abs(table.sd - sd) <= 4 * table.sd / np.sqrt(table.ess_bulk) + slack)


@pytest.mark.parametrize("constant", [np.full(8, 0.1), [0.3, 0.1 + 0.2] * 4])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_constant_column_gets_zero(constant, form):
    columns, weights = form(np.c_[X, constant]), [1, 2, 1, 3, 1, 1, 2, 1]
    with pytest.warns(br.DataWarning, match="'x3' is constant"):
        plain, weighted = (fitted(columns, y, Ridge(alpha=2), weights=given) for given in (None, weights))
    assert_digits(plain, [*RIDGE, 0])
    assert_digits(weighted, [1.573453, 0.935511, 0.566477, 0.087516, 0])


def test_small_column_is_not_constant():
    assert_digits(fitted(X * [1e-12, 1, 1], y, Ridge(alpha=2)) * [1, 1e-12, 1, 1], RIDGE)


@short_runs
@pytest.mark.parametrize(("prior", "likelihood"), PAIRS)
def test_constant_column_changes_neither_answer(prior, likelihood):
    columns, response = simulate(likelihood, 60, 2)
    plain = br.Model(columns, response, PRIORS[prior], LIKELIHOODS[likelihood])
    with pytest.warns(br.DataWarning, match="'x2' is constant"):
        padded = br.Model(np.c_[columns, [0.3, 0.1 + 0.2] * 30], response, plain.prior, plain.likelihood)
    if plain.prior.is_convex:
        assert_allclose(line(padded.map()), [*line(plain.map()), 0], atol=1e-9)
    if plain.prior.fixed_alpha == 0:
        with pytest.raises(br.InputError, match="constant column 'x2'"):
            padded.sample()
        return
    with_it, without = (model.sample(**SHORT).summary() for model in (padded, plain))
    assert_allclose(with_it["mean"].drop("x2"), without["mean"])
    assert with_it.loc["x2", "mean"] == with_it.loc["x2", "sd"] == 0


def test_duplicated_column():
    doubled = np.c_[X, X[:, 0]]
    assert_digits(fitted(doubled, y, Ridge(alpha=2)), [1.494167, 0.540660, 0.440451, -0.019382, 0.540660])
    assert_digits(fitted(doubled, y, ElasticNet(alpha=0.3)), [1.540833, 0.543629, 0.422487, 0, 0.543629])
    lasso = fitted(doubled, y, Laplace(alpha=0.3))
    assert min(lasso[1], lasso[4]) >= 0
    assert_digits(lasso[:4] + np.array([0, lasso[4], 0, 0]), LASSO)
    for prior in (Ridge(alpha=0), Laplace(alpha=0), Flat()):
        assert_digits(fitted(X, y, prior), OLS)


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@pytest.mark.parametrize("prior", [Flat(), Laplace(alpha=0), Ridge(alpha=1, penalty_factor=[0, 1, 0])], ids=repr)
def test_flat_copies_share_their_coefficient_and_have_no_posterior(prior, likelihood):
    columns, response = simulate(likelihood, 61, 2)
    model = br.Model(np.c_[columns, 3600 * columns[:, 0] + 1e6], response, prior, LIKELIHOODS[likelihood])
    with pytest.warns(br.DataWarning, match="'x0', 'x2' are collinear"):
        beta = model.map().coef_std
    assert beta["x0"] == pytest.approx(beta["x2"])
    with pytest.raises(br.InputError, match=r"improper.*'x0', 'x2' are collinear.*priors\.Gaussian"):
        model.sample()


def test_more_columns_than_rows():
    model = br.Model(*WIDE, Ridge(alpha=1), Gaussian(sigma=1))
    assert_digits(line(model.map()), [-0.081648, 0.493752, 0.377474, 0.261482, -0.282797, 0.520932])
    assert_moments(model.sample(), sd=[0.684261, 1.753501, 0.840484, 0.419557, 0.627245])


@pytest.mark.parametrize("likelihood", ADDITIVE)
def test_flat_prior_on_more_columns_than_rows(likelihood):
    model = br.Model(*WIDE, Flat(), LIKELIHOODS[likelihood])
    with pytest.warns(br.DataWarning, match="minimum norm|collapsed") as caught:
        mode = model.map()
    assert len(caught) == 2
    assert_allclose(mode.coef_std, np.linalg.pinv((WIDE[0] - WIDE[0].mean(0)) / WIDE[0].std(0)) @ WIDE[1], atol=1e-9)
    with pytest.raises(br.InputError, match="3 rows cannot determine 6 coefficients"):
        model.sample()


@tiny_data
@pytest.mark.parametrize("likelihood", WITH_SIGMA)
def test_default_prior_on_more_columns_than_rows(likelihood):
    mode = br.Model(*WIDE, likelihood=LIKELIHOODS[likelihood]).map()
    assert mode.certificate.converged
    assert mode.sigma > 0


SEPARATED = {
    "complete": (STEPS[:8], [0, 0, 0, 0, 1, 1, 1, 1], Bernoulli()),
    "quasi": ([1, 2, 3, 4, 4, 6, 7, 8], [0, 0, 0, 0, 1, 1, 1, 1], Bernoulli()),
    "zero counts": ([0, 0, 0, 0, 1, 1, 1, 1], [0, 0, 0, 0, 3, 2, 4, 3], Poisson()),
}


@pytest.mark.parametrize("kind", SEPARATED)
@pytest.mark.parametrize("prior", [Flat(), Laplace(alpha=0.1, penalty_factor={"dose": 0})], ids=repr)
@pytest.mark.parametrize("answer", ["map", "sample"])
def test_separation_under_a_flat_prior_is_an_error(kind, prior, answer):
    dose, response, likelihood = SEPARATED[kind]
    model = br.Model({"noise": [1, 5, 2, 3, 3, 1, 5, 2], "dose": dose}, response, prior, likelihood)
    with pytest.raises(br.InputError, match="Separation: the columns 'dose'"):
        getattr(model, answer)()


@short_runs
@pytest.mark.parametrize("kind", SEPARATED)
@pytest.mark.parametrize("prior", [name for name in PRIORS if name != "flat"])
def test_separation_under_a_proper_prior_is_finite(kind, prior):
    dose, response, likelihood = SEPARATED[kind]
    model = br.Model(dose, response, PRIORS[prior], likelihood)
    assert model.map().certificate.converged
    assert 0 < model.sample(**SHORT).summary().loc["x0", "mean"] < 20


@pytest.mark.filterwarnings("ignore::bayesreg.ConvergenceWarning")
def test_separation_refuses_a_half_cauchy_scale_and_lightens_the_default():
    X, y = SEPARATED["complete"][:2]
    with pytest.raises(br.InputError, match=r"Separation.*improper"):
        br.Model(X, y, Ridge(scale=br.priors.HalfT()), Bernoulli()).sample()
    with pytest.warns(br.PriorWarning, match="Separation.*HalfT"):
        posterior = br.Model(X, y, likelihood=Bernoulli()).sample()
    assert posterior.prior.scale.nu > 1


def test_skew_under_separation_is_no_fault():
    check = br.crosscheck(br.Model(*SEPARATED["complete"][:2], Ridge(scale=1), Bernoulli()))
    assert_digits(line(check.mode), [-2.623166, 0.582926])
    assert_moments(check.posterior, 0.661, 0.317, slack=5e-4)
    assert check.verdict == "pass"


@pytest.mark.parametrize("likelihood", [Bernoulli(), Poisson()], ids=repr)
def test_separation_is_found_exactly_where_a_linear_program_finds_it(likelihood):
    verdicts = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        columns = np.round(rng.normal(0, 0.2 + seed % 3 / 2, (rng.choice([12, 40, 300]), 3)))
        columns[:3] = np.eye(3)
        response = likelihood.draw(rng, np.minimum(columns @ rng.normal(0, 4, 3) - 1 - 2 * (seed % 2), 5), 1.0)
        rows = np.c_[np.ones(len(columns)), columns] * np.where(response == 0, -1, 1)[:, None]
        held = rows[(response > 0) & (likelihood.name == "poisson")]
        program = optimize.linprog(-rows.sum(0), -rows, 0 * rows[:, 0], held, 0 * held[:, 0], bounds=(-1, 1))
        model = br.Model(columns, response, Flat(), likelihood, weights=np.exp(rng.normal(0, 2, len(rows))))
        verdicts.append(program.fun < -1e-6)
        if verdicts[-1]:
            with pytest.raises(br.InputError, match="eparation"):
                model.map()
        else:
            assert quiet_mode(model).certificate.converged
    assert 5 < sum(verdicts) < 35


def test_one_rare_level_separates_a_large_table():
    columns, response = simulate("bernoulli", 5000, 25)
    columns[:, 7] = np.isin(np.arange(5000), np.flatnonzero(response)[:2])
    with pytest.raises(br.InputError, match="the columns 'x7' predict"):
        br.Model(columns, response, Flat(), Bernoulli()).map()


@pytest.mark.parametrize("prior", PRIORS)
def test_response_outside_the_support(prior):
    for response, likelihood, cause in (
        (y, Poisson(), "needs counts"),
        (-np.arange(8), Poisson(), "needs counts"),
        (np.arange(8) % 3, Bernoulli(), "two classes"),
        (np.zeros(8), Poisson(), "same value"),
        (np.ones(8), Bernoulli(), "same value"),
    ):
        for answer in ("map", "sample"):
            with pytest.raises(br.InputError, match=cause):
                getattr(br.Model(X, response, PRIORS[prior], likelihood), answer)()


@pytest.mark.parametrize("epoch", [0, 1.7e9, 1.7e12])
def test_timestamps(epoch):
    shifted = X + np.array([epoch, 0, 0])
    assert_digits(fitted(shifted, y, Ridge(alpha=2))[1:], RIDGE[1:])
    assert_digits(fitted(shifted, y, Flat())[1:], OLS[1:])
    for likelihood in (Huber(delta=0.2), StudentT(sigma=0.3)):
        assert_digits(fitted(shifted, y, Flat(), likelihood)[1:], fitted(X, y, Flat(), likelihood)[1:])
    posterior = br.Model(shifted, y, Ridge(alpha=2), Gaussian(sigma=0.5)).sample(draws=10_000)
    rows = posterior.predict(np.array([shifted[0], shifted.mean(axis=0)]))
    assert rows["mean"][0] == pytest.approx(3.80048, abs=4 * 0.33 / 200 + 1e-3)
    assert_allclose((rows.mean_upper - rows.mean_lower) / 3.92, [0.329411, 0.176777], rtol=0.02)
    assert (rows.upper - rows.lower)[0] / 3.92 == pytest.approx(0.598758, rel=0.02)


@tiny_data
@pytest.mark.parametrize("k", [1e-9, 1e9])
def test_response_in_other_units(k):
    assert_digits(fitted(X, y + 1000, Ridge(alpha=2)) - [1000, 0, 0, 0], RIDGE)
    assert_digits(fitted(X, k * y, Ridge(alpha=2)) / k, RIDGE)
    assert_digits(fitted(X, k * y, Laplace(alpha=0.3 * k)) / k, LASSO)
    assert_digits(fitted(X[:, :2], k * y, Flat(), Quantile()) / k, [0.9, 1.34, 0.32])
    for prior in (Ridge(), Ridge(alpha="loo"), Ridge(alpha="evidence"), Laplace(alpha="cv")):
        assert_digits(fitted(X, k * y, prior) / k, fitted(X, y, prior))


@pytest.mark.parametrize("likelihood", ADDITIVE)
@pytest.mark.parametrize("prior", LEARNED, ids=repr)
@pytest.mark.slow
def test_learned_priors_follow_the_units_of_y(prior, likelihood):
    columns, response = simulate(likelihood, 60, 2)
    small, large = (fitted(columns, k * response, prior, LIKELIHOODS[likelihood]) / k for k in (1e-9, 1e9))
    # Each rests on a posterior median from its own draws, whose error moves a slope by far less than its sd of 0.05.
    assert_allclose(small, large, atol=0.01)
    assert np.all(small != 0)


@pytest.mark.parametrize("standardize", [True, False])
def test_poisson_with_a_predictor_in_the_thousands(standardize):
    x, counts = [200, 450, 900, 1300, 2100, 2600, 3300, 4000], [12, 20, 31, 45, 110, 170, 390, 800]
    model = br.Model(x, counts, Flat(), Poisson(), standardize=standardize)
    assert_digits(line(model.map()) * [1, 1e3], [2.429655, 1.064579])
    assert model.sample().summary().loc["x0", "mean"] == pytest.approx(1.064579e-3, rel=0.005)


def test_weights_are_repeated_rows():
    weights = [1, 2, 1, 3, 0, 1, 2, 1]
    ridge = br.Model(X, y, Ridge(alpha=2), Gaussian(sigma=0.5), weights)
    assert_digits(line(ridge.map()), [1.564684, 0.858699, 0.651903, 0.189855])
    assert_moments(ridge.sample(), sd=[0.100686, 0.096774, 0.280983])
    assert_digits(fitted(X, y, Laplace(alpha=0.3), weights=weights), [1.497250, 1.106358, 0.419187, 0])
    for bad in (-np.ones(8), np.zeros(8), np.append(np.nan, np.ones(7)), np.full(8, np.inf)):
        with pytest.raises(br.InputError, match="weights"):
            br.Model(X, y, weights=bad)


NOISELESS = {
    "line": (1 + 2 * STEPS, [1, 2]),
    "line but one": (np.where(STEPS == 5, 100, 1 + 2 * STEPS), [1, 2]),
    "constant": (np.full(10, 2.5), [2.5, 0]),
}


@pytest.mark.parametrize(
    ("kind", "likelihood"),
    [(kind, name) for kind in ("line", "constant") for name in ADDITIVE] + [("line but one", "student-t")],
)
@pytest.mark.parametrize("prior", [Flat(), Laplace(scale=5), *LEARNED], ids=repr)
def test_residual_scale_of_zero(kind, likelihood, prior):
    response, expected = NOISELESS[kind]
    model = br.Model(STEPS, response, prior, LIKELIHOODS[likelihood])
    with pytest.warns(br.DataWarning, match="scale collapsed"):
        mode = model.map()
    assert_digits(line(mode), expected)
    assert mode.sigma == 0
    with pytest.raises(br.InputError, match="scale collapses to zero"):
        model.sample()


def test_one_wrong_row_on_an_exact_line():
    response = NOISELESS["line but one"][0]
    assert_digits(fitted(STEPS, response, Flat()), [12.866667, 1.460606])
    assert_digits(fitted(STEPS, response, Flat(), Quantile()), [1, 2])
    huber = br.Model(STEPS, response, Flat(), Huber())
    with pytest.warns(br.DataWarning, match="scale collapsed"):
        assert_digits(line(huber.map()), [1, 2])
    with pytest.raises(br.InputError, match="Give Huber a delta"):
        huber.sample()


@pytest.mark.parametrize("likelihood", ADDITIVE)
def test_other_improper_posteriors_are_refused(likelihood):
    repeated = [np.repeat(part, 2, axis=0) for part in WIDE]
    for data, prior, cause in (
        (WIDE, Laplace(scale=1), "can fit y exactly"),
        (repeated, Ridge(), "rows that repeat"),
        ((X[:4], y[:4]), Flat(), "cannot determine 4 flat coefficients and sigma"),
    ):
        with pytest.raises(br.InputError, match=f"improper.*{cause}"):
            br.Model(*data, prior, LIKELIHOODS[likelihood]).sample()


def test_moments_that_do_not_exist_are_nan():
    with pytest.warns(br.DataWarning, match="does not exist"):
        table = br.Model([0, 1, 2], [1, 2, 2], Flat()).sample().summary()
    assert table[["mean", "sd"]].isna().all(axis=None)
    assert table.loc["x0", "median"] == pytest.approx(0.5, abs=0.03)


def test_lasso_is_the_laplace_mode_and_not_its_mean():
    for prior in (Laplace(alpha=0.3), Laplace(scale=0.25 / 2.4)):
        model = br.Model(X, y, prior, Gaussian(sigma=0.5))
        assert_digits(line(model.map()), LASSO)
        assert (model.map().coef["x2"], model.map().alpha) == (0, pytest.approx(0.3))
    assert_moments(model.sample(), [1.145, 0.380, -0.002], [0.164, 0.150, 0.196], slack=5e-4)
    ridge = model.replace(prior=Ridge(scale=0.5 / np.sqrt(2)))
    assert_digits(line(ridge.map()), RIDGE)
    assert_moments(ridge.sample(), RIDGE[1:], [0.098044, 0.089700, 0.317591])


def test_which_mode():
    assert_digits(br.Model(X, y, Flat()).map().sigma, 0.241090)
    horseshoe = br.Model(X, y, Horseshoe(global_scale=2), Gaussian(sigma=0.5))
    assert horseshoe.map().certificate.kind == "local"
    assert "found by EM" in " ".join(str(horseshoe.map()).split())
    assert_moments(horseshoe.sample(), [1.255, 0.394, 0.031], [0.180, 0.167, 0.279], slack=1.5e-3)


@tiny_data
def test_columns_at_prediction():
    model = br.Model(TABLE, y, Ridge(alpha=2))
    mode, posterior = model.map(), model.sample()
    assert_digits(mode.predict(TABLE[["c", "b", "a"]])[1], 4.160172)
    assert posterior.predict(TABLE[["c", "b", "a"]]).equals(posterior.predict(TABLE))
    grouped = br.Model.from_formula("y ~ a + g", TABLE.assign(y=y, g=list("uvuvwwuv")), Ridge(alpha=2))
    for fit in (mode, posterior):
        with pytest.raises(br.InputError, match="lack the column 'b'"):
            fit.predict(TABLE[["a", "c"]])
    for fit in (grouped.map(), grouped.sample()):
        with pytest.raises(br.InputError, match=r"(?=.*'g')(?=.*'z')"):
            fit.predict(pd.DataFrame({"a": [1], "g": ["z"]}))


def test_rows_that_do_not_line_up():
    weights = pd.Series([1, 2, 1, 3, 0, 1, 2, 1])
    assert_digits(fitted(TABLE, pd.Series(y)[::-1], Ridge(alpha=2)), RIDGE)
    assert_digits(fitted(TABLE, y, Ridge(alpha=2), weights=weights[::-1]), [1.564684, 0.858699, 0.651903, 0.189855])
    mode = br.Model(TABLE, y[:, None], Ridge(alpha=2)).map()
    assert_digits(line(mode), RIDGE)
    assert mode.predict(TABLE).shape == (8,)
    for bad in (np.nan, np.inf):
        with pytest.raises(br.InputError, match="1 in 'y'"):
            br.Model(TABLE, np.where(y == 6.2, bad, y))
        with pytest.raises(br.InputError, match="4 in 'c'"):
            br.Model(TABLE.replace(0, bad), y)


@short_runs
@tiny_data
@pytest.mark.slow
def test_seeds_and_pickles(tmp_path):
    table, state = TABLE.assign(y=y, g=list("uvuvwwuv")), pickle.dumps(np.random.get_state())  # noqa: NPY002

    def fit(prior, likelihood, seed):
        model = br.Model.from_formula("y ~ np.log(a) + g", table, prior, likelihood)
        return model.sample(draws=100, chains=2, thin=1, seed=seed)

    for parts in ((Ridge(), Gaussian()), (Laplace(alpha=0.1), StudentT())):
        posterior, again, other = (fit(*parts, seed) for seed in (1, 1, 2))
        draws = posterior.idata["posterior"]["coef"].to_numpy()
        assert_array_equal(draws, again.idata["posterior"]["coef"])
        assert not np.any(draws == other.idata["posterior"]["coef"].to_numpy())
        assert not np.any(draws[0] == draws[1])
    assert pickle.dumps(np.random.get_state()) == state  # noqa: NPY002
    (tmp_path / "fit").write_bytes(pickle.dumps(posterior))
    row = {"a": [2.5], "g": ["w"]}
    code = f"import pickle; print(pickle.load(open('fit', 'rb')).predict({row}).values.tolist())"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == str(posterior.predict(row).to_numpy().tolist())


@pytest.mark.filterwarnings("ignore::bayesreg.ConvergenceWarning")
@pytest.mark.parametrize(("alpha", "effect"), [(1e-6, "pulls sigma down"), (5.0, "pushes sigma up")])
def test_an_alpha_that_distorts_sigma_warns(alpha, effect):
    rng = np.random.default_rng(0)
    columns = rng.standard_normal((60, 30))
    model = br.Model(columns, columns[:, :3] @ [2, -2, 1] + rng.standard_normal(60), Laplace(alpha=alpha))
    with pytest.warns(br.PriorWarning, match=effect):
        model.sample(**SHORT)
    for calm in (Laplace(alpha=0.1), Laplace(), Laplace(scale=1)):
        model.replace(prior=calm).sample(**SHORT)
    model.replace(likelihood=replace(model.likelihood, sigma=1.0)).sample(**SHORT)


@short_runs
def test_overdispersion_warns_and_poisson_counts_do_not():
    for seed in range(30):
        columns, counts = simulate("poisson", 20 + 10 * seed, 3, seed)
        br.Model(columns, counts, Flat(), Poisson()).map()
    noisy = np.random.default_rng(0).negative_binomial(2, 2 / (2 + np.exp(1 + columns[:, 0] / 4)))
    model = br.Model(columns, noisy, Flat(), Poisson())
    for answer in (model.map, lambda: model.sample(**SHORT)):
        with pytest.warns(br.DataWarning, match="overdispersed"):
            answer()


def test_two_equally_good_lines_warn():
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(1, 3, 20), rng.normal(0, 0.05, 20)
    model = br.Model(
        np.append(x, x), np.append(x + noise, 1.001 * -x + noise), Flat(), StudentT(nu=1, sigma=0.1), intercept=False
    )
    with pytest.warns(br.DataWarning, match="another local mode"):
        model.map()
