"""A member that is added to a result tomorrow, by someone who never thinks of blinding, shows no true value."""

import copy
import gc
import pickle
import types
import warnings
from functools import cache

import numpy as np
import pytest

import keenfit as kf
from keenfit.inference.blinding import rules
from keenfit.inference.blinding.gate import Gate
from keenfit.results.result import record_of

X = np.linspace(0, 10, 30)
DECAY = "a*exp(-x/tau)"
Y = kf.simulate(DECAY, X, {"a": 5, "tau": 2}, 0.01, rng=1)
BLIND = {"tau": "open sesame"}


@cache
def fits():
    cost = kf.LeastSquares(DECAY, X, Y, 0.01)
    return kf.fit(cost), kf.fit(cost, blind=BLIND)


@pytest.mark.parametrize(
    "member",
    [
        lambda self: self._ask("lifetime", lambda record: record.estimate.values[1]),
        lambda self: self._build_on("lifetime", lambda fit: fit.values[1]),
        lambda self: record_of(self, "lifetime").estimate.values[1],
    ],
)
def test_a_new_member_that_looks_at_the_fit_is_refused(member, monkeypatch):
    monkeypatch.setattr(kf.Result, "lifetime", member, raising=False)
    seen, blind = fits()
    assert seen.lifetime() == seen.values["tau"]
    with pytest.raises(kf.InputError, match="lifetime would show what is blind"):
        blind.lifetime()


@pytest.mark.parametrize(
    "member",
    [
        lambda self: self._estimate.values[1],
        lambda self: self._summary.estimate.values[1],
        lambda self: self._build_on("lifetime", lambda fit: fit.estimate, rules.shifted_estimate).values[1],
    ],
)
def test_a_new_member_that_uses_what_is_shown_is_blind(member, monkeypatch):
    monkeypatch.setattr(kf.Result, "lifetime", member, raising=False)
    seen, blind = fits()
    assert seen.lifetime() == seen.values["tau"]
    assert blind.lifetime() == blind.values["tau"] != pytest.approx(seen.values["tau"], abs=0.05)


def test_a_new_member_of_many_fits_is_refused(monkeypatch):
    def first(self):
        return self._gate.ask("first", lambda study: study.rows.fit(0).values[1])

    monkeypatch.setattr(kf.Ensemble, "first", first, raising=False)
    seen, blind = (result.toys(3, rng=1) for result in fits())
    assert seen.first() == seen.values["tau"][0]
    with pytest.raises(kf.InputError, match="first would show what is blind"):
        blind.first()


def holds(start, number):
    """Whether the number can be reached from an object by any attribute, private or not, without entering a gate."""
    pending, visited = [start], set()
    while pending:
        thing = pending.pop()
        if id(thing) in visited or isinstance(thing, Gate | type | types.ModuleType | types.FunctionType):
            continue
        visited.add(id(thing))
        if isinstance(thing, float | np.ndarray) and np.any(thing == number):
            return True
        pending += gc.get_referents(thing)
    return False


def test_a_result_keeps_no_true_value_outside_its_gate():
    seen, blind = (result.with_intervals() for result in fits())
    toys = [result.toys(3, rng=1) for result in (seen, blind)]
    for thing in (seen, blind, *toys):
        str(thing)
        assert thing.values
    assert holds(seen, seen.values["tau"]) and not holds(blind, seen.values["tau"])
    for truth in (seen.values["tau"], toys[0].values["tau"][0]):
        assert holds(toys[0], truth) and not holds(toys[1], truth)
    with pytest.raises(kf.InputError, match="blind"):
        pickle.dumps(blind._gate)


def test_a_copy_stays_blind_and_keeps_its_data():
    seen, blind = fits()
    for result in (seen, blind):
        for twin in (copy.copy(result), copy.deepcopy(result)):
            assert twin.values == result.values and twin.interval("tau", 0.9) == result.interval("tau", 0.9)


def test_the_summary_of_many_fits_does_not_say_that_a_blind_value_is_on_its_limit():
    rows = kf.LeastSquares(DECAY, X, np.array([Y, Y]), 0.1)
    limits = {"tau": (2.01, None)}
    assert "at-limit" in str(kf.fit_many(rows, limits=limits))
    text = str(kf.fit_many(rows, limits=limits, blind=BLIND))
    assert "at-limit" not in text and text.count("asymmetric") == 1


def test_toys_do_not_show_what_is_blind_in_the_other_model():
    other = kf.fit(kf.LeastSquares("a*exp(-x/life)", X, Y, 0.01), blind={"life": "words"})
    with pytest.raises(kf.InputError, match="blind in fit_with"):
        fits()[0].toys(3, fit_with=other)


@pytest.mark.parametrize("blind", [None, {"b": "words"}])
def test_a_warning_points_at_the_users_own_line(blind):
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = kf.fit(kf.LeastSquares("a + b*x", X, Y, 0.01), blind=blind)
        result.invert(50.0)
    assert [warning.filename for warning in caught] == [__file__] * 2


def test_nothing_says_that_an_open_parameter_is_tied_to_a_blind_one_by_a_limit():
    cost = kf.LeastSquares(DECAY, X, Y, 3.0)
    limits = {"tau - a": (0, None)}
    assert "at limit" in str(kf.fit(cost, limits=limits))
    result = kf.fit(cost, limits=limits, blind=BLIND)
    assert "limit" not in str(result)
    assert ("asymmetric", ("a", "tau")) in [(finding.code, finding.parameters) for finding in result.findings]
