"""These adapters serve functions whose arguments are not simply their variables and then their parameters."""

from __future__ import annotations

import inspect
import keyword
import numbers
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from inspect import Parameter
from typing import Any, NamedTuple

from keenfit.errors import InputError


@dataclass(frozen=True, eq=False)
class Adapter:
    """An adapter takes its ``arguments``, and hands them on to ``func``.

    The first ``packed`` go as one tuple, and those in ``by_name`` as keywords.
    """

    func: Callable[..., Any]
    arguments: tuple[Parameter, ...]
    packed: int = 0
    by_name: tuple[str, ...] = ()

    @property
    def __name__(self) -> str:
        return str(getattr(self.func, "__name__", "the function"))

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.Signature(self.arguments)

    def around(self, function: Callable[..., Any]) -> Adapter:
        """Return the same adapter for another function."""
        return replace(self, func=function)

    def __call__(self, *args: Any, **named: Any) -> Any:
        if named:
            args = self.__signature__.bind(*args, **named).args
        count = len(self.arguments) - len(self.by_name)
        first = (tuple(args[: self.packed]),) if self.packed else ()
        return self.func(*first, *args[self.packed : count], **dict(zip(self.by_name, args[count:], strict=True)))


@dataclass(frozen=True, eq=False)
class ForeignModel(Adapter):
    """This is a model of another library. It says which arguments are ``inputs``, and limits or fixes some others."""

    inputs: tuple[str, ...] = ()
    limits: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    fixed: Mapping[str, float] = field(default_factory=dict)

    def with_arguments(self, arguments: tuple[Parameter, ...]) -> ForeignModel:
        """Return the same model with other names for its arguments."""
        new_name = {old.name: new.name for old, new in zip(self.arguments, arguments, strict=True)}
        return ForeignModel(
            self,
            arguments,
            inputs=tuple(new_name[name] for name in self.inputs),
            limits={new_name[name]: ends for name, ends in self.limits.items()},
            fixed={new_name[name]: value for name, value in self.fixed.items()},
        )


def is_astropy_model(source: Any) -> bool:
    """Return whether the source is one of astropy's models, without importing astropy."""
    modeling = sys.modules.get("astropy.modeling")
    return modeling is not None and isinstance(source, modeling.Model)


class DataUnits(NamedTuple):
    """These are the unit of each variable, by its name, and that of the measured values. None means plain numbers."""

    of_variable: Callable[[str], Any] = lambda name: None
    measured: Any = None


_PLAIN_NUMBERS = DataUnits()


def as_function(source: Any, units: DataUnits = _PLAIN_NUMBERS) -> Any:
    """Return the function that a model of another library stands for, or else the source itself."""
    if not is_astropy_model(source):
        return source
    from keenfit.models.functions.astropy_models import function_of

    return function_of(source, units)


def _plain(name: str, default: Any = Parameter.empty) -> Parameter:
    return Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default)


def positional(function: Any) -> tuple[list[Parameter], set[Any]]:
    """Return the positional arguments of a function, and the kinds of all its arguments."""
    try:
        listed = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return [_plain("x")], {Parameter.VAR_POSITIONAL}
    arguments = [_plain(one.name, one.default) for one in listed if one.kind <= one.POSITIONAL_OR_KEYWORD]
    return arguments, {one.kind for one in listed}


def model(function: Callable[..., Any], names: str | Sequence[str]) -> Callable[..., Any]:
    """Return the function with these names for its parameters.

    They name the ``p`` of ``f(x, *p)`` or ``f(x, **p)``. Of any other function they rename the last arguments.

    Examples
    --------
    >>> line = model(lambda x, *p: p[0] + p[1] * x, "intercept slope")
    >>> line(2, intercept=1, slope=3)
    7
    """
    if not callable(function):
        raise InputError(f"model takes a function, not {type(function).__name__}. A formula names its own parameters.")
    listed = _checked_names(names)
    function = as_function(function)
    own, kinds = positional(function)
    by_name = Parameter.VAR_KEYWORD in kinds and Parameter.VAR_POSITIONAL not in kinds
    if Parameter.VAR_POSITIONAL in kinds or by_name:
        variables = [one.name for one in own] or ["x"]
        arguments = tuple(map(_plain, variables + listed))
    else:
        arguments = _renamed(own, listed)
    everything = [one.name for one in arguments]
    twice = [name for name in everything if everything.count(name) > 1]
    if twice:
        raise InputError(f"{twice[0]} would name two arguments of the function.")
    if isinstance(function, ForeignModel):
        return function.with_arguments(arguments)
    return Adapter(function, arguments, by_name=tuple(listed) if by_name else ())


def _checked_names(names: str | Sequence[str]) -> list[str]:
    listed = names.replace(",", " ").split() if isinstance(names, str) else list(names)
    are_names = all(isinstance(one, str) and one.isidentifier() and not keyword.iskeyword(one) for one in listed)
    if not listed or not are_names:
        raise InputError(f"model needs names separated by spaces, none of them a word of Python's; not {names!r}.")
    return listed


def _renamed(arguments: list[Parameter], names: list[str]) -> tuple[Parameter, ...]:
    """Return the arguments with these names for the last ones, which are then parameters whatever their defaults."""
    kept = len(arguments) - len(names)
    if kept < 1:
        after = max(len(arguments) - 1, 0)
        raise InputError(f"There are {len(names)} names, but the function has {after} arguments after its variable.")
    defaults = [one.default for one in arguments[kept:]]
    if any(default is not Parameter.empty and not is_a_number(default) for default in defaults):
        # No argument without a default may follow one that has a default.
        return (*(_plain(one.name) for one in arguments[:kept]), *map(_plain, names))
    return (*arguments[:kept], *map(_plain, names, defaults))


def is_a_number(default: Any) -> bool:
    """Return whether an argument with this default is a parameter, and not a setting such as None or True."""
    return type(default) is float or (isinstance(default, numbers.Real) and not isinstance(default, bool))


def taking_keywords(function: Callable[..., Any], names: tuple[str, ...]) -> Adapter:
    """Return a function of values in this order, which hands them on by these names."""
    return Adapter(function, tuple(_plain(f"value_{k}") for k in range(len(names))), by_name=names)


def taking_a_tuple(function: Any, count: int) -> tuple[Callable[..., Any], list[str]]:
    """Return f(xy, ...) as a function of the ``count`` variables in its first argument, and their names."""
    if is_astropy_model(function):  # it takes each variable by itself already
        if len(function.inputs) != count:
            raise InputError(f"The model has {len(function.inputs)} variables, but the tuple has {count}.")
        return function, list(function.inputs)
    first, *rest = positional(function)[0] or [_plain("x")]
    names = _names_of_variables(first.name, count, taken={one.name for one in rest})
    return Adapter(function, (*map(_plain, names), *rest), packed=count), names


def _names_of_variables(tuple_name: str, count: int, taken: set[str]) -> list[str]:
    """Return the letters of the tuple's name, as for ``xy``; or else x, y and z; or else that name with numbers."""

    def will_do(names: list[str]) -> bool:
        return len(set(names) - taken) == len(names) == count and all(map(str.isidentifier, names))

    choices = [list(tuple_name), list("xyz"[:count]), [f"{tuple_name}_{k}" for k in range(count)]]
    return next(filter(will_do, choices))
