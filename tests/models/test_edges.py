"""The integrals of a density whose edge moves, and their derivatives, are those of its closed form."""

from itertools import pairwise

import mpmath as mp
import numpy as np
import pytest
from scipy import stats

import keenfit as kf
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.models.model import model_of
from keenfit.models.normalisation.refinement import refine
from keenfit.models.prediction import Prediction

BINS = np.linspace(0, 4, 9)


def above(x, a):
    return max(x - a, 0)


def expon(x, a, b):
    return 1 - mp.exp(-above(x, a) / b)


def argus(x, a, b):
    """This is the integral of x √u exp(-b u) with u = 1 - (x/a)², up to a constant."""
    return -(a**2) / 2 * b**-1.5 * mp.gammainc(1.5, 0, b * above(1 - (x / a) ** 2, 0))


def laplace(x, a, b):
    return b * mp.sign(x - a) * (1 - mp.exp(-abs(x - a) / b))


# Each model in a and b comes with its antiderivative.
CASES = {
    "scipy's expon": (lambda x, a, b: stats.expon.pdf(x, a, b), expon),
    "scipy's uniform": (lambda x, a, b: stats.uniform.pdf(x, a, b), lambda x, a, b: min(above(x, a) / b, 1)),
    "a step": ("where(x > a, b, 1)", lambda x, a, b: x + (b - 1) * above(x, a)),
    "a stated twice": ("(x > a)*(x/a > 1)*exp((a - x)/b)/b", expon),
    "a box": ("abs(x - a) < b/8", lambda x, a, b: min(above(x, a - b / 8), b / 4)),
    "a kink": ("exp(-abs(x - a)/b)", laplace),
    "a parabola": ("b*(x^2 - a*x > 0)", lambda x, a, b: b * above(x, a)),
    "a threshold": ("b*sqrt(maximum(x - a, 0))", lambda x, a, b: b * above(x, a) ** 1.5 / 1.5),
    "ARGUS written out": ("x*sqrt(maximum(1 - (x/a)^2, 0))*exp(-b*(1 - (x/a)^2))", argus),
    "argus": ("argus(a, -b)", argus),
    "a shifted decay": ("decay(b, of=x - a)", expon),
    "a mirrored decay": ("decay(b, of=a - x)", lambda x, a, b: mp.exp(-above(a, x) / b)),
    "a decay with an acceptance": ("decay(b, of=x - a)*exp(x)", lambda x, a, b: mp.exp((1 - 1 / b) * above(x, a))),
}


def jet(prediction, graph, values, columns=None):
    """Return the value, and its derivatives by a, b, (a, a), (a, b) and (b, b)."""
    d = Derivatives(careful=True)
    a, b = (prediction.model.names.index(name) for name in "ab")
    graph = prediction.stable(graph)
    nodes = [graph, d.of(graph, a), d.of(graph, b), *(d.of(d.of(graph, i), j) for i, j in ((a, a), (a, b), (b, b)))]
    return prediction.as_they_are(nodes, np.array([values[name] for name in prediction.model.names]), columns)


def exact_jet(function, values):
    orders = [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]
    return np.array([float(mp.diff(function, (values["a"], values["b"]), order)) for order in orders])


def density(model, intervals=((0.0, 4.0),)):
    return Prediction(model_of(model, None), "density", (intervals,), anchors=(np.linspace(0, 4, 17),)).with_panels()


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("a", [1.23, 2.4])
def test_each_bin_has_its_share_with_two_derivatives(name, a):
    model, antiderivative = CASES[name]
    values = {"a": a, "b": 1.41}
    prediction = density(model)

    def share(low, high):
        def between(begin, end, a, b):
            return antiderivative(mp.mpf(end), a, b) - antiderivative(mp.mpf(begin), a, b)

        return lambda a, b: between(low, high, a, b) / between(0, 4, a, b)

    found = jet(prediction, prediction.in_bins(), values, {"low0": BINS[:-1], "high0": BINS[1:]})
    exact = np.array([exact_jet(share(low, high), values) for low, high in pairwise(BINS)]).T
    assert found == pytest.approx(exact, rel=1e-6, abs=1e-8)


@pytest.mark.parametrize("intervals", [((0.0, 4.0),), ((0.0, np.inf),), ((0.0, 1.0), (1.5, 4.0))])
@pytest.mark.parametrize("a", [-0.5, 0.25, 0.25 + 1e-13, 1.23, 2.0])
def test_the_normalisation_wherever_the_edge_lies_among_the_panels(intervals, a):
    values = {"a": a, "b": 1.41}
    prediction = density("sqrt(maximum(x - a, 0))*exp((a - x)/b)", intervals)

    def total(a, b):
        return sum(b**1.5 * mp.gammainc(1.5, above(low, a) / b, above(high, a) / b) for low, high in intervals)

    for one in (prediction, refine(prediction, np.array([a, 1.41]))):
        assert jet(one, one.total(), values)[:, 0] == pytest.approx(exact_jet(total, values), rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("condition", ["x > a", "x < a"])
def test_an_edge_on_the_border_of_two_bins_moves_in_one(condition):
    prediction = density(f"b*({condition})")
    graph = prediction.lowering.integrated("bin")
    slopes = jet(prediction, graph, {"a": 1.5, "b": 2}, {"low0": BINS[:-1], "high0": BINS[1:]})[1]
    assert abs(slopes) == pytest.approx([0, 0, 0, 2, 0, 0, 0, 0])


def test_branches_that_join_smoothly_need_no_moving_nodes():
    assert not density("where(x > a, exp(-x^2/2), exp(a^2/2 - a*x))").lowering.edges[0]
    assert density("where(x > a, exp(-x^2/2), exp(-a*x/2))").lowering.edges[0]


def test_a_binned_fit_and_the_error_of_an_integral_are_those_of_the_closed_form():
    counts = np.histogram(1.2 + np.random.default_rng(0).exponential(0.8, 4000), BINS)
    start = {"a": 1.4, "b": 1}
    written = kf.fit(kf.Binned("where(x > a, exp(-x/b), 0)", counts), start=start)
    closed = kf.fit(kf.Binned("decay(b, of=x - a)", counts), start=start)
    assert dict(written.values) == pytest.approx(dict(closed.values), rel=1e-6)
    assert dict(written.errors) == pytest.approx(dict(closed.errors), rel=0.02)
    assert written.integral((0, 1.3)) == pytest.approx(closed.integral((0, 1.3)), rel=0.02)


def test_a_threshold_that_is_given_for_each_event():
    rng = np.random.default_rng(0)
    start = rng.uniform(0, 3, 500)
    events = {"x": start + rng.weibull(2, 500), "start": start}
    cost = kf.Unbinned("(x > start)*(x - start)*exp(-(x - start)^2/s)", events, range={"x": (0, 20)}, given=["start"])
    assert kf.fit(cost, start={"s": 2}).values["s"] == pytest.approx(np.mean((events["x"] - start) ** 2), rel=1e-6)
