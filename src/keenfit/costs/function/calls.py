"""This module works out how a user's cost function takes its parameters."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any, NamedTuple

from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, listed
from keenfit.models.functions.called import name_of

_IN_ORDER = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD


class Call(NamedTuple):
    """This is a function with the way in which it takes the parameters that ``names`` lists.

    It takes the first ``positional`` of them in order, and the rest by name. If that is None, it takes one array.
    """

    function: Callable[..., Any]
    names: tuple[str, ...]
    positional: int | None

    def at(self, theta: Array) -> Any:
        if self.positional is None:
            return self.function(theta.copy())
        named = zip(self.names[self.positional :], theta[self.positional :], strict=True)
        return self.function(*theta[: self.positional], **dict(named))


def _arguments(function: Callable[..., Any]) -> list[Parameter]:
    """Return the arguments of a function. One that does not tell, as some in C, is taken to accept anything."""
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:
        return [Parameter("args", Parameter.VAR_POSITIONAL), Parameter("named", Parameter.VAR_KEYWORD)]


def _hands_on_in_order(function: Callable[..., Any]) -> bool:
    """Return whether the function is a wrapper that shows the names of another, but takes no keywords itself."""
    if not hasattr(function, "__wrapped__") or not inspect.isfunction(function):
        return False
    kinds = {one.kind for one in inspect.signature(function, follow_wrapped=False).parameters.values()}
    return kinds == {Parameter.VAR_POSITIONAL}


def call_in_order(function: Callable[..., Any], names: tuple[str, ...]) -> Call:
    """Return the call for a start that is a sequence: with one array, unless the function takes separate numbers."""
    arguments = _arguments(function)
    in_order = [one for one in arguments if one.kind in _IN_ORDER]
    needed = [one.name for one in in_order if one.default is one.empty]
    kinds = {one.kind for one in arguments}
    is_starred = Parameter.VAR_POSITIONAL in kinds
    # A function of *args and **kwargs is mostly a wrapper, which says nothing of the one inside it.
    takes_numbers = len(needed) > 1 or (is_starred and not in_order and Parameter.VAR_KEYWORD not in kinds)
    if takes_numbers and (len(names) < len(needed) or (len(names) > len(in_order) and not is_starred)):
        raise InputError(
            f"{name_of(function)} takes {listed(needed)}, but start has {len(names)} values. Give start as a mapping"
            " from each name to its value."
        )
    return Call(function, names, len(names) if takes_numbers else None)


def call_by_names(function: Callable[..., Any], started: list[str], fixed: list[str]) -> Call:
    """Return the call for a start that is a mapping, from the names in ``start`` and in ``fixed``.

    A name that is no argument of the function goes to its ``**kwargs``, or else to its ``*args``.
    """
    arguments = _arguments(function)
    kinds = {one.kind for one in arguments}
    named = [one for one in arguments if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)]
    given = list(dict.fromkeys([*started, *fixed]))
    _refuse_missing(function, named, given)
    matched = [one.name for one in named if one.name in given]
    unmatched = [name for name in given if name not in matched]

    places = [one.name for one in named if one.kind in _IN_ORDER]
    if unmatched and Parameter.VAR_POSITIONAL in kinds and Parameter.VAR_KEYWORD not in kinds:
        in_order = places + unmatched
    elif _hands_on_in_order(function):
        in_order = places[: len(matched)]
    else:
        in_order = [one.name for one in named if one.kind is one.POSITIONAL_ONLY and one.name in given]

    # No argument can be left out before one that is passed in order, and only the start says what the order is.
    unplaced = [name for name in places[: len(in_order)] if name not in given]
    unplaced += [name for name in unmatched if name in in_order and name not in started]
    if unplaced:
        raise InputError(f"{name_of(function)} takes its arguments in order, so start must name {unplaced[0]} too.")
    by_name = matched + unmatched if Parameter.VAR_KEYWORD in kinds else matched
    return Call(function, tuple(dict.fromkeys(in_order + by_name)), len(in_order))


def _refuse_missing(function: Callable[..., Any], named: list[Parameter], given: list[str]) -> None:
    """Raise an error if an argument of the function has no default and is not among the ``given`` names."""
    missing = [one.name for one in named if one.default is one.empty and one.name not in given]
    if missing:
        raise InputError(
            f"start has no value for {missing[0]}, an argument of {name_of(function)}. It names: {', '.join(given)}."
        )
