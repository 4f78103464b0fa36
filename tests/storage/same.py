"""Deep, exact equality of results, written apart from the code that stores them."""

import dataclasses

import numpy as np
import pandas as pd
from scipy import sparse

import bayesreg as br
from bayesreg._engine.regression import Regression


def assert_same(found, expected):
    if isinstance(expected, np.generic):
        expected = expected.item()
    assert type(found) is type(expected)
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected, check_exact=True)
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(found, expected, check_exact=True)
    elif isinstance(expected, pd.Index):
        pd.testing.assert_series_equal(pd.Series(0, found), pd.Series(0, expected), check_exact=True)
    elif isinstance(expected, np.ndarray) and expected.dtype == object:
        assert_same(found.tolist(), expected.tolist())
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(found, expected, strict=True)
    elif sparse.issparse(expected):
        assert_same(found.toarray(), expected.toarray())
    elif isinstance(expected, br.Model):
        assert_same(found._regression, expected._regression)
    elif isinstance(expected, Regression):
        assert_same(*((model.prior, model.likelihood, model.dataset) for model in (found, expected)))
    elif dataclasses.is_dataclass(expected):
        for field in dataclasses.fields(expected):
            if field.name not in ("_unsaid", "_is_as_given"):  # These decide only what is said of new input.
                assert_same(getattr(found, field.name), getattr(expected, field.name))
    elif hasattr(expected, "refit"):  # A formula.
        assert found.to_dict() == expected.to_dict()
    elif isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert found is expected or found == expected or (found != found and expected != expected)
