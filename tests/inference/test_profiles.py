"""Profile intervals, scans and contours, against closed forms and MINOS."""

import numpy as np
import pytest
from iminuit import Minuit
from scipy import optimize, special, stats

import keenfit as kf

MIXTURE = "z*normal(mu, sigma) + (1-z)*exponential(tau)"
TRUTH = {"z": 0.4, "mu": 1.0, "sigma": 0.1, "tau": 1.0}


def codes(result):
    return {finding.code for finding in result.findings}


def minuit_of(function, start, **limits):
    minuit = Minuit(function, **start)
    for name, ends in limits.items():
        minuit.limits[name] = ends
    minuit.tol = 1e-4
    return minuit.migrad().hesse()


def mixture_density(x, z, mu, sigma, tau):
    peak = np.exp(-0.5 * ((x - mu) / sigma) ** 2) / (sigma * np.sqrt(2 * np.pi))
    inside = special.ndtr((2 - mu) / sigma) - special.ndtr(-mu / sigma)
    return z * peak / inside + (1 - z) * np.exp(-x / tau) / (tau * -np.expm1(-2 / tau))


@pytest.fixture(scope="module")
def mixture():
    events = kf.sample(MIXTURE, 300, TRUTH, range=(0, 2), rng=3)
    result = kf.fit(kf.Unbinned(MIXTURE, events, range=(0, 2)), start=TRUTH)

    def cost(z, mu, sigma, tau):
        return -2 * np.log(mixture_density(events, z, mu, sigma, tau)).sum()

    return result, cost, minuit_of(cost, TRUTH, z=(0, 1), sigma=(0.01, 1), tau=(0.05, 100)), events


@pytest.mark.parametrize("cl", [None, 0.5, 0.95])
def test_intervals_are_those_of_minos(mixture, cl):
    result, _, minuit, _ = mixture
    minuit.minos(cl=cl)
    for name in TRUTH:
        ends = minuit.values[name] + np.array([minuit.merrors[name].lower, minuit.merrors[name].upper])
        assert result.interval(name, cl) == pytest.approx(ends, abs=0.01 * np.ptp(ends))


@pytest.mark.usefixtures("without_stand_ins")
def test_an_untraceable_model_and_minimize_give_the_same_intervals(mixture):
    result, cost, _, events = mixture

    def opaque(x, z, mu, sigma, tau):
        return mixture_density(np.array(x), z, mu, sigma, tau)

    limits = {"z": (0, 1), "sigma": (0.01, None), "tau": (0.01, None)}
    others = [
        kf.fit(kf.Unbinned(opaque, events, range=(0, 2)), start=TRUTH, limits=limits),
        kf.minimize(cost, TRUTH, limits=limits),
        kf.minimize(lambda **p: cost(**p) / 2, TRUTH, limits=limits, errordef=0.5),
    ]
    assert "not-compiled" in codes(others[0])
    for other in others:
        for name in TRUTH:
            assert other.interval(name) == pytest.approx(result.interval(name), abs=0.003 * result.errors[name])


def test_a_contour_lies_where_the_profile_rises_by_the_quantile(mixture):
    result, cost, _, _ = mixture
    outline = np.asarray(result.contour("z", "tau", cl=0.8, points=12))
    assert (outline[0] == outline[-1]).all()
    for z, tau in outline[:-1]:
        lowest = optimize.minimize(lambda p, z=z, tau=tau: cost(z, *p, tau), [1, 0.1], method="Nelder-Mead").fun
        assert lowest - result.fmin == pytest.approx(stats.chi2.ppf(0.8, 2), abs=0.02)


def test_a_contour_has_the_extent_of_minuits(mixture):
    result, _, minuit, _ = mixture
    ours, theirs = np.asarray(result.contour("z", "sigma", cl=0.9)), minuit.mncontour("z", "sigma", cl=0.9, size=40)
    for end in (np.min, np.max):
        assert abs(end(ours, axis=0) - end(theirs, axis=0)).max() < 0.01 * np.ptp(theirs, axis=0).min() + 1e-3


def test_a_profile_is_minuits(mixture):
    result, _, minuit, _ = mixture
    points, rise = result.profile("sigma", 9)
    assert rise == pytest.approx(minuit.mnprofile("sigma", grid=points)[1] - minuit.fval, abs=0.01)
    assert rise[[0, -1]] == pytest.approx(9, abs=0.02)


@pytest.mark.parametrize("cl", [0.6827, 0.999, 1 - 1e-9])
def test_a_count_has_its_closed_form_interval(cl):
    result = kf.fit(kf.Binned("n*uniform()", [3], [0, 1]))

    def excess(n):
        return 2 * (n - 3 - 3 * np.log(n / 3)) - stats.chi2.ppf(cl, 1)

    ends = optimize.brentq(excess, 1e-12, 3), optimize.brentq(excess, 3, 100)
    assert result.interval("n", cl) == pytest.approx(ends, rel=3e-3)


def test_an_interval_ends_on_a_limit():
    result = kf.fit(kf.LeastSquares("m", [0, 1, 2, 3], [-0.5] * 4, 2.0), limits={"m": (0, None)})
    assert result.interval("m") == pytest.approx((0, np.sqrt(1.25) - 0.5), abs=1e-4)
    assert "at-limit" in codes(result)


def test_a_fixed_parameter_has_no_width_and_no_profile(mixture):
    result = kf.fit(kf.Unbinned(MIXTURE, mixture[3], range=(0, 2)), start=TRUTH, fixed={"tau": 1.1})
    assert result.interval("tau") == (1.1, 1.1)
    with pytest.raises(kf.InputError, match="fixed"):
        result.profile("tau")


def test_an_interval_is_open_where_the_profile_never_crosses():
    x = np.linspace(0.1, 1, 10)
    y = 3 * x / (2 + x)
    result = kf.fit(kf.LeastSquares("a*x/(k + x)", x, y, 0.2), start={"a": 3, "k": 2})
    line = ((y - x * (x @ y) / (x @ x)) ** 2).sum() / 0.2**2
    assert line < 1  # k → ∞ leaves a line through 0, which fits too
    # The same line is the limit of k → −∞, from where the curve bends the other way.
    (far_below, below), (above, far_above) = result.interval("k").pieces
    assert (far_below, far_above) == (-np.inf, np.inf)
    assert below < -1 < 0 < above
    for end in (below, above):
        shape = x / (end + x)
        assert ((y - shape * (shape @ y) / (shape @ shape)) ** 2).sum() / 0.2**2 == pytest.approx(1, abs=0.01)
    assert "asymmetric" in codes(result)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_nearly_flat_exponential_is_open_towards_flat(sign):
    events = stats.truncexpon.ppf((np.arange(200) + 0.5) / 200, 0.1, scale=10)
    result = kf.fit(kf.Unbinned("exponential(tau)", events if sign > 0 else 1 - events, range=(0, 1)))

    def cost(rate):
        return 2 * (rate * events + np.log(-np.expm1(-rate) / rate)).sum()

    steepest = optimize.brentq(lambda rate: cost(rate) - cost(0.1) - 1, 0.1, 5)
    assert sorted(sign * np.array(result.interval("tau"))) == pytest.approx([1 / steepest, np.inf], rel=2e-3)
    points, rise = result.profile("tau")
    assert rise == pytest.approx([cost(sign / tau) - cost(0.1) for tau in points], abs=0.01, rel=1e-3)
    assert rise.max() < 100


def test_a_parameter_at_infinity_is_bounded_on_one_side():
    x = np.linspace(0, 1, 20)
    y = 1 + 0.02 * x
    result = kf.fit(kf.LeastSquares("a*exp(-x/tau)", x, y, 0.1), start={"a": 1, "tau": 5}, limits={"tau": (0, None)})

    def rise(tau):
        shape = np.exp(-x / tau)
        return (((y - shape * (shape @ y) / (shape @ shape)) ** 2).sum() - ((y - y.mean()) ** 2).sum()) / 0.01

    assert result.interval("tau") == pytest.approx((optimize.brentq(lambda t: rise(t) - 1, 1, 1e3), np.inf), rel=5e-3)


@pytest.mark.parametrize("cl", [0.6827, 0.95])
def test_without_errors_an_interval_is_students(cl):
    x, y = np.arange(6.0), np.random.default_rng(0).normal(np.arange(6.0))
    known = stats.linregress(x, y)
    reach = stats.t.ppf((1 + cl) / 2, 4) * known.stderr
    ends = np.array([known.slope - reach, known.slope + reach])
    assert kf.fit_line(x, y).interval("slope", cl) == pytest.approx(ends)
    cubed = kf.fit(kf.LeastSquares("a + b^3*x", x, y), start={"a": 0, "b": 1})
    assert np.array(cubed.interval("b", cl)) ** 3 == pytest.approx(ends, abs=2e-3)


def test_without_errors_a_contour_follows_f():
    x, y = np.arange(7.0), np.random.default_rng(1).normal(size=7)
    result = kf.fit_line(x, y)
    for a, b in np.asarray(result.contour("intercept", "slope", cl=0.9)):
        ratio = (((y - a - b * x) ** 2).sum() / result.chi2 - 1) * 5 / 2
        assert ratio == pytest.approx(stats.f.ppf(0.9, 2, 5), rel=3e-3)


def test_a_better_minimum_is_reported_and_handed_over():
    def wells(a):
        return 0.5 * (a * a - 1) ** 2 + 0.3 * a

    result = kf.minimize(wells, {"a": 1.0})
    deepest = optimize.minimize_scalar(wells, (-2, -1, 0)).x
    with pytest.raises(kf.FitError, match="better minimum") as caught:
        result.interval("a", cl=0.99)
    assert caught.value.result.values["a"] == pytest.approx(deepest, abs=1e-3)
    with pytest.warns(kf.FitWarning, match="better minimum"):
        result.profile("a", np.linspace(-2, 2, 21))


def test_asymmetric_fires_for_a_few_events_only():
    few, many = (np.random.default_rng(0).exponential(size=size) for size in (6, 2000))
    assert "asymmetric" in codes(kf.fit(kf.Unbinned("decay(tau)", few, range=(0, np.inf))))
    assert not codes(kf.fit(kf.Unbinned("decay(tau)", many, range=(0, np.inf))))


def test_intervals_and_contours_cover():
    rng, x, inside, enclosed = np.random.default_rng(5), np.linspace(0, 3, 6), [], []
    for _ in range(300):
        y = rng.normal(5 * np.exp(-x), 0.3)
        result = kf.fit(kf.LeastSquares("a*exp(-x/tau)", x, y), start={"a": 5, "tau": 1}, search=False)
        low, high = result.interval("tau", 0.9)
        inside.append(low < 1 < high)
        turns = np.unwrap(np.angle((np.asarray(result.contour("a", "tau", points=16)) - [5, 1]) @ [1, 1j]))
        enclosed.append(abs(turns[-1] - turns[0]) > np.pi)
    assert np.mean(inside) == pytest.approx(0.9, abs=0.045)
    assert np.mean(enclosed) == pytest.approx(0.683, abs=0.07)
