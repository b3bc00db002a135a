"""A function is traced once only if nothing but its code and its numbers can change its graph."""

import functools
import math

import numpy as np
import pytest

import keenfit as kf
from keenfit.models.functions import standins
from keenfit.models.functions.snapshots import memory_of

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
        ("return a * x + offset", "timeless"),
        ("z = x * 1; y = z; z += 1; return a * y", "timeless"),
        ("return a * np.where(x > 1, x, 1)", "timeless"),
        ("return a * (x % 1)", "timeless"),
        ("return a * x + table[0]", "traced anew"),
        ("return a * x + 0 * np.random.normal()", "traced anew"),
        ("return a * sum(x**k for k in (1, 2))", "timeless"),
        ("return a * helper(x) + math.exp(a)", "timeless"),
        ("return a * x + 0 * random.gamma(2)", "traced anew"),
        ("return a * x + 0 * gamma(2)", "traced anew"),
    ],
)
def test_what_is_remembered_gives_the_functions_own_values(body, kind):
    libraries = {"exp": np.exp, "math": math, "random": np.random, "gamma": np.random.gamma}
    function, _ = define(body, offset=2.0, table=[1.0], helper=lambda x: x**2, **libraries)
    memory = memory_of(function)
    assert (kind != "traced anew") == (memory is not None and memory.is_timeless)
    assert (kind == "formula") == (memory is not None and memory.is_formula)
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


def with_setting(kind, value):
    """Return a function of x and a that reads the value in this way."""

    def helper(x):
        return x**value

    def general(x, a, *, power=1.0):
        return a * x**power

    heights = np.array([value, 1.0])
    return {
        "outer variable": lambda x, a: a * x**value,
        "helper": lambda x, a: a * helper(x),
        "keyword": lambda x, a, *, power=value: a * x**power,
        "partial": functools.partial(general, power=value),
        "renamed": kf.model(lambda x, b: b * x**value, "a"),
        "array": lambda x, a: a * np.interp(x, (0, 4), heights),
    }[kind]


@pytest.mark.parametrize("kind", ["outer variable", "helper", "keyword", "partial", "renamed", "array"])
def test_a_function_is_traced_once_for_each_value_that_it_reads(kind, monkeypatch):
    traces, rehearse = [], standins.rehearse
    monkeypatch.setattr(standins, "rehearse", lambda *args: traces.append(1) or rehearse(*args))
    for value in (1.25, 2.75, 1.25, 2.75):
        function = with_setting(kind, value)
        result = kf.fit(kf.LeastSquares(function, X, function(X, 3), 0.1), start={"a": 1})
        assert result.values["a"] == pytest.approx(3)
    assert len(traces) == 2


def test_a_new_cost_sees_an_array_that_was_changed_in_place():
    function, scope = define("return a * np.polyval(table, x)", table=np.array([1.0, 2.0]))
    for first in (1.0, 5.0):
        scope["table"][0] = first
        assert kf.fit(kf.LeastSquares(function, X, function(X, 3), 0.1)).values["a"] == pytest.approx(3)


def test_numbers_from_one_grid_are_not_remembered_for_another():
    function, _ = define("return a * (x - x[0]) / len(x)")
    for x in (X, X[2:] + 1):
        assert kf.fit(kf.LeastSquares(function, x, function(x, 3), 0.1)).values["a"] == pytest.approx(3)


def falling(x, tau):
    return np.exp(-x / tau)


SETTINGS = {"power": 1}


@pytest.mark.parametrize(
    "model",
    [
        lambda x, tau: kf.density(falling),
        lambda x, tau: kf.density(lambda x, tau: falling(x, tau) ** SETTINGS["power"]),
        lambda x, tau: kf.density(functools.partial(falling)),
    ],
)
def test_a_density_that_is_made_in_a_trace_holds_the_function_itself(model):
    events = np.random.default_rng(1).exponential(2, 500)
    result = kf.fit(kf.Unbinned(model, events, range=(0, 100)), start={"tau": 1})
    assert result.values["tau"] == pytest.approx(events.mean(), rel=1e-5)
    assert "not-compiled" not in {finding.code for finding in result.findings}
