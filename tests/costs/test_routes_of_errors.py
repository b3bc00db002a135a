"""The errors that come with the data mean the same on every route."""

import astropy.units as u
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from astropy.nddata import NDData, StdDevUncertainty
from uncertainties import ufloat, unumpy

import keenfit as kf

X = np.arange(1.0, 11)
LINE = "intercept + slope*x"
ERRORS = {
    "none": lambda y, e: (X, y, {}),
    "one number": lambda y, e: (X, y, {"yerr": e[0]}),
    "an array": lambda y, e: (X, y, {"yerr": e}),
    "asymmetric": lambda y, e: (X, y, {"yerr": (e, 1.5 * e)}),
    "in x": lambda y, e: (X, y, {"yerr": e, "xerr": 0.05}),
    "relative": lambda y, e: (X, y, {"yerr": e, "relative": 0.02}),
    "scatter": lambda y, e: (X, y, {"yerr": e / 10, "scatter": "s"}),
    "own": lambda y, e: (X, unumpy.uarray(y, e), {}),
    "own in x": lambda y, e: (unumpy.uarray(X, 0.05), unumpy.uarray(y, e), {}),
    "common offset": lambda y, e: (X, unumpy.uarray(y, e) + ufloat(0, 3 * e[0]), {}),
    "common factor": lambda y, e: (X, unumpy.uarray(y, e) * ufloat(1, 0.05), {}),
    "running sum": lambda y, e: (X, np.cumsum(unumpy.uarray(np.diff(y, prepend=0), 2 * e)), {}),
    "common, and in x": lambda y, e: (X, unumpy.uarray(y, e) + ufloat(0, e[0]), {"xerr": 0.05}),
    "common, and relative": lambda y, e: (X, unumpy.uarray(y, e) + ufloat(0, e[0]), {"relative": 0.02}),
}
CONTAINERS = {
    "array": np.asarray,
    "list": list,
    "Series": pd.Series,
    "DataArray": xr.DataArray,
    "masked": lambda y: np.ma.array(y, mask=X == 4),
}


def assert_same_line(x, y, options):
    got = kf.fit_line(x, y, **options)
    want = kf.fit(kf.LeastSquares(LINE, x, y, **options))
    for name in want.names:
        assert got.values[name] == pytest.approx(want.values[name], abs=0.01 * want.errors[name])
        assert got.errors[name] == pytest.approx(want.errors[name], rel=0.01)
    assert got.chi2 == pytest.approx(want.chi2, rel=0.01)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("kind", ERRORS)
def test_fit_line_is_the_fit_of_a_line(kind, container):
    rng = np.random.default_rng([len(kind), len(container)])
    scale = 10 ** rng.uniform(-3, 3)
    errors = scale * rng.uniform(0.1, 0.3, len(X))
    x, y, options = ERRORS[kind](rng.normal(scale * (2 + 3 * X), 0.5 * errors), errors)
    assert_same_line(x, CONTAINERS[container](y), options)


def test_fit_line_is_the_fit_of_a_line_with_units():
    y = np.random.default_rng(1).normal(2 + 3 * X, 0.2)
    assert_same_line(X * u.s, y * u.V, {"yerr": 200 * u.mV})
    assert_same_line(X, NDData(y, StdDevUncertainty(np.full(10, 200.0), unit="mV"), unit="V"), {})


def test_a_common_offset_adds_to_the_error_of_the_intercept_alone():
    alone = kf.fit_line(X, 2 + 3 * X, 0.1)
    line = kf.fit_line(X, unumpy.uarray(2 + 3 * X, 0.1) + ufloat(0, 0.5))
    assert line.errors["slope"] == pytest.approx(alone.errors["slope"])
    assert line.errors["intercept"] == pytest.approx(np.hypot(alone.errors["intercept"], 0.5))


SETS = np.random.default_rng(2).normal(2 + 3 * X, 0.1, (4, 10))
UNCERTAIN_X = unumpy.uarray(X, 0.05)
SHARING = {
    "x": lambda: kf.LeastSquares(LINE, UNCERTAIN_X, SETS, 0.1),
    "x of a cube": lambda: kf.LeastSquares(LINE, UNCERTAIN_X, SETS.reshape(2, 2, 10), 0.1),
    "NDData": lambda: kf.LeastSquares(LINE, NDData(X, StdDevUncertainty(X / 100)), SETS, 0.1),
    "y": lambda: kf.LeastSquares(LINE, (SETS - 2) / 3, unumpy.uarray(SETS[0], 0.1)),
    "constraint": lambda: kf.LeastSquares(LINE, X, SETS, 0.1) + kf.Constraint("intercept", ufloat(2, 0.1)),
}


@pytest.mark.parametrize("make", SHARING.values(), ids=SHARING)
def test_an_error_that_all_sets_share_is_refused_in_a_global_fit_only(make):
    with pytest.raises(kf.InputError, match="takes its sets to be independent"):
        kf.fit(make(), shared=["slope"])
    assert kf.fit_many(make()).valid.all()


def test_sets_with_errors_of_their_own_are_fitted_together():
    own = [unumpy.uarray(X, 0.05) for _ in SETS]
    cost = kf.LeastSquares(LINE, own, SETS, 0.1) + kf.Constraint("slope", ufloat(3, 0.1))
    flat = kf.LeastSquares(LINE, np.tile(X, 4), SETS.ravel(), 0.1, xerr=0.05) + kf.Constraint("slope", 3, 0.1)
    result = kf.fit(cost, shared=["intercept", "slope"])
    assert result.errors["slope"] == pytest.approx(kf.fit(flat).errors["slope"], rel=1e-3)


def test_templates_that_all_sets_share_are_refused_where_their_errors_matter():
    counts = np.random.default_rng(5).poisson([500, 700, 400], (8, 3))
    few = {"s": np.array([1000, 4000, 1000]), "b": np.array([4000, 3000, 3000])}
    with pytest.raises(kf.InputError, match="share the statistical errors"):
        kf.fit(kf.Templates(counts, few), shared=["s", "b"])
    many = {name: 1000 * contents for name, contents in few.items()}
    summed = kf.fit(kf.Templates(counts.sum(axis=0), many))
    result = kf.fit(kf.Templates(counts, many), shared=["s", "b"])
    assert result.errors["s"] == pytest.approx(summed.errors["s"] / 8, rel=0.01)


def test_errors_that_repeat_correlated_ones_keep_the_correlations():
    y = unumpy.uarray(2 + 3 * X, 0.1) + ufloat(0, 0.5)
    assert dict(kf.fit_line(X, y, unumpy.std_devs(y)).errors) == pytest.approx(dict(kf.fit_line(X, y).errors))
