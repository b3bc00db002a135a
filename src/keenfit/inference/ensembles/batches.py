"""Long jobs in chunks: on this machine's threads or on an executor, with a progress bar once they drag on."""

from __future__ import annotations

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


class _Made(Sequence[T]):
    """A sequence whose items are made when they are asked for, since a job may have millions of chunks."""

    def __init__(self, keys: range, make: Callable[[int], T]) -> None:
        self._keys = keys
        self._make = make

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, index: Any) -> Any:
        return self._make(self._keys[index])


def chunks(cost: Cost, count: int) -> Sequence[tuple[int, int]]:
    """They depend on the cost alone, so a seed gives the same result however the work is spread."""
    return spans_of(count, _rows_at_once(cost, cost.extent.size))


def spans_of(count: int, rows: int) -> Sequence[tuple[int, int]]:
    """Return where each chunk of so many ``rows`` begins and ends, among ``count`` in all."""
    return _Made(range(0, count, rows), lambda begin: (begin, min(begin + rows, count)))


def _rows_at_once(cost: Cost, size: int) -> int:
    """Return how many rows of so many points make a chunk."""
    rows = min((1 << 16) // (size + 8 + 4 * len(cost.names) ** 2), 2048 if cost.likelihood.compiled else 8)
    return max(1, rows, min(cost.extent.least_rows, (1 << 23) // max(size, 1)))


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
        runs = chunks(cost, count)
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
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise InputError(f"rng must be a seed (a whole number from 0 up) or a NumPy Generator, not {rng!r}.") from None


def seeds_of(rng: Any, count: int) -> Sequence[np.random.SeedSequence]:
    entropy = generator_of(rng).integers(1 << 32, size=4, dtype=np.uint32)
    return _Made(range(count), lambda k: np.random.SeedSequence(entropy, spawn_key=(k,)))


def rows_in(span: tuple[int, int]) -> int:
    """Return the number of rows in a chunk."""
    begin, end = span
    return end - begin


def _alone(function: Callable[..., Any], *args: Any) -> Any:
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
    lock, total = threading.Lock(), spans[-1][1]

    with progress(label, total) as advance:

        def store(k: int, arrays: tuple[Any, ...]) -> None:
            with lock:
                joined[:] = joined or [np.empty((total, *array.shape[1:]), array.dtype) for array in arrays]
            for whole, array in zip(joined, arrays, strict=True):
                whole[spans[k][0] : spans[k][1]] = array
            advance(spans[k][1] - spans[k][0])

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
    if not hasattr(executor, "submit"):
        raise InputError(
            f"executor must be a concurrent.futures executor or a Dask client, not {type(executor).__name__}."
        )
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
