"""A sample without events is a part of a sum like any other."""

import astropy.units as u
import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pytest

import keenfit as kf

RNG = np.random.default_rng(3)
MODEL, RANGE = "s*normal(5, 0.5) + b*uniform()", (0, 10)
SEEN = np.append(RNG.normal(5, 0.5, 12), RNG.uniform(0, 10, 20))


def part(events, model=MODEL, **options):
    return kf.Unbinned(model, events, range=RANGE, **options)


@pytest.mark.parametrize(
    "nothing",
    [[], np.empty(0), np.ma.masked_all(3), [20.0, 30.0], da.empty(0), da.from_array(np.array([20.0, 30.0]), 1)],
    ids=["list", "array", "masked", "outside", "Dask", "Dask outside"],
)
def test_two_empty_detectors_triple_the_exposure(nothing):
    alone = kf.fit(part(SEEN))
    result = kf.fit(part(nothing) + part(SEEN) + part(nothing))
    for name in "sb":
        assert result.values[name] == pytest.approx(alone.values[name] / 3, rel=1e-3)
        assert result.errors[name] == pytest.approx(alone.errors[name] / 3, rel=1e-3)


def test_all_that_follows_from_such_a_fit(tmp_path):
    alone = kf.fit(part(SEEN))
    result = kf.fit(part(SEEN) + part([]))
    assert result.interval("s") == pytest.approx(np.array(alone.interval("s")) / 2, rel=1e-3)
    assert result.upper_limit("s", toys=0).observed == pytest.approx(alone.upper_limit("s", toys=0).observed / 2, 1e-2)
    toys = result.toys(200, rng=1)
    assert np.mean(toys.values["b"]) == pytest.approx(result.values["b"], abs=0.25 * result.errors["b"])
    assert np.std(toys.values["b"]) == pytest.approx(result.errors["b"], rel=0.2)
    assert result.goodness(100, rng=1) < 0.05  # one of two equal detectors saw 32 events, and the other none
    assert "on 0 events" in str(result)
    assert len(result.plot()) == 2
    plt.close("all")
    result.save(tmp_path / "fit.json")
    assert kf.load(tmp_path / "fit.json").values == result.values


def test_no_events_at_all_beside_a_known_background():
    result = kf.fit(part([]) + kf.Constraint("b", 3, 0.5))
    assert result.values == pytest.approx({"s": 0, "b": 3 - 0.5**2}, abs=1e-4)


def test_an_empty_part_without_a_yield_says_nothing():
    events = RNG.normal(5, 1, 40)
    result = kf.fit(part(events, "normal(m, w)") + part([], "normal(m, w)"))
    assert result.values["m"] == pytest.approx(events.mean(), abs=1e-3)
    assert result.goodness(30, rng=1) > 0.02


def test_an_empty_weighted_part_counts_as_much_as_the_other():
    weights = RNG.uniform(1, 3, len(SEEN))
    alone = kf.fit(part(SEEN, weights=weights))
    result = kf.fit(part(SEEN, weights=weights) + part([], weights=[]))
    assert result.values["b"] == pytest.approx(alone.values["b"] / 2, rel=1e-3)
    assert result.errors["b"] == pytest.approx(alone.errors["b"] / 2, rel=1e-3)


def test_an_empty_part_beside_a_batch_and_a_batch_of_empty_rows():
    want = kf.fit(part(SEEN)).values["b"] / 2
    for nothing in ([], [[], []]):
        assert kf.fit_many(part([SEEN, SEEN]) + part(nothing)).values["b"] == pytest.approx([want] * 2, rel=1e-3)


def test_an_empty_part_that_is_normalised_on_simulation():
    model, simulated = "n*exp(-x/5)", RNG.uniform(0, 10, 2000)
    alone = kf.fit(kf.Unbinned(model, SEEN, normalise=simulated))
    both = kf.Unbinned(model, SEEN, normalise=simulated) + kf.Unbinned(model, [], normalise=simulated)
    assert kf.fit(both).values["n"] == pytest.approx(alone.values["n"] / 2, rel=1e-3)


def test_an_empty_sample_is_refused_alone_and_with_a_given_column():
    with pytest.raises(kf.InputError, match=r"is empty.*part of a sum"):
        kf.fit(part([]))
    with pytest.raises(kf.InputError, match="No event lies"):
        kf.fit_many(part([[20.0], [30.0, 40.0]]))
    with pytest.raises(kf.InputError, match="typical number"):
        part({"x": [], "w": []}, "n*normal(5, w)", given="w")


WEIGHTS = np.random.default_rng(8).uniform(0.5, 1.5, len(SEEN))
FAINT = "0.05*s*normal(5, 0.5)"


@pytest.mark.filterwarnings("error")
def test_an_empty_weighted_part_is_judged_in_events_and_not_in_weights():
    light, heavy = (kf.fit(part(SEEN, weights=k * WEIGHTS) + part([], FAINT, weights=[])) for k in (1, 1000))
    assert heavy.values["s"] == pytest.approx(1000 * light.values["s"], rel=1e-3)
    assert not heavy.findings
    spreads = [np.nanstd(result.toys(40, rng=1).values["s"]) for result in (light, heavy)]
    assert spreads[1] == pytest.approx(1000 * spreads[0], rel=0.3)


def test_an_empty_weighted_part_beside_a_weighted_batch():
    want = kf.fit(part(SEEN, weights=50 * WEIGHTS)).values["b"] / 2
    fits = kf.fit_many(part([SEEN] * 2, weights=[50 * WEIGHTS] * 2) + part([], weights=[]))
    assert fits.values["b"] == pytest.approx([want] * 2, rel=1e-3)


def test_a_weighted_global_fit_takes_an_empty_set():
    alone = kf.fit(part(SEEN, weights=50 * WEIGHTS))
    cost = part([SEEN, []], weights=[50 * WEIGHTS, []])
    result = kf.fit(cost, shared=["s", "b"])
    for name in "sb":
        assert result.values[name] == pytest.approx(alone.values[name] / 2, rel=1e-3)
        assert result.errors[name] == pytest.approx(alone.errors[name] / 2, rel=1e-2)
    assert kf.fit_many(cost).valid.tolist() == [True, False]
    with pytest.raises(kf.InputError, match="set 1 cannot be fitted"):
        kf.fit(part([SEEN, [np.nan]], weights=[WEIGHTS, [1]]), shared=["s", "b"])


def test_an_empty_list_takes_the_unit_of_its_range():
    seen = kf.Unbinned(MODEL, SEEN * u.GeV, range=RANGE * u.GeV)
    for ends in (RANGE * u.GeV, (0 * u.GeV, 10_000 * u.MeV)):
        result = kf.fit(seen + kf.Unbinned(MODEL, [], range=ends))
        assert result.values["b"] == pytest.approx(kf.fit(seen).values["b"] / 2, rel=1e-3)
    peak = "s*normal(mu, 0.5)"
    seen = kf.Unbinned(peak, SEEN * u.GeV, range=RANGE * u.GeV)
    with pytest.raises(kf.InputError, match="MeV"):
        kf.fit(seen + kf.Unbinned(peak, [], range=(0, 10_000) * u.MeV))


def test_the_yield_of_an_empty_weighted_set_has_the_error_that_it_has_in_a_sum():
    weights = 50 * WEIGHTS[:12]
    together = kf.fit(part([SEEN[:12], []], "n*normal(mu, 0.5)", weights=[weights, []]), shared=["mu"])
    summed = kf.fit(part(SEEN[:12], "k*normal(mu, 0.5)", weights=weights) + part([], "n*normal(mu, 0.5)", weights=[]))
    assert together.errors["n"][1] == pytest.approx(summed.errors["n"], rel=1e-3)
    assert together.errors["n"][1] > weights.min() / 2
