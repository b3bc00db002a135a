"""The parser against Python's own, and functions that are traced or are not."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

import keenfit as kf
from keenfit.engine.ir.printing import formula_of
from keenfit.engine.targets import twin
from keenfit.models.formula import DEEPEST, LONGEST, parse

NAMES = {"x": np.float64(0.83), "gamma": np.float64(1.9), "E": np.float64(0.4), "τ_1": np.float64(2.6)}
FORMULAS = st.recursive(
    st.sampled_from([*NAMES, "2.", "1.5", ".25", "3e-1", "pi"]),
    lambda inner: (
        st.builds("{}{}{}".format, inner, st.sampled_from(["+", " - ", "*", " / ", "**", "^"]), inner)
        | st.builds("{}({})".format, st.sampled_from(["", "-", "exp", "np.cos", "abs"]), inner)
        | st.builds("-{}".format, inner)
    ),
    max_leaves=9,
)
X = np.linspace(0.1, 3, 40)


@settings(max_examples=300)
@given(FORMULAS)
def test_a_formula_means_what_python_means(text):
    try:
        with np.errstate(all="raise"):
            expected = float(eval(text.replace("^", "**"), {"np": np, "exp": np.exp, "pi": np.pi}, NAMES))
    except (ArithmeticError, TypeError, np.exceptions.ComplexWarning):
        return
    root = parse(text)[0]
    for node in (root, parse(formula_of(root))[0]):
        assert twin.evaluate([node], (), NAMES)[0] == pytest.approx(expected, rel=1e-7, abs=1e-9)


@settings(max_examples=500)
@given(
    st.lists(st.sampled_from([*"xab()[],.=*+-^<&~' 1;:{\\\0é", "exp", "normal", "where", "of", "convolve", "1e999"]))
)
def test_any_text_is_fitted_or_refused(tokens):
    try:
        cost = kf.LeastSquares("".join(tokens), X, X, 0.1)
    except kf.InputError as error:
        assert str(error)
    else:
        assert cost.extent.size == len(X)


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("a*e^x", r"exp\(\.\.\.\)"),
        ("a*exp(-t/tau)", "no variable"),
        ("2x", "2\\*x"),
        ("y = a*x", "right-hand side"),
        ("a*gauss(x)", "normal"),
        ("a*x + 1,5", "decimals"),
        ("a*(x", "missing"),
        ("__import__('os').getcwd()", "not a function"),
        ("x.real", "does not belong"),
        pytest.param("(" * (DEEPEST + 1) + "x" + ")" * (DEEPEST + 1), "nested", id="deep"),
        pytest.param("x+" * LONGEST, "characters", id="long"),
        pytest.param("+".join(f"a{k}*x" for k in range(501)), "501 parameters", id="wide"),
    ],
)
def test_slips_are_refused_with_a_hint(text, hint):
    with pytest.raises(kf.InputError, match=hint):
        kf.LeastSquares(text, X, X)


def test_names_are_parameters_in_order_of_appearance():
    assert kf.LeastSquares("lambda*gamma(x) + gamma*e - E*pi", X, X).names == ("lambda", "gamma", "e", "E")


def test_a_long_sum_needs_no_recursion():
    result = kf.fit(kf.LeastSquares("a*x" + " + x" * 3000, X, 3002 * X, 0.1))
    assert result.values["a"] == pytest.approx(2)


def branching(x, a, tau):
    return a * math.exp(-x / tau) if x > 0 else a


def by_ode(x, a, tau):
    return integrate.solve_ivp(lambda t, y: -y / tau, (0, x[-1]), [a], t_eval=x, rtol=1e-11, atol=1e-12).y[0]


def in_place(x, a, tau):
    y = np.empty_like(x)
    y[:] = np.exp(-x / tau)
    y *= a
    return y


@pytest.mark.parametrize(
    ("model", "traced"),
    [
        (lambda x, a, tau: a * np.exp(-x / tau), True),
        (lambda x, a=1, tau=2, *, base=np.e: np.clip(a, 0, None) * np.power(base, -x / tau), True),
        (lambda x, a, tau: np.polyval([a, 0], np.cosh(x / tau) - np.sinh(x / tau)), True),
        (lambda x, a, tau: np.where(x > 0, a / np.exp(x / tau), special.erf(x)), True),
        (lambda x, a, tau: a * tau * stats.expon.pdf(x, scale=tau), True),
        (lambda x, a, tau: a * np.exp(-(x - x.mean() + X.mean()) / tau), True),
        (branching, True),
        (by_ode, False),
        (in_place, True),
    ],
)
def test_every_way_to_write_a_decay_agrees(model, traced):
    y = np.random.default_rng(0).normal(3 * np.exp(-X / 1.2), 0.05)
    expected = kf.fit(kf.LeastSquares("a*exp(-x/tau)", X, y, 0.05))
    result = kf.fit(kf.LeastSquares(model, X, y, 0.05), start={"a": 2, "tau": 1})
    assert dict(result.values) == pytest.approx(dict(expected.values), rel=1e-6)
    assert result.covariance == pytest.approx(expected.covariance, rel=1e-3)
    assert ("not-compiled" not in [finding.code for finding in result.findings]) == traced
    line = result.plot().lines[-1]
    assert line.get_ydata() == pytest.approx(expected.predict(line.get_xdata()), abs=5e-3)
