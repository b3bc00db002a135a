"""Arrays whose cells have a type, NumPy's or Arrow's, become columns here. So does NumPy's own file, npy."""

from __future__ import annotations

from functools import partial
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from keenfit.errors import InputError
from keenfit.files.fields import BadCellError, Field, Flags, ParsedColumn
from keenfit.files.formats.failures import damaged
from keenfit.files.formats.masks import with_masks_applied
from keenfit.files.layout.sideways import is_wide_and_ordered
from keenfit.files.missing import emptied_notes
from keenfit.files.options import CellOptions
from keenfit.files.patterns import zeroed_run_in
from keenfit.files.table import Table

if TYPE_CHECKING:
    import pyarrow as pa

_MOST_NAMELESS_COLUMNS = 1000  # an array that is wider than this and than its height has a point in each column


def load_npy(file: IO[bytes], source: str) -> NDArray[Any]:
    """Return the array in an npy file, unless it holds Python objects."""
    try:
        return np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, EOFError, MemoryError) as error:
        if "allow_pickle" in str(error):
            raise InputError(f"{source} holds Python objects, which are never unpickled. Save plain numbers.") from None
        raise damaged("npy", source, error) from error


def read_npy(file: IO[bytes], source: str) -> Table:
    """Return the table in an npy file."""
    array = load_npy(file, source)
    return Table(source, array_fields(array, source), range(1, len(array) + 1))


def array_fields(array: NDArray[Any], source: str) -> list[Field]:
    """Return the columns of an array with one row a point, or with named fields."""
    if array.ndim not in (1, 2):
        raise InputError(f"{source} holds an array of shape {array.shape}; a table has one or two dimensions.")
    if array.ndim == 1 and array.dtype.names:
        return with_masks_applied([Field(name, partial(array_column, array[name])) for name in array.dtype.names])
    if array.ndim == 2 and _lies_sideways(array):
        raise InputError(f"{source} has shape {array.shape}, but each row must be a point. Save its transpose.")
    return [Field("", partial(array_column, column)) for column in np.atleast_2d(array.T)]


def _lies_sideways(array: NDArray[Any]) -> bool:
    height, width = array.shape
    if width > max(_MOST_NAMELESS_COLUMNS, height):
        return True
    return height > 0 and array.dtype.kind in "iuf" and is_wide_and_ordered(array[0], height)


def numeric_column(array: NDArray[Any], empty: Flags | None = None) -> ParsedColumn:
    """Return a column from one real number a row. NaN is an empty cell, like those that `empty` marks."""
    if array.ndim != 1 or array.dtype.kind == "O":
        raise _not_numbers("several")
    if array.dtype.kind not in "biuf":
        raise _not_numbers(array.dtype)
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
    """Return a column from NumPy's numbers, which may be masked, or from its dates or durations."""
    if array.ndim != 1 or array.dtype.kind not in "mM":
        empty = np.ma.getmaskarray(array) if np.ma.is_masked(array) else None
        return numeric_column(np.ma.getdata(array), empty)
    import pyarrow as pa

    stored_unit, _ = np.datetime_data(array.dtype)
    unit = "ns" if stored_unit == "ns" else "us"  # Arrow knows no days or years
    return arrow_column(pa.chunked_array([array.astype(f"{array.dtype.kind}8[{unit}]")]), CellOptions())


def arrow_column(cells: pa.ChunkedArray, options: CellOptions) -> ParsedColumn:
    """Return a column from Arrow's numbers, times or text."""
    import pyarrow as pa
    from pyarrow import types

    from keenfit.files.layout.dates import seconds_since_first

    if types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    kind = cells.type
    if types.is_integer(kind) or types.is_floating(kind) or kind in (pa.bool_(), pa.null()):
        return numeric_column(np.asarray(cells.cast(pa.float64(), safe=False)))
    if types.is_timestamp(kind):
        return seconds_since_first(cells)
    if types.is_date(kind):
        return seconds_since_first(cells.cast(pa.timestamp("ms")))
    if types.is_duration(kind):
        return ParsedColumn(np.asarray(cells) / np.timedelta64(1, "s"), unit="s")
    if types.is_decimal(kind):  # through its text, a decimal number is rounded correctly
        return _text_column(cells.cast(pa.string()), CellOptions(decimal="."))
    if kind in (pa.string(), pa.large_string(), pa.string_view()) or types.is_time(kind):
        return _text_column(cells.cast(pa.string()), options)
    raise _not_numbers(kind)


def _text_column(texts: pa.ChunkedArray, options: CellOptions) -> ParsedColumn:
    """Return a column from Arrow's text, which is parsed as that of a text file is."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from keenfit.files.layout.columns import parse_text
    from keenfit.files.layout.numerals import DecimalMark

    if options.missing.words:
        marked = pc.is_in(pc.utf8_trim_whitespace(texts), pa.array(options.missing.words))
        texts = pc.if_else(marked, "NaN", texts)
    return parse_text(texts, DecimalMark(options.decimal), options.dayfirst)


def _not_numbers(kind: object) -> BadCellError:
    return BadCellError(0, f"it holds {kind} values, not one real number a row.")
