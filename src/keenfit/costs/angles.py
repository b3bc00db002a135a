"""Variables in degrees, or in any unit of angle but the radian, that go into a sine, cosine or tangent."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from keenfit.costs.arrays import Column
from keenfit.engine import twin
from keenfit.engine.graph import (
    ONE,
    Array,
    Node,
    factors_of,
    make,
    multiplied,
    scalar,
    terms_of,
    transformed,
    walk,
)
from keenfit.engine.structure import depending_on
from keenfit.errors import InputError
from keenfit.models.calls import Call
from keenfit.models.grids import agree
from keenfit.models.model import Model, variable

_TRIGONOMETRIC = ("sin", "cos", "tan")
_HIGHEST_HARMONIC = 100


def _radians_in(unit: Any) -> float | None:
    """None unless it is a unit of angle other than the radian."""
    if hasattr(unit, "magnitude"):
        base = unit.to_base_units()
        size = float(base.magnitude) if f"{base.units:D}" == "radian" else 1.0
    else:
        size = float(unit.to_value("rad")) if unit is not None and unit.unit.is_equivalent("rad") else 1.0
    return None if size == 1 else size


def _angles(axes: Sequence[Column]) -> dict[Node, float]:
    return {
        variable(k): size for k, axis in enumerate(axes) if axis.unit is not None and (size := _radians_in(axis.unit))
    }


def _is_harmonic(factor: float) -> bool:
    """Such as 1, 2, 1/2 or 2/3. A factor like pi/180 is the user's own conversion."""
    return 0 < abs(factor) <= _HIGHEST_HARMONIC and abs(12 * factor - round(12 * factor)) < 1e-9


def _linear_terms(model: Model, phase: Node, theta: Array | None) -> list[tuple[float, Node]]:
    """The phase as (number, rest) pairs. With ``theta``, the parameters count as numbers."""
    moving = depending_on(phase, map(variable, range(len(model.variables))))
    found, pending = [], [(1.0, phase)]
    while pending:
        outer, node = pending.pop()
        for sign, term in terms_of(node):
            number, rest = outer * sign, []
            for power, factor in factors_of(term):
                if factor in moving or (factor.varies and theta is None):
                    rest.append(factor**power)
                else:
                    number *= float(twin.evaluate([factor**power], theta, model.constants)[0])
            if len(rest) == 1 and rest[0].op in ("add", "sub"):
                pending.append((number, rest[0]))
            else:
                found.append((number, multiplied(rest)))
    return found


def _raw(terms: Sequence[tuple[float, Node]], angles: Mapping[Node, float]) -> Node | None:
    return next((rest for number, rest in terms if rest in angles and _is_harmonic(number)), None)


def _refuse(axis: Column, where: str) -> NoReturn:
    unit = axis.unit.units if hasattr(axis.unit, "magnitude") else axis.unit.unit
    raise InputError(
        f"{axis.name} has the unit {unit}, and goes into {where} as if it were in radians. The model gets plain numbers"
        " in the unit of the data: convert the data to rad, or convert in the model, as with deg2rad(x)."
    )


def _axis_of(angle: Node, axes: Sequence[Column]) -> Column:
    candidates = [k for k in range(len(axes)) if variable(k) in _angles(axes)]
    return axes[next((k for k in candidates if variable(k) is angle), candidates[0])]


def in_radians(model: Model, axes: Sequence[Column]) -> Model:
    """With each phase that is made of angles converted. A parameter that is added to an angle has that angle's unit."""
    if not (angles := _angles(axes)):
        return model
    functions = [node for node in walk([model.root]) if node.op in _TRIGONOMETRIC]
    for terms in (_linear_terms(model, node.args[0], None) for node in functions):
        if (angle := _raw(terms, angles)) is not None:
            angles |= {rest: angles[angle] for _, rest in terms if rest.op == "parameter" and rest not in angles}
    constants = dict(model.constants)

    def converted(node: Node) -> Node:
        terms = (
            _linear_terms(replace(model, constants=constants), node.args[0], None) if node.op in _TRIGONOMETRIC else []
        )
        if (angle := _raw(terms, angles)) is None:
            return node
        # A number beside the angle could be in either unit.
        if not all(rest is not ONE and angles.get(rest) == angles[angle] and _is_harmonic(n) for n, rest in terms):
            _refuse(_axis_of(angle, axes), node.op)
        name = next((name for name, value in constants.items() if value == angles[angle]), f"constant{len(constants)}")
        constants[name] = angles[angle]
        return make(node.op, (node.args[0] * scalar(name),))

    return replace(model, root=transformed([model.root], converted)[0], constants=constants)


def refuse_raw_angles(model: Model, axes: Sequence[Column], theta: Array) -> None:
    """For a harmonic that shows only once the parameters have values, as in cos(n*x) with n fixed at 2."""
    for node in walk([model.root]) if (angles := _angles(axes)) else ():
        if node.op in _TRIGONOMETRIC and (angle := _raw(_linear_terms(model, node.args[0], theta), angles)) is not None:
            _refuse(_axis_of(angle, axes), node.op)


def refuse_periodic_in_radians(call: Call, axes: Sequence[Column]) -> None:
    """A function that was not traced shows that it takes radians by repeating itself after two turns of 2π."""
    if len(call.points) != len(axes):
        return

    def moved(k: int, shift: float) -> Array | None:
        return call.function.attempt(*[x + shift * (j == k) for j, x in enumerate(call.points)], *call.numbers)

    for k in (k for k in range(len(axes)) if variable(k) in _angles(axes)):
        if (here := moved(k, 0)) is not None and agree(moved(k, 4 * math.pi), here) and not agree(moved(k, 1), here):
            _refuse(axes[k], "the function")
