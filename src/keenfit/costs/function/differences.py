"""This module finds the gradient and the curvature of a user's cost function by finite differences."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keenfit.engine.derivatives.steps import parabola, stencil
from keenfit.engine.ir.graph import Array
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.objective import DIFFERENCED_COST, Objective
from keenfit.solve.space import ParameterSpace

# A step aims to raise the function by so much χ², which makes it a set small part of the parameter's error.
_RISE = 1e-5
_RELATIVE_RISE = 1e-8  # of a large value of the function, whose rounding would hide less
_FIRST_STEP = 1e-4  # of the parameter's value
_ATTEMPTS = 24  # to tune a step; each may change it by two to four orders of magnitude
_TOLERANCE = 3  # a step within this factor of the best one is kept
_MOST_GROWTH = 100
_RETREAT = 100  # a step that leads to no value is divided by this
_STRAIGHT_RISE = 1e4  # times the aim; where the function is straight, a step may raise it by so much
_BLIND_GROWTH = 1e4  # a step that changes nothing is multiplied by this
_BLIND_ATTEMPTS = 3  # and that so many times, before the function is taken not to depend on the parameter
_BLIND_ATTEMPTS_AT_ZERO = 10  # a value of 0 gives no hint of the parameter's scale


class _Probe(NamedTuple):
    """The function rises by ``rise`` when one parameter moves by ``offset``."""

    offset: float
    rise: float


class _Section(NamedTuple):
    """This is the parabola through two probes along one parameter."""

    parameter: int
    probes: tuple[_Probe, _Probe]
    first: float
    second: float

    @property
    def is_centred(self) -> bool:
        return self.probes[0].offset * self.probes[1].offset < 0

    @property
    def step(self) -> float:
        return abs(self.probes[0].offset)

    @property
    def linear_rise(self) -> float:
        return abs(self.first * self.step)

    @property
    def quadratic_rise(self) -> float:
        return abs(self.second) * self.step * self.step / 2

    @property
    def rise(self) -> float:
        return self.linear_rise + self.quadratic_rise

    def growth_towards(self, wanted_rise: float) -> float:
        """Return the factor on the step that would make the function rise by so much."""
        growth: float = _MOST_GROWTH
        if self.quadratic_rise:
            growth = min(growth, math.sqrt(wanted_rise / self.quadratic_rise))
        if self.linear_rise:
            growth = min(growth, _STRAIGHT_RISE * wanted_rise / self.linear_rise)
        return growth


class _Surroundings:
    """This class probes a function around one point."""

    def __init__(self, function: Callable[[Array], float], point: Array) -> None:
        self._function = function
        self.point = point
        self.value = function(point)

    def _rise(self, offsets: dict[int, float]) -> float:
        """Return how much the function rises when the parameters with these indices move by so much."""
        moved = self.point.copy()
        for parameter, offset in offsets.items():
            moved[parameter] += offset
        return self._function(moved) - self.value

    def section(self, parameter: int, near: float, far: float) -> _Section:
        """Return the parabola along a parameter, from probes at these two offsets."""
        near_probe = _Probe(near, self._rise({parameter: near}))
        far_probe = _Probe(far, self._rise({parameter: far}))
        first, second = parabola(*near_probe, *far_probe)
        return _Section(parameter, (near_probe, far_probe), first, second)

    def mixed_derivative(self, one: _Section, other: _Section) -> float:
        """Return the second derivative by two parameters, from corners at which both have moved."""
        # Opposite corners cancel each other's leading error. Next to a limit there is no opposite corner.
        corners = 2 if one.is_centred and other.is_centred else 1
        total = 0.0
        for along_one, along_other in zip(one.probes[:corners], other.probes[:corners], strict=True):
            rise = self._rise({one.parameter: along_one.offset, other.parameter: along_other.offset})
            total += (rise - along_one.rise - along_other.rise) / (corners * along_one.offset * along_other.offset)
        return total


class Differences(Objective):
    """This objective differences a function, and keeps each parameter's tuned step for the next point."""

    precision = DIFFERENCED_COST

    def __init__(self, function: Callable[[Array], float], space: ParameterSpace) -> None:
        self._function = function
        self._space = space
        self._steps: dict[int, float] = {}

    def values(self, theta: Array, rows: Array) -> Array:
        return np.array([self._function(point) for point in theta])

    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        with np.errstate(all="ignore"):
            return Quadratics(np.array([self._quadratic_at(point) for point in theta]), theta.shape[1])

    def _quadratic_at(self, point: Array) -> Array:
        """Return the value, the gradient and the Hessian at a point, one after the other in a flat array."""
        around = _Surroundings(self._function, point)
        gradient = np.zeros(len(point))
        hessian = np.zeros((len(point), len(point)))
        varied = np.flatnonzero(self._space.free).tolist() if math.isfinite(around.value) else []
        earlier: list[_Section] = []
        for parameter in varied:
            section = self._tuned_section(around, parameter)
            gradient[parameter] = section.first
            hessian[parameter, parameter] = section.second
            for other in earlier:
                mixed = around.mixed_derivative(section, other)
                hessian[parameter, other.parameter] = mixed
                hessian[other.parameter, parameter] = mixed
            earlier.append(section)
        return np.concatenate([[around.value], gradient, hessian.ravel()])

    def _tuned_section(self, around: _Surroundings, parameter: int) -> _Section:
        """Return the parabola along a parameter, from a step that raises the function by about the wanted amount."""
        value = around.point[parameter]
        wanted_rise = max(_RISE, _RELATIVE_RISE * abs(around.value))
        blind_attempts = _BLIND_ATTEMPTS if value else _BLIND_ATTEMPTS_AT_ZERO
        step = self._steps.get(parameter, _FIRST_STEP * (abs(value) or 1.0))
        too_long = math.inf
        for attempt in range(_ATTEMPTS):
            near, far = stencil(value, step, self._space.lower[parameter], self._space.upper[parameter])
            section = around.section(parameter, near, far)
            step = section.step
            if not math.isfinite(section.rise):
                better = step / _RETREAT
                too_long = better
            elif not section.rise:
                better = step * _BLIND_GROWTH if attempt < blind_attempts else step
            else:
                better = step * section.growth_towards(wanted_rise)
                if better < step / _TOLERANCE:
                    too_long = step
            if 1 / _TOLERANCE < min(better, too_long) / step < _TOLERANCE:
                break
            step = min(better, too_long / 2)
        if section.rise:
            self._steps[parameter] = section.step
        return section
