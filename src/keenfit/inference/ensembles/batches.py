"""This module runs long jobs in chunks, on threads or on an executor, with a progress bar once they drag on."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.kernel import of_like_length
from keenfit.engine.runtime.progress import progress
from keenfit.engine.runtime.threads import in_parallel, single_threaded
from keenfit.errors import InputError

T = TypeVar("T")
_QUEUED = 256  # chunks that wait on an executor at one time
# A chunk is about this much work, counted in points: enough to hide what Python adds, and little enough to share out.
_POINTS_IN_A_CHUNK = 1 << 16
# A row costs its own points, so many more, and so many for each entry of its matrix.
_POINTS_FOR_ANY_ROW = 8
_POINTS_FOR_AN_ENTRY = 4
_WORK_IN_A_CHUNK = 4e6  # operations in one step of all its rows, up to which a chunk of given data may be longer
_MOST_ROWS = 2048
_MOST_ROWS_IF_CALLED = 8  # a function that is called in Python is slow, and the progress bar should still move
_MOST_POINTS = 1 << 23  # in a chunk whose cost asks for more rows at once; this bounds its memory
SEED_WORDS = 4  # of 32 bits each, which is the entropy that NumPy keeps


class _Made(Sequence[T]):
    """The items of this sequence are made when they are asked for, since a job may have millions of chunks."""

    def __init__(self, keys: range, make: Callable[[int], T]) -> None:
        self._keys = keys
        self._make = make

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, index: Any) -> Any:
        return self._make(self._keys[index])


def chunks(cost: Cost, count: int) -> Sequence[tuple[int, int]]:
    """Return where each chunk of so many fits begins and ends.

    The chunks depend on the cost alone, so a seed gives the same result however the work is spread.
    """
    return spans_of(count, _rows_at_once(cost, cost.extent.size))


def _even_chunks(cost: Cost, count: int) -> Sequence[tuple[int, int]]:
    """Return chunks of equal length for the rows of a batch. They are longer if its model takes little work.

    Python's share of a chunk runs on one thread only, and so would else take longer than the fits.
    """
    rows = _rows_at_once(cost, cost.extent.size)
    work = sum(view.work() for view, _ in cost.searchable)
    if len(cost.searchable) == len(cost.terms):
        rows = max(rows, min(int(_WORK_IN_A_CHUNK / work), _MOST_ROWS))
    parts = math.ceil(count / rows)
    return spans_of(count, math.ceil(count / parts) if parts else rows)


def spans_of(count: int, rows: int) -> Sequence[tuple[int, int]]:
    """Return where each chunk of so many ``rows`` begins and ends, among ``count`` in all."""
    return _Made(range(0, count, rows), lambda begin: (begin, min(begin + rows, count)))


def _rows_at_once(cost: Cost, size: int) -> int:
    """Return how many rows of so many points make a chunk."""
    work_of_a_row = size + _POINTS_FOR_ANY_ROW + _POINTS_FOR_AN_ENTRY * len(cost.names) ** 2
    most = _MOST_ROWS if cost.likelihood.compiled else _MOST_ROWS_IF_CALLED
    fewest = min(cost.extent.least_rows, _MOST_POINTS // max(size, 1))
    return max(1, fewest, min(_POINTS_IN_A_CHUNK // work_of_a_row, most))


def run_rows(
    function: Callable[..., tuple[Any, ...]],
    cost: Cost,
    count: int,
    arguments: Callable[[slice | Array], tuple[Any, ...]],
    label: str,
    executor: Any,
) -> list[Any]:
    """Call ``function(*arguments(rows))`` on chunks of a batch's rows, and join its arrays in the order of the rows.

    A chunk costs as much as if all its rows were as long as its longest, so rows of like length go together.
    """
    lengths = cost.extent.lengths
    threaded = cost.likelihood.compiled
    groups = [] if lengths is None else of_like_length(lengths)
    if lengths is None or len(groups) == 1:
        runs = _even_chunks(cost, count)
        return run_chunks(function, runs, lambda k: arguments(slice(*runs[k])), label, executor, threaded)
    spans: list[tuple[int, int]] = []
    for group in groups:
        first = spans[-1][1] if spans else 0
        own = spans_of(len(group), _rows_at_once(cost, int(lengths[group].max())))
        spans += [(first + begin, first + end) for begin, end in own]
    order = np.concatenate(groups)
    arrays = run_chunks(function, spans, lambda k: arguments(order[slice(*spans[k])]), label, executor, threaded)
    places = np.argsort(order)
    return [array[places] for array in arrays]


def generator_of(rng: Any) -> np.random.Generator:
    """Return the generator for what a user has given as ``rng``."""
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise InputError(f"rng must be a seed (a whole number from 0 up) or a NumPy Generator, not {rng!r}.") from None


def entropy_of(rng: Any) -> Array:
    """Return the words of one seed, drawn from the user's ``rng``."""
    return generator_of(rng).integers(np.iinfo(np.uint32).max + 1, size=SEED_WORDS, dtype=np.uint32)


def seeds_of(rng: Any, count: int) -> Sequence[np.random.SeedSequence]:
    """Return an independent seed for each of so many chunks."""
    entropy = entropy_of(rng)
    return _Made(range(count), lambda k: np.random.SeedSequence(entropy, spawn_key=(k,)))


def rows_in(span: tuple[int, int]) -> int:
    """Return the number of rows in a chunk."""
    begin, end = span
    return end - begin


def _alone(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function on one thread, since its executor already keeps the others busy."""
    with single_threaded():
        return function(*args)


def run_chunks(
    function: Callable[..., tuple[Any, ...]],
    spans: Sequence[tuple[int, int]],
    arguments: Callable[[int], tuple[Any, ...]],
    label: str,
    executor: Any,
    threaded: bool,
) -> list[Any]:
    """Call ``function(*arguments(k))`` for each chunk, and join the arrays that it returns along their first axis.

    A function of the user's may not be safe in threads, and would hold the GIL anyway; so ``threaded`` is optional.
    """
    joined: list[Any] = []
    lock = threading.Lock()
    _, total = spans[-1]

    with progress(label, total) as advance:

        def store(k: int, arrays: tuple[Any, ...]) -> None:
            with lock:
                joined[:] = joined or [np.empty((total, *array.shape[1:]), array.dtype) for array in arrays]
            for whole, array in zip(joined, arrays, strict=True):
                whole[slice(*spans[k])] = array
            advance(rows_in(spans[k]))

        if executor is not None:
            _on_executor(executor, function, arguments, len(spans), store)
        elif threaded:
            in_parallel(lambda k: store(k, function(*arguments(k))), range(len(spans)))
        else:
            for k in range(len(spans)):
                store(k, function(*arguments(k)))
    return joined


def _on_executor(
    executor: Any,
    function: Callable[..., Any],
    arguments: Callable[[int], tuple[Any, ...]],
    count: int,
    store: Callable[[int, Any], None],
) -> None:
    """Submit so many chunks to an executor, a limited number at a time, and store their results in order."""
    if not hasattr(executor, "submit"):
        raise InputError(
            f"executor must be a concurrent.futures executor or a Dask client, not {type(executor).__name__}."
        )
    # Dask would otherwise hash the arguments, and take chunks that look alike for one.
    options = {"pure": False} if hasattr(executor, "scheduler") else {}
    pending: dict[int, Any] = {}
    try:
        for k in range(count + _QUEUED):
            if k < count:
                pending[k] = executor.submit(_alone, function, *arguments(k), **options)
            if k - _QUEUED in pending:
                store(k - _QUEUED, pending.pop(k - _QUEUED).result())
    finally:
        for future in pending.values():
            future.cancel()
