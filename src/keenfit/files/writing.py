"""Writing a file so that it is either complete or as it was."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
from pathlib import Path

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
