"""Findings fire when they should, and only then."""

import numpy as np
import pytest
from scipy import stats

import keenfit as kf

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::keenfit.FitWarning")
X = np.linspace(0, 4, 40)
DECAY = "a*exp(-x/tau)"
ALARMS = {"poor-fit", "too-good", "curvature", "outlier", "leverage"}


def found(result):
    return {finding.code: finding for finding in result.findings}


def noisy(values, seed=0):
    return np.random.default_rng(seed).normal(values, 0.1)


@pytest.mark.parametrize("yerr", [0.1, None])
def test_a_missing_term_is_curvature(yerr):
    result = kf.fit(kf.LeastSquares(DECAY, X, noisy(5 * np.exp(-X / 0.7) + 0.8), yerr))
    assert "curvature" in found(result)
    assert "curvature" in [text.get_text() for text in result.plot().get_legend().get_texts()]


@pytest.mark.parametrize("yerr", [0.1, None])
def test_an_outlier_is_named_by_its_index_as_given(yerr):
    y = np.ma.array(noisy(5 * np.exp(-X)) + (np.arange(40) == 22), mask=np.arange(40) == 3)
    result = kf.fit(kf.LeastSquares(DECAY, X, y, yerr))
    assert found(result)["outlier"].points == (22,)
    assert "curvature" not in found(result)
    assert [X[22]] in [list(line.get_xdata()) for line in result.plot().lines]


def test_a_lone_far_point_has_leverage():
    x = np.append(X / 100, 9)
    assert found(kf.fit_line(x, noisy(x), 0.1))["leverage"].points == (40,)


def test_in_a_sum_a_finding_names_its_part():
    good, bad = (kf.LeastSquares("a*x", X, noisy(X, k) + k * (np.arange(40) == 7), 0.1) for k in (0, 2))
    result = kf.fit(kf.Constraint("a", 1, 1) + good + bad)
    assert found(result)["outlier"].part == 1
    assert [len(ax.get_legend().get_texts()) for ax in result.plot()] == [2, 3]


def test_both_tails_of_chi2():
    with pytest.warns(kf.FitWarning, match="does not describe"):
        kf.fit_line(X, noisy(X), 0.05)
    assert "too-good" in found(kf.fit_line(X, noisy(X), 0.3))


@pytest.mark.parametrize("yerr", [0.1, None])
def test_sound_curves_stay_quiet(yerr):
    results = (
        kf.fit(kf.LeastSquares(DECAY, X, noisy(5 * np.exp(-X), k), yerr), start={"a": 5, "tau": 1}) for k in range(300)
    )
    assert np.mean([bool(ALARMS & set(found(result))) for result in results]) < 0.04


@pytest.mark.parametrize("mean", [0.3, 1, 5])
def test_the_p_value_of_sparse_bins_is_uniform(mean):
    rows, edges = np.random.default_rng(1).poisson(mean, (200, 500)), np.arange(501)
    chances = [
        kf.fit(kf.Binned("n*exponential(tau)", counts, edges), start={"n": 500 * mean, "tau": 1e4}).pvalue
        for counts in rows
    ]
    assert stats.kstest(chances, "uniform").statistic < 0.15


@pytest.mark.parametrize("mean", [0.02, 0.1])
def test_nearly_empty_histograms_are_not_called_poor(mean):
    rows, edges = np.random.default_rng(2).poisson(mean, (200, 500)), np.arange(501)
    results = [kf.fit(kf.Binned("n*exponential(tau)", row, edges), start={"n": 500 * mean, "tau": 1e4}) for row in rows]
    assert np.mean([result.pvalue < 0.05 for result in results]) < 0.09
    assert np.mean([bool(ALARMS & set(found(result))) for result in results]) < 0.02


def is_called_curved(model, points, y, yerr, start=None):
    result = kf.fit(kf.LeastSquares(model, points, y, yerr), start=start)
    return "curvature" in [finding.code for finding in result.findings]


@pytest.mark.parametrize(("span", "yerr", "jitter"), [(6.28, 0.03, 0), (1.0, None, 0), (6.28, None, 0.003)])
@pytest.mark.parametrize(("stretch", "tilt"), [(0, 0), (0.05, 0), (0.05, np.pi / 4)])
@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
def test_an_implicit_circle_is_questioned_only_if_it_is_none(span, yerr, jitter, stretch, tilt):
    alarms = 0
    for rng in map(np.random.default_rng, range(8)):
        angles = rng.uniform(0, 6.28 if stretch else span, 50)
        ring = (2 + 2 * stretch * np.cos(2 * (angles - tilt))) * np.exp(1j * angles)
        points = {"u": rng.normal(7 + ring.real, 0.03), "v": rng.normal(ring.imag, 0.03)}
        start = {"u0": 7, "v0": 0, "r": 2}
        alarms += is_called_curved("hypot(u - u0, v - v0) - r", points, rng.normal(0, jitter, 50), yerr, start)
    assert alarms == (8 if stretch else 0)


@pytest.mark.parametrize("interaction", [0, 0.2])
def test_a_missing_product_of_two_variables(interaction):
    rng = np.random.default_rng(5)
    u, v = rng.uniform(-1, 1, (2, 60))
    y = rng.normal(u + interaction * u * v, 0.05)
    assert is_called_curved("a + b*u + c*v", {"u": u, "v": v}, y, None) == bool(interaction)
