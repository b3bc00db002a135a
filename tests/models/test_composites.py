"""Convolutions, several dimensions, per-event resolutions, sidebands and large models."""

import numpy as np
import pytest
from iminuit import Minuit
from scipy import integrate, special, stats

import keenfit as kf

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def curve_of(model, x, values):
    return kf.simulate(model, x, values, 0.0)


def assert_as_minuit(result, minus_two_log):
    minuit = Minuit(lambda *values: minus_two_log(*values), *result.values.values(), name=result.names)
    minuit.errors, minuit.tol, minuit.strategy = list(result.errors.values()), 1e-4, 2
    minuit.migrad().hesse()
    for name in result.names:
        assert result.values[name] == pytest.approx(minuit.values[name], abs=0.01 * minuit.errors[name])
        assert result.errors[name] == pytest.approx(minuit.errors[name], rel=0.01)


def assert_unit_pulls(result, count=300):
    toys = result.toys(count, rng=1)
    assert toys.valid.mean() > 0.98
    for pulls in toys.pulls.values():
        assert abs(np.nanmean(pulls)) < 0.25
        assert np.nanstd(pulls) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    ("model", "truth", "resolution"),
    [
        ("convolve(normal(1, a), normal(0.2, 0.3))", stats.norm(1, 0.5).pdf, stats.norm(0.2, 0.3).pdf),
        ("convolve(cauchy(1, a), normal(0, 0.3))", stats.cauchy(1, 0.5).pdf, stats.norm(0, 0.3).pdf),
        ("convolve(decay(a), normal(0.1, 0.3))", stats.expon(0, 0.5).pdf, stats.norm(0.1, 0.3).pdf),
        ("convolve(decay(a), cauchy(0, 0.01))", stats.expon(0, 0.5).pdf, stats.cauchy(0, 0.01).pdf),
        ("convolve(lognormal(1, a), normal(0, 0.05))", stats.lognorm(0.5).pdf, stats.norm(0, 0.05).pdf),
        (
            "convolve(normal(1, 0.01), crystal_ball(0, a, 1, 4))",
            stats.norm(1, 0.01).pdf,
            stats.crystalball(1, 4, 0, 0.5).pdf,
        ),
        (
            "convolve(decay(a), 0.7*normal(0, 0.1) + 0.3*normal(0.1, 0.4))",
            stats.expon(0, 0.5).pdf,
            lambda x: 0.7 * stats.norm.pdf(x, 0, 0.1) + 0.3 * stats.norm.pdf(x, 0.1, 0.4),
        ),
        ("convolve(normal(1, a), density(abs(x) < 0.25))", stats.norm(1, 0.5).pdf, stats.uniform(-0.25, 0.5).pdf),
        (
            "convolve(normal(1, a), density(maximum(1 - 4*abs(x), 0)))",
            stats.norm(1, 0.5).pdf,
            stats.triang(0.5, -0.25, 0.5).pdf,
        ),
        (
            "convolve(decay(a), density(where(16*x^2 < 1, 1 - 16*x^2, 0)))",
            stats.expon(0, 0.5).pdf,
            stats.beta(2, 2, -0.25, 0.5).pdf,
        ),
    ],
)
def test_a_convolution_is_its_integral_out_to_the_edges(model, truth, resolution):
    x = np.array([-0.5, 0.0, 0.3, 1.0, 2.2, 4.0])

    def exact(point):
        cuts = np.sort([-np.inf, 0, 0.9, 1, 1.1, point - 0.25, point, point + 0.25, point + 0.5, np.inf])
        return sum(
            integrate.quad(lambda t: truth(t) * resolution(point - t), a, b, epsabs=1e-13)[0]
            for a, b in zip(cuts, cuts[1:], strict=False)  # noqa: RUF007
        )

    floor = 1e-7 if "lognormal" in model else 1e-11  # its foot rises faster than any power
    assert curve_of(model, x, {"a": 0.5}) == pytest.approx([exact(point) for point in x], rel=1e-5, abs=floor)


def test_a_convolution_refuses_edges_that_it_cannot_find():
    with pytest.raises(kf.InputError, match="edges"):
        curve_of("convolve(normal(1, a), density(exp(x) - x < 1.1))", [0, 1], {"a": 0.5})


def test_a_numerical_convolution_fits_as_the_closed_one():
    rng = np.random.default_rng(0)
    events = rng.exponential(1.5, 1000) + rng.normal(0, 0.3, 1000)
    closed, numerical = (
        kf.fit(kf.Unbinned(f"convolve({truth}, normal(0, s))", events, range=(-0.5, 6)))
        for truth in ("decay(tau)", "gamma_dist(1, tau)")
    )
    assert dict(numerical.values) == pytest.approx(dict(closed.values), rel=1e-5)
    assert numerical.covariance == pytest.approx(closed.covariance, rel=1e-3)


PRODUCT = "ns*normal(mu, s, of=m)*decay(tau, of=t) + nb*uniform(of=m)*decay(0.4, of=t)"
RANGES = {"m": (0, 2), "t": (0, 5)}


@pytest.fixture(scope="module")
def decays():
    rng = np.random.default_rng(1)
    return {
        "m": np.append(rng.normal(1, 0.1, 500), rng.uniform(0, 2, 800)),
        "t": np.append(stats.truncexpon.rvs(5 / 1.5, scale=1.5, size=500, random_state=rng), rng.exponential(0.4, 800)),
    }


def test_a_product_of_shapes(decays):
    result = kf.fit(kf.Unbinned(PRODUCT, decays, range=RANGES))
    m, t = decays.values()

    def cost(ns, mu, s, tau, nb):
        signal = stats.truncnorm.pdf(m, -mu / s, (2 - mu) / s, mu, s) * stats.truncexpon.pdf(t, 5 / tau, scale=tau)
        return 2 * (ns + nb - np.log(ns * signal + nb * 0.5 * stats.truncexpon.pdf(t, 5 / 0.4, scale=0.4)).sum())

    assert_as_minuit(result, cost)
    assert_unit_pulls(result)
    assert [ax.figure.axes[k + 2].get_xlabel() for k, ax in enumerate(result.plot())] == ["m", "t"]


def test_a_histogram_in_two_dimensions(decays):
    edges = {"m": np.linspace(0, 2, 31), "t": np.linspace(0, 5, 16)}
    counts = np.histogram2d(*decays.values(), list(edges.values()))[0]
    result = kf.fit(kf.Binned(PRODUCT, counts, edges))

    def cost(ns, mu, s, tau, nb):
        signal = np.outer(np.diff(stats.norm.cdf(edges["m"], mu, s)), np.diff(stats.expon.cdf(edges["t"], 0, tau)))
        rest = np.outer(np.ones(30), np.diff(stats.expon.cdf(edges["t"], 0, 0.4)))
        means = ns * signal / signal.sum() + nb * rest / rest.sum()
        return 2 * (means - special.xlogy(counts, means)).sum()

    assert_as_minuit(result, cost)
    assert result.pvalue > 0.01
    for ax, summed in zip(result.plot(), (1, 0), strict=True):
        assert ax.lines[0].get_ydata().astype(float) == pytest.approx(counts.sum(axis=summed))


def test_a_joint_density_in_two_variables():
    x, y = np.random.default_rng(2).multivariate_normal([0.2, 0], [[1, 0.6], [0.6, 1]], 600).T
    model = "exp(-((x - m)^2 + y^2 - 2*r*(x - m)*y)/(2*(1 - r^2)))"
    result = kf.fit(
        kf.Unbinned(model, {"x": x, "y": y}, range={"x": (-8, 8), "y": (-8, 8)}), limits={"r": (-0.99, 0.99)}
    )
    assert_as_minuit(
        result, lambda m, r: -2 * stats.multivariate_normal([m, 0], [[1, r], [r, 1]]).logpdf(np.c_[x, y]).sum()
    )


def test_a_joint_density_in_three_variables():
    points = dict(zip("xyz", np.random.default_rng(3).random((3, 500)) ** 0.8, strict=True))
    result = kf.fit(kf.Unbinned("1 + a*x*y*z", points, range=dict.fromkeys("xyz", (0, 1))))
    assert_as_minuit(result, lambda a: -2 * np.log((1 + a * np.prod([*points.values()], axis=0)) / (1 + a / 8)).sum())


def test_a_resolution_for_each_event():
    rng = np.random.default_rng(4)
    error = rng.uniform(0.1, 0.5, 800)
    t = rng.exponential(1.5, 800) + rng.normal(0, 1.2 * error)
    data, model = {"t": t, "dt": error}, "convolve(decay(tau, of=t), normal(0, scale*dt))"
    result = kf.fit(kf.Unbinned(model, data, range={"t": (-np.inf, np.inf)}, given=["dt"]))
    assert_as_minuit(
        result, lambda tau, scale: -2 * stats.exponnorm.logpdf(t, tau / scale / error, 0, scale * error).sum()
    )
    assert_unit_pulls(result)
    assert result.plot().get_ylabel().startswith("Events")
    with pytest.raises(kf.InputError, match="given"):
        kf.Unbinned("normal(mu, dt, of=t)", data, range={"t": (-9, 9)})


def test_sidebands():
    events = np.random.default_rng(5).exponential(2, 3000)
    result = kf.fit(kf.Unbinned("n*exponential(tau)", events, range=[(0, 1), (2, 6)]))
    seen = events[(events < 1) | ((events > 2) & (events < 6))]

    def mass(tau, low, high):
        return np.exp(-low / tau) - np.exp(-high / tau)

    assert_as_minuit(
        result,
        lambda n, tau: 2 * (n - np.log(n * np.exp(-seen / tau) / tau / (mass(tau, 0, 1) + mass(tau, 2, 6))).sum()),
    )
    expected = result.derive(lambda n, tau: n * mass(tau, 1, 2) / (mass(tau, 0, 1) + mass(tau, 2, 6)))
    assert result.integral((1, 2)) == pytest.approx(expected, rel=1e-5)
    assert_unit_pulls(result)


def test_a_spot_on_an_image():
    x, y = np.meshgrid(np.arange(40.0), np.arange(30.0))
    truth = {"a": 5, "x0": 28.3, "y0": 9.1, "s": 2.2, "c": 1}
    model = "a*exp(-((x - x0)^2 + (y - y0)^2)/(2*s^2)) + c"
    result = kf.fit(
        kf.LeastSquares(model, {"x": x, "y": y}, kf.simulate(model, {"x": x, "y": y}, truth, 0.3, rng=0), 0.3)
    )
    assert all(abs(result.values[name] - value) < 3.5 * result.errors[name] for name, value in truth.items())
    assert len(result.plot()) == 3


def test_thirty_peaks():
    x, rng = np.linspace(0, 310, 5000), np.random.default_rng(6)
    model = " + ".join(f"a{k}*normal(m{k}, s{k})" for k in range(30)) + " + c + d*x"
    truth = {"c": 1.0, "d": 0.002}
    for k in range(30):
        truth |= {f"a{k}": rng.uniform(5, 20), f"m{k}": 10 * k + rng.uniform(8, 12), f"s{k}": rng.uniform(0.6, 1.5)}
    start = {name: value + 0.3 if name[0] == "m" else 1.2 * value for name, value in truth.items()}
    result = kf.fit(kf.LeastSquares(model, x, kf.simulate(model, x, truth, 0.1, rng=rng), 0.1), start=start)
    pulls = [(result.values[name] - value) / result.errors[name] for name, value in truth.items()]
    assert np.std(pulls) == pytest.approx(1, abs=0.25)
