"""A fit that the data does not determine says so, names the parameters, and keeps what is determined."""

import numpy as np
import pytest
from scipy import stats

import keenfit as kf

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::keenfit.FitWarning")
X = np.linspace(0.1, 2, 60)
Y = np.random.default_rng(0).normal(3 * np.exp(-X / 0.5) + 1, 0.05)
EVENTS = np.random.default_rng(1).normal(1, 0.2, 600)
COSTS = {
    "curve": lambda model: kf.LeastSquares(model, X, Y, 0.05),
    "scatter": lambda model: kf.LeastSquares(model, X, Y),
    "xerr": lambda model: kf.LeastSquares(model, X, Y, 0.05, xerr=0.005),
    "unbinned": lambda model: kf.Unbinned(model, EVENTS, range=(0, 2)),
    "binned": lambda model: kf.Binned(model, *np.histogram(EVENTS, 30, (0, 2))),
}


def named(result, code):
    return {name for finding in result.findings if finding.code == code for name in finding.parameters}


def hidden(x, a, b, tau, c):
    return a * b * stats.expon.sf(x, 0, tau) + c


@pytest.mark.parametrize(
    ("kind", "model", "plain", "lost", "kept"),
    [
        *(
            (kind, model, "a*exp(-x/tau) + c", lost, "tau")
            for kind in ("curve", "scatter", "xerr")
            for model, lost in [
                ("a*b*exp(-x/tau) + c", "ab"),
                ("a*exp(-(x - m)/tau) + c", "am"),
                ("a*exp(-x/tau) + c + d", "cd"),
                ("a*exp(-x/tau) + c + 0*d", "d"),
            ]
        ),
        ("curve", hidden, "a*exp(-x/tau) + c", "ab", "tau"),
        *(
            (kind, model, "normal(m, s)", lost, kept)
            for kind in ("unbinned", "binned")
            for model, lost, kept in [
                ("normal(m + d, s)", "md", "s"),
                ("normal(m, s*t)", "st", "m"),
                ("normal(m, sqrt(s**2 + t**2))", "st", "m"),
                ("a*normal(m, s) + b*normal(m, s)", "ab", "m"),
                ("f*normal(m, s) + (1 - f)*normal(m, s)", "f", "m"),
            ]
        ),
    ],
)
@pytest.mark.parametrize("started", [False, True])
@pytest.mark.usefixtures("both_ways")
def test_redundant_parameters(kind, model, plain, lost, kept, started):
    cost = COSTS[kind](model)
    result = kf.fit(cost, start=dict.fromkeys(cost.names, 0.6) if started else None, check=False)
    expected = kf.fit(COSTS[kind](plain))
    assert not result.valid
    # A sum in quadrature may end where one term is 0, and there only that one is undetermined.
    assert named(result, "degenerate") in (set(lost), *(map(set, lost) if "sqrt" in str(model) else ()))
    assert result.values[kept] == pytest.approx(expected.values[kept], abs=0.01 * expected.errors[kept])
    assert result.errors[kept] == pytest.approx(expected.errors[kept], rel=0.02)


@pytest.mark.parametrize("model", ["normal(m, s*t)", "normal(m, s*exp(t))", "normal(m, s + t^2)"])
def test_a_curved_valley_is_degenerate_wherever_the_fit_ends_in_it(model):
    rng = np.random.default_rng(1)
    for _ in range(300):
        cost = kf.Unbinned(model, rng.normal(1, 0.2, rng.integers(50, 500)), range=(-1, 3))
        start = {"m": 0.9, "s": rng.uniform(0.1, 1), "t": 10 ** rng.uniform(-2, 0)}
        assert not kf.fit(cost, start=start, check=False, search=False).valid


@pytest.mark.parametrize("model", ["a + b*x + c*x**2", "a*exp(-x/tau) + c"])
@pytest.mark.parametrize("yerr", [0.1, None])
@pytest.mark.parametrize("x", [[1.0], [1.0, 2.0], [1.0, 1.0, 2.0, 2.0]])
def test_too_few_distinct_points(model, yerr, x):
    result = kf.fit(kf.LeastSquares(model, x, 5 - np.array(x), yerr), check=False)
    assert not result.valid
    assert named(result, "degenerate") == set(result.names)
    assert named(result, "no-dof") == (set(result.names) if yerr is None and len(x) < 4 else set())


@pytest.mark.parametrize("level", [0.0, 2.0])
def test_flat_data_has_no_lifetime(level):
    result = kf.fit(kf.LeastSquares("a*exp(-x/tau) + c", X, np.full(60, level), 0.1), check=False)
    assert not result.valid
    assert named(result, "degenerate") == {"tau"}


def test_a_line_is_no_saturation_curve():
    y = 2 * X + 0.1 * X**2
    limits = dict.fromkeys("ak", (0, None))
    result = kf.fit(kf.LeastSquares("a*x/(k + x)", X, y, 0.3), limits=limits, check=False)
    assert not result.valid
    assert named(result, "degenerate") == {"a", "k"}


@pytest.mark.parametrize("start", [None, {"a": 1, "m": 1, "s": 0.3, "n": 5}])
def test_an_exponent_that_runs_to_infinity(start):
    y = 2 * np.exp(-0.5 * ((X - 1) / 0.3) ** 2) - 0.01
    limits = {"n": (0.1, None)}
    result = kf.fit(kf.LeastSquares("a*(1 + ((x - m)/s)**2/n)**(-n/2)", X, y, 0.05), start=start, limits=limits)
    limit = kf.fit(kf.LeastSquares("a*exp(-0.5*((x - m)/s)**2)", X, y, 0.05))
    assert named(result, "at-limit") == {"n"}
    assert result.values["s"] == pytest.approx(limit.values["s"], abs=0.02 * limit.errors["s"])


@pytest.mark.parametrize("kind", ["unbinned", "binned"])
@pytest.mark.parametrize(
    ("model", "absent"), [("n*normal(m, s) + b*uniform()", "b"), ("f*normal(m, s) + (1 - f)*uniform()", "f")]
)
def test_an_absent_background_ends_on_its_limit(kind, model, absent):
    events = EVENTS[abs(EVENTS - 1) < 0.45]
    data = {"unbinned": lambda model: kf.Unbinned(model, events, range=(0, 2))}.get(
        kind, lambda model: kf.Binned(model, *np.histogram(events, 30, (0, 2)))
    )
    result, expected = kf.fit(data(model)), kf.fit(data("normal(m, s)"))
    assert named(result, "at-limit") == {absent}
    assert result.values["s"] == pytest.approx(expected.values["s"], rel=1e-5)


def test_a_collapse_is_named_and_a_search_avoids_it():
    events = np.append(np.random.default_rng(3).normal(np.repeat([0, 4], 60)), 12)
    cost = kf.Unbinned("f*normal(m, s) + (1 - f)*normal(n, t)", events, range=(-np.inf, np.inf))
    start = {"f": 0.95, "m": 2, "s": 2, "n": 12, "t": 0.3}
    assert named(kf.fit(cost, start=start, search=False, check=False), "collapsed") == {"t"}
    result = kf.fit(cost, start=start)
    assert min(result.values["s"], result.values["t"]) > 0.01
    assert result.fmin <= kf.fit(cost, start={"f": 0.5, "m": 0, "s": 1, "n": 4, "t": 1}, search=False).fmin + 1e-6


@pytest.mark.parametrize("start", [None, {"m": 0.5, "low": 1, "high": 1}])
def test_a_sharp_step_is_placed_but_has_no_error(start):
    y = np.random.default_rng(0).normal(np.where(X < 1.3, 1, 2), 0.05)
    result = kf.fit(kf.LeastSquares("where(x < m, low, high)", X, y, 0.05), start=start, check=False)
    assert named(result, "degenerate") == {"m"}
    assert result.values["low"] == pytest.approx(y[X < 1.3].mean())


def test_a_model_that_exists_nowhere():
    result = kf.fit(kf.LeastSquares("a*sqrt(-x - b**2)", X, Y, 0.05), check=False)
    assert named(result, "not-converged") == {"a", "b"}


@pytest.mark.parametrize("model", ["1 + a*x", "n*chebyshev(a)"])
def test_a_density_that_goes_negative_where_there_are_no_events(model):
    events = 7 * (1 - np.sqrt(np.random.default_rng(0).random(200)))
    with pytest.raises(kf.FitError, match="negative around x = 9"):
        kf.fit(kf.Unbinned(model, events, range=(0, 10)))
    result = kf.fit(kf.Unbinned(model, events, range=(0, 10)), check=False)
    assert not result.valid
    assert named(result, "not-converged") == set(result.names)
    assert kf.fit(kf.Unbinned(model, events, range=(0, 6.5))).valid


def test_an_amplitude_that_makes_up_for_a_far_origin_is_not_to_be_fixed():
    years = np.linspace(2000, 2020, 60)
    y = np.random.default_rng(2).normal(1 + np.exp(-(years - 2000) / 5), 0.02)
    with pytest.raises(kf.FitError, match="subtract a typical value"):
        kf.fit(kf.LeastSquares("a*exp(-x/tau) + c", years, y, 0.02), start={"a": np.exp(400), "tau": 5, "c": 1})
    assert kf.fit(kf.LeastSquares("a*exp(-(x - 2010)/tau) + c", years, y, 0.02)).values["tau"] == pytest.approx(5, 0.1)
