"""Files that release 01acbb6 saved open whole, and give the values that they gave then."""

import matplotlib.pyplot as plt
import pytest
from numpy.testing import assert_allclose

import bayesreg as br
from tests.release import cases, observe

SAVED, MODES = cases.recorded("saved"), cases.recorded("modes")
# Nothing is fitted again, so only rounding and the root-finding behind a predictive interval may differ.
TOLERANCE = 1e-8
pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")  # The draws are few.


def load(name):
    return br.load(cases.RECORDED / "saved" / f"{name}.nc")


def having(key):
    return [name for name, entry in SAVED.items() if entry.get(key)]


@pytest.mark.parametrize("name", SAVED)
def test_file_gives_its_values_and_again_once_saved_anew(name, tmp_path):
    loaded = load(name)
    br.save(loaded, tmp_path / "again.nc")
    again = br.load(tmp_path / "again.nc")
    for result in (loaded, again):
        assert type(result).__name__ == SAVED[name]["class"]
        assert not list(observe.differences(SAVED[name]["values"], observe.values(result, name), TOLERANCE))
    assert str(loaded) == str(again) != ""


@pytest.mark.parametrize("name", having("plots"))
def test_file_plots(name):
    loaded = load(name)
    for options in SAVED[name]["plots"]:
        figure = loaded.plot(**options).figure
        plt.close(figure)
        assert any(ax.has_data() for ax in figure.axes), options


@pytest.mark.parametrize("name", having("refit"))
def test_stored_model_refits(name):
    loaded = load(name)
    mode = getattr(loaded, "model", loaded).map()
    expected = MODES[name.partition(".")[0]] if cases.rests_on_draws(name) else {"estimates": SAVED[name]["refit"]}
    assert not observe.moved_estimates(expected, observe.estimates(mode))


@pytest.mark.parametrize("name", having("elpd"))
def test_stored_posterior_gives_loo_and_arviz(name):
    posterior = load(name)
    by_row = posterior.loo(unit="row", max_refits=0)  # Format 1's release always left out whole rows.
    assert by_row.elpd == pytest.approx(SAVED[name]["elpd"], rel=1e-6)
    draws = posterior.to_arviz()["posterior"]
    for variable, recorded in SAVED[name]["values"]["idata"].items():
        assert_allclose(draws[variable].values[:, :2], recorded["first"], rtol=TOLERANCE)


@pytest.mark.parametrize("name", ["Mode.without_rows", "Posterior.without_rows"])
def test_fit_without_rows_says_so(name):
    with pytest.raises(br.InputError, match="rows"):
        load(name).model.map()
