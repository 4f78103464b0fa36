"""The label that counts as 1, against the model of a response that was coded by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesreg as br

P, L = br.priors, br.likelihoods
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(80, 2)), columns=["a", "b"])
IS_CASE = (X["a"] + rng.logistic(size=80) > 0.5).to_numpy()
LABELS = pd.Series(np.where(IS_CASE, "case", "control"), name="status")
PRIOR = P.ByTerm({"b": P.Informative(mean=0.5, sd=0.3)}, default=P.Gaussian(alpha=1.0))  # Not symmetric about 0.


def by_hand():
    return br.Model(X, 1 * IS_CASE, PRIOR, L.Bernoulli())


def named():
    return br.Model(X, LABELS, PRIOR, L.Bernoulli(event="case"))


@pytest.mark.parametrize(
    ("y", "event"),
    [
        (LABELS, "case"),
        (pd.Categorical(LABELS, ["control", "case"], ordered=True), "case"),
        (1 - IS_CASE, 0),
        (1.0 * IS_CASE, np.int64(1)),
        (~IS_CASE, False),
        (~IS_CASE, "False"),
        (2 - IS_CASE, "1"),
        (0.75 - 0.5 * IS_CASE, 0.25),
    ],
)
def test_the_event_is_one_in_fits_folds_and_test_sets(y, event):
    model = br.Model(X, y, PRIOR, L.Bernoulli(event=event))
    assert_allclose(model.map().coef, by_hand().map().coef)
    ours, theirs = (br.tune(one, alphas=[1.0], outer_cv=2, cv=2) for one in (model, by_hand()))
    assert_allclose(ours.predictions, theirs.predictions)
    assert_allclose(ours.nested.loss, theirs.nested.loss)
    assert_allclose(ours.assess(X, y).loss, theirs.assess(X, 1 * IS_CASE).loss)


def test_the_event_overrules_stated_levels_and_another_models_arrays():
    table = X.assign(status=LABELS)
    stated = br.Model.from_formula("C(status, levels=['case', 'control']) ~ a + b", table, PRIOR, L.Bernoulli())
    assert stated.map().coef["a"] < 0
    assert_allclose(stated.replace(likelihood=L.Bernoulli(event="case")).map().coef, by_hand().map().coef)


def test_an_event_that_is_no_class_is_refused():
    for y, event in [(LABELS, "cases"), (1 * IS_CASE, 2)]:
        with pytest.raises(br.InputError, match="is not a class"):
            br.Model(X, y, likelihood=L.Bernoulli(event=event))
    with pytest.raises(br.InputError, match="one label"):
        L.Bernoulli(event=["case"])


def test_refits_keep_the_event():
    ours, theirs = (br.diagnostics.probes(model, resamples=3).table for model in (named(), by_hand()))
    assert_allclose(ours, theirs)


def test_every_printout_names_the_event_also_after_saving(tmp_path):
    model = br.Model(X, LABELS, P.Gaussian(alpha=1.0), L.Bernoulli())
    mode, post, tuned = model.map(), model.sample(), br.tune(model, alphas=[1.0])
    results = [mode, post, br.crosscheck(model, posterior=post), br.path(model), tuned, tuned.assess(X, LABELS)]
    results += [post.predictive(), br.prior_predictive(model), br.sensitivity(model, alphas=[0.5, 2.0])]
    results += [model.replace(prior=P.Flat()).map().inference(), br.diagnostics.influence(mode)]
    results += [br.diagnostics.stability(model, resamples=3)]
    assert "status = 'control'" in repr(model)
    for result in results:
        assert repr(result).count("The event is status = 'control'") == 1, type(result)
        br.save(result, tmp_path / "fit.nc", data=False)
        assert "The event is status = " in br.load(tmp_path / "fit.nc")._repr_html_(), type(result)


def test_a_saved_fit_keeps_its_event(tmp_path):
    br.save(named().map(), tmp_path / "fit.nc")
    assert_allclose(br.load(tmp_path / "fit.nc").model.map().coef, by_hand().map().coef)


def test_the_classifier_models_the_event_and_keeps_its_classes_sorted():
    fitted = br.estimators.BayesClassifier(prior=PRIOR, likelihood=L.Bernoulli(event="case")).fit(X, LABELS)
    expected = by_hand().map()
    assert list(fitted.classes_) == ["case", "control"]
    assert_allclose(fitted.result_.coef, expected.coef)
    assert_allclose(fitted.predict_proba(X)[:, 0], expected.predict(X))
    assert_allclose(fitted.decision_function(X), X @ fitted.coef_[0] + fitted.intercept_)


def test_the_event_on_dask():
    import dask.array as da

    prior = P.Gaussian(alpha=1.0)
    model = br.Model(da.from_array(X.to_numpy(), 30), LABELS.to_numpy(), prior, L.Bernoulli(event="case"))
    assert_allclose(model.map().coef, by_hand().replace(prior=prior).map().coef, rtol=1e-6)
    assert "y = 'case'" in repr(model)
