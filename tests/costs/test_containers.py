"""Data gives the same fit in whatever container it comes, and never loses a unit silently."""

import astropy.units as u
import awkward as ak
import hist
import numpy as np
import pandas as pd
import pint
import polars as pl
import pyarrow as pa
import pytest
import uproot

import keenfit as kf

RNG = np.random.default_rng(1)
X = np.arange(12.0)
Y = np.round(RNG.normal(2 + 3 * X, 2))
EVENTS, WEIGHTS = RNG.normal(0, 1, 2000), RNG.uniform(0.2, 2, 2000)
UNITS = pint.UnitRegistry()
PEAK, START = "n*normal(mu, s)", {"n": 2000, "mu": 0, "s": 1}


def assert_same(result, want):
    assert result.values == pytest.approx(want.values, rel=1e-9)
    assert result.errors == pytest.approx(want.errors, rel=1e-9)
    assert result.ndof == want.ndof


@pytest.mark.parametrize(
    "convert",
    [
        list,
        tuple,
        iter,
        pd.Series,
        pl.Series,
        np.ma.array,
        lambda v: v.astype(np.uint8),
        lambda v: v.astype(">f4"),
        lambda v: np.repeat(v, 2)[::2],
        lambda v: pd.Series(v, index=np.arange(len(v))[::-1]).astype("Int32"),
    ],
)
def test_columns(convert):
    assert_same(kf.fit_line(convert(X), convert(Y), 2), kf.fit_line(X, Y, 2))


@pytest.mark.parametrize("space", [dict, pd.DataFrame, pl.DataFrame, lambda c: pd.DataFrame(c).to_records()])
def test_frames_name_the_variables_and_other_columns_are_not_read(space):
    data = space({"label": list("abcdefghijkl"), "t": X, "q": X**2})
    want = np.linalg.lstsq(np.column_stack([X, X**2]), Y)[0]
    for model in ("a*t + b*q", lambda q, t, a, b: a * t + b * q):
        assert list(kf.fit(kf.LeastSquares(model, data, Y, 2)).values.values()) == pytest.approx(want)


def test_masked_points_are_left_out_whatever_lies_under_the_mask():
    y, yerr = np.ma.masked_invalid(np.where(X == 3, np.nan, Y)), np.where(X == 3, 0, 2.0)
    result = kf.fit_line(np.ma.masked_equal(X, 7), y, yerr)
    kept = (X != 3) & (X != 7)
    assert_same(result, kf.fit_line(X[kept], Y[kept], 2))
    assert "2 of the 12" in next(finding.message for finding in result.findings if finding.code == "dropped")


def test_each_row_of_a_batch_has_its_own_mask_and_error():
    rows = np.ma.masked_invalid([np.where(k == X, np.nan, Y) for k in range(3)])
    fits = kf.fit_many(kf.LeastSquares("a + b*x", X, rows, [[1], [2], [3]]))
    for k in range(3):
        want = kf.fit_line(X[k != X], Y[k != X], k + 1)
        assert (fits.values["b"][k], fits.errors["b"][k]) == pytest.approx((want.values["slope"], want.errors["slope"]))


def test_an_image_is_one_fit_and_a_stack_of_them_a_batch():
    x, y = np.meshgrid(np.arange(5.0), np.arange(4.0), sparse=True)
    images = RNG.normal(2 * x + 3 * y, 0.1, (3, 4, 5))
    design = np.column_stack([grid.ravel() for grid in np.broadcast_arrays(x, y)])
    want = np.linalg.lstsq(design, images.reshape(3, -1).T)[0]
    one = kf.fit(kf.LeastSquares("a*x + b*y", {"x": x, "y": y}, images[0], 0.1))
    assert (one.values["b"], one.ndof) == (pytest.approx(want[1, 0]), 18)
    assert kf.fit_many(kf.LeastSquares("a*x + b*y", {"x": x, "y": y}, images, 0.1)).values["b"] == pytest.approx(
        want[1]
    )


@pytest.mark.parametrize(("volt", "millivolt", "second"), [(UNITS.V, UNITS.mV, UNITS.s), (u.V, u.mV, u.s)])
def test_errors_take_the_unit_of_their_data(volt, millivolt, second):
    result = kf.fit_line(X * second, Y * volt, 2000 * millivolt)
    assert_same(result, kf.fit_line(X, Y, 2))
    assert_same(kf.fit_line(X, [y * volt for y in Y], [2000 * millivolt] * 12), result)
    assert "/ V" in str(result)
    with pytest.raises(kf.InputError, match="yerr cannot be converted"):
        kf.fit_line(X, Y * volt, 2 * second)
    with pytest.raises(kf.InputError, match="yerr has a unit but y has none"):
        kf.fit_line(X, Y, 2 * volt)
    with pytest.raises(kf.InputError, match="has a unit"):
        kf.fit(kf.LeastSquares("a*x", X, Y * volt), start={"a": 3 * volt})


@pytest.mark.parametrize("error", [UNITS.Quantity(2, "K"), UNITS.Quantity(2, "degC"), UNITS.Quantity(3.6, "degF")])
def test_an_error_on_a_scale_with_an_offset_is_a_difference(error):
    assert_same(kf.fit_line(X, UNITS.Quantity(Y, "degC"), error), kf.fit_line(X, Y, 2))


@pytest.mark.parametrize(("second", "millisecond"), [(UNITS.s, UNITS.ms), (u.s, u.ms)])
def test_ranges_and_predictions_take_the_unit_of_the_events(second, millisecond):
    want = kf.fit(kf.Unbinned("normal(mu, s)", EVENTS, range=(-1, 2)))
    result = kf.fit(kf.Unbinned("normal(mu, s)", EVENTS * second, range=(-1000 * millisecond, 2 * second)))
    assert_same(result, want)
    assert result.predict(500 * millisecond) == pytest.approx(want.predict(0.5))


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_histogram_objects_bring_their_edges_and_variances(weights, tmp_path):
    edges = np.array([-3, -2, -1, -0.5, 0, 0.3, 1, 2, 3])
    counts = np.histogram(EVENTS, edges, weights=weights)[0]
    variances = None if weights is None else np.histogram(EVENTS, edges, weights=weights**2)[0]
    want = kf.fit(kf.Binned(PEAK, counts, edges, variances=variances), start=START)
    filled = hist.Hist.new.Var(edges, label="mass / GeV").Weight().fill(EVENTS, weight=weights)
    with uproot.recreate(tmp_path / "h.root") as file:
        file["h"] = filled
    for histogram in (filled, uproot.open(tmp_path / "h.root")["h"]):
        result = kf.fit(kf.Binned(PEAK, histogram), start=START)
        assert_same(result, want)
        assert "mass / GeV" in str(result)
    assert_same(kf.fit(kf.Binned(PEAK, (counts, edges), variances=variances), start=START), want)


def test_a_weighted_histogram_that_kept_no_variances_is_refused():
    with pytest.raises(kf.InputError, match="variances"):
        kf.Binned(PEAK, hist.Hist.new.Reg(10, -3, 3).Double().fill(EVENTS, weight=WEIGHTS))


def test_two_dimensional_histograms_in_every_form():
    other = RNG.exponential(size=len(EVENTS))
    counts, *edges = np.histogram2d(EVENTS, other, (8, 5), [(-3, 3), (0, 4)])
    model, start = "n*normal(mu, s, of=x)*exponential(tau, of=y)", START | {"tau": 1}
    want = kf.fit(kf.Binned(model, counts, edges), start=start)
    assert want.values["n"] == pytest.approx(counts.sum())
    assert want.values["tau"] == pytest.approx(1, abs=3 * want.errors["tau"])
    swapped = hist.Hist.new.Reg(5, 0, 4, name="y").Reg(8, -3, 3, name="x").Double().fill(x=EVENTS, y=other)
    for histogram in ((counts, *edges), np.histogramdd([EVENTS, other], edges), swapped):
        assert_same(kf.fit(kf.Binned(model, histogram), start=start), want)


@pytest.mark.parametrize("convert", [pa.table, pa.record_batch, ak.Array])
def test_arrow_tables_and_awkward_records_have_named_columns_and_masked_nulls(convert):
    data = convert({"t": X.tolist(), "y": [None, *Y[1:].tolist()], "name": ["a"] * len(X)})
    want = kf.fit(kf.LeastSquares("a + b*x", X[1:], Y[1:], 2))
    assert_same(kf.fit(kf.LeastSquares("a + b*t", data, data["y"], 2)), want)
    assert_same(kf.fit_line(data["t"], data["y"], 2), kf.fit_line(X[1:], Y[1:], 2))
    events = convert({"m": [*EVENTS.tolist(), None]})
    want = kf.fit(kf.Unbinned(PEAK, EVENTS, range=(-3, 3)), start=START)
    assert_same(kf.fit(kf.Unbinned("n*normal(mu, s, of=m)", events, range=(-3, 3)), start=START), want)


@pytest.mark.parametrize("convert", [pa.array, lambda rows: pa.chunked_array([rows[:1], rows[1:]]), ak.Array])
def test_arrow_and_awkward_lists_are_rows(convert):
    samples = [EVENTS[:50], EVENTS[50:80], EVENTS[80:200]]
    rows = convert([[7.0], *([None, *sample.tolist()] for sample in samples)])[1:]
    fits = kf.fit_many(kf.Unbinned("normal(mu, s)", rows, range=(None, None)))
    assert fits.values["mu"] == pytest.approx([sample.mean() for sample in samples], abs=1e-3)
    levels = [[1, 2, None], [2, 4, 9]]
    for y in (convert(levels), [convert(row) for row in ([1, 2, None], [2, 4, 9])]):
        assert kf.fit_many(kf.LeastSquares("a + 0*x", X[:3], y, 1)).values["a"] == pytest.approx([1.5, 5])
    with pytest.raises(kf.InputError, match="differ in length"):
        kf.LeastSquares("a*x", X[:2], convert([[1, 2], [3]]))


def test_awkward_records_are_not_numbers():
    with pytest.raises(kf.InputError, match=r"records.*y\['a'\]"):
        kf.LeastSquares("a*x", X, ak.Array({"a": Y}))
