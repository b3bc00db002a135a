"""Variables in degrees, or in any unit of angle but the radian, that go into a sine, cosine or tangent."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from keenfit.data.arrays import Column
from keenfit.engine.ir.graph import (
    Array,
    Node,
    factors_of,
    make,
    parameter,
    product_of,
    scalar,
    terms_of,
    transform,
    walk,
)
from keenfit.engine.ir.operation import Op
from keenfit.engine.math.functions import STEPS
from keenfit.engine.targets import twin
from keenfit.errors import InputError
from keenfit.models.functions.calls import Call
from keenfit.models.functions.grids import agree
from keenfit.models.model import Model, variable

TRIGONOMETRIC = (Op.SIN, Op.COS, Op.TAN)
_HIGHEST_HARMONIC = 1000
_NAMES_OF_DEGREES = re.compile(r"°|deg|degrees?(_?(north|east|N|E))?")  # those of netCDF's conventions, too
Terms = list[tuple[float, Node]]


def radians_in(unit: Any) -> float | None:
    """None unless it is a unit of angle."""
    if isinstance(unit, str):
        return math.pi / 180 if _NAMES_OF_DEGREES.fullmatch(unit) else None
    if hasattr(unit, "magnitude"):
        base = unit.to_base_units()
        return float(base.magnitude) if f"{base.units:D}" == "radian" else None
    return float(unit.to_value("rad")) if unit is not None and unit.unit.is_equivalent("rad") else None


def _angles(units: Sequence[Any]) -> dict[Node, float]:
    return {
        variable(k): size for k, unit in enumerate(units) if unit is not None and (size := radians_in(unit) or 1) != 1
    }


def _is_harmonic(factor: float) -> bool:
    """Such as 1, 2, 1/2 or 2/3. A factor with π or 1/1000 in it is the user's own conversion."""
    return 0 < abs(factor) <= _HIGHEST_HARMONIC and abs(60 * factor - round(60 * factor)) < 1e-9 * abs(factor)


def linear_terms(phase: Node, constants: Mapping[str, float]) -> Terms:
    """The phase as a sum of (number, rest)."""
    found, pending = [], [(1.0, phase)]
    while pending:
        outer, node = pending.pop()
        for sign, term in terms_of(node):
            number, rest = outer * sign, []
            for power, factor in factors_of(term):
                if any(part.op in (Op.SYMBOL, Op.PARAMETER) for part in walk([factor])):
                    rest.append(factor**power)
                else:
                    number *= float(twin.evaluate([factor**power], (), constants)[0])
            if len(rest) == 1 and rest[0].op in (Op.ADD, Op.SUB):
                pending.append((number, rest[0]))
            else:
                found.append((number, product_of(rest)))
    return found


def _unconverted(phase: Node, angles: Mapping[Node, float], constants: Mapping[str, float]) -> Node | None:
    """An angle that reaches the phase without a conversion, or a trigonometric function, on its way."""
    pending, seen = [phase], set[Node]()
    while pending:
        rests = (rest for number, rest in linear_terms(pending.pop(), constants) if _is_harmonic(number))
        for factor in (factor for rest in rests for _, factor in factors_of(rest) if factor not in seen):
            if factor in angles:
                return factor
            seen.add(factor)
            if factor.op not in (*TRIGONOMETRIC, Op.SHAPE, *STEPS - {Op.FMOD}):
                pending += factor.args
    return None


def _refuse(angle: str, where: str) -> NoReturn:
    raise InputError(
        f"{angle} is not in radians, and how it goes into {where} does not show whether to convert it: the model gets"
        " plain numbers. Convert the data to rad; or write the conversion, as in cos(k*deg2rad(x)); or pass plain"
        " numbers."
    )


def angle_parameters(model: Model, units: Sequence[Any]) -> dict[Node, float]:
    """The parameters that are added to an angle in a phase, and so have its unit; each with that unit in radians."""
    angles, found = _angles(units), {}
    for node in walk([model.root]) if angles else ():
        terms = linear_terms(node.args[0], model.constants) if node.op in TRIGONOMETRIC else []
        for (own, angle), (number, rest) in itertools.product(terms, terms):
            if angle in angles and rest.op is Op.PARAMETER and own and _is_harmonic(number / own):
                found[rest] = angles[angle]
    return found


def convert_phases(
    root: Node, angles: Mapping[Node, float], constants: dict[str, float], names: Mapping[Node, str]
) -> Node:
    """With each phase that is a sum of angles in radians. The factors are added to ``constants``."""

    def in_phase(node: Node) -> Node:
        if node.op not in TRIGONOMETRIC or (angle := _unconverted(node.args[0], angles, constants)) is None:
            return node
        # A number beside the angle could be in either unit, and a free factor could be per degree.
        terms, size = linear_terms(node.args[0], constants), angles[angle]
        if not all(angles.get(rest) == size and _is_harmonic(number) for number, rest in terms):
            _refuse(names[angle], node.op)
        name = next((name for name, value in constants.items() if value == size), f"constant{len(constants)}")
        constants[name] = size
        return make(node.op, (node.args[0] * scalar(name),))

    return transform([root], in_phase)[0]


def in_radians(model: Model, axes: Sequence[Column]) -> Model:
    if not (angles := _angles(units := [axis.unit for axis in axes])):
        return model
    names = {variable(k): axis.name for k, axis in enumerate(axes)}
    names |= {parameter(k): name for k, name in enumerate(model.names)}
    constants = dict(model.constants)
    root = convert_phases(model.root, angles | angle_parameters(model, units), constants, names)
    named = [axis for axis in axes if isinstance(axis.unit, str) and radians_in(axis.unit)]
    if named and root is not model.root:
        # xarray keeps the attributes through np.deg2rad, so the name does not show what the numbers are.
        raise InputError(
            f"The attrs of {named[0].name} say that it is in {named[0].unit}, and it goes into a function that takes"
            " radians. If it is in degrees, write the conversion, as in cos(deg2rad(x)); if not, pass .to_numpy()."
        )
    return replace(model, root=root, constants=constants, converts_angles=root is not model.root)


def refuse_periodic_in_radians(call: Call, axes: Sequence[Column]) -> None:
    """A function that was not traced shows that it takes radians by repeating itself after two turns of 2π."""
    if len(call.points) != len(axes):
        return

    def moved(k: int, shift: float) -> Array | None:
        return call.function.attempt(*[x + shift * (j == k) for j, x in enumerate(call.points)], *call.numbers)

    for k in (k for k in range(len(axes)) if variable(k) in _angles([axis.unit for axis in axes])):
        if (here := moved(k, 0)) is not None and agree(moved(k, 4 * math.pi), here) and not agree(moved(k, 1), here):
            _refuse(axes[k].name, "the function")
