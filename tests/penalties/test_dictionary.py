"""The dictionary covers every prior, and its pictures are of the package's own."""

import re
import runpy
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import bayesreg as br

ROOT = Path(__file__).parents[2]
SCRIPT = runpy.run_path(str(ROOT / "examples" / "dictionary.py"))


def test_every_prior_has_a_section_and_a_picture():
    page = (ROOT / "docs" / "dictionary.md").read_text(encoding="utf-8")
    families = [getattr(br.priors, name) for name in br.priors.__all__ if name not in ("ByTerm", "HalfT", "Prior")]
    sections = dict(re.findall(r"^## (\w+)\n\n!\[.*\]\(figures/dictionary-(.*)\.png\)", page, re.MULTILINE))
    assert sections.items() >= {family.__name__: family.name for family in families}.items()
    assert all((ROOT / "docs" / "figures" / f"dictionary-{name}.png").exists() for name in sections.values())


@pytest.mark.filterwarnings("ignore:The objective has another local mode")
@pytest.mark.parametrize("name", [name for name, entry in SCRIPT["ENTRIES"].items() if entry.prior])
def test_the_penalty_that_is_drawn_has_the_packages_mode(name):
    entry = SCRIPT["ENTRIES"][name]
    assert_allclose(SCRIPT["modes"](entry.prior).coef, SCRIPT["estimates"](entry)[1], atol=0.005)
