"""Fit more rows than the workers can hold: 20,000,000 × 50 (8 GB) on workers that are capped at 1 GB each.

python benchmarks/scale_out.py [--rows N] [--workers N] [--likelihood bernoulli]
"""

import argparse
import os
import resource
import sys
import time

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import bayesreg as br

COLUMNS, CHUNK_ROWS = 50, 100_000
TRUTH = np.where(np.arange(COLUMNS) < 10, np.linspace(-1, 1, 10)[np.arange(COLUMNS) % 10], 0.0)


def chunk(number: int, likelihood: br.likelihoods.Likelihood) -> np.ndarray:
    """X, with neighbouring columns correlated at 0.5, and y as the last column."""
    rng = np.random.default_rng(number)
    columns = rng.standard_normal((COLUMNS + 1, CHUNK_ROWS))
    for j in range(1, COLUMNS):
        columns[j] = 0.5 * columns[j - 1] + np.sqrt(0.75) * columns[j]
    columns[-1] = likelihood.draw(rng, TRUTH @ columns[:-1], 1.0)
    return columns.T


def usage() -> tuple[float, float]:
    """This process's peak resident memory in GB, and its CPU-seconds."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return peak / 1e9, time.process_time()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--likelihood", default="gaussian")
    options = parser.parse_args()
    likelihood = br.likelihoods.Likelihood.named(options.likelihood, {})
    shape, count = (CHUNK_ROWS, COLUMNS + 1), max(options.rows // CHUNK_ROWS, 1)
    table = da.concatenate([da.from_delayed(dask.delayed(chunk)(k, likelihood), shape, float) for k in range(count)])
    dashboard = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": dashboard}
    with (
        LocalCluster(n_workers=options.workers, threads_per_worker=1, memory_limit="1GB", **local) as cluster,
        Client(cluster) as client,
    ):
        before, start = client.run(usage), time.perf_counter()
        model = br.Model(table[:, :-1], table[:, -1], br.priors.Laplace(alpha=1e-5), likelihood)
        scanned = time.perf_counter()
        mode = model.map()
        fitted, after = time.perf_counter(), client.run(usage)
        print(f"{table.shape[0]:,} × {COLUMNS} ({table[:, :-1].nbytes / 1e9:.1f} GB), {likelihood!r}, lasso")
        print(f"{options.workers} workers of 1 GB on {os.cpu_count()} cores; {len(before.keys() - after)} were lost")
        print(f"first pass {scanned - start:.1f} s, generation included; mode {fitted - scanned:.2f} s")
        print(f"workers' CPU time {sum(cpu - before.get(name, (0, 0))[1] for name, (_, cpu) in after.items()):.1f} s")
        print(f"peak memory: worker {max(peak for peak, _ in after.values()):.2f} GB, client {usage()[0]:.2f} GB")
        print(f"largest error {np.abs(mode.coef - TRUTH).max():.1e}; {mode.certificate}")
        if likelihood.is_quadratic:
            check = br.crosscheck(model, mode=mode)
            table = check.table.loc[list(model.features)]
            covered = np.sum((table["lower"] < TRUTH) & (table["upper"] > TRUTH))
            print(f"cross-check {time.perf_counter() - fitted:.1f} s: {check.verdict}")
            print(f"largest error {((table['mean'] - TRUTH) / table['sd']).abs().max():.1f} posterior sds")
            print(f"{covered} of {COLUMNS} 95% intervals hold the true coefficient")


if __name__ == "__main__":
    main()
