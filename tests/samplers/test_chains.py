import signal
import threading

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal as filters

import bayesreg as br
from bayesreg._core.progress import Progress
from bayesreg._engine.sample.convergence import Convergence, mean_error
from tests.oracles.catalogue import simulate

P, L = br.priors, br.likelihoods


@pytest.mark.parametrize("memory", [-0.5, 0.0, 0.9, 0.995])
@pytest.mark.parametrize("length", [400, 401])
def test_diagnostics_equal_arvizs(memory, length):
    values = filters.lfilter([1], [1, -memory], np.random.default_rng(0).standard_t(5, (4, length))).round(1)
    ours, axes = Convergence.of({"x": values.ravel()}, 4), {"chain_axis": 0, "draw_axis": 1}
    assert ours.r_hat[0] == pytest.approx(array_stats.rhat(values, **axes), rel=1e-6)
    assert ours.ess_bulk[0] == pytest.approx(array_stats.ess(values, method="bulk", **axes), rel=1e-6)
    assert ours.ess_tail[0] == pytest.approx(
        array_stats.ess(values, method="tail", prob=(0.05, 0.95), **axes), rel=1e-6
    )
    assert mean_error(values.reshape(-1, 1), 4)[0] == pytest.approx(array_stats.mcse(values, **axes), rel=1e-3)


@pytest.mark.parametrize("likelihood", [L.Gaussian(), L.StudentT()], ids=repr)
def test_the_seed_alone_decides_the_draws(likelihood, monkeypatch):
    def draws(**options):
        model = br.Model(*simulate(likelihood), P.Laplace(), likelihood)
        return model.sample(**options).idata["posterior"]["coef"].values

    first = draws(seed=1, threads=1)
    monkeypatch.setattr(
        "bayesreg._engine.sample.chains._BRIEF_OPERATIONS", 0
    )  # Or so small a model would use no threads.
    assert np.array_equal(first, draws(seed=1, threads=4))
    assert not np.any(first == draws(seed=2))
    assert not np.any(first[0] == first[1])


def test_threads_change_no_diagnostic():
    variables = dict(enumerate(np.random.default_rng(0).standard_normal((80, 4000))))
    assert np.array_equal(Convergence.of(variables, 4, threads=2)[1:4], Convergence.of(variables, 4)[1:4])


def test_a_short_run_warns_and_makes_the_crosscheck_inconclusive(diabetes):
    model = br.Model(*diabetes, P.Laplace(alpha=1.0))
    with pytest.warns(br.ConvergenceWarning, match="effective sample size"):
        posterior = model.sample(draws=30)
    assert br.crosscheck(model, posterior=posterior).verdict == "inconclusive"


def test_ctrl_c_stops_the_chains(diabetes, monkeypatch):
    model = br.Model(*diabetes, P.Laplace(alpha=1.0))
    model.sample()
    threads = threading.active_count()
    # What Python does on Ctrl-C. The signal itself is ignored in a background job.
    monkeypatch.setattr(Progress, "update", lambda *arguments: signal.default_int_handler(signal.SIGINT, None))
    with pytest.raises(KeyboardInterrupt):
        model.sample(thin=10**5, warmup=0)  # Many minutes of work, were it to go on.
    assert threading.active_count() == threads


def test_progress_is_drawn_on_standard_error(diabetes, capsys):
    br.Model(*diabetes, P.Laplace()).sample(progress=True)
    captured = capsys.readouterr()
    assert "100%" in captured.err
    assert not captured.out


def test_draws_that_would_not_fit_are_refused(diabetes):
    with pytest.raises(br.InputError, match=r"GB.*fewer draws"):
        br.Model(*diabetes).sample(draws=2 * 10**8)


@pytest.mark.slow
def test_the_horseshoe_converges_with_five_times_more_columns_than_rows():
    rng = np.random.default_rng(0)
    X, signals = rng.standard_normal((100, 500)), np.array([3, -2.5, 2, -1.5, 1])
    summary = br.Model(X, X[:, :5] @ signals + rng.standard_normal(100), P.Horseshoe()).sample().summary(prob=0.999)
    assert summary["r_hat"].max() <= 1.01
    assert summary["ess_bulk"].min() >= 400
    assert np.all((summary["lower"].iloc[1:6] < signals) & (signals < summary["upper"].iloc[1:6]))


@pytest.mark.parametrize("likelihood", [L.Gaussian(), L.StudentT()], ids=repr)
@pytest.mark.slow
def test_a_learned_scale_passes_the_crosscheck_with_more_columns_than_rows(likelihood):
    assert br.crosscheck(br.Model(*simulate(likelihood, n=20, p=30), P.Laplace(), likelihood)).verdict == "pass"


@pytest.mark.parametrize("prior", [P.Gaussian(scale=P.HalfT()), P.Laplace(scale=P.HalfT())], ids=repr)
def test_a_scale_that_separation_lets_run_away_is_refused(prior):
    with pytest.raises(br.InputError, match=r"Separation.*improper"):
        br.Model(*simulate("bernoulli", n=20, p=30), prior, L.Bernoulli()).sample()
