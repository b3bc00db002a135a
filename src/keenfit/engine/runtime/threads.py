"""This is the pool of threads. Compiled code releases the GIL, so they run side by side."""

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
    """Start with an empty pool, as a forked child must: it has none of its parent's threads."""
    global _jobs
    _jobs = queue.SimpleQueue()
    _workers.clear()


def thread_count() -> int:
    """Return how many threads may share work that the present thread hands out."""
    if getattr(_local, "alone", False):
        return 1
    setting = os.environ.get("KEENFIT_THREADS", "").strip()
    if setting:
        if not setting.isdecimal() or int(setting) < 1:
            raise InputError(f"KEENFIT_THREADS is {setting!r}; it must be a whole number from 1 up.")
        return int(setting)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(math.ceil(min(cores, cpu_quota())), 1)


@cache
def cpu_quota(groups: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> float:
    """Return the cores' worth of time that a container or a batch job is given. More threads would only wait."""
    quotas = [math.inf]
    own_groups = {line.partition(":/")[2] for line in _words_in(membership)}
    for group in own_groups | {"/"}:
        steps = group.strip("/").split("/")
        for depth in range(len(steps) + 1):  # each group above it limits it too
            quotas += _quotas_of_group(groups, steps[:depth])
    return min(quotas)


def _quotas_of_group(groups: str, steps: list[str]) -> list[float]:
    """Return the quotas that Linux has set for one control group, in either version of its files."""
    folder = os.path.join(groups, "cpu", *steps)
    first_version = _words_in(folder, "cpu.cfs_quota_us") + _words_in(folder, "cpu.cfs_period_us")
    second_version = _words_in(groups, *steps, "cpu.max")
    pairs = [words for words in (first_version, second_version) if len(words) == 2]
    return [int(quota) / int(period) for quota, period in pairs if quota.isdecimal()]


def _words_in(*path: str) -> list[str]:
    try:
        with open(os.path.join(*path)) as file:
            return file.read().split()
    except OSError:
        return []


@contextmanager
def single_threaded() -> Iterator[None]:
    """Keep work on this thread, because it already has a core to itself, in this pool or in someone else's."""
    before = getattr(_local, "alone", False)
    _local.alone = True
    try:
        yield
    finally:
        _local.alone = before


def _serve() -> None:
    while True:
        _jobs.get()()


def _unless_stopped(item: T) -> T:
    """Return the item; but raise if the work that this thread is part of has failed or was interrupted."""
    if getattr(_local, "errors", ()):
        raise InterruptedError
    return item


def watch(call: Callable[[], T], stop: Callable[[], None]) -> T:
    """Run a long native call, which sees no Ctrl-C, in another thread. This one waits, ready to ``stop`` it."""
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
    """Take each lock for good, which turns away a helper that has not begun. This can be repeated."""
    for lock in busy:
        while not lock.acquire(timeout=_GLANCE):
            pass


def in_parallel(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """Return ``map(function, items)`` as a list, worked out on all cores.

    The caller works too. An error or Ctrl-C stops every thread after its current item.
    """
    helpers = min(thread_count(), len(items)) - 1 if len(items) > 1 else 0
    if not helpers:
        return [function(_unless_stopped(item)) for item in items]
    while len(_workers) < helpers:
        _workers.append(threading.Thread(target=_serve, name="keenfit", daemon=True))
        _workers[-1].start()
    return _SharedWork(function, items).run(helpers)


class _SharedWork:
    """Several threads take the items of this work one by one."""

    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any]) -> None:
        self._function = function
        self._items = items
        self._waiting = iter(range(len(items)))
        self._results: list[Any] = [None] * len(items)
        self._errors: list[BaseException] = []

    def run(self, helpers: int) -> list[Any]:
        busy = [threading.RLock() for _ in range(helpers)]  # a helper holds its lock while it works
        try:
            for lock in busy:
                _jobs.put(partial(self._help_unless_late, lock))
            self._work()
            _wait_for(busy)
        except BaseException as error:
            self._errors.insert(0, error)
            _wait_for(busy)  # they write into arrays that go when this call does
        if self._errors:
            raise self._errors[0]
        return self._results

    def _help_unless_late(self, lock: threading.RLock) -> None:
        if lock.acquire(blocking=False):
            self._work()
            lock.release()

    def _work(self) -> None:
        with single_threaded():
            _local.errors = self._errors
            try:
                for index in self._waiting:
                    if not self._errors:
                        self._results[index] = self._function(self._items[index])
            except BaseException as error:
                self._errors.append(error)
            finally:
                _local.errors = ()
