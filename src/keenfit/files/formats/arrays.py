"""Files whose columns have types: Parquet and npy."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import IO, TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from keenfit.errors import InputError
from keenfit.files.formats.masks import with_masks_applied
from keenfit.files.formats.pandas_index import has_stored_index, range_fields
from keenfit.files.formats.revisiting import Revisited
from keenfit.files.layout.sideways import is_wide_and_ordered
from keenfit.files.missing import emptied_notes
from keenfit.files.options import CellOptions
from keenfit.files.patterns import zeroed_run_in
from keenfit.files.table import BadCellError, Field, Flags, ParsedColumn, Table

if TYPE_CHECKING:
    import pyarrow as pa


def parquet_file(reopen: Callable[[], BinaryIO], source: str) -> Revisited:
    """Return a Parquet file for `from_parquet`, which is not opened yet."""
    import pyarrow.parquet

    return Revisited(reopen, source, partial(pyarrow.parquet.ParquetFile, page_checksum_verification=True))


def from_parquet(file: Revisited, take: Callable[[Any], Any]) -> Any:
    """Return what `take` takes from the opened file."""
    import pyarrow as pa

    source = file.source
    try:
        with file.visit() as reader:
            return take(reader)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{source} cannot be read as Parquet, and may be damaged or cut short: {error}") from error


def read_parquet(reopen: Callable[[], BinaryIO], source: str, options: CellOptions) -> Table:
    """Return a Parquet file, whose columns are each loaded on first use."""
    stored = parquet_file(reopen, source)

    def parse(name: str) -> ParsedColumn:
        loaded = from_parquet(stored, lambda file: file.read([name]))
        return arrow_column(loaded.column(0), options)

    schema, rows = from_parquet(stored, lambda file: (file.schema_arrow, file.metadata.num_rows))
    names = schema.names
    if len(set(names)) < len(names):
        raise InputError(f"{source} has several columns with one name. Give each its own.")
    fields = with_masks_applied([Field(name, partial(parse, name)) for name in names])
    index = range_fields(schema, rows)
    return Table(source, fields + index, range(1, rows + 1), is_ordered=not index and not has_stored_index(schema))


def load_npy(file: IO[bytes], source: str) -> NDArray[Any]:
    try:
        return np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, EOFError, MemoryError) as error:
        if "allow_pickle" in str(error):
            raise InputError(f"{source} holds Python objects, which are never unpickled. Save plain numbers.") from None
        raise InputError(f"{source} cannot be read as npy, and may be damaged or cut short: {error}") from error


def array_table(array: NDArray[Any], source: str) -> Table:
    """Return the table of an array with one row a point, or with named fields."""
    return Table(source, array_fields(array, source), range(1, len(array) + 1))


def array_fields(array: NDArray[Any], source: str) -> list[Field]:
    """Return the columns of an array with one row a point, or with named fields."""
    if array.dtype.names and array.ndim == 1:
        columns = [(name, array[name]) for name in array.dtype.names]
    elif array.ndim in (1, 2):
        if array.ndim == 2 and _lies_sideways(array):
            raise InputError(f"{source} has shape {array.shape}, but each row must be a point. Save its transpose.")
        columns = [("", column) for column in np.atleast_2d(array.T)]
    else:
        raise InputError(f"{source} holds an array of shape {array.shape}; a table has one or two dimensions.")
    return with_masks_applied([Field(name, partial(array_column, column)) for name, column in columns])


def _lies_sideways(array: NDArray[Any]) -> bool:
    if array.shape[1] > max(1000, len(array)):
        return True
    return len(array) > 0 and array.dtype.kind in "iuf" and is_wide_and_ordered(array[0], len(array))


def numeric_column(array: NDArray[Any], empty: Flags | None = None) -> ParsedColumn:
    """Return a column from one real number a row. NaN is an empty cell, like those that `empty` marks."""
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        held = "several values" if array.ndim != 1 or array.dtype.kind == "O" else f"{array.dtype} values"
        raise BadCellError(0, f"it holds {held}, not one real number a row.")
    values = np.ascontiguousarray(array, dtype=np.float64)
    if empty is not None and empty.any():
        values = np.where(empty, np.nan, values)
    notes = emptied_notes(int(np.count_nonzero(np.isnan(values))), "marked as no reading")
    zeroed = zeroed_run_in(values)
    if zeroed:
        rows = f"rows {zeroed.start + 1} to {zeroed.stop}"
        notes += (f"{rows} are exactly zero, as they would be in a block that is damaged or was never written.",)
    return ParsedColumn(values, notes=notes)


def array_column(array: NDArray[Any]) -> ParsedColumn:
    """Numbers, which may be masked, or dates or durations."""
    if array.ndim != 1 or array.dtype.kind not in "mM":
        return numeric_column(np.ma.getdata(array), np.ma.getmaskarray(array) if np.ma.is_masked(array) else None)
    import pyarrow as pa

    unit = "ns" if np.datetime_data(array.dtype)[0] == "ns" else "us"
    return arrow_column(pa.chunked_array([array.astype(f"{array.dtype.kind}8[{unit}]")]), CellOptions())


def arrow_column(cells: pa.ChunkedArray, options: CellOptions) -> ParsedColumn:
    """Return a column from Arrow's numbers, times or text."""
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyarrow import types

    from keenfit.files.layout.columns import parse_text
    from keenfit.files.layout.dates import seconds_since_first
    from keenfit.files.layout.numerals import DecimalMark

    if types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    kind = cells.type
    if types.is_timestamp(kind) or types.is_date(kind):
        return seconds_since_first(cells if types.is_timestamp(kind) else cells.cast(pa.timestamp("ms")))
    if types.is_duration(kind):
        return ParsedColumn(np.asarray(cells) / np.timedelta64(1, "s"), unit="s")
    if types.is_decimal(kind):
        return parse_text(cells.cast(pa.string()), DecimalMark("."), None)
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind) or types.is_time(kind):
        texts = cells.cast(pa.string())
        if options.missing.words:
            marked = pc.is_in(pc.utf8_trim_whitespace(texts), pa.array(options.missing.words))
            texts = pc.if_else(marked, "NaN", texts)
        return parse_text(texts, DecimalMark(options.decimal), options.dayfirst)
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind) or types.is_null(kind):
        return numeric_column(np.asarray(cells.cast(pa.float64(), safe=False)))
    raise BadCellError(0, f"it holds {kind} values, not one real number a row.")
