"""The masks that astropy saves beside their columns, in FITS, Parquet and HDF5, are applied here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from keenfit.files.fields import Field, ParsedColumn


def mask_name(name: str) -> str:
    """Return the name of the column that holds the mask of this one."""
    return f"{name}.mask"


def with_masks_applied(fields: Sequence[Field]) -> list[Field]:
    """Return the fields without the masks among them, and with empty cells where those are set."""
    by_name = {field.name: field for field in fields}
    masks = {mask_name(name) for name in by_name}
    applied = []
    for field in fields:
        if field.name in masks:
            continue
        mask = by_name.get(mask_name(field.name))
        applied.append(field if mask is None else replace(field, parse=partial(_masked, field, mask)))
    return applied


def _masked(field: Field, mask: Field) -> ParsedColumn:
    column = field.parse()
    is_set = mask.parse().values != 0
    return column.emptied(is_set & ~np.isnan(column.values), f"masked by {mask.name!r}")
