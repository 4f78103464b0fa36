"""A program written against release 01acbb6 finds every name, argument, column, flag and key. More may be added."""

import matplotlib.pyplot as plt
import pytest

import bayesreg as br
from tests.release import cases, observe

INTERFACE = cases.recorded("interface")
pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")  # The draws are few.


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    return observe.public_objects(tmp_path_factory.mktemp("report"))


@pytest.mark.parametrize("name", INTERFACE)
def test_members_parameters_and_columns_remain(objects, name):
    thing, faults = objects[name], []
    for member, parameters in INTERFACE[name]["members"].items():
        found = getattr(thing, member)
        if parameters is not None:
            faults += [f"{member}: {why}" for why in observe.broken_calls(parameters, observe.parameters(found))]
    if INTERFACE[name]["tables"]:
        tables = observe.tables(thing)
        for table, columns in INTERFACE[name]["tables"].items():
            faults += [f"{table} lacks {column}" for column in set(columns) - set(map(str, tables[table]))]
    assert not faults


def test_commands_and_flags_remain():
    now = cases.flags()
    assert not [(name, flag) for name, flags in cases.recorded("flags").items() for flag in set(flags) - set(now[name])]


def test_json_keys_remain(tmp_path):
    now = {name: observe.key_paths(output) for name, output in cases.json_outputs(tmp_path).items()}
    assert not [(name, key) for name, keys in cases.recorded("json_keys").items() for key in set(keys) - now[name]]


@pytest.mark.parametrize(
    ("later", "breaks"),
    [
        (lambda x, a=1, b=2, c=3, *, k=0, j=1: None, False),
        (lambda x=None, a=1, b=2, k=0: None, False),
        (lambda x, a=1, *, k=0: None, True),
        (lambda z, a=1, b=2, *, k=0: None, True),
        (lambda x, b=2, a=1, *, k=0: None, True),
        (lambda x, a=1, b=3, *, k=0: None, True),
        (lambda x, a=1, *, b=2, k=0: None, True),
        (lambda x, /, a=1, b=2, *, k=0: None, True),
        (lambda x, a=1, b=2, *, k: None, True),
        (lambda x, a=1, b=2, *, j, k=0: None, True),
    ],
)
def test_only_additions_pass_for_compatible(later, breaks):
    released = observe.parameters(lambda x, a=1, b=2, *, k=0: None)
    assert any(observe.broken_calls(released, observe.parameters(later))) == breaks


# These methods take **options, so that no signature shows the release's keywords and defaults.
OPTIONS = {
    "loo": {"max_refits": 20, "seed": 0, "n_jobs": 1, "progress": None},
    "select": dict.fromkeys(["max_size", "size", "keep", "cv", "draws"])
    | {"lasso": True, "prob": 0.95, "seed": 0, "n_jobs": 1},
    "predictive": {"y": None, "draws": 1000, "statistics": None, "prob": 0.95, "seed": 0},
}
PLOT_OPTIONS = {
    "coefficients": {"features": None, "along": None, "standardized": True, "prob": 0.95},
    "contours": {"features": ["a", "b"]},
    "bands": {"feature": "a", "X_new": None, "y_new": None, "offset": None, "prob": 0.95},
}


@pytest.mark.parametrize("method", OPTIONS)
def test_keywords_behind_options_remain(method):
    call = getattr(cases.model("ridge").sample(draws=600, chains=2), method)  # More than `predictive` takes.
    assert not list(observe.differences(observe.plain(call(**OPTIONS[method])), observe.plain(call()), 1e-12))


def test_compare_passes_on_the_keywords_of_loo(objects):
    fits = {"lasso": objects["Posterior"], "ridge": cases.model("ridge").sample(draws=50, chains=2)}
    assert set(br.compare(fits, **OPTIONS["loo"] | {"max_refits": 0}).table.index) == set(fits)


@pytest.mark.parametrize("kind", PLOT_OPTIONS)
def test_keywords_of_plots_remain(objects, kind):
    ax = objects["CrossCheck"].plot(kind=kind, **PLOT_OPTIONS[kind])
    plt.close(ax.figure)
    assert ax.has_data()
