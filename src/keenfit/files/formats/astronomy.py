"""The tables in text that astronomers' archives and programs write are recognised here, and read by astropy."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from keenfit.errors import InputError, optional_module
from keenfit.files.choosing import Choice, Sheet, chosen
from keenfit.files.fields import Field, ParsedColumn
from keenfit.files.formats.arrays import array_column, arrow_column
from keenfit.files.formats.failures import damaged
from keenfit.files.options import OF_CELLS, CellOptions
from keenfit.files.table import Table, with_options

# The USGS writes them in lower case, and d for a date. Without a width those would be units.
_RDB_TYPES = r"(?:\d*[NS]|\d+[nsd])(?:\t(?:\d*[NS]|\d+[nsd]))+$"
# Each format, with what only a file of that format has near its top.
_SIGNATURES = {
    "ECSV": rb"\A# %ECSV ",
    "IPAC": rb"\A(?:\\.*\n| *\n)*+(?P<header>\|.*\| *\n){1,4}+(?P<row>.+)",
    "SExtractor": rb"\A# +1 [A-Z][A-Z_\d]+\b.*\n(?:# +\d+ [A-Z].*\n)++ *[-+.\d]",
    "CDS": rb"^Byte-by-byte Description of file",
    "DAOphot": rb"\A#K \w+ *= [\s\S]*?^#N \w",
    "RDB": rb"\A(?:#.*\n)*+[^#\n\t]*+\t.*+\n" + _RDB_TYPES.encode(),
    "QDP": rb"\A(?:[!@].*\n| *\n)*+(?i:READ [ST]ERR)",
    "VOTable": rb"\A\s*<[\s\S]{0,2000}?(?<=[<:])VOTABLE\b",
}
_PATTERNS = {kind: re.compile(signature, re.MULTILINE) for kind, signature in _SIGNATURES.items()}
_HEADER_BYTES = 1 << 20  # an archive describes each of hundreds of columns above its table
_LONGEST_CAUSE = 200  # characters of astropy's message, which may go on to quote whole rows
_QDP_ERRORS = ("_err", "_nerr", "_perr")  # the endings that astropy gives to their names


class _NamedTable(NamedTuple):
    """A table of astropy's is kept with the name that its file gives to it."""

    name: str
    table: Any


def astronomical_format(text: bytes) -> str | None:
    """Return the name of the format that normalised text is in, if it is one of astropy's."""
    head = text[:_HEADER_BYTES]
    for kind, pattern in _PATTERNS.items():
        match = pattern.search(head) if kind == "CDS" else pattern.match(head)
        if match and (kind != "IPAC" or _is_blank_under_bars(match["header"], match["row"])):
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
        first_line = str(error).strip().partition("\n")[0]
        raise damaged(kind, source, first_line[:_LONGEST_CAUSE]) from error
    if not tables:
        raise InputError(f"{source} has no rows of data.")
    index, source = chosen([Choice(name, f"{len(table)} rows") for name, table in tables], sheet, source)
    table = tables[index].table
    fields = [
        Field(name, partial(_column, column, options), _unit_of(column)) for name, column in table.columns.items()
    ]
    if kind == "QDP":
        fields = _with_qdp_errors(fields)
    notes = []
    if kind != "VOTable" and not text.endswith("\n"):
        notes.append("The file stops without a line end, so its last row may be cut short.")
    return with_options(Table(source, fields, range(1, len(table) + 1), notes=notes), *OF_CELLS)


def _unit_of(column: Any) -> str:
    unit = getattr(column, "unit", None)
    return "" if unit is None else str(unit)


def _with_qdp_errors(fields: Sequence[Field]) -> list[Field]:
    """Return the fields with the errors that READ SERR and READ TERR declare, which astropy shows in their names."""
    names = {field.name for field in fields}
    declared = []
    for field in fields:
        candidates = (field.name + ending for ending in _QDP_ERRORS)
        errors = tuple(name for name in candidates if name in names)
        is_signed = field.name.endswith("_nerr") and not np.any(field.parse().values > 0)
        declared.append(replace(field, errors=errors, to_standard_error=-1 if is_signed else 1))
    return declared


def _tables(text: str, kind: str, source: str) -> list[_NamedTable]:
    """Return the tables in a text. astropy is given lines, so that it takes nothing for a path or a URL."""
    from astropy.io import ascii

    if kind == "VOTable":
        return _vo_tables(text, source)
    if kind == "QDP":
        return _qdp_tables(text)
    lines = text.rstrip("\n").split("\n")
    if kind == "RDB":
        types = next(index for index, line in enumerate(lines) if re.match(_RDB_TYPES, line))
        lines[types] = lines[types].upper().replace("D", "S")  # astropy has no type for a date
    if kind == "IPAC":
        _check_last_row(lines, source)
    return [_NamedTable("", ascii.read(lines, format=kind.lower(), guess=False))]


def _vo_tables(text: str, source: str) -> list[_NamedTable]:
    from astropy.io import votable

    if re.search(r"<(?:\w+:)?STREAM\b[^>]*\bhref\s*=", text):
        raise InputError(f"{source} is a VOTable that keeps its values in another file, which is not opened.")
    undeclared = re.sub(r"\A\s*<\?xml[^>]*>", "", text)  # the text is UTF-8 by now, whatever its declaration says
    tables = votable.parse(io.BytesIO(undeclared.encode()), verify="ignore").iter_tables()
    return [_NamedTable(table.name or "", table.to_table(use_names_over_ids=True)) for table in tables]


def _qdp_tables(text: str) -> list[_NamedTable]:
    """Return the tables of a QDP file, which a line of NO separates. Its commands for plotting are left out."""
    from astropy.io import ascii

    blocks = re.split(r"(?im)^[ \t]*NO(?:[ \t,]+NO)*[ \t]*$", text)
    count = sum(bool(re.search(r"(?m)^[ \t]*[-+.\d]", block)) for block in blocks)
    lines = [line for line in text.split("\n") if re.match(r"(?i)\s*(?:[-+.\d!]|READ\b|NO\b)", line)]
    return [_NamedTable("", ascii.read(lines, format="qdp", guess=False, table_id=index)) for index in range(count)]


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
    is_text = values.dtype.kind in "US" or all(isinstance(cell, str) for cell in values[:1])
    if values.ndim == 1 and is_text:
        return arrow_column(pa.chunked_array([pa.array(values.astype(str), mask=empty)]), options)
    return array_column(np.ma.MaskedArray(values, empty))
