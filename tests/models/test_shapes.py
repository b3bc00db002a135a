"""Every shape against SciPy or mpmath, against its own integral and sampler, and in toys."""

import math
import pickle
from itertools import pairwise
from typing import Any, NamedTuple

import mpmath as mp
import numpy as np
import pytest
from lmfit import lineshapes
from scipy import integrate, special, stats

import keenfit as kf
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.scaling import split_exponent
from keenfit.engine.runtime.kernel import Inputs, Run, compile_kernel
from keenfit.models import shapes
from keenfit.models.formula import parse
from keenfit.models.model import model_of
from keenfit.models.normalisation.projection import project
from keenfit.models.normalisation.refinement import refine
from keenfit.models.prediction import Prediction

EDGES, COUNTS = [0, 1, 2.5, 3, 6], [5, 30, 2, 13]


class Case(NamedTuple):
    """``log`` is the reference's logarithm. With ``whole`` it has an area of 1 on the whole line, else on the range."""

    values: dict[str, float]
    range: tuple[float, float]
    log: Any
    tails: tuple[float, ...] = ()
    kinks: tuple[float, ...] = ()
    whole: bool = True


def crystal(x, mu, sigma, alpha, n):
    return stats.crystalball.logpdf(x, alpha, n, mu, sigma)


def double_crystal(x, mu, sigma, a1, n1, a2, n2):
    z = (np.asarray(x) - mu) / sigma
    low, high = (crystal(s * z, 0, 1, a, n) - crystal(0, 0, 1, a, n) for s, a, n in ((1, a1, n1), (-1, a2, n2)))
    area = sum(math.exp(-crystal(0, 0, 1, a, n)) for a, n in ((a1, n1), (a2, n2))) - math.sqrt(2 * math.pi)
    return np.where(z < 0, low, high) - math.log(sigma * area)


def bifurcated(x, mu, low, high):
    sigma = np.where(x < mu, low, high)
    return stats.norm.logpdf(x, mu, sigma) + np.log(2 * sigma / (low + high))


def landau(x, mu, sigma):
    return stats.landau.logpdf(x, mu + sigma * math.log(math.pi / 2), sigma * math.pi / 2)


def bernstein(x, *c):
    return np.log(sum(weight * stats.binom.pmf(k, 2, x / 4) for k, weight in enumerate((1, *c))) * 3 / 4 / (1 + sum(c)))


def oscillating(x, tau, dm, c, s):
    return np.log((1 + c * np.cos(dm * x) + s * np.sin(dm * x)) / tau) - x / tau


def hypatia(x, mu, sigma, lam, zeta, beta, a_low, n_low, a_high, n_high):
    """The core is SciPy's generalised hyperbolic distribution with a standard deviation of sigma, tilted."""
    delta = sigma / stats.genhyperbolic.std(lam, zeta, 0)

    def core(d):
        return stats.genhyperbolic.logpdf(d, lam, zeta, 0, 0, delta) + beta * d

    def whole(d):
        log = core(d)
        for end, n in ((-a_low * sigma, n_low), (a_high * sigma, n_high)):
            slope = (8 * (core(end + 1e-3) - core(end - 1e-3)) - core(end + 2e-3) + core(end - 2e-3)) / 12e-3
            log = np.where(d / end > 1, core(end) - n * np.log1p(abs(slope * (d - end)) / n), log)
        return log

    ends = [-4 - mu, -a_low * sigma, a_high * sigma, 6 - mu]
    area = sum(integrate.fixed_quad(lambda d: np.exp(whole(d)), a, b, n=60)[0] for a, b in pairwise(ends))
    return whole(np.asarray(x) - mu) - math.log(area)


def doniach(x, *shape):
    def plain(x):
        return lineshapes.doniach(np.asarray(x, float), 1, *shape)

    return np.log(plain(x) / integrate.quad(plain, -4, 4, epsabs=0, epsrel=1e-13)[0])


CASES = {
    "normal": Case({"mu": 1, "sigma": 0.5}, (-1, 2.5), stats.norm.logpdf, (-40, 60)),
    "cauchy": Case({"mu": 1, "gamma": 0.5}, (-4, 5), stats.cauchy.logpdf, (-1e6, 1e9)),
    "decay": Case({"tau": 2}, (0, 9), lambda x, tau: stats.expon.logpdf(x, 0, tau), (5000,)),
    "exponential": Case({"tau": 2}, (1, 5), lambda x, t: stats.truncexpon.logpdf(x, 4 / t, 1, t), whole=False),
    "uniform": Case({}, (1, 5), lambda x: stats.uniform.logpdf(x, 1, 4), whole=False),
    "voigt": Case(
        {"mu": 91, "sigma": 1.5, "gamma": 1.2},
        (70, 110),
        lambda x, mu, sigma, gamma: np.log(special.voigt_profile(x - mu, sigma, gamma)),
        (-1e4, 1e8),
    ),
    "pseudo_voigt": Case(
        {"mu": 1, "fwhm": 0.8, "eta": 0.3},
        (-3, 4),
        lambda x, mu, fwhm, eta: np.log(lineshapes.pvoigt(np.asarray(x, float), 1, mu, fwhm / 2, eta)),
        (-1e4, 1e6),
    ),
    "doniach_sunjic": Case({"mu": 1, "gamma": 0.4, "alpha": 0.15}, (-4, 4), doniach, whole=False),
    "crystal_ball": Case({"mu": 3, "sigma": 0.2, "alpha": 1, "n": 3}, (0, 4), crystal, (-1e6, 9), (2.8,)),
    "double_crystal_ball": Case(
        {"mu": 3, "sigma": 0.2, "a1": 1, "n1": 3, "a2": 1.4, "n2": 2.5},
        (0, 6),
        double_crystal,
        (-1e6, 1e5),
        (2.8, 3.28),
    ),
    "relativistic_breit_wigner": Case(
        {"mass": 91, "width": 2.5},
        (60, 120),
        lambda x, mass, width: stats.rel_breitwigner.logpdf(x, mass / width, 0, width),
        (0.01, 800, 1e3, 1e7),
    ),
    "bifurcated_normal": Case({"mu": 1, "low": 0.5, "high": 1.2}, (-1, 4), bifurcated, (-40, 80), (1,)),
    "exponnorm": Case(
        {"mu": 1, "sigma": 0.3, "tau": 1.2},
        (0, 7),
        lambda x, mu, sigma, tau: stats.exponnorm.logpdf(x, tau / sigma, mu, sigma),
        (-20, 3000),
    ),
    "student_t": Case(
        {"mu": 1, "sigma": 0.5, "nu": 3}, (-7, 8), lambda x, mu, s, nu: stats.t.logpdf(x, nu, mu, s), (-1e6, 1e9)
    ),
    "johnson_su": Case(
        {"mu": 1, "sigma": 0.5, "gamma": 0.5, "delta": 1.1},
        (-7, 5),
        lambda x, mu, sigma, gamma, delta: stats.johnsonsu.logpdf(x, gamma, delta, mu, sigma),
        (-1e6, 1e9),
    ),
    "landau": Case({"mu": 5, "sigma": 0.8}, (2, 30), landau, (0.5, 1e3, 1e9)),
    "lognormal": Case(
        {"median": 300, "sigma": 0.5}, (0, 1500), lambda x, m, s: stats.lognorm.logpdf(x, s, 0, m), (1e-9, 1e14)
    ),
    "gamma_dist": Case({"k": 2.5, "theta": 2}, (0, 20), lambda x, k, t: stats.gamma.logpdf(x, k, 0, t), (1e-30, 4000)),
    "weibull": Case({"k": 1.7, "scale": 2}, (0, 6), lambda x, k, s: stats.weibull_min.logpdf(x, k, 0, s), (1e-30, 200)),
    "power_law": Case({"index": 2.7}, (2, 50), lambda x, i: stats.truncpareto.logpdf(x, i - 1, 25, 0, 2), whole=False),
    "argus": Case(
        {"endpoint": 5.29, "c": -4},
        (2, 5.25),
        lambda x, end, c: stats.argus.logpdf(x, math.sqrt(-2 * c), 0, end),
        (0.02, 5.289),
    ),
    "chebyshev": Case(
        {"c1": -0.4, "c2": 0.2},
        (0, 4),
        lambda x, *c: np.log(np.polynomial.Chebyshev([1, *c], [0, 4])(x) / (4 - 4 * c[1] / 3)),
        whole=False,
    ),
    "bernstein": Case({"c1": 2, "c2": 0.5}, (0, 4), bernstein, whole=False),
    "histogram": Case({}, (0.5, 5), stats.rv_histogram((COUNTS, EDGES), density=False).logpdf, (), (1, 2.5, 3)),
    "interpolated": Case(
        {}, (0.5, 5), lambda x: np.log(np.interp(x, EDGES, [1, *COUNTS]) / 59.75), (), (1, 2.5, 3), False
    ),
    "oscillating_decay": Case({"tau": 1.5, "dm": 3, "c": 0.4, "s": -0.3}, (0, 9), oscillating, whole=False),
}
every_shape = pytest.mark.parametrize("name", CASES)


def formula(name):
    tables = {"histogram": f"{COUNTS}, {EDGES}", "interpolated": f"{EDGES}, {[1, *COUNTS]}"}
    return f"{name}({tables.get(name, ', '.join(CASES[name].values))})"


def prediction_of(text, kind, *intervals):
    return Prediction(model_of(text, None), kind, (intervals,))


def log_jets(prediction, theta, x):
    """The logarithm with its gradient and Hessian, by the compiled kernel."""
    d, count, log = Derivatives(), len(theta), split_exponent(prediction.graph()).log()
    first = d.gradient(log, count)
    outputs = (log, *first, *(second for slope in first for second in d.gradient(slope, count)))
    inputs = Inputs({"x0": np.array(x, float)}, prediction.scalars, prediction.grids)
    out = Run(compile_kernel(outputs, per_point=True), inputs, count)(np.array([theta], float), np.zeros(1, int))[0][0]
    return out[0], out[1 : 1 + count], out[1 + count :].reshape(count, count, len(x))


def reference_mass(case, low, high):
    cuts = [low, *(kink for kink in case.kinks if low < kink < high), high]
    density = lambda x: math.exp(case.log(x, *case.values.values()))  # noqa: E731
    return sum(integrate.quad(density, a, b, epsabs=0, epsrel=1e-12, limit=200)[0] for a, b in pairwise(cuts))


def test_every_shape_has_a_case():
    assert (
        {*CASES, "density", "convolve", "hypatia", "kde", "morph", "peaks", "baseline"}
        == set(shapes.__all__)
        <= set(kf.__all__)
    )


@pytest.mark.parametrize("zeta", [0, 0.7])
def test_hypatia(zeta):
    values = {"mu": 1, "sigma": 0.8, "lam": -2.2, "zeta": zeta, "beta": 0.1, "a1": 1.5, "n1": 2, "a2": 2, "n2": 3}
    x, theta = np.linspace(-4, 6, 41), np.array(list(values.values()), float)
    density = refine(prediction_of(f"hypatia({', '.join(values)})", "density", (-4.0, 6.0)), theta)
    value, gradient, _ = log_jets(density, theta, x)
    if zeta:
        assert value == pytest.approx(hypatia(x, *theta), abs=1e-8)
    else:
        core = (x > -0.2) & (x < 2.6)
        assert np.ptp((value - stats.t.logpdf(x, 4.4, 1, 0.8 / 4.4**0.5) - 0.1 * x)[core]) < 1e-12
    for k in np.flatnonzero(theta):
        up, down = (log_jets(density, theta + side * 1e-5 * np.eye(9)[k], x)[0] for side in (1, -1))
        assert gradient[k] == pytest.approx((up - down) / 2e-5, abs=1e-4)


@every_shape
def test_density_with_its_tails(name):
    case = CASES[name]
    x, theta = np.append(np.linspace(*case.range, 41)[1:-1], case.tails), list(case.values.values())
    curve = prediction_of(formula(name), "curve", case.range)
    expected = case.log(x, *theta)
    assert log_jets(curve, theta, x)[0] == pytest.approx(expected, rel=1e-11, abs=1e-11)
    assert curve.evaluate([curve.graph()], theta, {"x0": x})[0] == pytest.approx(np.exp(expected), rel=1e-9, abs=1e-300)


@every_shape
def test_derivatives_of_the_normalised_density(name):
    case = CASES[name]
    x, theta = np.linspace(*case.range, 14)[1:-1] + 1e-3, np.array(list(case.values.values()), float)
    density = refine(prediction_of(formula(name), "density", case.range), theta)
    value, gradient, hessian = log_jets(density, theta, x)
    assert value == pytest.approx(case.log(x, *theta) - math.log(reference_mass(case, *case.range)), abs=1e-8)
    for k, step in enumerate(1e-6 * np.eye(len(theta))):
        up, down = log_jets(density, theta + step, x), log_jets(density, theta - step, x)
        assert gradient[k] == pytest.approx((up[0] - down[0]) / 2e-6, rel=1e-6, abs=1e-7)
        assert hessian[k] == pytest.approx((up[1] - down[1]) / 2e-6, rel=1e-5, abs=1e-6)


@every_shape
def test_integral_over_bins_sidebands_and_tails(name):
    case = CASES[name]
    theta, edges = np.array(list(case.values.values()), float), np.linspace(*case.range, 8)
    masses = np.array([reference_mass(case, a, b) for a, b in pairwise(edges)])
    sides = refine(prediction_of(formula(name), "density", tuple(edges[[0, 2]]), tuple(edges[[5, 7]])), theta)
    shares = project(sides, theta, 0, edges[:-1], edges[1:])[0]
    assert shares == pytest.approx(masses / masses[[0, 1, 5, 6]].sum(), rel=1e-8)
    for tail in case.tails:
        # A range far out, across which the density changes by a modest factor.
        slope = abs(case.log(tail * (1 + 1e-7), *theta) - case.log(tail, *theta)) / 1e-7
        ends = sorted([tail, tail * (1 - min(0.1, 1 / slope))])
        height = case.log(tail, *theta)
        mass = integrate.fixed_quad(lambda x: np.exp(case.log(x, *theta) - height), *ends, n=40)[0]  # noqa: B023
        far = refine(prediction_of(formula(name), "density", tuple(ends)), theta)
        assert log_jets(far, theta, [tail])[0] == pytest.approx(-math.log(mass), abs=1e-8), tail


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.whole])
def test_infinite_ranges(name):
    case = CASES[name]
    theta, middle = np.array(list(case.values.values()), float), sum(case.range) / 2
    shares = []
    for ends in ((-math.inf, math.inf), (-math.inf, middle), (middle, math.inf)):
        density = refine(prediction_of(formula(name), "density", ends), theta)
        shares.append(math.exp(case.log(middle, *theta) - log_jets(density, theta, [middle])[0][0]))
    assert (shares[0], shares[1] + shares[2]) == pytest.approx((1, 1), rel=1e-8)


@every_shape
def test_sampler(name):
    case = CASES[name]
    events = kf.sample(formula(name), 200_000, case.values, range=case.range, rng=1)
    edges = np.quantile(events[:1000], np.linspace(0, 1, 16))
    edges[[0, -1]] = case.range
    masses = np.array([reference_mass(case, a, b) for a, b in pairwise(edges)])
    assert stats.chisquare(np.histogram(events, edges)[0], masses / masses.sum() * len(events)).pvalue > 1e-3


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.values])
@pytest.mark.long
def test_fit_without_starts_and_unit_pulls(name):
    case = CASES[name]
    events = kf.sample(formula(name), 10_000, case.values, range=case.range, rng=2)
    result = kf.fit(kf.Unbinned(formula(name), events, range=case.range))
    toys = result.toys(120, rng=3)
    assert toys.valid.mean() > 0.97
    for key, truth in case.values.items():
        assert abs(result.values[key] - truth) < 4 * result.errors[key]
        pulls = toys.pulls[key][toys.valid]
        assert abs(pulls.mean()) < 0.35
        assert 0.78 < pulls.std() < 1.25


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.values])
def test_line_shape_has_its_area_as_coefficient(name):
    case = CASES[name]
    x = np.linspace(*case.range, 300)
    y = 40 * np.exp(case.log(x, *case.values.values()))
    result = kf.fit(kf.LeastSquares(f"area*{formula(name)}", x, y, 0.002 * y.max()))
    assert dict(result.values) == pytest.approx({"area": 40, **case.values}, rel=1e-4)


@every_shape
def test_prints_and_pickles(name):
    node = parse(formula(name))[0]
    assert repr(kf.Expression(node)) == formula(name)
    assert pickle.loads(pickle.dumps(node)) is node
    assert (
        parse(model_of(formula(name), ["m"]).written())[0]
        is parse(formula(name)[:-1].replace("()", "(") + (", " if name != "uniform" else "") + "of=m)")[0]
    )


@pytest.mark.parametrize("sigma", [0, 1e-9, 1e-3, 0.11, 1])
@pytest.mark.parametrize("gamma", [0, 1e-20, 1e-6, 0.3, 1, 9])
@pytest.mark.long
def test_voigt_as_a_width_vanishes(sigma, gamma):
    if not sigma * gamma and sigma + gamma < 0.1:
        sigma = 2.0 if gamma == 0 else sigma  # a spike of no width has no value
    x = np.array([0, 0.3, -1.1, 2.7, 6, -9.1, 9.3, 14, 30]) * max(sigma, gamma)

    def exact(x, mu, s, g):
        if s == 0:
            return mp.log(g / mp.pi / ((x - mu) ** 2 + g * g))
        z = (x - mu + 1j * g) / (abs(s) * mp.sqrt(2))
        return mp.log((mp.exp(-z * z) * mp.erfc(-1j * z)).real / (abs(s) * mp.sqrt(2 * mp.pi)))

    x, unit = x if gamma else x[:-2], max(sigma, gamma)
    curve = prediction_of("voigt(mu, sigma, gamma)", "curve", (-1, 1))
    value, gradient, hessian = log_jets(curve, [0, sigma, gamma], x)
    with mp.workdps(400 if sigma < 1e-6 else 200):
        step, theta = mp.mpf(10) ** -45, mp.matrix([0, sigma, gamma])
        steps = [step * mp.eye(3)[:, k] for k in range(3)]
        for at, point in enumerate(x):
            f = lambda shift: exact(mp.mpf(point), *(theta + shift))  # noqa: B023, E731
            assert value[at] == pytest.approx(float(f(0 * theta)), abs=1e-13, rel=1e-13)
            for i, a in enumerate(steps):
                slope = float((f(a) - f(-a)) / (2 * step))
                assert gradient[i, at] == pytest.approx(slope, rel=1e-9, abs=1e-12 / unit)
                for j, b in enumerate(steps[: i + 1]):
                    bend = float((f(a + b) - f(a - b) - f(b - a) + f(-a - b)) / (4 * step**2))
                    cancelled = 1e-9 * abs(gradient[i, at] * gradient[j, at])  # in the derivative of a logarithm
                    assert hessian[i, j, at] == pytest.approx(bend, rel=1e-6, abs=1e-9 / unit**2 + cancelled)


@pytest.mark.parametrize(
    ("truth", "model", "name"),
    [
        ("density(where(x < -1, exp(0.5 - (-x)^1.1), exp(-x^2/2)))", "crystal_ball(mu, sigma, alpha, n)", "n"),
        ("density(exp(-abs(x)^2.3))", "student_t(mu, sigma, nu)", "nu"),
    ],
)
@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
def test_infinite_index_is_a_valid_limit(truth, model, name):
    result = kf.fit(kf.Unbinned(model, kf.sample(truth, 20_000, {}, range=(-9, 5), rng=1), range=(-9, 5)))
    assert result.values[name] == math.inf
    assert "at-limit" in [finding.code for finding in result.findings]


@pytest.mark.parametrize("n", [0.5, 1, 1 + 1e-9, 1e3, 1e12])
def test_crystal_ball_integral_for_any_index(n):
    density = prediction_of("crystal_ball(mu, sigma, alpha, n)", "density", (-30, 3))
    with mp.workdps(40):
        tail = mp.quad(lambda d: (1 + d / n) ** -n, [0, 1, 5, 29]) * mp.exp(-0.5)
        expected = -mp.log(tail + mp.quad(lambda z: mp.exp(-z * z / 2), [-1, 3]))
    assert log_jets(density, [0, 1, 1, n], [0])[0][0] == pytest.approx(float(expected), abs=1e-13)


@pytest.mark.parametrize("k", [0.05, 0.5, 1, 7, 300, 1e4])
def test_gamma_integral_for_any_order(k):
    edges = np.append(0, stats.gamma.ppf([1e-9, 0.01, 0.3, 0.5, 0.9, 1 - 1e-6], k))
    density = prediction_of("gamma_dist(k, theta)", "density", (0, math.inf))
    shares = density.evaluate([density.in_bins()], [k, 1], {"low0": edges[:-1], "high0": edges[1:]})[0]
    assert shares == pytest.approx(np.diff(stats.gamma.cdf(edges, k)), rel=1e-9, abs=0)


def test_histogram_in_its_three_forms_and_beside_a_shape():
    import hist

    simulated = np.random.default_rng(1).beta(2, 5, 100_000)
    counts, edges = pair = np.histogram(simulated, 40, (0, 1))
    template = kf.histogram(pair)
    assert kf.histogram(counts, edges).node is template.node
    assert kf.histogram(hist.Hist.new.Var(edges).Double().fill(simulated)).node is template.node
    ns, nb, mu, sigma = kf.parameters("ns nb mu sigma")
    model, truth = ns * kf.normal(mu, sigma) + nb * template, {"ns": 1000, "nb": 9000, "mu": 0.6, "sigma": 0.03}
    result = kf.fit(kf.Unbinned(model, kf.sample(model, 10_000, truth, range=(0, 1), rng=2), range=(0, 1)))
    assert all(abs(result.values[key] - value) < 3.5 * result.errors[key] for key, value in truth.items())


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (([1, 2], [0, 1]), "needs 3 edges"),
        (([1, -2], [0, 1, 2]), "negative at index 1"),
        (([1, np.nan], [0, 1, 2]), "not finite at index 1"),
        (([1, 2], [0, 1, 1]), "must increase"),
        (([0, 0], [0, 1, 2]), "all 0"),
        (([1, 2, 3],), "needs counts and edges"),
        ((["a"], [0, 1]), "'a' at index 0, which is not a number"),
        (([[1]], [0, 1]), "flat"),
        ((np.ones(10_001), np.arange(10_002)), "at most"),
    ],
)
def test_bad_histograms(args, cause):
    with pytest.raises(kf.InputError, match=cause):
        kf.histogram(*args)
