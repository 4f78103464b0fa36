"""The page in headless Chromium, opened as a local file."""

import contextlib
import os
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso, Ridge

import bayesreg as br
from bayesreg._report.sections import SECTIONS
from tests.oracles.catalogue import simulate

FLAGS = ["gpu", "quic", "background-networking", "component-update", "sync"]
SHOWN = 6e-3  # The α slider prints three digits.


@pytest.fixture(scope="module")
def opened(unavailable):
    """Opens a page, and on leaving it asserts that it asked for nothing else and logged nothing."""
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or unavailable("chromium is not on PATH")
    with sync_playwright() as driver:
        arguments = ["--no-first-run", *(f"--disable-{flag}" for flag in FLAGS)]
        browser = driver.chromium.launch(executable_path=chromium, args=arguments)

        @contextlib.contextmanager
        def open_page(path):
            page, events, address = browser.new_page(offline=True), [], Path(path).as_uri()
            page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
            for name in ("console", "pageerror", "dialog"):
                page.on(name, lambda event: events.append(str(event)))
            page.goto(address)
            yield page
            page.close()
            assert events == [address]

        yield open_page
        browser.close()


@pytest.fixture(scope="module")
def model(diabetes):
    return br.Model(*diabetes, prior=br.priors.Laplace(alpha=1.0))


@pytest.fixture(scope="module")
def written(model, tmp_path_factory):
    return br.report(model, tmp_path_factory.mktemp("report") / "diabetes.html")


def numbers(page, selector):
    return np.array(
        [float(text.replace("−", "-").replace(",", "")) for text in page.locator(selector).all_text_contents()]
    )


def data_of(page, name):
    return page.evaluate("id => JSON.parse(document.getElementById(id).textContent)", f"{name}-data")


def test_the_page_is_whole_small_and_begins_with_its_findings(opened, written, model):
    assert not written.missing and written.verdict == "pass" and os.path.getsize(written) < 5e6
    with opened(written) as page:
        assert page.eval_on_selector_all("section", "all => all.map(one => one.id)") == [
            "findings",
            *(name for name in SECTIONS if name != "terms"),
        ]
        assert "positive for 'bmi', 's5', 'bp'; negative for 'sex'" in page.inner_text("#findings")
        assert page.eval_on_selector_all("img", "all => all.length > 5 && all.every(one => one.naturalWidth > 0)")
        shown = numbers(page, "#crosscheck .table:first-of-type td:nth-child(-n+6)").reshape(-1, 5)
        np.testing.assert_allclose(shown, br.crosscheck(model).table.iloc[:, :5], rtol=6e-4)
        assert br.__version__ in page.inner_text("#record")
        page.set_viewport_size({"width": 380, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 380


@pytest.mark.parametrize(
    ("slider", "charts"),
    [("alpha", ["ridge", "lasso"]), *((name, ["lines", "slopes"]) for name in ("size", "delta", "nu"))],
)
def test_each_step_of_a_slider_changes_its_charts(opened, written, slider, charts):
    with opened(written) as page:
        pictures = []
        for place in range(int(page.get_attribute(f"#{slider}", "max")) + 1):
            page.fill(f"#{slider}", str(place))
            pictures += [page.inner_html(f"#{chart} > svg") for chart in charts]
        assert len(set(pictures)) == len(pictures) and "NaN" not in "".join(pictures)


@pytest.mark.parametrize("place", [0, 5, 9])
def test_the_alpha_slider_shows_the_modes_and_the_librarys_intervals(opened, written, model, diabetes, place):
    X, y = diabetes
    sd = X.std(ddof=0)
    with opened(written) as page:
        page.fill("#alpha", str(place))
        for name, other, family in (("ridge", Ridge, br.priors.Gaussian), ("lasso", Lasso, br.priors.Laplace)):
            alpha = data_of(page, "penalty")[name][place]["alpha"]
            coef = other(alpha=alpha, tol=1e-12, max_iter=10**6).fit((X - X.mean()) / sd, y).coef_
            np.testing.assert_allclose(numbers(page, f"#{name} .value"), coef, rtol=SHOWN)
            assert page.locator(f"#{name} .absent").count() == np.sum(coef == 0)
            with warnings.catch_warnings(action="ignore", category=br.PriorWarning):
                summary = model.replace(prior=family(alpha=alpha)).sample().summary()
            # Read the bars against the chart's own axis.
            ticks = page.eval_on_selector_all(f"#{name} .grid", "all => all.map(one => one.x1.baseVal.value)")
            labels = numbers(page, f"#{name} .grid + text")
            ends = page.eval_on_selector_all(
                f"#{name} .interval", "all => all.map(one => [one.x1.baseVal.value, one.x2.baseVal.value])"
            )
            limits = summary.loc[list(X), ["lower", "upper"]].mul(sd, axis=0)
            np.testing.assert_allclose(np.polyval(np.polyfit(ticks, labels, 1), np.array(ends)), limits, atol=1e-3)


def test_the_outlier_sliders_show_the_librarys_fits(opened, written, model, diabetes):
    X, y = diabetes
    with opened(written) as page:
        for name, place in {"size": 10, "delta": 3, "nu": 4}.items():
            page.fill(f"#{name}", str(place))
        data, shown = data_of(page, "outlier"), numbers(page, "#readout td:nth-child(2)")
    assert (data["feature"], data["thresholds"][3], data["degrees"][4]) == ("bmi", 4, 30)
    others = X.drop(columns="bmi") @ model.map().coef.drop("bmi")
    moved = y + data["sizes"][10] * (y.index == int(data["label"]))
    likelihoods = [br.likelihoods.Gaussian(), br.likelihoods.Huber(k=4), br.likelihoods.StudentT(nu=30)]
    slopes = [
        br.Model(X[["bmi"]], moved, br.priors.Flat(), one, offset=others).map().coef["bmi"] for one in likelihoods
    ]
    np.testing.assert_allclose(shown, slopes, rtol=6e-4)
    assert abs(shown[0]) < 0.5 and min(shown[1:]) > 5.5


def test_names_stay_text(opened, tmp_path):
    markup = "</script><img onerror=alert(1) src=data:,>"
    names = [markup, "$x$", "<!--<script>", r'$title "\bad{$ &amp;']
    X, y = simulate("gaussian", n=40)
    rows = [f"<b>{i}</b>" for i in range(40)]
    model = br.Model(
        pd.DataFrame(X, rows, names), pd.Series(y, rows, name="</title><b>$y_$"), br.priors.Laplace(alpha=0.05)
    )
    found = br.report(model, tmp_path / "page.html", draws=50)
    assert not found.missing
    with opened(found) as page:
        assert page.title() == page.inner_text("h1") == "Model of '</title><b>$y_$'"
        assert page.locator("[onerror], b:not(.key b)").count() == 0 and page.locator("script").count() == 3
        assert page.locator("#crosscheck tbody th").all_text_contents()[1:5] == names
        assert page.locator("#lasso .name").all_text_contents()[1:3] == names[1:3]
        assert markup in page.inner_text("#findings")


def test_401_columns_are_drawn_along_their_axis(opened, tmp_path):
    X, y = simulate("gaussian", n=20, p=401)
    model = br.Model(pd.DataFrame(X, columns=[f"nm{900 + 2 * j}" for j in range(401)]), y, br.priors.Gaussian(alpha=50))
    found = br.report(model, tmp_path / "page.html", draws=20, skip=["sensitivity", "outlier", "stability", "probes"])
    assert not found.missing
    with opened(found) as page:
        before = page.inner_html("#ridge svg")
        page.fill("#alpha", "0")
        assert page.inner_html("#ridge svg") != before
        assert page.eval_on_selector("#ridge .band", "band => band.points.length") == 2 * 401
        assert page.locator("#lasso .mode").count() == data_of(page, "penalty")["lasso"][0]["nonzero"] > 0
