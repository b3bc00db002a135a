"""The connection to a Dask scheduler."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from keenfit.errors import InputError, optional_module

_SECONDS_TO_ANSWER = 10


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """Yield a client of this scheduler, which Dask uses for as long as it is open; or None, without an address."""
    if address is None:
        yield None
        return
    distributed = optional_module("distributed", "--scheduler", "keenfit[dask]")
    try:
        client = distributed.Client(address, timeout=_SECONDS_TO_ANSWER)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from None
    with client:
        yield client
