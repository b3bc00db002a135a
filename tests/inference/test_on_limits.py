"""Yields and chances that fit to 0, and samples without events: closed forms for all that a result offers."""

import numpy as np
import pytest
from scipy import optimize, stats

import keenfit as kf

MODEL = "s*normal(5, 0.3) + b*uniform()"


def pure_signal(count):
    return kf.fit(kf.Unbinned(MODEL, stats.norm.ppf((np.arange(count) + 0.5) / count, 5, 0.3), range=(0, 10)))


@pytest.mark.parametrize("count", [3, 30, 1000])
def test_a_contour_follows_the_limit_that_its_minimum_is_on(count):
    def rise(s):
        return 2 * (s - count - count * np.log(s / count)) - stats.chi2.ppf(stats.chi2.cdf(1, 1), 2)

    result = pure_signal(count)
    s, b = np.transpose(result.contour("s", "b"))
    ends = optimize.brentq(rise, 1e-3, count), optimize.brentq(rise, count, 9 * count)
    assert (s[b == 0].min(), s[b == 0].max()) == pytest.approx(ends, rel=1e-3)
    assert b.max() > result.interval("b")[1]


def test_a_background_of_0_does_not_inflate_the_error_of_the_signal():
    result = pure_signal(3)
    assert (result.errors["s"], result.errors["b"]) == pytest.approx((3**0.5, result.interval("b")[1]), rel=1e-3)


@pytest.mark.parametrize("trials", [100, 10**4, 10**6])
def test_the_error_of_a_chance_of_0(trials):
    """It is where −2 ln L = −2 n ln(1 − e) has risen by 1."""
    error = kf.fit(kf.Efficiency("e + 0*x", [1.0], [0], [trials])).errors["e"]
    assert error == pytest.approx(-np.expm1(-0.5 / trials))


def test_a_set_whose_background_only_the_null_hypothesis_needs():
    result = kf.fit(kf.Unbinned(MODEL, [np.array([5.1]), np.array([1.0, 2, 8])], range=(0, 10)), shared=["s"])
    assert result.significance("s") == pytest.approx(np.sqrt(2 * np.log(0.5 * stats.norm.pdf(5.1, 5, 0.3) / 0.1)))


def test_an_empty_set_has_the_error_of_an_empty_fit():
    cost = kf.Unbinned("n*normal(m, 0.3)", [np.array([4.8, 5.1, 5.3]), np.array([])], range=(0, 10))
    assert kf.fit(cost, shared=["m"]).errors["n"] == pytest.approx([3**0.5, 0.5])


@pytest.mark.parametrize("binned", [False, True])
def test_weights_with_no_event_under_the_peak(binned):
    """The scaled Poisson distribution, with the weights that the rest has."""
    x, weights, edges = np.array([1, 2, 3, 8, 9.0]), np.array([0.8, 1.1, 1.3, 0.9, 1]), np.linspace(0, 10, 21)
    sums, squares = (np.histogram(x, edges, weights=one)[0] for one in (weights, weights**2))
    cost = (
        kf.Binned(MODEL, sums, edges, variances=squares)
        if binned
        else kf.Unbinned(MODEL, x, range=(0, 10), weights=weights)
    )
    expected = stats.chi2.ppf(0.95, 1) / 2 * squares.sum() / sums.sum()
    assert kf.fit(cost).interval("s", 0.95) == pytest.approx((0, expected), rel=1e-3)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_row_without_events():
    fits = kf.fit_many(kf.Unbinned(MODEL, [np.array([]), np.array([1.0, 5, 8])], range=(0, 10)))
    assert "all valid" in str(fits) and "0 events" in str(fits[0])
    assert fits[0].upper_limit("s").observed == pytest.approx(-np.log(0.05), rel=0.03)
    assert not fits[0].toys(20, rng=0).values["b"].any()
    with pytest.raises(kf.InputError, match="no events"):
        fits[0].goodness(20, rng=0)
