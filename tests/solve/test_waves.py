"""Periodic models with no start: each must do as well as SciPy does from the truth, with the usual signs."""

import numpy as np
import pytest
from scipy import optimize

import keenfit as kf

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
seeds = pytest.mark.parametrize("seed", range(4))


def readings(model, x, truth, noise, seed):
    y = np.random.default_rng(seed).normal(model(x, *truth), noise)
    return y, optimize.curve_fit(model, x, y, truth, np.broadcast_to(noise, x.shape), True)


def assert_found(model, x, truth, noise, seed, start=None, compared=slice(None)):
    y, (values, covariance) = readings(model, x, truth, noise, seed)
    result = kf.fit(kf.LeastSquares(model, x, y, noise), start=start)
    assert result.chi2 < (((y - model(x, *values)) / noise) ** 2).sum() + 1e-3
    assert abs((list(result.values.values()) - values) / np.sqrt(covariance.diagonal()))[compared].max() < 1


def orbit(t, period, size, passage, offset):
    return offset - size * np.sin(2 * np.pi * (t - passage) / period)


@seeds
@pytest.mark.parametrize("period", [0.4, 1.5, 3.5])
def test_a_period_far_shorter_than_the_gaps_between_uneven_points(period, seed):
    t = np.sort(np.random.default_rng(seed).uniform(0, 1000, 40))
    y, (values, _) = readings(orbit, t, [period, 20, 500, 100], 3.0, seed)
    found = kf.fit(kf.LeastSquares(orbit, t, y, 1.0, scatter="s")).values
    assert (found["period"], found["size"]) == pytest.approx(values[:2], rel=1e-4)


def film(wavelength, thickness, contrast, mean):
    return mean + contrast * np.cos(6 * np.pi * thickness / wavelength)


@pytest.mark.parametrize("seed", range(12))
def test_fringes_of_a_high_order(seed):
    assert_found(film, np.linspace(600e-9, 700e-9, 300), [20e-6, 0.05, 0.9], 0.01, seed)


def reflectivity(q, d, rho, top, bottom):
    k = [np.sqrt((q / 2) ** 2 - 4 * np.pi * one + 0j) for one in (0, rho, 2e15 - 4e13j)]
    upper, lower = ((a - b) / (a + b) * np.exp(-2 * a * b * s**2) for a, b, s in [(*k[:2], top), (*k[1:], bottom)])
    return abs((upper + lower * np.exp(2j * k[1] * d)) / (1 + upper * lower * np.exp(2j * k[1] * d))) ** 2


def test_a_thickness_whose_other_sign_fits_nearly_as_well():
    q, truth = np.linspace(2e8, 4e9, 300), [3e-8, 6e15, 5e-10, 3e-10]
    start = {"d": 2.7e-8, "rho": 5e15, "top": 4e-10, "bottom": 4e-10}
    assert_found(reflectivity, q, truth, 0.03 * reflectivity(q, *truth), 1, start)


def two_waves(t, a, w, rate, phase, b, v):
    return a * np.exp(-0.5 * (rate * t) ** 2) * np.cos(w * t + phase) + b * np.cos(v * t + phase)


@seeds
def test_waves_that_share_a_phase_have_positive_amplitudes(seed):
    assert_found(two_waves, np.linspace(0, 10, 800), [0.18, 24.7, 0.6, 0.2, 0.04, 25.5], 0.01, seed)


@pytest.mark.parametrize("seed", [2, 19, 42])
def test_the_sets_of_a_global_fit_take_no_aliases(seed):
    def spin(t, a, f, rate, phase):
        return a * np.exp(-rate * t) * np.cos(2 * np.pi * f * t + phase)

    t, frequencies = np.linspace(0, 8e-6, 400), np.array([1e6, 2e6, 3e6, 3.5e6, 3.7e6])
    y = spin(t, 0.2, frequencies[:, None], np.c_[[1e6, 5e5, 3e5, 2e5, 1e5]], 0.3)
    y += 0.02 * np.random.default_rng(seed).normal(size=y.shape)
    result = kf.fit(kf.LeastSquares(spin, t, y, 0.02), shared=["a", "phase"])
    assert result.values["f"] == pytest.approx(frequencies, rel=0.02)


def transit(t, period, middle, duration, depth, flux):
    since = (t - middle + period / 2) % period - period / 2
    return flux - depth / (1 + np.exp((abs(since) - duration / 2) / 0.01))


def flashes(t, period, first, width, height, level):
    turns = (t - first) / period
    return level + height * np.exp(-0.5 * ((turns - np.round(turns)) * period / width) ** 2)


@pytest.mark.filterwarnings("ignore:overflow")
@seeds
@pytest.mark.parametrize(
    ("model", "truth", "noise", "start"),
    [
        (transit, [3.7, 1.2, 0.12, 0.002, 1], 1e-3, None),
        (
            transit,
            [3.7, 1.2, 0.12, 0.002, 1],
            1e-3,
            {"period": 3.6, "middle": 1, "duration": 0.1, "depth": 0.002, "flux": 1},
        ),
        (flashes, [2.1, 0.4, 0.04, 1.5, 3], 1.0, None),
    ],
    ids=["transit", "transit from a start", "flashes"],
)
def test_pulses_that_no_single_harmonic_shows(model, truth, noise, start, seed):
    assert_found(model, np.linspace(0, 27, 2000), truth, noise, seed, start, compared=[0])


@seeds
@pytest.mark.parametrize(
    ("model", "truth"),
    [
        (lambda t, a, f, k, p: a * np.sin(2 * np.pi * (f * t + k * t * t / 2) + p), [0.5, 30, 80, 0.3]),
        (lambda t, a, f, k, p: a * np.cos(2 * np.pi * f * t * (1 + k * t) + p), [0.6, 60, -0.3, 0.3]),
        (lambda t, a, f, tau, p: a * np.cos(2 * np.pi * f * tau * (1 - np.exp(-t / tau)) + p), [0.6, 60, 3, 0.3]),
    ],
    ids=["rising", "falling", "slowing"],
)
def test_a_chirp_below_the_noise(model, truth, seed):
    assert_found(model, np.linspace(0, 1, 1000), truth, 1.0, seed)


@pytest.mark.parametrize("seed", range(6))
def test_the_order_of_a_sharp_etalon(seed):
    def etalon(wavelength, peak, finesse, gap, floor):
        return peak / (1 + finesse * np.sin(2 * np.pi * gap / wavelength) ** 2) + floor

    gap = np.random.default_rng(seed).uniform(2e5, 5e5)
    assert_found(etalon, np.linspace(1540, 1560, 1000), [1, 40, gap, 0.05], 0.04, seed)


@pytest.mark.parametrize("rates", [(19e3, 18.5e3), (-3e3, 19.4e3), (12e3, -18e3)])
def test_fine_fringes_on_a_cloud(rates):
    def cloud(xy, a, x0, y0, width, contrast, kx, ky, phase):
        x, y = xy
        return (
            a
            * np.exp(-((x - x0) ** 2 + (y - y0) ** 2) / (2 * width**2))
            * (1 + contrast * np.cos(kx * x + ky * y + phase))
        )

    grid = tuple(np.meshgrid(*[np.linspace(0, 4e-3, 56)] * 2))
    image = np.random.default_rng(0).normal(cloud(grid, 1, 2.1e-3, 1.8e-3, 7e-4, 0.3, *rates, 1), 0.1)
    values = kf.fit(kf.LeastSquares(cloud, grid, image)).values
    assert np.abs([values["kx"], values["ky"]]) == pytest.approx(np.abs(rates), abs=300)


@pytest.mark.long
@pytest.mark.parametrize("frequency", [1.99, 3.1, 3.3, 3.61, 3.83])
def test_the_pulses_of_a_pulsar_in_its_events(frequency):
    def rate(t, f, sharpness, phase, height):
        return 1 + height * np.exp(sharpness * (np.cos(2 * np.pi * f * t + phase) - 1))

    grid, truth = np.linspace(0, 100, 200_001), {"f": frequency, "sharpness": 5, "phase": 1, "height": 1}
    shares = np.cumsum(rate(grid, **truth))
    times = np.interp(np.random.default_rng(0).uniform(shares[0], shares[-1], 3000), shares, grid)
    cost = kf.Unbinned(rate, times, range=(0, 100))
    # A lower minimum than that near the truth would be owed to an integral that is too coarse.
    assert kf.fit(cost).fmin == pytest.approx(kf.fit(cost, start=truth, search=False).fmin, abs=1e-3)


@pytest.mark.long
@seeds
def test_the_carriers_of_beats_that_share_their_envelope(seed):
    def beats(t, a, f, split, p, q, life):
        return a * np.exp(-t / life) * np.cos(2 * np.pi * f * t + p) * np.cos(np.pi * split * t + q)

    rng, t = np.random.default_rng(seed), np.linspace(0, 20, 600)
    carriers = rng.uniform(2, 5, 6)
    y = rng.normal(beats(t, 0.35, carriers[:, None], 0.27, 1, 0.4, 12), 0.2)
    assert kf.fit(kf.LeastSquares(beats, t, y, 0.2), shared=["split", "life"]).values["f"] == pytest.approx(
        carriers, abs=0.03
    )


def test_a_fit_without_errors_warns_of_a_pattern_that_it_leaves():
    t = np.linspace(0, 10, 400)
    y = np.random.default_rng(0).normal(np.sin(3 * t) + 0.8 * np.sin(7 * t), 0.2)
    with pytest.warns(kf.FitWarning, match="3[0-9]% of its variance"):
        kf.fit(kf.LeastSquares("a*sin(w*x + p)", t, y))


@pytest.mark.parametrize("seed", range(6))
def test_a_minimum_where_the_corners_of_a_trapezoid_meet_several_points(seed):
    def trapezoid(t, period, middle, depth, duration, ingress):
        since = abs((t - middle + period / 2) % period - period / 2)
        return 1 - depth * np.clip((duration / 2 - since) / ingress, 0, 1)

    t, truth = (
        np.linspace(0, 27, 3000),
        {"period": 3.1, "middle": 1.3, "depth": 0.003, "duration": 0.14, "ingress": 0.03},
    )
    y, (values, _) = readings(trapezoid, t, list(truth.values()), 0.001, seed)
    result = kf.fit(kf.LeastSquares(trapezoid, t, y, 0.001), start=truth, search=False)
    assert result.chi2 < (((y - trapezoid(t, *values)) / 0.001) ** 2).sum() + 0.5


@pytest.mark.parametrize("seed", [5, 6, 13])
def test_rabi_flops_whose_least_squares_have_a_chance_below_0(seed):
    def excited(t, rate, dark, contrast, life):
        return contrast / 2 * (1 - np.exp(-t / life) * np.cos(rate * t)) + dark

    t, truth = np.linspace(0, 1e-4, 60), {"rate": 3e5, "dark": 0.01, "contrast": 0.98, "life": 2e-4}
    cost = kf.Efficiency(excited, t, np.random.default_rng(seed).binomial(100, excited(t, **truth)), np.full(60, 100))
    assert kf.fit(cost).fmin == pytest.approx(kf.fit(cost, start=truth, search=False).fmin)
