"""Data with several leading axes gives the same fits as its rows, in its own shape."""

import pickle

import numpy as np
import pytest
import xarray
from scipy import stats

import keenfit as kf

MODEL, X = "a*normal(m, s) + c", np.linspace(500, 540, 60)
RNG = np.random.default_rng(0)
CENTRES = 520 + RNG.normal(0, 2, (3, 4))
MEANS = 300 * stats.norm.pdf(X, CENTRES[..., None], 2) + 5
Y = MEANS + RNG.normal(0, 0.5, MEANS.shape)
CUBE = xarray.DataArray(Y, {"y": [1.0, 2, 3], "column": list("abcd"), "shift": X})
ROWS = kf.fit_many(kf.LeastSquares(MODEL, X, Y.reshape(12, -1), 0.5))


def test_a_cube_is_its_rows():
    fits = kf.fit_many(kf.LeastSquares(MODEL, X, Y, np.full((3, 4, 1), 0.5)))
    assert fits.shape == fits.valid.shape == (3, 4) and fits.covariance.shape == (3, 4, 4, 4) and len(list(fits)) == 12
    assert fits.values["m"].ravel() == pytest.approx(ROWS.values["m"])
    assert fits[1, -1].values["m"] == fits[7].values["m"] == pytest.approx(fits.values["m"][1, 3])
    assert pickle.loads(pickle.dumps(fits)).to_xarray()["m"].dims == ("dim_0", "dim_1") and "12 fits" in str(fits)
    counts = kf.fit_many(kf.Counts(MODEL, X, RNG.poisson(MEANS)[None]))
    assert counts.values["m"][0] == pytest.approx(CENTRES, abs=0.7)
    assert kf.fit(kf.LeastSquares(MODEL, X, Y, 0.5), shared=["s"]).values["m"] == pytest.approx(
        CENTRES.ravel(), abs=0.1
    )


@pytest.mark.parametrize("order", [("y", "column", "shift"), ("shift", "y", "column"), ("column", "shift", "y")])
def test_dimensions_are_matched_by_name(order):
    cube, errors = CUBE.transpose(*order), xarray.DataArray([0.5, 0.5, 1], {"y": CUBE["y"]})
    widths = xarray.DataArray(np.linspace(1.98, 2.02, 12).reshape(4, 3), {"column": CUBE["column"], "y": CUBE["y"]})
    fits = kf.fit_many(
        kf.LeastSquares(MODEL, cube["shift"], cube, errors), fixed={"s": widths}, start={"m": cube.idxmax("shift")}
    )
    maps = fits.to_xarray({"height": "a/s/sqrt(2*pi)"}).transpose("y", "column")
    assert maps["m"].values == pytest.approx(CENTRES, abs=0.1) and (maps["s"] == widths).all()
    assert (maps["m_error"].sel(y=3) > 1.8 * maps["m_error"].sel(y=1)).all() and (abs(maps["height"] - 60) < 2).all()
    assert set(fits.to_frame().index.names) == {"y", "column"}


def test_a_dead_pixel_fails_alone_and_derive_follows_each_fit():
    y = Y.copy()
    y[0, 1] = np.nan
    fits = kf.fit_many(kf.LeastSquares(MODEL, X, y, 0.5), start={"m": CENTRES})
    for quantity in ("a/s", lambda a, s: a / s, lambda a, s: np.sort([a / s])[0]):
        values, errors = fits.derive(quantity)
        assert np.isnan(values[0, 1]) and (values[2, 2], errors[2, 2]) == pytest.approx(
            fits[2, 2].derive("a/s"), rel=1e-5
        )
    assert fits.valid.sum() == 11 and "±" in repr(fits.derive("a/s"))


def test_maps_that_do_not_belong_are_refused():
    cost = kf.LeastSquares(MODEL, CUBE["shift"], CUBE, 0.5)
    with pytest.raises(kf.InputError, match="differ in their coordinates along 'y'"):
        kf.fit_many(cost, start={"m": CUBE.mean("shift").sortby("y", ascending=False)})
    with pytest.raises(kf.InputError, match=r"has shape \(4, 3\)"):
        kf.fit_many(cost, fixed={"m": CENTRES.T})
    with pytest.raises(kf.InputError, match="as many axes"):
        kf.LeastSquares(MODEL, X, Y, np.ones((3, 4)))
