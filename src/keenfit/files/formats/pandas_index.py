"""The index of a data frame, which pandas describes in a Parquet file's metadata."""

from __future__ import annotations

import json
from functools import partial
from typing import Any

import numpy as np

from keenfit.files.table import Field, ParsedColumn


def has_stored_index(schema: Any) -> bool:
    """Return whether an index is among the columns. Its author saw it first, but it is stored last."""
    return any(isinstance(level, str) for level in _levels(schema))


def range_fields(schema: Any, rows: int) -> list[Field]:
    """Return a field for an index that has a name, and of which only the ends and the step are stored.

    A program that selects rows leaves the metadata as it was, and the range then no longer belongs to them.
    """
    fields = []
    for level in _levels(schema):
        try:
            name = level["name"]
            values = range(level["start"], level["stop"], level["step"])
            if name is not None and len(values) == rows:
                fields.append(Field(str(name), partial(_counted, values)))
        except (TypeError, KeyError, ValueError, OverflowError):
            continue  # a stored column, or no range that pandas wrote
    return fields


def _counted(values: range) -> ParsedColumn:
    return ParsedColumn(values.start + values.step * np.arange(len(values), dtype=np.float64), is_computed=True)


def _levels(schema: Any) -> list[Any]:
    try:
        return list(json.loads(schema.metadata[b"pandas"])["index_columns"])
    except (TypeError, KeyError, ValueError):
        return []
