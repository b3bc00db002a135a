"""A fork copies one thread, and every lock as it stands. None that a fit takes may be left held in the child."""

from __future__ import annotations

import importlib._bootstrap
import os
import sys
import threading
import time

from keenfit.engine.runtime import caches, threads
from keenfit.engine.runtime.caches import compiling

_PATIENCE = 2.0  # seconds; the import may itself be waiting for a lock that another hook of the fork has taken


def _imports_of_others() -> list[str]:
    locks = dict(getattr(importlib._bootstrap, "_module_locks", {}))
    return [name for name, lock in locks.items() if getattr(lock(), "owner", None) not in (None, threading.get_ident())]


def _before() -> None:
    """Waits for other threads to end an import, and a compilation, which cannot be cut short."""
    end = time.monotonic() + _PATIENCE
    while _imports_of_others() and time.monotonic() < end:
        time.sleep(0.001)
    compiling.acquire()


def _in_child() -> None:
    compiling.release()
    caches.interning = threading.RLock()
    threads.forget_workers()
    for name in _imports_of_others():  # nobody is left to finish them, so they start again
        del importlib._bootstrap._module_locks[name]  # type: ignore[attr-defined]
        sys.modules.pop(name, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=compiling.release, after_in_child=_in_child)
