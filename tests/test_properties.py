"""Changes to the data that must change the mode only as they should, across the catalogue."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import bayesreg as br
from bayesreg._engine.answers import Estimate
from bayesreg._engine.optimise.modes import find_modes
from tests.oracles.catalogue import LIKELIHOODS, PAIRS, PRIORS, simulate

# Small random tables may be overdispersed or have rival modes. A mode that fails its certificate is still an error.
pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.DataWarning")

N, P = 61, 3
seeds, powers = st.integers(0, 10_000), st.floats(-9, 9)


def across_the_catalogue(*strategies, pairs=PAIRS):
    def decorate(test):
        names = test.__code__.co_varnames[2 : 2 + len(strategies)]
        drawn = settings(max_examples=3)(given(**dict(zip(names, strategies, strict=True)))(test))
        return pytest.mark.parametrize(("prior", "likelihood"), pairs)(drawn)

    return decorate


def mode_of(X, y, prior, likelihood, **options):
    """The horseshoe's τ is held fixed here: its median is a matter of draws, and would only agree roughly."""
    model = br.Model(X, y, PRIORS.get(prior, prior), LIKELIHOODS[likelihood], **options)
    if model.prior.is_convex or model.prior.selects:
        return model.map()
    target = model._regression.replace(held_scales={"(default)": 0.3}).target
    return br.Mode(
        Estimate.at(model._regression, target, find_modes(target, find_modes(target.unpenalised()))[0]), model
    )


def assert_same(first, second, order=slice(None), unit=1.0):
    assert first.certificate.converged
    assert_allclose(first.coef_std / unit, second.coef_std.to_numpy()[order], atol=1e-6)
    assert list(first.coef == 0) == list((second.coef == 0).to_numpy()[order])
    assert (first.sigma or unit) / unit == pytest.approx(second.sigma or 1.0, rel=1e-6)


@across_the_catalogue(seeds, powers, st.floats(-1e6, 1e6))
def test_rescaling_and_shifting_a_column(prior, likelihood, seed, power, shift):
    X, y = simulate(likelihood, N, P, seed)
    scale = np.array([10**power, 1, 1])
    moved = (X + np.array([shift, 0, 0])) * scale
    changed, plain = mode_of(moved, y, prior, likelihood), mode_of(X, y, prior, likelihood)
    assert_same(changed, plain)
    assert_allclose(changed.coef * scale, plain.coef, atol=1e-6)
    assert_allclose(changed.predict(moved), plain.predict(X), atol=1e-6, rtol=1e-6)


@across_the_catalogue(
    seeds,
    powers,
    st.floats(-1e5, 1e5),
    pairs=[pair for pair in PAIRS if LIKELIHOODS[pair[1]].is_additive and pair[0] != "elastic-net"],
)
def test_units_and_origin_of_y(prior, likelihood, seed, power, shift):
    X, y = simulate(likelihood, N, P, seed)
    unit, matching = 10**power, PRIORS[prior]
    if matching.fixed_alpha:  # α has the units of the loss over those of the penalty.
        matching = matching.at_alpha(matching.alpha * unit ** (LIKELIHOODS[likelihood].phi_power - matching.degree))
    changed, plain = mode_of(X, (y + shift) * unit, matching, likelihood), mode_of(X, y, prior, likelihood)
    assert_same(changed, plain, unit=unit)
    assert changed.intercept / unit - shift == pytest.approx(plain.intercept, abs=1e-6)


@across_the_catalogue(seeds, st.permutations(range(P)))
def test_order_of_rows_and_columns(prior, likelihood, seed, columns):
    X, y = simulate(likelihood, N, P, seed)
    rng = np.random.default_rng(seed)
    rows, weights, offset = rng.permutation(N), rng.uniform(0.5, 2, N), rng.normal(0, 0.1, N)
    shuffled = mode_of(X[rows][:, columns], y[rows], prior, likelihood, weights=weights[rows], offset=offset[rows])
    assert_same(shuffled, mode_of(X, y, prior, likelihood, weights=weights, offset=offset), columns)


@across_the_catalogue(seeds, st.sampled_from([np.int8, np.uint8, np.float16, np.float32]))
def test_narrow_dtypes(prior, likelihood, seed, dtype):
    X, y = simulate(likelihood, N, P, seed)
    X = np.round(120 * (X - X.min(axis=0)) / np.ptp(X, axis=0))
    y, weights = y.astype(np.float32), 100.0 + np.arange(N) % 20
    narrow = mode_of(X.astype(dtype), y, prior, likelihood, weights=weights.astype(dtype))
    wide = mode_of(X, y.astype(float), prior, likelihood, weights=weights)
    assert_same(narrow, wide)
    assert_allclose(narrow.predict(X.astype(dtype)), wide.predict(X), rtol=1e-12)


@across_the_catalogue(seeds)
def test_rows_of_weight_zero_are_absent(prior, likelihood, seed):
    X, y = simulate(likelihood, N + 10, P, seed)
    X[N:] = 1e15
    weighted = mode_of(X, y, prior, likelihood, weights=np.arange(N + 10) < N)
    assert_same(weighted, mode_of(X[:N], y[:N], prior, likelihood))


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")  # Four draws support no diagnosis.
@pytest.mark.parametrize(("prior", "likelihood"), PAIRS)
def test_model_neither_changes_nor_keeps_its_inputs(prior, likelihood):
    X, y = simulate(likelihood, N, P)
    for form in (np.asfortranarray, lambda values: pd.DataFrame(values, copy=False), sparse.csc_array):
        originals = [X, y, np.linspace(0.5, 2, N), np.linspace(0, 0.1, N)]
        columns, *rest = form(X.copy()), *(part.copy() for part in originals[1:])
        model = br.Model(columns, rest[0], PRIORS[prior], LIKELIHOODS[likelihood].for_posterior(0.7), *rest[1:])
        before = model.sample(draws=4, chains=1, warmup=4).predict(columns, rest[2])
        dense = columns.toarray() if sparse.issparse(columns) else columns
        assert all(map(np.array_equal, [dense, *rest], originals))
        for part in (columns.data if sparse.issparse(columns) else columns, *rest):
            part[:] = 7
        again = model.replace(prior=PRIORS[prior]).sample(draws=4, chains=1, warmup=4)
        assert_allclose(again.predict(X, originals[3])["mean"], before["mean"])
