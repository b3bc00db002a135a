"""The tables in text that astronomers' archives and programs write, which astropy reads."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from keenfit.errors import InputError, optional_module
from keenfit.files.choosing import Choice, Sheet, chosen, source_of
from keenfit.files.formats.arrays import array_column, arrow_column
from keenfit.files.options import OF_CELLS, CellOptions
from keenfit.files.table import Field, ParsedColumn, Table, with_options

# The USGS writes them in lower case, and d for a date. Without a width those would be units.
_RDB_TYPES = r"(?:\d*[NS]|\d+[nsd])(?:\t(?:\d*[NS]|\d+[nsd]))+$"
# Each format, with what only a file of that format has near its top.
_SIGNATURES = {
    "ECSV": rb"\A# %ECSV ",
    "IPAC": rb"\A(?:\\.*\n| *\n)*+(\|.*\| *\n){1,4}+(.+)",
    "SExtractor": rb"\A# +1 [A-Z][A-Z_\d]+\b.*\n(?:# +\d+ [A-Z].*\n)++ *[-+.\d]",
    "CDS": rb"^Byte-by-byte Description of file",
    "DAOphot": rb"\A#K \w+ *= [\s\S]*?^#N \w",
    "RDB": rb"\A(?:#.*\n)*+[^#\n]*\t.*\n" + _RDB_TYPES.encode(),
    "QDP": rb"\A(?:[!@].*\n| *\n)*+(?i:READ [ST]ERR)",
    "VOTable": rb"\A\s*<[\s\S]{0,2000}?(?<=[<:])VOTABLE\b",
}
_PATTERNS = {kind: re.compile(signature, re.MULTILINE) for kind, signature in _SIGNATURES.items()}
_HEADER_BYTES = 1 << 20  # an archive describes each of hundreds of columns above its table


def astronomical_format(text: bytes) -> str | None:
    """Return the name of the format that normalised text is in, if it is one of astropy's."""
    head = text[:_HEADER_BYTES]
    for kind, pattern in _PATTERNS.items():
        match = pattern.search(head) if kind == "CDS" else pattern.match(head)
        if match and (kind != "IPAC" or _is_blank_under_bars(match[1], match[2])):
            return kind
    return None


def _is_blank_under_bars(header: bytes, row: bytes) -> bool:
    """Return whether a row lies between the bars of its header. In Markdown it has bars of its own."""
    return all(below == ord(" ") for above, below in zip(header, row, strict=False) if above == ord("|"))


def read_astronomical(text: str, kind: str, source: str, sheet: Sheet, options: CellOptions) -> Table:
    """Return the only table or the chosen one, with its units and nulls."""
    optional_module("astropy.io.ascii", f"Reading a table in the format {kind}", "keenfit[fits]")
    try:
        with warnings.catch_warnings(action="ignore"):
            tables = _tables(text, kind, source)
    except InputError:
        raise
    except Exception as error:  # astropy has no base class for a damaged file
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(f"{source} cannot be read as {kind}, and may be damaged or cut short: {cause}") from error
    if not tables:
        raise InputError(f"{source} has no rows of data.")
    choices = [Choice(name, f"{len(table)} rows") for name, table in tables]
    index = chosen(choices, sheet, source)
    table = tables[index][1]
    fields = []
    for name, column in table.columns.items():
        unit = getattr(column, "unit", None)
        fields.append(Field(name, partial(_column, column, options), "" if unit is None else str(unit)))
    if kind == "QDP":
        fields = _with_qdp_errors(fields)
    notes = []
    if kind != "VOTable" and not text.endswith("\n"):
        notes.append("The file stops without a line end, so its last row may be cut short.")
    return with_options(
        Table(source_of(choices, index, source), fields, range(1, len(table) + 1), notes=notes), *OF_CELLS
    )


def _with_qdp_errors(fields: Sequence[Field]) -> list[Field]:
    """Return the fields with the errors that READ SERR and READ TERR declare, which astropy shows in their names."""
    names = {field.name for field in fields}
    declared = []
    for field in fields:
        candidates = (field.name + ending for ending in ("_err", "_nerr", "_perr"))
        errors = tuple(name for name in candidates if name in names)
        is_signed = field.name.endswith("_nerr") and not np.any(field.parse().values > 0)
        declared.append(replace(field, errors=errors, to_standard_error=-1 if is_signed else 1))
    return declared


def _tables(text: str, kind: str, source: str) -> list[tuple[str, Any]]:
    """Return astropy's tables with their names. It is given lines, so that it takes nothing for a path or a URL."""
    from astropy.io import ascii, votable

    if kind == "VOTable":
        if re.search(r"<(?:\w+:)?STREAM\b[^>]*\bhref\s*=", text):
            raise InputError(f"{source} is a VOTable that keeps its values in another file, which is not opened.")
        declared = re.sub(r"\A\s*<\?xml[^>]*>", "", text)  # the text is UTF-8 by now, whatever this says
        found = votable.parse(io.BytesIO(declared.encode()), verify="ignore").iter_tables()
        return [(table.name or "", table.to_table(use_names_over_ids=True)) for table in found]
    lines = text.rstrip("\n").split("\n")
    if kind == "QDP":
        blocks = re.split(r"(?im)^[ \t]*NO(?:[ \t,]+NO)*[ \t]*$", text)
        count = sum(bool(re.search(r"(?m)^[ \t]*[-+.\d]", block)) for block in blocks)
        lines = [line for line in lines if re.match(r"(?i)\s*(?:[-+.\d!]|READ\b|NO\b)", line)]  # not how to plot them
        return [("", ascii.read(lines, format="qdp", guess=False, table_id=index)) for index in range(count)]
    if kind == "RDB":
        types = next(index for index, line in enumerate(lines) if re.match(_RDB_TYPES, line))
        lines[types] = lines[types].upper().replace("D", "S")  # astropy has no type for a date
    if kind == "IPAC":
        _check_last_row(lines, source)
    return [("", ascii.read(lines, format=kind.lower(), guess=False))]


def _check_last_row(lines: list[str], source: str) -> None:
    """Refuse a last row that is shorter than all others, where those have one length. astropy takes what is there."""
    lengths = [len(line) for line in lines if line.strip() and not line.startswith(("\\", "|"))]
    if len(lengths) > 2 and len(set(lengths[:-1])) == 1 and lengths[-1] < lengths[0]:
        raise InputError(f"{source}, line {len(lines)}: the last row is cut short. Delete it.")


def _column(column: Any, options: CellOptions) -> ParsedColumn:
    """Return a column, which in ECSV may also be a quantity or a time."""
    if hasattr(column, "datetime64"):
        return array_column(np.ma.filled(column.datetime64, np.datetime64("NaT")))
    values = np.asarray(getattr(column, "unmasked", column))
    empty = np.broadcast_to(getattr(column, "mask", False), values.shape)
    if values.ndim == 1 and (values.dtype.kind in "US" or all(isinstance(cell, str) for cell in values[:1])):
        return arrow_column(pa.chunked_array([pa.array(values.astype(str), mask=empty)]), options)
    return array_column(np.ma.MaskedArray(values, empty))
