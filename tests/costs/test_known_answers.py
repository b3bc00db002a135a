"""Each cost against a closed form or a peer."""

import mpmath as mp
import numpy as np
import pytest
from iminuit import Minuit, cost
from scipy import stats

import keenfit as kf

RNG = np.random.default_rng(7)
EVENTS = np.append(RNG.normal(1, 0.1, 300), RNG.exponential(size=500))
EVENTS = EVENTS[EVENTS < 2]
START = {"z": 0.4, "mu": 1.0, "sigma": 0.15, "tau": 1.0}


def mixture(method):
    def model(x, z, mu, sigma, tau):
        peak = getattr(stats.truncnorm, method)(x, -mu / sigma, (2 - mu) / sigma, mu, sigma)
        return z * peak + (1 - z) * getattr(stats.truncexpon, method)(x, 2 / tau, 0, tau)

    return model


def assert_agrees(result, peer):
    minuit = Minuit(peer, **START)
    minuit.limits, minuit.tol, minuit.strategy = [(0, 1), (0, 2), (0.01, 1), (0.1, 9)], 1e-5, 2
    minuit.migrad().hesse()
    for name in START:
        assert result.values[name] == pytest.approx(minuit.values[name], abs=1e-3 * minuit.errors[name])
        assert result.errors[name] == pytest.approx(minuit.errors[name], rel=2e-3)
    assert result.fmin == pytest.approx(minuit.fval, abs=1e-5)


def test_line_far_from_the_origin_against_exact_arithmetic():
    x, yerr = 4e11 + np.arange(30.0), RNG.uniform(0.5, 2, 30)
    y = RNG.normal(1e6 + 0.5 * (x - x[0]), yerr)
    result = kf.fit_line(x, y, yerr)
    with mp.workdps(60):
        design = mp.matrix([[1 / mp.mpf(e), mp.mpf(v) / e] for v, e in zip(x, yerr, strict=True)])
        scaled = mp.matrix([mp.mpf(v) / e for v, e in zip(y, yerr, strict=True)])
        covariance = (design.T * design) ** -1
        values = covariance * design.T * scaled
        chi2, point = float(mp.norm(design * values - scaled) ** 2), mp.matrix([1, x[3]])
        band = float(mp.sqrt((point.T * covariance * point)[0]))
    assert list(result.values.values()) == pytest.approx([float(v) for v in values], rel=1e-9)
    np.testing.assert_allclose(result.covariance, np.array(covariance.tolist(), dtype=float), rtol=1e-12)
    assert (result.chi2, result.ndof) == (pytest.approx(chi2, rel=1e-8), 28)
    assert result.pvalue == pytest.approx(stats.chi2.sf(chi2, 28), rel=1e-7)
    assert result.band(x[3]) == pytest.approx(band, rel=1e-4)


def test_line_without_errors_against_linregress():
    x = np.linspace(0, 1, 15)
    y = RNG.normal(1 + 2 * x, 0.1)
    result, want = kf.fit_line(x, y), stats.linregress(x, y)
    assert (result.values["slope"], result.errors["slope"]) == pytest.approx((want.slope, want.stderr))
    assert result.errors["intercept"] == pytest.approx(want.intercept_stderr)
    assert result.pvalue is None


def test_lifetime_is_the_mean():
    times = RNG.exponential(2e-6, 400)
    result = kf.fit(kf.Unbinned("n*decay(tau)", times, range=(0, np.inf)))
    assert result.values == pytest.approx({"n": 400, "tau": times.mean()}, rel=1e-7)
    assert result.errors == pytest.approx({"n": 20, "tau": times.mean() / 20}, rel=1e-3)


@pytest.mark.parametrize("model", ["z*normal(mu, sigma) + (1-z)*exponential(tau)", mixture("pdf")])
@pytest.mark.usefixtures("both_ways")
def test_unbinned_against_iminuit(model):
    result = kf.fit(kf.Unbinned(model, EVENTS, range=(0, 2)), start=START)
    assert_agrees(result, cost.UnbinnedNLL(EVENTS, mixture("pdf")))


@pytest.mark.parametrize(
    ("model", "cdf"),
    [("z*normal(mu, sigma) + (1-z)*exponential(tau)", False), (mixture("pdf"), False), (mixture("cdf"), True)],
)
@pytest.mark.usefixtures("both_ways")
def test_uneven_bins_against_iminuit(model, cdf):
    counts, edges = np.histogram(EVENTS, [0, 0.1, 0.3, 0.6, 0.8, 0.95, 1, 1.15, 1.4, 2])
    result = kf.fit(kf.Binned(model, counts, edges, cdf=cdf), start=START)
    assert_agrees(result, cost.BinnedNLL(counts, edges, mixture("cdf")))
    assert result.ndof == 9 - 1 - 4


def test_bins_outside_the_range_are_left_out():
    counts, edges = np.histogram(RNG.uniform(0, 2, 500), 20, (0, 2))
    result = kf.fit(kf.Binned("n*uniform()", counts, edges, range=[(0.1, 0.7), (1.3, 2)]))
    assert result.values["n"] == pytest.approx(counts[1:7].sum() + counts[13:].sum())
    assert result.ndof == 12


def test_counts_beyond_the_precision_of_their_logarithm():
    edges = np.linspace(-3, 3, 13)
    counts = np.rint(1e17 * np.diff(stats.norm.cdf(edges, 0.1, 0.9)))
    result = kf.fit(kf.Binned("n*normal(mu, s)", counts, edges))
    assert result.values["mu"] == pytest.approx(0.1, abs=1e-3 * result.errors["mu"])
    assert result.chi2 < 1e-6


def test_many_parameters_give_the_same_answer_as_few():
    """Beyond a dozen or so, the products of derivatives leave the kernel."""
    edges = np.linspace(0, 2, 17)
    model = " + ".join(f"n{k}*density(where((x >= {edges[k]}) & (x < {edges[k + 1]}), 1, 0))" for k in range(16))
    result, counts = kf.fit(kf.Unbinned(model, EVENTS, range=(0, 2))), np.histogram(EVENTS, edges)[0]
    assert list(result.values.values()) == pytest.approx(counts, rel=1e-6)
    assert list(result.errors.values()) == pytest.approx(np.sqrt(counts), rel=1e-3)


@pytest.mark.parametrize("cl", [None, 0.9])
def test_poisson_interval_has_the_right_tails(cl):
    counts, tail = np.array([0, 1, 5, 1000]), (1 - (cl or 0.6826894921370859)) / 2
    low, high = kf.poisson_interval(counts, cl)
    assert stats.poisson.cdf(counts, high) == pytest.approx([tail] * 4)
    assert stats.poisson.sf(counts[1:] - 1, low[1:]) == pytest.approx([tail] * 3)
    assert low[0] == 0
