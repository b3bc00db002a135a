"""A function is traced once only if nothing but its code and its numbers can change its graph."""

import numpy as np
import pytest

import keenfit as kf
from keenfit.models.functions.closed import close, is_formula

X = np.linspace(0.5, 3, 9)


def define(body, **known):
    scope = {"np": np, **known}
    exec(f"def f(x, a=1.5):\n    {body}", scope)
    return scope["f"], scope


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("return a * np.exp(-x / 2) / np.sqrt(2 * np.pi)", "formula"),
        ("z = (x - a) ** 2; return abs(z) + exp(-z)", "formula"),
        ("return a * x + offset", "closed"),
        ("z = x * 1; y = z; z += 1; return a * y", "closed"),
        ("return a * np.where(x > 1, x, 1)", "closed"),
        ("return a * (x % 1)", "closed"),
        ("return a * x + table[0]", "open"),
        ("return a * x + 0 * np.random.normal()", "open"),
        ("return a * sum(x**k for k in (1, 2))", "open"),
    ],
)
def test_what_is_remembered_gives_the_functions_own_values(body, kind):
    function, _ = define(body, exp=np.exp, offset=2.0, table=[1.0])
    closed = close(function)
    assert kind == ("open" if closed is None else "formula" if is_formula(closed) else "closed")
    for _ in range(2):
        assert kf.simulate(function, X, {"a": 0.7}, 0) == pytest.approx(function(X, 0.7), rel=1e-12)


@pytest.mark.parametrize(("name", "value"), [("offset", 5.0), ("exp", np.sin)])
def test_a_new_cost_sees_a_changed_global(name, value):
    for body in ("return a * exp(x) + offset", "return a * exp(x)"):
        function, scope = define(body, exp=np.exp, offset=2.0)
        kf.fit(kf.LeastSquares(function, X, function(X, 3)))
        scope[name] = value
        assert kf.fit(kf.LeastSquares(function, X, function(X, 3))).values["a"] == pytest.approx(3)


def test_a_new_cost_sees_a_changed_default():
    function, _ = define("return np.sin(a) + 0 * x")
    for start in (0.1, 3.1):
        function.__defaults__ = (start,)
        result = kf.fit(kf.LeastSquares(function, X, np.resize([0.1, -0.1], 9), 0.1), search=False)
        assert result.values["a"] == pytest.approx(start, abs=0.2)
