"""Standard output and standard error, either of which may be full or closed."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import TextIO

from keenfit.errors import InputError
from keenfit.files.writing import unwritable
from keenfit.report.text import for_terminal


def print_out(text: str) -> None:
    """Write to standard output and flush it, so that a failure shows here and not as the interpreter exits."""
    if sys.stdout is None:
        raise InputError("Standard output cannot be written: it is closed.")
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except OSError as error:
        discard(sys.stdout)
        raise unwritable("Standard output", error) from error


def complain(message: str) -> None:
    """Write a message to standard error, if that can be done."""
    if sys.stderr is None:
        return
    try:
        print("keenfit:", "\n".join(map(for_terminal, message.split("\n"))), file=sys.stderr, flush=True)
    except OSError:
        discard(sys.stderr)


def discard(stream: TextIO) -> None:
    """Send a stream nowhere. What is left in its buffer would fail again at exit, and change the exit status."""
    with contextlib.suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
