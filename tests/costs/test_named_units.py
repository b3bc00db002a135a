"""A unit that is only named stops a fit where it shows a mistake, and not where it is left over or spelt otherwise."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from astropy import units

import keenfit as kf
from keenfit.containers.unit_names import error_factor, suits_errors

X = np.linspace(5, 80, 16)
Y = np.random.default_rng(0).normal(1 + 2 * X, 0.1)


def named(values, unit):
    return xr.DataArray(values + 0 * X, dims="k", attrs={"units": unit})


@pytest.mark.parametrize(
    ("of_y", "of_errors"), [("V", "V^2"), ("Jy", "Jy-2"), ("degC", "K"), ("m/s", "m s-1"), ("m/s", "m2 s-2")]
)
def test_errors_whose_name_suits_their_values(of_y, of_errors):
    wanted = np.polyfit(X, Y, 1, w=np.full(16, 10), cov="unscaled")[1][0, 0] ** 0.5
    assert kf.fit_line(X, named(Y, of_y), named(0.1, of_errors)).errors["slope"] == pytest.approx(wanted)


@pytest.mark.parametrize(("of_y", "of_errors"), [("V", "mV"), ("V", "mV^2"), ("m/s", "m s"), ("1e-3 m", "1e-6 m")])
def test_errors_whose_name_is_another_unit(of_y, of_errors):
    with pytest.raises(kf.InputError, match="only named"):
        kf.fit_line(X, named(Y, of_y), named(0.1, of_errors))


def test_two_spellings_in_a_sum():
    cost = sum(kf.LeastSquares("a + b*x", named(X, unit), Y, 0.1) for unit in ("s", "seconds"))
    assert kf.fit(cost).values["b"] == pytest.approx(np.polyfit(X, Y, 1)[0])


def test_small_numbers_that_say_degrees_may_be_radians_or_not():
    radians = named(np.deg2rad(X), "degrees_north")
    y = 2 * np.cos(np.deg2rad(X))
    with pytest.raises(kf.InputError, match=r"degrees_north.*deg2rad.*to_numpy"):
        kf.LeastSquares("a*cos(x)", radians, y, 0.1)
    assert kf.fit(kf.LeastSquares("a*cos(x)", radians.to_numpy(), y, 0.1)).values["a"] == pytest.approx(2)


@pytest.mark.parametrize("formula", ["a*sin(x)/x", "a*x/sin(x)", "a*(x - sin(x))"])
def test_an_angle_in_degrees_beside_its_own_sine(formula):
    y = kf.simulate(formula, np.deg2rad(X), {"a": 2}, 0)
    with pytest.raises(kf.InputError, match="in both places"):
        kf.LeastSquares(formula, X * units.deg, y, 0.1)
    written_out = kf.LeastSquares(formula.replace("x", "deg2rad(x)"), X * units.deg, y, 0.1)
    assert kf.fit(written_out).values["a"] == pytest.approx(2)


def test_an_index_that_numbers_the_rows_says_nothing_of_their_pairing():
    weights = np.array([3, 1, 6, 2, 5, 4])
    lengths = pd.Series(2.0 * weights, index=pd.RangeIndex(1, 7, name="trial"))
    assert kf.fit_line(weights, lengths, 0.1).values["slope"] == pytest.approx(2)


@pytest.mark.parametrize(
    ("of_errors", "of_values", "factor"),
    [("ms", "seconds", 1e-3), ("mK", "deg C", 1e-3), ("KELVIN", "degC", 1), ("m s-1", "m/s", 1), ("min", "m", None)],
)
def test_files_and_attributes_know_the_same_spellings(of_errors, of_values, factor):
    assert error_factor(of_errors, of_values) == factor
    assert suits_errors(of_errors, of_values) == (factor == 1)
