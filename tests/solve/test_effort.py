"""Awkward fits get their right answers without needless work, which is counted in evaluations and never timed."""

import numpy as np
import pytest

import keenfit as kf
from keenfit.inference.assessment import verdict
from keenfit.minima import descent
from keenfit.minima.request import parameter_space
from keenfit.solve import structured


def counted(monkeypatch, owner, name):
    """The list that gains an entry with each call of this function."""
    calls = []
    function = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(name) or function(*arguments))
    return calls


def test_an_ill_conditioned_polynomial_is_solved_by_qr_once(monkeypatch):
    x = np.linspace(0, 1.5, 14)
    y = np.random.default_rng(0).normal(np.cos(3 * x), 0.05)
    design = x[:, None] ** np.arange(0, 18, 2)
    formula = " + ".join(f"c{k}*x^{2 * k}" for k in range(9))
    decompositions = counted(monkeypatch, structured, "run_on_jacobians")
    result = kf.fit(kf.LeastSquares(formula, x, y, 0.05))
    inverse = np.linalg.pinv(design)
    assert len(decompositions) == 1
    assert list(result.values.values()) == pytest.approx(inverse @ y, rel=1e-7)
    assert list(result.errors.values()) == pytest.approx(0.05 * np.linalg.norm(inverse, axis=1), rel=1e-7)


def test_a_poor_fit_with_sound_parameters_is_not_searched_for_a_far_origin(monkeypatch):
    x = np.linspace(990, 1010, 40)
    y = 100 / (1 + (x - 1000) ** 2)
    looks = counted(monkeypatch, verdict, "far_origin")
    cost = kf.LeastSquares("a*exp(-((x - m)/s)^2) + c + d*(x - 1000)", x, y, 0.1)
    with pytest.warns(kf.FitWarning, match="does not describe"):
        kf.fit(cost, start={"a": 90, "m": 1000.2, "s": 1, "c": 1, "d": 0}, search=False)
    assert not looks


def test_a_poor_fit_whose_far_origin_entangles_it_still_says_so():
    x = np.linspace(-1, 1, 90) + 3000
    y = np.random.default_rng(0).normal(np.sin(9 * x), 0.05)
    cost = kf.LeastSquares("c0 + c1*x + c2*x^2 + a*exp(-((x - m)/0.1)^2)", x, y, 0.05)
    with pytest.warns(kf.FitWarning, match="may also have missed the minimum"):
        kf.fit(cost, start={"c0": 0, "c1": 0, "c2": 0, "a": 1, "m": x[y.argmax()]}, search=False)


def crawling(yerr):
    """A fit that needs dozens of steps, with its start."""
    x = np.linspace(50, 125, 16)
    y = np.random.default_rng(0).normal(0.0056 * np.exp(6181 / (x + 345)), 2.0)
    cost = kf.LeastSquares("a*exp(b/(x + c))", x, y, yerr)
    space, start = parameter_space(cost, {"a": 0.02, "b": 4000, "c": 250}, None, None, "auto")
    return cost, space, space.to_solver(start)[None]


def test_a_run_that_is_far_from_the_data_is_given_up_only_if_a_search_will_follow(monkeypatch):
    monkeypatch.setattr(descent, "_STEPS_TO_THE_DATA", 5)
    assert not descent.descend_rows(*crawling(2.0), is_last_word=False)[0].converged
    assert descent.descend_rows(*crawling(2.0))[0].sound


def test_a_slow_run_that_is_near_the_data_goes_on(monkeypatch):
    expected = descent.descend_rows(*crawling(2000.0))[0]
    monkeypatch.setattr(descent, "_STEPS_TO_THE_DATA", 10)
    found = descent.descend_rows(*crawling(2000.0), is_last_word=False)[0]
    assert found.sound
    assert found.values == pytest.approx(expected.values, rel=1e-5)


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
@pytest.mark.parametrize("yerr", [2.0, 0.01])
def test_the_search_finishes_a_run_that_was_given_up(monkeypatch, yerr):
    cost, space, start = crawling(yerr)
    expected = descent.descend_rows(cost, space, start)[0]
    monkeypatch.setattr(descent, "_STEPS_TO_THE_DATA", 5)
    result = kf.fit(cost, start=dict(zip(cost.names, space.to_user(start[0]), strict=True)))
    assert result.fmin == pytest.approx(expected.fmin, rel=1e-6)
