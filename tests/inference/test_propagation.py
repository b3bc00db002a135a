"""Derived quantities, bands, integrals and fractions, against error propagation by hand."""

import math

import numpy as np
import pytest
from scipy import stats

import keenfit as kf


@pytest.fixture(scope="module")
def decay():
    x = np.linspace(0, 4, 30)
    return kf.fit(kf.LeastSquares("a*exp(-x/tau)", x, np.random.default_rng(0).normal(5 * np.exp(-x / 1.5), 0.1), 0.1))


def propagated(result, gradient):
    return np.sqrt(np.einsum("i...,ij,j...->...", gradient, result.covariance, gradient))


def test_every_form_of_a_derived_quantity_agrees(decay):
    a, tau = decay.values.values()
    expected = a * math.log(tau), propagated(decay, np.array([math.log(tau), a / tau]))
    symbols = kf.parameters("a tau")
    forms = [
        "a*log(tau)",
        symbols[0] * np.log(symbols[1]),
        lambda tau, a: a * np.log(tau),
        lambda a, tau: a * math.log(tau),
        lambda a, tau, power=1: a * np.log(tau) ** power if a > 0 else 0,
        lambda **p: p["a"] * np.log(p["tau"]),
    ]
    for form in forms:
        assert decay.derive(form) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("quantity", ["a*tua", lambda tua: tua, 3, "normal(a, tau)", lambda a: [a, a], lambda a: None])
def test_a_quantity_that_is_no_function_of_the_parameters_is_refused(decay, quantity):
    with pytest.raises(kf.InputError):
        decay.derive(quantity)


def test_a_band_follows_the_gradient(decay):
    (a, tau), x = decay.values.values(), np.array([[0.0, 1.0], [3.0, 10.0]])
    assert decay.band(x) == pytest.approx(propagated(decay, np.exp(-x / tau) * np.array([x**0, a * x / tau**2])))


@pytest.mark.parametrize("loss", ["linear", "huber"])
def test_a_band_keeps_its_digits_with_timestamps(loss):
    seconds = np.arange(50.0)
    y = np.random.default_rng(1).normal(3 + 0.1 * seconds, 0.2)
    near, far = (kf.fit(kf.LeastSquares("a + b*x", seconds + origin, y, 0.2, loss=loss)) for origin in (0, 1.7e9))
    assert far.band(seconds + 1.7e9) == pytest.approx(near.band(seconds), rel=1e-4)
    if loss == "linear":
        centred = seconds - seconds.mean()
        assert near.band(seconds) == pytest.approx(0.2 * np.sqrt(1 / 50 + centred**2 / (centred @ centred)))


def test_an_integral_extrapolates_sidebands_into_their_gap():
    events = np.random.default_rng(2).uniform(0, 10, 1000)
    result = kf.fit(kf.Unbinned("n*uniform()", events, range=[(0, 4), (6, 10)]))
    seen = (abs(events - 5) > 1).sum()
    assert result.integral((4, 6)) == pytest.approx((seen / 4, np.sqrt(seen) / 4), rel=1e-5)


def test_the_integral_of_one_component():
    rng = np.random.default_rng(3)
    events = np.append(rng.normal(5, 0.5, 300), rng.uniform(0, 10, 700))
    result = kf.fit(kf.Unbinned("s*normal(mu, sigma) + b*uniform()", events, range=(0, 10)))
    expected = result.derive(lambda s, mu, sigma: s * np.diff(stats.norm.cdf([4.5, 6], mu, sigma))[0])
    assert result.integral((4.5, 6), of="s") == pytest.approx(expected, rel=1e-5)
    assert result.integral((0, 1), of="b") == pytest.approx(result.derive("b/10"), rel=1e-5)
    assert result.integral((0, 10), of="s") == pytest.approx(result.derive("s"), rel=1e-5)
    assert result.fractions["s"] == pytest.approx(result.derive("s/(s + b)"))


def test_fractions_of_separate_templates_are_binomial():
    result = kf.fit(kf.Templates([30, 70], {"a": [1, 0], "b": [0, 1]}, method="fixed"))
    assert result.fractions["a"] == pytest.approx((0.3, np.sqrt(0.3 * 0.7 / 100)), rel=1e-5)


def test_derived_quantities_and_bands_cover():
    x, start = np.linspace(0, 4, 30), {"a": 5, "tau": 1.5}
    rows = np.random.default_rng(4).normal(5 * np.exp(-x / 1.5), 0.1, (600, 30))
    results = [kf.fit(kf.LeastSquares("a*exp(-x/tau)", x, y, 0.1), start=start, search=False) for y in rows]
    areas, errors = np.array([result.derive("a*tau") for result in results]).T
    assert np.mean(abs(areas - 7.5) < errors) == pytest.approx(0.683, abs=0.055)
    inside = [abs(result.predict(3.0) - 5 * np.exp(-2)) < result.band(3.0) for result in results]
    assert np.mean(inside) == pytest.approx(0.683, abs=0.055)


def test_a_factor_of_a_yield_has_no_fraction():
    events = kf.sample("z*normal(5, 0.3) + (1-z)*uniform()", 600, {"z": 0.8}, range=(0, 10), rng=1)
    cost = kf.Unbinned("1000*ratio*eff*normal(5, 0.3) + nb*uniform()", events, range=(0, 10))
    assert list(kf.fit(cost + kf.Constraint("eff", 0.8, 0.05)).fractions) == ["nb"]


def test_the_yields_of_templates_after_the_fit():
    shapes = {"s": [2, 9, 21], "b": [80, 45, 15]}
    free = kf.fit(kf.Templates([93, 62, 44], shapes, method="fixed"))
    scaled = kf.fit(kf.Templates([93, 62, 44], shapes, method="fixed", scale={"s": "mu", "b": "k"}))
    for result in (free, scaled):
        for name, measured in result.yields().items():
            assert measured == pytest.approx((free.values[name], free.errors[name]), rel=1e-4)


def test_the_yields_of_a_workspace_after_the_fit():
    def samples(signal, background):
        free = [{"name": name, "type": "normfactor", "data": None} for name in ("mu", "k")]
        return [
            {"name": n, "data": d, "modifiers": [m]} for n, d, m in zip("sb", (signal, background), free, strict=True)
        ]

    spec = {
        "channels": [
            {"name": "SR", "samples": samples([5, 10], [20, 10])},
            {"name": "CR", "samples": samples([1], [100])},
        ],
        "observations": [{"name": "SR", "data": [26, 22]}, {"name": "CR", "data": [95]}],
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }
    result = kf.fit(kf.Workspace(spec))
    assert result.yields()["s"] == pytest.approx(result.derive("16*mu"), rel=1e-4)
    assert result.yields(part="CR")["b"] == pytest.approx(result.derive("100*k"), rel=1e-4)
