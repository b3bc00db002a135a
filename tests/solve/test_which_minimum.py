"""When a start gives way, and the same minimum in large data, rows, toys and replicas."""

import io
import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, special, stats

import keenfit as kf
from keenfit.minima.descent import descend_rows
from keenfit.minima.request import parameter_space
from keenfit.minima.solution import Solutions
from keenfit.search.doubts import doubts_of
from keenfit.search.naming.symmetries import tidy
from keenfit.search.review import Review

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
quiet = pytest.mark.filterwarnings("error::keenfit.FitWarning")
X, PEAK = np.linspace(0, 100, 400), "a*exp(-(x - m)^2/(2*s^2)) + c"
START = {"a": 3, "m": 50, "s": 0.7, "c": 1}


def codes(result):
    return {finding.code for finding in result.findings}


def peaks(*pairs, width=0.7, seed=0, noise=1.0):
    rng = np.random.default_rng(seed)
    return 1 + sum(a * np.exp(-0.5 * ((X - m) / width) ** 2) for a, m in pairs) + noise * rng.normal(size=len(X))


def from_truth(cost, truth):
    return kf.fit(cost, start=truth, search=False).fmin


@pytest.mark.parametrize("seed", range(5))
@quiet
def test_a_decisively_better_minimum_is_taken_although_the_p_value_looked_fine(seed):
    x = np.linspace(0, 100, 5000)
    y = np.random.default_rng(seed).normal(1 + 2.5 * np.exp(-0.5 * ((x - 81) / 0.1) ** 2))
    cost, start = kf.LeastSquares(PEAK, x, y, 1), {**START, "a": 0.3, "s": 1}
    assert cost({**start, "a": 0}) < stats.chi2.isf(0.002, len(x))
    result = kf.fit(cost, start=start)
    assert result.values["m"] == pytest.approx(81, abs=0.1)
    assert "restarted" in codes(result)


@quiet
def test_a_band_that_is_really_there_stays_and_the_stronger_one_is_named():
    cost = kf.LeastSquares(PEAK, X, peaks((5, 50), (15, 20)), 1)
    with pytest.warns(kf.FitWarning) as caught:
        result = kf.fit(cost, start=START)
    assert result.values["m"] == pytest.approx(50, abs=0.3)
    [finding] = [finding for finding in result.findings if finding.code == "better-minimum"]
    assert finding.message in [str(warning.message) for warning in caught]
    with pytest.warns(kf.FitWarning, match="does not describe"):
        lowest = kf.fit(cost)
    assert lowest.values["m"] == pytest.approx(20, abs=0.1)
    assert f"lower by {result.fmin - lowest.fmin:.3g} in χ²" in finding.message
    assert not codes(kf.fit(kf.LeastSquares(PEAK, X, peaks((5, 50)), 1), start=START)) - {"asymmetric"}


def test_a_tone_that_is_really_there_stays():
    y = np.random.default_rng(0).normal(np.sin(2 * X) + 3 * np.sin(5 * X), 0.3)
    with pytest.warns(kf.FitWarning) as caught:
        result = kf.fit(kf.LeastSquares("a*sin(w*x)", X, y, 0.3), start={"a": 1, "w": 2.005})
    assert result.values["w"] == pytest.approx(2, abs=0.01)
    assert any("w = 5" in str(warning.message) or "w = 4.99" in str(warning.message) for warning in caught)


def test_a_small_gain_does_not_overrule_a_start():
    cost = kf.LeastSquares(PEAK, X, peaks((1.8, 50), (2.1, 20), noise=0.01), 1)
    with pytest.warns(kf.FitWarning, match="Another minimum is lower"):
        result = kf.fit(cost, start={**START, "a": 2})
    assert result.values["m"] == pytest.approx(50, abs=0.1)
    assert 1 < result.fmin - from_truth(cost, {**START, "m": 20}) < 9


def test_a_valid_fit_never_gives_way_to_a_spike():
    y = peaks((3, 50))
    y[100] += 40
    with pytest.warns(kf.FitWarning):
        result = kf.fit(kf.LeastSquares(PEAK, X, y, 1), start=START)
    assert result.valid
    assert result.values["m"] == pytest.approx(50, abs=0.5)


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("whole", [True, False])
def test_bands_of_a_spectrum_that_no_model_describes_keep_their_places_and_signs(seed, whole):
    places, rng = [25, 42, 55, 66], np.random.default_rng(seed)
    y = sum(
        a * stats.t.pdf(X, 2.5, m, 5) * (1 + 0.02 * (X - m)) for a, m in zip([60, 200, 40, 120], places, strict=True)
    )
    model = " + ".join(f"a{k}*cauchy(m{k}, w{k})" for k in range(4)) + " + c"
    start = {f"m{k}": m for k, m in enumerate(places)}
    start |= {"c": 0} | {f"{name}{k}": size for k in range(4) for name, size in (("a", 100), ("w", 5))} if whole else {}
    result = kf.fit(kf.LeastSquares(model, X, rng.normal(y, 0.05)), start=start)
    assert [result.values[f"m{k}"] for k in range(4)] == pytest.approx(places, abs=4)
    assert min(result.values[f"a{k}"] for k in range(4)) > 0


@quiet
def test_terms_of_one_form_go_in_order_or_to_the_nearest_start():
    model = " + ".join(f"a{k}*normal(m{k}, s{k})" for k in range(3)) + " + c"
    cost = kf.LeastSquares(model, X, peaks((9, 20), (6, 45), (12, 80), width=1), 1)

    def places(**options):
        return [kf.fit(cost, **options).values[f"m{k}"] for k in range(3)]

    assert places() == pytest.approx([20, 45, 80], abs=0.5)
    start = {"c": 1} | {
        f"{name}{k}": value for k, m in enumerate((70, 10, 55)) for name, value in zip("ams", (9, m, 0.5), strict=True)
    }
    assert places(start=start) == pytest.approx([80, 20, 45], abs=0.5)


@pytest.mark.parametrize("model", ["a*sin(w*x + p)^2", "a*abs(cos(w*x + p))", "a*sin(w*x + p)"])
@pytest.mark.parametrize("w", [0.9, 2.3, 5.5])
@quiet
def test_of_aliases_the_lowest_frequency_wins(model, w):
    y = kf.simulate(model, X, {"a": 1, "w": w, "p": 0.4}, 0.05, rng=1)
    assert kf.fit(kf.LeastSquares(model, X, y, 0.05)).values["w"] == pytest.approx(w, rel=1e-3)


@quiet
def test_a_start_at_an_alias_is_believed():
    w, model = 2.3 + 2 * np.pi / (X[1] - X[0]), "a*sin(w*x + p)"
    y = kf.simulate(model, X, truth := {"a": 0.5, "w": w, "p": 0.4}, 1, rng=1)
    assert kf.fit(kf.LeastSquares(model, X, y, 1), start=truth).values["w"] == pytest.approx(w, rel=1e-3)


@settings(max_examples=25, phases=[Phase.generate])
@given(st.floats(0.8, 40), st.floats(0.3, 0.9), st.booleans(), st.integers(0, 99))
def test_the_search_of_a_tied_doublet_ends_where_the_truth_leads(splitting, ratio, left, seed):
    model = f"a*voigt(m, s, 0.1) + {ratio}*a*voigt(m {'-' if left else '+'} d, s, 0.1) + c"
    truth = {"a": 30, "m": 50, "s": 0.3, "d": splitting, "c": 2}
    cost = kf.LeastSquares(model, X, kf.simulate(model, X, truth, 0.5, rng=seed), 0.5)
    with warnings.catch_warnings(action="ignore", category=kf.FitWarning):
        assert kf.fit(cost).fmin < from_truth(cost, truth) + 0.01


def written_out(x, f, m, s, t):
    return f * np.exp(-0.5 * ((x - m) / s) ** 2) / s + (1 - f) * np.exp(-x / t) / t


@pytest.mark.parametrize("fraction", [0.05, 0.3])
def test_a_negative_width_is_not_made_up_for_by_a_negative_fraction(fraction):
    rng = np.random.default_rng(0)
    events = np.append(rng.exponential(4, 3000), rng.normal(6, 0.3, int(3000 * fraction)))
    cost, start = kf.Unbinned(written_out, events, range=(0, 10)), {"f": 0.1, "m": 6, "s": 0.3, "t": 4}
    usual = kf.fit(cost, start=start, search=False)
    f, m, s, t = usual.values.values()
    space, given = parameter_space(cost, start, None, None, False)
    found = descend_rows(cost, space, np.array([[-f / (1 - 2 * f), m, -s, t]]))
    assert found.theta[0, 2] < 0 and found.fmin[0] == pytest.approx(usual.fmin)
    tidy(found, given, False)
    assert found[0].values == pytest.approx([f, m, s, t], rel=1e-5)


@pytest.mark.parametrize("model", ["f*normal(m, s) + (1 - f)*exponential(t)", written_out])
@pytest.mark.parametrize("start", [None, {"f": 0.001, "m": 2, "s": 0.05, "t": 3}])
@quiet
def test_a_narrow_peak_among_many_events(model, start):
    rng = np.random.default_rng(0)
    events = rng.permutation(np.append(rng.exponential(4, 400_000), rng.normal(7.7, 0.004, 250)))
    result = kf.fit(kf.Unbinned(model, events, range=(0, 10)), start=start)
    assert (result.values["m"], result.values["s"]) == pytest.approx((7.7, 0.004), abs=0.0015)


@pytest.mark.parametrize("in_pieces", [False, True])
@quiet
def test_a_narrow_peak_among_many_points(in_pieces):
    x = np.arange(600_000.0)
    y = np.random.default_rng(0).normal(1 + 3 * np.exp(-0.5 * ((x - 412_345) / 8) ** 2))
    if in_pieces:
        x, y = (pytest.importorskip("dask.array").from_array(column, 200_000) for column in (x, y))
    assert kf.fit(kf.LeastSquares(PEAK, x, y, 1)).values["m"] == pytest.approx(412_345, abs=3)


def called(x, a, m, s, c):
    return a * np.exp(-0.5 * ((np.frombuffer(x.tobytes()) - m) / s) ** 2) + c


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
@pytest.mark.parametrize("start", [None, START, {"s": 1}])
@pytest.mark.parametrize("model", [PEAK, called])
@pytest.mark.long
def test_rows_with_a_modest_peak_end_where_they_do_alone(model, start):
    places = np.linspace(4, 96, 40 if model == PEAK else 8)
    y = np.array([peaks((3, m), seed=k) for k, m in enumerate(places)])
    fits = kf.fit_many(kf.LeastSquares(model, X, y, 1), start=start)
    assert fits.values["m"] == pytest.approx(places, abs=0.7)
    assert fits.fmin == pytest.approx([kf.fit(kf.LeastSquares(PEAK, X, row, 1), start=start).fmin for row in y])


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
def test_rows_with_a_faint_tone_are_searched():
    rng, frequencies = np.random.default_rng(0), np.linspace(0.5, 12, 30)
    y = rng.normal(0.55 * np.sin(frequencies[:, None] * X + 1))
    fits = kf.fit_many(kf.LeastSquares("a*sin(w*x + p)", X, y, 1), start={"a": 1, "w": 3, "p": 0})
    assert fits.values["w"] == pytest.approx(frequencies, abs=0.03)


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
def test_each_of_many_parts_of_a_sum_is_searched():
    places = np.linspace(10, 90, 12)
    parts = [kf.LeastSquares(f"a{k}*normal(m{k}, s) + c", X, peaks((5, m), seed=k), 1) for k, m in enumerate(places)]
    start = {"s": 0.7, "c": 1} | {f"a{k}": 9 for k in range(12)} | {f"m{k}": m for k, m in enumerate(places)}
    result = kf.fit(sum(parts), start=start | {"m3": 80, "m9": 15})
    assert [result.values[f"m{k}"] for k in range(12)] == pytest.approx(places, abs=0.5)


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
@pytest.mark.parametrize("search", ["auto", False])
def test_a_toy_is_fitted_like_its_data_alone(search):
    result = kf.fit(kf.LeastSquares(PEAK, X, peaks((1.3, 50), noise=0.01), 1), start=START, search=search)
    toys, moved = result.toys(60, rng=1), 0
    for k in np.flatnonzero(toys.valid).tolist():
        y = toys[k].predict(X) + toys[k].pulls
        alone = kf.fit(kf.LeastSquares(PEAK, X, y, 1), start=result.values, search=search, check=False)
        assert toys.fmin[k] == pytest.approx(alone.fmin, abs=1e-4)
        moved += "restarted" in codes(alone)
    assert (moved > 0) == (search == "auto")


@pytest.mark.long
def test_toys_find_the_largest_bump_as_a_grid_does():
    x, masses = np.arange(300.0), np.arange(5, 295, 0.1)
    profiles = np.exp(-0.5 * ((x - masses[:, None]) / 1.5) ** 2)
    profiles -= profiles.mean(axis=1, keepdims=True)
    profiles /= np.linalg.norm(profiles, axis=1, keepdims=True)
    rng = np.random.default_rng(0)
    y = 0.01 * rng.normal(size=300) + 3.1 * profiles[1400]
    expected = np.mean((rng.normal(size=(4000, 300)) @ profiles.T).max(axis=1) > (profiles @ y).max())
    result = kf.fit(kf.LeastSquares("a*normal(m, 1.5) + c", x, y, 1), limits={"m": (5, 295), "a": (0, None)})
    assert stats.norm.sf(result.significance("a", toys=4000, rng=1)) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("loss", ["huber", "soft_l1", "cauchy"])
@pytest.mark.parametrize("start", [None, {"a": 1, "m": 10, "s": 5, "c": 0}])
@quiet
def test_a_robust_loss_without_errors_keeps_its_signal(loss, start):
    y = peaks((3, 62), width=3, noise=0.3)
    y[::17] += np.random.default_rng(1).uniform(2, 9, len(y[::17]))
    result = kf.fit(kf.LeastSquares(PEAK, X, y, loss=loss), start=start)
    assert (result.values["a"], result.values["m"]) == pytest.approx((3, 62), abs=0.4)


@pytest.mark.parametrize("seed", range(4))
def test_a_curve_gains_nothing_by_oscillating_through_the_bars_in_x(seed):
    rng, x = np.random.default_rng(seed), np.linspace(0, 10, 40)
    y = rng.normal(np.cos(1.3 * x) ** 2, 0.03)
    with warnings.catch_warnings(action="ignore", category=kf.FitWarning):
        result = kf.fit(kf.LeastSquares("a*cos(w*x)^2", rng.normal(x, 0.1), y, 0.03, xerr=0.1))
    assert (result.values["a"], result.values["w"]) == pytest.approx((1, 1.3), abs=0.06)


@pytest.mark.parametrize("failure", [RuntimeError, KeyError, AssertionError, None])
@pytest.mark.long
def test_a_function_that_fails_at_a_trial_costs_only_that_trial(failure):
    failures, x = [], np.linspace(0, 5, 30)

    def decay(t, a, k):
        if not 0 < k < 5:
            failures.append(k)
            if failure is None:
                return np.zeros(7)
            raise failure("The solver gave up.")
        return a * np.exp(-k * integrate.cumulative_trapezoid(t**0, t, initial=0))

    y = np.random.default_rng(0).normal(2 * np.exp(-0.8 * x), 0.02)
    expected = optimize.curve_fit(decay, x, y, [2, 0.8])[0]
    assert list(kf.fit(kf.LeastSquares(decay, x, y, 0.02)).values.values()) == pytest.approx(expected, rel=1e-5)
    assert failures


def test_a_function_that_always_fails_shows_its_own_error():
    def broken(x, a):
        return a * x.no_such_thing

    with pytest.raises(AttributeError, match="no_such_thing"):
        kf.fit(kf.LeastSquares(broken, X, X, 1))


@pytest.mark.parametrize("search", ["auto", False])
def test_a_density_that_is_negative_for_most_parameters_finds_a_start(search):
    model = "1 + " + " + ".join(f"c{k}*cos({k}*x) + s{k}*sin({k}*x)" for k in range(1, 7))
    truth = {f"{kind}{k}": 0.1 * (-1) ** k for k in range(1, 7) for kind in "cs"}
    cost = kf.Unbinned(model, kf.sample(model, 3000, truth, range=(0, 2 * np.pi), rng=0), range=(0, 2 * np.pi))
    assert kf.fit(cost, search=search).fmin == pytest.approx(from_truth(cost, truth), abs=1e-6)


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
def test_a_good_start_on_data_that_no_model_describes_takes_few_more_calls():
    calls = []

    def saturation(t, a, k):
        calls.append(k)
        return a * (1 - np.exp(-k * integrate.cumulative_trapezoid(t**0, t, initial=0)))

    cost, counts = kf.LeastSquares(saturation, X, 2 * X / (20 + X), 0.001), []
    for search in (False, "auto"):
        calls.clear()
        kf.fit(cost, start={"a": 1.6, "k": 0.05}, search=search)
        counts.append(len(calls))
    assert counts[1] < 3 * counts[0]


def test_a_long_search_shows_its_progress(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr("keenfit.engine.runtime.progress._PATIENCE", 0.0)
    monkeypatch.setattr(sys, "stderr", Terminal())
    kf.fit(kf.LeastSquares(called, X, peaks((9, 30)), 1))
    assert "Search" in sys.stderr.getvalue()


@pytest.mark.parametrize("limits", [{}, {"a": (0, None)}])
@pytest.mark.long
def test_the_global_significance_of_a_wave_is_that_of_a_periodogram(limits):
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 100, 80))
    phases = np.arange(0.2, 3, 0.002)[:, None] * x
    bases = np.linalg.qr(np.stack([np.sin(phases), np.cos(phases)], axis=2))[0].transpose(0, 2, 1)

    def highest(y):
        return ((bases @ y.T) ** 2).sum(axis=1).max(axis=0)

    y = 0.57 * np.sin(1.3 * x + 1) + 0.01 * rng.normal(size=80)
    expected = np.mean(highest(rng.normal(size=(3000, 80))) > highest(y[None]))
    result = kf.fit(kf.LeastSquares("a*sin(w*x + p)", x, y, 1), limits={"w": (0.2, 3), **limits})
    assert stats.norm.sf(result.significance("a", toys=3000, rng=1)) == pytest.approx(expected, rel=0.2)


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
@pytest.mark.parametrize("loss", ["huber", "soft_l1"])
@pytest.mark.parametrize("start", [None, {**START, "a": 8, "s": 2}])
def test_a_robust_fit_is_not_drawn_to_its_outliers(loss, start):
    y, rng = peaks((8, 50), width=2), np.random.default_rng(1)
    y[rng.choice(len(y), 24, replace=False)] += rng.uniform(20, 300, 24)
    result = kf.fit(kf.LeastSquares(PEAK, X, y, 1, loss=loss), start=start)
    assert (result.values["m"], result.values["s"]) == pytest.approx((50, 2), abs=0.5)
    assert "better-minimum" not in codes(result)


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
@pytest.mark.parametrize("seed", range(5))
def test_lines_beyond_the_limits_of_a_position_neither_hide_its_peak_nor_protect_a_rough_start(seed):
    y = peaks((3, 58), *((40, m) for m in (5, 12, 19, 26, 74, 81, 88, 95)), seed=seed)
    cost = kf.LeastSquares("a*exp(-(x - m)^2/(2*0.7^2)) + 1", X, y, 1)
    assert kf.fit(cost, start={"a": 3, "m": 42}, limits={"m": (35, 65)}).values["m"] == pytest.approx(58, abs=0.5)


@quiet
@pytest.mark.parametrize("splitting", [9, 17, 31])
def test_a_narrow_triplet_whose_middle_line_is_written_without_its_shift(splitting):
    def triplet(x, a, m, d, w):
        return sum(a * (x - m - k * d) / w / (1 + ((x - m - k * d) / w) ** 2) ** 2 for k in (-1, 0, 1))

    y = np.random.default_rng(0).normal(triplet(X, 25, 47, splitting, 0.7))
    assert abs(kf.fit(kf.LeastSquares(triplet, X, y)).values["d"]) == pytest.approx(splitting, abs=0.1)


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
def test_a_few_events_that_lie_close_seldom_replace_a_peak_at_the_start():
    model, truth = "n*normal(m, s) + b*uniform()", {"n": 16, "m": 25, "s": 0.5, "b": 500}
    costs = (kf.Unbinned(model, kf.sample(model, 516, truth, range=(0, 60), rng=k), range=(0, 60)) for k in range(60))
    fits = [kf.fit(cost, start=truth, check=False) for cost in costs]
    assert sum("restarted" in codes(fit) and fit.values["s"] < 0.03 for fit in fits) <= 1


def test_without_a_search_peaks_stay_where_they_were_put():
    x, places = np.arange(2000.0), {"position1": 300, "position2": 900, "position3": 1500, "position4": 1700}
    mean = 100 + sum(3000 * np.exp(-0.5 * ((x - place) / 3) ** 2) for place in places.values())
    cost = kf.Counts(kf.peaks(4, "gaussian") + kf.baseline("linear"), x, np.random.default_rng(1).poisson(mean))
    result = kf.fit(cost, start=places, search=False)
    assert {name: result.values[name] for name in places} == pytest.approx(places, abs=0.1)


@pytest.mark.parametrize("seed", range(3))
@quiet
@pytest.mark.long
def test_a_peak_that_has_taken_the_backgrounds_place_is_searched_for(seed):
    rng = np.random.default_rng(seed)
    wide = rng.normal(0.3, 1.5, 1_500_000)
    events = rng.permutation(np.append(wide[(wide > 0) & (wide < 1)], rng.normal(0.477, 0.00035, 500)))
    cost = kf.Unbinned("s*normal(m, w) + b*chebyshev([c, d])", events, range=(0, 1))
    space, given = parameter_space(cost, {"s": 400, "m": 0.23, "w": 1e-4, "b": 4e5, "c": 0, "d": 0}, None, None, True)
    start = np.array([len(events), 0.3, 1.5, 0, 0, 0])
    alone = descend_rows(cost, space.holding([3, 4, 5], start), start[None])[0]
    found = Solutions.of(replace(alone, space=space, undetermined=np.arange(6) > 3))
    assert found[0].has_lost_a_background
    Review(found, given).look_again(doubts_of(found, given), may_move=False)  # as when moving the peak has not helped
    assert found[0].values[1:3] == pytest.approx([0.477, 0.00035], abs=1e-4)


@pytest.mark.parametrize("seed", [0, 2, 4])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_point_source_that_could_slip_between_the_nodes_of_its_integral(seed, weighted):
    def sky(x, y, n, x0, y0, width, flat):
        return n * np.exp(-((x - x0) ** 2 + (y - y0) ** 2) / (2 * width**2)) / (2 * np.pi * width**2) + flat

    rng = np.random.default_rng(seed)
    events = {k: np.r_[rng.normal(m, 0.05, 60), rng.uniform(-10, 10, 2000)] for k, m in (("x", 3.3), ("y", -2.1))}
    weights = rng.uniform(0.5, 1.5, 2060) if weighted else None
    values = kf.fit(kf.Unbinned(sky, events, range=dict.fromkeys("xy", (-10, 10)), weights=weights)).values
    assert (values["x0"], values["y0"], values["width"]) == pytest.approx((3.3, -2.1, 0.05), abs=0.025)
    assert values["n"] == pytest.approx(60, abs=8)


@pytest.mark.parametrize("seed", range(3))
def test_a_sextet_of_scipys_voigt_profiles(seed):
    def sextet(v, level, depth, field, shift, width):
        places = shift + field * np.array([-0.161, -0.0932, -0.0254, 0.0254, 0.0932, 0.161])
        lines = special.voigt_profile(v[:, None] - places, width, width / 3)
        return level * (1 - depth * (lines * [3, 2, 1, 1, 2, 3]).sum(axis=1))

    v, truth = np.linspace(-11, 11, 512), {"level": 1e6, "depth": 0.006, "field": 51, "shift": 0.37, "width": 0.3}
    cost = kf.LeastSquares(sextet, v, np.random.default_rng(seed).normal(sextet(v, **truth), 1e3), 1e3)
    assert kf.fit(cost).fmin == pytest.approx(from_truth(cost, truth))


@pytest.mark.parametrize("rows", [None, 3])
def test_a_fit_that_ends_in_the_mirror_image_of_its_start_is_turned_back(rows):
    # Upside down and run backwards, Gompertz's curve is nearly the same, and fits well enough to raise no doubt.
    model, x = "a*exp(-exp(k*(m - x) + 1)) + c", np.linspace(0, 1, 200)
    truth, start = {"a": 1.17, "k": 18.8, "m": 0.4, "c": 0.24}, {"a": 2.41, "k": 39.2, "m": 0.25, "c": 0.24}
    y = kf.simulate(model, x, truth, 0.08, rng=0)
    cost = kf.LeastSquares(model, x, y, 0.08)
    best = kf.fit(cost, start=truth, search=False)
    mirrored = kf.fit(cost, start=start, search=False)
    assert mirrored.values["k"] < 0
    assert mirrored.pvalue > 0.05
    assert mirrored.chi2 > best.chi2 + 9
    if rows is None:
        assert kf.fit(cost, start=start).values["k"] == pytest.approx(best.values["k"])
    else:
        fits = kf.fit_many(kf.LeastSquares(model, x, np.tile(y, (rows, 1)), 0.08), start=start)
        assert fits.values["k"] == pytest.approx(best.values["k"])
