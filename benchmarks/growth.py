"""Time and peak memory as the data grow, each size in a fresh process; and the gain from a second core."""

import multiprocessing
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import bayesreg as br
from bayesreg.likelihoods import Gaussian, Likelihood, StudentT

SIZES = [(Gaussian(), n, p) for n, p in ((10_000, 100), (100_000, 100), (1_000_000, 100), (100_000, 10))]
SIZES += [(Gaussian(), 100, 200), (Gaussian(), 100, 2000)]
SIZES += [(StudentT(), n, p) for n, p in ((2000, 20), (20_000, 20), (2000, 200))]


def _data(n: int, p: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    return X, X[:, :5].sum(axis=1) + rng.standard_t(5, n)


def _peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _measure(likelihood: Likelihood, n: int, p: int) -> str:
    warnings.simplefilter("ignore", br.BayesregWarning)
    prior = br.priors.Laplace(alpha=n**-0.5)
    br.crosscheck(br.Model(*_data(*((10, 12) if p > n else (50, 5))), prior, likelihood))  # Loads the kernels.
    baseline, (X, y) = _peak_mb(), _data(n, p)
    start = time.process_time()
    model = br.Model(X, y, prior, likelihood)
    model.map()
    fitted, after_mode = time.process_time(), _peak_mb()
    posterior = model.sample(thin=1, threads=1, progress=False)
    sampled = time.process_time()
    verdict = br.crosscheck(model, posterior=posterior).verdict
    seconds = " | ".join(f"{part:.2f}" for part in np.diff([start, fitted, sampled, time.process_time()]))
    memory = (
        f"{X.nbytes / 2**20:,.0f} | {after_mode - baseline:,.0f} | {_peak_mb() - baseline:,.0f} | {_peak_mb():,.0f}"
    )
    return f"| {type(likelihood).__name__} | {n:,} × {p:,} | {seconds} | {memory} | {verdict} |"


def _speed_up(likelihood: Likelihood, n: int, p: int) -> str:
    model = br.Model(*_data(n, p), br.priors.Laplace(), likelihood)
    model.sample(progress=False)

    def seconds(threads: int) -> float:
        start = time.perf_counter()
        model.sample(draws=10_000, chains=2, threads=threads, progress=False)
        return time.perf_counter() - start

    low, middle, high = np.quantile([seconds(1) / seconds(2) for _ in range(9)], [0, 0.5, 1])
    return f"Two chains on two cores, {likelihood!r}, {n:,} × {p}: {middle:.2f}× ({low:.2f} to {high:.2f})."


def main() -> None:
    print("\n| Likelihood | Size | Model and mode, s | Draws, s | Checks, s | X, MB | Added by the mode, MB ", end="")
    print("| Added in all, MB | Process, MB | Verdict |\n" + "|---" * 10 + "|")
    # A spawned process inherits its parent's peak memory, which the earlier benchmarks have raised.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), max_tasks_per_child=1) as pool:
        for line in pool.map(_measure, *zip(*SIZES, strict=True)):
            print(line, flush=True)
    print("", _speed_up(StudentT(), 2000, 20), _speed_up(Gaussian(), 10_000, 100), sep="\n")
