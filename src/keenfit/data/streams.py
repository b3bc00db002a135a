"""A stream reads columns that are never whole in memory, Dask collections and memory maps, piece by piece."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeVar

import numpy as np

from keenfit.data.arrays import is_dask_series
from keenfit.engine.runtime.threads import in_parallel, single_threaded
from keenfit.errors import InputError

T = TypeVar("T")
Job = Callable[[int, Mapping[str, Any]], T]  # takes a piece's number and its columns
_PIECE = 1 << 20  # a memory map is read so many values (8 MB) at a time


class Stream(Protocol):
    """A stream has ``count`` pieces, and runs a job on each."""

    count: int

    def map(self, job: Job[T]) -> list[T]: ...


def stream_of(columns: Mapping[str, Any], names: Mapping[str, str]) -> Stream:
    """Return the stream of these columns. ``names`` says what messages call each."""
    lengths = {names[key]: len(values) for key, values in columns.items() if _has_length(values)}
    if len(set(lengths.values())) > 1:
        shown = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise InputError(f"The lengths differ: {shown}.")
    if all(isinstance(values, np.ndarray) for values in columns.values()):
        return _Mapped(columns)
    return _Dask(columns)


def _has_length(values: Any) -> bool:
    """Return whether the length is known without a pass over the data. Dask gives an unknown one as NaN."""
    return not is_dask_series(values) and not math.isnan(values.shape[0])


class _Mapped:
    """This stream cuts memory maps into pieces, and works on them in threads."""

    def __init__(self, columns: Mapping[str, Any]) -> None:
        self._columns = columns
        self.count = math.ceil(len(columns["x0"]) / _PIECE)

    def map(self, job: Job[T]) -> list[T]:
        def run(k: int) -> T:
            return job(k, {key: values[k * _PIECE : (k + 1) * _PIECE] for key, values in self._columns.items()})

        return in_parallel(run, range(self.count))


class _Dask:
    """Dask's current scheduler runs the jobs where the pieces are, and repeats those of a worker that dies."""

    def __init__(self, columns: Mapping[str, Any]) -> None:
        self._keys = tuple(columns)
        are_series = all(map(is_dask_series, columns.values()))
        self._pieces = _pieces_of_series(columns) if are_series else _pieces_of_arrays(columns)
        self.count = len(self._pieces)

    def map(self, job: Job[T]) -> list[T]:
        import dask

        shared_job = dask.delayed(job, traverse=False)
        run = dask.delayed(_run)
        tasks = [run(shared_job, k, self._keys, piece) for k, piece in enumerate(self._pieces)]
        return list(dask.compute(*tasks))


def _pieces_of_series(columns: Mapping[str, Any]) -> list[Any]:
    """Return the delayed pieces of some Series, joined in one frame so that Dask cannot partition them differently."""
    import dask.dataframe as dd

    try:
        frame = dd.concat([values.rename(key) for key, values in columns.items()], axis=1)
        return list(frame.to_delayed())  # Dask aligns the columns only now
    except ValueError as error:
        raise InputError(
            "The Dask columns are not aligned, as happens when one is sorted or filtered. Take them all from"
            f" one data frame, after that step. Dask says: {error}"
        ) from None


def _pieces_of_arrays(columns: Mapping[str, Any]) -> list[Any]:
    """Return the delayed pieces of arrays of Dask and of NumPy, each as a mapping from the keys to their values."""
    import dask

    arrays = [values.to_dask_array() if is_dask_series(values) else values for values in columns.values()]
    if len(arrays) > 1:
        arrays = _in_like_chunks(arrays)
    pieces = zip(*[array.to_delayed() for array in arrays], strict=True)
    return [dask.delayed(_named)(tuple(columns), *piece) for piece in pieces]


def _in_like_chunks(arrays: list[Any]) -> list[Any]:
    """Return the arrays as Dask arrays, all in the chunks of the first that has any."""
    import dask.array as da

    sized = [array if _has_length(array) else array.copy().compute_chunk_sizes() for array in arrays]
    lengths = [len(array) for array in sized]
    if len(set(lengths)) > 1:
        raise InputError(f"The columns differ in length: {', '.join(map(str, lengths))}.")
    chunks = next(array.chunks for array in sized if not isinstance(array, np.ndarray))
    return [da.from_array(array, chunks) if isinstance(array, np.ndarray) else array.rechunk(chunks) for array in sized]


def _named(keys: tuple[str, ...], *pieces: Any) -> dict[str, Any]:
    return dict(zip(keys, pieces, strict=True))


def _run(job: Job[T], number: int, keys: tuple[str, ...], piece: Any) -> T:
    with single_threaded():  # Dask already runs a task on each core
        return job(number, {key: piece[key] for key in keys})
