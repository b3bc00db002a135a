"""This module shows a progress bar for a job that drags on, in a terminal or a notebook."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_PATIENCE = 1.5  # a job that ends within so many seconds shows no bar
_BETWEEN_DRAWINGS = 0.1  # seconds
_LONGEST_LINE = 160  # characters of a bar, with the codes of its colours
_one_at_a_time = threading.Lock()  # a job within a job shows no bar of its own


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that any thread may call with the number of steps that it has just done."""
    is_watched = _is_notebook() or (sys.stderr is not None and sys.stderr.isatty())
    if not is_watched or not _one_at_a_time.acquire(blocking=False):
        yield lambda steps: None
        return
    job = _Job(label, total)
    try:
        yield job.advance
    finally:
        _one_at_a_time.release()
        job.close()


def _is_notebook() -> bool:
    return "ipykernel" in sys.modules


class _Job:
    """A job counts its steps, and loads rich only once it has lasted long enough to need a bar."""

    def __init__(self, label: str, total: int) -> None:
        self._label = label
        self._total = total
        self._done = 0
        self._next_drawing = time.monotonic() + _PATIENCE
        self._bar: Progress | None = None
        self._lock = threading.Lock()

    def advance(self, steps: int) -> None:
        with self._lock:
            self._done += steps
            if self._done < self._total and time.monotonic() >= self._next_drawing:
                self._draw()
                self._next_drawing = time.monotonic() + _BETWEEN_DRAWINGS

    def _draw(self) -> None:
        if self._bar is None:
            self._bar = _new_bar()
            self._task = self._bar.add_task(self._label, total=self._total)
        self._bar.update(self._task, completed=self._done)
        self._bar.start()
        self._bar.refresh()

    def close(self) -> None:
        if self._bar is None:
            return
        if _is_notebook():  # it ignores the codes that erase a line, so blanks must cover the bar
            self._bar.update(self._task, visible=False)
            print("\r" + " " * _LONGEST_LINE, end="\r", file=sys.stderr)
        self._bar.stop()


def _new_bar() -> Progress:
    """Return a bar that goes away when it is stopped. It starts no thread, and leaves what others print alone."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=30),
        TextColumn("{task.completed:,} of {task.total:,}"),
        # In a notebook too it is drawn as in a terminal, which needs no widgets.
        console=Console(file=sys.stderr, force_jupyter=False, force_terminal=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
