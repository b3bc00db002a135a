"""Complex readings are fitted as twice as many real ones: all the real parts, and then all the imaginary parts."""

from __future__ import annotations

from typing import Any

import numpy as np

from keenfit.containers.labels import Labels
from keenfit.containers.refusals import refuse_ragged, without_uncertainty
from keenfit.containers.unwrapping import unwrap
from keenfit.costs.columns import Points
from keenfit.costs.points.making import Given
from keenfit.data.arrays import Column, flat_beside, is_streamed
from keenfit.data.dimensions import matched_by_name, with_points_last
from keenfit.data.pairing import require_paired
from keenfit.data.places import require_in_their_places
from keenfit.data.readings import refuse_covariance
from keenfit.errors import Finding, InputError
from keenfit.models.model import PART


def complex_columns(x: Column, readings: Given, yerr: Any) -> tuple[list[Column], Given]:
    """Return the two variables, and the readings with their errors. A complex ``yerr`` has the error of each part."""
    y = readings[Points.y.key]
    if is_streamed(x.values) or is_streamed(y.values):
        raise InputError("Complex data must be in memory. Call .compute() on it.")
    if not y.values.ndim:
        raise InputError("y must be an array.")
    if yerr is not None:
        errors = without_uncertainty(unwrap("yerr", yerr, y, difference=True))
        refuse_ragged(errors)
        refuse_covariance(errors, y)
        readings = readings | {Points.yerr.key: flat_beside(errors, y)}
    matched = matched_by_name(with_points_last(Points.x.keyed([x]) | readings))
    [x] = Points.x.among(matched)
    y = matched[Points.y.key]
    require_paired(matched.values())
    require_in_their_places(x, y)
    count = y.values.shape[-1]
    doubled = {key: _doubled(matched[key], count) for key in readings}
    return [_doubled(x, count), Column(PART, np.repeat([0.0, 1.0], count))], doubled


def _doubled(data: Column, count: int) -> Column:
    """Return the real parts followed by the imaginary ones. A real column holds for both."""
    if data.values.ndim and data.values.shape[-1] != count:
        raise InputError(f"{data.name} has {data.values.shape[-1]} values, but y has {count}.")
    parts = (data.values.real, data.values.imag) if np.iscomplexobj(data.values) else (data.values, data.values)
    values = np.concatenate([part * np.ones(count) for part in parts], axis=-1)
    mask = None if data.mask is None else np.tile(data.mask | np.zeros(count, dtype=bool), 2)
    labels = (*data.labels[:-1], Labels()) if data.labels else ()
    return data._replace(values=values, mask=mask, labels=labels)


def on_their_points(data: Points, finding: Finding) -> Finding:
    """Return a finding that names places among all the parts, with the complex points that those belong to."""
    count = data.selection.offered // 2
    if not finding.points or max(finding.points) < count:
        return finding
    note = f" Indices from {count} on are those of imaginary parts: subtract {count}."
    return finding._replace(message=finding.message + note, points=tuple(sorted({k % count for k in finding.points})))
