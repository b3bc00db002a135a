"""Writing a file so that it is either complete or as it was."""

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
    """A link is followed, and a file that is replaced keeps its permissions."""
    given = Path(path).expanduser()
    try:
        if given.exists() and not given.is_file():  # a pipe or a device must not be replaced
            given.write_bytes(contents)
        else:
            _replace(Path(os.path.realpath(given)), contents)
    except (OSError, ValueError) as error:
        raise unwritable(os.fspath(path), error) from error


def write_table(path: str | os.PathLike[str], header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """As CSV. A number that is not known is an empty cell, and text that a spreadsheet would run gets an apostrophe."""

    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + value
        return "" if value != value else value

    text = io.StringIO()
    csv.writer(text).writerows(map(cell, row) for row in (header, *rows))
    write_atomically(path, text.getvalue().encode(errors="replace"))


def unwritable(name: str, error: Exception) -> InputError:
    """The one line that says why an output failed."""
    full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
    step = " Free some space, or write it elsewhere." if full else ""
    return InputError(f"{name} cannot be written: {getattr(error, 'strerror', None) or error}.{step}")


def _replace(target: Path, contents: bytes) -> None:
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
