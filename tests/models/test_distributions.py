"""scipy.stats and numba-stats in a model give those libraries' own values, far into the tails."""

import importlib

import numpy as np
import pytest
from scipy import integrate, stats

import keenfit as kf
from keenfit.models.functions.distributions import DISTRIBUTIONS

SHAPES = {
    "truncnorm": (-1.3, 2.1),
    "crystalball": (1.2, 3.5),
    "johnsonsu": (-0.7, 1.6),
    "triang": (0.3,),
    "genextreme": (-0.2,),
    "erlang": (3,),
    "binom": (30, 0.3),
    "nbinom": (4.5, 0.3),
    "geom": (0.3,),
    "f": (5.5, 9.2),
    "beta": (2.3, 4.1),
    "rel_breitwigner": (12.0,),
}


def graph_of(function, x, values):
    """Its value, by the twin and by a kernel, and its slopes."""
    [term] = kf.LeastSquares(function, x, 0 * x, 1).terms
    assert not term.model.functions, term.model.functions[0].reason
    value, *slopes = term.prediction.with_gradient(term.prediction.graph(), np.array(values, float), {"x0": x})
    np.testing.assert_allclose(term.means(np.array([values], float))[0], value, 1e-9, 1e-15)
    return value, slopes


def assert_as_library(function, x, values, tolerance, smooth, floor=0):
    value, slopes = graph_of(function, x, values)
    np.testing.assert_allclose(value, function(x, *values), tolerance, floor)
    for k in smooth:
        step = 1e-5 * np.eye(len(values))[k]
        expected = (function(x, *(values + step)) - function(x, *(values - step))) / 2e-5
        np.testing.assert_allclose(slopes[k][2:-2], expected[2:-2], 1e-4, 1e-7)


@pytest.mark.filterwarnings("ignore:The shape parameter of the erlang")
@pytest.mark.parametrize("method", ["pdf", "logpdf", "cdf", "sf"])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_a_distribution_of_scipy(name, method):
    original, known = getattr(stats, name), DISTRIBUTIONS[name]
    if name == "vonmises" and method in ("cdf", "sf"):
        return
    shapes = SHAPES.get(name, (2.3,) * len(known.shapes.split()))
    values = np.array([*shapes, 0] if known.discrete else [*shapes, 0.4, 1.7], float)
    chances = np.array([1e-9, 1e-4, 0.03, 0.21, 0.47, 0.72, 0.97, 1 - 1e-4, 1 - 1e-9])
    x = original.ppf(chances, *values) if name != "vonmises" else np.linspace(-3, 3, 9)
    method = method.replace("pdf", "pmf") if known.discrete else method
    function = kf.model(lambda x, *p: getattr(original, method)(x, *p), [f"p{k}" for k in range(len(values))])
    smooth = range(name == "binom", len(values) - known.discrete)
    # SciPy itself takes these tails as differences from 1.
    floor = 1e-14 * (name in ("rice", "skewnorm", "rel_breitwigner", "crystalball", "triang", "uniform", "argus"))
    assert_as_library(function, x, values, 2e-7, smooth, floor + 1e-12 * method.startswith("log"))
    low, high = original.support(*values)
    outside = np.array([end for end in (low - 1.5, high + 1.5) if np.isfinite(end)])
    if outside.size and name != "vonmises":
        np.testing.assert_allclose(graph_of(function, outside, values)[0], function(outside, *values), 0, 1e-15)


@pytest.mark.filterwarnings("ignore:The shape parameter of the erlang")
@pytest.mark.parametrize("name", DISTRIBUTIONS)
@pytest.mark.long
def test_a_saved_result_still_predicts(name, tmp_path):
    original, known = getattr(stats, name), DISTRIBUTIONS[name]
    shapes = SHAPES.get(name, (2.3,) * len(known.shapes.split()))
    x = original.ppf(np.linspace(0.05, 0.95, 9), *shapes)
    density = original.pmf if known.discrete else original.pdf

    def function(x, a, b):
        place = () if known.discrete else (0, b)
        return a * density(x, *shapes, *place) + b**2 * (original.cdf(x, *shapes, *place) if known.cdf else 1)

    result = kf.fit(kf.LeastSquares(function, x, function(x, 2, 1), 0.01), start={"a": 2, "b": 1}, search=False)
    result.save(tmp_path / "fit.json")
    loaded = kf.load(tmp_path / "fit.json")
    assert loaded.predict(x) == pytest.approx(function(x, 2, 1), rel=1e-6)
    assert loaded.band(x) == pytest.approx(result.band(x), rel=1e-6)


@pytest.mark.parametrize(
    ("name", "smooth"),
    [(name, True) for name in ("norm", "crystalball", "exponnorm", "t", "landau", "johnsonsu", "skewnorm", "moyal")]
    + [(name, False) for name in ("expon", "laplace", "uniform", "triang")],
)
def test_only_true_edges_count_as_kinks(name, smooth):
    original, shapes = getattr(stats, name), SHAPES.get(name, (2.3,) * getattr(stats, name).numargs)
    cost = kf.Unbinned(lambda x, m, s: original.pdf(x, *shapes, m, s), [0.5, 1], range=(0, 2))
    assert cost.likelihood.smooth == smooth


def test_frozen_and_by_keywords():
    fixed = stats.gamma(2.5, scale=2)

    def function(x, a, b):
        return a * fixed.pdf(x) + stats.t(df=a, scale=b).sf(x) + stats.lognorm.logcdf(x, s=b) + fixed.mean()

    assert_as_library(function, np.linspace(0.2, 6, 12), np.array([3.0, 0.7]), 1e-10, [0, 1])


def test_a_scale_below_0_has_no_value_as_in_scipy():
    assert np.isnan(graph_of(lambda x, s: stats.norm.pdf(x, 0, s), np.arange(3.0), [-1.0])[0]).all()


def test_a_distribution_of_the_users_with_a_known_name_is_not_taken_for_it():
    class Mine(stats.rv_continuous):
        def _pdf(self, x):
            return 0.5 * np.exp(-abs(x))

    mine = Mine(name="norm")
    assert kf.LeastSquares(lambda x, m: mine.pdf(x, m), [1, 2], [1, 2]).terms[0].model.functions


NUMBA_STATS = {
    "argus": (1.3, 5.2, 0.6),
    "chi2": (3.5, 0.0, 1.2),
    "cmsshape": (0.8, 0.5, 1.1),
    "cpoisson": (2.5,),
    "cruijff": (0.1, 0.2, 2.03, 0.5, 0.9),
    "crystalball": (1.2, 3.5, 3.0, 0.7),
    "crystalball_ex": (1.2, 3.5, 0.4, 0.8, 2.5, 0.6, 2.53),
    "expon": (0.0, 1.5),
    "exponnorm": (1.5, 2.0, 0.6),
    "gamma": (2.3, 0.0, 0.8),
    "hypatia2": (-2.5, 0.4, 0.1, 1.5, 3.0, 2.0, 2.5, 2.5, 0.5),
    "laplace": (2.03, 0.7),
    "lognorm": (0.6, 0.0, 1.5),
    "ncx2": (3.5, 1.5, 0.0, 0.7),
    "norm": (2.0, 0.7),
    "novosibirsk": (-0.2, 2.0, 0.6),
    "poisson": (2.5,),
    "qgaussian": (1.4, 2.0, 0.7),
    "skewnorm": (2.0, 2.0, 0.9),
    "t": (3.5, 2.0, 0.7),
    "truncexpon": (0.53, 4.03, 0.0, 1.5),
    "truncexponnorm": (0.53, 4.03, 1.5, 2.0, 0.6),
    "truncnorm": (0.53, 4.03, 2.0, 0.7),
    "tsallis": (0.5, 0.4, 6.0),
    "uniform": (0.53, 3.0),
    "voigt": (0.3, 2.0, 0.5),
}
METHODS = [
    (name, method)
    for name in NUMBA_STATS
    for method in ("pdf", "logpdf", "cdf", "pmf", "density")
    if f"def _{method}(" in open(importlib.util.find_spec(f"numba_stats.{name}").origin).read()  # noqa: SIM115
]


@pytest.mark.parametrize(("name", "method"), METHODS)
@pytest.mark.long
def test_a_distribution_of_numba_stats(name, method):
    function, values = getattr(importlib.import_module(f"numba_stats.{name}"), method), np.array(NUMBA_STATS[name])
    x = np.arange(12.0) if name == "poisson" else np.linspace(0.1, 5, 22)
    with np.errstate(invalid="ignore"):
        assert_as_library(function, x, values, 1e-9, range(len(values)) if method != "logpdf" else (), 1e-14)


@pytest.mark.parametrize("method", ["density", "integral"])
@pytest.mark.long
def test_bernstein_and_binom_of_numba_stats(method):
    from numba_stats import bernstein, binom

    def function(x, a, b):
        return getattr(bernstein, method)(x, [a, b, 2.0], 0.0, 9.0) + binom.pmf(x, 0 * x + 12, b)

    assert_as_library(function, np.arange(9.0), np.array([1.5, 0.4]), 1e-10, [0, 1])


WRITTEN_OUT = [
    "a*exp(-(x - m)^2/(2*s^2)) + exp(-x/a)",
    "exp(a - ((m - x)/s)^2/2)*(x^0) + 1 + s*x + (x - m)^2",
    "a*s^2/((x - m)^2 + s^2) + 1/(1 + ((2*x - m)/s)^2)",
    "where(x > 1.5, exp(m - a*x), 0) + where(x < 3, where(1 < x, 0, s), 0)",
    "a*(s*exp(-(x - m)^2/s^2) + (1 - s)*exp(x/m)) + 1",
]


@pytest.mark.parametrize("formula", WRITTEN_OUT)
@pytest.mark.parametrize("s", [0.3, -0.004])
def test_a_density_that_is_written_out_has_its_integral_in_closed_form(formula, s):
    [term] = kf.Unbinned(formula, [1.0, 2.0], range=[(0, 2.5), (3, 4)], extended=True).terms
    values = {"a": 1.3, "m": 2.1, "s": s}
    assert not term.prediction.panels

    def density(x):
        return kf.simulate(formula, [x], values, 0)[0]

    expected = sum(
        integrate.quad(
            density, *ends, points=[1, 1.05, 1.5, 2.08, 2.1, 2.12] if ends[0] == 0 else None, epsabs=0, limit=200
        )[0]
        for ends in ((0, 2.5), (3, 4))
    )
    assert term.predictor.mean_count(term.data, np.array([values[name] for name in term.model.names])) == pytest.approx(
        expected, rel=1e-8
    )


@pytest.mark.parametrize("formula", ["exp(a*x^2)", "1/(a + x^2)", "exp(-x^2)*x + a", "where(x > a, exp(-x), 0)"])
def test_a_form_whose_sign_or_edge_is_fitted_is_integrated_numerically(formula):
    assert kf.Unbinned(formula, [1.0, 2.0], range=(0, 4), extended=False).terms[0].prediction.panels
