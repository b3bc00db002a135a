"""Dimensions with names are matched by them, for every argument and whatever their sizes."""

import numpy as np
import pytest
import xarray as xr

import keenfit as kf

LINE = "a + b*x"
SHAPES = pytest.mark.parametrize("rows", [3, 6], ids=["oblong", "square"])
T = xr.DataArray(np.arange(1.0, 7), dims="t")


def readings(rows):
    noise = np.random.default_rng(rows).normal(0, 0.1, (rows, 6))
    return xr.DataArray(5 + np.outer(np.arange(1, rows + 1), T) + noise, dims=("run", "t"))


def for_each_run(rows):
    return xr.DataArray(np.linspace(0.05, 0.2, rows), dims="run")


def assert_same(cost, plain):
    got = kf.fit_many(cost)
    want = kf.fit_many(plain)
    assert want.valid.all()
    for name in want.values:
        assert got.values[name] == pytest.approx(want.values[name], rel=1e-6)
        assert got.errors[name] == pytest.approx(want.errors[name], rel=1e-6)


@SHAPES
@pytest.mark.parametrize("is_turned", [False, True])
@pytest.mark.parametrize("argument", ["yerr", "xerr", "relative", "upper_limits"])
def test_an_argument_along_the_rows_holds_for_each_row(rows, is_turned, argument):
    y = readings(rows)
    given = for_each_run(rows)
    if argument == "upper_limits":
        given = ((given > 0.1) & (T > 5)).transpose("t", "run")
    spread = given.broadcast_like(y).transpose("run", "t").to_numpy()
    cost = kf.LeastSquares(LINE, T, y.T if is_turned else y, **{"yerr": 0.2, argument: given})
    assert_same(cost, kf.LeastSquares(LINE, T.to_numpy(), y.to_numpy(), **{"yerr": 0.2, argument: spread}))


@SHAPES
def test_complex_data_takes_an_error_for_each_row(rows):
    y = readings(rows) * (1 + 1j)
    errors = for_each_run(rows)
    spread = errors.broadcast_like(y).to_numpy()
    model = "(a + b*x)*(1 + 1j)"
    assert_same(kf.LeastSquares(model, T, y.T, 5 * errors), kf.LeastSquares(model, T.values, y.values, 5 * spread))


@SHAPES
def test_an_efficiency_takes_a_total_for_each_row(rows):
    total = xr.DataArray(100 * np.arange(1, rows + 1), dims="run")
    passed = (0.3 * total + T).round()
    fits = kf.fit_many(kf.Efficiency("p + 0*x", T, passed, total))
    assert fits.values["p"] == pytest.approx((passed.mean("t") / total).to_numpy(), rel=1e-4)


@SHAPES
def test_plain_errors_in_the_layout_of_y_are_turned_with_it(rows):
    y = readings(rows)
    errors = 0.05 * y.to_numpy()
    assert_same(kf.LeastSquares(LINE, T, y.T, errors.T), kf.LeastSquares(LINE, T.to_numpy(), y.to_numpy(), errors))


def test_weights_along_the_rows_are_not_taken_for_those_of_events():
    with pytest.raises(kf.InputError, match="dimension 'run' in different places"):
        kf.Unbinned("normal(mu, s)", readings(6), weights=for_each_run(6), range=(None, None))


@SHAPES
@pytest.mark.parametrize("form", ["coordinates", "grids", "turned grids"])
def test_an_image_is_fitted_on_its_own_coordinates(rows, form):
    image = xr.DataArray(np.zeros((rows, 6)), {"y": np.arange(rows) / 2, "x": np.arange(6.0) ** 2})
    image = image + 2 * image.x - 3 * image.y
    variables = {"x": image.x, "y": image.y}
    if form != "coordinates":
        order = image.dims if form == "grids" else image.dims[::-1]
        variables = {name: one.broadcast_like(image).transpose(*order) for name, one in variables.items()}
    errors = 0.1 + image.y
    result = kf.fit(kf.LeastSquares("a*x + b*y", variables, image, errors))
    design = np.column_stack([(one / errors).broadcast_like(image).values.ravel() for one in (image.x, image.y)])
    assert [result.values["a"], result.values["b"]] == pytest.approx([2, -3])
    assert np.asarray(result.covariance) == pytest.approx(np.linalg.inv(design.T @ design))


def test_a_dimension_that_may_be_that_of_unnamed_rows_is_refused():
    with pytest.raises(kf.InputError, match="yerr has the dimension 'run', and the points have 't'"):
        kf.LeastSquares(LINE, T, readings(6).to_numpy(), for_each_run(6))
