"""A density of several variables is integrated by the smallest integrals that its form allows."""

import math

import numpy as np
import pytest
from scipy import integrate, special

from keenfit.engine.ir.graph import walk
from keenfit.models.model import model_of
from keenfit.models.normalisation.refinement import refine
from keenfit.models.prediction import Prediction

A = 0.4


def refined(formula, names, ends=(-1.0, 1.0)):
    anchors = (np.linspace(*ends, 17),) * len(names)
    prediction = Prediction(model_of(formula, names), "density", ((ends,),) * len(names), anchors=anchors)
    return refine(prediction, np.array([A]))


def total(prediction):
    return prediction.evaluate([prediction.total()], np.array([A]))[0, 0]


def line(function):
    return integrate.quad(function, -1, 1, epsabs=1e-12)[0]


@pytest.mark.parametrize(
    ("formula", "names", "exact"),
    [
        ("1 + a*sqrt(1 - x^2)*sqrt(1 - y^2)*cos(z)", "xyz", 8 + A * (math.pi / 2) ** 2 * 2 * math.sin(1)),
        ("(1 + a*x^2*y^2*z^2*w^2)*exp(w)", "xyzw", 16 * math.sinh(1) + A * (2 / 3) ** 3 * (math.e - 5 / math.e)),
        ("exp(-(x^2 + y^2)/a)", "xy", math.pi * A * math.erf(A**-0.5) ** 2),
        ("1 + a*log(1 - x)*log(1 + y)", "xy", 4 + A * (2 * math.log(2) - 2) ** 2),
        ("(2 + x*y)/((1 + a*x^2)*(1 + y^2))", "xy", 2 * math.pi * math.atan(A**0.5) / A**0.5),
    ],
)
def test_a_sum_of_products_needs_no_joint_integral(formula, names, exact):
    prediction = refined(formula, tuple(names))
    assert all(len(variables) == 1 for variables in prediction.integrands.values())
    assert total(prediction) == pytest.approx(exact, rel=2e-6)


def test_a_joint_integral_without_parameters_is_done_once():
    prediction = refined("exp(x*y)*(1 + a*x*y)", ("x", "y"))
    exact = line(lambda x: line(lambda y: math.exp(x * y) * (1 + A * x * y)))
    assert total(prediction) == pytest.approx(exact, rel=1e-8)
    graph = prediction.total()
    assert not any(node.axes for node in walk([graph]))


def test_square_roots_at_the_ends_need_no_ladders():
    prediction = refined("sqrt(1 - x^2)*sqrt(1 - y^2)*exp(a*x*y)", ("x", "y"))
    exact = line(lambda x: math.sqrt(1 - x * x) * math.pi * (special.i0(A * x) - special.iv(2, A * x)) / 2)
    assert total(prediction) == pytest.approx(exact, rel=1e-7)
    assert all(len(panels.lows) <= 12 for panels in prediction.panels.values())


def test_bins_at_square_root_ends_add_up():
    prediction = refined("sqrt(1 - x^2)*sqrt(1 - y^2)*exp(a*x*y)", ("x", "y"))
    x, y = (grid.ravel() for grid in np.meshgrid(*[np.arange(-1, 1, 0.25)] * 2))
    bins = {"low0": x, "high0": x + 0.25, "low1": y, "high1": y + 0.25}
    assert prediction.evaluate([prediction.in_bins()], np.array([A]), bins).sum() == pytest.approx(1, rel=1e-6)


def test_a_distance_far_from_the_origin_keeps_its_precision():
    prediction = refined("1 + a*(x - y)^2", ("x", "y"), (1e7, 1e7 + 1))
    assert total(prediction) == pytest.approx(1 + A / 6, rel=1e-7)
