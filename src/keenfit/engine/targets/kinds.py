"""These are the kinds of value in the compiled subset of Python, as the annotations of its functions state them."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple, TypeAlias, TypeGuard

from keenfit.engine.ir.graph import Array

Kind: TypeAlias = str | type  # the name of a plain kind, or the class of a record or an overlay

_PLAIN_KINDS = ("int", "float", "bool", "Floats", "Ints", "KernelCode", "Callback", "None")


class Overlay:
    """An overlay names consecutive numbers of an array. A subclass lists them as annotations, all of them ``float``.

    Outside compiled code the array may have leading axes, and each name then gives a view along those.
    """

    def __init__(self, memory: Array) -> None:
        self._memory = memory

    def __init_subclass__(cls) -> None:
        for place, name in enumerate(cls.__annotations__):
            setattr(cls, name, _number_at(place))

    @classmethod
    def count(cls) -> int:
        """Return how many numbers the overlay names."""
        return len(cls.__annotations__)

    @classmethod
    def place(cls, name: str) -> int:
        """Return where one of its numbers lies in the array."""
        return list(cls.__annotations__).index(name)


def _number_at(place: int) -> property:
    """Return the property that reads and writes one number of an overlay."""

    def read(overlay: Overlay) -> Any:
        return overlay._memory.T[place]

    def write(overlay: Overlay, value: Any) -> None:
        overlay._memory.T[place] = value

    return property(read, write)


def is_record(kind: Kind) -> TypeGuard[type]:
    return isinstance(kind, type) and issubclass(kind, tuple)


def is_overlay(kind: Kind) -> TypeGuard[type]:
    return isinstance(kind, type) and issubclass(kind, Overlay)


def _kinds_in(annotated: Any) -> dict[str, Kind]:
    """Return the kind that each annotation of a function or a class names."""
    namespace = vars(sys.modules[annotated.__module__])
    kinds: dict[str, Kind] = {}
    for name, annotation in annotated.__annotations__.items():
        text = getattr(annotation, "__forward_arg__", annotation)  # a NamedTuple wraps the text
        kinds[name] = text if text in _PLAIN_KINDS else namespace[text]
    return kinds


class Signature(NamedTuple):
    arguments: Mapping[str, Kind]
    result: Kind


def signature_of(function: Any) -> Signature:
    """Return the kinds of a function's arguments and of its result."""
    arguments = _kinds_in(function)
    result = arguments.pop("return")
    return Signature(arguments, result)


@cache
def fields_of(record: type) -> Mapping[str, Kind]:
    """Return the kind of each field of a record or an overlay, in their order."""
    return _kinds_in(record)


def words_of(kind: Kind) -> int:
    """Return how many words of eight bytes a value takes. A record inside another lies there whole."""
    return sum(map(words_of, fields_of(kind).values())) if is_record(kind) else 1


def offset_of(record: type, field: str) -> int:
    """Return the word at which a field of a record or an overlay begins."""
    fields = fields_of(record)
    earlier = list(fields.values())[: list(fields).index(field)]
    return sum(map(words_of, earlier))
