"""The pool of threads. Compiled code releases the GIL, so they run side by side."""

from __future__ import annotations

import math
import os
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, TypeVar

from keenfit.errors import InputError

T = TypeVar("T")
_GLANCE = 0.05  # seconds; on Windows, Ctrl-C does not end a wait
_local = threading.local()
_jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
_workers: list[threading.Thread] = []


def forget_workers() -> None:
    global _jobs
    _jobs = queue.SimpleQueue()
    _workers.clear()


def thread_count() -> int:
    if getattr(_local, "alone", False):
        return 1
    if setting := os.environ.get("KEENFIT_THREADS", "").strip():
        if not setting.isdecimal() or int(setting) < 1:
            raise InputError(f"KEENFIT_THREADS is {setting!r}; it must be a whole number from 1 up.")
        return int(setting)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(math.ceil(min(cores, cpu_quota())), 1)


@cache
def cpu_quota(groups: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> float:
    """The cores' worth of time that a container or a batch job is given. More threads would only wait for it."""

    def words(*parts: str) -> list[str]:
        try:
            with open(os.path.join(*parts)) as file:
                return file.read().split()
        except OSError:
            return []

    quotas = [math.inf]
    for own in {"/", *(line.partition(":/")[2] for line in words(membership))}:
        steps = own.strip("/").split("/")
        for inner in (steps[:depth] for depth in range(len(steps) + 1)):  # each group above it limits it too
            first = [
                word for name in ("quota", "period") for word in words(groups, "cpu", *inner, f"cpu.cfs_{name}_us")
            ]
            for pair in (first, words(groups, *inner, "cpu.max")):
                quotas += [int(pair[0]) / int(pair[1])] if len(pair) == 2 and pair[0].isdecimal() else []
    return min(quotas)


@contextmanager
def single_threaded() -> Iterator[None]:
    """For work that already has a core to itself, in this pool or in someone else's."""
    before, _local.alone = getattr(_local, "alone", False), True
    try:
        yield
    finally:
        _local.alone = before


def _serve() -> None:
    while True:
        _jobs.get()()


def _unless_stopped(item: T) -> T:
    """Work inside an item ends too, once another item has failed or was interrupted."""
    if getattr(_local, "errors", ()):
        raise InterruptedError
    return item


def watch(call: Callable[[], T], stop: Callable[[], None]) -> T:
    """Native code sees no Ctrl-C. So a long call runs in another thread, and this one waits, ready to ``stop`` it."""
    from concurrent.futures import ThreadPoolExecutor, wait

    with ThreadPoolExecutor(1, "keenfit") as aside:
        try:
            running = aside.submit(call)
            while not wait([_unless_stopped(running)], _GLANCE).done:
                pass
        finally:
            stop()
    return running.result()


def _wait_for(busy: Sequence[threading.RLock]) -> None:
    """Takes each lock for good, which turns away a helper that has not begun. It can be repeated."""
    for lock in busy:
        while not lock.acquire(timeout=_GLANCE):
            pass


def in_parallel(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """``map`` on all cores. The caller works too, and an error or Ctrl-C stops every thread after its current item."""
    helpers = min(thread_count(), len(items)) - 1 if len(items) > 1 else 0
    if not helpers:
        return [function(_unless_stopped(item)) for item in items]
    results: list[Any] = [None] * len(items)
    errors: list[BaseException] = []
    waiting = iter(range(len(items)))
    busy = [threading.RLock() for _ in range(helpers)]

    def work() -> None:
        with single_threaded():
            _local.errors = errors
            try:
                for index in waiting:
                    if not errors:
                        results[index] = function(items[index])
            except BaseException as error:
                errors.append(error)
            finally:
                _local.errors = ()

    def help_unless_late(lock: threading.RLock) -> None:
        if lock.acquire(blocking=False):
            work()
            lock.release()

    while len(_workers) < helpers:
        _workers.append(threading.Thread(target=_serve, name="keenfit", daemon=True))
        _workers[-1].start()
    try:
        for lock in busy:
            _jobs.put(partial(help_unless_late, lock))
        work()
        _wait_for(busy)
    except BaseException as error:
        errors.insert(0, error)
        _wait_for(busy)  # they write into arrays that go when this call does
    if errors:
        raise errors[0]
    return results
