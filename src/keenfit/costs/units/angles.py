"""Variables in degrees, or in any unit of angle but the radian, that go into a sine, cosine or tangent."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from keenfit.containers.unit_names import DEGREES
from keenfit.costs.units.arcs import constant_for, in_unit_of_y, offsets_of_y, refuse_arcs_beside_angles
from keenfit.costs.units.factors import linear_terms, whole_sums
from keenfit.data.arrays import Column
from keenfit.engine.ir.graph import Array, Node, const, factors_of, make, parameter, scalar, substitute, transform, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.math.functions import STEPS
from keenfit.errors import InputError
from keenfit.models.functions.calls import Call
from keenfit.models.functions.grids import agree
from keenfit.models.model import Model, variable

TRIGONOMETRIC = (Op.SIN, Op.COS, Op.TAN)
_HIGHEST_HARMONIC = 1000


def radians_in(unit: Any) -> float | None:
    """None unless it is a unit of angle."""
    if isinstance(unit, str):
        return math.pi / 180 if DEGREES.fullmatch(unit) else None
    if hasattr(unit, "magnitude"):
        base = unit.to_base_units()
        return float(base.magnitude) if f"{base.units:D}" == "radian" else None
    return float(unit.to_value("rad")) if unit is not None and unit.unit.is_equivalent("rad") else None


def _size_unless_radian(unit: Any) -> float | None:
    """Return how many radians a unit is, if it is one of angle but not the radian."""
    size = radians_in(unit)
    return None if size == 1 else size


def _angles(units: Sequence[Any]) -> dict[Node, float]:
    sizes = map(_size_unless_radian, units)
    return {variable(k): size for k, size in enumerate(sizes) if size}


def _is_harmonic(factor: float) -> bool:
    """Such as 1, 2, 1/2 or 2/3. A factor with π or 1/1000 in it is the user's own conversion."""
    return 0 < abs(factor) <= _HIGHEST_HARMONIC and abs(60 * factor - round(60 * factor)) < 1e-9 * abs(factor)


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


def angle_parameters(model: Model, units: Sequence[Any], y_unit: Any) -> dict[Node, float]:
    """Return the parameters that are added to an angle, and so have its unit; each with that unit in radians."""
    angles = _angles(units)
    y_size = _size_unless_radian(y_unit)
    found = dict.fromkeys(offsets_of_y(model.root, y_size, model.constants), y_size) if y_size else {}
    for node in walk([model.root]) if angles else ():
        terms = linear_terms(node.args[0], model.constants) if node.op in TRIGONOMETRIC else []
        for (own, angle), (number, rest) in itertools.product(terms, terms):
            if angle in angles and rest.op is Op.PARAMETER and own and _is_harmonic(number / own):
                found[rest] = angles[angle]
    return found


def convert_phases(
    root: Node, angles: Mapping[Node, float], constants: dict[str, float], names: Mapping[Node, str]
) -> Node:
    """Return the graph with each phase that is a sum of angles in radians. Its factors are added to ``constants``."""

    def in_phase(node: Node) -> Node:
        if node.op not in TRIGONOMETRIC or (angle := _unconverted(node.args[0], angles, constants)) is None:
            return node
        # A number beside the angle could be in either unit, and a free factor could be per degree.
        terms, size = linear_terms(node.args[0], constants), angles[angle]
        if not all(angles.get(rest) == size and _is_harmonic(number) for number, rest in terms):
            _refuse(names[angle], node.op)
        return make(node.op, (node.args[0] * constant_for(size, constants),))

    converted = transform([root], in_phase)[0]
    _refuse_angle_beside_its_sine(root, angles, constants, names)
    refuse_arcs_beside_angles(root, angles, constants, names)
    return converted


def _refuse_angle_beside_its_sine(
    root: Node, angles: Mapping[Node, float], constants: Mapping[str, float], names: Mapping[Node, str]
) -> None:
    """Refuse forms such as x - sin(x) and sin(x)/x, which need the angle in radians outside the sine too."""
    if not angles:
        return
    pairs: list[tuple[Node, Node]] = []
    for whole in whole_sums(root):
        parts = [rest for number, rest in linear_terms(whole, constants) if _is_harmonic(number)]
        pairs += itertools.product([one for one in parts if one in angles], parts)
    for ratio in (node for node in walk([root]) if node.op is Op.DIV):
        for (power, factor), (other_power, other) in itertools.permutations(factors_of(ratio), 2):
            if factor in angles and power * other_power < 0:
                pairs.append((factor, other))
    for angle, other in pairs:
        if other.op in (Op.SIN, Op.TAN) and _unconverted(other.args[0], angles, constants) is not None:
            raise InputError(
                f"{names[angle]} is not in radians, and stands both inside {other.op} and beside it. Write"
                " deg2rad() around it in both places, or convert the data to rad."
            )


def takes_degrees_for_radians(model: Model) -> bool:
    """Return whether the model's one variable is a term of a phase, with no conversion or fitted factor before it."""
    phases = [node.args[0] for node in walk([model.root]) if node.op in TRIGONOMETRIC]
    terms = [term for phase in phases for term in linear_terms(phase, model.constants)]
    return any(rest is variable(0) and _is_harmonic(number) for number, rest in terms)


def formulas_in_radians(graphs: Sequence[Node], names: Sequence[str], sizes: Mapping[str, float]) -> tuple[Node, ...]:
    """Return formulas of the parameters with these names, with the phases converted of those that have a size."""
    nodes = {parameter(k): name for k, name in enumerate(names)}
    angles = {node: sizes[name] for node, name in nodes.items() if name in sizes}
    constants: dict[str, float] = {}
    converted = [convert_phases(graph, angles, constants, nodes) for graph in graphs]
    numbers = {scalar(name): const(value) for name, value in constants.items()}
    return tuple(substitute(graph, numbers) for graph in converted)


def with_y_converted(model: Model, axes: Sequence[Column], y: Column | None) -> Model:
    """Return the model with the radians of its inverse functions in the unit of y, if that is another angle."""
    if y is None:
        return model
    size = _size_unless_radian(y.unit)
    if size is None:
        return model
    constants = dict(model.constants)
    root = in_unit_of_y(model.root, size, _angles([axis.unit for axis in axes]), constants)
    if root is model.root:
        return model
    _refuse_named([y], "is compared with a function that gives radians", "rad2deg(arctan(u))")
    return replace(model, root=root, constants=constants, converts_angles=True)


def in_radians(model: Model, axes: Sequence[Column], y: Column | None, phases: Mapping[str, float]) -> Model:
    """Return the model with its phases in radians. ``phases`` are the parameters that a sum of costs makes angles."""
    units = [axis.unit for axis in axes]
    angles = _angles(units) | angle_parameters(model, units, None if y is None else y.unit)
    shared = {parameter(k): phases[name] for k, name in enumerate(model.names) if name in phases}
    if not (angles or shared):
        return model
    names = {variable(k): axis.name for k, axis in enumerate(axes)}
    names |= {parameter(k): name for k, name in enumerate(model.names)}
    constants = dict(model.constants)
    # Only its own angles can be misnamed, and not the phases that it is told of.
    if convert_phases(model.root, angles, dict(constants), names) is not model.root:
        _refuse_named(axes, "goes into a function that takes radians", "cos(deg2rad(x))")
    root = convert_phases(model.root, angles | shared, constants, names)
    return model if root is model.root else replace(model, root=root, constants=constants, converts_angles=True)


def _refuse_named(columns: Sequence[Column], use: str, example: str) -> None:
    """Refuse to convert an angle whose unit is only named: xarray keeps the attributes through np.deg2rad."""
    for column in columns:
        if isinstance(column.unit, str) and radians_in(column.unit):
            raise InputError(
                f"The attrs of {column.name} say that it is in {column.unit}, and it {use}. If it is in degrees, write"
                f" the conversion, as in {example}; if it is converted already, pass .to_numpy()."
            )


def refuse_periodic_in_radians(call: Call, axes: Sequence[Column], phases: Mapping[str, float]) -> None:
    """Refuse a function that was not traced and takes an angle in radians: it repeats itself after two turns of 2π."""
    arguments: list[Any] = [*call.points, *call.numbers]
    names = {k: arg.payload for k, arg in enumerate(call.node.args) if arg.op is Op.SYMBOL and arg.payload in phases}
    if len(call.points) == len(axes):
        names |= {k: axis.name for k, axis in enumerate(axes) if _size_unless_radian(axis.unit)}

    def moved(k: int, shift: float) -> Array | None:
        return call.function.attempt(*arguments[:k], arguments[k] + shift, *arguments[k + 1 :])

    for k, name in names.items():
        here = moved(k, 0)
        if here is not None and agree(moved(k, 4 * math.pi), here) and not agree(moved(k, 1), here):
            _refuse(name, "the function")
