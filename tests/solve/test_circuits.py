"""Complex fractions with no start: each must end where a descent from the truth does."""

import numpy as np
import pytest

import keenfit as kf

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::keenfit.FitWarning")
seeds = pytest.mark.parametrize("seed", range(4))


@seeds
@pytest.mark.parametrize("ohm", [1, 1e-4])
def test_two_arcs_of_which_one_is_depressed(seed, ohm):
    """The same impedance also comes of negative parts."""

    def circuit(f, series, first, q, n, second, c):
        return series + 1 / (1 / first + q * (2j * np.pi * f) ** n) + second / (1 + 2j * np.pi * f * second * c)

    f, truth = np.geomspace(0.01, 1e6, 70), [30 * ohm, 1500 * ohm, 2e-7 / ohm, 0.85, 8000 * ohm, 5e-5 / ohm]
    errors = 0.01 * abs(exact := circuit(f, *truth))
    z = exact + errors * (np.random.default_rng(seed).normal(size=(70, 2)) @ [1, 1j])
    assert list(kf.fit(kf.LeastSquares(circuit, f, z, errors)).values.values()) == pytest.approx(truth, rel=0.1)


@seeds
def test_a_cavity_that_a_qubit_splits(seed):
    def power(f, a, cavity, kappa, g, qubit, gamma):
        return abs(a / (1j * (f - cavity) + kappa / 2 + g**2 / (1j * (f - qubit) + gamma / 2))) ** 2

    f, truth = (
        np.linspace(5.9e9, 6.1e9, 800),
        {"a": 3e6, "cavity": 6e9, "kappa": 5e6, "g": 3e7, "qubit": 6.01e9, "gamma": 2e6},
    )
    cost = kf.LeastSquares(power, f, np.random.default_rng(seed).normal(power(f, **truth), 0.02), 0.02)
    expected, lossy = kf.fit(cost, start=truth, search=False).fmin, {"kappa": (0, None), "gamma": (0, None)}
    assert kf.fit(cost, limits=lossy).fmin == pytest.approx(expected)
    assert kf.fit(cost).fmin < expected + 1e-3  # with gain in one part it may be lower still


def test_a_cavity_whose_mirror_with_gain_is_a_little_worse():
    def power(f, a, cavity, kappa, g, qubit, gamma):
        return abs(a / (1j * (f - cavity) + kappa / 2 + g**2 / (1j * (f - qubit) + gamma / 2))) ** 2

    rng, f = np.random.default_rng(16), np.linspace(5.9e9, 6.1e9, 800)
    y = power(f, 3e6, 6e9, 5e6, 3e7, 6e9 + rng.uniform(-4e7, 4e7), 2e6) + 0.02 * rng.normal(size=800)
    assert kf.fit(kf.LeastSquares(power, f, y, 0.02)).values["g"] == pytest.approx(3e7, rel=0.01)


@seeds
def test_a_notch_behind_a_long_cable(seed):
    def notch(f, a, angle, delay, centre, loaded, coupled, tilt):
        dip = loaded / coupled * np.exp(1j * tilt) / (1 + 2j * loaded * (f / centre - 1))
        return a * np.exp(1j * (angle - 2 * np.pi * f * delay)) * (1 - dip)

    rng, f = np.random.default_rng(seed), np.linspace(6.1e9, 6.102e9, 401)
    z = notch(f, 0.03, 1, 5e-8, 6.1012e9, 5e4, 8e4, 0.3) + 0.001 * rng.normal(size=(401, 2)) @ [1, 1j]
    assert kf.fit(kf.LeastSquares(notch, f, z, 0.001)).values["loaded"] == pytest.approx(5e4, rel=0.1)
