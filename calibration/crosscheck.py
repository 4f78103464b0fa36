"""The cross-check's false-alarm rate over the whole catalogue, and its power."""

import collections
import sys
import warnings

from joblib import Parallel, delayed
from sklearn.datasets import load_diabetes

import bayesreg as br
from tests.oracles.catalogue import LIKELIHOODS, PAIRS, make_prior, simulate
from tests.studies.test_crosscheck import widened

RUNS_FOR_EACH_PAIR = 30
POWER_RUNS = 50


def correct_runs(prior_name: str, likelihood: str) -> list[str]:
    """Fresh data for every run, in three sizes, with a numeric α and with a learned scale."""
    verdicts = []
    for seed in range(RUNS_FOR_EACH_PAIR):
        n, p = ((40, 3), (100, 6), (300, 20))[seed % 3]
        is_learned = seed % 2 and prior_name != "elastic-net"
        prior = make_prior(prior_name, groups=[j // 2 for j in range(p)], **({"alpha": None} if is_learned else {}))
        with warnings.catch_warnings(action="ignore", category=br.BayesregWarning):
            model = br.Model(*simulate(likelihood, n, p, seed), prior, LIKELIHOODS[likelihood])
            verdicts.append(br.crosscheck(model, seed=seed).verdict)
    return verdicts


def faults_caught(prior: br.priors.Prior, likelihood: br.likelihoods.Likelihood) -> list[int]:
    model = br.Model(*load_diabetes(return_X_y=True, scaled=False), prior, likelihood)
    doubled = model.replace(prior=prior.at_alpha(2 * prior.fixed_alpha))
    caught = [0, 0, 0]
    for seed in range(POWER_RUNS):
        posterior = model.sample(seed=seed)
        faults = ({"posterior": doubled.sample(seed=seed)}, {"posterior": widened(posterior, 1.15)})
        for number, fault in enumerate([*faults, {"posterior": posterior, "mode": doubled.map()}]):
            caught[number] += br.crosscheck(model, **fault).verdict == "fail"
    return caught


def main() -> int:
    runs = Parallel(n_jobs=-1)(delayed(correct_runs)(*pair) for pair in PAIRS)
    counts = collections.Counter(verdict for verdicts in runs for verdict in verdicts)
    print(f"Correct runs: {dict(counts)}")
    for pair, verdicts in zip(PAIRS, runs, strict=True):
        if set(verdicts) != {"pass"}:
            print(" ", *pair, {seed: verdict for seed, verdict in enumerate(verdicts) if verdict != "pass"})
    print(f"\nFaults caught in {POWER_RUNS} runs on the diabetes data: α doubled, draws 15% wide, mode of another α")
    for prior in (br.priors.Laplace(alpha=1.0), br.priors.Gaussian(alpha=1.0)):
        for likelihood in (br.likelihoods.Gaussian(), br.likelihoods.StudentT()):
            print(f"  {prior!r:20} {likelihood!r:12}", *faults_caught(prior, likelihood), flush=True)
    return 0 if counts["fail"] <= counts.total() / 100 else 1


if __name__ == "__main__":
    sys.exit(main())
