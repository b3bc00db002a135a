"""Fits with no start values, in any units and in any order."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import keenfit as kf

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::keenfit.FitWarning")
X = np.linspace(0.05, 10, 200)
CURVES = {
    "a*exp(-x/tau)*cos(w*x + p) + c": {"a": 4, "tau": 5, "w": 7.3, "p": 1, "c": 1},
    "a*exp(-x/t) + b*exp(-x/u)": {"a": 6, "t": 0.3, "b": 2, "u": 4},
    "a/(1 + exp(-(x - m)/w)) + c": {"a": 3, "m": 7.1, "w": 0.2, "c": -1},
    "a*x^n/(k^n + x^n)": {"a": 5, "n": 3, "k": 2.5},
    "a/sqrt((w^2 - x^2)^2 + (g*x)^2)": {"a": 9, "w": 6.2, "g": 0.3},
    "a*sinc((x - m)/w)^2 + c": {"a": 6, "m": 4.4, "w": 0.9, "c": 0.2},
    "a*sin(w*x) + b*sin(v*x + p)": {"a": 2, "w": 11, "b": 1, "v": 3.7, "p": -2},
    "c - a*cauchy(m, g) - b*cauchy(n, g) + d*x": {"c": 8, "a": 1, "m": 2.2, "g": 0.1, "b": 0.6, "n": 7.9, "d": 0.1},
    "a*x^3/(exp(x/t) - 1)": {"a": 2, "t": 1.1},
    "a*erf((x - m)/s) + b*x": {"a": 2, "m": 3, "s": 0.4, "b": -0.3},
    "a*exp(-(x/t)^b)": {"a": 5, "t": 2, "b": 0.6},
    "a*(q + (x - m)/g)^2/(1 + ((x - m)/g)^2) + c": {"a": 1, "q": 2, "m": 6, "g": 0.25, "c": 0.5},
}
DENSITIES = {
    "a*normal(m, s) + b*normal(n, t) + c*exponential(tau)": {
        "a": 500,
        "m": 2,
        "s": 0.1,
        "b": 300,
        "n": 7,
        "t": 0.3,
        "c": 2000,
        "tau": 4,
    },
    "a*crystal_ball(m, s, 1.2, 4) + b*chebyshev([c])": {"a": 1000, "m": 6, "s": 0.25, "b": 1500, "c": -0.4},
    "f*decay(t) + (1 - f)*decay(u)": {"f": 0.4, "t": 0.2, "u": 2.5},
    "exp(-x/tau)*(1 + a*cos(w*x))": {"tau": 4, "a": 0.6, "w": 9},
}


def assert_as_good_as_from_the_truth(cost, truth):
    known, found = kf.fit(cost, start=truth, search=False), kf.fit(cost)
    assert found.fmin < known.fmin + 0.01


@pytest.mark.parametrize("model", CURVES)
def test_curves(model):
    assert_as_good_as_from_the_truth(
        kf.LeastSquares(model, X, kf.simulate(model, X, CURVES[model], 0.1, rng=1), 0.1), CURVES[model]
    )


@pytest.mark.parametrize("binned", [False, True])
@pytest.mark.parametrize("model", DENSITIES)
def test_densities(model, binned):
    events = kf.sample(model, 2800, DENSITIES[model], range=(0, 10), rng=2)
    cost = kf.Binned(model, np.histogram(events, 120, (0, 10))) if binned else kf.Unbinned(model, events, range=(0, 10))
    assert_as_good_as_from_the_truth(cost, DENSITIES[model])


def test_a_frequency_is_no_alias():
    x = np.arange(100.0)
    result = kf.fit(
        kf.LeastSquares("a*sin(w*x + p)", x, np.random.default_rng(3).normal(np.sin(2.6 * x + 1), 0.2), 0.2)
    )
    assert result.values["w"] == pytest.approx(2.6, abs=0.01)


def test_the_same_call_gives_the_same_answer():
    model = next(iter(CURVES))
    cost = kf.LeastSquares(model, X, kf.simulate(model, X, CURVES[model], 0.1, rng=4), 0.1)
    assert dict(kf.fit(cost).values) == dict(kf.fit(cost).values)


POWERS = st.integers(-25, 25).map(lambda power: 3.7 * 10.0**power)


@settings(max_examples=25)
@given(POWERS, POWERS, st.integers(0, 99))
def test_units_and_order_change_nothing_in_a_curve(unit_x, unit_y, seed):
    model, order = "a*exp(-0.5*((x - m)/s)^2) + b*exp(-x/tau)", np.random.default_rng(seed).permutation(len(X))
    y = kf.simulate(model, X, {"a": 2, "m": 6, "s": 0.3, "b": 4, "tau": 3}, 0.1, rng=seed)
    plain = kf.fit(kf.LeastSquares(model, X, y, 0.1))
    other = kf.fit(kf.LeastSquares(model, unit_x * X[order], unit_y * y[order], unit_y * 0.1))
    for name, unit in zip(plain.names, [unit_y, unit_x, unit_x, unit_y, unit_x], strict=True):
        assert np.divide(other.derive(name), unit) == pytest.approx(plain.derive(name), rel=1e-6)


@settings(max_examples=15)
@given(POWERS, st.integers(0, 99))
def test_units_and_order_change_nothing_in_a_likelihood(unit, seed):
    model = "n*normal(m, s) + b*exponential(tau)"
    events = kf.sample(model, 600, {"n": 1, "m": 6, "s": 0.3, "b": 2, "tau": 3}, range=(0, 10), rng=seed)
    plain = kf.fit(kf.Unbinned(model, events, range=(0, 10)))
    other = kf.fit(kf.Unbinned(model, unit * np.sort(events), range=(0, 10 * unit)))
    for name, own in zip(plain.names, [1, unit, unit, 1, unit], strict=True):
        assert np.divide(other.derive(name), own) == pytest.approx(plain.derive(name), rel=1e-4)


@pytest.mark.parametrize("place", [1.7, 3.1, 8.4])
@pytest.mark.parametrize("level", [1, 1e5])
@pytest.mark.usefixtures("without_stand_ins")
@pytest.mark.long
def test_a_narrow_peak_in_a_function_that_cannot_be_traced(place, level):
    def peak(x, a, m, s, c):
        return a * stats.norm.pdf(x, m, s) + c

    y = np.random.default_rng(5).normal(peak(X, 1, place, 0.15, level), 0.1)
    assert kf.fit(kf.LeastSquares(peak, X, y, 0.1)).values["m"] == pytest.approx(place, abs=0.02)


@pytest.mark.parametrize("seed", range(6))
def test_a_narrow_peak_on_very_many_events_is_worth_its_whole_gain(seed):
    rng = np.random.default_rng(seed)
    place = rng.uniform(0.1, 0.9)
    events = np.append(rng.uniform(size=400_000), rng.normal(place, 2e-4, 300))
    result = kf.fit(kf.Unbinned("s*normal(m, w) + b*chebyshev([c, d])", events, range=(0, 1)))
    assert result.values["m"] == pytest.approx(place, abs=2e-4)
