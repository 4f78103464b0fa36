"""The page in headless Chromium, opened as a local file."""

import base64
import contextlib
import io
import os
import re
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image
from sklearn.linear_model import Lasso, Ridge

import bayesreg as br
from bayesreg._report.sections import SECTIONS
from tests.oracles.catalogue import simulate
from tests.report.pages import only, text_of, values

FLAGS = ["gpu", "quic", "background-networking", "component-update", "sync"]
SHOWN = 6e-3  # The α slider prints three digits.
A4 = 680  # Pixels, within margins of 15 mm.

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def opened(unavailable):
    """Opens a page, and on leaving it asserts that it asked for nothing else and logged nothing."""
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or unavailable("chromium is not on PATH")
    with sync_playwright() as driver:
        arguments = ["--no-first-run", *(f"--disable-{flag}" for flag in FLAGS)]
        browser = driver.chromium.launch(executable_path=chromium, args=arguments)

        @contextlib.contextmanager
        def open_page(path, width=1280):
            page = browser.new_page(offline=True, viewport={"width": width, "height": 800})
            events, address = [], Path(path).as_uri()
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
def lettering():
    """By image, its least font in points and whether all its text is inside it. It is filled as plots are saved."""
    found, save = {}, Figure.savefig

    def saving(figure, buffer, **options):
        save(figure, buffer, **options)
        (ax,) = figure.axes
        least = min(text.get_fontsize() for text in figure.findobj(Text) if text.get_visible() and text.get_text())
        box, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
        is_whole = min(box.x0, box.y0, width - box.x1, height - box.y1) > -0.02 and ax.get_position().width > 0.45
        found[buffer.getvalue()] = (least, is_whole)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "savefig", saving)
        yield found


@pytest.fixture(scope="module")
def written(model, lettering, tmp_path_factory):
    return br.report(model, tmp_path_factory.mktemp("report") / "diabetes.html")


@pytest.fixture(scope="module")
def wordy(lettering, tmp_path_factory):
    """Long names, large numbers, groups and a curve."""
    X, y = simulate("gaussian", n=60)
    names = ["systolic_blood_pressure_at_the_first_visit_in_mmHg", "household_income_before_tax", "years_since_entry"]
    table = pd.DataFrame(X[:, :3] * [1e-5, 1e7, 1], columns=names).assign(outcome_at_the_last_visit=y)
    table["hospital"] = [f"University Hospital of the Northern Region {i % 5}" for i in range(60)]
    formula = f"outcome_at_the_last_visit ~ {names[0]} + {names[1]} + s({names[2]}, k=5) + (1 | hospital)"
    path = tmp_path_factory.mktemp("report") / "wordy.html"
    return br.report(br.Model.from_formula(formula, table), path, draws=20, skip=["outlier", "stability", "probes"])


def numbers(page, selector):
    return np.array(values(*page.locator(selector).all_text_contents()))


def data_of(page, name):
    return page.evaluate("id => JSON.parse(document.getElementById(id).textContent)", f"{name}-data")


def test_the_page_is_whole_small_and_begins_with_its_findings(opened, written, model):
    assert not written.missing and written.verdict == "pass" and os.path.getsize(written) < 5e6
    with opened(written) as page:
        sections = page.eval_on_selector_all("section", "all => all.map(one => one.id)")
        assert sections == ["findings", *(name for name in SECTIONS if name not in ("terms", "inclusion"))]
        assert "upwards for 'bmi', 's5' and 'bp'; downwards for 'sex'" in page.inner_text("#findings")
        assert page.eval_on_selector_all("img", "all => all.length > 4 && all.every(one => one.naturalWidth > 0)")
        shown = numbers(page, "#crosscheck .table >> nth=0 >> td:nth-child(-n+4)").reshape(-1, 4)
        check = br.crosscheck(model)
        expected = check.posterior.summary()[["median", "lower", "upper"]].join(check.table["map"])
        expected = expected.loc[[*model.features, "(intercept)", "(sigma)"], ["map", "median", "lower", "upper"]]
        np.testing.assert_allclose(shown, expected, rtol=SHOWN)
        assert br.__version__ in page.inner_text("#record")


def test_one_coefficient_has_one_number(opened, written):
    with opened(written) as page:
        quoted = re.search(r"'bmi', .* by (\S+) \(95% interval (.*?)\)", page.inner_text("#findings")).groups()
        for place in ("#effects", "#lasso", "#crosscheck"):
            cells = page.locator(f"{place} tr:visible", has=page.locator("th:text-is('bmi')")).locator("td")
            assert set(quoted) <= set(cells.all_text_contents())


def test_the_page_has_no_code_and_no_internal_names(written):
    text = " ".join(text_of(written, name) for name in ["findings", *only("terms", "inclusion", "model", "record")])
    assert not re.findall(r"\w+=|\w\(|\bbr\.|[a-z]_[a-z]|\b(?:early|late|map|NaN|nan|elpd)\b|and \d+ more", text)


def test_a_bar_meets_the_line_of_no_effect_only_if_its_interval_does(opened, written):
    script = """all => all.map(row => {
        const bar = row.querySelector(".interval"), zero = row.querySelector(".zero").x1.baseVal.value;
        const meets = bar.isPointInStroke(new DOMPoint(zero, bar.y1.baseVal.value));
        return [[...row.cells].find(cell => cell.textContent.includes(" to ")).textContent, meets];
    })"""
    with opened(written) as page:
        for place in range(13):
            page.fill("#alpha", str(place))
            rows = page.eval_on_selector_all("tr:has(.zero):visible", script)
            assert len(rows) == 40
            assert [meets for _, meets in rows] == [bool(np.prod(values(interval)) < 0) for interval, _ in rows]


@pytest.mark.parametrize("name", ["written", "wordy"])
def test_on_a4_every_table_keeps_its_columns(opened, request, name):
    with opened(request.getfixturevalue(name), A4) as page:
        page.emulate_media(media="print")
        cells = page.eval_on_selector_all(
            ":is(th, td, img):visible",
            "all => all.map(one => [one.getBoundingClientRect().right, one.scrollWidth - one.clientWidth])",
        )
        assert len(cells) > 100 and np.all(np.max(cells, axis=0) <= [A4 + 0.5, 1])
        assert page.eval_on_selector_all(
            ".table", "all => all.every(one => getComputedStyle(one).overflow == 'visible')"
        )
        assert page.locator("#alpha-value").is_visible() and page.pdf(format="A4").startswith(b"%PDF")


@pytest.mark.parametrize("name", ["written", "wordy"])
@pytest.mark.parametrize("width", [390, 700])
def test_on_a_small_screen_plots_are_legible(opened, request, lettering, name, width):
    with opened(request.getfixturevalue(name), width) as page:
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        images = page.eval_on_selector_all("img", "all => all.map(one => [one.currentSrc, one.clientWidth])")
        drawn = page.eval_on_selector_all(
            "svg text",
            """all => all.map(one => {
                const { a, b } = one.getScreenCTM();
                return parseFloat(getComputedStyle(one).fontSize) * Math.hypot(a, b);
            })""",
        )
    assert len(images) > 4 and min(drawn, default=10) >= 10
    for source, shown in images:
        content = base64.b64decode(source.partition(",")[2])
        image, (points, is_whole) = Image.open(io.BytesIO(content)), lettering[content]
        assert is_whole and points / 72 * image.info["dpi"][0] * shown / image.width >= 10


def test_a_scrolled_table_keeps_its_row_names_and_shows_its_last_column(opened, wordy):
    script = """all => all.filter(one => one.scrollWidth > one.clientWidth + 1).map(one => {
        one.scrollLeft = one.scrollWidth;
        const row = one.querySelector("tbody tr"), box = (node) => node.getBoundingClientRect();
        return [box(row.firstChild).left - box(one).left, box(row.lastChild).left - box(row.firstChild).right];
    })"""
    with opened(wordy, 390) as page:
        scrolled = np.array(page.eval_on_selector_all(".table:visible", script))
    assert len(scrolled) and np.all(np.abs(scrolled[:, 0]) < 1) and np.all(scrolled[:, 1] > -1)


def test_the_sliders_are_worked_and_read_with_the_keyboard(opened, written):
    with opened(written) as page:
        for name, readout in {"alpha": "#lasso", "size": "#readout", "delta": "#readout", "nu": "#readout"}.items():
            for _ in range(100):
                page.keyboard.press("Tab")
                if page.evaluate("document.activeElement.id") == name:
                    break
            before = page.inner_text(readout), page.get_attribute(f"#{name}", "aria-valuetext")
            page.keyboard.press("ArrowRight")
            assert page.inner_text(readout) != before[0]
            assert page.inner_text(f"#{name}-value") == page.get_attribute(f"#{name}", "aria-valuetext") != before[1]
        assert page.locator("main title, main [title]").count() == 0  # Nothing is kept for a pointer to hover over.


@pytest.mark.parametrize(
    ("slider", "charts"),
    [("alpha", ["ridge", "lasso"]), *((name, ["lines", "slopes"]) for name in ("size", "delta", "nu"))],
)
def test_each_step_of_a_slider_changes_its_charts(opened, written, slider, charts):
    with opened(written) as page:
        pictures = []
        for place in range(int(page.get_attribute(f"#{slider}", "max")) + 1):
            page.fill(f"#{slider}", str(place))
            pictures += [page.inner_html(f"#{chart} > :visible") for chart in charts]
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
            np.testing.assert_allclose(numbers(page, f"#{name} td:nth-child(2):visible"), coef / sd, rtol=SHOWN)
            assert page.locator(f"#{name} .absent:visible").count() == np.sum(coef == 0)
            with warnings.catch_warnings(action="ignore", category=br.PriorWarning):
                summary = model.replace(prior=family(alpha=alpha)).sample().summary()
            limits = summary.loc[list(X), ["lower", "upper"]]
            shown = numbers(page, f"#{name} td:nth-child(4):visible").reshape(-1, 2)
            np.testing.assert_allclose(shown, limits, rtol=SHOWN)
            # The bars that stay within the chart are in proportion to the effect of one sd.
            script = "all => all.map(one => ['x1', 'x2'].map(end => parseFloat(one.getAttribute(end))))"
            ends = np.array(page.eval_on_selector_all(f"#{name} tr:visible .interval", script))
            is_inside, scaled = (ends > 0) & (ends < 100), limits.mul(sd, axis=0).to_numpy()
            assert np.corrcoef(ends[is_inside], scaled[is_inside])[0, 1] > 1 - 1e-8
            assert page.locator(f"#{name} .beyond:visible").count() == np.sum(~is_inside)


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
        assert page.locator("#crosscheck tbody th").all_text_contents()[:4] == names
        assert page.locator("#lasso tbody th:visible").all_text_contents() == names
        assert markup in page.inner_text("#findings")


def test_401_columns_are_drawn_along_their_axis(opened, tmp_path):
    X, y = simulate("gaussian", n=20, p=401)
    model = br.Model(pd.DataFrame(X, columns=[f"nm{900 + 2 * j}" for j in range(401)]), y, br.priors.Gaussian(alpha=50))
    found = br.report(
        model, tmp_path / "page.html", draws=20, skip=only("effects", "conditioning", "penalty", "residuals")
    )
    assert not found.missing
    with opened(found) as page:
        before = page.inner_html("#ridge .drawn:visible")
        page.fill("#alpha", "0")
        assert page.inner_html("#ridge .drawn:visible") != before
        assert page.eval_on_selector("#ridge .band:visible", "band => band.points.length") == 2 * 401
        kept = np.count_nonzero(data_of(page, "penalty")["lasso"][0]["mode"])
        assert page.locator("#lasso .drawn:visible .mode").count() == kept > 0
        assert page.locator("#lasso tbody tr:visible").count() == 10
