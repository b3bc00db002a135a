"""A progress bar for a job that drags on, in a terminal or a notebook."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_PATIENCE = 1.5  # seconds
_one_at_a_time = threading.Lock()  # a job within a job shows no bar of its own


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    began, lock, done, bars = time.monotonic(), threading.Lock(), 0, list[_Bar]()
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    watched = watched and _one_at_a_time.acquire(blocking=False)

    def advance(count: int) -> None:
        nonlocal done
        with lock:
            done += count
            if watched and not bars and done < total and time.monotonic() - began > _PATIENCE:
                bars.append(_Bar(label, total))
            for bar in bars:
                bar.show(done)

    try:
        yield advance
    finally:
        if watched:
            _one_at_a_time.release()
        for bar in bars:
            bar.close()


class _Bar:
    """Rich draws it, and a carriage return redraws it: that works in a notebook too, with no widgets."""

    def __init__(self, label: str, total: int) -> None:
        from rich.console import Console

        self._label, self._total, self._shown = label, total, 0.0
        self._console = Console(file=sys.stderr, force_jupyter=False, force_terminal=True, width=100)

    def show(self, done: int) -> None:
        from rich.progress_bar import ProgressBar

        if time.monotonic() - self._shown > 0.1:
            self._shown = time.monotonic()
            with self._console.capture() as captured:
                self._console.print(ProgressBar(self._total, done, width=30), end="")
            print(f"\r{self._label} {captured.get()} {done:,} of {self._total:,}", end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        print("\r" + " " * (len(self._label) + 62), end="\r", file=sys.stderr, flush=True)
