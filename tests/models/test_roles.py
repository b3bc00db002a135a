"""The limits that follow from the way a mixture is written."""

import numpy as np
import pytest

import keenfit as kf

EVENTS = np.linspace(0.5, 9.5, 20)
A = "normal(2, 1)"
B = "normal(5, 1)"
C = "normal(8, 1)"
D = "uniform()"


def sums_in(cost):
    term = cost.terms[0]
    model = term.prediction.model
    return {
        tuple(sorted(model.names[k] for k in one.places)): one.bound(model.constants)
        for one in term.predictor.roles.sums_of_fractions
    }


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (f"f*{A} + g*{B} + (1 - f - g)*{C}", {("f", "g"): 1}),
        (f"f*{A} + g*{B} + (1 - (f + g))*{C}", {("f", "g"): 1}),
        (f"(1 - g - f)*{C} + f*{A} + g*{B}", {("f", "g"): 1}),
        (f"f*{A} + g*{B} + {C}*(-f + 1 - g)", {("f", "g"): 1}),
        (f"f*{A} + g*{B} + h*{D} + (1 - f - g - h)*{C}", {("f", "g", "h"): 1}),
        (f"f*{A} + g*{B} + 0.1*{D} + (1 - f - 0.1 - g)*{C}", {("f", "g"): 0.9}),
        (f"f*{A} + g*{B} + 0.5*{D} + (1 - f - g - 0.5)*{C}", {("f", "g"): 0.5}),
        (f"f*{A} + g*{B} + 0.25*{D} + (0.75 - f - g)*{C}", {("f", "g"): 0.75}),
        (f"n*(f*{A} + g*{B} + (1 - f - g)*{C}) + b*{D}", {("f", "g"): 1}),
        (f"n*f*{A} + n*g*{B} + n*(1 - f - g)*{C}", {("f", "g"): 1}),
        (f"convolve(f*{A} + g*{B} + (1 - f - g)*{C}, normal(0, s))", {("f", "g"): 1}),
        (f"convolve({A}, f*normal(0, s) + g*normal(0, t) + (1 - f - g)*normal(0, u))", {("f", "g"): 1}),
        (f"f*{A} + g*{B} + (1 - f - g)*(p*{A} + q*{C} + (1 - p - q)*{D})", {("f", "g"): 1, ("p", "q"): 1}),
        # One fraction has a plain limit, and so has each of the fractions that are nested.
        (f"f*{A} + (1 - f)*(g*{B} + (1 - g)*{C})", {}),
        # Corrections that weigh no component are no shares of a whole.
        (f"n*(1 - a - c)*{A} + b*{D}", {}),
        (f"f*{A} + g*{B} + (n - f - g)*{C}", {}),
    ],
)
def test_fractions_of_a_mixture_have_a_limit_on_their_sum(formula, expected):
    assert sums_in(kf.Unbinned(formula, EVENTS, range=(0, 10))) == pytest.approx(expected)


def test_models_that_differ_in_a_number_have_their_own_bounds():
    for rest in (0.1, 0.3):
        formula = f"f*{A} + g*{B} + {rest}*{D} + (1 - f - g - {rest})*{C}"
        assert sums_in(kf.Unbinned(formula, EVENTS, range=(0, 10))) == pytest.approx({("f", "g"): 1 - rest})


def test_amplitudes_of_a_curve_are_free():
    assert not sums_in(kf.LeastSquares(f"f*{A} + g*{B} + (1 - f - g)*{C}", EVENTS, EVENTS, 1))
