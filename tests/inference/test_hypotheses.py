"""Significances, limits, Feldman-Cousins intervals, goodness and sWeights."""

import numpy as np
import pyhf
import pytest
from scipy import stats

import keenfit as kf

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SIGNAL, BACKGROUND = np.array([1.0, 4, 9, 4, 1]), np.array([30.0, 24, 20, 16, 12])
COUNTS = np.array([28, 31, 33, 20, 11])


def counting(seen, background):
    return kf.fit(kf.Templates([seen], {"s": [1], "b": [1]}, method="fixed"), fixed={"b": background})


def test_significance_of_a_count():
    result = counting(19, 10.0)
    assert result.significance("s") == pytest.approx(np.sqrt(2 * (19 * np.log(1.9) - 9)))
    assert result.significance("s", toys=40_000, rng=1) == pytest.approx(
        stats.norm.isf(stats.poisson.sf(18, 10)), abs=0.07
    )
    assert counting(7, 10.0).significance("s") == 0


def test_cls_of_a_count_by_toys():
    from scipy.optimize import brentq

    exact = brentq(lambda s: stats.poisson.cdf(4, s + 3) / stats.poisson.cdf(4, 3) - 0.05, 0, 30)
    assert counting(4, 3.0).upper_limit("s", toys=20_000, rng=1).observed == pytest.approx(exact, rel=0.03)


@pytest.mark.parametrize(
    ("seen", "background", "table"), [(0, 1.0, (0, 1.61)), (6, 3.0, (0.15, 8.47)), (10, 3.0, (2.63, 13.5))]
)
def test_feldman_and_cousinss_table(seen, background, table):
    """Their table IV, for 90%."""
    assert counting(seen, background).interval("s", 0.9, toys=20_000, rng=1) == pytest.approx(table, abs=0.2)


def test_feldman_cousins_for_a_gaussian_mean_that_cannot_be_negative():
    """Their table X."""
    result = kf.fit(kf.LeastSquares("m", [0.0], [-1.0], 1.0), limits={"m": (0, None)})
    assert result.interval("m", 0.9, toys=10_000, rng=1) == pytest.approx((0, 0.81), abs=0.05)


@pytest.fixture(scope="module")
def with_systematics():
    down, up = BACKGROUND * [1.1, 1.05, 1, 0.93, 0.85], BACKGROUND * [0.92, 0.97, 1, 1.08, 1.2]
    lumi = {"name": "lumi_like", "type": "normsys", "data": {"lo": 0.9, "hi": 1.15}}
    tilt = {"name": "tilt", "type": "histosys", "data": {"lo_data": down.tolist(), "hi_data": up.tolist()}}
    samples = [
        {"name": "s", "data": SIGNAL.tolist(), "modifiers": [{"name": "mu", "type": "normfactor", "data": None}, lumi]},
        {"name": "b", "data": BACKGROUND.tolist(), "modifiers": [lumi, tilt]},
    ]
    model = pyhf.Model({"channels": [{"name": "only", "samples": samples}]}, poi_name="mu")
    sources = {"lumi_like": dict.fromkeys("sb", (0.9, 1.15)), "tilt": {"b": (down, up)}}
    cost = kf.Templates(COUNTS, {"s": SIGNAL, "b": BACKGROUND}, method="fixed", systematics=sources)
    pyhf.set_backend("numpy", pyhf.optimize.minuit_optimizer(tolerance=1e-4, strategy=2))
    return kf.fit(cost, fixed={"b": BACKGROUND.sum()}), model, [*COUNTS, *model.config.auxdata]


@pytest.mark.filterwarnings("ignore:jsonschema.RefResolver")
def test_systematics_agree_with_pyhf(with_systematics):
    result, model, data = with_systematics
    fitted = pyhf.infer.mle.fit(data, model, return_uncertainties=True)
    for name, (value, error) in zip(model.config.par_names, fitted, strict=True):
        ours = result.derive("s/19" if name == "mu" else name)
        assert ours == pytest.approx((value, error), abs=0.01 * error)


def test_tests_agree_with_pyhf(with_systematics):
    result, model, data = with_systematics
    chance = pyhf.infer.hypotest(0.0, data, model, test_stat="q0")
    assert result.significance("s") == pytest.approx(stats.norm.isf(chance), abs=2e-3)
    limit = result.upper_limit("s")
    assert pyhf.infer.hypotest(limit.observed / 19, data, model) == pytest.approx(0.05, abs=3e-4)
    for band, value in enumerate(limit.expected):
        expected = pyhf.infer.hypotest(value / 19, data, model, return_expected_set=True)[1]
        assert expected[band] == pytest.approx(0.05, abs=3e-4)
    by_toys = result.upper_limit("s", toys=3000, rng=1)
    assert [by_toys.observed, by_toys.expected[2]] == pytest.approx([limit.observed, limit.expected[2]], rel=0.08)


def test_impacts_follow_the_correlations(with_systematics):
    result = with_systematics[0]
    impacts = result.impacts("s")
    for source in ("lumi_like", "tilt"):
        linear = result.correlation[0, result.names.index(source)] * result.errors["s"]
        assert (impacts[source].up - impacts[source].down) / 2 == pytest.approx(linear, abs=0.1 * result.errors["s"])
    assert "lumi_like" in str(impacts)
    assert [label.get_text() for label in impacts.plot().get_yticklabels()] == [row.source for row in impacts]


def test_limits_cover():
    rng, cost_of = (
        np.random.default_rng(0),
        lambda counts: kf.Templates(counts, {"s": SIGNAL, "b": BACKGROUND}, method="fixed"),
    )
    limits = [
        kf.fit(cost_of(counts)).upper_limit("s", 0.9).observed
        for counts in rng.poisson(2 * SIGNAL + BACKGROUND, (200, 5))
    ]
    assert np.mean(np.array(limits) > 38) == pytest.approx(0.9, abs=0.06)


@pytest.mark.long
def test_a_peak_that_floats_is_tested_by_toys():
    rng, edges = np.random.default_rng(1), np.linspace(0, 1, 41)

    def fitted(counts):
        return kf.fit(kf.Binned("s*normal(m, 0.025) + b*uniform()", counts, edges), limits={"m": (0.05, 0.95)})

    results = [fitted(counts) for counts in rng.poisson(50, (40, 40))]
    with pytest.raises(kf.InputError, match="toys"):
        results[0].significance("s")
    with pytest.raises(kf.InputError, match="toys"):
        results[0].upper_limit("s")
    scores = np.array([result.significance("s", toys=200, rng=2) for result in results])
    assert (scores > 1).mean() == pytest.approx(0.16, abs=0.13)
    assert np.mean([result.values["s"] / result.errors["s"] > 1 for result in results]) > 0.7


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
@pytest.mark.parametrize("binned", [False, True])
def test_goodness_is_uniform_and_sees_a_wrong_model(binned):
    rng = np.random.default_rng(2)

    def chance(events):
        cost = (
            kf.Binned("exponential(tau)", np.histogram(events, 60, (0, 6)))
            if binned
            else kf.Unbinned("exponential(tau)", events, range=(0, 6))
        )
        return kf.fit(cost).goodness(200, rng=rng)

    assert stats.kstest([chance(rng.exponential(size=60)) for _ in range(60)], "uniform").pvalue > 0.01
    assert chance(rng.gamma(3, 0.5, 200)) < 0.01


def test_goodness_of_a_line_is_its_chi2_probability():
    x = np.arange(12.0)
    result = kf.fit_line(x, np.random.default_rng(3).normal(x), 1.0)
    assert result.goodness(5000, rng=1) == pytest.approx(stats.chi2.sf(result.chi2, 10), abs=0.02)


def test_sweights_project_out_a_component():
    rng = np.random.default_rng(4)
    mass = np.append(rng.normal(5, 0.3, 2000), rng.uniform(-1, 11, 8000))
    other = np.append(rng.normal(1, 1, 2000), rng.normal(-2, 1, 8000))
    result = kf.fit(kf.Unbinned("s*normal(mu, sigma) + b*uniform()", mass, range=(0, 10)))
    weights = result.sweights()
    assert weights["s"].sum() == pytest.approx(result.values["s"])
    assert weights["s"] + weights["b"] == pytest.approx(1.0 * ((mass > 0) & (mass < 10)), abs=1e-5)
    assert np.average(other, weights=weights["s"]) == pytest.approx(1, abs=0.15)


def test_intervals_on_a_count_cover():
    """Summed over every count that can occur. Discrete data overcovers."""
    counts = np.arange(22)
    unified = np.array([counting(seen, 3.0).interval("s", 0.9, toys=2000, rng=1) for seen in counts]).T
    for (low, high), background in ((unified, 3.0), (kf.poisson_interval(counts, 0.9), 0.0)):
        for truth in (0.5, 2.0, 4.5):
            assert 0.885 < stats.poisson.pmf(counts, truth + background) @ ((low <= truth) & (truth <= high)) < 0.99
