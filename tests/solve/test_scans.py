"""The parts of the search by themselves: scans of what is left over, and putting a feature in a place."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

import keenfit as kf
from keenfit.costs.search_data import Leftover
from keenfit.costs.unbinned.cells import as_histogram
from keenfit.engine.targets.native import native
from keenfit.search.features import boxes, scans
from keenfit.search.features.placement import Positions, placers_of
from keenfit.search.features.tones import find_tones

ANY_WIDTH = np.array([scans.ANYWHERE])


def leftover(x, deviation, variance=1.0, counts=False):
    return Leftover(x, deviation[None], np.broadcast_to(variance, deviation.shape)[None], counts)


@settings(max_examples=40)
@given(st.floats(0.05, 0.95), st.floats(-3, -1.5), st.sampled_from([-1, 1]), st.integers(0, 99))
def test_a_bump_of_any_width_is_found_on_a_slope_in_any_order(place, power, sign, seed):
    rng, width = np.random.default_rng(seed), 10**power
    x = rng.random(3000)
    profile = np.exp(-0.5 * ((x - place) / width) ** 2)
    y = sign * 20 * profile / np.linalg.norm(profile) + 0.3 * x + rng.normal(size=len(x))
    bumps = scans.find_bumps(leftover([x], y), ANY_WIDTH, upward=False)
    assert bumps.places[0, 0, 0] == pytest.approx(place, abs=1.5 * width)
    assert 1 / 3 < bumps.widths[0, 0, 0] / width < 3
    assert 0.4 < bumps.gain[0, 0] / 400 < 1.3


def test_the_gain_of_a_box_is_that_of_a_fit_of_two_levels():
    rng, x = np.random.default_rng(0), np.arange(100.0)
    errors = rng.uniform(0.5, 2, 100)
    y = 30.0 * ((x >= 40) & (x < 44)) + errors * rng.normal(size=100)
    near = (x >= 28) & (x < 56)
    one, two = (
        np.linalg.lstsq(np.transpose(columns)[near] / errors[near, None], (y / errors)[near])[1][0]
        for columns in ([x**0], [x**0, (x >= 40) & (x < 44)])
    )
    assert scans.find_bumps(leftover([x], y, errors**2), ANY_WIDTH, False).gain[0, 0] == pytest.approx(one - two)


def test_a_few_counts_where_next_to_none_are_expected_are_no_great_bump():
    x, means = np.arange(200.0), np.geomspace(100, 1e-4, 200)
    counts = np.round(means)
    counts[190], counts[20] = 1, counts[20] + 60
    assert scans.find_bumps(leftover([x], counts - means, means, True), ANY_WIDTH, True).places[0, 0, 0] == 20


def test_a_spot_is_found_in_two_variables():
    rng = np.random.default_rng(1)
    u, v = rng.random((2, 20_000))
    z = 2 * np.exp(-((u - 0.8) ** 2 + (v - 0.3) ** 2) / (2 * 0.012**2)) + rng.normal(size=len(u))
    assert scans.find_bumps(leftover([u, v], z), ANY_WIDTH, False).places[0, 0] == pytest.approx([0.8, 0.3], abs=0.015)


@pytest.mark.parametrize("counts", [False, True])
@pytest.mark.parametrize("shape", [(60, 1), (12, 9)])
def test_the_compiled_scan_is_its_python(shape, counts):
    rng = np.random.default_rng(2)
    weights = rng.uniform(1, 9, shape).ravel()
    amounts, borders = rng.poisson(weights).astype(float), np.arange(shape[0] + 1.0)
    kept = np.zeros((2, boxes.BOX_SIZE * boxes.BUMPS))
    arrays = amounts, weights, borders, ANY_WIDTH[0], np.zeros(2 * (shape[0] + 1) * (shape[1] + 1))
    with np.errstate(all="ignore"):
        boxes.scan_boxes(*arrays, kept[0], 1, *shape, counts, False, 1)
    native(boxes.scan_boxes)(*arrays, kept[1], 1, *shape, counts, False, 1)
    assert kept[0].any()
    np.testing.assert_allclose(kept[1], kept[0], rtol=1e-12)


@pytest.mark.parametrize("even", [True, False])
def test_the_highest_tone_is_that_of_lomb_and_scargle(even):
    rng = np.random.default_rng(3)
    x = np.linspace(0, 1, 500) if even else np.r_[0, np.sort(rng.random(498)), 1]
    y = 0.6 * np.sin(2 * np.pi * 183.3 * x + 1) + rng.normal(size=500)
    cycles = np.arange(1, 249, 0.01)
    power = signal.lombscargle(x, y - y.mean(), 2 * np.pi * cycles)
    tones = find_tones(leftover([x], y), x, 249.5)
    assert tones.cycles[0, 0] == pytest.approx(cycles[power.argmax()], abs=0.1)
    assert tones.gain[0, 0] == pytest.approx(2 * power.max(), rel=0.3)


X = np.linspace(1, 9, 8001)
# Each with its full width at half its height, in the widths that the search measures.
BANDS = {
    "a*normal(m, s)": 2.355,
    "a*exp(-(x - m)^2/(2*s^2))": 1.665,
    "a*exp(-s*(m - x)^2)": 1.665,
    "a*s^2/((x - m)^2 + s^2)": 2,
    "a/(1 + s^2*(x/m - m/x)^2)": 2,
    "a/((x^2 - m^2)^2 + (m*s)^2)": 2,
    "a*exp(-log(x/m)^2/s^2)": 1.665,
    "a*cauchy(4.861*(1 + m), s/2)": 2,
}


@pytest.mark.parametrize("model", BANDS)
@settings(max_examples=10)
@given(st.floats(2, 8), st.floats(0.02, 0.2), st.floats(-6, 6), st.floats(-6, 6))
def test_a_peak_goes_where_it_is_put_from_anywhere(model, place, width, first, second):
    cost = kf.LeastSquares(model, X, X, 1)
    [placer] = placers_of(cost, np.ones(3, dtype=bool))
    start = {"a": 1.0, "m": 10**first, "s": 10**second}
    wanted, weights = Positions(np.full((1, 1, 1), place), np.full((1, 1), width)), np.ones((1, 1))
    values = placer.place(np.array([[start[name] for name in cost.names]]), wanted, weights, weights)
    curve = kf.simulate(model, X, dict(zip(cost.names, values[0], strict=True)), 0)
    assert X[curve.argmax()] == pytest.approx(place, abs=0.002)
    assert np.ptp(X[curve > curve.max() / 2]) == pytest.approx(BANDS[model] * width, rel=0.12)
    assert np.hstack([one.ravel() for one in placer.measure(values)]) == pytest.approx([place, width], rel=0.01)


def test_a_tied_peak_moves_and_leaves_the_other():
    cost = kf.LeastSquares("a*normal(m - d, s) + b*normal(m + d, s)", X, X, 1)
    [placer] = placers_of(cost, np.ones(5, dtype=bool))
    start = np.array([[{"a": 1, "b": 1, "m": 3, "d": 1, "s": 0.1}[name] for name in cost.names]], float)
    wanted, weights = Positions(np.array([[[2.0], [8.0]]]), np.full((1, 2), 0.1)), np.array([[1e-5, 1]])
    values = dict(zip(cost.names, placer.place(start, wanted, weights, weights)[0], strict=True))
    assert (values["m"], values["d"]) == pytest.approx((5, 3), abs=1e-3)


@pytest.mark.parametrize("model", ["a*exp(-x/t) + c", "a*x/(k + x)", "a + b*(x - 3)^2", "a*x^n/(k^n + x^n)"])
def test_smooth_models_have_nothing_to_move(model):
    assert not any(kf.LeastSquares(model, X, X, 1).terms[0].predictor.features)


def test_a_histogram_for_the_search_keeps_every_event_and_resolves_a_narrow_peak():
    rng = np.random.default_rng(4)
    events = np.append(rng.exponential(3, 300_000), rng.normal(6.3, 0.002, 500))
    [term] = kf.Unbinned("s*normal(m, w) + b*exponential(t)", events, range=[(0, 2), (3, 10)]).terms
    columns = as_histogram(term, 256).data.columns
    lows, highs = columns["low0"], columns["high0"]
    np.testing.assert_array_equal(
        columns["counts"], np.diff(np.searchsorted(np.sort(events), [lows, highs]), axis=0)[0]
    )
    assert columns["counts"].sum() == term.data.size
    assert len(lows) < 700
    assert (highs - lows)[np.searchsorted(lows, 6.3) - 1] < 0.004
