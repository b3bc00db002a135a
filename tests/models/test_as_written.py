"""Functions as people write them compile, and give the values and the slopes of a direct call."""

import cmath
import math
import threading
from dataclasses import dataclass
from functools import partial

import numba
import numpy as np
import pytest
from astropy.modeling import models as astropy_models
from lmfit import lineshapes
from numba_stats import crystalball_ex, truncexpon
from numpy.polynomial import Chebyshev, Polynomial
from scipy import integrate, optimize, special, stats

import keenfit as kf

X, VALUES = np.linspace(0.1, 5, 60), (3.0, 1.7)


def assert_compiled(function, x=X, values=VALUES, slopes=True):
    """Against the function itself, and its differences."""
    [term] = kf.LeastSquares(function, x, x, 1).terms
    assert not term.model.functions, term.model.functions[0].reason
    theta = np.array(values, float)

    def direct(theta):
        try:
            return np.asarray(function(x.copy(), *theta), float) + 0 * x
        except (ValueError, TypeError):
            return np.array([function(one, *theta) for one in x], float)

    found, expected = term.prediction.with_gradient(term.prediction.graph(), theta, {"x0": x}), direct(theta)
    size = abs(expected).max()
    np.testing.assert_allclose([found[0], term.means(theta[None])[0]], [expected] * 2, 1e-10, 1e-13 * size)
    for k, step in enumerate(1e-6 * np.diag(np.maximum(abs(theta), 0.1)) if slopes else ()):
        slope = (direct(theta + step) - direct(theta - step)) / (2 * step[k])
        np.testing.assert_allclose(found[1 + k], slope, 1e-5, 1e-7 * size)


def guarded(b):
    if b <= 0:
        raise ValueError("b must be positive")
    return b


def side(x, m):
    return -1 if x < m else 1


def masked(x, a, b):
    y = np.empty(len(x))
    low = x < 2
    y[low], y[~low] = a * x[low], a * np.exp(-x[~low] / b)
    y[np.where(x > 4)] *= 2
    return y


def if_any(x, a, b):
    y, far = a * x, x > b + 0.013
    if far.any():
        y[far] = a * np.exp(-x[far] / b)
    return y


def looped(x, a, b):
    y = np.zeros(x.shape)
    for i in range(len(x)):
        if x[i] < 1:
            continue
        y[i] = a * math.exp(-x[i] / b)
    return y


def enumerated(x, a, b):
    y = np.empty_like(x)
    for i, one in enumerate(x):
        y[i] = a if one < 1 else b * one
    return y


def imports_inside(x, a, b):
    from math import sqrt

    import scipy.stats

    return sqrt(a) * scipy.stats.norm.pdf(x, loc=b)


def of_numbers_or_arrays(x, a, b):
    x = np.array([x]) if isinstance(x, int | float) else np.atleast_1d(x).astype(float)
    return float(a) * x**b


def many_branches(x, a, b):
    return sum(side(x, 0.23 * k) * a + max(b, k) for k in range(20))


@dataclass
class Peak:
    width: float
    shape: object = stats.cauchy

    def profile(self, x, m):
        return self.shape.pdf(x, m, self.width)

    def __call__(self, x, a, b):
        return a * self.profile(x, b)


def closure(kind):
    known = {"shape": kind}
    return lambda x, a, b: a * known["shape"](x, b)


@numba.njit
def jitted_helper(x, b):
    return math.erf(x / b)


@numba.njit(parallel=False)
def jitted_loop(x, a, b):
    y = np.empty_like(x)
    for i in numba.prange(len(x)):
        y[i] = a * jitted_helper(x[i], b)
    return y


FORMS = {
    "math": lambda x, a, b: math.log(a, 2) * math.cos(x * b) + math.pow(x, b) + math.fsum([a, b]) + math.hypot(a, x),
    "min and max": lambda x, a, b: min(a, 5) * max(x, b + 0.013, 0.3) + min([a, b]),
    "a guard that raises": lambda x, a, b: a * np.exp(-x / guarded(b)),
    "and, or, not": lambda x, a, b: a * x if (1 < x < 3 and not b < 0) or x > 4 else b,
    "masks": masked,
    "a mask that may be empty": if_any,
    "a loop": looped,
    "enumerate": enumerated,
    "a list of points": lambda x, a, b: np.array([a * math.exp(-one / b) for one in x]),
    "a plain list": lambda x, a, b: [a * math.exp(-one / b) for one in x],
    "a list of terms": lambda x, a, b: np.sum([a * np.exp(-x / (k * b)) for k in (1, 2, 3)], axis=0),
    "an array of terms": lambda x, a, b: np.array([a * x, np.sin(b * x)]).sum(axis=0),
    "an array of parameters": lambda x, a, b: np.dot(np.exp(np.array([a, b]) / 2), [x, x**2]),
    "dot with a number": lambda x, a, b: np.dot(2.0, a * x) + np.dot([a, 1], b)[0] + np.dot(b, x**2),
    "imports inside": imports_inside,
    "isinstance": of_numbers_or_arrays,
    "helpers with branches": many_branches,
    "a callable object": Peak(0.4),
    "a method": Peak(0.4).__call__,
    "a closure": closure(stats.norm.pdf),
    "a partial": partial(lambda x, a, b, *, f: a * f(x * b), f=np.vectorize(math.erf)),
    "vectorize inside": lambda x, a, b: np.vectorize(lambda u: a * u if u > 2 else b)(x),
    "a numba loop": jitted_loop,
    "numba.vectorize": numba.vectorize(lambda x, a, b: a * math.exp(-x / b)),
    "piecewise": lambda x, a, b: np.piecewise(x, [x < 1, (x >= 1) & (x < 3)], [a, lambda u: b * u, np.sin]),
    "clip": lambda x, a, b: np.clip(a * x, min=1.01, max=9.01) + (b * x).clip(max=2.01),
    "interp": lambda x, a, b: a * np.interp(x / b, [1, 2], [3, 5], left=0, right=-1),
    "periodic interp": lambda x, a, b: a * np.interp(x * b, xp=[0.5, 1, 3.5], fp=[3, 5, 1], period=2.2),
    "fitted corners": lambda x, a, b: np.interp(x, [1.01, b + 0.013, 4.01], [0, a, 1]),
    "polynomials": lambda x, a, b: Polynomial([a, b, 1])(x) + Chebyshev([1, a, b], [0, 5])(x) + np.poly1d([a, b])(x),
    "series": lambda x, a, b: sum(
        f(x, [a, b, 0.3, a])
        for f in (np.polynomial.legendre.legval, np.polynomial.hermite.hermval, np.polynomial.laguerre.lagval)
    ),
    "the grid": lambda x, a, b: a * (x - x.min()) / np.ptp(x) + b * np.diff(x)[0] * len(x) + max(x) + np.median(x**2),
    "the first point alone": lambda x, a, b: a * np.exp(-(x - x[0]) / b),
    "rounding": lambda x, a, b: a * np.round(x) + b * np.round(x, 1),
    "rows of parameters": lambda x, a, b: sum(u * x**v for u, v in np.reshape((a, 1, 2, b), (-1, 2))),
    "max of NaN": lambda x, a, b: a * max(0, np.sqrt(x - b - 0.013)) + b,
    "a cdf at both ends": lambda x, a, b: stats.norm.pdf(x, a, b) / np.diff(stats.norm.cdf((0, 5), a, b)),
    "numba-stats at an end": lambda x, a, b: (
        crystalball_ex.pdf(x, 1, 4, b, 2, 3, b, a) / crystalball_ex.cdf(5.0, 1, 4, b, 2, 3, b, a)
    ),
    "numba-stats up to its end": lambda x, a, b: a * truncexpon.pdf(x, 0.1, 5.0, 0, b),
    "cmath": lambda x, a, b: abs(cmath.exp(1j * x * b) + a) + cmath.phase(complex(a, x)),
    "angle": lambda x, a, b: np.angle(1 / (a + 1j * x * b), deg=True) + (1j * x * b).conj().imag,
    "complex powers": lambda x, a, b: (a / (1 + (1j * x) ** (b / 2)) + np.tanh(np.sqrt(-1j * x * b)) ** -2).real,
    "complex angles": lambda x, a, b: np.imag(sum(f(0.1 * a * x + 1j / b) for f in (np.sin, np.cos, np.tan, np.log))),
    "wofz": lambda x, a, b: (special.wofz(x - a + 1j * b) + 2j * special.wofz(x - a - 0.3j * b)).imag,
    "complex erf": lambda x, a, b: abs(special.erf(x - a + 0.5j * b) + special.loggamma(x + 1j * b)),
    "lambertw": lambda x, a, b: special.lambertw(a * x**b - 0.4).real + special.lambertw(-0.02 * x * a, -1).real,
    "exponential integrals": lambda x, a, b: special.expi(x / a) + special.exp1(x * b) + special.exprel(b - x),
    "spherical": lambda x, a, b: sum(
        f(1, x * b) * a
        for f in (special.spherical_jn, special.spherical_yn, special.spherical_in, special.spherical_kn)
    ),
    "scaled Bessel": lambda x, a, b: special.i0e(a * x) + special.k1e(b * x) + special.ive(a, x) + special.kve(b, x),
    "orders": lambda x, a, b: special.jv(a, x) + special.gammainc(b, x) + special.betainc(a, b, x / 6),
    "inverses": lambda x, a, b: special.erfinv(x / a / 2 - 0.4) + special.ndtri(x / b / 4) + special.log_ndtr(-a * x),
    "elliptic": lambda x, a, b: special.ellipk(x / a / 2) + special.ellipe(x / b / 4) + special.owens_t(x, b),
    "orthogonal": lambda x, a, b: special.eval_legendre(3, x / a) + special.eval_hermite(2, b * x) + special.beta(a, x),
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.filterwarnings("ignore:invalid value encountered in sqrt")
def test_a_form(name):
    assert_compiled(FORMS[name])


@pytest.mark.parametrize("name", FORMS)
def test_a_form_is_saved(name, tmp_path):
    cost = kf.LeastSquares(FORMS[name], X, y := kf.simulate(FORMS[name], X, {"a": 3, "b": 1.7}, 0), 0.01)
    result = kf.fit(cost, start={"a": 3, "b": 1.7}, search=False)
    result.save(tmp_path / "fit.json")
    loaded = kf.load(tmp_path / "fit.json")
    assert loaded.predict(X) == pytest.approx(y, rel=1e-7) and loaded.band(X) == pytest.approx(result.band(X), rel=1e-5)


LINE_SHAPES = [name for name in lineshapes.functions if name != "gaussian2d"]


@pytest.mark.parametrize("name", LINE_SHAPES)
def test_a_line_shape_of_lmfit(name):
    function = getattr(lineshapes, name)
    names = kf.LeastSquares(function, X, X).names
    by_name = kf.model(lambda x, **values: function(x, **values), " ".join(names))
    assert not kf.LeastSquares(function, X, X).terms[0].model.functions
    assert_compiled(by_name, values=(1.3, 2.02, 0.71, 1.43, 0.63)[: len(names)])


ASTROPY = "Gaussian1D Lorentz1D Voigt1D Moffat1D Sine1D Box1D Trapezoid1D RickerWavelet1D Exponential1D PowerLaw1D"
ASTROPY += " BrokenPowerLaw1D ExponentialCutoffPowerLaw1D LogParabola1D SmoothlyBrokenPowerLaw1D Schechter1D Sersic1D"
ASTROPY += " Drude1D KingProjectedAnalytic1D Const1D Linear1D"


@pytest.mark.parametrize("name", ASTROPY.split())
def test_an_evaluate_of_astropy(name):
    model = getattr(astropy_models, name)()
    assert_compiled(model.evaluate, values=(1.3, 2.02, 0.71, 1.43, 0.63)[: len(model.param_names)])


def test_where_a_function_raises_the_model_has_no_value():
    cost = kf.LeastSquares(FORMS["a guard that raises"], X, X, 1)
    assert cost({"a": 1, "b": [1, -1]}) == pytest.approx([((np.exp(-X) - X) ** 2).sum(), np.inf])


def test_nothing_is_patched_while_a_function_is_traced():
    seen, original = [], (math.exp, np.asarray, stats.norm)

    def look():
        seen.append((math.exp, np.asarray, stats.norm) == original and len([1]) == 1)

    watcher = threading.Thread(target=look)
    start, join = watcher.start, watcher.join

    def function(x, a):
        value = math.exp(a) * stats.norm.pdf(x)
        if not seen:
            start(), join()
        return value

    kf.LeastSquares(function, X, X)
    assert seen in ([True], [])
    assert function.__globals__["math"] is math


def test_a_changed_closure_is_noticed():
    peak = Peak(0.4)
    cost = kf.LeastSquares(peak, X, peak(X, *VALUES), 0.1)
    peak.width = 0.8
    with pytest.raises(kf.InputError, match="has changed"):
        kf.fit(cost, start={"a": 3, "b": 1.7})


def running_total(x, a, b):
    y, total = np.zeros_like(x), 0.0
    for i in range(len(x)):
        total += a * math.exp(-x[i] / b)
        y[i] = total
    return y


def mean_of_some(x, a, b):
    return a * np.exp(-x / b) + x[x > 3].mean()


def all_or_nothing(x, a, b):
    return a * np.exp(-x / b) + (1 if np.any(x > b) else 0)


def until_small(x, a, b):
    while b > 1:
        b /= 1.01
    return a * x + 0 * b


@pytest.mark.parametrize(
    "function", [running_total, mean_of_some, all_or_nothing, lambda x, a, b: a * np.exp(-x / b) / np.exp(-x / b).sum()]
)
def test_what_would_be_traced_wrongly_is_called(function):
    y = np.random.default_rng(0).normal(function(X, *VALUES), 0.002)
    result = kf.fit(kf.LeastSquares(function, X, y, 0.002), start={"a": 3, "b": 1.7})
    assert list(result.values.values()) == pytest.approx(optimize.curve_fit(function, X, y, VALUES)[0], rel=1e-5)
    assert "not-compiled" in {finding.code for finding in result.findings}


@pytest.mark.filterwarnings("ignore:invalid value encountered")
def test_a_function_that_catches_what_it_raises_keeps_that_branch():
    @np.vectorize
    def threshold(x, a, b):
        try:
            return a * math.sqrt(x - b)
        except ValueError:
            return 0.0

    y = np.random.default_rng(0).normal(threshold(X, *VALUES), 0.05)
    result = kf.fit(kf.LeastSquares(threshold, X, y, 0.05), start={"a": 3, "b": 1.7})
    assert list(result.values.values()) == pytest.approx(optimize.curve_fit(threshold, X, y, VALUES)[0], rel=1e-5)
    assert result.predict(0.5) == 0


def by_hand(x, mu, s, low, high):
    z = (x - mu) / s
    return np.exp(np.where(z < -low, low * (z + low / 2), np.where(z > high, high * (high / 2 - z), -(z**2) / 2)))


@pytest.mark.parametrize("binned", [False, True])
@pytest.mark.parametrize(
    "function", [by_hand, lambda x, mu, s, low, high: crystalball_ex.pdf(x, low, 4.0, s, high, 4.0, s, mu)]
)
def test_branches_that_join_smoothly_have_the_errors_of_the_hessian(function, binned):
    events, start = np.random.default_rng(0).standard_t(5, 3000), {"mu": 0, "s": 1, "low": 1.5, "high": 1.5}
    cost = (
        kf.Binned(function, *np.histogram(events, 40, (-6, 6)))
        if binned
        else kf.Unbinned(function, events, range=(-6, 6))
    )
    result = kf.fit(cost, start=start)
    best, steps = np.array(list(result.values.values())), 1e-4 * np.eye(4)
    corners = [best + i * steps[:, None] + j * steps for i, j in ((1, 1), (-1, -1), (1, -1), (-1, 1))]
    a, b, c, d = (cost(dict(zip(start, np.moveaxis(points, -1, 0), strict=True))) for points in corners)
    assert list(result.errors.values()) == pytest.approx(
        np.sqrt(np.diag(2 * np.linalg.inv((a + b - c - d) / 4e-8))), rel=0.01
    )


def test_a_true_kink_is_not_taken_for_a_seam():
    events = np.random.default_rng(0).laplace(size=3000)
    result = kf.fit(
        kf.Unbinned(lambda x, m, s: np.exp(-abs(x - m) / s), events, range=(-20, 20)), start={"m": 0, "s": 1}
    )
    assert result.errors["m"] == pytest.approx(3000**-0.5, rel=0.05)


def test_a_cdf_that_ends_with_the_range_has_its_whole_density_there():
    edges = np.linspace(0, 2, 11)
    counts = 1000 * np.diff(truncexpon.cdf(edges, 0.0, 2.0, 0.0, 1.5))
    cost = kf.Binned(lambda x, n, tau: n * truncexpon.cdf(x, 0.0, 2.0, 0.0, tau), counts.round(), edges, cdf=True)
    result = kf.fit(cost, start={"n": 1000, "tau": 1})
    assert result.predict([0, 2]) == pytest.approx(result.predict([1e-3, 1.999]), rel=2e-3)


@pytest.mark.parametrize("radius", [20, 50, 120])
def test_a_sphere_needs_no_start(radius):
    def sphere(q, height, radius, floor):
        return height * (3 * special.spherical_jn(1, q * radius) / (q * radius)) ** 2 + floor

    exact = sphere(q := np.geomspace(0.005, 0.3, 150), 100, radius, 0.01)
    result = kf.fit(kf.LeastSquares(sphere, q, np.random.default_rng(0).normal(exact, 0.03 * exact), 0.03 * exact))
    assert abs(result.values["radius"]) == pytest.approx(radius, rel=0.01)


def test_a_pair_as_iminuit_wants_it_is_refused():
    with pytest.raises(kf.InputError, match="density alone"):
        kf.fit(
            kf.Unbinned(lambda x, n, tau: (n, n * stats.expon.pdf(x, 0, tau)), X, range=(0, 5)),
            start={"n": 60, "tau": 1},
        )


def test_a_loop_that_waits_for_a_parameter_is_given_up():
    assert "loops for as long" in kf.LeastSquares(until_small, X, X).terms[0].model.functions[0].reason


def test_the_line_that_cannot_be_compiled_is_named():
    def charge(t, a, b):
        scale = math.sqrt(a)
        return scale * integrate.odeint(lambda y, _: -y / b, 1.0, t)[:, 0]

    result = kf.fit(kf.LeastSquares(charge, X, np.exp(-X), 1.0), start={"a": 1, "b": 1})
    [message] = [finding.message for finding in result.findings if finding.code == "not-compiled"]
    assert (
        f"line {charge.__code__.co_firstlineno + 2} of test_as_written.py: return scale * integrate.odeint" in message
    )


def test_constants_of_the_grid_come_from_all_of_it_and_stay_in_predictions():
    def decay(x, a, b):
        return a * np.exp(-(x - x[0]) / b) + x.mean()

    x = np.linspace(1, 9, 40_000)
    y = np.ma.array(decay(x, *VALUES), mask=x < 2)
    result = kf.fit(kf.LeastSquares(decay, x, y, 1), start={"a": 1, "b": 1})
    assert list(result.values.values()) == pytest.approx(VALUES)
    assert result.predict([3.0]) == pytest.approx(3 * np.exp(-2 / 1.7) + 5)
    assert "not-compiled" not in {finding.code for finding in result.findings}


@pytest.mark.parametrize(
    "function",
    [
        lambda x, *p: p[0] * np.exp(-x / p[1]),
        lambda x, **p: p["a"] * np.exp(-x / p["tau"]),
        lambda x, u, v: u * np.exp(-x / v),
    ],
)
def test_model_names_the_parameters(function):
    named = kf.model(function, "a tau")
    result = kf.fit(kf.LeastSquares(named, X, 3 * np.exp(-X / 1.7), 1))
    assert dict(result.values) == pytest.approx({"a": 3, "tau": 1.7})
    assert named(1.7, tau=1.7, a=1) == pytest.approx(1 / math.e)
    assert "not-compiled" not in {finding.code for finding in result.findings}


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda: kf.LeastSquares(lambda x, *p: x, X, X), r'kf\.model\(f, "a b c"\)'),
        (lambda: kf.LeastSquares(lambda x, **p: x, X, X), r'takes \*\*p.*kf\.model\(f, "a b c"\)'),
        (lambda: kf.model(lambda x, a: x, "a b"), "2 names, but the function has 1"),
        (lambda: kf.model(lambda x, *p: x, "x b"), "x would name two"),
        (lambda: kf.model(lambda x, *p: x, "lambda"), "needs names"),
        (lambda: kf.model("a*x", "b"), "takes a function"),
    ],
)
def test_a_refusal_shows_what_to_write(job, message):
    with pytest.raises(kf.InputError, match=message):
        job()


@pytest.mark.parametrize("flat", [True, False])
@pytest.mark.parametrize("model", [lambda xy, a, b: a * xy[0] + np.sin(b * xy[1]), "a*x + sin(b*y)"])
def test_variables_in_a_tuple(model, flat):
    grid = tuple(axis.ravel() if flat else axis for axis in np.meshgrid(X[:9], X[:40:4]))
    z = kf.simulate(model, grid, {"a": 3, "b": 1.7}, 0)
    np.testing.assert_allclose(z, 3 * grid[0] + np.sin(1.7 * grid[1]))
    result = kf.fit(kf.LeastSquares(model, grid, z, 1), start={"a": 1, "b": 1.5})
    assert result.predict(([1.0], [2.0])) == pytest.approx(3 + math.sin(3.4))


def test_grids_with_a_flattened_image():
    grid = tuple(np.meshgrid(X[:9], X[:40:4]))
    cost = kf.LeastSquares(lambda xy, a, b: (a * xy[0] + b * xy[1]).ravel(), grid, (3 * grid[0] + grid[1]).ravel(), 1)
    assert dict(kf.fit(cost).values) == pytest.approx({"a": 3, "b": 1})


def test_a_tuple_with_an_array_for_each_row_is_still_a_batch():
    fits = kf.fit_many(kf.LeastSquares("a*x", (X, 2 * X), [X, X], 1))
    assert fits.values["a"] == pytest.approx([1, 0.5])


PLACES, HEIGHTS = np.array([0.5, 1.1, 2.0]), np.array([3, 2, 1])


@pytest.mark.parametrize(
    "multiplet",
    [
        lambda x, a, b: sum(h / (a + (x - m) ** 2) for h, m in zip(HEIGHTS, PLACES * b + a / 9, strict=True)),
        lambda x, a, b: (HEIGHTS / (a + (x[:, None] - b * PLACES) ** 2)).sum(axis=1),
        lambda x, a, b: np.sum(a * HEIGHTS[:, None] * np.exp(-((x[None, :] - (b * PLACES)[:, None]) ** 2)), axis=0),
        lambda x, a, b: np.exp(-a * (x[..., np.newaxis] - b * PLACES) ** 2) @ HEIGHTS + x,
        lambda x, a, b: np.sum(HEIGHTS * special.voigt_profile(x[:, None] - PLACES * b, a / 9, 0.1), axis=-1),
        lambda x, a, b: np.asarray(np.exp(-a * (x[:, None] - b * PLACES) ** 2)).sum(axis=1),
        lambda x, a, b: np.dot(np.exp(-a * (x[:, None] - b * PLACES) ** 2), HEIGHTS),
        lambda x, a, b: np.polynomial.legendre.legval(x, a * HEIGHTS, True) + b * np.vectorize(math.erf)(PLACES)[0],
        lambda x, a, b: x[:, None] ** np.arange(3) @ np.array([a, b, a * b]),
    ],
)
def test_arrays_of_terms(multiplet):
    assert_compiled(multiplet)


@pytest.mark.parametrize(
    "weights",
    [
        lambda x, b: np.exp(-(((x[:, None] - x[None, :]) / b) ** 2)),
        lambda x, b: np.exp(-(((x[:, None] - x) / b) ** 2)),
        lambda x, b: (lines := np.exp(-(((x[:, None] - PLACES) / b) ** 2))) / lines.sum(axis=0),
    ],
)
def test_a_sum_over_the_points_is_not_taken_for_one_over_terms(weights):
    def model(x, a, b):
        return a * weights(x, b).sum(axis=1)

    result = kf.fit(kf.LeastSquares(model, X, model(X, 3, 0.7), 0.01), start={"a": 2, "b": 0.6})
    assert dict(result.values) == pytest.approx({"a": 3, "b": 0.7})
