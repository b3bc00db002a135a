"""A fit minimises the χ² of the function as NumPy computes it, whether or not the function is traced."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special

import keenfit as kf

pytestmark = pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
X = np.arange(-20, 60) / 10
NOISE = np.random.default_rng(0).normal(0, 0.1, X.size)


def compiled(result):
    return "not-compiled" not in {finding.code for finding in result.findings}


ARRAYS, MASKS = st.sampled_from("uvwx"), st.sampled_from("mn")
NUMBERS = st.sampled_from(["0.2", "0.7", "-1.5", "3", "b", "c"])
CONDITIONS = st.one_of(
    st.builds("({} {} {})".format, ARRAYS, st.sampled_from(["<", ">=", "!="]), NUMBERS),
    st.builds("({} {} {})".format, MASKS, st.sampled_from("+*&|"), MASKS),
    st.builds("{}({})".format, st.sampled_from(["~", "abs", "np.logical_not"]), MASKS),
    st.builds("np.where({}, True, {})".format, MASKS, MASKS),
)
VALUES = st.one_of(
    ARRAYS,
    st.builds("({} {} {})".format, ARRAYS, st.sampled_from(["+", "-", "*"]), ARRAYS | NUMBERS | CONDITIONS),
    st.builds("({} {} {})".format, ARRAYS, st.sampled_from(["/", "%", "//"]), NUMBERS),
    st.builds(
        "{}({})".format,
        st.sampled_from(["np.sin", "np.tanh", "np.real", "np.copy", "np.floor", "np.sign", "special.erf", "+"]),
        ARRAYS,
    ),
    st.builds("abs(np.emath.{}({}))".format, st.sampled_from(["sqrt", "arccos"]), ARRAYS),
    st.builds("np.where({}, {}, {})".format, CONDITIONS, ARRAYS, NUMBERS),
    st.builds("(1.0 * ({} + {} + {}))".format, CONDITIONS, st.sampled_from(["True", "1", "n"]), CONDITIONS),
    st.builds("(1.0 * np.{}(np.where({}, 2, 3)))".format, st.sampled_from(["reciprocal", "invert", "square"]), MASKS),
    st.builds("(1.0 * np.exp({}).astype(float))".format, MASKS),
)
STATEMENTS = st.one_of(
    st.builds("{} = {}".format, st.sampled_from("uvw"), VALUES),
    st.builds("{} = {}".format, MASKS, CONDITIONS | MASKS),
    st.builds("{} {}= {}".format, ARRAYS, st.sampled_from(["+", "-", "*"]), VALUES | NUMBERS),
    st.builds("{} {}= {}".format, ARRAYS, st.sampled_from(["/", "%", "//"]), NUMBERS),
    st.builds("{} {}= {}".format, MASKS, st.sampled_from("+*&|"), CONDITIONS),
    st.builds("{}[{}] = {}".format, ARRAYS, CONDITIONS, NUMBERS),
    st.builds("np.cos({}, out={})".format, ARRAYS, ARRAYS),
    st.sampled_from(["c += 1", "c = b", "c *= 2", "add_to(u, w)"]),
)


def add_to(total, term):
    total += term


@settings(max_examples=150)
@given(st.lists(STATEMENTS, min_size=2, max_size=8))
def test_a_random_function_has_the_chi2_of_a_direct_call(statements):
    body = [
        "u = v = b * x",
        "w = x",
        "c = b",
        "m = n = x > 1",
        *statements,
        "return a * (u + 2*v + 3*w + m + c) + 0.1*b",
    ]
    names = {"np": np, "special": special, "add_to": add_to}
    exec("def f(x, a, b):\n    " + "\n    ".join(body), names)

    def direct(a, b):
        return names["f"](X.copy(), np.float64(a), np.float64(b))

    y = direct(2, 1.3) + NOISE
    result = kf.fit(kf.LeastSquares(names["f"], X, y, 0.1), start={"a": 1}, fixed={"b": 1.3}, check=False)
    assert result.chi2 == pytest.approx((((direct(*result.values.values()) - y) / 0.1) ** 2).sum(), rel=1e-6)
    assert result.chi2 < (NOISE**2).sum() / 0.01 * (1 + 1e-6)


def shifted_in_place(x, a, b):
    y = same = np.exp(-x / b)
    add_to(same, 0.3 * x)
    rate = b
    rate += 1
    return a * y + rate * b


@pytest.mark.parametrize(
    ("f", "traced"),
    [
        (shifted_in_place, True),
        (lambda x, a, b: a * (x % 0.3) + b * (x % -0.7), True),
        (lambda x, a, b: a * (x // 0.1) + b, True),
        (lambda x, a, b: a * ((x > 4.25) + (x > 4.55)) + b * (1 * (x > 1) + (x > 2)), True),
        (lambda x, a, b: a * abs(np.emath.sqrt(x - 0.25)) + b, False),
        (lambda x, a, b: a * np.emath.log(x + 1.05).real + b, False),
    ],
)
def test_numpys_own_rules(f, traced):
    y = f(X, 2.0, 1.3) + NOISE
    best, covariance = optimize.curve_fit(f, X, y, [2, 1.3], np.full(X.size, 0.1), True, xtol=1e-13, ftol=1e-13)
    result = kf.fit(kf.LeastSquares(f, X, y, 0.1))
    assert list(result.values.values()) == pytest.approx(best, rel=1e-6)
    assert result.covariance == pytest.approx(covariance, rel=1e-3)
    assert compiled(result) == traced


def test_the_period_of_a_sawtooth_has_its_slope():
    def f(x, a, period):
        return a * np.sin(np.pi * (x % period) / period) ** 2

    y = f(X, 2, 1.37) + NOISE
    result = kf.fit(kf.LeastSquares(f, X, y, 0.1), start={"a": 2, "period": 1.36})
    smooth = kf.fit(kf.LeastSquares("a*sin(pi*x/period)^2", X, y, 0.1), start=result.values)
    assert compiled(result) and result.covariance == pytest.approx(smooth.covariance, rel=1e-6)


def two_faced(x, a, b):
    """Its trace is right until a is large."""
    extra = np.where((a > 5) & (x > 3), 1.0, 0.0) if x.__class__ is np.ndarray else 0
    return a * x + b + extra


def test_a_trace_that_differs_at_the_minimum_is_dropped():
    y = two_faced(X, 8, 1) + NOISE
    slope, intercept = np.polyfit(X, y - (X > 3), 1)
    result = kf.fit(kf.LeastSquares(two_faced, X, y, 0.1))
    assert list(result.values.values()) == pytest.approx([slope, intercept]) and not compiled(result)
    rows = kf.fit_many(kf.LeastSquares(two_faced, X, [two_faced(X, 2, 1), y, two_faced(X, 3, 1)], 0.1))
    assert rows.values["a"] == pytest.approx([2, slope, 3])
    assert kf.simulate(two_faced, X, {"a": 8, "b": 1}, 0) == pytest.approx(two_faced(X, 8, 1))
    both = kf.fit(kf.LeastSquares(two_faced, X, y, 0.1) + kf.Constraint("b", intercept, 0.1))
    assert both.values["a"] == pytest.approx(slope)


def test_so_is_that_of_a_density_inside_an_expression():
    def falling(x, tau):
        return np.exp(-x / tau * (2 if issubclass(tau.__class__, float) and tau > 3 else 1))

    events = np.random.default_rng(1).exponential(5, 2000)
    n = kf.parameters("n")
    result = kf.fit(kf.Unbinned(n * kf.density(falling), events, range=(0, 200)), start={"tau": 8})
    assert result.values["tau"] == pytest.approx(2 * events.mean(), rel=1e-5)


def test_rounding_in_a_polynomial_that_cancels_is_no_difference():
    years = np.linspace(2000, 2020, 50)
    y = 0.01 * (years - 2010) ** 3
    result = kf.fit(kf.LeastSquares(lambda x, a, b, c, d: a * x**3 + b * x**2 + c * x + d, years, y, 0.1))
    assert compiled(result) and result.values["a"] == pytest.approx(0.01, rel=1e-6)


def test_derive_calls_what_it_cannot_trace():
    result = kf.fit_line(X, 1 - 4 * X + NOISE, 0.1)
    slope, error = result.values["slope"], result.errors["slope"]
    root = math.sqrt(-slope)
    assert result.derive(lambda slope: abs(np.emath.sqrt(slope))) == pytest.approx((root, error / 2 / root))
    doubled, _ = result.derive(lambda slope: slope * (2 if issubclass(slope.__class__, float) else 1))
    assert doubled == pytest.approx(2 * slope)


def test_complex_and_masked_answers_are_no_numbers():
    with pytest.raises(kf.InputError, match="complex"):
        kf.fit(kf.LeastSquares(lambda x, a: a * np.exp(1j * x), X, X, 0.1), start={"a": 1})
    with pytest.raises(kf.FitError, match="NaN"):
        kf.fit(kf.LeastSquares(lambda x, a: a * np.ma.log(x), X, X, 0.1), start={"a": 1})


def test_constants_with_their_module():
    cost = kf.LeastSquares("a*np.e**(x/math.tau) + math.e*np.euler_gamma + (x < np.inf)*(x // 0.1) + e + tau*x", X, X)
    assert cost.names == ("a", "e", "tau")
    wanted = 2 * np.exp(X / math.tau) + math.e * np.euler_gamma + X // 0.1
    assert kf.simulate(cost.terms[0].model.text, X, {"a": 2, "e": 0, "tau": 0}, 0) == pytest.approx(wanted)
    for text in ("a*x + np.tau", "a*np.emath.sqrt(x)", "a*math.remainder(x, 2)"):
        with pytest.raises(kf.InputError, match=r"no constant|differs"):
            kf.LeastSquares(text, X, X)


def test_an_expression_is_never_changed_in_place():
    x, a = kf.parameters("x a")
    whole = part = a * x
    whole += 1
    assert (repr(part), repr(whole)) == ("a*x", "a*x + 1")


def test_a_traced_lambda_travels_as_its_graph(tmp_path):
    result = kf.fit(kf.LeastSquares(lambda x, a: a * (x % 0.3), X, X % 0.3, 0.1))
    result.save(tmp_path / "saw.json")
    for copy in (pickle.loads(pickle.dumps(result)), kf.load(tmp_path / "saw.json")):
        assert copy.predict(X) == pytest.approx(X % 0.3)


def test_a_function_that_changed_before_the_fit_is_refused():
    offset = 0.0
    cost = kf.LeastSquares(lambda x, a: a * x + offset, X, X, 0.1)
    offset = 1.0
    with pytest.raises(kf.InputError, match="changed since the cost"):
        kf.fit(cost)


def test_costs_made_in_a_loop_keep_their_own_values():
    costs = []
    for offset in (3.0, 4.0, 5.0):
        costs.append(kf.LeastSquares(lambda x, a: a * x + offset, X, 2 * X + offset, 0.1))  # noqa: B023
    assert kf.fit(sum(costs)).values["a"] == pytest.approx(2)
