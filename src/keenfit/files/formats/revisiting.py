"""Some files are loaded a column at a time. Their directory is parsed once, and they are not held open between."""

from __future__ import annotations

import contextlib
import io
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from keenfit.errors import InputError

Opener = Callable[[], BinaryIO]
"""A function that opens one file anew at each call."""


class Revisited:
    """A library's reader of one file, which `make_reader` makes from a stream at the first visit.

    A new reader for each column would parse the directory of all columns each time.
    """

    def __init__(self, reopen: Opener, source: str, make_reader: Callable[[Any], Any]) -> None:
        self.source = source
        self.size = 0  # in bytes, from the first visit on
        self._reopen = reopen
        self._make_reader = make_reader
        self._stream = _Forwarding()
        self._reader: Any = None
        self._lock = threading.RLock()

    @contextlib.contextmanager
    def visit(self) -> Iterator[Any]:
        """Open the file, and give its reader."""
        with self._lock, self._reopen() as file:
            size = file.seek(0, os.SEEK_END)
            if self.size not in (0, size):
                raise InputError(f"{self.source} has changed since it was opened. Read it again.")
            self.size = size
            file.seek(0)
            self._stream.file = file
            if self._reader is None:
                self._reader = self._make_reader(self._stream)
            yield self._reader


class _Forwarding(io.RawIOBase):
    """A stream that reads from whichever `file` is open at present."""

    file: BinaryIO

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return self.file.read(size)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self.file.seek(offset, whence)

    def tell(self) -> int:
        return self.file.tell()
