"""A fork copies one thread, and every lock as it stands. None that a fit takes may be left held in the child."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import threading

from keenfit.engine.runtime import caches, threads
from keenfit.engine.runtime.caches import compiling

_LOADED_IN_A_FIT = ("keenfit", "llvmlite", "numpy", "scipy")


def _before() -> None:
    """Waits for other threads to end what cannot be cut short: a compilation, or an import."""
    compiling.acquire()
    known: set[str] = set()
    while new := {name for name in list(sys.modules) if name.partition(".")[0] in _LOADED_IN_A_FIT} - known:
        known |= new
        for name in new:
            with contextlib.suppress(ImportError, ValueError):
                importlib.import_module(name)


def _in_child() -> None:
    compiling.release()
    caches.interning = threading.RLock()
    threads.forget_workers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=compiling.release, after_in_child=_in_child)
