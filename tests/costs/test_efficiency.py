"""Binomial fits, against closed forms and a likelihood that is written out."""

import numpy as np
import pytest
from iminuit import Minuit
from scipy import special, stats

import keenfit as kf

CURVE, TRUTH = "p*ndtr((x - m)/s)", {"p": 0.9, "m": 30, "s": 4}


def chance(x, p, m, s):
    return p * special.ndtr((x - m) / s)


def trials(seed, size=3000, p=0.9):
    rng = np.random.default_rng(seed)
    x = 15 + rng.exponential(20, size)
    return x, rng.random(size) < chance(x, p, 30, 4)


def bins(seed, total=40):
    x = np.linspace(12, 60, 25)
    return x, np.random.default_rng(seed).binomial(total, chance(x, **TRUTH)), total


@pytest.mark.parametrize("model", [CURVE, chance, lambda x, p, m, s: np.fromiter(chance(x, p, m, s), float)])
@pytest.mark.parametrize("data", [trials(0), bins(0)], ids=["events", "bins"])
def test_against_minuit(model, data):
    x, passed, *total = data
    peer = Minuit(lambda p, m, s: -2 * stats.binom.logpmf(passed, *total or [1], chance(x, p, m, s)).sum(), **TRUTH)
    peer.tol, peer.limits["p"] = 1e-4, (0, 1)
    peer.migrad().hesse()
    result = kf.fit(kf.Efficiency(model, *data))
    assert list(result.values.values()) == pytest.approx(list(peer.values), rel=1e-4)
    assert list(result.errors.values()) == pytest.approx(list(peer.errors), rel=0.01)


def test_a_constant_is_the_share_that_passes():
    result = kf.fit(kf.Efficiency("eps", [1, 2, 3], [7, 0, 9], [10, 0, 10]))
    assert (result.values["eps"], result.errors["eps"], result.ndof) == pytest.approx(
        (0.8, (0.16 / 20) ** 0.5, 1), 1e-3
    )
    perfect = kf.fit(kf.Efficiency("eps", np.arange(20), np.ones(20, dtype=bool)))
    assert perfect.interval("eps") == pytest.approx((np.exp(-0.5 / 20), 1), rel=1e-4)


@pytest.mark.parametrize("model", [CURVE, "p/2*(1 + erf((x - m)/s/sqrt(2)))"])
def test_a_plateau_stops_at_one(model):
    found = [kf.fit(kf.Efficiency(model, *trials(seed, 1000, p=1))) for seed in range(6)]
    assert max(result.values["p"] for result in found) == 1
    assert all(abs(result.values["m"] - 30) < 4 * result.errors["m"] for result in found)


@pytest.mark.parametrize("data", [trials(1), bins(1, 100)], ids=["events", "bins"])
def test_toys_cover(data):
    result = kf.fit(kf.Efficiency(CURVE, *data))
    toys = result.toys(1000, rng=1)
    assert toys.valid.all() and all(abs(share - 0.683) < 0.045 for share in toys.coverage.values())
    assert result.bootstrap(300, rng=1).spread.diagonal() ** 0.5 == pytest.approx(list(result.errors.values()), rel=0.2)
    assert result.goodness(100, rng=1) > 0.01


def test_p_values_are_even_although_few_fail():
    x = np.linspace(12, 60, 25)
    passed = np.random.default_rng(0).binomial(12, chance(x, **TRUTH), (400, 25))
    pvalues = np.array([row.pvalue for row in kf.fit_many(kf.Efficiency(CURVE, x, passed, 12), start=TRUTH)])
    assert np.mean(pvalues < 0.1) == pytest.approx(0.1, abs=0.05) and np.mean(pvalues) == pytest.approx(0.5, abs=0.06)


def test_a_wrong_curve_is_noticed():
    x, passed = trials(2, 20_000)
    with pytest.warns(kf.FitWarning, match="does not describe"):
        kf.fit(kf.Efficiency(CURVE, x, passed & (abs(x - 50) > 0.4)))


def test_the_bars_are_clopper_and_pearsons():
    x, passed, total = bins(0)
    ax = kf.fit(kf.Efficiency(CURVE, x, passed, total)).plot()
    ends = np.array([segment[:, 1] for segment in ax.containers[0].lines[2][0].get_segments()])
    exact = [stats.binomtest(k, total).proportion_ci(0.682689492) for k in passed]
    assert ends == pytest.approx(np.array(exact), abs=1e-8)


def test_two_variables():
    rng = np.random.default_rng(0)
    columns = {"pt": rng.uniform(15, 60, 5000), "eta": rng.uniform(-2, 2, 5000)}
    passed = rng.random(5000) < chance(columns["pt"], 0.9, 30 + 2 * columns["eta"] ** 2, 4)
    result = kf.fit(kf.Efficiency("p*ndtr((pt - m - k*eta^2)/s)", columns, passed))
    assert result.values["k"] == pytest.approx(2, abs=3 * result.errors["k"]) and len(result.plot()) == 2


@pytest.mark.parametrize(
    ("message", "data"),
    [
        ("true or false", ([1, 2], [0, 2])),
        ("whole number", ([1, 2], [0.5, 2], 3)),
        ("more than the total", ([1, 2], [4, 2], [3, 3])),
        ("not the edges", ([1, 2, 3], [1, 2], 3)),
        ("no trials", ([1, 2], [0, 0], 0)),
    ],
)
def test_refusal(message, data):
    with pytest.raises(kf.InputError, match=message):
        kf.Efficiency(CURVE, *data)


@pytest.mark.parametrize("background", ["exponential(t)", "chebyshev(t)", "bernstein(t)"])
def test_a_background_with_no_events_leaves_the_rest_as_it_is_without_it(background):
    masses = stats.norm.ppf((np.arange(300) + 0.5) / 300, 91, 2.5)
    alone = kf.fit(kf.Unbinned("n*normal(m, s)", masses, range=(70, 110)))
    result = kf.fit(kf.Unbinned(f"n*normal(m, s) + b*{background}", masses, range=(70, 110)))
    assert result.values["b"] == 0 and result.errors["t"] == np.inf and "vanished" in str(result)
    assert (result.values["m"], result.errors["m"]) == pytest.approx((91, alone.errors["m"]), rel=1e-2)
    assert "better-minimum" not in str(result)
    for name in "nms":
        assert result.interval(name) == pytest.approx(alone.interval(name), abs=0.1 * alone.errors[name])
    assert 0.5 <= result.interval("b")[1] < 2  # half an event, if it lay where there are none


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
@pytest.mark.parametrize("shared", [None, ["m", "s"]])
@pytest.mark.long
def test_pass_and_fail_in_many_bins_where_backgrounds_vanish(shared):
    rng, truth, count = np.random.default_rng(0), np.linspace(0.5, 0.95, 50), 50

    def masses(signal, background):
        return np.append(
            rng.normal(91, 2.5, rng.poisson(signal)),
            70 + stats.truncexpon.rvs(2, 0, 20, rng.poisson(background), random_state=rng),
        )

    backgrounds = np.resize([0, 0, 2, 10, 100], count)
    passing = [masses(600 * eps, size) for eps, size in zip(truth, backgrounds, strict=True)]
    failing = [masses(600 * (1 - eps), size) for eps, size in zip(truth, rng.permutation(backgrounds), strict=True)]
    cost = kf.Unbinned("n*eps*normal(m, s) + bp*exponential(tp)", passing, range=(70, 110))
    cost += kf.Unbinned("n*(1 - eps)*normal(m, s) + bf*exponential(tf)", failing, range=(70, 110))
    fits = kf.fit(cost, shared=shared) if shared else kf.fit_many(cost)
    pulls = (fits.values["eps"] - truth) / fits.errors["eps"]
    assert np.all(fits.valid) and abs(pulls).max() < 4 and pulls.std() == pytest.approx(1, abs=0.25)


def test_an_empty_bin_may_have_no_mean():
    fits = [kf.fit(kf.Efficiency("expit(a*x)", x, [2, 0, 9], [10, 0, 10])) for x in ([-1, np.nan, 1], [-1, 0, 1])]
    assert fits[0].values["a"] == pytest.approx(fits[1].values["a"]) == pytest.approx(np.log(17 / 3), rel=1e-5)
