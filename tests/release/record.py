"""Writes everything in recorded/. Run it against a checkout of release 01acbb6, never against later code:

    git worktree add ../release 01acbb6
    PYTHONPATH=../release python tests/release/record.py ../release

The record is what later code is held to, so a failing test is no reason to run this again. Add a case, and then do.
"""

import contextlib
import inspect
import json
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import bayesreg as br

sys.path.insert(0, str(Path(__file__).parents[2]))  # For this folder's modules. The release is imported by now.

from tests.release import cases, observe

RELEASE = "01acbb6"
SEEDS = 16
# Models of which both a mode and a posterior are saved.
FITTED = (
    "learned_horseshoe",
    "learned_lasso",
    "learned_nu",
    "learned_ridge",
    "weights-huber",
    "elastic_net-quantile",
    "ridge-bernoulli",
    "offset-poisson",
    "sparse",
    "formula",
    "formula_groups",
    "lasso_cv",
)
WITHOUT_ROWS = ("Mode", "Posterior", "Path", "Tuning", "CrossCheck", "Selection", "formula.mode", "formula.posterior")
PLOT_KINDS = (
    *("fitted", "residuals", "qq", "leverage", "contours", "bands", "predictions"),
    *("shrinkage", "bias_variance", "distribution", "r2", "path", "settings", "loo"),
)


def write(name, entries):
    """One line to an entry, so that a change shows which entries it touches."""
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(entry, ensure_ascii=False)}" for key, entry in entries.items())
    (cases.RECORDED / f"{name}.json").write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


def write_rows(n=41, new=4):
    """An odd number of rows, so that a quantile fit has a single solution."""
    rng, size = np.random.default_rng(0), n + new
    rows = pd.DataFrame(rng.normal(size=(size, 4)) * [1, 2, 0.7, 1] + [0, 1, 0, -1], columns=cases.COLUMNS)
    eta = rows["a"] - 0.4 * rows["b"]
    rows = rows.assign(
        g=rng.choice(list("uvw"), size),
        flag=rng.random(size) < 0.5,
        level=rng.integers(1, 4, size),
        size=rng.uniform(1, 9, size),
        weight=rng.integers(1, 4, size),
        exposure=rng.uniform(-0.5, 0.5, size),
        y=3 + eta + 0.7 * rng.standard_t(4, size),
        answer=np.where(eta + rng.logistic(size=size) > 0, "yes", "no"),
        count=rng.poisson(np.exp(1 + eta / 2)),
    )
    rows = rows.round(4).set_axis(pd.Index([f"r{row}" for row in range(size)], name="id"))
    rows[:n].to_csv(cases.RECORDED / "rows.csv")
    # New rows are halfway to the means, inside the splines' bounds.
    inner = {name: ((rows[name] + rows[name].mean()) / 2).round(4) for name in cases.COLUMNS}
    rows.assign(**inner)[n:].to_csv(cases.RECORDED / "new_rows.csv")


def interface(thing):
    """The parameters of each callable member, None for the other members, and the columns of the tables."""
    if inspect.ismodule(thing):
        members, tables = {name: getattr(thing, name) for name in thing.__all__}, {}
    else:
        members, tables = observe.attributes(thing), observe.tables(thing)
    described = {}
    for name, member in members.items():
        if inspect.isroutine(member) and not (member.__module__ or "").startswith("bayesreg"):
            described[name] = None  # Inherited: its parameters are scikit-learn's to change.
        elif inspect.isclass(member) and (issubclass(member, Exception) or name in ("Mode", "Posterior")):
            described[name] = None  # Raised or returned, never constructed.
        else:
            described[name] = observe.parameters(member) if callable(member) else None
    return {"members": described, "tables": {name: list(map(str, table)) for name, table in tables.items()}}


def over_seeds(numbers):
    """The mean and standard deviation of `numbers()` over seeds. `map` takes no seed, so numpy's is shifted."""
    runs, sequence = [], np.random.SeedSequence
    for shift in range(SEEDS):
        with mock.patch("numpy.random.SeedSequence", lambda seed, shift=shift: sequence([seed, shift])):
            runs.append(numbers())
    runs = pd.DataFrame(runs).dropna(axis="columns")
    assert runs["objective"].nunique() > 1, "The seed did not reach the sampler."
    return {"mean": runs.mean().to_dict(), "sd": runs.std().to_dict()}


def mode_entry(name, model):
    mode = model.map()
    assert mode.certificate.converged, name
    entry = {"certificate": mode.certificate.kind, "estimates": observe.estimates(mode)}
    if cases.rests_on_draws(name):
        entry |= over_seeds(lambda: observe.estimates(cases.models()[name].map()))
    return entry


def saved_entry(name, result, data):
    """Saves a result, and says what the release makes of the file."""
    import matplotlib.pyplot as plt

    file = cases.RECORDED / "saved" / f"{name}.nc"
    br.save(result, file, data=data)
    loaded = br.load(file)
    entry = {"class": type(loaded).__name__, "values": observe.values(loaded, name), "plots": []}
    if data:
        assert not list(observe.differences(observe.values(result, name), entry["values"], 1e-12)), name
    if hasattr(loaded, "plot"):
        takes_kind = "kind" in inspect.signature(loaded.plot).parameters and name.isalpha()
        for options in [{}, *({"kind": kind} for kind in PLOT_KINDS if takes_kind)]:
            with contextlib.suppress(br.InputError):  # Not a kind of this result, or one that needs the rows.
                loaded.plot(**options)
                entry["plots"].append(options)
            plt.close("all")
    if data and isinstance(model := getattr(loaded, "model", loaded), br.Model):
        entry["refit"] = observe.estimates(model.map())
    if data and isinstance(loaded, br.Posterior):
        entry["elpd"] = loaded.loo(max_refits=0).elpd
    return entry


def saved_entries(folder):
    models, results = cases.models(), cases.results(folder)
    for name in FITTED:
        results[f"{name}.mode"] = models[name].map()
        results[f"{name}.posterior"] = models[name].sample(draws=50, chains=2)
    results |= {f"{name}.model": models[name] for name in ("lasso_cv", "formula")}
    results["prior.predictive"] = br.prior_predictive(models["ridge-gaussian"], draws=20)
    results["evidence.tuning"] = br.tune(models["ridge-gaussian"], "evidence", alphas=[0.1, 1.0, 10.0])
    entries = {name: saved_entry(name, result, True) for name, result in results.items()}
    for name in WITHOUT_ROWS:
        entries[f"{name}.without_rows"] = saved_entry(f"{name}.without_rows", results[name], False)
    return entries


def model_file_entry(file):
    def fit():
        return json.loads(cases.run("fit", file, "--json"))

    output = fit()
    entry = {"certificate": output["certificate"]["kind"], "estimates": observe.printed_estimates(output)}
    if cases.rests_on_draws(file.name):
        entry |= over_seeds(lambda: observe.printed_estimates(fit()))
    return entry


def main(checkout, folder):
    assert Path(br.__file__).resolve() == checkout / "bayesreg" / "__init__.py", br.__file__
    commit = subprocess.check_output(
        ["git", "-C", checkout, "describe", "--always", "--dirty", "--exclude=*"], text=True
    )
    assert commit.startswith(RELEASE) and "dirty" not in commit, commit
    warnings.simplefilter("ignore", br.BayesregWarning)  # The draws are few, to keep the files small.
    (cases.RECORDED / "saved").mkdir(parents=True, exist_ok=True)
    shutil.copytree(checkout / "models", cases.RECORDED / "models", dirs_exist_ok=True, copy_function=shutil.copyfile)
    write_rows()
    write("interface", {name: interface(thing) for name, thing in observe.public_objects(folder).items()})
    write("flags", cases.flags())
    write("json_keys", {name: sorted(observe.key_paths(out)) for name, out in cases.json_outputs(folder).items()})
    write("saved", saved_entries(folder))
    write("modes", {name: mode_entry(name, model) for name, model in cases.models().items()})
    write("model_files", {file.name: model_file_entry(file) for file in sorted(cases.RECORDED.glob("models/*.toml"))})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]).resolve(), Path(scratch))
