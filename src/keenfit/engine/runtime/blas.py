"""Linear algebra on one thread. NumPy and SciPy each bring a pool of threads, which spin against each other and against
ours: on small matrices a fit then takes up to ten times as long."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from keenfit.engine.runtime.caches import compiling

_users, _limit = 0, list[Any]()


@cache
def _pools(with_scipy: bool) -> Any:
    if with_scipy:
        import scipy.linalg  # noqa: F401  (its library must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_algebra(with_scipy: bool = True) -> Iterator[None]:
    """The setting is the whole process's, so the last thread to leave restores it."""
    global _users
    pools = _pools(with_scipy)
    with compiling:  # a fork waits for this lock
        _users += 1
        if _users == 1:
            _limit.append(pools.limit(limits=1))
    try:
        yield
    finally:
        with compiling:
            _users -= 1
            if not _users:
                _limit.pop().restore_original_limits()
