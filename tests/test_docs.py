import contextlib
import io
import re
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

import bayesreg as br
from bayesreg import _support

ROOT = Path(__file__).parent.parent


def python_blocks(page):
    """Blocks that only include a script are left to the examples' own tests."""
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    return [block for block in blocks if "--8<--" not in block]


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))) if python_blocks(page)]


def run(page):
    namespace, output = {"__name__": "__main__"}, io.StringIO()
    with contextlib.redirect_stdout(output):
        for block in python_blocks(page):
            exec(compile(block, str(page), "exec"), namespace)
    pyplot.close("all")
    return output.getvalue()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs_without_error_or_warning(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(br.priors.Prior, "registry", dict(br.priors.Prior.registry))
    monkeypatch.setattr(br.likelihoods.Likelihood, "registry", dict(br.likelihoods.Likelihood.registry))
    run(page)


def test_the_readme_shows_the_modes_that_its_code_prints(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shown = re.search(
        r"^```text\n(.*?)^```", (ROOT / "README.md").read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )[1]
    shown, found = ([line.split() for line in text.splitlines()] for text in (shown, run(ROOT / "README.md")))
    assert [line[0] for line in shown] == [line[0] for line in found]
    # The modes rest on sampled scales, and are rounded.
    modes = [[float(line[1]) for line in lines[1:-1]] for lines in (shown, found)]
    assert modes[0] == pytest.approx(modes[1], abs=0.021)


def test_the_support_table_is_the_codes():
    shown = [
        line for line in (ROOT / "docs/support.md").read_text(encoding="utf-8").splitlines() if line.startswith("| `")
    ]
    assert len(shown) >= 36
    assert set(shown) <= {*_support.refusals(), *_support.rows()}


@pytest.mark.slow
def test_the_site_builds_with_no_broken_link(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    assert "from_formula" in (tmp_path / "api" / "index.html").read_text(encoding="utf-8")
