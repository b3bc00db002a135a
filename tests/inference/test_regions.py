"""Other minima, intervals in pieces and of formulas, contours with islands, and posteriors with several modes."""

import pickle
import warnings

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import keenfit as kf

X = np.linspace(0, 10, 60)
ENERGY = np.linspace(0.3, 1.5, 24)


def two_measurements(a, b, **options):
    return kf.fit(kf.LeastSquares("a*(1 - x) + b*x", [0.0, 1], [a, b], 1.0), **options)


def allowed_ranges(points, rises, level):
    """The ranges of a fine grid in which a profile is below a level."""
    edges = np.flatnonzero(np.diff(np.r_[False, rises < level, False]))
    return points[edges.reshape(-1, 2) - [0, 1]]


# Intervals in pieces


def coupling(count=130.0, **options):
    """One bin, in which two values of a coupling give the same count."""
    templates = {"sm": [100.0], "linear": [20.0], "square": [5.0]}
    return kf.fit(kf.Templates([count], templates, scale={"linear": "c", "square": "c^2"}, method="fixed"), **options)


def coupling_rises(c, count=130.0):
    mean = 100 + 20 * c + 5 * c * c
    return 2 * (mean - count + count * np.log(count / mean))


@pytest.mark.parametrize("cl", [0.683, 0.95, 1 - 1e-8])
def test_both_solutions_for_a_coupling_are_in_its_interval(cl):
    c = np.linspace(-12, 8, 200_001)
    interval = coupling().interval("c", cl)
    wanted = allowed_ranges(c, coupling_rises(c), stats.chi2.ppf(cl, 1))
    assert np.array(interval.pieces) == pytest.approx(wanted, abs=1e-3)
    assert interval == (interval.pieces[0][0], interval.pieces[-1][1])


def test_the_minima_of_a_coupling_are_the_roots_of_its_quadratic():
    minima = coupling().minima
    assert sorted(one.values["c"] for one in minima) == pytest.approx(sorted(np.roots([5, 20, -30])))
    assert [one.gap for one in minima] == pytest.approx([0, 0], abs=1e-6)


def test_without_a_search_a_fit_keeps_to_its_own_minimum():
    result = coupling(start={"c": 1}, search=False)
    assert len(result.minima) == len(result.interval("c").pieces) == 1
    assert result.interval("c")[0] > 0


@pytest.mark.parametrize("rows", [None, 2])
def test_a_scale_is_searched_for_its_lower_minimum(rows):
    templates = {"sm": np.array([900.0, 300]), "linear": np.array([-90.0, -50]), "square": np.array([40.0, 18])}
    counts = np.round(templates["sm"] - 1.5 * templates["linear"] + 2.25 * templates["square"])
    data = counts if rows is None else np.tile(counts, (rows, 1))
    cost = kf.Templates(data, templates, scale={"linear": "c", "square": "c^2"}, method="fixed")
    found = kf.fit(cost, start={"c": 4}) if rows is None else kf.fit_many(cost, start={"c": 4})
    assert found.values["c"] == pytest.approx(-1.5, abs=0.01)


def test_the_summary_says_that_there_are_several_minima_and_shows_the_pieces():
    result = coupling()
    assert "several-minima" in [finding.code for finding in result.findings]
    assert "The interval of c is in pieces: " in str(result.with_intervals())


def test_pieces_survive_saving_and_pickling(tmp_path):
    result = coupling().with_intervals()
    result.save(tmp_path / "fit.json")
    for copy in (kf.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(result))):
        assert copy.interval("c").pieces == result.interval("c").pieces
        assert str(copy) == str(result)
    assert pickle.loads(pickle.dumps(result.interval("c"))).pieces == result.interval("c").pieces


def test_pieces_and_minima_of_a_blind_parameter_are_shifted():
    seen, blind = coupling(), coupling(blind={"c": "open sesame"})
    offset = blind.values["c"] - seen.values["c"]
    assert np.array(blind.interval("c").pieces) == pytest.approx(np.array(seen.interval("c").pieces) + offset)
    assert [one.values["c"] for one in blind.minima] == pytest.approx([one.values["c"] + offset for one in seen.minima])
    with pytest.raises(kf.InputError, match="blind"):
        blind.interval("c^2")


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("limits", [None, {"m": (0, 100)}])
def test_a_faint_peak_may_be_wherever_its_profile_allows(seed, limits):
    x = np.linspace(0, 100, 400)
    y = np.random.default_rng(seed).normal(1.6 * np.exp(-((x - 40) ** 2) / 2), 1)
    with warnings.catch_warnings(action="ignore"):
        result = kf.fit(kf.LeastSquares("a*exp(-(x - m)^2/2)", x, y, 1.0), limits={"a": (0, None), **(limits or {})})
    m = np.linspace(0, 100, 20_001)
    shapes = np.exp(-((x - m[:, None]) ** 2) / 2)
    gains = np.maximum(shapes @ y, 0) ** 2 / (shapes**2).sum(axis=1)
    level = 0.7 * gains.max()
    found = np.clip(result.interval("m", stats.chi2.cdf(level, 1)).pieces, 0, 100)
    assert found == pytest.approx(allowed_ranges(m, gains.max() - gains, level), abs=0.02)


def test_an_end_is_a_crossing_of_the_profile_even_after_a_leap_has_lost_its_valley():
    x = np.linspace(0.2, 9, 80)
    y = np.random.default_rng(2).normal(2.5 * np.exp(-x / 1.8) - 4.5 * np.exp(-x / 9), 0.2)
    result = kf.fit(kf.LeastSquares("a*exp(-x/t) + b*exp(-x/u)", x, y, 0.2))
    end = result.interval(min("tu", key=result.values.get), 0.95)[1]
    designs = (np.c_[np.exp(-x / end), np.exp(-x / u)] for u in end * np.geomspace(0.01, 100, 2000))
    rise = min(np.linalg.lstsq(design, y)[1][0] for design in designs) / 0.04 - result.fmin
    assert rise == pytest.approx(3.84, abs=0.02)


# Copies of a minimum are not other minima

COPIED = {
    "sign of a width": ("a*exp(-(x - m)^2/(2*s^2))", {"a": 3, "m": 5, "s": 1}, {"s": (-5, 5)}),
    "two lifetimes": ("a*exp(-x/t) + b*exp(-x/u)", {"a": 9, "t": 0.5, "b": 4, "u": 5}, {"t": (0.1, 9), "u": (0.1, 9)}),
    "phase and aliases": ("a*sin(w*x + p)", {"a": 3, "w": 2, "p": 1}, {"p": (-10, 10)}),
    "epoch": ("a*cos(2*pi*(x - e)/t)", {"a": 3, "e": 1, "t": 2.3}, {"e": (0, 10)}),
    "mixing angle": ("1 - sin(2*q)^2*sin(k*x)^2", {"q": 0.4, "k": 0.7}, None),
}


@pytest.mark.parametrize("name", COPIED)
def test_copies_are_the_same_minimum(name):
    model, truth, limits = COPIED[name]
    result = kf.fit(
        kf.LeastSquares(model, X, kf.simulate(model, X, truth, 0.05, rng=1), 0.05), start=truth, limits=limits
    )
    assert len(result.minima) == 1
    assert all(len(interval.pieces) == 1 for interval in result.intervals(0.95).values())


def test_limits_that_hold_both_octants_of_an_angle_ask_for_both():
    model, truth, _ = COPIED["mixing angle"]
    cost = kf.LeastSquares(model, X, kf.simulate(model, X, truth, 0.05, rng=1), 0.05)
    first, second = (one.values["q"] for one in kf.fit(cost, limits={"q": (0, np.pi / 2)}).minima)
    assert first + second == pytest.approx(np.pi / 2)


# Formulas


@pytest.mark.parametrize(("a", "b"), [(5, 3), (-50, 4), (0.3, 9)])
def test_the_interval_of_a_ratio_is_fiellers(a, b):
    wanted = np.sort(np.roots([b * b - 1, -2 * a * b, a * a - 1]))
    assert two_measurements(a, b).interval("a/b") == pytest.approx(wanted, rel=1e-5)


def test_a_ratio_whose_denominator_may_vanish_has_two_open_pieces():
    first, second = np.sort(np.roots([0.5**2 - 1, -2 * 5 * 0.5, 5**2 - 1]))
    pieces = two_measurements(5, 0.5).interval("a/b").pieces
    assert np.array(pieces) == pytest.approx(np.array([[-np.inf, first], [second, np.inf]]), rel=1e-5)


def test_a_ratio_of_two_values_near_zero_may_be_anything():
    assert two_measurements(0.3, 0.5).interval("a/b").pieces == ((-np.inf, np.inf),)


@pytest.mark.parametrize(
    ("formula", "a", "b", "wanted"),
    [
        ("a - 2*b", 5, 3, (-1 - 5**0.5, -1 + 5**0.5)),
        ("a^2", 0.5, 3, (0, 2.25)),
        ("a^2", 0, 3, (0, 1)),
        ("sin(a)", 1.2, 3, (np.sin(0.2), 1)),
        ("exp(3*a)", 0, 3, (np.exp(-3), np.exp(3))),
        ("sqrt(a^2 + b^2)", 3, 4, (4, 6)),
        ("1e-20*a*b", 10, 10, 1e-20 * (10 + np.array([-1, 1]) / 2**0.5) ** 2),
    ],
)
def test_a_formula_reaches_its_extremes_on_the_unit_circle(formula, a, b, wanted):
    assert two_measurements(a, b).interval(formula) == pytest.approx(wanted, abs=2e-3 * np.ptp(wanted))


@pytest.mark.parametrize("yerr", [0.2, None])
def test_a_monotonic_formula_has_the_interval_of_its_parameter(yerr):
    x = X[::6]
    y = kf.simulate("a*exp(-x/tau)", x, {"a": 3, "tau": 2}, 0.2, rng=2)
    result = kf.fit(kf.LeastSquares("a*exp(-x/tau)", x, y, yerr))
    assert result.interval("1/tau", 0.9) == pytest.approx(1 / np.array(result.interval("tau", 0.9))[::-1], rel=1e-4)


def test_a_formula_of_a_lifetime_from_weighted_events():
    rng = np.random.default_rng(0)
    cost = kf.Unbinned("exponential(tau)", rng.exponential(2, 200), range=(0, 30), weights=rng.uniform(0, 3, 200))
    result = kf.fit(cost)
    assert result.interval("tau*log(2)") == pytest.approx(np.log(2) * np.array(result.interval("tau")), rel=1e-4)


def test_a_formula_in_a_global_fit_agrees_with_the_sum_of_its_sets():
    y = np.array([kf.simulate("a*exp(-x/tau)", X, {"a": a, "tau": 2}, 0.3, rng=a) for a in (2, 3)])
    pooled = kf.fit(kf.LeastSquares("a*exp(-x/tau)", X, y, 0.3), shared=["tau"])
    summed = kf.fit(sum(kf.LeastSquares(f"a{k}*exp(-x/tau)", X, y[k], 0.3) for k in range(2)))
    assert pooled.interval("a[0]/a[1]") == pytest.approx(summed.interval("a0/a1"), rel=1e-4)


def test_a_formula_holds_every_minimum():
    result = coupling()
    assert np.array(result.interval("2*c").pieces) == pytest.approx(2 * np.array(result.interval("c").pieces), rel=1e-4)


# Contours


def spectrum(energy, s23, dm, n=1):
    depth = 4 * 0.978 * s23 * (1 - 0.978 * s23)
    return n * (60 * np.exp(-0.5 * ((energy - 0.65) / 0.3) ** 2) + 3) * (1 - depth * np.sin(373.8 * dm / energy) ** 2)


def test_a_contour_has_an_island_in_each_octant_with_a_nuisance_profiled():
    counts = np.random.default_rng(1).poisson(spectrum(ENERGY, 0.36, 2.5e-3))
    cost = kf.Counts(lambda energy, s23, dm, n: spectrum(energy, s23, dm, n), ENERGY, counts)
    result = kf.fit(cost, limits={"s23": (0, 1), "dm": (1e-3, 4e-3)})
    contour = result.contour("s23", "dm", 0.9)
    s23, dm = np.meshgrid(np.linspace(0.2, 0.85, 300), np.linspace(2e-3, 3e-3, 200))
    shapes = spectrum(ENERGY, s23[..., None], dm[..., None])
    means = shapes * counts.sum() / shapes.sum(axis=-1, keepdims=True)
    deviances = -2 * (stats.poisson.logpmf(counts, means) - stats.poisson.logpmf(counts, counts)).sum(axis=-1)
    allowed = deviances < result.fmin + stats.chi2.ppf(0.9, 2)
    assert len(contour.loops) == 2
    assert (contour.contains(s23, dm) != allowed).sum() < 0.02 * allowed.sum()
    assert contour.points[:, 0].min() < result.values["s23"] < contour.points[:, 0].max()
    assert len(contour.plot().lines) == 3


def test_a_ring_has_a_hole():
    cost = kf.LeastSquares("(a^2 + b^2)*(x < 0.5) + a*(x > 0.5)", [0.0, 1], [4.0, 0.0], [0.3, 30])
    contour = kf.fit(cost, start={"a": 0.1, "b": 2}).contour("a", "b", 0.9)
    angles = np.linspace(0, 2 * np.pi, 20)
    for radius, is_allowed in [(0, False), (1.7, False), (2, True), (2.3, False)]:
        assert (contour.contains(radius * np.cos(angles), radius * np.sin(angles)) == is_allowed).all()


def test_a_simple_contour_holds_its_edge_on_a_limit():
    contour = two_measurements(-0.5, 3, limits={"a": (0, None)}).contour("a", "b", points=24)
    assert contour.points.shape == (25, 2)
    assert contour.contains(0, 3) is True
    assert contour.contains([-1e-3, 0.5, 0.5], [3, 3, 9]).tolist() == [False, True, False]


def test_a_contour_by_toys_is_feldman_and_cousinss():
    result = two_measurements(-0.8, 0.2, limits={"a": (0, None), "b": (0, None)})
    contour = result.contour("a", "b", 0.9, toys=3000, rng=1)
    noise = np.random.default_rng(0).normal(size=(100_000, 2))

    def rises(data, mean):
        return ((data - mean) ** 2 - np.minimum(data, 0) ** 2).sum(axis=-1)

    def excess(a):
        mean = np.array([a, 0.1])
        return rises(np.array([-0.8, 0.2]), mean) - np.quantile(rises(mean + noise, mean), 0.9)

    edge = optimize.brentq(excess, 0.2, 4)
    assert contour.contains([edge - 0.07, edge + 0.07], 0.1).tolist() == [True, False]


# Posteriors and tests


def test_each_mode_of_a_posterior_has_its_weight():
    templates = {"sm": [100.0, 50], "linear": [20.0, 1], "square": [5.0, 0.5]}
    counts = np.array([160.0, 53])
    result = kf.fit(kf.Templates(counts, templates, scale={"linear": "c", "square": "c^2"}, method="fixed"))
    c = np.linspace(-12, 8, 20_001)
    means = np.array(templates["sm"]) + c[:, None] * templates["linear"] + c[:, None] ** 2 * templates["square"]
    density = stats.poisson.pmf(counts, means).prod(axis=1)
    wanted = density[c < -2].sum() / density.sum()
    assert 0.1 < wanted < 0.4
    assert np.mean(result.posterior(rng=1).values["c"] < -2) == pytest.approx(wanted, abs=0.02)


def test_the_lower_limit_of_a_half_life_after_a_deficit():
    signal, background, counts = np.array([5, 30.0]), np.array([400, 120.0]), np.array([405, 110])

    def deviance(mu):
        return -2 * stats.poisson.logpmf(counts, mu * signal + background).sum()

    wanted = 1e26 / optimize.brentq(lambda mu: deviance(mu) - deviance(0) - stats.chi2.ppf(0.9, 1), 0, 5)
    cost = kf.Templates(counts, {"s": signal, "b": background}, scale={"s": "1e26/T"}, method="fixed")
    assert kf.fit(cost).interval("T", 0.9) == pytest.approx((wanted, np.inf), rel=1e-3)


def test_a_workspaces_default_bound_does_not_cap_a_significance():
    signal = {"name": "signal", "data": [1.0], "modifiers": [{"type": "normfactor", "name": "mu", "data": None}]}
    workspace = {
        "channels": [{"name": "only", "samples": [signal, {"name": "background", "data": [50.0], "modifiers": []}]}],
        "observations": [{"name": "only", "data": [90.0]}],
        "measurements": [{"name": "plain", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }
    wanted = np.sqrt(2 * (90 * np.log(90 / 50) - 40))
    assert kf.fit(kf.Workspace(workspace)).significance("mu") == pytest.approx(wanted, abs=1e-3)


@given(st.floats(-8, 8), st.floats(0.05, 4), st.floats(-8, 8), st.floats(0.5, 3))
@settings(max_examples=40, deadline=None, derandomize=True)
def test_a_ratio_is_allowed_just_where_its_hypothesis_is_not_rejected(a, b, tried, reach):
    interval = two_measurements(a, b).interval("a/b", stats.chi2.cdf(reach**2, 1))
    score = abs(a - tried * b) / np.hypot(1, tried)
    assume(abs(score - reach) > 0.02)
    assert any(low <= tried <= high for low, high in interval.pieces) == (score < reach)


# Minima that are harder to find, and pieces that are harder to keep apart


@pytest.mark.parametrize("limits", [None, {"b": (0, np.pi)}])
@pytest.mark.parametrize("has_data", [False, True])
def test_a_loose_constraint_chooses_between_two_solutions_for_an_angle(limits, has_data):
    x = np.linspace(-1, 1, 5)
    sine = kf.LeastSquares("x*sin(2*b)", x, 0.7 * x, 0.03) if has_data else kf.Constraint("sin(2*b)", 0.7, 0.02)
    result = kf.fit(sine + kf.Constraint("cos(2*b)", 0.3, 0.6), limits=limits)
    wanted = np.array([np.arcsin(0.7), np.pi - np.arcsin(0.7)]) / 2
    assert [one.values["b"] for one in result.minima] == pytest.approx(wanted, abs=0.005)


@pytest.mark.parametrize("limits", [None, {"a": (0, 30), "p": (-np.pi, np.pi)}])
def test_a_resonance_that_interferes_has_two_solutions(limits):
    def line(x, a, p):
        return abs(1 + a * np.exp(1j * p) * 0.05 / (x * x - 16 + 0.4j)) ** 2

    x = np.linspace(3.6, 4.6, 60)
    y = np.random.default_rng(1).normal(line(x, 4, 1.0), 0.05)
    wanted = [optimize.curve_fit(line, x, y, start)[0][0] for start in ([4, 1], [19, -1.4])]
    minima = kf.fit(kf.LeastSquares(line, x, y, 0.05), limits=limits).minima
    assert sorted(abs(one.values["a"]) for one in minima) == pytest.approx(wanted, rel=1e-4)


def test_a_near_alias_counts_if_the_limits_hold_it():
    rng = np.random.default_rng(4)
    nights = np.sort(rng.choice(30, 14, replace=False) + rng.normal(0, 0.025, 14))
    y = rng.normal(5 * np.sin(2 * np.pi * 0.23 * nights + 1), 1)
    result = kf.fit(kf.LeastSquares("a*sin(2*pi*f*x + p) + c", nights, y, 1.0), limits={"f": (0.05, 2)})
    assert [one.values["f"] for one in result.minima] == pytest.approx([0.23, 1.23, 0.77], abs=0.003)


@pytest.mark.parametrize("reach", [60, 100, 1000, np.inf])
def test_pieces_of_a_mixing_ratio_are_not_joined_across_a_ridge(reach):
    def shape(d):
        return 1 + (0.25 - 0.9 * d + 0.1 * d * d) / (1 + d * d) * (3 * x * x - 1) / 2

    x = np.cos(np.linspace(0, 1.57, 7))
    counts = np.random.default_rng(3).poisson(3000 * shape(0.15))
    cost = kf.Counts("n*(1 + (0.25 - 0.9*d + 0.1*d^2)/(1 + d^2)*(3*x^2 - 1)/2)", x, counts)
    pieces = kf.fit(cost, start={"n": 3000, "d": 0.1}, limits={"d": (-reach, reach)}).interval("d", 0.95).pieces
    farthest = min(reach, 1e7)
    d = np.sinh(np.linspace(-1, 1, 200_001) * np.arcsinh(farthest))
    shapes = shape(d[:, None])
    deviances = -2 * (counts * np.log(shapes / shapes.sum(axis=1, keepdims=True))).sum(axis=1)
    wanted = allowed_ranges(d, deviances - deviances.min(), 3.841459)
    wanted = np.where(np.isclose(abs(wanted), farthest), np.copysign(reach, wanted), wanted)
    assert np.array(pieces) == pytest.approx(wanted, rel=2e-3)


def test_a_lifetime_that_may_be_infinite_may_be_negative_too_but_a_width_has_no_mirror_image():
    x = np.linspace(0, 1, 20)
    y = np.exp(-x / 30)
    rates = np.linspace(-1, 1, 200_001)
    chi2 = (((np.exp(-rates[:, None] * x) - y) / 0.1) ** 2).sum(axis=1)
    [(slowest, fastest)] = allowed_ranges(rates, chi2, 3.841459)
    pieces = kf.fit(kf.LeastSquares("exp(-x/t)", x, y, 0.1)).interval("t", 0.95).pieces
    assert np.array(pieces) == pytest.approx(np.array([[-np.inf, 1 / slowest], [1 / fastest, np.inf]]), rel=1e-3)
    [(low, high)] = kf.fit(kf.LeastSquares("exp(-(x/w)^2)", x, y, 0.1)).interval("w", 0.95).pieces
    assert 0 < low < high == np.inf


def test_an_interval_by_toys_has_its_pieces():
    result = kf.fit(kf.LeastSquares("(c - 1)^2*x", [1.0], [9.0], 1.0))
    wanted = np.array(result.interval("c", 0.9).pieces)
    assert len(wanted) == 2
    assert np.array(result.interval("c", 0.9, toys=1000, rng=1).pieces) == pytest.approx(wanted, abs=0.03)


def test_a_core_and_a_tail_that_change_places_are_the_same_minimum():
    rng = np.random.default_rng(1)
    events = np.append(rng.normal(0, 20, 3000), rng.normal(0, 70, 1000))
    result = kf.fit(kf.Unbinned("f*normal(m, s) + (1 - f)*normal(m, k*s)", events, range=(-400, 400)))
    assert len(result.minima) == 1


FAR_REACHING = {
    "a*(x - t)": (lambda x: 0.1 * (x + 3), lambda x, t: [x - t]),
    "a*(x - t)^2 + c": (lambda x: 0.15 * (x - 2) ** 2, lambda x, t: [x * x - 2 * x * t, np.ones_like(x * t)]),
    "a*x/(t + x)": (lambda x: 3 * x / (4 + x), lambda x, t: [x / (t + x)]),
}


@pytest.mark.parametrize("model", FAR_REACHING)
@pytest.mark.parametrize("seed", [1, 3, 5, 7, 15])
def test_an_interval_that_reaches_infinity_is_what_a_grid_allows(model, seed):
    mean, basis = FAR_REACHING[model]
    x = np.linspace(0.05, 1, 15)
    y = np.random.default_rng(seed).normal(mean(x), 0.1)
    result = kf.fit(kf.LeastSquares(model, x, y, 0.1))
    t = 1e-3 * np.sinh(np.linspace(-1, 1, 20_000) * np.arcsinh(1e9))
    orthonormal = np.linalg.qr(np.stack(basis(x, t[:, None]), axis=-1))[0]
    chi2 = (y @ y - ((y @ orthonormal) ** 2).sum(axis=1)) / 0.1**2
    is_inside = np.any([(t >= low) & (t <= high) for low, high in result.interval("t", 0.95).pieces], axis=0)
    assert (is_inside != (chi2 < result.fmin + 3.841459)).sum() <= 4
