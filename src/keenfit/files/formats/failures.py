"""What a library raises about a damaged file becomes one kind of message here."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from keenfit.errors import InputError


@contextlib.contextmanager
def reading_as(kind: str, source: str, faults: tuple[type[Exception], ...] = (Exception,)) -> Iterator[None]:
    """Report these faults as damage to a file of this kind. Most libraries have no base class for theirs."""
    try:
        yield
    except InputError:
        raise
    except faults as error:
        raise damaged(kind, source, error) from error


def damaged(kind: str, source: str, cause: object) -> InputError:
    return InputError(f"{source} cannot be read as {kind}, and may be damaged or cut short: {cause}")
