"""Convolutions and integrals on a mesh, and the closed form of a smeared oscillation."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import keenfit as kf
from keenfit.costs.integrals import refine
from keenfit.models.model import model_of
from keenfit.models.normalisation.projection import project
from keenfit.models.prediction import Prediction
from keenfit.solve.space import ParameterSpace

SMEARED = "convolve(oscillating_decay(tau, dm, q*c, q*s, of=t), normal(0, k*dt))"
MESHED = {
    "argus": ("convolve(argus(3, c), normal(0, s))", {"c": -5, "s": 0.1}, {}),
    "narrow": (
        "n*convolve(cauchy(m, g), crystal_ball(0, s, 1.2, 3)) + b*uniform()",
        {"n": 400, "m": 2, "g": 0.002, "s": 0.004, "b": 200},
        {},
    ),
    "with an acceptance": (
        "(1 + a*x)*convolve(gamma_dist(2, w), student_t(0, s, 4))",
        {"a": 0.3, "w": 0.5, "s": 0.1},
        {},
    ),
    "for each event": (
        "(1 - exp(-(x/a)^2))*convolve(oscillating_decay(tau, 4, q*D, 0), normal(0, dt))",
        {"a": 0.6, "tau": 1.5, "D": 0.5},
        {"given": ["dt", "q"]},
    ),
    "in categories": (
        "(1 + q*A)/2*convolve(argus(3, c), normal(q*d, 0.1))",
        {"A": 0.1, "c": -5, "d": 0.05},
        {"categories": {"q": [-1, 1]}},
    ),
}


@pytest.mark.parametrize("name", MESHED)
@pytest.mark.long
def test_a_mesh_gives_what_a_quadrature_for_each_event_does(name):
    model, truth, options = MESHED[name]
    rng = np.random.default_rng(0)
    known = {"dt": rng.gamma(5, 0.03, 600), "q": rng.choice([-1, 1], 600)} if "given" in options else None
    events = kf.sample(
        model, 600, truth, range={"x": (0.2, 3.3)}, given=known, categories=options.get("categories"), rng=1
    )
    cost = kf.Unbinned(model, events, range={"x": (0.2, 3.3)}, **options)
    result = kf.fit(cost, start=truth)
    theta = np.array(list(result.values.values()))
    [term] = refine(cost, theta).terms
    direct = refine(
        cost.changed(predictor=replace(term.predictor, prediction=replace(term.prediction, meshes={}))), theta
    )
    space, row = ParameterSpace.unlimited(len(theta)), np.zeros(1, np.int64)
    own, other = (one.objective(space).quadratics(theta[None], row) for one in (term, direct))
    errors = np.array(list(result.errors.values()))
    assert term.prediction.meshes and own.value == pytest.approx(other.value, abs=2e-3)
    assert abs(other.gradient[0] * errors).max() < 5e-3
    assert own.hessian[0].diagonal() == pytest.approx(other.hessian[0].diagonal(), rel=2e-3)
    assert all(abs(result.values[key] - value) < 4 * result.errors[key] for key, value in truth.items())


def test_a_result_predicts_beyond_its_mesh():
    model, truth, _ = MESHED["argus"]
    result = kf.fit(kf.Unbinned(model, kf.sample(model, 500, truth, range=(2, 3.3), rng=1), range=(2, 3.3)))
    c, s = result.values.values()
    shape = stats.argus(np.sqrt(-2 * c), 0, 3)
    exact = [
        integrate.quad(lambda t, x=x: shape.pdf(t) * stats.norm.pdf(x, t, s), 0, 3, points=[x])[0] for x in (0.5, 2.5)
    ]
    assert np.divide(*result.predict([0.5, 2.5])) == pytest.approx(np.divide(*exact), rel=1e-5)


@settings(max_examples=25)
@given(
    tau=st.floats(0.3, 3),
    dm=st.floats(-20, 20),
    sigma=st.floats(0.02, 1),
    c=st.floats(-0.6, 0.6),
    s=st.floats(-0.6, 0.6),
    dgamma=st.floats(-0.2, 0.2),
    t=st.floats(-1, 12),
)
def test_a_smeared_oscillation_is_its_integral(tau, dm, sigma, c, s, dgamma, t):
    def rate(u):
        return (
            np.exp(-u / tau)
            / tau
            * (np.cosh(dgamma * u / 2) + 0.3 * np.sinh(dgamma * u / 2) + c * np.cos(dm * u) + s * np.sin(dm * u))
        )

    model = model_of("convolve(oscillating_decay(tau, dm, c, s, dgamma, 0.3), normal(0.1, sigma))", None)
    theta, curve = np.array([tau, dm, c, s, dgamma, sigma]), Prediction(model, "curve", (((-1.0, 12.0),),))
    ends = max(t - 0.1 - 9 * sigma, 0), max(t - 0.1, 0) + 9 * sigma
    exact = integrate.fixed_quad(lambda u: rate(u) * stats.norm.pdf(t - 0.1, u, sigma), *ends, n=600)[0]
    assert curve.evaluate([curve.graph()], theta, {"x0": np.array([t])})[0] == pytest.approx(exact, rel=1e-8, abs=1e-25)

    def mass(a, b):
        seen = lambda u: rate(u) * (stats.norm.cdf(b - 0.1, u, sigma) - stats.norm.cdf(a - 0.1, u, sigma))  # noqa: E731
        return sum(integrate.fixed_quad(seen, low, low + 1, n=150)[0] for low in range(22))

    density = Prediction(model, "density", (((-1.0, 12.0),),))
    assert project(density, theta, 0, np.array([0.2]), np.array([2.0]))[0] == pytest.approx(
        mass(0.2, 2) / mass(-1, 12), 1e-7
    )


@pytest.mark.long
def test_a_tagged_fit_covers_and_needs_no_start():
    rng, truth = np.random.default_rng(0), {"tau": 1.5, "dm": 17.8, "c": 0.3, "s": 0.4, "k": 1}
    known = {"dt": rng.gamma(8, 0.005, 3000), "q": rng.choice([-1, 1], 3000)}
    events = kf.sample(SMEARED, 3000, truth, range={"t": (-0.5, 12)}, given=known, rng=1)
    result = kf.fit(kf.Unbinned(SMEARED, events, range={"t": (-0.5, 12)}, given=["dt", "q"]), limits={"dm": (0, None)})
    assert result.values["dm"] == pytest.approx(17.8, abs=0.2)
    toys = result.toys(200, rng=1)
    assert toys.valid.all() and all(abs(share - 0.683) < 0.09 for share in toys.coverage.values())


@pytest.mark.parametrize(
    "model",
    [
        "convolve(density(exp(-abs(t)/w)), normal(0, dt))",
        "convolve(decay(w), normal(0, dt, of=t))",
        "convolve(decay(w), normal(0, dt))",
    ],
)
def test_convolve_finds_its_variable(model):
    rng = np.random.default_rng(0)
    events = {"dt": rng.uniform(0.1, 0.3, 200), "t": rng.exponential(1, 200), "m": rng.random(200)}
    costs = (kf.Unbinned(one, events, range={"t": (-2, 9)}, given="dt") for one in (model, f"{model[:-1]}, of=t)"))
    found, named = (cost({"w": 1.1}) for cost in costs)
    assert found == pytest.approx(named, rel=1e-12)
