import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline

from bayesreg._core.errors import InputError
from bayesreg._data.formula.encoder import ALLOWED_FUNCTIONS, FormulaEncoder, formula_columns, prepare_table

ROOT = Path(__file__).parents[2]
A = np.arange(1.0, 9)
B = np.array([2.0, 1, 4, 3, 7, 5, 6, 9])
G = np.array(list("uvuvwwuv"))
K = np.array([1, 2, 3, 1, 2, 3, 1, 2])
TABLE = pd.DataFrame({"y": [3.1, 3.9, 6.2, 7.1, 9.8, 9.9, 12.2, 14.9], "a": A, "b": B, "g": G, "k": K})
U, V, W = (1.0 * (level == G) for level in "uvw")


def fit(formula, table=TABLE, *, trusted=False, context=None):
    prepared = prepare_table(formula, table, trusted=trusted, context=context)
    return FormulaEncoder.fit(formula, prepared, trusted=trusted, context=context)


def reloaded(encoder, **options):
    return FormulaEncoder.from_dict(json.loads(json.dumps(encoder.to_dict(), allow_nan=False)), **options)


@pytest.mark.parametrize(
    ("right", "columns"),
    [
        ("np.log(a) + log(b) + g", [np.log(A), np.log(B), V, W]),
        ("0 + g", [U, V, W]),
        ("g - 1", [U, V, W]),
        ("a * g", [A, V, W, A * V, A * W]),
        ("a:g", [A * U, A * V, A * W]),
        ("(a + b)**2", [A, B, A * B]),
        (". - g - k", [A, B]),
        ("C(k) + k", [K == 2, K == 3, K]),
        ("C(g, contr.sum)", [U - W, V - W]),
        ("C(g, Treatment('v'))", [U, W]),
        ("C(g, levels=['w', 'v', 'u'])", [V, U]),
        ("C(a > 3) + I(g == 'u')", [A > 3, U]),
        ("I((a > 2) + (b > 2))", [1.0 * (A > 2) + (B > 2)]),
        ("scale(a) + {a**2}", [(A - 4.5) / A.std(ddof=1), A**2]),
        ("I(center(a) * center(a))", [(A - 4.5) ** 2]),
        ("poly(a, 2, raw=True) + sin(np.pi * b / 8)", [A, A**2, np.sin(np.pi * B / 8)]),
    ],
)
def test_design_in_the_fit_and_for_each_row_after_saving(right, columns):
    encoder, X, y = fit(f"y ~ {right}")
    assert X.dtype == np.float64
    assert_allclose(X, np.column_stack(columns), rtol=1e-14)
    assert_array_equal(y, TABLE["y"])
    loaded = reloaded(encoder)
    for row in (0, 4):
        assert_array_equal(loaded.encode(TABLE.iloc[[row], :0:-1]), X[[row]])


def test_attributes():
    encoder, _, _ = fit("log(y) ~ a * g + poly(b,2)")
    assert encoder.names == ("a", "g[T.v]", "g[T.w]", "poly(b, 2)[1]", "poly(b, 2)[2]", "a:g[T.v]", "a:g[T.w]")
    assert encoder.terms == {"a": (0,), "g": (1, 2), "poly(b, 2)": (3, 4), "a:g": (5, 6)}
    assert (encoder.response, encoder.variables, encoder.text_variables) == ("log(y)", ("a", "g", "b"), ("g",))
    assert encoder.intercept
    assert not fit("y ~ 0 + a")[0].intercept
    assert fit("y ~ 1")[1].shape == (8, 0)


def test_awkward_column_names():
    table = pd.DataFrame({"y": A, "a b": A, "a b c": B, "Sepal.Length": B, "scale": A, "class": K})
    encoder, X, _ = fit("y ~ I(`a b c` - `a b`) + log(Sepal.Length) + scale(scale) + Q('a b') + `class`", table)
    assert_allclose(X, np.c_[B - A, np.log(B), (A - 4.5) / A.std(ddof=1), A, K])
    assert_array_equal(reloaded(encoder).encode(table), X)


def test_narrow_integers_do_not_overflow():
    assert_array_equal(fit("y ~ I(a * a)", TABLE.assign(a=(15 * A).astype("int8")))[1][:, 0], 225 * A**2)


def test_prepare_table():
    table = TABLE.assign(w=1.0, a=[np.nan, *A[1:]], g=pd.Categorical(G, list("zwvu"))).set_axis([0, 0, *range(6)])
    prepared = prepare_table("y ~ . - b - k + C(k)", table, exclude=["w"], trusted=False)
    assert list(prepared) == ["y", "a", "g", "k"]
    assert prepared["g"].cat.categories.tolist() == list("wvu")
    assert prepared["k"].cat.categories.tolist() == [1, 2, 3]
    assert prepared["a"].isna().sum() == 1
    prepared.iloc[1, 0] = 0
    assert table["y"].iloc[1] == 3.9
    assert table["k"].dtype == K.dtype


def test_formula_columns():
    assert formula_columns("log(y) ~ a:C(g)", TABLE.columns, trusted=False) == ["y", "a", "g"]
    assert formula_columns("y ~ . - k", TABLE.columns, exclude=["b"], trusted=False) == ["y", "a", "g", "k"]


def test_labels_stay_labels_in_the_response():
    assert fit("g ~ a")[2].tolist() == list(G)
    assert fit("I(y > 7) ~ a")[2].dtype == bool
    assert fit("z ~ a", TABLE.assign(z=A > 2))[2].dtype == bool


def test_refit_keeps_the_columns_and_learns_the_state_again():
    encoder, X, _ = fit("y ~ center(a) + g + C(b > 6)")
    refitted, X_fold = encoder.refit(TABLE, np.arange(4), np.ones(4))
    assert refitted.names == encoder.names
    assert_array_equal(X_fold, np.c_[A - 2.5, V, W, B > 6][:4])
    assert_array_equal(refitted.encode(TABLE.iloc[4:]), np.c_[A - 2.5, V, W, B > 6][4:])
    assert_array_equal(encoder.encode(TABLE), X)


def test_splines_match_scipy_and_extend_only_on_request():
    encoder, X, _ = fit("y ~ bs(a, df=4)")
    basis = BSpline([1] * 4 + [4.5] + [8] * 4, np.eye(5), 3)
    assert_allclose(X, basis(A)[:, 1:], atol=1e-14)
    beyond = pd.DataFrame({"a": [0.0, 9.0]})
    with pytest.raises(InputError, match="covers 1 to 8, but 2 value"):
        encoder.encode(beyond)
    assert_allclose(encoder.encode(beyond, extrapolate=True), basis(beyond["a"])[:, 1:], atol=1e-13)
    assert_allclose(fit("y ~ bs(a, df=4, extrapolation='clip')")[0].encode(beyond), X[[0, -1]])


def test_state_survives_json_and_pickle_in_a_new_process():
    formula = "y ~ poly(a, 3) + cr(b, df=3, constraints='center') + bs(a, knots=knots) + C(g, contr.helmert):scale(b)"
    encoder, X, _ = fit(formula, context={"knots": np.array([3.3]), "unused": lambda: 0})
    loaded = reloaded(encoder)
    assert loaded.to_dict() == encoder.to_dict()
    assert_array_equal(loaded.encode(TABLE), X)
    assert_array_equal(loaded.refit(TABLE, np.arange(8), np.ones(8))[1], X)
    script = "import pickle, sys; e, t = pickle.load(sys.stdin.buffer); print(e.encode(t).tolist())"
    sent = pickle.dumps((encoder, TABLE))
    result = subprocess.run([sys.executable, "-c", script], input=sent, capture_output=True, check=True, cwd=ROOT)
    assert_array_equal(json.loads(result.stdout), X)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"g": "z"}, "'g' has the level 'z'"),
        ({"k": 7}, "'k' has the level '7'"),
        ({"g": 1.0}, "'g' holds numbers"),
        ({"k": "1"}, "'k' holds text"),
        ({"a": "many"}, "'a' holds text such as 'many'"),
        ({"a": np.nan}, "'a' has 8 missing"),
        ({"g": None}, "'g' has 8 missing"),
        ({"a": np.inf}, "'a' has 8 infinite"),
        ({"a": 0}, r"'log\(a\)' is NaN or infinite in 8"),
    ],
)
def test_bad_rows_at_prediction(change, message):
    with pytest.raises(InputError, match=message):
        fit("y ~ log(a) + g + C(k)")[0].encode(TABLE.assign(**change))


def test_missing_column_at_prediction():
    with pytest.raises(InputError, match="column 'b'"):
        fit("y ~ a + b")[0].encode(TABLE[["a"]])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ log(gg)", "'gg'.*Did you mean 'g'"),
        ("y ~ a - typo", "'typo'"),
        ("y ~ lgo(a)", "Did you mean 'log'"),
        ("y ~ a + 1|g", "needs brackets"),
        ("a + b", "one response"),
        ("y + a ~ b", "one response"),
        ("y ~ a +", "Cannot read"),
        ("y ~ log(a", "Cannot read"),
        ("y ~ a + y", "also a predictor"),
        ("y ~ a + a^2", r"I\(a\*\*2\)"),
        ("y ~ I(a^2)", "not a power"),
        ("y ~ log(a, b)", "takes 1 argument"),
        ("y ~ log(g)", "'g' holds labels"),
        ("y ~ log(k - 1)", "3 of 8 rows"),
        ("y ~ bs(log(k - 1), df=4)", "3 of 8 rows"),
        ("y ~ scale(log(k - 1))", "3 of 8 rows"),
        ("log(k - 1) ~ a", "3 of 8 rows"),
        ("y ~ poly(k, 3)", "distinct values"),
        ("y ~ C(g, Treatment('z'))", "'z'"),
        ("y ~ C(g, levels=['u', 'v'])", "level 'w'"),
        ("y ~ C(a > 0)", "only the level"),
        ("y ~ I(a - a.mean())", r"center\(\) or scale\(\)"),
        ("y ~ I(a / np.max(a))", "other rows"),
        ("y ~ np.minimum(b, b.quantile(0.9))", "other rows"),
        ("y ~ C(a > a.median())", "other rows"),
    ],
)
def test_bad_formulas(formula, message):
    with pytest.raises(InputError, match=message):
        fit(formula, trusted=True)


def test_bad_columns():
    dirty = TABLE.assign(a=["1", "2", "3", "n.d.", "1", "2", "3", "1"], wait=pd.to_timedelta(A, "D"))
    with pytest.raises(InputError, match=r"'a'.*index 3.*'n\.d\.'"):
        fit("y ~ a", dirty)
    assert fit("y ~ C(a)", dirty)[1].shape == (8, 3)
    with pytest.raises(InputError, match="'wait' holds timedelta"):
        fit("y ~ wait", dirty)
    with pytest.raises(InputError, match="'a' has 1 missing"):
        fit("y ~ scale(a)", TABLE.assign(a=[np.nan, *A[1:]]))


def test_an_id_column_is_refused_before_its_dummies_are_built(monkeypatch):
    monkeypatch.setenv("BAYESREG_MEMORY_GB", "1")
    table = pd.DataFrame({"y": 1.0, "id": [f"p{row}" for row in range(30_000)]})
    with pytest.raises(InputError, match="'id' makes up to 30,000 columns"):
        fit("y ~ id", table)


@pytest.mark.parametrize(
    "code",
    [
        "print('ran')",
        "scale(print('ran'))",
        "Q(str(print('ran')))",
        "__import__('math').sqrt(a)",
        "I(a.__class__)",
        "np.mean(a)",
        "I(np.linalg)",
        "I((lambda: print('ran'))())",
        "I([print('ran') for row in a])",
        "I(f'{a}')",
        "I(a[0])",
        "scale(a, _state={})",
        "log(a, out=b)",
        "I('a' * 3)",
    ],
)
def test_untrusted_code_is_refused_before_it_runs(code, capsys):
    state = fit("y ~ a + b")[0].to_dict()
    for formula in (f"y ~ {code}", f"{code} ~ .", f"y ~ a - {code}"):
        with pytest.raises(InputError, match=r"trusted=True \(--trust|Q\(\) takes"):
            FormulaEncoder.fit(formula, TABLE, trusted=False)
        with pytest.raises(InputError, match=r"trusted=True \(--trust|Q\(\) takes"):
            FormulaEncoder.from_dict(state | {"formula": formula})
    assert capsys.readouterr().out == ""


def test_trusted_code_and_the_callers_names():
    import scipy.special

    encoder, X, _ = fit("y ~ special.expit(a) + g.str.upper()", trusted=True, context={"special": scipy.special})
    assert_allclose(X, np.c_[1 / (1 + np.exp(-A)), V, W])
    assert_array_equal(pickle.loads(pickle.dumps(encoder)).encode(TABLE), X)
    assert_array_equal(reloaded(encoder, trusted=True).encode(TABLE), X)
    with pytest.raises(InputError, match="trusted=True"):
        reloaded(encoder)
    encoder, X, _ = fit("y ~ twice(a)", trusted=True, context={"twice": lambda x: 2 * x})
    assert_array_equal(X[:, 0], 2 * A)
    with pytest.raises(InputError, match="function of your own"):
        encoder.to_dict()


def test_a_damaged_state_is_named():
    with pytest.raises(InputError, match="damaged"):
        FormulaEncoder.from_dict(fit("y ~ scale(a)")[0].to_dict() | {"states": {"pairs": []}})


def test_the_manual_lists_every_allowed_function():
    page = (ROOT / "docs" / "formulas.md").read_text(encoding="utf-8")
    assert [name for name in ALLOWED_FUNCTIONS if f"`{name.removeprefix('np.')}`" not in page] == []
