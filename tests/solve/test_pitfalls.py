"""Numbers that are awkward for a solver: each fit is held to a closed form or to SciPy on a well-scaled copy."""

import numpy as np
import pytest
from scipy import optimize, stats

import keenfit as kf

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
PEAK = "a*exp(-0.5*((x - m)/s)**2) + c"
X = np.linspace(0, 1, 120)
EVERYWHERE = -np.inf, np.inf


def peak(x, a, m, s, c):
    return a * np.exp(-0.5 * ((x - m) / s) ** 2) + c


def hidden_peak(x, a, m, s, c):
    return a * stats.norm.pdf(x, m, s) * s * np.sqrt(2 * np.pi) + c


def decay(x, a, tau, c):
    return a * np.exp(-x / tau) + c


def reference(function, x, y, yerr, start):
    sigma = np.full(len(x), yerr)
    values, covariance = optimize.curve_fit(function, x, y, start, sigma, absolute_sigma=True, xtol=1e-14, ftol=1e-14)
    return values, np.sqrt(np.diag(covariance))


def assert_agrees(result, values, errors, sigmas=1e-3, rtol=1e-3):
    assert result.valid
    np.testing.assert_allclose((np.array(list(result.values.values())) - values) / errors, 0, atol=sigmas)
    np.testing.assert_allclose(list(result.errors.values()), errors, rtol=rtol)


def noisy(values, yerr=0.05, seed=0):
    return np.random.default_rng(seed).normal(values, yerr)


@pytest.mark.parametrize("model", [PEAK, hidden_peak])
@pytest.mark.parametrize("started", [True, False])
@pytest.mark.parametrize(
    ("origin", "width", "level", "height"),
    [(1.7e9, 10, 0, 1), (4.7e14, 1e6, 0, 1e-19), (0, 1e-15, 0, 1e15), (0, 1, 1e9, 1), (-1e6, 1, -1e7, 1)],
)
@pytest.mark.usefixtures("without_stand_ins")
@pytest.mark.long
def test_offsets_and_units(model, started, origin, width, level, height):
    x, y = origin + width * X, level + height * noisy(peak(X, 2, 0.4, 0.05, 1))
    values, errors = reference(peak, (x - origin) / width, (y - level) / height, 0.05, [2, 0.4, 0.05, 1])
    scale, shift = np.array([height, width, width, height]), np.array([0, origin, 0, level])
    start = dict(zip("amsc", shift + scale * [1.5, 0.42, 0.07, 0.8], strict=True)) if started else None
    result = kf.fit(kf.LeastSquares(model, x, y, 0.05 * height), start=start)
    assert_agrees(result, shift + scale * values, scale * errors, 0.01, 0.005)


@pytest.mark.parametrize("search", ["auto", False])
@pytest.mark.parametrize(
    ("start", "limits"),
    [
        ({"a": 0, "tau": 1, "c": 0}, None),
        ({"a": 0, "tau": 0.01, "c": 0}, {"a": (0, None), "tau": (0.01, 10), "c": (0, None)}),
        ({"a": 10, "tau": 10, "c": 10}, dict.fromkeys(["a", "tau", "c"], (0, 10))),
        ({"a": 1, "tau": 1, "c": 1}, {"a": (-1e30, 1e30), "tau": (1e-30, 1e30), "c": (-1e300, 1e300)}),
    ],
)
def test_starts_at_zero_or_on_limits(start, limits, search):
    y = noisy(decay(X, 3, 0.2, 0.5))
    result = kf.fit(kf.LeastSquares(decay, X, y, 0.05), start=start, limits=limits, search=search)
    assert_agrees(result, *reference(decay, X, y, 0.05, [3, 0.2, 0.5]))


@pytest.mark.parametrize("start", [dict.fromkeys("amsc", 0), dict.fromkeys("amsc", 1), dict.fromkeys("amsc", 1e9)])
@pytest.mark.parametrize("yerr", [0.05, None])
def test_useless_starts_are_replaced(start, yerr):
    y = noisy(peak(X, 2, 0.4, 0.05, 1))
    result = kf.fit(kf.LeastSquares(PEAK, X + 600, y, yerr), start=start)
    assert result.values["m"] - 600 == pytest.approx(reference(peak, X, y, 0.05, [2, 0.4, 0.05, 1])[0][1], abs=1e-6)


def test_limits_far_narrower_than_the_error():
    y = noisy(decay(X, 3, 0.2, 0.5))
    values, errors = reference(decay, X, y, 0.05, [3, 0.2, 0.5])
    limits = {"tau": (values[1] - 1e-6, values[1] + 1e-6)}
    assert_agrees(kf.fit(kf.LeastSquares(decay, X, y, 0.05), limits=limits), values, errors)


@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.uint8, np.int64])
def test_narrow_types(dtype):
    x = np.arange(120).astype(dtype)
    y = np.rint(noisy(peak(X, 200, 0.4, 0.05, 20), 2)).astype(dtype)
    expected = reference(peak, x.astype(float), y.astype(float), 2.0, [200, 48, 6, 20])
    assert_agrees(kf.fit(kf.LeastSquares(PEAK, x, y, 2)), *expected)


@pytest.mark.parametrize("yerr", [None, 1e-9, 0.1])
@pytest.mark.parametrize("model", [PEAK, hidden_peak])
@pytest.mark.usefixtures("without_stand_ins")
@pytest.mark.long
def test_exact_data(model, yerr):
    result = kf.fit(kf.LeastSquares(model, X, peak(X, 2, 0.4, 0.05, 0), yerr))
    np.testing.assert_allclose(list(result.values.values()), [2, 0.4, 0.05, 0], atol=1e-9)


def test_all_parameters_fixed():
    y = noisy(decay(X, 3, 0.2, 0.5))
    result = kf.fit(kf.LeastSquares(decay, X, y, 0.05), fixed={"a": 3, "tau": 0.2, "c": 0.5})
    assert result.chi2 == pytest.approx(np.sum((y - decay(X, 3, 0.2, 0.5)) ** 2) / 0.05**2)
    assert (result.ndof, set(result.errors.values())) == (120, {0})


@pytest.mark.parametrize("search", ["auto", False])
@pytest.mark.parametrize(
    ("formula", "start"),
    [
        ("a*sqrt(x - m)", {"a": 1, "m": -3}),
        ("a*sqrt(x - m)", {"a": 1, "m": 0}),
        ("a*log(x - m)", {"a": 1, "m": -3}),
        ("a*x**m", {"a": 1, "m": 3}),
    ],
)
def test_models_that_do_not_exist_everywhere(formula, start, search):
    def function(x, a, m):
        return eval(formula, vars(np), {"x": x, "a": a, "m": m})

    truth = [2, 0.4 if "**" in formula else -0.01]
    y = noisy(function(X, *truth), 0.01)
    result = kf.fit(kf.LeastSquares(formula, X, y, 0.01), start=start, search=search)
    assert_agrees(result, *reference(function, X, y, 0.01, truth))


@pytest.mark.parametrize("far", [-300, 300, 1e5])
@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
def test_one_event_far_out(far):
    events = np.append(noisy(np.zeros(20_000), 1), far)
    result = kf.fit(kf.Unbinned("normal(m, s)", events, range=EVERYWHERE), start={"m": 0, "s": 1}, search=False)
    errors = events.std() / np.sqrt([len(events), 2 * len(events)])
    assert_agrees(result, [events.mean(), events.std()], errors)


@pytest.mark.filterwarnings("error::keenfit.FitWarning")
@pytest.mark.parametrize("low", [-2000, 900, 1.7e9])
@pytest.mark.parametrize("model", ["exponential(tau)", "exp(-x/tau)", "exp(-(x - 3)/tau)/tau"])
def test_window_far_out_in_an_exponential(low, model):
    offsets = stats.truncexpon.rvs(4, size=800, random_state=1)
    at_origin = kf.fit(kf.Unbinned("exponential(tau)", offsets, range=(0, 4)))
    tau = optimize.brentq(lambda tau: tau - 4 / np.expm1(4 / tau) - offsets.mean(), 0.5, 2)
    assert_agrees(kf.fit(kf.Unbinned(model, low + offsets, range=(low, low + 4))), [tau], [at_origin.errors["tau"]])


@pytest.mark.parametrize("total", [1e9, 1e12, 1e15])
def test_huge_counts(total):
    edges = np.linspace(-6, 6, 49)
    counts = np.random.default_rng(0).poisson(total * np.diff(stats.norm.cdf(edges, 0.2, 0.9)))
    result = kf.fit(kf.Binned("n*normal(m, s)", counts, edges))
    errors = np.array([total**0.5, 0.9 / total**0.5, 0.9 / (2 * total) ** 0.5])
    assert_agrees(result, [total, 0.2, 0.9], errors, 4, 0.01)
    assert result.values["n"] == pytest.approx(counts.sum(), abs=0.01 * errors[0])


@pytest.mark.parametrize("signal", [0, 300, 3000])
def test_large_samples_end_at_the_true_minimum(signal):
    rng = np.random.default_rng(signal + 2)
    events = np.append(rng.normal(0.5, 0.01, signal), rng.random(200_000))
    cost = kf.Unbinned("f*normal(0.5, 0.01) + (1 - f)*uniform()", events, range=(0, 1))
    result = kf.fit(cost, start={"f": 0.3}, limits={"f": (-0.01, 1)})
    slopes = stats.norm.pdf(events, 0.5, 0.01) - 1
    exact = optimize.brentq(lambda f: np.sum(slopes / (1 + f * slopes)), -0.01, 0.5, xtol=1e-15)
    assert_agrees(result, [exact], [np.sum((slopes / (1 + exact * slopes)) ** 2) ** -0.5], 1e-6)


def test_a_weak_peak_survives_the_small_samples():
    rng = np.random.default_rng(5)
    events = np.append(rng.normal(0.5, 0.005, 500), rng.random(300_000))
    cost = kf.Unbinned("n*normal(m, s) + b*uniform()", events, range=(0, 1))
    result = kf.fit(cost, start={"n": 400, "m": 0.502, "s": 0.006, "b": 3e5}, search=False)
    assert abs(result.values["m"] - 0.5) < 4 * result.errors["m"] < 0.01


@pytest.mark.parametrize("search", ["auto", False])
def test_start_on_a_saddle(search):
    y = noisy(decay(X, 3, 0.05, 0) + decay(X, 1, 0.6, 0), 0.01)
    cost = kf.LeastSquares("a*exp(-x/t) + b*exp(-x/u)", X, y, 0.01)
    best = kf.fit(cost, start={"a": 3, "t": 0.05, "b": 1, "u": 0.6})
    result = kf.fit(cost, start=dict.fromkeys("atbu", 1), search=search, check=False)
    assert result.valid
    assert result.chi2 == pytest.approx(best.chi2, abs=1e-6)


def test_identical_components_separate():
    events = noisy(np.repeat([-2.0, 2.0], 300), 0.7)
    cost = kf.Unbinned("f*normal(m, s) + (1 - f)*normal(n, t)", events, range=EVERYWHERE)
    result = kf.fit(cost, start={"f": 0.5, "m": 0, "s": 2, "n": 0, "t": 2})
    assert sorted([result.values["m"], result.values["n"]]) == pytest.approx([-2, 2], abs=0.15)


@pytest.mark.parametrize("seed", range(6))
def test_a_kink_is_found_wherever_it_lies(seed):
    y = noisy(1 + 3 * abs(X - 0.37), 0.2, seed)
    result = kf.fit(kf.LeastSquares("c + a*abs(x - m)", X, y, 0.2))
    scan = [
        np.polyfit(abs(X - m), y, 1, full=True)[1][0] / 0.04 for m in np.append(X[30:60], np.linspace(0.3, 0.45, 99))
    ]
    assert result.chi2 <= min(scan) + 1e-4


@pytest.mark.parametrize("count", [101, 400])
def test_the_cusp_of_a_density_lands_on_the_median(count):
    events = np.random.default_rng(count).laplace(3, 2, count)
    result = kf.fit(kf.Unbinned("exp(-abs(x - m)/b)", events, range=(-60, 60)))
    b = abs(events - np.median(events)).mean()
    assert_agrees(result, [np.median(events), b], np.full(2, b / count**0.5), 0.2, 0.25)


def test_a_width_keeps_the_sign_of_its_start():
    rng = np.random.default_rng(0)
    events = np.append(rng.normal(3, 1e-4, 100), rng.uniform(0, 10, 300))
    cost = kf.Unbinned("f*density(exp(-0.5*((x - m)/s)^2)) + (1 - f)*uniform()", events, range=(0, 10))
    for width in (1.5e-4, 2e-4, 2.5e-4, 3e-4):
        assert kf.fit(cost, start={"f": 0.3, "m": 3, "s": width}).values["s"] == pytest.approx(
            events[:100].std(), rel=0.02
        )


def broken_power(energy, below, above, knee):
    return np.where(energy < knee, (energy / knee) ** -below, (energy / knee) ** -above)


def test_a_free_yield_changes_nothing_about_a_shape_with_a_kink():
    events = kf.sample(broken_power, 5000, {"below": 1.7, "above": 3.1, "knee": 10}, range=(1, 100), rng=0)
    plain = kf.fit(kf.Unbinned(broken_power, events, range=(1, 100)))
    flux = kf.Unbinned(lambda x, n, below, above, knee: n * broken_power(x, below, above, knee), events, range=(1, 100))
    extended = kf.fit(flux, start={"n": 80, **plain.values})
    for name, error in plain.errors.items():
        assert extended.values[name] == pytest.approx(plain.values[name], abs=0.1 * error)
        assert extended.errors[name] == pytest.approx(error, rel=0.01)
