"""A yield's fraction is of all the parts that it is in."""

import numpy as np
import pytest
from scipy import optimize

import keenfit as kf

RNG = np.random.default_rng(3)
RANGE = (0, 10)


def part(events, model="s*normal(5, 0.5) + b*uniform()"):
    return kf.Unbinned(model, events, range=RANGE)


def signal_and_background(signal, background):
    return np.append(RNG.normal(5, 0.5, signal), RNG.uniform(0, 10, background))


PASSING, FAILING = signal_and_background(800, 100), signal_and_background(200, 400)


def test_the_fraction_of_a_yield_that_is_split_by_an_efficiency():
    result = kf.fit(
        part(PASSING, "n*eps*normal(5, 0.5) + bp*uniform()")
        + part(FAILING, "n*(1 - eps)*normal(5, 0.5) + bf*uniform()")
    )
    assert set(result.fractions) == {"n", "bp", "bf"}
    assert tuple(result.fractions["n"]) == pytest.approx(tuple(result.derive("n/(n + bp + bf)")))
    assert tuple(result.fractions["bp"]) == pytest.approx(tuple(result.derive("bp/(n*eps + bp)")))


def test_the_fraction_of_a_yield_in_parts_of_different_kinds():
    counts = np.histogram(signal_and_background(800, 400), 10, RANGE)[0]
    templates = {"s": [0, 0, 0, 23, 477, 477, 23, 0, 0, 0], "c": np.ones(10)}
    result = kf.fit(part(PASSING) + kf.Templates(counts, templates, method="fixed"))
    assert tuple(result.fractions["s"]) == pytest.approx(tuple(result.derive("2*s/(2*s + b + c)")))

    def signal_in_passing(share):
        peak = np.exp(-2 * (PASSING - 5) ** 2) / np.sqrt(np.pi / 2)
        return np.sum((peak - 0.1) / (share * peak + (1 - share) * 0.1))

    assert kf.fit(part(PASSING)).fractions["s"][0] == pytest.approx(optimize.brentq(signal_in_passing, 0.5, 0.99), 1e-4)


def test_a_yield_has_no_fraction_if_some_part_cannot_count_its_events():
    result = kf.fit(part(PASSING) + part(FAILING, "(s/4000)*normal(5, 0.5) + (1 - s/4000)*uniform()"), check=False)
    assert set(result.fractions) == {"b"}
