"""Discrete variables, against likelihoods that are written out."""

from pathlib import Path

import numpy as np
import pytest
from iminuit import Minuit
from scipy import stats

import keenfit as kf

CHARGE = {"q": [-1, 1]}
MODEL = "ns*(1 + q*A)/2*normal(mu + q*d, s, of=m) + nb*(1 + q*B)/2*exponential(tau, of=m)"
TRUTH = {"ns": 900, "A": 0.2, "mu": 1, "d": 0.03, "s": 0.1, "nb": 1500, "B": -0.1, "tau": 1.2}
EVENTS = kf.sample(MODEL, 2400, TRUTH, range={"m": (0, 1.2)}, categories=CHARGE, rng=1)
MIXING = "oscillating_decay(tau, dm, q*D, 0, of=t)"


def codes(result):
    return {finding.code for finding in result.findings}


def assert_same(result, twice_nll, start):
    peer = Minuit(twice_nll, **start)
    peer.tol, peer.strategy = 1e-4, 2
    peer.migrad().hesse()
    for name in start:
        assert result.values[name] == pytest.approx(peer.values[name], abs=0.01 * peer.errors[name])
        assert result.errors[name] == pytest.approx(peer.errors[name], rel=0.01)


def cost_of(model=MODEL, events=EVENTS, **options):
    return kf.Unbinned(model, events, range={"m": (0, 1.2)}, categories=CHARGE, **options)


def test_a_shape_is_normalised_in_each_category():
    m, q = EVENTS["m"], EVENTS["q"]

    def twice_nll(ns, A, mu, d, s, nb, B, tau):
        peak = stats.norm(mu + q * d, s)
        signal, background = peak.pdf(m) / (peak.cdf(1.2) - peak.cdf(0)), stats.truncexpon.pdf(m, 1.2 / tau, 0, tau)
        return 2 * (ns + nb - np.log(ns * (1 + q * A) / 2 * signal + nb * (1 + q * B) / 2 * background).sum())

    result = kf.fit(cost_of())
    assert_same(result, twice_nll, TRUTH)
    assert result.values["ns"] + result.values["nb"] == pytest.approx(2400) and codes(result) <= {"asymmetric"}
    assert sum(result.sweights()["ns"]) == pytest.approx(result.values["ns"])
    assert result.integral({"q": (0, 2)})[0] == pytest.approx((q > 0).sum())


@pytest.mark.parametrize(
    "model",
    [
        "where(q > 0, a*normal(mu, s, of=m) + b*uniform(of=m), c*normal(mu, s, of=m) + e*uniform(of=m))",
        "((q == 1)*a + (q == -1)*c)*normal(mu, s, of=m) + where(q > 0, b, e)*uniform(of=m)",
    ],
)
@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
def test_it_is_the_sum_of_a_cost_for_each(model):
    parts = [
        kf.Unbinned(f"{a}*normal(mu, s) + {b}*uniform()", EVENTS["m"][EVENTS["q"] == q], range=(0, 1.2))
        for a, b, q in (("a", "b", 1), ("c", "e", -1))
    ]
    start = {"a": 500, "b": 600, "c": 400, "e": 800, "mu": 1, "s": 0.1}
    one, apart = kf.fit(cost_of(model), start=start, search=False), kf.fit(sum(parts), start=start, search=False)
    assert one.values == pytest.approx(apart.values, rel=1e-6) and one.errors == pytest.approx(apart.errors, rel=1e-5)


@pytest.mark.parametrize("model", [MIXING, "(1 + q*D*cos(dm*t))*decay(tau, of=t)", "exp(-t/tau)*(1 + q*D*cos(dm*t))"])
def test_an_oscillation_says_how_likely_each_tag_is(model):
    rng, truth = np.random.default_rng(0), {"tau": 1.5, "dm": 0.5, "D": 0.6}
    t = rng.exponential(1.5, 3000)
    q = np.where(rng.random(3000) < (1 + 0.6 * np.cos(0.5 * t)) / 2, 1, -1)
    result = kf.fit(kf.Unbinned(model, {"t": t, "q": q}, range={"t": (0, 60)}, categories=CHARGE), start=truth)
    assert_same(result, lambda tau, dm, D: -2 * (np.log((1 + q * D * np.cos(dm * t)) / tau) - t / tau).sum(), truth)
    drawn = kf.sample(model, 100_000, truth, range={"t": (0, 60)}, categories=CHARGE, rng=1)
    assert drawn["q"].mean() == pytest.approx(0.6 / (1 + 0.75**2), abs=0.01)


def test_a_count():
    n = np.random.default_rng(0).poisson(4.2, 500)
    result = kf.fit(kf.Unbinned(lambda k, mu: stats.poisson.pmf(k, mu), n, categories={"x": range(60)}))
    assert (result.values["mu"], result.errors["mu"]) == pytest.approx((n.mean(), (n.mean() / 500) ** 0.5), rel=1e-6)
    assert result.goodness(200, rng=1) > 0.01 and result.plot().get_ylabel() == "Events"
    with pytest.warns(kf.FitWarning, match="does not describe"):
        kf.fit(kf.Unbinned("mu^x/gamma(x + 1)", 2 * n, categories=range(60)))


def test_a_pmf_on_a_range_is_led_to_categories():
    n = np.random.default_rng(0).poisson(4.2, 500)
    with pytest.raises((kf.FitError, kf.InputError), match="categories="):
        kf.fit(kf.Unbinned(lambda k, mu: stats.poisson.pmf(k, mu), n, range=(0, 20)))
    with pytest.raises((kf.FitError, kf.InputError), match="categories="):
        kf.fit(kf.Unbinned(lambda k, mu: stats.poisson.pmf(k, mu), n, range=(0, 20)), start={"mu": 4})
    with pytest.warns(kf.FitWarning):
        assert "whole-numbers" in codes(kf.fit(kf.Unbinned("mu^x/gamma(x + 1)", n, range=(0, 20))))


@pytest.mark.long
def test_toys_cover_and_goodness_sees_a_wrong_correlation():
    toys = kf.fit(cost_of(), start=TRUTH).toys(600, rng=1)
    assert toys.valid.all() and all(abs(share - 0.683) < 0.06 for share in toys.coverage.values())
    truth = {"tau": 1.5, "dm": 6, "D": 0.3}
    events = kf.sample(MIXING, 3000, truth, range={"t": (0, 8)}, categories=CHARGE, rng=1)
    right, flat = (
        kf.Unbinned(model, events, range={"t": (0, 8)}, categories=CHARGE)
        for model in (MIXING, "(1 + q*A)/2*decay(tau, of=t)")
    )
    found = kf.fit(right)
    assert abs(found.values["dm"]) == pytest.approx(6, abs=0.2)
    assert kf.fit(flat).goodness(1000, rng=1) < 0.01 < found.goodness(200, rng=1)


def test_a_yield_for_each_category_is_pointed_out_and_saved(tmp_path):
    result = kf.fit(cost_of("ns*(1 + q*A)/2*normal(mu, s, of=m) + nb*exponential(tau, of=m)"), start=TRUTH)
    assert "per-category" in codes(result) and result.values["ns"] + 2 * result.values["nb"] == pytest.approx(2400)
    result.save(tmp_path / "fit.json")
    points = {"m": np.linspace(0, 1.2, 7), "q": -1}
    assert kf.load(tmp_path / "fit.json").predict(points) == pytest.approx(result.predict(points), rel=1e-12)


def test_slices_and_asymmetries_follow_the_events():
    result = kf.fit(cost_of(), start=TRUTH)
    for q in (-1, 1):
        x, y = result.plot(where={"q": q}, bins=12).lines[1].get_data()
        assert y == pytest.approx(0.1 * result.predict({"m": x, "q": q}))
    x, y = next(line for line in result.plot(asymmetry="q").lines if len(line.get_xdata()) > 100).get_data()
    up, down = (result.predict({"m": x, "q": q}) for q in (1, -1))
    assert y == pytest.approx((up - down) / (up + down))
    ax = result.plot(where={"m": (0.8, 1.2)})
    assert ax.lines[0].get_ydata().tolist() == [((EVENTS["m"] > 0.8) & (EVENTS["q"] == q)).sum() for q in (-1, 1)]
    assert np.mean(ax.lines[1].get_ydata()) * 2 == pytest.approx(result.integral({"m": (0.8, 1.2)})[0])


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("not among its categories", {"categories": {"q": [0, 1]}}),
        ("categories names 'Q'", {"categories": {"Q": [-1, 1]}}),
        ("different numbers", {"categories": {"q": [1, 1]}}),
        ("up to 1,000", {"categories": {"q": range(-1, 10**9)}}),
        ("cannot be given", {"categories": CHARGE, "given": "q"}),
        ("pass categories=", {}),
    ],
)
def test_refusal(message, options):
    with pytest.raises(kf.InputError, match=message):
        kf.Unbinned(MODEL, EVENTS, range={"m": (0, 1.2)}, **options)


def test_a_sum_without_shapes_is_one_factor_of_a_product():
    rng = np.random.default_rng(0)
    y = rng.triangular(-0.5, 1, 1, 4000)
    events = {"x": rng.normal(0, 1, 4000), "y": y}
    joint = kf.fit(kf.Unbinned("n*(1 + a*y)*normal(0, 1, of=x)", events, range={"x": (-6, 6), "y": (0, 1)}))
    alone = kf.fit(kf.Unbinned("1 + a*x", y, range=(0, 1)))
    assert (joint.values["n"], joint.values["a"]) == pytest.approx(((y > 0).sum(), alone.values["a"]), rel=1e-6)


def test_version_3_opens_whole():
    loaded = kf.load(Path(__file__).parents[1] / "files" / "result_version_3.json")
    ns, A, mu, d, s, nb, B, tau = (loaded.values[name] for name in TRUTH)
    peak = stats.norm(mu - d, s)
    expected = ns * (1 - A) / 2 * peak.pdf(1) / peak.cdf(1.2) + nb * (1 - B) / 2 * stats.truncexpon.pdf(
        1, 1.2 / tau, 0, tau
    )
    assert loaded.predict({"m": 1, "q": -1}) == pytest.approx(expected) and loaded.fractions["ns"][0] == pytest.approx(
        ns / 2400
    )


def test_given_columns_are_averaged_with_their_weights():
    rng = np.random.default_rng(0)
    dt = np.append(rng.uniform(0.1, 0.2, 5000), rng.uniform(1, 2, 5000))
    events = {"t": rng.normal(0, dt), "dt": dt}
    cost = kf.Unbinned("normal(mu, k*dt)", events, range={"t": (-9, 9)}, given="dt", weights=1.0 * (dt < 1))
    result = kf.fit(cost)
    ax = result.plot(bins=90)
    assert not codes(result) and ax.lines[1].get_ydata().max() == pytest.approx(
        1000 * np.log(2) / 0.1 / (2 * np.pi) ** 0.5, 0.05
    )


@pytest.mark.parametrize("place", ["mu + q*d", "mu + q*d/2", "mu*(1 + q*d)"])
def test_a_peak_that_moves_with_the_charge_needs_no_start(place):
    rng = np.random.default_rng(1)
    events = {"m": np.append(rng.normal(1865, 8, 5000), rng.uniform(1800, 1930, 9000)), "q": rng.choice([-1, 1], 14000)}
    model = f"ns*(1 + q*A)/2*normal({place}, s, of=m) + nb/2*exponential(tau, of=m)"
    result = kf.fit(kf.Unbinned(model, events, range={"m": (1800, 1930)}, categories=CHARGE))
    assert result.values["mu"] == pytest.approx(1865, abs=0.6) and result.values["ns"] == pytest.approx(5000, abs=350)


def test_a_tagging_efficiency_needs_no_start():
    rng = np.random.default_rng(2)
    events = {"m": rng.normal(size=3000), "q": rng.choice([-1, 0, 1], 3000)}
    model = "where(q == 0, 1 - e, e/2)*normal(mu, s, of=m)"
    result = kf.fit(kf.Unbinned(model, events, range={"m": (-6, 6)}, categories={"q": [-1, 0, 1]}))
    assert result.values["e"] == pytest.approx(np.mean(events["q"] != 0), abs=1e-5)


@pytest.mark.parametrize("model", ["mu^x/factorial(x)", "exp(-mu)*mu^x/factorial(x)"])
@pytest.mark.parametrize("mean", [0.3, 50, 150])
def test_large_counts_do_not_overflow(model, mean):
    counts = np.random.default_rng(3).poisson(mean, 500)
    result = kf.fit(kf.Unbinned(model, counts, categories=range(400)))
    assert result.values["mu"] == pytest.approx(counts.mean(), rel=1e-5)
    assert result.plot().get_xlim()[1] < 1.2 * counts.max() + 6


def test_sweights_keep_the_asymmetry_of_the_signal():
    model, where = (
        "ns*(1 + q*A)/2*normal(mu, s, of=m) + nb/2*uniform(of=m)",
        {"range": {"m": (0, 10)}, "categories": CHARGE},
    )
    events = kf.sample(model, 100_000, {"ns": 1, "nb": 10, "A": 0.1, "mu": 5, "s": 0.3}, **where, rng=1)
    result = kf.fit(kf.Unbinned(model, events, **where))
    weights = result.sweights()["ns"]
    assert weights @ events["q"] / weights.sum() == pytest.approx(result.values["A"], abs=result.errors["A"])


def test_a_blind_asymmetry_shows_neither_in_counts_nor_under_another_name():
    where = {"range": {"m": (0, 1.2)}, "categories": CHARGE}
    result = kf.fit(kf.Unbinned(MODEL, EVENTS, **where), blind={"A": "words", "ns": "others"})
    assert "2,400" not in str(result)
    with pytest.raises(kf.InputError, match="blind"):
        result.plot(where={"m": (0.8, 1.2)})
    with pytest.raises(kf.InputError, match="another name"):
        result.toys(5, fit_with=kf.Unbinned(MODEL.replace("q*A", "q*Acp"), EVENTS, **where))
