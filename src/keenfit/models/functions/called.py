"""This module reads the arguments of a user's function, and calls it on arrays."""

from __future__ import annotations

import contextlib
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.errors import InputError
from keenfit.models.functions.signatures import is_a_number

if TYPE_CHECKING:
    from keenfit.models.functions.surroundings import Surroundings

_STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def name_of(function: Any) -> str:
    """Return what messages call a function. A partial has the name of the function that it wraps."""
    name = getattr(function, "__name__", None)
    return str(name or getattr(getattr(function, "func", None), "__name__", "the function"))


class Arguments(NamedTuple):
    """These are a function's arguments that take numbers, with their numeric defaults.

    An argument with any other default is a setting, and stays at it. ``settings`` has those defaults by position.
    """

    names: tuple[str, ...]
    hints: Mapping[str, float]
    settings: Mapping[int, Any]
    setting_names: tuple[str, ...] = ()


def _plain_code(function: Any) -> CodeType | None:
    """Return the code of a plain function whose arguments are positional or constants, or else None."""
    if type(function) is not FunctionType or function.__dict__:  # a wrapper's attributes may say what it stands for
        return None
    code = function.__code__
    lacks_a_constant = code.co_kwonlyargcount > len(function.__kwdefaults__ or ())
    return None if lacks_a_constant or code.co_flags & _STARRED else code


def arguments_of(function: Callable[..., Any]) -> Arguments:
    """Return the arguments of a function, or refuse one whose parameters have no names."""
    code = _plain_code(function)
    if code:  # inspect.signature would take longer than all the rest of making the model
        names = code.co_varnames[: code.co_argcount]
        defaults = function.__defaults__ or ()
    else:
        names, defaults = _inspect_arguments(function)
    hints = {}
    settings = {}
    for k, default in enumerate(defaults, len(names) - len(defaults)):
        if is_a_number(default):
            hints[names[k]] = float(default)
        else:
            settings[k] = default
    setting_names = tuple(names[k] for k in settings)
    if settings:
        names = tuple(name for name in names if name not in setting_names)
    if not names:
        raise InputError(f"{name_of(function)} takes no arguments.")
    return Arguments(names, hints, settings, setting_names)


def _unnamed(function: Callable[..., Any], starred: str) -> str:
    name = name_of(function) if name_of(function).isidentifier() else "f"
    return f'{name_of(function)} takes {starred}. Name each parameter: kf.model({name}, "a b c").'


def _inspect_arguments(function: Callable[..., Any]) -> tuple[tuple[str, ...], tuple[Any, ...]]:
    """Return the names of the positional arguments, and the defaults of the last ones."""
    function = function.pyfunc if isinstance(function, np.vectorize) else function
    function = getattr(getattr(function, "_dispatcher", None), "py_func", function)  # of numba.vectorize
    try:
        listed = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        raise InputError(
            f"The arguments of {name_of(function)} have no names. Wrap it: lambda x, a, b: f(x, a, b)."
        ) from None
    for argument in listed:
        if argument.kind is argument.VAR_POSITIONAL:
            raise InputError(_unnamed(function, f"*{argument.name}"))
        if argument.kind is argument.VAR_KEYWORD and len(listed) <= 2:
            raise InputError(_unnamed(function, f"**{argument.name}"))
        if argument.kind is argument.KEYWORD_ONLY and argument.default is argument.empty:
            raise InputError(f"{argument.name} is keyword-only, so it is a constant, and it needs a default.")
    positional = [one for one in listed if one.kind not in (one.KEYWORD_ONLY, one.VAR_KEYWORD)]
    defaults = tuple(one.default for one in positional if one.default is not one.empty)
    return tuple(one.name for one in positional), defaults


@cached(MODELS)
def _arrange(names: tuple[str, ...], variables: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """Return the parameters; and unless the variables come first anyway, where each argument stands when they do."""
    parameters = tuple(name for name in names if name not in variables)
    ordered = variables + parameters
    places = () if ordered == names else tuple(map(ordered.index, names))
    return parameters, places


class Called:
    """This calls a function with its variables first, and returns one float64 for each point.

    Where it has no real value (it raises, masks the point, or gives up after some of the points) the answer is NaN, so
    that the solver steps back.
    """

    reason = ""  # why it was not traced
    surroundings: Surroundings | None = None  # of one that is not traced
    unit: Any = None  # 1 of the unit that an answer with a unit is converted to
    last_error: Exception | None = None
    grid: list[Array] | None = None  # the variables, if its trace may take constants from them
    has_read_grid = False
    _takes_arrays: bool | None = None
    _takes_meshes: bool | None = None

    def __init__(self, function: Callable[..., Any], arguments: Arguments, variables: tuple[str, ...]) -> None:
        self.function = function
        self.variables = variables
        self._settings = arguments.settings
        self.parameters, self._places = _arrange(arguments.names, variables)
        self.hints = {name: value for name, value in arguments.hints.items() if name not in variables}

    def direct(self, *args: Any, function: Callable[..., Any] | None = None) -> Any:
        """Return what the function, or a stand-in for it, gives for the variables and then the parameters."""
        function = self.function if function is None else function
        if not (self._places or self._settings):
            return function(*args)
        ordered = [args[place] for place in self._places or range(len(args))]
        for k, setting in self._settings.items():
            ordered.insert(k, setting)
        return function(*ordered)

    def __call__(self, *args: Any) -> Array:
        count = len(self.variables)
        points = args[:count]
        values = [*map(np.float64, args[count:])]
        try:
            return self._real(self._answer(points, values), len(points[0]))
        except Exception as error:
            self.last_error = error
            return np.full(len(points[0]), np.nan)

    def attempt(self, *args: Any) -> Array | None:
        """Return the values at points that the function may not have been written for, or None if it fails there."""
        before = self.last_error
        self.last_error = None
        try:
            answer = self(*args)
            return None if self.last_error and np.isnan(answer).all() else answer
        finally:
            self.last_error = before

    def on_mesh(self, mesh: Sequence[Array], values: Sequence[float]) -> Array:
        """Return the flat answer for variables in the shape of an image, flattening them if the function needs that."""
        shape = np.broadcast_shapes(*[axis.shape for axis in mesh])
        size = math.prod(shape)
        if len(shape) > 1 and self._takes_meshes is not False:
            try:
                answer = np.asanyarray(self.direct(*[axis.copy() for axis in mesh], *map(np.float64, values)))
                flat = answer if answer.shape == (size,) else (answer + np.zeros(shape)).reshape(size)
            except Exception as error:
                if self._takes_meshes:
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
        """Return what the function has returned as a new array of ``count`` doubles."""
        if type(returned) is np.ndarray and returned.dtype == np.float64 and returned.shape == (count,):
            return returned.copy()  # the function may use its array again
        returned = self._in_unit_of_data(returned)
        answer = self._as_array(returned, count)
        if answer.dtype.kind == "c":
            answer = self._without_complex(answer)
        if np.ma.is_masked(returned):
            answer = np.where(returned.mask, np.nan, answer)
        return np.asarray(answer, dtype=np.float64) if answer.ndim else np.full(count, float(answer))

    def _in_unit_of_data(self, returned: Any) -> Any:
        if self.unit is not None and hasattr(returned, "to"):
            # Its parameters are plain numbers, so the unit of its answer may be of another kind, and then says nothing.
            with contextlib.suppress(TypeError, ValueError):
                return returned.to(self.unit.units if hasattr(self.unit, "magnitude") else self.unit.unit)
        return returned

    def _as_array(self, returned: Any, count: int) -> Array:
        """Return the answer as one number, or one for each point. Refuse anything else."""
        if type(returned) is tuple and len(returned) == 2 and np.ndim(returned[0]) < np.ndim(returned[1]):
            raise InputError(
                f"{name_of(self.function)} returns a pair. Return the density alone, in events per unit x if the fit is"
                " extended: keenfit integrates it."
            )
        answer = np.array(getattr(returned, "magnitude", returned))
        if answer.dtype.kind not in "fiubc" or answer.shape not in ((), (count,)):
            raise InputError(
                f"{name_of(self.function)} must return one real number for each of the {count} points, "
                f"not {answer.dtype} of shape {answer.shape}."
            )
        return answer

    def _without_complex(self, answer: Array) -> Array:
        """Return the real part, with NaN wherever there is an imaginary one."""
        is_complex = abs(answer.imag) > 0
        if is_complex.any():
            self.last_error = InputError(
                f"{name_of(self.function)} returns complex numbers. Take the real part or the absolute value."
            )
        return np.where(is_complex, np.nan, answer.real)

    def _answer(self, points: Sequence[Array], values: Sequence[float]) -> Any:
        """Return what the function gives for the arrays, or for one point at a time if it was written for numbers."""
        if self._takes_arrays is False:
            return self._point_by_point(points, values)
        is_one_point = len(points[0]) == 1
        try:
            answer = self.direct(*[point.copy() for point in points], *values)
        except (TypeError, ValueError) as error:
            if self._takes_arrays or (is_one_point and isinstance(error, ValueError)):
                raise
            return self._after_refusal(error, points, values)
        if not is_one_point:  # an array of one element can pass for a number
            self._takes_arrays = True
        return answer

    def _after_refusal(self, refusal: Exception, points: Sequence[Array], values: Sequence[float]) -> Any:
        """Return the answer for one point at a time. If that fails too, raise the error that names the cause."""
        try:
            answer = self._point_by_point(points, values)
        except (TypeError, IndexError, AttributeError):
            raise refusal from None  # it was not written for single numbers either
        except ValueError as error:
            # These are how Python and NumPy say that they were given an array in the place of a number.
            if isinstance(refusal, TypeError) or "truth value" in str(refusal) or str(refusal) == str(error):
                raise
            raise ValueError(f"{str(refusal).rstrip('.')} (and for one point at a time: {error})") from refusal
        self._takes_arrays = False
        return answer

    def _point_by_point(self, points: Sequence[Array], values: Sequence[float]) -> list[Any]:
        return [self.direct(*point, *values) for point in zip(*points, strict=True)]
