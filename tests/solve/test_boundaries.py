"""A minimum on a boundary is found, is valid, and has the errors of its profiles. SciPy's SLSQP is the judge."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import keenfit as kf

X = np.linspace(0, 10, 15)


def deviance(means, counts):
    return 2 * np.sum(means - counts + special.xlogy(counts, counts / np.maximum(means, 1e-300)))


def least(cost, distances, starts, held=None):
    """Return the constrained minimum, with ``held = (place, value)`` fixed."""
    constraints = [{"type": "ineq", "fun": distances}]
    if held is not None:
        constraints.append({"type": "eq", "fun": lambda p: p[held[0]] - held[1]})
    options = {"ftol": 1e-13, "maxiter": 500}
    ends = [optimize.minimize(cost, one, constraints=constraints, method="SLSQP", options=options) for one in starts]
    return min(end.fun for end in ends if np.min(distances(end.x)) > -1e-8)


def values_of(result):
    return np.array(list(result.values.values()))


def codes(result):
    return {finding.code for finding in result.findings}


def poisson(formula, curve, truth, seed):
    counts = np.random.default_rng(seed).poisson(curve(*truth)).astype(float)
    return kf.Counts(formula, X, counts), lambda p: deviance(curve(*p), counts), lambda p: curve(*p), truth


def binomial(formula, curve, truth, seed):
    passed = np.random.default_rng(seed).binomial(12, curve(*truth)).astype(float)
    return (
        kf.Efficiency(formula, X, passed, total=np.full(len(X), 12)),
        lambda p: deviance(12 * curve(*p), passed) + deviance(12 * (1 - curve(*p)), 12 - passed),
        lambda p: np.append(curve(*p), 1 - curve(*p)),
        truth,
    )


ON_WALLS = {
    "a falling line": (poisson, "a + b*x", lambda a, b: a + b * X, (5, -0.49), 4),
    "an arch on two walls": (poisson, "a + b*x + c*x^2", lambda a, b, c: a + b * X + c * X**2, (0.05, 2, -0.2), 1),
    "a wall that bends": (
        poisson,
        "a*(1 + b*cos(x - c))",
        lambda a, b, c: a * (1 + b * np.cos(X - c)),
        (4, 0.99, 0.4),
        6,
    ),
    "fringes": (poisson, "a + b*cos(x + c)", lambda a, b, c: a + b * np.cos(X + c), (4, 3.95, 0.4), 2),
    "a chance beside a corner": (binomial, "a + b*x", lambda a, b: a + b * X, (0.02, 0.097), 24),
    "a chance in a corner": (binomial, "a - b*exp(-x/c)", lambda a, b, c: a - b * np.exp(-X / c), (0.995, 0.98, 2), 2),
}


@pytest.mark.parametrize("has_start", [True, False])
@pytest.mark.parametrize("name", ON_WALLS)
def test_a_mean_of_zero_is_a_minimum_with_the_errors_of_its_profiles(name, has_start):
    make, *case = ON_WALLS[name]
    cost, plain, distances, truth = make(*case)
    result = kf.fit(cost, start=dict(zip(cost.names, truth, strict=True)) if has_start else None)
    best = values_of(result)
    assert np.min(distances(best)) < 1e-5
    assert "at-limit" in codes(result)
    floor = least(plain, distances, [truth, best])
    assert plain(best) == pytest.approx(floor, abs=1e-4)
    for place, parameter in enumerate(cost.names):
        far = max(result.interval(parameter), key=lambda end: abs(end - best[place]))
        assert least(plain, distances, [truth, best], (place, far)) - floor == pytest.approx(1, abs=0.01)
        assert result.errors[parameter] == pytest.approx(abs(far - best[place]), rel=0.25)


def test_a_start_behind_a_wall_is_led_inside_without_a_search():
    counts = np.array([0, 0, 1, 2, 2, 4, 3, 6, 5, 7, 9, 6, 10, 11, 9])
    result = kf.fit(kf.Counts("a + b*x", X, counts), start={"a": -0.9, "b": 1}, search=False)
    assert result.values["a"] == pytest.approx(0, abs=1e-6)
    assert result.values["b"] == pytest.approx(counts.sum() / X.sum(), rel=1e-6)


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
def test_rows_on_walls_are_fitted_like_single_sets():
    counts = np.random.default_rng(0).poisson(0.1 + X, (12, len(X)))
    together = kf.fit_many(kf.Counts("a + b*x", X, counts), start={"a": 1, "b": 1})
    assert together.valid.all()
    assert 2 < np.count_nonzero(together.values["a"] < 1e-6) < 12
    for row, own in enumerate(counts):
        alone = kf.fit(kf.Counts("a + b*x", X, own), start={"a": 1, "b": 1})
        for name in "ab":
            assert together.values[name][row] == pytest.approx(alone.values[name], abs=1e-4)
            assert together.errors[name][row] == pytest.approx(alone.errors[name], rel=0.02)


def test_no_counts_in_a_control_region_are_a_background_of_zero():
    result = kf.fit(kf.Counts("s + 0.5*b + 0*x", [0.0], [9]) + kf.Counts("b + 0*x", [0.0], [0]))
    assert result.values["s"] == pytest.approx(9, rel=1e-5)
    assert result.errors["b"] == pytest.approx(0.5, rel=0.02)  # where 2b has risen by 1
    assert float(result.significance("s", toys=0)) == pytest.approx(np.sqrt(18 * np.log(3)), rel=1e-4)


@pytest.mark.parametrize("scale", [1, 1e-9, 1e9])
@pytest.mark.parametrize("limit", ["a - b", "b - a", "2*a - 2*b + 1"])
def test_a_limit_on_a_combination_is_a_plain_limit_in_other_parameters(limit, scale):
    y = scale * (0.8 + 1.3 * X + np.random.default_rng(1).normal(0, 0.3, len(X)))
    ends = {"a - b": (0, None), "b - a": (None, 0), "2*a - 2*b + 1": (1, None)}[limit]
    result = kf.fit(kf.LeastSquares("a + b*x", X, y, 0.3 * scale), limits={limit: ends})
    plain = kf.fit(kf.LeastSquares("d + b + b*x", X, y, 0.3 * scale), limits={"d": (0, None)})
    assert "at-limit" in codes(result)
    assert result.chi2 == pytest.approx(plain.chi2, abs=1e-5)
    assert result.interval("b") == pytest.approx(plain.interval("b"), rel=1e-4)
    assert result.errors["b"] == pytest.approx(plain.errors["b"], rel=1e-4)
    assert result.derive("a - b").error == pytest.approx(plain.errors["d"], rel=1e-4)


@pytest.mark.parametrize("behind", [0.01, 1, 4.5, 5.5, 100])
def test_the_errors_of_a_parabola_stand_until_its_vertex_is_far_behind_the_limit(behind):
    design = np.column_stack([np.ones(len(X)), X])
    errors = np.sqrt(np.linalg.inv(design.T @ design).diagonal())
    result = kf.fit(kf.LeastSquares("a + b*x", X, X - behind * errors[0], 1), limits={"a": (0, None)}, check=False)
    by_profile = errors[0] * (np.hypot(1, behind) - behind)
    assert result.interval("a")[1] == pytest.approx(by_profile, rel=1e-3)
    assert result.errors["a"] == pytest.approx(errors[0] if behind < 5 else by_profile, rel=1e-3)


def test_sets_on_their_limits_have_the_errors_of_the_sum_of_their_costs():
    y = np.random.default_rng(3).normal(5 * np.exp(-X / 3), 0.1, (8, len(X)))
    together = kf.fit(kf.LeastSquares("a*exp(-x/t) + c", X, y, 0.1), shared=["t"], limits={"c": (0, None)})
    parts = [kf.LeastSquares(f"a{k}*exp(-x/t) + c{k}", X, own, 0.1) for k, own in enumerate(y)]
    summed = kf.fit(sum(parts[1:], parts[0]), limits={f"c{k}": (0, None) for k in range(8)})
    assert 1 < np.count_nonzero(together.values["c"] == 0) < 8
    assert together.errors["t"] == pytest.approx(summed.errors["t"], rel=1e-4)
    for name in "ac":
        assert together.errors[name] == pytest.approx([summed.errors[f"{name}{k}"] for k in range(8)], rel=1e-4)
    assert together.derive("c[0] - a[1]*t") == pytest.approx(summed.derive("c0 - a1*t"), rel=1e-4)


def test_a_limit_on_a_combination_that_is_far_away_changes_nothing():
    cost = kf.LeastSquares("a*exp(-x/t)", X, 5 * np.exp(-X / 3) + np.random.default_rng(2).normal(0, 0.1, len(X)), 0.1)
    limited = kf.fit(cost, limits={"a + t": (0, 100)})
    free = kf.fit(cost)
    assert values_of(limited) == pytest.approx(values_of(free), rel=1e-7)
    assert limited.errors["t"] == pytest.approx(free.errors["t"], rel=1e-6)
    assert "at-limit" not in codes(limited)


def test_the_last_of_three_fractions_may_vanish():
    rng = np.random.default_rng(5)
    events = np.append(rng.normal(2, 0.3, 200), rng.normal(5, 0.3, 100))
    model = "f*normal(2, 0.3) + g*normal(5, 0.3) + (1 - f - g)*normal(8, 0.3)"
    result = kf.fit(kf.Unbinned(model, events, range=(0, 10)))
    assert "at-limit" in codes(result)
    assert result.values["f"] + result.values["g"] == pytest.approx(1, abs=1e-6)
    assert result.values["f"] == pytest.approx(2 / 3, abs=1e-4)
    assert result.errors["f"] == pytest.approx(np.sqrt(2 / 9 / 300), rel=0.1)


@pytest.mark.parametrize("limits", [None, {"s": (0, None)}])
def test_a_square_of_zero_has_the_error_of_its_profile(limits):
    y = 2 + 0.05 * X  # the data wants a negative square
    result = kf.fit(kf.LeastSquares("a - s^2*x", X, y, 0.5), start={"a": 2, "s": 0.1}, limits=limits)
    linear = kf.fit(kf.LeastSquares("a - q*x", X, y, 0.5), limits={"q": (0, None)})
    assert result.values["s"] == pytest.approx(0, abs=1e-4)
    assert result.errors["s"] == pytest.approx(np.sqrt(linear.interval("q")[1]), rel=0.03)


def test_a_parameter_that_only_its_prior_holds_has_the_error_of_that():
    y = 3 * np.exp(-X / 2)
    cost = kf.LeastSquares("a*exp(-x/2) + b^2*exp(-1000*(x + 1))", X, y, 0.1) + kf.Constraint("b", 0, 0.7)
    assert kf.fit(cost, start={"a": 1, "b": 0.3}).errors["b"] == pytest.approx(0.7, rel=1e-3)


def shifted_exponential(x, loc, scale):
    return stats.expon.pdf(x, loc, scale)


def box(x, low, high):
    return np.where((x >= low) & (x <= high), 1.0, 0.0) / (high - low)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("start", [None, {"loc": 10, "scale": 2}])
def test_the_edge_of_a_density_rests_on_the_first_event(seed, start):
    events = 12 + np.random.default_rng(seed).exponential(3, 200)
    result = kf.fit(kf.Unbinned(shifted_exponential, events, range=(0, 90)), start=start)
    scale = events.mean() - events.min()
    assert result.values["loc"] == pytest.approx(events.min(), abs=1e-4)
    assert result.values["scale"] == pytest.approx(scale, rel=1e-4)
    assert result.errors["loc"] == pytest.approx(scale / (2 * len(events)), rel=0.05)
    # A model with an edge takes its curvature from the scatter of the events, which is itself uncertain by a tenth.
    assert result.errors["scale"] == pytest.approx(scale / np.sqrt(len(events)), rel=0.2)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("start", [None, {"low": 1, "high": 9}])
def test_both_edges_of_a_box_rest_on_events(seed, start):
    events = np.random.default_rng(seed).uniform(3, 7, 100)
    result = kf.fit(kf.Unbinned(box, events, range=(0, 10)), start=start)
    assert values_of(result) == pytest.approx([events.min(), events.max()], abs=1e-4)
    assert result.errors["high"] == pytest.approx(np.ptp(events) / (2 * len(events)), rel=0.05)


@pytest.mark.parametrize("start", [None, {"loc": 1, "scale": 8}])
def test_a_parameter_that_only_moves_edges_is_held_by_them(start):
    events = np.random.default_rng(0).uniform(3, 7, 100)
    cost = kf.Unbinned(lambda x, loc, scale: stats.uniform.pdf(x, loc, scale), events, range=(0, 10))
    result = kf.fit(cost, start=start)
    assert values_of(result) == pytest.approx([events.min(), np.ptp(events)], abs=1e-4)
    assert result.errors["loc"] == pytest.approx(np.ptp(events) / (2 * len(events)), rel=0.05)


def test_a_run_that_creeps_along_an_edge_is_finished_on_it():
    events = 7 - np.random.default_rng(0).exponential(1, 300)
    cost = kf.Unbinned("exp((x - t)/tau)*(x < t)", events, range=(-30, 10), extended=False)
    result = kf.fit(cost, start={"t": 8, "tau": 2})
    assert "restarted" not in codes(result)
    assert values_of(result) == pytest.approx([events.max(), events.max() - events.mean()], rel=1e-5)


@pytest.mark.parametrize("edge", [3.1, 3.5, 3.9])
def test_an_edge_inside_a_bin_is_measured_by_that_bin(edge):
    edges = np.arange(11.0)
    counts = np.round(400 * np.clip(edges[1:] - edge, 0, 1))
    cost = kf.Binned(lambda x, low: np.where(x > low, 1.0, 0.0), counts, edges)
    result = kf.fit(cost, start={"low": 2.5})
    assert result.values["low"] == pytest.approx(edge, abs=1e-4)
    share = 4 - edge  # the counts in its bin, over those of a whole one
    assert result.errors["low"] == pytest.approx(share * np.sqrt(1 / counts[3] + 1 / counts[4:].sum()), rel=0.05)


def test_a_flat_profile_is_still_undetermined():
    counts = np.array([0, 0, 1, 2, 2, 4, 3, 6, 5, 7, 9, 6, 10, 11, 9])
    result = kf.fit(kf.Counts("a + (b + c)*x", X, counts), start={"a": 1, "b": 1, "c": 0.1}, check=False)
    [finding] = [one for one in result.findings if one.code == "degenerate"]
    assert set(finding.parameters) == {"b", "c"}


@pytest.mark.parametrize("depth", [0.3, 0.6, 2.0])
def test_a_profile_that_dips_beyond_a_limit_leads_to_the_lower_minimum(depth):
    """The limit is a minimum too, behind a bump that is far lower than 1. A dip is no sign of a flat profile."""

    def along(a):
        return 0.5 * a * np.exp(-10 * a) - depth * (5 * a) ** 2 * np.exp(2 - 10 * a) + 4 * a**4

    result = kf.minimize(lambda a, b: along(a) + (b - a) ** 2, {"a": 0, "b": 0}, limits={"a": (0, None)})
    assert result.valid
    assert result.fmin == pytest.approx(along(np.linspace(0, 1, 100_001)).min(), abs=1e-6)


def test_a_global_fit_has_the_interval_of_the_sum_where_means_reach_zero():
    x = np.arange(12.0)
    counts = np.random.default_rng(5).poisson(np.maximum(np.array([[9.2], [8.0]]) - 0.8 * x, 0))
    counts[:, -2:] = [[1, 1], [0, 0]]  # the first set has no value behind its wall, and the second rests on its own
    pooled = kf.fit(kf.Counts("a + b*x", x, counts), shared=["b"])
    summed = kf.fit(kf.Counts("a0 + b*x", x, counts[0]) + kf.Counts("a1 + b*x", x, counts[1]))
    assert pooled.interval("b", 0.95) == pytest.approx(summed.interval("b", 0.95), rel=1e-3)


@pytest.mark.parametrize("start", [None, {"tau": 2, "x0": 2.5}])
def test_each_set_of_a_global_fit_may_have_an_edge_on_its_first_event(start):
    rng = np.random.default_rng(2)
    events = [3 + rng.uniform(0, 2) + rng.exponential(2, 50) for _ in range(3)]
    result = kf.fit(kf.Unbinned("decay(tau, of=x - x0)", events, range=(0, 60)), shared=["tau"], start=start)
    tau = np.mean([own - own.min() for own in events])
    assert result.values["tau"] == pytest.approx(tau, rel=1e-5)
    assert result.values["x0"] == pytest.approx([own.min() for own in events], abs=1e-5)
    assert result.errors["x0"] == pytest.approx(tau / 100, rel=0.05)


@pytest.mark.parametrize("seed", range(6))
def test_an_edge_is_not_lost_where_the_range_hides_it(seed):
    events = 20 + np.random.default_rng(seed).exponential(2, 200)
    result = kf.fit(kf.Unbinned("decay(tau, of=x - x0)", events, range=(10, 60)))
    assert values_of(result) == pytest.approx([events.mean() - events.min(), events.min()], rel=1e-5)


def test_squares_of_zero_have_their_profiles_in_a_global_fit_and_in_a_sum():
    x = np.arange(12.0)
    y = np.random.default_rng(0).normal(1, 0.1, (3, 12)) + np.array([[0.02], [-0.012], [-0.015]]) * x
    limits = {f"q{k}": (0, None) for k in range(3)}
    plain = kf.fit(sum(kf.LeastSquares(f"a + q{k}*x", x, y[k], 0.1) for k in range(3)), limits=limits, check=False)
    summed = kf.fit(sum(kf.LeastSquares(f"a + m{k}^2*x", x, y[k], 0.1) for k in range(3)))
    pooled = kf.fit(kf.LeastSquares("a + m^2*x", x, y, 0.1), shared=["a"])
    assert plain.values["q1"] == plain.values["q2"] == 0
    assert "at-limit" in codes(pooled)
    assert summed.interval("a", 0.999) == pytest.approx(plain.interval("a", 0.999), rel=1e-4)
    for k in (1, 2):
        reach = plain.interval(f"q{k}")[1] ** 0.5
        assert summed.interval(f"m{k}")[1] == pytest.approx(reach, rel=0.01)
        assert pooled.errors["m"][k] == pytest.approx(reach, rel=0.2)


@pytest.mark.parametrize("seed", [1, 2, 8])
def test_peaks_with_fractions_are_named_in_order_of_position(seed):
    rng = np.random.default_rng(seed)
    events = np.r_[rng.normal(3, 0.4, 500), rng.normal(6, 0.6, 300)]
    model = "f1*normal(m1, s1) + f2*normal(m2, s2) + (1 - f1 - f2)*uniform()"
    result = kf.fit(kf.Unbinned(model, events, range=(0, 10)))
    assert [result.values[name] for name in ("f1", "m1", "m2")] == pytest.approx([5 / 8, 3, 6], abs=0.1)


def test_a_narrow_density_on_its_edge_has_not_collapsed():
    events = 20 + np.random.default_rng(0).exponential(2, 200)
    result = kf.fit(kf.Unbinned("decay(tau, of=x - x0)", events, range=(0, 1e6)), start={"tau": 1, "x0": 19})
    assert values_of(result) == pytest.approx([events.mean() - events.min(), events.min()], rel=1e-5)


def test_a_start_behind_a_wall_is_led_inside_beside_a_part_with_errors_in_x():
    counts = np.array([0, 0, 1, 2, 2, 4, 3, 6, 5, 7, 9, 6, 10, 11, 9])
    cost = kf.Counts("a + b*x", X, counts) + kf.LeastSquares("c*exp(-x/t)", X, 2 * np.exp(-X / 4), 0.03, xerr=0.02)
    result = kf.fit(cost, start={"a": -0.9, "b": 1, "c": 1.5, "t": 3}, search=False)
    assert values_of(result) == pytest.approx([0, counts.sum() / X.sum(), 2, 4], abs=1e-5)


@pytest.mark.long
def test_a_sum_may_rest_on_a_dozen_edges():
    rng = np.random.default_rng(0)
    events = [3 + rng.uniform(0, 2) + rng.exponential(2, 50) for _ in range(12)]
    cost = sum(kf.Unbinned(f"decay(tau, of=x - x0_{k})", own, range=(0, 60)) for k, own in enumerate(events))
    result = kf.fit(cost, start={"tau": 2, **{f"x0_{k}": 2.5 for k in range(12)}})
    assert result.values["tau"] == pytest.approx(np.mean([own - own.min() for own in events]), rel=1e-5)
