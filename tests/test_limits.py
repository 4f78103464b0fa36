"""The limits on memory, cores and counts."""

import os
import subprocess
import sys

import numpy as np
import pytest

import bayesreg as br
from bayesreg._core import limits

X = np.random.default_rng(0).normal(size=(30, 3))
Y = X[:, 0] + np.random.default_rng(1).normal(size=30)
GIB = 2**30


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Call it with a process's memberships and the files of its control groups. The machine has 64 cores."""

    def enter(memberships, files):
        for name, text in {"memberships": memberships, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(limits, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "_memory", limits._memory.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64), raising=False)
    monkeypatch.delenv("BAYESREG_MEMORY_GB", raising=False)
    return enter


V1 = "4:memory:/job\n3:cpu,cpuacct:/job\n1:name=systemd:/"


@pytest.mark.parametrize(
    ("memberships", "files"),
    [
        ("0::/", {"memory.max": GIB, "cpu.max": "250000 100000"}),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": GIB, "a/b/cpu.max": "3 1", "a/cpu.max": "max 1"}),
        (V1, {"memory/job/memory.limit_in_bytes": GIB, "cpu,cpuacct/job/cpu.cfs_quota_us": 3}),
        (V1, {"memory/memory.limit_in_bytes": GIB, "cpu,cpuacct/cpu.cfs_quota_us": 3}),
    ],
)
def test_control_groups_set_the_limits(container, memberships, files):
    periods = {"cpu,cpuacct/cpu.cfs_period_us": 1, "cpu,cpuacct/job/cpu.cfs_period_us": 1}
    container(memberships, files | periods)
    assert limits.available_cores() == 3
    with pytest.raises(br.InputError, match=r"limit of 0\.5 GB"):
        br.Model(X, Y).sample(draws=10**6)


def test_control_groups_without_limits_change_nothing(container):
    assert limits.available_cores() == 64
    machine = limits._memory()
    unlimited = {"cpu,cpuacct/cpu.cfs_quota_us": -1, "cpu,cpuacct/cpu.cfs_period_us": 100000}
    container(V1, {"memory/memory.limit_in_bytes": 2**63 - 4096, **unlimited})
    assert (limits.available_cores(), limits._memory()) == (64, machine)


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems do not enforce these limits.")
@pytest.mark.parametrize("kind", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_a_ulimit_sets_the_limit(kind):
    script = (
        f"import resource; resource.setrlimit(resource.{kind}, (2**30, 2**30))\n"
        "from bayesreg._core.limits import require_memory\n"
        "require_memory(2**25, 'Small', ''); require_memory(2**27, 'Large', '')"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert "Large would need about 1 GB of memory, above the limit of 0.5 GB" in ended.stderr


@pytest.mark.parametrize(
    "ask",
    [
        lambda model: model.sample(warmup=10**9),
        lambda model: model.sample(warmup=2 * 10**8),
        lambda model: model.sample(warmup=2 * 10**8, engine="pymc"),
        lambda model: model.sample(thin=10**9),
        lambda model: model.sample(thin=np.int64(2**62)),
        lambda model: model.sample(draws=10**9),
        lambda model: model.sample(chains=10**5, draws=1),
        lambda model: br.sensitivity(model, draws=10**9),
        lambda model: br.sensitivity(model, n_jobs=10**5),
        lambda model: br.prior_predictive(model, draws=10**10),
        lambda model: br.report(model, "never-written.html", draws=10**9),
        lambda model: br.diagnostics.stability(model, resamples=10**9),
        lambda model: br.diagnostics.conditioning(model, resamples=10**9),
    ],
)
def test_a_huge_count_is_refused(ask, monkeypatch):
    monkeypatch.setenv("BAYESREG_MEMORY_GB", "8")
    with pytest.raises(br.InputError, match="above the limit"):
        ask(br.Model(X, Y, br.priors.Laplace(scale=1.0)))


def test_more_folds_than_rows_are_refused():
    model = br.Model(X, Y)
    with pytest.raises(br.InputError, match="folds"):
        br.tune(model, cv=10**9)
    with pytest.raises(br.InputError, match="folds"):
        model.sample().select(cv=10**9)
