"""Rows that are scored with no refit, against quadrature, closed forms and refits."""

import numpy as np
import pytest

import bayesreg as br
from bayesreg._engine.sample.closed_form import ClosedForm
from bayesreg._studies.loo.integrated import can_integrate, integrated_scores
from bayesreg._studies.loo.left_out import efficiency_of, exact_scores, refit_score, reweighted_scores
from bayesreg._studies.loo.mending import mend
from bayesreg._studies.loo.shifted import shifted_scores
from bayesreg._studies.loo.units import Units
from calibration.loo import cases

P, L = br.priors, br.likelihoods
EVEN = np.full(4000, 1 / 4000)
TRIPLES = np.arange(30) // 3
pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.PriorWarning", "ignore::bayesreg.DataWarning")


def scored(method, sample, rows):
    """Each row's elpd, its error, and whether it is doubted."""
    efficiency = efficiency_of(sample.convergence, sample.draws)
    return np.array([score[:3] for score in method(Units.of(sample.target), sample.draws, EVEN, rows, efficiency)]).T


@pytest.mark.parametrize("weights", [None, [1, 2, 3] * 8, [0.5, 1, 2.5] * 8], ids=["plain", "copies", "fractions"])
@pytest.mark.parametrize(("method", "columns"), [(integrated_scores, 30), (shifted_scores, 2)])
def test_a_sampled_ridge_has_the_closed_forms_scores(method, columns, weights):
    rng = np.random.default_rng(0)
    X, offset = rng.normal(size=(24, columns)), rng.normal(size=24)
    model = br.Model(X, X[:, 0] + rng.normal(offset), P.Gaussian(alpha=10), weights=weights, offset=offset)
    exact = exact_scores(ClosedForm(model._regression.target))[0].elpd
    sample = model.replace(prior=P.ElasticNet(alpha=10 / np.sum(weights or 24), l1_ratio=0)).sample()._sample
    elpd, error, is_doubtful = scored(method, sample, np.arange(24))
    assert is_doubtful.sum() <= 3
    assert np.all((np.abs(elpd - exact) < 4.5 * error)[is_doubtful == 0])


@pytest.mark.parametrize(
    "prior",
    [P.Laplace(alpha=0.05)]
    + [
        pytest.param(prior, marks=pytest.mark.slow)
        for prior in (P.Laplace(), P.Horseshoe(), P.R2D2(), P.StudentT(), P.GroupLaplace(alpha=0.1, groups=TRIPLES))
    ],
    ids=lambda prior: prior.name,
)
def test_integrated_scores_match_refits(prior):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20, 30))
    sample = br.Model(X, 2 * X[:, 0] + rng.normal(size=20), prior, L.Gaussian(sigma=1)).sample()._sample
    assert can_integrate(sample.target)
    elpd, error, is_doubtful = scored(integrated_scores, sample, np.arange(3))
    assert not is_doubtful.all()
    for row in np.flatnonzero(is_doubtful == 0):
        refit = refit_score(sample.target, row, 0)
        assert abs(elpd[row] - refit.elpd) < 4 * np.hypot(error[row], refit.mcse)


QUICK = ("one event in a level", "Student-t, two against one")


@pytest.mark.parametrize("name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in cases()])
def test_a_hard_row_is_right_or_stays_doubted(name):
    case = cases()[name]
    sample = case.model().sample()._sample
    efficiency = efficiency_of(sample.convergence, sample.draws)
    (scores,) = reweighted_scores(sample.target, sample.draws, EVEN[None], efficiency)
    was_doubtful = scores.doubtful.copy()
    mend(scores, sample.target, sample.draws, EVEN, efficiency, 5)
    errors = np.abs(scores.elpd - case.exact() / sample.target.problem.copies)
    assert np.all((errors < 4.5 * scores.mcse)[was_doubtful & ~scores.doubtful])


def test_a_study_of_overdispersed_counts_is_reliable_with_no_refit_of_a_row():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 3))
    model = br.Model(X, rng.poisson(20 * rng.gamma(1.5, 1 / 1.5, 60)), P.Gaussian(alpha=10), L.Poisson())
    own = model.sample(seed=99).loo(max_refits=60)
    assert own.refitted.any()
    found = br.sensitivity(model, alphas=[3, 10, 30], max_refits=0).settings
    assert found["reliable"].all() and "reweighted" in set(found["method"])
    # The study keeps at least an eighth of the effective draws that loo() has.
    assert abs(found["elpd"][1] - own.elpd) < 4 * 3 * own.mcse
