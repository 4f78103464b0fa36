import pickle
import subprocess
import sys
import tracemalloc
import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import linalg, optimize, sparse, special, stats
from sklearn import linear_model as lm
from sklearn import model_selection as ms
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayesreg as br
from tests.oracles.catalogue import LIKELIHOODS, PRIORS, simulate

Ridge, Lasso, Net = br.priors.Gaussian, br.priors.Laplace, br.priors.ElasticNet
FOLDS = ms.KFold(5, shuffle=True, random_state=0)
any_edge = pytest.mark.filterwarnings("ignore:The best alpha:bayesreg.PriorWarning")


def scaled(estimator):
    return make_pipeline(StandardScaler(), estimator)


def by_id(published, name):
    return next(case for case in published if case["id"] == name)


@any_edge
@pytest.mark.parametrize(
    ("prior", "estimator"),
    [
        (Ridge(), lm.Ridge()),
        (Lasso(), lm.Lasso(tol=1e-12, max_iter=10**5)),
        (Net(alpha="cv", l1_ratio=0.3), lm.ElasticNet(l1_ratio=0.3, tol=1e-12, max_iter=10**5)),
    ],
)
@pytest.mark.parametrize("cv", [FOLDS, ms.TimeSeriesSplit(3), ms.ShuffleSplit(3, random_state=0), ms.GroupKFold(3)])
def test_folds_equal_a_scikit_learn_pipeline(diabetes, prior, estimator, cv):
    X, y = diabetes
    groups = X["age"] if isinstance(cv, ms.GroupKFold) else None
    tuned = br.tune(br.Model(X, y, prior), cv=cv, alphas=[0.3, 5], groups=groups)
    for alpha in (0.3, 5):
        pipeline = scaled(estimator.set_params(alpha=alpha))
        expected = ms.cross_val_score(pipeline, X, y, groups=groups, cv=cv, scoring="neg_mean_squared_error")
        np.testing.assert_allclose(tuned.fold_scores.loc[alpha], -expected / 2, rtol=1e-8)


def test_predictions_standard_error_and_one_standard_error_rule(diabetes):
    X, y = (part.iloc[:440].set_axis(np.arange(440)[::-1]) for part in diabetes)
    tuned = br.tune(br.Model(X, y, Ridge()), cv=FOLDS)
    expected = ms.cross_val_predict(scaled(lm.Ridge(tuned.alpha)), X, y, cv=FOLDS)
    pd.testing.assert_series_equal(tuned.predictions["predicted"], pd.Series(expected, y.index), check_names=False)
    assert tuned.residual_scale == pytest.approx(np.sqrt(np.mean((y - expected) ** 2)))
    loss, se = tuned.fold_scores.mean(axis=1), tuned.fold_scores.sem(axis=1)
    np.testing.assert_allclose(tuned.scores, np.column_stack([loss, se]))
    assert tuned.alpha == loss.idxmin() == tuned.model.prior.alpha
    assert tuned.alpha_1se == loss.index[loss <= loss.min() + se[tuned.alpha]].max() == tuned.model_1se.prior.alpha


def test_published_diabetes_cross_validation(diabetes, published):
    X, y = diabetes
    variances = [y.iloc[test].var(ddof=0) for _, test in FOLDS.split(X)]
    r2 = [
        np.mean(1 - 2 * br.tune(br.Model(X, y, prior), cv=FOLDS, alphas=[alpha]).fold_scores.iloc[0] / variances)
        for prior, alpha in [(Ridge(), 0), (Ridge(), 100), (Lasso(), 1)]
    ]
    np.testing.assert_allclose(r2, by_id(published, "diabetes-cv")["computed"]["r2"], atol=1e-7)


def test_published_california_split(shared, published):
    X = pd.read_csv(shared / "data" / "california_housing.csv")
    y, (test, train) = X.pop("MedHouseVal"), np.split(np.random.RandomState(42).permutation(20640), [5160])
    tuned = br.tune(br.Model(X, y), cv=[(train, test)], alphas=[0, *np.logspace(-4, 3, 200)])
    expected = (
        by_id(published, "california-best-alpha")["computed"] | by_id(published, "california-ridge-rss")["computed"]
    )
    rss = 2 * 5160 * tuned.scores["loss"]
    assert {"best_alpha": tuned.alpha, "rss_ols": rss[0], "rss_ridge": rss.min()} == pytest.approx(expected, rel=1e-9)
    again = br.tune(br.Model(X.iloc[train], y.iloc[train]), "loo", alphas=[tuned.alpha]).assess(X.iloc[test], y[test])
    assert 2 * 5160 * again.loss == pytest.approx(expected["rss_ridge"])
    assert again.se == pytest.approx(tuned.scores["se"][tuned.alpha])
    assert again.baseline_loss == pytest.approx(np.mean((y[test] - y[train].mean()) ** 2) / 2)


@any_edge
@pytest.mark.parametrize(("n", "p"), [(30, 4), (12, 11), (12, 40)])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize("unit", ["copy", "row"])
def test_exact_leave_one_out_equals_refits(n, p, intercept, container, unit):
    X, y = simulate("gaussian", n, p)
    rng = np.random.default_rng(1)
    w, offset, factor = rng.integers(1, 4, n), rng.normal(size=n), np.append(0, rng.uniform(0.5, 2, p - 1))
    model = br.Model(container(X), y, Ridge(penalty_factor=factor), weights=w, offset=offset, intercept=intercept)
    Z = X - intercept * np.average(X, axis=0, weights=w)
    A = np.column_stack([np.ones((n, int(intercept))), Z / np.sqrt(np.average(Z**2, axis=0, weights=w))])
    tuned = br.tune(model, "loo", alphas=[1e-10, 0.1, 30], unit=unit)
    for alpha, loss in tuned.scores["loss"].items():
        penalty, residual = np.diag(np.sqrt(alpha * np.append([0] * intercept, factor))), np.empty(n)
        for i in range(n):
            root = np.sqrt(w - (np.arange(n) == i) * (w if unit == "row" else 1))
            stacked = np.vstack([A * root[:, None], penalty]), np.append(root * (y - offset), np.zeros(len(penalty)))
            residual[i] = y[i] - offset[i] - A[i] @ np.linalg.lstsq(*stacked)[0]
        assert loss == pytest.approx(np.average(residual**2, weights=w) / 2, rel=1e-7)


@any_edge
def test_leave_one_out_of_the_lasso_refits_everything():
    X, y = simulate("gaussian", 20)
    expected = ms.cross_val_predict(scaled(lm.Lasso(0.05, tol=1e-12)), X, y, cv=ms.LeaveOneOut())
    tuned = br.tune(br.Model(X, y, Lasso()), "loo", alphas=[0.05])
    np.testing.assert_allclose(tuned.predictions["predicted"], expected, atol=1e-8)


@pytest.mark.parametrize("sigma", [None, 0.6])
@pytest.mark.parametrize(("n", "p"), [(40, 5), (25, 30)])
def test_evidence_is_the_marginal_density(sigma, n, p):
    X, y = simulate("gaussian", n, p)
    contrasts = linalg.null_space(np.ones((1, n))).T
    Z, t = contrasts @ stats.zscore(X), contrasts @ y

    def loss(log_alpha):
        shape = np.eye(n - 1) + Z @ Z.T / np.exp(log_alpha)
        variance = t @ np.linalg.solve(shape, t) / (n - 1) if sigma is None else sigma**2
        return -stats.multivariate_normal(cov=variance * shape).logpdf(t)

    best = optimize.minimize_scalar(loss, bounds=(-3, 6), options={"xatol": 1e-8})
    tuned = br.tune(br.Model(X, y, Ridge(), br.likelihoods.Gaussian(sigma=sigma)), "evidence")
    assert tuned.alpha == pytest.approx(np.exp(best.x), rel=1e-4)
    some = tuned.scores["loss"].iloc[:60:10]
    np.testing.assert_allclose(some, [loss(np.log(alpha)) - best.fun for alpha in some.index], atol=1e-7)


def test_evidence_needs_no_rows():
    import dask.array as da

    X, y = simulate("gaussian", 200)
    model = br.Model(da.from_array(X, chunks=(50, 4)), da.from_array(y, chunks=50), Ridge(alpha="evidence"))
    assert model.map().alpha == pytest.approx(br.tune(br.Model(X, y), "evidence").alpha, rel=1e-4)
    with pytest.raises(br.InputError, match="Dask"):
        br.tune(model)


@any_edge
@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@pytest.mark.parametrize("prior", [name for name, prior in PRIORS.items() if hasattr(prior, "alpha")])
def test_every_pair_predicts_as_a_model_of_the_training_rows(prior, likelihood):
    (X, y), rng = simulate(likelihood, 60), np.random.default_rng(0)
    w, offset = rng.integers(1, 4, 60), rng.normal(0, 0.2, 60)
    model = br.Model(X, y, PRIORS[prior], LIKELIHOODS[likelihood], w, offset)
    tuned = br.tune(model, cv=[(np.arange(45), np.arange(45, 60))], alphas=[0.0123, 0.0456])
    with warnings.catch_warnings(action="ignore", category=br.DataWarning):
        mode = br.Model(X[:45], y[:45], tuned.model.prior, model.likelihood, w[:45], offset[:45]).map()
    np.testing.assert_allclose(tuned.predictions["predicted"], mode.predict(X[45:], offset[45:]), atol=1e-5)


@any_edge
def test_logistic_loss_and_labels():
    X, y = simulate("bernoulli", 120)
    labels, cv = np.where(y == 1, "yes", "no"), ms.StratifiedKFold(4)
    tuned = br.tune(br.Model(X, labels, Ridge(), br.likelihoods.Bernoulli()), cv=cv, alphas=[2.0])
    pipeline = scaled(lm.LogisticRegression(C=0.5, solver="newton-cholesky", tol=1e-12))
    expected = ms.cross_val_score(pipeline, X, y, cv=cv, scoring="neg_log_loss")
    np.testing.assert_allclose(tuned.fold_scores.iloc[0], -expected, rtol=1e-7)
    chance = pipeline.fit(X, y).predict_proba(X[:30])[:, 1]
    assert tuned.assess(X[:30], labels[:30]).loss == pytest.approx(-stats.bernoulli(chance).logpmf(y[:30]).mean())
    with pytest.raises(br.InputError, match="maybe"):
        tuned.assess(X[:2], ["yes", "maybe"])


@any_edge
def test_a_rare_class_reaches_every_fit():
    model = br.Model(simulate("gaussian", 20)[0], np.arange(20) < 2, Ridge(), br.likelihoods.Bernoulli())
    for seed in range(10):
        assert br.tune(model, cv=2, alphas=[1], seed=seed).predictions["fold"][:2].nunique() == 2


@any_edge
def test_huber_is_scored_at_one_delta():
    X, y = simulate("student-t", 60)
    model = br.Model(X, y, Lasso(), br.likelihoods.Huber())
    residuals = [br.tune(model, alphas=[alpha]).predictions["residual"] for alpha in (5, 0.02)]
    delta = 1.345 * min(r.abs().median() for r in residuals) / 0.6745
    expected = [special.huber(delta, r).mean() for r in residuals]
    np.testing.assert_allclose(br.tune(model, alphas=[0.02, 5]).scores["loss"], expected, rtol=1e-6)


@any_edge
def test_a_weight_is_its_copies_in_one_fold_and_splits_count_the_users_rows():
    X, y = simulate("gaussian", 40)
    w, fold = np.random.default_rng(0).integers(0, 4, 40), np.arange(40) % 4
    copies = np.repeat(np.arange(40), w)
    expected = br.tune(br.Model(X[copies], y[copies], Lasso()), cv=ms.PredefinedSplit(fold[copies])).scores
    masks = ((fold != k, fold == k) for k in range(4))
    for options in ({"cv": ms.PredefinedSplit(fold)}, {"cv": masks}, {"cv": ms.LeaveOneGroupOut(), "groups": fold}):
        scores = br.tune(br.Model(X, y, Lasso(), weights=w), **options).scores
        np.testing.assert_allclose(scores.reset_index(), expected.reset_index(), rtol=1e-7)


@any_edge
def test_groups_stay_together_and_are_matched_by_label(diabetes):
    X, y = diabetes
    tuned = br.tune(br.Model(X, y), groups=X["age"].iloc[::-1], alphas=[1])
    assert tuned.predictions["fold"].groupby(X["age"]).nunique().max() == 1


@any_edge
def test_formula_state_is_refitted_in_each_fold(diabetes):
    data, formula = diabetes[0].assign(y=diabetes[1]), "y ~ poly(bmi, 3) + scale(bp) + C(sex)"
    model = br.Model.from_formula(formula, data, Ridge(alpha=20), standardize=False)
    tuned = br.tune(model, cv=[(np.arange(100), np.arange(100, 442))], alphas=[20])
    mode = br.Model.from_formula(formula, data[:100], Ridge(alpha=20), standardize=False).map()
    np.testing.assert_allclose(tuned.predictions["predicted"], mode.predict(data[100:]))


@any_edge
def test_sparse_columns_give_the_dense_scores_and_stay_sparse():
    rng = np.random.default_rng(0)
    X = sparse.random_array((2000, 10_000), density=0.005, rng=rng, format="csr")
    y = X[:, :4] @ np.full(4, 20.0) + rng.normal(0, 0.3, 2000)
    found, expected = (
        br.tune(br.Model(part, y, Lasso()), alphas=[0.3, 0.1]).scores for part in (X[:, :50], X[:, :50].toarray())
    )
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    tracemalloc.start()
    try:
        br.tune(br.Model(X, y, Lasso()), cv=2, alphas=[0.3])
        assert tracemalloc.get_traced_memory()[1] < 8 * 1000 * 10_000 / 2  # Half of one dense fold.
    finally:
        tracemalloc.stop()


@any_edge
@pytest.mark.parametrize("inner", [ms.KFold(3), ms.TimeSeriesSplit(2)])
def test_nested_scores_equal_scikit_learns(diabetes, inner):
    (X, y), alphas, ratios = (part.iloc[:180] for part in diabetes), [0.05, 0.5, 3.0], [0.5, 1.0]
    grid, outer = {"elasticnet__alpha": alphas, "elasticnet__l1_ratio": ratios}, ms.KFold(2)
    pipeline = scaled(lm.ElasticNet(tol=1e-12, max_iter=10**5))
    search = ms.GridSearchCV(pipeline, grid, cv=inner, scoring="neg_mean_squared_error")
    tuned = br.tune(br.Model(X, y, Net(alpha=1)), cv=inner, alphas=alphas, l1_ratios=ratios, outer_cv=outer)
    assert dict(zip(grid, (tuned.alpha, tuned.l1_ratio), strict=True)) == search.fit(X, y).best_params_
    assert tuned.model.prior == Net(alpha=tuned.alpha, l1_ratio=tuned.l1_ratio)
    expected = ms.cross_val_predict(search, X, y, cv=outer)
    np.testing.assert_allclose(tuned.nested.predictions["predicted"], expected, rtol=1e-7)
    assert tuned.nested.r2 == pytest.approx(1 - np.mean((y - expected) ** 2) / y.var(ddof=0))


@pytest.mark.parametrize(
    ("prior", "likelihood", "criterion", "power"),
    [
        (Ridge(), "gaussian", "loo", 0),
        (Ridge(), "gaussian", "evidence", 0),
        (Lasso(), "gaussian", "cv", 1),
        (Lasso(), "huber", "cv", 1),
        (Ridge(), "quantile", "cv", -1),
    ],
)
@settings(max_examples=3)
@given(decades=st.floats(-8, 8).filter(bool))
@pytest.mark.slow
def test_the_choice_follows_the_units(prior, likelihood, criterion, power, decades):
    (X, y), unit = simulate(likelihood, 40, 8), 10**decades
    first, second = (
        br.tune(br.Model(X / c, c * (y + shift), prior, LIKELIHOODS[likelihood]), criterion, 2)
        for c, shift in [(1, 0), (unit, 100)]
    )
    assert (second.alpha, second.alpha_1se) == pytest.approx(
        (first.alpha * unit**power, first.alpha_1se * unit**power), rel=1e-4, abs=0
    )


def test_the_default_grid_extends_itself_and_edges_warn():
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(60, 20)), rng.normal(size=60)
    quiet = br.Model(X, X[:, 0] + 1e-5 * noise, Lasso())
    tuned = br.tune(quiet)
    assert tuned.scores.index[-1] < tuned.alpha < tuned.scores.index[99]
    for alphas, side in (([0.1, 0.2], "smallest"), ([1e-12, 1e-9], "largest")):
        with pytest.warns(br.PriorWarning, match=side):
            assert br.tune(quiet, alphas=alphas).warnings
    with pytest.warns(br.PriorWarning, match="bottom edge"):
        br.tune(br.Model(X, X[:, 0], Lasso()))
    with pytest.warns(br.PriorWarning, match="no better than none"):
        br.tune(br.Model(X, noise - X @ np.linalg.lstsq(X, noise)[0]), "evidence")


@pytest.mark.parametrize("criterion", ["cv", "loo", "evidence"])
def test_a_named_alpha_is_the_tuned_one(diabetes, criterion):
    model = br.Model(*diabetes, Ridge(alpha=criterion))
    assert model.map().alpha == br.tune(model, criterion).alpha


def test_workers_change_nothing_but_the_seed_does(diabetes):
    model = br.Model(*diabetes, Lasso())
    expected = br.tune(model).scores
    with joblib.parallel_config(backend="threading"):
        pd.testing.assert_frame_equal(br.tune(model, n_jobs=2).scores, expected, check_exact=True)
    assert not br.tune(model, seed=1).scores.equals(expected)


@pytest.mark.slow
def test_processes_change_nothing(diabetes):
    one, two = (br.tune(br.Model(*diabetes, Lasso()), n_jobs=n_jobs, outer_cv=2) for n_jobs in (1, 2))
    pd.testing.assert_frame_equal(one.scores, two.scores, check_exact=True)
    assert one.nested.loss == two.nested.loss


@pytest.mark.slow
def test_tuning_loads_no_heavy_library():
    code = (
        "import sys, numpy as np, bayesreg as br; x = np.arange(30.0);"
        "br.Model(x[:, None], x + 9 * np.sin(x), br.priors.Gaussian(alpha='cv')).map();"
        "assert not {'sklearn', 'matplotlib', 'dask', 'pymc'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@any_edge
@pytest.mark.parametrize(
    "options", [{"outer_cv": 2}, {"criterion": "evidence"}, {"alphas": [0, 1, 10]}, {"alphas": [0]}, {"alphas": 3}]
)
def test_results_print_pickle_and_plot(diabetes, options):
    tuned = pickle.loads(pickle.dumps(br.tune(br.Model(*diabetes), **options)))
    assert f"{tuned.alpha:.4g}" in repr(tuned) and "<table" in tuned._repr_html_()
    ax = Figure().subplots()
    assert tuned.plot(ax) is ax
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), tuned.scores["loss"])
    if tuned.nested is not None:
        assert len(tuned.nested.plot(Figure().subplots()).collections[0].get_offsets()) == 442


@pytest.mark.parametrize(
    ("prior", "options", "message"),
    [
        (br.priors.Flat(), {}, "has no alpha"),
        (br.priors.Horseshoe(), {}, "has no alpha"),
        (Lasso(penalty_factor=[0] * 4), {}, "changes nothing"),
        (Lasso(), {"criterion": "evidence"}, "closed form"),
        (Lasso(), {"criterion": "aic"}, "criterion"),
        (Lasso(), {"cv": 1}, "2 or more"),
        (Lasso(), {"cv": 31}, "there are 30"),
        (Lasso(), {"cv": "five"}, "number of folds"),
        (Lasso(), {"cv": [0, 1, 0]}, "not a pair"),
        (Lasso(), {"cv": []}, "no split"),
        (Lasso(), {"cv": [([0, 1, 2], [2, 3])]}, "also fits"),
        (Lasso(), {"cv": [([0, 1], [30])]}, "from 0 to 29"),
        (Lasso(), {"cv": ms.GroupKFold()}, "groups"),
        (Lasso(), {"groups": [1, 2]}, "groups has 2"),
        (Lasso(), {"groups": [None] + [1] * 29}, "missing"),
        (Ridge(), {"criterion": "loo", "groups": np.arange(30)}, "independent"),
        (Lasso(), {"alphas": [1, -1]}, "0 or more"),
        (Lasso(), {"alphas": []}, "one or more"),
        (Lasso(), {"l1_ratios": [0.5]}, "ElasticNet"),
        (Lasso(), {"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_input(prior, options, message):
    with pytest.raises(br.InputError, match=message):
        br.tune(br.Model(*simulate("gaussian", 30), prior), **options)


def test_a_row_that_cannot_be_left_out_is_named():
    X, y = simulate("gaussian", 30)
    X[:, 0] = np.arange(30) == 7
    with pytest.raises(br.InputError, match="row '7' alone"):
        br.tune(br.Model(X, y, Ridge(penalty_factor={"x0": 0})), "loo")


@any_edge
def test_groups_follow_the_rows_labels_and_never_made_up_ones():
    X, y = simulate("gaussian", 30)
    groups = pd.Series(np.arange(30) // 10, np.random.default_rng(0).permutation(30))
    folds = br.tune(br.Model(pd.DataFrame(X), y), cv=3, alphas=[1], groups=groups).predictions["fold"]
    assert (folds.groupby(groups).nunique() == 1).all()
    with pytest.raises(br.InputError, match=r"index of groups.*to_numpy"):
        br.tune(br.Model(X, y), cv=3, alphas=[1], groups=groups)


@any_edge
def test_a_frequency_table_is_named_as_the_cause_of_a_large_alpha():
    cells = np.indices((3, 2, 2)).reshape(3, -1).T
    counts = np.where(cells[:, 1] == cells[:, 2], 90, 10)
    model = br.Model(cells[:, :2], cells[:, 2], Lasso(), br.likelihoods.Bernoulli(), weights=counts)
    with pytest.warns(br.DataWarning, match="frequency table"):
        br.tune(model, unit="row")
    assert br.tune(model).model.map().coef["x1"] > 3


@pytest.mark.parametrize("likelihood", [br.likelihoods.Huber(), br.likelihoods.StudentT(nu=2)], ids=repr)
def test_a_scoring_scale_of_zero_is_named(likelihood):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 3)), rng.poisson(0.25, 200)
    with pytest.raises(br.InputError, match="scale collapses"):
        br.tune(br.Model(X, y, Lasso(), likelihood), alphas=[0.001, 0.01, 0.1])
