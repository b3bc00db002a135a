"""Each stand-in gives its library's values: at the ends of the support, for invalid parameters, and for NaN."""

import importlib
import inspect
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import keenfit as kf
from keenfit.engine.ir.graph import column, parameter, symbol
from keenfit.engine.math.complexes import COMPLEX, Complex
from keenfit.engine.runtime.kernel import Inputs, Run, compile_kernel
from keenfit.engine.targets import twin
from keenfit.engine.trace.vocabulary import VOCABULARY
from keenfit.models.functions.called import Called, arguments_of
from keenfit.models.functions.distributions import DISTRIBUTIONS
from keenfit.models.functions.traces import graph_of

pytestmark = pytest.mark.filterwarnings("ignore")

# Poles, the ends of supports and the limits of parameters all lie on these numbers.
SPECIAL = [-3, -2, -1, -0.5, 0, 0.5, 1, 2, 3, math.nan]
# Eighths are exact, so both sides agree on which side of an edge a point lies.
DRAWN = st.lists(st.integers(-64, 64).map(lambda eighths: eighths / 8), min_size=3, max_size=3)


def every_combination(*choices):
    return [axis.ravel().astype(float) for axis in np.meshgrid(*choices)]


def traced_values(function, arrays):
    """The function's graph, with all its arguments as arrays."""
    arguments = arguments_of(function)
    root = graph_of(Called(function, arguments, arguments.names[:1]))
    known = {symbol(name): values for name, values in zip(arguments.names, arrays, strict=True)}
    return twin.evaluate([root], known=known)[0] + np.zeros(len(arrays[0]))


def assert_same(found, wanted, arrays, compared=True, rtol=1e-7, atol=1e-13):
    differs = ~np.isclose(found, wanted, rtol, atol, equal_nan=True) & compared
    k = differs.argmax()
    assert not differs.any(), f"at {[values[k] for values in arrays]} it is {found[k]}, not {wanted[k]}"


def library_function(name):
    return getattr(np, name, None) or getattr(special, name, None)


ARITIES = {"where": 3, "clip": 3, "comb": 2, "isclose": 2, "full_like": 2}
ARITIES |= {f"spherical_{kind}n": 2 for kind in "jyik"}
# These take lists, masks or a degree, or have no values; other tests hold them.
NOT_OF_NUMBERS = ("select", "polyval", "interp", "empty_like", "invert", "bitwise_", "eval_")
ELEMENTWISE = [name for name in sorted(VOCABULARY) if library_function(name) and not name.startswith(NOT_OF_NUMBERS)]


def arity_of(name):
    return getattr(library_function(name), "nin", None) or ARITIES.get(name, 1)


def arguments_for(name, drawn):
    choices = [SPECIAL + drawn] * arity_of(name)
    if name.startswith("spherical"):
        choices[0] = range(-1, 5)  # SciPy drops the fraction of an order, and then gets the sign below 0 wrong
    return every_combination(*choices)


def real_values(name, arrays):
    values = np.asarray(library_function(name)(*arrays))
    return np.where(values.imag == 0, values.real, np.nan).astype(float)


@pytest.mark.parametrize("name", ELEMENTWISE)
@settings(max_examples=4)
@given(DRAWN)
def test_a_function_of_formulas(name, drawn):
    arrays = arguments_for(name, drawn)
    columns = {f"c{k}": values for k, values in enumerate(arrays)}
    found = twin.evaluate([VOCABULARY[name](*map(column, columns))], (), columns)[0] + np.zeros(len(arrays[0]))
    wanted = real_values(name, arrays)
    # At a pole, infinity and NaN both say that there is no value.
    assert_same(found, wanted, arrays, np.isfinite(found) | np.isfinite(wanted), rtol=1e-9)


@pytest.mark.parametrize("name", ["binom", "comb", "beta", "betaln", "rgamma", "erfinv", "heaviside", "xlogy"])
def test_a_kernel_has_the_same_values(name):
    arrays = arguments_for(name, [0.3, 7.5, -2.25])
    columns = {f"c{k}": values for k, values in enumerate(arrays)}
    kernel = compile_kernel((VOCABULARY[name](*map(column, columns)) + parameter(0),), per_point=True)
    found = Run(kernel, Inputs(columns, {}), 1)(np.zeros((1, 1)), np.zeros(1, np.int64))[0][0, 0]
    assert_same(found, real_values(name, arrays), arrays, rtol=1e-12)


def test_the_binomial_series_of_a_root():
    k = np.arange(40.0)
    assert kf.simulate("binom(a, x)*z^x", k, {"a": -0.5, "z": 0.3}, 0).sum() == pytest.approx(1.3**-0.5)


@pytest.mark.parametrize("name", [name for name in sorted(COMPLEX) if library_function(name) and name != "polyval"])
@settings(max_examples=3)
@given(DRAWN)
def test_a_function_of_complex_numbers(name, drawn):
    count = arity_of(name)
    parts = [0, 1, -2.5, *drawn][: {1: 6, 2: 4, 3: 3}[count]]
    arrays = every_combination(*[parts] * (2 * count))
    columns = {f"c{k}": values for k, values in enumerate(arrays)}
    pairs = [Complex(column(f"c{2 * k}"), column(f"c{2 * k + 1}")) for k in range(count)]
    node = Complex.of(COMPLEX[name](*pairs))
    real, imaginary = twin.evaluate([node.real, node.imag], (), columns)
    found = real + 1j * imaginary + np.zeros(len(arrays[0]))
    wanted = library_function(name)(*(arrays[2 * k] + 1j * arrays[2 * k + 1] for k in range(count)))
    is_pole = (name == "loggamma") & (arrays[1] == 0) & (arrays[0] <= 0) & (arrays[0] % 1 == 0)
    assert_same(found, wanted, arrays, (np.isfinite(found) | np.isfinite(wanted)) & ~is_pole, rtol=1e-9)


MATH = "sqrt log log1p log2 log10 acos acosh atanh atan2 pow fmod gamma lgamma hypot copysign floor trunc erf cbrt"


@pytest.mark.parametrize("name", MATH.split())
def test_a_function_of_math(name):
    own = getattr(math, name)
    count = 2 if name in ("atan2", "pow", "fmod", "hypot", "copysign") else 1
    function = (lambda a, b: own(a, b)) if count == 2 else (lambda a: own(a))

    def value_or_nan(*args):
        try:
            return own(*args)
        except ValueError:
            return math.nan

    arrays = every_combination(*[[*SPECIAL[:-1], 0.3, 2.7]] * count)
    found, wanted = traced_values(function, arrays), np.array([*map(value_or_nan, *arrays)])
    assert_same(found, wanted, arrays, np.isfinite(found) | np.isfinite(wanted), rtol=1e-12)


METHODS = ["pdf", "logpdf", "cdf", "sf", "logcdf", "logsf"]


@pytest.mark.parametrize("name", DISTRIBUTIONS)
@settings(max_examples=2)
@given(DRAWN)
def test_a_distribution_of_scipy(name, drawn):
    original, known = getattr(stats, name), DISTRIBUTIONS[name]
    count = len(known.shapes.split())
    shapes = [[-1, 0, 0.5, 1, 2, 3, drawn[0]]] * count
    arrays = every_combination(SPECIAL + drawn[1:], *shapes, [0, 1], *([] if known.discrete else [[2, 0, -1]]))
    names = [f"p{k}" for k in range(len(arrays) - 1)]
    for method in METHODS[: 2 if known.cdf is None else 4 if known.cancels_in_tails else 6]:
        own = method.replace("pdf", "pmf") if known.discrete else method
        # NaN reaches a distribution from a function of x, never from the data.
        function = kf.model(lambda x, *p, own=own: getattr(original, own)(np.fmod(x, 100), *p), names)
        wanted = function(*arrays)
        if (name, method) == ("binom", "logcdf"):  # SciPy forgets to check the parameters here
            wanted = np.where(np.isnan(original.cdf(*arrays)), np.nan, wanted)
        # Far in a tail, SciPy takes some logarithms of what has underflowed or cancelled.
        is_far = method.startswith("log") & np.isfinite(found := traced_values(function, arrays)) & (found < -18)
        assert_same(found, wanted, arrays, ~(is_far & (wanted < -18)), atol=1e-12)


NUMBA_STATS = "norm expon lognorm t gamma chi2 uniform exponnorm skewnorm crystalball truncnorm truncexpon voigt"


@pytest.mark.parametrize("name", NUMBA_STATS.split())
@pytest.mark.long
def test_a_distribution_of_numba_stats_wherever_the_trace_has_a_value(name):
    """The library checks no parameters, so for invalid ones a trace may have NaN in the place of its nonsense."""
    module = importlib.import_module(f"numba_stats.{name}")
    x = np.array([-3, -1, 0, 0.5, 1, 2, 3.0])
    for function in (getattr(module, method) for method in ("pdf", "logpdf", "cdf") if hasattr(module, method)):
        count = len(inspect.signature(function).parameters) - 1
        arrays = every_combination(x, *[[-1, 0.5, 1, 2]] * count)
        found = traced_values(function, arrays)
        wanted = np.array([function(*point) for point in zip(*arrays, strict=True)], float)
        assert_same(found, wanted, arrays, ~np.isnan(found), atol=1e-12)
        assert np.isfinite(found).sum() > len(x)


X = np.linspace(0.5, 3, 12)
WITH_KEYWORDS = {
    "a misspelt scale": lambda x, a: stats.norm.pdf(x, sigma=a),
    "one argument too many": lambda x, a: stats.norm.pdf(x, 0, a, 2),
    "a scale of a discrete distribution": lambda x, a: stats.poisson.pmf(x, a, scale=2),
    "a location given twice": lambda x, a: stats.norm(0, a).pdf(x, loc=1),
    "where in a ufunc": lambda x, a: np.exp(a * x, where=x > 100, out=np.zeros(12)),
    "where in a sum": lambda x, a: np.sum([a * x, x], axis=0, where=[[True], [False]]),
    "initial in a maximum": lambda x, a: np.max([a * x, x], axis=0, initial=100),
    "another axis": lambda x, a: np.sum([a * x, x], axis=1)[0] + x,
    "keepdims": lambda x, a: np.sum([a * x, x], axis=0, keepdims=True)[0],
    "whole numbers in an array": lambda x, a: np.array([a, 2 * a], dtype=int)[1] * x,
    "whole numbers in full": lambda x, a: np.full(len(x), a, dtype=int) * x,
    "whole numbers from vectorize": lambda x, a: np.vectorize(lambda u: a * u, otypes=[int])(x),
    "a tolerance of math": lambda x, a: x * math.isclose(a, 1, rel_tol=0.5),
    "a derivative": lambda x, a: special.spherical_jn(1, a * x, derivative=True),
    "repetition": lambda x, a: special.comb(a + 5, x, repetition=True),
    "roots": lambda x, a: np.poly1d([a, 1], r=True)(x),
    "out in clip": lambda x, a: (a * x).clip(0, 1, out=x),
    "a change in place": lambda x, a: np.nan_to_num(a * x, copy=False),
}


@pytest.mark.parametrize("name", WITH_KEYWORDS)
def test_an_argument_that_a_stand_in_does_not_know_stops_the_trace(name):
    function = WITH_KEYWORDS[name]
    with pytest.raises(TypeError):
        graph_of(Called(function, arguments_of(function), ("x",)))


def test_an_amplitude_is_not_fitted_where_the_concentration_is_invalid():
    def model(x, height, kappa, direction):
        return height * stats.vonmises(kappa, direction).pdf(x)

    x = np.linspace(-3, 3, 50)
    y = np.random.default_rng(3).normal(model(x, 12, 3.5, -1.2), 0.1)
    result = kf.fit(kf.LeastSquares(model, x, y, 0.1))
    assert [result.values["height"], result.values["kappa"]] == pytest.approx([12, 3.5], rel=0.03)


def test_a_curve_with_no_finite_area_says_so():
    with pytest.raises(kf.InputError, match=r"crystal_ball has no finite area with .* n = 0.8"):
        kf.simulate("a*crystal_ball(1, 0.5, 1.5, n)", X, {"a": 1, "n": 0.8}, 0)
    with pytest.raises(kf.FitError, match="double_crystal_ball has no finite area"):
        kf.fit(kf.LeastSquares("a*double_crystal_ball(m, 0.5, 1, 3, 1, 1) + c", X, X, 0.1))
