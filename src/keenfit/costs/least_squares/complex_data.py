"""Complex readings as twice as many real ones: all the real parts, and then all the imaginary parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from keenfit.costs.panels.records import Dots, Line, Panel
from keenfit.costs.panels.traces import label_of, spaced
from keenfit.data.arrays import Column, column_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import Finding, InputError
from keenfit.models.model import PART
from keenfit.objective.estimate import Estimate

if TYPE_CHECKING:
    from keenfit.costs.least_squares.term import SquaresTerm

_GRID = 1000
_DECADES = 100.0  # a variable that spans this factor gets a logarithmic axis


def _parts(name: str, value: Any, like: Column | None = None) -> list[Column]:
    is_error = like is not None
    value = np.asarray(value) if isinstance(value, list | tuple) else value
    if not np.iscomplexobj(value):
        return [column_of(name, value, like, difference=is_error)] * 2
    label = getattr(value, "name", None)
    value = value if hasattr(value, "imag") else np.asarray(value)
    columns = [column_of(name, part, like, difference=is_error) for part in (value.real, value.imag)]
    return [column._replace(label=column.label or label) if isinstance(label, str) else column for column in columns]


def _joined(parts: Sequence[Column], count: int) -> Column:
    first = parts[0]
    if first.values.ndim and first.values.shape[-1] != count:
        raise InputError(f"{first.name} has {first.values.shape[-1]} values, but y has {count}.")
    values = np.concatenate([part.values * np.ones(count) for part in parts], axis=-1)
    mask = None if first.mask is None else np.concatenate([first.mask] * 2, axis=-1)
    return first._replace(values=values, mask=mask, labels=())


def complex_columns(x: Column, y: Any, yerr: Any, relative: Any) -> tuple[list[Column], dict[str, Column]]:
    """The two variables; and y with its errors."""
    if not isinstance(x.values, np.ndarray) or hasattr(y, "dask"):
        raise InputError("Complex data must be in memory. Call .compute() on it.")
    parts = _parts("y", y)
    if not parts[0].values.ndim:
        raise InputError("y must be an array.")
    count = parts[0].values.shape[-1]
    data = {"y": _joined(parts, count)}
    if yerr is not None:
        data["yerr"] = _joined(_parts("yerr", yerr, parts[0]), count)
    if relative is not None:
        data["relative"] = _joined([column_of("relative", relative)] * 2, count)
    return [_joined([x, x], count), Column(PART, np.repeat([0.0, 1.0], count))], data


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
