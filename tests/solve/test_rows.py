"""fit_many gives what fit gives, row by row."""

import numpy as np
import pytest

import keenfit as kf

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::keenfit.FitWarning")
X = np.linspace(0, 1, 150)
PEAK = "a*exp(-0.5*((x - m)/s)**2) + c"
MIXTURE = "n*normal(m, s) + b*exponential(tau)"


def codes(result):
    return [finding.code for finding in result.findings]


def faults(fits):
    return {k: codes(fits[k]) for k, valid in enumerate(fits.valid) if not valid}


def assert_as_single_fits(cost_of, rows, **options):
    many = kf.fit_many(cost_of(rows), **options)
    for k, row in enumerate(rows):
        single = kf.fit(cost_of(row), check=False, **options)
        assert many.valid[k] == single.valid, k
        assert single.valid or codes(many[k]) == codes(single), k
        for name in single.names if single.valid else ():
            assert many.values[name][k] == pytest.approx(single.values[name], abs=1e-3 * single.errors[name]), k
            assert many.errors[name][k] == pytest.approx(single.errors[name], rel=2e-3), k


def moving_peaks(count, scales=1.0):
    rng = np.random.default_rng(count)
    a, m, s = rng.uniform([0.5, 0.1, 0.008], [3, 0.9, 0.06], (count, 3)).T[..., None]
    return rng.normal(a * np.exp(-0.5 * ((X - m) / s) ** 2) + 1, 0.05) * scales


@pytest.mark.parametrize("yerr", [0.05, None])
@pytest.mark.parametrize("start", [None, {"s": 0.03}, {"a": 1, "m": 0.5, "s": 0.03, "c": 1}])
def test_peaks_that_move(start, yerr):
    assert_as_single_fits(lambda y: kf.LeastSquares(PEAK, X, y, yerr), moving_peaks(30), start=start)


def test_rows_of_very_different_sizes():
    assert_as_single_fits(lambda y: kf.LeastSquares(PEAK, X, y), moving_peaks(19, np.logspace(-9, 9, 19)[:, None]))


@pytest.mark.parametrize("start", [None, {"a": 1, "w": 50, "p": 0}])
def test_frequencies_that_differ(start):
    rng = np.random.default_rng(0)
    rows = rng.normal(np.sin(rng.uniform(10, 400, (25, 1)) * X + rng.uniform(-3, 3, (25, 1))), 0.1)
    assert_as_single_fits(lambda y: kf.LeastSquares("a*sin(w*x + p)", X, y, 0.1), rows, start=start)


@pytest.mark.parametrize("start", [None, {"n": 100, "m": 0.5, "s": 0.03, "b": 500, "tau": 1}])
@pytest.mark.parametrize("binned", [False, True])
def test_mixtures_that_move(binned, start):
    rng, edges = np.random.default_rng(1), np.linspace(0, 1, 81)
    rows = [np.append(rng.normal(m, 0.02, 150), rng.exponential(0.7, 600) % 1) for m in rng.uniform(0.1, 0.9, 12)]
    if binned:
        counts = np.array([np.histogram(row, edges)[0] for row in rows])
        assert_as_single_fits(lambda counts: kf.Binned(MIXTURE, counts, edges), counts, start=start)
    else:
        assert_as_single_fits(lambda events: kf.Unbinned(MIXTURE, events, range=(0, 1)), rows, start=start)


def test_bad_and_empty_rows_fail_alone():
    rows = moving_peaks(8)
    rows[0, 3], rows[4], rows[5] = np.nan, 0, np.inf
    fits = kf.fit_many(kf.LeastSquares(PEAK, X, rows, 0.05))
    assert faults(fits) == {0: ["bad-data"], 4: ["degenerate"], 5: ["bad-data"]}
    events = [np.empty(0), np.array([1.0]), np.array([1.0, 2.0, 6.0])]
    fits = kf.fit_many(kf.Unbinned("normal(m, s)", events, range=(-np.inf, np.inf)))
    assert faults(fits) == {0: ["bad-data"], 1: ["collapsed"]}
    assert fits.values["m"][2] == pytest.approx(3)


def test_rows_on_a_limit():
    rows = np.random.default_rng(0).normal(np.exp(-X / 0.3), 0.05, (16, len(X)))
    cost_of = lambda y: kf.LeastSquares("a*exp(-x/tau) + c", X, y, 0.05)  # noqa: E731
    assert_as_single_fits(cost_of, rows, limits={"c": (0, None)})
