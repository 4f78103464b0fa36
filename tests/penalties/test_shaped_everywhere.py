"""Penalties of any shape in the studies, in files and on the command line."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

import bayesreg as br
from bayesreg._cli import main
from tests.oracles.catalogue import SHAPED, simulate

P, L = br.priors, br.likelihoods
pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
X, Y = simulate("gaussian", 50, 3)


@pytest.mark.parametrize("name", ["bridge", pytest.param("from-penalty", marks=pytest.mark.slow), "mcp", "student-t"])
def test_the_studies_agree_with_the_fit(name):
    model = br.Model(X, Y, SHAPED[name])
    check = br.crosscheck(model)
    posterior, ridge = check.posterior, br.Model(X, Y).sample()
    assert abs(posterior.loo().elpd - ridge.loo().elpd) < 3
    assert_allclose(posterior.predict(X)["mean"], check.mode.predict(X), atol=0.5)
    assert 1 < posterior.blocks["effective_parameters"].item() < 3.2
    assert_allclose(posterior.summary(adjust="sandwich")["sd"][:4], posterior.summary()["sd"][:4], rtol=0.5)
    assert br.diagnostics.influence(check.mode).table["leverage"].sum() <= 4 + 1e-9
    grid = {"scales": [0.1, 1.0]} if name == "student-t" else {"alphas": [0.02, 0.3]}
    sizes = br.sensitivity(model, **grid).table.query("feature == 'x1'")["mean"].abs()
    assert sizes.nunique() == 2
    assert (sizes.iloc[0] < sizes.iloc[1]) == (name == "student-t")
    assert check.plot(kind="contours", features=["x0", "x1"]).collections
    pyplot.close("all")


@pytest.mark.slow
@pytest.mark.parametrize("name", SHAPED)
def test_the_report_has_every_section(name, tmp_path):
    assert not br.report(br.Model(X, Y, SHAPED[name]), tmp_path / "report.html").missing


@pytest.mark.parametrize("prior", [P.FromPenalty(lambda t: t**1.5, alpha=0.1), SHAPED["mcp"], P.StudentT()], ids=repr)
def test_a_saved_fit_needs_no_function(prior, tmp_path):
    model = br.Model(X, Y, prior)
    check = br.crosscheck(model)
    br.save(check, tmp_path / "fit.nc")
    for loaded in (br.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(check))):
        assert str(loaded) == str(check)
        assert_array_equal(loaded.mode.predict(X), check.mode.predict(X))
        pd.testing.assert_frame_equal(loaded.posterior.predict(X), check.posterior.predict(X))
        pd.testing.assert_frame_equal(loaded.posterior.blocks, check.posterior.blocks)
        assert_array_equal(loaded.mode.model.map().coef, check.mode.coef)
    assert not any(word in (tmp_path / "fit.nc").read_bytes() for word in (b"lambda", b"t**1.5", b"test_shaped"))


@pytest.mark.parametrize(
    ("flags", "prior"),
    [
        (["--prior", "mcp", "--alpha", "0.2", "--gamma", "2"], P.MCP(alpha=0.2, gamma=2)),
        (["--prior", "student-t(nu=1, scale=0.1)"], P.StudentT(nu=1, scale=0.1)),
        (["--prior", "from-penalty", "--alpha", "0.2", "--rho", "minimum(t, 0.5)"],
         P.FromPenalty(lambda t: np.minimum(t, 0.5), alpha=0.2)),
        (["--prior", "from-penalty(rho=where(t <= 1, t, t**2), alpha=0.2)"],
         P.FromPenalty(lambda t: np.maximum(t, t**2), alpha=0.2)),
        (["--likelihood", "student-t", "--nu", "2", "--prior", "flat"], None),
    ],
)  # fmt: skip
def test_the_command_line_gives_the_same_mode(flags, prior, tmp_path, capsys):
    pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=Y).to_csv(tmp_path / "rows.csv", index=False)
    assert main(["fit", str(tmp_path / "rows.csv"), "--response", "y", "--json", *flags]) == 0
    model = br.Model(X, Y, prior) if prior else br.Model(X, Y, P.Flat(), L.StudentT(nu=2))
    assert_allclose(list(json.loads(capsys.readouterr().out)["coef"].values()), model.map().coef)


def test_group_effects_beside_a_curve():
    table = pd.DataFrame(X, columns=["a", "b", "c"]).assign(g=np.arange(50) % 8, y=Y + np.arange(50) % 8 / 4)
    assert br.crosscheck(br.Model.from_formula("y ~ a + b + c + (1 | g)", table, SHAPED["mcp"])).verdict == "pass"
    with pytest.raises(br.InputError, match=r"correlated group effects.*\|\|"):
        br.Model.from_formula("y ~ a + b + (1 + a | g)", table, SHAPED["bridge"]).sample()


def test_on_dask_least_squares_takes_a_curve_and_other_likelihoods_refuse_it():
    import dask.array as da

    columns = da.from_array(X, chunks=(20, 3))
    lazy = br.Model(columns, da.from_array(Y, chunks=20), SHAPED["mcp"])
    assert_allclose(lazy.map().coef, br.Model(X, Y, SHAPED["mcp"]).map().coef)
    with pytest.raises(br.InputError, match="only with the Gaussian likelihood"):
        br.Model(columns, da.from_array(1.0 * (Y > 0), chunks=20), SHAPED["from-penalty"], L.Bernoulli()).map()


@pytest.mark.parametrize("likelihood", [L.Cox(), L.Ordinal(), L.Multinomial()], ids=repr)
def test_times_and_classes_take_a_curve(likelihood):
    rng = np.random.default_rng(0)
    time = rng.exponential(np.exp(-0.6 * (X[:, 0] - X[:, 0].mean()) / X[:, 0].std()))
    y = np.column_stack([time, rng.random(50) < 0.8]) if likelihood.is_partial else np.digitize(time, [0.5, 1.3])
    ours, lasso = (br.Model(X, y, p, likelihood) for p in (P.FromPenalty(np.abs, alpha=0.05), P.Laplace(alpha=0.05)))
    assert_allclose(ours.map().coef, lasso.map().coef, atol=1e-7)
    assert br.crosscheck(lasso, posterior=ours.sample()).verdict == "pass"
    assert br.crosscheck(ours.replace(prior=SHAPED["student-t"])).verdict == "pass"
    bounded = ours.replace(prior=SHAPED["mcp"])
    if isinstance(likelihood, L.Multinomial):
        assert bounded.map().certificate.converged
        with pytest.raises(br.InputError, match="nothing holds that number"):
            bounded.sample()
    else:
        assert br.crosscheck(bounded).verdict == "pass"
