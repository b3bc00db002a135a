"""A callback lets machine code call a Python function, without losing an exception or a Ctrl-C on the way."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager

FAILED = -1  # what machine code is told from the first exception on
_OF_ONE_INTEGER = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


@contextmanager
def callback(function: Callable[[int], int]) -> Iterator[int]:
    """Yield the address of a C function that calls this one. Whatever it has raised is raised on leaving."""
    errors: list[BaseException] = []
    server = _serve(function, errors)
    next(server)
    code = _OF_ONE_INTEGER(server.send)
    yield ctypes.cast(code, ctypes.c_void_p).value or 0
    if errors:
        raise errors[0]


def _serve(function: Callable[[int], int], errors: list[BaseException]) -> Generator[int, int, None]:
    """Answer each request that is sent.

    This is a generator because it waits inside ``try``. A function would meet a pending Ctrl-C before its first
    statement, where ctypes prints the exception and drops it.
    """
    answer = 0
    try:
        while True:
            request = yield answer
            answer = function(request)
    except GeneratorExit:
        raise
    except BaseException as error:
        errors.append(error)
    while True:
        yield FAILED
