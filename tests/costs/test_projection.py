"""Points with errors in x are held to a search over a fine grid of true x, on curves that turn within a few errors."""

import numpy as np
import pytest
from scipy import optimize

import keenfit as kf


def fringes(x, height, slit, gap):
    phase = np.pi * np.sin(x) / 647.1e-9
    return height * (np.sin(slit * phase) / (slit * phase)) ** 2 * np.cos(gap * phase) ** 2


def resonance(x, height, centre, width, level):
    return height / (1 + ((x - centre) / width) ** 2) + level


def ringing(x, height, frequency, tau):
    return height * np.exp(-x / tau) * np.cos(frequency * x)


CASES = {
    "fringes": (fringes, np.linspace(-0.05, 0.05, 60), {"height": 0.9, "slit": 13e-6, "gap": 50e-6}, 0.001, 0.01),
    "resonance": (resonance, np.linspace(0, 10, 60), {"height": 1, "centre": 5, "width": 0.4, "level": 0.1}, 0.2, 0.01),
    "ringing": (ringing, np.linspace(0, 10, 80), {"height": 1, "frequency": 4, "tau": 6}, 0.1, 0.02),
}


def measured(name, seed, rows=()):
    model, x, truth, xerr, yerr = CASES[name]
    rng = np.random.default_rng(seed)
    shape = (*rows, len(x))
    return model(x + rng.normal(0, xerr, shape), **truth) + rng.normal(0, yerr, shape)


def on_a_grid(name, y, values):
    model, x, _, xerr, yerr = CASES[name]
    shifts = np.linspace(-6, 6, 24001)[:, None]
    return (shifts**2 + ((y - model(x + shifts * xerr, **values)) / yerr) ** 2).min(axis=0).sum()


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("seed", range(12, 24))
def test_each_point_finds_its_closest_stretch_of_the_curve(name, seed):
    model, x, truth, xerr, yerr = CASES[name]
    y = measured(name, seed)
    result = kf.fit(kf.LeastSquares(model, x, y, yerr, xerr=xerr), start=truth)
    assert result.chi2 == pytest.approx(on_a_grid(name, y, result.values), abs=2e-3)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("seed", range(4))
def test_a_diagonal_covariance_gives_the_same_fit(name, seed):
    model, x, truth, xerr, yerr = CASES[name]
    y = measured(name, seed)
    plain = kf.fit(kf.LeastSquares(model, x, y, yerr, xerr=xerr), start=truth)
    matrix = kf.fit(kf.LeastSquares(model, x, y, covariance=yerr**2 * np.eye(len(x)), xerr=xerr), start=truth)
    assert matrix.chi2 == pytest.approx(plain.chi2, abs=1e-6)
    assert matrix.values == pytest.approx(plain.values, rel=1e-5)


def test_a_global_fit_of_fringes_recovers_from_a_poor_start():
    model, x, truth, xerr, yerr = CASES["fringes"]
    y = measured("fringes", 0, rows=(3,))
    cost = kf.LeastSquares(model, x, y, yerr, xerr=xerr)
    result = kf.fit(cost, shared=["slit", "gap"], start={"height": 1, "slit": 20e-6, "gap": 50e-6})
    shared = {name: result.values[name] for name in ("slit", "gap")}
    for name, value in shared.items():
        assert abs(value - truth[name]) < 3 * result.errors[name]
    each = [on_a_grid("fringes", y[k], {**shared, "height": result.values[f"height[{k}]"]}) for k in range(3)]
    assert result.chi2 == pytest.approx(sum(each), abs=5e-3)


def threshold_chi2(x, y, slope, onset, xerr=0.5, yerr=0.1):
    """Each point lies on the flat branch or on the rising one, and the corner belongs to both."""
    beyond = x - onset
    on_the_flat = (y / yerr) ** 2 + (np.maximum(beyond, 0) / xerr) ** 2
    true = np.maximum((slope * y / yerr**2 + beyond / xerr**2) / (slope**2 / yerr**2 + 1 / xerr**2), 0)
    on_the_rise = ((y - slope * true) / yerr) ** 2 + ((beyond - true) / xerr) ** 2
    return np.minimum(on_the_flat, on_the_rise).sum()


def threshold_data(seed):
    rng, true_x = np.random.default_rng(seed), np.linspace(16, 26, 21)
    return rng.normal(true_x, 0.5), rng.normal(3 * np.maximum(true_x - 20, 0), 0.1)


@pytest.mark.parametrize("seed", [8, 13, 22, 27, 46])
def test_points_beside_a_kink_have_the_chi2_of_the_closed_form(seed):
    x, y = threshold_data(seed)
    cost = kf.LeastSquares("k*maximum(x - x0, 0)", x, y, 0.1, xerr=0.5)
    onsets = np.linspace(19, 21, 201)
    wanted = [threshold_chi2(x, y, 3.1, onset) for onset in onsets]
    assert cost({"k": 3.1, "x0": onsets}) == pytest.approx(wanted, abs=1e-6)


@pytest.mark.parametrize("seed", [8, 13, 22, 27, 46])
def test_a_fit_with_points_in_a_corner_reaches_the_minimum_and_its_interval(seed):
    x, y = threshold_data(seed)
    result = kf.fit(kf.LeastSquares("k*maximum(x - x0, 0)", x, y, 0.1, xerr=0.5))

    def profile(onset):
        return optimize.minimize_scalar(lambda k: threshold_chi2(x, y, k, onset), bounds=(1, 6)).fun

    assert result.chi2 == pytest.approx(min(map(profile, np.linspace(19, 21, 401))), abs=1e-3)
    assert [profile(end) - result.chi2 for end in result.interval("x0")] == pytest.approx([1, 1], abs=0.01)


def test_a_covariance_never_gives_a_chi2_that_no_true_x_would():
    x, y = threshold_data(27)
    cost = kf.LeastSquares("k*maximum(x - x0, 0)", x, y, covariance=0.01 * np.eye(21), xerr=0.5)
    onsets = np.linspace(19, 21, 41)
    wanted = [threshold_chi2(x, y, 2.8, onset) for onset in onsets]
    assert cost({"k": 2.8, "x0": onsets}) == pytest.approx(wanted, abs=0.01)


@pytest.mark.parametrize("seed", range(1, 21))
def test_a_point_that_was_measured_beyond_the_end_of_the_curve_finds_it(seed):
    rng, true_x = np.random.default_rng(seed), np.linspace(3.02, 5, 16)
    x, y = rng.normal(true_x, 0.08), rng.normal(2 * np.sqrt(true_x - 3), 0.03)
    result = kf.fit(kf.LeastSquares("a*sqrt(x - x0)", x, y, 0.03, xerr=0.08))
    root = np.linspace(0, 1.7, 20_001)[:, None]

    def chi2(values):
        return (((x - values[1] - root**2) / 0.08) ** 2 + ((y - values[0] * root) / 0.03) ** 2).min(axis=0).sum()

    assert result.chi2 == pytest.approx(optimize.minimize(chi2, [2, 3], method="Nelder-Mead").fun, abs=1e-3)
