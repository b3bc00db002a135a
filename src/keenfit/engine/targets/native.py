"""This module compiles a subset of Python, for the inner loops that NumPy is too slow for.

The source is always our own, never a user's. A function in the subset also runs as plain Python on NumPy arrays, which
is how it is debugged and tested. It may use:

- the types ``int``, ``float``, ``bool``, ``Floats`` and ``Ints``, where ``a[k:]`` is a view from entry k on;
- ``if``, ``while`` and ``for ... in range``; but ``and``, ``or`` and conditional expressions evaluate both sides;
- module constants, a few functions of ``math``, other functions in the subset, a ``KernelCode`` and a ``Callback``;
- records, which are ``NamedTuple`` classes with fields of these types. A record names arrays and numbers that travel
  together. A function may take one, make one with keywords, and return one; a variable for one is set only once;
- an ``Overlay``, which names consecutive numbers of an array, so that they can be changed by name.

``native(function)(*arguments)`` calls the compiled function with the arguments that the plain one takes.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.jit import MachineCode, address, address_reader, compiling
from keenfit.engine.targets.kinds import Kind, Overlay, fields_of, is_record, signature_of
from keenfit.engine.targets.translator import symbol_of, translated

__all__ = ["Callback", "Floats", "Ints", "KernelCode", "Overlay", "integers", "kernel_at", "native", "packed"]

Floats: TypeAlias = Array  # contiguous float64
Ints: TypeAlias = Array  # contiguous int64
# Compiled code takes these two as the addresses of C functions. NativeCall describes the arguments of a kernel.
KernelCode: TypeAlias = Callable[[int, Floats, Ints, Floats, int, int], int]
Callback: TypeAlias = Callable[[int], int]

_ARRAYS = ("Floats", "Ints")
_C_TYPES: dict[Kind, Any] = {"int": ctypes.c_int64, "float": ctypes.c_double, "bool": ctypes.c_bool}
# Each field of a record takes eight bytes. Whatever is not listed here is an address.
_FORMATS: dict[Kind, str] = {"int": "q", "float": "d", "bool": "?7x"}


def integers(memory: Floats) -> Ints:
    """Return the same memory as integers, so that one scratch array can hold both."""
    return memory.view("i8")


def kernel_at(place: int) -> KernelCode:
    """Return the kernel whose machine code is at this address, so that an array of integers can list kernels."""
    code = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 4, ctypes.c_int64, ctypes.c_int64)(place)

    def kernel(table: int, theta: Floats, rows: Ints, out: Floats, first: int, last: int) -> int:
        return int(code(table, address(theta), address(rows), address(out), first, last))

    return kernel


class NativeFunction:
    """A function of the subset as machine code. It returns an integer.

    Calling it converts arrays and records. ``call`` takes their addresses instead, which is a microsecond quicker.
    """

    def __init__(self, function: Callable[..., int], hasty: bool) -> None:
        self._kinds = list(signature_of(function).arguments.values())
        types = [_C_TYPES.get(kind, ctypes.c_void_p) for kind in self._kinds]
        level = 0 if hasty else 2
        # Hasty code is quickest with its variables left on the stack, since it would only spill them there again.
        code = MachineCode(translated(function), symbol_of(function), types, has_variables=not hasty, level=level)
        self.call = code.call
        self.address = code.address

    def __call__(self, *arguments: Any) -> int:
        converted = [_for_c(kind, value) for kind, value in zip(self._kinds, arguments, strict=True)]
        return int(self.call(*converted))


@cache
def native(function: Callable[..., int], hasty: bool = False) -> NativeFunction:
    """Return the function as machine code.

    If ``hasty``, it compiles in a quarter of the time and runs more slowly, with the same results to the last bit.
    """
    with compiling:  # Python's own parser is not safe in threads either
        return _compiled_once(function, hasty)


@cache
def _compiled_once(function: Callable[..., int], hasty: bool) -> NativeFunction:
    """Return the machine code. This second cache serves a thread that has waited while another one compiled."""
    return NativeFunction(function, hasty)


def _for_c(kind: Kind, value: Any) -> Any:
    """Return an argument as the machine code takes it."""
    if kind in _ARRAYS:
        return address(value)
    if is_record(kind):
        return packed(value)
    return value


def packed(record: tuple[Any, ...]) -> bytes:
    """Return a record as machine code takes it. The bytes hold addresses, so keep the record while they are used."""
    layout, converted = _layout_of(type(record))
    fields = list(record)
    for place, convert in converted:
        fields[place] = convert(fields[place])
    return layout.pack(*fields)


@cache
def _layout_of(record: type) -> tuple[struct.Struct, list[tuple[int, Callable[[Any], Any]]]]:
    """Return how the fields of a record are packed, and the place and conversion of each that is no number."""
    formats = []
    converted: list[tuple[int, Callable[[Any], Any]]] = []
    for place, kind in enumerate(fields_of(record).values()):
        if is_record(kind):
            formats.append(f"{_layout_of(kind)[0].size}s")
            converted.append((place, packed))
        else:
            formats.append(_FORMATS.get(kind, "Q"))
        if kind in _ARRAYS:
            converted.append((place, address_reader()))
    return struct.Struct("=" + "".join(formats)), converted
