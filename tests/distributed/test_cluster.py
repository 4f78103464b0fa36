"""A real cluster of two worker processes, on loopback."""

import os
from functools import partial

import dask
import dask.array as da
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_task_stream, get_worker

import bayesreg as br
from tests.oracles.catalogue import LIKELIHOODS, simulate

LASSO = br.priors.Laplace(alpha=0.02)


@pytest.fixture(scope="module")
def client():
    dashboard = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": dashboard, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def logged_rows(X, log, fatal_read=None):
    """X in 20 chunks, each of which writes down who reads it. The worker that makes the fatal read exits."""

    def read(block):
        get_worker()  # Raises anywhere else, so that only a worker of this cluster can exit.
        with open(log, "a") as lines:
            lines.write(f"{os.getpid()}\n")
        if fatal_read and len(log.read_text().split()) >= fatal_read:
            try:
                log.with_suffix(".lost").touch(exist_ok=False)
            except FileExistsError:
                return block
            os._exit(1)
        return block

    return da.from_array(X, (len(X) // 20, -1)).map_blocks(read, meta=X[:0])


@pytest.mark.slow
def test_one_pass_on_the_workers_gives_the_fit_in_memory(client, tmp_path):
    X, y = simulate("gaussian", n=2000)
    check = br.crosscheck(br.Model(logged_rows(X, tmp_path / "log"), y, LASSO))
    assert check.verdict == "pass"
    np.testing.assert_allclose(check.mode._estimate.by_name, br.Model(X, y, LASSO).map()._estimate.by_name, rtol=1e-9)
    readers = (tmp_path / "log").read_text().split()
    assert len(readers) == 20
    assert set(map(int, readers)) <= set(client.run(os.getpid).values())


@pytest.mark.slow
def test_persisted_rows_give_a_robust_mode(client):
    X, y = simulate("student-t", n=600)
    rows, response = dask.persist(da.from_array(X, (200, -1)), da.from_array(y, 300))
    found = br.Model(rows, response, LASSO, LIKELIHOODS["student-t"]).map()
    np.testing.assert_allclose(found.coef, br.Model(X, y, LASSO, LIKELIHOODS["student-t"]).map().coef, atol=1e-7)


STUDIES = {
    "folds": (partial(br.tune, cv=4), "scores"),
    "bootstraps": (br.diagnostics.stability, "table"),
    "refits": (partial(br.sensitivity, priors=[br.priors.Gaussian(alpha=3.0), LASSO, br.priors.Flat()]), "table"),
}


@pytest.mark.parametrize("name", STUDIES)
@pytest.mark.slow
def test_a_study_runs_on_the_workers_with_the_same_result(client, name):
    (study, table), model = STUDIES[name], br.Model(*simulate("gaussian"), LASSO)
    with get_task_stream(client) as stream, joblib.parallel_config(backend="dask"):
        found = study(model)
    assert len(stream.data) >= 2
    assert {task["worker"] for task in stream.data} <= set(client.nthreads())
    pd.testing.assert_frame_equal(getattr(found, table), getattr(study(model), table), rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "fatal_read"), [("gaussian", 12), pytest.param("bernoulli", 72, marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_losing_a_worker_midway_changes_nothing(client, tmp_path, name, fatal_read):
    X, y = simulate(name, n=2000)
    client.wait_for_workers(2, timeout=120)
    workers = set(client.nthreads())
    found = br.Model(logged_rows(X, tmp_path / "log", fatal_read), y, LASSO, LIKELIHOODS[name]).map()
    assert len(workers - set(client.nthreads())) == 1
    with dask.config.set(scheduler="synchronous"):
        undisturbed = br.Model(da.from_array(X, (100, -1)), y, LASSO, LIKELIHOODS[name]).map()
    np.testing.assert_allclose(found._estimate.by_name, undisturbed._estimate.by_name, rtol=1e-12)
    assert found.certificate.converged
