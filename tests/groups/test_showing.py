"""A group term or a smooth prints and draws as one thing."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import bayesreg as br
from tests.groups.test_posteriors import simulated

TABLE = simulated()


@pytest.fixture(scope="module")
def check():
    return br.crosscheck(br.Model.from_formula("y ~ x + s(z, k=6) + (1 + x | g)", TABLE, br.priors.Flat()))


def axes():
    return Figure().subplots()


def test_printing_folds_levels_and_bases(check):
    for text in map(repr, (check, check.mode, check.posterior)):
        assert "sd of x|g" in text and "correlation of 1|g, x|g" in text
        assert "\n1|g[" not in text and "\ns(z)[" not in text
    assert "LKJ(2)" in repr(check.mode.model)
    assert len(check.posterior.summary()) == 2 + 5 + 24 + 1


def test_the_coefficients_have_one_row_for_each_block(check):
    names = [label.get_text() for label in check.plot(axes()).get_yticklabels()]
    assert names == ["x", "size of s(z)", "size of 1|g", "size of x|g"]


def test_a_smooths_curve_is_its_share_of_the_prediction(check):
    x, curve = check.mode.plot(axes(), "smooth", term="s(z)").lines[-1].get_data()
    predicted = check.mode.predict(TABLE.iloc[[0] * len(x)].assign(z=x))
    np.testing.assert_allclose(curve - curve[0], predicted - predicted[0], atol=1e-10)


def test_the_levels_are_drawn_in_order_under_their_names(check):
    ax = check.mode.plot(axes(), "groups", term="x | g")
    expected = check.mode.coef.filter(like="x|g[").sort_values()
    np.testing.assert_allclose(ax.lines[-1].get_xdata(), expected)
    assert [f"x|g[{label.get_text()}]" for label in ax.get_yticklabels()] == list(expected.index)


def test_a_term_that_the_model_lacks_is_named(check):
    with pytest.raises(br.InputError, match=r"no term '1\|h'"):
        check.plot(axes(), "groups", term="1|h")
    with pytest.raises(br.InputError, match=r"a term such as s\(x\)"):
        br.Model.from_formula("y ~ x", TABLE).map().plot(axes(), "smooth")
