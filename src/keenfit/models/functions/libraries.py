"""These stand in for scipy.stats and numba-stats, and take their arguments as those libraries do."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from keenfit.engine.ir.graph import Node, equal, held, product_of, walk, where
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.scaling import split_exponent
from keenfit.engine.math.functions import call
from keenfit.engine.runtime.caches import PARTS, cached
from keenfit.engine.targets import twin
from keenfit.engine.trace.arrays import holds_tracers
from keenfit.engine.trace.tracing import Tracer, node_of
from keenfit.engine.trace.vocabulary import Untraceable
from keenfit.models.functions.distributions import (
    DISTRIBUTIONS,
    Distribution,
    exponential_between,
    normal_between,
    truncated,
)

_METHODS = {f"{log}{name}" for log in ("", "log") for name in ("pdf", "pmf", "cdf", "sf")}
_MOST_PLACES = 32  # plain numbers at which one call may ask for a distribution; each is a graph of its own
_ARITHMETIC = frozenset([Op.SYMBOL, Op.CONST, Op.ADD, Op.SUB, Op.NEG, Op.MUL, Op.DIV, Op.RECIP, Op.SQUARE, Op.ABS])


def _always_holds(condition: Node) -> bool:
    """Return whether the condition is about plain numbers alone, and is true."""
    is_constant = all(node.op is not Op.SYMBOL for node in walk([condition]))
    return is_constant and bool(twin.evaluate([condition])[0])


def _is_a_number(x: Node) -> list[Node]:
    """Return the condition that x is not NaN, unless x is mere arithmetic on the data and the parameters.

    The edge of a distribution is a comparison, which would take NaN for a point outside it.
    """
    if all(node.op in _ARITHMETIC for node in walk([x])):
        return []
    return [equal(held(x), held(x))]


def _finished(method: str, graph: Node, conditions: list[Node]) -> Node:
    """Return the graph, or its logarithm if the method asks for that, with NaN wherever a condition fails."""
    # As factors, the conditions leave the form of the distribution in sight.
    valid = product_of(where(condition, 1, math.nan) for condition in conditions if not _always_holds(condition))
    if method.startswith("log"):
        return valid * split_exponent(graph).log()
    return valid * graph


def _plain(method: str) -> str:
    """Return the field of ``Distribution`` that a method of SciPy's is worked out from."""
    return method.removeprefix("log").replace("pmf", "pdf")


@cached(PARTS)
def _graph(name: str, method: str, x: Node, loc: Node, scale: Node, *shapes: Node) -> Node:
    """Return the graph of one method of the SciPy distribution of this name."""
    distribution = DISTRIBUTIONS[name]
    function = getattr(distribution, _plain(method))
    if function is None or (distribution.cancels_in_tails and method in ("logcdf", "logsf")):
        raise Untraceable(f"it calls {name}.{method}")
    distance = x - loc
    graph = function(distance, scale, *shapes)
    conditions = [scale > 0, *distribution.requires(*shapes)]
    if any(node.op is Op.WHERE for node in walk([graph], skip=[distance, scale, *shapes])):
        conditions += _is_a_number(distance)
    return _finished(method, graph, conditions)


def _traced(build: Callable[..., Node], *args: Any) -> Tracer:
    """Return the tracer of the graph that ``build`` makes from the graphs of the arguments."""
    is_array = any(isinstance(arg, Tracer) and arg.ndim for arg in args)
    return Tracer.of(build(*map(node_of, args)), is_array)


def _at_each(function: Callable[..., Any], x: Any, *args: Any) -> Any:
    """Return the function at ``x``, which may be a tracer, a number, or a few of them such as the ends of a range."""
    if isinstance(x, Tracer):
        return function(x, *args)
    if not np.ndim(x):
        return function(Tracer.of(node_of(x), False), *args)
    if len(x) > _MOST_PLACES:
        raise Untraceable("it computes with an array")
    return np.fromiter((_at_each(function, one, *args) for one in x), object)


@cached(PARTS)
def _signature(shapes: str, is_discrete: bool) -> inspect.Signature:
    """Return the arguments that SciPy's methods take for a distribution with these shape parameters."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    arguments = [inspect.Parameter(name, kind) for name in ("k" if is_discrete else "x", *shapes.split())]
    arguments.append(inspect.Parameter("loc", kind, default=0))
    if not is_discrete:
        arguments.append(inspect.Parameter("scale", kind, default=1))
    return inspect.Signature(arguments)


def _in_our_order(distribution: Distribution, args: tuple[Any, ...], options: dict[str, Any]) -> list[Any]:
    """Return x, the location, the scale and the shape parameters. Any other argument raises TypeError, as in SciPy."""
    given = _signature(distribution.shapes, distribution.discrete).bind(*args, **options).arguments
    x = given["k" if distribution.discrete else "x"]
    return [x, given.get("loc", 0), given.get("scale", 1), *(given[name] for name in distribution.shapes.split())]


class _ScipyDistribution:
    """This stands in for one of SciPy's distributions."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __call__(self, *args: Any, **options: Any) -> _FrozenDistribution:
        return _FrozenDistribution(self._original, args, options)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._original, name)
        return partial(self._method, name) if callable(attribute) else attribute

    def _method(self, method: str, /, *args: Any, **options: Any) -> Any:
        """Call the method of this name: SciPy's own on plain numbers, and its graph on tracers."""
        original = getattr(self._original, method)
        if not holds_tracers([*args, *options.values()]):
            return original(*args, **options)
        name = self._original.name
        if method not in _METHODS or name not in DISTRIBUTIONS:
            raise Untraceable(f"it calls scipy.stats.{name}.{method}")
        arguments = _in_our_order(DISTRIBUTIONS[name], args, options)
        return _at_each(partial(_traced, partial(_graph, name, method)), *arguments)


class _FrozenDistribution:
    """This stands in for a distribution together with the arguments that it was frozen with."""

    def __init__(self, original: Any, args: tuple[Any, ...], options: dict[str, Any]) -> None:
        self.dist = _ScipyDistribution(original)
        self.args = args
        self.kwds = options

    def __getattr__(self, name: str) -> Any:
        method = getattr(self.dist, name)
        if not callable(method):
            raise Untraceable(f"it reads {name} of a frozen distribution")
        return lambda *args, **options: method(*args, *self.args, **options, **self.kwds)


@cached(PARTS)
def _truncated(name: str, method: str, x: Node, low: Node, high: Node, loc: Node, scale: Node) -> Node:
    """Return the graph of a truncated distribution of numba-stats, whose ends are given in the units of x."""
    mass = normal_between if name == "norm" else exponential_between
    graphs = truncated(DISTRIBUTIONS[name], mass, x - loc, low - loc, high - loc, scale, is_closed=False)
    conditions = [scale > 0, low < high]
    if name == "expon":
        conditions.append(loc < high)  # or nothing of it lies between the ends
    return _finished(method, graphs[_plain(method)](), conditions)


def _in_numba_order(name: str, method: str, x: Node, *args: Node) -> Node:
    """Return the graph of a distribution from arguments that end in its location and scale."""
    return _graph(name, method, x, *args[-2:], *args[:-2])


def _voigt(method: str, x: Node, gamma: Node, loc: Node, scale: Node) -> Node:
    """Return the graph of the Voigt profile of numba-stats, which has a density alone."""
    if _plain(method) != "pdf":
        raise Untraceable(f"it calls voigt.{method}")
    return _finished(method, call(Op.VOIGT_PROFILE, x - loc, scale, gamma), [])


def _bernstein(method: str, x: Any, beta: Any, xmin: Any, xmax: Any) -> Any:
    """Return the Bernstein polynomial with the coefficients ``beta``, or its integral from ``xmin``."""
    heights = list(beta)
    z = (x - xmin) / (xmax - xmin)
    if method == "integral":
        heights = [(xmax - xmin) / len(heights) * sum(heights[:k]) for k in range(len(heights) + 1)]
    degree = len(heights) - 1
    return sum(math.comb(degree, k) * height * z**k * (1 - z) ** (degree - k) for k, height in enumerate(heights))


# Its Laplace, Poisson and binomial distributions differ from SciPy's, so their own code is followed.
_AS_IN_SCIPY = ("norm", "expon", "lognorm", "t", "gamma", "chi2", "uniform", "exponnorm", "skewnorm", "crystalball")
_NUMBA_STATS: dict[str, Callable[..., Node]] = {
    **{name: partial(_in_numba_order, name) for name in _AS_IN_SCIPY},
    "truncnorm": partial(_truncated, "norm"),
    "truncexpon": partial(_truncated, "expon"),
    "voigt": _voigt,
}


def _call_numba_stats(original: FunctionType, on_tracers: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Call a function of numba-stats: itself on plain numbers, and its replacement on tracers."""
    if not holds_tracers([*args, *options.values()]):
        return original(*args, **options)
    given = inspect.signature(original).bind(*args, **options).args
    # Numba converts whole numbers to floats, as the function's signature tells it to.
    return _at_each(on_tracers, *(float(arg) if type(arg) is int else arg for arg in given))


def _of_numba_stats(function: FunctionType, followed: Callable[[FunctionType], Callable[..., Any]]) -> Any:
    """Return the stand-in of a function of numba-stats, or None if it is no distribution."""
    name = function.__module__.rpartition(".")[2]
    method = function.__name__
    on_tracers: Callable[..., Any]
    if name in _NUMBA_STATS and method in _METHODS:
        on_tracers = partial(_traced, partial(_NUMBA_STATS[name], method))
    elif name == "bernstein" and method in ("density", "integral"):
        on_tracers = partial(_bernstein, method)
    elif method in (*_METHODS, "density", "integral"):
        on_tracers = followed(function)
    else:
        return None
    return partial(_call_numba_stats, function, on_tracers)


def of_statistics(value: Any, followed: Callable[[FunctionType], Callable[..., Any]]) -> Any:
    """Return the stand-in of a distribution of SciPy or numba-stats, or None if the value is neither.

    ``followed`` makes a stand-in from a function's own code, for the distributions that have no graph here.
    """
    if isinstance(value, FunctionType) and value.__module__.startswith("numba_stats."):
        return _of_numba_stats(value, followed)
    stats = sys.modules.get("scipy.stats")
    if stats is None:
        return None
    is_frozen = hasattr(value, "kwds") and hasattr(value, "dist")
    original = value.dist if is_frozen else value
    if not isinstance(original, stats.rv_continuous | stats.rv_discrete):
        return None
    # A subclass of the user's may have the name of one of SciPy's.
    if type(original) is not type(getattr(stats, original.name, None)):
        return None
    return _FrozenDistribution(original, value.args, value.kwds) if is_frozen else _ScipyDistribution(original)
