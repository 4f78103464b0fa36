"""What the plots of a fit draw, read back from their artists."""

import dataclasses
import warnings

import matplotlib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from scipy import sparse, stats
from sklearn.linear_model import Lasso

import bayesreg as br
from tests.oracles.catalogue import LIKELIHOODS, PRIORS, simulate

FLAT = br.priors.Flat()


def axes():
    return Figure().subplots()


def labelled(ax, start):
    (artist,) = [one for one in [*ax.lines, *ax.collections] if one.get_label().startswith(start)]
    return artist


def dots_of(ax):
    return np.asarray(ax.collections[-1].get_offsets())


def names_of(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def quiet_check(model):
    with warnings.catch_warnings(action="ignore", category=br.BayesregWarning):
        return br.crosscheck(model, posterior=model.sample(draws=50, thin=1))


@pytest.fixture(scope="module")
def lasso(diabetes):
    return br.crosscheck(br.Model(*diabetes, prior=br.priors.Laplace(alpha=1.0)))


def test_the_mode_its_zeros_and_the_intervals_stand_where_they_should(lasso, diabetes):
    X, y = diabetes
    expected = Lasso(alpha=1.0, tol=1e-12, max_iter=10**5).fit((X - X.mean()) / X.std(ddof=0), y).coef_
    ax = lasso.plot(axes(), prob=0.8)
    assert names_of(ax) == list(X)
    filled, hollow = (line for line in ax.lines if line.get_label().startswith("mode"))
    np.testing.assert_allclose(filled.get_xdata(), expected[expected != 0], rtol=1e-6)
    assert list(-hollow.get_ydata()) == [0, 5, 7] and hollow.get_markerfacecolor() == "white"
    limits = lasso.posterior.summary(0.8).loc[list(X), ["lower", "upper"]].mul(X.std(ddof=0), axis=0)
    np.testing.assert_allclose(np.array(labelled(ax, "posterior, 80%").get_segments())[:, :, 0], limits)


@pytest.mark.parametrize("standardize", [True, False])
def test_the_picture_ignores_the_columns_units_unless_asked(standardize):
    X, y = simulate("gaussian")
    units = np.array([1e-4, 1, 1e4, 3])
    first, second = (br.Model(one, y, prior=FLAT, standardize=standardize).map() for one in (X, X * units))
    np.testing.assert_allclose(*(labelled(fit.plot(axes()), "mode").get_xdata() for fit in (first, second)))
    np.testing.assert_allclose(labelled(second.plot(axes(), standardized=False), "mode").get_xdata(), second.coef)


def test_many_columns_run_along_their_numbers_or_are_cut_to_the_largest():
    X, y = simulate("gaussian", n=40, p=401)
    waves = np.arange(900, 1701, 2)
    mode = br.Model(pd.DataFrame(X, columns=[f"nm{w}" for w in waves]), y, prior=PRIORS["gaussian"]).map()
    ax = mode.plot(axes())
    assert ax.get_xlabel() == "nm"
    np.testing.assert_allclose(labelled(ax, "mode").get_xydata(), np.column_stack([waves, mode.coef_std]))
    backwards = mode.plot(axes(), along=pd.Series(1e7 / waves, name="wavenumber"))
    np.testing.assert_allclose(labelled(backwards, "mode").get_ydata(), mode.coef_std[::-1])
    genes = br.Model(pd.DataFrame(X, columns=[f"g{w:x}" for w in waves]), y, prior=PRIORS["gaussian"]).map()
    ax = genes.plot(axes())
    assert set(names_of(ax)) == set(genes.coef_std.abs().nlargest(30).index) and "of 401" in ax.get_xlabel()


def test_coefficients_need_no_rows(lasso):
    for fit in (lasso.mode, lasso.posterior):
        bare = type(fit)(dataclasses.replace(fit._answer, source=None), None)
        assert names_of(bare.plot(axes(), features=["s5", "age"])) == ["s5", "age"]
        with pytest.raises(br.InputError, match="training rows"):
            bare.plot(axes(), "residuals")


@pytest.mark.parametrize(
    ("name", "family"), [("gaussian", "Gaussian"), ("poisson", "Poisson"), ("bernoulli", "Binomial")]
)
def test_fitted_values_and_residuals_are_statsmodels(name, family):
    X, y = simulate(name)
    offset = np.linspace(-0.2, 0.2, len(y))
    other = sm.GLM(y, sm.add_constant(X), getattr(sm.families, family)(), offset=offset).fit(tol=1e-12)
    mode = br.Model(X, y, FLAT, LIKELIHOODS[name], offset=offset).map()
    np.testing.assert_allclose(dots_of(mode.plot(axes(), "fitted")), np.column_stack([other.mu, y]), atol=1e-5)
    np.testing.assert_allclose(dots_of(mode.plot(axes(), "residuals"))[:, 1], other.resid_pearson, atol=1e-5)


def test_qq_uses_the_likelihoods_own_quantiles_and_counts_a_weight_as_copies():
    X, y = simulate("student-t")
    weights, likelihood = np.arange(len(y)) % 3 + 1, br.likelihoods.StudentT(nu=3)
    mode = br.Model(X, y, FLAT, likelihood, weights).map()
    n, ranks = weights.sum(), np.arange(1, weights.sum() + 1)
    expected = stats.t(3, scale=mode.sigma).ppf(stats.beta(ranks, n + 1 - ranks).median())
    residual = np.sort(np.repeat(y - mode.predict(X), weights))
    np.testing.assert_allclose(dots_of(mode.plot(axes(), "qq")), np.column_stack([expected, residual]), atol=1e-7)


def test_qq_shows_overdispersed_counts():
    X, y = simulate("poisson", n=300)
    with pytest.warns(br.DataWarning):
        spread = br.Model(X, 9 * y, FLAT, br.likelihoods.Poisson()).map()
    right = br.Model(X, y, FLAT, br.likelihoods.Poisson()).map()
    slopes = [np.polyfit(*dots_of(fit.plot(axes(), "qq")).T, 1)[0] for fit in (right, spread)]
    np.testing.assert_allclose(slopes, [1, 3], rtol=0.2)


def test_bands_follow_a_formula_along_its_variable():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.uniform(1, 9, 90), "g": ["u", "v", "v"] * 30, "k": [1, 2] * 45})
    data["y"] = np.log(data["a"]) + (data["g"] == "v") + rng.normal(0, 0.2, 90)
    posterior = br.Model.from_formula("y ~ log(a) + g + C(k)", data, prior=FLAT).sample()
    ax = posterior.plot(axes(), "bands", feature="a")
    grid, mean = ax.lines[0].get_data()
    table = posterior.predict(pd.DataFrame({"a": grid, "g": "v", "k": 1}))
    np.testing.assert_allclose(mean, table["mean"])
    edge = labelled(ax, "a new row").get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose([edge.min(), edge.max()], [table["lower"].min(), table["upper"].max()])
    ax = br.Model.from_formula("y ~ g", data, prior=FLAT).sample().plot(axes(), "bands")
    assert [label.get_text() for label in ax.get_xticklabels()] == ["u", "v"]
    np.testing.assert_allclose(ax.lines[0].get_ydata(), data.groupby("g")["y"].mean(), atol=0.01)


def test_bands_count_the_new_rows_that_they_miss(lasso, diabetes):
    X, y = (part[:50] for part in diabetes)
    table = lasso.posterior.predict(X, prob=0.5)
    missed = (~y.between(table["lower"], table["upper"])).sum()
    ax = lasso.plot(axes(), "bands", X_new=X, y_new=y[::-1], prob=0.5)
    assert labelled(ax, "outside").get_label() == f"outside: {missed} of 50"


@pytest.mark.parametrize(("prior", "order"), [(br.priors.Laplace(alpha=4.0), 1), (br.priors.Gaussian(alpha=300.0), 2)])
def test_the_ball_and_a_likelihood_contour_touch_at_the_mode(diabetes, prior, order):
    X, y = diabetes[0][["bmi", "s5"]], diabetes[1]
    mode = br.Model(X, y, prior=prior).map()
    *_, contour, _, ball = mode.plot(axes(), "contours").collections
    radius = np.linalg.norm(mode.coef_std, order)
    np.testing.assert_allclose(np.linalg.norm(ball.get_paths()[0].vertices, order, axis=1), radius, rtol=1e-3)
    Z, points = ((X - X.mean()) / X.std(ddof=0)).to_numpy(), contour.get_paths()[0].vertices
    rss = np.sum(((y - y.mean()).to_numpy() - points @ Z.T) ** 2, axis=1)
    np.testing.assert_allclose(rss, np.sum((y - mode.predict(X)) ** 2), rtol=1e-3)
    assert np.linalg.norm(points, order, axis=1).min() == pytest.approx(radius, rel=5e-3)


@pytest.mark.parametrize(("prior", "likelihood"), list(zip(PRIORS, LIKELIHOODS, strict=False)))
def test_every_kind_draws_on_the_given_axes_and_changes_no_setting(prior, likelihood):
    X, y = simulate(likelihood)
    X = pd.DataFrame(X, columns=[r"$\bad{$", "$x$", "_hidden", "n" * 200])
    check = quiet_check(br.Model(X, pd.Series(y, name="$y_$"), PRIORS[prior], LIKELIHOODS[likelihood]))
    settings = dict(matplotlib.rcParams)
    kinds = [(kind, {}) for kind in ("coefficients", "fitted", "residuals", "qq", "leverage")]
    kinds.append(("contours", {"features": list(X)[:2]}))
    bands = [("bands", {}), ("bands", {"feature": r"$\bad{$"})]
    jobs = [(check.mode, *kind) for kind in kinds] + [(check.posterior, *kind) for kind in kinds + bands]
    figure = Figure()
    for ax, (fit, kind, options) in zip(figure.subplots(len(jobs)), jobs, strict=True):
        with warnings.catch_warnings(action="ignore", category=br.DataWarning):
            assert fit.plot(ax, kind, **options) is ax
        assert ax.has_data() and np.isfinite(ax.axis()).all()
    figure.draw_without_rendering()  # A name read as mathematics would raise here.
    assert dict(matplotlib.rcParams) == settings


def test_sparse_columns_a_constant_one_and_no_intercept():
    X, y = simulate("gaussian")
    X[:, 3] = 0
    with pytest.warns(br.DataWarning, match="constant"):
        check = quiet_check(br.Model(sparse.csr_array(X), y, PRIORS["laplace"], intercept=False))
    assert names_of(check.plot()) == ["x0", "x1", "x2", "x3"]
    np.testing.assert_allclose(dots_of(check.plot(axes(), "fitted"))[:, 0], check.mode.predict(X))
    assert check.plot(axes(), "bands", feature="x1").has_data()
    assert check.plot(axes(), "contours", features=["x0", "x2"]).has_data()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": "residual"}, "Did you mean 'residuals'"),
        ({"ax": "qq"}, r"plot\(kind='qq'\)"),
        ({"feature": "bmi"}, "Did you mean 'features'"),
        ({"features": ["BMI"]}, "Did you mean 'bmi'"),
        ({"features": []}, "no coefficient"),
        ({"along": [1, 2]}, "each of the 10 columns"),
        ({"prob": 95}, "prob"),
        ({"kind": "contours"}, "two columns"),
        ({"kind": "bands", "y_new": [1.0]}, "Pass X_new"),
    ],
)
def test_bad_arguments_name_the_remedy(lasso, arguments, message):
    with pytest.raises(br.InputError, match=message):
        lasso.plot(**arguments)


def test_a_mode_has_no_bands(lasso):
    with pytest.raises(br.InputError, match="sample"):
        lasso.mode.plot(kind="bands")


def test_long_names_stay_distinct():
    X, y = simulate("gaussian")
    names = [f"a long name that differs only in the {j} of its middle, and then goes on" for j in range(X.shape[1])]
    assert len(set(names_of(br.Model(pd.DataFrame(X, columns=names), y, FLAT).map().plot(axes())))) == len(names)
