"""What an analyst does every day with a blind fit shows no true value, and takes no blind one for true."""

import functools

import numpy as np
import pytest

import keenfit as kf

MODEL, RANGE = "ns*normal(m, s) + nb*exponential(tau)", (0, 2)


@functools.cache
def blind_in(name):
    events = kf.sample(MODEL, 1234, {"ns": 0.3, "nb": 0.7, "m": 1, "s": 0.05, "tau": 1}, range=RANGE, rng=1)
    return kf.fit(kf.Unbinned(MODEL, events, range=RANGE), blind={name: "a phrase"})


def test_toys_with_an_injected_yield_do_not_show_the_number_of_events():
    assert "1,234" not in str(blind_in("ns").toys(5, values={"ns": 300}, rng=1))


def test_a_blind_position_is_no_place_to_predict_or_integrate():
    result = blind_in("m")
    m = result.values["m"]
    places = [m, round(m, 3), abs(m), [m - 0.1, m], {"x": m}, result.bootstrap(5, rng=1).values["m"].mean()]
    for place in places:
        for ask in (result.predict, result.band):
            with pytest.raises(kf.InputError, match="blind fit"):
                ask(place)
    with pytest.raises(kf.InputError, match="blind fit"):
        result.integral((m - 0.1, m + 0.1))


def test_no_finding_says_that_a_blind_yield_is_0():
    cost = kf.Unbinned(MODEL, np.random.default_rng(3).normal(1, 0.05, 100), range=RANGE)
    assert "vanished" in str(kf.fit(cost))
    assert "vanished" not in str(kf.fit(cost, blind={"nb": "a phrase"}))


def test_a_quantity_that_the_offset_leaves_without_a_value_says_so():
    result = blind_in("s")
    sign = "-" if result.values["s"] > 0 else ""
    with pytest.raises(kf.InputError, match="smaller size"):
        result.derive(f"sqrt({sign}s)")


@pytest.mark.parametrize("blind", [None, {"b": "a phrase"}])
def test_a_global_fit_draws_toys_at_its_own_values(blind):
    x = np.linspace(0, 5, 8)
    rows = np.random.default_rng(0).normal(1 + 2 * x, 0.1, (4, 8))
    result = kf.fit(kf.LeastSquares("a + b*x", x, rows, 0.1), shared=["b"], blind=blind)
    assert list(result.toys(5, values=result.values, rng=1).values["b"]) == list(result.toys(5, rng=1).values["b"])
