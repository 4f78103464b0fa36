"""Run the benchmarks, or those named on the command line, and print Markdown."""

import importlib
import os
import statistics
import sys
from typing import Any

REPEATS = int(os.environ.get("BENCH_REPEATS", "3"))
AGAINST_PEERS = (
    "samplers",
    "wide",
    "groups",
    "paths",
    "sparse_paths",
    "robust_paths",
    "penalties",
    "subsets",
    "outcomes",
    "classes",
    "ridge",
    "sensitivity",
    "studies",
    "process",
    "first_use",
)


def _line(row: dict[str, Any]) -> str:
    ratios, result = row["ratios"], "no peer"
    if len(ratios):
        middle = statistics.median(ratios)
        result = f"{middle:,.1f}× ({min(ratios):,.1f} to {max(ratios):,.1f})"
    seconds = [f"{row[key]:.3g}" if row[key] else "" for key in ("ours_seconds", "peer_seconds")]
    return "| " + " | ".join([row["work"], row["peer"] or "", result, *seconds, row["note"]]) + " |"


def main(names: list[str]) -> None:
    # Set before NumPy loads, and inherited by the peers' processes.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1", NUMBA_NUM_THREADS="1")
    print("| Work | Peer | Ratio (range) | Ours, s | Peer, s | Accuracy |\n|---|---|---|---|---|---|")
    for name in names:
        if name != "growth":
            for row in importlib.import_module(f"benchmarks.{name}").rows(REPEATS):
                print(_line(row), flush=True)
    if "growth" in names:
        importlib.import_module("benchmarks.growth").main()


if __name__ == "__main__":
    main(sys.argv[1:] or [*AGAINST_PEERS, "growth"])
