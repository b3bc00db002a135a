"""A user's function: its arguments, and calling it on arrays."""

from __future__ import annotations

import contextlib
import inspect
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.models.functions.bindings import Bindings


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

    Where it has no real value (it raises an arithmetic error, or masks the point) the answer is NaN, so that the solver
    steps back.
    """

    def __init__(self, function: Callable[..., Any], variables: Sequence[str]) -> None:
        self.function, self.variables = function, tuple(variables)
        self.names, self.hints, self._settings = arguments_of(function)
        self.parameters = [name for name in self.names if name not in variables]
        self._places = [[*variables, *self.parameters].index(name) for name in self.names]
        self.reason = ""  # why it was not traced
        self.bindings = Bindings()  # of one that is not traced
        self.unit: Any = None  # 1 of the unit that an answer with a unit is converted to
        self.last_error: Exception | None = None
        self._takes_arrays: bool | None = None
        self._takes_meshes: bool | None = None

    def direct(self, *args: Any) -> Any:
        ordered = [args[place] for place in self._places]
        for k, setting in self._settings.items():
            ordered.insert(k, setting)
        return self.function(*ordered)

    def __call__(self, *args: Any) -> Array:
        count = len(self.variables)
        points, values = args[:count], [np.float64(value) for value in args[count:]]
        try:
            answer = self._answer(points, values)
        except (ArithmeticError, ValueError) as error:
            self.last_error = error
            return np.full(len(points[0]), np.nan)
        return self._real(answer, len(points[0]))

    def attempt(self, *args: Any) -> Array | None:
        """For points that the function may not have been written for: None if it fails there in any way."""
        before, self.last_error = self.last_error, None
        try:
            answer = self(*args)
            return None if self.last_error and np.isnan(answer).all() else answer
        except Exception:
            return None
        finally:
            self.last_error = before

    def on_mesh(self, mesh: Sequence[Array], values: Sequence[float]) -> Array:
        """The flat answer for variables in the shape of an image, or flattened if the function needs them so."""
        shape = np.broadcast_shapes(*[axis.shape for axis in mesh])
        size = math.prod(shape)
        if len(shape) > 1 and self._takes_meshes is not False:
            try:
                answer = np.asanyarray(self.direct(*[axis.copy() for axis in mesh], *map(np.float64, values)))
                flat = answer if answer.shape == (size,) else (answer + np.zeros(shape)).reshape(size)
            except Exception as error:
                if self._takes_meshes:
                    if not isinstance(error, ArithmeticError | ValueError):
                        raise
                    self.last_error = error
                    return np.full(size, np.nan)
            else:
                self._takes_meshes = True
                return self._real(flat, size)
        flat = self(*[np.broadcast_to(axis, shape).ravel() for axis in mesh], *values)
        if np.isfinite(flat).any():
            self._takes_meshes = False
        return flat

    def _real(self, returned: Any, count: int) -> Array:
        if self.unit is not None and hasattr(returned, "to"):
            # Its parameters are plain numbers, so the unit of its answer may be of another kind, and then says nothing.
            with contextlib.suppress(TypeError, ValueError):
                returned = returned.to(self.unit.units if hasattr(self.unit, "magnitude") else self.unit.unit)
        answer = np.array(getattr(returned, "magnitude", returned))
        if answer.dtype.kind not in "fiubc" or answer.shape not in ((), (count,)):
            raise InputError(
                f"{name_of(self.function)} must return one real number for each of the {count} points, "
                f"not {answer.dtype} of shape {answer.shape}."
            )
        if answer.dtype.kind == "c":
            if (lost := abs(answer.imag) > 0).any():
                self.last_error = InputError(
                    f"{name_of(self.function)} returns complex numbers. Take the real part or the absolute value."
                )
            answer = np.where(lost, np.nan, answer.real)
        if np.ma.is_masked(returned):
            answer = np.where(returned.mask, np.nan, answer)
        return np.asarray(answer, dtype=np.float64) if answer.ndim else np.full(count, float(answer))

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
