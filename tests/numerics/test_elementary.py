import numpy as np

from bayesreg._core.numerics import elementary


def test_exp_is_right_to_two_units_in_the_last_place():
    x = np.r_[np.linspace(-700, 700, 5001), np.linspace(-1, 1, 2001)]
    np.testing.assert_allclose([elementary.exp(value) for value in x], np.exp(x), rtol=4.5e-16)
    assert (elementary.exp(-800.0), elementary.exp(800.0)) == (0, np.inf)


def test_log1p_is_right_to_three_units_in_the_last_place():
    x = np.r_[np.geomspace(1e-300, 1e300, 5001), np.linspace(0, 3, 2001), np.inf]
    np.testing.assert_allclose([elementary.log1p(value) for value in x], np.log1p(x), rtol=7e-16)
