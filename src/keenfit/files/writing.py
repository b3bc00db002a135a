"""A file is written here so that it is either complete or as it was."""

from __future__ import annotations

import csv
import errno
import io
import os
import secrets
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keenfit.errors import InputError


def write_atomically(path: str | os.PathLike[str], contents: bytes) -> None:
    """Write a file whole or not at all. A link is followed, and a file that is replaced keeps its permissions."""
    given = Path(path).expanduser()
    try:
        if given.exists() and not given.is_file():  # a pipe or a device must not be replaced
            given.write_bytes(contents)
        else:
            _replace(Path(os.path.realpath(given)), contents)
    except (OSError, ValueError) as error:
        raise unwritable(os.fspath(path), error) from error


def write_table(path: str | os.PathLike[str], header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Write a table as CSV."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_csv_cell, row) for row in (header, *rows))
    write_atomically(path, text.getvalue().encode(errors="replace"))


def unwritable(name: str, error: Exception) -> InputError:
    """Return the one line that says why an output failed."""
    is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
    step = " Free some space, or write it elsewhere." if is_full else ""
    return InputError(f"{name} cannot be written: {cause_of(error)}.{step}")


def cause_of(error: Exception) -> str:
    """Return why a file could not be read or written, without the system's error number and the path."""
    return str(getattr(error, "strerror", None) or error)


def _csv_cell(value: Any) -> Any:
    """Return a value with NaN as an empty cell, and with an apostrophe before text that a spreadsheet would run."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    is_nan = value != value
    return "" if is_nan else value


def _replace(target: Path, contents: bytes) -> None:
    """Write a draft beside a file, and rename it to the file once it is on the disk."""
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    draft = target.with_name(f".keenfit-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
