"""Models and model files have the modes that they had in release 01acbb6."""

import json

import pytest

from tests.release import cases, observe

MODES, MODEL_FILES = cases.recorded("modes"), cases.recorded("model_files")
pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")


@pytest.fixture(scope="module")
def models():
    return cases.models()


@pytest.mark.parametrize("name", MODES)
def test_mode(models, name):
    mode = models[name].map()
    assert not observe.moved_estimates(MODES[name], observe.estimates(mode))
    assert (mode.certificate.kind, mode.certificate.converged) == (MODES[name]["certificate"], True)


@pytest.mark.parametrize("name", MODEL_FILES)
def test_model_file(name):
    output = json.loads(cases.run("fit", cases.RECORDED / "models" / name, "--json"))
    assert not observe.moved_estimates(MODEL_FILES[name], observe.printed_estimates(output))
    assert (output["certificate"]["kind"], output["certificate"]["converged"]) == (
        MODEL_FILES[name]["certificate"],
        True,
    )
