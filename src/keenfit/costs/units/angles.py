"""Angles in degrees, or in any unit but the radian, are converted where they go into a sine, cosine or tangent.

A phase is the argument of such a function. One that could be meant in either unit is refused.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from keenfit.containers.column import Column
from keenfit.containers.quantities import radians_in
from keenfit.costs.units.arcs import in_unit_of_y, offsets_of_y, refuse_arcs_beside_angles
from keenfit.costs.units.factors import Summand, constant_for, is_harmonic, summands_of, whole_sums
from keenfit.engine.ir.graph import Array, Node, const, factors_of, make, parameter, scalar, substitute, transform, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.math.functions import STEPS
from keenfit.errors import InputError
from keenfit.models.functions.calls import Call
from keenfit.models.functions.grids import agree
from keenfit.models.model import Model, variable

TRIGONOMETRIC = (Op.SIN, Op.COS, Op.TAN)
# Whatever unit these operations take, their result is not in it.
_GIVE_NO_ANGLE = {*TRIGONOMETRIC, Op.SHAPE, *STEPS} - {Op.FMOD}


def _size_unless_radian(unit: Any) -> float | None:
    """Return how many radians a unit is, if it is one of angle but not the radian."""
    size = radians_in(unit)
    return None if size == 1 else size


def _angle_variables(units: Sequence[Any]) -> dict[Node, float]:
    """Return the variables that are angles in another unit than the radian, each with that unit in radians."""
    sizes = map(_size_unless_radian, units)
    return {variable(k): size for k, size in enumerate(sizes) if size}


def _phases_in(root: Node) -> list[Node]:
    """Return the argument of each sine, cosine and tangent in a graph."""
    return [node.args[0] for node in walk([root]) if node.op in TRIGONOMETRIC]


def _harmonic_summands(root: Node, constants: Mapping[str, float]) -> list[Node]:
    """Return the summands of a graph whose number is no conversion, without that number."""
    return [rest for number, rest in summands_of(root, constants) if is_harmonic(number)]


def _unconverted(phase: Node, angles: Mapping[Node, float], constants: Mapping[str, float]) -> Node | None:
    """Return an angle that reaches the phase with neither a conversion nor a trigonometric function on its way."""
    pending = [phase]
    seen: set[Node] = set()
    while pending:
        for summand in _harmonic_summands(pending.pop(), constants):
            for _, factor in factors_of(summand):
                if factor in angles:
                    return factor
                if factor not in seen and factor.op not in _GIVE_NO_ANGLE:
                    seen.add(factor)
                    pending += factor.args
    return None


def _refuse(angle: str, where: str) -> NoReturn:
    """Refuse a model that does not show in which unit it takes this angle."""
    raise InputError(
        f"{angle} is not in radians, and how it goes into {where} does not show whether to convert it: the model gets"
        " plain numbers. Convert the data to rad; or write the conversion, as in cos(k*deg2rad(x)); or pass plain"
        " numbers."
    )


def angle_parameters(model: Model, units: Sequence[Any], y_unit: Any) -> dict[Node, float]:
    """Return the parameters that are added to an angle, and so have its unit; each with that unit in radians."""
    found: dict[Node, float] = {}
    y_size = _size_unless_radian(y_unit)
    if y_size:
        found = dict.fromkeys(offsets_of_y(model.root, y_size, model.constants), y_size)
    angles = _angle_variables(units)
    if angles:
        for phase in _phases_in(model.root):
            found |= _offsets_in(summands_of(phase, model.constants), angles)
    return found


def _offsets_in(phase: Sequence[Summand], angles: Mapping[Node, float]) -> dict[Node, float]:
    """Return the parameters that stand beside an angle in a phase, each with that angle's unit in radians."""
    with_angles = [summand for summand in phase if summand.rest in angles and summand.number]
    offsets = [summand for summand in phase if summand.rest.op is Op.PARAMETER]
    return {
        offset.rest: angles[angle.rest]
        for angle, offset in itertools.product(with_angles, offsets)
        if is_harmonic(offset.number / angle.number)
    }


def convert_phases(
    root: Node, angles: Mapping[Node, float], constants: dict[str, float], names: Mapping[Node, str]
) -> Node:
    """Return the graph with each phase that is a sum of angles in radians. Its factors are added to ``constants``.

    ``angles`` has the unit of each variable or parameter that is an angle, in radians. ``names`` are for messages.
    """

    def with_phase_converted(node: Node) -> Node:
        if node.op not in TRIGONOMETRIC:
            return node
        [phase] = node.args
        angle = _unconverted(phase, angles, constants)
        if angle is None:
            return node
        size = angles[angle]
        # A number beside the angle could be in either unit, and a free factor could be per degree.
        if not all(angles.get(rest) == size and is_harmonic(number) for number, rest in summands_of(phase, constants)):
            _refuse(names[angle], node.op)
        return make(node.op, (phase * constant_for(size, constants),))

    [converted] = transform([root], with_phase_converted)
    _refuse_angle_beside_its_sine(root, angles, constants, names)
    refuse_arcs_beside_angles(root, angles, constants, names)
    return converted


def _refuse_angle_beside_its_sine(
    root: Node, angles: Mapping[Node, float], constants: Mapping[str, float], names: Mapping[Node, str]
) -> None:
    """Refuse forms such as x - sin(x) and sin(x)/x, which need the angle in radians outside the sine too."""
    if not angles:
        return
    for angle, other in itertools.chain(_added_pairs(root, constants), _divided_pairs(root)):
        if angle not in angles or other.op not in (Op.SIN, Op.TAN):
            continue
        if _unconverted(other.args[0], angles, constants) is not None:
            raise InputError(
                f"{names[angle]} is not in radians, and stands both inside {other.op} and beside it. Write"
                " deg2rad() around it in both places, or convert the data to rad."
            )


def _added_pairs(root: Node, constants: Mapping[str, float]) -> Iterator[tuple[Node, Node]]:
    """Yield the pairs of nodes that stand in one sum, with no conversion before either."""
    for whole in whole_sums(root):
        yield from itertools.permutations(_harmonic_summands(whole, constants), 2)


def _divided_pairs(root: Node) -> Iterator[tuple[Node, Node]]:
    """Yield the pairs of nodes that stand on opposite sides of one division."""
    ratios = [node for node in walk([root]) if node.op is Op.DIV]
    for ratio in ratios:
        for (power, factor), (other_power, other) in itertools.permutations(factors_of(ratio), 2):
            if power * other_power < 0:
                yield factor, other


def takes_degrees_for_radians(model: Model) -> bool:
    """Return whether the model's one variable stands in a phase, with no conversion or fitted factor before it."""
    return any(variable(0) in _harmonic_summands(phase, model.constants) for phase in _phases_in(model.root))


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
    root = in_unit_of_y(model.root, size, _angle_variables([axis.unit for axis in axes]), constants)
    if root is model.root:
        return model
    _refuse_named([y], "is compared with a function that gives radians", "rad2deg(arctan(u))")
    return replace(model, root=root, constants=constants, converts_angles=True)


def in_radians(model: Model, axes: Sequence[Column], y: Column | None, phases: Mapping[str, float]) -> Model:
    """Return the model with its phases in radians. ``phases`` are the parameters that a sum of costs makes angles."""
    units = [axis.unit for axis in axes]
    angles = _angle_variables(units) | angle_parameters(model, units, None if y is None else y.unit)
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
    """Refuse a function that was not traced, if it takes radians in an argument that is an angle in another unit."""
    symbols = {k: arg.payload for k, arg in enumerate(call.node.args) if arg.op is Op.SYMBOL}
    angles = {k: name for k, name in symbols.items() if name in phases}
    if len(call.points) == len(axes):
        angles |= {k: axis.name for k, axis in enumerate(axes) if _size_unless_radian(axis.unit)}
    for position, name in angles.items():
        if _takes_radians(call, position):
            _refuse(name, "the function")


def _takes_radians(call: Call, position: int) -> bool:
    """Return whether a function depends on this argument, and repeats itself after two turns of 2π in it."""

    def shifted_by(shift: float) -> Array | None:
        arguments: list[Any] = [*call.points, *call.numbers]
        arguments[position] = arguments[position] + shift
        return call.function.attempt(*arguments)

    here = shifted_by(0)
    return here is not None and agree(shifted_by(2 * math.tau), here) and not agree(shifted_by(1), here)
