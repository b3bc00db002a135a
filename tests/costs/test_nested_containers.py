"""Every nesting of containers equals the plain arrays that it stands for, in every role, or is refused."""

import datetime
import warnings
from collections import deque
from typing import Any, NamedTuple

import astropy.units as u
import awkward as ak
import dask.array as da
import numpy as np
import pandas as pd
import pint
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from astropy import nddata
from astropy.table import MaskedColumn
from astropy.time import Time
from astropy.uncertainty import Distribution
from astropy.utils.masked import Masked
from uncertainties import ufloat, unumpy

import keenfit as kf

PINT = pint.UnitRegistry()
RNG = np.random.default_rng(5)
X = np.arange(1.0, 13.0)
ERRORS = RNG.uniform(0.2, 0.6, len(X))
Y = RNG.normal(1 + 2 * X, ERRORS)
COUNTS = RNG.poisson(40, len(X)).astype(float)
EDGES = np.arange(13.0)
INDEX = np.arange(100, 112)
GAPS, MORE_GAPS = np.isin(X, [3, 8]), X == 11
NO_GAPS = np.zeros(len(X), dtype=bool)
LINE = "intercept + slope*x"


class Carried(NamedTuple):
    """What a container adds to its numbers. ``unit`` names the library that says that they are millivolts."""

    mask: Any = NO_GAPS
    unit: str = ""
    errors: bool = False
    index: bool = False

    def __add__(self, other):
        return Carried(
            self.mask | other.mask, self.unit or other.unit, self.errors or other.errors, self.index or other.index
        )


def objects(items):
    array = np.empty(len(items), dtype=object)
    array[:] = list(items)
    return array


def with_nulls(values):
    return [None if is_gap else value for value, is_gap in zip(values.tolist(), GAPS, strict=True)]


def nddata_with(kind, power):
    def wrap(values):
        return nddata.NDDataArray(values, uncertainty=kind(ERRORS**power * u.mV**power), unit="mV")

    return wrap


LAYERS = {
    "list": (list, Carried()),
    "tuple": (tuple, Carried()),
    "deque": (deque, Carried()),
    "objects": (lambda v: objects([*v]), Carried()),
    "masked": (lambda v: np.ma.array(v, mask=GAPS), Carried(mask=GAPS)),
    "Masked": (lambda v: Masked(v, mask=MORE_GAPS), Carried(mask=MORE_GAPS)),
    "MaskedColumn": (lambda v: MaskedColumn(v, mask=GAPS, unit="mV"), Carried(mask=GAPS, unit="astropy")),
    "Quantity": (lambda v: v * u.mV, Carried(unit="astropy")),
    "pint": (lambda v: PINT.Quantity(v, "mV"), Carried(unit="pint")),
    "ufloats": (lambda v: unumpy.uarray(v, ERRORS), Carried(errors=True)),
    "Measurements": (
        lambda v: [PINT.Measurement(*pair, "mV") for pair in zip(v, ERRORS, strict=True)],
        Carried(unit="pint", errors=True),
    ),
    "Series": (lambda v: pd.Series(v, INDEX), Carried(index=True)),
    "nullable": (lambda v: pd.array(with_nulls(v), "Float64"), Carried(mask=GAPS)),
    "pandas Arrow": (lambda v: pd.array(with_nulls(v), "float64[pyarrow]"), Carried(mask=GAPS)),
    "Categorical": (pd.Categorical, Carried()),
    "DataArray": (lambda v: xr.DataArray(v, {"point": INDEX}), Carried(index=True)),
    "polars": (lambda v: pl.Series(with_nulls(v)), Carried(mask=GAPS)),
    "Arrow": (lambda v: pa.array(with_nulls(v)), Carried(mask=GAPS)),
    "Awkward": (lambda v: ak.Array(with_nulls(v)), Carried(mask=GAPS)),
    "Dask": (lambda v: da.from_array(v, 5, asarray=False), Carried()),
    "flags": (lambda v: nddata.NDData(v, mask=4 * MORE_GAPS), Carried(mask=MORE_GAPS)),
    "std": (nddata_with(nddata.StdDevUncertainty, 1), Carried(unit="astropy", errors=True)),
    "var": (nddata_with(nddata.VarianceUncertainty, 2), Carried(unit="astropy", errors=True)),
    "ivar": (nddata_with(nddata.InverseVariance, -2), Carried(unit="astropy", errors=True)),
}
# From the inside out. These are the nestings that the libraries themselves make without losing anything.
NESTINGS = [
    *([name] for name in LAYERS if name != "Dask"),
    *([inner, outer] for inner in ("masked", "Quantity", "pint", "ufloats") for outer in ("list", "deque", "objects")),
    *([inner, "Series"] for inner in ("ufloats", "nullable", "pandas Arrow", "Quantity", "Categorical")),
    *([inner, "DataArray"] for inner in ("ufloats", "pint", "Quantity")),
    ["Quantity", "flags"],
    ["nullable", "list"],
    ["Arrow", "list"],
    ["ufloats", "masked"],
    ["ufloats", "masked", "tuple"],
    ["ufloats", "masked", "pint"],
    ["ufloats", "pint", "DataArray"],
    ["ufloats", "pint", "list"],
    ["Measurements", "objects", "Series"],
    ["Measurements", "objects", "masked"],
    ["Quantity", "objects", "Series"],
    ["Quantity", "masked"],
    ["Quantity", "Masked"],
    ["Quantity", "Masked", "list"],
    ["masked", "pint"],
    ["masked", "var"],
    ["Dask", "DataArray"],
    ["masked", "Dask", "pint", "DataArray"],
    ["nullable", "objects", "masked"],
]
every_nesting = pytest.mark.parametrize("nesting", NESTINGS, ids=" in ".join)


def carried_by(nesting):
    return sum((LAYERS[name][1] for name in nesting), Carried())


def wrapped(nesting, values):
    """Return the values in these containers, with nonsense under the mask."""
    values = np.where(carried_by(nesting).mask, 777.0, values)
    for name in nesting:
        values = LAYERS[name][0](values)
    return values


def volts(carried, values):
    """Return millivolts as volts, in the library that the container uses."""
    return {"": values, "astropy": values / 1000 * u.V, "pint": PINT.Quantity(values / 1000, "V")}[carried.unit]


def assert_line(result, kept, errors=ERRORS, scale=1.0):
    want, covariance = np.polyfit(X[kept], Y[kept] * scale, 1, w=1 / (errors[kept] * scale), cov="unscaled")
    assert (result.values["slope"], result.values["intercept"]) == pytest.approx(want)
    assert result.errors["slope"] == pytest.approx(covariance[0, 0] ** 0.5)


def assert_same(cost, want, **values):
    assert cost(values) == pytest.approx(want(values))


@every_nesting
def test_as_y(nesting):
    carried = carried_by(nesting)
    yerr = None if carried.errors else volts(carried, ERRORS)
    assert_line(kf.fit_line(X, wrapped(nesting, Y), yerr), ~carried.mask)
    if carried.errors:
        with pytest.raises(kf.InputError, match="of its own"):
            kf.fit_line(X, wrapped(nesting, Y), 2 * ERRORS)


@every_nesting
def test_as_a_row_of_a_batch(nesting):
    carried = carried_by(nesting)
    rows = [wrapped(nesting, Y), wrapped(nesting, Y)]
    fits = kf.fit_many(kf.LeastSquares(LINE, X, rows, None if carried.errors else volts(carried, ERRORS)))
    assert_line(fits[1], ~carried.mask)


@every_nesting
def test_as_x(nesting):
    carried = carried_by(nesting)
    kept = ~carried.mask
    want = kf.LeastSquares(LINE, X[kept], Y[kept], 0.4, xerr=ERRORS[kept] if carried.errors else None)
    for x in (wrapped(nesting, X), {"x": wrapped(nesting, X)}):
        assert_same(kf.LeastSquares(LINE, x, Y, 0.4), want, intercept=1, slope=2)


@every_nesting
def test_as_yerr(nesting):
    carried = carried_by(nesting)
    if carried.errors:
        with pytest.raises(kf.InputError, match="yerr has uncertainties"):
            kf.fit_line(X, volts(carried, Y), wrapped(nesting, ERRORS))
        return
    result = kf.fit_line(X, volts(carried, Y), wrapped(nesting, ERRORS))
    assert_line(result, ~carried.mask, scale=1e-3 if carried.unit else 1)


def _events(events, kept):
    return kf.Unbinned("normal(a, 9)", events, range=(-50, 50))


def _weights(weights, kept):
    return kf.Unbinned("normal(a, 9)", Y[kept], weights=weights, range=(-50, 50))


def _counts(counts, kept):
    return kf.Counts("a + x", X[kept], counts)


def _passed(passed, kept):
    return kf.Efficiency("a/(a + x)", X[kept], passed, 100)


def _total(total, kept):
    return kf.Efficiency("a/(a + x)", X[kept], X[kept], total)


def _place_of_counts(x, kept):
    return kf.Counts("a + x", x, COUNTS[kept])


@every_nesting
@pytest.mark.parametrize("make", [_events, _weights, _counts, _passed, _total, _place_of_counts])
def test_where_an_uncertainty_has_no_use(nesting, make):
    carried = carried_by(nesting)
    if carried.errors:
        with pytest.raises(kf.InputError, match="has uncertainties"):
            make(wrapped(nesting, COUNTS), ~NO_GAPS)
        return
    assert_same(make(wrapped(nesting, COUNTS), ~NO_GAPS), make(COUNTS[~carried.mask], ~carried.mask), a=20)


@every_nesting
def test_as_the_contents_of_a_histogram(nesting):
    carried = carried_by(nesting)
    plain = np.ma.array(COUNTS, mask=carried.mask)
    variances = ERRORS**2 if carried.errors else None
    want = kf.Binned("n*uniform()", plain, EDGES, variances=variances)
    assert_same(kf.Binned("n*uniform()", wrapped(nesting, COUNTS), EDGES), want, n=450)
    want = kf.Templates(X, {"n": plain}, variances={"n": variances})
    assert_same(kf.Templates(X, {"n": wrapped(nesting, COUNTS)}), want, n=70)


@every_nesting
def test_as_new_points_and_readings(nesting):
    carried = carried_by(nesting)
    kept = ~carried.mask
    result = kf.fit_line(volts(carried, X), volts(carried, Y), volts(carried, ERRORS))
    scale = 1e-3 if carried.unit else 1
    got = result.invert(wrapped(nesting, Y))
    want = result.invert(Y * scale, ERRORS * scale if carried.errors else None)
    assert np.array(got)[:, kept] == pytest.approx(np.array(want)[:, kept])
    assert np.isnan(got.value[~kept]).all()
    if carried.errors:
        with pytest.raises(kf.InputError, match="has uncertainties"):
            result.predict(wrapped(nesting, X))
        return
    for ask in (result.predict, result.band):
        answer = ask(wrapped(nesting, X))
        assert np.array_equal(np.ma.getmaskarray(answer), carried.mask)
        assert np.asarray(answer)[kept] == pytest.approx(ask(X * scale)[kept])


ONLY_PLAIN_NUMBERS = {
    "simulate": lambda v: kf.simulate("a*x", X, {"a": 1}, v, rng=1),
    "sample": lambda v: kf.sample("normal(0, s)", len(X), {}, given={"s": v}, rng=1)["x"],
    "profile": lambda v: kf.fit_line(X, Y, ERRORS).profile("slope", v).rise,
    "edges": lambda v: str(kf.histogram(COUNTS[1:], v)),
    "values": lambda v: kf.LeastSquares(LINE, X, Y, ERRORS)({"intercept": 1, "slope": v}),
    "starts": lambda v: kf.fit_many(kf.LeastSquares(LINE, X, [Y] * 12, 99), fixed={"slope": v}).values["intercept"],
}


@every_nesting
@pytest.mark.parametrize("role", ONLY_PLAIN_NUMBERS)
def test_where_only_plain_numbers_will_do(nesting, role):
    carried = carried_by(nesting)
    use = ONLY_PLAIN_NUMBERS[role]
    if carried.errors or carried.unit or carried.mask.any():
        with pytest.raises(kf.InputError, match=r"uncertainties|unit|masked|must be a number"):
            use(wrapped(nesting, X))
    else:
        assert np.array_equal(use(wrapped(nesting, X)), use(X))


BACKWARDS = pd.Series(X, INDEX)[::-1]
BESIDE_ANOTHER_INDEX = {
    "y": lambda v: kf.fit_line(BACKWARDS, v),
    "x": lambda v: kf.fit_line(v, BACKWARDS, 1),
    "counts": lambda v: kf.Counts("a*x", BACKWARDS, v),
    "passed": lambda v: kf.Efficiency("a", BACKWARDS, v, 20),
    "total": lambda v: kf.Efficiency("a*x", X, BACKWARDS, v),
    "weights": lambda v: kf.Unbinned("normal(a, 1)", BACKWARDS, weights=v, range=(0, 20)),
    "complex": lambda v: kf.LeastSquares("1j*a*x", v, BACKWARDS * 1j),
    "simulate": lambda v: kf.simulate("a*x", BACKWARDS, {"a": 1}, v),
    "invert": lambda v: kf.fit_line(X, Y, 1).invert(BACKWARDS + 5, v),
    "band": lambda v: kf.fit_line(X, Y, 1).band(BACKWARDS, prediction=True, yerr=v),
    "predict": lambda v: kf.fit(kf.LeastSquares("a*x + b*y", (X, X**2), Y, 9)).predict((BACKWARDS, v)),
    "kde": lambda v: kf.kde(BACKWARDS, v),
    "simulation": lambda v: kf.Unbinned("exp(a*x)", X, normalise=BACKWARDS, normalise_weights=v),
    "fixed": lambda v: kf.fit_many(kf.LeastSquares(LINE, X, pd.DataFrame([Y] * 12, INDEX[::-1])), fixed={"slope": v}),
    "rows": lambda v: kf.fit_many(
        kf.LeastSquares(LINE, X, pd.DataFrame([Y] * 12, INDEX[::-1]), 1) + kf.Constraint("slope", v, 1)
    ),
}


@pytest.mark.parametrize("role", BESIDE_ANOTHER_INDEX)
@pytest.mark.parametrize("nesting", [["Series"], ["DataArray"], ["Categorical", "Series"]], ids=" in ".join)
def test_an_index_is_compared_in_every_role(nesting, role):
    with pytest.raises(kf.InputError, match="differ in their"):
        BESIDE_ANOTHER_INDEX[role](wrapped(nesting, X))


@pytest.mark.parametrize("nesting", [one for one in NESTINGS if carried_by(one).index], ids=" in ".join)
def test_an_index_is_kept_around_anything(nesting):
    """Paired by position, these points would give a slope of −2."""
    with pytest.raises(kf.InputError, match="differ in their index"):
        kf.fit_line(BACKWARDS, wrapped(nesting, Y))


class Foreign:
    def __init__(self, **carried):
        vars(self).update(carried)

    def __array__(self, dtype=None, copy=None):
        return Y


def holding_itself():
    items = [1.0]
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (Foreign(variances=ERRORS**2), "variances keenfit cannot read"),
        (Foreign(unit=u.V), "unit keenfit cannot read"),
        (Foreign(mask=GAPS), "mask keenfit cannot read"),
        (Distribution(RNG.normal(size=(12, 50))), "pdf_mean"),
        (Time(60000 + X, format="mjd"), "dates"),
        (pd.Series(pd.to_datetime(X, unit="D", utc=True)), "dates"),
        (pd.Series(pd.to_timedelta(X, unit="s")), "dates"),
        (objects([np.timedelta64(k, "ns") for k in range(12)]), "dates"),
        ([datetime.date(2020, k, 1) for k in range(1, 13)], "dates"),
        (pl.Series([datetime.date(2020, k, 1) for k in range(1, 13)]), "dates"),
        (pl.Series([{"a": 1.0, "b": 2.0}] * 12), "records"),
        (np.zeros(12, [("a", float)]), "records"),
        (nddata.NDData(Y, uncertainty=nddata.UnknownUncertainty(ERRORS)), "StdDevUncertainty"),
        ([1.0, *(Y[1:6] * u.V), *(Y[6:] * u.mV)], "Only some of the values in y have a unit"),
        ([1.0, *unumpy.uarray(Y[1:], 1)], "Only some of the values in y have an uncertainty"),
        (holding_itself(), "holds itself"),
        ({*Y}, "not set"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_understood_is_refused(y, cause):
    with pytest.raises(kf.InputError, match=cause):
        kf.fit_line(X, y)


def test_an_array_of_another_library_that_carries_nothing():
    assert_line(kf.fit_line(X, Foreign(), ERRORS), ~NO_GAPS)


def test_correlations_survive_a_mask_and_a_unit():
    y = PINT.Quantity(np.ma.array(unumpy.uarray(Y, ERRORS) + ufloat(0, 0.5), mask=GAPS), "mV")
    covariance = (np.diag(ERRORS**2) + 0.25)[np.ix_(~GAPS, ~GAPS)]
    want = kf.LeastSquares(LINE, X[~GAPS], Y[~GAPS], covariance=covariance)
    assert_same(kf.LeastSquares(LINE, X, y), want, intercept=0, slope=2)
    in_two_units = [one.to("V") if k % 2 else one for k, one in enumerate(y[~GAPS])]
    assert_same(kf.LeastSquares(LINE, X[~GAPS], in_two_units), want, intercept=0, slope=2)


def test_an_inverse_variance_of_0_leaves_its_point_out():
    y = nddata.NDData(Y, uncertainty=nddata.InverseVariance(np.where(GAPS, 0, ERRORS**-2)))
    assert_line(kf.fit_line(X, y), ~GAPS)


def test_the_errors_of_nddata_may_have_another_unit_and_be_given_again():
    y = nddata.CCDData(Y, unit="V", uncertainty=nddata.VarianceUncertainty(1e6 * ERRORS**2, unit="mV2"))
    for yerr in (None, ERRORS, y.uncertainty):
        assert_line(kf.fit_line(X, y, yerr), ~NO_GAPS)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_table_is_a_batch_with_its_nulls_masked(table):
    columns = {f"c{k}": [None if GAPS[k] else Y[k], Y[k]] for k in range(len(X))}
    frame = table(columns, dtype="Float64") if table is pd.DataFrame else table(columns)
    fits = kf.fit_many(kf.LeastSquares(LINE, X, frame, ERRORS))
    assert_line(fits[0], ~GAPS)
    assert_line(fits[1], ~NO_GAPS)


@pytest.mark.parametrize("rows_in", [objects, pd.Series, pl.Series, lambda rows: [row * u.s for row in rows]])
def test_rows_of_events_of_different_lengths(rows_in):
    samples = [Y[:5], Y[5:]]
    fits = kf.fit_many(kf.Unbinned("normal(mu, 9)", rows_in(samples), range=(None, None)))
    assert fits.values["mu"] == pytest.approx([sample.mean() for sample in samples], abs=1e-3)


def test_a_constraint_takes_the_uncertainty_of_its_value():
    a = ufloat(1, 0.3)
    b = a + ufloat(2, 0.4)
    assert kf.Constraint("a", a)({"a": 1.6}) == pytest.approx(4)
    want = kf.Constraint(["a", "b"], [1, 3], [[0.09, 0.09], [0.09, 0.25]])
    assert_same(kf.Constraint(["a", "b"], pd.Series({"b": b, "a": a})), want, a=0.2, b=4)
    with pytest.raises(kf.InputError, match="of its own"):
        kf.Constraint("a", a, 0.1)
    with pytest.raises(kf.InputError, match="needs an error"):
        kf.Constraint("a", 1)


def test_no_container_is_changed():
    y = np.ma.array(unumpy.uarray(Y, ERRORS), mask=GAPS.copy())
    with warnings.catch_warnings(action="error"):
        kf.fit_line(np.ma.array(X, mask=MORE_GAPS), y)
    assert np.array_equal(y.mask, GAPS)
