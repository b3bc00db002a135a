"""Errors keep their meaning on the way in: on any scale, in histograms, after rounding, and in arrays of any shape."""

import astropy.units as u
import awkward as ak
import hist
import numpy as np
import pandas as pd
import pint
import pytest
import uproot
import xarray as xr
from astropy.table import Table
from uncertainties import ufloat, unumpy
from uproot.writing.identify import to_TAxis, to_TProfile

import keenfit as kf

PINT = pint.UnitRegistry()
RNG = np.random.default_rng(6)
X = np.arange(1.0, 11.0)
Y = RNG.normal(1 + 0.5 * X, 0.2)
EDGES = np.arange(11.0) + 0.5
COUNTS = RNG.poisson(30, 10).astype(float)
LINE = "intercept + slope*x"
PER_UNIT_ERROR = 1 / np.sqrt(((X - X.mean()) ** 2).sum())  # the slope's error for yerr = 1


def assert_line(result, x=X, y=Y, errors=0.2):
    want, covariance = np.polyfit(x, y, 1, w=np.ones(len(x)) / errors, cov="unscaled")
    assert (result.values["slope"], result.values["intercept"]) == pytest.approx(want)
    assert result.errors["slope"] == pytest.approx(covariance[0, 0] ** 0.5)


WIDTHS = [
    (Y * u.ABmag, 0.2 * u.mag),
    (Y * u.ABmag, 200 * u.mmag),
    (Y * u.ABmag, 0.2 * u.ABmag),
    (Y * u.ABmag, 0.2 * u.STmag),
    (Y * u.ABmag, u.Magnitude(0.2)),
    (Y * u.ABmag, 0.08 * u.dex),
    (Y * u.mag, 0.2 * u.ABmag),
    (Y * u.dex(u.cm / u.s**2), 0.2 * u.dex(u.m / u.s**2)),
    (Y * u.dB(u.mW), 0.2 * u.dB(u.W)),
    (Y * u.dB(u.mW), 0.02 * u.dex),
    (Y * u.deg_C, 200 * u.mK),
    (Y * u.K, 0.2 * u.deg_C),
    (Y * u.deg_C, 0.36 * u.imperial.deg_F),
    (Y * u.deg_C / u.s, 12 * u.K / u.min),
    (Y * u.deg_C, [0.2 * u.K, 0.2 * u.deg_C] * 5),
    (PINT.Quantity(Y, "degC"), [PINT.Quantity(0.2, "K"), PINT.Quantity(0.36, "degF")] * 5),
    (PINT.Quantity(Y, "K"), PINT.Quantity(0.2, "degC")),
    (PINT.Quantity(Y, "degF"), PINT.Quantity(0.2 / 1.8, "delta_degC")),
    (PINT.Quantity(Y, "dBm"), PINT.Quantity(0.2, "dBW")),
    (PINT.Quantity(Y, "octave"), PINT.Quantity(0.2 * np.log10(2), "decade")),
]


@pytest.mark.parametrize(("y", "error"), WIDTHS, ids=range(len(WIDTHS)))
def test_an_error_is_a_difference_on_any_scale(y, error):
    result = kf.fit_line(X, y, error)
    assert_line(result)
    assert result.band(X, prediction=True, yerr=error) == pytest.approx(np.hypot(result.band(X), 0.2))
    assert kf.fit_line(y, X, 1e-6, xerr=error).errors["slope"] == pytest.approx(
        kf.fit_line(Y, X, 1e-6, xerr=0.2).errors["slope"]
    )


@pytest.mark.parametrize(
    ("y", "covariance"),
    [
        (Y * u.ABmag, 0.04 * np.eye(10) * u.mag**2),
        (Y * u.ABmag, 0.04 * np.eye(10)),
        (Y * u.deg_C, 4e4 * np.eye(10) * u.mK**2),
        (PINT.Quantity(Y, "degC"), PINT.Quantity(0.04 * np.eye(10), "K**2")),
        (PINT.Quantity(Y, "dBm"), 0.04 * np.eye(10)),
    ],
    ids=range(5),
)
def test_so_is_a_covariance(y, covariance):
    assert_line(kf.fit(kf.LeastSquares(LINE, X, y, covariance=covariance)))


@pytest.mark.parametrize(
    ("y", "error"),
    [
        (Y * u.ABmag, 0.2 * u.Jy),
        (Y * u.Jy, 0.2 * u.ABmag),
        (Y * u.one, u.Magnitude(0.2)),
        (PINT.Quantity(Y, "dBm"), PINT.Quantity(0.2, "mW")),
        (PINT.Quantity(Y, "dB"), PINT.Quantity(2, "percent")),
    ],
    ids=range(5),
)
def test_an_error_on_a_linear_scale_is_none_on_a_logarithmic_one(y, error):
    with pytest.raises(kf.InputError, match="An error is a difference"):
        kf.fit_line(X, y, error)


def test_a_value_converts_with_its_origin():
    result = kf.fit_line(X * u.deg_C, Y * u.ABmag, 0.2)
    assert result.predict(278.15 * u.K) == pytest.approx(result.predict(5))
    assert result.invert((3 * u.ABmag).to(u.Jy)).value == pytest.approx(result.invert(3).value)


def named(values, unit):
    return xr.DataArray(values, dims="t", attrs={"units": unit})


def test_a_unit_that_is_only_named_is_shown_and_compared():
    result = kf.fit_line(named(X, "s"), named(Y, "V"), named(np.full(10, 0.2), "V"))
    assert_line(result)
    assert "/ V" in str(result)
    assert_line(kf.fit_line(X, named(Y, "volt"), 0.2 * PINT.V))
    assert result.predict(X * u.s) == pytest.approx(result.predict(X))
    for wrong in (
        lambda: kf.fit_line(X, named(Y, "V"), named(np.full(10, 200), "mV")),
        lambda: kf.fit_line(X, named(Y, "V"), 200 * u.mV),
        lambda: result.predict(named(X, "ms")),
    ):
        with pytest.raises(kf.InputError, match="only named"):
            wrong()
    with pytest.raises(kf.InputError, match="can have one unit only"):
        kf.fit(kf.LeastSquares(LINE, named(X, "s"), Y, 1) + kf.LeastSquares(LINE, named(X, "ms"), Y, 1))


def test_a_percentage_is_a_pure_number():
    want = kf.LeastSquares(LINE, X, Y, relative=0.05)({"intercept": 1, "slope": 0.5})
    for share in (pd.Series(np.full(10, 5.0) * u.percent), named(np.full(10, 5.0), "%"), [5 * PINT.percent] * 10):
        assert kf.LeastSquares(LINE, X, Y, relative=share)({"intercept": 1, "slope": 0.5}) == pytest.approx(want)
    cost = kf.Unbinned("n*uniform()", X, weights=np.full(10, 50) * u.percent, range=(0, 11))
    assert kf.fit(cost).values["n"] == pytest.approx(5)


def test_two_sided_errors_in_one_quantity():
    sides = np.array([np.full(10, 0.1), np.full(10, 0.3)])
    want = kf.LeastSquares(LINE, X, Y, tuple(sides))({"intercept": 1, "slope": 0.5})
    cost = kf.LeastSquares(LINE, X, Y * PINT.V, 1000 * sides * PINT.mV)
    assert cost({"intercept": 1, "slope": 0.5}) == pytest.approx(want)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_profile_is_means_with_errors(weighted):
    x = np.append(np.repeat(X[:8], 20), 9)  # the ninth bin has one entry, and the tenth none
    samples = RNG.normal(1 + 0.5 * x, 1)
    axis = hist.Hist.new.Var(EDGES)
    weights = {"weight": np.full(len(x), 2.0)} if weighted else {}
    profile = (axis.WeightedMean() if weighted else axis.Mean()).fill(x, sample=samples, **weights)
    bins = samples[:-1].reshape(8, 20)
    assert_line(kf.fit_line(X, profile), X[:8], bins.mean(axis=1), bins.std(axis=1, ddof=1) / np.sqrt(20))
    for as_counts in (
        lambda: kf.Binned("n*uniform()", profile),
        lambda: kf.Counts("a + 0*x", X, profile),
        lambda: kf.Efficiency("a + 0*x", X, profile, 100),
        lambda: kf.Templates(COUNTS, {"a": profile}),
        lambda: kf.histogram(profile),
        lambda: kf.poisson_interval(profile),
    ):
        with pytest.raises(kf.InputError, match="profile of means"):
            as_counts()


@pytest.fixture(scope="module")
def root_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("root") / "all.root"
    entries, means = np.r_[0, np.full(10, 25.0), 0], np.r_[0, Y, 0]
    sums = entries * means, 250, 250, 250, 0, 0, 0, 0, entries * (means**2 + 1), entries, np.zeros(0)
    with uproot.recreate(path) as file:
        file["profile"] = to_TProfile("profile", "", *sums, to_TAxis("xaxis", "", 10, 0.5, 10.5))
        file["graph"] = uproot.as_TGraph(pd.DataFrame({"x": X, "y": Y}))
        file.mktree("tree", {"t": "f8", "y": "f8"}).extend({"t": X, "y": Y})
        file.mkrntuple("ntuple", {"t": X, "y": Y})
        file.mktree("lists", {"m": "var * float64"}).extend({"m": ak.Array([Y[:4], Y[4:]])})
    with uproot.open(path) as file:
        yield file


def test_objects_of_a_root_file(root_file):
    assert_line(kf.fit_line(X, root_file["profile"]))
    for tree in (root_file["tree"], root_file["ntuple"]):
        assert_line(kf.fit_line(tree["t"], tree["y"], 0.2))
        assert_line(kf.fit(kf.LeastSquares("intercept + slope*t", tree, tree["y"], 0.2)))
        cost = kf.Unbinned("normal(mu, 9)", tree["y"], weights=tree["t"], range=(None, None))
        assert kf.fit(cost, check=False).values["mu"] == pytest.approx(np.average(Y, weights=X), abs=1e-3)
    fits = kf.fit_many(kf.Unbinned("normal(mu, 1)", root_file["lists"]["m"], range=(None, None)))
    assert fits.values["mu"] == pytest.approx([Y[:4].mean(), Y[4:].mean()], abs=1e-3)
    with pytest.raises(kf.InputError, match=r"TGraph.*kf\.read"):
        kf.fit_line(X, root_file["graph"])


def filled(counts, weight=1.0, edges=EDGES):
    return hist.Hist.new.Var(edges).Weight().fill(np.repeat(X, counts.astype(int)), weight=weight)


def test_a_histogram_as_points_or_counts():
    assert_line(kf.fit_line(X, filled(COUNTS, 2.0)), y=2 * COUNTS, errors=2 * np.sqrt(COUNTS))
    assert kf.fit(kf.Counts("a + 0*x", X, filled(COUNTS))).values["a"] == pytest.approx(COUNTS.mean())
    result = kf.fit(kf.Efficiency("a + 0*x", X, filled(COUNTS), filled(COUNTS + 30)))
    assert result.values["a"] == pytest.approx(COUNTS.sum() / (COUNTS + 30).sum())
    without_variances = hist.Hist.new.Var(EDGES).Double().fill(X, weight=2)
    for wrong, cause in (
        (lambda: kf.Counts("a + 0*x", X, filled(COUNTS, 2.0)), "not those of plain counts"),
        (lambda: kf.Counts("a + 0*x", X, without_variances), "filled with weights"),
        (lambda: kf.Efficiency("a + 0*x", X, filled(COUNTS), filled(COUNTS + 30, edges=EDGES + 0.1)), "bin edges"),
        (lambda: kf.Unbinned("uniform()", filled(COUNTS), range=(0, 99)), "Binned"),
        (lambda: kf.Binned("n*uniform()", unumpy.uarray(COUNTS, 1) * ufloat(1, 0.1), EDGES), "correlated"),
        (lambda: kf.Binned("n*uniform()", unumpy.uarray(COUNTS, 1), EDGES, variances=COUNTS), "of its own"),
    ):
        with pytest.raises(kf.InputError, match=cause):
            wrong()


@pytest.mark.parametrize(
    "errors",
    [np.sqrt(COUNTS), np.sqrt(COUNTS, dtype=np.float32).astype(float), np.sqrt(COUNTS).round(2)],
    ids=["double", "single", "printed"],
)
def test_variances_that_are_the_counts_but_for_rounding(errors):
    flat = np.full(10, 50.0)
    pairs = [
        (kf.Binned("n*uniform()", COUNTS, EDGES, variances=errors**2), kf.Binned("n*uniform()", COUNTS, EDGES)),
        (kf.Binned("n*uniform()", unumpy.uarray(COUNTS, errors), EDGES), kf.Binned("n*uniform()", COUNTS, EDGES)),
        (
            kf.Binned("n*uniform()", COUNTS * 0.1 / 0.1, EDGES, variances=COUNTS),
            kf.Binned("n*uniform()", COUNTS, EDGES),
        ),
        (kf.Templates(COUNTS, {"n": flat}, variances={"counts": errors**2}), kf.Templates(COUNTS, {"n": flat})),
        (kf.Templates(flat, {"n": COUNTS}, variances={"n": errors**2}), kf.Templates(flat, {"n": COUNTS})),
        (kf.Counts("n + 0*x", X, unumpy.uarray(COUNTS, errors)), kf.Counts("n + 0*x", X, COUNTS)),
    ]
    for cost, plain in pairs:
        assert str(kf.fit(cost)) == str(kf.fit(plain))


def test_a_filled_bin_without_a_variance():
    lacking = np.where(X == 4, 0, 2 * COUNTS)
    for wrong in (
        lambda: kf.Binned("n*uniform()", COUNTS, EDGES, variances=lacking),
        lambda: kf.Binned("n*uniform()", COUNTS, EDGES, variances=0 * COUNTS),
        lambda: kf.Templates(COUNTS, {"n": X}, variances={"counts": lacking}),
        lambda: kf.Templates(X, {"n": COUNTS}, variances={"n": lacking}),
    ):
        with pytest.raises(kf.InputError, match=r"is 0 at index.*is filled"):
            wrong()
    fits = kf.fit_many(kf.Binned("n*uniform()", [COUNTS] * 2, EDGES, variances=[lacking, 2 * COUNTS]))
    assert fits.valid.tolist() == [False, True]
    masked = kf.Binned("n*uniform()", np.ma.array(COUNTS, mask=X == 4), EDGES, variances=lacking)
    assert kf.fit(masked).values["n"] == pytest.approx(COUNTS[X != 4].sum())
    exact = kf.fit(kf.Templates(COUNTS, {"n": np.full(10, 3.0)}, variances={"n": np.zeros(10)}))
    assert exact.errors["n"] == pytest.approx(np.sqrt(COUNTS.sum()), rel=1e-3)


@pytest.mark.parametrize("column", [lambda v: v[:, None], lambda v: pd.DataFrame({"x": v}), lambda v: Table([v])])
def test_a_column_beside_flat_arrays_is_flat(column):
    errors = np.full(10, 0.2)
    assert_line(kf.fit_line(X[:, None], Y, column(errors)))
    assert_line(kf.fit_line(X, column(Y), column(errors)))
    pairs = [
        (kf.LeastSquares("n*x", X, Y, 1, xerr=column(errors)), kf.LeastSquares("n*x", X, Y, 1, xerr=errors)),
        (kf.Counts("n*x", X, column(COUNTS)), kf.Counts("n*x", X, COUNTS)),
        (kf.Efficiency("n/(n + x)", X, column(X), column(COUNTS)), kf.Efficiency("n/(n + x)", X, X, COUNTS)),
        (kf.Binned("n*uniform()", column(COUNTS), column(EDGES)), kf.Binned("n*uniform()", COUNTS, EDGES)),
        (
            kf.Unbinned("normal(n, 1)", Y, weights=column(X), range=(0, 9)),
            kf.Unbinned("normal(n, 1)", Y, weights=X, range=(0, 9)),
        ),
    ]
    for cost, flat in pairs:
        assert cost({"n": 3}) == pytest.approx(flat({"n": 3}))
    assert kf.simulate("a*x", X, {"a": 1}, column(errors), rng=1).shape == X.shape


def test_columns_that_could_be_a_batch_are_told_what_to_write():
    for wrong in (
        lambda: kf.fit_line(X[:, None], Y[:, None]),
        lambda: kf.fit(kf.Unbinned("normal(m, s)", Y[:, None], range=(0, 9))),
        lambda: kf.Templates(COUNTS[:, None], {"n": X}),
        lambda: kf.LeastSquares(LINE, X[:, None], [Y, Y]),
    ):
        with pytest.raises(kf.InputError, match="ravel"):
            wrong()
    fits = kf.fit_many(kf.LeastSquares("a*x", X[:, None], Y[:, None], 0.2))
    assert fits.values["a"] == pytest.approx(Y / X)


@pytest.mark.parametrize("matrix", [0.04 * np.eye(10), 0.04 * (np.eye(10) + 0.5)], ids=["diagonal", "full"])
def test_a_covariance_in_the_place_of_errors_is_told_what_to_write(matrix):
    for y in (Y, [Y] * 3, [Y] * 10):
        with pytest.raises(kf.InputError, match="covariance="):
            kf.LeastSquares(LINE, X, y, matrix)
    for wrong in (
        lambda: kf.fit_line(X, Y, 0.2, xerr=matrix),
        lambda: kf.fit_line(X[:2], Y[:2], matrix[:2, :2]),
        lambda: kf.simulate("a*x", X, {"a": 1}, matrix),
    ):
        with pytest.raises(kf.InputError, match="as a covariance is"):
            wrong()


def test_equal_errors_of_a_square_batch_are_no_covariance():
    fits = kf.fit_many(kf.LeastSquares(LINE, X, [Y] * 10, np.full((10, 10), 0.2)))
    assert fits.errors["slope"] == pytest.approx(0.2 * PER_UNIT_ERROR)


def test_an_error_that_parts_share_is_refused():
    gain = ufloat(1, 0.05)

    def readings(values):
        return unumpy.uarray(values, 0.2)

    first = kf.LeastSquares(LINE, X, readings(Y) * gain)
    counts = readings(COUNTS)
    for wrong in (
        lambda: first + kf.LeastSquares(LINE, X, readings(Y) * gain),
        lambda: first + kf.Constraint("slope", 0.5 * gain),
        lambda: kf.Binned("n*uniform()", counts, EDGES) + kf.Templates(X, {"n": counts}),
        lambda: kf.Templates(X, {"a": counts, "b": counts[::-1]}),
    ):
        with pytest.raises(kf.InputError, match="are correlated"):
            kf.fit(wrong())
    y = readings(Y)
    assert_line(kf.fit(kf.LeastSquares(LINE, X[:4], y[:4]) + kf.LeastSquares(LINE, X[4:], y[4:])))


def test_degrees_that_are_only_named_are_not_taken_for_radians():
    angles = named(20 * X, "degrees")
    y = 3 * np.cos(np.deg2rad(20 * X))
    assert kf.fit(kf.LeastSquares("a*cos(deg2rad(x))", angles, y, 0.1)).values["a"] == pytest.approx(3)
    with pytest.raises(kf.InputError, match="attrs of x say that it is in degrees"):
        kf.LeastSquares("a*cos(x)", angles, y, 0.1)


def test_the_effect_of_a_systematic_may_be_a_quantity():
    def cost(nominal, effect):
        return kf.Templates(COUNTS, {"n": nominal}, systematics={"s": {"n": effect}})({"n": 300, "s": 0.7})

    assert cost(X, 5 * u.percent) == pytest.approx(cost(X, 0.05))
    varied = np.array([X[::-1] + 3, X + 3])
    assert cost(X * PINT.m, 1000 * varied * PINT.mm) == pytest.approx(cost(X, tuple(varied)))


def test_a_complex_curve_is_simulated_at_any_kind_of_x():
    for x in (X, {"x": X}, iter(X), X * PINT.s):
        assert kf.simulate(lambda x, a: a * x + 1j, x, {"a": 2}, 0) == pytest.approx(2 * X + 1j)


def test_the_centres_of_all_axes_are_the_variables():
    line = hist.Hist.new.Reg(4, 0, 4).Double()
    line[...] = [3, 5, 7, 9]
    assert kf.fit(kf.Counts("a + b*x", line.axes.centers, line)).values["b"] == pytest.approx(2, rel=1e-3)
    plane = hist.Hist.new.Reg(4, 0, 4).Reg(3, 0, 3).Double()
    plane[...] = 2 * plane.axes.centers[0] + 4 * plane.axes.centers[1]
    result = kf.fit(kf.Counts("a*x + b*y", plane.axes.centers, plane))
    assert [result.values["a"], result.values["b"]] == pytest.approx([2, 4], rel=1e-3)


def test_an_axis_or_a_view_is_told_what_to_give():
    profile = hist.Hist.new.Reg(4, 0, 4).Mean()
    with pytest.raises(kf.InputError, match="Give its centers"):
        kf.fit_line(profile.axes[0], [1, 2, 3, 4])
    with pytest.raises(kf.InputError, match="Give the histogram itself"):
        kf.fit_line([1, 2, 3, 4], profile.view())


@pytest.mark.parametrize(
    ("formula", "relative"),
    [("exp(-x/tau)", lambda r: r), ("1 - exp(-x/tau)", lambda r: 1 - r), ("-x/tau", unumpy.log)],
)
@pytest.mark.parametrize("seed", range(3))
def test_the_value_that_all_were_divided_by_has_no_error(formula, relative, seed):
    t = X - X[0]
    readings = unumpy.uarray(np.random.default_rng(seed).normal(5 * np.exp(-t / 4), 0.005), 0.005)
    y = relative(readings / readings[0])
    with pytest.raises(kf.InputError, match=r"index \(0, 0\).*leave it out"):
        kf.LeastSquares(formula, t, y)
    plain = kf.fit(kf.LeastSquares("a*exp(-x/tau)", t, readings))
    assert kf.fit(kf.LeastSquares(formula, t[1:], y[1:])).errors["tau"] == pytest.approx(plain.errors["tau"], rel=0.01)


def test_independent_errors_of_very_different_sizes_are_all_kept():
    scales = 10 ** (-2 * X)
    result = kf.fit(kf.LeastSquares("a*10^(-2*x)", X, unumpy.uarray(scales, 0.1 * scales)))
    assert result.errors["a"] == pytest.approx(0.1 / np.sqrt(len(X)))
