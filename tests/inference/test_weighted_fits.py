"""Weighted events and histograms."""

import numpy as np
import pytest
from scipy import stats

import keenfit as kf

EDGES = np.linspace(0, 4, 21)
MODELS = ["exponential(tau)", "n*exponential(tau)"]


def weighted_events(rng, size=600, negative=0.15):
    """The weights turn a lifetime of 2 into one of 1, and some are negative."""
    events = stats.truncexpon.ppf(rng.random(rng.poisson(size)), 2, scale=2)
    return events, np.exp(-events / 2) * np.where(rng.random(len(events)) < negative, -1, 1)


def histogram(events, weights, edges=EDGES):
    return tuple(np.histogram(events, edges, weights=w)[0] for w in (weights, weights**2))


def cost_of(model, binned, events, weights):
    if not binned:
        return kf.Unbinned(model, events, range=(0, 4), weights=weights)
    counts, variances = histogram(events, weights)
    return kf.Binned(model, counts, EDGES, variances=variances)


def test_a_weighted_mean_has_the_sandwich_error():
    rng = np.random.default_rng(0)
    events, weights = rng.normal(size=200), rng.uniform(-0.5, 2, 200)
    result = kf.fit(kf.Unbinned("n*normal(mu, sigma)", events, range=(-np.inf, np.inf), weights=weights))
    mean = np.average(events, weights=weights)
    assert result.values["mu"] == pytest.approx(mean)
    assert result.errors["mu"] == pytest.approx(np.linalg.norm(weights * (events - mean)) / weights.sum(), rel=1e-5)
    assert result.errors["n"] == pytest.approx(np.linalg.norm(weights), rel=1e-5)


@pytest.mark.parametrize("binned", [False, True])
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_scaling_the_weights_changes_no_shape(model, binned, factor):
    events, weights = weighted_events(np.random.default_rng(1))
    plain, scaled = (kf.fit(cost_of(model, binned, events, weights * k)) for k in (1, factor))
    assert scaled.derive("tau") == pytest.approx(plain.derive("tau"), rel=1e-5)
    assert scaled.interval("tau") == pytest.approx(plain.interval("tau"), rel=1e-4)
    assert scaled.pvalue == (pytest.approx(plain.pvalue, rel=1e-4) if binned else None)


@pytest.mark.parametrize("binned", [False, True])
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.long
def test_weighted_errors_and_intervals_cover(model, binned):
    rng, by_error, by_interval = np.random.default_rng(2), [], []
    for _ in range(250):
        start = {"tau": 1} | ({"n": 250} if model.startswith("n") else {})
        result = kf.fit(cost_of(model, binned, *weighted_events(rng)), start=start, search=False)
        low, high = result.interval("tau", 0.9)
        by_error.append(abs(result.values["tau"] - 1) < result.errors["tau"])
        by_interval.append(low < 1 < high)
    assert np.mean(by_error) == pytest.approx(0.683, abs=0.075)
    assert np.mean(by_interval) == pytest.approx(0.9, abs=0.05)


def test_a_weighted_contour_is_the_sandwichs_ellipse():
    result = kf.fit(
        cost_of(MODELS[1], False, *weighted_events(np.random.default_rng(3), 200_000)), start={"n": 1e5, "tau": 1}
    )
    moves = np.asarray(result.contour("n", "tau", points=12)) - list(result.values.values())
    assert (moves * np.linalg.solve(result.covariance, moves.T).T).sum(axis=1) == pytest.approx(2.296, rel=0.03)


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
@pytest.mark.parametrize(("size", "negative"), [(5000, 0.15), (300, 0), (300, 0.15), (60, 0)])
def test_p_values_of_weighted_histograms_are_about_uniform(size, negative):
    rng = np.random.default_rng(4)
    costs = [cost_of(MODELS[1], True, *weighted_events(rng, size, negative)) for _ in range(300)]
    pvalues = np.array([kf.fit(cost, start={"n": size / 2, "tau": 1}, search=False).pvalue for cost in costs])
    assert pvalues.mean() == pytest.approx(0.5, abs=0.07)
    assert 0.015 < np.mean(pvalues < 0.05) < 0.09
    assert np.mean(abs(pvalues - 0.5) > 0.498) < 0.02


@pytest.mark.parametrize("binned", [False, True])
def test_tests_with_one_weight_for_all_are_the_plain_ones(binned):
    rng, model = np.random.default_rng(5), "s*normal(2, 0.2) + b*exponential(tau)"
    events = np.append(rng.normal(2, 0.2, 30), stats.truncexpon.ppf(rng.random(1500), 4))
    plain = kf.fit(
        kf.Binned(model, *np.histogram(events, EDGES)) if binned else kf.Unbinned(model, events, range=(0, 4))
    )
    scaled = kf.fit(cost_of(model, binned, events, np.full(len(events), 7.0)))
    assert scaled.significance("s") == pytest.approx(plain.significance("s"), rel=0.02)
    with pytest.raises(kf.InputError, match="weights"):
        scaled.significance("s", toys=100)
    if binned:
        assert scaled.upper_limit("s").observed == pytest.approx(7 * plain.upper_limit("s").observed, rel=0.02)
    else:
        with pytest.raises(kf.InputError, match="weights"):
            scaled.upper_limit("s")


def test_a_weighted_significance_is_calibrated():
    rng, scores = np.random.default_rng(6), []
    for _ in range(300):
        cost = cost_of("s*normal(1, 0.2) + b*exponential(tau)", False, *weighted_events(rng, 2000))
        scores.append(kf.fit(cost, start={"s": 1, "b": 800, "tau": 1}, search=False).significance("s"))
    assert np.mean(np.array(scores) > 1) == pytest.approx(0.159, abs=0.055)


@pytest.mark.parametrize("model", MODELS)
def test_toys_of_weighted_events_spread_as_real_experiments_do(model):
    rng = np.random.default_rng(9)
    events, weights = zip(*(weighted_events(rng, 2000) for _ in range(600)), strict=True)
    real = kf.fit_many(cost_of(model, False, events, weights), start={"tau": 1})
    toys = kf.fit(cost_of(model, False, events[0], weights[0])).toys(1000, rng=1)
    for name in toys.names:
        relative = [fits.values[name].std() / fits.values[name].mean() for fits in (toys, real)]
        assert relative[0] == pytest.approx(relative[1], rel=0.12)
        assert (toys.pulls[name].mean(), toys.pulls[name].std()) == pytest.approx((0, 1), abs=0.12)
