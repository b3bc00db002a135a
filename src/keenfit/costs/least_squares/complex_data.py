"""Complex readings as twice as many real ones: all the real parts, and then all the imaginary parts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from keenfit.containers.labels import Labels
from keenfit.containers.refusals import refuse_ragged, without_uncertainty
from keenfit.containers.unwrapping import unwrap
from keenfit.costs.panels.records import Dots, Line, Panel
from keenfit.costs.panels.traces import label_of, spaced
from keenfit.data.arrays import Column, flat_beside, is_streamed
from keenfit.data.dimensions import matched_by_name, with_points_last
from keenfit.data.pairing import require_paired
from keenfit.data.places import require_in_their_places
from keenfit.data.readings import refuse_covariance
from keenfit.engine.ir.graph import Array
from keenfit.errors import Finding, InputError
from keenfit.models.model import PART
from keenfit.solve.estimate import Estimate

if TYPE_CHECKING:
    from keenfit.costs.least_squares.term import SquaresTerm

_GRID = 1000
_DECADES = 100.0  # a variable that spans this factor gets a logarithmic axis


def _doubled(data: Column, count: int) -> Column:
    """Return the real parts followed by the imaginary ones. A real column holds for both."""
    if data.values.ndim and data.values.shape[-1] != count:
        raise InputError(f"{data.name} has {data.values.shape[-1]} values, but y has {count}.")
    parts = (data.values.real, data.values.imag) if np.iscomplexobj(data.values) else (data.values, data.values)
    values = np.concatenate([part * np.ones(count) for part in parts], axis=-1)
    mask = None if data.mask is None else np.concatenate([data.mask | np.zeros(count, dtype=bool)] * 2, axis=-1)
    labels = (*data.labels[:-1], Labels()) if data.labels else ()
    return data._replace(values=values, mask=mask, labels=labels)


def complex_columns(x: Column, readings: dict[str, Column], yerr: Any) -> tuple[list[Column], dict[str, Column]]:
    """Return the two variables, and the readings with their errors. A complex ``yerr`` has the error of each part."""
    y = readings["y"]
    if is_streamed(x.values) or is_streamed(y.values):
        raise InputError("Complex data must be in memory. Call .compute() on it.")
    if not y.values.ndim:
        raise InputError("y must be an array.")
    if yerr is not None:
        errors = without_uncertainty(unwrap("yerr", yerr, y, difference=True))
        refuse_ragged(errors)
        refuse_covariance(errors, y)
        readings = readings | {"yerr": flat_beside(errors, y)}
    readings = matched_by_name(with_points_last({"x0": x} | readings))
    x = readings.pop("x0")
    y = readings["y"]
    require_paired([x, *readings.values()])
    require_in_their_places(x, y)
    count = y.values.shape[-1]
    doubled = {key: _doubled(column, count) for key, column in readings.items()}
    return [_doubled(x, count), Column(PART, np.repeat([0.0, 1.0], count))], doubled


def on_their_points(term: SquaresTerm, finding: Finding) -> Finding:
    """It names places among all the parts."""
    count = term.data.offered // 2
    if not finding.points or max(finding.points) < count:
        return finding
    note = f" Indices from {count} on are those of imaginary parts: subtract {count}."
    return finding._replace(message=finding.message + note, points=tuple(sorted({k % count for k in finding.points})))


@np.errstate(all="ignore")
def complex_panels(term: SquaresTerm, estimate: Estimate, logx: bool) -> list[Panel]:
    """Nyquist's plot, and Bode's two."""
    columns = term.inputs.columns
    errors = np.broadcast_to(term.errors(), term.size)

    def paired(values: Array) -> Array:
        real, imaginary = np.split(values, 2, axis=-1)
        return np.asarray(real + 1j * imaginary)

    x, z, bars = np.split(columns["x0"], 2)[0], paired(columns["y"]), paired(errors)
    fitted, order = paired(term.curve(estimate.values[None])[0]), np.argsort(x, kind="stable")
    logx = logx or bool(0 < x.min() * _DECADES <= x.max())
    grid, curve = x[order], fitted[order]
    if not term.model.functions:
        grid = np.union1d(spaced(x[x > 0].min() if logx else x.min(), x.max(), _GRID, logx), x[x > 0] if logx else x)
        points = {"x0": np.tile(grid, 2), "x1": np.repeat([0.0, 1.0], len(grid))}
        curve = paired(term.prediction.evaluate([term.prediction.graph()], estimate.values, points)[0])
    direction, name, xlabel = fitted / abs(fitted), term.measured.label or "y", label_of(term, 0)
    along, across = (
        np.hypot(bars.real * a, bars.imag * b)
        for a, b in ((direction.real, direction.imag), (direction.imag, direction.real))
    )
    miss, pull = (z - fitted) / direction, "residual" if term.scatter else "pull"

    def panel(labels: tuple[str, str], dots: Dots, line: Line, pulls: Array, **fields: Any) -> Panel:
        spans = (None if term.scatter or bar is None else np.broadcast_to(bar, (2, len(x))) for bar in dots[2:])
        return Panel(*labels, fields.pop("names", ()), Dots(dots.x, dots.y, *spans), line, pulls, pull, **fields)

    # An impedance mostly lies below the real axis, and is shown above it.
    sign = -1 if np.median(z.imag) < 0 else 1
    phase = np.unwrap(np.angle(curve))
    phases = np.interp(x, grid, phase) + np.angle(z / fitted)
    return [
        panel(
            (f"Re {name}", f"{'−' * (sign < 0)}Im {name}"),
            Dots(z.real, sign * z.imag, bars.imag, bars.real),
            Line(curve.real, sign * curve.imag),
            sign * (z - fitted).imag / (1 if term.scatter else bars.imag),
            names=term.model.names,
            logx=False,
            to_scale=True,
        ),
        panel(
            (xlabel, f"|{name}|"),
            Dots(x, abs(z), along),
            Line(grid, abs(curve)),
            miss.real / (1 if term.scatter else along),
            logx=logx,
        ),
        panel(
            (xlabel, f"phase of {name} / degrees"),
            Dots(x, np.degrees(phases), np.degrees(across / abs(fitted))),
            Line(grid, np.degrees(phase)),
            miss.imag / (1 if term.scatter else across),
            logx=logx,
        ),
    ]
