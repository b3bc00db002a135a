"""Columns that are never whole in memory: Dask collections and memory maps, piece by piece."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeVar

import numpy as np

from keenfit.engine.runtime.threads import in_parallel, single_threaded
from keenfit.errors import InputError

T = TypeVar("T")
Job = Callable[[int, Mapping[str, Any]], T]  # takes a piece's number and its columns
_PIECE = 1 << 20  # values of a memory map


class Stream(Protocol):
    count: int

    def map(self, job: Job[T]) -> list[T]: ...


def stream_of(columns: Mapping[str, Any], names: Mapping[str, str]) -> Stream:
    lengths = {names[key]: len(values) for key, values in columns.items() if _has_length(values)}
    if len(set(lengths.values())) > 1:
        raise InputError(f"The lengths differ: {', '.join(f'{name} has {size}' for name, size in lengths.items())}.")
    return _Mapped(columns) if all(isinstance(values, np.ndarray) for values in columns.values()) else _Dask(columns)


def _has_length(values: Any) -> bool:
    return not hasattr(values, "divisions") and values.shape[0] == values.shape[0]  # Dask's unknown length is NaN


class _Mapped:
    def __init__(self, columns: Mapping[str, Any]) -> None:
        self._columns, self.count = columns, -(-len(columns["x0"]) // _PIECE)

    def map(self, job: Job[T]) -> list[T]:
        def run(k: int) -> T:
            return job(k, {key: values[k * _PIECE : (k + 1) * _PIECE] for key, values in self._columns.items()})

        return in_parallel(run, range(self.count))


class _Dask:
    """Dask's current scheduler runs the jobs where the pieces are, and repeats those of a worker that dies."""

    def __init__(self, columns: Mapping[str, Any]) -> None:
        import dask

        self._keys = tuple(columns)
        if all(hasattr(values, "divisions") for values in columns.values()):
            import dask.dataframe as dd

            # As one frame, so that the columns are read together and Dask cannot partition them differently.
            try:
                frame = dd.concat([values.rename(key) for key, values in columns.items()], axis=1)
                self._pieces = list(frame.to_delayed())  # Dask aligns the columns only now
            except ValueError as error:
                raise InputError(
                    "The Dask columns are not aligned, as happens when one is sorted or filtered. Take them all from"
                    f" one data frame, after that step. Dask says: {error}"
                ) from None
        else:
            parts = zip(*[array.to_delayed() for array in _aligned(list(columns.values()))], strict=True)
            self._pieces = [dask.delayed(_named)(self._keys, *part) for part in parts]
        self.count = len(self._pieces)

    def map(self, job: Job[T]) -> list[T]:
        import dask

        shared, run = dask.delayed(job, traverse=False), dask.delayed(_run)
        return list(dask.compute(*[run(shared, k, self._keys, piece) for k, piece in enumerate(self._pieces)]))


def _aligned(columns: list[Any]) -> list[Any]:
    import dask.array as da

    arrays = [values.to_dask_array() if hasattr(values, "divisions") else values for values in columns]
    lazy = [array for array in arrays if not isinstance(array, np.ndarray)]
    if len(arrays) == 1:
        return arrays
    for array in lazy:
        if not _has_length(array):
            arrays[next(k for k, other in enumerate(arrays) if other is array)] = array.copy().compute_chunk_sizes()
    if len({len(array) for array in arrays}) > 1:
        raise InputError(f"The columns differ in length: {', '.join(str(len(array)) for array in arrays)}.")
    chunks = next(array.chunks for array in arrays if not isinstance(array, np.ndarray))
    return [da.from_array(a, chunks) if isinstance(a, np.ndarray) else a.rechunk(chunks) for a in arrays]


def _named(keys: tuple[str, ...], *pieces: Any) -> dict[str, Any]:
    return dict(zip(keys, pieces, strict=True))


def _run(job: Job[T], number: int, keys: tuple[str, ...], piece: Any) -> T:
    with single_threaded():  # Dask already runs a task on each core
        return job(number, {key: piece[key] for key in keys})
