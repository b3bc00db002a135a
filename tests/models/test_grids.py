"""Functions that look along x get the whole grid, and results notice when their function changes."""

import numpy as np
import pytest
from scipy import integrate, interpolate, ndimage, optimize, stats

import keenfit as kf

T = np.arange(80) * 0.125
RESPONSE = np.hanning(15) / np.hanning(15).sum()
TRUTH = {"a": 40.0, "tau": 2.5}
NOISE = np.random.default_rng(0).normal(0, 0.3, T.size)
GAPS = np.isin(np.arange(T.size), [0, 3, 11, 40])


def smeared(t, a, tau):
    return np.convolve(a * np.exp(-t / tau), RESPONSE)[: len(t)]


def charge(t, a, tau):
    return np.cumsum(a * np.exp(-t / tau)) / 8


def relaxing(t, a, tau):
    return integrate.odeint(lambda y, _: -y / tau, a, t, rtol=1e-12, atol=1e-12)[:, 0]


def pointwise(t, a, tau):
    return a * tau * stats.expon.pdf(t, scale=tau)


def by_scipy(f, y, used, t=T):
    end = optimize.least_squares(lambda p: (f(t, *p) - y)[used] / 0.3, [40, 2.5], "3-point", xtol=1e-14, ftol=1e-14)
    return end.x, np.linalg.inv(end.jac.T @ end.jac)


def fitted(f, **options):
    return kf.fit(kf.LeastSquares(f, T, np.ma.array(f(T, 40, 2.5) + NOISE, mask=GAPS), 0.3, **options), start=TRUTH)


@pytest.mark.parametrize("f", [smeared, charge, relaxing])
@pytest.mark.parametrize("x", [T, np.ma.array(T, mask=GAPS)], ids=["y masked", "both masked"])
def test_masked_points_leave_the_grid_whole(f, x):
    y, seen = f(T, 40, 2.5) + NOISE, set()

    def watched(t, a, tau):
        seen.update([t.size] if type(t) is np.ndarray and t.flags.c_contiguous else [])
        return f(t, a, tau)

    result = kf.fit(kf.LeastSquares(watched, x, np.ma.array(y, mask=GAPS), 0.3), start={"a": 20, "tau": 1})
    best, covariance = by_scipy(f, y, ~GAPS)
    assert list(result.values.values()) == pytest.approx(best, rel=1e-6)
    assert result.covariance == pytest.approx(covariance, rel=1e-3)
    assert result.pulls == pytest.approx((y - f(T, *best))[~GAPS] / 0.3, abs=1e-3)
    assert result.interval("tau") == pytest.approx(best[1] + np.sqrt(covariance[1, 1]) * np.array([-1, 1]), rel=1e-3)
    assert {finding.code for finding in result.findings} <= {"dropped", "not-compiled", "leverage"}
    assert seen == {T.size}


def test_rows_with_their_own_grids_and_masks():
    grids = np.array([T, 1.5 * T, 0.7 * T])
    y, masks = np.array([charge(t, 40, 2.5) + NOISE for t in grids]), np.array([GAPS, GAPS[::-1], GAPS & False])
    fits = kf.fit_many(kf.LeastSquares(charge, grids, np.ma.array(y, mask=masks), 0.3), start=TRUTH)
    assert fits.values["tau"] == pytest.approx([by_scipy(charge, y[k], ~masks[k], grids[k])[0][1] for k in range(3)])
    assert kf.simulate(charge, grids, TRUTH, 0) == pytest.approx(y - NOISE)


@pytest.mark.parametrize("loss", ["linear", "huber"])
def test_replicas_keep_the_grid(loss):
    result = fitted(smeared, loss=loss)
    for study in (result.bootstrap(60, rng=1), result.toys(60, rng=1)):
        assert np.mean(study.values["tau"]) == pytest.approx(result.values["tau"], abs=0.5 * result.errors["tau"])
        assert np.std(study.values["tau"]) == pytest.approx(result.errors["tau"], rel=0.4)


@pytest.mark.usefixtures("both_ways")
def test_an_image_keeps_its_shape():
    def blurred(x, y, a, s):
        return ndimage.gaussian_filter(a * np.exp(-(x**2 + y**2) / (2 * s**2)), 2)

    def flat_only(x, y, a, s):
        return np.zeros(len(x)) + a * stats.norm.pdf(np.hypot(x, y), 0, s)

    x, y = np.meshgrid(np.linspace(-3, 3, 21), np.linspace(-2, 2, 15))
    for f, image in ((blurred, blurred(x, y, 5, 0.6)), (flat_only, 5 * stats.norm.pdf(np.hypot(x, y), 0, 0.6))):
        masked = np.ma.array(image, mask=abs(x - 0.3) + abs(y) < 0.1)
        result = kf.fit(kf.LeastSquares(f, {"x": x, "y": y}, masked, 0.01), start={"a": 4, "s": 1})
        assert dict(result.values) == pytest.approx({"a": 5, "s": 0.6})
        assert result.predict({"x": x, "y": y}) == pytest.approx(image)
        assert result.predict({"x": x[3], "y": y[3]}) == pytest.approx(image[3])
        assert kf.simulate(f, {"x": x, "y": y}, {"a": 5, "s": 0.6}, 0) == pytest.approx(image)


def test_points_may_be_masked_because_the_function_raises_there():
    table = interpolate.interp1d(T[:60], np.sqrt(T[:60]))
    y = np.ma.array(3 * np.sqrt(T), mask=np.arange(T.size) >= 60)
    result = kf.fit(kf.LeastSquares(lambda x, a: a * table(x), T, y, 0.1), start={"a": 1})
    assert result.values["a"] == pytest.approx(3) and result.predict(T[4]) == pytest.approx(y[4])


@pytest.mark.parametrize("f", [smeared, charge, relaxing, pointwise])
@pytest.mark.usefixtures("both_ways")
def test_predictions_on_the_grid(f):
    result = fitted(f)
    whole = f(T, *result.values.values())
    assert result.predict(T) == pytest.approx(whole)
    assert result.predict([T[30], T[3] * (1 + 1e-15)]) == pytest.approx(whole[[30, 3]])
    assert result.band(T[30:35]) == pytest.approx(result.band(T)[30:35], rel=1e-4)
    longer = np.arange(120) * 0.125
    assert result.predict(longer) == pytest.approx(f(longer, *result.values.values()))
    line = result.plot().lines[-1]
    assert np.interp(T[~GAPS], *line.get_data()) == pytest.approx(whole[~GAPS], rel=1e-4)


@pytest.mark.usefixtures("both_ways")
def test_predictions_elsewhere_are_right_or_refused():
    elsewhere = np.array([7.01, 0.33, 12.0])
    for f in (relaxing, pointwise):
        result = fitted(f)
        assert result.predict(elsewhere) == pytest.approx(
            result.values["a"] * np.exp(-elsewhere / result.values["tau"])
        )
    for f, x in ((smeared, elsewhere), (charge, elsewhere), (charge, 20.0), (relaxing, -1.0)):
        result = fitted(f)
        for ask in (result.predict, result.band):
            with pytest.raises(kf.InputError, match="looks along"):
                ask(x)


def test_where_there_is_no_grid_it_is_refused():
    y, holes = charge(T, 40, 2.5) + NOISE, np.ma.masked_invalid(np.where(GAPS, np.nan, T))
    events = np.random.default_rng(0).exponential(2.5, 300)
    costs = {
        "xerr": kf.LeastSquares(charge, T, y, 0.3, xerr=0.01),
        "left out": kf.LeastSquares(charge, holes, y, 0.3),
        "density": kf.Binned(smeared, *np.histogram(events, T)),
        "np.interp": kf.Unbinned(charge, events, range=(0, 30)),
    }
    for cause, cost in costs.items():
        with pytest.raises(kf.InputError, match=cause):
            kf.fit(cost, start=TRUTH)


@pytest.mark.usefixtures("both_ways")
def test_what_needs_no_grid_is_not_refused():
    y, holes = pointwise(T, 40, 2.5) + NOISE, np.ma.masked_invalid(np.where(GAPS, np.nan, T))
    result = kf.fit(kf.LeastSquares(pointwise, holes, y, 0.3), start=TRUTH)
    assert list(result.values.values()) == pytest.approx(by_scipy(pointwise, y, ~GAPS)[0])
    ones = np.ones(T.size)
    both = [
        kf.fit(kf.LeastSquares(model, T, y, 0.3, xerr=0.01), start=TRUTH).values["tau"]
        for model in (lambda t, a, tau: a * np.exp(-t / tau) * ones, "a*exp(-x/tau)")
    ]
    assert both[0] == pytest.approx(both[1])
    events = np.random.default_rng(0).exponential(2.5, 300)
    own_sum = kf.Unbinned(lambda x, tau: np.exp(-x / tau) / np.exp(-x / tau).sum(), events, range=(0, 100))
    assert kf.fit(own_sum, start={"tau": 2}).values["tau"] == pytest.approx(events.mean(), rel=1e-5)


def test_a_result_whose_function_has_changed_keeps_its_numbers_and_refuses_the_rest(tmp_path):
    def f(t, a, tau):
        return charge(t, a, tau) + offset

    results = []
    for offset in (1.0, 1.5):
        results.append(kf.fit(kf.LeastSquares(f, T, charge(T, 40, 2.5) + NOISE + offset, 0.3), start=TRUTH))
    old, new = results
    assert (dict(old.errors), old.chi2) == (pytest.approx(dict(new.errors), rel=1e-4), pytest.approx(new.chi2))
    assert "function-changed" in str(old) and "function-changed" not in str(new)
    old.save(tmp_path / "old.json")
    asks = [lambda: old.interval("a"), lambda: old.predict(T), lambda: old.pulls, old.plot, lambda: old.toys(5)]
    for ask in asks:
        with pytest.raises(kf.InputError, match="changed since the fit"):
            ask()
    offset = 1.0
    assert np.ptp(old.interval("a")) == pytest.approx(2 * old.errors["a"], rel=1e-3)


def test_so_does_that_of_minimize():
    centre = 1.0
    result = kf.minimize(lambda a: (a - centre) ** 2, {"a": 0})
    centre = 1.5
    with pytest.raises(kf.InputError, match="changed since the fit"):
        result.interval("a")


def test_called_functions_that_were_made_in_a_loop_are_refused():
    calls, costs = 0, []

    def scaled(t, a, tau):
        nonlocal calls
        calls += 1
        return gain * relaxing(t, a, tau)

    for gain in (1.0, 2.0):
        costs.append(kf.LeastSquares(lambda t, a, tau: scaled(t, a, tau), T, gain * relaxing(T, 40, 2.5), 0.3))
    for cost in (costs[0], sum(costs)):
        with pytest.raises(kf.InputError, match="it reads gain"):
            kf.fit(cost, start=TRUTH)
    for _ in range(2):
        assert kf.fit(costs[1], start=TRUTH).values["a"] == pytest.approx(40)


def test_repeated_readings_of_a_differential_equation():
    t = np.repeat(T[::4], 3)
    result = kf.fit(kf.LeastSquares(relaxing, t, 40 * np.exp(-t / 2.5), 0.3), start=TRUTH)
    assert result.predict([3.3, t[7]]) == pytest.approx(40 * np.exp(-np.array([3.3, t[7]]) / 2.5))


@pytest.mark.parametrize("rounded", [np.float32, lambda y: y.round(6), lambda y: y.round(4)])
@pytest.mark.parametrize("offset", [0, 10, 1000])
def test_a_function_that_rounds_its_answer(rounded, offset):
    def peak(x, a, mu, c):
        return a * np.exp(-((x - mu) ** 2)) + c

    y, start = peak(T, 5, 4, offset) + NOISE, {"a": 4, "mu": 4.2, "c": offset}
    exact = kf.fit(kf.LeastSquares(peak, T, y, 0.3), start=start)
    result = kf.fit(kf.LeastSquares(lambda x, a, mu, c: rounded(peak(x, a, mu, c)), T, y, 0.3), start=start)
    for name, error in exact.errors.items():
        assert result.values[name] == pytest.approx(exact.values[name], abs=0.05 * error)
        assert result.errors[name] == pytest.approx(error, rel=0.02)
