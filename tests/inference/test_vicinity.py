"""A summary calls a function that is not compiled only near its minimum, and only a few times as often as its fit."""

import re
import struct

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import keenfit as kf

T = np.linspace(0, 30, 40)
FEW_TIMES = 6
CONTRAST = r"\w is −[\d.]+/\+[\d.]+"


def recorded(function, calls):
    """The function of three parameters, which notes each call and cannot be traced."""

    def called(x, a, b, c):
        calls.append(struct.unpack("3d", struct.pack("3d", a, b, c)))
        return function(np.asarray(x, dtype=float), *calls[-1])

    return called


def substrate(t, vmax, km, loss):
    assert km > 0, "the solver would crawl"
    return solve_ivp(lambda u, s: -vmax * s / (km + s) * np.exp(-loss * u), (0, 30), [10.0], t_eval=t).y[0]


def decay(t, a, tau, c):
    return a * np.exp(-t / tau) + c


def parabola(t, a, b, c):
    return a + b * t + c * t**2


def noisy(means, error, seed=0):
    return np.random.default_rng(seed).normal(means, error)


def printed(result, calls):
    """The calls of the fit, and those of its summary."""
    fitted = len(calls)
    str(result)
    return np.array(calls[:fitted]), np.array(calls[fitted:])


def finding(result, code):
    return next((one for one in result.findings if one.code == code), None)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("yerr", [0.05, None])
def test_the_summary_of_a_differential_equation_stays_near_its_minimum(seed, yerr):
    calls = []
    cost = kf.LeastSquares(recorded(substrate, calls), T, noisy(substrate(T, 1, 3, 0.03), 0.05, seed), yerr)
    result = kf.fit(cost, start={"a": 0.7, "b": 2, "c": 0.01}, search=False)
    of_the_fit, of_the_summary = printed(result, calls)
    values, errors = (np.array(list(named.values())) for named in (result.values, result.errors))
    assert 0 < len(of_the_summary) < FEW_TIMES * len(of_the_fit)
    assert (abs(of_the_summary - values) < 5.01 * errors).all()
    assert (of_the_summary[:, 1] > 0).all()
    assert "b" in finding(result, "asymmetric").parameters


def test_the_summary_of_a_cost_function_stays_near_its_minimum():
    calls = []
    y = noisy(decay(T, 3, 8, 1), 0.3)

    def chi2(a, tau, c):
        calls.append([a, tau, c])
        return (((y - decay(T, a, tau, c)) / 0.3) ** 2).sum()

    result = kf.minimize(chi2, start={"a": 1, "tau": 3, "c": 0.5})
    of_the_fit, of_the_summary = printed(result, calls)
    values, errors = (np.array(list(named.values())) for named in (result.values, result.errors))
    assert len(of_the_summary) < FEW_TIMES * len(of_the_fit)
    assert (abs(of_the_summary - values) < 5.01 * errors).all()


@pytest.mark.parametrize("yerr", [0.3, None])
def test_a_profile_within_reach_gives_the_finding_of_the_compiled_model(yerr):
    y = noisy(decay(T, 3, 22, 0.2), 0.3)
    start = {"a": 2, "b": 8, "c": 0.5}
    compiled = kf.fit(kf.LeastSquares("a*exp(-x/b) + c", T, y, yerr), start=start)
    called = kf.fit(kf.LeastSquares(recorded(decay, []), T, y, yerr), start=start)
    assert finding(called, "not-compiled")
    own, expected = (finding(result, "asymmetric") for result in (called, compiled))
    assert own.parameters == expected.parameters
    # The calls last for the profiles of two parameters at least.
    assert re.findall(CONTRAST, own.message)[:2] == re.findall(CONTRAST, expected.message)[:2] != []


def test_linear_parameters_near_zero_raise_no_doubt():
    y = noisy(parabola(T, 0.1, 0.01, 0), 1.0)
    result = kf.fit(kf.LeastSquares(recorded(parabola, []), T, y, 1.0), start={"a": 1, "b": 1, "c": 1})
    assert [one.code for one in result.findings] == ["not-compiled"]
