"""A number keeps one meaning: angles across a sum and in y, variables of one kind, and plain errors."""

import json
import math

import numpy as np
import pint
import pytest
import xarray as xr
from astropy import units
from uncertainties import unumpy

import keenfit as kf

pytestmark = pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
PINT = pint.UnitRegistry()
LIBRARIES = pytest.mark.parametrize("quantity", [units.Quantity, PINT.Quantity], ids=["astropy", "pint"])
X = np.arange(1.0, 11)
DEGREES = np.linspace(0, 170, 18)
MALUS = 3 * np.cos(np.deg2rad(DEGREES - 35)) ** 2
SINE = math.sin(math.radians(35))


def malus(quantity=units.Quantity):
    return kf.LeastSquares("a*cos(x - p)^2", quantity(DEGREES, "deg"), MALUS, 0.1)


@LIBRARIES
@pytest.mark.parametrize(
    "other",
    [
        kf.Constraint("sin(p)", SINE, 0.002),
        kf.Constraint("sin(deg2rad(p))", SINE, 0.002),
        kf.Constraint(["a", "a*sin(p)"], [3, 3 * SINE], [0.1, 0.002]),
        kf.LeastSquares("sin(p)*x", X, SINE * X, 0.02),
        kf.LeastSquares("sin(p*pi/180)*x", X, SINE * X, 0.02),
        kf.LeastSquares(lambda x, p: np.sqrt((1 - np.cos(2 * p)) / 2) * x, X, SINE * X, 0.02),
    ],
)
def test_a_phase_is_in_degrees_throughout_a_sum(quantity, other):
    for cost in (malus(quantity) + other, other + malus(quantity)):
        result = kf.fit(cost, start={"a": 2, "p": 30})
        assert dict(result.values) == pytest.approx({"a": 3, "p": 35}, rel=1e-4)
        assert result.derive("sin(p)")[0] == pytest.approx(SINE, rel=1e-4)
        assert cost({"a": 3, "p": 35}) == pytest.approx(0, abs=1e-12)


def test_a_constraint_on_a_sine_has_the_weight_of_one_on_its_angle():
    rows = kf.LeastSquares("a*cos(x - p)^2", DEGREES * units.deg, [MALUS, MALUS], 0.1)
    of_sine = kf.Constraint("sin(p)", SINE, math.cos(math.radians(35)) * math.radians(0.2))
    errors = [
        kf.fit_many(rows + known, start={"a": 2, "p": 30}).errors["p"]
        for known in (of_sine, kf.Constraint("p", 35, 0.2))
    ]
    assert errors[0] == pytest.approx(errors[1], rel=1e-4)


def test_a_density_and_a_template_take_a_shared_phase_in_degrees():
    events = kf.sample("1 + a*x", 200, {"a": SINE}, range=(-1, 1), rng=0)
    counts = np.array([40.0, 60, 50])
    for part in (
        lambda formula: kf.Unbinned(f"1 + {formula}*x", events, range=(-1, 1)),
        lambda formula: kf.Templates(counts // 2, {"signal": counts}, scale={"signal": formula}),
    ):
        bare, explicit = (malus() + part(formula) for formula in ("sin(p)", "sin(deg2rad(p))"))
        assert bare({"a": 3, "p": 33}) == pytest.approx(explicit({"a": 3, "p": 33}))


@pytest.mark.parametrize(
    "other",
    [
        kf.Constraint("sin(p + 0.1)", SINE, 0.02),
        kf.Constraint("p - arctan(a)", 0, 0.02),
        kf.LeastSquares("cos(w*x + p)", X, np.cos(X), 0.1),
        kf.LeastSquares("cos(x - p)", X, np.cos(X), 0.1),
    ],
)
def test_a_shared_phase_that_could_be_either_is_refused(other):
    with pytest.raises(kf.InputError, match="p is not in radians"):
        kf.fit(malus() + other)


@pytest.mark.usefixtures("without_stand_ins")
def test_a_shared_phase_in_a_function_that_is_not_traced():
    start = {"a": 2, "p": 30}
    with pytest.raises(kf.InputError, match="p is not in radians"):
        kf.fit(malus() + kf.LeastSquares(lambda x, p: math.sin(p) * x, X, SINE * X, 0.1), start=start)
    own = kf.LeastSquares(lambda x, p: math.sin(math.radians(p)) * x, X, SINE * X, 0.1)
    assert kf.fit(malus() + own, start=start).values["p"] == pytest.approx(35, rel=1e-4)


ARC = np.arctan(X / 20)


@LIBRARIES
@pytest.mark.parametrize(
    ("model", "radians", "unit", "truth"),
    [
        ("arctan(x/D)", ARC, "deg", {}),
        ("arctan(x/D)", ARC, "mrad", {}),
        ("arctan(x/D)", ARC, "rad", {}),
        (lambda x, D: -2 * np.arctan2(x, D), -2 * ARC, "arcmin", {}),
        ("(arctan(x/D) + c)/2", (ARC + math.radians(3)) / 2, "deg", {"c": 3}),
        ("rad2deg(arctan(x/D))", ARC, "deg", {}),
        ("90 - 180/pi*arctan(x/D)", math.pi / 2 - ARC, "deg", {}),
        ("rad2deg(abs(arctan(x/D)))", ARC, "deg", {}),
        ("57.3*arctan(x/D)", ARC * math.radians(57.3), "deg", {}),
        ("1000*arctan(x/D)", ARC, "mrad", {}),
        ("k*arctan(x/D)", ARC, "deg", {"k": math.degrees(1)}),
    ],
)
def test_an_inverse_function_answers_in_the_unit_of_y(quantity, model, radians, unit, truth):
    y = quantity(radians, "rad").to(unit)
    truth = {"D": 20, **truth}
    result = kf.fit(kf.LeastSquares(model, X, y, 0.001), start={name: 0.9 * value for name, value in truth.items()})
    assert dict(result.values) == pytest.approx(truth, rel=1e-4)
    assert result.invert(y[3])[0] == pytest.approx(X[3], rel=1e-4)


def test_refraction_with_both_angles_in_degrees(tmp_path):
    incident = np.linspace(10, 70, 7)
    refracted = np.rad2deg(np.arcsin(np.sin(np.deg2rad(incident)) / 1.5))
    for model, y in (("arcsin(sin(x)/n) + c", refracted + 2), ("x - arcsin(sin(x)/n) + c", incident - refracted + 2)):
        result = kf.fit(kf.LeastSquares(model, incident * units.deg, y * units.deg, 0.01), start={"n": 1.4})
        result.save(tmp_path / "snell.json")
        for one in (result, kf.load(tmp_path / "snell.json")):
            assert dict(one.values) == pytest.approx({"n": 1.5, "c": 2}, rel=1e-4)
            assert one.predict(incident) == pytest.approx(y, rel=1e-4)
            assert one.derive("sin(c)")[0] == pytest.approx(math.sin(math.radians(2)), rel=1e-4)


@pytest.mark.parametrize(
    "model",
    [
        "90 - arctan(x/D)",
        "pi/2 - arctan(x/D)",
        "abs(arctan(x/D))",
        "where(x > 3, arctan(x/D), 0)",
        "arctan(x/D)*exp(-x/tau)",
        "arctan(x/D) + x/D",
        "arctan(x/D) + deg2rad(c)",
        "arcsin(n*sin(A - arcsin(x/n))) - A",
    ],
)
def test_radians_that_may_or_may_not_be_meant_for_y_are_refused(model):
    with pytest.raises(kf.InputError, match="radians"):
        kf.LeastSquares(model, X, np.rad2deg(ARC) * units.deg, 0.1)


def test_radians_beside_other_degrees_are_refused():
    with pytest.raises(kf.InputError, match=r"x is not in radians.*rad2deg\(arcsin"):
        kf.LeastSquares("d*(x - arcsin(sin(x)/n))", X * units.deg, X, 0.1)
    with pytest.raises(kf.InputError, match="attrs of y"):
        kf.LeastSquares("arctan(x/D)", X, xr.DataArray(ARC, attrs={"units": "degrees"}), 0.1)


def lengths(quantity):
    return {"p": quantity(X, "m"), "q": quantity(100 * X[::-1] ** 2, "cm")}


@LIBRARIES
@pytest.mark.parametrize(
    "model",
    [
        "a*(p + q)",
        "a*p + a*q + b",
        "a*(p + 2*q)/100",
        "a*sqrt(p^2 + q^2)",
        "a*(p + q)^b + c*log(p)",
        "a*exp(-p/q)",
        "a*(1 + p/q)",
        "a*log(p/q)",
        "a*(exp(-k*p) + exp(-k*q))",
        "where(p > q, a, b)",
        "a*arctan2(p, q)",
        "p/q + c",
        lambda p, q, a: a * np.hypot(p, q),
    ],
)
def test_variables_that_meet_in_different_units_are_refused(quantity, model):
    with pytest.raises(kf.InputError, match=r"p is in m and q is in cm.*Convert"):
        kf.LeastSquares(model, lengths(quantity), X, 0.1)


@LIBRARIES
@pytest.mark.parametrize(
    "model",
    [
        "a*p + b*q",
        "a*(p + b*q)",
        "a*p*q",
        "a*p/q",
        "a*(p + q/100)",
        "a*(100*p + q)",
        "a*sqrt(p^2 + 1e-4*q^2)",
        "a*p^b*q^c",
        "a*(p/q)^b",
        "a + b*log(p/q)",
        "a*log(p) + b*log(q)",
        "a*exp(-p/3)*exp(-q/3000)",
        "a*exp(-b*p/q)",
        "a*(p - 3)*(q - 3)",
    ],
)
def test_a_model_that_can_absorb_the_units_gets_plain_numbers(quantity, model):
    cost = kf.LeastSquares(model, lengths(quantity), X, 0.1)
    plain = kf.LeastSquares(model, {"p": X, "q": 100 * X[::-1] ** 2}, X, 0.1)
    values = dict.fromkeys(cost.names, 0.5)
    assert cost(values) == plain(values)


def test_a_given_width_in_another_unit():
    rng = np.random.default_rng(0)
    widths = rng.uniform(0.1, 0.5, 50)
    times = rng.normal(1, widths)

    def cost(model, dt):
        return kf.Unbinned(model, {"t": times * units.ps, "dt": dt}, range={"t": (-3, 9)}, given="dt")

    for model in ("normal(mu, {}dt, of=t)", "convolve(decay(mu, of=t), normal(0, {}dt))"):
        with pytest.raises(kf.InputError, match=r"t is in ps and dt is in ns"):
            cost(model.format(""), widths / 1000 * units.ns)
        right = cost(model.format(""), widths * units.ps)({"mu": 1})
        assert cost(model.format("1000*"), widths / 1000 * units.ns)({"mu": 1}) == pytest.approx(right)
        assert cost(model.format("k*"), widths / 1000 * units.ns)({"mu": 1, "k": 1000}) == pytest.approx(right)


def test_a_variable_that_reaches_y_in_another_unit():
    with pytest.raises(kf.InputError, match="x is in V and y is in mV"):
        kf.LeastSquares("x + c", X * units.V, 1000 * X * units.mV, 1)
    assert kf.fit_line(X * units.V, 1000 * X * units.mV, 1).values["slope"] == pytest.approx(1000)


def test_temperatures_with_two_origins():
    data = {"T": PINT.Quantity(X, "degC"), "U": PINT.Quantity(X**2, "K")}
    with pytest.raises(kf.InputError, match="U is in K"):
        kf.LeastSquares("a*(T - U)", data, X, 0.1)
    for model, y in (("a*(T + U)", X + X**2), ("a*(T + 273.15 - U)", X + 273.15 - X**2)):
        assert kf.LeastSquares(model, data, y, 0.1)({"a": 1}) == pytest.approx(0)


def test_units_that_are_only_named_are_refused_in_a_sum():
    data = {"p": xr.DataArray(X, attrs={"units": "V"}), "q": xr.DataArray(X**2, attrs={"units": "mV"})}
    with pytest.raises(kf.InputError, match="q is in mV"):
        kf.LeastSquares("a*(p + q)", data, X, 0.1)
    assert kf.LeastSquares("a*exp(-p/q)", data, np.exp(-1 / X), 0.1)({"a": 1}) == pytest.approx(0)


@LIBRARIES
def test_a_plain_error_of_a_new_reading_is_in_the_unit_of_that_reading(quantity):
    result = kf.fit_line(X, quantity(3000 * X, "mV"), 1e-6)
    for reading, error in ((quantity(15, "V"), 0.3), (quantity(15, "V"), quantity(300, "mV")), (15000, 300)):
        assert tuple(result.invert(reading, error)) == pytest.approx((5, 0.1))
    readings = [quantity(15, "V"), quantity(6000, "mV")]
    assert result.invert(readings, [0.3, 600])[1] == pytest.approx([0.1, 0.2])
    with pytest.raises(kf.InputError, match="different units"):
        result.invert(readings, 0.3)
    assert result.band(X, prediction=True, yerr=300) == pytest.approx(300)


@LIBRARIES
def test_plain_errors_are_in_the_unit_of_their_row(quantity):
    rows = [quantity(3 * X, "V"), quantity(3000 * X, "mV")]
    each = np.array([np.full(10, 0.1), np.full(10, 100)])
    for yerr in (each, list(each), [[0.1], [100]], quantity(0.1, "V")):
        errors = kf.fit_many(kf.LeastSquares("b*x", X, rows, yerr)).errors["b"]
        assert errors == pytest.approx(0.1 / np.linalg.norm(X))
    for errors in ({"yerr": 0.1}, {"yerr": each[0]}, {"covariance": np.eye(10)}):
        with pytest.raises(kf.InputError, match="different units"):
            kf.LeastSquares("b*x", X, rows, **errors)


def test_plain_errors_of_x_and_of_two_sides_are_in_the_unit_of_their_row():
    x = [X * units.m, 100 * X * units.cm]
    y = [3 * X * units.V, 3000 * X * units.mV]
    each = np.array([np.ones(10), np.full(10, 1000)])
    for errors in ({"yerr": each, "xerr": [[0.1], [10]]}, {"yerr": (each, 2 * each)}):
        first, second = kf.LeastSquares("b*x", x, y, **errors)({"b": 3.1})
        assert first == pytest.approx(second)


def test_errors_that_come_with_rows_in_two_units_are_converted_once():
    rows = [PINT.Quantity(unumpy.uarray(3 * X, 0.1), "V"), PINT.Quantity(unumpy.uarray(3000 * X, 100), "mV")]
    assert kf.fit_many(kf.LeastSquares("b*x", X, rows)).errors["b"] == pytest.approx(0.1 / np.linalg.norm(X))
    line = kf.fit_line(X, PINT.Quantity(3000 * X, "mV"), 1e-6)
    assert line.invert(rows)[1] == pytest.approx(0.1 / 3)


def test_one_plain_error_serves_rows_whose_units_have_one_size():
    rows = [PINT.Quantity(3 * X, "K"), PINT.Quantity(3 * X - 273.15, "degC")]
    assert kf.fit_many(kf.LeastSquares("b*x", X, rows, 0.1)).errors["b"] == pytest.approx(0.1 / np.linalg.norm(X))


@LIBRARIES
def test_a_saved_result_keeps_the_unit_of_y(quantity, tmp_path):
    path = tmp_path / "line.json"
    kf.fit_line(X, quantity(3 * X, "V"), 1e-9).save(path)
    kf.load(path).save(path)
    for error in (300, quantity(0.3, "V")):
        assert tuple(kf.load(path).invert(quantity(15000, "mV"), error)) == pytest.approx((5, 0.1))
    record = json.loads(path.read_text())
    assert record["version"] == 1
    del record["models"][0]["y_unit"]
    path.write_text(json.dumps(record))
    assert tuple(kf.load(path).invert(15, 0.3)) == pytest.approx((5, 0.1))


def test_units_that_are_only_named_are_saved(tmp_path):
    x, y = (xr.DataArray(values, attrs={"units": unit}) for values, unit in ((X, "s"), (3 * X, "V")))
    kf.fit_line(x, y, 0.1).save(tmp_path / "line.json")
    loaded = kf.load(tmp_path / "line.json")
    assert loaded.invert(15 * units.V, 0.3)[0] == pytest.approx(5)
    with pytest.raises(kf.InputError, match="'ms'"):
        loaded.predict(2 * units.ms)
