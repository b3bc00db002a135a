"""The masks that astropy saves beside their columns, in FITS, Parquet and HDF5."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from keenfit.files.missing import emptied_notes
from keenfit.files.table import Field, ParsedColumn


def mask_name(name: str) -> str:
    """Return the name of the column that holds the mask of this one."""
    return f"{name}.mask"


def with_masks_applied(fields: Sequence[Field]) -> list[Field]:
    """Return the fields without the masks among them, and with empty cells where those are set."""
    by_name = {field.name: field for field in fields}
    masks = {mask_name(name) for name in by_name}
    applied = []
    for field in fields:
        mask = by_name.get(mask_name(field.name))
        if field.name not in masks:
            applied.append(field if mask is None else replace(field, parse=partial(_masked, field, mask)))
    return applied


def _masked(field: Field, mask: Field) -> ParsedColumn:
    column = field.parse()
    is_set = mask.parse().values != 0
    notes = emptied_notes(int(np.sum(is_set & ~np.isnan(column.values))), f"masked by {mask.name!r}")
    return replace(column, values=np.where(is_set, np.nan, column.values), notes=column.notes + notes)
