"""Complex data, against SciPy's fit of its real and imaginary parts."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import keenfit as kf

F, TRUTH = np.geomspace(1, 1e5, 50), {"r0": 20, "r1": 250, "c": 3e-6}
FORMULA = "r0 + 1/(1/r1 + 2j*pi*x*c)"


def impedance(f, r0, r1, c):
    return r0 + 1 / (1 / r1 + 2j * np.pi * f * c)


def called(f, r0, r1, c):
    return impedance(np.frombuffer(f.tobytes()), r0, r1, c)


def expression():
    x, r0, r1, c = kf.parameters("x r0 r1 c")
    return impedance(x, r0, r1, c)


def readings(yerr=1 + 1j, seed=0):
    rng = np.random.default_rng(seed)
    return impedance(F, **TRUTH) + rng.normal(0, np.real(yerr), len(F)) + 1j * rng.normal(0, np.imag(yerr), len(F))


def assert_as_scipy(result, f, z, yerr):
    def residuals(p):
        miss = impedance(f, *p) - z
        return np.append(miss.real / np.real(yerr), miss.imag / np.imag(yerr))

    fit = optimize.least_squares(
        residuals, [*TRUTH.values()], "3-point", x_scale="jac", diff_step=1e-6, xtol=1e-14, ftol=1e-14
    )
    assert [result.values[name] for name in TRUTH] == pytest.approx(fit.x, rel=1e-6)
    errors = np.sqrt(np.diag(np.linalg.inv(fit.jac.T @ fit.jac)))
    assert [result.errors[name] for name in TRUTH] == pytest.approx(errors, rel=1e-4)
    assert (result.chi2, result.ndof) == pytest.approx((2 * fit.cost, 2 * len(f) - 3))


@pytest.mark.parametrize("model", [impedance, FORMULA, called, expression()])
@pytest.mark.parametrize("yerr", [2.0, 1 + 3j, np.linspace(1, 2, 50)])
def test_values_and_errors(model, yerr):
    both = yerr if np.iscomplexobj(yerr) else yerr * (1 + 1j)
    result = kf.fit(kf.LeastSquares(model, F, z := readings(both), yerr), start=TRUTH if model is called else None)
    assert_as_scipy(result, F, z, both)
    assert ("not-compiled" in {finding.code for finding in result.findings}) == (model is called)
    assert result.predict([10.0, 300.0]) == pytest.approx(impedance(np.array([10, 300]), **result.values))


def test_masks_tables_and_lists():
    z, mask = readings(), np.arange(50) % 7 == 0
    assert_as_scipy(kf.fit(kf.LeastSquares(impedance, F, np.ma.array(z, mask=mask), 1)), F[~mask], z[~mask], 1 + 1j)
    table = pd.DataFrame({"f": F, "z": z})
    for x, y in ((table, table["z"]), (F.tolist(), z.tolist())):
        assert_as_scipy(kf.fit(kf.LeastSquares(impedance, x, y, 1)), F, z, 1 + 1j)


def test_rows_toys_and_a_saved_result(tmp_path):
    rows = np.array([readings(seed=seed) for seed in range(3)])
    fits = kf.fit_many(kf.LeastSquares(FORMULA, F, rows, 1))
    assert_as_scipy(fits[2], F, rows[2], 1 + 1j)
    assert np.std(fits[2].toys(400, rng=1).pulls["r1"]) == pytest.approx(1, abs=0.12)
    fits[2].save(tmp_path / "fit.json")
    loaded = kf.load(tmp_path / "fit.json")
    assert loaded.predict(F) == pytest.approx(impedance(F, **fits[2].values))
    assert loaded.band(F) == pytest.approx(fits[2].band(F))


def test_an_outlier_in_an_imaginary_part_names_its_point():
    z = readings()
    z[17] += 12j
    with pytest.warns(kf.FitWarning):
        findings = kf.fit(kf.LeastSquares(FORMULA, F, z, 1)).findings
    assert [finding.points for finding in findings if finding.code == "outlier"] == [(17,)]


@pytest.mark.parametrize("model", [impedance, FORMULA, called])
def test_simulate(model):
    assert kf.simulate(model, F, TRUTH, 0) == pytest.approx(impedance(F, **TRUTH))
    f = np.geomspace(1, 1e5, 4000)
    noise = kf.simulate(model, f, TRUTH, 1 + 3j, rng=1) - impedance(f, **TRUTH)
    assert [noise.real.std(), noise.imag.std()] == pytest.approx([1, 3], rel=0.05)


@pytest.mark.parametrize("model", [FORMULA, called])
def test_the_plots_of_nyquist_and_bode(model):
    z = readings()
    nyquist, size, phase = kf.fit(kf.LeastSquares(model, F, z, 1), start=TRUTH).plot()
    assert [ax.get_xscale() for ax in (nyquist, size, phase)] == ["linear", "log", "log"]
    for ax, expected in ((nyquist, (z.real, -z.imag)), (size, (F, abs(z))), (phase, (F, np.angle(z, deg=True)))):
        assert any(np.shape(line.get_data()) == (2, 50) and np.allclose(line.get_data(), expected) for line in ax.lines)


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda: kf.LeastSquares(FORMULA, F, F), "gives complex numbers"),
        pytest.param(
            lambda: kf.fit(kf.LeastSquares(impedance, F, F)), "returns complex numbers", marks=pytest.mark.long
        ),
        (lambda: kf.LeastSquares(FORMULA, F, readings(), 1, xerr=1), "no xerr, covariance"),
        (lambda: kf.LeastSquares(FORMULA, F[1:], readings()), "49 values, but y has 50"),
        (lambda: kf.LeastSquares("a*(2j < x)", F, readings()), "not defined for complex numbers"),
        (lambda: kf.LeastSquares(FORMULA, F, readings(), 1 + 0j), "yerr is 0"),
    ],
)
def test_bad_input(job, message):
    with pytest.raises(kf.InputError, match=message):
        job()
