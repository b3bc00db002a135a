"""This module makes it safe to fork while another thread fits.

A fork copies one thread, and every lock as it stands. A lock that another thread held would stay held in the child for
ever. Python has such a lock for each module that is being imported, and keenfit imports many modules on first use.
"""

from __future__ import annotations

# Before a fork, hooks run from the newest to the oldest. Ours must run before that of logging, which takes a lock that
# imports need.
import logging  # noqa: F401
import os
import sys
import threading
import time
from types import FrameType

from keenfit.engine.runtime import caches, threads
from keenfit.engine.runtime.caches import compiling

_PATIENCE = 30.0  # seconds; an import that lasts longer is waiting for the thread that forks
_GLANCE = 0.001  # seconds between two looks at the other threads
_UNDISTURBED = 0.05  # for so many seconds, enough to reach the fork, no other thread takes the interpreter from us
_usual_switch_interval = sys.getswitchinterval()


def _packages_on_stack(frame: FrameType | None) -> list[str]:
    """Return the package of each function that a thread is in, from the innermost outwards."""
    packages = []
    while frame is not None:
        packages.append(str(frame.f_globals.get("__name__")).partition(".")[0])
        frame = frame.f_back
    return packages


def _other_stacks() -> list[list[str]]:
    own = threading.get_ident()
    return [_packages_on_stack(frame) for thread, frame in sys._current_frames().items() if thread != own]


def _imports_for_keenfit(packages: list[str]) -> bool:
    return "importlib" in packages and "keenfit" in packages[packages.index("importlib") :]


def _hold_others_back() -> None:
    """Wait for a compilation to end, and keep the other threads from beginning another, or an import."""
    global _usual_switch_interval
    compiling.acquire()
    _usual_switch_interval = sys.getswitchinterval()
    if threading.active_count() > 1:
        sys.setswitchinterval(_UNDISTURBED)
        time.sleep(_GLANCE)  # a thread that has already asked for its turn takes it now


def _let_others_go() -> None:
    if sys.getswitchinterval() != _usual_switch_interval:
        sys.setswitchinterval(_usual_switch_interval)
    compiling.release()


def _before_fork() -> None:
    """Wait until no other thread compiles or imports for keenfit."""
    deadline = time.monotonic() + _PATIENCE
    _hold_others_back()
    while any(map(_imports_for_keenfit, _other_stacks())) and time.monotonic() < deadline:
        _let_others_go()
        time.sleep(_GLANCE)
        _hold_others_back()


def _after_fork_in_child() -> None:
    _let_others_go()
    caches.interning = threading.RLock()
    threads.forget_workers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_let_others_go, after_in_child=_after_fork_in_child)
