"""A limit on a combination gives the answers of a plain limit in other parameters, whatever is asked."""

import numpy as np
import pytest

import keenfit as kf

pytestmark = pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
X = np.linspace(0, 10, 25)
NOISE = np.random.default_rng(1).normal(0, 0.3, len(X))
# Each has an a − b that is about one error below 0, or a fraction of one above.
PROBLEMS = {
    "parabola on the limit": ("{a} + b*x + c*x^2", -0.15 + 0.2 * X + 0.004 * X**2 + NOISE),
    "parabola near the limit": ("{a} + b*x + c*x^2", 0.25 + 0.2 * X + 0.004 * X**2 + NOISE),
    "decay on the limit": ("{a}*exp(-x/c) + b*x", 5.6 * np.exp(-X / 3) + 6 * X + NOISE),
    "decay near the limit": ("{a}*exp(-x/c) + b*x", 5.9 * np.exp(-X / 3) + 6 * X + NOISE),
}
QUESTIONS = {
    "estimate": lambda result: (result.values["b"], result.errors["b"], result.errors["c"], result.fmin),
    "intervals": lambda result: (*result.interval("b"), *result.interval("c", 0.95)),
    "profile": lambda result: result.profile("b", result.values["b"] * np.array([0.99, 1.3])).rise,
    "contour": lambda result: np.ptp(result.contour("b", "c", points=96).points, axis=0),
    "significance": lambda result: float(result.significance("b", toys=0)),
    "upper limit": lambda result: result.upper_limit("b", toys=0).observed,
    "toys": lambda result: result.toys(10, rng=1).errors["b"],
}


def both_ways(name):
    formula, y = PROBLEMS[name]
    ways = {"a": "a - b", "(d + b)": "d"}
    costs = {limited: kf.LeastSquares(formula.format(a=a), X, y, 0.3) for a, limited in ways.items()}
    return [(cost, kf.fit(cost, limits={limited: (0, None)})) for limited, cost in costs.items()]


@pytest.mark.parametrize("question", QUESTIONS)
@pytest.mark.parametrize("name", PROBLEMS)
def test_the_answers_are_those_of_a_plain_limit(name, question):
    (_, combined), (_, plain) = both_ways(name)
    assert plain.values["d"] < 0.8 * plain.errors["d"]
    assert (plain.values["d"] == 0) == ("on the" in name)
    np.testing.assert_allclose(QUESTIONS[question](combined), QUESTIONS[question](plain), rtol=5e-3)


def test_a_posterior_ends_at_the_limit():
    (_, combined), (_, plain) = both_ways("parabola on the limit")
    draws = combined.posterior(rng=1).values
    expected = plain.posterior(rng=1).values["b"]
    assert (draws["a"] >= draws["b"]).all()
    assert draws["b"].mean() == pytest.approx(expected.mean(), abs=0.1 * expected.std())
    assert draws["b"].std() == pytest.approx(expected.std(), rel=0.1)


def test_another_model_inherits_the_limit_in_toys():
    (_, combined), _ = both_ways("parabola on the limit")
    toys = combined.toys(20, rng=1, fit_with=kf.LeastSquares("a + b*x", X, NOISE, 0.3))
    assert (toys.values["a"] - toys.values["b"]).min() == pytest.approx(0, abs=1e-6)
    with pytest.raises(kf.InputError, match="outside a limit"):
        combined.toys(5, values={"a": -1})


def test_a_model_that_is_nested_on_the_limit_is_tested_on_one_side():
    y = 0.6 + 0.2 * X + NOISE
    simple = kf.fit(kf.LeastSquares("b + b*x", X, y, 0.3))
    combined = kf.fit(kf.LeastSquares("a + b*x", X, y, 0.3), limits={"a - b": (0, None)})
    plain = kf.fit(kf.LeastSquares("d + b + b*x", X, y, 0.3), limits={"d": (0, None)})
    assert str(kf.compare([simple, combined])).splitlines()[-1] == str(kf.compare([simple, plain])).splitlines()[-1]


@pytest.mark.parametrize("scale", [1, 1e-12, 1e12])
@pytest.mark.parametrize("slope", [-0.02, 0.03])
def test_a_combination_that_leaves_one_parameter_free_is_its_own_limit(slope, scale):
    cost = kf.LeastSquares("a + b*x + c*x^2", X, scale * (slope * X + NOISE), 0.3 * scale)
    combined = kf.fit(cost, fixed={"c": 0}, limits={"2*b - c": (0, None)})
    plain = kf.fit(cost, fixed={"c": 0}, limits={"b": (0, None)})
    for ask in (
        lambda result: result.interval("b", 0.9)[1],
        lambda result: result.interval("b", toys=100, rng=1)[1],
        lambda result: result.upper_limit("b", toys=0).observed,
        lambda result: result.cls("b", 0.04 * scale, toys=0).observed,
    ):
        assert ask(combined) / ask(plain) == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize("first_is_higher", [True, False])
def test_the_search_orders_two_peaks_as_the_limit_asks(first_is_higher):
    x = np.linspace(0, 10, 100)
    y = np.random.default_rng(2).normal(3 * np.exp(-((x - 3) ** 2)) + np.exp(-((x - 7) ** 2)), 0.05, (4, len(x)))
    model = "a*exp(-((x - m)/s)^2) + b*exp(-((x - n)/t)^2)"
    limits = {"m - n": (0, None) if first_is_higher else (None, 0)}
    expected = (7, 3) if first_is_higher else (3, 7)
    for result in (
        kf.fit(kf.LeastSquares(model, x, y[0], 0.05), limits=limits),
        kf.fit_many(kf.LeastSquares(model, x, y, 0.05), limits=limits),
        kf.fit(kf.LeastSquares(model, x, y, 0.05), limits=limits, shared=["m", "n"]),
        kf.fit(kf.LeastSquares(model, x, y, 0.05), limits=limits, shared=["m"]),
    ):
        np.testing.assert_allclose(result.values["m"], expected[0], atol=0.1)
        np.testing.assert_allclose(result.values["n"], expected[1], atol=0.1)


def test_a_phase_is_not_wrapped_out_of_its_limit():
    cost = kf.LeastSquares("a*sin(x + p)", X, 2 * np.sin(X + 1) + NOISE, 0.3)
    result = kf.fit(cost, limits={"p - a": (4, 8), "a": (0, None)})
    assert result.values["p"] == pytest.approx(1 + 2 * np.pi, abs=0.2)
