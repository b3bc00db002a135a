"""Nothing is assumed that the model does not say."""

import numpy as np
import pytest
from scipy import stats

import keenfit as kf

pytestmark = pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
RNG = np.random.default_rng


def codes(result):
    return {finding.code for finding in result.findings}


@pytest.mark.parametrize(
    ("model", "fractions"),
    [
        ("p*normal(0, 1) + (1-p)*uniform()", "p"),
        ("n*(p*normal(0, 1) + q*normal(0, 2) + (1-p-q)*uniform())", "pq"),
        ("p*normal(0, 1) + (1-p)*(q*normal(0, 2) + (1-q)*uniform())", "pq"),
        ("(1-p)^2*normal(0, 1) + 2*p*(1-p)*normal(1, 1) + p^2*normal(2, 1)", "p"),
        ("convolve(decay(1), p*normal(0, 1) + (1-p)*normal(0, 2))", "p"),
        ("n*(1-p)*normal(0, 1) + m*uniform()", ""),
        ("n*(1-p)/2*normal(-1, 1) + n*(1+p)/2*normal(1, 1)", ""),
        ("n*(1-p-q)*normal(0, 1) + m*uniform()", ""),
    ],
)
def test_only_a_mixture_has_fractions(model, fractions):
    limits = kf.Unbinned(model, [0.5], range=(-5, 5)).parameters.limits
    assert {name: limits[name] for name in "pq" if name in limits} == dict.fromkeys(fractions, (0, 1))


def test_a_negative_asymmetry_between_two_peaks():
    events = np.append(RNG(0).normal(-3, 0.3, 700), RNG(1).normal(3, 0.3, 300))
    result = kf.fit(kf.Unbinned("n*(1-A)/2*normal(-3, s) + n*(1+A)/2*normal(3, s)", events, range=(-6, 6)))
    assert (result.values["A"], result.errors["A"]) == pytest.approx((-0.4, np.sqrt(0.84 / 1000)), rel=1e-4)


@pytest.mark.parametrize("binned", [False, True])
def test_asymmetries_of_signal_and_background_need_no_start(binned):
    costs = []
    for sign, signal, background in (("+", 800, 1500), ("-", 1200, 1400)):
        events = np.append(RNG(signal).normal(0, 0.05, signal), RNG(background).uniform(-1, 1, background))
        model = f"n*(1{sign}A)/2*normal(m, s) + b*(1{sign}Ab)/2*uniform()"
        costs.append(
            kf.Binned(model, *np.histogram(events, 50, (-1, 1)))
            if binned
            else kf.Unbinned(model, events, range=(-1, 1))
        )
    result = kf.fit(sum(costs))
    assert result.values["A"] == pytest.approx(-0.2, abs=result.errors["A"])


def test_a_limit_says_when_it_was_inferred():
    cost = kf.Unbinned("z*normal(0, 0.1) + (1-z)*uniform()", np.r_[-1:-0.1:50j, 0.1:1:50j], range=(-1, 1))
    for limits, inferred in (({}, True), ({"z": (0, 1)}, False)):
        [finding] = [one for one in kf.fit(cost, limits=limits).findings if one.code == "at-limit"]
        assert ("inferred" in finding.message) == inferred


@pytest.mark.parametrize(
    "model",
    [
        "ns*(1 + A*q)*normal(0, 0.1, of=m) + nb*uniform(of=m)",
        "ns*exp(A*q)*exp(-m^2/0.02) + nb",
    ],
)
@pytest.mark.parametrize("asymmetry", [0.0, 0.3])
def test_a_yield_that_depends_on_a_given_column_is_refused(model, asymmetry):
    rng = RNG(2)
    m = np.append(rng.normal(0, 0.1, 2000), rng.uniform(-1, 1, 2000))
    q = np.where(rng.random(4000) < 0.5 + asymmetry / 2 * (np.arange(4000) < 2000), 1.0, -1.0)
    with pytest.raises(kf.InputError, match="depends on q"):
        kf.fit(kf.Unbinned(model, {"m": m, "q": q}, range={"m": (-1, 1)}, given="q"))


def test_a_hand_written_resolution_that_leaves_the_yield_alone_is_not():
    dt = RNG(0).uniform(0.5, 1.5, 500)
    data = {"m": RNG(1).normal(0, dt), "dt": dt}
    result = kf.fit(kf.Unbinned("n*exp(-(m/(s*dt))^2/2)/(s*dt*sqrt(2*pi))", data, range={"m": (-9, 9)}, given="dt"))
    assert dict(result.values) == pytest.approx({"n": 500, "s": np.sqrt(np.mean((data["m"] / dt) ** 2))}, rel=1e-5)


def test_the_tails_of_a_given_column_raise_no_false_alarm():
    for seed in range(15):
        dt = RNG(seed).gamma(4, 0.1, 20_000)
        cost = kf.Unbinned(
            "normal(0, s*dt, of=t)", {"t": RNG(100 + seed).normal(0, dt), "dt": dt}, range={"t": (-1, 1)}, given="dt"
        )
        result = kf.fit(cost, start={"s": 1})
        assert "poor-fit" not in codes(result)
    [curve] = [line for line in result.plot(bins=40).lines if len(line.get_xdata()) > 500]
    inside = cost.terms[0].data.x[1] * result.values["s"]
    height = 0.05 * np.sum(stats.norm.pdf(0, 0, inside) / (1 - 2 * stats.norm.sf(1, 0, inside)))
    assert curve.get_ydata().max() == pytest.approx(height, rel=0.01)


def punzis_example(seed, other_range):
    rng = RNG(seed)
    dt = np.append(rng.uniform(1, 2, 2000), rng.uniform(*other_range, 4000))
    return {"m": rng.normal(np.arange(6000) >= 2000, dt), "dt": dt}


def test_terms_that_differ_in_a_given_column_make_the_fit_invalid():
    model, ranges = "f*normal(0, dt, of=m) + (1-f)*normal(1, dt, of=m)", {"m": (-20, 20)}
    for seed in range(20):
        assert kf.fit(kf.Unbinned(model, punzis_example(seed, (1, 2)), range=ranges, given="dt")).valid
    data = punzis_example(0, (1.5, 3))
    biased = kf.fit(kf.Unbinned(model, data, range=ranges, given="dt"), check=False)
    assert "given-differs" in codes(biased) and not biased.valid
    assert abs(biased.values["f"] - 1 / 3) > 3 * biased.errors["f"]
    first, second = "histogram([1], [1, 2], of=dt)", "histogram([1], [1.5, 3], of=dt)"
    whole = f"f*normal(0, dt, of=m)*{first} + (1-f)*normal(1, dt, of=m)*{second}"
    result = kf.fit(kf.Unbinned(whole, data, range=ranges | {"dt": (1, 3)}))
    assert result.values["f"] == pytest.approx(1 / 3, abs=3 * result.errors["f"])


@pytest.mark.parametrize("ends", [(-4, 30), (-np.inf, np.inf), (-4, np.inf)])
@pytest.mark.long
def test_a_crystal_ball_with_negative_alpha_is_the_mirror_image(ends):
    events = -stats.crystalball.rvs(1.2, 5, size=4000, random_state=3)
    mirrored = kf.fit(kf.Unbinned("crystal_ball(m, s, alpha, n)", -events, range=(-ends[1], -ends[0])))
    wanted = dict(mirrored.values) | {name: -mirrored.values[name] for name in ("m", "alpha")}
    cost = kf.Unbinned("crystal_ball(m, s, alpha, n)", events, range=ends)
    for options in (
        {},
        {"start": {"alpha": -1}},
        {"limits": {"alpha": (-5, 0)}},
        {"fixed": {"alpha": wanted["alpha"]}},
    ):
        assert dict(kf.fit(cost, **options).values) == pytest.approx(wanted, rel=1e-4, abs=1e-6)


def test_its_values_and_bins_are_scipys():
    x = np.linspace(-3, 9, 25)
    assert kf.simulate("crystal_ball(1, 0.5, a, 3)", x, {"a": -0.8}, 0) == pytest.approx(
        stats.crystalball.pdf(-x, 0.8, 3, -1, 0.5)
    )
    counts = np.rint(-1e9 * np.diff(stats.crystalball.cdf(-x, 0.8, 3, -1, 0.5)))
    assert kf.fit(kf.Binned("crystal_ball(1, 0.5, a, 3)", counts, x)).values["a"] == pytest.approx(-0.8, rel=1e-5)
    signs = [kf.simulate("double_crystal_ball(0, 1, 1, 3, a, 4)", x, {"a": a}, 0) for a in (-1.5, 1.5)]
    assert signs[0] == pytest.approx(signs[1])


@pytest.mark.parametrize(("terms", "events"), [(4, 3e3), (4, 1e7), (5, 1e5), (5, 1e9)])
def test_a_falling_spectrum_with_strongly_correlated_parameters(terms, events):
    """The logarithm of the model is linear in its parameters, so Fisher scoring gives the exact answer."""
    edges = np.geomspace(0.1, 0.55, 45)
    (nodes, weights), half = np.polynomial.legendre.leggauss(10), np.diff(edges)[:, None] / 2
    u = edges[:-1, None] + half * (1 + nodes)
    basis = np.stack([u**0, np.log(1 - u), *(np.log(u) ** k for k in (1, 2, 3))])[:terms]

    def moments(p):
        return (np.exp(np.tensordot(p, basis, 1)) * weights * half * basis).sum(axis=2)

    p = np.array([0, 9, -4.5, -0.2, 0])[:terms]
    p[0] = np.log(events / moments(p)[0].sum())
    counts = RNG(1).poisson(moments(p)[0])
    for _ in range(60):
        slopes = moments(p)
        covariance = np.linalg.inv(slopes / slopes[0] @ slopes.T)
        p = p + covariance @ slopes @ (counts / slopes[0] - 1)
    errors = np.sqrt(covariance.diagonal())[1:]
    result = kf.fit(kf.Binned(f"a*(1 - x)^b*x^(c + d*log(x){' + e*log(x)^2' * (terms == 5)})", counts, edges))
    assert (list(result.values.values())[1:] - p[1:]) / errors == pytest.approx(0, abs=1e-3)
    assert list(result.errors.values())[1:] == pytest.approx(errors, rel=0.01)
    assert np.ptp(result.interval("d")) == pytest.approx(2 * errors[2], rel=0.02)
    assert (np.log(result.interval("a")) - p[0]) / covariance[0, 0] ** 0.5 == pytest.approx([-1, 1], abs=0.06)


def test_a_true_degeneracy_in_such_a_spectrum_is_still_found():
    edges = np.geomspace(0.1, 0.55, 45)
    counts = RNG(1).poisson(1e3 * np.diff(-(edges**-3)))
    with pytest.raises(kf.FitError, match="cannot tell a and k apart"):
        kf.fit(kf.Binned("a*(k*x)^-4*(1 - x)^b", counts, edges))


@pytest.mark.parametrize("factor", [1e-200, 1e-30, 7, 1e40])
@pytest.mark.parametrize(
    "model",
    [
        "C*(f*exp(-(x - m)^2/(2*s^2)) + exp(-x/tau))",
        "C*(z*normal(m, s) + (1-z)*exponential(tau))",
        "C*(1 + a*x + b*x^2)",
        "ns*density(C*exp(-(x - m)^2/(2*s^2))) + nb*density(C*(1 + a*x))",
    ],
)
def test_a_constant_factor_changes_nothing(model, factor):
    events = np.append(RNG(0).normal(1, 0.1, 300), RNG(1).exponential(1, 700))
    plain, scaled = (kf.fit(kf.Unbinned(model.replace("C", str(c)), events, range=(0, 2))) for c in (1, factor))
    assert dict(scaled.values) == pytest.approx(dict(plain.values), rel=1e-5)
    assert scaled.covariance == pytest.approx(plain.covariance, rel=1e-3, abs=1e-9)
    assert scaled.predict(0.9) == pytest.approx(plain.predict(0.9), rel=1e-5)


@pytest.mark.parametrize("factor", [1e-30, 1e30])
def test_nor_does_one_in_each_term(factor):
    def model(x, f, m, s, tau):
        return factor * f * np.exp(-((x - m) ** 2) / (2 * s**2)) + factor * np.exp(-x / tau)

    events = np.append(RNG(0).normal(1, 0.1, 300), RNG(1).exponential(1, 700))
    plain = kf.fit(kf.Unbinned("f*exp(-(x - m)^2/(2*s^2)) + exp(-x/tau)", events, range=(0, 2)))
    assert dict(kf.fit(kf.Unbinned(model, events, range=(0, 2))).values) == pytest.approx(dict(plain.values), rel=1e-5)
