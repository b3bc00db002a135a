"""This module keeps linear algebra on one thread.

NumPy and SciPy each bring a pool of threads, which spin against each other and against ours. On small matrices a fit
then takes up to ten times as long.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from keenfit.engine.runtime.caches import compiling

_users = 0  # the threads that are inside ``serial_algebra``
_limiter: Any = None  # it knows the numbers of threads to go back to


@cache
def _pools(with_scipy: bool) -> Any:
    if with_scipy:
        import scipy.linalg  # noqa: F401  (its library must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_algebra(with_scipy: bool = True) -> Iterator[None]:
    """Limit BLAS to one thread. The setting is the whole process's, so the last thread to leave restores it."""
    global _users, _limiter
    pools = _pools(with_scipy)
    with compiling:  # a fork waits for this lock
        _users += 1
        if _users == 1:
            _limiter = pools.limit(limits=1)
    try:
        yield
    finally:
        with compiling:
            _users -= 1
            if not _users:
                _limiter.restore_original_limits()
