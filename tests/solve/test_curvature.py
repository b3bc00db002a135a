"""Curvatures that keep a structure, and the sums that make them, against dense linear algebra and SciPy."""

import numpy as np
import pytest
from scipy import optimize

import keenfit as kf
from keenfit.engine.targets.native import kernel_at
from keenfit.solve import runs, structured  # noqa: F401  (it must take its names before they are patched)
from keenfit.solve.curvature.jacobian import Jacobian, triangle_of
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.minimiser import minimise
from keenfit.solve.objective import EXACT, ONLY_ROW, Objective
from keenfit.solve.objectives import sums
from keenfit.solve.objectives.compiled import CompiledObjective
from keenfit.solve.problem import Problem, Tolerance
from keenfit.solve.space import ParameterSpace

SIZE = 12
# Blocks of 3, 1, 0, 2 and 3 parameters, in no order. Parameters 2, 5 and 9 are shared, each by some of the terms.
PLACES = [np.array(places) for places in ([7, 2, 0, 5, 11], [9, 3, 2], [5, 9], [1, 10], [4, 9, 5, 8, 2, 6])]
FIXED = {"none": [], "own": [0, 8], "a block": [1, 10, 3], "shared": [5], "all shared": [2, 5, 9], "mixed": [9, 7]}
UNITS = np.logspace(-6, 6, SIZE)
THETA = np.random.default_rng(0).normal(size=(1, SIZE)) / UNITS


class Linear(Objective):
    """``sign`` times the sum of the squares of design · theta − y."""

    newton = False

    def __init__(self, design, y, sign=1):
        self.design, self.y, self.sign = design, y, sign

    def quadratics(self, theta, rows):
        residuals, design = theta @ self.design.T - self.y, self.design
        parts = (residuals**2).sum(axis=1), 2 * residuals @ design, np.tile(2 * design.T @ design, (len(theta), 1, 1))
        return Quadratics.of(*(self.sign * part for part in parts))

    def triangles(self, theta, rows):
        return triangle_of(np.array([np.column_stack([self.design, self.design @ one - self.y]) for one in theta]))


def linear_sum(signs=(1, 1, 1, 1, 1)):
    """The sum of five terms, and the Jacobian and residuals of them all at ``THETA``."""
    rng, whole = np.random.default_rng(1), np.zeros((len(PLACES), 9, SIZE))
    y, terms = rng.normal(size=whole.shape[:2]), []
    for k, places in enumerate(PLACES):
        whole[k][:, places] = design = rng.normal(size=(9, len(places))) * UNITS[places]
        terms.append(Linear(design, y[k], signs[k]))
    whole = whole.reshape(-1, SIZE)
    return sums.Summed(terms, PLACES, SIZE), whole, whole @ THETA[0] - y.ravel()


def jacobian_of(summed):
    return Jacobian(summed.triangles(THETA, ONLY_ROW)[0], 100 * EXACT)


def all_but(fixed):
    return ~np.isin(np.arange(SIZE), fixed)


def assert_same_matrix(found, expected, atol=1e-11):
    scale = np.sqrt(np.where(expected.diagonal() > 0, expected.diagonal(), 1))
    np.testing.assert_allclose((found - expected) / np.outer(scale, scale), 0, atol=atol)


def test_a_sum_is_its_terms_stacked():
    summed, design, residuals = linear_sum()
    dense, first = summed.quadratics(THETA, ONLY_ROW), summed.gradients(THETA, ONLY_ROW)
    arrow, jacobian = summed.block_arrow(THETA, ONLY_ROW), jacobian_of(summed)
    for value in (dense.value, first.value, summed.values(THETA, ONLY_ROW)):
        np.testing.assert_allclose(value, [residuals @ residuals], 1e-12)
    for gradient in (dense.gradient[0], first.gradient[0], arrow.gradient, jacobian.gradient):
        np.testing.assert_allclose(gradient, 2 * residuals @ design, 1e-11)
    for hessian in (dense.hessian[0], arrow.dense(), jacobian.dense()):
        assert_same_matrix(hessian, 2 * design.T @ design)
    assert_same_matrix(summed.gradient_variance(THETA, ONLY_ROW)[0], 4 * design.T @ design)


@pytest.mark.parametrize("fixed", FIXED)
def test_steps_are_those_of_damped_least_squares(fixed):
    (summed, design, residuals), free = linear_sum(), all_but(FIXED[fixed])
    norms = np.linalg.norm(design, axis=0)
    for damping in (0, 0.01, 30):
        stacked = np.vstack([(design / norms)[:, free], np.sqrt(damping) * np.eye(free.sum())])
        expected = np.linalg.lstsq(stacked, np.append(-residuals, np.zeros(free.sum())))[0]
        for curvature in (jacobian_of(summed), summed.block_arrow(THETA, ONLY_ROW)):
            step = curvature.factors(free * np.sqrt(curvature.diagonal), damping).solve(-curvature.gradient)
            np.testing.assert_allclose((step * norms)[free], expected, 1e-9)
            assert not step[~free].any()
            np.testing.assert_allclose(curvature.times(step), 2 * design.T @ (design @ step), 1e-9)


@pytest.mark.parametrize("fixed", FIXED)
def test_the_covariance_of_blocks(fixed):
    (summed, design, _), free = linear_sum(), all_but(FIXED[fixed])
    expected = np.zeros((SIZE, SIZE))
    expected[np.ix_(free, free)] = np.linalg.inv((design / UNITS)[:, free].T @ (design / UNITS)[:, free])
    root = summed.block_arrow(THETA, ONLY_ROW).factors(free * UNITS, 0).root()
    assert_same_matrix(2 * root @ root.T * np.outer(UNITS, UNITS), expected)


@pytest.mark.parametrize("signs", [(1, 1, 1, -1, 1), (1, 1, -9, 1, 1)], ids=["in a block", "in the corner"])
def test_negative_curvature_needs_damping(signs):
    summed = linear_sum(signs)[0]
    arrow, dense = summed.block_arrow(THETA, ONLY_ROW), summed.quadratics(THETA, ONLY_ROW)
    scale = np.sqrt(abs(dense.hessian[0].diagonal()))
    scaled = dense.hessian[0] / np.outer(scale, scale)
    least = -np.linalg.eigvalsh(scaled)[0]
    assert arrow.factors(scale, 0) is None and arrow.factors(scale, 0.99 * least) is None
    expected = np.linalg.solve(scaled + 1.01 * least * np.eye(SIZE), -dense.gradient[0] / scale)
    np.testing.assert_allclose(arrow.factors(scale, 1.01 * least).solve(-arrow.gradient) * scale, expected, 1e-8)


def test_a_parameter_without_effect_has_no_factors():
    arrow = linear_sum((1, 1, 1, 0, 1))[0].block_arrow(THETA, ONLY_ROW)
    assert arrow.factors(all_but([]) * UNITS, 0) is None
    assert arrow.factors(all_but([1, 10]) * UNITS, 0) is not None


def step_of(design, residuals):
    jacobian = Jacobian(triangle_of(np.column_stack([design, residuals])[None])[0], 100 * EXACT)
    return jacobian.factors(np.sqrt(jacobian.diagonal), 0).solve(-jacobian.gradient)


def test_a_jacobian_keeps_the_digits_that_normal_equations_lose():
    design = np.vander(np.linspace(1, 2, 40), 9)
    assert np.linalg.cond(design) > 1e9
    problem = Problem(Linear(design, design.sum(axis=1)), ParameterSpace.unlimited(9))
    found = minimise(problem, np.zeros((1, 9)), ONLY_ROW, Tolerance())
    np.testing.assert_allclose(found.theta[0], 1, 1e-5)


@pytest.mark.parametrize("points", [2, 20])
def test_a_jacobian_takes_the_shortest_of_equally_good_steps(points):
    a, b, residuals = np.random.default_rng(0).normal(size=(3, points))
    design = np.column_stack([a, b, 3 * a - b, 0 * a])
    norms = np.append(np.linalg.norm(design[:, :3], axis=0), 1)
    expected = np.linalg.lstsq(design / norms, -residuals)[0] / norms
    np.testing.assert_allclose(step_of(design, residuals), expected, atol=1e-12)


def test_a_matrix_that_is_not_finite_spoils_its_own_triangle_only():
    matrices = np.random.default_rng(0).normal(size=(2, 5, 3))
    matrices[0, 1, 1] = np.inf
    spoilt, sound = triangle_of(matrices)
    assert np.isnan(spoilt).all()
    assert_same_matrix(sound.T @ sound, matrices[1].T @ matrices[1])


CURVES, X = 60, np.linspace(0, 4, 15)
HAS_LEVEL = np.arange(CURVES) % 5 > 0
NAMES = ["tau", *(f"a{k}" for k in range(CURVES)), *(f"c{k}" for k in np.flatnonzero(HAS_LEVEL))]
TRUTH = np.concatenate([[1.3], np.linspace(1, 3, CURVES), np.linspace(-1, 1, HAS_LEVEL.sum())])


def decays(theta):
    levels = np.zeros(CURVES)
    levels[HAS_LEVEL] = theta[1 + CURVES :]
    return theta[1 : 1 + CURVES, None] * np.exp(-X / theta[0]) + levels[:, None]


Y = np.random.default_rng(0).normal(decays(TRUTH), 0.2)


def by_scipy(held):
    free = ~np.isin(NAMES, list(held))
    theta = np.array([held.get(name, value) for name, value in zip(NAMES, TRUTH, strict=True)])

    def residuals(values):
        theta[free] = values
        return (decays(theta) - Y).ravel() / 0.2

    found = optimize.least_squares(residuals, TRUTH[free], method="lm", xtol=1e-13, ftol=1e-13)
    theta[free], errors = found.x, np.zeros(len(NAMES))
    errors[free] = np.sqrt(np.linalg.inv(found.jac.T @ found.jac).diagonal())
    return theta, errors, 2 * found.cost


def by_keenfit(fixed):
    cost = sum(kf.LeastSquares(f"a{k}*exp(-x/tau)" + f" + c{k}" * (k % 5 > 0), X, Y[k], 0.2) for k in range(CURVES))
    result = kf.fit(cost, start={name: 1 for name in NAMES if name not in fixed}, fixed=fixed)
    values, errors = (np.array([table[name] for name in NAMES]) for table in (result.values, result.errors))
    return values, errors, result.chi2, result.interval("tau")


@pytest.mark.parametrize("fixed", [{}, {"a0": 1.0, "c7": -0.8}])
def test_sixty_curves_by_blocks_densely_and_by_scipy(monkeypatch, fixed):
    def refuse(*arguments):
        pytest.fail("The fit took the other route.")

    with monkeypatch.context() as patch:
        arrows, block_arrow = [], sums.Summed.block_arrow
        patch.setattr(sums.Summed, "block_arrow", lambda *given: arrows.append(1) or block_arrow(*given))
        patch.setattr(runs, "batch_of", refuse)
        by_blocks = by_keenfit(fixed)
        assert arrows
    monkeypatch.setattr(runs, "_LARGE", np.inf)
    monkeypatch.setattr(sums.Summed, "block_arrow", refuse)
    densely, expected = by_keenfit(fixed), by_scipy(fixed)
    for values, errors, chi2, interval in (by_blocks, densely):
        np.testing.assert_allclose(values, expected[0], atol=1e-6)
        np.testing.assert_allclose(errors, expected[1], 1e-5)
        assert chi2 == pytest.approx(expected[2], abs=1e-8)
        assert interval[0] < values[0] < interval[1]
    np.testing.assert_allclose(by_blocks[3], densely[3], 1e-6)
    for end in by_blocks[3]:
        assert by_scipy(fixed | {"tau": end})[2] - expected[2] == pytest.approx(1, abs=1e-3)


def test_a_linear_model_beyond_normal_equations_goes_on_by_qr_without_creeping(monkeypatch):
    """Its Hessian is singular to rounding, and damped steps on it would creep for as long as they are allowed to."""
    x = np.linspace(0, 10, 500)
    y = 5 * np.exp(-x / 2) + np.random.default_rng(0).normal(0, 0.2, len(x))
    frequencies = 0.26 * np.arange(40)
    calls = []
    quadratics = CompiledObjective.quadratics
    monkeypatch.setattr(CompiledObjective, "quadratics", lambda *given: calls.append(1) or quadratics(*given))
    model = " + ".join(f"a{k}*cos({frequency}*x)" for k, frequency in enumerate(frequencies))
    result = kf.fit(kf.LeastSquares(model, x, y, 0.2))
    [squares] = np.linalg.lstsq(np.cos(np.outer(x, frequencies)), y, rcond=None)[1]
    assert result.chi2 == pytest.approx(squares / 0.2**2, abs=1e-4)
    assert len(calls) < Tolerance().most / 2


def test_a_sum_of_kernels_in_machine_code_is_the_sum_in_python():
    x = np.linspace(0, 5, 30)
    y = np.random.default_rng(1).normal(3 * np.exp(-x / 2), 0.1, (4, len(x)))
    cost = kf.LeastSquares("a*exp(-x/t)", x, y, 0.1) + kf.LeastSquares("b*exp(-x/t) + a*c*x", x, y[::-1], 0.2)
    objective = cost.objective(ParameterSpace.unlimited(4))
    theta = np.array([[2.5, 1.7, 3.1, 0.01]])
    row = np.array([2])
    call = objective.for_native_loop()
    answer = np.zeros(50)
    kernel_at(call.function)(call.table, theta, row, answer, 0, 1)
    assert answer[:21].tolist() == objective.quadratics(theta, row).packed[0].tolist()
