import functools

import numpy as np
import pytest
from scipy import optimize

import keenfit as kf

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("size", [2, 3, 10])
@pytest.mark.parametrize("errordef", [1, 0.5])
def test_rosenbrock(size, errordef):
    result = kf.minimize(optimize.rosen, [-1.2, 1] if size == 2 else np.zeros(size), errordef=errordef)
    covariance = 2 * errordef * np.linalg.inv(optimize.rosen_hess(np.ones(size)))
    np.testing.assert_allclose(list(result.values.values()), 1, atol=1e-3)
    np.testing.assert_allclose(result.covariance, covariance, rtol=0.01)


@pytest.mark.parametrize("unit", [1e-30, 1e-9, 1, 1e9, 1e30])
@pytest.mark.parametrize("first", [0, 1, 50])
@pytest.mark.parametrize("level", [0, -1e8])
def test_any_units(unit, first, level):
    def cost(a, b):
        return level + (a / unit - 3) ** 2 / 0.25 + (b * unit - a / unit) ** 2

    result = kf.minimize(cost, {"a": first * unit, "b": first / unit})
    assert [result.values["a"] / unit, result.values["b"] * unit] == pytest.approx([3, 3], abs=2e-3)
    assert [result.errors["a"] / unit, result.errors["b"] * unit] == pytest.approx([0.5, 1.25**0.5], rel=2e-3)


def test_the_function_is_never_called_outside_its_limits():
    def cost(a, b):
        assert 0 <= a <= 1
        return (a + 1) ** 2 + (b - a - 2) ** 2

    result = kf.minimize(cost, {"a": 1, "b": 0}, limits={"a": (0, 1)})
    assert dict(result.values) == pytest.approx({"a": 0, "b": 2}, abs=1e-6)
    assert "at-limit" in {finding.code for finding in result.findings}


def test_a_likelihood_that_does_not_exist_everywhere():
    events = np.random.default_rng(0).normal(1e6, 1e-3, 300)
    result = kf.minimize(
        lambda m, s: np.sum(0.5 * ((events - m) / s) ** 2 + np.log(s)), {"m": 1e6 + 1, "s": 1}, errordef=0.5
    )
    assert result.values["s"] == pytest.approx(events.std(), rel=1e-4)
    assert result.errors["m"] == pytest.approx(events.std() / 300**0.5, rel=1e-3)


@pytest.mark.parametrize(
    "cost", [lambda a, b: (a * a - 1) ** 2 + b * b, lambda a, b: (a * b - 1) ** 2 * 100 + (a - b) ** 2]
)
def test_a_start_on_a_saddle_moves_off_it(cost):
    assert kf.minimize(cost, {"a": 0, "b": 0}).fmin == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize(
    ("cost", "code", "culprits"),
    [
        (lambda a, b: a + b * b, "degenerate", "a"),
        (lambda a, b: b * b - a * a, "degenerate", "a"),
        (lambda a, b: (a + b) ** 2, "degenerate", "ab"),
        (lambda a, b: (a * b - 2) ** 2, "degenerate", "ab"),
        (lambda a, b: np.exp(-a) + b * b, "degenerate", "a"),
        (lambda a, b: a**3 + b * b, "degenerate", "a"),
        (lambda a, b: b * b, "degenerate", "a"),
        (lambda a, b: np.nan, "not-converged", "ab"),
    ],
)
def test_no_minimum_is_not_called_one(cost, code, culprits):
    result = kf.minimize(cost, {"a": 1, "b": 1}, check=False)
    assert not result.valid
    assert [finding.code for finding in result.findings] == [code]
    assert set(result.findings[0].parameters) >= set(culprits)


def bowl(a, b):
    return (a - 1) ** 2 + ((b - 5) / 2) ** 2


@pytest.mark.parametrize(
    ("function", "start"),
    [
        (lambda *p: bowl(p[0], p[1]), {"z": 0, "y": 0}),
        (lambda *p: bowl(p[0], p[1]), [0, 0]),
        (lambda a, *rest: bowl(a, *rest), {"other": 0, "a": 0}),
        (lambda a, b, /: bowl(a, b), {"b": 0, "a": 0}),
        (lambda *p, b: bowl(*p, b), {"b": 0, "a": 0}),
        (lambda *args, **named: bowl(*args, **named), {"a": 0, "b": 0}),
        (lambda p, *args: bowl(*p), [0, 0]),
        (bowl, [0, 0]),
    ],
)
def test_every_way_of_taking_arguments(function, start):
    result = kf.minimize(function, start)
    assert list(result.values.values()) == pytest.approx([1, 5], abs=1e-5)
    assert list(result.errors.values()) == pytest.approx([1, 2], rel=1e-4)


def test_arguments_whose_places_are_in_doubt_are_refused():
    assert kf.minimize(lambda *p: bowl(*p), {"a": 0, "b": 0}, fixed={"a": 3}).fmin == pytest.approx(4)
    with pytest.raises(kf.InputError, match="start must name a too"):
        kf.minimize(lambda *p: bowl(*p), {"b": 0}, fixed={"a": 3})
    with pytest.raises(kf.InputError, match="start must name scale too"):
        kf.minimize(lambda a, scale=1, *rest: bowl(a, *rest), {"a": 0, "b": 0})
    with pytest.raises(kf.InputError, match="start has 3 values"):
        kf.minimize(bowl, [0, 0, 0])


def test_a_wrapper_that_takes_no_keywords():
    def chi2(a, b):
        return (a - 1) ** 2 + (b - 2) ** 2

    @functools.wraps(chi2)
    def counted(*args):
        return chi2(*args)

    assert dict(kf.minimize(counted, {"b": 0, "a": 0}).values) == pytest.approx({"a": 1, "b": 2})
