"""Numerical integrals are refined at the minimum, within a bound, and a result that they cannot carry is invalid."""

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import keenfit as kf

pytestmark = pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
X = np.linspace(-1, 6, 29)
EVERYWHERE = (-np.inf, np.inf)


def lorentzian(x, m, g):
    return stats.cauchy.pdf(x, m, g)


@pytest.mark.parametrize(
    ("density", "truth"),
    [
        ("1/((x^2 - m^2)^2 + (0.004*m)^2)", lambda t: 1 / ((t * t - 9) ** 2 + 0.012**2)),
        ("where(x > 0, exp(-(log(x/m)/0.001)^2), 0)", lambda t: np.exp(-((np.log(np.fmax(t, 1) / 3) / 0.001) ** 2))),
        (
            "exp(-((x^3 - m)/0.01)^2) + exp(-x^2)/500",
            lambda t: np.exp(-(((t**3 - 3) / 0.01) ** 2)) + np.exp(-t * t) / 500,
        ),
        ("exp(-x^2/8)*(1 + cos(4*m*x))", lambda t: np.exp(-t * t / 8) * (1 + np.cos(12 * t))),
    ],
)
def test_a_narrow_hand_written_density_in_a_convolution(density, truth):
    t = np.linspace(-5, 10, 100_001)
    exact = np.array([truth(t) @ stats.norm.pdf(x - t, 0, 0.4) for x in X])
    found = kf.simulate(f"convolve(density({density}), normal(0, 0.4))", X, {"m": 3}, 0)
    assert found / found.max() == pytest.approx(exact / exact.max(), abs=3e-6)


@pytest.mark.parametrize(
    "model",
    ["convolve(density(1/(g^2 + arcsinh(sinh(x - m))^2)), normal(0, s))", kf.convolve(lorentzian, kf.normal(0, "s"))],
)
def test_such_a_fit_is_the_closed_forms(model):
    options = {"start": {"m": 1.7, "s": 0.6}, "fixed": {"g": 1e-3}}
    events = kf.sample("voigt(2, 0.5, 1e-3)", 400, {}, range=(0, 4), rng=1)
    closed, result = (kf.fit(kf.Unbinned(m, events, range=(0, 4)), **options) for m in ("voigt(m, s, g)", model))
    assert dict(result.values) == pytest.approx(dict(closed.values), rel=1e-5)
    assert dict(result.errors) == pytest.approx(dict(closed.errors), rel=2e-3)
    assert result.interval("m", 0.999) == pytest.approx(closed.interval("m", 0.999), rel=1e-5)


def test_the_search_the_rows_and_a_saved_result_follow_the_peak_too(tmp_path):
    model = "a*convolve(density(1/((x^2 - m^2)^2 + 1e-5)), normal(0, 0.4))"
    rows = [kf.simulate(model, X, {"a": 5, "m": m}, 0) for m in (2.2, 3.9)]
    assert rows[0] == pytest.approx(5 * stats.norm.pdf(abs(X), 2.2, 0.4), abs=0.02)
    result = kf.fit(kf.LeastSquares(model, X, rows[0], 0.01), limits={"m": (0.5, 6)})
    result.save(tmp_path / "peak.json")
    assert kf.load(tmp_path / "peak.json").predict(X) == pytest.approx(rows[0], abs=1e-5)
    fits = kf.fit_many(kf.LeastSquares(model, X, rows, 0.01), start={"a": 4, "m": 3})
    assert fits.values["m"] == pytest.approx([2.2, 3.9])


def test_the_edges_of_a_distribution_are_followed_in_a_convolution():
    model = kf.convolve(lambda x, w: stats.uniform.pdf(x, 2.3, w), kf.normal(0, 0.5))
    expected = (stats.norm.cdf(X, 2.3, 0.5) - stats.norm.cdf(X, 3, 0.5)) / 0.7
    assert kf.simulate(model, X, {"w": 0.7}, 0) == pytest.approx(expected, abs=1e-6)


@pytest.mark.usefixtures("without_stand_ins")
def test_hidden_edges_in_a_convolution_are_refused():
    model = kf.convolve(lambda x, w: stats.uniform.pdf(x, 2.3, w), kf.normal(0, 0.5))
    with pytest.raises(kf.InputError, match="only good to"):
        kf.simulate(model, X, {"w": 0.7}, 0)


def in_a_ball(dimensions, count):
    rng = np.random.default_rng(0)
    points = rng.uniform(-1, 1, (8 * count, dimensions))
    points = points[((points**2).sum(axis=1) < 1) & (rng.random(len(points)) < np.exp(points[:, 0] - 1))]
    return dict(zip("xyz", points[:count].T, strict=False))


@pytest.mark.parametrize(
    ("model", "dimensions", "power"),
    [
        ("(x^2 + y^2 < 1)*exp(a*x)", 2, 0.5),
        ("sqrt(maximum(1 - x^2 - y^2, 0))*exp(a*x)", 2, 1),
        ("(x^2 + y^2 + z^2 < 1)*exp(a*x)", 3, 1),
        ("sqrt((1 - x^2)*(1 - y^2)*(1 - z^2))*exp(a*x)", 3, 0.5),
    ],
)
def test_sharp_boundaries_and_square_root_ends(model, dimensions, power):
    """Each has the marginal (1 - x²)^power exp(a x)."""
    events = in_a_ball(dimensions, 1000)

    def cost(a):
        return np.log(integrate.quad(lambda t: (1 - t * t) ** power * np.exp(a * t), -1, 1)[0]) - a * events["x"].mean()

    result = kf.fit(kf.Unbinned(model, events, range=dict.fromkeys(events, (-1, 1))))
    assert result.values["a"] == pytest.approx(optimize.minimize_scalar(cost).x, abs=0.05 * result.errors["a"])


@pytest.mark.long
def test_a_boundary_that_the_nodes_cannot_follow_makes_the_fit_invalid():
    rng = np.random.default_rng(0)
    x = rng.uniform(0.05, 0.95, 20_000)
    events = {"x": x, "y": x + rng.uniform(0, 0.002, x.size), "z": rng.random(x.size)}
    cost = kf.Unbinned("(abs(y - x - 0.001) < 0.0011)*exp(a*x*z)", events, range=dict.fromkeys("xyz", (0, 1)))
    with pytest.raises(kf.FitError, match="cannot be made accurate") as caught:
        kf.fit(cost, start={"a": 0}, search=False)
    assert caught.value.result.findings[0].code == "inexact-integral"


@pytest.mark.long
def test_three_variables_on_the_whole_line():
    points = np.random.default_rng(0).normal(0, 2, (3, 500))
    cost = kf.Unbinned(
        "exp(-(x^2 + y^2 + z^2)/(2*s^2))", dict(zip("xyz", points, strict=True)), range=dict.fromkeys("xyz", EVERYWHERE)
    )
    assert kf.fit(cost, start={"s": 1.5}).values["s"] == pytest.approx(np.sqrt(np.mean(points**2)), rel=1e-5)


def test_four_are_refused_at_once_unless_they_factorise():
    events, ranges = (
        dict(zip("xyzw", np.random.default_rng(0).random((4, 300)), strict=True)),
        dict.fromkeys("xyzw", (0, 1)),
    )
    for job in (
        lambda: kf.Unbinned("exp(a*(x + y*z*w))", events, range=ranges),
        lambda: kf.sample("exp(a*x*y*z*w)", 10, {"a": 1}, range=ranges),
    ):
        with pytest.raises(kf.InputError, match="4 variables together"):
            job()
    flat = "*".join(f"uniform(of={name})" for name in "yzw")
    result = kf.fit(kf.Unbinned(f"ns*normal(0.5, 0.1, of=x)*{flat} + nb*uniform(of=x)*{flat}", events, range=ranges))
    alone = kf.fit(kf.Unbinned("ns*normal(0.5, 0.1) + nb*uniform()", events["x"], range=(0, 1)))
    assert result.upper_limit("ns").observed == pytest.approx(alone.upper_limit("ns").observed, rel=0.01)


@pytest.mark.parametrize("seed", range(6))
def test_a_threshold_with_a_free_position_in_bins(seed):
    """Its bins are differences of the gamma distribution."""
    edges = np.linspace(0, 6, 41)
    counts = np.histogram(1.02 + np.random.default_rng(seed).gamma(1.5, 1, 5000), edges)[0]
    exact = kf.fit(kf.Binned("gammainc(1.5, maximum(x - m, 0)/t)", counts, edges, cdf=True), start={"m": 1, "t": 1})
    result = kf.fit(kf.Binned("sqrt(maximum(x - m, 0))*exp(-x/t)", counts, edges), start={"m": 1, "t": 1})
    assert result.values["m"] == pytest.approx(exact.values["m"], abs=0.1 * exact.errors["m"])
    assert result.errors["m"] == pytest.approx(np.ptp(exact.interval("m")) / 2, rel=0.05)
