"""Group terms, against dummies built by hand and closed forms."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, stats

import bayesreg as br
from bayesreg._data.formula.encoder import formula_columns
from bayesreg._engine.draws import Draws
from bayesreg._engine.target import eta_batches
from bayesreg._studies.prediction.new_levels import NewRows
from bayesreg._studies.prediction.new_rows import intervals
from bayesreg.priors import ByTerm, Flat, Gaussian

pytestmark = pytest.mark.filterwarnings("error::bayesreg.DataWarning")

N = 72
_RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "x": _RNG.uniform(1, 9, N),
        "g": 301 + np.arange(N) % 6,
        "h": _RNG.choice(list("abc"), N),
        "m": _RNG.random(N) < 0.5,
    }
)
TABLE["y"] = TABLE.x * (1 + TABLE.g % 3 / 4) + TABLE.g % 4 + _RNG.normal(size=N)
CORRELATION = [[1, 0.6], [0.6, 1]]
CORRELATED = ByTerm(
    {"1|g": Gaussian(alpha=1), "x|g": Gaussian(alpha=4)}, default=Flat(), correlations={"x | g": CORRELATION}
)


def model(right, table=TABLE, **options):
    return br.Model.from_formula(f"y ~ {right}", table, **options)


def dataset(right, table=TABLE, **options):
    return model(right, table, **options)._regression.dataset


def fit(right, table=TABLE, **options):
    """The mode, with α = 3 for every effect."""
    terms = {term.text: Gaussian(alpha=3) for term in dataset(right, table, **options).design.groups}
    return model(right, table, prior=ByTerm(terms, default=Flat()), **options).map()


def dummies(labels):
    return pd.get_dummies(labels).to_numpy(float)


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("(1|g)", [("1 | g", ("1|g",), False)]),
        ("(1|g/h)", [("1 | g", ("1|g",), False), ("1 | h:g", ("1|h:g",), False)]),
        ("(1|g:h) + (1||h)", [("1 | g:h", ("1|g:h",), False), ("1 | h", ("1|h",), False)]),
        ("(x|g)", [("1 + x | g", ("1|g", "x|g"), True)]),
        ("(x - 1|g)", [("0 + x | g", ("x|g",), False)]),
        ("(1+log(x)+m||g)", [("1 + log(x) + m || g", ("1|g", "log(x)|g", "m|g"), False)]),
        ("(0 + h|g)", [("0 + h | g", ("h[a]|g", "h[b]|g", "h[c]|g"), True)]),
        ("(x + (h|g))", [("1 + h | g", ("1|g", "h[T.b]|g", "h[T.c]|g"), True)]),
        ("(1|g) + (1|h) - (1|g)", [("1 | h", ("1|h",), False)]),
    ],
)
def test_terms(right, terms):
    assert [(term.text, term.blocks, term.is_correlated) for term in dataset(right).design.groups] == terms


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("intercept", [True, False])
def test_the_mode_is_generalised_ridge(standardize, intercept):
    weights, slope = 1.0 + np.arange(N) % 5, np.log(TABLE.x.to_numpy())
    nested = TABLE.h + ":" + TABLE.g.astype(str)
    parts = [np.ones((N, int(intercept))), TABLE[["x"]], dummies(TABLE.g), dummies(nested)]
    X = np.hstack([*parts, dummies(TABLE.h) * slope[:, None]])
    variance = np.cov(slope, aweights=weights, ddof=0) if standardize else 1
    penalty = np.concatenate([np.zeros(1 + intercept), np.ones(6 + nested.nunique()), np.full(3, variance)])
    expected = np.linalg.solve(X.T * weights @ X + np.diag(3 * penalty), X.T * weights @ TABLE.y)
    mode = fit("(1|g/h) + (0 + log(x)|h) + x", weights=weights, standardize=standardize, intercept=intercept)
    assert_allclose(mode.coef, expected[int(intercept) :], atol=1e-6)
    assert_allclose(mode.predict(TABLE), X @ expected, atol=1e-6)
    assert list(mode.coef.index[[0, 1, 7, -1]]) == ["x", "1|g[301]", "1|h:g[a:301]", "log(x)|h[c]"]


def test_correlated_effects_are_a_quadratic_form():
    X = np.hstack([np.ones((N, 1)), dummies(TABLE.g), dummies(TABLE.g) * TABLE[["x"]].to_numpy()])
    sd = np.array([1, 1 / TABLE.x.std(ddof=0)]) / np.sqrt([1, 4])
    penalty = linalg.block_diag(0, np.kron(np.linalg.inv(np.outer(sd, sd) * CORRELATION), np.eye(6)))
    expected = np.linalg.solve(X.T @ X + penalty, X.T @ TABLE.y)
    assert_allclose(model("(x|g)", prior=CORRELATED).map().coef, expected[1:], atol=1e-6)


@settings(max_examples=5)
@given(st.permutations(range(N)), st.permutations(["u", "7", "v w", "07", "é", "a:b"]))
def test_row_order_and_labels_do_not_matter(order, labels):
    renamed = TABLE.assign(g=np.array(labels)[TABLE.g - 301])
    assert_allclose(
        fit("x + (x||g)", renamed.iloc[order]).predict(renamed), fit("x + (x||g)").predict(TABLE), atol=1e-6
    )


@pytest.mark.parametrize("fitted_as", [int, float, str, "category"])
def test_ids_are_found_whatever_their_type(fitted_as):
    mode = fit("(1|g)", TABLE.astype({"g": fitted_as}))
    expected = mode.intercept + np.array([mode.coef["1|g[303]"], 0])
    for ids in ([303, 9], [303.0, 9.5], ["303", "new"], pd.Categorical([303, 9]), pd.array([303, 9], "Int64")):
        assert_allclose(mode.predict(pd.DataFrame({"g": ids})), expected)
    with pytest.raises(br.InputError, match="'g' has 1 missing"):
        mode.predict({"g": [303, None]})
    with pytest.raises(br.InputError, match="needs the column 'g'"):
        mode.predict({"h": [303]})


def test_long_and_padded_ids():
    long = fit("(1|g)", TABLE.assign(g=TABLE.g + 2**60))
    assert_allclose(long.predict({"g": (TABLE.g + 2**60).astype(str)}), fit("(1|g)").predict(TABLE))
    padded = fit("(1|g)", TABLE.assign(g=np.array(["01", "02", "002", "a", "b", "c"])[TABLE.g - 301]))
    assert_allclose(padded.predict({"g": [1]}), padded.predict({"g": ["01"]}))
    assert_allclose(padded.predict({"g": ["1"]}), padded.intercept)
    with pytest.raises(br.InputError, match="could be any of"):
        padded.predict({"g": [2]})


def test_a_new_combination_of_known_labels_is_a_new_level():
    mode = fit("(1|g/h)", TABLE[(TABLE.g != 301) | (TABLE.h != "a")])
    assert_allclose(mode.predict({"g": [301], "h": ["a"]}), mode.intercept + mode.coef["1|g[301]"])


def test_a_column_may_be_both_a_number_and_a_factor():
    mode = fit("g + (1|g)")
    assert_allclose(mode.predict({"g": [310]}), mode.intercept + 310 * mode.coef["g"])


def test_dots_and_the_columns_to_read():
    encoder = dataset(". + (1|h) + (1|g)").design.encoder
    assert list(encoder.terms) == ["x", "m", "1|h", "1|g"]
    assert encoder.text_variables == ("h",)
    assert formula_columns("y ~ (log(x)|`a b`/g)", ["g", "e", "a b", "x", "y"], trusted=False) == ["y", "x", "a b", "g"]


def test_dropped_rows_take_their_levels_with_them():
    with pytest.warns(br.DataWarning, match="Dropped 12"):
        design = dataset("(1|g)", TABLE.assign(g=TABLE.g.where(TABLE.g != 302)), missing="drop").design
    assert design.groups[0].levels == ("301", "303", "304", "305", "306")


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("x:(1|g)", "interaction"),
        ("x * (1|g)", "interaction"),
        ("(1|g) + (x|g)", r"'1\|g' is in both"),
        ("(1|g:h) + (1|h:g)", "is in both"),
        ("(1|one)", "only the level"),
        ("(one|g)", "'one' is constant"),
        ("(0|g)", "no effect"),
        ("(1|1)", "come columns"),
        ("(1|log(g))", "come columns"),
        ("(1|y)", "also defines groups"),
        ("(y|g)", "also a predictor"),
        ("(s(x)|g)", "holds a smooth"),
        ("((1|h)|g)", "another group"),
        ("x|g", "needs brackets"),
        ("(1|g|h)", "needs brackets"),
        ("(1|)", "needs brackets"),
        ("(.|g)", "a dot"),
        ("(1|g", "needs brackets"),
        ("(1|gg)", "Did you mean 'g'"),
        ("(1|mixed)", "all written"),
    ],
)
def test_refusals(right, message):
    with pytest.raises(br.InputError, match=message):
        model(right, TABLE.assign(one=1, mixed=[1, "1"] * (N // 2)))


def test_one_row_in_each_level():
    table = TABLE.assign(id=np.arange(N), y=TABLE.y.round().abs())
    for options in ({}, {"weights": np.full(N, 2)}, {"likelihood": br.likelihoods.StudentT()}):
        with pytest.raises(br.InputError, match=r"only one row.*cannot be told"):
            fit("x + (1|id)", table, **options)
    with pytest.raises(br.InputError, match="only one value of 'y'"):
        fit("x + (1|id)", pd.concat([table, table]))
    known = fit("(1|id)", table, likelihood=br.likelihoods.Gaussian(sigma=1))
    assert_allclose(known.coef, (table.y - table.y.mean()) / (1 + 3), atol=1e-6)
    counts = fit("(1|id)", table, likelihood=br.likelihoods.Poisson())
    assert_allclose(table.y - counts.predict(table), 3 * counts.coef, atol=1e-4)


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_fold_keeps_every_level_and_stays_sparse(is_frozen):
    whole, rows = dataset("x + (x||g)"), np.array([0, 1, 2])
    design, problem = (whole.frozen() if is_frozen else whole).subset(rows).bind(br.likelihoods.Gaussian())
    x, levels = TABLE.x.to_numpy()[rows, None], np.eye(3, 6)
    assert problem.matrix.is_sparse
    assert design.kept.all()
    expected = np.hstack([np.ones((3, 1)), stats.zscore(x), levels, levels * x / x.std()])
    assert_allclose(problem.matrix.dense_rows(), expected, atol=1e-12)


def test_batches_of_eta_equal_the_dense_product():
    table = pd.DataFrame({"x": np.arange(3000.0) % 7 == 0, "g": np.arange(3000) // 2, "y": np.arange(3000.0)})
    matrix, theta = dataset("x + (1|g)", table).matrix, np.random.default_rng(1).normal(size=(5, 1502))
    found = np.vstack([eta for _, eta in eta_batches(matrix, np.ones(3000), Draws.at(theta, 1.0))])
    assert_allclose(found, matrix.dense_rows() @ theta.T + 1, atol=1e-12)


def test_saving_and_pickling(tmp_path):
    mode, new = model("x + (x|g)", prior=CORRELATED).map(), {"x": [1, 2], "g": [302, 9]}
    br.save(mode, tmp_path / "fit.nc")
    for copy in (br.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(mode))):
        assert copy.prior == mode.prior
        assert copy.prior.correlations == {"1 + x | g": ((1, 0.6), (0.6, 1))}
        assert np.array_equal(copy.predict(new), mode.predict(new))
        assert_allclose(copy.model.map().coef, mode.coef)


def test_many_levels_make_a_small_file(tmp_path):
    rng = np.random.default_rng(2)
    table = pd.DataFrame({"x": rng.normal(size=20_000), "g": np.arange(20_000) % 2000, "y": rng.normal(size=20_000)})
    br.save(fit("x + (1|g)", table), tmp_path / "fit.nc")
    assert (tmp_path / "fit.nc").stat().st_size < 5e6


# Unseen levels in the posterior

COUNT = 20_000


@pytest.fixture(scope="module")
def posterior():
    return model("x + (1|g)", prior=ByTerm({"1|g": Gaussian(alpha=0.4)}, default=Flat())).sample(seed=1)


def fresh_effects(posterior, right, prior, new, values=()):
    """η (rows × draws) of a model's new rows, in draws that have θ = 0, σ = 2 and these other values."""
    regression = model(right, prior=prior)._regression
    design = replace(regression.target.design, shift=0.0)
    values = {name: np.full(COUNT, value) for name, value in ({"sigma": 2.0} | dict(values)).items()}
    draws = Draws(np.zeros((COUNT, design.names.size)), values)
    sample = replace(posterior._sample, prior=regression.prior, design=design, draws=draws)
    rows = NewRows.of(sample, new, None, draws, np.random.default_rng(3))
    return rows.matrix.dot(rows.draws.theta.T) + rows.constant[:, None]


def test_an_unseen_level_has_the_closed_form_interval(posterior):
    """With α fixed, η of a new level is Student-t, with the variance of the fixed part plus that of an effect."""
    X = np.hstack([np.ones((N, 1)), TABLE[["x"]], dummies(TABLE.g)])
    inverse, row = np.linalg.inv(X.T @ X + np.diag([0, 0] + [0.4] * 6)), np.array([1, 4] + [0] * 6)
    coef = inverse @ X.T @ TABLE.y
    scale = np.sqrt(TABLE.y @ (TABLE.y - X @ coef) / (N - 2) * (row @ inverse @ row + 1 / 0.4))
    found = posterior.predict({"x": [4], "g": [9]}, prob=0.8).iloc[0]
    shares = stats.t.cdf(found[["mean_lower", "mean_upper"]], N - 2, row @ coef, scale)
    assert_allclose(shares, [0.1, 0.9], atol=4 * np.sqrt(0.09 / len(posterior._sample.draws)))


def test_predictions_repeat_and_ignore_the_other_rows(posterior):
    new = pd.DataFrame({"x": [4, 4, 2], "g": [8, 302, 9]})
    together = posterior.predict(new)
    for row in range(3):
        assert_allclose(posterior.predict(new.iloc[[row]]), together.iloc[[row]])


def test_simulated_rows_of_one_new_level_move_together(posterior):
    new = {"x": [4, 4, 4], "g": [8, 8, 9]}
    draws = posterior.predictive(new).draws
    assert draws.equals(posterior.predictive(new).draws)
    shared_part = draws.cov().iloc[0, 1] - draws.cov().iloc[0, 2]
    error = (draws[0] - draws[0].mean()).mul(draws[1] - draws[2]).sem()
    assert abs(shared_part - np.mean(posterior._sample.draws.sigma**2) / 0.4) < 4 * error


@pytest.mark.parametrize("is_learned", [False, True])
def test_fresh_effects_are_correlated_in_the_users_units(posterior, is_learned):
    sd = 2 / np.sqrt([1, 4])
    values = {"scale of 1|g": sd[0] / 2, "scale of x|g": sd[1] / 2, "correlation of 1|g, x|g": 1.6 / 0.4}
    new = {"x": [0, 1, 0], "g": [8, 8, 9]}
    eta = fresh_effects(posterior, "(x|g)", Flat() if is_learned else CORRELATED, new, values if is_learned else ())
    z = np.array([eta[0] / sd[0], (eta[1] - eta[0]) * TABLE.x.std(ddof=0) / sd[1], eta[2] / sd[0]])
    assert_allclose(np.cov(z), linalg.block_diag(CORRELATION, 1), atol=4 * np.sqrt(2 / COUNT))


@pytest.mark.parametrize(
    ("prior", "law"),
    [
        (br.priors.Laplace(alpha=0.1), stats.laplace(0, 4 / (N * 0.1))),
        (br.priors.Informative(mean=1, sd=3, nu=4), stats.t(4, 1, 3)),
    ],
)
def test_fresh_effects_follow_any_prior(posterior, prior, law):
    eta = fresh_effects(posterior, "(1|g)", {"1|g": prior}, {"g": np.arange(8)})  # More than the fit has.
    assert stats.kstest(eta.ravel(), law.cdf).pvalue > 1e-3
    assert_allclose(stats.spearmanr(eta.T).statistic, np.eye(8), atol=4 / np.sqrt(COUNT))


def test_a_new_level_under_a_cauchy_prior_has_no_mean(posterior):
    prior = ByTerm({"1|g": br.priors.Informative(mean=0, sd=1, nu=1)}, default=Flat())
    sample = replace(posterior._sample, prior=prior)
    with pytest.warns(br.DataWarning, match="NaN for 1 of the rows"):
        table = intervals(sample, np.array([0.1, 0.9]), {"x": [4, 4], "g": [302, 9]}, None)
    assert table["mean"].isna().tolist() == [False, True]
    assert table.drop(columns="mean").notna().all(axis=None)


def test_a_prior_that_tells_levels_apart_has_no_new_level(posterior):
    with pytest.raises(br.InputError, match="does not say what a new one is like"):
        fresh_effects(posterior, "(1|g)", {"1|g": Gaussian(alpha=1, penalty_factor={"1|g[301]": 2})}, {"g": [9]})
