"""The trust-region loop: against SciPy, against itself as plain Python, and on each kind of curvature."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

import keenfit as kf
from keenfit.engine.targets.native import native
from keenfit.solve import runs, structured
from keenfit.solve.curvature.jacobian import triangle_of
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.loop import state as step
from keenfit.solve.loop.state import Settings, scratch_length
from keenfit.solve.loop.trust_region import advance
from keenfit.solve.minima import Minima
from keenfit.solve.objective import ONLY_ROW, Objective
from keenfit.solve.problem import Problem, Tolerance, Unit
from keenfit.solve.runs import run_loop
from keenfit.solve.space import ParameterSpace

INF = np.inf


class Function(Objective):
    """``expand`` gives the value, the gradient and the Hessian at one point."""

    def __init__(self, expand):
        self.expand, self.visited = expand, []

    def quadratics(self, theta, rows):
        self.visited.extend(theta.copy())
        return Quadratics.of(*(np.array(part, float) for part in zip(*map(self.expand, theta), strict=True)))


def bowl(hessian, centre, level=0.0):
    hessian = np.array(hessian, float)
    return Function(lambda x: (level + (x - centre) @ hessian @ (x - centre) / 2, hessian @ (x - centre), hessian))


def rosenbrock(x):
    return optimize.rosen(x), optimize.rosen_der(x), optimize.rosen_hess(x)


def double_well(x):
    a, b = x
    return (a * a - 1) ** 2 + (b - a) ** 2, [4 * a**3 - 2 * a - 2 * b, 2 * (b - a)], [[12 * a * a - 2, -2], [-2, 2]]


def only_positive(x):
    a = x[0] if x[0] > 0 else np.nan
    return a - np.log(a), [1 - 1 / a], [[1 / a**2]]


def run(objective, start, lower=-INF, upper=INF, unit=(), loop=run_loop, **tolerance):
    starts = np.atleast_2d(np.array(start, float))
    space = ParameterSpace(*(np.zeros(starts.shape[1]) + ends for ends in (lower, upper)))
    return loop(Problem(objective, space, Unit(*unit)), starts, np.zeros(len(starts)), Tolerance(**tolerance))


class Residuals(Objective):
    """``expand`` gives the residuals and their Jacobian at one point."""

    newton = False

    def __init__(self, expand):
        self.expand = expand

    def quadratics(self, theta, rows):
        [(residuals, jacobian)] = map(self.expand, theta)
        parts = residuals @ residuals, 2 * residuals @ jacobian, 2 * jacobian.T @ jacobian
        return Quadratics.of(*(np.array([part]) for part in parts))

    def triangles(self, theta, rows):
        [(residuals, jacobian)] = map(self.expand, theta)
        return triangle_of(np.column_stack([jacobian, residuals])[None])


LOOPS = {
    "dense": run_loop,
    "arrow": structured.run_on_arrows,
    "qr": lambda *arguments: structured.run_on_jacobians(*arguments, 1e-13),
}


def wavy(seed):
    """Residuals with many minima, which a quadratic model keeps misjudging."""
    rng = np.random.default_rng(seed)
    mixing, level = rng.normal(0, 3, (5, 3)), rng.normal(0, 5, 5)
    return Residuals(
        lambda x: (4 * np.sin(mixing @ x) + mixing @ x / 3 - level, (4 * np.cos(mixing @ x) + 1 / 3)[:, None] * mixing)
    )


@pytest.mark.parametrize("curvature", LOOPS)
@pytest.mark.parametrize("limit", [2.0, INF])
def test_a_descent_never_goes_uphill(curvature, limit):
    rejections = 0
    for seed in range(6):
        objective, start = wavy(seed), np.random.default_rng(seed).uniform(-2, 2, 3)
        # A run that is cut off after so many evaluations shows where the whole run stood at that time.
        path = [run(objective, start, -limit, limit, loop=LOOPS[curvature], most=most) for most in range(1, 14)]
        values = [objective.values(one.theta, ONLY_ROW)[0] for one in path]
        assert np.diff(values).max() < 1e-9 and values[-1] < values[0]
        rejections += sum(one.progress.was_rejected[0] for one in path)
    assert rejections > 3, "Trials that lead uphill must be among the cases."


@settings(max_examples=25)
@given(st.integers(1, 12), st.integers(0, 9999))
def test_every_curvature_leads_to_the_same_bounded_minimum(size, seed):
    rng = np.random.default_rng(seed)
    design, y = rng.normal(size=(size + 2, size)), rng.normal(0, 5, size + 2)
    expected = optimize.lsq_linear(design, y, (-1, 1), "bvls", tol=1e-14).x
    for loop in LOOPS.values():
        found = run(Residuals(lambda x: (design @ x - y, design)), np.zeros(size), -1, 1, loop=loop)
        assert found.converged[0]
        np.testing.assert_allclose(found.theta[0], expected, atol=1e-6)
        np.testing.assert_allclose(found.root[0] @ found.root[0].T, np.linalg.inv(design.T @ design), 1e-7, 1e-10)


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_passes_through_the_machine_code(error):
    def expand(x):
        if x[0] != -1.2:
            raise error
        return rosenbrock(x)

    with pytest.raises(error):
        run(Function(expand), [-1.2, 1], loop=LOOPS["arrow"])


@settings(max_examples=60)
@given(st.integers(1, 7), st.integers(0, 9999), st.booleans())
def test_a_bounded_quadratic_in_any_units(size, seed, full_steps):
    rng = np.random.default_rng(seed)
    design, centre, units = rng.normal(size=(size + 2, size)), rng.normal(0, 2, size), 10 ** rng.uniform(-9, 9, size)
    lower, upper = (sign * np.where(rng.random(size) < 0.7, rng.random(size), INF) for sign in (-1, 1))
    expected = optimize.lsq_linear(design, design @ centre, (lower, upper), "bvls", tol=1e-14)
    objective = bowl(2 * design.T @ design / np.outer(units, units), centre * units)
    found = run(objective, rng.normal(size=size) * units, lower * units, upper * units, full_steps=full_steps)
    assert found.progress.status[0] == step.CONVERGED
    np.testing.assert_allclose(found.theta[0] / units, expected.x, atol=1e-6)
    assert found.value[0] == pytest.approx(2 * expected.cost, abs=1e-9)
    assert ((lower * units <= objective.visited) & (objective.visited <= upper * units)).all()
    on_limit = (found.theta[0] == lower * units) | (found.theta[0] == upper * units)
    assert on_limit.tolist() == (expected.active_mask != 0).tolist()


HARD = {
    "valley": (rosenbrock, [-1.2, 1], -INF, INF, [1, 1]),
    "long valley": (rosenbrock, [0, 0, 0, 0, 0], -INF, INF, [1] * 5),
    "valley with a wall": (rosenbrock, [-1.2, 1], -INF, [0.5, INF], [0.5, 0.25]),
    "valley with one fixed": (rosenbrock, [2, -3], [2, -INF], [2, INF], [2, 4]),
    "negative curvature": (double_well, [0.1, 0.2], -INF, INF, [1, 1]),
    "a step into nothing": (only_positive, [30], -INF, INF, [1]),
}


@pytest.mark.parametrize("case", HARD)
def test_known_minima(case):
    expand, *problem, expected = HARD[case]
    found = run(Function(expand), *problem)
    assert found.progress.status[0] == step.CONVERGED
    np.testing.assert_allclose(found.theta[0], expected, atol=1e-6)
    assert found.value[0] == pytest.approx(expand(np.array(expected, float))[0], abs=1e-10)


@pytest.mark.parametrize("hasty", [False, True])
@pytest.mark.parametrize("case", HARD)
def test_every_compiled_step_is_the_step_of_plain_python(case, hasty):
    expand, start, *limits, _ = HARD[case]
    size = len(start)
    problem = Problem(Function(expand), ParameterSpace(*(np.zeros(size) + ends for ends in limits)))
    options = Settings(1e-13, 1e-6, 1e-11, 400, 400, False, True, runs.NEGLIGIBLE_DAMPING, 0.0, 1.0)
    minima = Minima.blank(1, size)
    batch = runs.batch_of(problem, minima, np.array([start], float), ONLY_ROW)
    running = 1
    while running:
        batch = batch._replace(answers=problem.objective.quadratics(batch.trials, ONLY_ROW).packed[0])
        # Python checks the indices, so it also shows that the promised room is enough.
        plain = batch._replace(states=batch.states[0].copy(), trials=batch.trials[0].copy())
        running = advance(plain, options, np.full(scratch_length(size, False), np.nan), 0, 1)
        assert native(advance, hasty)(batch, options, np.zeros(scratch_length(size, False)), 0, 1) == running
        assert (batch.trials[0].tolist(), batch.states[0].tolist()) == (plain.trials.tolist(), plain.states.tolist())
    assert minima.progress.status[0] == step.CONVERGED


def test_runs_that_end_badly_say_how():
    assert run(Function(only_positive), [[-1], [3]]).progress.status.tolist() == [step.NO_START, step.CONVERGED]
    tired = run(objective := Function(rosenbrock), [-1.2, 1], most=5)
    assert (tired.progress.status[0], len(objective.visited), tired.all_regular) == (step.EXHAUSTED, 5, False)
    misled = run(Function(lambda x: (x @ x, -2 * x, [[2]])), [3])
    assert (misled.progress.status[0], misled.converged[0], misled.theta[0, 0]) == (step.STALLED, False, 3)


@pytest.mark.parametrize("fixed", [[], [0], [1, 3]])
@pytest.mark.parametrize(("unit", "variance"), [((0, 1), 1), ((0, 9), 9), ((10, 1e-20), 4), ((10, 5), 5)])
def test_the_root_of_the_covariance_and_the_conditioning(fixed, unit, variance):
    design, centre = np.random.default_rng(0).normal(size=(7, 5)) * np.logspace(-2, 2, 5), np.full(5, 500.0)
    hessian, free = 2 * design.T @ design, ~np.isin(np.arange(5), fixed)
    limits = np.where(free, -INF, centre), np.where(free, INF, centre)
    found = run(bowl(hessian, centre, 40), centre + 1, *limits, unit, close=1e-12)
    expected, inner = np.zeros((5, 5)), np.ix_(free, free)
    expected[inner] = 2 * variance * np.linalg.inv(hessian[inner])
    np.testing.assert_allclose(found.root[0] @ found.root[0].T, expected, 1e-9)
    columns = (design / np.linalg.norm(design, axis=0))[:, free]
    unexplained = [np.linalg.lstsq(np.delete(columns, k, 1), columns[:, k])[1][0] for k in range(free.sum())]
    assert found.conditioning[0] == pytest.approx(min(unexplained), rel=1e-9)
    assert found.all_regular


@pytest.mark.parametrize(
    ("unexplained", "centre", "lower", "upper", "regular"),
    [
        (1.1e-3, 5, -INF, INF, True),
        (0.9e-3, 5, -INF, INF, False),
        (1, 0.11, -INF, INF, True),
        (1, 0.09, -INF, INF, False),
        (1, 5, 5 - 1.1e-4, 5 + 1.1e-4, True),
        (1, 5, 5 - 0.9e-4, INF, False),
        (1, 5, -INF, 5 + 0.9e-4, False),
        (1, 5, 6, INF, False),
        (1, 0, 0, 0, True),
    ],
)
def test_a_minimum_is_regular_unless_narrow_faint_or_on_a_limit(unexplained, centre, lower, upper, regular):
    tie = 2 * np.sqrt(1 - unexplained)
    found = run(bowl([[2, tie], [tie, 2]], [centre, 5]), [centre, 4], [lower, -INF], [upper, INF])
    assert (found.progress.status[0], found.all_regular) == (step.CONVERGED, regular)


@pytest.mark.parametrize(("unexplained", "regular"), [(1.1e-6, True), (0.9e-6, False)])
def test_a_narrow_minimum_of_gauss_and_newton_is_regular_while_its_inverse_is_precise(unexplained, regular):
    tie = 2 * np.sqrt(1 - unexplained)
    objective = bowl([[2, tie], [tie, 2]], [5, 5])
    objective.newton = False
    found = run(objective, [5, 4])
    assert (found.progress.status[0], found.all_regular) == (step.CONVERGED, regular)


@pytest.mark.parametrize("hessian", [[[2, 2], [2, 2]], [[2, 0], [0, 0]], [[2, 0], [0, -2]]])
def test_no_covariance_without_a_positive_hessian(hessian):
    found = run(bowl(hessian, [5, 5]), [4, 5])
    assert (found.root.any(), found.conditioning[0], found.all_regular) == (False, 0, False)


class Watched(Objective):
    """Counts the problems that Python evaluates, and may keep the kernel from the native loop."""

    def __init__(self, inner, natively):
        self.inner, self.natively, self.newton, self.asked = inner, natively, inner.newton, []

    def quadratics(self, theta, rows):
        self.asked.append(len(theta))
        return self.inner.quadratics(theta, rows)

    def for_native_loop(self):
        return self.inner.for_native_loop() if self.natively else None


class WatchedWithCare(Watched):
    """Gives the native loop the careful kernel too."""

    def careful_for_native_loop(self):
        return self.inner.careful_for_native_loop()


def by_both_loops(cost, space, starts, rows, kind=Watched):
    """The minima, which are the same to the bit, and what the native loop left to Python."""
    watched = [kind(cost.objective(space.of_runs(0)), natively) for natively in (True, False)]
    found, expected = (run_loop(Problem(one, space), starts, rows, Tolerance()) for one in watched)
    assert len(watched[1].asked) > 2
    assert found.states.tobytes() == expected.states.tobytes()
    return found, watched[0].asked


@pytest.mark.parametrize("count", [1, 7, 1500])
@pytest.mark.parametrize("kind", ["curve", "events", "counts"])
def test_the_native_loop_changes_no_bit(kind, count):
    rng, x = np.random.default_rng(count), np.linspace(0, 3, 25)
    if kind == "curve":
        cost = kf.LeastSquares("a*exp(-b*x)", x, rng.normal(2 * np.exp(-x), 0.1, (3, 25)), 0.1)
    elif kind == "events":
        cost = kf.Unbinned("normal(a, b)", [rng.normal(2, 1, size) for size in (20, 77, 41)], range=(-INF, INF))
    else:
        cost = kf.Binned("normal(a, b)", rng.poisson(40 * np.exp(-((x[1:] - 2) ** 2) / 2), (3, 24)), x)
    space = ParameterSpace(np.full((count, 2), 0.1), rng.uniform([1.5, 0.8], [4, 3], (count, 2)))
    found, asked = by_both_loops(cost, space, rng.uniform(0.5, 3, (count, 2)), rng.integers(0, 3, count))
    assert found.converged.all()
    assert asked == []


def test_the_native_loop_asks_the_careful_kernel_itself():
    x = np.linspace([0, 0.1, 0], 2, 20, axis=1)
    cost = kf.LeastSquares("(a*x)**p", x, np.random.default_rng(0).normal(2 * x**0.7, 0.05), 0.05)
    starts = np.linspace([1, 2], [3, 0.4], 3)
    found, asked = by_both_loops(cost, ParameterSpace.unlimited(2), starts, np.arange(3), WatchedWithCare)
    assert found.converged.all()
    assert asked == []


@pytest.mark.parametrize("rows", [[0], [1, 0, 1, 2, 0, 1]])
@pytest.mark.parametrize(("formula", "needs_care"), [("(a*x)**p", True), ("a*x**p", False)])
def test_the_native_loop_hands_over_where_a_derivative_needs_care(formula, needs_care, rows):
    def model(x, a, p):
        return eval(formula, {"x": x, "a": a, "p": p})

    # The middle row has no point at 0, so its problems end in the native loop.
    x = np.linspace([0, 0.1, 0], 2, 20, axis=1)
    y = np.random.default_rng(0).normal(2 * x**0.7, 0.05)
    starts = np.linspace([1, 2], [3, 0.4], len(rows))
    cost = kf.LeastSquares(formula, x, y, 0.05)
    found, asked = by_both_loops(cost, ParameterSpace.unlimited(2), starts, np.array(rows))
    assert asked[:1] == ([sum(row != 1 for row in rows)] if needs_care else [])
    for theta, row in zip(found.theta, rows, strict=True):
        expected = optimize.curve_fit(model, x[row], y[row], [2, 0.7], xtol=1e-14, ftol=1e-14)[0]
        np.testing.assert_allclose(theta, expected, 1e-6)
