"""Complex readings are drawn as Nyquist's plot, and as Bode's two of the modulus and the phase."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.columns import at_places
from keenfit.costs.panels.records import Dots, Line, Panel
from keenfit.costs.panels.traces import label_of, spaced
from keenfit.costs.points.curve import CurveTerm
from keenfit.engine.ir.graph import Array
from keenfit.solve.estimate import Estimate

_GRID = 1000  # points of the curve
_DECADES = 100.0  # a variable that spans this factor gets a logarithmic axis


class _Shown(NamedTuple):
    """These are the complex points and their curve. ``errors`` has those of each part, and is None if unknown."""

    name: str
    x: Array
    z: Array
    errors: Array | None
    fitted: Array  # the curve at the points
    grid: Array
    curve: Array  # on the grid

    @property
    def pull_label(self) -> str:
        return "residual" if self.errors is None else "pull"

    @property
    def direction(self) -> Array:
        return np.asarray(self.fitted / abs(self.fitted))

    def errors_along(self, direction: Any) -> Array | None:
        """Return the errors of the points along this direction in the complex plane."""
        if self.errors is None:
            return None
        return np.asarray(np.hypot(self.errors.real * direction.real, self.errors.imag * direction.imag))

    def pulls_along(self, direction: Any) -> Array:
        misses = ((self.z - self.fitted) / direction).real
        errors = self.errors_along(direction)
        return np.asarray(misses if errors is None else misses / errors)


@np.errstate(all="ignore")
def complex_panels(term: CurveTerm, estimate: Estimate, logx: bool) -> list[Panel]:
    """Return the three panels of a χ² of complex points."""
    data = term.data
    x, _ = np.split(data.x[0], 2)
    logx = logx or bool(0 < x.min() * _DECADES <= x.max())
    fitted = _paired(term.means(estimate.values[None])[0])
    errors = None if term.likelihood.scatter else _paired(np.broadcast_to(data.yerr, data.size))
    y_axis = term.predictor.y_axis
    name = y_axis.label if y_axis is not None and y_axis.label else "y"
    shown = _Shown(name, x, _paired(data.y), errors, fitted, *_curve(term, estimate.values, x, fitted, logx))
    xlabel = label_of(term, 0)
    return [_nyquist(shown, term.model.names), _modulus(shown, xlabel, logx), _phase(shown, xlabel, logx)]


def _paired(parts: Array) -> Array:
    real, imaginary = np.split(parts, 2, axis=-1)
    return np.asarray(real + 1j * imaginary)


def _curve(term: CurveTerm, values: Array, x: Array, fitted: Array, logx: bool) -> tuple[Array, Array]:
    """Return a grid and the curve on it. A function that was not traced is drawn at the points alone."""
    if term.model.functions:
        order = np.argsort(x, kind="stable")
        return x[order], fitted[order]
    own = x[x > 0] if logx else x
    grid = np.union1d(spaced(own.min(), x.max(), _GRID, logx), own)
    both_parts = at_places([np.tile(grid, 2), np.repeat([0.0, 1.0], len(grid))])
    return grid, _paired(term.prediction.evaluate([term.prediction.graph()], values, both_parts)[0])


def _bars(errors: Array | None) -> Array | None:
    return None if errors is None else np.array([errors, errors])


def _nyquist(shown: _Shown, names: tuple[str, ...]) -> Panel:
    # An impedance mostly lies below the real axis, and is shown above it.
    sign = -1 if np.median(shown.z.imag) < 0 else 1
    dots = Dots(shown.z.real, sign * shown.z.imag, _bars(shown.errors_along(1j)), _bars(shown.errors_along(1)))
    return Panel(
        f"Re {shown.name}",
        f"−Im {shown.name}" if sign < 0 else f"Im {shown.name}",
        names,
        dots,
        Line(shown.curve.real, sign * shown.curve.imag),
        shown.pulls_along(sign * 1j),
        shown.pull_label,
        logx=False,
        to_scale=True,
    )


def _modulus(shown: _Shown, xlabel: str, logx: bool) -> Panel:
    dots = Dots(shown.x, abs(shown.z), _bars(shown.errors_along(shown.direction)))
    line = Line(shown.grid, abs(shown.curve))
    pulls = shown.pulls_along(shown.direction)
    return Panel(xlabel, f"|{shown.name}|", (), dots, line, pulls, shown.pull_label, logx=logx)


def _phase(shown: _Shown, xlabel: str, logx: bool) -> Panel:
    across = 1j * shown.direction
    phase = np.unwrap(np.angle(shown.curve))
    of_points = np.interp(shown.x, shown.grid, phase) + np.angle(shown.z / shown.fitted)
    errors = shown.errors_along(across)
    bars = None if errors is None else _bars(np.degrees(errors / abs(shown.fitted)))
    dots = Dots(shown.x, np.degrees(of_points), bars)
    line = Line(shown.grid, np.degrees(phase))
    ylabel = f"phase of {shown.name} / degrees"
    return Panel(xlabel, ylabel, (), dots, line, shown.pulls_along(across), shown.pull_label, logx=logx)
