"""Angles in trigonometric functions, and parts of a sum in different units."""

import math

import numpy as np
import pint
import pytest
from astropy import table, units
from scipy import stats

import keenfit as kf

pytestmark = pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
PINT = pint.UnitRegistry()
LIBRARIES = pytest.mark.parametrize("quantity", [units.Quantity, PINT.Quantity], ids=["astropy", "pint"])
DEGREES = np.linspace(0, 170, 18)
Y = 3 * np.cos(np.deg2rad(DEGREES - 25)) ** 2 + 1


@LIBRARIES
@pytest.mark.parametrize(
    ("model", "phi"),
    [
        ("a*cos(x - phi)^2 + 1", 25),
        (lambda x, a, phi: a / 2 * (1 + np.cos(2 * (x - phi))) + 1, 25),
        ("a*(cos(x - phi)*(sin(phi)^2 + cos(phi)^2))^2 + 1", 25),
        ("a*cos(deg2rad(x - phi))^2 + 1", 25),
        ("a*cos(x*pi/180 - phi)^2 + 1", math.radians(25)),
    ],
)
def test_degrees_in_a_cosine(quantity, model, phi, tmp_path):
    x, truth = quantity(DEGREES, "deg"), {"a": 3, "phi": phi}
    result = kf.fit(kf.LeastSquares(model, x, Y, 0.01), start={"a": 2, "phi": 0.8 * phi})
    assert dict(result.values) == pytest.approx(truth)
    result.save(tmp_path / "malus.json")
    for one in (result, kf.load(tmp_path / "malus.json")):
        assert one.predict(DEGREES) == pytest.approx(Y)
        assert one.derive("a*cos(phi)^2 + 1")[0] == pytest.approx(Y[0])
    assert result.derive(lambda phi: np.tan(phi))[0] == pytest.approx(math.tan(math.radians(25)))
    assert result.predict(x.to("rad")) == pytest.approx(Y)
    assert kf.simulate(model, x, truth, 0) == pytest.approx(Y)


@pytest.mark.usefixtures("both_ways")
def test_a_period_and_a_peak_take_degrees_as_they_are():
    x = DEGREES * units.deg
    wave = kf.fit(kf.LeastSquares("3*cos(2*pi*(x - 25)/P)^2 + 1", x, Y, 0.01), start={"P": 300})
    assert wave.values["P"] == pytest.approx(360)
    peak = kf.LeastSquares(lambda x, mu: stats.norm.pdf(x, mu, 20), x, stats.norm.pdf(DEGREES, 80, 20), 1e-4)
    assert kf.fit(peak, start={"mu": 70}).values["mu"] == pytest.approx(80)


def test_a_density_of_angles_in_degrees():
    events = kf.sample("1 + a*cos(2*x)", 2000, {"a": 0.4}, range=(0, math.pi), rng=0)
    radians = kf.fit(kf.Unbinned("1 + a*cos(2*x)", events, range=(0, math.pi)))
    degrees = kf.fit(kf.Unbinned("1 + a*cos(2*x)", np.rad2deg(events) * units.deg, range=(0, 180)))
    assert degrees.values["a"] == pytest.approx(radians.values["a"])


@LIBRARIES
@pytest.mark.parametrize(
    ("model", "fixed"),
    [
        ("a*cos(x - 25)^2 + 1", {}),
        ("a*cos(x - deg2rad(phi))^2 + 1", {}),
        ("a*cos(n*x)^2 + 1", {}),
        ("a*cos(abs(x - phi))^2 + 1", {}),
        ("a*cos(where(x > 90, 180 - x, x))^2 + 1", {}),
        ("a*cos((x - phi) % 360)^2 + 1", {}),
        (lambda x, a: a * math.cos(x) ** 2 + 1, {}),
    ],
)
@pytest.mark.usefixtures("without_stand_ins")
def test_angles_that_could_be_either_are_refused(quantity, model, fixed):
    with pytest.raises(kf.InputError, match="radians"):
        kf.fit(kf.LeastSquares(model, quantity(DEGREES, "deg"), Y, 0.01), fixed=fixed, start={"a": 3})


T = np.linspace(0.1, 5, 20)
VOLTS = 3 * np.exp(-T / 2)


def part(quantity, model, time, volt):
    return kf.LeastSquares(model, quantity(T, "s").to(time), quantity(VOLTS, "V").to(volt), quantity(0.01, "V"))


@LIBRARIES
@pytest.mark.parametrize(
    ("other", "time", "volt", "shared"),
    [
        ("b*exp(-x/tau)", "ms", "V", "tau"),
        ("a*exp(-x/t2)", "s", "mV", "a"),
        ("b*tau*decay(tau)", "ms", "V", "tau"),
        (lambda x, b, tau: b * tau * stats.expon.pdf(x, scale=tau), "ms", "V", "tau"),
    ],
)
@pytest.mark.usefixtures("without_stand_ins")
def test_a_shared_parameter_cannot_have_two_units(quantity, other, time, volt, shared):
    with pytest.raises(kf.InputError, match=f"share {shared}, which can have one unit"):
        kf.fit(part(quantity, "a*exp(-x/tau)", "s", "V") + part(quantity, other, time, volt))


@LIBRARIES
def test_units_may_differ_where_nothing_shared_depends_on_them(quantity):
    first = part(quantity, "a*exp(-x/tau)", "s", "V")
    result = kf.fit(first + part(quantity, "b*exp(-x/tau)", "s", "mV") + part(quantity, "a*exp(-k*x)", "ms", "V"))
    assert dict(result.values) == pytest.approx({"a": 3, "tau": 2, "b": 3000, "k": 5e-4})
    slopes = [kf.LeastSquares("m*x", quantity(T, t), quantity(2 * T, v), 0.1) for t, v in (("s", "V"), ("ms", "mV"))]
    assert kf.fit(sum(slopes)).values["m"] == pytest.approx(2)


@LIBRARIES
def test_events_in_two_units(quantity):
    events = quantity(np.random.default_rng(0).normal(5, 0.1, 200), "km")
    whole = (-np.inf, np.inf)
    with pytest.raises(kf.InputError, match="share mu"):
        kf.fit(
            kf.Unbinned("normal(mu, s1)", events, range=whole)
            + kf.Unbinned("normal(mu, s2)", events.to("m"), range=whole)
        )
    yields = kf.Unbinned("n*normal(m1, s1)", events, range=whole) + kf.Unbinned(
        "n*normal(m2, s2)", events.to("m"), range=whole
    )
    assert kf.fit(yields).values["n"] == pytest.approx(200)


def test_another_origin_is_another_unit():
    kelvin, celsius = (kf.LeastSquares("a*(x - x0)", PINT.Quantity(T + 300, "K").to(u), T, 0.1) for u in ("K", "degC"))
    with pytest.raises(kf.InputError, match="x0"):
        kf.fit(kelvin + celsius)


@LIBRARIES
def test_a_function_that_answers_in_another_unit(quantity):
    result = kf.fit(part(quantity, lambda t, a: quantity(a * np.exp(-np.asarray(t) / 2), "mV"), "s", "V"))
    assert result.values["a"] == pytest.approx(3000)


def test_a_masked_point_has_no_prediction():
    result = kf.fit_line(T, 2 * T, 0.1)
    x = np.ma.array([1.0, 0.0, 3.0], mask=[False, True, False])
    assert result.predict(x).tolist() == [pytest.approx(2), None, pytest.approx(6)]
    assert result.band(x).mask.tolist() == [False, True, False]


def test_parts_in_degrees_and_radians_share_an_amplitude_but_no_phase():
    x = DEGREES * units.deg
    first = kf.LeastSquares("a*cos(x - p)^2 + 1", x, Y, 0.01)
    result = kf.fit(
        first + kf.LeastSquares("a*cos(x - q)^2 + 1", x.to("rad"), Y, 0.01), start={"a": 2, "p": 20, "q": 0.4}
    )
    assert dict(result.values) == pytest.approx({"a": 3, "p": 25, "q": math.radians(25)})
    with pytest.raises(kf.InputError, match="share p,"):
        kf.fit(first + kf.LeastSquares("a*cos(x - p)^2 + 1", x.to("rad"), Y, 0.01))


def test_parts_with_units_of_two_libraries():
    with pytest.raises(kf.InputError, match="share tau"):
        kf.fit(part(units.Quantity, "a*exp(-x/tau)", "s", "V") + part(PINT.Quantity, "a*exp(-x/tau)", "ms", "V"))


@pytest.mark.parametrize("unit", ["dB", "dBm"])
def test_errors_in_decibels(unit):
    result = kf.fit_line(T, PINT.Quantity(VOLTS, "dBm"), PINT.Quantity(0.5, unit))
    assert result.covariance == pytest.approx(np.polyfit(T, VOLTS, 1, w=np.full(20, 2), cov="unscaled")[1][::-1, ::-1])


def test_a_unit_that_astropy_does_not_know():
    with pytest.raises(kf.InputError, match="'degrees'"):
        kf.fit_line(table.Column(T, unit="degrees"), VOLTS)
