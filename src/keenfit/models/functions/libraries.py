"""Stand-ins for scipy.stats and numba-stats, which take their arguments as those libraries do."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from keenfit.engine.ir.graph import Node, product_of, where
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.scaling import split_exponent
from keenfit.engine.math.functions import call
from keenfit.engine.runtime.caches import PARTS, cached
from keenfit.engine.trace.arrays import holds_tracers
from keenfit.engine.trace.tracing import Tracer, node_of
from keenfit.engine.trace.vocabulary import Untraceable
from keenfit.models.functions.distributions import DISTRIBUTIONS, exponential_between, normal_between, truncated

_METHODS = {f"{log}{name}" for log in ("", "log") for name in ("pdf", "pmf", "cdf", "sf")}
_MOST_PLACES = 32


def _finished(method: str, graph: Node, positive: list[Node]) -> Node:
    """As a factor, the condition on the parameters leaves the form of the distribution in sight."""
    valid = product_of(where(one > 0, 1, math.nan) for one in positive if not (one.op is Op.CONST and one.payload > 0))
    return valid * (split_exponent(graph).log() if method.startswith("log") else graph)


def _plain(method: str) -> str:
    return method.removeprefix("log").replace("pmf", "pdf")


@cached(PARTS)
def _graph(name: str, method: str, x: Node, loc: Node, scale: Node, *shapes: Node) -> Node:
    distribution = DISTRIBUTIONS[name]
    if (function := getattr(distribution, _plain(method))) is None:
        raise Untraceable(f"it calls {name}.{method}")
    named = zip(distribution.shapes.split(), shapes, strict=True)
    positive = [scale, *(node for key, node in named if key in distribution.positive.split())]
    return _finished(method, function(x - loc, scale, *shapes), positive)


def _traced(build: Callable[..., Node], *args: Any) -> Tracer:
    return Tracer.of(build(*map(node_of, args)), any(isinstance(arg, Tracer) and arg.ndim for arg in args))


def _at_each(function: Callable[..., Any], x: Any, *args: Any) -> Any:
    """``x`` may also be a number or a few of them, such as the ends of a range."""
    if isinstance(x, Tracer):
        return function(x, *args)
    if not np.ndim(x):
        return function(Tracer.of(node_of(x), False), *args)
    if len(x) > _MOST_PLACES:
        raise Untraceable("it computes with an array")
    return np.fromiter((_at_each(function, one, *args) for one in x), object)


class _Scipy:
    """A distribution, with the arguments that it was frozen with."""

    def __init__(self, original: Any, *args: Any, **options: Any) -> None:
        self._original, self._frozen = original, (args, options)

    def __call__(self, *args: Any, **options: Any) -> _Scipy:
        return _Scipy(self._original, *args, **options)

    def __getattr__(self, name: str) -> Any:
        return partial(self._method, name) if callable(attribute := getattr(self._original, name)) else attribute

    def _method(self, method: str, *args: Any, **options: Any) -> Any:
        args, options = (*args, *self._frozen[0]), options | self._frozen[1]
        if not holds_tracers([*args, *options.values()]):
            return getattr(self._original, method)(*args, **options)
        name = self._original.name
        if method not in _METHODS or name not in DISTRIBUTIONS:
            raise Untraceable(f"it calls scipy.stats.{name}.{method}")
        distribution = DISTRIBUTIONS[name]
        shapes = distribution.shapes.split()
        keys = ["k" if distribution.discrete else "x", *shapes, "loc", "scale"]
        named = {"loc": 0, "scale": 1} | dict(zip(keys, args, strict=False)) | options
        return _at_each(
            partial(_traced, partial(_graph, name, method)), *(named[key] for key in (keys[0], "loc", "scale", *shapes))
        )


@cached(PARTS)
def _truncated(name: str, method: str, x: Node, low: Node, high: Node, loc: Node, scale: Node) -> Node:
    mass = normal_between if name == "norm" else exponential_between
    graph = truncated(DISTRIBUTIONS[name], mass, x - loc, low - loc, high - loc, scale, is_closed=False)[
        _plain(method)
    ]()
    return _finished(method, graph, [scale])


def _in_numba_order(name: str, method: str, x: Node, *args: Node) -> Node:
    return _graph(name, method, x, *args[-2:], *args[:-2])


def _bernstein(method: str, x: Any, beta: Any, xmin: Any, xmax: Any) -> Any:
    heights, z = list(beta), (x - xmin) / (xmax - xmin)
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
    "voigt": lambda method, x, gamma, loc, scale: call(Op.VOIGT_PROFILE, x - loc, scale, gamma),
}


def _numba_stats(original: FunctionType, name: str | Callable[..., Any], *args: Any, **options: Any) -> Any:
    if not holds_tracers([*args, *options.values()]):
        return original(*args, **options)
    args = inspect.signature(original).bind(*args, **options).args if options else args
    args = tuple(float(arg) if type(arg) is int else arg for arg in args)  # as numba does, by the signature
    if name == "bernstein":
        return _at_each(partial(_bernstein, original.__name__), *args)
    return _at_each(name if callable(name) else partial(_traced, partial(_NUMBA_STATS[name], original.__name__)), *args)


def of_statistics(value: Any, followed: Callable[[FunctionType], Callable[..., Any]]) -> Any:
    """None for what is neither's. Of a distribution of numba-stats alone, its own code is ``followed``."""
    if isinstance(value, FunctionType) and value.__module__.startswith("numba_stats."):
        name = value.__module__.rpartition(".")[2]
        is_known = (name in _NUMBA_STATS and value.__name__ in _METHODS) or (
            name == "bernstein" and value.__name__ in ("density", "integral")
        )
        if value.__name__ not in {*_METHODS, "density", "integral"}:
            return None
        return partial(_numba_stats, value, name if is_known else followed(value))
    if (stats := sys.modules.get("scipy.stats")) is None:
        return None
    frozen = getattr(value, "dist", None) if hasattr(value, "kwds") else None
    one = value if frozen is None else frozen
    # A subclass of the user's may have the name of one of SciPy's.
    if isinstance(one, stats.rv_continuous | stats.rv_discrete) and type(one) is type(getattr(stats, one.name, None)):
        return _Scipy(one) if frozen is None else _Scipy(one, *value.args, **value.kwds)
    return None
