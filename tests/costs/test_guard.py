"""An array that is too large to copy cannot change unnoticed."""

import pickle

import numpy as np
import pytest

import keenfit as kf
from keenfit.engine.runtime.checksum import checksum_of, scan

RNG = np.random.default_rng(5)
X, EDGES = np.linspace(0, 1, 100), np.linspace(0, 1, 101)
GRID = dict(zip("xy", np.meshgrid(np.arange(600.0), np.arange(500.0)), strict=True))
ONES, SHAPE = np.ones((3000, 100)), np.arange(1.0, 101)

BATCHES = {
    "y": lambda a: kf.LeastSquares("a*x", X, a, 1),
    "x": lambda a: kf.LeastSquares("a*x", a, X, 1),
    "yerr": lambda a: kf.LeastSquares("a*x", X, ONES, a),
    "in a sum": lambda a: kf.LeastSquares("a*x", X, a, 1) + kf.Constraint("a", 1, 1),
    "events": lambda a: kf.Unbinned("exponential(tau)", a, range=(0, 99)),
    "weights": lambda a: kf.Unbinned("exponential(tau)", ONES, weights=a, range=(0, 99)),
    "counts": lambda a: kf.Binned("n*uniform()", a, EDGES),
    "variances": lambda a: kf.Binned("n*uniform()", ONES, EDGES, variances=a),
    "counts of templates": lambda a: kf.Templates(a, {"s": SHAPE}),
    "template": lambda a: kf.Templates(SHAPE, {"s": a}),
    "variances of a template": lambda a: kf.Templates(SHAPE, {"s": ONES}, variances={"s": a}),
}


@pytest.mark.parametrize("make", BATCHES.values(), ids=BATCHES)
def test_a_changed_batch_is_refused(make):
    array = RNG.integers(2, 20, ONES.shape).astype(float)
    cost = make(array)
    cost.verify()
    array[1234, 56] += 1
    with pytest.raises(kf.InputError, match="has been changed"):
        kf.fit_many(cost)


def test_a_bad_row_does_not_blind_the_guard():
    rows = np.outer(np.arange(3000.0), X)
    rows[7, 3], rows[9, 99] = np.nan, np.inf
    cost = kf.LeastSquares("a*x", X, rows, 1)
    fits = kf.fit_many(cost)
    assert np.flatnonzero(~fits.valid).tolist() == [7, 9]
    assert [finding.code for k in (7, 9) for finding in fits[k].findings] == ["bad-data"] * 2
    assert fits.values["a"][10:] == pytest.approx(np.arange(10, 3000))
    rows[20, 5] += 1e-9
    with pytest.raises(kf.InputError, match="y has been changed"):
        kf.fit_many(cost)


@pytest.mark.parametrize("masked", [False, True])
def test_a_changed_image_is_refused(masked):
    image = RNG.normal(2 * GRID["x"] + GRID["y"])
    cost = kf.LeastSquares("a*x + b*y", GRID, np.ma.array(image, mask=masked & (GRID["x"] == 3)), 1)
    result = kf.fit(cost)
    image[400, 20] = 0
    with pytest.raises(kf.InputError, match="y has been changed"):
        kf.fit(cost)
    if not masked:  # or the result has a copy of the points that it kept
        with pytest.raises(kf.InputError, match="y has been changed"):
            result.interval("a")


def test_x_stays_guarded_when_points_are_masked():
    x = np.arange(300_000.0)
    cost = kf.LeastSquares("a*x", x, np.ma.masked_equal(2 * x, 8), 1)
    x[9] = 0
    with pytest.raises(kf.InputError, match="x has been changed"):
        kf.fit(cost)


def test_a_large_constraint_keeps_its_own_values():
    values = np.arange(300_000.0)
    cost = kf.Constraint("a", values, 1)
    values[:] = 0
    assert kf.fit(cost.rows(299_999)).values["a"] == pytest.approx(299_999)


@pytest.mark.parametrize("name", ["y", "events", "counts", "template"])
def test_a_part_of_a_batch_travels_without_the_rest(name):
    assert len(pickle.dumps(BATCHES[name](2 * ONES).rows(slice(0, 10)))) < ONES.nbytes / 20


@pytest.mark.parametrize("size", [0, 5, 8, 1003, (1 << 20) + 3])
def test_the_scan_agrees_with_numpy(size):
    values = RNG.uniform(0, 1, size)
    assert scan(values, 0, 1) == (checksum_of(values), True, True)
    for place in {0, size // 2, size - 1} if size else ():
        for odd in (np.nan, np.inf, -np.inf, 1.5, -0.5, 1.0, 0.0, 1e308):
            values[place] = odd
            assert scan(values, 0, 1)[1:] == (np.isfinite(odd), 0 <= odd <= 1)
        values[place] = 0.5


def test_every_small_change_gives_another_checksum():
    values = RNG.integers(0, 3, 203).astype(float)
    values[[5, 50, 201]] = np.nan, 1e308, -np.inf
    versions = [values]
    for k in range(len(values)):
        versions += [np.where(np.arange(203) == k, new, values) for new in (np.nextafter(values[k], 9), -values[k])]
        for other in range(k):
            versions.append(values.copy())
            versions[-1][[k, other]] = values[[other, k]]
    assert len({scan(one).checksum for one in versions}) == len({one.tobytes() for one in versions})
