"""Scans over a mass, toys with another truth or another model, and envelopes of backgrounds."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import keenfit as kf

RANGE = (100, 160)
EVENTS = kf.sample("0.02*normal(125, 2) + 0.98*power_law(4)", 6000, {}, range=RANGE, rng=1)
COUNTS, EDGES = np.histogram(EVENTS, 60, RANGE)
SHAPES = {"power": "power_law(k)", "exponential": "exponential(tau)", "parabola": "chebyshev(c1, c2)"}


def binned(shape, mass=125):
    return kf.Binned(f"ns*normal({mass}, 2) + nb*{shape}", COUNTS, EDGES)


def test_a_scan_is_its_fits():
    cost, masses = binned("power_law(k)", "m"), np.linspace(105, 155, 11)
    with ThreadPoolExecutor(2) as executor:
        scan = kf.scan(cost, "ns", over={"m": masses}, executor=executor)
    for k in (0, 4, 9):
        one = kf.fit(cost, fixed={"m": masses[k]})
        limit = one.upper_limit("ns")
        assert [scan.observed[k], *scan.expected[k]] == pytest.approx([limit.observed, *limit.expected], rel=1e-4)
        assert scan.significance[k] == pytest.approx(one.significance("ns"), abs=1e-4)
    assert "m = 125" in str(scan) and len(scan.to_frame()) == len(scan) == 11
    assert scan.plot()[1].lines[0].get_ydata() == pytest.approx(scan.pvalue)


def test_injected_toys_are_centred_on_their_truth():
    toys = kf.fit(binned("power_law(k)")).toys(1000, values={"ns": 300, "k": 3}, rng=1)
    assert toys.values["ns"].mean() == pytest.approx(300, abs=4) and toys.coverage["k"] == pytest.approx(
        0.683, abs=0.05
    )


@pytest.mark.parametrize("as_result", [False, True])
@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
def test_another_background_gives_the_spurious_signal_of_the_expected_data(as_result):
    free = {"ns": (None, None)}
    result, other = kf.fit(binned("power_law(k)"), limits=free), binned("exponential(tau)")
    toys = result.toys(1500, values={"ns": 0}, fit_with=kf.fit(other, limits=free) if as_result else other, rng=1)
    means = -np.diff(EDGES ** (1 - result.values["k"]))
    counts = np.rint(1e6 * result.values["nb"] * means / means.sum())
    spurious = (
        kf.fit(kf.Binned("ns*normal(125, 2) + nb*exponential(tau)", counts, EDGES), limits=free).values["ns"] / 1e6
    )
    assert spurious < -20 and toys.bias["ns"] == pytest.approx(spurious, abs=3)
    assert np.isnan(toys.bias["tau"]) and "tau" in str(toys) and toys[2].values["ns"] == toys.values["ns"][2]
    toys.plot()


def test_events_go_to_a_model_with_its_variables_in_another_order():
    model = "normal(mu, 1, of=a)*decay(tau, of=b)"
    ranges = {"a": (-5, 5), "b": (0, 20)}
    events = kf.sample(model, 300, {"mu": 0, "tau": 2}, range=ranges, rng=1)
    result, other = (
        kf.fit(kf.Unbinned(model, events, range=ranges)),
        kf.Unbinned(model, dict(reversed(events.items())), range=ranges),
    )
    assert result.toys(20, fit_with=other, rng=1).values["tau"] == pytest.approx(result.toys(20, rng=1).values["tau"])
    with pytest.raises(kf.InputError, match="different ranges"):
        result.toys(20, fit_with=kf.Unbinned(model, events, range={**ranges, "b": (0, 30)}))


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
def test_an_envelope_is_the_lowest_of_the_profiles():
    costs = {label: binned(shape) for label, shape in SHAPES.items()}
    whole = kf.envelope(costs)

    def lowest(ns):
        return min(kf.fit(cost, fixed={"ns": ns}).fmin + len(cost.names) for cost in costs.values())

    best = lowest(whole.best.values["ns"])
    assert [lowest(end) - best for end in whole.interval("ns", 0.9545)] == pytest.approx([4, 4], abs=0.01)
    assert whole.significance("ns") == pytest.approx((lowest(0) - best) ** 0.5, abs=1e-3)
    assert whole.profile("ns", [50.0])[1] == pytest.approx(lowest(50) - best, abs=1e-3)
    assert whole.upper_limit("ns").observed >= 0.999 * whole.best.upper_limit("ns").observed
    assert "parabola" in str(whole) and whole.plot("ns").get_xlabel() == "ns"
    twins = kf.envelope([costs["power"], costs["power"]])
    assert twins.upper_limit("ns").expected == pytest.approx(twins.best.upper_limit("ns").expected, rel=1e-4)
    with pytest.raises(kf.InputError, match="same data"):
        kf.envelope([costs["power"], kf.Binned("ns*normal(125, 2) + nb*power_law(k)", COUNTS + 1, EDGES)])


def test_a_start_may_come_from_a_related_fit():
    related = kf.fit(binned("power_law(k)")).values
    cost = binned("chebyshev(c1, c2)")
    for start in (related, dict(related), {**related, "ns": 50}):
        assert kf.fit(cost, start=start).values == pytest.approx(kf.fit(cost).values, rel=1e-4)
    for start in ({"sn": 50}, {**related, "sn": 50}, {"ns": 50, "nb": 5000, "c_1": 0}, {"NS": 50, "nb": 5000}):
        with pytest.raises(kf.InputError, match="not a parameter"):
            kf.fit(cost, start=start)


def test_a_scan_refuses_a_mass_far_outside_the_range():
    events = np.random.default_rng(0).uniform(0, 10, 500)
    with pytest.raises(kf.InputError, match="m = 15 the peak lies far outside"):
        kf.scan(kf.Unbinned("ns*normal(m, 0.3) + nb*uniform()", events, range=(0, 10)), "ns", over={"m": [3, 5, 15]})


def test_an_envelope_gives_a_limit_on_a_combination_to_the_models_that_have_its_names():
    events = kf.sample("exponential(5)", 1000, {}, range=(0, 10), rng=1)
    shapes = {"one": "exponential(tau)", "two": "chebyshev(c1, c2)"}
    costs = {
        key: kf.Unbinned(f"ns*normal(5, 0.3) + nb*{shape}", events, range=(0, 10)) for key, shape in shapes.items()
    }
    values = kf.envelope(costs, limits={"c1 + c2": (-0.5, None)}).results["two"].values
    assert values["c1"] + values["c2"] == pytest.approx(-0.5, abs=1e-4)
    with pytest.raises(kf.InputError, match="in no model"):
        kf.envelope(costs, limits={"c1 + tau": (0, None)})
