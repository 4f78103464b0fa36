import threading

import joblib
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from bayesreg._core.parallel import run_jobs


def blas_threads(job):
    return job, {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_jobs_keep_their_order_with_blas_on_one_thread(n_jobs):
    with threadpool_limits(2, "blas"), joblib.parallel_config(backend="threading"):
        before = blas_threads(0)
        assert run_jobs(blas_threads, range(5), n_jobs, "Testing") == [(job, {1}) for job in range(5)]
        assert blas_threads(0) == before


def test_an_active_dask_backend_is_used_though_n_jobs_is_one():
    from distributed import Client, LocalCluster

    local = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=1,
            threads_per_worker=2,
            processes=False,
            host="127.0.0.1",
            protocol="tcp",
            dashboard_address=None,
            scheduler_kwargs=local,
        ) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        threads = run_jobs(lambda job: threading.get_ident(), range(4), 1, "Testing")
    assert len(threads) == 4 and threading.get_ident() not in threads
