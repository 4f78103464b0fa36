import json
import shlex
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from bayesreg._cli import main


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status in (0, 1), self.err
        return json.loads(self.out, parse_constant=pytest.fail)

    @property
    def error(self):
        assert (self.status, self.out, self.err.count("\n")) == (2, "", 1), self
        assert self.err.startswith("bayesreg: error: ")
        return self.err


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        return Run(main([*shlex.split(line), *map(str, more)]), *capsys.readouterr())

    return run


@pytest.fixture
def table(tmp_path):
    """Also saved as data.csv."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=60), "body mass": rng.uniform(1, 9, 60), "g": list("uvw") * 20})
    table["w"] = rng.integers(1, 4, 60)
    table["y"] = 1 + 2 * table["a"] - 0.5 * table["body mass"] + (table["g"] == "v") + rng.normal(size=60)
    table.to_csv(tmp_path / "data.csv", index=False)
    return table
