"""Upper limits from few events and from many."""

import numpy as np
import pytest
from scipy import optimize, stats

import keenfit as kf


def exact_cls(seen, background, cl=0.95):
    ratio = lambda s: stats.poisson.cdf(seen, s + background) / stats.poisson.cdf(seen, background)  # noqa: E731
    return optimize.brentq(lambda s: ratio(s) - (1 - cl), 0, 1000)


def counting(seen, background):
    return kf.fit(kf.Templates([seen], {"s": [1], "b": [1]}, method="fixed"), fixed={"b": background})


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
@pytest.mark.parametrize(("seen", "background"), [(0, 0.0), (0, 4.0), (2, 1.3), (2, 9.0), (5, 0.4), (21, 24.0)])
def test_few_events_are_right_by_default(seen, background):
    limit = counting(seen, background).upper_limit("s")
    assert limit.observed == pytest.approx(exact_cls(seen, background), rel=0.025)
    assert limit.expected[2] == pytest.approx(
        exact_cls(stats.poisson.median(background) if background else 0, background), rel=0.025
    )
    assert limit.method == "toys" and f"by {limit.toys:,} toys" in str(limit)


def test_the_default_repeats_and_can_be_overruled():
    result = counting(2, 1.3)
    assert result.upper_limit("s") == result.upper_limit("s") != result.upper_limit("s", rng=5)
    observed, _, cl = forced = result.upper_limit("s", 0.9, toys=0)
    assert forced.method == "asymptotic" and cl == 0.9 and observed < 0.95 * exact_cls(2, 1.3, 0.9)


def test_many_events_need_no_toys():
    limit = counting(410, 400.0).upper_limit("s")
    assert "asymptotic" in str(limit) and limit.observed == pytest.approx(exact_cls(410, 400), rel=0.015)


@pytest.mark.long
def test_what_counts_is_the_events_under_the_signal():
    """With none near so narrow a peak, the limit is that of an empty count."""
    events = np.r_[0:0.45:40j, 0.55:1:40j]
    for cost in (
        kf.Unbinned("s*normal(0.5, 0.001) + b*uniform()", events, range=(0, 1)),
        kf.Binned("s*normal(0.505, 0.001) + b*uniform()", *np.histogram(events, 100, (0, 1))),
    ):
        result = kf.fit(cost)
        assert result.upper_limit("s").observed == pytest.approx(-np.log(0.05), rel=0.03)
        assert 1.9 < result.upper_limit("s", toys=0).observed < 3


def test_few_weighted_events_are_refused():
    cost = kf.Binned("s*normal(0.5, 0.1) + b*uniform()", [1000, 900, 1100], [0, 0.4, 0.6, 1], variances=[3e5] * 3)
    result = kf.fit(cost)
    with pytest.raises(kf.InputError, match="toys=0"):
        result.upper_limit("s")
    assert result.upper_limit("s", toys=0).observed > result.values["s"]


def test_empty_counts_on_and_off_the_source():
    on, off = (kf.Binned(model, [0], [0, 1]) for model in ("s*uniform() + b*uniform()", "4*b*uniform()"))
    assert kf.fit(on + off).upper_limit("s").observed == pytest.approx(-np.log(0.05), rel=0.03)


@pytest.mark.long
def test_a_peak_that_another_channel_holds_has_the_limit_of_a_fixed_one():
    rng = np.random.default_rng(3)
    rare = kf.Unbinned("n*normal(m, s) + b*uniform()", rng.uniform(0, 2, 12), range=(0, 2))
    common = kf.Binned("k*normal(m, s)", *np.histogram(rng.normal(1, 0.1, 100_000), 40, (0.5, 1.5)), extended=True)
    both = kf.fit(rare + common, start={"n": 1, "m": 1, "s": 0.1, "b": 10, "k": 1e5})
    alone = kf.fit(rare, start={"n": 1, "b": 10}, fixed={name: both.values[name] for name in "ms"})
    assert both.upper_limit("n", toys=1000, rng=1)[0] == pytest.approx(
        alone.upper_limit("n", toys=4000, rng=2)[0], 0.08
    )


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
@pytest.mark.parametrize(("seen", "background"), [(0, 12.0), (4, 20.0), (10, 30.0)])
def test_a_deficit_that_no_toy_reaches(seen, background):
    result = counting(seen, background)
    assert result.upper_limit("s", toys=1000, rng=7).observed == pytest.approx(exact_cls(seen, background), rel=0.03)
    exact = stats.poisson.cdf(seen, 1 + background) / stats.poisson.cdf(seen, background)
    assert result.cls("s", 1, toys=1000, rng=7).observed == pytest.approx(exact, rel=0.03)


@pytest.mark.parametrize("distance", [6, 12, 16, 22, 26, 37, 50])
@pytest.mark.parametrize(
    "model",
    ["s*normal(0, 1) + b*uniform()", lambda x, s, b: s * stats.norm.pdf(x) + b / 200],
    ids=["formula", "function"],
)
def test_a_peak_with_no_event_near_it(model, distance):
    """Its cost is 2s, however little curvature the nearest event lends it."""
    events = np.array([-90, -70, distance, 60, 75, 95.0])
    result = kf.fit(kf.Unbinned(model, events, range=(-100, 100)), limits={"s": (0, None)})
    assert dict(result.values) == pytest.approx({"s": 0, "b": 6}, abs=1e-4)
    assert dict(result.errors) == pytest.approx({"s": 0.5, "b": 6**0.5}, rel=1e-4)
    assert result.interval("s", 0.9) == pytest.approx((0, stats.chi2.ppf(0.9, 1) / 2), rel=2e-3)
    assert 1.9 < result.upper_limit("s", toys=0).observed < 3


@pytest.mark.parametrize("on", [1, 3, 12])
def test_a_background_that_only_the_null_hypothesis_needs(on):
    """Li and Ma's formula, with no counts off the source."""
    cost = kf.Templates([on], {"S": [1.0], "B": [0.2]}, scale={"S": "s", "B": "b"}, method="fixed")
    result = kf.fit(cost + kf.Templates([0], {"B": [1.0]}, scale={"B": "b"}, method="fixed"))
    assert result.significance("s") == pytest.approx(np.sqrt(2 * on * np.log(6)), rel=1e-5)
    assert on < result.upper_limit("s", toys=0).observed < 2 * on + 5


def test_toys_far_larger_than_the_data_are_refused():
    result = kf.fit(kf.Unbinned("10^s*normal(0, 1) + b*uniform()", [-90, -70, 0, 60, 75.0], range=(-100, 100)))
    with pytest.raises(kf.InputError, match="too many to draw"):
        result.cls("s", 9, toys=100)


@pytest.mark.parametrize("seed", range(4))
def test_the_limit_on_a_mixing_angle_is_that_on_its_sine(seed):
    x = np.linspace(0.3, 3, 20)
    counts = np.random.default_rng(seed).poisson(200, 20)
    angle = kf.fit(kf.Counts("b + 2000*sin(2*th)^2*sin(1.27/x)^2", x, counts)).upper_limit("th", toys=0)
    square = kf.fit(kf.Counts("b + 2000*s*sin(1.27/x)^2", x, counts), limits={"s": (0, 1)}).upper_limit("s", toys=0)
    assert np.sin(2 * angle.observed) ** 2 == pytest.approx(square.observed, rel=1e-3)


@pytest.mark.parametrize("seen", [300, 10_000])
def test_the_limits_after_a_large_excess(seen):
    limit = counting(seen, 1.0).upper_limit("s", toys=4000, rng=0)
    exact = optimize.brentq(lambda s: stats.poisson.cdf(seen, s + 1) - 0.05, seen, 2 * seen)
    assert limit.observed - seen == pytest.approx(exact - seen, rel=0.07)
    assert limit.expected == pytest.approx([exact_cls(n, 1.0) for n in (0, 0, 1, 2, 3)], rel=0.04)
