"""Equal minima get their natural name: it is compared with the simulated truth, and with copies in closed form."""

import math

import numpy as np
import pytest
from scipy import optimize

import keenfit as kf
from keenfit.minima.descent import descend_rows
from keenfit.minima.request import parameter_space
from keenfit.search.naming.levels import Levels
from keenfit.search.naming.symmetries import canonicalise, tidy

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:keenfit")
JULIAN = 2_460_000.0
compiled_or_not = pytest.mark.parametrize("compiled", [True, False], ids=["compiled", "called"])


class Counted:
    """This wraps a model so that it cannot be traced, and keeps the parameters of each call."""

    def __init__(self, model):
        self.calls = []
        names = ", ".join(model.__code__.co_varnames[: model.__code__.co_argcount])
        self.function = eval(f"lambda {names}: call({names})", {"call": self._call})
        self._model = model

    def _call(self, x, *values):
        numbers = np.frombuffer(np.array(values, dtype=float).tobytes())
        self.calls.append(numbers)
        with np.errstate(all="ignore"):
            return self._model(np.frombuffer(np.array(x, dtype=float).tobytes()), *numbers)


def cost_of(model, x, truth, noise, compiled=True, seed=0, **options):
    y = np.random.default_rng(seed).normal(model(x, **truth), noise)
    cost = kf.LeastSquares(model if compiled else Counted(model).function, x, y, noise, **options)
    assert cost.likelihood.compiled == compiled
    return cost


def by_scipy(model, x, truth, noise, seed=0):
    """Return the values and errors that SciPy reaches from the truth. It fits the differences, which are all small."""
    y = np.random.default_rng(seed).normal(model(x, **truth), noise)
    origin = np.array(list(truth.values()), dtype=float)
    found = optimize.least_squares(lambda d: (model(x, *(origin + d)) - y) / noise, 0 * origin, "3-point")
    return origin + found.x, np.sqrt(np.linalg.inv(found.jac.T @ found.jac).diagonal())


def named(cost, points, start=None, limits=None):
    """Return the natural copy of each point, for a cost without rows."""
    space, given = parameter_space(cost, start, limits, None, False)
    theta = np.array(points, dtype=float, ndmin=2)
    return canonicalise(cost, space, theta, np.zeros(len(theta), np.int64), np.ones(len(theta)), given)


def values_of(result):
    return np.array(list(result.values.values()))


# Orbits


def orbit(t, period, epoch, ecc, omega, size, offset):
    mean = 2 * np.pi * (t - epoch) / period
    anomaly = mean + ecc * np.sin(mean)
    for _ in range(4):
        anomaly = anomaly - (anomaly - ecc * np.sin(anomaly) - mean) / (1 - ecc * np.cos(anomaly))
    true = 2 * np.arctan2(np.sqrt(1 + ecc) * np.sin(anomaly / 2), np.sqrt(1 - ecc) * np.cos(anomaly / 2))
    return size * (np.cos(true + omega) + ecc * np.cos(omega)) + offset


def nights(origin):
    return origin + np.r_[0, np.sort(np.random.default_rng(0).uniform(0, 700, 58)), 700]


def planet(origin):
    """Return an orbit whose epoch is the one nearest to the middle of the nights."""
    return {"period": 17.3, "epoch": origin + 353, "ecc": 0.4, "omega": 1.0, "size": 30, "offset": -5}


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("limits", [None, {"ecc": (0, 0.9)}], ids=["free", "limited"])
@pytest.mark.parametrize("origin", [0, JULIAN])
def test_an_orbit_with_no_start(origin, limits, seed):
    problem = (orbit, nights(origin), planet(origin), 3.0)
    values, errors = by_scipy(*problem, seed=seed)
    result = kf.fit(cost_of(*problem, seed=seed), limits=limits)
    assert (abs(values_of(result) - values) < 0.05 * errors).all()
    assert list(result.errors.values()) == pytest.approx(errors, rel=0.15)


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
@pytest.mark.parametrize("limits", [None, {"ecc": (0, 0.9)}], ids=["free", "limited"])
@pytest.mark.parametrize(("delay", "omega", "compiled"), [(6, -2, True), (-7, 3, True), (2, 0, True), (6, -2, False)])
def test_an_orbit_from_a_rough_start(delay, omega, compiled, limits):
    problem = (orbit, nights(JULIAN), planet(JULIAN), 3.0)
    values, errors = by_scipy(*problem)
    start = {"period": 17.32, "epoch": JULIAN + 353 + delay, "ecc": 0.1, "omega": omega, "size": 20}
    found = values_of(kf.fit(cost_of(*problem, compiled), start=start, limits=limits))
    found[3] = math.remainder(found[3], math.tau)  # the angle is the one nearest to its start
    assert (abs(found - values) < 0.05 * errors).all()


def test_an_epoch_that_slips_from_a_full_start_is_brought_back():
    problem = (orbit, nights(JULIAN), planet(JULIAN), 3.0)
    values, errors = by_scipy(*problem)
    cost = cost_of(*problem)
    space, given = parameter_space(cost, planet(JULIAN), None, None, False)
    found = descend_rows(cost, space, (values + np.array([0, 3 * values[0], 0, 0, 0, 0]))[None])
    tidy(found, given, False)
    assert (abs(found[0].values - values) < 0.05 * errors).all()


@compiled_or_not
@pytest.mark.parametrize("periods", [40, -140_000])
def test_an_epoch_far_from_the_data_comes_back_with_the_errors_that_it_has_there(periods, compiled):
    problem = (orbit, nights(JULIAN), planet(JULIAN), 3.0)
    values, errors = by_scipy(*problem)
    cost = cost_of(*problem, compiled)
    space, given = parameter_space(cost, None, None, None, False)
    period, epoch, ecc, omega, size, offset = values
    far = [period, epoch + (periods + 0.5) * period, -ecc, omega + 6 * np.pi, -size, offset]
    found = descend_rows(cost, space, np.array([far]))
    tidy(found, given, True)
    assert (abs(found[0].values - values) < 0.05 * errors).all()
    assert found[0].errors == pytest.approx(errors, rel=0.15)


# Any copy has the same name


def sine(x, a, w, p, c):
    return a * np.sin(w * x + p) + c


def in_degrees(x, a, f, p):
    return a * np.cos(2 * np.pi * f * x + np.radians(p))


def delayed(x, a, f, delay):
    return a * np.sin(2 * np.pi * f * (x + delay))


def malus(x, a, axis, c):
    return a * np.cos(np.radians(x - axis)) ** 2 + c


def beats(x, a, w, p, v, q):
    return a * np.cos(w * x + p) * np.cos(v * x + q)


def mixing(x, angle, k):
    return 1 - np.sin(2 * angle) ** 2 * np.sin(k * x) ** 2


def transit(t, period, middle, duration, depth):
    since = np.mod(t - middle + period / 2, period) - period / 2
    return 1 - depth * np.exp(-((since / duration) ** 4))


def harmonics(x, a, b, c, w, p):
    return a * np.cos(w * x + p) + b * np.cos(3 * (w * x + p)) + c * np.cos(5 * (w * x + p))


def edge(x, a, m, s):
    return a * np.tanh((x - m) / s)


X = np.linspace(0, 10, 97)
PI = np.pi
# Each has a model, its points, a natural truth, and the symmetries that can be read from its formula.
SYMMETRIC = {
    "orbit": (
        orbit,
        nights(JULIAN),
        planet(JULIAN),
        [
            lambda p, t, e, w, k, g: (p, t + 1001 * p, e, w, k, g),
            lambda p, t, e, w, k, g: (p, t + p / 2, -e, w + PI, k, g),
            lambda p, t, e, w, k, g: (p, t, e, w + PI, -k, g),
            lambda p, t, e, w, k, g: (-p, t, e, -w, k, g),
        ],
    ),
    "sine": (
        sine,
        X,
        {"a": 2, "w": 0.9, "p": -2.5, "c": -1},
        [lambda a, w, p, c: (-a, w, p + PI, c), lambda a, w, p, c: (a, -w, PI - p, c)],
    ),
    "sine at whole numbers, with aliases": (
        sine,
        np.arange(40.0),
        {"a": 2, "w": 0.3, "p": -2.9, "c": 1},
        [
            lambda a, w, p, c: (-a, w, p + PI, c),
            lambda a, w, p, c: (a, -w, PI - p, c),
            lambda a, w, p, c: (a, w + 2 * PI, p, c),
        ],
    ),
    "degrees": (
        in_degrees,
        X,
        {"a": 2, "f": 0.37, "p": -130},
        [lambda a, f, p: (-a, f, p + 180), lambda a, f, p: (a, -f, -p)],
    ),
    "Malus": (malus, np.arange(0.0, 360, 10), {"a": 5, "axis": -35, "c": 1}, [lambda a, q, c: (a, q + 180, c)]),
    "product of waves": (
        beats,
        X,
        {"a": 2, "w": 0.7, "p": 0.4, "v": 5.3, "q": -1.9},
        [
            lambda a, w, p, v, q: (a, w, p + PI, v, q + PI),
            lambda a, w, p, v, q: (-a, w, p + PI, v, q),
            lambda a, w, p, v, q: (a, -w, -p, v, q),
            lambda a, w, p, v, q: (a, w, p, -v, -q),
        ],
    ),
    "mixing angle": (
        mixing,
        X,
        {"angle": 0.6, "k": 0.7},
        [lambda q, k: (-q, k), lambda q, k: (q + PI / 2, k), lambda q, k: (q, -k)],
    ),
    "transit": (
        transit,
        JULIAN + np.linspace(0, 27, 400),
        {"period": 3.7, "middle": JULIAN + 12.3, "duration": 0.2, "depth": 1},
        [lambda p, m, d, h: (p, m - 77 * p, d, h), lambda p, m, d, h: (p, m, -d, h)],
    ),
    "harmonics": (
        harmonics,
        X,
        {"a": 3, "b": 2, "c": 1, "w": 0.8, "p": 2.7},
        [lambda a, b, c, w, p: (-a, -b, -c, w, p + PI), lambda a, b, c, w, p: (a, b, c, -w, -p)],
    ),
    "falling edge": (edge, X, {"a": -2, "m": 4, "s": 0.7}, [lambda a, m, s: (-a, m, -s)]),
}


def random_copies(values, symmetries, count):
    rng = np.random.default_rng(0)
    copies = []
    for _ in range(count):
        copy = values
        for chosen in rng.integers(len(symmetries), size=rng.integers(12)):
            copy = symmetries[chosen](*copy)
        copies.append(copy)
    return np.array(copies)


@compiled_or_not
@pytest.mark.parametrize("name", SYMMETRIC)
def test_every_copy_gets_the_same_name(name, compiled):
    model, x, truth, symmetries = SYMMETRIC[name]
    cost = cost_of(model, x, truth, 0.1, compiled)
    values, errors = by_scipy(model, x, truth, 0.1)
    copies = random_copies(values, symmetries, 25)
    assert abs(model(x, *copies.T[..., None]) - model(x, *values)).max() < 1e-6
    one_by_one = np.vstack([named(cost, copy) for copy in copies])
    assert (abs(one_by_one - values) < 0.01 * errors).all()
    assert (abs(named(cost, copies) - values) < 0.01 * errors).all()


@pytest.mark.parametrize("name", ["sine", "degrees", "Malus", "mixing angle", "transit", "falling edge"])
def test_a_fit_with_no_start_has_the_natural_name(name):
    model, x, truth, _ = SYMMETRIC[name]
    values, errors = by_scipy(model, x, truth, 0.1)
    assert (abs(values_of(kf.fit(cost_of(model, x, truth, 0.1))) - values) < 0.05 * errors).all()


@compiled_or_not
def test_the_start_chooses_the_signs_and_the_turn(compiled):
    cost = cost_of(sine, X, {"a": 2, "w": 0.9, "p": 0.5, "c": 1}, 0.1, compiled)
    [found] = named(cost, [2, 0.9, 0.5, 1], start={"a": -1, "w": -1, "p": 13})
    assert found == pytest.approx([-2, -0.9, 4 * PI - 0.5, 1])


@compiled_or_not
@pytest.mark.parametrize(
    ("limits", "phase"), [((0, 2 * PI), 0.5 + PI), ((-3.14, 3.14), 0.5 - PI), ((-20, 20), 0.5 - PI)]
)
def test_a_copy_lies_within_the_limits(limits, phase, compiled):
    cost = cost_of(sine, X, {"a": -2, "w": 0.9, "p": 0.5, "c": 1}, 0.1, compiled)
    assert named(cost, [-2, 0.9, 0.5, 1], limits={"p": limits})[0] == pytest.approx([2, 0.9, phase, 1])
    assert named(cost, [-2, 0.9, 0.5, 1], limits={"p": (0, 1)})[0] == pytest.approx([-2, 0.9, 0.5, 1])


def test_a_function_is_not_called_beyond_its_limits():
    counted = Counted(orbit)
    cost = kf.LeastSquares(counted.function, nights(0), orbit(nights(0), **planet(0)), 3.0)
    limits = {"period": (10, 20), "ecc": (0, 0.9), "omega": (-PI, PI), "epoch": (0, 700)}
    counted.calls.clear()
    [found] = named(cost, [17.3, 353 - 173, 0.4, 1 - PI, -30, -5], limits=limits)
    assert found == pytest.approx(list(planet(0).values()))
    calls = np.array(counted.calls)[:, :4]
    assert ((calls >= [10, 0, 0, -PI]) & (calls <= [20, 700, 0.9, PI])).all()


def test_a_small_rate_is_not_tried_at_sizes_where_a_solver_would_crawl():
    def chain(t, a, fast, slow):
        return a * (np.exp(-slow * t) - np.exp(-fast * t))

    counted = Counted(chain)
    cost = kf.LeastSquares(counted.function, 1e4 * X, chain(1e4 * X, 5, 1e-4, 2e-5), 0.1)
    counted.calls.clear()
    named(cost, [5, 1e-4, 2e-5])
    assert abs(np.array(counted.calls)[:, 1:]).max() < 10


def test_a_delay_that_is_added_to_x_marks_the_middle_of_the_data_too():
    x = 1000 + X
    cost = cost_of(delayed, x, {"a": 2, "f": 0.37, "delay": -1004.5}, 0.1)
    assert named(cost, [2, 0.37, -1004.5 + 371 / 0.37])[0] == pytest.approx([2, 0.37, -1004.5])


@compiled_or_not
def test_a_plateau_is_no_period(compiled):
    def saturated(x, a, k, w):
        return a * np.sin(w * x * np.tanh(k))

    cost = cost_of(saturated, X, {"a": 2, "k": 500, "w": 0.9}, 0.1, compiled)
    assert named(cost, [2, 500, 0.9])[0] == pytest.approx([2, 500, 0.9])


@compiled_or_not
def test_a_prior_on_a_phase_breaks_its_symmetry(compiled):
    cost = cost_of(sine, X, {"a": -2, "w": 0.9, "p": 7, "c": 1}, 0.1, compiled) + kf.Constraint("p", 7, 1)
    assert named(cost, [-2, 0.9, 7, 1])[0] == pytest.approx([-2, 0.9, 7, 1])


@pytest.mark.parametrize("noise", [None, 1e-9])
def test_data_without_noise(noise):
    truth = {"a": 2, "w": 0.9, "p": -2.5, "c": -1}
    cost = kf.LeastSquares(sine, X, sine(X, **truth), noise)
    space, given = parameter_space(cost, None, None, None, False)
    found = descend_rows(cost, space, np.array([[-2, -0.9, 2.5 + 20 * PI, -1]]))
    tidy(found, given, True)
    assert found[0].values == pytest.approx(list(truth.values()))


def test_each_of_many_waves_is_named():
    count = 14
    model = " + ".join(f"a{k}*sin(w{k}*x + p{k})" for k in range(count))
    rng = np.random.default_rng(0)
    truth = np.column_stack([rng.uniform(1, 2, count), 1.1 + np.arange(count), rng.uniform(-3, 3, count)])
    x = np.linspace(0, 10, 300)
    cost = kf.LeastSquares(model, x, sum(sine(x, *wave, 0) for wave in truth), 0.1)
    copy = truth.copy()
    copy[::2] = copy[::2] * [-1, 1, 1] + [0, 0, 3 * PI]
    copy[::3] = copy[::3] * [1, -1, -1] + [0, 0, PI]
    assert named(cost, copy.ravel())[0] == pytest.approx(truth.ravel())


# Rows


def test_each_row_has_its_epoch_in_the_middle_of_its_own_data():
    def wave(t, a, period, epoch):
        return a * np.sin(2 * np.pi * (t - epoch) / period)

    rng = np.random.default_rng(0)
    origins = JULIAN + 1000 * np.arange(30)
    t = origins[:, None] + X
    truth = np.column_stack([np.full(30, 2.0), rng.uniform(2, 3, 30), origins + rng.uniform(4.2, 5.8, 30)])
    result = kf.fit_many(kf.LeastSquares(wave, t, rng.normal(wave(t, *truth.T[..., None]), 0.1), 0.1))
    assert np.column_stack(list(result.values.values())) == pytest.approx(truth, abs=0.06, rel=0)
    assert (result.errors["epoch"] < 0.01).all()


# The work


@pytest.fixture
def evaluations(monkeypatch):
    """Return a list that receives the number of points in each batch that the naming evaluates."""
    sizes = []
    rises = Levels.rises

    def counted(levels, points, problems):
        sizes.append(len(points))
        return rises(levels, points, problems)

    monkeypatch.setattr(Levels, "rises", counted)
    return sizes


@pytest.mark.parametrize("level", [1, -1])
def test_a_plain_model_takes_no_pass_over_the_data(level, evaluations):
    model = "a*exp(-0.5*((x - m)/s)^2) + c"
    y = kf.simulate(model, X, {"a": 5, "m": 4, "s": 0.7, "c": level}, 0.1, rng=0)
    kf.fit(kf.LeastSquares(model, X, y, 0.1))
    assert not evaluations


def test_the_rows_of_a_batch_share_their_trials(evaluations):
    model, x, truth, symmetries = SYMMETRIC["orbit"]
    values = np.array(list(truth.values()))
    copies = random_copies(values, symmetries, 1000)
    assert abs(named(cost_of(model, x, truth, 3.0), copies) - values).max() < 1e-6
    assert sum(evaluations) < 6 * len(copies)


@pytest.mark.parametrize("name", ["orbit", "sine", "product of waves", "falling edge"])
def test_a_called_function_is_named_in_a_few_times_the_calls_of_its_fit(name):
    model, x, truth, symmetries = SYMMETRIC[name]
    counted = Counted(model)
    cost = kf.LeastSquares(counted.function, x, np.random.default_rng(0).normal(model(x, **truth), 0.1), 0.1)
    counted.calls.clear()
    values = values_of(kf.fit(cost, start=truth, search=False))
    plain = len(counted.calls)
    for copy in random_copies(values, symmetries, 10):
        counted.calls.clear()
        named(cost, copy)
        assert len(counted.calls) < 5 * plain
