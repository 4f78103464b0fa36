from pathlib import Path

import numpy as np
import pytest


def test_effects_and_a_table_for_a_paper(run, table):
    table.assign(y=table["y"] + table["w"] > 1).to_csv("data.csv", index=False)
    model = "data.csv --formula 'y ~ a' --likelihood bernoulli --prior gaussian --alpha 1 --effects ratio"
    found = run(f"fit {model} --json --paper t.tex").json
    assert found["effects"]["a"] == pytest.approx(np.exp(found["coef"]["a"]))
    assert f"a & {found['effects']['a']:.2f}" in Path("t.tex").read_text(encoding="utf-8")
    assert "Each odds ratio" in run(f"crosscheck {model} --paper t.md").out
    assert "| Odds ratio" in Path("t.md").read_text(encoding="utf-8")
    assert run(f"sensitivity {model} --alphas 1 --json").json["ranges"]["a"]["reading"] == "clearly above 1"
    assert ".tex" in run(f"fit {model} --paper t.docx").error
