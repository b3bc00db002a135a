"""Python functions as models: traced where that is faithful, called where it is not."""

from __future__ import annotations

import inspect
import numbers
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keenfit.engine import twin
from keenfit.engine.graph import Array, Node, symbol, walk
from keenfit.engine.opaque import opaque
from keenfit.engine.tracing import Expression, node_of
from keenfit.engine.vocabulary import Untraceable
from keenfit.errors import InputError

_silencing = threading.RLock()  # two threads in catch_warnings at once could leave all warnings off


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", None) or getattr(getattr(function, "func", 0), "__name__", "the function"))


def arguments_of(function: Callable[..., Any]) -> tuple[list[str], dict[str, float], dict[int, Any]]:
    """The arguments that take numbers, their numeric defaults, and by position the defaults of those that do not."""
    try:
        listed = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        raise InputError(
            f"The arguments of {name_of(function)} have no names. Wrap it: lambda x, a, b: f(x, a, b)."
        ) from None
    names, hints, settings = [], {}, {}
    for k, argument in enumerate(listed):
        if argument.kind is argument.VAR_POSITIONAL:
            raise InputError(f"{name_of(function)} takes *{argument.name}. Name each parameter: f(x, a, b).")
        if argument.kind is argument.KEYWORD_ONLY and argument.default is argument.empty:
            raise InputError(f"{argument.name} is keyword-only, so it is a constant, and it needs a default.")
        if argument.kind in (argument.KEYWORD_ONLY, argument.VAR_KEYWORD):
            continue
        if isinstance(argument.default, numbers.Real) and not isinstance(argument.default, bool):
            hints[argument.name] = float(argument.default)
        elif argument.default is not argument.empty:
            settings[k] = argument.default
            continue
        names.append(argument.name)
    if not names:
        raise InputError(f"{name_of(function)} takes no arguments.")
    return names, hints, settings


class Called:
    """A function called with its variables first, returning one float64 for each point.

    Where it has no value (it raises an arithmetic error) the answer is NaN, so that the solver steps back.
    """

    def __init__(self, function: Callable[..., Any], variables: Sequence[str]) -> None:
        self.function, self._count = function, len(variables)
        self.names, self.hints, self._settings = arguments_of(function)
        self.parameters = [name for name in self.names if name not in variables]
        self._places = [[*variables, *self.parameters].index(name) for name in self.names]
        self.reason = ""  # why it was not traced
        self.last_error: Exception | None = None
        self._takes_arrays: bool | None = None

    def direct(self, *args: Any) -> Any:
        ordered = [args[place] for place in self._places]
        for k, setting in self._settings.items():
            ordered.insert(k, setting)
        return self.function(*ordered)

    def __call__(self, *args: Any) -> Array:
        points, values = args[: self._count], [np.float64(value) for value in args[self._count :]]
        try:
            answer = np.array(self._answer(points, values))
        except (ArithmeticError, ValueError) as error:
            self.last_error = error
            return np.full(len(points[0]), np.nan)
        if answer.dtype.kind not in "fiub" or answer.shape not in ((), points[0].shape):
            raise InputError(
                f"{name_of(self.function)} must return one real number for each of the {len(points[0])} points, "
                f"not {answer.dtype} of shape {answer.shape}."
            )
        return np.asarray(answer, dtype=np.float64) if answer.ndim else np.full(len(points[0]), float(answer))

    def _answer(self, points: Sequence[Array], values: Sequence[float]) -> Any:
        if self._takes_arrays is not False:
            try:
                answer = self.direct(*[point.copy() for point in points], *values)
            except (TypeError, ValueError) as error:
                if self._takes_arrays or (len(points[0]) == 1 and isinstance(error, ValueError)):
                    raise
                refusal = error
            else:
                self._takes_arrays = self._takes_arrays or (len(points[0]) > 1 or None)
                return answer
        try:
            answer = [self.direct(*point, *values) for point in zip(*points, strict=True)]
        except (TypeError, IndexError, AttributeError):
            if self._takes_arrays is False:
                raise
            raise refusal from None  # it was not written for single numbers either
        self._takes_arrays = False
        return answer


class Trace(NamedTuple):
    root: Node
    parameters: list[str]
    hints: dict[str, float]


def traced(function: Callable[..., Any], variables: Sequence[str], points: Sequence[Array] = ()) -> Trace:
    """The function's graph, in symbols named after its arguments. ``points`` are a few values of each variable."""
    called = Called(function, variables)
    leaves = [symbol(name) for name in (*variables, *called.parameters)]
    try:
        with _silencing, warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            root = node_of(called.direct(*map(Expression, leaves)))
            _check(root, called, variables, points)
    except InputError:
        raise
    except Exception as error:
        called.reason = (
            str(error) if isinstance(error, Untraceable) else f"tracing it raised {type(error).__name__}: {error}"
        )
        root = opaque(called, leaves[: len(variables)], leaves[len(variables) :])
    return Trace(
        root, called.parameters, {name: called.hints[name] for name in called.parameters if name in called.hints}
    )


def _check(root: Node, called: Called, variables: Sequence[str], points: Sequence[Array]) -> None:
    if any(node.op in ("shape", "density") for node in walk([root])):
        return  # it builds an expression, and has no values of its own
    # The data alone could all lie where a peak at the trial parameters is 0.
    ordinary = np.array([0.37, 0.83, 1.29, 2.11, -0.59])
    xs = [np.append(ordinary + k / 7, points[k] if points else ()) for k in range(len(variables))]
    values = [called.hints.get(name) or 0.6 + 0.1 * (k * 0.618 % 1) * 9 for k, name in enumerate(called.parameters)]
    named = dict(zip((*variables, *called.parameters), (*xs, *values), strict=True))
    direct, [recorded] = called(*xs, *values), twin.evaluate([root], (), named)
    close = (direct == recorded) | (abs(direct - recorded) <= 1e-9 * abs(direct)) | ~np.isfinite(direct + recorded)
    if called.last_error or not close.all():
        raise Untraceable("it gives other values on arrays than when it is traced")
