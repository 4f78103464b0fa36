"""The page as a file: what it holds, and how it is written."""

import dataclasses
import json
import re

import numpy as np
import pytest

import bayesreg as br
from bayesreg._report import sections
from bayesreg._report.robustness import survival
from tests.oracles.catalogue import LIKELIHOODS, PRIORS, simulate
from tests.report.pages import cells_of, only, said, text_of, values, warnings_of


def data_of(page, name):
    return json.loads(re.search(f'id="{name}-data">(.*?)</script>', page.read_text(encoding="utf-8"))[1])


@pytest.fixture(scope="module")
def small():
    return br.Model(*simulate("gaussian"), prior=PRIORS["gaussian"])


@pytest.mark.slow
@pytest.mark.parametrize(("prior", "likelihood"), list(zip(PRIORS, LIKELIHOODS, strict=False)))
def test_each_prior_and_each_likelihood_gets_its_sections(prior, likelihood, tmp_path):
    model = br.Model(*simulate(likelihood), PRIORS[prior], LIKELIHOODS[likelihood])
    found = br.report(model, tmp_path / "page.html", draws=50)
    assert set(found.missing) == (set() if model.likelihood.is_additive else {"outlier"})


def test_an_improper_posterior_is_explained_first_and_the_rest_is_kept(tmp_path):
    X, y = simulate("gaussian")
    model = br.Model(np.column_stack([X, X[:, 0]]), y, prior=br.priors.Flat())
    found = br.report(model, tmp_path / "page.html", skip=only("crosscheck", "influence"))
    assert found.verdict is None and list(found.missing) == ["crosscheck"]
    assert "improper" in warnings_of(found)[0] and "Cook" in text_of(found, "influence")
    assert "br.priors" in found.missing["crosscheck"] and "br.priors" not in text_of(found)


def test_a_fault_in_one_section_warns_and_loses_no_other(small, tmp_path, monkeypatch):
    monkeypatch.setitem(sections.SECTIONS, "outlier", ("One outlier", lambda subject: 1 / 0))
    with pytest.warns(br.BayesregWarning, match="lacks its section 'outlier'.*ZeroDivisionError"):
        found = br.report(small, tmp_path / "page.html", skip=only("crosscheck", "outlier"))
    assert found.verdict == "pass"
    assert "It failed with ZeroDivisionError" in text_of(found, "missing") and said(found, "fault in the software")


def test_a_fits_warning_is_a_finding(tmp_path):
    X, y = simulate("poisson")
    model = br.Model(X, 9 * y, PRIORS["gaussian"], LIKELIHOODS["poisson"])
    found = br.report(model, tmp_path / "page.html", skip=only("crosscheck"))
    assert any("overdispersed" in finding for finding in found.findings)


def test_an_interrupted_report_leaves_the_old_file(small, tmp_path, monkeypatch):
    def interrupt(subject):
        raise KeyboardInterrupt

    page = tmp_path / "page.html"
    page.write_text("old")
    monkeypatch.setitem(sections.SECTIONS, "record", ("Versions", interrupt))
    with pytest.raises(KeyboardInterrupt):
        br.report(small, page, skip=only("model", "record"))
    assert list(tmp_path.iterdir()) == [page] and page.read_text() == "old"


def test_the_seed_decides_the_page_and_is_recorded(small, tmp_path):
    def written(seed):
        br.report(small, tmp_path / "page.html", seed=seed, skip=only("crosscheck", "record"))
        return re.sub(r"[\d :-]+ UTC", "", (tmp_path / "page.html").read_text(encoding="utf-8"))

    fresh = written(None)
    seed = int(re.search(r">seed</th><td[^>]*>(\d+)", fresh)[1])
    assert written(seed) == fresh
    assert written(seed + 1).partition(">seed<")[0] != fresh.partition(">seed<")[0]


def test_the_slider_keeps_a_control_variable_flat_and_starts_at_the_models_alpha(tmp_path):
    model = br.Model(*simulate("gaussian"), prior=br.priors.Gaussian(alpha=7.0, penalty_factor={"x2": 0}))
    found = br.report(model, tmp_path / "page.html", draws=20, skip=only("penalty"))
    start = [fit["alpha"] for fit in data_of(tmp_path / "page.html", "penalty")["ridge"]].index(pytest.approx(7))
    assert f'value="{start}"' in (tmp_path / "page.html").read_text(encoding="utf-8")
    modes = [values(*(row[0] for row in cells_of(found, "penalty", place).values())) for place in (start, -1)]
    np.testing.assert_allclose(modes[0], model.map().coef, rtol=5e-3)
    assert np.flatnonzero(modes[1]).tolist() == [2]


@pytest.mark.slow
def test_the_outlier_slider_follows_the_units_of_x_and_y(tmp_path):
    X, y = simulate("gaussian", n=30)
    for name, model in {"a": br.Model(X, y), "b": br.Model(X * 1e-6, 1e9 + 1000 * y)}.items():
        br.report(model, tmp_path / name, skip=only("outlier"))
    first, second = (data_of(tmp_path / name, "outlier") for name in "ab")
    np.testing.assert_allclose(second["sizes"], 1000 * np.array(first["sizes"]))
    slopes = [[line["slope"] for line in data["huber"][1]] for data in (first, second)]
    np.testing.assert_allclose(slopes[1], 1e9 * np.array(slopes[0]), rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("nowhere/page.html", {}, "no folder"),
        (".", {}, "a folder"),
        ("page.html", {"skip": "probe"}, "Did you mean 'probes'"),
        ("page.html", {"draws": 0}, "draws"),
        ("page.html", {"seed": -1}, "seed"),
    ],
)
def test_bad_arguments_write_nothing(small, tmp_path, name, options, message):
    with pytest.raises(br.InputError, match=message):
        br.report(small, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_the_findings_say_what_other_priors_do_to_a_clear_effect(small):
    study = br.sensitivity(small, alphas=[0.1, 1.0])

    def told(reading, reliable=True):
        tables = {"ranges": study.ranges.assign(reading=reading), "settings": study.settings.assign(reliable=reliable)}
        return [(one.tone, one.text) for one in survival(dataclasses.replace(study, **tables), ["x0"])]

    assert study.ranges["reading"]["x0"].startswith("clearly")
    ((tone, text),) = told(study.ranges["reading"])
    assert tone == "good" and text.endswith("stays clear for 'x0'.")
    ((tone, text),) = told(study.ranges["reading"], reliable=False)
    assert tone == "plain" and "not be judged reliably" in text
    ((tone, text),) = told("positive, not always clearly")
    assert tone == "plain" and "no longer clear for 'x0'" in text
    assert told("direction changes")[-1] == ("warn", "Some plausible priors reverse the direction of 'x0'.")


@pytest.mark.parametrize(
    ("prior", "likelihood", "studied"),
    [
        ({"x0": br.priors.Informative(mean=1, sd=0.5), ("x1", "x2"): br.priors.Gaussian(alpha=1)}, "gaussian", 2),
        (br.priors.Informative(mean=0.5, sd=[1, 2, 3]), "gaussian", 1),
        (br.priors.Informative(sd=1), "negative-binomial", 1),
    ],
    ids=["by term", "informative", "negative binomial"],
)
@pytest.mark.slow
def test_each_stated_prior_is_studied(prior, likelihood, studied, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 3))
    y = rng.negative_binomial(2, 2 / (2 + np.exp(1 + X[:, 0] / 2)))
    model = br.Model(X, y, prior, br.likelihoods.Likelihood.named(likelihood, {}))
    report = br.report(model, tmp_path / "page.html", skip=only("sensitivity", "crosscheck"))
    assert (report.verdict, report.missing) == ("pass", {})
    assert sum("priors tried" in finding for finding in report.findings) == studied
