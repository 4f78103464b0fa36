"""A function becomes a table that agrees with it, or is refused with the reason."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import bayesreg as br
from bayesreg._core.numerics.curve_mass import draw_sizes, log_masses

P = br.priors

# Each with whether it is convex, whether it gives zeros, and the least rate at which it has a normaliser.
VALID = {
    "abs": (np.abs, True, True, 0),
    "root": (np.sqrt, False, True, 0),
    "fourth power": (lambda t: t**4, True, False, 0),
    "log, which loses its digits near 0": (lambda t: np.log(1 + t), False, True, 1),
    "Cauchy's": (lambda t: np.log1p(t**2), False, False, 0.5),
    "log cosh, which overflows": (lambda t: np.log(np.cosh(t)), True, False, 0),
    "exponential": (lambda t: np.exp(t) - 1, True, True, 0),
    "Huber's": (lambda t: special.huber(0.7, t), True, False, 0),
    "dead zone": (lambda t: np.maximum(t - 0.3, 0), True, False, 0),
    "capped": (lambda t: np.minimum(t, 1.3), False, True, np.inf),
    "saturating": (lambda t: t**2 / (1 + t**2), False, False, np.inf),
}


def curve_of(function):
    return P.FromPenalty(function, alpha=1.0).curve


@pytest.mark.parametrize("name", VALID)
def test_the_table_has_the_functions_values_and_shape(name):
    function, is_convex, gives_zeros, least_rate = VALID[name]
    curve, t = curve_of(function), np.geomspace(1e-3, 30, 500)
    assert_allclose(curve(t), function(t), rtol=1e-7, atol=1e-14)
    assert (curve.is_convex, curve.gives_zeros) == (is_convex, gives_zeros)
    assert curve.least_rate == pytest.approx(least_rate)


@pytest.mark.parametrize("name", [name for name in VALID if VALID[name][3] < np.inf])
def test_the_normaliser_is_scipys_integral(name):
    function = VALID[name][0]
    for rate in (1.7, 40.0):
        with np.errstate(over="ignore"):
            parts = [
                integrate.quad(lambda t, rate=rate: np.exp(-rate * function(t)), *ends, epsabs=1e-12)[0]
                for ends in ((0, 0.3), (0.3, 0.7), (0.7, np.inf))
            ]
        assert log_masses(curve_of(function), [rate])[0] == pytest.approx(np.log(2 * sum(parts)), abs=1e-6)


@pytest.mark.parametrize("q", [0.02, 0.5, 1.7])
def test_a_powers_normaliser_is_the_gamma_function_at_any_rate(q):
    rates = np.geomspace(1e-25, 1e25, 41)
    exact = np.log(2) + special.gammaln(1 + 1 / q) - np.log(rates) / q
    assert_allclose(log_masses(P.Bridge(alpha=1.0, q=q).curve, rates), exact, rtol=1e-8, atol=1e-6)


@pytest.mark.parametrize(
    ("function", "law"), [(np.sqrt, stats.halfgennorm(0.5, scale=1 / 9)), (np.log1p, stats.lomax(2))]
)
def test_draws_follow_the_density(function, law):
    sizes = draw_sizes(np.random.default_rng(0), curve_of(function), np.full(20_000, 3.0))
    assert stats.kstest(sizes, law.cdf).pvalue > 1e-3


@given(width=st.floats(-6, 6), height=st.floats(-8, 8))
def test_a_corner_is_found_in_any_units(width, height):
    width, height = 10**width, 10**height
    curve = curve_of(lambda t: height * np.maximum(t, 3 * t - 2 * width))
    assert curve.is_convex
    assert_allclose(curve.corners, [width], rtol=1e-9)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda t: t + 1, r"rho\(0\) must be 0, but it is 1"),
        (np.log, r"rho\(0\) must be 0"),
        (np.negative, "must not fall"),
        (np.sin, "must not fall.*near t = 1.5"),
        (lambda t: t > 0, "jumps at t = 0.*SpikeSlab"),
        (lambda t: t + (t > 0.77), "jumps at t = 0.77"),
        (np.floor, "steps"),
        (lambda t: np.where(t > 5, np.inf, t), "must be finite"),
        (lambda t: np.where(t > 5, np.nan, t), "must be finite"),
        (np.sum, "one real number for each size"),
        (lambda t: t * 1j, "one real number for each size"),
        (lambda t: min(t, 1), "np.where in place of if"),
        (np.zeros_like, "0 everywhere"),
        (lambda t: t * np.random.default_rng(0).uniform(1, 1.01, t.size), "too rough"),
        (2.0, "must be a function"),
        ("t.sum()", "Cannot read"),
        ("open('x')", "Cannot read"),
        ("log1p(x)", "Cannot read"),
        ("log1p(t, t)", "Cannot read"),
        ("t +", "Cannot read"),
    ],
)
def test_what_is_no_penalty_is_refused_with_the_reason(function, reason):
    with pytest.raises(br.InputError, match=reason):
        P.FromPenalty(function, alpha=1.0)


@pytest.mark.parametrize(
    ("family", "settings", "reason"),
    [
        (P.MCP, {}, "no default strength"),
        (P.MCP, {"alpha": 1, "gamma": 1}, "gamma must be.*above 1"),
        (P.SCAD, {"alpha": 1, "gamma": 2}, "gamma must be.*above 2"),
        (P.Bridge, {"alpha": 1, "q": 0}, "q must be"),
        (P.Bridge, {"alpha": 1, "q": 3}, "FromPenalty"),
        (P.StudentT, {"nu": 0}, "nu must be"),
        (P.StudentT, {"scale": -1}, "scale must be"),
    ],
)
def test_bad_settings_are_refused(family, settings, reason):
    with pytest.raises(br.InputError, match=reason):
        family(**settings)


def test_text_is_the_function_that_it_spells():
    text = P.FromPenalty("where(t < 1, t**2 / 2, np.abs(t) - 0.5)", alpha=1.0)
    assert text == P.FromPenalty(lambda t: np.where(t < 1, t**2 / 2, t - 0.5), alpha=1.0)
    assert P.FromPenalty("sqrt", alpha=1.0) == P.FromPenalty(np.sqrt, alpha=1.0) != text


def test_the_function_is_never_called_again_and_is_not_kept():
    calls = []
    prior = P.FromPenalty(lambda t: calls.append(t) or t**1.5, alpha=1.0)
    calls.clear()
    assert pickle.loads(pickle.dumps(prior.at_alpha(2.0))).curve == prior.curve
    br.Model(np.arange(9.0), np.arange(9.0) ** 2, prior).map()
    assert not calls
