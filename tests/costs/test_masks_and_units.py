"""A mask hides its values in every container and every role, and a unit is converted or refused."""

import astropy.units as u
import numpy as np
import pint
import pytest
import xarray as xr
from astropy.nddata import CCDData
from astropy.table import MaskedColumn, QTable, Table
from astropy.utils.masked import Masked

import keenfit as kf

RNG = np.random.default_rng(2)
UNITS = pint.UnitRegistry()
X = np.arange(10.0)
Y, ERRORS = RNG.normal(1 + 2 * X, 0.5), RNG.uniform(0.3, 1, 10)
GAPS = np.isin(X, [2, 7])
EDGES = np.linspace(-2.5, 2.5, 11)
COUNTS = np.histogram(RNG.normal(size=900), EDGES)[0].astype(float)
PEAK, FLAT = np.rint(400 * np.exp(-((X - 4.5) ** 2) / 6)), np.full(10, 90.0)


def spoilt(values):
    return np.where(GAPS, 55.0, values)


WITH_UNIT = {
    "MaskedColumn": lambda v, unit: MaskedColumn(v, mask=GAPS, unit=unit),
    "Masked": lambda v, unit: Masked(v * u.Unit(unit), mask=GAPS),
    "Table": lambda v, unit: Table([MaskedColumn(v, mask=GAPS, unit=unit, name="v")])["v"],
    "QTable": lambda v, unit: QTable([MaskedColumn(v, mask=GAPS, unit=unit, name="v")])["v"],
    "masked Quantity": lambda v, unit: np.ma.array(v * u.Unit(unit), mask=GAPS),
    "CCDData": lambda v, unit: CCDData(v, mask=GAPS, unit=unit),
    "list of Masked": lambda v, unit: list(Masked(v * u.Unit(unit), mask=GAPS)),
    "pint": lambda v, unit: UNITS.Quantity(np.ma.array(v, mask=GAPS), unit),
}
MASKED = {name: lambda v, make=make: make(v, "V") for name, make in WITH_UNIT.items()} | {
    "MaskedColumn without unit": lambda v: MaskedColumn(v, mask=GAPS),
    "Masked without unit": lambda v: Masked(v, mask=GAPS),
    "list": lambda v: list(np.ma.array(v, mask=GAPS)),
    "iterator": lambda v: iter(np.ma.array(v, mask=GAPS)),
}
every_container = pytest.mark.parametrize("masked", MASKED.values(), ids=MASKED)


def assert_line(values, errors, kept):
    want, covariance = np.polyfit(X[kept], Y[kept], 1, w=1 / ERRORS[kept], cov="unscaled")
    assert (values["slope"], values["intercept"]) == pytest.approx(want)
    assert errors["slope"] == pytest.approx(covariance[0, 0] ** 0.5)


@every_container
def test_masked_points(masked):
    for result in (kf.fit_line(masked(spoilt(X)), Y, ERRORS), kf.fit_line(X, masked(spoilt(Y)), ERRORS)):
        assert_line(result.values, result.errors, ~GAPS)


@pytest.mark.parametrize("name", WITH_UNIT)
def test_converted_errors_keep_their_mask(name):
    volt = UNITS.V if name == "pint" else u.V
    errors = WITH_UNIT[name](spoilt(1000 * ERRORS), "mV")
    result = kf.fit_line(X, Y * volt, errors)
    assert_line(result.values, result.errors, ~GAPS)
    want = kf.fit_line(X[~GAPS], Y[~GAPS], 0.5, xerr=ERRORS[~GAPS])
    assert kf.fit_line(X * volt, Y, 0.5, xerr=errors).errors == pytest.approx(want.errors)


def test_a_quantity_inside_a_data_array_is_converted():
    result = kf.fit_line(X, Y * UNITS.V, xr.DataArray(1000 * ERRORS * UNITS.mV))
    assert_line(result.values, result.errors, X >= 0)


@pytest.mark.parametrize("name", MASKED)
def test_a_list_of_masked_rows(name):
    row = MASKED[name](spoilt(Y))
    rows = [Y, list(row) if name == "iterator" else row, Y.tolist()]
    fits = kf.fit_many(kf.LeastSquares("intercept + slope*x", X, rows, ERRORS))
    for k, kept in enumerate([X >= 0, ~GAPS, X >= 0]):
        assert_line(*({name: v[k] for name, v in found.items()} for found in (fits.values, fits.errors)), kept)


def test_a_masked_error_of_a_whole_row_fails_that_row_alone():
    fits = kf.fit_many(kf.LeastSquares("a + b*x", X, [Y, Y, Y], np.ma.masked_equal([[1], [5], [2]], 5)))
    assert fits.valid.tolist() == [True, False, True]
    assert [finding.code for finding in fits[1].findings] == ["bad-data"]
    assert fits.values["b"][2] == pytest.approx(np.polyfit(X, Y, 1)[0])


def test_a_bad_row_does_not_stand_in_for_masked_points():
    rows = np.ma.array([np.full(10, np.nan), Y], mask=[X < 0, GAPS])
    fits = kf.fit_many(kf.LeastSquares("a + b*x", X, rows, 1))
    assert fits.values["b"][1] == pytest.approx(np.polyfit(X[~GAPS], Y[~GAPS], 1)[0])


@every_container
def test_masked_events_and_weights(masked):
    mean = np.average(Y[~GAPS], weights=ERRORS[~GAPS])
    for events, weights in ((masked(spoilt(Y)), ERRORS), (Y, masked(spoilt(ERRORS)))):
        cost = kf.Unbinned("normal(mu, s)", events, weights=weights, range=(None, None))
        assert kf.fit(cost).values["mu"] == pytest.approx(mean, abs=1e-3)


def test_the_weight_of_a_masked_event_does_not_spoil_its_row():
    events, weights = [Y, np.ma.array(Y, mask=GAPS)], [ERRORS, np.where(GAPS, np.nan, ERRORS)]
    fits = kf.fit_many(kf.Unbinned("normal(mu, s)", events, weights=weights, range=(None, None)))
    want = np.average(Y, weights=ERRORS), np.average(Y[~GAPS], weights=ERRORS[~GAPS])
    assert fits.values["mu"] == pytest.approx(want, abs=1e-3)


@every_container
def test_masked_counts_and_templates(masked):
    result = kf.fit(kf.Binned("n*normal(0, 1)", masked(spoilt(COUNTS)), EDGES))
    assert result.values["n"] == pytest.approx(COUNTS[~GAPS].sum())
    want = kf.fit(kf.Templates(COUNTS[~GAPS], {"s": PEAK[~GAPS], "b": FLAT[~GAPS]}))
    assert kf.fit(kf.Templates(COUNTS, {"s": masked(spoilt(PEAK)), "b": FLAT})).values == pytest.approx(want.values)


def test_a_masked_variance_leaves_its_bin_out():
    variances = np.ma.array(spoilt(2 * COUNTS), mask=GAPS)
    result = kf.fit(kf.Binned("n*normal(0, 1)", COUNTS, EDGES, variances=variances))
    assert (result.values["n"], result.ndof) == (pytest.approx(COUNTS[~GAPS].sum()), 7)
    want = kf.Templates(COUNTS[~GAPS], {"s": PEAK[~GAPS], "b": FLAT[~GAPS]}, variances={"b": 2 * COUNTS[~GAPS]})
    cost = kf.Templates(COUNTS, {"s": PEAK, "b": FLAT}, variances={"b": variances})
    assert kf.fit(cost).errors == pytest.approx(kf.fit(want).errors)


def shifted(counts, down, up, nominal=PEAK):
    return kf.Templates(counts, {"s": nominal, "b": FLAT}, systematics={"shift": {"s": (down, up)}})


def test_a_variation_may_be_masked_where_the_data_is():
    down, up = np.roll(PEAK, -1), np.roll(PEAK, 1)
    cost = shifted(np.ma.array(COUNTS, mask=GAPS), np.ma.masked_invalid(np.where(GAPS, np.nan, down)), up)
    want = shifted(np.ma.array(COUNTS, mask=GAPS), down, up)
    assert kf.fit(cost).values == pytest.approx(kf.fit(want).values)


@pytest.mark.parametrize(
    "make",
    [
        lambda: kf.fit_line(X, Y, np.ma.masked),
        lambda: kf.fit_line(X, Y, Masked(1.0, mask=True)),
        lambda: kf.Binned("n*uniform()", COUNTS, np.ma.masked_equal(EDGES, 0)),
        lambda: kf.Unbinned("normal(mu, s)", Y * u.V, range=Masked([0, 9] * u.V, mask=[False, True])),
        lambda: kf.Unbinned("normal(mu, s)", Y, range=Masked([0, 9], mask=[False, True])),
        lambda: kf.Constraint(["a", "b"], np.ma.masked_equal([1, 2], 2), [1, 1]),
        lambda: kf.Constraint(["a", "b"], [1, 2], np.ma.masked_equal([[2, 1], [1, 2]], 1)),
        lambda: shifted(COUNTS, np.ma.array(PEAK, mask=GAPS), PEAK),
        *[lambda name=name: kf.histogram(MASKED[name](COUNTS), EDGES) for name in ("MaskedColumn", "Masked", "pint")],
    ],
)
def test_what_cannot_be_left_out_is_refused_if_masked(make):
    with pytest.raises(kf.InputError, match="masked"):
        make()


@pytest.mark.parametrize("units", [u, UNITS], ids=["astropy", "pint"])
def test_units_of_histograms(units):
    metre, millimetre = units.m, units.mm
    want = kf.fit(kf.Binned("n*normal(mu, s)", COUNTS, EDGES, variances=2 * COUNTS))
    result = kf.fit(kf.Binned("n*normal(mu, s)", COUNTS * metre, EDGES, variances=2e6 * COUNTS * millimetre**2))
    assert result.errors == pytest.approx(want.errors)

    down, up = np.roll(PEAK, -1), np.roll(PEAK, 1)
    want = kf.fit(shifted(COUNTS, down, up))
    result = kf.fit(shifted(COUNTS, 1000 * down * millimetre, up * metre, PEAK * metre))
    assert result.errors == pytest.approx(want.errors)
    result = kf.fit(shifted((COUNTS, EDGES * metre), down, up, (PEAK, 1000 * EDGES * millimetre)))
    assert result.errors == pytest.approx(want.errors)
    with pytest.raises(kf.InputError, match="other bin edges"):
        shifted((COUNTS, EDGES * metre), down, up, (PEAK, EDGES * millimetre))
    with pytest.raises(kf.InputError, match="have a unit"):
        kf.histogram(COUNTS, EDGES * metre)


def test_a_covariance_may_be_masked_only_where_the_points_are():
    covariance = np.ma.array(np.diag(ERRORS**2), mask=GAPS | GAPS[:, None])
    result = kf.fit(kf.LeastSquares("intercept + slope*x", X, np.ma.array(Y, mask=GAPS), covariance=covariance))
    assert_line(result.values, result.errors, ~GAPS)
    with pytest.raises(kf.InputError, match="covariance is masked"):
        kf.LeastSquares("a + b*x", X, Y, covariance=covariance)
